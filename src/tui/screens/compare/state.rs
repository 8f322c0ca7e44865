//! The state of the Compare screen, shared by its panes and key handlers.

use super::jobs::DifferenceSearchJob;
use crate::data::CustomerIndex;

#[derive(Default)]
pub struct CompareScreen {
    pub(super) pending_search: Option<DifferenceSearchJob>,
    /// The customer opened from a disagreement, and the result of `can_compare_with_bayes` for the
    /// previous customer.
    pub(super) followed_customer: Option<(CustomerIndex, bool)>,
}
