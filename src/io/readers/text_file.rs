//! Text files: encoding detection, chunking at row boundaries, and framing of delimited records.
//!
//! CSV libraries strip the quotes of `"Best" mug` and merge the rows that follow an unclosed quote
//! into one field. Here a quote is special only if it encloses a whole field.

use std::borrow::Cow;
use std::io::{BufRead, Read};
use std::sync::{LazyLock, OnceLock};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use memchr::{memchr, memchr_iter, memchr2, memchr3, memrchr2};
use regex::bytes::Regex;

use super::byte_source::{ByteSource, find_encoding};
use crate::io::limits::MAX_ROW_BYTES;
use crate::util::{Cause, Error, Result, Task};

/// The chunk size in bytes, chosen so that a chunk fits in the per-core CPU cache during parsing.
const CHUNK_BYTES: usize = 1 << 18;
/// The maximum number of non-ASCII lines passed to the encoding detector, which bounds its run time.
const MAX_DETECTOR_LINES: usize = 1000;

/// A Windows-1252 `€`, `£` or `¥` outside a word. It is hidden from the encoding detector, which
/// scores letters only, and so prefers any encoding in which the byte is a letter.
static CURRENCY_SIGN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)(^|[\x00-\x40])[\x80\xa3\xa5]([\x00-\x3f]|$)").expect("the pattern is valid")
});

pub struct TextFile {
    pub bytes: ByteSource,
    explicit_encoding: Option<&'static Encoding>,
    detected_encoding: OnceLock<&'static Encoding>,
}

pub struct TextChunk {
    pub text: String,
    pub first_line: u64,
}

impl TextFile {
    pub fn new(bytes: ByteSource, label: Option<&str>) -> Result<Self> {
        let parse_encoding = |label: &str| {
            find_encoding(label).ok_or_else(|| {
                Error::from_invalid_option(
                    "encoding",
                    label,
                    "use a name like utf-8, windows-1252 or euc-kr",
                )
            })
        };
        Ok(Self {
            bytes,
            explicit_encoding: label.map(parse_encoding).transpose()?,
            detected_encoding: OnceLock::new(),
        })
    }

    /// Reads the first chunk, truncated after its last complete line.
    pub fn read_first_chunk(&self) -> Result<String> {
        let first_chunk = self.iter_chunks(&Task::default(), str::len)?.next().transpose()?;
        Ok(first_chunk.map_or_default(|chunk| chunk.text))
    }

    /// Returns an iterator over the decoded chunks. Given complete lines, `measure_complete_rows`
    /// returns the byte length of the prefix that consists of complete rows.
    pub fn iter_chunks<F: Fn(&str) -> usize>(
        &self,
        task: &Task,
        measure_complete_rows: F,
    ) -> Result<TextChunks<'_, F>> {
        Ok(TextChunks {
            file: self,
            stream: Some(self.bytes.open_stream(task)?),
            decoder: self.explicit_encoding.map(Encoding::new_decoder),
            raw_bytes: Vec::new(),
            pending_text: String::new(),
            next_line_number: 1,
            measure_complete_rows,
        })
    }

    pub fn get_note(&self) -> Option<String> {
        let encoding = self.detected_encoding.get().filter(|&&encoding| encoding != UTF_8)?;
        Some(format!("read as {}; if names look wrong, give --encoding", encoding.name()))
    }

    pub fn build_unclosed_quote_error(&self, line: u64) -> Error {
        Error::from_invalid_file(&self.bytes.name, "a quote is not closed")
            .with_line(line)
            .with_remedy("close it or remove it")
    }

    fn detect_encoding(&self, raw_bytes: &[u8]) -> &'static Encoding {
        let run_detector = || {
            let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
            let lines = raw_bytes.split_inclusive(|&byte| byte == b'\n');
            let mut utf8_detection = Utf8Detection::Allow;
            for line in lines.filter(|line| !line.is_ascii()).take(MAX_DETECTOR_LINES) {
                if CURRENCY_SIGN.is_match(line) {
                    utf8_detection = Utf8Detection::Deny;
                }
                detector.feed(&CURRENCY_SIGN.replace_all(line, &b"$1 $2"[..]), false);
            }
            detector.guess(None, utf8_detection)
        };
        Encoding::for_bom(raw_bytes).map_or_else(
            || *self.detected_encoding.get_or_init(run_detector),
            |(bom_encoding, _)| bom_encoding,
        )
    }
}

