//! Delta, Iceberg and Hudi tables.

use serde_json::{Value, json};

use super::support::*;
use crate::support::TestDirectory;

/// Creates the table `t` with two parts, and with `commits` as the versions from `first_version`.
fn create_delta_table(first_version: usize, commits: &[&[Value]]) -> TestDirectory {
    let directory = TestDirectory::new()
        .with_file("t/day=1/old.parquet", encode_single_purchase("removed"))
        .with_file("t/day=1/new one.parquet", encode_single_purchase("active"));
    (first_version..).zip(commits).fold(directory, |directory, (version, actions)| {
        let lines: Vec<_> = actions.iter().map(Value::to_string).collect();
        directory.with_file(&format!("t/_delta_log/{version:020}.json"), lines.join("\n"))
    })
}

fn build_first_commit() -> [Value; 2] {
    [json!({"protocol": {"minReaderVersion": 1}}), json!({"add": {"path": "day=1/old.parquet"}})]
}

#[test]
fn delta_table_loads_only_active_files() {
    let second_commit = [
        json!({"add": {"path": "day=1/new%20one.parquet"}}),
        json!({"remove": {"path": "day=1/old.parquet"}}),
    ];
    let directory = create_delta_table(0, &[&build_first_commit(), &second_commit]);
    for data in ["t", "t/day=1", "t/*/*.parquet"] {
        assert_eq!(list_customers(&directory.load_data(data, &[]).unwrap()), ["active"], "{data}");
    }
    let output = crate::support::run_reclens_in_directory(
        &directory.path().join("t/day=1"),
        "inspect . --format json",
    );
    assert_eq!(output.parse_json()["events"], 1);
}

#[test]
fn delta_table_with_unsupported_feature_is_refused() {
    let mapping = json!({"delta.columnMapping.mode": "name"});
    for (action, expected) in [
        (json!({"protocol": {"minReaderVersion": 4}}), "reader version 4"),
        (json!({"protocol": {"minReaderVersion": 3, "readerFeatures": ["x"]}}), "feature `x`"),
        (json!({"metaData": {"configuration": mapping}}), "mapped columns"),
        (json!({"metaData": {"partitionColumns": ["day", "event"]}}), "partition values"),
        (json!({"add": {"path": "a", "deletionVector": {"cardinality": 1}}}), "deletion vectors"),
        (json!({"add": {"path": "file:/data/a.parquet"}}), "outside its directory"),
    ] {
        let directory = create_delta_table(0, &[&build_first_commit(), &[action]]);
        for data in ["t", "t/day=1", "t/*/*.parquet"] {
            assert_error_contains(directory.load_data(data, &[]), &[expected, "read_delta"]);
        }
    }
}

#[test]
fn delta_table_with_incomplete_log_is_refused() {
    let checkpoint = format!("t/_delta_log/{:020}.checkpoint.parquet", 10);
    for directory in [
        create_delta_table(1, &[&build_first_commit()]),
        create_delta_table(0, &[&build_first_commit()]).with_file(&checkpoint, ""),
    ] {
        assert_error_contains(directory.load_data("t", &[]), &["incomplete transaction log"]);
    }
}

#[test]
fn iceberg_and_hudi_tables_are_refused() {
    for (marker, format) in [("t/metadata/v1.metadata.json", "Iceberg"), ("t/.hoodie/x", "Hudi")] {
        let directory = TestDirectory::new()
            .with_file("t/data/day=1/0.parquet", encode_single_purchase("a"))
            .with_file("t/day=1/0.parquet", encode_single_purchase("a"))
            .with_file(marker, "{}");
        let partition = if format == "Iceberg" { "t/data/day=1" } else { "t/day=1" };
        for data in ["t", partition] {
            assert_error_contains(directory.load_data(data, &[]), &[format, "export it first"]);
        }
    }
}
