//! Tests of hyperparameter tuning and evaluation, through the `reclens` binary and the internal API.

use std::fs;
use std::path::Path;

use itertools::Itertools;
use reclens::internals::data::{RelevanceCriterion, SplitConfig, SplitStrategy, Step};
use reclens::internals::evaluation::test_set::build_validation_split;
use reclens::internals::evaluation::tuning::{
    TuningConstraints, TuningResult, tune_hyperparameters,
};
use reclens::internals::evaluation::{ConfigGrid, Experiment, ResearchQuestion};
use reclens::internals::models::GeneratorKind::{ItemKnn, Mfp, Popular, Weighted};
use reclens::internals::models::RecommenderConfig;
use reclens::internals::models::clustering::CustomerClusters;
use reclens::internals::pipeline::FittedSplit;
use reclens::internals::util::time::Timestamp;
use reclens::internals::util::{Result, Task};
use serde_json::Value;

use super::support::*;
use crate::support::{TestDirectory, run_reclens, run_reclens_in_directory};

fn run_json_command(directory: &Path, arguments: &str) -> Vec<Value> {
    run_reclens_in_directory(directory, &format!("{arguments} --format json")).parse_rows()
}

#[test]
fn saved_settings_reproduce_test_metrics_from_another_directory() {
    let (data_directory, working_directory) = (TestDirectory::new(), TestDirectory::new());
    let format_line = |(day_number, customer, product, step): TestEvent| {
        let step = if step == Step::Click { "zz" } else { "yy" };
        format!(
            "{},{customer},{product},{step}",
            to_timestamp(day_number + 19_000).format_with_pattern("%d|%m|%Y")
        )
    };
    let lines = generate_events(9).into_iter().map(format_line).join("\n");
    fs::write(data_directory.path().join("log.csv"), format!("time,qq,product,event\n{lines}"))
        .unwrap();
    fs::write(data_directory.path().join("gone.txt"), "p3\np20").unwrap();
    fs::write(data_directory.path().join("products.csv"), "not part of this data").unwrap();
    let input_flags =
        "--column customer=qq --step zz=click --step yy=purchase --date-format %d|%m|%Y";
    let tuning_flags =
        "--ignore p1 --exclude gone.txt --cut 2022-03-25 -n 5 --seed 18446744073709551615";
    let tuning_rows = run_json_command(
        data_directory.path(),
        &format!("tune log.csv {input_flags} {tuning_flags} --save best.toml"),
    );
    let selected_rows = tuning_rows.iter().filter(|row| row["chosen"] == true).collect_vec();
    assert_eq!(
        selected_rows.iter().map(|row| &row["window"]).collect_vec(),
        ["validation", "test"]
    );

    let settings_path = data_directory.path().join("best.toml");
    let evaluation_rows = run_json_command(
        working_directory.path(),
        &format!("evaluate {}", settings_path.display()),
    );
    for column in ["generator", "neighbors", "top", "customers", "f1", "f1_low", "coverage"] {
        assert_eq!(evaluation_rows[0][column], selected_rows[1][column], "{column}");
    }
}

#[test]
fn flags_restrict_search_space_and_settings_file_sets_current_config() {
    let directory = TestDirectory::new();
    let tuning_rows = run_json_command(
        directory.path(),
        "tune sample:textbook --clusters 0 -k 2,3 --save t.toml",
    );
    let count_distinct_values =
        |column: &str| tuning_rows.iter().map(|row| row[column].to_string()).unique().count();
    assert_eq!((count_distinct_values("clusters"), count_distinct_values("neighbors")), (1, 2));
    assert_eq!(count_distinct_values("generator"), iter_generator_kinds().count());
    assert_eq!(
        tuning_rows.iter().find(|row| row["role"] == "current").unwrap()["generator"],
        "cbbm"
    );
    assert_eq!(run_json_command(directory.path(), "recommend t.toml --customer CID0001").len(), 3);
}

#[test]
fn rejects_invalid_arguments_before_tuning() {
    let directory = TestDirectory::new();
    for (arguments, exit_code, expected) in [
        ("sample:textbook --save best.csv", 2, "ends in .toml"),
        ("sample:textbook --save absent/best.toml", 1, "cannot write absent"),
        ("- --save best.toml", 2, "cannot refer to a stream"),
        ("sample:textbook -n 3,5", 2, "give -n one value"),
    ] {
        let output = run_reclens_in_directory(directory.path(), &format!("tune {arguments}"));
        assert_eq!((output.exit_code, output.stdout.len()), (Some(exit_code), 0), "{arguments}");
        assert_contains(&output.stderr, expected);
    }
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
}

