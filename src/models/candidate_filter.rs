//! Evaluates attribute conditions and exclusion lists into the set of products that may be
//! recommended.

use std::ffi::OsString;

use itertools::Itertools;

use super::FitContext;
use super::diversity::DiversityReranker;
use super::features::ProductNames;
use super::product_conditions::evaluate_condition;
use super::product_lists::MatchedIds;
use super::score::RankedItem;
use crate::data::{AttributeTable, CsrArray, CustomerIndex, ProductIndex};
use crate::util::filter::{Condition, group_alternatives};
use crate::util::message::message;
use crate::util::text::{format_count, format_integer, sanitize_text};
use crate::util::{Message, Note, Result, Task, Topic};

/// A compiled product filter: a product mask, per-customer exclusions and an optional reranker.
pub struct CandidateFilter {
    is_product_allowed: Vec<bool>,
    /// The text of each condition group, with the mask of products that satisfy it.
    conditions: Vec<(String, Vec<bool>)>,
    exclusions_by_customer: CsrArray<CustomerIndex, ProductIndex>,
    pub(super) reranker: Option<DiversityReranker>,
    /// The training set's best sellers that pass the filter, in their original order.
    pub best_sellers: Vec<ProductIndex>,
    pub notes: Vec<Note>,
}

impl CandidateFilter {
    /// Compiles `filter`. A product passes if it has one of the requested values of each feature,
    /// satisfies every other condition and is in no exclusion list.
    pub fn new(context: &FitContext, filter: &ProductFilter, task: &Task) -> Result<Self> {
        let training_set = &context.training_set;
        let load_list =
            |path: &OsString| context.list_loader().load_exclusions(path, training_set, task);
        let exclusion_lists: Vec<_> = filter.exclusion_lists.iter().map(load_list).try_collect()?;
        let (mut conditions, mut notes) = (Vec::new(), Vec::new());
        let get_column_key =
            |index: usize| AttributeTable::normalize_header(&filter.conditions[index].column);
        for group in group_alternatives(&filter.conditions, get_column_key) {
            let alternatives = group.iter().map(|&index| &filter.conditions[index]);
            let mut group_mask = vec![false; training_set.product_ids().len()];
            for condition in alternatives.clone() {
                let match_mask = evaluate_condition(context, condition, &mut notes, task)?;
                group_mask.iter_mut().zip(match_mask).for_each(|(any, is_match)| *any |= is_match);
            }
            conditions.push((alternatives.format(" or ").to_string(), group_mask));
        }
        let matches_all_conditions =
            |product: ProductIndex| conditions.iter().all(|(_, match_mask)| match_mask[product]);
        let mut is_product_allowed =
            training_set.product_ids().iter_indexes().map(matches_all_conditions).collect_vec();
        exclusion_lists
            .iter()
            .flat_map(|list| &list.products)
            .for_each(|&product| is_product_allowed[product] = false);
        let customer_exclusions = exclusion_lists
            .iter()
            .flat_map(|list| &list.customer_products)
            .copied()
            .sorted_unstable()
            .dedup()
            .collect_vec();

        for (path, list) in filter.exclusion_lists.iter().zip(&exclusion_lists) {
            if *list == MatchedIds::default() {
                let name = sanitize_text(&path.to_string_lossy()).into_owned();
                notes.push(message!(Exclude " {name} is empty, so it excludes nothing."));
            }
        }
        let has_global_exclusions = exclusion_lists.iter().any(|list| !list.products.is_empty());
        let option_names = match (conditions.is_empty(), has_global_exclusions) {
            (true, false) => None,
            (false, false) => Some(message!(Only)),
            (true, true) => Some(message!(Exclude)),
            (false, true) => Some(message!(Only " and " Exclude)),
        };
        let allowed_count =
            training_set.catalog.iter().filter(|&&product| is_product_allowed[product]).count();
        let (allowed_count, catalog_size) =
            (format_integer(allowed_count), format_count(training_set.catalog.len(), "product"));
        notes.extend(
            option_names
                .map(|option_names| message!("With " [option_names] ", {allowed_count} of {catalog_size} may be listed.")),
        );
        if !customer_exclusions.is_empty() {
            let (exclusion_count, customer_count) = (
                format_count(customer_exclusions.len(), "product"),
                format_count(
                    customer_exclusions.iter().map(|pair| pair.0).dedup().count(),
                    "customer",
                ),
            );
            notes.push(message!(Exclude " holds for each customer apart: it keeps {exclusion_count} in all from {customer_count}."));
        }
        let unknown_ids =
            exclusion_lists.iter().flat_map(|list| &list.unknown_ids).unique().collect_vec();
        if let Some(first_id) = unknown_ids.first() {
            let unit = if customer_exclusions.is_empty() { "line" } else { "id" };
            let (unknown_count, id_kind) = (
                format_count(unknown_ids.len(), unit),
                if customer_exclusions.is_empty() { "product" } else { "customer or product" },
            );
            notes.push(
                message!(Exclude " has {unknown_count} naming no {id_kind}, such as `{first_id}`."),
            );
        }
        Ok(Self {
            best_sellers: training_set
                .best_sellers
                .iter()
                .copied()
                .filter(|&p| is_product_allowed[p])
                .collect(),
            exclusions_by_customer: CsrArray::from_pairs(
                training_set.customer_ids().len(),
                customer_exclusions.iter().copied(),
            ),
            reranker: DiversityReranker::new(context, &filter.value_caps, filter.diversify, task)?,
            notes: Topic::Filter.create_notes(notes),
            conditions,
            is_product_allowed,
        })
    }

