//! Value-based heuristics for the time, id, name and step roles, used when the headers are
//! ambiguous.

use itertools::Itertools;

use super::{
    FALLBACK_RANK, MIN_EVIDENCE_ROWS, RoleCandidate, RoleResolver, retain_preferred_candidates,
};
use crate::config::{ColumnRole, StepValueKind};
use crate::data::is_identifier_column;
use crate::io::cell::{is_unset, normalize_id};
use crate::io::column::{ColumnProfile, RoleColumns, TableColumn};
use crate::io::questions::{
    build_ambiguous_step_question, build_day_of_month_question, build_static_dates_question,
    build_tied_columns_question,
};
use crate::io::vocabulary::{
    VOCABULARY, classify_item_list_header, find_explicit_step, find_header_role, has_group_word,
    is_customer_attribute_header, is_feature_header, is_unambiguous_step, is_word_pair,
    match_fallback_header, normalize_name, parse_step,
};
use crate::util::Result;
use crate::util::time::{self, DateFormat, TimestampParser};

/// The exclusive upper bound on the ranks of headers that unambiguously denote the event time. In
/// contrast, `created_at` may be an account's creation time.
const CERTAIN_TIME_RANK_LIMIT: usize = 4;
/// The rank of a date column with an unrecognized header.
const VALUE_INFERRED_RANK: usize = FALLBACK_RANK / 2;

