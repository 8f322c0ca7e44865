//! Order reconciliation: statuses, returns, cancellations, fees and exports that span several files.

use itertools::Itertools;
use reclens::internals::data::{DataSplit, SplitConfig, SplitStrategy};
use reclens::internals::io::loader::LoadedDataset;

use super::support::*;
use crate::support::TestDirectory;

fn build_data_split(
    LoadedDataset { dataset, .. }: &LoadedDataset,
    split_strategy: &str,
) -> DataSplit {
    DataSplit::new(
        dataset,
        &SplitConfig {
            strategy: split_strategy.parse::<SplitStrategy>().unwrap(),
            ..SplitConfig::default()
        },
    )
    .unwrap()
}

/// Formats the purchased and the rejected products of customer `a` as `purchased/rejected`.
fn format_customer_state(data_split: &DataSplit) -> String {
    let dataset = data_split.dataset();
    let customer = dataset.customers.find_index("a").unwrap();
    let purchased = data_split
        .iter_events(customer)
        .map(|event| dataset.products.get_text(event.product))
        .join(" ");
    format!(
        "{purchased}/{}",
        data_split.iter_rejected_products(customer).map(|p| dataset.products.get_text(p)).join(" ")
    )
}

const BASE_ORDER_LINES: &str = "order_id,date,customer,product,quantity\n0,2024-01-01,b,z,1\n";

#[test]
fn purchase_counts_until_fully_returned() {
    let loaded = load_events(format!(
        "{BASE_ORDER_LINES}1,2024-01-02,a,x,3\n2,2024-02-02,a,x,-1\n3,2024-03-02,a,x,-2\n4,2024-04-02,a,x,1\n"
    ));
    let get_state_at =
        |split_strategy| format_customer_state(&build_data_split(&loaded, split_strategy));
    assert_eq!(
        ["2024-02-01", "2024-03-01", "2024-04-01", "none"].map(get_state_at),
        ["x/", "x/", "/x", "x/"]
    );
    assert_eq!(
        (format_events(&loaded).len(), format_skipped_counts(&loaded)),
        (2, "3 return".into())
    );
}

#[test]
fn return_without_timestamp_is_after_every_cutoff() {
    let header = "date,customer,product,qty,status\n2024-01-01,a,w,1,paid\n";
    for rows in ["2024-01-02,a,x,1,refunded\n", "2024-01-02,a,x,1,paid\n0000-00-00,a,x,-1,paid\n"] {
        let loaded = load_events(format!("{header}{rows}2024-03-01,b,z,1,paid\n"));
        let states = ["2024-02-01", "none"].map(|split_strategy| {
            format_customer_state(&build_data_split(&loaded, split_strategy))
        });
        assert_eq!(states, ["w x/", "w/x"], "{rows}");
    }
}

#[test]
fn later_return_does_not_change_auto_cutoff() {
    let purchase_rows = generate_table("date,customer,product,qty", 10, |n| {
        format!("2024-01-{:02},a,p{n},1", n + 1)
    });
    let rows_with_returns =
        format!("{purchase_rows}2024-01-20,a,p0,-1\n2024-01-20,a,p9,-1\n2024-01-20,a,p8,-1\n");
    let [before, after] =
        [purchase_rows, rows_with_returns].map(|file| build_data_split(&load_events(file), "auto"));
    assert_eq!(
        (before.boundary.get_cutoff(), format_customer_state(&before)),
        (after.boundary.get_cutoff(), format_customer_state(&after))
    );
}

#[test]
fn shopify_cancellation_on_first_line_applies_to_order() {
    let rows = "#1,a@x.org,Cap,2024-03-01\n#1,a@x.org,Mug,\n#2,b@x.org,Cap,\n#3,b@x.org,Mug,\n";
    assert_eq!(
        list_customers(&load_events(format!("Name,Email,Lineitem name,Cancelled at\n{rows}"))),
        ["b@x.org"]
    );
}

#[test]
fn nested_split_excludes_returns_after_outer_cutoff() {
    let loaded = load_events(format!(
        "{BASE_ORDER_LINES}1,2024-02-02,a,x,1\n1,2024-01-02,a,y,1\n2,2024-04-02,a,x,-1\n"
    ));
    let dataset = build_data_split(&loaded, "2024-03-01").to_dataset();
    let nested_split = build_data_split(&LoadedDataset { dataset, ..loaded }, "2024-02-01");
    assert_eq!(
        nested_split.iter_test_order_lines(nested_split.require_customer("a").unwrap()).count(),
        1
    );
}

