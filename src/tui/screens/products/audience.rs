//! The audience pane and its jobs: the customers most likely to purchase the selected product, and a
//! back-test of that ranking.

use std::sync::Arc;

use super::catalog::{create_product_list_job, get_selection, get_selection_or_render_status};
use super::state::{AUDIENCE_PANE_NAME, ProductsScreen};
use crate::api::Audience;
use crate::api::output::tables::{build_audience_columns, build_audience_rows};
use crate::data::{CustomerColumns, ProductIndex, RelevanceCriterion, SplitStrategy};
use crate::evaluation::audience::{
    AudienceBacktest, MailingComparison, get_audience_exclusions, get_audience_model,
};
use crate::models::ProductFilter;
use crate::models::audience::{AudienceModel, Member};
use crate::tui::formatting::format_error;
use crate::tui::jobs::SplitHandle;
use crate::tui::scheduling::{Job, JobQueues};
use crate::tui::state::{AppState, ExportTable, Pane};
use crate::tui::theme::{BOLD, DIM, NOTE, PLAIN, POSITIVE};
use crate::tui::widgets::{ColumnSpec, PaneSurface, TableCell, TableLayout, wrap_text};
use crate::util::text::{format_decimal, format_integer, truncate_to_width};
use crate::util::{Error, Result, Task};

fn create_audience_fit_job(state: &AppState) -> AudienceFitJob {
    AudienceFitJob {
        split_handle: state.get_current_split(),
        allow_repeats: state.settings.config.allow_repeats,
    }
}

fn create_audience_job(state: &AppState) -> Option<AudienceJob> {
    Some(AudienceJob {
        filter: state.settings.config.filter.clone(),
        fit_job: create_audience_fit_job(state),
        product: get_selection(state)?.1,
        audience_size: state.get_screen_state::<ProductsScreen>().audience_size,
    })
}

fn get_audience_result(state: &AppState) -> Option<Result<&AudienceResult, &Error>> {
    state.results.get(&create_audience_job(state)?)
}

fn create_audience_back_test_job(state: &AppState) -> AudienceBackTestJob {
    let fit_job = AudienceFitJob {
        split_handle: state.get_back_test_split(),
        ..create_audience_fit_job(state)
    };
    AudienceBackTestJob {
        fit_job,
        audience_size: state.get_screen_state::<ProductsScreen>().audience_size,
    }
}

fn select_customer_columns(state: &AppState) -> Option<CustomerColumns> {
    state
        .data
        .get_engine()
        .dataset()
        .customer_columns
        .select_columns(&state.get_screen_state::<ProductsScreen>().customer_columns)
        .ok()
}

pub static AUDIENCE_PANE: Pane = Pane {
    name: AUDIENCE_PANE_NAME,
    title: format_audience_title,
    caption: |state| {
        format!(
            "top {}; ( and ) resize",
            format_integer(state.get_screen_state::<ProductsScreen>().audience_size)
        )
    },
    enqueue_jobs: enqueue_audience_jobs,
    render: render_audience,
    on_enter: open_selected_member,
    export: export_audience,
    ..Pane::DEFAULT
};

fn format_audience_title(state: &AppState) -> String {
    get_selection(state).map_or(AUDIENCE_PANE.name.into(), |(product_list, product)| {
        format!(
            "Who should hear about {}?",
            truncate_to_width(product_list.names.get_label(product), 36)
        )
    })
}

fn enqueue_audience_jobs(state: &AppState, queues: &mut JobQueues) {
    queues.push_interactive_job(create_product_list_job(state));

    queues.push_background_job(0, create_audience_fit_job(state));
    // Request the audience only after the fit. Otherwise it would block the other panes' jobs until
    // the fit finishes.
    if state.results.get(&create_audience_fit_job(state)).is_some() {
        create_audience_job(state).into_iter().for_each(|job| queues.push_interactive_job(job));
    }
    queues.push_background_job(0, create_audience_back_test_job(state));
}

