//! The filter language: conditions of the form `NAME OP VALUE` on text, numbers and dates.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use itertools::Itertools;

use super::text::{fold_case, quote_shell_word, quote_text};
use super::time::Timestamp;
use super::{Error, Result, Setting};

/// The characters that begin a comparison operator in this or another query language.
const OPERATOR_CHARACTERS: [char; 9] = ['<', '>', '!', '~', '^', '/', '≠', '≤', '≥'];
/// Integers with more digits can be equal as `f64` although their texts differ.
const MAX_EXACT_DIGITS: usize = 15;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, strum::Display, strum::VariantArray)]
pub enum Operator {
    #[default]
    #[strum(to_string = "=")]
    Equal,
    #[strum(to_string = "!=")]
    NotEqual,
    #[strum(to_string = "<")]
    Less,
    #[strum(to_string = "<=")]
    LessOrEqual,
    #[strum(to_string = ">")]
    Greater,
    #[strum(to_string = ">=")]
    GreaterOrEqual,
}

impl Operator {
    pub fn is_ordering(self) -> bool {
        !matches!(self, Self::Equal | Self::NotEqual)
    }
}

/// The value of a condition, if it is a number or a date.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum TypedValue {
    Number(f64),
    /// A date without a time of day, which is equal to every timestamp of that day.
    Date(Timestamp),
    Time(Timestamp),
}

impl TypedValue {
    fn parse(text: &str) -> Option<Self> {
        if let Ok(number) = text.parse::<f64>() {
            return number.is_finite().then_some(Self::Number(number));
        }
        let time: Timestamp = text.parse().ok()?;
        let is_date = !text.contains(':') && time.0.rem_euclid(Timestamp::DAY) == 0;
        Some(if is_date { Self::Date(time) } else { Self::Time(time) })
    }
}

/// A comparison of a column with a value.
///
/// The `compare_*` methods test `!=` as `=`. The caller negates their combined result if
/// [`Self::is_negated`], so that `!=` is the exact complement of `=`, also for missing values.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct Condition {
    pub column: String,
    pub operator: Operator,
    /// Empty to test for a missing value.
    pub value: String,
    pub typed_value: Option<TypedValue>,
    folded_value: String,
}

impl Condition {
    pub fn is_negated(&self) -> bool {
        self.operator == Operator::NotEqual
    }

    /// Returns whether `text` equals the value, ignoring case and full-width forms.
    pub fn compare_text(&self, text: &str) -> bool {
        !self.operator.is_ordering()
            && match text.is_ascii() {
                true => text.eq_ignore_ascii_case(&self.folded_value),
                false => fold_case(text) == self.folded_value,
            }
    }

    pub fn compare_number(&self, number: f64) -> bool {
        matches!(self.typed_value, Some(TypedValue::Number(value))
            if number.partial_cmp(&value).is_some_and(|ordering| self.accepts_ordering(ordering)))
    }

    pub fn compare_time(&self, time: Timestamp) -> bool {
        let get_day = |time: Timestamp| time.0.div_euclid(Timestamp::DAY);
        time.is_known()
            && self.accepts_ordering(match self.typed_value {
                Some(TypedValue::Date(date)) => get_day(time).cmp(&get_day(date)),
                Some(TypedValue::Time(value)) => time.cmp(&value),
                _ => return false,
            })
    }

    fn accepts_ordering(&self, ordering: Ordering) -> bool {
        match self.operator {
            Operator::Equal | Operator::NotEqual => ordering.is_eq(),
            Operator::Less => ordering.is_lt(),
            Operator::LessOrEqual => ordering.is_le(),
            Operator::Greater => ordering.is_gt(),
            Operator::GreaterOrEqual => ordering.is_ge(),
        }
    }

    /// Returns a usage error if the value begins like the rest of an operator, as in `price=>5`, or
    /// contains another condition. Call it only if no cell equals the value: in `income=>50K`, `>50K`
    /// can be a category.
    pub fn check_operator(&self, option: Setting) -> Result<()> {
        let is_connective = |word: &str| ["and", "or", "&&", "||"].contains(&word);
        if self.value.contains(['=', '<', '>'])
            && self.folded_value.split_whitespace().any(is_connective)
        {
            let reason = format!("it combines several conditions; give each its own --{option}");
            return Err(Error::from_invalid_option(&option.to_string(), self, reason));
        }
        let operand = self.value.trim_start_matches(['=', '<', '>', '~', '!']);
        match &self.value[..self.value.len() - operand.len()] {
            "" => Ok(()),
            suffix => {
                let operator = format!("{}{suffix}", self.operator);
                let reason = describe_unknown_operator(&self.column, &operator, operand.trim());
                Err(Error::from_invalid_option(&option.to_string(), self, reason))
            }
        }
    }
}

