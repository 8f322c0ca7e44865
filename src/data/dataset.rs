//! The immutable [`Dataset`] before any split, with its builder, transformations and product lookup.

use std::mem::take;
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;

use super::attributes::{
    AttributeTable, AttributeTableBuilder, CustomerColumnBuilder, CustomerColumns, ProductTable,
};
use super::csr_array::CsrArray;
use super::event::{Event, EventRecord, GuestLine, OrderLine, ReversedPurchase, SearchEvent, Step};
use super::ids::{
    CustomerIndex, IdMap, ListingIndex, ProductIndex, QueryIndex, StringArena, StringInterner,
    TypedIndex,
};
use crate::util::message::message;
use crate::util::text::{self, fold_case, format_list};
use crate::util::time::Timestamp;
use crate::util::{Cause, Error, Result, Setting};

/// All events, searches and attributes of a shop. Indexes follow id order, so results do not depend
/// on the row order of the input.
#[derive(Debug, Clone)]
pub struct Dataset {
    pub customers: Arc<IdMap<CustomerIndex>>,
    /// The product ids of the event table and the product table.
    pub products: Arc<IdMap<ProductIndex>>,
    /// The text of each search, unsorted and not deduplicated, since most runs do not read it.
    pub queries: Arc<StringArena<QueryIndex>>,
    /// Each customer's events, sorted by product, then time.
    pub events: Arc<CsrArray<CustomerIndex, Event>>,
    /// One line per purchase, in the order of `events`. Has no rows if the data has no order ids,
    /// quantities or amounts.
    pub order_lines: Arc<CsrArray<CustomerIndex, OrderLine>>,
    /// Purchases that were returned or cancelled. They are restored in a training set whose cutoff
    /// precedes the reversal.
    pub reversed_purchases: Arc<CsrArray<CustomerIndex, ReversedPurchase>>,
    /// Each customer's returns and low ratings, as events.
    pub rejections: Arc<CsrArray<CustomerIndex, Event>>,
    /// In no particular order.
    pub guest_lines: Arc<Vec<GuestLine>>,
    /// The headers of the event table's price and amount columns, which have the currency of
    /// `order_lines`.
    pub money_headers: Vec<String>,
    /// The products whose events a [`ProductScope`] excluded as fees, in id order.
    pub fee_products: Vec<ProductIndex>,
    pub test_table: Option<TestTable>,
    pub customer_columns: CustomerColumns,
    /// Each customer's searches, sorted by time, then text.
    pub searches: Arc<CsrArray<CustomerIndex, SearchEvent>>,
    pub product_table: Arc<ProductTable>,
    /// Product attributes from the event table, with one row per distinct [`Event::get_listing`].
    pub listings: Arc<AttributeTable>,
}

/// Test events supplied as a separate table. They are never part of the training set.
#[derive(Debug, Clone)]
pub struct TestTable {
    pub events: Arc<CsrArray<CustomerIndex, Event>>,
    pub order_lines: Arc<CsrArray<CustomerIndex, OrderLine>>,
}

impl Dataset {
    pub fn has_orders(&self) -> bool {
        self.order_lines.values().iter().any(|line| line.order.is_some())
    }

    pub fn has_amounts(&self) -> bool {
        let test_lines = self.test_table.iter().flat_map(|table| table.order_lines.values());
        self.order_lines.values().iter().chain(test_lines).any(|line| line.get_amount().is_some())
    }

    /// Returns the minimum and maximum known event timestamps, or `None` if no event has one.
    pub fn compute_time_range(&self) -> Option<(Timestamp, Timestamp)> {
        let times = self.events.values().par_iter().with_min_len(1 << 18).map(|event| event.time);
        let known_ranges = times.filter(|time| time.is_known()).map(|time| (time, time));
        known_ranges.reduce_with(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }
}

impl Dataset {
    /// Replaces the product of every event and order line with `map_product(event)`, and drops those
    /// for which it returns `None`.
    pub(super) fn map_products(
        &self,
        mut map_product: impl FnMut(&Event) -> Option<ProductIndex>,
    ) -> Self {
        let guest_lines = self.guest_lines.iter().filter_map(|&(mut line)| {
            line.event.product = map_product(&line.event)?;
            Some(line)
        });
        let guest_lines = Arc::new(guest_lines.collect());
        let mut update_event =
            |_, event: &mut Event| map_product(event).map(|p| event.product = p).is_some();
        let test_table = self.test_table.as_ref().map(|test_table| TestTable {
            events: filter_records(&test_table.events, &mut update_event),
            order_lines: filter_records(&test_table.order_lines, &mut update_event),
        });
        Self { test_table, guest_lines, ..self.filter_events(update_event) }
    }

