//! Matches a text file of product ids against the dataset.

use itertools::Itertools;

use crate::config::ColumnRole;
use crate::data::{IdMap, ProductIndex};
use crate::io::cell::{normalize_cell, normalize_id};
use crate::io::readers::text_file::RecordParser;
use crate::io::vocabulary::match_header;
use crate::models::MatchedIds;

const SEPARATORS: [u8; 4] = *b"\t;,|";
/// The number of leading lines searched for the header, which a title may precede.
const MAX_HEADER_SEARCH_LINES: usize = 10;

/// The lines of a product id file: one id per line, or a table with a product column. Parsing is
/// deferred until the dataset's ids are known.
#[derive(Debug)]
pub struct ProductIdList {
    lines: Vec<String>,
}

impl ProductIdList {
    pub fn new(mut lines: Vec<String>) -> Self {
        lines.retain(|line| !line.trim().is_empty());
        Self { lines }
    }

    /// Matches the cells of the product column against `product_ids`, or all cells if there is no
    /// header.
    pub fn match_products(&self, product_ids: &IdMap<ProductIndex>) -> MatchedIds {
        let find_product = |id: &String| {
            product_ids.find_index(id).or_else(|| product_ids.find_index(normalize_id(id)))
        };
        let rows = match self.detect_header(|cell| find_product(cell).is_some()) {
            Some(IdListHeader { line_index: line, separator, column_index }) => {
                let rows =
                    parse_delimited_rows(&self.lines[line + 1..].join("\n"), separator).into_iter();
                rows.map(|row| row.into_iter().skip(column_index).take(1).collect()).collect_vec()
            }
            None => self
                .lines
                .iter()
                .map(|line| split_line(line, |cell| find_product(cell).is_some()))
                .collect(),
        };
        let mut matches = MatchedIds::default();
        for row in rows {
            match row.iter().filter_map(find_product).collect_vec() {
                matched_products if matched_products.is_empty() => {
                    matches.unknown_ids.extend(row.into_iter().find(|cell| !cell.is_empty()))
                }
                products => matches.products.extend(products),
            }
        }
        matches
    }

    /// Finds a header line before the first id. With a single-cell header, the remaining lines are
    /// split only on tabs.
    fn detect_header(&self, is_id: impl Fn(&String) -> bool) -> Option<IdListHeader> {
        let match_product_header = |cell: &String| {
            match_header(cell).filter(|header_match| header_match.role == ColumnRole::Product)
        };
        for (line_index, text) in self.lines.iter().take(MAX_HEADER_SEARCH_LINES).enumerate() {
            let candidate_splits =
                SEPARATORS.map(|separator| (separator, parse_cells(text, separator)));
            if candidate_splits.iter().any(|(_, cells)| cells.iter().any(&is_id)) {
                return None;
            }
            let (separator, cells) =
                candidate_splits.into_iter().min_by_key(|(_, cells)| !cells.len())?;
            let ranked_columns = cells
                .iter()
                .enumerate()
                .filter_map(|(index, cell)| Some((match_product_header(cell)?, index)));
            if let Some((_, column_index)) = ranked_columns.min() {
                return Some(IdListHeader { line_index, separator, column_index });
            }
        }
        None
    }
}

#[derive(Clone, Copy)]
struct IdListHeader {
    line_index: usize,
    separator: u8,
    column_index: usize,
}

/// Returns `line` unsplit if it is an id, else the first split that contains an id, else the split
/// with the most cells.
fn split_line(line: &str, is_id: impl Fn(&String) -> bool) -> Vec<String> {
    let unsplit = vec![normalize_cell(line).into_owned()];
    let candidate_splits =
        [unsplit].into_iter().chain(SEPARATORS.map(|separator| parse_cells(line, separator)));
    let split_with_id = candidate_splits.clone().find(|cells| cells.iter().any(&is_id));
    split_with_id.or_else(|| candidate_splits.max_by_key(Vec::len)).unwrap_or_default()
}

fn parse_cells(line: &str, separator: u8) -> Vec<String> {
    parse_delimited_rows(line, separator).concat()
}

/// Parses delimited `text`. An unclosed quote is terminated at the end of its line.
fn parse_delimited_rows(text: &str, separator: u8) -> Vec<Vec<String>> {
    let parse_next_row = |parser: &mut RecordParser| {
        parser.split_record().ok()?;
        Some(
            parser
                .fields
                .iter()
                .map(|field| normalize_cell(&field.unescape_text()).into_owned())
                .collect(),
        )
    };
    let (mut parser, mut rows) = (RecordParser::new(text, separator), Vec::new());
    while !parser.remaining_text.is_empty() {
        rows.extend(parse_next_row(&mut parser).or_else(|| {
            let (line, rest) =
                parser.remaining_text.split_once('\n').unwrap_or((parser.remaining_text, ""));
            parser.remaining_text = rest;
            parse_next_row(&mut RecordParser::new(&format!("{line}\""), separator))
        }));
    }
    rows
}
