//! The format-independent fields of a log line, with URL parsing, unescaping and byte splitting.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};

use crate::io::readers::byte_source::find_encoding;
use crate::util::time::Timestamp;
use crate::util::{Error, Result, text};

/// The fields of one log line, as raw bytes. A missing field is empty.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct LogLine<'a> {
    pub time: Timestamp,
    pub address: &'a [u8],
    pub user: &'a [u8],
    pub method: &'a [u8],
    pub url: UrlParts<'a>,
    pub status: u32,
    pub referrer: &'a [u8],
    pub agent: &'a [u8],
    /// The bytes that contain the cookies, possibly with other fields.
    pub cookies: &'a [u8],
    /// The bytes that contain the proxy-forwarded addresses, possibly with other fields.
    pub forwarded: &'a [u8],
}

/// Maps the missing-value markers `-` and `""` to an empty slice.
pub fn normalize_missing_field(field: &[u8]) -> &[u8] {
    if matches!(field, b"-" | b"\"\"") { b"" } else { field }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct UrlParts<'a> {
    pub host: &'a [u8],
    pub path: &'a [u8],
    pub query: &'a [u8],
}

impl<'a> UrlParts<'a> {
    pub fn new(url: &'a [u8]) -> Self {
        let (rest, query) = split_at_separator(split_at_separator(url, b'#').0, b'?');
        let (host, path) = match split_at_separator(rest, b'/') {
            ([.., b':'], [b'/', rest @ ..]) => {
                rest.split_at(memchr::memchr(b'/', rest).unwrap_or(rest.len()))
            }
            _ => (&b""[..], rest),
        };
        // Strip the session id that Java servers append to the path after a semicolon.
        let (path, _) = split_at_separator(path, b';');
        Self { host, path: if path.is_empty() { b"/" } else { path }, query }
    }

    /// Iterates over the name-value pairs of the query string, without unescaping them.
    pub fn iter_parameters(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        self.query
            .split(|&b| b == b'&')
            .filter(|pair| !pair.is_empty())
            .map(|p| split_at_separator(p, b'='))
    }
}

/// Raw bytes of a log line. The variant determines which URL escapes apply in addition to the
/// server's backslash escapes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum EscapedBytes<'a> {
    Field(&'a [u8]),
    Path(&'a [u8]),
    Query(&'a [u8]),
}

impl<'a> EscapedBytes<'a> {
    pub fn unescape_bytes(self) -> Cow<'a, [u8]> {
        let (Self::Field(raw) | Self::Path(raw) | Self::Query(raw)) = self;
        let mut bytes = unescape_backslashes(raw);
        if matches!(self, Self::Query(_)) && bytes.contains(&b'+') {
            bytes.to_mut().iter_mut().filter(|b| **b == b'+').for_each(|b| *b = b' ');
        }
        if !matches!(self, Self::Field(_)) && bytes.contains(&b'%') {
            bytes = percent_encoding::percent_decode(&bytes).collect();
        }
        bytes
    }
}

/// Decodes the `\xHH`, `\"` and `\\` escapes of Apache and nginx.
fn unescape_backslashes(mut raw: &[u8]) -> Cow<'_, [u8]> {
    if !raw.contains(&b'\\') {
        return Cow::Borrowed(raw);
    }
    let parse_hex_digit = |digit: u8| char::from(digit).to_digit(16);
    let mut bytes = Vec::with_capacity(raw.len());
    loop {
        let (byte, length) = match *raw {
            [] => return Cow::Owned(bytes),
            [b'\\', byte @ (b'"' | b'\\'), ..] => (byte, 2),
            [b'\\', b'x', high, low, ..] => parse_hex_digit(high)
                .zip(parse_hex_digit(low))
                .map_or((b'\\', 1), |(high, low)| ((high * 16 + low) as u8, 4)),
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        raw = &raw[length..];
    }
}

/// Decodes bytes by trying the configured character encodings in order.
#[derive(Clone)]
pub struct TextDecoder(Vec<&'static Encoding>);

impl TextDecoder {
    pub fn new(labels: &[String]) -> Result<Self> {
        let resolve_label = |label: &String| {
            let encoding = find_encoding(label);
            encoding.filter(|encoding| encoding.is_ascii_compatible()).ok_or_else(|| {
                Error::from_invalid_option("encoding", label, "it is not an encoding of URLs")
                    .with_remedy("use one such as utf-8, euc-kr, shift_jis or windows-1252")
            })
        };
        let encodings =
            labels.iter().map(resolve_label).chain(labels.is_empty().then_some(Ok(UTF_8)));
        encodings.collect::<Result<_>>().map(Self)
    }

    /// Decodes `escaped` to trimmed, printable text. Returns `None` if it is invalid in every
    /// encoding.
    pub fn decode_text(&self, escaped: EscapedBytes) -> Option<Box<str>> {
        // Browsers encode the query string in the page's encoding, but the path in UTF-8.
        let path_encoding = matches!(escaped, EscapedBytes::Path(_)).then_some(&UTF_8);
        let bytes = escaped.unescape_bytes();
        let mut encodings = path_encoding.into_iter().chain(&self.0);
        let decoded = encodings.find_map(|encoding| {
            encoding.decode_without_bom_handling_and_without_replacement(&bytes)
        })?;
        Some(text::sanitize_text(&decoded).trim().into())
    }
}

pub fn split_once(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    memchr::memchr(separator, bytes).map(|offset| (&bytes[..offset], &bytes[offset + 1..]))
}

/// Splits `bytes` at the first `separator`. Returns `bytes` and an empty slice if there is none.
pub fn split_at_separator(bytes: &[u8], separator: u8) -> (&[u8], &[u8]) {
    split_once(bytes, separator).unwrap_or((bytes, b""))
}

/// Iterates over the lines of `text`, without their LF, CRLF or CR terminators.
pub fn split_lines(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        if text.is_empty() {
            return None;
        }
        let (line, rest) = text.split_at(memchr::memchr2(b'\n', b'\r', text).unwrap_or(text.len()));
        text = rest.strip_prefix(b"\r\n").or(rest.get(1..)).unwrap_or_default();
        Some(line)
    })
}

/// Strips leading NUL bytes, which appear when a log is truncated while the server is writing to it.
pub fn strip_leading_nuls(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|&&b| b == 0).count()..]
}
