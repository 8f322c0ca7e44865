//! A random number generator whose output is identical on every platform.
//!
//! The distributions of `rand` may change between releases, and `exp` and `ln` differ between
//! platforms, so sampling uses only the raw generator output and basic arithmetic.

use std::ops::Range;

use rand::{RngCore, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

pub struct PortableRng(Xoshiro256PlusPlus);

impl PortableRng {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    /// Samples uniformly from [0, 1).
    pub fn sample_uniform(&mut self) -> f64 {
        (self.0.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }

    pub fn sample_bernoulli(&mut self, probability: f64) -> bool {
        self.sample_uniform() < probability
    }

    pub fn sample_range(&mut self, range: Range<usize>) -> usize {
        range.start + (self.sample_uniform() * range.len() as f64) as usize
    }

    pub fn choose_item<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.sample_range(0..items.len())]
    }

    /// Samples an index with probability proportional to `weights`. Returns `None` if no weight is
    /// positive.
    pub fn sample_weighted_index(
        &mut self,
        weights: impl IntoIterator<Item = f64>,
    ) -> Option<usize> {
        let mut total = 0.0;
        let running_totals = weights.into_iter().map(|weight| {
            total += weight;
            total
        });
        let cumulative_weights: Vec<f64> = running_totals.collect();
        let threshold = self.sample_uniform() * total;
        cumulative_weights.iter().position(|&cumulative_weight| threshold < cumulative_weight)
    }

    /// Samples a long-tailed popularity weight between 1 and 20, with most values near 1.
    pub fn sample_long_tail(&mut self) -> f64 {
        1.0 / (0.05 + 0.95 * self.sample_uniform())
    }
}
