//! The Products screen and its key handlers: one product's sales, related products and audience.

mod audience;
mod catalog;
mod state;

use itertools::Itertools;
use ratatui::layout::Rect;
use strum::VariantArray;

use self::audience::AUDIENCE_PANE;
use self::catalog::{
    CO_PURCHASES_PANE, DETAILS_PANE, PRODUCTS_PANE, SALES_PANE, find_selected_row, get_selection,
    select_product,
};
use self::state::ProductSortKey;
pub use self::state::ProductsScreen;
use crate::data::ProductIndex;
use crate::tui::actions::controls::{find_adjacent_size, ignore_product};
use crate::tui::state::{
    AppState, KeyBinding, PaneSlot, Prompt, PromptEvent, PromptPlacement, Screen, create_slot,
    cycle_item, key,
};
use crate::tui::widgets::{split_columns, split_rows, split_top_rows};

impl Screen for ProductsScreen {
    const TITLE: &str = "Products";
    const DESCRIPTION: &str = "Products: sales, related products and audiences";
    const KEY_BINDINGS: &[KeyBinding] = &[
        key!("/", "Find a product by name or id", "find", |state| prompt_for_product(state)),
        key!("Esc", "Leave the zoom or the search", |state| handle_escape(state)),
        key!("O", "Order the products by the next column", |state| cycle_product_sort_key(state)),
        key!("x", "Ignore the selected product", |state| ignore_selected_product(state)),
        key!("(", "Smaller / larger audience", |state| resize_audience(state, -1)),
        key!(")", "", |state| resize_audience(state, 1)),
        key!("@", "Add a column, such as an email, to the audience", "email", |state| {
            prompt_for_customer_column(state)
        }),
    ];
    const SHOW_PRODUCT: Option<fn(&mut AppState, ProductIndex)> = Some(show_product);

    fn compute_layout(state: &AppState, area: Rect) -> Vec<PaneSlot> {
        let sales_pane = state.data.time_range.map(|_| &SALES_PANE);
        if area.width >= 130 && area.height >= 28 {
            let [list_area, right_area] = split_columns(area, [32, 68]);
            let [upper_area, audience_area] = split_top_rows(right_area, (area.height / 3).max(12));
            let [details_area, side_area] = split_columns(upper_area, [1, 1]);
            return vec![
                create_slot(list_area, &[&PRODUCTS_PANE]),
                create_slot(audience_area, &[&AUDIENCE_PANE]),
                create_slot(
                    details_area,
                    &[&DETAILS_PANE].into_iter().chain(sales_pane).collect_vec(),
                ),
                create_slot(side_area, &[&CO_PURCHASES_PANE]),
            ];
        }
        let [upper_area, audience_area] = split_rows(area, [10, 11]);
        let [list_area, side_area] = split_columns(upper_area, [1, 1]);
        vec![
            create_slot(list_area, &[&PRODUCTS_PANE]),
            create_slot(audience_area, &[&AUDIENCE_PANE]),
            create_slot(
                side_area,
                &[&DETAILS_PANE]
                    .into_iter()
                    .chain(sales_pane)
                    .chain([&CO_PURCHASES_PANE])
                    .collect_vec(),
            ),
        ]
    }

    fn build_command(state: &AppState) -> Option<(&'static str, Vec<String>)> {
        let ((product_list, product), screen) =
            (get_selection(state)?, state.get_screen_state::<Self>());
        let mut flags = vec![format!("--product={}", product_list.names.get_id(product))];
        flags.extend(screen.customer_columns.iter().map(|column| format!("--keep={column}")));
        flags.push(format!("--top={}", screen.audience_size));
        Some(("audience", flags))
    }
}

const AUDIENCE_SIZES: [usize; 12] =
    [10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 20_000, 50_000];

pub fn show_product(state: &mut AppState, product: ProductIndex) {
    state.get_screen_state_mut::<ProductsScreen>().filter.clear();
    select_product(state, Some(product));
    state.show_screen::<ProductsScreen>();
    state.focus_pane(PRODUCTS_PANE.name);
}

/// Clears the filter and preserves the selected product.
fn clear_product_filter(state: &mut AppState) {
    state.selected_product =
        get_selection(state).map(|(_, product)| product).or(state.selected_product);
    state.get_screen_state_mut::<ProductsScreen>().filter.clear();
}

pub fn handle_escape(state: &mut AppState) {
    if !std::mem::take(&mut state.is_zoomed) {
        clear_product_filter(state);
    }
}

pub fn prompt_for_product(state: &mut AppState) {
    state.focus_pane(PRODUCTS_PANE.name);
    let previous_product = get_selection(state).map(|(_, product)| product);
    let prompt = Prompt::with_event_handler("Find a product", move |state, reply| {
        let is_cancelled = reply.event == PromptEvent::Cancelled;
        state.get_screen_state_mut::<ProductsScreen>().filter =
            if is_cancelled { String::new() } else { reply.text.to_owned() };
        select_product(
            state,
            previous_product
                .filter(|_| state.get_screen_state::<ProductsScreen>().filter.is_empty()),
        );
        None
    });
    state.prompt =
        Some(prompt.with_placement(PromptPlacement::Footer, "Enter keep the matches  Esc clear"));
}

pub fn cycle_product_sort_key(state: &mut AppState) {
    state.get_screen_state_mut::<ProductsScreen>().sort_key = cycle_item(
        ProductSortKey::VARIANTS,
        state.get_screen_state::<ProductsScreen>().sort_key,
        1,
    );
    state.get_screen_state_mut::<ProductsScreen>().filter.clear();
    select_product(state, None);
    state.focus_pane(PRODUCTS_PANE.name);
}

pub fn ignore_selected_product(state: &mut AppState) {
    let Some((product_list, product)) = get_selection(state) else {
        return state.show_error("Select a product first.");
    };
    let (names, next_product) = (
        product_list.names.clone(),
        product_list.rows.get(find_selected_row(state, product_list) + 1).copied(),
    );
    ignore_product(state, &names, product);
    select_product(state, next_product);
}

pub fn resize_audience(state: &mut AppState, direction: isize) {
    let size = &mut state.get_screen_state_mut::<ProductsScreen>().audience_size;
    *size = find_adjacent_size(&AUDIENCE_SIZES, *size, direction);
}

pub fn prompt_for_customer_column(state: &mut AppState) {
    let columns = state.data.get_engine().dataset().customer_columns.as_slice();
    if columns.is_empty() {
        return state
            .show_error("No column describes the customers; --join adds a customer table.");
    }
    let labels = columns
        .iter()
        .map(|column| format!("{}  ({})", column.header, column.iter_example_values().join(", ")));
    let names = columns.iter().map(|column| column.header.clone()).collect_vec();
    let prompt = Prompt::new("Carry a customer column along", move |state, reply| {
        let (name, selected_columns) = (
            &names[reply.choice_index?],
            &mut state.get_screen_state_mut::<ProductsScreen>().customer_columns,
        );
        match selected_columns.iter().position(|other| other == name) {
            Some(index) => drop(selected_columns.remove(index)),
            None => selected_columns.push(name.clone()),
        }
        state.focus_pane(AUDIENCE_PANE.name);
        None
    });
    let help_text =
        "Such as an email, for the audience and its export. Choose it again to drop it.";
    state.prompt = Some(prompt.with_description(help_text).with_choices(labels));
}
