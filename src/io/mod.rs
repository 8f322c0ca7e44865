//! File input and output: table readers, schema inference, order reconciliation, web logs and
//! writers.

mod cell;
pub mod column;
mod directory;
mod lakehouse;
mod limits;
pub mod load_report;
pub mod loader;
mod orders;
mod platform;
pub mod preview;
mod questions;
pub mod readers;
mod row_filter;
pub mod samples;
mod schema;
pub mod value_meaning;
mod value_questions;
mod vocabulary;
pub mod weblog;
#[cfg(feature = "terminal")]
pub mod writers;

pub use self::preview::TablePreview;
