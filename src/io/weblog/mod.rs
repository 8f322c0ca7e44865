//! Imports web server logs into a DATA directory, in the five stages of the clickstream study:
//! cleansing, user identification, visit identification, path completion and URL parsing.
//!
//! The first pass parses and filters lines in parallel (`filter`), merges the requests by timestamp
//! (`reader`), and assigns them to sessions (`identity`). After each session is mapped to a
//! customer, the second pass replays the requests and tracks each customer's visits (`visits`).

mod cleansing;
mod filter;
mod formats;
mod identity;
mod line;
mod outcome;
mod output;
mod reader;
mod report;
mod routes;
mod rules;
mod stats;
mod timestamp;
mod visits;

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};

use self::filter::LineFilterPool;
use self::identity::{SessionIndex, Sessionizer};
use self::outcome::OutcomeCounts;
#[cfg(feature = "internals")]
pub use self::outcome::{ImportStage, LineOutcome};
use self::output::ImportWriter;
use self::reader::{LogMerger, list_log_files};
pub use self::report::ImportReport;
use self::routes::{PageRequest, RequestAction, RequestActivity};
pub use self::rules::{ImportRules, Preset};
use self::stats::LineStats;
use self::visits::{ImportSink, SiteContext, VisitTracker};
use crate::util::time::Timestamp;
use crate::util::{Cause, Error, Result, Task};

const MAX_REPORTED_SHAPES: usize = 25;

/// The parameters of one import of web server logs.
#[derive(Debug, Clone)]
pub struct LogImport {
    /// Files, directories, or `-` for standard input.
    pub log_paths: Vec<PathBuf>,
    /// The URL rules and the visitor identification settings.
    pub rules: ImportRules,
    /// The directory to write the tables to; created if missing.
    pub output_directory: PathBuf,
    /// Whether the tables of a previous import may be overwritten.
    pub can_overwrite: bool,
}

impl LogImport {
    /// Reads `log_paths` and writes the tables to `output_directory`. A failed or cancelled import
    /// changes no files.
    pub fn run(&self, task: &Task) -> Result<ImportReport> {
        let filters = LineFilterPool::new(&self.rules)?;
        let log_paths = list_log_files(&self.log_paths)?;
        let output = ImportWriter::create(
            &self.output_directory,
            self.can_overwrite,
            &log_paths,
            &self.rules,
        )?;
        let mut spool = RequestSpool::create(&self.output_directory)?;
        let mut report = ImportReport::default();
        (report.file_count, report.is_synthetic) = (log_paths.len(), self.rules.synthetic);

        let mut merger = LogMerger::new(&log_paths, &filters, task)?;
        let sessionizer = run_first_pass(&mut merger, &mut spool, &mut report.line_counts)?;
        report.diagnostics.malformed_examples = merger.malformed_examples;
        let site_context = self.build_site_context(sessionizer, merger.stats, &mut report);

        let mut visit_tracker = VisitTracker::new(&site_context, ImportSink { output, report });
        spool.replay_requests(task, |time, session, activity| {
            visit_tracker.process_request(time, session, activity)
        })?;
        let ImportSink { output, report } = visit_tracker.finish()?;
        if report.row_counts.count_events() == 0 {
            return Err(Error::new_unreadable(Cause::from_invalid_data(
                report.format_no_events_error(),
            )));
        }
        output.finish()?;
        Ok(report)
    }

    /// Derives the second pass's context from `sessionizer` and `stats`, and records the diagnostics
    /// in `report`.
    fn build_site_context(
        &self,
        sessionizer: Sessionizer,
        mut stats: LineStats,
        report: &mut ImportReport,
    ) -> SiteContext {
        let diagnostics = &mut report.diagnostics;
        diagnostics.detected_encoding = stats.detect_encoding();
        diagnostics.missing_cookie = self.rules.cookie.clone().filter(|_| !stats.has_cookie);
        diagnostics.is_behind_proxy = stats.addresses.is_behind_proxy();
        let (customer_mapping, product_resolver) =
            (sessionizer.into_customer_mapping(), stats.products.into_resolver());
        diagnostics.shared_login = customer_mapping.shared_login.clone();
        if !product_resolver.has_product_pages {
            stats.shapes.merge(stats.page_shapes);
        }
        (report.line_count, report.unmatched_shapes) =
            (stats.line_count, stats.shapes.into_top_shapes(MAX_REPORTED_SHAPES));
        report.line_counts += stats.line_counts;
        let hosts = stats.referrers.infer_internal_hosts(&self.rules.hosts);
        SiteContext {
            customer_mapping,
            product_resolver,
            internal_hosts: hosts,
            basket_lifetime_micros: self.rules.get_basket_lifetime_micros(),
        }
    }
}

