//! Evaluation worksheets: metrics of one subject's lists, and of many customers as computed by
//! `reclens evaluate`.

use std::sync::Arc;

use itertools::Itertools;

use crate::data::{ProductIndex, RelevanceCriterion, SplitBoundary, SplitConfig, SplitStrategy};
use crate::evaluation::cluster_analysis::evaluate_cluster_counts;
use crate::evaluation::grid::{configure_cluster_count_sweep, configure_purchase_keyword_sweep};
use crate::evaluation::metrics::{EvaluatedList, F1, MetricTotals, PRECISION, RECALL};
use crate::evaluation::summaries::{
    compare_bayes_with_frequency_generators, compare_clustering, compare_keywords_with_purchases,
    compare_with_baseline, find_best_row,
};
use crate::evaluation::{ConfigGrid, GridScores, ScoreRow, TestSet};
use crate::models::GeneratorKind::{Mfp, Mfr, Popular};
use crate::models::features::ProductFeatures;
use crate::models::generators::{filter_generator_kinds, get_spec};
use crate::models::{GeneratorKind, RankedItem, RecommenderConfig};
use crate::pipeline::FittedSplit;
use crate::tui::lessons::context::SlideContext;
use crate::tui::lessons::worksheet::{
    CalculationLine, Worksheet, WorksheetColumn, WorksheetRow, WorksheetTable, format_name_list,
    format_rounded_number,
};
use crate::util::Result;
use crate::util::error::ignore_unsupported;
use crate::util::text::{
    format_count, format_duration, format_integer, format_list, format_percent,
};

/// The optimal neighbor count reported by the clickstream study.
const STUDY_NEIGHBOR_COUNT: usize = 15;

/// Builds a table of the purchase counts in the training set and in the test set.
pub fn build_split_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let (data_split, test_set) =
        (context.get_data_split(), build_test_set(context, &context.fitted_split)?);
    let count_test_purchases = |allow_repeats| -> usize {
        data_split
            .customers
            .iter()
            .map(|&c| {
                data_split
                    .find_relevant_products(c, RelevanceCriterion::Purchases, allow_repeats)
                    .len()
            })
            .sum()
    };
    let (total_count, first_time_count) = (count_test_purchases(true), count_test_purchases(false));
    let rows = [
        ("before the cut", data_split.purchases.values().len(), "what the methods see"),
        (
            "later, again",
            total_count - first_time_count,
            if context.config.allow_repeats { "scored" } else { "not scored" },
        ),
        ("later, first time", first_time_count, "what they must guess"),
    ];
    let rows = rows.map(|(label, count, role)| WorksheetRow {
        bar_value: Some(count as f64),
        ..WorksheetRow::from_cells([label.into(), role.into(), format_integer(count)])
    });
    let columns = [
        WorksheetColumn::new_text("bought"),
        WorksheetColumn::new_text("role"),
        WorksheetColumn::new_number("purchases").into_result(),
    ];
    let conclusion =
        format!("With the {}, {} can be scored.", data_split.boundary, test_set.format_size());
    Ok(Worksheet::new(WorksheetTable::new(columns, rows), conclusion))
}

pub fn build_generator_score_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let neighbor_counts = [
        context.config.neighbor_count,
        STUDY_NEIGHBOR_COUNT,
        RecommenderConfig::default().neighbor_count,
    ];
    let neighbor_counts = neighbor_counts.into_iter().sorted().dedup().collect_vec();
    let scores = evaluate_grid(context, |grid| {
        grid.generators =
            filter_generator_kinds(|spec| spec.is_study_procedure || spec.is_ranked_by_posterior());
        grid.generators.push(Popular);
        grid.neighbor_counts = neighbor_counts.clone();
    })?;
    let rows = scores.rows.chunks(neighbor_counts.len()).map(|rows| WorksheetRow {
        bar_value: find_best_row(rows).map(|row| row.get_primary_value()),
        ..WorksheetRow::from_cells(
            [get_spec(rows[0].generator).title.into()]
                .into_iter()
                .chain(rows.iter().map(format_f1)),
        )
    });
    let columns = neighbor_counts
        .iter()
        .map(|k| WorksheetColumn::new_number(format!("F1, k={k}")).into_result());
    let table =
        WorksheetTable::new([WorksheetColumn::new_text("method")].into_iter().chain(columns), rows);
    let best_row = find_best_row(scores.rows.iter().filter(|row| row.generator != Popular));
    let significance_summaries = [
        compare_bayes_with_frequency_generators(&scores, get_split_seed(context), context.task)?,
        compare_with_baseline(
            &scores,
            best_row.unwrap_or(&scores.rows[0]),
            get_split_seed(context),
            context.task,
        )?,
    ];
    Ok(build_score_worksheet(
        context,
        &scores,
        table,
        significance_summaries.into_iter().flatten().join(" "),
    ))
}

