//! Input size limits, set well above realistic data, which reject an invalid file before it exhausts
//! memory.

use std::fmt::Display;

use crate::util::{Cause, Error, Result};

pub const MAX_ROW_BYTES: usize = 4 << 20;
pub const MAX_COLUMN_COUNT: usize = 5_000;
pub const MAX_ID_BYTES: usize = 2_000;
pub const MAX_DISTINCT_VALUES: usize = 200_000_000;
pub const MAX_UNKNOWN_STEPS: usize = 200;
/// A higher percentage of malformed rows more likely indicates a misdetected format than corrupt
/// data.
pub const MAX_MALFORMED_PERCENT: usize = 5;

pub fn check_limit(file: impl Display, count: usize, limit: usize, unit: &str) -> Result<()> {
    if count <= limit {
        return Ok(());
    }
    Err(Error::from_read_failure(file, Cause::from_limit("it", limit, unit, None)))
}
