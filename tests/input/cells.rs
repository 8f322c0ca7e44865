//! Parsing of cell values: ids, steps, quantities and product features.

use itertools::Itertools;
use reclens::internals::data::SplitConfig;
use reclens::internals::models::features::ProductFeatures;
use reclens::internals::pipeline::RecommendationEngine;
use reclens::internals::util::Task;

use super::support::*;
use crate::support::TestDirectory;

fn format_customer_table(ids: &[&str]) -> String {
    format!("customer;product\n{}", ids.iter().map(|id| format!("{id};p\n")).join(""))
}

/// Loads `cells` as the product column `header` and returns the stored values.
fn load_feature_column(header: &str, cells: &[&str]) -> Vec<String> {
    let rows = cells.iter().enumerate().map(|(row, cell)| format!("p{row:02}\t{cell}\n")).join("");
    let lines = format_products(&load_products(format!("product\t{header}\n{rows}")));
    lines.iter().map(|line| line[5..line.len() - 1].to_owned()).collect()
}

#[test]
fn preserves_ids_verbatim() {
    let ids =
        ["007", "1234567890123456788", "1234567890123456789", "12345678901234567890", "1E10", "7"];
    assert_eq!(list_customers(&load_events(format_customer_table(&ids))), ids);
}

#[test]
fn ids_differing_in_one_byte_are_distinct_at_every_length() {
    let generate_variants = |length: usize| {
        (0..length)
            .map(move |index| format!("{}b{}", "a".repeat(index), "a".repeat(length - index - 1)))
    };
    let ids = (1..20)
        .flat_map(|length| generate_variants(length).chain(["a".repeat(length)]))
        .sorted()
        .collect_vec();
    let ids = ids.iter().map(String::as_str).collect_vec();
    assert_eq!(list_customers(&load_events(format_customer_table(&ids))), ids);
}

#[test]
fn strips_number_format_shared_by_all_ids() {
    for ids in [
        ["17850.0", "900.0"],
        ["17850,00", "900,00"],
        ["17,850", "900"],
        ["1.785000E+04", "9e+02"],
        ["１７８５０", "=\"900\""],
    ] {
        assert_eq!(
            list_customers(&load_events(format_customer_table(&ids))),
            ["17850", "900"],
            "{ids:?}"
        );
    }
}

#[test]
fn float_ids_join_with_integer_ids() {
    let loaded = load_products("product,name\n1.0,Cap\n");
    assert_eq!(
        (format_products(&loaded), loaded.dataset.products.len()),
        (vec!["1 [Cap]".to_owned()], 1)
    );
}

#[test]
fn rejects_ids_with_precision_loss() {
    for id in ["1.23457E+18", "1,23457E+11", "1E+18", "1.23457e+08"] {
        assert_error_contains(
            load_events_with_options(format_customer_table(&["7", id]), &[]),
            &[id, "`customer`", "lost digits"],
        );
    }
}

#[test]
fn skips_placeholder_customer_ids() {
    let loaded = load_events(format_customer_table(&[
        "",
        "NA",
        "NULL",
        "(not set)",
        "nan",
        "Guest",
        "Nan",
        "0",
    ]));
    assert_eq!(list_customers(&loaded), ["Nan"]);
    assert_eq!(format_skipped_counts(&loaded), "7 no customer");
}

#[test]
fn recognizes_step_synonyms_under_any_header() {
    for header in ["step", "what happened"] {
        let rows = ["Purchase", "PURCHASE", "buy", " order ", "Add to cart"]
            .map(|step| format!("c,p,{step}\n"));
        let loaded = load_events(format!("customer,product,{header}\n{}", rows.concat()));
        assert_eq!(format_events(&loaded), [&["c p basket"], &["c p purchase"; 4][..]].concat());
    }
}

