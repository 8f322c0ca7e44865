//! The evaluation context of a worksheet, and its accessors.

use std::sync::Arc;

use itertools::Itertools;
use serde::Deserialize;

use crate::data::{CustomerIndex, DataSplit, ProductIndex, Subject, SubjectEdit, TrainingSet};
use crate::evaluation::ConfigGrid;
use crate::models::features::ProductNames;
use crate::models::generators::get_content_based_generator;
use crate::models::neighbors::{Neighbor, NeighborSearch, NeighborSearchResult};
use crate::models::{GeneratorKind, RecommenderConfig};
use crate::pipeline::{
    FittedRecommender, FittedSplit, Recommendation, RecommendationEngine, RecommendationWarning,
};
use crate::util::error::ignore_unsupported;
use crate::util::text::to_sentence_case;
use crate::util::{Error, Result, Task};

/// The inputs of a worksheet: one subject, its fitted split and the current settings.
#[derive(Clone)]
pub struct SlideContext<'a> {
    pub engine: &'a RecommendationEngine,
    pub fitted_split: FittedSplit,
    pub names: Arc<ProductNames>,
    /// Display name of the dataset, which marks synthetic data as such.
    pub data_label: &'a str,
    pub config: RecommenderConfig,
    /// The configs to evaluate: only `config`, unless the step has a protocol.
    pub grid: ConfigGrid,
    pub cluster_count: usize,
    pub subject: Subject,
    /// The what-if edits already applied to `subject`.
    pub edits: &'a [SubjectEdit],
    /// The product that the Bayes worksheets explain. `None` selects CBBM's top-ranked product.
    pub product: Option<ProductIndex>,
    pub fallback_purchases: Option<&'a FallbackPurchases>,
    pub task: &'a Task,
}