pub fn build_cluster_score_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let mut scores =
        evaluate_grid(context, |grid| configure_cluster_count_sweep(grid, context.cluster_count))?;
    let search_configs = scores.rows.iter().map(|row| row.search).collect_vec();
    let fits = evaluate_cluster_counts(
        &context.fitted_split,
        &search_configs,
        &scores.test_set.customers,
        context.config.neighbor_count,
        context.task,
    )?;
    let rows = scores.rows.iter().zip(&fits).map(|(row, fit)| WorksheetRow {
        bar_value: Some(row.get_primary_value()),
        is_marked: fit.cluster_count == context.cluster_count,
        ..WorksheetRow::from_cells([
            if fit.cluster_count == 0 { "none".into() } else { fit.cluster_count.to_string() },
            format_integer(scores.compute_comparisons_per_customer(row)),
            format_duration(row.cost.neighbor_seconds),
            fit.neighbor_recall.map_or_default(format_percent),
            format_f1(row),
        ])
    });
    let result_columns =
        ["neighbors kept", "F1"].map(|heading| WorksheetColumn::new_number(heading).into_result());
    let columns = ["clusters", "compared", "search"]
        .map(WorksheetColumn::new_number)
        .into_iter()
        .chain(result_columns);
    let table = WorksheetTable::new(columns, rows);
    let initial_row = table.rows.iter().position(|row| row.is_marked).unwrap_or(0);
    scores.rows.retain(|row| [0, context.cluster_count].contains(&row.search.cluster_count));
    let conclusion =
        compare_clustering(&scores, get_split_seed(context), context.task)?.unwrap_or_default();
    Ok(Worksheet { initial_row, ..build_score_worksheet(context, &scores, table, conclusion) })
}

pub fn build_keyword_score_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let scores = evaluate_grid(context, configure_purchase_keyword_sweep)?;
    let rows = scores.rows.chunk_by(|a, b| a.search == b.search).map(|rows| {
        WorksheetRow::from_cells(
            [rows[0].search.similarity.to_string()].into_iter().chain(rows.iter().map(format_f1)),
        )
    });
    let list_lengths = scores.rows.iter().map(|row| row.list_length).unique();
    let columns = list_lengths.map(|list_length| {
        WorksheetColumn::new_number(format!("F1, top {list_length}")).into_result()
    });
    let table = WorksheetTable::new(
        [WorksheetColumn::new_text("neighbors by")].into_iter().chain(columns),
        rows,
    );
    let conclusion =
        compare_keywords_with_purchases(&scores, get_split_seed(context), context.task)?;
    Ok(build_score_worksheet(context, &scores, table, conclusion.unwrap_or_default()))
}

