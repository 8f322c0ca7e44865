//! Formats evaluation results as significance summaries. A function returns `None` if the rows do
//! not contain the comparison that it needs.

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use itertools::Itertools;

use super::grid::ConfigGrid;
use super::metrics::{DIVERSITY, FALLBACK_RATE, HIT_RATE, PRECISION};
use super::scores::{GridScores, ScoreRow};
use super::significance::PairedDifference;
use crate::data::{DataSplit, RelevanceCriterion, Step, TrainingSet};
use crate::models::generators::{filter_generator_kinds, get_spec};
use crate::models::{
    GeneratorKind, NeighborSearchConfig, ProductFilter, RecommenderConfig, SimilarityKind,
};
use crate::pipeline::FittedSplit;
use crate::util::message::message;
use crate::util::text::{
    format_count, format_duration, format_integer, format_percent, format_sentence,
};
use crate::util::{Message, Result, Task};

/// Returns all significance summaries available in `scores` for its best non-baseline row.
pub fn summarize_all_comparisons(
    scores: &GridScores,
    seed: u64,
    task: &Task,
) -> Result<Vec<String>> {
    let Some(best_row) = find_best_model_row(scores) else { return Ok(Vec::new()) };
    let significance_summaries = [
        Some(format_sentence(&format!(
            "{}: {}",
            format_row_name(scores, best_row),
            format_hit_summary(scores, best_row)
        ))),
        compare_with_baseline(scores, best_row, seed, task)?,
        compare_with_runner_up(scores, best_row, seed, task)?,
        match find_best_row(scores.rows.iter().filter(|row| get_spec(row.generator).uses_neighbors))
        {
            Some(row) => find_neighbor_count_range(scores, row, seed, task)?
                .map(|range| range.format_sentence()),
            None => None,
        },
        compare_clustering(scores, seed, task)?,
        compare_bayes_with_frequency_generators(scores, seed, task)?,
        compare_keywords_with_purchases(scores, seed, task)?,
    ];
    let mut significance_summaries = significance_summaries.into_iter().flatten().collect_vec();
    let runner_up_generator = find_runner_up(scores, best_row).map(|row| row.generator);
    let external_rows = scores
        .rows
        .iter()
        .filter(|row| row.generator.is_external() && row.list_length == best_row.list_length);
    for row in external_rows.unique_by(|row| row.generator) {
        if ![Some(best_row.generator), runner_up_generator].contains(&Some(row.generator)) {
            significance_summaries
                .push(format_sentence(&format_comparison(scores, best_row, row, seed, task)?));
        }
    }
    Ok(significance_summaries)
}

/// Returns the best non-baseline row, or the best baseline if there is no other row.
pub fn find_best_model_row(scores: &GridScores) -> Option<&ScoreRow> {
    find_best_row(scores.rows.iter().filter(|row| !get_spec(row.generator).is_baseline))
        .or(find_best_row(&scores.rows))
}

/// Returns the first of `rows` with the highest primary metric value.
pub fn find_best_row<'a>(rows: impl IntoIterator<Item = &'a ScoreRow>) -> Option<&'a ScoreRow> {
    rows.into_iter().min_by(|a, b| b.get_primary_value().total_cmp(&a.get_primary_value()))
}

pub fn find_strongest_baseline(scores: &GridScores, list_length: usize) -> Option<&ScoreRow> {
    find_best_row(
        scores
            .rows
            .iter()
            .filter(|row| get_spec(row.generator).is_baseline && row.list_length == list_length),
    )
}

/// Formats the mean hit count and the hit rate of `row`. Only returning customers are scored, so the
/// hit rate over all customers is lower.
pub fn format_hit_summary(scores: &GridScores, row: &ScoreRow) -> String {
    let verb = get_relevance_verb(scores.test_set.relevance);
    let mean_hit_count = row.metric_values[PRECISION] * row.list_length as f64;
    let decimals = if mean_hit_count > 0.0 && mean_hit_count < 0.25 { 2 } else { 1 };
    let (formatted_length, hit_rate) =
        (format_count(row.list_length, "product"), row.metric_values[HIT_RATE]);
    let returning_fraction =
        scores.test_set.customers.len() as f64 / scores.test_set.training_customer_count as f64;
    let (scored_hit_rate, overall_hit_rate) =
        (format_percent(hit_rate), format_percent(hit_rate * returning_fraction));
    format!(
        "{mean_hit_count:.decimals$} of {formatted_length} {verb}; {scored_hit_rate} of those who came back {verb} at least one, \
         or {overall_hit_rate} of all customers, without being shown a list"
    )
}

