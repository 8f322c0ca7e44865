//! The names of the automatic input rules, and the meanings that `--value` assigns to cell values.

use std::fmt;
use std::str::FromStr;

use crate::util::choice::parse_choice;

/// An automatic rule of the loader, which `--skip-rule` disables. The doc comments of the variants
/// are the help text.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::Display,
    strum::VariantArray,
    strum::EnumMessage,
)]
#[strum(serialize_all = "kebab-case")]
pub enum InputRule {
    /// Placeholders such as guest are not customers
    NoCustomer,
    /// Placeholders such as NONE are not products
    NoProduct,
    /// Returned and refunded purchases do not count
    Return,
    /// Cancelled purchases do not count
    Cancelled,
    /// Unpaid orders do not count
    Unpaid,
    /// Lines with a quantity of 0 do not count
    ZeroQuantity,
    /// A low rating is not a purchase
    LowRating,
    /// An event that is in two files, or that a tracker sent again, counts once
    Duplicate,
    /// Postage, tips and other fees are not products
    Fee,
    /// Times far from all others are unknown
    StrayTime,
    /// A few ratings far above all others do not set the scale
    StrayRating,
    /// Ids that have lost digits are refused
    DamagedId,
    /// Number formats are removed from ids, and emails are put in lower case
    IdFormat,
    /// Product names that are used as ids match without regard to case
    NameCase,
    /// An email or a name in place of an id takes the id that it has in other rows
    Alias,
    /// Empty cells are filled from other lines of the order
    OrderFields,
    /// An amount that every line of an order repeats is the order's total
    OrderTotal,
    /// Lines without a customer still show what is bought together
    GuestOrder,
}

/// What a value of a status column or a flag means for a purchase row.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum ValueMeaning {
    Purchase,
    Skip,
    Cancel,
    Return,
}

/// One `--value COLUMN:VALUE=MEANING`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ValueMapping {
    /// A header or a 1-based column number.
    pub column: String,
    /// A cell value, which is empty for an empty cell, or [`Self::WILDCARD`].
    pub value: String,
    pub meaning: ValueMeaning,
}

impl ValueMapping {
    /// Matches every value of the column that no other mapping names, including known values.
    pub const WILDCARD: &str = "*";
}

impl FromStr for ValueMapping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const SYNTAX_ERROR: &str = "expected COLUMN:VALUE=MEANING, such as Status:Void=cancel";
        let (selector, meaning) = text.rsplit_once('=').ok_or(SYNTAX_ERROR)?;
        let parts = selector.split_once(':').filter(|(column, _)| !column.trim().is_empty());
        let (column, value) = parts.ok_or(SYNTAX_ERROR)?;
        Ok(Self {
            column: column.trim().to_owned(),
            value: value.trim().to_owned(),
            meaning: parse_choice(meaning)?,
        })
    }
}

impl fmt::Display for ValueMapping {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // A colon would end the column name, and headers are matched without their punctuation.
        write!(f, "{}:{}={}", self.column.replace(':', " "), self.value, self.meaning)
    }
}
