//! Cell parsing: text normalization, missing-value markers, ids altered by spreadsheets, and
//! ratings.

use std::borrow::Cow;
use std::fmt;

use itertools::Itertools;
use unicode_normalization::UnicodeNormalization;

use crate::util::numbers::{DecimalMark, ParsedNumber, strip_group_separators};
use crate::util::text::is_email;

#[inline]
pub fn is_printable_ascii(byte: u8) -> bool {
    (b' '..=b'~').contains(&byte)
}

/// Trims `cell`, applies Unicode NFC, replaces line breaks with spaces, and removes invisible
/// characters.
#[inline]
pub fn normalize_cell(cell: &str) -> Cow<'_, str> {
    if cell.bytes().all(is_printable_ascii) && !cell.starts_with('=') {
        return Cow::Borrowed(cell.trim_ascii());
    }
    let is_visible = |c: &char| !matches!(c, '\0' | '\u{feff}' | '\u{200b}');
    let normalize_whitespace = |c: char| if c.is_whitespace() { ' ' } else { c };
    let cell: String =
        cell.replace("\r\n", " ").nfc().filter(is_visible).map(normalize_whitespace).collect();
    // Convert numbers and dates in full-width digits to ASCII.
    let is_full_width_number =
        cell.contains(|c| ('０'..='９').contains(&c)) && !cell.contains(char::is_alphabetic);
    let cell = if is_full_width_number { cell.nfkc().collect() } else { cell };
    let cell = cell.trim();
    // Exports write `="007"` to stop spreadsheets from dropping leading zeros.
    let formula_text = cell.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"'));
    Cow::Owned(formula_text.filter(|text| !text.contains('"')).unwrap_or(cell).to_owned())
}

/// Returns whether `cell` is a machine-generated null marker, which is never a valid name or query.
pub fn is_null_marker(cell: &str) -> bool {
    matches!(
        cell,
        "" | "NULL"
            | "\\N"
            | "NaN"
            | "NaT"
            | "<NA>"
            | "(not set)"
            | "(null)"
            | "#N/A"
            | "#DIV/0!"
            | "#VALUE!"
            | "#REF!"
            | "#NAME?"
            | "#NUM!"
            | "#NULL!"
    )
}

/// Returns whether `cell` is a null marker or a typed placeholder such as `n/a`. Case matters, since
/// `Na`, `Nan` and `None` can be valid values.
#[inline]
pub fn is_missing(cell: &str) -> bool {
    !has_trailing_digit(cell) && is_missing_marker(cell)
}

/// A fast path: most ids end in a digit, and no missing-value marker does.
#[inline]
fn has_trailing_digit(cell: &str) -> bool {
    cell.as_bytes().last().is_some_and(u8::is_ascii_digit)
}

fn is_missing_marker(cell: &str) -> bool {
    is_null_marker(cell)
        || matches!(cell, "NA" | "nan" | "NAN" | "-" | "--" | "–" | "—" | "?")
        || is_one_of(cell, &["n/a", "n.a.", "null", "undefined"])
}

/// Returns whether `cell` is missing or a placeholder id such as `guest`, which would merge
/// unrelated users into one customer.
#[inline]
pub fn is_missing_id(cell: &str) -> bool {
    const ANONYMOUS_IDS: [&str; 6] = ["none", "nil", "(none)", "unknown", "guest", "anonymous"];
    match has_trailing_digit(cell) {
        true => matches!(cell, "-1" | "-1.0"),
        false => is_missing_marker(cell) || cell == "na" || is_one_of(cell, &ANONYMOUS_IDS),
    }
}

/// Returns whether a timestamp or flag cell is missing, false or zero.
pub fn is_unset(cell: &str) -> bool {
    is_missing(cell)
        || is_one_of(
            cell,
            &["none", "false", "f", "no", "n", "nein", "falsch", "non", "faux", "falso", "아니오"],
        )
        || cell.bytes().all(|byte| b"0-:. ".contains(&byte))
}

