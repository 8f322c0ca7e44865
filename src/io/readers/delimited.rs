//! Reads CSV and other delimited text. Records are framed first, because polars reports neither
//! line numbers nor rows with too few fields. A chunk is copied only if a record needs repair.

use std::borrow::Cow;
use std::io::Cursor;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use itertools::Itertools;
use polars_core::prelude::{DataFrame, DataType, PolarsResult, SchemaRef};
use polars_io::SerReader;
use polars_io::csv::read::{CsvParseOptions, CsvReadOptions};
use polars_io::utils::compression::SupportedCompression;
use regex::{Captures, Regex};

use super::block::{
    BlockVisitor, ChunkReader, ChunkReaders, ColumnRequest, FEWER_FIELDS, FormatReader,
    MalformedRow, REPEATED_HEADER, RowBlock, SAMPLE_ROW_COUNT, TableSchema,
};
use super::frame::ChunkFrame;
use super::header::{HeaderLayout, detect_header};
use super::text_file::{CsvField, RecordParser, TextChunk, TextFile, measure_complete_records};
use crate::config::DataSource;
use crate::io::cell::is_printable_ascii;
use crate::io::limits::{MAX_COLUMN_COUNT, check_limit};
use crate::io::load_report::TableKind;
use crate::util::{Error, Result, Task};

/// On a tie the later separator is chosen, because commas also occur in numbers and names.
const SEPARATORS: [u8; 4] = *b",|;\t";

struct DelimitedReader {
    file: TextFile,
    separator: u8,
    long_separator: Option<LongSeparator>,
    /// A `String` field for each column.
    frame_schema: SchemaRef,
    /// The line number of the first data row.
    first_line: u64,
    /// The raw header line, used to detect repeated headers in concatenated files.
    header: Option<String>,
}

pub fn open_delimited_file(
    file: TextFile,
    first_chunk: &str,
    kind: TableKind,
    source: &DataSource,
) -> Result<(TableSchema, Box<dyn FormatReader>)> {
    if first_chunk.bytes().take(200).filter(|&byte| byte == 0).count()
        > first_chunk.len().min(200) / 4
    {
        return Err(Error::from_invalid_file(
            &file.bytes.name,
            "it is not a table in a text format",
        )
        .with_remedy("if it is UTF-16, give --encoding utf-16le"));
    }
    let long_separator = LongSeparator::detect(first_chunk, kind);
    let first_chunk = &*replace_long_separator(first_chunk, long_separator);
    let candidates = SEPARATORS.into_iter().map(|separator| {
        let (row_locations, rows) = parse_sample_rows(&file, first_chunk, separator)?;
        Ok((separator, row_locations, detect_header(&rows, source)))
    });
    let candidates: Vec<(u8, Vec<RowLocation>, HeaderLayout)> =
        candidates.collect::<Result<_>>()?;
    let best_candidate = candidates.into_iter().max_by_key(|(.., layout)| layout.score);
    let (separator, row_locations, HeaderLayout { schema, leading_row_count, .. }) =
        best_candidate.expect("SEPARATORS is not empty");
    let (first_line, _) = row_locations[leading_row_count];
    let header = row_locations[..leading_row_count].last().filter(|_| schema.has_header);
    let header = header.map(|&(_, raw_text)| raw_text.to_owned());
    if schema.columns.is_empty() && first_chunk.contains('"') {
        return Err(file.build_unclosed_quote_error(first_line));
    }
    let fields =
        (0..schema.columns.len()).map(|index| (index.to_string().into(), DataType::String));
    let frame_schema = Arc::new(fields.collect());
    Ok((
        schema,
        Box::new(DelimitedReader {
            file,
            separator,
            long_separator,
            frame_schema,
            first_line,
            header,
        }),
    ))
}

/// A separator that may be longer than one byte, which is replaced with a tab before parsing.
#[derive(Clone, Copy)]
enum LongSeparator {
    DoubleColon,
    /// A run of spaces outside quotes.
    Spaces,
}

impl LongSeparator {
    fn detect(first_chunk: &str, kind: TableKind) -> Option<Self> {
        let lines = first_chunk.lines().filter(|line| !line.trim().is_empty());
        let lines = lines.take(SAMPLE_ROW_COUNT).collect_vec();
        let starts_with_field = |line: &&str| {
            line.split_once("::")
                .is_some_and(|(first_field, _)| !first_field.contains([',', ';', '|']))
        };
        // Other tables may have a single column, whose values contain spaces.
        let is_space_separated = || {
            let field_counts = lines
                .iter()
                .map(|line| replace_long_separator(line, Some(Self::Spaces)).split('\t').count());
            kind.has_events()
                && lines.len() >= 2
                && 2 * lines.iter().filter(|line| line.contains([',', ';', '|'])).count()
                    < lines.len()
                && field_counts.counts().into_iter().any(|(field_count, line_count)| {
                    field_count >= 2 && 10 * line_count >= 9 * lines.len()
                })
        };
        match first_chunk.contains('\t') {
            false if lines.iter().all(starts_with_field) => Some(Self::DoubleColon),
            false if is_space_separated() => Some(Self::Spaces),
            _ => None,
        }
    }
}

