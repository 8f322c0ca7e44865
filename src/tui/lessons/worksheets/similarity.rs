//! Customer similarity worksheets: behavior profiles, keyword vectors, and the derivation of
//! Pearson's r and the Jaccard index.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::data::{CustomerIndex, InteractionCounts, ProductIndex, Step, Subject};
use crate::models::SimilarityKind;
use crate::models::neighbors::{Neighbor, NeighborSearchResult};
use crate::models::point::{SimilarityMeasure, SimilarityPoint};
use crate::models::profile::{ProfileScaler, compute_profile};
use crate::models::similarity::SharedEvidence;
use crate::tui::lessons::context::SlideContext;
use crate::tui::lessons::worksheet::{
    CalculationLine, Worksheet, WorksheetColumn, WorksheetRow, WorksheetTable, format_name_list,
    format_rounded_number, format_with_precision,
};
use crate::util::text::{format_count, format_integer};
use crate::util::{Error, Result};

/// Number of neighbors listed after the k-th, to show the effect of a larger k.
const EXTRA_NEIGHBOR_COUNT: usize = 3;

type ProfilePairs = BTreeMap<ProductIndex, [f64; 2]>;

pub fn build_neighbor_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let (k, search) = (context.config.neighbor_count, context.get_neighbor_search()?);
    let requested_count = k.saturating_add(EXTRA_NEIGHBOR_COUNT);
    let NeighborSearchResult { neighbors, comparison_count, .. } =
        context.find_neighborhood(requested_count)?;
    let build_row = |(index, &neighbor): (usize, &Neighbor<CustomerIndex>)| {
        let neighbor_subject =
            Subject::from_customer(context.get_training_set(), neighbor.customer);
        let common_items =
            search.similarity.find_shared_evidence(&context.subject, &neighbor_subject);
        let common_items = common_items.iter().take(12).map(|item| match item {
            SharedEvidence::Product(product) => context.get_product_label(*product),
            SharedEvidence::Search(text) => format!("\"{text}\""),
        });
        WorksheetRow {
            is_marked: index < k,
            bar_value: Some(neighbor.similarity),
            calculation: match context.config.search.similarity {
                SimilarityKind::Behavior => {
                    let (subject_id, neighbor_id) =
                        (context.get_subject_id(), context.get_customer_id(neighbor.customer));
                    let legend = format!(
                        "Over all N products, with x from {subject_id} and y from {neighbor_id}:"
                    );
                    let pairs = join_profiles(context, &neighbor_subject);
                    let sums = build_pearson_calculation(context, &pairs, neighbor);
                    [CalculationLine::from_remark(legend)].into_iter().chain(sums).collect()
                }
                SimilarityKind::Purchases => {
                    vec![build_jaccard_line(context, &neighbor_subject, neighbor)]
                }
                _ => Vec::new(),
            },
            ..WorksheetRow::from_cells([
                context.get_customer_id(neighbor.customer),
                format_similarity(neighbor),
                common_items.collect_vec().join(", "),
            ])
        }
    };
    let columns = [
        WorksheetColumn::new_text("customer"),
        WorksheetColumn::new_number("similarity").into_result(),
        WorksheetColumn::new_optional_text("in common"),
    ];
    let top_neighbors = &neighbors[..k.min(neighbors.len())];
    let neighbor_ids = format_name_list(
        top_neighbors.iter().map(|neighbor| context.get_customer_id(neighbor.customer)),
    );
    let conclusion = format!("{}: {neighbor_ids}.", format_count(top_neighbors.len(), "neighbor"));
    let reason = if neighbors.len() < requested_count {
        "no similarity above zero"
    } else {
        "a lower similarity"
    };
    let omission_remark = (comparison_count > neighbors.len()).then(|| {
        let (omitted_count, total_count) =
            (format_integer(comparison_count - neighbors.len()), format_integer(comparison_count));
        CalculationLine::from_remark(format!(
            "Not listed: {omitted_count} of the {total_count} compared, with {reason}."
        ))
    });
    let table = WorksheetTable::new(columns, neighbors.iter().enumerate().map(build_row));
    Ok(Worksheet {
        calculation: omission_remark.into_iter().collect(),
        ..Worksheet::new(table, conclusion)
    })
}