#[test]
fn unknown_step_values_require_explicit_mapping() {
    let file = "customer,product,step\nc,p,1\nc,p,-1\nc,p,Osto\n";
    let ambiguity = expect_question(load_events_with_options(file, &[]));
    assert!(
        ambiguity.problem.contains("`-1`, `1` and `Osto`")
            && ambiguity.remedy.contains("--step VALUE=STEP")
    );
    assert_eq!((ambiguity.choices[0].option, &*ambiguity.choices[0].value), ("step", "-1=click"));
    let loaded = load_events_with_options(
        file,
        &[("step", "1=click"), ("step", "-1=skip"), ("step", "osto=purchase")],
    )
    .unwrap();
    assert_eq!(format_events(&loaded), ["c p click", "c p purchase"]);
    assert_eq!(format_skipped_counts(&loaded), "1 other event");
}

#[test]
fn skips_non_positive_quantities() {
    let rows = ["0", "-2", "0,0", "(1)", "3-", "0,5", "", "12"]
        .map(|quantity| format!("c;p{quantity};{quantity}\n"));
    assert_eq!(
        format_skipped_counts(&load_events(format!("customer;product;qty\n{}", rows.concat()))),
        "3 return, 2 zero quantity"
    );
}

#[test]
fn null_or_false_cancellation_value_does_not_cancel_order() {
    let rows = ["", "0000-00-00 00:00:00", "None", "FALSE", "0", "2024-03-01", "true", "1"]
        .map(|cancelled| format!("c,p,{cancelled}\n"));
    let loaded = load_events(format!("customer,product,cancelled_at\n{}", rows.concat()));
    assert_eq!(format_skipped_counts(&loaded), "3 cancelled");
}

#[test]
fn normalizes_missing_values_and_float_formatted_codes() {
    assert_eq!(load_feature_column("price", &["3", "n/a", "NaN", "#DIV/0!"]), ["3", "", "", ""]);
    assert_eq!(load_feature_column("brand_id", &["3.0", "", "12.0"]), ["3", "", "12"]);
}

#[test]
fn strips_zero_fraction_unless_other_ids_have_nonzero_fraction() {
    let mixed = load_events(format_customer_table(&["17850.0", "17850", "007", "900.0"]));
    assert_eq!(list_customers(&mixed), ["007", "17850", "900"]);
    assert_summary_omits(&mixed, "count as two");
    let versions = load_events(format_customer_table(&["1", "1.0", "1.1"]));
    assert_eq!(list_customers(&versions), ["1", "1.0", "1.1"]);
    assert_summary_contains(&versions, "`1.0` and `1`");
}

#[test]
fn formula_like_ids_round_trip_through_csv_output() {
    let rows = "=a,-x\n=a,@y\n+b,-x\n'tis,-x\n'tis,z\n";
    let directory = TestDirectory::new().with_file("shop.csv", format!("customer,product\n{rows}"));
    let lists = directory.run("recommend shop.csv --generator popular").assert_success().stdout;
    assert!(lists.contains("'+b,1,'@y"), "{lists}");
    assert_eq!(
        list_customers(&load_events(lists.replacen("rank", "x", 1).replacen("score", "y", 1))),
        ["'tis", "+b", "=a"]
    );
    let directory = directory.with_file("lists.csv", &lists);
    let filtered_lists = directory
        .run("recommend shop.csv --generator popular --exclude lists.csv")
        .assert_success()
        .stdout;
    assert!(!filtered_lists.contains("@y"), "{filtered_lists}");
}

#[test]
fn warns_when_search_and_event_customers_are_disjoint() {
    let load_searches = |searches: &str| {
        let directory = TestDirectory::new().with_file("events.csv", "customer,product\n7,p\n");
        directory
            .with_file("searches.csv", format!("customer,query\n{searches}"))
            .load_data("", &[])
            .unwrap()
    };
    assert_summary_contains(&load_searches("U7,hat\n"), "none of its customers, such as `U7`");
    assert_summary_omits(&load_searches("7.0,hat\n8.0,cap\n"), "none of its customers");
}

