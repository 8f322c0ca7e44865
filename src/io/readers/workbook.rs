//! Reads the worksheets of an xlsx workbook.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read, Seek};
use std::ops::Range;

use calamine::{Data, ExcelDateTime, ExcelDateTimeType, Reader, SheetType, Xlsx, XlsxError};
use itertools::Itertools;
use zip::ZipArchive;

use super::block::{
    ChunkReader, ChunkReaders, ColumnRequest, FormatReader, RowBlock, SAMPLE_ROW_COUNT, TableSchema,
};
use super::byte_source::{ByteSource, catch_decoder_failure};
use super::frame::{ChunkFrame, ColumnBuilder, ROWS_PER_CHUNK, StoredValue, TypedCell};
use super::header::{HeaderLayout, detect_header};
use super::sheet_selection::{find_sheets_by_name, select_best_sheets};
use crate::config::{ColumnRole, DataSource};
use crate::io::cell::{format_float, is_missing};
use crate::io::column::{StoredType, find_column};
use crate::io::limits::{MAX_COLUMN_COUNT, check_limit};
use crate::io::load_report::TableKind;
use crate::io::vocabulary::find_header_role;
use crate::util::time::Timestamp;
use crate::util::{Error, Result, Task};

/// Spreadsheets store numbers with 15 significant digits.
const SPREADSHEET_PRECISION_LIMIT: f64 = 1e15;

/// The serial numbers that are plausible dates in the 1904 date system, from 1958 to 2123.
const SERIAL_DATE_RANGE: Range<f64> = 20_000.0..80_000.0;

type SparseRow = BTreeMap<u32, TypedCell<'static>>;
/// The non-empty cells by row and column. A dense grid would allocate memory up to the largest row
/// and column index.
type SparseGrid = BTreeMap<u32, SparseRow>;

struct WorksheetReader {
    /// The rows below the header, with their 0-based indexes in the sheet.
    rows: Vec<(u32, SparseRow)>,
    stored_types: Vec<Option<StoredType>>,
    note: Option<String>,
}

/// The table name, the schema and the reader of a sheet.
type SheetTable = (String, TableSchema, Box<dyn FormatReader>);

/// Opens the sheets that hold the table of type `kind`.
pub fn open_workbook(
    bytes: &ByteSource,
    kind: TableKind,
    source: &DataSource,
    task: &Task,
) -> Result<Vec<SheetTable>> {
    let (file, reader) = (&bytes.name, BufReader::new(bytes.open_reader()?));
    let mut workbook = catch_decoder_failure(file, || Xlsx::new(reader)).map_err(|_| {
        Error::from_invalid_file(file, "it is a zip archive but not a valid xlsx workbook")
            .with_remedy("extract it, or save it again as xlsx or CSV")
    })?;
    catch_decoder_failure(file, || verify_zip_checksums(bytes))?;
    let sheets =
        workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    let sheets = sheets.cloned().collect_vec();
    task.begin_stage("Reading", 0);
    let names = match source.sheet.as_ref().filter(|_| kind == TableKind::Events) {
        Some(requested_name) => find_sheets_by_name(file, requested_name, &sheets)?,
        None => select_best_sheets(file, kind, &sheets, |name| {
            let rows = catch_decoder_failure(file, || {
                read_cells(&mut workbook, name, SAMPLE_ROW_COUNT, task)
            })?;
            task.check_cancelled()?;
            Ok(detect_sheet_header(file, &rows, source)?.schema)
        })?,
    };
    let mut tables = Vec::new();
    for name in &names {
        let mut rows =
            catch_decoder_failure(file, || read_cells(&mut workbook, name, usize::MAX, task))?;
        task.check_cancelled()?;
        catch_decoder_failure(file, || fill_merged_cells(&mut workbook, name, &mut rows))?;
        let HeaderLayout { mut schema, leading_row_count, .. } =
            detect_sheet_header(file, &rows, source)?;
        let mut rows = rows.into_iter().skip(leading_row_count).collect_vec();
        if workbook.has_1904_epoch() {
            convert_1904_serial_dates(&mut schema, &mut rows, source);
        }
        let stored_types = detect_stored_types(schema.columns.len(), &rows);
        for (column, &stored_type) in schema.columns.iter_mut().zip(&stored_types) {
            column.stored_type = stored_type;
        }
        let (table_name, note) = match names.len() {
            1 => (
                file.clone(),
                (workbook.sheets_metadata().len() > 1).then(|| format!("read the sheet `{name}`")),
            ),
            _ => (format!("{file} (sheet {name})"), None),
        };
        tables.push((table_name, schema, WorksheetReader { rows, stored_types, note }));
    }
    // The sheet of a future month may have no rows yet.
    if tables.iter().any(|(.., reader)| !reader.rows.is_empty()) {
        tables.retain(|(.., reader)| !reader.rows.is_empty());
    }
    Ok(tables
        .into_iter()
        .map(|(name, schema, reader)| (name, schema, Box::new(reader) as _))
        .collect())
}