pub struct TextChunks<'t, F> {
    file: &'t TextFile,
    /// `None` after the end of the file.
    stream: Option<Box<dyn BufRead + Send>>,
    /// `None` while the input is all ASCII, which does not determine the encoding.
    decoder: Option<Decoder>,
    raw_bytes: Vec<u8>,
    pending_text: String,
    next_line_number: u64,
    measure_complete_rows: F,
}

impl<F: Fn(&str) -> usize> TextChunks<'_, F> {
    fn fill_buffer(&mut self) -> Result<()> {
        let Self { file, raw_bytes, pending_text, .. } = self;
        let Some(stream) = &mut self.stream else { return Ok(()) };
        raw_bytes.clear();
        raw_bytes.reserve(CHUNK_BYTES);
        let read_result = stream.take(CHUNK_BYTES as u64).read_to_end(raw_bytes);
        read_result
            .and_then(|_| stream.take(CHUNK_BYTES as u64).read_until(b'\n', raw_bytes))
            .map_err(|cause| file.bytes.convert_io_error(cause))?;
        let is_last_chunk = raw_bytes.len() < CHUNK_BYTES;
        if is_last_chunk {
            self.stream = None;
        }
        if self.decoder.is_none() && !raw_bytes.is_ascii() {
            self.decoder = Some(file.detect_encoding(raw_bytes).new_decoder());
        }
        let mut ascii_decoder = UTF_8.new_decoder();
        let decoder = self.decoder.as_mut().unwrap_or(&mut ascii_decoder);
        let mut rest = &raw_bytes[..];
        loop {
            pending_text.reserve(rest.len() + 16);
            match decoder.decode_to_string_without_replacement(rest, pending_text, is_last_chunk) {
                (DecoderResult::InputEmpty, _) => return Ok(()),
                (DecoderResult::OutputFull, read_count) => rest = &rest[read_count..],
                (DecoderResult::Malformed(..), _) => {
                    let (line, name) = (
                        self.next_line_number + count_line_breaks(pending_text),
                        decoder.encoding().name(),
                    );
                    return Err(Error::from_invalid_file(
                        &file.bytes.name,
                        format!("it is not {name} text"),
                    )
                    .with_line(line)
                    .with_remedy("specify its encoding, as in --encoding windows-1252"));
                }
            }
        }
    }

    fn build_size_error(&self, subject: &str) -> Error {
        let cause = Cause::from_limit(subject, MAX_ROW_BYTES >> 20, "MB", None);
        Error::from_read_failure(&self.file.bytes.name, cause).with_line(self.next_line_number)
    }

    fn read_chunk(&mut self) -> Result<Option<TextChunk>> {
        loop {
            self.fill_buffer()?;
            // A trailing `\r` may be the first half of a CRLF.
            let complete_text = self.pending_text.strip_suffix('\r').unwrap_or(&self.pending_text);
            let complete_lines_end = memchr::memrchr2(b'\n', b'\r', complete_text.as_bytes())
                .map_or(0, |index| index + 1);
            let end = match self.stream {
                Some(_) => (self.measure_complete_rows)(&self.pending_text[..complete_lines_end]),
                None => self.pending_text.len(),
            };
            if end > 0 {
                let rest = self.pending_text.split_off(end);
                let chunk = TextChunk {
                    text: std::mem::replace(&mut self.pending_text, rest),
                    first_line: self.next_line_number,
                };
                self.next_line_number += count_line_breaks(&chunk.text);
                return Ok(Some(chunk));
            }
            match self.stream {
                None => return Ok(None),
                Some(_) if self.pending_text.len() <= MAX_ROW_BYTES => {}
                Some(_) if complete_lines_end > 0 => {
                    let remedy = "shorten it, or add the closing quote if it is not closed";
                    return Err(self.build_size_error("the quoted cell").with_remedy(remedy));
                }
                Some(_) => return Err(self.build_size_error("the row")),
            }
        }
    }
}

impl<F: Fn(&str) -> usize> Iterator for TextChunks<'_, F> {
    type Item = Result<TextChunk>;

    fn next(&mut self) -> Option<Self::Item> {
        let chunk = self.read_chunk();
        if chunk.is_err() {
            (self.stream, self.pending_text) = (None, String::new());
        }
        chunk.transpose()
    }
}