/// Returns whether `cell` is the label of a spreadsheet's totals row.
pub fn is_totals_label(cell: &str) -> bool {
    let label = cell.trim_ascii().trim_end_matches(':');
    is_one_of(label, &["total", "totals", "grand total", "summe", "gesamt", "합계", "合計"])
}

fn is_one_of(cell: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(cell))
}

/// Formats `value`. A magnitude of `precision_limit` or more uses scientific notation, so that
/// [`has_lost_digits`] detects the precision loss.
pub fn format_float<F>(value: F, precision_limit: f64) -> String
where
    F: Into<f64> + std::fmt::Display + std::fmt::UpperExp + Copy,
{
    if value.into().abs() >= precision_limit {
        let shortest = format!("{value:E}").replace('E', "E+");
        // An `f32` may print all of its integer digits, although only seven are significant.
        if has_lost_digits(&shortest) {
            shortest
        } else {
            format!("{value:.6E}").replace('E', "E+")
        }
    } else {
        value.to_string()
    }
}

/// Spreadsheets evaluate a cell that starts with one of these characters as a formula.
pub const FORMULA_PREFIXES: [char; 4] = ['=', '+', '-', '@'];

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Parses a number such as `1.23457E+18` into its digits and exponent. Rejects stock codes such as
/// `1E10`.
fn parse_scientific(id: &str) -> Option<(String, usize)> {
    let (mantissa, exponent) = id.split_once(['E', 'e'])?;
    let (leading_digit, fraction) = match mantissa.split_once(['.', ',']) {
        Some(parts) => parts,
        None => exponent.starts_with('+').then_some((mantissa, ""))?,
    };
    let digits = [leading_digit, fraction].concat();
    (leading_digit.len() == 1 && is_digits(&digits)).then_some((digits, exponent.parse().ok()?))
}

/// Expands scientific notation to an integer if no digits were lost, as in `1.01E+02` or R's
/// `1e+05`.
fn expand_scientific(id: &str) -> Option<String> {
    let (digits, exponent) = parse_scientific(id).filter(|&(_, exponent)| exponent < 15)?;
    let is_round = id.contains('e') && digits.len() <= 2;
    let (integer_part, fraction) = digits.split_at(digits.len().min(exponent + 1));
    let is_exact =
        (is_round || integer_part.len() > exponent) && fraction.bytes().all(|digit| digit == b'0');
    is_exact.then(|| format!("{integer_part:0<0$}", exponent + 1))
}

/// Returns whether `id` is in scientific notation with too few digits to recover the original
/// integer.
pub fn has_lost_digits(id: &str) -> bool {
    let id = id.trim_prefix('-');
    has_format_characters(id) && parse_scientific(id).is_some() && expand_scientific(id).is_none()
}

/// Returns `17850` for `17850.0` or `17850,00`. Returns `None` for `17.000`, which more likely has a
/// thousands separator.
pub fn strip_zero_fraction(id: &str) -> Option<&str> {
    let (integer_part, fraction) = id.split_once(['.', ','])?;
    let is_zero = is_digits(fraction) && fraction.bytes().all(|digit| digit == b'0');
    (is_digits(integer_part) && is_zero && (fraction.len() != 3 || integer_part.len() > 3))
        .then_some(integer_part)
}

/// Removes the spreadsheet artifacts that are detectable from `id` alone: a zero fraction or an
/// escape apostrophe.
#[inline]
pub fn normalize_id(id: &str) -> &str {
    if has_format_characters(id) {
        strip_zero_fraction(id).unwrap_or(strip_escape_apostrophe(id))
    } else {
        id
    }
}

/// Strips the leading apostrophe that stops a spreadsheet from parsing `id` as a formula or a
/// number.
pub fn strip_escape_apostrophe(id: &str) -> &str {
    id.strip_prefix('\'')
        .filter(|rest| rest.starts_with(FORMULA_PREFIXES) || is_digits(rest))
        .unwrap_or(id)
}

