//! The tuning pane: the config selected on the validation window, compared with the current config
//! and the best baseline.

use itertools::Itertools;

use super::state::{EvaluateScreen, TuningJob};
use crate::api::output::tables::build_trial_table;
use crate::api::{Score, TrialRole, Window};
use crate::evaluation::summaries::format_cluster_count;
use crate::models::generators::get_spec;
use crate::tui::state::{AppState, ExportTable, Pane};
use crate::tui::theme::{BOLD, DIM, KEY_HINT, PLAIN};
use crate::tui::widgets::{ColumnSpec, PaneSurface, TableCell, TableLayout, wrap_text};
use crate::util::choice::parse_choice;

pub static TUNING_PANE: Pane = Pane {
    name: "Tuning",
    render: render_tuning,
    on_enter: apply_tuned_config,
    export: export_tuning,
    ..Pane::DEFAULT
};

pub fn start_tuning(state: &mut AppState) {
    let job = TuningJob { shop: state.data.shop.clone(), settings: state.settings.clone() };
    state.get_screen_state_mut::<EvaluateScreen>().tuning_job = Some(job);
    state.show_screen::<EvaluateScreen>();
    state.focus_pane(TUNING_PANE.name);
}

/// Returns the tuning job, or `None` if none was started or the split (cutoff or ignored products)
/// has changed since.
pub fn get_tuning_job(state: &AppState) -> Option<&TuningJob> {
    let job = state.get_screen_state::<EvaluateScreen>().tuning_job.as_ref();
    job.filter(|job| job.settings.split == state.settings.split)
}

fn render_tuning(state: &AppState, surface: &mut PaneSurface) {
    let Some(job) = get_tuning_job(state) else {
        return surface.render_paragraph("The split has changed. T tunes again.", DIM);
    };
    let Some(tuning) = surface.unwrap_or_render_status(state.results.get(job)) else {
        return surface.render_paragraph("Tuning tries each similarity, generator, k, clustering and pool on a window inside history. It goes on while you look at other screens.", DIM);
    };
    let (width, metric) = (surface.get_width(), job.settings.metric);
    let table = TableLayout::new([
        ColumnSpec::new_text("on test", 8, 8),
        ColumnSpec::new_text("method", 12, 44),
        ColumnSpec::new_number(metric.title, 6),
        ColumnSpec::new_number("95% interval", 13).with_drop_priority(1),
    ]);
    let test_trials = tuning.trials.iter().filter(|trial| trial.window == Window::Test);
    let rows =
        test_trials.filter_map(|trial| Some((trial.role?, &trial.score))).map(|(role, score)| {
            let interval =
                score.intervals.get(metric.name).map(|(low, high)| format!("{low:.4}–{high:.4}"));
            let value = format!("{:.4}", score.metrics[metric.name]);
            let style = if role == TrialRole::Choice { BOLD } else { PLAIN };
            [role.to_string(), format_trial_config(score), value, interval.unwrap_or_default()]
                .map(|text| TableCell::Text(text, style))
        });
    let rows = rows.collect_vec();
    let mut lines = if rows.is_empty() { Vec::new() } else { table.render_lines(width, rows) };
    lines.extend(wrap_text("Enter applies the choice, and W then saves it.", KEY_HINT, width));
    lines.extend(tuning.verdicts.iter().flat_map(|sentence| wrap_text(sentence, PLAIN, width)));
    surface.render_scrollable_lines(lines);
}

fn format_trial_config(
    Score { generator, similarity, neighbors: neighbor_count, clusters, pool, .. }: &Score,
) -> String {
    let clusters = format_cluster_count(*clusters);
    let search_suffix =
        pool.as_ref().map(|pool| format!(", {similarity}, k={neighbor_count}, {clusters}, {pool}"));
    let title = parse_choice(generator).map_or(generator.as_str(), |kind| get_spec(kind).title);
    format!("{title}{}", search_suffix.unwrap_or_default())
}

fn apply_tuned_config(state: &mut AppState) {
    let tuning = get_tuning_job(state).and_then(|job| state.results.get_output(job));
    if let Some(Ok(tuned_config)) = tuning.map(|tuning| tuning.chosen.0.to_recommender_config()) {
        if tuned_config.search.cluster_count > 0 {
            state.settings.cluster_count = tuned_config.search.cluster_count;
        }
        state.settings.config = tuned_config;
        state.show_notice("Applied the tuned settings. W saves them.");
    }
}

fn export_tuning(state: &AppState) -> Option<ExportTable> {
    let table = build_trial_table(&state.results.get_output(get_tuning_job(state)?)?.trials, None);
    Some(ExportTable::new(table.columns, table.rows).with_back_test_split(state))
}
