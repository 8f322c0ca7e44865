//! Bar charts that compare neighbor search configs: by similarity, embedding and customer segment,
//! and by response time.

use itertools::Itertools;
use strum::{IntoEnumIterator, VariantArray};

use crate::evaluation::grid::{
    configure_procedure_sweep, configure_purchase_keyword_sweep, configure_similarity_sweep,
    select_neighbor_generator,
};
use crate::evaluation::summaries::format_cluster_count;
use crate::evaluation::{Cost, CustomerSegment, ExperimentResult, ResearchQuestion, ScoreRow};
use crate::models::generators::get_spec;
use crate::models::{Embedding, GeneratorKind, SimilarityKind};
use crate::tui::formatting::{format_embedding_title, format_with_key_hints};
use crate::tui::jobs::EvaluationJob;
use crate::tui::panes::evaluation::export_evaluations;
use crate::tui::panes::has_reliable_timing;
use crate::tui::state::{AppState, Pane};
use crate::tui::theme::{ACCENT, DIM, PLAIN, SeriesStyle};
use crate::tui::widgets::{
    BarChart, ColumnSpec, PaneSurface, StackedBar, TableCell, TableLayout, wrap_text,
};
use crate::util::text::{format_count, format_duration, format_integer, format_sentence};

const KEYWORD_SEGMENT_SIMILARITIES: [SimilarityKind; 3] =
    [SimilarityKind::Behavior, SimilarityKind::Keywords, SimilarityKind::Hybrid];

fn get_neighbor_generator(state: &AppState) -> GeneratorKind {
    select_neighbor_generator(state.settings.config.generator)
}

fn create_similarity_job(
    state: &AppState,
    similarities: &[SimilarityKind],
    embeddings: Option<&[Embedding]>,
) -> EvaluationJob {
    state.create_evaluation_job(|grid| configure_similarity_sweep(grid, similarities, embeddings))
}

pub fn create_keyword_job(state: &AppState) -> EvaluationJob {
    state
        .create_evaluation_job(configure_purchase_keyword_sweep)
        .with_question(ResearchQuestion::Keywords)
}

fn create_embedding_job(state: &AppState) -> EvaluationJob {
    create_similarity_job(state, &[SimilarityKind::Keywords], Some(Embedding::VARIANTS))
}

fn create_segment_jobs(state: &AppState) -> Vec<EvaluationJob> {
    let similarities = if state.data.has_searches() {
        &KEYWORD_SEGMENT_SIMILARITIES[..]
    } else {
        &[SimilarityKind::Behavior, SimilarityKind::Purchases]
    };
    let create_segment_job = |segment: CustomerSegment| {
        let mut job = create_similarity_job(state, similarities, None);
        job.experiment.customer_group = Some(segment.into());
        job
    };
    CustomerSegment::iter().map(create_segment_job).collect()
}

fn get_similarity_style(row: &ScoreRow) -> SeriesStyle {
    SeriesStyle::from_index(row.search.similarity as usize)
}

fn build_metric_bar(
    label: String,
    row: &ScoreRow,
    series_style: SeriesStyle,
    suffix: &str,
) -> StackedBar {
    let interval =
        row.interval.map(|interval| format!(" ±{:.3}", (interval.high - interval.low) / 2.0));
    let text = format!("{:.3}{}{suffix}", row.get_primary_value(), interval.unwrap_or_default());
    StackedBar {
        label,
        values: [row.get_primary_value(), 0.0],
        style: series_style.to_style(),
        value_label: text,
    }
}

fn format_similarity_caption(state: &AppState, job: &EvaluationJob) -> String {
    [
        get_spec(get_neighbor_generator(state)).title.to_owned(),
        job.format_sample_size(&state.results),
    ]
    .iter()
    .filter(|part| !part.is_empty())
    .join(", ")
}

pub static KEYWORDS_PANE: Pane = Pane {
    name: "Keywords",
    title: |_| "Purchases or keywords".into(),
    caption: |state| format_similarity_caption(state, &create_keyword_job(state)),
    enqueue_jobs: |state, queues| {
        queues.push_sampled_job(0, &create_keyword_job(state), &state.results)
    },
    render: render_keyword_chart,
    export: |state| export_evaluations(state, &[create_keyword_job(state)]),
    ..Pane::DEFAULT
};

