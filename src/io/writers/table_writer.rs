//! The streaming table writer and its output destinations.

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use rayon::prelude::*;
use serde_json::Value;

use super::aligned::format_aligned_table;
use super::cell::{Cell, encode_csv_rows, encode_json_rows, escape_json_for_terminal};
use super::parquet::{ArrowChunk, ParquetWriter};
use super::table::{BufferedTable, TableColumns};
use crate::util::atomic_file::AtomicFile;
use crate::util::{Error, Result, text};

/// The number of items that one thread encodes per chunk.
const ITEMS_PER_CHUNK: usize = 256;
/// Longer text tables are aligned in blocks of this many rows, to bound latency and memory use.
const MAX_ALIGNED_ROWS: usize = 100_000;

pub struct TableWriter {
    destination: OutputDestination,
    columns: TableColumns,
    encoder_state: EncoderState,
}

enum EncoderState {
    /// The buffered rows of the next block, all of which are needed to compute the column widths.
    Aligned(Vec<Vec<Cell<'static>>>),
    Csv,
    Json {
        has_rows: bool,
    },
    Parquet(Box<ParquetWriter>),
}

impl TableWriter {
    pub(crate) fn new(
        destination: OutputDestination,
        format: OutputFormat,
        columns: TableColumns,
    ) -> Result<Self> {
        let encoder_state = match format {
            OutputFormat::Table => EncoderState::Aligned(Vec::new()),
            OutputFormat::Csv => EncoderState::Csv,
            OutputFormat::Json => EncoderState::Json { has_rows: false },
            OutputFormat::Parquet => {
                EncoderState::Parquet(Box::new(ParquetWriter::new(&columns.names)))
            }
        };
        let header: Vec<_> = columns.names.iter().cloned().map(Cell::from_text).collect();
        let mut writer = Self { destination, columns, encoder_state };
        writer.write_rows((format == OutputFormat::Csv).then_some(header))?;
        Ok(writer)
    }

    pub fn write_rows<'a>(
        &mut self,
        rows: impl IntoIterator<Item: AsRef<[Cell<'a>]> + Sync>,
    ) -> Result<()> {
        self.write_item_rows(&rows.into_iter().collect::<Vec<_>>(), |row| [row])
    }

