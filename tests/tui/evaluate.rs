//! The Evaluate screen.

use reclens::internals::config::Options;
use reclens::internals::tui::LaunchOptions;

use super::support::{TuiDriver, format_cell, format_fixed_decimals};
use crate::support::{TestDirectory, capture_stdout, query_rows};

#[test]
fn enter_applies_tuned_config() {
    let mut driver = TuiDriver::open("sample:grocery", 140, 40);
    driver
        .send_keys("mcbbm\nT")
        .assert_screen_contains("Generator CBBM")
        .assert_screen_contains("choice")
        .assert_screen_contains("baseline")
        .assert_screen_contains("validation window");
    driver.send_keys("\n").assert_screen_contains("Applied").assert_screen_omits("Generator CBBM");
}

#[test]
fn hints_name_keys_instead_of_cli_flags() {
    let mut driver = TuiDriver::open("sample:grocery", 250, 50);
    driver
        .send_keys("2")
        .click_text("Verdicts")
        .send_keys("z")
        .assert_screen_contains("repeat buying (r) scores")
        .assert_screen_omits("--repeats");
    TuiDriver::open_textbook(250, 50)
        .send_keys("wsweater\n")
        .assert_screen_contains("repeat buying (r) is off");
}

#[test]
fn tuning_skips_keywords_when_searches_start_after_validation_cutoff() {
    let mut rows = String::from("time,customer,product,event,query\n");
    for (customer, day) in (0..12).flat_map(|customer| (1..=9).map(move |day| (customer, day))) {
        rows += &format!("2024-01-0{day},c{customer},p{},purchase,\n", (customer + day) % 12);
    }
    rows += "2024-01-07 12:00,c0,,search,hat\n";
    let directory = TestDirectory::new().with_file("events.csv", rows);
    let data = directory.path().display();
    let trials = capture_stdout(&format!("tune {data} --validation-cut 2024-01-05"));
    assert!(trials.contains("behavior") && !trials.contains("keywords"), "{trials}");
}

#[test]
fn omits_marker_for_k_outside_axis_range() {
    let mut driver = TuiDriver::open_textbook(140, 40);
    driver
        .send_keys(&"]".repeat(16))
        .assert_screen_contains("k=500")
        .send_keys("+")
        .assert_screen_contains("Neighbors 501")
        .assert_screen_omits("k=501");
}

#[test]
fn significance_summaries_use_test_window_when_chart_shows_validation() {
    let mut driver = TuiDriver::open("sample:boutique", 200, 50);
    let initial_screen = driver
        .send_keys("2")
        .click_text("Verdicts")
        .send_keys("z")
        .assert_screen_contains("any k from")
        .read_screen();
    assert_eq!(driver.send_keys("V").read_screen(), initial_screen);
}

#[test]
fn export_shows_back_test_warning_only_for_mode_dependent_tables() {
    let mut driver = TuiDriver::open_textbook(80, 24);
    driver.send_keys("e").assert_screen_contains("It knows nothing").send_keys("\x1b2e");
    driver.assert_screen_contains("Export By k").assert_screen_omits("It knows nothing");
}

#[test]
fn chart_has_eleven_rows_above_ranking_and_significance_panes_at_80_by_24() {
    let mut driver = TuiDriver::open("sample:boutique", 80, 24);
    driver
        .send_keys("2")
        .assert_screen_contains("k=15")
        .assert_screen_contains("95% interval")
        .assert_screen_contains("Ranking by F1")
        .assert_screen_contains("products bought");
    let screen = driver.assert_screen_omits("■ MFR").read_screen();
    let is_plot_row = |line: &&str| line.chars().take(8).any(|c| "│┤".contains(c));
    assert!(screen.lines().filter(is_plot_row).count() >= 11, "{screen}");
    driver
        .send_keys("A")
        .assert_screen_contains("■ MFR")
        .send_keys("ApM")
        .assert_screen_contains("CBBM (pinned)")
        .send_keys("V")
        .assert_screen_contains("validation");
    for text in [
        "too short to compare",
        "products listed",
        "searched only",
        "Small groups",
        "The winner",
        "top 7 keywords",
        "TF-IDF",
        "neighbors, k",
    ] {
        driver.send_keys(" ").assert_screen_contains(text);
    }
}

