//! Cold-start worksheets: matrix sparsity and its effect on new customers and rarely purchased
//! products.

use std::sync::Arc;

use itertools::Itertools;
use strum::IntoEnumIterator;

use super::evaluation::{
    MAX_SCORED_CUSTOMERS, build_measurement_worksheet, build_test_set, format_f1,
};
use crate::data::{ProductIndex, Step, Subject, SubjectEdit};
use crate::evaluation::{ConfigGrid, CustomerSegment, GridScores};
use crate::models::GeneratorKind::{Content, Popular, Weighted};
use crate::models::SimilarityKind::{Behavior, Keywords, Purchases};
use crate::models::{GeneratorKind, NeighborSearchConfig, RecommenderConfig, SimilarityKind};
use crate::pipeline::FittedRecommender;
use crate::tui::lessons::context::SlideContext;
use crate::tui::lessons::worksheet::{
    CalculationLine, Worksheet, WorksheetColumn, WorksheetRow, WorksheetTable,
};
use crate::util::error::ignore_unsupported;
use crate::util::text::{format_count, format_integer, format_percent};
use crate::util::{Error, Result};

const COMPARED_RECOMMENDERS: [(&str, GeneratorKind, SimilarityKind); 5] = [
    ("Best sellers", Popular, Purchases),
    ("CF by purchases", Weighted, Purchases),
    ("CF by clicks too", Weighted, Behavior),
    ("CF by searches", Weighted, Keywords),
    ("Content alone", Content, Purchases),
];
/// The number of known purchases in each row of the first-purchases worksheet.
const KNOWN_PURCHASE_COUNTS: [usize; 5] = [0, 1, 2, 3, 5];
/// Product buckets, as (label, minimum buyer count).
const BUYER_COUNT_BUCKETS: [(&str, u32); 3] =
    [("no buyer", 0), ("1 to 4 buyers", 1), ("5 or more", 5)];

pub fn build_sparsity_worksheet(context: &SlideContext) -> Worksheet {
    let training_set = context.get_training_set();
    let (customer_count, product_count) =
        (training_set.customers.len(), training_set.catalog.len());
    let (cell_count, nonzero_count) =
        (customer_count * product_count, training_set.purchases.values().len());
    let count_customers = |purchase_count: usize| {
        training_set
            .customers
            .iter()
            .filter(|&&c| training_set.purchases[c].len() == purchase_count)
            .count()
    };
    let count_products = |buyer_count: u32| {
        training_set
            .catalog
            .iter()
            .filter(|&&p| training_set.buyer_counts[p] == buyer_count)
            .count()
    };
    let rows = [
        ("cells with a purchase", nonzero_count, cell_count),
        ("customers without a purchase", count_customers(0), customer_count),
        ("customers who bought one product", count_customers(1), customer_count),
        ("products without a buyer", count_products(0), product_count),
        ("products with one buyer", count_products(1), product_count),
    ];
    let rows = rows.map(|(label, count, total)| {
        let fraction = count as f64 / total as f64;
        WorksheetRow {
            bar_value: Some(fraction),
            ..WorksheetRow::from_cells([
                label.into(),
                format_integer(count),
                format_integer(total),
                format_percent(fraction),
            ])
        }
    });
    let columns = [
        WorksheetColumn::new_text(""),
        WorksheetColumn::new_number("count"),
        WorksheetColumn::new_number("out of"),
        WorksheetColumn::new_number("share").into_result(),
    ];
    let sparsity = format!("{:.1}%", 100.0 * (1.0 - nonzero_count as f64 / cell_count as f64));
    let [nonzero_count, customer_count, product_count] =
        [nonzero_count, customer_count, product_count].map(format_integer);
    let expression = format!(
        "sparsity = 1 − {nonzero_count} / ({customer_count} customers × {product_count} products) ="
    );
    Worksheet {
        calculation: vec![CalculationLine::new(expression, &sparsity)],
        ..Worksheet::new(
            WorksheetTable::new(columns, rows),
            format!("{sparsity} of the matrix is empty."),
        )
    }
}

/// Builds a table of the subject's neighbor count and top product when only its first n purchases
/// are known.
pub fn build_first_purchases_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let purchases =
        context.subject.events.iter().filter(|event| event.get_step() == Step::Purchase);
    let chronological_products =
        purchases.sorted_by_key(|event| event.time).map(|event| event.product);
    let purchased_products = chronological_products.unique().collect_vec();
    if purchased_products.is_empty() {
        let reason = format!("{} has bought nothing. p adds a purchase", context.get_subject_id());
        return Err(Error::from_unsupported_customer(context.get_subject_id(), reason));
    }
    let counts =
        KNOWN_PURCHASE_COUNTS.into_iter().filter(|&count| count < purchased_products.len());
    let (search, customer_count) =
        (context.get_neighbor_search()?, context.get_training_set().customers.len());
    let mut rows = Vec::new();
    for count in counts.chain([purchased_products.len()]) {
        let removals = purchased_products[count..]
            .iter()
            .map(|&product| SubjectEdit::Remove(Step::Purchase, product));
        let edits = context.edits.iter().cloned().chain(removals).collect_vec();
        let subject =
            Subject::from_edits(context.get_training_set(), context.subject.customer, &edits);
        let neighbor_count =
            search.find_neighbors(&subject, customer_count, context.task)?.neighbors.len();
        let (_, recommendation) = context.recommend_with_config(&context.config, &subject)?;
        let top_label = recommendation.list.first().map(|item| match item.score {
            Some(_) => context.get_product_label(item.product),
            None => format!("{} (best seller)", context.get_product_label(item.product)),
        });
        let cells =
            [format_integer(count), format_integer(neighbor_count), top_label.unwrap_or_default()];
        rows.push(WorksheetRow {
            bar_value: Some(neighbor_count as f64),
            ..WorksheetRow::from_cells(cells)
        });
    }
    let conclusion = format!(
        "Of {}, {} can be compared after one purchase, and {} after {}.",
        format_count(
            customer_count - usize::from(context.subject.customer.is_some()),
            "other customer"
        ),
        rows[1].cells[1],
        rows[rows.len() - 1].cells[1],
        format_integer(purchased_products.len())
    );
    let columns = [
        WorksheetColumn::new_number("purchases known"),
        WorksheetColumn::new_number("possible neighbors").into_result(),
        WorksheetColumn::new_text("first on the list").into_result(),
    ];
    Ok(Worksheet::new(WorksheetTable::new(columns, rows), conclusion))
}

