//! Detects returns, refunds, cancellations, unpaid orders and low ratings from the cells of a single
//! row.

use hashbrown::HashMap;

use super::activity::ReversalKind;
use super::numbers::{
    NumberFormats, NumberReader, NumericColumn, OrderLineAmounts, ReversalUnit, get_or_compute,
};
use crate::config::{ColumnRole, DataSource, InputRule, ValueMapping, ValueMeaning};
use crate::io::cell::{CellText, normalize_cell, parse_rating};
use crate::io::load_report::{RowSkip, SkipReason};
use crate::io::schema::plan::ReadPlan;
use crate::io::schema::role_cells::RoleCells;
use crate::io::value_meaning::{
    STATUS_ROLES, collect_value_mappings, find_explicit_meaning, infer_value_meaning,
};
use crate::util::time::{Timestamp, parse_in_both_orders};

/// A row that does not count: the reversal to apply, if any, and the reason for the load report.
pub struct RowRejection<'a> {
    pub reversal_kind: Option<ReversalKind>,
    pub skip: RowSkip<'a>,
}

impl RowRejection<'_> {
    fn new(reversal_kind: Option<ReversalKind>, reason: SkipReason) -> Self {
        Self { reversal_kind, skip: reason.into() }
    }
}

/// The meaning of a cell, by its origin.
#[derive(Clone, Copy)]
enum CellMeaning {
    /// From `--value`, which no `--skip-rule` affects.
    Explicit(ValueMeaning),
    /// From the table's platform.
    Platform(ValueMeaning),
    Inferred(ValueMeaning),
    Unknown,
}

/// A column with one of [`STATUS_ROLES`], or with a `--value`.
struct StatusColumn {
    column_index: usize,
    role: Option<ColumnRole>,
    explicit_mappings: Vec<ValueMapping>,
    platform_mappings: Vec<ValueMapping>,
    meaning_cache: HashMap<String, CellMeaning>,
}

impl StatusColumn {
    fn get_meaning(&mut self, value: &str) -> CellMeaning {
        get_or_compute(&mut self.meaning_cache, value, |value| {
            let infer_meaning = || match self.role.filter(|role| STATUS_ROLES.contains(role)) {
                Some(role) => infer_value_meaning(role, value),
                None => Some(ValueMeaning::Purchase),
            };
            find_explicit_meaning(&self.explicit_mappings, value)
                .map(CellMeaning::Explicit)
                .or_else(|| {
                    find_explicit_meaning(&self.platform_mappings, value).map(CellMeaning::Platform)
                })
                .or_else(|| infer_meaning().map(CellMeaning::Inferred))
                .unwrap_or(CellMeaning::Unknown)
        })
    }

    /// Returns `None` unless this is a column of flags, times or numbers, as opposed to statuses.
    fn to_numeric_column(&self) -> Option<NumericColumn> {
        match self.role? {
            ColumnRole::Cancelled => Some(NumericColumn::Cancelled),
            ColumnRole::Returned => Some(NumericColumn::Returned),
            _ => None,
        }
    }
}

/// What the status columns of one row say together.
#[derive(Default)]
struct RowStatus<'a> {
    /// The value that `--value` maps to `skip`.
    skipped_value: Option<CellText<'a>>,
    unpaid_status: Option<CellText<'a>>,
    /// `Cancel` or `Return`, whichever is greater, with the detail for the load report.
    reversal: Option<(ValueMeaning, CellText<'a>)>,
    reversed_at: Option<Timestamp>,
    has_explicit_rating: bool,
}

pub struct ReversalDetector {
    pub number_reader: NumberReader,
    status_columns: Vec<StatusColumn>,
    skipped_rules: Vec<InputRule>,
    /// Whether the table has a status, quantity, money or rating column.
    pub is_applicable: bool,
}

