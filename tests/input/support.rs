//! Helpers that create CSV, Parquet and Excel fixtures, load them, and format the dataset as text.

use itertools::Itertools;
use polars_arrow::array::{Array, ListArray, PrimitiveArray, Utf8ViewArray};
use polars_arrow::datatypes::{ArrowSchema, Field};
use polars_arrow::offset::Offsets;
use polars_arrow::record_batch::RecordBatchT;
use polars_arrow::types::NativeType;
use polars_parquet::write::{
    CompressionOptions, FileWriter, StatisticsOptions, Version, WriteOptions, get_dtype_encoding,
    row_group_iter,
};
use reclens::internals::config::Options;
use reclens::internals::data::{AttributeTable, ListingIndex};
use reclens::internals::io::loader::{LoadedDataset, load_dataset, locate_tables};
use reclens::internals::util::{Error, Question, Result, Task};
use rust_xlsxwriter::Workbook;

use crate::support::TestDirectory;

impl TestDirectory {
    /// Loads the space-separated paths in `data` with the key-value pairs in `options`. All paths
    /// are relative to this directory.
    pub fn load_data(&self, data: &str, options: &[(&str, &str)]) -> Result<LoadedDataset> {
        let flags = options.iter().fold(Options::default(), |flags, &(key, value)| {
            let is_path = matches!(key, "products" | "searches" | "join");
            let values = match is_path {
                true => value.split(' ').map(|name| self.resolve_path(name)).collect(),
                false => vec![value.to_owned()],
            };
            Options::from_name_and_values(key, &values).unwrap().merge_over(flags)
        });
        let data = data.split(' ').map(|name| self.resolve_path(name)).collect_vec();
        load_dataset(&locate_tables(&data, flags)?.0, &Task::default())
    }
}

pub fn load_events_with_options(
    events: impl AsRef<[u8]>,
    options: &[(&str, &str)],
) -> Result<LoadedDataset> {
    TestDirectory::new().with_file("shop.csv", events).load_data("shop.csv", options)
}

#[track_caller]
pub fn load_events(events: impl AsRef<[u8]>) -> LoadedDataset {
    load_events_with_options(events, &[]).unwrap()
}

#[track_caller]
pub fn load_products(products: impl AsRef<[u8]>) -> LoadedDataset {
    let directory = TestDirectory::new().with_file("events.csv", "customer,product\nc,1\n");
    directory.with_file("products.csv", products).load_data("", &[]).unwrap()
}

#[track_caller]
pub fn expect_question(result: Result<LoadedDataset>) -> Question {
    match result.map(|loaded| format_events(&loaded)) {
        Err(Error::Ambiguous(question)) => *question,
        other => panic!("expected a question, found {other:?}"),
    }
}

#[track_caller]
pub fn assert_error_contains(result: Result<LoadedDataset>, substrings: &[&str]) {
    let message = result.map(|loaded| format_events(&loaded)).unwrap_err().to_string();
    assert!(substrings.iter().all(|substring| message.contains(substring)), "{message}");
}

#[track_caller]
pub fn assert_summary_contains(loaded: &LoadedDataset, substring: &str) {
    let summary = loaded.report.format_summary().join("\n");
    assert!(summary.contains(substring), "{summary}");
}

#[track_caller]
pub fn assert_summary_omits(loaded: &LoadedDataset, substring: &str) {
    let summary = loaded.report.format_summary().join("\n");
    assert!(!summary.contains(substring), "{summary}");
}

fn format_attributes(attributes: &AttributeTable, row: ListingIndex) -> String {
    (0..attributes.columns.len())
        .map(|column| format!(" [{}]", attributes.get_cell(row, column)))
        .join("")
}

/// Formats each event as `customer product step time [cell] [cell]`, in dataset order. Also asserts
/// that the load report counts every row.
pub fn format_events(LoadedDataset { dataset, report }: &LoadedDataset) -> Vec<String> {
    let skipped_count: usize = report.count_skipped_rows().values().sum();
    assert_eq!(
        report.count_rows(),
        dataset.events.values().len() + report.count_search_rows() + skipped_count
    );
    let lines = dataset.events.iter().flat_map(|(customer, events)| {
        events.iter().map(move |event| {
            let (customer, product) =
                (dataset.customers.get_text(customer), dataset.products.get_text(event.product));
            let line = format!("{customer} {product} {} {}", event.get_step(), event.time);
            line.trim_end().to_owned() + &format_attributes(&dataset.listings, event.get_listing())
        })
    });
    lines.collect()
}

pub fn format_searches(LoadedDataset { dataset, .. }: &LoadedDataset) -> Vec<String> {
    let lines = dataset.searches.iter().flat_map(|(customer, searches)| {
        let customer = dataset.customers.get_text(customer);
        searches.iter().map(move |search| {
            format!("{customer} {} {}", dataset.queries.get_text(search.query), search.time)
        })
    });
    lines.collect()
}

