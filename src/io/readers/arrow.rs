//! Converts Arrow arrays to text cells, numbers and timestamps.

use core::fmt::NumBuffer;
use std::fmt::{Display, UpperExp};

use itertools::Itertools;
use polars_arrow::array::{
    Array, BinaryViewArray, BooleanArray, FixedSizeBinaryArray, Float64Array, ListArray,
    MutablePlString, PrimitiveArray, Utf8ViewArray,
};
use polars_arrow::datatypes::{ArrowDataType, TimeUnit};
use polars_arrow::types::NativeType;

use crate::io::cell::{format_float, normalize_cell};
use crate::io::column::{ColumnKind, StoredType, TableColumn};
use crate::util::time::Timestamp;

fn collect_strings(column: &Utf8ViewArray) -> Vec<&str> {
    column.iter().map(Option::unwrap_or_default).collect()
}

/// Returns a column without sample values for a field of type `data_type`.
pub fn build_table_column(header: &str, data_type: &ArrowDataType) -> TableColumn {
    let kind = if is_flat_type(data_type) { ColumnKind::Scalar } else { ColumnKind::Nested };
    let stored_type = get_stored_type(data_type);
    TableColumn { stored_type, ..TableColumn::new(header, Vec::new(), kind) }
}

pub fn append_sample(column: &mut TableColumn, values: &dyn Array) {
    let cells = cast_to_strings(values);
    let cells = collect_strings(&cells).into_iter();
    column.sample.extend(cells.map(|text| normalize_cell(text).into_owned()));
}

/// Returns whether the text of every value of `data_type` needs no normalization.
pub fn has_plain_text(data_type: &ArrowDataType) -> bool {
    get_stored_type(data_type).is_some()
}

fn get_stored_type(data_type: &ArrowDataType) -> Option<StoredType> {
    use ArrowDataType::*;
    match data_type {
        Int8 | Int16 | Int32 | Int64 | Int128 | UInt128 | UInt8 | UInt16 | UInt32 | UInt64
        | Float32 | Float64 | Decimal(..) => Some(StoredType::Number),
        Boolean => Some(StoredType::Boolean),
        Date32 | Timestamp(..) => Some(StoredType::Time),
        _ => None,
    }
}

/// Converts a numeric array to `f64`, or returns `None` for other types.
pub fn cast_to_numbers(column: &dyn Array) -> Option<Float64Array> {
    use ArrowDataType::*;
    fn convert_values<N: NativeType>(
        column: &dyn Array,
        convert: impl Fn(N) -> f64,
    ) -> Float64Array {
        let values = downcast_array::<PrimitiveArray<N>>(column).values().iter();
        Float64Array::from_vec(values.copied().map(convert).collect())
            .with_validity(column.validity().cloned())
    }
    Some(match *column.dtype() {
        Int8 => convert_values::<i8>(column, f64::from),
        Int16 => convert_values::<i16>(column, f64::from),
        Int32 => convert_values::<i32>(column, f64::from),
        Int64 => convert_values(column, |value: i64| value as f64),
        Int128 => convert_values(column, |value: i128| value as f64),
        UInt8 => convert_values::<u8>(column, f64::from),
        UInt16 => convert_values::<u16>(column, f64::from),
        UInt32 => convert_values::<u32>(column, f64::from),
        UInt64 => convert_values(column, |value: u64| value as f64),
        UInt128 => convert_values(column, |value: u128| value as f64),
        Float32 => convert_values(column, widen_float),
        Float64 => downcast_array::<Float64Array>(column).clone(),
        Decimal(_, scale) => {
            let divisor = 10_f64.powi(scale as i32);
            convert_values(column, |unscaled: i128| unscaled as f64 / divisor)
        }
        _ => return None,
    })
}

/// Returns the decimal with the fewest fraction digits that is the same `f32` as `value`, so that a
/// stored 4.1 equals the literal 4.1.
fn widen_float(value: f32) -> f64 {
    let exact = f64::from(value);
    let scales = [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6].into_iter();
    let mut decimals = scales.map(|scale| (exact * scale).round() / scale);
    decimals.find(|&decimal| decimal as f32 == value).unwrap_or(exact)
}

