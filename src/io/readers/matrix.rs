//! Detects a customer-by-product matrix, and unpivots it to one row per non-empty cell.

use std::path::Path;

use hashbrown::HashSet;
use itertools::{Itertools, izip};
use polars_arrow::array::Float64Array;

use super::block::{
    BlockVisitor, ChunkReader, ChunkReaders, ColumnRequest, FormatReader, MalformedRow, RowBlock,
    TOTALS_ROW, TableSchema,
};
use super::table::InputTable;
use crate::config::{ColumnRole, DataSource};
use crate::io::cell::{self, RatingThreshold, is_totals_label, is_unset, normalize_cell};
use crate::io::column::{
    ColumnKind, TableColumn, find_column, has_explicit_column, is_row_number_column,
};
use crate::io::questions::build_counts_or_ratings_question;
use crate::io::vocabulary::{VOCABULARY, find_header_role, is_check_mark, is_product_name_header};
use crate::util::text::{self, format_count};
use crate::util::{Result, Task};

/// Matrix values above this are treated as counts, not ratings.
const MAX_MATRIX_RATING: f64 = 10.0;

/// Reads a wide matrix as a long table with three columns: row label, column header and value.
struct MatrixReader {
    table: InputTable,
    /// The index of the column that holds the row labels. Without one, each row is a customer.
    label_column: Option<usize>,
    value_columns: Vec<usize>,
    /// The stored columns to read from `table`.
    request: ColumnRequest,
    note: String,
}

/// The type of a matrix cell, from narrowest to widest. A column has the widest type among its
/// cells.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
enum MatrixValueKind {
    #[default]
    Boolean,
    Rating,
    Count,
    Text,
}

fn classify_matrix_value(value: &str) -> MatrixValueKind {
    match cell::parse_rating(value).filter(|_| !value.ends_with(char::is_alphabetic)) {
        _ if is_unset(value) || is_check_mark(value) => MatrixValueKind::Boolean,
        Some(1.0) => MatrixValueKind::Boolean,
        Some(number) if number.abs() <= MAX_MATRIX_RATING => MatrixValueKind::Rating,
        Some(_) => MatrixValueKind::Count,
        None => MatrixValueKind::Text,
    }
}

/// Parses a non-empty cell as a purchase count. Returns 0 unless it is a check mark or an integer up
/// to [`MAX_MATRIX_RATING`].
fn parse_purchase_count(value: &str) -> usize {
    match value.parse::<f64>() {
        Ok(number) if number.fract() == 0.0 && number <= MAX_MATRIX_RATING => number as usize,
        _ => usize::from(is_check_mark(value)),
    }
}

/// Full-scan statistics that decide whether a table is a matrix.
#[derive(Default)]
struct MatrixStatistics {
    value_kinds: Vec<MatrixValueKind>,
    /// For each column, a histogram of [`parse_purchase_count`] over its non-empty cells.
    histograms: Vec<[usize; MAX_MATRIX_RATING as usize + 1]>,
    labels: HashSet<String>,
    rows: usize,
    empty_cell_count: usize,
}

impl MatrixStatistics {
    /// Returns the minimum rating that would count as a purchase, if the values could be either
    /// ratings or counts. Ratings reach the upper half of a standard scale, whereas counts
    /// concentrate at the lower end.
    fn find_ambiguous_threshold(&self) -> Option<usize> {
        let rating_columns = self
            .histograms
            .iter()
            .zip(&self.value_kinds)
            .filter(|(_, max_kind)| **max_kind <= MatrixValueKind::Rating);
        let count_cells = |number: usize| {
            rating_columns.clone().map(|(histogram, _)| histogram[number]).sum::<usize>()
        };
        let numbers = (1..=MAX_MATRIX_RATING as usize)
            .filter(|&number| count_cells(number) > 0)
            .collect_vec();
        let formatted_numbers = numbers.iter().map(usize::to_string).collect_vec();
        let threshold = RatingThreshold::infer(formatted_numbers.iter().map(String::as_str))
            .filter(|_| count_cells(0) == 0)?;
        let min_rating = (1..=MAX_MATRIX_RATING as usize)
            .find(|&number| threshold.is_purchase(number as f64))?;
        let low_count: usize = (1..min_rating).map(count_cells).sum();
        let total_count: usize = numbers.into_iter().map(count_cells).sum();
        (!threshold.has_standard_scale() || 3 * low_count >= 2 * total_count).then_some(min_rating)
    }
}