    /// Returns the records for which `predicate` is true, without the test table. `predicate` may
    /// modify the event.
    pub(super) fn filter_events(
        &self,
        mut predicate: impl FnMut(CustomerIndex, &mut Event) -> bool,
    ) -> Self {
        Self {
            events: filter_records(&self.events, &mut predicate),
            order_lines: filter_records(&self.order_lines, &mut predicate),
            reversed_purchases: filter_records(&self.reversed_purchases, &mut predicate),
            rejections: filter_records(&self.rejections, &mut predicate),
            test_table: None,
            ..self.clone()
        }
    }

    /// Returns the dataset with the purchases restored that were made before `cutoff` and reversed
    /// at or after it.
    pub(super) fn restore_purchases_at(&self, cutoff: Timestamp) -> Self {
        let is_active_at_cutoff = |remaining_reversals: &ReversedPurchase| {
            remaining_reversals.line.event.time < cutoff
                && cutoff <= remaining_reversals.reversed_at
        };
        if !self.reversed_purchases.values().iter().any(is_active_at_cutoff) {
            return self.clone();
        }
        let get_restored_lines = |customer| {
            self.reversed_purchases[customer]
                .iter()
                .filter(|record| is_active_at_cutoff(record))
                .map(|record| record.line)
        };
        let events = self.events.iter().map(|(customer, events)| {
            events.iter().copied().merge(get_restored_lines(customer).map(|line| line.event))
        });
        let lines = self.order_lines.iter().map(|(customer, lines)| {
            lines
                .iter()
                .copied()
                .merge_by(get_restored_lines(customer), |a, b| a.compare_all_fields(b).is_le())
        });
        let remaining_reversals = self
            .reversed_purchases
            .iter()
            .map(|(_, row)| row.iter().copied().filter(|record| !is_active_at_cutoff(record)));
        Self {
            events: Arc::new(events.collect()),
            order_lines: Arc::new(lines.collect()),
            reversed_purchases: Arc::new(remaining_reversals.collect()),
            ..self.clone()
        }
    }
}

/// Filters `rows` by `predicate`, and re-sorts them only if it modified an event.
fn filter_records<T: EventRecord>(
    rows: &CsrArray<CustomerIndex, T>,
    predicate: &mut impl FnMut(CustomerIndex, &mut Event) -> bool,
) -> Arc<CsrArray<CustomerIndex, T>> {
    let (mut filtered, mut is_sorted) = (CsrArray::with_capacity(rows.values().len()), true);
    for (customer, row) in rows.iter() {
        filtered.push(row.iter().filter_map(|&record| {
            let mut record = record;
            let original = *record.event_mut();
            let is_retained = predicate(customer, record.event_mut());
            is_sorted &= original == *record.event_mut();
            is_retained.then_some(record)
        }));
    }
    if !is_sorted {
        filtered.sort_rows_by(T::compare_all_fields);
    }
    Arc::new(filtered)
}

/// A replacement value for one product in one column of the product table.
#[derive(Debug, Clone, PartialEq)]
pub struct AttributeOverride {
    pub product: ProductIndex,
    pub column: usize,
    pub value: String,
}

impl Dataset {
    /// Returns the dataset with `overrides` applied to its product table. If several target one
    /// cell, the last takes precedence.
    pub fn with_attribute_overrides(&self, overrides: &[AttributeOverride]) -> Self {
        let ProductTable { attributes: old_attributes, rows } = &*self.product_table;
        let mut attributes =
            AttributeTableBuilder::new(old_attributes.columns.clone(), old_attributes.name_column)
                .with_stored_number_columns(old_attributes.stored_number_columns.clone());
        let rows = rows.iter().map(|(product, rows)| {
            let product_overrides = overrides.iter().filter(|change| change.product == product);
            let needs_new_row = rows.is_empty() && product_overrides.clone().next().is_some();
            let get_cell = |row: Option<ListingIndex>, column: usize| {
                let cell_override =
                    product_overrides.clone().rfind(|change| change.column == column);
                let old_value = row.map(|row| old_attributes.get_cell(row, column));
                cell_override.map(|change| change.value.as_str()).or(old_value).unwrap_or_default()
            };
            let rows = rows.iter().copied().map(Some).chain(needs_new_row.then_some(None));
            rows.map(|row| {
                attributes
                    .add_row((0..old_attributes.columns.len()).map(|column| get_cell(row, column)))
            })
            .collect::<Vec<_>>()
        });
        let rows = rows.collect();
        let table = ProductTable { attributes: attributes.build(), rows };
        Self { product_table: Arc::new(table), ..self.clone() }
    }
}

const MAX_SUGGESTION_COUNT: usize = 3;

impl Dataset {
    /// Looks up a product by `id`. Users often enter a name instead, so the error suggests products
    /// whose name contains `id`.
    pub fn require_product(&self, id: &str) -> Result<ProductIndex> {
        self.products.require_index(id).map_err(|id_error| {
            let matches: Vec<_> = self
                .find_products_by_name(id)
                .take(MAX_SUGGESTION_COUNT)
                .map(|(product, name)| (self.products.get_text(product), name))
                .collect();
            if matches.is_empty() {
                return id_error;
            }
            let labels = matches
                .iter()
                .map(|(id, name)| format!("`{id}` ({})", text::truncate_to_width(name, 40)));
            let ids = matches.iter().map(|(id, _)| id);
            Error::new_unknown(Cause::from_unknown_name("product", id, None, ids))
                .with_remedy(format!("products with a matching name: {}", format_list(labels)))
        })
    }

