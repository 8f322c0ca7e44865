//! The training set: the only input of a model. No public item of this module returns a test event,
//! which prevents data leakage.

use std::cmp::Reverse;
use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use rayon::prelude::*;

use super::attributes::{AttributeTable, CustomerColumns, ProductTable};
use super::csr_array::CsrArray;
use super::dataset::Dataset;
use super::event::{Event, OrderLine, SearchEvent, Step};
use super::ids::{CustomerIndex, IdMap, ProductIndex};
use super::split::{SplitBoundary, SplitConfig};
use crate::util::currency::Currency;
use crate::util::message::message;
use crate::util::time::Timestamp;
use crate::util::{Cause, Error, Message, Result, Setting};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct PurchaseCount {
    pub product: ProductIndex,
    pub event_count: u32,
}

/// The training events of a split, with aggregates. Indexes are those of the dataset, so they are
/// stable across splits; some have no training events.
#[derive(Debug)]
pub struct TrainingSet {
    /// Includes the test events, which only the sibling module `data_split` exposes.
    pub(super) dataset: Dataset,
    /// `dataset` with missing event timestamps set to the earliest known one. Imputed only if the
    /// split has no cutoff.
    imputed_dataset: Dataset,
    pub split: SplitConfig,
    pub boundary: SplitBoundary,
    is_cohort_product: Vec<bool>,
    is_cohort_customer: Vec<bool>,
    /// Cached, since it is read once per customer and may take a scan of all lines.
    has_orders: bool,
    pub(super) has_reused_order_ids: OnceLock<bool>,
    /// The customers with an event, a search, a return or a low rating, in id order.
    pub customers: Vec<CustomerIndex>,
    /// The products with at least one training event, in id order.
    pub catalog: Vec<ProductIndex>,
    /// Each customer's purchased products, in id order.
    pub purchases: CsrArray<CustomerIndex, PurchaseCount>,
    /// The number of distinct buyers of each product.
    pub buyer_counts: Vec<u32>,
    /// The products with at least one buyer, sorted by descending buyer count, then id.
    pub best_sellers: Vec<ProductIndex>,
    /// The time range from the first event to the cutoff, or to the last event or search if there is
    /// no cutoff. `None` for data without timestamps.
    pub time_range: Option<(Timestamp, Timestamp)>,
}

impl TrainingSet {
    /// Splits `dataset`, to which `split.scope` must already be applied.
    pub(super) fn new(dataset: &Dataset, split: &SplitConfig) -> Result<Self> {
        let boundary = SplitBoundary::new(dataset, split.strategy, split.seed)?;
        let dataset = &boundary
            .get_cutoff()
            .map_or_else(|| dataset.clone(), |cutoff| dataset.restore_purchases_at(cutoff));
        let mut training_set = Self {
            dataset: dataset.clone(),
            imputed_dataset: dataset.clone(),
            split: split.clone(),
            boundary,
            is_cohort_product: vec![true; dataset.products.len()],
            is_cohort_customer: vec![true; dataset.customers.len()],
            has_orders: dataset.has_orders(),
            has_reused_order_ids: OnceLock::new(),
            customers: Vec::new(),
            catalog: Vec::new(),
            purchases: CsrArray::default(),
            buyer_counts: Vec::new(),
            best_sellers: Vec::new(),
            time_range: None,
        };
        training_set.compute_aggregates();
        if training_set.best_sellers.is_empty() {
            let is_purchase = |event: &Event| event.get_step() == Step::Purchase;
            return Err(match training_set.boundary {
                SplitBoundary::Cutoff(cutoff)
                    if dataset.events.values().iter().any(is_purchase) =>
                {
                    let reason = format!(
                        "there are no purchases before the cut {cutoff}, so no model can be \
                         trained"
                    );
                    Error::from_incompatible_option(Setting::Cut, cutoff, reason)
                        .with_remedy(message!("give a later " Cut))
                }
                _ => Error::new_unsupported("there are no purchases, so no model can be trained")
                    .with_remedy(
                        message!(Step " VALUE=purchase names the step that is a purchase"),
                    ),
            });
        }
        if split.top_product_count.or(split.min_purchase_count).is_some() {
            training_set.restrict_to_cohort()?;
        }
        if let (Some((first, _)), None) =
            (training_set.time_range, training_set.boundary.get_cutoff())
            && dataset.events.values().par_iter().any(|event| !event.time.is_known())
        {
            training_set.imputed_dataset = dataset.filter_events(|_, event| {
                event.time = if event.time.is_known() { event.time } else { first };
                true
            });
        }
        Ok(training_set)
    }

