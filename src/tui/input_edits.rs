//! Changes to how the input tables are read, each applied as the options that a user would pass.

use std::slice;

use crate::api::Data;
use crate::config::{ColumnRole, InputRule, Options, StepValueKind, ValueMapping};
use crate::util::{Choice, Question, Result};

/// One change made in the preview. Edits apply to the merged options of the command line and the
/// settings file, since flags alone cannot remove an entry of a settings file's list.
#[derive(Debug, Clone, PartialEq)]
pub enum InputEdit {
    Role { column: String, old_role: Option<ColumnRole>, new_role: Option<ColumnRole> },
    Step { value: String, step: StepValueKind },
    Values(Vec<ValueMapping>),
    Rule { rule: InputRule, is_enabled: bool },
    Answer { question: Box<Question>, choices: Vec<Choice> },
}

impl InputEdit {
    /// Creates the edit for `mapping`. One `--value` closes the question about its column, so the
    /// edit includes what `questions` guess for the column's other values.
    pub fn from_mapping<'a>(
        mapping: ValueMapping,
        questions: impl IntoIterator<Item = &'a Question>,
    ) -> Self {
        let guesses = questions
            .into_iter()
            .filter(|question| question.column.as_ref() == Some(&mapping.column))
            .flat_map(|question| &question.best_guess)
            .filter_map(parse_mapping)
            .map(|guess| ValueMapping { column: mapping.column.clone(), ..guess });
        Self::Values(guesses.chain([mapping.clone()]).collect())
    }

    /// Creates the edit that answers `question` with `choice`.
    pub fn from_choice(question: &Question, choice: &Choice) -> Self {
        match parse_mapping(choice).zip(question.column.clone()) {
            Some((mapping, column)) => {
                Self::from_mapping(ValueMapping { column, ..mapping }, [question])
            }
            None => {
                Self::Answer { question: Box::new(question.clone()), choices: vec![choice.clone()] }
            }
        }
    }

    fn get_question(&self) -> Option<&Question> {
        match self {
            Self::Answer { question, .. } => Some(question),
            _ => None,
        }
    }

    fn apply_to(&self, options: &mut Options) -> Result<()> {
        match self {
            Self::Role { column, old_role, new_role } => {
                options.column.retain(|&(role, _)| ![*old_role, *new_role].contains(&Some(role)));
                options.no_role.retain(|name| name != column);
                options.value.retain(|mapping| mapping.column != *column);
                // `--step` without a step column is an error.
                if *old_role == Some(ColumnRole::Step) {
                    options.step.clear();
                }
                match new_role {
                    Some(role) => options.column.push((*role, column.clone())),
                    None => options.no_role.push(column.clone()),
                }
            }
            Self::Step { value, step } => {
                options.step.retain(|(other_value, _)| other_value != value);
                options.step.push((value.clone(), *step));
            }
            Self::Values(mappings) => {
                for mapping in mappings {
                    options.no_role.retain(|name| *name != mapping.column);
                    options.value.retain(|other| {
                        (&other.column, &other.value) != (&mapping.column, &mapping.value)
                    });
                    options.value.push(mapping.clone());
                }
            }
            &Self::Rule { rule, is_enabled } => {
                options.skip_rule.retain(|&other_rule| other_rule != rule);
                options.skip_rule.extend((!is_enabled).then_some(rule));
                // `--keep-fees` also disables this rule.
                options.keep_fees.take_if(|_| rule == InputRule::Fee);
            }
            Self::Answer { choices, .. } => {
                for Choice { option, value, .. } in choices {
                    let answer = Options::from_name_and_values(option, slice::from_ref(value))?;
                    *options = answer.merge_over(std::mem::take(options));
                }
            }
        }
        Ok(())
    }
}

fn parse_mapping(choice: &Choice) -> Option<ValueMapping> {
    choice.value.parse().ok().filter(|_| choice.option == "value")
}

/// Iterates over `edits`, without the answers that a later answer to the same question replaces.
pub fn iter_effective_edits(edits: &[InputEdit]) -> impl Iterator<Item = &InputEdit> {
    edits.iter().enumerate().filter_map(|(index, edit)| {
        let is_replaced = edit.get_question().is_some_and(|question| {
            edits[index + 1..].iter().any(|later_edit| later_edit.get_question() == Some(question))
        });
        (!is_replaced).then_some(edit)
    })
}

/// Applies `edits`, in order, to the options and the source of `data`.
pub fn apply_edits(edits: &[InputEdit], data: &mut Data) -> Result<()> {
    for edit in iter_effective_edits(edits) {
        edit.apply_to(&mut data.options)?;
        edit.apply_to(&mut data.explicit_options)?;
    }
    let Data { source, options, .. } = data;
    source.columns = options.column.clone();
    source.no_role_columns = options.no_role.clone();
    source.steps = options.step.clone();
    source.values = options.value.clone();
    source.skipped_rules = options.skip_rule.clone();
    source.min_rating = options.min_rating;
    source.date_format = options.date_format.clone();
    source.sheet = options.sheet.clone();
    Ok(())
}
