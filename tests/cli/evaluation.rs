//! `evaluate` and `tune`: metrics, external lists, folds and customer groups.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::{TestDirectory, run_reclens};

/// Creates four customers with purchases in January and March. Product `pN` has the price N.
fn create_small_dataset() -> TestDirectory {
    let mut events = String::from("time,customer,product,quantity,price\n");
    for (customer, training_products, test_products) in
        [("a", "19", "23"), ("b", "12", "345"), ("c", "1346", "7"), ("d", "578", "16")]
    {
        for (month, products) in [(1, training_products), (3, test_products)] {
            events.extend(
                products.chars().map(|n| format!("2024-0{month}-05,{customer},p{n},2,{n}\n")),
            );
        }
    }
    let lists = [("a", "3524"), ("b", "6478"), ("c", "2589"), ("d", "2641")];
    let rows = lists.iter().flat_map(|(customer, list)| {
        (1..).zip(list.chars()).map(move |(rank, n)| format!("{customer},p{n},{rank}\n"))
    });
    TestDirectory::new()
        .with_file("e.csv", &events)
        .with_file("als.csv", format!("user_id,item_id,rank\n{}", rows.collect::<String>()))
}

fn find_generator_row<'a>(rows: &'a [Value], generator: &str) -> &'a Value {
    rows.iter().find(|row| row["generator"] == generator).unwrap()
}

#[track_caller]
fn assert_metrics(row: &Value, expected: &[(&str, f64)]) {
    for &(name, expected_value) in expected {
        assert!(
            (row[name].as_f64().unwrap() - expected_value).abs() < 1e-7,
            "{name} is {}, not {expected_value}",
            row[name]
        );
    }
}

const EVALUATE_COMMAND: &str =
    "evaluate e.csv --cut 2024-02-01 -n 4 --generator popular --format json";

#[test]
fn ranking_metrics_match_ranx() {
    let rows =
        create_small_dataset().run(&format!("{EVALUATE_COMMAND} --lists als.csv")).parse_rows();
    // Reference values from ranx 0.3.21 at k = 4, on the same lists and relevant products.
    assert_metrics(
        find_generator_row(&rows, "als"),
        &[
            ("precision", 0.3125),
            ("recall", 0.583333333),
            ("f1", 0.404761905),
            ("hit_rate", 0.75),
            ("ndcg", 0.466680907),
            ("map", 0.375),
            ("mrr", 0.5),
        ],
    );
}

#[test]
fn revenue_novelty_and_diversity_match_reference_values() {
    let directory = create_small_dataset()
        .with_file("two.csv", "customer,product,score\na,p3,0.25\na,p4,0.75\nb,p9,1\nb,p3,2\n")
        .with_file("colors.csv", "product,color\np3,red\np4,red\np9,blue\n");
    let rows = directory
        .run(&format!("{EVALUATE_COMMAND} --lists two.csv --metric revenue --products colors.csv "))
        .parse_rows();
    // Customers a and b each purchased two units of p3. Every listed product has a popularity of
    // 1/4. The attributes are color and price: the two products in a's list share one, and those in
    // b's list share none.
    assert_metrics(
        find_generator_row(&rows, "two"),
        &[("revenue", 12.0 / 4.0), ("novelty", 4.0 / 4.0), ("diversity", (0.5 + 1.0) / 4.0)],
    );
    assert!(rows.iter().all(|row| row["revenue_low"].is_number() && row["f1_low"].is_number()));
    run_reclens("evaluate sample:textbook --metric revenue")
        .assert_failure(1, "needs later purchases with prices");
}

#[test]
fn external_lists_get_no_fallback_and_report_skipped_rows() {
    let lists = "customer;product;score\na;p1;0,9\na;p3;0,5\na;gone;0,7\nnobody;p1;0,1\n";
    let output = create_small_dataset()
        .with_file("ease.csv", lists)
        .run(&format!("{EVALUATE_COMMAND} --lists ease.csv"))
        .assert_success();
    for expected_note in [
        "a list for 1 of 4 customers",
        "1 unknown customer, such as `nobody`",
        "1 unknown product, such as `gone`",
        "1 row with a product that the customer had already bought",
    ] {
        assert!(output.stderr.contains(expected_note), "{expected_note}: {}", output.stderr);
    }
    assert_metrics(
        find_generator_row(&output.parse_rows(), "ease.csv"),
        &[("filled", 0.0), ("mrr", 0.125)],
    );
}

#[test]
fn rejects_invalid_external_lists() {
    let directory = create_small_dataset()
        .with_file("bare.csv", "customer,product\na,p1\n")
        .with_file("odd.csv", "customer,product,rank\na,p1,first\n");
    let directory = directory
        .with_file("other.csv", "customer,product,rank\n0,1,1\n")
        .with_file("scored.csv", "user,item,score\na,p1,0.73512\n");
    directory
        .run(&format!("{EVALUATE_COMMAND} --lists bare.csv"))
        .assert_failure(1, "rank or score");
    directory
        .run(&format!("{EVALUATE_COMMAND} --lists odd.csv"))
        .assert_failure(1, "line 2, column `rank`: `first` is not a number");
    directory
        .run(&format!("{EVALUATE_COMMAND} --lists other.csv"))
        .assert_failure(1, "no row has both a known customer and a known product");
    directory.run("evaluate e.csv als.csv").assert_failure(1, "--lists als.csv");
    directory.run("evaluate e.csv scored.csv").assert_failure(1, "--lists scored.csv");
}

