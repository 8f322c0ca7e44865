//! Binds the conditions of `--where` to the columns of the event tables, and validates them against
//! the data.

use std::collections::BTreeSet;

use hashbrown::HashSet;
use itertools::Itertools;

use crate::config::{ColumnRole, DataSource};
use crate::io::cell::{is_missing, normalize_cell};
use crate::io::column::find_column;
use crate::io::load_report::TableKind;
use crate::io::questions::build_date_order_question;
use crate::io::readers::{ColumnRequest, RowBlock};
use crate::io::row_filter::{BoundCondition, RowFilter};
use crate::io::schema::plan::ReadPlan;
use crate::util::choice::parse_choice;
use crate::util::filter::{Condition, Operator, TypedValue};
use crate::util::message::message;
use crate::util::numbers::DecimalMark;
use crate::util::text::{find_nearest_strings, format_list, format_truncated_list, quote_text};
use crate::util::time::{DateFormat, DateFormatStatistics, TimestampParser};
use crate::util::{Cause, Error, Result, Setting, Task};

/// The number of distinct values of a column that are retained for a message.
const MAX_RETAINED_VALUES: usize = 1000;
const MAX_LISTED_VALUES: usize = 12;
const MAX_LISTED_COLUMNS: usize = 30;

/// Sets the row filter of each of `plans`, and returns notes on conditions that have no effect.
pub fn bind_conditions(
    plans: &mut [ReadPlan],
    source: &DataSource,
    task: &Task,
) -> Result<Vec<String>> {
    let (mut conditions_by_plan, mut notes) = (vec![Vec::new(); plans.len()], Vec::new());
    for condition in &source.row_conditions {
        let columns = plans.iter().map(|plan| find_filter_column(plan, condition)).collect_vec();
        let sources =
            plans.iter().zip(&columns).filter_map(|(plan, &column)| Some((plan, column?)));
        let sources = sources.collect_vec();
        if sources.is_empty() {
            return Err(build_unknown_column_error(&plans[0], condition));
        }
        let date_format = match condition.typed_value {
            Some(TypedValue::Date(_) | TypedValue::Time(_)) => {
                infer_date_formats(&sources, source, task)?
            }
            _ => Vec::new(),
        };
        let mut date_formats = date_format.into_iter();
        for ((plan, &column), conditions) in plans.iter().zip(&columns).zip(&mut conditions_by_plan)
        {
            let file = &plan.table.name;
            if column.is_none() && plan.table.kind == TableKind::Test {
                notes.push(format!("{file}: --where {condition} does not apply, since the test table has no such column"));
                continue;
            }
            let decimal_mark = match (column, condition.typed_value) {
                (Some(column), Some(TypedValue::Number(_))) => {
                    infer_decimal_mark(plan, column, task)?
                }
                _ => plan.table.decimal_mark,
            };
            conditions.push(BoundCondition {
                condition: condition.clone(),
                column,
                decimal_mark,
                date_format: column.and_then(|_| date_formats.next()).unwrap_or_default(),
            });
        }
    }
    for (plan, conditions) in plans.iter_mut().zip(conditions_by_plan) {
        plan.row_filter = RowFilter::new(conditions);
        plan.propagate_filter_fields(task)?;
    }

    let mut unmatched_conditions = Vec::new();
    for condition in &source.row_conditions {
        if let Some(values) = find_values_if_unmatched(plans, condition, task)? {
            condition.check_operator(Setting::Where)?;
            unmatched_conditions.push((condition, values));
        }
    }
    for (condition, values) in &unmatched_conditions {
        let is_matched_alternative = |other: &Condition| {
            [condition.operator, other.operator] == [Operator::Equal; 2]
                && plans.iter().all(|plan| {
                    find_filter_column(plan, other) == find_filter_column(plan, condition)
                })
                && unmatched_conditions.iter().all(|(unmatched, _)| *unmatched != other)
        };
        let description = describe_values(values, condition);
        if condition.is_negated() {
            notes.push(format!("--where {condition} skips no row: {description}"));
        } else if source.row_conditions.iter().any(is_matched_alternative) {
            notes.push(format!("--where {condition} matches no row: {description}"));
        } else {
            let reason = message!(Where " {condition} matches no row");
            let value = condition.to_string();
            let cause = Cause::IncompatibleOption { option: Setting::Where, value, reason };
            return Err(Error::new_unknown(cause).with_remedy(description));
        }
    }
    Ok(notes)
}

/// Resolves the column of `condition` by header, then by 1-based number, then by role.
fn find_filter_column(plan: &ReadPlan, condition: &Condition) -> Option<usize> {
    find_column(&plan.columns, &condition.column, true)
        .or_else(|| plan.get_column_index(parse_choice::<ColumnRole>(&condition.column).ok()?))
        .filter(|&column| !plan.columns[column].is_nested())
}

fn build_unknown_column_error(plan: &ReadPlan, condition: &Condition) -> Error {
    let columns = plan.columns.iter().filter(|column| !column.is_nested());
    let headers = columns.map(|column| column.header.as_str());
    let headers = find_nearest_strings(&condition.column, headers, plan.columns.len());
    let header_list =
        format_truncated_list(headers.iter().map(|header| quote_text(header)), MAX_LISTED_COLUMNS);
    let entity = "column of the events";
    Error::new_unknown(Cause::from_unknown_name(
        entity,
        &condition.column,
        Some(Setting::Where),
        headers,
    ))
    .with_remedy(message!(
        "the columns are {header_list}. For a column of the product table, use " Only
    ))
}

