//! Reads the requested columns of Parquet files, one row group slice at a time.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use polars_arrow::array::Array;
use polars_arrow::compute::concatenate::concatenate;
use polars_arrow::datatypes::Field;
use polars_parquet::parquet::schema::types::PrimitiveLogicalType;
use polars_parquet::read::{
    BasicDecompressor, Filter, RowGroupMetadata, column_iter_to_arrays, infer_schema, read_metadata,
};

use super::arrow::{append_sample, build_table_column, format_uuids, has_plain_text, is_flat_type};
use super::block::{
    BlockVisitor, ChunkReader, ChunkReaders, ColumnRequest, FormatReader, RowBlock,
    SAMPLE_ROW_COUNT, TableSchema,
};
use super::byte_source::{ByteSource, build_corruption_error, catch_decoder_failure};
use super::frame::{ChunkFrame, ROWS_PER_CHUNK};
use super::parquet_pages::{PageIndex, ValidationResult, validate_footer, validate_row_counts};
use super::partitions::PartitionColumns;
use crate::util::{Result, Task};

const ROWS_PER_SLICE: usize = 1 << 19;

/// Reads the part files of one export that have identical columns.
pub struct ParquetReader(Vec<ParquetFile>);

struct ParquetFile {
    bytes: ByteSource,
    row_groups: Vec<RowGroupMetadata>,
    row_count: usize,
    fields: Vec<Field>,
    partitions: PartitionColumns,
}

pub fn open_parquet_files(files: Vec<ByteSource>) -> Result<Vec<ParquetReader>> {
    let parts: Vec<_> = files.into_iter().map(ParquetFile::open).try_collect()?;
    let get_schema_key = |part: &ParquetFile| {
        let stored_columns =
            part.fields.iter().map(|field| (field.name.clone(), is_flat_type(&field.dtype)));
        (part.bytes.get_export_name(), stored_columns.collect_vec(), part.partitions.get_headers())
    };
    let schema_groups = parts.into_iter().chunk_by(get_schema_key);
    Ok(schema_groups.into_iter().map(|(_, parts)| ParquetReader(parts.collect())).collect())
}

impl ParquetReader {
    pub fn get_name(&self) -> String {
        let paths = self.0.iter().filter_map(|part| part.bytes.get_path()).collect_vec();
        let is_common_ancestor =
            |directory: &&Path| paths.iter().all(|path| path.starts_with(directory));
        match paths.first().and_then(|first| first.ancestors().find(is_common_ancestor)) {
            Some(directory) if self.0.len() > 1 => {
                format!("{} ({} parts)", Path::new(".").join(directory).display(), self.0.len())
            }
            _ => self.0[0].bytes.name.clone(),
        }
    }

    pub fn get_export_name(&self) -> String {
        self.0[0].bytes.get_export_name()
    }

    pub fn get_total_size(&self) -> u64 {
        self.0.iter().map(|part| part.bytes.size).sum()
    }

    pub fn read_schema(&self) -> Result<TableSchema> {
        self.0.iter().find(|part| part.row_count > 0).unwrap_or(&self.0[0]).read_schema()
    }
}

impl FormatReader for ParquetReader {
    fn create_chunk_readers<'t>(
        &'t self,
        request: &'t ColumnRequest,
        task: &'t Task,
    ) -> Result<ChunkReaders<'t>> {
        let (mut chunk_readers, mut line) = (Vec::<ChunkReader>::new(), 1);
        for part in &self.0 {
            for row_group in &part.row_groups {
                task.check_cancelled()?;
                let columns = part.partitions.restrict_request(request).columns;
                let page_indexes =
                    columns.iter().map(|&column| part.index_pages(row_group, column));
                let page_indexes: Arc<[_]> = page_indexes.try_collect()?;
                for start in (0..row_group.num_rows()).step_by(ROWS_PER_SLICE) {
                    let row_count = ROWS_PER_SLICE.min(row_group.num_rows() - start);
                    let row_fraction = row_count as f64 / part.row_count as f64;
                    let page_indexes = page_indexes.clone();
                    chunk_readers.push(Box::new(move |visit| {
                        part.decode_slice(
                            &page_indexes,
                            start..start + row_count,
                            line,
                            request,
                            visit,
                        )?;
                        task.advance_progress((part.bytes.size as f64 * row_fraction) as u64)
                    }));
                    line += row_count as u64;
                }
            }
        }
        Ok(Box::new(chunk_readers.into_iter().map(Ok)))
    }
}

