//! Atomic file writes that never overwrite an input file.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;

use super::diagnostic::Cause;
use super::error::{Error, Result};

/// Paths of file descriptors that are already open, which must be appended to and not replaced.
const OPEN_STREAM_PATHS: [&str; 4] = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
const MAX_SYMLINK_DEPTH: usize = 40;

/// A file that becomes visible only at [`AtomicFile::commit`], synced to disk, with the owner and
/// mode of the file that it replaces. On Linux it is an unnamed temporary file until then, so a
/// killed process leaves no partial file.
pub struct AtomicFile {
    path: PathBuf,
    writer: BufWriter<FileSink>,
}

enum FileSink {
    Temporary(AtomicWriteFile),
    /// A device or a pipe, which is written directly.
    Stream(File),
}

impl AtomicFile {
    pub fn create(path: &Path, input_paths: &[PathBuf]) -> Result<Self> {
        let build_error = |kind, reason: &str, remedy: &str| {
            Error::from_write_failure(path.display(), Cause::from_io_kind(kind, reason))
                .with_remedy(remedy)
        };
        let wrap_io_error = |cause: io::Error| Error::from_write_failure(path.display(), cause);
        if path.to_string_lossy().ends_with(std::path::is_separator) || path.is_dir() {
            return Err(build_error(
                ErrorKind::IsADirectory,
                "it is a directory",
                "specify a file path",
            ));
        }
        // Symlinks are followed, not replaced, even if the target does not exist yet.
        let resolve_symlink =
            |link: &PathBuf| Some(get_parent_directory(link).join(fs::read_link(link).ok()?));
        let symlink_chain: Vec<_> = std::iter::successors(Some(path.to_owned()), resolve_symlink)
            .take(MAX_SYMLINK_DEPTH)
            .collect();
        let target = &symlink_chain[symlink_chain.len() - 1];
        let is_open_stream = symlink_chain
            .iter()
            .any(|link_path| OPEN_STREAM_PATHS.iter().any(|stream| link_path.starts_with(stream)));
        let is_stream =
            is_open_stream || fs::metadata(path).is_ok_and(|metadata| !metadata.is_file());
        let is_target =
            |input: &PathBuf| fs::canonicalize(input).ok() == fs::canonicalize(path).ok();
        if path.is_file() && input_paths.iter().any(is_target) {
            let remedy = "choose another output path";
            return Err(build_error(ErrorKind::AlreadyExists, "it is an input file", remedy));
        }
        if !is_stream && !get_parent_directory(target).is_dir() {
            let reason =
                format!("directory {} does not exist", get_parent_directory(target).display());
            return Err(build_error(ErrorKind::NotFound, &reason, "create it first"));
        }
        // A rename would replace even a read-only file, so open it first to check write permission.
        let existing_file =
            (is_stream || path.exists()).then(|| File::options().append(true).open(path));
        let sink = match existing_file.transpose().map_err(wrap_io_error)?.filter(|_| is_stream) {
            Some(stream) => FileSink::Stream(stream),
            None => FileSink::Temporary(AtomicWriteFile::open(target).map_err(wrap_io_error)?),
        };
        Ok(Self { path: path.to_owned(), writer: BufWriter::with_capacity(1 << 16, sink) })
    }

    pub fn commit(self) -> Result<()> {
        let result = match self.writer.into_inner() {
            Ok(FileSink::Temporary(temporary_file)) => temporary_file.commit(),
            Ok(FileSink::Stream(_)) => Ok(()),
            Err(flush_error) => Err(flush_error.into_error()),
        };
        result.map_err(|cause| Error::from_write_failure(self.path.display(), cause))
    }

    pub fn write_bytes(path: &Path, bytes: &[u8], input_paths: &[PathBuf]) -> Result<()> {
        let mut file = Self::create(path, input_paths)?;
        file.write_all(bytes).map_err(|cause| Error::from_write_failure(path.display(), cause))?;
        file.commit()
    }
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

impl Write for FileSink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Temporary(temporary_file) => temporary_file.write(bytes),
            Self::Stream(stream) => stream.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn get_parent_directory(path: &Path) -> &Path {
    path.parent().filter(|directory| !directory.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
