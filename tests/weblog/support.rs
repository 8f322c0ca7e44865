//! Helpers that generate access logs and import them.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use reclens::internals::io::weblog::{ImportReport, ImportRules, LogImport, Preset};
use reclens::internals::util::time::Timestamp;
use reclens::internals::util::{Result, Task};

use crate::support::TestDirectory;

/// One line of the Combined Log Format. `offset_seconds` is relative to 2024-03-01 10:00:00 UTC.
#[derive(Clone, Copy)]
pub struct LogEntry<'a> {
    pub offset_seconds: i64,
    pub request: &'a str,
    pub address: &'a str,
    pub user: &'a str,
    pub status: u16,
    pub referrer: &'a str,
    pub user_agent: &'a str,
    pub extra_fields: &'a str,
}

pub fn build_log_entry(offset_seconds: i64, request: &str) -> LogEntry<'_> {
    let (address, user_agent) = ("192.0.2.1", "Mozilla/5.0 (X11)");
    LogEntry {
        offset_seconds,
        request,
        address,
        user: "-",
        status: 200,
        referrer: "-",
        user_agent,
        extra_fields: "",
    }
}

pub fn format_log<'a>(entries: impl IntoIterator<Item = LogEntry<'a>>) -> String {
    let start: Timestamp = "2024-03-01 10:00:00".parse().unwrap();
    let format_line = |LogEntry {
                           offset_seconds,
                           request,
                           address,
                           user,
                           status,
                           referrer,
                           user_agent,
                           extra_fields,
                       }| {
        let time = Timestamp(start.0 + offset_seconds * Timestamp::SECOND)
            .format_with_pattern("%d/%b/%Y:%T +0000");
        format!(
            "{address} - {user} [{time}] \"{request} HTTP/1.1\" {status} 9 \"{referrer}\" \"{user_agent}\"{extra_fields}\n"
        )
    };
    entries.into_iter().map(format_line).collect()
}

/// Parses `settings` as TOML rules that override the storefront preset.
pub fn build_storefront_rules(settings: &str) -> ImportRules {
    ImportRules::from_toml(settings, "rules.toml")
        .unwrap()
        .with_defaults(Preset::Storefront.rules())
}

/// Log files in a temporary directory, and an import that writes to its `shop` subdirectory.
pub struct ImportFixture {
    pub directory: TestDirectory,
    pub import: LogImport,
}

impl ImportFixture {
    pub fn new(rules: ImportRules, logs: &[impl AsRef<[u8]>]) -> Self {
        let directory = TestDirectory::new();
        let write_log = |(index, log): (usize, &_)| -> PathBuf {
            let path = directory.path().join(format!("web{index}.log"));
            fs::write(&path, log).unwrap();
            path
        };
        let logs = logs.iter().enumerate().map(write_log).collect();
        let import = LogImport {
            log_paths: logs,
            rules,
            output_directory: directory.path().join("shop"),
            can_overwrite: false,
        };
        Self { directory, import }
    }

    /// Runs the import, and asserts that the report counts every input line and output row exactly
    /// once.
    pub fn run(&self) -> Result<ImportOutput> {
        let report = self.import.run(&Task::default())?;
        let events = read_csv_rows(&self.import.output_directory.join("events.csv"));
        let searches_path = self.import.output_directory.join("searches.csv");
        let searches = (report.row_counts.search_count > 0).then(|| read_csv_rows(&searches_path));
        assert_eq!(searches_path.exists(), searches.is_some(), "existence of searches.csv");
        assert_eq!(
            report.line_count,
            report.line_counts.iter().map(|(_, line_count)| line_count).sum::<usize>()
        );
        assert_eq!(
            (events.len(), searches.as_ref().map_or(0, Vec::len)),
            (report.row_counts.count_events(), report.row_counts.search_count)
        );
        Ok(ImportOutput { report, events, searches })
    }

    pub fn expect_error(&self) -> String {
        self.run().expect_err("the import should fail").to_string()
    }
}

pub fn import_log(rules: ImportRules, log: impl AsRef<[u8]>) -> ImportOutput {
    ImportFixture::new(rules, &[log]).run().unwrap()
}

fn read_csv_rows(path: &Path) -> Vec<Vec<String>> {
    let reader = csv::Reader::from_path(path)
        .unwrap_or_else(|error| panic!("cannot open {}: {error}", path.display()));
    reader.into_deserialize().try_collect().unwrap()
}

/// The report of an import, and the rows of the tables that it wrote.
#[derive(Debug, PartialEq)]
pub struct ImportOutput {
    pub report: ImportReport,
    pub events: Vec<Vec<String>>,
    /// `None` if the import wrote no searches.csv, which it does only for a log without searches.
    pub searches: Option<Vec<Vec<String>>>,
}

impl ImportOutput {
    /// Formats the events in time order, for example `click coat, basket coat`.
    pub fn format_events(&self) -> String {
        let sorted_events = self.events.iter().sorted_by_key(|row| &row[0]);
        sorted_events.map(|row| format!("{} {}", row[3], row[2])).join(", ")
    }

    pub fn list_customers(&self) -> Vec<&str> {
        self.events.iter().map(|row| row[1].as_str()).collect()
    }

    /// Returns the N of each event's `visitor-N` customer id. Panics if a customer is logged in.
    pub fn list_visitor_numbers(&self) -> Vec<u32> {
        let parse_number = |id: &str| id.strip_prefix("visitor-").unwrap().parse().unwrap();
        self.list_customers().into_iter().map(parse_number).collect()
    }

    #[track_caller]
    pub fn list_queries(&self) -> Vec<&str> {
        self.searches
            .as_ref()
            .expect("the import should write searches.csv")
            .iter()
            .map(|row| row[2].as_str())
            .collect()
    }

    pub fn has_warning(&self, substring: &str) -> bool {
        self.report.collect_warnings().iter().any(|warning| warning.contains(substring))
    }
}
