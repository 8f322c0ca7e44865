//! Imports web server logs into a DATA directory.

use std::path::PathBuf;

use serde::Serialize;

use crate::io::weblog::{ImportRules, LogImport, Preset};
use crate::util::{Note, Result, Task, Topic};

/// The parameters of `reclens import`.
#[derive(Debug, Clone, Default)]
pub struct ImportRequest {
    /// Access logs, plain or gzipped: files, directories, globs, or `-` for standard input.
    pub logs: Vec<PathBuf>,
    /// The directory to write the tables to.
    pub output_directory: PathBuf,
    /// The URL rules file. If both this and `preset` are `None`, the rules come from the settings
    /// file in `output_directory`.
    pub rules: Option<PathBuf>,
    /// Built-in rules, matched after those of `rules`. Without any URL rules, the storefront preset
    /// applies.
    pub preset: Option<Preset>,
    /// The name of the cookie that identifies a visitor.
    pub cookie: Option<String>,
    /// The name of the query parameter that identifies a visitor.
    pub parameter: Option<String>,
    /// The shop's host names; defaults to the most frequent referrer hosts.
    pub hosts: Vec<String>,
    /// The query string encodings, tried in order; defaults to UTF-8.
    pub encodings: Vec<String>,
    /// Whether to overwrite the tables of a previous import.
    pub replace: bool,
}

/// The statistics and warnings of a completed import.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Imported {
    /// The line counts per stage and outcome, as in the JSON output of `reclens import`.
    pub counts: serde_json::Value,
    /// `counts`, formatted as lines of text.
    pub lines: Vec<String>,
    /// A one-sentence summary of the rows written.
    pub summary: String,
    /// The assumptions made and the warnings raised during the import.
    pub notes: Vec<Note>,
}

impl ImportRequest {
    /// Writes the tables to `output_directory`, which [`Shop::load`](crate::Shop::load) can then
    /// load.
    pub fn run(self, task: &Task) -> Result<Imported> {
        let file_rules = match (&self.rules, self.preset) {
            (Some(file), _) => Some(ImportRules::load(file)?),
            (None, None) => ImportRules::load_from_directory(&self.output_directory)?,
            (None, Some(_)) => None,
        };
        let mut request_rules = ImportRules::default();
        (request_rules.cookie, request_rules.parameter) = (self.cookie, self.parameter);
        (request_rules.hosts, request_rules.encoding) = (self.hosts, self.encodings);
        let rules = request_rules.with_defaults(file_rules.unwrap_or_default());
        let uses_default_preset = self.preset.is_none() && !rules.has_url_rules();
        let preset = self.preset.or(uses_default_preset.then_some(Preset::Storefront));
        let rules = rules.with_defaults(preset.map_or_default(Preset::rules));

        let report = LogImport {
            log_paths: self.logs,
            rules,
            output_directory: self.output_directory,
            can_overwrite: self.replace,
        }
        .run(task)?;
        let default_preset_note = uses_default_preset
            .then_some("No URL rules were given, so the storefront preset applies.");
        Ok(Imported {
            counts: report.to_json(),
            lines: report.to_string().lines().map(String::from).collect(),
            summary: report.format_summary(),
            notes: [
                Topic::Input.create_notes(default_preset_note),
                Topic::Input.create_notes(report.collect_warnings()),
            ]
            .concat(),
        })
    }
}
