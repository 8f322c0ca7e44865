//! Worksheets for steps with their own evaluation protocol, which reproduce the experiments of the
//! clickstream and keyword studies.

use std::cmp::Ordering;

use itertools::Itertools;

use super::evaluation::{
    build_score_worksheet, build_test_set, evaluate_grid, format_f1, get_split_seed,
};
use crate::data::{CustomerIndex, SplitConfig};
use crate::evaluation::metrics::{PRECISION, RECALL};
use crate::evaluation::significance::PairedDifference;
use crate::evaluation::summaries::{
    find_best_row, find_neighbor_count_range, format_cluster_count, get_relevance_verb,
};
use crate::evaluation::{GridScores, ScoreRow};
use crate::models::generators::get_spec;
use crate::models::neighbors::Neighbor;
use crate::pipeline::FittedSplit;
use crate::tui::lessons::context::SlideContext;
use crate::tui::lessons::worksheet::{
    CalculationLine, Worksheet, WorksheetColumn, WorksheetRow, WorksheetTable,
    format_rounded_number,
};
use crate::util::error::ignore_unsupported;
use crate::util::text::{format_count, format_duration, format_integer, format_list};
use crate::util::{Error, Result};

/// Maximum number of neighbors with an individual row in the prediction worksheet.
const MAX_NEIGHBOR_ROWS: usize = 4;
/// Durations below this are dominated by measurement noise and are not displayed.
const MIN_TIMED_SECONDS: f64 = 0.05;

/// Builds a table of dataset statistics before and after the protocol's product and customer
/// filters.
pub fn build_cohort_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let split = SplitConfig {
        top_product_count: None,
        min_purchase_count: None,
        ..context.get_training_set().split.clone()
    };
    let unfiltered_split = context.engine.get_fitted_split(&split, context.task)?;
    let format_statistics = |fitted_split: &FittedSplit| {
        let training_set = &fitted_split.training_set;
        let (customer_count, product_count) =
            (training_set.customers.len(), training_set.catalog.len());
        let density =
            training_set.purchases.values().len() as f64 / (customer_count * product_count) as f64;
        let scored_count = ignore_unsupported(build_test_set(context, fitted_split))?
            .map_or(0, |set| set.customers.len());
        let density = format!("{:.1}%", 100.0 * density);
        Ok::<_, Error>([
            format_integer(customer_count),
            format_integer(product_count),
            density,
            format_integer(scored_count),
        ])
    };
    let (unfiltered_cells, filtered_cells) =
        (format_statistics(&unfiltered_split)?, format_statistics(&context.fitted_split)?);
    let verb = get_relevance_verb(context.grid.relevance);
    let conclusion =
        format!("On {}, the protocol leaves {} to score.", context.data_label, filtered_cells[3]);
    let scored_label = format!("customers who {verb} something new later");
    let names = ["customers", "products", "cells of the matrix with a purchase", &scored_label];
    let rows = itertools::izip!(names, unfiltered_cells, filtered_cells)
        .map(|(a, b, c)| WorksheetRow::from_cells([a.into(), b, c]));
    let columns = [
        WorksheetColumn::new_text(""),
        WorksheetColumn::new_number("whole shop"),
        WorksheetColumn::new_number("kept"),
    ];
    Ok(Worksheet::new(WorksheetTable::new(columns, rows), conclusion))
}

/// Builds a table of F1 by generator and neighbor count.
pub fn build_neighbor_count_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let scores = evaluate_grid(context, |_| {})?;
    let row_groups = scores.rows.chunk_by(|a, b| a.generator == b.generator);
    let optima = row_groups.filter_map(find_best_row).map(|optimum| {
        format!(
            "at k = {} for {}",
            format_integer(optimum.neighbor_count),
            get_spec(optimum.generator).title
        )
    });
    let best_row = find_best_row(&scores.rows).unwrap_or(&scores.rows[0]);
    let range =
        find_neighbor_count_range(&scores, best_row, get_split_seed(context), context.task)?;
    let range = range.map_or_default(|range| range.format_sentence());
    let conclusion = format!("F1 is highest {}. {range}", format_list(optima));
    let table = build_f1_table(&scores, |row| format!("k={}", row.neighbor_count));
    Ok(build_score_worksheet(context, &scores, table, conclusion))
}

/// Builds a table of F1 by generator and list length, and tests the first generator against each of
/// the others.
pub fn build_generator_comparison_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let scores = evaluate_grid(context, |_| {})?;
    let row_groups = scores.rows.chunk_by(|a, b| a.generator == b.generator).collect_vec();
    let get_title = |row_group: &[ScoreRow]| get_spec(row_group[0].generator).title;
    let mut comparisons = Vec::new();
    for reference_rows in &row_groups[1..] {
        let comparison = describe_differences(context, &scores, row_groups[0], reference_rows)?;
        comparisons.push(format!(
            "{} against {}: {comparison}.",
            get_title(row_groups[0]),
            get_title(reference_rows)
        ));
    }
    Ok(build_score_worksheet(
        context,
        &scores,
        build_f1_by_length_table(&scores),
        comparisons.join("\n"),
    ))
}

