//! Customer-customer similarities. Each maps a subject to a point, so that one neighbor search
//! serves all of them.

use std::sync::Arc;

use itertools::Itertools;

use super::FitContext;
use super::keywords::{Embedding, KeywordConfig, KeywordModel, ResolvedWord};
use super::point::{SimilarityMeasure, SimilarityPoint};
use super::profile::{ProfileScaler, compute_profile};
use super::tokenizer::has_term;
use crate::data::{ProductIndex, Subject, TrainingSet, TypedIndex};
use crate::util::choice::choice;
use crate::util::{Result, Task};

type SimilarityFitFunction =
    fn(&FitContext, KeywordConfig, &Task) -> Result<Box<dyn CustomerSimilarity>>;

choice! {
    /// The similarity measure between two customers.
    SimilarityKind {
        /// Pearson's r of click, basket and purchase profiles
        #[default]
        Behavior,
        /// Jaccard index of the bought products
        Purchases,
        /// Similarity of search keywords
        Keywords,
        /// A weighted mean of behavior and keyword similarity
        Hybrid,
    }
}

impl SimilarityKind {
    pub fn uses_keywords(self) -> bool {
        matches!(self, Self::Keywords | Self::Hybrid)
    }
}

pub fn fit_similarity(
    context: &FitContext,
    kind: SimilarityKind,
    config: KeywordConfig,
    task: &Task,
) -> Result<Box<dyn CustomerSimilarity>> {
    let fit_selected = match kind {
        SimilarityKind::Behavior => FIT_BEHAVIOR,
        SimilarityKind::Purchases => FIT_PURCHASES,
        SimilarityKind::Keywords => FIT_KEYWORDS,
        SimilarityKind::Hybrid => FIT_HYBRID,
    };
    fit_selected(context, config, task)
}

pub trait CustomerSimilarity: Send + Sync {
    fn get_measure(&self) -> SimilarityMeasure;

    /// Computes the query point of `subject`, or `None` if the similarity is undefined for it.
    fn compute_query_point(&self, subject: &Subject) -> Option<SimilarityPoint>;

    /// Computes the point under which `customer` is stored in the neighbor index.
    fn compute_indexed_point(&self, customer: &Subject) -> Option<SimilarityPoint> {
        self.compute_query_point(customer)
    }

    /// Returns the reason to display when a subject has no point, such as "has bought nothing".
    fn get_undefined_reason(&self) -> &'static str;

    /// Returns the products and searches that contribute to the similarity of `subject` and
    /// `neighbor`, strongest first.
    fn find_shared_evidence(&self, subject: &Subject, neighbor: &Subject) -> Vec<SharedEvidence>;

    /// Resolves each word of `_text` against the vocabulary. Returns an empty list if the similarity
    /// does not use keywords.
    fn resolve_words(&self, _text: &str) -> Vec<ResolvedWord> {
        Vec::new()
    }

    /// Returns the one-time embedding training time in seconds, or 0 if there is no embedding.
    fn get_embedding_seconds(&self) -> f64 {
        0.0
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SharedEvidence {
    Product(ProductIndex),
    /// One of the neighbor's searches.
    Search(String),
}

pub const FIT_BEHAVIOR: SimilarityFitFunction =
    |context, _, _| Ok(Box::new(BehaviorSimilarity::new(&context.training_set)));

/// A centered norm below this threshold is rounding error from summing the three step terms.
const MIN_CENTERED_NORM: f64 = 1e-12;

/// Pearson's r of two profiles over the whole catalog.
pub struct BehaviorSimilarity {
    catalog_size: usize,
}

impl BehaviorSimilarity {
    pub fn new(training_set: &TrainingSet) -> Self {
        Self { catalog_size: training_set.catalog.len() }
    }
}

impl CustomerSimilarity for BehaviorSimilarity {
    fn get_measure(&self) -> SimilarityMeasure {
        SimilarityMeasure::Correlation
    }

    /// Scales the profile so that `r = dot - a.norm_term * b.norm_term`, which avoids iterating over
    /// the catalog's zero entries.
    fn compute_query_point(&self, subject: &Subject) -> Option<SimilarityPoint> {
        let mut sparse = Vec::with_capacity(subject.interactions.len());
        let values = compute_profile(&subject.interactions, self.catalog_size);
        sparse.extend(values.map(|(product, value)| (product.as_usize() as u32, value)));
        let mean = sparse.iter().map(|(_, value)| value).sum::<f64>() / self.catalog_size as f64;
        let zeros_sum_of_squares = (self.catalog_size - sparse.len()) as f64 * mean * mean;
        let centered_norm = (zeros_sum_of_squares
            + sparse.iter().map(|(_, value)| (value - mean).powi(2)).sum::<f64>())
        .sqrt();
        if centered_norm < MIN_CENTERED_NORM {
            return None;
        }
        sparse.iter_mut().for_each(|(_, value)| *value /= centered_norm);
        Some(SimilarityPoint {
            sparse,
            dense: Vec::new(),
            norm_term: mean * (self.catalog_size as f64).sqrt() / centered_norm,
        })
    }

    fn get_undefined_reason(&self) -> &'static str {
        "has no clicks, baskets or purchases that set one product apart from another"
    }

    fn find_shared_evidence(&self, subject: &Subject, neighbor: &Subject) -> Vec<SharedEvidence> {
        let scaler = ProfileScaler::new(&neighbor.interactions, self.catalog_size);
        compute_profile(&subject.interactions, self.catalog_size)
            .filter_map(|(product, value)| {
                Some((
                    product,
                    value * scaler.compute_value(neighbor.find_interaction_counts(product)?),
                ))
            })
            .sorted_by(|a, b| b.1.total_cmp(&a.1))
            .map(|(product, _)| SharedEvidence::Product(product))
            .collect()
    }
}

pub const FIT_PURCHASES: SimilarityFitFunction = |_, _, _| Ok(Box::new(PurchaseSimilarity));

/// The Jaccard index of two sets of purchased products.
pub struct PurchaseSimilarity;

impl CustomerSimilarity for PurchaseSimilarity {
    fn get_measure(&self) -> SimilarityMeasure {
        SimilarityMeasure::Jaccard
    }

