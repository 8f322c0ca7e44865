//! Streaming Parquet writer that encodes one row group at a time.

use std::io::{self, Write};
use std::sync::mpsc;

use itertools::Itertools;
use polars_arrow::array::{
    Array, BooleanArray, Float64Array, Int64Array, Utf8ViewArray, new_null_array,
};
use polars_arrow::compute::concatenate::concatenate;
use polars_arrow::datatypes::{ArrowDataType, Field};
use polars_arrow::record_batch::RecordBatchT;
use polars_core::error::PolarsResult;
use polars_parquet::write::{
    CompressionOptions, FileWriter, StatisticsOptions, Version, WriteOptions, get_dtype_encoding,
    row_group_iter,
};

use super::cell::Cell;

const ROWS_PER_GROUP: usize = 1 << 18;

/// A chunk of rows as Arrow arrays, one per column. A column of empty cells has the `Null` type.
pub struct ArrowChunk(Vec<Box<dyn Array>>);

impl ArrowChunk {
    pub fn new<'a>(column_names: &[String], rows: impl Iterator<Item: AsRef<[Cell<'a>]>>) -> Self {
        let rows: Vec<_> = rows.collect();
        let collect_cells =
            |column_index| rows.iter().map(|row| &row.as_ref()[column_index]).collect_vec();
        Self(
            (0..column_names.len())
                .map(|column_index| build_arrow_array(&collect_cells(column_index)))
                .collect(),
        )
    }
}

/// Converts `cells` to an Arrow array. All non-empty cells must be of the same variant.
fn build_arrow_array(cells: &[&Cell]) -> Box<dyn Array> {
    macro_rules! extract_values {
        ($kind:ident, $value:ident => $stored:expr) => {
            cells.iter().map(|cell| match cell {
                Cell::Empty => None,
                Cell::$kind($value) => Some($stored),
                other => unreachable!("{other:?} does not match the column type"),
            })
        };
    }
    match cells.iter().find(|cell| ***cell != Cell::Empty) {
        Some(Cell::Text(_)) => {
            Utf8ViewArray::from_slice(extract_values!(Text, text => text).collect_vec()).boxed()
        }
        Some(Cell::Count(_)) => {
            Int64Array::from_iter(extract_values!(Count, count => *count as i64)).boxed()
        }
        Some(Cell::Number(_)) => {
            Float64Array::from_iter(extract_values!(Number, number => *number)).boxed()
        }
        Some(Cell::Flag(_)) => {
            BooleanArray::from_iter(extract_values!(Flag, flag => *flag)).boxed()
        }
        _ => new_null_array(ArrowDataType::Null, cells.len()),
    }
}

pub struct ParquetWriter {
    column_names: Vec<String>,
    pending_chunks: Vec<ArrowChunk>,
    /// Created with the first row group, which determines the column types.
    encoder: Option<FileWriter<ChannelWriter>>,
    sender: ChannelWriter,
    receiver: mpsc::Receiver<Vec<u8>>,
}

/// Sends the encoded bytes through a channel, because the polars writer would take ownership of the
/// destination and wrap its I/O errors.
#[derive(Clone)]
struct ChannelWriter(mpsc::Sender<Vec<u8>>);

impl ParquetWriter {
    pub fn new(column_names: &[String]) -> Self {
        let (sender, receiver) = mpsc::channel();
        Self {
            column_names: column_names.to_vec(),
            pending_chunks: Vec::new(),
            encoder: None,
            sender: ChannelWriter(sender),
            receiver,
        }
    }

    pub fn write_chunks(
        &mut self,
        chunks: Vec<ArrowChunk>,
        output: &mut impl Write,
    ) -> io::Result<()> {
        self.pending_chunks.extend(chunks);
        if self.pending_chunks.iter().map(|chunk| chunk.0[0].len()).sum::<usize>() >= ROWS_PER_GROUP
        {
            self.encode_row_group().map_err(io::Error::other)?;
        }
        self.receiver.try_iter().try_for_each(|bytes| output.write_all(&bytes))
    }

    pub fn finish(mut self, output: &mut impl Write) -> io::Result<()> {
        // Without the Arrow schema in the metadata, pyarrow reads text as `string` instead of
        // `string_view`, which it can neither filter nor sort.
        self.encode_row_group()
            .and_then(|encoder| encoder.end(Some(Vec::new())))
            .map_err(io::Error::other)?;
        self.receiver.try_iter().try_for_each(|bytes| output.write_all(&bytes))
    }

    fn encode_row_group(&mut self) -> PolarsResult<&mut FileWriter<ChannelWriter>> {
        let pending_chunks = std::mem::take(&mut self.pending_chunks);
        let iter_arrays =
            |column_index: usize| pending_chunks.iter().map(move |chunk| &chunk.0[column_index]);
        let build_field = |(column_index, name): (usize, &String)| {
            let inferred_type = iter_arrays(column_index)
                .map(|array| array.dtype())
                .find(|&data_type| *data_type != ArrowDataType::Null);
            Field::new(
                name.into(),
                inferred_type.cloned().unwrap_or_else(|| get_default_data_type(name)),
                true,
            )
        };
        let encoder = match self.encoder.take() {
            Some(encoder) => encoder,
            None => {
                let options = WriteOptions {
                    statistics: StatisticsOptions::default(),
                    version: Version::V1,
                    compression: CompressionOptions::Zstd(None),
                    data_page_size: None,
                };
                FileWriter::try_new(
                    self.sender.clone(),
                    self.column_names.iter().enumerate().map(build_field).collect(),
                    options,
                )?
            }
        };
        let encoder = self.encoder.insert(encoder);
        let (schema, row_count) = (encoder.schema(), iter_arrays(0).map(|array| array.len()).sum());
        if row_count == 0 {
            return Ok(encoder);
        }
        let concatenate_column = |(column_index, field): (usize, &Field)| {
            let typed_arrays = iter_arrays(column_index).map(|array| match array.dtype() {
                ArrowDataType::Null => new_null_array(field.dtype.clone(), array.len()),
                _ => array.clone(),
            });
            concatenate(&typed_arrays.collect_vec().iter().map(AsRef::as_ref).collect_vec())
        };
        let columns = schema.iter_values().enumerate().map(concatenate_column).try_collect()?;
        let row_group = row_group_iter(
            RecordBatchT::try_new(row_count, schema.clone().into(), columns)?,
            schema.iter_values().map(|field| get_dtype_encoding(&field.dtype)).collect(),
            encoder.parquet_schema().fields().to_vec(),
            encoder.options(),
        );
        encoder.write(row_count as u64, row_group)?;
        Ok(encoder)
    }
}

/// Returns the data type for `column_name` when all of its cells are empty.
fn get_default_data_type(column_name: &str) -> ArrowDataType {
    match column_name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_') {
        "score" | "similarity" | "interval_days" => ArrowDataType::Float64,
        "rank" | "cluster" => ArrowDataType::Int64,
        _ => ArrowDataType::Utf8View,
    }
}

impl Write for ChannelWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(bytes.to_vec()).map_err(io::Error::other)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
