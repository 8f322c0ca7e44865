//! Lists the table files of a directory, a glob or a Delta Lake table.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::lakehouse::LakehouseTable;
use super::platform::{get_directory_layouts, has_part_file_name};
use crate::util::{Error, Result};

pub const TABLE_EXTENSIONS: [&str; 12] = [
    "csv", "tsv", "txt", "tab", "parquet", "pq", "jsonl", "ndjson", "json", "xlsx", "inter", "item",
];

/// Expands a glob that the shell did not expand. Any other `path` is returned unchanged.
pub fn expand_glob(path: &Path) -> Result<Vec<PathBuf>> {
    let pattern = path.to_string_lossy();
    if path.exists() || !pattern.contains(['*', '?', '[']) {
        return Ok(vec![path.to_owned()]);
    }
    Ok(glob::glob(&pattern)
        .map_err(|cause| Error::from_invalid_file(&pattern, cause))?
        .flatten()
        .collect())
}

/// Returns whether `name` is a partition directory name, such as `event_type=view`, `2024` or
/// `2024-03-21`.
fn is_partition_name(name: &str) -> bool {
    name.contains('=') || !name.is_empty() && name.bytes().all(|b| b.is_ascii_digit() || b == b'-')
}

/// Returns the root directory of the table that `file` is a part of, or `None` for a whole table.
pub fn find_table_root(file: &Path) -> Option<PathBuf> {
    let is_partition_directory = |directory: &&Path| {
        directory.file_name().is_some_and(|name| is_partition_name(&name.to_string_lossy()))
    };
    find_lakehouse_table(file.parent()?).map(|table| table.root).or_else(|| {
        let root = file.ancestors().skip(1).find(|directory| !is_partition_directory(directory));
        is_part_file(file).then(|| root.unwrap_or(file).to_owned())
    })
}

/// Returns whether `file` is one part of a data warehouse table. Equal rows in different parts are
/// not duplicates.
pub fn is_part_file(file: &Path) -> bool {
    let directory = file.parent().and_then(Path::file_name).unwrap_or_default();
    has_part_file_name(file) || directory.to_string_lossy().contains('=')
}

/// Lists the table files in `directory` and its partition subdirectories.
pub fn list_table_files(directory: &Path) -> Result<Vec<PathBuf>> {
    if let Some(table) = find_lakehouse_table(directory) {
        let (files, prefix) =
            (table.list_active_files()?, canonicalize_path(&Path::new(".").join(directory)));
        let relative_paths = files.iter().filter_map(|file| file.strip_prefix(&prefix).ok());
        return Ok(relative_paths.map(|path| directory.join(path)).collect());
    }
    let mut files = Vec::new();
    for path in list_directory(directory)? {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_table = has_extension(&path, &TABLE_EXTENSIONS)
            || has_extension(&path, &["gz"])
            || path.extension().is_none() && is_part_file(&path);
        match path.is_dir() {
            _ if name.starts_with(['.', '_']) || name.starts_with("~$") => {}
            true if name.contains('=') => files.extend(list_table_files(&path)?),
            true if is_partition_name(&name) => {
                files.extend(list_table_files(&path)?.into_iter().filter(|p| is_part_file(p)))
            }
            false if is_table => files.push(path),
            _ => {}
        }
    }
    Ok(files)
}

/// Lists the event part files in a DATA directory. Other files are excluded, since they may be other
/// tables.
pub fn list_event_parts(directory: &Path) -> Result<Vec<PathBuf>> {
    let is_other_table = |path: &PathBuf| {
        let stem = path.file_prefix().unwrap_or_default();
        ["products", "searches"].iter().any(|table| stem.eq_ignore_ascii_case(table))
    };
    let is_event_part =
        |path: &PathBuf| has_extension(path, &["parquet", "pq"]) || is_part_file(path);
    Ok(list_table_files(directory)?
        .into_iter()
        .filter(|path| is_event_part(path) && !is_other_table(path))
        .collect())
}

/// Lists the files of `table` if `directory` has a known data set layout, such as RecBole's or
/// MovieLens's.
pub fn find_known_layout_files(directory: &Path, table: &str) -> Result<Vec<PathBuf>> {
    let files = list_directory(directory)?;
    let find_matching_files = |pattern: &String| {
        let pattern = glob::Pattern::new(pattern).expect("the patterns are valid");
        let is_match = |file: &&PathBuf| {
            pattern.matches(&file.file_name().unwrap_or_default().to_string_lossy())
        };
        files.iter().filter(is_match).cloned().collect_vec()
    };
    let layout = get_directory_layouts()
        .iter()
        .find(|tables| !find_matching_files(&tables["events"]).is_empty());
    Ok(layout.and_then(|tables| tables.get(table)).map_or_default(find_matching_files))
}

pub fn list_directory(directory: &Path) -> Result<Vec<PathBuf>> {
    let listed_directory =
        if directory.as_os_str().is_empty() { Path::new(".") } else { directory };
    let names = fs::read_dir(listed_directory)
        .and_then(|entries| entries.map_ok(|entry| entry.file_name()).collect());
    let names: Vec<_> =
        names.map_err(|cause| Error::from_read_failure(listed_directory.display(), cause))?;
    Ok(names.into_iter().sorted().map(|name| directory.join(name)).collect())
}

/// Returns the canonical form of `path`, or `path` itself if it cannot be resolved.
pub fn canonicalize_path(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.to_owned())
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|extension| {
        extensions.iter().any(|expected| extension.eq_ignore_ascii_case(expected))
    })
}

/// Lists the files named like `events-2.csv` or `searches (1).csv` that are not in `loaded_files`.
pub fn find_unread_tables(directory: &Path, loaded_files: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let loaded_files: HashSet<_> = loaded_files.iter().collect();
    let has_table_prefix = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        ["events", "products", "searches"].iter().any(|table| name.starts_with(table))
    };
    Ok(list_table_files(directory)?
        .into_iter()
        .filter(|path| has_table_prefix(path) && !loaded_files.contains(path))
        .collect())
}

/// Returns the lakehouse table whose root or partition is `directory`. Its root is canonical, so that
/// it is also found from a working directory inside the table.
fn find_lakehouse_table(directory: &Path) -> Option<LakehouseTable> {
    let directory = canonicalize_path(&Path::new(".").join(directory));
    // Delta writers may distribute the parts over directories with random two-character names.
    let is_data_directory = |directory: &&Path| {
        let name = directory.file_name().unwrap_or_default().to_string_lossy();
        name.len() == 2 || is_partition_name(&name)
    };
    directory.ancestors().take_while_inclusive(is_data_directory).find_map(LakehouseTable::detect)
}

/// Returns `files` without the Parquet files that are not active in their Delta table.
pub fn filter_active_files(files: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let (mut tables, mut active_files) = (BTreeMap::new(), Vec::new());
    for file in files {
        let directory = Path::new(".").join(file.parent().unwrap_or(&file));
        if let Some(table) = find_lakehouse_table(&directory)
            && has_extension(&file, &["parquet"])
        {
            if !tables.contains_key(&table) {
                tables.insert(table.clone(), table.list_active_files()?);
            }
            let name = file.file_name().unwrap_or_default();
            if !tables[&table].contains(&canonicalize_path(&directory).join(name)) {
                continue;
            }
        }
        active_files.push(file);
    }
    Ok(active_files)
}
