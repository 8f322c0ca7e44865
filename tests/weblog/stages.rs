//! The five preprocessing stages, including user identification and robot filtering.

use reclens::internals::io::weblog::{ImportStage, LineOutcome};

use super::support::*;

const COAT_URL: &str = "https://shop.example/products/coat";

#[test]
fn cleansing_drops_assets_robots_and_failed_requests() {
    let entry = build_log_entry(0, "GET /products/coat");
    let robot_entry = LogEntry { address: "192.0.2.99", ..entry };
    let log = format_log([
        LogEntry { user_agent: "Mozilla/5.0 (Linux; Android 10; CUBOT X30)", ..entry },
        LogEntry { request: "GET /products/coat.JPG?w=200", ..entry },
        LogEntry { status: 500, ..entry },
        LogEntry { status: 400, request: r"\x16\x03\x01", ..entry },
        LogEntry { status: 301, ..entry },
        LogEntry { request: "HEAD /products/coat", ..entry },
        LogEntry { user_agent: "Mozilla/5.0 (compatible; ExampleBot/2.1)", ..entry },
        LogEntry { user_agent: "Mozilla/5.0 Price Watch 3", ..entry },
        LogEntry { request: "GET /robots.txt", status: 404, ..robot_entry },
        robot_entry,
    ]);
    let output = import_log(build_storefront_rules("robots = 'price watch'"), log + "not a line\n");
    let dropped: Vec<_> =
        output.report.line_counts.iter_dropped_counts(ImportStage::Cleansing).collect();
    use LineOutcome::*;
    assert_eq!(
        dropped,
        [(Malformed, 1), (Asset, 1), (Robot, 4), (Failed, 2), (Redirected, 1), (OtherMethod, 1)]
    );
    assert_eq!(output.report.line_counts.count_remaining_lines(ImportStage::Cleansing), 1);
    assert_eq!(output.format_events(), "click coat");
}

#[test]
fn merges_logs_by_time_and_reorders_late_lines() {
    let first_log = format_log([
        build_log_entry(30, "GET /thank-you"),
        build_log_entry(20, "POST /cart/add?product=b"),
    ]);
    let second_log = format_log([
        build_log_entry(10, "POST /cart/add?product=a"),
        build_log_entry(40, "POST /cart/add?product=c"),
    ]);
    let output =
        ImportFixture::new(build_storefront_rules(""), &[first_log, second_log]).run().unwrap();
    assert_eq!(output.format_events(), "basket a, basket b, purchase a, purchase b, basket c");
    assert_eq!(output.report.out_of_order_count, 0);
}

/// Generates a log that spans many blocks, so that the merge must interleave its input files.
fn generate_long_log(request: &str, offset_seconds: i64) -> String {
    format_log((0..30_000).map(|index| build_log_entry(index * 10 + offset_seconds, request)))
}

#[test]
fn merges_long_logs_in_order_and_warns_on_concatenated_logs() {
    let logs =
        [generate_long_log("GET /thank-you", 5), generate_long_log("POST /cart/add?product=a", 0)];
    let merged = ImportFixture::new(build_storefront_rules(""), &logs).run().unwrap();
    assert_eq!(merged.report.line_counts[LineOutcome::Checkout], 30_000);
    assert!(merged.events.is_sorted() && !merged.has_warning("out of time order"));

    assert!(import_log(build_storefront_rules(""), logs.concat()).has_warning("out of time order"));
}

#[test]
fn read_ahead_of_many_logs_preserves_order() {
    let generate_server_log = |server_index: i64| {
        let build_page_view = |index: i64| LogEntry {
            user_agent: "-",
            ..build_log_entry(index * 8 + server_index, "GET /products/a")
        };
        format_log((0..13_000).map(build_page_view))
    };
    let logs: Vec<_> = (0..8).map(generate_server_log).collect();
    assert_eq!(
        ImportFixture::new(build_storefront_rules(""), &logs)
            .run()
            .unwrap()
            .report
            .out_of_order_count,
        0
    );
}

