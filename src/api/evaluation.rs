//! Offline evaluation: scoring on the test set, hyperparameter tuning, and export of the train/test
//! split.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use serde::Serialize;

use super::shop::{Options, Shop};
use crate::config::{self, OptionGroup, SplitMode};
use crate::data::{CustomerIndex, DataSplit, Event, SplitBoundary, Step};
use crate::evaluation::folds::FoldResults;
use crate::evaluation::metrics::{
    COVERAGE, F1, FALLBACK_RATE, HIT_RATE, METRICS, NDCG, PRECISION, RECALL,
};
use crate::evaluation::summaries::summarize_repeat_purchases;
use crate::evaluation::test_set::explain_missing_cutoff;
use crate::evaluation::tuning::{TuningResult, tune_hyperparameters};
use crate::evaluation::{
    ConfigGrid, Cost, Experiment, GridScores, ResearchQuestion, ScoreRow, TestSet,
};
use crate::models::generators::{get_spec, iter_generator_parameters};
use crate::util::message::message;
use crate::util::{Error, Note, Result, Setting, Topic};

/// The test set results of one or more recommender configurations.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// The number of evaluated customers.
    pub customers: usize,
    /// One entry per combination of option values, fold and group.
    pub scores: Vec<Score>,
    /// The conclusions as sentences, including the comparisons with the baselines.
    pub verdicts: Vec<String>,
    /// Notes on the training set, the evaluated customers and the fits.
    pub notes: Vec<Note>,
}

/// One recommender configuration and its metrics, averaged over the evaluated customers.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Score {
    /// The customer group, if the evaluation is segmented.
    pub group: Option<String>,
    /// The fold's cutoff, if there are several folds.
    pub cut: Option<String>,
    /// The value of the `similarity` option.
    pub similarity: String,
    /// The value of the `embedding` option, if the similarity uses an embedding.
    pub embedding: Option<String>,
    /// The value of the `generator` option.
    pub generator: String,
    /// The generator-specific parameters whose values vary between the scores.
    pub parameters: BTreeMap<&'static str, f64>,
    /// The number of clusters; 0 disables clustering.
    pub clusters: usize,
    /// The value of the `pool` option, if the generator uses neighbors.
    pub pool: Option<String>,
    /// The neighborhood size, k.
    pub neighbors: usize,
    /// The list length, n.
    pub top: usize,
    /// The number of evaluated customers.
    pub customers: usize,
    /// All metrics that the data supports, keyed by column name. The common ones are also fields.
    pub metrics: BTreeMap<&'static str, f64>,
    /// The lower and upper bounds of the 95% bootstrap interval, for the metrics that have one.
    pub intervals: BTreeMap<&'static str, (f64, f64)>,
    /// The number of hits divided by the list length.
    pub precision: f64,
    /// The number of hits divided by the customer's number of relevant products.
    pub recall: f64,
    /// The mean of the per-customer F1 scores.
    pub f1: f64,
    /// The lower and upper bounds of the bootstrap interval of F1.
    pub f1_interval: Option<(f64, f64)>,
    /// The fraction of customers with at least one hit.
    pub hit_rate: f64,
    /// Normalized discounted cumulative gain.
    pub ndcg: f64,
    /// The fraction of the catalog that appears in at least one list.
    pub coverage: f64,
    /// The fraction of list items that come from the popularity fallback.
    pub filled: f64,
    /// The elapsed time and the number of comparisons.
    pub cost: Cost,
}