impl ReversalDetector {
    pub fn new(plan: &ReadPlan, source: &DataSource, formats: NumberFormats) -> Self {
        let build_column = |column_index| {
            let role = plan.roles.iter().find(|(_, index)| **index == column_index);
            let role = role.map(|(&role, _)| role);
            let has_status_role = role.is_some_and(|role| STATUS_ROLES.contains(&role));
            (has_status_role || plan.value_columns.contains(&column_index)).then(|| {
                let mappings = collect_value_mappings(source, &plan.columns, column_index);
                let (explicit_mappings, platform_mappings) =
                    mappings.into_iter().partition(|mapping| source.values.contains(mapping));
                let meaning_cache = HashMap::new();
                StatusColumn {
                    column_index,
                    role,
                    explicit_mappings,
                    platform_mappings,
                    meaning_cache,
                }
            })
        };
        let status_columns: Vec<_> = (0..plan.columns.len()).filter_map(build_column).collect();
        Self {
            number_reader: NumberReader::new(plan, formats),
            is_applicable: !status_columns.is_empty()
                || plan.has_order_lines()
                || plan.has_role(ColumnRole::Rating),
            status_columns,
            skipped_rules: source.skipped_rules.clone(),
        }
    }

    fn is_enabled(&self, rule: InputRule) -> bool {
        !self.skipped_rules.contains(&rule)
    }

    /// Returns the reason to skip a basket event that adds nothing.
    pub fn check_basket(&mut self, cells: &RoleCells, row: usize) -> Option<SkipReason> {
        match self.number_reader.read_number(cells, NumericColumn::Quantity, row)?.0 {
            0.0 => self.is_enabled(InputRule::ZeroQuantity).then_some(SkipReason::ZeroQuantity),
            ..0.0 => self.is_enabled(InputRule::Return).then_some(SkipReason::Return),
            _ => None,
        }
    }

