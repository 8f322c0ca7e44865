//! The statistics of the loaded dataset: the funnel, the events over time and the searches.

use crate::data::{ProductScope, Step};
use crate::evaluation::{DatasetOverview, EventHistogram};
use crate::io::writers::{Cell, TableColumns};
use crate::pipeline::RecommendationEngine;
use crate::tui::formatting::format_with_key_hints;
use crate::tui::scheduling::Job;
use crate::tui::state::{AppState, ExportTable, Pane};
use crate::tui::theme::{ACCENT, DIM, PLAIN};
use crate::tui::widgets::{
    ColumnSpec, PaneSurface, TableCell, TableLayout, render_line_chart, wrap_text,
};
use crate::util::text::{format_count, format_integer, format_percent};
use crate::util::{Result, Task};

/// Computes the dataset statistics. It does not depend on the cutoff, so moving the cutoff only
/// redraws its marker.
#[derive(PartialEq)]
pub struct DatasetSummaryJob {
    pub engine: RecommendationEngine,
    pub scope: ProductScope,
}

pub struct DatasetSummary {
    pub overview: DatasetOverview,
    pub notes: Vec<String>,
}

impl Job for DatasetSummaryJob {
    type Output = DatasetSummary;

    fn run(&self, task: &Task) -> Result<DatasetSummary> {
        let scoped_dataset = self.engine.apply_scope(&self.scope, task)?;
        Ok(DatasetSummary {
            overview: DatasetOverview::new(&scoped_dataset.dataset),
            notes: scoped_dataset
                .build_notes()
                .iter()
                .map(|note| format_with_key_hints(&note.message))
                .collect(),
        })
    }
}

const NO_TIMESTAMPS_MESSAGE: &str =
    "The events have no times that differ, so the back-test hides 20% of the purchases instead.";

pub fn create_dataset_summary_job(state: &AppState) -> DatasetSummaryJob {
    DatasetSummaryJob {
        engine: state.data.get_engine().clone(),
        scope: state.settings.split.scope.clone(),
    }
}

fn get_overview_or_render_status<'a>(
    state: &'a AppState,
    surface: &mut PaneSurface,
) -> Option<&'a DatasetOverview> {
    surface
        .unwrap_or_render_status(state.results.get(&create_dataset_summary_job(state)))
        .map(|summary| &summary.overview)
}

pub static FUNNEL_PANE: Pane = Pane {
    name: "Funnel",
    enqueue_jobs: |state, queues| queues.push_interactive_job(create_dataset_summary_job(state)),
    render: render_funnel,
    ..Pane::DEFAULT
};

fn render_funnel(state: &AppState, surface: &mut PaneSurface) {
    let Some(overview) = get_overview_or_render_status(state, surface) else { return };
    let DatasetOverview {
        customer_count,
        product_count,
        step_event_counts: event_counts,
        funnel_counts: funnel,
        pair_count,
        ..
    } = *overview;
    let table = TableLayout::new([
        ColumnSpec::new_text("step", 8, 8),
        ColumnSpec::new_number("events", format_integer(overview.count_events()).len()),
        ColumnSpec::new_number("pairs", format_integer(pair_count).len()),
        ColumnSpec::new_number("of all", 6),
        ColumnSpec::new_text("", 4, 60),
    ]);
    let rows = Step::ALL.map(|step| {
        let (event_count, step_pair_count) = (event_counts[step as usize], funnel[step as usize]);
        let fraction = step_pair_count as f64 / pair_count.max(1) as f64;
        [
            step.to_string().into(),
            format_integer(event_count).into(),
            format_integer(step_pair_count).into(),
            format!("{:.1}%", fraction * 100.0).into(),
            TableCell::Bar(fraction, ACCENT),
        ]
    });
    let sparsity = format!(
        "{} × {}. Of those pairs, {} have an event ({}), so the table is {:.2}% empty.",
        format_count(customer_count, "customer"),
        format_count(product_count, "product"),
        format_integer(pair_count),
        format_percent(overview.compute_density()),
        100.0 - overview.compute_density() * 100.0,
    );
    let width = surface.get_width();
    surface.render_scrollable_lines(
        [
            table.render_lines(width, rows),
            vec![Default::default()],
            wrap_text(&sparsity, PLAIN, width),
        ]
        .concat(),
    );
}

pub static TIMELINE_PANE: Pane = Pane {
    name: "Over time",
    title: |_| "Events over time".into(),
    caption: |state| state.get_cutoff().map_or_default(|cutoff| format!("cut {cutoff}")),
    enqueue_jobs: |state, queues| queues.push_interactive_job(create_dataset_summary_job(state)),
    render: render_timeline,
    ..Pane::DEFAULT
};

fn render_timeline(state: &AppState, surface: &mut PaneSurface) {
    let Some(overview) = get_overview_or_render_status(state, surface) else { return };
    let event_rate = EventHistogram {
        event_label: "events",
        counts: &overview.event_histogram,
        time_range: overview.time_range,
    };
    match event_rate.build_chart(surface.get_width().into(), state.get_cutoff()) {
        Some(chart) => render_line_chart(&chart, surface),
        None => surface.render_paragraph(NO_TIMESTAMPS_MESSAGE, DIM),
    }
}

pub static SEARCHES_PANE: Pane = Pane {
    name: "Searches",
    title: |_| "Most common searches".into(),
    enqueue_jobs: |state, queues| queues.push_interactive_job(create_dataset_summary_job(state)),
    render: render_searches,
    export: export_searches,
    ..Pane::DEFAULT
};

fn render_searches(state: &AppState, surface: &mut PaneSurface) {
    let Some(searches) =
        get_overview_or_render_status(state, surface).map(|overview| &overview.top_searches)
    else {
        return;
    };
    let Some(&(_, max_count)) = searches.first() else {
        return surface.render_paragraph("This data has no searches. Give a table of time, customer and query with --searches FILE.", DIM);
    };
    let table = TableLayout::new([
        ColumnSpec::from_texts("search", 16, searches.iter().map(|(text, _)| text)),
        ColumnSpec::new_number("times", format_integer(max_count).len()),
        ColumnSpec::new_text("", 6, 60),
    ]);
    surface.render_table(table, searches.len(), |row| {
        let (text, count) = &searches[row];
        vec![
            text.into(),
            format_integer(*count).into(),
            TableCell::Bar(*count as f64 / max_count as f64, ACCENT),
        ]
    });
}

fn export_searches(state: &AppState) -> Option<ExportTable> {
    let searches =
        state.results.get_output(&create_dataset_summary_job(state))?.overview.top_searches.iter();
    Some(ExportTable::new(
        TableColumns::new(&["search", "times"]),
        searches.map(|(text, count)| [Cell::from_text(text), Cell::from_count(*count)]),
    ))
}
