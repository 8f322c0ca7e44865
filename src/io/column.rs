//! Table columns: the header, a sample of leading rows, and a full-scan profile for role inference.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use itertools::Itertools;
use rayon::prelude::*;

use super::cell::{is_missing, is_unset, normalize_cell, normalize_id};
use super::vocabulary::{find_header_role, normalize_name, parse_yes_no};
use crate::config::{ColumnRole, DataSource};
use crate::data::is_identifier_column;
use crate::util::numbers::ParsedNumber;
use crate::util::text;
use crate::util::time::{parse_in_both_orders, parse_time_of_day};

/// The value in `--column ROLE=none`, which leaves the role unassigned.
pub const NO_COLUMN: &str = "none";

/// Maps each role to its column index.
pub type RoleColumns = BTreeMap<ColumnRole, usize>;

#[derive(Debug, Clone, Default)]
pub struct TableColumn {
    pub header: String,
    /// Normalized cells of the leading rows, used as examples and to select the columns to profile.
    pub sample: Vec<String>,
    /// Empty unless role inference needs it.
    pub profile: ColumnProfile,
    pub kind: ColumnKind,
    /// The type that the file stores for every non-missing cell. `None` for text or mixed types.
    pub stored_type: Option<StoredType>,
}

/// The type of a value that a file or a data frame stores natively, not as text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StoredType {
    Number,
    Boolean,
    /// A date or a timestamp.
    Time,
}

/// The type of all values of a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, serde::Serialize)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum ColumnType {
    Id,
    Text,
    /// Text with few distinct values.
    Category,
    Boolean,
    Number,
    Money,
    Time,
}

/// A text column with more distinct values than this is not a category.
const MAX_CATEGORY_COUNT: usize = 30;

#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub enum ColumnKind {
    #[default]
    Scalar,
    /// Space-separated tokens.
    TokenList,
    /// Lists of records or other non-scalar values.
    Nested,
    /// A value encoded in the file's directory names.
    Partition,
    /// A column whose role is determined by the table layout.
    FixedRole(ColumnRole),
}

impl TableColumn {
    pub fn new(header: impl Into<String>, sample: Vec<String>, kind: ColumnKind) -> Self {
        Self { header: header.into(), sample, kind, ..Self::default() }
    }

    pub fn is_nested(&self) -> bool {
        self.kind == ColumnKind::Nested
    }

    pub fn is_named(&self, name: &str) -> bool {
        let key = normalize_name(name);
        !key.is_empty() && normalize_name(&self.header) == key
    }

    pub fn iter_sample_values(&self) -> impl Iterator<Item = &str> + Clone {
        self.sample.iter().map(String::as_str).filter(|value| !is_missing(value))
    }

    /// Infers the type from the profile of the whole column, or from the sample if the column was
    /// not profiled. A type fits if at least 90% of the distinct values have it.
    pub fn infer_type(&self) -> ColumnType {
        let values = match self.profile.get_row_count() {
            0 => self.iter_sample_values().unique().collect_vec(),
            _ => self.profile.iter_values().collect_vec(),
        };
        let fits = |predicate: &dyn Fn(&str) -> bool| {
            10 * values.iter().filter(|value| predicate(value)).count() >= 9 * values.len()
        };
        let is_time = |value: &str| {
            parse_time_of_day(value).is_some() || parse_in_both_orders(value).next().is_some()
        };
        let is_boolean = |value: &&str| {
            is_unset(value) || normalize_id(value) == "1" || parse_yes_no(value).is_some()
        };
        let has_currency =
            |value: &&str| ParsedNumber::new(value).is_some_and(|n| n.currency.is_some());
        let is_numeric = fits(&|value| ParsedNumber::new(value).is_some());
        match find_header_role(&self.header) {
            _ if values.is_empty() || self.is_nested() => ColumnType::Text,
            _ if self.stored_type == Some(StoredType::Time) => ColumnType::Time,
            Some(ColumnRole::Time) if fits(&is_time) => ColumnType::Time,
            Some(ColumnRole::Price | ColumnRole::Amount) if is_numeric => ColumnType::Money,
            Some(ColumnRole::Quantity | ColumnRole::Rating) if is_numeric => ColumnType::Number,
            Some(
                ColumnRole::Customer | ColumnRole::Product | ColumnRole::Order | ColumnRole::Email,
            ) => ColumnType::Id,
            _ if values.iter().all(is_boolean) => ColumnType::Boolean,
            _ if is_identifier_column(&self.header, values.iter().copied()) => ColumnType::Id,
            _ if is_numeric && values.iter().any(has_currency) => ColumnType::Money,
            _ if is_numeric => ColumnType::Number,
            _ if fits(&is_time) => ColumnType::Time,
            _ if values.len() <= MAX_CATEGORY_COUNT => ColumnType::Category,
            _ => ColumnType::Text,
        }
    }

