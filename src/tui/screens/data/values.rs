//! The values of status-like columns, with their row counts and meanings.

use itertools::Itertools;
use strum::VariantArray;

use super::state::{
    get_column_index, get_preview, get_preview_or_render_status, get_role, has_meanings, push_edit,
};
use crate::config::{ColumnRole, StepValueKind, ValueMapping, ValueMeaning};
use crate::io::preview::{ColumnPreview, ValuePreview};
use crate::tui::input_edits::InputEdit;
use crate::tui::state::{AppState, Pane, Prompt};
use crate::tui::theme::{ACCENT, DIM, NOTE, PLAIN};
use crate::tui::widgets::{ColumnSpec, PaneSurface, TableCell, TableLayout};
use crate::util::Question;
use crate::util::text::{format_count, format_integer};

pub static VALUES_PANE: Pane =
    Pane { name: "Values", render: render_values, on_enter: choose_meaning, ..Pane::DEFAULT };

/// Returns whether `column` has no role, or one whose values say what happened to a purchase.
fn accepts_meanings(column: &ColumnPreview) -> bool {
    use ColumnRole::{Cancelled, Payment, Returned, Status, Step};
    matches!(get_role(column), None | Some(Step | Status | Payment | Cancelled | Returned))
}

/// Lists the values of the selected column, then those of the other status-like columns.
fn list_values(state: &AppState) -> Vec<(&ColumnPreview, &ValuePreview)> {
    let selected_index = get_column_index(state);
    let columns = get_preview(state).into_iter().flat_map(|preview| &preview.columns).enumerate();
    columns
        .filter(|&(index, column)| {
            has_meanings(column)
                || accepts_meanings(column) && (index == selected_index || column.is_guess)
        })
        .sorted_by_key(|&(index, _)| index != selected_index)
        .flat_map(|(_, column)| column.values.iter().map(move |value| (column, value)))
        .collect()
}

fn format_value(value: &ValuePreview) -> &str {
    if value.value.is_empty() { "(empty)" } else { &value.value }
}

fn format_meaning(column: &ColumnPreview, value: &ValuePreview) -> String {
    let marker = if column.is_guess { "? " } else { "" };
    format!("{marker}{}", value.meaning.as_deref().unwrap_or("no effect"))
}

fn render_values(state: &AppState, surface: &mut PaneSurface) {
    if get_preview_or_render_status(state, surface).is_none() {
        return;
    }
    let rows = list_values(state);
    let Some(max_count) = rows.iter().map(|(_, value)| value.row_count).max() else {
        surface.render_paragraph("No column is a status, flag or step.", DIM);
        return surface.render_paragraph("Select a column to list its values.", DIM);
    };
    let meanings = rows.iter().map(|(column, value)| format_meaning(column, value)).collect_vec();
    let table = TableLayout::new([
        ColumnSpec::from_texts("column", 6, rows.iter().map(|(column, _)| &column.name)),
        ColumnSpec::from_texts("value", 14, rows.iter().map(|(_, value)| format_value(value))),
        ColumnSpec::new_number("rows", format_integer(max_count).len()),
        ColumnSpec::from_texts("means", 11, &meanings),
    ]);
    surface.render_table(table, rows.len(), |row_index| {
        let (column, value) = rows[row_index];
        let meaning_style = match value.meaning {
            _ if column.is_guess => NOTE,
            Some(_) => ACCENT,
            None => DIM,
        };
        vec![
            TableCell::with_style(&column.name, DIM),
            TableCell::with_style(format_value(value), PLAIN),
            format_integer(value.row_count).into(),
            TableCell::with_style(&meanings[row_index], meaning_style),
        ]
    });
}

/// Lists each meaning that `value` of `column` can have, with the edit that assigns it.
fn list_meaning_edits(
    column: &ColumnPreview,
    value: &str,
    questions: &[Question],
) -> Vec<(String, InputEdit)> {
    if get_role(column) == Some(ColumnRole::Step) {
        let steps = StepValueKind::VARIANTS.iter();
        return steps
            .map(|&step| (step.to_string(), InputEdit::Step { value: value.into(), step }))
            .collect();
    }
    let create_edit = |&meaning: &ValueMeaning| {
        let mapping = ValueMapping { column: column.name.clone(), value: value.into(), meaning };
        (meaning.to_string(), InputEdit::from_mapping(mapping, questions))
    };
    ValueMeaning::VARIANTS.iter().map(create_edit).collect()
}

fn choose_meaning(state: &mut AppState) {
    let rows = list_values(state);
    let Some(&(column, value)) = VALUES_PANE.get_selected_row(state, &rows) else { return };
    let questions = get_preview(state).map_or(&[][..], |preview| &preview.questions);
    let (labels, edits): (Vec<_>, Vec<_>) =
        list_meaning_edits(column, &value.value, questions).into_iter().unzip();
    let cursor = labels.iter().position(|label| Some(label) == value.meaning.as_ref());
    let description =
        format!("It is in {} of {}.", format_count(value.row_count, "row"), column.name);
    let prompt = Prompt::new(format!("Meaning of {}", format_value(value)), move |state, reply| {
        push_edit(state, edits[reply.choice_index?].clone());
        None
    });
    let prompt = prompt.with_description(description).with_prefix_matcher().with_choices(labels);
    state.prompt = Some(prompt.with_cursor(cursor.unwrap_or(0)));
}