    /// Returns whether `product` passes the conditions and exclusions that apply to all customers.
    #[inline]
    pub fn is_allowed(&self, product: ProductIndex) -> bool {
        self.is_product_allowed[product]
    }

    /// Returns the products excluded for `customer`, sorted by id.
    pub fn get_customer_exclusions(&self, customer: Option<CustomerIndex>) -> &[ProductIndex] {
        customer.map_or(&[], |customer| &self.exclusions_by_customer[customer])
    }

    /// Returns a clause naming the rule that excludes `product` for `customer` regardless of its
    /// score, if any.
    pub fn find_exclusion_reason(
        &self,
        customer: Option<CustomerIndex>,
        product: ProductIndex,
    ) -> Option<Message> {
        if let Some((condition_text, _)) =
            self.conditions.iter().find(|(_, match_mask)| !match_mask[product])
        {
            Some(message!(Only " {condition_text} keeps it out"))
        } else if self.get_customer_exclusions(customer).contains(&product) {
            Some(message!(Exclude " keeps it from this customer"))
        } else {
            (!self.is_allowed(product)).then(|| message!(Exclude " keeps it out"))
        }
    }

    /// Returns a clause naming the diversity rule that dropped `candidate` from `list` despite its
    /// score, if any.
    pub fn find_reranking_reason(
        &self,
        candidate: RankedItem,
        list: &[RankedItem],
        names: &ProductNames,
    ) -> Option<Message> {
        self.reranker.as_ref()?.find_reranking_reason(candidate, list, names)
    }

    pub fn memory_size(&self) -> usize {
        self.is_product_allowed.len() * (1 + self.conditions.len())
            + size_of_val(&self.best_sellers[..])
            + self.exclusions_by_customer.memory_size()
    }
}

/// Constraints on the products in a recommendation list. Filtered products remain in the training
/// and test sets.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct ProductFilter {
    pub conditions: Vec<Condition>,
    /// The names of the lists of product ids to exclude.
    pub exclusion_lists: Vec<OsString>,
    /// Pairs of a feature and the maximum number of products in a list that may share one value of
    /// it.
    pub value_caps: Vec<(String, usize)>,
    /// Whether to penalize each product by its similarity to higher-ranked products.
    pub diversify: bool,
}
