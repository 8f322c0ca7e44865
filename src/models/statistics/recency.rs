//! Event age and exponential decay, measured in quantiles of event time.
//!
//! An age is the fraction of training events that occurred later. This scale suits three hours or
//! ten years of data, and is robust to outlier timestamps and gaps in the logs.

use std::sync::{Arc, LazyLock};

use itertools::Itertools;

use crate::data::{CustomerIndex, Event, Step, TrainingSet};
use crate::models::context::FitContext;
use crate::util::time::Timestamp;
use crate::util::timings::PipelineStage;
use crate::util::{Result, Task};

const QUANTILE_COUNT: usize = 1024;
/// The approximate number of events sampled to estimate the quantiles.
const QUANTILE_SAMPLE_SIZE: usize = 1 << 17;

/// The half-life of an event's weight. See `HALF_LIVES` for the values.
#[derive(Debug, Clone, Copy)]
pub enum HalfLife {
    Long,
    Medium,
    Short,
    VeryShort,
}

/// The age fraction at which the weight is 0.5, indexed by [`HalfLife`].
const HALF_LIVES: [f64; 4] = [0.3, 0.15, 0.04, 0.01];

/// The number of time quantiles after an event, from 0 to `QUANTILE_COUNT`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct EventAge(u16);

impl EventAge {
    pub const OLDEST: Self = Self(QUANTILE_COUNT as u16);

    /// Returns the age in `[0, 1]`: 0 for the newest event or an unknown timestamp, and 1 for the
    /// oldest.
    pub fn to_fraction(self) -> f32 {
        f32::from(self.0) / QUANTILE_COUNT as f32
    }

    #[inline]
    pub fn get_decay_weight(self, half_life: HalfLife) -> f32 {
        static DECAY_TABLE: LazyLock<Vec<[f32; HALF_LIVES.len()]>> = LazyLock::new(|| {
            let compute_decay_weights =
                |age: f64| HALF_LIVES.map(|half_life| (-age / half_life).exp2() as f32);
            (0..=QUANTILE_COUNT)
                .map(|quantile_count| {
                    compute_decay_weights(quantile_count as f64 / QUANTILE_COUNT as f64)
                })
                .collect()
        });
        DECAY_TABLE[usize::from(self.0)][half_life as usize]
    }
}

pub struct TimeQuantiles {
    /// Evenly spaced quantiles of the event timestamps. Empty if the dataset has no timestamps.
    quantiles: Vec<Timestamp>,
}

impl TimeQuantiles {
    pub fn get_or_fit(context: &FitContext, task: &Task) -> Result<Arc<Self>> {
        let fit = || Ok(Self::new(&context.training_set));
        context.get_or_fit((), PipelineStage::Generate, task, |_| 0, fit)
    }

    pub fn new(training_set: &TrainingSet) -> Self {
        let events =
            training_set.customers.iter().flat_map(|&customer| training_set.iter_events(customer));
        let times = events.map(|event| event.time).filter(|time| time.is_known());
        let stride = (times.clone().count() / QUANTILE_SAMPLE_SIZE).max(1);
        let times = times.step_by(stride).sorted_unstable().collect_vec();
        let quantiles = (0..QUANTILE_COUNT)
            .filter_map(|index| times.get((2 * index + 1) * times.len() / (2 * QUANTILE_COUNT)));
        Self { quantiles: quantiles.copied().collect() }
    }

    /// Returns whether the first and the last quantile differ.
    pub fn has_distinct_times(&self) -> bool {
        self.quantiles.first() != self.quantiles.last()
    }

    /// Returns the last quantile. Unlike the cutoff, it cannot be far past the end of the data.
    pub fn get_latest_time(&self) -> Timestamp {
        self.quantiles.last().copied().unwrap_or(Timestamp::UNKNOWN)
    }

    #[inline]
    pub fn compute_age(&self, time: Timestamp) -> EventAge {
        EventAge(
            (self.quantiles.len() - self.quantiles.partition_point(|&quantile| quantile <= time))
                as u16,
        )
    }
}

/// Returns the number of days since the epoch. All unknown timestamps map to the same day.
pub fn to_day_number(time: Timestamp) -> i64 {
    time.0.div_euclid(Timestamp::DAY)
}

/// Iterates over the last purchase event of each product that `customer` bought.
pub fn iter_latest_purchases(
    training_set: &TrainingSet,
    customer: CustomerIndex,
) -> impl Iterator<Item = &Event> {
    let purchases =
        training_set.iter_events(customer).filter(|event| event.get_step() == Step::Purchase);
    purchases.coalesce(|a, b| if a.product == b.product { Ok(b) } else { Err((a, b)) })
}
