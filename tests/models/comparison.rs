//! Tests of significance summaries on synthetic hits, paired comparisons, and the next `k` that
//! changes a list.

use std::sync::Arc;

use itertools::Itertools;
use reclens::internals::data::{
    CustomerIndex, ProductIndex, RelevanceCriterion, SplitStrategy, TypedIndex,
};
use reclens::internals::evaluation::bootstrap::ConfidenceInterval;
use reclens::internals::evaluation::metrics::{EvaluatedList, F1, MetricTotals, PRECISION};
use reclens::internals::evaluation::paired_comparison::{
    PairedComparison, find_first_disagreement,
};
use reclens::internals::evaluation::significance::PairedDifference;
use reclens::internals::evaluation::summaries::{
    summarize_all_comparisons, summarize_repeat_purchases,
};
use reclens::internals::evaluation::{ConfigGrid, GridScores, ProductExposure, ScoreRow, TestSet};
use reclens::internals::models::GeneratorKind::{Cbbm, Mfp, Mfr, Popular, Trending};
use reclens::internals::models::{GeneratorKind, RankedItem, RecommenderConfig, SimilarityKind};
use reclens::internals::pipeline::{FittedRecommender, FittedSplit, NextListChange};
use reclens::internals::util::Task;

use super::support::*;

const CUSTOMER_COUNT: usize = 200;

/// Builds a row in which each of `hit_customers` has one hit, with list length 10 and 10 relevant
/// products, for an F1 of 0.1.
fn build_row(
    generator: GeneratorKind,
    neighbor_count: usize,
    hit_customers: std::ops::Range<usize>,
) -> ScoreRow {
    let mut row = ScoreRow::new(RecommenderConfig { neighbor_count, ..make_config(generator) }, F1);
    let (mut totals, relevant_products) =
        (MetricTotals::default(), (0..10).map(ProductIndex::from_usize).collect_vec());
    for customer in 0..CUSTOMER_COUNT {
        let product =
            ProductIndex::from_usize(if hit_customers.contains(&customer) { 0 } else { 10 });
        let list = [RankedItem::new(product, Some(1.0))];
        let list = EvaluatedList::new(&list, 10, &relevant_products);
        totals += MetricTotals::from_list(&list);
        row.customer_values.push(F1.compute_list_value(&list));
    }
    row.metric_values = totals.compute_metric_values(0.0);
    row
}

fn build_scores(rows: impl IntoIterator<Item = ScoreRow>) -> GridScores {
    let test_set = TestSet {
        customers: (0..CUSTOMER_COUNT).map(CustomerIndex::from_usize).collect(),
        relevant_products: vec![(0..10).map(ProductIndex::from_usize).collect(); CUSTOMER_COUNT],
        currencies: Vec::new(),
        revenues: vec![Vec::new(); CUSTOMER_COUNT],
        training_customer_count: 2 * CUSTOMER_COUNT,
        relevance: RelevanceCriterion::Purchases,
    };
    GridScores {
        test_set: Arc::new(test_set),
        customer_count: CUSTOMER_COUNT,
        rows: rows.into_iter().collect(),
    }
}

fn format_significance_summaries(rows: impl IntoIterator<Item = ScoreRow>) -> String {
    summarize_all_comparisons(&build_scores(rows), 42, &Task::default()).unwrap().join("\n")
}