#[test]
fn return_matches_by_order_then_quantity_then_recency() {
    let list_remaining_orders = |return_row: &str| {
        let purchase_rows = "1,2024-01-01,a,x,2\n2,2024-01-02,a,x,1\n3,2024-01-03,a,x,3\n";
        let events =
            format_events(&load_events(format!("{BASE_ORDER_LINES}{purchase_rows}{return_row}\n")));
        events
            .iter()
            .filter_map(|event| Some(&event.strip_prefix("a x purchase 2024-01-0")?[..1]))
            .join("")
    };
    assert_eq!(list_remaining_orders("1,2024-02-01,a,x,-3"), "23");
    assert_eq!(list_remaining_orders("9,2024-02-01,a,x,-2"), "23");
    assert_eq!(list_remaining_orders("9,2024-02-01,a,x,-4"), "1");
    assert_eq!(
        [list_remaining_orders("9,2024-02-01,a,x,0"), list_remaining_orders("9,2023-12-31,a,x,-9")],
        ["123", "123"]
    );
}

#[test]
fn refund_without_product_reverses_entire_order() {
    let file = "date,event_name,customer,transaction_id,item_id\n2024-01-01,purchase,a,T1,x\n\
        2024-01-01,purchase,a,T1,y\n2024-01-02,purchase,a,T2,z\n2024-01-05,refund,a,T1,\n";
    assert_eq!(format_customer_state(&build_data_split(&load_events(file), "none")), "z/x y");
}

#[test]
fn cancellation_applies_from_its_date_and_does_not_reject_product() {
    let loaded = load_events(
        "date,customer,product,status,cancelled_at\n2024-01-01,a,w,paid,\n2024-01-01,a,x,paid,2024-03-01\n\
         2024-01-01,a,y,refunded,2024-03-01\n2024-01-01,a,z,pending,2024-03-01\n",
    );
    assert_eq!(
        ["2024-02-01", "none"].map(|split_strategy| format_customer_state(&build_data_split(
            &loaded,
            split_strategy
        ))),
        ["w x y/", "w/y"]
    );
}

#[test]
fn return_column_applies_per_order_line() {
    for (header, retained_value, returned_value) in [
        ("Returned", "No", "Yes"),
        ("return_date", "", "2024-03-01"),
        ("qty_refunded", "1.0000", "2.0000"),
        ("Status", "", "Returned"),
    ] {
        let rows = format!(
            "1,a,x,2,{retained_value}\n1,a,y,2,{returned_value}\n2,a,z,2,{retained_value}\n"
        );
        let loaded = load_events(format!("order_id,customer,product,qty,{header}\n{rows}"));
        assert_eq!(format_customer_state(&build_data_split(&loaded, "none")), "x z/y", "{header}");
    }
}

#[test]
fn either_status_column_can_mark_order_unpaid() {
    let file = "customer,product,Status,Payment Status\na,x,Open,Paid\nb,x,Open,Awaiting payment\n";
    assert_eq!(format_skipped_counts(&load_events(file)), "1 unpaid");
    let all_unpaid = file.replace("Paid", "Pending");
    assert_error_contains(
        load_events_with_options(&all_unpaid, &[]),
        &["--column status=none --column payment=none"],
    );
    let suggested_options = [("column", "status=none"), ("column", "payment=none")];
    assert_eq!(
        format_events(&load_events_with_options(all_unpaid, &suggested_options).unwrap()).len(),
        2
    );
}

#[test]
fn fills_missing_customer_only_when_order_lines_agree() {
    let loaded = load_events("order_id,customer,product\n1,,y\n2,b,x\n2,c,x\n2,,y\n1,a,x\n");
    assert_eq!(
        format_events(&loaded),
        ["a x purchase", "a y purchase", "b x purchase", "c x purchase"]
    );
}

#[test]
fn deduplication_uses_maximum_event_count_across_files() {
    let format_table =
        |rows: &str| format!("customer,product,date\n{rows}").replace(';', ",2024-01-05\n");
    let directory = TestDirectory::new()
        .with_file("1.csv", format_table("a,x;a,x;b,x;"))
        .with_file("2.csv", format_table("a,x;b,x;b,x;c,x;"))
        .with_file(
            "3.parquet",
            encode_parquet(&[
                ("customer", build_string_column(&["c"])),
                ("product", build_string_column(&["x"])),
                ("date", build_string_column(&["2024-01-05"])),
            ]),
        );
    let loaded = directory.load_data("1.csv 2.csv 3.parquet", &[]).unwrap();
    assert_eq!(format_events(&loaded).iter().map(|event| &event[..1]).join(""), "aabbc");
    assert_eq!(format_skipped_counts(&loaded), "3 duplicate");
    assert_eq!(
        format_events(&directory.load_data("3.parquet 2.csv 1.csv", &[]).unwrap()),
        format_events(&loaded)
    );
}