#[test]
fn name_column_is_product_name_only_if_determined_by_product() {
    let load_names = |names: [&str; 3]| {
        let rows = ["a,a@x.org,1", "a,a@x.org,2", "b,b@x.org,1"].iter().zip(names);
        let rows = rows.map(|(row, name)| format!("{row},{name}\n")).join("");
        load_events(format!("customer,email,product,name\n{rows}"))
    };
    assert_eq!(format_events(&load_names(["Cap", "Mug", "Cap"]))[1], "a 2 purchase [Mug]");
    for names in [["Ann", "Ann", "Bob"], ["#1", "#2", "#3"]] {
        assert_eq!(format_events(&load_names(names))[1], "a 2 purchase");
        assert_summary_contains(&load_names(names), "--column name=name");
    }
}

#[test]
fn preserves_text_codes_and_mixed_units_verbatim() {
    for (header, cells) in [
        ("size", ["22 LB", "12 OZ"]),
        ("storage", ["32GB", "64GB"]),
        ("price", ["$1,234.50", "12.0"]),
        ("image", ["image1", "image2"]),
        ("pattern", ["None", "1.50"]),
        ("shelf", ["010", "12"]),
        ("category_id", ["1.10", "1.1"]),
        ("name", ["NA", "1.50"]),
    ] {
        assert_eq!(load_feature_column(header, &cells), cells);
    }
}

#[test]
fn normalizes_text_to_nfc_and_trims_whitespace() {
    assert_eq!(
        load_feature_column("name", &["\u{a0}Cafe\u{301}\u{a0}cup \0", "=SUM(A1)"]),
        ["Café cup", "=SUM(A1)"]
    );
}

#[test]
fn reports_missing_and_conflicting_product_rows() {
    let loaded = load_products("product,color\n2,red\n2,blue\n2,red\n3,red\n3,red\n");
    assert_eq!(format_products(&loaded)[..3], ["2 [blue]", "2 [red]", "2 [red]"]);
    assert_eq!(format_events(&loaded), ["c 1 purchase"]);
    assert_summary_contains(&loaded, "lacks 1 product with 1 event");
    assert_summary_contains(&loaded, "rows that differ for 1 product");
}

/// Loads `rows` as an event table, and returns the first feature label of each product and the
/// feature notes.
fn extract_features(
    header: &str,
    rows: impl IntoIterator<Item = (usize, String)>,
) -> (Vec<String>, String) {
    let rows = rows.into_iter().map(|(product, cells)| format!("c\tp{product:02}\t{cells}\n"));
    let dataset =
        load_events(format!("customer\tproduct\t{header}\n{}", { rows }.join(""))).dataset;
    let fitted_split = RecommendationEngine::new(dataset)
        .get_fitted_split(&SplitConfig::default(), &Task::default())
        .unwrap();
    let features = ProductFeatures::get_or_fit(&fitted_split, &[], &Task::default()).unwrap();
    let labels = features.product_values.iter().map(|(_, values)| {
        values.first().map_or_default(|&value| features.values[value].label.clone())
    });
    (labels.collect(), features.notes.join("\n"))
}

fn extract_single_product_feature(header: &str, cells: &[&str]) -> (String, String) {
    let (mut labels, notes) =
        extract_features(header, cells.iter().map(|&cell| (0, cell.to_owned())));
    (labels.remove(0), notes)
}

/// Returns CSV events in which each of 8 customers purchases a subset of 20 products, priced by
/// `format_price`.
fn generate_priced_events(format_price: impl Fn(usize) -> String) -> String {
    let purchases =
        (0..8).cartesian_product(0..20).filter(|(c, p)| (p * p + c * 3) % 7 < 3 || p == c);
    let rows =
        purchases.map(|(c, p)| format!("2024-01-05;c{c};p{p};{};k{}\n", format_price(p), p % 3));
    format!("time;customer;product;price;category\n{}", { rows }.join(""))
}

