//! Product lists from outside the dataset: exclusions, and the rankings of other recommenders.

use std::ffi::OsStr;

use crate::data::{CsrArray, CustomerIndex, ProductIndex, TrainingSet};
use crate::util::{Result, Task};

/// Loads the external product lists that a [`RecommenderConfig`](crate::models::RecommenderConfig)
/// refers to.
pub trait ProductListLoader: Send + Sync {
    /// Loads the products to exclude from `path`, and matches their ids against `training_set`.
    fn load_exclusions(
        &self,
        path: &OsStr,
        training_set: &TrainingSet,
        task: &Task,
    ) -> Result<MatchedIds>;
    /// Loads an external recommender's ranked list for each customer from `path`.
    fn load_ranked_lists(
        &self,
        path: &OsStr,
        training_set: &TrainingSet,
        task: &Task,
    ) -> Result<ExternalRankings>;
}

/// The ids of an exclusion list, resolved against the dataset.
#[derive(Debug, Default, PartialEq)]
pub struct MatchedIds {
    /// The products excluded for all customers.
    pub products: Vec<ProductIndex>,
    /// Per-customer exclusions.
    pub customer_products: Vec<(CustomerIndex, ProductIndex)>,
    pub unknown_ids: Vec<String>,
}

/// Each customer's products in rank order, and the ids that could not be resolved.
pub struct ExternalRankings {
    /// `None` is a product that is not in the dataset. It keeps its rank: whether a product is known
    /// depends on the test set, so dropping it would leak test data into the list.
    pub lists: CsrArray<CustomerIndex, Option<ProductIndex>>,
    /// The customer id of each row whose customer is not in the dataset.
    pub unknown_customers: Vec<String>,
    /// The product id of each remaining row whose product is not in the dataset.
    pub unknown_products: Vec<String>,
}
