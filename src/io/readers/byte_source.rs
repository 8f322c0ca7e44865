//! Byte-level input: files and pipes, gzip decompression, format detection, and conversion of
//! decoder failures to errors.

use std::cell::Cell;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs::Encoding;
use flate2::bufread::MultiGzDecoder;

use crate::config::{DataSource, PipeBufferCache, TableLocation};
use crate::io::directory::find_table_root;
use crate::util::{Error, Result, Task, text};

/// The contents of a file, pipe or built-in table, which can be read any number of times.
pub struct ByteSource {
    pub name: String,
    pub size: u64,
    storage: ByteStorage,
}

enum ByteStorage {
    Disk(PathBuf),
    Memory(SharedBytes),
}

/// The contents of a built-in table or the buffered contents of a pipe.
#[derive(Clone)]
struct SharedBytes(Arc<dyn AsRef<[u8]> + Send + Sync>);

impl AsRef<[u8]> for SharedBytes {
    fn as_ref(&self) -> &[u8] {
        (*self.0).as_ref()
    }
}

/// Files are read, not memory-mapped: truncating a mapped file kills the process with SIGBUS.
pub trait SeekableReader: Read + Seek + Send {}

impl<R: Read + Seek + Send> SeekableReader for R {}

pub enum FileFormat {
    Parquet,
    Workbook,
    Text,
}

impl ByteSource {
    pub fn open(location: &TableLocation, pipes: &PipeBufferCache) -> Result<Self> {
        let name = location.to_string();
        let to_read_error = |cause| Error::from_read_failure(&name, cause);
        let bytes = SharedBytes(match location {
            TableLocation::BuiltIn { bytes, .. } => Arc::new(*bytes),
            TableLocation::DataFrame { .. } => {
                return Err(Error::from_invalid_file(name, "it is not a file"));
            }
            TableLocation::Stdin => {
                pipes.get_or_read(&name, || Ok(io::stdin())).map_err(to_read_error)?
            }
            TableLocation::File(path) => match path.metadata().map_err(to_read_error)? {
                metadata if metadata.is_file() => {
                    return Ok(Self {
                        name,
                        size: metadata.len(),
                        storage: ByteStorage::Disk(path.clone()),
                    });
                }
                _ => pipes.get_or_read(&name, || File::open(path)).map_err(to_read_error)?,
            },
        });
        Ok(Self { name, size: bytes.as_ref().len() as u64, storage: ByteStorage::Memory(bytes) })
    }

    pub fn get_path(&self) -> Option<&Path> {
        match &self.storage {
            ByteStorage::Disk(path) => Some(path),
            ByteStorage::Memory(_) => None,
        }
    }

    /// Returns the table's root directory for a part file, otherwise the file's own name.
    pub fn get_export_name(&self) -> String {
        let root = self.get_path().and_then(find_table_root);
        root.map_or(self.name.clone(), |root| root.display().to_string())
    }

    pub fn open_reader(&self) -> Result<Box<dyn SeekableReader>> {
        Ok(match &self.storage {
            ByteStorage::Disk(path) => {
                Box::new(File::open(path).map_err(|e| self.convert_io_error(e))?)
            }
            ByteStorage::Memory(bytes) => Box::new(Cursor::new(bytes.clone())),
        })
    }

    /// Opens a buffered reader that decompresses gzip and reports progress to `task`.
    pub fn open_stream(&self, task: &Task) -> Result<Box<dyn BufRead + Send>> {
        open_decompressing_reader(self.open_reader()?, task)
            .map_err(|cause| self.convert_io_error(cause))
    }

    fn read_magic_bytes(&self, reader: impl Read) -> Result<Vec<u8>> {
        let mut magic_bytes = Vec::new();
        reader
            .take(8)
            .read_to_end(&mut magic_bytes)
            .map_err(|cause| self.convert_io_error(cause))?;
        Ok(magic_bytes)
    }

    fn is_gzipped(&self) -> Result<bool> {
        Ok(self.read_magic_bytes(self.open_reader()?)?.starts_with(GZIP_MAGIC))
    }

    /// Detects the format from the magic bytes, since file extensions are often wrong or missing.
    pub fn detect_file_format(&self) -> Result<FileFormat> {
        let reject_format = |reason: &str, remedy: &str| {
            Err(Error::from_invalid_file(&self.name, reason).with_remedy(remedy))
        };
        match self.read_magic_bytes(self.open_stream(&Task::default())?)?[..] {
            [b'P', b'A', b'R', b'1', ..] | [b'P', b'K', 3, 4, ..] if self.is_gzipped()? => {
                reject_format("gzip is supported only for text formats", "decompress it first")
            }
            [b'P', b'A', b'R', b'1', ..] => Ok(FileFormat::Parquet),
            [b'P', b'A', b'R', b'E', _, ..] if self.name.ends_with(".parquet") => {
                reject_format("it is encrypted Parquet", "export it again without encryption")
            }
            [b'O', b'R', b'C', ..0x20, ..]
            | [b'O', b'b', b'j', 1, ..]
            | [b'A', b'R', b'R', b'O', b'W', b'1', ..] => reject_format(
                "ORC, Avro and Arrow files are not supported",
                "export it as Parquet or CSV",
            ),
            [b'P', b'K', 3, 4, ..] => Ok(FileFormat::Workbook),
            [0xd0, 0xcf, 0x11, 0xe0, ..] => reject_format(
                "it is a legacy or password-protected workbook",
                "save it as xlsx or CSV",
            ),
            [0x28, 0xb5, 0x2f, 0xfd, ..]
            | [0xfd, b'7', b'z', ..]
            | [b'B', b'Z', b'h', _, b'1', ..] => reject_format(
                "gzip is the only supported compression format",
                "decompress it first",
            ),
            _ => Ok(FileFormat::Text),
        }
    }

