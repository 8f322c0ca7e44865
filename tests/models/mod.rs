//! Tests of the generators, neighbor search, filters, significance tests and tuning.

mod audience;
mod blend;
mod comparison;
mod fixtures;
mod generators;
mod item_models;
mod keywords;
mod neighbors;
mod order_log;
mod properties;
mod reference;
mod small_datasets;
mod support;
mod tuning;