/// Returns whether `text` is a code such as `007` or `85123A`, which equals only the same text.
pub fn is_code(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..])
        || text.contains(char::is_alphabetic)
        || text.len() > MAX_EXACT_DIGITS && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Groups the indexes of `conditions`. The `=` conditions with the same `get_column_key(index)` are
/// alternatives and form one group. A record passes if it satisfies one condition of each group.
pub fn group_alternatives<K: PartialEq>(
    conditions: &[Condition],
    get_column_key: impl Fn(usize) -> K,
) -> Vec<Vec<usize>> {
    let is_equality = |index: usize| conditions[index].operator == Operator::Equal;
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for index in 0..conditions.len() {
        let is_alternative = |other: usize| {
            is_equality(index)
                && is_equality(other)
                && get_column_key(index) == get_column_key(other)
        };
        match groups.iter_mut().find(|group| is_alternative(group[0])) {
            Some(group) => group.push(index),
            None => groups.push(vec![index]),
        }
    }
    groups
}

fn describe_unknown_operator(column: &str, operator: &str, value: &str) -> String {
    let replacement = match operator {
        "==" | "===" => Some(Operator::Equal),
        "<>" | "><" | "!==" | "=!" | "^=" | "/=" | "≠" => Some(Operator::NotEqual),
        "=<" | "!>" | "≤" => Some(Operator::LessOrEqual),
        "=>" | "!<" | "≥" => Some(Operator::GreaterOrEqual),
        _ => None,
    };
    let advice = replacement.map_or_default(|replacement| {
        format!(", as in {}", quote_shell_word(&format!("{column}{replacement}{value}")))
    });
    format!("{} is not an operator; use one of = != < <= > >={advice}", quote_text(operator))
}

/// An empty string parses to a condition with an empty `column`, which disables the conditions of a
/// settings file.
impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const SYNTAX: &str = "expected NAME OP VALUE with one of = != < <= > >=, such as Material=Wool or 'price>=4.5'";
        if text.is_empty() {
            return Ok(Self::default());
        }
        // The first `=` takes precedence, since a header may contain `<` or `>`: `size > EU=40`.
        let (last_start, last_character) = (text.match_indices('=').next())
            .or_else(|| text.rmatch_indices(['<', '>']).next())
            .or_else(|| text.match_indices(['~', '≠', '≤', '≥']).next())
            .ok_or(SYNTAX)?;
        let column = text[..last_start]
            .trim_end_matches(|c: char| OPERATOR_CHARACTERS.contains(&c) || c.is_whitespace());
        let (operator_text, value) =
            text[column.len()..].split_at(last_start + last_character.len() - column.len());
        let (column, operator_text, value) = (column.trim(), operator_text.trim(), value.trim());
        if column.is_empty() || column.starts_with('!') {
            return Err(SYNTAX.into());
        }
        let operator = *<Operator as strum::VariantArray>::VARIANTS
            .iter()
            .find(|operator| operator.to_string() == operator_text)
            .ok_or_else(|| {
                describe_unknown_operator(
                    column,
                    &operator_text.split_whitespace().join(" "),
                    value,
                )
            })?;
        let typed_value = TypedValue::parse(value).filter(|typed_value| {
            operator.is_ordering()
                || !matches!(typed_value, TypedValue::Number(_))
                || !is_code(value)
        });
        if operator.is_ordering() && typed_value.is_none() {
            return Err(format!(
                "`{operator}` needs a plain number such as 4.5 or a date such as 2024-05-25, not {}; \
                 compare text with = or !=",
                quote_text(value)
            ));
        }
        let (column, folded_value) = (column.to_owned(), fold_case(value));
        Ok(Self { column, operator, value: value.to_owned(), typed_value, folded_value })
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.column.as_str() {
            "" => Ok(()),
            column => write!(f, "{column}{}{}", self.operator, self.value),
        }
    }
}
