//! Property tests: agreement with the reference implementation; invariance to row order, thread
//! count and events after the cutoff; and the invariants of every generator. Small datasets cover
//! the edge cases, and order logs cover the trained models.

use std::assert_matches;
use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use proptest::prelude::*;
use proptest::sample::select;
use reclens::internals::data::{RelevanceCriterion, SplitConfig, SplitStrategy, Subject};
use reclens::internals::evaluation::audience::get_audience_model;
use reclens::internals::evaluation::metrics::{
    COVERAGE, F1, FALLBACK_RATE, HIT_RATE, NDCG, PRECISION, RECALL,
};
use reclens::internals::evaluation::{ConfigGrid, GridScores, TestSet};
use reclens::internals::models::GeneratorKind::{Cbbm, Mfp, Mfr, Popular, Weighted};
use reclens::internals::models::audience::{AudienceModel, Member};
use reclens::internals::models::bayes::SMOOTHING;
use reclens::internals::models::clustering::CustomerClusters;
use reclens::internals::models::ranking::CandidateStatus;
use reclens::internals::models::{
    BayesConfig, Embedding, GeneratorKind, KeywordConfig, NegativeClass, NeighborPool,
    NeighborSearchConfig, ParameterValues, RecommenderConfig, SimilarityKind,
};
use reclens::internals::pipeline::{FittedSplit, RecommendationEngine};
use reclens::internals::simulation::SimulatedShop;
use reclens::internals::util::Task;
use reclens::internals::util::error::ignore_unsupported;
use strum::VariantArray;

use super::fixtures::{
    CUTOFF_DAY, DatasetFixture, RecommendationRecord, collect_recommendation_records,
    create_cutoff_split_config, create_dataset_strategy, create_events_strategy,
    create_searches_strategy, recommend_for_all_customers,
};
use super::order_log::OrderLog;
use super::reference::ReferenceModel;
use super::support::{assert_contains, collect_notes, sum_contributions};
use crate::support::{create_proptest_config, run_in_thread_pool};

fn create_reference_config_strategy() -> impl Strategy<Value = RecommenderConfig> {
    let similarity = select(&[SimilarityKind::Behavior, SimilarityKind::Purchases][..]);
    let search = (
        similarity,
        select(&[0, 0, 2, 5][..]),
        select(&[NeighborPool::Buyers, NeighborPool::Everyone][..]),
    );
    let search = search.prop_map(|(similarity, cluster_count, pool)| NeighborSearchConfig {
        similarity,
        cluster_count,
        pool,
        ..Default::default()
    });
    let bayes =
        (select(&[NegativeClass::Catalog, NegativeClass::Seen][..]), select(&[0.0, 0.5, 1.0][..]));
    let bayes = bayes.prop_map(|(negatives, smoothing)| {
        let feature_columns = vec!["color".into(), "size".into()];
        (
            BayesConfig { negatives, feature_columns },
            ParameterValues::default().with_value(&SMOOTHING, smoothing),
        )
    });
    (
        search,
        select(&[Mfp, Mfr, Cbbm, Weighted, Popular][..]),
        bayes,
        1..12usize,
        1..12usize,
        any::<[bool; 2]>(),
    )
        .prop_map(
            |(
                search,
                generator,
                (bayes, parameters),
                neighbor_count,
                list_length,
                [allow_repeats, popularity_fallback],
            )| RecommenderConfig {
                parameters,
                search,
                generator,
                bayes,
                neighbor_count,
                list_length,
                allow_repeats,
                popularity_fallback,
                ..RecommenderConfig::default()
            },
        )
}

/// Returns the neighbor and product ids of `record` and their scores, with -1 for an item without a
/// score.
fn unzip_ids_and_scores(record: &RecommendationRecord) -> (Vec<&str>, Vec<f64>) {
    let neighbors = record.neighbors.iter().map(|(id, similarity)| (id.as_str(), *similarity));
    neighbors
        .chain(record.list.iter().map(|(id, score)| (id.as_str(), score.unwrap_or(-1.0))))
        .unzip()
}

fn is_approximately_equal(a: &[f64], b: &[f64]) -> bool {
    a.iter().zip(b).all(|(a, b)| (a - b).abs() < 1e-9)
}

