//! 95% confidence intervals of a mean over customers, by a seeded percentile bootstrap.

use rand::SeedableRng;
use rand::distributions::{Distribution, Uniform};
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;

use crate::util::{Result, Task};

const RESAMPLE_COUNT: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub struct ConfidenceInterval {
    pub low: f64,
    pub high: f64,
}

/// Computes a confidence interval for the mean of each of `series`, which hold one value per
/// customer. All series use the same resamples. For a paired test, pass the per-customer
/// differences.
pub fn compute_confidence_intervals(
    series: &[Vec<f64>],
    seed: u64,
    task: &Task,
) -> Result<Vec<ConfidenceInterval>> {
    let customer_count = series.first().map_or(0, Vec::len);
    if customer_count == 0 {
        return Ok(vec![ConfidenceInterval::default(); series.len()]);
    }
    // Drop zeros, which do not contribute to the sum; most customers have no hit.
    let collect_nonzero =
        |values: &Vec<f64>| values.iter().copied().enumerate().filter(|&(_, v)| v != 0.0).collect();
    let series: Vec<Vec<(usize, f64)>> = series.iter().map(collect_nonzero).collect();
    let compute_resample_means = |resample_index: usize| {
        task.check_cancelled()?;
        let rng = Xoshiro256PlusPlus::seed_from_u64(
            seed.wrapping_mul(RESAMPLE_COUNT as u64).wrapping_add(resample_index as u64),
        );
        let mut draw_counts = vec![0f32; customer_count];
        Uniform::new(0, customer_count as u32)
            .sample_iter(rng)
            .take(customer_count)
            .for_each(|c| draw_counts[c as usize] += 1.0);
        let compute_weighted_sum = |values: &Vec<(usize, f64)>| {
            values.iter().fold(0.0, |sum, &(c, v)| sum + f64::from(draw_counts[c]) * v)
        };
        Ok(series
            .iter()
            .map(|values| compute_weighted_sum(values) / customer_count as f64)
            .collect())
    };
    let means: Vec<Vec<f64>> =
        (0..RESAMPLE_COUNT).into_par_iter().map(compute_resample_means).collect::<Result<_>>()?;
    let compute_interval = |series_index: usize| {
        let mut means: Vec<f64> = means.iter().map(|means| means[series_index]).collect();
        means.sort_unstable_by(f64::total_cmp);
        ConfidenceInterval {
            low: means[RESAMPLE_COUNT / 40],
            high: means[RESAMPLE_COUNT - 1 - RESAMPLE_COUNT / 40],
        }
    };
    Ok((0..series.len()).map(compute_interval).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bernoulli_interval_matches_normal_approximation() {
        let outcomes = (0..10_000).map(|trial| f64::from(trial % 2)).collect();
        let interval = compute_confidence_intervals(&[outcomes], 42, &Task::default()).unwrap()[0];
        assert!((interval.low - 0.4902).abs() < 0.0015, "{interval:?}");
        assert!((interval.high - 0.5098).abs() < 0.0015, "{interval:?}");
    }
}
