//! Locks the output directory of an import and writes its tables.

use std::borrow::Cow;
use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::rules::ImportRules;
use crate::config::{FORMAT_VERSION, SETTINGS_FILE_NAME};
use crate::data::Step;
use crate::io::cell::FORMULA_PREFIXES;
use crate::util::atomic_file::AtomicFile;
use crate::util::time::Timestamp;
use crate::util::{Cause, Error, Result};

const EVENTS_FILE_NAME: &str = "events.csv";
const SEARCHES_FILE_NAME: &str = "searches.csv";
const VISITOR_PREFIX: &str = "visitor-";

/// A customer id, formatted for the output tables.
pub struct CustomerId(String);

impl CustomerId {
    /// Uses `login` as the id, or `visitor_number` for an anonymous visitor, because a sequence
    /// number reveals no address or cookie.
    pub fn new(login: Option<&str>, visitor_number: u32) -> Self {
        Self(match login {
            None => format!("{VISITOR_PREFIX}{visitor_number:07}"),
            Some(login) if login.starts_with(VISITOR_PREFIX) => format!("{VISITOR_PREFIX}{login}"),
            Some(login) => escape_formula(login).into_owned(),
        })
    }
}

/// Prefixes `text` with an apostrophe if a spreadsheet would parse it as a formula. The loader strips
/// the prefix.
fn escape_formula(text: &str) -> Cow<'_, str> {
    if text.starts_with(FORMULA_PREFIXES) { format!("'{text}").into() } else { text.into() }
}

/// Formats `time` like its `Display` implementation, without parsing a format string for every row.
fn format_timestamp(time: Timestamp) -> String {
    let time = chrono::DateTime::from_timestamp_micros(time.0);
    time.map_or_default(|time| time.naive_utc().to_string())
}

/// Escapes formulas in each semicolon-separated part of `query`, because some spreadsheets split
/// cells at semicolons.
fn escape_query(query: &str) -> String {
    query.split_inclusive(';').map(escape_formula).collect()
}

pub struct ImportWriter {
    events: CsvTableWriter,
    searches: CsvTableWriter,
    input_paths: Vec<PathBuf>,
    is_synthetic: bool,
    /// Declared last, so that the tables' temporary files are deleted before the directory is
    /// unlocked.
    directory: LockedDirectory,
}

impl ImportWriter {
    pub fn create(
        path: &Path,
        can_overwrite: bool,
        log_paths: &[PathBuf],
        rules: &ImportRules,
    ) -> Result<Self> {
        let directory = LockedDirectory::create(path)?;
        check_existing_tables(path, can_overwrite)?;
        let input_paths: Vec<_> = log_paths.iter().chain(&rules.source_path).cloned().collect();
        let create_table =
            |name, header| CsvTableWriter::create(directory.path.join(name), header, &input_paths);
        Ok(Self {
            events: create_table(EVENTS_FILE_NAME, &["time", "customer", "product", "step"])?,
            searches: create_table(SEARCHES_FILE_NAME, &["time", "customer", "query"])?,
            input_paths,
            is_synthetic: rules.synthetic,
            directory,
        })
    }

    pub fn write_event(
        &mut self,
        time: Timestamp,
        customer: &CustomerId,
        product: &str,
        step: Step,
    ) -> Result<()> {
        self.events.write_row(time, [&customer.0, &escape_formula(product), &step.to_string()])
    }

    pub fn write_search(
        &mut self,
        time: Timestamp,
        customer: &CustomerId,
        query: &str,
    ) -> Result<()> {
        self.searches.write_row(time, [&customer.0, &escape_query(query)])
    }

    pub fn finish(self) -> Result<()> {
        // Flush both tables before renaming either, so that a full disk leaves no partial output.
        let (searches_path, has_searches) = (self.searches.path.clone(), self.searches.has_rows());
        let (events, searches) = (self.events.into_file()?, self.searches.into_file()?);
        let settings_path = self.directory.path.join(SETTINGS_FILE_NAME);
        if !settings_path.exists() {
            let synthetic_line = if self.is_synthetic { "synthetic = true\n" } else { "" };
            let text = format!("version = {FORMAT_VERSION}\n{synthetic_line}");
            AtomicFile::write_bytes(&settings_path, text.as_bytes(), &self.input_paths)?;
        }
        if has_searches {
            searches.commit()?;
        } else if searches_path.exists() {
            // Delete the searches of a previous import, whose visitor numbers refer to different
            // visitors.
            fs::remove_file(&searches_path)
                .map_err(|cause| Error::from_write_failure(searches_path.display(), cause))?;
        }
        events.commit()
    }
}

