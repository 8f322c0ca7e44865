//! Panes for the current cluster count: a 2D customer map, the subject's exact neighbors and
//! per-cluster summaries.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
use ratatui::layout::Rect;
use ratatui::style::{Modifier, Style};

use super::jobs::{
    ClusterOverview, ExactNeighbors, create_cluster_overview_job, create_exact_neighbors_job,
    enqueue_cluster_jobs, get_neighbor_recall,
};
use crate::data::{CustomerIndex, TypedIndex};
use crate::evaluation::cluster_analysis::ClusterSummary;
use crate::io::writers::{Cell, TableColumns};
use crate::models::clustering::{ACTIVITY_COLUMNS, ClusterIndex};
use crate::tui::state::{AppState, ExportTable, Pane};
use crate::tui::theme::{ACCENT, BOLD, DIM, KEY_HINT, NEGATIVE, PLAIN, POSITIVE, SeriesStyle};
use crate::tui::widgets::{
    ColumnSpec, PaneSurface, TableCell, TableLayout, create_span, pack_into_lines,
};
use crate::util::text::{format_count, format_integer, format_percent};

/// Fraction of points clamped to each edge of the map, so that outliers do not compress the scale.
const OUTLIER_FRACTION: f64 = 0.005;

const SUBJECT_MARKER: (&str, Style) = ("@", KEY_HINT.add_modifier(Modifier::REVERSED));
const RECALLED_MARKER: (&str, Style) = ("+", POSITIVE.add_modifier(Modifier::REVERSED));
const MISSED_MARKER: (&str, Style) = ("×", NEGATIVE.add_modifier(Modifier::REVERSED));

pub static MAP_PANE: Pane = Pane {
    name: "Map",
    title: format_map_title,
    caption: format_map_caption,
    enqueue_jobs: enqueue_cluster_jobs,
    render: render_map,
    export: export_map,
    ..Pane::DEFAULT
};

fn format_map_title(state: &AppState) -> String {
    match state.results.get(&create_cluster_overview_job(state)) {
        Some(Ok(overview)) if overview.projection.points.len() < overview.customer_count => {
            "Map of a sample"
        }
        _ => MAP_PANE.name,
    }
    .into()
}

fn format_map_caption(state: &AppState) -> String {
    let Some(Ok(overview)) = state.results.get(&create_cluster_overview_job(state)) else {
        return String::new();
    };
    let axes = ["→", "↑"].into_iter().zip(overview.projection.dominant_columns);
    axes.filter_map(|(arrow, name)| Some(format!("{arrow} {}", name?))).join("  ")
}

/// Renders the customers in two dimensions, labeling each cell with its most frequent cluster.
fn render_map(state: &AppState, surface: &mut PaneSurface) {
    let Some(map) =
        get_overview_or_render_status(state, surface).map(|overview| &overview.projection)
    else {
        return;
    };
    let marker_entries =
        [(SUBJECT_MARKER, " customer"), (RECALLED_MARKER, " kept"), (MISSED_MARKER, " lost")].map(
            |((symbol, style), label)| vec![create_span(symbol, style), create_span(label, PLAIN)],
        );
    let variance_entry = vec![create_span(
        format!("{} of variance", format_percent(map.explained_variance_ratio)),
        DIM,
    )];
    let digit_entry =
        (surface.get_width() >= 70).then(|| vec![create_span("digits are clusters", DIM)]);
    let legend = marker_entries.into_iter().chain(digit_entry).chain([variance_entry]);
    surface.render_footnote(pack_into_lines(legend, 2, surface.get_width()), 3);

    // Leave the last column empty, so that the digits do not adjoin the next pane on a borderless
    // screen.
    let area = Rect { width: surface.get_width().saturating_sub(1), ..surface.area };
    if area.is_empty() {
        return;
    }
    let viewport = MapViewport::from_points(map.points.iter().map(|point| point.position), area);
    let mut cells = BTreeMap::<_, Vec<_>>::new();
    for point in &map.points {
        cells.entry(viewport.project_point(point.position)).or_default().push(point.cluster);
    }
    for (cell, clusters) in cells {
        let counts = clusters.into_iter().sorted().dedup_with_count();
        if let Some((_, cluster)) = counts.min_by_key(|&(count, _)| Reverse(count)) {
            surface.buffer[cell]
                .set_char(get_cluster_symbol(cluster))
                .set_style(get_cluster_style(cluster).to_style());
        }
    }
    let Some(recall) = get_neighbor_recall(state) else { return };
    let neighbors = recall.true_neighbors.iter().rev();
    let markers = neighbors
        .map(|n| (&n.coordinates, if n.is_retrieved { RECALLED_MARKER } else { MISSED_MARKER }));
    for (coordinates, (symbol, style)) in markers.chain([(&recall.coordinates, SUBJECT_MARKER)]) {
        surface.buffer[viewport.project_point(map.project_coordinates(coordinates))]
            .set_symbol(symbol)
            .set_style(style);
    }
}

