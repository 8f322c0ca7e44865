//! Product names, and the categorical product features that the naive Bayes model counts.

mod columns;
mod money;
mod names;
mod source;

use std::collections::HashSet;
use std::sync::Arc;

use itertools::Itertools;

pub use self::columns::FeatureValueIndex;
use self::columns::{FeatureColumn, NumericColumn, find_modal_cell};
pub use self::money::check_single_currency;
pub use self::names::ProductNames;
use self::source::AttributeSource;
use super::context::FitContext;
use crate::data::ids::define_index_types;
use crate::data::{AttributeTable, CsrArray, ProductIndex, TrainingSet, TypedIndex};
use crate::util::message::message;
use crate::util::text::{format_list, sanitize_text};
use crate::util::timings::PipelineStage;
use crate::util::{DataError, Error, Result, Setting, Task};

define_index_types!(FeatureIndex: "feature");

#[derive(Debug, Clone)]
pub struct FeatureMetadata {
    pub name: String,
    /// The number of distinct values of the feature in the catalog, V.
    pub distinct_count: u32,
    /// Whether the values are the words of the product name.
    pub is_name_words: bool,
}

#[derive(Debug, Clone)]
pub struct FeatureValue {
    pub feature: FeatureIndex,
    pub label: String,
}

/// For a set of products, the number that have each feature and each feature value.
#[derive(Debug, Clone)]
pub struct FeatureValueCounts {
    pub product_count: u32,
    pub feature_counts: Vec<u32>,
    pub value_counts: Vec<u32>,
}

#[derive(Debug)]
pub struct ProductFeatures {
    pub features: Vec<FeatureMetadata>,
    pub values: Vec<FeatureValue>,
    /// The feature values of each product, grouped by feature.
    pub product_values: CsrArray<ProductIndex, FeatureValueIndex>,
    pub catalog_counts: FeatureValueCounts,
    /// User-facing notes on which columns were selected or skipped, and how numbers were parsed.
    pub notes: Vec<String>,
}

impl ProductFeatures {
    /// Returns the features of `columns`, or of the automatically selected columns if it is empty.
    pub fn get_or_fit(context: &FitContext, columns: &[String], task: &Task) -> Result<Arc<Self>> {
        // Errors are cached too: the explorer calls this on every key press, and a refit could
        // block on a busy thread pool.
        let get_memory_size = |result: &Result<Arc<Self>>| {
            result.as_ref().map_or(0, |features| features.memory_size())
        };
        let fit = || {
            let names = ProductNames::get_or_fit(context, task)?;
            Ok(Self::fit(&context.training_set, &names, columns).map(Arc::new))
        };
        let key = columns.to_vec();
        Result::clone(&*context.get_or_fit(
            key,
            PipelineStage::Generate,
            task,
            get_memory_size,
            fit,
        )?)
    }

    /// Builds features from `requested_columns`, or selects columns automatically if it is empty.
    pub fn fit(
        training_set: &TrainingSet,
        names: &ProductNames,
        requested_columns: &[String],
    ) -> Result<Self> {
        let tables = AttributeSource::load_sources(training_set);
        let (columns, skipped_columns) = match requested_columns {
            [] => select_default_columns(training_set, &tables, names),
            _ => (
                read_requested_columns(training_set, &tables, names, requested_columns)?,
                Vec::new(),
            ),
        };
        if columns.iter().all(|column| column.get_distinct_count() == 0) {
            let skipped_suffix = match &skipped_columns[..] {
                [] => String::new(),
                columns => format!(", after skipping {}", sanitize_text(&format_list(columns))),
            };
            let reason = format!(
                "CBBM needs product features or names, and this data has none that distinguish \
                 products{skipped_suffix}"
            );
            return Err(Error::new_unsupported(reason).with_remedy(message!(
                "pass a table with a product column and columns such as category or brand to "
                Products " FILE"
            )));
        }
        let (mut features, mut values, mut value_offsets) = (Vec::new(), Vec::new(), Vec::new());
        for (index, column) in columns.iter().enumerate() {
            value_offsets.push(values.len());
            let feature = FeatureIndex::from_usize(index);
            values.extend(
                column.labels.iter().map(|label| FeatureValue { feature, label: label.clone() }),
            );
            features.push(FeatureMetadata {
                name: column.name.clone(),
                distinct_count: column.get_distinct_count() as u32,
                is_name_words: column.is_name_words,
            });
        }
        let product_values = training_set.product_ids().iter_indexes().map(|product| {
            columns.iter().zip(&value_offsets).flat_map(move |(column, offset)| {
                column.product_values[product]
                    .iter()
                    .map(move |value| FeatureValueIndex::from_usize(offset + value.as_usize()))
            })
        });
        let catalog_counts = FeatureValueCounts {
            product_count: 0,
            feature_counts: Vec::new(),
            value_counts: Vec::new(),
        };
        let notes = format_notes(&columns, &skipped_columns);
        let mut product_features = Self {
            features,
            values,
            product_values: product_values.collect(),
            catalog_counts,
            notes,
        };
        product_features.catalog_counts =
            product_features.count_values(training_set.catalog.iter().copied());
        Ok(product_features)
    }

