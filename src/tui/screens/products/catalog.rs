//! The product list and the selected product's panes (funnel, sales, co-purchases), with the jobs
//! that compute them.

use std::cmp::Reverse;
use std::sync::Arc;

use itertools::Itertools;

use super::state::{AUDIENCE_PANE_NAME, ProductSortKey, ProductsScreen};
use crate::api::output::tables::{build_related_columns, build_related_row};
use crate::config::SplitMode;
use crate::data::{ProductIndex, RelevanceCriterion, Step, TrainingSet};
use crate::evaluation::statistics::{ProductSummary, count_test_buyers};
use crate::evaluation::summaries::get_relevance_verb;
use crate::evaluation::{EventHistogram, ProductExposure, SamplingRound};
use crate::io::writers::{Cell, TableColumns};
use crate::models::RecommenderConfig;
use crate::models::features::ProductNames;
use crate::models::generators::get_spec;
use crate::tui::formatting::format_error;
use crate::tui::jobs::SplitHandle;
use crate::tui::scheduling::{Job, JobQueues, SampledJob};
use crate::tui::state::{AppState, ExportTable, Pane};
use crate::tui::theme::{ACCENT, BOLD, DIM, PLAIN};
use crate::tui::widgets::{
    ColumnSpec, PaneSurface, TableCell, TableLayout, render_line_chart, wrap_text,
};
use crate::util::text::{find_fuzzy_matches, format_count, format_integer, format_percent};
use crate::util::time::Timestamp;
use crate::util::{Error, Result, Task};

/// Lists the products that are not ignored, filtered by `filter` and sorted by `sort_key`.
#[derive(PartialEq)]
pub struct ProductListJob {
    pub split_handle: SplitHandle,
    pub sort_key: ProductSortKey,
    pub filter: String,
}

pub struct ProductList {
    pub training_set: Arc<TrainingSet>,
    pub names: Arc<ProductNames>,
    /// Number of buyers of each product after the cutoff.
    pub test_buyer_counts: Arc<Vec<u32>>,
    pub rows: Vec<ProductIndex>,
}

impl Job for ProductListJob {
    type Output = ProductList;
    const MAX_CACHED_RESULTS: usize = 0;

    fn run(&self, task: &Task) -> Result<ProductList> {
        let fitted_split = self.split_handle.get_fitted_split(task)?;
        let (names, test_buyer_counts) =
            (fitted_split.get_product_names(task)?, count_test_buyers(&fitted_split, task)?);
        let training_set = fitted_split.training_set.clone();
        let products = training_set.product_ids().iter_indexes();
        let mut rows = products.filter(|&product| !training_set.is_ignored(product)).collect_vec();
        match self.sort_key {
            ProductSortKey::Buyers => {
                rows.sort_by_key(|&product| Reverse(training_set.buyer_counts[product]))
            }
            ProductSortKey::TestBuyers => {
                rows.sort_by_key(|&product| Reverse(test_buyer_counts[product]))
            }
            ProductSortKey::Name => {
                rows.sort_by_cached_key(|&product| names.get_label(product).to_lowercase())
            }
        }
        if !self.filter.is_empty() {
            let labels =
                rows.iter().map(|&product| names.format_name_with_id(product)).collect_vec();
            let matches = find_fuzzy_matches(&self.filter, labels.iter().map(String::as_str));
            rows = matches.into_iter().map(|index| rows[index]).collect();
            rows.sort_by_key(|&product| !names.get_id(product).eq_ignore_ascii_case(&self.filter));
        }
        Ok(ProductList { training_set, names, test_buyer_counts, rows })
    }
}

#[derive(PartialEq)]
pub struct ProductSummaryJob {
    pub split_handle: SplitHandle,
    pub product: ProductIndex,
    pub time_span: Option<(Timestamp, Timestamp)>,
}

impl Job for ProductSummaryJob {
    type Output = ProductSummary;

