//! Seeded order logs that are large enough to train the blend and the audience model. They are
//! loaded from CSV, because the loader matches returns to purchases.

use itertools::Itertools;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use reclens::internals::data::{Dataset, SplitConfig, SplitStrategy};
use reclens::internals::pipeline::FittedSplit;

use super::support::{fit_dataset, to_timestamp};
use crate::input::support::load_events;

const HEADER: &str = "time,event,order_id,customer,product,color,quantity,amount";
/// The epoch day of 2024-01-01.
const FIRST_DAY: i64 = 19_723;
const CUTOFF_DAY: i64 = FIRST_DAY + 30;
const END_DAY: i64 = CUTOFF_DAY + 8;
const ORDER_COUNT: usize = 400;
const CUSTOMER_COUNT: usize = 50;
const SEGMENT_COUNT: usize = 4;
const PRODUCTS_PER_SEGMENT: usize = 12;

/// The rows of an event table, each as its epoch day and its other cells.
#[derive(Clone)]
pub struct OrderLog {
    rows: Vec<(i64, String)>,
}

impl OrderLog {
    /// Generates clicks, orders, returns and order refunds. Timestamps are whole days, so many tie.
    /// Some customers and products occur only after the cutoff, and their ids sort first, which
    /// shifts every index.
    pub fn from_seed(seed: u64) -> Self {
        let (mut rng, mut rows) = (Xoshiro256PlusPlus::seed_from_u64(seed), Vec::new());
        for order in 0..ORDER_COUNT {
            let (day, customer) =
                (rng.gen_range(FIRST_DAY..END_DAY), rng.gen_range(0..CUSTOMER_COUNT));
            let is_new = day >= CUTOFF_DAY && rng.gen_bool(0.2);
            let id_prefix = if is_new { "a" } else { "" };
            let customer_id = format!("{id_prefix}c{customer}");
            let return_day = day + rng.gen_range(0..10);
            for _ in 0..rng.gen_range(1..6) {
                let segment = match rng.gen_bool(0.8) {
                    true => customer % SEGMENT_COUNT,
                    false => rng.gen_range(0..SEGMENT_COUNT),
                };
                let product =
                    segment * PRODUCTS_PER_SEGMENT + rng.gen_range(0..PRODUCTS_PER_SEGMENT);
                let color = ["red", "blue", "green"].choose(&mut rng).unwrap();
                let item = format!("{customer_id},{id_prefix}p{product},{color}");
                let (quantity, price) = (rng.gen_range(1..4), 5 + product);
                if rng.gen_bool(0.2) {
                    rows.push((day, format!("click,,{item},,")));
                    continue;
                }
                rows.push((
                    day,
                    format!("purchase,o{order},{item},{quantity},{}", quantity * price),
                ));
                if rng.gen_bool(0.2) {
                    // Without an order id, a return can match any earlier purchase of its product.
                    let order_id =
                        if rng.gen_bool(0.5) { format!("o{order}") } else { String::new() };
                    let quantity = rng.gen_range(1..=quantity);
                    rows.push((
                        return_day,
                        format!("refund,{order_id},{item},{quantity},{}", quantity * price),
                    ));
                }
            }
            if rng.gen_bool(0.05) {
                rows.push((return_day, format!("refund,o{order},{customer_id},,,,")));
            }
        }
        Self { rows }
    }

    pub fn shuffle_rows(mut self, seed: u64) -> Self {
        self.rows.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(seed));
        self
    }

    pub fn drop_rows_after_cutoff(mut self) -> Self {
        self.rows.retain(|&(day, _)| day < CUTOFF_DAY);
        self
    }

    pub fn load_dataset(&self) -> Dataset {
        let format_row = |(day, cells): &(i64, String)| format!("{},{cells}", to_timestamp(*day));
        let table = format!("{HEADER}\n{}\n", self.rows.iter().map(format_row).join("\n"));
        let dataset = load_events(table).dataset;
        assert!(dataset.has_orders() && dataset.has_amounts());
        assert!(dataset.order_lines.values().iter().all(|line| line.get_quantity().is_some()));
        assert!(!dataset.reversed_purchases.values().is_empty());
        dataset
    }

    pub fn fit_split(&self) -> FittedSplit {
        let strategy = SplitStrategy::Cutoff(to_timestamp(CUTOFF_DAY));
        fit_dataset(self.load_dataset(), &SplitConfig { strategy, ..SplitConfig::default() })
    }

    /// Counts the purchases that were made before the cutoff and fully returned after it.
    pub fn count_returns_across_cutoff(&self) -> usize {
        let (dataset, cutoff) = (self.load_dataset(), to_timestamp(CUTOFF_DAY));
        let purchases = dataset.reversed_purchases.values().iter();
        purchases
            .filter(|purchase| purchase.line.event.time < cutoff && cutoff <= purchase.reversed_at)
            .count()
    }
}
