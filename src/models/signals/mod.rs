//! The signals of the blend and the audience model. To add one, implement [`Signal`] in a new module
//! and list its spec in [`REGISTRY`].

mod activity;
mod affinity;
mod content;
mod ease;
mod interactions;
mod neighbors;
mod popularity;
mod searches;
mod signal;
mod succession;
mod walk;

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use itertools::Itertools;

use self::signal::{
    CustomerScorer, DenseTerm, InteractionScorer, Signal, SignalInputs, SignalSpec, SignalTarget,
    TermValues,
};
pub use self::signal::{ListTerm, SourceScores, SubjectQuery, TermGroup};
use super::context::FitContext;
use super::features::ProductNames;
use super::kernels::add_scaled_values;
use super::neighbors::Neighbor;
use super::regression::{WeightPrior, compute_dot_product};
use super::statistics::{CustomerActivity, InterestWeighting, TimeQuantiles};
use crate::data::{CustomerIndex, ProductIndex, Subject, TrainingSet, TypedIndex};
use crate::util::{Result, Task};

/// All signals, in the order of the weight vectors.
const REGISTRY: &[SignalSpec] = &[
    ease::SPEC,
    succession::SPEC,
    walk::SPEC,
    neighbors::SPEC,
    searches::SPEC,
    content::SPEC,
    activity::SPEC,
    popularity::SPEC,
    interactions::SPEC,
    affinity::SPEC,
];

/// The dense terms that are added to a score first, in this order. Others follow in registry order.
/// `f32` addition is not associative, so reordering changes the last digits of every score.
const SUMMATION_ORDER: [&str; 7] = [
    "breadth match",
    "succession",
    "latest succession",
    "random walk",
    "EASE",
    "day-count EASE",
    "searches",
];

pub const LIST_TERM_COUNT: usize = count_terms(REGISTRY, SignalTarget::Lists);
pub const AUDIENCE_TERM_COUNT: usize = count_terms(REGISTRY, SignalTarget::Audiences);

/// An array with one element per list term.
pub type TermVector<T = f32> = [T; LIST_TERM_COUNT];

const fn count_terms(specs: &[SignalSpec], target: SignalTarget) -> usize {
    match specs {
        [] => 0,
        [first, rest @ ..] => first.count_terms(target) + count_terms(rest, target),
    }
}

pub fn get_list_terms() -> &'static TermVector<ListTerm> {
    static TERMS: LazyLock<TermVector<ListTerm>> = LazyLock::new(|| {
        let terms = REGISTRY.iter().flat_map(|spec| spec.list_terms).copied();
        terms.collect_array().expect("LIST_TERM_COUNT is computed from REGISTRY")
    });
    &TERMS
}

pub fn collect_audience_priors() -> [WeightPrior; AUDIENCE_TERM_COUNT] {
    let priors = REGISTRY.iter().flat_map(|spec| spec.audience_priors).copied();
    priors.collect_array().expect("AUDIENCE_TERM_COUNT is computed from REGISTRY")
}

struct FittedSignal {
    spec: &'static SignalSpec,
    /// The indexes of the signal's terms in the weight vector.
    term_range: Range<usize>,
    signal: Box<dyn Signal>,
}

/// Fits each signal of `inputs.target` that has a nonzero weight.
fn fit_signals(inputs: &SignalInputs, weights: &[f32], task: &Task) -> Result<Vec<FittedSignal>> {
    let (mut signals, mut term_range) = (Vec::new(), 0..0);
    for spec in REGISTRY {
        term_range = term_range.end..term_range.end + spec.count_terms(inputs.target);
        let weights = &weights[term_range.clone()];
        if weights.iter().any(|&weight| weight != 0.0)
            && let Some(signal) = (spec.fit)(inputs, weights, task)?
        {
            signals.push(FittedSignal { spec, term_range: term_range.clone(), signal });
        }
    }
    Ok(signals)
}

fn sum_memory_sizes(signals: &[FittedSignal]) -> usize {
    signals.iter().map(|fitted| fitted.signal.memory_size()).sum()
}

/// The signals of the blend, fitted on one training set.
pub struct ListSignals {
    pub training_set: Arc<TrainingSet>,
    time_quantiles: Arc<TimeQuantiles>,
    signals: Vec<FittedSignal>,
}

