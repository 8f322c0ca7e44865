//! Notes for the user about a successful load.

use std::collections::BTreeSet;

use hashbrown::HashSet;
use itertools::Itertools;

use super::shard::FileShard;
use crate::config::{ColumnRole, DataSource, SETTINGS_FILE_NAME, ValueMapping, ValueMeaning};
use crate::data::Dataset;
use crate::io::column::{TableColumn, find_column};
use crate::io::load_report::{ColumnUsage, LoadReport, TableKind};
use crate::io::questions::format_column_option;
use crate::io::schema::plan::ReadPlan;
use crate::io::value_meaning::STATUS_ROLES;
use crate::io::vocabulary::is_same_step_value;
use crate::util::text::{self, format_count, format_list, quote_shell_word, quote_text};
use crate::util::time::TimestampParser;

/// Returns notes on the defaults applied for missing columns.
pub fn describe_assumptions(plan: &ReadPlan) -> Vec<String> {
    let (kind, mut notes) = (plan.table.kind, Vec::new());
    let format_option = |role, header: &str| format_column_option(role, header);
    if let Some(threshold) = plan.rating_threshold {
        notes.push(threshold.to_string());
    } else if kind == TableKind::Events && !plan.has_role(ColumnRole::Step) {
        let type_column = plan.columns.iter().find(|column| column.is_named("type"));
        let hint = type_column.map_or_default(|TableColumn { header, .. }| {
            format!("; if `{header}` is the step, give {}", format_option(ColumnRole::Step, header))
        });
        notes.push(format!("there is no step column, so every row counts as a purchase{hint}"));
    }
    if kind == TableKind::Events
        && !plan.has_role(ColumnRole::Name)
        && let Some(name_column) = find_column(&plan.columns, "name", false)
        && !matches!(plan.get_column_usage(name_column), ColumnUsage::Role(_))
    {
        let header = &plan.columns[name_column].header;
        notes.push(format!(
            "`{header}` may be a person's, so it names no product; if it does, give {}",
            format_option(ColumnRole::Name, header)
        ));
    }
    if matches!(kind, TableKind::Events | TableKind::Searches) && !plan.has_role(ColumnRole::Time) {
        let is_date = |value: &str| {
            value.parse::<f64>().is_err()
                && TimestampParser::default().parse_timestamp(value).is_some()
        };
        notes.push(
            match plan.columns.iter().find(|column| column.iter_sample_values().any(is_date)) {
                Some(TableColumn { header, .. }) => format!(
                    "no column is taken as the time of the events; if `{header}` is, give {}",
                    format_option(ColumnRole::Time, header)
                ),
                None => "there is no time column".to_owned(),
            },
        );
    }
    notes
}

/// Returns notes on unrecognized status values, which may denote reversed orders.
pub fn describe_unknown_statuses(plan: &ReadPlan, shards: &[FileShard]) -> Vec<String> {
    const MAX_LISTED_STATUSES: usize = 8;
    let build_note = |role| {
        let statuses =
            shards.iter().flat_map(|shard| shard.reversal_detector.iter_unknown_values(role));
        let statuses: BTreeSet<_> = statuses.collect();
        let status_list = statuses.iter().map(|status| quote_text(status));
        let (status_list, header) =
            (text::format_truncated_list(status_list, MAX_LISTED_STATUSES), plan.get_header(role));
        let mapping = ValueMapping {
            column: header.to_owned(),
            value: statuses.first()?.to_string(),
            meaning: ValueMeaning::Cancel,
        };
        Some(format!(
            "rows with {status_list} under `{header}` are kept; if one of these undoes an order, say so as in --value {}",
            quote_shell_word(&mapping.to_string())
        ))
    };
    STATUS_ROLES.into_iter().filter_map(build_note).collect()
}

/// Returns a note that lists the event files if a settings file is used, since the command line does
/// not show them.
pub fn describe_event_files(source: &DataSource) -> Option<String> {
    const MAX_LISTED_FILES: usize = 6;
    let files = text::format_truncated_list(
        source.events.iter().map(ToString::to_string),
        MAX_LISTED_FILES,
    );
    (source.settings_file.is_some() && source.sample.is_none())
        .then(|| format!("Read the events of {files}."))
}

