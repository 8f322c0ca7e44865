//! Renders the rows of a table as styled lines, with text, bar and separator cells.

use itertools::Itertools;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::text::truncate_to_width;
use crate::tui::theme::{DIM, NEGATIVE, PLAIN, POSITIVE};
use crate::util::table::{Alignment, ColumnSpec, allocate_widths, measure_width};
use crate::util::text::format_integer;

const COLUMN_GAP: &str = " ";

#[derive(Debug, Clone)]
pub enum TableCell {
    Text(String, Style),
    /// A bar that fills a fraction of the column, in `0.0..=1.0`.
    Bar(f64, Style),
    /// A bar for a value in `-1.0..=1.0`, left of the center if negative and right of it if
    /// positive.
    DivergingBar(f64),
    /// A labeled horizontal rule that spans all columns.
    Separator(String),
}

impl<T: Into<String>> From<T> for TableCell {
    fn from(text: T) -> Self {
        Self::Text(text.into(), PLAIN)
    }
}

impl TableCell {
    /// Formats `count` with thousands separators, dimmed if it is 0.
    pub fn from_count(count: u32) -> Self {
        Self::Text(format_integer(count as usize), if count == 0 { DIM } else { PLAIN })
    }

    pub fn with_style(text: impl ToString, style: Style) -> Self {
        Self::Text(text.to_string(), style)
    }
}

#[derive(Clone)]
pub struct TableLayout {
    columns: Vec<ColumnSpec>,
    width: usize,
}

impl TableLayout {
    pub fn new(columns: impl IntoIterator<Item = ColumnSpec>) -> Self {
        Self { columns: columns.into_iter().collect(), width: 0 }
    }

    /// Computes the column widths for a total of `width` cells. Dropped columns get width 0.
    pub fn fit_to_width(mut self, width: u16) -> Self {
        self.width = usize::from(width);
        allocate_widths(&mut self.columns, self.width, COLUMN_GAP.len());
        self
    }

    pub fn has_headings(&self) -> bool {
        self.columns.iter().any(|column| !column.heading.is_empty())
    }

    pub fn render_header(&self) -> Line<'static> {
        self.render_row(self.columns.iter().map(|column| match column.alignment {
            // Align the heading with the zero line of the diverging bar.
            Alignment::Diverging => {
                let half = column.width.saturating_sub(1) / 2;
                let (negative_part, positive_part) =
                    if half >= "against".len() { ("against", "for") } else { ("−", "+") };
                TableCell::with_style(format!("{negative_part:>half$}│{positive_part}"), DIM)
            }
            Alignment::Left | Alignment::Right => TableCell::with_style(&column.heading, DIM),
        }))
    }

    pub fn render_row(&self, row_cells: impl IntoIterator<Item = TableCell>) -> Line<'static> {
        let mut spans = Vec::new();
        for (column, cell) in self.columns.iter().zip(row_cells) {
            let width = column.width;
            match cell {
                TableCell::Separator(label) => {
                    return Span::styled(
                        format!(
                            "{:─^1$}",
                            truncate_to_width(&format!(" {label} "), self.width),
                            self.width
                        ),
                        DIM,
                    )
                    .into();
                }
                _ if width == 0 => continue,
                TableCell::Text(text, style) => {
                    let text = truncate_to_width(&text, width);
                    spans.push(Span::styled(column.pad_text(&text, measure_width(&text)), style));
                }
                TableCell::Bar(fraction, style) => spans
                    .push(Span::styled(format!("{:width$}", format_bar(fraction, width)), style)),
                TableCell::DivergingBar(value) => spans.extend(render_diverging_bar(value, width)),
            }
            spans.push(Span::raw(COLUMN_GAP));
        }
        spans.pop();
        spans.into()
    }

    /// Renders the header and `rows` as lines of at most `width` cells, for embedding in other text.
    pub fn render_lines<Row: IntoIterator<Item = TableCell>>(
        self,
        width: u16,
        rows: impl IntoIterator<Item = Row>,
    ) -> Vec<Line<'static>> {
        let table = self.fit_to_width(width);
        let header = table.has_headings().then(|| table.render_header());
        header.into_iter().chain(rows.into_iter().map(|row| table.render_row(row))).collect_vec()
    }
}

/// Formats a bar of `fraction * width` cells, with a resolution of 1/8 cell. A positive `fraction`
/// yields at least 1/8 cell.
pub(super) fn format_bar(fraction: f64, width: usize) -> String {
    let eighths = (fraction.clamp(0.0, 1.0) * (width * 8) as f64).round() as usize;
    let eighths = eighths.max(usize::from(fraction > 0.0 && width > 0));
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

fn render_diverging_bar(value: f64, width: usize) -> [Span<'static>; 3] {
    let left = width.saturating_sub(1) / 2;
    let half_cell_count = ((-value).clamp(0.0, 1.0) * (left * 2) as f64).ceil() as usize;
    let negative_part =
        ["", "▐"][half_cell_count % 2].to_owned() + &"█".repeat(half_cell_count / 2);
    [
        Span::styled(format!("{negative_part:>left$}"), NEGATIVE),
        Span::styled("│", DIM),
        Span::styled(format!("{:1$}", format_bar(value, left), width - 1 - left), POSITIVE),
    ]
}
