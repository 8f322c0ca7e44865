//! Parsers for the access log formats: W3C extended, JSON lines, and common or combined.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use chrono::{NaiveDateTime, TimeDelta};
use hashbrown::HashMap;
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use strum::EnumCount;

use super::line::{LogLine, UrlParts, normalize_missing_field, split_at_separator, split_once};
use super::timestamp::{self, parse_date, parse_decimal, parse_timestamp, parse_unix_time};
use crate::util::time::Timestamp;
use crate::util::{Cause, Error, Result};

/// The maximum length of a normalized field alias.
const MAX_FIELD_NAME_BYTES: usize = 32;

static FIELD_ALIASES: LazyLock<HashMap<Vec<u8>, FieldAlias>> = LazyLock::new(|| {
    let aliases_by_field: std::collections::HashMap<LogField, Vec<String>> =
        toml::from_str(include_str!("../../../assets/weblog/fields.toml"))
            .expect("assets/weblog/fields.toml should be valid");
    let aliases = aliases_by_field.iter().flat_map(|(&field, names)| {
        let build_entry = move |(name, rank): (&String, u8)| {
            (normalize_field_name(name.as_bytes()).collect(), FieldAlias { field, rank })
        };
        names.iter().zip(0..).map(build_entry)
    });
    aliases.collect()
});

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize, EnumCount)]
#[serde(rename_all = "kebab-case")]
pub enum LogField {
    Date,
    Time,
    Address,
    Forwarded,
    User,
    Method,
    Url,
    Query,
    Status,
    Referrer,
    Agent,
    Cookies,
    WrappedLine,
    CloudFront,
}

#[derive(Debug, Clone, Copy)]
pub struct FieldAlias {
    pub field: LogField,
    /// The priority among the aliases of `field`; 0 is the highest.
    rank: u8,
}

impl FieldAlias {
    /// Looks up the alias formed by `parent` (the enclosing object's key) and `key`, then `key`
    /// alone.
    pub fn find_by_key(parent: &[u8], key: &[u8]) -> Option<Self> {
        let find_with_prefix = |parent: &[u8]| {
            let (mut name, mut length) = ([0; MAX_FIELD_NAME_BYTES], 0);
            for byte in normalize_field_name(parent).chain(normalize_field_name(key)) {
                *name.get_mut(length)? = byte;
                length += 1;
            }
            FIELD_ALIASES.get(&name[..length]).copied()
        };
        Some(parent)
            .filter(|parent| !parent.is_empty())
            .and_then(find_with_prefix)
            .or_else(|| find_with_prefix(b""))
    }
}

fn normalize_field_name(name: &[u8]) -> impl Iterator<Item = u8> {
    name.iter().filter(|b| b.is_ascii_alphanumeric()).map(u8::to_ascii_lowercase)
}

/// The field values of one W3C or JSON log line.
#[derive(Default)]
pub struct FieldValues<'a> {
    values: [Cow<'a, [u8]>; LogField::COUNT],
    /// The rank of the alias that set each value; `None` if the line lacks the field.
    ranks: [Option<u8>; LogField::COUNT],
}

impl<'a> FieldValues<'a> {
    pub fn set_value(&mut self, FieldAlias { field, rank }: FieldAlias, value: Cow<'a, [u8]>) {
        let has_higher_priority =
            self.ranks[field as usize].is_none_or(|current_rank| rank < current_rank);
        if self.get_value(field).is_empty()
            || (has_higher_priority && !normalize_missing_field(&value).is_empty())
        {
            (self.values[field as usize], self.ranks[field as usize]) = (value, Some(rank));
        }
    }

    pub fn has_field(&self, field: LogField) -> bool {
        self.ranks[field as usize].is_some()
    }

    fn get_value(&self, field: LogField) -> &[u8] {
        normalize_missing_field(&self.values[field as usize])
    }

