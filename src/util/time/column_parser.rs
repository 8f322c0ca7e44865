//! Parses a column of timestamps, and infers its date format from all of its values.

use std::str::FromStr;

use chrono::format::{self, Item, Parsed, StrftimeItems};

use super::Timestamp;
use super::value_parser::{
    CachedDate, ObservedTimeZones, ParsedTimestamp, is_compact_date_hour, parse_iso_timestamp,
    parse_non_iso_timestamp, parse_zoned_time_of_day,
};

/// The format used to interpret ambiguous timestamps.
#[derive(Debug, Clone, PartialEq, Default)]
pub enum DateFormat {
    #[default]
    DayFirst,
    MonthFirst,
    /// Plain numbers are epoch seconds, regardless of their magnitude.
    Seconds,
    Pattern(Vec<Item<'static>>),
}

impl DateFormat {
    /// Parses the value of `--date-format`: `day-first`, `month-first` or a `strftime` pattern.
    pub fn from_name(name: &str) -> Result<Self, String> {
        match name {
            "day-first" | "dmy" => Ok(Self::DayFirst),
            "month-first" | "mdy" => Ok(Self::MonthFirst),
            "%s" => Ok(Self::Seconds),
            _ => match StrftimeItems::new(name).parse_to_owned() {
                Ok(items) if name.contains('%') => Ok(Self::Pattern(items)),
                _ => Err(format!(
                    "--date-format cannot be `{name}`: use day-first, month-first or a pattern like %d/%m/%Y"
                )),
            },
        }
    }
}

/// Counts over a column's values, from which its [`DateFormat`] is inferred.
#[derive(Debug, Clone, Default)]
pub struct DateFormatStatistics {
    day_first_count: usize,
    month_first_count: usize,
    /// The lexicographically smallest value whose date depends on the day-month order.
    ambiguous_example: Option<String>,
    date_count: usize,
    non_date_number_count: usize,
    /// The number of dates that are valid both as `YYYYMMDDHH` and as epoch seconds, counted until
    /// the first date that is not.
    date_hour_count: usize,
    /// Bitsets of the first and last numbers in dates such as `24/03/01`.
    year_candidate_bitsets: (u128, u128),
    pub zones: ObservedTimeZones,
}

/// The reason that date format inference failed.
#[derive(Debug, Clone, PartialEq)]
pub enum DateFormatAmbiguity {
    DayOrMonth { example: String },
    YearFirstOrLast,
    HoursOrSeconds,
}

impl DateFormatStatistics {
    pub fn merge(&mut self, other: &Self) {
        self.day_first_count += other.day_first_count;
        self.month_first_count += other.month_first_count;
        self.date_count += other.date_count;
        self.non_date_number_count += other.non_date_number_count;
        self.date_hour_count += other.date_hour_count;
        self.zones.merge(&other.zones);
        self.year_candidate_bitsets.0 |= other.year_candidate_bitsets.0;
        self.year_candidate_bitsets.1 |= other.year_candidate_bitsets.1;
        other.ambiguous_example.iter().for_each(|example| self.record_ambiguous_date(example));
    }

    fn record_ambiguous_date(&mut self, text: &str) {
        if self.ambiguous_example.as_deref().is_none_or(|min_example| text < min_example) {
            self.ambiguous_example = Some(text.to_owned());
        }
    }

    /// Returns the day-month order if over 5% of the dates require it, which rules out typos, and
    /// none requires the opposite order.
    pub fn infer_day_month_order(&self) -> Option<DateFormat> {
        match (self.day_first_count, self.month_first_count) {
            (unambiguous_count, 0) if 20 * unambiguous_count > self.date_count => {
                Some(DateFormat::DayFirst)
            }
            (0, unambiguous_count) if 20 * unambiguous_count > self.date_count => {
                Some(DateFormat::MonthFirst)
            }
            _ => None,
        }
    }

    pub fn infer_format(&self) -> Result<DateFormat, DateFormatAmbiguity> {
        // The year component has the fewest distinct values. If the last component has more distinct
        // values than the first, it may be the day.
        if self.year_candidate_bitsets.1.count_ones() > self.year_candidate_bitsets.0.count_ones() {
            return Err(DateFormatAmbiguity::YearFirstOrLast);
        }
        match &self.ambiguous_example {
            _ if self.non_date_number_count > self.date_count => Ok(DateFormat::Seconds),
            _ if self.date_hour_count > 0 && self.date_hour_count == self.date_count => {
                Err(DateFormatAmbiguity::HoursOrSeconds)
            }
            _ if self.month_first_count > self.day_first_count => Ok(DateFormat::MonthFirst),
            Some(example) if self.month_first_count == self.day_first_count => {
                Err(DateFormatAmbiguity::DayOrMonth { example: example.clone() })
            }
            _ => Ok(DateFormat::DayFirst),
        }
    }
}

impl<'a> std::iter::Sum<&'a Self> for DateFormatStatistics {
    fn sum<I: Iterator<Item = &'a Self>>(parts: I) -> Self {
        let mut total = Self::default();
        parts.for_each(|part| total.merge(part));
        total
    }
}

/// Returns the timestamps that `text` denotes with the day first and with the month first, for a
/// value whose column has no inferred format.
pub fn parse_in_both_orders(text: &str) -> impl Iterator<Item = Timestamp> {
    [DateFormat::DayFirst, DateFormat::MonthFirst]
        .into_iter()
        .filter_map(move |date_format| TimestampParser::new(date_format).parse_timestamp(text))
}

