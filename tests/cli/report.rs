//! The HTML report, generated from the CLI and from the TUI.

use std::fs;
use std::path::Path;

use reclens::internals::util::{Error, Task};
use regex::Regex;

use crate::support::{CommandOutput, TestDirectory, build_command};
use crate::tui::support::TuiDriver;

fn run_reclens_with_arguments(directory: &Path, args: &[&str]) -> CommandOutput {
    build_command(directory, "").args(args).output().unwrap().into()
}

/// Runs `reclens report` with `args` in `directory` and returns the HTML.
#[track_caller]
fn generate_report(directory: &TestDirectory, args: &[&str]) -> String {
    run_reclens_with_arguments(directory.path(), &[&["report", "-o", "out.html"], args].concat())
        .assert_success();
    directory.read_file("out.html")
}

/// Returns the visible text of `html`, with whitespace collapsed.
fn extract_text(html: &str) -> String {
    let stripped = Regex::new(r"(?s)<style>.*?</style>|<[^>]*>").unwrap().replace_all(html, " ");
    let words: Vec<_> = stripped.split_whitespace().collect();
    words.join(" ").replace("&#x2f;", "/").replace("&#x27;", "'")
}

#[track_caller]
fn assert_text_contains(html: &str, phrases: &[&str]) {
    let text = extract_text(html);
    for phrase in phrases {
        assert!(text.contains(phrase), "`{phrase}` is not on the page:\n{text}");
    }
}

