//! The state of the Explore screen, shared by its panes and key handlers.

use std::sync::Arc;

use crate::data::CustomerIndex;
use crate::models::{GeneratorKind, SimilarityKind};
use crate::tui::jobs::SubjectSpec;

#[derive(Default)]
pub struct ExploreScreen {
    /// Whether the customer list pane is open.
    pub(super) shows_customer_list: bool,
    pub(super) sort_key: CustomerSortKey,
    pub(super) filter: String,
    /// The most recent customer list, which may have been computed with earlier settings.
    pub(super) customer_rows: Option<Arc<Vec<CustomerRow>>>,
    /// The subject at the time that a search was accepted. Cleared when the search results arrive.
    pub(super) subject_before_search: Option<SubjectSpec>,
    /// The generator and similarity to restore when switching from a new visitor back to a customer.
    pub(super) settings_before_visitor: Option<(GeneratorKind, SimilarityKind)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Default, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum CustomerSortKey {
    #[default]
    #[strum(to_string = "bought")]
    Purchases,
    #[strum(to_string = "later")]
    RelevantProducts,
    Events,
    Searches,
    Id,
}

#[derive(Debug, Clone, Copy)]
pub struct CustomerRow {
    pub customer: CustomerIndex,
    /// Number of distinct products purchased in the training set.
    pub purchased_count: u32,
    /// Number of relevant products in the test set.
    pub relevant_count: u32,
    pub event_count: u32,
    pub search_count: u32,
}
