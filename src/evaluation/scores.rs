//! Scores every configuration of a grid, with one pass over the test set per neighbor search
//! configuration.

use std::sync::Arc;
use std::time::Instant;

use itertools::{Itertools, iproduct, izip};
use rayon::prelude::*;

use super::bootstrap::{ConfidenceInterval, compute_confidence_intervals};
use super::grid::ConfigGrid;
use super::metrics::{
    CatalogStatistics, CoverageBitset, EvaluatedList, F1, Metric, MetricTotals, MetricValues,
    PerCustomerValues,
};
use super::test_set::TestSet;
use crate::data::{ProductIndex, Subject};
use crate::models::generators::filter_generator_kinds;
use crate::models::neighbors::NeighborSearchResult;
use crate::models::product_similarity::ProductSimilarity;
use crate::models::scoring::ScoreAccumulator;
use crate::models::{
    GeneratorKind, NeighborSearchConfig, ParameterValues, RankedItem, RecommenderConfig,
};
use crate::pipeline::{FittedRecommender, FittedSplit};
use crate::util::message::message;
use crate::util::timings::PipelineStage;
use crate::util::{Error, Result, Setting, Task};

/// The metric values of a grid over the first `customer_count` customers of `test_set`.
#[derive(Debug, Clone)]
pub struct GridScores {
    pub test_set: Arc<TestSet>,
    pub customer_count: usize,
    pub rows: Vec<ScoreRow>,
}

#[derive(Debug, Clone)]
pub struct ScoreRow {
    pub search: NeighborSearchConfig,
    pub generator: GeneratorKind,
    pub parameters: ParameterValues,
    pub neighbor_count: usize,
    pub list_length: usize,
    pub metric_values: MetricValues,
    /// The grid's primary metric, which `customer_values` and `interval` refer to.
    pub metric: Metric,
    /// The primary metric's value for each customer, in test set order.
    pub customer_values: PerCustomerValues,
    /// The confidence interval of the primary metric; `None` until [`GridScores::add_intervals`] has
    /// run.
    pub interval: Option<ConfidenceInterval>,
    /// Per-customer F1, recorded if F1 is not the primary metric, because its confidence interval is
    /// always reported.
    customer_f1_values: PerCustomerValues,
    pub f1_interval: Option<ConfidenceInterval>,
    pub cost: Cost,
}

/// The computational cost of scoring all customers. Rows that differ only in k or list length share
/// one pass and report the same cost.
#[derive(Debug, Clone, Copy, PartialEq, Default, serde::Serialize)]
#[non_exhaustive]
pub struct Cost {
    /// The time spent in neighbor search, in seconds.
    pub neighbor_seconds: f64,
    /// The time spent generating and scoring lists, in seconds.
    pub generate_seconds: f64,
    /// The number of customer pairs compared.
    pub compared: u64,
    /// The number of customers whose neighbor search fell back from their cluster to the whole pool.
    pub left_cluster: usize,
    /// The one-time cost of fitting the clusters, in seconds.
    pub cluster_seconds: f64,
    /// The one-time cost of training the keyword embeddings, in seconds.
    pub embed_seconds: f64,
}

impl ScoreRow {
    /// Creates an unscored row for `config`.
    pub fn new(config: RecommenderConfig, metric: Metric) -> Self {
        let RecommenderConfig {
            search, generator, parameters, neighbor_count, list_length, ..
        } = config;
        let (metric_values, customer_values, interval, customer_f1_values, f1_interval, cost) =
            Default::default();
        Self {
            search,
            generator,
            parameters,
            neighbor_count,
            list_length,
            metric_values,
            metric,
            customer_values,
            interval,
            customer_f1_values,
            f1_interval,
            cost,
        }
    }

    /// Returns the value of the primary metric, by which rows are ranked.
    pub fn get_primary_value(&self) -> f64 {
        self.metric_values[self.metric]
    }

    /// Returns the row's configuration, with all other settings from `base`.
    pub fn to_config(&self, base: &RecommenderConfig) -> RecommenderConfig {
        let Self { search, generator, neighbor_count, list_length, .. } = *self;
        RecommenderConfig {
            search,
            generator,
            parameters: self.parameters.clone(),
            neighbor_count,
            list_length,
            ..base.clone()
        }
    }
}

