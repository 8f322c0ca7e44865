//! Parsers for option values, and their serialization to TOML.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

use itertools::Itertools;
use toml::Value;

use super::rules::{InputRule, ValueMapping};
use super::source::{ColumnRole, StepValueKind};
use crate::data::{RelevanceCriterion, SplitStrategy};
use crate::evaluation::metrics::Metric;
use crate::models::{
    Embedding, GeneratorKind, NegativeClass, NeighborPool, ParameterSpec, SimilarityKind,
};
use crate::util::choice::{describe_choices, parse_choice};
use crate::util::filter::Condition;
use crate::util::time::TimeSpan;

const MAX_VALUE_COUNT: usize = 1000;

pub trait OptionValue: Clone {
    fn to_toml(&self) -> Value;

    /// Returns the allowed names with their help text. Empty if the option is not an enumeration.
    fn list_choices() -> Vec<(String, &'static str)> {
        Vec::new()
    }
}

macro_rules! impl_option_values {
    (choices: $($choice:ty),*; $($other:ty => $serializer:expr;)*) => {
        $(impl OptionValue for $choice {
            fn to_toml(&self) -> Value {
                self.to_string().into()
            }

            fn list_choices() -> Vec<(String, &'static str)> {
                describe_choices::<Self>()
            }
        })*
        $(impl OptionValue for $other {
            fn to_toml(&self) -> Value {
                let serialize: fn(&Self) -> Value = $serializer;
                serialize(self)
            }
        })*
    };
}

impl_option_values! {
    choices: Embedding, GeneratorKind, InputRule, NegativeClass, NeighborPool, SimilarityKind, RelevanceCriterion;
    bool => |&switch| switch.into();
    usize => |&count| (count as u64).to_toml();
    // A seed above `i64::MAX` does not fit in a TOML integer, so it is written as a string.
    u64 => |&seed| i64::try_from(seed).map_or_else(|_| seed.to_string().into(), Value::Integer);
    CountList => |counts| to_scalar_or_array(counts.0.iter().map(usize::to_toml).collect());
    String => |text| text.clone().into();
    f64 => |number| (*number).into();
    PathBuf => |path| path.display().to_string().into();
    TimeSpan => |span| span.to_string().into();
    ValueMapping => |mapping| mapping.to_string().into();
    Condition => |condition| condition.to_string().into();
    SplitStrategy => |cut| cut.to_string().into();
}

impl<K: Display + Clone, V: Display + Clone> OptionValue for (K, V) {
    fn to_toml(&self) -> Value {
        format!("{}={}", self.0, self.1).into()
    }
}

impl OptionValue for Metric {
    fn to_toml(&self) -> Value {
        self.name.into()
    }

    fn list_choices() -> Vec<(String, &'static str)> {
        Metric::iter_rankable_metrics().map(|metric| (metric.name.into(), "")).collect()
    }
}

pub fn parse_metric(name: &str) -> Result<Metric, String> {
    let name = name.trim().replace('-', "_");
    Metric::iter_rankable_metrics()
        .find(|metric| metric.name.eq_ignore_ascii_case(&name))
        .ok_or(name)
}

pub fn to_scalar_or_array(values: Vec<Value>) -> Value {
    <[Value; 1]>::try_from(values).map_or_else(Value::Array, |[value]| value)
}

/// Converts `value` to the equivalent command-line arguments.
pub fn flatten_to_arguments(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Datetime(time) => vec![time.to_string()],
        Value::Array(values) => values.iter().flat_map(flatten_to_arguments).collect(),
        Value::Table(pairs) => {
            let format_pair = |key, value| {
                flatten_to_arguments(value)
                    .into_iter()
                    .map(move |argument| format!("{key}={argument}"))
            };
            pairs.iter().flat_map(|(key, value)| format_pair(key, value)).collect()
        }
        other => vec![other.to_string()],
    }
}

pub fn parse_from_str<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error| format!("{error}"))
}

pub fn parse_bool(text: &str) -> Result<bool, String> {
    text.parse().map_err(|_| "use one of true, false".into())
}

pub fn parse_rating(text: &str) -> Result<f64, String> {
    let rating = text.trim().parse().ok().filter(|rating: &f64| rating.is_finite());
    rating.ok_or_else(|| format!("`{text}` is not a number such as 3 or 3.5"))
}

pub fn parse_path(text: &str) -> Result<PathBuf, String> {
    if text.is_empty() { Err("expected a file path".into()) } else { Ok(text.into()) }
}

/// A list of non-negative integers, written as `15`, `5,15,50` or `1..100`.
#[derive(Debug, Clone, PartialEq)]
pub struct CountList(pub Vec<usize>);

pub fn create_count_parser(
    range: RangeInclusive<usize>,
) -> impl Fn(&str) -> Result<usize, String> + Clone {
    move |text| {
        text.trim().parse().ok().filter(|count| range.contains(count)).ok_or_else(|| {
            format!("`{text}` is not a whole number from {} to {}", range.start(), range.end())
        })
    }
}

pub fn create_count_list_parser(
    range: RangeInclusive<usize>,
) -> impl Fn(&str) -> Result<CountList, String> + Clone {
    let parse_count = create_count_parser(range);
    move |text| {
        let mut values = Vec::new();
        for part in text.split(',') {
            let (low, high) = part.split_once("..").unwrap_or((part, part));
            let (low, high) = (parse_count(low)?, parse_count(high)?);
            if low > high {
                return Err(format!("range `{part}` is descending; write {high}..{low}"));
            }
            if values.len() + (high - low) >= MAX_VALUE_COUNT {
                return Err(format!(
                    "the list exceeds {MAX_VALUE_COUNT} values; specify fewer, such as 1,10,100"
                ));
            }
            values.extend(low..=high);
        }
        Ok(CountList(values.into_iter().unique().collect()))
    }
}

pub fn parse_parameter_values(parameter: &ParameterSpec, text: &str) -> Result<Vec<f64>, String> {
    let (low, high) = (parameter.range.start(), parameter.range.end());
    let parse_number = |text: &str| {
        let number = text.parse().ok().filter(|number| parameter.range.contains(number));
        number.ok_or_else(|| format!("`{text}` is not a number from {low} to {high}"))
    };
    text.split(',').map(parse_number).collect()
}

/// Parses `FEATURE=N`. An empty `text` clears the caps of a settings file.
pub fn parse_feature_cap(text: &str) -> Result<(String, usize), String> {
    if text.is_empty() {
        return Ok(Default::default());
    }
    let pair = text.rsplit_once('=').filter(|(feature, _)| !feature.trim().is_empty());
    let (feature, max_count) = pair.ok_or("expected FEATURE=N, such as brand=2")?;
    Ok((feature.trim().to_owned(), create_count_parser(1..=1_000_000)(max_count)?))
}

pub fn parse_validation_strategy(text: &str) -> Result<SplitStrategy, String> {
    match text.parse()? {
        SplitStrategy::None => {
            Err("`none` leaves no validation window; specify a timestamp, auto or holdout".into())
        }
        strategy => Ok(strategy),
    }
}

pub fn parse_column_role(text: &str) -> Result<(ColumnRole, String), String> {
    let (role, name) = text.split_once('=').ok_or("expected ROLE=NAME, such as customer=Email")?;
    Ok((parse_choice(role)?, name.trim().to_owned()))
}

pub fn parse_step_mapping(text: &str) -> Result<(String, StepValueKind), String> {
    let (value, step) =
        text.rsplit_once('=').ok_or("expected VALUE=STEP, such as Kauf=purchase")?;
    Ok((value.trim().to_owned(), parse_choice(step)?))
}
