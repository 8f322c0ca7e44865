//! Word-to-product weights, estimated from the interactions of the customers who searched for each
//! word.

use std::sync::Arc;

use itertools::Itertools;

use super::signal::{
    DenseTerm, ListTerm, Signal, SignalInputs, SignalSpec, SourceScores, SubjectQuery, TermGroup,
    TermValues,
};
use crate::data::{CsrArray, CustomerIndex, ProductIndex};
use crate::models::keywords::{EmbeddingTrainingConfig, KeywordModel, TermIndex};
use crate::models::regression::WeightPrior;
use crate::models::scoring::SourceOrigin;
use crate::models::statistics::{
    SparseAccumulator, SparseWeights, build_rows_in_parallel, find_context_window,
};
use crate::util::{Result, Task};

/// The number of most recently active searchers sampled per word.
const MAX_SEARCHERS_PER_WORD: usize = 300;
/// The approximate number of latest products read per searcher.
const PRODUCTS_PER_SEARCHER: usize = 30;
/// The number of product weights retained per word.
const MAX_PRODUCTS_PER_WORD: usize = 50;
/// Added to each word's total searcher weight, so that a single searcher does not yield probability
/// 1.
const SEARCHER_PSEUDOCOUNT: f32 = 0.5;
/// The additional weight of the term for a subject with no events.
const COLD_START_BOOST: f32 = 8.0;

pub const SPEC: SignalSpec = SignalSpec::new::<SearchSignal>(
    &[ListTerm::new("searches", TermGroup::Searches, WeightPrior::with_lower_bound(0.5, 2.5))],
    &[],
);

struct SearchSignal {
    keywords: Arc<KeywordModel>,
    /// An estimate of `P(product | word)` over the interactions of the word's searchers.
    weights: SparseWeights<TermIndex>,
}

impl Signal for SearchSignal {
    fn fit(inputs: &SignalInputs, _: &[f32], task: &Task) -> Result<Option<Self>> {
        let training_set = inputs.training_set;
        if !training_set.has_searches() {
            return Ok(None);
        }
        let keywords =
            KeywordModel::get_or_fit(inputs.context, EmbeddingTrainingConfig::Tfidf, task)?;
        let sequences = inputs.get_sequences(task)?;
        let (word_count, product_count) =
            (keywords.get_vocabulary_terms().len(), training_set.buyer_counts.len());
        task.begin_stage("Linking searches to products", word_count as u64);
        let get_recency_key =
            |customer: CustomerIndex| Some((sequences.rows[customer].last()?.age, customer));
        let customers =
            training_set.customers.iter().filter_map(|&customer| get_recency_key(customer));
        let customers = customers.sorted_unstable().map(|(_, customer)| customer).collect_vec();
        let pairs = customers.iter().flat_map(|&customer| {
            keywords.get_recorded_terms(customer).iter().map(move |&word| (word, customer))
        });
        let searchers = CsrArray::from_pairs(word_count, pairs);
        let fill_row = |accumulator: &mut SparseAccumulator, word: TermIndex, row: &mut Vec<_>| {
            let mut total_weight = SEARCHER_PSEUDOCOUNT;
            for &customer in searchers[word].iter().dedup().take(MAX_SEARCHERS_PER_WORD) {
                // Downweight customers with many search words, whose products are less specific to
                // each word.
                let weight = (keywords.get_recorded_terms(customer).len() as f32).sqrt().recip();
                let sequence = &sequences.rows[customer];
                let latest_entries = &sequence
                    [find_context_window(sequence, sequence.len() - 1, PRODUCTS_PER_SEARCHER, 0)];
                accumulator.add_values(
                    latest_entries
                        .iter()
                        .map(|entry| (entry.product, weight / latest_entries.len() as f32)),
                );
                total_weight += weight;
            }
            row.extend(accumulator.drain_top_k(MAX_PRODUCTS_PER_WORD, |_| total_weight.recip()));
        };
        let weights = build_rows_in_parallel(
            word_count,
            task,
            || SparseAccumulator::new(product_count),
            fill_row,
        )?;
        Ok(Some(Self { weights, keywords }))
    }

    fn score_products<'a>(&'a self, query: &SubjectQuery<'a>) -> Vec<TermValues<'a>> {
        let words = self.keywords.get_subject_terms(query.training_set, query.subject);
        let word_counts = words.iter().sorted_unstable().dedup_with_count();
        let words = word_counts.map(|(count, &word)| (word, (count as f32).sqrt())).collect_vec();
        if words.is_empty() {
            return Vec::new();
        }
        let scores = query.build_scores(|scores| self.weights.multiply_add(&words, scores));
        let attribute_sources = move |product| self.attribute_score(&words, product);
        // Upweight the search term for a subject with few interactions.
        let boost = 1.0 + COLD_START_BOOST / (1.0 + query.subject.interactions.len() as f32);
        vec![DenseTerm::new_normalized(0, scores, attribute_sources).with_factor(boost).into()]
    }

    fn memory_size(&self) -> usize {
        self.weights.memory_size() + self.keywords.memory_size()
    }
}

impl SearchSignal {
    fn attribute_score(&self, words: &[(TermIndex, f32)], product: ProductIndex) -> SourceScores {
        let vocabulary = self.keywords.get_vocabulary_terms();
        let scores = self.weights.compute_contributions(words, product);
        scores
            .map(|(word, score)| (SourceOrigin::Word(vocabulary.get_text(word).into()), score))
            .collect()
    }
}
