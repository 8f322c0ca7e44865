//! The loader: resolving the `DATA` argument and `--test` tables, determinism, and side effects on
//! the host process.

use std::io::Write;
use std::panic;
use std::process::Stdio;

use itertools::Itertools;
use rand::prelude::*;
use rand_xoshiro::Xoshiro256PlusPlus;
use reclens::internals::config::Options;
use reclens::internals::io::loader::{load_dataset, locate_tables};
use reclens::internals::util::{Error, Task};

use super::support::*;
use crate::support::{
    TestDirectory, compress_gzip, run_in_thread_pool, {self},
};

#[test]
fn concatenates_files_with_different_columns() {
    let directory = TestDirectory::new()
        .with_file("a.csv", "customer,product,brand\n1.0,p,Acme\n")
        .with_file("b.csv.gz", compress_gzip("Item Name;product_id;user_id\nCap;p;1\n"));
    for data in ["a.csv b.csv.gz", "*.csv*", "a.csv *.csv*"] {
        let loaded = directory.load_data(data, &[]).unwrap();
        assert_eq!(
            format_events(&loaded),
            ["1 p purchase [] [Acme]", "1 p purchase [Cap] []"],
            "{data}"
        );
    }
    assert_error_contains(directory.load_data("*.tsv", &[]), &["*.tsv", "no table"]);
    assert_error_contains(directory.load_data("c.csv", &[]), &["cannot read", "c.csv"]);
    assert_error_contains(directory.load_data("", &[]), &["no event table", "a.csv"]);
}

#[test]
fn settings_file_specifies_events_and_flags_override_it() {
    let directory = TestDirectory::new()
        .with_file("data/sales.csv", "who,payer,product\na,b,p\n")
        .with_file("mine.toml", "\u{feff}events = 'data/sales.csv'\n[column]\ncustomer = 'who'\n");
    assert_eq!(list_customers(&directory.load_data("mine.toml", &[]).unwrap()), ["a"]);
    assert_eq!(
        list_customers(&directory.load_data("mine.toml", &[("column", "customer=payer")]).unwrap()),
        ["b"]
    );
}

#[test]
fn rejects_directory_with_two_event_tables() {
    let file = "customer,product\nc,p\n";
    let directory =
        TestDirectory::new().with_file("Events.CSV", file).with_file("events.csv.bak", file);
    assert_eq!(directory.load_data("", &[]).unwrap().report.count_rows(), 1);
    assert_error_contains(
        directory.with_file("events.tsv", file).load_data("", &[]),
        &["Events.CSV", "events.tsv"],
    );
}

#[test]
fn sample_includes_tables_and_settings() {
    let (source, _) = locate_tables(&["sample:boutique".to_owned()], Options::default()).unwrap();
    assert!(source.is_synthetic && source.title == "boutique");
    let loaded = load_dataset(&source, &Task::default()).unwrap();
    assert!(!format_searches(&loaded).is_empty() && !format_products(&loaded).is_empty());

    let cancelled_task = Task::default();
    cancelled_task.cancel();
    assert_eq!(load_dataset(&source, &cancelled_task).unwrap_err(), Error::Cancelled);
}

#[test]
fn gzipped_stdin_supports_second_pass() {
    // Only the last row disambiguates the date order as month-first, which requires a second pass.
    let file = format!("time,customer,product\n{}3/14/2024,c,p\n", "3/4/2024,c,p\n".repeat(300));
    let mut child = support::build_command(".".as_ref(), "inspect - --format json")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(&compress_gzip(file)).unwrap();
    let report: serde_json::Value =
        serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!((&report["events"], &report["first"]), (&301.into(), &"2024-03-04 00:00:00".into()));
}

/// Writes `train.csv` (events before 2024-03-20), `test.csv` (the remaining events) and `all.csv`
/// (both).
fn create_split_files(has_timestamps: bool) -> TestDirectory {
    let events = (0..12).cartesian_product(0..15).filter(|(c, p)| (c * c + 2 * p * c + p) % 5 < 2);
    let events = events.map(|(c, p)| (1 + (c * 7 + p * 3) % 28, c, p)).collect_vec();
    let format_table = |has_timestamps: bool, includes_day: &dyn Fn(i32) -> bool| {
        let rows = events.iter().filter(|event| includes_day(event.0)).map(|(day, c, p)| {
            match has_timestamps {
                true => format!("c{c},p{p},2024-03-{day:02}\n"),
                false => format!("c{c},p{p}\n"),
            }
        });
        format!(
            "customer,product{}\n{}",
            if has_timestamps { ",time" } else { "" },
            { rows }.join("")
        )
    };
    TestDirectory::new()
        .with_file("all.csv", format_table(true, &|_| true))
        .with_file("train.csv", format_table(has_timestamps, &|day| day < 20))
        .with_file("test.csv", format_table(has_timestamps, &|day| day >= 20))
}

