//! Applies the conditions of `--where` to the rows of a table.

use itertools::Itertools;

use super::cell::{is_missing, normalize_cell, normalize_id};
use super::readers::RowBlock;
use crate::util::filter::{Condition, TypedValue, group_alternatives, is_code};
use crate::util::numbers::{DecimalMark, parse_number};
use crate::util::time::{DateFormat, TimestampParser};

/// A condition with the index and the formats of its column in one table.
#[derive(Debug, Clone)]
pub struct BoundCondition {
    pub condition: Condition,
    /// `None` if only other files have the column, in which case every cell is missing.
    pub column: Option<usize>,
    pub decimal_mark: DecimalMark,
    pub date_format: DateFormat,
}

impl BoundCondition {
    pub fn get_cell<'a>(&self, block: &RowBlock<'a>, row: usize) -> &'a str {
        self.column.map_or_default(|column| block.columns[column][row])
    }

    /// Compares each row of `block` with the value, and tests `!=` as `=`.
    pub fn compare_rows<'a>(&'a self, block: &'a RowBlock) -> impl Iterator<Item = bool> + 'a {
        let mut parser = TimestampParser::new(self.date_format.clone());
        (0..block.len()).map(move |row| {
            let stored_number = self.column.and_then(|column| block.get_stored_number(column, row));
            self.compare_cell(self.get_cell(block, row), stored_number, &mut parser)
        })
    }

    pub fn compare_cell(
        &self,
        cell: &str,
        stored_number: Option<f64>,
        parser: &mut TimestampParser,
    ) -> bool {
        let (condition, cell) = (&self.condition, &*normalize_cell(cell));
        if condition.value.is_empty() {
            return is_missing(cell);
        }
        let is_typed_match = match condition.typed_value {
            None => false,
            Some(TypedValue::Number(_)) => stored_number
                .or_else(|| {
                    let is_comparable = condition.operator.is_ordering() || !is_code(cell);
                    parse_number(cell, self.decimal_mark).filter(|_| is_comparable)
                })
                .is_some_and(|number| condition.compare_number(number)),
            Some(_) => {
                parser.parse_timestamp(cell).is_some_and(|time| condition.compare_time(time))
            }
        };
        is_typed_match
            || condition.compare_text(cell)
            || condition.compare_text(normalize_id(cell))
            || cell.contains('|') && cell.split('|').any(|part| condition.compare_text(part.trim()))
    }
}

/// Conditions on the rows of one table. The default keeps every row.
#[derive(Debug, Clone, Default)]
pub struct RowFilter {
    pub conditions: Vec<BoundCondition>,
    /// The text and the condition indexes of each group of alternatives.
    groups: Vec<(String, Vec<usize>)>,
}

impl RowFilter {
    pub fn new(conditions: Vec<BoundCondition>) -> Self {
        let unbound = conditions.iter().map(|bound| bound.condition.clone()).collect_vec();
        let groups = group_alternatives(&unbound, |index| conditions[index].column)
            .into_iter()
            .map(|group| (group.iter().map(|&index| &unbound[index]).join(" or "), group));
        Self { groups: groups.collect(), conditions }
    }

    pub fn iter_columns(&self) -> impl Iterator<Item = &usize> + Clone {
        self.conditions.iter().filter_map(|bound| bound.column.as_ref())
    }

    /// Returns, for each row of `block`, the text of the first group of conditions that rejects it.
    /// Returns an empty vector if there are no conditions.
    pub fn find_rejections(&self, block: &RowBlock) -> Vec<Option<&str>> {
        let mut rejections = Vec::new();
        for (text, group) in &self.groups {
            let mut is_accepted = vec![false; block.len()];
            for bound in group.iter().map(|&index| &self.conditions[index]) {
                for (is_accepted, is_match) in is_accepted.iter_mut().zip(bound.compare_rows(block))
                {
                    *is_accepted |= is_match != bound.condition.is_negated();
                }
            }
            rejections.resize(block.len(), None);
            for row in is_accepted.into_iter().positions(|is_accepted| !is_accepted) {
                rejections[row].get_or_insert(text.as_str());
            }
        }
        rejections
    }
}
