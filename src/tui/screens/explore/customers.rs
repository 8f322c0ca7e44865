//! The customer list pane, with fuzzy search and sorting.

use std::cmp::Reverse;

use strum::VariantArray;

use super::state::{CustomerRow, CustomerSortKey, ExploreScreen};
use crate::config::{ActiveSettings, SplitMode};
use crate::data::RelevanceCriterion;
use crate::io::writers::{Cell, TableColumns};
use crate::tui::jobs::{SplitHandle, SubjectSpec};
use crate::tui::scheduling::Job;
use crate::tui::state::{
    AppState, ExportTable, LIST_PANE_NAME, Pane, Prompt, PromptEvent, PromptPlacement, cycle_item,
    offset_cursor,
};
use crate::tui::theme::DIM;
use crate::tui::widgets::{ColumnSpec, PaneSurface, TableCell, TableLayout};
use crate::util::text::{find_fuzzy_matches, format_count, format_integer};
use crate::util::{Result, Task};

#[derive(Clone, PartialEq)]
pub struct CustomerListJob {
    pub split_handle: SplitHandle,
    pub relevance_criterion: RelevanceCriterion,
    pub allow_repeats: bool,
    pub sort_key: CustomerSortKey,
    pub filter: String,
}

impl Job for CustomerListJob {
    type Output = Vec<CustomerRow>;
    const MAX_CACHED_RESULTS: usize = 0;

    fn run(&self, task: &Task) -> Result<Vec<CustomerRow>> {
        let data_split = self.split_handle.get_fitted_split(task)?.data_split;
        // A search also covers customers whose first event is after the cutoff.
        let customers = match self.filter.is_empty() {
            true => data_split.customers.clone(),
            false => data_split.customer_ids().iter_indexes().collect(),
        };
        let ids = customers.iter().map(|&customer| data_split.customer_ids().get_text(customer));
        let matches = find_fuzzy_matches(&self.filter, ids);
        let build_row = |index: usize| {
            let customer = customers[index];
            task.check_cancelled()?;
            Ok(CustomerRow {
                customer,
                purchased_count: data_split.purchases[customer].len() as u32,
                relevant_count: data_split
                    .find_relevant_products(customer, self.relevance_criterion, self.allow_repeats)
                    .len() as u32,
                event_count: data_split.iter_events(customer).count() as u32,
                search_count: data_split.get_searches(customer).len() as u32,
            })
        };
        let mut rows = matches.into_iter().map(build_row).collect::<Result<Vec<_>>>()?;
        // With a filter, keep the rows in order of match quality.
        if self.filter.is_empty() {
            rows.sort_by_key(|row| {
                Reverse(match self.sort_key {
                    CustomerSortKey::Purchases => row.purchased_count,
                    CustomerSortKey::RelevantProducts => row.relevant_count,
                    CustomerSortKey::Events => row.event_count,
                    CustomerSortKey::Searches => row.search_count,
                    CustomerSortKey::Id => 0,
                })
            });
        }
        Ok(rows)
    }
}

pub static CUSTOMERS_PANE: Pane = Pane {
    name: "Customers",
    title: |state| {
        if state.get_screen_state::<ExploreScreen>().filter.is_empty() {
            CUSTOMERS_PANE.name.into()
        } else {
            format!("Customers /{}", state.get_screen_state::<ExploreScreen>().filter)
        }
    },
    caption: format_customers_caption,
    render: render_customers,
    cursor: Some(get_customer_cursor),
    on_select: Some(select_customer_row),
    on_enter: close_customer_list,
    export: export_customers,
    ..Pane::DEFAULT
};

fn format_customers_caption(state: &AppState) -> String {
    match state.results.get(&create_customer_list_job(state)).and_then(Result::ok) {
        Some(rows) if state.get_screen_state::<ExploreScreen>().filter.is_empty() => {
            format!(
                "{} by {} (O)",
                format_integer(rows.len()),
                state.get_screen_state::<ExploreScreen>().sort_key
            )
        }
        Some(rows) => format_count(rows.len(), "match"),
        None => String::new(),
    }
}

fn render_customers(state: &AppState, surface: &mut PaneSurface) {
    let (current_result, area) =
        (state.results.get(&create_customer_list_job(state)), surface.area);
    let error = current_result.and_then(Result::err);
    let rows =
        error.map(Err).or(state.get_screen_state::<ExploreScreen>().customer_rows.as_ref().map(Ok));
    let Some(rows) = surface.unwrap_or_render_status(rows) else { return };
    if rows.is_empty() {
        return surface.render_paragraph("No customer id matches. Esc closes the list.", DIM);
    }
    let ids = state.data.get_customer_ids();
    let build_column =
        |sort_key: CustomerSortKey, heading: &str, is_enabled: bool, drop_priority| match sort_key
            == state.get_screen_state::<ExploreScreen>().sort_key
        {
            true => ColumnSpec::new_number(format!("{heading}↓"), 4),
            false => ColumnSpec::new_number(heading, 4)
                .with_drop_priority(drop_priority)
                .with_visibility(is_enabled),
        };
    let table = TableLayout::new([
        ColumnSpec::from_texts(
            "id",
            8,
            rows.iter().take(100).map(|row| ids.get_text(row.customer)),
        ),
        build_column(CustomerSortKey::Purchases, "bought", true, 0),
        build_column(
            CustomerSortKey::RelevantProducts,
            "later",
            state.settings.mode == SplitMode::BackTest,
            1,
        ),
        build_column(CustomerSortKey::Events, "events", true, 3),
        build_column(CustomerSortKey::Searches, "searches", state.data.has_searches(), 2),
    ]);
    surface.render_table(table, rows.len(), |row| {
        [ids.get_text(rows[row].customer).into()]
            .into_iter()
            .chain(get_row_counts(&rows[row]).map(TableCell::from_count))
            .collect()
    });
    if current_result.is_none() {
        surface.dim_area(area);
    }
}

