//! Writing tables that span several blocks or Parquet row groups.

use std::fs::File;

use polars_arrow::datatypes::ArrowDataType;
use polars_parquet::read::{infer_schema, read_metadata};
use reclens::internals::io::writers::{Cell, OutputDestination, TableColumns};
use serde_json::{Value, json};

use crate::support::TestDirectory;

/// Writes `2 * item_count` rows to the file `name`. Only the last row has a non-null score.
fn write_table(directory: &TestDirectory, name: &str, item_count: usize) {
    let destination =
        OutputDestination::create_file(None, &directory.path().join(name), &[]).unwrap();
    let mut table =
        destination.into_table_writer(TableColumns::new(&["rank", "name", "score"])).unwrap();
    let build_row = |rank: usize| {
        let score = (rank + 1 == 2 * item_count).then_some(Cell::Number(0.5));
        [Cell::from_count(rank), Cell::from_text("a, \"b\""), score.into()]
    };
    for block in (0..item_count).collect::<Vec<_>>().chunks(1000) {
        table.write_item_rows(block, |item| [2 * item, 2 * item + 1].map(build_row)).unwrap();
    }
    table.finish().unwrap();
}

#[test]
fn csv_and_json_writers_preserve_row_order() {
    let directory = TestDirectory::new();
    write_table(&directory, "t.json", 1500);
    let rows: Vec<Value> = serde_json::from_str(&directory.read_file("t.json")).unwrap();
    assert!(rows.iter().map(|row| row["rank"].as_u64().unwrap()).eq(0..3000));
    assert_eq!(rows[2999], json!({ "rank": 2999, "name": "a, \"b\"", "score": 0.5 }));

    write_table(&directory, "t.csv", 1500);
    let text = directory.read_file("t.csv");
    let ranks = text.lines().skip(1).map(|line| line.split(',').next().unwrap().parse().unwrap());
    assert!((0..3000).eq::<Vec<u64>>(ranks.collect()));
    assert!(text.ends_with("2999,\"a, \"\"b\"\"\",0.5\n"));
}

#[test]
fn parquet_writer_preserves_type_when_first_row_group_is_null() {
    let directory = TestDirectory::new();
    for item_count in [0, 140_000] {
        write_table(&directory, "t.parquet", item_count);
        let metadata =
            read_metadata(&mut File::open(directory.path().join("t.parquet")).unwrap()).unwrap();
        let schema = infer_schema(&metadata).unwrap();
        let data_types = ["rank", "score"].map(|name| schema.get(name).unwrap().dtype.clone());
        assert_eq!(data_types, [ArrowDataType::Int64, ArrowDataType::Float64]);
        assert_eq!(metadata.num_rows, 2 * item_count);
        // An embedded Arrow schema would declare the text columns as `string_view`.
        assert_eq!(metadata.key_value_metadata.iter().flatten().count(), 0);
    }
}

#[test]
fn text_writer_splits_long_table_into_sections() {
    let directory = TestDirectory::new();
    write_table(&directory, "t.txt", 50_001);
    let text = directory.read_file("t.txt");
    let section_lengths: Vec<_> =
        text.split("\n\n").map(|section| section.lines().count()).collect();
    assert_eq!(section_lengths, [1 + 100_000, 1 + 2]);
}
