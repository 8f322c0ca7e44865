//! The Explore screen, with its Bayes pane: one subject's neighbors, recommendations
//! and explanations.

mod customers;
mod neighbors;
mod profile;
mod state;

use itertools::Itertools;
use ratatui::layout::Rect;
use ratatui::text::Line;

use self::customers::{
    CUSTOMERS_PANE, apply_customer_list_result, create_customer_list_job, cycle_customer_sort_key,
    prompt_for_customer, select_adjacent_customer,
};
use self::neighbors::NEIGHBORS_PANE;
use self::profile::{
    PROFILE_PANE, WHAT_IF_PANE, is_what_if_active, open_what_if_prompt, remove_selected_row,
    restore_settings_after_visitor, select_new_visitor, undo_last_edit,
};
pub use self::state::ExploreScreen;
use crate::data::TypedIndex;
use crate::evaluation::charts::CurveAxis;
use crate::models::bayes::{BayesModel, Classes, Likelihood, compute_likelihood_contrast};
use crate::models::features::{FeatureValueIndex, ProductFeatures};
use crate::models::generators::get_spec;
use crate::tui::actions::controls::prompt_for_explained_product;
use crate::tui::jobs::QueryResponse;
use crate::tui::panes::evaluation::{MetricCurves, define_curve_pane};
use crate::tui::panes::explanation::{
    EXPLANATION_PANE, build_likelihood_cells, build_likelihood_columns, export_likelihoods,
    format_bayes_settings_line, render_posterior,
};
use crate::tui::panes::list::RECOMMENDATION_LIST_PANE;
use crate::tui::panes::matrix::MATRIX_PANE;
use crate::tui::panes::render_with_preview;
use crate::tui::scheduling::JobQueues;
use crate::tui::state::{
    AppState, EXPLANATION_PANE_NAME, ExportTable, KeyBinding, LIST_PANE_NAME, Pane, PaneSlot,
    Screen, create_slot, key,
};
use crate::tui::theme::{BOLD, DIM};
use crate::tui::widgets::{PaneSurface, TableLayout, split_columns, split_top_rows, wrap_text};

impl Screen for ExploreScreen {
    const TITLE: &str = "Explore";
    const DESCRIPTION: &str = "Explore: one customer's neighbors, list and reasons";
    const KEY_BINDINGS: &[KeyBinding] = &[
        key!("/", "Find a customer; Enter alone opens the list of all", "customer", |state| {
            prompt_for_customer(state)
        }),
        key!("%", "The Bayes model, or back to the reason", "Bayes", |state| toggle_bayes_pane(
            state
        )),
        key!("#", "The matrix of neighbors and products, or back", "matrix", |state| {
            toggle_explanation_tab(state, &MATRIX_PANE)
        }),
        key!("O", "List the customers, or order them by the next column", |state| {
            cycle_customer_sort_key(state)
        }),
        key!("Esc", "Leave the zoom, the question or the customer list", |state| {
            customers::handle_escape(state)
        }),
        key!("d Delete", "What if the profile's selected row had not happened", |state| {
            remove_selected_row(state)
        }),
    ];
    const GLOBAL_BINDINGS: &[KeyBinding] = &[
        key!("/", "Find a customer", |state| prompt_for_customer(state)),
        key!("J", "Next / previous customer", |state| select_adjacent_customer(state, 1)),
        key!("K", "", |state| select_adjacent_customer(state, -1)),
        key!("w", "Why, or why not, any product", "why", |state| prompt_for_explained_product(
            state
        )),
        key!("n", "A new visitor: type searches, clicks and purchases", |state| {
            select_new_visitor(state)
        }),
        key!("i", "What if this customer searched, clicked or bought more", |state| {
            open_what_if_prompt(state)
        }),
        key!("u", "Undo the last what-if change", |state| undo_last_edit(state)),
    ];
    const EXPLAINS_PRODUCTS: bool = true;

