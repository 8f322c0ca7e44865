//! Timestamp parsing, for table columns and for single values such as `--cut`.

use itertools::Itertools;
use proptest::prelude::*;
use reclens::internals::io::loader::LoadedDataset;
use reclens::internals::util::Result;
use reclens::internals::util::time::{DateFormat, Timestamp, TimestampParser};

use super::support::*;
use crate::support::{TestDirectory, create_proptest_config};

fn load_time_column(times: &[&str], options: &[(&str, &str)]) -> Result<LoadedDataset> {
    let rows = times.iter().map(|time| format!("{time}\tc\tp\n")).join("");
    load_events_with_options(format!("time\tcustomer\tproduct\n{rows}"), options)
}

#[track_caller]
fn parse_times(times: &[&str], options: &[(&str, &str)]) -> Vec<String> {
    let loaded = load_time_column(times, options).unwrap();
    loaded
        .dataset
        .events
        .values()
        .iter()
        .map(|event| event.time.format_with_pattern("%F %R"))
        .collect()
}

#[test]
fn equivalent_formats_parse_to_same_instant() {
    for text in [
        "2024-03-13T15:00:00",
        "2024-03-14T00:00:00+09:00",
        "2024-03-13 15:00:00Z",
        "2024-03-13 10:00:00.000 -0500",
        "2024-03-13 15:00:00+00",
        "2024-03-13 15:00 UTC",
        "2024/3/13 15:00",
        "13 Mar, 2024, 3:00 pm IST",
        "13.03.2024 15:00:00",
        "3/13/2024 3:00 PM",
        "13/03/24 15:00",
        "13-Mar-24 15:00",
        "March 13th, 2024 at 3:00\u{202f}pm",
        "Thu Mar 14 2024 00:00:00 GMT+0900 (Korean Standard Time)",
        "Wed, 13 Mar 2024 11:00:00 EDT",
        "2024. 3. 13. 오후 3:00:00",
        "2024年3月13日 15:00",
        "20240313150000",
        "45364.625",
        "45364,625",
        "1710342000",
        "1710342000000",
        "1710342000000000",
        "1710342000000000000",
    ] {
        assert_eq!(parse_times(&[text], &[]), ["2024-03-13 15:00"], "{text}");
    }
}

#[test]
fn rejects_ambiguous_time_zone_mixed_with_known_zone() {
    for unambiguous_time in ["2024-03-13 06:00 UTC", "2024-03-13T06:00:00+01:00"] {
        assert_error_contains(
            load_time_column(&["2024-03-13 10:00 IST", unambiguous_time], &[]),
            &["`IST`", "offset"],
        );
    }
    let british_times = parse_times(&["2024-03-13 10:00 GMT", "2024-06-13 10:00 BST"], &[]);
    assert_eq!(british_times, ["2024-03-13 10:00", "2024-06-13 09:00"]);
}

#[test]
fn any_row_determines_date_order_of_column() {
    let mut times = vec!["03/04/2024"; 300];
    times.push("03/14/2024");
    assert_eq!(parse_times(&times, &[])[0], "2024-03-04 00:00");
    times[300] = "14/03/2024";
    assert_eq!(parse_times(&times, &[])[1], "2024-04-03 00:00");
}

#[test]
fn dates_valid_in_both_orders_are_ambiguous() {
    let times = ["03/04/2024", "05/04/2024"];
    let ambiguity = expect_question(load_time_column(&times, &[]));
    assert!(
        ambiguity.problem.contains("`03/04/2024`") && ambiguity.remedy.contains("--date-format")
    );
    let parsed_times = ambiguity
        .choices
        .iter()
        .map(|choice| parse_times(&times, &[(choice.option, &choice.value)]).remove(0));
    assert_eq!(parsed_times.collect_vec(), ["2024-04-03 00:00", "2024-03-04 00:00"]);
}

#[test]
fn possible_leading_two_digit_year_is_ambiguous() {
    let times = ["24/03/01", "24/03/15"];
    let year_first = expect_question(load_time_column(&times, &[])).choices.remove(2);
    assert_eq!(parse_times(&times, &[("date-format", &year_first.value)])[1], "2024-03-15 00:00");
    assert_eq!(parse_times(&["01/03/24", "15/03/24"], &[])[1], "2024-03-15 00:00");
}

#[test]
fn searches_inherit_date_order_from_events() {
    let directory = TestDirectory::new()
        .with_file("events.csv", "time,customer,product\n3/14/2024,c,p\n")
        .with_file("searches.csv", "time,customer,query\n3/4/2024,c,cap\n");
    assert_eq!(
        format_searches(&directory.load_data("", &[]).unwrap()),
        ["c cap 2024-03-04 00:00:00"]
    );
}

