//! The chunks that the readers yield: stored types, CSV repair, Parquet pages and data frames.

use std::fs::File;

use itertools::Itertools;
use polars_core::prelude::Column;
use reclens::internals::config::{DataSource, TableLocation};
use reclens::internals::io::column::StoredType;
use reclens::internals::io::load_report::TableKind;
use reclens::internals::io::readers::{ColumnRequest, InputTable, RowBlock};
use reclens::internals::util::{Result, Task};
use reclens::{DataFrame, Frames, Options, Shop};

use super::support::*;
use crate::support::{TestDirectory, run_in_thread_pool};

fn open_table(location: TableLocation) -> InputTable {
    let source = DataSource::default();
    InputTable::open_tables(&[location], TableKind::Events, &source, &Task::default())
        .unwrap()
        .remove(0)
}

fn open_file(directory: &TestDirectory) -> InputTable {
    open_table(TableLocation::File(directory.path().join("table")))
}

/// Returns the result of `read_row` for every row of `table`, in file order.
fn scan_rows<T: Send>(
    table: &InputTable,
    read_row: impl Fn(&RowBlock, usize) -> T + Sync,
) -> Result<Vec<T>> {
    let columns = (0..table.schema.columns.len()).collect();
    let request = ColumnRequest { columns, ..ColumnRequest::default() };
    let thread_rows = table.scan(&request, &Task::default(), Vec::new, |rows, block| {
        rows.extend((0..block.len()).map(|row| (block.line_numbers[row], read_row(&block, row))));
        Ok(())
    })?;
    let rows = thread_rows.into_iter().flatten().sorted_by_key(|(line, _)| *line);
    Ok(rows.map(|(_, row)| row).collect())
}

fn read_text_rows(contents: impl AsRef<[u8]>) -> Vec<String> {
    let directory = TestDirectory::new().with_file("table", contents);
    let join_cells =
        |block: &RowBlock, row| block.columns.iter().map(|cells: &Vec<&str>| cells[row]).join("/");
    scan_rows(&open_file(&directory), join_cells).unwrap()
}

#[test]
fn typed_formats_keep_stored_numbers_and_booleans() {
    let json = r#"{"customer": "7", "gift": true, "price": 4.125, "product": "p"}"#;
    let parquet = encode_parquet(&[
        ("customer", build_string_column(&["7"])),
        ("gift", polars_arrow::array::BooleanArray::from_slice([true]).boxed()),
        ("price", build_numeric_column(&[4.125_f32])),
        ("product", build_string_column(&["p"])),
    ]);
    let mut workbook = build_workbook(&[(
        "S",
        &[&["customer", "gift", "price", "product"], &["", "", "4.125", "p"]],
    )]);
    workbook.worksheet_from_index(0).unwrap().write(1, 0, "7").unwrap().write(1, 1, true).unwrap();
    for contents in [json.into(), parquet, workbook.save_to_buffer().unwrap()] {
        let directory = TestDirectory::new().with_file("table", contents);
        let table = open_file(&directory);
        let stored_types = table.schema.columns.iter().map(|column| column.stored_type);
        assert_eq!(
            stored_types.collect_vec(),
            [None, Some(StoredType::Boolean), Some(StoredType::Number), None]
        );
        let values = scan_rows(&table, |block, row| {
            let [customer, price] = [0, 2].map(|column| block.get_stored_number(column, row));
            (customer, price)
        });
        assert_eq!(values.unwrap(), [(None, Some(4.125))]);
    }
}

#[test]
fn stored_f32_equals_its_decimal_literal() {
    let parquet = encode_parquet(&[("price", build_numeric_column(&[4.1_f32, f32::NAN]))]);
    let directory = TestDirectory::new().with_file("table", parquet);
    let numbers = scan_rows(&open_file(&directory), |block, row| block.get_stored_number(0, row));
    assert_eq!(numbers.unwrap(), [Some(4.1), None]);
}

#[test]
fn csv_cells_do_not_depend_on_line_terminators_or_repair() {
    for terminator in ["\n", "\r\n", "\r"] {
        for (lines, expected) in [
            (["a,p,", "b,q,1", "c,r,"], vec!["a/p/", "b/q/1", "c/r/"]),
            (["x^1,p,1", "", "b,q,\"2\""], vec!["x^1/p/1", "b/q/2"]),
            (["a,p,\"\"", "b,12\" pan,2", ",r,3"], vec!["a/p/", "b/12\" pan/2", "/r/3"]),
        ] {
            for end in ["", terminator] {
                let text =
                    format!("customer,product,note{terminator}{}{end}", lines.join(terminator));
                assert_eq!(read_text_rows(&text), expected, "{text:?}");
            }
        }
    }
}

