//! Command results: output columns, explanations, ranking rules, related products, reorder lists and
//! audiences.

use std::fs;

use serde_json::{Value, json};

use crate::support::{TestDirectory, run_reclens};

fn extract_column(rows: &Value, name: &str) -> Vec<Value> {
    rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

fn format_number_with_six_decimals(value: &Value) -> String {
    format!("{:.6}", value.as_f64().unwrap())
}

#[test]
fn explain_reproduces_textbook_posterior() {
    let explanation =
        run_reclens("explain sample:textbook --customer CID0001 --product 15").parse_json();
    let probabilities =
        [&explanation["score"], &explanation["joint"]["yes"], &explanation["joint"]["no"]]
            .map(format_number_with_six_decimals);
    assert_eq!(probabilities, ["0.804505", "0.028219", "0.006857"]);
    assert_eq!(
        explanation["evidence"][0],
        json!({
            "feature": "Image",
            "value": "Classic",
            "yes": { "count": 2, "of": 9, "likelihood": 2.0 / 9.0 },
            "no": { "count": 3, "of": 5, "likelihood": 0.6 },
        })
    );
}

#[test]
fn explain_applies_smoothing_to_15_product_catalog() {
    let compute_posterior = |options: &str| {
        let base_command = "explain sample:textbook --customer CID0001 --product 15 --ignore 16 --ignore 17 --ignore 18 --ignore 19";
        format_number_with_six_decimals(
            &run_reclens(&format!("{base_command} {options}")).parse_json()["posterior"],
        )
    };
    assert_eq!(compute_posterior("--smoothing 1"), "0.767829");
    assert_eq!(compute_posterior("--smoothing 1 --negatives catalog"), "0.577477");
}

#[test]
fn explain_scores_and_flags_non_candidate_product() {
    let explanation =
        run_reclens("explain sample:textbook --customer CID0001 --product 3").parse_json();
    assert_eq!((&explanation["candidate"], &explanation["score"]), (&json!(false), &json!(1.0)));
    assert!(explanation["remarks"][0].as_str().unwrap().contains("already bought"));
}

#[test]
fn commands_print_expected_csv_headers() {
    let read_header = |command_line: &str| {
        run_reclens(command_line).assert_success().stdout.lines().next().unwrap().to_owned()
    };
    assert_eq!(read_header("recommend sample:textbook"), "customer,rank,product,name,score,source");
    assert_eq!(
        read_header("recommend sample:textbook --reasons"),
        "customer,rank,product,name,score,source,reason"
    );
    assert_eq!(
        read_header("neighbors sample:textbook"),
        "customer,rank,neighbor,similarity,cluster"
    );
    assert!(read_header("evaluate sample:textbook").starts_with(
        "similarity,embedding,generator,clusters,neighbors,top,customers,precision,recall,f1,f1_low,f1_high,hit_rate,ndcg,coverage,filled,neighbor_seconds,generate_seconds"
    ));
}

#[test]
fn evaluate_prints_one_row_per_parameter_combination() {
    let rows = run_reclens(
        "evaluate sample:textbook --generator mfp,cbbm -k 1..3 -n 1,2 --clusters 0,2 --format json",
    )
    .parse_json();
    assert_eq!(rows.as_array().unwrap().len(), 24);
    assert_eq!(extract_column(&rows, "neighbors")[..6], [1, 1, 2, 2, 3, 3]);
}

#[test]
fn history_group_sizes_sum_to_customer_count() {
    let get_customer_counts = |command_line| {
        extract_column(&run_reclens(command_line).parse_json(), "customers")
            .iter()
            .map(|n| n.as_u64().unwrap())
            .collect::<Vec<_>>()
    };
    let group_sizes = get_customer_counts("evaluate sample:boutique --by history --format json");
    assert_eq!(group_sizes.len(), 4);
    assert_eq!(
        [group_sizes.iter().sum::<u64>()],
        get_customer_counts("evaluate sample:boutique --format json")[..]
    );
}

#[test]
fn rejects_search_with_unsupported_generator() {
    run_reclens("recommend sample:boutique --search wool --generator ease")
        .assert_failure(1, "--generator blend");
}

#[test]
fn visitor_search_corrects_spelling_or_falls_back_to_popularity() {
    let output = run_reclens(
        "recommend sample:boutique --search kardigen --generator weighted -n 3 --format json",
    )
    .assert_success();
    assert!(output.stderr.contains("as `cardigan`"), "{}", output.stderr);
    assert!(
        extract_column(&output.parse_json(), "name")
            .iter()
            .any(|name| name.as_str().unwrap().contains("cardigan"))
    );
    let fallback_rows =
        run_reclens("recommend sample:boutique --search ?!? -n 2 --format json").parse_json();
    assert_eq!(
        (extract_column(&fallback_rows, "source"), extract_column(&fallback_rows, "score")),
        (vec![json!("best-seller"); 2], vec![Value::Null; 2])
    );
}

#[test]
fn inspect_counts_every_row_as_loaded_or_skipped() {
    let events = "customer,product,quantity\na,x,1\n,x,1\na,y,-1\nb,POST,1\nb,y,2\n";
    let report = TestDirectory::new()
        .with_file("e.csv", events)
        .run("inspect e.csv --ignore POST")
        .parse_json();
    assert_eq!(
        (&report["rows"], &report["events"], &report["products"]),
        (&json!(5), &json!(2), &json!(2))
    );
    assert_eq!(report["skipped"], json!({ "no customer": 1, "return": 1, "ignored": 1 }));
}

#[test]
fn recommend_ignores_cutoff_in_settings_file() {
    let directory = TestDirectory::new()
        .with_file(
            "events.csv",
            "time,customer,product\n2024-01-01,a,x\n2024-01-02,b,x\n2024-03-01,b,y\n",
        )
        .with_file("reclens.toml", "cut = 2024-02-01\ngenerator = 'popular'");
    assert!(directory.run("recommend .").assert_success().stdout.contains("a,1,y,,1,popular"));
    assert!(!directory.run("recommend . --cut 2024-02-01").assert_success().stdout.contains(",y,"));
    assert!(directory.run("evaluate .").assert_success().stderr.contains("cut at 2024-02-01"));
}

#[test]
fn prints_timings_as_one_json_line() {
    let output = run_reclens("recommend sample:textbook --timings").assert_success();
    let timings: Value = serde_json::from_str(output.stderr.lines().last().unwrap()).unwrap();
    assert!(timings.as_object().unwrap().keys().eq([
        "load",
        "clusters",
        "embed",
        "neighbors",
        "generate",
        "write"
    ]));
}

#[test]
fn reports_neighbor_count_below_k() {
    assert!(
        run_reclens("neighbors sample:textbook --customer CID0001 -k 15")
            .assert_success()
            .stderr
            .contains("4 of 15")
    );
}

#[test]
fn time_split_excludes_events_without_timestamp() {
    let directory = TestDirectory::new()
        .with_file(
            "timed.csv",
            "time,customer,product\n2024-01-01,a,x\n2024-01-02,b,y\n2024-03-01,a,y\n",
        )
        .with_file("untimed.csv", "customer,product\nb,x\na,z\n");
    let output = directory
        .run("evaluate timed.csv untimed.csv --cut 2024-02-01 --generator popular --format json");
    assert!(output.stderr.contains("Left out 2 events without a time"), "{}", output.stderr);
    let row = &output.parse_json()[0];
    assert_eq!((&row["customers"], &row["recall"]), (&json!(1), &json!(1.0)));
}

#[test]
fn ignore_option_matches_float_formatted_id() {
    let directory =
        TestDirectory::new().with_file("e.csv", "customer,product\nann,7.0\nann,8.0\nbo,7.0\n");
    let report = directory.run("inspect e.csv --ignore 7.0").parse_json();
    assert_eq!(report["skipped"], json!({ "ignored": 2 }));
    directory
        .run("explain e.csv --customer ann --product 7 --ignore 7.0")
        .assert_failure(1, "is ignored");
}

fn extract_strings(rows: &[Value], column: &str) -> Vec<String> {
    rows.iter().map(|row| row[column].as_str().unwrap().to_owned()).collect()
}

/// Creates a dataset whose best sellers are p1 to p6, in that order. Customer `v` has purchased none
/// of them.
fn create_bag_dataset() -> TestDirectory {
    let names = [
        "Jumbo bag red",
        "Jumbo bag blue",
        "Jumbo bag pink",
        "Tea cup",
        "Jumbo bag green",
        "Wall clock",
    ];
    let (mut events, mut products) = (
        String::from("customer,product,email\nv,p9,v@example.org\n"),
        String::from("product,name,kind,price\n"),
    );
    for (number, name) in (1..).zip(names) {
        events.extend((number..20).map(|buyer| format!("c{buyer},p{number},\n")));
        products += &format!("p{number},{name},{},{number}.50\n", name.split(' ').nth(1).unwrap());
    }
    TestDirectory::new().with_file("events.csv", &events).with_file("products.csv", &products)
}

fn recommend_products(directory: &TestDirectory, flags: &str) -> String {
    extract_strings(
        &directory
            .run(&format!(
                "recommend . --generator popular --customer v -n 3 --format json {flags}"
            ))
            .parse_rows(),
        "product",
    )
    .join(" ")
}

#[test]
fn rules_preserve_list_length_and_explain_names_excluding_rule() {
    let directory =
        create_bag_dataset().with_file("sent.csv", "customer,rank,product\nv,1,p1\nc7,1,p2\n");
    for (rule, expected, excluded_product, expected_remark) in [
        (
            "--at-most kind=1",
            "p1 p4 p6",
            "p2",
            "--at-most kind=1 keeps it out, since the list already has 1 with bag",
        ),
        ("--variety", "p1 p4 p6", "p2", "--variety passes over it, since it is like Jumbo bag red"),
        ("--only price>=3.5 --only price<6.5", "p3 p4 p5", "p6", "--only price<6.5 keeps it out"),
        ("--exclude sent.csv", "p2 p3 p4", "p1", "--exclude keeps it from this customer"),
    ] {
        assert_eq!(recommend_products(&directory, rule), expected, "{rule}");
        let explanation = directory
            .run(&format!(
                "explain . --generator popular --customer v -n 3 --product {excluded_product} {rule}"
            ))
            .parse_json();
        assert!(
            explanation["remarks"][0].as_str().unwrap().contains(expected_remark),
            "{explanation}"
        );
    }
    directory.run("recommend . --only kind>2").assert_failure(1, "holds text");
    directory.run("recommend . --only price>=cheap").assert_failure(2, "plain number");
    directory.run("recommend . --at-most colour=2").assert_failure(1, "not a product column");
}

#[test]
fn exclude_promotes_next_ranked_products() {
    for generator in ["blend", "ease", "item-knn", "trending", "content", "weighted"] {
        let directory = TestDirectory::new();
        let run_recommend = |flags: &str| {
            directory
                .run(&format!("recommend sample:boutique --generator {generator} {flags}"))
                .assert_success()
        };
        run_recommend("-n 3 -o sent.csv");
        let mut lower_ranked_rows = run_recommend("-n 6 --format json").parse_rows();
        lower_ranked_rows.retain(|row| row["rank"].as_u64() > Some(3));
        let filtered_rows = run_recommend("-n 3 --exclude sent.csv --format json").parse_rows();
        assert!(
            !filtered_rows.is_empty()
                && extract_strings(&filtered_rows, "product")
                    == extract_strings(&lower_ranked_rows, "product"),
            "{generator}"
        );
    }
}

#[test]
fn evaluate_reports_f1_with_and_without_rules() {
    let run_evaluate = |flags| {
        run_reclens(&format!("evaluate sample:boutique --generator mfr --format json {flags}"))
            .assert_success()
    };
    let (unfiltered_f1, filtered_output) = (
        run_evaluate("").parse_rows()[0]["f1"].as_f64().unwrap(),
        run_evaluate("--only Material=Wool"),
    );
    assert!(
        filtered_output.stderr.contains("The rules cost MFR")
            && filtered_output.stderr.contains(&format!("{unfiltered_f1:.4} without")),
        "{}",
        filtered_output.stderr
    );
}

#[test]
fn wide_output_has_one_row_per_customer_with_keep_columns() {
    let rows = create_bag_dataset()
        .run("recommend . --generator popular --customer v -n 2 --wide --keep email --format json")
        .parse_rows();
    let expected = json!({ "customer": "v", "product_1": "p1", "name_1": "Jumbo bag red", "product_2": "p2", "name_2": "Jumbo bag blue", "email": "v@example.org" });
    assert_eq!(rows, [expected]);
}

#[test]
fn related_ranks_association_above_best_sellers_and_rare_pairs() {
    let mut events = String::from("order,customer,product\n");
    for order in 0..400 {
        let memberships = [
            ("pasta", order < 40),
            ("sauce", (15..50).contains(&order)),
            ("milk", order < 36 || order % 5 > 0),
            ("rare", order < 2),
            ("bag", true),
        ];
        events.extend(
            memberships
                .iter()
                .filter(|(_, is_in_order)| *is_in_order)
                .map(|(product, _)| format!("o{order},c{},{product}\n", order % 50)),
        );
    }
    let rows = TestDirectory::new()
        .with_file("e.csv", &events)
        .run("related e.csv --product pasta --format json")
        .parse_rows();
    assert_eq!(extract_strings(&rows, "related"), ["sauce", "milk", "rare"]);
    assert_eq!(
        json!([rows[0]["orders"], rows[0]["confidence"], rows[0]["lift"]]),
        json!([25, 0.625, 7.14285714])
    );
    assert!(
        run_reclens("related sample:boutique").stderr.contains("purchases of one day count as one")
    );
}

#[test]
fn reorder_ranks_due_products_first() {
    let purchase_days = [
        ("soon", vec![5, 15, 25]),
        ("due", vec![1, 8, 15, 22]),
        ("lapsed", vec![1, 2]),
        ("once", vec![30]),
    ];
    let rows = purchase_days.iter().flat_map(|(product, days)| {
        days.iter().map(move |day| format!("2024-01-{day:02},a,{product}\n"))
    });
    let directory = TestDirectory::new().with_file(
        "e.csv",
        format!("date,customer,product\n{}2024-01-03,b,other\n", rows.collect::<String>()),
    );
    let rows = directory
        .run("recommend e.csv --reorder --customer a --reasons --format json")
        .parse_rows();
    assert_eq!(extract_strings(&rows, "product"), ["due", "soon", "lapsed", "once"]);
    assert_eq!(
        json!([rows[0]["last_purchase"], rows[0]["interval_days"], rows[3]["interval_days"]]),
        json!(["2024-01-22", 7.0, null])
    );
    assert_eq!(rows[0]["reason"], "Due now: bought 4 times, about every 7 days, last 8 days ago.");
}

#[test]
fn saved_settings_use_relative_paths() {
    let directory = TestDirectory::new();
    directory.run("sample textbook project/data").assert_success();
    directory.run(
        "tune project/data/events.csv --generator mfp --clusters 0 -k 2 --save project/best.toml",
    )
    .assert_success();
    fs::rename(directory.path().join("project"), directory.path().join("copy")).unwrap();
    assert!(
        directory
            .run("inspect copy/best.toml")
            .assert_success()
            .stderr
            .contains("copy/data/events.csv")
    );

    let absolute_path_settings = format!(
        "version = 1\nevents = ['{}']",
        directory.path().join("copy/data/events.csv").display()
    );
    directory
        .with_file("released.toml", &absolute_path_settings)
        .run("inspect released.toml")
        .assert_success();
}

#[cfg(unix)]
#[test]
fn output_symlink_to_stdout_appends_without_replacing() {
    let directory = TestDirectory::new().with_file("log.txt", "earlier\n");
    std::os::unix::fs::symlink("/dev/stdout", directory.path().join("out.csv")).unwrap();
    let log = fs::File::options().append(true).open(directory.path().join("log.txt")).unwrap();
    assert!(
        directory
            .build_command("recommend sample:textbook -o out.csv")
            .stdout(log)
            .output()
            .unwrap()
            .status
            .success()
    );
    assert!(directory.read_file("log.txt").starts_with("earlier\ncustomer,rank"));
    directory
        .run("recommend sample:textbook -o absent/out.csv")
        .assert_failure(1, "directory absent does not exist; create it first");
}

#[test]
fn audience_ranks_customers_and_reports_back_test() {
    let output = run_reclens("audience sample:boutique --product P152 -n 50").assert_success();
    assert!(output.stdout.starts_with("product,rank,customer,score,reason,last_purchase\nP152,1,"));
    assert_eq!(output.stdout.lines().count(), 51);
    assert!(
        output.stderr.contains("This product: ") && output.stderr.contains("beats the most active"),
        "{}",
        output.stderr
    );
    let unsplit_output =
        run_reclens("audience sample:boutique --product P152 -n 50 --cut none").assert_success();
    assert_eq!(unsplit_output.stdout, output.stdout);
    assert!(!unsplit_output.stderr.contains("Back-test"));
}

#[test]
fn audience_keep_columns_stay_text_and_avoid_name_collisions() {
    let rows = "customer,product,email,rank\nann,tea,ann@example.com,gold\nbob,cup,=1+1,007\n";
    let directory = TestDirectory::new().with_file("shop.csv", rows);
    let command_line = "audience shop.csv --product tea --product cup --keep email --keep rank";
    let json = directory.run(&format!("{command_line} --format json")).parse_json();
    assert_eq!((&json[0]["rank"], &json[0]["customer_rank"]), (&1.into(), &"007".into()));
    assert_eq!(
        (&json[1]["product"], &json[1]["email"]),
        (&"cup".into(), &"ann@example.com".into())
    );
    let output = directory.run(command_line).assert_success();
    assert!(
        !output.stdout.contains(",=1+1") && output.stderr.contains("No back-test"),
        "{}{}",
        output.stdout,
        output.stderr
    );
}

#[test]
fn audience_error_names_invalid_product_or_column() {
    run_reclens("audience sample:textbook").assert_failure(2, "--product");
    run_reclens("audience sample:textbook --product 99").assert_failure(1, "`99`");
    run_reclens("audience sample:textbook --product 15 --ignore 15")
        .assert_failure(1, "`15` is ignored");
    run_reclens("audience sample:textbook --product 15 --keep email").assert_failure(1, "`email`");
}

#[test]
fn audience_excludes_customers_of_previous_export() {
    let directory = TestDirectory::new();
    let command_line = "audience sample:boutique --product P152 --cut none";
    let list_customers = |options: &str| {
        let rows = directory.run(&format!("{command_line} {options} --format json")).parse_rows();
        rows.iter().map(|row| row["customer"].clone()).collect::<Vec<_>>()
    };
    directory.run(&format!("{command_line} -n 3 -o sent.csv")).assert_success();
    assert_eq!(list_customers("-n 3 --exclude sent.csv"), list_customers("-n 6")[3..]);
}
