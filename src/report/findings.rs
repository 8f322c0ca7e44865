//! The report's back-test evaluations, and the summary and findings sections built from them.

use std::cmp::Ordering;

use itertools::Itertools;
use serde_json::{Value, json};

use super::chart::{AxisScale, ReportBar, build_bar_chart, build_line_chart};
use crate::config::ActiveSettings;
use crate::data::Subject;
use crate::evaluation::charts::CurveAxis;
use crate::evaluation::folds::FoldResults;
use crate::evaluation::grid::{configure_procedure_sweep, configure_purchase_keyword_sweep};
use crate::evaluation::metrics::{HIT_RATE, METRICS, Metric, PRECISION, REVENUE};
use crate::evaluation::significance::PairedDifference;
use crate::evaluation::summaries::{
    compare_with_baseline, find_best_model_row, find_strongest_baseline, format_cluster_count,
    get_baseline_label, get_relevance_verb,
};
use crate::evaluation::{
    ConfigGrid, Experiment, ExperimentResult, GridScores, GroupingKey, ResearchQuestion, ScoreRow,
    SignificanceSummary,
};
use crate::models::clustering::CustomerClusters;
use crate::models::generators::get_spec;
use crate::models::{GeneratorKind, RecommenderConfig, SimilarityKind};
use crate::pipeline::FittedSplit;
use crate::util::error::ignore_unsupported;
use crate::util::text::{
    format_count, format_duration, format_integer, format_percent, format_sentence,
};
use crate::util::time::Timestamp;
use crate::util::{Result, Task};

/// Builds the context for the significance summaries, the generator comparison table and the charts.
pub fn build_findings_section(
    evaluations: &ReportEvaluations,
    settings: &ActiveSettings,
    task: &Task,
) -> Result<Value> {
    let (config, scores) = (&settings.config, &evaluations.generators.scores);
    let significance_summaries = evaluations
        .iter_summarized_results()
        .flat_map(|evaluation| &evaluation.significance_summaries);
    let other_metrics = METRICS
        .iter()
        .copied()
        .filter(|&metric| metric != settings.metric && scores.test_set.supports_metric(metric));
    let (other_metrics, seed) = (other_metrics.collect_vec(), settings.split.seed);
    let folds =
        Some(FoldResults(evaluations.folds.iter().collect())).filter(|folds| !folds.0.is_empty());
    let folds = folds.map(|folds| -> Result<_> {
        Ok(json!({ "verdicts": folds.summarize_fold_consistency(seed, task)?, "chart": build_line_chart(&folds.build_chart(config.generator)) }))
    });
    Ok(json!({
    "metric": settings.metric.title,
    "decimals": if scores.rows.iter().any(|row| row.get_primary_value() >= 1.0) { 2 } else { 4 },
    "others": other_metrics.iter().map(|metric| metric.title).collect_vec(),
    "folds": folds.transpose()?,
    "groups": settings.grouping.as_ref().map(|grouping| build_group_table(grouping, &evaluations.groups, seed, task)).transpose()?,
    "scored": scores.test_set.format_size(),
    "customers": scores.customer_count,
    "truth": settings.relevance_criterion.to_string(),
    "neighbors": config.neighbor_count,
    "top": config.list_length,
    "verdicts": SignificanceSummary::select_generator_sentences(config.generator, significance_summaries).collect_vec(),
    "methods": build_generator_table(scores, config.generator, &other_metrics),

    "notes": evaluations.notes,
    "by_neighbors": build_curve_chart(CurveAxis::NeighborCount, &evaluations.by_neighbor_count, config),
    "by_length": build_curve_chart(CurveAxis::ListLength, &evaluations.by_list_length, config),
    "time": build_response_time_chart(&evaluations.procedures.scores),
    "keywords": evaluations.keywords.as_ref().map(|evaluation| build_keyword_chart(&evaluation.scores)),
    }))
}

fn build_group_table(
    grouping: &GroupingKey,
    groups: &[(String, ExperimentResult)],
    seed: u64,
    task: &Task,
) -> Result<Value> {
    let build_row = |(name, ExperimentResult { scores, .. }): &(String, ExperimentResult)| {
        let significance_summary = find_best_model_row(scores)
            .map(|best_group_row| compare_with_baseline(scores, best_group_row, seed, task));
        Ok(json!({
            "name": name,
            "customers": scores.customer_count,
            "figures": scores.rows.iter().map(ScoreRow::get_primary_value).collect_vec(),
            "verdict": significance_summary.transpose()?.flatten(),
        }))
    };
    let titles = groups
        .iter()
        .take(1)
        .flat_map(|(_, first)| &first.scores.rows)
        .map(|row| get_spec(row.generator).title);
    Ok(
        json!({ "by": grouping.to_string(), "titles": titles.collect_vec(), "rows": groups.iter().map(build_row).collect::<Result<Vec<_>>>()? }),
    )
}