/// Unpivots `table` if it has no product column and nearly all of its columns are boolean or
/// numeric. Otherwise returns it unchanged.
pub fn unpivot_if_matrix(
    table: InputTable,
    source: &DataSource,
    task: &Task,
) -> Result<InputTable> {
    let columns = &table.schema.columns;
    let role = |index: usize| find_header_role(&columns[index].header);
    let explicit_column =
        source.columns.iter().rev().find(|(role, _)| *role == ColumnRole::Customer);
    let explicit_column = explicit_column.and_then(|(_, name)| find_column(columns, name, true));
    let customer_column = explicit_column
        .or((0..columns.len()).find(|&index| role(index) == Some(ColumnRole::Customer)));
    let label_column = customer_column.unwrap_or(0);
    let is_product = |column: &TableColumn| {
        !is_row_number_column(column)
            && !is_totals_label(&column.header)
            && column.kind == ColumnKind::Scalar
    };
    let candidate_columns =
        columns.iter().positions(is_product).filter(|&index| index != label_column).collect_vec();
    let role_column_count =
        candidate_columns.iter().filter(|&&index| role(index).is_some()).count();
    let has_text_in_sample = |&&index: &&usize| {
        columns[index]
            .iter_sample_values()
            .any(|v| classify_matrix_value(v) == MatrixValueKind::Text)
    };
    if !table.schema.has_header
        || has_explicit_column(ColumnRole::Product, source)
        || candidate_columns.len() < 2
        || 3 * role_column_count > candidate_columns.len()
            && !columns[label_column].header.is_empty()
        || 3 * candidate_columns.iter().filter(has_text_in_sample).count() > candidate_columns.len()
        || (0..columns.len())
            .any(|index| index != label_column && is_product_column(&columns[index]))
    {
        return Ok(table);
    }

    let statistics = compute_matrix_statistics(&table, label_column, &candidate_columns, task)?;
    let typical_kind = statistics
        .value_kinds
        .iter()
        .copied()
        .sorted()
        .nth(candidate_columns.len() * 2 / 3)
        .unwrap_or_default();
    let non_text_columns = candidate_columns
        .iter()
        .zip(&statistics.value_kinds)
        .filter(|(_, value_kind)| **value_kind < MatrixValueKind::Text);
    // Exclude columns of a wider type, such as an age or a sum among boolean or rating columns.
    let is_sparse = 3 * statistics.empty_cell_count >= statistics.rows * candidate_columns.len();
    let value_columns = non_text_columns
        .filter(|(_, value_kind)| **value_kind <= typical_kind.max(MatrixValueKind::Rating))
        .collect_vec();
    let kind = value_columns
        .iter()
        .map(|(_, value_kind)| **value_kind)
        .max()
        .unwrap_or(MatrixValueKind::Text);
    // Require mostly unique labels: a few small-number columns with repeated ids may be a long
    // table.
    let has_names = statistics.labels.iter().all(|label| label.contains(char::is_alphabetic));
    let has_name_labels = has_names && role_column_count == 0;
    let has_row_per_label = value_columns.len() >= 3 - usize::from(has_name_labels)
        && (10 * statistics.labels.len() >= 9 * statistics.rows
            || has_name_labels && value_columns.len() >= 4);
    let is_matrix = match typical_kind.max(kind) {
        MatrixValueKind::Boolean => value_columns.len() >= 2,
        MatrixValueKind::Rating => has_row_per_label,
        MatrixValueKind::Count => has_row_per_label && is_sparse,
        MatrixValueKind::Text => false,
    };
    if !is_matrix {
        return Ok(table);
    }
    if kind == MatrixValueKind::Rating
        && source.min_rating.is_none()
        && !has_explicit_column(ColumnRole::Rating, source)
        && let Some(min_rating) = statistics.find_ambiguous_threshold()
    {
        return Err(build_counts_or_ratings_question(&table.name, min_rating));
    }
    // In a one-hot basket table, the first column is a product like the others.
    let is_one_hot = customer_column.is_none()
        && role(label_column).is_none()
        && is_product(&columns[label_column])
        && statistics.labels.len() < statistics.rows
        && statistics
            .labels
            .iter()
            .all(|label| classify_matrix_value(&normalize_cell(label)) == MatrixValueKind::Boolean);
    let value_columns = value_columns.into_iter().map(|(&index, _)| index);
    let value_columns =
        is_one_hot.then_some(label_column).into_iter().chain(value_columns).collect();
    Ok(MatrixReader::build_table(table, (!is_one_hot).then_some(label_column), value_columns, kind))
}