/// Suggests keyword similarity if the fallback rate of `row` exceeds 0.5 and `training_set` has
/// searches.
pub fn suggest_keyword_similarity(training_set: &TrainingSet, row: &ScoreRow) -> Option<String> {
    let can_use_keywords =
        get_spec(row.generator).uses_neighbors && !row.search.similarity.uses_keywords();
    (can_use_keywords && row.metric_values[FALLBACK_RATE] > 0.5 && training_set.has_searches()).then(|| {
        format!("{} of the rows are best sellers filling in, and the data has searches: try keyword similarity.", format_percent(row.metric_values[FALLBACK_RATE]))
    })
}

/// Compares `row` with the strongest baseline in `scores` at the same list length.
pub fn compare_with_baseline(
    scores: &GridScores,
    row: &ScoreRow,
    seed: u64,
    task: &Task,
) -> Result<Option<String>> {
    let baseline = find_strongest_baseline(scores, row.list_length)
        .filter(|_| !get_spec(row.generator).is_baseline);
    let Some(baseline) = baseline else { return Ok(None) };
    let difference = PairedDifference::compare_rows(scores, row, baseline, seed, task)?;
    let (row_name, baseline_name) =
        (format_row_name(scores, row), get_baseline_label(baseline.generator));
    Ok(Some(format_sentence(&match difference.test_significance() {
        Ordering::Greater => difference
            .format_clause(&row_name, &format!("the strongest baseline, {baseline_name},")),
        Ordering::Equal if difference.is_underpowered() => {
            difference.format_clause(&row_name, baseline_name)
        }
        Ordering::Equal => {
            format!(
                "{baseline_name} do as well on this data: {row_name} differs by {}",
                difference.format_estimate()
            )
        }
        Ordering::Less => {
            format!(
                "{baseline_name} do better on this data than {row_name}, by {}",
                difference.to_reversed().format_estimate()
            )
        }
    })))
}

/// Compares `row` with the best row of another generator at the same list length. Baselines are
/// compared only with baselines.
pub fn compare_with_runner_up(
    scores: &GridScores,
    row: &ScoreRow,
    seed: u64,
    task: &Task,
) -> Result<Option<String>> {
    let comparison = find_runner_up(scores, row)
        .map(|competitor| format_comparison(scores, row, competitor, seed, task));
    Ok(comparison.transpose()?.map(|clause| format_sentence(&clause)))
}

fn find_runner_up<'a>(scores: &'a GridScores, row: &ScoreRow) -> Option<&'a ScoreRow> {
    find_best_row(scores.rows.iter().filter(|other| {
        let is_same_category =
            get_spec(other.generator).is_baseline == get_spec(row.generator).is_baseline;
        is_same_category && other.generator != row.generator && other.list_length == row.list_length
    }))
}

fn format_comparison(
    scores: &GridScores,
    a: &ScoreRow,
    b: &ScoreRow,
    seed: u64,
    task: &Task,
) -> Result<String> {
    let [a_name, b_name] = [a, b].map(|row| format_row_name_among([a, b].into_iter(), row));
    Ok(PairedDifference::compare_rows(scores, a, b, seed, task)?.format_clause(&a_name, &b_name))
}

/// Formats the generator of `row` and the settings that vary within `scores`, such as "MFR
/// (purchases, k = 15)".
pub fn format_row_name(scores: &GridScores, row: &ScoreRow) -> String {
    format_row_name_among(scores.rows.iter(), row)
}

