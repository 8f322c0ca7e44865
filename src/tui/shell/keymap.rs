//! The key binding tables, which are the single source for key dispatch, the footer, the help
//! overlay and the manual.

use crossterm::event::KeyCode;
use itertools::Itertools;

use crate::tui::actions::controls::{
    self, adjust_cluster_count, adjust_list_length, adjust_neighbor_count, cycle_embedding,
    cycle_generator, cycle_negatives, cycle_neighbor_pool, cycle_smoothing, cycle_variant,
    prompt_for_filter_rule, prompt_for_metric, restore_ignored_product, step_neighbor_count,
    toggle_clustering, toggle_mode, toggle_repeats,
};
use crate::tui::actions::export::{
    export_all_lists, export_focused_pane, export_report, save_settings, show_commands,
};
use crate::tui::actions::open::prompt_for_dataset;
use crate::tui::panes::picker::{prompt_for_generator, prompt_for_similarity};
use crate::tui::screens::SCREENS;
use crate::tui::state::{AppState, Effect, KeyBinding, KeyChord, TextOverlay, key};

const RECOMMENDER_BINDINGS: &[KeyBinding] = &[
    key!("m", "Choose a generator", |state| prompt_for_generator(state)),
    key!("M", "Next generator", |state| cycle_generator(state)),
    key!("s", "Choose a similarity", |state| prompt_for_similarity(state)),
    key!("S", "Next similarity", |state| cycle_variant(
        &mut state.settings.config.search.similarity
    )),
    key!("v", "Next embedding for keywords", |state| cycle_embedding(state)),
    key!("- _", "One neighbor fewer / more", |state| adjust_neighbor_count(state, -1)),
    key!("+ =", "", |state| adjust_neighbor_count(state, 1)),
    key!("[", "Far fewer / more neighbors", |state| step_neighbor_count(state, -1)),
    key!("]", "", |state| step_neighbor_count(state, 1)),
    key!("< ,", "Shorter / longer list", |state| adjust_list_length(state, -1)),
    key!("> .", "", |state| adjust_list_length(state, 1)),
    key!("c", "Clustering on or off", |state| toggle_clustering(state)),
    key!("{", "One cluster fewer / more", |state| adjust_cluster_count(state, -1)),
    key!("}", "", |state| adjust_cluster_count(state, 1)),
    key!("b", "Neighbors among buyers, or among everyone", |state| cycle_neighbor_pool(state)),
    key!("r", "List products already bought, or not", |state| toggle_repeats(state)),
    key!("B", "Bayes: weigh against the catalog, or what was seen", |state| cycle_negatives(state)),
    key!("a", "Bayes: next smoothing", |state| cycle_smoothing(state)),
    key!("I", "Add a rule: only, at most, exclude or variety", |state| prompt_for_filter_rule(
        state
    )),
    key!("F", "Choose the metric", |state| prompt_for_metric(state)),
    key!("t", "Back-test, or today with all the data", |state| toggle_mode(state)),
    key!("x", "Ignore the selected product / take the last one back", |state| {
        controls::ignore_selected_product(state)
    }),
    key!("X", "", |state| restore_ignored_product(state)),
];

const SCROLL_BINDINGS: &[KeyBinding] = &[
    key!("Up k", "Row up / down (also k and j)", |state| state.move_cursor(-1)),
    key!("Down j", "", |state| state.move_cursor(1)),
    key!("PgUp", "Page up / down", |state| state.scroll_by_page(-1)),
    key!("PgDn", "", |state| state.scroll_by_page(1)),
    key!("Home g", "First / last row", |state| state.move_cursor(isize::MIN)),
    key!("End G", "", |state| state.move_cursor(isize::MAX)),
];

const NAVIGATION_BINDINGS: &[KeyBinding] = &[
    key!("Tab Right l", "Next / previous pane (also arrows, l and h)", "pane", |state| {
        state.cycle_focus(1)
    }),
    key!("BackTab Left h", "", |state| state.cycle_focus(-1)),
    key!("Enter", "Go to the selected customer or product", |state| state.activate_selection()),
    key!("Backspace", "Come back", |state| state.navigate_back()),
    key!("z", "Zoom the pane, or show all panes", "zoom", |state| state.is_zoomed ^= true),
    key!("Esc", "Leave the zoom or the question", |state| state.dismiss_zoom_or_explanation()),
];

const EXPORT_BINDINGS: &[KeyBinding] = &[
    key!("e", "Export the pane's table", "export", |state| export_focused_pane(state)),
    key!("E", "Export every customer's list", |state| export_all_lists(state)),
    key!("W", "Write the settings and ignored products to a file", |state| {
        save_settings(state)
    }),
    key!("y", "Show the commands that give this view", |state| show_commands(state)),
    key!("R", "Write an HTML report", |state| export_report(state)),
];

/// Bindings that are active even before a dataset has loaded.
const APPLICATION_BINDINGS: &[KeyBinding] = &[
    key!("o", "Open another file or a sample", |state| prompt_for_dataset(state)),
    key!("? F1", "This help", "help", |state| state.overlay = Some(TextOverlay::Help)),
    key!("q", "Quit (also Ctrl-C; Ctrl-Z suspends)", "quit", |_| Effect::Quit),
];

