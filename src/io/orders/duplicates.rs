//! Removes transactions that a tracker sent again, and rows that overlapping exports share.

use std::hash::Hash;
use std::ops::RangeInclusive;

use hashbrown::{HashMap, HashSet};
use itertools::Itertools;

use super::activity::{
    ActivityLog, FileActivity, Reversal, ReversalKind, compare_lines, drop_rows,
};
use crate::data::{CustomerIndex, DatasetBuilder, Event, OrderId, OrderLine, ProductIndex, Step};
use crate::io::load_report::SkipReason;
use crate::util::text;
use crate::util::time::Timestamp;

const OVERLAP_DETAIL: &str = "also in another file";

/// Deduplicates order lines by customer, order id and product, keeping the earliest timestamp.
/// Analytics trackers resend a transaction on every page reload.
pub fn drop_resent_transactions(files: &mut [FileActivity]) {
    let key = |customer, line: &OrderLine| Some((customer, line.order?, line.event.product));
    let mut tracker_files = files.iter_mut().filter(|file| file.has_steps).collect_vec();
    let lines = tracker_files.iter().flat_map(|file| file.activity.lines.iter().flatten());
    let mut earliest = HashMap::<_, Timestamp>::new();
    for (key, time) in lines.filter_map(|(c, line)| Some((key(*c, line)?, line.event.time))) {
        earliest.entry(key).and_modify(|earliest| *earliest = time.min(*earliest)).or_insert(time);
    }
    for file in &mut tracker_files {
        file.drop_lines(SkipReason::Duplicate, "a transaction sent again", |customer, line| {
            key(customer, line).is_some_and(|key| earliest[&key] < line.event.time)
        });
    }
}

/// The deduplication criterion: the order id if all files have one, otherwise the timestamp.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum EventIdentity {
    Order(OrderId),
    Time(Timestamp),
}

type DuplicateKey = (CustomerIndex, ProductIndex, Step, EventIdentity);

/// Deduplicates overlapping exports: each event keeps its maximum count in any single export.
pub fn drop_overlapping_rows(
    files: &mut [FileActivity],
    dataset: &DatasetBuilder,
) -> Option<String> {
    let DatasetBuilder { queries, listings, .. } = dataset;
    if files.iter().map(|file| &file.export_name).all_equal() {
        return None;
    }
    let match_by_order = files.iter().all(|file| file.has_orders);
    let mut exports = files.iter_mut().into_group_map_by(|file| file.export_name.clone());
    let names = exports.keys().cloned().sorted().collect_vec();
    let mut exports = names.iter().filter_map(|name| exports.remove(name)).collect_vec();
    let overlaps = find_overlap_ranges(&exports);
    let is_in_overlap = |time: Timestamp| overlaps.iter().any(|range| range.contains(&time));
    let key = |customer, event: &Event, order: Option<OrderId>| -> Option<DuplicateKey> {
        let time_identity = event.time.is_known().then_some(EventIdentity::Time(event.time));
        let identity = order.filter(|_| match_by_order).map(EventIdentity::Order).or(time_identity);
        Some((
            customer,
            event.product,
            event.get_step(),
            identity.filter(|_| is_in_overlap(event.time))?,
        ))
    };
    let build_line_key = |customer, line: &OrderLine| key(customer, &line.event, line.order);

    // A cancellation or refund in one export also applies to the same order line in earlier exports.
    let reversed = exports.iter().map(|files| {
        let reversals = files.iter().flat_map(|file| &file.activity.reversals);
        let reversed = reversals
            .filter(|reversal| matches!(reversal.kind, ReversalKind::ReversedPurchase { .. }));
        reversed
            .filter_map(|reversed| build_line_key(reversed.customer, &reversed.line))
            .collect::<HashSet<_>>()
    });
    let reversed = reversed.collect_vec();
    let all_reversed: HashSet<_> = reversed.iter().flatten().collect();

    let (mut events, mut lines, mut reversals, mut searches) = (
        DuplicateTracker::default(),
        DuplicateTracker::default(),
        DuplicateTracker::default(),
        DuplicateTracker::default(),
    );
    let mut overlapping_files = Vec::new();
    for (export_index, (files, reversed)) in exports.iter_mut().zip(&reversed).enumerate() {
        for FileActivity { activity, report, .. } in files.iter_mut().map(|file| &mut **file) {
            let event_count = drop_rows(&mut activity.events, |(c, e)| {
                events.check_duplicate(export_index, key(*c, e, None))
            });
            // Of several lines with one key, the first are dropped, so they need a canonical order.
            let mut shared_lines = Vec::new();
            for batch in activity.lines.iter_mut().filter(|_| export_index > 0) {
                shared_lines.extend(batch.extract_if(.., |(customer, line)| {
                    build_line_key(*customer, line).is_some_and(|key| lines.0.contains_key(&key))
                }));
            }
            shared_lines.sort_unstable_by(|a, b| compare_lines(&a.1, &b.1, listings));
            activity.lines.push(shared_lines);
            let line_count = drop_rows(&mut activity.lines, |(customer, line)| {
                let key = build_line_key(*customer, line);
                key.is_some_and(|key| all_reversed.contains(&key) && !reversed.contains(&key))
                    || lines.check_duplicate(export_index, key)
            });
            let search_count = drop_rows(&mut activity.searches, |&(customer, search)| {
                let key = (customer, search.time, queries.get_text(search.query));
                let is_comparable = search.time.is_known() && is_in_overlap(search.time);
                searches.check_duplicate(export_index, is_comparable.then_some(key))
            });
            activity.reversals.sort_by(|a, b| {
                let get_listed_line = |reversal: &Reversal| {
                    (reversal.kind != ReversalKind::OrderRefund).then_some(reversal.line)
                };
                match (get_listed_line(a), get_listed_line(b)) {
                    (Some(a), Some(b)) => compare_lines(&a, &b, listings),
                    (line_a, line_b) => (line_a.is_some(), a.line.event.time)
                        .cmp(&(line_b.is_some(), b.line.event.time)),
                }
            });
            activity.reversals.retain(|reversal| {
                let key = build_line_key(reversal.customer, &reversal.line);
                !reversals.check_duplicate(export_index, key.map(|key| (key, reversal.kind)))
            });
            let dropped_count = event_count + line_count + search_count;
            report.search_row_count -= search_count;
            report.record_skipped_rows(SkipReason::Duplicate, OVERLAP_DETAIL, dropped_count);
            overlapping_files.extend((dropped_count > 0).then(|| report.name.clone()));
        }
    }
    let files = text::format_truncated_list(overlapping_files.iter().cloned(), 3);
    (!files.is_empty())
        .then(|| format!("Some rows of {files} also stand in another file, and count once."))
}

