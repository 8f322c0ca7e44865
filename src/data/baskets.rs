//! Groups purchases into baskets, by order id or else by day.

use itertools::Itertools;

use super::event::{Event, Step};
use super::ids::{CustomerIndex, ProductIndex};
use super::training_set::TrainingSet;
use crate::util::time::Timestamp;

impl TrainingSet {
    /// Describes how purchases are grouped if the data has no order ids. Returns `None` if it has
    /// them.
    pub fn describe_order_fallback(&self) -> Option<&'static str> {
        let description = if self.time_range.is_some() {
            "a customer's purchases of one day"
        } else {
            "all of a customer's purchases"
        };
        (!self.has_orders()).then_some(description)
    }

    /// Returns the distinct products of each order of `customer`. Purchases without an order id are
    /// grouped by day.
    pub fn group_baskets(&self, customer: CustomerIndex) -> Vec<Vec<ProductIndex>> {
        let lines = self.iter_order_lines(customer).map(|line| (line.order, &line.event));
        let purchases =
            self.iter_events(customer).filter(|event| event.get_step() == Step::Purchase);
        let lines = match self.has_orders() {
            true => lines.collect_vec(),
            false => purchases.map(|event| (None, event)).collect(),
        };
        let keyed_products =
            lines.into_iter().map(|(order, event)| ((order, get_day(event)), event.product));
        let mut keyed_products = keyed_products.sorted_unstable().collect_vec();
        let has_multi_day_order = keyed_products
            .iter()
            .tuple_windows()
            .any(|(((a, day_a), _), ((b, day_b), _))| a.is_some() && a == b && day_a != day_b);
        if has_multi_day_order && !self.has_reused_order_ids() {
            keyed_products
                .iter_mut()
                .filter(|((order, _), _)| order.is_some())
                .for_each(|((_, day), _)| *day = 0);
            keyed_products.sort_unstable();
        }
        split_baskets(keyed_products)
    }

    /// Returns the distinct catalog products of each training order without a customer. There are
    /// none in a cohort of customers.
    pub fn group_guest_baskets(&self) -> Vec<Vec<ProductIndex>> {
        let lines = self.dataset.guest_lines.iter().filter(|line| {
            self.split.min_purchase_count.is_none()
                && self.boundary.get_cutoff().is_none_or(|cutoff| line.event.time < cutoff)
                && self.is_in_catalog(line.event.product)
        });
        let keyed_products =
            lines.map(|line| ((line.order, get_day(&line.event)), line.event.product));
        split_baskets(keyed_products.sorted_unstable().collect())
    }

    /// Returns whether two customers have the same order id on different days, as when receipt
    /// numbers restart. An order is then identified by its id and its day.
    fn has_reused_order_ids(&self) -> bool {
        *self.has_reused_order_ids.get_or_init(|| {
            let mut first_uses = hashbrown::HashMap::new();
            self.customers.iter().any(|&customer| {
                let mut orders = self
                    .iter_order_lines(customer)
                    .filter_map(|line| Some((line.order?, get_day(&line.event))));
                orders.any(|(order, day)| {
                    let (first_customer, first_day) =
                        *first_uses.entry(order).or_insert((customer, day));
                    first_customer != customer && first_day != day
                })
            })
        })
    }
}

fn get_day(event: &Event) -> i64 {
    event.time.0.div_euclid(Timestamp::DAY)
}

/// Returns the distinct products of each key of the sorted `keyed_products`.
fn split_baskets<K: PartialEq>(
    mut keyed_products: Vec<(K, ProductIndex)>,
) -> Vec<Vec<ProductIndex>> {
    keyed_products.dedup();
    let baskets = keyed_products.chunk_by(|a, b| a.0 == b.0);
    baskets.map(|lines| lines.iter().map(|line| line.1).collect()).collect()
}
