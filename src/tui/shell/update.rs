//! State transitions for input events and job results. They never block, perform I/O or render.

use crossterm::event::KeyCode::{Backspace, Char, Enter, Esc, Tab};
use crossterm::event::{
    Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers, MouseButton, MouseEvent, MouseEventKind,
};

use super::keymap::{find_binding, find_screen_index, find_scroll_binding};
use super::workers::AppMessage;
use crate::config::SplitMode;
use crate::tui::actions::export::confirm_overwrite;
use crate::tui::actions::open::apply_load_result;
use crate::tui::jobs::{FitStatus, SubjectSpec};
use crate::tui::panes::list::ListDiff;
use crate::tui::scheduling::JobQueues;
use crate::tui::state::prompt::{
    CHOICES_PANE_NAME, accept_prompt_choice, handle_prompt_key, handle_prompt_paste,
};
use crate::tui::state::{
    AppState, Effect, KeyChord, LIST_PANE_NAME, OVERLAY_PANE_NAME, TerminalReleaseReason,
    TextOverlay,
};
use crate::tui::widgets::ClickTarget;
use crate::util::Error;

const ROWS_PER_SCROLL_STEP: isize = 3;

pub fn update_state(state: &mut AppState, message: AppMessage) -> Option<Effect> {
    let mut effect = None;
    match message {
        AppMessage::Terminal(Event::Key(event)) => {
            effect = normalize_key_event(event, state.prompt.is_some())
                .into_iter()
                .find_map(|key| handle_key(state, key))
        }
        AppMessage::Terminal(Event::Mouse(mouse)) => effect = handle_mouse(state, mouse),
        AppMessage::Terminal(Event::Paste(text)) => handle_prompt_paste(state, &text),
        AppMessage::Terminal(_) | AppMessage::JobFinished(_, Err(Error::Cancelled)) => {}
        AppMessage::JobFinished(job, result) => {
            let queues = collect_requested_jobs(state);
            state.results.insert(job, result, &queues);
        }
        AppMessage::FileExists(job) => confirm_overwrite(state, job),
        AppMessage::WriteFinished(Ok(status_message)) => state.show_notice(status_message),
        AppMessage::WriteFinished(Err(error)) => {
            state.overlay = Some(TextOverlay::Text {
                title: "Not written".into(),
                paragraphs: vec![error.to_string()],
            })
        }
        #[cfg(unix)]
        AppMessage::Signal(signal_effect) => effect = Some(signal_effect),
        AppMessage::Fatal(error) => state.fatal_error = Some(error),
    }
    apply_job_results(state);
    effect
}

fn handle_key(state: &mut AppState, event: KeyEvent) -> Option<Effect> {
    let key = KeyChord::from(event);
    state.notice = None;
    match key {
        KeyChord::Control('c') => return Some(Effect::Quit),
        KeyChord::Control('z') => {
            return cfg!(unix).then_some(Effect::ReleaseTerminal(TerminalReleaseReason::Suspend));
        }
        _ if state.prompt.is_some() => return handle_prompt_key(state, event),
        _ if state.overlay.is_some() => match find_scroll_binding(key) {
            Some(binding) => return (binding.action)(state),
            None => close_overlay(state),
        },
        _ => match find_screen_index(key) {
            Some(screen_index) if state.is_ready() => state.show_screen_at(screen_index),
            Some(_) if state.is_draft_visible() => {
                state.show_notice("First accept with Enter, or discard with Esc.")
            }
            _ => return find_binding(state, key).and_then(|binding| (binding.action)(state)),
        },
    }
    None
}

fn close_overlay(state: &mut AppState) {
    state.overlay = None;
    state.cursors.remove(OVERLAY_PANE_NAME);
}

fn handle_mouse(state: &mut AppState, mouse: MouseEvent) -> Option<Effect> {
    let target = state.frame_layout.find_click_target(mouse.column, mouse.row);
    let row_delta = match mouse.kind {
        MouseEventKind::Down(MouseButton::Left) => 0,
        MouseEventKind::ScrollUp => -ROWS_PER_SCROLL_STEP,
        MouseEventKind::ScrollDown => ROWS_PER_SCROLL_STEP,
        _ => return None,
    };
    if state.prompt.is_some() || state.overlay.is_some() {
        return match (row_delta, target) {
            (0, Some(ClickTarget::Row(CHOICES_PANE_NAME, row_index))) => {
                accept_prompt_choice(state, row_index)
            }
            (0, _) => {
                close_overlay(state);
                None
            }
            _ => handle_key(state, if row_delta < 0 { KeyCode::Up } else { KeyCode::Down }.into()),
        };
    }
    match (target?, row_delta) {
        (ClickTarget::Key(key), 0) => return handle_key(state, key.into()),
        (ClickTarget::Key(_), _) => {}
        (ClickTarget::Row(pane_name, row_index), 0) => {
            let pane = state.get_focused_pane()?;
            if pane.name == pane_name && pane.get_cursor(state) == row_index {
                // Enter would accept the whole draft.
                let key = if state.is_draft_visible() { Char(' ') } else { Enter };
                return handle_key(state, key.into());
            }
            state.focus_pane(pane_name);
            state.get_focused_pane()?.select_row(state, row_index);
        }
        (ClickTarget::Pane(pane_name) | ClickTarget::Row(pane_name, _), _) => {
            state.focus_pane(pane_name);
            if row_delta != 0 {
                state.move_cursor(row_delta);
            }
        }
    }
    None
}