    fn compute_aggregates(&mut self) {
        let (mut customers, mut purchases) = (Vec::new(), CsrArray::default());
        let mut buyer_counts = vec![0u32; self.dataset.products.len()];
        let mut is_in_catalog = vec![false; self.dataset.products.len()];
        let (mut first, mut last) = (Timestamp::UNKNOWN, Timestamp(i64::MIN));
        let mut customer_purchases = Vec::<PurchaseCount>::new();
        for customer in self.dataset.customers.iter_indexes() {
            let searches = self.get_searches(customer);
            let mut is_active =
                !searches.is_empty() || self.iter_rejections(customer).next().is_some();
            last =
                searches.iter().map(|s| s.time).filter(|t| t.is_known()).fold(last, Timestamp::max);
            for event in self.iter_events(customer) {
                is_active = true;
                is_in_catalog[event.product] = true;
                if event.time.is_known() {
                    (first, last) = (first.min(event.time), last.max(event.time));
                }
                if event.get_step() == Step::Purchase {
                    match customer_purchases.last_mut() {
                        Some(purchase) if purchase.product == event.product => {
                            purchase.event_count += 1
                        }
                        _ => customer_purchases
                            .push(PurchaseCount { product: event.product, event_count: 1 }),
                    }
                }
            }
            customer_purchases.iter().for_each(|purchase| buyer_counts[purchase.product] += 1);
            purchases.push(customer_purchases.drain(..));
            customers.extend(is_active.then_some(customer));
        }
        self.catalog = self
            .dataset
            .products
            .iter_indexes()
            .filter(|&product| is_in_catalog[product])
            .collect();
        self.best_sellers =
            self.catalog.iter().copied().filter(|&product| buyer_counts[product] > 0).collect();
        self.best_sellers.sort_by_key(|&product| Reverse(buyer_counts[product]));
        self.time_range =
            first.is_known().then(|| (first, self.boundary.get_cutoff().unwrap_or(last)));
        (self.customers, self.purchases, self.buyer_counts) = (customers, purchases, buyer_counts);
    }

    fn restrict_to_cohort(&mut self) -> Result<()> {
        if let Some(top_product_count) = self.split.top_product_count {
            let ranked =
                self.catalog.iter().sorted_by_key(|&&product| Reverse(self.buyer_counts[product]));
            self.is_cohort_product.fill(false);
            ranked
                .take(top_product_count)
                .for_each(|&product| self.is_cohort_product[product] = true);
        }
        let (min_purchase_count, mut max_purchase_count) =
            (self.split.min_purchase_count.unwrap_or(0), 0);
        for (customer, purchases) in self.purchases.iter() {
            let purchase_count = purchases
                .iter()
                .filter(|purchase| self.is_cohort_product[purchase.product])
                .count();
            self.is_cohort_customer[customer] = purchase_count >= min_purchase_count;
            max_purchase_count = max_purchase_count.max(purchase_count);
        }
        if max_purchase_count < min_purchase_count {
            return Err(Error::from_incompatible_option(
                Setting::MinPurchases,
                min_purchase_count,
                message!(MinPurchases " {min_purchase_count} leaves no customer"),
            )
            .with_remedy(format!(
                "the maximum per customer is {max_purchase_count}, so lower it"
            )));
        }
        self.compute_aggregates();
        Ok(())
    }

    /// Returns the ids of all customers, including those without a training event.
    pub fn customer_ids(&self) -> &Arc<IdMap<CustomerIndex>> {
        &self.dataset.customers
    }

    /// Returns the ids of all products, including those outside the catalog.
    pub fn product_ids(&self) -> &Arc<IdMap<ProductIndex>> {
        &self.dataset.products
    }

