//! The load report: row counts, column usage and skipped rows for each input file.

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;

use super::cell::CellText;
use super::column::ColumnType;
use crate::config::ColumnRole;
use crate::data::ScopedDataset;
use crate::util::text::{self, format_count, format_integer};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct LoadReport {
    pub files: Vec<FileReport>,
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct FileReport {
    pub name: String,
    pub table_kind: TableKind,
    /// The number of kept and skipped rows, excluding the header, lines above it and empty rows.
    pub row_count: usize,
    /// The number of kept rows that are searches.
    pub search_row_count: usize,
    pub columns: Vec<ColumnReport>,
    pub skipped: Vec<SkippedRowGroup>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum TableKind {
    Events,
    Test,
    Products,
    Searches,
    Join,
}

impl TableKind {
    pub fn has_events(self) -> bool {
        matches!(self, Self::Events | Self::Test)
    }
}

impl FileReport {
    /// Returns the number of rows that are neither skipped nor searches.
    pub(super) fn count_events(&self) -> usize {
        self.row_count
            - self.search_row_count
            - self.skipped.iter().map(|skipped| skipped.row_count).sum::<usize>()
    }

    /// Records `row_count` rows skipped by cross-row rules. No examples are stored, since the row
    /// text is no longer available.
    pub(super) fn record_skipped_rows(
        &mut self,
        reason: SkipReason,
        detail: &str,
        row_count: usize,
    ) {
        if row_count > 0 {
            self.skipped.push(SkippedRowGroup {
                reason,
                detail: detail.into(),
                row_count,
                examples: Vec::new(),
            });
            self.skipped.sort_by_key(|skipped| skipped.reason);
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct ColumnReport {
    pub name: String,
    pub column_type: ColumnType,
    pub usage: ColumnUsage,
    pub examples: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ColumnUsage {
    Role(ColumnRole),
    /// A product attribute, which is a candidate feature for the Bayes model.
    Feature,
    /// A customer attribute, used for mailings and segments.
    CustomerDetail,
    Unused,
}

impl ColumnUsage {
    /// Returns the type that this usage implies, or else `inferred_type`, which knows only the
    /// header and the values.
    pub fn resolve_type(self, inferred_type: ColumnType) -> ColumnType {
        use ColumnRole::*;
        match (self, inferred_type) {
            (Self::Role(Customer | Product | Order), _) => ColumnType::Id,
            (Self::Role(Time), ColumnType::Number) => ColumnType::Time,
            (Self::Role(Price | Amount), ColumnType::Number) => ColumnType::Money,
            (Self::Role(Quantity), ColumnType::Boolean) => ColumnType::Number,
            _ => inferred_type,
        }
    }
}

impl fmt::Display for ColumnUsage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Role(role) => role.fmt(f),
            Self::Feature => f.pad("feature"),
            Self::CustomerDetail => f.pad("customer detail"),
            Self::Unused => f.pad("unused"),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct SkippedRowGroup {
    pub reason: SkipReason,
    /// Additional detail, such as the event name or the parse error. May be empty.
    pub detail: String,
    pub row_count: usize,
    /// The first few skipped rows.
    pub examples: Vec<RowExample>,
}

/// The reason that a row was skipped. If several apply, the first variant is reported.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
pub enum SkipReason {
    /// The row does not satisfy a condition of `--where`.
    #[strum(to_string = "where")]
    Where,
    #[strum(to_string = "malformed")]
    Malformed,
    #[strum(to_string = "no customer")]
    NoCustomer,
    #[strum(to_string = "no product")]
    NoProduct,
    #[strum(to_string = "no query")]
    NoQuery,
    #[strum(to_string = "return")]
    Return,
    #[strum(to_string = "cancelled")]
    Cancelled,
    #[strum(to_string = "unpaid")]
    Unpaid,
    #[strum(to_string = "zero quantity")]
    ZeroQuantity,
    /// A `--value` option gives the row the meaning `skip`.
    #[strum(to_string = "value")]
    Value,
    #[strum(to_string = "low rating")]
    LowRating,
    #[strum(to_string = "other event")]
    OtherEvent,
    #[strum(to_string = "duplicate")]
    Duplicate,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowExample {
    /// The 1-based line number, or the row number in a workbook or Parquet file.
    pub line: u64,
    pub text: String,
}

impl SkippedRowGroup {
    /// Formats the reason, followed by the detail in parentheses.
    pub fn format_reason(&self) -> String {
        match self.detail.as_str() {
            "" => self.reason.to_string(),
            detail => format!("{} ({detail})", self.reason),
        }
    }
}

impl LoadReport {
    pub(super) fn iter_files(
        &self,
        table_kind: TableKind,
    ) -> impl Iterator<Item = &FileReport> + Clone {
        self.files.iter().filter(move |file| file.table_kind == table_kind)
    }

    /// Returns the total row count of the event table, including searches and skipped rows.
    pub fn count_rows(&self) -> usize {
        self.iter_files(TableKind::Events).map(|file| file.row_count).sum()
    }

    /// Returns the number of search rows in the event table.
    pub fn count_search_rows(&self) -> usize {
        self.iter_files(TableKind::Events).map(|file| file.search_row_count).sum()
    }

    /// Returns the number of skipped rows in the event table per reason.
    pub fn count_skipped_rows(&self) -> BTreeMap<SkipReason, usize> {
        let mut counts = BTreeMap::new();
        for skipped in self.iter_files(TableKind::Events).flat_map(|file| &file.skipped) {
            *counts.entry(skipped.reason).or_default() += skipped.row_count;
        }
        counts
    }

    /// Returns the non-zero counts of skipped rows and of events that `scoped_dataset` excludes,
    /// each under its first applicable reason.
    pub fn count_skipped_and_excluded_rows(
        &self,
        scoped_dataset: &ScopedDataset,
    ) -> Vec<(String, usize)> {
        let load_counts = self
            .count_skipped_rows()
            .into_iter()
            .map(|(reason, row_count)| (reason.to_string(), row_count));
        let exclusion_counts = [
            ("ignored", scoped_dataset.ignored_event_count),
            ("no class", scoped_dataset.unclassified_event_count),
            ("fee", scoped_dataset.fee_event_count),
        ];
        let all_counts = load_counts
            .chain(exclusion_counts.map(|(reason, row_count)| (reason.to_owned(), row_count)));
        all_counts.filter(|&(_, row_count)| row_count > 0).collect()
    }

    /// Returns the header assigned to each role in the event table and the joined tables.
    pub fn get_role_headers(&self) -> Vec<(ColumnRole, String)> {
        let files = self.iter_files(TableKind::Events).chain(self.iter_files(TableKind::Join));
        let mut roles = BTreeMap::new();
        for column in files.flat_map(|file| &file.columns) {
            if let ColumnUsage::Role(role) = column.usage {
                roles.entry(role).or_insert_with(|| column.name.clone());
            }
        }
        roles.into_iter().collect()
    }

    /// Returns one line per table with skipped rows, followed by the notes. All lines are sanitized
    /// for terminal output.
    pub fn format_summary(&self) -> Vec<String> {
        let table_kinds = [
            TableKind::Events,
            TableKind::Test,
            TableKind::Join,
            TableKind::Products,
            TableKind::Searches,
        ];
        let skips =
            table_kinds.into_iter().filter_map(|table_kind| self.format_skipped_rows(table_kind));
        skips
            .chain(self.notes.clone())
            .map(|line| text::sanitize_text(&line).into_owned())
            .collect()
    }

    pub(super) fn format_skipped_rows(&self, table_kind: TableKind) -> Option<String> {
        let files = self.iter_files(table_kind).collect_vec();
        let all_skipped =
            files.iter().flat_map(|file| file.skipped.iter().map(move |skip| (*file, skip)));
        let by_reason = all_skipped.into_group_map_by(|(_, skipped)| skipped.reason);
        let skipped_count: usize =
            by_reason.values().flatten().map(|(_, skipped)| skipped.row_count).sum();
        let reasons = by_reason.iter().sorted_by_key(|(reason, _)| **reason);
        let mut reasons =
            reasons.map(|(&reason, skips)| format_skip_reason(reason, skips, files.len() > 1));
        let name = match files[..] {
            [file] => file.name.clone(),
            _ => format!("{} of {table_kind}", format_count(files.len(), "file")),
        };
        let total_rows = format_count(files.iter().map(|file| file.row_count).sum(), "row");
        (skipped_count > 0).then(|| {
            format!(
                "{name}: skipped {} of {total_rows}: {}",
                format_integer(skipped_count),
                reasons.join(", ")
            )
        })
    }
}

/// Formats the row count for `reason` with its details, as in `3 malformed (line 4, line 9, line
/// 12)` or `8 other event (page_view 5, scroll 3)`.
fn format_skip_reason(
    reason: SkipReason,
    skips: &[(&FileReport, &SkippedRowGroup)],
    has_multiple_files: bool,
) -> String {
    const MAX_DETAIL_COUNT: usize = 6;
    let row_count: usize = skips.iter().map(|(_, skipped)| skipped.row_count).sum();
    let (details, total_count) = if reason == SkipReason::Malformed {
        let lines = skips.iter().flat_map(|(file, skipped)| {
            skipped.examples.iter().map(|example| (&file.name, example.line))
        });
        let format_location = |(file, line)| match has_multiple_files {
            true => format!("line {line} of {file}"),
            false => format!("line {line}"),
        };
        (lines.sorted().map(format_location).collect_vec(), row_count)
    } else {
        let detailed_skips = skips.iter().filter(|(_, skipped)| !skipped.detail.is_empty());
        let counts = detailed_skips
            .map(|(_, skip)| (&skip.detail, skip.row_count))
            .into_grouping_map()
            .sum();
        let counts = counts.into_iter().sorted_by_key(|&(detail, row_count)| (!row_count, detail));
        let details = counts.map(|(detail, row_count)| match reason {
            // `detail` may end in a digit, so a trailing `row_count` would read as part of it.
            SkipReason::Where => format!("{} fail {detail}", format_integer(row_count)),
            _ => format!("{detail} {}", format_integer(row_count)),
        });
        let details = details.collect_vec();
        let total_count = details.len();
        (details, total_count)
    };
    let ellipsis = if total_count > details.len().min(MAX_DETAIL_COUNT) { ", …" } else { "" };
    match details.iter().take(MAX_DETAIL_COUNT).join(", ") {
        details if details.is_empty() => format!("{} {reason}", format_integer(row_count)),
        details => format!("{} {reason} ({details}{ellipsis})", format_integer(row_count)),
    }
}

/// The reason that a row is skipped, and a detail for the load report.
pub struct RowSkip<'a>(pub SkipReason, pub CellText<'a>);

impl From<SkipReason> for RowSkip<'_> {
    fn from(reason: SkipReason) -> Self {
        Self(reason, "".into())
    }
}
