//! Keyword embeddings: correctness, recommendation quality, determinism and edge cases.

use std::assert_matches;

use itertools::Itertools;
use reclens::internals::data::{
    DatasetBuilder, SplitConfig, SplitStrategy, Step, Subject, SubjectEdit,
};
use reclens::internals::evaluation::CustomerSegment;
use reclens::internals::models::neighbors::NeighborSearch;
use reclens::internals::models::similarity::SharedEvidence;
use reclens::internals::models::{
    Embedding, GeneratorKind, NeighborPool, NeighborSearchConfig, RecommenderConfig, SimilarityKind,
};
use reclens::internals::pipeline::FittedSplit;
use reclens::internals::simulation::SimulatedShop;
use reclens::internals::util::time::Timestamp;
use reclens::internals::util::timings::PipelineStage;
use reclens::internals::util::{Error, Task};

use super::fixtures::*;
use crate::support::run_in_thread_pool;

#[test]
fn tfidf_similarity_matches_manually_computed_cosine() {
    let fitted_split = fit_search_dataset(&[("a", "hat|hat"), ("b", "cat"), ("c", "rug")]);
    // The trigram "at " occurs in two of the three documents, and every other trigram in one.
    let (shared_idf, unique_idf) = (1.0 + f64::ln(4.0 / 3.0), 1.0 + f64::ln(4.0 / 2.0));
    let search = fit_keyword_search(&fitted_split, Embedding::Tfidf);
    let neighbors = find_nearest_neighbors(
        &fitted_split,
        &search,
        &get_customer_subject(&fitted_split, "a"),
        5,
    );
    assert_eq!(neighbors.len(), 1);
    assert!(
        (neighbors[0].1 - shared_idf.powi(2) / (shared_idf.powi(2) + 2.0 * unique_idf.powi(2)))
            .abs()
            < 1e-12
    );

    let repeated_term_frequency = 1.0 + f64::ln(2.0);
    let neighbors = find_nearest_neighbors(
        &fitted_split,
        &search,
        &create_visitor(&fitted_split, "rug rug cat"),
        1,
    );
    let (rug_squared_norm, cat_squared_norm) = (
        3.0 * (repeated_term_frequency * unique_idf).powi(2),
        2.0 * unique_idf.powi(2) + shared_idf.powi(2),
    );
    assert!(
        (neighbors[0].1 - (rug_squared_norm / (rug_squared_norm + cat_squared_norm)).sqrt()).abs()
            < 1e-12
    );
}

#[test]
fn doc2vec_neighbors_are_nearest_by_euclidean_distance() {
    let (fitted_split, search) =
        (&*BOUTIQUE_SPLIT, fit_keyword_search(&BOUTIQUE_SPLIT, Embedding::Dbow));
    let subject = create_visitor(fitted_split, "classic wool coat");
    let query_vector = search.similarity.compute_query_point(&subject).unwrap().dense;
    let training_set = &fitted_split.training_set;
    let buyers = training_set.customers.iter().filter(|&&c| !training_set.purchases[c].is_empty());
    let similarities = buyers.filter_map(|&buyer| {
        let other = search
            .similarity
            .compute_indexed_point(&Subject::from_customer(training_set, buyer))?
            .dense;
        let squares =
            query_vector.iter().zip(other).map(|(&a, b)| (f64::from(a) - f64::from(b)).powi(2));
        Some(1.0 / (1.0 + squares.sum::<f64>().sqrt()))
    });
    let expected = similarities.k_largest_by(20, f64::total_cmp);
    let actual = find_nearest_neighbors(fitted_split, &search, &subject, 20);
    assert!(
        itertools::zip_eq(actual, expected)
            .all(|(actual, expected_similarity)| (actual.1 - expected_similarity).abs() < 1e-9)
    );
}

#[test]
fn every_embedding_outperforms_popularity_for_search_only_customers() {
    let test_set = build_test_set(&BOUTIQUE_SPLIT)
        .filter_by_group(&BOUTIQUE_SPLIT.training_set, CustomerSegment::SearchedOnly)
        .unwrap();
    let compute_f1 =
        |config| compute_mean(&compute_customer_f1(&BOUTIQUE_SPLIT, &config, &test_set));
    let baseline_f1 = compute_f1(RecommenderConfig {
        generator: GeneratorKind::Popular,
        ..RecommenderConfig::default()
    });
    for embedding in EMBEDDINGS {
        let search = create_search_config(SimilarityKind::Keywords, embedding);
        let f1 = compute_f1(RecommenderConfig { search, ..RecommenderConfig::default() });
        assert!(f1 > 1.2 * baseline_f1, "{embedding}: F1 {f1}, baseline F1 {baseline_f1}");
    }
}