pub fn build_pearson_pair_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let (nearest, neighbor_subject) = context.find_nearest_neighbor()?;
    let pairs = join_profiles(context, &neighbor_subject);
    let rows = context.sort_products_by_id(pairs.keys().copied()).into_iter().map(|product| {
        let [x, y] = pairs[&product];
        WorksheetRow {
            is_marked: x * y > 0.0,
            product: Some(product),
            ..WorksheetRow::from_cells([
                context.get_product_label(product),
                format_sum_term(x),
                format_sum_term(y),
                format_sum_term(x * y),
            ])
        }
    });
    let columns = [
        WorksheetColumn::new_text("product"),
        WorksheetColumn::new_number("x"),
        WorksheetColumn::new_number("y"),
        WorksheetColumn::new_number("xy").into_result(),
    ];
    Ok(Worksheet {
        calculation: vec![SUM_XY.build_line(context, &pairs)],
        ..Worksheet::new(
            WorksheetTable::new(columns, rows),
            format_variable_legend(context, nearest),
        )
    })
}

pub fn format_variable_legend(context: &SlideContext, nearest: Neighbor<CustomerIndex>) -> String {
    format!(
        "x is {}, and y is {}.",
        context.get_subject_id(),
        context.get_customer_id(nearest.customer)
    )
}

pub fn build_pearson_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let (nearest, neighbor_subject) = context.find_nearest_neighbor()?;
    let pairs = join_profiles(context, &neighbor_subject);
    let (subject_id, neighbor_id) =
        (context.get_subject_id(), context.get_customer_id(nearest.customer));
    let sums = [
        (SUM_X, format!("the profile of {subject_id}, added up")),
        (SUM_Y, format!("the profile of {neighbor_id}, added up")),
        (SUM_XX, "each x squared, added up".into()),
        (SUM_YY, "each y squared, added up".into()),
        (SUM_XY, "each x times its y, added up".into()),
    ]
    .map(|(sum, description)| (sum.name, sum.compute_total(&pairs), description));
    let product_count = context.get_training_set().catalog.len() as f64;
    let count_row = ("N", product_count, "products in the catalog, zeros included".to_owned());
    let rows = [count_row].into_iter().chain(sums).map(|(name, value, description)| {
        WorksheetRow::from_cells([name.into(), format_sum_term(value), description])
    });
    let table = WorksheetTable::new(
        [
            WorksheetColumn::new_text("sum"),
            WorksheetColumn::new_number("value"),
            WorksheetColumn::new_text("what it is"),
        ],
        rows,
    );
    let conclusion =
        format!("Pearson's r of {subject_id} and {neighbor_id} is {}.", format_similarity(nearest));
    Ok(Worksheet {
        calculation: build_pearson_calculation(context, &pairs, nearest).into(),
        ..Worksheet::new(table, conclusion)
    })
}

pub fn build_jaccard_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let (nearest, neighbor_subject) = context.find_nearest_neighbor()?;
    let products = context.sort_products_by_id(
        context.subject.iter_purchased_products().chain(neighbor_subject.iter_purchased_products()),
    );
    let rows = products.into_iter().map(|product| {
        let has_bought =
            [&context.subject, &neighbor_subject].map(|subject| subject.has_purchased(product));
        let marker_cells =
            has_bought.map(|has_bought| if has_bought { "yes" } else { "" }.to_owned());
        WorksheetRow {
            is_marked: has_bought == [true, true],
            product: Some(product),
            ..WorksheetRow::from_cells(
                [context.get_product_label(product)].into_iter().chain(marker_cells),
            )
        }
    });
    let (subject_id, neighbor_id) =
        (context.get_subject_id(), context.get_customer_id(nearest.customer));
    let table = WorksheetTable::new(
        [
            WorksheetColumn::new_text("product"),
            WorksheetColumn::new_number(subject_id),
            WorksheetColumn::new_number(&neighbor_id),
        ],
        rows,
    );
    let conclusion = format!(
        "The Jaccard index of {subject_id} and {neighbor_id} is {}.",
        format_similarity(nearest)
    );
    Ok(Worksheet {
        calculation: vec![build_jaccard_line(context, &neighbor_subject, nearest)],
        ..Worksheet::new(table, conclusion)
    })
}

/// Formats `value` to four decimal places. Squares of multiples of 1/4 are then exact, so manual
/// sums match the displayed ones.
fn format_sum_term(value: f64) -> String {
    format_with_precision(value, 4)
}

pub fn format_similarity(neighbor: Neighbor<CustomerIndex>) -> String {
    format!("{:.3}", neighbor.similarity)
}

/// Joins `terms` as "a + b + c", eliding the middle terms of a long sum.
pub fn format_sum(terms: impl Iterator<Item = String>) -> String {
    const MAX_TERM_COUNT: usize = 9;
    let mut terms = terms.collect_vec();
    if terms.len() > MAX_TERM_COUNT {
        terms.splice(MAX_TERM_COUNT / 2..terms.len() - 1, ["…".to_owned()]);
    }
    terms.join(" + ")
}

