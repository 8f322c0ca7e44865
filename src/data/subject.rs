//! The subject of a recommendation: a customer, a customer with hypothetical edits, or a new
//! visitor.

use itertools::Itertools;

use super::event::{Event, Step};
use super::ids::{CustomerIndex, ListingIndex, ProductIndex};
use super::training_set::TrainingSet;
use crate::util::text::{format_integer, format_list};
use crate::util::time::Timestamp;

pub const NEW_VISITOR_LABEL: &str = "new visitor";

/// A subject's event counts for one product, indexed by [`Step`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct InteractionCounts {
    pub product: ProductIndex,
    pub counts: [u32; 3],
}

impl InteractionCounts {
    pub fn get_count(&self, step: Step) -> u32 {
        self.counts[step as usize]
    }

    /// Formats the counts as a phrase: "clicked it 3 times and bought it once".
    pub fn format_counts(&self) -> String {
        let phrases =
            Step::ALL.into_iter().zip(["clicked it", "put it in the basket", "bought it"]);
        let phrases = phrases.filter_map(|(step, phrase)| match self.get_count(step) {
            0 => None,
            1 => Some(format!("{phrase} once")),
            count => Some(format!("{phrase} {} times", format_integer(count as usize))),
        });
        format_list(phrases)
    }
}

/// One modification of a subject. A removal deletes every matching event or search.
#[derive(Debug, Clone, PartialEq)]
pub enum SubjectEdit {
    Add(Step, ProductIndex),
    Remove(Step, ProductIndex),
    AddSearch(String),
    RemoveSearch(String),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Subject {
    /// The underlying customer, who is excluded from the subject's neighbors. `None` for a new
    /// visitor.
    pub customer: Option<CustomerIndex>,
    /// Sorted by product, then time. All products are in the catalog.
    pub events: Vec<Event>,
    /// Sorted by product.
    pub interactions: Vec<InteractionCounts>,
    /// The products that the customer returned or rated low, in id order. They are never
    /// recommended.
    pub rejected_products: Vec<ProductIndex>,
    /// The searches, if they differ from the customer's recorded searches.
    edited_searches: Option<Vec<(Timestamp, String)>>,
    is_edited: bool,
}

impl Subject {
    pub fn from_customer(training_set: &TrainingSet, customer: CustomerIndex) -> Self {
        let mut events = Vec::with_capacity(training_set.get_event_capacity(customer));
        events.extend(training_set.iter_events(customer));
        Self {
            customer: Some(customer),
            interactions: count_interactions(&events),
            events,
            rejected_products: training_set.iter_rejected_products(customer).collect(),
            edited_searches: None,
            is_edited: false,
        }
    }

    /// Creates a subject from `customer`, or a new visitor if it is `None`, with `edits` applied at
    /// the end of the training period.
    pub fn from_edits(
        training_set: &TrainingSet,
        customer: Option<CustomerIndex>,
        edits: &[SubjectEdit],
    ) -> Self {
        let edit_time = training_set.time_range.map_or(Timestamp::UNKNOWN, |(_, end)| end);
        let mut events =
            customer.iter().flat_map(|&c| training_set.iter_events(c)).copied().collect_vec();
        let recorded_searches =
            customer.iter().flat_map(|&customer| training_set.get_searches(customer));
        let recorded_searches =
            recorded_searches.map(|s| (s.time, training_set.get_query_text(s).to_owned()));
        let recorded_searches = recorded_searches.collect_vec();
        let mut searches = recorded_searches.clone();
        for edit in edits {
            match edit {
                &SubjectEdit::Add(step, product) if training_set.is_in_catalog(product) => {
                    events.push(Event::new(edit_time, product, step, ListingIndex::default()));
                }
                SubjectEdit::Add(..) => {}
                &SubjectEdit::Remove(step, product) => {
                    events.retain(|e| (e.get_step(), e.product) != (step, product))
                }
                SubjectEdit::AddSearch(text) => searches.push((edit_time, text.clone())),
                SubjectEdit::RemoveSearch(text) => searches.retain(|(_, query)| query != text),
            }
        }
        events.sort_unstable();
        let rejected_products =
            customer.into_iter().flat_map(|customer| training_set.iter_rejected_products(customer));
        let rejected_products = rejected_products
            .filter(|&product| !edits.contains(&SubjectEdit::Add(Step::Purchase, product)));
        let edited_searches =
            (customer.is_none() || searches != recorded_searches).then_some(searches);
        Self {
            customer,
            interactions: count_interactions(&events),
            events,
            rejected_products: rejected_products.collect(),
            edited_searches,
            is_edited: !edits.is_empty(),
        }
    }

    /// Returns the customer, or `None` if the subject is edited or a visitor.
    pub fn get_unedited_customer(&self) -> Option<CustomerIndex> {
        self.customer.filter(|_| !self.is_edited)
    }

    /// Returns the customer if the subject's searches equal that customer's recorded searches.
    pub fn get_customer_with_unedited_searches(&self) -> Option<CustomerIndex> {
        self.customer.filter(|_| self.edited_searches.is_none())
    }

    /// Iterates over the searches in chronological order.
    pub fn iter_searches<'a>(
        &'a self,
        training_set: &'a TrainingSet,
    ) -> impl Iterator<Item = (Timestamp, &'a str)> {
        let recorded_searches = self
            .get_customer_with_unedited_searches()
            .into_iter()
            .flat_map(|c| training_set.get_searches(c));
        let recorded_searches =
            recorded_searches.map(|search| (search.time, training_set.get_query_text(search)));
        recorded_searches
            .chain(self.edited_searches.iter().flatten().map(|(time, text)| (*time, text.as_str())))
    }

    /// Returns the customer's id, or `None` for a new visitor.
    pub fn find_customer_id(&self, training_set: &TrainingSet) -> Option<String> {
        self.customer.map(|customer| training_set.customer_ids().get_text(customer).into())
    }

    /// Returns the customer's id, or [`NEW_VISITOR_LABEL`] for a visitor.
    pub fn get_id<'a>(&self, training_set: &'a TrainingSet) -> &'a str {
        self.customer
            .map_or(NEW_VISITOR_LABEL, |customer| training_set.customer_ids().get_text(customer))
    }

    /// Iterates over the purchased products in id order.
    pub fn iter_purchased_products(&self) -> impl Iterator<Item = ProductIndex> + Clone {
        self.interactions
            .iter()
            .filter(|counts| counts.get_count(Step::Purchase) > 0)
            .map(|counts| counts.product)
    }

    pub fn find_interaction_counts(&self, product: ProductIndex) -> Option<&InteractionCounts> {
        let index = self.interactions.binary_search_by_key(&product, |counts| counts.product);
        index.ok().map(|index| &self.interactions[index])
    }

    /// Returns the events for `product` in chronological order.
    pub fn get_product_events(&self, product: ProductIndex) -> &[Event] {
        let tail = &self.events[self.events.partition_point(|event| event.product < product)..];
        &tail[..tail.partition_point(|event| event.product == product)]
    }

    pub fn has_purchased(&self, product: ProductIndex) -> bool {
        self.find_interaction_counts(product)
            .is_some_and(|counts| counts.get_count(Step::Purchase) > 0)
    }
}

fn count_interactions(events: &[Event]) -> Vec<InteractionCounts> {
    let mut interactions = Vec::with_capacity(events.len().min(256));
    for events in events.chunk_by(|a, b| a.product == b.product) {
        let mut counts = [0; 3];
        events.iter().for_each(|event| counts[event.get_step() as usize] += 1);
        interactions.push(InteractionCounts { product: events[0].product, counts });
    }
    interactions
}
