//! Parses a single timestamp in the ISO, numeric and textual formats that exports use.

use std::borrow::Cow;

use chrono::NaiveDate;

use super::Timestamp;
use super::calendar::{DateWord, MERIDIEM_MARKERS};

/// The candidate interpretations of one value, before the format of its column is inferred.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum ParsedTimestamp {
    Exact(Timestamp),
    /// A date such as `03/04/2024`, parsed in both day-month orders.
    YearLast {
        day_first: Option<Timestamp>,
        month_first: Option<Timestamp>,
        /// Dot-separated dates such as `03.04.2024` are assumed to be day-first.
        is_dot_separated: bool,
        /// The first and last number of `24/03/01`, either of which may be the year.
        year_candidates: Option<(u32, u32)>,
    },
    /// A plain number. `as_date` is set if its magnitude matches a known date encoding.
    Number {
        as_date: Option<Timestamp>,
        as_seconds: Option<Timestamp>,
    },
    Invalid,
}

/// UTC offsets in hours. A timestamp with another abbreviation, such as CST or IST, is not
/// converted.
const ZONE_OFFSETS: [(&str, i64); 16] = [
    ("z", 0),
    ("utc", 0),
    ("gmt", 0),
    ("bst", 1),
    ("cet", 1),
    ("cest", 2),
    ("eet", 2),
    ("eest", 3),
    ("kst", 9),
    ("jst", 9),
    ("est", -5),
    ("edt", -4),
    ("mst", -7),
    ("mdt", -6),
    ("pst", -8),
    ("pdt", -7),
];

/// The time zones observed in a set of timestamps.
#[derive(Debug, Clone, Default)]
pub struct ObservedTimeZones {
    has_known_offset: bool,
    /// The lexicographically smallest zone abbreviation without a known offset.
    unknown_name: Option<String>,
}

impl ObservedTimeZones {
    pub fn merge(&mut self, other: &Self) {
        self.has_known_offset |= other.has_known_offset;
        other.unknown_name.iter().for_each(|name| self.record_unknown_name(name));
    }

    pub(super) fn record_known_offset(&mut self) {
        self.has_known_offset = true;
    }

    fn record_unknown_name(&mut self, name: &str) {
        if self.unknown_name.as_deref().is_none_or(|min_name| name < min_name) {
            self.unknown_name = Some(name.to_owned());
        }
    }

    /// Returns a zone with an unknown offset if other timestamps were converted to UTC, since the
    /// two groups cannot be ordered.
    pub fn find_conflicting_zone(&self) -> Option<&str> {
        self.unknown_name.as_deref().filter(|_| self.has_known_offset)
    }
}

/// Parses `text` as a numeric or textual timestamp. Called when [`parse_iso_timestamp`] fails.
pub(super) fn parse_non_iso_timestamp(
    text: &str,
    zones: &mut ObservedTimeZones,
) -> ParsedTimestamp {
    parse_numeric_timestamp(text)
        .or_else(|| parse_textual_timestamp(&move_time_to_end(&convert_arabic_digits(text)), zones))
        .unwrap_or(ParsedTimestamp::Invalid)
}

/// Returns [`Timestamp::UNKNOWN`] if `text` is a null-date placeholder: `0`, or a date in the year
/// 0000, 0001 or 9999.
pub fn parse_null_timestamp(text: &str) -> Option<Timestamp> {
    let date = text.split([' ', 'T']).next().filter(|date| date.len() >= 8);
    let mut parts = date.into_iter().flat_map(|date| date.split(['-', '/', '.']));
    let has_null_year = parts.any(|year| matches!(year, "0000" | "0001" | "9999"));
    (has_null_year || matches!(text, "0" | "0.0")).then_some(Timestamp::UNKNOWN)
}

/// The digits of the last parsed date, and its timestamp at midnight.
pub(super) type CachedDate = Option<([u8; 8], Timestamp)>;

