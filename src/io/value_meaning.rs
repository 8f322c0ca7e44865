//! The meaning of each value of a status column or a flag: from `--value`, or else from the
//! vocabulary.

use itertools::Itertools;

use super::cell::{is_missing, is_unset};
use super::column::{TableColumn, find_column};
use super::platform::list_platform_mappings;
use super::vocabulary::{
    OrderStatus, VOCABULARY, is_check_mark, is_same_step_value, parse_order_status, parse_yes_no,
};
use crate::config::{ColumnRole, DataSource, ValueMapping, ValueMeaning};
use crate::util::numbers::{DecimalMark, parse_number};
use crate::util::time::parse_in_both_orders;

/// The roles whose values say whether a purchase counts.
pub const STATUS_ROLES: [ColumnRole; 4] =
    [ColumnRole::Status, ColumnRole::Payment, ColumnRole::Cancelled, ColumnRole::Returned];

/// Returns the platform's meanings for the column at `column_index`, then the `--value` options that
/// name it.
pub fn collect_value_mappings(
    source: &DataSource,
    columns: &[TableColumn],
    column_index: usize,
) -> Vec<ValueMapping> {
    let is_for_column =
        |mapping: &&ValueMapping| find_column(columns, &mapping.column, true) == Some(column_index);
    let mut mappings = list_platform_mappings(columns, column_index);
    mappings.extend(source.values.iter().filter(is_for_column).cloned());
    mappings
}

/// Returns the meaning that `mappings`, all of one column, give to `value`. The last mapping that
/// names the value takes precedence, then the last wildcard.
pub fn find_explicit_meaning(mappings: &[ValueMapping], value: &str) -> Option<ValueMeaning> {
    let is_wildcard = |mapping: &&ValueMapping| mapping.value == ValueMapping::WILDCARD;
    let has_value = |mapping: &&ValueMapping| {
        !is_wildcard(mapping)
            && (is_same_step_value(&mapping.value, value)
                || mapping.value.is_empty() && is_missing(value))
    };
    let mapping = mappings.iter().rfind(has_value).or_else(|| mappings.iter().rfind(is_wildcard));
    mapping.map(|mapping| mapping.meaning)
}

/// Returns the default meaning of `value` in a column with one of [`STATUS_ROLES`], or `None` if it
/// is not understood, in which case no rule acts on it.
///
/// `Skip` is an unpaid order. A non-zero number under `Cancelled` or `Returned` has its meaning only
/// in the rows where it covers the whole line.
pub fn infer_value_meaning(role: ColumnRole, value: &str) -> Option<ValueMeaning> {
    if is_missing(value) || is_negated_reversal(value) {
        return Some(ValueMeaning::Purchase);
    }
    let meaning = parse_order_status(value).map(|status| match status {
        OrderStatus::Active => ValueMeaning::Purchase,
        OrderStatus::Unpaid => ValueMeaning::Skip,
        OrderStatus::Cancelled => ValueMeaning::Cancel,
        OrderStatus::Returned => ValueMeaning::Return,
    });
    let flag_meaning = match role {
        ColumnRole::Cancelled => ValueMeaning::Cancel,
        ColumnRole::Returned => ValueMeaning::Return,
        _ => return meaning,
    };
    let is_set = match parse_number(value, DecimalMark::Point) {
        Some(number) => number != 0.0,
        None if is_false(value) => false,
        None if is_check_mark(value) || is_timestamp(value) => true,
        None if role == ColumnRole::Returned && VOCABULARY.return_words.contains(value) => true,
        // Under `Returned`, `pending` and `rejected` describe the return, not the order.
        None if role == ColumnRole::Returned && meaning.is_none() && has_refusal_word(value) => {
            false
        }
        None if role == ColumnRole::Returned => meaning? == ValueMeaning::Return,
        None => meaning? >= ValueMeaning::Cancel,
    };
    Some(if is_set { flag_meaning } else { ValueMeaning::Purchase })
}

/// Returns whether `value` is the false value of a flag.
pub fn is_false(value: &str) -> bool {
    is_unset(value) || parse_yes_no(value) == Some(false)
}

/// Returns whether `value` is a negation and a word for a cancellation or a return, as in `Not
/// cancelled` or `no_refund`.
fn is_negated_reversal(value: &str) -> bool {
    let words = value.split([' ', '_', '-']).filter(|word| !word.is_empty());
    let (negations, others): (Vec<_>, Vec<_>) =
        words.partition(|word| VOCABULARY.negations.contains(word));
    !negations.is_empty()
        && parse_order_status(value).is_none()
        && parse_order_status(&others.iter().join(" ")) >= Some(OrderStatus::Cancelled)
}

/// Returns whether a word of `value` is a status such as `declined` or `pending`.
fn has_refusal_word(value: &str) -> bool {
    let mut statuses = value.split([' ', '_', '-']).filter_map(parse_order_status);
    statuses.any(|status| matches!(status, OrderStatus::Unpaid | OrderStatus::Cancelled))
}

fn is_timestamp(value: &str) -> bool {
    parse_in_both_orders(value).next().is_some()
}
