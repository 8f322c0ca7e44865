//! The per-subject result types: recommendation lists and neighborhoods.

use serde::Serialize;

use crate::data::{Subject, TrainingSet};
use crate::models::GeneratorKind;
use crate::models::features::ProductNames;
use crate::models::neighbors::{Neighbor, NeighborSearchResult};
use crate::models::statistics::RepurchaseInterval;
use crate::pipeline::{FittedRecommender, Recommendation};
use crate::util::{Note, Topic};

/// The products recommended to one subject.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct List {
    /// The customer's id; `None` for a new visitor.
    pub customer: Option<String>,
    /// The value of the `generator` option.
    pub generator: &'static str,
    /// The recommended products, in rank order.
    pub items: Vec<Item>,
    /// The customer's value in each column of the request's `keep`.
    pub kept: Vec<Option<String>>,
    /// Warnings for this subject, such as an empty neighborhood.
    pub notes: Vec<Note>,
}

/// A row of a [`List`].
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Item {
    /// The product's id.
    pub product: String,
    /// The product's name; empty if the data has none.
    pub name: String,
    /// The generator's score; `None` for a product added by the popularity fallback.
    pub score: Option<f64>,
    /// A one-sentence explanation, if the request set `reasons`.
    pub reason: Option<String>,
    /// With the `reorder` generator, the date of the customer's last purchase of the product.
    pub last_purchase: Option<String>,
    /// With the `reorder` generator, the mean number of days between consecutive purchases.
    pub interval_days: Option<f64>,
}

/// The nearest neighbors of one subject.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Neighborhood {
    /// The customer's id; `None` for a new visitor.
    pub customer: Option<String>,
    /// The subject's 1-based cluster number, if clustering is enabled.
    pub cluster: Option<usize>,
    /// The neighbors, by descending similarity.
    pub neighbors: Vec<Neighbor>,
}

impl List {
    pub(crate) fn new(
        recommendation: &Recommendation,
        recommender: &FittedRecommender,
        names: &ProductNames,
    ) -> Self {
        let is_reorder = recommender.config.generator == GeneratorKind::Reorder;
        let compute_repurchase = |product| {
            RepurchaseInterval::from_events(recommendation.subject.get_product_events(product))
        };
        let items = recommendation
            .list
            .iter()
            .map(|item| (item, is_reorder.then(|| compute_repurchase(item.product)).flatten()))
            .map(|(item, repurchase)| Item {
                product: names.get_id(item.product).into(),
                name: names.get_name(item.product).into(),
                score: item.score,
                reason: None,
                last_purchase: repurchase.map(|repurchase| {
                    repurchase.last_purchase_time.format_with_pattern("%Y-%m-%d")
                }),
                interval_days: repurchase.and_then(|repurchase| repurchase.mean_interval_days),
            });
        Self {
            customer: recommendation.subject.find_customer_id(recommender.get_training_set()),
            generator: recommender.config.generator.into(),
            items: items.collect(),
            kept: Vec::new(),
            notes: Topic::Subject.create_notes(
                recommender.collect_warnings(recommendation).map(|warning| warning.to_string()),
            ),
        }
    }
}

impl Neighborhood {
    pub(crate) fn new(
        subject: &Subject,
        neighborhood: &NeighborSearchResult,
        training_set: &TrainingSet,
    ) -> Self {
        Self {
            customer: subject.find_customer_id(training_set),
            cluster: neighborhood.cluster.map(|cluster| cluster.to_display_number()),
            neighbors: neighborhood
                .neighbors
                .iter()
                .map(|&neighbor| neighbor.resolve_id(training_set))
                .collect(),
        }
    }
}