/// Parses an ISO 8601 date such as `2024-03-01`, with an optional time of day.
#[inline]
pub(super) fn parse_iso_timestamp(
    text: &str,
    cached_date: &mut CachedDate,
    zones: &mut ObservedTimeZones,
) -> Option<Timestamp> {
    let &[a, b, c, d, b'-', e, f, b'-', g, h, ref rest @ ..] = text.as_bytes() else { return None };
    let parse_digit_pair = |high: u8, low: u8| {
        (high.is_ascii_digit() && low.is_ascii_digit())
            .then(|| u32::from(high - b'0') * 10 + u32::from(low - b'0'))
    };
    let micros_since_midnight = match rest {
        [] => 0,
        // Fast path, which handles nearly every row of a large file.
        &[b' ' | b'T', a, b, b':', c, d, b':', e, f] => compute_micros_since_midnight(
            parse_digit_pair(a, b)?,
            parse_digit_pair(c, d)?,
            parse_digit_pair(e, f)?,
        )?,
        [b' ' | b'T', ..] => parse_zoned_time_of_day(text.get(11..)?, zones)?,
        _ => return None,
    };
    let digits = [a, b, c, d, e, f, g, h];
    let midnight = match *cached_date {
        Some((cached_digits, midnight)) if cached_digits == digits => midnight,
        _ => build_timestamp(
            parse_digit_pair(a, b)? * 100 + parse_digit_pair(c, d)?,
            parse_digit_pair(e, f)?,
            parse_digit_pair(g, h)?,
            0,
        )?,
    };
    *cached_date = Some((digits, midnight));
    Some(Timestamp(midnight.0 + micros_since_midnight)).filter(|time| time.is_plausible())
}

#[inline]
fn build_timestamp(
    year: u32,
    month: u32,
    day: u32,
    micros_since_midnight: i64,
) -> Option<Timestamp> {
    let epoch_days = NaiveDate::from_ymd_opt(year as i32, month, day)?.to_epoch_days();
    Some(Timestamp(i64::from(epoch_days) * Timestamp::DAY + micros_since_midnight))
        .filter(|time| time.is_plausible())
}

fn parse_numeric_timestamp(text: &str) -> Option<ParsedTimestamp> {
    const SPREADSHEET_DAYS_TO_1970: f64 = 25_569.0;
    let value: f64 = text.parse().or_else(|_| text.replace(',', ".").parse()).ok()?;
    let integer = text.trim_suffix(".0").parse::<i64>().ok();
    let scale_to_micros = |micros_per_unit: i64| match integer {
        Some(integer) => integer.checked_mul(micros_per_unit).map(Timestamp),
        None => Some(Timestamp((value * micros_per_unit as f64).round() as i64)),
    };
    let as_date = integer.and_then(parse_compact_timestamp).or_else(|| match value {
        // The fraction of a spreadsheet serial date is rounded, so it is accurate to one second at
        // best.
        20_000.0..80_000.0 => {
            let seconds = (value - SPREADSHEET_DAYS_TO_1970) * 86_400.0;
            Some(Timestamp(seconds.round() as i64 * Timestamp::SECOND))
        }
        1e8..1e10 => scale_to_micros(Timestamp::SECOND),
        1e11..1e13 => scale_to_micros(1000),
        1e14..1e16 => scale_to_micros(1),
        1e17..9e18 => Some(Timestamp(integer.unwrap_or(value as i64) / 1000)),
        _ => None,
    });
    let as_seconds =
        (0.0..1e11).contains(&value).then(|| scale_to_micros(Timestamp::SECOND)).flatten();
    Some(ParsedTimestamp::Number { as_date, as_seconds })
}

/// Returns whether `text` is valid as `YYYYMMDDHH`, such as `2024030109`.
pub fn is_compact_date_hour(text: &str) -> bool {
    let integer = text.trim_suffix(".0");
    integer.len() == 10
        && integer.parse().is_ok_and(|number: i64| parse_compact_timestamp(number * 100).is_some())
}

/// Parses `number` as `YYYYMMDD`, `YYYYMMDDHHMM` or `YYYYMMDDHHMMSS`.
fn parse_compact_timestamp(number: i64) -> Option<Timestamp> {
    let padded = match number {
        19_000_101..21_000_101 => number * 1_000_000,
        190_001_010_000..210_001_010_000 => number * 100,
        19_000_101_000_000..21_000_101_000_000 => number,
        _ => return None,
    };
    let get_digit_pair = |exponent: u32| (padded / 10_i64.pow(exponent) % 100) as u32;
    build_timestamp(
        get_digit_pair(12) * 100 + get_digit_pair(10),
        get_digit_pair(8),
        get_digit_pair(6),
        compute_micros_since_midnight(get_digit_pair(4), get_digit_pair(2), get_digit_pair(0))?,
    )
}

