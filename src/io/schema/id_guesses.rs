//! Guesses the customer and product columns from their values, if the headers do not identify them.

use std::cmp::Reverse;

use itertools::Itertools;

use super::{MIN_EVIDENCE_ROWS, RoleResolver};
use crate::config::ColumnRole;
use crate::data::is_identifier_column;
use crate::io::cell::normalize_id;
use crate::io::column::{ColumnType, RoleColumns, TableColumn};
use crate::io::vocabulary::{
    find_header_role, has_group_word, is_customer_attribute_header, is_feature_header,
};
use crate::util::text::is_email;

/// The minimum number of repeated keys for a dependency to count as evidence.
const MIN_REPEAT_COUNT: usize = 3;
/// A column of a long table with at most this many distinct values is more likely a category.
const MAX_CATEGORY_COUNT: usize = 12;
/// Bounds the number of columns that are compared, since each comparison sorts all rows.
const MAX_COMPARED_COLUMN_COUNT: usize = 16;

/// The evidence for each role of one column. Zero is no evidence either way.
#[derive(Clone, Copy)]
struct IdScores {
    column_index: usize,
    customer: i32,
    product: i32,
}

impl RoleResolver<'_> {
    /// Returns the most probable column for the customer and the product, where `roles` lacks them.
    /// Without other evidence the customer precedes the product, as in most public data sets.
    pub(super) fn guess_id_columns(&self, roles: &RoleColumns) -> RoleColumns {
        use ColumnRole::{Customer, Name, Order, Product};
        let candidates = self.score_id_columns(roles);
        let list_options = |role, get_score: fn(&IdScores) -> i32| {
            let candidates = candidates.iter().filter(|_| !roles.contains_key(&role));
            candidates
                .map(|scores| Some((get_score(scores), scores.column_index)))
                .chain([None])
                .collect_vec()
        };
        let mut customers = list_options(Customer, |scores| scores.customer);
        customers.retain(|option| {
            option.is_none_or(|(_, index)| {
                roles.get(&Name) != Some(&index) || self.columns[index].is_named("name")
            })
        });
        // A table of order lines may have no customers, and its orders then stand in for them.
        let order_column = roles.get(&Order).filter(|_| !roles.contains_key(&Customer));
        let order_score = if roles.contains_key(&Product) { 1 } else { -1 };
        customers.extend(order_column.map(|&index| Some((order_score, index))));
        let best_pair = customers
            .into_iter()
            .cartesian_product(list_options(Product, |scores| scores.product))
            .filter(|(customer, product)| customer.zip(*product).is_none_or(|(c, p)| c.1 != p.1))
            .min_by_key(|&(customer, product)| {
                let assigned = [customer, product].into_iter().flatten();
                let score: i32 = assigned.clone().map(|(score, _)| score).sum();
                (Reverse((assigned.count(), score)), customer.map(|c| c.1), product.map(|p| p.1))
            });
        let (customer, product) = best_pair.unwrap_or_default();
        let guesses = [(Customer, customer), (Product, product)].into_iter();
        guesses.filter_map(|(role, guess)| Some((role, guess?.1))).collect()
    }

    fn score_id_columns(&self, roles: &RoleColumns) -> Vec<IdScores> {
        let get_column = |role| roles.get(&role).copied();
        let unassigned_columns = self.list_unassigned_columns(roles);
        let money_column = get_column(ColumnRole::Price).or_else(|| {
            unassigned_columns.iter().copied().find(|&index| has_prices(&self.columns[index]))
        });
        let id_columns = unassigned_columns
            .into_iter()
            .chain(get_column(ColumnRole::Name))
            .filter(|&index| can_hold_ids(&self.columns[index]))
            .take(MAX_COMPARED_COLUMN_COUNT)
            .collect_vec();
        let time_column = get_column(ColumnRole::Time)
            .filter(|&index| self.get_profile(index).iter_values().nth(1).is_some());
        // An order has one time, whereas a customer or a product has many.
        let order_like_columns = id_columns
            .iter()
            .copied()
            .filter(|&index| self.test_dependency(Some(index), time_column) == Some(true))
            .collect_vec();
        let order_column = get_column(ColumnRole::Order).or(order_like_columns.first().copied());
        let score_column = |&column_index: &usize| {
            let mut scores = score_header_and_values(column_index, &self.columns[column_index]);
            let column = Some(column_index);
            let mut add_scores = |customer, product| {
                scores.customer += customer;
                scores.product += product;
            };
            if order_like_columns.contains(&column_index) {
                add_scores(-2, -3);
            } else if self.test_dependency(column, money_column) == Some(true) {
                add_scores(-2, 3);
            }
            match self.test_dependency(order_column, column) {
                Some(true) => add_scores(2, -3),
                Some(false) => add_scores(-3, 0),
                None if self.test_dependency(time_column, column) == Some(true) => {
                    add_scores(1, -1)
                }
                None => {}
            }
            scores
        };
        let mut scores = id_columns.iter().map(score_column).collect_vec();
        // A column that the product determines is its category or its brand.
        let product_column = get_column(ColumnRole::Product).or_else(|| {
            let best = scores.iter().min_by_key(|scores| Reverse(scores.product))?;
            (best.product > 0).then_some(best.column_index)
        });
        for scores in &mut scores {
            if self.test_dependency(product_column, Some(scores.column_index)) == Some(true) {
                scores.customer -= 4;
            }
        }
        scores
    }

    /// Returns whether `key` determines `column`, or `None` if too few rows repeat a key to tell.
    fn test_dependency(&self, key: Option<usize>, column: Option<usize>) -> Option<bool> {
        let (key, column) = key.zip(column).filter(|(key, column)| key != column)?;
        let dependency = self.get_profile(column).measure_dependency(self.get_profile(key));
        (dependency.repeat_count >= MIN_REPEAT_COUNT).then(|| dependency.is_strong())
    }
}

