//! The definition of each option, shared by flags, settings files, the library and the report.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use toml::Value;

use self::OptionGroup::{History, Input, Method, Run, Scoring};
use self::OptionSyntax::{CommaSeparated, KeyValue, Repeated, Single, Switch};
use super::rules::{InputRule, ValueMapping};
use super::source::{ColumnRole, StepValueKind};
use super::values::{
    CountList, OptionValue, create_count_list_parser, create_count_parser, parse_bool,
    parse_column_role, parse_feature_cap, parse_from_str, parse_metric, parse_parameter_values,
    parse_path, parse_rating, parse_step_mapping, parse_validation_strategy, to_scalar_or_array,
};
use crate::data::{RelevanceCriterion, SplitStrategy};
use crate::evaluation::metrics::Metric;
use crate::models::generators::iter_generator_parameters;
use crate::models::{
    Embedding, GeneratorKind, NegativeClass, NeighborPool, ParameterSpec, SimilarityKind,
};
use crate::util::choice::parse_choice;
use crate::util::filter::Condition;
use crate::util::text::find_nearest_strings;
use crate::util::time::TimeSpan;
use crate::util::{Cause, Error, Result};

pub const MAX_CLUSTERS: usize = 256;
const MAX_COUNT: usize = 1_000_000_000;
/// The maximum edit distance at which an unknown name is reported as a misspelled option.
const MAX_TYPO_DISTANCE: usize = 3;

