//! Row blocks: the interface of the format readers, parallel dispatch, and row counting.

use std::collections::BTreeSet;
use std::panic::resume_unwind;
use std::sync::{Mutex, PoisonError};
use std::thread;

use itertools::Itertools;
use polars_arrow::array::{Float64Array, StaticArray};

use crate::io::column::TableColumn;
use crate::io::limits::MAX_MALFORMED_PERCENT;
use crate::io::load_report::{RowExample, SkipReason, SkippedRowGroup};
use crate::util::time::Timestamp;
use crate::util::{Cause, Error, Result, Task, text};

pub const FEWER_FIELDS: &str = "fewer fields than the header";
pub const REPEATED_HEADER: &str = "a repeated header";

/// The columns to read (a projection).
#[derive(Debug, Clone, Default)]
pub struct ColumnRequest {
    /// Column indexes in ascending order.
    pub columns: Vec<usize>,
    /// The column that the reader may return as [`RowBlock::times`] instead of as text.
    pub time_column: Option<usize>,
}

/// A view of the data frame of one chunk, by table column.
#[derive(Debug, Default)]
pub struct RowBlock<'a> {
    /// The cells of each column. Empty for a column that was not requested.
    pub columns: Vec<Vec<&'a str>>,
    /// The decoded time column, if the format has a native timestamp type.
    pub times: Option<Vec<Option<Timestamp>>>,
    /// The stored numbers of each column that has any, with a null for each cell that is empty or
    /// text. May be shorter than `columns`.
    pub stored_numbers: Vec<Option<&'a Float64Array>>,
    pub line_numbers: Vec<u64>,
    /// The source text of each row. Empty for binary formats.
    pub raw_rows: Vec<&'a str>,
    pub malformed_rows: Vec<MalformedRow<'a>>,
    /// Whether all cells are known to need no normalization other than trimming.
    pub is_plain: bool,
}

/// A row that cannot be parsed into the table's columns.
#[derive(Debug)]
pub struct MalformedRow<'a> {
    pub line_number: u64,
    pub text: &'a str,
    pub reason: &'static str,
}

impl RowBlock<'_> {
    pub fn len(&self) -> usize {
        self.line_numbers.len()
    }

    /// Returns the finite number that the file stores in a cell, or `None` if the cell is empty or
    /// text. A workbook or JSON column of mixed types has stored numbers in some rows only.
    #[inline]
    pub fn get_stored_number(&self, column: usize, row: usize) -> Option<f64> {
        let numbers = (*self.stored_numbers.get(column)?)?;
        numbers.get(row).filter(|number| number.is_finite())
    }

    /// Returns the line number and the text of `row`, for diagnostics.
    pub fn get_line_and_text(&self, row: usize) -> (u64, String) {
        let cells = || self.columns.iter().filter_map(|cells| cells.get(row)).join(", ");
        (self.line_numbers[row], self.raw_rows.get(row).map_or_else(cells, |&text| text.to_owned()))
    }
}

/// The number of leading rows sampled before a table is scanned.
pub const SAMPLE_ROW_COUNT: usize = 200;

/// The columns of a table, with sample values from its leading rows.
#[derive(Debug, Default)]
pub struct TableSchema {
    pub columns: Vec<TableColumn>,
    /// If false, each column's header is its 1-based number.
    pub has_header: bool,
}

pub type BlockVisitor<'v> = &'v mut dyn FnMut(RowBlock) -> Result<()>;
/// A closure that decodes one chunk of a file into blocks. It can run on any thread.
pub type ChunkReader<'t> = Box<dyn FnOnce(BlockVisitor) -> Result<()> + Send + 't>;
pub type ChunkReaders<'t> = Box<dyn Iterator<Item = Result<ChunkReader<'t>>> + Send + 't>;

