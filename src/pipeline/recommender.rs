//! A fitted recommender: list generation for one or many subjects, warnings, and sensitivity to the
//! neighbor count.

use std::fmt;
use std::sync::Arc;

use rayon::prelude::*;

use super::engine::FittedSplit;
use crate::data::{CustomerIndex, DataSplit, ProductIndex, Subject, TrainingSet};
use crate::models::candidate_filter::CandidateFilter;
use crate::models::generators::get_spec;
use crate::models::neighbors::{Neighbor, NeighborSearch, NeighborSearchResult};
use crate::models::ranking::{Ranker, RankingRules};
use crate::models::scoring::{Generator, ScoreAccumulator};
use crate::models::{RankedItem, RecommenderConfig};
use crate::util::timings::PipelineStage;
use crate::util::{Note, Result, Task, Topic};

/// The maximum number of neighbors and list items held in memory per batch of customers.
const MAX_BATCH_ROWS: usize = 2_000_000;

#[derive(Clone)]
pub struct FittedRecommender {
    pub fitted_split: FittedSplit,
    pub config: RecommenderConfig,
    /// `None` if the generator uses no neighbors.
    pub neighbor_search: Option<Arc<NeighborSearch>>,
    pub(crate) generator: Arc<Box<dyn Generator>>,
    pub(crate) candidate_filter: Option<Arc<CandidateFilter>>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Recommendation {
    pub subject: Subject,
    pub neighborhood: NeighborSearchResult,
    /// The neighbors that follow the k nearest. They do not affect `list`.
    pub extra_neighbors: Vec<Neighbor<CustomerIndex>>,
    pub list: Vec<RankedItem>,
}

/// Selects the optional parts of a [`Recommendation`].
#[derive(Debug, Clone, Copy)]
pub struct RecommendationScope {
    pub extra_neighbor_count: usize,
    pub includes_list: bool,
}

impl FittedRecommender {
    pub fn get_training_set(&self) -> &TrainingSet {
        &self.fitted_split.training_set
    }

    pub fn get_data_split(&self) -> &DataSplit {
        &self.fitted_split.data_split
    }

    /// Returns the notes of the candidate filter and of the generator's fit.
    pub fn collect_notes(&self) -> Vec<Note> {
        let filter_notes = self
            .candidate_filter
            .iter()
            .flat_map(|candidate_filter| candidate_filter.notes.iter().cloned());
        filter_notes.chain(Topic::Fit.create_notes(self.generator.get_notes())).collect()
    }

    /// Allocates the scratch accumulator for [`Self::start_ranking`].
    pub fn create_accumulator(&self) -> ScoreAccumulator {
        ScoreAccumulator::new(self.get_training_set().product_ids().len())
    }