    /// Converts the values to a log line. `start_time` supplies the date if the line has only a time
    /// of day.
    pub fn parse_line(&mut self, start_time: Option<NaiveDateTime>) -> Option<LogLine<'_>> {
        if self.has_field(LogField::CloudFront) {
            self.unescape_cloudfront_fields();
        }
        // A log shipper's `path` is that of the log file, so without a status the wrapped line wins.
        if !self.has_field(LogField::Url) || !self.has_field(LogField::Status) {
            let wrapped_line =
                parse_common_line(self.get_value(LogField::WrappedLine).trim_ascii());
            if wrapped_line.is_some() || !self.has_field(LogField::Url) {
                return wrapped_line;
            }
        }
        let (method, target) = match self.get_value(LogField::Url) {
            request @ [b'A'..=b'Z', ..] => parse_request_line(request),
            target => (&b"GET"[..], target),
        };
        let mut url = UrlParts::new(target);
        if url.query.is_empty() {
            let query = self.get_value(LogField::Query);
            url.query = query.trim_prefix(b"?");
        }
        let get_if_logged = |field| self.has_field(field).then(|| self.get_value(field));
        Some(LogLine {
            time: self.parse_time(start_time)?,
            address: self.get_value(LogField::Address),
            user: self.get_value(LogField::User),
            method: get_if_logged(LogField::Method).unwrap_or(method),
            url,
            status: get_if_logged(LogField::Status).map_or(Some(200), parse_decimal)?,
            referrer: self.get_value(LogField::Referrer),
            agent: self.get_value(LogField::Agent),
            cookies: self.get_value(LogField::Cookies),
            forwarded: self.get_value(LogField::Forwarded),
        })
    }

    fn parse_time(&self, start_time: Option<NaiveDateTime>) -> Option<Timestamp> {
        let (date, time) = (self.get_value(LogField::Date), self.get_value(LogField::Time));
        let Some(time_of_day) = timestamp::parse_time_of_day(time) else {
            let timestamp = if time.is_empty() { date } else { time };
            let unbracketed = timestamp.strip_prefix(b"[").and_then(|rest| rest.strip_suffix(b"]"));
            return parse_timestamp(unbracketed.unwrap_or(timestamp))
                .or_else(|| parse_unix_time(timestamp));
        };
        if !date.is_empty() {
            return Some(parse_date(date)?.and_time(time_of_day).into());
        }
        // A time of day more than 10 minutes before `start_time` belongs to the next day.
        let start_time = start_time?;
        let is_next_day = start_time.time() - time_of_day > TimeDelta::minutes(10);
        Some((start_time.date().and_time(time_of_day) + TimeDelta::days(is_next_day.into())).into())
    }

    fn unescape_cloudfront_fields(&mut self) {
        // Decode only `%25` in URLs, because any other escape may come from the browser.
        for field in [LogField::Url, LogField::Query, LogField::Referrer, LogField::Agent] {
            let value = &mut self.values[field as usize];
            if value.contains(&b'%') {
                *value = String::from_utf8_lossy(value).replace("%25", "%").into_bytes().into();
            }
        }
        for field in [LogField::Agent, LogField::Cookies, LogField::Forwarded] {
            let value = &mut self.values[field as usize];
            if let Cow::Owned(decoded) = percent_encoding::percent_decode(value).into() {
                *value = decoded.into();
            }
        }
    }
}

const MAX_W3C_FIELD_COUNT: usize = 1000;

/// The current `#Fields` and `#Date` directives of a W3C extended log, as written by IIS and
/// CloudFront.
#[derive(Debug, Clone, Default)]
pub struct W3cDirectives {
    /// One entry per column; `None` for a column that the import ignores.
    fields: Vec<Option<FieldAlias>>,
    /// The `#Date` value, which supplies the date for lines that have only a time of day.
    pub start_time: Option<NaiveDateTime>,
}

impl W3cDirectives {
    pub fn has_fields(&self) -> bool {
        !self.fields.is_empty()
    }

    /// Updates the directives from `line`, which starts with `#`.
    pub fn parse_directive(&mut self, line: &[u8]) -> Result<()> {
        let (name, value) = split_at_separator(line, b':');
        let mut words = value.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        if name.eq_ignore_ascii_case(b"#Date") {
            let (day, time) = (words.next().and_then(parse_date), words.next());
            let time = time.and_then(timestamp::parse_time_of_day).unwrap_or_default();
            self.start_time = day.map(|day| day.and_time(time));
        } else if name.eq_ignore_ascii_case(b"#Fields") {
            self.fields = words.map(|word| FieldAlias::find_by_key(b"", word)).collect();
            return self.validate_fields();
        }
        Ok(())
    }

