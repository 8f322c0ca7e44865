//! Parsers for the timestamp formats of web server logs.

use chrono::{NaiveDate, NaiveTime, TimeDelta};

use super::line::split_once;
use crate::util::time::Timestamp;

const MONTH_ABBREVIATIONS: [&[u8]; 12] = [
    b"jan", b"feb", b"mar", b"apr", b"may", b"jun", b"jul", b"aug", b"sep", b"oct", b"nov", b"dec",
];
/// A timestamp outside this range of years is treated as corrupt.
const VALID_YEARS: std::ops::RangeInclusive<u32> = 1970..=2200;

/// Parses `10/Oct/2000:13:55:36 -0700` or `2000-10-10T13:55:36-07:00`; the UTC offset is optional.
pub fn parse_timestamp(text: &[u8]) -> Option<Timestamp> {
    let (day, rest) = text.split_at(text.iter().position(|b| matches!(b, b':' | b'T' | b' '))?);
    let rest = &rest[1..];
    let zone_start = rest.iter().position(|b| matches!(b, b' ' | b'+' | b'-' | b'Z'));
    let (time_text, zone) = rest.split_at(zone_start.unwrap_or(rest.len()));
    Some(
        (parse_date(day)?.and_time(parse_time_of_day(time_text)?)
            - parse_utc_offset(zone.trim_ascii())?)
        .into(),
    )
}

/// Parses a Unix timestamp in seconds (optionally fractional), milliseconds, microseconds or
/// nanoseconds.
pub fn parse_unix_time(text: &[u8]) -> Option<Timestamp> {
    let number: f64 = str::from_utf8(text).ok()?.parse().ok()?;
    // Timestamps from 1973 to 2096 differ by less than a factor of 1,000, so at most one unit is in
    // range.
    let mut micros_candidates = [1e6, 1e3, 1.0, 1e-3].into_iter().map(|unit| number * unit);
    micros_candidates
        .find(|micros| (1e14..4e15).contains(micros))
        .map(|micros| Timestamp(micros.round() as i64))
}

/// Parses `2000-10-10`, `10/Oct/2000` or `10-Oct-2000`.
pub fn parse_date(text: &[u8]) -> Option<NaiveDate> {
    let mut parts = text.splitn(3, |b| matches!(b, b'/' | b'-'));
    let (first, middle, last) = (parts.next()?, parts.next()?, parts.next()?);
    let (year, month, day) = match parse_decimal(middle) {
        Some(month) => (first, month, last),
        None => (
            last,
            MONTH_ABBREVIATIONS.iter().position(|m| m.eq_ignore_ascii_case(middle))? as u32 + 1,
            first,
        ),
    };
    let year = parse_decimal(year).filter(|year| VALID_YEARS.contains(year))?;
    NaiveDate::from_ymd_opt(year as i32, month, parse_decimal(day)?)
}

/// Parses `13:55`, `13:55:36` or `13:55:36.25`.
pub fn parse_time_of_day(text: &[u8]) -> Option<NaiveTime> {
    let (integral_part, fraction) = split_once(text, b'.').unwrap_or((text, b"0"));
    let mut parts = integral_part.splitn(3, |&b| b == b':');
    let (hour, minute) = (parse_decimal(parts.next()?)?, parse_decimal(parts.next()?)?);
    let second = parts.next().map_or(Some(0), parse_decimal)?;
    let nanoseconds = parse_decimal(fraction)? * 10u32.pow(9 - fraction.len() as u32);
    // A leap second is mapped to second 59.
    NaiveTime::from_hms_nano_opt(hour, minute, if second == 60 { 59 } else { second }, nanoseconds)
}

fn parse_utc_offset(zone: &[u8]) -> Option<TimeDelta> {
    let (sign, hours, minutes) = match *zone {
        [] | [b'Z'] | [b'U', b'T', b'C'] | [b'G', b'M', b'T'] => return Some(TimeDelta::zero()),
        [sign @ (b'+' | b'-'), a, b, c, d] | [sign @ (b'+' | b'-'), a, b, b':', c, d] => {
            (if sign == b'-' { -1 } else { 1 }, parse_decimal(&[a, b])?, parse_decimal(&[c, d])?)
        }
        _ => return None,
    };
    (hours < 24 && minutes < 60).then(|| TimeDelta::minutes(sign * i64::from(hours * 60 + minutes)))
}

/// Parses one to nine ASCII digits.
pub fn parse_decimal(digits: &[u8]) -> Option<u32> {
    let is_number = (1..=9).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit);
    is_number.then(|| digits.iter().fold(0, |number, digit| number * 10 + u32::from(digit - b'0')))
}

#[cfg(test)]
mod tests {
    use chrono::{DateTime, FixedOffset};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn rejects_invalid_timestamps() {
        for text in [
            "30/Feb/2024:10:00:00 +0000",
            "01/Mar/2024:24:00:00 +0000",
            "01/Mar/2024:10:00:61 +0000",
            "01/Mar/2024:10:00:00 +2400",
            "01/Mar/2024:10:00:00 +09",
            "01/Mar/2024:10:00:00 KST",
            "01/Mar/24:10:00:00",
            "01/03/2024:10:00:00",
            "01/Mar/2024:10:00:00.1234567890",
            "01/Mar/999999999:10:00:00",
        ] {
            assert_eq!(parse_timestamp(text.as_bytes()), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn parses_timestamps_formatted_by_chrono(
            micros in Timestamp::DAY..80_000 * Timestamp::DAY,
            minutes in -14 * 60..14 * 60,
            format in prop::sample::select(&["%d/%b/%Y:%T%.6f %z", "%Y-%m-%dT%T%.f%:z", "%-d-%b-%Y %T%.9f %z"][..]),
        ) {
            let zone = FixedOffset::east_opt(minutes * 60).unwrap();
            let text = DateTime::from_timestamp_micros(micros).unwrap().with_timezone(&zone).format(format);
            prop_assert_eq!(parse_timestamp(text.to_string().as_bytes()), Some(Timestamp(micros)));
        }

        #[test]
        fn corrupted_timestamp_is_rejected_or_matches_chrono(
            edits in prop::collection::vec((0..26usize, prop::sample::select(&b"0123456789:/+- .TZJanb\xff"[..])), 1..4),
        ) {
            let mut text = *b"29/Feb/2024:13:55:36 -0700";
            edits.into_iter().for_each(|(index, byte)| text[index] = byte);
            let expected = DateTime::parse_from_str(&String::from_utf8_lossy(&text), "%d/%b/%Y:%T %z");
            if let (Some(actual), Ok(expected)) = (parse_timestamp(&text), expected) {
                prop_assert_eq!(actual.0, expected.timestamp() * Timestamp::SECOND);
            }
        }
    }
}