    /// Returns the products whose name contains `query`, ignoring case, shortest name first.
    fn find_products_by_name(&self, query: &str) -> impl Iterator<Item = (ProductIndex, &str)> {
        let table = &self.product_table;
        let table_rows = table
            .rows
            .iter()
            .flat_map(|(product, rows)| rows.iter().map(move |&row| (product, row)));
        let event_rows =
            self.events.values().iter().map(|event| (event.product, event.get_listing()));
        let query = fold_case(query.trim());
        iter_product_names(&table.attributes, table_rows)
            .chain(iter_product_names(&self.listings, event_rows))
            .filter(|(_, name)| fold_case(name).contains(&query))
            .sorted_by_key(|&(product, name)| (name.len(), product))
            .unique_by(|&(product, _)| product)
    }

    /// Returns the error for an `option` that refers to a nonexistent product `column`.
    pub fn build_unknown_column_error(&self, option: Setting, column: &str) -> Error {
        let column_names =
            self.product_table.attributes.columns.iter().chain(&self.listings.columns);
        let remedy = match format_list(column_names.clone()) {
            empty if empty.is_empty() => message!("give a product table with " Products " FILE"),
            columns => message!("the product columns are {columns}"),
        };
        Error::new_unknown(Cause::from_unknown_name(
            "product column",
            column,
            Some(option),
            column_names,
        ))
        .with_remedy(remedy)
    }
}

fn iter_product_names(
    table: &AttributeTable,
    rows: impl Iterator<Item = (ProductIndex, ListingIndex)>,
) -> impl Iterator<Item = (ProductIndex, &str)> {
    let named_rows = rows.map_while(|(product, row)| Some((product, row, table.name_column?)));
    named_rows
        .unique_with_hasher(foldhash::fast::RandomState::default())
        .map(|(product, row, column)| (product, table.get_cell(row, column)))
}

/// Accumulates rows in any order. Its indexes are provisional: [`DatasetBuilder::build`] remaps them
/// to id order.
#[derive(Debug, Default)]
pub struct DatasetBuilder {
    pub customers: StringInterner<CustomerIndex>,
    pub products: StringInterner<ProductIndex>,
    pub queries: StringArena<QueryIndex>,
    pub events: Vec<(CustomerIndex, Event)>,
    /// Additional events, one batch per input chunk, which avoids reallocating one large vector.
    pub event_batches: Vec<Vec<(CustomerIndex, Event)>>,
    /// Additional purchases that have an order id, a quantity or an amount.
    pub line_batches: Vec<Vec<(CustomerIndex, OrderLine)>>,
    pub reversed_purchases: Vec<(CustomerIndex, ReversedPurchase)>,
    pub rejections: Vec<(CustomerIndex, Event)>,
    pub guest_lines: Vec<GuestLine>,
    pub money_headers: Vec<String>,
    /// The events and order lines of the test table, which use this builder's indexes.
    pub test_builder: Option<Box<Self>>,
    pub customer_columns: Vec<CustomerColumnBuilder>,
    pub searches: Vec<(CustomerIndex, SearchEvent)>,
    pub listings: AttributeTableBuilder,
    pub product_attributes: AttributeTableBuilder,
    pub product_rows: Vec<(ProductIndex, ListingIndex)>,
}

impl DatasetBuilder {
    pub fn add_event(&mut self, time: Timestamp, customer: &str, product: &str, step: Step) {
        let event =
            Event::new(time, self.products.intern_text(product), step, self.listings.add_row([]));
        self.events.push((self.customers.intern_text(customer), event));
    }