#[test]
fn difference_uses_paired_bootstrap() {
    // Unpaired confidence intervals around 0.055 and 0.050 would overlap widely.
    let scores = build_scores([
        build_row(Mfr, 15, 0..110),
        build_row(Mfp, 15, 0..100),
        build_row(Cbbm, 15, 100..200),
    ]);
    let compute_difference = |a: usize, b: usize| {
        PairedDifference::compare_rows(
            &scores,
            &scores.rows[a],
            &scores.rows[b],
            42,
            &Task::default(),
        )
        .unwrap()
    };
    assert_eq!(
        (
            compute_difference(0, 1).win_count,
            compute_difference(0, 1).tie_count,
            compute_difference(0, 1).loss_count
        ),
        (10, 190, 0)
    );
    let ConfidenceInterval { low, high } = compute_difference(0, 1).interval;
    assert!((low - 0.002).abs() < 0.0006 && (high - 0.008).abs() < 0.0006, "{low} to {high}");
    assert_contains(
        &compute_difference(1, 0).format_sentence("MFP", "MFR"),
        "MFR beats MFP by 0.005 (0.00",
    );
    assert_contains(
        &compute_difference(0, 2).format_sentence("MFR", "CBBM"),
        "Too few cases to tell MFR from CBBM",
    );
}

#[test]
fn small_sample_is_not_significant() {
    assert_contains(
        &format_significance_summaries([build_row(Mfr, 15, 0..5), build_row(Mfp, 15, 0..0)]),
        "Too few cases to tell",
    );
}

#[test]
fn significance_summary_compares_config_with_best_baseline() {
    let format_with_trending_hits = |trending_hits| {
        format_significance_summaries([
            build_row(Mfp, 15, 0..80),
            build_row(Popular, 15, 0..20),
            build_row(Trending, 15, trending_hits),
        ])
    };
    assert_contains(
        &format_with_trending_hits(0..40),
        "MFP: 0.4 of 10 products bought; 40% of those who came back bought at least one, or 20% of all customers, without being shown a list.",
    );
    assert_contains(
        &format_with_trending_hits(0..40),
        "MFP beats the strongest baseline, recent best sellers, by 0.020",
    );
    assert_contains(
        &format_with_trending_hits(50..125),
        "Too few cases to tell MFP from recent best sellers",
    );
    assert_contains(
        &format_with_trending_hits(1..80),
        "Recent best sellers do as well on this data",
    );
    assert_contains(
        &format_with_trending_hits(0..120),
        "Recent best sellers do better on this data than MFP, by 0.020",
    );
}

#[test]
fn optimal_k_range_is_contiguous_and_warns_at_grid_boundary() {
    let hits_by_k =
        [(5, 2..100), (15, 0..50), (30, 1..100), (100, 0..100), (200, 3..100), (500, 0..60)];
    let rows = hits_by_k.map(|(k, hit_customers)| build_row(Mfp, k, hit_customers));
    assert_contains(
        &format_significance_summaries(rows.clone()),
        "any k from 30 to 200 is as good as the best, 100.",
    );
    assert!(!format_significance_summaries(rows.clone()).contains("edge"));
    assert_contains(
        &format_significance_summaries(rows[..4].to_vec()),
        "at the edge of those tried, so try larger ones",
    );
    assert_contains(&format_significance_summaries(rows[3..].to_vec()), "try smaller ones");
    let constant_f1_summary =
        format_significance_summaries([5, 15].map(|k| build_row(Mfp, k, 0..50)));
    assert!(
        constant_f1_summary.ends_with("k makes no difference from 5 to 15."),
        "{constant_f1_summary}"
    );
}

#[test]
fn study_significance_summaries_require_matching_rows() {
    let mut unclustered = build_row(Mfp, 15, 0..100);
    (unclustered.cost.neighbor_seconds, unclustered.cost.compared) = (2.0, 1000);
    assert_eq!(format_significance_summaries([unclustered.clone()]).lines().count(), 1);

    let mut clustered = build_row(Mfp, 15, 0..80);
    clustered.search.cluster_count = 8;
    (clustered.cost.neighbor_seconds, clustered.cost.compared) = (0.5, 200);
    let expected =
        "4.0 times as fast (500 ms against 2.0 s, 20% of the comparisons), and it costs MFP 0.010";
    assert_contains(&format_significance_summaries([unclustered.clone(), clustered]), expected);

    let cbbm_summary = format_significance_summaries([
        unclustered,
        build_row(Mfr, 15, 0..20),
        build_row(Cbbm, 15, 0..60),
    ]);
    assert_contains(&cbbm_summary, "Is CBBM better? MFP beats CBBM by 0.020");
    assert_contains(&cbbm_summary, "; CBBM beats MFR by 0.020");

    let (mut keywords, mut purchases) = (build_row(Mfp, 15, 0..50), build_row(Mfp, 15, 0..90));
    keywords.search.similarity = SimilarityKind::Keywords;
    purchases.search.similarity = SimilarityKind::Purchases;
    assert_contains(
        &format_significance_summaries([keywords, purchases]),
        "at 10 products, purchases win by 0.020",
    );
}

