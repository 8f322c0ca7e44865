//! Key-based lookup tables, which implement `--join` and fill empty cells from other rows with the
//! same key.

use std::sync::{Arc, Mutex, PoisonError};

use itertools::Itertools;

use super::can_have_role;
use crate::config::{ColumnRole, DataSource};
use crate::data::ids::define_index_types;
use crate::data::{StringInterner, TypedIndex};
use crate::io::cell::{is_missing, normalize_cell, normalize_id};
use crate::io::column::TableColumn;
use crate::io::load_report::{ColumnReport, ColumnUsage, FileReport, SkipReason, TableKind};
use crate::io::readers::block::RowCounts;
use crate::io::readers::{ColumnRequest, InputTable, RowBlock};
use crate::io::vocabulary::{
    find_header_role, is_customer_attribute_header, is_product_name_header, match_header,
};
use crate::util::{Cause, Error, Result, Task};

/// Makes the joined table with products the event table if the event table has none, since each
/// order item is one event.
pub fn promote_item_table(
    events: &mut [InputTable],
    joined_tables: &mut [InputTable],
    source: &DataSource,
) {
    let has_products = |table: &InputTable| {
        table.schema.columns.iter().any(|column| {
            let mut explicit_columns =
                source.columns.iter().filter(|(role, _)| *role == ColumnRole::Product);
            find_header_role(&column.header) == Some(ColumnRole::Product)
                || is_product_name_header(&column.header)
                || explicit_columns.any(|(_, name)| column.is_named(name))
        })
    };
    if let [orders] = events
        && !has_products(orders)
        && let Some(table_index) = joined_tables.iter().position(has_products)
    {
        std::mem::swap(orders, &mut joined_tables[table_index]);
        std::mem::swap(&mut orders.kind, &mut joined_tables[table_index].kind);
        joined_tables[..=table_index].rotate_right(1);
    }
}

/// Reads `joined_tables` in order. A table may be joined on a column added by an earlier one.
pub fn read_joined_tables(
    events: &InputTable,
    joined_tables: &[InputTable],
    source: &DataSource,
    task: &Task,
) -> Result<(Vec<Arc<LookupTable>>, Vec<FileReport>)> {
    let (mut lookups, mut reports) = (Vec::new(), Vec::new());
    let mut existing_columns = events.schema.columns.clone();
    for table in joined_tables {
        let (lookup, report) = read_joined_table(table, &existing_columns, source, task)?;
        existing_columns.extend(lookup.columns.iter().cloned());
        lookups.push(Arc::new(lookup));
        reports.push(report);
    }
    Ok((lookups, reports))
}

/// Reads `table` for a join with a table that has `existing_columns`.
fn read_joined_table(
    table: &InputTable,
    existing_columns: &[TableColumn],
    source: &DataSource,
    task: &Task,
) -> Result<(LookupTable, FileReport)> {
    let columns = &table.schema.columns;
    let key_column = select_join_key(columns, existing_columns, source).ok_or_else(|| {
        Error::from_invalid_file(&table.name, "it shares no order column with the event table")
            .with_remedy("name it in both with --column order=NAME")
    })?;
    let has_join_role = |column: &TableColumn| can_have_role(column, TableKind::Join, source);
    let is_customer_table =
        find_header_role(&columns[key_column].header) == Some(ColumnRole::Customer);
    let is_filtered = |column: &TableColumn| {
        source.row_conditions.iter().any(|condition| column.is_named(&condition.column))
            && !existing_columns.iter().any(|existing| existing.is_named(&column.header))
    };
    let is_supplied = |column: &TableColumn| {
        let is_requested = source.customer_columns.iter().any(|name| column.is_named(name));
        let is_requested =
            is_requested || source.values.iter().any(|mapping| column.is_named(&mapping.column));
        let is_customer_attribute = is_customer_table && find_header_role(&column.header).is_none()
            || is_customer_attribute_header(&column.header);
        has_join_role(column)
            || !column.is_nested() && (is_requested || is_customer_attribute || is_filtered(column))
    };
    let supplied_columns =
        columns.iter().positions(is_supplied).filter(|&index| index != key_column).collect_vec();
    if supplied_columns.is_empty() {
        return Err(Error::from_invalid_file(
            &table.name,
            "it has no customer or time column to join",
        )
        .with_remedy(
            "name its column with --column customer=NAME, or give a table of \
             products with --products",
        ));
    }
    let lookup = LookupTable::read(table, key_column, &supplied_columns, task)?;
    let counts = lookup.get_row_counts();
    counts.check_malformed_ratio(&table.name)?;
    if let Some((key_value, column)) =
        lookup.find_conflict(|column| has_join_role(column) || is_filtered(column))
    {
        return Err(Error::from_read_failure(
            &table.name,
            Cause::from_invalid_value(
                key_value,
                format!("in the key column `{}` has conflicting values", lookup.key.header),
            ),
        )
        .with_column(&column.header)
        .with_remedy("a joined table must have one value per key"));
    }
    let column = |(column_index, column): (usize, &TableColumn)| ColumnReport {
        name: column.header.clone(),
        column_type: column.infer_type(),
        usage: if column_index == key_column && rank_order_column(column, source).is_some() {
            ColumnUsage::Role(ColumnRole::Order)
        } else {
            ColumnUsage::Unused
        },
        examples: column.get_examples(),
    };
    let report = FileReport {
        name: table.name.clone(),
        table_kind: TableKind::Join,
        row_count: counts.row_count,
        search_row_count: 0,
        columns: columns.iter().enumerate().map(column).collect(),
        skipped: counts.skipped.clone(),
    };
    Ok((lookup, report))
}

