//! The Clusters screen, checked against CLI output.

use std::fs;

use serde_json::Value;

use super::support::{TuiDriver, format_cell, format_fixed_decimals};
use crate::support::{TestDirectory, query_rows};

fn open_clusters_screen(data: &str, width: u16, height: u16) -> TuiDriver {
    let mut driver = TuiDriver::open(data, width, height);
    driver.send_keys("5");
    driver
}

/// Exports the focused pane's table with the `e` key and returns its rows.
fn export_table(driver: &mut TuiDriver) -> Vec<Value> {
    let directory = TestDirectory::new();
    let path = directory.path().join("table.json");
    driver.send_keys("e").submit_path(&path).assert_screen_contains("Wrote");
    serde_json::from_str(&fs::read_to_string(path).unwrap()).unwrap()
}

#[test]
fn retained_neighbors_match_clustered_search() {
    let mut driver = open_clusters_screen("sample:boutique", 80, 24);
    let exported = export_table(
        driver.assert_screen_contains("Clusters off").assert_screen_contains("8 clusters"),
    );
    let options =
        format!("sample:boutique --cut auto --customer {}", format_cell(&exported[0]["customer"]));
    let [unclustered, clustered] = [0, 8].map(|cluster_count| {
        query_rows(&format!("neighbors {options} --clusters {cluster_count}"))
    });
    assert_eq!(exported.len(), unclustered.len());
    for (exported, unclustered) in exported.iter().zip(&unclustered) {
        let is_retained = clustered.iter().any(|row| row["neighbor"] == unclustered["neighbor"]);
        assert_eq!(
            (&exported["neighbor"], &exported["kept"]),
            (&unclustered["neighbor"], &is_retained.into())
        );
        assert_eq!(exported["neighbor_cluster"] == clustered[0]["cluster"], is_retained);
    }
    let retained_count = exported.iter().filter(|row| row["kept"] == true).count();
    assert!(0 < retained_count && retained_count < exported.len());
    let summary = format!(
        "Cluster {} keeps {retained_count} of {}",
        clustered[0]["cluster"],
        unclustered.len()
    );
    driver
        .assert_screen_contains(&summary)
        .send_keys("c")
        .assert_screen_omits("Clusters off")
        .assert_screen_contains(&summary);
    driver.send_keys("\n").assert_screen_contains(&format!(
        "neighbors of {}",
        format_cell(&unclustered[0]["neighbor"])
    ));
}

#[test]
fn scatter_plot_and_summaries_cover_every_customer() {
    let mut driver = open_clusters_screen("sample:textbook", 140, 40);
    driver.send_keys("{{{{{{").assert_screen_contains("2 clusters");
    let (points, summaries) =
        (export_table(driver.send_keys("\t")), export_table(driver.send_keys("\t")));
    for row in query_rows("neighbors sample:textbook --cut 2024-05-25 --clusters 2") {
        let point = points.iter().find(|point| point["customer"] == row["customer"]).unwrap();
        assert_eq!(point["cluster"], row["cluster"]);
    }
    // The purchase counts are 9, 10, 11 and 12 in one cluster, and 3, 3 and 4 in the other.
    let extract_statistics = |row: &Value| {
        (format_cell(&row["customers"]), format_fixed_decimals(&row["median_purchases"], 0))
    };
    let expected =
        [("4", "10"), ("3", "3")].map(|(size, median)| (size.to_owned(), median.to_owned()));
    assert_eq!(summaries.iter().map(extract_statistics).collect::<Vec<_>>(), expected);
    assert!(format_cell(&summaries[0]["best_sellers"]).starts_with("Wool sweater (100%)"));
}

#[test]
fn cluster_count_table_matches_evaluate() {
    let mut driver = open_clusters_screen("sample:boutique", 200, 50);
    let exported = export_table(driver.send_keys("\t\t\t"));
    let expected = query_rows("evaluate sample:boutique --clusters 0,2,4,8,16,32");
    assert_eq!(exported.len(), expected.len());
    for (exported, expected) in exported.iter().zip(&expected) {
        assert_eq!(
            (&exported["f1"], &exported["compared"]),
            (&expected["f1"], &expected["compared"])
        );
        driver.assert_row_contains(&[
            &format_fixed_decimals(&exported["inertia"], 2),
            &format_fixed_decimals(&expected["f1"], 4),
        ]);
    }
    // Without clusters, each of the six standardized columns has a variance of 1.
    assert_eq!(
        [&exported[0]["inertia"], &exported[0]["neighbors_kept"]]
            .map(|n| format_fixed_decimals(n, 6)),
        ["6.000000", "1.000000"]
    );
    // With 16 or more clusters, some contain no buyer, and their members fall back to searching all
    // customers.
    for (name, exported) in [("inertia", &exported[..]), ("neighbors_kept", &exported[..4])] {
        assert!(exported.is_sorted_by(|a, b| a[name].as_f64() > b[name].as_f64()), "{name}");
    }
    driver.send_keys("jj\n").assert_screen_contains("Clusters 4");
}

#[test]
fn identical_customers_form_one_cluster_and_render_at_any_size() {
    let directory = TestDirectory::new();
    let path = directory.path().join("events.csv");
    fs::write(&path, "customer,product\na,x\nb,x\n").unwrap();
    let mut driver = open_clusters_screen(path.to_str().unwrap(), 80, 24);
    driver.assert_screen_contains("1 of 8 clusters").send_keys("n\x1b5");
    for (width, height) in [(30, 10), (31, 14), (60, 11), (200, 50)] {
        driver
            .resize_terminal(width, height)
            .send_keys("\t\t\t\t\t\t\t")
            .assert_screen_omits("internal error in reclens");
    }
}

#[test]
fn singleton_cluster_explains_search_fallback() {
    let mut driver = open_clusters_screen("sample:textbook", 80, 24);
    driver
        .assert_screen_contains("has nobody to compare")
        .assert_screen_contains("neighbor is kept.");
}

#[test]
fn new_visitor_label_is_consistent_in_title_and_export() {
    let mut driver = TuiDriver::open_textbook(140, 40);
    driver.send_keys("nsweater\n\x1b5").assert_screen_contains("True neighbors of a new visitor");
    assert_eq!(export_table(&mut driver)[0]["customer"], "new visitor");
}
