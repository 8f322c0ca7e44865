//! Item-based CF worksheets: the cosine of two purchase columns, and the sum of cosines.

use std::cmp::Reverse;
use std::collections::HashMap;

use itertools::Itertools;

use super::candidates::MAX_NAMED_PRODUCTS;
use super::similarity::format_sum;
use crate::data::{ProductIndex, TypedIndex};
use crate::models::statistics::{CooccurrenceMatrix, CosineConfig};
use crate::models::{FixedPointScore, GeneratorKind, RecommenderConfig};
use crate::tui::lessons::context::SlideContext;
use crate::tui::lessons::worksheet::{
    CalculationLine, Worksheet, WorksheetColumn, WorksheetRow, WorksheetTable,
    format_rounded_number,
};
use crate::util::text::{format_count, format_integer, format_list};
use crate::util::{Error, Result};

const ITEM_CANDIDATE_COUNT: usize = 7;

/// The cosine similarity between the purchase vectors of a candidate and of a product that the
/// subject purchased.
struct ItemCosine {
    purchased_product: ProductIndex,
    common_buyer_count: usize,
    cosine: f64,
}

/// Builds a table of the cosines between the top candidate and each product that the subject
/// purchased.
pub fn build_item_cosine_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let matrix = build_purchase_matrix(context);
    let (training_set, (product, score)) =
        (context.get_training_set(), rank_item_candidates(context, &matrix)?[0]);
    let (label, candidate_buyer_count) =
        (context.get_product_label(product), training_set.buyer_counts[product]);
    let rows = compute_item_cosines(context, &matrix, product).into_iter().map(|pair| {
        let ItemCosine { purchased_product, common_buyer_count, cosine } = pair;
        let (name, purchased_buyer_count) = (
            context.get_product_label(purchased_product),
            training_set.buyer_counts[purchased_product],
        );
        let divisor = format!("√({purchased_buyer_count} × {candidate_buyer_count})");
        let expression = format!("{name}: cosine = {common_buyer_count} / {divisor} =");
        WorksheetRow {
            calculation: vec![CalculationLine::new(expression, format_rounded_number(cosine))],
            bar_value: Some(cosine),
            product: Some(purchased_product),
            ..WorksheetRow::from_cells([
                name,
                format_integer(purchased_buyer_count as usize),
                format_integer(common_buyer_count),
                format_rounded_number(cosine),
            ])
        }
    });
    let columns = [
        WorksheetColumn::new_text("already bought"),
        WorksheetColumn::new_number("buyers"),
        WorksheetColumn::new_number("bought both"),
        WorksheetColumn::new_number("cosine").into_result(),
    ];
    let conclusion =
        format!("The cosines add up to {}, the score of {label}.", format_rounded_number(score));
    Ok(Worksheet {
        calculation: vec![CalculationLine::from_remark(format!(
            "The candidate is {label}, which has {}.",
            format_count(candidate_buyer_count as usize, "buyer")
        ))],
        ..Worksheet::new(WorksheetTable::new(columns, rows), conclusion)
    })
}

/// Builds a table of the top candidates by textbook item-based CF (the sum of cosines), with the
/// Item-kNN rank of each.
pub fn build_item_score_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let matrix = build_purchase_matrix(context);
    let candidates = rank_item_candidates(context, &matrix)?;
    let config = RecommenderConfig { generator: GeneratorKind::ItemKnn, ..context.config.clone() };
    let list_length = context.get_training_set().catalog.len();
    let (_, item_knn_recommendation) = context.recommend_with_config(
        &RecommenderConfig { list_length, popularity_fallback: false, ..config },
        &context.subject,
    )?;
    let build_row = |product, score| {
        let mut pairs = compute_item_cosines(context, &matrix, product);
        pairs.retain(|pair| pair.common_buyer_count > 0);
        let terms = format_sum(pairs.iter().map(|pair| format_rounded_number(pair.cosine)));
        let nearest_item =
            pairs.iter().min_by_key(|pair| Reverse(FixedPointScore::from_f64(pair.cosine)));
        let rank = item_knn_recommendation.list.iter().position(|item| item.product == product);
        WorksheetRow {
            calculation: vec![CalculationLine::new(
                format!("{}: {terms} =", context.get_product_label(product)),
                format_rounded_number(score),
            )],
            bar_value: Some(score),
            product: Some(product),
            ..WorksheetRow::from_cells([
                context.get_product_label(product),
                nearest_item
                    .map_or_default(|pair| context.get_product_label(pair.purchased_product)),
                format_rounded_number(score),
                rank.map_or("none".into(), |rank| format_integer(rank + 1)),
            ])
        }
    };
    let columns = [
        WorksheetColumn::new_text("product"),
        WorksheetColumn::new_optional_text("most like"),
        WorksheetColumn::new_number("score").into_result(),
        WorksheetColumn::new_number("Item-kNN's rank").into_result(),
    ];
    let top_labels = candidates
        .iter()
        .take(MAX_NAMED_PRODUCTS)
        .map(|&(product, _)| context.get_product_label(product));
    let conclusion = format!("The highest scores go to {}.", format_list(top_labels));
    let rows = candidates.iter().map(|&(product, score)| build_row(product, score));
    Ok(Worksheet::new(WorksheetTable::new(columns, rows), conclusion).with_unranked_table(context))
}

