//! Opens the files of `--lists` and `--exclude`, in any format that reclens writes.

use std::ops::Range;

use itertools::Itertools;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use crate::config::{DataSource, PipeBufferCache, TableLocation};
use crate::io::cell::normalize_cell;
use crate::io::load_report::TableKind;
use crate::io::readers::byte_source::{ByteSource, FileFormat};
use crate::io::readers::text_file::TextFile;
use crate::io::readers::{ColumnRequest, InputTable};
use crate::util::{Error, Result, Task};

/// The separator between the columns of an aligned text table.
const COLUMN_GAP: &str = "  ";

/// The format of a list file, as far as it determines how the file is read.
#[derive(Clone, Copy, PartialEq)]
pub enum ListFormat {
    /// A file without content, or an empty JSON array.
    Empty,
    /// The output of `--format table`.
    Aligned,
    /// Delimited text, or one id per line.
    PlainText,
    /// JSON, Parquet or a workbook.
    Structured,
}

pub struct ListFile<'a> {
    pub location: TableLocation,
    pub format: ListFormat,
    pipes: &'a PipeBufferCache,
}

impl<'a> ListFile<'a> {
    pub fn open(location: TableLocation, pipes: &'a PipeBufferCache) -> Result<Self> {
        let bytes = ByteSource::open(&location, pipes)?;
        let format = match bytes.detect_file_format()? {
            FileFormat::Text => {
                detect_text_format(TextFile::new(bytes, None)?.read_first_chunk()?.trim())
            }
            _ => ListFormat::Structured,
        };
        Ok(Self { location, format, pipes })
    }

    /// Returns the lines of a text file, including blank ones.
    pub fn read_lines(&self, task: &Task) -> Result<Vec<String>> {
        let file = TextFile::new(ByteSource::open(&self.location, self.pipes)?, None)?;
        let mut lines = Vec::new();
        for chunk in file.iter_chunks(task, str::len)? {
            lines.extend(chunk?.text.lines().flat_map(|line| line.split('\r')).map(str::to_owned));
        }
        Ok(lines)
    }

    pub fn open_table(&self, task: &Task) -> Result<ListTable> {
        let name = self.location.to_string();
        if self.format == ListFormat::Aligned {
            let lines = self.read_lines(task)?;
            let header_lines = split_blocks(&lines).map(|(_, block)| &block[0]);
            let headers = header_lines.flat_map(|line| line.split(COLUMN_GAP)).map(str::trim);
            let headers = headers.filter(|header| !header.is_empty()).unique().map_into().collect();
            return Ok(ListTable { name, headers, rows: RowSource::AlignedLines(lines) });
        }
        let source = DataSource { pipe_cache: self.pipes.clone(), ..DataSource::default() };
        let locations = std::slice::from_ref(&self.location);
        let table = InputTable::open_tables(locations, TableKind::Join, &source, task)?.remove(0);
        let headers = table.schema.columns.iter().map(|column| column.header.clone()).collect();
        Ok(ListTable { name, headers, rows: RowSource::Table(Box::new(table)) })
    }
}

fn detect_text_format(text: &str) -> ListFormat {
    let prefix: String = text.chars().filter(|c| !c.is_whitespace()).take(3).collect();
    let first_line = text.lines().next().unwrap_or_default();
    let headers = first_line.split(COLUMN_GAP).map(str::trim).filter(|header| !header.is_empty());
    match headers.take(2).collect_vec()[..] {
        _ if matches!(&*prefix, "" | "[]") => ListFormat::Empty,
        _ if prefix.starts_with("{\"") || prefix.starts_with("[{") => ListFormat::Structured,
        ["customer" | "product", _] if !first_line.contains('\t') => ListFormat::Aligned,
        _ => ListFormat::PlainText,
    }
}

pub struct ListTable {
    pub name: String,
    pub headers: Vec<String>,
    rows: RowSource,
}

enum RowSource {
    Table(Box<InputTable>),
    AlignedLines(Vec<String>),
}

