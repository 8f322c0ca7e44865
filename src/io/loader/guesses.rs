//! Collects all open questions of a load, by answering each with its best guess and loading again.
//!
//! A guess is applied as the options that a user would pass, so the options of all guesses together
//! are known to reproduce the guessed result.

use std::mem::take;

use crate::config::{DataSource, Options};
use crate::util::{Error, Question, Result};

/// Bounds the number of loads, in case every guess raises a new question.
const MAX_ATTEMPT_COUNT: usize = 32;

/// The outcome of a load in which every question was answered with its best guess.
pub struct GuessedLoad<T> {
    /// The original source with the options of all best guesses.
    pub source: DataSource,
    pub questions: Vec<Question>,
    /// [`Error::Ambiguous`] if one of `questions` has no usable guess.
    pub result: Result<T>,
}

impl<T> GuessedLoad<T> {
    /// Calls `load` until it succeeds, fails without a question, or asks one that has no guess.
    pub fn run(source: &DataSource, load: impl Fn(&DataSource) -> Result<T>) -> Self {
        let (mut source, mut questions) = (source.clone(), Vec::<Question>::new());
        for attempt in 1.. {
            let mut first_question = match load(&source) {
                Err(Error::Ambiguous(question)) => *question,
                result => return Self { source, questions, result },
            };
            let other_questions = take(&mut first_question.other_questions);
            let previous_source = source.clone();
            for mut question in [first_question].into_iter().chain(other_questions) {
                // A repeated question shows that its guess did not answer it.
                if let Some(earlier) = questions.iter_mut().find(|q| q.problem == question.problem)
                {
                    earlier.best_guess.clear();
                    continue;
                }
                if attempt == MAX_ATTEMPT_COUNT || apply_guess(&mut source, &question).is_err() {
                    question.best_guess.clear();
                }
                questions.push(question);
            }
            if source == previous_source || questions.iter().any(|q| q.best_guess.is_empty()) {
                break;
            }
        }
        let result = Err(questions[0].clone().with_other_questions(&questions[1..]).into());
        Self { source, questions, result }
    }

    /// Returns an error with all questions, or else the error of the load, if any.
    pub fn find_error(&self) -> Option<Error> {
        let load_error = self.result.as_ref().err().cloned();
        match self.questions.split_first() {
            Some((first_question, other_questions)) if load_error != Some(Error::Cancelled) => {
                let guess_error = load_error.filter(|error| !matches!(error, Error::Ambiguous(_)));
                let question = first_question.clone().with_other_questions(other_questions);
                Some(Question { guess_error, ..question }.into())
            }
            _ => load_error,
        }
    }

    /// Returns the result if nothing was guessed, and otherwise an error with all questions.
    pub fn into_settled_result(self) -> Result<T> {
        self.find_error().map_or(self.result, Err)
    }
}

fn apply_guess(source: &mut DataSource, question: &Question) -> Result<()> {
    for choice in &question.best_guess {
        let values = std::slice::from_ref(&choice.value);
        let options = Options::from_name_and_values(choice.option, values)?;
        source.columns.extend(options.column);
        source.steps.extend(options.step);
        source.values.extend(options.value);
        source.skipped_rules.extend(options.skip_rule);
        source.no_role_columns.extend(options.no_role);
        source.min_rating = options.min_rating.or(source.min_rating);
        source.date_format = options.date_format.or(source.date_format.take());
        source.sheet = options.sheet.or(source.sheet.take());
    }
    Ok(())
}
