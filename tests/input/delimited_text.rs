//! Delimited text: encodings, separators, quoting and malformed rows.

use encoding_rs::{EUC_KR, WINDOWS_1252};
use itertools::Itertools;
use proptest::prelude::*;

use super::support::*;
use crate::support::{compress_gzip, create_proptest_config};

const CANONICAL_CSV: &str = "time,customer,product,name,price\n2024-03-01,c1,p1,Café crème brûlée,2.5\n2024-03-02,c2,p2,Wool coat,10\n";

fn generate_valid_rows(row_count: usize) -> String {
    (0..row_count).map(|row| format!("2024-03-01,c{row},p,Cap\n")).join("")
}

#[test]
fn dialect_and_encoding_variants_match_canonical_csv() {
    let encode_utf16 = |to_bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{CANONICAL_CSV}").encode_utf16().flat_map(to_bytes).collect()
    };
    let text_variants = [
        format!("\u{feff}{CANONICAL_CSV}"),
        CANONICAL_CSV.replace('\n', "\r\n"),
        CANONICAL_CSV.replace('\n', "\r"),
        CANONICAL_CSV.trim_end().to_owned(),
        CANONICAL_CSV.replace(',', "\t"),
        CANONICAL_CSV.replace(',', "|"),
        CANONICAL_CSV.replace(',', ";").replace("2.5", "2,5"),
        format!("sep=;\n{}", CANONICAL_CSV.replace(',', ";")),
        CANONICAL_CSV.replace('\n', "\n\n,,,,\n  \n"),
        format!("Sales report\nDate,2024-04-01\n\n{CANONICAL_CSV}"),
        CANONICAL_CSV.replacen('\n', "\n----,--------,-------,----,-----\n", 1),
        CANONICAL_CSV.replace(',', " | ").replacen('\n', "\n-----+-----+-----+-----+-----\n", 1),
        CANONICAL_CSV.replace(',', " , "),
        CANONICAL_CSV.replace(",Wool coat", ", \"Wool\r\ncoat\" "),
        CANONICAL_CSV.replace('\n', ",\n"),
        CANONICAL_CSV.replace('\n', ",\n").replacen(",\n", "\n", 1),
        CANONICAL_CSV.replacen('\n', ",\n", 1),
        CANONICAL_CSV.lines().map(|line| format!("\"{}\"\n", line.replace(',', "\",\""))).join(""),
        CANONICAL_CSV.replace("time,customer,product", "TIME, Customer-ID ,Product_Id"),
    ];
    let encoded_variants = [
        encode_utf16(u16::to_le_bytes),
        encode_utf16(u16::to_be_bytes),
        WINDOWS_1252.encode(CANONICAL_CSV).0.into(),
        compress_gzip(CANONICAL_CSV),
    ];
    let expected = format_events(&load_events(CANONICAL_CSV));
    assert_eq!(expected[0], "c1 p1 purchase 2024-03-01 00:00:00 [Café crème brûlée] [2.5]");
    for bytes in text_variants.map(String::into_bytes).into_iter().chain(encoded_variants) {
        let loaded = load_events(&bytes);
        // Feature values retain their decimal separator until a model parses them.
        let events =
            format_events(&loaded).iter().map(|line| line.replace("[2,5]", "[2.5]")).collect_vec();
        assert_eq!(
            (events, loaded.report.count_rows()),
            (expected.clone(), 2),
            "{}",
            bytes.escape_ascii()
        );
    }
}

#[test]
fn detects_encoding_at_first_non_ascii_byte() {
    let file = format!(
        "time,customer,product,name\n{}2024-03-01,z,p,여름 원피스와 가디건\n",
        generate_valid_rows(50_000)
    );
    let loaded = load_events(EUC_KR.encode(&file).0);
    assert!(format_events(&loaded).last().unwrap().ends_with("[여름 원피스와 가디건]"));
    assert_summary_contains(&loaded, "read as EUC-KR");
}

#[test]
fn applies_and_validates_encoding_option() {
    let file = b"customer,product\nc,p\nc,\xe9\n";
    assert_eq!(
        format_events(&load_events_with_options(file, &[("encoding", "windows-1251")]).unwrap())[1],
        "c й purchase"
    );
    assert_error_contains(
        load_events_with_options(file, &[("encoding", "utf-8")]),
        &["line 3: it is not UTF-8", "--encoding"],
    );
    assert_error_contains(
        load_events_with_options(file, &[("encoding", "runes")]),
        &["`encoding` cannot be `runes`"],
    );
}

#[test]
fn preserves_quotes_inside_fields() {
    let loaded = load_events(
        "customer,name,product\nc,12\" ruler,1\nc,\"Best\" mug,2\nc,\"a \"\"b\"\", c\",3\n",
    );
    let expected =
        ["c 1 purchase [12\" ruler]", "c 2 purchase [\"Best\" mug]", "c 3 purchase [a \"b\", c]"];
    assert_eq!(format_events(&loaded), expected);
}

