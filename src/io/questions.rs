//! Errors for ambiguous input, each with the options that resolve the ambiguity.

use std::collections::BTreeSet;

use itertools::Itertools;
use strum::VariantArray;

use super::column::{NO_COLUMN, RoleColumns, TableColumn, find_column};
use super::vocabulary::{find_header_role, normalize_name};
use crate::config::{ColumnRole, DataSource, StepValueKind};
use crate::util::text::{self, quote_shell_word, quote_text};
use crate::util::time::DateFormatAmbiguity;
use crate::util::{Cause, Choice, Error, Question, Result};

/// The maximum number of names listed in one message.
const MAX_LISTED_NAMES: usize = 30;

fn format_name_list<'a>(names: impl Iterator<Item = &'a String>) -> String {
    text::format_truncated_list(
        names.map(|name| quote_text(name)).collect_vec().into_iter(),
        MAX_LISTED_NAMES,
    )
}

/// Returns an error that holds all of `questions`, if there are any.
pub fn combine_questions(questions: Vec<Question>) -> Result<()> {
    match questions.split_first() {
        Some((first, others)) => Err(first.clone().with_other_questions(others).into()),
        None => Ok(()),
    }
}

/// Builds the choice `--column ROLE=none`, which leaves `role` unassigned.
pub fn build_no_column_choice(role: ColumnRole, description: &str) -> Choice {
    let (label, value) = (format!("None: {description}"), format!("{role}={NO_COLUMN}"));
    Choice { label, option: "column", value }
}

/// Returns the name that selects the column in an option: its header if that is unique and can be
/// typed, and otherwise its 1-based number.
pub fn get_column_name(columns: &[TableColumn], column_index: usize) -> String {
    let header = &columns[column_index].header;
    let is_usable = find_column(columns, header, false) == Some(column_index)
        && !header.is_empty()
        && !header.contains(text::is_terminal_control);
    if is_usable { header.clone() } else { (column_index + 1).to_string() }
}

pub fn build_column_choice(
    columns: &[TableColumn],
    role: ColumnRole,
    column_index: usize,
) -> Choice {
    let (column, name) = (&columns[column_index], get_column_name(columns, column_index));
    Choice {
        label: format!("{}: {}", text::sanitize_text(&name), column.get_examples().join(", ")),
        option: "column",
        value: format!("{role}={name}"),
    }
}

pub fn build_tied_columns_question(
    file: &str,
    columns: &[TableColumn],
    role: ColumnRole,
    tied_columns: &[usize],
) -> Error {
    let choices =
        tied_columns.iter().map(|&column| build_column_choice(columns, role, column)).collect_vec();
    let headers = format_name_list(tied_columns.iter().map(|&column| &columns[column].header));
    let options = choices
        .iter()
        .map(|choice| format!("--column {}", quote_shell_word(&choice.value)))
        .join(" or ");
    Question {
        file: file.to_owned(),
        column: None,
        problem: format!("{file}: the columns {headers} fit the role of {role} equally well."),
        remedy: format!("Choose one with {}.", text::sanitize_text(&options)),
        choices,
        ..Question::default()
    }
    .with_guess(0)
    .into()
}

/// Formats the shell-quoted `--column` option that assigns `role` to `header`.
pub fn format_column_option(role: ColumnRole, header: &str) -> String {
    format!("--column {}", quote_shell_word(&format!("{role}={header}")))
}

pub fn build_static_dates_question(
    file: &str,
    columns: &[TableColumn],
    column_index: usize,
    key_role: ColumnRole,
) -> Error {
    let (header, time_choice) = (
        &columns[column_index].header,
        build_column_choice(columns, ColumnRole::Time, column_index),
    );
    Question {
        file: file.to_owned(),
        column: Some(header.clone()),
        problem: format!(
            "{file}: `{}` has one date for each {key_role}, so it may not be the time of the events.",
            text::sanitize_text(header)
        ),
        remedy: format!(
            "If it is, give --column {}; if not, give --column time=none.",
            text::sanitize_text(&quote_shell_word(&time_choice.value))
        ),
        choices: vec![time_choice, build_no_column_choice(ColumnRole::Time, "the events have no times")],
        ..Question::default()
    }
    .with_guess(1)
    .into()
}

