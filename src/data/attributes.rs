//! Product and customer attribute columns as read from the input, and detection of identifier
//! columns.

use std::cmp::Reverse;
use std::sync::Arc;

use hashbrown::HashMap;
use itertools::Itertools;

use super::csr_array::CsrArray;
use super::ids::{
    CustomerIndex, IdMap, ListingIndex, ProductIndex, StringInterner, TypedIndex,
    define_index_types,
};
use crate::util::text::format_list;
use crate::util::{Cause, Error, Result};

/// A table of interned text cells. A missing value is the empty string.
#[derive(Debug, Clone, Default)]
pub struct AttributeTable {
    /// The column headers, as written in the input.
    pub columns: Vec<String>,
    /// The index of the column that holds the product name.
    pub name_column: Option<usize>,
    /// The columns whose cells were formatted from stored numbers, always with a decimal point.
    pub stored_number_columns: Vec<usize>,
    texts: IdMap<ListingIndex>,
    cells: Vec<ListingIndex>,
}

impl AttributeTable {
    pub fn get_cell(&self, row: ListingIndex, column: usize) -> &str {
        self.texts.get_text(self.cells[row.as_usize() * self.columns.len() + column])
    }

    pub fn get_name(&self, row: ListingIndex) -> Option<&str> {
        Some(self.get_cell(row, self.name_column?)).filter(|name| !name.is_empty())
    }

    /// Iterates over the indexes of the distinct rows.
    pub fn iter_rows(&self) -> impl Iterator<Item = ListingIndex> + Clone + use<> {
        (0..self.cells.len().checked_div(self.columns.len()).unwrap_or(0))
            .map(ListingIndex::from_usize)
    }

    /// Sorts the rows by their cells. Also returns the mapping from old to new row indexes.
    pub(super) fn into_sorted(self) -> (Self, Vec<ListingIndex>) {
        let get_row_cells = |row: &ListingIndex| {
            &self.cells[row.as_usize() * self.columns.len()..][..self.columns.len()]
        };
        let mut order: Vec<_> = self.iter_rows().collect();
        order.sort_unstable_by_key(get_row_cells);
        // A table without columns has no rows, and every event refers to the default listing.
        let mut index_mapping = vec![ListingIndex::default(); order.len().max(1)];
        for (rank, &old_index) in order.iter().enumerate() {
            index_mapping[old_index] = ListingIndex::from_usize(rank);
        }
        let cells = order.iter().flat_map(get_row_cells).copied().collect();
        (Self { cells, ..self }, index_mapping)
    }

    /// Normalizes `header` for comparison: lowercases it and removes all non-alphanumeric
    /// characters.
    pub fn normalize_header(header: &str) -> String {
        header.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
    }

    pub fn find_column(&self, header: &str) -> Option<usize> {
        let key = Self::normalize_header(header);
        self.columns.iter().position(|column| Self::normalize_header(column) == key)
    }
}

/// Builds an [`AttributeTable`], deduplicating its rows.
#[derive(Debug, Default)]
pub struct AttributeTableBuilder {
    columns: Vec<String>,
    name_column: Option<usize>,
    stored_number_columns: Vec<usize>,
    texts: StringInterner<ListingIndex>,
    cells: Vec<ListingIndex>,
    row_indices: HashMap<Vec<ListingIndex>, ListingIndex>,
    row_buffer: Vec<ListingIndex>,
}

impl AttributeTableBuilder {
    pub fn new(columns: Vec<String>, name_column: Option<usize>) -> Self {
        Self { columns, name_column, ..Self::default() }
    }

    pub fn with_stored_number_columns(self, stored_number_columns: Vec<usize>) -> Self {
        Self { stored_number_columns, ..self }
    }

