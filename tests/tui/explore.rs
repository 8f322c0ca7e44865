//! The Explore screen.

use crossterm::event::MouseEventKind;
use ratatui::layout::Rect;
use ratatui::style::Modifier;
use ratatui::widgets::{Clear, Widget};

use super::support::{TuiDriver, format_cell, format_fixed_decimals, query_explanation};
use crate::support::{TestDirectory, query_rows};

#[test]
fn matches_snapshot_at_80_by_24() {
    insta::assert_snapshot!(TuiDriver::open_textbook(80, 24).read_screen());
}

#[test]
fn each_control_updates_list_and_reports_changes() {
    let mut driver = TuiDriver::open_textbook(140, 40);
    driver
        .send_keys("mmfr\n")
        .assert_screen_contains("Generator MFR")
        .assert_screen_contains("CBBM → MFR")
        .assert_screen_omits("Why Wool pleated skirt?");
    driver.send_keys("-").assert_screen_contains("k 3 → 2: ").assert_screen_contains(" left and ");
    driver.send_keys("]]").assert_screen_contains("Neighbors 5");
    driver.send_keys(">").assert_screen_contains("Top 3 → 4 brought in #4.");
    driver.send_keys("S").assert_screen_contains("behavior → purchases");
    driver
        .send_keys("c{")
        .assert_screen_contains("Clusters 7")
        .assert_screen_contains(", cluster ");
    driver.send_keys("t").assert_screen_contains("t Today").assert_screen_omits("bought later");
}

#[test]
fn enter_opens_neighbor_and_backspace_returns() {
    let mut driver = TuiDriver::open_textbook(140, 40);
    let initial_screen = driver.send_keys("\t\t\t\tj").read_screen();
    driver.send_keys("\n").assert_screen_omits("Recommended for CID0001").send_keys("\x08");
    assert_eq!(driver.read_screen(), initial_screen);
}

#[test]
fn ignoring_product_removes_it_until_reset() {
    let mut driver = TuiDriver::open_textbook(140, 40);
    driver
        .send_keys("x")
        .assert_screen_contains("1 ignored")
        .send_keys("j")
        .assert_screen_omits("Wool pleated skirt");
    driver.send_keys("X").assert_screen_contains("1 Wool pleated skirt");
}

#[test]
fn explains_product_outside_list() {
    TuiDriver::open_textbook(140, 40)
        .send_keys("wsweater\n")
        .assert_screen_contains("Why not Wool sweater?")
        .assert_screen_contains("already bought");
}

#[test]
fn unsupported_similarity_names_required_option() {
    TuiDriver::open_textbook(140, 40)
        .send_keys("SS")
        .assert_screen_contains("--searches")
        .assert_screen_omits("P(buy)")
        .send_keys("sbehavior\n")
        .assert_screen_contains("P(buy)");
}

#[test]
fn visitor_list_updates_while_typing() {
    let mut driver = TuiDriver::open("sample:boutique", 80, 24);
    driver
        .send_keys("n")
        .assert_screen_contains("Recommended for a new visitor")
        .assert_screen_contains("best seller");
    driver
        .send_keys("kardigen")
        .assert_screen_contains("kardigen → cardigan")
        .assert_screen_omits("No neighbors");
    driver
        .send_keys("\n\t")
        .assert_screen_contains("+ \"kardigen\"")
        .assert_screen_contains("click ›");
    driver
        .assert_screen_contains("Weighted")
        .send_keys("\x1b\x08")
        .assert_screen_contains("CBBM")
        .assert_screen_contains("Behavior");
}

#[test]
fn what_if_edit_changes_list_and_undo_restores_it() {
    let mut driver = TuiDriver::open_textbook(140, 40);
    driver
        .send_keys("ipleated")
        .assert_screen_contains("(what if)")
        .assert_screen_omits("1 Wool pleated skirt")
        .send_keys("\n\x1b")
        .assert_screen_contains("+ purchase Wool pleated");
    driver
        .send_keys("u")
        .assert_screen_omits("(what if)")
        .assert_screen_contains("1 Wool pleated skirt")
        .assert_screen_contains("0.805");
    driver.send_keys("dd").assert_screen_contains("− purchase").assert_screen_omits("0.805");
}

#[test]
fn mouse_scrolls_list_and_activates_controls() {
    let mut driver = TuiDriver::open_textbook(140, 40);
    driver
        .assert_screen_contains("Why Wool pleated skirt?")
        .send_mouse_event(MouseEventKind::ScrollDown, 60, 6)
        .assert_screen_omits("Why Wool pleated skirt?");
    driver.click_text("Clusters off").assert_screen_contains("Clusters 8");
}

