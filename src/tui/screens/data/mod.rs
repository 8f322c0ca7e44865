//! The Data screen: an editable preview of the event table, the input files, dataset statistics and
//! the back-test cutoff.

mod columns;
mod cutoff;
mod draft;
mod files;
mod overview;
mod questions;
mod result;
mod state;
mod values;

use itertools::Itertools;
use ratatui::layout::Rect;

use self::columns::{COLUMNS_PANE, is_relevant, move_column_cursor};
use self::cutoff::{move_cutoff, prompt_for_cutoff};
use self::draft::{accept_draft, close_with_load_error, discard_draft, save_draft, undo_edit};
use self::files::FILES_PANE;
use self::overview::{FUNNEL_PANE, SEARCHES_PANE, TIMELINE_PANE};
use self::questions::{QUESTIONS_PANE, WRAPPED_LINE_COUNT, list_questions};
use self::result::RESULT_PANE;
pub use self::state::DataScreen;
use self::state::{create_preview_job, get_preview};
use self::values::VALUES_PANE;
use crate::tui::scheduling::JobQueues;
use crate::tui::state::{AppState, KeyBinding, Pane, PaneSlot, Screen, create_slot, key};
use crate::tui::widgets::{split_columns, split_rows, split_top_rows};
use crate::util::Error;

const CHANGE_SELECTION: KeyBinding =
    key!("Space U", "Change the selected role, meaning, answer or rule", "change", |state| {
        state.activate_selection()
    });
const PREVIOUS_COLUMN: KeyBinding =
    key!("Left h", "Previous / next column", |state| move_column_cursor(state, -1, false));
const NEXT_COLUMN: KeyBinding = key!("Right l", "", |state| move_column_cursor(state, 1, false));
const PREVIOUS_USED_COLUMN: KeyBinding =
    key!("<", "Previous / next column with a role or in doubt", |state| {
        move_column_cursor(state, -1, true)
    });
const NEXT_USED_COLUMN: KeyBinding = key!(">", "", |state| move_column_cursor(state, 1, true));

impl Screen for DataScreen {
    const TITLE: &str = "Data";
    const DESCRIPTION: &str = "Data: how the files are read, and where the cut is";
    const KEY_BINDINGS: &[KeyBinding] = &[
        CHANGE_SELECTION,
        PREVIOUS_COLUMN,
        NEXT_COLUMN,
        PREVIOUS_USED_COLUMN,
        NEXT_USED_COLUMN,
        key!("(", "Move the cut earlier / later", "earlier cut", |state| move_cutoff(state, -1)),
        key!(")", "", "later", |state| move_cutoff(state, 1)),
    ];
    const DRAFT_BINDINGS: &[KeyBinding] = &[
        key!("Enter", "Accept the changes and the guesses", "accept", |state| accept_draft(state)),
        CHANGE_SELECTION,
        PREVIOUS_COLUMN,
        NEXT_COLUMN,
        PREVIOUS_USED_COLUMN,
        NEXT_USED_COLUMN,
        key!("u Backspace", "Undo the last change", |state| undo_edit(state)),
        key!("W", "Write the changes and the guesses to a file", "save", |state| save_draft(state)),
        key!("Esc", "Discard the changes, or leave the preview", |state| discard_draft(state)),
    ];
    const GLOBAL_BINDINGS: &[KeyBinding] =
        &[key!("C", "Type the cut", |state| prompt_for_cutoff(state))];

    fn compute_layout(state: &AppState, area: Rect) -> Vec<PaneSlot> {
        let is_wide = area.width >= 120 && area.height >= 28;
        match state.input_draft {
            Some(_) => compute_draft_layout(state, area, is_wide),
            None => compute_loaded_layout(state, area, is_wide),
        }
    }

    fn initialize(state: &mut AppState) {
        state.focus_pane(COLUMNS_PANE.name);
    }

    fn restore(state: &mut AppState, previous_state: &AppState) {
        let previous_screen = previous_state.get_screen_state::<Self>().clone();
        *state.get_screen_state_mut::<Self>() = previous_screen;
    }

    fn enqueue_jobs(state: &AppState, queues: &mut JobQueues) {
        if state.get_active_screen().title == Self::TITLE {
            queues.push_background_job(0, create_preview_job(state));
        }
    }

