//! A generator that serves the precomputed lists of an external recommender unchanged.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::hash::{Hash, Hasher};
use std::sync::{Mutex, PoisonError};
use std::{fmt, ptr};

use itertools::Itertools;

use super::spec::{FitConfig, FitDependencies, GeneratorSpec, ReasonTemplate};
use crate::data::{CsrArray, CustomerIndex, ProductIndex, Subject};
use crate::models::product_lists::ExternalRankings;
use crate::models::scoring::{Contributor, Generator, ScoreAccumulator, Scorer};
use crate::models::{FitContext, RankedItem};
use crate::util::text::{format_count, format_integer, truncate_to_width};
use crate::util::{Result, Task};

/// An interned handle to the name and spec of an external source. It is `Copy`, like the built-in
/// generator kinds.
#[derive(Clone, Copy)]
pub struct ExternalSource(&'static (OsString, GeneratorSpec));

impl ExternalSource {
    /// Returns the handle for `source` with the display name `title`.
    pub fn intern_source(source: &OsStr, title: &str) -> Self {
        // Specs are `'static`, so each distinct one is leaked once and then reused.
        static INTERNED_SOURCES: Mutex<Vec<ExternalSource>> = Mutex::new(Vec::new());
        let mut interned_sources = INTERNED_SOURCES.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&existing) = interned_sources
            .iter()
            .find(|existing| existing.0.0 == source && existing.get_spec().title == title)
        {
            return existing;
        }
        let spec = GeneratorSpec {
            title: title.to_owned().leak(),
            score_label: "1 / rank",
            uses_neighbors: false,
            is_baseline: false,
            is_study_procedure: false,
            reason_template: ReasonTemplate::ExternalRank,
            exclusion_reason: "it is not in the customer's list",
            fit_dependencies: FitDependencies::AllowRepeats,
            parameters: &[],
            fit: fit_external,
        };
        *interned_sources.push_mut(Self(Box::leak(Box::new((source.to_owned(), spec)))))
    }

    pub fn get_path(self) -> &'static OsStr {
        &self.0.0
    }

    pub(crate) fn get_spec(self) -> &'static GeneratorSpec {
        &self.0.1
    }
}

fn fit_external(
    context: &FitContext,
    config: &FitConfig,
    task: &Task,
) -> Result<Box<dyn Generator>> {
    let (path, title) = config.external_lists.expect("an external generator has a list path");
    let training_set = &context.training_set;
    let ExternalRankings { lists, unknown_customers, unknown_products } =
        context.list_loader().load_ranked_lists(path, training_set, task)?;
    let missing_list_count =
        training_set.customers.iter().filter(|&&customer| lists[customer].is_empty()).count();
    let (list_count, customer_count) = (
        format_integer(training_set.customers.len() - missing_list_count),
        format_count(training_set.customers.len(), "customer"),
    );
    let mut notes = vec![match missing_list_count {
        0 => format!("{title} has a list for each of {customer_count}."),
        _ => format!(
            "{title} has a list for {list_count} of {customer_count}; the other {} get none, and nothing is filled in.",
            format_integer(missing_list_count)
        ),
    }];
    for (unknown_ids, noun, effect) in [
        (unknown_customers, "customer", "skipped"),
        (unknown_products, "product", "counted as misses"),
    ] {
        notes.extend(unknown_ids.iter().min().map(|first_id| {
            let (row_count, id_count) = (
                format_count(unknown_ids.len(), "row"),
                format_count(unknown_ids.iter().unique().count(), &format!("unknown {noun}")),
            );
            format!(
                "{title}: {effect} {row_count} with {id_count}, such as `{}`.",
                truncate_to_width(first_id, 40)
            )
        }));
    }
    let count_purchased = |(customer, list): (_, &[Option<ProductIndex>])| {
        list.iter()
            .flatten()
            .filter(|&&product| training_set.has_purchased(customer, product))
            .count()
    };
    if let (purchased_count @ 1.., false) =
        (lists.iter().map(count_purchased).sum(), config.allow_repeats)
    {
        let row_count = format_count(purchased_count, "row");
        notes.push(format!("{title}: skipped {row_count} with a product that the customer had already bought; later rows move up."));
    }
    Ok(Box::new(ExternalGenerator { lists, notes }))
}

struct ExternalGenerator {
    lists: CsrArray<CustomerIndex, Option<ProductIndex>>,
    notes: Vec<String>,
}

impl Generator for ExternalGenerator {
    fn create_scorer<'a>(&'a self, subject: &'a Subject) -> Box<dyn Scorer + 'a> {
        Box::new(ExternalListScorer(subject.customer.map_or(&[], |customer| &self.lists[customer])))
    }

    fn get_notes(&self) -> Vec<String> {
        self.notes.clone()
    }

    fn memory_size(&self) -> usize {
        self.lists.memory_size()
    }
}

struct ExternalListScorer<'a>(&'a [Option<ProductIndex>]);

impl Scorer for ExternalListScorer<'_> {
    fn generate_candidates(&mut self, _: usize, accumulator: &mut ScoreAccumulator) {
        let reciprocal_ranks = self
            .0
            .iter()
            .zip(1..)
            .filter_map(|(&product, rank)| Some((product?, 1.0 / f64::from(rank))));
        accumulator.add_scores(Contributor::Term("1 / rank"), reciprocal_ranks);
    }

    fn set_rank_offsets(&self, list: &mut [RankedItem]) {
        let (mut offsets_by_product, mut unknown_count) = (HashMap::new(), 0);
        for &entry in self.0 {
            match entry {
                Some(product) => _ = offsets_by_product.insert(product, unknown_count),
                None => unknown_count += 1,
            }
        }
        // The running maximum keeps the ranks increasing after reranking.
        let mut max_offset = 0;
        for item in list {
            max_offset =
                max_offset.max(offsets_by_product.get(&item.product).copied().unwrap_or(0));
            item.rank_offset = max_offset;
        }
    }
}

impl PartialEq for ExternalSource {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.0, other.0)
    }
}

impl Eq for ExternalSource {}

impl Hash for ExternalSource {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.0.hash(state);
    }
}

impl From<&ExternalSource> for &'static str {
    fn from(external_source: &ExternalSource) -> Self {
        external_source.get_spec().title
    }
}

impl From<ExternalSource> for &'static str {
    fn from(external_source: ExternalSource) -> Self {
        external_source.get_spec().title
    }
}

impl fmt::Display for ExternalSource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.get_spec().title)
    }
}

impl fmt::Debug for ExternalSource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.0.fmt(f)
    }
}