    /// Starts a ranking for `subject`. The caller then adds the neighbors.
    pub fn start_ranking<'a>(
        &'a self,
        subject: &'a Subject,
        accumulator: &'a mut ScoreAccumulator,
    ) -> Ranker<'a> {
        self.start_traced_ranking(subject, self.config.list_length, &[], accumulator)
    }

    /// Starts a ranking of the `top_k` best products that records the score contributions of
    /// `traced_products`.
    pub(crate) fn start_traced_ranking<'a>(
        &'a self,
        subject: &'a Subject,
        top_k: usize,
        traced_products: &[ProductIndex],
        accumulator: &'a mut ScoreAccumulator,
    ) -> Ranker<'a> {
        let (allow_repeats, popularity_fallback) = (
            self.config.allow_repeats,
            self.config.popularity_fallback && self.config.generator.can_use_popularity_fallback(),
        );
        let rules = RankingRules {
            training_set: self.get_training_set(),
            allow_repeats,
            popularity_fallback,
            candidate_filter: self.candidate_filter.as_ref(),
        };
        Ranker::new(rules, &**self.generator, subject, top_k, traced_products, accumulator)
    }

    pub fn rank_products(
        &self,
        subject: &Subject,
        neighbors: &[Neighbor<CustomerIndex>],
        accumulator: &mut ScoreAccumulator,
    ) -> Vec<RankedItem> {
        let mut ranking = self.start_ranking(subject, accumulator);
        ranking.add_neighbors(neighbors);
        ranking.build_list(self.config.list_length)
    }

    /// Computes the recommendation for `subject` on the calling thread.
    pub fn compute_recommendation(&self, subject: Subject, task: &Task) -> Result<Recommendation> {
        let scope = RecommendationScope { extra_neighbor_count: 0, includes_list: true };
        self.recommend_with_scope(subject, scope, task)
    }

    pub fn recommend_with_scope(
        &self,
        subject: Subject,
        scope: RecommendationScope,
        task: &Task,
    ) -> Result<Recommendation> {
        let (timings, k) = (self.fitted_split.timings(), self.config.neighbor_count);
        let mut neighborhood = timings.measure_stage(PipelineStage::Neighbors, || {
            self.find_neighbors(&subject, k.saturating_add(scope.extra_neighbor_count), task)
        })?;
        let extra_neighbors = neighborhood.neighbors.split_off(k.min(neighborhood.neighbors.len()));
        let list = match scope.includes_list {
            true => timings.measure_stage(PipelineStage::Generate, || {
                self.rank_products(
                    &subject,
                    &neighborhood.neighbors,
                    &mut self.create_accumulator(),
                )
            }),
            false => Vec::new(),
        };
        Ok(Recommendation { subject, neighborhood, extra_neighbors, list })
    }

    /// Finds the `k` nearest neighbors of `subject`, or none if the generator uses no neighbors.
    fn find_neighbors(
        &self,
        subject: &Subject,
        k: usize,
        task: &Task,
    ) -> Result<NeighborSearchResult> {
        match &self.neighbor_search {
            Some(search) => search.find_neighbors(subject, k, task),
            None => Ok(NeighborSearchResult::default()),
        }
    }

    /// Computes recommendations for `customers` in parallel, and passes each batch to `on_batch` in
    /// input order.
    pub fn recommend_in_batches(
        &self,
        customers: &[CustomerIndex],
        task: &Task,
        mut on_batch: impl FnMut(Vec<Recommendation>) -> Result<()>,
    ) -> Result<()> {
        task.begin_stage("Making lists", customers.len() as u64);
        let mut batches = customers.chunks(self.compute_batch_size());
        batches.try_for_each(|batch| on_batch(self.recommend_batch(batch, task)?))
    }

    pub fn compute_batch_size(&self) -> usize {
        self.fitted_split.compute_batch_size(self.config.neighbor_count, self.config.list_length)
    }

    /// Computes recommendations for a `batch` of at most [`Self::compute_batch_size`] customers, and
    /// advances `task` by its length.
    pub fn recommend_batch(
        &self,
        batch: &[CustomerIndex],
        task: &Task,
    ) -> Result<Vec<Recommendation>> {
        let (subjects, neighborhoods) = self.fitted_split.find_neighborhoods(
            self.neighbor_search.as_deref(),
            batch,
            self.config.neighbor_count,
            task,
        )?;
        let recommendations =
            self.fitted_split.timings().measure_stage(PipelineStage::Generate, || {
                let build_recommendation =
                    |accumulator: &mut ScoreAccumulator,
                     (subject, neighborhood): (Subject, NeighborSearchResult)| {
                        let list =
                            self.rank_products(&subject, &neighborhood.neighbors, accumulator);
                        Recommendation { subject, neighborhood, extra_neighbors: Vec::new(), list }
                    };
                subjects
                    .into_par_iter()
                    .zip(neighborhoods)
                    .map_init(|| self.create_accumulator(), build_recommendation)
                    .collect()
            });
        task.advance_progress(batch.len() as u64).map(|()| recommendations)
    }
}

impl FittedSplit {
    /// Fits the models that `config` requires. The neighbor search is built only if the generator
    /// uses neighbors.
    pub fn fit_recommender(
        &self,
        config: &RecommenderConfig,
        task: &Task,
    ) -> Result<FittedRecommender> {
        let candidate_filter = self.get_candidate_filter(&config.filter, task)?;
        let generator = self.get_generator(config, task)?;
        let uses_neighbors = get_spec(config.generator).uses_neighbors;
        let search = uses_neighbors
            .then(|| NeighborSearch::get_or_fit(self, config.search, task))
            .transpose()?;
        Ok(FittedRecommender {
            fitted_split: self.clone(),
            config: config.clone(),
            neighbor_search: search,
            generator,
            candidate_filter,
        })
    }

    /// Returns the number of customers per batch, given `k` neighbors and `list_length` results per
    /// customer.
    pub fn compute_batch_size(&self, k: usize, list_length: usize) -> usize {
        let rows_per_customer =
            k.min(self.training_set.customers.len()) + list_length.min(MAX_BATCH_ROWS);
        (MAX_BATCH_ROWS / rows_per_customer.max(1)).clamp(16, 8192)
    }

    /// Returns the subject and the `k` nearest neighbors of each of `customers`. The neighborhoods
    /// are empty if `search` is `None`.
    pub fn find_neighborhoods(
        &self,
        search: Option<&NeighborSearch>,
        customers: &[CustomerIndex],
        k: usize,
        task: &Task,
    ) -> Result<(Vec<Subject>, Vec<NeighborSearchResult>)> {
        self.timings().measure_stage(PipelineStage::Neighbors, || {
            let subjects: Vec<_> = customers
                .par_iter()
                .map(|&c| Subject::from_customer(&self.training_set, c))
                .collect();
            let neighborhoods = match search {
                Some(search) => search.find_all_neighbors(&subjects, k, task)?,
                None => vec![NeighborSearchResult::default(); subjects.len()],
            };
            Ok((subjects, neighborhoods))
        })
    }
}

/// A warning about one subject's neighborhood or recommendation list.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RecommendationWarning {
    /// The subject lacks the input that the similarity measure requires.
    UndefinedSimilarity(&'static str),
    NoSimilarCustomers,
    SearchedAllClusters,
    NoPurchases,
    KeywordSimilaritySuggested,
    ListShortenedByFilter,
}

