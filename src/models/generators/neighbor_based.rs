//! User-based collaborative filtering: the MFP, MFR and similarity-weighted generators.

use std::sync::{Arc, OnceLock};

use super::spec::{FitDependencies, GeneratorSpec, ReasonTemplate};
use crate::data::{CustomerIndex, Event, ProductIndex, Subject, TrainingSet};
use crate::models::neighbors::Neighbor;
use crate::models::profile::compute_profile;
use crate::models::scoring::{Contributor, Generator, ScoreAccumulator, ScoreContribution, Scorer};

pub const MFP_SPEC: GeneratorSpec = GeneratorSpec {
    title: "MFP",
    score_label: "purchases",
    uses_neighbors: true,
    is_baseline: false,
    is_study_procedure: true,
    reason_template: ReasonTemplate::NeighborPurchases,
    exclusion_reason: "no neighbor bought it",
    fit_dependencies: FitDependencies::TrainingSetOnly,
    parameters: &[],
    fit: |context, _, _| Ok(Box::new(MfpGenerator(context.training_set.clone()))),
};

/// Most frequently purchased (MFP): scores a product by the neighbors' purchase event count.
pub struct MfpGenerator(pub Arc<TrainingSet>);

impl Generator for MfpGenerator {
    fn create_scorer<'a>(&'a self, _: &'a Subject) -> Box<dyn Scorer + 'a> {
        Box::new(self)
    }
}

impl Scorer for &MfpGenerator {
    fn add_neighbor(
        &mut self,
        neighbor: Neighbor<CustomerIndex>,
        accumulator: &mut ScoreAccumulator,
    ) {
        let purchases = self.0.purchases[neighbor.customer].iter();
        accumulator.add_scores(
            Contributor::Neighbor(neighbor),
            purchases.map(|p| (p.product, f64::from(p.event_count))),
        );
    }
}

pub const MFR_SPEC: GeneratorSpec = GeneratorSpec {
    title: "MFR",
    score_label: "interest",
    uses_neighbors: true,
    is_baseline: false,
    is_study_procedure: true,
    reason_template: ReasonTemplate::NeighborInterest,
    exclusion_reason: "no neighbor looked at it",
    fit_dependencies: FitDependencies::TrainingSetOnly,
    parameters: &[],
    fit: |context, _, _| Ok(Box::new(MfrGenerator::new(&context.training_set))),
};

/// A customer's profile as parallel slices. Padding would make a slice of pairs one third larger.
struct SparseProfile {
    products: Box<[ProductIndex]>,
    values: Box<[f64]>,
}

/// Most frequently referred to (MFR): scores a product by the sum of the neighbors' profile values.
struct MfrGenerator {
    training_set: Arc<TrainingSet>,
    /// Initialized lazily, because most customers of a large dataset are never a neighbor.
    profiles: Vec<OnceLock<SparseProfile>>,
}

impl MfrGenerator {
    fn new(training_set: &Arc<TrainingSet>) -> Self {
        let profiles =
            training_set.customer_ids().iter_indexes().map(|_| OnceLock::new()).collect();
        Self { training_set: training_set.clone(), profiles }
    }
}

impl Generator for MfrGenerator {
    fn create_scorer<'a>(&'a self, _: &'a Subject) -> Box<dyn Scorer + 'a> {
        Box::new(self)
    }

    /// Estimates the size in bytes after typical lazy initialization of `profiles`.
    fn memory_size(&self) -> usize {
        let customers = self.training_set.customers.iter();
        let event_count: usize = customers.map(|&c| self.training_set.get_event_capacity(c)).sum();
        size_of_val(&self.profiles[..]) + event_count * size_of::<Event>() / 3
    }
}