fn build_jaccard_line(
    context: &SlideContext,
    neighbor_subject: &Subject,
    neighbor: Neighbor<CustomerIndex>,
) -> CalculationLine {
    let intersection_size = context
        .subject
        .iter_purchased_products()
        .filter(|&product| neighbor_subject.has_purchased(product))
        .count();
    let union_size = context.subject.iter_purchased_products().count()
        + neighbor_subject.iter_purchased_products().count()
        - intersection_size;
    CalculationLine::new(
        format!("bought by both / by either = {intersection_size}/{union_size} ="),
        format_similarity(neighbor),
    )
}

/// One of the sums of Pearson's r, over the subject's profile (x) and a neighbor's (y).
struct PearsonSum {
    name: &'static str,
    compute_term: fn([f64; 2]) -> f64,
}

const SUM_X: PearsonSum = PearsonSum { name: "Σx", compute_term: |[x, _]| x };
const SUM_Y: PearsonSum = PearsonSum { name: "Σy", compute_term: |[_, y]| y };
const SUM_XX: PearsonSum = PearsonSum { name: "Σx²", compute_term: |[x, _]| x * x };
const SUM_YY: PearsonSum = PearsonSum { name: "Σy²", compute_term: |[_, y]| y * y };
const SUM_XY: PearsonSum = PearsonSum { name: "Σxy", compute_term: |[x, y]| x * y };

impl PearsonSum {
    fn compute_total(&self, pairs: &ProfilePairs) -> f64 {
        pairs.values().copied().map(self.compute_term).sum()
    }

    /// Builds a line that expands the sum in table row order, omitting zero terms.
    fn build_line(&self, context: &SlideContext, pairs: &ProfilePairs) -> CalculationLine {
        let products = context.sort_products_by_id(pairs.keys().copied());
        let terms = products.iter().map(|product| pairs[product]).map(self.compute_term);
        let expression = match format_sum(terms.filter(|&term| term > 0.0).map(format_sum_term)) {
            terms if terms.is_empty() => format!("{} =", self.name),
            terms => format!("{} = {terms} =", self.name),
        };
        CalculationLine::new(expression, format_sum_term(self.compute_total(pairs)))
    }
}

/// Derives Pearson's r from its sums. The displayed r itself comes from the neighbor search.
fn build_pearson_calculation(
    context: &SlideContext,
    pairs: &ProfilePairs,
    neighbor: Neighbor<CustomerIndex>,
) -> [CalculationLine; 4] {
    let product_count = context.get_training_set().catalog.len() as f64;
    let build_line = |name: &str, sums: [PearsonSum; 3]| {
        let [ab, a, b] = sums.map(|sum| sum.compute_total(pairs));
        let [n, ab_text, a_text, b_text] = [product_count, ab, a, b].map(format_sum_term);
        let expression = format!("{name} = {n} × {ab_text} − {a_text} × {b_text} =");
        CalculationLine::new(expression, format_sum_term(product_count * ab - a * b))
    };
    [
        build_line("A = NΣxy − ΣxΣy", [SUM_XY, SUM_X, SUM_Y]),
        build_line("B = NΣx² − ΣxΣx", [SUM_XX, SUM_X, SUM_X]),
        build_line("C = NΣy² − ΣyΣy", [SUM_YY, SUM_Y, SUM_Y]),
        CalculationLine::new("r = A / √(B × C) =", format_similarity(neighbor)),
    ]
}

/// Returns the profile values of the subject and of `neighbor_subject`, for each product in either
/// profile.
fn join_profiles(context: &SlideContext, neighbor_subject: &Subject) -> ProfilePairs {
    let mut pairs = ProfilePairs::new();
    for (side_index, subject) in [&context.subject, neighbor_subject].into_iter().enumerate() {
        for (product, value) in
            compute_profile(&subject.interactions, context.get_training_set().catalog.len())
        {
            pairs.entry(product).or_default()[side_index] = value;
        }
    }
    pairs
}

const MAX_CUSTOMER_ROWS: usize = 30;

