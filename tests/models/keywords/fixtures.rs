//! Datasets and helper functions for the keyword tests.

use std::sync::{Arc, LazyLock};

use reclens::internals::data::{
    DEFAULT_SEED, Dataset, DatasetBuilder, RelevanceCriterion, SplitConfig, SplitStrategy, Step,
    Subject, SubjectEdit,
};
use reclens::internals::evaluation::{ConfigGrid, GridScores, TestSet};
use reclens::internals::models::neighbors::NeighborSearch;
use reclens::internals::models::{
    Embedding, KeywordConfig, NeighborSearchConfig, RecommenderConfig, SimilarityKind,
};
use reclens::internals::pipeline::{FittedSplit, RecommendationEngine};
use reclens::internals::simulation::SimulatedShop;
use reclens::internals::util::Task;
use reclens::internals::util::time::Timestamp;

pub const EMBEDDINGS: [Embedding; 5] =
    [Embedding::Dbow, Embedding::Dm, Embedding::WordMean, Embedding::WordSet, Embedding::Tfidf];

pub static BOUTIQUE_SPLIT: LazyLock<FittedSplit> =
    LazyLock::new(|| fit_boutique_split(DEFAULT_SEED));

pub fn fit_boutique_split(seed: u64) -> FittedSplit {
    fit_split(
        SimulatedShop::from_seed(seed).to_dataset(),
        SplitConfig { strategy: SplitStrategy::Auto, ..SplitConfig::default() },
    )
}

pub fn fit_split(dataset: Dataset, split: SplitConfig) -> FittedSplit {
    RecommendationEngine::new(dataset).get_fitted_split(&split, &Task::default()).unwrap()
}

/// Builds a dataset from `(id, searches)` pairs, where `searches` is `|`-separated. Each customer
/// purchases one product with the same id.
pub fn build_search_dataset(customers: &[(&str, &str)]) -> DatasetBuilder {
    let mut builder = DatasetBuilder::default();
    for &(customer, searches) in customers {
        builder.add_event(Timestamp(0), customer, customer, Step::Purchase);
        for (search_index, search) in searches.split('|').enumerate() {
            builder.add_search(Timestamp(search_index as i64), customer, search);
        }
    }
    builder
}

pub fn fit_search_dataset(customers: &[(&str, &str)]) -> FittedSplit {
    fit_split(build_search_dataset(customers).build(), SplitConfig::default())
}

pub fn create_search_config(
    similarity: SimilarityKind,
    embedding: Embedding,
) -> NeighborSearchConfig {
    let keywords = KeywordConfig { embedding, ..KeywordConfig::default() };
    NeighborSearchConfig { similarity, keywords, ..NeighborSearchConfig::default() }
}

pub fn fit_neighbor_search(
    fitted_split: &FittedSplit,
    kind: SimilarityKind,
    embedding: Embedding,
) -> Arc<NeighborSearch> {
    NeighborSearch::get_or_fit(
        fitted_split,
        create_search_config(kind, embedding),
        &Task::default(),
    )
    .unwrap()
}

pub fn fit_keyword_search(fitted_split: &FittedSplit, embedding: Embedding) -> Arc<NeighborSearch> {
    fit_neighbor_search(fitted_split, SimilarityKind::Keywords, embedding)
}

pub fn get_customer_subject(fitted_split: &FittedSplit, id: &str) -> Subject {
    Subject::from_customer(
        &fitted_split.training_set,
        fitted_split.training_set.require_customer(id).unwrap(),
    )
}

pub fn create_visitor(fitted_split: &FittedSplit, text: &str) -> Subject {
    Subject::from_edits(&fitted_split.training_set, None, &[SubjectEdit::AddSearch(text.into())])
}

/// Returns the ids and similarities of the `k` nearest neighbors of `subject`.
pub fn find_nearest_neighbors(
    fitted_split: &FittedSplit,
    search: &NeighborSearch,
    subject: &Subject,
    k: usize,
) -> Vec<(String, f64)> {
    let neighbors = search.find_neighbors(subject, k, &Task::default()).unwrap().neighbors;
    let ids = &fitted_split.training_set.customer_ids();
    neighbors
        .iter()
        .map(|neighbor| (ids.get_text(neighbor.customer).to_owned(), neighbor.similarity))
        .collect()
}

pub fn build_test_set(fitted_split: &FittedSplit) -> TestSet {
    TestSet::new(&fitted_split.data_split, RelevanceCriterion::Purchases, false).unwrap()
}

pub fn compute_customer_f1(
    fitted_split: &FittedSplit,
    config: &RecommenderConfig,
    test_set: &TestSet,
) -> Vec<f64> {
    let grid = ConfigGrid::from_config(config, RelevanceCriterion::Purchases);
    let scores = GridScores::evaluate_grid(
        fitted_split,
        &grid,
        Arc::new(test_set.clone()),
        &Task::default(),
    )
    .unwrap();
    scores.rows[0].customer_values.to_vec()
}

pub fn compute_mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}
