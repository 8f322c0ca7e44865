//! Resolves the DATA arguments to the files of each table.

use std::fs;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytes;
use itertools::Itertools;

use crate::config::{DataSource, Options, SETTINGS_FILE_NAME, TableLocation};
use crate::data::SplitStrategy;
use crate::evaluation::GroupingKey;
use crate::io::directory::{
    TABLE_EXTENSIONS, canonicalize_path, expand_glob, filter_active_files, find_known_layout_files,
    find_unread_tables, has_extension, list_directory, list_event_parts, list_table_files,
};
use crate::io::samples::{SampleDataset, find_sample};
use crate::util::text::format_count;
use crate::util::{Cause, Error, Result};

/// The location that is searched for `events.*`, `products.*` and `searches.*`.
enum TableRoot<'a> {
    Unspecified,
    Directory(&'a Path),
    Sample(&'static SampleDataset),
}

/// Resolves the tables of `data` and merges `flags` over the options of its settings file.
///
/// `data` is one or more event tables or globs, `-`, a directory, a settings file or `sample:NAME`.
/// Tables passed together with a settings file are appended to its event tables.
pub fn locate_tables(data: &[String], flags: Options) -> Result<(DataSource, Options)> {
    let is_settings = |path: &PathBuf| has_extension(path, &["toml"]);
    let (settings_paths, tables): (Vec<_>, Vec<_>) =
        data.iter().map(PathBuf::from).partition(is_settings);
    let single_path = data.iter().exactly_one().ok().map(Path::new);
    let sample = data.iter().exactly_one().ok().and_then(|name| name.strip_prefix("sample:"));
    let (root, settings_file) = match (sample, &settings_paths[..], single_path) {
        (Some(name), ..) => (TableRoot::Sample(find_sample(name)?), None),
        (_, [path], _) => {
            (TableRoot::Directory(path.parent().unwrap_or(Path::new(""))), Some(path.to_owned()))
        }
        (_, [_, second, ..], _) => {
            return Err(Error::from_invalid_request("it is a second settings file")
                .with_file(second.display())
                .with_remedy("give only one"));
        }
        (.., Some(path)) if path.is_dir() => (
            TableRoot::Directory(path),
            Some(path.join(SETTINGS_FILE_NAME)).filter(|file| file.is_file()),
        ),
        _ => (TableRoot::Unspecified, None),
    };
    let has_event_arguments =
        !tables.is_empty() && (data.len() > 1 || matches!(root, TableRoot::Unspecified));
    let has_test_flag = !flags.test.is_empty();
    let mut options = flags.merge_over(match (&root, &settings_file) {
        (TableRoot::Directory(directory), Some(file)) => {
            let name = file.display().to_string();
            read_settings(fs::File::open(file), &name, directory)?
        }
        (TableRoot::Sample(sample), _) => {
            match sample.files.iter().find(|(name, _)| *name == SETTINGS_FILE_NAME) {
                Some(&(name, bytes)) => read_settings(Ok(bytes), name, Path::new(""))?,
                None => Options::default(),
            }
        }
        _ => Options::default(),
    });
    if has_test_flag {
        options.back_test_cut = None;
    }
    if let (Some(strategy @ (SplitStrategy::Cutoff(_) | SplitStrategy::Holdout)), [_, ..]) =
        (options.cut, &options.test[..])
    {
        return Err(Error::new_usage(Cause::from_conflict(
            &[("test", None), ("cut", Some(&strategy))],
            "both define the test set",
        ))
        .with_remedy("give only one"));
    }
    let table_root = match (&options.sample, options.named_tables_only) {
        (Some(name), _)
            if has_event_arguments || (settings_file.is_some() && !options.events.is_empty()) =>
        {
            return Err(Error::from_invalid_option("sample", name, "other events are given")
                .with_remedy(
                    "remove the `sample` key from the settings to use them on other events",
                ));
        }
        (Some(name), _) => &TableRoot::Sample(find_sample(name)?),
        (None, Some(true)) => &TableRoot::Unspecified,
        _ => &root,
    };
    let resolve_table = |explicit_paths: &[PathBuf], stem| {
        if explicit_paths.is_empty() {
            table_root.find_table(stem)
        } else {
            resolve_paths(explicit_paths)
        }
    };
    let is_missing_path = |event_path: &&PathBuf| {
        expand_glob(event_path).is_ok_and(|paths| !paths.iter().any(|path| path.exists()))
    };
    if let (Some(file), true, Some(missing_path)) =
        (&settings_file, has_event_arguments, options.events.iter().find(is_missing_path))
    {
        return Err(Error::from_read_failure(
            missing_path.display(),
            Cause::from_io_kind(
                ErrorKind::NotFound,
                format!("this event table of {} does not exist", file.display()),
            ),
        )
        .with_remedy("to use the new events alone, give them as --events FILE"));
    }
    let mut events = resolve_table(&options.events, "events")?;
    if has_event_arguments {
        events = deduplicate_locations([events, resolve_paths(&tables)?].concat());
    }
    if let (TableRoot::Directory(directory), true) = (&root, events.is_empty()) {
        if single_path.is_some_and(Path::is_dir) {
            events = list_event_parts(directory)?.into_iter().map(TableLocation::File).collect();
        }
        if events.is_empty() {
            return Err(build_no_events_error(directory));
        }
    }
    let filter = options.to_filter();
    let mut source = DataSource {
        skipped_files: Vec::new(),
        pipe_cache: Default::default(),
        title: table_root.build_title(&events),
        sample: if let TableRoot::Sample(sample) = table_root { Some(sample.name) } else { None },
        is_synthetic: options.synthetic.unwrap_or(false),
        products: resolve_table(&options.products, "products")?,
        searches: resolve_table(&options.searches, "searches")?,
        test: resolve_paths(&options.test)?,
        customer_columns: match options.get_grouping() {
            Some(GroupingKey::Column(name)) => vec![name],
            _ => Vec::new(),
        },
        row_conditions: options
            .r#where
            .iter()
            .filter(|condition| !condition.column.is_empty())
            .cloned()
            .collect(),
        min_rating: options.min_rating,
        join: resolve_paths(&options.join)?,
        columns: options.column.clone(),
        steps: options.step.clone(),
        values: options.value.clone(),
        skipped_rules: options.skip_rule.clone(),
        requested_columns: options
            .features
            .iter()
            .chain(&options.grain)
            .chain(filter.conditions.iter().map(|condition| &condition.column))
            .chain(filter.value_caps.iter().map(|(feature, _)| feature))
            .cloned()
            .collect(),
        no_role_columns: options.no_role.clone(),
        date_format: options.date_format.clone(),
        encoding: options.encoding.clone(),
        sheet: options.sheet.clone(),
        events,
        settings_file,
        exclusion_files: filter
            .exclusion_lists
            .into_iter()
            .map(PathBuf::from)
            .chain(options.lists.clone())
            // An unreadable directory is reported when the list is loaded.
            .flat_map(|path| list_table_files(&path).unwrap_or_default().into_iter().chain([path]))
            .collect(),
    };
    if let Some(shared_file) = source.test.iter().find(|file| source.events.contains(file)) {
        return Err(Error::from_invalid_option(
            "test",
            shared_file,
            "it is both the test table and among the events",
        )
        .with_remedy("name the event table alone"));
    }
    if let Some(directory) = single_path.filter(|path| path.is_dir()) {
        source.skipped_files = find_unread_tables(directory, &source.list_input_files())?;
    }
    Ok((source, options))
}

fn read_settings(file: io::Result<impl Read>, name: &str, directory: &Path) -> Result<Options> {
    let text = file.and_then(|file| io::read_to_string(DecodeReaderBytes::new(file)));
    Options::from_toml(
        &text.map_err(|cause| Error::from_read_failure(name, cause))?,
        name,
        directory,
    )
}

impl TableRoot<'_> {
    fn find_table(&self, stem: &str) -> Result<Vec<TableLocation>> {
        let has_table_name = |path: &Path, stem: &str| {
            let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            let rest = name.trim_suffix(".gz").strip_prefix(stem);
            let extension = rest.and_then(|rest| rest.strip_prefix('.'));
            extension.is_some_and(|extension| TABLE_EXTENSIONS.contains(&extension))
                || name == stem && path.is_dir()
        };
        match self {
            Self::Unspecified => Ok(Vec::new()),
            Self::Sample(sample) => {
                let files =
                    sample.files.iter().filter(|(name, _)| has_table_name(Path::new(name), stem));
                Ok(files.map(|&(name, bytes)| TableLocation::BuiltIn { name, bytes }).collect())
            }
            Self::Directory(directory) => {
                let entries = list_directory(directory)?;
                let paths = match entries.iter().any(|path| has_table_name(path, "events")) {
                    true => Vec::new(),
                    false => find_known_layout_files(directory, stem)?,
                };
                let named_files =
                    entries.into_iter().filter(|path| has_table_name(path, stem)).collect_vec();
                match if named_files.is_empty() { paths } else { named_files } {
                    paths if paths.len() <= 1 => resolve_paths(&paths),
                    // Probably duplicates of one table, such as events.xlsx and its CSV export.
                    paths => {
                        let candidates =
                            paths.iter().map(|path| path.display().to_string()).collect();
                        let cause = Cause::AmbiguousTable { table: stem.to_owned(), candidates };
                        let remedy = format!(
                            "keep one in the directory, or name one with `{stem} = \"FILE\"` in \
                             {SETTINGS_FILE_NAME}"
                        );
                        Err(Error::new_unreadable(cause).with_remedy(remedy))
                    }
                }
            }
        }
    }

    fn build_title(&self, events: &[TableLocation]) -> String {
        let get_file_name = |path: &Path| {
            let path = canonicalize_path(&Path::new(".").join(path));
            path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
        };
        match (self, events) {
            (Self::Sample(sample), _) => sample.name.to_owned(),
            (Self::Directory(directory), _) => get_file_name(directory),
            (_, [TableLocation::File(path)]) => get_file_name(path),
            (_, [location]) => location.to_string(),
            _ => format_count(events.len(), "file"),
        }
    }
}