/// Builds Item-kNN's matrix with the textbook parameters: binary purchase values and unweighted
/// cosine similarity.
fn build_purchase_matrix(context: &SlideContext) -> CooccurrenceMatrix {
    let training_set = context.get_training_set();
    let rows = training_set
        .purchases
        .iter()
        .map(|(_, purchases)| purchases.iter().map(|purchase| (purchase.product, 1.0)));
    CooccurrenceMatrix::new(training_set, &rows.collect(), CosineConfig::PLAIN)
}

/// Rounds `value` to fixed-point precision, so that floating-point error does not change the
/// displayed rounding of an exact fraction such as 3/16.
fn round_to_fixed_point(value: f64) -> f64 {
    FixedPointScore::from_f64(value).to_f64()
}

/// Returns the top products that the subject has not purchased, each with its sum of cosines.
fn rank_item_candidates(
    context: &SlideContext,
    matrix: &CooccurrenceMatrix,
) -> Result<Vec<(ProductIndex, f64)>> {
    let (subject, products) = (&context.subject, context.get_training_set().product_ids());
    let (mut scores, mut dot_products) = (vec![0.0; products.len()], vec![0.0; products.len()]);
    for purchased_product in subject.iter_purchased_products() {
        for (product, cosine) in matrix.compute_cosines(purchased_product, &mut dot_products) {
            scores[product.as_usize()] += cosine;
        }
    }
    let candidates = products.iter_indexes().zip(scores).filter(|&(product, score)| {
        score > 0.0
            && !subject.has_purchased(product)
            && !subject.rejected_products.contains(&product)
    });
    let candidates = candidates
        .map(|(product, score)| (Reverse(FixedPointScore::from_f64(score)), product))
        .k_smallest(ITEM_CANDIDATE_COUNT)
        .map(|(Reverse(score), product)| (product, score.to_f64()));
    Some(candidates.collect_vec()).filter(|candidates| !candidates.is_empty()).ok_or_else(|| {
        Error::from_unsupported_customer(
            context.get_subject_id(),
            format!(
                "no other product was bought together with one that {} bought. p adds a purchase",
                context.get_subject_id()
            ),
        )
    })
}

fn compute_item_cosines(
    context: &SlideContext,
    matrix: &CooccurrenceMatrix,
    product: ProductIndex,
) -> Vec<ItemCosine> {
    let mut dot_products = vec![0.0; context.get_training_set().product_ids().len()];
    // The dot product of two binary columns is the number of common buyers.
    let common_buyer_counts: HashMap<_, _> =
        matrix.compute_dot_products(product, &mut dot_products).collect();
    let cosines: HashMap<_, _> = matrix.compute_cosines(product, &mut dot_products).collect();
    let get_cosine = |purchased_product| ItemCosine {
        purchased_product,
        common_buyer_count: common_buyer_counts
            .get(&purchased_product)
            .map_or_default(|&count| count as usize),
        cosine: cosines.get(&purchased_product).copied().map_or_default(round_to_fixed_point),
    };
    let purchased_products = context.sort_products_by_id(context.subject.iter_purchased_products());
    purchased_products.into_iter().map(get_cosine).collect()
}
