//! Tests of the baseline and content-based generators, candidate filters and fit cancellation.

use itertools::{Itertools, iproduct};
use reclens::internals::data::{SplitConfig, SplitStrategy};
use reclens::internals::models::GeneratorKind::{
    Blend, Cbbm, Content, Ease, ItemKnn, Own, Popular, Trending,
};
use reclens::internals::models::ranking::CandidateStatus;
use reclens::internals::models::{ProductFilter, RecommenderConfig};
use reclens::internals::util::time::Timestamp;
use reclens::internals::util::{Error, Task};

use super::support::*;
use crate::support::TestDirectory;

/// Generates events in which customer `a` buys only red products. `p0`, `p6`, `p12` and `p18` are
/// red and small, `p3` is red and large, and `p1` is green and large.
fn generate_red_preference_events() -> Vec<TestEvent> {
    let click_events =
        (0..60).map(|product_index| make_click(1, "looker", format!("p{product_index}")));
    let purchases = [("a", "p0"), ("a", "p3"), ("a", "p6"), ("b", "p0"), ("b", "p1"), ("b", "p12")];
    click_events
        .chain(purchases.map(|(customer, product)| make_purchase(2, customer, product)))
        .collect()
}

#[test]
fn content_ranks_whole_catalog_by_cbbm_posterior() {
    let fitted_split = fit_events(&generate_events(1), SplitStrategy::None);
    let full_catalog_config = RecommenderConfig { list_length: 60, ..make_config(Content) };
    let ranked_products =
        recommend_products(&fitted_split, &full_catalog_config, get_subject(&fitted_split, "c1"));
    assert_eq!(
        ranked_products.len(),
        60 - get_subject(&fitted_split, "c1").iter_purchased_products().count()
    );
    for (product, score) in &ranked_products {
        assert_eq!(
            *score,
            Some(explain_product(&fitted_split, &make_config(Cbbm), "c1", product).score)
        );
    }
    assert_eq!(
        recommend_products(&fitted_split, &make_config(Content), get_subject(&fitted_split, "c1")),
        ranked_products[..10]
    );
}

#[test]
fn content_recommends_unpurchased_products_but_cbbm_does_not() {
    let fitted_split = fit_events(&generate_red_preference_events(), SplitStrategy::None);
    let recommend_ids = |generator| {
        let list = recommend_products(
            &fitted_split,
            &make_config(generator),
            get_subject(&fitted_split, "a"),
        );
        list.into_iter().map(|(id, _)| id).collect_vec()
    };
    assert_eq!(recommend_ids(Cbbm), ["p12", "p1"]);
    assert_eq!(recommend_ids(Content)[..2], ["p12", "p18"]);
}

#[test]
fn content_uses_popularity_fallback_for_customer_without_purchases() {
    let fitted_split = fit_events(&generate_red_preference_events(), SplitStrategy::None);
    let recommend = |generator| {
        recommend_products(
            &fitted_split,
            &make_config(generator),
            get_subject(&fitted_split, "looker"),
        )
    };
    assert_eq!(
        recommend(Content),
        recommend(Popular).into_iter().map(|(id, _)| (id, None)).collect_vec()
    );
    let explanation = explain_product(&fitted_split, &make_config(Content), "looker", "p0");
    assert_contains(&explanation.reason, "your taste is unknown. 2 customers bought it");
}

#[test]
fn posterior_explanation_cites_features_and_neighbors_as_candidate_source() {
    let fitted_split = fit_events(&generate_red_preference_events(), SplitStrategy::None);
    let format_reason = |generator, product| {
        explain_product(&fitted_split, &make_config(generator), "a", product).reason
    };
    let expected_reason = "It fits your taste: 3 of the 3 products you bought share its Color (Red), \
        and 2 its Size (S).";
    assert_eq!(format_reason(Content, "p12"), expected_reason);
    assert_eq!(
        format_reason(Cbbm, "p12"),
        format!("{expected_reason} It is a candidate because 1 of 1 similar customer bought it.")
    );
    assert_contains(
        &format_reason(Cbbm, "p1"),
        "It is not to your usual taste: none of the 3 products you bought shares its Color (Green).",
    );
    assert_contains(&format_reason(Content, "p2"), "only in part");
    assert_contains(&format_reason(Content, "p2"), "its Size (S), but none its Color (Blue).");
    assert_contains(&format_reason(Cbbm, "p18"), "No similar customer bought it");
}

/// Generates purchases of `p0` to `p11` before day 70, and of `p12` to `p23` from day 70.
fn generate_popularity_shift() -> Vec<TestEvent> {
    let make_event = |(day, sale_index): (i64, i64)| {
        let product = (day * 5 + sale_index) % 12 + if day < 70 { 0 } else { 12 };
        make_purchase(day, (day * 30 + sale_index) % 997, format!("p{product}"))
    };
    iproduct!(0..100, 0..30).map(make_event).chain([make_click(0, "looker", "p0")]).collect()
}

