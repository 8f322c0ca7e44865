//! Frequency and recency features of a customer, over all products and for one product.

use itertools::Itertools;

use super::recency::HalfLife::{Medium, VeryShort};
use super::recency::{EventAge, HalfLife, TimeQuantiles, to_day_number};
use crate::data::{Event, Step};
use crate::models::regression::WeightPrior;
use crate::util::time::Timestamp;

/// A customer's activity features. Counts are stored as `ln(1 + count)`, and ages as their square
/// roots.
#[derive(Debug, Clone, Copy)]
pub struct CustomerActivity {
    pub purchased_products: f32,
    pub first_purchases_medium_term: f32,
    pub first_purchases_short_term: f32,
    pub active_days_medium_term: f32,
    pub purchase_days: f32,
    pub last_event_age: f32,
    pub first_event_age: f32,
    pub events_short_term: f32,
}

impl CustomerActivity {
    /// The prior for each element of [`Self::to_array`]. A recent visit raises the purchase
    /// probability in some datasets and lowers it in others, so most signs are unconstrained.
    pub const PRIORS: [WeightPrior; 8] = [
        WeightPrior::new_non_negative(0.2),
        WeightPrior::new_non_negative(0.3),
        WeightPrior::new_unbounded(0.0),
        WeightPrior::new_unbounded(0.1),
        WeightPrior::new_non_negative(0.2),
        WeightPrior::new_unbounded(0.0),
        WeightPrior::new_unbounded(0.0),
        WeightPrior::new_unbounded(0.0),
    ];

    /// Computes the features from `events`, which must be sorted by product, then time.
    pub fn from_events<'a>(
        events: impl IntoIterator<Item = &'a Event>,
        time_quantiles: &TimeQuantiles,
    ) -> Self {
        let (
            mut purchased_product_count,
            mut medium_term_count,
            mut short_term_count,
            mut events_short_term,
        ) = (0.0, 0.0, 0.0, 0.0);
        let (mut dated_events, mut last_purchased_product) = (Vec::new(), None);
        for event in events {
            let (age, is_purchase) =
                (time_quantiles.compute_age(event.time), event.get_step() == Step::Purchase);
            if is_purchase && last_purchased_product.replace(event.product) != Some(event.product) {
                purchased_product_count += 1.0;
                medium_term_count += age.get_decay_weight(HalfLife::Medium);
                short_term_count += age.get_decay_weight(HalfLife::Short);
            }
            events_short_term += age.get_decay_weight(HalfLife::Short);
            dated_events.push((to_day_number(event.time), age, is_purchase));
        }
        dated_events.sort_unstable_by_key(|&(day_number, ..)| day_number);
        let (mut active_days_medium_term, mut purchase_days) = (0.0, 0.0);
        for day_events in dated_events.chunk_by(|a, b| a.0 == b.0) {
            let max_age = day_events.iter().map(|&(_, age, _)| age).max();
            active_days_medium_term +=
                max_age.map_or(0.0, |age| age.get_decay_weight(HalfLife::Medium));
            purchase_days += f32::from(day_events.iter().any(|&(.., is_purchase)| is_purchase));
        }
        let ages = dated_events.iter().map(|&(_, age, _)| age);
        let compute_sqrt_age =
            |age: Option<EventAge>| age.unwrap_or(EventAge::OLDEST).to_fraction().sqrt();
        Self {
            purchased_products: f32::ln_1p(purchased_product_count),
            first_purchases_medium_term: f32::ln_1p(medium_term_count),
            first_purchases_short_term: f32::ln_1p(short_term_count),
            active_days_medium_term: f32::ln_1p(active_days_medium_term),
            purchase_days: f32::ln_1p(purchase_days),
            last_event_age: compute_sqrt_age(ages.clone().min()),
            first_event_age: compute_sqrt_age(ages.max()),
            events_short_term: f32::ln_1p(events_short_term),
        }
    }

    pub fn to_array(self) -> [f32; Self::PRIORS.len()] {
        [
            self.purchased_products,
            self.first_purchases_medium_term,
            self.first_purchases_short_term,
            self.active_days_medium_term,
            self.purchase_days,
            self.last_event_age,
            self.first_event_age,
            self.events_short_term,
        ]
    }
}

/// The half-lives of a purchase, measured in the customer's subsequent purchase days.
const FAST_DECAY_HALF_LIFE: f32 = 2.0;
const SLOW_DECAY_HALF_LIFE: f32 = 8.0;

/// The sorted distinct days on which a customer made a purchase.
#[derive(Default)]
pub struct PurchaseDays(Vec<i64>);

impl PurchaseDays {
    pub fn from_events<'a>(events: impl IntoIterator<Item = &'a Event>) -> Self {
        let purchases = events.into_iter().filter(|event| event.get_step() == Step::Purchase);
        Self(purchases.map(|event| to_day_number(event.time)).sorted_unstable().dedup().collect())
    }

    fn count_days_after(&self, day: i64) -> f32 {
        (self.0.len() - self.0.partition_point(|&purchase_day| purchase_day <= day)) as f32
    }
}