/// Returns the row index of the current customer, or `usize::MAX` if the list does not contain it.
fn get_customer_cursor(state: &AppState) -> usize {
    let customer = state.get_selected_customer();
    let mut rows =
        state.get_screen_state::<ExploreScreen>().customer_rows.iter().flat_map(|rows| rows.iter());
    rows.position(|row| Some(row.customer) == customer).unwrap_or(usize::MAX)
}

fn select_customer_row(state: &mut AppState, row: usize) {
    let row = state
        .get_screen_state::<ExploreScreen>()
        .customer_rows
        .as_ref()
        .and_then(|rows| rows.get(row).or(rows.last()).copied());
    if let Some(row) = row {
        state.select_subject(SubjectSpec::from_customer(row.customer));
    }
}

fn export_customers(state: &AppState) -> Option<ExportTable> {
    let ids = state.data.get_customer_ids();
    let rows = state.results.get(&create_customer_list_job(state))?.ok()?.iter();
    let rows = rows.map(|row| {
        [Cell::from_text(ids.get_text(row.customer))]
            .into_iter()
            .chain(get_row_counts(row).map(|n| Cell::Count(n.into())))
    });
    Some(ExportTable::new(
        TableColumns::new(&["customer", "bought", "later", "events", "searches"]),
        rows,
    ))
}

fn get_row_counts(row: &CustomerRow) -> [u32; 4] {
    [row.purchased_count, row.relevant_count, row.event_count, row.search_count]
}

pub fn create_customer_list_job(state: &AppState) -> CustomerListJob {
    let (
        ActiveSettings { relevance_criterion, config, .. },
        ExploreScreen { sort_key, filter, .. },
    ) = (&state.settings, state.get_screen_state());
    CustomerListJob {
        split_handle: state.get_current_split(),
        relevance_criterion: *relevance_criterion,
        allow_repeats: config.allow_repeats,
        sort_key: *sort_key,
        filter: filter.clone(),
    }
}

pub fn select_adjacent_customer(state: &mut AppState, offset: isize) {
    CUSTOMERS_PANE
        .select_row(state, offset_cursor(CUSTOMERS_PANE.get_cursor(state), offset, usize::MAX));
}

fn open_customer_list(state: &mut AppState) {
    let screen = state.get_screen_state_mut::<ExploreScreen>();
    (screen.shows_customer_list, screen.filter) = (true, String::new());
    state.show_screen::<ExploreScreen>();
    state.focus_pane(CUSTOMERS_PANE.name);
}

fn close_customer_list(state: &mut AppState) {
    let screen = state.get_screen_state_mut::<ExploreScreen>();
    (screen.shows_customer_list, screen.filter) = (false, String::new());
    state.focus_pane(LIST_PANE_NAME);
}

pub fn prompt_for_customer(state: &mut AppState) {
    state.push_navigation_entry();
    open_customer_list(state);
    let prompt = Prompt::with_event_handler("Find a customer", |state, reply| {
        state.get_screen_state_mut::<ExploreScreen>().filter = reply.text.to_owned();
        // The list job may lag behind the input, so look up an exact id directly.
        match (reply.event, state.data.get_customer_ids().find_index(reply.text)) {
            (PromptEvent::Accepted, Some(customer)) => {
                state.select_subject(SubjectSpec::from_customer(customer));
                close_customer_list(state);
            }
            (PromptEvent::Accepted, None) if !reply.text.is_empty() => {
                state.get_screen_state_mut::<ExploreScreen>().subject_before_search =
                    state.subject_spec.clone()
            }
            (PromptEvent::Accepted, None) => drop(state.back_stack.pop()),
            (PromptEvent::Cancelled, _) => {
                state.back_stack.pop();
                close_customer_list(state);
            }
            _ => {}
        }
        None
    });
    state.prompt =
        Some(prompt.with_placement(PromptPlacement::Footer, "Enter go to the first  Esc close"));
}

/// Stores the customer list once it is available. After an accepted search, opens the first match
/// unless the subject has changed since.
pub fn apply_customer_list_result(state: &mut AppState) {
    let Some(rows) = state.results.get_shared_output(&create_customer_list_job(state)) else {
        return;
    };
    let screen = state.get_screen_state_mut::<ExploreScreen>();
    screen.customer_rows = Some(rows.clone());
    let is_searching = !screen.filter.is_empty();
    if screen
        .subject_before_search
        .take()
        .is_some_and(|previous_subject| Some(previous_subject) == state.subject_spec)
    {
        match rows.first().filter(|_| is_searching) {
            Some(row) => state.select_subject(SubjectSpec::from_customer(row.customer)),
            None => drop(state.back_stack.pop()),
        }
        if rows.len() == 1 {
            close_customer_list(state);
        }
    }
}

pub fn cycle_customer_sort_key(state: &mut AppState) {
    let screen = state.get_screen_state_mut::<ExploreScreen>();
    screen.sort_key =
        cycle_item(CustomerSortKey::VARIANTS, screen.sort_key, screen.shows_customer_list.into());
    open_customer_list(state);
}

pub fn handle_escape(state: &mut AppState) {
    if !state.is_zoomed
        && state.explained_product.is_none()
        && state.get_screen_state::<ExploreScreen>().shows_customer_list
    {
        close_customer_list(state);
    }
    state.dismiss_zoom_or_explanation();
}
