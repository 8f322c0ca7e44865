//! Performance benchmarks of the explorer and the library.
//!
//! `cargo bench` runs all suites on synthetic datasets. `cargo bench -- DATA…` runs the explorer and
//! batch job suites on the given data. The arguments `explorer`, `jobs` and `shapes` select suites.

mod batch;
mod explorer;

use std::path::Path;

use reclens::internals::util::Result;

use crate::batch::{SyntheticDatasetSpec, benchmark_batch_jobs, benchmark_scaling};
use crate::explorer::benchmark_explorer;

#[path = "../../src/allocator.rs"]
mod allocator;

const SUITE_NAMES: [&str; 3] = ["explorer", "jobs", "shapes"];

fn main() -> Result<()> {
    allocator::configure_allocator();
    let arguments = std::env::args().skip(1).filter(|argument| !argument.starts_with("--"));
    let (mut suites, mut data_paths): (Vec<_>, Vec<_>) =
        arguments.partition(|name| SUITE_NAMES.contains(&name.as_str()));
    if suites.is_empty() {
        suites.extend(SUITE_NAMES.map(String::from).into_iter().take(if data_paths.is_empty() {
            3
        } else {
            2
        }));
    }
    let is_selected = |suite: &str| suites.iter().any(|selected_suite| selected_suite == suite);
    if data_paths.is_empty() && (is_selected("explorer") || is_selected("jobs")) {
        let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("synthetic");
        SyntheticDatasetSpec::MEDIUM.write_directory(&directory)?;
        data_paths = vec!["sample:boutique".into(), directory.to_string_lossy().into_owned()];
    }
    for data_path in &data_paths {
        println!("\n{data_path}");
        if is_selected("explorer") {
            benchmark_explorer(data_path)?;
        }
        if is_selected("jobs") {
            benchmark_batch_jobs(data_path)?;
        }
    }
    if is_selected("shapes") {
        benchmark_scaling()?;
    }
    Ok(())
}

fn print_measurement(label: &str, value: impl std::fmt::Display) {
    println!("  {label:<52}{value}");
}
