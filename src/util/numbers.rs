//! Parsing of locale-formatted numbers: `1.234,5`, `$12`, `3 kg`, `1.2E+03`.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use unicode_normalization::UnicodeNormalization;

use super::currency::Currency;

static NUMBER_REGEX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?x)^ (?<sign>[-+(]?)\x20?
        (?<before>[\p{L}\p{Sc}]{1,4}[./]?)?\x20?(?<minus>-?)
        (?<digits>[0-9][0-9.,'’\x20]*[0-9]|[.,]?[0-9]+) (?<exponent>[eE][-+]?[0-9]+)?
        (?:(?<dash_mark>[.,:])[-–—]{1,2})?
        \x20?(?<after>[^0-9\x20()|-]+)? (?<end>[-)]?) $",
    )
    .expect("the number regex must compile")
});

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum DecimalMark {
    #[default]
    Point,
    Comma,
}

impl DecimalMark {
    /// Returns the decimal mark under which more of `cells` parse, or `None` on a tie.
    pub fn infer_from_cells<'a>(cells: impl Iterator<Item = &'a str>) -> Option<Self> {
        let numbers = cells.filter(|cell| cell.contains(['.', ','])).filter_map(ParsedNumber::new);
        Self::from_vote_sum(numbers.map(|number| number.get_mark_vote()).sum())
    }

    /// Converts a sum of [`ParsedNumber::get_mark_vote`].
    pub fn from_vote_sum(vote_sum: i64) -> Option<Self> {
        match vote_sum {
            0 => None,
            1.. => Some(Self::Comma),
            _ => Some(Self::Point),
        }
    }
}

/// A number with its value under each decimal mark, so that the mark can be chosen per column.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ParsedNumber {
    point_value: Option<f64>,
    comma_value: Option<f64>,
    pub currency: Option<Currency>,
    /// Whether the number has exactly two decimals, as amounts of money do.
    pub has_cents: bool,
}

impl ParsedNumber {
    pub fn new(cell: &str) -> Option<Self> {
        Self::parse_plain(cell).or_else(|| {
            let literal = NumberLiteral::new(cell)?;
            let [point_value, comma_value] =
                [DecimalMark::Point, DecimalMark::Comma].map(|mark| literal.parse_value(mark));
            let fraction = literal.digits.rsplit_once(['.', ',']).map(|(_, fraction)| fraction);
            let has_cents = fraction.is_some_and(|fraction| fraction.len() == 2);
            let number = Self { point_value, comma_value, currency: literal.currency, has_cents };
            point_value.or(comma_value).map(|_| number)
        })
    }

    /// Wraps a number that a file stores natively, which has no decimal mark.
    pub fn from_value(value: f64) -> Self {
        Self {
            point_value: Some(value),
            comma_value: Some(value),
            currency: None,
            has_cents: false,
        }
    }

    /// A fast path for cells such as `-12` and `4,25`, which are nearly all cells of a large file.
    /// Returns `None` for every other form.
    #[inline]
    pub fn parse_plain(cell: &str) -> Option<Self> {
        // With at most 15 digits, the mantissa and the scale are exact, so their quotient is
        // correctly rounded.
        const MAX_LENGTH: usize = 15;
        let digits = cell.trim_prefix('-').as_bytes();
        if digits.len() > MAX_LENGTH || !digits.last()?.is_ascii_digit() {
            return None;
        }
        let (mut mantissa, mut separator_index) = (0_i64, None);
        for (index, &byte) in digits.iter().enumerate() {
            match byte {
                b'0'..=b'9' => mantissa = 10 * mantissa + i64::from(byte - b'0'),
                b'.' | b',' if separator_index.is_none() => separator_index = Some(index),
                _ => return None,
            }
        }
        let mantissa = if digits.len() < cell.len() { -mantissa } else { mantissa } as f64;
        let Some(index) = separator_index else { return Some(Self::from_value(mantissa)) };
        let decimal_count = digits.len() - index - 1;
        let as_decimal = Some(mantissa / 10_i64.pow(decimal_count as u32) as f64);
        let is_valid_grouping = decimal_count == 3 && (1..=3).contains(&index) && digits[0] != b'0';
        let as_grouped = is_valid_grouping.then_some(mantissa);
        let (point_value, comma_value) =
            if digits[index] == b'.' { (as_decimal, as_grouped) } else { (as_grouped, as_decimal) };
        Some(Self { point_value, comma_value, currency: None, has_cents: decimal_count == 2 })
    }