#[test]
fn trending_tracks_popularity_shift_but_popular_does_not() {
    let fitted_split = fit_events(&generate_popularity_shift(), SplitStrategy::None);
    let count_new_products = |generator| {
        let list = recommend_products(
            &fitted_split,
            &make_config(generator),
            get_subject(&fitted_split, "looker"),
        );
        list.iter().filter(|(id, _)| id[1..].parse::<u8>().unwrap() >= 12).count()
    };
    assert_eq!((count_new_products(Popular), count_new_products(Trending)), (0, 10));
    assert_contains(
        &collect_notes(&fitted_split, &make_config(Trending)),
        "days, which did best on the validation",
    );
}

#[test]
fn trending_score_is_distinct_buyer_count_in_reported_window() {
    let mut events = generate_popularity_shift();
    events.extend([make_purchase(98, "twice", "p13"), make_purchase(98, "twice", "p13")]);
    let fitted_split = fit_events(&events, SplitStrategy::Cutoff(to_timestamp(99)));
    let note = collect_notes(&fitted_split, &make_config(Trending));
    let window_days: i64 = note.split(' ').find_map(|word| word.parse().ok()).unwrap();
    let recent_events =
        events.iter().filter(|event| (99 - window_days..99).contains(&event.0) && event.2 == "p13");
    let buyer_count = recent_events.map(|event| &event.1).unique().count();
    let explanation = explain_product(&fitted_split, &make_config(Trending), "looker", "p13");
    assert_eq!(explanation.score, buyer_count as f64);
    let expected = format!("{buyer_count} customers bought it in the last {window_days} days");
    assert_contains(&explanation.reason, &expected);
}

#[test]
fn trending_skips_windows_with_too_few_buyers() {
    let sparse_events = generate_popularity_shift().into_iter().step_by(17).collect_vec();
    assert_contains(
        &collect_notes(&fit_events(&sparse_events, SplitStrategy::None), &make_config(Trending)),
        "the whole history",
    );
}

#[test]
fn trending_falls_back_to_popular_without_timestamps() {
    let fitted_split = fit_dataset(
        build_dataset(&generate_events(1), |_| Timestamp::UNKNOWN),
        &SplitConfig::default(),
    );
    let recommend = |generator| {
        recommend_products(&fitted_split, &make_config(generator), get_subject(&fitted_split, "c1"))
    };
    assert_eq!(recommend(Trending), recommend(Popular));
    assert_contains(&collect_notes(&fitted_split, &make_config(Trending)), "the data has no times");
}

#[test]
fn own_generator_includes_purchases_only_with_allow_repeats() {
    let mut events = vec![make_click(1, "a", "p1"); 4];
    events.extend([
        make_click(1, "a", "p2"),
        make_click(1, "a", "p3"),
        make_purchase(2, "a", "p3"),
    ]);
    events.push(make_purchase(2, "b", "p4"));
    let fitted_split = fit_events(&events, SplitStrategy::None);
    let recommend = |allow_repeats| {
        recommend_products(
            &fitted_split,
            &RecommenderConfig { allow_repeats, ..make_config(Own) },
            get_subject(&fitted_split, "a"),
        )
    };
    let make_row = |id: &str, score| (id.to_owned(), score);
    assert_eq!(
        recommend(false),
        [make_row("p1", Some(1.0)), make_row("p2", Some(0.25)), make_row("p4", None)]
    );
    assert_eq!(recommend(true)[0], make_row("p3", Some(1.25)));
    let explanation = explain_product(&fitted_split, &make_config(Own), "a", "p3");
    assert_eq!(explanation.reason, "You clicked it once and bought it once.");
}

fn build_filter(pairs: &[(&str, &str)]) -> ProductFilter {
    let conditions = pairs
        .iter()
        .map(|(feature, value)| format!("{feature}={value}").parse().unwrap())
        .collect();
    ProductFilter { conditions, ..ProductFilter::default() }
}

