//! The first rows of the event table, with each column's role above its header.

use std::iter::once;
use std::ops::Range;

use itertools::Itertools;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Line;
use strum::VariantArray;

use super::files::export_files;
use super::state::{
    DataScreen, InputPreview, get_column_index, get_preview, get_preview_or_render_status,
    get_role, has_meanings, push_edit,
};
use super::values::VALUES_PANE;
use crate::config::ColumnRole;
use crate::io::load_report::ColumnUsage;
use crate::io::preview::{ColumnPreview, RoleEvidence};
use crate::tui::input_edits::InputEdit;
use crate::tui::state::{AppState, Pane, Prompt};
use crate::tui::theme::{ACCENT, BOLD, DIM, NOTE, PLAIN, SELECTED};
use crate::tui::widgets::{
    ClickTarget, ColumnSpec, PaneSurface, ScrollExtent, TableCell, TableLayout, create_span,
    measure_width,
};
use crate::util::table::Alignment;
use crate::util::text::{format_count, truncate_to_width};

/// The width of the row labels `role` and `column`.
const LABEL_WIDTH: usize = 6;
/// The cells before a column's text: the table's gap and the selection marker.
const COLUMN_PADDING: usize = 2;
const MAX_COLUMN_WIDTH: usize = 19;
/// The number of rows that determine the column widths.
const MEASURED_ROW_COUNT: usize = 20;

pub static COLUMNS_PANE: Pane = Pane {
    name: "Columns",
    caption: |state| {
        let column_count = get_preview(state).map(|preview| preview.columns.len());
        column_count
            .map_or_default(|count| format!("←→ column {} of {count}", get_column_index(state) + 1))
    },
    render: render_columns,
    cursor: Some(get_column_index),
    on_select: Some(select_column),
    on_enter: choose_role,
    export: export_files,
    ..Pane::DEFAULT
};

fn format_role(column: &ColumnPreview) -> String {
    let marker = if column.is_guess { "? " } else { "" };
    match get_role(column) {
        None if has_meanings(column) => format!("{marker}by value"),
        _ => format!("{marker}{}", column.usage),
    }
}

fn get_role_style(column: &ColumnPreview) -> Style {
    match column.usage {
        _ if column.is_guess => NOTE.patch(BOLD),
        _ if is_relevant(column) => ACCENT,
        ColumnUsage::Unused => DIM,
        _ => PLAIN,
    }
}

/// Returns whether `column` determines the events, or may do so.
pub fn is_relevant(column: &ColumnPreview) -> bool {
    column.is_guess || get_role(column).is_some() || has_meanings(column)
}

fn measure_column(preview: &InputPreview, column_index: usize) -> usize {
    let column = &preview.columns[column_index];
    let cells = preview.rows.iter().take(MEASURED_ROW_COUNT).map(|row| &row[column_index]);
    let role = format_role(column);
    let widths = cells.chain([&column.name, &role]).map(|text| measure_width(text));
    widths.max().unwrap_or(0).min(MAX_COLUMN_WIDTH)
}

/// Splits columns of `widths` into pages of `page_width` cells, and returns the page that contains
/// `column_index`.
fn find_page(widths: &[usize], page_width: usize, column_index: usize) -> Range<usize> {
    let (mut start, mut used_width) = (0, 0);
    for (index, width) in widths.iter().map(|width| width + COLUMN_PADDING).enumerate() {
        if index > start && used_width + width > page_width {
            if index > column_index {
                return start..index;
            }
            (start, used_width) = (index, 0);
        }
        used_width += width;
    }
    // Fill the last page with columns of the previous one.
    while start > 0 && used_width + widths[start - 1] + COLUMN_PADDING <= page_width {
        start -= 1;
        used_width += widths[start] + COLUMN_PADDING;
    }
    start..widths.len()
}