pub fn format_row_name_among<'a>(
    rows: impl Iterator<Item = &'a ScoreRow> + Clone,
    row: &ScoreRow,
) -> String {
    let parameter_labels = get_spec(row.generator).parameters.iter().filter(|parameter| {
        let same_generator_rows = rows.clone().filter(|other| other.generator == row.generator);
        !same_generator_rows.map(|other| other.parameters.get(parameter)).all_equal()
    });
    let parameter_labels = parameter_labels
        .map(|parameter| format!("{} {}", parameter.name, row.parameters.get(parameter)));
    let neighbor_rows = rows.clone().filter(|row| get_spec(row.generator).uses_neighbors);
    let formatters: [fn(&ScoreRow) -> String; 4] = [
        |row| match row.search.similarity {
            similarity if similarity.uses_keywords() => {
                format!("{similarity} by {}", row.search.keywords.embedding)
            }
            similarity => similarity.to_string(),
        },
        |row| format!("k = {}", format_integer(row.neighbor_count)),
        |row| format_cluster_count(row.search.cluster_count),
        |row| format!("pool {}", row.search.pool),
    ];
    let varying_formatters = formatters.iter().filter(|&format_setting| {
        get_spec(row.generator).uses_neighbors
            && !neighbor_rows.clone().map(format_setting).all_equal()
    });
    let length_label = (!rows.clone().map(|row| row.list_length).all_equal())
        .then(|| format!("top {}", row.list_length));
    match varying_formatters
        .map(|format_setting| format_setting(row))
        .chain(parameter_labels)
        .chain(length_label)
        .join(", ")
    {
        empty_details if empty_details.is_empty() => get_spec(row.generator).title.to_owned(),
        details => format!("{} ({details})", get_spec(row.generator).title),
    }
}

pub fn get_baseline_label(baseline: GeneratorKind) -> &'static str {
    match baseline {
        GeneratorKind::Trending => "recent best sellers",
        GeneratorKind::Own => "customers' own products",
        GeneratorKind::Popular => "best sellers",
        other => get_spec(other).title,
    }
}

/// The neighbor counts k that are not significantly worse than the best k.
#[derive(Debug, Clone, PartialEq)]
pub struct NeighborCountRange {
    pub generator: GeneratorKind,
    pub best_count: usize,
    /// The contiguous range around `best_count` in which no k is significantly worse.
    pub equivalent_range: RangeInclusive<usize>,
    pub evaluated_range: RangeInclusive<usize>,
    /// Whether every k produced identical per-customer values.
    pub is_constant: bool,
    /// Whether the sample is too small to rule out a large loss for some k in `equivalent_range`.
    pub is_underpowered: bool,
}

/// Compares the rows of `scores` that differ from `row` only in k. Returns `None` unless there are
/// several and the generator uses neighbors.
pub fn find_neighbor_count_range(
    scores: &GridScores,
    row: &ScoreRow,
    seed: u64,
    task: &Task,
) -> Result<Option<NeighborCountRange>> {
    let sweep_rows = scores.rows.iter().filter(|other| {
        (other.search, other.generator, &other.parameters, other.list_length)
            == (row.search, row.generator, &row.parameters, row.list_length)
    });
    let sweep_rows = sweep_rows.sorted_by_key(|row| row.neighbor_count).collect_vec();
    let has_multiple_counts = sweep_rows.len() > 1 && get_spec(row.generator).uses_neighbors;
    let Some(best_row) = find_best_row(sweep_rows.iter().copied()).filter(|_| has_multiple_counts)
    else {
        return Ok(None);
    };
    let pairs = sweep_rows.iter().map(|&other| (best_row, other)).collect_vec();
    let differences = PairedDifference::compare_row_pairs(scores, &pairs, seed, task)?;
    let best_index = sweep_rows.partition_point(|row| row.neighbor_count < best_row.neighbor_count);
    let is_equivalent = |&index: &usize| differences[index].test_significance() == Ordering::Equal;
    let low = (0..best_index).rev().take_while(is_equivalent).last().unwrap_or(best_index);
    let high =
        (best_index..sweep_rows.len()).take_while(is_equivalent).last().unwrap_or(best_index);
    Ok(Some(NeighborCountRange {
        generator: row.generator,
        best_count: best_row.neighbor_count,
        equivalent_range: sweep_rows[low].neighbor_count..=sweep_rows[high].neighbor_count,
        evaluated_range: sweep_rows[0].neighbor_count
            ..=sweep_rows[sweep_rows.len() - 1].neighbor_count,
        is_underpowered: differences[low..=high].iter().any(PairedDifference::is_underpowered),
        is_constant: sweep_rows.iter().map(|row| &row.customer_values).all_equal(),
    }))
}

