//! Currencies, parsed from the signs of amounts, from currency columns and from headers.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::num::NonZeroU32;
use std::sync::LazyLock;

use itertools::Itertools;
use serde::Deserialize;
use unicode_normalization::UnicodeNormalization;

/// An ISO 4217 code, or a sign such as `$` that several currencies share, as up to 4 bytes of UTF-8.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Currency(NonZeroU32);

/// The contents of `assets/currencies.toml`.
#[derive(Deserialize)]
struct CurrencyCatalog {
    without_decimals: Vec<String>,
    signs: BTreeMap<String, Vec<String>>,
}

static CATALOG: LazyLock<CurrencyCatalog> = LazyLock::new(|| {
    toml::from_str(include_str!("../../assets/currencies.toml"))
        .expect("assets/currencies.toml is valid")
});

/// The ISO codes that each normalized sign or code may denote.
static CODES_BY_SIGN: LazyLock<HashMap<String, Vec<&str>>> = LazyLock::new(|| {
    let pairs = CATALOG.signs.iter().flat_map(|(code, signs)| {
        signs.iter().chain([code]).map(|sign| (normalize_sign(sign), code.as_str()))
    });
    pairs.into_group_map()
});

fn normalize_sign(sign: &str) -> String {
    let sign: String = sign.trim().trim_end_matches('.').nfkc().filter(|&c| c != ' ').collect();
    sign.to_lowercase()
}

impl Currency {
    fn from_label(label: &str) -> Option<Self> {
        let mut bytes = [0; 4];
        bytes.get_mut(..label.len())?.copy_from_slice(label.as_bytes());
        NonZeroU32::new(u32::from_be_bytes(bytes)).map(Self)
    }

    /// Parses a known sign, name or ISO code.
    pub fn from_sign(sign: &str) -> Option<Self> {
        let (sign, codes) = CODES_BY_SIGN.get_key_value(&normalize_sign(sign))?;
        Self::from_label(if let [code] = codes[..] { code } else { sign })
    }

    /// Parses a cell of a currency column, where any three letters are an ISO code.
    pub fn from_cell(cell: &str) -> Option<Self> {
        let is_code = cell.len() == 3 && cell.bytes().all(|byte| byte.is_ascii_alphabetic());
        Self::from_sign(cell)
            .or_else(|| Self::from_label(&cell.to_ascii_uppercase()).filter(|_| is_code))
    }

    /// Returns the currency that ends a `header` such as `Price (€)` or `price_in_usd`.
    pub fn from_header(header: &str) -> Option<Self> {
        Self::from_sign(
            header.rsplit([' ', '_', '(', ')', '[', ']']).find(|word| !word.is_empty())?,
        )
    }

    /// Returns the ISO codes that this may denote. Empty for a code that the catalog lacks.
    fn get_codes(self) -> &'static [&'static str] {
        CODES_BY_SIGN.get(&self.to_string().to_lowercase()).map_or(&[], Vec::as_slice)
    }

    /// Returns false if three digits after a separator are always thousands.
    pub fn has_decimals(self) -> bool {
        !matches!(self.get_codes(), [code] if CATALOG.without_decimals.iter().any(|c| c == code))
    }

    /// Returns the sorted, distinct `currencies`. A shared sign is omitted beside a code that it may
    /// denote, so `$` and `USD` are one currency.
    pub fn collect_distinct(currencies: impl Iterator<Item = Self>) -> Vec<Self> {
        let mut distinct = BTreeSet::new();
        distinct.extend(currencies.dedup());
        let is_sign_of_other = |sign: Self| {
            let mut codes = sign.get_codes().iter().filter_map(|code| Self::from_label(code));
            codes.any(|code| code != sign && distinct.contains(&code))
        };
        distinct.iter().copied().filter(|&currency| !is_sign_of_other(currency)).collect()
    }
}

impl fmt::Display for Currency {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(String::from_utf8_lossy(&self.0.get().to_be_bytes()).trim_end_matches('\0'))
    }
}