fn render_columns(state: &AppState, surface: &mut PaneSurface) {
    let Some(preview) = get_preview_or_render_status(state, surface) else { return };
    let (columns, selected_index) = (&preview.columns, surface.cursor);
    let Some(selected_column) = columns.get(selected_index) else { return };
    let pane_width = usize::from(surface.get_width());
    let widths = (0..columns.len()).map(|index| measure_column(preview, index)).collect_vec();
    let page = find_page(&widths, pane_width.saturating_sub(LABEL_WIDTH), selected_index);
    let footnotes = once(describe_column(selected_column))
        .chain(describe_hidden_columns(columns, &page))
        .map(|text| create_span(truncate_to_width(&text, pane_width), DIM).into());
    surface.render_footnote(footnotes.collect(), 3);

    let mut x = surface.area.x + LABEL_WIDTH as u16;
    for index in page.clone() {
        let width = (widths[index] + COLUMN_PADDING) as u16;
        let area = Rect { x, width, ..surface.area }.intersection(surface.area);
        surface.frame_layout.click_targets.push((area, ClickTarget::Row(surface.pane_name, index)));
        x += width;
    }
    let extent =
        ScrollExtent { position_count: columns.len(), scroll_offset: 0, page_size: page.len() };
    surface.frame_layout.scroll_extents.insert(surface.pane_name, extent);

    let cell_widths = once(LABEL_WIDTH).chain(page.clone().map(|index| widths[index] + 1));
    let table =
        TableLayout::new(cell_widths.map(|width| ColumnSpec::new("", Alignment::Left, width)));
    let render_row = |label: &str, build_cell: &dyn Fn(usize) -> TableCell| -> Line<'static> {
        table
            .render_row(once(TableCell::with_style(label, DIM)).chain(page.clone().map(build_cell)))
    };
    let selected_style = if surface.is_focused { SELECTED } else { BOLD };
    surface.render_line(render_row("role", &|index| {
        let (marker, style) =
            if index == selected_index { ('›', selected_style) } else { (' ', PLAIN) };
        let column = &columns[index];
        let text = format!("{marker}{}", format_role(column));
        TableCell::Text(text, get_role_style(column).patch(style))
    }));
    surface.render_line(render_row("column", &|index| {
        TableCell::Text(format!(" {}", columns[index].name), BOLD)
    }));
    surface.render_lines(preview.rows.iter().map(|row| {
        render_row("", &|index| {
            let style = if is_relevant(&columns[index]) { PLAIN } else { DIM };
            TableCell::Text(format!(" {}", row[index]), style)
        })
    }));
}

/// Describes the type of `column` and the evidence for its role.
fn describe_column(column: &ColumnPreview) -> String {
    let evidence = match column.evidence {
        RoleEvidence::None => String::new(),
        RoleEvidence::Guess => " Its use is a guess.".into(),
        evidence => format!(" Its use follows from {evidence}."),
    };
    let value_count = format_count(column.distinct_count, "distinct value");
    format!("{}: {}, {value_count}.{evidence}", column.name, column.column_type)
}

/// Counts the columns outside `page`, and lists the roles among them, guesses first.
fn describe_hidden_columns(columns: &[ColumnPreview], page: &Range<usize>) -> Option<String> {
    let (left, right) = (&columns[..page.start], &columns[page.end..]);
    let counts = [(left.len(), "← ", ""), (right.len(), "", " →")]
        .into_iter()
        .filter(|&(count, ..)| count > 0)
        .map(|(count, prefix, suffix)| format!("{prefix}{count} more{suffix}"))
        .join(", ");
    let roles = left
        .iter()
        .chain(right)
        .filter(|column| is_relevant(column))
        .sorted_by_key(|column| !column.is_guess)
        .map(|column| format!("{} ({})", format_role(column), column.name))
        .join(", ");
    (!counts.is_empty()).then(|| format!("{counts}  {roles}"))
}

pub fn select_column(state: &mut AppState, column_index: usize) {
    state.get_screen_state_mut::<DataScreen>().column_index = column_index;
    state.cursors.remove(VALUES_PANE.name);
}

/// Selects the adjacent column in `direction`, or the next relevant one if `skips_unused` is set.
pub fn move_column_cursor(state: &mut AppState, direction: isize, skips_unused: bool) {
    let Some(preview) = get_preview(state) else { return };
    let next_index = (1..)
        .map_while(|distance| {
            let index = get_column_index(state).checked_add_signed(direction * distance)?;
            Some((index, preview.columns.get(index)?))
        })
        .find(|(_, column)| !skips_unused || is_relevant(column));
    select_column(state, next_index.map_or(get_column_index(state), |(index, _)| index));
    state.focus_pane(COLUMNS_PANE.name);
}

fn choose_role(state: &mut AppState) {
    let Some(columns) = get_preview(state).map(|preview| &preview.columns) else { return };
    let Some(column) = columns.get(get_column_index(state)).cloned() else { return };
    let roles = once(None).chain(ColumnRole::VARIANTS.iter().copied().map(Some)).collect_vec();
    let labels = roles.iter().map(|&role| {
        let Some(role) = role else { return "none".to_owned() };
        let owner = columns.iter().find(|other| get_role(other) == Some(role));
        owner.map_or(role.to_string(), |owner| format!("{role:12} now {}", owner.name))
    });
    let (labels, old_role) = (labels.collect_vec(), get_role(&column));
    let cursor = roles.iter().position(|&role| role == old_role).unwrap_or(0);
    let description = format!("It holds {}.", column.examples.join(", "));
    let prompt = Prompt::new(format!("Role of {}", column.name), move |state, reply| {
        let new_role = roles[reply.choice_index?];
        // Choosing the same role confirms a guess, and `none` also removes the values' meanings.
        if new_role != old_role || column.is_guess || new_role.is_none() && has_meanings(&column) {
            push_edit(state, InputEdit::Role { column: column.name.clone(), old_role, new_role });
        }
        None
    });
    let prompt = prompt.with_description(description).with_prefix_matcher().with_choices(labels);
    state.prompt = Some(prompt.with_cursor(cursor));
}