fn compute_micros_since_midnight(hour: u32, minute: u32, second: u32) -> Option<i64> {
    let is_valid = hour < 24 && minute < 60 && second <= 60 || (hour, minute, second) == (24, 0, 0);
    is_valid.then(|| i64::from(hour * 3600 + minute * 60 + second) * Timestamp::SECOND)
}

fn convert_arabic_digits(text: &str) -> Cow<'_, str> {
    let convert_digit = |c: char| match c {
        '٠'..='٩' => char::from(b'0' + (c as u32 - '٠' as u32) as u8),
        _ => c,
    };
    if text.is_ascii() { text.into() } else { text.chars().map(convert_digit).collect() }
}

/// Moves the time of day behind the date in `10:05 08/03/2024` and `Fri Mar 8 10:05:00 +0000 2024`.
fn move_time_to_end(text: &str) -> Cow<'_, str> {
    let Some((before_colon, _)) = text.split_once(':') else { return text.into() };
    let is_year = |word: &str| word.len() == 4 && word.bytes().all(|byte| byte.is_ascii_digit());
    match (before_colon.rfind(' '), text.split_once(' '), text.rsplit_once(' ')) {
        (None, Some((time, date)), _) if before_colon.len() <= 2 => format!("{date} {time}").into(),
        (Some(date_end), _, Some((start, year))) if is_year(year) => {
            format!("{} {year}{}", &start[..date_end], &start[date_end..]).into()
        }
        _ => text.into(),
    }
}