    /// Returns `None` if the purchase in `row`, which has the numbers `line`, counts.
    #[inline]
    pub fn check_purchase<'a>(
        &mut self,
        cells: &RoleCells<'a>,
        row: usize,
        line: &OrderLineAmounts,
        time: Timestamp,
    ) -> Option<RowRejection<'a>> {
        let status = self.read_status(cells, row, line, time);
        if let Some(value) = status.skipped_value {
            return Some(RowRejection {
                reversal_kind: None,
                skip: RowSkip(SkipReason::Value, value),
            });
        }
        let is_negative = |number: Option<f64>| number.is_some_and(|number| number < 0.0);
        let is_credit = is_negative(line.amount) && line.quantity != Some(0.0);
        if (is_negative(line.quantity) || is_credit) && self.is_enabled(InputRule::Return) {
            return Some(RowRejection::new(Some(ReversalKind::Return), SkipReason::Return));
        }
        if let Some((meaning, detail)) = status.reversal {
            let is_return = meaning == ValueMeaning::Return;
            let reversed_at = match status.reversed_at {
                _ if status.unpaid_status.is_some() => time,
                Some(reversed_at) => reversed_at,
                None if is_return => Timestamp::UNKNOWN,
                None => time,
            };
            let reason = if is_return { SkipReason::Return } else { SkipReason::Cancelled };
            return Some(RowRejection {
                reversal_kind: Some(ReversalKind::ReversedPurchase { reversed_at, is_return }),
                skip: RowSkip(reason, detail),
            });
        }
        if let Some(value) = status.unpaid_status {
            return Some(RowRejection {
                reversal_kind: None,
                skip: RowSkip(SkipReason::Unpaid, value),
            });
        }
        if line.quantity == Some(0.0) && self.is_enabled(InputRule::ZeroQuantity) {
            return Some(RowRejection::new(None, SkipReason::ZeroQuantity));
        }
        let threshold = cells.plan.rating_threshold.filter(|_| !status.has_explicit_rating)?;
        (!threshold.is_purchase(parse_rating(&cells.get_cell(ColumnRole::Rating, row)?)?))
            .then(|| RowRejection::new(Some(ReversalKind::LowRating), SkipReason::LowRating))
    }

    #[inline]
    fn read_status<'a>(
        &mut self,
        cells: &RoleCells<'a>,
        row: usize,
        line: &OrderLineAmounts,
        time: Timestamp,
    ) -> RowStatus<'a> {
        let Self { status_columns, number_reader, skipped_rules, .. } = self;
        let mut status = RowStatus::default();
        for column in status_columns {
            let value = normalize_cell(cells.block.columns[column.column_index][row]);
            let numeric_column = column.to_numeric_column();
            let number = numeric_column
                .and_then(|numeric_column| number_reader.read_number(cells, numeric_column, row));
            let (meaning, is_explicit) =
                match (column.get_meaning(&value), numeric_column.zip(number)) {
                    (CellMeaning::Explicit(meaning), _) => (meaning, true),
                    (CellMeaning::Inferred(_), Some((numeric_column, (number, _))))
                        if !number_reader.covers_line(numeric_column, number, line) =>
                    {
                        continue;
                    }
                    (CellMeaning::Platform(meaning) | CellMeaning::Inferred(meaning), _) => {
                        (meaning, false)
                    }
                    (CellMeaning::Unknown, _) => continue,
                };
            status.has_explicit_rating |= is_explicit && column.role == Some(ColumnRole::Rating);
            let rule = match meaning {
                ValueMeaning::Purchase => continue,
                ValueMeaning::Skip => InputRule::Unpaid,
                ValueMeaning::Cancel => InputRule::Cancelled,
                ValueMeaning::Return => InputRule::Return,
            };
            match (meaning, numeric_column) {
                _ if !is_explicit && skipped_rules.contains(&rule) => {}
                (ValueMeaning::Skip, _) if is_explicit => status.skipped_value = Some(value),
                (ValueMeaning::Skip, _) => status.unpaid_status = Some(value),
                (_, Some(numeric_column)) => {
                    // A quantity or an amount would otherwise parse as a spreadsheet date.
                    if number.is_none()
                        || number_reader.get_unit(numeric_column) == Some(ReversalUnit::Time)
                    {
                        status.reversed_at = status
                            .reversed_at
                            .into_iter()
                            .chain(parse_reversal_time(&value, time))
                            .min();
                    }
                    // Times and amounts would make each row a separate entry of the load report.
                    let detail = if meaning == ValueMeaning::Return { "returned" } else { "" };
                    if status.reversal.as_ref().is_none_or(|(previous, _)| *previous < meaning) {
                        status.reversal = Some((meaning, detail.into()));
                    }
                }
                (_, None)
                    if status
                        .reversal
                        .as_ref()
                        .is_none_or(|(previous, _)| *previous <= meaning) =>
                {
                    status.reversal = Some((meaning, value))
                }
                (_, None) => {}
            }
        }
        status
    }

    /// Returns the values of the column with `role` that are not understood.
    pub fn iter_unknown_values(&self, role: ColumnRole) -> impl Iterator<Item = &str> {
        let columns = self.status_columns.iter().filter(move |column| column.role == Some(role));
        let meanings = columns.flat_map(|column| &column.meaning_cache);
        let unknown = meanings.filter(|(_, meaning)| matches!(meaning, CellMeaning::Unknown));
        unknown.map(|(value, _)| value.as_str())
    }
}

/// Parses `marker` as a timestamp. If the day and month are ambiguous, selects the earliest
/// interpretation not before `purchase_time`. The result is clamped to `purchase_time`, since a date
/// without a time of day may precede it.
fn parse_reversal_time(marker: &str, purchase_time: Timestamp) -> Option<Timestamp> {
    parse_in_both_orders(marker)
        .min_by_key(|&time| (time < purchase_time, time))
        .map(|time| time.max(purchase_time))
}