#[derive(Debug, Clone, Copy)]
pub struct CsvField<'a> {
    /// The field's text without its enclosing quotes.
    inner: &'a str,
    quote_style: QuoteStyle,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum QuoteStyle {
    None,
    /// An embedded quote is escaped by doubling it.
    Doubled,
    /// An embedded quote is escaped with a backslash, as in MySQL and Spark exports.
    Backslash,
}

impl<'a> CsvField<'a> {
    pub fn unescape_text(self) -> Cow<'a, str> {
        match self.quote_style {
            QuoteStyle::None => self.inner.into(),
            QuoteStyle::Doubled => self.inner.replace("\"\"", "\"").into(),
            QuoteStyle::Backslash => self.inner.replace("\\\"", "\"").replace("\\\\", "\\").into(),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct CsvRecord<'a> {
    /// The record's text without its line terminator.
    pub text: &'a str,
    pub field_count: usize,
    pub line_count: u64,
    /// Whether a strict CSV parser yields the same fields.
    pub is_strict: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum UnclosedQuote {
    /// The input ends before the closing quote, which may be in the next chunk.
    Incomplete,
    /// The next quote is on a later line and does not end a field.
    Invalid,
}

pub struct RecordParser<'a> {
    pub remaining_text: &'a str,
    separator: u8,
    /// The fields of the last record returned by [`RecordParser::split_record`].
    pub fields: Vec<CsvField<'a>>,
}

impl<'a> RecordParser<'a> {
    pub fn new(text: &'a str, separator: u8) -> Self {
        Self { remaining_text: text, separator, fields: Vec::new() }
    }

    /// Returns the next record. Updates `fields` only if the record contains a quote.
    #[inline]
    pub fn frame_record(&mut self) -> Result<CsvRecord<'a>, UnclosedQuote> {
        let bytes = self.remaining_text.as_bytes();
        let end = memchr3(b'\n', b'\r', b'"', bytes).unwrap_or(bytes.len());
        if bytes.get(end) == Some(&b'"') {
            return self.split_record();
        }
        let field_count = 1 + memchr_iter(self.separator, &bytes[..end]).count();
        Ok(CsvRecord {
            text: self.consume_record(end),
            field_count,
            line_count: 1,
            is_strict: true,
        })
    }

    pub fn split_record(&mut self) -> Result<CsvRecord<'a>, UnclosedQuote> {
        let (text, bytes) = (self.remaining_text, self.remaining_text.as_bytes());
        let (mut start, mut is_strict) = (0, true);
        self.fields.clear();
        loop {
            let (field, end) = match self.parse_quoted_field(start)? {
                Some(quoted) => quoted,
                None => {
                    let length = memchr3(self.separator, b'\n', b'\r', &bytes[start..]);
                    let end = length.map_or(bytes.len(), |length| start + length);
                    (CsvField { inner: &text[start..end], quote_style: QuoteStyle::None }, end)
                }
            };
            is_strict &= match field.quote_style {
                QuoteStyle::Doubled => field.inner.len() + 2 == end - start,
                QuoteStyle::None => !field.inner.contains('"'),
                QuoteStyle::Backslash => false,
            };
            self.fields.push(field);
            if bytes.get(end) != Some(&self.separator) {
                let (field_count, line_count) =
                    (self.fields.len(), 1 + count_line_breaks(&text[..end]));
                return Ok(CsvRecord {
                    text: self.consume_record(end),
                    field_count,
                    line_count,
                    is_strict,
                });
            }
            start = end + 1;
        }
    }

    /// Returns the field at offset `start` and its end offset, or `None` if it is not enclosed in
    /// quotes.
    fn parse_quoted_field(
        &self,
        start: usize,
    ) -> Result<Option<(CsvField<'a>, usize)>, UnclosedQuote> {
        let bytes = self.remaining_text.as_bytes();
        let skip_spaces =
            |index: usize| index + bytes[index..].iter().take_while(|&&b| b == b' ').count();
        let open_index = skip_spaces(start);
        if bytes.get(open_index) != Some(&b'"') {
            return Ok(None);
        }
        let mut close_index = open_index + 1;
        loop {
            close_index += memchr(b'"', &bytes[close_index..]).ok_or(UnclosedQuote::Incomplete)?;
            if bytes[close_index - 1] == b'\\'
                && let Some(escaped) = self.parse_escaped_field(open_index)
            {
                return Ok(Some(escaped));
            }
            if bytes.get(close_index + 1) != Some(&b'"') {
                break;
            }
            close_index += 2;
        }
        let (inner, end) =
            (&self.remaining_text[open_index + 1..close_index], skip_spaces(close_index + 1));
        match bytes.get(end) {
            Some(next) if ![self.separator, b'\n', b'\r'].contains(next) => {
                memchr2(b'\n', b'\r', inner.as_bytes())
                    .map_or(Ok(None), |_| Err(UnclosedQuote::Invalid))
            }
            _ => Ok(Some((CsvField { inner, quote_style: QuoteStyle::Doubled }, end))),
        }
    }

    /// Parses the field at `open_index` with backslash escapes. Returns `None` unless it contains an
    /// escaped quote and ends at a field boundary on the same line, which rules out `"C:\","next"`.
    fn parse_escaped_field(&self, open_index: usize) -> Option<(CsvField<'a>, usize)> {
        let (bytes, mut close_index) = (self.remaining_text.as_bytes(), open_index + 1);
        loop {
            match bytes.get(close_index)? {
                b'\\' if matches!(bytes.get(close_index + 1), Some(b'"' | b'\\')) => {
                    close_index += 2
                }
                b'"' => break,
                b'\n' | b'\r' => return None,
                _ => close_index += 1,
            }
        }
        let inner = &self.remaining_text[open_index + 1..close_index];
        let is_at_field_end = bytes
            .get(close_index + 1)
            .is_none_or(|next| [self.separator, b'\n', b'\r'].contains(next));
        (is_at_field_end && inner.contains('"'))
            .then_some((CsvField { inner, quote_style: QuoteStyle::Backslash }, close_index + 1))
    }

    #[inline]
    fn consume_record(&mut self, end: usize) -> &'a str {
        let (record, rest) = self.remaining_text.split_at(end);
        self.remaining_text = &rest[if rest.starts_with("\r\n") { 2 } else { rest.len().min(1) }..];
        record
    }
}