#[test]
fn test_table_scores_match_equivalent_time_split() {
    for has_timestamps in [true, false] {
        let directory = create_split_files(has_timestamps)
            .with_file("s.toml", "version = 1\nevents = 'train.csv'\ntest = 'test.csv'\n");
        let query_metrics = |data: &str| {
            let command_line =
                format!("evaluate {data} --generator weighted,popular -n 3 --format json");
            let metric_names = ["customers", "precision", "recall", "ndcg", "coverage"];
            directory
                .run(&command_line)
                .parse_rows()
                .iter()
                .map(|row| metric_names.map(|name| row[name].as_f64().unwrap()))
                .collect_vec()
        };
        let expected = query_metrics("all.csv --cut 2024-03-20");
        assert_eq!(query_metrics("train.csv --test test.csv"), expected);
        assert_eq!(query_metrics("s.toml"), expected);
    }
}

#[test]
fn test_table_does_not_affect_rankings() {
    let directory = create_split_files(true);
    for generator in ["weighted", "trending", "blend"] {
        let run_recommend = |extra_flags: &str| {
            directory
                .run(&format!("recommend train.csv --generator {generator} {extra_flags}"))
                .assert_success()
                .stdout
        };
        assert_eq!(run_recommend("--test test.csv"), run_recommend(""));
    }
}

#[test]
fn rejects_test_table_with_cutoff_or_as_training_input() {
    let directory = create_split_files(true);
    directory
        .run("evaluate train.csv --test test.csv --cut 2024-03-10")
        .assert_failure(2, "give only one");
    directory
        .run("evaluate train.csv test.csv --test test.csv")
        .assert_failure(2, "both the test table and");
}

#[test]
fn row_order_and_thread_count_do_not_affect_multi_block_file() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(7);
    let format_row = |row: usize| {
        let (customer, product) = (rng.gen_range(0..500), rng.gen_range(0..20));
        let name = format!("\"é\r\n{},\r\nby \"\"us\"\"\"", rng.gen_range(0..3));
        match row % 100 {
            0 => "too,short\r\n".to_owned(),
            1 => format!("2024-03-01,,{product},{name}\r\n"),
            _ => format!("2024-03-0{},{customer}.0,{product},{name}\r\n", 1 + row % 2),
        }
    };
    let mut rows = (0..70_000).map(format_row).collect_vec();
    let load_with_threads = |thread_count, rows: &[String]| {
        run_in_thread_pool(thread_count, || {
            load_events(format!("time,customer,product,name\r\n{}last\r\n", rows.concat()))
        })
    };
    let (sequential, parallel) = (load_with_threads(1, &rows), load_with_threads(3, &rows));
    assert_eq!(format_skipped_counts(&sequential), "701 malformed, 700 no customer");
    assert_eq!(sequential.report.files[0].skipped, parallel.report.files[0].skipped);

    rows.shuffle(&mut rng);
    for other in [parallel, load_with_threads(2, &rows)] {
        assert_eq!(format_events(&other), format_events(&sequential));
        assert_eq!(other.dataset.events.values(), sequential.dataset.events.values());
    }
}

#[test]
fn line_numbers_are_correct_across_blocks() {
    let rows = "c,p,\"two\r\nlines\"\r\n".repeat(150_000);
    assert_summary_contains(
        &load_events(format!("customer,product,name\r\n{rows}short\r\n")),
        "(line 300002)",
    );
}

#[cfg(unix)]
#[test]
fn each_load_rereads_named_pipe() {
    let directory = TestDirectory::new();
    let pipe = directory.resolve_path("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    for customer in ["ann", "bob"] {
        let pipe = pipe.clone();
        let writer = std::thread::spawn(move || {
            std::fs::write(pipe, format!("customer,product\n{customer},p\n"))
        });
        assert_eq!(list_customers(&directory.load_data("pipe", &[]).unwrap()), [customer]);
        writer.join().unwrap().unwrap();
    }
}

/// The panic hook is process-global, so this test re-executes itself in a subprocess.
#[test]
fn loading_preserves_panic_hook() {
    const SUBPROCESS_VARIABLE: &str = "RECLENS_TEST_SUBPROCESS";
    if std::env::var_os(SUBPROCESS_VARIABLE).is_none() {
        let mut command = std::process::Command::new(std::env::current_exe().unwrap());
        let test_name = "input::loading::loading_preserves_panic_hook";
        let output =
            command.args([test_name, "--exact"]).env(SUBPROCESS_VARIABLE, "1").output().unwrap();
        let stdout = String::from_utf8_lossy(&output.stdout);
        return assert!(output.status.success() && stdout.contains("1 passed"), "{stdout}");
    }
    // Capturing a value makes the closure non-zero-sized, so its box has a unique address.
    let marker = String::from("the host's hook");
    let hook: Box<dyn Fn(&panic::PanicHookInfo) + Send + Sync> =
        Box::new(move |_| eprintln!("{marker}"));
    let address = std::ptr::from_ref(&*hook).addr();
    panic::set_hook(hook);
    load_events(encode_single_purchase("c"));
    assert_eq!(std::ptr::from_ref(&*panic::take_hook()).addr(), address);
}
