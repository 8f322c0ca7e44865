//! A preview of the event table: its first rows, how each column is understood, and the open
//! questions.

use std::cmp::Reverse;

use itertools::Itertools;

use super::column::{ColumnType, TableColumn, find_column};
use super::load_report::{ColumnUsage, TableKind};
use super::loader::{GuessedLoad, LoadedDataset, load_with_guesses};
use super::questions::get_column_name;
use super::readers::InputTable;
use super::schema::EventTableSummary;
use super::schema::plan::ReadPlanner;
use super::value_meaning::{
    STATUS_ROLES, collect_value_mappings, find_explicit_meaning, infer_value_meaning,
};
use super::vocabulary::{find_header_role, resolve_step};
use crate::config::{ColumnRole, DataSource, ValueMapping};
use crate::util::{Error, Question, Result, Task};

/// The maximum number of distinct values of a column whose values are listed.
const MAX_LISTED_VALUE_COUNT: usize = 30;

/// How the first event table is read if every open question is answered with its best guess.
#[derive(Debug, Clone)]
pub struct TablePreview {
    pub file: String,
    pub has_header: bool,
    pub columns: Vec<ColumnPreview>,
    /// The first rows, each with one cell per column.
    pub rows: Vec<Vec<String>>,
    /// The open questions about all tables. Empty if nothing is guessed.
    pub questions: Vec<Question>,
    /// The data under the best guesses, or the reason that it cannot be loaded.
    pub loaded: Result<LoadedDataset>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ColumnPreview {
    /// Empty if the table has no header.
    pub header: String,
    /// The column's name in options: its header, or its number if the header does not identify it.
    pub name: String,
    pub column_type: ColumnType,
    pub usage: ColumnUsage,
    /// Whether `usage` or the meanings of `values` depend on an open question.
    pub is_guess: bool,
    pub evidence: RoleEvidence,
    pub distinct_count: usize,
    pub examples: Vec<String>,
    /// All values, most frequent first. Empty above [`MAX_LISTED_VALUE_COUNT`] distinct values.
    pub values: Vec<ValuePreview>,
}

/// The reason for a column's usage.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum RoleEvidence {
    #[strum(to_string = "an option")]
    Option,
    #[strum(to_string = "its header")]
    Header,
    #[strum(to_string = "its values")]
    Values,
    #[strum(to_string = "a guess")]
    Guess,
    /// The column has no role, and no option or question refers to it.
    #[strum(to_string = "")]
    None,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ValuePreview {
    pub value: String,
    pub row_count: usize,
    /// The meaning as `--value` or `--step` spells it. `None` if the value has no effect on its rows.
    pub meaning: Option<String>,
}

/// Previews the first event table of `source`. Fails only if that table cannot be read.
pub fn preview_table(source: &DataSource, task: &Task) -> Result<TablePreview> {
    TablePreview::new(source, load_with_guesses(source, task), task)
}

impl TablePreview {
    /// Describes `load`, a load of `source`.
    pub fn new(source: &DataSource, load: GuessedLoad<LoadedDataset>, task: &Task) -> Result<Self> {
        let GuessedLoad { source: guessed_source, questions, result: loaded } = load;
        task.check_cancelled()?;
        let tables =
            InputTable::open_tables(&source.events, TableKind::Events, &guessed_source, task);
        let event_summary = &EventTableSummary::default();
        let planner = ReadPlanner { joins: &[], event_summary, source: &guessed_source, task };
        let (plan, columns) = match tables.and_then(|tables| planner.profile_first_table(tables)) {
            Ok(Some(profiled_table)) => profiled_table,
            Ok(None) => return Err(loaded.err().unwrap_or(Error::Cancelled)),
            Err(error) => return Err(loaded.err().unwrap_or(error)),
        };
        let mut file_reports = loaded.iter().flat_map(|loaded| &loaded.report.files);
        let file_report = file_reports.find(|file| file.name == plan.table.name);
        let preview_column = |(column_index, column): (usize, &TableColumn)| {
            let usage = file_report
                .and_then(|file| file.columns.get(column_index))
                .map_or_else(|| plan.get_column_usage(column_index), |column| column.usage);
            let name = get_column_name(&columns, column_index);
            let is_named_by = |source| is_named_by_option(&columns, column_index, source);
            let is_guess = is_named_by(&guessed_source) && !is_named_by(source)
                || questions.iter().any(|question| question.column.as_ref() == Some(&name));
            let evidence = match usage {
                _ if is_guess => RoleEvidence::Guess,
                _ if is_named_by(source) => RoleEvidence::Option,
                ColumnUsage::Role(role) if is_inferred_from_values(column, role) => {
                    RoleEvidence::Values
                }
                ColumnUsage::Role(_) => RoleEvidence::Header,
                _ => RoleEvidence::None,
            };
            let mappings = collect_value_mappings(&guessed_source, &columns, column_index);
            let distinct_count = column.profile.collect_distinct_fingerprints().len();
            let value_counts = column
                .profile
                .iter_value_counts()
                .filter(|_| distinct_count <= MAX_LISTED_VALUE_COUNT);
            let values = value_counts.sorted_by_key(|&(value, count)| (Reverse(count), value));
            let values = values.map(|(value, row_count)| ValuePreview {
                value: value.to_owned(),
                row_count,
                meaning: describe_meaning(value, usage, &mappings, &guessed_source),
            });
            ColumnPreview {
                header: if plan.table.schema.has_header {
                    column.header.clone()
                } else {
                    String::new()
                },
                name,
                column_type: usage.resolve_type(column.infer_type()),
                usage,
                is_guess,
                evidence,
                distinct_count,
                examples: column.get_examples(),
                values: values.collect(),
            }
        };
        let row_count = columns.iter().map(|column| column.sample.len()).max().unwrap_or(0);
        let get_row = |row: usize| {
            columns
                .iter()
                .map(|column| column.sample.get(row).cloned().unwrap_or_default())
                .collect()
        };
        Ok(TablePreview {
            file: plan.table.name.clone(),
            has_header: plan.table.schema.has_header,
            columns: columns.iter().enumerate().map(preview_column).collect(),
            rows: (0..row_count).map(get_row).collect(),
            questions,
            loaded,
        })
    }
}

fn is_named_by_option(columns: &[TableColumn], column_index: usize, source: &DataSource) -> bool {
    let names = source.columns.iter().map(|(_, name)| name).chain(&source.no_role_columns);
    let mut names = names.chain(source.values.iter().map(|mapping| &mapping.column));
    names.any(|name| find_column(columns, name, true) == Some(column_index))
}

/// Returns whether `role` is one that values can indicate, and the header does not indicate it.
fn is_inferred_from_values(column: &TableColumn, role: ColumnRole) -> bool {
    matches!(role, ColumnRole::Time | ColumnRole::Step | ColumnRole::Status)
        && find_header_role(&column.header) != Some(role)
}

fn describe_meaning(
    value: &str,
    usage: ColumnUsage,
    mappings: &[ValueMapping],
    source: &DataSource,
) -> Option<String> {
    match (usage, find_explicit_meaning(mappings, value)) {
        (_, Some(meaning)) => Some(meaning.to_string()),
        (ColumnUsage::Role(ColumnRole::Step), _) => Some(resolve_step(value, source)?.to_string()),
        (ColumnUsage::Role(role), _) if STATUS_ROLES.contains(&role) => {
            Some(infer_value_meaning(role, value)?.to_string())
        }
        _ => None,
    }
}
