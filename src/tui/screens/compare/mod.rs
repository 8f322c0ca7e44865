//! The Compare screen and its key handlers: pinned versus current settings, for one
//! customer and over all customers.

mod aggregate;
mod jobs;
mod sides;
mod state;

use ratatui::layout::Rect;

use self::aggregate::{DISAGREEMENTS_PANE, OVERALL_PANE, open_disagreement};
use self::jobs::{DifferenceSearchJob, DifferenceSearchResult, DifferenceSearchTarget};
use self::sides::{
    COMBINED_EXPLANATION_PANE, CURRENT_LIST_PANE, PINNED_EXPLANATION_PANE, PINNED_LIST_PANE,
    build_side_configs, is_collaborative, resolve_reference_settings,
};
pub use self::state::CompareScreen;
use crate::config::ActiveSettings;
use crate::models::GeneratorKind;
use crate::models::generators::{get_content_based_generator, get_spec};
use crate::pipeline::NextListChange;
use crate::tui::formatting::format_error;
use crate::tui::panes::explanation::EXPLANATION_PANE;
use crate::tui::scheduling::JobQueues;
use crate::tui::state::{AppState, KeyBinding, Pane, PaneSlot, Screen, create_slot, key};
use crate::tui::widgets::{split_columns, split_rows, split_top_rows};
use crate::util::text::{format_count, format_integer};

impl Screen for CompareScreen {
    const TITLE: &str = "Compare";
    const DESCRIPTION: &str = "Compare: pinned settings beside the current ones";
    const KEY_BINDINGS: &[KeyBinding] = &[
        key!("p", "Pin the current settings", "pin", |state| pin_settings(state)),
        key!("D", "Next customer on whom the two disagree", "disagree", |state| {
            find_next_disagreement(state)
        }),
        key!("A", "Swap the pinned and the current settings", "swap", |state| swap_settings(state)),
    ];
    const GLOBAL_BINDINGS: &[KeyBinding] = &[
        key!("N", "Next k that changes this list", |state| find_next_list_change(state)),
        key!("p", "Pin these settings for Compare / unpin", |state| pin_settings(state)),
        key!("P", "", |state| unpin_settings(state)),
        key!("f", "Compare collaborative filtering with CBBM", |state| compare_with_bayes(state)),
    ];
    const EXPLAINS_PRODUCTS: bool = true;

