//! Paired bootstrap significance tests on per-customer metric values.

use std::cmp::Ordering;

use itertools::Itertools;

use super::bootstrap::{ConfidenceInterval, compute_confidence_intervals};
use super::scores::{GridScores, ScoreRow};
use crate::util::text::format_sentence;
use crate::util::{Result, Task};

/// The mean per-customer difference between two rows (first minus second), with its confidence
/// interval.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub struct PairedDifference {
    pub mean: f64,
    pub interval: ConfidenceInterval,
    /// The numbers of customers for which the first row scored higher, equal and lower.
    pub win_count: usize,
    pub tie_count: usize,
    pub loss_count: usize,
    /// The larger of the two means, used as the reference for the relative effect size.
    pub scale: f64,
}

impl PairedDifference {
    pub fn compare_rows(
        scores: &GridScores,
        a: &ScoreRow,
        b: &ScoreRow,
        seed: u64,
        task: &Task,
    ) -> Result<Self> {
        Ok(Self::compare_row_pairs(scores, &[(a, b)], seed, task)?[0])
    }

    /// Compares each of `pairs`, using the same bootstrap resamples for all of them.
    pub fn compare_row_pairs(
        scores: &GridScores,
        pairs: &[(&ScoreRow, &ScoreRow)],
        seed: u64,
        task: &Task,
    ) -> Result<Vec<Self>> {
        let compute_deltas = |&(a, b): &(&ScoreRow, &ScoreRow)| {
            let value_pairs =
                a.customer_values.to_vec().into_iter().zip(b.customer_values.to_vec());
            value_pairs.map(|(a, b)| a - b).collect_vec()
        };
        let mut differences = Vec::new();
        for pairs in pairs.chunks(scores.compute_series_batch_size()) {
            let batch_differences =
                Self::from_deltas(&pairs.iter().map(compute_deltas).collect_vec(), seed, task)?;
            let scales =
                pairs.iter().map(|(a, b)| a.get_primary_value().max(b.get_primary_value()));
            differences.extend(
                batch_differences
                    .into_iter()
                    .zip(scales)
                    .map(|(difference, scale)| Self { scale, ..difference }),
            );
        }
        Ok(differences)
    }

    /// Computes one result for each of `series`, which hold per-customer differences.
    pub fn from_deltas(series: &[Vec<f64>], seed: u64, task: &Task) -> Result<Vec<Self>> {
        let summarize_deltas = |(deltas, interval): (&Vec<f64>, ConfidenceInterval)| {
            let win_count = deltas.iter().filter(|&&delta| delta > 0.0).count();
            let loss_count = deltas.iter().filter(|&&delta| delta < 0.0).count();
            let mean =
                deltas.iter().fold(0.0, |sum, delta| sum + delta) / deltas.len().max(1) as f64;
            Self {
                mean,
                interval,
                win_count,
                tie_count: deltas.len() - win_count - loss_count,
                loss_count,
                scale: f64::INFINITY,
            }
        };
        Ok(series
            .iter()
            .zip(compute_confidence_intervals(series, seed, task)?)
            .map(summarize_deltas)
            .collect())
    }

    /// Returns `Greater` or `Less` if the first row is significantly better or worse, otherwise
    /// `Equal`.
    pub fn test_significance(&self) -> Ordering {
        // The bootstrap is overconfident on tiny samples: 5 wins out of 5 is not significant in a
        // sign test.
        const MIN_SUPPORTING_CUSTOMERS: usize = 6;
        match self.interval {
            ConfidenceInterval { low, .. }
                if low > 0.0 && self.win_count >= MIN_SUPPORTING_CUSTOMERS =>
            {
                Ordering::Greater
            }
            ConfidenceInterval { high, .. }
                if high < 0.0 && self.loss_count >= MIN_SUPPORTING_CUSTOMERS =>
            {
                Ordering::Less
            }
            _ => Ordering::Equal,
        }
    }

    /// Returns whether the result is non-significant for lack of data: the interval includes a
    /// practically relevant effect, or excludes zero with too few supporting customers.
    pub fn is_underpowered(&self) -> bool {
        const MIN_RELATIVE_EFFECT: f64 = 0.1;
        let ConfidenceInterval { low, high } = self.interval;
        let is_wide = high.max(-low) >= MIN_RELATIVE_EFFECT * self.scale;
        self.test_significance() == Ordering::Equal && (is_wide || low > 0.0 || high < 0.0)
    }

    /// Returns the difference with the two rows swapped.
    pub fn to_reversed(self) -> Self {
        let interval =
            ConfidenceInterval { low: 0.0 - self.interval.high, high: 0.0 - self.interval.low };
        Self {
            mean: 0.0 - self.mean,
            interval,
            win_count: self.loss_count,
            loss_count: self.win_count,
            ..self
        }
    }

    /// Formats the mean and its interval, such as "0.003 (0.001 to 0.005)", adding decimals if a
    /// nonzero value would round to zero.
    pub fn format_estimate(&self) -> String {
        let Self { mean, interval: ConfidenceInterval { low, high }, .. } = *self;
        let is_representable =
            |value: f64, decimals: i32| value == 0.0 || value.abs() * 10f64.powi(decimals) > 0.5;
        let has_enough_decimals = |&decimals: &i32| {
            [mean, low, high].iter().all(|&value| is_representable(value, decimals))
        };
        let min_decimals = if mean.abs().max(high).max(-low) >= 1.0 { 2 } else { 3 };
        let decimals = (min_decimals..5).find(has_enough_decimals).unwrap_or(5) as usize;
        format!("{mean:.decimals$} ({low:.decimals$} to {high:.decimals$})")
    }

    /// Formats the comparison of the rows named `a` and `b`, such as "MFR beats MFP by 0.003 (0.001
    /// to 0.005)", or the reason that it is not significant.
    pub fn format_clause(&self, a: &str, b: &str) -> String {
        match self.test_significance() {
            Ordering::Greater => format!("{a} beats {b} by {}", self.format_estimate()),
            Ordering::Less => self.to_reversed().format_clause(b, a),
            Ordering::Equal if self.is_underpowered() => {
                format!("too few cases to tell {a} from {b}, {}", self.format_estimate())
            }
            Ordering::Equal => {
                format!("{a} and {b} are about equal, {}", self.format_estimate())
            }
        }
    }

    pub fn format_sentence(&self, a: &str, b: &str) -> String {
        format_sentence(&self.format_clause(a, b))
    }
}

/// The minimum customer count of a conclusive sample. A smaller sample may rank the rows correctly,
/// but its estimates are too imprecise to report.
const MIN_CONCLUSIVE_SAMPLE_SIZE: usize = 2000;

/// Returns whether each row is either significantly better than the next or equivalent to it,
/// relative to the best row's value. Returns `false` if `scores` covers the whole test set.
pub fn is_sample_conclusive(scores: &GridScores, seed: u64, task: &Task) -> Result<bool> {
    if scores.is_complete() || scores.customer_count < MIN_CONCLUSIVE_SAMPLE_SIZE {
        return Ok(false);
    }
    let ranked_rows = scores
        .rows
        .iter()
        .sorted_by(|a, b| b.get_primary_value().total_cmp(&a.get_primary_value()))
        .collect_vec();
    let scale = ranked_rows.first().map_or(0.0, |best| best.get_primary_value());
    let pairs = ranked_rows.into_iter().tuple_windows().collect_vec();
    let differences = PairedDifference::compare_row_pairs(scores, &pairs, seed, task)?;
    Ok(!differences
        .into_iter()
        .any(|difference| PairedDifference { scale, ..difference }.is_underpowered()))
}
