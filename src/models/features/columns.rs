//! Extraction of categorical and numeric feature columns from product attributes.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;

use super::money::list_line_currencies;
use super::names::ProductNames;
use super::source::AttributeSource;
use crate::data::ids::define_index_types;
use crate::data::{
    CsrArray, ProductIndex, TrainingSet, TypedIndex, find_most_frequent_text, is_identifier_column,
};
use crate::models::tokenizer::tokenize_name;
use crate::util::numbers::{DecimalMark, NumberFormat, is_non_finite};
use crate::util::text::{self, fold_case, format_count};

define_index_types!(FeatureValueIndex: "feature value");

/// The minimum value count for the uniqueness check. In a smaller column, all values may be distinct
/// by chance.
const MIN_VALUES_FOR_UNIQUENESS: usize = 10;

pub struct FeatureColumn {
    pub name: String,
    pub is_identifier: bool,
    pub is_name_words: bool,
    pub labels: Vec<String>,
    pub product_values: CsrArray<ProductIndex, FeatureValueIndex>,
    /// Notes on the assumptions made while parsing the column's numbers.
    pub parse_notes: Vec<String>,
    /// Labels at or above this index occur only in products outside the catalog.
    catalog_label_count: usize,
}

impl FeatureColumn {
    pub fn from_attribute_column(
        training_set: &TrainingSet,
        table: &AttributeSource,
        column: usize,
    ) -> Self {
        let name = &table.attributes.columns[column];
        let training_cells =
            training_set.catalog.iter().flat_map(|&product| table.get_cells(product, column));
        let is_identifier = is_identifier_column(name, training_cells.map(|(cell, _)| cell));
        let get_modal_cell = |product| find_modal_cell(table.get_cells(product, column));
        let numeric_column = if is_identifier {
            None
        } else {
            NumericColumn::from_attribute_column(training_set, table, column)
        };
        let (cells, parse_notes) = match numeric_column {
            Some(numeric_column) => numeric_column.compute_labels(get_modal_cell),
            None => {
                let products = training_set.product_ids().iter_indexes();
                (products.map(|product| get_modal_cell(product).to_owned()).collect(), Vec::new())
            }
        };
        let values = cells.iter().map(|cell| {
            cell.split('|')
                .map(str::trim)
                .filter(|value| !value.is_empty())
                .map(str::to_owned)
                .collect()
        });
        Self { is_identifier, parse_notes, ..Self::new(training_set, name, values.collect()) }
    }

    pub fn from_name_words(training_set: &TrainingSet, names: &ProductNames) -> Self {
        let values = training_set
            .product_ids()
            .iter_indexes()
            .map(|product| tokenize_name(names.get_name(product)));
        Self { is_name_words: true, ..Self::new(training_set, "word", values.collect()) }
    }

    /// Interns `values` case-insensitively. Catalog values are indexed first, so that test data
    /// cannot change their indexes.
    fn new(training_set: &TrainingSet, name: &str, values: Vec<Vec<String>>) -> Self {
        let (mut labels, mut value_indices) = (Vec::new(), BTreeMap::new());
        let mut intern_value = |value: &String, labels: &mut Vec<String>| {
            *value_indices.entry(fold_case(value)).or_insert_with(|| {
                labels.push(value.clone());
                FeatureValueIndex::from_usize(labels.len() - 1)
            })
        };
        for value in training_set.catalog.iter().flat_map(|&product| &values[product]) {
            intern_value(value, &mut labels);
        }
        let catalog_label_count = labels.len();
        let product_values = values.iter().map(|values| {
            values.iter().map(|value| intern_value(value, &mut labels)).unique().collect_vec()
        });
        let product_values = product_values.collect();
        Self {
            name: name.to_owned(),
            is_identifier: false,
            is_name_words: false,
            labels,
            product_values,
            parse_notes: Vec::new(),
            catalog_label_count,
        }
    }