proptest! {
    #![proptest_config(create_proptest_config(300))]

    #[test]
    fn neighbors_and_lists_match_reference(data in create_dataset_strategy(), config in create_reference_config_strategy()) {
        let (fitted_split, reference) = (data.fit_split(&create_cutoff_split_config()), ReferenceModel::new(&data));
        let mut clusters = BTreeMap::new();
        if config.search.cluster_count > 0 {
            let fitted_clusters = CustomerClusters::get_or_fit(&fitted_split, config.search.cluster_count, &Task::default()).unwrap();
            let ids = &fitted_split.training_set.customer_ids();
            clusters.extend(fitted_split.training_set.customers.iter().map(|&c| (ids.get_text(c).to_owned(), fitted_clusters.get_customer_cluster(c).to_display_number())));
        }
        let records = collect_recommendation_records(&fitted_split, &config);
        prop_assert!(records.iter().map(|record| &record.customer).eq(&reference.customers));
        for actual in &records {
            let expected = reference.compute_recommendation(&actual.customer, &config, &clusters);
            let ((actual_ids, actual_scores), (expected_ids, expected_scores)) = (unzip_ids_and_scores(actual), unzip_ids_and_scores(&expected));
            prop_assert!(actual_ids == expected_ids && is_approximately_equal(&actual_scores, &expected_scores), "{actual:?}\n{expected:?}");
        }
    }
}

proptest! {
    #![proptest_config(create_proptest_config(40))]

    #[test]
    fn grid_metrics_match_reference(data in create_dataset_strategy(), mut config in create_reference_config_strategy()) {
        config.search.cluster_count = 0;
        let (fitted_split, reference) = (data.fit_split(&create_cutoff_split_config()), ReferenceModel::new(&data));
        let Ok(test_set) = TestSet::new(&fitted_split.data_split, RelevanceCriterion::Purchases, config.allow_repeats) else {
            prop_assert_eq!(reference.compute_metrics(&config).0, 0);
            return Ok(());
        };
        let grid = ConfigGrid {
            generators: vec![Mfp, Mfr, Cbbm, Weighted, Popular],
            neighbor_counts: vec![30, 1, 2, 4],
            list_lengths: vec![4, 1],
            ..ConfigGrid::from_config(&config, RelevanceCriterion::Purchases)
        };
        let scores = GridScores::evaluate_grid(&fitted_split, &grid, Arc::new(test_set), &Task::default()).unwrap();
        prop_assert_eq!(scores.rows.len(), 40);
        for row in &scores.rows {
            let (scored_count, expected) = reference.compute_metrics(&RecommenderConfig { generator: row.generator, neighbor_count: row.neighbor_count, list_length: row.list_length, ..config.clone() });
            let actual = [PRECISION, RECALL, F1, HIT_RATE, NDCG, COVERAGE, FALLBACK_RATE].map(|metric| row.metric_values[metric]);
            prop_assert!(scored_count == scores.customer_count && is_approximately_equal(&actual, &expected), "{row:?}\n{expected:?}");
        }
    }
}

pub fn create_config_strategy() -> impl Strategy<Value = RecommenderConfig> {
    let choices = (
        select(SimilarityKind::VARIANTS),
        select(Embedding::VARIANTS),
        select(GeneratorKind::VARIANTS),
    );
    (choices, select(&[0, 3][..]), 1..9usize, any::<bool>()).prop_map(
        |((similarity, embedding, generator), cluster_count, neighbor_count, allow_repeats)| {
            let keywords = KeywordConfig { embedding, dimensions: 8, epoch_count: Some(5) };
            let search =
                NeighborSearchConfig { similarity, keywords, cluster_count, ..Default::default() };
            RecommenderConfig {
                search,
                generator,
                neighbor_count,
                allow_repeats,
                list_length: 5,
                ..RecommenderConfig::default()
            }
        },
    )
}

fn create_shuffled_pair_strategy(
    data: DatasetFixture,
) -> impl Strategy<Value = (DatasetFixture, DatasetFixture)> {
    let DatasetFixture { events, searches, products } = data.clone();
    let shuffled =
        (Just(events).prop_shuffle(), Just(searches).prop_shuffle(), Just(products).prop_shuffle());
    shuffled.prop_map(move |(events, searches, products)| {
        (data.clone(), DatasetFixture { events, searches, products })
    })
}

