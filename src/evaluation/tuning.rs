//! Hyperparameter tuning by successive halving on validation windows within the training set. The
//! selected configuration is scored once on the test set.

use std::cmp::Ordering;
use std::sync::Arc;

use itertools::{Itertools, iproduct};
use strum::VariantArray;

use super::grid::ConfigGrid;
use super::scores::{GridScores, ScoreRow, score_missing_baselines};
use super::significance::PairedDifference;
use super::summaries::{find_best_row, format_hit_summary, format_row_name_among};
use super::test_set::{SamplingRound, TestSet, build_validation_set, build_validation_split};
use crate::data::SplitBoundary;
use crate::models::features::ProductFeatures;
use crate::models::generators::{filter_generator_kinds, get_spec, iter_generator_parameters};
use crate::models::keywords::{EmbeddingTrainingConfig, KeywordModel};
use crate::models::{
    Embedding, GeneratorKind, NeighborPool, NeighborSearchConfig, ParameterSpec, RecommenderConfig,
    SimilarityKind,
};
use crate::pipeline::FittedSplit;
use crate::util::error::ignore_unsupported;
use crate::util::text::format_count;
use crate::util::{Error, Result, Task};

#[derive(Debug, Clone)]
pub struct TuningResult {
    /// The start of each validation window, in chronological order.
    pub boundaries: Vec<SplitBoundary>,
    /// The configurations that were scored on all validation customers. A generator that uses no
    /// neighbors has one row.
    pub validation_scores: GridScores,
    /// The configurations that were pruned on a sample, in descending order of sample size.
    pub pruned_scores: Vec<GridScores>,
    /// The index of the selected configuration in `validation_scores.rows`.
    pub best_row_index: usize,
    pub best_config: RecommenderConfig,
    /// `None` if the split has no test set.
    pub test_result: Option<TuningTestResult>,
}

/// The test set results of the selected configuration.
#[derive(Debug, Clone)]
pub struct TuningTestResult {
    /// The rows of the selected configuration, the current configuration, the strongest baseline and
    /// any external lists.
    pub scores: GridScores,
    /// The paired difference between the selected configuration and each other row.
    pub differences: Vec<PairedDifference>,
}

/// Selects the configuration that maximizes `current_grid.metric` on the validation window, or on
/// the `fold_count` windows before the cutoff if `fold_count` exceeds 1.
pub fn tune_hyperparameters(
    fitted_split: &FittedSplit,
    current_grid: &ConfigGrid,
    constraints: &TuningConstraints,
    fold_count: usize,
    task: &Task,
) -> Result<TuningResult> {
    let windows: Vec<_> = match fold_count {
        1 => vec![build_validation_split(fitted_split, task)?],
        _ => (1..=fold_count)
            .rev()
            .map(|fold| fitted_split.shift_cutoff_back(fold, task))
            .try_collect()?,
    };
    let search_grid = &build_search_space(&windows[0], current_grid, constraints, task)?;
    let (relevance, allow_repeats) = (search_grid.relevance, search_grid.base.allow_repeats);
    let has_test_period = !matches!(fitted_split.training_set.boundary, SplitBoundary::None);
    let optional_test_set = has_test_period
        .then(|| TestSet::get_or_build(fitted_split, relevance, allow_repeats, task))
        .transpose()?;

    let (neighbor_generators, other_generators) =
        search_grid.generators.iter().partition(|&&kind| get_spec(kind).uses_neighbors);
    let grids = [
        ConfigGrid {
            generators: other_generators,
            parameters: search_grid.parameters.clone(),
            ..search_grid.with_single_config(&search_grid.base)
        },
        ConfigGrid { generators: neighbor_generators, ..search_grid.clone() },
    ];
    let build_window = |window_split: &FittedSplit| {
        Ok((
            window_split.clone(),
            build_validation_set(window_split, relevance, allow_repeats, task)?,
        ))
    };
    let validation_windows: Vec<_> = windows.iter().map(build_window).collect::<Result<_>>()?;
    let search_configs =
        if grids[1].generators.is_empty() { &[][..] } else { &search_grid.search_configs };
    let SuccessiveHalvingResult { finalists: validation_scores, pruned_scores } = task
        .run_with_prefetch(
            |task| fit_keyword_models(&windows, search_configs, task),
            || run_successive_halving(&validation_windows, &grids, task),
        )?;
    let compare_descending =
        |a: &&ScoreRow, b: &&ScoreRow| b.get_primary_value().total_cmp(&a.get_primary_value());
    let Some(best_row_index) = validation_scores.rows.iter().position_min_by(compare_descending)
    else {
        return Err(Error::from_invalid_request("the search space is empty")
            .with_remedy("give at least one generator"));
    };
    let best_config = validation_scores.rows[best_row_index].to_config(&search_grid.base);
    let test_result = optional_test_set
        .map(|test_set| {
            evaluate_on_test_set(fitted_split, &best_config, current_grid, test_set, task)
        })
        .transpose()?;
    Ok(TuningResult {
        boundaries: windows
            .iter()
            .map(|window_split| window_split.training_set.boundary.clone())
            .collect(),
        validation_scores,
        pruned_scores,
        best_row_index,
        best_config,
        test_result,
    })
}