fn count_charts(html: &str) -> usize {
    html.matches(r#"role="img""#).count()
}

/// Returns CSV events for 12 customers who each purchase 5 of 8 products on consecutive days.
/// `suffix` is appended to customer ids, product names and queries.
fn generate_events(suffix: &str, includes_searches: bool) -> String {
    let mut rows = String::from("time,customer,product,name,event,query\n");
    for (customer, day) in (0..12).flat_map(|customer| (1..=5).map(move |day| (customer, day))) {
        let (row_prefix, product) =
            (format!("2024-01-0{day},c{customer}{suffix}"), (customer + day) % 8);
        rows += &format!("{row_prefix},p{product},hat {product}{suffix},purchase,\n");
        if includes_searches {
            rows += &format!("{row_prefix},,,search,hat{product} {suffix}\n");
        }
    }
    rows
}

#[test]
fn textbook_report_shows_example_and_is_self_contained() {
    let html =
        generate_report(&TestDirectory::new(), &["sample:textbook", "--customer", "CID0001"]);
    assert_text_contains(
        &html,
        &["textbook (synthetic)", "Synthetic data", "cut at 2024-05-25", "Is CBBM better?"],
    );
    assert_text_contains(
        &html,
        &["Back-test lists", "prior 9/14 5/14", "P(buy) 0.805 is 1.25× the prior"],
    );
    let external_reference =
        Regex::new(r#"<script|<link|<img|@import|src=|href="[^#]|url\([^#]|://"#).unwrap();
    assert_eq!(external_reference.find(&html), None);
}

#[test]
fn metric_table_matches_evaluate() {
    let directory = TestDirectory::new().with_file("events.csv", generate_events("", true));
    let options = ["events.csv", "-k", "4", "-n", "2", "--generator", "mfp", "--seed", "7"];
    let html = generate_report(&directory, &options);
    let rows = run_reclens_with_arguments(
        directory.path(),
        &[&["evaluate", "--format", "json"], &options[..]].concat(),
    )
    .parse_json();
    let [f1, low, high] = ["f1", "f1_low", "f1_high"].map(|key| rows[0][key].as_f64().unwrap());
    assert!(f1 > 0.0);
    assert_text_contains(
        &html,
        &[&format!("MFP current {f1:.4} {low:.4} to {high:.4}"), "12 of 12 customers"],
    );
    assert_text_contains(
        &html,
        &["Do keywords beat purchases?", "Top 7, keywords", "MFR, 8 clusters"],
    );
    assert_eq!(count_charts(&html), 5);
}

#[test]
fn lists_show_mode_and_only_back_test_shows_test_purchases() {
    let directory = TestDirectory::new().with_file("events.csv", generate_events("", false));
    let back_test = generate_report(&directory, &["events.csv", "--customer", "c0"]);
    assert_text_contains(&back_test, &["Back-test lists", "Later purchases 1 ✓ hat 5", "Bought 4"]);
    let today = generate_report(&directory, &["events.csv", "--customer", "c0", "--cut", "none"]);
    assert_text_contains(&today, &["Today's lists", "Bought 5", "12 of 12 customers"]);
    assert!(!today.contains("Later purchases"));
}

#[test]
fn summary_shows_products_and_only_requested_customer_ids() {
    let directory = TestDirectory::new().with_file("events.csv", generate_events("", false));
    let find_customer_ids = |html: &str| {
        Regex::new(r"\bc\d+\b")
            .unwrap()
            .find_iter(&extract_text(html))
            .map(|id| id.as_str().to_owned())
            .collect::<Vec<_>>()
    };
    let html = generate_report(&directory, &["events.csv", "--generator", "mfp"]);
    assert_text_contains(
        html.split("<main>").next().unwrap(),
        &["We tested", "before 5 January 2024", "How sure is that?", "Example 3", "Had bought hat"],
    );
    assert_eq!(find_customer_ids(&html), [""; 0]);
    assert_eq!(
        find_customer_ids(&generate_report(
            &directory,
            &["events.csv", "--generator", "mfp", "--customer", "c3"]
        )),
        ["c3"]
    );
}

#[test]
fn escapes_user_text() {
    let markup = "<b>x</b></style></title></svg>{{7*7}}&lt;\x1b[31m\u{202e}원피스";
    let name = "<b>shop&.csv";
    let directory = TestDirectory::new().with_file(name, generate_events(markup, true));
    let html = generate_report(
        &directory,
        &[name, "--customer", &format!("c0{markup}"), "--ignore", markup],
    );
    assert!(!html.contains("<b>") && !html.contains(['\x1b', '\u{202e}']));
    assert!(html.contains("<title>&lt;b&gt;shop&amp;"));
    assert_eq!(html.matches("</style>").count(), 1);
    assert_eq!(html.matches("</svg>").count(), html.matches("<svg").count());
    assert_text_contains(
        &html,
        &["hat 5&lt;b&gt;x&lt;/b&gt;", "{{7*7}}&amp;lt;\u{fffd}[31m\u{fffd}원피스"],
    );
}

#[test]
fn omits_unsupported_sections_for_minimal_data() {
    let rows = (0..60).map(|row| format!("c{},p{}\n", row % 10, row % 7)).collect::<String>();
    let directory =
        TestDirectory::new().with_file("events.csv", format!("customer,product\n{rows},p1\n"));
    let html = generate_report(&directory, &["events.csv", "--customer", "c1"]);
    assert_text_contains(&html, &["without times", "holdout", "no customer 1", "Skipped rows: 1 "]);
    for omitted_text in ["CBBM", "--searches", "Events over time", "Bayes model", "was spent"] {
        assert!(!extract_text(&html).contains(omitted_text), "{omitted_text}");
    }
    assert_eq!(count_charts(&html), 3);
}

#[test]
fn includes_summary_when_test_set_is_empty() {
    let directory = TestDirectory::new().with_file("events.csv", generate_events("", false));
    let html =
        generate_report(&directory, &["events.csv", "--cut", "2025-01-01", "--customer", "c0"]);
    assert_text_contains(
        &html,
        &["No customer can be scored", "give an earlier --cut", "Bought 5"],
    );
}

#[test]
fn failed_report_leaves_directory_unchanged() {
    let events = generate_events("", false);
    let directory = TestDirectory::new().with_file("events.csv", &events);
    fs::write(directory.path().join("old.html"), "p1\n").unwrap();
    for (args, exit_code, message) in [
        (&["-o", "events.csv"][..], 2, "needs the extension .html"),
        (&["-o", "old.html", "--exclude", "old.html"], 1, "it is an input"),
        (&["-o", "nowhere/out.html", "--customer", "nobody"], 1, "cannot write nowhere"),
        (&["-o", "old.html", "--customer", "nobody"], 1, "`nobody`"),
        (&["-o", "old.html", "--cut", "2001-01-01"], 1, "outside the data"),
        (&["-o", "old.html", "--similarity", "keywords"], 1, "--searches"),
    ] {
        run_reclens_with_arguments(directory.path(), &[&["report", "events.csv"], args].concat())
            .assert_failure(exit_code, message);
    }
    let read_file = |name| directory.read_file(name);
    assert_eq!((read_file("events.csv"), read_file("old.html")), (events, "p1\n".into()));
    assert_eq!(directory.count_files(), 2);
}

#[test]
fn cancelled_task_aborts_report() {
    let (shop, task) = (reclens::Shop::load("sample:textbook").unwrap(), Task::default());
    task.cancel();
    assert_eq!(shop.watched_by(&task).report(&reclens::Options::new(), &[]), Err(Error::Cancelled));
}

#[test]
fn tui_report_uses_current_settings_and_customer() {
    let directory = TestDirectory::new();
    let path = directory.path().join("page.html");
    let backspaces = "\x08".repeat("report.html".len());
    TuiDriver::open_textbook(140, 40)
        .send_keys(&format!("mmfr\n+tR{backspaces}{}\n", path.display()))
        .assert_screen_contains("Wrote");
    let html = fs::read_to_string(path).unwrap();
    assert_text_contains(&html, &["MFR, 4 neighbors by behavior", "Today's lists", "CID0001"]);
}
