//! Schema inference: assigns a column to each role, from `--column` options, then from headers and
//! column values.
//!
//! Headers yield the candidates for a role. [`RoleResolver::select_columns_to_profile`] returns the
//! columns that need a profile, and [`RoleResolver::assign_roles`] then selects among the
//! candidates.

mod heuristics;
mod id_guesses;
pub mod join;
mod outcomes;
pub mod plan;
mod platform_columns;
pub mod role_cells;

use std::collections::{BTreeSet, HashSet};

use itertools::Itertools;

use super::cell;
use super::column::{ColumnKind, ColumnProfile, NO_COLUMN, RoleColumns, TableColumn, find_column};
use super::load_report::TableKind;
use super::platform::PlatformRules;
use super::questions::{
    build_missing_column_question, build_nested_items_error, build_tied_columns_question,
    combine_questions,
};
use super::vocabulary::{
    classify_item_list_header, find_header_role, is_product_name_header, is_status_homonym,
    match_header,
};
use crate::config::{ColumnRole, DataSource};
use crate::util::Result;

/// The rank of a column that is used only if no header matches the role directly.
const FALLBACK_RANK: usize = 100;
/// The minimum sample size in rows for inferring a role from column values.
const MIN_EVIDENCE_ROWS: usize = 20;

/// Information from the event table that is used to infer the roles of other tables.
#[derive(Default)]
pub struct EventTableSummary {
    pub headers: Vec<(ColumnRole, String)>,
    /// The fingerprints of the product ids.
    pub product_fingerprints: HashSet<u32>,
}

/// Infers the role of each column of one table.
pub struct RoleResolver<'a> {
    pub file: &'a str,
    pub columns: &'a [TableColumn],
    pub has_header: bool,
    pub kind: TableKind,
    pub platform: &'a PlatformRules,
    pub event_summary: &'a EventTableSummary,
    pub source: &'a DataSource,
}

/// A column whose header matches a role.
#[derive(Debug, Clone, Copy)]
struct RoleCandidate {
    column_index: usize,
    /// Lower is better: the vocabulary rank, then whether the header match is approximate.
    rank: (usize, bool),
}

/// Returns the roles of the table type `kind` in assignment order. The inference of a role may
/// depend on earlier roles.
fn get_table_roles(kind: TableKind) -> &'static [ColumnRole] {
    use ColumnRole::*;
    match kind {
        TableKind::Events | TableKind::Test => &[
            Customer, Email, Order, Product, Name, Query, Quantity, Price, Amount, Rating, Status,
            Payment, Cancelled, Returned, Currency, Time, TimeOfDay, Step,
        ],
        TableKind::Join => &[
            Customer, Email, Status, Payment, Cancelled, Returned, Currency, Time, TimeOfDay, Step,
        ],
        TableKind::Products => &[Product, Name],
        TableKind::Searches => &[Customer, Email, Query, Time, TimeOfDay],
    }
}

/// Returns whether `column` can have a role in the table type `kind`, based on its header or on
/// `--column`.
pub fn can_have_role(column: &TableColumn, kind: TableKind, source: &DataSource) -> bool {
    let explicit_columns = source.columns.iter().filter(|(_, name)| column.is_named(name));
    let mut roles = explicit_columns.map(|&(role, _)| role).chain(find_header_role(&column.header));
    !column.is_nested() && roles.any(|role| get_table_roles(kind).contains(&role))
}