/// Returns the type that all non-missing cells of each column have, if any.
fn detect_stored_types(column_count: usize, rows: &[(u32, SparseRow)]) -> Vec<Option<StoredType>> {
    let mut stored_types = vec![None; column_count];
    let cells = rows.iter().flat_map(|(_, cells)| cells.range(..column_count as u32));
    for (&column, cell) in cells.filter(|(_, cell)| !is_missing(&cell.text)) {
        let cell_type = cell.get_stored_type();
        let column_type = stored_types[column as usize].get_or_insert(cell_type);
        *column_type = column_type.filter(|_| *column_type == cell_type);
    }
    stored_types.into_iter().map(Option::flatten).collect()
}

/// Converts the numbers in date columns to times. Without a date format they would later be parsed
/// as days since 1900.
fn convert_1904_serial_dates(
    schema: &mut TableSchema,
    rows: &mut [(u32, SparseRow)],
    source: &DataSource,
) {
    use ColumnRole::{Cancelled, Time};
    let explicit_columns =
        source.columns.iter().filter(|(role, _)| matches!(role, Time | Cancelled));
    let explicit_columns =
        explicit_columns.filter_map(|(_, name)| find_column(&schema.columns, name, true));
    let date_columns = schema
        .columns
        .iter()
        .positions(|column| matches!(find_header_role(&column.header), Some(Time | Cancelled)));
    for column in date_columns.chain(explicit_columns).collect_vec() {
        for (row, (_, cells)) in rows.iter_mut().enumerate() {
            if let Some(cell) = cells.get_mut(&(column as u32))
                && let Some(StoredValue::Number(days)) = cell.value
                && SERIAL_DATE_RANGE.contains(&days)
            {
                *cell = convert_time(ExcelDateTime::new(days, ExcelDateTimeType::DateTime, true));
                if let Some(sample) = schema.columns[column].sample.get_mut(row) {
                    *sample = cell.text.to_string();
                }
            }
        }
    }
}

/// Reads every zip entry to the end to verify its checksum, which calamine skips by stopping early.
fn verify_zip_checksums(bytes: &ByteSource) -> Result<(), Box<dyn std::error::Error>> {
    let mut archive = ZipArchive::new(BufReader::new(bytes.open_reader()?))?;
    for entry_index in 0..archive.len() {
        io::copy(&mut archive.by_index(entry_index)?, &mut io::sink())?;
    }
    Ok(())
}

fn read_cells<R: Read + Seek>(
    workbook: &mut Xlsx<R>,
    sheet: &str,
    max_row_count: usize,
    task: &Task,
) -> Result<SparseGrid, XlsxError> {
    let (mut reader, mut rows) = (workbook.worksheet_cells_reader(sheet)?, SparseGrid::new());
    while let Some(cell) = reader
        .next_cell()?
        .filter(|_| rows.len() <= max_row_count && task.check_cancelled().is_ok())
    {
        let ((row, column), cell) =
            (cell.get_position(), convert_cell(cell.get_value().clone().into()));
        if !cell.text.trim().is_empty() {
            rows.entry(row).or_default().insert(column, cell);
        }
    }
    Ok(rows)
}

