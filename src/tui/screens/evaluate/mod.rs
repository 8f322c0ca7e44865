//! The Evaluate screen, with its metric curves, generator ranking and significance summaries over
//! all scored customers.

mod bar_charts;
mod breakdown;
mod state;
mod tuning;

use itertools::Itertools;
use ratatui::layout::Rect;

use self::bar_charts::{
    EMBEDDINGS_PANE, KEYWORDS_PANE, RESPONSE_TIME_PANE, SEGMENTS_PANE, create_keyword_job,
    create_response_time_job,
};
use self::breakdown::{FOLDS_PANE, GROUPS_PANE};
pub use self::state::EvaluateScreen;
use self::tuning::{TUNING_PANE, get_tuning_job, start_tuning};
use crate::evaluation::charts::CurveAxis;
use crate::evaluation::metrics::{
    COVERAGE, F1, FALLBACK_RATE, HIT_RATE, Metric, NDCG, PRECISION, RECALL,
};
use crate::evaluation::{ScoreRow, SignificanceSummary};
use crate::models::generators::get_spec;
use crate::tui::actions::controls::prompt_for_metric;
use crate::tui::formatting::format_with_key_hints;
use crate::tui::jobs::EvaluationJob;
use crate::tui::panes::evaluation::{
    MetricCurves, define_curve_pane, enqueue_ranking_jobs, export_evaluations, select_ranking_job,
};
use crate::tui::scheduling::JobQueues;
use crate::tui::state::{
    AppState, KeyBinding, Pane, PaneSlot, Screen, create_slot, cycle_item, key,
};
use crate::tui::theme::{ACCENT, DIM, KEY_HINT, NOTE, PLAIN};
use crate::tui::widgets::{
    ColumnSpec, PaneSurface, TableCell, TableLayout, create_span, split_columns, split_top_rows,
    wrap_text,
};
use crate::util::text::format_sentence;

/// Height of an 11-row plot plus its title, legend and axis.
const MIN_CHART_HEIGHT: u16 = 15;
/// Height required to list all generators in the ranking pane.
const MAX_RANKING_HEIGHT: u16 = 15;

impl Screen for EvaluateScreen {
    const TITLE: &str = "Evaluate";
    const DESCRIPTION: &str = "Evaluate: quality and time over all customers";
    const KEY_BINDINGS: &[KeyBinding] = &[
        key!("Space", "Next chart", "next chart", |state| focus_next_chart(state)),
        key!("A", "Draw all generators, or only the current one", "all", |state| state
            .get_screen_state_mut::<Self>()
            .shows_all_generators ^=
            true),
        key!("F", "Choose the metric", "metric", |state| prompt_for_metric(state)),
        key!("T", "Tune k and the other settings", "tune", |state| start_tuning(state)),
        key!("V", "The chart by k on the test or the validation window", |state| state
            .get_screen_state_mut::<Self>()
            .uses_validation_window ^=
            true),
    ];
    const GLOBAL_BINDINGS: &[KeyBinding] =
        &[key!("T", "Tune the settings on a validation window", |state| start_tuning(state))];

    fn compute_layout(state: &AppState, area: Rect) -> Vec<PaneSlot> {
        let lower_height = area
            .height
            .saturating_sub(MIN_CHART_HEIGHT)
            .max(area.height / 5)
            .min(MAX_RANKING_HEIGHT);
        let [chart_area, lower_area] = split_top_rows(area, area.height - lower_height);
        let [ranking_area, significance_area] =
            split_columns(lower_area, if area.width >= 130 { [1, 1] } else { [3, 5] });
        vec![
            create_slot(chart_area, &list_chart_panes(state)),
            create_slot(ranking_area, &[&RANKING_PANE]),
            create_slot(significance_area, &[&SIGNIFICANCE_PANE]),
        ]
    }

    fn enqueue_jobs(state: &AppState, queues: &mut JobQueues) {
        get_tuning_job(state).into_iter().for_each(|job| queues.push_long_running_job(job.clone()));
    }
}

/// Returns the chart panes that the dataset supports.
fn list_chart_panes(state: &AppState) -> Vec<&'static Pane> {
    let mut charts = vec![
        &NEIGHBOR_COUNT_PANE,
        &RESPONSE_TIME_PANE,
        &LIST_LENGTH_PANE,
        &SEGMENTS_PANE,
        &GROUPS_PANE,
    ];
    charts.extend(state.get_cutoff().map(|_| &FOLDS_PANE));
    if state.data.has_searches() {
        charts.extend([&KEYWORDS_PANE, &EMBEDDINGS_PANE]);
    }
    charts.extend(
        state.get_screen_state::<EvaluateScreen>().tuning_job.is_some().then_some(&TUNING_PANE),
    );
    charts
}

