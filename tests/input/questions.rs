//! Open questions: their collection, their best guesses, the command line that answers them, and the
//! preview of `inspect`.

use itertools::Itertools;
use reclens::internals::io::loader::LoadedDataset;
use reclens::internals::util::{Choice, Result};
use serde_json::{Value, json};

use super::support::*;
use crate::support::TestDirectory;

/// Returns the flags of the best guess of each open question.
#[track_caller]
fn list_guesses(result: Result<LoadedDataset>) -> Vec<String> {
    let error = result.map(|loaded| format_events(&loaded)).unwrap_err();
    assert!(!error.questions().is_empty(), "{error}");
    let questions = error.questions().into_iter();
    questions.map(|question| question.best_guess.iter().map(Choice::to_flag).join(" ")).collect()
}

/// Order lines whose headers and statuses are in no language.
fn generate_unknown_orders() -> String {
    generate_table("zeq,wob,kalu,pim,tor,vask,hul,dro", 240, |row| {
        let (order, product) = (row / 2, row * 7 % 23);
        let status = if order % 11 == 0 { "nuk" } else { "jol" };
        let time = format!("2024-03-{:02} {:02}:00", 1 + order % 28, order % 24);
        let (customer, group) = (order % 31, ["ba", "bi", "bu"][product % 3]);
        format!("{row},o{order},{time},p{product},{product}.95,c{customer},{status},{group}")
    })
}

const HEADERLESS_RATINGS: &str = "u1,A,5,1365811200\nu1,B,1,1365897600\nu2,A,4,1365984000\n";

#[test]
fn collects_id_and_status_questions_in_one_round() {
    assert_eq!(
        list_guesses(load_events_with_options(generate_unknown_orders(), &[])),
        [
            "--column customer=vask",
            "--column product=pim",
            "--value hul:jol=purchase --value hul:nuk=purchase"
        ]
    );
}

#[test]
fn collects_questions_from_schema_and_scan() {
    let file =
        "wob,pim,date,event\nc1,p1,03/04/2024,view\nc1,p2,05/04/2024,zork\nc2,p1,06/04/2024,buy\n";
    assert_eq!(
        list_guesses(load_events_with_options(file, &[])),
        [
            "--column customer=wob",
            "--column product=pim",
            "--date-format day-first",
            "--step zork=skip"
        ]
    );
}

#[test]
fn value_role_or_no_role_answers_question_about_status() {
    let file = generate_unknown_orders();
    let count_events = |answers: &[(&str, &str)]| {
        let ids = [("column", "customer=vask"), ("column", "product=pim")];
        format_events(&load_events_with_options(&file, &[&ids, answers].concat()).unwrap()).len()
    };
    assert_eq!(count_events(&[("no-role", "hul")]), 240);
    assert_eq!(count_events(&[("no-role", "7")]), 240);
    assert_eq!(count_events(&[("value", "hul:nuk=skip")]), 218);
}

#[test]
fn rare_status_is_not_mistaken_for_product_attribute() {
    let file = generate_table("wob,pim,hul", 1000, |row| {
        format!("c{},p{},{}", row % 37, row % 13, if row % 100 == 0 { "nuk" } else { "jol" })
    });
    assert!(list_guesses(load_events_with_options(file, &[]))[2].contains("hul:nuk="));
}

#[test]
fn recognized_headers_raise_no_question_about_unknown_columns() {
    let file = "customer,product,gift,hul,n\na,p,1,jol,1\na,q,0,nuk,5\nb,p,0,jol,4\n";
    assert_eq!(format_events(&load_events(file)).len(), 3);
    let loaded = load_events_with_options(file, &[("column", "product=product")]).unwrap();
    assert_eq!(format_events(&loaded).len(), 3);
}

#[test]
fn guesses_rating_quantity_or_label_from_numbers() {
    for (values, expected) in [
        (["5", "1", "4", "5"], "--column rating=3"),
        (["1", "1", "2", "3"], "--column quantity=3"),
        (["12", "-12", "6", "24"], "--column quantity=3"),
        (["1", "0", "1", "1"], "--value 3:1=purchase --value 3:0=skip"),
    ] {
        let file = (0..4).map(|row| format!("u{},p{row},{}\n", row / 2, values[row])).join("");
        assert_eq!(list_guesses(load_events_with_options(file, &[]))[2..], [expected]);
    }
}

#[test]
fn asks_about_flag_whose_header_may_negate_purchase() {
    for (header, expected) in [
        ("purchased", "--value purchased:0=skip --value purchased:1=purchase"),
        ("is_void", "--value is_void:0=purchase --value is_void:1=cancel"),
    ] {
        let file = format!("customer,product,{header}\na,p,0\na,q,1\nb,p,0\n");
        assert_eq!(list_guesses(load_events_with_options(file, &[])), [expected]);
    }
    assert_eq!(format_events(&load_events("customer,product,label\na,p,1\na,q,1\n")).len(), 2);
}

