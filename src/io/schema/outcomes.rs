//! Finds outcome columns without a role: flags, labels, ratings and statuses, which may say that a
//! row is no purchase.
//!
//! If the headers are recognized, only a header or a known status value raises a question. If the
//! user had to name the customer or the product, the shape of the values is enough.

use itertools::Itertools;

use super::RoleResolver;
use crate::config::{ColumnRole, ValueMeaning};
use crate::io::cell::{is_unset, parse_rating};
use crate::io::column::{
    ColumnProfile, ColumnType, RoleColumns, TableColumn, find_column, has_explicit_column,
};
use crate::io::value_meaning::{
    STATUS_ROLES, collect_value_mappings, infer_value_meaning, is_false,
};
use crate::io::value_questions::{ValueGuesses, build_numbers_question, build_values_question};
use crate::io::vocabulary::{
    VOCABULARY, find_header_role, is_customer_attribute_header, is_feature_header,
    is_unambiguous_step, split_words,
};
use crate::util::Question;

/// The maximum number of distinct values of a status.
const MAX_STATUS_COUNT: usize = 12;
/// The number of half points from 0 to 10.
const MAX_RATING_COUNT: usize = 21;
/// The minimum number of exceptions that chance would produce, for their absence to be evidence.
const MIN_EXPECTED_EXCEPTIONS: f64 = 5.0;