/// Builds a table of the same generators' precision on the training set, on a random holdout and on
/// the test events.
pub fn build_split_score_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let generators = [Mfp, Mfr, Popular];
    let modify_grid = |grid: &mut ConfigGrid| grid.generators = generators.into();
    let temporal_scores = evaluate_grid(context, modify_grid)?;
    let split = SplitConfig {
        strategy: SplitStrategy::Holdout,
        ..context.get_training_set().split.clone()
    };
    let holdout_split = context.engine.get_fitted_split(&split, context.task)?;
    let holdout_scores = evaluate_grid_on_split(
        context,
        &holdout_split,
        build_test_set(context, &holdout_split)?,
        modify_grid,
    )?;

    let purchases = |&customer| {
        context.get_training_set().purchases[customer].iter().map(|p| p.product).collect_vec()
    };
    let training_test_set =
        temporal_scores.test_set.customers.iter().map(|customer| (*customer, purchases(customer)));
    let (customers, relevant_products): (Vec<_>, _) =
        training_test_set.filter(|(_, purchases)| !purchases.is_empty()).unzip();
    let training_test_set = TestSet {
        currencies: Vec::new(),
        revenues: vec![Vec::new(); customers.len()],
        customers,
        relevant_products,
        training_customer_count: temporal_scores.test_set.training_customer_count,
        relevance: temporal_scores.test_set.relevance,
    };
    let training_scores = evaluate_grid_on_split(
        context,
        &context.fitted_split,
        Arc::new(training_test_set),
        |grid| {
            modify_grid(grid);
            grid.base.allow_repeats = true;
        },
    )?;

    let evaluations = [
        ("the past itself", &training_scores),
        ("a random fifth", &holdout_scores),
        ("later purchases", &temporal_scores),
    ];
    let rows = evaluations.map(|(name, scores)| {
        let precisions = scores.rows.iter().map(|row| format_percent(row.metric_values[PRECISION]));
        let cells =
            [name.into(), format_integer(scores.customer_count)].into_iter().chain(precisions);
        WorksheetRow {
            bar_value: Some(scores.rows[0].metric_values[PRECISION]),
            ..WorksheetRow::from_cells(cells)
        }
    });
    let conclusion = format!(
        "{} is right {} of the time about the past, and {} about later purchases.",
        get_spec(generators[0]).title,
        rows[0].cells[2],
        rows[2].cells[2]
    );
    let result_columns = generators
        .map(|generator| WorksheetColumn::new_number(get_spec(generator).title).into_result());
    let columns =
        [WorksheetColumn::new_text("scored against"), WorksheetColumn::new_number("customers")]
            .into_iter()
            .chain(result_columns);
    Ok(Worksheet {
        initial_row: rows.len() - 1,
        ..Worksheet::new(WorksheetTable::new(columns, rows), conclusion)
    })
}

type TitledList = (&'static str, Vec<RankedItem>);

pub fn build_list_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let lists = generate_study_lists(context)?;
    let get_fallback_suffix =
        |item: &RankedItem| if item.score.is_none() { " (best seller)" } else { "" };
    let table = build_list_table(&lists, |item| {
        context.get_product_label(item.product) + get_fallback_suffix(item)
    });
    let top_product_count =
        lists.iter().filter_map(|(_, list)| Some(list.first()?.product)).unique().count();
    let occurrence_counts = lists.iter().flat_map(|(_, list)| list).counts_by(|item| item.product);
    let common_product_count =
        occurrence_counts.values().filter(|&&count| count == lists.len()).count();
    let conclusion = format!(
        "The {} have {}, and {} in common.",
        format_count(lists.len(), "list"),
        if top_product_count == 1 {
            "the same first choice".into()
        } else {
            format!("{top_product_count} different first choices")
        },
        if common_product_count == 0 {
            "no product".into()
        } else {
            format_count(common_product_count, "product")
        }
    );
    Ok(Worksheet::new(table, conclusion))
}

pub fn build_hit_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let (lists, (relevant_products, is_fallback)) =
        (generate_study_lists(context)?, context.get_relevant_products()?);
    let get_hit_marker =
        |item: &RankedItem| if relevant_products.contains(&item.product) { "✓ " } else { "  " };
    let mut table = build_list_table(&lists, |item| {
        format!("{}{}", get_hit_marker(item), context.get_product_label(item.product))
    });
    table.columns[1..].iter_mut().for_each(|column| column.spec.heading.insert_str(0, "  "));
    let hit_labels = lists.iter().map(|(title, list)| {
        format!(
            "{title} {}",
            EvaluatedList::new(list, context.config.list_length, &relevant_products).hit_count
        )
    });
    let calculation = vec![describe_relevant_products(context, &relevant_products, is_fallback)];
    Ok(Worksheet {
        calculation,
        ..Worksheet::new(table, format!("Hits: {}.", hit_labels.collect_vec().join(", ")))
    })
}