#[test]
fn overlapping_exports_apply_refund_and_deduplicate_return() {
    let header = "order_id,date,customer,product,qty,status\n";
    let shared_rows = "2,2024-01-02,a,y,2,paid\n3,2024-01-03,a,y,-1,paid\n";
    let directory = TestDirectory::new()
        .with_file("old.csv", format!("{header}1,2024-01-01,a,x,1,paid\n{shared_rows}"))
        .with_file("new.csv", format!("{header}1,2024-01-01,a,x,1,refunded\n{shared_rows}"));
    let loaded = directory.load_data("old.csv new.csv", &[]).unwrap();
    assert_eq!(
        (format_events(&loaded).len(), format_customer_state(&build_data_split(&loaded, "none"))),
        (1, "y/x".into())
    );
}

#[test]
fn purchases_retain_order_quantity_and_amount() {
    let load_order_lines = |file: &str| {
        let dataset = load_events(file).dataset;
        let lines = dataset.order_lines.values();
        let order_count = lines.iter().map(|line| line.order).unique().count();
        (
            order_count,
            lines.iter().map(|line| (line.get_quantity(), line.get_amount())).collect_vec(),
        )
    };
    let priced_table =
        "order_id;customer;product;qty;price\n1;a;x;2;1.234,50 €\n1;a;y;1;0,5\n2;a;z;;\n";
    assert_eq!(
        load_order_lines(priced_table),
        (2, vec![(Some(2.0), Some(2469.0)), (Some(1.0), Some(0.5)), (None, None)])
    );
    assert_eq!(
        load_order_lines("customer,product,qty,price,row_total\na,x,2,5,9\n").1,
        [(Some(2.0), Some(9.0))]
    );
    assert_eq!(load_events("customer,product,step\na,x,buy\n").dataset.order_lines.len(), 0);
}

#[test]
fn timestamp_outlier_does_not_change_span_or_cutoff() {
    let format_row =
        |n: usize| format!("2024-{:02}-{:02},c{},p{}", 1 + n / 28 % 3, 1 + n % 28, n % 9, n % 7);
    let base_table = generate_table("time,customer,product", 100, format_row);
    let get_span_and_cutoff = |loaded: &LoadedDataset| {
        (
            loaded.dataset.compute_time_range(),
            build_data_split(loaded, "auto").boundary.get_cutoff(),
        )
    };
    for outlier in [
        "2025-02-01",
        "2014-02-01",
        "1970-01-01",
        "0001-01-01",
        "9999-12-31",
        "0000-00-00 00:00:00",
    ] {
        let loaded = load_events(format!("{base_table}{outlier},a,x\n"));
        assert_eq!(
            get_span_and_cutoff(&loaded),
            get_span_and_cutoff(&load_events(&base_table)),
            "{outlier}"
        );
        let data_split = build_data_split(&loaded, "none");
        let timestamps = data_split
            .iter_events(data_split.require_customer("a").unwrap())
            .map(|event| event.time);
        assert_eq!(timestamps.collect_vec(), [data_split.time_range.unwrap().0]);
    }
    assert_summary_omits(
        &load_events(format!("{base_table}2024-06-01,a,x\n")),
        "far from all others",
    );
    let sparse_early_rows =
        (2016..2023).map(|year| format!("{year}-0{}-01,a,x\n", year % 9 + 1)).join("");
    assert_summary_omits(
        &load_events(format!("{base_table}{}2015-01-01,a,x\n", sparse_early_rows.repeat(2))),
        "far from all",
    );
    let half_placeholders = base_table.clone() + &"1970-01-01,a,x\n".repeat(100);
    assert_summary_contains(&load_events(half_placeholders), "taken as unknown in 100 rows");
}