/// Builds a table of F1 by generator and list length, with and without clustering.
pub fn build_clustering_comparison_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let scores = sort_rows_by_generator(evaluate_grid(context, |_| {})?);
    let mut comparisons = Vec::new();
    for generator_rows in scores.rows.chunk_by(|a, b| a.generator == b.generator) {
        let (unclustered_rows, clustered_rows) = generator_rows.split_at(generator_rows.len() / 2);
        let title = get_spec(unclustered_rows[0].generator).title;
        comparisons.push(format!(
            "{title} in clusters: {}.",
            describe_differences(context, &scores, clustered_rows, unclustered_rows)?
        ));
    }
    Ok(build_score_worksheet(
        context,
        &scores,
        build_f1_by_length_table(&scores),
        comparisons.join("\n"),
    ))
}

/// Builds a table of each generator's comparison count and run time, with and without clustering.
pub fn build_cost_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let scores = sort_rows_by_generator(evaluate_grid(context, |_| {})?);
    let compute_mean_comparisons =
        |row: &ScoreRow| row.cost.compared as f64 / scores.customer_count as f64;
    let get_total_seconds = |row: &ScoreRow| row.cost.neighbor_seconds + row.cost.generate_seconds;
    let is_timed = get_total_seconds(&scores.rows[0]) >= MIN_TIMED_SECONDS;
    let rows = scores.rows.iter().map(|row| {
        let cells =
            [format_row_title(&scores, row), format!("{:.0}", compute_mean_comparisons(row))];
        let time = is_timed.then(|| format_duration(get_total_seconds(row)));
        WorksheetRow {
            bar_value: Some(compute_mean_comparisons(row)),
            ..WorksheetRow::from_cells(cells.into_iter().chain(time))
        }
    });
    let result_columns = ["compared with"].into_iter().chain(is_timed.then_some("time"));
    let result_columns =
        result_columns.map(|heading| WorksheetColumn::new_number(heading).into_result());
    let table = WorksheetTable::new(
        [WorksheetColumn::new_text("method")].into_iter().chain(result_columns),
        rows,
    );
    let reduction_factor = compute_mean_comparisons(&scores.rows[0])
        / compute_mean_comparisons(&scores.rows[1]).max(1.0);
    let conclusion =
        format!("Without clusters there are {reduction_factor:.1} times as many comparisons.");
    Ok(build_score_worksheet(context, &scores, table, conclusion))
}

/// Builds a table that compares keyword similarity with purchase similarity at each list length.
pub fn build_similarity_comparison_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let scores = evaluate_grid(context, |_| {})?;
    let rows = scores.rows.iter().map(|row| {
        let [precision, recall] =
            [PRECISION, RECALL].map(|metric| format!("{:.4}", row.metric_values[metric]));
        let cells = [
            row.search.similarity.to_string(),
            format_integer(row.list_length),
            precision,
            recall,
            format_f1(row),
        ];
        WorksheetRow { bar_value: Some(row.get_primary_value()), ..WorksheetRow::from_cells(cells) }
    });
    let result_columns =
        ["precision", "recall", "F1"].map(|name| WorksheetColumn::new_number(name).into_result());
    let columns = [WorksheetColumn::new_text("neighbors by"), WorksheetColumn::new_number("top")];
    let table = WorksheetTable::new(columns.into_iter().chain(result_columns), rows);
    let (purchase_rows, keyword_rows) = scores.rows.split_at(scores.rows.len() / 2);
    let comparison = describe_differences(context, &scores, keyword_rows, purchase_rows)?;
    Ok(build_score_worksheet(
        context,
        &scores,
        table,
        format!("Keywords against purchases: {comparison}."),
    ))
}