    /// Adds a row with one of `cells` per column, padded with missing values, and returns its index.
    pub fn add_row<'a>(&mut self, cells: impl IntoIterator<Item = &'a str>) -> ListingIndex {
        if self.columns.is_empty() {
            return ListingIndex::default();
        }
        let cells = cells.into_iter().chain(std::iter::repeat("")).take(self.columns.len());
        self.row_buffer.clear();
        self.row_buffer.extend(cells.map(|cell| self.texts.intern_text(cell)));
        let next_index = ListingIndex::from_usize(self.row_indices.len());
        *self.row_indices.entry_ref(&self.row_buffer[..]).or_insert_with(|| {
            self.cells.extend(&self.row_buffer);
            next_index
        })
    }

    /// Iterates over the cells of `row`, which `add_row` returned.
    pub fn iter_cells(&self, row: ListingIndex) -> impl Iterator<Item = &str> {
        let cells = &self.cells[row.as_usize() * self.columns.len()..][..self.columns.len()];
        cells.iter().map(|&cell| self.texts.get_text(cell))
    }

    pub fn build(self) -> AttributeTable {
        let (texts, index_mapping) = self.texts.into_id_map();
        let cells = self.cells.into_iter().map(|cell| index_mapping[cell]).collect();
        let Self { columns, name_column, stored_number_columns, .. } = self;
        AttributeTable { columns, name_column, stored_number_columns, texts, cells }
    }
}

/// The product table. It is assumed to be known at training time, so no split applies to it.
#[derive(Debug, Clone, Default)]
pub struct ProductTable {
    pub attributes: AttributeTable,
    /// The attribute rows of each product. A duplicated product or a product class has several.
    pub rows: CsrArray<ProductIndex, ListingIndex>,
}

define_index_types!(CellIndex: "cell");

/// Customer attributes, such as email or country: each customer's most frequent non-empty value per
/// column.
#[derive(Debug, Clone, Default)]
pub struct CustomerColumns {
    columns: Vec<CustomerColumn>,
}

#[derive(Debug, Clone)]
pub struct CustomerColumn {
    /// The header as written in the input.
    pub header: String,
    /// The column's role, accepted as an alternative name: `email` for `Email (Billing)`.
    alias: Option<String>,
    texts: Arc<IdMap<CellIndex>>,
    values: Arc<Vec<Option<CellIndex>>>,
}

impl CustomerColumn {
    pub fn get_value(&self, customer: CustomerIndex) -> Option<&str> {
        self.values[customer].map(|value| self.texts.get_text(value))
    }

    /// Iterates over the first three distinct values.
    pub fn iter_example_values(&self) -> impl Iterator<Item = &str> {
        self.values.iter().flatten().unique().take(3).map(|&value| self.texts.get_text(value))
    }
}

impl CustomerColumns {
    pub fn as_slice(&self) -> &[CustomerColumn] {
        &self.columns
    }

    pub fn get_headers(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.header.clone()).collect()
    }

    /// Iterates over the values of `customer`, one per column.
    pub fn iter_values(&self, customer: CustomerIndex) -> impl Iterator<Item = Option<&str>> {
        self.columns.iter().map(move |column| column.get_value(customer))
    }

    /// Looks up a column by header or alias, ignoring case, spaces and punctuation in `name`.
    pub fn require_column(&self, name: &str) -> Result<&CustomerColumn> {
        let is_matching_header = |header_text: &str| {
            AttributeTable::normalize_header(header_text) == AttributeTable::normalize_header(name)
        };
        let iter_columns = || self.columns.iter();
        let header_match = iter_columns().find(|column| column.header == name);
        let header_match = header_match
            .or_else(|| iter_columns().find(|column| is_matching_header(&column.header)));
        let find_by_alias = || {
            iter_columns().find(|column| column.alias.as_deref().is_some_and(is_matching_header))
        };
        header_match.or_else(find_by_alias).ok_or_else(|| {
            let header_text = match format_list(iter_columns().map(|c| format!("`{}`", c.header))) {
                empty if empty.is_empty() => "the data has none".to_owned(),
                header_text => format!("the data has {header_text}"),
            };
            Error::new_unknown(Cause::from_unknown_name(
                "customer column",
                name,
                None,
                iter_columns().map(|column| &column.header),
            ))
            .with_remedy(format!("{header_text}. A table of customers can be joined to the events"))
        })
    }

    /// Returns the columns listed in `names`, without duplicates.
    pub fn select_columns(&self, names: &[String]) -> Result<Self> {
        let columns: Vec<_> = names.iter().map(|name| self.require_column(name)).try_collect()?;
        Ok(Self { columns: columns.into_iter().unique_by(|c| &c.header).cloned().collect() })
    }
}

/// Counts the occurrences of each value of one column per customer.
#[derive(Debug, Default)]
pub struct CustomerColumnBuilder {
    pub header: String,
    pub alias: Option<String>,
    texts: StringInterner<CellIndex>,
    counts: HashMap<(CustomerIndex, CellIndex), u32>,
}

