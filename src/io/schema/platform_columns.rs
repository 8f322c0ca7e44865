//! Binds a platform's row rules to the columns of one table, and applies them to its blocks.

use itertools::Itertools;

use crate::io::cell::is_unset;
use crate::io::column::{TableColumn, find_column};
use crate::io::platform::{PlatformRules, QualifiedStatus};
use crate::io::readers::{ColumnRequest, InputTable, RowBlock};
use crate::util::numbers::{DecimalMark, parse_number};
use crate::util::{Result, Task};

#[derive(Default)]
pub struct PlatformColumns {
    discount_column: Option<usize>,
    parent_line_column: Option<usize>,
    /// The rule, its status column and its condition column.
    qualified_status: Option<(&'static QualifiedStatus, usize, usize)>,
    /// The columns that are set only on an order's first line, if the order id is among them.
    first_line_columns: Vec<usize>,
    /// The line number and the `first_line_columns` of each order's first line, in file order.
    first_lines: Vec<(u64, Vec<String>)>,
}

impl PlatformColumns {
    pub fn read(platform: &PlatformRules, table: &InputTable, task: &Task) -> Result<Self> {
        if !table.kind.has_events() {
            return Ok(Self::default());
        }
        let columns = &table.schema.columns;
        let find_index = |header: &str| find_column(columns, header, false);
        let first_line_columns = select_first_line_columns(platform, columns);
        Ok(Self {
            discount_column: platform.get_discount_header().and_then(find_index),
            parent_line_column: platform.get_parent_line_header().and_then(find_index),
            qualified_status: platform.get_qualified_status().and_then(|rule| {
                Some((rule, find_index(&rule.column)?, find_index(&rule.condition_column)?))
            }),
            first_lines: read_first_lines(table, &first_line_columns, task)?,
            first_line_columns,
        })
    }

    /// Iterates over the columns that every block must contain.
    pub fn iter_columns(&self) -> impl Iterator<Item = usize> {
        let status_columns =
            self.qualified_status.map(|(_, status, condition)| [status, condition]);
        (self.discount_column.into_iter().chain(self.parent_line_column))
            .chain(status_columns.into_iter().flatten())
            .chain(self.first_line_columns.iter().copied())
    }

    /// Returns the column that qualifies the status, which is an order-level field like the status.
    pub fn get_condition_column(&self) -> Option<usize> {
        self.qualified_status.map(|(.., condition_column)| condition_column)
    }

    pub fn has_first_lines(&self) -> bool {
        !self.first_lines.is_empty()
    }

    /// Copies the cells of each order's first line to its other lines.
    pub fn fill_continuation_lines<'a>(&'a self, block: &mut RowBlock<'a>) {
        if !self.has_first_lines() {
            return;
        }
        block.is_plain = false;
        for (row, &line_number) in block.line_numbers.iter().enumerate() {
            let end = self.first_lines.partition_point(|(start, _)| *start <= line_number);
            let Some((_, cells)) = self.first_lines[..end].last() else { continue };
            for (&column, cell) in self.first_line_columns.iter().zip(cells) {
                block.columns[column][row] = cell;
            }
        }
    }

    pub fn qualify_statuses(&self, block: &mut RowBlock) {
        let Some((rule, status_column, condition_column)) = self.qualified_status else { return };
        for row in 0..block.len() {
            let has_value = |column: usize, value| {
                block.columns[column][row].trim().eq_ignore_ascii_case(value)
            };
            if has_value(status_column, &rule.value)
                && has_value(condition_column, &rule.condition_value)
            {
                block.columns[status_column][row] = &rule.result;
            }
        }
    }

    #[inline]
    pub fn is_child_line(&self, block: &RowBlock, row: usize) -> bool {
        self.parent_line_column.is_some_and(|column| !is_unset(block.columns[column][row].trim()))
    }

    #[inline]
    pub fn parse_discount(&self, block: &RowBlock, row: usize, mark: DecimalMark) -> Option<f64> {
        let column = self.discount_column?;
        let discount = block.get_stored_number(column, row);
        discount.or_else(|| parse_number(block.columns[column][row].trim(), mark)).map(f64::abs)
    }
}

fn select_first_line_columns(platform: &PlatformRules, columns: &[TableColumn]) -> Vec<usize> {
    let is_order_column =
        |column: &TableColumn| !platform.is_line_column(column) && !column.is_nested();
    match columns.iter().any(|column| platform.is_line_column(column)) {
        true => columns.iter().positions(is_order_column).collect(),
        false => Vec::new(),
    }
}

/// Reads the rows that have a value in any of `columns`. This needs a scan of its own, because an
/// order's lines may be in blocks that different threads parse.
fn read_first_lines(
    table: &InputTable,
    columns: &[usize],
    task: &Task,
) -> Result<Vec<(u64, Vec<String>)>> {
    if columns.is_empty() {
        return Ok(Vec::new());
    }
    let request = ColumnRequest { columns: columns.to_vec(), time_column: None };
    let thread_lines = table.scan(&request, task, Vec::new, |first_lines, block| {
        for (row, &line_number) in block.line_numbers.iter().enumerate() {
            let cells = columns.iter().map(|&column| block.columns[column][row]);
            if cells.clone().any(|cell| !cell.trim().is_empty()) {
                first_lines.push((line_number, cells.map(str::to_owned).collect()));
            }
        }
        Ok(())
    })?;
    Ok(thread_lines.into_iter().flatten().sorted_unstable_by_key(|line| line.0).collect())
}