fn score_header_and_values(column_index: usize, column: &TableColumn) -> IdScores {
    let TableColumn { header, profile, .. } = column;
    let (row_count, distinct_count) =
        (profile.count_non_missing_cells(), profile.iter_values().count());
    let is_long = row_count >= MIN_EVIDENCE_ROWS;
    let has_customer_word = has_group_word(header, "customer");
    let evidence = [
        (has_customer_word, 4, -4),
        (has_group_word(header, "product"), -4, 4),
        (has_group_word(header, "order"), -3, -3),
        (profile.has_majority_matching(is_email), 4, -4),
        (is_identifier_column(header, std::iter::empty()), 1, 1),
        (is_feature_header(header), -4, -2),
        (is_customer_attribute_header(header) && !has_customer_word, -2, -4),
        (find_header_role(header).is_some_and(|role| role != ColumnRole::Name), -4, -4),
        (is_long && distinct_count <= MAX_CATEGORY_COUNT, -3, -2),
        (is_long && profile.is_nearly_unique(), -2, -3),
        (2 * row_count < profile.get_row_count(), -2, -4),
    ];
    let evidence = evidence.into_iter().filter(|&(applies, ..)| applies);
    let (customer, product) = evidence.fold((0, 0), |sum, (_, c, p)| (sum.0 + c, sum.1 + p));
    IdScores { column_index, customer, product }
}

fn can_hold_ids(column: &TableColumn) -> bool {
    let profile = &column.profile;
    profile.count_non_missing_cells() > 0
        && !has_prices(column)
        && match column.infer_type() {
            ColumnType::Time => false,
            ColumnType::Boolean => profile.get_row_count() < MIN_EVIDENCE_ROWS,
            _ => true,
        }
}

/// Returns whether `column` holds money, fractions or only round numbers, as ids do not.
fn has_prices(column: &TableColumn) -> bool {
    let mut values = column.profile.iter_values().map(normalize_id);
    match column.infer_type() {
        ColumnType::Money => true,
        ColumnType::Number => {
            column.profile.compute_row_fraction(|value| normalize_id(value).contains(['.', ',']))
                > 0.1
                || values.clone().nth(2).is_some() && values.all(|value| value.ends_with("00"))
        }
        _ => false,
    }
}