type BindingGroup = (String, Vec<&'static KeyBinding>);

/// Returns the groups of bindings that apply on every screen.
fn list_global_groups() -> [BindingGroup; 6] {
    let screen_bindings = SCREENS.iter().flat_map(|screen| screen.global_bindings).collect();
    let create_group =
        |title: &str, bindings: &'static [KeyBinding]| (title.into(), bindings.iter().collect());
    [
        create_group("Method", RECOMMENDER_BINDINGS),
        ("Tasks".into(), screen_bindings),
        create_group("Panes", NAVIGATION_BINDINGS),
        create_group("Rows", SCROLL_BINDINGS),
        create_group("Files", EXPORT_BINDINGS),
        create_group("Program", APPLICATION_BINDINGS),
    ]
}

/// Returns the active bindings in precedence order, with the active screen's bindings first.
pub fn list_active_bindings(state: &AppState) -> Vec<&'static KeyBinding> {
    let global_bindings = list_global_groups().into_iter().flat_map(|(_, bindings)| bindings);
    let screen = state.get_active_screen();
    if state.is_ready() {
        screen.key_bindings.iter().chain(global_bindings).collect()
    } else if state.is_draft_visible() {
        let groups =
            [screen.draft_bindings, NAVIGATION_BINDINGS, SCROLL_BINDINGS, APPLICATION_BINDINGS];
        groups.into_iter().flatten().collect()
    } else {
        APPLICATION_BINDINGS.iter().collect()
    }
}

/// The heading of the help section that lists the draft bindings.
pub const DRAFT_GROUP_TITLE: &str = "In the preview";

/// Returns the index of the screen that `key` selects, if it is a screen's number key.
pub fn find_screen_index(key: KeyChord) -> Option<usize> {
    ('1'..='9').take(SCREENS.len()).position(|number| key == KeyChord::Plain(KeyCode::Char(number)))
}

pub fn find_binding(state: &AppState, key: KeyChord) -> Option<&'static KeyBinding> {
    list_active_bindings(state).into_iter().find(|binding| binding.matches_key(key))
}

pub fn find_scroll_binding(key: KeyChord) -> Option<&'static KeyBinding> {
    SCROLL_BINDINGS.iter().find(|binding| binding.matches_key(key))
}

/// A help section: its heading and its `(keys, description)` entries.
pub type HelpGroup = (String, Vec<(String, &'static str)>);

pub fn build_help_groups() -> Vec<HelpGroup> {
    let screen_groups = SCREENS
        .iter()
        .map(|screen| (format!("On {}", screen.title), screen.key_bindings.iter().collect()))
        .chain([(
            DRAFT_GROUP_TITLE.into(),
            SCREENS.iter().flat_map(|screen| screen.draft_bindings).collect(),
        )]);
    let format_entry = |related_bindings: &[&'static KeyBinding]| {
        (
            related_bindings.iter().map(|b| b.keys.replace("BackTab", "Shift-Tab")).join(" / "),
            related_bindings[0].help,
        )
    };
    let groups = list_global_groups().into_iter().chain(screen_groups).map(
        |(title, bindings): BindingGroup| {
            (title, bindings.chunk_by(|_, next| next.help.is_empty()).map(format_entry).collect())
        },
    );
    let screen_entries =
        (1..).zip(SCREENS).map(|(number, screen)| (number.to_string(), screen.description));
    [("Screens".to_owned(), screen_entries.collect())].into_iter().chain(groups).collect()
}

/// Formats all key bindings as the Markdown table in `docs/keys.md`.
#[cfg(feature = "internals")]
pub fn format_key_table() -> String {
    let rows = build_help_groups().into_iter().flat_map(|(group, entries)| {
        entries.into_iter().map(move |(keys, help)| {
            let keys = keys
                .split(" / ")
                .map(|keys| keys.split(' ').map(|key| format!("`{key}`")).join(" "))
                .join(" / ");
            format!("| {group} | {keys} | {help} |\n")
        })
    });
    format!("| Group | Keys | Does |\n|---|---|---|\n{}", rows.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tui::formatting::SETTING_BINDINGS;

    #[test]
    fn key_names_are_valid_and_global_bindings_are_unique() {
        let iter_global_bindings =
            || list_global_groups().into_iter().flat_map(|(_, bindings)| bindings);
        for binding in iter_global_bindings().chain(
            SCREENS
                .iter()
                .flat_map(|screen| screen.key_bindings.iter().chain(screen.draft_bindings)),
        ) {
            assert_eq!(
                binding.parse_key_codes().count(),
                binding.keys.split(' ').count(),
                "{}",
                binding.keys
            );
        }
        assert_eq!(
            iter_global_bindings().flat_map(KeyBinding::parse_key_codes).duplicates().collect_vec(),
            []
        );
        for (setting, _, key) in SETTING_BINDINGS {
            assert!(
                iter_global_bindings().any(|binding| binding.get_primary_key() == key),
                "{setting}"
            );
        }
    }
}
