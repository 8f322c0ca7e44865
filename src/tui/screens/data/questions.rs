//! The open questions with their best guesses, and the answers that no other pane can change.

use itertools::Itertools;

use super::columns::select_column;
use super::state::{get_preview, get_request, push_edit};
use crate::tui::input_edits::{InputEdit, iter_effective_edits};
use crate::tui::state::{AppState, Pane, Prompt};
use crate::tui::theme::{ACCENT, BOLD, KEY_HINT, NOTE, PLAIN, SELECTED};
use crate::tui::widgets::{
    ClickTarget, ColumnSpec, PaneSurface, ScrollExtent, TableCell, TableLayout, measure_width,
    wrap_text,
};
use crate::util::table::Alignment;
use crate::util::text::{format_count, to_sentence_case, truncate_to_width};
use crate::util::{Choice, Question};

/// The options whose effect the Columns and Values panes display and change.
const COLUMN_OPTIONS: [&str; 4] = ["column", "no-role", "step", "value"];
/// The maximum number of additional lines for the text of the selected question.
pub const WRAPPED_LINE_COUNT: usize = 2;

pub static QUESTIONS_PANE: Pane = Pane {
    name: "Questions",
    caption: |state| {
        let open_count = get_preview(state).map_or(0, |preview| preview.questions.len());
        format_count(open_count, "open question")
    },
    render: render_questions,
    on_select: Some(select_question),
    on_enter: choose_answer,
    ..Pane::DEFAULT
};

pub struct QuestionRow<'a> {
    question: &'a Question,
    /// The user's answer, or the best guess if `is_open`.
    answer: &'a [Choice],
    is_open: bool,
}

pub fn list_questions(state: &AppState) -> Vec<QuestionRow<'_>> {
    let questions = get_preview(state).into_iter().flat_map(|preview| &preview.questions);
    let open_rows = questions.map(|question| QuestionRow {
        question,
        answer: &question.best_guess,
        is_open: true,
    });
    let answered_rows = iter_effective_edits(&get_request(state).edits).filter_map(|edit| {
        let InputEdit::Answer { question, choices } = edit else { return None };
        let is_about_columns =
            question.choices.iter().all(|choice| COLUMN_OPTIONS.contains(&choice.option));
        (!is_about_columns).then_some(QuestionRow { question, answer: choices, is_open: false })
    });
    open_rows.chain(answered_rows).unique_by(|row| &row.question.problem).collect()
}

/// Returns the problem of `question` with the file's name in place of its path, or without it if
/// only one table is read.
fn format_problem(state: &AppState, question: &Question) -> String {
    let Some(text) = question.problem.strip_prefix(&question.file) else {
        return question.problem.clone();
    };
    let is_first_table = get_preview(state).is_some_and(|preview| preview.file == question.file);
    match text.strip_prefix(": ") {
        Some(clause) if is_first_table => to_sentence_case(clause),
        _ => question.file.rsplit(['/', '\\']).next().unwrap_or_default().to_owned() + text,
    }
}

fn format_answer(row: &QuestionRow) -> String {
    match row.answer {
        [] => "? no guess".to_owned(),
        choices => {
            let marker = if row.is_open { '?' } else { '✓' };
            format!("{marker} {}", choices.iter().map(|choice| &choice.label).join("; "))
        }
    }
}

/// Renders one line per question, except that the text of the selected one wraps.
fn render_questions(state: &AppState, surface: &mut PaneSurface) {
    let rows = list_questions(state);
    let Some(last_index) = rows.len().checked_sub(1) else { return };
    let (cursor, width) = (surface.cursor.min(last_index), usize::from(surface.get_width()));
    let answers = rows.iter().map(format_answer).collect_vec();
    let answer_width = answers.iter().map(|answer| measure_width(answer)).max().unwrap_or(0);
    let answer_width = answer_width.min(width * 2 / 5);
    let problem_width = width.saturating_sub(answer_width + 4);
    let table = TableLayout::new(
        [1, problem_width + 1, answer_width]
            .map(|width| ColumnSpec::new("", Alignment::Left, width)),
    );
    let selected_problem = format_problem(state, rows[cursor].question);
    let selected_lines = wrap_text(&selected_problem, PLAIN, problem_width as u16);
    let page_size = surface.get_height().saturating_sub(WRAPPED_LINE_COUNT).max(1);
    let scroll_offset = surface.scroll_offset.clamp((cursor + 1).saturating_sub(page_size), cursor);
    let scroll_offset = scroll_offset.min(rows.len().saturating_sub(page_size));
    let extent = ScrollExtent { position_count: rows.len(), scroll_offset, page_size };
    surface.frame_layout.scroll_extents.insert(surface.pane_name, extent);
    for (row_index, row) in rows.iter().enumerate().skip(scroll_offset) {
        let is_selected = row_index == cursor;
        let mut lines = match is_selected {
            true => selected_lines.iter().map(ToString::to_string).collect_vec(),
            false => vec![format_problem(state, row.question)],
        };
        let overflow = lines.split_off(lines.len().min(WRAPPED_LINE_COUNT)).join(" ");
        lines.extend((!overflow.is_empty()).then_some(overflow));
        let mut answer_style = if row.is_open { NOTE } else { ACCENT };
        if is_selected && surface.is_focused {
            answer_style = answer_style.patch(SELECTED);
        }
        for (line_index, text) in lines.iter().enumerate() {
            let marker = if is_selected && line_index == 0 { "›" } else { "" };
            let mut cells = vec![
                TableCell::with_style(marker, KEY_HINT),
                TableCell::with_style(
                    truncate_to_width(text, problem_width),
                    if is_selected { BOLD } else { PLAIN },
                ),
            ];
            cells.extend(
                (line_index == 0).then(|| TableCell::with_style(&answers[row_index], answer_style)),
            );
            let area = surface.render_line(table.render_row(cells));
            let target = ClickTarget::Row(surface.pane_name, row_index);
            surface.frame_layout.click_targets.push((area, target));
        }
    }
}

/// Selects the question at `row_index`, and the column that it is about.
fn select_question(state: &mut AppState, row_index: usize) {
    state.cursors.insert(QUESTIONS_PANE.name, row_index);
    let name = list_questions(state).get(row_index).and_then(|row| row.question.column.as_ref());
    let column_index = get_preview(state)
        .and_then(|preview| preview.columns.iter().position(|column| Some(&column.name) == name));
    if let Some(column_index) = column_index {
        select_column(state, column_index);
    }
}

fn choose_answer(state: &mut AppState) {
    let rows = list_questions(state);
    let Some(row) = QUESTIONS_PANE.get_selected_row(state, &rows) else { return };
    let (question, description) = (row.question.clone(), format_problem(state, row.question));
    if question.choices.is_empty() {
        return state.show_error(question.remedy);
    }
    let labels = question.choices.iter().map(|choice| choice.label.clone()).collect_vec();
    let cursor = question.choices.iter().position(|choice| row.answer.contains(choice));
    let prompt = Prompt::new("Answer", move |state, reply| {
        push_edit(state, InputEdit::from_choice(&question, &question.choices[reply.choice_index?]));
        None
    });
    let prompt = prompt.with_description(description).with_choices(labels);
    state.prompt = Some(prompt.with_cursor(cursor.unwrap_or(0)));
}