#[test]
fn reports_fees_and_retains_them_with_keep_fees() {
    let directory = TestDirectory::new().with_file(
        "e.csv",
        "customer,sku,item_name,category\na,1,Mug,Mugs\nb,1,Mug,Mugs\nb,2,Shipping & Handling,Shipping\nb,3,Tip jar,Jars\n",
    );
    let recommend_products = |options: &str| {
        let rows = directory
            .run(&format!(
                "recommend e.csv --customer a --generator popular --format json {options}"
            ))
            .parse_rows();
        rows.iter().map(|row| row["product"].as_str().unwrap()).join(" ")
    };
    assert_eq!(
        ["", "--keep-fees", "--grain category"].map(recommend_products),
        ["3", "2 3", "Jars Shipping"]
    );
    let output = directory.run("inspect e.csv --format json");
    assert!(
        output.stderr.contains("1 row of fees: `Shipping & Handling`. --keep-fees"),
        "{}",
        output.stderr
    );
    assert_eq!(output.parse_json()["skipped"]["fee"], 1);
    directory.run("audience e.csv --product 2").assert_failure(1, "`2` is a fee");
}

#[test]
fn matches_fee_names_against_ids_only_when_ids_are_words() {
    let count_fees = |ids: [&str; 3]| {
        let file = generate_table("customer,product", 3, |row| format!("a,{}", ids[row]));
        TestDirectory::new()
            .with_file("e.csv", &file)
            .run("inspect e.csv --format json")
            .parse_json()["skipped"]["fee"]
            .as_u64()
    };
    assert_eq!(
        [count_fees(["milk", "tea", "Tip"]), count_fees(["A1", "A2", "TIP"])],
        [Some(1), None]
    );
}

#[test]
fn low_rated_product_is_excluded_and_used_as_negative_example() {
    let directory = TestDirectory::new()
        .with_file(
            "events.csv",
            "customer,product,rating\na,1,5\na,2,1\nb,1,5\nb,2,5\nb,3,5\nb,4,4\nc,1,5\n",
        )
        .with_file("products.csv", "product,color\n1,red\n2,tan\n3,tan\n4,blue\n");
    let query_column = |command_line: &str, name: &str| {
        let rows = directory.run(&format!("{command_line} --format json")).parse_rows();
        rows.iter().map(|row| row[name].as_str().unwrap()).join(" ")
    };
    assert_eq!(query_column("audience . --product 2", "customer"), "c");
    assert_eq!(query_column("recommend . --customer a --generator popular", "product"), "3 4");
    let bayes = directory
        .run("explain . --customer a --product 3 --generator cbbm --negatives seen")
        .parse_json();
    assert_eq!(
        (&bayes["classes"]["no"], &bayes["evidence"][0]["no"]["count"]),
        (&1.into(), &1.into())
    );
    let output =
        directory.run("explain . --customer a --product 2 --generator weighted").assert_success();
    assert!((output.stdout + &output.stderr).contains("returned or rated low"));
}

#[cfg(unix)]
#[test]
fn rejects_file_modified_during_read() {
    let directory = TestDirectory::new().with_file("events.csv", "customer,product\na,x\nb,y\n");
    let (events, pipe) = (directory.resolve_path("events.csv"), directory.resolve_path("pipe"));
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    // Opening the pipe blocks until loading has started. The loader then blocks on the pipe while
    // the event file is truncated.
    let writer = std::thread::spawn(move || {
        let mut pipe = std::fs::File::create(pipe).unwrap();
        std::fs::write(events, "customer,product\na,x\n").unwrap();
        std::io::Write::write_all(&mut pipe, b"product\nx\n").unwrap();
    });
    assert_error_contains(
        directory.load_data("events.csv", &[("products", "pipe")]),
        &["changed while it was read"],
    );
    writer.join().unwrap();
}

#[test]
fn recognizes_reversal_status_synonyms_and_translations() {
    let reversed_statuses =
        ["Storniert", "Order Cancelled", "Cancelled by customer", "Refund", "wc-failed"];
    let active_statuses = ["Abgeschlossen", "partially_refunded", "Return declined", "Geschenk"];
    let rows = reversed_statuses
        .iter()
        .chain(&active_statuses)
        .map(|status| format!("{status},x,{status}\n"));
    let file = "Kundennummer,Artikelnummer,Status\n".to_owned() + &rows.collect::<String>();
    let question = expect_question(load_events_with_options(&file, &[]));
    assert!(question.problem.ends_with(": `Geschenk` (1 row) and `Return declined` (1 row)."));
    let answers = question.best_guess.iter().map(|choice| (choice.option, choice.value.as_str()));
    let loaded = load_events_with_options(&file, &answers.collect::<Vec<_>>()).unwrap();
    assert_eq!(format_skipped_counts(&loaded), "1 return, 4 cancelled");
    assert!(active_statuses.iter().all(|status| list_customers(&loaded).contains(status)));
}

