//! The payload of usage and data errors: the cause, its location and the remedy, as fields.

use std::fmt::Display;
use std::io;
use std::ops::Deref;

use itertools::Itertools;
use serde::Serialize;

use super::message::{Message, Setting, message};
use super::text::{
    format_count, format_integer, format_list, quote_text, sanitize_text, truncate_to_width,
};

/// The details of a usage error or a data error. Dereferences to the [`Message`] that is formatted
/// from its fields, and through that to a `str`.
///
/// ```
/// use reclens::{Cause, Error, Options};
///
/// let Err(Error::Usage(diagnostic)) = Options::new().set("neighbors", "many") else { panic!() };
/// let Cause::InvalidOption { option, value, .. } = &diagnostic.cause else { panic!() };
/// assert_eq!([option, value], ["neighbors", "many"]);
/// assert!(diagnostic.starts_with("`neighbors` cannot be `many`"));
/// ```
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Diagnostic {
    /// The kind of failure, with its values.
    pub cause: Cause,
    /// The path of the file or directory, or the name of a stream such as `standard input`. If the
    /// error is about several files together, this lists them as the message does.
    pub file: Option<String>,
    /// The 1-based line number, or the row number in a workbook or Parquet file.
    pub line: Option<u64>,
    /// The header of the column.
    pub column: Option<String>,
    /// The action that fixes the error.
    pub remedy: Option<Message>,
    message: Message,
    /// The prefix of `file` in `message`, such as `cannot read `.
    file_prefix: &'static str,
}

impl Diagnostic {
    pub(super) fn new(cause: Cause, file_prefix: &'static str) -> Box<Self> {
        let message = cause.format_message();
        let (file, line, column, remedy) = Default::default();
        Box::new(Self { cause, file, line, column, remedy, message, file_prefix })
    }

    /// Applies `set_fields`, and formats the message again as `FILE: line N, column C: CAUSE;
    /// REMEDY`.
    pub(super) fn update_fields(&mut self, set_fields: impl FnOnce(&mut Self)) {
        set_fields(self);
        let file = self.file.iter().map(|file| format!("{}{file}", self.file_prefix));
        let line = self.line.iter().map(|line| format!("line {line}"));
        let column = self.column.iter().map(|header| format!("column `{}`", sanitize_text(header)));
        let position = Some(line.chain(column).join(", ")).filter(|text| !text.is_empty());
        let location: String = file.chain(position).map(|part| part + ": ").collect();
        let remedy = self.remedy.clone().map_or_default(|remedy| message!("; "[remedy]));
        self.message = message!([location][self.cause.format_message()][remedy]);
    }

    /// Returns the text of the error.
    pub fn as_str(&self) -> &str {
        self
    }
}

impl Deref for Diagnostic {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}

impl PartialEq<&str> for Box<Diagnostic> {
    fn eq(&self, text: &&str) -> bool {
        self.message == *text
    }
}

impl Serialize for Diagnostic {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.message.serialize(serializer)
    }
}

/// The kind of failure in a [`Diagnostic`]. Options are named as in
/// [`Options::set`](crate::Options::set), without dashes.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Cause {
    /// An option has a value that is invalid regardless of the data.
    #[non_exhaustive]
    InvalidOption {
        /// The option's name.
        option: String,
        /// The rejected value. Several values are separated by commas.
        value: String,
        /// Why the value is invalid.
        reason: String,
    },
    /// No option has the given name.
    #[non_exhaustive]
    UnknownOption {
        /// The given name.
        option: String,
        /// The nearest option name, if the given one is likely a typo of it.
        suggestion: Option<String>,
    },
    /// Options conflict with each other or with the operation.
    #[non_exhaustive]
    ConflictingOptions {
        /// The name of each option, with its value if that is part of the conflict.
        options: Vec<(String, Option<String>)>,
        /// Why they conflict.
        reason: String,
    },
    /// An option has a valid value that the data does not support, such as a cutoff before the first
    /// event.
    #[non_exhaustive]
    IncompatibleOption {
        /// The option.
        option: Setting,
        /// The value in effect, which may be a default.
        value: String,
        /// Why the data does not support the value.
        reason: Message,
    },
    /// A URL rule of a web log import is invalid.
    #[non_exhaustive]
    InvalidRule {
        /// The 1-based position of the rule in its file.
        number: usize,
        /// The URL pattern, if the error is in one.
        pattern: Option<String>,
        /// Why the rule is invalid.
        reason: String,
    },
    /// The operation cannot run as it was invoked, such as the explorer without a terminal.
    #[non_exhaustive]
    InvalidRequest {
        /// Why it cannot run.
        reason: String,
    },
    /// An operation on a file, a directory or a stream failed.
    #[non_exhaustive]
    Io {
        /// The category of the failure.
        kind: io::ErrorKind,
        /// The description of the failure.
        reason: String,
    },
    /// The content of a file, or an argument of [`ShopBuilder`](crate::ShopBuilder), is malformed or
    /// in an unsupported format.
    #[non_exhaustive]
    InvalidData {
        /// The rejected value, if the error is in one.
        value: Option<String>,
        /// Why the data is invalid.
        reason: String,
    },
    /// A table has too many malformed rows to skip them. [`Diagnostic::line`] is that of an example.
    #[non_exhaustive]
    MalformedRows {
        /// The number of malformed rows.
        malformed_count: usize,
        /// The number of rows in the table.
        row_count: usize,
        /// The highest percentage of malformed rows that is accepted.
        limit_percent: usize,
        /// The most frequent defect, such as `an unreadable time`.
        defect: String,
        /// The text of a row with that defect.
        example: String,
    },
    /// A size or a count exceeds its limit.
    #[non_exhaustive]
    LimitExceeded {
        /// What was measured, such as `the row`.
        subject: String,
        /// The highest accepted value.
        limit: usize,
        /// The unit of `limit` and `actual`, such as `columns`.
        unit: String,
        /// The measured value, if it is known.
        actual: Option<usize>,
    },
    /// Several files or sheets may each be the same table.
    #[non_exhaustive]
    AmbiguousTable {
        /// The kind of table, such as `products`.
        table: String,
        /// The paths of the files, or the names of the sheets.
        candidates: Vec<String>,
    },
    /// An id, a column or another name does not exist.
    #[non_exhaustive]
    UnknownName {
        /// What was looked up, such as `customer`, `product` or `product column`.
        entity: &'static str,
        /// The given id or name.
        name: String,
        /// The option in which it was given.
        option: Option<Setting>,
        /// The nearest existing ids, or all valid names if there are few.
        suggestions: Vec<String>,
    },
    /// A customer or a product is in the data, but not in the training set.
    #[non_exhaustive]
    ExcludedId {
        /// `customer` or `product`.
        entity: &'static str,
        /// The given id.
        id: String,
        /// Why it is excluded.
        reason: Message,
    },
    /// The data lacks an input that the operation requires.
    #[non_exhaustive]
    InsufficientData {
        /// The customer whose data is insufficient, if the error is about one.
        customer: Option<String>,
        /// What is missing.
        reason: Message,
    },
}

