//! Log formats: lines from the servers' documentation, and the synthetic edge cases in `cases/`.

use std::path::Path;

use reclens::internals::io::weblog::LineOutcome;

use super::support::*;
use crate::support::compress_gzip;

fn import_single_event(log: &str) -> String {
    let output = import_log(build_storefront_rules(""), log);
    assert_eq!(
        (output.events.len(), output.report.line_counts[LineOutcome::Malformed]),
        (1, 0),
        "{log}"
    );
    output.events[0].join(",")
}

#[test]
fn parses_apache_and_nginx_lines() {
    for line in [
        // Apache's `common`, `combined`, `combinedio` and `vhost_combined` formats.
        r#"192.0.2.1 - u7 [10/Oct/2000:13:55:36 -0700] "GET /products/coat HTTP/1.0" 200 2326"#,
        r#"192.0.2.1 - u7 [10/Oct/2000:13:55:36 -0700] "GET /products/coat HTTP/1.0" 200 2326 "http://www.example.com/start.html" "Mozilla/4.08 [en] (Win98; I ;Nav)""#,
        r#"192.0.2.1 - u7 [10/Oct/2000:13:55:36 -0700] "GET /products/coat HTTP/1.1" 200 2326 "-" "Mozilla/5.0" 431 2710"#,
        r#"shop.example:443 192.0.2.1 - u7 [10/Oct/2000:20:55:36 +0000] "GET /products/coat HTTP/1.1" 200 2326 "-" "Mozilla/5.0""#,
        // No response size, protocol or time zone; a host name and an identd value.
        r#"client.example ident u7 [10/Oct/2000:20:55:36] "GET /products/coat" 304 -"#,
        // nginx's default `main` format, `$time_iso8601`, and proxy addresses in the first field.
        r#"2001:db8::1 - u7 [11/Oct/2000:05:55:36 +0900] "GET /products/coat HTTP/2.0" 200 9 "-" "Mozilla/5.0" "198.51.100.7, 192.0.2.9""#,
        r#"192.0.2.1 - u7 [2000-10-11T02:25:36+05:30] "GET /products/coat/ HTTP/1.1" 200 9 "-" "-" rt=0.012"#,
        r#"198.51.100.7, 192.0.2.9 - u7 [10/Oct/2000:20:55:36 +0000] "GET http://shop.example/products/coat HTTP/1.1" 200 9"#,
        // Apache and nginx escape sequences.
        r#"192.0.2.1 - u7 [10/Oct/2000:20:55:36 +0000] "GET /products/coat;jsessionid=1F HTTP/1.1" 200 9 "-" "Mozilla \" b\\""#,
        r#"192.0.2.1 - \x757 [10/Oct/2000:20:55:36 +0000] "GET /products/co\x61t HTTP/1.1" 200 9 "-" "Mozilla \x22 b""#,
    ] {
        assert_eq!(import_single_event(line), "2000-10-10 20:55:36,u7,coat,click", "{line}");
    }
}

#[test]
fn parses_w3c_logs() {
    for log in [
        // The default fields of IIS 10.
        "#Software: Microsoft Internet Information Services 10.0\r\n#Version: 1.0\r\n#Date: 2002-05-02 17:42:15\r\n\
         #Fields: date time s-ip cs-method cs-uri-stem cs-uri-query s-port cs-username c-ip cs(User-Agent) cs(Referer) sc-status sc-substatus sc-win32-status time-taken\r\n\
         2002-05-02 17:42:15 192.0.2.80 GET /Products/coat - 443 u7 192.0.2.1 Mozilla/5.0+(Windows+NT+10.0) - 200 0 0 15\r\n",
        // The W3C draft format: the date is in a `#Date` directive, and the URL is a single field.
        "#Version: 1.0\n#Date: 02-May-2002 00:00:00\n#Fields: time cs-username cs-method cs-uri\n17:42:15 u7 GET /products/coat?from=home\n",
        "#Date: 2002-05-01 23:00:00\n#Fields: time cs-username cs-uri-stem\n17:42:15 u7 /products/coat\n",
        // Quoted strings, tab separators and an extra field.
        "#Fields: date time cs(User-Agent) cs-username cs-uri-stem\n2002-5-2 17:42:15 \"Mozilla \"\"B\"\"C d\" u7 /products/coat 17\n",
        "#Fields: date time cs(User-Agent) cs-username cs-uri-stem\n2002-05-02\t17:42:15\tMozilla b\tu7\t/products/coat\n",
    ] {
        assert_eq!(import_single_event(log), "2002-05-02 17:42:15,u7,coat,click", "{log}");
    }
}