/// Builds a table of event counts for the subject and up to `MAX_CUSTOMER_ROWS` other customers.
pub fn build_customer_worksheet(context: &SlideContext) -> Worksheet {
    let training_set = context.get_training_set();
    let build_row = |id: String, subject: &Subject| {
        let count_events = |step| {
            subject
                .interactions
                .iter()
                .map(|interaction| interaction.get_count(step) as usize)
                .sum()
        };
        let purchased_products = context.sort_products_by_id(subject.iter_purchased_products());
        let labels = purchased_products
            .iter()
            .take(20)
            .map(|&product| context.names.get_label(product))
            .join(", ");
        let totals = Step::ALL.map(|step| format_integer(count_events(step)));
        WorksheetRow::from_cells([id].into_iter().chain(totals).chain([labels]))
    };
    let other_rows =
        training_set.customers.iter().filter(|&&c| Some(c) != context.subject.customer);
    let other_rows = other_rows
        .take(MAX_CUSTOMER_ROWS)
        .map(|&c| build_row(context.get_customer_id(c), &Subject::from_customer(training_set, c)));
    let step_columns = Step::ALL.map(|step| WorksheetColumn::new_number(format!("{step}s")));
    let columns = [WorksheetColumn::new_text("customer")]
        .into_iter()
        .chain(step_columns)
        .chain([WorksheetColumn::new_optional_text("bought")]);
    let (product_count, purchase_count) =
        (training_set.catalog.len(), context.subject.iter_purchased_products().count());
    Worksheet::new(
        WorksheetTable::new(
            columns,
            [build_row(context.get_subject_id().into(), &context.subject)]
                .into_iter()
                .chain(other_rows),
        ),
        format!(
            "There are {} and {}. {} bought {}. Which of the other {} will be next?",
            format_count(training_set.customers.len(), "customer"),
            format_count(product_count, "product"),
            context.capitalize_subject_name(),
            format_integer(purchase_count),
            format_integer(product_count.saturating_sub(purchase_count)),
        ),
    )
}

pub fn build_profile_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let (interacted_count, product_count) =
        (context.subject.interactions.len(), context.get_training_set().catalog.len());
    if interacted_count == 0 {
        let id = context.get_subject_id();
        return Err(Error::from_unsupported_customer(
            id,
            format!(
                "there is no profile: {id} has no click, basket or purchase. p adds a purchase"
            ),
        ));
    }
    let conclusion = format!(
        "The profile has {}; the {} never touched get 0.",
        format_count(product_count, "number"),
        format_count(product_count.saturating_sub(interacted_count), "product")
    );
    let pairs = join_profiles(context, &context.subject);
    let calculation = [SUM_X, SUM_XX].map(|sum| sum.build_line(context, &pairs)).into();
    Ok(Worksheet { calculation, conclusion, ..build_profile_table(context, &context.subject, "x") })
}

/// Builds the nearest neighbor's profile table, with its sums for Pearson's r.
pub fn build_neighbor_profile_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let (nearest, neighbor_subject) = context.find_nearest_neighbor()?;
    let conclusion = format_variable_legend(context, nearest);
    let pairs = join_profiles(context, &neighbor_subject);
    let calculation = [SUM_Y, SUM_YY, SUM_XY].map(|sum| sum.build_line(context, &pairs)).into();
    Ok(Worksheet {
        calculation,
        conclusion,
        ..build_profile_table(context, &neighbor_subject, "y")
    })
}

/// Formats the min-max normalized click, basket and purchase counts of `interaction` as a sum, such
/// as "1/4 + 1/1 + 1/2".
pub fn format_profile_terms(scaler: &ProfileScaler, interaction: &InteractionCounts) -> String {
    let terms =
        Step::ALL.map(|step| match (interaction.get_count(step), scaler.get_count_range(step)) {
            (_, (min, max)) if min == max => "0".to_owned(),
            (count, (0, max)) => format!("{count}/{max}"),
            (count, (min, max)) => format!("({count}−{min})/({max}−{min})"),
        });
    terms.join(" + ")
}

/// Builds a table of the interaction counts of `subject`, with the profile values in a column headed
/// `variable_name`.
fn build_profile_table(
    context: &SlideContext,
    subject: &Subject,
    variable_name: &str,
) -> Worksheet {
    let scaler =
        ProfileScaler::new(&subject.interactions, context.get_training_set().catalog.len());
    let build_row = |interaction: &InteractionCounts| {
        let (label, value) = (
            context.get_product_label(interaction.product),
            format_rounded_number(scaler.compute_value(interaction)),
        );
        let counts = interaction.counts.map(|count| count.to_string());
        WorksheetRow {
            calculation: vec![CalculationLine::new(
                format!("{label}: {} =", format_profile_terms(&scaler, interaction)),
                &value,
            )],
            product: Some(interaction.product),
            bar_value: Some(scaler.compute_value(interaction)),
            ..WorksheetRow::from_cells([label].into_iter().chain(counts).chain([value]))
        }
    };
    let products = context
        .sort_products_by_id(subject.interactions.iter().map(|interaction| interaction.product));
    let rows = products
        .iter()
        .filter_map(|&product| subject.find_interaction_counts(product))
        .map(build_row);
    let columns = [
        WorksheetColumn::new_text("product"),
        WorksheetColumn::new_number("click"),
        WorksheetColumn::new_number("basket"),
        WorksheetColumn::new_number("buy"),
        WorksheetColumn::new_number(variable_name).into_result(),
    ];
    let initial_row = products.iter().position(|&product| subject.has_purchased(product));
    Worksheet {
        table: WorksheetTable::new(columns, rows),
        initial_row: initial_row.unwrap_or(0),
        ..Worksheet::default()
    }
}