#[test]
fn recognizes_italian_portuguese_and_dutch_statuses() {
    let reversed_statuses = ["Annullato", "Rimborsato", "Devolvido", "Geannuleerd", "Terugbetaald"];
    let active_statuses = ["Completato", "Parzialmente rimborsato", "Gedeeltelijk terugbetaald"];
    let rows = reversed_statuses
        .iter()
        .chain(&active_statuses)
        .map(|status| format!("{status},x,{status}\n"));
    let loaded = load_events("customer,product,status\n".to_owned() + &rows.collect::<String>());
    assert_eq!(format_skipped_counts(&loaded), "3 return, 2 cancelled");
    assert!(active_statuses.iter().all(|status| list_customers(&loaded).contains(status)));
}

#[test]
fn boolean_cancellation_column_cancels_row() {
    for header in ["cancelled", "is_canceled", "Storniert"] {
        let rows = "a,x,true\nb,x,false\nc,x,FALSCH\nd,x,nein\ne,x,ja\n";
        assert_eq!(
            list_customers(&load_events(format!("customer,product,{header}\n{rows}"))),
            ["b", "c", "d"]
        );
    }
}

#[test]
fn email_customer_ids_are_case_insensitive() {
    let loaded =
        load_events("Customer ID,Email,SKU\n0,Ann@x.example,a\n0,ann@X.example,b\nBo,,a\nbo,,a\n");
    assert_eq!(list_customers(&loaded), ["Bo", "ann@x.example", "bo"]);
    assert!(loaded.dataset.customers.require_index("ANN@x.example").is_ok());
}

const JANUARY_EVENTS: &str = "customer,product,time\na,x,2024-01-05\nb,y,2024-01-20\n";
const FEBRUARY_EVENTS: &str = "customer,product,time\na,x,2024-02-05\n";

#[test]
fn warns_on_unread_event_file_in_directory() {
    let directory = TestDirectory::new().with_file("events.csv", JANUARY_EVENTS);
    assert_summary_omits(&directory.load_data("", &[]).unwrap(), "Not read");
    let directory = directory.with_file("events-2.csv", FEBRUARY_EVENTS);
    assert_summary_contains(&directory.load_data("", &[]).unwrap(), "events-2.csv. To add");
    let loaded = directory
        .with_file("reclens.toml", "events = ['events.csv', 'events-2.csv']")
        .load_data("", &[])
        .unwrap();
    assert_summary_omits(&loaded, "Not read");
    assert_eq!(format_events(&loaded).len(), 3);
}

#[test]
fn rejects_ranked_lists_as_event_input() {
    let lists = "customer,rank,product,name,score,source\na,1,y,,0.5,mfp\n";
    let directory =
        TestDirectory::new().with_file("1.csv", JANUARY_EVENTS).with_file("lists.csv", lists);
    assert_error_contains(directory.load_data("*.csv", &[]), &["lists.csv: it holds ranked lists"]);
}

#[test]
fn per_customer_position_column_is_ambiguous() {
    for header in ["position", "pos", "rnk"] {
        let file = format!("user,item,{header}\na,x,1\na,y,2\nb,y,1\n");
        let ambiguity = expect_question(load_events_with_options(&file, &[]));
        assert!(ambiguity.remedy.contains("--lists"), "{ambiguity:?}");
        let result = load_events_with_options(&file, &[("column", &ambiguity.choices[0].value)]);
        assert_eq!(format_events(&result.unwrap()).len(), 3);
    }
    assert_eq!(
        format_events(&load_events("user,item,order_id,position\na,x,7,1\na,y,7,2\n")).len(),
        2
    );
    assert_eq!(format_events(&load_events("user,item,pos\na,x,3\na,y,3\n")).len(), 2);
}

#[test]
fn infers_date_order_per_file() {
    let directory = TestDirectory::new()
        .with_file("uk.csv", "customer,product,date\na,x,13/04/2024\nb,x,05/04/2024\n")
        .with_file("us.csv", "customer,product,date\nc,x,04/15/2024\nd,x,04/05/2024\n")
        .with_file("either.csv", "customer,product,date\ne,x,03/04/2024\n");
    let loaded_events = format_events(&directory.load_data("uk.csv us.csv", &[]).unwrap());
    assert!(
        loaded_events.len() == 4 && loaded_events.iter().all(|event| event.contains("2024-04-")),
        "{loaded_events:?}"
    );
    assert_error_contains(
        directory.load_data("uk.csv us.csv either.csv", &[]),
        &["either.csv: its dates"],
    );
}