pub fn build_day_of_month_question(
    file: &str,
    columns: &[TableColumn],
    day_column: usize,
    month_column: usize,
) -> Error {
    let day_choice = build_column_choice(columns, ColumnRole::Time, day_column);
    let [day_header, month_header] =
        [day_column, month_column].map(|index| quote_text(&columns[index].header));
    Question {
        file: file.to_owned(),
        column: Some(get_column_name(columns, day_column)),
        problem: format!(
            "{file}: {day_header} seems to be the day of the month in {month_header}, and no column has the year, so the events cannot be put in order."
        ),
        remedy: format!(
            "Export the table again with whole dates, or give --column time=none; if {day_header} counts days across months, give {}.",
            day_choice.to_flag()
        ),
        choices: vec![build_no_column_choice(ColumnRole::Time, "the events have no times"), day_choice],
        ..Question::default()
    }
    .with_guess(0)
    .into()
}

pub fn build_missing_column_question(
    file: &str,
    columns: &[TableColumn],
    has_header: bool,
    roles: &RoleColumns,
    role: ColumnRole,
    guessed_column: Option<usize>,
) -> Question {
    let unassigned_columns = (0..columns.len())
        .filter(|column| !roles.values().contains(column) || Some(*column) == guessed_column);
    let matches_role = |column: &&TableColumn| find_header_role(&column.header) == Some(role);
    let nested_column = columns.iter().filter(matches_role).find(|column| column.is_nested());
    let (problem, mut remedy) = if let Some(TableColumn { header, .. }) = nested_column {
        (
            format!(
                "{file}: `{}` is nested, corrupt or of a type that cannot be the {role}.",
                text::sanitize_text(header)
            ),
            format!("Export it again as text, or name another column with --column {role}=NAME"),
        )
    } else if has_header {
        let headers = format_name_list(columns.iter().map(|column| &column.header));
        (
            format!("{file}: no column is recognized as the {role}; the header has {headers}."),
            format!("Name it with --column {role}=NAME"),
        )
    } else {
        let first_row = format_name_list(columns.iter().filter_map(|column| column.sample.first()));
        (
            format!("{file} has no header to identify the {role}; its first row has {first_row}."),
            format!("Give the column's number, from 1, with --column {role}=NUMBER"),
        )
    };
    if roles.contains_key(&ColumnRole::Order) {
        remedy += ", or add the table that has it with --join FILE";
    }
    let choices =
        unassigned_columns.map(|column| build_column_choice(columns, role, column)).collect();
    Question {
        file: file.to_owned(),
        column: nested_column.map(|column| column.header.clone()),
        problem,
        remedy: remedy + ".",
        choices,
        best_guess: Vec::from_iter(guessed_column.map(|c| build_column_choice(columns, role, c))),
        ..Question::default()
    }
}

pub fn build_unknown_column_question(
    role: ColumnRole,
    name: &str,
    file: &str,
    columns: &[TableColumn],
) -> Error {
    const MAX_TYPO_DISTANCE: usize = 2;
    let headers = format_name_list(columns.iter().map(|column| &column.header));
    let compute_distance = |&index: &usize| {
        strsim::osa_distance(&normalize_name(name), &normalize_name(&columns[index].header))
    };
    let guessed_column = (0..columns.len())
        .min_by_key(compute_distance)
        .filter(|index| compute_distance(index) <= MAX_TYPO_DISTANCE.min(name.len() / 3))
        .or_else(|| columns.iter().position(|c| find_header_role(&c.header) == Some(role)));
    Question {
        file: file.to_owned(),
        column: Some(name.to_owned()),
        problem: format!("There is no column `{name}` for the {role}; {file} has {headers}."),
        remedy: format!("Name one with --column {role}=NAME."),
        choices: (0..columns.len())
            .map(|column| build_column_choice(columns, role, column))
            .collect(),
        best_guess: Vec::from_iter(guessed_column.map(|c| build_column_choice(columns, role, c))),
        ..Question::default()
    }
    .into()
}