#[test]
fn evaluate_compares_against_baselines_by_default() {
    let output = run_reclens("evaluate sample:boutique --generator mfp -k 1");
    assert_eq!(output.stdout.lines().count(), 2);
    assert_contains(&output.stderr, "do better on this data than MFP");
    assert_contains(&output.stderr, "of later purchases are repeats");
}

fn make_split_config(validation_day: i64) -> SplitConfig {
    SplitConfig {
        strategy: SplitStrategy::Cutoff(to_timestamp(80)),
        validation_strategy: Some(SplitStrategy::Cutoff(to_timestamp(validation_day))),
        ..SplitConfig::default()
    }
}

fn run_tuning(fitted_split: &FittedSplit) -> Result<TuningResult> {
    let (task, current_config) =
        (Task::default(), RecommenderConfig { neighbor_count: 1, ..make_config(Mfp) });
    tune_hyperparameters(
        fitted_split,
        &ConfigGrid::from_config(&current_config, RelevanceCriterion::Purchases),
        &TuningConstraints::default(),
        1,
        &task,
    )
}

fn collect_validation_f1_scores(tuning: &TuningResult) -> Vec<f64> {
    tuning.validation_scores.rows.iter().map(|row| row.get_primary_value()).collect()
}

#[test]
fn validation_metrics_match_evaluation_of_dataset_truncated_at_cutoff() {
    let events = generate_events(6);
    let tuning =
        run_tuning(&fit_dataset(build_dataset(&events, to_timestamp), &make_split_config(60)))
            .unwrap();
    let training_events = events.into_iter().filter(|event| event.0 < 80).collect_vec();
    let truncated_split = fit_events(&training_events, SplitStrategy::Cutoff(to_timestamp(60)));
    assert!(
        iter_generator_kinds().all(|kind| tuning
            .validation_scores
            .rows
            .iter()
            .any(|r| r.generator == kind))
    );
    for row in tuning
        .validation_scores
        .rows
        .iter()
        .unique_by(|row| (row.generator, row.search.cluster_count))
    {
        let config = RecommenderConfig {
            search: row.search,
            neighbor_count: row.neighbor_count,
            ..make_config(row.generator)
        };
        let standalone_scores = evaluate_grid(
            &truncated_split,
            &ConfigGrid::from_config(&config, RelevanceCriterion::Purchases),
        );
        assert_eq!(standalone_scores.rows[0].metric_values, row.metric_values, "{config:?}");
    }
    let f1_scores = collect_validation_f1_scores(&tuning);
    assert!(f1_scores.iter().all(|&f1| f1 <= f1_scores[tuning.best_row_index]));
}

#[test]
fn test_events_affect_test_metrics_but_not_selection() {
    let training_events = generate_events(6).into_iter().filter(|event| event.0 < 80).collect_vec();
    let [first_tuning, second_tuning] = [7, 8].map(|seed| {
        let test_events = generate_events(seed).into_iter().filter(|event| event.0 >= 80);
        let new_customer_events =
            (0..seed).map(|n| make_purchase(90, format!("a{n}"), format!("a{n}")));
        let events = training_events
            .iter()
            .cloned()
            .chain(test_events)
            .chain(new_customer_events)
            .collect_vec();
        run_tuning(&fit_dataset(build_dataset(&events, to_timestamp), &make_split_config(60)))
            .unwrap()
    });
    assert_eq!(
        (collect_validation_f1_scores(&first_tuning), &first_tuning.best_config),
        (collect_validation_f1_scores(&second_tuning), &second_tuning.best_config)
    );
    assert_contains(
        &first_tuning.format_sentences("the current method").join(" "),
        "The choice beats the current method (MFP",
    );
    assert_ne!(
        first_tuning.test_result.unwrap().differences[0],
        second_tuning.test_result.unwrap().differences[0]
    );
}

#[test]
fn validation_split_does_not_reapply_cohort_filter() {
    let split = SplitConfig { min_purchase_count: Some(7), ..make_split_config(60) };
    let fitted_split = fit_dataset(build_dataset(&generate_events(6), to_timestamp), &split);
    let validation_split = build_validation_split(&fitted_split, &Task::default()).unwrap();
    assert_eq!(validation_split.training_set.customers, fitted_split.training_set.customers);
    assert!(fitted_split.training_set.customers.len() < 150);
}

#[test]
fn tuning_uses_nested_holdout_without_timestamps() {
    let split = SplitConfig { strategy: SplitStrategy::Auto, ..SplitConfig::default() };
    let tuning = run_tuning(&fit_dataset(
        build_dataset(&generate_events(6), |_| Timestamp::UNKNOWN),
        &split,
    ))
    .unwrap();
    assert_contains(&tuning.format_sentences("the current method")[0], "holdout");
    assert_ne!(tuning.best_config.generator, Popular);
}

