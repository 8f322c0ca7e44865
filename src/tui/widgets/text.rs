//! Text sanitizing, measurement and wrapping. Widths follow ratatui, which allocates cells per
//! grapheme.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_normalization::UnicodeNormalization;
use unicode_segmentation::UnicodeSegmentation;

use crate::util;
use crate::util::table::measure_width;

const HALF_WIDTH_SOUND_MARKS: [char; 2] = ['\u{ff9e}', '\u{ff9f}'];

/// Replaces unprintable characters in `text` and normalizes half-width sound marks (`ﾊﾞ` to `バ`),
/// for which ratatui would allocate three cells and a terminal two.
pub fn sanitize_text(text: &str) -> String {
    let text = util::text::sanitize_text(text);
    if !text.contains(HALF_WIDTH_SOUND_MARKS) {
        return text.into_owned();
    }
    let normalize_grapheme = |grapheme: &str| match grapheme.contains(HALF_WIDTH_SOUND_MARKS) {
        true => grapheme.nfkc().collect(),
        false => grapheme.to_owned(),
    };
    text.graphemes(true).map(normalize_grapheme).collect()
}

/// Sanitizes `text` and truncates it to at most `max_width` cells.
pub fn truncate_to_width(text: &str, max_width: usize) -> String {
    let text = sanitize_text(text);
    let mut truncations =
        (0..=max_width).rev().map(|width| util::text::truncate_to_width(&text, width));
    truncations.find(|text| measure_width(text) <= max_width).unwrap_or_default()
}

pub fn create_span(text: impl AsRef<str>, style: Style) -> Span<'static> {
    Span::styled(sanitize_text(text.as_ref()), style)
}

pub fn wrap_text(text: &str, style: Style, width: u16) -> Vec<Line<'static>> {
    let (text, width) = (sanitize_text(text), usize::from(width).max(2));
    let mut lines = vec![String::new()];
    for word in text.split(' ') {
        // A word wider than `width`, such as a path or Chinese text, may break at any grapheme
        // boundary.
        let segments =
            if measure_width(word) > width { word.graphemes(true).collect() } else { vec![word] };
        for (segment_index, segment) in segments.into_iter().enumerate() {
            let last_index = lines.len() - 1;
            let separator =
                if segment_index == 0 && !lines[last_index].is_empty() { " " } else { "" };
            match measure_width(&lines[last_index]) + separator.len() + measure_width(segment)
                <= width
            {
                true => lines[last_index].extend([separator, segment]),
                false => lines.push(segment.to_owned()),
            }
        }
    }
    lines.into_iter().map(|line| Line::from(Span::styled(line, style))).collect()
}

/// Packs `items` into lines of `width` cells, separated by `gap_width` spaces, without splitting an
/// item.
pub fn pack_into_lines(
    items: impl IntoIterator<Item = Vec<Span<'static>>>,
    gap_width: usize,
    width: u16,
) -> Vec<Line<'static>> {
    let mut lines: Vec<Line> = Vec::new();
    for item in items {
        let required_width = gap_width + item.iter().map(Span::width).sum::<usize>();
        match lines.last_mut().filter(|line| line.width() + required_width <= usize::from(width)) {
            Some(line) => {
                line.spans.extend([Span::raw(" ".repeat(gap_width))].into_iter().chain(item))
            }
            None => lines.push(Line::from(item)),
        }
    }
    lines
}