    pub fn convert_io_error(&self, cause: io::Error) -> Error {
        classify_io_error(&self.name, cause)
    }
}

/// Reads a gzip file to the end to verify its trailing checksum. Does nothing for other files.
pub fn verify_gzip_checksum(
    location: &TableLocation,
    source: &DataSource,
    task: &Task,
) -> Result<()> {
    if matches!(location, TableLocation::DataFrame { .. }) {
        return Ok(());
    }
    let bytes = ByteSource::open(location, &source.pipe_cache)?;
    if bytes.is_gzipped()? {
        task.begin_stage("Checking", bytes.size);
        let mut reader = bytes.open_stream(task)?;
        while let byte_count @ 1.. =
            reader.fill_buf().map_err(|cause| bytes.convert_io_error(cause))?.len()
        {
            reader.consume(byte_count);
            task.check_cancelled()?;
        }
    }
    Ok(())
}

pub const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const BUFFER_BYTES: usize = 1 << 16;

/// Wraps `reader` in a buffered reader that decompresses gzip input. Progress is reported to `task`
/// in compressed bytes.
pub fn open_decompressing_reader(
    reader: impl Read + Send + 'static,
    task: &Task,
) -> io::Result<Box<dyn BufRead + Send>> {
    let mut buffered = BufReader::with_capacity(
        BUFFER_BYTES,
        ProgressReader { inner: reader, task: task.clone() },
    );
    Ok(match buffered.fill_buf()?.starts_with(GZIP_MAGIC) {
        true => Box::new(BufReader::with_capacity(BUFFER_BYTES, MultiGzDecoder::new(buffered))),
        false => Box::new(buffered),
    })
}

pub fn classify_io_error(file: &str, cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidInput => {
            build_corruption_error(file, cause)
        }
        _ => Error::from_read_failure(file, cause),
    }
}

pub fn build_corruption_error(file: &str, cause: impl Display) -> Error {
    Error::from_invalid_file(file, format!("it is corrupt or truncated ({cause})"))
        .with_remedy("copy or export it again")
}

/// Looks up an encoding by its WHATWG label or its Python name.
pub fn find_encoding(label: &str) -> Option<&'static Encoding> {
    let label = match &*label.to_lowercase() {
        "cp949" => "euc-kr",
        "cp932" => "shift_jis",
        "latin-1" => "latin1",
        "utf-8-sig" => "utf-8",
        _ => label,
    };
    Encoding::for_label_no_replacement(label.as_bytes())
}

/// A reader that advances `task` by the number of bytes read.
struct ProgressReader<R> {
    inner: R,
    task: Task,
}

impl<R: Read> Read for ProgressReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let byte_count = self.inner.read(buffer)?;
        // Cancellation is checked between blocks, so that it is not reported as a read error.
        let _ = self.task.advance_progress(byte_count as u64);
        Ok(byte_count)
    }
}

/// Fragments of decoder errors that indicate a valid file with an unsupported feature.
const UNSUPPORTED_FEATURE_MESSAGES: [&str; 5] =
    ["logicaltype", "not supported", "unsupported", "not yet implemented", "not implemented"];

thread_local! {
    static IS_CATCHING_PANICS: Cell<bool> = const { Cell::new(false) };
}

/// Returns whether a panic on this thread will be converted to an error, in which case the panic
/// hook should not print it.
pub fn is_catching_panics() -> bool {
    IS_CATCHING_PANICS.get()
}

/// Runs the third-party decoder `read` and converts its error or panic to an error that names
/// `file`. Decoders panic on some corrupt files.
pub fn catch_decoder_failure<T, E: ToString>(
    file: &str,
    read: impl FnOnce() -> Result<T, E>,
) -> Result<T> {
    let was_catching_panics = IS_CATCHING_PANICS.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(read));
    IS_CATCHING_PANICS.set(was_catching_panics);
    let cause = match result {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(cause)) => text::truncate_to_width(&cause.to_string(), 160),
        Err(_) => "the decoder panicked".to_owned(),
    };
    if UNSUPPORTED_FEATURE_MESSAGES.iter().any(|fragment| cause.to_lowercase().contains(fragment)) {
        return Err(Error::from_invalid_file(
            file,
            format!(
                "it has a column type or an encoding that reclens cannot read, such \
                 as VARIANT ({cause})"
            ),
        )
        .with_remedy("export it again with only the columns that are needed, or as CSV"));
    }
    Err(build_corruption_error(file, cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_call_restores_panic_flag() {
        let read_nested = || {
            catch_decoder_failure("inner", || Ok::<_, String>(())).map(|()| is_catching_panics())
        };
        assert_eq!(catch_decoder_failure("outer", read_nested), Ok(true));
        assert!(!is_catching_panics());
    }

    #[test]
    fn converts_panic_to_error_with_file_name() {
        let result =
            catch_decoder_failure::<(), String>("a.parquet", || panic!("index out of bounds"));
        assert!(
            result.unwrap_err().to_string().starts_with("cannot read a.parquet: it is corrupt")
        );
    }
}
