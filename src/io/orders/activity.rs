//! The parsed rows of a shard or a file, on which the cross-row rules operate.

use std::cmp::Ordering;

use rayon::prelude::*;

use crate::data::{
    AttributeTableBuilder, CustomerIndex, Event, GuestLine, ListingIndex, OrderLine, ProductIndex,
    QueryIndex, SearchEvent, Step,
};
use crate::io::load_report::{FileReport, SkipReason};
use crate::util::time::Timestamp;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ReversalKind {
    /// The row returns all or part of an earlier purchase.
    Return,
    /// The row refunds a whole order and has no product.
    OrderRefund,
    /// The row is a purchase that was later cancelled or returned. If the reversal has no timestamp,
    /// `reversed_at` is the purchase time for a cancellation, so that it never counts, and unknown
    /// for a return.
    ReversedPurchase {
        reversed_at: Timestamp,
        is_return: bool,
    },
    LowRating,
}

/// Rows tagged with their customer, stored as one `Vec` per input block, which avoids copying on
/// reallocation.
type CustomerBatches<T> = Vec<Vec<(CustomerIndex, T)>>;

/// The events, order lines, reversals and searches of one file or shard.
#[derive(Default)]
pub struct ActivityLog {
    /// All events except the purchases stored in `lines`.
    pub events: CustomerBatches<Event>,
    pub lines: CustomerBatches<OrderLine>,
    pub reversals: Vec<Reversal>,
    pub guest_lines: Vec<GuestLine>,
    pub searches: CustomerBatches<SearchEvent>,
}

/// A return, refund, cancellation or low rating, which affects the customer's purchases or
/// recommendations.
#[derive(Debug, Clone, Copy)]
pub struct Reversal {
    pub customer: CustomerIndex,
    pub line: OrderLine,
    pub kind: ReversalKind,
}

/// Maps shard-local indexes to dataset indexes.
pub struct IndexMapping<'a> {
    pub customers: &'a Vec<CustomerIndex>,
    pub products: &'a [ProductIndex],
    pub listings: &'a [ListingIndex],
    pub queries: &'a (dyn Fn(QueryIndex) -> QueryIndex + Sync),
}

impl ActivityLog {
    pub fn append(&mut self, mut other: Self, mapping: &IndexMapping) {
        let remap_indexes = |customer: &mut CustomerIndex, event: &mut Event| {
            *customer = mapping.customers[*customer];
            *event = event.remap_indexes(mapping.products, mapping.listings);
        };
        other.events.par_iter_mut().flatten().for_each(|(c, event)| remap_indexes(c, event));
        other
            .lines
            .par_iter_mut()
            .flatten()
            .for_each(|(c, line)| remap_indexes(c, &mut line.event));
        for Reversal { customer, line, kind } in &mut other.reversals {
            match kind {
                ReversalKind::OrderRefund => *customer = mapping.customers[*customer],
                _ => remap_indexes(customer, &mut line.event),
            }
        }
        for line in &mut other.guest_lines {
            line.event = line.event.remap_indexes(mapping.products, mapping.listings);
        }
        for (customer, search) in other.searches.iter_mut().flatten() {
            (*customer, search.query) =
                (mapping.customers[*customer], (mapping.queries)(search.query));
        }
        self.events.append(&mut other.events);
        self.lines.append(&mut other.lines);
        self.reversals.append(&mut other.reversals);
        self.guest_lines.append(&mut other.guest_lines);
        self.searches.append(&mut other.searches);
    }

    /// Returns the customer of each event and order line.
    pub fn iter_customers(&self) -> impl Iterator<Item = CustomerIndex> {
        let event_customers = self.events.iter().flatten().map(|row| row.0);
        event_customers.chain(self.lines.iter().flatten().map(|row| row.0))
    }

    /// Iterates over the events, including those of order lines.
    pub fn iter_events(&self) -> impl Iterator<Item = &Event> {
        let events = self.events.iter().flatten().map(|(_, event)| event);
        events.chain(self.lines.iter().flatten().map(|(_, line)| &line.event))
    }

    pub fn clear_amounts(&mut self) {
        let lines = self.lines.iter_mut().flatten().map(|(_, line)| line);
        let reversed_lines = self.reversals.iter_mut().map(|reversal| &mut reversal.line);
        for line in lines.chain(reversed_lines) {
            *line = OrderLine::new(line.event, line.order, line.get_quantity(), None);
        }
    }

    pub(super) fn iter_times(&self) -> impl Iterator<Item = Timestamp> {
        self.iter_events().map(|event| event.time)
    }

    /// Returns whether a rule must match purchases as order lines. A low rating matches none.
    pub(super) fn needs_lines(&self) -> bool {
        self.reversals.iter().any(|reversal| reversal.kind != ReversalKind::LowRating)
            || self.lines.iter().any(|batch| !batch.is_empty())
    }

    pub(super) fn convert_purchases_to_lines(&mut self) {
        for batch in &mut self.events {
            let purchases = batch.extract_if(.., |(_, event)| event.get_step() == Step::Purchase);
            let lines = purchases.map(|(c, event)| (c, OrderLine::new(event, None, None, None)));
            self.lines.push(lines.collect());
        }
    }
}

/// The activity and load report of one file, with dataset indexes.
pub struct FileActivity {
    pub activity: ActivityLog,
    pub report: FileReport,
    /// The export's name, shared by all of its part files.
    pub export_name: String,
    pub has_steps: bool,
    pub has_orders: bool,
}

impl FileActivity {
    /// Removes the order lines that satisfy `is_dropped` and reports them as skipped.
    pub(super) fn drop_lines(
        &mut self,
        reason: SkipReason,
        detail: &str,
        mut is_dropped: impl FnMut(CustomerIndex, &OrderLine) -> bool,
    ) {
        let dropped_count =
            drop_rows(&mut self.activity.lines, |&(c, ref line)| is_dropped(c, line));
        self.report.record_skipped_rows(reason, detail, dropped_count);
    }
}

/// Removes the rows that satisfy `is_dropped`, visiting them in order, and returns the number
/// removed.
pub fn drop_rows<T>(batches: &mut [Vec<T>], mut is_dropped: impl FnMut(&T) -> bool) -> usize {
    batches.iter_mut().map(|batch| batch.extract_if(.., |row| is_dropped(row)).count()).sum()
}

/// Like [`OrderLine::compare_all_fields`], but compares listings by their cells, because their indexes follow
/// the row order of the input until the dataset is built.
pub fn compare_lines(a: &OrderLine, b: &OrderLine, listings: &AttributeTableBuilder) -> Ordering {
    let iter_cells = |line: &OrderLine| listings.iter_cells(line.event.get_listing());
    (a.event.product, a.event.time)
        .cmp(&(b.event.product, b.event.time))
        .then_with(|| iter_cells(a).cmp(iter_cells(b)))
        .then_with(|| a.compare_all_fields(b))
}
