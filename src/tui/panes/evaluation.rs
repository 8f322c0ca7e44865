//! Evaluations shared by several screens: metric curves and the generator ranking.

use itertools::Itertools;

use crate::api::Score;
use crate::api::output::tables::build_score_table;
use crate::config::ActiveSettings;
use crate::evaluation::charts::{ChartSeries, CurveAxis};
use crate::evaluation::summaries::find_best_row;
use crate::evaluation::{ResearchQuestion, SignificanceSummary};
use crate::io::writers::Cell;
use crate::models::GeneratorKind;
use crate::models::generators::{filter_generator_kinds, get_spec};
use crate::tui::jobs::EvaluationJob;
use crate::tui::scheduling::JobQueues;
use crate::tui::state::{AppState, ExportTable};
use crate::tui::theme::PLAIN;
use crate::tui::widgets::{PaneSurface, render_stable_line_chart, wrap_text};
use crate::util::text::format_integer;

/// A chart of the selected metric against k or the list length, for the current configuration, the
/// pinned one and the best baseline.
pub struct MetricCurves {
    axis: CurveAxis,
    pub current_job: EvaluationJob,
    /// Evaluations of the baselines and, if `shows_all_generators`, of the other generators.
    other_jobs: Vec<EvaluationJob>,
    pinned_job: Option<EvaluationJob>,
    shows_all_generators: bool,
}

impl MetricCurves {
    pub fn new(
        state: &AppState,
        axis: CurveAxis,
        uses_validation_set: bool,
        shows_all_generators: bool,
    ) -> Self {
        let create_job = |settings: &ActiveSettings, generators| {
            let grid = axis.build_sweep_grid(
                state.settings.to_grid().with_single_config(&settings.config),
                generators,
            );
            let mut job =
                EvaluationJob::new(state.create_split_handle(settings.split.clone()), grid);
            job.experiment.uses_validation_set = uses_validation_set;
            job
        };
        let create_generator_job =
            |settings: &ActiveSettings| create_job(settings, vec![settings.config.generator]);
        let (settings, mut current_job) = (&state.settings, create_generator_job(&state.settings));
        let pinned_job = state
            .pinned_settings
            .as_ref()
            .map(create_generator_job)
            .filter(|pinned_job| *pinned_job != current_job);
        current_job.experiment.question =
            (axis == CurveAxis::NeighborCount).then_some(ResearchQuestion::NeighborCount);
        let mut generator_groups = vec![filter_generator_kinds(|spec| spec.is_baseline)];
        if shows_all_generators {
            let non_baselines =
                settings.list_generators().into_iter().filter(|&kind| !get_spec(kind).is_baseline);
            generator_groups.extend(<[_; 2]>::from(
                non_baselines.partition::<Vec<_>, _>(|&kind| get_spec(kind).uses_neighbors),
            ));
        }
        let other_jobs =
            generator_groups.into_iter().map(|group| create_job(settings, group)).collect();
        Self { axis, current_job, other_jobs, pinned_job, shows_all_generators }
    }

    fn iter_jobs(&self) -> impl Iterator<Item = &EvaluationJob> {
        [&self.current_job].into_iter().chain(&self.other_jobs).chain(&self.pinned_job)
    }

    pub fn enqueue_jobs(&self, state: &AppState, queues: &mut JobQueues) {
        self.iter_jobs().for_each(|job| queues.push_sampled_job(0, job, &state.results));
    }

    /// Renders the completed curves. Results of `other_jobs` are included only if their sample size
    /// matches that of `current_job`.
    pub fn render(&self, state: &AppState, surface: &mut PaneSurface) {
        let Some(current_evaluation) =
            surface.unwrap_or_render_status(state.results.get_latest_round(&self.current_job))
        else {
            return;
        };
        let (config, sample_size) =
            (&state.settings.config, current_evaluation.scores.customer_count);
        let get_scores =
            |job: &EvaluationJob| Some(&state.results.get_latest_round(job)?.ok()?.scores);
        let rounds =
            self.other_jobs.iter().flat_map(|job| state.results.iter_rounds(job).flatten());
        let other_scores = rounds
            .map(|evaluation| &evaluation.scores)
            .filter(|scores| scores.customer_count == sample_size)
            .collect_vec();
        let other_rows = other_scores
            .iter()
            .flat_map(|scores| &scores.rows)
            .filter(|row| row.generator != config.generator);
        let rows_at_list_length = other_rows
            .clone()
            .filter(|row| row.list_length <= config.list_length)
            .max_set_by_key(|row| row.list_length);
        let best_generator = find_best_row(rows_at_list_length).map(|row| row.generator);
        let other_rows = other_rows
            .filter(|row| self.shows_all_generators || Some(row.generator) == best_generator);
        let mut chart = self.axis.build_chart(
            &current_evaluation.scores.rows.iter().chain(other_rows).collect_vec(),
            config,
        );
        if let Some((pinned_settings, scores)) =
            state.pinned_settings.as_ref().zip(self.pinned_job.as_ref().and_then(get_scores))
        {
            let series = self
                .axis
                .build_chart(&scores.rows.iter().collect_vec(), &pinned_settings.config)
                .series;
            chart.series.extend(series.into_iter().map(|series| ChartSeries {
                label: format!("{} (pinned)", series.label),
                is_pinned: true,
                is_current: false,
                confidence_band: Vec::new(),
                ..series
            }));
        }
        if self.axis == CurveAxis::NeighborCount {
            chart.y_label += &format!(" of the top {}", format_integer(config.list_length));
        }
        if self.current_job.experiment.uses_validation_set {
            chart.y_label += ", validation window";
        }
        if let Some(significance_summary) = SignificanceSummary::select_generator_sentences(
            config.generator,
            current_evaluation.significance_summaries.iter(),
        )
        .next()
        {
            surface
                .render_footnote(wrap_text(significance_summary, PLAIN, surface.get_width()), 14);
        }
        render_stable_line_chart(&chart, surface);
    }