#[test]
fn basket_persists_across_login() {
    let log = format_log([
        build_log_entry(0, "GET /products/coat"),
        LogEntry { referrer: COAT_URL, ..build_log_entry(1, "POST /cart/add") },
        LogEntry {
            user: "u7",
            referrer: COAT_URL,
            ..build_log_entry(2, "GET /checkout/thank_you")
        },
    ]);
    let output = import_log(build_storefront_rules(""), log);
    assert_eq!(output.format_events(), "click coat, basket coat, purchase coat");
    assert_eq!(output.list_customers(), ["u7"; 3]);
}

#[test]
fn session_timeout_ends_visit_and_clears_zero_day_basket() {
    let import_with_gap = |gap_seconds: i64| {
        let entries = [
            build_log_entry(0, "POST /cart/add?product=a"),
            build_log_entry(900, "GET /about"),
            build_log_entry(900 + gap_seconds, "GET /thank-you"),
        ];
        let output = import_log(build_storefront_rules("basket-days = 0"), format_log(entries));
        (output.report.visit_count, output.format_events())
    };
    assert_eq!(import_with_gap(1800), (1, "basket a, purchase a".into()));
    assert_eq!(import_with_gap(1801), (2, "basket a".into()));
}

#[test]
fn basket_items_expire_after_thirty_days() {
    let build_entry_on_day = |day: i64, request| build_log_entry(day * 86_400, request);
    let log = format_log([
        build_entry_on_day(0, "POST /cart/add/a"),
        build_entry_on_day(1, "POST /cart/add/b"),
        build_entry_on_day(31, "POST /cart/add/c"),
        build_entry_on_day(31, "GET /thank-you"),
        build_entry_on_day(32, "GET /thank-you"),
    ]);
    let events = import_log(build_storefront_rules(""), log).format_events();
    assert_eq!(events, "basket a, basket b, basket c, purchase b, purchase c");
}

