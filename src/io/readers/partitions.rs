//! Hive-style partition columns encoded in directory names, such as `event_type=view/`.

use std::path::Path;

use itertools::Itertools;
use percent_encoding::percent_decode_str;

use super::block::{ColumnRequest, RowBlock};
use crate::io::column::{ColumnKind, TableColumn};
use crate::io::directory::is_part_file;

const DATE_HEADER: &str = "date";
const DATE_PARTS: [&str; 4] = ["year", "month", "day", "hour"];

#[derive(Default)]
pub struct PartitionColumns {
    /// The header and value of each partition column.
    cells: Vec<(String, String)>,
    /// The number of columns stored in the file. Partition columns are appended after them.
    stored_column_count: usize,
}

impl PartitionColumns {
    /// Parses the `name=value` directories directly above `path`, omitting names that occur in
    /// `headers`.
    pub fn from_path<'a>(
        path: Option<&Path>,
        headers: impl Iterator<Item = &'a String> + Clone,
    ) -> Self {
        let directories = path.into_iter().flat_map(|path| path.iter().rev().skip(1));
        let directories = directories.map_while(|directory| directory.to_str());
        let pairs = directories.clone().map_while(|directory| directory.split_once('='));
        let decode_component = |text: &str| match text {
            "__HIVE_DEFAULT_PARTITION__" => String::new(),
            text => percent_decode_str(text).decode_utf8_lossy().into_owned(),
        };
        let cells = pairs.map(|(name, value)| (decode_component(name), decode_component(value)));
        let mut cells: Vec<_> = cells.collect();
        let date = parse_date_from_pairs(&cells).or_else(|| {
            parse_date_from_directories(directories).filter(|_| path.is_some_and(is_part_file))
        });
        cells.retain(|(name, _)| date.is_none() || !DATE_PARTS.contains(&&*name.to_lowercase()));
        cells.extend(date.map(|date| (DATE_HEADER.to_owned(), date)));
        let cells =
            cells.into_iter().filter(|(name, _)| headers.clone().all(|header| header != name));
        Self { cells: cells.collect(), stored_column_count: headers.count() }
    }

    pub fn get_headers(&self) -> Vec<String> {
        self.cells.iter().map(|(header, _)| header.clone()).collect()
    }

    pub fn build_columns(&self, sampled_row_count: usize) -> impl Iterator<Item = TableColumn> {
        self.cells.iter().map(move |(header, value)| {
            TableColumn::new(header, vec![value.clone(); sampled_row_count], ColumnKind::Partition)
        })
    }

    /// Returns `request` without the partition columns, which the file does not store.
    pub fn restrict_request(&self, request: &ColumnRequest) -> ColumnRequest {
        let is_stored =
            |&column: &usize| self.cells.is_empty() || column < self.stored_column_count;
        ColumnRequest {
            columns: request.columns.iter().copied().filter(is_stored).collect(),
            ..*request
        }
    }

    pub fn append_columns<'a>(&'a self, mut block: RowBlock<'a>) -> RowBlock<'a> {
        for (_, value) in &self.cells {
            block.columns.push(vec![value; block.len()]);
            block.is_plain = false;
        }
        block
    }
}

/// Parses a date from partitions such as `year=2024/month=3/day=21`.
fn parse_date_from_pairs(cells: &[(String, String)]) -> Option<String> {
    let find_part = |part: &&str| cells.iter().find(|(name, _)| name.eq_ignore_ascii_case(part));
    format_date(DATE_PARTS.iter().map_while(find_part).map(|(_, value)| value.as_str()))
}

/// Parses a date from a path such as `2024/03/21` or `2024-03-21`. `directories` is ordered
/// innermost first.
fn parse_date_from_directories<'a>(directories: impl Iterator<Item = &'a str>) -> Option<String> {
    let numbers = directories.flat_map(|directory| directory.rsplit('-'));
    let mut numbers = numbers.take_while_inclusive(|number| number.len() != 4).collect_vec();
    numbers.reverse();
    format_date(numbers.into_iter())
}

fn format_date<'a>(parts: impl Iterator<Item = &'a str>) -> Option<String> {
    let parts: Vec<u32> = parts.map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let (&[year @ 1000..=9999, month @ 1..=12], rest) = parts.split_first_chunk()? else {
        return None;
    };
    let (day, hour) = (rest.first().unwrap_or(&1), rest.get(1).unwrap_or(&0));
    Some(format!("{year}-{month:02}-{day:02} {hour:02}:00:00"))
}