#[test]
fn help_lists_key_bindings_and_closes_on_any_key() {
    TuiDriver::open_textbook(140, 40)
        .send_keys("?")
        .assert_screen_contains("Choose a generator")
        .assert_screen_contains("Quit")
        .send_keys("m")
        .assert_screen_contains("Generator CBBM");
}

#[test]
fn search_submitted_before_results_selects_first_match() {
    let mut driver = TuiDriver::open_textbook(140, 40);
    driver
        .send_keys_without_waiting("/005\n")
        .wait_until_idle()
        .assert_screen_contains("Recommended for CID0005")
        .send_keys("\x08")
        .assert_screen_contains("Recommended for CID0001");
}

#[test]
fn help_lines_are_not_truncated() {
    let mut driver = TuiDriver::open_textbook(138, 70);
    driver.send_keys("7?").assert_screen_contains("On Learn");
    let screen = driver.read_screen();
    let help_lines = screen.lines().skip_while(|line| !line.contains("╭ Keys"));
    let truncated_line = help_lines
        .take_while(|line| !line.contains("any other key"))
        .find(|line| line.contains('…'));
    assert_eq!(truncated_line, None);
}

#[test]
fn matches_snapshot_at_140_by_40() {
    // Clears the chart, whose legend names the strongest baseline, so that adding a baseline does
    // not change this snapshot.
    let mut driver = TuiDriver::open_textbook(140, 40);
    Clear.render(Rect::new(100, 18, 39, 20), &mut driver.buffer);
    insta::assert_snapshot!(driver.assert_screen_contains("F1 by k").read_screen());
}

#[test]
fn initially_selects_customer_with_median_purchase_count() {
    // Customer n purchases n products before the cutoff, and one more after it.
    let mut events = String::from("time,customer,product\n");
    for customer in 1..=9 {
        events.extend((0..customer).map(|product| format!("2024-01-01,c{customer},p{product}\n")));
        events += &format!("2024-02-01,c{customer},p{customer}\n");
    }
    events += "2024-02-01,late,p1\n";
    let directory = TestDirectory::new().with_file("events.csv", events);
    let mut driver = TuiDriver::open(directory.path().to_str().unwrap(), 140, 40);
    driver.assert_screen_contains("Recommended for c5");
    driver
        .send_keys("/lat")
        .assert_screen_contains("1 match")
        .send_keys("\n")
        .assert_screen_contains("Recommended for late");
    driver.assert_screen_contains("has no history").assert_screen_omits("No customer id matches");
}

#[test]
fn renders_five_panes_and_opens_customer_pane_on_demand() {
    for (width, height) in [(140, 40), (200, 50)] {
        let mut driver = TuiDriver::open("sample:boutique", width, height);
        assert_eq!(driver.assert_screen_omits("Customers").read_screen().matches('╭').count(), 5);
        assert_eq!(
            driver
                .send_keys("O")
                .assert_screen_contains("Customers")
                .read_screen()
                .matches('╭')
                .count(),
            5
        );
        driver.send_keys("\x1b").assert_screen_omits("Customers");
    }
}

#[test]
fn customer_pane_filters_sorts_and_resets_query() {
    let mut driver = TuiDriver::open("sample:boutique", 80, 24);
    driver
        .send_keys("/c004")
        .assert_screen_contains("Customers /c004")
        .send_keys("\n/")
        .assert_screen_omits("c004");
    driver.send_keys("c0042\n").assert_screen_contains("Recommended for C0042");
    driver
        .send_keys("OO")
        .assert_screen_contains("later↓")
        .send_keys("OOOg")
        .assert_screen_contains("Recommended for C0001");
}

#[test]
fn stale_customer_rows_are_dimmed_until_refreshed() {
    let is_dim = |driver: &TuiDriver| driver.buffer[(4, 5)].modifier.contains(Modifier::DIM);
    let mut driver = TuiDriver::open_textbook(140, 40);
    assert!(is_dim(
        driver
            .send_keys("O")
            .send_keys_without_waiting("t")
            .draw_frame()
            .assert_screen_omits("7 by bought")
    ));
    assert!(!is_dim(driver.wait_until_idle().assert_screen_contains("7 by bought")));
}

#[test]
fn pickers_show_description_metric_and_availability() {
    let mut driver = TuiDriver::open("sample:grocery", 140, 40);
    driver
        .send_keys("m")
        .assert_screen_contains("Most frequently purchased")
        .assert_screen_contains("Content-based Bayes model");
    let f1 =
        format_fixed_decimals(&query_rows("evaluate sample:grocery --generator mfr")[0]["f1"], 4);
    driver.assert_row_contains(&["MFR", &f1, "Most frequently referred"]).send_keys("\x1bs");
    driver.assert_row_contains(&["Keywords", "Unavailable: this data has no searches"]);
    driver
        .press_key(crossterm::event::KeyCode::Down)
        .send_keys("\n")
        .assert_screen_contains("Similarity Purchases");
}