fn render_audience(state: &AppState, surface: &mut PaneSurface) {
    if get_selection_or_render_status(state, surface).is_none() {
        return;
    }
    let Some(model) =
        surface.unwrap_or_render_status(state.results.get(&create_audience_fit_job(state)))
    else {
        return;
    };
    let Some(audience_result) = surface.unwrap_or_render_status(get_audience_result(state)) else {
        return;
    };
    let Some(customer_columns) = &select_customer_columns(state) else { return };
    if audience_result.members.is_empty() {
        return surface.render_paragraph("Everybody has bought it. r lets its buyers in.", NOTE);
    }
    let mut notes = match state.results.get(&create_audience_back_test_job(state)) {
        Some(Ok(back_test)) => {
            back_test.format_sentences().into_iter().zip([PLAIN, BOLD, NOTE]).collect()
        }
        Some(Err(error)) => vec![(format!("No back-test. {}", format_error(error)), NOTE)],
        None => vec![("Back-testing against the most active customers…".into(), DIM)],
    };
    let leading_note = match &audience_result.test_outcome {
        Some((_, comparison)) => (comparison.format_sentence(), PLAIN),
        None => (format!("{}:", state.format_split_label(&state.settings.split, "%-d %b")), DIM),
    };
    notes.insert(0, leading_note);
    if !state.is_compact() || state.is_zoomed {
        notes.insert(0, (model.note.clone(), DIM));
    }
    let width = surface.get_width();
    surface.render_footnote(
        notes.iter().flat_map(|(note, style)| wrap_text(note, *style, width)).collect(),
        3,
    );
    render_members(audience_result, customer_columns, surface);
}

/// Opens the selected customer on the Explore screen, with the current generator's explanation of
/// the selected product.
fn open_selected_member(state: &mut AppState) {
    let members = get_audience_result(state)
        .and_then(Result::ok)
        .map_or(&[][..], |audience_result| &audience_result.members);
    let Some(member) = AUDIENCE_PANE.get_selected_row(state, members) else { return };
    let product = get_selection(state).map(|(_, product)| product);
    state.navigate_to_customer(member.customer_index);
    state.explained_product = product;
    state.show_explanation_screen();
}

fn export_audience(state: &AppState) -> Option<ExportTable> {
    let ((product_list, product), audience_result) =
        (get_selection(state)?, get_audience_result(state)?.ok()?);
    let customer_columns = select_customer_columns(state)?;
    let audience = Audience::new(
        product_list.names.get_id(product),
        audience_result.members.clone(),
        &customer_columns,
    );
    let rows = build_audience_rows(&audience);
    Some(ExportTable {
        id: Some(audience.product.clone()),
        ..ExportTable::new(build_audience_columns(&customer_columns.get_headers()), rows)
    })
}

fn render_members(
    audience_result: &AudienceResult,
    customer_columns: &CustomerColumns,

    surface: &mut PaneSurface,
) {
    let AudienceResult { members, test_outcome } = audience_result;
    let iter_first_rows = || members.iter().take(200);
    let mut columns = vec![
        ColumnSpec::new_number("#", members.len().to_string().len()),
        ColumnSpec::from_texts("customer", 8, iter_first_rows().map(|member| &member.customer)),
        ColumnSpec::new_number(
            "score",
            iter_first_rows().map(|m| format_decimal(m.score).len()).max().unwrap_or(0),
        ),
        ColumnSpec::new_text("", 1, 1).with_visibility(test_outcome.is_some()),
    ];
    columns.extend(customer_columns.get_headers().iter().enumerate().map(|(index, header)| {
        let values = iter_first_rows()
            .filter_map(|member| customer_columns.iter_values(member.customer_index).nth(index)?);
        ColumnSpec::from_texts(header, 24, values)
    }));
    let has_timestamps = iter_first_rows().any(|member| member.last_purchase.is_some());
    columns.extend([
        ColumnSpec::from_texts("reason", 60, iter_first_rows().map(|member| &member.reason)),
        ColumnSpec::new_number("last purchase", 10)
            .with_drop_priority(1)
            .with_visibility(has_timestamps),
    ]);
    surface.render_table(TableLayout::new(columns), members.len(), |row| {
        let member = &members[row];
        let is_hit = test_outcome.as_ref().is_some_and(|(purchase_flags, _)| purchase_flags[row]);
        let mut row_cells = vec![
            TableCell::with_style(row + 1, DIM),
            member.customer.as_str().into(),
            format_decimal(member.score).into(),
            TableCell::with_style(if is_hit { "✓" } else { "" }, POSITIVE),
        ];
        row_cells.extend(
            customer_columns
                .iter_values(member.customer_index)
                .map(|value| value.unwrap_or_default().into()),
        );
        let last_purchase_date = member
            .last_purchase
            .as_deref()
            .and_then(|time| time.split(' ').next())
            .unwrap_or_default();
        row_cells.extend([
            member.reason.as_str().into(),
            TableCell::with_style(last_purchase_date, DIM),
        ]);
        row_cells
    });
}