/// Parses three date components in any order, with the month as a name or a number, followed by an
/// optional time of day.
fn parse_textual_timestamp(text: &str, zones: &mut ObservedTimeZones) -> Option<ParsedTimestamp> {
    const BUDDHIST_ERA_OFFSET: u32 = 543;
    if !text.bytes().any(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let mut cursor = TextCursor(text);
    let (mut numbers, mut number_count, mut named_month) = ([(0, 0); 3], 0, None);
    let (mut is_year_first, mut is_month_replaceable) = (false, true);
    while number_count + usize::from(named_month.is_some()) < 3 {
        cursor.skip_while(|c| matches!(c, ' ' | '/' | '-' | '.' | ',' | '،'));
        if let Some(number) = cursor.parse_number() {
            numbers[number_count] = number;
            number_count += 1;
            let has_year_suffix = !cursor.skip_while(|c| matches!(c, '年' | '년')).is_empty();
            is_year_first |= has_year_suffix && number_count == 1;
            continue;
        }
        let word = cursor.parse_date_word()?;
        let month = match word.is_month_prefix {
            true => {
                cursor.skip_while(|c| c == ' ');
                Some(cursor.parse_number()?.0)
            }
            false => word.get_month(),
        };
        match month {
            // In `mar. 3 déc. 2024`, the first word turns out to be a weekday.
            Some(_) if is_month_replaceable => {
                (named_month, is_month_replaceable) = (month, word.is_ignorable)
            }
            None if word.is_ignorable => {}
            _ => return None,
        }
    }
    let is_dot_separated = text[..text.len() - cursor.0.len()].contains('.');
    cursor.skip_ignorable_words();
    let micros_since_midnight = match cursor.0 {
        "" => 0,
        time if time.contains(':') => parse_zoned_time_of_day(time, zones)?,
        time => parse_zoned_time_of_day(&replace_time_separators(time), zones)?,
    };
    let expand_year = |(value, digit_count)| match digit_count {
        2 if value < 69 => Some(2000 + value),
        2 => Some(1900 + value),
        4 if (2500..2650).contains(&value) => Some(value - BUDDHIST_ERA_OFFSET),
        4 => Some(value),
        _ => None,
    };
    let timestamp = match (named_month, numbers) {
        (Some(month), [year @ (_, 4), (day, _), _] | [(day, _), year, _]) => {
            build_timestamp(expand_year(year)?, month, day, micros_since_midnight)
        }
        (None, [year, (month, _), (day, _)]) if is_year_first || year.1 == 4 => {
            build_timestamp(expand_year(year)?, month, day, micros_since_midnight)
        }
        (None, [(first, first_digit_count), (second, _), last]) => {
            return Some(ParsedTimestamp::YearLast {
                day_first: build_timestamp(
                    expand_year(last)?,
                    second,
                    first,
                    micros_since_midnight,
                ),
                month_first: build_timestamp(
                    expand_year(last)?,
                    first,
                    second,
                    micros_since_midnight,
                ),
                is_dot_separated,
                year_candidates: (first_digit_count == 2 && last.1 == 2).then_some((first, last.0)),
            });
        }
    };
    timestamp.map(ParsedTimestamp::Exact)
}

/// Rewrites `15.05`, `15h05` and `15時05分` as `15:05`. Such text is a time only after a date.
fn replace_time_separators(time: &str) -> String {
    let mut result = String::new();
    for part in time.trim_end_matches(['分', '분', '秒', '초']).split_inclusive(char::is_numeric)
    {
        let separator = part.trim_end_matches(|c: char| c.is_ascii_digit() || c == ' ');
        let is_separator = matches!(separator, "." | "h" | "時" | "时" | "点" | "시" | "分" | "분");
        result.extend(is_separator.then_some(':'));
        result.push_str(if is_separator { part[separator.len()..].trim_start() } else { part });
    }
    result
}

/// Parses `9:05`, `09:05:30.25` or `9:05 PM`, with an optional time zone, as microseconds since
/// midnight UTC.
pub fn parse_time_of_day(text: &str) -> Option<i64> {
    parse_zoned_time_of_day(text, &mut ObservedTimeZones::default())
}

pub(super) fn parse_zoned_time_of_day(text: &str, zones: &mut ObservedTimeZones) -> Option<i64> {
    let mut cursor = TextCursor(text);
    let mut is_pm = cursor.parse_meridiem();
    let (mut hour, _) = cursor.parse_number()?;
    let (minute, _) = cursor.consume_prefix(":").then(|| cursor.parse_number())??;
    let (second, _) = if cursor.consume_prefix(":") { cursor.parse_number()? } else { (0, 0) };
    let mut fraction = 0;
    if cursor.consume_prefix(".") || cursor.consume_prefix(",") {
        let digits = cursor.skip_while(|c| c.is_ascii_digit()).bytes().chain([b'0'; 6]).take(6);
        fraction = digits.fold(0, |micros, digit| micros * 10 + i64::from(digit - b'0'));
    }
    is_pm = is_pm.or_else(|| cursor.parse_meridiem());
    if let Some(is_pm) = is_pm {
        hour = (hour <= 12).then_some(hour % 12 + 12 * u32::from(is_pm))?;
    }
    let offset = parse_zone_offset(cursor, zones).or_else(|| {
        cursor.skip_ignorable_words();
        cursor.0.is_empty().then_some(0)
    })?;
    Some(compute_micros_since_midnight(hour, minute, second)? + fraction - offset)
}

fn parse_zone_offset(mut cursor: TextCursor, zones: &mut ObservedTimeZones) -> Option<i64> {
    if cursor.0.is_empty() {
        return Some(0);
    }
    let name = cursor.parse_word();
    let known_zone =
        ZONE_OFFSETS.iter().find(|(known_name, _)| known_name.eq_ignore_ascii_case(name));
    let is_zone_abbreviation = (3..=5).contains(&name.len())
        && name.ends_with(['T', 'K', 'B'])
        && name.bytes().all(|letter| letter.is_ascii_uppercase());
    let offset_hours = known_zone
        .map(|&(_, hours)| hours)
        .or((is_zone_abbreviation || name.is_empty()).then_some(0))?;
    cursor.skip_while(|c| c == ' ');
    let sign = match () {
        () if cursor.consume_prefix("+") => 1,
        () if cursor.consume_prefix("-") => -1,
        () if cursor.0.is_empty() => {
            match known_zone {
                Some(_) => zones.record_known_offset(),
                None if is_zone_abbreviation => zones.record_unknown_name(name),
                None => {}
            }
            return Some(offset_hours * 60 * Timestamp::MINUTE);
        }
        () => return None,
    };
    let (hours, minutes) = match cursor.parse_number()? {
        (hhmm, 4) => (hhmm / 100, hhmm % 100),
        (hours, _) if cursor.consume_prefix(":") => (hours, cursor.parse_number()?.0),
        (hours, _) => (hours, 0),
    };
    // A zone name may follow the offset: `+0900 KST`, `GMT+0900 (Korean Standard Time)`.
    let is_at_end = cursor.0.is_empty() || cursor.0.starts_with([' ', '[']);
    let offset =
        (is_at_end && hours <= 14).then(|| compute_micros_since_midnight(hours, minutes, 0))??;
    zones.record_known_offset();
    Some(sign * offset)
}

/// The unparsed remainder of the input.
#[derive(Clone, Copy)]
struct TextCursor<'a>(&'a str);