#[test]
fn exported_lists_score_identically_as_external_lists() {
    let directory = TestDirectory::new();
    for format in ["csv", "parquet"] {
        directory
            .run(&format!("split sample:boutique -o parts --format {format}"))
            .assert_success();
        directory
            .run(&format!("recommend parts/train.{format} --generator mfr -o own.{format}"))
            .assert_success();
        let rows = directory
            .run(&format!(
                "evaluate sample:boutique --generator mfr --lists own.{format} --format json"
            ))
            .parse_rows();
        let test_table_rows = directory.run(&format!("evaluate parts/train.{format} --test parts/test.{format} --generator mfr --format json")).parse_rows();
        let count_hits = |row: &Value| {
            (row["precision"].as_f64().unwrap() * row["customers"].as_f64().unwrap() * 10.0).round()
        };
        assert_eq!(count_hits(&rows[1]), count_hits(&test_table_rows[0]), "{format}");
    }
    let count_rows = |name| directory.read_file(name).lines().count() - 1;
    assert_eq!(
        run_reclens("inspect sample:boutique").parse_json()["events"],
        count_rows("parts/train.csv") + count_rows("parts/test.csv")
    );
}

#[test]
fn fold_equals_single_evaluation_with_same_cutoff_and_horizon() {
    let command_line = "evaluate sample:grocery --generator mfp -k 5,50 --horizon 4w --format json";
    let output =
        run_reclens(&format!("{command_line} --cut 2017-10-01 --folds 3")).assert_success();
    assert!(
        output.stderr.contains("The winner ") && output.stderr.contains("The best k "),
        "{}",
        output.stderr
    );
    let folds = output.parse_rows();
    let cutoffs = folds.iter().map(|row| &row["cut"].as_str().unwrap()[..10]).dedup().collect_vec();
    assert_eq!(cutoffs, ["2017-08-06", "2017-09-03", "2017-10-01"]);
    let single_fold_rows = run_reclens(&format!("{command_line} --cut 2017-08-06")).parse_rows();
    assert_eq!(
        (&single_fold_rows[1]["f1"], &single_fold_rows[1]["customers"]),
        (&folds[1]["f1"], &folds[1]["customers"])
    );
    let unbounded_rows =
        run_reclens("evaluate sample:grocery --generator mfp -k 50 --cut 2017-08-06 --format json")
            .parse_rows();
    assert!(unbounded_rows[0]["precision"].as_f64() > single_fold_rows[1]["precision"].as_f64());
    run_reclens(&format!("{command_line} --folds 40")).assert_failure(1, "lower --folds");
}

#[test]
fn tune_uses_folds_before_cutoff_and_never_selects_external_lists() {
    let directory = TestDirectory::new();
    directory
        .run("recommend sample:grocery --cut none --repeats --generator own -o seen.csv")
        .assert_success();
    let options = "sample:grocery --generator mfp --similarity purchases --clusters 0 -k 2,5 --horizon 4w --folds 2 --format json";
    let output = directory
        .run(&format!(
            "tune {options} --cut 2017-10-01 --lists seen.csv --metric recall --by orders"
        ))
        .assert_success();
    assert!(
        output.stderr.contains("recall")
            && output.stderr.contains("k = 5 is the largest that was tried"),
        "{}",
        output.stderr
    );
    let rows = output.parse_rows();
    let validation_rows = run_reclens(&format!("evaluate {options} --cut 2017-09-03")).parse_rows();
    let sum_recall =
        |row: &Value| row["recall"].as_f64().unwrap() * row["customers"].as_f64().unwrap();
    assert!(
        (sum_recall(&rows[1]) - sum_recall(&validation_rows[1]) - sum_recall(&validation_rows[3]))
            .abs()
            < 1e-5
    );
    let external_trials = rows
        .iter()
        .filter(|row| row["generator"] == "seen")
        .map(|row| json!([row["window"], row["role"]]));
    assert_eq!(external_trials.collect_vec(), [json!(["test", "outside"])]);
    assert!(rows.last().unwrap()["orders"].is_string());
}

#[test]
fn evaluate_by_column_merges_small_groups() {
    let mut events = String::from("date,customer,product,Country\n");
    for (customer, day) in (0..80).cartesian_product(1..=5) {
        let country =
            ["FR", "UK", "UK", "UK"].get(customer / 18).unwrap_or(&["DE", "IT"][customer % 2]);
        events += &format!("2024-01-0{day},c{customer},p{},{country}\n", (customer + day) % 9);
    }
    let directory = TestDirectory::new().with_file("e.csv", &events);
    let get_group_sizes = |column: &str| {
        let rows = directory
            .run(&format!("evaluate e.csv --generator mfp --by {column} --format json"))
            .parse_rows();
        json!(rows.iter().map(|row| json!([row[column], row["customers"]])).collect_vec())
    };
    assert_eq!(get_group_sizes("country"), json!([["UK", 54], ["FR, DE, IT", 26]]));
    assert_eq!(get_group_sizes("orders"), json!([["4-9", 80]]));
    directory.run("evaluate e.csv --by region").assert_failure(1, "region");
}
