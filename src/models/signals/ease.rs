//! EASE restricted to the most popular products. These co-occur with nearly all others, so only a
//! regression separates their effects. For the remaining products, co-occurrence counts are equally
//! accurate.

use std::cmp::Reverse;
use std::rc::Rc;

use itertools::Itertools;

use super::signal::{
    DenseTerm, ListTerm, Signal, SignalInputs, SignalSpec, SubjectQuery, TermGroup, TermValues,
    collect_product_sources,
};
use crate::data::{Event, ProductIndex, TrainingSet, TypedIndex};
use crate::models::ease_solver::{BlockProductIndex, DenseEaseWeights, compute_ridge_penalty};
use crate::models::regression::WeightPrior;
use crate::models::statistics::{InterestWeighting, build_rows_in_parallel};
use crate::util::{Result, Task};

const MAX_EASE_PRODUCT_COUNT: usize = 1024;

/// Each of [`WEIGHTINGS`] has two terms: the normalized scores, and the raw scores, which unlike
/// those of other signals have a meaningful absolute scale.
const TERMS: [ListTerm; 4] = [
    ListTerm::new("EASE", TermGroup::Products, WeightPrior::new_non_negative(1.0)),
    ListTerm::new("raw EASE", TermGroup::Products, WeightPrior::new_non_negative(1.5)),
    ListTerm::new("day-count EASE", TermGroup::Products, WeightPrior::new_non_negative(0.5)),
    ListTerm::new("raw day-count EASE", TermGroup::Products, WeightPrior::new_non_negative(0.5)),
];
const WEIGHTINGS: [InterestWeighting; 2] = [InterestWeighting::Binary, InterestWeighting::DayCount];

pub const SPEC: SignalSpec = SignalSpec::new::<EaseSignal>(&TERMS, &[]);

struct EaseSignal {
    /// The fitted weights, each with its index in [`WEIGHTINGS`].
    models: Vec<(usize, DenseEaseWeights)>,
}

impl Signal for EaseSignal {
    fn fit(inputs: &SignalInputs, weights: &[f32], task: &Task) -> Result<Option<Self>> {
        // Without frequent repurchases, day counts are redundant with binary interests.
        let model_count =
            if has_frequent_repurchases(&inputs.final_context.training_set) { 2 } else { 1 };
        let indexes = (0..model_count).filter(|index| weights[2 * index..][..2] != [0.0; 2]);
        let models =
            indexes.map(|index| Ok((index, fit_weights(inputs, WEIGHTINGS[index], task)?)));
        Ok(Some(Self { models: models.collect::<Result<_>>()? }))
    }

    fn score_products<'a>(&'a self, query: &SubjectQuery<'a>) -> Vec<TermValues<'a>> {
        let (events, mut terms) = (&query.subject.events, Vec::new());
        for (index, weights) in self.models.iter().filter(|_| !events.is_empty()) {
            let interests: Rc<[_]> =
                WEIGHTINGS[*index].compute_interests(events, query.time_quantiles).into();
            let scores = query.build_scores(|scores| {
                weights
                    .compute_scores(&interests)
                    .for_each(|(product, score)| scores[product.as_usize()] = score);
            });
            let attribute_sources = move |product| {
                collect_product_sources(interests.iter().filter_map(|&(source, interest)| {
                    Some((source, interest * weights.get_weight(source, product)?))
                }))
            };
            terms.push(
                DenseTerm::new_normalized(2 * index, scores.clone(), attribute_sources.clone())
                    .into(),
            );
            terms.push(DenseTerm::new_linear(2 * index + 1, scores, attribute_sources).into());
        }
        terms
    }

    fn memory_size(&self) -> usize {
        self.models.iter().map(|(_, weights)| weights.memory_size()).sum()
    }
}

fn fit_weights(
    inputs: &SignalInputs,
    weighting: InterestWeighting,
    task: &Task,
) -> Result<DenseEaseWeights> {
    let SignalInputs { training_set, time_quantiles, popularity, .. } = inputs;
    let get_popularity_key = |product: &ProductIndex| {
        Reverse(popularity[product.as_usize()].log_customer_count.to_bits())
    };
    let ranked_products = training_set.catalog.iter().copied().sorted_by_key(get_popularity_key);
    let products = ranked_products.take(MAX_EASE_PRODUCT_COUNT).sorted().collect_vec();
    let mut block_indices = vec![None; popularity.len()];
    products
        .iter()
        .enumerate()
        .for_each(|(index, &p)| block_indices[p] = Some(BlockProductIndex::from_usize(index)));
    let fill_row = |events: &mut Vec<Event>, customer, row: &mut Vec<_>| {
        events.clear();
        events.extend(
            training_set
                .iter_events(customer)
                .filter(|event| block_indices[event.product].is_some()),
        );
        let interests = weighting.compute_interests(events, time_quantiles).into_iter();
        row.extend(interests.filter_map(|(product, value)| Some((block_indices[product]?, value))));
    };
    let customer_count = training_set.customer_ids().len();
    task.begin_stage("Fitting EASE", (customer_count + products.len()) as u64);
    let interests = build_rows_in_parallel(customer_count, task, Vec::new, fill_row)?;
    let mut squared_norms = vec![0.0; products.len()];
    for &(block_index, value) in interests.values() {
        squared_norms[block_index] += f64::from(value * value);
    }
    let penalty = compute_ridge_penalty(squared_norms.into_iter());
    DenseEaseWeights::fit(products, &interests, penalty, task)
}

/// Returns whether the mean purchase count per (customer, product) pair is at least 2.
fn has_frequent_repurchases(training_set: &TrainingSet) -> bool {
    let purchases = training_set.purchases.values();
    purchases.iter().map(|purchase| purchase.event_count as usize).sum::<usize>()
        >= 2 * purchases.len()
}
