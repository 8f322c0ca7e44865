//! Render targets for a frame and its panes, the layout recorded while rendering, and area
//! splitting.

use std::collections::HashMap;

use crossterm::event::KeyCode;
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::table::{TableCell, TableLayout};
use super::text::{create_span, truncate_to_width, wrap_text};
use crate::tui::formatting::format_error;
use crate::tui::theme::{ACCENT, BOLD, DIM, KEY_HINT, NOTE, SELECTED};
use crate::util::table::measure_width;
use crate::util::{Error, Progress};

/// The content area of a pane, filled from top to bottom.
pub struct PaneSurface<'a> {
    pub buffer: &'a mut Buffer,
    /// The area that has not been rendered to yet.
    pub area: Rect,
    pub pane_name: &'static str,
    pub is_focused: bool,
    pub cursor: usize,
    /// The first visible row in the previous frame. A table scrolls only if the cursor leaves the
    /// viewport.
    pub scroll_offset: usize,
    /// The progress of the running job, displayed in place of a pending result.
    pub progress: Progress,
    pub frame_layout: &'a mut FrameLayout,
}

impl PaneSurface<'_> {
    pub fn get_width(&self) -> u16 {
        self.area.width
    }

    pub fn get_height(&self) -> usize {
        usize::from(self.area.height)
    }

    /// Removes up to `row_count` rows from the top of `area` and returns them.
    pub fn take_rows(&mut self, row_count: usize) -> Rect {
        let allocated_area = Rect { height: row_count.min(self.get_height()) as u16, ..self.area };
        (self.area.y, self.area.height) =
            (allocated_area.bottom(), self.area.height - allocated_area.height);
        allocated_area
    }

    pub fn render_line(&mut self, line: impl Into<Line<'static>>) -> Rect {
        let row_area = self.take_rows(1);
        if !row_area.is_empty() {
            self.buffer.set_line(row_area.x, row_area.y, &line.into(), row_area.width);
        }
        row_area
    }

    pub fn render_lines(&mut self, lines: impl IntoIterator<Item = Line<'static>>) {
        let available_height = self.get_height();
        lines.into_iter().take(available_height).for_each(|line| _ = self.render_line(line));
    }

    pub fn render_paragraph(&mut self, text: &str, style: Style) {
        self.render_lines(wrap_text(text, style, self.get_width()));
    }

    /// Renders `lines` at the bottom, unless fewer than `min_remaining_rows` rows would remain above
    /// them.
    pub fn render_footnote(&mut self, lines: Vec<Line<'static>>, min_remaining_rows: usize) {
        if let Some(remaining_rows) = self
            .get_height()
            .checked_sub(lines.len())
            .filter(|&remaining_rows| remaining_rows >= min_remaining_rows)
        {
            let remaining_area = self.take_rows(remaining_rows);
            self.render_lines(lines);
            self.area = remaining_area;
        }
    }

    /// Renders `lines` with a scrollbar, using `cursor` as the scroll offset.
    pub fn render_scrollable_lines(&mut self, lines: Vec<Line<'static>>) {
        let (page_size, position_count) =
            (self.get_height(), lines.len().saturating_sub(self.get_height()) + 1);
        let scroll_offset = self.cursor.min(position_count - 1);
        self.render_scrollbar(scroll_offset, lines.len());
        self.frame_layout
            .scroll_extents
            .insert(self.pane_name, ScrollExtent { position_count, scroll_offset, page_size });
        self.render_lines(lines.into_iter().skip(scroll_offset));
    }

    /// Renders `table` with the row at `cursor` selected. Calls `build_row` only for visible rows.
    pub fn render_table(
        &mut self,
        table: TableLayout,
        row_count: usize,
        build_row: impl Fn(usize) -> Vec<TableCell>,
    ) {
        let table = table.fit_to_width(self.get_width().saturating_sub(1));
        if table.has_headings() {
            self.render_line(prepend_span(Span::raw(" "), table.render_header()));
        }
        let (page_size, cursor) = (
            self.get_height().max(1),
            if self.cursor == usize::MAX {
                0
            } else {
                self.cursor.min(row_count.saturating_sub(1))
            },
        );
        let scroll_offset = self
            .scroll_offset
            .clamp((cursor + 1).saturating_sub(page_size), cursor)
            .min(row_count.saturating_sub(page_size));
        self.render_scrollbar(scroll_offset, row_count);
        self.frame_layout.scroll_extents.insert(
            self.pane_name,
            ScrollExtent { position_count: row_count, scroll_offset, page_size },
        );
        let has_selection = self.cursor != usize::MAX;
        for row_index in (scroll_offset..row_count).take(self.get_height()) {
            let is_selected = has_selection && row_index == cursor;
            let area = self.render_line(prepend_span(
                create_span(if is_selected { "›" } else { " " }, KEY_HINT),
                table.render_row(build_row(row_index)),
            ));
            if is_selected {
                self.highlight_row(area);
            }
            self.frame_layout
                .click_targets
                .push((area, ClickTarget::Row(self.pane_name, row_index)));
        }
    }

    /// Dims the cells in `area` to indicate stale content.
    pub fn dim_area(&mut self, area: Rect) {
        self.buffer.set_style(area, Style::reset().patch(DIM));
    }

    /// Highlights `row_area` in reverse video, or in bold without focus. Skips bar glyphs, since
    /// reversing them would swap their filled and empty parts.
    fn highlight_row(&mut self, row_area: Rect) {
        for position in row_area.positions().skip(1) {
            let cell = &mut self.buffer[position];
            if !self.is_focused {
                cell.set_style(BOLD);
            } else if !cell.symbol().starts_with(|c| ('\u{2580}'..='\u{259f}').contains(&c)) {
                cell.set_style(Style::reset().patch(SELECTED));
            }
        }
    }

    /// Renders a scrollbar thumb on the pane's right edge if `row_count` exceeds the height.
    fn render_scrollbar(&mut self, scroll_offset: usize, row_count: usize) {
        let height = self.get_height();
        if row_count <= height || height == 0 {
            return;
        }
        let thumb_length = (height * height / row_count).max(1);
        let thumb_start = (scroll_offset * (height - thumb_length)).div_ceil(row_count - height);
        for y in (thumb_start..thumb_start + thumb_length).map(|row| self.area.y + row as u16) {
            if let Some(cell) = self.buffer.cell_mut((self.area.right(), y)) {
                cell.set_symbol("┃").set_style(if self.is_focused { ACCENT } else { DIM });
            }
        }
    }

    /// Returns the value of a successful `result`. Otherwise renders the error, or a progress bar if
    /// `result` is pending, and returns `None`.
    pub fn unwrap_or_render_status<T>(&mut self, result: Option<Result<T, &Error>>) -> Option<T> {
        match result {
            Some(Ok(value)) => return Some(value),
            Some(Err(error)) => self.render_paragraph(&format_error(error), NOTE),
            None => _ = self.render_line(build_progress_line(self.progress, 20)),
        }
        None
    }
}

