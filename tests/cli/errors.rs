//! The fields of errors, read through the public API.

use std::assert_matches;
use std::io::ErrorKind;

use reclens::{Cause, Diagnostic, Error, Options, Result, Setting, Shop};

use crate::support::TestDirectory;

fn expect_diagnostic<T>(result: Result<T>) -> Diagnostic {
    let error = result.err().expect("expected an error");
    let diagnostic = error.diagnostic().expect("expected a usage or data error");
    assert_eq!(diagnostic.as_str(), error.to_string());
    diagnostic.clone()
}

/// Loads `text` as the file `name`.
fn load_file(name: &str, text: &str) -> Result<Shop> {
    let directory = TestDirectory::new().with_file(name, text);
    Shop::load(directory.path().join(name))
}

#[test]
fn option_errors_have_name_value_and_suggestion() {
    assert_matches!(
        expect_diagnostic(Options::new().set("neighbors", 0)).cause,
        Cause::InvalidOption { option, value, .. } if option == "neighbors" && value == "0"
    );
    assert_matches!(
        expect_diagnostic(Options::new().set("neighbours", 5)).cause,
        Cause::UnknownOption { option, suggestion: Some(suggestion), .. }
            if option == "neighbours" && suggestion == "neighbors"
    );
}

#[test]
fn settings_file_errors_have_file_and_option_or_line() {
    let diagnostic = expect_diagnostic(load_file("a.toml", "pool = 'all'"));
    assert!(diagnostic.file.unwrap().ends_with("a.toml"));
    assert_matches!(diagnostic.cause, Cause::InvalidOption { option, .. } if option == "pool");
    assert_eq!(expect_diagnostic(load_file("a.toml", "top = 3\n\nseed =\n")).line, Some(3));
}

#[test]
fn missing_file_error_has_path_and_io_kind() {
    let diagnostic = expect_diagnostic(Shop::load("absent.csv"));
    assert_eq!(diagnostic.file.as_deref(), Some("absent.csv"));
    assert_matches!(diagnostic.cause, Cause::Io { kind: ErrorKind::NotFound, .. });
}

#[test]
fn limit_error_has_line_column_and_limit() {
    let text = format!("user_id,product\na,x\n{},y\n", "b".repeat(2001));
    let diagnostic = expect_diagnostic(load_file("a.csv", &text));
    assert_eq!((diagnostic.line, diagnostic.column.as_deref()), (Some(3), Some("user_id")));
    assert_matches!(diagnostic.cause, Cause::LimitExceeded { limit: 2000, actual: Some(2001), .. });
}

#[test]
fn unknown_id_error_has_id_and_nearest_ids() {
    let shop = load_file("a.csv", "customer,product\nann,tea\nann,mug\nbob,tea\n").unwrap();
    let options = Options::new().set("generator", "popular").unwrap();
    assert_matches!(
        expect_diagnostic(shop.recommender(&options).unwrap().recommend("bop")).cause,
        Cause::UnknownName { entity: "customer", name, suggestions, .. }
            if name == "bop" && suggestions == ["bob", "ann"]
    );
}

#[test]
fn incompatible_option_error_has_value_and_remedy() {
    let shop = load_file("a.csv", "customer,product\nann,tea\nbob,tea\n").unwrap();
    let options = Options::new().set("cut", "2024-03-01 00:00:00").unwrap();
    let diagnostic = expect_diagnostic(shop.recommender(&options));
    assert_eq!(diagnostic.settings().collect::<Vec<_>>(), [Setting::Cut]);
    assert_eq!(diagnostic.remedy.as_deref(), Some("use --cut holdout"));
    assert_matches!(
        diagnostic.cause,
        Cause::IncompatibleOption { option: Setting::Cut, value, .. } if value == "2024-03-01 00:00:00"
    );
}

#[test]
fn question_has_file_and_column() {
    let result = load_file("a.csv", "date,customer,product\n03/04/2024,ann,tea\n");
    let Err(Error::Ambiguous(question)) = result else { panic!("expected `Error::Ambiguous`") };
    assert!(question.file.ends_with("a.csv"));
    assert_eq!(question.column.as_deref(), Some("date"));
}