impl GridScores {
    /// Returns the mean number of customer comparisons per recommendation list in `row`.
    #[cfg(feature = "terminal")]
    pub fn compute_comparisons_per_customer(&self, row: &ScoreRow) -> usize {
        row.cost.compared as usize / self.customer_count.max(1)
    }

    /// Scores `grid` on all of `test_set`, without confidence intervals.
    #[cfg(feature = "internals")]
    pub fn evaluate_grid(
        fitted_split: &FittedSplit,
        grid: &ConfigGrid,
        test_set: Arc<TestSet>,
        task: &Task,
    ) -> Result<Self> {
        Self::evaluate_sample(fitted_split, grid, test_set, usize::MAX, task)
    }

    /// Scores `grid` on up to `sample_size` customers of `test_set`, without confidence intervals.
    pub fn evaluate_sample(
        fitted_split: &FittedSplit,
        grid: &ConfigGrid,
        test_set: Arc<TestSet>,
        sample_size: usize,
        task: &Task,
    ) -> Result<Self> {
        test_set.check_single_currency(grid.metric)?;
        if !test_set.supports_metric(grid.metric) {
            let metric_name = grid.metric.name;
            let reason = message!(
                Metric " {metric_name} needs later purchases with prices, and the test set has none"
            );
            return Err(Error::from_incompatible_option(Setting::Metric, metric_name, reason)
                .with_remedy("choose another metric"));
        }
        let customer_count = sample_size.min(test_set.customers.len());
        let grid = ConfigGrid {
            neighbor_counts: grid.neighbor_counts.iter().copied().sorted().collect(),
            ..grid.clone()
        };
        let mut scores = Self { test_set, customer_count, rows: Vec::new() };
        for &search in &grid.search_configs {
            scores.score_search_config(fitted_split, &grid, search, task)?;
        }
        Ok(scores)
    }

    /// Scores each of `grids` and concatenates the rows.
    pub fn evaluate_grids(
        fitted_split: &FittedSplit,
        grids: &[ConfigGrid],
        test_set: Arc<TestSet>,
        sample_size: usize,
        task: &Task,
    ) -> Result<Self> {
        let mut rows = Vec::new();
        for grid in grids.iter().filter(|grid| !grid.generators.is_empty()) {
            rows.extend(
                Self::evaluate_sample(fitted_split, grid, test_set.clone(), sample_size, task)?
                    .rows,
            );
        }
        Ok(Self { customer_count: sample_size.min(test_set.customers.len()), test_set, rows })
    }

    fn score_search_config(
        &mut self,
        fitted_split: &FittedSplit,
        grid: &ConfigGrid,
        search: NeighborSearchConfig,
        task: &Task,
    ) -> Result<()> {
        let get_max = |values: &[usize]| values.iter().copied().max().unwrap_or(1);
        let (k, list_length) = (get_max(&grid.neighbor_counts), get_max(&grid.list_lengths));
        let catalog = &CatalogStatistics::new(
            &fitted_split.training_set,
            ProductSimilarity::get_or_fit(fitted_split, task)?,
        );
        let create_sweep = |(generator, parameters)| {
            let config = RecommenderConfig {
                search,
                generator,
                parameters,
                list_length,
                ..grid.base.clone()
            };
            fitted_split
                .fit_recommender(&config, task)
                .map(|recommender| GeneratorSweep::new(recommender, grid, catalog))
        };
        let mut sweeps: Vec<_> =
            grid.list_generator_variants().into_iter().map(create_sweep).try_collect()?;
        let search = sweeps.iter().find_map(|sweep| sweep.recommender.neighbor_search.clone());

        task.begin_stage("Scoring customers", self.customer_count as u64);
        let block_size = fitted_split
            .compute_batch_size(k, grid.neighbor_counts.len() * grid.list_lengths.len());
        let TestSet { customers, relevant_products: relevant_sets, revenues, .. } = &*self.test_set;
        for (block, relevant_sets, revenues) in izip!(
            customers[..self.customer_count].chunks(block_size),
            relevant_sets.chunks(block_size),
            revenues.chunks(block_size)
        ) {
            let start_time = Instant::now();
            let (subjects, neighborhoods) =
                fitted_split.find_neighborhoods(search.as_deref(), block, k, task)?;
            let seconds = start_time.elapsed().as_secs_f64();
            for sweep in &mut sweeps {
                sweep.add_search_cost(&neighborhoods, seconds);
                fitted_split.timings().measure_stage(PipelineStage::Generate, || {
                    sweep.score_block(&subjects, &neighborhoods, relevant_sets, revenues, task)
                })?;
            }
            task.advance_progress(block.len() as u64)?;
        }
        self.rows.extend(sweeps.into_iter().flat_map(GeneratorSweep::into_rows));
        Ok(())
    }

