//! Reads JSON Lines. Nested objects are flattened: `{"user": {"id": 7}}` yields the column
//! `user.id`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use hashbrown::HashMap;
use itertools::Itertools;
use regex::{Captures, Regex};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::block::{
    BlockVisitor, ChunkReader, ChunkReaders, ColumnRequest, FormatReader, MalformedRow, RowBlock,
    SAMPLE_ROW_COUNT, TableSchema, process_in_parallel,
};
use super::frame::{ChunkFrame, ColumnBuilder, StoredValue, TypedCell};
use super::text_file::{TextChunk, TextFile};
use crate::io::cell::normalize_cell;
use crate::io::column::{ColumnKind, StoredType, TableColumn};
use crate::io::limits::{MAX_COLUMN_COUNT, check_limit};
use crate::util::{Error, Result, Task};

/// The maximum depth to which nested objects are flattened.
const MAX_NESTING_DEPTH: usize = 4;

struct JsonLinesReader {
    file: TextFile,
    column_indexes: HashMap<String, usize>,
}

/// A flattened key and its value. The value is `None` for nested data, such as an array of objects.
type JsonField<'a> = (Cow<'a, str>, Option<JsonScalar<'a>>);

#[derive(Clone, Default)]
struct JsonScalar<'a> {
    text: Cow<'a, str>,
    stored_type: Option<StoredType>,
}

impl<'a> JsonScalar<'a> {
    fn parse(raw: &'a str) -> Option<Self> {
        let stored_type = match raw.as_bytes().first()? {
            b't' | b'f' => Some(StoredType::Boolean),
            b'-' | b'0'..=b'9' => Some(StoredType::Number),
            _ => None,
        };
        Some(Self { text: parse_scalar(raw)?, stored_type })
    }

    /// Decodes the value, which only requested columns need.
    fn into_cell(self) -> TypedCell<'a> {
        let value = match self.stored_type {
            Some(StoredType::Boolean) => Some(StoredValue::Boolean),
            Some(StoredType::Number) => self.text.parse().ok().map(StoredValue::Number),
            _ => None,
        };
        TypedCell { text: self.text, value }
    }
}

/// The type of the values of a key.
#[derive(Clone, Copy, PartialEq)]
enum JsonValueKind {
    Null,
    /// Has no stored type for text, or for a mix of types.
    Scalar(Option<StoredType>),
    Nested,
}

impl JsonValueKind {
    fn merge(self, other: Self) -> Self {
        match (self, other) {
            (Self::Nested, _) | (_, Self::Nested) => Self::Nested,
            (Self::Null, kind) | (kind, Self::Null) => kind,
            _ if self == other => self,
            _ => Self::Scalar(None),
        }
    }
}

pub fn is_json(first_chunk: &str) -> bool {
    let prefix = iter_json_lines(first_chunk, 1).map(|(_, line)| line).take(2).join("");
    let prefix = prefix.chars().filter(|c| !c.is_whitespace()).take(2).collect::<String>();
    matches!(&*prefix, "{\"" | "[{" | "{}" | "[]")
}

