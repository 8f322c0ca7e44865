//! The locations of the input tables and the options for reading them.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use super::rules::{InputRule, ValueMapping};
use crate::util::filter::Condition;

#[derive(Debug, Clone, PartialEq, Default)]
pub struct DataSource {
    /// A short display name for the data, such as its directory name.
    pub title: String,
    pub is_synthetic: bool,
    /// The name of the built-in sample that supplies the tables, if any.
    pub sample: Option<&'static str>,
    pub events: Vec<TableLocation>,
    pub test: Vec<TableLocation>,
    pub products: Vec<TableLocation>,
    pub searches: Vec<TableLocation>,
    pub join: Vec<TableLocation>,
    /// Column role overrides. Here and in `steps`, the last entry for a key takes precedence.
    pub columns: Vec<(ColumnRole, String)>,
    pub steps: Vec<(String, StepValueKind)>,
    pub values: Vec<ValueMapping>,
    /// The rules that `--skip-rule` disables.
    pub skipped_rules: Vec<InputRule>,
    /// The columns of `--no-role`, for which no role is inferred and no question is asked.
    pub no_role_columns: Vec<String>,
    /// Columns requested by `--features`, `--grain` or `--only`, which are loaded even if they would
    /// otherwise be skipped.
    pub requested_columns: Vec<String>,
    /// Customer columns to load in addition to those detected automatically.
    pub customer_columns: Vec<String>,
    /// The conditions of `--where`, which select the event rows.
    pub row_conditions: Vec<Condition>,
    pub min_rating: Option<f64>,
    pub date_format: Option<String>,
    pub encoding: Option<String>,
    pub sheet: Option<String>,
    /// The settings file that was read, if any.
    pub settings_file: Option<PathBuf>,
    /// Files in a DATA directory whose names resemble a table name but that are not read.
    pub skipped_files: Vec<PathBuf>,
    /// The files passed to `--exclude`.
    pub exclusion_files: Vec<PathBuf>,
    pub pipe_cache: PipeBufferCache,
}

impl DataSource {
    pub fn is_rule_enabled(&self, rule: InputRule) -> bool {
        !self.skipped_rules.contains(&rule)
    }

    pub fn format_synthetic_note(&self) -> Option<String> {
        self.is_synthetic.then(|| format!("{} is synthetic data.", self.title))
    }

    /// Returns `title`, with " (synthetic)" appended for synthetic data.
    pub fn format_label(&self) -> String {
        format!("{}{}", self.title, if self.is_synthetic { " (synthetic)" } else { "" })
    }

    /// Iterates over the locations of all tables.
    pub fn iter_locations(&self) -> impl Iterator<Item = &TableLocation> {
        [&self.events, &self.test, &self.join, &self.products, &self.searches].into_iter().flatten()
    }

    /// Returns the paths of all inputs, which no output may overwrite.
    pub fn list_input_files(&self) -> Vec<PathBuf> {
        let files = self.iter_locations().filter_map(|location| match location {
            TableLocation::File(path) => Some(path.clone()),
            // On systems that have `/dev/stdin`, it resolves to the file that standard input is
            // redirected from.
            TableLocation::Stdin => Some("/dev/stdin".into()),
            _ => None,
        });
        files.chain(self.settings_file.clone()).chain(self.exclusion_files.clone()).collect()
    }
}

/// The buffered contents of each pipe, by name. A pipe can be read only once, but a table is read
/// several times. Clones share the buffers, so keep a clone to reload the data with other options.
#[derive(Clone, Default)]
pub struct PipeBufferCache(Arc<Mutex<BTreeMap<String, Arc<Vec<u8>>>>>);

impl PipeBufferCache {
    pub fn get_or_read<R: Read>(
        &self,
        name: &str,
        open: impl FnOnce() -> io::Result<R>,
    ) -> io::Result<Arc<Vec<u8>>> {
        let mut buffers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if !buffers.contains_key(name) {
            let mut bytes = Vec::new();
            open()?.read_to_end(&mut bytes)?;
            buffers.insert(name.to_owned(), Arc::new(bytes));
        }
        Ok(buffers[name].clone())
    }
}

/// Always equal, so that buffered data does not affect the equality of [`DataSource`].
impl PartialEq for PipeBufferCache {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for PipeBufferCache {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("PipeBufferCache")
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum TableLocation {
    File(PathBuf),
    Stdin,
    BuiltIn {
        name: &'static str,
        bytes: &'static [u8],
    },
    /// A table that the library's caller supplies.
    #[cfg(feature = "files")]
    DataFrame {
        name: &'static str,
        frame: polars_core::frame::DataFrame,
    },
}

impl fmt::Display for TableLocation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Stdin => f.write_str("standard input"),
            Self::BuiltIn { name, .. } => f.write_str(name),
            #[cfg(feature = "files")]
            Self::DataFrame { name, .. } => f.write_str(name),
        }
    }
}

/// The semantic role of an input column.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum ColumnRole {
    Time,
    Customer,
    Product,
    Step,
    Query,
    Name,
    Quantity,
    Order,
    /// Distinguishes guest customers, and is the customer id if that is missing.
    Email,
    /// An order's status, such as `refunded`.
    Status,
    /// The cancellation time of an order; empty if it was not cancelled.
    Cancelled,
    /// The time of day, for a table that stores it separately from the date.
    TimeOfDay,
    /// The unit price.
    Price,
    /// The total price of the order line.
    Amount,
    Rating,
    /// A payment status, such as `unpaid`.
    Payment,
    /// A return flag, return time, or returned quantity or amount of an order line.
    Returned,
    /// The currency of the price and the amount.
    Currency,
}

/// The row type that a value of the step column maps to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum StepValueKind {
    Click,
    Basket,
    Purchase,
    Return,
    Search,
    Skip,
}
