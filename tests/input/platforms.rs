//! The profiles of `assets/platforms.toml`.

use super::support::*;

#[test]
fn odoo_continuation_lines_cross_chunk_boundaries() {
    // The file has about 2 MB, so some orders span two chunks.
    let product_suffix = "x".repeat(100);
    let mut file = String::from("Order Reference,Customer,Order Lines/Product\n");
    for order in 0..200 {
        file += &format!("S{order},c{order},first\n");
        file.extend((1..110).map(|line| format!(",,{line}{product_suffix}\n")));
    }
    let dataset = load_events(file).dataset;
    let line_counts: Vec<_> = dataset.events.iter().map(|(_, events)| events.len()).collect();
    assert_eq!(line_counts, [110; 200]);
}

#[test]
fn odoo_quotation_does_not_count_on_any_line() {
    let file = "Order Reference,Customer,Status,Order Lines/Product\n\
                S1,ann,Quotation,desk\n,,,lamp\nS2,bob,Sales Order,desk\n,,,chair\n";
    assert_eq!(format_events(&load_events(file)), ["bob chair purchase", "bob desk purchase"]);
}

#[test]
fn value_option_overrides_platform_status() {
    let file = "Email (Billing),SKU,Order Status\na@x.org,mug,On hold\nb@x.org,mug,Completed\n";
    assert_eq!(format_events(&load_events(file)), ["b@x.org mug purchase"]);
    let loaded =
        load_events_with_options(file, &[("value", "Order Status:On hold=purchase")]).unwrap();
    assert_eq!(format_events(&loaded).len(), 2);
}

#[test]
fn parent_item_id_marks_child_lines_only_in_magento_exports() {
    let loaded = load_events("customer,sku,parent_item_id\nann,mug-red,7\n");
    assert_eq!(format_events(&loaded), ["ann mug-red purchase"]);
}