impl ParquetFile {
    fn open(bytes: ByteSource) -> Result<Self> {
        let mut file = bytes.open_reader()?;
        catch_decoder_failure(&bytes.name, || validate_footer(&mut file))?;
        let mut metadata = catch_decoder_failure(&bytes.name, || read_metadata(&mut file))?;
        catch_decoder_failure(&bytes.name, || validate_row_counts(&metadata))?;

        // Ignore the embedded Arrow schema: it only adds types that polars may reject, such as
        // timestamps in the zone +05:30.
        metadata.key_value_metadata = None;
        let schema = catch_decoder_failure(&bytes.name, || infer_schema(&metadata))?;
        let fields = schema.iter_values().cloned().collect_vec();
        let headers = fields.iter().map(|field| field.name.to_string()).collect_vec();
        let partitions = PartitionColumns::from_path(bytes.get_path(), headers.iter());
        let row_groups =
            metadata.row_groups.into_iter().filter(|row_group| row_group.num_rows() > 0).collect();
        Ok(Self { bytes, row_groups, row_count: metadata.num_rows, fields, partitions })
    }

    fn read_schema(&self) -> Result<TableSchema> {
        let columns = self.fields.iter().map(|field| build_table_column(&field.name, &field.dtype));
        let (mut columns, mut sampled_row_count) = (columns.collect_vec(), 0);
        for row_group in &self.row_groups {
            let row_count @ 1.. = row_group.num_rows().min(SAMPLE_ROW_COUNT - sampled_row_count)
            else {
                break;
            };
            for (index, column) in
                columns.iter_mut().enumerate().filter(|(_, column)| !column.is_nested())
            {
                let page_index = self.index_pages(row_group, index)?;
                append_sample(column, &*self.read_column(&page_index, index, 0..row_count)?);
            }
            sampled_row_count += row_count;
        }
        columns.extend(self.partitions.build_columns(sampled_row_count));
        Ok(TableSchema { columns, has_header: true })
    }

    fn index_pages<'a>(
        &self,
        row_group: &'a RowGroupMetadata,
        column_index: usize,
    ) -> Result<PageIndex<'a>> {
        let (file, name) = (self.bytes.open_reader()?, &self.fields[column_index].name);
        catch_decoder_failure(&self.bytes.name, || {
            let chunks = row_group.columns_under_root_iter(name).into_iter().flatten();
            let chunk = chunks.exactly_one().map_err(|_| format!("`{name}` is not one column"))?;
            PageIndex::read(file, chunk, row_group.num_rows())
        })
    }

    fn read_column(
        &self,
        page_index: &PageIndex,
        column_index: usize,
        row_range: Range<usize>,
    ) -> Result<Box<dyn Array>> {
        let (name, expected_row_count) = (&self.bytes.name, row_range.len());
        let (pages, row_range) = page_index
            .read_pages(self.bytes.open_reader()?, row_range)
            .map_err(|cause| self.bytes.convert_io_error(cause))?;
        let primitive_type = &page_index.chunk.descriptor().descriptor.primitive_type;
        let column = catch_decoder_failure(name, || -> ValidationResult<_> {
            let (parts, _) = column_iter_to_arrays(
                vec![BasicDecompressor::new(pages, Vec::new())],
                vec![primitive_type],
                self.fields[column_index].clone(),
                Some(Filter::Range(row_range)),
            )?;
            Ok(concatenate(&parts.iter().map(AsRef::as_ref).collect_vec())?)
        })?;
        if column.len() != expected_row_count {
            return Err(build_corruption_error(name, "a column has fewer rows than its row group"));
        }
        let is_uuid = primitive_type.logical_type == Some(PrimitiveLogicalType::Uuid);
        let uuids = is_uuid.then(|| format_uuids(&*column)).flatten();
        Ok(uuids.map_or(column, |uuids| uuids.boxed()))
    }

    /// Decodes `row_range` of a row group. `page_indexes` has an entry for each stored column of
    /// `request`.
    fn decode_slice(
        &self,
        page_indexes: &[PageIndex],
        row_range: Range<usize>,
        first_line: u64,
        request: &ColumnRequest,
        visit: BlockVisitor,
    ) -> Result<()> {
        let request = self.partitions.restrict_request(request);
        let columns = page_indexes.iter().zip(&request.columns);
        let columns: Vec<_> = columns
            .map(|(page_index, &index)| self.read_column(page_index, index, row_range.clone()))
            .try_collect()?;
        let is_plain = columns.iter().all(|column| has_plain_text(column.dtype()));
        for start in (0..row_range.len()).step_by(ROWS_PER_CHUNK) {
            let row_count = ROWS_PER_CHUNK.min(row_range.len() - start);
            let arrays = columns.iter().map(|column| column.sliced(start, row_count));
            let chunk = ChunkFrame::from_arrays(row_count, &request, arrays);
            let line_numbers = (first_line + start as u64..).take(row_count).collect();
            let block = RowBlock { line_numbers, is_plain, ..RowBlock::default() };
            visit(self.partitions.append_columns(chunk.create_view(self.fields.len(), block)))?;
        }
        Ok(())
    }
}