#[test]
fn date_format_may_omit_century_and_time_of_day() {
    assert_eq!(
        parse_times(&["12/1/10 8:26"], &[("date-format", "%m/%d/%Y")]),
        ["2010-12-01 08:26"]
    );
    assert_eq!(parse_times(&["1 2024 03h"], &[("date-format", "%j %Y %Hh")]), ["2024-01-01 03:00"]);
    assert_error_contains(
        load_time_column(&["2024-03-01"], &[("date-format", "%Q")]),
        &["--date-format cannot be"],
    );
}

#[test]
fn small_integers_parse_as_epoch_seconds() {
    assert_eq!(
        parse_times(&["60", "120", "43200"], &[]),
        ["1970-01-01 00:01", "1970-01-01 00:02", "1970-01-01 12:00"]
    );
}

#[test]
fn combines_date_and_time_columns() {
    for headers in ["Date,Time", "Datum,Uhrzeit"] {
        let loaded = load_events(format!("{headers},customer,product\n2024-03-01,9:05 pm,c,p\n"));
        assert_eq!(format_events(&loaded), ["c p purchase 2024-03-01 21:05:00"]);
    }
}

#[test]
fn combines_year_month_and_day_columns() {
    let loaded = load_events("customer,product,Year,Month,Day\nc,p,2024,3,1\nc,q,2024,April,30\n");
    assert_eq!(
        format_events(&loaded),
        ["c p purchase 2024-03-01 00:00:00", "c q purchase 2024-04-30 00:00:00"]
    );
}

#[test]
fn rejects_invalid_or_ambiguous_timestamps() {
    for text in [
        "",
        "soon",
        "03/04/2024",
        "2024-02-30",
        "2024-03-01 25:00",
        "2024-03-01 13:00 pm",
        "0001-01-01",
        "2024-03-01 10:00 soon",
        "2024-03-01 10:00+99",
        "2024",
        "nan",
        "inf",
        "-1",
        "9223372036854775807",
    ] {
        assert!(text.parse::<Timestamp>().is_err(), "{text}");
    }
}

#[test]
fn distinguishes_date_hour_from_epoch_seconds_or_reports_ambiguity() {
    let ambiguous_times = ["2024011510", "2024021523"];
    let ambiguity = expect_question(load_time_column(&ambiguous_times, &[]));
    let load_first_event = |times: &[&str], options: &[(&str, &str)]| {
        format_events(&load_time_column(times, options).unwrap()).remove(0)
    };
    let load_with_choice = |choice_index: usize| {
        load_first_event(
            &ambiguous_times,
            &[("date-format", &ambiguity.choices[choice_index].value)],
        )
    };
    assert_eq!(load_with_choice(0), "c p purchase 2024-01-15 10:00:00");
    assert!(load_with_choice(1).starts_with("c p purchase 2034-"));
    assert_eq!(load_first_event(&["2024011510", "2024021599"], &[]), load_with_choice(1));
}

proptest! {
    #![proptest_config(create_proptest_config(20_000))]

    #[test]
    fn arbitrary_text_parses_to_plausible_timestamp_or_none(
        text in "([0-9]{1,4}|[0-9]{8,19}|[-/.:, T+Ze년é]|2024-03-01|10:00|Mar|pm|UTC|오후){0,9}",
        pattern in prop::sample::select(vec!["day-first", "%s", "%d/%m/%Y", "%s%.f", "%Y%m%d %z"]),
    ) {
        if let Some(time) = TimestampParser::new(DateFormat::from_name(pattern).unwrap()).parse_timestamp(&text) {
            prop_assert!(time.is_plausible());
            prop_assert_eq!(time.to_string().parse(), Ok(time));
        }
    }

    #[test]
    fn formatted_timestamps_round_trip(
        seconds in 1_000_000_000..3_000_000_000_i64,
        pattern in prop::sample::select(vec!["%FT%TZ", "%d.%m.%Y %T", "%b %-d, %Y %-I:%M:%S %p", "%s", "%s000", "%Y%m%d%H%M%S", "%a, %d %B %Y %T GMT"]),
    ) {
        let time = Timestamp(seconds * Timestamp::SECOND);
        let mut date_hour_parser = TimestampParser::new(DateFormat::from_name("%Y%m%d%H").unwrap());
        prop_assume!(pattern != "%s" || date_hour_parser.parse_timestamp(&time.format_with_pattern(pattern)).is_none());
        prop_assert_eq!(time.format_with_pattern(pattern).parse(), Ok(time));
    }
}