    pub fn is_complete(&self) -> bool {
        self.customer_count == self.test_set.customers.len()
    }

    /// Computes the number of per-customer series that fit in 400 MB, at 8 bytes per value.
    pub(super) fn compute_series_batch_size(&self) -> usize {
        (50_000_000 / self.customer_count.max(1)).max(1)
    }

    pub fn add_intervals(&mut self, seed: u64, task: &Task) -> Result<()> {
        let batch_size = self.compute_series_batch_size();
        for rows in self.rows.chunks_mut(batch_size) {
            let compute_intervals = |get_series: fn(&ScoreRow) -> &PerCustomerValues| {
                compute_confidence_intervals(
                    &rows.iter().map(|row| get_series(row).to_vec()).collect_vec(),
                    seed,
                    task,
                )
            };
            let (primary_intervals, f1_intervals) = (
                compute_intervals(|row| &row.customer_values)?,
                compute_intervals(|row| &row.customer_f1_values)?,
            );
            for (row, primary_interval, f1_interval) in izip!(rows, primary_intervals, f1_intervals)
            {
                (row.interval, row.f1_interval) = (
                    Some(primary_interval),
                    Some(if row.metric == F1 { primary_interval } else { f1_interval }),
                );
            }
        }
        Ok(())
    }

    /// Merges `fold_scores`, which score the same configurations on different test sets, into the
    /// scores of the concatenated test set.
    pub fn pool_scores(fold_scores: &[Self]) -> Self {
        let mut pooled = fold_scores[0].clone();
        for other in &fold_scores[1..] {
            Arc::make_mut(&mut pooled.test_set).append_customers(&other.test_set);
            for (row, other_row) in pooled.rows.iter_mut().zip(&other.rows) {
                let weighted_values = [
                    (row.metric_values, pooled.customer_count as f64),
                    (other_row.metric_values, other.customer_count as f64),
                ];
                row.metric_values =
                    MetricValues::compute_weighted_mean(weighted_values.into_iter());
                row.customer_values.append_values(&other_row.customer_values);
                row.customer_f1_values.append_values(&other_row.customer_f1_values);
                row.cost.neighbor_seconds += other_row.cost.neighbor_seconds;
                row.cost.generate_seconds += other_row.cost.generate_seconds;
                row.cost.compared += other_row.cost.compared;
            }
            pooled.customer_count += other.customer_count;
        }
        pooled
    }
}

/// Accumulates the rows of one generator and search configuration, ordered by k and then by list
/// length.
struct GeneratorSweep<'a> {
    recommender: FittedRecommender,
    grid: &'a ConfigGrid,
    catalog: &'a CatalogStatistics,
    cost: Cost,
    /// `rows`, `totals` and `coverage_bitsets` are parallel arrays.
    rows: Vec<ScoreRow>,
    totals: Vec<MetricTotals>,
    coverage_bitsets: Vec<CoverageBitset>,
}

impl<'a> GeneratorSweep<'a> {
    fn new(
        recommender: FittedRecommender,
        grid: &'a ConfigGrid,
        catalog: &'a CatalogStatistics,
    ) -> Self {
        let create_row = |(&neighbor_count, &list_length)| {
            ScoreRow::new(
                RecommenderConfig { neighbor_count, list_length, ..recommender.config.clone() },
                grid.metric,
            )
        };
        let rows =
            iproduct!(&grid.neighbor_counts, &grid.list_lengths).map(create_row).collect_vec();
        let product_count = recommender.get_training_set().product_ids().len();
        let coverage_bitsets = rows.iter().map(|_| CoverageBitset::new(product_count)).collect();
        let totals = vec![MetricTotals::default(); rows.len()];
        Self { recommender, grid, catalog, cost: Cost::default(), rows, totals, coverage_bitsets }
    }

