//! Panes that show inertia, recommendation quality and search time by cluster count, as a table and
//! as line charts.

use itertools::Itertools;

use super::jobs::ClusteringQualityJob;
use crate::api::Score;
use crate::api::output::tables::build_score_table;
use crate::evaluation::charts::{ChartSeries, LineChart, create_tick};
use crate::evaluation::cluster_analysis::ClusteringQuality;
use crate::evaluation::grid::{configure_cluster_count_sweep, list_cluster_counts};
use crate::evaluation::{GridScores, ScoreRow};
use crate::io::writers::Cell;
use crate::models::generators::get_spec;
use crate::tui::jobs::EvaluationJob;
use crate::tui::panes::has_reliable_timing;
use crate::tui::scheduling::JobQueues;
use crate::tui::state::{AppState, ExportTable, Pane};
use crate::tui::theme::{DIM, KEY_HINT, PLAIN};
use crate::tui::widgets::{
    ColumnSpec, PaneSurface, TableCell, TableLayout, render_line_chart, wrap_text,
};
use crate::util::text::{format_duration, format_integer, format_percent};

fn create_count_sweep_job(state: &AppState) -> EvaluationJob {
    state.create_evaluation_job(|grid| {
        configure_cluster_count_sweep(grid, state.settings.cluster_count)
    })
}

fn enqueue_count_sweep_jobs(state: &AppState, queues: &mut JobQueues) {
    queues.push_background_job(0, ClusteringQualityJob(create_count_sweep_job(state)));
    queues.push_sampled_job(0, &create_count_sweep_job(state), &state.results);
}

/// Returns the scores and one `ClusteringQuality` per score row, or renders the progress or error on
/// `surface`.
fn get_sweep_or_render_status<'a>(
    state: &'a AppState,
    surface: &mut PaneSurface,
) -> Option<(&'a GridScores, &'a [ClusteringQuality])> {
    let qualities = surface.unwrap_or_render_status(
        state.results.get(&ClusteringQualityJob(create_count_sweep_job(state))),
    )?;
    Some((
        &surface
            .unwrap_or_render_status(
                state.results.get_latest_round(&create_count_sweep_job(state)),
            )?
            .scores,
        qualities,
    ))
}

fn export_count_sweep(state: &AppState) -> Option<ExportTable> {
    let qualities =
        state.results.get(&ClusteringQualityJob(create_count_sweep_job(state)))?.ok()?;
    let scores = &state.results.get_latest_round(&create_count_sweep_job(state))?.ok()?.scores;
    let mut table = build_score_table(&Score::from_scores(scores).collect::<Vec<_>>(), None);
    table.add_column("inertia", qualities, |quality| Cell::from_rounded(quality.inertia));
    table.add_column("neighbors_kept", qualities, |quality| {
        quality.neighbor_recall.map(Cell::from_rounded).into()
    });
    scores
        .is_complete()
        .then(|| ExportTable::new(table.columns, table.rows).with_back_test_split(state))
}

pub static COUNT_SWEEP_PANE: Pane = Pane {
    name: "By count",
    enqueue_jobs: enqueue_count_sweep_jobs,
    render: render_count_sweep,
    on_enter: apply_selected_count,
    export: export_count_sweep,
    ..Pane::DEFAULT
};