#[test]
fn computes_median_of_locale_formatted_numbers() {
    for cells in [
        ["1,234.50", "12.0"],
        ["1.234,5", "12"],
        ["1\u{a0}234,50 €", "12 €"],
        ["$1,234.50", "$ 12"],
        ["1.2345E+03", "１２"],
        ["1'234.5 kg", "12kg"],
    ] {
        assert_eq!(extract_single_product_feature("price", &cells).0, "623.25", "{cells:?}");
    }
    assert_eq!(extract_single_product_feature("price", &["$1", "$2.50", "$9", "inf"]).0, "$2.50");
    assert_eq!(extract_single_product_feature("size", &["22 LB", "12 OZ"]).0, "12 OZ");
    assert_eq!(extract_features("price", [(0, "3".into()), (1, "inf".into())]).0, ["3", ""]);
}

#[test]
fn reports_assumed_decimal_separator() {
    assert!(
        extract_single_product_feature("size", &["1,234", "900"])
            .1
            .contains("`1,234` is read as 1234")
    );
    let (_, notes) = extract_single_product_feature("size\tprice", &["1,234\t2,50", "900\t2,50"]);
    assert!(notes.contains("`1,234` is read as 1.234"), "{notes}");
}

#[test]
fn bins_price_column_with_some_non_numeric_values() {
    let format_price =
        |p: usize| if p.is_multiple_of(8) { format!("ask{p}") } else { format!("{p}.5") };
    let (labels, notes) = extract_features("price", (0..40).map(|p| (p, format_price(p))));
    assert_eq!([0, 1, 20, 39].map(|p| &labels[p]), ["", "low", "medium", "high"]);
    assert!(notes.contains("missing: 5 values, such as `ask0`"), "{notes}");
}

#[test]
fn test_set_rows_and_number_format_do_not_affect_rankings() {
    let run_recommend = |events: &str| {
        let command_line = "recommend e.csv --cut 2024-02-01 --generator cbbm --format json";
        let output =
            TestDirectory::new().with_file("e.csv", events).run(command_line).assert_success();
        assert!(output.stderr.contains("CBBM uses `price` and `category`."), "{}", output.stderr);
        output.stdout
    };
    let dollar_events = generate_priced_events(|p| format!("${p}.5"));
    let expected = run_recommend(&dollar_events);
    let non_numeric_rows =
        ('a'..='z').map(|letter| format!("2024-03-01;c1;p1;{letter};k1\n")).join("");
    assert_eq!(run_recommend(&format!("{dollar_events}2024-03-01;c1;p1;€5;k1\n")), expected);
    assert_eq!(run_recommend(&format!("{dollar_events}{non_numeric_rows}")), expected);
    assert_eq!(run_recommend(&generate_priced_events(|p| format!("{p},50"))), expected);
}

#[test]
fn options_match_feature_values_verbatim() {
    let directory = TestDirectory::new()
        .with_file("events.csv", "customer,product\na,p\na,q\nb,r\n")
        .with_file(
            "products.csv",
            "product,storage,category\np,32GB,1.1\nq,64GB,1.10\nr,64GB,1.2\n",
        );
    let recommend_products = |options: &str| {
        let command_line =
            format!("recommend . --generator popular --customer b --format json {options}");
        let rows = directory.run(&command_line).parse_rows();
        rows.iter().map(|row| row["product"].as_str().unwrap().to_owned()).collect_vec()
    };
    assert_eq!(recommend_products("--only storage=32GB"), ["p"]);
    assert_eq!(recommend_products("--grain storage"), ["32GB"]);
    assert_eq!(recommend_products("--grain category"), ["1.1", "1.10"]);
}

#[test]
fn reports_reason_for_each_excluded_feature_column() {
    let format_cells = |p: usize| format!("{0}\tb{0}\tk{1}\tx{2}\t\tv{p}", p % 2, p % 3, p % 4);
    let header = "brand_id\tbrand\tcategory\tcategory\tcolor\tvariant";
    assert_eq!(
        extract_features(header, (0..12).map(|p| (p, format_cells(p)))).1,
        "CBBM uses `brand` and `category`, and passes over `brand_id` (says the same as `brand`), \
         `category` (a second column of that name), `color` (no values) and \
         `variant` (nearly every product has its own value)."
    );
}