/// Merges the equal notes of many tables, such as the sheets of a workbook, into one that lists them.
pub fn merge_repeated_notes(report: &mut LoadReport) {
    const MAX_LISTED_FILES: usize = 2;
    let names: HashSet<_> = report.files.iter().map(|file| file.name.as_str()).collect();
    let split_notes = report
        .notes
        .iter()
        .map(|note| note.split_once(": ").filter(|(name, _)| names.contains(name)).ok_or(note));
    let mut names_by_text =
        split_notes.clone().flatten().map(|(name, text)| (text, name.to_owned())).into_group_map();
    let merged_notes = split_notes.filter_map(|note| match note {
        Err(note) => Some(note.clone()),
        Ok((name, text)) if names_by_text.get(text)?.len() <= MAX_LISTED_FILES => {
            Some(format!("{name}: {text}"))
        }
        Ok((_, text)) => {
            let names = names_by_text.remove(text)?.into_iter();
            Some(format!("{}: {text}", text::format_truncated_list(names, MAX_LISTED_FILES)))
        }
    });
    report.notes = merged_notes.collect();
}

pub fn describe_unread_files(source: &DataSource) -> Option<String> {
    let files = format_list(source.skipped_files.iter().map(|path| path.display().to_string()));
    (!files.is_empty()).then(|| {
        format!("Not read: {files}. To add a file to a table, list both, as in `events = [\"events.csv\", \"events-2.csv\"]` in {SETTINGS_FILE_NAME}.")
    })
}

/// Returns notes on options that had no effect, which often indicates a misspelling.
pub fn describe_unused_options(
    events: &[ReadPlan],
    step_values: &BTreeSet<String>,
    source: &DataSource,
) -> Vec<String> {
    let is_in_data = |option_value: &str| {
        step_values.iter().any(|step_value| is_same_step_value(option_value, step_value))
    };
    let steps = source.steps.iter().filter(|(option_value, _)| !is_in_data(option_value)).map(
        |(option_value, step)| {
            format!(
                "--step {option_value}={step} has no effect: no row has the step `{option_value}`"
            )
        },
    );
    let sheet = source.sheet.iter().filter(|_| !events.iter().any(|plan| plan.table.has_sheets()));
    let sheet =
        sheet.map(|name| format!("--sheet {name} has no effect: the event table is no workbook"));
    let has_ratings = events.iter().any(|plan| plan.has_role(ColumnRole::Rating));
    let rating = source.min_rating.filter(|_| !has_ratings).map(|min_rating| {
        format!(
            "--min-rating {min_rating} has no effect: name the ratings with --column rating=NAME"
        )
    });
    let has_column = |mapping: &&ValueMapping| {
        events.iter().any(|plan| find_column(&plan.columns, &mapping.column, true).is_some())
    };
    let values = source.values.iter().filter(|mapping| !has_column(mapping)).map(|mapping| {
        format!(
            "--value {mapping} has no effect: the event table has no column `{}`",
            mapping.column
        )
    });
    steps.chain(values).chain(sheet).chain(rating).collect()
}

/// Returns notes on products that are missing from the product table or have conflicting rows in it.
pub fn describe_product_coverage(dataset: &Dataset) -> Vec<String> {
    let table = &dataset.product_table.rows;
    let mut unlisted_event_counts = vec![0_usize; dataset.products.len()];
    for event in dataset.events.values().iter().filter(|event| table[event.product].is_empty()) {
        unlisted_event_counts[event.product] += 1;
    }
    let mut notes = Vec::new();
    let mut missing_products =
        dataset.products.iter_indexes().filter(|&product| unlisted_event_counts[product] > 0);
    if let Some(first_product) = missing_products.next() {
        notes.push(format!(
            "The product table lacks {} with {}, such as `{}`; the events are kept.",
            format_count(1 + missing_products.count(), "product"),
            format_count(unlisted_event_counts.iter().sum(), "event"),
            text::truncate_to_width(dataset.products.get_text(first_product), 40)
        ));
    }
    let mut conflicting_products = table.iter().filter(|(_, rows)| rows.first() != rows.last());
    if let Some((first_product, _)) = conflicting_products.next() {
        notes.push(format!(
            "The product table has rows that differ for {}, such as `{}`; each feature takes its most common value.",
            format_count(1 + conflicting_products.count(), "product"),
            text::truncate_to_width(dataset.products.get_text(first_product), 40)
        ));
    }
    notes
}
