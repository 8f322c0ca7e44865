//! The hybrid similarity, a weighted mean of behavior and keyword similarity.

use std::assert_matches;

use itertools::Itertools;
use reclens::internals::data::{Step, Subject, SubjectEdit};
use reclens::internals::evaluation::CustomerSegment;
use reclens::internals::evaluation::bootstrap::compute_confidence_intervals;
use reclens::internals::models::SimilarityKind::{Behavior, Hybrid, Keywords};
use reclens::internals::models::similarity::SharedEvidence;
use reclens::internals::models::{Embedding, RecommenderConfig};
use reclens::internals::util::Task;
use strum::IntoEnumIterator;

use super::fixtures::*;

/// Creates a visitor with clicks on the `click_count` best sellers and with the given `searches`.
fn create_active_visitor(click_count: usize, searches: &[&str]) -> Subject {
    let click_edits = BOUTIQUE_SPLIT.training_set.best_sellers[..click_count]
        .iter()
        .map(|&p| SubjectEdit::Add(Step::Click, p));
    let edits = click_edits.chain(searches.iter().map(|&text| SubjectEdit::AddSearch(text.into())));
    Subject::from_edits(&BOUTIQUE_SPLIT.training_set, None, &edits.collect_vec())
}

#[test]
fn hybrid_is_not_significantly_worse_than_best_component_in_any_segment() {
    for fitted_split in [BOUTIQUE_SPLIT.clone(), fit_boutique_split(101), fit_boutique_split(102)] {
        let full_test_set = build_test_set(&fitted_split);
        let segments = CustomerSegment::iter().map(|segment| {
            full_test_set.filter_by_group(&fitted_split.training_set, segment).unwrap()
        });
        for (segment_index, test_set) in segments.chain([full_test_set.clone()]).enumerate() {
            let [behavior, keywords, hybrid] = [Behavior, Keywords, Hybrid].map(|kind| {
                let config = RecommenderConfig {
                    search: create_search_config(kind, Embedding::Dbow),
                    ..RecommenderConfig::default()
                };
                compute_customer_f1(&fitted_split, &config, &test_set)
            });
            let best_component =
                if compute_mean(&behavior) > compute_mean(&keywords) { behavior } else { keywords };
            let deltas = hybrid
                .iter()
                .zip(best_component)
                .map(|(hybrid, component)| hybrid - component)
                .collect();
            let interval =
                compute_confidence_intervals(&[deltas], 42, &Task::default()).unwrap()[0];
            assert!(interval.high >= 0.0, "segment {segment_index}: {interval:?}");
        }
    }
}

#[test]
fn hybrid_matches_component_when_other_component_is_undefined() {
    for embedding in EMBEDDINGS {
        for (component, subject) in [
            (Keywords, create_active_visitor(0, &["wool coat"])),
            (Behavior, create_active_visitor(3, &[])),
        ] {
            let [component_neighbors, hybrid_neighbors] = [component, Hybrid].map(|kind| {
                let neighbors = find_nearest_neighbors(
                    &BOUTIQUE_SPLIT,
                    &fit_neighbor_search(&BOUTIQUE_SPLIT, kind, embedding),
                    &subject,
                    15,
                );
                neighbors.into_iter().map(|(id, _)| id).collect_vec()
            });
            assert_eq!(
                (component_neighbors.len(), &component_neighbors),
                (15, &hybrid_neighbors),
                "{component} under {embedding}"
            );
        }
    }
}

#[test]
fn hybrid_weights_components_by_square_root_of_evidence() {
    // Two usable searches count as one product, against four clicked products, so the weights are
    // 1/3 and 2/3.
    let subject = create_active_visitor(4, &["wool coat", "qqqqqq", "silk dress"]);
    let find_neighbors = |kind, k| {
        find_nearest_neighbors(
            &BOUTIQUE_SPLIT,
            &fit_neighbor_search(&BOUTIQUE_SPLIT, kind, Embedding::Tfidf),
            &subject,
            k,
        )
    };
    let (behavior, keywords) = (find_neighbors(Behavior, 2000), find_neighbors(Keywords, 2000));
    let get_similarity = |component: &[(String, f64)], id| {
        component.iter().find(|neighbor| neighbor.0 == id).map(|f| f.1)
    };
    let errors = find_neighbors(Hybrid, 30).into_iter().filter_map(|(id, hybrid_similarity)| {
        Some(
            hybrid_similarity
                - (2.0 * get_similarity(&behavior, id.clone())?
                    + get_similarity(&keywords, id).unwrap_or(0.0))
                    / 3.0,
        )
    });
    let errors = errors.collect_vec();
    assert!(errors.len() > 20 && errors.iter().all(|error| error.abs() < 1e-9), "{errors:?}");
}

#[test]
fn shared_evidence_includes_products_and_searches() {
    let (search, subject) = (
        fit_neighbor_search(&BOUTIQUE_SPLIT, Hybrid, Embedding::Dbow),
        create_active_visitor(3, &["coat"]),
    );
    let neighbor = get_customer_subject(
        &BOUTIQUE_SPLIT,
        &find_nearest_neighbors(&BOUTIQUE_SPLIT, &search, &subject, 1)[0].0,
    );
    let evidence = search.similarity.find_shared_evidence(&subject, &neighbor);
    assert_matches!(evidence[..], [SharedEvidence::Product(_), SharedEvidence::Search(_), ..]);
}