#[test]
fn backslash_escapes_quote_only_if_field_terminates_validly() {
    let file = [r#"c,"12\"",1"#, r#"c,"a \"b\", c",2"#, r#"c,"C:\","3""#, r#"c,"a\""b",4"#];
    let expected = [
        "c 1 purchase [12\"]",
        "c 2 purchase [a \"b\", c]",
        r"c 3 purchase [C:\]",
        r#"c 4 purchase [a\"b]"#,
    ];
    assert_eq!(
        format_events(&load_events(format!("customer,name,product\n{}", file.join("\n")))),
        expected
    );
}

#[test]
fn skips_footer_text_but_rejects_text_between_rows() {
    let rows = generate_valid_rows(2);
    let load_body =
        |body: String| load_events_with_options(format!("time,customer,product,name\n{body}"), &[]);
    assert_eq!(
        format_skipped_counts(&load_body(format!("{rows}2 records\nSeller: demo,,,\n")).unwrap()),
        "2 malformed"
    );
    assert_error_contains(load_body(format!("2 records\n{rows}")), &["1 of 3 rows is malformed"]);
    assert_error_contains(load_body(format!("{rows}soon,c,p,Cap\n")), &["an unreadable time"]);
}

#[test]
fn rejects_csv_with_unclosed_quote() {
    for last_field in ["Cap", "\"Mug, large\"", "ruler 12\""] {
        let file = format!(
            "customer,product,name\nc1,1,Cap\nc2,2,\"Best mug\nc3,3,Cap\nc4,4,{last_field}\n"
        );
        assert_error_contains(
            load_events_with_options(file, &[]),
            &["shop.csv", "line 3: a quote is not closed"],
        );
    }
    let long_file = format!(
        "time,customer,product,name\n2024-03-01,c,p,\"Cap\n{}",
        generate_valid_rows(250_000)
    );
    assert_error_contains(load_events_with_options(long_file, &[]), &["line 2", "is not closed"]);
}

#[test]
fn reports_malformed_rows_with_line_numbers() {
    let irregular_rows =
        "2024-03-01,c,p,\"two\nlines\"\n2024-03-01,c,p\n\n2024-03-01,c,p,Cap,more\nsoon,c,p,Cap\n";
    let loaded = load_events(format!(
        "time,customer,product,name\n{irregular_rows}{}",
        generate_valid_rows(56)
    ));
    assert_summary_contains(&loaded, "skipped 3 of 60 rows: 3 malformed (line 4, line 6, line 7)");
    let over_five_percent =
        format!("time,customer,product,name\n{irregular_rows}{}", generate_valid_rows(55));
    assert_error_contains(
        load_events_with_options(over_five_percent, &[]),
        &["3 of 59 rows are malformed"],
    );
}

#[test]
fn skips_totals_row_in_small_file() {
    assert_eq!(
        format_skipped_counts(&load_events(format!("{CANONICAL_CSV}Total,,,,12.5\n"))),
        "1 malformed"
    );
    assert_eq!(format_events(&load_events("customer,product\n1,7\nTotal,7\n")), ["1 7 purchase"]);
}

#[test]
fn skips_repeated_headers_in_concatenated_files() {
    for file in ["customer,product\nc,p\n", "\u{feff}customer,product,step\r\nc,p,buy\r\n"] {
        let loaded = load_events(file.repeat(3));
        assert_eq!(format_events(&loaded), ["c p purchase"; 3]);
        assert_eq!(format_skipped_counts(&loaded), "2 malformed");
    }
}

proptest! {
    #![proptest_config(create_proptest_config(150))]

    #[test]
    fn names_round_trip_with_any_separator_and_quoting(
        names in prop::collection::vec("x[a é,;\t\"#^]{0,6}x", 1..6),
        separator in prop::sample::select(&b",;\t|"[..]),
        always_quote in any::<bool>(),
    ) {
        let style = if always_quote { csv::QuoteStyle::Always } else { csv::QuoteStyle::Necessary };
        let mut writer = csv::WriterBuilder::new().delimiter(separator).quote_style(style).from_writer(Vec::new());
        writer.write_record(["", "name", "customer", "product", "note"]).unwrap();
        for (product, name) in names.iter().enumerate() {
            writer.write_record(["", name, "c", &product.to_string(), ""]).unwrap();
        }
        let expected = names.iter().enumerate().map(|(product, name)| format!("c {product} purchase [{}]", name.replace('\t', " ")));
        prop_assert_eq!(format_events(&load_events(writer.into_inner().unwrap())), expected.collect_vec());
    }

    #[test]
    fn arbitrary_text_is_rejected_or_fully_counted(body in "([a1é ,\"\n\r]|c,p,n\n){0,40}") {
        match load_events_with_options(format!("customer,product,name\nc,p,n\n{body}"), &[]).map_err(|e| e.to_string()) {
            Ok(loaded) => prop_assert!(format_events(&loaded).contains(&"c p purchase [n]".to_owned())),
            Err(message) => prop_assert!(message.contains("is not closed") || message.contains("malformed"), "{}", message),
        }
    }
}
