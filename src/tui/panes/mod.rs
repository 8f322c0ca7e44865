//! Panes and pane components shared by several screens.

pub mod evaluation;
pub mod explanation;
pub mod list;
pub mod matrix;
pub mod picker;

use ratatui::widgets::{Clear, Widget};

use super::jobs::QueryResponse;
use super::state::{AppState, LIST_PANE_NAME};
use super::theme::NOTE;
use super::widgets::{PaneSurface, build_progress_line, create_span};
use crate::evaluation::GridScores;

/// Calls `render` with the current response. While it is pending, renders the stale response dimmed,
/// below a progress line.
pub fn render_with_response(
    state: &AppState,
    surface: &mut PaneSurface,
    render: impl FnOnce(&QueryResponse, &mut PaneSurface),
) {
    if let Some(response) = state.get_response() {
        return render(response, surface);
    }
    let error = match state.build_query() {
        Some(query) => state.results.get(&query).and_then(Result::err),
        None => state.results.get(&state.create_initial_customer_job()).and_then(Result::err),
    };
    match (error, &state.last_response) {
        (None, Some(stale_response)) => {
            let mut line =
                build_progress_line(state.worker_progress.interactive.unwrap_or_default(), 8);
            line.spans.insert(0, create_span("Out of date. ", NOTE));
            let area = surface.area;
            render(stale_response, surface);
            surface.dim_area(area);
            surface.area = area;
            Clear.render(surface.take_rows(1), surface.buffer);
            surface.area = area;
            surface.render_line(line);
        }
        // The list pane displays the error, so the other panes omit it.
        (Some(_), _)
            if surface.pane_name != LIST_PANE_NAME && state.is_pane_visible(LIST_PANE_NAME) => {}
        (error, _) => _ = surface.unwrap_or_render_status::<()>(error.map(Err)),
    }
}

/// Like [`render_with_response`], but accepts a preview response, so that a pane without a list
/// renders before the generator is fitted.
pub fn render_with_preview(
    state: &AppState,
    surface: &mut PaneSurface,
    render: impl FnOnce(&QueryResponse, &mut PaneSurface),
) {
    match state.get_response_or_preview() {
        Some(response) => render(response, surface),
        None => render_with_response(state, surface, render),
    }
}

/// Returns whether the evaluation was long enough for its timings to be compared; below about 0.1 s,
/// noise can exceed the differences. Uses the comparison count rather than elapsed time, so that the
/// result is deterministic.
pub fn has_reliable_timing(scores: &GridScores) -> bool {
    const MIN_COMPARISON_COUNT: u64 = 10_000_000;
    scores.rows.iter().any(|row| row.cost.compared >= MIN_COMPARISON_COUNT)
}