/// Builds a progress bar such as "Training keywords ███░░░ 45%".
pub fn build_progress_line(progress: Progress, bar_width: usize) -> Line<'static> {
    let label = if progress.label.is_empty() { "Working" } else { progress.label };
    let Some(fraction) = progress.share else {
        return create_span(format!("{label}…"), DIM).into();
    };
    let filled_width = (fraction * bar_width as f64) as usize;
    Line::from(vec![
        create_span(format!("{label} "), DIM),
        create_span("█".repeat(filled_width), ACCENT),
        create_span(
            format!(
                "{} {:>2.0}%",
                "░".repeat(bar_width - filled_width),
                (fraction * 100.0).floor()
            ),
            DIM,
        ),
    ])
}

fn prepend_span(prefix: Span<'static>, mut line: Line<'static>) -> Line<'static> {
    line.spans.insert(0, prefix);
    line
}

/// The buffer of the frame being rendered, with its recorded layout.
pub struct FrameCanvas<'a> {
    pub buffer: &'a mut Buffer,
    pub frame_layout: FrameLayout,
    /// The layout of the previous frame.
    pub previous_layout: &'a FrameLayout,
    pub progress: Progress,
}

impl FrameCanvas<'_> {
    pub fn create_surface(
        &mut self,
        area: Rect,
        pane_name: &'static str,
        cursor: usize,
    ) -> PaneSurface<'_> {
        let scroll_offset = self
            .previous_layout
            .scroll_extents
            .get(pane_name)
            .map_or(0, |extent| extent.scroll_offset);
        let area = area.intersection(self.buffer.area);
        PaneSurface {
            buffer: self.buffer,
            area,
            pane_name,
            is_focused: true,
            cursor,
            scroll_offset,
            progress: self.progress,
            frame_layout: &mut self.frame_layout,
        }
    }

    /// Renders `text` at (`x`, `y`), truncated at column `right`, and returns the area it occupies.
    pub fn render_text(&mut self, x: u16, y: u16, right: u16, text: &str, style: Style) -> Rect {
        let text = truncate_to_width(text, usize::from(right.saturating_sub(x)));
        if !text.is_empty() {
            self.buffer.set_string(x, y, &text, style);
        }
        Rect { x, y, width: measure_width(&text) as u16, height: 1 }
    }
}