#[test]
fn co_occurring_words_get_similar_embeddings() {
    // Use single-letter words, so that no two words share a trigram.
    let words = ('a'..='x').map(String::from).collect_vec();
    let phrases = words.chunks(4).flat_map(|topic| topic.iter().permutations(3));
    let texts = phrases.map(|phrase| phrase.iter().join(" ")).chain(words.clone()).collect_vec();
    let fitted_split =
        fit_search_dataset(&texts.iter().map(|text| (&**text, &**text)).collect_vec());
    for embedding in &EMBEDDINGS[..3] {
        let search = fit_keyword_search(&fitted_split, *embedding);
        let has_neighbor_in_topic = |&(topic, word): &(&[String], &String)| {
            let neighbors = find_nearest_neighbors(
                &fitted_split,
                &search,
                &get_customer_subject(&fitted_split, word),
                texts.len(),
            );
            topic.contains(&neighbors.iter().find(|(id, _)| id.len() == 1).unwrap().0)
        };
        let topic_words =
            words.chunks(4).flat_map(|topic| topic.iter().map(move |word| (topic, word)));
        // A random neighbor would be in the same topic for about 3 of the 24 words.
        let in_topic_count = topic_words.filter(has_neighbor_in_topic).count();
        assert!(in_topic_count >= 16, "{embedding}: {in_topic_count}");
    }
}

#[test]
fn inferred_vector_is_close_to_trained_vector() {
    let data_split = &BOUTIQUE_SPLIT.data_split;
    let search_customers =
        data_split.customers.iter().filter(|&&c| data_split.get_searches(c).len() > 5);
    // Skip `WordSet`, whose vector is unchanged by a repeated search.
    for embedding in EMBEDDINGS.into_iter().filter(|&embedding| embedding != Embedding::WordSet) {
        let similarity = &fit_keyword_search(&BOUTIQUE_SPLIT, embedding).similarity;
        let mut distances = Vec::new();
        for &customer in search_customers.clone().take(20) {
            let repeated_query =
                data_split.dataset().queries.get_text(data_split.get_searches(customer)[0].query);
            let compute_point = |edits: &[SubjectEdit]| {
                similarity
                    .compute_query_point(&Subject::from_edits(data_split, Some(customer), edits))
                    .unwrap()
            };
            let (trained_point, inferred_point) = (
                compute_point(&[]),
                compute_point(&[SubjectEdit::AddSearch(repeated_query.into())]),
            );
            assert_ne!(trained_point, inferred_point);
            let squares =
                trained_point.dense.iter().zip(inferred_point.dense).map(|(a, b)| (a - b).powi(2));
            distances.push(f64::from(squares.sum::<f32>().sqrt()));
        }
        // Orthogonal unit vectors have a distance of about 1.4.
        assert!(compute_mean(&distances) < 0.7, "{embedding}: {distances:?}");
    }
}

#[test]
fn shared_evidence_lists_most_similar_searches() {
    let searches = "silk scarf|Wool coat|wool coat|long wool coat|?|denim shorts";
    let fitted_split =
        fit_search_dataset(&[("a", searches), ("b", "silk scarf"), ("c", "denim shorts|scarf")]);
    for embedding in EMBEDDINGS {
        let similarity = &fit_keyword_search(&fitted_split, embedding).similarity;
        let evidence = similarity.find_shared_evidence(
            &create_visitor(&fitted_split, "wool coat"),
            &get_customer_subject(&fitted_split, "a"),
        );
        let expected =
            ["Wool coat", "long wool coat"].map(|text| SharedEvidence::Search(text.into()));
        // With `WordSet`, three deduplicated documents are too few to embed "long" reliably.
        let min_match_count = if embedding == Embedding::WordSet { 1 } else { 2 };
        assert!(
            expected.starts_with(&evidence) && evidence.len() >= min_match_count,
            "{embedding}: {evidence:?}"
        );
    }
}

#[test]
fn trained_model_is_reused_across_word_mean_hybrid_and_pool() {
    let fitted_split = fit_search_dataset(&[("a", "wool coat"), ("b", "silk dress")]);
    let get_embed_stage_seconds = || {
        fitted_split
            .timings()
            .iter_seconds()
            .find(|(stage, _)| *stage == PipelineStage::Embed)
            .unwrap()
            .1
    };
    let initial_model_seconds =
        fit_keyword_search(&fitted_split, Embedding::Dm).similarity.get_embedding_seconds();
    let initial_stage_seconds = get_embed_stage_seconds();
    let hybrid = create_search_config(SimilarityKind::Hybrid, Embedding::WordMean);
    let hybrid = NeighborSearchConfig { pool: NeighborPool::Everyone, cluster_count: 2, ..hybrid };
    let hybrid_search =
        NeighborSearch::get_or_fit(&fitted_split, hybrid, &Task::default()).unwrap();
    assert_eq!(
        (hybrid_search.similarity.get_embedding_seconds(), get_embed_stage_seconds()),
        (initial_model_seconds, initial_stage_seconds)
    );
}