proptest! {
    #![proptest_config(create_proptest_config(200))]

    #[test]
    fn row_order_does_not_affect_recommendations((data, shuffled) in create_dataset_strategy().prop_flat_map(create_shuffled_pair_strategy), config in create_config_strategy()) {
        prop_assert_eq!(collect_recommendation_records(&data.fit_split(&create_cutoff_split_config()), &config), collect_recommendation_records(&shuffled.fit_split(&create_cutoff_split_config()), &config));
    }

    /// The rows after the cutoff add customers, products and terms, which shifts every index.
    #[test]
    fn rows_after_cutoff_do_not_affect_recommendations(
        data in create_dataset_strategy(),
        test_events in create_events_strategy(CUTOFF_DAY..90, 40, 30),
        test_searches in create_searches_strategy(CUTOFF_DAY..90, 40),
        config in create_config_strategy(),
        top_products in prop::option::of(6..20usize),
        features in select(vec![vec![], vec!["color".to_owned()]]),
    ) {
        let mut extended_data = data.clone();
        extended_data.events.extend(test_events);
        extended_data.searches.extend(test_searches.into_iter().map(|(day, customer, query)| (day, customer, format!("a new {query}"))));
        let split = SplitConfig { top_product_count: top_products, ..create_cutoff_split_config() };
        let config = RecommenderConfig { bayes: BayesConfig { feature_columns: features, ..Default::default() }, ..config };
        let fitted_split = data.fit_split(&split);
        prop_assume!(ignore_unsupported(fitted_split.fit_recommender(&config, &Task::default())).unwrap().is_some());
        prop_assert_eq!(collect_recommendation_records(&fitted_split, &config), collect_recommendation_records(&extended_data.fit_split(&split), &config));
    }
}

#[test]
fn thread_count_does_not_affect_results() {
    let dataset = SimulatedShop::from_seed(5).to_dataset();
    let run_evaluation = || {
        let task = Task::default();
        let fitted_split = RecommendationEngine::new(dataset.clone())
            .get_fitted_split(
                &SplitConfig { strategy: SplitStrategy::Auto, ..SplitConfig::default() },
                &task,
            )
            .unwrap();
        let mut base = RecommenderConfig::default();
        base.search.keywords.epoch_count = Some(10);
        let grid = ConfigGrid {
            search_configs: ConfigGrid::build_search_configs(
                base.search,
                SimilarityKind::VARIANTS,
                &[Embedding::Dbow],
                &[0, 8],
            ),
            generators: GeneratorKind::VARIANTS.into(),
            ..ConfigGrid::from_config(&base, RelevanceCriterion::Purchases)
        };
        let test_set =
            TestSet::get_or_build(&fitted_split, RelevanceCriterion::Purchases, false, &task)
                .unwrap();
        let mut scores = GridScores::evaluate_grid(&fitted_split, &grid, test_set, &task).unwrap();
        scores.add_intervals(42, &task).unwrap();
        let metric_values: Vec<_> = scores
            .rows
            .into_iter()
            .map(|row| (row.metric_values, row.interval, row.customer_values))
            .collect();
        (metric_values, collect_recommendation_records(&fitted_split, &base))
    };
    assert!(run_in_thread_pool(1, run_evaluation) == run_in_thread_pool(5, run_evaluation));
}