/// The number format that was applied to the numeric ids of a column.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum IdFormat {
    /// `--skip-rule id-format` keeps every id as it is written.
    Disabled,
    Verbatim,
    /// A fraction such as `.0` on all ids, or on only some if exports were concatenated.
    ZeroFraction,
    Grouped,
}

impl IdFormat {
    pub fn detect<'a>(
        ids: impl Iterator<Item = &'a str> + Clone,
        decimal_mark: DecimalMark,
    ) -> Self {
        let mut numeric_ids = ids.filter(|id| is_numeric_id(id));
        let decimal_separator = if decimal_mark == DecimalMark::Comma { ',' } else { '.' };
        let is_grouped = |id: &str| {
            !id.contains(decimal_separator)
                && strip_group_separators(id).is_some()
                && (id.len() <= 3 || !is_digits(id))
        };
        if numeric_ids.clone().all(|id| is_digits(id) || strip_zero_fraction(id).is_some()) {
            Self::ZeroFraction
        } else if numeric_ids.all(is_grouped) {
            Self::Grouped
        } else {
            Self::Verbatim
        }
    }

    pub fn restore_id(self, id: &str) -> Cow<'_, str> {
        match self {
            _ if self == Self::Disabled || !has_format_characters(id) => id.into(),
            Self::ZeroFraction if is_numeric_id(id) => strip_zero_fraction(id).unwrap_or(id).into(),
            Self::Grouped if is_numeric_id(id) => {
                strip_group_separators(id).map_or(id.into(), Cow::Owned)
            }
            _ if is_email(id) => strip_escape_apostrophe(id).to_lowercase().into(),
            _ => expand_scientific(id).map_or(strip_escape_apostrophe(id).into(), Cow::Owned),
        }
    }
}

/// A fast pre-check: every supported id format contains one of these characters.
fn has_format_characters(id: &str) -> bool {
    id.bytes().any(|byte| matches!(byte, b'.' | b',' | b' ' | b'+' | b'\''))
}

fn is_numeric_id(id: &str) -> bool {
    id.starts_with(|c: char| c.is_ascii_digit())
        && id.bytes().all(|byte| byte.is_ascii_digit() || b"., ".contains(&byte))
}

/// The maxima of standard rating scales. Larger values are counts, such as play counts.
const RATING_SCALE_MAXIMA: [f64; 4] = [1.0, 5.0, 10.0, 100.0];

/// The rating threshold for counting a row as a purchase.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RatingThreshold {
    /// Ratings above the midpoint of the scale from `low` to `high` count. The midpoint itself does
    /// not.
    ScaleMidpoint { low: f64, high: f64 },
    /// The minimum rating that counts, from `--min-rating`.
    AtLeast(f64),
}

/// Parses a rating such as `4`, `4/5`, `★★★★` or `4.0 out of 5 stars`.
pub fn parse_rating(cell: &str) -> Option<f64> {
    /// A longer cell is the text of a review.
    const MAX_PHRASE_BYTES: usize = 40;
    // A rating has no thousands, so of the two readings of `4,219` it is the smaller.
    let parse_decimal = |text: &str| {
        let number = ParsedNumber::new(text)?;
        let [a, b] = [DecimalMark::Point, DecimalMark::Comma].map(|mark| number.get_value(mark));
        Some(if a.abs() <= b.abs() { a } else { b })
    };
    parse_decimal(cell).or_else(|| {
        let runs = cell.split(|c: char| !c.is_ascii_digit() && c != '.' && c != ',');
        let numbers = runs.filter_map(|run| parse_decimal(run.trim_matches(['.', ','])));
        let star_count = cell.matches(['★', '⭐']).count();
        match numbers.take_while(|_| cell.len() <= MAX_PHRASE_BYTES).collect_vec()[..] {
            [rating, _] if cell.contains('/') => Some(rating),
            // Some languages put the scale first.
            [a, b] if RATING_SCALE_MAXIMA.contains(&a.max(b)) => Some(a.min(b)),
            [rating] if star_count > 0 || cell.starts_with(|c: char| c.is_ascii_digit()) => {
                Some(rating)
            }
            _ => (star_count > 0).then_some(star_count as f64),
        }
    })
}