impl Shop {
    /// Scores every combination of the values in `options` on the test set, like `reclens evaluate`.
    pub fn evaluate(&self, options: &Options) -> Result<Evaluation> {
        let (options, task) = (self.resolve_options(options)?, &self.task);
        let base_experiment = Experiment::new(options.build_grid()?, Some(ResearchQuestion::All));
        let (fitted_split, mut notes) = self.prepare_split(&options, SplitMode::BackTest)?;
        let (_, test_set) = base_experiment.build_test_set(&fitted_split, task)?;
        notes.extend(build_scoring_notes(
            &fitted_split.data_split,
            &base_experiment.grid,
            &test_set,
            options.get_fold_count(),
        ));
        let groups = match options.get_grouping() {
            Some(grouping) => grouping
                .build_groups(&fitted_split.data_split, &test_set)?
                .into_iter()
                .map(Some)
                .collect(),
            None => vec![None],
        };

        let (mut scores, mut conclusions, mut fit_notes) = (Vec::new(), Vec::new(), Vec::new());
        for group in groups {
            let (name, mut folds) = (group.as_ref().map(|group| group.name.clone()), Vec::new());
            for fold in (0..options.get_fold_count()).rev() {
                let experiment = Experiment {
                    customer_group: group.clone(),
                    fold_index: fold,
                    ..base_experiment.clone()
                };
                folds.extend(experiment.run_if_test_set_nonempty(&fitted_split, task)?);
            }
            let Some(latest_fold) = folds.last() else {
                let name = name.unwrap_or_default();
                notes.push(
                    Topic::Scoring
                        .create_note(format!("No scored customer is in the group \"{name}\".")),
                );
                continue;
            };
            let mut sentences = latest_fold
                .significance_summaries
                .iter()
                .map(|summary| summary.sentence.to_string())
                .collect_vec();
            if folds.len() > 1 {
                sentences.extend(
                    FoldResults(folds.iter().collect())
                        .summarize_fold_consistency(fitted_split.data_split.split.seed, task)?,
                );
            }
            let label = name.as_ref().map_or_default(|name| format!("[{name}] "));
            conclusions.extend(sentences.iter().map(|sentence| format!("{label}{sentence}")));
            for fold in &folds {
                let cutoff = fold
                    .cutoff
                    .filter(|_| options.get_fold_count() > 1)
                    .map(|cutoff| cutoff.to_string());
                scores.extend(Score::from_scores(&fold.scores).map(|score| Score {
                    group: name.clone(),
                    cut: cutoff.clone(),
                    ..score
                }));
            }
            notes.extend_from_slice(&latest_fold.scoring_notes);
            fit_notes.clone_from(&latest_fold.fit_notes);
        }
        notes.append(&mut fit_notes);
        Ok(Evaluation { customers: test_set.customers.len(), scores, verdicts: conclusions, notes })
    }
}

fn build_scoring_notes(
    data_split: &DataSplit,
    grid: &ConfigGrid,
    test_set: &TestSet,
    fold_count: usize,
) -> Vec<Note> {
    let (size, metric, boundary) =
        (test_set.format_size(), grid.metric.title, &data_split.boundary);
    let has_external_lists = grid.generators.iter().any(|kind| kind.is_external());
    let notes = [
        Some(message!("Scoring {size}: those with later " [test_set.relevance.to_string()] ".")),
        summarize_repeat_purchases(data_split, grid),
        (grid.metric != F1).then(|| message!("The verdicts go by {metric}.")),
        (fold_count > 1).then(|| {
            message!(
                "The verdicts are on the latest of {fold_count} windows, unless they name others."
            )
        }),
        (fold_count > 1 && has_external_lists).then(|| {
            message!(
                "Outside lists are scored only on that one, since they were made after the others."
            )
        }),
    ];
    let mut notes = Topic::Scoring.create_notes(notes.into_iter().flatten());
    let is_horizon_unused = data_split.split.horizon.is_some() && boundary.get_cutoff().is_none();
    notes.extend(Topic::IdleOption.create_notes(
        is_horizon_unused.then(|| message!(Horizon " has no effect with the {boundary}.")),
    ));
    notes
}