impl RoleResolver<'_> {
    /// Returns the columns that [`Self::find_outcome_questions`] needs beyond those that the
    /// inference of the step profiles.
    pub(super) fn select_outcome_columns_to_profile(&self, roles: &RoleColumns) -> Vec<usize> {
        let has_unknown_headers = self.has_unknown_headers(roles);
        let needs_profile = |&column_index: &usize| {
            let column = &self.columns[column_index];
            let mut values = column.iter_sample_values().unique();
            let has_few_values = values.clone().nth(MAX_RATING_COUNT).is_none();
            find_header_role(&column.header).is_none()
                && match has_unknown_headers {
                    true => has_few_values || values.all(|value| value.parse::<i16>().is_ok()),
                    false => {
                        has_few_values
                            && (is_label_header(&column.header)
                                || column.infer_type() == ColumnType::Boolean
                                    && find_reversal_in_header(&column.header).is_some())
                    }
                }
        };
        self.list_outcome_candidates(roles).into_iter().filter(needs_profile).collect()
    }

    /// Returns a column whose values are all known statuses, both of completed and of reversed
    /// orders.
    pub(super) fn infer_status_column(&self, roles: &RoleColumns) -> Option<usize> {
        if roles.contains_key(&ColumnRole::Status)
            || !self.resolve_fixed_roles().1.contains(&ColumnRole::Status)
        {
            return None;
        }
        let has_statuses = |&column_index: &usize| {
            let profile = self.get_profile(column_index);
            let meanings: Option<Vec<_>> = profile.iter_values().map(infer_status).collect();
            meanings.is_some_and(|meanings| meanings.contains(&ValueMeaning::Purchase))
                && count_reversed_rows(profile) > self.count_explained_rows(roles)
                && !self.is_attribute_column(column_index, roles)
        };
        self.list_outcome_candidates(roles).into_iter().filter(has_statuses).exactly_one().ok()
    }

    pub(super) fn find_outcome_questions(&self, roles: &RoleColumns) -> Vec<Question> {
        // Each role is guessed for at most one column.
        let mut guessed_roles = Vec::new();
        let ask_about_column = |column_index: usize| {
            let profile = self.get_profile(column_index);
            let value_count = profile.iter_values().count();
            let has_empty_cells = profile.count_non_missing_cells() < profile.get_row_count();
            if value_count + usize::from(has_empty_cells) < 2 {
                return None;
            }
            let question = self
                .ask_about_label(column_index, roles)
                .or_else(|| self.ask_about_numbers(column_index, roles, &mut guessed_roles))
                .or_else(|| self.ask_about_status(column_index, roles))?;
            (!self.is_attribute_column(column_index, roles)).then_some(question)
        };
        self.list_outcome_candidates(roles).into_iter().filter_map(ask_about_column).collect()
    }

    /// Returns the columns for which no role, option or header states a meaning.
    fn list_outcome_candidates(&self, roles: &RoleColumns) -> Vec<usize> {
        let is_unexplained = |&column_index: &usize| {
            let header = &self.columns[column_index].header;
            let is_dismissed = |role| has_explicit_column(role, self.source);
            let is_filtered = self.source.row_conditions.iter().any(|condition| {
                find_column(self.columns, &condition.column, true) == Some(column_index)
            });
            self.kind.has_events()
                && !is_filtered
                && !find_header_role(header).is_some_and(is_dismissed)
                && !is_feature_header(header)
                && collect_value_mappings(self.source, self.columns, column_index).is_empty()
        };
        self.list_unassigned_columns(roles).into_iter().filter(is_unexplained).collect()
    }

    /// Returns whether an option names a customer or product column whose header is not recognized.
    fn has_unknown_headers(&self, roles: &RoleColumns) -> bool {
        [ColumnRole::Customer, ColumnRole::Product].into_iter().any(|role| {
            let is_unknown =
                |&index: &usize| find_header_role(&self.columns[index].header).is_none();
            has_explicit_column(role, self.source) && roles.get(&role).is_some_and(is_unknown)
        })
    }

    /// Returns whether only the values of the column can tell what it means.
    fn is_unknown_column(&self, column_index: usize, roles: &RoleColumns) -> bool {
        let column = &self.columns[column_index];
        // `--column step=none` already answers the question about such a column.
        let is_dismissed_step = has_explicit_column(ColumnRole::Step, self.source)
            && (column.is_named("type") || column.profile.iter_values().any(is_unambiguous_step));
        self.has_unknown_headers(roles)
            && find_header_role(&column.header).is_none()
            && !is_customer_attribute_header(&column.header)
            && !is_dismissed_step
    }

    /// Asks about a flag, or about a label in which zero or less may mean "not bought".
    fn ask_about_label(&self, column_index: usize, roles: &RoleColumns) -> Option<Question> {
        let column = &self.columns[column_index];
        let is_negative = |value: &str| is_false(value) || parse_rating(value) == Some(-1.0);
        let mut values = column.profile.iter_values();
        let is_flag = column.infer_type() == ColumnType::Boolean;
        let is_graded = values.clone().nth(MAX_RATING_COUNT).is_none()
            && values.clone().all(|value| parse_rating(value).is_some());
        let has_sales = [ColumnRole::Order, ColumnRole::Quantity, ColumnRole::Amount]
            .iter()
            .any(|role| roles.contains_key(role));
        let is_label = VOCABULARY.purchase_flags.contains(&column.header)
            || VOCABULARY.labels.contains(&column.header) && !has_sales;
        let has_reversal_role =
            [ColumnRole::Cancelled, ColumnRole::Returned].iter().any(|r| roles.contains_key(r));
        let reversal = find_reversal_in_header(&column.header).filter(|_| {
            is_flag && !has_reversal_role && !is_customer_attribute_header(&column.header)
        });
        let is_unknown_flag = is_flag && self.is_unknown_column(column_index, roles);
        // Beside only the ids and a time, a flag is most likely the label of a training set.
        let is_only_flag = is_unknown_flag && self.list_unassigned_columns(roles).len() == 1;
        let (negative_meaning, positive_meaning) = match reversal {
            Some(meaning) => (ValueMeaning::Purchase, meaning),
            None if (is_label
                && !roles.contains_key(&ColumnRole::Step)
                && (is_flag || is_graded)
                || is_only_flag && !has_sales)
                && values.any(is_negative) =>
            {
                (ValueMeaning::Skip, ValueMeaning::Purchase)
            }
            None if is_unknown_flag => (ValueMeaning::Purchase, ValueMeaning::Purchase),
            None => return None,
        };
        let guess_meaning =
            |value: &str| if is_negative(value) { negative_meaning } else { positive_meaning };
        let guesses = ValueGuesses::new(column.profile.iter_value_counts(), guess_meaning);
        Some(build_values_question(
            self.file,
            self.columns,
            column_index,
            "a flag or a label",
            guesses,
        ))
    }

    /// Asks about numbers that may be low ratings, or the negative quantities of returns.
    fn ask_about_numbers(
        &self,
        column_index: usize,
        roles: &RoleColumns,
        guessed_roles: &mut Vec<ColumnRole>,
    ) -> Option<Question> {
        let profile = self.get_profile(column_index);
        let numbers: Vec<f64> = profile.iter_values().map(parse_rating).collect::<Option<_>>()?;
        let (min, max) = numbers.iter().copied().minmax().into_option()?;
        let compute_share = |predicate: &dyn Fn(f64) -> bool| {
            profile.compute_row_fraction(|value| parse_rating(value).is_some_and(predicate))
        };
        let midpoint = if max <= 5.0 { 3.0 } else { 5.5 };
        let is_open = |role| !roles.contains_key(&role) && !has_explicit_column(role, self.source);
        let may_be_rating = is_open(ColumnRole::Rating)
            && (-1.0..midpoint).contains(&min)
            && max <= 10.0
            && numbers.iter().all(|number| (2.0 * number).fract() == 0.0);
        let may_be_quantity = is_open(ColumnRole::Quantity)
            && numbers.iter().all(|number| number.fract() == 0.0)
            && (may_be_rating || min < 0.0 && max > 0.0);
        let possible_roles = [
            (may_be_rating, ColumnRole::Rating, compute_share(&|n| n >= midpoint) >= 0.5),
            (
                may_be_quantity,
                ColumnRole::Quantity,
                min < 0.0 || compute_share(&|n| n == 1.0) > 0.3,
            ),
        ];
        let possible_roles = possible_roles.into_iter().filter(|&(is_possible, ..)| is_possible);
        let choices = possible_roles.clone().map(|(_, role, _)| role).collect_vec();
        if choices.is_empty()
            || !self.is_unknown_column(column_index, roles)
            || self.is_attribute_column(column_index, roles)
        {
            return None;
        }
        let guess = possible_roles
            .filter_map(|(_, role, is_likely)| is_likely.then_some(role))
            .find(|role| !guessed_roles.contains(role));
        guessed_roles.extend(guess);
        Some(build_numbers_question(
            self.file,
            self.columns,
            column_index,
            (min, max),
            &choices,
            guess,
        ))
    }

    /// Asks about a column of few distinct words.
    fn ask_about_status(&self, column_index: usize, roles: &RoleColumns) -> Option<Question> {
        let column @ TableColumn { header, profile, .. } = &self.columns[column_index];
        let value_count = profile.iter_values().count();
        if value_count > MAX_STATUS_COUNT || column.infer_type() != ColumnType::Category {
            return None;
        }
        let has_status_role = STATUS_ROLES.iter().any(|role| roles.contains_key(role));
        let has_reversals = count_reversed_rows(profile) > self.count_explained_rows(roles)
            && (!has_status_role
                || profile.has_majority_matching(|value| infer_status(value).is_some()))
            && !has_explicit_column(ColumnRole::Status, self.source);
        let is_rating = find_header_role(header) == Some(ColumnRole::Rating)
            && !roles.contains_key(&ColumnRole::Rating);
        let is_unknown =
            self.is_unknown_column(column_index, roles) && value_count < profile.get_row_count();
        if !(has_reversals || is_rating || is_unknown) {
            return None;
        }
        let guess_meaning = |value: &str| infer_status(value).unwrap_or(ValueMeaning::Purchase);
        let mut guesses = ValueGuesses::new(profile.iter_value_counts(), guess_meaning);
        // Most orders are completed, so a status has few values or one dominant value.
        guesses.is_likely_meaningless =
            !has_reversals && !is_rating && value_count > 5 && compute_mode_share(profile) < 0.5;
        let subject = if is_rating { "a rating" } else { "a status" };
        Some(build_values_question(self.file, self.columns, column_index, subject, guesses))
    }

    /// Returns the number of rows that the columns with a status role may already reverse.
    fn count_explained_rows(&self, roles: &RoleColumns) -> usize {
        let count_rows = |&role: &ColumnRole| {
            let profile = self.get_role_profile(role, roles)?;
            let share = profile.compute_row_fraction(|value| {
                infer_value_meaning(role, value) != Some(ValueMeaning::Purchase)
            });
            let row_count = (share * profile.count_non_missing_cells() as f64).round() as usize;
            Some(if profile.get_row_count() == 0 { usize::MAX } else { row_count })
        };
        STATUS_ROLES.iter().filter_map(count_rows).fold(0, usize::saturating_add)
    }

    /// Returns whether the column describes the product or the customer rather than the row.
    ///
    /// A column with one dominant value is nearly constant for every key, so the exceptions are
    /// compared with the number that chance would produce.
    fn is_attribute_column(&self, column_index: usize, roles: &RoleColumns) -> bool {
        let profile = self.get_profile(column_index);
        let count_exceptions = |column: &ColumnProfile, key: &ColumnProfile| {
            let dependency = column.measure_dependency(key);
            (1.0 - dependency.compute_consistency_ratio().unwrap_or(1.0))
                * dependency.repeat_count as f64
        };
        let order_profile = [ColumnRole::Order, ColumnRole::Time]
            .into_iter()
            .filter_map(|role| self.get_role_profile(role, roles))
            .find(|profile| profile.get_row_count() > 0);
        [ColumnRole::Product, ColumnRole::Customer].into_iter().any(|role| {
            let Some(key) = self.get_role_profile(role, roles) else { return false };
            // The lines of one order share its status, so only a key's other orders are evidence.
            let trial_count = match order_profile {
                Some(orders) => count_exceptions(orders, key),
                None => profile.measure_dependency(key).repeat_count as f64,
            };
            let expected_count = trial_count * (1.0 - compute_mode_share(profile));
            expected_count >= MIN_EXPECTED_EXCEPTIONS
                && 20.0 * count_exceptions(profile, key) <= expected_count
        })
    }
}

fn is_label_header(header: &str) -> bool {
    VOCABULARY.purchase_flags.contains(header) || VOCABULARY.labels.contains(header)
}

fn infer_status(value: &str) -> Option<ValueMeaning> {
    infer_value_meaning(ColumnRole::Status, value)
}

/// Returns the meaning of a true value under a header such as `is_void` or `refund_flag`.
fn find_reversal_in_header(header: &str) -> Option<ValueMeaning> {
    let meanings = split_words(header).into_iter().filter_map(|word| infer_status(&word));
    meanings.max().filter(|&meaning| meaning >= ValueMeaning::Cancel)
}

fn count_reversed_rows(profile: &ColumnProfile) -> usize {
    let is_reversal =
        |value: &str| !is_unset(value) && infer_status(value) >= Some(ValueMeaning::Cancel);
    profile.iter_value_counts().filter(|(value, _)| is_reversal(value)).map(|(_, n)| n).sum()
}

/// Returns the fraction of the non-missing rows that have the most frequent value.
fn compute_mode_share(profile: &ColumnProfile) -> f64 {
    let counts = profile.iter_value_counts().map(|(_, row_count)| row_count);
    counts.clone().max().unwrap_or(0) as f64 / counts.sum::<usize>().max(1) as f64
}