/// Returns the time ranges covered by more than one export. Only rows in them are compared.
fn find_overlap_ranges(exports: &[Vec<&mut FileActivity>]) -> Vec<RangeInclusive<Timestamp>> {
    let get_time_range = |files: &Vec<&mut FileActivity>| {
        files.iter().flat_map(|file| iter_all_times(&file.activity)).minmax().into_option()
    };
    let (mut overlaps, mut max_end) = (Vec::<RangeInclusive<Timestamp>>::new(), None);
    for (first, last) in exports.iter().filter_map(get_time_range).sorted() {
        // Pad by one day: one export may have only an order's date and another its time of day.
        let first = Timestamp(first.0 - Timestamp::DAY);
        overlaps.extend(
            max_end.filter(|&max_end| first <= max_end).map(|max_end| first..=last.min(max_end)),
        );
        max_end = max_end.max(Some(Timestamp(last.0.saturating_add(Timestamp::DAY))));
    }
    let merge_ranges =
        |a: RangeInclusive<Timestamp>, b: RangeInclusive<Timestamp>| match b.start() <= a.end() {
            true => Ok(*a.start()..=*a.end().max(b.end())),
            false => Err((a, b)),
        };
    overlaps.into_iter().coalesce(merge_ranges).collect()
}

fn iter_all_times(activity: &ActivityLog) -> impl Iterator<Item = Timestamp> {
    let searches = activity.searches.iter().flatten().map(|(_, search)| search.time);
    let reversals = activity.reversals.iter().map(|reversal| reversal.line.event.time);
    activity.iter_times().chain(searches).chain(reversals)
}

/// Counts the kept occurrences of each key and its occurrences in the current export.
struct DuplicateTracker<K>(HashMap<K, OccurrenceCounts>);

#[derive(Default)]
struct OccurrenceCounts {
    kept_count: u32,
    export_index: usize,
    export_row_count: u32,
}

impl<K> Default for DuplicateTracker<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Hash + Eq> DuplicateTracker<K> {
    /// Records an occurrence of `key` and returns whether it duplicates one from an earlier export.
    fn check_duplicate(&mut self, export_index: usize, key: Option<K>) -> bool {
        let Some(key) = key else { return false };
        let counts = self.0.entry(key).or_default();
        counts.export_row_count =
            if counts.export_index == export_index { counts.export_row_count + 1 } else { 1 };
        counts.export_index = export_index;
        let is_duplicate = counts.export_row_count <= counts.kept_count;
        counts.kept_count = counts.kept_count.max(counts.export_row_count);
        is_duplicate
    }
}
