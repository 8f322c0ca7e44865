//! The generator and similarity pickers, which list each option's description, metric value and
//! missing inputs.

use itertools::Itertools;
use ratatui::text::Line;
use strum::{EnumMessage, VariantArray};

use super::evaluation::{enqueue_ranking_jobs, select_ranking_job};
use crate::evaluation::ScoreRow;
use crate::evaluation::grid::configure_similarity_sweep;
use crate::models::generators::get_spec;
use crate::models::{GeneratorKind, SimilarityKind};
use crate::tui::actions::controls::set_generator;
use crate::tui::jobs::EvaluationJob;
use crate::tui::state::{AppState, Pane, Prompt};
use crate::tui::theme::{BOLD, DIM, KEY_HINT, NOTE};
use crate::tui::widgets::{ColumnSpec, PaneSurface, TableCell, TableLayout, wrap_text};
use crate::util::text::{format_sentence, to_sentence_case};

struct PickerEntry {
    title: String,
    description: &'static str,
    is_current: bool,
    metric_value: Option<f64>,
    missing_input: Option<&'static str>,
}

static GENERATOR_PICKER_PANE: Pane =
    Pane { enqueue_jobs: enqueue_ranking_jobs, render: render_generator_picker, ..Pane::DEFAULT };

static SIMILARITY_PICKER_PANE: Pane = Pane {
    enqueue_jobs: |state, queues| {
        queues.push_sampled_job(0, &create_similarity_job(state), &state.results)
    },
    render: render_similarity_picker,
    ..Pane::DEFAULT
};

/// Returns the selectable generators, including external lists and, if the data has timestamps, the
/// reorder generator.
fn list_generators(state: &AppState) -> Vec<GeneratorKind> {
    let reorder = state.data.time_range.map(|_| GeneratorKind::Reorder);
    state.settings.list_generators().into_iter().chain(reorder).unique().collect()
}

pub fn prompt_for_generator(state: &mut AppState) {
    let prompt = Prompt::new("Generator: how the list is made", |state, reply| {
        set_generator(state, list_generators(state)[reply.choice_index?]);
        None
    });
    let generators = list_generators(state);
    let labels = generators.iter().map(|&kind| format!("{} {kind}", get_spec(kind).title));
    let current_index = generators.iter().position(|&kind| kind == state.settings.config.generator);
    state.prompt = Some(
        prompt.with_choices(labels).with_pane(&GENERATOR_PICKER_PANE, current_index.unwrap_or(0)),
    );
}

pub fn prompt_for_similarity(state: &mut AppState) {
    let prompt = Prompt::new("Similarity: what makes two customers alike", |state, reply| {
        state.settings.config.search.similarity = SimilarityKind::VARIANTS[reply.choice_index?];
        None
    });
    let labels = SimilarityKind::VARIANTS.iter().map(ToString::to_string);
    let current_index = state.settings.config.search.similarity as usize;
    state.prompt =
        Some(prompt.with_choices(labels).with_pane(&SIMILARITY_PICKER_PANE, current_index));
}

fn is_missing_searches(state: &AppState, similarity: SimilarityKind) -> bool {
    similarity.uses_keywords() && !state.data.has_searches()
}

fn create_similarity_job(state: &AppState) -> EvaluationJob {
    let supported_kinds =
        SimilarityKind::VARIANTS.iter().copied().filter(|&kind| !is_missing_searches(state, kind));
    state.create_evaluation_job(|grid| {
        configure_similarity_sweep(grid, &supported_kinds.collect_vec(), None)
    })
}

fn find_metric_value(
    state: &AppState,
    job: &EvaluationJob,
    predicate: impl Fn(&ScoreRow) -> bool,
) -> Option<f64> {
    state
        .results
        .get_latest_round(job)?
        .ok()?
        .scores
        .rows
        .iter()
        .find(|row| predicate(row))
        .map(ScoreRow::get_primary_value)
}

fn render_generator_picker(state: &AppState, surface: &mut PaneSurface) {
    let job = select_ranking_job(state);
    let is_missing_features = state.get_any_response().is_some() && !state.has_features();
    let entries = list_generators(state).into_iter().map(|kind| PickerEntry {
        title: get_spec(kind).title.into(),
        description: kind.get_documentation().unwrap_or_default(),
        is_current: kind == state.settings.config.generator,
        metric_value: find_metric_value(state, &job, |row| row.generator == kind),
        missing_input: (is_missing_features && get_spec(kind).requires_features())
            .then_some("product features or names"),
    });
    render_picker(state, surface, &job, &entries.collect_vec());
}

fn render_similarity_picker(state: &AppState, surface: &mut PaneSurface) {
    let job = create_similarity_job(state);
    let entries = SimilarityKind::VARIANTS.iter().map(|&kind| PickerEntry {
        title: to_sentence_case(kind.into()),
        description: kind.get_documentation().unwrap_or_default(),
        is_current: kind == state.settings.config.search.similarity,
        metric_value: find_metric_value(state, &job, |row| row.search.similarity == kind),
        missing_input: is_missing_searches(state, kind).then_some("searches"),
    });
    render_picker(state, surface, &job, &entries.collect_vec());
}

fn render_picker(
    state: &AppState,
    surface: &mut PaneSurface,
    job: &EvaluationJob,
    entries: &[PickerEntry],
) {
    let (Some(prompt), metric) = (&state.prompt, job.experiment.grid.metric.title) else {
        return;
    };
    if let Some(&selected_index) = prompt.match_indices.get(prompt.cursor) {
        let PickerEntry { description, metric_value, .. } = entries[selected_index];
        let sample_note = metric_value.map(|_| {
            format!(" {metric} is on the back-test, {}.", job.format_sample_size(&state.results))
        });
        let mut lines = wrap_text(
            &(format_sentence(description) + &sample_note.unwrap_or_default()),
            DIM,
            surface.get_width(),
        );
        lines.resize(2, Line::default());
        surface.render_footnote(lines, 3);
    }
    let table = TableLayout::new([
        ColumnSpec::from_texts("", 12, entries.iter().map(|entry| &entry.title)),
        ColumnSpec::new_number(metric, 6),
        ColumnSpec::new_text("", 10, 90),
    ]);
    surface.render_table(table, prompt.match_indices.len(), |row_index| {
        let PickerEntry { title, description, is_current, metric_value, missing_input } =
            &entries[prompt.match_indices[row_index]];
        vec![
            TableCell::with_style(
                title,
                if *is_current {
                    KEY_HINT
                } else if missing_input.is_some() {
                    DIM
                } else {
                    BOLD
                },
            ),
            metric_value.map_or_default(|metric_value| format!("{metric_value:.4}")).into(),
            match missing_input {
                Some(missing_input) => TableCell::with_style(
                    format!(" Unavailable: this data has no {missing_input}"),
                    NOTE,
                ),
                None => format!(" {description}").into(),
            },
        ]
    });
}