/// Expands `paths`, each of which is `-`, a file, a directory of part files, or an unexpanded glob.
pub(super) fn resolve_paths(paths: &[PathBuf]) -> Result<Vec<TableLocation>> {
    let mut locations = Vec::new();
    for path in paths {
        let pattern = path.to_string_lossy();
        if pattern == "-" {
            locations.push(TableLocation::Stdin);
            continue;
        }
        if matches!(&*pattern, "true" | "false") && !path.exists() {
            return Err(Error::from_invalid_request("it is not a file")
                .with_file(&pattern)
                .with_remedy(format!("attach it to its option, as in --repeats={pattern}")));
        }
        let previous_count = locations.len();
        for path in expand_glob(path)? {
            let parts = if path.is_dir() { list_table_files(&path)? } else { vec![path] };
            locations.extend(parts.into_iter().map(TableLocation::File));
        }
        if locations.len() == previous_count {
            return Err(Error::from_read_failure(
                pattern,
                Cause::from_io_kind(ErrorKind::NotFound, "it matches or contains no table files"),
            ));
        }
    }
    // The shell expands `table/*.parquet` to all part files, including those removed from a Delta
    // table.
    let get_file_path = |location: &TableLocation| match location {
        TableLocation::File(path) => Some(path.clone()),
        _ => None,
    };
    if let Some(paths) =
        locations.iter().map(get_file_path).collect::<Option<Vec<_>>>().filter(|p| p.len() > 1)
    {
        locations = filter_active_files(paths)?.into_iter().map(TableLocation::File).collect();
    }
    Ok(deduplicate_locations(locations))
}

/// Removes repeated references to one file, such as from overlapping globs, which would count its
/// rows twice.
fn deduplicate_locations(locations: Vec<TableLocation>) -> Vec<TableLocation> {
    let get_canonical_path = |location: &TableLocation| match location {
        TableLocation::File(path) => canonicalize_path(path),
        other => other.to_string().into(),
    };
    locations.into_iter().unique_by(get_canonical_path).collect()
}

fn build_no_events_error(directory: &Path) -> Error {
    let example = list_table_files(directory).ok().and_then(|tables| tables.into_iter().next());
    let example = example.map_or_default(|path| format!(", such as {}", path.display()));
    Error::from_read_failure(
        Path::new(".").join(directory).display(),
        Cause::from_io_kind(
            ErrorKind::NotFound,
            "the directory has no event table named like events.csv",
        ),
    )
    .with_remedy(format!("name the table itself{example}"))
}
