//! Tests of the audience model and its back test.

use std::cmp::Ordering;

use itertools::Itertools;
use reclens::internals::data::{ProductIndex, SplitConfig, SplitStrategy};
use reclens::internals::evaluation::audience::{
    AudienceBacktest, MailingComparison, ResponseCounts, get_audience_model,
};
use reclens::internals::evaluation::significance::PairedDifference;
use reclens::internals::models::audience::Member;
use reclens::internals::pipeline::FittedSplit;
use reclens::internals::util::Task;
use reclens::internals::util::time::Timestamp;

use super::support::*;
use crate::support::run_in_thread_pool;

fn find_product(fitted_split: &FittedSplit, id: &str) -> ProductIndex {
    fitted_split.training_set.product_ids().require_index(id).unwrap()
}

/// Back-tests audiences of 20 customers, asserts a significant gain over the baseline, and returns
/// the result.
fn assert_outperforms_most_active(fitted_split: &FittedSplit) -> AudienceBacktest {
    let task = Task::default();
    let back_test = AudienceBacktest::run(
        &fitted_split.data_split,
        &get_audience_model(fitted_split, false, &task).unwrap(),
        20,
        &task,
    )
    .unwrap();
    assert_eq!(
        back_test.most_active_difference.test_significance(),
        Ordering::Greater,
        "{back_test:?}"
    );
    back_test
}

/// Returns the audience of the product `id`.
fn build_audience(
    fitted_split: &FittedSplit,
    id: &str,
    audience_size: usize,
    allow_repeats: bool,
) -> Vec<Member> {
    let task = Task::default();
    let model = get_audience_model(fitted_split, allow_repeats, &task).unwrap();
    model.build_audience(
        find_product(fitted_split, id),
        audience_size,
        None,
        &fitted_split.get_product_names(&task).unwrap(),
    )
}

fn collect_scores(fitted_split: &FittedSplit, id: &str) -> Vec<(String, f64, String)> {
    let members = build_audience(fitted_split, id, 50, false).into_iter();
    members.map(|member| (member.customer, member.score, member.reason)).collect()
}

#[test]
fn audience_is_sorted_and_includes_buyers_only_with_allow_repeats() {
    let fitted_split = fit_events(&generate_events(1), SplitStrategy::None);
    let (training_set, p3) = (&fitted_split.training_set, find_product(&fitted_split, "p3"));
    let all_members = build_audience(&fitted_split, "p3", usize::MAX, false);
    assert_eq!(
        all_members.len(),
        training_set.customers.len() - training_set.buyer_counts[p3] as usize
    );
    assert!(all_members.iter().all(|member| {
        !training_set.has_purchased(training_set.require_customer(&member.customer).unwrap(), p3)
    }));
    assert!(all_members.iter().all(|member| member.score > 0.0 && member.score < 1.0));
    assert!(all_members.is_sorted_by(|a, b| (a.score, &b.customer) >= (b.score, &a.customer)));
    assert_eq!(build_audience(&fitted_split, "p3", 7, false), all_members[..7]);
    assert_eq!(
        build_audience(&fitted_split, "p3", usize::MAX, true).len(),
        training_set.customers.len()
    );
}

#[test]
fn audience_matches_product_segment_and_outperforms_most_active_baseline() {
    let fitted_split = fit_events(&generate_events(2), SplitStrategy::Cutoff(to_timestamp(80)));
    let is_in_segment = |member: &&Member| member.customer[1..].parse::<usize>().unwrap() % 4 == 1;
    assert!(
        build_audience(&fitted_split, "p20", 20, false).iter().filter(is_in_segment).count() >= 17
    );

    let back_test = assert_outperforms_most_active(&fitted_split);
    assert!(back_test.audience_rate > 2.0 * back_test.most_active_rate, "{back_test:?}");
}

#[test]
fn score_sum_approximates_test_purchase_count() {
    // Use enough customers to trigger negative sampling.
    let replicated_events = (0..12).flat_map(|seed| {
        generate_events(seed)
            .into_iter()
            .map(move |(day, c, p, step)| (day, format!("{seed}{c}"), p, step))
    });
    let fitted_split =
        fit_events(&replicated_events.collect_vec(), SplitStrategy::Cutoff(to_timestamp(85)));
    let model = get_audience_model(&fitted_split, false, &Task::default()).unwrap();
    let (mut expected, mut buyer_count) = (0.0, 0);
    for id in ["p0", "p16", "p32", "p48"] {
        expected += build_audience(&fitted_split, id, usize::MAX, false)
            .iter()
            .map(|m| m.score)
            .sum::<f64>();
        buyer_count += MailingComparison::from_product(
            &fitted_split.data_split,
            &model,
            find_product(&fitted_split, id),
            1,
        )
        .all_customers
        .buyer_count;
    }
    assert!(
        (0.7..1.5).contains(&(expected / buyer_count as f64)),
        "predicted {expected} buyers, observed {buyer_count}"
    );
}

