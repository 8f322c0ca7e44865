//! The rules for orders: those that read one row, and those that reconcile rows and files.

mod activity;
mod duplicates;
mod missing_fields;
mod numbers;
mod returns;
mod reversals;
mod timestamp_outliers;
mod totals;

use std::mem::take;

pub use self::activity::{ActivityLog, FileActivity, IndexMapping, Reversal, ReversalKind};
use self::duplicates::{drop_overlapping_rows, drop_resent_transactions};
pub use self::missing_fields::OrderFieldMasks;
pub use self::numbers::{NumberFormats, OrderLineAmounts};
use self::returns::apply_returns;
pub use self::reversals::{ReversalDetector, RowRejection};
use self::timestamp_outliers::clear_timestamp_outliers;
pub use self::totals::OrderSample;
use crate::config::{DataSource, InputRule};
use crate::data::DatasetBuilder;

/// Clears timestamp outliers, removes duplicates, applies returns, and moves the remaining rows into
/// `dataset`. Returns notes for the user.
pub fn reconcile_orders(
    files: &mut [FileActivity],
    dataset: &mut DatasetBuilder,
    source: &DataSource,
) -> Vec<String> {
    let mut notes = Vec::new();
    if source.is_rule_enabled(InputRule::StrayTime) {
        notes.extend(clear_timestamp_outliers(files));
    }
    if files.iter().any(|file| file.activity.needs_lines()) {
        files.iter_mut().for_each(|file| file.activity.convert_purchases_to_lines());
    }
    if source.is_rule_enabled(InputRule::Duplicate) {
        drop_resent_transactions(files);
        notes.extend(drop_overlapping_rows(files, dataset));
    }
    apply_returns(files, dataset);
    for file in files {
        let ActivityLog { events, lines, guest_lines, searches, .. } = take(&mut file.activity);
        dataset.event_batches.extend(events);
        dataset.line_batches.extend(lines);
        dataset.guest_lines.extend(guest_lines);
        dataset.searches.reserve(searches.iter().map(Vec::len).sum());
        searches.into_iter().for_each(|batch| dataset.searches.extend(batch));
    }
    notes
}
