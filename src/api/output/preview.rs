//! The output of `reclens inspect` for a table that has open questions or cannot be loaded.

use itertools::Itertools;
use serde_json::{Value, json};

use super::objects::format_inspection;
use crate::api::loading::Inspection;
use crate::io::TablePreview;
use crate::io::preview::{ColumnPreview, RoleEvidence};
use crate::io::writers::{Cell, TableColumns, format_aligned_table};
use crate::util::text::{format_count, format_integer, truncate_to_width};
use crate::util::{Choice, Error, Question};

/// The number of leading rows in the JSON output.
const FIRST_ROW_COUNT: usize = 5;
/// The maximum number of values in a row of the column table, unless they have meanings.
const MAX_SHOWN_VALUE_COUNT: usize = 5;

/// Converts `preview` to JSON. Counts appear only under `guessed`, so that a script cannot take them
/// for those of a settled load.
pub fn preview_to_json(
    preview: &TablePreview,
    guessed: Option<&Inspection>,
    command_line: Option<&str>,
) -> Value {
    let error = preview.loaded.as_ref().err().filter(|error| !matches!(error, Error::Ambiguous(_)));
    json!({
        "questions": preview.questions.iter().map(question_to_json).collect_vec(),
        "command": command_line,
        "error": error.map(Error::to_string),
        "table": {
            "name": preview.file,
            "has_header": preview.has_header,
            "columns": preview.columns.iter().map(column_to_json).collect_vec(),
            "first_rows": preview.rows.iter().take(FIRST_ROW_COUNT).collect_vec(),
        },
        "guessed": guessed,
    })
}

fn question_to_json(question: &Question) -> Value {
    let choices_to_json = |choices: &[Choice]| {
        let choices = choices.iter();
        choices
            .map(|c| json!({"label": c.label, "option": c.option, "value": c.value}))
            .collect_vec()
    };
    json!({
        "file": question.file,
        "column": question.column,
        "problem": question.problem,
        "remedy": question.remedy,
        "choices": choices_to_json(&question.choices),
        "best_guess": choices_to_json(&question.best_guess),
    })
}

fn column_to_json(column: &ColumnPreview) -> Value {
    let values = column.values.iter();
    let values =
        values.map(|v| json!({"value": v.value, "rows": v.row_count, "meaning": v.meaning}));
    json!({
        "name": column.name,
        "type": column.column_type,
        "used_as": column.usage.to_string(),
        "is_guess": column.is_guess,
        "evidence": (column.evidence != RoleEvidence::None).then(|| column.evidence.to_string()),
        "distinct_values": column.distinct_count,
        "examples": column.examples,
        "values": values.collect_vec(),
    })
}

pub fn format_preview(preview: &TablePreview, guessed: Option<&Inspection>) -> Vec<String> {
    let mut lines = vec![match preview.questions.len() {
        0 => format!("{} cannot be loaded", preview.file),
        count => format!("{}: {}", preview.file, format_count(count, "open question")),
    }];
    let rows = preview.columns.iter().map(|column| {
        let cells = [
            column.name.clone(),
            column.column_type.to_string(),
            column.usage.to_string(),
            column.evidence.to_string(),
            format_values(column),
        ];
        cells.map(Cell::from_text).to_vec()
    });
    let columns = TableColumns::new(&["column", "type", "used as", "decided by", "values"]);
    let table = format_aligned_table(&columns, &rows.collect_vec(), usize::MAX);
    lines.extend(table.into_iter().map(|line| format!("  {line}")));
    if let Some(inspection) = guessed {
        lines.extend([String::new(), "If every best guess is right:".to_owned()]);
        let totals = format_inspection(inspection).into_iter().take_while(|line| !line.is_empty());
        let skipped = inspection
            .skipped
            .iter()
            .map(|(reason, row_count)| format!("skipped {}: {reason}", format_integer(*row_count)));
        lines.extend(totals.chain(skipped).map(|line| format!("  {line}")));
    }
    lines.push(String::new());
    lines
}

fn format_values(column: &ColumnPreview) -> String {
    let has_meanings = column.values.iter().any(|value| value.meaning.is_some());
    if !has_meanings && column.distinct_count > MAX_SHOWN_VALUE_COUNT {
        let distinct_count = format_integer(column.distinct_count);
        return format!("{}, … ({distinct_count} distinct)", column.examples.join(", "));
    }
    let mut values = column.values.iter().map(|value| {
        let meaning = value.meaning.as_ref().map_or_default(|meaning| format!(": {meaning}"));
        let row_count = format_integer(value.row_count);
        format!("{} ({row_count}{meaning})", truncate_to_width(&value.value, 40))
    });
    values.join(", ")
}