/// Assigns each request to a session and writes it to `spool`, while the next batch is read in
/// parallel.
fn run_first_pass(
    merger: &mut LogMerger,
    spool: &mut RequestSpool,
    line_counts: &mut OutcomeCounts,
) -> Result<Sessionizer> {
    let mut sessionizer = Sessionizer::default();
    let mut spool_request = |PageRequest { time, identity, activity }| {
        if matches!(activity.action, RequestAction::RobotsTxt) {
            sessionizer.mark_robot(&identity);
        }
        let Some(session) = sessionizer.assign_session(identity, time)? else {
            line_counts[outcome::LineOutcome::Robot] += 1;
            return Ok(());
        };
        spool.push(time, session, &activity)
    };
    let mut batch = merger.read_next_batch()?;
    while let Some(requests) = batch {
        let (next_batch, spool_result) = rayon::join(
            || merger.read_next_batch(),
            || requests.into_iter().try_for_each(&mut spool_request),
        );
        spool_result?;
        batch = next_batch?;
    }
    Ok(sessionizer)
}

const SPOOL_CHUNK_BYTES: usize = 1 << 16;

/// Stores the requests between the two passes in an anonymous temporary file, so that memory use
/// does not grow with the log size.
pub struct RequestSpool {
    directory: PathBuf,
    file: File,
    /// Serialized requests that are not yet written to `file`.
    chunk: Vec<u8>,
    /// The size in bytes of each chunk in `file`.
    chunk_sizes: Vec<usize>,
}

impl RequestSpool {
    /// Creates the file in `directory`. Pass the output directory: it has disk space for the tables,
    /// whereas the system's temporary directory may be memory-backed.
    pub fn create(directory: &Path) -> Result<Self> {
        let file = tempfile::tempfile_in(directory)
            .map_err(|cause| build_spool_error(directory, cause))?;
        Ok(Self {
            directory: directory.to_owned(),
            file,
            chunk: Vec::new(),
            chunk_sizes: Vec::new(),
        })
    }

    pub fn push(
        &mut self,
        time: Timestamp,
        session: SessionIndex,
        activity: &RequestActivity<Box<str>>,
    ) -> Result<()> {
        postcard::to_extend(&(time.0, session, activity), &mut self.chunk)
            .map_err(|cause| build_spool_error(&self.directory, Cause::from_invalid_data(cause)))?;
        if self.chunk.len() < SPOOL_CHUNK_BYTES { Ok(()) } else { self.write_chunk() }
    }

    fn write_chunk(&mut self) -> Result<()> {
        self.file
            .write_all(&self.chunk)
            .map_err(|cause| build_spool_error(&self.directory, cause))?;
        self.chunk_sizes.push(self.chunk.len());
        self.chunk.clear();
        Ok(())
    }

    /// Calls `consume_request` for each request, in insertion order.
    pub fn replay_requests(
        mut self,
        task: &Task,
        mut consume_request: impl FnMut(Timestamp, SessionIndex, RequestActivity<&str>) -> Result<()>,
    ) -> Result<()> {
        self.write_chunk()?;
        let Self { directory, mut file, mut chunk, chunk_sizes } = self;
        file.rewind().map_err(|cause| build_spool_error(&directory, cause))?;
        task.begin_stage("Following visits", chunk_sizes.len() as u64);
        for size in chunk_sizes {
            chunk.resize(size, 0);
            file.read_exact(&mut chunk).map_err(|cause| build_spool_error(&directory, cause))?;
            let mut rest = &chunk[..];
            while !rest.is_empty() {
                let ((time, session, activity), remainder) = postcard::take_from_bytes(rest)
                    .map_err(|cause| {
                        build_spool_error(&directory, Cause::from_invalid_data(cause))
                    })?;
                consume_request(Timestamp(time), session, activity)?;
                rest = remainder;
            }
            task.advance_progress(1)?;
        }
        Ok(())
    }
}

fn build_spool_error(directory: &Path, cause: impl Into<Cause>) -> Error {
    Error::from_write_failure(directory.display(), cause)
}
