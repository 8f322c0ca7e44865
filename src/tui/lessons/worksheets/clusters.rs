//! Clustering worksheets: the subject's activity features, the cluster summaries and neighbor
//! recall.

use super::similarity::format_similarity;
use crate::data::TypedIndex;
use crate::evaluation::cluster_analysis::{NeighborRecall, summarize_clusters};
use crate::models::NeighborSearchConfig;
use crate::models::clustering::{ACTIVITY_COLUMNS, CustomerClusters};
use crate::tui::lessons::context::SlideContext;
use crate::tui::lessons::worksheet::{
    CalculationLine, Worksheet, WorksheetColumn, WorksheetRow, WorksheetTable,
    format_rounded_number,
};
use crate::util::Result;
use crate::util::text::{format_count, format_integer};

/// Builds a table of the subject's k-means input features: raw, log-transformed and standardized.
pub fn build_activity_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let (training_set, clusters) = (
        context.get_training_set(),
        CustomerClusters::get_or_fit(&context.fitted_split, context.cluster_count, context.task)?,
    );
    let (feature_names, coordinates) =
        (clusters.get_column_names(), clusters.compute_coordinates(training_set, &context.subject));
    let rows = ACTIVITY_COLUMNS
        .into_iter()
        .zip(clusters.compute_adjusted_activity(training_set, &context.subject))
        .map(|(name, value)| {
            let standardized = feature_names
                .iter()
                .position(|&other| other == name)
                .map(|index| coordinates[index]);
            let standardized = standardized.map_or("same for all".into(), |z| format!("{z:+.2}"));
            let (value, log_value) =
                (format_rounded_number(value), format_rounded_number(value.ln_1p()));
            WorksheetRow {
                calculation: vec![CalculationLine::new(
                    format!("{name}: ln(1 + {value}) ="),
                    &log_value,
                )],
                ..WorksheetRow::from_cells([name.into(), value, log_value, standardized])
            }
        });
    let result_columns = ["ln(1 + x)", "deviations from the mean"]
        .map(|name| WorksheetColumn::new_number(name).into_result());
    let columns = [WorksheetColumn::new_text("figure"), WorksheetColumn::new_number("x")]
        .into_iter()
        .chain(result_columns);
    let nearest_cluster =
        clusters.assign_cluster(training_set, &context.subject).to_display_number();
    let conclusion = format!(
        "The nearest center to {} is that of cluster {nearest_cluster}. Days idle are those beyond the least idle customers'.",
        context.get_subject_id()
    );
    Ok(Worksheet::new(WorksheetTable::new(columns, rows), conclusion))
}

pub fn build_cluster_summary_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let (training_set, clusters) = (
        context.get_training_set(),
        CustomerClusters::get_or_fit(&context.fitted_split, context.cluster_count, context.task)?,
    );
    let subject_cluster = clusters.assign_cluster(training_set, &context.subject);
    let rows = summarize_clusters(training_set, &clusters).into_iter().map(|summary| {
        let counts = [summary.cluster.to_display_number(), summary.customer_count].into_iter();
        let medians = summary.median_activity.map(|value| value.round() as usize);
        WorksheetRow {
            is_marked: summary.cluster == subject_cluster,
            ..WorksheetRow::from_cells(counts.chain(medians).map(format_integer))
        }
    });
    let columns =
        ["cluster", "size"].into_iter().chain(ACTIVITY_COLUMNS).map(WorksheetColumn::new_number);
    let conclusion = format!(
        "{} is in cluster {}, with {} of {}.",
        context.capitalize_subject_name(),
        subject_cluster.to_display_number(),
        format_integer(clusters.sizes[subject_cluster]),
        format_count(training_set.customers.len(), "customer")
    );
    Ok(Worksheet {
        initial_row: subject_cluster.as_usize(),
        ..Worksheet::new(WorksheetTable::new(columns, rows), conclusion)
    })
}

pub fn build_neighbor_recall_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let search_config =
        NeighborSearchConfig { cluster_count: context.cluster_count, ..context.config.search };
    let recall = NeighborRecall::from_subject(
        &context.fitted_split,
        search_config,
        &context.subject,
        context.config.neighbor_count,
        context.task,
    )?;
    let rows = recall.true_neighbors.iter().map(|row| WorksheetRow {
        is_marked: row.is_retrieved,
        ..WorksheetRow::from_cells([
            context.get_customer_id(row.neighbor.customer),
            format_similarity(row.neighbor),
            row.cluster.to_display_number().to_string(),
            if row.is_retrieved { "kept" } else { "lost" }.into(),
        ])
    });
    let columns = [
        WorksheetColumn::new_text("neighbor"),
        WorksheetColumn::new_number("sim"),
        WorksheetColumn::new_number("cluster").into_result(),
        WorksheetColumn::new_text("").into_result(),
    ];
    Ok(Worksheet::new(WorksheetTable::new(columns, rows), recall.format_sentence()))
}
