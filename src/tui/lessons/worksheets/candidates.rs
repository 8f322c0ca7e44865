//! Candidate scoring worksheets: neighbor contributions, posteriors and the purchase matrix.

use std::cmp::Reverse;

use itertools::Itertools;
use unicode_width::UnicodeWidthStr;

use super::bayes::build_posterior_calculation;
use super::similarity::format_profile_terms;
use crate::data::{CustomerIndex, ProductIndex, Subject};
use crate::models::generators::get_spec;
use crate::models::neighbors::Neighbor;
use crate::models::profile::ProfileScaler;
use crate::models::{GeneratorKind, RecommenderConfig};
use crate::pipeline::{Explanation, Part};
use crate::tui::lessons::context::SlideContext;
use crate::tui::lessons::worksheet::{
    CalculationLine, Worksheet, WorksheetColumn, WorksheetRow, WorksheetTable,
    format_rounded_number,
};
use crate::util::text::{format_count, format_decimal, format_list, format_truncated_list};
use crate::util::{Error, Result};

const MIN_CANDIDATE_COUNT: usize = 7;
const MAX_CANDIDATE_COUNT: usize = 30;
/// Maximum number of neighbors with an individual column. The remaining neighbors are summed in one
/// column.
const MAX_NEIGHBOR_COLUMNS: usize = 4;
/// Maximum number of products that a conclusion names.
pub const MAX_NAMED_PRODUCTS: usize = 3;

/// Builds a table of each neighbor's contribution to each candidate's MFP or MFR score.
pub fn build_contribution_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let neighbors = context.find_neighbors(context.config.neighbor_count)?;
    let (nearest_neighbors, remaining_neighbors) =
        neighbors.split_at(neighbors.len().min(MAX_NEIGHBOR_COLUMNS));
    let mut groups = nearest_neighbors
        .chunks(1)
        .map(|singleton| (context.get_customer_id(singleton[0].customer), singleton))
        .collect_vec();
    groups.extend(
        (!remaining_neighbors.is_empty())
            .then(|| (format_count(remaining_neighbors.len(), "other"), remaining_neighbors)),
    );
    let columns = groups.iter().map(|(heading, _)| WorksheetColumn::new_number(heading)).collect();
    build_ranking_worksheet(context, columns, |explanation| {
        let format_group_contribution = |group: &[Neighbor<CustomerIndex>]| {
            let is_from_group =
                |part: &&Part| part.neighbor.is_some_and(|neighbor| group.contains(&neighbor));
            format_rounded_number(
                explanation
                    .parts
                    .iter()
                    .filter(is_from_group)
                    .map(|contribution| contribution.value)
                    .sum(),
            )
        };
        let cells = groups.iter().map(|(_, group)| format_group_contribution(group)).collect_vec();
        let expression = format!(
            "{}: {} =",
            context.get_product_label(explanation.product_index),
            cells.join(" + ")
        );
        let mut calculation = match context.config.generator {
            GeneratorKind::Mfr => explain_profile_values(
                context,
                nearest_neighbors,
                explanation.product_index,
                &cells,
            ),
            _ => Vec::new(),
        };
        calculation
            .push(CalculationLine::new(expression, format_rounded_number(explanation.score)));
        WorksheetRow { calculation, ..WorksheetRow::from_cells(cells) }
    })
}

/// Returns a line that derives the contribution from the interaction counts, for each of
/// `nearest_neighbors` that interacted with `product`.
fn explain_profile_values(
    context: &SlideContext,
    nearest_neighbors: &[Neighbor<CustomerIndex>],
    product: ProductIndex,
    contributions: &[String],
) -> Vec<CalculationLine> {
    let lines =
        nearest_neighbors.iter().zip(contributions).filter_map(|(neighbor, contribution)| {
            let neighbor_subject =
                Subject::from_customer(context.get_training_set(), neighbor.customer);
            let scaler = ProfileScaler::new(
                &neighbor_subject.interactions,
                context.get_training_set().catalog.len(),
            );
            let fractions =
                format_profile_terms(&scaler, neighbor_subject.find_interaction_counts(product)?);
            let id = context.get_customer_id(neighbor.customer);
            Some(CalculationLine::new(
                format!("{id}: click + basket + buy = {fractions} ="),
                contribution,
            ))
        });
    lines.collect()
}

/// Builds a table of each candidate's feature values and posterior.
pub fn build_posterior_ranking_worksheet(context: &SlideContext) -> Result<Worksheet> {
    build_ranking_worksheet(context, vec![WorksheetColumn::new_text("features")], |explanation| {
        let Some(evidence) = &explanation.bayes else {
            return WorksheetRow::from_cells([String::new()]);
        };
        let values = evidence.factors.iter().map(|factor| &factor.value).join(", ");
        WorksheetRow {
            calculation: build_posterior_calculation(evidence).into(),
            ..WorksheetRow::from_cells([values])
        }
    })
}