pub fn build_metric_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let (lists, (relevant_products, is_fallback)) =
        (generate_study_lists(context)?, context.get_relevant_products()?);
    let (list_length, relevant_count) = (context.config.list_length, relevant_products.len());
    let rows = lists.iter().map(|(title, list)| {
        let scored_list = EvaluatedList::new(list, list_length, &relevant_products);
        let (metrics, hit_count) = (
            MetricTotals::from_list(&scored_list).compute_metric_values(0.0),
            scored_list.hit_count,
        );
        let formatted_metrics =
            [metrics[PRECISION], metrics[RECALL], metrics[F1]].map(|value| format!("{value:.3}"));
        let (precision, recall) =
            (format!("{hit_count}/{list_length}"), format!("{hit_count}/{relevant_count}"));
        let expressions = [
            format!("precision P = hits / listed = {precision} ="),
            format!("recall R = hits / bought later = {recall} ="),
            match hit_count {
                0 => "F1 = 2PR / (P + R), which without a hit is taken as".into(),
                _ => format!(
                    "F1 = 2PR / (P + R) = 2 × {precision} × {recall} / ({precision} + {recall}) ="
                ),
            },
        ];
        WorksheetRow {
            bar_value: Some(metrics[F1]),
            calculation: expressions
                .into_iter()
                .zip(&formatted_metrics)
                .map(|(expression, result)| CalculationLine::new(expression, result))
                .collect(),
            ..WorksheetRow::from_cells(
                [title.to_string(), hit_count.to_string()].into_iter().chain(formatted_metrics),
            )
        }
    });
    let rows = rows.collect_vec();
    let best_f1 = rows.iter().filter_map(|row| row.bar_value).fold(0.0, f64::max);
    let best_indices = rows.iter().positions(|row| row.bar_value == Some(best_f1)).collect_vec();
    let conclusion = match format_list(best_indices.iter().map(|&index| lists[index].0)) {
        _ if best_f1 == 0.0 => "No list has a hit. But one customer proves nothing.".into(),
        titles => {
            format!(
                "The best F1 is {}, by {titles}. But one customer proves nothing.",
                format_rounded_number(best_f1)
            )
        }
    };
    let formatted_metrics = ["precision", "recall", "F1"]
        .map(|heading| WorksheetColumn::new_number(heading).into_result());
    let columns = [WorksheetColumn::new_text("method"), WorksheetColumn::new_number("hits")]
        .into_iter()
        .chain(formatted_metrics);
    Ok(Worksheet {
        initial_row: best_indices[0],
        calculation: vec![describe_relevant_products(context, &relevant_products, is_fallback)],
        ..Worksheet::new(WorksheetTable::new(columns, rows), conclusion)
    })
}

/// Generates the lists of the clickstream study's procedures and of the content-based generator,
/// skipping those that the dataset does not support.
fn generate_study_lists(context: &SlideContext) -> Result<Vec<TitledList>> {
    let generate_list = |generator: GeneratorKind| {
        Ok((get_spec(generator).title, context.recommend_with_generator(generator)?.1.list))
    };
    filter_generator_kinds(|spec| spec.is_study_procedure || spec.is_ranked_by_posterior())
        .into_iter()
        .filter_map(|kind| ignore_unsupported(generate_list(kind)).transpose())
        .collect()
}

fn build_list_table(
    lists: &[TitledList],
    format_cell: impl Fn(&RankedItem) -> String,
) -> WorksheetTable {
    let max_length = lists.iter().map(|(_, list)| list.len()).max().unwrap_or(0);
    let rows = (0..max_length).map(|rank| {
        let cells = lists.iter().map(|(_, list)| list.get(rank).map_or_default(&format_cell));
        WorksheetRow::from_cells([(rank + 1).to_string()].into_iter().chain(cells))
    });
    let columns = lists.iter().map(|&(title, _)| WorksheetColumn::new_text(title).into_result());
    WorksheetTable::new([WorksheetColumn::new_number("#")].into_iter().chain(columns), rows)
}

