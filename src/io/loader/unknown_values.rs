//! Asks about the values of step and status columns that a scan did not understand.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::shard::FileShard;
use crate::config::{ColumnRole, DataSource, StepValueKind, ValueMeaning};
use crate::io::cell::normalize_cell;
use crate::io::column::ColumnProfile;
use crate::io::questions::{build_unknown_steps_question, combine_questions, get_column_name};
use crate::io::schema::plan::ReadPlan;
use crate::io::value_meaning::STATUS_ROLES;
use crate::io::value_questions::{ValueGuesses, build_unknown_statuses_question};
use crate::io::vocabulary::{is_qualified_reversal, resolve_step};
use crate::util::{Question, Result, Task};

/// A status column with more unknown values than this holds free text, which a note reports instead.
const MAX_UNKNOWN_STATUSES: usize = 30;

/// Returns an error with one question per role whose column has unknown values. A question lists the
/// values of all files, so that they can be mapped at once.
pub fn check_unknown_values(
    plans: &[ReadPlan],
    file_shards: &[Vec<FileShard>],
    source: &DataSource,
    task: &Task,
) -> Result<()> {
    let mut questions = Vec::new();
    for role in [ColumnRole::Step].into_iter().chain(STATUS_ROLES) {
        let list_values = |shards: &Vec<FileShard>| {
            let values = shards.iter().flat_map(|shard| match role {
                ColumnRole::Step => shard.unknown_steps.iter().map(String::as_str).collect_vec(),
                _ => shard
                    .reversal_detector
                    .iter_unknown_values(role)
                    .filter(|value| !is_qualified_reversal(value))
                    .collect(),
            });
            values.map(|value| normalize_cell(value).into_owned()).collect_vec()
        };
        let files = plans.iter().zip(file_shards);
        let Some((plan, _)) = files.clone().find(|(_, shards)| !list_values(shards).is_empty())
        else {
            continue;
        };
        // `--value` names one column, whereas `--step` applies to all.
        let files = files.filter(|(other_plan, _)| {
            role == ColumnRole::Step || other_plan.get_header(role) == plan.get_header(role)
        });
        let (role_plans, role_shards): (Vec<_>, Vec<_>) = files.unzip();
        let values: BTreeSet<_> = role_shards.into_iter().flat_map(list_values).collect();
        if role == ColumnRole::Step {
            let profile = profile_role(&role_plans, role, task)?;
            let steps = guess_steps(&values, &profile, source);
            questions.push(build_unknown_steps_question(
                &plan.table.name,
                plan.get_header(role),
                &values,
                &steps,
            ));
        } else if values.len() <= MAX_UNKNOWN_STATUSES {
            let profile = profile_role(&role_plans, role, task)?;
            questions.extend(ask_about_statuses(plan, role, &values, &profile));
        }
    }
    combine_questions(questions)
}

/// Profiles the column that has `role` in each of `plans`.
fn profile_role(plans: &[&ReadPlan], role: ColumnRole, task: &Task) -> Result<ColumnProfile> {
    let mut profile = ColumnProfile::default();
    for plan in plans {
        let Some(column_index) = plan.get_column_index(role) else { continue };
        let mut columns = plan.columns.clone();
        plan.add_profiles(&mut columns, &BTreeSet::from([column_index]), task)?;
        profile.merge_profile(columns.swap_remove(column_index).profile);
    }
    Ok(profile)
}

fn get_row_count(profile: &ColumnProfile, value: &str) -> usize {
    let mut value_counts = profile.iter_value_counts();
    value_counts.find(|&(other, _)| other == value).map_or(0, |(_, row_count)| row_count)
}

/// Guesses the step of each of `values`. Beside a known purchase value they are other events.
/// Otherwise the rarest is the purchase, since a funnel narrows.
fn guess_steps(
    values: &BTreeSet<String>,
    profile: &ColumnProfile,
    source: &DataSource,
) -> Vec<StepValueKind> {
    let has_purchases =
        profile.iter_values().any(|v| resolve_step(v, source) == Some(StepValueKind::Purchase));
    let rarest_value = values.iter().min_by_key(|value| get_row_count(profile, value));
    let guess_step = |value| match has_purchases {
        true => StepValueKind::Skip,
        false if Some(value) == rarest_value => StepValueKind::Purchase,
        false => StepValueKind::Click,
    };
    values.iter().map(guess_step).collect()
}

/// Returns `None` if all rows have the same value, which then sets no row apart.
fn ask_about_statuses(
    plan: &ReadPlan,
    role: ColumnRole,
    values: &BTreeSet<String>,
    profile: &ColumnProfile,
) -> Option<Question> {
    let row_count = profile.get_row_count();
    if profile.iter_value_counts().any(|(_, value_row_count)| value_row_count == row_count) {
        return None;
    }
    // A flag is set in a minority of the rows.
    let guess_meaning = |value: &str| match role {
        _ if 2 * get_row_count(profile, value) >= row_count => ValueMeaning::Purchase,
        ColumnRole::Cancelled => ValueMeaning::Cancel,
        ColumnRole::Returned => ValueMeaning::Return,
        _ => ValueMeaning::Purchase,
    };
    let value_counts = values.iter().map(|value| (value.as_str(), get_row_count(profile, value)));
    let name = get_column_name(&plan.columns, plan.get_column_index(role)?);
    let guesses = ValueGuesses::new(value_counts, guess_meaning);
    Some(build_unknown_statuses_question(&plan.table.name, &name, role, guesses))
}