/// Builds a table of the candidates in rank order, or in id order while results are hidden.
/// `build_row` supplies the cells of `detail_columns`.
fn build_ranking_worksheet(
    context: &SlideContext,
    detail_columns: Vec<WorksheetColumn>,
    build_row: impl Fn(&Explanation) -> WorksheetRow,
) -> Result<Worksheet> {
    let RecommenderConfig { list_length, generator, .. } = context.config;
    let candidate_count = list_length.clamp(MIN_CANDIDATE_COUNT, MAX_CANDIDATE_COUNT);
    let config = RecommenderConfig {
        list_length: candidate_count,
        popularity_fallback: false,
        ..context.config.clone()
    };
    let (recommender, recommendation) = context.recommend_with_config(&config, &context.subject)?;
    if recommendation.list.is_empty() {
        return Err(Error::new_unsupported(if get_spec(generator).uses_neighbors {
            context.find_neighbors(1)?;
            "the neighbors have nothing new to offer. + adds a neighbor"
        } else {
            "no product has a posterior above zero. p adds a purchase"
        }));
    }
    let (heading, format_score): (_, fn(f64) -> String) = match get_spec(generator) {
        spec if spec.is_ranked_by_posterior() => ("posterior", format_decimal),
        spec => (spec.score_label, format_rounded_number),
    };
    let mut rows = Vec::new();
    for product in recommendation.list.iter().map(|item| item.product) {
        let explanation = recommender.explain_score(&recommendation, product, context.task)?;
        let (rank, detail_row) =
            (explanation.rank.unwrap_or(candidate_count), build_row(&explanation));
        let cells = [
            vec![context.get_product_label(product)],
            detail_row.cells,
            vec![format_score(explanation.score), rank.to_string()],
        ];
        rows.push(WorksheetRow {
            cells: cells.concat(),
            bar_value: Some(explanation.score),
            is_marked: rank <= list_length,
            product: Some(product),
            ..detail_row
        });
    }
    let result_columns =
        [heading, "rank"].map(|heading| WorksheetColumn::new_number(heading).into_result());
    let columns = [WorksheetColumn::new_text("product")]
        .into_iter()
        .chain(detail_columns)
        .chain(result_columns);
    let top_labels = recommendation
        .list
        .iter()
        .take(list_length.min(MAX_NAMED_PRODUCTS))
        .map(|item| context.get_product_label(item.product));
    let verb = if list_length.min(recommendation.list.len()) > MAX_NAMED_PRODUCTS {
        "starts with"
    } else {
        "recommends"
    };
    let conclusion = format!("{} {verb} {}.", get_spec(generator).title, format_list(top_labels));
    Ok(Worksheet::new(WorksheetTable::new(columns, rows), conclusion).with_unranked_table(context))
}

const MAX_MATRIX_NEIGHBORS: usize = 7;
/// Width available for the product columns at projector resolution, in terminal cells.
const MAX_MATRIX_WIDTH: usize = 62;
/// If any product id is wider than this, the columns are headed by sequence numbers instead.
const MAX_HEADING_WIDTH: usize = 8;

