//! Writes aligned text, CSV, JSON and Parquet to standard output or a file.

mod aligned;
mod cell;
mod parquet;
mod table;
pub mod table_writer;

pub use self::aligned::format_aligned_table;
pub use self::cell::Cell;
pub use self::table::{BufferedTable, TableColumns};
pub use self::table_writer::{OutputDestination, OutputFormat, TableWriter};