/// Fits the keyword models of `search_configs`. Doc2Vec training is single-threaded, so tuning runs
/// it concurrently with the other fits.
fn fit_keyword_models(
    splits: &[FittedSplit],
    search_configs: &[NeighborSearchConfig],
    task: &Task,
) -> Vec<Result<Arc<KeywordModel>>> {
    let training_configs = search_configs
        .iter()
        .filter(|search| search.similarity.uses_keywords())
        .map(|search| EmbeddingTrainingConfig::from(search.keywords));
    iproduct!(splits, training_configs.dedup())
        .map(|(split, training_config)| KeywordModel::get_or_fit(split, training_config, task))
        .collect()
}

fn evaluate_on_test_set(
    fitted_split: &FittedSplit,
    best_config: &RecommenderConfig,
    grid: &ConfigGrid,
    test_set: Arc<TestSet>,
    task: &Task,
) -> Result<TuningTestResult> {
    let (seed, current_config) = (fitted_split.training_set.split.seed, &grid.base);
    let score_grids = |grids: &[ConfigGrid]| {
        GridScores::evaluate_grids(fitted_split, grids, test_set.clone(), usize::MAX, task)
    };
    let search_configs = Vec::from_iter(
        get_spec(best_config.generator).uses_neighbors.then_some(best_config.search),
    );
    let mut scores = task.run_with_prefetch(
        |task| fit_keyword_models(std::slice::from_ref(fitted_split), &search_configs, task),
        || {
            score_grids(&[
                grid.with_single_config(current_config),
                grid.with_single_config(best_config),
            ])
        },
    )?;
    scores.rows.reverse();
    let empty_grid =
        ConfigGrid { generators: Vec::new(), ..grid.with_single_config(current_config) };
    let baselines = score_missing_baselines(fitted_split, &empty_grid, &scores, task)?;
    scores.rows.extend(find_best_row(&baselines).cloned());
    let external_generators =
        grid.generators.iter().copied().filter(|kind| kind.is_external()).collect();
    scores
        .rows
        .extend(score_grids(&[ConfigGrid { generators: external_generators, ..empty_grid }])?.rows);
    scores.add_intervals(seed, task)?;
    let pairs =
        scores.rows[1..].iter().map(|competitor| (&scores.rows[0], competitor)).collect_vec();
    Ok(TuningTestResult {
        differences: PairedDifference::compare_row_pairs(&scores, &pairs, seed, task)?,
        scores,
    })
}

