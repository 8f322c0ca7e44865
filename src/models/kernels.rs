//! Auto-vectorized kernels over dense per-product arrays: axpy, log-sum-exp and top-k selection.
//!
//! Sums accumulate in `f64`, so the `f32` result does not depend on the product indices, which a
//! product first seen after the cutoff would shift.

use std::iter::Sum;
use std::ops::Add;

use super::score::TopKSelector;
use crate::data::{ProductIndex, TypedIndex};

const LANE_COUNT: usize = 16;
/// Scores within this distance may round to the same probability.
const TIE_TOLERANCE: f32 = 1e-3;

#[inline(always)]
fn dispatch_simd<R>(kernel: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(kernel)
}

#[inline(always)]
fn sum_mapped_values(values: &[f32], map_value: impl Fn(f32) -> f32) -> f64 {
    let ((chunks, remainder), mut sums) = (values.as_chunks::<LANE_COUNT>(), [0.0; LANE_COUNT]);
    for chunk in chunks {
        for lane in 0..LANE_COUNT {
            sums[lane] += f64::from(map_value(chunk[lane]));
        }
    }
    sums.into_iter().chain(remainder.iter().map(|&value| f64::from(map_value(value)))).sum()
}

pub fn sum_squares(values: &[f32]) -> f32 {
    dispatch_simd(
        #[inline(always)]
        || {
            sum_mapped_values(
                values,
                #[inline(always)]
                |value| value * value,
            ) as f32
        },
    )
}

/// Computes `ln Σ exp(score)` to about four significant digits.
pub fn compute_log_sum_exp(scores: &[f32]) -> f32 {
    dispatch_simd(
        #[inline(always)]
        || sum_mapped_values(scores, approximate_exp).ln() as f32,
    )
}

/// Approximates `exp(value)` inline, because `f32::exp` is a function call
/// that prevents vectorization.
#[inline(always)]
fn approximate_exp(value: f32) -> f32 {
    /// Adding this constant rounds a float to the nearest integer and stores it in the low mantissa
    /// bits.
    const ROUNDING_BIAS: f32 = (3 << 22) as f32;
    let value = if value > -80.0 { value } else { -80.0 };
    let base2_exponent = if value < 80.0 { value } else { 80.0 } * std::f32::consts::LOG2_E;
    let biased_exponent = base2_exponent + ROUNDING_BIAS;
    let residual = (base2_exponent - (biased_exponent - ROUNDING_BIAS)) * std::f32::consts::LN_2;
    let taylor_sum = 1.0
        + residual * (1.0 + residual * (0.5 + residual * (1.0 / 6.0 + residual * (1.0 / 24.0))));
    f32::from_bits(taylor_sum.to_bits().wrapping_add(biased_exponent.to_bits() << 23))
}

#[inline(always)]
pub fn compute_signed_sqrt(value: f32) -> f32 {
    value.abs().sqrt().copysign(value)
}

pub fn add_scaled_values(scores: &mut [f32], factor: f32, values: &[f32]) {
    dispatch_simd(
        #[inline(always)]
        || scores.iter_mut().zip(values).for_each(|(score, value)| *score += factor * value),
    );
}

pub fn add_scaled_sqrt(scores: &mut [f32], factor: f32, values: &[f32]) {
    dispatch_simd(
        #[inline(always)]
        || {
            scores
                .iter_mut()
                .zip(values)
                .for_each(|(score, &v)| *score += factor * compute_signed_sqrt(v))
        },
    );
}

/// Returns the `top_k` eligible products by score, plus those tied with the last, unsorted. Skips
/// products with a score of negative infinity.
pub fn select_top_products(
    scores: &[f32],
    top_k: usize,
    is_eligible: impl Fn(ProductIndex) -> bool,
) -> Vec<(ProductIndex, f32)> {
    let mut selector = TopKSelector::new(top_k, f32::MIN, TIE_TOLERANCE);
    dispatch_simd(
        #[inline(always)]
        || {
            for (chunk_index, chunk) in scores.chunks(2 * LANE_COUNT).enumerate() {
                if let Some(full_chunk) = chunk.as_array::<{ 2 * LANE_COUNT }>()
                    && !has_score_at_least(full_chunk, selector.threshold())
                {
                    continue;
                }
                for (index, &score) in (chunk_index * 2 * LANE_COUNT..).zip(chunk) {
                    let product = ProductIndex::from_usize(index);
                    selector.push_if_eligible(product, score, || is_eligible(product));
                }
            }
        },
    );
    selector.into_entries()
}

#[inline(always)]
fn has_score_at_least<const N: usize>(scores: &[f32; N], threshold: f32) -> bool {
    let mut has_match = false;
    for &score in scores {
        has_match |= score >= threshold;
    }
    has_match
}

/// Prefetches the cache line at `_address`. Does nothing outside x86-64, where stable Rust has no
/// prefetch intrinsic.
#[inline(always)]
pub fn prefetch_address<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    if let Some(sse) = pulp::core_arch::x86::Sse::try_new() {
        sse._mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
}

/// Sums `compute_term` over the element pairs of `a` and `b` in eight independent lanes, which the
/// compiler vectorizes. `T` is the precision of the sum.
#[inline(always)]
pub fn sum_elementwise<T>(a: &[f32], b: &[f32], compute_term: impl Fn(T, T) -> T) -> T
where
    T: Copy + Default + From<f32> + Add<Output = T> + Sum,
{
    let ((a, a_remainder), (b, b_remainder)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut sums = [T::default(); 8];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..8 {
            sums[lane] = sums[lane] + compute_term(a[lane].into(), b[lane].into());
        }
    }
    let remainder = a_remainder.iter().zip(b_remainder);
    remainder.fold(sums.into_iter().sum(), |sum, (&a, &b)| sum + compute_term(a.into(), b.into()))
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn approximate_exp_has_small_relative_error() {
        for value in (-700..700).map(|tenths| tenths as f32 / 10.0) {
            assert!((approximate_exp(value) / value.exp() - 1.0).abs() < 1e-4, "{value}");
        }
        assert!(approximate_exp(f32::NEG_INFINITY) < 1e-30);
    }

    #[test]
    fn select_top_products_matches_full_sort_including_ties() {
        let mut scores = (0..1000).map(|index| (index * 37 % 250) as f32).collect_vec();
        scores[27] = f32::NEG_INFINITY;
        let selected = select_top_products(&scores, 5, |product| product.as_usize() != 277);
        let selected = selected.into_iter().map(|(_, score)| score as u32).sorted().collect_vec();
        assert_eq!(selected, [248, 248, 248, 248, 249, 249]);
        assert_eq!(select_top_products(&scores, usize::MAX, |_| true).len(), 999);
    }
}