#[test]
fn repeat_rate_counts_test_purchases_of_training_customers() {
    let training_events = [make_purchase(1, "a", "p1"), make_click(1, "a", "p2")];
    let test_events = ["p1", "p1", "p2", "p3", "p4"].map(|product| make_purchase(5, "a", product));
    let events =
        [&training_events[..], &test_events, &[make_purchase(5, "stranger", "p1")]].concat();
    let grid =
        ConfigGrid::from_config(&RecommenderConfig::default(), RelevanceCriterion::Purchases);
    assert_contains(
        &summarize_repeat_purchases(
            &fit_events(&events, SplitStrategy::Cutoff(to_timestamp(3))).data_split,
            &grid,
        )
        .unwrap(),
        "40% of later purchases are repeats and go unscored",
    );
}

fn fit_recommender(fitted_split: &FittedSplit, config: &RecommenderConfig) -> FittedRecommender {
    fitted_split.fit_recommender(config, &Task::default()).unwrap()
}

fn run_paired_comparison(
    fitted_split: &FittedSplit,
    configs: [&RecommenderConfig; 2],
) -> PairedComparison {
    let recommenders = configs.map(|config| fit_recommender(fitted_split, config));
    PairedComparison::run(
        recommenders.each_ref(),
        (RelevanceCriterion::Purchases, F1),
        usize::MAX,
        &Task::default(),
    )
    .unwrap()
}

fn recommend_product_ids(
    fitted_split: &FittedSplit,
    config: &RecommenderConfig,
    customer: &str,
) -> Vec<String> {
    recommend_products(fitted_split, config, get_subject(fitted_split, customer))
        .into_iter()
        .map(|(id, _)| id)
        .collect()
}

#[test]
fn paired_f1_scores_match_standalone_evaluation() {
    let fitted_split = fit_events(&generate_events(1), SplitStrategy::Cutoff(to_timestamp(80)));
    let configs = [
        &RecommenderConfig { list_length: 4, ..make_config(GeneratorKind::Popular) },
        &RecommenderConfig::default(),
    ];
    let comparison = run_paired_comparison(&fitted_split, configs);
    let standalone_f1_scores = configs.map(|m| {
        evaluate_grid(&fitted_split, &ConfigGrid::from_config(m, RelevanceCriterion::Purchases))
            .rows[0]
            .get_primary_value()
    });
    assert!(
        (comparison.compute_mean(|pair| pair.metric_values[0]) - standalone_f1_scores[0]).abs()
            < 1e-12
    );
    assert!(
        (comparison.difference.mean - (standalone_f1_scores[1] - standalone_f1_scores[0])).abs()
            < 1e-12
    );
    assert!(comparison.difference.win_count > comparison.difference.loss_count);
    assert!(
        comparison
            .comparisons
            .is_sorted_by(|a, b| a.compute_delta().abs() >= b.compute_delta().abs() - 1e-9)
    );
    assert_contains(&comparison.caveats.join(" "), "differ in length");
}

