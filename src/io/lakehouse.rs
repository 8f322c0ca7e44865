//! Tables whose files may hold deleted rows. A Delta table is read through its transaction log, and
//! Iceberg and Hudi tables are refused.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::util::{Error, Result};

const DELTA_LOG: &str = "_delta_log";

/// The reader features that change nothing for a reader that replays every JSON commit and takes
/// each part's types from the part. The first two are refused only where the table uses them.
const SUPPORTED_READER_FEATURES: [&str; 6] = [
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct LakehouseTable {
    pub root: PathBuf,
    format: TableFormat,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum TableFormat {
    Delta,
    Iceberg,
    Hudi,
}

impl LakehouseTable {
    /// Returns the table whose root is `directory`, if there is one.
    pub fn detect(directory: &Path) -> Option<Self> {
        let has_iceberg_metadata = |table: &Path| {
            let mut entries = fs::read_dir(table.join("metadata")).into_iter().flatten().flatten();
            entries.any(|entry| entry.file_name().to_string_lossy().ends_with(".metadata.json"))
        };
        let format = if directory.join(DELTA_LOG).is_dir() {
            TableFormat::Delta
        } else if directory.join(".hoodie").is_dir() {
            TableFormat::Hudi
        } else if has_iceberg_metadata(directory)
            || directory.ends_with("data") && has_iceberg_metadata(&directory.join(".."))
        {
            TableFormat::Iceberg
        } else {
            return None;
        };
        Some(Self { root: directory.to_owned(), format })
    }

    /// Returns the files that hold the table's current rows.
    pub fn list_active_files(&self) -> Result<BTreeSet<PathBuf>> {
        match self.format {
            TableFormat::Delta => self.replay_delta_log(),
            TableFormat::Iceberg => Err(self.build_unsupported_error(
                "an Iceberg table, and its files may hold deleted rows",
                "pyiceberg's `table.scan().to_pandas().to_parquet(\"events.parquet\")`",
            )),
            TableFormat::Hudi => Err(self.build_unsupported_error(
                "a Hudi table, and its files may hold deleted rows",
                "Spark's `spark.read.format(\"hudi\").load(PATH).write.parquet(\"events\")`",
            )),
        }
    }

    fn replay_delta_log(&self) -> Result<BTreeSet<PathBuf>> {
        let build_delta_error = |feature: &str| {
            self.build_unsupported_error(
                &format!("a Delta table with {feature}, which reclens cannot read"),
                "polars' `pl.read_delta(PATH).write_parquet(\"events.parquet\")`, or with the \
                 program that writes the table",
            )
        };
        let commits = self.list_delta_commits()?;
        let commits = commits.ok_or_else(|| build_delta_error("an incomplete transaction log"))?;
        let mut snapshot = DeltaSnapshot::default();
        for commit in commits {
            let text = fs::read_to_string(&commit)
                .map_err(|cause| Error::from_read_failure(commit.display(), cause))?;
            let actions = serde_json::Deserializer::from_str(&text).into_iter().try_collect();
            snapshot.apply_commit(
                actions.map_err(|cause| Error::from_invalid_file(commit.display(), cause))?,
            );
        }
        match snapshot.find_unsupported_feature() {
            Some(feature) => Err(build_delta_error(&feature)),
            None => Ok(snapshot.active_files.keys().map(|path| self.root.join(path)).collect()),
        }
    }

    /// Returns the JSON commits in order, or `None` unless every version up to the newest commit or
    /// checkpoint has one.
    fn list_delta_commits(&self) -> Result<Option<Vec<PathBuf>>> {
        let log = self.root.join(DELTA_LOG);
        let entries: Vec<_> = fs::read_dir(&log)
            .and_then(Iterator::collect)
            .map_err(|cause| Error::from_read_failure(log.display(), cause))?;
        let parse_version = |entry: &fs::DirEntry| {
            entry.file_name().to_str()?.split_once('.')?.0.parse::<u64>().ok()
        };
        let Some(last_version) = entries.iter().filter_map(parse_version).max() else {
            return Ok(None);
        };
        let commits = (0..=last_version).map(|version| log.join(format!("{version:020}.json")));
        Ok(commits.map(|commit| commit.is_file().then_some(commit)).collect())
    }

    fn build_unsupported_error(&self, description: &str, export_command: &str) -> Error {
        Error::from_invalid_file(self.root.display(), format!("it is {description}"))
            .with_remedy(format!("export it first, as with {export_command}"))
    }
}

/// The state of a Delta table after a sequence of commits.
#[derive(Default)]
struct DeltaSnapshot {
    protocol: Value,
    metadata: Value,
    /// Whether each file has a deletion vector, by its decoded path.
    active_files: BTreeMap<String, bool>,
}

impl DeltaSnapshot {
    fn apply_commit(&mut self, actions: Vec<Value>) {
        let decode_path = |action: &Value| {
            Some(percent_decode_str(action["path"].as_str()?).decode_utf8_lossy().into_owned())
        };
        // A commit may remove and add one path, in either order, to change its deletion vector.
        for path in actions.iter().filter_map(|action| decode_path(&action["remove"])) {
            self.active_files.remove(&path);
        }
        for action in &actions {
            if let Some(path) = decode_path(&action["add"]) {
                self.active_files.insert(path, !action["add"]["deletionVector"].is_null());
            } else if let Some(protocol) = action.get("protocol").filter(|value| !value.is_null()) {
                self.protocol = protocol.clone();
            } else if let Some(metadata) = action.get("metaData").filter(|value| !value.is_null()) {
                self.metadata = metadata.clone();
            }
        }
    }

    /// Describes the first property for which reading the active files would not give the table's
    /// rows.
    fn find_unsupported_feature(&self) -> Option<String> {
        let Self { protocol, metadata, active_files } = self;
        let mapping_mode = metadata["configuration"]["delta.columnMapping.mode"].as_str();
        // Partition values are read from directory names, which the protocol does not require.
        let has_partition_directories = |path: &String| {
            iter_strings(&metadata["partitionColumns"]).all(|column| {
                let mut pairs = path.split('/').filter_map(|name| name.split_once('='));
                pairs.any(|(name, _)| percent_decode_str(name).decode_utf8_lossy() == column)
            })
        };
        let is_absolute = |path: &String| path.starts_with('/') || path.contains(":/");
        let mut features = iter_strings(&protocol["readerFeatures"]);
        Some(match protocol["minReaderVersion"].as_u64() {
            None => "no protocol in its transaction log".into(),
            Some(version @ 4..) => format!("reader version {version}"),
            _ if let Some(feature) =
                features.find(|feature| !SUPPORTED_READER_FEATURES.contains(feature)) =>
            {
                format!("the reader feature `{feature}`")
            }
            _ if mapping_mode.is_some_and(|mode| mode != "none") => "mapped columns".into(),
            _ if active_files.values().contains(&true) => "deletion vectors".into(),
            _ if active_files.keys().any(is_absolute) => "files outside its directory".into(),
            _ if !active_files.keys().all(has_partition_directories) => {
                "partition values that only its transaction log holds".into()
            }
            _ => return None,
        })
    }
}

fn iter_strings(array: &Value) -> impl Iterator<Item = &str> {
    array.as_array().into_iter().flatten().filter_map(Value::as_str)
}
