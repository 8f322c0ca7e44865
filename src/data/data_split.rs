//! A training set together with its test events.

use std::ops::Deref;
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;

use super::dataset::{Dataset, TestTable};
use super::event::{Event, OrderLine, Step};
use super::ids::{CustomerIndex, ProductIndex};
use super::split::{RelevanceCriterion, SplitBoundary, SplitConfig};
use super::training_set::TrainingSet;
use crate::util::message::message;
use crate::util::text::format_count;
use crate::util::time::Timestamp;
use crate::util::{Note, Result, Topic};

/// Both sides of a train/test split. It dereferences to its [`TrainingSet`], but cannot be built
/// from one, so code that receives only the training set has no path to the test events.
#[derive(Debug)]
pub struct DataSplit {
    training_set: Arc<TrainingSet>,
}

impl DataSplit {
    /// Splits `dataset`, to which `split.scope` must already be applied.
    pub fn new(dataset: &Dataset, split: &SplitConfig) -> Result<Self> {
        Ok(Self { training_set: Arc::new(TrainingSet::new(dataset, split)?) })
    }

    pub fn training_set(&self) -> &Arc<TrainingSet> {
        &self.training_set
    }

    /// Returns the full dataset, including the test events.
    pub fn dataset(&self) -> &Dataset {
        &self.training_set.dataset
    }

    /// Iterates over the test events of `customer`, sorted by product, then time.
    pub fn iter_test_events(
        &self,
        customer: CustomerIndex,
    ) -> impl Iterator<Item = &Event> + Clone {
        let test = self.get_test_table();
        let events = self.iter_cohort_records(
            test.map_or(&self.dataset.events, |t| &t.events),
            customer,
            |e| e,
        );
        events.filter(move |event| self.is_test_event(customer, event))
    }

    /// Iterates over the order lines of [`Self::iter_test_events`].
    pub fn iter_test_order_lines(
        &self,
        customer: CustomerIndex,
    ) -> impl Iterator<Item = &OrderLine> + Clone {
        let test = self.get_test_table();
        let lines = test.map_or(&self.dataset.order_lines, |test| &test.order_lines);
        let lines = self.iter_cohort_records(lines, customer, |line| &line.event);
        lines.filter(move |line| self.is_test_event(customer, &line.event))
    }

    fn is_test_event(&self, customer: CustomerIndex, event: &Event) -> bool {
        let is_held_out =
            self.get_test_table().is_some() || self.boundary.is_test_event(customer, event);
        is_held_out && self.get_test_window_end().is_none_or(|end| event.time < end)
    }

    /// Returns the cutoff plus the horizon, or `None` if either is unset.
    pub fn get_test_window_end(&self) -> Option<Timestamp> {
        Some(self.boundary.get_cutoff()?.add_spans(self.split.horizon?, 1))
    }

    fn get_test_table(&self) -> Option<&TestTable> {
        self.dataset
            .test_table
            .as_ref()
            .filter(|_| matches!(self.boundary, SplitBoundary::TestTable))
    }

    /// Returns the distinct products of the test events of `customer` that match `criterion`, in id
    /// order. Products purchased in the training set are included only if `allow_repeats`.
    pub fn find_relevant_products(
        &self,
        customer: CustomerIndex,
        criterion: RelevanceCriterion,
        allow_repeats: bool,
    ) -> Vec<ProductIndex> {
        let step = match criterion {
            RelevanceCriterion::Purchases => Step::Purchase,
            RelevanceCriterion::Clicks => Step::Click,
        };
        let test_events = self.iter_test_events(customer).filter(|event| event.get_step() == step);
        let products = test_events.map(|event| event.product).dedup();
        products
            .filter(|&product| allow_repeats || !self.has_purchased(customer, product))
            .collect()
    }

    /// Returns notes on the size of the training set, the test window and rows without timestamps.
    pub fn build_notes(&self) -> Vec<Note> {
        let mut notes = Vec::new();
        let size_text = format!(
            "{} and {}",
            format_count(self.customers.len(), "customer"),
            format_count(self.catalog.len(), "product")
        );
        let is_cohort = self.split.top_product_count.or(self.split.min_purchase_count).is_some();
        match (&self.boundary, is_cohort) {
            (SplitBoundary::None, false) => {}
            (SplitBoundary::None, true) => notes.push(message!("The cohort keeps {size_text}.")),
            (boundary, false) => {
                notes.push(message!("With the {boundary}, history has {size_text}."))
            }
            (boundary, true) => {
                notes.push(message!("With the {boundary}, the cohort keeps {size_text}."))
            }
        }
        if let (Some(cutoff), Some((_, last))) =
            (self.boundary.get_cutoff(), self.dataset.compute_time_range())
        {
            if let Some(end) = self.get_test_window_end() {
                let truncation_clause =
                    (end > last).then(|| format!(", but the data ends at {last}"));
                notes.push(
                    message!("Later events count until {end}" [truncation_clause.unwrap_or_default()] "."),
                );
            }
            if cutoff > last {
                notes.push(message!(
                    "The cut is outside the data, which ends at {last}, so nothing is held back."
                ));
            }
            let undated_search_count =
                self.dataset.searches.values().iter().filter(|s| !s.time.is_known()).count();
            let undated_event_count =
                self.dataset.events.values().par_iter().filter(|e| !e.time.is_known()).count();
            for (undated_count, noun) in
                [(undated_event_count, "event"), (undated_search_count, "search")]
                    .into_iter()
                    .filter(|&(count, _)| count > 0)
            {
                let undated_text = format_count(undated_count, noun);
                notes.push(message!(
                    "Left out {undated_text} without a time, which may lie on either side of the cut; "
                    Cut " holdout uses them."
                ));
            }
        }
        Topic::History.create_notes(notes)
    }
}

impl Deref for DataSplit {
    type Target = TrainingSet;

    fn deref(&self) -> &TrainingSet {
        &self.training_set
    }
}
