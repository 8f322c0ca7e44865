//! Proptest strategies for small datasets with many ties, and helpers that collect recommendations
//! by string id.

use proptest::prelude::*;
use reclens::internals::data::{
    AttributeTableBuilder, DatasetBuilder, SplitConfig, SplitStrategy, Step,
};
use reclens::internals::models::RecommenderConfig;
use reclens::internals::pipeline::{FittedSplit, Recommendation, RecommendationEngine};
use reclens::internals::util::Task;
use reclens::internals::util::time::Timestamp;

pub const CUTOFF_DAY: i64 = 20;
const SEARCH_QUERIES: [&str; 8] =
    ["wool", "coat", "knit dress", "silk", "원피스", "linen shirt", "tee", "!!"];

#[derive(Debug, Clone, PartialEq)]
pub struct EventRecord {
    pub day: i64,
    pub customer: String,
    pub product: String,
    pub step: Step,
}

#[derive(Debug, Clone, Default)]
pub struct DatasetFixture {
    pub events: Vec<EventRecord>,
    pub searches: Vec<(i64, String, String)>,
    /// Rows of id, color and size. An empty string is a missing value.
    pub products: Vec<[String; 3]>,
}

pub fn create_event(day: i64, customer: &str, product: &str, step: Step) -> EventRecord {
    EventRecord { day, customer: customer.into(), product: product.into(), step }
}

/// Returns a strategy for events with ids such as `c10` and `c2`, whose lexicographic order differs
/// from their numeric order.
pub fn create_events_strategy(
    days: std::ops::Range<i64>,
    customer_count: usize,
    product_count: usize,
) -> impl Strategy<Value = Vec<EventRecord>> {
    let step = prop::sample::select(
        &[Step::Click, Step::Click, Step::Basket, Step::Purchase, Step::Purchase][..],
    );
    let event = (days, 0..customer_count, 0..product_count, step);
    prop::collection::vec(
        event.prop_map(|(day, c, p, step)| {
            create_event(day, &format!("c{c}"), &format!("p{p}"), step)
        }),
        1..220,
    )
}

pub fn create_searches_strategy(
    days: std::ops::Range<i64>,
    customer_count: usize,
) -> impl Strategy<Value = Vec<(i64, String, String)>> {
    let search = (days, 0..customer_count, prop::sample::select(&SEARCH_QUERIES[..]));
    prop::collection::vec(
        search.prop_map(|(day, c, query)| (day, format!("c{c}"), query.to_owned())),
        0..40,
    )
}

pub fn create_dataset_strategy() -> impl Strategy<Value = DatasetFixture> {
    (1usize..25, 1usize..16).prop_flat_map(|(customer_count, product_count)| {
        let color = prop::sample::select(&["red", "Red", "blue", "green", "red|blue", ""][..]);
        let features = prop::collection::vec(
            (color, prop::sample::select(&["S", "M", ""][..])),
            product_count,
        );
        (
            create_events_strategy(0..26, customer_count, product_count),
            create_searches_strategy(0..26, customer_count + 2),
            features,
        )
            .prop_map(|(mut events, mut searches, features)| {
                // Ensure that the training set has at least one purchase, feature value and search
                // term.
                events.push(create_event(0, "c0", "first", Step::Purchase));
                searches.push((0, "c0".into(), "wool".into()));
                let product_rows = features
                    .iter()
                    .enumerate()
                    .map(|(p, &(color, size))| [format!("p{p}"), color.into(), size.into()]);
                DatasetFixture {
                    events,
                    searches,
                    products: product_rows
                        .chain([["first", "red", "S"].map(String::from)])
                        .collect(),
                }
            })
    })
}

pub fn create_cutoff_split_config() -> SplitConfig {
    SplitConfig {
        strategy: SplitStrategy::Cutoff(Timestamp(CUTOFF_DAY * Timestamp::DAY)),
        ..SplitConfig::default()
    }
}

impl DatasetFixture {
    pub fn build_engine(&self) -> RecommendationEngine {
        let product_attributes =
            AttributeTableBuilder::new(vec!["color".into(), "size".into()], None);
        let mut builder = DatasetBuilder { product_attributes, ..DatasetBuilder::default() };
        for event in &self.events {
            builder.add_event(
                Timestamp(event.day * Timestamp::DAY),
                &event.customer,
                &event.product,
                event.step,
            );
        }
        for (day, customer, query) in &self.searches {
            builder.add_search(Timestamp(day * Timestamp::DAY), customer, query);
        }
        for [id, color, size] in &self.products {
            builder.add_product(id, [color.as_str(), size.as_str()]);
        }
        RecommendationEngine::new(builder.build())
    }

    pub fn fit_split(&self, split: &SplitConfig) -> FittedSplit {
        self.build_engine().get_fitted_split(split, &Task::default()).unwrap()
    }
}

/// One customer's neighbors and recommendation list, with string ids.
#[derive(Debug, Clone, PartialEq)]
pub struct RecommendationRecord {
    pub customer: String,
    pub neighbors: Vec<(String, f64)>,
    pub list: Vec<(String, Option<f64>)>,
}

pub fn recommend_for_all_customers(
    fitted_split: &FittedSplit,
    config: &RecommenderConfig,
) -> Vec<Recommendation> {
    let (task, mut recommendations) = (Task::default(), Vec::new());
    let collect_block = |block: Vec<Recommendation>| {
        recommendations.extend(block);
        Ok(())
    };
    fitted_split
        .fit_recommender(config, &task)
        .unwrap()
        .recommend_in_batches(&fitted_split.training_set.customers, &task, collect_block)
        .unwrap();
    recommendations
}

pub fn collect_recommendation_records(
    fitted_split: &FittedSplit,
    config: &RecommenderConfig,
) -> Vec<RecommendationRecord> {
    let dataset = fitted_split.data_split.dataset();
    let convert_to_record = |recommendation: Recommendation| RecommendationRecord {
        customer: dataset.customers.get_text(recommendation.subject.customer.unwrap()).into(),
        neighbors: recommendation
            .neighborhood
            .neighbors
            .iter()
            .map(|n| (dataset.customers.get_text(n.customer).into(), n.similarity))
            .collect(),
        list: recommendation
            .list
            .iter()
            .map(|item| (dataset.products.get_text(item.product).into(), item.score))
            .collect(),
    };
    recommend_for_all_customers(fitted_split, config).into_iter().map(convert_to_record).collect()
}
