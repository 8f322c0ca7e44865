//! The URL parsing stage: matches requests against the compiled rules and represents the result.

use regex::bytes::RegexSet;
use serde::{Deserialize, Serialize};

use super::identity::RequestIdentity;
use super::line::{EscapedBytes, LogLine, UrlParts};
use super::outcome::LineOutcome;
use super::rules::{ImportRules, ProductSource, RuleStep, UrlPattern, build_rule_error};
use crate::util::time::Timestamp;
use crate::util::{Error, Result};

/// The shopping action that the rules assign to a request. `usize` values are rule indexes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum UrlAction<Text> {
    Click(ProductPage<Text>),
    Basket {
        product: Text,
        /// Whether `product` is a numeric id, which the referrers may resolve to a name.
        is_number: bool,
    },
    /// Removal of one product from the basket; `None` if the URL does not identify the product.
    Remove(Option<Text>),
    Search(Text),
    /// Purchase of `product`, or of the whole basket if it is `None`.
    Purchase {
        product: Option<Text>,
        confirmation_rule: Option<usize>,
    },
    Confirmation(Vec<usize>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum MatchFailure<'a> {
    NoRule,
    Skipped,
    /// A rule matched, but the product or search text was missing from the expected position.
    MissingValue,
    /// The URL identifies this name as a category rather than a product.
    Category(EscapedBytes<'a>),
}

impl<A> UrlAction<A> {
    pub fn try_map<B, E>(self, convert: impl FnOnce(A) -> Result<B, E>) -> Result<UrlAction<B>, E> {
        Ok(match self {
            Self::Click(ProductPage { product, is_certain }) => {
                UrlAction::Click(ProductPage { product: convert(product)?, is_certain })
            }
            Self::Basket { product, is_number } => {
                UrlAction::Basket { product: convert(product)?, is_number }
            }
            Self::Remove(product) => UrlAction::Remove(product.map(convert).transpose()?),
            Self::Search(text) => UrlAction::Search(convert(text)?),
            Self::Purchase { product, confirmation_rule } => UrlAction::Purchase {
                product: product.map(convert).transpose()?,
                confirmation_rule,
            },
            Self::Confirmation(rule_indices) => UrlAction::Confirmation(rule_indices),
        })
    }
}

/// One compiled URL pattern of one rule.
#[derive(Clone)]
struct CompiledRoute {
    pattern: UrlPattern,
    rule_index: usize,
    method: Option<String>,
    /// `None` for a confirmation page.
    step: Option<RuleStep>,
    product_source: Option<ProductSource>,
    requires_confirmation: bool,
}

#[derive(Clone)]
pub struct UrlRouter {
    /// The confirmation routes first, then the other routes in rule order.
    routes: Vec<CompiledRoute>,
    path_regexes: RegexSet,
}

impl UrlRouter {
    pub fn new(rules: &ImportRules) -> Result<Self> {
        let mut routes = Vec::new();
        for (rule_index, rule) in rules.url_rules.iter().enumerate() {
            let urls = rule.url.iter().map(|url| (url, Some(rule.step)));
            for (url, step) in urls.chain(rule.confirm.iter().map(|url| (url, None))) {
                routes.push(CompiledRoute {
                    pattern: UrlPattern::new(url)
                        .map_err(|reason| build_rule_error(rule_index + 1, Some(url), &reason))?,
                    rule_index,
                    method: step.and(rule.method.clone()),
                    step,
                    product_source: rule.product,
                    requires_confirmation: !rule.confirm.is_empty(),
                });
            }
        }
        routes.sort_by_key(|route| route.step.is_some());
        let path_regexes = RegexSet::new(routes.iter().map(|route| route.pattern.get_path_regex()))
            .map_err(|_| {
                Error::from_invalid_request("the URL patterns exceed the regex size limit")
                    .with_remedy("combine some with `*`")
            })?;
        Ok(Self { routes, path_regexes })
    }

    fn find_routes(&self, method: &[u8], url: &UrlParts) -> impl Iterator<Item = &CompiledRoute> {
        let path_matches = self
            .path_regexes
            .matches(url.path)
            .into_iter()
            .map(|route_index| &self.routes[route_index]);
        path_matches.filter(move |route| {
            let expected_method = route.method.as_ref();
            expected_method.is_none_or(|expected_method| {
                expected_method.as_bytes().eq_ignore_ascii_case(method)
            }) && route.pattern.matches_query(url)
        })
    }

    /// Returns the product if `url` matches a `click` or `page` rule.
    pub fn match_product_page<'a>(
        &self,
        url: &UrlParts<'a>,
    ) -> Option<ProductPage<EscapedBytes<'a>>> {
        use RuleStep::*;
        let mut routes = self.find_routes(b"GET", url);
        let route = routes.find(|r| matches!(r.step, Some(Click | Page | Category | Skip)))?;
        let product = route
            .pattern
            .capture_placeholder(url)
            .filter(|_| matches!(route.step, Some(Click | Page)))?;
        Some(ProductPage { product, is_certain: route.step == Some(Click) })
    }

    pub fn match_request<'a>(
        &self,
        line: &LogLine<'a>,
        referrer_product: Option<EscapedBytes<'a>>,
    ) -> Result<UrlAction<EscapedBytes<'a>>, MatchFailure<'a>> {
        let (mut confirmed_rules, mut failure) = (Vec::new(), MatchFailure::NoRule);
        for route in self.find_routes(line.method, &line.url) {
            let Some(step) = route.step else {
                confirmed_rules.push(route.rule_index);
                continue;
            };
            if !confirmed_rules.is_empty() {
                break;
            }
            let is_product_in_referrer = route.product_source == Some(ProductSource::Referrer);
            let captured_value = if is_product_in_referrer {
                referrer_product
            } else {
                route.pattern.capture_placeholder(&line.url)
            };
            let is_complete = captured_value.is_some() || !is_product_in_referrer;
            let is_number = route.product_source == Some(ProductSource::Number);
            let confirmation_rule = route.requires_confirmation.then_some(route.rule_index);
            return Ok(match (step, captured_value) {
                (RuleStep::Skip, _) => return Err(MatchFailure::Skipped),
                (RuleStep::Category, Some(name)) => return Err(MatchFailure::Category(name)),
                (RuleStep::Click | RuleStep::Page, Some(product)) => {
                    UrlAction::Click(ProductPage { product, is_certain: step == RuleStep::Click })
                }
                (RuleStep::Basket, Some(product)) => UrlAction::Basket { product, is_number },
                (RuleStep::Remove, product) if is_complete => UrlAction::Remove(product),
                (RuleStep::Search, Some(text)) => UrlAction::Search(text),
                (RuleStep::Purchase, product) if is_complete => {
                    UrlAction::Purchase { product, confirmation_rule }
                }
                // A later rule may capture the value from another position.
                _ => {
                    failure = MatchFailure::MissingValue;
                    continue;
                }
            });
        }
        if confirmed_rules.is_empty() {
            Err(failure)
        } else {
            Ok(UrlAction::Confirmation(confirmed_rules))
        }
    }
}

/// A visitor's page request, extracted from one log line.
#[derive(Debug)]
pub struct PageRequest {
    pub time: Timestamp,
    pub identity: RequestIdentity,
    pub activity: RequestActivity<Box<str>>,
}

/// The part of a request that contains no IP address or cookie, and so may be written to disk.
#[derive(Debug, Serialize, Deserialize)]
pub struct RequestActivity<Text> {
    pub action: RequestAction<Text>,
    pub referrer: Option<ProductReferrer<Text>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum RequestAction<Text> {
    Matched(UrlAction<Text>),
    /// A request that extends the visit but produces no event, with the reason.
    NoEvent(LineOutcome),
    /// A failed request for a product page. Path completion must not treat that page as cached if it
    /// appears as a referrer.
    FailedProductPage(Text),
    RobotsTxt,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ProductReferrer<Text> {
    /// The normalized host; empty if the referrer has none.
    pub host: Text,
    pub page: ProductPage<Text>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct ProductPage<Text> {
    pub product: Text,
    /// `false` for a `page` rule, whose URLs may also be non-product pages.
    pub is_certain: bool,
}
