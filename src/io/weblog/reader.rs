//! Reads plain or gzipped logs in blocks of complete lines, and merges their requests by timestamp.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use itertools::Itertools;
use rayon::prelude::*;

use super::filter::{FilteredLines, LineFilterPool, MAX_LINE_BYTES};
use super::formats::W3cDirectives;
use super::line::{split_lines, strip_leading_nuls};
use super::outcome::LineOutcome;
use super::routes::PageRequest;
use super::stats::LineStats;
use crate::io::directory::{canonicalize_path, expand_glob, list_directory};
use crate::io::readers::byte_source::{classify_io_error, open_decompressing_reader};
use crate::util::text::format_list;
use crate::util::time::Timestamp;
use crate::util::{Cause, Error, Result, Task};

const BLOCK_BYTES: usize = 1 << 20;
const PEEK_BYTES: usize = 1 << 12;
/// How long requests are buffered for reordering. Logs are only approximately sorted: Apache writes
/// a line when the request ends, and CloudFront batches an hour of lines from all edge locations.
const MAX_REORDER_DELAY: i64 = 65 * Timestamp::MINUTE;
/// The maximum number of requests per file in the reorder buffer, which bounds memory use. It
/// exceeds the request count of one block, so that reading ahead in one file never emits requests
/// early.
const MAX_PENDING_PER_FILE: usize = 50_000;
const MAX_EXAMPLE_FILES: usize = 3;

struct LogSource<'a> {
    path: &'a Path,
    /// Opened lazily, because a year of logs can exceed the limit on open files.
    reader: Option<LogReader>,
    /// The timestamp of the last line read.
    watermark: Timestamp,
}

/// A k-way merge of log files by timestamp, with a bounded reorder buffer.
pub struct LogMerger<'a> {
    filters: &'a LineFilterPool<'a>,
    task: &'a Task,
    /// The sources that have unread lines.
    sources: Vec<LogSource<'a>>,
    pending_requests: Vec<PageRequest>,
    pub stats: LineStats,
    pub malformed_examples: Vec<String>,
}

impl<'a> LogMerger<'a> {
    pub fn new(
        log_paths: &'a [PathBuf],
        filters: &'a LineFilterPool<'a>,
        task: &'a Task,
    ) -> Result<Self> {
        let create_source = |path: &'a PathBuf| {
            task.check_cancelled()?;
            Ok(LogSource { path, reader: None, watermark: read_first_timestamp(path, filters)? })
        };
        let sources = log_paths.iter().map(create_source).collect::<Result<_>>()?;
        let total_bytes: Option<u64> = log_paths.iter().map(|path| get_file_size(path)).sum();
        task.begin_stage("Reading logs", total_bytes.unwrap_or_default());
        Ok(Self {
            filters,
            task,
            sources,
            pending_requests: Vec::new(),
            stats: LineStats::default(),
            malformed_examples: Vec::new(),
        })
    }

    pub fn read_next_batch(&mut self) -> Result<Option<Vec<PageRequest>>> {
        // Sort only after `pending_requests` has doubled, which amortizes the sorting cost per
        // request.
        let target_count = 2 * self.pending_requests.len();
        while let Some(source_index) =
            self.find_earliest_source().filter(|_| self.pending_requests.len() <= target_count)
        {
            self.read_block(source_index)?;
        }
        if self.pending_requests.is_empty() {
            return Ok(None);
        }
        self.pending_requests.sort_by_key(|request| request.time);
        let ready_count =
            self.find_earliest_source().map_or(self.pending_requests.len(), |source_index| {
                let horizon = Timestamp(self.sources[source_index].watermark.0 - MAX_REORDER_DELAY);
                let ready_count =
                    self.pending_requests.partition_point(|request| request.time < horizon);
                let open_file_count =
                    self.sources.iter().filter(|source| source.reader.is_some()).count().max(1);
                ready_count.max(
                    self.pending_requests
                        .len()
                        .saturating_sub(open_file_count * MAX_PENDING_PER_FILE),
                )
            });
        let remaining_requests = self.pending_requests.split_off(ready_count);
        Ok(Some(std::mem::replace(&mut self.pending_requests, remaining_requests)))
    }

    fn find_earliest_source(&self) -> Option<usize> {
        (0..self.sources.len()).min_by_key(|&source_index| self.sources[source_index].watermark)
    }

    fn read_block(&mut self, source_index: usize) -> Result<()> {
        self.task.check_cancelled()?;
        let source = &mut self.sources[source_index];
        let reader = match &mut source.reader {
            Some(reader) => reader,
            empty_slot => empty_slot.insert(LogReader::open(source.path, self.task)?),
        };
        let Some(block) = reader.read_next_block(BLOCK_BYTES, self.filters)? else {
            self.malformed_examples.extend(reader.format_malformed_examples());
            self.malformed_examples.truncate(MAX_EXAMPLE_FILES);
            self.sources.remove(source_index);
            return Ok(());
        };
        for chunk in block {
            source.watermark = chunk.last_time.unwrap_or(source.watermark);
            self.pending_requests.extend(chunk.requests);
            self.stats.merge(chunk.stats);
        }
        Ok(())
    }
}