    pub fn get_examples(&self) -> Vec<String> {
        self.iter_sample_values()
            .unique()
            .take(3)
            .map(|value| text::truncate_to_width(value, 40))
            .collect()
    }
}

/// Resolves the `name` of `--column ROLE=NAME`: by exact header, then by normalized header, then by
/// 1-based number if `allow_number` is set.
pub fn find_column(columns: &[TableColumn], name: &str, allow_number: bool) -> Option<usize> {
    let number =
        name.parse::<usize>().ok().filter(|n| allow_number && (1..=columns.len()).contains(n));
    let exact_match = columns.iter().position(|column| column.header == name);
    let find_normalized_match = || columns.iter().position(|column| column.is_named(name));
    exact_match.or_else(find_normalized_match).or(number.map(|number| number - 1))
}

/// Returns whether a `--column` option specifies `role`.
pub fn has_explicit_column(role: ColumnRole, source: &DataSource) -> bool {
    source.columns.iter().any(|(explicit_role, _)| *explicit_role == role)
}

/// The maximum number of distinct values in a profile's sample.
const MAX_SAMPLED_VALUES: usize = 200;
/// The fingerprint reserved for missing cells.
const MISSING_FINGERPRINT: u32 = 0;

/// Statistics over all rows of a column, used when the headers do not determine a role.
#[derive(Debug, Clone, Default)]
pub struct ColumnProfile {
    /// The fingerprint of each row. All profiles of a table have the same row order.
    fingerprints: Vec<u32>,
    /// The values with the smallest fingerprints, and their counts: a bottom-k sample, independent
    /// of row order.
    sampled_values: BTreeMap<u32, (String, usize)>,
    /// The exclusive upper bound on sampled fingerprints, set once a value has been evicted.
    fingerprint_limit: Option<u32>,
}

/// Hashes `value`. Ids that differ only in number format have the same fingerprint.
pub fn compute_fingerprint(value: &str) -> u32 {
    let hasher = foldhash::quality::FixedState::default();
    (hasher.hash_one(normalize_id(value)) as u32).max(MISSING_FINGERPRINT + 1)
}

impl ColumnProfile {
    pub fn add_cells(&mut self, cells: &[&str]) {
        for (count, raw_text) in cells.iter().dedup_with_count() {
            let value = normalize_cell(raw_text);
            let fingerprint =
                if is_missing(&value) { MISSING_FINGERPRINT } else { compute_fingerprint(&value) };
            self.fingerprints.extend(std::iter::repeat_n(fingerprint, count));
            if fingerprint != MISSING_FINGERPRINT {
                self.count_value(fingerprint, &value, count);
            }
        }
    }

    fn count_value(&mut self, fingerprint: u32, value: &str, count: usize) {
        if self.fingerprint_limit.is_none_or(|fingerprint_limit| fingerprint < fingerprint_limit) {
            self.sampled_values.entry(fingerprint).or_insert_with(|| (value.to_owned(), 0)).1 +=
                count;
            if self.sampled_values.len() > MAX_SAMPLED_VALUES {
                self.fingerprint_limit =
                    self.sampled_values.pop_last().map(|(fingerprint, _)| fingerprint);
            }
        }
    }

    pub fn merge_profile(&mut self, other: Self) {
        self.fingerprints.extend(other.fingerprints);
        other.sampled_values.iter().for_each(|(&fingerprint, (value, count))| {
            self.count_value(fingerprint, value, *count)
        });
        self.fingerprint_limit =
            self.fingerprint_limit.into_iter().chain(other.fingerprint_limit).min();
    }

    /// Returns the distinct values, or a sample of [`MAX_SAMPLED_VALUES`] if there are more.
    pub fn iter_values(&self) -> impl Iterator<Item = &str> + Clone {
        self.sampled_values.values().map(|(value, _)| value.as_str())
    }