fn convert_cell(data: Data) -> TypedCell<'static> {
    let (text, value) = match data {
        Data::Float(number) => {
            (format_float(number, SPREADSHEET_PRECISION_LIMIT), Some(StoredValue::Number(number)))
        }
        Data::Int(number) => (number.to_string(), Some(StoredValue::Number(number as f64))),
        Data::Bool(boolean) => (boolean.to_string(), Some(StoredValue::Boolean)),
        // A duration of less than a day, in a format such as `[h]:mm`, is a time of day.
        Data::DateTime(time) if time.is_datetime() || (0.0..1.0).contains(&time.as_f64()) => {
            return convert_time(time);
        }
        Data::Error(_) => ("#N/A".to_owned(), None),
        Data::String(text) => (text, None),
        other => (other.to_string(), None),
    };
    TypedCell { text: text.into(), value }
}

fn convert_time(time: ExcelDateTime) -> TypedCell<'static> {
    let instant = (0.0..3e6).contains(&time.as_f64()).then(|| time.as_datetime()).flatten();
    match instant.map(Timestamp::from) {
        None => TypedCell::default(),
        Some(instant) if time.as_f64() < 1.0 => {
            TypedCell::from_text(instant.format_with_pattern("%T%.f"))
        }
        Some(instant) => TypedCell {
            text: instant.format_with_pattern("%F %T%.f").into(),
            value: instant.is_plausible().then_some(StoredValue::Time(instant)),
        },
    }
}

/// Copies the value of a vertically merged cell, such as an order's customer, to every row of its
/// range.
fn fill_merged_cells<R: Read + Seek>(
    workbook: &mut Xlsx<R>,
    sheet: &str,
    rows: &mut SparseGrid,
) -> Result<(), XlsxError> {
    for region in workbook.merge_cells_by_sheet_name(sheet)? {
        let ((top, column), (bottom, _)) = (region.start, region.end);
        if let Some(cell) = rows.get(&top).and_then(|cells| cells.get(&column)).cloned() {
            for (_, cells) in rows.range_mut(top..=bottom.max(top)) {
                cells.insert(column, cell.clone());
            }
        }
    }
    Ok(())
}

fn detect_sheet_header(file: &str, rows: &SparseGrid, source: &DataSource) -> Result<HeaderLayout> {
    let sample_rows = rows.values().take(SAMPLE_ROW_COUNT);
    let column_count = sample_rows
        .clone()
        .flat_map(BTreeMap::keys)
        .max()
        .map_or(0, |&last_column| last_column as usize + 1);
    check_limit(file, column_count, MAX_COLUMN_COUNT, "columns")?;
    let to_dense_row = |cells: &SparseRow| {
        (0..column_count as u32)
            .map(|column| cells.get(&column).map_or_default(|cell| cell.text.to_string()))
            .collect()
    };
    Ok(detect_header(&sample_rows.map(to_dense_row).collect_vec(), source))
}

impl FormatReader for WorksheetReader {
    fn has_sheets(&self) -> bool {
        true
    }

    fn create_chunk_readers<'t>(
        &'t self,
        request: &'t ColumnRequest,
        _: &'t Task,
    ) -> Result<ChunkReaders<'t>> {
        let create_chunk_reader = move |rows: &'t [(u32, SparseRow)]| -> ChunkReader {
            Box::new(move |visit| {
                let build_column = |&column: &usize| {
                    let mut builder = ColumnBuilder::new(
                        request.time_column == Some(column)
                            && self.stored_types[column] == Some(StoredType::Time),
                    );
                    for (_, cells) in rows {
                        builder.push_cell(
                            cells.get(&(column as u32)).unwrap_or(&TypedCell::default()),
                        );
                    }
                    builder
                };
                let builders = request.columns.iter().map(build_column).collect();
                let frame = ChunkFrame::from_builders(rows.len(), request, builders);
                let line_numbers = rows.iter().map(|&(row, _)| u64::from(row) + 1).collect();
                let block = RowBlock { line_numbers, ..RowBlock::default() };
                visit(frame.create_view(self.stored_types.len(), block))
            })
        };
        Ok(Box::new(self.rows.chunks(ROWS_PER_CHUNK).map(create_chunk_reader).map(Ok)))
    }

    fn get_note(&self) -> Option<String> {
        self.note.clone()
    }
}
