//! Timestamps and time spans, and their parsing from input files.

mod calendar;
mod column_parser;
mod value_parser;

use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, Datelike, NaiveDateTime};

pub use self::column_parser::{
    DateFormat, DateFormatAmbiguity, DateFormatStatistics, TimestampParser, parse_in_both_orders,
};
pub use self::value_parser::{parse_null_timestamp, parse_time_of_day};

/// Microseconds since the Unix epoch. A value with a time zone is converted to UTC; one without is
/// stored as written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
// 4-byte alignment, like a typed index, so that a struct with both has no padding.
#[repr(C, packed(4))]
pub struct Timestamp(pub i64);

impl Timestamp {
    pub const SECOND: i64 = 1_000_000;
    pub const MINUTE: i64 = 60 * Self::SECOND;
    pub const DAY: i64 = 24 * 60 * Self::MINUTE;
    /// An inactivity gap longer than this starts a new session.
    pub const SESSION_TIMEOUT: i64 = 30 * Self::MINUTE;
    /// Sentinel for a missing timestamp. It sorts after every cutoff, so it cannot leak into the
    /// training set.
    pub const UNKNOWN: Self = Self(i64::MAX);

    pub fn is_known(self) -> bool {
        self != Self::UNKNOWN
    }

    /// Returns whether the year is in `1000..9999`. Databases use the years 1 and 9999 as null
    /// dates.
    pub fn is_plausible(self) -> bool {
        const YEARS_1000_TO_9999: std::ops::Range<i64> = -30_610_224_000..253_370_764_800;
        YEARS_1000_TO_9999.contains(&(self.0 / Self::SECOND))
    }

    pub fn get_year(self) -> i32 {
        DateTime::from_timestamp_micros(self.0).map_or(i32::MAX, |time| time.year())
    }

    pub fn count_days_since(self, start: Self) -> f64 {
        (self.0 as f64 - start.0 as f64) / Self::DAY as f64
    }

    /// Formats the timestamp with the `strftime` `pattern`. Returns an empty string for
    /// [`Self::UNKNOWN`].
    pub fn format_with_pattern(self, pattern: &str) -> String {
        DateTime::from_timestamp_micros(self.0)
            .map_or_default(|time| time.naive_utc().format(pattern).to_string())
    }
}

impl From<NaiveDateTime> for Timestamp {
    fn from(time: NaiveDateTime) -> Self {
        Self(time.and_utc().timestamp_micros())
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.format_with_pattern("%Y-%m-%d %H:%M:%S%.f"))
    }
}

/// Abbreviation, name and length in microseconds of each unit, largest first. A month is 30 days, so
/// that all windows have equal length.
const TIME_SPAN_UNITS: [(&str, &str, i64); 4] = [
    ("mo", "month", 30 * Timestamp::DAY),
    ("w", "week", 7 * Timestamp::DAY),
    ("d", "day", Timestamp::DAY),
    ("h", "hour", Timestamp::DAY / 24),
];

/// A duration in microseconds, written like `30d`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct TimeSpan(i64);

impl TimeSpan {
    pub const MONTH: Self = Self(30 * Timestamp::DAY);
}

impl Timestamp {
    pub fn add_spans(self, span: TimeSpan, span_count: i64) -> Self {
        Self(self.0.saturating_add(span.0.saturating_mul(span_count)))
    }
}

impl FromStr for TimeSpan {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let normalized = text.trim().to_lowercase();
        let (count, unit) =
            normalized.split_at(normalized.find(|c: char| !c.is_ascii_digit()).unwrap_or(0));
        let is_matching_unit = |(abbreviation, full_name, _): &&(&str, &str, i64)| {
            [*abbreviation, *full_name].contains(&unit.trim().trim_end_matches('s'))
        };
        match (count.parse::<u16>(), TIME_SPAN_UNITS.iter().find(is_matching_unit)) {
            (Ok(count @ 1..=9999), Some((.., unit_micros))) => {
                Ok(Self(i64::from(count) * unit_micros))
            }
            _ => Err(format!(
                "`{text}` is not a valid duration; expected a value such as 12h, 30d, 4w or 3mo"
            )),
        }
    }
}

impl fmt::Display for TimeSpan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 % Timestamp::DAY {
            0 => write!(f, "{}d", self.0 / Timestamp::DAY),
            _ => write!(f, "{}h", self.0 / (Timestamp::DAY / 24)),
        }
    }
}
