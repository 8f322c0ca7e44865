//! Converts API results to tables, JSON and text, for the commands and the explorer's exports.

pub mod objects;
pub mod preview;
pub mod score_summary;
pub mod tables;