    fn add_search_cost(&mut self, neighborhoods: &[NeighborSearchResult], seconds: f64) {
        let (Some(search), cost) = (&self.recommender.neighbor_search, &mut self.cost) else {
            return;
        };
        cost.neighbor_seconds += seconds;
        cost.compared += neighborhoods
            .iter()
            .map(|neighborhood| neighborhood.comparison_count as u64)
            .sum::<u64>();
        cost.left_cluster +=
            neighborhoods.iter().filter(|neighborhood| neighborhood.used_full_pool).count();
        cost.cluster_seconds =
            search.clusters.as_ref().map_or(0.0, |clusters| clusters.fit_seconds);
        cost.embed_seconds = search.similarity.get_embedding_seconds();
    }

    fn score_block(
        &mut self,
        subjects: &[Subject],
        neighborhoods: &[NeighborSearchResult],
        relevant_sets: &[Vec<ProductIndex>],
        revenues: &[Vec<f64>],
        task: &Task,
    ) -> Result<()> {
        let start_time = Instant::now();
        let block_totals =
            (subjects, neighborhoods, relevant_sets, revenues).into_par_iter().map_init(
                || self.recommender.create_accumulator(),
                |accumulator, (subject, neighborhood, relevant_products, revenues)| {
                    task.check_cancelled().map(|()| {
                        self.score_customer(
                            subject,
                            neighborhood,
                            (relevant_products, revenues),
                            accumulator,
                        )
                    })
                },
            );
        let block_totals: Vec<_> = block_totals.collect::<Result<_>>()?;
        self.cost.generate_seconds += start_time.elapsed().as_secs_f64();
        for customer_totals in block_totals {
            for (row, totals, list_totals) in
                izip!(&mut self.rows, &mut self.totals, customer_totals)
            {
                *totals += list_totals;
                row.customer_values.push(list_totals.sums[row.metric]);
                if row.metric != F1 {
                    row.customer_f1_values.push(list_totals.sums[F1]);
                }
            }
        }
        Ok(())
    }

    fn score_customer(
        &self,
        subject: &Subject,
        neighborhood: &NeighborSearchResult,
        (relevant_products, revenues): (&[ProductIndex], &[f64]),
        accumulator: &mut ScoreAccumulator,
    ) -> Vec<MetricTotals> {
        let mut totals = Vec::with_capacity(self.rows.len());
        let mut ranking = self.recommender.start_ranking(subject, accumulator);
        let (mut list, mut previous_neighbor_count) = (Vec::new(), None);
        for &k in &self.grid.neighbor_counts {
            let neighbors = if self.recommender.neighbor_search.is_some() {
                neighborhood.get_nearest_neighbors(k)
            } else {
                &[]
            };
            if previous_neighbor_count.replace(neighbors.len()) != Some(neighbors.len()) {
                ranking.add_neighbors(neighbors);
                list = ranking.build_list(self.recommender.config.list_length);
            }
            for &list_length in &self.grid.list_lengths {
                let list = EvaluatedList::new(
                    RankedItem::truncate_list(&list, list_length),
                    list_length,
                    relevant_products,
                )
                .with_catalog_and_revenues(self.catalog, revenues);
                self.coverage_bitsets[totals.len()].mark_products(&list);
                totals.push(MetricTotals::from_list(&list));
            }
        }
        totals
    }

    fn into_rows(self) -> impl Iterator<Item = ScoreRow> {
        let (catalog_size, cost) =
            (self.recommender.get_training_set().catalog.len() as f64, self.cost);
        izip!(self.rows, self.totals, self.coverage_bitsets).map(
            move |(row, totals, coverage_bitset)| ScoreRow {
                metric_values: totals.compute_metric_values(
                    f64::from(coverage_bitset.count_products()) / catalog_size,
                ),
                cost,
                ..row
            },
        )
    }
}

/// Scores the baselines missing from `grid` at each of its list lengths, on the same customers as
/// `scores`.
pub fn score_missing_baselines(
    fitted_split: &FittedSplit,
    grid: &ConfigGrid,
    scores: &GridScores,
    task: &Task,
) -> Result<Vec<ScoreRow>> {
    let mut missing_generators = filter_generator_kinds(|spec| spec.is_baseline);
    missing_generators.retain(|kind| !grid.generators.contains(kind));
    let grid = ConfigGrid {
        generators: missing_generators,
        list_lengths: grid.list_lengths.clone(),
        ..grid.with_single_config(&grid.base)
    };
    Ok(GridScores::evaluate_sample(
        fitted_split,
        &grid,
        scores.test_set.clone(),
        scores.customer_count,
        task,
    )?
    .rows)
}