#[test]
fn rejects_invalid_validation_cutoff_and_names_option() {
    let get_error_message = |events: &[TestEvent], validation_day| {
        run_tuning(&fit_dataset(
            build_dataset(events, to_timestamp),
            &make_split_config(validation_day),
        ))
        .unwrap_err()
        .to_string()
    };
    assert_contains(
        &get_error_message(&generate_events(6), 85),
        "the validation cut 1970-03-27 00:00:00 is outside the training set",
    );
    let events_without_validation_purchases = [
        make_purchase(1, "a", "p1"),
        make_purchase(30, "a", "p3"),
        make_purchase(70, "b", "p1"),
        make_purchase(90, "a", "p2"),
    ];
    assert_contains(
        &get_error_message(&events_without_validation_purchases, 60),
        "try another --validation-cut",
    );
}

#[test]
fn successive_halving_is_within_two_percent_of_exhaustive_search() {
    let fitted_split = fit_dataset(
        build_dataset(&generate_events_for_customers(4000, 6), to_timestamp),
        &make_split_config(60),
    );
    let generators = vec![Mfp, Weighted, Popular, ItemKnn];
    let constraints =
        TuningConstraints { generators: generators.clone(), ..TuningConstraints::default() };
    let current_grid = ConfigGrid::from_config(&make_config(Mfp), RelevanceCriterion::Purchases);
    let tuning =
        tune_hyperparameters(&fitted_split, &current_grid, &constraints, 1, &Task::default())
            .unwrap();
    let [pruned_round] = &tuning.pruned_scores[..] else {
        panic!("expected exactly one pruning round")
    };
    assert_eq!(pruned_round.customer_count, 500);
    assert!(
        tuning.validation_scores.is_complete()
            && tuning.validation_scores.rows.len() < pruned_round.rows.len() / 4
    );

    let validation_split = build_validation_split(&fitted_split, &Task::default()).unwrap();
    let evaluated_rows = tuning.validation_scores.rows.iter().chain(&pruned_round.rows);
    let search_configs = evaluated_rows
        .clone()
        .map(|row| row.search)
        .sorted_by_key(|search| format!("{search:?}"))
        .dedup()
        .collect();
    let neighbor_counts = evaluated_rows.map(|row| row.neighbor_count).unique().collect();
    let exhaustive_scores = evaluate_grid(
        &validation_split,
        &ConfigGrid { generators, search_configs, neighbor_counts, ..current_grid },
    );
    let best_f1 =
        exhaustive_scores.rows.iter().map(|row| row.get_primary_value()).fold(0.0, f64::max);
    let selected_f1 = tuning.validation_scores.rows[tuning.best_row_index].get_primary_value();
    assert!(
        selected_f1 <= best_f1 && selected_f1 > 0.98 * best_f1,
        "selected F1 {selected_f1}, best F1 {best_f1}"
    );
}

#[test]
fn early_stopping_requires_question_and_sufficient_sample_size() {
    let fitted_split = fit_events(
        &generate_events_for_customers(4000, 6),
        SplitStrategy::Cutoff(to_timestamp(80)),
    );
    let grid = ConfigGrid {
        generators: vec![Weighted, Popular],
        ..ConfigGrid::from_config(&make_config(Weighted), RelevanceCriterion::Purchases)
    };
    let is_conclusive = |question, sample_size| {
        let experiment = Experiment { sample_size, ..Experiment::new(grid.clone(), question) };
        experiment.run(&fitted_split, &Task::default()).unwrap().is_conclusive
    };
    let question = Some(ResearchQuestion::Generators);
    assert!(is_conclusive(question, 2000));
    assert!(!is_conclusive(question, 500) && !is_conclusive(None, 2000));
}

#[test]
fn cluster_assignments_are_stable_under_one_late_event() {
    let events = generate_events_for_customers(1000, 6);
    let assign_clusters = |events: &[TestEvent]| {
        let fitted_split = fit_events(events, SplitStrategy::None);
        let clustering = CustomerClusters::get_or_fit(&fitted_split, 8, &Task::default()).unwrap();
        fitted_split
            .training_set
            .customers
            .iter()
            .map(|&c| clustering.get_customer_cluster(c))
            .collect_vec()
    };
    let mut modified_events = events.clone();
    modified_events[0].0 = 115;
    let pairs =
        assign_clusters(&events).into_iter().zip(assign_clusters(&modified_events)).counts();
    let unchanged_count: usize = pairs.into_values().k_largest(8).sum();
    assert!(unchanged_count >= 980, "{unchanged_count}");
}