/// Decodes a date or timestamp column, or returns `None` for other types. Zoned timestamps are
/// stored in UTC, so the zone is ignored.
pub fn decode_timestamps(column: &dyn Array) -> Option<Vec<Option<Timestamp>>> {
    // The years 1 and 9999 are sentinels for a missing date.
    let replace_implausible = |time: Option<Timestamp>| {
        time.filter(|time| time.is_plausible()).unwrap_or(Timestamp::UNKNOWN)
    };
    Some(match *column.dtype() {
        ArrowDataType::Date32 => {
            let convert_days = |days: i32| {
                replace_implausible(i64::from(days).checked_mul(Timestamp::DAY).map(Timestamp))
            };
            iter_primitives(column).map(|days| days.map(convert_days)).collect()
        }
        ArrowDataType::Timestamp(unit, _) => iter_primitives(column)
            .map(|count| count.map(|count| replace_implausible(convert_to_timestamp(count, unit))))
            .collect(),
        _ => return None,
    })
}

fn convert_to_timestamp(count: i64, unit: TimeUnit) -> Option<Timestamp> {
    let microseconds = match unit {
        TimeUnit::Second => count.checked_mul(1_000_000),
        TimeUnit::Millisecond => count.checked_mul(1000),
        TimeUnit::Microsecond => Some(count),
        TimeUnit::Nanosecond => Some(count.div_euclid(1000)),
    };
    microseconds.map(Timestamp)
}

/// Formats every value of `column`, whose type must satisfy [`is_flat_type`].
pub fn cast_to_strings(column: &dyn Array) -> Utf8ViewArray {
    use ArrowDataType::*;
    if let Some(times) = decode_timestamps(column) {
        return format_values(times.into_iter(), |time| match time.is_known() {
            true => time.to_string(),
            false => "0000-00-00".to_owned(),
        });
    }
    let format_time_of_day = |count: i64, unit| {
        let time_of_day = convert_to_timestamp(count, unit)
            .filter(|time| (0..=crate::util::time::Timestamp::DAY).contains(&{ time.0 }));
        time_of_day.map_or_else(|| count.to_string(), |time| time.format_with_pattern("%T%.f"))
    };
    match *column.dtype() {
        Utf8View => downcast_array::<Utf8ViewArray>(column).clone(),
        Int8 => format_integers(column, NumBuffer::new(), i8::format_into),
        Int16 => format_integers(column, NumBuffer::new(), i16::format_into),
        Int32 => format_integers(column, NumBuffer::new(), i32::format_into),
        Int64 => format_integers(column, NumBuffer::new(), i64::format_into),
        UInt8 => format_integers(column, NumBuffer::new(), u8::format_into),
        UInt16 => format_integers(column, NumBuffer::new(), u16::format_into),
        UInt32 => format_integers(column, NumBuffer::new(), u32::format_into),
        UInt64 => format_integers(column, NumBuffer::new(), u64::format_into),
        Int128 => format_integers(column, NumBuffer::new(), i128::format_into),
        UInt128 => format_integers(column, NumBuffer::new(), u128::format_into),
        Float32 => format_floats::<f32>(column, 2_f64.powi(24)),
        Float64 => format_floats::<f64>(column, 2_f64.powi(53)),
        Decimal(_, scale) => {
            format_values(iter_primitives(column), |unscaled| format_decimal(unscaled, scale))
        }
        Boolean => {
            format_values(downcast_array::<BooleanArray>(column).iter(), |flag| flag.to_string())
        }
        Time32(unit) => format_values(iter_primitives(column), |count: i32| {
            format_time_of_day(count.into(), unit)
        }),
        Time64(unit) | Duration(unit) => {
            format_values(iter_primitives(column), |count| format_time_of_day(count, unit))
        }
        BinaryView => {
            format_values(downcast_array::<BinaryViewArray>(column).iter(), format_binary)
        }
        FixedSizeBinary(_) => {
            format_values(downcast_array::<FixedSizeBinaryArray>(column).iter(), format_binary)
        }
        LargeList(_) => format_values(downcast_array::<ListArray<i64>>(column).iter(), |list| {
            collect_strings(&cast_to_strings(&*list)).join("|")
        }),
        _ => Utf8ViewArray::new_null(Utf8View, column.len()),
    }
}