    pub fn product_table(&self) -> &ProductTable {
        &self.dataset.product_table
    }

    /// Returns the product attributes of the event table, indexed by [`Event::get_listing`].
    pub fn listings(&self) -> &AttributeTable {
        &self.dataset.listings
    }

    pub fn customer_columns(&self) -> &CustomerColumns {
        &self.dataset.customer_columns
    }

    pub fn get_query_text(&self, search: &SearchEvent) -> &str {
        self.dataset.queries.get_text(search.query)
    }

    pub fn has_orders(&self) -> bool {
        self.has_orders
    }

    /// Returns the distinct currencies of the training order lines.
    pub fn list_currencies(&self) -> Vec<Currency> {
        let lines = self.customers.iter().flat_map(|&customer| self.iter_order_lines(customer));
        Currency::collect_distinct(lines.filter_map(|line| line.currency))
    }

    /// Returns whether `header` is the price or amount column of the event table.
    pub fn is_money_column(&self, header: &str) -> bool {
        self.dataset.money_headers.iter().any(|money_header| money_header == header)
    }

    pub fn has_amounts(&self) -> bool {
        self.dataset.has_amounts()
    }

    /// Returns whether any search was loaded, even if the split leaves none for training.
    pub fn has_search_table(&self) -> bool {
        !self.dataset.searches.values().is_empty()
    }

    pub fn build_unknown_column_error(&self, option: Setting, column: &str) -> Error {
        self.dataset.build_unknown_column_error(option, column)
    }

    pub fn has_customer(&self, customer: CustomerIndex) -> bool {
        self.customers.binary_search(&customer).is_ok()
    }

    pub fn is_in_catalog(&self, product: ProductIndex) -> bool {
        self.catalog.binary_search(&product).is_ok()
    }

    pub fn is_ignored(&self, product: ProductIndex) -> bool {
        self.split
            .scope
            .ignored_ids
            .iter()
            .any(|id| self.dataset.products.find_normalized_id(id) == Some(product))
    }

    pub fn has_purchased(&self, customer: CustomerIndex, product: ProductIndex) -> bool {
        self.purchases[customer].binary_search_by_key(&product, |purchase| purchase.product).is_ok()
    }

    /// Looks up a customer by `id`. The error states why the customer is not in the training set.
    pub fn require_customer(&self, id: &str) -> Result<CustomerIndex> {
        let customer = self.dataset.customers.require_index(id)?;
        let build_error = |reason| build_excluded_id_error("customer", id, reason);
        Err(match &self.boundary {
            _ if self.has_customer(customer) => return Ok(customer),
            _ if !self.is_cohort_customer[customer] => {
                build_error(message!("is outside the cohort"))
                    .with_remedy(message!("lower " MinPurchases))
            }
            SplitBoundary::None => build_error(
                message!("has no event left after skipped rows and fees, or under " Ignore ", " Grain " and " TopProducts),
            ),
            boundary => build_error(message!("has no history under the {boundary}"))
                .with_remedy(message!("try " Cut " none")),
        })
    }

    /// Looks up a product by `id`, even if it is ignored or an excluded fee.
    pub fn require_any_product(&self, id: &str) -> Result<ProductIndex> {
        self.dataset.require_product(id)
    }

    /// Looks up a product by `id`. Returns an error if it is unknown, ignored or an excluded fee.
    pub fn require_product(&self, id: &str) -> Result<ProductIndex> {
        let product = self.dataset.require_product(id)?;
        match self.is_ignored(product) {
            false
                if self.dataset.fee_products.binary_search(&product).is_ok()
                    && !self.is_in_catalog(product) =>
            {
                Err(build_excluded_id_error("product", id, message!("is a fee"))
                    .with_remedy(message!(KeepFees " counts it as a product")))
            }
            true => Err(build_excluded_id_error("product", id, message!("is ignored"))
                .with_remedy(message!("remove it from " Ignore))),
            false => Ok(product),
        }
    }