fn build_generator_table(
    scores: &GridScores,
    current_generator: GeneratorKind,
    other_metrics: &[Metric],
) -> Value {
    let get_interval = |row: &ScoreRow| row.interval.unwrap_or_default();
    let scale = AxisScale::from_values(scores.rows.iter().map(|row| get_interval(row).high));
    let ranked_rows = scores
        .rows
        .iter()
        .sorted_by(|a, b| b.get_primary_value().total_cmp(&a.get_primary_value()));
    let build_row = |row @ ScoreRow { generator, metric_values, .. }: &ScoreRow| {
        json!({
            "title": get_spec(*generator).title,
            "is_current": *generator == current_generator,
            "is_baseline": get_spec(*generator).is_baseline,
            "value": row.get_primary_value(),
            "low": get_interval(row).low,
            "high": get_interval(row).high,
            "bar_width": scale.compute_position(row.get_primary_value()),
            "span": scale.compute_interval_positions(get_interval(row)),
            "others": other_metrics.iter().map(|&metric| metric_values[metric]).collect_vec(),
        })
    };
    ranked_rows.map(build_row).collect()
}

fn build_curve_chart(
    axis: CurveAxis,
    evaluations: &[ExperimentResult],
    config: &RecommenderConfig,
) -> Value {
    let rows = evaluations.iter().flat_map(|evaluation| &evaluation.scores.rows).collect_vec();
    let curves = axis.build_chart(&rows, config);
    let table_rows = axis.get_sweep_values().iter().enumerate().map(|(step_index, step)| {
        (step, curves.series.iter().map(|curve| curve.points[step_index].1).collect_vec())
    });
    json!({ "chart": build_line_chart(&curves), "name": axis.get_name(), "figures": table_rows.collect_vec() })
}

fn build_response_time_chart(scores: &GridScores) -> Value {
    let build_bar = |row: &ScoreRow| {
        let (search_seconds, generation_seconds) =
            (row.cost.neighbor_seconds, row.cost.generate_seconds);
        let cluster_label = format_cluster_count(row.search.cluster_count);
        ReportBar {
            label: format!("{}, {cluster_label}", get_spec(row.generator).title),
            value_label: format!(
                "{} · {} {:.3}",
                format_duration(search_seconds + generation_seconds),
                row.metric.title,
                row.get_primary_value()
            ),
            segments: [search_seconds * 1e3, generation_seconds * 1e3],
            interval: None,
        }
    };
    let bars =
        scores.rows.iter().sorted_by_key(|row| row.generator.get_variant_index()).map(build_bar);
    let axis_label =
        format!("milliseconds for {}", format_count(scores.customer_count, "customer"));
    let (unclustered_cost, clustered_cost) =
        (&scores.rows[0].cost, &scores.rows[scores.rows.len() - 1].cost);
    json!({
        "chart": build_bar_chart(&axis_label, ["neighbor search", "making lists"], &bars.collect_vec()),
        "compared": ([unclustered_cost, clustered_cost].map(|cost| cost.compared / scores.customer_count as u64)),
        "k_means": format_duration(clustered_cost.cluster_seconds),
    })
}

fn build_keyword_chart(scores: &GridScores) -> Value {
    let build_bar = |row: &ScoreRow| {
        let (metric_value, interval) = (row.get_primary_value(), row.interval.unwrap_or_default());
        let uses_purchases = row.search.similarity == SimilarityKind::Purchases;
        ReportBar {
            label: format!("Top {}, {}", row.list_length, row.search.similarity),
            value_label: format!("{metric_value:.3} ({:.3} to {:.3})", interval.low, interval.high),
            segments: if uses_purchases { [metric_value, 0.0] } else { [0.0, metric_value] },
            interval: Some(interval),
        }
    };
    let bars = scores.rows.iter().sorted_by_key(|row| row.list_length).map(build_bar).collect_vec();
    let keyword_row = &scores.rows[scores.rows.len() - 1];
    let legend = format!("keywords ({})", keyword_row.search.keywords.embedding);
    json!({
        "chart": build_bar_chart(&format!("{}, with its 95% interval", keyword_row.metric.title), ["purchases (Jaccard)", &legend], &bars),
        "generator": get_spec(keyword_row.generator).title,
        "learning": format_duration(keyword_row.cost.embed_seconds),
    })
}

/// The values of k evaluated in every fold.
const FOLD_NEIGHBOR_COUNTS: [usize; 5] = [10, 20, 50, 100, 200];