/// Builds an excerpt of the purchase matrix, with the subject and its neighbors as rows and products
/// as columns.
pub fn build_matrix_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let (training_set, subject) = (context.get_training_set(), &context.subject);
    let other_customers = select_matrix_customers(context)?;
    let visible_customers = &other_customers[..other_customers.len().min(MAX_MATRIX_NEIGHBORS)];
    let (_, recommendation) = context.recommend_with_generator(context.config.generator)?;
    let recommended_products = recommendation.list.iter().filter(|item| item.score.is_some());
    let recommended_products = recommended_products.map(|item| item.product).collect_vec();
    let count_buyers = |product| {
        visible_customers
            .iter()
            .filter(|&&customer| training_set.has_purchased(customer, product))
            .count()
    };
    let sort_by_buyer_count = |products: Vec<ProductIndex>| {
        products.into_iter().sorted_by_cached_key(|&product| Reverse(count_buyers(product)))
    };

    let neighbor_products =
        visible_customers.iter().flat_map(|&customer| &training_set.purchases[customer]);
    let neighbor_products =
        sort_by_buyer_count(neighbor_products.map(|purchase| purchase.product).unique().collect());
    let unpurchased_products = recommended_products
        .iter()
        .copied()
        .chain(neighbor_products)
        .filter(|&p| !subject.has_purchased(p));
    let requested_products = unpurchased_products
        .unique()
        .interleave(sort_by_buyer_count(subject.iter_purchased_products().collect()))
        .collect_vec();
    let (products, headings) = fit_matrix_columns(context, &requested_products);

    let build_row = |name: String, format_cell: &dyn Fn(ProductIndex) -> String| {
        WorksheetRow::from_cells(
            [name].into_iter().chain(products.iter().map(|&product| format_cell(product))),
        )
    };
    let subject_row = build_row(context.get_subject_id().into(), &|p| {
        if subject.has_purchased(p) { "1" } else { "?" }.into()
    });
    let build_customer_row = |&customer: &CustomerIndex| {
        let format_cell =
            |product| if training_set.has_purchased(customer, product) { "1" } else { "·" }.into();
        build_row(context.get_customer_id(customer), &format_cell)
    };
    let marker_row = build_row("recommended".into(), &|p| {
        if recommended_products.contains(&p) { "▲" } else { "" }.into()
    });
    let rows = [subject_row]
        .into_iter()
        .chain(visible_customers.iter().map(build_customer_row))
        .chain([marker_row]);
    let columns = [WorksheetColumn::new_text("product")]
        .into_iter()
        .chain(headings.iter().map(WorksheetColumn::new_number));

    let product_labels = recommended_products.iter().map(|&product| {
        let heading =
            products.iter().position(|&other| other == product).map(|index| &headings[index]);
        match (context.get_product_label(product), heading) {
            (label, Some(heading)) if label != *heading => format!("{label} ({heading})"),
            (label, _) => label,
        }
    });
    let conclusion = match recommended_products.len() {
        0 => "The others bought nothing that CF could recommend to this customer.".into(),
        _ => {
            format!("Recommended: {}.", format_truncated_list(product_labels, MAX_NAMED_PRODUCTS))
        }
    };
    let is_truncated = visible_customers.len() < other_customers.len()
        || products.len() < requested_products.len();
    let truncation_remark = is_truncated.then(|| {
        CalculationLine::from_remark(format!(
            "This is a corner of the matrix: {} of {}, and {} of {}.",
            visible_customers.len() + 1,
            format_count(training_set.customers.len(), "customer"),
            products.len(),
            format_count(training_set.catalog.len(), "product")
        ))
    });
    let worksheet = Worksheet::new(WorksheetTable::new(columns, rows), conclusion);
    Ok(Worksheet { calculation: truncation_remark.into_iter().collect(), ..worksheet })
}

/// Returns the neighbors or, if the generator uses none, all other customers by descending count of
/// common purchases.
fn select_matrix_customers(context: &SlideContext) -> Result<Vec<CustomerIndex>> {
    if get_spec(context.config.generator).uses_neighbors {
        let neighbors = context.find_neighbors(context.config.neighbor_count)?;
        return Ok(neighbors.iter().map(|neighbor| neighbor.customer).collect());
    }
    let (training_set, subject) = (context.get_training_set(), &context.subject);
    let count_common_purchases = |customer: CustomerIndex| {
        training_set.purchases[customer]
            .iter()
            .filter(|purchase| subject.has_purchased(purchase.product))
            .count()
    };
    let other_customers =
        training_set.customers.iter().copied().filter(|&c| Some(c) != subject.customer);
    Ok(other_customers
        .sorted_by_cached_key(|&customer| Reverse(count_common_purchases(customer)))
        .collect())
}

/// Returns the prefix of `requested_products` that fits in `MAX_MATRIX_WIDTH`, with the subject's
/// purchases sorted first, and the column headings.
fn fit_matrix_columns(
    context: &SlideContext,
    requested_products: &[ProductIndex],
) -> (Vec<ProductIndex>, Vec<String>) {
    let get_id = |product| context.names.get_id(product);
    let has_short_ids =
        requested_products.iter().all(|&product| get_id(product).width() <= MAX_HEADING_WIDTH);
    let mut used_width = 0;
    let fitting_products = requested_products.iter().copied().take_while(|&product| {
        used_width += 1 + if has_short_ids { get_id(product).width() } else { 2 };
        used_width <= MAX_MATRIX_WIDTH
    });
    let mut products = context.sort_products_by_id(fitting_products);
    products.sort_by_key(|&product| !context.subject.has_purchased(product));
    let headings = (1..).zip(&products).map(|(number, &product): (usize, _)| match has_short_ids {
        true => get_id(product).to_owned(),
        false => number.to_string(),
    });
    let headings = headings.collect();
    (products, headings)
}