    fn run(&self, task: &Task) -> Result<ProductSummary> {
        ProductSummary::from_split(
            &self.split_handle.get_fitted_split(task)?,
            self.product,
            self.time_span,
            task,
        )
    }
}

/// Counts, for each product, the customers whose recommendation list contains it.
#[derive(Clone, PartialEq)]
pub struct ExposureJob {
    pub split_handle: SplitHandle,
    pub config: RecommenderConfig,
    pub relevance_criterion: RelevanceCriterion,
}

impl SampledJob for ExposureJob {
    type Output = ProductExposure;

    fn run(&self, round: SamplingRound, task: &Task) -> Result<ProductExposure> {
        let recommender =
            self.split_handle.get_fitted_split(task)?.fit_recommender(&self.config, task)?;
        let sample_size = round.compute_sample_size(recommender.get_training_set().customers.len());
        ProductExposure::from_recommender(&recommender, self.relevance_criterion, sample_size, task)
    }

    fn is_final(exposure: &ProductExposure) -> bool {
        exposure.list_count == exposure.training_customer_count
    }
}

/// Returns the product list and the selected product, or renders the progress or error on `surface`.
pub fn get_selection_or_render_status<'a>(
    state: &'a AppState,
    surface: &mut PaneSurface,
) -> Option<(&'a ProductList, ProductIndex)> {
    surface.unwrap_or_render_status(get_product_list(state))?;
    get_selection(state)
}

pub fn create_product_summary_job(state: &AppState) -> Option<ProductSummaryJob> {
    Some(ProductSummaryJob {
        split_handle: state.get_current_split(),
        product: get_selection(state)?.1,
        time_span: state.data.time_range,
    })
}

pub fn get_product_summary(state: &AppState) -> Option<Result<&ProductSummary, &Error>> {
    state.results.get(&create_product_summary_job(state)?)
}

pub fn get_summary_or_render_status<'a>(
    state: &'a AppState,
    surface: &mut PaneSurface,
) -> Option<(&'a ProductList, ProductIndex, &'a ProductSummary)> {
    let (product_list, product) = get_selection_or_render_status(state, surface)?;
    Some((product_list, product, surface.unwrap_or_render_status(get_product_summary(state))?))
}

pub fn enqueue_product_summary_job(state: &AppState, queues: &mut JobQueues) {
    queues.push_interactive_job(create_product_list_job(state));
    create_product_summary_job(state).into_iter().for_each(|job| queues.push_interactive_job(job));
}

pub fn create_exposure_job(state: &AppState) -> ExposureJob {
    ExposureJob {
        split_handle: state.get_current_split(),
        config: state.settings.config.clone(),
        relevance_criterion: state.settings.relevance_criterion,
    }
}

pub fn get_exposure(state: &AppState) -> Option<Result<&ProductExposure, &Error>> {
    let get_query_error = || state.results.get(&state.build_query()?)?.err().map(Err);
    state.results.get_latest_round(&create_exposure_job(state)).or_else(get_query_error)
}

pub fn enqueue_exposure_job(state: &AppState, queues: &mut JobQueues) {
    // Wait for the response. Otherwise this job would block the audience jobs on a fit that they do
    // not need.
    if state.get_response().is_some() {
        queues.push_sampled_job(1, &create_exposure_job(state), &state.results);
    }
}

pub fn create_product_list_job(state: &AppState) -> ProductListJob {
    let ProductsScreen { sort_key, filter, .. } = state.get_screen_state();
    ProductListJob {
        split_handle: state.get_current_split(),
        sort_key: *sort_key,
        filter: filter.clone(),
    }
}

pub fn get_product_list(state: &AppState) -> Option<Result<&ProductList, &Error>> {
    state.results.get(&create_product_list_job(state))
}

/// Returns the row index of the selected product, or 0 if `product_list` does not contain it.
pub fn find_selected_row(state: &AppState, product_list: &ProductList) -> usize {
    product_list
        .rows
        .iter()
        .position(|&product| Some(product) == state.selected_product)
        .unwrap_or(0)
}

