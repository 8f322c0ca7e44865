//! Validates the footer and the pages of a Parquet file, and reads the pages of a row range.
//!
//! polars allocates memory from the sizes declared in the file, a failed allocation aborts the
//! process instead of panicking, and polars does not verify page checksums.

use std::error::Error;
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};
use std::ops::Range;

use flate2::CrcWriter;
use polars_buffer::Buffer;
use polars_parquet::parquet::read::PageMetaData;
use polars_parquet::read::{ColumnChunkMetadata, FileMetadata, PageReader};
use polars_parquet_format::thrift::protocol::TCompactInputProtocol;
use polars_parquet_format::thrift::{self, ProtocolErrorKind};
use polars_parquet_format::{FileMetaData, PageHeader};

pub type ValidationResult<T = ()> = Result<T, Box<dyn Error>>;

/// The Thrift reader's allocation budget per input byte. Valid metadata never exceeds it.
const THRIFT_BUDGET_PER_BYTE: usize = 16;
/// Pages up to this size are not checked against the column's uncompressed size, which some writers
/// declare incorrectly.
const MAX_UNCHECKED_PAGE_BYTES: i64 = 32 << 20;

fn ensure_valid(condition: bool, message: &str) -> ValidationResult {
    if condition { Ok(()) } else { Err(message.into()) }
}

/// Checks that no list in the footer declares more elements than the footer can contain.
pub fn validate_footer(mut file: impl Read + Seek) -> ValidationResult {
    let mut trailer = [0; 8];
    let end = file.seek(SeekFrom::End(-8))?;
    file.read_exact(&mut trailer)?;
    let [a, b, c, d, b'P', b'A', b'R', b'1'] = trailer else {
        return Err("it has no footer".into());
    };
    let length = u32::from_le_bytes([a, b, c, d]);
    let start = end.checked_sub(length.into()).ok_or("invalid footer length")?;
    file.seek(SeekFrom::Start(start))?;
    let budget = THRIFT_BUDGET_PER_BYTE * length as usize;
    let mut protocol = TCompactInputProtocol::new(BufReader::new(file), budget);
    // Other errors are left to polars, whose reader supports newer types than this one.
    let is_oversized = matches!(
        FileMetaData::read_from_in_protocol(&mut protocol),
        Err(thrift::Error::Protocol(error)) if error.kind == ProtocolErrorKind::SizeLimit
    );
    ensure_valid(!is_oversized, "invalid size in the footer")
}

pub fn validate_row_counts(metadata: &FileMetadata) -> ValidationResult {
    let mut row_counts = metadata.row_groups.iter().map(|row_group| row_group.num_rows());
    let is_sum_consistent = row_counts.try_fold(0, usize::checked_add) == Some(metadata.num_rows);
    ensure_valid(
        is_sum_consistent && metadata.num_rows <= u32::MAX as usize,
        "invalid row counts in the footer",
    )
}

/// The locations of the validated pages of one column in one row group.
pub struct PageIndex<'a> {
    pub chunk: &'a ColumnChunkMetadata,
    pages: Vec<PageLocation>,
}

struct PageLocation {
    bytes: Range<u64>,
    /// Empty for the dictionary page.
    values: Range<usize>,
}

impl<'a> PageIndex<'a> {
    /// Checks the pages of `chunk` against the footer metadata, the `row_count` of its row group,
    /// and their checksums, if present.
    pub fn read(
        file: impl Read + Seek,
        chunk: &'a ColumnChunkMetadata,
        row_count: usize,
    ) -> ValidationResult<Self> {
        let (mut file, Range { start, end }) = (BufReader::new(file), chunk.byte_range());
        let file_size = file.seek(SeekFrom::End(0))?;
        file.seek(SeekFrom::Start(start))?;
        let end = end.min(file_size);
        let mut chunk_reader = file.take(end.saturating_sub(start));
        let (mut pages, mut value_count) = (Vec::new(), 0);
        while (value_count as i64) < chunk.num_values() {
            let (first_byte, first_value) = (end - chunk_reader.limit(), value_count);
            value_count += validate_page(&mut chunk_reader, chunk.uncompressed_size())? as usize;
            let bytes = first_byte..end - chunk_reader.limit();
            pages.push(PageLocation { bytes, values: first_value..value_count });
        }
        let index = Self { chunk, pages };
        ensure_valid(
            value_count as i64 == chunk.num_values()
                && (index.is_list() || value_count == row_count),
            "invalid page row count",
        )?;
        Ok(index)
    }