fn replace_long_separator(text: &str, separator: Option<LongSeparator>) -> Cow<'_, str> {
    static SPACES_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?mR)("[^"\r\n]*")|^ +| +$|( +)"#).expect("the pattern is valid")
    });
    match separator {
        None => text.into(),
        Some(LongSeparator::DoubleColon) => text.replace("::", "\t").into(),
        Some(LongSeparator::Spaces) => SPACES_PATTERN.replace_all(text, |token: &Captures| {
            let replacement = if token.get(2).is_some() { "\t" } else { "" };
            token.get(1).map_or(replacement, |quoted| quoted.as_str()).to_owned()
        }),
    }
}

/// The line number and raw text of a row.
type RowLocation<'a> = (u64, &'a str);

/// Parses the leading non-blank rows. Returns their locations, plus the location that follows the
/// last row, and their fields.
fn parse_sample_rows<'a>(
    file: &TextFile,
    first_chunk: &'a str,
    separator: u8,
) -> Result<(Vec<RowLocation<'a>>, Vec<Vec<String>>)> {
    let mut parser = RecordParser::new(first_chunk, separator);
    let (mut line, mut row_locations, mut rows) = (1, Vec::new(), Vec::new());
    while !parser.remaining_text.is_empty() && rows.len() < SAMPLE_ROW_COUNT {
        let Ok(record) = parser.split_record() else { break };
        let is_separator_directive =
            rows.is_empty() && record.text.trim_start_matches('"').starts_with("sep=");
        if rows.is_empty() {
            check_limit(&file.bytes.name, record.field_count, MAX_COLUMN_COUNT, "columns")?;
        }
        if !record.is_blank(separator) && !is_separator_directive {
            row_locations.push((line, record.text));
            rows.push(
                parser.fields.iter().map(|field| field.unescape_text().into_owned()).collect(),
            );
        }
        line += record.line_count;
    }
    row_locations.push((line, ""));
    Ok((row_locations, rows))
}

impl FormatReader for DelimitedReader {
    fn create_chunk_readers<'t>(
        &'t self,
        request: &'t ColumnRequest,
        task: &'t Task,
    ) -> Result<ChunkReaders<'t>> {
        let chunks =
            self.file.iter_chunks(task, |text| measure_complete_records(text, self.separator))?;
        Ok(Box::new(chunks.map_ok(move |chunk| -> ChunkReader {
            Box::new(move |visit| self.decode_chunk(&chunk, request, visit))
        })))
    }

    fn get_note(&self) -> Option<String> {
        self.file.get_note()
    }
}

impl DelimitedReader {
    fn decode_chunk(
        &self,
        chunk: &TextChunk,
        request: &ColumnRequest,
        visit: BlockVisitor,
    ) -> Result<()> {
        let text = replace_long_separator(&chunk.text, self.long_separator);
        let (block, strict_csv) = self.frame_rows(&text, chunk.first_line)?;
        let to_read_error = |cause| Error::from_invalid_file(&self.file.bytes.name, cause);
        let data_frame =
            self.parse_columns(&strict_csv, &block, &request.columns).map_err(to_read_error)?;
        if data_frame.height() != block.len() {
            return Err(Error::from_invalid_file(
                &self.file.bytes.name,
                format!(
                    "expected {} records in the CSV chunk, parsed {}",
                    block.len(),
                    data_frame.height()
                ),
            )
            .with_line(chunk.first_line));
        }
        let frame = ChunkFrame::from_text_frame(data_frame, &request.columns);
        visit(frame.create_view(self.frame_schema.len(), block))
    }

    /// Parses `columns` from `rows`, the strict CSV of `block`.
    fn parse_columns(
        &self,
        rows: &str,
        block: &RowBlock,
        columns: &[usize],
    ) -> PolarsResult<DataFrame> {
        if columns.is_empty() || rows.is_empty() {
            return Ok(DataFrame::empty_with_height(block.len()));
        }
        let parse_options = CsvParseOptions::default()
            .with_separator(self.separator)
            .with_quote_char((!block.is_plain).then_some(b'"'));
        CsvReadOptions::default()
            .with_has_header(false)
            .with_schema(Some(self.frame_schema.clone()))
            .with_projection(Some(Arc::new(columns.to_vec())))
            .with_parse_options(parse_options)
            // Chunks are already parsed in parallel. polars splits its input into 16 parts per
            // thread, and into a single part for 0.
            .with_n_threads(Some(0))
            .into_reader_with_file_handle(Cursor::new(rows))
            .finish()
    }