impl Scorer for &MfrGenerator {
    fn add_neighbor(
        &mut self,
        neighbor: Neighbor<CustomerIndex>,
        accumulator: &mut ScoreAccumulator,
    ) {
        let SparseProfile { products, values } =
            self.profiles[neighbor.customer].get_or_init(|| {
                let interactions =
                    Subject::from_customer(&self.training_set, neighbor.customer).interactions;
                let mut columns = (
                    Vec::with_capacity(interactions.len()),
                    Vec::with_capacity(interactions.len()),
                );
                columns.extend(compute_profile(&interactions, self.training_set.catalog.len()));
                SparseProfile { products: columns.0.into(), values: columns.1.into() }
            });
        accumulator.add_scores(
            Contributor::Neighbor(neighbor),
            products.iter().copied().zip(values.iter().copied()),
        );
    }
}

pub const WEIGHTED_SPEC: GeneratorSpec = GeneratorSpec {
    title: "Weighted",
    score_label: "score",
    uses_neighbors: true,
    is_baseline: false,
    is_study_procedure: false,
    reason_template: ReasonTemplate::NeighborPurchases,
    exclusion_reason: "no neighbor bought it",
    fit_dependencies: FitDependencies::TrainingSetOnly,
    parameters: &[],
    fit: |context, _, _| Ok(Box::new(WeightedGenerator(context.training_set.clone()))),
};

/// The keyword study's predictor: the similarity-weighted average of the neighbors' mean-centered
/// purchases.
struct WeightedGenerator(Arc<TrainingSet>);

impl Generator for WeightedGenerator {
    fn create_scorer<'a>(&'a self, subject: &'a Subject) -> Box<dyn Scorer + 'a> {
        let subject_purchase_rate =
            subject.iter_purchased_products().count() as f64 / self.0.catalog.len() as f64;
        Box::new(WeightedScorer {
            training_set: &self.0,
            subject_purchase_rate,
            similarity_sum: 0.0,
            weighted_rate_sum: 0.0,
        })
    }
}

/// Running sums for the weighted prediction. A purchase rate is the fraction of the catalog that a
/// customer bought.
struct WeightedScorer<'a> {
    training_set: &'a TrainingSet,
    subject_purchase_rate: f64,
    similarity_sum: f64,
    weighted_rate_sum: f64,
}

impl WeightedScorer<'_> {
    fn compute_weighted_rate(&self, neighbor: Neighbor<CustomerIndex>) -> f64 {
        let purchased_product_count = self.training_set.purchases[neighbor.customer].len();
        neighbor.similarity * purchased_product_count as f64
            / self.training_set.catalog.len() as f64
    }

    #[inline]
    fn center_score(&self, raw_score: f64, weighted_rate_sum: f64) -> f64 {
        if self.similarity_sum > 0.0 {
            (raw_score - weighted_rate_sum) / self.similarity_sum
        } else {
            0.0
        }
    }
}

impl Scorer for WeightedScorer<'_> {
    fn add_neighbor(
        &mut self,
        neighbor: Neighbor<CustomerIndex>,
        accumulator: &mut ScoreAccumulator,
    ) {
        self.similarity_sum += neighbor.similarity;
        self.weighted_rate_sum += self.compute_weighted_rate(neighbor);
        let purchases = self.training_set.purchases[neighbor.customer].iter();
        accumulator.add_scores(
            Contributor::Neighbor(neighbor),
            purchases.map(|p| (p.product, neighbor.similarity)),
        );
    }

    #[inline]
    fn compute_score(
        &self,
        _: ProductIndex,
        raw_score: f64,
        contributions: Option<&mut Vec<ScoreContribution>>,
    ) -> f64 {
        if let Some(contributions) = contributions {
            for contribution in contributions.iter_mut() {
                if let Contributor::Neighbor(neighbor) = contribution.contributor {
                    contribution.value =
                        self.center_score(contribution.value, self.compute_weighted_rate(neighbor));
                }
            }
            contributions.push(ScoreContribution {
                contributor: Contributor::Term("base, same for all products"),
                value: self.subject_purchase_rate,
            });
        }
        self.subject_purchase_rate + self.center_score(raw_score, self.weighted_rate_sum)
    }
}