impl Score {
    /// Converts each row of `scores` to a `Score`.
    pub(crate) fn from_scores(scores: &GridScores) -> impl Iterator<Item = Self> {
        let is_swept = |parameter: &_| {
            !scores.rows.iter().map(|row| row.parameters.get(parameter)).all_equal()
        };
        let supported_metrics = METRICS
            .iter()
            .copied()
            .filter(|&metric| scores.test_set.supports_metric(metric))
            .collect_vec();
        let swept_parameters =
            iter_generator_parameters().filter(|parameter| is_swept(parameter)).collect_vec();
        scores.rows.iter().map(move |row @ ScoreRow { search, metric_values, .. }| {
            let (spec, interval) =
                (get_spec(row.generator), row.interval.map(|bounds| (bounds.low, bounds.high)));
            let generator_parameters =
                swept_parameters.iter().filter(|parameter| spec.parameters.contains(parameter));
            let f1_entry = row.f1_interval.map(|bounds| (F1.name, (bounds.low, bounds.high)));
            let intervals = BTreeMap::from_iter(
                interval.map(|bounds| (row.metric.name, bounds)).into_iter().chain(f1_entry),
            );
            Self {
                group: None,
                cut: None,
                similarity: search.similarity.to_string(),
                embedding: search.get_active_embedding().map(|embedding| embedding.to_string()),
                generator: row.generator.to_string(),
                parameters: generator_parameters
                    .map(|parameter| (parameter.name, row.parameters.get(parameter)))
                    .collect(),
                clusters: search.cluster_count,
                pool: spec.uses_neighbors.then(|| search.pool.to_string()),
                neighbors: row.neighbor_count,
                top: row.list_length,
                customers: scores.customer_count,
                metrics: supported_metrics
                    .iter()
                    .map(|&metric| (metric.name, metric_values[metric]))
                    .collect(),
                precision: metric_values[PRECISION],
                recall: metric_values[RECALL],
                f1: metric_values[F1],
                f1_interval: intervals.get(F1.name).copied(),
                hit_rate: metric_values[HIT_RATE],
                ndcg: metric_values[NDCG],
                coverage: metric_values[COVERAGE],
                filled: metric_values[FALLBACK_RATE],
                intervals,
                cost: row.cost,
            }
        })
    }
}

/// The trials of [`Shop::tune`] and the selected configuration.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Tuning {
    /// The request's options, overridden by the selected configuration.
    pub chosen: Options,
    /// Every configuration on the validation window, or on the sample at which it was pruned. If
    /// there is a cutoff, these are followed by the test window trials of the selected configuration
    /// and of those that it is compared with.
    pub trials: Vec<Trial>,
    /// The selected configuration and its results, as sentences.
    pub verdicts: Vec<String>,
    /// Notes on the training set.
    pub notes: Vec<Note>,
}

/// The evaluation of one configuration on one window.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Trial {
    /// The window that the configuration was evaluated on.
    pub window: Window,
    /// `None` for a configuration that was not selected on the validation window.
    pub role: Option<TrialRole>,
    /// The configuration and its metrics.
    pub score: Score,
}

/// A period of held-out events.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Window {
    /// The end of the training set, used for model selection.
    Validation,
    /// The events after the cutoff.
    Test,
}

/// The role of a [`Trial`] in the comparison.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum TrialRole {
    /// The selected configuration.
    Choice,
    /// The configuration in the request's options, which is the reference for tuning.
    Current,
    /// The strongest baseline.
    Baseline,
    /// Externally generated lists, which are never selected.
    Outside,
}

impl Shop {
    /// Selects a configuration, like `reclens tune`. An option that is set in `options` is
    /// restricted to the given values.
    pub fn tune(&self, options: &Options) -> Result<Tuning> {
        let resolved_options = self.resolve_options(options)?;
        let (current_grid, constraints) = resolved_options.build_tuning_space(
            &options.0.clone().merge_over(self.load_context.explicit_options.clone()),
        )?;
        let (fitted_split, notes) = self.prepare_split(&resolved_options, SplitMode::BackTest)?;
        let tuning_result = tune_hyperparameters(
            &fitted_split,
            &current_grid,
            &constraints,
            resolved_options.get_fold_count(),
            &self.task,
        )?;
        let (mut trials, mut conclusions) = (
            Trial::from_tuning_result(&tuning_result),
            tuning_result.format_sentences("the current method"),
        );
        if let (Some(grouping), Some(test)) =
            (resolved_options.get_grouping(), &tuning_result.test_result)
        {
            for group in grouping.build_groups(&fitted_split.training_set, &test.scores.test_set)? {
                let name = group.name.clone();
                let experiment = Experiment {
                    customer_group: Some(group),
                    ..Experiment::new(
                        current_grid.with_single_config(&tuning_result.best_config),
                        Some(ResearchQuestion::All),
                    )
                };
                let Some(group_result) =
                    experiment.run_if_test_set_nonempty(&fitted_split, &self.task)?
                else {
                    continue;
                };
                conclusions.extend(
                    group_result
                        .significance_summaries
                        .iter()
                        .map(|summary| format!("[{name}] {}", summary.sentence)),
                );
                let scores = Score::from_scores(&group_result.scores)
                    .map(|score| Score { group: Some(name.clone()), ..score });
                trials.extend(scores.map(|score| Trial {
                    window: Window::Test,
                    role: Some(TrialRole::Choice),
                    score,
                }));
            }
        }
        let chosen_options = config::Options::from_config(
            &tuning_result.best_config,
            &fitted_split.training_set.split,
            current_grid.relevance,
        );
        Ok(Tuning {
            chosen: Options(
                chosen_options.select_group(OptionGroup::Method).merge_over(options.0.clone()),
            ),
            trials,
            verdicts: conclusions,
            notes,
        })
    }
}