    /// Returns the values of [`Self::iter_values`] with their row counts.
    pub fn iter_value_counts(&self) -> impl Iterator<Item = (&str, usize)> + Clone {
        self.sampled_values.values().map(|(value, row_count)| (value.as_str(), *row_count))
    }

    /// Estimates from the sample the fraction of non-missing rows that satisfy `predicate`.
    pub fn compute_row_fraction(&self, predicate: impl Fn(&str) -> bool) -> f64 {
        let row_count = self
            .sampled_values
            .values()
            .filter(|(value, _)| predicate(value))
            .map(|(_, row_count)| row_count);
        let total_count: usize = self.sampled_values.values().map(|(_, row_count)| row_count).sum();
        row_count.sum::<usize>() as f64 / total_count.max(1) as f64
    }

    pub fn has_majority_matching(&self, predicate: impl Fn(&str) -> bool) -> bool {
        self.compute_row_fraction(predicate) > 0.5
    }

    pub fn get_row_count(&self) -> usize {
        self.fingerprints.len()
    }

    pub fn count_non_missing_cells(&self) -> usize {
        self.fingerprints.iter().filter(|&&fingerprint| fingerprint != MISSING_FINGERPRINT).count()
    }

    /// Returns the sorted fingerprints of the distinct values.
    pub fn collect_distinct_fingerprints(&self) -> Vec<u32> {
        let mut fingerprints = self
            .fingerprints
            .iter()
            .copied()
            .filter(|&fingerprint| fingerprint != MISSING_FINGERPRINT)
            .collect_vec();
        fingerprints.par_sort_unstable();
        fingerprints.dedup();
        fingerprints
    }

    /// Returns whether at most 2% of the sampled values repeat. The tolerance allows for duplicated
    /// rows.
    pub fn is_nearly_unique(&self) -> bool {
        self.sampled_values.values().filter(|(_, row_count)| *row_count > 1).count() * 50
            <= self.sampled_values.len()
    }

    /// Returns the fraction of the distinct values of `key` for which this column has a value in
    /// some row.
    pub fn compute_key_coverage(&self, key: &Self) -> f64 {
        let covered_count = self.pair_with_key(key).into_iter().map(|(key, _)| key).dedup().count();
        covered_count as f64 / key.collect_distinct_fingerprints().len().max(1) as f64
    }

    /// Measures how strongly the column `key` determines this column.
    pub fn measure_dependency(&self, key: &Self) -> FunctionalDependency {
        let (pairs, mut dependency) = (self.pair_with_key(key), FunctionalDependency::default());
        for rows in pairs.chunk_by(|a, b| a.0 == b.0) {
            let mode_count = rows.chunk_by(PartialEq::eq).map(<[_]>::len).max().unwrap_or(1);
            dependency.repeat_count += rows.len() - 1;
            dependency.consistent_count += mode_count - 1;
        }
        dependency
    }

    /// Returns the sorted `(key, value)` fingerprints of the rows in which both are present.
    fn pair_with_key(&self, key: &Self) -> Vec<(u32, u32)> {
        let pairs = key.fingerprints.iter().copied().zip(self.fingerprints.iter().copied());
        let mut pairs = pairs
            .filter(|&(key, value)| key != MISSING_FINGERPRINT && value != MISSING_FINGERPRINT)
            .collect_vec();
        pairs.par_sort_unstable();
        pairs
    }
}

/// The counts that measure an approximate functional dependency of a column on a key column.
#[derive(Debug, Clone, Copy, Default)]
pub struct FunctionalDependency {
    /// The number of rows that repeat an earlier key.
    pub repeat_count: usize,
    /// The number of those rows that have their key's most frequent value.
    consistent_count: usize,
}

impl FunctionalDependency {
    /// Returns `consistent_count / repeat_count`, or `None` if no key repeats.
    pub fn compute_consistency_ratio(self) -> Option<f64> {
        (self.repeat_count > 0).then(|| self.consistent_count as f64 / self.repeat_count as f64)
    }

    /// Returns whether the key determines the value in at least 95% of the repeated rows.
    pub fn is_strong(self) -> bool {
        self.compute_consistency_ratio().is_some_and(|ratio| ratio >= 0.95)
    }
}

/// Returns whether `column` is the unnamed row index that pandas and R write.
pub fn is_row_number_column(column: &TableColumn) -> bool {
    let header = &column.header;
    header.is_empty() || header.starts_with("Unnamed: ") || header.starts_with("__index_level_")
}