    fn is_list(&self) -> bool {
        self.chunk.descriptor().descriptor.max_rep_level > 0
    }

    /// Reads the dictionary and the pages that overlap `rows`, so that a large row group is not read
    /// once per slice. Also returns the range of `rows` within these pages.
    pub fn read_pages(
        &self,
        mut file: impl Read + Seek,
        rows: Range<usize>,
    ) -> io::Result<(PageReader, Range<usize>)> {
        // The page headers of a list column count items, not rows.
        let is_needed = |PageLocation { values, .. }: &&PageLocation| {
            self.is_list()
                || values.is_empty()
                || values.start < rows.end && rows.start < values.end
        };
        let pages = self.pages.iter().filter(is_needed);
        let byte_count: u64 = pages.clone().map(|page| page.bytes.end - page.bytes.start).sum();
        let (mut bytes, mut offset) = (vec![0; byte_count as usize], 0);
        for PageLocation { bytes: range, .. } in pages.clone() {
            let page_bytes = &mut bytes[offset..][..(range.end - range.start) as usize];
            file.seek(SeekFrom::Start(range.start))?;
            file.read_exact(page_bytes)?;
            offset += page_bytes.len();
        }
        let first_page = pages.clone().find(|page| !page.values.is_empty());
        let first_row = first_page.map_or(0, |page| page.values.start);
        let num_values = pages.map(|page| page.values.len() as i64).sum();
        let metadata = PageMetaData { num_values, ..self.chunk.into() };
        let bytes = Cursor::new(Buffer::from_vec(bytes));
        let reader = PageReader::new_with_page_meta(bytes, metadata, Vec::new(), usize::MAX);
        Ok((reader, rows.start - first_row..rows.end - first_row))
    }
}

/// Validates the next page, advances `chunk` past it, and returns its value count.
fn validate_page(
    chunk: &mut io::Take<impl Read + Seek>,
    chunk_uncompressed_size: i64,
) -> ValidationResult<i64> {
    let budget = THRIFT_BUDGET_PER_BYTE.saturating_mul(chunk.limit() as usize);
    let header =
        PageHeader::read_from_in_protocol(&mut TCompactInputProtocol::new(&mut *chunk, budget));
    let header = header.map_err(|_| "invalid page header")?;
    let (compressed_size, uncompressed_size) =
        (i64::from(header.compressed_page_size), i64::from(header.uncompressed_page_size));
    let dictionary_entry_count = header.dictionary_page_header.map_or(0, |page| page.num_values);
    let value_count = header.data_page_header.map(|page| page.num_values);
    let value_count =
        value_count.or(header.data_page_header_v2.map(|page| page.num_values)).unwrap_or(0);
    let are_sizes_valid = (0..=chunk.limit() as i64).contains(&compressed_size)
        && uncompressed_size <= chunk_uncompressed_size.max(MAX_UNCHECKED_PAGE_BYTES)
        && i64::from(dictionary_entry_count) <= 8 * uncompressed_size
        && value_count >= 0;
    ensure_valid(are_sizes_valid, "invalid page size")?;
    match header.crc {
        Some(expected_crc) => {
            let mut crc_writer = CrcWriter::new(io::sink());
            io::copy(&mut chunk.take(compressed_size as u64), &mut crc_writer)?;
            ensure_valid(crc_writer.crc().sum() == expected_crc as u32, "page checksum mismatch")?;
        }
        None => chunk.seek_relative(compressed_size)?,
    }
    Ok(value_count.into())
}
