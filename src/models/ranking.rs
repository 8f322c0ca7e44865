//! Incremental ranking: accumulates scores one neighbor at a time, sorts the candidates and applies
//! the popularity fallback.

use std::cmp::Reverse;
use std::sync::Arc;

use itertools::Itertools;

use super::FixedPointScore;
use super::candidate_filter::CandidateFilter;
use super::diversity::DiversityReranker;
use super::features::ProductNames;
use super::kernels::prefetch_address;
use super::neighbors::Neighbor;
use super::score::{RankedItem, TopKSelector};
use super::scoring::{
    Generator, ScoreAccumulator, ScoreAttribution, ScoreContribution, ScoredCandidate, Scorer,
};
use crate::data::{CustomerIndex, ProductIndex, Subject, TrainingSet};

pub const DEFAULT_LIST_LENGTH: usize = 10;

/// The list constraints that apply to every generator.
#[derive(Clone, Copy)]
pub struct RankingRules<'a> {
    pub training_set: &'a TrainingSet,
    pub allow_repeats: bool,
    pub popularity_fallback: bool,
    /// `None` disables filtering.
    pub candidate_filter: Option<&'a Arc<CandidateFilter>>,
}

impl<'a> RankingRules<'a> {
    fn get_reranker(self) -> Option<&'a DiversityReranker> {
        self.candidate_filter?.reranker.as_ref()
    }
}

/// A product's rank for a subject, or the reason for its exclusion.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CandidateStatus {
    /// The 1-based `rank` among all candidates, and the number of other candidates with an equal
    /// score.
    Candidate {
        rank: usize,
        tie_count: usize,
    },
    AlreadyBought,
    /// The subject returned the product or gave it a low rating.
    Rejected,
    /// Excluded by the candidate filter.
    FilteredOut,
    NotCandidate,
}

/// Orders candidates by descending score, tie-breaking raw score and buyer count, then by ascending
/// id.
type SortKey = (Reverse<(FixedPointScore, FixedPointScore, u32)>, ProductIndex);

/// Ranks products for one subject as neighbors are added.
pub struct Ranker<'a> {
    rules: RankingRules<'a>,
    subject: &'a Subject,
    scorer: Box<dyn Scorer + 'a>,
    accumulator: &'a mut ScoreAccumulator,
    candidate_limit: usize,
    added_neighbor_count: usize,
    scored_candidate_count: usize,
}

impl<'a> Ranker<'a> {
    /// Creates a ranker with no neighbors, for lists of up to `list_length` items. Records the
    /// contributions to `tracked_products` for explanations.
    pub fn new(
        rules: RankingRules<'a>,
        generator: &'a dyn Generator,
        subject: &'a Subject,
        list_length: usize,
        tracked_products: &[ProductIndex],
        accumulator: &'a mut ScoreAccumulator,
    ) -> Self {
        let purchased_products = subject.iter_purchased_products().filter(|_| !rules.allow_repeats);
        let excluded_products = rules.candidate_filter.map_or(&[][..], |candidate_filter| {
            candidate_filter.get_customer_exclusions(subject.customer)
        });
        accumulator.reset_state(
            purchased_products
                .chain(subject.rejected_products.iter().chain(excluded_products).copied()),
            rules.candidate_filter,
            tracked_products,
        );
        let candidate_limit = rules
            .get_reranker()
            .map_or(list_length, |_| DiversityReranker::compute_pool_size(list_length));
        let mut scorer = generator.create_scorer(subject);
        scorer.generate_candidates(candidate_limit, accumulator);
        Self {
            rules,
            subject,
            scorer,
            accumulator,
            candidate_limit,
            added_neighbor_count: 0,
            scored_candidate_count: 0,
        }
    }

    /// Extends the neighborhood to `neighbors`. The neighbors added so far must be a prefix of it.
    pub fn add_neighbors(&mut self, neighbors: &[Neighbor<CustomerIndex>]) {
        // Prefetch all purchase rows first, so that the cache misses overlap.
        for neighbor in &neighbors[self.added_neighbor_count..] {
            prefetch_address(self.rules.training_set.purchases[neighbor.customer].as_ptr());
        }
        for &neighbor in &neighbors[self.added_neighbor_count..] {
            self.scorer.add_neighbor(neighbor, self.accumulator);
        }
        self.added_neighbor_count = neighbors.len();
    }

    pub fn build_list(&mut self, list_length: usize) -> Vec<RankedItem> {
        let mut list = self.select_reranked_items(list_length);
        self.scorer.set_rank_offsets(&mut list);
        list.truncate(RankedItem::truncate_list(&list, list_length).len());
        list
    }

