//! Reads a `DataFrame` that the library's caller supplies.

use itertools::Itertools;
use polars_arrow::array::Array;
use polars_arrow::datatypes::ArrowDataType;
use polars_core::prelude::{Column, CompatLevel, DataFrame, DataType, PolarsResult};

use super::arrow::{append_sample, build_table_column};
use super::block::{
    ChunkReader, ChunkReaders, ColumnRequest, FormatReader, RowBlock, SAMPLE_ROW_COUNT, TableSchema,
};
use super::frame::{ChunkFrame, ROWS_PER_CHUNK};
use crate::util::{Error, Result, Task};

struct DataFrameReader {
    name: String,
    frame: DataFrame,
}

pub fn open_data_frame(
    name: &str,
    frame: &DataFrame,
) -> Result<(TableSchema, Box<dyn FormatReader>)> {
    let reader = DataFrameReader { name: name.to_owned(), frame: frame.clone() };
    let build_column = |(index, column): (usize, &Column)| {
        let mut table_column = build_table_column(column.name(), &get_arrow_type(column.dtype()));
        if !table_column.is_nested() {
            append_sample(&mut table_column, &*reader.read_column(index, 0, SAMPLE_ROW_COUNT)?);
        }
        Ok::<_, Error>(table_column)
    };
    let columns = frame.columns().iter().enumerate().map(build_column).try_collect()?;
    Ok((TableSchema { columns, has_header: true }, Box::new(reader)))
}

fn is_dictionary_type(data_type: &DataType) -> bool {
    data_type.is_categorical() || data_type.is_enum()
}

/// Returns the type of the arrays of [`DataFrameReader::read_column`]. The Arrow types exist
/// whichever Cargo features of polars the caller enables.
fn get_arrow_type(data_type: &DataType) -> ArrowDataType {
    match data_type {
        _ if is_dictionary_type(data_type) => ArrowDataType::Utf8View,
        _ if data_type.contains_objects() => ArrowDataType::Unknown,
        _ => data_type.try_to_arrow(CompatLevel::newest()).unwrap_or(ArrowDataType::Unknown),
    }
}

impl DataFrameReader {
    /// Reads up to `row_count` values from the row `start`.
    fn read_column(&self, index: usize, start: usize, row_count: usize) -> Result<Box<dyn Array>> {
        let convert_slice = || -> PolarsResult<_> {
            let mut slice = self.frame.columns()[index].slice(start as i64, row_count);
            if is_dictionary_type(slice.dtype()) {
                slice = slice.cast(&DataType::String)?;
            }
            Ok(slice.rechunk_to_arrow(CompatLevel::newest()))
        };
        convert_slice().map_err(|cause| Error::from_invalid_file(&self.name, cause))
    }
}

impl FormatReader for DataFrameReader {
    fn create_chunk_readers<'t>(
        &'t self,
        request: &'t ColumnRequest,
        task: &'t Task,
    ) -> Result<ChunkReaders<'t>> {
        let create_chunk_reader = move |start: usize| -> ChunkReader {
            Box::new(move |visit| {
                let row_count = ROWS_PER_CHUNK.min(self.frame.height() - start);
                let arrays = request.columns.iter();
                let arrays: Vec<_> =
                    arrays.map(|&index| self.read_column(index, start, row_count)).try_collect()?;
                let chunk = ChunkFrame::from_arrays(row_count, request, arrays.into_iter());
                let line_numbers = (start as u64 + 1..).take(row_count).collect();
                let block = RowBlock { line_numbers, ..RowBlock::default() };
                visit(chunk.create_view(self.frame.width(), block))?;
                task.advance_progress(row_count as u64)
            })
        };
        let starts = (0..self.frame.height()).step_by(ROWS_PER_CHUNK);
        Ok(Box::new(starts.map(create_chunk_reader).map(Ok)))
    }
}