#[test]
fn warns_when_cookie_identifies_session() {
    let cookies: Vec<_> =
        (0..20).map(|visit| format!(r#" "visit={visit}; person={}""#, visit % 10)).collect();
    let log = format_log(cookies.iter().zip(0..).map(|(extra_fields, day)| LogEntry {
        extra_fields,
        ..build_log_entry(day * 86_400, "GET /products/a")
    }));
    assert!(
        import_log(build_storefront_rules("cookie = 'visit'"), &log)
            .has_warning("names a visit and not a person")
    );
    let persistent_cookie_output = import_log(build_storefront_rules("cookie = 'person'"), &log);
    assert!(
        persistent_cookie_output.report.compute_visits_per_customer() == 2.0
            && !persistent_cookie_output.has_warning("near 1")
    );
}

#[test]
fn path_completion_infers_one_click_per_visit_from_referrer() {
    let build_referred_entry = |offset_seconds| LogEntry {
        referrer: COAT_URL,
        ..build_log_entry(offset_seconds, "GET /about")
    };
    let import_events = |entries: &[LogEntry]| {
        import_log(
            build_storefront_rules(""),
            format_log([&[build_log_entry(0, "GET /products/a")], entries].concat()),
        )
        .format_events()
    };
    assert_eq!(
        import_events(&[build_referred_entry(1), build_referred_entry(2)]),
        "click a, click coat"
    );
    assert_eq!(
        import_events(&[build_referred_entry(1), build_referred_entry(9000)]),
        "click a, click coat, click coat"
    );
    assert_eq!(
        import_events(&[build_referred_entry(1), build_log_entry(2, "GET /products/coat")]),
        "click a, click coat"
    );
    assert_eq!(
        import_events(&[
            LogEntry { status: 404, ..build_log_entry(1, "GET /products/coat") },
            build_referred_entry(2)
        ]),
        "click a"
    );
}

#[test]
fn external_referrer_produces_no_click() {
    let log = format_log([
        LogEntry {
            referrer: "https://rival.example/products/hat",
            ..build_log_entry(0, "GET /products/a")
        },
        LogEntry {
            referrer: "https://www.shop.example/products/a",
            ..build_log_entry(1, "GET /about")
        },
        LogEntry { referrer: COAT_URL, ..build_log_entry(2, "GET /about") },
    ]);
    let output = import_log(build_storefront_rules(""), &log);
    assert_eq!(
        (output.format_events(), output.report.external_referrer_count),
        ("click a, click coat".into(), 1)
    );
    assert_eq!(
        import_log(build_storefront_rules("hosts = 'rival.example'"), &log).format_events(),
        "click a, click hat"
    );
}

#[test]
fn checkout_purchases_remaining_basket_items() {
    let requests = [
        "POST /cart/add?product=a",
        "POST /cart/add?product=b",
        "POST /cart/add?product=a",
        "POST /cart/remove?product=b",
        "GET /checkout/order-received/1042/?key=x",
        "GET /checkout/order-received/1042/?key=x",
    ];
    let output = import_log(
        build_storefront_rules(""),
        format_log((0..).zip(requests).map(|(index, request)| build_log_entry(index, request))),
    );
    assert_eq!(output.format_events(), "basket a, basket b, basket a, purchase a");
    assert_eq!(output.report.line_counts[LineOutcome::EmptyBasket], 1);
}

#[test]
fn purchase_rule_can_require_confirmation_page() {
    let rules =
        "[[rule]]\nstep = 'purchase'\nurl = ['/pay?item={product}', '/pay']\nconfirm = '/paid'";
    let import_requests = |requests: &[&str]| {
        let requests = ["POST /cart/add/a"].iter().chain(requests);
        let output = import_log(
            build_storefront_rules(rules),
            format_log((0..).zip(requests).map(|(index, request)| build_log_entry(index, request))),
        );
        (output.format_events(), output.report.line_counts[LineOutcome::Unconfirmed])
    };
    assert_eq!(import_requests(&["POST /pay"]), ("basket a".into(), 1));
    assert_eq!(import_requests(&["GET /paid"]), ("basket a".into(), 0));
    assert_eq!(
        import_requests(&["POST /pay", "POST /pay", "GET /paid", "GET /paid"]),
        ("basket a, purchase a".into(), 1)
    );
    assert_eq!(
        import_requests(&["POST /pay?item=z", "GET /paid"]),
        ("basket a, purchase z".into(), 0)
    );
}

#[test]
fn warns_when_configured_cookie_is_absent() {
    let entry = LogEntry {
        user: "ann",
        extra_fields: " \"id=7\"",
        ..build_log_entry(0, "GET /products/cap")
    };
    let has_cookie_warning = |rules| {
        import_log(build_storefront_rules(rules), format_log([entry]))
            .has_warning("No line carries")
    };
    assert_eq!(
        ["cookie = 'vid'", "cookie = 'id'", ""].map(has_cookie_warning),
        [true, false, false]
    );
}

#[test]
fn ajax_post_adds_product_to_basket() {
    let add_to_cart =
        LogEntry { referrer: "/products/cap", ..build_log_entry(1, "POST /cart/add.json") };
    let output = import_log(
        build_storefront_rules(""),
        format_log([build_log_entry(0, "GET /products/cap"), add_to_cart]),
    );
    assert_eq!(output.format_events(), "click cap, basket cap");
}

#[test]
fn drops_and_counts_ids_in_scientific_notation() {
    let entries = [
        build_log_entry(0, "GET /products/1.23E%2B18"),
        LogEntry { referrer: "/products/1.24E%2B18", ..build_log_entry(1, "GET /products/cap") },
        LogEntry { user: "1.23E+18", ..build_log_entry(2, "GET /products/mug") },
        build_log_entry(3, "GET /search?q=1.23E%2B18"),
    ];
    let output = import_log(build_storefront_rules(""), format_log(entries));
    assert_eq!((&*output.format_events(), output.list_queries()), ("click cap", vec!["1.23E+18"]));
    assert_eq!(output.report.line_counts[LineOutcome::LostDigits], 2);
}

const SECONDS_PER_DAY: i64 = 86_400;

fn build_page_view(offset_seconds: i64) -> LogEntry<'static> {
    build_log_entry(offset_seconds, "GET /products/a")
}

fn import_log_with_cookie_rule<'a>(
    entries: impl IntoIterator<Item = LogEntry<'a>>,
) -> ImportOutput {
    import_log(build_storefront_rules("cookie = 'id'\nparameter = 'who'"), format_log(entries))
}

