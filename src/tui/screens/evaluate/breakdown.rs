//! Panes that evaluate the current generator and the baselines per customer group and per time fold.

use itertools::Itertools;
use ratatui::text::Line;

use crate::api::Score;
use crate::api::output::tables::build_score_table;
use crate::evaluation::folds::FoldResults;
use crate::evaluation::summaries::find_strongest_baseline;
use crate::evaluation::{Experiment, ExperimentResult, GroupingKey, SamplingRound, ScoreRow};
use crate::models::generators::{filter_generator_kinds, get_spec};
use crate::tui::jobs::EvaluationJob;
use crate::tui::scheduling::SampledJob;
use crate::tui::state::{AppState, ExportTable, Pane, Prompt};
use crate::tui::theme::{ACCENT, DIM, PLAIN};
use crate::tui::widgets::{
    ColumnSpec, PaneSurface, TableCell, TableLayout, render_stable_line_chart, wrap_text,
};
use crate::util::error::catch_unsupported;
use crate::util::text::format_integer;
use crate::util::time::TimeSpan;
use crate::util::{Error, Result, Task};

/// Number of folds to evaluate if the `folds` setting is at most 1.
const DEFAULT_FOLD_COUNT: usize = 4;

pub static GROUPS_PANE: Pane = Pane {
    name: "Groups",
    title: |state| format!("{} by {}", state.settings.metric.title, get_grouping(state)),
    enqueue_jobs: |state, queues| {
        queues.push_sampled_job(0, &create_group_job(state), &state.results)
    },
    render: render_groups,
    on_enter: prompt_for_grouping,
    export: |state| {
        export_breakdown(state, &create_group_job(state), &get_grouping(state).to_string())
    },
    ..Pane::DEFAULT
};

pub static FOLDS_PANE: Pane = Pane {
    name: "Months",
    title: |state| format!("{} by window", state.settings.metric.title),
    enqueue_jobs: |state, queues| {
        queues.push_sampled_job(0, &create_fold_job(state), &state.results)
    },
    render: render_folds,
    export: |state| export_breakdown(state, &create_fold_job(state), "cut"),
    ..Pane::DEFAULT
};

#[derive(Clone, PartialEq)]
struct BreakdownJob {
    base_job: EvaluationJob,
    partitioning: Partitioning,
}

#[derive(Clone, PartialEq)]
enum Partitioning {
    Groups(GroupingKey),
    Folds(usize),
}

struct EvaluationBreakdown {
    /// The evaluation of each group, labeled by name, or of each fold, labeled by cutoff and in
    /// chronological order.
    partitions: Vec<(String, ExperimentResult)>,
    significance_summaries: Vec<String>,
}

impl SampledJob for BreakdownJob {
    type Output = EvaluationBreakdown;

    fn run(&self, round: SamplingRound, task: &Task) -> Result<EvaluationBreakdown> {
        let (fitted_split, sampled_experiment) =
            (self.base_job.split_handle.get_fitted_split(task)?, &self.base_job.experiment);
        let test_set = sampled_experiment.build_test_set(&fitted_split, task)?.1;
        let sampled_experiment = Experiment {
            sample_size: round.compute_sample_size(test_set.customers.len()),
            ..sampled_experiment.clone()
        };
        let experiments = match &self.partitioning {
            Partitioning::Groups(grouping) => {
                let groups =
                    grouping.build_groups(&fitted_split.training_set, &test_set)?.into_iter();
                groups
                    .map(|group| Experiment {
                        customer_group: Some(group),
                        ..sampled_experiment.clone()
                    })
                    .collect_vec()
            }
            Partitioning::Folds(fold_count) => (0..*fold_count)
                .rev()
                .map(|fold| Experiment { fold_index: fold, ..sampled_experiment.clone() })
                .collect(),
        };
        let mut partitions = Vec::new();
        for experiment in experiments {
            // Skip folds that precede the first event and groups without scorable customers.
            if catch_unsupported(experiment.build_test_set(&fitted_split, task))?.is_ok()
                && let Some(evaluation) =
                    experiment.run_if_test_set_nonempty(&fitted_split, task)?
            {
                let name = experiment
                    .customer_group
                    .map(|group| group.name)
                    .or(evaluation.cutoff.map(|cutoff| cutoff.to_string()));
                partitions.push((name.unwrap_or_default(), evaluation));
            }
        }
        let significance_summaries = match self.partitioning {
            Partitioning::Groups(_) => Vec::new(),
            Partitioning::Folds(_) if partitions.len() < 2 => {
                return Err(Error::new_unsupported("history is too short for an earlier window"));
            }
            Partitioning::Folds(_) => collect_folds(&partitions)
                .summarize_fold_consistency(fitted_split.training_set.split.seed, task)?,
        };
        Ok(EvaluationBreakdown { partitions, significance_summaries })
    }

    fn is_final(breakdown: &EvaluationBreakdown) -> bool {
        breakdown.partitions.iter().all(|(_, evaluation)| evaluation.scores.is_complete())
    }
}

fn collect_folds(partitions: &[(String, ExperimentResult)]) -> FoldResults<'_> {
    FoldResults(partitions.iter().map(|(_, evaluation)| evaluation).collect())
}