pub fn get_selection(state: &AppState) -> Option<(&ProductList, ProductIndex)> {
    let product_list = get_product_list(state)?.ok()?;
    Some((product_list, *product_list.rows.get(find_selected_row(state, product_list))?))
}

pub static PRODUCTS_PANE: Pane = Pane {
    name: "Products",
    title: format_products_title,
    caption: format_products_caption,
    enqueue_jobs: enqueue_product_list_jobs,
    render: render_products,
    cursor: Some(|state| {
        get_selection(state).map_or(0, |(products, _)| find_selected_row(state, products))
    }),
    on_select: Some(select_product_row),
    on_enter: |state| state.focus_pane(AUDIENCE_PANE_NAME),
    export: export_products,
};

fn format_products_title(state: &AppState) -> String {
    match state.get_screen_state::<ProductsScreen>().filter.as_str() {
        "" => PRODUCTS_PANE.name.into(),
        filter => format!("Products /{filter}"),
    }
}

fn format_products_caption(state: &AppState) -> String {
    let Some(Ok(products)) = get_product_list(state) else { return String::new() };
    match state.get_screen_state::<ProductsScreen>().filter.is_empty() {
        true => format!(
            "{} by {} (O)",
            format_integer(products.rows.len()),
            state.get_screen_state::<ProductsScreen>().sort_key
        ),
        false => format_count(products.rows.len(), "match"),
    }
}

fn enqueue_product_list_jobs(state: &AppState, queues: &mut JobQueues) {
    queues.push_interactive_job(create_product_list_job(state));
    enqueue_exposure_job(state, queues);
}

fn render_products(state: &AppState, surface: &mut PaneSurface) {
    let Some(products) = surface.unwrap_or_render_status(get_product_list(state)) else { return };
    if products.rows.is_empty() {
        return surface.render_paragraph("No product matches. Esc clears the search.", DIM);
    }
    let (names, exposure) = (&products.names, get_exposure(state).and_then(Result::ok));
    let iter_first_rows = || products.rows.iter().take(200);
    let has_names =
        iter_first_rows().any(|&product| names.get_label(product) != names.get_id(product));

    let table = TableLayout::new([
        ColumnSpec::from_texts(
            "product",
            22,
            iter_first_rows().map(|&product| names.get_label(product)),
        ),
        ColumnSpec::from_texts("id", 7, iter_first_rows().map(|&p| names.get_id(p)))
            .with_drop_priority(3)
            .with_visibility(has_names),
        ColumnSpec::new_number("buyers", 5),
        ColumnSpec::new_number("later", 5)
            .with_drop_priority(
                if state.get_screen_state::<ProductsScreen>().sort_key == ProductSortKey::TestBuyers
                {
                    0
                } else {
                    2
                },
            )
            .with_visibility(state.settings.mode == SplitMode::BackTest),
        ColumnSpec::new_number("in lists", 5).with_drop_priority(1),
    ]);
    surface.render_table(table, products.rows.len(), |row| {
        let product = products.rows[row];
        let fraction = exposure.map(|totals| {
            f64::from(totals.recommendation_counts[product]) / totals.list_count as f64
        });
        vec![
            names.get_label(product).into(),
            TableCell::with_style(names.get_id(product), DIM),
            TableCell::from_count(products.training_set.buyer_counts[product]),
            TableCell::from_count(products.test_buyer_counts[product]),
            match fraction {
                None => TableCell::with_style("", DIM),
                Some(0.0) => TableCell::with_style("·", DIM),
                Some(fraction) => format_percent(fraction).replace("under ", "<").into(),
            },
        ]
    });
}

fn select_product_row(state: &mut AppState, row: usize) {
    if let Some((products, _)) = get_selection(state) {
        select_product(state, products.rows.get(row).or(products.rows.last()).copied());
    }
}