    /// Formats `value` as its feature name and label ("Material Wool"), or as a quoted word of a
    /// product name.
    pub fn format_value(&self, value: FeatureValueIndex) -> String {
        let FeatureValue { feature, label } = &self.values[value];
        match &self.features[*feature] {
            FeatureMetadata { is_name_words: true, .. } => format!("\"{label}\""),
            FeatureMetadata { name, .. } => format!("{name} {label}"),
        }
    }

    pub fn count_values(&self, products: impl Iterator<Item = ProductIndex>) -> FeatureValueCounts {
        let mut counts = FeatureValueCounts {
            product_count: 0,
            feature_counts: vec![0; self.features.len()],
            value_counts: vec![0; self.values.len()],
        };
        for product in products {
            counts.product_count += 1;
            let values = self.product_values[product].iter();
            values.clone().for_each(|&value| counts.value_counts[value] += 1);
            values
                .map(|&value| self.values[value].feature)
                .dedup()
                .for_each(|f| counts.feature_counts[f] += 1);
        }
        counts
    }

    pub fn memory_size(&self) -> usize {
        self.product_values.memory_size() + 2 * size_of_val(&self.values[..])
    }
}

/// Returns each product's numeric value in the column `header`, or `None` if the column is missing
/// or not numeric. Without a `price` column, `price` is the median unit price paid in the training
/// set.
pub fn read_numeric_column(training_set: &TrainingSet, header: &str) -> Option<Vec<Option<f64>>> {
    let tables = AttributeSource::load_sources(training_set);
    if let Some((table, column_index)) =
        tables.iter().find_map(|table| Some((table, table.attributes.find_column(header)?)))
    {
        let get_modal_cell = |product| find_modal_cell(table.get_cells(product, column_index));
        return Some(
            NumericColumn::from_attribute_column(training_set, table, column_index)?
                .compute_product_values(get_modal_cell),
        );
    }
    (AttributeTable::normalize_header(header) == "price" && training_set.has_amounts()).then(|| {
        let order_lines = training_set
            .customers
            .iter()
            .flat_map(|&customer| training_set.iter_order_lines(customer));
        let unit_prices =
            order_lines.filter_map(|line| Some((line.event.product, line.compute_unit_price()?)));
        let mut unit_prices = CsrArray::from_pairs(training_set.buyer_counts.len(), unit_prices);
        unit_prices.sort_rows_by(f64::total_cmp);
        // Round to 6 significant digits, the precision of an order line's stored amount.
        unit_prices
            .iter()
            .map(|(_, prices)| format!("{:.5e}", prices.get(prices.len() / 2)?).parse().ok())
            .collect()
    })
}

/// Returns each product's most frequent cell in the column `header`, or `None` if the column is
/// missing.
pub fn read_modal_cells(training_set: &TrainingSet, header: &str) -> Option<Vec<String>> {
    let tables = AttributeSource::load_sources(training_set);
    let (table, column_index) =
        tables.iter().find_map(|table| Some((table, table.attributes.find_column(header)?)))?;
    let get_modal_cell = |product| find_modal_cell(table.get_cells(product, column_index)).into();
    Some(training_set.product_ids().iter_indexes().map(get_modal_cell).collect())
}

