//! Error types, classified by how the caller should handle them.

use std::fmt::Display;
use std::ops::Deref;

use itertools::Itertools;

use super::diagnostic::{Cause, Diagnostic};
use super::message::{Message, Setting};
use super::text::quote_shell_word;

/// A `Result` whose error type defaults to [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The error type of this crate. Its message states the cause and the flag that fixes it, and
/// [`Error::diagnostic`] has their values as fields.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An option value that is invalid regardless of the data.
    #[error("{0}")]
    Usage(Box<Diagnostic>),
    /// Data cannot be read or written, or is incompatible with the request.
    #[error("{0}")]
    Data(DataError),
    /// An input file has more than one valid interpretation. Holds the first open question, and
    /// [`Error::questions`] returns all of them.
    #[error("{}", .0.iter_all().map(|q| format!("{} {}", q.problem, q.remedy)).join("\n"))]
    Ambiguous(Box<Question>),
    /// Standard output was closed (broken pipe). Only CLI commands return it.
    #[error("the output was closed")]
    ClosedPipe,
    /// The operation was cancelled by [`Task::cancel`](crate::Task::cancel).
    #[error("cancelled")]
    Cancelled,
    /// A background job of the explorer panicked.
    #[error("internal error in reclens; please report it: {0}")]
    Bug(String),
}

/// An error caused by the data. Dereferences to its message as a `str`.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum DataError {
    /// A file or a row cannot be read.
    #[error("{0}")]
    Unreadable(Box<Diagnostic>),
    /// A result cannot be written.
    #[error("{0}")]
    Unwritable(Box<Diagnostic>),
    /// The request refers to a customer, product, column or value that is not in the data.
    #[error("{0}")]
    Unknown(Box<Diagnostic>),
    /// The data lacks an input that the algorithm requires, such as searches, features or test
    /// purchases.
    #[error("{0}")]
    Unsupported(Box<Diagnostic>),
}

impl DataError {
    /// Returns the error message, which states the cause and the remedy.
    pub fn message(&self) -> &Message {
        self.diagnostic()
    }

    /// Returns the [`Diagnostic`] with the cause, the location and the remedy.
    pub fn diagnostic(&self) -> &Diagnostic {
        let (Self::Unreadable(diagnostic)
        | Self::Unwritable(diagnostic)
        | Self::Unknown(diagnostic)
        | Self::Unsupported(diagnostic)) = self;
        diagnostic
    }
}

impl Deref for DataError {
    type Target = str;

    fn deref(&self) -> &str {
        self.message()
    }
}

impl Error {
    /// Returns the cause, the location and the remedy of an [`Error::Usage`] or an [`Error::Data`].
    pub fn diagnostic(&self) -> Option<&Diagnostic> {
        match self {
            Self::Usage(diagnostic) => Some(diagnostic),
            Self::Data(error) => Some(error.diagnostic()),
            _ => None,
        }
    }

    /// Returns all open questions of an [`Error::Ambiguous`], and none for any other error.
    pub fn questions(&self) -> Vec<&Question> {
        match self {
            Self::Ambiguous(question) => question.iter_all().collect(),
            _ => Vec::new(),
        }
    }

    pub(crate) fn new_usage(cause: Cause) -> Self {
        Self::Usage(Diagnostic::new(cause, ""))
    }

    pub(crate) fn new_unreadable(cause: Cause) -> Self {
        Self::Data(DataError::Unreadable(Diagnostic::new(cause, "cannot read ")))
    }

    pub(crate) fn new_unwritable(cause: Cause) -> Self {
        Self::Data(DataError::Unwritable(Diagnostic::new(cause, "cannot write ")))
    }

    pub(crate) fn new_unknown(cause: Cause) -> Self {
        Self::Data(DataError::Unknown(Diagnostic::new(cause, "")))
    }

    pub(crate) fn from_unsupported_cause(cause: Cause) -> Self {
        Self::Data(DataError::Unsupported(Diagnostic::new(cause, "")))
    }

    pub(crate) fn new_unsupported(reason: impl Into<Message>) -> Self {
        Self::from_unsupported_cause(Cause::InsufficientData {
            customer: None,
            reason: reason.into(),
        })
    }

    pub(crate) fn from_unsupported_customer(id: impl Display, reason: impl Into<Message>) -> Self {
        let (customer, reason) = (Some(id.to_string()), reason.into());
        Self::from_unsupported_cause(Cause::InsufficientData { customer, reason })
    }

    pub(crate) fn from_incompatible_option(
        option: Setting,
        value: impl Display,
        reason: impl Into<Message>,
    ) -> Self {
        let (value, reason) = (value.to_string(), reason.into());
        Self::from_unsupported_cause(Cause::IncompatibleOption { option, value, reason })
    }

    pub(crate) fn from_invalid_option(
        option: &str,
        value: impl Display,
        reason: impl Display,
    ) -> Self {
        let (option, value, reason) = (option.to_owned(), value.to_string(), reason.to_string());
        Self::new_usage(Cause::InvalidOption { option, value, reason })
    }

