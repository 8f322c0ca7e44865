//! Generator-specific hyperparameters and their values.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// A generator-specific hyperparameter. Declaring one adds a flag and a settings key that can be
/// swept and tuned.
#[derive(Debug, PartialEq)]
pub struct ParameterSpec {
    /// The flag and settings key, in kebab case.
    pub name: &'static str,
    /// The placeholder for the value in `--help` text.
    pub value_name: &'static str,
    pub help: &'static str,
    pub default: f64,
    pub range: RangeInclusive<f64>,
    /// The candidate values that tuning tries in addition to the current value.
    pub tuning_values: &'static [f64],
}

/// Parameter values by name. Only non-default values are stored, so that equivalent configurations
/// compare equal.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct ParameterValues(BTreeMap<&'static str, f64>);

impl ParameterValues {
    pub fn get(&self, parameter: &ParameterSpec) -> f64 {
        self.0.get(parameter.name).copied().unwrap_or(parameter.default)
    }

    pub fn with_value(&self, parameter: &ParameterSpec, value: f64) -> Self {
        let mut values = self.0.clone();
        match value == parameter.default {
            true => values.remove(parameter.name),
            false => values.insert(parameter.name, value),
        };
        Self(values)
    }

    /// Returns a copy that retains the values of `selected` and resets all other parameters to their
    /// defaults.
    pub fn select_subset(&self, selected: &[&ParameterSpec]) -> Self {
        selected.iter().fold(Self::default(), |subset, parameter| {
            subset.with_value(parameter, self.get(parameter))
        })
    }
}