/// Builds a table of each recommender's F1 per customer segment, in order of increasing history.
pub fn build_segment_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let full_test_set = build_test_set(context, &context.fitted_split)?;
    let (mut segments, mut segment_test_sets) = (Vec::new(), Vec::new());
    for segment in CustomerSegment::iter() {
        let subset = full_test_set.filter_by_group(context.get_training_set(), segment)?;
        if !subset.customers.is_empty() {
            segments.push(segment);
            segment_test_sets.push(Arc::new(subset));
        }
    }
    let (mut rows, mut scored_counts) = (Vec::new(), Vec::new());
    for (title, recommender) in fit_supported_recommenders(context)? {
        let grid = ConfigGrid::from_config(&recommender.config, context.grid.relevance);
        let evaluate_segment = |segment_test_sets: &Arc<_>| {
            GridScores::evaluate_sample(
                &context.fitted_split,
                &grid,
                Arc::clone(segment_test_sets),
                MAX_SCORED_CUSTOMERS,
                context.task,
            )
        };
        let scores: Vec<_> = segment_test_sets.iter().map(evaluate_segment).try_collect()?;
        let cells = scores.iter().map(|scores| format_f1(&scores.rows[0]));
        rows.push(WorksheetRow::from_cells([title.into()].into_iter().chain(cells)));
        scored_counts = scores.iter().map(|scores| scores.customer_count).collect();
    }
    rows.insert(
        0,
        WorksheetRow::from_cells(
            ["customers".into()]
                .into_iter()
                .chain(scored_counts.iter().copied().map(format_integer)),
        ),
    );
    let columns = segments
        .iter()
        .map(|segment| WorksheetColumn::new_number(segment.to_string()).into_result());
    let table =
        WorksheetTable::new([WorksheetColumn::new_text("F1")].into_iter().chain(columns), rows);
    Ok(build_measurement_worksheet(
        context,
        scored_counts.iter().sum(),
        full_test_set.customers.len(),
        table,
        String::new(),
    ))
}

/// Builds a table of the number of distinct products that each recommender lists, per buyer-count
/// bucket.
pub fn build_rare_product_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let (training_set, test_set) =
        (context.get_training_set(), build_test_set(context, &context.fitted_split)?);
    let customers = &test_set.customers[..test_set.customers.len().min(MAX_SCORED_CUSTOMERS)];
    let build_row = |title: &str, products: &[ProductIndex]| {
        let counts = products.iter().counts_by(|&product| {
            BUYER_COUNT_BUCKETS.partition_point(|&(_, min_buyer_count)| {
                min_buyer_count <= training_set.buyer_counts[product]
            }) - 1
        });
        let counts = (0..BUYER_COUNT_BUCKETS.len())
            .map(|bucket_index| format_integer(counts.get(&bucket_index).copied().unwrap_or(0)));
        let cells = [title.to_owned()].into_iter().chain(counts);
        WorksheetRow { bar_value: Some(products.len() as f64), ..WorksheetRow::from_cells(cells) }
    };
    let mut rows = vec![build_row("in the catalog", &training_set.catalog)];
    for (title, recommender) in fit_supported_recommenders(context)? {
        let mut recommended_products = Vec::new();
        recommender.recommend_in_batches(customers, context.task, |block| {
            recommended_products.extend(
                block
                    .iter()
                    .flat_map(|recommendation| &recommendation.list)
                    .map(|item| item.product),
            );
            Ok(())
        })?;
        rows.push(build_row(title, &recommended_products.into_iter().unique().collect_vec()));
    }
    let columns =
        BUYER_COUNT_BUCKETS.map(|(heading, _)| WorksheetColumn::new_number(heading).into_result());
    let table = WorksheetTable::new(
        [WorksheetColumn::new_text("products")].into_iter().chain(columns),
        rows,
    );
    Ok(build_measurement_worksheet(
        context,
        customers.len(),
        test_set.customers.len(),
        table,
        String::new(),
    ))
}

/// Fits the entries of `COMPARED_RECOMMENDERS` that the dataset supports.
fn fit_supported_recommenders(
    context: &SlideContext,
) -> Result<Vec<(&'static str, FittedRecommender)>> {
    let events = context.get_data_split().dataset().events.values();
    let has_clicks = events.iter().any(|event| event.get_step() == Step::Click);
    let supported_entries = COMPARED_RECOMMENDERS
        .iter()
        .filter(|&&(.., similarity)| has_clicks || similarity != Behavior);
    let fit_recommender = |&(title, generator, similarity)| {
        let search = NeighborSearchConfig { similarity, ..context.config.search };
        let config = RecommenderConfig { generator, search, ..context.config.clone() };
        ignore_unsupported(
            context
                .fitted_split
                .fit_recommender(&config, context.task)
                .map(|recommender| (title, recommender)),
        )
        .transpose()
    };
    supported_entries.filter_map(fit_recommender).collect()
}
