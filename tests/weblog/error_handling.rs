//! Invalid input, overwrite protection, cancellation and fuzzing of logs and rules.
//!
//! Set `PROPTEST_CASES` for a longer fuzzing run.

use std::fs;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use reclens::internals::io::weblog::{ImportRules, Preset};
use reclens::internals::util::time::Timestamp;
use reclens::internals::util::{Error, Task};

use super::boutique::BOUTIQUE;
use super::support::*;
use crate::support::{compress_gzip, create_proptest_config};

fn format_single_click_log() -> String {
    format_log([build_log_entry(0, "GET /products/a")])
}

#[test]
fn rejects_invalid_logs_without_creating_output() {
    let compressed = compress_gzip(format_single_click_log().repeat(50_000));
    for (bytes, expected) in [
        (b"".to_vec(), "the logs contain no requests"),
        (b"time,customer\n1,2\n".to_vec(), "web0.log: line 1: the lines are not"),
        (
            b"#Fields: time c-ip cs-uri\n10:00 192.0.2.1 /\n".to_vec(),
            "line 2: the lines do not match",
        ),
        (format!("#Fields:{}\n", " x".repeat(1001)).into_bytes(), "limit of 1,000 fields"),
        (compress_gzip(vec![1; 3 << 20]), "web0.log: line 1: the line exceeds the limit of 256 kB"),
        (compress_gzip(vec![0; 3 << 20]), "the logs contain no requests"),
        (
            br#"{"level": "info", "ts": 1709632800}"#.to_vec(),
            "not JSON objects with a time and a URL",
        ),
        (br#"{"uri": "/products/a", "ts": 1709632800}"#.to_vec(), "Log the visitor's address"),
        (
            (format_single_click_log().repeat(9999) + &"x".repeat(300_000) + "\n").into_bytes(),
            "line 10000: the line exceeds",
        ),
        (compressed[..compressed.len() - 100].to_vec(), "web0.log: it is corrupt or truncated"),
    ] {
        let fixture = ImportFixture::new(build_storefront_rules(""), &[bytes]);
        let message = fixture.expect_error();
        assert!(message.contains(expected), "{message}");
        assert!(!fixture.import.output_directory.exists(), "{expected}");
    }
}

#[test]
fn deduplicates_log_paths_and_accepts_empty_log() {
    let mut fixture =
        ImportFixture::new(build_storefront_rules(""), &[format_single_click_log(), String::new()]);
    fixture.import.log_paths.push(fixture.directory.path().join("."));
    let output = fixture.run().unwrap();
    assert_eq!((output.report.file_count, output.format_events()), (2, "click a".into()));
}

#[test]
fn overwrites_tables_only_with_force_and_never_settings() {
    let mut fixture = ImportFixture::new(
        build_storefront_rules(""),
        &[format_single_click_log() + &format_log([build_log_entry(1, "GET /search?q=x")])],
    );
    fixture.run().unwrap();
    let settings_path = fixture.import.output_directory.join("reclens.toml");
    assert_eq!(fs::read_to_string(&settings_path).unwrap(), "version = 1\n");
    fs::write(&settings_path, "top = 3").unwrap();
    assert!(fixture.expect_error().contains("--force"));

    fixture.import.can_overwrite = true;
    let events_path = fixture.import.output_directory.join("events.csv");
    let original_bytes = fs::read(&events_path).unwrap();
    fs::write(&fixture.import.log_paths[0], "junk").unwrap();
    fixture.expect_error();
    assert_eq!(fs::read(&events_path).unwrap(), original_bytes);

    fs::write(&fixture.import.log_paths[0], format_log([build_log_entry(0, "GET /products/b")]))
        .unwrap();
    let second_output = fixture.run().unwrap();
    assert_eq!((second_output.format_events(), second_output.searches), ("click b".into(), None));
    assert_eq!(fs::read_to_string(&settings_path).unwrap(), "top = 3");
    assert_eq!(fs::read_dir(&fixture.import.output_directory).unwrap().count(), 2);

    fixture.import.log_paths = vec![events_path];
    assert!(fixture.expect_error().contains("it is an input"));
    fs::write(fixture.import.output_directory.join("events.parquet"), "").unwrap();
    assert!(fixture.expect_error().contains("already contains events.parquet"));
}

#[test]
fn reports_progress_and_leaves_no_output_when_cancelled() {
    let (fixture, task) = (
        ImportFixture::new(build_storefront_rules(""), &[compress_gzip(format_single_click_log())]),
        Task::default(),
    );
    let cancelled_task = Task::default();
    cancelled_task.cancel();
    assert_eq!(fixture.import.run(&cancelled_task), Err(Error::Cancelled));
    assert!(!fixture.import.output_directory.exists());
    fixture.import.run(&task).unwrap();
    assert_eq!(task.progress().share, Some(1.0));
}

#[test]
fn escapes_formulas_and_control_characters() {
    let log = format_log([
        LogEntry { user: "@u7", ..build_log_entry(0, "GET /products/=1+1") },
        build_log_entry(1, "GET /search?q=%09%3DSUM(A1);@A2"),
        build_log_entry(2, "GET /search?q=a%22%2C%0A%1B%5B31m"),
        build_log_entry(3, &format!("GET /search?q={}", "x".repeat(1001))),
    ]);
    let output = import_log(build_storefront_rules(""), log);
    assert_eq!(output.events[0][1..3], ["'@u7", "'=1+1"]);
    assert_eq!(output.list_queries(), ["'=SUM(A1);'@A2", "a\", \u{fffd}[31m"]);
}

static SEED_LOGS: LazyLock<[String; 3]> = LazyLock::new(|| {
    let logs = BOUTIQUE.generate_logs();
    let json = r#"{"ts":1709632800.5,"request":{"remote_ip":"192.0.2.1","uri":"/shop/item.aspx?id=7","headers":{"Cookie":["shopper=k"]}},"status":200}"#;
    [logs.iis, logs.nginx, format!("{json}\n").repeat(90)]
        .map(|log| log.split_inclusive('\n').take(90).collect())
});

/// Byte sequences that are significant to the log and rule parsers.
const FUZZ_TOKENS: &[&[u8]] = &[
    b"",
    b" ",
    b"\t",
    b"\"",
    b"\\",
    b"\\x",
    b"\\x2",
    b"%",
    b"%00",
    b"%ff",
    b"%3D",
    b"[",
    b"] \"",
    b"-",
    b" - ",
    b"+",
    b":",
    b"/",
    b"://",
    b"?",
    b"&",
    b"=",
    b";",
    b",",
    b".",
    b"\n",
    b"\r",
    b"#",
    b"\n#Date:",
    b"\n#Fields:",
    b"\0",
    b"\xff",
    b"\xef\xbb\xbf",
    b"99999999999",
    b"60",
    b"{",
    b"{text}",
    b"/**",
    b"'",
];

/// A splice: the start index, the number of bytes to delete, and the replacement bytes.
type Mutation = (Index, usize, &'static [u8]);

fn generate_mutations(max_count: usize) -> impl Strategy<Value = Vec<Mutation>> {
    prop::collection::vec((any::<Index>(), 0..6usize, select(FUZZ_TOKENS)), 1..max_count)
}

fn apply_mutations(text: &str, mutations: Vec<Mutation>) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    for (start, length, replacement) in mutations {
        let start = start.index(bytes.len());
        bytes.splice(start..bytes.len().min(start + length), replacement.iter().copied());
    }
    bytes
}

proptest! {
    #![proptest_config(create_proptest_config(256))]

    #[test]
    fn mutated_log_is_fully_counted_or_rejected(log_index in 0..3usize, mutations in generate_mutations(150)) {
        let log = apply_mutations(&SEED_LOGS[log_index], mutations);
        let text = String::from_utf8_lossy(&log).replace("\r\n", "\n").replace('\r', "\n");
        let output = match ImportFixture::new(Preset::Boutique.rules(), &[&log]).run() {
            Ok(output) => output,
            Err(error) => {
                prop_assert!(matches!(error, Error::Data(_)), "{error:?}");
                return Ok(());
            }
        };
        prop_assert_eq!(output.report.line_count, text.lines().count());
        for row in output.events.iter().chain(output.searches.iter().flatten()) {
            prop_assert!(row[0].parse::<Timestamp>().is_ok());
            for cell in row {
                prop_assert!(!cell.is_empty() && !cell.starts_with(['=', '+', '-', '@']));
                prop_assert!(!cell.contains(char::is_control));
            }
        }
    }

    #[test]
    fn mutated_rules_are_rejected_or_usable(mutations in generate_mutations(3)) {
        let text = apply_mutations(Preset::Boutique.text(), mutations);
        match ImportRules::from_toml(&String::from_utf8_lossy(&text), "site.toml") {
            Err(error) => prop_assert!(error.to_string().starts_with("site.toml: ")),
            Ok(rules) => {
                let result = ImportFixture::new(rules, &SEED_LOGS[..]).run();
                prop_assert!(!matches!(result, Err(Error::Usage(_))));
            }
        }
    }
}
