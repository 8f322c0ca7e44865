//! Small files in the export formats of real programs, with their expected results in
//! `cases/cases.toml`.

use std::path::Path;

use itertools::Itertools;
use serde_json::Value;

use crate::support::{CommandOutput, TestDirectory, run_reclens_in_directory};

const CASES_TOML: &str = include_str!("cases/cases.toml");

fn run_case(name: &str) {
    let name = name.replace('_', "-");
    let case = &toml::from_str::<Value>(CASES_TOML).unwrap()[&name];
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/input/cases").join(&name);
    let run_command = |command_line: &Value| {
        run_reclens_in_directory(
            &directory,
            &format!("{} --format json", command_line.as_str().unwrap()),
        )
    };
    let list_products = |output: CommandOutput| {
        output.parse_rows().iter().map(|row| row["product"].to_string()).collect_vec()
    };
    let output = match case["run"].as_str().unwrap().strip_prefix("import ") {
        Some(log_name) => {
            let log = std::fs::read_to_string(directory.join(log_name)).unwrap();
            let workspace = TestDirectory::new().with_file(log_name, &log);
            workspace.run(&format!("import {log_name} -o shop")).assert_success();
            workspace.run("inspect shop --format json")
        }
        None => run_command(&case["run"]),
    };
    if let Some(expected_error) = case["refusal_names"].as_str()
        && (output.exit_code != Some(0) || case["gives"].is_null())
    {
        output.assert_failure(1, expected_error);
    } else if let Some(expected) = case["gives"].as_object() {
        let actual = output.parse_json();
        for (path, expected) in expected {
            let actual =
                actual.pointer(&format!("/{}", path.replace('.', "/"))).unwrap_or(&Value::Null);
            match expected.as_f64() {
                Some(number) => assert_eq!(actual.as_f64(), Some(number), "{path}"),
                None => assert_eq!(actual, expected, "{path}"),
            }
        }
    } else if let Some(expected) = case["lists"].as_array() {
        let expected = expected.iter().map(Value::to_string).sorted().collect_vec();
        assert_eq!(list_products(output).into_iter().sorted().collect_vec(), expected);
    } else {
        assert_eq!(list_products(output), list_products(run_command(&case["same_products_as"])));
    }
}

macro_rules! define_case_tests {
    ($($name:ident)*) => {
        $(#[test]
        fn $name() {
            run_case(stringify!($name));
        })*

        #[test]
        fn every_case_has_test_function() {
            assert_eq!(CASES_TOML.parse::<toml::Table>().unwrap().len(), [$(stringify!($name)),*].len());
        }
    };
}

define_case_tests! {
    // Languages, platforms and web logs.
    header_lastfm chinese_headers other_id path_headers order_on_first_line square_payment
    spanish_months cash_on_delivery child_line ebay_order ebay_sold_for shopify_discount
    magento_closed magento_qty_canceled woo_refunded_order
    log_assistant_robots log_newsletter_thanks log_filebeat

    // External lists and exclusions.
    unknown_moves_up two_models_in_one_list exclude_by_email

    walk_ins guest_with_account retitled_listing line_number time_by_its_values header_words
    header_words_reversed nested_fields plain_items_column feedback_type name_for_missing_id
    variants join_key word_lists tip postage returned returned_is_not_offered return_status
    refund_event unpaid date_on_first_line overlapping_exports wrong_year footer sept
    backslash_quotes double_colon matrix low_ratings disliked_is_not_offered delta_table
    date_in_folders empty_part numbered_parts unused_variant

    // Readers: stored types, encodings, workbooks and Delta tables.
    typed_mark uuid xlsx_duration mac_serials space_separated pound pound_name delta_partition
    delta_part_names delta_unknown_feature roles_in_directory_names onehot

    // Typed values, and the rules that act on them.
    refunded_zero partly_returned not_cancelled dash_for_cents negative_amount rupiah currencies
    order_total return_tie ga4_refund_other_id rated_order stray_rating fine_ratings rating_in_words
    new_season fee_name none_product name_case receipt_number related_guests

    // Questions and guesses.
    zero_label unread_rating unread_status false_step day_of_month epoch_by_its_values
    customer_per_order zero_in_test_table
}