/// The UI element that a mouse click activates.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ClickTarget {
    Key(KeyCode),
    Pane(&'static str),
    Row(&'static str, usize),
}

/// The cursor range and viewport of a pane.
#[derive(Debug, Clone, Copy, Default)]
pub struct ScrollExtent {
    pub position_count: usize,
    pub scroll_offset: usize,
    pub page_size: usize,
}

/// The geometry recorded while rendering a frame, used for hit testing and scrolling.
#[derive(Debug, Default)]
pub struct FrameLayout {
    /// Clickable areas in z-order, topmost last.
    pub click_targets: Vec<(Rect, ClickTarget)>,
    pub scroll_extents: HashMap<&'static str, ScrollExtent>,
    /// The upper bound of each stable y-axis, carried over between frames.
    pub axis_maxima: HashMap<String, f64>,
}

impl FrameLayout {
    pub fn find_click_target(&self, x: u16, y: u16) -> Option<ClickTarget> {
        self.click_targets
            .iter()
            .rev()
            .find(|(area, _)| area.contains(Position { x, y }))
            .map(|&(_, target)| target)
    }
}

/// Splits `area` into columns with widths proportional to `weights`.
pub fn split_columns<const N: usize>(area: Rect, weights: [u16; N]) -> [Rect; N] {
    distribute_length(area.width, weights).map(|(x, width)| Rect { x: area.x + x, width, ..area })
}

/// Splits `area` into rows with heights proportional to `weights`.
pub fn split_rows<const N: usize>(area: Rect, weights: [u16; N]) -> [Rect; N] {
    distribute_length(area.height, weights).map(|(y, height)| Rect {
        y: area.y + y,
        height,
        ..area
    })
}

/// Splits `area` into its top `height` rows and the remainder.
pub fn split_top_rows(area: Rect, height: u16) -> [Rect; 2] {
    let height = height.min(area.height);
    split_rows(area, [height, area.height - height])
}

/// Divides `length` in proportion to `weights`, and returns each segment as `(offset, length)`.
fn distribute_length<const N: usize>(length: u16, weights: [u16; N]) -> [(u16, u16); N] {
    let total_weight = weights.iter().map(|&weight| u32::from(weight)).sum::<u32>().max(1);
    let (mut cumulative_weight, compute_offset) =
        (0, |weight: u32| ((u32::from(length) * weight + total_weight / 2) / total_weight) as u16);
    weights.map(|weight| {
        let start = compute_offset(cumulative_weight);
        cumulative_weight += u32::from(weight);
        (start, compute_offset(cumulative_weight) - start)
    })
}