fn focus_next_chart(state: &mut AppState) {
    let names = list_chart_panes(state).iter().map(|chart| chart.name).collect_vec();
    let visible_name = names.iter().find(|name| state.is_pane_visible(name));
    state.focus_pane(
        visible_name.map_or(names[0], |visible_name| cycle_item(&names, *visible_name, 1)),
    );
}

fn create_neighbor_count_curves(state: &AppState) -> MetricCurves {
    let screen = state.get_screen_state::<EvaluateScreen>();
    MetricCurves::new(
        state,
        CurveAxis::NeighborCount,
        screen.uses_validation_window,
        screen.shows_all_generators,
    )
}

fn create_list_length_curves(state: &AppState) -> MetricCurves {
    MetricCurves::new(
        state,
        CurveAxis::ListLength,
        false,
        state.get_screen_state::<EvaluateScreen>().shows_all_generators,
    )
}

pub static NEIGHBOR_COUNT_PANE: Pane =
    define_curve_pane!("By k", "k", create_neighbor_count_curves);

pub static LIST_LENGTH_PANE: Pane =
    define_curve_pane!("Length", "list length", create_list_length_curves);

/// Metrics displayed next to the selected one. In a narrow pane, their columns are dropped from last
/// to first.
const SECONDARY_METRICS: [Metric; 6] = [F1, PRECISION, RECALL, HIT_RATE, NDCG, COVERAGE];

pub static RANKING_PANE: Pane = Pane {
    name: "Ranking",
    title: |state| format!("Ranking by {}", state.settings.metric.title),
    caption: |state| select_ranking_job(state).format_sample_size(&state.results),
    enqueue_jobs: enqueue_ranking_jobs,
    render: render_ranking,
    cursor: Some(get_ranking_cursor),
    on_enter: apply_selected_generator,
    export: |state| export_evaluations(state, &[select_ranking_job(state)]),
    ..Pane::DEFAULT
};

fn rank_generators(state: &AppState) -> Vec<&ScoreRow> {
    let evaluation =
        state.results.get_latest_round(&select_ranking_job(state)).and_then(Result::ok);
    let rows = evaluation.into_iter().flat_map(|evaluation| &evaluation.scores.rows);
    rows.sorted_by(|a, b| b.get_primary_value().total_cmp(&a.get_primary_value())).collect()
}

/// Returns the stored cursor, defaulting to the current generator's row so that it is visible.
fn get_ranking_cursor(state: &AppState) -> usize {
    let find_current_index = || {
        rank_generators(state)
            .iter()
            .position(|row| row.generator == state.settings.config.generator)
    };
    state.cursors.get(RANKING_PANE.name).copied().or_else(find_current_index).unwrap_or(0)
}

fn render_ranking(state: &AppState, surface: &mut PaneSurface) {
    let Some(evaluation) =
        surface.unwrap_or_render_status(state.results.get_latest_round(&select_ranking_job(state)))
    else {
        return;
    };
    let exclusion_lines = evaluation.skipped_generators.iter().flat_map(|(_, reason)| {
        wrap_text(&format_sentence(&format_with_key_hints(reason)), NOTE, surface.get_width())
    });
    let (rows, metric) = (rank_generators(state), state.settings.metric);
    surface.render_footnote(exclusion_lines.collect(), rows.len() + 1);
    let is_compact = surface.get_height() < 7;
    let get_heading = |text: &'static str| if is_compact { "" } else { text };
    let secondary_metrics = SECONDARY_METRICS
        .into_iter()
        .filter(|&secondary_metric| secondary_metric != metric && !is_compact)
        .collect_vec();
    let mut columns = vec![
        ColumnSpec::new_number(get_heading("#"), 2),
        ColumnSpec::from_texts(
            get_heading("generator"),
            12,
            rows.iter().map(|row| get_spec(row.generator).title),
        ),
        ColumnSpec::new_number(get_heading(metric.title), 6),
        ColumnSpec::new_text("", 5, 16).with_drop_priority(1),
        ColumnSpec::new_number("95% interval", 13)
            .with_drop_priority(2)
            .with_visibility(!is_compact),
    ];
    columns.extend((3..).zip(&secondary_metrics).map(|(drop_priority, secondary_metric)| {
        ColumnSpec::new_number(secondary_metric.title, 5).with_drop_priority(drop_priority)
    }));
    columns.push(
        ColumnSpec::new_number("filled with best sellers", 4)
            .with_drop_priority(u8::MAX)
            .with_visibility(!is_compact),
    );
    let build_row = |index: usize| {
        let row @ ScoreRow { generator, metric_values: metrics, interval, .. } = rows[index];
        let style = match *generator == state.settings.config.generator {
            true => KEY_HINT,
            false if get_spec(*generator).is_baseline => DIM,
            false => PLAIN,
        };
        let mut row_cells = vec![
            TableCell::with_style(index + 1, DIM),
            TableCell::with_style(get_spec(*generator).title, style),
            TableCell::with_style(format!("{:.4}", row.get_primary_value()), style),
            TableCell::Bar(
                row.get_primary_value() / rows[0].get_primary_value(),
                if style == KEY_HINT { ACCENT } else { DIM },
            ),
            TableCell::with_style(
                interval.map_or_default(|bounds| format!("{:.4}–{:.4}", bounds.low, bounds.high)),
                style,
            ),
        ];
        row_cells.extend(secondary_metrics.iter().map(|&secondary_metric| {
            TableCell::with_style(format!("{:.3}", metrics[secondary_metric]), style)
        }));
        row_cells
            .push(TableCell::with_style(format!("{:.0}%", metrics[FALLBACK_RATE] * 100.0), style));
        row_cells
    };
    // If the cursor row does not fit in an unfocused compact pane, show the top rows followed by the
    // cursor row.
    let (height, cursor) = (surface.get_height(), surface.cursor);
    if is_compact && !surface.is_focused && cursor >= height {
        let visible_indices = (0..height.saturating_sub(1)).chain([cursor.min(rows.len() - 1)]);
        return surface.render_lines(
            TableLayout::new(columns)
                .render_lines(surface.get_width(), visible_indices.map(build_row)),
        );
    }
    surface.render_table(TableLayout::new(columns), rows.len(), build_row);
}