/// Exports the product list. The `lists` column is empty until the exposure job has covered all
/// customers.
fn export_products(state: &AppState) -> Option<ExportTable> {
    let products = get_product_list(state)?.ok()?;
    let exposure = state.results.get_final_output(&create_exposure_job(state));
    let rows = products.rows.iter().map(|&product| {
        let test_buyer_count = (state.settings.mode == SplitMode::BackTest)
            .then(|| products.test_buyer_counts[product]);
        let counts = [
            Some(products.training_set.buyer_counts[product]),
            test_buyer_count,
            exposure.map(|totals| totals.recommendation_counts[product]),
        ];
        let names =
            [products.names.get_id(product), products.names.get_name(product)].map(Cell::from_text);
        names.into_iter().chain(counts.map(|count| count.map(|n| Cell::Count(n.into())).into()))
    });
    Some(ExportTable::new(
        TableColumns::new(&["product", "name", "buyers", "later_buyers", "lists"]),
        rows,
    ))
}

pub static CO_PURCHASES_PANE: Pane = Pane {
    name: "Bought together",
    caption: |_| "in the same order".into(),
    enqueue_jobs: enqueue_product_summary_job,
    render: render_co_purchases,
    on_enter: open_related_product,
    export: export_co_purchases,
    ..Pane::DEFAULT
};

fn render_co_purchases(state: &AppState, surface: &mut PaneSurface) {
    let Some((products, _, summary)) = get_summary_or_render_status(state, surface) else { return };
    let related_products = &summary.co_purchased_products;
    if related_products.is_empty() {
        return surface.render_paragraph("No other product is often in the same order.", DIM);
    }
    let table = TableLayout::new([
        ColumnSpec::from_texts(
            "product",
            24,
            related_products.iter().map(|c| products.names.get_label(c.related_index)),
        ),
        ColumnSpec::new_number("orders", 4).with_drop_priority(1),
        ColumnSpec::new_number("share", 4),
        ColumnSpec::new_number("lift", 5),
        ColumnSpec::new_text("", 6, 20).with_drop_priority(2),
    ]);
    surface.render_table(table, related_products.len(), |row| {
        let related_product = &related_products[row];
        let decimals = usize::from(related_product.lift < 99.0);
        vec![
            products.names.get_label(related_product.related_index).into(),
            format_integer(related_product.orders).into(),
            format!("{:.0}%", related_product.confidence * 100.0).into(),
            format!("{:.decimals$}×", related_product.lift).into(),
            TableCell::Bar(related_product.confidence, ACCENT),
        ]
    });
}

fn open_related_product(state: &mut AppState) {
    let related_products = get_product_summary(state)
        .and_then(Result::ok)
        .map_or(&[][..], |product_summary| &product_summary.co_purchased_products);
    let related_product = CO_PURCHASES_PANE.get_selected_row(state, related_products);
    state.navigate_to_product(related_product.map(|related_product| related_product.related_index));
}

fn export_co_purchases(state: &AppState) -> Option<ExportTable> {
    let related = &get_product_summary(state)?.ok()?.co_purchased_products;
    Some(ExportTable::new(build_related_columns(), related.iter().map(build_related_row)))
}

/// The maximum number of points in the sales chart. One product's purchases are sparse, so smaller
/// bins would be dominated by noise.
const MAX_SALES_CHART_POINTS: usize = 30;

pub static DETAILS_PANE: Pane = Pane {
    name: "About",
    enqueue_jobs: enqueue_detail_jobs,
    render: render_details,
    export: export_details,
    ..Pane::DEFAULT
};

fn enqueue_detail_jobs(state: &AppState, queues: &mut JobQueues) {
    enqueue_product_summary_job(state, queues);
    enqueue_exposure_job(state, queues);
}