impl ListTable {
    /// Calls `parse_row` with the normalized cells of `columns` and the line number of each row.
    /// Returns the results in line order.
    pub fn parse_rows<T: Send>(
        &self,
        columns: &[usize],
        task: &Task,
        parse_row: impl Fn(&[&str], u64) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let parse_cells = |cells: Vec<&str>, line| {
            let cells = cells.into_iter().map(normalize_cell).collect_vec();
            parse_row(&cells.iter().map(|cell| &**cell).collect_vec(), line)
        };
        let table = match &self.rows {
            RowSource::Table(table) => table,
            RowSource::AlignedLines(lines) => {
                let headers = columns.iter().map(|&column| &*self.headers[column]).collect_vec();
                let rows = iter_aligned_rows(lines, &headers);
                return rows.map(|(line, cells)| parse_cells(cells, line)).collect();
            }
        };
        let request = ColumnRequest {
            columns: columns.iter().copied().sorted().dedup().collect(),
            time_column: None,
        };
        let thread_rows = table.scan(&request, task, Vec::new, |parsed_rows, block| {
            if let Some(malformed_row) = block.malformed_rows.first() {
                let reason = format!("the row has {}", malformed_row.reason);
                return Err(Error::from_invalid_file(&self.name, reason)
                    .with_line(malformed_row.line_number)
                    .with_remedy("fix or remove it"));
            }
            for (row, &line) in block.line_numbers.iter().enumerate() {
                let cells = columns.iter().map(|&column| block.columns[column][row]).collect();
                parsed_rows.push((line, parse_cells(cells, line)?));
            }
            Ok(())
        })?;
        let rows = thread_rows.into_iter().flatten().sorted_by_key(|&(line, _)| line);
        Ok(rows.map(|(_, row)| row).collect())
    }
}

/// Splits `lines` at blank lines into blocks, each with its own header line and column widths.
/// Yields the line number of each header, and the block.
fn split_blocks(lines: &[String]) -> impl Iterator<Item = (u64, &[String])> {
    let blocks = lines.split(|line| line.trim().is_empty()).scan(1, |next_line, block| {
        Some((std::mem::replace(next_line, *next_line + block.len() as u64 + 1), block))
    });
    blocks.filter(|(_, block)| !block.is_empty())
}

/// Yields the line number of each row, and its cells under `headers`. A block omits the columns that
/// are empty in all of its rows.
fn iter_aligned_rows<'a>(
    lines: &'a [String],
    headers: &'a [&str],
) -> impl Iterator<Item = (u64, Vec<&'a str>)> {
    split_blocks(lines).flat_map(move |(header_line, block)| {
        let header_runs = find_text_runs(&block[0]);
        let find_header = |header: &&str| {
            header_runs.iter().position(|run| &block[0][run.bytes.clone()] == *header)
        };
        let columns = headers.iter().map(find_header).collect_vec();
        (header_line + 1..).zip(&block[1..]).map(move |(line_number, line)| {
            // A cell overlaps its header, whether it is left-aligned or right-aligned. A run that
            // overlaps none continues the previous cell, which contains consecutive spaces.
            let mut cells: Vec<Option<Range<usize>>> = vec![None; header_runs.len()];
            for run in find_text_runs(line) {
                let started_count = header_runs.partition_point(|header| {
                    header.display_columns.start < run.display_columns.end
                });
                cells[started_count.saturating_sub(1)].get_or_insert(run.bytes.clone()).end =
                    run.bytes.end;
            }
            let get_cell = |column: &Option<usize>| Some(&line[cells[(*column)?].clone()?]);
            (line_number, columns.iter().map(|column| get_cell(column).unwrap_or("")).collect())
        })
    })
}

/// A maximal part of a line that contains no [`COLUMN_GAP`].
struct TextRun {
    bytes: Range<usize>,
    display_columns: Range<usize>,
}

fn find_text_runs(line: &str) -> Vec<TextRun> {
    let (mut runs, mut display_column) = (Vec::<TextRun>::new(), 0);
    for (offset, grapheme) in line.grapheme_indices(true) {
        let bytes = offset..offset + grapheme.len();
        let display_columns = display_column..display_column + grapheme.width();
        display_column = display_columns.end;
        match runs.last_mut() {
            _ if grapheme == " " => {}
            Some(run) if offset - run.bytes.end < COLUMN_GAP.len() => {
                (run.bytes.end, run.display_columns.end) = (bytes.end, display_columns.end);
            }
            _ => runs.push(TextRun { bytes, display_columns }),
        }
    }
    runs
}
