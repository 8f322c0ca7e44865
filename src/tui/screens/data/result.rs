//! The result of a load: what is kept, and the rows that each rule skips.

use itertools::Itertools;
use ratatui::text::Line;
use strum::{EnumMessage, VariantArray};

use super::state::{
    DataScreen, InputPreview, LoadSummary, get_current_preview, get_preview,
    get_preview_or_render_status, push_edit,
};
use crate::config::InputRule;
use crate::data::Step;
use crate::tui::formatting::format_error;
use crate::tui::input_edits::InputEdit;
use crate::tui::state::{AppState, Pane};
use crate::tui::theme::{BOLD, DIM, NEGATIVE, NOTE, PLAIN};
use crate::tui::widgets::{
    ColumnSpec, PaneSurface, TableCell, TableLayout, create_span, pack_into_lines, wrap_text,
};
use crate::util::Error;
use crate::util::text::{format_count, format_integer, format_sentence};

pub static RESULT_PANE: Pane = Pane {
    name: "Result",
    title: |state| match get_current_preview(state) {
        None if get_preview(state).is_some() => "Result: updating…".into(),
        _ => String::new(),
    },
    caption: |state| {
        let summary = get_preview(state).and_then(|preview| preview.result.as_ref().ok());
        match summary.map_or(0, |summary| summary.report.notes.len()) {
            0 => String::new(),
            note_count => format!("{} in Files", format_count(note_count, "note")),
        }
    },
    render: render_result,
    cursor: Some(get_rule_cursor),
    on_select: Some(select_rule),
    on_enter: toggle_rule,
    ..Pane::DEFAULT
};

struct RuleRow {
    name: String,
    /// `None` for a skip reason that cannot be disabled, such as a malformed row.
    rule: Option<InputRule>,
    is_enabled: bool,
    skipped_count: usize,
}

/// Lists all rules and the other skip reasons. Those that skip rows or are disabled come first.
fn list_rules(preview: &InputPreview) -> Vec<RuleRow> {
    let create_row = |&rule: &InputRule| RuleRow {
        name: rule.to_string().replace('-', " "),
        rule: Some(rule),
        is_enabled: !preview.disabled_rules.contains(&rule),
        skipped_count: 0,
    };
    let mut rows = InputRule::VARIANTS.iter().map(create_row).collect_vec();
    for (name, skipped_count) in
        preview.result.iter().flat_map(|summary| &summary.skipped_counts).cloned()
    {
        // A rule that skips rows has the name of its skip reason.
        match rows.iter_mut().find(|row| row.name == name) {
            Some(row) => row.skipped_count = skipped_count,
            None => rows.push(RuleRow { name, rule: None, is_enabled: true, skipped_count }),
        }
    }
    rows.sort_by_key(|row| row.is_enabled && row.skipped_count == 0);
    rows
}

fn get_rule_cursor(state: &AppState) -> usize {
    let selected_rule = state.get_screen_state::<DataScreen>().selected_rule;
    let row_index = get_preview(state).zip(selected_rule).and_then(|(preview, rule)| {
        list_rules(preview).iter().position(|row| row.rule == Some(rule))
    });
    row_index.unwrap_or(state.get_cursor(RESULT_PANE.name))
}

fn select_rule(state: &mut AppState, row_index: usize) {
    let rule = get_preview(state).and_then(|preview| list_rules(preview).get(row_index)?.rule);
    state.get_screen_state_mut::<DataScreen>().selected_rule = rule;
    state.cursors.insert(RESULT_PANE.name, row_index);
}

fn toggle_rule(state: &mut AppState) {
    let rows = get_preview(state).map_or_default(list_rules);
    let Some(row) = RESULT_PANE.get_selected_row(state, &rows) else { return };
    let Some(rule) = row.rule else {
        return state.show_error(format!("`{}` is not a rule that can be turned off.", row.name));
    };
    // While the preview is pending, only the edits have the rule's current state.
    let edits = state.input_draft.iter().flat_map(|draft| &draft.request.edits);
    let edited_state = edits.rev().find_map(|edit| match *edit {
        InputEdit::Rule { rule: other_rule, is_enabled } if other_rule == rule => Some(is_enabled),
        _ => None,
    });
    state.get_screen_state_mut::<DataScreen>().selected_rule = Some(rule);
    push_edit(state, InputEdit::Rule { rule, is_enabled: !edited_state.unwrap_or(row.is_enabled) });
}

