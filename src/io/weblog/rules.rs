//! Import rules: URL patterns, visitor identification settings, presets and their validation.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use regex::bytes::Regex;
use serde::{Deserialize, Deserializer};

use super::line::{EscapedBytes, UrlParts};
use crate::config::{SETTINGS_FILE_NAME, check_version, convert_toml_error};
use crate::util::time::Timestamp;
use crate::util::{Cause, Error, Result};

const MAX_RULES_FILE_BYTES: u64 = 1 << 20;
const MAX_PATTERN_COUNT: usize = 1000;
/// The default basket lifetime, which matches Magento's.
const DEFAULT_BASKET_DAYS: u16 = 30;

/// A built-in set of import rules.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Preset {
    /// URL patterns common to many e-commerce platforms.
    Storefront,
    /// The URL patterns of the synthetic boutique.
    Boutique,
}

/// The URL rules and visitor identification settings of a site. The default has no URL rules.
#[derive(Debug, Clone, PartialEq, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct ImportRules {
    version: Option<toml::Value>,
    preset: Option<Preset>,
    /// Whether the imported data is labeled as synthetic.
    pub synthetic: bool,
    /// The name of the cookie that identifies a visitor.
    pub cookie: Option<String>,
    /// The name of the query parameter that identifies a visitor.
    pub parameter: Option<String>,
    /// The shop's host names, used to distinguish internal from external referrers.
    #[serde(deserialize_with = "deserialize_string_list")]
    pub hosts: Vec<String>,
    /// The query string encodings, tried in order; UTF-8 if empty.
    #[serde(deserialize_with = "deserialize_string_list")]
    pub encoding: Vec<String>,
    /// User agent substrings that identify robots, in addition to the built-in ones.
    #[serde(deserialize_with = "deserialize_string_list")]
    pub robots: Vec<String>,
    /// User agent substrings that are exempt from robot detection, such as a mobile app's.
    #[serde(deserialize_with = "deserialize_string_list")]
    pub not_robots: Vec<String>,
    /// The number of days that a product stays in a basket; defaults to 30. With 0, the basket is
    /// cleared after each visit.
    pub basket_days: Option<u16>,
    #[serde(rename = "rule")]
    pub(super) url_rules: Vec<UrlRule>,
    /// The path of the file that the rules were loaded from.
    #[serde(skip)]
    pub(super) source_path: Option<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UrlRule {
    pub step: RuleStep,
    #[serde(deserialize_with = "deserialize_string_list")]
    pub url: Vec<String>,
    pub method: Option<String>,
    pub product: Option<ProductSource>,
    /// URL patterns of confirmation pages. A purchase counts only if one of them follows in the same
    /// visit.
    #[serde(default, deserialize_with = "deserialize_string_list")]
    pub confirm: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RuleStep {
    Click,
    /// Counts as a click if `ProductResolver::resolve_page` classifies the URL as a product page
    /// rather than a category page.
    Page,
    /// Marks a name that also matches a `Page` rule as a category rather than a product.
    Category,
    Basket,
    Remove,
    Purchase,
    Search,
    Skip,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProductSource {
    Referrer,
    /// The URL contains a numeric id, which is mapped to the name of the page that it is most often
    /// added from.
    Number,
}

impl Preset {
    /// All presets.
    pub const ALL: [Self; 2] = [Self::Storefront, Self::Boutique];

    /// Returns the preset's name, as written in a rules file.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Returns a one-line description of the sites that the preset covers.
    pub fn get_description(self) -> &'static str {
        match self {
            Self::Storefront => {
                "WooCommerce, Magento, and common URL shapes such as /products/NAME and /cart/add"
            }
            Self::Boutique => "The site of the synthetic boutique",
        }
    }

    /// Returns the TOML source of the preset.
    pub fn text(self) -> &'static str {
        match self {
            Self::Storefront => include_str!("../../../assets/weblog/storefront.toml"),
            Self::Boutique => include_str!("../../../assets/weblog/boutique.toml"),
        }
    }

    /// Parses and returns the preset's rules.
    pub fn rules(self) -> ImportRules {
        toml::from_str(self.text()).expect("the preset's TOML should be valid")
    }
}