/// The interface that each file format implements.
pub trait FormatReader: Sync {
    fn create_chunk_readers<'t>(
        &'t self,
        request: &'t ColumnRequest,
        task: &'t Task,
    ) -> Result<ChunkReaders<'t>>;

    /// Returns a note for the user on how the file was read, such as the detected encoding.
    fn get_note(&self) -> Option<String> {
        None
    }

    fn has_sheets(&self) -> bool {
        false
    }
}

/// More threads give no speedup: input is read serially, and each thread keeps its own id interners.
const MAX_THREAD_COUNT: usize = 8;

/// Processes `items` from a shared queue on scoped threads and returns the per-thread states. If
/// several items fail, returns the error of the first in input order.
pub fn process_in_parallel<P, S: Send>(
    items: impl Iterator<Item = Result<P>> + Send,
    new_state: impl Fn() -> S + Sync,
    process_item: impl Fn(&mut S, P) -> Result<()> + Sync,
) -> Result<Vec<S>> {
    let queue = Mutex::new(Some(items.enumerate()));
    let queue = || queue.lock().unwrap_or_else(PoisonError::into_inner);
    let run_worker = || {
        let mut state = new_state();
        loop {
            let next = queue().as_mut().and_then(Iterator::next);
            let Some((item_index, item)) = next else { return Ok(state) };
            if let Err(error) = item.and_then(|item| process_item(&mut state, item)) {
                *queue() = None;
                return Err((item_index, error));
            }
        }
    };
    let (states, errors): (Vec<_>, Vec<_>) = thread::scope(|scope| {
        let thread_count = rayon::current_num_threads().min(MAX_THREAD_COUNT);
        let handles = (0..thread_count).map(|_| scope.spawn(run_worker)).collect_vec();
        let results = handles.into_iter().map(|thread| thread.join());
        results.map(|result| result.unwrap_or_else(|panic| resume_unwind(panic))).partition_result()
    });
    errors.into_iter().min_by_key(|(item_index, _)| *item_index).map_or(Ok(states), |(_, e)| Err(e))
}

pub const UNREADABLE_TIME: &str = "an unreadable time";
pub const TOTALS_ROW: &str = "a row of totals";
/// The maximum number of trailing text lines tolerated as an export's footer.
const MAX_FOOTER_LINES: usize = 5;
const MAX_EXAMPLE_COUNT: usize = 3;
const MAX_EXAMPLE_WIDTH: usize = 200;

/// The total and skipped row counts of a file, so that every dropped row is reported.
#[derive(Debug, Default)]
pub struct RowCounts {
    pub row_count: usize,
    pub skipped: Vec<SkippedRowGroup>,
    /// The number of the first line below the header.
    first_line: Option<u64>,
    /// The number of the last line that is not malformed.
    last_valid_line: u64,
    /// The last [`MAX_FOOTER_LINES`] malformed lines that resemble free text rather than a corrupt
    /// event.
    footer_candidates: BTreeSet<u64>,
}

impl RowCounts {
    /// Counts the rows of `block` and records its malformed rows as skipped.
    pub fn count_block(&mut self, block: &RowBlock) {
        self.row_count += block.len() + block.malformed_rows.len();
        let first_malformed_line = block.malformed_rows.first().map(|row| row.line_number);
        self.first_line =
            [self.first_line, block.line_numbers.first().copied(), first_malformed_line]
                .into_iter()
                .flatten()
                .min();
        for malformed_row in &block.malformed_rows {
            self.record_skipped_row(SkipReason::Malformed, malformed_row.reason, || {
                (malformed_row.line_number, malformed_row.text.to_owned())
            });
            if malformed_row.reason == FEWER_FIELDS {
                self.add_footer_candidate(malformed_row.line_number);
            }
        }
    }

    pub fn add_footer_candidate(&mut self, line: u64) {
        self.footer_candidates.insert(line);
        if self.footer_candidates.len() > MAX_FOOTER_LINES {
            self.footer_candidates.pop_first();
        }
    }

    pub fn update_last_valid_line(&mut self, line: u64) {
        self.last_valid_line = self.last_valid_line.max(line);
    }

