//! The subjects of a request: customers by id, or new visitors.

use crate::config;
use crate::data::{self, TrainingSet};
use crate::models::SimilarityKind;
use crate::models::neighbors::NeighborSearch;
use crate::pipeline::SubjectAdditions;
use crate::util::{Cause, Error, Note, Result};

/// The subjects of a batch request.
#[derive(Debug, Clone, PartialEq, Default)]
pub enum Subjects {
    /// All customers in the training set, in id order.
    #[default]
    Everybody,
    /// The given subjects, in order and deduplicated. Searches added to the first subject determine
    /// the default similarity for all of them.
    Named(Vec<Subject>),
}

/// The target of a recommendation: a customer, a customer with added events or searches, or a new
/// visitor.
///
/// A customer id converts into a `Subject`. Added searches switch the similarity to `keywords` or
/// `hybrid`, unless `similarity` is set.
#[derive(Debug, Clone, PartialEq)]
pub struct Subject {
    pub(crate) customer: Option<String>,
    pub(crate) additions: SubjectAdditions,
}

impl Subject {
    /// Creates a subject for the existing customer `id`.
    pub fn customer(id: impl Into<String>) -> Self {
        Self { customer: Some(id.into()), ..Self::visitor() }
    }

    /// Creates a new visitor with no events or searches.
    pub fn visitor() -> Self {
        Self { customer: None, additions: SubjectAdditions::default() }
    }

    /// Adds a search for `query`.
    pub fn searched(mut self, query: impl Into<String>) -> Self {
        self.additions.searches.push(query.into());
        self
    }

    /// Adds a click on `product`.
    pub fn clicked(mut self, product: impl Into<String>) -> Self {
        self.additions.clicked_ids.push(product.into());
        self
    }

    /// Adds a purchase of `product`.
    pub fn bought(mut self, product: impl Into<String>) -> Self {
        self.additions.purchased_ids.push(product.into());
        self
    }

    /// Returns `options` with a similarity that uses the added searches, unless one is already set.
    pub(crate) fn apply_default_similarity(&self, mut options: config::Options) -> config::Options {
        let search_similarity: Option<SimilarityKind> =
            self.additions.select_similarity(self.customer.is_none());
        if options.similarity.is_empty() {
            options.similarity.extend(search_similarity);
        }
        options
    }

    /// Like [`Self::apply_additions`], but fails if searches were added and `search` is `None`,
    /// which means that the generator uses no neighbors.
    pub(crate) fn resolve_subject(
        &self,
        training_set: &TrainingSet,
        search: Option<&NeighborSearch>,
    ) -> Result<(data::Subject, Vec<Note>)> {
        if search.is_none() && !self.additions.searches.is_empty() {
            return Err(Error::from_unsupported_cause(Cause::from_conflict(
                &[("search", None)],
                "affects only the neighbor search, which this generator does not use",
            ))
            .with_remedy("pass --generator blend, or omit --search"));
        }
        self.apply_additions(training_set, search)
    }

    /// Builds the internal subject, with a note for each addition that was adjusted or ignored.
    pub(crate) fn apply_additions(
        &self,
        training_set: &TrainingSet,
        search: Option<&NeighborSearch>,
    ) -> Result<(data::Subject, Vec<Note>)> {
        let customer =
            self.customer.as_ref().map(|id| training_set.require_customer(id)).transpose()?;
        let (edits, notes) = self.additions.resolve_edits(training_set, search)?;
        Ok((data::Subject::from_edits(training_set, customer, &edits), notes))
    }
}

impl<T: AsRef<str> + ?Sized> From<&T> for Subject {
    fn from(customer: &T) -> Self {
        Self::customer(customer.as_ref())
    }
}
