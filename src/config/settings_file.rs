//! Parsing of the TOML settings file, whose keys are the option names.

use std::path::Path;

use toml::{Table, Value};

use super::options::Options;
use super::values::flatten_to_arguments;
use crate::util::{Cause, Error, Result};

pub const SETTINGS_FILE_NAME: &str = "reclens.toml";
/// The format version of settings files and import rules, which may be in the same file.
pub const FORMAT_VERSION: i64 = 1;

pub fn check_version(version: &Value) -> Result<()> {
    let (reason, remedy) = match version.as_integer() {
        Some(FORMAT_VERSION) => return Ok(()),
        None | Some(..FORMAT_VERSION) => (
            "it is not a format version".into(),
            format!("write version = {FORMAT_VERSION}, without quotes"),
        ),
        Some(_) => {
            (format!("this reclens reads version {FORMAT_VERSION}"), "install a newer one".into())
        }
    };
    Err(Error::from_invalid_option("version", version, reason).with_remedy(remedy))
}

/// Converts `error`, which occurred in the TOML document `text`, to a usage error with its line.
pub fn convert_toml_error(error: &toml::de::Error, text: &str) -> Error {
    let text_with_excerpt = error.to_string();
    let build_error = |reason: &str| Error::new_usage(Cause::from_invalid_data(reason.trim_end()));
    match (error.span(), text_with_excerpt.split_once('\n')) {
        // The first line of the parser's text repeats the position.
        (Some(span), Some((_, excerpt))) => {
            let line = text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1;
            build_error(&format!("invalid TOML\n{excerpt}")).with_line(line as u64)
        }
        _ => build_error(&text_with_excerpt),
    }
}

impl Options {
    /// Parses `text` as a settings file. Relative paths are resolved against `base_directory`, and
    /// errors are prefixed with `file_name`.
    pub fn from_toml(text: &str, file_name: &str, base_directory: &Path) -> Result<Self> {
        let add_file = |error: Error| error.with_file(file_name);
        let table: Table =
            text.parse().map_err(|error| add_file(convert_toml_error(&error, text)))?;
        let mut options = Self::default();
        for (key, value) in &table {
            match (key.as_str(), value) {
                ("version", _) => check_version(value).map_err(add_file)?,
                // The same file may contain the rules of `reclens import`.
                ("import", Value::Table(_)) => {}
                _ => {
                    options = Self::from_name_and_values(key, &flatten_to_arguments(value))
                        .map_err(add_file)?
                        .merge_over(options)
                }
            }
        }
        let paths = [
            &mut options.events,
            &mut options.products,
            &mut options.searches,
            &mut options.join,
            &mut options.test,
        ];
        for path in
            paths.into_iter().flatten().chain(&mut options.exclude).chain(&mut options.lists)
        {
            *path = base_directory.join(&path);
        }
        options.back_test_cut = options.cut.take();
        Ok(options)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::resolve::SplitMode;
    use crate::config::source::ColumnRole;
    use crate::data::SplitStrategy;
    use crate::models::GeneratorKind;

    fn parse_settings(text: &str) -> Result<Options> {
        Options::from_toml(text, SETTINGS_FILE_NAME, Path::new("shop"))
    }

    #[test]
    fn parses_arrays_booleans_paths_and_tables() {
        let options = parse_settings(
            "k = [5, 15]\nno_fill = true\nignore = [22423, 'POST']\nproducts = 'p.csv'\n[column]\ncustomer = 1",
        )
        .unwrap();
        assert_eq!(options.build_grid().unwrap().neighbor_counts, [5, 15]);
        assert_eq!(options.no_fill, Some(true));
        assert_eq!(options.ignore, ["22423", "POST"]);
        assert_eq!(options.products, [Path::new("shop").join("p.csv")]);
        assert_eq!(options.column, [(ColumnRole::Customer, "1".to_owned())]);
    }

    #[test]
    fn flags_override_settings_file() {
        let flags = Options::from_name_and_values("generator", &["mfr".into()]).unwrap();
        let config = flags
            .merge_over(parse_settings("generator = 'cbbm'\ntop = 3").unwrap())
            .to_recommender_config()
            .unwrap();
        assert_eq!((config.generator, config.list_length), (GeneratorKind::Mfr, 3));
    }

    #[test]
    fn cut_in_settings_file_applies_only_to_back_tests() {
        let options = parse_settings("cut = 2024-05-25").unwrap();
        assert_eq!(options.to_split_config(SplitMode::Serving).strategy, SplitStrategy::None);
        assert_eq!(
            options.to_split_config(SplitMode::BackTest).strategy,
            "2024-05-25".parse().unwrap()
        );
    }

    #[test]
    fn errors_describe_invalid_keys_and_values() {
        let get_error_message = |text| parse_settings(text).unwrap_err().to_string();
        assert!(get_error_message("neighbours = 5").contains("the nearest is `neighbors`"));
        assert!(get_error_message("neighbors = 0").contains("`0` is not a whole number from 1"));
        assert!(get_error_message("pool = 'all'").contains("use one of buyers, everyone"));
        assert!(get_error_message("version = '1'").contains("write version = 1, without quotes"));
        assert!(get_error_message("version = 2").contains("install a newer one"));
    }
}