    pub fn add_search(&mut self, time: Timestamp, customer: &str, query: &str) {
        let search = SearchEvent { time, query: self.queries.push(query) };
        self.searches.push((self.customers.intern_text(customer), search));
    }

    /// Adds a row to the product table, with one of `cells` per column of `product_attributes`.
    pub fn add_product<'a>(&mut self, product: &str, cells: impl IntoIterator<Item = &'a str>) {
        self.product_rows
            .push((self.products.intern_text(product), self.product_attributes.add_row(cells)));
    }

    pub fn build(self) -> Dataset {
        let (customers, customer_mapping) = self.customers.into_id_map();
        let (products, product_mapping) = self.products.into_id_map();

        let (listings, listing_mapping) = self.listings.build().into_sorted();
        let (attributes, attribute_row_mapping) = self.product_attributes.build().into_sorted();

        let remapping = IndexRemapping {
            customers: &customer_mapping,
            products: &product_mapping,
            listings: &listing_mapping,
        };
        let (searches, queries) = (self.searches, self.queries);
        let ((events, order_lines), searches) = rayon::join(
            || remapping.group_events_and_lines(self.events, self.event_batches, self.line_batches),
            || {
                let remapped =
                    searches.iter().map(|&(customer, search)| (customer_mapping[customer], search));
                let mut customer_searches = CsrArray::from_pairs(customers.len(), remapped);
                drop(searches);
                let get_query_text = |search: &SearchEvent| queries.get_text(search.query);
                customer_searches.sort_rows_by(|a, b| {
                    a.time.cmp(&b.time).then_with(|| get_query_text(a).cmp(get_query_text(b)))
                });
                customer_searches
            },
        );

        let remapped = self
            .product_rows
            .iter()
            .map(|&(product, row)| (product_mapping[product], attribute_row_mapping[row]));
        let mut rows = CsrArray::from_pairs(products.len(), remapped);
        rows.sort_rows();
        let mut guest_lines = self.guest_lines;
        for line in &mut guest_lines {
            line.event = line.event.remap_indexes(&product_mapping, &listing_mapping);
        }
        Dataset {
            customers: Arc::new(customers),
            products: Arc::new(products),
            queries: Arc::new(queries),
            events,
            order_lines,
            reversed_purchases: remapping.group_optional_records(vec![self.reversed_purchases]),
            rejections: remapping.group_optional_records(vec![self.rejections]),
            guest_lines: Arc::new(guest_lines),
            money_headers: self.money_headers,
            fee_products: Vec::new(),
            test_table: self.test_builder.map(|test| {
                let (events, order_lines) = remapping.group_events_and_lines(
                    test.events,
                    test.event_batches,
                    test.line_batches,
                );
                TestTable { events, order_lines }
            }),
            customer_columns: CustomerColumns::new(self.customer_columns, &customer_mapping),
            searches: Arc::new(searches),
            product_table: Arc::new(ProductTable { attributes, rows }),
            listings: Arc::new(listings),
        }
    }
}

