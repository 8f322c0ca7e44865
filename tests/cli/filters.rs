//! The conditions of `--only` and `--where`.

use itertools::Itertools;

use crate::support::{CommandOutput, TestDirectory};

const EVENTS: &str = "\
order_id,customer,product,date,channel,weight,shipped,coupon
1,ann,A,2024-03-01 09:00,web,1.0,13/03/2024,
2,bob,B,2024-03-02 18:30,Store,2.5,02/04/2024,SPRING
3,cat,C,2024-03-03 10:00,app,10,04/03/2024,007
4,dan,D,2024-03-04 10:00,,,,7
";

const PRODUCTS: &str = "\
product,discontinued,price,released,age,size > EU
A,yes,5.00,2023-01-10,>50,40
B,no,7.5,2024-02-01,<18,41
C,,12,2024-02-02,>50,40
D,no,,,adult,42
";

fn create_shop() -> TestDirectory {
    TestDirectory::new().with_file("events.csv", EVENTS).with_file("products.csv", PRODUCTS)
}

/// Returns the sorted ids of the products that the popularity baseline lists for any customer.
#[track_caller]
fn list_products(directory: &TestDirectory, arguments: &[&str]) -> String {
    let mut command =
        directory.build_command("recommend --generator popular --repeats --format json");
    let output: CommandOutput = command.args(arguments).output().unwrap().into();
    let rows = output.parse_rows();
    rows.iter().map(|row| row["product"].as_str().unwrap()).sorted().dedup().join("")
}

#[test]
fn only_compares_text_numbers_and_dates() {
    let directory = create_shop();
    for (conditions, expected) in [
        (&["discontinued!=yes"][..], "BCD"),
        (&["discontinued != YES", "discontinued!=no"], "C"),
        (&["discontinued=yes", "discontinued=no"], "ABD"),
        (&["discontinued="], "C"),
        (&["price=5"], "A"),
        (&["price!=5", "price<12"], "B"),
        (&["released<=2024-02-01"], "AB"),
        (&["released>2024-02-01"], "C"),
        (&["age=>50"], "AC"),
        (&["size > EU=40"], "AC"),
    ] {
        let flags = conditions.iter().flat_map(|&condition| ["--only", condition]);
        let arguments = flags.chain(["."]).collect_vec();
        assert_eq!(list_products(&directory, &arguments), expected, "{conditions:?}");
    }
    let output = directory.run("recommend . --only discontinued!=yess").assert_success();
    assert!(output.stderr.contains("excludes no product; the nearest values are `yes`"));
}

#[test]
fn rejects_unknown_operators_and_columns() {
    let directory = create_shop();
    for (option, column) in [("only", "price"), ("where", "weight")] {
        for operator in ["==", "=>", "=<", "<>", "~", "~=", "=~", "!==", ">>", "≥"] {
            directory
                .run(&format!("recommend . --{option} {column}{operator}5"))
                .assert_failure(2, &format!("`{operator}` is not an operator"));
        }
        directory
            .run(&format!("recommend . --{option} {column}=>5"))
            .assert_failure(2, &format!("as in '{column}>=5'"));
        directory.run(&format!("recommend . --{option} {column}")).assert_failure(2, "NAME OP");
        directory.run(&format!("recommend . --{option} {column}s!=5")).assert_failure(1, column);
    }
}

#[test]
fn where_keeps_matching_rows() {
    let directory = create_shop();
    for (conditions, expected) in [
        (&["channel=store"][..], "B"),
        (&["channel!=web"], "BCD"),
        (&["channel=web", "Channel=app"], "AC"),
        (&["channel!=web", "weight>=2.5", "weight<10"], "B"),
        (&["weight=1"], "A"),
        (&["coupon=7"], "D"),
        (&["coupon=007"], "C"),
        (&["coupon="], "A"),
        (&["coupon!="], "BCD"),
        (&["date=2024-03-02"], "B"),
        (&["date<=2024-03-02"], "AB"),
        (&["time>2024-03-02 18:00"], "BCD"),
        (&["shipped<2024-04-01"], "AC"),
    ] {
        let flags = conditions.iter().flat_map(|&condition| ["--where", condition]);
        let arguments = flags.chain(["events.csv"]).collect_vec();
        assert_eq!(list_products(&directory, &arguments), expected, "{conditions:?}");
    }
}

