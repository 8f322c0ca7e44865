//! Splits, clusters and features on small datasets with manually computed expected values.

use std::assert_matches;

use itertools::Itertools;
use reclens::internals::data::Step::{Click, Purchase};
use reclens::internals::data::{
    AttributeTableBuilder, DatasetBuilder, ProductScope, RelevanceCriterion, SplitBoundary,
    SplitConfig, SplitStrategy, Subject,
};
use reclens::internals::models::clustering::{CustomerClusters, compute_activity};
use reclens::internals::models::features::ProductFeatures;
use reclens::internals::models::{GeneratorKind, RecommenderConfig};
use reclens::internals::pipeline::{FittedSplit, RecommendationEngine};
use reclens::internals::util::Task;
use reclens::internals::util::time::Timestamp;

use super::fixtures::{self, DatasetFixture, collect_recommendation_records, create_event};

/// Parses `baskets` into one purchase per day. In `"a:xy b:z"`, customer a purchases x and y, then
/// customer b purchases z.
fn parse_purchases(baskets: &str) -> DatasetFixture {
    let pairs = baskets
        .split(' ')
        .flat_map(|basket| basket[2..].chars().map(move |product| (&basket[..1], product)));
    let events = (0..).zip(pairs).map(|(day, (customer, product))| {
        create_event(day, customer, &product.to_string(), Purchase)
    });
    DatasetFixture { events: events.collect(), ..DatasetFixture::default() }
}

fn create_split_config(strategy: SplitStrategy) -> SplitConfig {
    SplitConfig { strategy, ..SplitConfig::default() }
}

fn format_catalog(fitted_split: &FittedSplit) -> String {
    fitted_split
        .training_set
        .catalog
        .iter()
        .map(|&product| fitted_split.training_set.product_ids().get_text(product))
        .join(" ")
}

#[test]
fn default_cutoff_is_80th_percentile_event_time() {
    let mut data = parse_purchases("a:klmno b:pqrst");
    assert_eq!(
        data.fit_split(&create_split_config(SplitStrategy::Auto))
            .training_set
            .boundary
            .get_cutoff(),
        Some(Timestamp(8 * Timestamp::DAY))
    );
    data.events[..9].iter_mut().for_each(|event| event.day = 0);
    assert_eq!(
        data.fit_split(&create_split_config(SplitStrategy::Auto))
            .training_set
            .boundary
            .get_cutoff(),
        Some(Timestamp(9 * Timestamp::DAY))
    );
    data.events[9].day = 0;
    assert_matches!(
        data.fit_split(&create_split_config(SplitStrategy::Auto)).training_set.boundary,
        SplitBoundary::Holdout(_)
    );
}

#[test]
fn holdout_removes_all_events_of_20_percent_of_purchased_pairs() {
    let mut data = parse_purchases("a:klmno b:klmno c:klmno");
    data.events.extend(
        data.events.clone().into_iter().map(|event| fixtures::EventRecord { step: Click, ..event }),
    );
    let data_split = data.fit_split(&create_split_config(SplitStrategy::Holdout)).data_split;
    let held_out_pairs = data_split.customers.iter().flat_map(|&c| {
        data_split
            .find_relevant_products(c, RelevanceCriterion::Purchases, false)
            .into_iter()
            .map(move |p| (c, p))
    });
    assert_eq!(held_out_pairs.clone().count(), 3);
    assert!(held_out_pairs.into_iter().all(|(customer, product)| {
        data_split.iter_events(customer).all(|event| event.product != product)
    }));
}

#[test]
fn cohort_filters_by_top_products_then_min_purchases() {
    let split = SplitConfig {
        top_product_count: Some(3),
        min_purchase_count: Some(2),
        ..SplitConfig::default()
    };
    let fitted_split = parse_purchases("a:xyw b:xyz c:xv d:u").fit_split(&split);
    assert_eq!(format_catalog(&fitted_split), "x y");
    assert_eq!(
        fitted_split.data_split.build_notes(),
        ["The cohort keeps 2 customers and 2 products."]
    );
    assert!(
        fitted_split
            .training_set
            .require_customer("c")
            .unwrap_err()
            .to_string()
            .contains("outside the cohort")
    );
}

#[test]
fn ignore_applies_before_grain_and_accepts_class_names() {
    let mut data = parse_purchases("a:wxyzvu");
    data.products =
        [["w", "red"], ["x", "red"], ["u", "rEd"], ["y", "blue"], ["z", ""], ["v", "green"]]
            .map(|[id, color]| [id, color, "S"].map(String::from))
            .into();
    let scope = ProductScope {
        ignored_ids: vec!["w".into(), "green".into()],
        grain_column: Some("Color".into()),
        keep_fees: false,
    };
    let scoped_dataset = data.build_engine().apply_scope(&scope, &Task::default()).unwrap();
    assert_eq!(
        (scoped_dataset.ignored_event_count, scoped_dataset.unclassified_event_count),
        (2, 1)
    );
    assert_eq!(
        format_catalog(&data.fit_split(&SplitConfig { scope, ..SplitConfig::default() })),
        "blue rEd"
    );
}

