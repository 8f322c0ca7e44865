use std::cmp::Ordering;
use std::sync::Arc;

use itertools::Itertools;
use reclens::internals::data::{
    Dataset, DatasetBuilder, RelevanceCriterion, SplitConfig, SplitStrategy, Step, Subject,
    SubjectEdit,
};
use reclens::internals::evaluation::ConfigGrid;
use reclens::internals::evaluation::scores::score_missing_baselines;
use reclens::internals::evaluation::significance::PairedDifference;
use reclens::internals::evaluation::summaries::find_best_row;
use reclens::internals::models::GeneratorKind::{Blend, Ease, Trending};
use reclens::internals::models::bayes::SMOOTHING;
use reclens::internals::models::ranking::CandidateStatus;
use reclens::internals::models::{
    FixedPointScore, NeighborPool, NeighborSearchConfig, RecommenderConfig, SimilarityKind,
};
use reclens::internals::pipeline::{Origin, Voter};
use reclens::internals::util::Task;
use reclens::internals::util::time::Timestamp;

use super::support::*;

/// Generates events in which most purchases follow a click 12 days earlier.
fn generate_click_then_purchase_events() -> Vec<TestEvent> {
    let events =
        generate_events(2).into_iter().filter(|event| event.3 == Step::Purchase).collect_vec();
    let click_events =
        events.iter().filter(|event| event.0 % 4 > 0).map(|d| make_click(d.0 - 12, &d.1, &d.2));
    click_events.chain(events.iter().cloned()).collect()
}

/// Builds a dataset in which every event has a search for the keyword of the product's segment.
fn build_search_dataset() -> Dataset {
    let mut builder = DatasetBuilder::default();
    for (day_number, customer, product, step) in generate_events(4) {
        let segment = product[1..].parse::<usize>().unwrap() / 15;
        builder.add_search(
            to_timestamp(day_number),
            &customer,
            ["wool", "denim", "silk", "linen"][segment],
        );
        builder.add_event(to_timestamp(day_number), &customer, &product, step);
    }
    builder.build()
}

#[test]
fn blend_outperforms_best_baseline_with_and_without_repeats() {
    let task = Task::default();
    for (events, allow_repeats) in [
        (generate_events(1), false),
        (generate_events(1), true),
        (generate_click_then_purchase_events(), false),
    ] {
        let fitted_split = fit_events(&events, SplitStrategy::Auto);
        let grid = ConfigGrid::from_config(
            &RecommenderConfig { allow_repeats, ..make_config(Blend) },
            RelevanceCriterion::Purchases,
        );
        let scores = evaluate_grid(&fitted_split, &grid);
        let baselines = score_missing_baselines(&fitted_split, &grid, &scores, &task).unwrap();
        let baseline = find_best_row(&baselines).unwrap();
        let difference =
            PairedDifference::compare_rows(&scores, &scores.rows[0], baseline, 1, &task).unwrap();
        assert_eq!(difference.test_significance(), Ordering::Greater, "{difference:?}");
    }
}

#[test]
fn click_contribution_is_higher_when_clicks_predict_purchases() {
    let compute_click_contribution = |mut events: Vec<TestEvent>| {
        events.push(make_click(90, "looker", "p1"));
        let explanation = explain_product(
            &fit_events(&events, SplitStrategy::None),
            &make_config(Blend),
            "looker",
            "p1",
        );
        explanation
            .parts
            .iter()
            .find(|p| p.voter == Voter::Term("own clicks".into()))
            .map_or(0.0, |p| p.value)
    };
    assert!(
        compute_click_contribution(generate_click_then_purchase_events())
            > 0.05 + compute_click_contribution(generate_events(2))
    );
}