fn render_details(state: &AppState, surface: &mut PaneSurface) {
    let Some((product_list, product, summary)) = get_summary_or_render_status(state, surface)
    else {
        return;
    };
    let width = surface.get_width();
    let mut lines = wrap_text(&product_list.names.format_name_with_id(product), BOLD, width);
    let blank_line = (surface.get_height() > 11).then(Default::default);
    let max_customer_count = summary.customer_counts.into_iter().max().unwrap_or(0).max(1);
    let table = TableLayout::new([
        ColumnSpec::new_text("step", 8, 8),
        ColumnSpec::new_number("events", 6),
        ColumnSpec::new_number("customers", 6),
        ColumnSpec::new_text("", 4, 40),
    ]);
    let steps = Step::ALL
        .into_iter()
        .filter(|&step| step == Step::Purchase || summary.event_counts[step as usize] > 0);
    let rows = steps.map(|step| {
        let (event_count, customer_count) =
            (summary.event_counts[step as usize], summary.customer_counts[step as usize]);
        let bar = TableCell::Bar(customer_count as f64 / max_customer_count as f64, ACCENT);
        [
            step.to_string().into(),
            format_integer(event_count).into(),
            format_integer(customer_count).into(),
            bar,
        ]
    });
    lines.extend(
        blank_line.clone().into_iter().chain(table.render_lines(width, rows)).chain(blank_line),
    );
    match get_exposure(state) {
        Some(Ok(exposure)) => {
            lines.extend(wrap_text(&describe_exposure(state, exposure, product), PLAIN, width))
        }
        Some(Err(error)) => {
            lines.extend(wrap_text(&format!("No lists. {}", format_error(error)), DIM, width))
        }
        None => lines.extend(wrap_text("Counting the lists that hold it…", DIM, width)),
    }
    surface.render_scrollable_lines(lines);
}

fn export_details(state: &AppState) -> Option<ExportTable> {
    let ((product_list, product), summary) =
        (get_selection(state)?, get_product_summary(state)?.ok()?);
    let rows = Step::ALL.into_iter().map(|step| {
        let [event_count, customer_count] = [summary.event_counts, summary.customer_counts]
            .map(|counts| Cell::from_count(counts[step as usize]));
        [
            Cell::from_text(product_list.names.get_id(product)),
            Cell::from_text(step.to_string()),
            event_count,
            customer_count,
        ]
    });
    Some(ExportTable::new(TableColumns::new(&["product", "step", "events", "customers"]), rows))
}

fn describe_exposure(
    state: &AppState,
    exposure: &ProductExposure,
    product: ProductIndex,
) -> String {
    let (list_count, hit_count) =
        (exposure.recommendation_counts[product] as usize, exposure.hit_counts[product] as usize);
    let sample_prefix =
        if exposure.list_count < exposure.training_customer_count { "a sample of " } else { "" };
    let hits_clause = match state.settings.mode {
        SplitMode::BackTest if list_count > 0 => {
            format!(
                "; {} then {} it",
                format_integer(hit_count),
                get_relevance_verb(state.settings.relevance_criterion)
            )
        }
        _ => String::new(),
    };
    format!(
        "{} lists it for {} of {sample_prefix}{}{hits_clause}. {} of products are in none of these lists.",
        get_spec(state.settings.config.generator).title,
        format_integer(list_count),
        format_count(exposure.list_count, "customer"),
        format_percent(exposure.uncovered_fraction),
    )
}

pub static SALES_PANE: Pane = Pane {
    name: "Sales",
    enqueue_jobs: enqueue_product_summary_job,
    render: render_sales,
    ..Pane::DEFAULT
};

fn render_sales(state: &AppState, surface: &mut PaneSurface) {
    let Some((_, _, summary)) = get_summary_or_render_status(state, surface) else { return };
    let histogram = EventHistogram {
        event_label: "purchases",
        counts: &summary.sales_histogram,
        time_range: state.data.time_range,
    };
    match histogram.build_chart(MAX_SALES_CHART_POINTS, state.get_cutoff()) {
        Some(chart) => render_line_chart(&chart, surface),
        None => surface.render_paragraph("The events have no times that differ.", DIM),
    }
}

pub fn select_product(state: &mut AppState, product: Option<ProductIndex>) {
    state.cursors.retain(|pane, _| ![CO_PURCHASES_PANE.name, AUDIENCE_PANE_NAME].contains(pane));
    state.selected_product = product;
}