impl<'a> TextCursor<'a> {
    fn skip_while(&mut self, predicate: impl Fn(char) -> bool) -> &'a str {
        let (skipped, rest) =
            self.0.split_at(self.0.find(|c| !predicate(c)).unwrap_or(self.0.len()));
        self.0 = rest;
        skipped
    }

    fn consume_prefix(&mut self, prefix: &str) -> bool {
        let has_prefix =
            self.0.get(..prefix.len()).is_some_and(|text| text.eq_ignore_ascii_case(prefix));
        if has_prefix {
            self.0 = &self.0[prefix.len()..];
        }
        has_prefix
    }

    fn parse_word(&mut self) -> &'a str {
        self.skip_while(|c| c.is_ascii_alphabetic())
    }

    /// Consumes a word of any script, and looks it up in the calendar vocabulary.
    fn parse_date_word(&mut self) -> Option<DateWord> {
        // Thai words contain tone marks, and their abbreviations contain periods.
        let is_thai = |c: char| ('\u{e00}'..='\u{e7f}').contains(&c);
        DateWord::find(match self.0.starts_with(is_thai) {
            true => self.skip_while(|c| is_thai(c) || c == '.'),
            false => self.skip_while(char::is_alphabetic),
        })
    }

    /// Skips punctuation, weekdays and fillers such as `at` or `Uhr`.
    fn skip_ignorable_words(&mut self) {
        loop {
            self.skip_while(|c| " ,.:_()（）،日일".contains(c));
            let mut lookahead = *self;
            match self.0.as_bytes() {
                [] | [b'0'..=b'9', ..] => return,
                [b'T', b'0'..=b'9', ..] | [b'-', b' ', ..] => self.0 = &self.0[1..],
                _ if lookahead.parse_date_word().is_some_and(|word| word.is_ignorable) => {
                    *self = lookahead
                }
                _ => return,
            }
        }
    }

    /// Consumes a number of up to four digits, and returns its value and digit count.
    fn parse_number(&mut self) -> Option<(u32, usize)> {
        let digit_count = self.0.bytes().take_while(u8::is_ascii_digit).count();
        (1..=4).contains(&digit_count).then(|| {
            let (number, rest) = self.0.split_at(digit_count);
            self.0 = rest;
            (
                number.bytes().fold(0, |value, digit| value * 10 + u32::from(digit - b'0')),
                digit_count,
            )
        })
    }

    /// Consumes an AM or PM marker, and returns `true` for PM.
    fn parse_meridiem(&mut self) -> Option<bool> {
        self.skip_while(|c| c == ' ');
        // The fast path covers digits, offsets and the `Z` of ISO 8601.
        if self.0 == "Z" || !self.0.starts_with(char::is_alphabetic) {
            return None;
        }
        MERIDIEM_MARKERS.iter().find_map(|(marker, is_pm)| {
            let mut rest = *self;
            // The marker `SA` must not match the zone `SAST`.
            (rest.consume_prefix(marker) && !rest.0.starts_with(char::is_alphabetic)).then(|| {
                rest.skip_while(|c| c == ' ');
                *self = rest;
                *is_pm
            })
        })
    }
}
