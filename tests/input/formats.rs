//! Parquet, JSON Lines, workbooks, partitioned directories and lakehouse tables.

use polars_arrow::array::{Array, PrimitiveArray, StructArray};
use polars_arrow::datatypes::{ArrowDataType, Field, TimeUnit};
use polars_arrow::types::NativeType;
use rust_xlsxwriter::{ExcelDateTime, Format};

use super::support::*;
use crate::support::{TestDirectory, compress_gzip};

fn build_typed_column<N: NativeType>(values: &[N], data_type: ArrowDataType) -> Box<dyn Array> {
    PrimitiveArray::from_slice(values).to(data_type).boxed()
}

#[test]
fn loads_parquet_with_mixed_column_types() {
    let zoned_timestamp_type =
        ArrowDataType::Timestamp(TimeUnit::Millisecond, Some("Asia/Seoul".into()));
    let struct_type =
        ArrowDataType::Struct(vec![Field::new("a".into(), ArrowDataType::Int32, true)]);
    let loaded = load_events(encode_parquet(&[
        (
            "context",
            StructArray::new(struct_type, 2, vec![build_numeric_column(&[1, 2])], None).boxed(),
        ),
        (
            "time",
            build_typed_column(&[1_709_251_200_000_i64, 1_709_251_260_000], zoned_timestamp_type),
        ),
        ("customer", build_numeric_column(&[17_850.0, 7.0])),
        ("product", build_numeric_column(&[300_u16, 301])),
        ("quantity", build_numeric_column(&[1_i8, 2])),
        ("price", build_typed_column(&[5_i128, 1200], ArrowDataType::Decimal(10, 2))),
        ("genres", build_list_column(&[vec!["a", "b"], vec!["c"]])),
    ]));
    let expected = [
        "17850 300 purchase 2024-03-01 00:00:00 [0.05] [a|b]",
        "7 301 purchase 2024-03-01 00:01:00 [12.00] [c]",
    ];
    assert_eq!(format_events(&loaded), expected);
}

#[test]
fn reads_partition_columns_for_parquet_parts() {
    let encode_part = encode_single_purchase;
    let directory = TestDirectory::new()
        .with_file("event_type=view/part-0.snappy.parquet", encode_part("a"))
        .with_file("event_type=purchase/part-0.snappy.parquet", encode_part("b"))
        .with_file("_temporary/part-1.parquet", encode_part("unfinished"))
        .with_file("_SUCCESS", "");
    let loaded = directory.load_data("", &[]).unwrap();
    assert_eq!(format_events(&loaded), ["a p click", "b p purchase"]);
    assert_eq!(loaded.report.files.len(), 1);
}