/// Calls `visit` on each block of `plan` with `column` populated, and returns the per-thread states.
fn scan_column<S: Default + Send>(
    plan: &ReadPlan,
    column: Option<usize>,
    task: &Task,
    visit: impl Fn(&mut S, &RowBlock) + Sync,
) -> Result<Vec<S>> {
    let columns = plan.resolve_stored_columns([column.unwrap_or(0)].into_iter());
    let request = ColumnRequest { columns, time_column: None };
    plan.table.scan(&request, task, S::default, |state, block| {
        visit(state, &plan.apply_lookups(block));
        Ok(())
    })
}

/// Returns the decimal mark that the distinct cells of `column` imply, or else that of the table.
fn infer_decimal_mark(plan: &ReadPlan, column: usize, task: &Task) -> Result<DecimalMark> {
    if plan.columns[column].stored_type.is_some() {
        return Ok(DecimalMark::Point);
    }
    let thread_cells =
        scan_column(plan, Some(column), task, |cells: &mut HashSet<String>, block| {
            for cell in block.columns[column].iter().filter(|cell| cell.contains(['.', ','])) {
                cells.get_or_insert_with(cell.trim(), str::to_owned);
            }
        })?;
    let cells = thread_cells.iter().flatten().map(String::as_str).unique();
    Ok(DecimalMark::infer_from_cells(cells).unwrap_or(plan.table.decimal_mark))
}

/// Returns the date format of each of `columns`: from `--date-format`, or else from all cells of its
/// file, or else from those of all files.
fn infer_date_formats(
    columns: &[(&ReadPlan, usize)],
    source: &DataSource,
    task: &Task,
) -> Result<Vec<DateFormat>> {
    if let Some(name) = &source.date_format {
        let date_format = DateFormat::from_name(name)
            .map_err(|reason| Error::from_invalid_option("date-format", name, reason))?;
        return Ok(vec![date_format; columns.len()]);
    }
    let mut file_statistics: Vec<DateFormatStatistics> = Vec::new();
    for &(plan, column) in columns {
        let parsers =
            scan_column(plan, Some(column), task, |parser: &mut TimestampParser, block| {
                for cell in &block.columns[column] {
                    parser.parse_timestamp(&normalize_cell(cell));
                }
            })?;
        file_statistics.push(parsers.iter().map(|parser| &parser.statistics).sum());
    }
    let total_statistics: DateFormatStatistics = file_statistics.iter().sum();
    let infer_format =
        |(&(plan, column), statistics): (&(&ReadPlan, usize), &DateFormatStatistics)| {
            let column = &plan.columns[column];
            let file_format = statistics.infer_day_month_order();
            file_format.map_or_else(|| total_statistics.infer_format(), Ok).map_err(|ambiguity| {
                let example = column.iter_sample_values().next().unwrap_or_default();
                build_date_order_question(&plan.table.name, &column.header, &ambiguity, example)
            })
        };
    columns.iter().zip(&file_statistics).map(infer_format).collect()
}

/// Returns the first distinct values of the column in byte order, if no cell matches `condition`,
/// with `!=` tested as `=`.
fn find_values_if_unmatched(
    plans: &[ReadPlan],
    condition: &Condition,
    task: &Task,
) -> Result<Option<BTreeSet<String>>> {
    let bindings = plans.iter().filter_map(|plan| {
        let mut conditions = plan.row_filter.conditions.iter();
        Some((plan, conditions.find(|bound| bound.condition == *condition)?))
    });
    // A match in the sample saves a scan.
    let has_sample_match = |(plan, bound): (&ReadPlan, &BoundCondition)| {
        let mut parser = TimestampParser::new(bound.date_format.clone());
        let mut sample = bound.column.into_iter().flat_map(|index| &plan.columns[index].sample);
        sample.any(|cell| bound.compare_cell(cell, None, &mut parser))
    };
    if bindings.clone().any(has_sample_match) {
        return Ok(None);
    }
    let mut all_values = BTreeSet::new();
    for (plan, bound) in bindings {
        let visit = |(has_match, values): &mut (bool, BTreeSet<String>), block: &RowBlock| {
            *has_match = *has_match || bound.compare_rows(block).any(|is_match| is_match);
            let rows = (0..block.len()).take_while(|_| !*has_match);
            for cell in rows.map(|row| bound.get_cell(block, row)).dedup().map(normalize_cell) {
                if !is_missing(&cell) && !values.contains(&*cell) {
                    values.insert(cell.into_owned());
                    if values.len() > MAX_RETAINED_VALUES {
                        values.pop_last();
                    }
                }
            }
        };
        for (has_match, values) in scan_column(plan, bound.column, task, visit)? {
            if has_match {
                return Ok(None);
            }
            all_values.extend(values);
        }
    }
    Ok(Some(all_values.into_iter().take(MAX_RETAINED_VALUES).collect()))
}

/// Lists `values`, or those nearest to the value of `condition` if there are many.
fn describe_values(values: &BTreeSet<String>, condition: &Condition) -> String {
    let (column, candidates) = (quote_text(&condition.column), values.iter().map(String::as_str));
    let nearest_values = find_nearest_strings(&condition.value, candidates, MAX_LISTED_VALUES);
    let value_list = format_list(nearest_values.into_iter().sorted().map(quote_text));
    match values.len() {
        0 => format!("{column} is empty in every row"),
        1..=MAX_LISTED_VALUES => format!("{column} has {value_list}"),
        _ => format!("{column} has values such as {value_list}"),
    }
}
