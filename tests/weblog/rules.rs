//! Rules files, URL patterns, and the storefront preset, including the default WooCommerce and
//! Magento URLs.

use std::fs;

use reclens::internals::io::weblog::{ImportRules, Preset};

use super::support::*;
use crate::support::TestDirectory;

/// Returns the events and queries that `request` produces when its referrer is the page of the
/// product `here`.
fn classify_request(rules: ImportRules, request: &str) -> String {
    let entries = [
        build_log_entry(0, "GET /products/here"),
        LogEntry { referrer: "/products/here", ..build_log_entry(1, request) },
    ];
    let output = import_log(rules, format_log(entries));
    let events = output.format_events().replacen("click here", "", 1);
    events.trim_start_matches(", ").to_owned()
        + &output.searches.iter().flatten().map(|row| row[2].as_str()).collect::<String>()
}

#[test]
fn storefront_preset_matches_common_urls() {
    for (request, expected) in [
        ("GET /collections/sale/products/wool-coat?variant=3", "click wool-coat"),
        ("GET /en/product/007/", "click 007"),
        ("GET /products/wool-coat.html", "click wool-coat"),
        ("GET /products/", ""),
        ("GET /products/wool-coat/reviews", ""),
        ("GET /admin/products/7", ""),
        ("POST /cart/add", "basket here"),
        ("POST /cart/add.js", "basket here"),
        ("POST /cart/add?id=4411", "basket here"),
        ("POST /cart/add?size=M&product_id=7", "basket 7"),
        ("GET /product/hat/?add-to-cart=12", "basket 12"),
        ("GET /search?type=product&q=wool+coat", "wool coat"),
        ("GET /search?q=wool&page=1", "wool"),
        ("GET /search?q=wool&page=2", ""),
        ("GET /search?q=+", ""),
        ("GET /?s=hat&post_type=product", "hat"),
    ] {
        assert_eq!(classify_request(build_storefront_rules(""), request), expected, "{request}");
    }
}

#[test]
fn patterns_match_paths_and_queries() {
    for (pattern, request, expected) in [
        ("/p/*-{product}.htm", "GET /P/wool-coat-17.HTM", "click 17"),
        ("/상품/{product}", "GET /%EC%83%81%ED%92%88/a+b%20c", "click a+b c"),
        ("/go?do=view&item[]=x{product}", "GET /go?item%5B%5D=x9&do=view", "click 9"),
        ("/go?do=view&item={product}", "GET /go?item=9&do=viewer", ""),
        ("/pixel.gif?seen={product}", "GET /pixel.gif?seen=9", "click 9"),
        ("/a.b/{product}", "GET /axb/9", ""),
    ] {
        let rules = build_storefront_rules(&format!("[[rule]]\nstep = 'click'\nurl = '{pattern}'"));
        assert_eq!(classify_request(rules, request), expected, "{pattern}");
    }
}

#[test]
fn invalid_rules_produce_specific_errors() {
    for (text, expected) in [
        ("cokie = 'id'", "unknown field `cokie`"),
        ("version = 2\nnew = 1", "install a newer one"),
        ("version = 0", "write version = 1"),
        ("[[rule]]\nstep = 'basket'\nurl = '/add'\nproduct = 'number'", "put {product}"),
        ("hosts = 3", "expected a string"),
        ("[[rule]]\nstep = 'view'\nurl = '/'", "unknown variant `view`"),
        ("[[rule]]\nstep = 'click'\nurl = '/item'", "rule 1: `/item`: put {product}"),
        ("[[rule]]\nstep = 'click'\nurl = '/item/{id}'", "the placeholders are"),
        ("[[rule]]\nstep = 'click'\nurl = 'item/{product}'", "must start with `/`"),
        ("[[rule]]\nstep = 'basket'\nurl = '/add'", "product = \"referrer\""),
        ("[[rule]]\nstep = 'search'\nurl = '/find'", "put {text}"),
        ("[[rule]]\nstep = 'skip'\nurl = '/a'\nconfirm = '/b'", "only a purchase"),
    ] {
        let message = ImportRules::from_toml(text, "site.toml").unwrap_err().to_string();
        assert!(message.starts_with("site.toml: ") && message.contains(expected), "{message}");
    }
    let fixture = ImportFixture::new(build_storefront_rules("encoding = 'utf-16'"), &[""]);
    assert!(fixture.expect_error().contains("`utf-16`: it is not an encoding of URLs"));
}

