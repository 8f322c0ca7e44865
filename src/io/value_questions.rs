//! Questions about what the values of a column mean.

use std::cmp::Reverse;

use itertools::Itertools;
use strum::VariantArray;

use crate::config::{ColumnRole, ValueMapping, ValueMeaning};
use crate::io::column::TableColumn;
use crate::io::questions::{build_column_choice, build_no_column_choice, get_column_name};
use crate::util::text::{format_count, format_list, quote_shell_word, quote_text};
use crate::util::{Choice, Question};

/// The values that a question asks about, each with its guessed meaning.
pub struct ValueGuesses {
    /// The value, its row count and its meaning, most frequent first.
    values: Vec<(String, usize, ValueMeaning)>,
    /// Whether the best guess is `--no-role` instead of the meanings.
    pub is_likely_meaningless: bool,
}

impl ValueGuesses {
    pub fn new<'a>(
        value_counts: impl Iterator<Item = (&'a str, usize)>,
        guess_meaning: impl Fn(&str) -> ValueMeaning,
    ) -> Self {
        let values = value_counts
            .sorted_by_key(|&(value, row_count)| (Reverse(row_count), value))
            .map(|(value, row_count)| (value.to_owned(), row_count, guess_meaning(value)));
        Self { values: values.collect(), is_likely_meaningless: false }
    }

    fn format_values(&self) -> String {
        format_list(self.values.iter().map(|(value, row_count, _)| {
            format!("{} ({})", quote_text(value), format_count(*row_count, "row"))
        }))
    }

    /// Builds a question with one choice per value and meaning. Its best guess names every value,
    /// since a wildcard would hide the values that are in doubt.
    fn build_question(
        &self,
        file: &str,
        name: &str,
        problem: String,
        other_remedy: &str,
    ) -> Question {
        let build_choice = |value: &str, meaning| Choice {
            label: format!("{} means {meaning}", quote_text(value)),
            option: "value",
            value: ValueMapping { column: name.to_owned(), value: value.to_owned(), meaning }
                .to_string(),
        };
        let choices = self.values.iter().cartesian_product(ValueMeaning::VARIANTS);
        let syntax = quote_shell_word(&format!("{}:VALUE=MEANING", name.replace(':', " ")));
        Question {
            file: file.to_owned(),
            column: Some(name.to_owned()),
            problem,
            remedy: format!(
                "Give --value {syntax} for each value, where MEANING is purchase, return, cancel or skip{other_remedy}."
            ),
            choices: choices.map(|((value, ..), &meaning)| build_choice(value, meaning)).collect(),
            best_guess: self.values.iter().map(|(value, _, m)| build_choice(value, *m)).collect(),
            ..Question::default()
        }
    }
}

fn build_no_role_choice(name: &str) -> Choice {
    let label = "It says nothing about what was bought".to_owned();
    Choice { label, option: "no-role", value: name.to_owned() }
}

/// Asks about a column without a role that may be `subject`, such as "a status".
pub fn build_values_question(
    file: &str,
    columns: &[TableColumn],
    column_index: usize,
    subject: &str,
    guesses: ValueGuesses,
) -> Question {
    let name = get_column_name(columns, column_index);
    let problem = format!(
        "{file}: the column {} may be {subject} that marks rows as not bought; it holds {}.",
        quote_text(&name),
        guesses.format_values()
    );
    let no_role_choice = build_no_role_choice(&name);
    let other_remedy = format!(", or {} if it marks none", no_role_choice.to_flag());
    let mut question = guesses.build_question(file, &name, problem, &other_remedy);
    if guesses.is_likely_meaningless {
        question.best_guess = vec![no_role_choice.clone()];
    }
    question.choices.push(no_role_choice);
    question
}

/// Asks about the values of a status column that neither the vocabulary nor an option explains.
pub fn build_unknown_statuses_question(
    file: &str,
    name: &str,
    role: ColumnRole,
    guesses: ValueGuesses,
) -> Question {
    let problem = format!(
        "{file}: the {role} column {} has values of unknown meaning: {}.",
        quote_text(name),
        guesses.format_values()
    );
    let no_column_choice = build_no_column_choice(role, "it says nothing about what was bought");
    let other_remedy = format!(", or {} to ignore the column", no_column_choice.to_flag());
    let mut question = guesses.build_question(file, name, problem, &other_remedy);
    question.choices.push(no_column_choice);
    question
}

/// Asks which of `possible_roles` a column of numbers from `min` to `max` has, if any.
pub fn build_numbers_question(
    file: &str,
    columns: &[TableColumn],
    column_index: usize,
    (min, max): (f64, f64),
    possible_roles: &[ColumnRole],
    guess: Option<ColumnRole>,
) -> Question {
    let name = get_column_name(columns, column_index);
    let build_choice = |&role: &ColumnRole| Choice {
        label: format!("It is the {role}"),
        ..build_column_choice(columns, role, column_index)
    };
    let mut choices = possible_roles.iter().map(build_choice).collect_vec();
    let (role_options, no_role_choice) =
        (choices.iter().map(Choice::to_flag).join(" or "), build_no_role_choice(&name));
    let remedy = format!("Give {role_options}, or else {}.", no_role_choice.to_flag());
    choices.push(no_role_choice);
    let problem = format!(
        "{file}: the column {} holds numbers from {min} to {max}, so it may be a {} that marks rows as not bought.",
        quote_text(&name),
        possible_roles.iter().join(" or a ")
    );
    let guess_index = possible_roles.iter().position(|&role| Some(role) == guess);
    Question {
        file: file.to_owned(),
        column: Some(name),
        problem,
        remedy,
        choices,
        ..Question::default()
    }
    .with_guess(guess_index.unwrap_or(possible_roles.len()))
}
