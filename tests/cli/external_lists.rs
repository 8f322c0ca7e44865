//! The files of `--lists` and `--exclude`.

use itertools::{Itertools, iproduct};

use crate::support::TestDirectory;

/// Creates a shop whose ids have consecutive spaces and double-width characters.
fn create_shop() -> TestDirectory {
    let products = (0..14).map(|number| format!("원피스  {number}")).collect_vec();
    let events = iproduct!(0..14, 0..14)
        .filter(|(customer, product)| product <= customer && (customer + product) % 3 == 0)
        .map(|(customer, product)| format!("c {customer},{}\n", products[product]));
    let test_events =
        (0..14).map(|customer| format!("c {customer},{}\n", products[(customer * 5 + 1) % 14]));
    TestDirectory::new()
        .with_file("train.csv", format!("customer,product\n{}", events.collect::<String>()))
        .with_file("test.csv", format!("customer,product\n{}", test_events.collect::<String>()))
}

const RECOMMEND_COMMAND: &str = "recommend train.csv --generator popular";

#[test]
fn lists_and_exclude_read_every_output_format() {
    let directory = create_shop();
    let list_pairs = |flags: &str| {
        let rows =
            directory.run(&format!("{RECOMMEND_COMMAND} --format json {flags}")).parse_rows();
        rows.iter().map(|row| format!("{} {}", row["customer"], row["product"])).collect_vec()
    };
    let sent_pairs = list_pairs("-n 11");
    let mut expected_pairs = list_pairs("-n 14");
    expected_pairs.retain(|pair| !sent_pairs.contains(pair));
    assert!(!expected_pairs.is_empty());
    for (extension, layout) in iproduct!(
        ["csv", "json", "parquet", "txt"],
        ["", "--reasons", "--wide", "--wide --reasons"]
    ) {
        let file = format!("sent.{extension}");
        directory.run(&format!("{RECOMMEND_COMMAND} -n 11 {layout} -o {file}")).assert_success();
        assert_eq!(list_pairs(&format!("--exclude {file}")), expected_pairs, "{file} {layout}");
        let rows = directory
            .run(&format!(
                "evaluate train.csv --test test.csv --generator popular -n 11 --lists {file} --format json"
            ))
            .parse_rows();
        assert!(rows[0]["ndcg"].as_f64() > Some(0.0));
        assert_eq!(rows[0]["ndcg"], rows[1]["ndcg"], "{file} {layout}");
    }
}

fn create_small_shop() -> TestDirectory {
    TestDirectory::new()
        .with_file("train.csv", "customer,product\nu1,A\nu2,A\nu2,B\nu3,C\nu3,D\n")
        .with_file("test.csv", "customer,product\nu1,B\nu2,D\n")
}

const EVALUATE_COMMAND: &str =
    "evaluate train.csv --test test.csv --generator popular --format json";

#[test]
fn lists_and_exclude_read_directories_of_parts() {
    let directory = create_small_shop()
        .with_file("als/part-0.csv", "customer,product,rank\nu1,C,1\nu2,D,1\n")
        .with_file("als/part-1.csv", "rank,customer,product\n2,u1,B\n")
        .with_file("als/part-2.csv", "")
        .with_file("als/_SUCCESS", "");
    assert_eq!(
        directory.run(&format!("{EVALUATE_COMMAND} --lists als")).parse_rows()[1]["mrr"],
        0.75
    );
    let rows = directory
        .run(&format!("{RECOMMEND_COMMAND} --customer u1 --exclude als --format json"))
        .parse_rows();
    assert_eq!(rows.iter().map(|row| &row["product"]).collect_vec(), ["D"]);
    directory
        .run(&format!("{RECOMMEND_COMMAND} --exclude als -o als/part-0.csv"))
        .assert_failure(1, "it is an input");
}

#[test]
fn unknown_products_keep_their_ranks_at_every_list_length() {
    // u1 has bought A, which is removed. X and Y keep their ranks, so B is at rank 3.
    let lists = "customer,product,rank\nu1,X,1\nu1,A,2\nu1,X,3\nu1,Y,4\nu1,B,5\n";
    let rows = create_small_shop()
        .with_file("mine.csv", lists)
        .run(&format!("{EVALUATE_COMMAND} --lists mine.csv -n 2,3"))
        .parse_rows();
    let rows = rows.iter().filter(|row| row["generator"] == "mine");
    assert_eq!(rows.map(|row| row["ndcg"].as_f64().unwrap()).collect_vec(), [0.0, 0.25]);
}

#[test]
fn rejects_scores_of_two_models_but_accepts_tied_ranks() {
    let directory = create_small_shop()
        .with_file("both.csv", "customer,product,score,model\nu1,B,0.9,als\nu1,C,4,knn\n")
        .with_file("tied.csv", "customer,product,rank,score\nu1,B,1,0.5\nu1,C,1,0.5\n");
    directory
        .run(&format!("{EVALUATE_COMMAND} --lists both.csv"))
        .assert_failure(1, "scores from both `knn` and `als`");
    directory.run(&format!("{EVALUATE_COMMAND} --lists tied.csv")).assert_success();
}

#[test]
fn exclude_reports_empty_and_unmatched_files() {
    for (file, contents, expected_note) in [
        ("none.csv", "", "none.csv is empty"),
        ("none.csv", "customer,rank,product\n", "none.csv is empty"),
        ("none.txt", "sku\n\n", "none.txt is empty"),
        ("none.json", "[]\n", "none.json is empty"),
        ("gone.txt", "[Sale] hat\n", "1 line naming no product"),
        ("skus.jsonl", "{\"sku\":\"B\"}\n", "3 of 4 products may be listed"),
    ] {
        let directory = create_small_shop().with_file(file, contents);
        let output = directory.run(&format!("{RECOMMEND_COMMAND} --exclude {file}"));
        let stderr = output.assert_success().stderr;
        assert!(stderr.contains(expected_note), "{contents}: {stderr}");
    }
    create_small_shop()
        .with_file("other.jsonl", "{\"note\":\"B\"}\n")
        .run(&format!("{RECOMMEND_COMMAND} --exclude other.jsonl"))
        .assert_failure(1, "need a product column");
}

#[test]
fn exclude_applies_email_to_every_customer_that_has_it() {
    let events = "customer_id,email,sku\n1,ann@example.org,A\n2,Ann@example.org,A\n3,bob@example.org,B\n4,cat@example.org,A\n";
    let rows = TestDirectory::new()
        .with_file("train.csv", events)
        .with_file("sent.csv", "customer_id,email,sku\n,ANN@example.org,B\n")
        .run(&format!("{RECOMMEND_COMMAND} --exclude sent.csv --format json"))
        .parse_rows();
    let rows = rows.iter().filter(|row| row["product"] == "B");
    assert_eq!(rows.map(|row| &row["customer"]).collect_vec(), ["4"]);
}