impl TuningResult {
    /// Returns the rows of all evaluated configurations, including pruned ones.
    fn iter_trials(&self) -> impl Iterator<Item = &ScoreRow> + Clone {
        self.validation_scores
            .rows
            .iter()
            .chain(self.pruned_scores.iter().flat_map(|scores| &scores.rows))
    }

    /// Formats the selected configuration and its results. `current_name` is the display name of the
    /// initial configuration.
    pub fn format_sentences(&self, current_name: &str) -> Vec<String> {
        let Self { validation_scores, boundaries, .. } = self;
        let best_row = &validation_scores.rows[self.best_row_index];
        let metric = best_row.metric.title;
        let window = match &boundaries[..] {
            [boundary] => format!(
                "the validation window ({boundary}, {})",
                validation_scores.test_set.format_size()
            ),
            all_boundaries => {
                format!(
                    "{} validation windows together, the first with the {}",
                    all_boundaries.len(),
                    all_boundaries[0]
                )
            }
        };
        let mut sentences = vec![format!(
            "Chose {} from {}: {metric} {:.4} on {window}.",
            format_row_name_among(self.iter_trials(), best_row),
            format_count(self.iter_trials().count(), "method"),
            best_row.get_primary_value(),
        )];
        if !self.pruned_scores.is_empty() {
            sentences.push(format!(
                "Samples of those customers narrowed the choice to {}.",
                format_count(validation_scores.rows.len(), "method")
            ));
        }
        let neighbor_counts = self
            .iter_trials()
            .filter(|row| row.generator == best_row.generator)
            .map(|row| row.neighbor_count);
        if matches!(neighbor_counts.minmax().into_option(), Some((min_count, max_count)) if min_count < max_count && max_count == best_row.neighbor_count)
        {
            let k = best_row.neighbor_count;
            sentences.push(format!(
                "k = {k} is the largest that was tried, so a larger one may be better still."
            ));
        }
        if best_row.get_primary_value() == 0.0 {
            sentences.push("No method had a hit there, so the choice means nothing.".into());
        }
        let Some(TuningTestResult { scores, differences }) = &self.test_result else {
            sentences.push("Without a cut there is no test window to check the choice on.".into());
            return sentences;
        };
        let selected_row = &scores.rows[0];
        sentences.push(format!(
            "On the test window ({}) it has {metric} {:.4}: {}.",
            scores.test_set.format_size(),
            selected_row.get_primary_value(),
            format_hit_summary(scores, selected_row)
        ));
        let roles = [current_name, "the strongest baseline"]
            .into_iter()
            .chain(std::iter::repeat("the outside lists"));
        for (role, competitor, difference) in
            itertools::izip!(roles, &scores.rows[1..], differences)
        {
            let get_config_key = |row: &ScoreRow| {
                (
                    row.generator,
                    row.parameters.select_subset(get_spec(row.generator).parameters),
                    get_spec(row.generator)
                        .uses_neighbors
                        .then_some((row.search, row.neighbor_count)),
                )
            };
            sentences.push(if get_config_key(competitor) == get_config_key(selected_row) {
                format!("The choice is {role}.")
            } else {
                let competitor = format!(
                    "{role} ({}, {metric} {:.4})",
                    get_spec(competitor.generator).title,
                    competitor.get_primary_value()
                );
                difference.format_sentence("the choice", &competitor)
            });
        }
        sentences
    }
}

/// `1 / REDUCTION_FACTOR` of the configurations advance to the next round, whose sample is four
/// times as large.
const REDUCTION_FACTOR: usize = 16;
/// With at most this many configurations left, all customers are scored without further sampling.
const MAX_FINALIST_COUNT: usize = 8;

/// A validation split and its test set.
pub type ValidationWindow = (FittedSplit, Arc<TestSet>);

pub struct SuccessiveHalvingResult {
    /// The configurations that were scored on all customers, with confidence intervals.
    pub finalists: GridScores,
    /// The pruned configurations with their scores on their last sample, in descending order of
    /// sample size.
    pub pruned_scores: Vec<GridScores>,
}

