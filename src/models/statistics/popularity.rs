//! Time-decayed popularity, recency and repeat-purchase statistics per product.

use super::recency::HalfLife::{Long, Medium, Short, VeryShort};
use super::recency::{EventAge, TimeQuantiles, to_day_number};
use crate::data::{Event, Step, TrainingSet};
use crate::util::{Result, Task};

/// The number of average customers added to each product, which shrinks `buyer_breadth` toward 0 for
/// small samples.
const BREADTH_PSEUDOCOUNT: f32 = 1.0;
/// A product is trending if its share of the last week's purchases is at least this multiple of its
/// overall share, and it has at least `MIN_TRENDING_PURCHASE_COUNT` purchases in that week.
const MIN_TRENDING_RATIO: f32 = 1.5;
const MIN_TRENDING_PURCHASE_COUNT: f32 = 5.0;

/// A product's popularity features. Each customer counts once, decayed by the age of their latest
/// matching event, or of their first purchase for new buyers. Counts are stored as `ln(1 + count)`.
#[derive(Debug, Clone, Copy, Default)]
pub struct ProductPopularity {
    /// The log count of customers with an event of any shopping step.
    pub log_customer_count: f32,
    pub log_buyer_count: f32,
    pub buyers_short_term: f32,
    pub buyers_very_short_term: f32,
    pub new_buyers_medium_term: f32,
    pub new_buyers_short_term: f32,
    pub new_buyers_very_short_term: f32,
    /// The time-decayed log count of customers with a click or basket event.
    pub viewers_short_term: f32,
    /// The negated square root of the first event's age.
    pub first_event_recency: f32,
    /// The negated square root of the last event's age.
    pub last_event_recency: f32,
    /// The logarithm of the mean number of purchase days per buyer.
    pub repeat_rate: f32,
    /// The mean log product count of the product's customers, minus the global mean.
    pub buyer_breadth: f32,
    /// The time-decayed customer count, without the log transform.
    pub interest: f32,
    /// Whether the product's share of the last training week's purchases is at least
    /// `MIN_TRENDING_RATIO` times its overall share.
    pub is_trending: bool,
}

#[derive(Clone, Copy, Default)]
struct PopularityAccumulator {
    sums: ProductPopularity,
    purchase_days: f32,
    last_week_purchase_days: f32,
    /// The ages of the first and the last event.
    age_range: Option<(EventAge, EventAge)>,
}

impl ProductPopularity {
    /// Returns the popularity of every product, indexed by product.
    pub fn compute_for_all_products(
        training_set: &TrainingSet,
        time_quantiles: &TimeQuantiles,
        task: &Task,
    ) -> Result<Vec<Self>> {
        let (mut accumulators, mut events) =
            (vec![PopularityAccumulator::default(); training_set.buyer_counts.len()], Vec::new());
        let week_start_day =
            training_set.time_range.map_or(i64::MAX, |(_, end)| to_day_number(end) - 7);
        for &customer in &training_set.customers {
            events.clear();
            events.extend(training_set.iter_events(customer));
            let events_by_product = events.chunk_by(|a: &Event, b| a.product == b.product);
            let breadth = (events_by_product.clone().count() as f32).ln();
            events_by_product.for_each(|events| {
                accumulators[events[0].product].add_events(
                    events,
                    breadth,
                    week_start_day,
                    time_quantiles,
                )
            });
            task.check_cancelled()?;
        }
        let sum_field = |get_field: fn(&PopularityAccumulator) -> f32| {
            accumulators.iter().map(|c| f64::from(get_field(c))).sum::<f64>()
        };
        let mean_breadth =
            sum_field(|c| c.sums.buyer_breadth) / sum_field(|c| c.sums.log_customer_count);
        let last_week_fraction =
            sum_field(|c| c.last_week_purchase_days) / sum_field(|c| c.purchase_days);
        Ok(accumulators
            .iter()
            .map(|accumulator| {
                accumulator.compute_popularity(mean_breadth as f32, last_week_fraction as f32)
            })
            .collect())
    }
}

impl PopularityAccumulator {
    /// Accumulates one customer's time-ordered `events` for the product. `week_start_day` is the
    /// first day of the last training week.
    fn add_events(
        &mut self,
        events: &[Event],
        breadth: f32,
        week_start_day: i64,
        time_quantiles: &TimeQuantiles,
    ) {
        let (mut first_purchase_age, mut last_purchase_age, mut last_view_age) = (None, None, None);
        let (mut age, mut last_day) = (EventAge::OLDEST, None);
        for event in events {
            age = time_quantiles.compute_age(event.time);
            let (first_age, last_age) = self.age_range.unwrap_or((age, age));
            self.age_range = Some((first_age.max(age), last_age.min(age)));
            if event.get_step() == Step::Purchase {
                let day = to_day_number(event.time);
                let is_new_day = last_day.replace(day) != Some(day);
                self.purchase_days += f32::from(is_new_day);
                self.last_week_purchase_days += f32::from(is_new_day && day >= week_start_day);
                (first_purchase_age, last_purchase_age) =
                    (first_purchase_age.or(Some(age)), Some(age));
            } else {
                last_view_age = Some(age);
            }
        }
        let sums = &mut self.sums;
        sums.log_customer_count += 1.0;
        sums.buyer_breadth += breadth;
        sums.interest += age.get_decay_weight(Long);
        sums.viewers_short_term += last_view_age.map_or(0.0, |age| age.get_decay_weight(Short));
        if let Some((first_age, last_age)) = first_purchase_age.zip(last_purchase_age) {
            sums.log_buyer_count += 1.0;
            sums.buyers_short_term += last_age.get_decay_weight(Short);
            sums.buyers_very_short_term += last_age.get_decay_weight(VeryShort);
            sums.new_buyers_medium_term += first_age.get_decay_weight(Medium);
            sums.new_buyers_short_term += first_age.get_decay_weight(Short);
            sums.new_buyers_very_short_term += first_age.get_decay_weight(VeryShort);
        }
    }

    fn compute_popularity(&self, mean_breadth: f32, last_week_fraction: f32) -> ProductPopularity {
        let (sums, (first_age, last_age)) =
            (self.sums, self.age_range.unwrap_or((EventAge::OLDEST, EventAge::OLDEST)));
        ProductPopularity {
            log_customer_count: sums.log_customer_count.ln_1p(),
            log_buyer_count: sums.log_buyer_count.ln_1p(),
            buyers_short_term: sums.buyers_short_term.ln_1p(),
            buyers_very_short_term: sums.buyers_very_short_term.ln_1p(),
            new_buyers_medium_term: sums.new_buyers_medium_term.ln_1p(),
            new_buyers_short_term: sums.new_buyers_short_term.ln_1p(),
            new_buyers_very_short_term: sums.new_buyers_very_short_term.ln_1p(),
            viewers_short_term: sums.viewers_short_term.ln_1p(),
            first_event_recency: -first_age.to_fraction().sqrt(),
            last_event_recency: -last_age.to_fraction().sqrt(),
            repeat_rate: self.purchase_days.ln_1p() - sums.log_buyer_count.ln_1p(),
            buyer_breadth: (sums.buyer_breadth - mean_breadth * sums.log_customer_count)
                / (sums.log_customer_count + BREADTH_PSEUDOCOUNT),
            interest: sums.interest,
            is_trending: self.last_week_purchase_days
                >= MIN_TRENDING_PURCHASE_COUNT
                    .max(MIN_TRENDING_RATIO * last_week_fraction * self.purchase_days),
        }
    }
}
