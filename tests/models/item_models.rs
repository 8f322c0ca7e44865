//! Tests of item-kNN and EASE against dense reference implementations of their formulas.

use itertools::Itertools;
use reclens::internals::data::SplitStrategy;
use reclens::internals::models::GeneratorKind::{Ease, ItemKnn};
use reclens::internals::models::{GeneratorKind, RecommenderConfig};
use reclens::internals::pipeline::{FittedSplit, Voter};

use super::support::*;

type Matrix = Vec<Vec<f64>>;

/// Returns the sorted customer ids, the sorted product ids and the dense customer-by-product
/// interest matrix.
fn build_interest_matrix(
    events: &[TestEvent],
    is_time_decayed: bool,
) -> (Vec<&String>, Vec<&String>, Matrix) {
    let customers = events.iter().map(|event| &event.1).sorted().dedup().collect_vec();
    let products = events.iter().map(|event| &event.2).sorted().dedup().collect_vec();
    let mut counts = vec![vec![0.0; products.len()]; customers.len()];
    for (day, customer, product, _) in events {
        let age = events.iter().filter(|other| other.0 > *day).count() as f64 / events.len() as f64;
        let row = &mut counts[customers.binary_search(&customer).unwrap()];
        row[products.binary_search(&product).unwrap()] += 0.5f64.powf(age / 0.3);
    }
    let compute_interest =
        |&count: &f64| if is_time_decayed { count.ln_1p() } else { f64::from(count > 0.0) };
    (
        customers,
        products,
        counts.iter().map(|row| row.iter().map(compute_interest).collect()).collect(),
    )
}

fn compute_gram_matrix(rows: &Matrix) -> Matrix {
    let columns = 0..rows[0].len();
    let compute_dot = |a: usize, b: usize| rows.iter().map(|row| row[a] * row[b]).sum();
    columns.clone().map(|a| columns.clone().map(|b| compute_dot(a, b)).collect()).collect()
}

fn compute_item_knn_weights(rows: &Matrix) -> Matrix {
    let normalize_row = |row: &Vec<f64>| {
        let squared_norm: f64 = row.iter().map(|value| value * value).sum();
        row.iter().map(|value| value / squared_norm.max(1.0).powf(0.25)).collect()
    };
    let gram_matrix = compute_gram_matrix(&rows.iter().map(normalize_row).collect());
    let size = gram_matrix.len();
    let shrinkage =
        0.5 * (0..size).map(|index| gram_matrix[index][index]).sum::<f64>() / size as f64;
    let compute_weight_row = |a: usize| {
        let compute_cosine = |b: usize| {
            gram_matrix[a][b] / ((gram_matrix[a][a] * gram_matrix[b][b]).sqrt() + shrinkage)
        };
        let others = (0..size).filter(|&b| b != a);
        let nearest_products = others
            .sorted_by(|&b, &c| compute_cosine(c).total_cmp(&compute_cosine(b)))
            .take(20)
            .collect_vec();
        (0..size)
            .map(|b| if nearest_products.contains(&b) { compute_cosine(b) } else { 0.0 })
            .collect()
    };
    (0..size).map(compute_weight_row).collect()
}

/// Solves the ridge regression of each product on the others by Gauss-Seidel iteration, without
/// matrix inversion.
fn compute_ease_weights(rows: &Matrix) -> Matrix {
    let gram_matrix = compute_gram_matrix(rows);
    let size = gram_matrix.len();
    let squared_norms = (0..size).map(|index| gram_matrix[index][index]);
    let penalty =
        2.0 * squared_norms.clone().map(|s| s * s).sum::<f64>() / squared_norms.sum::<f64>();
    let mut weights = vec![vec![0.0; size]; size];
    for (_, target_index, source_index) in
        itertools::iproduct!(0..30, 0..size, 0..size).filter(|indices| indices.1 != indices.2)
    {
        let others = (0..size).filter(|&other| other != source_index);
        let explained: f64 = others
            .map(|other| gram_matrix[source_index][other] * weights[other][target_index])
            .sum();
        weights[source_index][target_index] = (gram_matrix[source_index][target_index] - explained)
            / (gram_matrix[source_index][source_index] + penalty);
    }
    weights
}

/// Generates 1,024 events, one per time quantile, so that the quantized ages are exact.
fn generate_quantile_aligned_events(seed: u64) -> Vec<TestEvent> {
    generate_events(seed)[..1024].to_vec()
}