impl Trial {
    pub(crate) fn from_tuning_result(tuning_result: &TuningResult) -> Vec<Self> {
        let validation_trials = [&tuning_result.validation_scores]
            .into_iter()
            .chain(&tuning_result.pruned_scores)
            .flat_map(Score::from_scores);
        let validation_trials = validation_trials.enumerate().map(|(trial_index, score)| {
            let role = (trial_index == tuning_result.best_row_index).then_some(TrialRole::Choice);
            Self { window: Window::Validation, role, score }
        });
        let roles = [TrialRole::Choice, TrialRole::Current, TrialRole::Baseline]
            .into_iter()
            .chain(std::iter::repeat(TrialRole::Outside));
        let test_scores = tuning_result
            .test_result
            .iter()
            .flat_map(|test| Score::from_scores(&test.scores))
            .zip(roles);
        validation_trials
            .chain(test_scores.map(|(score, role)| Self {
                window: Window::Test,
                role: Some(role),
                score,
            }))
            .collect()
    }
}

/// The training and test events that [`Shop::evaluate`] uses with the same options.
#[derive(Debug, Clone)]
pub struct SplitEvents {
    data_split: Arc<DataSplit>,
    /// Notes on the split.
    pub notes: Vec<Note>,
}

/// A click, add-to-basket or purchase event.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct EventRow<'a> {
    /// The timestamp; `None` if the data has no timestamps.
    pub time: Option<String>,
    /// The customer's id.
    pub customer: &'a str,
    /// The product's id.
    pub product: &'a str,
    /// The shopping step of the event.
    pub step: Step,
}

impl Shop {
    /// Splits the events into a training set and a test set, like `reclens split`.
    pub fn split(&self, options: &Options) -> Result<SplitEvents> {
        let (fitted_split, notes) =
            self.prepare_split(&self.resolve_options(options)?, SplitMode::BackTest)?;
        if matches!(fitted_split.data_split.boundary, SplitBoundary::None) {
            let reason = explain_missing_cutoff(Setting::Cut);
            return Err(Error::from_incompatible_option(Setting::Cut, "none", reason));
        }
        Ok(SplitEvents { data_split: fitted_split.data_split, notes })
    }
}

impl SplitEvents {
    /// Iterates over the training events, sorted by customer, product and time.
    pub fn train(&self) -> impl Iterator<Item = EventRow<'_>> {
        self.iter_event_rows(|customer| self.data_split.iter_events(customer))
    }

    /// Iterates over the test events in the same order, including those of new customers, who are
    /// not evaluated.
    pub fn test(&self) -> impl Iterator<Item = EventRow<'_>> {
        self.iter_event_rows(|customer| self.data_split.iter_test_events(customer))
    }

    fn iter_event_rows<'a, Events: Iterator<Item = &'a Event>>(
        &'a self,
        get_events: impl Fn(CustomerIndex) -> Events,
    ) -> impl Iterator<Item = EventRow<'a>> {
        let dataset = self.data_split.dataset();
        dataset.customers.iter_indexes().flat_map(move |customer| {
            get_events(customer).map(move |event| EventRow {
                time: event.time.is_known().then(|| event.time.to_string()),
                customer: dataset.customers.get_text(customer),
                product: dataset.products.get_text(event.product),
                step: event.get_step(),
            })
        })
    }
}
