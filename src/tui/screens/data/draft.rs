//! Key handlers that accept, save, undo and discard the draft.

use super::questions::QUESTIONS_PANE;
use super::state::get_current_preview;
use crate::api;
use crate::tui::actions::export::prompt_for_settings_path;
use crate::tui::actions::open::report_load_error;
use crate::tui::input_edits::InputEdit;
use crate::tui::jobs::LoadDataJob;
use crate::tui::scheduling::Job;
use crate::tui::state::{AppState, TextOverlay};
use crate::util::Error;

/// Returns the draft's request with the displayed guesses as answers. If the preview has no result,
/// reports the reason and returns `None`.
fn build_accepted_request(state: &mut AppState) -> Option<LoadDataJob> {
    let mut request = state.input_draft.as_ref()?.request.clone();
    // The guesses of a pending preview have not been seen, so they remain open questions.
    let Some(preview) = get_current_preview(state) else { return Some(request) };
    match &preview.result {
        Ok(_) => {
            request.edits.extend(preview.questions.iter().map(|question| InputEdit::Answer {
                question: Box::new(question.clone()),
                choices: question.best_guess.clone(),
            }));
            return Some(request);
        }
        Err(Error::Ambiguous(_)) => {
            state.focus_pane(QUESTIONS_PANE.name);
            state.show_error("A question has no guess. Select it, and press Space to answer it.");
        }
        Err(error) => {
            let paragraphs = vec![error.to_string()];
            state.overlay = Some(TextOverlay::Text { title: "No result".into(), paragraphs });
        }
    }
    None
}

pub fn accept_draft(state: &mut AppState) {
    state.pending_load = build_accepted_request(state);
}

pub fn save_draft(state: &mut AppState) {
    let Some(request) = build_accepted_request(state) else { return };
    let description = "The data's files and how they are read, with the guesses as shown.";
    prompt_for_settings_path(state, description, move |path, task| {
        request.run(task)?.shop.save_settings(&api::Options::new(), path)
    });
}

pub fn undo_edit(state: &mut AppState) {
    let Some(draft) = &mut state.input_draft else { return };
    if draft.request.edits.pop().is_none() {
        return state.show_error("There is no change to undo.");
    }
    if draft.load_error.is_none() && draft.request.edits == state.data.request.edits {
        state.input_draft = None;
    }
}

/// Returns to the loaded data. Without any, discards the edits or, if there are none, exits with
/// the error that opened the preview.
pub fn discard_draft(state: &mut AppState) {
    let Some(draft) = &mut state.input_draft else { return };
    if state.is_zoomed {
        state.is_zoomed = false;
    } else if state.has_data {
        state.input_draft = None;
    } else if !draft.request.edits.is_empty() {
        draft.request.edits.clear();
        state.show_notice("The changes are discarded. Esc again quits.");
    } else {
        close_with_load_error(state);
    }
}

/// Closes the draft, and reports the error that opened it.
pub fn close_with_load_error(state: &mut AppState) {
    if let Some(error) = state.input_draft.take().and_then(|draft| draft.load_error) {
        report_load_error(state, error);
    }
}