/// Returns the greatest magnitude of a rating that is not a typing error, such as 55 among ratings
/// from 1 to 5. `value_counts` has the distinct cells with their row counts.
pub fn find_rating_limit(value_counts: &[(String, usize)]) -> f64 {
    /// More distinct values beyond a scale are a tail, as play counts have.
    const MAX_OUTLIER_VALUE_COUNT: usize = 3;
    let ratings =
        value_counts.iter().filter_map(|(cell, count)| Some((parse_rating(cell)?.abs(), *count)));
    let ratings = ratings.collect_vec();
    let total_count: usize = ratings.iter().map(|(_, count)| count).sum();
    let fits_scale = |&scale_max: &f64| {
        let outliers = ratings.iter().filter(|(rating, _)| *rating > scale_max).collect_vec();
        let is_distant = outliers.iter().all(|(rating, _)| *rating > 2.0 * scale_max);
        let max_percent = if is_distant { 5 } else { 1 };
        outliers.iter().unique_by(|(rating, _)| rating.to_bits()).count() <= MAX_OUTLIER_VALUE_COUNT
            && 100 * outliers.iter().map(|(_, count)| count).sum::<usize>()
                <= max_percent * total_count
    };
    RATING_SCALE_MAXIMA.into_iter().find(fits_scale).unwrap_or(f64::INFINITY)
}

impl RatingThreshold {
    /// Infers the threshold from `cells`. Returns `None` if all ratings are equal or fit no standard
    /// scale.
    pub fn infer<'a>(cells: impl Iterator<Item = &'a str>) -> Option<Self> {
        let values = cells.filter_map(parse_rating).collect_vec();
        let max_rating = values.iter().copied().reduce(f64::max)?;
        // On a non-negative scale such as 1 to 10, -1 is the sentinel for a missing rating.
        let is_signed =
            max_rating <= 1.0 || values.iter().any(|&value| value < 0.0 && value != -1.0);
        let min_rating =
            values.into_iter().filter(|&value| is_signed || value >= 0.0).reduce(f64::min)?;
        let scale_max = RATING_SCALE_MAXIMA
            .into_iter()
            .find(|&scale_max| max_rating <= scale_max)
            .filter(|_| min_rating < max_rating)?;
        let low = match min_rating {
            ..0.0 => -scale_max,
            _ if scale_max == 1.0 => 0.0,
            _ => min_rating.min(1.0),
        };
        // Use `max_rating` for a short scale such as 1 to 3, where no rating would otherwise exceed
        // the midpoint.
        let high = if max_rating > low.midpoint(scale_max) { scale_max } else { max_rating };
        Some(Self::ScaleMidpoint { low, high })
    }

    pub fn has_standard_scale(self) -> bool {
        matches!(self, Self::ScaleMidpoint { high, .. } if RATING_SCALE_MAXIMA.contains(&high))
    }

    pub fn is_purchase(self, rating: f64) -> bool {
        match self {
            Self::ScaleMidpoint { low, high } => rating < low || rating > low.midpoint(high),
            Self::AtLeast(min_rating) => rating >= min_rating,
        }
    }
}

impl fmt::Display for RatingThreshold {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::ScaleMidpoint { low, high } => write!(
                f,
                "on a scale from {low} to {high}, a rating above {} counts as a purchase; --min-rating moves that line",
                low.midpoint(high)
            ),
            Self::AtLeast(min_rating) => {
                write!(f, "a rating of {min_rating} or more counts as a purchase")
            }
        }
    }
}

/// The normalized text of a cell.
pub type CellText<'a> = Cow<'a, str>;