fn render_keyword_chart(state: &AppState, surface: &mut PaneSurface) {
    let Some(evaluation) =
        surface.unwrap_or_render_status(state.results.get_latest_round(&create_keyword_job(state)))
    else {
        return;
    };
    let rows = evaluation.scores.rows.iter();
    let bars = rows.clone().sorted_by_key(|row| row.list_length).map(|row| {
        build_metric_bar(
            format!("top {} {}", row.list_length, row.search.similarity),
            row,
            get_similarity_style(row),
            "",
        )
    });
    let legend =
        rows.dedup_by(|a, b| a.search == b.search).map(|row| match row.search.similarity {
            SimilarityKind::Purchases => {
                ("█", get_similarity_style(row).to_style(), "purchases (Jaccard)".into())
            }
            _ => (
                "█",
                get_similarity_style(row).to_style(),
                format!("keywords ({})", format_embedding_title(row.search.keywords.embedding)),
            ),
        });
    BarChart {
        axis_label: state.settings.metric.title.into(),
        legend: legend.collect(),
        bars: bars.collect(),
    }
    .render(surface);
}

pub static EMBEDDINGS_PANE: Pane = Pane {
    name: "Embeddings",
    caption: |state| format_similarity_caption(state, &create_embedding_job(state)),
    enqueue_jobs: |state, queues| {
        queues.push_sampled_job(0, &create_embedding_job(state), &state.results)
    },
    render: render_embedding_chart,
    export: |state| export_evaluations(state, &[create_embedding_job(state)]),
    ..Pane::DEFAULT
};

fn render_embedding_chart(state: &AppState, surface: &mut PaneSurface) {
    let Some(evaluation) = surface
        .unwrap_or_render_status(state.results.get_latest_round(&create_embedding_job(state)))
    else {
        return;
    };
    let bars = evaluation.scores.rows.iter().enumerate().map(|(index, row)| {
        let training_time_suffix =
            format!(", learned in {}", format_duration(row.cost.embed_seconds));
        build_metric_bar(
            format_embedding_title(row.search.keywords.embedding),
            row,
            SeriesStyle::from_index(index),
            &training_time_suffix,
        )
    });
    BarChart {
        axis_label: state.settings.metric.title.into(),
        legend: Vec::new(),
        bars: bars.collect(),
    }
    .render(surface);
}

pub static SEGMENTS_PANE: Pane = Pane {
    name: "History",
    title: |state| format!("{} by history", state.settings.metric.title),
    caption: |state| get_spec(get_neighbor_generator(state)).title.into(),
    enqueue_jobs: |state, queues| {
        create_segment_jobs(state)
            .iter()
            .for_each(|job| queues.push_sampled_job(0, job, &state.results))
    },
    render: render_segment_chart,
    export: |state| export_evaluations(state, &create_segment_jobs(state)),
    ..Pane::DEFAULT
};

/// Renders one row per customer segment and one bar per similarity, on a common scale.
fn render_segment_chart(state: &AppState, surface: &mut PaneSurface) {
    let jobs = create_segment_jobs(state);
    let Some(first_evaluation) =
        surface.unwrap_or_render_status(state.results.get_latest_round(&jobs[0]))
    else {
        return;
    };
    let segment_scores = jobs
        .iter()
        .filter_map(|job| {
            Some((
                job.experiment.customer_group.as_ref()?.name.as_str(),
                &state.results.get_latest_round(job)?.ok()?.scores,
            ))
        })
        .collect_vec();
    let max_value = segment_scores
        .iter()
        .flat_map(|(_, scores)| &scores.rows)
        .map(|row| row.get_primary_value())
        .fold(0.0, f64::max);
    let bar_width = (usize::from(surface.get_width()).saturating_sub(21)
        / first_evaluation.scores.rows.len())
    .saturating_sub(7)
    .max(1);
    let similarity_columns = first_evaluation.scores.rows.iter().flat_map(|row| {
        [
            ColumnSpec::new_number(row.metric.title, 5),
            ColumnSpec::new_text(row.search.similarity.to_string(), bar_width, bar_width),
        ]
    });
    let table = TableLayout::new(
        [ColumnSpec::new_text("history", 13, 13), ColumnSpec::new_number("scored", 6)]
            .into_iter()
            .chain(similarity_columns),
    );
    let rows = segment_scores.iter().map(|(segment, scores)| {
        let bars = scores.rows.iter().filter(|_| scores.customer_count > 0);
        let bars = bars.flat_map(|row| {
            [
                format!("{:.3}", row.get_primary_value()).into(),
                TableCell::Bar(
                    row.get_primary_value() / max_value,
                    get_similarity_style(row).to_style(),
                ),
            ]
        });
        [
            segment.to_string().into(),
            TableCell::with_style(format_integer(scores.customer_count), DIM),
        ]
        .into_iter()
        .chain(bars)
    });
    surface.render_lines(table.render_lines(surface.get_width(), rows));
    surface.render_line("");
    surface.render_paragraph(
        &format!("A full bar is {max_value:.3}. Customers without neighbors get best sellers."),
        DIM,
    );
}