fn export_map(state: &AppState) -> Option<ExportTable> {
    let ids = state.data.get_customer_ids();
    let rows = state
        .results
        .get_output(&create_cluster_overview_job(state))?
        .projection
        .points
        .iter()
        .map(|point| {
            let [x, y] = point.position.map(Cell::from_rounded);
            [
                Cell::from_text(ids.get_text(point.customer)),
                Cell::from_count(point.cluster.to_display_number()),
                x,
                y,
            ]
        });
    Some(ExportTable::new(TableColumns::new(&["customer", "cluster", "x", "y"]), rows))
}

/// A mapping from coordinate `ranges` to the terminal cells of `area`.
struct MapViewport {
    area: Rect,
    ranges: [(f64, f64); 2],
}

impl MapViewport {
    fn from_points(points: impl Iterator<Item = [f64; 2]> + Clone, area: Rect) -> Self {
        let ranges = [0, 1].map(|axis| {
            let sorted_values =
                points.clone().map(|point| point[axis]).sorted_by(f64::total_cmp).collect_vec();
            let outlier_count = (sorted_values.len() as f64 * OUTLIER_FRACTION) as usize;
            let inliers = &sorted_values[outlier_count..sorted_values.len() - outlier_count];
            inliers.first().copied().zip(inliers.last().copied()).unwrap_or_default()
        });
        Self { area, ranges }
    }

    fn project_point(&self, point: [f64; 2]) -> (u16, u16) {
        let compute_offset = |axis: usize, cell_count: u16| {
            let (low, high) = self.ranges[axis];
            let fraction = if high > low { (point[axis] - low) / (high - low) } else { 0.5 };
            (fraction.clamp(0.0, 1.0) * f64::from(cell_count - 1)).round() as u16
        };
        let Rect { x, width, height, .. } = self.area;
        (x + compute_offset(0, width), self.area.bottom() - 1 - compute_offset(1, height))
    }
}

fn get_customer_id(state: &AppState, customer: CustomerIndex) -> &str {
    state.data.get_customer_ids().get_text(customer)
}

pub static EXACT_NEIGHBORS_PANE: Pane = Pane {
    name: "True neighbors",
    title: format_exact_neighbors_title,
    enqueue_jobs: enqueue_cluster_jobs,
    render: render_exact_neighbors,
    on_enter: open_selected_neighbor,
    export: export_exact_neighbors,
    ..Pane::DEFAULT
};

fn format_exact_neighbors_title(state: &AppState) -> String {
    match &state.subject_spec {
        Some(subject_spec) => format!(
            "{} of {}",
            EXACT_NEIGHBORS_PANE.name,
            subject_spec.format_name(state.data.get_engine().dataset())
        ),
        None => EXACT_NEIGHBORS_PANE.name.into(),
    }
}