    fn validate_fields(&self) -> Result<()> {
        if self.fields.len() > MAX_W3C_FIELD_COUNT {
            let field_count = Some(self.fields.len());
            let cause = Cause::from_limit("`#Fields`", MAX_W3C_FIELD_COUNT, "fields", field_count);
            return Err(Error::new_unreadable(cause));
        }
        let required_fields: [(&str, &[LogField]); 3] = [
            ("time", &[LogField::Time]),
            ("cs-uri-stem", &[LogField::Url]),
            ("c-ip", &[LogField::Address, LogField::User, LogField::Cookies, LogField::Forwarded]),
        ];
        let has_field =
            |field: &LogField| self.fields.iter().flatten().any(|name| name.field == *field);
        required_fields.iter().find(|(_, alternatives)| !alternatives.iter().any(has_field)).map_or(
            Ok(()),
            |(name, _)| {
                Err(Error::new_unreadable(Cause::from_invalid_value(
                    name,
                    "is missing from `#Fields`",
                ))
                .with_remedy("enable that field in the server's log settings"))
            },
        )
    }

    /// Splits `line` into the declared fields. Returns `None` if it has too few values.
    pub fn parse_fields<'a>(&self, line: &'a [u8]) -> Option<FieldValues<'a>> {
        let separator = if line.contains(&b'\t') { b'\t' } else { b' ' };
        let (mut fields, mut rest) = (FieldValues::default(), line);
        for name in &self.fields {
            let value = take_next_value(&mut rest, separator)?;
            if let Some(name) = *name {
                fields.set_value(name, value.into());
            }
        }
        Some(fields)
    }
}

/// Removes the first value, quoted or unquoted, from `rest` and returns it.
fn take_next_value<'a>(rest: &mut &'a [u8], separator: u8) -> Option<&'a [u8]> {
    let text = rest.trim_ascii_start();
    let quoted = text.strip_prefix(b"\"").and_then(|inner| {
        let is_closing_quote =
            |&offset: &usize| inner.get(offset + 1).is_none_or(|&next| next == separator);
        memchr::memchr_iter(b'"', inner)
            .find(is_closing_quote)
            .map(|end| (&inner[..end], &inner[end + 1..]))
    });
    let value;
    (value, *rest) = quoted.unwrap_or_else(|| split_at_separator(text, separator));
    (!text.is_empty()).then_some(value)
}

/// Keys of objects that describe the response or the backend but reuse the request's field names.
const IGNORED_JSON_KEYS: [&str; 4] = ["resp_headers", "response_headers", "upstream", "server"];

/// Parses a line that contains one JSON object, as written by nginx, Caddy, Traefik and others.
pub fn parse_json_fields(line: &[u8]) -> Option<FieldValues<'_>> {
    // Lines extracted from a JSON array have a trailing comma.
    let line = line.trim_suffix(b",");
    let mut fields = FieldValues::default();
    let mut deserializer = serde_json::Deserializer::from_slice(line);
    JsonFieldVisitor { parent: "", key: "", fields: &mut fields }
        .deserialize(&mut deserializer)
        .ok()?;
    deserializer.end().is_ok().then_some(fields)
}

/// Escapes the backslash in `\xHH`, which nginx writes without `escape=json` and which is invalid
/// JSON. The sequence is decoded later, as in the other log formats.
pub fn repair_json_escapes(line: &[u8]) -> Vec<u8> {
    String::from_utf8_lossy(line).replace(r"\x", r"\\x").into_bytes()
}

#[derive(Deserialize)]
struct JsonKey<'a>(#[serde(borrow)] Cow<'a, str>);

/// A serde visitor that stores the value of `key` in `fields`, without building a JSON tree.
struct JsonFieldVisitor<'k, 'a> {
    parent: &'k str,
    key: &'k str,
    fields: &'k mut FieldValues<'a>,
}

impl<'a> JsonFieldVisitor<'_, 'a> {
    fn set_field<E>(self, get_value: impl FnOnce() -> Cow<'a, [u8]>) -> Result<(), E> {
        if let Some(name) = FieldAlias::find_by_key(self.parent.as_bytes(), self.key.as_bytes()) {
            self.fields.set_value(name, get_value());
        }
        Ok(())
    }

    fn set_field_text<E>(self, value: impl ToString) -> Result<(), E> {
        self.set_field(|| value.to_string().into_bytes().into())
    }
}