/// The Evaluate screen's evaluations, run on the full test set.
pub struct ReportEvaluations {
    pub generators: ExperimentResult,
    pub by_neighbor_count: Vec<ExperimentResult>,
    pub by_list_length: Vec<ExperimentResult>,
    pub procedures: ExperimentResult,
    pub keywords: Option<ExperimentResult>,
    /// One evaluation per fold in chronological order. Empty if there is only one fold.
    pub folds: Vec<ExperimentResult>,
    pub groups: Vec<(String, ExperimentResult)>,
    /// Notes and warnings from fitting the models.
    pub notes: Vec<String>,
}

impl ReportEvaluations {
    pub fn run(fitted_split: &FittedSplit, settings: &ActiveSettings, task: &Task) -> Result<Self> {
        let ActiveSettings { ref config, relevance_criterion, cluster_count, .. } = *settings;
        let evaluate_grid = |grid: &ConfigGrid, question| {
            Experiment::new(ConfigGrid { metric: settings.metric, ..grid.clone() }, question)
                .run(fitted_split, task)
        };
        let evaluate_question = |question, modify_grid: &dyn Fn(&mut ConfigGrid)| {
            let mut grid = settings.to_grid();
            modify_grid(&mut grid);
            evaluate_grid(&grid, Some(question))
        };
        let evaluate_curves = |axis: CurveAxis, question| {
            axis.build_grids(config, relevance_criterion)
                .iter()
                .map(|grid| evaluate_grid(grid, question))
                .try_collect()
        };
        let generators = evaluate_question(ResearchQuestion::Generators, &|grid| {
            grid.generators = settings.list_generators()
        })?;
        let all_generators_experiment = Experiment::new(
            ConfigGrid { generators: settings.list_generators(), ..settings.to_grid() },
            None,
        );
        let fold_grid = ConfigGrid {
            neighbor_counts: [&FOLD_NEIGHBOR_COUNTS[..], &[config.neighbor_count]]
                .concat()
                .into_iter()
                .unique()
                .collect(),
            ..settings.to_grid()
        };
        let evaluate_fold = |fold| {
            Experiment {
                fold_index: fold,
                ..Experiment::new(fold_grid.clone(), Some(ResearchQuestion::All))
            }
            .run(fitted_split, task)
        };
        let folds = (0..settings.fold_count)
            .rev()
            .filter(|_| settings.fold_count > 1)
            .map(evaluate_fold)
            .try_collect()?;
        let mut groups = Vec::new();
        if let Some(grouping) = &settings.grouping {
            for group in
                grouping.build_groups(&fitted_split.training_set, &generators.scores.test_set)?
            {
                let (name, group_experiment) = (
                    group.name.clone(),
                    Experiment { customer_group: Some(group), ..all_generators_experiment.clone() },
                );
                groups.extend(
                    group_experiment
                        .run_if_test_set_nonempty(fitted_split, task)?
                        .map(|evaluation| (name, evaluation)),
                );
            }
        }
        let mut notes = Vec::from_iter(
            CustomerClusters::get_or_fit(fitted_split, cluster_count, task)?.format_note(),
        );
        notes.extend(generators.fit_notes.iter().map(ToString::to_string));
        Ok(Self {
            generators,
            folds,
            groups,
            notes: notes.into_iter().unique().collect(),
            by_neighbor_count: evaluate_curves(
                CurveAxis::NeighborCount,
                Some(ResearchQuestion::NeighborCount),
            )?,
            by_list_length: evaluate_curves(CurveAxis::ListLength, None)?,
            procedures: evaluate_question(ResearchQuestion::Procedures, &|grid| {
                configure_procedure_sweep(grid, cluster_count)
            })?,
            keywords: ignore_unsupported(evaluate_question(
                ResearchQuestion::Keywords,
                &configure_purchase_keyword_sweep,
            ))?,
        })
    }

    /// Returns the reason for each generator that is excluded from the comparison.
    pub fn list_exclusion_reasons(&self) -> Vec<String> {
        self.generators
            .skipped_generators
            .iter()
            .map(|(_, reason)| format_sentence(reason))
            .collect()
    }

    /// Iterates over the experiment results that have significance summaries.
    pub fn iter_summarized_results(&self) -> impl Iterator<Item = &ExperimentResult> {
        let first = [&self.generators].into_iter().chain(&self.by_neighbor_count);
        first.chain([&self.procedures]).chain(&self.keywords)
    }
}

const EXAMPLE_COUNT: usize = 3;
const MAX_EXAMPLE_PURCHASES: usize = 3;
const MAX_EXAMPLE_RECOMMENDATIONS: usize = 5;

