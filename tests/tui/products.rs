//! The Products screen.

use std::fs;

use crossterm::event::KeyCode;

use super::support::{TuiDriver, format_cell, format_fixed_decimals};
use crate::support::{TestDirectory, query_rows};

const EVENTS_CSV: &str = "time,customer,email,product,product_name,step
2024-01-01,ann,ann@example.com,1,Teapot,click
2024-01-02,ann,ann@example.com,1,Teapot,purchase
2024-01-02,ann,ann@example.com,2,Cup,purchase
2024-01-03,bob,bob@example.com,1,Teapot,click
2024-01-03,bob,bob@example.com,1,Teapot,click
2024-01-04,bob,bob@example.com,2,Cup,purchase
2024-01-05,cy,cy@example.com,3,Saw,purchase
2024-01-06,di,di@example.com,2,Cup,purchase
2024-01-07,di,di@example.com,3,Saw,purchase
2024-01-08,bob,bob@example.com,1,Teapot,purchase
";

fn open_small_dataset(width: u16, height: u16) -> (TestDirectory, TuiDriver) {
    let directory = TestDirectory::new().with_file("events.csv", EVENTS_CSV);
    let driver = TuiDriver::open(directory.path().to_str().unwrap(), width, height);
    (directory, driver)
}

fn find_row(driver: &TuiDriver, prefix: &str) -> String {
    let screen = driver.read_screen();
    let cells = screen
        .split(['│', '\n'])
        .find(|cells| cells.trim_start_matches(['›', ' ']).starts_with(prefix));
    let words = cells.unwrap_or_else(|| panic!("no `{prefix}` in\n{screen}")).split_whitespace();
    words.filter(|word| !word.starts_with('█')).collect::<Vec<_>>().join(" ")
}

#[test]
fn selected_product_shows_funnel_and_audience() {
    let (_directory, mut driver) = open_small_dataset(200, 50);
    driver
        .send_keys("4")
        .assert_screen_contains("Who should hear about Cup?")
        .send_keys("/teap\n")
        .assert_screen_contains("1 match");
    assert_eq!(find_row(&driver, "click"), "click 3 2");
    assert_eq!(find_row(&driver, "purchase "), "purchase 1 1");
    driver.assert_screen_contains("No other product is often in the same order");
    assert!(
        find_row(&driver, "1 bob").contains("✓ Clicked it 2 times"),
        "{}",
        driver.read_screen()
    );
    driver
        .assert_screen_contains("1 of the top 3 bought")
        .send_keys("\x1b")
        .assert_screen_contains("3 by buyers")
        .assert_screen_contains("about Teapot?");
    driver
        .send_keys("t")
        .assert_screen_omits("1 bob")
        .assert_screen_omits("✓")
        .assert_screen_omits("This product");
}

#[test]
fn enter_opens_product_and_backspace_pops_navigation_history() {
    let mut driver = TuiDriver::open_textbook(200, 50);
    driver
        .assert_screen_contains("Why Wool pleated skirt?")
        .send_keys("\n")
        .assert_screen_contains("hear about Wool pleated skirt?");
    driver
        .click_text("Bought together")
        .send_keys("\n")
        .assert_screen_omits("hear about Wool pleated skirt?");
    driver.send_keys("\x08").assert_screen_contains("hear about Wool pleated skirt?");
    driver.send_keys("\n\x08\x08").assert_screen_contains("Why Wool pleated skirt?");
}

#[test]
fn ignoring_product_removes_it_until_reset() {
    let (_directory, mut driver) = open_small_dataset(80, 24);
    driver
        .send_keys("4x")
        .assert_screen_contains("2 by buyers")
        .assert_screen_omits("about Cup?")
        .send_keys("X")
        .assert_screen_contains("3 by buyers");
}

#[test]
fn audience_export_includes_selected_customer_column() {
    let (directory, mut driver) = open_small_dataset(80, 24);
    driver.send_keys("4/teapot\n@email\n").assert_screen_contains("bob@example.com").send_keys("e");
    (0..40).for_each(|_| _ = driver.press_key(KeyCode::Backspace));
    let path = directory.path().join("mail.csv");
    driver.send_keys(&format!("{}\n", path.display()));
    let exported = fs::read_to_string(path).unwrap();
    let mut lines = exported.lines();
    assert_eq!(lines.next(), Some("product,rank,customer,score,reason,last_purchase,email,mode"));
    let first_line = lines.next().unwrap();
    assert!(
        first_line.starts_with("1,1,bob,") && first_line.contains("00:00:00,bob@example.com,"),
        "{first_line}"
    );
}

#[test]
fn displayed_command_uses_audience_size_for_top() {
    let mut driver = TuiDriver::open_textbook(200, 50);
    driver
        .send_keys(">4)y")
        .assert_screen_contains("reclens audience sample:textbook --product=")
        .assert_screen_contains("--top=200");
    let screen = driver.read_screen();
    let command = screen.lines().find(|line| line.contains("reclens audience")).unwrap();
    assert_eq!(command.matches("--top").count(), 1, "{command}");
}

#[test]
fn compare_and_products_panes_render_at_any_size() {
    let mut driver = TuiDriver::open_textbook(80, 24);
    for screen in ["3", "4"] {
        driver.send_keys(screen);
        for (width, height) in
            [(30, 10), (31, 60), (47, 13), (129, 31), (130, 31), (250, 11), (250, 70)]
        {
            driver
                .resize_terminal(width, height)
                .send_keys("G\tG\tG\tG\tG\tG\tzz")
                .assert_screen_omits("internal error in reclens");
        }
    }
}

#[test]
fn picker_lists_only_customer_columns_and_file_name_includes_product() {
    let directory = TestDirectory::new();
    let rows = "customer,product,quantity,price,country\nann,a/b 1,1,2,Peru\nbob,a/b 1,1,2,Fiji\ncy,z,1,3,Mali\n";
    fs::write(directory.path().join("events.csv"), rows).unwrap();
    let mut driver = TuiDriver::open(directory.path().to_str().unwrap(), 80, 24);
    driver
        .send_keys("4t@")
        .assert_screen_contains("country  (")
        .assert_screen_omits("quantity  (")
        .assert_screen_omits("price  (");
    driver
        .assert_screen_omits("product  (")
        .send_keys("\ne")
        .assert_screen_contains("audience-a_b_1-today.csv");
}

#[test]
fn bought_together_pane_matches_related_command() {
    let first_row = &query_rows("related sample:grocery --cut auto")[0];
    let mut driver = TuiDriver::open("sample:grocery", 250, 50);
    driver.send_keys(&format!("4/{}\n", format_cell(&first_row["product"])));
    let confidence = format!("{:.0}%", first_row["confidence"].as_f64().unwrap() * 100.0);
    let lift = format_fixed_decimals(
        &first_row["lift"],
        usize::from(first_row["lift"].as_f64() < Some(99.0)),
    ) + "×";
    driver.assert_row_contains(&[
        &format_cell(&first_row["name"]),
        &format_cell(&first_row["orders"]),
        &confidence,
        &lift,
    ]);
}