#[test]
fn where_counts_skipped_rows_and_lists_values_of_unmatched_column() {
    let directory = create_shop();
    let run_where =
        |flags| directory.run(&format!("recommend events.csv --generator popular {flags}"));
    let values = "`channel` has `Store`, `app` and `web`";
    for (flags, expected_note) in [
        ("--where channel=web", "skipped 3 of 4 rows: 3 where (3 fail channel=web)"),
        ("--where channel!=shop", values),
        ("--where channel=web --where channel=shop", values),
    ] {
        let stderr = run_where(flags).assert_success().stderr;
        assert!(stderr.contains(expected_note), "{flags}: {stderr}");
    }
    run_where("--where channel=shop").assert_failure(1, values);
    run_where("--where channel>5").assert_failure(1, values);
    run_where("--where channel=web --where weight>2").assert_failure(1, "no events are left");
}

#[test]
fn where_reads_joined_and_order_level_columns() {
    let directory = TestDirectory::new()
        .with_file("items.csv", "order_id,product\n1,A\n1,B\n2,C\n")
        .with_file("orders.csv", "order_id,customer,warehouse\n1,ann,north\n2,bob,south\n")
        .with_file(
            "lines.csv",
            "order_id,customer,product,status,warehouse,gift\n1,ann,A,paid,north,no\n\
             1,ann,B,,,\n1,ann,D,,,no\n2,bob,C,paid,south,no\n",
        );
    let joined = ["items.csv", "--join", "orders.csv", "--where", "warehouse=north"];
    assert_eq!(list_products(&directory, &joined), "AB");
    assert_eq!(list_products(&directory, &["lines.csv", "--where", "warehouse=north"]), "ABD");
    assert_eq!(list_products(&directory, &["lines.csv", "--where", "gift=no"]), "ACD");
}

#[test]
fn where_is_read_from_settings_and_cleared_by_empty_flag() {
    let directory = create_shop().with_file("reclens.toml", "where = [\"channel!=web\"]\n");
    assert_eq!(list_products(&directory, &["."]), "BCD");
    assert_eq!(list_products(&directory, &[".", "--where="]), "ABCD");
}

#[test]
fn where_is_saved_in_settings() {
    let directory = TestDirectory::new();
    directory
        .run("tune sample:textbook --generator popular --where product!=15 --save best.toml")
        .assert_success();
    assert!(directory.read_file("best.toml").contains("where = [\"product!=15\"]"));
}

#[test]
fn where_infers_column_properties_from_all_rows() {
    // The decimal comma and the only continuation line come after the sampled rows.
    let leading_rows = (0..300).map(|order| format!("{order};ann;A;paid;north;1\n")).join("");
    let events = format!(
        "order_id;customer;product;status;warehouse;weight\n{leading_rows}\
         300;bob;B;paid;south;1,250\n300;bob;C;;;0,5\n"
    );
    let directory = TestDirectory::new().with_file("events.csv", events);
    assert_eq!(list_products(&directory, &["events.csv", "--where", "warehouse=south"]), "BC");
    assert_eq!(list_products(&directory, &["events.csv", "--where", "weight<2"]), "ABC");
}

#[test]
fn rejects_combined_conditions() {
    let directory = create_shop();
    let mut command = directory.build_command("recommend events.csv --where");
    let output: CommandOutput = command.arg("channel!=web AND weight>1").output().unwrap().into();
    output.assert_failure(2, "give each its own --where");
}