impl SlideContext<'_> {
    pub fn resolve_explained_product(&self) -> Result<ProductIndex> {
        if let Some(product) = self.product {
            return Ok(product);
        }
        let recommendation =
            ignore_unsupported(self.recommend_with_generator(get_content_based_generator()))?;
        let top_product = recommendation
            .and_then(|(_, recommendation)| Some(recommendation.list.first()?.product));
        Ok(top_product.unwrap_or(self.get_training_set().best_sellers[0]))
    }

    pub(super) fn get_training_set(&self) -> &TrainingSet {
        &self.fitted_split.training_set
    }

    pub(super) fn get_data_split(&self) -> &DataSplit {
        &self.fitted_split.data_split
    }

    /// Returns the subject's customer id, or "the new visitor", for use in tables.
    pub(super) fn get_subject_id(&self) -> &str {
        let ids = &self.get_training_set().customer_ids();
        self.subject.customer.map_or("the new visitor", |customer| ids.get_text(customer))
    }

    /// Returns the subject's name for use in a sentence. A numeric id gets the prefix "customer", to
    /// distinguish it from a count.
    pub(super) fn format_subject_name(&self) -> String {
        match self.get_subject_id() {
            id if id.bytes().all(|byte| byte.is_ascii_digit()) => format!("customer {id}"),
            id => id.into(),
        }
    }

    /// Returns the subject's name for the start of a sentence. A customer id keeps its case.
    pub(super) fn capitalize_subject_name(&self) -> String {
        match self.format_subject_name() {
            name if self.subject.customer.is_some() && name == self.get_subject_id() => name,
            description => to_sentence_case(&description),
        }
    }

    pub(super) fn get_customer_id(&self, customer: CustomerIndex) -> String {
        self.get_training_set().customer_ids().get_text(customer).to_owned()
    }

    pub(super) fn get_product_label(&self, product: ProductIndex) -> String {
        self.names.get_label(product).to_owned()
    }

    /// Sorts `products` in natural order of their ids (2 before 10) and removes duplicates.
    pub(super) fn sort_products_by_id(
        &self,
        products: impl Iterator<Item = ProductIndex>,
    ) -> Vec<ProductIndex> {
        let has_numeric_suffix = |id: &&str| id.ends_with(|last: char| last.is_ascii_digit());
        let get_id_length =
            |product| Some(self.names.get_id(product)).filter(has_numeric_suffix).map(str::len);
        products.sorted_by_key(|&product| (get_id_length(product), product)).dedup().collect()
    }

    pub(super) fn recommend_with_generator(
        &self,
        generator: GeneratorKind,
    ) -> Result<(FittedRecommender, Recommendation)> {
        self.recommend_with_config(
            &RecommenderConfig { generator, ..self.config.clone() },
            &self.subject,
        )
    }

    pub(super) fn recommend_with_config(
        &self,
        config: &RecommenderConfig,
        subject: &Subject,
    ) -> Result<(FittedRecommender, Recommendation)> {
        let recommender = self.fitted_split.fit_recommender(config, self.task)?;
        let recommendation = recommender.compute_recommendation(subject.clone(), self.task)?;
        Ok((recommender, recommendation))
    }

    pub(super) fn get_neighbor_search(&self) -> Result<Arc<NeighborSearch>> {
        NeighborSearch::get_or_fit(&self.fitted_split, self.config.search, self.task)
    }

    /// Finds up to `neighbor_count` neighbors. Returns an unsupported error with the cause if there
    /// are none.
    pub(super) fn find_neighborhood(&self, neighbor_count: usize) -> Result<NeighborSearchResult> {
        let search = self.get_neighbor_search()?;
        let neighborhood = search.find_neighbors(&self.subject, neighbor_count, self.task)?;
        match RecommendationWarning::from_neighborhood(&search, &neighborhood) {
            Some(warning) if neighborhood.neighbors.is_empty() => {
                Err(Error::new_unsupported(warning.to_string()))
            }
            _ => Ok(neighborhood),
        }
    }

    pub(super) fn find_neighbors(
        &self,
        neighbor_count: usize,
    ) -> Result<Vec<Neighbor<CustomerIndex>>> {
        Ok(self.find_neighborhood(neighbor_count)?.neighbors)
    }

    /// Returns the nearest neighbor and a `Subject` with its interactions.
    pub(super) fn find_nearest_neighbor(&self) -> Result<(Neighbor<CustomerIndex>, Subject)> {
        let nearest = self.find_neighbors(1)?[0];
        Ok((nearest, Subject::from_customer(self.get_training_set(), nearest.customer)))
    }

    /// Returns the subject's relevant products in id order, and whether they come from
    /// `fallback_purchases`.
    pub(super) fn get_relevant_products(&self) -> Result<(Vec<ProductIndex>, bool)> {
        let (data_split, allow_repeats) = (self.get_data_split(), self.config.allow_repeats);
        let recorded_products = self
            .subject
            .customer
            .map(|c| data_split.find_relevant_products(c, self.grid.relevance, allow_repeats));
        let (mut relevant_products, mut is_fallback) =
            (recorded_products.unwrap_or_default(), false);
        if let Some(fallback) = self
            .fallback_purchases
            .filter(|s| relevant_products.is_empty() && s.customer == self.get_subject_id())
        {
            let products = fallback.products.iter();
            relevant_products = products
                .filter_map(|id| data_split.product_ids().find_index(id))
                .sorted()
                .collect();
            is_fallback = true;
        }
        relevant_products.retain(|&product| allow_repeats || !self.subject.has_purchased(product));
        if relevant_products.is_empty() {
            return Err(Error::from_unsupported_customer(
                self.get_subject_id(),
                format!(
                    "there is nothing to score: {} has no new purchase after the cut. t turns the back-test on or off",
                    self.format_subject_name()
                ),
            ));
        }
        Ok((relevant_products, is_fallback))
    }
}

/// Synthetic test purchases for a customer of the lesson's sample who has no test events.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FallbackPurchases {
    pub customer: String,
    pub products: Vec<String>,
}