pub fn format_products(LoadedDataset { dataset, .. }: &LoadedDataset) -> Vec<String> {
    let table = &dataset.product_table;
    let lines = table.rows.iter().flat_map(|(product, rows)| {
        rows.iter().map(move |&row| {
            dataset.products.get_text(product).to_owned()
                + &format_attributes(&table.attributes, row)
        })
    });
    lines.collect()
}

pub fn list_customers(LoadedDataset { dataset, .. }: &LoadedDataset) -> Vec<&str> {
    let active_customers =
        dataset.customers.iter_indexes().filter(|&customer| !dataset.events[customer].is_empty());
    active_customers.map(|customer| dataset.customers.get_text(customer)).collect()
}

/// Returns the header of the column with `role`, or an empty string if there is none.
pub fn find_role_header(loaded: &LoadedDataset, role: &str) -> String {
    let mut roles = loaded.report.get_role_headers().into_iter();
    roles
        .find(|(column_role, _)| column_role.to_string() == role)
        .map_or_default(|(_, header)| header)
}

/// Returns `header` followed by `row_count` lines, each generated by `format_row` from its index.
pub fn generate_table(
    header: &str,
    row_count: usize,
    format_row: impl Fn(usize) -> String,
) -> String {
    format!("{header}\n{}\n", (0..row_count).map(format_row).join("\n"))
}

pub fn format_skipped_counts(loaded: &LoadedDataset) -> String {
    loaded
        .report
        .count_skipped_rows()
        .iter()
        .map(|(reason, row_count)| format!("{row_count} {reason}"))
        .join(", ")
}

/// Builds a workbook from `(name, rows)` pairs. Cells that parse as `f64` are stored as numbers.
pub fn build_workbook(sheets: &[(&str, &[&[&str]])]) -> Workbook {
    let mut workbook = Workbook::new();
    for (name, rows) in sheets {
        let sheet = workbook.add_worksheet().set_name(*name).unwrap();
        for (row, cells) in (0..).zip(*rows) {
            for (column, cell) in (0..).zip(*cells) {
                match cell.parse::<f64>() {
                    Ok(number) => sheet.write(row, column, number).unwrap(),
                    Err(_) => sheet.write(row, column, *cell).unwrap(),
                };
            }
        }
    }
    workbook
}

type ArrowColumn = Box<dyn Array>;

pub fn build_string_column(values: &[impl AsRef<str>]) -> ArrowColumn {
    Utf8ViewArray::from_slice_values(values.iter().map(AsRef::as_ref).collect_vec()).boxed()
}

pub fn build_numeric_column<N: NativeType>(values: &[N]) -> ArrowColumn {
    PrimitiveArray::from_slice(values).boxed()
}

pub fn build_list_column(lists: &[Vec<&str>]) -> ArrowColumn {
    let (values, offsets) = (
        build_string_column(&lists.concat()),
        Offsets::<i64>::try_from_lengths(lists.iter().map(Vec::len)),
    );
    ListArray::new(
        ListArray::<i64>::default_datatype(values.dtype().clone()),
        offsets.unwrap().into(),
        values,
        None,
    )
    .boxed()
}

/// Encodes `columns` as a Parquet file with one row per row group.
pub fn encode_parquet(columns: &[(&str, ArrowColumn)]) -> Vec<u8> {
    encode_parquet_row_groups(columns, 1)
}

pub fn encode_single_purchase(customer: &str) -> Vec<u8> {
    encode_parquet(&[
        ("customer", build_string_column(&[customer])),
        ("product", build_string_column(&["p"])),
    ])
}

pub fn encode_parquet_row_groups(
    columns: &[(&str, ArrowColumn)],
    rows_per_group: usize,
) -> Vec<u8> {
    let build_field = |(name, column): &(&str, ArrowColumn)| {
        Field::new((*name).into(), column.dtype().clone(), true)
    };
    let schema: ArrowSchema = columns.iter().map(build_field).collect();
    let options = WriteOptions {
        statistics: StatisticsOptions::default(),
        version: Version::V1,
        compression: CompressionOptions::Zstd(None),
        data_page_size: None,
    };
    let mut writer = FileWriter::try_new(Vec::new(), schema.clone(), options).unwrap();
    for start in (0..columns[0].1.len()).step_by(rows_per_group) {
        let slices =
            columns.iter().map(|(_, column)| column.sliced(start, rows_per_group)).collect();
        let group = row_group_iter(
            RecordBatchT::new(rows_per_group, schema.clone().into(), slices),
            schema.iter_values().map(|field| get_dtype_encoding(&field.dtype)).collect(),
            writer.parquet_schema().fields().to_vec(),
            options,
        );
        writer.write(rows_per_group as u64, group).unwrap();
    }
    writer.end(None).unwrap();
    writer.into_inner()
}