    fn compute_query_point(&self, subject: &Subject) -> Option<SimilarityPoint> {
        let sparse: Vec<_> = subject
            .iter_purchased_products()
            .map(|product| (product.as_usize() as u32, 1.0))
            .collect();
        (!sparse.is_empty()).then(|| SimilarityPoint {
            norm_term: sparse.len() as f64,
            sparse,
            dense: Vec::new(),
        })
    }

    fn get_undefined_reason(&self) -> &'static str {
        "has bought nothing"
    }

    fn find_shared_evidence(&self, subject: &Subject, neighbor: &Subject) -> Vec<SharedEvidence> {
        subject
            .iter_purchased_products()
            .filter(|&product| neighbor.has_purchased(product))
            .map(SharedEvidence::Product)
            .collect()
    }
}

pub const FIT_KEYWORDS: SimilarityFitFunction =
    |context, config, task| Ok(Box::new(KeywordSimilarity::fit(context, config, task)?));

/// The similarity of two customers' search keyword embeddings.
pub struct KeywordSimilarity {
    training_set: Arc<TrainingSet>,
    model: Arc<KeywordModel>,
    embedding: Embedding,
}

impl KeywordSimilarity {
    pub fn fit(context: &FitContext, config: KeywordConfig, task: &Task) -> Result<Self> {
        let model = KeywordModel::get_or_fit(context, config.into(), task)?;
        Ok(Self { training_set: context.training_set.clone(), model, embedding: config.embedding })
    }

    /// Computes the unit keyword vector of `subject`, with a `norm_term` of 0.
    pub fn compute_unit_vector(&self, subject: &Subject) -> Option<SimilarityPoint> {
        self.model
            .embed_terms(&self.model.get_subject_terms(&self.training_set, subject), self.embedding)
    }

    pub fn count_usable_searches(&self, subject: &Subject) -> usize {
        // The vocabulary is built from the recorded searches, so it contains all their terms.
        let is_recorded = subject.get_customer_with_unedited_searches().is_some();
        let is_usable =
            |search| if is_recorded { has_term(search) } else { self.model.has_known_term(search) };
        subject.iter_searches(&self.training_set).filter(|&(_, search)| is_usable(search)).count()
    }
}

impl CustomerSimilarity for KeywordSimilarity {
    fn get_measure(&self) -> SimilarityMeasure {
        if self.embedding == Embedding::Tfidf {
            SimilarityMeasure::Correlation
        } else {
            SimilarityMeasure::InverseDistance
        }
    }

    fn compute_query_point(&self, subject: &Subject) -> Option<SimilarityPoint> {
        let unit_vector = self.compute_unit_vector(subject)?;
        let norm_term =
            unit_vector.dense.iter().fold(0.0, |sum, &value| sum + f64::from(value).powi(2));
        Some(SimilarityPoint { norm_term, ..unit_vector })
    }