pub fn run_successive_halving(
    windows: &[ValidationWindow],
    grids: &[ConfigGrid],
    task: &Task,
) -> Result<SuccessiveHalvingResult> {
    let seed = windows[0].0.training_set.split.seed;
    let customer_count = windows.iter().map(|(_, test_set)| test_set.customers.len()).sum();
    let (mut grids, mut pruned_scores) = (grids.to_vec(), Vec::new());
    loop {
        let sample_size = match grids.iter().map(ConfigGrid::count_configs).sum() {
            ..=MAX_FINALIST_COUNT => usize::MAX,
            _ => SamplingRound(pruned_scores.len()).compute_sample_size(customer_count),
        };
        let window_sample_size = if sample_size == usize::MAX {
            sample_size
        } else {
            sample_size.div_ceil(windows.len())
        };
        let score_window = |(fitted_split, test_set): &ValidationWindow| {
            GridScores::evaluate_grids(
                fitted_split,
                &grids,
                test_set.clone(),
                window_sample_size,
                task,
            )
        };
        let mut scores =
            GridScores::pool_scores(&windows.iter().map(score_window).collect::<Result<Vec<_>>>()?);
        scores.add_intervals(seed, task)?;
        if scores.is_complete() {
            return Ok(SuccessiveHalvingResult { finalists: scores, pruned_scores });
        }
        let promoted_rows = select_promoted_rows(&scores, seed, task)?;
        let mut promotion_flags = scores
            .rows
            .iter()
            .map(|row| promoted_rows.iter().any(|&other| std::ptr::eq(row, other)))
            .collect_vec()
            .into_iter();
        let remaining_rows =
            scores.rows.extract_if(.., |_| promotion_flags.next() == Some(true)).collect_vec();
        grids = build_grids_from_rows(&remaining_rows, &grids[0]);
        pruned_scores.insert(0, scores);
    }
}

/// Selects the top rows, plus each generator's best row unless it is significantly worse than the
/// overall best. Otherwise the variants of one generator could eliminate all others through sampling
/// noise.
fn select_promoted_rows<'a>(
    scores: &'a GridScores,
    seed: u64,
    task: &Task,
) -> Result<Vec<&'a ScoreRow>> {
    let ranked = scores
        .rows
        .iter()
        .sorted_by(|a, b| b.get_primary_value().total_cmp(&a.get_primary_value()))
        .collect_vec();
    let leader_pairs =
        ranked.iter().unique_by(|row| row.generator).map(|&row| (ranked[0], row)).collect_vec();
    let differences = PairedDifference::compare_row_pairs(scores, &leader_pairs, seed, task)?;
    let competitive_leaders = leader_pairs
        .iter()
        .zip(differences)
        .filter(|(_, difference)| difference.test_significance() != Ordering::Greater);
    let top_rows =
        ranked.iter().copied().take((ranked.len() / REDUCTION_FACTOR).max(MAX_FINALIST_COUNT / 2));
    Ok(top_rows.chain(competitive_leaders.map(|(&(_, row), _)| row)).collect())
}

/// Groups `rows` that differ only in k into one grid, so that they share a neighbor search.
fn build_grids_from_rows(rows: &[ScoreRow], template_grid: &ConfigGrid) -> Vec<ConfigGrid> {
    let is_equal_except_k = |a: &ScoreRow, b: &ScoreRow| {
        (a.search, a.generator, &a.parameters) == (b.search, b.generator, &b.parameters)
    };
    let build_grid = |rows: &[ScoreRow]| ConfigGrid {
        neighbor_counts: rows.iter().map(|row| row.neighbor_count).collect(),
        ..template_grid.with_single_config(&rows[0].to_config(&template_grid.base))
    };
    rows.chunk_by(is_equal_except_k).map(build_grid).collect()
}

