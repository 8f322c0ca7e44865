//! Tests of the web log importer and the sample datasets.

mod boutique;
mod commands;
mod error_handling;
mod formats;
mod rules;
mod stages;
mod support;
