//! Worksheets: formatted tables and calculations.

use super::context::SlideContext;
use crate::data::ProductIndex;
use crate::util::table::ColumnSpec;
use crate::util::text::format_truncated_list;

/// Formatted tables and calculations. Results are distinguished from inputs, so that they can be
/// hidden.
#[derive(Debug, Clone, Default)]
pub struct Worksheet {
    pub table: WorksheetTable,
    /// The rows of a ranked `table` in product id order, displayed while results are hidden.
    pub unranked_table: Option<WorksheetTable>,
    /// The source records that the rows of `table` count.
    pub record_table: Option<WorksheetTable>,
    /// Index of the initially selected row.
    pub initial_row: usize,
    /// Calculation lines that are displayed regardless of the selected row.
    pub calculation: Vec<CalculationLine>,
    /// Summary text, which may contain newlines.
    pub conclusion: String,
}

#[derive(Debug, Clone, Default)]
pub struct WorksheetTable {
    pub columns: Vec<WorksheetColumn>,
    pub rows: Vec<WorksheetRow>,
}

#[derive(Debug, Clone)]
pub struct WorksheetColumn {
    /// The renderer sets the widths, which depend on the size of the pane.
    pub spec: ColumnSpec,
    /// Whether the column is masked while results are hidden.
    pub is_result: bool,
}

#[derive(Debug, Clone, Default)]
pub struct WorksheetRow {
    pub cells: Vec<String>,
    /// A result to render as a bar, scaled by the table's maximum.
    pub bar_value: Option<f64>,
    pub is_marked: bool,
    pub product: Option<ProductIndex>,
    pub calculation: Vec<CalculationLine>,
    /// Indices of the rows of `record_table` that this row counts.
    pub record_indices: Vec<usize>,
}

/// One line of a calculation: an expression and its result.
#[derive(Debug, Clone)]
pub struct CalculationLine {
    /// The text before `result`, including the trailing `=` or colon.
    pub expression: String,
    pub result: String,
}

impl Worksheet {
    /// Returns `unranked_table` if `hides_results` is set and one exists, otherwise `table`.
    pub fn get_visible_table(&self, hides_results: bool) -> &WorksheetTable {
        self.unranked_table.as_ref().filter(|_| hides_results).unwrap_or(&self.table)
    }

    pub(super) fn new(table: WorksheetTable, conclusion: String) -> Self {
        Self { table, conclusion, ..Self::default() }
    }

    /// Sets `unranked_table` to the rows of `table` sorted by product id.
    pub(super) fn with_unranked_table(self, context: &SlideContext) -> Self {
        let WorksheetTable { columns, rows } = &self.table;
        let find_row = |product| rows.iter().find(|row| row.product == Some(product)).cloned();
        let sorted_products =
            context.sort_products_by_id(rows.iter().filter_map(|row| row.product));
        let unranked_table =
            WorksheetTable::new(columns.clone(), sorted_products.into_iter().filter_map(find_row));
        Self { unranked_table: Some(unranked_table), ..self }
    }
}

impl WorksheetTable {
    pub(super) fn new(
        columns: impl IntoIterator<Item = WorksheetColumn>,
        rows: impl IntoIterator<Item = WorksheetRow>,
    ) -> Self {
        Self { columns: columns.into_iter().collect(), rows: rows.into_iter().collect() }
    }
}

impl WorksheetColumn {
    pub(super) fn new_text(heading: impl Into<String>) -> Self {
        Self { spec: ColumnSpec::new_text(heading, 0, 0), is_result: false }
    }

    /// Creates a text column that is dropped if the pane is too narrow.
    pub(super) fn new_optional_text(heading: impl Into<String>) -> Self {
        Self { spec: ColumnSpec::new_text(heading, 0, 0).with_drop_priority(1), is_result: false }
    }

    pub(super) fn new_number(heading: impl Into<String>) -> Self {
        Self { spec: ColumnSpec::new_number(heading, 0), is_result: false }
    }

    pub(super) fn into_result(self) -> Self {
        Self { is_result: true, ..self }
    }
}

impl WorksheetRow {
    pub(super) fn from_cells(cells: impl IntoIterator<Item = String>) -> Self {
        Self { cells: cells.into_iter().collect(), ..Self::default() }
    }
}

impl CalculationLine {
    pub(super) fn new(expression: impl Into<String>, result: impl Into<String>) -> Self {
        Self { expression: expression.into(), result: result.into() }
    }

    /// Creates a text-only line with an empty `result`.
    pub(super) fn from_remark(remark: String) -> Self {
        Self::new(remark, "")
    }
}

/// Formats `value` to three decimal places, without trailing zeros.
pub(super) fn format_rounded_number(value: f64) -> String {
    format_with_precision(value, 3)
}

/// Formats `value` to `decimals` places without trailing zeros, or in scientific notation if a
/// nonzero value would round to 0.
pub(super) fn format_with_precision(value: f64, decimals: usize) -> String {
    match format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.') {
        "0" | "-0" if value.abs() > 1e-12 => format!("{value:.1e}"),
        "-0" => "0".into(),
        digits => digits.into(),
    }
}

/// Formats `names` as a list of at most four, such as "a, b, c, d and 3 others".
pub(super) fn format_name_list(names: impl ExactSizeIterator<Item = String>) -> String {
    const MAX_NAME_COUNT: usize = 4;
    format_truncated_list(names, MAX_NAME_COUNT)
}
