//! The preview of the event table: its questions, edits, live result and saved settings.

use crossterm::event::KeyCode;
use reclens::internals::tui::{LaunchOptions, TerminalCapabilities};
use unicode_width::UnicodeWidthStr;

use super::support::{TuiDriver, create_event_file};
use crate::support::capture_stdout;

const UNKNOWN_STEP_EVENTS: &str = "time,customer,product,step\n01/02/2024,a,x,peek\n02/02/2024,a,x,zap\n03/02/2024,b,x,zap\n04/02/2024,b,y,zap\n05/02/2024,a,y,zap\n05/02/2024,,y,zap\n";
const AMBIGUOUS_DATE_EVENTS: &str =
    "time,customer,product\n01/02/2024,a,x\n03/04/2024,b,x\n05/06/2024,b,y\n";
const STATUS_EVENTS: &str = "customer,product,status,channel\na,x,completed,web\na,y,completed,staff\nb,x,completed,web\nb,z,unpaid,web\nc,y,unpaid,web\n";
const PREVIEW_TITLE: &str = "Check the columns of orders.csv";

#[test]
fn ambiguous_file_opens_on_preview_and_enter_accepts_the_guess() {
    let (_directory, path) = create_event_file(AMBIGUOUS_DATE_EVENTS);
    let mut driver = TuiDriver::open(&path, 80, 24);
    driver
        .assert_screen_contains(PREVIEW_TITLE)
        .assert_row_contains(&["role", "? time", "customer", "product"])
        .assert_row_contains(&["03/04/2024", "b", "x"])
        .assert_screen_contains("? The day comes first")
        .assert_screen_contains("3 rows: 3 purchases")
        .assert_screen_contains("1 Feb 2024");
    driver.send_keys("1").assert_screen_contains(PREVIEW_TITLE);
    driver.send_keys("\n").assert_screen_contains("Recommended for ");
    driver.send_keys("7").assert_screen_contains("1 Feb 2024");
}

#[test]
fn answer_updates_the_result_and_can_be_changed_after_loading() {
    let (_directory, path) = create_event_file(AMBIGUOUS_DATE_EVENTS);
    let mut driver = TuiDriver::open(&path, 80, 24);
    driver
        .send_keys("\t month\n")
        .assert_screen_contains("✓ The month comes first")
        .assert_screen_contains("2 Jan 2024");
    driver.send_keys("\n7").click_text("Questions").send_keys(" day\n\n");
    driver.assert_screen_omits(PREVIEW_TITLE).assert_screen_contains("1 Feb 2024");
}

#[test]
fn step_meanings_update_the_result_and_are_saved_with_the_guesses() {
    let (directory, path) = create_event_file(UNKNOWN_STEP_EVENTS);
    let mut driver = TuiDriver::open(&path, 140, 40);
    driver.send_keys("\t\t purchase\nj click\n").assert_row_contains(&["zap", "5", "purchase"]);
    driver.assert_screen_contains("6 rows: 4 purchases, 1 click");
    driver.assert_row_contains(&["on", "no customer", "1"]).assert_screen_contains("line 7: ");
    let settings_path = directory.path().join("saved.toml");
    driver.send_keys("W").submit_path(&settings_path).assert_screen_contains("Saved.");
    TuiDriver::open(settings_path.to_str().unwrap(), 140, 40)
        .assert_screen_contains("Recommended for ")
        .send_keys("7")
        .assert_screen_contains("6 rows: 4 purchases, 1 click");
}

#[test]
fn escape_discards_the_edits_and_then_exits_with_the_questions() {
    let (_directory, path) = create_event_file(AMBIGUOUS_DATE_EVENTS);
    let mut driver = TuiDriver::open(&path, 80, 24);
    driver.send_keys("\t month\n\x1b").assert_screen_contains("? The day comes first");
    assert!(!driver.app.has_quit());
    assert!(driver.send_keys("\x1b").app.has_quit());
    assert!(driver.app.check_fatal_error().unwrap_err().to_string().contains("--date-format"));
}

#[test]
fn enter_does_not_accept_guesses_that_were_not_displayed() {
    let (_directory, path) = create_event_file(AMBIGUOUS_DATE_EVENTS);
    let mut driver = TuiDriver::open(&path, 80, 24);
    driver.send_keys_without_waiting("\t\t\t \n").wait_until_idle();
    driver.assert_screen_contains(PREVIEW_TITLE).assert_screen_contains("? The day comes first");
    driver.assert_row_contains(&["off", "no customer"]);
}

#[test]
fn role_change_is_a_draft_until_accepted() {
    let (directory, path) = create_event_file(STATUS_EVENTS);
    let mut driver = TuiDriver::open(&path, 80, 24);
    driver.assert_screen_contains("Recommended for ").send_keys("7");
    driver.assert_screen_contains("5 rows: 3 purchases").assert_row_contains(&["unpaid", "2"]);
    driver.send_keys("ll none\n").assert_screen_contains("5 rows: 5 purchases");
    for discard_key in ["u", "\x1b"] {
        driver.assert_screen_contains("Not applied yet").send_keys(discard_key);
        driver.assert_screen_omits(PREVIEW_TITLE).assert_screen_contains("5 rows: 3 purchases");
        driver.send_keys(" none\n");
    }
    let settings_path = directory.path().join("saved.toml");
    driver.send_keys("\n").assert_screen_contains("7 Data");
    driver.send_keys("W").submit_path(&settings_path);
    let summary = capture_stdout(&format!("inspect {} --format json", settings_path.display()));
    assert_eq!(serde_json::from_str::<serde_json::Value>(&summary).unwrap()["purchases"], 5);
}