    /// Iterates over the records of `customer` in `rows` that are in the cohort. `get_event` returns
    /// a record's event.
    pub(super) fn iter_cohort_records<'a, T>(
        &'a self,
        rows: &'a CsrArray<CustomerIndex, T>,
        customer: CustomerIndex,
        get_event: impl Fn(&T) -> &Event + Clone,
    ) -> impl Iterator<Item = &'a T> + Clone {
        let row = if self.is_cohort_customer[customer] { rows.get(customer) } else { &[] };
        row.iter().filter(move |record| self.is_cohort_product[get_event(record).product])
    }

    /// Returns an upper bound on the number of training events of `customer`, in constant time. Use
    /// it only to size allocations.
    pub fn get_event_capacity(&self, customer: CustomerIndex) -> usize {
        self.dataset.events[customer].len()
    }

    /// Iterates over the training events of `customer`, sorted by product, then time.
    pub fn iter_events(&self, customer: CustomerIndex) -> impl Iterator<Item = &Event> + Clone {
        let events =
            self.iter_cohort_records(&self.imputed_dataset.events, customer, |event| event);
        events.filter(move |event| self.boundary.is_training_event(customer, event))
    }

    /// Iterates over the training order lines of `customer`, sorted by product, then time. Empty if
    /// the dataset has no order lines.
    pub fn iter_order_lines(
        &self,
        customer: CustomerIndex,
    ) -> impl Iterator<Item = &OrderLine> + Clone {
        let lines = self
            .iter_cohort_records(&self.imputed_dataset.order_lines, customer, |line| &line.event);
        lines.filter(move |line| self.boundary.is_training_event(customer, &line.event))
    }

    fn iter_rejections(&self, customer: CustomerIndex) -> impl Iterator<Item = &Event> {
        let rejections =
            self.iter_cohort_records(&self.dataset.rejections, customer, |event| event);
        rejections.filter(move |event| self.boundary.is_training_event(customer, event))
    }

    /// Iterates over the products that `customer` returned or rated low and has not repurchased, in
    /// id order.
    pub fn iter_rejected_products(
        &self,
        customer: CustomerIndex,
    ) -> impl Iterator<Item = ProductIndex> {
        let is_repurchased = move |rejection: &Event| {
            let mut events = self.iter_events(customer).filter(|e| e.product == rejection.product);
            self.has_purchased(customer, rejection.product)
                && events
                    .any(|event| event.get_step() == Step::Purchase && event.time >= rejection.time)
        };
        let active_rejections =
            self.iter_rejections(customer).filter(move |event| !is_repurchased(event));
        active_rejections.map(|event| event.product).dedup()
    }

    /// Returns the training searches of `customer`, sorted by time, then text.
    pub fn get_searches(&self, customer: CustomerIndex) -> &[SearchEvent] {
        let all_searches =
            if self.is_cohort_customer[customer] { &self.dataset.searches[customer] } else { &[] };
        let training_count = self
            .boundary
            .get_cutoff()
            .map(|cutoff| all_searches.partition_point(|search| search.time < cutoff));
        &all_searches[..training_count.unwrap_or(all_searches.len())]
    }

    pub fn has_searches(&self) -> bool {
        self.customers.iter().any(|&customer| !self.get_searches(customer).is_empty())
    }

    /// Returns a dataset of only the training data, so that a nested split cannot read test events.
    pub fn to_dataset(&self) -> Dataset {
        let training_data = self.dataset.filter_events(|customer, event| {
            self.is_cohort_customer[customer]
                && self.is_cohort_product[event.product]
                && self.boundary.is_training_event(customer, event)
        });
        let mut searches = CsrArray::with_capacity(self.dataset.searches.values().len());
        for customer in self.dataset.customers.iter_indexes() {
            searches.push(self.get_searches(customer).iter().copied());
        }
        Dataset { searches: Arc::new(searches), guest_lines: Arc::default(), ..training_data }
    }

    pub fn memory_size(&self) -> usize {
        self.purchases.memory_size()
            + size_of_val(&self.customers[..])
            + 4 * size_of_val(&self.buyer_counts[..])
    }
}

fn build_excluded_id_error(entity: &'static str, id: &str, reason: Message) -> Error {
    Error::new_unknown(Cause::ExcludedId { entity, id: id.to_owned(), reason })
}