#[test]
fn paired_comparison_uses_intersection_of_test_customers() {
    let fitted_split = fit_events(&generate_events(2), SplitStrategy::Cutoff(to_timestamp(80)));
    let comparison = run_paired_comparison(
        &fitted_split,
        [
            &RecommenderConfig::default(),
            &RecommenderConfig { allow_repeats: true, ..RecommenderConfig::default() },
        ],
    );
    let [count_without_repeats, count_with_repeats] = [false, true].map(|allow_repeats| {
        TestSet::new(&fitted_split.data_split, RelevanceCriterion::Purchases, allow_repeats)
            .unwrap()
            .customers
            .len()
    });
    assert_eq!(comparison.common_customer_count, count_without_repeats);
    assert_contains(&comparison.caveats.join(" "), "differ in repeats");
    assert_contains(
        &comparison.caveats.join(" "),
        &format!("Left out {} customers", count_with_repeats - count_without_repeats),
    );
}

#[test]
fn first_difference_skips_lists_with_equal_product_sets() {
    let fitted_split = fit_events(&generate_events(3), SplitStrategy::None);
    let configs = [30, 31].map(|neighbor_count| RecommenderConfig {
        neighbor_count,
        list_length: 2,
        ..RecommenderConfig::default()
    });
    let (recommenders, customers) = (
        configs.each_ref().map(|m| fit_recommender(&fitted_split, m)),
        &fitted_split.training_set.customers,
    );
    let has_different_lists = |&customer: &_| {
        let id = fitted_split.training_set.customer_ids().get_text(customer);
        !configs
            .iter()
            .map(|m| recommend_product_ids(&fitted_split, m, id).into_iter().sorted().collect_vec())
            .all_equal()
    };
    let (matching_customers, differing_customers): (Vec<_>, Vec<_>) =
        customers.iter().copied().partition(|c| !has_different_lists(c));
    let find_first_difference = |candidates: &[_]| {
        find_first_disagreement(recommenders.each_ref(), candidates, &Task::default())
    };
    assert_eq!(find_first_difference(&matching_customers), Ok(None));
    assert_eq!(
        find_first_difference(&[&matching_customers[..], &differing_customers].concat()),
        Ok(Some(differing_customers[0]))
    );
}

#[test]
fn next_change_is_smallest_k_with_different_list() {
    let fitted_split = fit_events(&generate_events(4), SplitStrategy::None);
    for generator in [GeneratorKind::Mfp, GeneratorKind::Cbbm, GeneratorKind::Weighted] {
        for (customer, k) in [("c1", 3), ("c2", 25), ("c3", 40), ("c4", 199)] {
            let make_config_for_k = |neighbor_count| RecommenderConfig {
                neighbor_count,
                list_length: 3,
                ..make_config(generator)
            };
            let current_list =
                recommend_product_ids(&fitted_split, &make_config_for_k(k), customer);
            let expected = (k..200).find(|&k| {
                recommend_product_ids(&fitted_split, &make_config_for_k(k), customer)
                    != current_list
            });
            let actual = fit_recommender(&fitted_split, &make_config_for_k(k))
                .find_next_list_change(&get_subject(&fitted_split, customer), &Task::default());
            match actual.unwrap() {
                NextListChange::AtNeighborCount(actual) => assert_eq!(Some(actual), expected),
                _ => assert_eq!(None, expected),
            }
        }
    }
}

#[test]
fn exposure_counts_match_evaluation() {
    let fitted_split = fit_events(&generate_events(5), SplitStrategy::Cutoff(to_timestamp(80)));
    let recommender = fit_recommender(&fitted_split, &RecommenderConfig::default());
    let exposure = ProductExposure::from_recommender(
        &recommender,
        RelevanceCriterion::Purchases,
        usize::MAX,
        &Task::default(),
    )
    .unwrap();
    let scores = evaluate_grid(
        &fitted_split,
        &ConfigGrid::from_config(&RecommenderConfig::default(), RelevanceCriterion::Purchases),
    );
    assert_eq!(
        exposure.recommendation_counts.iter().sum::<u32>() as usize,
        10 * fitted_split.training_set.customers.len()
    );
    let hit_count = scores.rows[0].metric_values[PRECISION]
        * (scores.rows[0].list_length * scores.customer_count) as f64;
    assert_eq!(exposure.hit_counts.iter().sum::<u32>(), hit_count.round() as u32);
}