#[test]
fn column_of_known_statuses_is_status_under_any_header() {
    let file = "customer,product,hul\na,p,delivered\na,q,cancelled\nb,p,delivered\n";
    assert_eq!(format_events(&load_events(file)), ["a p purchase", "b p purchase"]);
    let guesses = list_guesses(load_events_with_options(file.replace("delivered", "jol"), &[]));
    assert_eq!(guesses, ["--value hul:jol=purchase --value hul:cancelled=cancel"]);
}

#[test]
fn asks_about_unknown_values_of_status_column() {
    let file = "customer,product,status\na,p,paid\na,q,nuk\nb,p,paid\n";
    assert_eq!(list_guesses(load_events_with_options(file, &[])), ["--value status:nuk=purchase"]);
    let loaded = load_events_with_options(file, &[("value", "status:nuk=skip")]).unwrap();
    assert_eq!(format_events(&loaded).len(), 2);
}

#[test]
fn ten_digit_numbers_are_times_unless_consecutive() {
    let find_time_header = |interval: usize| {
        let file = generate_table("customer,product,zeq", 30, |row| {
            format!("c{},p{},{}", row % 4, row % 7, 1_700_000_000 + row * interval)
        });
        find_role_header(&load_events(file), "time")
    };
    assert_eq!([find_time_header(900), find_time_header(1)], ["zeq", ""]);
}

#[test]
fn day_counter_beside_month_is_time() {
    let file = generate_table("customer,product,month,day", 60, |row| {
        format!("c{},p{},{},{}", row % 4, row % 7, 1 + row / 30, 1 + row)
    });
    assert_eq!(find_role_header(&load_events(file), "time"), "day");
}

#[test]
fn product_category_is_not_guessed_as_customer() {
    let file = generate_table("product,wob,vask", 400, |row| {
        format!("p{},g{},c{}", row % 60, row % 20, row % 47)
    });
    assert_eq!(list_guesses(load_events_with_options(file, &[])), ["--column customer=vask"]);
}

#[test]
fn orders_stand_in_for_missing_customers() {
    let file = "order_id,product_id,seller\n1,a,s1\n1,b,s2\n2,a,s1\n";
    assert_eq!(list_guesses(load_events_with_options(file, &[])), ["--column customer=order_id"]);
}

#[cfg(unix)]
#[test]
fn last_line_of_error_is_working_command_line() {
    let file = generate_unknown_orders().replace("vask", "it's $HOME").replace("hul", "-a:b");
    let directory =
        TestDirectory::new().with_file("my shop.csv", file.replace("nuk", "n\u{1b}k=\"*"));
    let mut command = directory.build_command("inspect --format json --column customer=zzz --");
    command.arg("my shop.csv");
    let stderr = String::from_utf8(command.output().unwrap().stderr).unwrap();
    assert!(stderr.ends_with("There is no best guess.\n"), "{stderr}");

    let mut command = directory.build_command("inspect --format json --");
    let stderr = String::from_utf8(command.arg("my shop.csv").output().unwrap().stderr).unwrap();
    let mut shell = std::process::Command::new("bash");
    shell.current_dir(directory.path()).args(["-c", stderr.lines().last().unwrap()]);
    let output = shell.output().unwrap();
    assert!(output.status.success(), "{stderr}\n{}", String::from_utf8_lossy(&output.stderr));
    let inspection: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(inspection["columns"]["customer"], "it's $HOME");
}

#[test]
fn inspect_keeps_guessed_counts_apart_and_fails() {
    let directory = TestDirectory::new().with_file("e.csv", HEADERLESS_RATINGS);
    let output = directory.run("inspect e.csv --format json");
    let preview: Value = serde_json::from_str(&output.stdout).unwrap();
    output.assert_failure(1, "--column customer=1 --column product=2 --column rating=3\n");
    assert_eq!(
        [&preview["purchases"], &preview["guessed"]["purchases"]],
        [&Value::Null, &json!(2)]
    );
    assert_eq!(preview["questions"].as_array().unwrap().len(), 3);
    let rating = &preview["table"]["columns"][2];
    assert_eq!([&rating["type"], &rating["used_as"]], ["number", "rating"]);
    assert_eq!([&rating["is_guess"], &preview["table"]["columns"][3]["is_guess"]], [true, false]);
    assert!(directory.run("inspect e.csv --format table").stdout.contains("skipped 1: low rating"));
}

#[test]
fn inspect_shows_columns_of_table_that_cannot_be_loaded() {
    let directory =
        TestDirectory::new().with_file("e.csv", "wob,pim\n1.23457E+18,a\n1.23458E+18,b\n");
    let output = directory.run("inspect e.csv --format json --column customer=wob");
    let preview: Value = serde_json::from_str(&output.stdout).unwrap();
    output.assert_failure(1, "loading still fails");
    assert_eq!(preview["table"]["columns"][1]["name"], "pim");
    assert!(preview["command"].is_null() && preview["guessed"].is_null());
    assert!(preview["error"].as_str().unwrap().contains("lost digits"));
}
