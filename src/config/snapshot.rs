//! Serializes settings as a TOML file that can be passed as DATA, or as command-line flags.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use toml::{Table, Value};

use super::options::{OptionGroup, OptionSyntax, Options};
use super::settings_file::FORMAT_VERSION;
use super::source::{DataSource, TableLocation};
use super::values::flatten_to_arguments;
use crate::data::{RelevanceCriterion, SplitConfig, SplitStrategy};
use crate::models::RecommenderConfig;
use crate::util::atomic_file::{AtomicFile, get_parent_directory};
use crate::util::{Cause, Error, Result};

/// All settings that affect a recommendation list or a metric.
#[derive(Debug, Clone, Copy)]
pub struct SettingsSnapshot<'a> {
    pub source: &'a DataSource,
    /// The options that `source` was loaded with.
    pub input_options: &'a Options,
    pub config: &'a RecommenderConfig,
    pub split: &'a SplitConfig,
    pub relevance_criterion: RelevanceCriterion,
}

impl SettingsSnapshot<'_> {
    pub fn write_file(&self, path: &Path) -> Result<()> {
        let text = self.render_toml(path)?;
        AtomicFile::write_bytes(path, text.as_bytes(), &self.source.list_input_files())
    }

    /// Returns the error that [`Self::write_file`] would return for `path`, without writing
    /// anything.
    pub fn check_path_writable(&self, path: &Path) -> Result<()> {
        self.render_toml(path)?;
        AtomicFile::create(path, &self.source.list_input_files()).map(drop)
    }

    fn render_toml(&self, path: &Path) -> Result<String> {
        if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
            return Err(Error::from_invalid_request("it would not load as a settings file")
                .with_file(path.display())
                .with_remedy("specify a path that ends in .toml"));
        }
        let mut text = format!("version = {FORMAT_VERSION}\n");
        let options = self.to_options(Some(get_parent_directory(path)))?;
        let entries =
            options.iter_entries().sorted_by_key(|(option, _)| std::cmp::Reverse(option.group));
        for (_, section) in &entries.chunk_by(|(option, _)| option.group) {
            text.push('\n');
            text.extend(section.map(|(option, value)| {
                Table::from_iter([(option.name.clone(), value)]).to_string()
            }));
        }
        Ok(text)
    }

    /// Returns the flags that change `base`, the settings that DATA alone implies, into these
    /// settings. `--cut` is omitted.
    pub fn diff_as_flags(&self, base: &SettingsSnapshot) -> Result<Vec<String>> {
        let get_comparable_options = |snapshot: &SettingsSnapshot| -> Result<_> {
            // The event tables are the DATA argument, so they need no flag.
            let source = &DataSource { events: Vec::new(), ..snapshot.source.clone() };
            Ok(Options { cut: None, ..SettingsSnapshot { source, ..*snapshot }.to_options(None)? })
        };
        let (current, base, mut flags) =
            (get_comparable_options(self)?, get_comparable_options(base)?, Vec::new());
        for option in Options::get_definitions() {
            let name = &option.name;
            match (option.to_toml_value(&current), option.to_toml_value(&base)) {
                (current, base) if current == base => {}
                (Some(Value::Boolean(true)), _) => flags.push(format!("--{name}")),
                (Some(value), _) => flags.extend(
                    flatten_to_arguments(&value)
                        .iter()
                        .map(|argument| format!("--{name}={argument}")),
                ),
                (None, Some(Value::Boolean(true))) if option.group != OptionGroup::Input => {
                    flags.push(format!("--{name}=false"))
                }
                (None, _)
                    if matches!(option.syntax, OptionSyntax::Repeated(_))
                        && option.group != OptionGroup::Input =>
                {
                    flags.push(format!("--{name}="))
                }
                (None, _) => {}
            }
        }
        Ok(flags)
    }

    /// Converts the snapshot to options, with paths relative to `directory`, or unchanged if it is
    /// `None`.
    fn to_options(self, directory: Option<&Path>) -> Result<Options> {
        let resolve_path = |path: &Path| resolve_persistent_path(path, directory);
        let Self { source, input_options, config, split, relevance_criterion } = self;
        let resolve_paths = |locations: &[TableLocation]| {
            let paths = locations.iter().filter_map(|location| match location {
                TableLocation::File(path) => Some(resolve_path(path)),
                TableLocation::BuiltIn { .. } => None,
                _ => Some(Err(build_stream_error(location))),
            });
            paths.collect::<Result<Vec<_>>>()
        };
        let options = Options::from_config(config, split, relevance_criterion)
            .merge_over(input_options.select_group(OptionGroup::Input));
        Ok(Options {
            sample: source.sample.map(String::from),
            named_tables_only: source.sample.is_none().then_some(true),
            events: resolve_paths(&source.events)?,
            test: resolve_paths(&source.test)?,
            products: resolve_paths(&source.products)?,
            searches: resolve_paths(&source.searches)?,
            join: resolve_paths(&source.join)?,
            exclude: options.exclude.iter().map(|path| resolve_path(path)).try_collect()?,
            // An external generator cannot produce new lists, so it is not saved.
            generator: options
                .generator
                .iter()
                .copied()
                .filter(|kind| !kind.is_external())
                .collect(),
            cut: options
                .cut
                .filter(|cut| matches!(cut, SplitStrategy::Cutoff(_) | SplitStrategy::Holdout)),
            ..options
        })
    }
}

/// Returns `path` relative to `directory`, so that both can be moved together. Fails if `path` is
/// a stream or not UTF-8.
fn resolve_persistent_path(path: &Path, directory: Option<&Path>) -> Result<PathBuf> {
    if path.exists() && !path.is_file() && !path.is_dir() {
        return Err(build_stream_error(path.display()));
    }
    // Resolve symlinks in the directories, since `..` is relative to a symlink's target.
    let canonicalize_directory = |directory: &Path| {
        directory.canonicalize().or_else(|_| std::path::absolute(directory)).ok()
    };
    let relative = directory.and_then(|directory| {
        let absolute_path =
            canonicalize_directory(get_parent_directory(path))?.join(path.file_name()?);
        Some(
            pathdiff::diff_paths(&absolute_path, canonicalize_directory(directory)?)
                .unwrap_or(absolute_path),
        )
    });
    relative
        .unwrap_or_else(|| path.to_owned())
        .into_os_string()
        .into_string()
        .map(PathBuf::from)
        .map_err(|_| {
            Error::new_unwritable(Cause::from_invalid_value(
                path.display(),
                "is not UTF-8, so a settings file cannot name it",
            ))
            .with_remedy(format!("rename {}", path.display()))
        })
}

fn build_stream_error(stream_name: impl std::fmt::Display) -> Error {
    Error::from_invalid_request(
        "a settings file cannot refer to a stream that can be read only once",
    )
    .with_file(stream_name)
    .with_remedy("save it as a file first")
}