    fn select_reranked_items(&mut self, list_length: usize) -> Vec<RankedItem> {
        let Some(reranker) = self.rules.get_reranker() else {
            return self.select_top_items(list_length);
        };
        match reranker.rerank_candidates(
            self.select_top_items(DiversityReranker::compute_pool_size(list_length)),
            list_length,
        ) {
            partial_list if partial_list.len() < list_length => {
                reranker.rerank_candidates(self.select_top_items(usize::MAX), list_length)
            }
            full_list => full_list,
        }
    }

    fn select_top_items(&mut self, top_k: usize) -> Vec<RankedItem> {
        self.update_scores();
        let mut selector = TopKSelector::new(top_k, f64::NEG_INFINITY, FixedPointScore::TIE_MARGIN);
        for candidate in &self.accumulator.candidates {
            selector.push_if_eligible(candidate, candidate.score, || true);
        }
        let candidates = selector.into_entries();
        let sort_keys = candidates.iter().map(|(candidate, _)| self.compute_sort_key(candidate));
        let scored_items = sort_keys
            .k_smallest_relaxed(top_k.min(candidates.len()))
            .map(|(Reverse((score, ..)), product)| RankedItem::new(product, Some(score.to_f64())));
        let RankingRules { training_set, candidate_filter, popularity_fallback, .. } = self.rules;
        let best_sellers = candidate_filter
            .map_or(&training_set.best_sellers, |candidate_filter| &candidate_filter.best_sellers);
        let fallback_products = if popularity_fallback { &best_sellers[..] } else { &[] };
        let fallback_products =
            fallback_products.iter().filter(|&&product| self.accumulator.is_unseen(product));
        scored_items
            .chain(fallback_products.map(|&product| RankedItem::new(product, None)))
            .take(top_k)
            .collect()
    }

    /// Returns the score of the tracked `product` and moves out its contributions. Call it once per
    /// product.
    pub fn take_contributions(&mut self, product: ProductIndex) -> (f64, Vec<ScoreContribution>) {
        self.scorer.finalize_candidates(self.candidate_limit, self.accumulator);
        let mut contributions =
            self.accumulator.get_contributions_mut(product).map_or_default(std::mem::take);
        let raw_score = ScoreContribution::sum_values(&contributions);
        (
            FixedPointScore::from_f64(self.scorer.compute_score(
                product,
                raw_score,
                Some(&mut contributions),
            ))
            .to_f64(),
            contributions,
        )
    }

    pub fn attribute_score(
        &mut self,
        product: ProductIndex,
        names: &ProductNames,
    ) -> Option<ScoreAttribution> {
        self.scorer.finalize_candidates(self.candidate_limit, self.accumulator);
        self.scorer.attribute_score(product, names)
    }

    /// Returns the status of `product`. The rank is exact only if `candidate_limit` pruned no
    /// candidate.
    pub fn get_candidate_status(&mut self, product: ProductIndex) -> CandidateStatus {
        self.update_scores();
        match self.accumulator.get_candidate(product) {
            Some(candidate) => {
                let score = FixedPointScore::from_f64(candidate.score);
                let (sort_key, candidates) =
                    (self.compute_sort_key(candidate), self.accumulator.candidates.iter());
                CandidateStatus::Candidate {
                    rank: 1 + candidates
                        .clone()
                        .filter(|other| self.compute_sort_key(other) < sort_key)
                        .count(),
                    tie_count: candidates
                        .filter(|other| {
                            other.product != product
                                && FixedPointScore::from_f64(other.score) == score
                        })
                        .count(),
                }
            }
            None if !self.rules.allow_repeats && self.subject.has_purchased(product) => {
                CandidateStatus::AlreadyBought
            }
            None if self.subject.rejected_products.contains(&product) => CandidateStatus::Rejected,
            None if self.rules.candidate_filter.is_some_and(|candidate_filter| {
                candidate_filter.find_exclusion_reason(self.subject.customer, product).is_some()
            }) =>
            {
                CandidateStatus::FilteredOut
            }
            None => CandidateStatus::NotCandidate,
        }
    }

    fn update_scores(&mut self) {
        self.scorer.finalize_candidates(self.candidate_limit, self.accumulator);
        let start_index =
            if self.scorer.is_raw_score_tiebreaker() { self.scored_candidate_count } else { 0 };
        self.scorer.score_candidates(&mut self.accumulator.candidates[start_index..]);
        self.scored_candidate_count = self.accumulator.len();
    }

    #[inline]
    fn compute_sort_key(&self, candidate: &ScoredCandidate) -> SortKey {
        let raw_score = if self.scorer.is_raw_score_tiebreaker() {
            FixedPointScore::from_f64(candidate.raw_score)
        } else {
            FixedPointScore::ZERO
        };
        let buyer_count = self.rules.training_set.buyer_counts[candidate.product];
        (
            Reverse((FixedPointScore::from_f64(candidate.score), raw_score, buyer_count)),
            candidate.product,
        )
    }
}
