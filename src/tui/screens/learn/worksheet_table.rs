//! Renders a worksheet's table in side-by-side blocks, with its cursor, marks and hidden results.

use itertools::Itertools;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::state::HIDDEN_RESULT_PLACEHOLDER;
use crate::tui::lessons::WorksheetTable;
use crate::tui::theme::{ACCENT, BOLD, KEY_HINT, NOTE, PLAIN, POSITIVE, SELECTED};
use crate::tui::widgets::{
    ClickTarget, ColumnSpec, PaneSurface, ScrollExtent, TableCell, TableLayout, create_span,
    measure_width,
};
use crate::util::table::{Alignment, measure_max_width};
use crate::util::text::format_count;

/// Width of the cursor and marker prefix of each row.
const GUTTER_WIDTH: usize = 2;
/// Minimum width to which a text column is truncated to fit another block.
const MIN_TEXT_COLUMN_WIDTH: usize = 13;
/// Minimum width of a text column in a record table. It exceeds `MIN_TEXT_COLUMN_WIDTH` because the
/// text holds the counted feature values.
const MIN_RECORD_COLUMN_WIDTH: usize = 28;
const MAX_OPTIONAL_COLUMN_WIDTH: usize = 70;
const MAX_BAR_WIDTH: usize = 40;
const TEXT_INDENT: &str = "  ";

/// A worksheet table that splits its rows into side-by-side blocks, so that a long table fits
/// without scrolling.
pub struct MultiColumnTable<'a> {
    table: &'a WorksheetTable,
    hides_results: bool,
    cursor: Option<usize>,
    /// Indices of rows to highlight, in addition to those with `is_marked` set.
    marked_rows: &'a [usize],
    /// Width of the widest cell of each column.
    content_widths: Vec<usize>,
}

impl<'a> MultiColumnTable<'a> {
    pub fn with_cursor(table: &'a WorksheetTable, hides_results: bool, cursor: usize) -> Self {
        Self { hides_results, cursor: Some(cursor), ..Self::with_marked_rows(table, &[]) }
    }

    pub fn with_marked_rows(table: &'a WorksheetTable, marked_rows: &'a [usize]) -> Self {
        let measure_column = |column: usize| {
            measure_max_width(table.rows.iter().map(|row| &row.cells[column]), measure_width)
        };
        let content_widths = (0..table.columns.len()).map(measure_column).collect();
        Self { table, hides_results: false, cursor: None, marked_rows, content_widths }
    }

    /// Returns the height in lines when the table is split into the maximum number of blocks for
    /// `width`.
    pub fn compute_min_height(&self, width: u16) -> usize {
        1 + self.table.rows.len().div_ceil(self.compute_max_block_count(width))
    }

    /// Iterates over each column and the width of its widest cell.
    fn iter_columns(&self) -> impl Iterator<Item = (&ColumnSpec, usize)> {
        self.table
            .columns
            .iter()
            .map(|column| &column.spec)
            .zip(self.content_widths.iter().copied())
    }

    fn compute_max_block_count(&self, width: u16) -> usize {
        const MIN_ROWS_TO_SPLIT: usize = 10;
        let min_widths = self.iter_columns().map(|(spec, width)| match self.cursor {
            _ if spec.alignment == Alignment::Right => 1 + width.max(measure_width(&spec.heading)),
            // Do not split the main table into blocks if that would drop an optional column.
            Some(_) if spec.is_optional() => usize::from(u16::MAX),
            Some(_) => 1 + width.min(MIN_TEXT_COLUMN_WIDTH),
            None if spec.is_optional() => 0,
            None => 1 + width.min(MIN_RECORD_COLUMN_WIDTH),
        });
        let fitting_count = usize::from(width) / (GUTTER_WIDTH + min_widths.sum::<usize>() + 1);
        fitting_count.min(self.table.rows.len().div_ceil(MIN_ROWS_TO_SPLIT - 1)).max(1)
    }

    pub fn render(&self, surface: &mut PaneSurface, available_height: usize, has_margins: bool) {
        let (row_count, rows_per_block) =
            (self.table.rows.len(), available_height.saturating_sub(1).max(1));
        let block_count = row_count
            .div_ceil(rows_per_block)
            .clamp(1, self.compute_max_block_count(surface.get_width()));
        let is_truncated = row_count > block_count * rows_per_block;
        let rows_per_block = if is_truncated {
            (rows_per_block - 1).max(1)
        } else {
            row_count.div_ceil(block_count).max(1)
        };
        let (page_size, focused_row) =
            (block_count * rows_per_block, self.cursor.or(self.marked_rows.first().copied()));
        let first_visible_row = focused_row.unwrap_or(0) / page_size * page_size;
        let stride =
            if has_margins && self.cursor.is_some() && 2 * rows_per_block < available_height {
                2
            } else {
                1
            };

        let area = surface.take_rows((1 + rows_per_block * stride).min(available_height));
        let width = area.width / block_count as u16;
        let table = self.fit_columns(
            usize::from(width).saturating_sub(GUTTER_WIDTH + 1),
            block_count == 1,
            has_margins,
        );
        let max_bar_value = self
            .table
            .rows
            .iter()
            .filter_map(|row| row.bar_value)
            .fold(f64::MIN_POSITIVE, f64::max);
        let visible_rows = (first_visible_row..row_count).take(page_size).collect_vec();
        for (block_index, row_indices) in (0..).zip(visible_rows.chunks(rows_per_block)) {
            let get_line_area = |line_index: usize| {
                Rect::new(area.x + block_index * width, area.y + line_index as u16, width, 1)
                    .intersection(area)
            };
            let headings = self.table.columns.iter().map(|column| column.spec.heading.as_str());
            let headings = self.pad_cells(headings).map(|text| TableCell::Text(text, ACCENT));
            render_table_line(surface, get_line_area(0), "  ".into(), table.render_row(headings));
            for (line_index, &row_index) in (1..).zip(row_indices) {
                let (gutter, table_cells) = self.build_row(row_index, max_bar_value);
                render_table_line(
                    surface,
                    get_line_area(line_index * stride),
                    gutter,
                    table.render_row(table_cells),
                );
                if self.cursor.is_some() {
                    surface.frame_layout.click_targets.push((
                        get_line_area(line_index * stride),
                        ClickTarget::Row(surface.pane_name, row_index),
                    ));
                }
            }
        }
        if is_truncated && available_height > area.height.into() {
            let key_hint = if self.cursor.is_some() { "; Up and Down reach them" } else { "" };
            surface.render_line(create_span(
                format!(
                    "  … {}{key_hint}",
                    format_count(row_count - visible_rows.len(), "more row")
                ),
                NOTE,
            ));
        }
        if self.cursor.is_some() {
            surface.frame_layout.scroll_extents.insert(
                surface.pane_name,
                ScrollExtent {
                    position_count: row_count,
                    scroll_offset: first_visible_row,
                    page_size,
                },
            );
        }
    }