pub fn open_json_lines(
    file: TextFile,
    task: &Task,
) -> Result<(TableSchema, Box<dyn FormatReader>)> {
    let name = &file.bytes.name;
    // Scan the whole file for keys: writers omit null values, so any line may introduce a column.
    task.begin_stage("Reading", file.bytes.size);
    let value_kinds = process_in_parallel(
        file.iter_chunks(task, str::len)?,
        BTreeMap::new,
        |value_kinds, chunk| {
            let text = replace_non_finite_numbers(&chunk.text);
            let objects = iter_json_lines(&text, 1).filter_map(|(_, line)| parse_fields(line));
            for (key, value) in objects.flatten() {
                let value_kind = match value {
                    Some(cell) if cell.text.is_empty() => JsonValueKind::Null,
                    Some(cell) => JsonValueKind::Scalar(cell.stored_type),
                    None => JsonValueKind::Nested,
                };
                match value_kinds.get_mut(&*key) {
                    Some(merged_kind) => *merged_kind = value_kind.merge(*merged_kind),
                    None => _ = value_kinds.insert(key.into_owned(), value_kind),
                }
            }
            check_limit(name, value_kinds.len(), MAX_COLUMN_COUNT, "columns")?;
            task.check_cancelled()
        },
    )?;
    let first_chunk = replace_non_finite_numbers(&file.read_first_chunk()?).into_owned();
    let is_document = iter_json_lines(&first_chunk, 1)
        .next()
        .is_some_and(|(_, line)| line.starts_with('[') || line == "{");
    if value_kinds.iter().all(BTreeMap::is_empty) || is_document {
        return Err(Error::from_invalid_file(
            name,
            "it is not JSON Lines, which has one object on each line",
        )
        .with_remedy("`jq -c '.[]'` turns a JSON array into that"));
    }
    let sample = iter_json_lines(&first_chunk, 1)
        .filter_map(|(_, line)| parse_fields(line))
        .take(SAMPLE_ROW_COUNT)
        .collect_vec();
    let value_kinds = value_kinds
        .into_iter()
        .flatten()
        .into_grouping_map()
        .reduce(|merged_kind, _, kind| merged_kind.merge(kind));
    // An always-null key such as a guest's `"user": null` is not a column if `user.id` exists.
    let is_null_object = |key: &str, value_kind| {
        value_kind == JsonValueKind::Null
            && value_kinds.keys().any(|other_key| {
                other_key.strip_prefix(key).is_some_and(|rest| rest.starts_with('.'))
            })
    };
    let column = |(header, &value_kind): (&String, &JsonValueKind)| {
        let value = |row: &Vec<JsonField>| {
            let value = row.iter().find(|(key, _)| key == header).and_then(|(_, v)| v.as_ref());
            normalize_cell(value.map_or("", |cell| &cell.text)).into_owned()
        };
        let (kind, stored_type) = match value_kind {
            JsonValueKind::Null => (ColumnKind::Scalar, None),
            JsonValueKind::Scalar(stored_type) => (ColumnKind::Scalar, stored_type),
            JsonValueKind::Nested => (ColumnKind::Nested, None),
        };
        TableColumn {
            stored_type,
            ..TableColumn::new(header, sample.iter().map(value).collect(), kind)
        }
    };
    let columns = value_kinds
        .iter()
        .filter(|&(key, &value_kind)| !is_null_object(key, value_kind))
        .sorted_by_key(|&(key, _)| key)
        .map(column)
        .collect_vec();
    let column_indexes = columns.iter().map(|column| column.header.clone()).zip(0..).collect();
    Ok((
        TableSchema { columns, has_header: true },
        Box::new(JsonLinesReader { file, column_indexes }),
    ))
}

impl FormatReader for JsonLinesReader {
    fn create_chunk_readers<'t>(
        &'t self,
        request: &'t ColumnRequest,
        task: &'t Task,
    ) -> Result<ChunkReaders<'t>> {
        Ok(Box::new(self.file.iter_chunks(task, str::len)?.map_ok(move |chunk| -> ChunkReader {
            Box::new(move |visit| self.decode_chunk(&chunk, request, visit))
        })))
    }

    fn get_note(&self) -> Option<String> {
        self.file.get_note()
    }
}