#[test]
fn row_of_units_is_skipped_only_below_header() {
    let (header, units, event) = ("customer,product,date,price", ",,day,$", "a,p,2024-03-01,2");
    assert_eq!(
        format_skipped_counts(&load_events([header, units, event].join("\n"))),
        "1 malformed"
    );
    let result = load_events_with_options([header, event, units, event].join("\n"), &[]);
    assert_error_contains(result, &["line 3", "unreadable time"]);
}

#[test]
fn splits_at_runs_of_spaces_outside_quotes() {
    let text = "  user   item\r\n     1   \"red  mug\" \r\n    22   pot\r\n";
    assert_eq!(read_text_rows(text), ["1/red  mug", "22/pot"]);
}

#[test]
fn currency_sign_does_not_change_detected_encoding() {
    for (encoding, product) in [
        (encoding_rs::WINDOWS_1252, "Café voucher £20"),
        (encoding_rs::WINDOWS_1252, "Voucher 20 €"),
        (encoding_rs::WINDOWS_1250, "Łyżka żółta mała"),
        (encoding_rs::UTF_8, "Voucher £20"),
    ] {
        let text = format!("customer,product\na,{product}\n");
        assert_eq!(read_text_rows(encoding.encode(&text).0), [format!("a/{product}")]);
    }
}

#[test]
fn reads_parquet_row_group_of_several_slices() {
    const ROW_COUNT: i64 = 600_000;
    let ids = (0..ROW_COUNT).map(|row| row * 7919).collect_vec();
    let parquet = encode_parquet_row_groups(&[("id", build_numeric_column(&ids))], ids.len());
    let directory = TestDirectory::new().with_file("table", parquet);
    let numbers = scan_rows(&open_file(&directory), |block, row| block.get_stored_number(0, row));
    assert!(numbers.unwrap().into_iter().eq(ids.iter().map(|&id| Some(id as f64))));
}

#[test]
fn parquet_file_truncated_during_scan_is_an_error() {
    let parquet = encode_parquet(&[("customer", build_string_column(&["a", "b"]))]);
    let directory = TestDirectory::new().with_file("table", parquet);
    let truncate_file =
        |_: &RowBlock, _| drop(File::create(directory.path().join("table")).unwrap());
    let table = open_file(&directory);
    let error = run_in_thread_pool(1, || scan_rows(&table, truncate_file)).unwrap_err();
    assert!(error.to_string().contains("corrupt or truncated"), "{error}");
}

fn build_frame(columns: impl Into<Vec<Column>>) -> DataFrame {
    DataFrame::new_infer_height(columns.into()).unwrap()
}

#[test]
fn data_frames_use_same_inference_and_rules_as_files() {
    let events = build_frame([
        Column::new("CustomerID".into(), [Some(1_i64), Some(2), None, Some(2), Some(2)]),
        Column::new("sku".into(), ["A", "B", "A", "C", "C"]),
        Column::new("qty".into(), [1_i32, 2, 1, 1, -1]),
    ]);
    let products = build_frame([
        Column::new("sku".into(), ["A", "B", "C"]),
        Column::new("name".into(), ["Ale", "Beer", "Cider"]),
        Column::new("size".into(), ["0,5 l", "1,5 l", "0,5 l"]),
        Column::new("price".into(), [2.125, 4.125, 6.125]),
    ]);
    let searches = build_frame([
        Column::new("customer".into(), [1_i64]),
        Column::new("query".into(), ["ale"]),
    ]);
    let frames = Frames::new(events).with_products(products).with_searches(searches);
    let shop = Shop::from_frames(frames, &Options::new()).unwrap();
    let directory = TestDirectory::new()
        .with_file("events.csv", "CustomerID,sku,qty\n1,A,1\n2,B,2\n,A,1\n2,C,1\n2,C,-1\n")
        .with_file("searches.csv", "customer,query\n1,ale\n");
    let summarize_shop = |shop: &Shop| {
        let inspection = shop.inspect(&Options::new()).unwrap();
        (inspection.columns, inspection.skipped, inspection.purchases, inspection.searches)
    };
    assert_eq!(summarize_shop(&shop), summarize_shop(&Shop::load(directory.path()).unwrap()));

    let options = Options::new().set("only", "price<=5").unwrap();
    let list = shop.recommender(&options).unwrap().recommend("1").unwrap();
    assert_eq!(list.items.iter().map(|item| &item.name).collect_vec(), ["Beer"]);
    let error = shop.save_settings(&Options::new(), directory.path().join("s.toml")).unwrap_err();
    assert!(error.to_string().contains("no input files"), "{error}");
}

#[test]
fn empty_data_frame_is_an_error() {
    let error = Shop::from_frames(Frames::new(DataFrame::empty()), &Options::new()).err().unwrap();
    assert!(error.to_string().contains("the events frame: it is empty"), "{error}");
}
