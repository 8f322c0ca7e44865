//! The interaction matrix pane, with the subject and its neighbors as rows and products as columns.

use std::cmp::Reverse;

use itertools::Itertools;
use ratatui::style::Style;

use super::render_with_response;
use crate::data::{InteractionCounts, ProductIndex, Subject, TrainingSet};
use crate::io::writers::{Cell, TableColumns};
use crate::models::features::ProductNames;
use crate::models::neighbors::Neighbor;
use crate::pipeline::Recommendation;
use crate::tui::state::{AppState, ExportTable, Pane};
use crate::tui::theme::{ACCENT, BOLD, DIM, KEY_HINT, NOTE, PLAIN};
use crate::tui::widgets::{
    ColumnSpec, PaneSurface, TableCell, TableLayout, create_span, measure_width, pack_into_lines,
};
use crate::util::text::truncate_to_width;

/// The maximum number of neighbors whose purchases are counted to rank the subject's products.
const MAX_COUNTED_NEIGHBORS: usize = 200;
/// The width of a product column in cells, including the separator.
const COLUMN_WIDTH: usize = 3;

pub static MATRIX_PANE: Pane = Pane {
    name: "Matrix",
    caption: |_| "● bought  ○ looked at  ? recommended".into(),
    render: render_current_matrix,
    on_enter: open_selected_neighbor,
    export: export_matrix,
    ..Pane::DEFAULT
};

fn render_current_matrix(state: &AppState, surface: &mut PaneSurface) {
    render_with_response(state, surface, |response, surface| {
        let selected_product =
            response.explanation.as_ref().map(|explanation| explanation.product_index);
        render_matrix(
            surface,
            response.get_training_set(),
            &response.names,
            &response.recommendation,
            selected_product,
        )
    });
}

/// Returns the subject's products that are not recommended: purchased ones first, then in descending
/// order of neighbor purchases.
fn list_subject_products(
    training_set: &TrainingSet,
    recommendation: &Recommendation,
) -> Vec<ProductIndex> {
    let neighbors = recommendation.neighborhood.get_nearest_neighbors(MAX_COUNTED_NEIGHBORS);
    let is_listed = |product| recommendation.list.iter().any(|item| item.product == product);
    let subject_products = recommendation
        .subject
        .interactions
        .iter()
        .map(|interaction| interaction.product)
        .filter(|&product| !is_listed(product));
    let compute_sort_key = |&product: &ProductIndex| {
        let buyer_count =
            neighbors.iter().filter(|n| training_set.has_purchased(n.customer, product)).count();
        Reverse((recommendation.subject.has_purchased(product), buyer_count))
    };
    subject_products.sorted_by_cached_key(compute_sort_key).collect()
}