/// Returns the timestamp of the first valid line at `path`. Fails on a file that is not a log,
/// before the import starts.
fn read_first_timestamp(path: &Path, filters: &LineFilterPool) -> Result<Timestamp> {
    if get_file_size(path).is_some() {
        let mut reader = LogReader::open(path, &Task::default())?;
        while let Some(block) = reader.read_next_block(PEEK_BYTES, filters)? {
            if let Some(time) = block.iter().find_map(|chunk| chunk.first_time) {
                return Ok(time);
            }
        }
    }
    Ok(Timestamp(0))
}

const STDIN_PATH: &str = "-";
/// The approximate size of the chunk that one thread filters.
const LINE_CHUNK_BYTES: usize = 1 << 16;
/// A file that starts with this many malformed lines is rejected as not being a log.
const MAX_LEADING_MALFORMED_LINES: usize = 1000;

/// Expands the globs and directories in `arguments` to a sorted, deduplicated list of files.
pub fn list_log_files(arguments: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let is_log = |file: &PathBuf| {
        file.is_file() && !file.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b".")
    };
    let mut files = Vec::new();
    for argument in arguments {
        let matches = expand_glob(argument)?;
        if matches.is_empty() {
            return Err(Error::from_read_failure(
                argument.display(),
                Cause::from_io_kind(ErrorKind::NotFound, "it matches no file"),
            ));
        }
        for path in matches {
            match path.is_dir() {
                true => files.extend(list_directory(&path)?.into_iter().filter(is_log)),
                false => files.push(path),
            }
        }
    }
    Ok(files.into_iter().sorted().unique_by(|path| canonicalize_path(path)).collect())
}

/// Returns the size of the regular file at `path`, or `None` for a pipe, which cannot be read twice.
pub fn get_file_size(path: &Path) -> Option<u64> {
    let metadata = fs::metadata(path).ok().filter(|_| path != STDIN_PATH)?;
    metadata.is_file().then_some(metadata.len())
}

pub struct LogReader {
    name: String,
    reader: Box<dyn Read + Send>,
    /// The bytes of an incomplete trailing line.
    buffer: Vec<u8>,
    directives: W3cDirectives,
    line_count: usize,
    malformed_count: usize,
    has_requests: bool,
    has_json: bool,
    /// The line numbers of the first few malformed lines.
    malformed_line_numbers: Vec<usize>,
}

