//! Runs an experiment: scores a grid of configurations and produces the metrics, significance
//! summaries and notes.

use std::sync::Arc;

use itertools::Itertools;

use super::grid::ConfigGrid;
use super::scores::{GridScores, ScoreRow, score_missing_baselines};
use super::significance::is_sample_conclusive;
use super::summaries::{
    compare_bayes_with_frequency_generators, compare_clustering, compare_keywords_with_purchases,
    compare_with_baseline, compare_with_runner_up, compare_with_unfiltered_config,
    find_neighbor_count_range, format_hit_summary, suggest_keyword_similarity,
    summarize_all_comparisons, summarize_repeat_purchases,
};
use super::test_set::{CustomerGroup, TestSet, build_validation_set, build_validation_split};
use crate::models::clustering::CustomerClusters;
use crate::models::generators::get_spec;
use crate::models::{GeneratorKind, RecommenderConfig};
use crate::pipeline::{FittedSplit, RecommendationWarning};
use crate::util::error::catch_unsupported;
use crate::util::time::Timestamp;
use crate::util::{Message, Note, Result, Task, Topic};

/// The specification of an evaluation: the configurations, the test customers and the question to
/// answer.
#[derive(Debug, Clone, PartialEq)]
pub struct Experiment {
    pub grid: ConfigGrid,
    pub question: Option<ResearchQuestion>,
    pub customer_group: Option<CustomerGroup>,
    /// The number of test horizons by which the cutoff is moved back.
    pub fold_index: usize,
    /// Whether to score on the validation window, leaving the test set unused.
    pub uses_validation_set: bool,
    /// The maximum number of customers to score.
    pub sample_size: usize,
}

pub struct ExperimentResult {
    /// The scores, including confidence intervals.
    pub scores: GridScores,
    /// The end of the training set, or `None` if the split is not temporal.
    pub cutoff: Option<Timestamp>,
    /// The rows of the baselines missing from the grid. Populated only for
    /// [`ResearchQuestion::All`].
    pub baselines: Vec<ScoreRow>,
    /// The generators that the dataset does not support, each with the reason.
    pub skipped_generators: Vec<(GeneratorKind, Message)>,
    pub significance_summaries: Vec<SignificanceSummary>,
    /// Whether the scores are from a sample that is large enough to rank the rows reliably.
    pub is_conclusive: bool,
    /// Notes produced during scoring.
    pub scoring_notes: Vec<Note>,
    /// Notes produced while fitting the clusters, the filter and the generators.
    pub fit_notes: Vec<Note>,
}

impl Experiment {
    pub fn new(grid: ConfigGrid, question: Option<ResearchQuestion>) -> Self {
        Self {
            grid,
            question,
            customer_group: None,
            fold_index: 0,
            uses_validation_set: false,
            sample_size: usize::MAX,
        }
    }

    /// Returns the split to evaluate on and its test set.
    pub fn build_test_set(
        &self,
        fitted_split: &FittedSplit,
        task: &Task,
    ) -> Result<(FittedSplit, Arc<TestSet>)> {
        let fitted_split = &fitted_split.shift_cutoff_back(self.fold_index, task)?;
        let (relevance, allow_repeats) = (self.grid.relevance, self.grid.base.allow_repeats);
        let (fitted_split, full_test_set) = if self.uses_validation_set {
            let validation_split = build_validation_split(fitted_split, task)?;
            (
                validation_split.clone(),
                build_validation_set(&validation_split, relevance, allow_repeats, task)?,
            )
        } else {
            (
                fitted_split.clone(),
                TestSet::get_or_build(fitted_split, relevance, allow_repeats, task)?,
            )
        };
        let customer_group = self
            .customer_group
            .clone()
            .map(|customer_group| {
                full_test_set.filter_by_group(&fitted_split.training_set, customer_group)
            })
            .transpose()?;
        Ok((fitted_split, customer_group.map_or(full_test_set, Arc::new)))
    }

    /// Runs the experiment, or returns `None` if the test set is empty.
    pub fn run_if_test_set_nonempty(
        &self,
        fitted_split: &FittedSplit,
        task: &Task,
    ) -> Result<Option<ExperimentResult>> {
        let is_empty = self.build_test_set(fitted_split, task)?.1.customers.is_empty();
        (!is_empty).then(|| self.run(fitted_split, task)).transpose()
    }