fn assert_matches_reference(
    fitted_split: &FittedSplit,
    events: &[TestEvent],
    kind: GeneratorKind,
    compute_weights: fn(&Matrix) -> Matrix,
) {
    let config =
        RecommenderConfig { allow_repeats: true, popularity_fallback: false, ..make_config(kind) };
    let is_time_decayed =
        !collect_notes(fitted_split, &config).contains("counts each product once");
    let (customers, products, rows) = build_interest_matrix(events, is_time_decayed);
    let weights = compute_weights(&rows);
    for (customer, row) in customers.iter().zip(&rows).step_by(7) {
        let compute_score = |target_index: usize| {
            row.iter().zip(&weights).map(|(x, w)| x * w[target_index]).sum::<f64>()
        };
        let expected = (0..products.len()).map(compute_score).sorted_by(|a, b| b.total_cmp(a));
        let recommendations =
            recommend_products(fitted_split, &config, get_subject(fitted_split, customer));
        for ((id, actual_score), expected_rank_score) in
            recommendations.iter().zip_eq(expected.take(10))
        {
            let expected_score = compute_score(products.binary_search(&id).unwrap());
            assert!(
                (actual_score.unwrap() - expected_score).abs() < 1e-5
                    && (expected_score - expected_rank_score).abs() < 1e-5,
                "{customer} {id}"
            );
        }

        let explanation = explain_product(fitted_split, &config, customer, &recommendations[0].0);
        assert_eq!(Some(explanation.score), recommendations[0].1);
        assert!((sum_contributions(&explanation) - explanation.score).abs() < 1e-8);
        let target_index = products.binary_search(&&recommendations[0].0).unwrap();
        for contribution in explanation.parts {
            let Voter::Product(id) = &contribution.voter else { panic!("{contribution:?}") };
            let source_index = products.binary_search(&id).unwrap();
            assert!(
                (contribution.value - row[source_index] * weights[source_index][target_index])
                    .abs()
                    < 1e-5
            );
        }
    }
}

#[test]
fn item_knn_and_ease_match_reference_implementations() {
    for events in (0..3).map(generate_quantile_aligned_events) {
        let fitted_split = fit_events(&events, SplitStrategy::None);
        assert_matches_reference(&fitted_split, &events, ItemKnn, compute_item_knn_weights);
        assert_matches_reference(&fitted_split, &events, Ease, compute_ease_weights);
    }
}

#[test]
fn explanation_names_contributing_product() {
    let pairs = (0..5).flat_map(|customer| {
        [make_purchase(1, customer, "lamp"), make_purchase(1, customer, "bulb")]
    });
    let others = [
        make_purchase(1, "me", "lamp"),
        make_purchase(1, "me", "rug"),
        make_purchase(1, "you", "hat"),
    ];
    let fitted_split = fit_events(&pairs.chain(others).collect_vec(), SplitStrategy::None);
    let explanation = explain_product(&fitted_split, &make_config(ItemKnn), "me", "bulb");
    assert_contains(&explanation.reason, "It goes with your lamp; 5 customers bought it");
    for generator in [ItemKnn, Ease] {
        let explanation = explain_product(&fitted_split, &make_config(generator), "me", "hat");
        assert_contains(&explanation.remarks[0], "It is no candidate");
    }
}

#[test]
fn blockwise_ease_matches_reference_on_large_catalog() {
    // Groups of three products share no customers, so each group has the weights of an independent
    // dataset.
    let purchases = [("a", "x"), ("a", "y"), ("b", "x"), ("b", "y"), ("b", "z"), ("c", "x")];
    let make_group =
        |n: usize| purchases.map(|(c, p)| make_purchase(1, format!("{c}{n}"), format!("{p}{n}")));
    let fitted_split =
        fit_events(&(0..1400).flat_map(make_group).collect_vec(), SplitStrategy::None);
    let config = RecommenderConfig { popularity_fallback: false, ..make_config(Ease) };
    assert_contains(
        &collect_notes(&fitted_split, &config),
        "strongest weights to each of 4,200 products",
    );
    let weights = compute_ease_weights(&build_interest_matrix(&make_group(0), false).2);
    for n in 0..1400 {
        let recommendations = recommend_products(
            &fitted_split,
            &config,
            get_subject(&fitted_split, &format!("c{n}")),
        );
        for ((id, score), (product, target_index)) in
            recommendations.iter().zip_eq([("y", 1), ("z", 2)])
        {
            assert_eq!(*id, format!("{product}{n}"));
            assert!(
                (score.unwrap() - weights[0][target_index]).abs() < 1e-5,
                "{recommendations:?}"
            );
        }
    }
}
