//! Errors, notes, progress reporting, and the parsing and formatting of text, numbers and
//! timestamps.

#[cfg(feature = "files")]
pub mod atomic_file;
pub mod cache;
pub mod choice;
pub mod currency;
mod diagnostic;
pub mod error;
pub mod filter;
pub mod language;
pub mod message;
pub mod numbers;
#[cfg(feature = "terminal")]
pub mod table;
mod task;
pub mod text;
pub mod time;
pub mod timings;

pub use self::diagnostic::{Cause, Diagnostic};
pub use self::error::{Choice, DataError, Error, Question, Result};
pub use self::message::{Message, Note, Setting, Topic};
pub use self::task::{Progress, Task};
