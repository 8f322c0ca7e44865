//! Train/test split configuration, and the boundary that it resolves to for a dataset.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_xoshiro::Xoshiro256PlusPlus;

use super::csr_array::CsrArray;
use super::dataset::Dataset;
use super::event::{Event, Step};
use super::ids::{CustomerIndex, ProductIndex};
use crate::util::choice::choice;
use crate::util::message::message;
use crate::util::time::{TimeSpan, Timestamp};
use crate::util::{Error, Result, Setting};

pub const DEFAULT_SEED: u64 = 42;

/// How events are divided into a training set and a test set.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub enum SplitStrategy {
    /// All events are training events.
    #[default]
    None,
    /// Uses the test table if there is one, else a cutoff after 80% of the events, or a holdout if
    /// the data has no timestamps.
    Auto,
    Cutoff(Timestamp),
    /// Holds out a seeded random 20% of the purchased (customer, product) pairs.
    Holdout,
}

impl FromStr for SplitStrategy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "none" => Ok(Self::None),
            "auto" => Ok(Self::Auto),
            "holdout" => Ok(Self::Holdout),
            _ => text
                .parse()
                .map(Self::Cutoff)
                .map_err(|error| format!("{error}, or use auto, none or holdout")),
        }
    }
}

impl fmt::Display for SplitStrategy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::None => f.write_str("none"),
            Self::Auto => f.write_str("auto"),
            Self::Cutoff(time) => time.fmt(f),
            Self::Holdout => f.write_str("holdout"),
        }
    }
}

choice! {
    /// The test events that define the relevant products.
    RelevanceCriterion {
        /// Products bought after the cut
        #[default]
        Purchases,
        /// Products clicked after the cut
        Clicks,
    }
}

/// Defines the product set: ignored ids, aggregation into classes and fee handling. Applied before
/// any split.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub struct ProductScope {
    pub ignored_ids: Vec<String>,
    pub grain_column: Option<String>,
    /// Whether postage, tips and other fees are treated as products.
    pub keep_fees: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct SplitConfig {
    pub scope: ProductScope,
    pub strategy: SplitStrategy,
    /// The validation split used for tuning, or `None` for the default nested split.
    pub validation_strategy: Option<SplitStrategy>,
    /// The length of the test window after a cutoff. `None` extends it to the end of the data.
    pub horizon: Option<TimeSpan>,
    pub top_product_count: Option<usize>,
    pub min_purchase_count: Option<usize>,
    pub seed: u64,
}

impl Default for SplitConfig {
    fn default() -> Self {
        Self {
            scope: ProductScope::default(),
            strategy: SplitStrategy::None,
            validation_strategy: None,
            horizon: None,
            top_product_count: None,
            min_purchase_count: None,
            seed: DEFAULT_SEED,
        }
    }
}

/// A [`SplitStrategy`] resolved for one dataset.
#[derive(Debug, Clone)]
pub enum SplitBoundary {
    None,
    Cutoff(Timestamp),
    Holdout(HeldOutProducts),
    /// All events are training events, and the dataset's test table holds the test events.
    TestTable,
}

/// Each customer's held-out products, sorted. The field is private to prevent test set leakage.
#[derive(Debug, Clone)]
pub struct HeldOutProducts(CsrArray<CustomerIndex, ProductIndex>);

impl SplitBoundary {
    pub(super) fn new(dataset: &Dataset, strategy: SplitStrategy, seed: u64) -> Result<Self> {
        match strategy {
            SplitStrategy::None => Ok(Self::None),
            SplitStrategy::Holdout => Ok(Self::sample_holdout(dataset, seed)),
            SplitStrategy::Auto if dataset.test_table.is_some() => Ok(Self::TestTable),
            SplitStrategy::Auto => Ok(compute_default_cutoff(dataset)
                .map_or_else(|| Self::sample_holdout(dataset, seed), Self::Cutoff)),
            SplitStrategy::Cutoff(time) => match dataset.compute_time_range() {
                Some((first, _)) if first < time => Ok(Self::Cutoff(time)),
                Some((first, last)) => Err(Error::from_incompatible_option(
                    Setting::Cut,
                    time,
                    format!(
                        "the cut {time} is outside the data, which runs from {first} to {last}"
                    ),
                )
                .with_remedy(message!("give a later " Cut))),
                None => Err(Error::from_incompatible_option(
                    Setting::Cut,
                    time,
                    format!("the data has no timestamps, so it cannot be split at {time}"),
                )
                .with_remedy(message!("use " Cut " holdout"))),
            },
        }
    }