impl Cause {
    pub(crate) fn from_conflict(options: &[(&str, Option<&dyn Display>)], reason: &str) -> Self {
        let options = options.iter().map(|&(name, value)| (name.into(), value.map(<_>::to_string)));
        Self::ConflictingOptions { options: options.collect(), reason: reason.to_owned() }
    }

    pub(crate) fn from_io_kind(kind: io::ErrorKind, reason: impl Display) -> Self {
        Self::Io { kind, reason: reason.to_string() }
    }

    pub(crate) fn from_invalid_data(reason: impl Display) -> Self {
        Self::InvalidData { value: None, reason: reason.to_string() }
    }

    pub(crate) fn from_invalid_value(value: impl Display, reason: impl Display) -> Self {
        Self::InvalidData { value: Some(value.to_string()), reason: reason.to_string() }
    }

    pub(crate) fn from_limit(
        subject: impl Display,
        limit: usize,
        unit: &str,
        actual: Option<usize>,
    ) -> Self {
        Self::LimitExceeded { subject: subject.to_string(), limit, unit: unit.to_owned(), actual }
    }

    pub(crate) fn from_unknown_name(
        entity: &'static str,
        name: &str,
        option: Option<Setting>,
        suggestions: impl IntoIterator<Item: Display>,
    ) -> Self {
        let suggestions = suggestions.into_iter().map(|name| name.to_string()).collect();
        Self::UnknownName { entity, name: name.to_owned(), option, suggestions }
    }

    fn format_message(&self) -> Message {
        match self {
            Self::InvalidOption { option, value, reason } => {
                message!("`{option}` cannot be `{value}`: {reason}")
            }
            Self::UnknownOption { option, .. } => message!("`{option}` is not a setting"),
            Self::ConflictingOptions { options, reason } => {
                let flags = format_list(options.iter().map(|option| match option {
                    (name, Some(value)) => format!("--{name} {value}"),
                    (name, None) => format!("--{name}"),
                }));
                message!("{flags} {reason}")
            }
            Self::IncompatibleOption { reason, .. } | Self::InsufficientData { reason, .. } => {
                reason.clone()
            }
            Self::InvalidRule { number, pattern, reason } => {
                let pattern = pattern
                    .as_deref()
                    .map_or_default(|url| format!("`{}`: ", truncate_to_width(url, 80)));
                message!("rule {number}: {pattern}{reason}")
            }
            Self::InvalidRequest { reason } | Self::Io { reason, .. } => message!("{reason}"),
            Self::InvalidData { value, reason } => {
                let value = value.as_deref().map_or_default(|value| quote_text(value) + " ");
                message!("{value}{reason}")
            }
            Self::MalformedRows { malformed_count, row_count, limit_percent, defect, example } => {
                let verb = if *malformed_count == 1 { "is" } else { "are" };
                let (count, rows) =
                    (format_integer(*malformed_count), format_count(*row_count, "row"));
                message!(
                    "the row has {defect}: `{example}`. "
                    "{count} of {rows} {verb} malformed, which is over {limit_percent}%"
                )
            }
            Self::LimitExceeded { subject, limit, unit, actual } => {
                let limit = format_integer(*limit);
                let actual =
                    actual.map_or_default(|count| format!(", with {}", format_integer(count)));
                message!("{subject} exceeds the limit of {limit} {unit}{actual}")
            }
            Self::AmbiguousTable { table, candidates } => {
                message!([format_list(candidates)] " may each be the {table} table")
            }
            Self::UnknownName { entity, name, option: Some(option), .. } => {
                message!([*option] " names `{name}`, which is not a {entity}")
            }
            Self::UnknownName { entity, name, .. } => message!("there is no {entity} `{name}`"),
            Self::ExcludedId { entity, id, reason } => {
                message!("{entity} `{id}` "[reason.clone()])
            }
        }
    }
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        Self::from_io_kind(error.kind(), error)
    }
}