    fn get_undefined_reason(&self) -> &'static str {
        "has searched for no known word"
    }

    fn find_shared_evidence(&self, subject: &Subject, neighbor: &Subject) -> Vec<SharedEvidence> {
        let searches = neighbor.iter_searches(&self.training_set).map(|(_, text)| text);
        let closest_searches = self.model.find_closest_searches(
            &self.model.get_subject_terms(&self.training_set, subject),
            searches,
        );
        closest_searches
            .into_iter()
            .map(|search| SharedEvidence::Search(search.to_owned()))
            .collect()
    }

    fn resolve_words(&self, text: &str) -> Vec<ResolvedWord> {
        self.model.resolve_words(text)
    }

    fn get_embedding_seconds(&self) -> f64 {
        self.model.fit_seconds
    }
}

pub const FIT_HYBRID: SimilarityFitFunction = |context, config, task| {
    let keywords = KeywordSimilarity::fit(context, config, task)?;
    Ok(Box::new(HybridSimilarity::new(&context.training_set, keywords)))
};

/// The evidence of one search relative to one product interaction: a search identifies a product
/// type, and a click a specific product.
const SEARCH_EVIDENCE_WEIGHT: f64 = 0.5;

/// A weighted mean of the profile correlation and the keyword vector correlation.
pub struct HybridSimilarity {
    behavior: BehaviorSimilarity,
    keywords: KeywordSimilarity,
    /// The offset of the sparse keyword axes, which follow the product axes.
    first_keyword_axis: u32,
}

impl HybridSimilarity {
    pub fn new(training_set: &TrainingSet, keywords: KeywordSimilarity) -> Self {
        let first_keyword_axis = training_set.product_ids().len() as u32;
        Self { behavior: BehaviorSimilarity::new(training_set), keywords, first_keyword_axis }
    }

    /// Computes the weight of the keyword component. Each component is weighted by the square root
    /// of its observation count, like the inverse standard error of a mean.
    fn compute_keyword_weight(&self, subject: &Subject) -> f64 {
        let search_evidence =
            (self.keywords.count_usable_searches(subject) as f64 * SEARCH_EVIDENCE_WEIGHT).sqrt();
        search_evidence / (search_evidence + (subject.interactions.len() as f64).sqrt())
    }

    /// Concatenates `behavior` and `keywords`, so that a dot product is the sum of the components'
    /// dot products.
    fn concatenate_points(
        &self,
        behavior: Option<SimilarityPoint>,
        keywords: Option<SimilarityPoint>,
    ) -> Option<SimilarityPoint> {
        let Some(keywords) = keywords else { return behavior };
        let mut point = behavior.unwrap_or_default();
        let shifted_coordinates =
            keywords.sparse.iter().map(|&(axis, v)| (self.first_keyword_axis + axis, v));
        point.sparse.extend(shifted_coordinates);
        Some(SimilarityPoint { dense: keywords.dense, ..point })
    }
}

impl CustomerSimilarity for HybridSimilarity {
    fn get_measure(&self) -> SimilarityMeasure {
        SimilarityMeasure::Correlation
    }

    fn compute_query_point(&self, subject: &Subject) -> Option<SimilarityPoint> {
        let mut parts = (
            self.behavior.compute_query_point(subject),
            self.keywords.compute_unit_vector(subject),
        );
        if let (Some(behavior), Some(keywords)) = &mut parts {
            let weight = self.compute_keyword_weight(subject);
            scale_point(behavior, 1.0 - weight);
            scale_point(keywords, weight);
        }
        self.concatenate_points(parts.0, parts.1)
    }

    fn compute_indexed_point(&self, customer: &Subject) -> Option<SimilarityPoint> {
        self.concatenate_points(
            self.behavior.compute_query_point(customer),
            self.keywords.compute_unit_vector(customer),
        )
    }

    fn get_undefined_reason(&self) -> &'static str {
        "has no clicks, baskets or purchases to go by, and has searched for no known word"
    }

    /// Interleaves products and searches, because their scores are not on a common scale.
    fn find_shared_evidence(&self, subject: &Subject, neighbor: &Subject) -> Vec<SharedEvidence> {
        let mut first = self.behavior.find_shared_evidence(subject, neighbor);
        let mut second = self.keywords.find_shared_evidence(subject, neighbor);
        if self.compute_keyword_weight(subject) > 0.5 {
            std::mem::swap(&mut first, &mut second);
        }
        first.into_iter().interleave(second).collect()
    }

    fn resolve_words(&self, text: &str) -> Vec<ResolvedWord> {
        self.keywords.resolve_words(text)
    }

    fn get_embedding_seconds(&self) -> f64 {
        self.keywords.get_embedding_seconds()
    }
}

fn scale_point(point: &mut SimilarityPoint, weight: f64) {
    point.sparse.iter_mut().for_each(|(_, value)| *value *= weight);
    point.dense.iter_mut().for_each(|value| *value *= weight as f32);
    point.norm_term *= weight;
}