    fn compute_layout(state: &AppState, area: Rect) -> Vec<PaneSlot> {
        let max_list_length = state
            .settings
            .config
            .list_length
            .max(resolve_reference_settings(state).config.list_length);
        let preferred_height =
            max_list_length.clamp(5, 100) as u16 + if state.is_compact() { 2 } else { 3 };
        if area.width >= 130 && area.height >= 28 {
            let [sides_area, aggregate_area] = split_columns(area, [70, 30]);
            let [lists_area, explanations_area] =
                split_top_rows(sides_area, preferred_height.min(area.height / 2));
            let ([pinned_area, current_area], [pinned_explanation_area, current_explanation_area]) =
                (split_columns(lists_area, [1, 1]), split_columns(explanations_area, [1, 1]));
            let [overall_area, disagreements_area] = split_top_rows(aggregate_area, 19);
            return vec![
                create_slot(current_area, &[&CURRENT_LIST_PANE]),
                create_slot(pinned_area, &[&PINNED_LIST_PANE]),
                create_slot(current_explanation_area, &[&EXPLANATION_PANE]),
                create_slot(pinned_explanation_area, &[&PINNED_EXPLANATION_PANE]),
                create_slot(overall_area, &[&OVERALL_PANE]),
                create_slot(disagreements_area, &[&DISAGREEMENTS_PANE]),
            ];
        }
        let available_height =
            area.height.saturating_sub(MIN_EXPLANATION_HEIGHT).max(area.height / 2);
        let [lists_area, lower_area] = split_top_rows(area, preferred_height.min(available_height));
        let [pinned_area, current_area] = split_columns(lists_area, [1, 1]);
        let mut slots = vec![
            create_slot(current_area, &[&CURRENT_LIST_PANE]),
            create_slot(pinned_area, &[&PINNED_LIST_PANE]),
        ];
        let lower_panes: [&'static Pane; 3] =
            [&COMBINED_EXPLANATION_PANE, &OVERALL_PANE, &DISAGREEMENTS_PANE];
        if lower_area.height >= 22 {
            let [explanations_area, overall_area] = split_rows(lower_area, [1, 1]);
            slots.extend([
                create_slot(explanations_area, &lower_panes[..1]),
                create_slot(overall_area, &lower_panes[1..]),
            ]);
        } else {
            slots.push(create_slot(lower_area, &lower_panes));
        }
        slots
    }

    fn enqueue_jobs(state: &AppState, queues: &mut JobQueues) {
        state
            .get_screen_state::<Self>()
            .pending_search
            .iter()
            .for_each(|search| queues.push_interactive_job(search.clone()));
    }

    fn apply_results(state: &mut AppState) {
        apply_difference_search_result(state);
    }
}

/// Height required by the Bayes table plus one line per side.
const MIN_EXPLANATION_HEIGHT: u16 = 9;

pub fn pin_settings(state: &mut AppState) {
    state.pinned_settings = Some(state.settings.clone());
    state.show_notice("Pinned. Change any setting, and Compare (3) shows the two side by side.");
}

pub fn unpin_settings(state: &mut AppState) {
    if state.pinned_settings.take().is_none() {
        state.show_error("Nothing is pinned. p pins the current settings.");
    }
}

pub fn swap_settings(state: &mut AppState) {
    let reference_settings = resolve_reference_settings(state);
    state.pinned_settings = Some(std::mem::replace(&mut state.settings, reference_settings));
}

/// Pins a collaborative filtering generator and switches the current settings to CBBM, with the same
/// neighbors.
pub fn compare_with_bayes(state: &mut AppState) {
    let mut pinned = state.settings.clone();
    if !is_collaborative(pinned.config.generator) {
        pinned.config.generator = GeneratorKind::Weighted;
    }
    (state.pinned_settings, state.settings.config.generator) =
        (Some(pinned), get_content_based_generator());
    state.show_screen::<CompareScreen>();
}

pub fn find_next_list_change(state: &mut AppState) {
    let generator = get_spec(state.settings.config.generator);
    match generator.uses_neighbors {
        true => start_difference_search(state, DifferenceSearchTarget::ListChange),
        false => state
            .show_error(format!("{} does not use k; m picks another generator.", generator.title)),
    }
}

/// Searches the customers in id order, starting after the current one and wrapping around.
pub fn find_next_disagreement(state: &mut AppState) {
    let sides = build_side_configs(state, ActiveSettings::get_active_split);
    if sides.0[0] == sides.0[1] {
        return state.show_error("The two settings are the same. Change one first.");
    }
    start_difference_search(state, DifferenceSearchTarget::Disagreement(Box::new(sides)));
}

fn start_difference_search(state: &mut AppState, target: DifferenceSearchTarget) {
    state.get_screen_state_mut::<CompareScreen>().pending_search =
        state.build_query().map(|initial_query| DifferenceSearchJob { initial_query, target });
}

/// Applies the result of `pending_search` once it is available. Discards the search if the query or
/// the sides have changed since it started.
pub fn apply_difference_search_result(state: &mut AppState) {
    let Some(search) = state.get_screen_state_mut::<CompareScreen>().pending_search.take() else {
        return;
    };
    let has_same_target = match &search.target {
        DifferenceSearchTarget::ListChange => true,
        DifferenceSearchTarget::Disagreement(searched_sides) => {
            **searched_sides == build_side_configs(state, ActiveSettings::get_active_split)
        }
    };
    if !has_same_target
        || !state.build_query().is_some_and(|query| query.has_same_list(&search.initial_query))
    {
        return;
    }
    let Some(result) = state.results.get(&search) else {
        return state.get_screen_state_mut::<CompareScreen>().pending_search = Some(search);
    };
    match result.copied().map_err(format_error) {
        Ok(DifferenceSearchResult::ListChange(NextListChange::AtNeighborCount(k))) => {
            state.settings.config.neighbor_count = k
        }
        Ok(DifferenceSearchResult::ListChange(NextListChange::UnchangedUpToLimit(k))) => {
            state.show_notice(format!("This list stays the same up to k = {}.", format_integer(k)))
        }
        Ok(DifferenceSearchResult::ListChange(NextListChange::UnchangedWithAllNeighbors(
            neighbor_count,
        ))) => state.show_notice(format!(
            "No larger k changes this list: the customer has {} in all.",
            format_count(neighbor_count, "neighbor")
        )),
        Ok(DifferenceSearchResult::Disagreement(Some(customer))) => {
            open_disagreement(state, customer)
        }
        Ok(DifferenceSearchResult::Disagreement(None)) => {
            state.show_notice("The two offer every other customer the same products.")
        }
        Err(message) => state.show_error(message),
    }
}
