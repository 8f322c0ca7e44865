//! Enum-valued options, whose variant names are the same in flags, settings files and output.

use std::fmt::Display;

use itertools::Itertools;
use strum::{EnumMessage, VariantArray};

/// Declares an enum-valued option. The doc comments of its variants are used as help text.
macro_rules! choice {
    ($(#[$attribute:meta])* $name:ident { $($variants:tt)* }) => {
        $(#[$attribute])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
        #[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray, strum::EnumMessage)]
        #[strum(serialize_all = "kebab-case")]
        pub enum $name { $($variants)* }
    };
}
pub(crate) use choice;

/// Parses `name` as a variant of `T`, ignoring ASCII case and surrounding whitespace.
pub fn parse_choice<T: VariantArray + Display + Copy>(name: &str) -> Result<T, String> {
    let variant = T::VARIANTS
        .iter()
        .find(|candidate| candidate.to_string().eq_ignore_ascii_case(name.trim()));
    variant
        .copied()
        .ok_or_else(|| format!("`{name}` is not one of {}", T::VARIANTS.iter().join(", ")))
}

/// Returns the name and help text of each variant of `T`.
pub fn describe_choices<T: VariantArray + Display + EnumMessage>() -> Vec<(String, &'static str)> {
    let describe_variant =
        |variant: &T| (variant.to_string(), variant.get_documentation().unwrap_or_default());
    T::VARIANTS.iter().map(describe_variant).collect()
}