/// Returns the index in `existing_columns` of the column that corresponds to the joined table's
/// `key`.
pub fn find_matching_key_column(
    key: &TableColumn,
    existing_columns: &[TableColumn],
    source: &DataSource,
) -> Option<usize> {
    let header_match = existing_columns.iter().position(|column| column.is_named(&key.header));
    header_match.or_else(|| {
        rank_order_column(key, source)?;
        let indexed_columns = existing_columns.iter().enumerate();
        Some(
            indexed_columns
                .filter_map(|(index, column)| Some((rank_order_column(column, source)?, index)))
                .min()?
                .1,
        )
    })
}

/// Selects the best-ranked order column common to both tables, or else a common customer id column.
fn select_join_key(
    columns: &[TableColumn],
    existing_columns: &[TableColumn],
    source: &DataSource,
) -> Option<usize> {
    let rank = |column: &TableColumn| {
        let is_customer = find_header_role(&column.header) == Some(ColumnRole::Customer);
        let matching_column =
            &existing_columns[find_matching_key_column(column, existing_columns, source)?];
        let rank = rank_order_column(column, source).or(is_customer.then_some(usize::MAX))?;
        Some((rank == usize::MAX, !matching_column.is_named(&column.header), rank))
    };
    Some(
        columns
            .iter()
            .enumerate()
            .filter_map(|(index, column)| Some((rank(column)?, index)))
            .min()?
            .1,
    )
}

fn rank_order_column(column: &TableColumn, source: &DataSource) -> Option<usize> {
    let is_explicit_order_column =
        |(role, name): &(ColumnRole, String)| *role == ColumnRole::Order && column.is_named(name);
    match match_header(&column.header) {
        _ if source.columns.iter().any(is_explicit_order_column) => Some(0),
        Some(header_match) if header_match.role == ColumnRole::Order => Some(header_match.rank + 1),
        _ => None,
    }
}

define_index_types!(JoinKeyIndex: "key", JoinValueIndex: "text");

/// A map from each value of a key column to the values of other columns.
pub struct LookupTable {
    pub key: TableColumn,
    /// The value columns.
    pub columns: Vec<TableColumn>,
    entries: LookupEntries,
}

/// The interned keys and values of a [`LookupTable`].
#[derive(Default)]
struct LookupEntries {
    keys: StringInterner<JoinKeyIndex>,
    values: StringInterner<JoinValueIndex>,
    /// A row-major matrix with one cell per key and value column.
    cells: Vec<LookupCell>,
    counts: RowCounts,
}

#[derive(Clone, Copy, PartialEq)]
enum LookupCell {
    Empty,
    Unique(JoinValueIndex),
    /// Rows with this key have different values, so none is used.
    Conflicting,
}

