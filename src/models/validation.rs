//! Hyperparameter selection on a validation split nested in the training set.

use std::fmt;

use rayon::prelude::*;

use super::FitContext;
use super::ranking::{DEFAULT_LIST_LENGTH, Ranker, RankingRules};
use super::scoring::{Generator, ScoreAccumulator};
use crate::data::{CustomerIndex, DataSplit, ProductIndex, RelevanceCriterion, Subject};
use crate::util::error::ignore_unsupported;
use crate::util::text::{format_count, format_decimal};
use crate::util::{Result, Task};

/// A sample size that is sufficient to compare the few hyperparameter candidates of a generator.
const MAX_VALIDATION_CUSTOMER_COUNT: usize = 5000;

/// Returns the value in `candidates` with the highest validation F1, the first one in a tie. Returns
/// `None` if the training set is too small to split, or if every F1 is 0.
pub fn select_hyperparameter<C: Copy, G: Generator>(
    context: &FitContext,
    candidates: &[C],
    allow_repeats: bool,
    task: &Task,
    build_generator: impl Fn(&FitContext, C) -> Result<G>,
) -> Result<Option<C>> {
    let Some(validation) = ignore_unsupported(context.split_validation(task))? else {
        return Ok(None);
    };
    let (mut best_candidate, mut best_f1) = (None, 0.0);
    for &candidate in candidates {
        let generator = build_generator(&validation.context, candidate)?;
        let f1 = compute_mean_f1(&validation.data_split, &generator, allow_repeats, task)?;
        if f1 > best_f1 {
            (best_candidate, best_f1) = (Some(candidate), f1);
        }
    }
    Ok(best_candidate)
}

/// Returns the mean F1 of `generator`, which must not use neighbors, at the default list length.
fn compute_mean_f1(
    data_split: &DataSplit,
    generator: &dyn Generator,
    allow_repeats: bool,
    task: &Task,
) -> Result<f64> {
    let customers =
        sample_returning_customers(data_split, allow_repeats, MAX_VALIDATION_CUSTOMER_COUNT);
    task.begin_stage("Validating", customers.len() as u64);
    let rules = RankingRules {
        training_set: data_split,
        allow_repeats,
        popularity_fallback: true,
        candidate_filter: None,
    };
    let scores = customers.par_iter().map_init(
        || ScoreAccumulator::new(data_split.product_ids().len()),
        |accumulator, (customer, relevant_products)| {
            let subject = Subject::from_customer(data_split, *customer);
            let list =
                Ranker::new(rules, generator, &subject, DEFAULT_LIST_LENGTH, &[], accumulator)
                    .build_list(DEFAULT_LIST_LENGTH);
            let hits = list.iter().filter(|item| relevant_products.contains(&item.product));
            task.advance_progress(1)?;
            Ok(compute_f1(hits.count(), DEFAULT_LIST_LENGTH, relevant_products.len()))
        },
    );
    let scores: Vec<f64> = scores.collect::<Result<_>>()?;
    Ok(scores.iter().sum::<f64>() / scores.len().max(1) as f64)
}

/// Returns the harmonic mean of a list's precision and recall.
pub fn compute_f1(hit_count: usize, list_length: usize, relevant_count: usize) -> f64 {
    2.0 * hit_count as f64 / (list_length + relevant_count) as f64
}

/// Returns a systematic sample of up to `max_count` customers with a test purchase, each with their
/// relevant products.
pub fn sample_returning_customers(
    data_split: &DataSplit,
    allow_repeats: bool,
    max_count: usize,
) -> Vec<(CustomerIndex, Vec<ProductIndex>)> {
    let labeled_customers = data_split.customers.iter().map(|&c| {
        (c, data_split.find_relevant_products(c, RelevanceCriterion::Purchases, allow_repeats))
    });
    let returning_customers: Vec<_> =
        labeled_customers.filter(|(_, relevant_products)| !relevant_products.is_empty()).collect();
    let customer_count = returning_customers.len();
    let sample = returning_customers
        .into_iter()
        .enumerate()
        .filter(|(index, _)| index * max_count % customer_count < max_count);
    sample.map(|(_, customer)| customer).collect()
}

/// The length of the window after a cutoff, which is the period that a predicted probability refers
/// to.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum PredictionHorizon {
    Days(f64),
    /// A holdout split has no time window.
    Unknown,
}

impl PredictionHorizon {
    pub fn from_data_split(data_split: &DataSplit) -> Self {
        let window =
            data_split.boundary.get_cutoff().zip(data_split.dataset().compute_time_range());
        window.map_or(Self::Unknown, |(cutoff, (_, end))| Self::Days(end.count_days_since(cutoff)))
    }
}

impl fmt::Display for PredictionHorizon {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Days(days @ 1.5..) => {
                write!(f, "within about {}", format_count(days.round() as usize, "day"))
            }
            Self::Days(days) => {
                write!(
                    f,
                    "within about {} hours",
                    format_decimal((days * 240.0).ceil().max(1.0) / 10.0)
                )
            }
            Self::Unknown => f.write_str("while history grows by a quarter"),
        }
    }
}