/// Declares each field of [`Options`] and its [`OptionDefinition`]. The doc comment is the help
/// text.
macro_rules! define_options {
    ($(#[doc = $help:literal] $field:ident: $kind:ty = ($group:expr, $form:expr, $parse:expr) $(.$modifier:ident($($argument:expr)?))*;)*) => {
        #[derive(Debug, Clone, PartialEq, Default)]
        pub struct Options {
            $(pub $field: $kind,)*
            /// Values of generator-specific hyperparameters, by name.
            pub parameters: BTreeMap<&'static str, Vec<f64>>,
            /// The `cut` of a settings file. It applies to back-tests only, so that it never removes
            /// recent data when serving.
            pub back_test_cut: Option<SplitStrategy>,
        }

        fn build_shared_definitions() -> Vec<OptionDefinition> {
            vec![$(OptionDefinition::from_field::<$kind>(
                (stringify!($field), $help, $group, $form),
                |options| &options.$field,
                |options| &mut options.$field,
                $parse,
            )$(.$modifier($($argument)?))*),*]
        }
    };
}

// Saved settings files list the options of each group in this order.
define_options! {
    /// The built-in sample whose tables a saved settings file loads
    sample: Option<String> = (Input, Single("NAME"), parse_from_str).into_hidden();
    /// Load only the tables that a saved settings file names, not others in its directory
    named_tables_only: Option<bool> = (Input, Switch, parse_bool).into_hidden();
    /// An event table that overrides the one in a settings file
    events: Vec<PathBuf> = (Input, Repeated("FILE"), parse_path);
    /// A table of test events, used instead of a cutoff
    test: Vec<PathBuf> = (Input, Repeated("FILE"), parse_path);
    /// A table of products with their names and features
    products: Vec<PathBuf> = (Input, Repeated("FILE"), parse_path);
    /// A table of searches
    searches: Vec<PathBuf> = (Input, Repeated("FILE"), parse_path);
    /// A table to join to the events on their shared order column
    join: Vec<PathBuf> = (Input, Repeated("FILE"), parse_path);
    /// Assign a role to a column, by name or number (may repeat)
    column: Vec<(ColumnRole, String)> = (Input, KeyValue("ROLE=NAME"), parse_column_role);
    /// Map a step value to click, basket, purchase, return, search or skip (may repeat)
    step: Vec<(String, StepValueKind)> = (Input, KeyValue("VALUE=STEP"), parse_step_mapping);
    /// Say what a value of a status or a flag means: purchase, return, cancel or skip; * is every other value (may repeat)
    value: Vec<ValueMapping> = (Input, KeyValue("COLUMN:VALUE=MEANING"), parse_from_str);
    /// Turn off an automatic rule (may repeat)
    skip_rule: Vec<InputRule> = (Input, KeyValue("NAME"), parse_choice);
    /// Give a column, by name or number, no role: it says nothing about what was bought (may repeat)
    no_role: Vec<String> = (Input, KeyValue("NAME"), parse_from_str);
    /// Keep only the event rows that match, such as country=DE or 'date>=2024-01-01'; = on one column gives alternatives (may repeat)
    r#where: Vec<Condition> = (Input, Repeated("EXPR"), parse_from_str);
    /// The minimum rating that counts as a purchase [default: above the scale's midpoint]
    min_rating: Option<f64> = (Input, Single("R"), parse_rating);
    /// The timestamp format, such as %d/%m/%Y
    date_format: Option<String> = (Input, Single("FORMAT"), parse_from_str);
    /// The text encoding, such as windows-1252 or euc-kr
    encoding: Option<String> = (Input, Single("NAME"), parse_from_str);
    /// The sheet of a workbook that holds the events, or a pattern such as `2024*`
    sheet: Option<String> = (Input, Single("NAME"), parse_from_str);
    /// Label the data as synthetic wherever it is shown
    synthetic: Option<bool> = (Input, Switch, parse_bool).into_hidden();

    /// Replace each product by its class in this product column
    grain: Option<String> = (History, Single("COLUMN"), parse_from_str);
    /// Count postage, tips, discounts and other fees as products
    keep_fees: Option<bool> = (History, Switch, parse_bool);
    /// Drop a product's events (may repeat)
    ignore: Vec<String> = (History, Repeated("ID"), parse_from_str);
    /// Keep the P products with the most buyers
    top_products: Option<usize> = (History, Single("P"), create_count_parser(1..=MAX_COUNT));
    /// Keep the customers who bought at least M kept products
    min_purchases: Option<usize> = (History, Single("M"), create_count_parser(0..=MAX_COUNT));
    /// The end of the training set [default: after 80% of the events in a back-test, else none]
    cut: Option<SplitStrategy> = (History, Single("TIME|auto|none|holdout"), parse_from_str);
    /// The start of tuning's validation window [default: after 80% of the training set]
    validation_cut: Option<SplitStrategy> = (History, Single("TIME|auto|holdout"), parse_validation_strategy);
    /// The test window's length, such as 30d [default: to the end; with --folds, 30d]
    horizon: Option<TimeSpan> = (History, Single("LENGTH"), parse_from_str);
    /// The test events that make a product relevant [default: purchases]
    truth: Option<RelevanceCriterion> = (History, Single("TRUTH"), parse_choice);
    /// Seed of Doc2Vec, the holdout and the bootstrap [default: 42]
    seed: Option<u64> = (History, Single("SEED"), parse_from_str);

    /// The algorithm that generates a list [default: blend]
    generator: Vec<GeneratorKind> = (Method, CommaSeparated("GENERATOR"), parse_choice);
    /// The similarity measure between customers [default: behavior]
    similarity: Vec<SimilarityKind> = (Method, CommaSeparated("SIMILARITY"), parse_choice);
    /// Neighborhood size [default: 50]
    neighbors: Option<CountList> = (Method, Single("K"), create_count_list_parser(1..=MAX_COUNT)).with_short_name('k');
    /// Search for neighbors within one of C k-means clusters; 0 is off [default: 0]
    clusters: Option<CountList> = (Method, Single("C"), create_count_list_parser(0..=MAX_CLUSTERS));
    /// The customers eligible as neighbors [default: buyers]
    pool: Option<NeighborPool> = (Method, Single("POOL"), parse_choice);
    /// List length [default: 10]
    top: Option<CountList> = (Method, Single("N"), create_count_list_parser(1..=MAX_COUNT)).with_short_name('n');
    /// Also list products that the customer has already bought
    repeats: Option<bool> = (Method, Switch, parse_bool);
    /// List only the customer's past purchases, those due for repurchase first
    reorder: Option<bool> = (Method, Switch, parse_bool);
    /// Do not pad short lists with best sellers
    no_fill: Option<bool> = (Method, Switch, parse_bool);
    /// List only products that match, such as brand=Acme, 'discontinued!=yes' or 'price>=5'; = on one column gives alternatives (may repeat)
    only: Vec<Condition> = (Method, Repeated("EXPR"), parse_from_str);
    /// List at most N products that share a value of this feature, such as brand=2 (may repeat)
    at_most: Vec<(String, usize)> = (Method, Repeated("FEATURE=N"), parse_feature_cap);
    /// Rerank each list for diversity, at some cost in score
    variety: Option<bool> = (Method, Switch, parse_bool);
    /// Never list the products in this file; with a customer column, as in earlier lists, for that customer (may repeat)
    exclude: Vec<PathBuf> = (Method, Repeated("FILE"), parse_from_str);
    /// The embedding of search keywords [default: dbow]
    embedding: Vec<Embedding> = (Method, CommaSeparated("EMBEDDING"), parse_choice);
    /// Length of a Doc2Vec vector [default: 64]
    dimensions: Option<usize> = (Method, Single("D"), create_count_parser(1..=1024));
    /// Number of Doc2Vec training epochs [default: from the corpus size]
    epochs: Option<usize> = (Method, Single("E"), create_count_parser(1..=100_000));
    /// The negative class of the Bayes model [default: catalog]
    negatives: Option<NegativeClass> = (Method, Single("NEGATIVES"), parse_choice);
    /// The product columns that the Bayes model uses [default: selected automatically]
    features: Vec<String> = (Method, CommaSeparated("A,B"), parse_from_str);

    /// The metric for charts, intervals, significance tests and tuning [default: f1]
    metric: Option<Metric> = (Scoring, Single("METRIC"), parse_metric);
    /// Also score another recommender's lists: a table of customer, product, and rank or score (may repeat)
    lists: Vec<PathBuf> = (Scoring, Repeated("FILE"), parse_path);
    /// Score customer groups separately: by a column, order count or training activity
    by: Option<String> = (Scoring, Single("COLUMN|orders|history"), parse_from_str);
    /// Number of consecutive test windows, each one horizon long [default: 1]
    folds: Option<usize> = (Scoring, Single("N"), create_count_parser(1..=60));

    /// The customer that the explorer selects at startup
    first_customer: Option<String> = (Run, Single("ID"), parse_from_str).into_hidden();
    /// Threads to use [default: all cores]
    threads: Option<usize> = (Run, Single("N"), create_count_parser(1..=1024));
    /// Print the seconds of each stage as one JSON line on standard error
    timings: Option<bool> = (Run, Switch, parse_bool);
}

impl Options {
    /// Returns all option definitions, with the generator hyperparameters inserted before
    /// `features`.
    pub fn get_definitions() -> &'static [OptionDefinition] {
        static DEFINITIONS: LazyLock<Vec<OptionDefinition>> = LazyLock::new(|| {
            let mut definitions = build_shared_definitions();
            let insert_index = definitions
                .iter()
                .position(|option| option.name == "features")
                .unwrap_or(definitions.len());
            definitions.splice(
                insert_index..insert_index,
                iter_generator_parameters().map(OptionDefinition::from_parameter),
            );
            definitions
        });
        &DEFINITIONS
    }

    /// Parses `values` as the option `name`, and returns options with only that one set.
    pub fn from_name_and_values(name: &str, values: &[String]) -> Result<Self> {
        let is_matching_option = |option: &&OptionDefinition| {
            option.name == name.replace('_', "-")
                || option.short_name.is_some_and(|short_name| name == short_name.to_string())
        };
        let Some(option) = Self::get_definitions().iter().find(is_matching_option) else {
            let option_names = Self::get_definitions().iter().map(|option| option.name.as_str());
            let nearest = find_nearest_strings(name, option_names, 1).concat();
            let suggestion = Some(nearest)
                .filter(|nearest| strsim::osa_distance(name, nearest) <= MAX_TYPO_DISTANCE);
            let remedy = match &suggestion {
                Some(nearest) => format!("the nearest is `{nearest}`"),
                None => "if it is an option of one command, give it as a flag".into(),
            };
            let cause = Cause::UnknownOption { option: name.to_owned(), suggestion };
            return Err(Error::new_usage(cause).with_remedy(remedy));
        };
        option.parse_values(values).map_err(|reason| {
            let choices: Vec<_> =
                option.choices.iter().map(|(choice, _)| choice.as_str()).collect();
            let reason = if choices.is_empty() {
                reason
            } else {
                format!("use one of {}", choices.join(", "))
            };
            Error::from_invalid_option(name, values.join(", "), reason)
        })
    }

    /// Returns these options, with unset ones taken from `base`.
    pub fn merge_over(self, mut base: Self) -> Self {
        Self::get_definitions().iter().for_each(|option| option.merge_value(&self, &mut base));
        Self { back_test_cut: self.back_test_cut.or(base.back_test_cut), ..base }
    }

    /// Returns only the options in `group`.
    pub fn select_group(&self, group: OptionGroup) -> Self {
        let mut selected = Self::default();
        let members = Self::get_definitions().iter().filter(|option| option.group == group);
        members.for_each(|option| option.merge_value(self, &mut selected));
        selected
    }

    /// Iterates over the options that are set, with their TOML values.
    pub fn iter_entries(&self) -> impl Iterator<Item = (&'static OptionDefinition, toml::Value)> {
        Self::get_definitions()
            .iter()
            .filter_map(|option| Some((option, option.to_toml_value(self)?)))
    }

    pub(super) fn get_parameter_values(&self, parameter: &ParameterSpec) -> &[f64] {
        self.parameters.get(parameter.name).map_or(&[], Vec::as_slice)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
pub enum OptionGroup {
    Method,
    History,
    /// The metric, external lists, segments and folds of a back-test.
    Scoring,
    /// Options for reading files, which cannot be changed after loading.
    Input,
    /// Runtime options that do not affect results.
    Run,
}

/// The command-line syntax of an option. The string is the value placeholder in the help text.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum OptionSyntax {
    Switch,
    Single(&'static str),
    /// Several comma-separated values.
    CommaSeparated(&'static str),
    Repeated(&'static str),
    /// Repeatable. Values are appended to those of a settings file instead of replacing them.
    KeyValue(&'static str),
}

type OptionParser = dyn Fn(&[&str], &mut Options) -> Result<(), String> + Send + Sync;
type OptionSerializer = dyn Fn(&Options) -> Vec<Value> + Send + Sync;
type OptionMerger = dyn Fn(&Options, &mut Options) + Send + Sync;

pub struct OptionDefinition {
    pub name: String,
    pub short_name: Option<char>,
    pub help: String,
    pub group: OptionGroup,
    pub syntax: OptionSyntax,
    /// Whether the option is a settings file key that `--help` does not list.
    pub is_hidden: bool,
    pub choices: Vec<(String, &'static str)>,
    parse_fn: Box<OptionParser>,
    serialize_fn: Box<OptionSerializer>,
    merge_fn: Box<OptionMerger>,
}

/// A field of [`Options`], which is an `Option<T>` or a `Vec<T>`.
pub trait OptionField: 'static {
    type Value: OptionValue;

    fn get_values(&self) -> &[Self::Value];
    fn set_values(&mut self, values: Vec<Self::Value>);
}

impl<T: OptionValue + 'static> OptionField for Option<T> {
    type Value = T;

    fn get_values(&self) -> &[T] {
        self.as_slice()
    }

    fn set_values(&mut self, mut values: Vec<T>) {
        *self = values.pop();
    }
}

impl<T: OptionValue + 'static> OptionField for Vec<T> {
    type Value = T;

    fn get_values(&self) -> &[T] {
        self
    }

    fn set_values(&mut self, values: Vec<T>) {
        *self = values;
    }
}

impl OptionDefinition {
    pub(super) fn from_field<F: OptionField>(
        (name, help, group, syntax): (&str, &str, OptionGroup, OptionSyntax),
        get_field: fn(&Options) -> &F,
        get_field_mut: fn(&mut Options) -> &mut F,
        parse: impl Fn(&str) -> Result<F::Value, String> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.trim_start_matches("r#").replace('_', "-"),
            short_name: None,
            help: help.trim().into(),
            group,
            syntax,
            is_hidden: false,
            choices: F::Value::list_choices(),
            parse_fn: Box::new(move |arguments, options| {
                let values =
                    arguments.iter().map(|argument| parse(argument)).collect::<Result<_, _>>();
                values.map(|values| get_field_mut(options).set_values(values))
            }),
            serialize_fn: Box::new(move |options| {
                get_field(options).get_values().iter().map(F::Value::to_toml).collect()
            }),
            merge_fn: Box::new(move |overrides, base| {
                match (get_field(overrides).get_values(), syntax) {
                    ([], _) => {}
                    (added, OptionSyntax::KeyValue(_)) => {
                        let combined = [get_field(base).get_values(), added].concat();
                        get_field_mut(base).set_values(combined);
                    }
                    (values, _) => get_field_mut(base).set_values(values.to_vec()),
                }
            }),
        }
    }

    pub(super) fn from_parameter(parameter: &'static ParameterSpec) -> Self {
        Self {
            name: parameter.name.into(),
            short_name: None,
            help: format!("{} [default: {}]", parameter.help, parameter.default),
            group: OptionGroup::Method,
            syntax: OptionSyntax::Single(parameter.value_name),
            is_hidden: false,
            choices: Vec::new(),
            parse_fn: Box::new(|arguments, options| {
                options
                    .parameters
                    .insert(parameter.name, parse_parameter_values(parameter, arguments[0])?);
                Ok(())
            }),
            serialize_fn: Box::new(|options| {
                options.get_parameter_values(parameter).iter().map(|&value| value.into()).collect()
            }),
            merge_fn: Box::new(|overrides, base| {
                let entry = overrides.parameters.get_key_value(parameter.name);
                base.parameters.extend(entry.map(|(&name, values)| (name, values.clone())));
            }),
        }
    }

    pub(super) fn with_short_name(self, short_name: char) -> Self {
        Self { short_name: Some(short_name), ..self }
    }

    pub(super) fn into_hidden(self) -> Self {
        Self { is_hidden: true, ..self }
    }

    /// Parses `values`, and returns options with only this one set.
    pub fn parse_values(&self, values: &[String]) -> Result<Options, String> {
        let joined = values.join(",");
        let arguments: Vec<_> = match self.syntax {
            OptionSyntax::Switch | OptionSyntax::Single(_) => vec![joined.as_str()],
            OptionSyntax::CommaSeparated(_) => {
                values.iter().flat_map(|value| value.split(',')).collect()
            }
            OptionSyntax::Repeated(_) | OptionSyntax::KeyValue(_) => {
                values.iter().map(String::as_str).collect()
            }
        };
        let mut options = Options::default();
        (self.parse_fn)(&arguments, &mut options).map(|()| options)
    }

    /// Returns this option's value in `options` as TOML, or `None` if it is unset.
    pub fn to_toml_value(&self, options: &Options) -> Option<Value> {
        let values = Some((self.serialize_fn)(options)).filter(|values| !values.is_empty())?;
        let is_single = matches!(self.syntax, OptionSyntax::Switch | OptionSyntax::Single(_))
            || !self.choices.is_empty();
        Some(if is_single { to_scalar_or_array(values) } else { Value::Array(values) })
    }

    /// Copies this option's value from `overrides` into `base`, if it is set.
    pub(super) fn merge_value(&self, overrides: &Options, base: &mut Options) {
        (self.merge_fn)(overrides, base);
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use strum::VariantArray;

    use super::*;
    use crate::util::Setting;

    #[test]
    fn option_names_are_unique_and_cover_all_setting_variants() {
        let names =
            Options::get_definitions().iter().map(|option| option.name.clone()).collect_vec();
        assert!(names.iter().all_unique());
        assert!(Setting::VARIANTS.iter().all(|setting| names.contains(&setting.to_string())));
    }
}
