//! Formats the open questions of a load, and the command line that answers them.

use std::ffi::OsString;

use itertools::Itertools;

use crate::config::{OptionSyntax, Options};
use crate::util::text::{quote_shell_word, sanitize_text};
use crate::util::{Choice, Error};

/// Returns the message of `error`. For open questions it lists all of them with their best guesses,
/// and its last line is the command to paste.
pub fn format_error(error: &Error) -> String {
    let Error::Ambiguous(first_question) = error else { return error.to_string() };
    let (questions, mut lines) = (error.questions(), Vec::new());
    if questions.len() > 1 {
        lines.push(format!("{} questions about the input are open.", questions.len()));
    }
    for (number, question) in (1..).zip(&questions) {
        let text = sanitize_text(&question.problem) + " " + sanitize_text(&question.remedy);
        lines.push(if questions.len() > 1 { format!("\n{number}. {text}") } else { text.into() });
        lines.push(match &question.best_guess[..] {
            [] => "   There is no best guess.".to_owned(),
            choices => format!("   Best guess: {}", choices.iter().map(Choice::to_flag).join(" ")),
        });
    }
    if let Some(guess_error) = &first_question.guess_error {
        lines.push(format!("\nWith the best guesses, loading still fails: {guess_error}"));
    }
    if let Some(command_line) = build_command_line(error) {
        let has_stdin = std::env::args_os().any(|argument| argument == "-");
        let input_hint = if has_stdin { " on the same input" } else { "" };
        lines.push(format!(
            "\nA guess may be wrong. Check each one, correct it here if needed, and run this{input_hint}:\n{command_line}"
        ));
    }
    lines.join("\n")
}

/// Returns the command line of this process with the best guesses of `error`, if they are known to
/// load the data.
pub fn build_command_line(error: &Error) -> Option<String> {
    let questions = error.questions();
    if questions.first()?.guess_error.is_some() || questions.iter().any(|q| q.best_guess.is_empty())
    {
        return None;
    }
    let guesses = questions.iter().flat_map(|question| &question.best_guess).collect_vec();
    let mut arguments = std::env::args_os().collect_vec();
    // Everything after `--` is DATA, so the guesses must precede it.
    let separator_index = arguments.iter().position(|argument| argument == "--");
    let data_arguments = arguments.split_off(separator_index.unwrap_or(arguments.len()));
    for guess in guesses.iter().filter(|guess| is_single_valued(guess.option)) {
        remove_flag(&mut arguments, guess.option);
    }
    let quote_argument = |argument: &OsString| quote_shell_word(&argument.to_string_lossy());
    let words = arguments.iter().map(quote_argument).chain(guesses.iter().map(|g| g.to_flag()));
    Some(words.chain(data_arguments.iter().map(quote_argument)).join(" "))
}

fn is_single_valued(option: &str) -> bool {
    Options::get_definitions().iter().any(|definition| {
        definition.name == option && matches!(definition.syntax, OptionSyntax::Single(_))
    })
}

/// Removes `--option VALUE` or `--option=VALUE`, since the parser rejects a second occurrence.
fn remove_flag(arguments: &mut Vec<OsString>, option: &str) {
    let (flag, prefix) = (format!("--{option}"), format!("--{option}="));
    if let Some(index) = arguments.iter().position(|argument| *argument == *flag) {
        arguments.drain(index..arguments.len().min(index + 2));
    }
    arguments.retain(|argument| !argument.to_string_lossy().starts_with(&prefix));
}
