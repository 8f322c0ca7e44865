//! Applies the blend's weights to the signals of one training set.

use std::sync::Arc;

use crate::data::{CustomerIndex, Subject};
use crate::models::neighbors::Neighbor;
use crate::models::signals::{ListSignals, SubjectTerms, TermVector};

/// The linear scoring model. A score is the log-ratio of a product's next-purchase probability to
/// that of an average product, and is comparable only within one subject.
pub struct BlendModel {
    pub signals: Arc<ListSignals>,
    pub weights: TermVector,
    allow_repeats: bool,
    /// Each product's score from the terms that are equal for all subjects.
    shared_scores: Vec<f32>,
}

impl BlendModel {
    pub fn new(signals: Arc<ListSignals>, weights: TermVector, allow_repeats: bool) -> Self {
        let shared_scores = signals.compute_shared_scores(&weights);
        Self { signals, weights, allow_repeats, shared_scores }
    }

    /// Scores the catalog for `subject`, except for the terms that depend on neighbors.
    pub fn score_subject<'a>(&'a self, subject: &'a Subject) -> SubjectScores<'a> {
        let mut base_scores = self.shared_scores.clone();
        let purchased_products = subject.iter_purchased_products().filter(|_| !self.allow_repeats);
        for product in purchased_products.chain(subject.rejected_products.iter().copied()) {
            base_scores[product] = f32::NEG_INFINITY;
        }
        let terms = self.signals.score_subject(subject, &self.weights);
        terms.base_terms.add_to_scores(subject, &self.weights, &mut base_scores);
        SubjectScores { weights: &self.weights, terms, base_scores, scores: Vec::new() }
    }
}

/// One subject's terms and scores. Training, ranking and explanation all read this type.
pub struct SubjectScores<'a> {
    pub weights: &'a TermVector,
    pub terms: SubjectTerms<'a>,
    /// `scores` without the terms that depend on neighbors.
    base_scores: Vec<f32>,
    /// Each product's score, or negative infinity if it is ineligible. It is empty until
    /// [`Self::set_neighbors`] is called.
    pub scores: Vec<f32>,
}

impl SubjectScores<'_> {
    pub fn set_neighbors(&mut self, neighbors: &[Neighbor<CustomerIndex>]) {
        self.terms.set_neighbors(neighbors);
        self.scores.clone_from(&self.base_scores);
        let subject = self.terms.query.subject;
        self.terms.neighbor_terms.add_to_scores(subject, self.weights, &mut self.scores);
    }
}