impl LogReader {
    pub fn open(path: &Path, task: &Task) -> Result<Self> {
        let is_stdin = path == STDIN_PATH;
        let name = if is_stdin { "standard input".into() } else { path.display().to_string() };
        let to_read_error = |cause| Error::from_read_failure(&name, cause);
        let source: Box<dyn Read + Send> = if is_stdin {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path).map_err(to_read_error)?)
        };
        let decompressed = open_decompressing_reader(source, task).map_err(to_read_error)?;
        let reader =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(decompressed);
        Ok(Self {
            name,
            reader: Box::new(reader),
            buffer: Vec::new(),
            directives: W3cDirectives::default(),
            line_count: 0,
            malformed_count: 0,
            has_requests: false,
            has_json: false,
            malformed_line_numbers: Vec::new(),
        })
    }

    /// Formats the file name and the first malformed line numbers, or returns `None` if there are
    /// none.
    pub fn format_malformed_examples(&self) -> Option<String> {
        let noun = if self.malformed_line_numbers.len() == 1 { "line" } else { "lines" };
        let numbers = format_list(self.malformed_line_numbers.iter().map(usize::to_string));
        (self.malformed_count > 0).then(|| format!("{} {noun} {numbers}", self.name))
    }

    /// Reads and filters about `block_bytes` more bytes. Returns `None` at the end of the file.
    pub fn read_next_block(
        &mut self,
        block_bytes: usize,
        filters: &LineFilterPool,
    ) -> Result<Option<Vec<FilteredLines>>> {
        self.buffer.reserve(block_bytes);
        let bytes_read =
            self.reader.by_ref().take(block_bytes as u64).read_to_end(&mut self.buffer);
        let bytes_read = bytes_read.map_err(|cause| classify_io_error(&self.name, cause))?;
        // Leading NUL bytes may span many blocks.
        self.buffer.drain(..self.buffer.len() - strip_leading_nuls(&self.buffer).len());
        if self.buffer.is_empty() && bytes_read > 0 {
            return Ok(Some(Vec::new()));
        }
        if self.buffer.is_empty() {
            return if self.is_invalid_log(1) { Err(self.build_format_error()) } else { Ok(None) };
        }
        // A CR in the last byte cannot end the block, because it may be the first byte of a CRLF.
        let last_terminator = memchr::memrchr(b'\n', &self.buffer)
            .or_else(|| memchr::memrchr(b'\r', &self.buffer[..self.buffer.len() - 1]));
        let complete_len = match last_terminator {
            _ if bytes_read < block_bytes => self.buffer.len(),
            Some(end) => end + 1,
            None if self.buffer.len() > MAX_LINE_BYTES + 1 => self.buffer.len(),
            None => 0,
        };
        let chunks = split_into_chunks(&self.buffer[..complete_len], &mut self.directives);
        let chunks = chunks.map_err(|error| error.with_file(&self.name))?;
        let block: Vec<_> = chunks
            .par_iter()
            .map(|(text, directives)| filters.filter_lines(text, directives))
            .collect();
        self.buffer.drain(..complete_len);
        block.iter().try_for_each(|chunk| self.record_chunk(chunk))?;
        Ok(Some(block))
    }

    fn record_chunk(&mut self, chunk: &FilteredLines) -> Result<()> {
        if let Some(line_number) = chunk.overlong_line_number {
            let cause = Cause::from_limit("the line", MAX_LINE_BYTES >> 10, "kB", None);
            return Err(Error::from_read_failure(&self.name, cause)
                .with_line((self.line_count + line_number) as u64)
                .with_remedy("remove it, if this is a log"));
        }
        if self.malformed_line_numbers.is_empty() {
            self.malformed_line_numbers.extend(
                chunk
                    .malformed_line_numbers
                    .iter()
                    .map(|line_number| self.line_count + line_number),
            );
        }
        self.line_count += chunk.stats.line_count;
        self.malformed_count += chunk.stats.line_counts[LineOutcome::Malformed];
        self.has_json |= chunk.has_json;
        self.has_requests |= chunk.first_time.is_some();
        if self.is_invalid_log(MAX_LEADING_MALFORMED_LINES) {
            Err(self.build_format_error())
        } else {
            Ok(())
        }
    }

    fn is_invalid_log(&self, malformed_limit: usize) -> bool {
        !self.has_requests && self.malformed_count >= malformed_limit
    }

    fn build_format_error(&self) -> Error {
        let line_number = self.malformed_line_numbers.first().unwrap_or(&1);
        let (reason, remedy) = if self.directives.has_fields() {
            (
                "the lines do not match the `#Fields` directive, or have no date",
                "correct the directive",
            )
        } else if self.has_json {
            (
                "the lines are not JSON objects with a time and a URL",
                "write each request on one line, with keys such as `time`, \
                 `remote_addr`, `request` and `status`",
            )
        } else {
            (
                "the lines are not in the common or combined format of Apache and \
                 nginx, nor in JSON, and there is no W3C `#Fields` directive",
                "pass only access logs, plain or gzipped",
            )
        };
        Error::from_invalid_file(&self.name, reason)
            .with_line(*line_number as u64)
            .with_remedy(remedy)
    }
}

/// Splits the complete lines in `text` into chunks, each paired with the directives in effect for
/// it.
fn split_into_chunks<'a>(
    mut text: &'a [u8],
    directives: &mut W3cDirectives,
) -> Result<Vec<(&'a [u8], W3cDirectives)>> {
    let mut chunks = Vec::new();
    while let Some(first_line) = split_lines(text).next() {
        if first_line.starts_with(b"#") {
            directives.parse_directive(first_line)?;
        }
        let min_chunk_len = LINE_CHUNK_BYTES.min(text.len());
        let end = memchr::memchr(b'\n', &text[min_chunk_len..])
            .map_or(text.len(), |offset| min_chunk_len + offset + 1);
        let is_directive =
            |&offset: &usize| offset > 0 && matches!(text[offset - 1], b'\n' | b'\r');
        let end = memchr::memchr_iter(b'#', &text[..end]).find(is_directive).unwrap_or(end);
        chunks.push((&text[..end], directives.clone()));
        text = &text[end..];
    }
    Ok(chunks)
}
