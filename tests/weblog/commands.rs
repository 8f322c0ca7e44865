//! End-to-end tests of `reclens sample` and `reclens import`.

use std::fs::{self, File};
use std::io::Write;
use std::process::Stdio;

use reclens::internals::io::samples::SAMPLE_DATASETS;

use super::support::*;
use crate::support::{TestDirectory, capture_stdout, query_rows};

#[test]
fn exported_sample_matches_built_in_and_never_overwrites_files() {
    let directory = TestDirectory::new();
    for name in SAMPLE_DATASETS.iter().map(|sample| sample.name) {
        directory.run(&format!("sample {name} {name}")).assert_success();
        let count_events = |data: &str| {
            directory.run(&format!("inspect {data}")).parse_json()["events"].as_u64().unwrap()
        };
        assert_eq!(count_events(name), count_events(&format!("sample:{name}")));
    }
    fs::create_dir(directory.path().join("mine")).unwrap();
    fs::write(directory.path().join("mine/reclens.toml"), "top = 3").unwrap();
    assert_eq!(directory.run("sample textbook mine").exit_code, Some(1));
    assert_eq!(fs::read_dir(directory.path().join("mine")).unwrap().count(), 1);
    assert_eq!(directory.run("sample textbook other --seed 1").exit_code, Some(2));
}

#[test]
fn generators_rank_different_textbook_products_first() {
    for split_strategy in ["none", "2024-05-25"] {
        for (generator, product, score) in
            [("mfp", "16", 4.0), ("mfr", "17", 7.0), ("cbbm", "15", 0.804505)]
        {
            let options =
                format!("--customer CID0001 --generator {generator} --cut {split_strategy}");
            let list = query_rows(&format!("recommend sample:textbook {options}"));
            assert_eq!(list[0]["product"], product);
            assert!((list[0]["score"].as_f64().unwrap() - score).abs() < 1e-6);
            assert!(list[1]["score"].as_f64() < list[0]["score"].as_f64());
        }
    }
}

#[test]
fn imported_boutique_logs_load_with_matching_counts() {
    let directory = TestDirectory::new();
    directory.run("sample boutique demo --seed 5 --logs").assert_success();
    let counts = directory.run("import demo/logs --preset boutique -o week").parse_json();
    let loaded = directory.run("inspect week --products demo/products.csv").parse_json();
    for key in ["customers", "clicks", "baskets", "purchases", "searches"] {
        assert!(counts[key].as_u64() > Some(0) && loaded[key] == counts[key], "{key}");
    }
    assert!(directory.read_file("week/reclens.toml").contains("synthetic = true"));

    let mut line_count = counts["lines"].as_u64().unwrap();
    for stage in counts["stages"].as_array().unwrap() {
        line_count -= stage["dropped"]
            .as_object()
            .unwrap()
            .values()
            .map(|count| count.as_u64().unwrap())
            .sum::<u64>();
        assert_eq!(stage["kept"], line_count);
    }
    assert_eq!(directory.run("import demo/logs --preset boutique -o week").exit_code, Some(1));
    assert_eq!(directory.run("import demo/logs --preset storefront -o none").exit_code, Some(1));
}

#[test]
fn formula_like_ids_round_trip_through_import() {
    let directory = TestDirectory::new();
    let entries = [
        build_log_entry(0, "POST /cart/add?product=%3D1%2B1"),
        build_log_entry(1, "GET /thank-you"),
    ];
    fs::write(
        directory.path().join("access.log"),
        format_log(entries.map(|entry| LogEntry { user: "@u7", ..entry })),
    )
    .unwrap();
    let mut import = directory.build_command("import - -o shop");
    let output =
        import.stdin(File::open(directory.path().join("access.log")).unwrap()).output().unwrap();
    assert!(output.status.success());
    let list =
        directory.run("recommend shop --generator popular --repeats --format json").parse_json();
    assert_eq!([&list[0]["customer"], &list[0]["product"]], ["@u7", "=1+1"]);
}

#[test]
fn help_example_rules_load_from_directory_settings() {
    let directory = TestDirectory::new();
    let help = capture_stdout("import --help");
    let rules = help[help.find("[[rule]]").unwrap()..].replace("[[rule]]", "[[import.rule]]");
    fs::write(directory.path().join("reclens.toml"), &rules).unwrap();
    let add_to_cart = LogEntry { referrer: "/item/7", ..build_log_entry(0, "POST /basket/add") };
    fs::write(
        directory.path().join("a.log"),
        format_log([
            add_to_cart,
            build_log_entry(1, "POST /pay"),
            build_log_entry(2, "GET /pay/done"),
        ]),
    )
    .unwrap();
    directory.run("import a.log -o .").assert_success();
    assert_eq!(directory.run("inspect .").parse_json()["purchases"], 1);
    assert_eq!(directory.read_file("reclens.toml"), rules);
}

#[test]
fn expands_glob_and_counts_customers_by_identification_method() {
    let directory = TestDirectory::new();
    let entry = build_log_entry(0, "GET /products/cap");
    fs::write(
        directory.path().join("a.log"),
        format_log([entry, LogEntry { address: "192.0.2.2", ..entry }]),
    )
    .unwrap();
    fs::write(
        directory.path().join("b.log"),
        format_log([LogEntry { user: "ann", address: "192.0.2.3", ..entry }]),
    )
    .unwrap();
    let counts = directory.run("import *.log -o shop --threads 1").parse_json();
    let expected = serde_json::json!({ "name": 1, "cookie_or_parameter": 0, "address": 2 });
    assert_eq!(counts["customers_by"], expected);
    directory.run("import *.gz -o other").assert_failure(1, "*.gz: it matches no file");
}

#[test]
fn failed_import_removes_created_directories() {
    let directory = TestDirectory::new();
    fs::write(directory.path().join("a.log"), format_log([build_log_entry(0, "GET /about")]))
        .unwrap();
    fs::create_dir(directory.path().join("mine")).unwrap();
    directory.run("import a.log -o mine/u/i/j").assert_failure(1, "no click");
    assert_eq!(fs::read_dir(directory.path().join("mine")).unwrap().count(), 0);
}

#[cfg(unix)]
#[test]
fn rejects_concurrent_import_into_same_directory() {
    let directory = TestDirectory::new();
    let second_log = format_log([
        build_log_entry(0, "GET /products/second"),
        build_log_entry(1, "GET /search?q=second"),
    ]);
    fs::write(directory.path().join("other.log"), second_log).unwrap();
    let mut first_import = directory.build_command("import - -o shop --force");
    first_import.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut first_import = first_import.spawn().unwrap();
    // The input exceeds the pipe's capacity, so after `write_all` returns the import has started and
    // is blocked on stdin.
    let mut pipe = first_import.stdin.take().unwrap();
    pipe.write_all(
        format_log([build_log_entry(0, "GET /products/first")]).repeat(20_000).as_bytes(),
    )
    .unwrap();

    directory
        .run("import other.log -o shop --force")
        .assert_failure(1, "another import is writing to it");
    drop(pipe);
    assert!(first_import.wait().unwrap().success());
    assert!(!directory.read_file("shop/events.csv").contains("second"));
    assert!(!directory.path().join("shop/searches.csv").exists());
    directory.run("import other.log -o shop --force").assert_success();
}