pub static RESPONSE_TIME_PANE: Pane = Pane {
    name: "Time",
    title: |_| "Response time".into(),
    caption: |state| create_response_time_job(state).format_sample_size(&state.results),
    enqueue_jobs: |state, queues| {
        queues.push_sampled_job(0, &create_response_time_job(state), &state.results)
    },
    render: render_response_time,
    export: |state| export_evaluations(state, &[create_response_time_job(state)]),
    ..Pane::DEFAULT
};

pub fn create_response_time_job(state: &AppState) -> EvaluationJob {
    state
        .create_evaluation_job(|grid| configure_procedure_sweep(grid, state.settings.cluster_count))
        .with_question(ResearchQuestion::Procedures)
}

/// Renders the run time of the clickstream study's six procedures, or their comparison counts if the
/// run is too short to time.
fn render_response_time(state: &AppState, surface: &mut PaneSurface) {
    let Some(ExperimentResult { scores, skipped_generators, .. }) = surface
        .unwrap_or_render_status(state.results.get_latest_round(&create_response_time_job(state)))
    else {
        return;
    };
    let is_timed = has_reliable_timing(scores);
    let get_total_seconds = |row: &ScoreRow| row.cost.neighbor_seconds + row.cost.generate_seconds;
    let build_bar = |row: &ScoreRow| {
        let (Cost { neighbor_seconds, generate_seconds, .. }, comparison_count) =
            (row.cost, scores.compute_comparisons_per_customer(row));
        let (values, value_text) = match is_timed {
            true => (
                [neighbor_seconds * 1e3, generate_seconds * 1e3],
                format_duration(get_total_seconds(row)),
            ),
            false => ([comparison_count as f64, 0.0], format_integer(comparison_count)),
        };
        StackedBar {
            label: format!(
                "{:4} {}",
                get_spec(row.generator).title,
                format_cluster_count(row.search.cluster_count)
            ),
            values,
            style: if row.search.cluster_count > 0 { ACCENT } else { DIM },
            value_label: format!(
                "{value_text}, {} {:.3}",
                row.metric.title,
                row.get_primary_value()
            ),
        }
    };
    let (unclustered_row, clustered_row) = (&scores.rows[0], &scores.rows[scores.rows.len() - 1]);
    let mut note = match is_timed {
        true => format!(
            "A list compares {} customers without clusters, and {} with.",
            format_integer(scores.compute_comparisons_per_customer(unclustered_row)),
            format_integer(scores.compute_comparisons_per_customer(clustered_row))
        ),
        false => format!(
            "All {} take {}, which is too short to compare, so the bars count the work.",
            format_count(scores.customer_count, "list"),
            format_duration(get_total_seconds(unclustered_row))
        ),
    };
    note +=
        &format!(" k-means took {}, once.", format_duration(clustered_row.cost.cluster_seconds));
    note.extend(
        skipped_generators
            .iter()
            .map(|(_, reason)| format!(" {}", format_sentence(&format_with_key_hints(reason)))),
    );
    surface.render_footnote(wrap_text(&note, DIM, surface.get_width()), 9);
    let (axis, legend) = match is_timed {
        true => (
            format!("ms for {}", format_integer(scores.customer_count)),
            vec![("█", PLAIN, "neighbor search".into()), ("▒", PLAIN, "making lists".into())],
        ),
        false => {
            ("customers".into(), vec![("█", PLAIN, "customers compared for each list".into())])
        }
    };
    let bars = scores
        .rows
        .iter()
        .sorted_by_key(|row| row.generator.get_variant_index())
        .map(build_bar)
        .collect();
    BarChart { axis_label: axis, legend, bars }.render(surface);
}