impl LookupTable {
    pub fn read(
        table: &InputTable,
        key_column: usize,
        supplied_columns: &[usize],
        task: &Task,
    ) -> Result<Self> {
        let columns =
            supplied_columns.iter().copied().chain([key_column]).sorted().dedup().collect();
        let entries = Mutex::new(LookupEntries::default());
        table.scan(
            &ColumnRequest { columns, time_column: None },
            task,
            || (),
            |(), block| {
                entries.lock().unwrap_or_else(PoisonError::into_inner).add_block(
                    &block,
                    key_column,
                    supplied_columns,
                );
                Ok(())
            },
        )?;
        let clone_column = |&column_index: &usize| table.schema.columns[column_index].clone();
        Ok(Self {
            key: clone_column(&key_column),
            columns: supplied_columns.iter().map(clone_column).collect(),
            entries: entries.into_inner().unwrap_or_else(PoisonError::into_inner),
        })
    }

    /// Returns the total and skipped row counts of the table.
    pub fn get_row_counts(&self) -> &RowCounts {
        &self.entries.counts
    }

    /// Returns the smallest key with conflicting values in a column that satisfies `is_checked`, and
    /// that column.
    pub fn find_conflict(
        &self,
        is_checked: impl Fn(&TableColumn) -> bool,
    ) -> Option<(&str, &TableColumn)> {
        let (LookupEntries { keys, cells, .. }, column_count) = (&self.entries, self.columns.len());
        let is_checked = self.columns.iter().map(is_checked).collect_vec();
        let conflicting_cells =
            cells.iter().positions(|&lookup_cell| lookup_cell == LookupCell::Conflicting);
        let cell_indexes = conflicting_cells.filter(|index| is_checked[index % column_count]);
        let (key, column) = cell_indexes
            .map(|index| {
                (
                    keys.get_text(JoinKeyIndex::from_usize(index / column_count)),
                    index % column_count,
                )
            })
            .min()?;
        Some((key, &self.columns[column]))
    }

    /// Clears all values of each key that has conflicting values in `column`.
    pub fn clear_conflicting_keys(&mut self, column: usize) {
        let rows = self.entries.cells.chunks_mut(self.columns.len());
        rows.filter(|cells| cells[column] == LookupCell::Conflicting)
            .for_each(|cells| cells.fill(LookupCell::Empty));
    }

    /// Fills the missing cells of `target_columns` by looking up each row's value in the column
    /// `key`.
    pub fn fill_missing_cells<'a>(
        &'a self,
        block: &mut RowBlock<'a>,
        key: usize,
        target_columns: &[usize],
    ) {
        let LookupEntries { keys, values, cells, .. } = &self.entries;
        let row_count = block.len();
        let key_indexes = block.columns[key]
            .iter()
            .map(|key| keys.find_index(normalize_join_key(&normalize_cell(key))));
        let key_indexes = key_indexes.collect_vec();
        for (column, &target) in target_columns.iter().enumerate() {
            block.columns[target].resize(row_count, "");
            for (cell, key_index) in block.columns[target].iter_mut().zip(&key_indexes) {
                let lookup_cell = key_index
                    .map(|key_index| cells[key_index.as_usize() * target_columns.len() + column]);
                if let Some(LookupCell::Unique(value_index)) =
                    lookup_cell.filter(|_| is_missing(cell.trim()))
                {
                    *cell = values.get_text(value_index);
                }
            }
        }
    }
}

impl LookupEntries {
    fn add_block(&mut self, block: &RowBlock, key: usize, supplied_columns: &[usize]) {
        let mut counts = RowCounts::default();
        counts.count_block(block);
        for row in 0..block.len() {
            let key = normalize_cell(block.columns[key][row]);
            if is_missing(&key) {
                counts.record_skipped_row(SkipReason::NoCustomer, "no order", || {
                    block.get_line_and_text(row)
                });
                continue;
            }
            let row_offset =
                self.keys.intern_text(normalize_join_key(&key)).as_usize() * supplied_columns.len();
            self.cells.resize(self.keys.len() * supplied_columns.len(), LookupCell::Empty);
            for (lookup_cell, &column) in self.cells[row_offset..].iter_mut().zip(supplied_columns)
            {
                let value = normalize_cell(block.columns[column][row]);
                if !is_missing(&value) {
                    let new_cell = LookupCell::Unique(self.values.intern_text(&value));
                    *lookup_cell = if [LookupCell::Empty, new_cell].contains(lookup_cell) {
                        new_cell
                    } else {
                        LookupCell::Conflicting
                    };
                }
            }
        }
        self.counts.merge(counts);
    }
}

/// Normalizes `key` and strips the prefix of `id:500`, which WooCommerce writes for a parent without
/// a SKU.
fn normalize_join_key(key: &str) -> &str {
    normalize_id(key.trim_prefix("id:"))
}
