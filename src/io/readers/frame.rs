//! The polars `DataFrame` that every reader yields for a chunk of rows, and its view as a
//! [`RowBlock`].

use std::borrow::Cow;

use polars_arrow::array::{Array, Float64Array, Int64Array, MutablePlString};
use polars_core::prelude::{Column, DataFrame, DataType, Series};

use super::arrow::{cast_to_numbers, cast_to_strings, decode_timestamps};
use super::block::{ColumnRequest, RowBlock};
use crate::io::column::StoredType;
use crate::util::time::Timestamp;

/// The number of rows per chunk, for formats that are not chunked by bytes.
pub const ROWS_PER_CHUNK: usize = 1 << 13;

/// The requested columns of a chunk.
///
/// A table column has a `String` series, because an id must keep every digit, and a `Float64`
/// series if it stores numbers. The requested time column has only an `Int64` series of
/// microseconds if it stores times. polars' own temporal and decimal types would need Cargo
/// features that lengthen the build.
pub struct ChunkFrame {
    frame: DataFrame,
    /// The table column index of each series in `frame`.
    column_indexes: Vec<usize>,
}

impl ChunkFrame {
    /// Wraps `frame`, which has one `String` series for each of `column_indexes`.
    pub fn from_text_frame(frame: DataFrame, column_indexes: &[usize]) -> Self {
        Self { frame, column_indexes: column_indexes.to_vec() }
    }

    /// Converts `arrays`, which has `row_count` values for each column of `request`.
    pub fn from_arrays(
        row_count: usize,
        request: &ColumnRequest,
        arrays: impl Iterator<Item = Box<dyn Array>>,
    ) -> Self {
        let convert_array = |(&index, array): (&usize, Box<dyn Array>)| {
            if request.time_column == Some(index)
                && let Some(times) = decode_timestamps(&*array)
            {
                return vec![build_time_series(times)];
            }
            let text = Series::from_array("".into(), cast_to_strings(&*array));
            let numbers =
                cast_to_numbers(&*array).map(|numbers| Series::from_array("".into(), numbers));
            [text].into_iter().chain(numbers).collect()
        };
        Self::from_series(row_count, request, request.columns.iter().zip(arrays).map(convert_array))
    }

    /// Finishes `builders`, which has `row_count` cells for each column of `request`.
    pub fn from_builders(
        row_count: usize,
        request: &ColumnRequest,
        builders: Vec<ColumnBuilder>,
    ) -> Self {
        Self::from_series(row_count, request, builders.into_iter().map(ColumnBuilder::into_series))
    }

    fn from_series(
        row_count: usize,
        request: &ColumnRequest,
        series_by_column: impl Iterator<Item = Vec<Series>>,
    ) -> Self {
        let (mut columns, mut column_indexes) = (Vec::new(), Vec::new());
        for (&index, all_series) in request.columns.iter().zip(series_by_column) {
            for series in all_series {
                // Headers may repeat, but the names in a frame may not.
                columns.push(Column::from(series.with_name(columns.len().to_string().into())));
                column_indexes.push(index);
            }
        }
        let frame = DataFrame::new(row_count, columns).expect("each series has `row_count` values");
        Self { frame, column_indexes }
    }

    /// Returns `block` with the cells of this frame, for a table of `column_count` columns.
    pub fn create_view<'a>(&'a self, column_count: usize, mut block: RowBlock<'a>) -> RowBlock<'a> {
        block.columns.resize(column_count, Vec::new());
        block.stored_numbers.resize(column_count, None);
        for (&index, column) in self.column_indexes.iter().zip(self.frame.columns()) {
            const TYPE_INVARIANT: &str = "the series has the type that was matched";
            let series = column.as_materialized_series();
            match series.dtype() {
                DataType::Float64 => {
                    let numbers = series.f64().expect(TYPE_INVARIANT).downcast_as_array();
                    block.stored_numbers[index] = Some(numbers);
                }
                DataType::Int64 => {
                    let times = series.i64().expect(TYPE_INVARIANT).downcast_as_array().iter();
                    block.times = Some(times.map(|time| time.copied().map(Timestamp)).collect());
                }
                _ => {
                    for array in series.str().expect(TYPE_INVARIANT).downcast_iter() {
                        block.columns[index].extend(array.iter().map(Option::unwrap_or_default));
                    }
                }
            }
        }
        block
    }
}

fn build_time_series(times: impl IntoIterator<Item = Option<Timestamp>>) -> Series {
    let microseconds = times.into_iter().map(|time| time.map(|time| time.0));
    Series::from_array("".into(), microseconds.collect::<Int64Array>())
}

/// A cell of a format in which each cell has its own type, such as xlsx or JSON.
#[derive(Debug, Clone, Default)]
pub struct TypedCell<'a> {
    pub text: Cow<'a, str>,
    pub value: Option<StoredValue>,
}

#[derive(Debug, Clone, Copy)]
pub enum StoredValue {
    Number(f64),
    Boolean,
    Time(Timestamp),
}

impl<'a> TypedCell<'a> {
    pub fn from_text(text: impl Into<Cow<'a, str>>) -> Self {
        Self { text: text.into(), value: None }
    }

    pub fn get_stored_type(&self) -> Option<StoredType> {
        self.value.map(|value| match value {
            StoredValue::Number(_) => StoredType::Number,
            StoredValue::Boolean => StoredType::Boolean,
            StoredValue::Time(_) => StoredType::Time,
        })
    }
}

/// Collects the cells of one column of a chunk.
pub struct ColumnBuilder {
    /// `None` if every cell is a time and the column is read as [`RowBlock::times`].
    text: Option<MutablePlString>,
    values: Vec<Option<StoredValue>>,
}

impl ColumnBuilder {
    pub fn new(is_time_column: bool) -> Self {
        Self { text: (!is_time_column).then(MutablePlString::new), values: Vec::new() }
    }

    pub fn push_cell(&mut self, cell: &TypedCell) {
        if let Some(text) = &mut self.text {
            text.push_value(&*cell.text);
        }
        self.values.push(cell.value);
    }

    fn into_series(self) -> Vec<Series> {
        macro_rules! iter_values {
            ($variant:ident) => {
                self.values.iter().map(|value| match *value {
                    Some(StoredValue::$variant(value)) => Some(value),
                    _ => None,
                })
            };
        }
        let Some(text) = self.text else { return vec![build_time_series(iter_values!(Time))] };
        let mut series = vec![Series::from_array("".into(), text.freeze())];
        if iter_values!(Number).any(|number| number.is_some()) {
            let numbers: Float64Array = iter_values!(Number).collect();
            series.push(Series::from_array("".into(), numbers));
        }
        series
    }
}