impl ListSignals {
    /// Fits the terms with nonzero `weights` in `context`, which is `final_context` or a validation
    /// split of it.
    pub fn fit(
        context: &FitContext,
        final_context: &FitContext,
        weights: &TermVector,
        task: &Task,
    ) -> Result<Self> {
        let inputs = SignalInputs::new(SignalTarget::Lists, context, final_context, task)?;
        Ok(Self {
            signals: fit_signals(&inputs, weights, task)?,
            training_set: context.training_set.clone(),
            time_quantiles: inputs.time_quantiles,
        })
    }

    fn iter_shared_terms(&self) -> impl Iterator<Item = (usize, &[f32])> {
        self.signals.iter().flat_map(|fitted| {
            let terms = fitted.signal.get_shared_terms().iter();
            terms.map(|(index, values)| (fitted.term_range.start + index, &values[..]))
        })
    }

    /// Returns each product's weighted sum of the terms that are equal for all subjects, or negative
    /// infinity for a product outside the catalog.
    pub fn compute_shared_scores(&self, weights: &TermVector) -> Vec<f32> {
        let mut scores = vec![f32::NEG_INFINITY; self.training_set.product_ids().len()];
        self.training_set.catalog.iter().for_each(|&product| scores[product] = 0.0);
        for (term_index, values) in self.iter_shared_terms() {
            add_scaled_values(&mut scores, weights[term_index], values);
        }
        scores
    }

    /// Computes the terms of `subject` that do not depend on neighbors. It skips a signal whose
    /// terms are all expensive and have a weight of 0.
    pub fn score_subject<'a>(
        &'a self,
        subject: &'a Subject,
        weights: &TermVector,
    ) -> SubjectTerms<'a> {
        let time_quantiles = &*self.time_quantiles;
        let weighting = InterestWeighting::TimeDecayed;
        let query = SubjectQuery {
            subject,
            training_set: &self.training_set,
            time_quantiles,
            interests: weighting.compute_interests(&subject.events, time_quantiles).into(),
            activity: CustomerActivity::from_events(&subject.events, time_quantiles),
            neighbors: Default::default(),
        };
        let is_needed = |fitted: &&FittedSignal| {
            let mut terms = fitted.spec.list_terms.iter().zip(&weights[fitted.term_range.clone()]);
            !fitted.spec.uses_neighbors
                && terms.any(|(term, &weight)| !term.is_expensive || weight != 0.0)
        };
        let base_terms = TermSet::from_signals(self.signals.iter().filter(is_needed), &query);
        SubjectTerms { signals: self, query, base_terms, neighbor_terms: TermSet::default() }
    }

    pub fn memory_size(&self) -> usize {
        sum_memory_sizes(&self.signals)
    }
}

/// The subject-specific terms of a subset of the signals, with their indexes in the weight vector.
#[derive(Default)]
pub struct TermSet<'a> {
    dense_terms: Vec<DenseTerm<'a>>,
    interaction_terms: Vec<(Range<usize>, InteractionScorer<'a>)>,
}

impl<'a> TermSet<'a> {
    fn from_signals(
        signals: impl Iterator<Item = &'a FittedSignal>,
        query: &SubjectQuery<'a>,
    ) -> Self {
        let mut set = Self::default();
        for FittedSignal { term_range, signal, .. } in signals {
            for values in signal.score_products(query) {
                match values {
                    TermValues::Dense(mut term) => {
                        term.term_index += term_range.start;
                        set.dense_terms.push(term);
                    }
                    TermValues::Interactions(scorer) => {
                        set.interaction_terms.push((term_range.clone(), scorer));
                    }
                }
            }
        }
        set.dense_terms.sort_by_key(|term| {
            let name = get_list_terms()[term.term_index].name;
            SUMMATION_ORDER.iter().position(|&other| other == name).unwrap_or(usize::MAX)
        });
        set
    }

    /// Adds the weighted terms to `scores`. A score of negative infinity stays unchanged.
    pub fn add_to_scores(&self, subject: &Subject, weights: &TermVector, scores: &mut [f32]) {
        for term in &self.dense_terms {
            term.add_to_scores(weights[term.term_index], scores);
        }
        for (term_range, write_terms) in &self.interaction_terms {
            let (weights, mut values) = (&weights[term_range.clone()], vec![0.0; term_range.len()]);
            for events in subject.events.chunk_by(|a, b| a.product == b.product) {
                let score = &mut scores[events[0].product.as_usize()];
                if score.is_finite() {
                    write_terms(events, &mut values);
                    *score += compute_dot_product(weights, &values);
                }
            }
        }
    }
}