/// Builds the lines of the kept rows and of their customers, products and time span.
fn build_summary_lines(summary: &LoadSummary, width: u16) -> Vec<Line<'static>> {
    let LoadSummary { report, overview, .. } = summary;
    let mut kept_counts = Step::ALL
        .into_iter()
        .rev()
        .map(|step| (step, overview.step_event_counts[step as usize]))
        .filter(|&(step, count)| count > 0 || step == Step::Purchase)
        .map(|(step, count)| format_count(count, &step.to_string()))
        .collect_vec();
    kept_counts[0].insert_str(0, &format!("From {}: ", format_count(report.count_rows(), "row")));
    let search_count = report.count_search_rows();
    kept_counts.extend((search_count > 0).then(|| format_count(search_count, "search")));
    let span = overview.time_range.map_or("no times".into(), |(start, end)| {
        format!(
            "{} to {}",
            start.format_with_pattern("%-d %b %Y"),
            end.format_with_pattern("%-d %b %Y")
        )
    });
    let extent = vec![
        format_count(overview.customer_count, "customer"),
        format_count(overview.product_count, "product"),
        span,
    ];
    let pack_phrases = |(phrases, style): (Vec<String>, _)| {
        let items = phrases.iter().enumerate().map(|(index, phrase)| {
            let separator = if index + 1 < phrases.len() { "," } else { "" };
            vec![create_span(format!("{phrase}{separator}"), style)]
        });
        pack_into_lines(items, 1, width)
    };
    [(kept_counts, BOLD), (extent, PLAIN)].into_iter().flat_map(pack_phrases).collect()
}

fn render_result(state: &AppState, surface: &mut PaneSurface) {
    let (pane_area, width) = (surface.area, surface.get_width());
    let Some(preview) = get_preview_or_render_status(state, surface) else { return };
    let mut lines = match &preview.result {
        Ok(summary) => build_summary_lines(summary, width),
        Err(Error::Ambiguous(_)) => {
            wrap_text("No result until the questions are answered.", NEGATIVE, width)
        }
        Err(error) => {
            let message = format_error(error);
            let message = message.strip_prefix(&format!("{}: ", preview.file)).unwrap_or(&message);
            wrap_text(&format!("No result: {message}"), NEGATIVE, width)
        }
    };
    // Keep the header and one row of the rules visible.
    lines.truncate(surface.get_height().saturating_sub(2).max(1));
    surface.render_lines(lines);

    let rows = list_rules(preview);
    let selected_rule = RESULT_PANE.get_selected_row(state, &rows).and_then(|row| row.rule);
    if surface.is_focused {
        let help_text = selected_rule.and_then(|rule| rule.get_documentation());
        let mut help_lines = wrap_text(&help_text.map_or_default(format_sentence), DIM, width);
        help_lines.resize(2, Default::default());
        surface.render_footnote(help_lines, 3);
    }
    let max_count = rows.iter().map(|row| row.skipped_count).max().unwrap_or(0);
    let table = TableLayout::new([
        ColumnSpec::new_text("", 3, 3),
        ColumnSpec::from_texts("rule", 13, rows.iter().map(|row| &row.name)),
        ColumnSpec::new_number("skipped", format_integer(max_count).len()),
    ]);
    surface.render_table(table, rows.len(), |row_index| {
        let RuleRow { ref name, rule, is_enabled, skipped_count } = rows[row_index];
        let (switch, style) = match rule {
            None => ("", PLAIN),
            Some(_) if !is_enabled => ("off", NOTE),
            Some(_) => ("on", if skipped_count == 0 { DIM } else { PLAIN }),
        };
        let count = if skipped_count == 0 { String::new() } else { format_integer(skipped_count) };
        [switch, name, &count].map(|text| TableCell::with_style(text, style)).into()
    });
    if get_current_preview(state).is_none() {
        surface.dim_area(pane_area);
    }
}