    /// Writes the rows that `build_rows` returns for each of `items`, in order. Rows are built and
    /// encoded in parallel.
    pub fn write_item_rows<'i, 'a, T: Sync, Rows: IntoIterator<Item: AsRef<[Cell<'a>]>>>(
        &mut self,
        items: &'i [T],
        build_rows: impl Fn(&'i T) -> Rows + Sync,
    ) -> Result<()> {
        let Self { destination, columns, encoder_state } = self;
        let names = &columns.names;
        let chunks = items.par_chunks(ITEMS_PER_CHUNK);
        let build_rows = |items: &'i [T]| items.iter().flat_map(&build_rows);
        let write_result = match encoder_state {
            EncoderState::Aligned(buffered_rows) => {
                let to_owned_row =
                    |row: Rows::Item| row.as_ref().iter().cloned().map(Cell::into_owned).collect();
                build_rows(items).map(to_owned_row).try_for_each(|row| {
                    if buffered_rows.len() == MAX_ALIGNED_ROWS {
                        write_aligned_table(columns, &std::mem::take(buffered_rows), destination)?;
                        writeln!(destination)?;
                    }
                    buffered_rows.push(row);
                    Ok(())
                })
            }
            EncoderState::Csv => {
                let encoded_chunks: Vec<_> =
                    chunks.map(|items| encode_csv_rows(build_rows(items))).collect();
                encoded_chunks.iter().try_for_each(|text| destination.write_all(text.as_bytes()))
            }
            EncoderState::Json { has_rows } => {
                let encoded_chunks: Vec<_> =
                    chunks.map(|items| encode_json_rows(names, build_rows(items))).collect();
                encoded_chunks.iter().filter(|text| !text.is_empty()).try_for_each(|text| {
                    write!(
                        destination,
                        "{}\n{text}",
                        if std::mem::replace(has_rows, true) { "," } else { "[" }
                    )
                })
            }
            EncoderState::Parquet(file) => file.write_chunks(
                chunks.map(|items| ArrowChunk::new(names, build_rows(items))).collect(),
                destination,
            ),
        };
        write_result.map_err(|cause| convert_write_error(destination.name(), cause))
    }

    pub fn finish(self) -> Result<()> {
        let Self { mut destination, columns, encoder_state } = self;
        let write_result = match encoder_state {
            EncoderState::Aligned(rows) => write_aligned_table(&columns, &rows, &mut destination),
            EncoderState::Csv => Ok(()),
            EncoderState::Json { has_rows } => {
                writeln!(destination, "{}", if has_rows { "\n]" } else { "[]" })
            }
            EncoderState::Parquet(file) => file.finish(&mut destination),
        };
        write_result.map_err(|cause| convert_write_error(destination.name(), cause))?;
        destination.finish()
    }
}

fn write_aligned_table(
    columns: &TableColumns,
    rows: &[Vec<Cell>],
    destination: &mut OutputDestination,
) -> io::Result<()> {
    let lines = format_aligned_table(columns, rows, destination.get_width());
    lines.iter().try_for_each(|line| writeln!(destination, "{line}"))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum OutputFormat {
    Table,
    Csv,
    Json,
    Parquet,
}

impl OutputFormat {
    fn from_extension(path: &Path) -> Result<Option<Self>> {
        let Some(extension) = path.extension() else { return Ok(None) };
        match extension.to_string_lossy().to_lowercase().as_str() {
            "txt" => Ok(Some(Self::Table)),
            format_name => Self::from_str(format_name, true).map(Some).map_err(|_| {
                Error::from_invalid_option(
                    "output",
                    path.display(),
                    format!("`.{format_name}` names no output format"),
                )
                .with_remedy("use the extension .csv, .json, .parquet or .txt, or pass --format")
            }),
        }
    }
}

pub struct OutputDestination {
    /// `None` if no format was selected, in which case each result type uses its default format.
    format: Option<OutputFormat>,
    name: String,
    stream: OutputStream,
}

enum OutputStream {
    Stdout(BufWriter<Stdout>),
    File(AtomicFile),
}

impl OutputDestination {
    /// Opens `path`, or standard output if it is `None` or `-`. The file is created immediately, so
    /// that an invalid path fails before any computation.
    pub fn new(
        format: Option<OutputFormat>,
        path: Option<&Path>,
        input_paths: &[PathBuf],
    ) -> Result<Self> {
        if let Some(path) = path.filter(|path| *path != Path::new("-")) {
            return Self::create_file(format, path, input_paths);
        }
        let is_terminal = io::stdout().is_terminal();
        if is_terminal && format == Some(OutputFormat::Parquet) {
            return Err(Error::from_invalid_option(
                "format",
                "parquet",
                "cannot write Parquet to a terminal",
            )
            .with_remedy("add -o FILE.parquet"));
        }
        Ok(Self {
            format: format.or(is_terminal.then_some(OutputFormat::Table)),
            name: "standard output".into(),
            stream: OutputStream::Stdout(BufWriter::with_capacity(1 << 16, io::stdout())),
        })
    }

    pub fn create_file(
        format: Option<OutputFormat>,
        path: &Path,
        input_paths: &[PathBuf],
    ) -> Result<Self> {
        let format = if format.is_some() { format } else { OutputFormat::from_extension(path)? };
        Ok(Self {
            format,
            name: path.display().to_string(),
            stream: OutputStream::File(AtomicFile::create(path, input_paths)?),
        })
    }

    /// Creates the file at `path`, which must have the extension `.html` or `.htm`.
    pub fn create_html_file(path: &Path, input_paths: &[PathBuf]) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        if extension != "html" && extension != "htm" {
            return Err(Error::from_invalid_option(
                "output",
                path.display(),
                "it needs the extension .html or .htm to open in a browser",
            ));
        }
        Self::create_file(Some(OutputFormat::Table), path, input_paths)
    }

    pub fn is_terminal(&self) -> bool {
        matches!(&self.stream, OutputStream::Stdout(stdout) if stdout.get_ref().is_terminal())
    }

    /// Returns the terminal width in columns, or `usize::MAX` if the destination is not a terminal.
    pub fn get_width(&self) -> usize {
        let size = self.is_terminal().then(crossterm::terminal::size).and_then(io::Result::ok);
        size.map(|(width, _)| usize::from(width)).filter(|&width| width > 0).unwrap_or(usize::MAX)
    }

    pub fn into_table_writer(self, columns: TableColumns) -> Result<TableWriter> {
        let format = self.format.unwrap_or(OutputFormat::Csv);
        TableWriter::new(self, format, columns)
    }

    /// Writes a complete in-memory table and closes the destination.
    pub fn write_table(self, BufferedTable { columns, rows }: BufferedTable) -> Result<()> {
        let mut writer = self.into_table_writer(columns)?;
        writer.write_rows(rows)?;
        writer.finish()
    }

    /// Writes `object` as JSON, as the lines from `format_text`, or as one row per field,
    /// depending on the format.
    pub fn write_object(
        self,
        object: &Value,
        format_text: impl FnOnce() -> Vec<String>,
    ) -> Result<()> {
        let text = match self.format.unwrap_or(OutputFormat::Json) {
            OutputFormat::Json => escape_json_for_terminal(&format!("{object:#}")).into_owned(),
            OutputFormat::Table => format_text()
                .iter()
                .map(|line| text::sanitize_text(line))
                .collect::<Vec<_>>()
                .join("\n"),
            OutputFormat::Csv | OutputFormat::Parquet => {
                let mut writer = self.into_table_writer(TableColumns::new(&["field", "value"]))?;
                writer.write_rows(flatten_json("", object))?;
                return writer.finish();
            }
        };
        self.write_bytes((text + "\n").as_bytes())
    }

    /// Writes already encoded `bytes` and closes the destination.
    pub fn write_bytes(mut self, bytes: &[u8]) -> Result<()> {
        self.write_all(bytes).map_err(|cause| convert_write_error(&self.name, cause))?;
        self.finish()
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn finish(self) -> Result<()> {
        match self.stream {
            OutputStream::Stdout(mut stdout) => {
                stdout.flush().map_err(|cause| convert_write_error(&self.name, cause))
            }
            OutputStream::File(file) => file.commit(),
        }
    }
}

pub(crate) fn convert_write_error(name: &str, cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::BrokenPipe => Error::ClosedPipe,
        _ => Error::from_write_failure(name, cause),
    }
}

/// Flattens `value` to one row per scalar, keyed by its dot-separated path below `path`.
fn flatten_json<'a>(path: &str, value: &'a Value) -> Vec<[Cell<'a>; 2]> {
    let flatten_child =
        |key: &str, value| flatten_json(format!("{path}.{key}").trim_start_matches('.'), value);
    let cell = match value {
        Value::Object(fields) => {
            return fields.iter().flat_map(|(key, value)| flatten_child(key, value)).collect();
        }
        Value::Array(values) => {
            return (1..)
                .zip(values)
                .flat_map(|(position, value)| flatten_child(&position.to_string(), value))
                .collect();
        }
        Value::Null => Cell::Empty,
        Value::String(text) => Cell::from_text(text),
        scalar => Cell::from_text(scalar.to_string()),
    };
    vec![[Cell::from_text(path.to_owned()), cell]]
}

impl Write for OutputDestination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.stream {
            OutputStream::Stdout(stdout) => stdout.write(bytes),
            OutputStream::File(file) => file.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match &mut self.stream {
            OutputStream::Stdout(stdout) => stdout.flush(),
            OutputStream::File(file) => file.flush(),
        }
    }
}