    fn fit_columns(&self, width: usize, allows_bars: bool, has_margins: bool) -> TableLayout {
        let natural_widths = || {
            self.iter_columns().map(|(spec, width)| (spec, width.max(measure_width(&spec.heading))))
        };
        let required_width: usize =
            natural_widths().filter(|(spec, _)| !spec.is_optional()).map(|(_, width)| width).sum();
        let padding = (width.saturating_sub(required_width) / self.content_widths.len().max(1))
            .saturating_sub(1);
        let padding = padding.min(if has_margins { 4 } else { 2 });
        let columns = natural_widths().map(|(spec, natural_width)| {
            let width = natural_width
                + padding
                + if spec.alignment == Alignment::Right { 0 } else { TEXT_INDENT.len() };
            match spec.is_optional() {
                true => spec
                    .clone()
                    .with_width_range(MIN_TEXT_COLUMN_WIDTH, width.min(MAX_OPTIONAL_COLUMN_WIDTH)),
                false => spec.clone().with_width_range(width, width),
            }
        });
        let has_bars = allows_bars && self.table.rows.iter().any(|row| row.bar_value.is_some());
        let bar_column =
            has_bars.then(|| ColumnSpec::new_text("", 8, MAX_BAR_WIDTH).with_drop_priority(2));
        TableLayout::new(columns.chain(bar_column)).fit_to_width(width as u16)
    }

    /// Indents each text cell that follows a number column, to separate it from the right-aligned
    /// number.
    fn pad_cells<'t>(&self, cells: impl Iterator<Item = &'t str>) -> impl Iterator<Item = String> {
        let alignments = self.table.columns.iter().map(|column| column.spec.alignment);
        let alignment_pairs = [Alignment::Left].into_iter().chain(alignments).tuple_windows();
        cells.zip(alignment_pairs).map(|(text, alignment_pair)| match alignment_pair {
            (Alignment::Right, Alignment::Left) => format!("{TEXT_INDENT}{text}"),
            _ => text.to_owned(),
        })
    }

    fn build_row(&self, row_index: usize, max_bar_value: f64) -> (String, Vec<TableCell>) {
        let row = &self.table.rows[row_index];
        let is_marked =
            (row.is_marked && !self.hides_results) || self.marked_rows.contains(&row_index);
        let is_selected = self.cursor == Some(row_index) && !row.calculation.is_empty();
        let style = if is_marked { POSITIVE.patch(BOLD) } else { PLAIN };
        let cells = row.cells.iter().zip(&self.table.columns);
        let cells = cells.map(|(cell, column)| {
            if self.hides_results && column.is_result { HIDDEN_RESULT_PLACEHOLDER } else { cell }
        });
        let table_cells = self.pad_cells(cells).map(|text| match is_selected {
            true => TableCell::Text(text, BOLD.patch(SELECTED)),
            false if text.trim_start().starts_with(['✓', '▲']) => {
                TableCell::Text(text, POSITIVE.patch(BOLD))
            }
            false => TableCell::Text(text, style),
        });
        let bar = row
            .bar_value
            .filter(|_| !self.hides_results)
            .map(|bar| TableCell::Bar(bar / max_bar_value, ACCENT));
        let cursor = if self.cursor == Some(row_index) { '›' } else { ' ' };
        (format!("{cursor}{}", if is_marked { '*' } else { ' ' }), table_cells.chain(bar).collect())
    }
}

fn render_table_line(
    surface: &mut PaneSurface,
    area: Rect,
    gutter: String,
    mut line: Line<'static>,
) {
    // Extend the style across the column separators, so that the highlight of a selected row is
    // contiguous.
    for index in 1..line.spans.len().saturating_sub(1) {
        if line.spans[index - 1].style == line.spans[index + 1].style
            && line.spans[index].style == PLAIN
        {
            line.spans[index].style = line.spans[index - 1].style;
        }
    }
    line.spans.insert(0, create_span(gutter, KEY_HINT));
    if !area.is_empty() {
        surface.buffer.set_line(area.x, area.y, &line, area.width);
    }
}