/// Returns the byte length of the prefix of `text` that consists of complete records. `text` must
/// end at a line boundary.
pub fn measure_complete_records(text: &str, separator: u8) -> usize {
    let mut parser = RecordParser::new(text, separator);
    while let Some(quote_index) = memchr(b'"', parser.remaining_text.as_bytes()) {
        let previous_line_end =
            memrchr2(b'\n', b'\r', &parser.remaining_text.as_bytes()[..quote_index]);
        parser.remaining_text =
            &parser.remaining_text[previous_line_end.map_or(0, |end| end + 1)..];
        match parser.split_record() {
            Ok(_) => {}
            Err(UnclosedQuote::Incomplete) => return text.len() - parser.remaining_text.len(),
            // The chunk's reader reports this error with its line number.
            Err(UnclosedQuote::Invalid) => break,
        }
    }
    text.len()
}

/// Counts LF, CRLF and bare CR line terminators.
pub fn count_line_breaks(text: &str) -> u64 {
    let bytes = text.as_bytes();
    let bare_carriage_returns =
        memchr_iter(b'\r', bytes).filter(|&index| bytes.get(index + 1) != Some(&b'\n'));
    (memchr_iter(b'\n', bytes).count() + bare_carriage_returns.count()) as u64
}

impl CsvRecord<'_> {
    /// Returns whether the record is only separators and whitespace, a horizontal rule, a Markdown
    /// code fence, or the DOS end-of-file byte.
    #[inline]
    pub fn is_blank(&self, separator: u8) -> bool {
        let has_only = |allowed_bytes: &[u8]| {
            self.text.bytes().all(|b| b == separator || allowed_bytes.contains(&b))
        };
        has_only(b" \t\"\x1a")
            || has_only(b" -+:") && self.text.contains("---")
            || self.text == "```"
    }

    /// Returns whether the record is several rows of `column_count` fields, merged by an unmatched
    /// quote and a later literal one such as `12"`.
    pub fn is_merged_rows(&self, separator: u8, column_count: usize) -> bool {
        let separator = char::from(separator);
        let summarize_first_cell = |line: &str| {
            let cell = line.split(separator).next().unwrap_or(line).trim_matches('"');
            (cell.len(), cell.contains(' '), cell.contains(|c: char| c.is_ascii_digit()))
        };
        let (length, has_spaces, has_digits) = summarize_first_cell(self.text);
        self.text.split(['\n', '\r']).filter(|line| !line.is_empty()).all(|line| {
            let other = summarize_first_cell(line);
            line.split(separator).count() == column_count
                && (other.1, other.2) == (has_spaces, has_digits)
                && other.0.abs_diff(length) <= 2
        })
    }
}