    /// Returns the value under `mark`, or under the other mark if only that one fits.
    #[inline]
    pub fn get_value(&self, mark: DecimalMark) -> f64 {
        let value = match mark {
            DecimalMark::Point => self.point_value.or(self.comma_value),
            DecimalMark::Comma => self.comma_value.or(self.point_value),
        };
        value.unwrap_or_default()
    }

    /// Returns 1 if only a decimal comma fits, -1 if only a decimal point fits, and otherwise 0.
    #[inline]
    pub fn get_mark_vote(&self) -> i64 {
        i64::from(self.comma_value.is_some()) - i64::from(self.point_value.is_some())
    }

    /// Returns whether the value depends on the decimal mark, as that of `1,234` does.
    #[inline]
    pub fn is_ambiguous(&self) -> bool {
        self.get_mark_vote() == 0 && self.point_value != self.comma_value
    }
}

/// A tokenized number whose decimal mark is not yet determined.
struct NumberLiteral {
    is_negative: bool,
    digits: String,
    exponent: String,
    /// The currency, or else the lowercase text around the digits.
    unit: String,
    currency: Option<Currency>,
}

impl NumberLiteral {
    fn new(cell: &str) -> Option<Self> {
        let cell: String = cell.nfkc().map(|c| if c == '−' { '-' } else { c }).collect();
        let captures = NUMBER_REGEX.captures(&cell)?;
        let get_group = |name| captures.name(name).map_or_default(|group| group.as_str());
        let (before, after) = (get_group("before"), get_group("after"));
        // In `$12 CAD`, the code is more specific than the sign.
        let currency = Currency::from_sign(after).or_else(|| Currency::from_sign(before));
        // Letters before the digits make a code such as `A12`, unless they are a
        // currency.
        let is_code = before.chars().all(|c| c.is_alphabetic() || c == '.' || c == '/')
            && !before.is_empty()
            && Currency::from_sign(before).is_none();
        let mut digits = get_group("digits").to_owned();
        // The dash of `30,-` stands for zero cents.
        if let mark @ ("." | ",") = get_group("dash_mark")
            && !digits.contains(mark)
        {
            digits.extend([mark, "00"]);
        }
        (!is_code && (get_group("sign") == "(") == (get_group("end") == ")")).then(|| Self {
            is_negative: get_group("sign") == "-"
                || !get_group("minus").is_empty()
                || !get_group("end").is_empty(),
            digits,
            exponent: get_group("exponent").to_owned(),
            unit: currency
                .map_or_else(|| [before, after].concat().to_lowercase(), |c| c.to_string()),
            currency,
        })
    }

    fn parse_value(&self, mark: DecimalMark) -> Option<f64> {
        let mark = if mark == DecimalMark::Comma { ',' } else { '.' };
        let (integer_part, fraction) = self.digits.split_once(mark).unwrap_or((&self.digits, ""));
        if fraction.len() == 3 && self.currency.is_some_and(|currency| !currency.has_decimals()) {
            return None;
        }
        let normalized =
            format!("0{}.{fraction}0{}", strip_group_separators(integer_part)?, self.exponent);
        let value = normalized.parse::<f64>().ok().filter(|value| value.is_finite())?;
        Some(if self.is_negative { 0.0 - value } else { value })
    }
}