impl<'a> DeserializeSeed<'a> for JsonFieldVisitor<'_, 'a> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for JsonFieldVisitor<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        while let Some(JsonKey(key)) = map.next_key()? {
            if IGNORED_JSON_KEYS.contains(&&*key) {
                map.next_value::<IgnoredAny>()?;
                continue;
            }
            // A dotted key such as `http.request.method` is equivalent to nested objects.
            let mut parts = key.rsplit('.');
            let (key, parent) = (parts.next().unwrap_or_default(), parts.next());
            let parent = parent.unwrap_or(self.key);
            map.next_value_seed(JsonFieldVisitor { parent, key, fields: self.fields })?;
        }
        Ok(())
    }

    /// Visits each element with the same key, because Caddy writes each header as an array.
    fn visit_seq<S: SeqAccess<'a>>(self, mut sequence: S) -> Result<(), S::Error> {
        let Self { parent, key, fields } = self;
        while sequence.next_element_seed(JsonFieldVisitor { parent, key, fields })?.is_some() {}
        Ok(())
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<(), E> {
        self.set_field(|| text.as_bytes().into())
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.set_field_text(text)
    }

    fn visit_u64<E>(self, number: u64) -> Result<(), E> {
        self.set_field_text(number)
    }

    fn visit_i64<E>(self, number: i64) -> Result<(), E> {
        self.set_field_text(number)
    }

    fn visit_f64<E>(self, number: f64) -> Result<(), E> {
        self.set_field_text(number)
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}

/// Parses the common and combined formats of Apache and nginx: `address ident user [time] "request"
/// status bytes "referrer" "agent"`.
pub fn parse_common_line(line: &[u8]) -> Option<LogLine<'_>> {
    // Locate the timestamp by its closing bracket, because a user name or an IPv6 address may
    // contain brackets.
    let time_end =
        memchr::memchr_iter(b']', line).find(|&offset| line[offset + 1..].starts_with(b" \""))?;
    let time_start = memchr::memrchr(b'[', &line[..time_end])?;
    let time = parse_timestamp(&line[time_start + 1..time_end])?;
    let (address, user) = parse_client(line[..time_start].trim_ascii())?;

    let (request, rest) = split_quoted_field(&line[time_end + 2..])?;
    let (status, rest) = split_once(rest, b' ')?;
    let (_size, rest) = split_at_separator(rest, b' ');
    let (mut referrer, mut agent, mut extra_fields) = (&b""[..], &b""[..], rest);
    if rest.starts_with(b"\"") {
        (referrer, extra_fields) = split_quoted_field(rest)?;
        if extra_fields.starts_with(b"\"") {
            (agent, extra_fields) = split_quoted_field(extra_fields)?;
        }
    }
    let (method, target) = parse_request_line(request);
    Some(LogLine {
        time,
        address: normalize_missing_field(address),
        user: normalize_missing_field(user),
        method,
        url: UrlParts::new(target),
        status: parse_decimal(status).filter(|_| status.len() == 3)?,
        referrer: normalize_missing_field(referrer),
        agent: normalize_missing_field(agent),
        cookies: extra_fields,
        forwarded: extra_fields,
    })
}

/// Extracts the address and the user from `[virtual-host] address[, proxy…] ident user`.
fn parse_client(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let Some(ident_offset) = text.windows(3).position(|bytes| bytes == b" - ") else {
        let (address, rest) = split_once(text, b' ')?;
        return Some((address, split_once(rest, b' ')?.1));
    };
    let (before_proxies, _) = split_at_separator(&text[..ident_offset], b',');
    Some((before_proxies.rsplit(|&b| b == b' ').next()?, &text[ident_offset + 3..]))
}

/// Splits `text` into its leading quoted field and the remainder. Apache escapes inner quotes as
/// `\"`.
fn split_quoted_field(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let text = text.strip_prefix(b"\"")?;
    let is_closing_quote = |&offset: &usize| {
        let backslash_count = text[..offset].iter().rev().take_while(|&&b| b == b'\\').count();
        backslash_count % 2 == 0 && text.get(offset + 1).is_none_or(u8::is_ascii_whitespace)
    };
    let end = memchr::memchr_iter(b'"', text).find(is_closing_quote)?;
    Some((&text[..end], text[end + 1..].trim_ascii_start()))
}

/// Returns the method and target of a request line such as `GET /path HTTP/1.1`. The target may
/// contain spaces, and the protocol may be missing.
pub fn parse_request_line(request: &[u8]) -> (&[u8], &[u8]) {
    let (method, target) = split_at_separator(request, b' ');
    match memchr::memrchr(b' ', target) {
        Some(offset) if target[offset..].starts_with(b" HTTP/") => (method, &target[..offset]),
        _ => (method, target),
    }
}