#[test]
fn test_events_and_thread_count_do_not_affect_audience() {
    let (training_events, _): (Vec<_>, Vec<_>) =
        generate_events(3).into_iter().partition(|event| event.0 < 80);
    let mut events_with_test_set = generate_events(3);
    events_with_test_set.extend(
        (0..100).map(|customer_index| make_purchase(90, format!("c{customer_index}"), "p5")),
    );
    events_with_test_set
        .extend([make_purchase(95, "a newcomer", "p5"), make_purchase(95, "c1", "a novelty")]);
    let expected = collect_scores(&fit_events(&training_events, SplitStrategy::None), "p5");
    for thread_count in [1, 3] {
        let actual = run_in_thread_pool(thread_count, || {
            collect_scores(
                &fit_events(&events_with_test_set, SplitStrategy::Cutoff(to_timestamp(80))),
                "p5",
            )
        });
        assert_eq!(actual, expected);
    }
}

#[test]
fn member_has_reason_and_last_purchase_time() {
    let events = [
        make_purchase(1, "ann", "tea"),
        make_purchase(1, "ann", "cup"),
        make_purchase(2, "bob", "tea"),
        make_click(3, "bob", "cup"),
        make_click(4, "bob", "cup"),
        make_purchase(1, "cy", "saw"),
        make_purchase(1, "cy", "axe"),
        make_click(5, "di", "saw"),
    ];
    let actual = build_audience(&fit_events(&events, SplitStrategy::None), "cup", 9, false);
    let rows =
        actual.iter().map(|m| (m.customer.as_str(), m.reason.as_str(), m.last_purchase.clone()));
    let expected = [
        (
            "bob",
            "Clicked it 2 times; bought tea, which goes with it; bought 1 product in all.",
            Some(to_timestamp(2).to_string()),
        ),
        ("cy", "Bought 2 products in all.", Some(to_timestamp(1).to_string())),
        ("di", "Looked at 1 product in all.", None),
    ];
    assert_eq!(rows.collect_vec(), expected);
}

#[test]
fn mailing_counts_test_buyers_among_eligible_customers() {
    let mut events = vec![
        make_purchase(1, "ann", "cup"),
        make_purchase(1, "cy", "saw"),
        make_click(2, "bob", "cup"),
    ];
    events.extend(["a", "b", "c"].map(|product| make_click(1, "di", product)));
    events.extend(["ann", "bob", "cy", "new"].map(|customer| make_purchase(9, customer, "cup")));
    let fitted_split = fit_events(&events, SplitStrategy::Cutoff(to_timestamp(5)));
    let model = get_audience_model(&fitted_split, false, &Task::default()).unwrap();
    let make_response =
        |recipient_count, buyer_count| ResponseCounts { recipient_count, buyer_count };
    assert_eq!(
        MailingComparison::from_product(
            &fitted_split.data_split,
            &model,
            find_product(&fitted_split, "cup"),
            1
        ),
        MailingComparison {
            audience: make_response(1, 1),
            most_active: make_response(1, 0),
            all_customers: make_response(3, 2)
        }
    );
}

#[test]
fn cold_start_product_targets_buyers_of_similar_products() {
    // `p0`, `p6` and `p12` are red and small; `p1` is green and large.
    let events = [
        make_purchase(1, "ann", "p1"),
        make_purchase(1, "bob", "p6"),
        make_purchase(1, "cy", "p1"),
        make_purchase(1, "di", "p2"),
    ];
    let actual = build_audience(&fit_events(&events, SplitStrategy::None), "p0", 1, false);
    assert_eq!(actual[0].customer, "bob");
    assert_contains(&actual[0].reason, "p6, which resembles it");
}

#[test]
fn back_test_uses_holdout_without_timestamps() {
    let dataset = build_dataset(&generate_events(4), |_| Timestamp::UNKNOWN);
    let fitted_split = fit_dataset(
        dataset,
        &SplitConfig { strategy: SplitStrategy::Auto, ..SplitConfig::default() },
    );
    assert!(
        build_audience(&fitted_split, "p1", 5, false).iter().all(|m| m.last_purchase.is_none())
    );
    assert_outperforms_most_active(&fitted_split);
}

#[test]
fn significance_summary_reports_small_sample_and_worse_than_random_result() {
    let format_summary = |most_active_deltas: Vec<f64>, random_deltas: Vec<f64>| {
        let differences = PairedDifference::from_deltas(
            &[most_active_deltas, random_deltas],
            1,
            &Task::default(),
        )
        .unwrap();
        let back_test = AudienceBacktest {
            product_count: 8,
            audience_size: 10,
            audience_rate: 0.2,
            most_active_rate: 0.1,
            overall_rate: 0.3,
            most_active_difference: differences[0],
            random_difference: differences[1],
        };
        back_test.format_sentences().join(" ")
    };
    let small_sample_summary = format_summary(vec![0.1; 5], vec![0.1; 5]);
    assert_contains(&small_sample_summary, "Too few cases to tell");
    assert!(!small_sample_summary.contains("random"), "{small_sample_summary}");
    let negative_summary = format_summary(vec![0.0; 8], vec![-0.1; 8]);
    assert_contains(&negative_summary, "No clear difference");
    assert_contains(&negative_summary, "worse than mailing at random: -10.00 points");
}
