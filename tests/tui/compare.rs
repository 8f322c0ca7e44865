//! The Compare screen.

use crossterm::event::{Event, KeyCode};

use super::support::TuiDriver;

/// Returns the first word after `prefix` on the screen.
fn find_word_after(driver: &TuiDriver, prefix: &str) -> String {
    let screen = driver.read_screen();
    let rest = screen.split_once(prefix).unwrap_or_else(|| panic!("no `{prefix}` in\n{screen}")).1;
    rest.split_whitespace().next().unwrap().to_owned()
}

#[test]
fn shortcut_shows_both_lists_and_bayes_table_at_80_by_24() {
    let mut driver = TuiDriver::open("sample:boutique", 80, 24);
    driver
        .send_keys("f")
        .assert_screen_contains("Pinned: Weighted")
        .assert_screen_contains(": CBBM")
        .assert_screen_contains("prior")
        .assert_screen_contains("Material");
    let screen = driver.read_screen();
    let last_row =
        screen.lines().find(|line| line.chars().skip(1).take(3).eq("10 ".chars())).unwrap();
    assert!(last_row.chars().skip(41).take(3).eq("10 ".chars()), "{screen}");
}

#[test]
fn pinned_settings_are_independent_of_current_settings() {
    let mut driver = TuiDriver::open_textbook(160, 45);
    driver.send_keys("3").assert_screen_contains("Against Weighted");
    let k: usize = find_word_after(&driver, "Neighbors ").parse().unwrap();
    driver.send_keys("pD").assert_screen_contains("The two settings are the same");
    driver
        .send_keys("+")
        .assert_screen_contains(&format!("Pinned: CBBM, k {k}"))
        .assert_screen_contains(&format!("CBBM, k {}", k + 1));
    driver.send_keys("A").assert_screen_contains(&format!("Pinned: CBBM, k {}", k + 1));
    driver.send_keys("P").assert_screen_contains("Against Weighted").assert_screen_omits("Pinned:");
}

#[test]
fn shows_exclusion_reason_for_both_configs() {
    let mut driver = TuiDriver::open_textbook(80, 24);
    driver.send_keys("3w(3)\n").assert_screen_contains("Why not");
    driver.assert_screen_contains("Both: It is no candidate: it was already bought");
    driver
        .send_keys("pr")
        .assert_screen_contains("repeats off: It is no candidate")
        .assert_screen_omits("Both");
}

#[test]
fn warns_when_pinned_split_differs() {
    let mut driver = TuiDriver::open_textbook(200, 50);
    driver
        .send_keys("3px")
        .assert_screen_contains("Pinned: CBBM, 0 ignored")
        .assert_screen_contains("differ in ignored products");
}

#[test]
fn enter_opens_disagreement_and_d_selects_next() {
    let mut driver = TuiDriver::open("sample:boutique", 80, 24);
    let first_customer = find_word_after(driver.send_keys("3"), "For ");
    driver
        .click_text("Overall")
        .assert_screen_contains("CBBM wins")
        .assert_screen_contains("ties")
        .click_text("Disagreements")
        .send_keys("\n");
    let selected_customer = find_word_after(&driver, "For ");
    driver
        .assert_screen_contains(&format!("›{}", selected_customer.trim_end_matches(':')))
        .send_keys("D")
        .assert_screen_omits("10 shared");
    assert!(![&first_customer, &selected_customer].contains(&&find_word_after(&driver, "For ")));
    driver.send_keys("\x08\x08").assert_screen_contains(&format!("For {first_customer}"));
}

#[test]
fn n_selects_next_k_that_changes_list_unless_superseded() {
    let mut driver = TuiDriver::open("sample:boutique", 80, 24);
    driver.send_keys("N").assert_screen_contains("k 15 → ").assert_screen_omits("moved nothing");
    let k = find_word_after(&driver, "Neighbors ");
    driver.app.handle_event(Event::Key(KeyCode::Char('N').into()));
    driver.send_keys("<").assert_screen_contains(&format!("Neighbors {k} "));
    driver.send_keys("mbest\nN").assert_screen_contains("Best sellers does not use k");
}

#[test]
fn does_not_render_stale_list() {
    let mut driver = TuiDriver::open_textbook(80, 24);
    driver.send_keys("3").assert_screen_contains("P(buy) other");
    driver.app.handle_event(Event::Key(KeyCode::Char('-').into()));
    driver
        .draw_frame()
        .assert_screen_omits("other")
        .wait_until_idle()
        .assert_screen_contains("P(buy) other");
}

#[test]
fn shared_reason_is_rendered_once_without_truncation() {
    let screen = TuiDriver::open("sample:boutique", 80, 24)
        .send_keys("fmmfp\n")
        .assert_screen_contains("Both (#")
        .read_screen();
    assert_eq!(screen.matches("similar customers").count(), 1, "{screen}");
    let mut reason = screen.lines().skip_while(|line| !line.starts_with("Both"));
    assert!(reason.nth(1).unwrap().trim_end_matches(['┃', ' ']).ends_with('.'), "{screen}");
}

#[test]
fn visitor_without_purchases_is_compared_with_best_sellers() {
    let mut driver = TuiDriver::open("sample:boutique", 80, 24);
    driver
        .send_keys("ncoat\n\x1b3")
        .assert_screen_contains("Against Best sellers")
        .assert_screen_contains("0: nothing was bought");
}

#[test]
fn pinned_list_export_uses_pinned_cutoff() {
    let mut driver = TuiDriver::open_textbook(200, 50);
    driver.send_keys("p7C2024-05-20\n3e").assert_screen_contains("Back-test to 2024-05-20");
    driver
        .send_keys("\x1b\te")
        .assert_screen_contains("Export Pinned list")
        .assert_screen_contains("Back-test to 2024-05-25");
}