/// Returns whether the header denotes a column of products, such as `product_id`. A generic noun
/// such as `Book` does not, since it may be a product in a matrix.
fn is_product_column(column: &TableColumn) -> bool {
    let header = &column.header;
    let is_generic_noun = !["product", "item", "sku"].iter().any(|word| column.is_named(word))
        && VOCABULARY.words["product"].contains(header);
    find_header_role(header) == Some(ColumnRole::Product) && !is_generic_noun
        || is_product_name_header(header)
}

fn compute_matrix_statistics(
    table: &InputTable,
    label_column: usize,
    candidate_columns: &[usize],
    task: &Task,
) -> Result<MatrixStatistics> {
    let columns = candidate_columns.iter().copied().chain([label_column]).sorted().collect();
    let create_statistics = || MatrixStatistics {
        value_kinds: vec![MatrixValueKind::default(); candidate_columns.len()],
        histograms: vec![Default::default(); candidate_columns.len()],
        ..MatrixStatistics::default()
    };
    let thread_statistics = table.scan(
        &ColumnRequest { columns, time_column: None },
        task,
        create_statistics,
        |statistics, block| {
            let rows =
                block.columns[label_column].iter().positions(|label| !is_totals_label(label));
            let rows = rows.collect_vec();
            statistics.rows += rows.len();
            statistics
                .labels
                .extend(rows.iter().map(|&row| block.columns[label_column][row].to_owned()));
            for (max_kind, histogram, &index) in
                izip!(&mut statistics.value_kinds, &mut statistics.histograms, candidate_columns)
            {
                for (value, count) in rows.iter().map(|&row| block.columns[index][row]).counts() {
                    let value = normalize_cell(value);
                    match is_unset(&value) {
                        true => statistics.empty_cell_count += count,
                        false => histogram[parse_purchase_count(&value)] += count,
                    }
                    *max_kind = classify_matrix_value(&value).max(*max_kind);
                }
            }
            Ok(())
        },
    )?;
    Ok(thread_statistics.into_iter().fold(create_statistics(), |mut merged, statistics| {
        merged
            .value_kinds
            .iter_mut()
            .zip(statistics.value_kinds)
            .for_each(|(max_kind, value_kind)| *max_kind = value_kind.max(*max_kind));
        let count_pairs =
            merged.histograms.iter_mut().flatten().zip(statistics.histograms.into_iter().flatten());
        count_pairs.for_each(|(sum, count)| *sum += count);
        merged.labels.extend(statistics.labels);
        MatrixStatistics {
            rows: merged.rows + statistics.rows,
            empty_cell_count: merged.empty_cell_count + statistics.empty_cell_count,
            ..merged
        }
    }))
}

impl MatrixReader {
    fn build_table(
        table: InputTable,
        label_column: Option<usize>,
        value_columns: Vec<usize>,
        kind: MatrixValueKind,
    ) -> InputTable {
        let columns = &table.schema.columns;
        let labels = label_column.map(|index| &columns[index]);
        let (row_role, column_role) =
            match labels.and_then(|labels| find_header_role(&labels.header)) {
                Some(ColumnRole::Product) => (ColumnRole::Product, ColumnRole::Customer),
                _ => (ColumnRole::Customer, ColumnRole::Product),
            };
        let label_header =
            labels.map(|labels| labels.header.clone()).filter(|header| !header.is_empty());
        let headers =
            value_columns.iter().map(|&index| columns[index].header.clone()).collect_vec();
        let values =
            value_columns.iter().flat_map(|&index| columns[index].sample.iter().take(3).cloned());
        let (header, column_kind) = match kind {
            MatrixValueKind::Rating => ("rating", ColumnKind::FixedRole(ColumnRole::Rating)),
            MatrixValueKind::Count => ("quantity", ColumnKind::FixedRole(ColumnRole::Quantity)),
            _ => ("tick", ColumnKind::Scalar),
        };
        let excluded_columns = (0..columns.len())
            .filter(|index| Some(*index) != label_column && !value_columns.contains(index));
        let excluded_columns =
            excluded_columns.map(|index| format!("`{}`", columns[index].header)).collect_vec();
        let mut note = format!(
            "read as a matrix with a row per {row_role} and {}",
            format_count(value_columns.len(), &column_role.to_string())
        );
        if !excluded_columns.is_empty() {
            note += &format!(
                ", without {}",
                text::format_truncated_list(excluded_columns.into_iter(), 5)
            );
        }
        if labels.is_none() {
            note += "; there is no customer column, so each row is named by its file and line";
        }
        let long_columns = vec![
            TableColumn::new(
                label_header.unwrap_or(row_role.to_string()),
                labels.map_or_else(
                    || vec![format_row_label(&table.name, 2)],
                    |labels| labels.sample.clone(),
                ),
                ColumnKind::FixedRole(row_role),
            ),
            TableColumn::new(column_role.to_string(), headers, ColumnKind::FixedRole(column_role)),
            TableColumn::new(
                header,
                values.filter(|value| !is_unset(value)).collect(),
                column_kind,
            ),
        ];
        let request = table.partitions.restrict_request(&ColumnRequest {
            columns: value_columns.iter().copied().chain(label_column).sorted().collect(),
            time_column: None,
        });
        let (name, export_name) = (table.name.clone(), table.export_name.clone());
        let InputTable { kind, decimal_mark, size, .. } = table;
        InputTable {
            name,
            export_name,
            kind,
            schema: TableSchema { columns: long_columns, has_header: true },
            decimal_mark,
            size,
            reader: Box::new(Self { table, label_column, value_columns, request, note }),
            partitions: Default::default(),
        }
    }

