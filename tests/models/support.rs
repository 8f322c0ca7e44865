//! Seeded synthetic datasets, and helpers that fit, recommend and explain.

use std::sync::Arc;

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use reclens::internals::data::{
    AttributeTableBuilder, Dataset, DatasetBuilder, SplitConfig, SplitStrategy, Step, Subject,
};
use reclens::internals::evaluation::{ConfigGrid, GridScores, TestSet};
use reclens::internals::io::loader::ProductListReader;
use reclens::internals::models::{GeneratorKind, RecommenderConfig};
use reclens::internals::pipeline::{Explanation, FittedSplit, RecommendationEngine};
use reclens::internals::util::Task;
use reclens::internals::util::time::Timestamp;
use strum::VariantArray;

/// A `(day, customer id, product id, shopping step)` tuple.
pub type TestEvent = (i64, String, String, Step);

pub fn to_timestamp(day_number: i64) -> Timestamp {
    Timestamp(day_number * Timestamp::DAY)
}

pub fn make_purchase(day: i64, customer: impl ToString, product: impl ToString) -> TestEvent {
    (day, customer.to_string(), product.to_string(), Step::Purchase)
}

pub fn make_click(day: i64, customer: impl ToString, product: impl ToString) -> TestEvent {
    (day, customer.to_string(), product.to_string(), Step::Click)
}

/// Generates 100 days of events for 200 customers in 4 segments. Each segment prefers 15 of the
/// products `p0` to `p59`.
pub fn generate_events(seed: u64) -> Vec<TestEvent> {
    generate_events_for_customers(200, seed)
}

pub fn generate_events_for_customers(customer_count: usize, seed: u64) -> Vec<TestEvent> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let generate_event = |_| {
        let customer = rng.gen_range(0..customer_count as i32);
        let segment = if rng.gen_bool(0.85) { customer % 4 } else { rng.gen_range(0..4) };
        let product = format!("p{}", 15 * segment + rng.gen_range(0..15));
        let step = if rng.gen_bool(0.7) { Step::Purchase } else { Step::Click };
        (rng.gen_range(0..100), format!("c{customer}"), product, step)
    };
    (0..12 * customer_count).map(generate_event).collect()
}

/// Builds a dataset from `events`, with a product table for `p0` to `p59`. The color is the product
/// number modulo 3, and the size is its parity.
pub fn build_dataset(events: &[TestEvent], convert_day: impl Fn(i64) -> Timestamp) -> Dataset {
    let product_attributes = AttributeTableBuilder::new(vec!["Color".into(), "Size".into()], None);
    let mut builder = DatasetBuilder { product_attributes, ..DatasetBuilder::default() };
    for product_index in 0..60 {
        let cells = [["Red", "Green", "Blue"][product_index % 3], ["S", "L"][product_index % 2]];
        builder.add_product(&format!("p{product_index}"), cells);
    }
    for (day, customer, product, step) in events {
        builder.add_event(convert_day(*day), customer, product, *step);
    }
    builder.build()
}

pub fn fit_dataset(dataset: Dataset, split: &SplitConfig) -> FittedSplit {
    RecommendationEngine::with_list_loader(dataset, Arc::new(ProductListReader::default()))
        .get_fitted_split(split, &Task::default())
        .unwrap()
}

pub fn fit_events(events: &[TestEvent], split_strategy: SplitStrategy) -> FittedSplit {
    fit_dataset(
        build_dataset(events, to_timestamp),
        &SplitConfig { strategy: split_strategy, ..SplitConfig::default() },
    )
}

pub fn iter_generator_kinds() -> impl Iterator<Item = GeneratorKind> {
    GeneratorKind::VARIANTS.iter().copied()
}

pub fn make_config(generator: GeneratorKind) -> RecommenderConfig {
    RecommenderConfig { generator, ..RecommenderConfig::default() }
}

pub fn get_subject(fitted_split: &FittedSplit, customer: &str) -> Subject {
    Subject::from_customer(
        &fitted_split.training_set,
        fitted_split.training_set.require_customer(customer).unwrap(),
    )
}

/// Returns the id and score of each product recommended to `subject`.
pub fn recommend_products(
    fitted_split: &FittedSplit,
    config: &RecommenderConfig,
    subject: Subject,
) -> Vec<(String, Option<f64>)> {
    let task = Task::default();
    let recommendation = fitted_split
        .fit_recommender(config, &task)
        .unwrap()
        .compute_recommendation(subject, &task)
        .unwrap();
    let ids = &fitted_split.training_set.product_ids();
    recommendation
        .list
        .iter()
        .map(|item| (ids.get_text(item.product).to_owned(), item.score))
        .collect()
}

pub fn explain_product(
    fitted_split: &FittedSplit,
    config: &RecommenderConfig,
    customer: &str,
    product: &str,
) -> Explanation {
    let task = Task::default();
    let recommender = fitted_split.fit_recommender(config, &task).unwrap();
    let recommendation =
        recommender.compute_recommendation(get_subject(fitted_split, customer), &task).unwrap();
    let product = fitted_split.training_set.product_ids().require_index(product).unwrap();
    recommender.explain_score(&recommendation, product, &task).unwrap()
}

pub fn sum_contributions(explanation: &Explanation) -> f64 {
    explanation.parts.iter().map(|part| part.value).sum()
}

pub fn collect_notes(fitted_split: &FittedSplit, config: &RecommenderConfig) -> String {
    fitted_split.fit_recommender(config, &Task::default()).unwrap().collect_notes().join(" ")
}

pub fn evaluate_grid(fitted_split: &FittedSplit, grid: &ConfigGrid) -> GridScores {
    let test_set =
        TestSet::new(&fitted_split.data_split, grid.relevance, grid.base.allow_repeats).unwrap();
    GridScores::evaluate_grid(fitted_split, grid, Arc::new(test_set), &Task::default()).unwrap()
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected substring `{expected}` in `{text}`");
}