    pub fn run(&self, fitted_split: &FittedSplit, task: &Task) -> Result<ExperimentResult> {
        let (fitted_split, test_set) = &self.build_test_set(fitted_split, task)?;
        let (mut grid, mut skipped_generators) = (self.grid.clone(), Vec::new());
        // External lists were trained on the full training set, so scoring them on an earlier window
        // would leak test data.
        grid.generators.retain(|kind| {
            !kind.is_external() || (self.fold_index == 0 && !self.uses_validation_set)
        });
        // Generators that the user listed explicitly are never skipped.
        for generator in grid
            .generators
            .clone()
            .into_iter()
            .filter(|_| self.question != Some(ResearchQuestion::All))
        {
            let fit_result = fitted_split
                .get_generator(&RecommenderConfig { generator, ..grid.base.clone() }, task);
            if let (Err(reason), 2..) = (catch_unsupported(fit_result)?, grid.generators.len()) {
                grid.generators.retain(|&other| other != generator);
                skipped_generators.push((generator, reason));
            }
        }
        let mut scores = GridScores::evaluate_sample(
            fitted_split,
            &grid,
            test_set.clone(),
            self.sample_size,
            task,
        )?;
        scores.add_intervals(fitted_split.training_set.split.seed, task)?;
        let baselines = match self.question {
            Some(ResearchQuestion::All) => {
                score_missing_baselines(fitted_split, &grid, &scores, task)?
            }
            _ => Vec::new(),
        };
        let scores_with_baselines =
            GridScores { rows: [&scores.rows[..], &baselines].concat(), ..scores.clone() };
        let significance_summaries = self.question.map(|question| {
            question.summarize_significance(fitted_split, &grid, &scores_with_baselines, task)
        });
        let is_conclusive = self.question.is_some()
            && is_sample_conclusive(&scores, fitted_split.training_set.split.seed, task)?;
        Ok(ExperimentResult {
            is_conclusive,
            significance_summaries: significance_summaries.transpose()?.unwrap_or_default(),
            scoring_notes: collect_scoring_notes(fitted_split, &grid, &scores),
            fit_notes: collect_fit_notes(fitted_split, &grid, task)?,
            cutoff: fitted_split.training_set.boundary.get_cutoff(),
            scores,
            baselines,
            skipped_generators,
        })
    }
}

fn collect_scoring_notes(
    fitted_split: &FittedSplit,
    grid: &ConfigGrid,
    scores: &GridScores,
) -> Vec<Note> {
    let cluster_fallbacks =
        scores.rows.iter().map(|row| (row.search.cluster_count, row.cost.left_cluster));
    let cluster_fallbacks = cluster_fallbacks
        .filter(|&(_, fallback_count)| fallback_count > 0)
        .unique()
        .map(|(cluster_count, fallback_count)| {
            let scored_count = scores.customer_count;
            format!(
                "With {cluster_count} clusters, {fallback_count} of {scored_count} scored. {}",
                RecommendationWarning::SearchedAllClusters
            )
        });
    let has_keyword_search =
        grid.search_configs.iter().any(|search| search.similarity.uses_keywords());
    let keyword_hint = scores
        .rows
        .iter()
        .find_map(|row| suggest_keyword_similarity(&fitted_split.training_set, row));
    Topic::Scoring
        .create_notes(cluster_fallbacks.chain(keyword_hint.filter(|_| !has_keyword_search)))
}