/// Removes the digit group separators from `integer_part`. Accepts Western (`1,234,567`) and Indian
/// (`12,34,567`) grouping, and returns `None` otherwise.
pub fn strip_group_separators(integer_part: &str) -> Option<String> {
    let groups = integer_part.split(['.', ',', '\'', '’', ' ']).collect_vec();
    let is_valid_grouping = match groups[..] {
        [first, ref middle @ .., last] => {
            (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && middle.iter().all(|group| (2..=3).contains(&group.len()))
                && last.len() == 3
        }
        _ => true,
    };
    Some(groups.concat())
        .filter(|digits| is_valid_grouping && digits.bytes().all(|b| b.is_ascii_digit()))
}

/// Parses `cell` with the decimal mark `mark`, and falls back to the other mark if that fails.
#[inline]
pub fn parse_number(cell: &str, mark: DecimalMark) -> Option<f64> {
    ParsedNumber::new(cell).map(|number| number.get_value(mark))
}

/// The decimal mark and unit of a numeric column.
pub struct NumberFormat {
    mark: DecimalMark,
    unit: String,
    /// An example cell, such as `1,234`, if the column does not determine the decimal mark.
    pub ambiguous_cell: Option<String>,
}

impl NumberFormat {
    /// Infers the format from a column's distinct `cells`. Returns `None` unless at least 75% of
    /// them are numbers with the same unit. Calls `get_fallback_mark` if the decimal mark is
    /// ambiguous.
    pub fn infer_from_cells(
        cells: &[&str],
        get_fallback_mark: impl FnOnce() -> DecimalMark,
    ) -> Option<Self> {
        let cells = cells.iter().copied().filter(|cell| !is_non_finite(cell)).collect_vec();
        let max_invalid_count = cells.len() / 4;
        let (mut units, mut non_numeric_count) = (Vec::new(), 0);
        for cell in &cells {
            match NumberLiteral::new(cell) {
                Some(number) => units.extend(Some(number.unit).filter(|unit| !unit.is_empty())),
                None if non_numeric_count == max_invalid_count => return None,
                None => non_numeric_count += 1,
            }
        }
        // Values with different units are not comparable, so only unitless values are accepted in
        // that case.
        let unit = units.into_iter().all_equal_value().unwrap_or_default();
        let (mark, ambiguous_cell) = match DecimalMark::infer_from_cells(cells.iter().copied()) {
            Some(mark) => (mark, None),
            None if !cells.iter().any(|cell| cell.contains(['.', ','])) => Default::default(),
            None => {
                let mark = get_fallback_mark();
                let is_ambiguous = |cell: &str| {
                    (cell.contains(',') || mark == DecimalMark::Comma && cell.contains('.'))
                        && NumberLiteral::new(cell).is_some()
                };
                (mark, cells.iter().find(|cell| is_ambiguous(cell)).map(|&cell| cell.to_owned()))
            }
        };
        let number_format = Self { mark, unit, ambiguous_cell };
        let invalid_count =
            cells.iter().filter(|cell| number_format.parse_cell(cell).is_none()).count();
        (invalid_count <= max_invalid_count).then_some(number_format)
    }

    /// Parses `cell`, and falls back to the other decimal mark, since the files of one table may use
    /// different marks.
    pub fn parse_cell(&self, cell: &str) -> Option<f64> {
        let number = NumberLiteral::new(cell)?;
        let marks = [self.mark, DecimalMark::Point, DecimalMark::Comma];
        let has_matching_unit = number.unit.is_empty() || number.unit == self.unit;
        marks.into_iter().find_map(|mark| number.parse_value(mark)).filter(|_| has_matching_unit)
    }
}

/// Returns whether `cell` is infinity or NaN, such as the result of a division by zero.
pub fn is_non_finite(cell: &str) -> bool {
    cell.parse::<f64>().is_ok_and(|value| !value.is_finite())
}