#[test]
fn training_reports_progress_and_stops_when_cancelled() {
    let fitted_split = fit_search_dataset(&[("a", "wool coat"), ("b", "silk dress")]);
    let mut unbounded_config = create_search_config(SimilarityKind::Keywords, Embedding::Dbow);
    unbounded_config.keywords.epoch_count = Some(usize::MAX);
    let task = Task::default();
    std::thread::scope(|scope| {
        let training = scope
            .spawn(|| NeighborSearch::get_or_fit(&fitted_split, unbounded_config, &task).err());
        let is_training = || {
            let progress = task.progress();
            progress.label == "Learning keyword vectors" && progress.share > Some(0.0)
        };
        while !is_training() && !training.is_finished() {
            std::thread::yield_now();
        }
        task.cancel();
        assert_eq!(training.join().unwrap(), Some(Error::Cancelled));
    });
}

#[test]
fn word_set_ignores_repeated_terms_unlike_word_mean() {
    let is_repetition_sensitive = |embedding| {
        let similarity = &fit_keyword_search(&BOUTIQUE_SPLIT, embedding).similarity;
        let compute_vector = |text| {
            similarity.compute_query_point(&create_visitor(&BOUTIQUE_SPLIT, text)).unwrap().dense
        };
        compute_vector("wool coat") != compute_vector("wool coat coat coat")
    };
    assert!(
        is_repetition_sensitive(Embedding::WordMean)
            && !is_repetition_sensitive(Embedding::WordSet)
    );
}

const CUSTOMER_SEARCHES: [(&str, &str); 4] =
    [("b", "wool coat|scarf"), ("d", "silk dress"), ("f", "long coat|wool"), ("h", "dress|scarf")];

/// Returns the neighbors of each customer in `ids` and of one visitor, for every keyword similarity
/// and embedding.
fn collect_neighbor_lists(fitted_split: &FittedSplit, ids: &[&str]) -> Vec<Vec<(String, f64)>> {
    let subjects = ids.iter().map(|id| get_customer_subject(fitted_split, id));
    let subjects: Vec<_> =
        subjects.chain([create_visitor(fitted_split, "silk caot boots")]).collect();
    let kinds = [SimilarityKind::Keywords, SimilarityKind::Hybrid];
    itertools::iproduct!(kinds, EMBEDDINGS, &subjects)
        .map(|(kind, embedding, subject)| {
            find_nearest_neighbors(
                fitted_split,
                &fit_neighbor_search(fitted_split, kind, embedding),
                subject,
                10,
            )
        })
        .collect()
}

fn collect_small_dataset_neighbors(builder: DatasetBuilder, seed: u64) -> Vec<Vec<(String, f64)>> {
    let split = SplitConfig {
        strategy: SplitStrategy::Cutoff(Timestamp(100)),
        seed,
        ..SplitConfig::default()
    };
    collect_neighbor_lists(&fit_split(builder.build(), split), &CUSTOMER_SEARCHES.map(|(id, _)| id))
}

#[test]
fn thread_count_does_not_affect_neighbors() {
    let dataset = SimulatedShop::from_seed(3).to_dataset();
    let run_with_threads = |thread_count| {
        run_in_thread_pool(thread_count, || {
            collect_neighbor_lists(
                &fit_split(dataset.clone(), SplitConfig::default()),
                &["C0007", "C1500"],
            )
        })
    };
    assert_eq!(run_with_threads(1), run_with_threads(3));
}

#[test]
fn row_order_and_rows_after_cutoff_do_not_affect_neighbors() {
    let mut builder = build_search_dataset(&itertools::rev(CUSTOMER_SEARCHES).collect::<Vec<_>>());
    for (customer, text) in [("a", "ankle boots"), ("b", "caot caot"), ("e", "wool coat")] {
        builder.add_search(Timestamp(100), customer, text);
        builder.add_event(Timestamp(101), customer, "a later product", Step::Purchase);
    }
    assert_eq!(
        collect_small_dataset_neighbors(builder, 1),
        collect_small_dataset_neighbors(build_search_dataset(&CUSTOMER_SEARCHES), 1)
    );
}