impl CustomerColumnBuilder {
    pub fn new(header: String, alias: Option<String>) -> Self {
        Self { header, alias, ..Self::default() }
    }

    pub fn add_value(&mut self, customer: CustomerIndex, value: &str, count: u32) {
        *self.counts.entry((customer, self.texts.intern_text(value))).or_default() += count;
    }

    /// Adds the counts of `other`, translating its customer indexes through `customer_mapping`.
    pub fn merge_counts(&mut self, other: &Self, customer_mapping: &[CustomerIndex]) {
        for (&(customer, value), &count) in &other.counts {
            self.add_value(
                customer_mapping[customer.as_usize()],
                other.texts.get_text(value),
                count,
            );
        }
    }

    /// Selects each customer's most frequent value. Ties are broken by byte order.
    fn build(self, customer_mapping: &[CustomerIndex]) -> CustomerColumn {
        let (texts, index_mapping) = self.texts.into_id_map();
        let mut mode = vec![None; customer_mapping.len()];
        for ((customer, value), count) in self.counts {
            let mode = &mut mode[customer_mapping[customer.as_usize()]];
            *mode = Some((count, Reverse(index_mapping[value]))).max(*mode);
        }
        let values = mode.into_iter().map(|mode| mode.map(|(_, value)| value.0)).collect_vec();
        let Self { header, alias, .. } = self;
        CustomerColumn { header, alias, texts: texts.into(), values: values.into() }
    }
}

impl CustomerColumns {
    pub(super) fn new(
        columns: Vec<CustomerColumnBuilder>,
        customer_mapping: &[CustomerIndex],
    ) -> Self {
        Self { columns: columns.into_iter().map(|column| column.build(customer_mapping)).collect() }
    }
}

/// Words that mark an identifier column as the last word of its header: `category_id`, but not
/// `paid`.
const IDENTIFIER_HEADER_WORDS: [&str; 16] = [
    "id", "ids", "code", "no", "nr", "number", "key", "sku", "upc", "ean", "gtin", "isbn", "asin",
    "zip", "barcode", "token",
];
/// Suffixes that mark an identifier column even without a word boundary.
const IDENTIFIER_HEADER_SUFFIXES: [&str; 9] =
    ["code", "sku", "nummer", "categoryid", "brandid", "parentid", "vendorid", "typeid", "groupid"];
/// Integers with more digits can lose precision as `f64`.
const MAX_EXACT_FLOAT_DIGITS: usize = 15;

/// Returns whether a column holds identifiers, based on `header`, or on `values` with leading zeros
/// or too many digits for `f64`.
pub fn is_identifier_column<'a>(header: &str, mut values: impl Iterator<Item = &'a str>) -> bool {
    let (word, key) = (get_last_word(header), AttributeTable::normalize_header(header));
    let is_identifier_value = |value: &str| {
        value.bytes().all(|byte| byte.is_ascii_digit())
            && (value.len() > MAX_EXACT_FLOAT_DIGITS || value.len() > 1 && value.starts_with('0'))
    };
    IDENTIFIER_HEADER_WORDS.iter().any(|identifier_word| identifier_word.eq_ignore_ascii_case(word))
        || IDENTIFIER_HEADER_SUFFIXES.iter().any(|suffix| key.ends_with(suffix))
        || values.any(is_identifier_value)
}

fn get_last_word(header: &str) -> &str {
    let word = header.rsplit(|c: char| !c.is_alphabetic()).find(|word| !word.is_empty());
    let word = word.unwrap_or_default();
    let is_camel_case_boundary =
        |pair: &[u8]| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase();
    &word[word
        .as_bytes()
        .windows(2)
        .rposition(is_camel_case_boundary)
        .map_or(0, |index| index + 1)..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn detects_identifier_columns_by_header_or_leading_zeros() {
        let is_identifier_header = |header| is_identifier_column(header, ["12"].into_iter());
        assert!(
            ["category_id", "brandId", "SKU", "Dept. No.", "zipcode"].map(is_identifier_header)
                == [true; 5]
        );
        assert!(
            ["paid", "price", "piano", "number of pages"].map(is_identifier_header) == [false; 4]
        );
        assert!(is_identifier_column("shelf", ["12", "007"].into_iter()));
        assert!(!is_identifier_column("weight", ["0", "0.5"].into_iter()));
    }
}
