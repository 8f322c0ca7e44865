//! An opened table: its schema, and parallel scans of its rows.

use std::path::Path;

use super::block::{ColumnRequest, FormatReader, RowBlock, TableSchema, process_in_parallel};
use super::partitions::PartitionColumns;
use crate::config::DataSource;
use crate::io::column::TableColumn;
use crate::io::limits::{MAX_COLUMN_COUNT, check_limit};
use crate::io::load_report::TableKind;
use crate::io::platform::find_known_headers;
use crate::util::numbers::DecimalMark;
use crate::util::{Error, Result, Task};

/// An opened table of any supported format, which can be scanned repeatedly.
pub struct InputTable {
    pub name: String,
    pub kind: TableKind,
    /// The name of the export that the file belongs to. All parts of an export share it.
    pub export_name: String,
    pub schema: TableSchema,
    pub decimal_mark: DecimalMark,
    /// The total for progress reporting: the bytes of a file, or the rows of a data frame.
    pub(super) size: u64,
    pub(super) reader: Box<dyn FormatReader>,
    /// Hive partition columns. Empty for Parquet, where each part file has its own.
    pub(super) partitions: PartitionColumns,
}

impl InputTable {
    pub(super) fn new(
        (name, export_name): (String, String),
        kind: TableKind,
        size: u64,
        schema: TableSchema,
        reader: Box<dyn FormatReader>,
    ) -> Result<Self> {
        check_limit(&name, schema.columns.len(), MAX_COLUMN_COUNT, "columns")?;
        if schema.columns.is_empty() {
            return Err(Error::from_invalid_file(name, "it is empty"));
        }
        let cells = schema.columns.iter().flat_map(TableColumn::iter_sample_values);
        let decimal_mark = DecimalMark::infer_from_cells(cells).unwrap_or_default();
        let partitions = PartitionColumns::default();
        Ok(Self { name, kind, export_name, schema, decimal_mark, size, reader, partitions })
    }

    /// Applies the known headers of a headerless public data set file, unless `--column` selects
    /// columns by number.
    pub(super) fn with_known_headers(mut self, source: &DataSource) -> Self {
        let TableSchema { columns, has_header } = &mut self.schema;
        let is_numbered = self.kind.has_events()
            && source.columns.iter().any(|(_, name)| name.parse::<usize>().is_ok());
        let known_headers = find_known_headers(&self.name)
            .filter(|known_headers| known_headers.len() == columns.len());
        if let Some(headers) = known_headers.filter(|_| !*has_header && !is_numbered) {
            columns
                .iter_mut()
                .zip(headers)
                .for_each(|(column, header)| column.header = header.clone());
            *has_header = true;
        }
        self
    }

    pub(super) fn with_partitions(mut self, path: Option<&Path>) -> Self {
        let columns = &mut self.schema.columns;
        self.partitions =
            PartitionColumns::from_path(path, columns.iter().map(|column| &column.header));
        columns.extend(self.partitions.build_columns(columns[0].sample.len()));
        self
    }

    pub fn has_sheets(&self) -> bool {
        self.reader.has_sheets()
    }

    pub fn get_note(&self) -> Option<String> {
        self.reader.get_note().map(|note| format!("{}: {note}", self.name))
    }

    /// Calls `visit` on every block in parallel and returns the per-thread states. Each thread
    /// receives its blocks in file order.
    pub fn scan<S: Send>(
        &self,
        request: &ColumnRequest,
        task: &Task,
        new_state: impl Fn() -> S + Sync,
        visit: impl Fn(&mut S, RowBlock) -> Result<()> + Sync,
    ) -> Result<Vec<S>> {
        task.begin_stage("Reading", self.size);
        let request = self.partitions.restrict_request(request);
        process_in_parallel(
            self.reader.create_chunk_readers(&request, task)?,
            new_state,
            |state, chunk_reader| {
                task.check_cancelled()?;
                chunk_reader(&mut |block| visit(state, self.partitions.append_columns(block)))
            },
        )
    }
}