impl NeighborCountRange {
    /// Returns whether `best_count` is at a boundary of `evaluated_range`, beyond which a better k
    /// may exist.
    pub fn is_at_boundary(&self) -> bool {
        let is_at_lower_boundary =
            self.best_count == *self.evaluated_range.start() && self.best_count > 1;
        !self.is_constant
            && (is_at_lower_boundary || self.best_count == *self.evaluated_range.end())
    }

    pub fn format_sentence(&self) -> String {
        let (title, best_count) = (get_spec(self.generator).title, self.best_count);
        let result_clause = match self.equivalent_range.clone().into_inner() {
            (low, high) if self.is_constant => {
                format!("k makes no difference from {low} to {high}")
            }
            (low, high) if low == high => {
                format!("k = {best_count} is clearly better than the next sizes tried")
            }
            (low, high) if self.is_underpowered => format!(
                "k = {best_count} did best, with too few cases to rule out any k from {low} to {high}"
            ),
            (low, high) => {
                format!("any k from {low} to {high} is as good as the best, {best_count}")
            }
        };
        let direction =
            if best_count == *self.evaluated_range.end() { "larger" } else { "smaller" };
        let warning = match self.is_at_boundary() {
            true => format!(" The best k is at the edge of those tried, so try {direction} ones."),
            false => String::new(),
        };
        format!("For {title}, {result_clause}.{warning}")
    }
}

/// A timing ratio below this is within the noise of a single measurement.
const MIN_SIGNIFICANT_SPEEDUP: f64 = 1.2;
const MIN_MEASURABLE_SECONDS: f64 = 0.05;

/// Reports the speedup from clustering and its effect on the primary metric, for each generator's
/// best row that was also scored with clustering.
pub fn compare_clustering(scores: &GridScores, seed: u64, task: &Task) -> Result<Option<String>> {
    let (unclustered, clustered): (Vec<&ScoreRow>, Vec<&ScoreRow>) =
        iter_neighbor_rows(scores).partition(|row| row.search.cluster_count == 0);
    let find_clustered_row = |row: &ScoreRow| {
        find_best_row(clustered.iter().copied().filter(|other| {
            NeighborSearchConfig { cluster_count: 0, ..other.search } == row.search
                && (other.generator, &other.parameters, other.neighbor_count, other.list_length)
                    == (row.generator, &row.parameters, row.neighbor_count, row.list_length)
        }))
    };
    let ranked_rows = unclustered
        .into_iter()
        .sorted_by(|a, b| b.get_primary_value().total_cmp(&a.get_primary_value()));
    let pairs = ranked_rows
        .filter_map(|row| Some((row, find_clustered_row(row)?)))
        .unique_by(|(row, _)| row.generator)
        .collect_vec();
    let Some(&(unclustered_row, clustered_row)) = pairs.first() else { return Ok(None) };
    let comparison_ratio =
        clustered_row.cost.compared as f64 / unclustered_row.cost.compared.max(1) as f64;
    let (unclustered_seconds, clustered_seconds) =
        (unclustered_row.cost.neighbor_seconds, clustered_row.cost.neighbor_seconds);
    let speed_summary = match unclustered_seconds.max(1e-9) / clustered_seconds.max(1e-9) {
        _ if comparison_ratio * MIN_SIGNIFICANT_SPEEDUP > 1.0 => "hardly smaller".into(),
        _ if unclustered_seconds.max(clustered_seconds) < MIN_MEASURABLE_SECONDS => {
            "too quick to compare by the clock".into()
        }
        ratio if ratio >= MIN_SIGNIFICANT_SPEEDUP => format!("{ratio:.1} times as fast"),
        ratio if ratio <= 1.0 / MIN_SIGNIFICANT_SPEEDUP => {
            format!("{:.1} times as slow", 1.0 / ratio)
        }
        _ => "about as fast".into(),
    };
    let metric = clustered_row.metric.title;
    let format_quality_change = |&(unclustered_row, clustered_row): &(&ScoreRow, &ScoreRow)| {
        let (difference, title) = (
            PairedDifference::compare_rows(scores, clustered_row, unclustered_row, seed, task)?,
            get_spec(clustered_row.generator).title,
        );
        Ok(match difference.test_significance() {
            Ordering::Greater => {
                format!("{title} gains {} in {metric}", difference.format_estimate())
            }
            Ordering::Less => {
                format!(
                    "it costs {title} {} in {metric}",
                    difference.to_reversed().format_estimate()
                )
            }
            Ordering::Equal if difference.is_underpowered() => {
                format!("{title} has too few cases to tell, {}", difference.format_estimate())
            }
            Ordering::Equal => {
                format!("{title} is about equal in {metric}, {}", difference.format_estimate())
            }
        })
    };
    let quality_summary =
        pairs.iter().map(format_quality_change).collect::<Result<Vec<_>>>()?.join("; ");
    Ok(Some(format!(
        "With {} the neighbor search is {speed_summary} ({} against {}, {} of the comparisons), and {quality_summary}.",
        format_count(clustered_row.search.cluster_count, "cluster"),
        format_duration(clustered_seconds),
        format_duration(unclustered_seconds),
        format_percent(comparison_ratio),
    )))
}