impl RoleResolver<'_> {
    pub(super) fn select_time_columns_to_profile(&self, fixed_roles: &RoleColumns) -> Vec<usize> {
        let mut candidates = self.find_candidates(ColumnRole::Time, fixed_roles);
        candidates.extend(self.find_candidates(ColumnRole::TimeOfDay, fixed_roles));
        let has_dates_in_sample = |column_index: usize| {
            let column = &self.columns[column_index];
            column.iter_sample_values().any(|value| self.is_date(value, column))
        };
        let unassigned_columns = self.list_unassigned_columns(fixed_roles).into_iter();
        let unrecognized_columns = unassigned_columns
            .filter(|&index| find_header_role(&self.columns[index].header).is_none());
        let may_be_time = |index: usize| {
            has_dates_in_sample(index)
                || candidates.is_empty() && may_hold_epochs(&self.columns[index])
        };
        let (date_columns, other_columns): (Vec<_>, Vec<_>) =
            unrecognized_columns.partition(|&index| may_be_time(index));
        let day_column = candidates.iter().map(|candidate| candidate.column_index);
        let day_and_month_columns = day_column
            .filter_map(|day_column| Some([day_column, self.find_month_column(day_column)?]))
            .flatten()
            .collect_vec();
        if let [only_candidate] = candidates[..]
            && day_and_month_columns.is_empty()
            && has_dates_in_sample(only_candidate.column_index)
            && (only_candidate.rank.0 < CERTAIN_TIME_RANK_LIMIT || date_columns.is_empty())
        {
            return Vec::new();
        }
        let empty_sample_columns = other_columns
            .into_iter()
            .filter(|&index| self.columns[index].iter_sample_values().all(is_unset));
        candidates
            .iter()
            .map(|candidate| candidate.column_index)
            .chain(date_columns)
            .chain(day_and_month_columns)
            .chain(empty_sample_columns)
            .collect()
    }

    pub(super) fn infer_time_column(&self, roles: &RoleColumns) -> Result<Option<usize>> {
        let mut candidates = self.find_candidates(ColumnRole::Time, roles);
        if candidates
            .iter()
            .all(|candidate| self.get_profile(candidate.column_index).get_row_count() > 0)
        {
            candidates.retain(|candidate| {
                !candidate.rank.1 || self.is_date_column(candidate.column_index)
            });
            let unrecognized_columns = self
                .list_unassigned_columns(roles)
                .into_iter()
                .filter_map(|index| self.infer_time_candidate(index, roles));
            candidates.extend(unrecognized_columns);
        }
        retain_preferred_candidates(&mut candidates, |candidate| {
            self.is_date_column(candidate.column_index)
        });
        retain_preferred_candidates(&mut candidates, |candidate| {
            !self.is_time_of_day_column(candidate.column_index)
        });
        retain_preferred_candidates(&mut candidates, |candidate| {
            self.get_profile(candidate.column_index).count_non_missing_cells() > 0
        });
        retain_preferred_candidates(&mut candidates, |candidate| {
            candidate.rank.0 < CERTAIN_TIME_RANK_LIMIT
                || self.find_determining_role(candidate.column_index, roles).is_none()
        });
        let mut best_candidates = candidates.into_iter().min_set_by_key(|candidate| candidate.rank);
        if let Some(orders) = self.get_role_profile(ColumnRole::Order, roles) {
            retain_preferred_candidates(&mut best_candidates, |candidate| {
                self.get_profile(candidate.column_index).measure_dependency(orders).is_strong()
            });
        }
        match best_candidates[..] {
            [RoleCandidate { column_index, rank: (rank, _) }]
                if (VALUE_INFERRED_RANK + 1..FALLBACK_RANK).contains(&rank) =>
            {
                match self.find_determining_role(column_index, roles) {
                    Some(key_role) => Err(build_static_dates_question(
                        self.file,
                        self.columns,
                        column_index,
                        key_role,
                    )),
                    None => Ok(Some(column_index)),
                }
            }
            _ => self.select_best_candidate(ColumnRole::Time, best_candidates, roles),
        }
    }

    /// Returns the month column, if `day_column` may hold days of the month and no column has the
    /// year that would complete the dates.
    fn find_month_column(&self, day_column: usize) -> Option<usize> {
        let month_column = self.columns.iter().position(|column| {
            !column.is_nested() && VOCABULARY.month_headers.contains(&column.header)
        })?;
        let has_whole_dates = ["year", "month", "day"]
            .iter()
            .all(|name| self.columns.iter().any(|column| column.is_named(name)));
        let has_days = self.columns[day_column].iter_sample_values().all(is_day_of_month);
        (has_days && !has_whole_dates).then_some(month_column)
    }

    /// Returns `time_column`, or a question if it holds the days of several months.
    pub(super) fn check_day_column(&self, time_column: usize) -> Result<usize> {
        match self.find_month_column(time_column) {
            Some(month_column)
                if self.get_profile(time_column).iter_values().all(is_day_of_month)
                    && self.get_profile(month_column).iter_values().nth(1).is_some() =>
            {
                Err(build_day_of_month_question(self.file, self.columns, time_column, month_column))
            }
            _ => Ok(time_column),
        }
    }

    /// Selects a column of epoch times regardless of its header, for a table without other times.
    pub(super) fn infer_epoch_column(&self, roles: &RoleColumns) -> Result<Option<usize>> {
        let has_epochs = |&column_index: &usize| {
            let column @ TableColumn { profile, .. } = &self.columns[column_index];
            let seconds: Option<Vec<_>> = profile.iter_values().map(parse_epoch_seconds).collect();
            let Some((first, last)) = seconds.and_then(|s| s.into_iter().minmax().into_option())
            else {
                return false;
            };
            // Serial numbers of ten digits are consecutive, whereas times have gaps.
            may_hold_epochs(column)
                && last - first > 2 * profile.collect_distinct_fingerprints().len() as i64
                && 2 * profile.count_non_missing_cells() > profile.get_row_count()
                && self.find_determining_role(column_index, roles).is_none()
        };
        let epoch_columns = self.list_unassigned_columns(roles).into_iter().filter(has_epochs);
        let candidates =
            epoch_columns.map(|column_index| RoleCandidate { column_index, rank: (0, false) });
        self.select_best_candidate(ColumnRole::Time, candidates.collect(), roles)
    }

    pub(super) fn infer_time_of_day_column(&self, roles: &RoleColumns) -> Option<usize> {
        let candidates = [ColumnRole::TimeOfDay, ColumnRole::Time]
            .map(|role| self.find_candidates(role, roles))
            .concat();
        let mut column_indexes = candidates.into_iter().map(|candidate| candidate.column_index);
        column_indexes.find(|&column_index| {
            roles.contains_key(&ColumnRole::Time) && self.is_time_of_day_column(column_index)
        })
    }

    /// Returns a candidate for a date column with an unrecognized header, if most rows or orders
    /// have a value and no header word denotes another kind of date.
    fn infer_time_candidate(
        &self,
        column_index: usize,
        roles: &RoleColumns,
    ) -> Option<RoleCandidate> {
        let TableColumn { header, profile, .. } = &self.columns[column_index];
        if find_header_role(header).is_some()
            || VOCABULARY.other_dates.contains_word_in(header)
            || !self.is_date_column(column_index)
        {
            return None;
        }
        let is_mostly_filled = 2 * profile.count_non_missing_cells() > profile.get_row_count()
            || self
                .get_role_profile(ColumnRole::Order, roles)
                .is_some_and(|orders| profile.compute_key_coverage(orders) > 0.9);
        let rank = match () {
            () if VOCABULARY.later_dates.contains_word_in(header) => VALUE_INFERRED_RANK + 2,
            () if VOCABULARY.event_dates.contains_word_in(header) => VALUE_INFERRED_RANK,
            () => VALUE_INFERRED_RANK + 1,
        };
        is_mostly_filled.then_some(RoleCandidate { column_index, rank: (rank, false) })
    }

    /// Returns the customer or product role if it functionally determines the dates, which indicates
    /// a signup or release date rather than an event time.
    fn find_determining_role(
        &self,
        column_index: usize,
        roles: &RoleColumns,
    ) -> Option<ColumnRole> {
        let dates = self.get_profile(column_index);
        let orders = self.get_role_profile(ColumnRole::Order, roles);
        let determines_dates = |&role: &ColumnRole| {
            let Some(key_profile) = self.get_role_profile(role, roles) else { return false };
            let dependency = dates.measure_dependency(key_profile);
            // If each customer has a single order, one date per customer is still the order date.
            let has_one_order_per_key =
                orders.is_some_and(|orders| orders.measure_dependency(key_profile).is_strong());
            dependency.repeat_count >= MIN_EVIDENCE_ROWS
                && dependency.is_strong()
                && !has_one_order_per_key
        };
        let has_multiple_values = dates.iter_values().nth(1).is_some();
        [ColumnRole::Customer, ColumnRole::Product]
            .into_iter()
            .find(determines_dates)
            .filter(|_| has_multiple_values)
    }

    fn is_date_column(&self, column_index: usize) -> bool {
        let column = &self.columns[column_index];
        let date_fraction =
            column.profile.compute_row_fraction(|value| self.is_date(value, column));
        date_fraction > 0.8 * column.profile.compute_row_fraction(|value| !is_unset(value))
    }

    fn is_time_of_day_column(&self, column_index: usize) -> bool {
        self.get_profile(column_index)
            .has_majority_matching(|value| time::parse_time_of_day(value).is_some())
    }

    /// Returns whether `value` parses as a date. A plain number may be an id, so it also requires a
    /// time word in the header or a recent year.
    fn is_date(&self, value: &str, column: &TableColumn) -> bool {
        let explicit_format =
            self.source.date_format.as_deref().and_then(|name| DateFormat::from_name(name).ok());
        let explicit_time = explicit_format
            .and_then(|date_format| TimestampParser::new(date_format).parse_timestamp(value));
        let Some(time) = explicit_time.or_else(|| time::parse_in_both_orders(value).next()) else {
            return false;
        };
        let header = &column.header;
        let is_recent = || (1995..2040).contains(&time.get_year());
        value.replace(',', ".").parse::<f64>().is_err()
            || find_header_role(header) == Some(ColumnRole::Time)
            || has_group_word(header, "time")
            || match self.has_header {
                true => {
                    value.len() == 8
                        && !value.contains(['.', ','])
                        && !is_identifier_column(header, [].into_iter())
                }
                false => value.len() >= 8 && value.bytes().all(|byte| byte.is_ascii_digit()),
            } && is_recent()
    }
}