fn apply_selected_generator(state: &mut AppState) {
    if let Some(generator) =
        RANKING_PANE.get_selected_row(state, &rank_generators(state)).map(|row| row.generator)
    {
        state.settings.config.generator = generator;
    }
}

fn create_secondary_jobs(state: &AppState) -> Vec<EvaluationJob> {
    let keyword_job = state.data.has_searches().then(|| create_keyword_job(state));
    // Significance tests always use the test window, regardless of `uses_validation_window`.
    let neighbor_count_job =
        MetricCurves::new(state, CurveAxis::NeighborCount, false, false).current_job;
    [neighbor_count_job, create_response_time_job(state)].into_iter().chain(keyword_job).collect()
}

pub static SIGNIFICANCE_PANE: Pane = Pane {
    name: "Verdicts",
    caption: format_significance_caption,
    enqueue_jobs: enqueue_significance_jobs,
    render: render_significance_summaries,
    ..Pane::DEFAULT
};

fn format_significance_caption(state: &AppState) -> String {
    let is_sampled = |job: &EvaluationJob| matches!(state.results.get_latest_round(job), Some(Ok(evaluation)) if !evaluation.scores.is_complete());
    match is_sampled(&select_ranking_job(state))
        || create_secondary_jobs(state).iter().any(is_sampled)
    {
        true => "on a sample of the customers".into(),
        false => {
            format!("differences in {}, with paired 95% intervals", state.settings.metric.title)
        }
    }
}

fn enqueue_significance_jobs(state: &AppState, queues: &mut JobQueues) {
    enqueue_ranking_jobs(state, queues);
    create_secondary_jobs(state)
        .iter()
        .for_each(|job| queues.push_sampled_job(0, job, &state.results));
}

fn render_significance_summaries(state: &AppState, surface: &mut PaneSurface) {
    let Some(ranking_evaluation) =
        surface.unwrap_or_render_status(state.results.get_latest_round(&select_ranking_job(state)))
    else {
        return;
    };
    let secondary_jobs = create_secondary_jobs(state);
    let secondary_evaluations =
        secondary_jobs.iter().filter_map(|job| state.results.get_latest_round(job)?.ok());
    let current_generator = state.settings.config.generator;
    let significance_summaries = [ranking_evaluation]
        .into_iter()
        .chain(secondary_evaluations)
        .flat_map(|evaluation| &evaluation.significance_summaries);
    let lines =
        SignificanceSummary::select_generator_sentences(current_generator, significance_summaries)
            .flat_map(|sentence| {
                let lines = wrap_text(
                    &format_with_key_hints(sentence),
                    PLAIN,
                    surface.get_width().saturating_sub(2),
                )
                .into_iter()
                .enumerate();
                lines.map(|(index, mut line)| {
                    line.spans
                        .insert(0, create_span(if index == 0 { "· " } else { "  " }, KEY_HINT));
                    line
                })
            });
    surface.render_scrollable_lines(lines.collect());
}
