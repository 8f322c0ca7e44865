//! Sublinear TF-IDF over the character trigrams of each term.

use itertools::Itertools;

use super::corpus::{SearchCorpus, TermIndex, TrigramIndex, TrigramTable};
use crate::data::{CsrArray, TypedIndex};
use crate::util::{Result, Task};

pub struct TfidfModel {
    trigrams: CsrArray<TermIndex, TrigramIndex>,
    idf: Vec<f64>,
}

impl TfidfModel {
    pub fn fit(corpus: &SearchCorpus, task: &Task) -> Result<Self> {
        let TrigramTable { term_trigrams: trigrams, distinct_count } =
            TrigramTable::new(&corpus.vocabulary.terms);
        task.begin_stage("Weighing search words", corpus.documents.len() as u64);
        let (mut document_frequencies, mut last_document) =
            (vec![0u32; distinct_count], vec![None; distinct_count]);
        for (document, text) in corpus.documents.iter() {
            for &trigram in text.iter().flat_map(|&term| &trigrams[term]) {
                document_frequencies[trigram] +=
                    u32::from(last_document[trigram].replace(document) != Some(document));
            }
            task.advance_progress(1)?;
        }
        let document_count = corpus.documents.len() as f64;
        let compute_idf = |&document_frequency: &u32| {
            1.0 + ((1.0 + document_count) / (1.0 + f64::from(document_frequency))).ln()
        };
        Ok(Self { trigrams, idf: document_frequencies.iter().map(compute_idf).collect() })
    }

    /// Computes the L2-normalized TF-IDF vector of `text`, in ascending axis order.
    pub fn compute_vector(&self, text: &[TermIndex]) -> Vec<(u32, f64)> {
        let trigrams = text.iter().flat_map(|&term| &self.trigrams[term]).sorted_unstable();
        let compute_weight = |(count, &trigram): (usize, &TrigramIndex)| {
            (trigram.as_usize() as u32, (1.0 + (count as f64).ln()) * self.idf[trigram])
        };
        let mut vector = trigrams.dedup_with_count().map(compute_weight).collect_vec();
        let norm = vector.iter().map(|(_, value)| value * value).sum::<f64>().sqrt();
        vector.iter_mut().for_each(|(_, value)| *value /= norm);
        vector
    }

    pub fn memory_size(&self) -> usize {
        self.trigrams.memory_size() + size_of_val(&self.idf[..])
    }
}