pub fn build_nested_items_error(file: &str, column: &str) -> Error {
    let header = text::sanitize_text(column);
    let remedy = match normalize_name(&header).ends_with(|c: char| c.is_ascii_digit()) {
        true => "export it again with a row per item, or unpivot the item columns".to_owned(),
        false => format!(
            "export it again with a row per item, or flatten it: in SQL, CROSS JOIN UNNEST({header}); in pandas, explode(\"{header}\")"
        ),
    };
    Error::from_invalid_file(
        file,
        "it is nested or holds a whole order, and reclens needs a row per product",
    )
    .with_column(column)
    .with_remedy(remedy + ". If another column is the product, give --column product=NAME")
}

pub fn build_item_list_error(file: &str, column: &str, example: &str) -> Error {
    let header = text::sanitize_text(column);
    let option = format_column_option(ColumnRole::Product, &header);
    Error::from_read_failure(
        file,
        Cause::from_invalid_value(example, "is a list, and reclens needs a row per product"),
    )
    .with_column(column)
    .with_remedy(format!(
        "export it again with a row per item, or split the cells and flatten \
         them: in SQL, CROSS JOIN UNNEST; in pandas, str.split and \
         explode(\"{header}\"). If each cell is one product, give {option}"
    ))
}

fn build_step_question(
    file: &str,
    column: Option<String>,
    problem: String,
    columns: &[TableColumn],
    candidate_columns: &[usize],
) -> Error {
    let no_column_choice = build_no_column_choice(ColumnRole::Step, "every row is a purchase");
    let choices = candidate_columns
        .iter()
        .map(|&column| build_column_choice(columns, ColumnRole::Step, column));
    let choices = choices.chain([no_column_choice]).collect_vec();
    let option_value = if candidate_columns.len() == 1 {
        quote_shell_word(&choices[0].value)
    } else {
        "step=NAME".into()
    };
    let remedy = format!(
        "Name the step column with --column {}, or give --column step=none if every row is a purchase.",
        text::sanitize_text(&option_value)
    );
    // If no column stands out, the guess is that there is none.
    let guess_index = if column.is_some() { 0 } else { candidate_columns.len() };
    Question { file: file.to_owned(), column, problem, remedy, choices, ..Question::default() }
        .with_guess(guess_index)
        .into()
}

pub fn build_lists_or_events_question(file: &str, header: &str) -> Error {
    Question {
        file: file.to_owned(),
        column: Some(header.to_owned()),
        problem: format!(
            "{file} may hold ranked lists, since it has no times and {} numbers each customer's products.",
            quote_text(header)
        ),
        remedy: format!(
            "To score them, give them as --lists {file}; if every row is a purchase, give --column step=none."
        ),
        choices: vec![Choice {
            label: "They are not lists: every row is a purchase".to_owned(),
            option: "column",
            value: format!("step={NO_COLUMN}"),
        }],
        ..Question::default()
    }
    .with_guess(0)
    .into()
}

pub fn build_counts_or_ratings_question(file: &str, min_rating: usize) -> Error {
    let ratings_choice = Choice {
        label: format!("Ratings: {min_rating} or more is a purchase"),
        option: "min-rating",
        value: min_rating.to_string(),
    };
    Question {
        file: file.to_owned(),
        column: None,
        problem: format!("{file}: the numbers in the matrix may be counts of purchases or ratings."),
        remedy: format!(
            "For counts, give --column rating=none; for ratings, give the minimum rating that counts as a purchase, as in --min-rating {min_rating}."
        ),
        choices: vec![build_no_column_choice(ColumnRole::Rating, "they count purchases"), ratings_choice],
        ..Question::default()
    }
    .with_guess(0)
    .into()
}

pub fn build_ambiguous_step_question(
    file: &str,
    columns: &[TableColumn],
    ambiguous_columns: &[usize],
) -> Error {
    let column = &columns[ambiguous_columns[0]];
    let values = column.profile.iter_values().sorted().map(str::to_owned).collect_vec();
    let problem = format!(
        "{file}: the column `{}` may be the step, since it holds {}.",
        text::sanitize_text(&column.header),
        format_name_list(values.iter())
    );
    build_step_question(file, Some(column.header.clone()), problem, columns, ambiguous_columns)
}

