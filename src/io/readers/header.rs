//! Detects the header among the leading rows of a table.

use itertools::Itertools;

use super::block::{SAMPLE_ROW_COUNT, TableSchema};
use crate::config::DataSource;
use crate::io::cell::{is_missing_id, normalize_cell};
use crate::io::column::{ColumnKind, TableColumn};
use crate::io::vocabulary::{find_header_role, is_feature_header, normalize_name};

/// The number of leading rows searched for the header, which a title and export metadata may
/// precede.
const MAX_HEADER_SEARCH_ROWS: usize = 40;

pub struct HeaderLayout {
    pub schema: TableSchema,
    /// The number of rows up to and including the header.
    pub leading_row_count: usize,
    /// Compared lexicographically, higher is better: recognized headers, rows of the header's width,
    /// column count.
    pub score: (usize, usize, usize),
}

/// Detects the header and builds the schema from `rows`, the leading non-blank rows.
pub fn detect_header(rows: &[Vec<String>], source: &DataSource) -> HeaderLayout {
    let explicit_names = source.columns.iter().filter(|(_, name)| name.parse::<usize>().is_err());
    let explicit_names = explicit_names.map(|(_, name)| normalize_name(name)).collect_vec();
    let is_known_header = |cell: &&String| {
        find_header_role(cell).is_some()
            || is_feature_header(cell)
            || !cell.is_empty() && explicit_names.contains(&normalize_name(cell))
    };
    let known_count = |row: &[String]| row.iter().filter(is_known_header).unique().count();
    let searched_rows = rows.iter().take(MAX_HEADER_SEARCH_ROWS).enumerate();
    let scores = searched_rows
        .filter(|(_, row)| row.len() >= 2)
        .map(|(row_index, row)| (row_index, known_count(row)));
    // Require two recognized headers: a single match such as `order` or `Date` may be a value or a
    // title.
    let best_header_row = scores
        .filter(|&(_, known_count)| known_count >= 2)
        .min_by_key(|&(row, known_count)| (!known_count, row));
    let (first_row_index, has_header) = match best_header_row {
        Some((row, _)) => (row, true),
        None => {
            let first_row_index = find_first_full_row(rows);
            let has_numbered_columns = explicit_names.len() < source.columns.len();
            let starts_with_known_header = rows
                .get(first_row_index)
                .is_some_and(|row| row.first().filter(is_known_header).is_some());
            (
                first_row_index,
                starts_with_known_header
                    || infer_has_header(&rows[first_row_index..]).unwrap_or(!has_numbered_columns),
            )
        }
    };
    let leading_row_count = (first_row_index + usize::from(has_header)).min(rows.len());
    let body = &rows[leading_row_count..];
    let mut headers = rows.get(first_row_index).cloned().unwrap_or_default();
    resize_for_trailing_separator(&mut headers, body);
    let complete_rows = body.iter().filter(|row| row.len() == headers.len()).take(SAMPLE_ROW_COUNT);
    let build_column = |(column_index, header): (usize, &String)| {
        let (header, column_kind) = if has_header {
            strip_type_suffix(header)
        } else {
            ((column_index + 1).to_string(), ColumnKind::Scalar)
        };
        let sample =
            complete_rows.clone().map(|row| normalize_cell(&row[column_index]).into_owned());
        TableColumn::new(header, sample.collect(), column_kind)
    };
    let columns = headers.iter().enumerate().map(build_column).collect_vec();
    let consistent_row_count = if columns.len() > 1 { 1 + complete_rows.count() } else { 0 };
    let score = (
        best_header_row.map_or(0, |(_, known_count)| known_count),
        consistent_row_count,
        columns.len(),
    );
    HeaderLayout { schema: TableSchema { columns, has_header }, leading_row_count, score }
}

fn find_modal_width(rows: &[Vec<String>]) -> Option<usize> {
    let widths = rows.iter().map(Vec::len).counts();
    widths.into_iter().max_by_key(|&(width, rows)| (rows, width)).map(|(width, _)| width)
}

/// Returns the index of the first row that is not a title. A title row has fewer cells than the
/// table, or one non-empty cell padded with separators.
fn find_first_full_row(rows: &[Vec<String>]) -> usize {
    let width = find_modal_width(rows).unwrap_or(0);
    let count_non_empty_cells =
        |row: &[String]| row.iter().filter(|cell| !cell.trim().is_empty()).count();
    rows.iter()
        .position(|row| row.len() >= width && count_non_empty_cells(row) >= width.min(2))
        .unwrap_or(0)
}

/// Infers whether the first row is a header: true for labels above numbers, false if it contains
/// digits, and `None` otherwise.
fn infer_has_header(rows: &[Vec<String>]) -> Option<bool> {
    let has_digit = |cell: &String| cell.contains(|c: char| c.is_ascii_digit());
    let (first_row, body) = rows.split_first()?;
    let is_label_above_numbers = |(column, first_cell): (usize, &String)| {
        let mut body_cells = body.iter().filter_map(|row| row.get(column));
        !has_digit(first_cell)
            && !is_missing_id(first_cell.trim())
            && !body.is_empty()
            && body_cells.all(has_digit)
    };
    // A matrix header may hold numeric product ids. Detect it by an empty top-left cell or
    // single-character values.
    let has_first_cell =
        |row: &Vec<String>| row.first().is_some_and(|cell| !cell.trim().is_empty());
    let has_empty_corner = first_row.len() > 2
        && !has_first_cell(first_row)
        && !body.is_empty()
        && body.iter().all(has_first_cell);
    let is_single_character = |cell: &String| cell.trim().chars().count() <= 1;
    let has_labels_above_flags = first_row.len() > 2
        && !first_row[1..].iter().any(is_single_character)
        && !body.is_empty()
        && body.iter().all(|row| row.iter().skip(1).all(is_single_character));
    match has_empty_corner
        || has_labels_above_flags
        || first_row.iter().enumerate().any(is_label_above_numbers)
    {
        true => Some(true),
        false => first_row.iter().any(has_digit).then_some(false),
    }
}

/// Resizes `headers` to the body's width if only the header or only the data rows end with a
/// separator.
fn resize_for_trailing_separator(headers: &mut Vec<String>, body: &[Vec<String>]) {
    let Some(width) = find_modal_width(body) else { return };
    let is_empty_from = |row: &[String], start_index| {
        row.iter().skip(start_index).all(|cell| cell.trim().is_empty())
    };
    let mut modal_rows = body.iter().filter(|row| row.len() == width);
    if is_empty_from(headers, width) && modal_rows.all(|row| is_empty_from(row, headers.len())) {
        headers.resize(width, String::new());
    }
}

/// Strips a RecBole type suffix, as in `user_id:token`, and returns the name and the column kind.
fn strip_type_suffix(header: &str) -> (String, ColumnKind) {
    let header = normalize_cell(header);
    match header.rsplit_once(':') {
        Some((name, "token" | "float" | "float_seq")) => (name.to_owned(), ColumnKind::Scalar),
        Some((name, "token_seq")) => (name.to_owned(), ColumnKind::TokenList),
        _ => (header.into_owned(), ColumnKind::Scalar),
    }
}