#[test]
fn list_length_is_limited_to_eligible_products() {
    let lists = collect_recommendation_records(
        &parse_purchases("a:AB b:AC").fit_split(&SplitConfig::default()),
        &RecommenderConfig::default(),
    );
    assert_eq!(lists[0].list.iter().map(|item| &item.0).collect_vec(), ["C"]);
}

#[test]
fn constant_profile_has_no_neighbors_and_uses_popularity_fallback() {
    let lists = collect_recommendation_records(
        &parse_purchases("a:AB b:A").fit_split(&SplitConfig::default()),
        &RecommenderConfig {
            generator: GeneratorKind::Weighted,
            allow_repeats: true,
            ..RecommenderConfig::default()
        },
    );
    assert_eq!(
        (&lists[0].neighbors[..], &lists[0].list[..]),
        (&[][..], &[("A".into(), None), ("B".into(), None)][..])
    );
}

#[test]
fn visit_ends_after_30_minutes_without_events_or_searches() {
    let mut builder = DatasetBuilder::default();
    builder.add_event(Timestamp(0), "a", "x", Click);
    builder.add_search(Timestamp(30 * Timestamp::MINUTE), "a", "coat");
    builder.add_event(Timestamp(61 * Timestamp::MINUTE), "a", "x", Purchase);
    builder.add_event(Timestamp(61 * Timestamp::MINUTE + 2 * Timestamp::DAY), "b", "x", Click);
    let data_split = RecommendationEngine::new(builder.build())
        .get_fitted_split(&SplitConfig::default(), &Task::default())
        .unwrap()
        .data_split;
    assert_eq!(
        compute_activity(
            &data_split,
            &Subject::from_customer(&data_split, data_split.customers[0])
        ),
        [2.0, 2.0, 30.0, 1.0, 0.0, 1.0]
    );
}

#[test]
fn clusters_are_sorted_by_size_and_capped_at_distinct_row_count() {
    let mut data = parse_purchases("a:xyzw b:x c:y d:z");
    data.events.iter_mut().for_each(|event| event.day = 0);
    let clusters =
        CustomerClusters::get_or_fit(&data.fit_split(&SplitConfig::default()), 8, &Task::default())
            .unwrap();
    assert_eq!(clusters.sizes, [3, 1]);
    assert!(clusters.format_note().unwrap().contains("2 of the 8"));
}

/// Returns the formatted feature values of 15 products, whose `columns` are filled by
/// `generate_cells(product_index)`.
fn format_product_features(
    columns: &[&str],
    generate_cells: impl Fn(usize) -> Vec<String>,
) -> Vec<String> {
    let name_column = columns.iter().position(|&column| column == "name");
    let product_attributes = AttributeTableBuilder::new(
        columns.iter().map(|&column| column.into()).collect(),
        name_column,
    );
    let mut builder = DatasetBuilder { product_attributes, ..DatasetBuilder::default() };
    for product_index in 0..15 {
        builder.add_event(Timestamp(0), "a", &format!("{product_index:02}"), Purchase);
        builder.add_product(
            &format!("{product_index:02}"),
            generate_cells(product_index).iter().map(String::as_str),
        );
    }
    let fitted_split = RecommendationEngine::new(builder.build())
        .get_fitted_split(&SplitConfig::default(), &Task::default())
        .unwrap();
    let features = ProductFeatures::get_or_fit(&fitted_split, &[], &Task::default()).unwrap();
    features
        .product_values
        .iter()
        .map(|(_, values)| values.iter().map(|&value| features.format_value(value)).join(", "))
        .collect()
}

#[test]
fn bins_numeric_columns_and_skips_duplicate_and_unique_columns() {
    let values = format_product_features(&["brand_id", "brand", "price", "url"], |n| {
        vec![
            (n % 2).to_string(),
            ["A", "B", "ａ", "b"][n % 4].into(),
            n.to_string(),
            format!("/{n}"),
        ]
    });
    assert_eq!(
        [&values[5], &values[6], &values[10], &values[11]],
        [
            "brand B, price low",
            "brand A, price medium",
            "brand A, price medium",
            "brand B, price high"
        ]
    );
}

#[test]
fn name_words_are_used_when_features_are_missing() {
    let values = format_product_features(&["name", "price"], |n| {
        vec![["Red MUG", "Blue mug"][n % 2].into(), n.to_string()]
    });
    assert_eq!(values[0], "price low, \"red\", \"mug\"");
}