/// Fits the audience model. It is a separate job so that selecting another product does not restart
/// the fit.
#[derive(Clone, PartialEq)]
pub struct AudienceFitJob {
    pub split_handle: SplitHandle,
    pub allow_repeats: bool,
}

impl Job for AudienceFitJob {
    type Output = Arc<AudienceModel>;
    const MAX_CACHED_RESULTS: usize = 0;

    fn run(&self, task: &Task) -> Result<Arc<AudienceModel>> {
        get_audience_model(&self.split_handle.get_fitted_split(task)?, self.allow_repeats, task)
    }
}

#[derive(PartialEq)]
pub struct AudienceJob {
    pub fit_job: AudienceFitJob,
    pub product: ProductIndex,
    pub filter: ProductFilter,
    pub audience_size: usize,
}

pub struct AudienceResult {
    pub members: Vec<Member>,
    /// Whether each member purchased the product after the cutoff, and a comparison with other
    /// targeting strategies. `None` without a back-test.
    pub test_outcome: Option<(Vec<bool>, MailingComparison)>,
}

impl Job for AudienceJob {
    type Output = AudienceResult;

    fn run(&self, task: &Task) -> Result<AudienceResult> {
        let (model, fitted_split) =
            (self.fit_job.run(task)?, self.fit_job.split_handle.get_fitted_split(task)?);
        let exclusions = get_audience_exclusions(&fitted_split, &self.filter, task)?;
        let members = model.build_audience(
            self.product,
            self.audience_size,
            exclusions.as_deref(),
            &*fitted_split.get_product_names(task)?,
        );
        let has_test_purchase = |member: &Member| {
            let test_purchases = fitted_split.data_split.find_relevant_products(
                member.customer_index,
                RelevanceCriterion::Purchases,
                model.allow_repeats,
            );
            test_purchases.contains(&self.product)
        };
        let test_outcome =
            (self.fit_job.split_handle.split.strategy != SplitStrategy::None).then(|| {
                (
                    members.iter().map(has_test_purchase).collect(),
                    MailingComparison::from_product(
                        &fitted_split.data_split,
                        &model,
                        self.product,
                        self.audience_size,
                    ),
                )
            });
        Ok(AudienceResult { members, test_outcome })
    }
}

#[derive(PartialEq)]
pub struct AudienceBackTestJob {
    pub fit_job: AudienceFitJob,
    pub audience_size: usize,
}

impl Job for AudienceBackTestJob {
    type Output = AudienceBacktest;

    fn run(&self, task: &Task) -> Result<AudienceBacktest> {
        let fitted_split = self.fit_job.split_handle.get_fitted_split(task)?;
        AudienceBacktest::run(
            &fitted_split.data_split,
            &*self.fit_job.run(task)?,
            self.audience_size,
            task,
        )
    }
}