fn describe_relevant_products(
    context: &SlideContext,
    relevant_products: &[ProductIndex],
    is_fallback: bool,
) -> CalculationLine {
    let label = match (is_fallback, &context.get_training_set().boundary) {
        (true, _) => "Bought later (supplied by the lesson):",
        (_, SplitBoundary::Holdout(_)) => "Hidden at random, and taken as bought later:",
        _ => "Bought later:",
    };
    CalculationLine::new(
        label,
        format_name_list(
            relevant_products.iter().map(|&product| context.get_product_label(product)),
        ),
    )
}

/// The maximum number of customers evaluated per worksheet, which bounds the latency of a lesson
/// step. The Evaluate screen has no such limit.
pub const MAX_SCORED_CUSTOMERS: usize = 3000;

pub fn build_test_set(context: &SlideContext, fitted_split: &FittedSplit) -> Result<Arc<TestSet>> {
    TestSet::get_or_build(
        fitted_split,
        context.grid.relevance,
        context.config.allow_repeats,
        context.task,
    )
}

/// Evaluates the context's grid after applying `modify_grid`. Skips generators that require product
/// features if the dataset has none.
pub fn evaluate_grid(
    context: &SlideContext,
    modify_grid: impl FnOnce(&mut ConfigGrid),
) -> Result<GridScores> {
    evaluate_grid_on_split(
        context,
        &context.fitted_split,
        build_test_set(context, &context.fitted_split)?,
        modify_grid,
    )
}

pub fn evaluate_grid_on_split(
    context: &SlideContext,
    fitted_split: &FittedSplit,
    test_set: Arc<TestSet>,
    modify_grid: impl FnOnce(&mut ConfigGrid),
) -> Result<GridScores> {
    let mut grid = context.grid.clone();
    modify_grid(&mut grid);
    let lacks_features = ignore_unsupported(ProductFeatures::get_or_fit(
        fitted_split,
        &grid.base.bayes.feature_columns,
        context.task,
    ))?
    .is_none();
    if lacks_features && grid.generators.len() > 1 {
        grid.generators.retain(|&generator| !get_spec(generator).requires_features());
    }
    GridScores::evaluate_sample(fitted_split, &grid, test_set, MAX_SCORED_CUSTOMERS, context.task)
}

/// Builds a worksheet with a remark that states the dataset, cutoff and sample size of `scores`.
pub fn build_score_worksheet(
    context: &SlideContext,
    scores: &GridScores,
    table: WorksheetTable,
    conclusion: String,
) -> Worksheet {
    build_measurement_worksheet(
        context,
        scores.customer_count,
        scores.test_set.customers.len(),
        table,
        conclusion,
    )
}

pub fn build_measurement_worksheet(
    context: &SlideContext,
    scored_count: usize,
    total_count: usize,
    table: WorksheetTable,
    conclusion: String,
) -> Worksheet {
    let sample_prefix = if scored_count == total_count { "" } else { "a sample of " };
    let boundary = &context.get_training_set().boundary;
    let remark = format!(
        "Measured now on {sample_prefix}{} of {}, {}.",
        format_count(scored_count, "customer"),
        context.data_label,
        boundary
            .get_cutoff()
            .map_or(boundary.to_string(), |cutoff| cutoff.format_with_pattern("cut on %-d %b %Y"))
    );
    Worksheet {
        calculation: vec![CalculationLine::from_remark(remark)],
        ..Worksheet::new(table, conclusion)
    }
}

pub fn get_split_seed(context: &SlideContext) -> u64 {
    context.get_training_set().split.seed
}

pub fn format_f1(row: &ScoreRow) -> String {
    format!("{:.4}", row.get_primary_value())
}