impl RoleResolver<'_> {
    /// Returns the rank of a header such as `artist_id` for `role`, if no header matches the role
    /// directly.
    pub(super) fn rank_fallback_header(
        &self,
        column: &TableColumn,
        role: ColumnRole,
    ) -> Option<usize> {
        let header_match = match_fallback_header(&column.header).filter(|m| m.role == role)?;
        let has_role = |column: &TableColumn| find_header_role(&column.header) == Some(role);
        (self.kind.has_events() && !self.columns.iter().any(has_role)).then_some(header_match.rank)
    }

    pub(super) fn is_rated_item_id(&self, column: &TableColumn) -> bool {
        let has_role =
            |role| self.columns.iter().any(|column| find_header_role(&column.header) == Some(role));
        normalize_name(&column.header).len() > "id".len()
            && is_identifier_column(&column.header, [].into_iter())
            && find_header_role(&column.header).is_none()
            && has_role(ColumnRole::Rating)
            && !has_role(ColumnRole::Product)
    }

    /// Returns whether the header is like `Customer Name`, which identifies customers if there is no
    /// id column.
    pub(super) fn is_customer_name_column(&self, column: &TableColumn) -> bool {
        find_header_role(&column.header).is_none()
            && is_word_pair(&column.header, "customer", "name")
    }

    pub(super) fn filter_product_candidates(
        &self,
        candidates: &mut Vec<RoleCandidate>,
        roles: &RoleColumns,
    ) {
        candidates.retain(|candidate| !self.is_order_summary_column(candidate.column_index));
        // Prefer id columns with few missing values: a missing id can fall back to the name, but not
        // to another id column.
        let id_candidates = candidates.iter().filter(|candidate| candidate.rank.0 < FALLBACK_RANK);
        let max_filled_count = id_candidates
            .map(|id_candidate| {
                self.get_profile(id_candidate.column_index).count_non_missing_cells()
            })
            .max()
            .unwrap_or(0);
        retain_preferred_candidates(candidates, |candidate| {
            2 * self.get_profile(candidate.column_index).count_non_missing_cells()
                >= max_filled_count
        });
        if let Some(orders) = self.get_role_profile(ColumnRole::Order, roles) {
            retain_preferred_candidates(candidates, |candidate| {
                !self.is_line_number_column(candidate.column_index, orders)
            });
        }
        let has_repeated_values = |candidate: &RoleCandidate| {
            !self.get_profile(candidate.column_index).is_nearly_unique()
        };
        if candidates.iter().any(has_repeated_values) {
            candidates.retain(|candidate| {
                !self.is_line_id_column(candidate.column_index, ColumnRole::Product)
            });
        }
    }

    /// Returns whether the column has unique values, and so identifies order lines. With few rows,
    /// the header must also be a known line number header.
    pub(super) fn is_line_id_column(&self, column_index: usize, role: ColumnRole) -> bool {
        let column = &self.columns[column_index];
        let has_line_number_header =
            role == ColumnRole::Product && VOCABULARY.line_numbers.contains(&column.header);
        column.profile.is_nearly_unique()
            && (has_line_number_header
                || column.profile.count_non_missing_cells() >= 5 * MIN_EVIDENCE_ROWS)
    }

    /// Returns whether the column numbers the lines within each order, so that nearly every order
    /// has the value 1.
    fn is_line_number_column(&self, column_index: usize, orders: &ColumnProfile) -> bool {
        let TableColumn { header, profile, .. } = &self.columns[column_index];
        let first_line_count = profile.compute_row_fraction(|value| normalize_id(value) == "1")
            * profile.count_non_missing_cells() as f64;
        VOCABULARY.line_numbers.contains(header)
            && profile.iter_values().all(|value| normalize_id(value).parse::<u16>().is_ok())
            && first_line_count >= 0.95 * orders.collect_distinct_fingerprints().len().max(3) as f64
    }

    /// Returns whether a column such as `items` holds item lists or item counts rather than one
    /// product per cell.
    fn is_order_summary_column(&self, column_index: usize) -> bool {
        let column = &self.columns[column_index];
        classify_item_list_header(&column.header).is_some()
            && (column
                .profile
                .compute_row_fraction(|cell| cell.contains([',', ';', '|', '[', '{']))
                > 0.1
                || column
                    .profile
                    .iter_values()
                    .all(|cell| cell.len() <= 2 && cell.parse::<u8>().is_ok()))
    }

    /// Returns whether a `name` column holds person names. This requires an email column, and that
    /// the name is not functionally dependent on the product.
    pub(super) fn is_person_name_column(&self, column_index: usize, roles: &RoleColumns) -> bool {
        if !self.kind.has_events()
            || !self.columns[column_index].is_named("name")
            || !roles.contains_key(&ColumnRole::Email)
        {
            return false;
        }
        let compute_dependency_ratio = |role| {
            self.get_profile(column_index)
                .measure_dependency(self.get_role_profile(role, roles)?)
                .compute_consistency_ratio()
        };
        let person_ratios = [ColumnRole::Order, ColumnRole::Customer, ColumnRole::Email]
            .into_iter()
            .filter_map(compute_dependency_ratio);
        match (compute_dependency_ratio(ColumnRole::Product), person_ratios.reduce(f64::min)) {
            (Some(product_ratio), Some(person_ratio)) => {
                product_ratio <= person_ratio || product_ratio < 0.5
            }
            (Some(product_ratio), None) => product_ratio < 0.5,
            (None, person_ratio) => person_ratio.is_none_or(|person_ratio| person_ratio >= 0.5),
        }
    }

    /// Selects the key of a product table: the column whose values best match the product ids of the
    /// events.
    pub(super) fn infer_product_key_column(&self, roles: &RoleColumns) -> Result<Option<usize>> {
        let event_fingerprints = &self.event_summary.product_fingerprints;
        let match_count = |profile: &ColumnProfile| {
            profile
                .collect_distinct_fingerprints()
                .into_iter()
                .filter(|fingerprint| event_fingerprints.contains(fingerprint))
                .count()
        };
        let candidates = self.find_candidates(ColumnRole::Product, roles);
        let candidates = candidates
            .into_iter()
            .max_set_by_key(|n| match_count(self.get_profile(n.column_index)));
        let header_match_count = candidates
            .first()
            .map_or(0, |candidate| match_count(self.get_profile(candidate.column_index)));
        // Prices and row numbers can match numeric ids by chance, so another column needs more than
        // twice `header_match_count`.
        let other_candidates =
            self.list_unassigned_columns(roles).into_iter().filter_map(|column_index| {
                let profile = self.get_profile(column_index);
                let (match_count, distinct_count) =
                    (match_count(profile), profile.collect_distinct_fingerprints().len());
                let is_key = 2 * distinct_count > profile.count_non_missing_cells()
                    && 2 * match_count > distinct_count.min(event_fingerprints.len());
                (is_key && match_count > 2 * header_match_count)
                    .then_some((match_count, RoleCandidate { column_index, rank: (0, false) }))
            });
        match other_candidates.max_set_by_key(|&(match_count, _)| match_count) {
            matches if matches.is_empty() => {
                self.select_best_candidate(ColumnRole::Product, candidates, roles)
            }
            other_candidates => self.select_best_candidate(
                ColumnRole::Product,
                other_candidates.into_iter().map(|(_, n)| n).collect(),
                roles,
            ),
        }
    }
}