    fn unpivot_block(&self, wide_block: RowBlock, visit: BlockVisitor) -> Result<()> {
        let wide_block = self.table.partitions.append_columns(wide_block);
        let unlabeled_lines =
            wide_block.line_numbers.iter().filter(|_| self.label_column.is_none());
        let generated_labels =
            unlabeled_lines.map(|&line| format_row_label(&self.table.name, line)).collect_vec();
        let get_label = |row: usize| match self.label_column {
            Some(index) => wide_block.columns[index][row],
            None => &generated_labels[row],
        };
        let mut long_block = RowBlock { columns: vec![Vec::new(); 3], ..RowBlock::default() };
        let mut numbers = Vec::new();
        let (totals_rows, rows): (Vec<_>, Vec<_>) =
            (0..wide_block.len()).partition(|&row| is_totals_label(get_label(row)));
        for (row, &index) in rows.into_iter().cartesian_product(&self.value_columns) {
            let value = wide_block.columns[index][row];
            if !value.is_empty() && !is_unset(&normalize_cell(value)) {
                let cells = [get_label(row), &self.table.schema.columns[index].header, value];
                long_block
                    .columns
                    .iter_mut()
                    .zip(cells)
                    .for_each(|(column, cell)| column.push(cell));
                numbers.push(wide_block.get_stored_number(index, row));
                long_block.line_numbers.push(wide_block.line_numbers[row]);
            }
        }
        let get_row_text =
            |row: usize| wide_block.raw_rows.get(row).copied().unwrap_or(get_label(row));
        let totals_rows = totals_rows.into_iter().map(|row| MalformedRow {
            line_number: wide_block.line_numbers[row],
            text: get_row_text(row),
            reason: TOTALS_ROW,
        });
        long_block.malformed_rows.extend(totals_rows);
        long_block.malformed_rows.extend(wide_block.malformed_rows);
        let numbers = Float64Array::from(numbers);
        long_block.stored_numbers = vec![None, None, Some(&numbers)];
        visit(long_block)
    }
}

/// Returns the customer id of an unlabeled row. The file name keeps the rows of two files distinct.
fn format_row_label(table_name: &str, line: u64) -> String {
    format!("{}:{line}", Path::new(table_name).file_name().unwrap_or_default().display())
}

impl FormatReader for MatrixReader {
    fn create_chunk_readers<'t>(
        &'t self,
        _: &'t ColumnRequest,
        task: &'t Task,
    ) -> Result<ChunkReaders<'t>> {
        let chunk_readers = self.table.reader.create_chunk_readers(&self.request, task)?;
        Ok(Box::new(chunk_readers.map_ok(move |chunk_reader| -> ChunkReader {
            Box::new(move |visit| chunk_reader(&mut |block| self.unpivot_block(block, visit)))
        })))
    }

    fn get_note(&self) -> Option<String> {
        Some(self.table.reader.get_note().into_iter().chain([self.note.clone()]).join("; "))
    }

    fn has_sheets(&self) -> bool {
        self.table.has_sheets()
    }
}
