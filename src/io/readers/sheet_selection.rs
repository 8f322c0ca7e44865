//! Selects the worksheets that hold a table.

use calamine::{Sheet, SheetVisible};
use itertools::Itertools;

use super::block::TableSchema;
use crate::config::{ColumnRole, StepValueKind};
use crate::io::column::TableColumn;
use crate::io::load_report::TableKind;
use crate::io::vocabulary::{
    OrderStatus, find_header_role, normalize_name, parse_order_status, parse_step,
};
use crate::util::text::format_list;
use crate::util::{Cause, Choice, Error, Question, Result};

/// Returns the sheets that the `--sheet` value `requested_name` selects: the one with that name,
/// exactly or after normalization, or all that match a pattern such as `2024*`.
pub fn find_sheets_by_name(
    file: &str,
    requested_name: &str,
    sheets: &[Sheet],
) -> Result<Vec<String>> {
    let names = sheets.iter().map(|sheet| sheet.name.clone()).collect_vec();
    // A sheet's name cannot contain these characters.
    let matches = if requested_name.contains(['*', '?']) {
        let pattern = glob::Pattern::new(&requested_name.to_lowercase()).unwrap_or_default();
        names.iter().filter(|name| pattern.matches(&name.to_lowercase())).cloned().collect_vec()
    } else {
        let exact_match = names.iter().find(|name| *name == requested_name);
        let find_normalized_match =
            || names.iter().find(|name| normalize_name(name) == normalize_name(requested_name));
        exact_match.or_else(find_normalized_match).into_iter().cloned().collect()
    };
    if matches.is_empty() {
        let problem = format!("{file} has no sheet `{requested_name}`");
        return Err(build_sheet_question(file, problem, &names));
    }
    Ok(matches)
}

/// Returns the sheets whose columns best match the table type `kind`. A tie is an error unless the
/// sheets are parts of one table.
pub fn select_best_sheets(
    file: &str,
    kind: TableKind,
    sheets: &[Sheet],
    mut read_schema: impl FnMut(&str) -> Result<TableSchema>,
) -> Result<Vec<String>> {
    let mut scored_sheets = Vec::new();
    for Sheet { name, visible, .. } in sheets {
        let schema = read_schema(name)?;
        if !schema.columns.is_empty() {
            let score = (score_sheet(&schema.columns, kind), *visible == SheetVisible::Visible);
            scored_sheets.push((score, name.clone(), schema));
        }
    }
    let best_sheets = scored_sheets.into_iter().max_set_by_key(|(score, ..)| *score);
    let (names, schemas): (Vec<_>, Vec<_>) =
        best_sheets.into_iter().map(|(_, name, schema)| (name, schema)).unzip();
    match &names[..] {
        [] => Err(Error::from_invalid_file(file, "it is empty")),
        [_] => Ok(names),
        _ if has_same_header(&schemas) && !names.iter().any(|name| is_non_purchase_name(name)) => {
            Ok(names)
        }
        names if kind == TableKind::Events => Err(build_sheet_question(
            file,
            format!("{file} has several sheets that may hold the events"),
            names,
        )),
        names => Err(Error::from_read_failure(
            file,
            Cause::AmbiguousTable { table: kind.to_string(), candidates: names.to_vec() },
        )
        .with_remedy("save the right sheet as its own file")),
    }
}

fn has_same_header(schemas: &[TableSchema]) -> bool {
    let list_headers = |schema: &TableSchema| {
        let headers = schema.columns.iter().map(|column| normalize_name(&column.header));
        headers.filter(|header| !header.is_empty()).sorted().collect_vec()
    };
    schemas.iter().all(|schema| schema.has_header) && schemas.iter().map(list_headers).all_equal()
}

/// Returns whether a sheet's name, such as `Returns` or `Views 2024`, says that its rows are not
/// purchases, although its header may equal that of the purchases.
fn is_non_purchase_name(name: &str) -> bool {
    let words = name.split(|c: char| !c.is_alphabetic()).chain([name]);
    words.flat_map(|word| [word, word.trim_suffix(['s', 'S', 'n'])]).any(|word| {
        parse_step(word).is_some_and(|step| step != StepValueKind::Purchase)
            || parse_order_status(word).is_some_and(|status| status >= OrderStatus::Cancelled)
    })
}

/// Scores how well the roles of `columns` match the table type `kind`.
fn score_sheet(columns: &[TableColumn], kind: TableKind) -> i32 {
    let roles = columns.iter().filter_map(|column| find_header_role(&column.header));
    let roles =
        roles.map(|role| if role == ColumnRole::Email { ColumnRole::Customer } else { role });
    let score_role = |role| match (kind, role) {
        (TableKind::Events | TableKind::Test, ColumnRole::Customer | ColumnRole::Product)
        | (TableKind::Products, ColumnRole::Product | ColumnRole::Name)
        | (TableKind::Searches, ColumnRole::Customer | ColumnRole::Query)
        | (TableKind::Join, ColumnRole::Customer | ColumnRole::Order) => 2,
        (TableKind::Products, ColumnRole::Customer)
        | (TableKind::Searches | TableKind::Join, ColumnRole::Product) => -1,
        _ => 0,
    };
    roles.unique().map(score_role).sum()
}

fn build_sheet_question(file: &str, problem: String, names: &[String]) -> Error {
    let build_choice =
        |name: &String| Choice { label: name.clone(), option: "sheet", value: name.clone() };
    let name_list = format_list(names.iter().map(|name| format!("`{name}`")));
    Question {
        file: file.to_owned(),
        column: None,
        problem: format!("{problem}; it has {name_list}."),
        remedy: "Choose one with --sheet NAME, or several with a pattern such as --sheet '2024*'."
            .to_owned(),
        choices: names.iter().map(build_choice).collect(),
        ..Question::default()
    }
    .with_guess(0)
    .into()
}