impl JsonLinesReader {
    fn decode_chunk(
        &self,
        chunk: &TextChunk,
        request: &ColumnRequest,
        visit: BlockVisitor,
    ) -> Result<()> {
        let text = replace_non_finite_numbers(&chunk.text);
        let mut cells = vec![JsonScalar::default(); self.column_indexes.len()];
        let mut builders = request.columns.iter().map(|_| ColumnBuilder::new(false)).collect_vec();
        let mut block = RowBlock::default();
        for (line, text) in iter_json_lines(&text, chunk.first_line) {
            let Some(fields) = parse_fields(text) else {
                block.malformed_rows.push(MalformedRow {
                    line_number: line,
                    text,
                    reason: "no valid JSON object",
                });
                continue;
            };
            for (key, value) in fields {
                if let Some(&index) = self.column_indexes.get(&*key) {
                    cells[index] = value.unwrap_or_default();
                }
            }
            for (builder, &index) in builders.iter_mut().zip(&request.columns) {
                builder.push_cell(&std::mem::take(&mut cells[index]).into_cell());
            }
            block.line_numbers.push(line);
            block.raw_rows.push(text);
        }
        let frame = ChunkFrame::from_builders(block.len(), request, builders);
        visit(frame.create_view(cells.len(), block))
    }
}

/// Returns the numbered content lines. Lines with only a bracket are skipped, so an array with one
/// object per line, as reclens writes, is also accepted.
fn iter_json_lines(text: &str, first_line: u64) -> impl Iterator<Item = (u64, &str)> {
    let lines = text.lines().flat_map(|line| line.split('\r')).map(str::trim);
    (first_line..)
        .zip(lines)
        .filter(|(_, line)| !matches!(*line, "" | "[" | "]") && !line.starts_with(['`', '/', '#']))
}

/// Replaces `NaN` and `Infinity`, which Python writes but JSON does not allow, with `null`.
fn replace_non_finite_numbers(text: &str) -> Cow<'_, str> {
    static TOKEN_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"("(?:[^"\\\n]|\\.)*")|NaN|-?Infinity"#).expect("the pattern is valid")
    });
    if !text.contains("NaN") && !text.contains("Infinity") {
        return text.into();
    }
    TOKEN_PATTERN.replace_all(text, |token: &Captures| {
        token.get(1).map_or("null", |text| text.as_str()).to_owned()
    })
}

fn parse_fields(line: &str) -> Option<Vec<JsonField<'_>>> {
    let mut fields = Vec::new();
    flatten_object(line.trim_suffix(','), "", MAX_NESTING_DEPTH, &mut fields)?;
    Some(fields)
}

fn flatten_object<'a>(
    object: &'a str,
    prefix: &str,
    remaining_depth: usize,
    fields: &mut Vec<JsonField<'a>>,
) -> Option<()> {
    let mut parser = serde_json::Deserializer::from_str(object);
    let entries = parser.deserialize_map(RawEntriesVisitor).ok()?;
    parser.end().ok()?;
    for (key, value) in entries {
        let (key, value) = (parse_scalar(key.get())?, value.get());
        let key = if prefix.is_empty() { key } else { format!("{prefix}.{key}").into() };
        match value.as_bytes().first() {
            Some(b'{') if remaining_depth > 0 => {
                flatten_object(value, &key, remaining_depth - 1, fields)?
            }
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(value).ok()?;
                let items: Option<Vec<_>> =
                    items.iter().map(|item| parse_scalar(item.get())).collect();
                fields.push((
                    key,
                    items.map(|items| JsonScalar {
                        text: items.join("|").into(),
                        stored_type: None,
                    }),
                ));
            }
            _ => fields.push((key, JsonScalar::parse(value))),
        }
    }
    Some(())
}

/// Returns the text of a scalar, or `None` for an object or array. Numbers are kept verbatim, so
/// that long ids lose no digits.
fn parse_scalar(raw: &str) -> Option<Cow<'_, str>> {
    match raw.as_bytes().first()? {
        b'{' | b'[' => None,
        b'"' if raw.contains('\\') => serde_json::from_str::<String>(raw).ok().map(Cow::Owned),
        b'"' => Some(raw[1..raw.len() - 1].into()),
        b'n' => Some("".into()),
        _ => Some(raw.into()),
    }
}

struct RawEntriesVisitor;

impl<'a> Visitor<'a> for RawEntriesVisitor {
    type Value = Vec<(&'a RawValue, &'a RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