impl ImportRules {
    /// Loads the rules file at `path`, or the `[import]` table if `path` is a settings file.
    pub fn load(path: &Path) -> Result<Self> {
        let rules = Self::from_toml(&read_rules_file(path)?, &path.display().to_string())?;
        Ok(Self { source_path: Some(path.to_owned()), ..rules })
    }

    /// Loads the `[import]` table of the settings file in `directory`. Returns `None` if either is
    /// missing.
    pub fn load_from_directory(directory: &Path) -> Result<Option<Self>> {
        let path = directory.join(SETTINGS_FILE_NAME);
        if !path.is_file() {
            return Ok(None);
        }
        let table = read_rules_file(&path)?.parse::<toml::Table>();
        let lacks_rules = table.is_ok_and(|table| !table.contains_key("import"));
        if lacks_rules { Ok(None) } else { Self::load(&path).map(Some) }
    }

    /// Parses `text` as a rules file or a settings file. `name` prefixes the error messages.
    pub fn from_toml(text: &str, name: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct TopLevelKeys {
            version: Option<toml::Value>,
            import: Option<serde::de::IgnoredAny>,
        }
        #[derive(Deserialize)]
        struct ImportSettings {
            import: ImportRules,
        }
        let to_usage_error = |error| convert_toml_error(&error, text).with_file(name);
        let top_level_keys: TopLevelKeys = toml::from_str(text).map_err(to_usage_error)?;
        top_level_keys
            .version
            .iter()
            .try_for_each(check_version)
            .map_err(|error| error.with_file(name))?;
        let rules = match top_level_keys.import {
            Some(_) => toml::from_str::<ImportSettings>(text).map(|settings| settings.import),
            None => toml::from_str(text),
        };
        let rules: Self = rules.map_err(to_usage_error)?;
        rules.validate_rules().map_err(|error| error.with_file(name))?;
        let preset_rules = rules.preset.map_or_default(Preset::rules);
        Ok(rules.with_defaults(preset_rules))
    }

    /// Fills unset values from `defaults`, and appends its URL rules and user agent lists.
    pub fn with_defaults(self, defaults: Self) -> Self {
        let select_non_empty =
            |values: Vec<String>, defaults| if values.is_empty() { defaults } else { values };
        Self {
            synthetic: self.synthetic || defaults.synthetic,
            cookie: self.cookie.or(defaults.cookie),
            parameter: self.parameter.or(defaults.parameter),
            hosts: select_non_empty(self.hosts, defaults.hosts),
            encoding: select_non_empty(self.encoding, defaults.encoding),
            robots: [self.robots, defaults.robots].concat(),
            not_robots: [self.not_robots, defaults.not_robots].concat(),
            basket_days: self.basket_days.or(defaults.basket_days),
            url_rules: [self.url_rules, defaults.url_rules].concat(),
            source_path: self.source_path.or(defaults.source_path),
            ..Self::default()
        }
    }

    /// Returns whether there is at least one URL rule. Without one, an import produces no events.
    pub fn has_url_rules(&self) -> bool {
        !self.url_rules.is_empty()
    }

    pub(super) fn get_basket_lifetime_micros(&self) -> i64 {
        i64::from(self.basket_days.unwrap_or(DEFAULT_BASKET_DAYS)) * Timestamp::DAY
    }

    fn validate_rules(&self) -> Result<()> {
        self.version.iter().try_for_each(check_version)?;
        let pattern_count: usize =
            self.url_rules.iter().map(|rule| rule.url.len() + rule.confirm.len()).sum();
        if pattern_count > MAX_PATTERN_COUNT {
            let cause = Cause::from_limit(
                "the file",
                MAX_PATTERN_COUNT,
                "URL patterns",
                Some(pattern_count),
            );
            return Err(Error::new_usage(cause).with_remedy("combine some with `*`"));
        }
        self.url_rules.iter().zip(1..).try_for_each(|(rule, number)| rule.validate_rule(number))
    }
}