    pub fn get_distinct_count(&self) -> usize {
        self.catalog_label_count
    }

    pub fn is_nearly_unique(&self, training_set: &TrainingSet) -> bool {
        let value_count: usize =
            training_set.catalog.iter().map(|&product| self.product_values[product].len()).sum();
        value_count >= MIN_VALUES_FOR_UNIQUENESS
            && self.get_distinct_count() * 10 >= value_count * 9
    }

    /// Returns whether both columns partition the catalog identically. Values are indexed by first
    /// occurrence, so an id column and its label column have equal indexes.
    pub fn is_equivalent_to(&self, other: &Self, training_set: &TrainingSet) -> bool {
        training_set
            .catalog
            .iter()
            .all(|&product| self.product_values[product] == other.product_values[product])
    }
}

/// Returns the most frequent of `cells`, compared case-insensitively, in its most frequent spelling.
pub fn find_modal_cell<'a>(cells: impl Iterator<Item = (&'a str, u32)> + Clone) -> &'a str {
    if let Ok(only_cell) = cells.clone().map(|(cell, _)| cell).all_equal_value() {
        return only_cell;
    }
    let normalized_mode =
        find_most_frequent_text(cells.clone().map(|(cell, count)| (fold_case(cell), count)));
    let spellings = cells.filter(|(cell, _)| Some(fold_case(cell)) == normalized_mode);
    find_most_frequent_text(spellings).unwrap_or_default()
}

/// A numeric column with more distinct values than this is discretized into three quantile bins.
const MAX_UNBINNED_VALUES: usize = 12;

/// A product column parsed as numbers. The number format is inferred from the training set only.
pub struct NumericColumn<'a> {
    training_set: &'a TrainingSet,
    table: &'a AttributeSource<'a>,
    column: usize,
    number_format: NumberFormat,
    /// The parsed value of each distinct cell in the training set.
    parsed_cells: BTreeMap<&'a str, Option<f64>>,
}

impl<'a> NumericColumn<'a> {
    pub fn from_attribute_column(
        training_set: &'a TrainingSet,
        table: &'a AttributeSource<'a>,
        column: usize,
    ) -> Option<Self> {
        if list_line_currencies(training_set, table, column).len() > 1 {
            return None;
        }
        let infer_decimal_mark = || {
            let is_text = |column: &usize| !table.attributes.stored_number_columns.contains(column);
            if !is_text(&column) {
                return DecimalMark::Point;
            }
            let columns = (0..table.attributes.columns.len()).filter(is_text);
            DecimalMark::infer_from_cells(
                columns.flat_map(|column| table.get_distinct_cells(training_set, column)),
            )
            .unwrap_or_default()
        };
        let cells = table.get_distinct_cells(training_set, column);
        let number_format = NumberFormat::infer_from_cells(&cells, infer_decimal_mark)?;
        let parsed_cells =
            cells.into_iter().map(|cell| (cell, number_format.parse_cell(cell))).collect();
        Some(Self { training_set, table, column, number_format, parsed_cells })
    }