/// Builds the context for the summary: the best generator, its gain over the baseline with a
/// confidence interval, and example lists.
pub fn build_summary_section(
    fitted_split: &FittedSplit,
    scores: &GridScores,
    base_config: &RecommenderConfig,
    task: &Task,
) -> Result<Value> {
    let (data_split, test_set) = (&fitted_split.data_split, &scores.test_set);
    let Some((best_row, baseline)) =
        find_best_model_row(scores).zip(find_strongest_baseline(scores, base_config.list_length))
    else {
        return Ok(Value::Null);
    };
    let difference =
        PairedDifference::compare_rows(scores, best_row, baseline, data_split.split.seed, task)?;
    let build_row_context = |row: &ScoreRow| {
        let compute_total = |mean: f64| (mean * scores.customer_count as f64).round() as usize;
        json!({
            "title": get_spec(row.generator).title,
            "products": compute_total(row.metric_values[PRECISION] * row.list_length as f64),
            "money": test_set.supports_metric(REVENUE).then(|| compute_total(row.metric_values[REVENUE])),
            "with_hit": format_percent(row.metric_values[HIT_RATE]),
            "of_all": format_percent(row.metric_values[HIT_RATE] * test_set.customers.len() as f64 / test_set.training_customer_count as f64),
        })
    };
    let format_relative_gain =
        |delta: f64| format!("{:+.0}%", 100.0 * delta / baseline.get_primary_value());
    let format_date = |time: Timestamp| time.format_with_pattern("%-d %B %Y");
    let end = data_split
        .dataset()
        .compute_time_range()
        .map(|(_, last)| data_split.get_test_window_end().map_or(last, |end| end.min(last)));
    Ok(json!({
        "outcome": match difference.test_significance() {
            Ordering::Greater => "better",
            Ordering::Less => "worse",
            Ordering::Equal if difference.is_underpowered() => "unknown",
            Ordering::Equal => "equal",
        },
        "winner": build_row_context(best_row),
        "baseline": build_row_context(baseline),
        "rule": get_baseline_label(baseline.generator),
        "metric": best_row.metric.title,
        "gain": (baseline.get_primary_value() > 0.0).then(|| [difference.mean, difference.interval.low, difference.interval.high].map(format_relative_gain)),
        "methods": format_count(scores.rows.len(), "way"),
        "window": data_split.boundary.get_cutoff().zip(end).map(|(cutoff, end)| [cutoff, end].map(format_date)),
        "customers": format!("{} of {}", format_integer(scores.customer_count), format_count(test_set.training_customer_count, "customer")),
        "top": format_count(base_config.list_length, "product"),
        "did": get_relevance_verb(test_set.relevance),

        "examples": build_examples(fitted_split, scores, &best_row.to_config(base_config), task)?,
    }))
}

/// Builds example lists for the first customers of the seeded test set, preferring those with at
/// least [`MAX_EXAMPLE_PURCHASES`] purchases. The selection is independent of the hit count.
fn build_examples(
    fitted_split: &FittedSplit,
    scores: &GridScores,
    config: &RecommenderConfig,
    task: &Task,
) -> Result<Vec<Value>> {
    let (training_set, names, recommender) = (
        &fitted_split.training_set,
        fitted_split.get_product_names(task)?,
        fitted_split.fit_recommender(config, task)?,
    );
    let test_cases = scores.test_set.customers.iter().zip(&scores.test_set.relevant_products);
    let selected_cases = test_cases
        .sorted_by_key(|&(&customer, _)| {
            training_set.purchases[customer].len() < MAX_EXAMPLE_PURCHASES
        })
        .take(EXAMPLE_COUNT);
    let build_example = |(&customer, relevant_products): (_, &Vec<_>)| {
        let recommendation = recommender
            .compute_recommendation(Subject::from_customer(training_set, customer), task)?;
        let compute_recency_key = |&product: &_| {
            std::cmp::Reverse(
                recommendation.subject.get_product_events(product).last().map(|event| event.time),
            )
        };
        let purchased_labels = recommendation
            .subject
            .iter_purchased_products()
            .sorted_by_key(compute_recency_key)
            .map(|product| names.get_label(product))
            .collect_vec();
        let rows =
            recommendation.list.iter().take(MAX_EXAMPLE_RECOMMENDATIONS).map(|item| {
                (names.get_label(item.product), relevant_products.contains(&item.product))
            });
        Ok(json!({
            "bought": purchased_labels[..purchased_labels.len().min(MAX_EXAMPLE_PURCHASES)],
            "more": purchased_labels.len().saturating_sub(MAX_EXAMPLE_PURCHASES),
            "rows": rows.collect_vec(),
        }))
    };
    selected_cases.map(build_example).collect()
}
