//! Tokenization, spelling correction and vocabulary lookup of search queries.

use proptest::prelude::*;
use reclens::internals::models::tokenizer::{for_each_run, for_each_term, tokenize_name};
use reclens::internals::models::{Embedding, SimilarityKind};

use super::fixtures::*;
use crate::support::create_proptest_config;

fn format_tokens(text: &str) -> String {
    tokenize_name(text).join("|")
}

#[test]
fn normalizes_case_width_and_accents() {
    for text in ["Café CRÈME", "cafe\u{301} cre\u{300}me", "ｃａｆｅ　ＣＲＥＭＥ", "cafe_creme™!"]
    {
        assert_eq!(format_tokens(text), "cafe|creme", "{text}");
    }
    assert_eq!(format_tokens("Straße İSTANBUL Łódź"), "strasse|istanbul|lodz");
    assert_eq!(format_tokens("ΚΑΦΈΣ"), format_tokens("καφές"));
    assert_eq!(format_tokens("ﾊﾞｯｸﾞ"), "バッグ");
    assert_eq!(format_tokens("Men's men’s men＇s"), "mens|mens|mens");
}

#[test]
fn preserves_combining_marks_that_form_distinct_letters() {
    assert_eq!(format_tokens("Чай साड़ी"), "чай|साड़ी");
    assert_ne!(format_tokens("かき"), format_tokens("かぎ"));
}

#[test]
fn splits_numbers_from_words_but_not_within_model_codes() {
    assert_eq!(format_tokens("Xbox360 250GB"), "xbox|360|250|gb");
    assert_eq!(format_tokens("A4 2k12 3.5mm no.5."), "a4|2k12|3.5|mm|no|5");
}

#[test]
fn drops_single_letters_from_names() {
    assert_eq!(format_tokens("T-shirt, S/4 T-LIGHT у окна"), "shirt|4|light|окна");
}

#[test]
fn splits_scripts_without_spaces_into_bigrams() {
    assert_eq!(format_tokens("羊毛大衣"), "羊毛|毛大|大衣");
    assert_eq!(format_tokens("赤いワンピースM"), "赤|い|ワンピース");
    assert_eq!(format_tokens("เสื้อยืด"), "เสื้|สื้อ|อยื|ยืด");
    assert_eq!(format_tokens("울 원피스"), "울|원피스");
}

proptest! {
    #![proptest_config(create_proptest_config(256))]

    #[test]
    fn terms_are_never_empty(text in "(\\PC|[a1. 'é\u{301}한ー鞋\u{e37}]){0,40}") {
        for_each_run(&text, |run| for_each_term(run, |range| assert!(!run[range].trim().is_empty())));
        prop_assert!(tokenize_name(&text).iter().all(|word| !word.is_empty()));
    }
}

fn resolve_query(searches: &str, query: &str) -> Vec<String> {
    let fitted_split = fit_search_dataset(&[("a", searches)]);
    let resolved_words =
        fit_keyword_search(&fitted_split, Embedding::Tfidf).similarity.resolve_words(query);
    resolved_words.into_iter().map(|word| word.resolved_word.unwrap_or("?".into())).collect()
}

#[test]
fn max_edit_distance_grows_with_word_length() {
    let searches = "wool coat|cardigan|xl|360";
    assert_eq!(resolve_query(searches, "WOOL caot cot ct"), ["wool", "coat", "coat", "?"]);
    assert_eq!(resolve_query(searches, "kardigen kerdigen wiil"), ["cardigan", "?", "?"]);
    assert_eq!(resolve_query(searches, "xs 361"), ["?", "?"]);
}

#[test]
fn correction_prefers_smallest_distance_then_highest_frequency() {
    assert_eq!(resolve_query("boat|coat|coat|moat", "goat boat"), ["coat", "boat"]);
    assert_eq!(resolve_query("jacket|packets|packets", "jackat"), ["jacket"]);
}

#[test]
fn compound_resolves_to_in_vocabulary_parts() {
    assert_eq!(
        resolve_query("실크 원피스|코트", "실크원피스 겨울코트 바지"),
        ["실크원피스", "코트", "?"]
    );
    assert_eq!(resolve_query("코트", "코투"), ["코트"]);
    assert_eq!(resolve_query("羊毛大衣", "红色大衣"), ["大衣"]);
}

#[test]
fn non_keyword_similarity_resolves_no_words() {
    let fitted_split = fit_search_dataset(&[("a", "coat")]);
    let resolve_with_similarity = |kind| {
        fit_neighbor_search(&fitted_split, kind, Embedding::Dbow).similarity.resolve_words("Caot")
    };
    assert_eq!(resolve_with_similarity(SimilarityKind::Behavior), []);
    assert_eq!(resolve_with_similarity(SimilarityKind::Hybrid)[0].input_word, "caot");
}

#[test]
fn visitor_query_finds_matching_customer_in_every_script() {
    let fitted_split = fit_search_dataset(&[
        ("accents", "crème brûlée torch"),
        ("chinese coat", "羊毛大衣"),
        ("chinese shoes", "白色运动鞋"),
        ("english", "leather ankle boots"),
        ("japanese bag", "レザートートバッグ"),
        ("japanese dress", "花柄のワンピース"),
        ("korean coat", "캐시미어코트"),
        ("korean dress", "여름 실크 원피스"),
        ("thai shirt", "เสื้อยืดสีขาว"),
        ("thai trousers", "กางเกงยีนส์"),
    ]);
    let test_cases = [
        ("CREME BRULEE", "accents"),
        ("大衣", "chinese coat"),
        ("运动鞋", "chinese shoes"),
        ("ｌｅａｔｈｅｒ bots", "english"),
        ("ﾄｰﾄﾊﾞｯｸﾞ", "japanese bag"),
        ("ワンピース", "japanese dress"),
        ("캐시미어 코트", "korean coat"),
        ("실크원피스", "korean dress"),
        ("เสื้อยืด", "thai shirt"),
        ("กางเกง", "thai trousers"),
    ];
    for embedding in EMBEDDINGS {
        let search = fit_keyword_search(&fitted_split, embedding);
        for (text, expected_id) in test_cases {
            let neighbors = find_nearest_neighbors(
                &fitted_split,
                &search,
                &create_visitor(&fitted_split, text),
                1,
            );
            assert_eq!(neighbors[0].0, expected_id, "{text} under {embedding}");
        }
    }
}

#[test]
fn visitor_without_known_terms_has_no_query_point() {
    let fitted_split = fit_search_dataset(&[("a", "wool coat"), ("b", "silk dress")]);
    for embedding in EMBEDDINGS {
        let compute_point = |text| {
            fit_keyword_search(&fitted_split, embedding)
                .similarity
                .compute_query_point(&create_visitor(&fitted_split, text))
        };
        assert_eq!(compute_point("umbrella ?!"), None);
        assert!(compute_point("umbrella coat").is_some());
        assert_eq!(compute_point("umbrella caot"), compute_point("coat"));
    }
}
