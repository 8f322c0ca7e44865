//! Handlers that load a dataset and open the preview if it is ambiguous.

use std::sync::Arc;

use itertools::Itertools;

use crate::io::samples::SAMPLE_DATASETS;
use crate::tui::jobs::{LoadDataJob, LoadedData};
use crate::tui::state::{AppState, InputDraft, Notice, Prompt, TextOverlay};
use crate::util::{Cause, Error};

pub fn prompt_for_dataset(state: &mut AppState) {
    let prompt = Prompt::new("Open", |state, reply| {
        let data_path = match reply.choice_index {
            Some(choice_index) => format!("sample:{}", SAMPLE_DATASETS[choice_index].name),
            None => reply.parse_path().to_string_lossy().into_owned(),
        };
        state.pending_load =
            Some(LoadDataJob { data_paths: vec![data_path], ..LoadDataJob::default() });
        None
    });
    let choices = SAMPLE_DATASETS
        .iter()
        .map(|sample| format!("sample:{}  {}", sample.name, sample.description));
    state.prompt = Some(
        prompt
            .with_description(
                "Choose a sample, or type the path of a table, a folder or a settings file.",
            )
            .with_matcher(match_sample_prefix)
            .with_choices(choices),
    );
}

/// Returns the indices of the sample `labels` that start with `text`. Fuzzy matching would prevent
/// opening a directory named `shop` or `data`.
fn match_sample_prefix(text: &str, labels: &[String]) -> Vec<usize> {
    let prefixes = [text.trim().to_owned(), format!("sample:{}", text.trim())];
    labels
        .iter()
        .positions(|label| prefixes.iter().any(|prefix| label.starts_with(prefix)))
        .collect()
}

/// Handles the result of `pending_load`, if available: resets the state on success, opens the
/// preview if other options could fix the error, and otherwise reports it.
pub fn apply_load_result(state: &mut AppState) {
    let Some(request) = state.pending_load.clone() else { return };
    if let Some(data) = state.results.get_shared_output(&request) {
        return replace_data(state, data);
    }
    let Some(Err(error)) = state.results.get(&request).map(|result| result.map_err(Error::clone))
    else {
        return;
    };
    // Clear the cached error, so that the same file is reloaded after it has been fixed.
    (state.pending_load, state.results) = (None, Default::default());
    if state.input_draft.as_ref().is_some_and(|draft| draft.request == request)
        && matches!(error, Error::Ambiguous(_))
    {
        state.show_notice("There are open questions. Enter accepts the guesses.");
    } else if matches!(error, Error::Ambiguous(_))
        || request.edits.is_empty() && is_invalid_data(&error)
    {
        state.input_draft = Some(InputDraft { request, load_error: Some(error) });
        state.show_draft_screen();
    } else {
        report_load_error(state, error);
    }
}

/// Returns whether `error` is about the contents of a table, such as one whose rows are all skipped.
fn is_invalid_data(error: &Error) -> bool {
    matches!(error, Error::Data(error) if matches!(error.diagnostic().cause, Cause::InvalidData { .. }))
}

fn replace_data(state: &mut AppState, data: Arc<LoadedData>) {
    let new_state = AppState::new(state.screens, state.capabilities, Some(data));
    let previous_state = std::mem::replace(state, new_state);
    (state.terminal_size, state.body_area) =
        (previous_state.terminal_size, previous_state.body_area);
    let notice = state.data.format_load_notice().map(Notice::Info);
    state.notice = notice.clone();
    state.screens.iter().for_each(|screen| (screen.initialize)(state));
    let is_reload = previous_state.input_draft.as_ref().is_some_and(|draft| {
        draft.load_error.is_none() && draft.request.data_paths == state.data.request.data_paths
    });
    if is_reload {
        state.screens.iter().for_each(|screen| (screen.restore)(state, &previous_state));
        state.show_screen_at(previous_state.screen_index);
        state.notice = notice;
    }
}

pub fn report_load_error(state: &mut AppState, error: Error) {
    if state.has_data || state.input_draft.is_some() {
        let paragraphs = vec![error.to_string()];
        state.overlay = Some(TextOverlay::Text { title: "Not opened".into(), paragraphs });
    } else {
        state.fatal_error = Some(error);
    }
}