/// Compares the best CBBM row with the best MFP and MFR rows at the same list length.
pub fn compare_bayes_with_frequency_generators(
    scores: &GridScores,
    seed: u64,
    task: &Task,
) -> Result<Option<String>> {
    let filter_by_generator =
        |generator| scores.rows.iter().filter(move |row| row.generator == generator);
    let posterior_rows =
        iter_neighbor_rows(scores).filter(|row| get_spec(row.generator).is_ranked_by_posterior());
    let Some(bayes_row) = find_best_row(posterior_rows) else { return Ok(None) };
    let frequency_generators =
        filter_generator_kinds(|spec| spec.is_study_procedure && !spec.is_ranked_by_posterior())
            .into_iter();
    let competitors = frequency_generators.filter_map(|generator| {
        find_best_row(
            filter_by_generator(generator).filter(|row| row.list_length == bayes_row.list_length),
        )
    });
    let clauses =
        competitors.map(|competitor| format_comparison(scores, bayes_row, competitor, seed, task));
    let clauses: Vec<_> = clauses.try_collect()?;
    Ok((!clauses.is_empty()).then(|| {
        format!(
            "Is {} better? {}",
            get_spec(bayes_row.generator).title,
            format_sentence(&clauses.join("; "))
        )
    }))
}

/// Compares the best keyword similarity row with the best purchase similarity row, for one generator
/// at each list length.
pub fn compare_keywords_with_purchases(
    scores: &GridScores,
    seed: u64,
    task: &Task,
) -> Result<Option<String>> {
    let filter_by_similarity = |similarity| {
        iter_neighbor_rows(scores).filter(move |row| row.search.similarity == similarity)
    };
    let (keyword_rows, purchase_rows) = (
        filter_by_similarity(SimilarityKind::Keywords),
        filter_by_similarity(SimilarityKind::Purchases),
    );
    let Some(best_row) = find_best_row(keyword_rows.clone().chain(purchase_rows.clone())) else {
        return Ok(None);
    };
    let find_best_pair = |list_length: usize| {
        let is_comparable =
            |row: &&ScoreRow| (row.generator, row.list_length) == (best_row.generator, list_length);
        find_best_row(keyword_rows.clone().filter(is_comparable))
            .zip(find_best_row(purchase_rows.clone().filter(is_comparable)))
    };
    let list_lengths = keyword_rows.clone().map(|row| row.list_length).sorted().dedup();
    let pairs = list_lengths.filter_map(find_best_pair).collect_vec();
    let differences = PairedDifference::compare_row_pairs(scores, &pairs, seed, task)?;
    let clauses = pairs.iter().zip(differences).map(|((row, _), difference)| {
        let result_clause = match difference.test_significance() {
            Ordering::Greater => format!("keywords win by {}", difference.format_estimate()),
            Ordering::Less => {
                format!("purchases win by {}", difference.to_reversed().format_estimate())
            }
            Ordering::Equal if difference.is_underpowered() => {
                format!("too few cases to tell, {}", difference.format_estimate())
            }
            Ordering::Equal => format!("they are about equal, {}", difference.format_estimate()),
        };
        format!("at {}, {result_clause}", format_count(row.list_length, "product"))
    });
    let (title, clauses) = (get_spec(best_row.generator).title, clauses.collect_vec().join("; "));
    Ok((!pairs.is_empty()).then(|| format!("Do keywords beat purchases? Under {title} {clauses}.")))
}

