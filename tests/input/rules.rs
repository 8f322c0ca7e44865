//! The automatic rules: typed values, currencies, `--value` and `--skip-rule`.

use itertools::Itertools;
use reclens::internals::config::InputRule;
use reclens::internals::io::loader::LoadedDataset;
use strum::VariantArray;

use super::support::{
    assert_error_contains, assert_summary_contains, format_events, format_skipped_counts,
    generate_table, list_customers, load_events, load_events_with_options,
};
use crate::support::{TestDirectory, run_in_thread_pool};

fn list_amounts(loaded: &LoadedDataset) -> Vec<Option<f64>> {
    loaded.dataset.order_lines.values().iter().map(|line| line.get_amount()).collect()
}

fn list_products(directory: &TestDirectory, command_line: &str) -> Vec<String> {
    let rows = directory.run(&format!("{command_line} --format json")).parse_rows();
    rows.iter().map(|row| row["product"].as_str().unwrap().to_owned()).sorted().collect()
}

#[test]
fn parses_amounts_in_local_notations() {
    let notations = [
        ("30,-", 30.0),
        ("1.200,- €", 1200.0),
        ("Fr. 30.–", 30.0),
        ("45:-", 45.0),
        ("Rp25.000", 25_000.0),
        ("250.000 ₫", 250_000.0),
        ("¥1,800", 1800.0),
        ("RM 12.50", 12.5),
        ("₺1.234,50", 1234.5),
        ("1 234,50 zł", 1234.5),
    ];
    for (cell, expected) in notations {
        let loaded = load_events(format!("customer\tproduct\tamount\na\tx\t{cell}\n"));
        assert_eq!(list_amounts(&loaded), [Some(expected)], "{cell}");
    }
}

#[test]
fn infers_decimal_mark_from_rows_beyond_sample() {
    let table = generate_table("customer;product;amount", 301, |row| match row {
        300 => "z;x;12,5".into(),
        _ => format!("a;p{row};1.250"),
    });
    assert_eq!(list_amounts(&load_events(table))[..2], [Some(1250.0); 2]);
}

#[test]
fn compares_returned_numbers_by_unit_of_whole_column() {
    let cases = [
        (["1", "0", "1"], vec!["b"]),
        (["1", "0", "2"], vec!["a", "b"]),
        (["$5.00", "$0.00", "$20.00"], vec!["a", "b"]),
        (["15", "0", "20"], vec!["a", "b"]),
        (["Return declined", "Not returned", "2024-03-05"], vec!["a", "b"]),
    ];
    for ([a, b, c], expected) in cases {
        let table = format!(
            "customer,product,quantity,price,returned\na,x,3,10,{a}\nb,x,1,10,{b}\nc,x,2,10,{c}\n"
        );
        assert_eq!(list_customers(&load_events(&table)), expected, "{table}");
    }
}

#[test]
fn applies_credit_to_as_many_purchases_as_it_pays_for() {
    for (credit, expected_count) in [(-2, 2), (-10, 1), (-20, 0)] {
        let loaded = load_events(format!(
            "customer,product,date,quantity,amount\nb,y,2024-01-01,1,7\na,x,2024-01-01,1,10\n\
             a,x,2024-01-02,1,10\na,x,2024-01-05,1,{credit}\n"
        ));
        assert_eq!(format_events(&loaded).len(), 1 + expected_count, "{credit}");
    }
}

#[test]
fn keeps_guest_receipt_apart_from_earlier_receipt_with_same_number() {
    let table = "receipt_no,date,customer,product\n1,2024-03-01,a,tea\n1,2024-03-02,,soap\n";
    assert_eq!(format_skipped_counts(&load_events(table)), "1 no customer");
}

#[test]
fn folds_case_of_names_but_not_of_ids() {
    let count_products = |table: &str| load_events(table).dataset.products.len();
    assert_eq!(count_products("customer,product_id\na,AB 1\nb,ab 1\n"), 2);
    assert_eq!(count_products("customer,sku,product name\na,,Tea pot\nb,,TEA POT\nc,M1,Mug\n"), 2);
}