#[test]
fn loads_rules_from_utf16_settings_file() {
    let directory = TestDirectory::new();
    let path = directory.path().join("reclens.toml");
    fs::write(&path, "top = 5\n").unwrap();
    assert_eq!(ImportRules::load_from_directory(directory.path()), Ok(None));

    let text = "\u{feff}top = 5\r\n[import]\r\npreset = 'storefront'\r\n[[import.rule]]\r\nstep = 'search'\r\nurl = '/f/{text}'\r\n";
    fs::write(&path, text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    assert_eq!(
        classify_request(
            ImportRules::load_from_directory(directory.path()).unwrap().unwrap(),
            "GET /f/hat"
        ),
        "hat"
    );
}

#[test]
fn error_lists_frequent_url_shapes_when_no_rule_matches() {
    let product_requests = ["coat", "hat", "tee", "skirt", "scarf", "wool-dress"]
        .map(|name| format!("GET /wares/{name}"));
    let other_requests =
        ["GET /view.asp?no=1&sid=SECRET", "GET /view.asp?no=2&sid=SECRET", "POST /order/17/pay"];
    let log = format_log(
        product_requests
            .iter()
            .map(String::as_str)
            .chain(other_requests)
            .map(|request| build_log_entry(0, request)),
    );
    let message = ImportFixture::new(Preset::Storefront.rules(), &[log]).expect_error();
    let url_shapes: Vec<_> = message.lines().skip(1).take(3).map(str::trim).collect();
    assert_eq!(
        url_shapes,
        ["6  GET /wares/*", "2  GET /view.asp?no=*&sid=*", "1  POST /order/*/pay"]
    );
    assert!(message.contains("--rules") && !message.contains("SECRET"));
}

#[test]
fn url_shapes_retain_action_parameters_and_are_valid_patterns() {
    let mut requests = Vec::new();
    for (address, name) in [("192.0.2.1", "ann"), ("192.0.2.2", "bob")] {
        let urls = ["GET /?route=shop%2Fitem&id=7", "POST /go?x=add&id=7", "POST /go?x=pay"];
        requests.extend(urls.map(|url| (address, format!("{url}&for={name}"))));
    }
    let log = format_log(
        requests.iter().map(|(address, url)| LogEntry { address, ..build_log_entry(0, url) }),
    );
    let message = ImportFixture::new(build_storefront_rules(""), &[&log]).expect_error();
    let url_shapes: Vec<_> =
        message.lines().filter_map(|line| line.trim().strip_prefix("2  ")).collect();
    assert_eq!(
        url_shapes,
        ["GET /?route=shop/item&id=*&for=*", "POST /go?x=add&id=*&for=*", "POST /go?x=pay&for=*"]
    );

    let rules = url_shapes.iter().zip(["click", "basket", "purchase"]).map(|(url_shape, step)| {
        let url = url_shape.split_once(' ').unwrap().1.replace("id=*", "id={product}");
        format!("[[rule]]\nstep = '{step}'\nurl = '{url}'\n")
    });
    let output = import_log(build_storefront_rules(&rules.collect::<String>()), log);
    assert_eq!(output.format_events(), ["click 7, basket 7, purchase 7"; 2].join(", "));
}

#[test]
fn documented_rules_example_parses() {
    let manual = include_str!("../../docs/web-logs.md");
    let (example, _) = manual.split_once("```toml").unwrap().1.split_once("```").unwrap();
    assert!(ImportRules::from_toml(example, "web-logs.md").unwrap().has_url_rules());
}

/// Imports `requests`, given as `(request, referrer)` pairs, at one-second intervals.
fn import_visit(requests: &[(&str, &str)]) -> ImportOutput {
    let entries = requests.iter().zip(0..);
    let entries = entries.map(|(&(request, referrer), offset_seconds)| LogEntry {
        referrer,
        ..build_log_entry(offset_seconds, request)
    });
    import_log(build_storefront_rules(""), format_log(entries))
}

#[test]
fn imports_woocommerce_visit() {
    let output = import_visit(&[
        ("GET /?s=mug&post_type=product", "/"),
        ("GET /?s=mug&post_type=product&paged=2", "/"),
        ("GET /product-category/kitchen/", "/"),
        ("GET /product/jug/", "/product-category/kitchen/"),
        ("POST /product/jug/", "/product/jug/"),
        ("POST /?wc-ajax=get_refreshed_fragments", "/product/jug/"),
        ("GET /cart/?remove_item=28dd2c7955ce&_wpnonce=1", "/cart/"),
        ("GET /de/product/mug/", "/"),
        ("POST /?wc-ajax=add_to_cart", "/de/product/mug/"),
        ("GET /wp-json/wc/store/v1/products/12", "/shop/"),
        ("GET /shop/?add-to-cart=77", "/shop/"),
        ("POST /?wc-ajax=checkout", "/checkout/"),
        ("GET /?page_id=8&order-received=91&key=x", "/checkout/"),
    ]);
    assert_eq!(
        output.format_events(),
        "click jug, basket jug, click mug, basket mug, basket 77, purchase 77, purchase mug"
    );
    assert_eq!(output.list_queries(), ["mug"]);
}

#[test]
fn basket_is_cleared_when_removal_count_equals_item_count() {
    let output = import_visit(&[
        ("POST /product/jug/", "/"),
        ("POST /product/cup/", "/"),
        ("GET /cart/?remove_item=28dd2c7955ce", "/cart/"),
        ("GET /cart/?remove_item=35f4a8d465e6", "/cart/"),
        ("POST /product/mug/", "/"),
        ("GET /checkout/order-received/91/", "/checkout/"),
    ]);
    assert_eq!(output.format_events(), "basket jug, basket cup, basket mug, purchase mug");
}

const ADD_COAT_REQUEST: &str = "POST /checkout/cart/add/uenc/aHR0cHM6Ly9z%2C/product/42/";

#[test]
fn magento_urls_resolve_to_one_id_per_product() {
    let output = import_visit(&[
        ("GET /catalogsearch/result/?q=coat", "/"),
        ("GET /catalogsearch/result/index/?p=2&q=coat", "/"),
        ("GET /women.html", "/"),
        ("GET /women/coats.html", "/women.html"),
        ("GET /catalog/product/view/id/42/s/wool-coat/category/3/", "/women/coats.html"),
        (ADD_COAT_REQUEST, "/women/coats.html"),
        ("GET /silk-scarf.html", "/women/coats.html"),
        ("GET /wool-coat.html", "/silk-scarf.html"),
        (ADD_COAT_REQUEST, "/wool-coat.html"),
        ("GET /customer/section/load/?sections=cart", "/wool-coat.html"),
        ("GET /checkout/onepage/success/", "/checkout/"),
    ]);
    assert_eq!(
        output.format_events(),
        "click wool-coat, basket wool-coat, click silk-scarf, click wool-coat, basket wool-coat, \
         purchase wool-coat"
    );
    assert_eq!((output.list_queries(), output.report.collect_warnings()), (vec!["coat"], vec![]));
}

#[test]
fn listing_page_is_not_treated_as_product() {
    let format_add_request =
        |product_id| format!("POST /checkout/cart/add/uenc/aHR0/product/{product_id}/");
    let output = import_visit(&[
        ("GET /sale.html", "/"),
        (&format_add_request(1), "/sale.html"),
        (&format_add_request(2), "/sale.html"),
        (&format_add_request(3), "/sale.html"),
        ("GET /new.html", "/"),
        (ADD_COAT_REQUEST, "/new.html"),
        ("GET /wool-coat.html", "/"),
        (ADD_COAT_REQUEST, "/wool-coat.html"),
    ]);
    assert_eq!(
        output.format_events(),
        "basket 1, basket 2, basket 3, basket wool-coat, click wool-coat, basket wool-coat"
    );
}

#[test]
fn html_pages_of_non_magento_site_are_not_products() {
    let output = import_visit(&[
        ("GET /about.html", "/"),
        ("GET /products/a", "/about.html"),
        ("POST /cart/add?id=b", "/about.html"),
    ]);
    assert_eq!(output.format_events(), "click a, basket b");
    assert_eq!(output.report.unmatched_shapes, [("GET /about.html".into(), 1)]);
}
