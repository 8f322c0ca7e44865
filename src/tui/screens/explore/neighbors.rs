//! The pane that lists the subject's nearest neighbors.

use itertools::Itertools;

use crate::api;
use crate::api::output::tables::{build_neighbor_columns, build_neighbor_rows};
use crate::data::{CustomerIndex, Subject};
use crate::models::SimilarityKind;
use crate::models::generators::get_spec;
use crate::models::neighbors::Neighbor;
use crate::models::similarity::SharedEvidence;
use crate::tui::jobs::QueryResponse;
use crate::tui::panes::render_with_preview;
use crate::tui::state::{AppState, ExportTable, Pane};
use crate::tui::theme::{ACCENT, DIM, PLAIN, POSITIVE};
use crate::tui::widgets::{ColumnSpec, PaneSurface, TableCell, TableLayout};
use crate::util::text::format_integer;

pub static NEIGHBORS_PANE: Pane = Pane {
    name: "Neighbors",
    title: format_neighbors_title,
    caption: format_neighbors_caption,
    render: |state, surface| {
        render_with_preview(state, surface, |response, surface| {
            render_neighbors(state, response, surface)
        })
    },
    on_enter: open_selected_neighbor,
    export: export_neighbors,
    ..Pane::DEFAULT
};

fn format_neighbors_title(state: &AppState) -> String {
    let response = state
        .get_response_or_preview()
        .filter(|response| response.recommender.neighbor_search.is_some());
    match response.map(|response| {
        (response.recommendation.neighborhood.neighbors.len(), response.query.config.neighbor_count)
    }) {
        Some((neighbor_count, k)) if neighbor_count < k => {
            format!("Neighbors {} of {}", format_integer(neighbor_count), format_integer(k))
        }
        _ => NEIGHBORS_PANE.name.into(),
    }
}

fn format_neighbors_caption(state: &AppState) -> String {
    let response = state
        .get_response_or_preview()
        .filter(|response| response.recommender.neighbor_search.is_some());
    response.map_or_default(|response| {
        format!(
            "{} compared",
            format_integer(response.recommendation.neighborhood.comparison_count)
        )
    })
}

fn open_selected_neighbor(state: &mut AppState) {
    let neighbor = state.get_response_or_preview().and_then(|response| {
        get_neighbor_at_row(
            response,
            NEIGHBORS_PANE.get_cursor(state).min(count_neighbor_rows(response).checked_sub(1)?),
        )
    });
    if let Some((_, neighbor)) = neighbor {
        state.navigate_to_customer(neighbor.customer);
    }
}

fn export_neighbors(state: &AppState) -> Option<ExportTable> {
    let response = state.get_response_or_preview()?;
    let neighborhood = api::Neighborhood::new(
        &response.recommendation.subject,
        &response.recommendation.neighborhood,
        response.get_training_set(),
    );
    Some(ExportTable::new(build_neighbor_columns(), build_neighbor_rows(&neighborhood)))
}

fn count_neighbor_rows(response: &QueryResponse) -> usize {
    response.recommendation.neighborhood.neighbors.len()
        + response.recommendation.extra_neighbors.len()
        + usize::from(!response.recommendation.extra_neighbors.is_empty())
}

/// Returns the rank and neighbor displayed at `row`, or `None` for the separator after the k-th
/// neighbor.
fn get_neighbor_at_row(
    response: &QueryResponse,
    row: usize,
) -> Option<(usize, Neighbor<CustomerIndex>)> {
    let neighbors = &response.recommendation.neighborhood.neighbors;
    match neighbors.get(row) {
        Some(&neighbor) => Some((row + 1, neighbor)),
        None => Some((
            row,
            *response.recommendation.extra_neighbors.get(row.checked_sub(neighbors.len() + 1)?)?,
        )),
    }
}

fn render_neighbors(state: &AppState, response: &QueryResponse, surface: &mut PaneSurface) {
    let Some(search) = &response.recommender.neighbor_search else {
        let generator = get_spec(state.settings.config.generator);
        return match generator.uses_neighbors {
            true => _ = surface.unwrap_or_render_status::<()>(None),
            false => surface.render_paragraph(
                &format!("{} takes no neighbors. m chooses another generator.", generator.title),
                DIM,
            ),
        };
    };
    let (training_set, neighbors) =
        (response.get_training_set(), &response.recommendation.neighborhood.neighbors);
    let Some(nearest) = neighbors.first() else { return surface.render_paragraph("None.", DIM) };
    let uses_keywords = response.query.config.search.similarity == SimilarityKind::Keywords;
    let table = TableLayout::new([
        ColumnSpec::new_number("#", count_neighbor_rows(response).to_string().len())
            .with_drop_priority(2),
        ColumnSpec::from_texts(
            "id",
            6,
            neighbors.iter().take(50).map(|neighbor| response.get_customer_id(neighbor.customer)),
        ),
        ColumnSpec::new_number("similarity", 4),
        ColumnSpec::new_text("", 4, 4).with_drop_priority(3),
        ColumnSpec::new_text("bought it", 9, 9).with_visibility(response.explanation.is_some()),
        ColumnSpec::new_number("shared", 3).with_drop_priority(1).with_visibility(!uses_keywords),
        ColumnSpec::new_text(if uses_keywords { "searched for" } else { "" }, 9, 200)
            .with_drop_priority(if uses_keywords { 1 } else { 4 }),
    ]);
    surface.render_table(table, count_neighbor_rows(response), |row| {
        let Some((rank, Neighbor { customer, similarity })) = get_neighbor_at_row(response, row)
        else {
            return vec![TableCell::Separator(format!("k = {}", format_integer(neighbors.len())))];
        };
        let style = if rank > neighbors.len() { DIM } else { PLAIN };
        let has_bought_product = response.explanation.as_ref().is_some_and(|explanation| {
            training_set.has_purchased(customer, explanation.product_index)
        });
        let shared_evidence = search.similarity.find_shared_evidence(
            &response.recommendation.subject,
            &Subject::from_customer(training_set, customer),
        );
        let common_product_count = shared_evidence
            .iter()
            .filter(|item| matches!(item, SharedEvidence::Product(_)))
            .count();
        let mut labels = shared_evidence.iter().take(8).map(|item| match item {
            SharedEvidence::Product(product) => response.names.get_label(*product).to_owned(),
            SharedEvidence::Search(text) => format!("\"{text}\""),
        });

        vec![
            TableCell::with_style(rank, DIM),
            TableCell::with_style(response.get_customer_id(customer), style),
            TableCell::with_style(format!("{similarity:.2}"), style),
            TableCell::Bar(similarity / nearest.similarity, style.patch(ACCENT)),
            TableCell::with_style(
                if has_bought_product { "yes" } else { "" },
                style.patch(POSITIVE),
            ),
            TableCell::with_style(common_product_count, style),
            TableCell::with_style(labels.join(", "), DIM),
        ]
    });
}