    pub(crate) fn from_invalid_request(reason: impl Display) -> Self {
        Self::new_usage(Cause::InvalidRequest { reason: reason.to_string() })
    }

    pub(crate) fn from_invalid_file(file: impl Display, reason: impl Display) -> Self {
        Self::from_read_failure(file, Cause::from_invalid_data(reason))
    }

    pub(crate) fn from_read_failure(file: impl Display, cause: impl Into<Cause>) -> Self {
        Self::new_unreadable(cause.into()).with_file(file)
    }

    pub(crate) fn from_write_failure(file: impl Display, cause: impl Into<Cause>) -> Self {
        Self::new_unwritable(cause.into()).with_file(file)
    }

    pub(crate) fn with_file(self, file: impl Display) -> Self {
        self.update_diagnostic(|diagnostic| diagnostic.file = Some(file.to_string()))
    }

    pub(crate) fn with_line(self, line: u64) -> Self {
        self.update_diagnostic(|diagnostic| diagnostic.line = Some(line))
    }

    pub(crate) fn with_column(self, header: &str) -> Self {
        self.update_diagnostic(|diagnostic| diagnostic.column = Some(header.to_owned()))
    }

    pub(crate) fn with_remedy(self, remedy: impl Into<Message>) -> Self {
        self.update_diagnostic(|diagnostic| diagnostic.remedy = Some(remedy.into()))
    }

    fn update_diagnostic(mut self, set_fields: impl FnOnce(&mut Diagnostic)) -> Self {
        if let Self::Usage(diagnostic)
        | Self::Data(
            DataError::Unreadable(diagnostic)
            | DataError::Unwritable(diagnostic)
            | DataError::Unknown(diagnostic)
            | DataError::Unsupported(diagnostic),
        ) = &mut self
        {
            diagnostic.update_fields(set_fields);
        }
        self
    }
}

/// An ambiguity in an input file. Commands report it as an error; the explorer prompts the user.
#[derive(Debug, Clone, PartialEq, Default)]
#[non_exhaustive]
pub struct Question {
    /// The path of the file, or the name of a stream.
    pub file: String,
    /// The header of the column, or its number in a table without a header, if the question is
    /// about one.
    pub column: Option<String>,
    /// A sentence that states the file, the line or column, and the cause.
    pub problem: String,
    /// A sentence that names the option that resolves the ambiguity.
    pub remedy: String,
    /// The possible answers.
    pub choices: Vec<Choice>,
    /// The options that together give the most probable answer. Empty if there is no guess.
    pub best_guess: Vec<Choice>,
    /// The other open questions of the load. Set only on the question in [`Error::Ambiguous`].
    pub other_questions: Vec<Question>,
    /// The error that remains if all best guesses are applied. Set only on the question in
    /// [`Error::Ambiguous`].
    pub guess_error: Option<Error>,
}

impl Question {
    /// Iterates over this question and [`Self::other_questions`].
    fn iter_all(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.other_questions)
    }

    /// Sets the best guess to the choice at `choice_index`, if there is one.
    pub(crate) fn with_guess(self, choice_index: usize) -> Self {
        Self { best_guess: self.choices.get(choice_index).cloned().into_iter().collect(), ..self }
    }

    pub(crate) fn with_other_questions(self, other_questions: &[Self]) -> Self {
        Self { other_questions: other_questions.to_vec(), ..self }
    }
}

/// One answer to a [`Question`], equivalent to passing `--{option} {value}`.
#[derive(Debug, Clone, PartialEq)]
pub struct Choice {
    /// The display text of the answer.
    pub label: String,
    /// The option's name.
    pub option: &'static str,
    /// The option's value.
    pub value: String,
}

impl Choice {
    /// Formats the answer as a flag, quoted for a shell.
    pub fn to_flag(&self) -> String {
        // After a space, the parser would take a value such as `-1=skip` for another flag.
        let separator = if self.value.starts_with('-') { '=' } else { ' ' };
        format!("--{}{separator}{}", self.option, quote_shell_word(&self.value))
    }
}

impl From<Question> for Error {
    fn from(question: Question) -> Self {
        Self::Ambiguous(Box::new(question))
    }
}

/// Converts a [`DataError::Unsupported`] in `result` to `Ok(Err(message))`. Other errors are
/// propagated.
pub fn catch_unsupported<T>(result: Result<T>) -> Result<Result<T, Message>> {
    match result {
        Err(Error::Data(DataError::Unsupported(diagnostic))) => {
            Ok(Err(Message::clone(&diagnostic)))
        }
        other => other.map(Ok),
    }
}

/// Converts a [`DataError::Unsupported`] in `result` to `Ok(None)`. Other errors are propagated.
pub fn ignore_unsupported<T>(result: Result<T>) -> Result<Option<T>> {
    Ok(catch_unsupported(result)?.ok())
}