/// A column with more distinct values than this is not proposed as the step column.
const MAX_STEP_VALUE_COUNT: usize = 12;

impl RoleResolver<'_> {
    /// Returns the columns whose sample is consistent with steps: low-cardinality text, or values
    /// known from the vocabulary or `--step`.
    pub(super) fn select_step_columns_to_profile(&self) -> Vec<usize> {
        let is_word = |value: &str| value.contains(char::is_alphabetic);
        let is_step_candidate = |column: &TableColumn| {
            let values = column.iter_sample_values().unique().collect_vec();
            let is_low_cardinality_text =
                values.len() <= MAX_STEP_VALUE_COUNT && values.iter().all(|v| is_word(v));
            let is_known = |value: &&str| parse_step(value).is_some();
            !column.is_nested()
                && matches!(find_header_role(&column.header), None | Some(ColumnRole::Status))
                && (is_low_cardinality_text
                    || column.is_named("type")
                    || values.iter().any(is_known)
                    || !self.source.steps.is_empty())
        };
        self.columns.iter().positions(is_step_candidate).collect()
    }

    /// Selects a column of step values regardless of its header, since its clicks would otherwise
    /// count as purchases. Returns an ambiguity error for a column in which only some values are
    /// steps.
    pub(super) fn infer_step_column(&self, roles: &RoleColumns) -> Result<Option<usize>> {
        use StepValueKind::*;
        let is_explicit_step = |value: &str| find_explicit_step(value, self.source).is_some();
        let is_step = |value: &str| !matches!(parse_step(value), None | Some(Skip | Return));
        let is_click = |value: &str| parse_step(value) == Some(Click);
        let status_column = roles.get(&ColumnRole::Status).copied().filter(|&status_column| {
            self.get_profile(status_column)
                .iter_values()
                .any(|value| is_click(value) || is_explicit_step(value))
        });
        let unassigned_columns = self
            .list_unassigned_columns(roles)
            .into_iter()
            .chain(status_column)
            .sorted()
            .collect_vec();
        let filter_columns = |predicate: &dyn Fn(&TableColumn) -> bool| {
            unassigned_columns
                .iter()
                .copied()
                .filter(|&column_index| predicate(&self.columns[column_index]))
                .collect_vec()
        };
        let has_explicit_steps = |column: &TableColumn| {
            !is_feature_header(&column.header) && column.profile.iter_values().any(is_explicit_step)
        };
        let option_matches = filter_columns(&|column| {
            has_explicit_steps(column)
                && column
                    .profile
                    .has_majority_matching(|value| is_explicit_step(value) || is_step(value))
        });
        // If every row is an order line, a column without a purchase value describes something else,
        // as `Clicked` does a coupon.
        let has_only_order_lines =
            self.get_role_profile(ColumnRole::Order, roles).is_some_and(|p| {
                p.count_non_missing_cells() == p.get_row_count()
                    && [ColumnRole::Quantity, ColumnRole::Amount]
                        .iter()
                        .any(|r| roles.contains_key(r))
            });
        let can_be_step = |column: &TableColumn| {
            let is_purchase = |value| parse_step(value) == Some(Purchase);
            !has_only_order_lines || column.profile.iter_values().any(is_purchase)
        };
        let vocabulary_matches = filter_columns(&|column @ TableColumn { profile, .. }| {
            can_be_step(column)
                && profile.iter_values().any(is_step)
                && profile.has_majority_matching(|value| parse_step(value).is_some())
        });
        match (&option_matches[..], vocabulary_matches.first()) {
            ([column], _) | ([], Some(column)) => return Ok(Some(*column)),
            ([], None) => {}
            (tied_columns, _) => {
                return Err(build_tied_columns_question(
                    self.file,
                    self.columns,
                    ColumnRole::Step,
                    tied_columns,
                ));
            }
        }
        let ambiguous_columns = filter_columns(&|column| {
            column.profile.iter_values().count() <= MAX_STEP_VALUE_COUNT
                && (has_explicit_steps(column)
                    || has_step_values(column) && can_be_step(column)
                    || self.is_event_type_column(column, roles))
        });
        match ambiguous_columns.is_empty() {
            true => Ok(None),
            false => {
                Err(build_ambiguous_step_question(self.file, self.columns, &ambiguous_columns))
            }
        }
    }

    /// Returns whether a column named `type` is the event type, rather than an attribute of the
    /// product, the customer or a sale.
    fn is_event_type_column(&self, column: &TableColumn, roles: &RoleColumns) -> bool {
        let compute_dependency = |role| {
            self.get_role_profile(role, roles).map(|key| column.profile.measure_dependency(key))
        };
        let sales_roles =
            [ColumnRole::Order, ColumnRole::Quantity, ColumnRole::Amount, ColumnRole::Rating];
        column.is_named("type")
            && !sales_roles.iter().any(|role| roles.contains_key(role))
            && compute_dependency(ColumnRole::Product)
                .is_some_and(|dependency| dependency.repeat_count > 0 && !dependency.is_strong())
            && !compute_dependency(ColumnRole::Customer)
                .is_some_and(|dependency| dependency.is_strong())
    }
}