impl UrlRule {
    fn validate_rule(&self, number: usize) -> Result<()> {
        use RuleStep::*;
        let reject_rule = |reason| Err(build_rule_error(number, None, reason));
        if self.url.is_empty() {
            return reject_rule("`url` is empty; add a URL pattern");
        }
        if !self.confirm.is_empty() && self.step != Purchase {
            return reject_rule("only a purchase can have `confirm`");
        }
        if self.product.is_some() && !matches!(self.step, Basket | Remove | Purchase) {
            return reject_rule("only a basket, remove or purchase rule can have `product`");
        }
        if self.product == Some(ProductSource::Number) && self.step != Basket {
            return reject_rule("only a basket rule can have product = \"number\"");
        }
        let build_error = |url: &str, reason: &str| build_rule_error(number, Some(url), reason);
        for url in self.url.iter().chain(&self.confirm) {
            UrlPattern::new(url).map_err(|reason| build_error(url, &reason))?;
        }
        let check_placeholders = |url: &str| match (
            self.step,
            url.contains(PRODUCT_PLACEHOLDER),
            self.product,
        ) {
            (Search, ..) if !url.contains(TEXT_PLACEHOLDER) => {
                Some("put {text} at the position of the search query")
            }
            (Search | Skip, ..) => None,
            _ if url.contains(TEXT_PLACEHOLDER) => Some("only a search has {text}; use {product}"),
            (Click | Page | Category, false, _) | (_, false, Some(ProductSource::Number)) => {
                Some("put {product} at the position of the product id")
            }
            (Basket, false, None) => Some(
                "put {product} at the position of the product id, or add product = \"referrer\"",
            ),
            (_, true, Some(ProductSource::Referrer)) => {
                Some("use {product} or product = \"referrer\", not both")
            }
            _ => None,
        };
        self.url
            .iter()
            .find_map(|url| Some(build_error(url, check_placeholders(url)?)))
            .map_or(Ok(()), Err)
    }
}

pub(super) fn build_rule_error(number: usize, pattern: Option<&str>, reason: &str) -> Error {
    let (pattern, reason) = (pattern.map(str::to_owned), reason.to_owned());
    Error::new_usage(Cause::InvalidRule { number, pattern, reason })
}

fn read_rules_file(path: &Path) -> Result<String> {
    let to_read_error = |cause| Error::from_read_failure(path.display(), cause);
    let mut file = File::open(path).map_err(to_read_error)?.take(MAX_RULES_FILE_BYTES);
    let mut text = String::new();
    let mut reader = DecodeReaderBytesBuilder::new().strip_bom(true).build(&mut file);
    reader.read_to_string(&mut text).map_err(to_read_error)?;
    if file.limit() == 0 {
        return Err(Error::from_read_failure(
            path.display(),
            Cause::from_limit("the rules file", (MAX_RULES_FILE_BYTES >> 20) as usize, "MB", None),
        ));
    }
    Ok(text)
}

fn deserialize_string_list<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or an array of strings")]
    enum OneOrMany {
        One(String),
        Many(Vec<String>),
    }
    Ok(match OneOrMany::deserialize(deserializer)? {
        OneOrMany::One(text) => vec![text],
        OneOrMany::Many(texts) => texts,
    })
}

pub const PRODUCT_PLACEHOLDER: &str = "{product}";
pub const TEXT_PLACEHOLDER: &str = "{text}";

/// A compiled URL pattern, such as `/**/products/{product}` or `/find?words={text}&page=1`.
#[derive(Clone)]
pub struct UrlPattern {
    path_regex: Regex,
    /// The required query parameters as name and value patterns. Order and additional parameters are
    /// ignored.
    parameter_regexes: Vec<(Regex, Regex)>,
    /// Whether the last path segment is the placeholder, which allows extraction without a regex
    /// capture.
    ends_in_placeholder: bool,
}