fn iter_neighbor_rows(scores: &GridScores) -> impl Iterator<Item = &ScoreRow> + Clone {
    scores.rows.iter().filter(|row| get_spec(row.generator).uses_neighbors)
}

/// Reports the fraction of the training customers' test purchases that are repeat purchases, and
/// whether `grid` scores them. Returns `None` if there are none.
pub fn summarize_repeat_purchases(data_split: &DataSplit, grid: &ConfigGrid) -> Option<Message> {
    let (mut repeat_count, mut test_purchase_count) = (0, 0);
    for &customer in
        data_split.customers.iter().filter(|_| grid.relevance == RelevanceCriterion::Purchases)
    {
        for purchase in
            data_split.iter_test_events(customer).filter(|e| e.get_step() == Step::Purchase)
        {
            test_purchase_count += 1;
            repeat_count += usize::from(data_split.has_purchased(customer, purchase.product));
        }
    }
    let scoring_clause = match grid.base.allow_repeats {
        true => message!(", and are scored"),
        false => message!(" and go unscored; " Repeats " scores them"),
    };
    let percentage = format_percent(repeat_count as f64 / test_purchase_count.max(1) as f64);
    (repeat_count > 0)
        .then(|| message!("{percentage} of later purchases are repeats" [scoring_clause] "."))
}

/// Compares the best non-baseline row with the same configuration without the product filter.
/// Returns `None` if `grid` has no filter.
pub fn compare_with_unfiltered_config(
    fitted_split: &FittedSplit,
    grid: &ConfigGrid,
    scores: &GridScores,
    task: &Task,
) -> Result<Option<String>> {
    let Some(filtered_row) =
        find_best_model_row(scores).filter(|_| grid.base.filter != ProductFilter::default())
    else {
        return Ok(None);
    };
    let unfiltered_grid = grid.with_single_config(&RecommenderConfig {
        filter: ProductFilter::default(),
        ..filtered_row.to_config(&grid.base)
    });
    let unfiltered_row = &GridScores::evaluate_sample(
        fitted_split,
        &unfiltered_grid,
        scores.test_set.clone(),
        scores.customer_count,
        task,
    )?
    .rows[0];
    let difference = PairedDifference::compare_rows(
        scores,
        unfiltered_row,
        filtered_row,
        fitted_split.training_set.split.seed,
        task,
    )?;
    let (row_name, metric) = (format_row_name(scores, filtered_row), filtered_row.metric.title);
    let result_clause = match difference.test_significance() {
        Ordering::Greater => format!("cost {row_name} {}", difference.format_estimate()),
        Ordering::Less => format!("gain {row_name} {}", difference.to_reversed().format_estimate()),
        Ordering::Equal => {
            format!("have no clear cost for {row_name}, {},", difference.format_estimate())
        }
    };
    let [filtered_values, unfiltered_values] = [filtered_row, unfiltered_row]
        .map(|row| (row.get_primary_value(), row.metric_values[DIVERSITY]));
    Ok(Some(format!(
        "The rules {result_clause} in {metric}: it has {:.4} with them and {:.4} without, at a diversity of {:.2} against {:.2}.",
        filtered_values.0, unfiltered_values.0, filtered_values.1, unfiltered_values.1
    )))
}

pub fn format_cluster_count(cluster_count: usize) -> String {
    if cluster_count == 0 { "no clusters".into() } else { format_count(cluster_count, "cluster") }
}

/// Returns the past-tense verb for the event that makes a product relevant under `relevance`.
pub fn get_relevance_verb(relevance: RelevanceCriterion) -> &'static str {
    match relevance {
        RelevanceCriterion::Purchases => "bought",
        RelevanceCriterion::Clicks => "clicked",
    }
}