    fn compute_layout(state: &AppState, area: Rect) -> Vec<PaneSlot> {
        let filter_tabs = |panes: &[(&'static Pane, bool)]| {
            panes.iter().filter(|(_, is_enabled)| *is_enabled).map(|&(pane, _)| pane).collect_vec()
        };
        let (shows_customer_list, has_what_if) =
            (state.get_screen_state::<Self>().shows_customer_list, is_what_if_active(state));
        let has_neighbors = get_spec(state.settings.config.generator).uses_neighbors;
        let explanation_tabs = filter_tabs(&[
            (&EXPLANATION_PANE, true),
            (&BAYES_PANE, state.has_features()),
            (&MATRIX_PANE, has_neighbors),
        ]);
        // Limit the list's height so that the explanation's table still fits below it.
        let frame_height = if state.is_compact() { 2 } else { 5 };
        let preferred_height =
            state.settings.config.list_length.clamp(5, 100) as u16 + frame_height;
        let list_height = preferred_height.min(area.height.saturating_sub(9).max(area.height / 2));

        if area.width >= 130 && area.height >= 28 {
            let [left_area, middle_area, right_area] = split_columns(area, [23, 48, 29]);
            let [list_area, explanation_area] =
                split_top_rows(middle_area, list_height.min(area.height * 3 / 5));
            let [neighbors_area, curve_area] =
                split_top_rows(right_area, list_area.height.max(area.height - 22));
            let profile_tabs =
                filter_tabs(&[(&PROFILE_PANE, true), (&CUSTOMERS_PANE, shows_customer_list)]);
            return vec![
                create_slot(list_area, &[&RECOMMENDATION_LIST_PANE]),
                create_slot(explanation_area, &explanation_tabs),
                create_slot(neighbors_area, &[&NEIGHBORS_PANE]),
                create_slot(
                    curve_area,
                    &filter_tabs(&[(&NEIGHBOR_COUNT_PANE, true), (&WHAT_IF_PANE, has_what_if)]),
                ),
                create_slot(left_area, &profile_tabs),
            ];
        }
        let [upper_area, lower_area] = split_top_rows(area, list_height);
        let [list_area, side_area] = split_columns(upper_area, [60, 40]);
        let side_tabs = filter_tabs(&[
            (&NEIGHBORS_PANE, has_neighbors),
            (&PROFILE_PANE, true),
            (&CUSTOMERS_PANE, shows_customer_list),
        ]);
        let lower_tabs = [
            explanation_tabs,
            filter_tabs(&[(&NEIGHBOR_COUNT_PANE, true), (&WHAT_IF_PANE, has_what_if)]),
        ]
        .concat();
        vec![
            create_slot(list_area, &[&RECOMMENDATION_LIST_PANE]),
            create_slot(side_area, &side_tabs),
            create_slot(lower_area, &lower_tabs),
        ]
    }

    fn enqueue_jobs(state: &AppState, queues: &mut JobQueues) {
        queues.push_interactive_job(create_customer_list_job(state));
    }

    fn apply_results(state: &mut AppState) {
        apply_customer_list_result(state);
        restore_settings_after_visitor(state);
    }
}

/// Shows `pane` in the explanation slot, or restores the explanation if `pane` is already visible.
fn toggle_explanation_tab(state: &mut AppState, pane: &Pane) {
    if !state.list_panes().iter().any(|other| other.name == pane.name) {
        return state.show_error("This generator takes no neighbors. m chooses another.");
    }
    state.focus_pane(if state.is_pane_visible(pane.name) {
        EXPLANATION_PANE_NAME
    } else {
        pane.name
    });
    if !state.is_zoomed {
        state.focus_pane(LIST_PANE_NAME);
    }
}

static NEIGHBOR_COUNT_PANE: Pane = define_curve_pane!("By k", "k", create_neighbor_count_curves);

fn create_neighbor_count_curves(state: &AppState) -> MetricCurves {
    MetricCurves::new(state, CurveAxis::NeighborCount, false, false)
}

/// For a feature with more distinct values than this, only the values that the subject purchased are
/// listed.
const MAX_LOW_CARDINALITY: u32 = 12;

/// Maximum number of feature values to render. The export is not limited.
const MAX_BAYES_ROWS: usize = 300;

pub static BAYES_PANE: Pane = Pane {
    name: "Bayes",
    title: |_| "Bayes model".into(),
    caption: format_bayes_caption,
    render: render_bayes_model,
    export: export_bayes_model,
    ..Pane::DEFAULT
};

pub fn toggle_bayes_pane(state: &mut AppState) {
    match state.has_features() {
        true => toggle_explanation_tab(state, &BAYES_PANE),
        false => state.show_error(
            "The products have no features or names. Give a table with --products FILE.",
        ),
    }
}

fn format_bayes_caption(state: &AppState) -> String {
    let evidence =
        state.get_response().and_then(|response| response.explanation.as_ref()?.bayes.as_ref());
    evidence.map_or_default(format_bayes_settings_line)
}

/// Renders the selected product's posterior, unless the explanation already shows it, followed by
/// the likelihoods of the feature values.
fn render_bayes_model(state: &AppState, surface: &mut PaneSurface) {
    render_with_preview(state, surface, |response, surface| {
        let Some(features) = &response.features else { return };
        let (values, width) = (rank_feature_values(response, features), surface.get_width());
        if values.iter().all(|(_, classes)| classes.yes.count == 0) {
            return surface.render_paragraph(
                "Nothing was bought, so the model has nothing to go on: every posterior is 0.",
                DIM,
            );
        }
        let mut lines = Vec::new();
        let explanation = response
            .explanation
            .as_ref()
            .filter(|explanation| !get_spec(explanation.generator_kind).is_ranked_by_posterior());
        if let Some((explanation, evidence)) =
            explanation.and_then(|explanation| Some((explanation, explanation.bayes.as_ref()?)))
        {
            lines = wrap_text(
                &format!(
                    "The posterior of {}",
                    response.names.get_label(explanation.product_index)
                ),
                BOLD,
                width,
            );
            lines.extend(render_posterior(evidence, explanation, width, state.is_compact()));
            lines.push(Line::default());
        }
        lines.extend(wrap_text(
            &format!("What {} tends to buy", response.format_subject_name()),
            BOLD,
            width,
        ));
        let rows = values
            .iter()
            .take(MAX_BAYES_ROWS)
            .map(|&(value, classes)| (features.format_value(value), classes));
        let table = TableLayout::new(build_likelihood_columns(rows.clone()));
        lines.extend(table.render_lines(
            width,
            rows.map(|(label, classes)| build_likelihood_cells(&label, classes)),
        ));
        surface.render_scrollable_lines(lines);
    });
}

fn export_bayes_model(state: &AppState) -> Option<ExportTable> {
    let response = state.get_response_or_preview()?;
    let features = response.features.as_ref()?;
    let values = rank_feature_values(response, features).into_iter().map(|(value, classes)| {
        let value = &features.values[value];
        (&*features.features[value.feature].name, &*value.label, classes)
    });
    Some(export_likelihoods(values))
}

/// Returns the feature values and their likelihoods, in descending order of evidence for a purchase
/// × √(purchase count).
fn rank_feature_values(
    response: &QueryResponse,
    features: &ProductFeatures,
) -> Vec<(FeatureValueIndex, Classes<Likelihood>)> {
    let model = BayesModel::new(
        features,
        &response.query.config.bayes,
        &response.query.config.parameters,
        &response.recommendation.subject,
    );
    let values = (0..features.values.len())
        .map(FeatureValueIndex::from_usize)
        .map(|value| (value, model.compute_likelihoods(value)));
    let visible_values = values.filter(|&(value, classes)| {
        classes.yes.count > 0
            || (classes.no.count > 0
                && features.features[features.values[value].feature].distinct_count
                    <= MAX_LOW_CARDINALITY)
    });
    let compute_weight = |classes: Classes<Likelihood>| {
        compute_likelihood_contrast(classes) * f64::from(classes.yes.count.max(1)).sqrt()
    };
    visible_values.sorted_by(|a, b| compute_weight(b.1).total_cmp(&compute_weight(a.1))).collect()
}
