//! The two tables that describe products: the product table and the training events.

use itertools::Itertools;

use crate::data::{AttributeTable, CsrArray, ListingIndex, ProductIndex, TrainingSet};

/// A source of product attributes: the product table, or the attribute columns of the training
/// events.
pub struct AttributeSource<'a> {
    pub attributes: &'a AttributeTable,
    /// The attribute rows of each product, with their occurrence counts.
    rows: CsrArray<ProductIndex, (ListingIndex, u32)>,
    /// Whether numbers are aggregated by median. True for events, which record a price repeatedly as
    /// it changes.
    pub uses_median: bool,
}

impl<'a> AttributeSource<'a> {
    /// Returns the product table and the event attributes, in order of precedence.
    pub fn load_sources(training_set: &'a TrainingSet) -> [Self; 2] {
        let (product_table, attributes) = (training_set.product_table(), training_set.listings());
        let table_rows =
            product_table.rows.iter().map(|(_, rows)| rows.iter().map(|&row| (row, 1)));
        let customers =
            if attributes.columns.is_empty() { &[] } else { &training_set.customers[..] };
        let events = customers.iter().flat_map(|&customer| training_set.iter_events(customer));
        let mut listings = CsrArray::from_pairs(
            training_set.product_ids().len(),
            events.map(|e| (e.product, e.get_listing())),
        );
        listings.sort_rows();
        let listing_counts = listings.iter().map(|(_, rows)| {
            rows.iter().dedup_with_count().map(|(count, &row)| (row, count as u32))
        });
        [
            Self {
                attributes: &product_table.attributes,
                rows: table_rows.collect(),
                uses_median: false,
            },
            Self { attributes, rows: listing_counts.collect(), uses_median: true },
        ]
    }

    /// Returns the distinct non-empty cells of `column` over the catalog, in byte order.
    pub fn get_distinct_cells(&self, training_set: &TrainingSet, column: usize) -> Vec<&'a str> {
        let cells =
            training_set.catalog.iter().flat_map(|&product| self.get_cells(product, column));
        cells.map(|(cell, _)| cell).unique().sorted_unstable().collect()
    }

    /// Returns the non-empty cells of `product` in `column`, with their occurrence counts.
    pub fn get_cells(
        &self,
        product: ProductIndex,
        column: usize,
    ) -> impl Iterator<Item = (&'a str, u32)> + Clone {
        let attributes = self.attributes;
        let cells = self.rows[product]
            .iter()
            .map(move |&(row, count)| (attributes.get_cell(row, column), count));
        cells.filter(|(cell, _)| !cell.is_empty())
    }
}