    fn sample_holdout(dataset: &Dataset, seed: u64) -> Self {
        let pairs = dataset.events.iter().flat_map(|(customer, events)| {
            let purchases = events.iter().filter(|event| event.get_step() == Step::Purchase);
            purchases.map(move |event| (customer, event.product)).dedup()
        });
        let mut pairs = pairs.collect_vec();
        let holdout_count = (pairs.len() as f64 / 5.0).round() as usize;
        let (held_out, _) =
            pairs.partial_shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(seed), holdout_count);
        held_out.sort_unstable();
        Self::Holdout(HeldOutProducts(CsrArray::from_pairs(
            dataset.customers.len(),
            held_out.iter().copied(),
        )))
    }

    #[inline]
    pub(super) fn is_training_event(&self, customer: CustomerIndex, event: &Event) -> bool {
        match self {
            Self::None | Self::TestTable => true,
            Self::Cutoff(cutoff) => event.time < *cutoff,
            Self::Holdout(held_out) => held_out.0[customer].binary_search(&event.product).is_err(),
        }
    }

    /// Returns whether `event` is held out. With a cutoff, an event without a timestamp is neither a
    /// training nor a test event.
    pub(super) fn is_test_event(&self, customer: CustomerIndex, event: &Event) -> bool {
        !self.is_training_event(customer, event)
            && (event.time.is_known() || self.get_cutoff().is_none())
    }

    pub fn get_cutoff(&self) -> Option<Timestamp> {
        if let Self::Cutoff(time) = self { Some(*time) } else { None }
    }
}

/// Returns the 80th percentile of the event timestamps, or `None` if there are fewer than two
/// distinct ones. Reversed purchases are included, so that a later return does not shift the cutoff.
fn compute_default_cutoff(dataset: &Dataset) -> Option<Timestamp> {
    const BUCKET_COUNT: usize = 1 << 14;
    let reversed_times =
        dataset.reversed_purchases.values().iter().map(|purchase| purchase.line.event.time);
    let extend_range =
        |(first, last): (Timestamp, Timestamp), time| (first.min(time), last.max(time));
    let (first, last) = reversed_times.clone().fold(dataset.compute_time_range()?, extend_range);
    let times =
        dataset.events.values().iter().map(|event| event.time).filter(|time| time.is_known());
    let times = times.chain(reversed_times);
    // Locate the percentile in a histogram first, which avoids copying every timestamp.
    let shift =
        (last.0.abs_diff(first.0) / BUCKET_COUNT as u64).checked_ilog2().map_or(0, |bits| bits + 1);
    let get_bucket = |time: Timestamp| (time.0.abs_diff(first.0) >> shift) as usize;
    let mut histogram = vec![0; BUCKET_COUNT];
    times.clone().for_each(|time| histogram[get_bucket(time)] += 1);
    let (mut rank, mut target_bucket) = (histogram.iter().sum::<usize>() * 4 / 5, 0);
    while rank >= histogram[target_bucket] {
        (rank, target_bucket) = (rank - histogram[target_bucket], target_bucket + 1);
    }
    let mut bucket_times =
        times.clone().filter(|&time| get_bucket(time) == target_bucket).collect_vec();
    match *bucket_times.select_nth_unstable(rank).1 {
        time if time > first => Some(time),
        _ => times.filter(|&time| time > first).min(),
    }
}

impl fmt::Display for SplitBoundary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::None => f.write_str("no cut"),
            Self::Cutoff(time) => write!(f, "cut at {time}"),
            Self::TestTable => f.write_str("test table held back"),
            Self::Holdout(_) => f.write_str("holdout of 20% of the purchased pairs"),
        }
    }
}
