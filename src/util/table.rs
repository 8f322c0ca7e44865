//! The table model of the explorer's panes, the lessons and the aligned text output: column
//! headings, alignment and widths. Each renderer supplies its own cells, styles and column gap.

use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Alignment {
    Left,
    Right,
    /// Aligned to a central zero axis: negative values extend left and positive values right.
    Diverging,
}

#[derive(Debug, Clone)]
pub struct ColumnSpec {
    pub heading: String,
    pub alignment: Alignment,
    /// The width in cells, which is the requested minimum until [`allocate_widths`] sets it. A width
    /// of 0 hides the column.
    pub width: usize,
    /// The upper bound on `width` when spare width is distributed.
    max_width: usize,
    /// Columns with higher values are dropped first. A column with 0 is never dropped.
    drop_priority: u8,
}

impl ColumnSpec {
    /// Creates a column of exactly `width` cells, regardless of the width of `heading`.
    pub fn new(heading: impl Into<String>, alignment: Alignment, width: usize) -> Self {
        Self { heading: heading.into(), alignment, width, max_width: width, drop_priority: 0 }
    }

    /// Creates a text column between `min_width` and `max_width` cells wide.
    pub fn new_text(heading: impl Into<String>, min_width: usize, max_width: usize) -> Self {
        let heading = heading.into();
        let max_width = max_width.max(measure_width(&heading));
        Self { max_width, ..Self::new(heading, Alignment::Left, min_width.min(max_width)) }
    }

    /// Creates a text column that grows up to the width of the longest of `texts`.
    pub fn from_texts(
        heading: impl Into<String>,
        min_width: usize,
        texts: impl IntoIterator<Item: AsRef<str>>,
    ) -> Self {
        Self::new_text(heading, min_width, measure_max_width(texts, measure_width))
    }

    pub fn new_number(heading: impl Into<String>, width: usize) -> Self {
        let heading = heading.into();
        let width = width.max(measure_width(&heading));
        Self::new(heading, Alignment::Right, width)
    }

    pub fn new_diverging_bar(min_width: usize, max_width: usize) -> Self {
        Self {
            alignment: Alignment::Diverging,
            ..Self::new_text("against for", min_width, max_width)
        }
    }

    /// Hides the column unless `is_visible`. A hidden column has zero width and its cells are
    /// skipped.
    pub fn with_visibility(self, is_visible: bool) -> Self {
        if is_visible { self } else { Self::new("", Alignment::Left, 0) }
    }

    pub fn with_drop_priority(self, drop_priority: u8) -> Self {
        Self { drop_priority, ..self }
    }

    pub fn with_width_range(self, min_width: usize, max_width: usize) -> Self {
        Self { width: min_width.min(max_width), max_width, ..self }
    }

    /// Returns whether the column is dropped, instead of shrunk, if the table is too wide.
    pub fn is_optional(&self) -> bool {
        self.drop_priority > 0
    }

    /// Pads `text`, which occupies `text_width` cells, to the width of the column.
    pub fn pad_text(&self, text: &str, text_width: usize) -> String {
        let padding = " ".repeat(self.width.saturating_sub(text_width));
        if self.alignment == Alignment::Right { [&padding, text] } else { [text, &padding] }
            .concat()
    }
}

/// Returns the number of cells that ratatui allocates for `text`, one grapheme at a time. This
/// exceeds its Unicode width if it contains ligatures, such as Arabic lam-alef.
pub fn measure_width(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.graphemes(true).map(str::width).sum() }
}

/// Returns the width of the widest of `texts`. `measure_text` is a parameter because ratatui and a
/// terminal disagree on the width of ligatures.
pub fn measure_max_width(
    texts: impl IntoIterator<Item: AsRef<str>>,
    measure_text: impl Fn(&str) -> usize,
) -> usize {
    texts.into_iter().map(|text| measure_text(text.as_ref())).max().unwrap_or(0)
}

/// Returns the width of the visible `columns`, with `gap` cells between them.
pub fn compute_total_width<'a>(
    columns: impl IntoIterator<Item = &'a ColumnSpec>,
    gap: usize,
) -> usize {
    let visible_columns = columns.into_iter().filter(|column| column.width > 0);
    visible_columns.map(|column| column.width + gap).sum::<usize>().saturating_sub(gap)
}

/// Fits `columns` into `total_width` cells. If they are too wide, drops the optional columns, then
/// shrinks the widest text column, and shrinks numbers last.
pub fn allocate_widths(columns: &mut [ColumnSpec], total_width: usize, gap: usize) {
    while compute_total_width(&*columns, gap) > total_width {
        let visible_columns = columns.iter_mut().filter(|column| column.width > 0);
        let Some(column) = visible_columns.max_by_key(|column| {
            (column.drop_priority, column.alignment != Alignment::Right, column.width)
        }) else {
            break;
        };
        column.width = if column.is_optional() { 0 } else { column.width - 1 };
        column.max_width = column.width;
    }
    // Spare width is assigned from left to right, since the leftmost columns are the most important.
    let mut spare_width = total_width - compute_total_width(&*columns, gap);
    for column in columns.iter_mut().filter(|column| column.width > 0) {
        let extra_width = spare_width.min(column.max_width - column.width);
        column.width += extra_width;
        spare_width -= extra_width;
    }
}