#[test]
fn axis_is_stable_across_setting_changes() {
    let mut driver = TuiDriver::open("sample:boutique", 80, 24);
    let read_axis_ticks = |driver: &TuiDriver| {
        let screen = driver.read_screen();
        let ticks = screen
            .lines()
            .enumerate()
            .filter_map(|(y, line)| Some((y, line.split_once('┤')?.0.to_owned())));
        ticks.collect::<Vec<_>>()
    };
    let initial_ticks = read_axis_ticks(driver.send_keys("2"));
    assert!(initial_ticks.len() >= 2);
    for keys in ["c", "S", "mmfp\n"] {
        assert_eq!(read_axis_ticks(driver.send_keys(keys)), initial_ticks, "after {keys}");
    }
}

#[test]
fn hides_keyword_charts_for_data_without_searches() {
    let mut driver = TuiDriver::open("sample:grocery", 140, 40);
    driver
        .send_keys("2")
        .assert_screen_omits("Keywords")
        .assert_screen_omits("Embeddings")
        .send_keys("7")
        .assert_screen_omits("common searches");
}

#[test]
fn tuning_continues_in_background() {
    let mut driver = TuiDriver::open("sample:grocery", 140, 40);
    driver
        .send_keys_without_waiting("T1")
        .wait_until_idle()
        .send_keys_without_waiting("2")
        .draw_frame()
        .assert_screen_contains("Enter applies the choice");
}

#[test]
fn selected_metric_applies_to_ranking_labels_and_comparison() {
    let mut driver = TuiDriver::open("sample:boutique", 140, 40);
    driver
        .send_keys("2Fndcg\n")
        .assert_screen_contains("nDCG by k")
        .assert_screen_contains("Ranking by nDCG")
        .assert_screen_contains("differences in nDCG");
    let ndcg = format_fixed_decimals(&query_rows("evaluate sample:boutique")[0]["ndcg"], 4);
    driver
        .assert_row_contains(&["CBBM", &ndcg])
        .send_keys("3")
        .assert_row_contains(&["nDCG", &ndcg])
        .assert_screen_omits("F1");
    driver.send_keys("y").assert_screen_contains("--metric=ndcg");
}

#[test]
fn group_and_fold_metrics_match_cli() {
    let mut driver = TuiDriver::open("sample:boutique", 140, 40);
    driver.send_keys("2").click_text("Groups");
    for row in query_rows("evaluate sample:boutique --by orders") {
        driver.assert_row_contains(&[
            &format_cell(&row["orders"]),
            &format_cell(&row["customers"]),
            &format_fixed_decimals(&row["f1"], 4),
        ]);
    }
    let directory = TestDirectory::new();
    let path = directory.path().join("months.json");
    driver.send_keys(" e").submit_path(&path);
    let exported: Vec<serde_json::Value> =
        serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    for row in query_rows("evaluate sample:boutique --folds 2") {
        let matches_row = |exported: &serde_json::Value| {
            ["cut", "generator", "f1"].iter().all(|key| exported[key] == row[key])
        };
        assert!(exported.iter().any(matches_row), "{row}\n{exported:?}");
    }
}

#[test]
fn external_lists_are_selectable_as_generator() {
    let directory = TestDirectory::new();
    let path = directory.path().join("theirs.csv");
    std::fs::write(&path, "customer,product,rank\nCID0001,17,1\nCID0005,1,1\n").unwrap();
    let options = Options::from_name_and_values("lists", &[path.display().to_string()]).unwrap();
    let launch = LaunchOptions {
        data_paths: vec!["sample:textbook".into()],
        options,
        ..LaunchOptions::default()
    };
    let mut driver = TuiDriver::from_launch_options(launch, 140, 40);
    driver
        .send_keys("pmtheirs\n")
        .assert_screen_contains("Generator theirs")
        .assert_screen_contains("1 Wool tweed jacket");
    driver
        .send_keys("3")
        .assert_screen_contains("Pinned: CBBM")
        .assert_screen_contains("For CID0001: theirs")
        .send_keys("2")
        .assert_screen_contains("● theirs");
}