#[test]
fn parses_json_logs() {
    for line in [
        // nginx, with variable names or custom names as keys, with and without `escape=json`.
        r#"{"time_local":"05/Mar/2024:11:00:00 +0100","remote_addr":"192.0.2.1","remote_user":"u7","request":"GET /products/caf%C3%A9 HTTP/1.1","uri":"/index.php","status":"200"},"#,
        r#"{"@timestamp":"2024-03-05T10:00:00+00:00","ip":"192.0.2.1","user":"u7","verb":"GET","path":"/","args":"product=caf\u00e9","status":200,"ua":null}"#,
        r#"{"msec":"1709632800.000","remote_user":"u7","request_uri":"/products/caf\xC3\xA9"}"#,
        // Caddy.
        r#"{"level":"info","ts":1709632800.0,"request":{"remote_ip":"10.0.0.1","client_ip":"192.0.2.1","method":"GET","uri":"/products/café","headers":{"User-Agent":["Mozilla/5.0"]},"tls":{"resumed":false}},"user_id":"u7","status":200,"resp_headers":{"Date":["Tue, 05 Mar 2024 10:00:00 GMT"],"Status":["404"]}}"#,
        // Traefik.
        r#"{"ClientAddr":"192.0.2.1:4001","ClientUsername":"u7","DownstreamStatus":200,"OriginStatus":0,"RequestMethod":"GET","RequestPath":"/products/café","StartUTC":"2024-03-05T10:00:00Z","time":"2024-03-05T10:00:09Z"}"#,
        // The Elastic Common Schema, nested and dotted.
        r#"{"@timestamp":1709632800000,"user":{"name":"u7"},"url":{"original":"/products/café"},"http.request.method":"GET","http":{"response":{"status_code":200}}}"#,
        // CloudFront.
        r#"{"date":"2024-03-05","time":"10:00:00","x-edge-location":"FRA2","cs-username":"u7","cs-uri-stem":"/products/caf%25C3%25A9","cs-uri-query":"-","sc-status":"200"}"#,
        // Docker's JSON wrapper around an access log line.
        r#"{"log":"192.0.2.1 - u7 [05/Mar/2024:10:00:00 +0000] \"GET /products/café HTTP/1.1\" 200 9\n","stream":"stdout","time":"2024-03-05T10:00:01Z"}"#,
    ] {
        assert_eq!(import_single_event(line), "2024-03-05 10:00:00,u7,café,click", "{line}");
    }
}

#[test]
fn reads_request_headers_from_json_log() {
    let log = r#"
        {"ts":1709632800,"status":302,"request":{"remote_addr":"10.0.0.1:1","method":"POST","uri":"/cart/add","headers":{"Referer":["/products/a"],"X-Forwarded-For":["192.0.2.1"]}}}
        {"ts":1709632801,"status":200,"request":{"remote_addr":"192.0.2.1:2","uri":"/","headers":{"Cookie":["a=1; vid=\"k\""]}}}
        {"ts":1709632802,"status":200,"request":{"remote_addr":"192.0.2.9:3","uri":"/thank-you","headers":{"Cookie":["vid=k"]}}}
        {"ts":1709632803,"status":200,"request":{"remote_addr":"192.0.2.9:4","uri":"/products/b","headers":{"User-Agent":["curl/8"]}}}
        {"ts":1709632804,"status":500,"request":{"remote_addr":"192.0.2.9:5","uri":"/products/c"}}
        {"ts":1709632805,"msg":"server running"}"#;
    let output = import_log(build_storefront_rules("cookie = 'vid'"), log);
    assert_eq!(
        (&*output.format_events(), output.list_visitor_numbers()),
        ("basket a, click a, purchase a", vec![1; 3])
    );
    assert!(output.has_warning("1 malformed line"));
}