/// Builds a table of each neighbor's term in the weighted score of the subject's top product.
pub fn build_prediction_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let (training_set, mut neighbors) =
        (context.get_training_set(), context.find_neighbors(context.config.neighbor_count)?);
    let top_item =
        context.recommend_with_generator(context.config.generator)?.1.list.first().copied();
    let Some((product, score)) = top_item.and_then(|item| Some((item.product, item.score?))) else {
        return Err(Error::new_unsupported("the neighbors have nothing new to offer"));
    };
    let product_count = training_set.catalog.len();
    let get_purchase_indicator = |nearest: &Neighbor<CustomerIndex>| {
        u8::from(training_set.has_purchased(nearest.customer, product))
    };
    let count_purchases =
        |nearest: &Neighbor<CustomerIndex>| training_set.purchases[nearest.customer].len();
    let compute_term = |neighbor: &Neighbor<CustomerIndex>| {
        neighbor.similarity
            * (f64::from(get_purchase_indicator(neighbor))
                - count_purchases(neighbor) as f64 / product_count as f64)
    };
    let format_sums = |group: &[Neighbor<CustomerIndex>]| {
        [group.iter().map(|nearest| nearest.similarity).sum(), group.iter().map(compute_term).sum()]
            .map(format_rounded_number)
    };
    // Move the nearest neighbor that purchased `product` into the individual rows, regardless of its
    // rank.
    let buyer_index =
        neighbors.iter().position(|nearest| get_purchase_indicator(nearest) == 1).unwrap_or(0);
    neighbors[(MAX_NEIGHBOR_ROWS - 1).min(buyer_index)..=buyer_index].rotate_right(1);
    let (nearest, remaining_neighbors) = neighbors.split_at(neighbors.len().min(MAX_NEIGHBOR_ROWS));
    let mut rows = nearest
        .iter()
        .map(|neighbor| {
            let ([s, term_text], mean_text) = (
                format_sums(&[*neighbor]),
                format!("{}/{product_count}", count_purchases(neighbor)),
            );
            WorksheetRow::from_cells([
                context.get_customer_id(neighbor.customer),
                s,
                get_purchase_indicator(neighbor).to_string(),
                mean_text,
                term_text,
            ])
        })
        .collect_vec();
    let [s, term_text] = format_sums(remaining_neighbors);
    let remainder_cells = [
        format_count(remaining_neighbors.len(), "other"),
        s,
        String::new(),
        String::new(),
        term_text,
    ];
    rows.extend(
        (!remaining_neighbors.is_empty()).then(|| WorksheetRow::from_cells(remainder_cells)),
    );
    let columns = [WorksheetColumn::new_text("neighbor")]
        .into_iter()
        .chain(["s", "b", "m"].map(WorksheetColumn::new_number))
        .chain([WorksheetColumn::new_number("s × (b − m)").into_result()]);
    let ([similarity_sum, term_sum], purchase_count) =
        (format_sums(&neighbors), context.subject.iter_purchased_products().count());
    let expression = format!(
        "own m + Σ s × (b − m) / Σ s = {purchase_count}/{product_count} + {term_sum} / {similarity_sum} ="
    );
    let conclusion = format!(
        "{} comes first for {} of {}.",
        context.get_product_label(product),
        context.get_subject_id(),
        context.data_label
    );
    let calculation = vec![CalculationLine::new(expression, format_rounded_number(score))];
    Ok(Worksheet { calculation, ..Worksheet::new(WorksheetTable::new(columns, rows), conclusion) })
}

fn sort_rows_by_generator(mut scores: GridScores) -> GridScores {
    let order = scores.rows.iter().map(|row| row.generator).unique().collect_vec();
    scores.rows.sort_by_key(|row| order.iter().position(|&kind| kind == row.generator));
    scores
}

fn build_f1_by_length_table(scores: &GridScores) -> WorksheetTable {
    build_f1_table(scores, |row| format!("top {}", row.list_length))
}

/// Builds an F1 table with a row per (generator, search config) and a column per distinct result of
/// `format_heading`.
fn build_f1_table(scores: &GridScores, format_heading: fn(&ScoreRow) -> String) -> WorksheetTable {
    let row_groups =
        scores.rows.chunk_by(|a, b| (a.generator, a.search) == (b.generator, b.search));
    let rows = row_groups.map(|row_group| {
        WorksheetRow::from_cells(
            [format_row_title(scores, &row_group[0])]
                .into_iter()
                .chain(row_group.iter().map(format_f1)),
        )
    });
    let columns = scores.rows.iter().map(format_heading).unique();
    let columns = columns.map(|heading| WorksheetColumn::new_number(heading).into_result());
    WorksheetTable::new([WorksheetColumn::new_text("F1")].into_iter().chain(columns), rows)
}

fn format_row_title(scores: &GridScores, row: &ScoreRow) -> String {
    let has_mixed_cluster_counts =
        !scores.rows.iter().map(|row| row.search.cluster_count).all_equal();
    match get_spec(row.generator).title {
        title if has_mixed_cluster_counts && get_spec(row.generator).uses_neighbors => {
            format!("{title}, {}", format_cluster_count(row.search.cluster_count))
        }
        title => title.into(),
    }
}

/// Summarizes the paired differences between `candidate_rows` and `reference_rows` at each list
/// length, such as "clearly better at 3 and 5; no clear difference at 10".
fn describe_differences(
    context: &SlideContext,
    scores: &GridScores,
    candidate_rows: &[ScoreRow],
    reference_rows: &[ScoreRow],
) -> Result<String> {
    let pairs = candidate_rows.iter().zip(reference_rows).collect_vec();
    let differences =
        PairedDifference::compare_row_pairs(scores, &pairs, get_split_seed(context), context.task)?;
    let outcomes = [
        (Ordering::Greater, "clearly better", "every"),
        (Ordering::Less, "clearly worse", "every"),
        (Ordering::Equal, "no clear difference", "any"),
    ];
    let clauses = outcomes.into_iter().filter_map(|(outcome, phrase, quantifier)| {
        let index =
            differences.iter().positions(|difference| difference.test_significance() == outcome);
        match index.map(|index| format_integer(candidate_rows[index].list_length)).collect_vec() {
            list_lengths if list_lengths.is_empty() => None,
            list_lengths if list_lengths.len() == candidate_rows.len() => {
                Some(format!("{phrase} at {quantifier} length"))
            }
            list_lengths => Some(format!("{phrase} at {}", format_list(list_lengths))),
        }
    });
    Ok(clauses.collect_vec().join("; "))
}