/// Renders the matrix. The subject's products are labeled by letter and recommended products by
/// rank; `selected_product` is highlighted.
pub fn render_matrix(
    surface: &mut PaneSurface,
    training_set: &TrainingSet,
    names: &ProductNames,
    recommendation: &Recommendation,
    selected_product: Option<ProductIndex>,
) {
    let (neighbors, ids) = (&recommendation.neighborhood.neighbors, &training_set.customer_ids());
    if neighbors.is_empty() {
        return surface
            .render_paragraph("There are no neighbors to set beside this customer.", DIM);
    }
    let (subject_id, total_label) = (recommendation.subject.get_id(training_set), "bought by");
    let labels = neighbors.iter().take(50).map(|neighbor| ids.get_text(neighbor.customer));
    let label_width =
        labels.chain([subject_id, total_label]).map(measure_width).max().unwrap_or(0).min(16);
    let column_capacity =
        usize::from(surface.get_width()).saturating_sub(label_width + 10) / COLUMN_WIDTH;
    let mut subject_products = list_subject_products(training_set, recommendation);
    let recommended_count = recommendation
        .list
        .len()
        .min(column_capacity - subject_products.len().min(column_capacity / 3))
        .min(99);
    subject_products.truncate((column_capacity - recommended_count).min(26));
    let subject_columns =
        ('a'..='z').map(String::from).zip(subject_products.iter().copied()).collect_vec();
    let recommended_columns = (1..=recommended_count)
        .map(|rank| rank.to_string())
        .zip(recommendation.list.iter().map(|item| item.product))
        .collect_vec();

    let column_groups = [&subject_columns, &recommended_columns];
    let build_group_columns = |group: &[(String, ProductIndex)]| {
        [ColumnSpec::new_text("", 1, 1)]
            .into_iter()
            .chain(vec![ColumnSpec::new_number("", 2); group.len()])
    };
    let columns =
        [ColumnSpec::new_text("", label_width, label_width), ColumnSpec::new_number("", 4)];
    let table = TableLayout::new(
        columns
            .into_iter()
            .chain(column_groups.into_iter().flat_map(|group| build_group_columns(group))),
    );
    let build_row =
        |label: TableCell,
         similarity: String,
         build_cell: &dyn Fn(&str, ProductIndex, Style) -> TableCell| {
            let mut row_cells = vec![label, TableCell::with_style(similarity, DIM)];
            for (group, style) in column_groups.into_iter().zip([PLAIN, ACCENT]) {
                row_cells.push(TableCell::with_style("│", DIM));
                let get_style = |product| {
                    if Some(product) == selected_product { NOTE.patch(BOLD) } else { style }
                };
                row_cells.extend(
                    group.iter().map(|(heading, product)| {
                        build_cell(heading, *product, get_style(*product))
                    }),
                );
            }
            row_cells
        };
    let render_row = |row_cells: Vec<TableCell>, width: u16| {
        let mut row_line =
            table.clone().fit_to_width(width.saturating_sub(1)).render_row(row_cells);
        row_line.spans.insert(0, create_span(" ", PLAIN));
        row_line
    };
    let build_interaction_cell = |row_subject: &Subject, product, style| match row_subject
        .find_interaction_counts(product)
    {
        Some(_) if row_subject.has_purchased(product) => TableCell::with_style("●", style),
        Some(_) => TableCell::with_style("○", style),
        None => TableCell::with_style("·", DIM),
    };

    let width = surface.get_width();
    let legend = subject_columns.iter().chain(&recommended_columns).map(|(heading, product)| {
        vec![
            create_span(heading, KEY_HINT),
            create_span(format!(" {}", truncate_to_width(names.get_label(*product), 28)), DIM),
        ]
    });
    let mut legend = pack_into_lines(legend, 2, width);
    legend.truncate(
        surface.get_height().saturating_sub(4 + neighbors.len()).max(surface.get_height() / 5),
    );
    let build_buyer_count_cell = |_: &str, product, style| {
        let count =
            neighbors.iter().filter(|n| training_set.has_purchased(n.customer, product)).count();
        TableCell::with_style(
            if count < 100 { count.to_string() } else { "++".into() },
            if count == 0 { DIM } else { style },
        )
    };
    let totals_line = render_row(
        build_row(TableCell::with_style(total_label, DIM), String::new(), &build_buyer_count_cell),
        width,
    );
    let footer_lines = [vec![totals_line], legend].concat();
    if surface.get_height() > 9 {
        let subject_width = COLUMN_WIDTH * subject_columns.len() + 2;
        let subject_heading = truncate_to_width("already known", subject_width.saturating_sub(3));
        let start = label_width + 7;
        let headings = format!("{:>start$}  {subject_heading:subject_width$}", "similarity ");
        surface.render_line(vec![create_span(headings, DIM), create_span("recommended", ACCENT)]);
    }
    let build_heading_cell =
        |heading: &str, _, style: Style| TableCell::with_style(heading, style.patch(BOLD));
    surface
        .render_line(render_row(build_row("".into(), String::new(), &build_heading_cell), width));
    let build_subject_cell = |_: &str, product, style| match subject_products.contains(&product) {
        true => build_interaction_cell(&recommendation.subject, product, style),
        false => TableCell::with_style("?", style),
    };
    surface.render_line(render_row(
        build_row(TableCell::with_style(subject_id, BOLD), String::new(), &build_subject_cell),
        width,
    ));
    surface.area.height = surface.get_height().min(neighbors.len() + footer_lines.len()) as u16;
    surface.render_footnote(footer_lines, 2);
    surface.render_table(table.clone(), neighbors.len(), |row_index| {
        let Neighbor { customer, similarity } = neighbors[row_index];
        let neighbor_subject = Subject::from_customer(training_set, customer);
        build_row(
            ids.get_text(customer).into(),
            format!("{similarity:.2}"),
            &|_, product, style| build_interaction_cell(&neighbor_subject, product, style),
        )
    });
}

fn open_selected_neighbor(state: &mut AppState) {
    let neighbors = state
        .get_response()
        .map_or(&[][..], |response| &response.recommendation.neighborhood.neighbors);
    if let Some(&Neighbor { customer, .. }) = MATRIX_PANE.get_selected_row(state, neighbors) {
        state.navigate_to_customer(customer);
    }
}

/// Exports one row per non-empty matrix cell.
fn export_matrix(state: &AppState) -> Option<ExportTable> {
    let response = state.get_response()?;
    let (training_set, recommendation) = (response.get_training_set(), &response.recommendation);
    let find_rank = |product| {
        recommendation.list.iter().position(|item| item.product == product).map(|index| index + 1)
    };
    let neighbors = recommendation
        .neighborhood
        .neighbors
        .iter()
        .map(|n| Subject::from_customer(training_set, n.customer));
    let mut rows = Vec::new();
    for row_subject in [recommendation.subject.clone()].into_iter().chain(neighbors) {
        let has_column = |product| {
            recommendation.subject.find_interaction_counts(product).is_some()
                || find_rank(product).is_some()
        };
        rows.extend(
            row_subject
                .interactions
                .iter()
                .filter(|interaction| has_column(interaction.product))
                .map(|&InteractionCounts { product, .. }| {
                    let [customer, id] =
                        [row_subject.get_id(training_set), response.names.get_id(product)]
                            .map(|id| Cell::from_text(id.to_owned()));
                    [
                        customer,
                        id,
                        Cell::Flag(row_subject.has_purchased(product)),
                        find_rank(product).map(Cell::from_count).into(),
                    ]
                }),
        );
    }
    Some(ExportTable::new(
        TableColumns::new(&["customer", "product", "bought", "recommended_rank"]),
        rows,
    ))
}