/// Asserts the contract of a generator for every customer's list and its explanations.
fn assert_lists_are_valid(fitted_split: &FittedSplit, config: &RecommenderConfig) {
    let task = Task::default();
    let (training_set, recommender) =
        (&fitted_split.training_set, fitted_split.fit_recommender(config, &task).unwrap());
    let (names, mut accumulator) =
        (fitted_split.get_product_names(&task).unwrap(), recommender.create_accumulator());
    for recommendation in recommend_for_all_customers(fitted_split, config) {
        let (customer, list) = (recommendation.subject.customer.unwrap(), &recommendation.list);
        let is_eligible = |product| {
            training_set.is_in_catalog(product)
                && !training_set.iter_rejected_products(customer).contains(&product)
                && (config.allow_repeats || !training_set.has_purchased(customer, product))
        };
        let eligible_count =
            training_set.best_sellers.iter().filter(|&&product| is_eligible(product)).count();
        assert!(
            (eligible_count.min(config.list_length)..=config.list_length).contains(&list.len())
        );
        assert!(
            list.iter()
                .all(|item| is_eligible(item.product) && item.score.is_none_or(f64::is_finite))
        );
        assert!(list.iter().map(|item| item.product).all_unique());
        assert!(list.is_sorted_by(|a, b| a.score >= b.score));
        assert!(recommendation.neighborhood.neighbors.len() <= config.neighbor_count);
        assert!(
            recommendation
                .neighborhood
                .neighbors
                .iter()
                .all(|n| n.customer != customer && n.similarity > 0.0)
        );

        let single_recommendation = recommender
            .compute_recommendation(Subject::from_edits(training_set, Some(customer), &[]), &task)
            .unwrap();
        assert_eq!(&single_recommendation, &recommendation);

        let reasons = recommender.format_reasons(&recommendation, &names, &mut accumulator);
        for (rank, item) in (1..).zip(list) {
            let explanation =
                recommender.explain_score(&recommendation, item.product, &task).unwrap();
            assert!(explanation.rank == Some(rank) && !explanation.reason.contains("NaN"));
            assert_eq!(&reasons[rank - 1], &explanation.reason);
            let Some(score) = item.score else {
                assert_eq!(explanation.status(), CandidateStatus::NotCandidate);
                continue;
            };
            let reconstructed_score = match config.generator {
                GeneratorKind::Cbbm | GeneratorKind::Content => {
                    explanation.bayes.as_ref().unwrap().posterior
                }
                _ => sum_contributions(&explanation),
            };
            assert!(
                explanation.score == score && (reconstructed_score - score).abs() < 1e-8,
                "{explanation:?}"
            );
            assert_matches!(explanation.status(), CandidateStatus::Candidate { rank: actual_rank, .. } if actual_rank == rank, "{explanation:?}");
        }
    }
}

proptest! {
    #![proptest_config(create_proptest_config(300))]

    #[test]
    fn lists_are_valid_and_match_explanations(data in create_dataset_strategy(), config in create_config_strategy()) {
        assert_lists_are_valid(&data.fit_split(&create_cutoff_split_config()), &config);
    }

    #[test]
    fn visitor_without_events_gets_recommendations(data in create_dataset_strategy(), config in create_config_strategy()) {
        let (fitted_split, task) = (data.fit_split(&create_cutoff_split_config()), Task::default());
        let visitor = Subject::from_edits(&fitted_split.training_set, None, &[]);
        let recommendation = fitted_split.fit_recommender(&config, &task).unwrap().compute_recommendation(visitor, &task).unwrap();
        prop_assert!(recommendation.neighborhood.neighbors.is_empty());
        prop_assert!(recommendation.list.len() >= fitted_split.training_set.best_sellers.len().min(config.list_length));
    }
}

/// Returns the seeds of the order logs, each with the default configuration. `allow_repeats`
/// alternates, since it changes the training labels.
fn iter_trained_cases() -> impl Iterator<Item = (u64, RecommenderConfig)> {
    (0..6).map(|seed| {
        (seed, RecommenderConfig { allow_repeats: seed % 2 == 1, ..RecommenderConfig::default() })
    })
}

/// Fits the blend and the audience model, and asserts that neither kept its prior weights. Returns
/// the audience model.
fn train_models(fitted_split: &FittedSplit, config: &RecommenderConfig) -> Arc<AudienceModel> {
    assert_contains(&collect_notes(fitted_split, config), "Blend learned its weights from");
    let model = get_audience_model(fitted_split, config.allow_repeats, &Task::default()).unwrap();
    assert_contains(&model.note, "learned from");
    model
}