#[test]
fn reads_partition_columns_for_text_parts() {
    let directory = TestDirectory::new()
        .with_file("event_type=view/part-0.csv", "customer,product\na,p\n")
        .with_file("event_type=cart/part-0.json", r#"{"customer": "b", "product": "p"}"#);
    assert_eq!(format_events(&directory.load_data("", &[]).unwrap()), ["a p click", "b p basket"]);
}

#[test]
fn rejects_f64_ids_with_precision_loss() {
    let file = encode_parquet(&[
        ("customer", build_numeric_column(&[1.234_567_890_123e18])),
        ("product", build_numeric_column(&[1])),
    ]);
    assert_error_contains(load_events_with_options(file, &[]), &["lost digits"]);
    let mut xlsx =
        build_workbook(&[("a", &[&["customer", "product"], &["1234567890123456", "1"]])]);
    assert_error_contains(
        load_events_with_options(xlsx.save_to_buffer().unwrap(), &[]),
        &["lost digits"],
    );
}

#[test]
fn accepts_f32_ids_only_in_exact_integer_range() {
    let encode_file = |id: f32| {
        encode_parquet(&[
            ("customer", build_numeric_column(&[id])),
            ("product", build_numeric_column(&[1])),
        ])
    };
    assert_eq!(list_customers(&load_events(encode_file(16_777_215.0))), ["16777215"]);
    for id in [16_777_216.0, 20_000_002.0, 123_456_792.0, -16_777_218.0] {
        assert_error_contains(load_events_with_options(encode_file(id), &[]), &["lost digits"]);
    }
}

#[test]
fn warns_when_sheet_option_has_no_workbook() {
    let options = [("sheet", "Sales")];
    let csv_loaded = load_events_with_options("customer,product\nc,p\n", &options).unwrap();
    assert_summary_contains(&csv_loaded, "--sheet Sales has no effect");
    let mut xlsx = build_workbook(&[("Sales", &[&["customer", "product"], &["c", "p"]])]);
    let xlsx = load_events_with_options(xlsx.save_to_buffer().unwrap(), &options).unwrap();
    assert_summary_omits(&xlsx, "--sheet");
}

#[test]
fn reads_multi_member_gzip() {
    let members = [compress_gzip("customer,product\na,p\n"), compress_gzip("b,p\n")].concat();
    assert_eq!(list_customers(&load_events(members)), ["a", "b"]);
}

#[test]
fn json_lines_preserve_long_ids_and_keys_absent_from_first_rows() {
    let first_line =
        "{\"user\": {\"id\": 12345678901234567891}, \"item\": \"p\", \"price\": NaN}\n";
    let last_lines = "{\"item\": \"caf\\u00e9\", \"user\": {\"id\": 1}, \"genres\": [\"a\", \"NaN b\"]}\n{\"item\":";
    let loaded = load_events(first_line.repeat(20_000) + last_lines);
    let expected = ["1 café purchase [a|NaN b] []", "12345678901234567891 p purchase [] []"];
    assert_eq!(format_events(&loaded)[..2], expected);
    assert_summary_contains(&loaded, "1 malformed (line 20002)");
}

#[test]
fn null_json_object_does_not_create_column() {
    let loaded =
        load_events("{\"user\": {\"id\": 7}, \"item\": 1}\n{\"user\": null, \"item\": 1}\n");
    assert_eq!(
        (list_customers(&loaded), format_skipped_counts(&loaded)),
        (vec!["7"], "1 no customer".to_owned())
    );
}

#[test]
fn rejects_gzipped_parquet_with_hint() {
    let file = encode_single_purchase("c");
    assert_error_contains(
        load_events_with_options(compress_gzip(file), &[]),
        &["shop.csv", "decompress it first"],
    );
}

#[test]
fn reads_workbook_dates_integer_ids_and_merged_cells() {
    let rows: &[&[&str]] =
        &[&["March sales"], &[], &["customer", "product", "date"], &["", "1"], &["", "2"]];
    let mut xlsx = build_workbook(&[("Read me", &[&["Exported for the audit"]]), ("Sales", rows)]);
    let (sheet, date_format) =
        (xlsx.worksheet_from_index(1).unwrap(), Format::new().set_num_format("dd/mm/yyyy hh:mm"));
    let time = ExcelDateTime::parse_from_str("2024-03-04 09:30:00").unwrap();
    sheet.merge_range(3, 0, 4, 0, "", &Format::new()).unwrap().write(3, 0, 17_850.0).unwrap();
    sheet.write_column_with_format(3, 2, [&time, &time], &date_format).unwrap();
    let loaded = load_events(xlsx.save_to_buffer().unwrap());
    assert_eq!(
        format_events(&loaded),
        ["17850 1 purchase 2024-03-04 09:30:00", "17850 2 purchase 2024-03-04 09:30:00"]
    );
}

const SHEET_HEADER: &[&str] = &["customer", "product", "date"];

fn create_workbook_directory(sheets: &[(&str, &[&[&str]])]) -> TestDirectory {
    TestDirectory::new().with_file("shop.xlsx", build_workbook(sheets).save_to_buffer().unwrap())
}

#[test]
fn sheets_with_same_header_form_one_table() {
    let directory = create_workbook_directory(&[
        ("Jan", &[SHEET_HEADER, &["a", "p", "2024-01-31"]]),
        (
            "Feb",
            &[&["February"], SHEET_HEADER, &["a", "p", "2024-01-31"], &["b", "p", "2024-02-02"]],
        ),
        ("Mar", &[&["Date", "Product", "Customer"], &["2024-03-03", "p", "c"]]),
        ("Apr", &[SHEET_HEADER]),
        ("Range", &[&["product", "name"], &["p", "Cap"]]),
    ]);
    let loaded = directory.load_data("shop.xlsx", &[]).unwrap();
    assert_eq!(list_customers(&loaded), ["a", "b", "c"]);
    assert_eq!(format_skipped_counts(&loaded), "1 duplicate");
    assert_summary_contains(&loaded, "(sheet Feb) and 1 other: there is no step column");
    assert_summary_omits(&loaded, "(sheet Mar): there is no step column");

    let options = [("sheet", "mar"), ("products", "shop.xlsx")];
    let loaded = directory.load_data("shop.xlsx", &options).unwrap();
    assert_eq!(list_customers(&loaded), ["c"]);
    assert_eq!(format_products(&loaded), ["p [Cap]"]);
    assert_error_contains(
        directory.load_data("shop.xlsx", &[("sheet", "2025")]),
        &["no sheet `2025`"],
    );
}

#[test]
fn sheets_with_other_header_or_meaning_are_ambiguous() {
    let rows: &[&[&str]] = &[SHEET_HEADER, &["a", "p", "2024-01-31"]];
    let other_rows: &[&[&str]] = &[&["customer", "product"], &["b", "p"]];
    for other_sheet in [("Returns", rows), ("Views 2024", rows), ("Sales 2023", other_rows)] {
        let directory = create_workbook_directory(&[("Sales 2024", rows), other_sheet]);
        let choices = expect_question(directory.load_data("shop.xlsx", &[])).choices;
        let values: Vec<_> = choices.iter().map(|choice| &choice.value).collect();
        assert_eq!(values, ["Sales 2024", other_sheet.0]);
        let loaded = directory.load_data("shop.xlsx", &[("sheet", "sales*")]).unwrap();
        assert_eq!(list_customers(&loaded).contains(&"b"), other_sheet.0 == "Sales 2023");
    }
}

const SINGLE_EVENT_CSV: &str = "customer,product,time\na,x,2024-03-01\n";

#[test]
fn does_not_deduplicate_parts_of_one_table() {
    for [first_path, second_path] in [
        ["part-00000-c000.csv", "part-00001-c000.csv"],
        ["part-r-00000", "part-r-00001"],
        ["000000000000.csv", "000000000001.csv"],
        ["20240301_101010_00007_abcde_bucket-00000", "20240301_101010_00007_abcde_bucket-00001"],
        ["shop=1/rows.csv", "shop=2/rows.csv"],
    ] {
        let directory = TestDirectory::new()
            .with_file(first_path, SINGLE_EVENT_CSV)
            .with_file(second_path, SINGLE_EVENT_CSV)
            .with_file("part-9.csv.gz", compress_gzip(""));
        assert_eq!(format_events(&directory.load_data("", &[]).unwrap()).len(), 2, "{first_path}");
    }
    let two_exports = TestDirectory::new()
        .with_file("a/part-0.csv", SINGLE_EVENT_CSV)
        .with_file("b/part-0.csv", SINGLE_EVENT_CSV);
    assert_eq!(format_events(&two_exports.load_data("a b", &[]).unwrap()).len(), 1);
}

#[test]
fn uses_partition_date_when_rows_have_no_timestamp() {
    for partition in ["dt=2024-03-21", "year=2024/month=03/day=21", "2024/03/21", "2024-03-21"] {
        let load_partition = |file: &str| {
            format_events(
                &TestDirectory::new()
                    .with_file(&format!("{partition}/part-0.csv"), file)
                    .load_data("", &[])
                    .unwrap(),
            )
        };
        assert_eq!(
            load_partition("customer,product\na,x\n"),
            ["a x purchase 2024-03-21 00:00:00"],
            "{partition}"
        );
        assert_eq!(
            load_partition("customer,product,created_at\na,x,2024-03-20\n"),
            ["a x purchase 2024-03-20 00:00:00"]
        );
    }
}