fn render_count_sweep(state: &AppState, surface: &mut PaneSurface) {
    let Some((scores, qualities)) = get_sweep_or_render_status(state, surface) else { return };
    let title = get_spec(scores.rows[0].generator).title;
    let footnote = format!(
        "{title} on the back-test, {}.",
        create_count_sweep_job(state).format_sample_size(&state.results)
    );
    surface.render_footnote(wrap_text(&footnote, DIM, surface.get_width()), 4);
    let table = TableLayout::new([
        ColumnSpec::new_number("clusters", 0),
        ColumnSpec::new_number("inertia", 0).with_drop_priority(1),
        ColumnSpec::new_number("compared", 0),
        ColumnSpec::new_number("fewer", 6).with_drop_priority(2),
        ColumnSpec::new_number("search", 7).with_visibility(has_reliable_timing(scores)),
        ColumnSpec::new_number("k-means", 7).with_drop_priority(3),
        ColumnSpec::new_number("kept", 5),
        ColumnSpec::new_number(scores.rows[0].metric.title, 6),
        ColumnSpec::new_text("", 4, 24).with_drop_priority(4),
    ]);
    let max_value =
        scores.rows.iter().map(|row| row.get_primary_value()).fold(f64::MIN_POSITIVE, f64::max);
    surface.render_table(table, qualities.len(), |index| {
        let (
            ClusteringQuality { cluster_count: count, inertia, neighbor_recall },
            row @ ScoreRow { cost, .. },
        ) = (qualities[index], &scores.rows[index]);
        let is_current = count == state.settings.cluster_count;
        let blank_if_unclustered = |text: String| if count > 0 { text } else { String::new() };
        let reduction_factor = scores.rows[0].cost.compared as f64 / cost.compared.max(1) as f64;
        let texts = [
            match count {
                0 => "none".into(),
                _ => format!("{}{count}", if is_current { "▶ " } else { "" }),
            },
            format!("{inertia:.2}"),
            format_integer(scores.compute_comparisons_per_customer(row)),
            blank_if_unclustered(format!("{reduction_factor:.1}×")),
            format_duration(cost.neighbor_seconds),
            blank_if_unclustered(format_duration(cost.cluster_seconds)),
            neighbor_recall.map_or_default(format_percent),
            format!("{:.4}", row.get_primary_value()),
        ];
        let style = if is_current { KEY_HINT } else { PLAIN };
        let bar = TableCell::Bar(row.get_primary_value() / max_value, style);
        texts.into_iter().map(|text| TableCell::Text(text, style)).chain([bar]).collect()
    });
}

fn apply_selected_count(state: &mut AppState) {
    let (cursor, settings) = (COUNT_SWEEP_PANE.get_cursor(state), &mut state.settings);
    let counts = list_cluster_counts(settings.cluster_count);
    let count = counts[cursor.min(counts.len() - 1)];
    settings.config.search.cluster_count = count;
    if count > 0 {
        settings.cluster_count = count;
    }
}

const BASE_CURVE_PANE: Pane =
    Pane { enqueue_jobs: enqueue_count_sweep_jobs, export: export_count_sweep, ..Pane::DEFAULT };

pub static INERTIA_PANE: Pane = Pane {
    name: "Inertia",
    render: |state, surface| {
        render_sweep_curve(state, surface, "mean squared distance to center", |_, quality| {
            quality.inertia
        })
    },
    ..BASE_CURVE_PANE
};

pub static QUALITY_PANE: Pane = Pane {
    name: "Quality",
    render: |state, surface| {
        render_sweep_curve(state, surface, state.settings.metric.title, |row, _| {
            row.get_primary_value()
        })
    },
    ..BASE_CURVE_PANE
};

pub static SEARCH_TIME_PANE: Pane =
    Pane { name: "Search time", render: render_search_time, ..BASE_CURVE_PANE };

fn render_search_time(state: &AppState, surface: &mut PaneSurface) {
    match state.results.get_latest_round(&create_count_sweep_job(state)) {
        Some(Ok(evaluation)) if has_reliable_timing(&evaluation.scores) => {
            render_sweep_curve(state, surface, "ms in all", |row, _| {
                row.cost.neighbor_seconds * 1e3
            })
        }
        _ => render_sweep_curve(
            state,
            surface,
            "comparisons in all (too quick to time)",
            |row, _| row.cost.compared as f64,
        ),
    }
}

fn render_sweep_curve(
    state: &AppState,
    surface: &mut PaneSurface,
    y_label: &str,
    get_y_value: fn(&ScoreRow, &ClusteringQuality) -> f64,
) {
    let Some((scores, qualities)) = get_sweep_or_render_status(state, surface) else { return };
    // Plot a count of 0 (no clustering) as 1, which is equivalent and is representable on a log
    // axis.
    let counts = qualities.iter().map(|quality| quality.cluster_count.max(1)).collect_vec();

    let values = scores.rows.iter().zip(qualities).map(|(row, quality)| get_y_value(row, quality));
    let chart = LineChart {
        x_label: "clusters",
        y_label: y_label.into(),
        x_range: (1.0, counts[counts.len() - 1] as f64),
        is_log_scale: true,
        ticks: counts.iter().copied().map(create_tick).collect(),
        marker: Some(create_tick(state.settings.cluster_count)),
        series: vec![ChartSeries {
            generator: Some(scores.rows[0].generator),
            points: counts.iter().map(|&count| count as f64).zip(values).collect(),
            ..ChartSeries::default()
        }],
    };
    render_line_chart(&chart, surface);
}