#[test]
fn counts_skipped_rows_by_rule_and_keeps_them_if_it_is_disabled() {
    let table = "customer,product,quantity,status\na,x,1,paid\nb,x,0,paid\nc,x,1,cancelled\n\
                 d,x,1,refunded\ne,x,1,unpaid\nguest,x,1,paid\nf,NONE,1,paid\n";
    assert_eq!(
        format_skipped_counts(&load_events(table)),
        "1 no customer, 1 no product, 1 return, 1 cancelled, 1 unpaid, 1 zero quantity"
    );
    let customers_by_rule = [
        ("zero-quantity", "b"),
        ("cancelled", "c"),
        ("return", "d"),
        ("unpaid", "e"),
        ("no-customer", "guest"),
        ("no-product", "f"),
    ];
    for (rule, customer) in customers_by_rule {
        let loaded = load_events_with_options(table, &[("skip-rule", rule)]).unwrap();
        assert_eq!(list_customers(&loaded), ["a", customer], "{rule}");
    }
}

#[test]
fn disabling_a_rule_changes_the_loaded_events() {
    let ratings = generate_table("customer,product,rating", 40, |row| {
        format!("c{row},x,{}", if row == 0 { 55 } else { 1 + row % 5 })
    });
    let times = generate_table("customer,product,date", 40, |row| {
        format!("c{row},x,{}-03-{:02}", if row == 0 { 2042 } else { 2024 }, 1 + row % 20)
    });
    let cases = [
        ("low-rating", ratings.as_str()),
        ("stray-rating", &ratings),
        ("stray-time", &times),
        ("id-format", "customer,product\n17850.0,x\n"),
        ("name-case", "customer,product\na,Tea pot\nb,TEA POT\n"),
        ("alias", "customer,email,product\n5,a@example.org,x\n,a@example.org,y\n"),
        ("order-fields", "order,customer,product\n1,a,x\n1,,y\n"),
        (
            "duplicate",
            "date,event,order,customer,product\n2024-03-01,purchase,1,a,x\n2024-03-02,purchase,1,a,x\n",
        ),
    ];
    for (rule, table) in cases {
        let without_rule = load_events_with_options(table, &[("skip-rule", rule)]).unwrap();
        assert_ne!(format_events(&without_rule), format_events(&load_events(table)), "{rule}");
    }
}

#[test]
fn loads_damaged_ids_after_following_the_advice() {
    let table = "customer,product\n1.23457E+18,x\n";
    assert_error_contains(load_events_with_options(table, &[]), &["--skip-rule damaged-id"]);
    let loaded = load_events_with_options(table, &[("skip-rule", "damaged-id")]).unwrap();
    assert_eq!(list_customers(&loaded), ["1.23457E+18"]);
}

#[test]
fn keeps_fees_and_drops_guest_orders_by_rule_name() {
    let table = "order,customer,product\n1,a,tea\n1,a,jam\n1,a,postage\n2,,tea\n2,,jam\n3,b,oil\n";
    let directory = TestDirectory::new().with_file("a.csv", table);
    let count_products = |flags: &str| {
        directory.run(&format!("inspect a.csv --format json{flags}")).parse_json()["products"]
            .clone()
    };
    assert_eq!([count_products(""), count_products(" --skip-rule fee")], [3, 4]);
    assert_eq!(list_products(&directory, "related a.csv"), ["jam", "tea"]);
    assert!(list_products(&directory, "related a.csv --skip-rule guest-order").is_empty());
}

#[test]
fn ignores_guest_orders_after_cutoff() {
    let table = "date,order,customer,product\n2024-03-01,1,a,tea\n2024-03-01,1,a,jam\n\
                 2024-03-02,2,b,oil\n2024-04-02,3,,tea\n2024-04-02,3,,jam\n";
    let directory = TestDirectory::new().with_file("a.csv", table);
    assert_eq!(list_products(&directory, "related a.csv").len(), 2);
    assert!(list_products(&directory, "related a.csv --cut 2024-04-01").is_empty());
}

#[test]
fn documents_every_rule() {
    let manual = include_str!("../../docs/input.md");
    for rule in InputRule::VARIANTS {
        assert!(manual.contains(&format!("| `{rule}` |")), "{rule}");
    }
}