fn render_exact_neighbors(state: &AppState, surface: &mut PaneSurface) {
    let result = create_exact_neighbors_job(state).and_then(|job| state.results.get(&job));
    let Some(ExactNeighbors { recall, .. }) = surface.unwrap_or_render_status(result) else {
        return;
    };
    surface.render_paragraph(&recall.format_sentence(), BOLD);
    let Some(nearest_row) = recall.true_neighbors.first() else { return };
    let ids = recall
        .true_neighbors
        .iter()
        .take(100)
        .map(|row| get_customer_id(state, row.neighbor.customer));
    let table = TableLayout::new([
        ColumnSpec::new_number("#", recall.true_neighbors.len().to_string().len()),
        ColumnSpec::from_texts("id", 7, ids),
        ColumnSpec::new_number("similarity", 4).with_drop_priority(1),
        ColumnSpec::new_number("cluster", 4),
        ColumnSpec::new_text("", 6, 6),
        ColumnSpec::new_text("", 6, 24).with_drop_priority(2),
    ]);
    surface.render_table(table, recall.true_neighbors.len(), |index| {
        let row = &recall.true_neighbors[index];
        let (status, style) =
            if row.is_retrieved { ("+ kept", POSITIVE) } else { ("× lost", NEGATIVE) };
        vec![
            TableCell::with_style(index + 1, DIM),
            get_customer_id(state, row.neighbor.customer).into(),
            format!("{:.2}", row.neighbor.similarity).into(),
            TableCell::with_style(
                format_cluster_label(row.cluster),
                get_cluster_style(row.cluster).to_style(),
            ),
            TableCell::with_style(status, style),
            TableCell::Bar(row.neighbor.similarity / nearest_row.neighbor.similarity, ACCENT),
        ]
    });
}

fn open_selected_neighbor(state: &mut AppState) {
    let nearest = get_neighbor_recall(state).map_or(&[][..], |recall| &recall.true_neighbors);
    let row = EXACT_NEIGHBORS_PANE.get_selected_row(state, nearest);
    if let Some(customer) = row.map(|row| row.neighbor.customer) {
        state.navigate_to_customer(customer);
    }
}

fn export_exact_neighbors(state: &AppState) -> Option<ExportTable> {
    let ExactNeighbors { recall, subject_id } =
        state.results.get_output(&create_exact_neighbors_job(state)?)?;
    let rows = (1..).zip(&recall.true_neighbors).map(|(rank, row)| {
        [
            Cell::from_text(subject_id),
            Cell::Count(rank),
            Cell::from_text(get_customer_id(state, row.neighbor.customer)),
            Cell::Number(row.neighbor.similarity),
            Cell::from_count(row.cluster.to_display_number()),
            Cell::Flag(row.is_retrieved),
        ]
    });
    let columns = ["customer", "rank", "neighbor", "similarity", "neighbor_cluster", "kept"];
    Some(ExportTable::new(TableColumns::new(&columns), rows))
}

/// Abbreviations of the activity column names, used below `MIN_WIDE_LAYOUT_WIDTH` to leave space for
/// the best sellers.
const SHORT_HEADINGS: [&str; 6] = ["visits", "days idle", "minutes", "clicks", "baskets", "buys"];
const MIN_WIDE_LAYOUT_WIDTH: u16 = 120;

fn format_best_sellers(overview: &ClusterOverview, summary: &ClusterSummary) -> String {
    let labels = summary.best_sellers.iter().map(|&(product, buyer_count)| {
        let fraction = format_percent(buyer_count as f64 / summary.customer_count as f64);
        format!("{} ({fraction})", overview.names.get_label(product))
    });
    labels.collect_vec().join(", ")
}

pub static SUMMARIES_PANE: Pane = Pane {
    name: "Clusters",
    title: format_summaries_title,
    caption: |_| "medians".into(),
    enqueue_jobs: enqueue_cluster_jobs,
    render: render_summaries,
    export: export_summaries,
    ..Pane::DEFAULT
};

fn format_summaries_title(state: &AppState) -> String {
    let requested_count = state.settings.cluster_count;
    match state.results.get(&create_cluster_overview_job(state)) {
        Some(Ok(overview)) if overview.summaries.len() < requested_count => {
            format!("{} of {requested_count} clusters", overview.summaries.len())
        }
        _ => format_count(requested_count, "cluster"),
    }
}