#[test]
fn contributions_sum_to_score_and_sources_sum_to_contributions() {
    let fitted_split = fit_dataset(
        build_search_dataset(),
        &SplitConfig { strategy: SplitStrategy::Auto, ..SplitConfig::default() },
    );
    let mut decomposed_contributors = Vec::new();
    for allow_repeats in [false, true] {
        let config = RecommenderConfig { allow_repeats, ..make_config(Blend) };
        for (index, (product, score)) in
            recommend_products(&fitted_split, &config, get_subject(&fitted_split, "c7"))
                .iter()
                .enumerate()
        {
            let explanation = explain_product(&fitted_split, &config, "c7", product);
            assert_eq!(Some(explanation.score), *score);
            assert_eq!(
                explanation.status(),
                CandidateStatus::Candidate { rank: index + 1, tie_count: 0 }
            );
            assert!(0.0 < explanation.score && explanation.score < 1.0);
            assert!((sum_contributions(&explanation) - explanation.score).abs() < 1e-8);
            assert!(
                explanation
                    .parts
                    .iter()
                    .map(|contribution| format!("{:?}", contribution.voter))
                    .all_unique()
            );
            for contribution in
                explanation.parts.iter().filter(|contribution| !contribution.sources.is_empty())
            {
                let sum: f64 = contribution.sources.iter().map(|source| source.value).sum();
                assert!((sum - contribution.value).abs() < 1e-9, "{contribution:?}");
                decomposed_contributors.push(contribution.voter.clone());
            }
        }
    }
    for signal in ["your products", "similar customers", "your searches"] {
        assert!(decomposed_contributors.contains(&Voter::Term(signal.into())), "{signal}");
    }
}

#[test]
fn base_rate_is_constant_across_products() {
    let fitted_split = fit_events(&generate_events(3), SplitStrategy::Auto);
    let get_base_rate = |product_index| {
        explain_product(&fitted_split, &make_config(Blend), "c7", &format!("p{product_index}"))
            .parts
            .remove(0)
    };
    assert_eq!(get_base_rate(0).voter, Voter::Term("base rate".into()));
    assert!(
        (1..60).all(|product_index| (get_base_rate(product_index).value - get_base_rate(0).value)
            .abs()
            < 1e-6)
    );
}

#[test]
fn probabilities_are_calibrated_on_test_set() {
    for (events, allow_repeats) in [(generate_events(1), false), (generate_events(2), true)] {
        let (fitted_split, config) = (
            fit_events(&events, SplitStrategy::Auto),
            RecommenderConfig { allow_repeats, ..make_config(Blend) },
        );
        let (data_split, mut rows) = (&fitted_split.data_split, Vec::new());
        // The test window is 25% longer than the validation window used for calibration.
        for &customer in &data_split.customers {
            let relevant_products = data_split.find_relevant_products(
                customer,
                RelevanceCriterion::Purchases,
                allow_repeats,
            );
            let is_relevant = |id: &str| {
                relevant_products.iter().any(|&p| data_split.product_ids().get_text(p) == id)
            };
            let list = recommend_products(
                &fitted_split,
                &config,
                Subject::from_customer(data_split, customer),
            );
            let list = list.iter().filter(|_| !relevant_products.is_empty());
            rows.extend(
                list.map(|(id, probability)| (probability.unwrap(), f64::from(is_relevant(id)))),
            );
        }
        rows.sort_by(|a, b| a.0.total_cmp(&b.0));
        for half in rows.chunks(rows.len().div_ceil(2)) {
            let (predicted_count, actual_count) =
                half.iter().fold((0.0, 0.0), |sum, row| (sum.0 + row.0, sum.1 + row.1));
            assert!(
                (0.6..1.4).contains(&(predicted_count / actual_count)),
                "predicted {predicted_count} purchases, observed {actual_count}"
            );
        }
    }
}