fn create_job_with_baselines(state: &AppState) -> EvaluationJob {
    state.create_evaluation_job(|grid| {
        grid.generators = grid
            .generators
            .iter()
            .copied()
            .chain(filter_generator_kinds(|spec| spec.is_baseline))
            .unique()
            .collect()
    })
}

fn get_grouping(state: &AppState) -> GroupingKey {
    state.settings.grouping.clone().unwrap_or(GroupingKey::OrderCount)
}

fn create_group_job(state: &AppState) -> BreakdownJob {
    BreakdownJob {
        base_job: create_job_with_baselines(state),
        partitioning: Partitioning::Groups(get_grouping(state)),
    }
}

fn create_fold_job(state: &AppState) -> BreakdownJob {
    let mut base_job = create_job_with_baselines(state);
    base_job.split_handle.split.horizon.get_or_insert(TimeSpan::MONTH);
    let fold_count = Some(state.settings.fold_count).filter(|&fold_count| fold_count > 1);
    BreakdownJob {
        base_job,
        partitioning: Partitioning::Folds(fold_count.unwrap_or(DEFAULT_FOLD_COUNT)),
    }
}

fn prompt_for_grouping(state: &mut AppState) {
    let columns = state.data.get_engine().dataset().customer_columns.as_slice().iter();
    let columns = columns.map(|column| GroupingKey::Column(column.header.clone()));
    let groupings =
        [GroupingKey::OrderCount, GroupingKey::Segment].into_iter().chain(columns).collect_vec();
    let labels = groupings.iter().map(ToString::to_string).collect_vec();
    let prompt = Prompt::new("Group the customers by what?", move |state, reply| {
        state.settings.grouping = Some(groupings[reply.choice_index?].clone());
        None
    });
    state.prompt = Some(prompt.with_choices(labels));
}

/// Renders one row per group, comparing the current generator with the group's best baseline.
fn render_groups(state: &AppState, surface: &mut PaneSurface) {
    let Some(EvaluationBreakdown { partitions, .. }) =
        surface.unwrap_or_render_status(state.results.get_latest_round(&create_group_job(state)))
    else {
        return;
    };
    let rows = partitions.iter().flat_map(|(_, evaluation)| &evaluation.scores.rows);
    let max_value = rows.map(ScoreRow::get_primary_value).fold(f64::MIN_POSITIVE, f64::max);
    let bar_width = (usize::from(surface.get_width()).saturating_sub(54) / 2).max(4);
    let table = TableLayout::new([
        ColumnSpec::from_texts(
            get_grouping(state).to_string(),
            10,
            partitions.iter().map(|(name, _)| name),
        ),
        ColumnSpec::new_number("scored", 7),
        ColumnSpec::new_number("", 7),
        ColumnSpec::new_text(get_spec(state.settings.config.generator).title, bar_width, bar_width),
        ColumnSpec::new_number("", 7),
        ColumnSpec::new_text("baseline", bar_width, bar_width),
        ColumnSpec::new_text("", 12, 12).with_drop_priority(1),
    ]);
    let rows = partitions.iter().map(|(name, ExperimentResult { scores, .. })| {
        let mut row_cells =
            vec![name.into(), TableCell::with_style(format_integer(scores.customer_count), DIM)];
        let baseline = find_strongest_baseline(scores, state.settings.config.list_length);
        for (row, style) in scores.rows.first().into_iter().chain(baseline).zip([ACCENT, DIM]) {
            row_cells.extend([
                format!("{:.4}", row.get_primary_value()).into(),
                TableCell::Bar(row.get_primary_value() / max_value, style),
            ]);
        }
        row_cells
            .extend(baseline.map(|row| TableCell::with_style(get_spec(row.generator).title, DIM)));
        row_cells
    });
    let mut lines = table.render_lines(surface.get_width(), rows);
    let sample_note = if partitions.iter().all(|(_, evaluation)| evaluation.scores.is_complete()) {
        ""
    } else {
        "So far on a sample. "
    };
    lines.push(Line::default());
    lines.extend(wrap_text(
        &format!("{sample_note}Small groups share a row. Enter chooses other groups."),
        DIM,
        surface.get_width(),
    ));
    surface.render_scrollable_lines(lines);
}

fn render_folds(state: &AppState, surface: &mut PaneSurface) {
    let Some(breakdown) =
        surface.unwrap_or_render_status(state.results.get_latest_round(&create_fold_job(state)))
    else {
        return;
    };
    let sample_note =
        (!BreakdownJob::is_final(breakdown)).then(|| "So far on a sample.".to_owned());
    let footnote = breakdown.significance_summaries.iter().cloned().chain(sample_note).join(" ");
    surface.render_footnote(wrap_text(&footnote, PLAIN, surface.get_width()), 10);
    render_stable_line_chart(
        &collect_folds(&breakdown.partitions).build_chart(state.settings.config.generator),
        surface,
    );
}

fn export_breakdown(
    state: &AppState,
    job: &BreakdownJob,
    partition_column: &str,
) -> Option<ExportTable> {
    let partitions = state.results.get_final_output(job)?.partitions.iter();
    let scores = partitions.flat_map(|(name, evaluation)| {
        Score::from_scores(&evaluation.scores)
            .map(|score| Score { group: Some(name.clone()), ..score })
    });
    let table = build_score_table(&scores.collect_vec(), Some(partition_column));
    Some(ExportTable::new(table.columns, table.rows).with_back_test_split(state))
}
