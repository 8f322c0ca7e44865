//! Table cells and their CSV and JSON encodings, with formula and control character escaping.

use core::fmt::NumBuffer;
use std::borrow::Cow;
use std::fmt::Write;

use serde::Serializer;

use crate::io::cell::FORMULA_PREFIXES;
use crate::util::text::{is_terminal_control, sanitize_text};

#[derive(Debug, Clone, PartialEq, serde::Serialize)]
#[serde(untagged)]
pub enum Cell<'a> {
    Empty,
    Text(Cow<'a, str>),
    Count(u64),
    Number(f64),
    Flag(bool),
}

impl<'a> Cell<'a> {
    pub fn from_text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text(text.into())
    }

    pub fn from_count(count: usize) -> Self {
        Self::Count(count as u64)
    }

    /// Rounds `number` to nine significant digits; further digits of a mean or a duration are noise.
    pub fn from_rounded(number: f64) -> Self {
        Self::Number(format!("{number:.8e}").parse().unwrap_or(number))
    }

    pub fn into_owned(self) -> Cell<'static> {
        match self {
            Self::Empty => Cell::Empty,
            Self::Text(text) => Cell::from_text(text.into_owned()),
            Self::Count(count) => Cell::Count(count),
            Self::Number(number) => Cell::Number(number),
            Self::Flag(flag) => Cell::Flag(flag),
        }
    }

    pub(crate) fn to_plain_text(&self) -> String {
        let mut text = String::new();
        self.append_plain_text(&mut text);
        text
    }

    /// Appends the cell's unquoted CSV representation to `field`.
    pub(crate) fn append_plain_text(&self, field: &mut String) {
        // Writing to a String cannot fail.
        let _ = match self {
            Self::Empty => Ok(()),
            Self::Text(text) => field.write_str(&sanitize_text(text)),
            Self::Count(count) => field.write_str(count.format_into(&mut NumBuffer::new())),
            Self::Number(number) => write!(field, "{number}"),
            Self::Flag(flag) => write!(field, "{flag}"),
        };
    }

    /// Returns whether a spreadsheet would evaluate the cell as a formula. Signed numbers, such as
    /// ids, are exempt.
    pub(crate) fn is_formula(&self) -> bool {
        let Self::Text(text) = self else { return false };
        let text = text.trim_start();
        let is_unsigned =
            |rest: &str| rest.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        text.starts_with(FORMULA_PREFIXES)
            && !text.strip_prefix(['+', '-']).is_some_and(is_unsigned)
    }
}

impl<'a> From<Option<Cell<'a>>> for Cell<'a> {
    fn from(cell: Option<Cell<'a>>) -> Self {
        cell.unwrap_or(Self::Empty)
    }
}

/// Escapes the terminal control characters that JSON permits. The parsed value of `json` is
/// unchanged.
pub(crate) fn escape_json_for_terminal(json: &str) -> Cow<'_, str> {
    if json.bytes().all(|byte| byte < 0x7f) {
        return Cow::Borrowed(json);
    }
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        match c != '\n' && is_terminal_control(c) {
            true => escaped.push_str(&format!("\\u{:04x}", u32::from(c))),
            false => escaped.push(c),
        }
    }
    Cow::Owned(escaped)
}

pub fn encode_csv_rows<'a>(rows: impl Iterator<Item: AsRef<[Cell<'a>]>>) -> String {
    let mut lines = String::new();
    for row in rows {
        for cell in row.as_ref() {
            let field_start = lines.len();
            if cell.is_formula() {
                lines.push('\'');
            }
            cell.append_plain_text(&mut lines);
            // Quote semicolons too: a spreadsheet that uses them as delimiters could parse the rest
            // as a formula.
            if lines[field_start..].bytes().any(|byte| matches!(byte, b',' | b'"' | b';')) {
                let field = lines.split_off(field_start).replace('"', "\"\"");
                lines.extend(["\"", &field, "\""]);
            }
            lines.push(',');
        }
        lines.pop();
        lines.push('\n');
    }
    lines
}

/// Encodes `rows` as comma-separated JSON objects, one per line, keyed by `column_names`.
pub fn encode_json_rows<'a>(
    column_names: &[String],
    rows: impl Iterator<Item: AsRef<[Cell<'a>]>>,
) -> String {
    let mut lines = Vec::new();
    for row in rows {
        if !lines.is_empty() {
            lines.extend(b",\n");
        }
        let result = serde_json::Serializer::new(&mut lines)
            .collect_map(column_names.iter().zip(row.as_ref()));
        result.expect("serializing cells to a `Vec` cannot fail");
    }
    escape_json_for_terminal(&String::from_utf8_lossy(&lines)).into_owned()
}