#[test]
fn neighbor_sources_match_configured_neighbor_search() {
    let mut events = generate_events(3);
    let mirrored_clicks =
        events.iter().filter(|event| event.1 == "c7").map(|d| make_click(d.0, "looker", &d.2));
    events.extend(mirrored_clicks.collect_vec());
    let (fitted_split, task) = (fit_events(&events, SplitStrategy::None), Task::default());
    let default_search = NeighborSearchConfig::default();
    let search_configs = [
        (default_search, 50),
        (default_search, 5),
        (NeighborSearchConfig { pool: NeighborPool::Everyone, ..default_search }, 5),
        (NeighborSearchConfig { cluster_count: 4, ..default_search }, 50),
        (NeighborSearchConfig { similarity: SimilarityKind::Purchases, ..default_search }, 50),
    ];
    let lists = search_configs.map(|(search, neighbor_count)| {
        let recommender = fitted_split
            .fit_recommender(
                &RecommenderConfig { search, neighbor_count, ..make_config(Blend) },
                &task,
            )
            .unwrap();
        let recommendation =
            recommender.compute_recommendation(get_subject(&fitted_split, "c7"), &task).unwrap();
        let explanation = recommender
            .explain_score(&recommendation, recommendation.list[0].product, &task)
            .unwrap();
        let buyers = recommendation.neighborhood.neighbors.iter();
        let buyers = buyers.filter(|neighbor| {
            fitted_split
                .training_set
                .has_purchased(neighbor.customer, recommendation.list[0].product)
        });
        let voter = Voter::Term("similar customers".into());
        let sources = explanation
            .parts
            .iter()
            .filter(|part| part.voter == voter)
            .flat_map(|part| &part.sources);
        let actual = sources.map(|source| match &source.origin {
            Origin::Neighbor(neighbor) => (neighbor.customer.as_str(), neighbor.similarity),
            origin => panic!("expected a neighbor, found {origin:?}"),
        });
        let expected = buyers.map(|neighbor| {
            (
                fitted_split.training_set.customer_ids().get_text(neighbor.customer),
                FixedPointScore::from_f64(neighbor.similarity).to_f64(),
            )
        });
        itertools::assert_equal(actual, expected);
        recommendation.list
    });
    assert!(lists.iter().array_combinations().all(|[a, b]| a != b));
}

#[test]
fn incremental_ranking_matches_batch_ranking() {
    let (fitted_split, task) =
        (fit_events(&generate_events(3), SplitStrategy::Auto), Task::default());
    let recommender = fitted_split.fit_recommender(&make_config(Blend), &task).unwrap();
    let recommendation =
        recommender.compute_recommendation(get_subject(&fitted_split, "c7"), &task).unwrap();
    let (mut accumulator, mut reference_accumulator) =
        (recommender.create_accumulator(), recommender.create_accumulator());
    let mut ranker = recommender.start_ranking(&recommendation.subject, &mut accumulator);
    for neighbors in [0, 1, 2, 7, 50].map(|k| recommendation.neighborhood.get_nearest_neighbors(k))
    {
        ranker.add_neighbors(neighbors);
        assert_eq!(
            ranker.build_list(10),
            recommender.rank_products(
                &recommendation.subject,
                neighbors,
                &mut reference_accumulator
            )
        );
    }
}

#[test]
fn recommends_and_explains_rare_product_in_large_catalog() {
    let common_events = (0..5000)
        .flat_map(|n| (0..5).map(move |c| make_purchase(1, n / 10 * 5 + c, format!("x{n}"))));
    let pairs =
        ["a", "b", "c"].map(|customer| ["lamp", "bulb"].map(|p| make_purchase(1, customer, p)));
    let events =
        common_events.chain(pairs.concat()).chain([make_purchase(1, "me", "lamp")]).collect_vec();
    let fitted_split = fit_events(&events, SplitStrategy::None);
    assert_eq!(
        recommend_products(&fitted_split, &make_config(Blend), get_subject(&fitted_split, "me"))[0]
            .0,
        "bulb"
    );
    let reason = explain_product(&fitted_split, &make_config(Blend), "me", "bulb").reason;
    assert_contains(&reason, "% chance. Goes with your lamp");
    assert_contains(&reason, "3 of 3 similar customers bought it");
}