/// The values of all list terms for one subject.
pub struct SubjectTerms<'a> {
    signals: &'a ListSignals,
    pub query: SubjectQuery<'a>,
    pub base_terms: TermSet<'a>,
    pub neighbor_terms: TermSet<'a>,
}

impl SubjectTerms<'_> {
    pub fn set_neighbors(&mut self, neighbors: &[Neighbor<CustomerIndex>]) {
        self.query.neighbors = neighbors.into();
        let signals = self.signals.signals.iter().filter(|fitted| fitted.spec.uses_neighbors);
        self.neighbor_terms = TermSet::from_signals(signals, &self.query);
    }

    pub fn compute_values(&self, product: ProductIndex) -> TermVector {
        let mut values = [0.0; LIST_TERM_COUNT];
        for (term_index, shared_values) in self.signals.iter_shared_terms() {
            values[term_index] = shared_values[product.as_usize()];
        }
        let events = self.query.subject.get_product_events(product);
        for set in [&self.base_terms, &self.neighbor_terms] {
            set.dense_terms
                .iter()
                .for_each(|term| values[term.term_index] = term.get_value(product));
            for (term_range, write_terms) in
                set.interaction_terms.iter().filter(|_| !events.is_empty())
            {
                write_terms(events, &mut values[term_range.clone()]);
            }
        }
        values
    }

    /// Returns the sources of the term at `term_index` for `product`. Shared terms and interaction
    /// terms are counts of the product itself, so they have none.
    pub fn attribute_term(&self, term_index: usize, product: ProductIndex) -> SourceScores {
        let mut terms = self.base_terms.dense_terms.iter().chain(&self.neighbor_terms.dense_terms);
        terms
            .find(|term| term.term_index == term_index)
            .map_or_default(|term| (term.attribute_sources)(product))
    }

    /// Returns the first clause that a signal provides for `group` and `product`.
    pub fn describe_group(&self, group: TermGroup, product: ProductIndex) -> Option<String> {
        let mut signals = self.signals.signals.iter();
        signals.find_map(|fitted| fitted.signal.describe_group(group, &self.query, product))
    }
}

/// The signals of the audience model, fitted on one training set.
pub struct AudienceSignals(Vec<FittedSignal>);

impl AudienceSignals {
    pub fn fit(context: &FitContext, task: &Task) -> Result<Self> {
        let inputs = SignalInputs::new(SignalTarget::Audiences, context, context, task)?;
        let weights = collect_audience_priors().map(|prior| prior.weight as f32);
        fit_signals(&inputs, &weights, task).map(Self)
    }

    pub fn score_product(&self, product: ProductIndex) -> ProductTerms<'_> {
        let scorers = self.0.iter().filter_map(|fitted| {
            Some((fitted.term_range.clone(), fitted.signal.score_customers(product)?))
        });
        ProductTerms(scorers.collect())
    }

    pub fn memory_size(&self) -> usize {
        sum_memory_sizes(&self.0)
    }
}

/// The values of all audience terms for one product.
pub struct ProductTerms<'a>(Vec<(Range<usize>, Box<dyn CustomerScorer + 'a>)>);

impl ProductTerms<'_> {
    pub fn compute_values(&self, customer: CustomerIndex) -> [f32; AUDIENCE_TERM_COUNT] {
        let mut values = [0.0; AUDIENCE_TERM_COUNT];
        for (term_range, scorer) in &self.0 {
            scorer.write_terms(customer, &mut values[term_range.clone()]);
        }
        values
    }

    /// Returns the clauses that the signals provide for the audience member `subject`.
    pub fn describe_member(
        &self,
        subject: &Subject,
        weights: &[f64; AUDIENCE_TERM_COUNT],
        names: &ProductNames,
    ) -> Vec<String> {
        let clauses = self.0.iter().filter_map(|(term_range, scorer)| {
            scorer.describe_member(subject, &weights[term_range.clone()], names)
        });
        clauses.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn term_names_are_unique_and_cover_the_summation_order() {
        let names = get_list_terms().map(|term| term.name);
        assert!(names.iter().all_unique());
        assert!(SUMMATION_ORDER.iter().all(|name| names.contains(name)));
    }
}