    pub fn record_skipped_row(
        &mut self,
        reason: SkipReason,
        detail: &str,
        row: impl FnOnce() -> (u64, String),
    ) {
        let skipped = self.get_or_insert_skipped_rows(reason, detail);
        skipped.row_count += 1;
        if skipped.examples.len() < MAX_EXAMPLE_COUNT {
            let (line, row) = row();
            skipped
                .examples
                .push(RowExample { line, text: text::truncate_to_width(&row, MAX_EXAMPLE_WIDTH) });
        }
    }

    fn get_or_insert_skipped_rows(
        &mut self,
        reason: SkipReason,
        detail: &str,
    ) -> &mut SkippedRowGroup {
        let compare_entry =
            |entry: &SkippedRowGroup| (entry.reason, &*entry.detail).cmp(&(reason, detail));
        let index = self.skipped.binary_search_by(compare_entry).unwrap_or_else(|index| {
            let new_entry = SkippedRowGroup {
                reason,
                detail: detail.to_owned(),
                row_count: 0,
                examples: Vec::new(),
            };
            self.skipped.insert(index, new_entry);
            index
        });
        &mut self.skipped[index]
    }

    pub fn merge(&mut self, other: Self) {
        self.row_count += other.row_count;
        self.first_line = self.first_line.into_iter().chain(other.first_line).min();
        self.update_last_valid_line(other.last_valid_line);
        other.footer_candidates.into_iter().for_each(|line| self.add_footer_candidate(line));
        for other_skipped in other.skipped {
            let skipped =
                self.get_or_insert_skipped_rows(other_skipped.reason, &other_skipped.detail);
            skipped.row_count += other_skipped.row_count;
            skipped.examples.extend(other_skipped.examples);
            skipped.examples.sort();
            skipped.examples.truncate(MAX_EXAMPLE_COUNT);
        }
    }

    /// Returns an error if the percentage of malformed rows exceeds [`MAX_MALFORMED_PERCENT`].
    /// Totals rows, repeated headers, a row of units and footer lines do not count.
    pub fn check_malformed_ratio(&self, file: &str) -> Result<()> {
        let malformed = self.skipped.iter().filter(|skipped| {
            skipped.reason == SkipReason::Malformed
                && ![TOTALS_ROW, REPEATED_HEADER].contains(&&*skipped.detail)
        });
        let malformed_count: usize = malformed.clone().map(|skipped| skipped.row_count).sum();
        let footer_lines = self
            .footer_candidates
            .range(self.last_valid_line..)
            .filter(|_| self.last_valid_line > 0);
        // A row of units or of translated headers is directly below the header, and has no digits.
        let units_rows =
            malformed.clone().flat_map(|skipped| &skipped.examples).filter(|example| {
                Some(example.line) == self.first_line
                    && example.line < self.last_valid_line
                    && !example.text.contains(char::is_numeric)
            });
        let malformed_count = malformed_count - footer_lines.count() - units_rows.count();
        let modal_defect = malformed.max_by_key(|skipped| skipped.row_count);
        let Some(modal_defect) =
            modal_defect.filter(|_| malformed_count * 100 > self.row_count * MAX_MALFORMED_PERCENT)
        else {
            return Ok(());
        };
        let remedy = match &*modal_defect.detail {
            UNREADABLE_TIME => {
                "fix or remove such rows, specify the time format with --date-format, or name another column with --column time=NAME or time=none"
            }
            _ => "fix or remove such rows",
        };
        let example = &modal_defect.examples[0];
        let cause = Cause::MalformedRows {
            malformed_count,
            row_count: self.row_count,
            limit_percent: MAX_MALFORMED_PERCENT,
            defect: modal_defect.detail.to_string(),
            example: example.text.clone(),
        };
        Err(Error::from_read_failure(file, cause).with_line(example.line).with_remedy(remedy))
    }
}