    /// Exports all curves except the pinned one, which may use a different split.
    pub fn export_table(&self, state: &AppState) -> Option<ExportTable> {
        let includes_current = self.other_jobs.iter().any(|other| {
            other.experiment.grid.generators.contains(&state.settings.config.generator)
        });
        let current_job = (!includes_current).then_some(&self.current_job);
        export_evaluations(
            state,
            &current_job.into_iter().chain(&self.other_jobs).cloned().collect_vec(),
        )
    }
}

/// Defines a pane that charts the [`MetricCurves`] which `$create_curves` returns for the state. It
/// is a macro because a pane's fields are function pointers, which cannot capture a parameter.
macro_rules! define_curve_pane {
    ($name:literal, $axis_label:literal, $create_curves:path) => {
        $crate::tui::state::Pane {
            name: $name,
            title: |state| format!("{} by {}", state.settings.metric.title, $axis_label),
            caption: |state| $create_curves(state).current_job.format_sample_size(&state.results),
            enqueue_jobs: |state, queues| $create_curves(state).enqueue_jobs(state, queues),
            render: |state, surface| $create_curves(state).render(state, surface),
            export: |state| $create_curves(state).export_table(state),
            ..$crate::tui::state::Pane::DEFAULT
        }
    };
}
pub(crate) use define_curve_pane;

/// Exports the score rows of `jobs`, or returns `None` until all of them have a final result.
pub fn export_evaluations(state: &AppState, jobs: &[EvaluationJob]) -> Option<ExportTable> {
    let get_final_evaluation = |job: &EvaluationJob| state.results.get_final_output(job);
    let evaluations: Vec<_> =
        jobs.iter().map(|job| Some((job, get_final_evaluation(job)?))).collect::<Option<_>>()?;
    let rows = evaluations.iter().flat_map(|&(job, evaluation)| {
        Score::from_scores(&evaluation.scores).map(move |score| (job, score))
    });
    let (jobs, scores): (Vec<_>, Vec<_>) = rows.unzip();
    let mut table = build_score_table(&scores, None);
    table.add_column("window", &jobs, |job| {
        Cell::from_text(if job.experiment.uses_validation_set { "validation" } else { "test" })
    });
    table.add_column("history", &jobs, |job| {
        Cell::from_text(
            job.experiment.customer_group.as_ref().map_or("all".into(), |group| group.name.clone()),
        )
    });
    Some(ExportTable::new(table.columns, table.rows).with_back_test_split(state))
}

/// Creates two evaluations: one of the fast generators and the current one, and one of all
/// generators, some of which take seconds to fit.
fn create_ranking_jobs(state: &AppState) -> [EvaluationJob; 2] {
    let create_job = |generators| {
        state
            .create_evaluation_job(|grid| grid.generators = generators)
            .with_question(ResearchQuestion::Generators)
    };
    let (all_generators, current) =
        (state.settings.list_generators(), state.settings.config.generator);
    let is_fast = |&kind: &GeneratorKind| {
        get_spec(kind).is_study_procedure || get_spec(kind).is_baseline || kind == current
    };
    [
        create_job(all_generators.iter().copied().filter(is_fast).collect()),
        create_job(all_generators),
    ]
}

pub fn enqueue_ranking_jobs(state: &AppState, queues: &mut JobQueues) {
    let [fast_job, full_job] = create_ranking_jobs(state);
    if state.results.get_final_output(&full_job).is_none() {
        queues.push_sampled_job(0, &fast_job, &state.results);
    }
    queues.push_sampled_job(0, &full_job, &state.results);
}

/// Returns the evaluation of all generators if it has a result, or else that of the fast generators.
pub fn select_ranking_job(state: &AppState) -> EvaluationJob {
    let [fast_job, full_job] = create_ranking_jobs(state);
    if matches!(state.results.get_latest_round(&full_job), Some(Ok(_))) {
        full_job
    } else {
        fast_job
    }
}