impl UrlPattern {
    pub fn new(pattern: &str) -> Result<Self, String> {
        if !pattern.starts_with('/') {
            return Err("the pattern must start with `/`, without the host".into());
        }
        if pattern.matches('{').count() > 1 {
            return Err(format!(
                "the pattern can contain only one {PRODUCT_PLACEHOLDER} or {TEXT_PLACEHOLDER}"
            ));
        }
        let (path, query) = pattern.split_once('?').unwrap_or((pattern, ""));
        let compile_parameter = |pair: &str| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, "*"));
            if name.contains('{') {
                return Err(format!("write `{name}` as NAME={name}"));
            }
            Ok((
                compile_pattern(name, UrlComponent::Query)?,
                compile_pattern(value, UrlComponent::Query)?,
            ))
        };
        let parameters = query.split('&').filter(|pair| !pair.is_empty()).map(compile_parameter);
        let path = path.trim_end_matches('/');
        Ok(Self {
            path_regex: compile_pattern(path, UrlComponent::Path)?,
            ends_in_placeholder: matches!(
                path.rsplit('/').next(),
                Some(PRODUCT_PLACEHOLDER | TEXT_PLACEHOLDER)
            ),
            parameter_regexes: parameters.collect::<Result<_, _>>()?,
        })
    }

    /// Returns the source of the path regex, for matching many patterns at once in a `RegexSet`.
    pub fn get_path_regex(&self) -> &str {
        self.path_regex.as_str()
    }

    pub fn matches_query(&self, url: &UrlParts) -> bool {
        self.parameter_regexes.iter().all(|(name, value)| {
            url.iter_parameters()
                .any(|parameter| name.is_match(parameter.0) && value.is_match(parameter.1))
        })
    }

    /// Returns the bytes at the placeholder's position in `url`, which must match the pattern.
    pub fn capture_placeholder<'a>(&self, url: &UrlParts<'a>) -> Option<EscapedBytes<'a>> {
        if self.ends_in_placeholder {
            return url
                .path
                .rsplit(|&b| b == b'/')
                .find(|segment| !segment.is_empty())
                .map(EscapedBytes::Path);
        }
        let capture_group = |regex: &Regex, bytes: &'a [u8]| {
            let captures = (regex.captures_len() > 1).then(|| regex.captures(bytes))??;
            captures.get(1).map(|group| group.as_bytes())
        };
        let capture_in_query = |(name, value): &(Regex, Regex)| {
            let mut matching_parameters =
                url.iter_parameters().filter(|parameter| name.is_match(parameter.0));
            matching_parameters.find_map(|parameter| capture_group(value, parameter.1))
        };
        let path_capture = capture_group(&self.path_regex, url.path).map(EscapedBytes::Path);
        path_capture.or_else(|| {
            self.parameter_regexes.iter().find_map(capture_in_query).map(EscapedBytes::Query)
        })
    }
}

#[derive(Clone, Copy)]
enum UrlComponent {
    Path,
    Query,
}

fn compile_pattern(pattern: &str, component: UrlComponent) -> Result<Regex, String> {
    let (wildcard_regex, placeholder, end) = match component {
        UrlComponent::Path => ("[^/]*", "([^/]+)", "/?$"),
        UrlComponent::Query => (".*", "(.*)", "$"),
    };
    let literals: &[u8] = if matches!(component, UrlComponent::Path) { b"/-_.%" } else { b"-_.%" };
    let wildcards = [
        ("/**", "(?:/.*)?"),
        ("*", wildcard_regex),
        (PRODUCT_PLACEHOLDER, placeholder),
        (TEXT_PLACEHOLDER, placeholder),
    ];
    let (mut expression, mut rest) = (String::from("(?is-u)^"), pattern.as_bytes());
    while let Some(&byte) = rest.first() {
        let wildcard = wildcards.iter().find(|(token, _)| rest.starts_with(token.as_bytes()));
        match (wildcard, byte) {
            (Some((_, replacement)), _) => expression.push_str(replacement),
            (None, b'{' | b'}') => {
                return Err(format!(
                    "the placeholders are {PRODUCT_PLACEHOLDER} and {TEXT_PLACEHOLDER}"
                ));
            }
            (None, byte) if byte.is_ascii_alphanumeric() || literals.contains(&byte) => {
                expression += &format!(r"\x{byte:02x}");
            }
            // Match any other byte both literally and percent-encoded, because browsers differ.
            (None, byte) => expression += &format!(r"(?:\x{byte:02x}|%{byte:02x})"),
        }
        rest = &rest[wildcard.map_or(1, |(token, _)| token.len())..];
    }
    Regex::new(&(expression + end)).map_err(|_| "the pattern exceeds the regex size limit".into())
}