#[test]
fn identifies_user_by_login_then_cookie_then_address_and_user_agent() {
    let other_address_entry = LogEntry { address: "203.0.113.5", ..build_page_view(0) };
    let output = import_log_with_cookie_rule([
        LogEntry { user: "u7", extra_fields: r#" "id=PHONE""#, ..build_page_view(0) },
        LogEntry { user: "u7", address: "203.0.113.9", ..build_page_view(0) },
        LogEntry { extra_fields: r#" "-" "sid=1; id=SECRET""#, ..build_page_view(0) },
        LogEntry { extra_fields: r#" "id=\x22SECRET\x22; sid=2""#, ..other_address_entry },
        LogEntry { extra_fields: r#" cookie="sid=3;id=\"SECRET\"""#, ..other_address_entry },
        build_log_entry(0, "GET /products/a?who=SECRET"),
        build_page_view(0),
        LogEntry { extra_fields: r#" "192.0.2.1, 198.51.100.1""#, ..other_address_entry },
        LogEntry { user_agent: "Mozilla/5.0 (Macintosh)", ..build_page_view(0) },
        LogEntry { user: "visitor-0000002", ..other_address_entry },
    ]);
    let [cookie_id, address_id, other_agent_id] =
        ["visitor-0000002", "visitor-0000003", "visitor-0000004"];
    let escaped_login_id = "visitor-visitor-0000002";
    assert_eq!(
        output.list_customers(),
        [
            "u7",
            "u7",
            cookie_id,
            cookie_id,
            cookie_id,
            cookie_id,
            address_id,
            address_id,
            other_agent_id,
            escaped_login_id
        ]
    );
}

#[test]
fn login_applies_to_earlier_and_later_requests_of_its_browsers() {
    let build_phone_entry = |offset_seconds| LogEntry {
        extra_fields: r#" "id=PHONE""#,
        ..build_page_view(offset_seconds)
    };
    let build_desktop_entry = |offset_seconds| LogEntry {
        extra_fields: r#" "id=DESK""#,
        address: "203.0.113.5",
        ..build_page_view(offset_seconds)
    };
    let output = import_log_with_cookie_rule([
        // The response to this request sets the cookie.
        build_page_view(0),
        build_phone_entry(10),
        build_desktop_entry(SECONDS_PER_DAY),
        LogEntry { user: "ann", ..build_phone_entry(9 * SECONDS_PER_DAY) },
        LogEntry { user: "ann", ..build_desktop_entry(10 * SECONDS_PER_DAY) },
        build_phone_entry(20 * SECONDS_PER_DAY),
    ]);
    assert_eq!(output.list_customers(), ["ann"; 6]);
    assert_eq!(
        (output.report.customer_counts.get_total_count(), output.report.visit_count),
        (1, 5)
    );
}

#[test]
fn separates_two_logins_with_same_cookie() {
    let build_user_entry = |offset_seconds, user| LogEntry {
        user,
        extra_fields: r#" "id=HOME""#,
        ..build_page_view(offset_seconds)
    };
    let output = import_log_with_cookie_rule([
        build_user_entry(0, "-"),
        build_user_entry(10, "ann"),
        build_user_entry(20, "bob"),
        build_user_entry(SECONDS_PER_DAY, "-"),
        build_user_entry(2 * SECONDS_PER_DAY, "-"),
        build_user_entry(2 * SECONDS_PER_DAY + 10, "bob"),
    ]);
    assert_eq!(output.list_customers(), ["ann", "ann", "bob", "visitor-0000003", "bob", "bob"]);
}

#[test]
fn login_with_many_cookies_is_not_treated_as_shared() {
    let cookies: Vec<_> = (0..12).map(|index| format!(r#" "id=c{index}""#)).collect();
    let entries = cookies.iter().zip(["ann", "-"].iter().cycle());
    let output = import_log_with_cookie_rule(entries.map(|(extra_fields, user)| LogEntry {
        extra_fields,
        user,
        ..build_page_view(0)
    }));
    assert_eq!(output.report.customer_counts.get_total_count(), 7);
    assert!(!output.has_warning("shared password"));
}

#[test]
fn placeholder_ids_do_not_merge_visitors() {
    let entry =
        LogEntry { user: "Anonymous", extra_fields: r#" "id=undefined""#, ..build_page_view(0) };
    assert_eq!(
        import_log_with_cookie_rule([entry, LogEntry { address: "203.0.113.5", ..entry }])
            .list_visitor_numbers(),
        [1, 2]
    );
}

#[test]
fn finds_client_address_in_extra_fields() {
    let identify_visitors = |address, fields: [&'static str; 3]| {
        import_log_with_cookie_rule(fields.map(|extra_fields| LogEntry {
            address,
            extra_fields,
            ..build_page_view(0)
        }))
        .list_visitor_numbers()
    };
    for fields in [
        [r#" "203.0.113.5:4001""#, r#" "203.0.113.5:4002""#, r#" "203.0.113.6:4001""#],
        [" 0.1 10.0.0.7:80 2001:db8::1", " 0.2 10.0.0.8:80 2001:db8::1", " - - 2001:db8::2"],
        [" xff=203.0.113.5", r#" xff="10.1.1.1, 203.0.113.5""#, " xff=203.0.113.6"],
        // Only private addresses, as on an intranet.
        [r#" "10.1.1.1""#, r#" "10.1.1.1, 10.0.0.9""#, r#" "10.1.1.2""#],
    ] {
        assert_eq!(identify_visitors("10.0.0.4", fields), [1, 1, 2], "{fields:?}");
    }
    let unrelated_fields = [r#" "10.0.0.7:80""#, r#" "10.0.0.8""#, r#" "version=1.2.3.4""#];
    assert_eq!(identify_visitors("192.0.2.1", unrelated_fields), [1, 1, 1]);
}

#[test]
fn warns_on_proxy_address_without_forwarded_address_or_cookie() {
    let user_agents: Vec<_> = (0..5).map(|index| format!("Mozilla/5.0 (X{index})")).collect();
    let has_proxy_warning = |address, browser_count, extra_fields: [&'static str; 5]| {
        let entries = user_agents.iter().zip(extra_fields).take(browser_count);
        let output = import_log_with_cookie_rule(entries.map(|(user_agent, extra_fields)| {
            LogEntry { address, user_agent, extra_fields, ..build_page_view(0) }
        }));
        output.has_warning("come from a proxy's address")
    };
    let forwarded = [r#" "192.0.2.1""#, r#" "192.0.2.2""#, "", "", ""];
    for proxy in ["127.0.0.1", "10.0.0.4", "::ffff:172.17.0.1", "162.158.1.1"] {
        assert!(has_proxy_warning(proxy, 2, [""; 5]), "{proxy}");
        assert!(
            !has_proxy_warning(proxy, 2, forwarded)
                && !has_proxy_warning(proxy, 2, [r#" "id=7""#; 5]),
            "{proxy}"
        );
    }
    assert!(
        has_proxy_warning("203.0.113.5", 5, [""; 5])
            && !has_proxy_warning("203.0.113.5", 2, [""; 5])
    );
}

#[test]
fn detects_robots_by_user_agent() {
    let is_accepted = |settings, user_agent| {
        import_log(
            build_storefront_rules(settings),
            format_log([build_page_view(0), LogEntry { user_agent, ..build_page_view(1) }]),
        )
        .events
        .len()
            == 2
    };
    for robot_agent in [
        "Mozilla/5.0 (Linux; Android 11) Chrome/109.0 Mobile Safari/537.36 Chrome-Lighthouse",
        "Mozilla/5.0 (compatible; NewShopCrawler/1.0)",
        "WP Rocket/Preload Mozilla/5.0 (iPhone; CPU iPhone OS 9_1 like Mac OS X)",
        "okhttp/4.12.0",
        "some_script",
    ] {
        assert!(!is_accepted("", robot_agent), "{robot_agent}");
    }
    for browser_agent in [
        "Mozilla/5.0 (iPhone; CPU iPhone OS 17_3 like Mac OS X) Mobile/15E148 Instagram 320.0",
        "Mozilla/5.0 (iPhone; CPU iPhone OS 17_3 like Mac OS X) Mobile/15E148 MetaIAB Facebook",
        "Shop/3 CFNetwork/1490.0.4 Darwin/23.2.0",
        "Shop/2.1 (iOS 17.3)",
        "Amazon CloudFront",
        "9f86d081884c7d65",
        "-",
    ] {
        assert!(is_accepted("", browser_agent), "{browser_agent}");
    }
    assert!(is_accepted("not-robots = 'OkHttp'", "okhttp/4.12.0"));
    let fixture = ImportFixture::new(
        build_storefront_rules(""),
        &[format_log([LogEntry { user_agent: "okhttp/4", ..build_page_view(0) }])],
    );
    assert!(fixture.expect_error().contains("not-robots = "));
}