/// Formats the notes, lists, reasons and audiences of the trained models, with string ids and exact
/// scores.
fn format_trained_output(log: &OrderLog, config: &RecommenderConfig) -> Vec<String> {
    let (fitted_split, task) = (log.fit_split(), Task::default());
    let (training_set, model) = (&fitted_split.training_set, train_models(&fitted_split, config));
    let names = fitted_split.get_product_names(&task).unwrap();
    let mut lines = vec![collect_notes(&fitted_split, config), model.note.clone()];
    lines.extend(
        collect_recommendation_records(&fitted_split, config)
            .iter()
            .map(|record| format!("{record:?}")),
    );
    let recommender = fitted_split.fit_recommender(config, &task).unwrap();
    let mut accumulator = recommender.create_accumulator();
    for recommendation in recommend_for_all_customers(&fitted_split, config) {
        lines.extend(recommender.format_reasons(&recommendation, &names, &mut accumulator));
    }
    for &product in &training_set.catalog {
        let product_id = training_set.product_ids().get_text(product);
        let members = model.build_audience(product, 10, None, &names);
        lines.extend(members.into_iter().map(
            |Member { customer, score, reason, last_purchase, .. }| {
                format!("{product_id} {customer} {score} {last_purchase:?} {reason}")
            },
        ));
    }
    lines
}

#[track_caller]
fn assert_lines_equal(actual: &[String], expected: &[String], seed: u64) {
    let first_difference = actual.iter().zip(expected).find(|(a, b)| a != b);
    assert_eq!((first_difference, actual.len()), (None, expected.len()), "seed {seed}");
}

#[test]
fn rows_after_cutoff_do_not_affect_trained_models() {
    for (seed, config) in iter_trained_cases() {
        let log = OrderLog::from_seed(seed);
        assert!(log.count_returns_across_cutoff() > 0, "seed {seed}");
        let actual = format_trained_output(&log, &config);
        assert_lines_equal(
            &actual,
            &format_trained_output(&log.drop_rows_after_cutoff(), &config),
            seed,
        );
    }
}

#[test]
fn row_order_does_not_affect_trained_models() {
    for (seed, config) in iter_trained_cases() {
        let log = OrderLog::from_seed(seed);
        let expected = format_trained_output(&log, &config);
        assert_lines_equal(
            &format_trained_output(&log.shuffle_rows(seed), &config),
            &expected,
            seed,
        );
    }
}

/// Ties between the purchases that a return matches are rare, so this test runs 40 seeds and skips
/// model training.
#[test]
fn row_order_does_not_affect_which_purchases_are_returned() {
    let format_records = |log: &OrderLog| {
        let dataset = log.load_dataset();
        let retained_lines = dataset.order_lines.values().iter().map(|line| format!("{line:?}"));
        let returned =
            dataset.reversed_purchases.values().iter().map(|purchase| format!("{purchase:?}"));
        let rejections = dataset.rejections.values().iter().map(|event| format!("{event:?}"));
        retained_lines.chain(returned).chain(rejections).collect_vec()
    };
    for seed in 0..40 {
        let log = OrderLog::from_seed(seed);
        let expected = format_records(&log);
        assert_lines_equal(&format_records(&log.shuffle_rows(seed)), &expected, seed);
    }
}

#[test]
fn trained_models_produce_valid_lists_and_audiences() {
    for (seed, config) in iter_trained_cases() {
        let fitted_split = OrderLog::from_seed(seed).fit_split();
        let (training_set, model) =
            (&fitted_split.training_set, train_models(&fitted_split, &config));
        assert_lists_are_valid(&fitted_split, &config);

        let names = fitted_split.get_product_names(&Task::default()).unwrap();
        for &product in &training_set.catalog {
            let eligible_customers = training_set.customers.iter().copied().filter(|&customer| {
                (config.allow_repeats || !training_set.has_purchased(customer, product))
                    && !training_set.iter_rejected_products(customer).contains(&product)
            });
            let members = model.build_audience(product, usize::MAX, None, &names);
            let eligible_ids =
                eligible_customers.map(|customer| training_set.customer_ids().get_text(customer));
            assert!(
                members.iter().map(|member| member.customer.as_str()).sorted().eq(eligible_ids)
            );
            assert!(members.iter().all(|member| member.score > 0.0 && member.score < 1.0));
            assert!(members.iter().all(|member| !member.reason.contains("NaN")));
            assert!(members.is_sorted_by(|a, b| (a.score, &b.customer) >= (b.score, &a.customer)));
        }
    }
}
