//! Tests of locating, parsing and loading input tables.

mod cases;
mod cells;
mod delimited_text;
mod formats;
mod invalid_files;
mod lakehouse;
mod layouts;
mod loading;
mod orders;
mod platforms;
mod questions;
mod readers;
mod rules;
mod schema_inference;
pub mod support;
mod timestamps;