#[test]
fn applies_value_mappings_to_columns_with_and_without_role() {
    let table = "customer,product,status,code\na,x,pending,A\nb,x,paid,B\nc,x,paid,C\nd,x,paid,D\n";
    let mappings = [
        "status:pending=purchase",
        "code:A=purchase",
        "code:b=cancel",
        "4:C=return",
        "code:*=skip",
    ];
    let loaded =
        load_events_with_options(table, &mappings.map(|mapping| ("value", mapping))).unwrap();
    assert_eq!(list_customers(&loaded), ["a"]);
    assert_eq!(format_skipped_counts(&loaded), "1 return, 1 cancelled, 1 value");
}

#[test]
fn distinguishes_order_totals_from_uniform_prices() {
    for header in ["amount", "price"] {
        let build_table = |[first, second]: [u32; 2]| {
            format!(
                "order,customer,product,{header}\n1,a,x,{first}\n1,a,y,{first}\n2,b,x,{second}\n2,b,z,{second}\n"
            )
        };
        let totals = load_events(build_table([30, 45]));
        assert_eq!(list_amounts(&totals), [None; 4]);
        assert_summary_contains(&totals, "--skip-rule order-total");
        let without_rule =
            load_events_with_options(build_table([30, 45]), &[("skip-rule", "order-total")]);
        assert_eq!(list_amounts(&without_rule.unwrap())[0], Some(30.0));
        assert_eq!(list_amounts(&load_events(build_table([5, 5]))), [Some(5.0); 4]);
    }
}

#[test]
fn refuses_only_operations_that_mix_currencies() {
    let rows = |[usd, yen]: [&str; 2]| {
        format!(
            "2024-03-01,a,mug,{usd}\n2024-03-02,b,pot,{usd}\n2024-03-02,c,mug,{yen}\n\
             2024-04-02,a,pot,{usd}\n2024-04-03,c,pot,{yen}\n"
        )
    };
    let tables = [
        format!("date,customer,product,price\n{}", rows(["US$12", "1800円"])),
        format!("date,customer,product,price,currency\n{}", rows(["12,USD", "1800,jpy"])),
        format!("date,customer,product,amount,currency\n{}", rows(["12,USD", "1800,JPY"])),
    ];
    for table in tables {
        let directory = TestDirectory::new().with_file("a.csv", table);
        let evaluate = "evaluate a.csv --cut 2024-04-01 --generator popular";
        assert!(
            directory.run(&format!("{evaluate} --format json")).parse_rows()[0]["revenue"]
                .is_null()
        );
        directory.run(&format!("{evaluate} --metric revenue")).assert_failure(1, "JPY");
        directory.run("recommend a.csv --customer b --only price>=5").assert_failure(1, "JPY");
        assert_eq!(list_products(&directory, "recommend a.csv --customer b"), ["mug"]);
    }
}

#[test]
fn adds_money_after_selecting_one_currency() {
    let table = include_str!("cases/currencies/orders.csv");
    let command_line = "evaluate a.csv --cut 2024-04-01 --generator popular --metric revenue \
                        --where currency=USD --format json";
    let rows = TestDirectory::new().with_file("a.csv", table).run(command_line).parse_rows();
    assert_eq!(rows[0]["revenue"].as_f64(), Some(30.0));
}

#[test]
fn matches_returns_independently_of_row_order_and_thread_count() {
    // The padding spreads the rows over several chunks.
    let padding = "x".repeat(1000);
    let format_row = |row: usize| {
        let quantity = [1, 5, 2, -2, 3, -1, 4][row % 7];
        format!(
            "c{},p{},name {},{quantity},{},2024-03-01,{padding}",
            row % 50,
            row % 11,
            row % 3,
            1 + row % 4
        )
    };
    let (header, row_count) = ("customer,product,product name,quantity,price,date,1st", 6000);
    let load = |thread_count, table: String| {
        let loaded = run_in_thread_pool(thread_count, || load_events(table));
        (format_events(&loaded), list_amounts(&loaded))
    };
    let expected = load(1, generate_table(header, row_count, format_row));
    assert!(expected.0.len() < row_count * 5 / 7);
    assert!(
        expected
            == load(4, generate_table(header, row_count, |row| format_row(row_count - 1 - row)))
    );
}
