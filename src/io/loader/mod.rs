//! Loads input files into a [`Dataset`].
//!
//! [`locate_tables`] finds the files, and [`load_dataset`] runs these stages:
//!
//! | Stage | Module |
//! |---|---|
//! | Decode bytes into a data frame per chunk | `readers` |
//! | Profile columns and assign their roles | `schema` |
//! | Parse rows into events and order lines, in parallel | `scanner`, `shard` |
//! | Merge customer and product ids across files | `assembler` |
//! | Reconcile duplicates and returns across rows and files | `orders` |

mod assembler;
mod conditions;
mod guesses;
mod id_merger;
mod list_table;
mod locate;
mod notes;
mod product_id_list;
mod product_lists;
mod scanner;
pub mod shard;
mod unknown_values;

use std::collections::BTreeMap;
use std::time::SystemTime;

use self::assembler::DatasetAssembler;
use self::conditions::bind_conditions;
pub use self::guesses::GuessedLoad;
pub use self::locate::locate_tables;
use self::notes::{
    describe_event_files, describe_product_coverage, describe_unread_files,
    describe_unused_options, merge_repeated_notes,
};
pub use self::product_lists::ProductListReader;
use self::product_lists::reject_ranked_lists;
use self::scanner::TableScanner;
use self::shard::describe_dominant_customers;
use super::column::{NO_COLUMN, compute_fingerprint, find_column, has_explicit_column};
use super::load_report::{LoadReport, SkipReason, TableKind};
use super::questions::{build_missing_step_question, build_unknown_column_question};
use super::readers::{InputTable, verify_gzip_checksum};
use super::schema::EventTableSummary;
use super::schema::join::{promote_item_table, read_joined_tables};
use super::schema::plan::{ReadPlan, ReadPlanner};
use crate::config::{ColumnRole, DataSource, TableLocation};
use crate::data::Dataset;
use crate::util::text::{self, format_list};
use crate::util::{Error, Result, Task};

#[derive(Debug, Clone)]
pub struct LoadedDataset {
    pub dataset: Dataset,
    pub report: LoadReport,
}

/// Loads the tables of `source`. Ambiguous input yields an error that contains all open
/// questions.
pub fn load_dataset(source: &DataSource, task: &Task) -> Result<LoadedDataset> {
    load_with_guesses(source, task).into_settled_result()
}

/// Loads the tables of `source`, and answers each open question with its best guess.
pub fn load_with_guesses(source: &DataSource, task: &Task) -> GuessedLoad<LoadedDataset> {
    GuessedLoad::run(source, |source| read_verified_tables(source, task))
}

/// Calls [`read_tables`], and fails if a file is corrupt or changes meanwhile.
fn read_verified_tables(source: &DataSource, task: &Task) -> Result<LoadedDataset> {
    let initial_stamps: Vec<_> = source.iter_locations().map(read_file_stamp).collect();
    let result = read_tables(source, task);
    let mut files = source.iter_locations().zip(initial_stamps);
    if let Some((file, _)) =
        files.find(|(file, initial_stamps)| read_file_stamp(file) != *initial_stamps)
    {
        return Err(Error::from_invalid_file(file, "it changed while it was read")
            .with_remedy("wait until it is written, and try again"));
    }
    result.or_else(|error| {
        // Corrupt gzip data causes parse errors before the trailing checksum is reached, so report a
        // checksum failure first.
        source.iter_locations().try_for_each(|file| verify_gzip_checksum(file, source, task))?;
        Err(error)
    })
}

/// Returns the size and modification time of a regular file.
fn read_file_stamp(location: &TableLocation) -> Option<(u64, Option<SystemTime>)> {
    let TableLocation::File(path) = location else { return None };
    let metadata = path.metadata().ok().filter(|metadata| metadata.is_file())?;
    Some((metadata.len(), metadata.modified().ok()))
}