/// Parses timestamps with a given [`DateFormat`], and collects statistics for format inference.
#[derive(Debug, Clone, Default)]
pub struct TimestampParser {
    date_format: DateFormat,
    pub statistics: DateFormatStatistics,
    /// The last parsed date, cached because most rows have the same date as the previous row.
    cached_date: CachedDate,
}

impl TimestampParser {
    pub fn new(date_format: DateFormat) -> Self {
        Self { date_format, ..Self::default() }
    }

    #[inline]
    pub fn parse_timestamp(&mut self, text: &str) -> Option<Timestamp> {
        let zones = &mut self.statistics.zones;
        if let DateFormat::Pattern(items) = &self.date_format {
            // Fall back to ISO 8601, for native workbook dates and for other tables that do not use
            // the pattern.
            return parse_with_pattern(text, items, zones)
                .or_else(|| parse_iso_timestamp(text, &mut self.cached_date, zones));
        }
        let Some(time) = parse_iso_timestamp(text, &mut self.cached_date, zones) else {
            return self.parse_non_iso_value(text);
        };
        self.statistics.date_count += 1;
        Some(time)
    }

    /// Parses `text` from a separate time-of-day column as microseconds since midnight.
    pub fn parse_time_of_day(&mut self, text: &str) -> Option<i64> {
        parse_zoned_time_of_day(text, &mut self.statistics.zones)
    }

    fn parse_non_iso_value(&mut self, text: &str) -> Option<Timestamp> {
        let statistics = &mut self.statistics;
        match parse_non_iso_timestamp(text, &mut statistics.zones) {
            ParsedTimestamp::Invalid => None,
            ParsedTimestamp::Exact(time) => {
                statistics.date_count += 1;
                Some(time)
            }
            ParsedTimestamp::Number { as_date, as_seconds } => {
                if statistics.date_hour_count == statistics.date_count && is_compact_date_hour(text)
                {
                    statistics.date_hour_count += 1;
                }
                statistics.date_count += usize::from(as_date.is_some());
                statistics.non_date_number_count +=
                    usize::from(as_date.is_none() && as_seconds.is_some());
                if self.date_format == DateFormat::Seconds { as_seconds } else { as_date }
            }
            ParsedTimestamp::YearLast {
                day_first,
                month_first,
                is_dot_separated,
                year_candidates,
            } => {
                statistics.date_count += 1;
                match (day_first, month_first) {
                    (Some(_), None) => statistics.day_first_count += 1,
                    (None, Some(_)) => statistics.month_first_count += 1,
                    _ if day_first != month_first && !is_dot_separated => {
                        statistics.record_ambiguous_date(text)
                    }
                    _ => {}
                }
                if let Some((first, last)) = year_candidates {
                    statistics.year_candidate_bitsets.0 |= 1 << first;
                    statistics.year_candidate_bitsets.1 |= 1 << last;
                }
                if self.date_format == DateFormat::MonthFirst { month_first } else { day_first }
            }
        }
    }
}

/// Parses `text` with the `strftime` `items`. A date-only pattern also accepts a trailing time of
/// day.
fn parse_with_pattern(
    text: &str,
    items: &[Item],
    zones: &mut ObservedTimeZones,
) -> Option<Timestamp> {
    let mut parsed = Parsed::new();
    let rest = format::parse_and_remainder(&mut parsed, text, items.iter()).ok()?;
    // Expand two-digit years: `%Y` would parse the `10` of `12/1/10` as the year 10.
    if let Some(year @ 0..100) = parsed.year() {
        parsed.year = None;
        parsed.set_year_mod_100(year.into()).ok()?;
    }
    let micros_since_midnight = match rest.trim_start_matches([' ', 'T', ',']) {
        "" => 0,
        rest if parsed.hour_mod_12().is_none() => parse_zoned_time_of_day(rest, zones)?,
        _ => return None,
    };
    if parsed.timestamp().is_none() {
        if parsed.hour_mod_12().is_none() {
            parsed.set_hour(0).ok()?;
        }
        parsed.set_minute(parsed.minute().unwrap_or(0).into()).ok()?;
    }
    let offset = parsed.offset().inspect(|_| zones.record_known_offset()).unwrap_or(0);
    let local = Timestamp::from(parsed.to_naive_datetime_with_offset(offset).ok()?);
    Some(Timestamp(local.0 + micros_since_midnight - i64::from(offset) * Timestamp::SECOND))
        .filter(|time| time.is_plausible())
}

/// Parses a single timestamp as a one-value column, and rejects it if its format is ambiguous.
impl FromStr for Timestamp {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parser = TimestampParser::default();
        let time = parser.parse_timestamp(text.trim());
        let unambiguous_time = match parser.statistics.infer_format() {
            Ok(DateFormat::DayFirst) => time,
            Ok(DateFormat::MonthFirst) => {
                TimestampParser::new(DateFormat::MonthFirst).parse_timestamp(text.trim())
            }
            _ => None,
        };
        unambiguous_time.ok_or_else(|| {
            format!("`{text}` is an invalid or ambiguous timestamp; expected a value such as 2024-05-25 or 2024-05-25T18:30:00")
        })
    }
}