    /// Returns each product's label (its bin, its median, or else the result of `get_modal_cell`)
    /// and the notes on parsing.
    pub fn compute_labels(
        &self,
        get_modal_cell: impl Fn(ProductIndex) -> &'a str,
    ) -> (Vec<String>, Vec<String>) {
        let (training_set, uses_median, values) = (
            self.training_set,
            self.should_use_median(),
            self.compute_product_values(&get_modal_cell),
        );
        let products = training_set.product_ids().iter_indexes();
        let sorted_values = training_set.catalog.iter().filter_map(|&product| values[product]);
        let sorted_values = sorted_values.sorted_by(f64::total_cmp).collect_vec();
        if sorted_values.iter().dedup().count() > MAX_UNBINNED_VALUES {
            let (low_threshold, medium_threshold) = (
                sorted_values[sorted_values.len() / 3],
                sorted_values[sorted_values.len() * 2 / 3],
            );
            let get_bin_label = |value| match value {
                Some(value) if value <= low_threshold => "low",
                Some(value) if value <= medium_threshold => "medium",
                Some(_) => "high",
                None => "",
            };
            let bin_labels = values.into_iter().map(|value| get_bin_label(value).to_owned());
            return (
                bin_labels.collect(),
                self.format_non_numeric_note()
                    .into_iter()
                    .chain(self.format_ambiguity_note())
                    .collect(),
            );
        }
        let spellings = self.parsed_cells.iter().rev();
        let spellings: HashMap<_, _> =
            spellings.filter_map(|(&cell, number)| Some(((*number)?.to_bits(), cell))).collect();
        let get_label = |product: ProductIndex| match values[product].filter(|_| uses_median) {
            Some(median) => spellings
                .get(&median.to_bits())
                .map_or_else(|| median.to_string(), |&cell| cell.to_owned()),
            None => Some(get_modal_cell(product))
                .filter(|cell| !is_non_finite(cell))
                .unwrap_or("")
                .into(),
        };
        (
            products.map(get_label).collect(),
            self.format_ambiguity_note().into_iter().filter(|_| uses_median).collect(),
        )
    }

    fn should_use_median(&self) -> bool {
        let has_varying_cells = |&product: &ProductIndex| {
            !self.table.get_cells(product, self.column).map(|c| c.0).all_equal()
        };
        self.table.uses_median && self.training_set.catalog.iter().any(has_varying_cells)
    }

    /// Returns each product's median if `should_use_median` is true, otherwise the parsed result of
    /// `get_modal_cell`.
    pub fn compute_product_values(
        &self,
        get_modal_cell: impl Fn(ProductIndex) -> &'a str,
    ) -> Vec<Option<f64>> {
        let uses_median = self.should_use_median();
        let compute_value = |product| {
            if uses_median {
                self.compute_median(product)
            } else {
                self.parse_number(get_modal_cell(product))
            }
        };
        self.training_set.product_ids().iter_indexes().map(compute_value).collect()
    }

    fn parse_number(&self, cell: &str) -> Option<f64> {
        self.parsed_cells.get(cell).copied().unwrap_or_else(|| self.number_format.parse_cell(cell))
    }

    fn compute_median(&self, product: ProductIndex) -> Option<f64> {
        let cells = self.table.get_cells(product, self.column);
        let numbers =
            cells.filter_map(|(cell, count)| Some((self.parse_number(cell)?, count as usize)));
        let sorted_values = numbers.sorted_by(|a, b| a.0.total_cmp(&b.0)).collect_vec();
        let count: usize = sorted_values.iter().map(|(_, count)| count).sum();
        let repeated_values = sorted_values
            .into_iter()
            .flat_map(|(number, count)| std::iter::repeat_n(number, count));
        let middle_values =
            repeated_values.skip(count.checked_sub(1)? / 2).take(2 - count % 2).collect_vec();
        match middle_values[..] {
            // Round to 15 significant digits, so that the midpoint of 0.1 and 0.2 equals a parsed
            // 0.15.
            [low, high] if low != high => format!("{:.14e}", low.midpoint(high)).parse().ok(),
            _ => middle_values.first().copied(),
        }
    }

    fn format_non_numeric_note(&self) -> Option<String> {
        let mut non_numeric_cells = self.parsed_cells.iter().filter(|(_, number)| number.is_none());
        let first_cell = text::truncate_to_width(non_numeric_cells.next()?.0, 40);
        let formatted_count = format_count(1 + non_numeric_cells.count(), "value");
        Some(format!(
            "what is no number is taken as missing: {formatted_count}, such as `{first_cell}`"
        ))
    }

    fn format_ambiguity_note(&self) -> Option<String> {
        let cell = self.number_format.ambiguous_cell.as_ref()?;
        Some(format!("`{cell}` is read as {}", self.parse_number(cell)?))
    }
}