/// Builds a table of the subject's search queries and their in-vocabulary tokens.
pub fn build_token_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let search = context.get_neighbor_search()?;
    let searches = context
        .subject
        .iter_searches(context.get_training_set())
        .map(|(_, text)| text)
        .collect_vec();
    if searches.is_empty() {
        return Err(Error::from_unsupported_customer(
            context.get_subject_id(),
            format!(
                "there are no searches by {}. J goes to the next customer",
                context.get_subject_id()
            ),
        ));
    }
    let tokenize_query = |text: &str| {
        search.similarity.resolve_words(text).into_iter().filter_map(|word| word.resolved_word)
    };
    let query_counts = searches.iter().counts();
    let rows = searches.iter().unique().map(|text| {
        WorksheetRow::from_cells([
            format!("\"{text}\""),
            query_counts[text].to_string(),
            tokenize_query(text).join(" | "),
        ])
    });
    let columns = [
        WorksheetColumn::new_text("search"),
        WorksheetColumn::new_number("times"),
        WorksheetColumn::new_text("words").into_result(),
    ];
    let document = searches.iter().flat_map(|text| tokenize_query(text)).collect_vec();
    let conclusion = format!(
        "From {}, one document of {}, {} distinct.",
        format_count(searches.len(), "search"),
        format_count(document.len(), "word"),
        document.iter().unique().count()
    );
    Ok(Worksheet::new(WorksheetTable::new(columns, rows), conclusion))
}

/// Builds a table that derives the keyword similarity from the vectors of the subject and its
/// nearest neighbor.
pub fn build_vector_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let (search, (nearest, neighbor_subject)) =
        (context.get_neighbor_search()?, context.find_nearest_neighbor()?);
    let points = [
        search.similarity.compute_query_point(&context.subject),
        search.similarity.compute_indexed_point(&neighbor_subject),
    ];
    let mut components = BTreeMap::<u32, [f64; 2]>::new();
    for (side_index, SimilarityPoint { sparse, dense, .. }) in
        points.into_iter().flatten().enumerate()
    {
        for (dimension, value) in (0..).zip(dense.into_iter().map(f64::from)).chain(sparse) {
            components.entry(dimension).or_default()[side_index] = value;
        }
    }
    let is_distance = search.similarity.get_measure() == SimilarityMeasure::InverseDistance;
    let compute_term = |&[x, y]: &[f64; 2]| if is_distance { (x - y).powi(2) } else { x * y };
    let rows = components.iter().map(|(dimension, pair @ [x, y])| {
        WorksheetRow::from_cells([
            (dimension + 1).to_string(),
            format!("{x:.3}"),
            format!("{y:.3}"),
            format!("{:.4}", compute_term(pair)),
        ])
    });
    let term_name = if is_distance { "(x−y)²" } else { "xy" };
    let columns = [
        WorksheetColumn::new_number("#"),
        WorksheetColumn::new_number("x"),
        WorksheetColumn::new_number("y"),
        WorksheetColumn::new_number(term_name).into_result(),
    ];
    let terms = format!(
        "Σ{term_name} = {} =",
        format_sum(components.values().map(|pair| format!("{:.4}", compute_term(pair))))
    );
    let calculation = match is_distance {
        true => vec![
            CalculationLine::new(
                terms,
                format!("{:.4}", components.values().map(compute_term).sum::<f64>()),
            ),
            CalculationLine::new(
                format!("similarity = 1 / (1 + √Σ{term_name}) ="),
                format_similarity(nearest),
            ),
        ],
        false => {
            vec![CalculationLine::new(format!("cosine = {terms}"), format_similarity(nearest))]
        }
    };
    let conclusion = format!(
        "x is {}, and y is its nearest neighbor, {}.",
        context.get_subject_id(),
        context.get_customer_id(nearest.customer)
    );
    Ok(Worksheet { calculation, ..Worksheet::new(WorksheetTable::new(columns, rows), conclusion) })
}