impl RoleResolver<'_> {
    /// Returns the columns whose profiles [`Self::assign_roles`] needs. A table with one unambiguous
    /// header per role needs none, and is scanned only once.
    pub fn select_columns_to_profile(&self) -> BTreeSet<usize> {
        let (fixed_roles, unresolved_roles) = self.resolve_fixed_roles();
        let mut profiled_columns: BTreeSet<_> =
            fixed_roles.get(&ColumnRole::Rating).copied().into_iter().collect();
        for &role in &unresolved_roles {
            let candidates = self.find_candidates(role, &fixed_roles);
            let needs_profile = |candidate: &RoleCandidate| {
                let column = &self.columns[candidate.column_index];
                role == ColumnRole::Rating
                    || role == ColumnRole::Name && column.is_named("name") && self.kind.has_events()
                    || role == ColumnRole::Product && candidate.rank.0 >= FALLBACK_RANK
            };
            match role {
                ColumnRole::Time => {
                    profiled_columns.extend(self.select_time_columns_to_profile(&fixed_roles))
                }
                ColumnRole::Step if candidates.is_empty() => {
                    profiled_columns.extend(self.select_step_columns_to_profile())
                }
                ColumnRole::Product if self.kind == TableKind::Products => {
                    profiled_columns.extend(self.list_unassigned_columns(&fixed_roles))
                }
                _ if candidates.len() > 1 || candidates.iter().any(needs_profile) => {
                    profiled_columns
                        .extend(candidates.iter().map(|candidate| candidate.column_index))
                }
                _ => {}
            }
        }
        let outcome_columns = self.select_outcome_columns_to_profile(&fixed_roles);
        if !outcome_columns.is_empty() {
            let time_candidates = self.find_candidates(ColumnRole::Time, &fixed_roles);
            profiled_columns.extend(time_candidates.iter().map(|n| n.column_index));
            profiled_columns.extend(fixed_roles.get(&ColumnRole::Time));
            profiled_columns.extend(outcome_columns);
        }
        let is_missing = |role| {
            !fixed_roles.contains_key(&role) && self.find_candidates(role, &fixed_roles).is_empty()
        };
        if self.kind.has_events()
            && (is_missing(ColumnRole::Product)
                || is_missing(ColumnRole::Customer) && is_missing(ColumnRole::Email))
        {
            profiled_columns.extend(self.columns.iter().positions(|column| !column.is_nested()));
        }
        // Candidates are evaluated by their functional dependency on these key columns.
        let key_roles =
            [ColumnRole::Customer, ColumnRole::Email, ColumnRole::Order, ColumnRole::Product];
        for role in key_roles.into_iter().filter(|_| !profiled_columns.is_empty()).collect_vec() {
            let candidates =
                self.find_candidates(role, &fixed_roles).into_iter().map(|n| n.column_index);
            profiled_columns.extend(fixed_roles.get(&role).copied().into_iter().chain(candidates));
        }
        profiled_columns
    }

    pub fn assign_roles(&self) -> Result<RoleColumns> {
        let (mut roles, unresolved_roles) = self.resolve_fixed_roles();
        for role in unresolved_roles {
            let column = match role {
                ColumnRole::Time => match self.infer_time_column(&roles)? {
                    Some(column) => Some(self.check_day_column(column)?),
                    None => self.infer_epoch_column(&roles)?,
                },
                ColumnRole::TimeOfDay => self.infer_time_of_day_column(&roles),
                ColumnRole::Product if self.kind == TableKind::Products => {
                    self.infer_product_key_column(&roles)?
                }
                ColumnRole::Step if self.find_candidates(role, &roles).is_empty() => {
                    let step = self.infer_step_column(&roles)?;
                    roles.retain(|_, column| Some(*column) != step);
                    step
                }
                _ => self.select_best_candidate(
                    role,
                    self.find_validated_candidates(role, &roles),
                    &roles,
                )?,
            };
            roles.extend(column.map(|column| (role, column)));
        }
        if !roles.contains_key(&ColumnRole::Customer)
            && let Some(email) = roles.remove(&ColumnRole::Email)
        {
            roles.insert(ColumnRole::Customer, email);
        }
        self.check_required_roles(&roles)?;
        roles.extend(self.infer_status_column(&roles).map(|column| (ColumnRole::Status, column)));
        combine_questions(self.find_outcome_questions(&roles))?;
        Ok(roles)
    }

    fn get_profile(&self, column_index: usize) -> &ColumnProfile {
        &self.columns[column_index].profile
    }

    fn get_role_profile(&self, role: ColumnRole, roles: &RoleColumns) -> Option<&ColumnProfile> {
        roles.get(&role).map(|&column_index| self.get_profile(column_index))
    }

    /// Returns the roles fixed by `--column`, the table layout or the platform, and the unresolved
    /// roles.
    fn resolve_fixed_roles(&self) -> (RoleColumns, Vec<ColumnRole>) {
        let (mut roles, mut unresolved_roles) = (RoleColumns::new(), Vec::new());
        for &role in get_table_roles(self.kind) {
            let find_layout_column = || {
                self.columns.iter().position(|column| column.kind == ColumnKind::FixedRole(role))
            };
            let find_platform_column =
                || self.resolve_column_name(self.platform.get_role_header(role)?, false);
            match self
                .find_explicit_column(role)
                .or_else(|| find_layout_column().map(Some))
                .or_else(find_platform_column)
            {
                Some(column) => roles.extend(column.map(|column| (role, column))),
                None => unresolved_roles.push(role),
            }
        }
        (roles, unresolved_roles)
    }

    /// Resolves the last `--column` option for `role` that applies to this table.
    fn find_explicit_column(&self, role: ColumnRole) -> Option<Option<usize>> {
        // A column number refers to the event table, unless this table has no header or the role is
        // the query or the name.
        let allow_number = match self.kind {
            TableKind::Products if role == ColumnRole::Product && !self.has_header => return None,
            _ => {
                self.kind.has_events()
                    || !self.has_header
                    || matches!(role, ColumnRole::Query | ColumnRole::Name)
            }
        };
        let mut names =
            self.source.columns.iter().rev().filter(|(explicit_role, _)| *explicit_role == role);
        names.find_map(|(_, name)| self.resolve_column_name(name, allow_number))
    }

    /// Returns `Some(None)` if `name` is [`NO_COLUMN`], and `None` if this table has no such column.
    fn resolve_column_name(&self, name: &str, allow_number: bool) -> Option<Option<usize>> {
        let column = find_column(self.columns, name, allow_number);
        (column.is_some() || name.eq_ignore_ascii_case(NO_COLUMN)).then_some(column)
    }

    fn list_unassigned_columns(&self, roles: &RoleColumns) -> Vec<usize> {
        let allow_number = self.kind.has_events();
        let excluded_columns = self.source.no_role_columns.iter();
        let excluded_columns = excluded_columns
            .filter_map(|name| find_column(self.columns, name, allow_number))
            .collect_vec();
        let is_assignable =
            |column: &TableColumn| !column.is_nested() && !self.platform.is_ignored_column(column);
        self.columns
            .iter()
            .positions(is_assignable)
            .filter(|index| !excluded_columns.contains(index))
            .filter(|index| !roles.values().contains(index))
            .collect()
    }

    fn find_candidates(&self, role: ColumnRole, roles: &RoleColumns) -> Vec<RoleCandidate> {
        // A name column that is used as the product id remains a candidate for the name role.
        let name_used_as_id = roles.get(&ColumnRole::Product).copied().filter(|&product| {
            role == ColumnRole::Name
                && find_header_role(&self.columns[product].header) == Some(role)
        });
        let build_candidate = |column_index| {
            Some(RoleCandidate { column_index, rank: self.rank_column(column_index, role)? })
        };
        self.list_unassigned_columns(roles)
            .into_iter()
            .chain(name_used_as_id)
            .filter_map(build_candidate)
            .collect()
    }

    fn rank_column(&self, column_index: usize, role: ColumnRole) -> Option<(usize, bool)> {
        let column = &self.columns[column_index];
        let has_name = |name: &str| column.is_named(name) && !column.header.ends_with('#');
        let matches_event_header =
            self.event_summary.headers.iter().any(|(r, header)| *r == role && has_name(header));
        let rank = match (self.kind, role) {
            (TableKind::Products, ColumnRole::Product) if !self.has_header && column_index == 0 => {
                0
            }
            _ if !self.has_header => return None,
            (_, ColumnRole::Product | ColumnRole::Customer | ColumnRole::Time)
                if matches_event_header =>
            {
                0
            }
            (TableKind::Products, ColumnRole::Product) if has_name("id") || has_name("code") => {
                FALLBACK_RANK
            }
            (_, ColumnRole::Product) if is_product_name_header(&column.header) => {
                FALLBACK_RANK
                    + 1
                    + match_header(&column.header).map_or(0, |header_match| header_match.rank)
            }
            (_, ColumnRole::Product)
                if classify_item_list_header(&column.header) == Some(false) =>
            {
                2 * FALLBACK_RANK
            }
            (_, ColumnRole::Product | ColumnRole::Customer)
                if let Some(rank) = self.rank_fallback_header(column, role) =>
            {
                // Only an id is better than the unrecognized id of the next arm.
                if rank == 0 { 2 * FALLBACK_RANK + 1 } else { 3 * FALLBACK_RANK + rank }
            }
            // In a ratings table, an unrecognized id column such as a recipe or restaurant id is the
            // product.
            (_, ColumnRole::Product) if self.is_rated_item_id(column) => 3 * FALLBACK_RANK,
            (_, ColumnRole::Customer) if self.is_customer_name_column(column) => FALLBACK_RANK,
            // If another column is the product id, these headers denote the product name.
            (_, ColumnRole::Name) if has_name("product") || has_name("item") => FALLBACK_RANK,
            (_, ColumnRole::Status)
                if is_status_homonym(&column.header, column.iter_sample_values()) =>
            {
                return None;
            }
            (TableKind::Searches, ColumnRole::Query) if has_name("text") => FALLBACK_RANK,
            _ => {
                let header_match = match_header(&column.header)
                    .filter(|header_match| header_match.role == role)?;
                // Prefer a stored column to a partition column, which has only day or month
                // precision.
                let rank = if column.kind == ColumnKind::Partition { FALLBACK_RANK } else { 1 };
                return Some((rank + header_match.rank, header_match.is_approximate));
            }
        };
        Some((rank, false))
    }

    /// Returns the candidates for `role` whose values are consistent with it.
    fn find_validated_candidates(
        &self,
        role: ColumnRole,
        roles: &RoleColumns,
    ) -> Vec<RoleCandidate> {
        let mut candidates = self.find_candidates(role, roles);
        retain_preferred_candidates(&mut candidates, |candidate| {
            self.get_profile(candidate.column_index).count_non_missing_cells() > 0
        });
        match role {
            ColumnRole::Customer if !self.find_candidates(ColumnRole::Email, roles).is_empty() => {
                candidates.retain(|candidate| candidate.rank.0 < FALLBACK_RANK)
            }
            ColumnRole::Product => self.filter_product_candidates(&mut candidates, roles),
            ColumnRole::Order => retain_preferred_candidates(&mut candidates, |n| {
                !self.is_line_id_column(n.column_index, role)
            }),
            ColumnRole::Name => candidates
                .retain(|candidate| !self.is_person_name_column(candidate.column_index, roles)),
            ColumnRole::Rating => {
                candidates.retain(|candidate| self.is_rating_column(candidate, roles))
            }
            // Only rank 1 headers are certain to be line amounts rather than order totals.
            ColumnRole::Amount if roles.contains_key(&ColumnRole::Price) => {
                candidates.retain(|n| n.rank.0 == 1)
            }
            _ => {}
        }
        candidates
    }

    /// Returns whether `candidate` holds per-customer ratings rather than each product's average
    /// rating.
    fn is_rating_column(&self, candidate: &RoleCandidate, roles: &RoleColumns) -> bool {
        const MIN_AMBIGUOUS_RANK: usize = 3;
        let profile = self.get_profile(candidate.column_index);
        let has_fractions = profile.has_majority_matching(|value| {
            cell::parse_rating(value).is_some_and(|rating| (2.0 * rating).fract() != 0.0)
        });
        let has_sales_columns = [ColumnRole::Order, ColumnRole::Quantity, ColumnRole::Amount]
            .iter()
            .any(|r| roles.contains_key(r));
        if candidate.rank.0 >= MIN_AMBIGUOUS_RANK && (has_fractions || has_sales_columns) {
            return false;
        }
        let is_average =
            self.get_role_profile(ColumnRole::Product, roles).is_some_and(|products| {
                let dependency = profile.measure_dependency(products);
                dependency.is_strong()
                    && (has_fractions || dependency.repeat_count >= 5 * MIN_EVIDENCE_ROWS)
            });
        profile.has_majority_matching(|value| cell::parse_rating(value).is_some()) && !is_average
    }

    /// Returns the best-ranked candidate. Returns an ambiguity error on a tie, if the choice affects
    /// the events.
    fn select_best_candidate(
        &self,
        role: ColumnRole,
        candidates: Vec<RoleCandidate>,
        roles: &RoleColumns,
    ) -> Result<Option<usize>> {
        let best_candidates = candidates.into_iter().min_set_by_key(|candidate| candidate.rank);
        let best_candidates =
            best_candidates.into_iter().map(|candidate| candidate.column_index).collect_vec();
        let allows_tie = match role {
            ColumnRole::Email => roles.contains_key(&ColumnRole::Customer),
            role => matches!(
                role,
                ColumnRole::Order
                    | ColumnRole::Price
                    | ColumnRole::Amount
                    | ColumnRole::Returned
                    | ColumnRole::Currency
            ),
        };
        match best_candidates.len() > 1 && !allows_tie {
            true => {
                Err(build_tied_columns_question(self.file, self.columns, role, &best_candidates))
            }
            false => Ok(best_candidates.first().copied()),
        }
    }

    fn check_required_roles(&self, roles: &RoleColumns) -> Result<()> {
        let required_roles: &[ColumnRole] = match self.kind {
            TableKind::Events | TableKind::Test => &[ColumnRole::Customer, ColumnRole::Product],
            TableKind::Products => &[ColumnRole::Product],
            TableKind::Searches => &[ColumnRole::Customer, ColumnRole::Query],
            TableKind::Join => &[],
        };
        let is_item_list = |column: &&TableColumn| {
            column.is_nested() || classify_item_list_header(&column.header).is_some()
        };
        let mut assigned_columns = roles.values().map(|&column| &self.columns[column]);
        let nested_column =
            match self.kind.has_events() && !roles.contains_key(&ColumnRole::Product) {
                true => self.columns.iter().find(is_item_list),
                false => assigned_columns.find(|column| column.is_nested()),
            };
        if let Some(column) = nested_column {
            return Err(build_nested_items_error(self.file, &column.header));
        }
        let Self { file, columns, has_header, .. } = *self;
        let missing_roles =
            required_roles.iter().filter(|role| !roles.contains_key(role)).collect_vec();
        if missing_roles.is_empty() {
            return Ok(());
        }
        let guesses = self.guess_id_columns(roles);
        let build_question = |&role| {
            // `--column` applies to every table, so a guess for another table could change the events.
            let guess = guesses.get(&role).copied().filter(|_| self.kind.has_events());
            build_missing_column_question(file, columns, has_header, roles, role, guess)
        };
        combine_questions(missing_roles.into_iter().map(build_question).collect())
    }
}

/// Retains the candidates that satisfy `predicate`, or all of them if none does.
fn retain_preferred_candidates(
    candidates: &mut Vec<RoleCandidate>,
    predicate: impl Fn(&RoleCandidate) -> bool,
) {
    if candidates.len() > 1 {
        let preferred = candidates.iter().copied().filter(predicate).collect_vec();
        if !preferred.is_empty() {
            *candidates = preferred;
        }
    }
}