fn collect_fit_notes(
    fitted_split: &FittedSplit,
    grid: &ConfigGrid,
    task: &Task,
) -> Result<Vec<Note>> {
    let mut notes = Vec::new();
    let cluster_counts = grid.search_configs.iter().map(|search| search.cluster_count);
    for cluster_count in cluster_counts.unique().filter(|&cluster_count| cluster_count > 0) {
        notes.extend(Topic::Fit.create_notes(
            CustomerClusters::get_or_fit(fitted_split, cluster_count, task)?.format_note(),
        ));
    }
    notes.extend(
        fitted_split
            .get_candidate_filter(&grid.base.filter, task)?
            .iter()
            .flat_map(|candidate_filter| candidate_filter.notes.clone()),
    );
    for (generator, parameters) in grid.list_generator_variants() {
        let config = RecommenderConfig { generator, parameters, ..grid.base.clone() };
        notes.extend(
            Topic::Fit.create_notes(fitted_split.get_generator(&config, task)?.get_notes()),
        );
    }
    Ok(notes.into_iter().dedup().collect())
}

/// Selects the significance summaries that an experiment produces.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ResearchQuestion {
    /// All significance summaries available for the best row, including the baseline comparison.
    All,
    Generators,
    NeighborCount,
    Procedures,
    Keywords,
}

pub struct SignificanceSummary {
    /// The generator that the summary applies to. Summaries are computed for all generators at once,
    /// so switching generators needs no new experiment.
    pub subject_generator: Option<GeneratorKind>,
    pub sentence: Message,
}

impl SignificanceSummary {
    /// Returns the sentences about `generator`, followed by the generator-independent ones.
    pub fn select_generator_sentences<'a>(
        generator: GeneratorKind,
        significance_summaries: impl Iterator<Item = &'a Self>,
    ) -> impl Iterator<Item = &'a Message> {
        let relevant = significance_summaries.filter(|summary| {
            summary.subject_generator.is_none_or(|subject_generator| subject_generator == generator)
        });
        relevant
            .sorted_by_key(|summary| summary.subject_generator.is_none())
            .map(|summary| &summary.sentence)
    }
}

impl ResearchQuestion {
    pub(super) fn summarize_significance(
        self,
        fitted_split: &FittedSplit,
        grid: &ConfigGrid,
        scores: &GridScores,
        task: &Task,
    ) -> Result<Vec<SignificanceSummary>> {
        let seed = fitted_split.data_split.split.seed;
        let mut significance_summaries = Vec::new();
        let mut add_summary = |subject_generator, sentence: Option<String>| {
            significance_summaries.extend(sentence.map(|sentence| SignificanceSummary {
                subject_generator,
                sentence: sentence.into(),
            }))
        };
        let rows =
            scores.rows.iter().unique_by(|row| row.generator).map(|row| (Some(row.generator), row));
        match self {
            Self::All => {
                summarize_all_comparisons(scores, seed, task)?
                    .into_iter()
                    .for_each(|text| add_summary(None, Some(text)));
                add_summary(
                    None,
                    compare_with_unfiltered_config(fitted_split, grid, scores, task)?,
                );
            }
            Self::Generators => {
                for (subject_generator, row) in rows {
                    add_summary(
                        subject_generator,
                        suggest_keyword_similarity(&fitted_split.data_split, row),
                    );
                    add_summary(
                        subject_generator,
                        Some(format!(
                            "{}: {}.",
                            get_spec(row.generator).title,
                            format_hit_summary(scores, row)
                        )),
                    );
                    add_summary(subject_generator, compare_with_baseline(scores, row, seed, task)?);
                    add_summary(
                        subject_generator,
                        compare_with_runner_up(scores, row, seed, task)?,
                    );
                }
                add_summary(
                    None,
                    compare_with_unfiltered_config(fitted_split, grid, scores, task)?,
                );
                add_summary(None, compare_bayes_with_frequency_generators(scores, seed, task)?);
                let repeat_summary = summarize_repeat_purchases(&fitted_split.data_split, grid);
                significance_summaries.extend(
                    repeat_summary
                        .map(|sentence| SignificanceSummary { subject_generator: None, sentence }),
                );
            }
            Self::NeighborCount => {
                for (subject_generator, row) in rows {
                    add_summary(
                        subject_generator,
                        find_neighbor_count_range(scores, row, seed, task)?
                            .map(|range| range.format_sentence()),
                    );
                }
            }
            Self::Procedures => add_summary(None, compare_clustering(scores, seed, task)?),
            Self::Keywords => {
                add_summary(None, compare_keywords_with_purchases(scores, seed, task)?)
            }
        }
        Ok(significance_summaries)
    }
}