fn convert_csv_error(error: csv::Error) -> Cause {
    match error.kind() {
        csv::ErrorKind::Io(cause) => Cause::from_io_kind(cause.kind(), cause),
        _ => Cause::from_invalid_data(error),
    }
}

fn check_existing_tables(directory: &Path, can_overwrite: bool) -> Result<()> {
    let to_write_error = |cause| Error::from_write_failure(directory.display(), cause);
    for entry in
        fs::read_dir(directory).map_err(|cause| to_write_error(Cause::from(cause)))?.flatten()
    {
        let remedy = match &*entry.file_name().to_string_lossy() {
            EVENTS_FILE_NAME | SEARCHES_FILE_NAME if can_overwrite => continue,
            EVENTS_FILE_NAME | SEARCHES_FILE_NAME => "pass --force to replace it",
            name if name.starts_with("events.") || name.starts_with("searches.") => {
                "move the file elsewhere"
            }
            _ => continue,
        };
        let reason = format!("the directory already contains {}", entry.file_name().display());
        return Err(to_write_error(Cause::from_io_kind(ErrorKind::AlreadyExists, reason))
            .with_remedy(format!("choose another directory, or {remedy}")));
    }
    Ok(())
}

struct CsvTableWriter {
    path: PathBuf,
    writer: csv::Writer<AtomicFile>,
    /// The previous row's timestamp and its text, cached because consecutive rows often have the
    /// same timestamp.
    last_time: Option<(Timestamp, String)>,
}

impl CsvTableWriter {
    fn create(path: PathBuf, header: &[&str], input_paths: &[PathBuf]) -> Result<Self> {
        let mut writer = csv::Writer::from_writer(AtomicFile::create(&path, input_paths)?);
        writer
            .write_record(header)
            .map_err(|cause| Error::from_write_failure(path.display(), convert_csv_error(cause)))?;
        Ok(Self { path, writer, last_time: None })
    }

    fn has_rows(&self) -> bool {
        self.last_time.is_some()
    }

    fn write_row<const N: usize>(&mut self, time: Timestamp, cells: [&str; N]) -> Result<()> {
        self.last_time.take_if(|(previous_time, _)| *previous_time != time);
        let (_, time) = self.last_time.get_or_insert_with(|| (time, format_timestamp(time)));
        let write_result = self.writer.write_record([time.as_str()].into_iter().chain(cells));
        write_result.map_err(|cause| {
            Error::from_write_failure(self.path.display(), convert_csv_error(cause))
        })
    }

    fn into_file(self) -> Result<AtomicFile> {
        self.writer
            .into_inner()
            .map_err(|cause| Error::from_write_failure(self.path.display(), cause.into_error()))
    }
}

/// An exclusively locked output directory. On drop, it is removed if it was created here and is
/// empty.
pub struct LockedDirectory {
    pub path: PathBuf,
    /// The directories created by `create`, innermost first.
    created_directories: Vec<PathBuf>,
    lock: Option<File>,
}

impl LockedDirectory {
    pub fn create(path: &Path) -> Result<Self> {
        if path.is_file() {
            return Err(Error::from_write_failure(
                path.display(),
                Cause::from_io_kind(ErrorKind::NotADirectory, "the path is a file"),
            )
            .with_remedy("pass a directory"));
        }
        let created_directories =
            path.ancestors().take_while(|directory| !directory.exists()).map(Path::to_owned);
        let mut directory = Self {
            path: path.to_owned(),
            created_directories: created_directories.collect(),
            lock: None,
        };
        fs::create_dir_all(path)
            .map_err(|cause| Error::from_write_failure(path.display(), cause))?;
        // Locking the directory itself leaves no lock file, even if the process is killed. If the
        // platform cannot lock directories, the import continues without a lock.
        directory.lock = File::open(path).ok();
        if let Some(Err(TryLockError::WouldBlock)) = directory.lock.as_ref().map(File::try_lock) {
            directory.created_directories.clear();
            return Err(Error::from_write_failure(
                path.display(),
                Cause::from_io_kind(ErrorKind::WouldBlock, "another import is writing to it"),
            )
            .with_remedy("wait for it to finish, or choose another directory"));
        }
        Ok(directory)
    }
}

impl Drop for LockedDirectory {
    fn drop(&mut self) {
        for directory in &self.created_directories {
            fs::remove_dir(directory).ok();
        }
        // Unlock explicitly: closing does not release the lock while a forked child process shares
        // the descriptor.
        if let Some(lock) = &self.lock {
            lock.unlock().ok();
        }
    }
}