fn downcast_array<A: Array + 'static>(column: &dyn Array) -> &A {
    column.as_any().downcast_ref().expect("the array type matches its dtype")
}

fn iter_primitives<N: NativeType>(column: &dyn Array) -> impl Iterator<Item = Option<N>> {
    downcast_array::<PrimitiveArray<N>>(column).iter().map(Option::<&N>::copied)
}

fn format_values<T>(
    values: impl Iterator<Item = Option<T>>,
    format_value: impl Fn(T) -> String,
) -> Utf8ViewArray {
    MutablePlString::from_values_iter(values.map(|value| value.map_or_default(&format_value)))
        .freeze()
}

fn format_integers<N: NativeType, B>(
    column: &dyn Array,
    mut buffer: B,
    format_into: impl Fn(N, &mut B) -> &str,
) -> Utf8ViewArray {
    let mut builder = MutablePlString::with_capacity(column.len());
    for number in iter_primitives::<N>(column) {
        builder.push_value(number.map_or_default(|number| format_into(number, &mut buffer)));
    }
    builder.freeze()
}

/// Formats floats with a cache, since prices repeat and formatting costs more than a hash lookup.
fn format_floats<F: NativeType + Into<f64> + Display + UpperExp>(
    column: &dyn Array,
    precision_limit: f64,
) -> Utf8ViewArray {
    let (mut builder, mut cache) =
        (MutablePlString::with_capacity(column.len()), hashbrown::HashMap::new());
    for value in iter_primitives::<F>(column) {
        builder.push_value(value.map_or("", |value| {
            cache
                .entry(value.into().to_bits())
                .or_insert_with(|| format_float(value, precision_limit))
        }));
    }
    builder.freeze()
}

fn format_decimal(unscaled: i128, scale: usize) -> String {
    let digits = format!("{:01$}", unscaled.unsigned_abs(), scale + 1);
    let (integer_part, fraction) = digits.split_at(digits.len() - scale);
    let (sign, point) = (if unscaled < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" });
    format!("{sign}{integer_part}{point}{fraction}")
}

/// Formats a fixed-size binary array that the file declares to hold UUIDs.
pub fn format_uuids(column: &dyn Array) -> Option<Utf8ViewArray> {
    let uuids = column.as_any().downcast_ref::<FixedSizeBinaryArray>()?;
    Some(format_values(uuids.iter(), format_hexadecimal))
}

/// Decodes `bytes` as UTF-8, since older writers store text as binary. Other data is formatted as
/// hexadecimal, also if it has control characters, whose removal would merge distinct ids.
fn format_binary(bytes: &[u8]) -> String {
    let is_text = |text: &&str| {
        !text.trim_end_matches('\0').contains(|c: char| c.is_control() && !c.is_ascii_whitespace())
    };
    let text = str::from_utf8(bytes).ok().filter(is_text);
    text.map_or_else(|| format_hexadecimal(bytes), str::to_owned)
}

/// Formats `bytes` as hexadecimal. A 16-byte value is hyphenated as a UUID.
fn format_hexadecimal(bytes: &[u8]) -> String {
    let get_separator =
        |index| if bytes.len() == 16 && matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" };
    bytes
        .iter()
        .enumerate()
        .map(|(index, byte)| format!("{}{byte:02x}", get_separator(index)))
        .join("")
}

/// Returns whether `data_type` is a supported scalar type or a list of one, such as genres.
pub fn is_flat_type(data_type: &ArrowDataType) -> bool {
    use ArrowDataType::*;
    let is_scalar = |data_type: &ArrowDataType| {
        !matches!(
            data_type,
            List(_)
                | LargeList(_)
                | FixedSizeList(..)
                | Struct(_)
                | Map(..)
                | Union(_)
                | Dictionary(..)
                | Interval(_)
                | Decimal(39.., _)
                | Decimal(_, 39..)
                | Decimal256(..)
                | Float16
                // No id exceeds 256 bytes, and polars would allocate a corrupt width for every row.
                | FixedSizeBinary(2 | 257..)
                | Extension(_)
                | Unknown
        )
    };
    match data_type {
        LargeList(item) => is_scalar(&item.dtype),
        other => is_scalar(other),
    }
}
