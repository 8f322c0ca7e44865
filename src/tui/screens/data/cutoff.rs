//! Key handlers that move the back-test cutoff.

use super::overview::TIMELINE_PANE;
use crate::config::SplitMode;
use crate::data::SplitStrategy;
use crate::tui::state::{AppState, Prompt};
use crate::util::time::Timestamp;

/// One key press moves the cutoff by about `1 / CUTOFF_STEP_COUNT` of the dataset's time span.
const CUTOFF_STEP_COUNT: i64 = 40;

/// Moves the cutoff in `direction` by whole days, or by hours or minutes for a short time span.
/// Rejects a cutoff outside the span.
pub fn move_cutoff(state: &mut AppState, direction: i64) {
    let Some((cutoff, (start_time, end_time))) = state.get_cutoff().zip(state.data.time_range)
    else {
        return state.show_error("There is no cut in time to move. Press C to type one.");
    };
    let step = (end_time.0 - start_time.0) / CUTOFF_STEP_COUNT;
    let unit = [Timestamp::DAY, 60 * Timestamp::MINUTE, Timestamp::MINUTE]
        .into_iter()
        .find(|&unit| unit <= 2 * step)
        .unwrap_or(1);
    let new_cutoff = Timestamp((cutoff.0 / unit + direction * (step / unit).max(1)) * unit);
    if new_cutoff <= start_time || new_cutoff > end_time {
        return state.show_error("The cut cannot move further and stay inside the data.");
    }
    set_split_strategy(state, SplitStrategy::Cutoff(new_cutoff));
    // On a small terminal, the chart that marks the cutoff is a hidden tab.
    if !state.is_pane_visible(TIMELINE_PANE.name) {
        state.focus_pane(TIMELINE_PANE.name);
    }
}

pub fn prompt_for_cutoff(state: &mut AppState) {
    let prompt = Prompt::new("Cut", |state, reply| {
        match reply.text.parse() {
            Ok(strategy) => set_split_strategy(state, strategy),
            Err(message) => state.show_error(message),
        }
        None
    });
    let help_text =
        "A time such as 2024-05-25; or auto (after 80% of the events), holdout or none.";
    state.prompt = Some(prompt.with_description(help_text));
}

fn set_split_strategy(state: &mut AppState, strategy: SplitStrategy) {
    match strategy {
        SplitStrategy::None => state.settings.mode = SplitMode::Serving,
        strategy => {
            (state.settings.mode, state.settings.split.strategy) = (SplitMode::BackTest, strategy)
        }
    }
}