#[test]
fn reorders_cloudfront_lines_within_one_hour() {
    let format_cloudfront_log =
        |lines: &str| format!("#Fields: date time x-edge-location c-ip cs-uri-stem\n{lines}");
    let logs = [
        format_cloudfront_log(
            "2024-03-05\t10:20:00\tFRA2\t192.0.2.1\t/thank-you\n2024-03-05\t10:40:00\tFRA2\t192.0.2.2\t/\n",
        ),
        format_cloudfront_log(
            "2024-03-05\t10:59:00\tAMS1\t192.0.2.3\t/\n2024-03-05\t10:01:00\tAMS1\t192.0.2.1\t/cart/add/a\n",
        ),
    ];
    assert_eq!(
        ImportFixture::new(build_storefront_rules(""), &logs).run().unwrap().format_events(),
        "basket a, purchase a"
    );
}

#[test]
fn supports_changing_fields_directive_within_file() {
    let log = "#Fields: date time c-ip cs-uri-stem sc-status\n\
               2024-03-01 10:00:00 192.0.2.1 /products/a 200\n\
               #Fields: sc-status cs-uri-stem c-ip time date\n\
               200 /products/b 192.0.2.1 10:00:01 2024-03-01\n\
               200 /products/c 192.0.2.1\n\
               200 /products/d - 10:00:03 2024-03-01\n";
    let output = import_log(build_storefront_rules(""), log);
    assert_eq!(output.format_events(), "click a, click b");
    assert_eq!(output.report.line_counts[LineOutcome::NoVisitor], 1);
    assert!(output.has_warning("web0.log line 5"));
}

#[test]
fn rejects_w3c_log_without_client_field() {
    let log = "#Version: 1.0\n#Date: 12-Jan-1996 00:00:00\n#Fields: time cs-method cs-uri\n00:34:23 GET /foo/bar.html\n";
    assert!(
        ImportFixture::new(build_storefront_rules(""), &[log])
            .expect_error()
            .contains("web0.log: `c-ip` is missing from `#Fields`")
    );
}

#[test]
fn line_endings_encoding_and_compression_do_not_affect_events() {
    let original = format_log([
        build_log_entry(0, "GET /products/원피스"),
        build_log_entry(1, "GET /products/b"),
    ]);
    let (head, tail) = original.split_at(40);
    let utf16 = format!("\u{feff}{original}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [
        original.replace('\n', "\r\n").into_bytes(),
        original.replace('\n', "\r").into_bytes(),
        original.replace('\n', " \n\n").into_bytes(),
        original.trim_end().into(),
        format!("\u{feff}{original}").into_bytes(),
        utf16,
        ["\0".repeat(3 << 20), original.replace('\n', "\n\0\0")].concat().into_bytes(),
        compress_gzip(&original),
        [compress_gzip(head), compress_gzip(tail)].concat(),
    ] {
        let output = import_log(build_storefront_rules(""), bytes);
        assert_eq!(output.format_events(), "click 원피스, click b");
        assert_eq!(output.report.customer_counts.get_total_count(), 1);
    }
}

#[test]
fn decodes_queries_with_configured_encoding() {
    let log = format_log([
        build_log_entry(0, "GET /products/%EC%9B%90%ED%94%BC%EC%8A%A4"),
        build_log_entry(1, "GET /search?q=%BF%F8%C7%C7%BD%BA+%BF%A9%B8%A7+%C4%A1%B8%B6"),
        // These bytes are a Hangul syllable in EUC-KR, and also valid UTF-8.
        build_log_entry(2, "GET /search?q=%C6%BC"),
        build_log_entry(3, "GET /search?q=100%25+wool%2Bsilk+50%"),
    ]);
    let euc_kr_output = import_log(build_storefront_rules("encoding = 'euc-kr'"), &log);
    assert_eq!(euc_kr_output.list_queries(), ["원피스 여름 치마", "티", "100% wool+silk 50%"]);
    assert_eq!(euc_kr_output.format_events(), "click 원피스");
    assert_eq!(import_log(build_storefront_rules("encoding = 'cp949'"), &log), euc_kr_output);

    let default_output = import_log(build_storefront_rules(""), &log);
    assert_eq!(default_output.report.line_counts[LineOutcome::Undecodable], 1);
    assert!(default_output.has_warning("--encoding euc-kr"));
}