/// Applies the available job results to `state`, whether newly completed or cached.
fn apply_job_results(state: &mut AppState) {
    apply_load_result(state);
    if state.is_draft_visible() {
        (state.get_active_screen().apply_results)(state);
    }
    if !state.is_ready() {
        return;
    }
    state.screens.iter().for_each(|screen| (screen.apply_results)(state));
    if state.subject_spec.is_none() {
        state.subject_spec = state
            .results
            .get_shared_output(&state.create_initial_customer_job())
            .map(|customer| SubjectSpec::from_customer(*customer));
    }

    let Some(response) =
        state.build_query().and_then(|query| state.results.get_shared_output(&query))
    else {
        return;
    };
    let Some(last_response) = state.last_response.replace(response.clone()) else { return };
    if last_response.query.subject_spec.customer != response.query.subject_spec.customer {
        state.previous_response = None;
    } else if !last_response.query.has_same_list(&response.query) {
        // In compact mode the list pane omits the rank change summary, so display it in the footer.

        if state.is_compact() && state.notice.is_none() && state.is_pane_visible(LIST_PANE_NAME) {
            state.show_notice(ListDiff::new(&last_response, &response).format_summary());
        }
        state.previous_response = Some(last_response);
    }
}

/// Returns the jobs required by the current query, the screens and the visible panes.
pub fn collect_requested_jobs(state: &AppState) -> JobQueues {
    let mut queues = JobQueues::default();
    if let Some(load_job) = &state.pending_load {
        queues.push_interactive_job(load_job.clone());
    } else if state.input_draft.is_some() {
        (state.get_active_screen().enqueue_jobs)(state, &mut queues);
    } else if state.has_data {
        match state.build_query() {
            Some(query) => {
                if query.split_handle.get_fit_status(&query.config, &state.results)
                    != FitStatus::Done
                {
                    queues.push_interactive_job(query.to_preview(&state.results));
                }
                query.enqueue_jobs(&state.results, &mut queues);
            }
            None => queues.push_interactive_job(state.create_initial_customer_job()),
        }
        state.screens.iter().for_each(|screen| (screen.enqueue_jobs)(state, &mut queues));
        if state.settings.mode == SplitMode::Serving {
            queues.push_background_job(0, state.get_back_test_split().create_cutoff_job());
        }
        let panes = state.list_visible_panes().into_iter().map(|visible_pane| visible_pane.pane);
        let prompt_pane = state.prompt.as_ref().and_then(|prompt| prompt.pane);
        prompt_pane
            .into_iter()
            .chain(panes)
            .for_each(|pane| (pane.enqueue_jobs)(state, &mut queues));
    }
    queues
}

const CONTROL: KeyModifiers = KeyModifiers::CONTROL;
const ALT: KeyModifiers = KeyModifiers::ALT;

/// Converts a terminal-specific `event` to zero or more canonical key events. Removes Shift, which
/// the key code already reflects.
pub fn normalize_key_event(event: KeyEvent, is_prompt_open: bool) -> Vec<KeyEvent> {
    let modifiers = event.modifiers - KeyModifiers::SHIFT;
    match event.code {
        // Windows also reports key releases.
        _ if event.kind == KeyEventKind::Release => Vec::new(),
        // Windows reports AltGr as Ctrl+Alt. Many keyboard layouts require it for `@`, `[` and `{`.
        Char(c) if modifiers == CONTROL | ALT && !c.is_ascii_alphabetic() => vec![Char(c).into()],
        // tui-input binds word-wise editing to Meta, which few terminals send, so map Alt to Meta.
        code @ (Char('b' | 'f') | Backspace) if is_prompt_open && modifiers == ALT => {
            vec![KeyEvent::new(code, KeyModifiers::META)]
        }
        // Esc followed immediately by a key, as over ssh or in tmux, is decoded as Alt plus that
        // key.
        code @ (Char(_) | Enter | Tab | Backspace) if modifiers.contains(ALT) => {
            [vec![Esc.into()], normalize_key_event(KeyEvent::new(code, modifiers - ALT), false)]
                .concat()
        }
        Char(c) if modifiers == CONTROL => vec![match c.to_ascii_lowercase() {
            // Some terminals send Ctrl-H for Backspace and Ctrl-J for Enter.
            'h' => Backspace.into(),
            'j' => Enter.into(),
            c => KeyEvent::new(Char(c), CONTROL),
        }],
        code => vec![KeyEvent::new(code, modifiers)],
    }
}
