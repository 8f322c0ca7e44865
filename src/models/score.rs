//! Fixed-point scores, ranked items and top-k selection.

use std::cmp::Ordering;
use std::ops::Sub;

use crate::data::{CustomerIndex, ProductIndex, TypedIndex};

/// A similarity or score in units of 1e-9. Comparing in fixed point prevents floating-point
/// summation order from breaking ties.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FixedPointScore(i64);

impl FixedPointScore {
    pub const ZERO: Self = Self(0);
    /// Two values that differ by at least this margin never round to the same score.
    pub const TIE_MARGIN: f64 = 2e-9;
    /// The smallest value that rounds to a positive score.
    pub const MIN_POSITIVE: f64 = 0.5e-9;

    #[inline]
    pub fn from_f64(value: f64) -> Self {
        Self((value * 1e9 + 0.5f64.copysign(value)) as i64)
    }

    /// Returns a key that sorts by descending score, then by ascending `customer`.
    #[inline]
    pub(super) fn to_sort_key(self, customer: CustomerIndex) -> i64 {
        (-self.0 << 32) + customer.as_usize() as i64
    }

    pub fn to_f64(self) -> f64 {
        self.0 as f64 / 1e9
    }
}

/// Streaming top-k selection. It retains the `top_k` highest scores and all within `tie_margin` of
/// the lowest of them, so that the caller can break ties by a secondary key.
pub struct TopKSelector<T, S> {
    entries: Vec<(T, S)>,
    top_k: usize,
    tie_margin: S,
    threshold: S,
    /// The buffer is pruned at twice this size, so that each quickselect discards many entries.
    retained_count: usize,
}

impl<T, S: Copy + PartialOrd + Sub<Output = S>> TopKSelector<T, S> {
    /// Creates a selector that rejects scores below `min_score`.
    pub fn new(top_k: usize, min_score: S, tie_margin: S) -> Self {
        let top_k = top_k.max(1);
        Self { entries: Vec::new(), top_k, tie_margin, threshold: min_score, retained_count: top_k }
    }

    /// Returns the lowest score that can still be selected.
    #[inline]
    pub fn threshold(&self) -> S {
        self.threshold
    }

    /// Adds `item` if `score` reaches the threshold and `is_eligible` then returns true.
    #[inline]
    pub fn push_if_eligible(&mut self, item: T, score: S, is_eligible: impl FnOnce() -> bool) {
        if score >= self.threshold && is_eligible() {
            self.entries.push((item, score));
            if self.entries.len() / 2 > self.retained_count {
                self.prune_entries();
            }
        }
    }

    fn prune_entries(&mut self) {
        // A NaN never reaches the threshold, so all buffered scores are comparable.
        let compare_scores =
            |a: &(T, S), b: &(T, S)| b.1.partial_cmp(&a.1).unwrap_or(Ordering::Equal);
        let (_, &mut (_, last_score), _) =
            self.entries.select_nth_unstable_by(self.top_k - 1, compare_scores);
        if last_score - self.tie_margin > self.threshold {
            self.threshold = last_score - self.tie_margin;
        }
        self.entries.retain(|&(_, score)| score >= self.threshold);
        self.retained_count = self.entries.len();
    }

    /// Returns the selected entries in no particular order.
    pub fn into_entries(mut self) -> Vec<(T, S)> {
        if self.entries.len() > self.top_k {
            self.prune_entries();
        }
        self.entries
    }
}

/// One entry of a recommendation list.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RankedItem {
    pub product: ProductIndex,
    /// `None` for an item from the popularity fallback.
    pub score: Option<f64>,
    /// The number of higher ranks that an external list assigns to products outside the dataset.
    pub rank_offset: u32,
}

impl RankedItem {
    pub fn new(product: ProductIndex, score: Option<f64>) -> Self {
        Self { product, score, rank_offset: 0 }
    }

    /// Returns the prefix of `list` whose ranks do not exceed `list_length`.
    pub fn truncate_list(list: &[Self], list_length: usize) -> &[Self] {
        let is_within_length =
            |(index, item): &(usize, &Self)| index + (item.rank_offset as usize) < list_length;
        &list[..list.iter().enumerate().take_while(is_within_length).count()]
    }
}