impl RecommendationWarning {
    pub fn from_neighborhood(
        search: &NeighborSearch,
        neighborhood: &NeighborSearchResult,
    ) -> Option<Self> {
        match neighborhood {
            NeighborSearchResult { is_undefined: true, .. } => {
                Some(Self::UndefinedSimilarity(search.similarity.get_undefined_reason()))
            }
            NeighborSearchResult { neighbors, .. } if neighbors.is_empty() => {
                Some(Self::NoSimilarCustomers)
            }
            NeighborSearchResult { used_full_pool, .. } => {
                used_full_pool.then_some(Self::SearchedAllClusters)
            }
        }
    }
}

impl fmt::Display for RecommendationWarning {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::UndefinedSimilarity(requirement) => write!(f, "No neighbors: the customer {requirement}."),
            Self::NoSimilarCustomers => f.write_str("No neighbors: nobody within reach has a similarity above zero."),
            Self::SearchedAllClusters => f.write_str(
                "Neighbors come from all clusters, since the customer has no other buyer in its own, or has only searched.",
            ),
            Self::NoPurchases => f.write_str(
                "Nothing was bought, so every posterior is 0 and the neighbors' purchases set the order.",
            ),
            Self::ListShortenedByFilter => f.write_str("The list is short, since the rules leave no more products."),
            Self::KeywordSimilaritySuggested => f.write_str(
                "Most of the list is best sellers, and the customer has searches: try keyword similarity.",
            ),
        }
    }
}

impl FittedRecommender {
    pub fn collect_warnings(
        &self,
        recommendation: &Recommendation,
    ) -> impl Iterator<Item = RecommendationWarning> + use<> {
        let Recommendation { subject, neighborhood, list, .. } = recommendation;
        let neighbor_warning = self
            .neighbor_search
            .as_ref()
            .and_then(|search| RecommendationWarning::from_neighborhood(search, neighborhood));
        let scored_count = list.iter().filter(|item| item.score.is_some()).count();
        let has_no_purchases = get_spec(self.config.generator).is_ranked_by_posterior()
            && scored_count > 0
            && subject.iter_purchased_products().next().is_none();
        let should_suggest_keywords = self.neighbor_search.is_some()
            && !self.config.search.similarity.uses_keywords()
            && scored_count * 2 < list.len().max(1)
            && subject.iter_searches(self.get_training_set()).next().is_some();
        let is_short = self.candidate_filter.is_some()
            && self.config.popularity_fallback
            && self.config.generator.can_use_popularity_fallback()
            && list.len() < self.config.list_length;
        let conditional_warnings = [
            (has_no_purchases, RecommendationWarning::NoPurchases),
            (should_suggest_keywords, RecommendationWarning::KeywordSimilaritySuggested),
            (is_short, RecommendationWarning::ListShortenedByFilter),
        ];
        neighbor_warning.into_iter().chain(
            conditional_warnings
                .into_iter()
                .filter_map(|(is_applicable, warning)| is_applicable.then_some(warning)),
        )
    }
}

/// The maximum number of neighbors that [`FittedRecommender::find_next_list_change`] adds to the
/// configured count.
const MAX_ADDITIONAL_NEIGHBORS: usize = 2000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum NextListChange {
    AtNeighborCount(usize),
    /// The list is unchanged up to this neighbor count, which is the search limit.
    UnchangedUpToLimit(usize),
    /// The subject has only this many neighbors, and the list is unchanged with all of them.
    UnchangedWithAllNeighbors(usize),
}

impl FittedRecommender {
    /// Finds the smallest neighbor count above the configured one that changes the products or the
    /// order of the list for `subject`.
    pub fn find_next_list_change(&self, subject: &Subject, task: &Task) -> Result<NextListChange> {
        let (k, list_length) = (self.config.neighbor_count, self.config.list_length);
        let max_k = k.saturating_add(MAX_ADDITIONAL_NEIGHBORS);
        let neighborhood = self.find_neighbors(subject, max_k, task)?;
        let mut accumulator = self.create_accumulator();
        let mut ranking = self.start_ranking(subject, &mut accumulator);
        let mut rank_with_k = |k| {
            ranking.add_neighbors(neighborhood.get_nearest_neighbors(k));
            ranking
                .build_list(list_length)
                .into_iter()
                .map(|RankedItem { product, .. }| product)
                .collect::<Vec<_>>()
        };
        let (current_products, available_count) = (rank_with_k(k), neighborhood.neighbors.len());
        for next_k in (k..=available_count).skip(1) {
            task.check_cancelled()?;
            if rank_with_k(next_k) != current_products {
                return Ok(NextListChange::AtNeighborCount(next_k));
            }
        }
        Ok(if available_count < max_k {
            NextListChange::UnchangedWithAllNeighbors(available_count)
        } else {
            NextListChange::UnchangedUpToLimit(max_k)
        })
    }
}