#[test]
fn every_generator_returns_full_list_of_top_allowed_products() {
    let (fitted_split, directory) =
        (fit_events(&generate_events(5), SplitStrategy::None), TestDirectory::new());
    let path = directory.path().join("gone.txt");
    std::fs::write(&path, "p0\np6\np16\n").unwrap();
    let pairs = [("color", "red"), ("Size", "S"), ("COLOR", "Green")];
    let filter = ProductFilter { exclusion_lists: vec![path.into()], ..build_filter(&pairs) };
    let is_allowed = |id: &str| {
        let product_index: usize = id[1..].parse().unwrap();
        product_index % 3 < 2
            && product_index.is_multiple_of(2)
            && ![0, 6, 16].contains(&product_index)
    };
    for (generator, allow_repeats) in iter_generator_kinds().cartesian_product([false, true]) {
        let unfiltered_config = RecommenderConfig {
            allow_repeats,
            neighbor_count: 2,
            list_length: 60,
            ..make_config(generator)
        };
        let unfiltered_list =
            recommend_products(&fitted_split, &unfiltered_config, get_subject(&fitted_split, "c4"));
        let expected =
            unfiltered_list.into_iter().filter(|(id, _)| is_allowed(id)).take(10).collect_vec();
        let filtered_config =
            RecommenderConfig { list_length: 10, filter: filter.clone(), ..unfiltered_config };
        assert_eq!(expected.len(), 10);
        assert_eq!(
            recommend_products(&fitted_split, &filtered_config, get_subject(&fitted_split, "c4")),
            expected,
            "{generator}"
        );
        let status = explain_product(
            &fitted_split,
            &RecommenderConfig { allow_repeats: true, ..filtered_config },
            "c4",
            "p6",
        )
        .status();
        assert_eq!(status, CandidateStatus::FilteredOut, "{generator}");
    }
}

#[test]
fn filter_error_names_unknown_feature_or_value() {
    let fitted_split = fit_events(&generate_events(5), SplitStrategy::None);
    let get_error_message = |pair| {
        fitted_split
            .get_candidate_filter(&build_filter(&[pair]), &Task::default())
            .err()
            .unwrap()
            .to_string()
    };
    assert_contains(
        &get_error_message(("Shade", "Red")),
        "--only names `Shade`, which is not a product column",
    );
    assert_contains(&get_error_message(("Color", "Gren")), "the nearest values are `Green`");
}

#[test]
fn parses_exclusion_files_in_common_encodings_and_layouts() {
    let events = ["0", "1", "7", "café, large", "x"].map(|product| make_purchase(1, "a", product));
    let (fitted_split, directory) =
        (fit_events(&events, SplitStrategy::None), TestDirectory::new());
    let utf16 = "\u{feff}7\r\ncafé, large\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    let files = [
        b"7\ncaf\xc3\xa9, large".to_vec(),
        b"\xef\xbb\xbf 7.0 \r\n\r\n\"caf\xc3\xa9, large\"\r\n".to_vec(),
        b"7;caf\xc3\xa9, large\n".to_vec(),
        b"Sold out\n,product_id,stock\n0,7,1\n1,\"caf\xc3\xa9, large\",0\n".to_vec(),
        b"product\n7\ncaf\xc3\xa9, large\n".to_vec(),
        b"sku,note\n7,\"sold\n1\"\n\"caf\xc3\xa9, large\",\"open\n".to_vec(),
        utf16.collect(),
    ];
    let build_exclusion_config = |file_number: usize, bytes: &[u8]| {
        let path = directory.path().join(file_number.to_string());
        std::fs::write(&path, bytes).unwrap();
        let filter =
            ProductFilter { exclusion_lists: vec![path.into()], ..ProductFilter::default() };
        RecommenderConfig { allow_repeats: true, filter, ..make_config(Popular) }
    };
    for (file_index, bytes) in files.iter().enumerate() {
        let config = build_exclusion_config(file_index, bytes);
        let remaining_ids =
            recommend_products(&fitted_split, &config, get_subject(&fitted_split, "a"))
                .into_iter()
                .map(|(id, _)| id);
        assert_eq!(remaining_ids.collect_vec(), ["0", "1", "x"], "file {file_index}");
        assert_eq!(
            collect_notes(&fitted_split, &config),
            "With --exclude, 3 of 5 products may be listed."
        );
    }
    assert_contains(
        &collect_notes(&fitted_split, &build_exclusion_config(99, b"7\nxx\n")),
        "1 line naming no product, such as `xx`",
    );
}

#[test]
fn refit_after_cancellation_at_any_stage_matches_uncancelled_fit() {
    for config in [ItemKnn, Ease, Blend].map(make_config) {
        let create_split = || fit_events(&generate_events(3), SplitStrategy::Auto);
        let collect_output = |fitted_split| {
            (
                recommend_products(&fitted_split, &config, get_subject(&fitted_split, "c7")),
                collect_notes(&fitted_split, &config),
            )
        };
        let (expected, mut cancellation_count) = (collect_output(create_split()), 0);
        for stage in 1.. {
            let fitted_split = create_split();
            let Err(error) =
                fitted_split.get_generator(&config, &Task::with_cancellation_at_stage(stage))
            else {
                break;
            };
            assert_eq!(
                (error, &collect_output(fitted_split)),
                (Error::Cancelled, &expected),
                "stage {stage}"
            );
            cancellation_count += 1;
        }
        assert!(cancellation_count > 0, "{:?} was not cancelled at any stage", config.generator);
    }
}