fn render_summaries(state: &AppState, surface: &mut PaneSurface) {
    let Some(overview) = get_overview_or_render_status(state, surface) else { return };
    let (summaries, subject_cluster) =
        (&overview.summaries, get_neighbor_recall(state).map(|recall| recall.cluster));
    let (headings, bar_width) = if surface.get_width() >= MIN_WIDE_LAYOUT_WIDTH {
        (ACTIVITY_COLUMNS, 12)
    } else {
        (SHORT_HEADINGS, 0)
    };
    let format_median = |summary: &ClusterSummary, column: usize| {
        format_integer(summary.median_activity[column].round() as usize)
    };
    let visible_columns = (0..ACTIVITY_COLUMNS.len())
        .filter(|&column| summaries.iter().any(|summary| summary.median_activity[column] > 0.0))
        .collect_vec();
    let median_columns = visible_columns.iter().map(|&column| {
        let max_width = summaries.iter().map(|summary| format_median(summary, column).len()).max();
        ColumnSpec::new_number(headings[column], max_width.unwrap_or(0))
    });
    let size_columns = [
        ColumnSpec::from_texts(
            "",
            6,
            summaries.iter().map(|p| format!("@ {}", format_cluster_label(p.cluster))),
        ),
        ColumnSpec::new_number("size", format_integer(overview.customer_count).len()),
        ColumnSpec::new_text("", bar_width, bar_width),
    ];
    let best_seller_column = ColumnSpec::new_text(" best sellers (members who bought)", 30, 400);
    let table = TableLayout::new(
        size_columns.into_iter().chain(median_columns).chain([best_seller_column]),
    );
    surface.render_table(table, summaries.len(), |row| {
        let summary @ &ClusterSummary { cluster, customer_count: size, .. } = &summaries[row];
        let (marker, style) =
            if subject_cluster == Some(cluster) { ('@', BOLD) } else { (' ', PLAIN) };
        let mut row_cells = vec![
            TableCell::with_style(
                format!("{marker} {}", format_cluster_label(cluster)),
                style.patch(get_cluster_style(cluster).to_style()),
            ),
            TableCell::with_style(format_integer(size), style),
            TableCell::Bar(
                size as f64 / summaries[0].customer_count as f64,
                get_cluster_style(cluster).to_style(),
            ),
        ];
        row_cells.extend(
            visible_columns
                .iter()
                .map(|&column| TableCell::with_style(format_median(summary, column), style)),
        );
        row_cells.push(TableCell::with_style(
            format!(" {}", format_best_sellers(overview, summary)),
            style,
        ));
        row_cells
    });
}

fn export_summaries(state: &AppState) -> Option<ExportTable> {
    let overview = state.results.get_output(&create_cluster_overview_job(state))?;
    let medians = ACTIVITY_COLUMNS.map(|name| format!("median_{}", name.replace(' ', "_")));
    let rows = overview.summaries.iter().map(|summary| {
        let counts =
            [summary.cluster.to_display_number(), summary.customer_count].map(Cell::from_count);
        let best_seller_cell = Cell::from_text(format_best_sellers(overview, summary));
        counts
            .into_iter()
            .chain(summary.median_activity.map(Cell::from_rounded))
            .chain([best_seller_cell])
    });
    let columns = TableColumns::new(&["cluster", "customers"])
        .with_columns(medians)
        .with_columns(["best_sellers"]);
    Some(ExportTable::new(columns, rows))
}

/// Returns the cluster number as a base-36 digit, or `?` above 35.
fn get_cluster_symbol(cluster: ClusterIndex) -> char {
    char::from_digit(cluster.to_display_number() as u32, 36).unwrap_or('?')
}

/// Formats the cluster number, followed by its map symbol if the number is 10 or more.
fn format_cluster_label(cluster: ClusterIndex) -> String {
    match cluster.to_display_number() {
        number @ ..10 => number.to_string(),
        number => format!("{number} {}", get_cluster_symbol(cluster)),
    }
}

fn get_cluster_style(cluster: ClusterIndex) -> SeriesStyle {
    SeriesStyle::from_index(cluster.as_usize())
}

fn get_overview_or_render_status<'a>(
    state: &'a AppState,
    surface: &mut PaneSurface,
) -> Option<&'a ClusterOverview> {
    surface.unwrap_or_render_status(state.results.get(&create_cluster_overview_job(state)))
}