pub fn build_missing_step_question(
    file: &str,
    columns: &[TableColumn],
    roles: &RoleColumns,
    source: &DataSource,
) -> Error {
    let unassigned_columns =
        (0..columns.len()).filter(|column| !roles.values().contains(column)).collect_vec();
    let step_values = format_name_list(source.steps.iter().map(|(value, _)| value));
    let problem =
        format!("{file}: --step names {step_values}, but no column is recognized as the step.");
    build_step_question(file, None, problem, columns, &unassigned_columns)
}

/// `guessed_steps` has the best guess for each of `values`, or is empty.
pub fn build_unknown_steps_question(
    file: &str,
    header: &str,
    values: &BTreeSet<String>,
    guessed_steps: &[StepValueKind],
) -> Question {
    let first_value = values.first().map_or_default(String::as_str);
    let build_choice = |value: &str, step: &StepValueKind| Choice {
        label: format!("{} means {step}", quote_text(value)),
        option: "step",
        value: format!("{value}={step}"),
    };
    Question {
        file: file.to_owned(),
        column: Some(header.to_owned()),
        problem: format!("{file}: the step column `{header}` has values of unknown meaning: {}.", format_name_list(values.iter())),
        remedy: "Map each value with --step VALUE=STEP, where STEP is click, basket, purchase, return, search or skip.".to_owned(),
        choices: StepValueKind::VARIANTS.iter().map(|step| build_choice(first_value, step)).collect(),
        best_guess: values.iter().zip(guessed_steps).map(|(v, step)| build_choice(v, step)).collect(),
        ..Question::default()
    }
}

pub fn build_date_order_question(
    file: &str,
    header: &str,
    ambiguity: &DateFormatAmbiguity,
    example: &str,
) -> Error {
    let (example, leading_fields) = match ambiguity {
        DateFormatAmbiguity::DayOrMonth { example } => (example.as_str(), "the day or the month"),
        DateFormatAmbiguity::YearFirstOrLast => (example, "the year, the day or the month"),
        DateFormatAmbiguity::HoursOrSeconds => {
            return build_hours_or_seconds_question(file, header, example);
        }
    };
    let separator = example.chars().find(|c| "/-.".contains(*c)).unwrap_or('/');
    let mut choices = vec![
        build_date_format_choice("The day comes first", "day-first".to_owned()),
        build_date_format_choice("The month comes first", "month-first".to_owned()),
    ];
    if *ambiguity == DateFormatAmbiguity::YearFirstOrLast {
        choices.push(build_date_format_choice(
            "The year comes first",
            format!("%y{separator}%m{separator}%d"),
        ));
    }
    let problem = format!(
        "{file}: dates like `{example}` in the column `{header}` may begin with {leading_fields}."
    );
    build_date_format_question(file, header, problem, choices)
}

fn build_hours_or_seconds_question(file: &str, header: &str, example: &str) -> Error {
    let problem = format!(
        "{file}: times like `{example}` in the column `{header}` may be a date and an hour, or seconds since 1970."
    );
    let choices = vec![
        build_date_format_choice("A date and an hour", "%Y%m%d%H".to_owned()),
        build_date_format_choice("Seconds since 1970", "%s".to_owned()),
    ];
    build_date_format_question(file, header, problem, choices)
}

fn build_date_format_choice(label: &str, value: String) -> Choice {
    Choice { label: label.to_owned(), option: "date-format", value }
}

fn build_date_format_question(
    file: &str,
    header: &str,
    problem: String,
    choices: Vec<Choice>,
) -> Error {
    let options =
        choices.iter().map(|choice| format!("--date-format {}", choice.value)).join(" or ");
    Question {
        file: file.to_owned(),
        column: Some(header.to_owned()),
        problem,
        remedy: format!("Specify the format with {options}."),
        choices,
        ..Question::default()
    }
    .with_guess(0)
    .into()
}