fn read_requested_columns(
    training_set: &TrainingSet,
    tables: &[AttributeSource],
    names: &ProductNames,
    requested_columns: &[String],
) -> Result<Vec<FeatureColumn>> {
    let read_column = |header: &String| {
        let matching_column =
            tables.iter().find_map(|table| Some((table, table.attributes.find_column(header)?)));
        match matching_column {
            Some((table, column)) if table.attributes.name_column != Some(column) => {
                Ok(FeatureColumn::from_attribute_column(training_set, table, column))
            }
            Some(_) => Ok(FeatureColumn::from_name_words(training_set, names)),
            None if AttributeTable::normalize_header(header) == "name" => {
                Ok(FeatureColumn::from_name_words(training_set, names))
            }
            None => Err(training_set.build_unknown_column_error(Setting::Features, header)),
        }
    };
    requested_columns
        .iter()
        .unique_by(|header| AttributeTable::normalize_header(header))
        .map(read_column)
        .collect()
}

/// Returns the selected columns, and the name and skip reason of every other column.
fn select_default_columns(
    training_set: &TrainingSet,
    tables: &[AttributeSource],
    names: &ProductNames,
) -> (Vec<FeatureColumn>, Vec<String>) {
    let headers = tables.iter().flat_map(|table| {
        let columns = 0..table.attributes.columns.len();
        columns
            .filter(|&column| table.attributes.name_column != Some(column))
            .map(move |column| (table, column))
    });
    let (mut selected_columns, mut skipped_columns, mut header_keys) =
        (Vec::<FeatureColumn>::new(), Vec::new(), HashSet::new());
    let mut skip_column =
        |name: &str, reason: &str| skipped_columns.push(format!("`{name}` ({reason})"));
    for (table, column) in headers {
        let header = &table.attributes.columns[column];
        if !header_keys.insert(AttributeTable::normalize_header(header)) {
            skip_column(header, "a second column of that name");
            continue;
        }
        let mut column = FeatureColumn::from_attribute_column(training_set, table, column);
        if column.get_distinct_count() == 0 {
            skip_column(header, "no values");
        } else if column.is_nearly_unique(training_set) {
            skip_column(header, "nearly every product has its own value");
        } else if let Some(duplicate) = selected_columns
            .iter_mut()
            .find(|selected| selected.is_equivalent_to(&column, training_set))
        {
            if duplicate.is_identifier && !column.is_identifier {
                std::mem::swap(duplicate, &mut column);
            }
            skip_column(&column.name, &format!("says the same as `{}`", duplicate.name));
        } else {
            selected_columns.push(column);
        }
    }
    if selected_columns.iter().filter(|column| column.get_distinct_count() > 1).count() < 2 {
        selected_columns.extend(
            Some(FeatureColumn::from_name_words(training_set, names))
                .filter(|words| words.get_distinct_count() > 0),
        );
    }
    (selected_columns, skipped_columns)
}

fn format_notes(columns: &[FeatureColumn], skipped_columns: &[String]) -> Vec<String> {
    let used_columns = format_list(columns.iter().map(|column| match column.is_name_words {
        true => "the words of the name".to_owned(),
        false => format!("`{}`", column.name),
    }));
    let selection_note = match skipped_columns {
        [] => format!("CBBM uses {used_columns}."),
        _ => format!("CBBM uses {used_columns}, and passes over {}.", format_list(skipped_columns)),
    };
    let parse_notes = columns.iter().flat_map(|FeatureColumn { name, parse_notes, .. }| {
        parse_notes.iter().map(move |parse_note| format!("In `{name}`, {parse_note}."))
    });
    [selection_note]
        .into_iter()
        .chain(parse_notes)
        .map(|note| sanitize_text(&note).into_owned())
        .collect()
}

/// Loads the product column `name` with the Bayes model's feature encoding. The error for a missing
/// column names `setting`.
pub fn load_feature_column(
    context: &FitContext,
    name: &str,
    setting: Setting,
    task: &Task,
) -> Result<Arc<ProductFeatures>> {
    ProductFeatures::get_or_fit(context, &[name.to_owned()], task).map_err(|error| match error {
        Error::Data(DataError::Unknown(_) | DataError::Unsupported(_)) => {
            context.training_set.build_unknown_column_error(setting, name)
        }
        other => other,
    })
}