    /// Frames the records of `text`. Returns a block without cells, and its rows as strict CSV.
    fn frame_rows<'c>(
        &self,
        text: &'c str,
        first_line: u64,
    ) -> Result<(RowBlock<'c>, Cow<'c, str>)> {
        let (mut block, mut strict_csv) = (RowBlock::default(), StrictCsv::new(text));
        let column_count = self.frame_schema.len();
        let mut parser = RecordParser::new(text, self.separator);
        let mut next_line = first_line;
        while !parser.remaining_text.is_empty() {
            let (line, start) = (next_line, text.len() - parser.remaining_text.len());
            let record =
                parser.frame_record().map_err(|_| self.file.build_unclosed_quote_error(line))?;
            next_line += record.line_count;
            if line < self.first_line || record.is_blank(self.separator) {
                continue;
            }
            if self.header.as_deref() == Some(record.text.trim_start_matches('\u{feff}')) {
                block.malformed_rows.push(MalformedRow {
                    line_number: line,
                    text: record.text,
                    reason: REPEATED_HEADER,
                });
                continue;
            }
            if record.line_count > 1
                && (record.field_count != column_count
                    || record.is_merged_rows(self.separator, column_count))
            {
                return Err(self.file.build_unclosed_quote_error(line));
            }
            if record.field_count != column_count {
                let reason = match record.field_count > column_count {
                    true => "more fields than the header",
                    false => FEWER_FIELDS,
                };
                block.malformed_rows.push(MalformedRow {
                    line_number: line,
                    text: record.text,
                    reason,
                });
                continue;
            }
            // polars would take a leading `x^` for a zlib header, and drop a leading byte order mark.
            let is_misread_as_prefix = block.len() == 0
                && (SupportedCompression::check(&text.as_bytes()[start..]).is_some()
                    || record.text.starts_with('\u{feff}'));
            if record.is_strict && !is_misread_as_prefix {
                strict_csv.push_record(start, record.text.len());
            } else {
                let mut field_parser = RecordParser::new(&text[start..], self.separator);
                field_parser
                    .split_record()
                    .map_err(|_| self.file.build_unclosed_quote_error(line))?;
                strict_csv.push_repaired_record(&field_parser.fields, self.separator);
            }
            block.line_numbers.push(line);
            block.raw_rows.push(record.text);
        }
        let strict_csv = strict_csv.into_text();
        // A quoted cell may contain a separator or a line break, so any quote disables the fast
        // path. Outside quotes, `\r` occurs only in a line terminator.
        let is_plain = |byte| {
            (is_printable_ascii(byte)
                | (byte == b'\n')
                | (byte == b'\r')
                | (byte == self.separator))
                & (byte != b'"')
        };
        block.is_plain =
            strict_csv.bytes().fold(true, |is_all_plain, byte| is_all_plain & is_plain(byte));
        Ok((block, strict_csv))
    }
}

/// The accepted records of a chunk as strict CSV. It is a slice of the chunk unless a record between
/// two accepted ones is skipped, or one is repaired.
struct StrictCsv<'c> {
    chunk: &'c str,
    /// The records before `pending_range`.
    copied_text: String,
    /// The latest run of adjacent records in `chunk`, with their line terminators.
    pending_range: Range<usize>,
}

impl<'c> StrictCsv<'c> {
    fn new(chunk: &'c str) -> Self {
        Self { chunk, copied_text: String::new(), pending_range: 0..0 }
    }

    /// Appends the strict record of `length` bytes at offset `start`.
    #[inline]
    fn push_record(&mut self, start: usize, length: usize) {
        if start != self.pending_range.end {
            self.copy_pending_records();
            self.pending_range = start..start;
        }
        let end = start + length;
        self.pending_range.end = end;
        match self.chunk.as_bytes()[end..] {
            [b'\n', ..] => self.pending_range.end += 1,
            [b'\r', b'\n', ..] => self.pending_range.end += 2,
            [] => {}
            // polars does not end a line at a bare `\r`.
            _ => {
                self.copy_pending_records();
                self.copied_text.push('\n');
            }
        }
    }

    /// Appends a record with each of `fields` quoted.
    fn push_repaired_record(&mut self, fields: &[CsvField], separator: u8) {
        self.copy_pending_records();
        let quote_field =
            |field: &CsvField| format!("\"{}\"", field.unescape_text().replace('"', "\"\""));
        let separator = char::from(separator).to_string();
        self.copied_text.push_str(&fields.iter().map(quote_field).join(&separator));
        self.copied_text.push('\n');
    }

    fn copy_pending_records(&mut self) {
        self.copied_text.push_str(&self.chunk[self.pending_range.clone()]);
        self.pending_range.start = self.pending_range.end;
    }

    fn into_text(self) -> Cow<'c, str> {
        let pending_text = &self.chunk[self.pending_range];
        match self.copied_text.is_empty() {
            true => pending_text.into(),
            false => (self.copied_text + pending_text).into(),
        }
    }
}