type RecordBatches<T> = Vec<Vec<(CustomerIndex, T)>>;
type RecordsByCustomer<T> = Arc<CsrArray<CustomerIndex, T>>;

/// Lookup tables from provisional indexes to final indexes.
struct IndexRemapping<'a> {
    customers: &'a Vec<CustomerIndex>,
    products: &'a [ProductIndex],
    listings: &'a [ListingIndex],
}

impl IndexRemapping<'_> {
    fn group_events_and_lines(
        &self,
        unbatched_events: Vec<(CustomerIndex, Event)>,
        mut events: RecordBatches<Event>,
        mut lines: RecordBatches<OrderLine>,
    ) -> (RecordsByCustomer<Event>, RecordsByCustomer<OrderLine>) {
        events.push(unbatched_events);
        let has_details = lines.iter().flatten().any(|(_, line)| line.has_details());
        if has_details && events.iter().all(Vec::is_empty) {
            // Lines sort by their event first, so the events need no grouping or sorting of their own.
            let lines = self.group_lines(lines);
            return (Arc::new(lines.map_values(|line| line.event)), Arc::new(lines));
        }
        events.extend(
            lines.iter().map(|batch| batch.iter().map(|&(c, line)| (c, line.event)).collect()),
        );
        if !has_details {
            lines.clear();
        }
        (self.group_records(events), self.group_optional_records(lines))
    }

    /// Like [`Self::group_records`], but one range of customers at a time. Each range is freed as the
    /// result grows, so peak memory is little more than one copy of the lines instead of two.
    fn group_lines(&self, batches: RecordBatches<OrderLine>) -> CsrArray<CustomerIndex, OrderLine> {
        const MAX_RANGE_COUNT: usize = 8;
        let (customer_count, line_count) =
            (self.customers.len(), batches.iter().map(Vec::len).sum());
        let range_size = customer_count.div_ceil(MAX_RANGE_COUNT).next_power_of_two();
        let range_shift = range_size.ilog2();
        let split_batch = |mut batch: Vec<(CustomerIndex, OrderLine)>| {
            let mut counts = [0; MAX_RANGE_COUNT];
            for (customer, line) in &mut batch {
                line.event = line.event.remap_indexes(self.products, self.listings);
                *customer = self.customers[*customer];
                counts[customer.as_usize() >> range_shift] += 1;
            }
            let mut ranges = counts.map(Vec::with_capacity);
            for (customer, line) in batch {
                let row_index = CustomerIndex::from_usize(customer.as_usize() & (range_size - 1));
                ranges[customer.as_usize() >> range_shift].push((row_index, line));
            }
            ranges
        };
        let mut batches: Vec<_> = batches.into_par_iter().map(split_batch).collect();
        let mut rows = CsrArray::with_capacity(line_count);
        for (range_index, start) in (0..customer_count).step_by(range_size).enumerate() {
            let range_batches =
                batches.iter_mut().map(|ranges| take(&mut ranges[range_index])).collect_vec();
            let row_count = range_size.min(customer_count - start);
            let mut range_rows =
                CsrArray::from_pairs(row_count, range_batches.iter().flatten().copied());
            drop(range_batches);
            range_rows.sort_rows_by(OrderLine::compare_all_fields);
            rows.append_rows(&range_rows);
        }
        rows
    }

    /// Like [`Self::group_records`], but returns an array without rows if all `batches` are empty.
    fn group_optional_records<T: EventRecord>(
        &self,
        batches: RecordBatches<T>,
    ) -> RecordsByCustomer<T> {
        if batches.iter().all(Vec::is_empty) { Arc::default() } else { self.group_records(batches) }
    }

    fn group_records<T: EventRecord>(&self, mut batches: RecordBatches<T>) -> RecordsByCustomer<T> {
        batches.par_iter_mut().flatten().for_each(|(customer, record)| {
            let event = record.event_mut();
            *event = event.remap_indexes(self.products, self.listings);
            *customer = self.customers[*customer];
        });
        let mut rows =
            CsrArray::from_pairs(self.customers.len(), batches.iter().flatten().copied());
        drop(batches);
        rows.sort_rows_by(T::compare_all_fields);
        Arc::new(rows)
    }
}
