//! Neighbor search on pools large enough to exercise tiles, posting runs, full columns and threshold
//! seeding.

use std::cmp::Reverse;
use std::collections::HashMap;

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use reclens::internals::data::{SplitConfig, Step, Subject};
use reclens::internals::models::neighbors::NeighborSearch;
use reclens::internals::models::point::{SimilarityMeasure, SimilarityPoint};
use reclens::internals::models::{
    Embedding, KeywordConfig, NeighborPool, NeighborSearchConfig, SimilarityKind,
};
use reclens::internals::util::Task;

use super::fixtures::{DatasetFixture, create_event};

/// Builds a dataset with long-tailed product and term frequencies, plus two customers who purchase
/// thousands of products.
fn build_long_tail_dataset() -> DatasetFixture {
    let (mut rng, mut data) = (Xoshiro256PlusPlus::seed_from_u64(3), DatasetFixture::default());
    for customer in (0..30_000).map(|index| format!("c{index}")) {
        let mut sample_log_uniform =
            |upper_bound: f64| upper_bound.powf(rng.gen_range(0.0..1.0)) as usize;
        for _ in 0..sample_log_uniform(40.0) {
            let step = [Step::Purchase, Step::Click, Step::Basket][sample_log_uniform(4.0) - 1];
            data.events.push(create_event(
                0,
                &customer,
                &format!("p{}", sample_log_uniform(900.0)),
                step,
            ));
        }
        for _ in 1..sample_log_uniform(4.0) {
            data.searches.push((
                0,
                customer.clone(),
                format!("w{}x w{}x", sample_log_uniform(300.0), sample_log_uniform(300.0)),
            ));
        }
    }
    for (customer, product_count) in [("a1", 3000), ("a2", 5000)] {
        let create_purchase =
            |product| create_event(0, customer, &format!("p{product}"), Step::Purchase);
        data.events
            .extend((1..product_count).filter(|product| product % 10 > 0).map(create_purchase));
    }
    data
}

fn compute_similarity(
    measure: SimilarityMeasure,
    query_values: &HashMap<u32, f64>,
    a: &SimilarityPoint,
    b: &SimilarityPoint,
) -> f64 {
    let dense = a.dense.iter().zip(&b.dense).map(|(&a, &b)| (f64::from(a), f64::from(b)));
    let sparse: f64 =
        b.sparse.iter().filter_map(|(axis, value)| Some(query_values.get(axis)? * value)).sum();
    match measure {
        SimilarityMeasure::Correlation => {
            sparse + dense.map(|(a, b)| a * b).sum::<f64>() - a.norm_term * b.norm_term
        }
        SimilarityMeasure::Jaccard => sparse / (a.norm_term + b.norm_term - sparse),
        SimilarityMeasure::InverseDistance => {
            1.0 / (1.0 + dense.map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt())
        }
    }
}

#[test]
fn neighbor_search_matches_brute_force_for_every_similarity() {
    let (fitted_split, task) =
        (build_long_tail_dataset().fit_split(&SplitConfig::default()), Task::default());
    let training_set = &fitted_split.training_set;
    let all_subjects: Vec<_> =
        training_set.customers.iter().map(|&c| Subject::from_customer(training_set, c)).collect();
    let sample: Vec<_> =
        all_subjects.iter().step_by(347).chain(&all_subjects[1..2]).cloned().collect();
    let search_variants = [
        (SimilarityKind::Behavior, Embedding::Dbow),
        (SimilarityKind::Purchases, Embedding::Dbow),
        (SimilarityKind::Keywords, Embedding::Dbow),
        (SimilarityKind::Keywords, Embedding::Tfidf),
        (SimilarityKind::Hybrid, Embedding::Dbow),
        (SimilarityKind::Hybrid, Embedding::Tfidf),
    ];
    for (kind, embedding) in search_variants {
        let keywords = KeywordConfig { embedding, dimensions: 23, epoch_count: Some(3) };
        let config = NeighborSearchConfig {
            similarity: kind,
            keywords,
            cluster_count: 0,
            pool: NeighborPool::Everyone,
        };
        let search = NeighborSearch::get_or_fit(&fitted_split, config, &task).unwrap();
        let indexed_points: Vec<_> = all_subjects
            .iter()
            .filter_map(|s| Some((s.customer?, search.similarity.compute_indexed_point(s)?)))
            .collect();
        assert!(indexed_points.len() > 10_000);
        let results =
            [1, 15, 400].map(|k| (k, search.find_all_neighbors(&sample, k, &task).unwrap()));
        for (index, subject) in sample.iter().enumerate() {
            let mut expected = Vec::new();
            if let Some(point) = search.similarity.compute_query_point(subject) {
                let (query_values, measure) =
                    (point.sparse.iter().copied().collect(), search.similarity.get_measure());
                let other_points = indexed_points
                    .iter()
                    .filter(|(customer, _)| Some(*customer) != subject.customer);
                expected.extend(other_points.map(|(customer, other)| {
                    (
                        Reverse(
                            (compute_similarity(measure, &query_values, &point, other) * 1e9)
                                .round() as i64,
                        ),
                        *customer,
                    )
                }));
                expected.retain(|(Reverse(similarity), _)| *similarity > 0);
                expected.sort_unstable();
            }
            for (k, neighborhoods) in &results {
                let customers =
                    neighborhoods[index].neighbors.iter().map(|neighbor| neighbor.customer);
                assert!(
                    customers.eq(expected.iter().take(*k).map(|&(_, customer)| customer)),
                    "{kind} {embedding}, k = {k}, {:?}",
                    subject.customer
                );
            }
        }
    }
}
