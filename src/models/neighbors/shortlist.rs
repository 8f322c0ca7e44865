//! Top-k candidate selection from lower and upper bounds on dot products.

use super::layout::SlotIndex;
use super::simd::BLOCK_SIZE;
use crate::data::TypedIndex;
use crate::models::FixedPointScore;
use crate::models::point::{DotProductThreshold, SimilarityMeasure};

/// The similarity threshold assumed when choosing seed points. It affects performance only, never
/// the result.
const EXPECTED_MIN_SIMILARITY: f64 = 0.2;
/// The number of bisection steps in `seed_threshold`, for a resolution of 1/512.
const BISECTION_STEP_COUNT: u32 = 9;
/// The relative tolerance for rounding a `norm_term` or a similarity to `f32`.
pub const F32_TOLERANCE: f64 = 2.0 * f32::EPSILON as f64;

#[derive(Clone, Copy)]
pub struct DotProductBounds {
    pub lower_bound: f64,
    pub upper_bound: f64,
}

/// A candidate point with bounds on its similarity.
struct ShortlistEntry {
    /// The `f32` bits as an integer. Positive values keep their order, and negative values remain
    /// negative.
    lower_bound: i32,
    upper_bound: f32,
    slot: SlotIndex,
}

pub struct Shortlist {
    measure: SimilarityMeasure,
    norm_term: f64,
    top_k: usize,

    /// Points whose upper bound is below this similarity are discarded.
    min_similarity: f64,

    /// `min_similarity` expressed as a threshold on the dot product.
    pub dot_threshold: DotProductThreshold,
    candidates: Vec<ShortlistEntry>,
    /// The candidate count above which the list is pruned.
    prune_limit: usize,
}

impl Shortlist {
    pub fn new(measure: SimilarityMeasure, norm_term: f64, top_k: usize) -> Self {
        Self {
            measure,
            norm_term,
            top_k,
            prune_limit: top_k,
            min_similarity: 0.0,

            dot_threshold: measure.compute_threshold(0.0, norm_term),
            candidates: Vec::new(),
        }
    }

    /// Returns the number of block groups to seed the threshold from, and the penalty per unit of
    /// `norm_term`. Returns `None` if a threshold is already set or `block_count` is too small for
    /// seeding to save work.
    #[inline]
    pub fn plan_threshold_seeding(&self, block_count: usize) -> Option<(usize, f64)> {
        let group_count = self.top_k.saturating_mul(3).div_ceil(BLOCK_SIZE);
        (self.min_similarity == 0.0 && group_count < block_count / 2).then(|| {
            (
                group_count,
                self.measure.compute_threshold(EXPECTED_MIN_SIMILARITY, self.norm_term).slope,
            )
        })
    }

    /// Sets the initial threshold from the `lower_bounds` of distinct points. Without it, most early
    /// points would be added and then pruned.
    #[inline(always)]
    pub fn seed_threshold(&mut self, lower_bounds: &[[f32; BLOCK_SIZE]]) {
        // Use branchless bisection to find the highest threshold that `top_k` points reach.
        let mut threshold = 0.0;
        for step in (1..=BISECTION_STEP_COUNT).map(|bit| 1.0 / (1 << bit) as f32) {
            let mut count_at_or_above = 0;
            for lower_bounds in lower_bounds {
                for &lower_bound in lower_bounds {
                    count_at_or_above += u32::from(lower_bound >= threshold + step);
                }
            }
            threshold += if count_at_or_above as usize >= self.top_k { step } else { 0.0 };
        }
        self.raise_threshold(threshold);
    }

    /// Computes a lower bound on the similarity from the bounds `dot`.
    #[inline(always)]
    pub fn compute_lower_bound(&self, dot: DotProductBounds, norm_term: f32) -> f32 {
        self.measure.compute_similarity_from_dot(
            dot.lower_bound,
            self.norm_term,
            f64::from(norm_term) * (1.0 + F32_TOLERANCE),
        ) as f32
    }

    /// Adds `points`, each a slot with its dot product bounds and `norm_term`, and prunes the list
    /// if it exceeds `prune_limit`.
    #[inline(always)]
    pub fn add_candidates(
        &mut self,
        points: impl ExactSizeIterator<Item = (SlotIndex, DotProductBounds, f32)>,
    ) {
        self.candidates.reserve(points.len());
        for (slot, dot, norm_term) in points {
            let upper_bound = self.measure.compute_similarity_from_dot(
                dot.upper_bound,
                self.norm_term,
                f64::from(norm_term) * (1.0 - F32_TOLERANCE),
            );
            let lower_bound = self.compute_lower_bound(dot, norm_term).to_bits().cast_signed();
            self.candidates.push(ShortlistEntry {
                lower_bound,
                upper_bound: (upper_bound * (1.0 + F32_TOLERANCE)) as f32,
                slot,
            });
        }
        if self.candidates.len() > self.prune_limit {
            self.prune_candidates();
        }
    }

    /// Raises the threshold to the `top_k`-th largest lower bound, and removes candidates whose
    /// upper bound is below it.
    fn prune_candidates(&mut self) {
        if let Some(surplus_count) = self.candidates.len().checked_sub(self.top_k) {
            let kth_best = self
                .candidates
                .select_nth_unstable_by_key(surplus_count, |point| point.lower_bound)
                .1;
            let guaranteed_similarity = f32::from_bits(kth_best.lower_bound.max(0).cast_unsigned());
            self.raise_threshold(guaranteed_similarity);
        }
        self.candidates.retain(|point| f64::from(point.upper_bound) >= self.min_similarity);
        self.prune_limit = self.top_k.max(self.candidates.len()).saturating_mul(3) / 2;
    }

    /// Adds the first `point_count` slots unconditionally.
    pub fn add_all_points(&mut self, point_count: usize) {
        self.candidates.extend((0..point_count).map(|slot| ShortlistEntry {
            lower_bound: 0,
            upper_bound: f32::INFINITY,
            slot: SlotIndex::from_usize(slot),
        }));
    }

    #[inline]
    fn raise_threshold(&mut self, guaranteed_similarity: f32) {
        self.min_similarity = (f64::from(guaranteed_similarity) * (1.0 - F32_TOLERANCE)
            - FixedPointScore::TIE_MARGIN)
            .max(self.min_similarity);
        self.dot_threshold = self.measure.compute_threshold(self.min_similarity, self.norm_term);
    }

    pub fn into_slots(mut self) -> impl Iterator<Item = SlotIndex> {
        self.prune_candidates();
        self.candidates.into_iter().map(|point| point.slot)
    }
}