#[test]
fn value_of_a_column_without_a_role_can_be_skipped() {
    let (_directory, path) = create_event_file(STATUS_EVENTS);
    let mut driver = TuiDriver::open(&path, 80, 24);
    driver.send_keys("7lll\tj skip\n").assert_row_contains(&["staff", "1", "skip"]);
    driver.assert_screen_contains("5 rows: 2 purchases").assert_screen_contains("by value");
}

#[test]
fn changing_one_meaning_keeps_the_guesses_for_the_other_values() {
    let (_directory, path) = create_event_file(
        "customer,product,phase\na,x,completed\na,y,cancelled\nb,x,completed\nb,z,zork\nc,y,completed\n",
    );
    let mut driver = TuiDriver::open(&path, 80, 24);
    driver.assert_row_contains(&["cancelled", "1", "? cancel"]);
    driver.assert_screen_contains("5 rows: 4 purchases");
    // The first sequence uses the Questions pane, and the second the Values pane.
    for keys in ["\t zork` means skip\n", "\tG skip\n"] {
        driver.send_keys(keys).assert_row_contains(&["zork", "1", "skip"]);
        driver.assert_screen_contains("5 rows: 3 purchases").send_keys("u");
    }
}

#[test]
fn rule_that_a_settings_file_disables_can_be_enabled() {
    let (directory, _) = create_event_file(STATUS_EVENTS);
    let settings_path = directory.path().join("saved.toml");
    std::fs::write(&settings_path, "events = 'orders.csv'\nskip-rule = ['unpaid']\n").unwrap();
    let mut driver = TuiDriver::open(settings_path.to_str().unwrap(), 80, 24);
    driver.send_keys("7\t\t").assert_row_contains(&["off", "unpaid"]);
    driver.assert_screen_contains("5 rows: 5 purchases");
    driver.send_keys(" \n").assert_row_contains(&["on", "unpaid", "2"]);
    driver.assert_screen_contains("7 Data").assert_screen_contains("5 rows: 3 purchases");
}

#[test]
fn file_whose_rows_are_all_skipped_opens_on_preview() {
    let (_directory, path) =
        create_event_file("customer,product,status\na,x,unpaid\nb,x,unpaid\nb,y,unpaid\n");
    let mut driver = TuiDriver::open(&path, 80, 24);
    driver.assert_screen_contains("No result").send_keys("\n\n");
    driver.assert_screen_contains(PREVIEW_TITLE).send_keys("ll none\n\n");
    driver.assert_screen_contains("Recommended for ");
}

#[test]
fn file_without_rows_exits_with_its_error() {
    let (_directory, path) = create_event_file("customer,product\n");
    let driver = TuiDriver::open(&path, 80, 24);
    assert!(driver.app.check_fatal_error().unwrap_err().to_string().contains("only a header"));
}

#[test]
fn role_change_keeps_the_lesson_and_its_step() {
    let mut driver = TuiDriver::open("sample:textbook", 80, 24);
    let get_title = |driver: &TuiDriver| driver.read_screen().lines().nth(2).unwrap().to_owned();
    let first_title = get_title(driver.send_keys("6"));
    driver.send_keys("L").press_key(KeyCode::Down).send_keys("\n  ");
    let expected_title = get_title(&driver);
    assert_ne!(expected_title, first_title);
    driver.send_keys("7 none\n\n").assert_screen_contains("no times");
    assert_eq!(get_title(driver.send_keys("6")), expected_title);
}

#[test]
fn hidden_columns_are_summarized_and_reachable() {
    let headers: String = (1..=40).map(|number| format!("field{number},")).collect();
    let cells = "-,".repeat(40);
    let (_directory, path) =
        create_event_file(&format!("customer,{headers}product\nann,{cells}mug\nbob,{cells}cup\n"));
    let mut driver = TuiDriver::open(&path, 80, 24);
    driver.send_keys("7").assert_screen_contains("more →  product (product)");
    driver.assert_screen_omits("mug").send_keys(">").assert_screen_contains("column 42 of 42");
    driver.assert_screen_contains("mug").assert_screen_contains("more  customer (customer)");
}

#[test]
fn wide_text_stays_aligned_in_ascii_mode_and_clicks_select_a_column() {
    let (_directory, path) = create_event_file(
        "time,name,customer,product\n01/02/2024,冬季加厚羊毛大衣女款中长款外套,ann,x\n03/04/2024,\x1b[2Jcup,bob,y\n",
    );
    let capabilities = TerminalCapabilities { ascii_only: true, no_color: true };
    let launch = LaunchOptions { data_paths: vec![path], capabilities, ..Default::default() };
    let mut driver = TuiDriver::from_launch_options(launch, 80, 24);
    let screen = driver.assert_screen_contains(">? time").read_screen();
    assert!(!screen.contains(['\x1b', '›', '…', '←', '─']), "{screen}");
    let find_offset =
        |text| screen.lines().find_map(|line| Some(line[..line.find(text)?].width())).unwrap();
    assert_eq!(["ann", "bob"].map(find_offset), [find_offset("customer"); 2]);
    driver.click_text("bob").assert_screen_contains("column 3 of 4");
    driver.click_text("bob").assert_screen_contains("Role of customer");
}