#[test]
fn decodes_queries_with_multiple_encodings() {
    let log = format_log([
        build_log_entry(0, "GET /products/a"),
        build_log_entry(1, "GET /search?q=caf%E9"),
        build_log_entry(2, "GET /search?q=caf%C3%A9"),
    ]);
    assert_eq!(
        import_log(build_storefront_rules("encoding = ['utf-8', 'latin1']"), log).list_queries(),
        ["café", "café"]
    );
}

/// Imports `cases/{name}.log` with `settings` over the storefront preset.
fn import_case(name: &str, settings: &str) -> ImportOutput {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/weblog/cases/{name}.log"));
    import_log(build_storefront_rules(settings), std::fs::read(path).unwrap())
}

const COOKIE_SETTING: &str = "cookie = 'vid'";

#[test]
fn post_to_woocommerce_product_page_adds_to_basket() {
    assert_eq!(
        import_case("product-form", "").format_events(),
        "click mug, basket mug, purchase mug"
    );
}

#[test]
fn add_to_cart_link_uses_product_id_from_url() {
    let output = import_case("related-product", "");
    assert_eq!(output.format_events(), "click mug, basket 77, purchase 77");
    assert!(output.has_warning("In 1 basket, the URL gives the product as a number"));
}

#[test]
fn parses_cookie_with_apache_escaped_quotes() {
    let output = import_case("quoted-cookie", COOKIE_SETTING);
    assert_eq!(output.list_visitor_numbers(), [1, 2]);
    assert_eq!(output.report.to_json()["customers_by"]["cookie_or_parameter"], 2);
}

#[test]
fn shared_login_is_not_used_as_customer_id() {
    for settings in [COOKIE_SETTING, ""] {
        let output = import_case("shared-login", settings);
        assert_eq!(output.list_visitor_numbers(), [1, 2, 3, 4, 5, 6]);
        assert!(output.has_warning("The login `shop` is used by 6 browsers"));
    }
}

#[test]
fn links_anonymous_basket_to_login_and_next_day_checkout() {
    for settings in [COOKIE_SETTING, ""] {
        let output = import_case("login-and-return", settings);
        assert_eq!(output.format_events(), "click a, basket a, click b, purchase a");
        assert_eq!(
            (output.list_customers(), output.report.customer_counts.get_total_count()),
            (vec!["ann"; 4], 1)
        );
    }
}

#[test]
fn reads_forwarded_address_from_trailing_field() {
    let output = import_case("behind-proxy", "");
    assert_eq!(output.list_visitor_numbers(), [1, 2, 3, 1, 2, 3]);
    assert!(!output.has_warning("proxy"));
}

#[test]
fn unauthenticated_login_is_treated_as_anonymous() {
    assert_eq!(import_case("nobody", "").list_visitor_numbers(), [1, 2, 3]);
}

#[test]
fn decodes_double_encoded_cloudfront_fields() {
    let output = import_case("cloudfront", COOKIE_SETTING);
    assert_eq!(
        (&*output.format_events(), output.list_queries()),
        ("click café, click b", vec!["wool coat"])
    );
    assert_eq!(output.report.customer_counts.get_total_count(), 1);
}

#[test]
fn skips_leading_nul_bytes_of_truncated_log() {
    assert_eq!(import_case("zero-bytes", "").list_visitor_numbers(), [1, 1, 1]);
}

#[test]
fn parses_caddy_json_log() {
    assert_eq!(
        import_case("json", "").events,
        [["2024-03-05 10:00:00.500", "visitor-0000001", "a", "click"]]
    );
}

#[test]
fn drops_cache_warmers_and_http_libraries_but_not_cubot_phones() {
    let events = import_case("robots", "").events;
    assert_eq!(events, [["2024-03-05 10:05:00", "visitor-0000001", "a", "click"]]);
}