/// The features of one (customer, product) pair. Counts are stored as `ln(1 + count)`, and purchases
/// on the same day count once.
#[derive(Debug, Clone, Copy, Default)]
pub struct InteractionFeatures {
    pub clicks: f32,
    pub clicks_medium_term: f32,
    pub clicks_very_short_term: f32,
    pub click_days_medium_term: f32,
    pub baskets: f32,
    pub baskets_medium_term: f32,
    pub purchases: f32,
    pub purchases_medium_term: f32,
    /// The purchase count, decayed over subsequent purchase days with `FAST_DECAY_HALF_LIFE`.
    pub purchases_fast_decay: f32,
    /// The purchase count, decayed over subsequent purchase days with `SLOW_DECAY_HALF_LIFE`.
    pub purchases_slow_decay: f32,
    /// The fraction of the mean repurchase interval that has not yet elapsed.
    pub remaining_interval: f32,
    /// The logarithm of the number of elapsed repurchase intervals, or 0 if at most one has elapsed.
    pub overdue: f32,
}

impl InteractionFeatures {
    /// Computes the features from the time-ordered `events` of one product.
    pub fn from_events(
        events: &[Event],
        purchase_days: &PurchaseDays,
        time_quantiles: &TimeQuantiles,
    ) -> Self {
        let (mut counts, mut last_day_by_step) = (Self::default(), [None; Step::ALL.len()]);
        for event in events {
            let (age, day) = (time_quantiles.compute_age(event.time), to_day_number(event.time));
            let is_new_day = last_day_by_step[event.get_step() as usize].replace(day) != Some(day);
            match event.get_step() {
                Step::Click => {
                    counts.clicks += 1.0;
                    counts.clicks_medium_term += age.get_decay_weight(Medium);
                    counts.clicks_very_short_term += age.get_decay_weight(VeryShort);
                    counts.click_days_medium_term +=
                        f32::from(is_new_day) * age.get_decay_weight(Medium);
                }
                Step::Basket => {
                    counts.baskets += 1.0;
                    counts.baskets_medium_term += age.get_decay_weight(Medium);
                }
                Step::Purchase if is_new_day => {
                    let subsequent_day_count = purchase_days.count_days_after(day);
                    counts.purchases += 1.0;
                    counts.purchases_medium_term += age.get_decay_weight(Medium);
                    counts.purchases_fast_decay +=
                        (-subsequent_day_count / FAST_DECAY_HALF_LIFE).exp2();
                    counts.purchases_slow_decay +=
                        (-subsequent_day_count / SLOW_DECAY_HALF_LIFE).exp2();
                }
                Step::Purchase => {}
            }
        }
        let repurchase =
            (counts.purchases > 1.0).then(|| RepurchaseInterval::from_events(events)).flatten();
        let elapsed_intervals = repurchase.and_then(|repurchase| {
            Some(
                repurchase.compute_elapsed_days(time_quantiles.get_latest_time())?
                    / repurchase.mean_interval_days?,
            )
        });
        let elapsed_intervals = elapsed_intervals.unwrap_or(1.0) as f32;
        let ln_1p = |count: f32| if count > 0.0 { (1.0 + count).ln() } else { 0.0 };
        Self {
            clicks: ln_1p(counts.clicks),
            clicks_medium_term: ln_1p(counts.clicks_medium_term),
            clicks_very_short_term: ln_1p(counts.clicks_very_short_term),
            click_days_medium_term: ln_1p(counts.click_days_medium_term),
            baskets: ln_1p(counts.baskets),
            baskets_medium_term: ln_1p(counts.baskets_medium_term),
            purchases: ln_1p(counts.purchases),
            purchases_medium_term: ln_1p(counts.purchases_medium_term),
            purchases_fast_decay: ln_1p(counts.purchases_fast_decay),
            purchases_slow_decay: ln_1p(counts.purchases_slow_decay),
            remaining_interval: (1.0 - elapsed_intervals).max(0.0),
            overdue: ln_1p(elapsed_intervals - 1.0),
        }
    }
}

/// Repurchase statistics for one customer and product.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RepurchaseInterval {
    /// The number of distinct days with a purchase.
    pub purchase_day_count: usize,
    /// The mean number of days between consecutive purchase days. `None` if there is only one.
    pub mean_interval_days: Option<f64>,
    pub last_purchase_time: Timestamp,
}

impl RepurchaseInterval {
    /// Computes the statistics from the time-ordered `events` of one product. Returns `None` if no
    /// purchase has a timestamp.
    pub fn from_events(events: &[Event]) -> Option<Self> {
        let purchases =
            events.iter().filter(|e| e.get_step() == Step::Purchase && e.time.is_known());
        let mut times = purchases
            .map(|event| event.time)
            .dedup_by(|&a, &b| to_day_number(a) == to_day_number(b));
        let first_purchase_time = times.next()?;
        let (purchase_day_count, last_purchase_time) = times
            .fold((1, first_purchase_time), |(purchase_day_count, _), time| {
                (purchase_day_count + 1, time)
            });
        let mean_interval_days = (purchase_day_count > 1).then(|| {
            (to_day_number(last_purchase_time) - to_day_number(first_purchase_time)) as f64
                / (purchase_day_count - 1) as f64
        });
        Some(Self { purchase_day_count, mean_interval_days, last_purchase_time })
    }

    /// Returns the number of days from the last purchase to `now`, or `None` if `now` is unknown.
    pub fn compute_elapsed_days(&self, now: Timestamp) -> Option<f64> {
        now.is_known()
            .then(|| (to_day_number(now) - to_day_number(self.last_purchase_time)).max(0) as f64)
    }
}