    fn apply_results(state: &mut AppState) {
        if state.get_active_screen().title != Self::TITLE {
            return;
        }
        let job = create_preview_job(state);
        let Some(result) = state.results.get(&job) else { return };
        let is_first_preview = get_preview(state).is_none();
        let has_questions = (state.input_draft.as_ref())
            .is_some_and(|draft| matches!(draft.load_error, Some(Error::Ambiguous(_))));
        let is_editable = result.is_ok_and(|preview| has_questions || !preview.rows.is_empty());
        if is_first_preview && !is_editable && state.input_draft.is_some() {
            return close_with_load_error(state);
        }
        let Some(preview) = state.results.get_shared_output(&job) else { return };
        let screen = state.get_screen_state_mut::<Self>();
        if is_first_preview {
            let first_guess = preview.columns.iter().position(|column| column.is_guess);
            screen.column_index =
                first_guess.or(preview.columns.iter().position(is_relevant)).unwrap_or(0);
        }
        screen.preview = Some(preview);
    }
}

/// Lays out the editable panes alone, since the overview describes only the loaded data.
fn compute_draft_layout(state: &AppState, area: Rect, is_wide: bool) -> Vec<PaneSlot> {
    let border_height = if state.is_compact() { 1 } else { 2 };
    let question_count = list_questions(state).len();
    let questions_height = match question_count.min(if is_wide { 6 } else { 3 }) {
        0 => 0,
        row_count => (row_count + WRAPPED_LINE_COUNT + border_height) as u16,
    };
    let [columns_area, remaining_area] = split_top_rows(area, area.height * 3 / 8);
    let [questions_area, lower_area] = split_top_rows(remaining_area, questions_height);
    let mut slots = vec![create_slot(columns_area, &[&COLUMNS_PANE])];
    slots.extend((question_count > 0).then(|| create_slot(questions_area, &[&QUESTIONS_PANE])));
    if is_wide {
        slots.extend(create_slot_row(lower_area, &[&VALUES_PANE]));
    } else {
        let [values_area, result_area] = split_columns(lower_area, [11, 10]);
        slots.push(create_slot(values_area, &[&VALUES_PANE]));
        slots.push(create_slot(result_area, &[&RESULT_PANE, &FILES_PANE]));
    }
    slots
}

/// Splits `area` into slots for `value_panes`, the result and the files.
fn create_slot_row(area: Rect, value_panes: &[&'static Pane]) -> [PaneSlot; 3] {
    let [values_area, result_area, files_area] = split_columns(area, [9, 8, 11]);
    [
        create_slot(values_area, value_panes),
        create_slot(result_area, &[&RESULT_PANE]),
        create_slot(files_area, &[&FILES_PANE]),
    ]
}

fn compute_loaded_layout(state: &AppState, area: Rect, is_wide: bool) -> Vec<PaneSlot> {
    let overview_panes = [
        (&TIMELINE_PANE, state.data.time_range.is_some()),
        (&FUNNEL_PANE, true),
        (&SEARCHES_PANE, state.data.has_searches()),
    ];
    let overview_panes = (overview_panes.into_iter())
        .filter_map(|(pane, has_data)| has_data.then_some(pane))
        .collect_vec();
    let mut value_panes = vec![&VALUES_PANE];
    value_panes.extend((!list_questions(state).is_empty()).then_some(&QUESTIONS_PANE));
    if !is_wide {
        let [upper_area, lower_area] = split_rows(area, [11, 10]);
        let [values_area, result_area] = split_columns(lower_area, [11, 10]);
        // The columns are the last tab, so that the Tab key continues to the other editable panes.
        let upper_panes = [&[&FILES_PANE], &overview_panes[..], &[&COLUMNS_PANE]].concat();
        return vec![
            create_slot(upper_area, &upper_panes),
            create_slot(values_area, &value_panes),
            create_slot(result_area, &[&RESULT_PANE]),
        ];
    }
    let [columns_area, middle_area, mut remaining_area] = split_rows(area, [10, 14, 13]);
    let mut slots = vec![create_slot(columns_area, &[&COLUMNS_PANE])];
    slots.extend(create_slot_row(middle_area, &value_panes));
    for (pane, remaining_count) in overview_panes.iter().zip((1..=overview_panes.len()).rev()) {
        let pane_area;
        [pane_area, remaining_area] =
            split_columns(remaining_area, [1, remaining_count as u16 - 1]);
        slots.push(create_slot(pane_area, &[pane]));
    }
    slots
}