/// Every customer buys `milk` weekly, and each of four other products every fourth week.
#[test]
fn learns_repurchase_interval_with_allow_repeats() {
    let purchases = itertools::iproduct!(0..120, 0..14).flat_map(|(customer, week)| {
        let periodic_products =
            (0..4).filter(move |product_offset| (week + customer + product_offset) % 4 == 0);
        let periodic_products = periodic_products
            .map(move |product_offset| format!("p{}", (customer * 7 + product_offset * 13) % 50));
        periodic_products
            .chain(["milk".into()])
            .map(move |product| make_purchase(7 * week, customer, product))
    });
    let fitted_split = fit_events(&purchases.collect_vec(), SplitStrategy::None);
    let config = RecommenderConfig { allow_repeats: true, ..make_config(Blend) };
    // Customer `0` bought `p39` in the last week, and `p26` three weeks earlier.
    let [just_purchased, due] =
        ["p39", "p26"].map(|product| explain_product(&fitted_split, &config, "0", product));
    assert!(
        due.score > just_purchased.score,
        "due score {} must exceed just-purchased score {}",
        due.score,
        just_purchased.score
    );
    assert_contains(&due.reason, "Bought 3 times, about every 28 days, last 21 days ago");
}

#[test]
fn only_allow_repeats_invalidates_cached_fit() {
    let (fitted_split, task) =
        (fit_events(&generate_events(3), SplitStrategy::Auto), Task::default());
    let fit_generator =
        |config: &RecommenderConfig| fitted_split.get_generator(config, &task).unwrap();
    let mut other_config = RecommenderConfig {
        neighbor_count: 3,
        list_length: 40,
        popularity_fallback: false,
        ..make_config(Blend)
    };
    (other_config.search.cluster_count, other_config.parameters) =
        (4, other_config.parameters.with_value(&SMOOTHING, 0.0));
    other_config.filter.conditions.push("Color=Red".parse().unwrap());
    assert!(Arc::ptr_eq(&fit_generator(&make_config(Blend)), &fit_generator(&other_config)));
    assert!(!Arc::ptr_eq(
        &fit_generator(&make_config(Blend)),
        &fit_generator(&RecommenderConfig { allow_repeats: true, ..other_config })
    ));
}

#[test]
fn personalizes_for_new_visitor_from_one_click_or_search() {
    let fitted_split = fit_dataset(build_search_dataset(), &SplitConfig::default());
    let p40 = fitted_split.training_set.product_ids().require_index("p40").unwrap();
    for edit in [SubjectEdit::Add(Step::Click, p40), SubjectEdit::AddSearch("silk".into())] {
        let list = recommend_products(
            &fitted_split,
            &make_config(Blend),
            Subject::from_edits(&fitted_split.training_set, None, &[edit]),
        );
        let silk_products =
            list.iter().filter(|(id, _)| (30..45).contains(&id[1..].parse().unwrap()));
        assert!(silk_products.count() >= 8, "{list:?}");
    }
}

#[test]
fn training_set_too_small_for_validation_yields_lists_and_note() {
    let events = [make_purchase(1, "a", "p1"), make_purchase(2, "b", "p2")];
    for convert_day in [to_timestamp, |_| to_timestamp(1), |_| Timestamp::UNKNOWN] {
        let fitted_split =
            fit_dataset(build_dataset(&events, convert_day), &SplitConfig::default());
        for generator in iter_generator_kinds() {
            let list = recommend_products(
                &fitted_split,
                &make_config(generator),
                get_subject(&fitted_split, "a"),
            );
            assert!(list.iter().any(|(id, s)| id == "p2" && s.is_none_or(f64::is_finite)));
        }
    }
    let fitted_split = fit_events(&events, SplitStrategy::None);
    for generator in [Trending, Ease, Blend] {
        assert_contains(
            &collect_notes(&fitted_split, &make_config(generator)),
            "history is too small",
        );
    }
}