#[test]
fn different_seeds_produce_different_vectors() {
    assert_ne!(
        collect_small_dataset_neighbors(build_search_dataset(&CUSTOMER_SEARCHES), 1),
        collect_small_dataset_neighbors(build_search_dataset(&CUSTOMER_SEARCHES), 2)
    );
}

#[test]
fn identical_documents_have_identical_vectors() {
    let fitted_split =
        fit_search_dataset(&[("a", "Wool coat"), ("b", "silk dress"), ("c", "wool|COAT")]);
    for embedding in [Embedding::Dbow, Embedding::Dm, Embedding::WordMean] {
        let neighbors = find_nearest_neighbors(
            &fitted_split,
            &fit_keyword_search(&fitted_split, embedding),
            &create_visitor(&fitted_split, "wool coat"),
            2,
        );
        assert_eq!(neighbors, [("a".into(), 1.0), ("c".into(), 1.0)]);
    }
}

fn get_fit_error(fitted_split: &FittedSplit, kind: SimilarityKind) -> String {
    let search = NeighborSearch::get_or_fit(
        fitted_split,
        create_search_config(kind, Embedding::Dbow),
        &Task::default(),
    );
    search.err().unwrap().to_string()
}

#[test]
fn missing_searches_error_names_option_to_set() {
    let fit_with_search = |search_time: Option<Timestamp>| {
        let mut builder = DatasetBuilder::default();
        builder.add_event(Timestamp(0), "a", "coat", Step::Purchase);
        search_time.into_iter().for_each(|time| builder.add_search(time, "a", "coat"));
        fit_split(
            builder.build(),
            SplitConfig { strategy: SplitStrategy::Cutoff(Timestamp(5)), ..SplitConfig::default() },
        )
    };
    for kind in [SimilarityKind::Keywords, SimilarityKind::Hybrid] {
        assert!(
            get_fit_error(&fit_with_search(None), kind).contains("has none; give --searches FILE")
        );
        assert!(
            get_fit_error(&fit_with_search(Some(Timestamp(9))), kind)
                .contains("give a later --cut")
        );
    }
}

#[test]
fn similarity_is_undefined_for_searches_without_terms() {
    let fitted_split = fit_search_dataset(&[("a", "?!"), ("b", "👗")]);
    for embedding in EMBEDDINGS {
        for subject in
            [get_customer_subject(&fitted_split, "a"), create_visitor(&fitted_split, "coat")]
        {
            let search = fit_keyword_search(&fitted_split, embedding);
            assert!(search.find_neighbors(&subject, 5, &Task::default()).unwrap().is_undefined);
            assert_eq!(
                search
                    .similarity
                    .find_shared_evidence(&subject, &get_customer_subject(&fitted_split, "b")),
                []
            );
        }
    }
}

#[test]
fn finds_neighbor_in_single_term_corpus() {
    let fitted_split = fit_search_dataset(&[("a", "coat"), ("b", "")]);
    for embedding in EMBEDDINGS {
        let neighbors = find_nearest_neighbors(
            &fitted_split,
            &fit_keyword_search(&fitted_split, embedding),
            &create_visitor(&fitted_split, "coat coat"),
            5,
        );
        assert_matches!(&neighbors[..], [(id, similarity)] if id == "a" && *similarity > 0.5);
    }
}

#[test]
fn vectors_have_unit_norm_for_any_dimensions_and_text_length() {
    let (long_word, long_text) = ("ab".repeat(20_000), "wool coat zzzz 大衣 ".repeat(2000));
    let fitted_split =
        fit_search_dataset(&[("a", "wool coat|大衣"), ("b", "silk dress"), ("c", &long_word)]);
    let subjects = [
        get_customer_subject(&fitted_split, "a"),
        create_visitor(&fitted_split, "coat"),
        create_visitor(&fitted_split, &long_text),
        create_visitor(&fitted_split, &format!("{long_word}c silk")),
    ];
    for (embedding, dimensions) in itertools::iproduct!(&EMBEDDINGS[..3], [1, 17, 64, 1000]) {
        let mut config = create_search_config(SimilarityKind::Keywords, *embedding);
        config.keywords.dimensions = dimensions;
        let search = NeighborSearch::get_or_fit(&fitted_split, config, &Task::default()).unwrap();
        for subject in &subjects {
            let point = search.similarity.compute_query_point(subject).unwrap();
            assert_eq!(point.dense.len(), dimensions);
            assert!(
                (point.norm_term - 1.0).abs() < 1e-5,
                "{embedding} {dimensions}: {}",
                point.norm_term
            );
        }
    }
}