/// Returns whether `column` has an unambiguous step value. Status and feature columns are excluded,
/// since a status may be `ordered` and a category `Baskets`.
fn has_step_values(column: &TableColumn) -> bool {
    !normalize_name(&column.header).contains("status")
        && !is_feature_header(&column.header)
        && column.profile.iter_values().any(is_unambiguous_step)
}

fn is_day_of_month(value: &str) -> bool {
    normalize_id(value).parse::<u8>().is_ok_and(|day| day <= 31)
}

/// Parses seconds, milliseconds, microseconds or nanoseconds from late 2001 to 2033, which have 10,
/// 13, 16 or 19 digits and start with 1.
fn parse_epoch_seconds(value: &str) -> Option<i64> {
    let digits = value.split_once('.').map_or(value, |(integer_part, _)| integer_part);
    let is_epoch = matches!(digits.len(), 10 | 13 | 16 | 19)
        && digits.starts_with('1')
        && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_epoch.then(|| digits[..10].parse().ok())?
}

/// Returns whether the sample holds epoch times, and the header denotes nothing else.
fn may_hold_epochs(column: &TableColumn) -> bool {
    let header = &column.header;
    column.iter_sample_values().all(|value| parse_epoch_seconds(value).is_some())
        && find_header_role(header).is_none()
        && !is_identifier_column(header, [].into_iter())
        && !is_customer_attribute_header(header)
        && !VOCABULARY.other_dates.contains_word_in(header)
}