const DEFAULT_NEIGHBOR_COUNTS: [usize; 9] = [5, 10, 15, 20, 30, 50, 100, 200, 500];
const DEFAULT_CLUSTER_COUNTS: [usize; 2] = [0, 8];

/// The values to try for each setting. An empty list selects the default search range.
#[derive(Debug, Clone, Default)]
pub struct TuningConstraints {
    pub similarities: Vec<SimilarityKind>,
    pub embeddings: Vec<Embedding>,
    pub cluster_counts: Vec<usize>,
    pub pools: Vec<NeighborPool>,
    pub generators: Vec<GeneratorKind>,
    pub parameters: Vec<(&'static ParameterSpec, Vec<f64>)>,
    pub neighbor_counts: Vec<usize>,
}

/// Builds the search space: every similarity, generator and pool that the data supports, with and
/// without clustering, over a range of k and of generator parameters. All other settings come from
/// `current_grid`. `fitted_split` must be the earliest validation split, which may support the
/// fewest options.
pub fn build_search_space(
    fitted_split: &FittedSplit,
    current_grid: &ConfigGrid,
    constraints: &TuningConstraints,
    task: &Task,
) -> Result<ConfigGrid> {
    let (training_set, base) = (&fitted_split.training_set, &current_grid.base);
    let has_searches = training_set.has_searches();
    let has_features = ignore_unsupported(ProductFeatures::get_or_fit(
        fitted_split,
        &base.bayes.feature_columns,
        task,
    ))?
    .is_some();
    let has_non_buyers =
        training_set.customers.iter().any(|&c| training_set.purchases[c].is_empty());

    let similarities = SimilarityKind::VARIANTS.iter().copied();
    let similarities = similarities.filter(|kind| has_searches || !kind.uses_keywords());
    let pools =
        [NeighborPool::Buyers].into_iter().chain(has_non_buyers.then_some(NeighborPool::Everyone));
    let merge_with_current = |defaults: &[usize], current_value: usize| {
        defaults.iter().copied().chain([current_value]).sorted().dedup()
    };
    let search_configs = ConfigGrid::build_search_configs(
        base.search,
        &get_specified_or_defaults(&constraints.similarities, similarities),
        &get_specified_or_defaults(&constraints.embeddings, [base.search.keywords.embedding]),
        &get_specified_or_defaults(
            &constraints.cluster_counts,
            merge_with_current(&DEFAULT_CLUSTER_COUNTS, base.search.cluster_count),
        ),
    );
    let search_configs =
        iproduct!(search_configs, get_specified_or_defaults(&constraints.pools, pools));
    let get_candidate_values = |parameter: &'static ParameterSpec| {
        let specified = constraints.parameters.iter().find(|(other, _)| *other == parameter);
        let defaults =
            parameter.tuning_values.iter().copied().chain([base.parameters.get(parameter)]);
        let specified = specified.map_or(&[][..], |(_, values)| values);
        (
            parameter,
            get_specified_or_defaults(specified, defaults.sorted_by(f64::total_cmp).dedup()),
        )
    };
    Ok(ConfigGrid {
        search_configs: search_configs
            .map(|(search, pool)| NeighborSearchConfig { pool, ..search })
            .collect(),
        generators: get_specified_or_defaults(
            &constraints.generators,
            filter_generator_kinds(|spec| has_features || !spec.requires_features()),
        ),
        parameters: iter_generator_parameters().map(get_candidate_values).collect(),
        neighbor_counts: get_specified_or_defaults(
            &constraints.neighbor_counts,
            merge_with_current(&DEFAULT_NEIGHBOR_COUNTS, base.neighbor_count),
        ),
        ..current_grid.with_single_config(base)
    })
}

fn get_specified_or_defaults<T: Copy>(
    specified: &[T],
    defaults: impl IntoIterator<Item = T>,
) -> Vec<T> {
    if specified.is_empty() { defaults.into_iter().collect() } else { specified.to_vec() }
}
