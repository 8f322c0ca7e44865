//! The jobs that evaluate both sides of the comparison and search for their differences.

use itertools::Itertools;

use crate::data::{CustomerIndex, RelevanceCriterion};
use crate::evaluation::metrics::Metric;
use crate::evaluation::paired_comparison::{PairedComparison, find_first_disagreement};
use crate::evaluation::{SamplingRound, TestSet};
use crate::models::RecommenderConfig;
use crate::pipeline::{FittedRecommender, NextListChange};
use crate::tui::jobs::{RecommendationQuery, SplitHandle};
use crate::tui::scheduling::{Job, SampledJob};
use crate::util::{Result, Task};

/// The split and recommender config of each side, as `[pinned, current]`.
#[derive(Clone, PartialEq)]
pub struct SideConfigs(pub [(SplitHandle, RecommenderConfig); 2]);

impl SideConfigs {
    fn fit_recommenders(&self, task: &Task) -> Result<[FittedRecommender; 2]> {
        let fit_recommender = |(split_handle, config): &(SplitHandle, RecommenderConfig)| {
            split_handle.get_fitted_split(task)?.fit_recommender(config, task)
        };
        Ok([fit_recommender(&self.0[0])?, fit_recommender(&self.0[1])?])
    }
}

/// Evaluates both sides on the same customers.
#[derive(Clone, PartialEq)]
pub struct PairedEvaluationJob {
    pub sides: SideConfigs,
    pub relevance_criterion: RelevanceCriterion,
    pub metric: Metric,
}

impl SampledJob for PairedEvaluationJob {
    type Output = PairedComparison;

    fn run(&self, round: SamplingRound, task: &Task) -> Result<PairedComparison> {
        let [pinned, current] = self.sides.fit_recommenders(task)?;
        let test_set = TestSet::get_or_build(
            &current.fitted_split,
            self.relevance_criterion,
            current.config.allow_repeats,
            task,
        )?;
        let sample_size = round.compute_sample_size(test_set.customers.len());
        PairedComparison::run(
            [&pinned, &current],
            (self.relevance_criterion, self.metric),
            sample_size,
            task,
        )
    }

    fn is_final(comparison: &PairedComparison) -> bool {
        comparison.comparisons.len() == comparison.common_customer_count
    }
}

/// A user-initiated search for the next k or customer that changes a list, starting from
/// `initial_query`.
#[derive(Clone, PartialEq)]
pub struct DifferenceSearchJob {
    pub initial_query: RecommendationQuery,
    pub target: DifferenceSearchTarget,
}

#[derive(Clone, PartialEq)]
pub enum DifferenceSearchTarget {
    ListChange,
    Disagreement(Box<SideConfigs>),
}

#[derive(Clone, Copy)]
pub enum DifferenceSearchResult {
    ListChange(NextListChange),
    Disagreement(Option<CustomerIndex>),
}

impl Job for DifferenceSearchJob {
    type Output = DifferenceSearchResult;
    const MAX_CACHED_RESULTS: usize = 0;

    fn run(&self, task: &Task) -> Result<DifferenceSearchResult> {
        let RecommendationQuery { split_handle, config, subject_spec, .. } = &self.initial_query;
        match &self.target {
            DifferenceSearchTarget::ListChange => {
                let recommender =
                    split_handle.get_fitted_split(task)?.fit_recommender(config, task)?;
                let subject = subject_spec.to_subject(recommender.get_training_set());
                recommender
                    .find_next_list_change(&subject, task)
                    .map(DifferenceSearchResult::ListChange)
            }
            DifferenceSearchTarget::Disagreement(sides) => {
                let recommenders = sides.fit_recommenders(task)?;
                let customers = &recommenders[1].get_training_set().customers;
                let (preceding, following) = customers
                    .split_at(customers.partition_point(|&c| Some(c) < subject_spec.customer));
                let candidates = following
                    .iter()
                    .chain(preceding)
                    .copied()
                    .filter(|&c| Some(c) != subject_spec.customer);
                find_first_disagreement(recommenders.each_ref(), &candidates.collect_vec(), task)
                    .map(DifferenceSearchResult::Disagreement)
            }
        }
    }
}
