//! Detects a money column in which every line repeats the total of its order.

use std::hash::BuildHasher;

use itertools::Itertools;

use crate::config::ColumnRole;
use crate::data::{OrderId, OrderLine};
use crate::util::time::Timestamp;

/// The approximate number of lines that are examined, which bounds the cost on large files.
const SAMPLE_LINE_COUNT: usize = 50_000;
/// This many distinct totals suffice, however many orders there are.
const SUFFICIENT_TOTAL_COUNT: usize = 20;

/// A line of a sampled order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SampledLine {
    /// The id and the day, since receipt numbers may restart.
    order: (OrderId, i64),
    product_hash: u64,
    /// The cell of the money column, in thousandths.
    cell_value: i64,
}

/// Whole orders, selected by the hash of their id, so that row order does not affect the sample.
pub struct OrderSample {
    role: ColumnRole,
    max_order_hash: u64,
    lines: Vec<SampledLine>,
}

impl OrderSample {
    /// `role` is `Amount` or `Price`, whichever supplied the amounts of the `line_count` lines.
    pub fn new(role: ColumnRole, line_count: usize) -> Self {
        let max_order_hash = u64::MAX / (line_count / SAMPLE_LINE_COUNT).max(1) as u64;
        Self { role, max_order_hash, lines: Vec::new() }
    }

    #[inline]
    pub fn add_line<'a>(&mut self, line: &OrderLine, get_product_id: impl FnOnce() -> &'a str) {
        let Some(order) = line.order.filter(|order| order.get_hash() <= self.max_order_hash) else {
            return;
        };
        let value = match self.role {
            ColumnRole::Price => line.compute_unit_price(),
            _ => line.get_amount(),
        };
        self.lines.push(SampledLine {
            order: (order, line.event.time.0.div_euclid(Timestamp::DAY)),
            product_hash: foldhash::quality::FixedState::default().hash_one(get_product_id()),
            cell_value: value.map_or(0, |value| (value * 1000.0).round() as i64),
        });
    }

    /// Returns whether no order has two different values, although the values vary between orders
    /// and for most products. The latter distinguishes totals from a shop with uniform prices.
    pub fn has_order_totals(mut self) -> bool {
        self.lines.sort_unstable();
        let (mut totals, mut product_totals) = (Vec::new(), Vec::new());
        for lines in self.lines.chunk_by(|a, b| a.order == b.order) {
            // An export may write the total on the first line only.
            let mut values = lines.iter().map(|line| line.cell_value).filter(|&value| value != 0);
            let Some(total) = values.next() else { continue };
            if values.any(|value| value != total) {
                return false;
            }
            let products = lines.iter().map(|line| line.product_hash).dedup().collect_vec();
            let has_several_products = products.len() > 1;
            totals.extend(has_several_products.then_some(total));
            let priced_products = lines.iter().filter(|line| line.cell_value != 0);
            let priced_products = priced_products.map(|line| line.product_hash).dedup();
            product_totals.extend(priced_products.map(|hash| (hash, total, has_several_products)));
        }
        product_totals.sort_unstable();
        let repeated_products = product_totals
            .chunk_by(|a, b| a.0 == b.0)
            .filter(|orders| orders.len() > 1 && orders.iter().any(|order| order.2));
        let (constant, varying): (Vec<_>, Vec<_>) =
            repeated_products.partition(|orders| orders[0].1 == orders[orders.len() - 1].1);
        let min_total_count = (totals.len() / 4).clamp(2, SUFFICIENT_TOTAL_COUNT);
        totals.iter().unique().count() >= min_total_count && varying.len() >= constant.len()
    }
}
