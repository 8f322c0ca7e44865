//! The interface that generators implement: they add candidate scores to a sparse accumulator, and
//! attribute each score to its contributors.

use std::sync::Arc;

use super::bayes::BayesModel;
use super::features::ProductNames;
use super::score::{RankedItem, TopKSelector};
use crate::data::{CustomerIndex, ProductIndex, Subject};
use crate::models::FixedPointScore;
use crate::models::candidate_filter::CandidateFilter;
use crate::models::neighbors::Neighbor;

/// Sentinel in `candidate_indices` for a product that has received no score.
const UNSEEN: u32 = u32::MAX;
/// Sentinel in `candidate_indices` for a product that is excluded for the current subject.
const EXCLUDED: u32 = u32::MAX - 1;

/// The entity to which a score contribution is attributed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Contributor {
    Neighbor(Neighbor<CustomerIndex>),
    /// A product that the subject interacted with.
    Product(ProductIndex),
    /// A named term that is not tied to a neighbor or a product.
    Term(&'static str),
}

/// One contributor's additive part of a score. It is recorded per neighbor for every listed product,
/// so it holds no strings; an explanation resolves it to a [`Part`](crate::Part).
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ScoreContribution {
    pub contributor: Contributor,
    pub value: f64,
}

impl ScoreContribution {
    pub fn sum_values(contributions: &[Self]) -> f64 {
        contributions.iter().fold(0.0, |sum, contribution| sum + contribution.value)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct ScoredCandidate {
    pub product: ProductIndex,
    pub raw_score: f64,
    pub score: f64,
}

/// A per-thread sparse score accumulator, reused across subjects.
pub struct ScoreAccumulator {
    /// Each product's index in `candidates`, or `UNSEEN` or `EXCLUDED`.
    candidate_indices: Vec<u32>,
    pub(crate) candidates: Vec<ScoredCandidate>,
    excluded_products: Vec<ProductIndex>,
    candidate_filter: Option<Arc<CandidateFilter>>,
    /// The products whose contributions are recorded for explanations, sorted by id.
    tracked_products: Vec<(ProductIndex, Vec<ScoreContribution>)>,
    /// Indexed by product. Allocated when the first product is tracked.
    is_tracked: Vec<bool>,
}

impl ScoreAccumulator {
    pub fn new(product_count: usize) -> Self {
        Self {
            candidate_indices: vec![UNSEEN; product_count],
            candidates: Vec::new(),
            excluded_products: Vec::new(),
            candidate_filter: None,
            tracked_products: Vec::new(),
            is_tracked: Vec::new(),
        }
    }

    pub(crate) fn reset_state(
        &mut self,
        excluded_products: impl Iterator<Item = ProductIndex>,
        candidate_filter: Option<&Arc<CandidateFilter>>,
        tracked_products: &[ProductIndex],
    ) {
        for product in
            self.candidates.drain(..).map(|c| c.product).chain(self.excluded_products.drain(..))
        {
            self.candidate_indices[product] = UNSEEN;
        }
        self.excluded_products.extend(excluded_products);
        self.excluded_products
            .iter()
            .for_each(|&product| self.candidate_indices[product] = EXCLUDED);
        self.candidate_filter = candidate_filter.cloned();
        self.tracked_products.drain(..).for_each(|(product, _)| self.is_tracked[product] = false);
        for &product in tracked_products {
            self.is_tracked.resize(self.candidate_indices.len(), false);
            self.is_tracked[product] = true;
            self.tracked_products.push((product, Vec::new()));
        }
        self.tracked_products.sort_unstable_by_key(|&(product, _)| product);
    }

    /// Adds `scores` to the raw scores, and inserts each eligible product as a candidate.
    #[inline]
    pub fn add_scores(
        &mut self,
        contributor: Contributor,
        scores: impl Iterator<Item = (ProductIndex, f64)> + Clone,
    ) {
        self.record_contributions(contributor, scores.clone());
        self.accumulate_scores(scores);
    }

    /// Appends a contribution from `contributor` to every tracked product, with value 0 if the
    /// product is not in `scores`.
    #[inline]
    fn record_contributions(
        &mut self,
        contributor: Contributor,
        scores: impl Iterator<Item = (ProductIndex, f64)>,
    ) {
        if self.tracked_products.is_empty() {
            return;
        }
        self.tracked_products.iter_mut().for_each(|(_, contributions)| {
            contributions.push(ScoreContribution { contributor, value: 0.0 })
        });
        for (product, score) in scores {
            if self.is_tracked[product]
                && let Some(contribution) = self
                    .get_contributions_mut(product)
                    .and_then(|contributions| contributions.last_mut())
            {
                contribution.value += score;
            }
        }
    }

    pub(crate) fn get_contributions_mut(
        &mut self,
        product: ProductIndex,
    ) -> Option<&mut Vec<ScoreContribution>> {
        let index =
            self.tracked_products.binary_search_by_key(&product, |&(product, _)| product).ok()?;
        Some(&mut self.tracked_products[index].1)
    }

    #[inline]
    fn accumulate_scores(&mut self, scores: impl Iterator<Item = (ProductIndex, f64)>) {
        for (product, score) in scores {
            match self.candidate_indices[product] {
                EXCLUDED => {}
                UNSEEN if !self.is_eligible(product) => {}
                UNSEEN => {
                    self.candidate_indices[product] = self.candidates.len() as u32;
                    self.candidates.push(ScoredCandidate { product, raw_score: score, score: 0.0 });
                }
                candidate_index => self.candidates[candidate_index as usize].raw_score += score,
            }
        }
    }

    /// Like [`Self::add_scores`] for a sole `contributor`, but skips scores that are below
    /// `min_score` or cannot reach the `top_k`.
    pub fn add_top_scores(
        &mut self,
        contributor: Contributor,
        top_k: usize,
        min_score: f64,
        scores: impl Iterator<Item = (ProductIndex, f64)> + Clone,
    ) {
        self.record_contributions(contributor, scores.clone());
        let mut selector = TopKSelector::new(top_k, min_score, FixedPointScore::TIE_MARGIN);
        scores.for_each(|(product, score)| {
            selector.push_if_eligible(product, score, || {
                self.is_unseen(product) && self.is_eligible(product)
            });
        });
        self.accumulate_scores(selector.into_entries().into_iter());
    }

    /// Returns whether `product` is not excluded for this subject and passes the candidate filter.
    #[inline]
    pub(crate) fn is_eligible(&self, product: ProductIndex) -> bool {
        self.candidate_indices[product] != EXCLUDED
            && self
                .candidate_filter
                .as_ref()
                .is_none_or(|candidate_filter| candidate_filter.is_allowed(product))
    }

    pub fn len(&self) -> usize {
        self.candidates.len()
    }

    /// Returns whether `product` is neither a candidate nor excluded.
    pub(crate) fn is_unseen(&self, product: ProductIndex) -> bool {
        self.candidate_indices[product] == UNSEEN
    }

    pub(crate) fn get_candidate(&self, product: ProductIndex) -> Option<&ScoredCandidate> {
        self.candidates.get(self.candidate_indices[product] as usize)
    }
}

/// The reason text and per-source breakdown of a score that combines several signals.
#[derive(Debug, Clone, PartialEq)]
pub struct ScoreAttribution {
    /// The user-facing explanation of the score.
    pub reason: String,
    pub sources: Vec<ContributionBreakdown>,
}

/// The decomposition of one score contribution by source.
#[derive(Debug, Clone, PartialEq)]
pub struct ContributionBreakdown {
    /// Identifies the contribution that is decomposed.
    pub contributor: Contributor,
    /// Sorted by descending value. The values sum to the contribution.
    pub sources: Vec<AttributionSource>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct AttributionSource {
    pub origin: SourceOrigin,
    pub value: f64,
}

#[derive(Debug, Clone, PartialEq)]
pub enum SourceOrigin {
    /// A product that the subject interacted with.
    Product(ProductIndex),
    Neighbor(Neighbor<CustomerIndex>),
    /// A word from the subject's search queries.
    Word(String),
    /// The display label of a feature value of the product, or of a word in its name.
    Feature(String),
}

/// A fitted recommendation model.
pub trait Generator: Send + Sync {
    fn create_scorer<'a>(&'a self, subject: &'a Subject) -> Box<dyn Scorer + 'a>;

    /// Builds the Bayes model of `subject`, or returns `None` if the score is not a Bayes posterior.
    fn build_bayes_model(&self, _subject: &Subject) -> Option<BayesModel<'_>> {
        None
    }

    /// Returns user-facing notes about the fit.
    fn get_notes(&self) -> Vec<String> {
        Vec::new()
    }

    /// Returns the size of the fitted model in bytes, for the cache's memory limit.
    fn memory_size(&self) -> usize {
        0
    }
}

/// A generator's scoring state for one subject.
pub trait Scorer {
    /// Accumulates the raw scores that do not depend on neighbors. May stop once the `top_k` best
    /// candidates are in `accumulator`.
    fn generate_candidates(&mut self, _top_k: usize, _accumulator: &mut ScoreAccumulator) {}

    /// Accumulates the score contributions of the next neighbor.
    fn add_neighbor(
        &mut self,
        _neighbor: Neighbor<CustomerIndex>,
        _accumulator: &mut ScoreAccumulator,
    ) {
    }

    /// Called before any score is read. A generator that scores the whole catalog incorporates the
    /// neighbors added so far, and inserts its `top_k` best products into `accumulator`.
    fn finalize_candidates(&mut self, _top_k: usize, _accumulator: &mut ScoreAccumulator) {}

    /// Converts `raw_score` to the final score. If `contributions` is given, it holds the raw
    /// contributions, which are rewritten on the scale of the final score.
    fn compute_score(
        &self,
        _product: ProductIndex,
        raw_score: f64,
        _contributions: Option<&mut Vec<ScoreContribution>>,
    ) -> f64 {
        raw_score
    }

    /// Returns the reason text and the sources of each contribution, or `None` if the contributions
    /// alone explain the score.
    fn attribute_score(
        &self,
        _product: ProductIndex,
        _names: &ProductNames,
    ) -> Option<ScoreAttribution> {
        None
    }

    /// Sets [`RankedItem::rank_offset`] in the final `list`, if products outside the dataset occupy
    /// some of its ranks.
    fn set_rank_offsets(&self, _list: &mut [RankedItem]) {}

    /// Returns whether the raw score only breaks ties. The final score is then independent of it,
    /// and is computed once per candidate.
    fn is_raw_score_tiebreaker(&self) -> bool {
        false
    }

    /// Sets the final score of all `candidates`. As a provided method, it costs one dynamic dispatch
    /// per list.
    fn score_candidates(&self, candidates: &mut [ScoredCandidate]) {
        for candidate in candidates {
            candidate.score = self.compute_score(candidate.product, candidate.raw_score, None);
        }
    }
}
