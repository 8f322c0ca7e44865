//! Item-item weights from co-occurrence within a sliding window of each customer's sequence. Without
//! timestamps, the window is the whole sequence.

use std::cmp::Reverse;

use itertools::Itertools;

use super::signal::{
    DenseTerm, ListTerm, Signal, SignalInputs, SignalSpec, SubjectQuery, TermGroup, TermValues,
    collect_product_sources,
};
use crate::data::{CsrArray, Event, ProductIndex, Subject};
use crate::models::kernels::prefetch_address;
use crate::models::regression::WeightPrior;
use crate::models::statistics::{
    CustomerSequences, HalfLife, MAX_OCCURRENCES_PER_PRODUCT, ProductPopularity,
    SequenceOccurrence, SparseAccumulator, SparseWeights, build_rows_in_parallel,
    find_context_window, transpose_rows,
};
use crate::util::{Result, Task};

/// The number of entries before and after a product that form its context window.
const PRECEDING_WINDOW_SIZE: usize = 10;
const FOLLOWING_WINDOW_SIZE: usize = 5;
/// The number of source products retained per target product.
const MAX_SOURCES_PER_PRODUCT: usize = 100;
/// Added to each product's interest, in units of the mean interest, so that one shared customer
/// yields a low weight.
const INTEREST_SHRINKAGE: f32 = 0.1;

/// The number of the subject's latest products that are inputs of the "latest succession" term.
const LATEST_PRODUCT_COUNT: usize = 5;

pub const SPEC: SignalSpec = SignalSpec::new::<SuccessionSignal>(
    &[
        ListTerm::new("succession", TermGroup::Products, WeightPrior::with_lower_bound(0.5, 2.5)),
        ListTerm::new("latest succession", TermGroup::Products, WeightPrior::new_non_negative(1.0)),
    ],
    &[],
);

/// Scores products with two terms: the weights from all of the subject's products, and from only the
/// latest ones.
struct SuccessionSignal {
    weights: SparseWeights<ProductIndex>,
}

impl Signal for SuccessionSignal {
    fn fit(inputs: &SignalInputs, _: &[f32], task: &Task) -> Result<Option<Self>> {
        let (sequences, occurrences) = (inputs.get_sequences(task)?, inputs.get_occurrences(task)?);
        let weights = fit_succession_weights(sequences, occurrences, &inputs.popularity, task)?;
        Ok(Some(Self { weights }))
    }

    fn score_products<'a>(&'a self, query: &SubjectQuery<'a>) -> Vec<TermValues<'a>> {
        let has_times = query.time_quantiles.has_distinct_times();
        let latest_products =
            if has_times { select_latest_products(query.subject) } else { Vec::new() };
        let inputs = [query.interests.clone(), latest_products.into()].into_iter().enumerate();
        let terms =
            inputs.filter(|(_, sources)| !sources.is_empty()).map(|(term_index, sources)| {
                let scores =
                    query.build_scores(|scores| self.weights.multiply_add(&sources, scores));
                let attribute_sources = move |product| {
                    collect_product_sources(self.weights.compute_contributions(&sources, product))
                };
                DenseTerm::new_normalized(term_index, scores, attribute_sources).into()
            });
        terms.collect()
    }

    fn memory_size(&self) -> usize {
        self.weights.memory_size()
    }
}

/// Returns the subject's most recent products, weighted by reciprocal recency rank. Products with
/// the same timestamp have the same weight.
fn select_latest_products(subject: &Subject) -> Vec<(ProductIndex, f32)> {
    let events_by_product = subject.events.chunk_by(|a, b| a.product == b.product);
    let last_events = events_by_product.filter_map(<[Event]>::last);
    let last_events = last_events
        .sorted_unstable_by_key(|event| (Reverse(event.time), event.product))
        .collect_vec();
    let mut latest_products = Vec::new();
    for simultaneous_events in last_events.chunk_by(|a, b| a.time == b.time) {
        if latest_products.len() >= LATEST_PRODUCT_COUNT {
            break;
        }
        let weight = (1.0 + latest_products.len() as f32).recip();
        latest_products.extend(simultaneous_events.iter().map(|event| (event.product, weight)));
    }
    latest_products
}

/// Returns the weights from each source product to the targets that retain it. A weight is the
/// decayed count of windowed co-occurrences, divided by the geometric mean of the two products'
/// interests.
fn fit_succession_weights(
    sequences: &CustomerSequences,
    occurrences: &CsrArray<ProductIndex, SequenceOccurrence>,
    popularity: &[ProductPopularity],
    task: &Task,
) -> Result<SparseWeights<ProductIndex>> {
    let product_count = occurrences.len();
    task.begin_stage("Finding what goes together", product_count as u64);
    let interests = popularity.iter().map(|popularity| popularity.interest).collect_vec();
    let active_product_count = interests.iter().filter(|&&interest| interest > 0.0).count();
    let shrinkage =
        INTEREST_SHRINKAGE * interests.iter().sum::<f32>() / active_product_count as f32;
    let scales =
        interests.iter().map(|interest| (interest + shrinkage).sqrt().recip()).collect_vec();
    let fill_row =
        |accumulator: &mut SparseAccumulator, product: ProductIndex, row: &mut Vec<_>| {
            let mut sampled_interest = 0.0;
            // Prefetch all sequences first, so that the cache misses overlap.
            for occurrence in &occurrences[product] {
                prefetch_address(
                    &sequences.rows[occurrence.customer][usize::from(occurrence.position)],
                );
            }
            for &SequenceOccurrence { customer, position, age } in &occurrences[product] {
                let sequence = &sequences.rows[customer];
                let window = &sequence[find_context_window(
                    sequence,
                    position.into(),
                    PRECEDING_WINDOW_SIZE,
                    FOLLOWING_WINDOW_SIZE,
                )];
                let decay = age.get_decay_weight(HalfLife::Long);
                // Downweight large windows, in which each pair is less informative.
                let weight = decay / (window.len() as f32).sqrt();
                accumulator.add_values(window.iter().map(|other| (other.product, weight)));
                sampled_interest += decay;
            }
            // If the occurrences were truncated, extrapolate from the sample to all customers.
            let is_sampled = occurrences[product].len() == MAX_OCCURRENCES_PER_PRODUCT;
            let product_scale = scales[product]
                * if is_sampled { interests[product] / sampled_interest } else { 1.0 };
            let get_scale = |other: ProductIndex| {
                if other == product { 0.0 } else { product_scale * scales[other] }
            };
            row.extend(accumulator.drain_top_k(MAX_SOURCES_PER_PRODUCT, get_scale));
        };
    let nearest_products = build_rows_in_parallel(
        product_count,
        task,
        || SparseAccumulator::new(product_count),
        fill_row,
    )?;
    Ok(transpose_rows(&nearest_products, product_count))
}
