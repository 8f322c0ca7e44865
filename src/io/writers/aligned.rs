//! Renders a table as aligned text for a terminal or a `.txt` file.

use itertools::Itertools;
use unicode_width::UnicodeWidthStr;

use super::cell::Cell;
use super::table::TableColumns;
use crate::util::table::{Alignment, ColumnSpec, compute_total_width, measure_max_width};

const COLUMN_GAP: &str = "  ";

struct AlignedColumn {
    spec: ColumnSpec,
    is_key: bool,
    /// The formatted cell of each row.
    texts: Vec<String>,
}

/// Formats `rows` as aligned text. A table with key columns that exceeds `max_width` is wrapped into
/// blocks that repeat the keys.
pub fn format_aligned_table(
    columns: &TableColumns,
    rows: &[Vec<Cell>],
    max_width: usize,
) -> Vec<String> {
    let aligned_columns = columns.names.iter().enumerate().map(|(column_index, name)| {
        AlignedColumn::new(
            name,
            column_index < columns.key_count,
            rows.iter().map(move |row| &row[column_index]),
        )
    });
    let aligned_columns = aligned_columns
        .filter(|column| rows.is_empty() || column.texts.iter().any(|text| !text.is_empty()));
    let aligned_columns = aligned_columns.collect_vec();
    let is_within_max_width = |block: &[&AlignedColumn]| {
        compute_total_width(block.iter().map(|column| &column.spec), COLUMN_GAP.len()) <= max_width
    };
    let all_columns = aligned_columns.iter().collect_vec();
    if columns.key_count == 0 || rows.is_empty() || is_within_max_width(&all_columns) {
        return format_column_block(&all_columns);
    }

    // Key columns with a constant value move to a caption above the table.
    let (key_columns, value_columns): (Vec<_>, Vec<_>) =
        aligned_columns.iter().partition(|column| column.is_key);
    let (constant_keys, key_columns): (Vec<_>, Vec<_>) =
        key_columns.into_iter().partition(|key| key.texts.iter().all_equal());
    let caption =
        constant_keys.iter().map(|key| format!("{} {}", key.spec.heading, key.texts[0])).join(", ");
    let mut lines = Vec::from_iter((!caption.is_empty()).then_some(caption));
    let mut value_columns = value_columns.into_iter().peekable();
    while let Some(first) = value_columns.next() {
        let mut block_columns = [&key_columns[..], &[first]].concat();
        while let Some(next) = value_columns
            .next_if(|next| is_within_max_width(&[&block_columns[..], &[next]].concat()))
        {
            block_columns.push(next);
        }
        lines.push(String::new());
        lines.extend(format_column_block(&block_columns));
    }
    lines
}

fn format_column_block(columns: &[&AlignedColumn]) -> Vec<String> {
    let Some(first_column) = columns.first() else { return Vec::new() };
    let format_line = |row_index: Option<usize>| {
        let mut padded_texts = columns.iter().map(|AlignedColumn { spec, texts, .. }| {
            let text = row_index.map_or(&spec.heading, |index| &texts[index]);
            spec.pad_text(text, text.width())
        });
        padded_texts.join(COLUMN_GAP).trim_end().to_owned()
    };
    let rows = (0..first_column.texts.len()).map(|row_index| format_line(Some(row_index)));
    std::iter::once(format_line(None)).chain(rows).collect()
}

impl AlignedColumn {
    fn new<'a>(
        name: &str,
        is_key: bool,
        cells: impl Iterator<Item = &'a Cell<'a>> + Clone,
    ) -> Self {
        let has_fractions =
            cells.clone().any(|cell| matches!(cell, Cell::Number(n) if n.fract() != 0.0));
        let format_cell = |cell: &Cell| match cell {
            Cell::Number(number) if has_fractions => format!("{number:.6}"),
            cell => cell.to_plain_text(),
        };
        let is_numeric = cells.clone().any(|cell| matches!(cell, Cell::Count(_) | Cell::Number(_)));
        let alignment = if is_numeric { Alignment::Right } else { Alignment::Left };
        let (heading, texts) =
            (Cell::from_text(name).to_plain_text(), cells.map(format_cell).collect_vec());
        let width = measure_max_width(texts.iter().chain([&heading]), str::width);
        Self { spec: ColumnSpec::new(heading, alignment, width), is_key, texts }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aligns_double_width_characters() {
        let rows = [("원피스", 1), ("coat", 20)]
            .map(|(name, n)| vec![Cell::from_text(name), Cell::Count(n)]);
        assert_eq!(
            format_aligned_table(&TableColumns::new(&["name", "n"]), &rows, 80),
            ["name     n", "원피스   1", "coat    20"]
        );
    }

    #[test]
    fn wraps_wide_table_and_repeats_key_columns() {
        let rows = [1, 2]
            .map(|k| vec![Cell::from_text("mfp"), Cell::Count(k), Cell::Count(7), Cell::Count(8)]);
        let columns = TableColumns {
            key_count: 2,
            ..TableColumns::new(&["generator", "k", "precision", "recall"])
        };
        let expected = "generator mfp\n\nk  precision\n1          7\n2          7\n\nk  recall\n1       8\n2       8";
        assert_eq!(format_aligned_table(&columns, &rows, 14).join("\n"), expected);
    }
}