fn read_tables(source: &DataSource, task: &Task) -> Result<LoadedDataset> {
    let open_tables =
        |files: &[TableLocation], kind| InputTable::open_tables(files, kind, source, task);
    let mut events = open_tables(&source.events, TableKind::Events)?;
    let test = open_tables(&source.test, TableKind::Test)?;
    let mut joined = open_tables(&source.join, TableKind::Join)?;
    let products = open_tables(&source.products, TableKind::Products)?;
    let searches = open_tables(&source.searches, TableKind::Searches)?;
    if events.is_empty() {
        return Err(Error::from_invalid_request("there is no event table")
            .with_remedy("name a file or a directory"));
    }
    events.iter().try_for_each(|table| reject_ranked_lists(table, source))?;
    check_explicit_columns(&events[0], [&events, &test, &joined, &products, &searches], source)?;
    promote_item_table(&mut events, &mut joined, source);

    let (joins, mut join_reports) = read_joined_tables(&events[0], &joined, source, task)?;
    events.extend(test);
    let planner =
        ReadPlanner { joins: &joins, event_summary: &EventTableSummary::default(), source, task };
    let mut events = planner.build_plans(events)?;
    check_step_column(&events, source)?;
    let condition_notes = bind_conditions(&mut events, source, task)?;
    let (dataset, report, date_statistics, step_values, placeholder_customer_ids) =
        Default::default();
    let scanner = TableScanner { source, task, date_statistics, placeholder_customer_ids };
    let mut assembler = DatasetAssembler { scanner, dataset, report, step_values };
    assembler.load_table(&mut events)?;
    check_has_events(&assembler.report, TableKind::Events)?;
    check_has_events(&assembler.report, TableKind::Test)?;

    let has_products = !products.is_empty();
    let product_ids = assembler.dataset.products.iter_texts().filter(|_| has_products);
    let event_summary = EventTableSummary {
        headers: events[0].get_role_headers(),
        product_fingerprints: product_ids.map(compute_fingerprint).collect(),
    };
    for tables in [products, searches] {
        assembler.load_table(
            &mut ReadPlanner { joins: &[], event_summary: &event_summary, source, task }
                .build_plans(tables)?,
        )?;
    }
    let DatasetAssembler { dataset, mut report, step_values, .. } = assembler;
    report.notes.extend(condition_notes);
    merge_repeated_notes(&mut report);
    report.notes.extend(describe_event_files(source));
    report.notes.extend(describe_unread_files(source));
    report.notes.extend(describe_unused_options(&events, &step_values, source));
    for column in join_reports.iter_mut().flat_map(|file| &mut file.columns) {
        let joined = find_column(&events[0].columns, &column.name, false);
        column.usage =
            joined.map_or(column.usage, |column_index| events[0].get_column_usage(column_index));
    }
    report.files.append(&mut join_reports);

    task.begin_stage("Sorting", 0);
    let dataset = dataset.build();
    task.check_cancelled()?;
    report.notes.extend(describe_dominant_customers(&dataset));
    if has_products {
        report.notes.extend(describe_product_coverage(&dataset));
    }
    Ok(LoadedDataset { dataset, report })
}

/// Returns an error if a `--column` name matches no column in any table, which catches misspellings.
fn check_explicit_columns(
    first_table: &InputTable,
    tables: [&Vec<InputTable>; 5],
    source: &DataSource,
) -> Result<()> {
    let effective_columns: BTreeMap<_, _> = source.columns.iter().cloned().collect();
    for (role, name) in effective_columns {
        let has_column =
            |table: &InputTable| find_column(&table.schema.columns, &name, true).is_some();
        if !name.eq_ignore_ascii_case(NO_COLUMN) && !tables.into_iter().flatten().any(has_column) {
            return Err(build_unknown_column_question(
                role,
                &name,
                &first_table.name,
                &first_table.schema.columns,
            ));
        }
    }
    Ok(())
}

/// Returns an error if `--step` is set and there is no step column, since every row would count as a
/// purchase.
fn check_step_column(events: &[ReadPlan], source: &DataSource) -> Result<()> {
    let is_valid = source.steps.is_empty()
        || has_explicit_column(ColumnRole::Step, source)
        || events.iter().any(|plan| plan.has_role(ColumnRole::Step));
    let ReadPlan { table, columns, roles, .. } = &events[0];
    if is_valid {
        Ok(())
    } else {
        Err(build_missing_step_question(&table.name, columns, roles, source))
    }
}

fn check_has_events(report: &LoadReport, table_kind: TableKind) -> Result<()> {
    let iter_files = || report.iter_files(table_kind);
    if iter_files().next().is_none() || iter_files().any(|file| file.count_events() > 0) {
        return Ok(());
    }
    let names = format_list(iter_files().take(3).map(|file| &file.name));
    let has_skipped = |reason| {
        iter_files().flat_map(|file| &file.skipped).any(|skipped| skipped.reason == reason)
    };
    let reason = match report.format_skipped_rows(table_kind) {
        Some(skips) => format!("no events are left. {}", text::sanitize_text(&skips)),
        None if iter_files().all(|file| file.row_count == 0) => {
            "there are no events: only a header, and no rows".into()
        }
        None => "there are no events: every row is a search".into(),
    };
    let error = Error::from_invalid_file(names, reason);
    Err(if has_skipped(SkipReason::Unpaid) {
        error.with_remedy("to count unpaid orders, give --column status=none --column payment=none")
    } else if has_skipped(SkipReason::LowRating) {
        error.with_remedy("set the minimum rating that counts with --min-rating")
    } else {
        error
    })
}