#[test]
fn percent_key_toggles_bayes_table_for_other_generators() {
    let mut driver = TuiDriver::open_textbook(80, 24);
    driver
        .send_keys("mmfr\nwpleated\n")
        .assert_screen_omits("posterior")
        .send_keys("%")
        .assert_screen_contains("posterior")
        .assert_screen_contains("0.805");
    driver.send_keys("%").assert_screen_omits("posterior");
}

#[test]
fn matrix_marks_neighbor_purchases_of_listed_products() {
    let options = "sample:textbook --customer CID0001 --cut 2024-05-25";
    let mut driver = TuiDriver::open_textbook(140, 40);
    let screen = driver.send_keys("mmfp\nz#").read_screen();
    let read_matrix_row = |label: &str| {
        let line = screen.lines().find(|line| line.contains(label)).unwrap();
        line.split('│').nth(3).unwrap().split_whitespace().map(String::from).collect::<Vec<_>>()
    };
    let scores = query_rows(&format!("recommend {options} --generator mfp"));
    assert_eq!(read_matrix_row(" CID0001  "), vec!["?"; scores.len()], "{screen}");
    let neighbors = query_rows(&format!("neighbors {options}"));
    for (column, score) in scores.iter().enumerate() {
        let marks = neighbors
            .iter()
            .map(|row| read_matrix_row(&format_cell(&row["neighbor"])).remove(column));
        let buyer_count = marks.filter(|mark| mark == "●").count();
        let product = format_cell(&score["product"]);
        let explanation =
            query_explanation(&format!("{options} --generator mfp --product {product}"));
        assert!(
            format_cell(&explanation["reason"]).starts_with(&format!("{buyer_count} of 3 ")),
            "{explanation}\n{screen}"
        );
        assert_eq!(read_matrix_row("bought by")[column], buyer_count.to_string());
    }
}

#[test]
fn profile_and_neighbors_render_while_fit_is_pending() {
    let mut driver = TuiDriver::open_textbook(140, 40);
    driver.app.set_fits_paused(true);
    driver
        .send_keys("mblend\n/CID0002\n")
        .assert_screen_contains("Out of date")
        .assert_screen_omits("Recommended for CID0002");
    let nearest_neighbor =
        &query_rows("neighbors sample:textbook --customer CID0002 --cut 2024-05-25")[0];
    let similarity = format_fixed_decimals(&nearest_neighbor["similarity"], 2);
    driver
        .assert_row_contains(&[&format_cell(&nearest_neighbor["neighbor"]), &similarity])
        .assert_screen_contains(" seen ");
    driver.send_keys("%").assert_screen_contains("What CID0002 tends to buy");
    driver.app.set_fits_paused(false);
    driver.wait_until_idle().assert_screen_contains("Recommended for CID0002");
}

#[test]
fn blend_probability_decomposes_into_expandable_terms() {
    let mut driver = TuiDriver::open("sample:boutique", 140, 40);
    driver
        .send_keys("/C1379\nmblend\n")
        .assert_screen_contains("chance")
        .assert_screen_contains("F1 by k")
        .assert_screen_contains("● Blend");
    let explanation =
        query_explanation("sample:boutique --cut auto --customer C1379 --generator blend");
    let format_contribution = |contribution: &serde_json::Value| {
        format!("{:+.2}%", contribution["part"].as_f64().unwrap() * 100.0)
    };
    driver
        .assert_screen_contains(&format!("{:.2}%", explanation["score"].as_f64().unwrap() * 100.0));
    let terms = explanation["terms"].as_array().unwrap();
    let term = terms.iter().find(|term| term.to_string().contains("similar customers")).unwrap();
    let row = format!("similar customers {:>7}", format_contribution(term));
    driver.click_text(&row).send_keys("\n");
    driver
        .assert_screen_contains(&format!("Similar customers: {}", format_contribution(term)))
        .assert_screen_contains(&format_contribution(&term["sources"][0]));
    driver
        .send_keys("\n")
        .assert_screen_omits("for C1379")
        .send_keys("\x08")
        .assert_screen_contains("for C1379");
}

#[test]
fn typed_rule_filters_list_until_cleared() {
    let mut driver = TuiDriver::open_textbook(140, 40);
    driver
        .send_keys("Ionly Material=Cotton\n")
        .assert_screen_contains("I 1 rule")
        .assert_screen_omits("1 Wool pleated skirt");
    driver
        .send_keys("Ibrand\n")
        .assert_screen_contains("rule `brand`; enter a rule")
        .send_keys("Inone\n")
        .assert_screen_contains("1 Wool pleated skirt");
}
