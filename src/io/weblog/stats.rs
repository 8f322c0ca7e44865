//! Order-independent statistics of log lines: referrer hosts, product pages and unmatched URL
//! shapes.

use std::collections::BTreeMap;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use hashbrown::{HashMap, HashSet};
use itertools::Itertools;

use super::identity::{AddressStats, BrowserKey};
use super::line::{EscapedBytes, LogLine, UrlParts, split_at_separator};
use super::outcome::OutcomeCounts;
use super::routes::ProductPage;
use crate::util::text;

const ENCODING_SAMPLE_BYTES: usize = 1 << 16;

#[derive(Debug, Default)]
pub struct LineStats {
    pub line_count: usize,
    /// The outcome counts of the lines that did not become requests.
    pub line_counts: OutcomeCounts,
    pub addresses: AddressStats,
    pub referrers: ReferrerCounts,
    pub products: ProductStats,
    pub shapes: UrlShapeCounts,
    /// The shapes of URLs that match `page` rules, reported only if no product page is detected
    /// among them.
    pub page_shapes: UrlShapeCounts,
    /// A sample of the bytes that are invalid in every configured encoding.
    pub undecodable_sample: Vec<u8>,
    /// Whether any line contains the configured cookie.
    pub has_cookie: bool,
}

impl LineStats {
    pub fn merge(&mut self, other: Self) {
        self.line_count += other.line_count;
        self.line_counts += other.line_counts;
        self.has_cookie |= other.has_cookie;
        self.addresses.merge(other.addresses);
        self.referrers.merge(other.referrers);
        self.products.merge(other.products);
        self.shapes.merge(other.shapes);
        self.page_shapes.merge(other.page_shapes);
        if self.undecodable_sample.len() < ENCODING_SAMPLE_BYTES {
            self.undecodable_sample.extend(other.undecodable_sample);
        }
    }

    pub fn detect_encoding(&self) -> Option<&'static str> {
        let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
        let has_text = detector.feed(&self.undecodable_sample, true);
        has_text.then(|| detector.guess(None, Utf8Detection::Allow).name())
    }
}

const MAX_HOST_COUNT: usize = 1000;

/// Lowercases `host` and strips its port and a `www.` or `m.` prefix.
pub fn normalize_host(host: &[u8]) -> Box<str> {
    let host = String::from_utf8_lossy(split_at_separator(host, b':').0).to_ascii_lowercase();
    host.strip_prefix("www.").or(host.strip_prefix("m.")).unwrap_or(&host).into()
}

/// The number of requests per referrer host, used to infer the shop's host names, which most logs
/// omit.
#[derive(Debug, Clone, Default)]
pub struct ReferrerCounts(BTreeMap<Box<[u8]>, usize>);

impl ReferrerCounts {
    pub fn record_referrer(&mut self, referrer: &UrlParts) {
        // Skip referrers without a path: browsers send only the origin for cross-site requests.
        if referrer.path != b"/" && !referrer.host.is_empty() {
            self.add_count(referrer.host, 1);
        }
    }

    pub fn merge(&mut self, other: Self) {
        other
            .0
            .into_iter()
            .for_each(|(host, count)| self.add_count(normalize_host(&host).as_bytes(), count));
    }

    fn add_count(&mut self, host: &[u8], count: usize) {
        if let Some(host_count) = self.0.get_mut(host) {
            *host_count += count;
        } else if self.0.len() < MAX_HOST_COUNT {
            self.0.insert(host.into(), count);
        }
    }

    /// Returns `configured_hosts`, normalized, or if it is empty the hosts with over half the
    /// maximum count.
    pub fn infer_internal_hosts(&self, configured_hosts: &[String]) -> Vec<Box<str>> {
        if !configured_hosts.is_empty() {
            let parse_host = |name: &'_ String| {
                let name = name.rsplit("://").next().unwrap_or_default();
                normalize_host(name.trim_end_matches('/').as_bytes())
            };
            return configured_hosts.iter().map(parse_host).collect();
        }
        let max_count = self.0.values().copied().max().unwrap_or_default();
        self.0
            .iter()
            .filter(|(_, count)| **count * 2 > max_count)
            .map(|(host, _)| String::from_utf8_lossy(host).into())
            .collect()
    }
}

/// A page is a category if at least this many products are added from it and none has a majority.
const MIN_CATEGORY_PRODUCTS: usize = 3;

/// Evidence for distinguishing product pages from category pages, and for mapping numeric ids to
/// names. In Magento, `/wool-coat.html` has the same shape as the category `/women.html`, and basket
/// URLs use numeric ids, so both need statistics over all requests.
#[derive(Debug, Default)]
pub struct ProductStats {
    /// The number of basket additions per referrer page and numeric product id.
    basket_additions: BTreeMap<Box<str>, BTreeMap<Box<str>, usize>>,
    has_addition_from_uncertain_page: bool,
    categories: HashSet<Box<str>>,
}

impl ProductStats {
    pub fn record_basket_addition(
        &mut self,
        numeric_id: &str,
        referrer_page: &ProductPage<Box<str>>,
    ) {
        // A page with a numeric id provides no name.
        if !is_numeric_id(&referrer_page.product) {
            self.has_addition_from_uncertain_page |= !referrer_page.is_certain;
            self.add_counts(referrer_page.product.clone(), [(numeric_id.into(), 1)]);
        }
    }

    pub fn record_category(&mut self, name: Box<str>) {
        self.categories.insert(name);
    }

    pub fn merge(&mut self, other: Self) {
        self.has_addition_from_uncertain_page |= other.has_addition_from_uncertain_page;
        self.categories.extend(other.categories);
        other
            .basket_additions
            .into_iter()
            .for_each(|(page, id_counts)| self.add_counts(page, id_counts));
    }

    fn add_counts(
        &mut self,
        page: Box<str>,
        id_counts: impl IntoIterator<Item = (Box<str>, usize)>,
    ) {
        let counts = self.basket_additions.entry(page).or_default();
        id_counts
            .into_iter()
            .for_each(|(numeric_id, n)| *counts.entry(numeric_id).or_default() += n);
    }

    /// Maps each numeric id to the page on which it is the majority of basket additions. If there
    /// are several such pages, the one with the highest count is used.
    pub fn into_resolver(self) -> ProductResolver {
        let Self { basket_additions, mut categories, .. } = self;
        let mut candidates = Vec::new();
        for (page, id_counts) in basket_additions {
            let (total_count, distinct_count) =
                (id_counts.values().sum::<usize>(), id_counts.len());
            match id_counts.into_iter().find(|(_, count)| count * 2 > total_count) {
                Some((numeric_id, count)) if !categories.contains(&page) => {
                    candidates.push((count, numeric_id, page));
                }
                None if distinct_count >= MIN_CATEGORY_PRODUCTS => drop(categories.insert(page)),
                _ => {}
            }
        }
        // On equal counts, the page with the shorter name is treated as the category.
        candidates.sort_by_key(|(count, _, page)| (*count, page.len()));
        let mut names_by_id = HashMap::new();
        for (_, numeric_id, page) in candidates {
            categories.extend(names_by_id.insert(numeric_id, page));
        }
        ProductResolver {
            names_by_id,
            categories,
            has_product_pages: self.has_addition_from_uncertain_page,
        }
    }
}

pub struct ProductResolver {
    /// Maps numeric product ids to page names.
    names_by_id: HashMap<Box<str>, Box<str>>,
    categories: HashSet<Box<str>>,
    /// Whether the URLs that match `page` rules include product pages.
    pub has_product_pages: bool,
}

impl ProductResolver {
    /// Returns the canonical id of `product`: the page name for a mapped numeric id, otherwise
    /// `product`.
    pub fn resolve_id<'a>(&'a self, product: &'a str) -> &'a str {
        self.names_by_id.get(product).map_or(product, |name| name)
    }

    /// Returns the canonical product id of `page`, or `None` if it is not a product page.
    pub fn resolve_page<'a>(&'a self, page: ProductPage<&'a str>) -> Option<&'a str> {
        let is_product =
            page.is_certain || (self.has_product_pages && !self.categories.contains(page.product));
        is_product.then(|| self.resolve_id(page.product))
    }
}

pub fn is_numeric_id(product: &str) -> bool {
    product.bytes().all(|b| b.is_ascii_digit())
}

const MAX_SHAPE_COUNT: usize = 20_000;
const MAX_SHAPE_BYTES: usize = 200;
/// If at least this many pages share a parent path, their last segment is replaced with a wildcard.
const MIN_SIBLING_PAGES: usize = 5;
/// The query parameters that web frameworks use to select an action.
const ACTION_PARAMETER_NAMES: &[&str] = &[
    "act",
    "action",
    "cmd",
    "command",
    "controller",
    "dispatch",
    "do",
    "func",
    "fuseaction",
    "main_page",
    "method",
    "mode",
    "module",
    "op",
    "option",
    "page",
    "route",
    "step",
    "task",
    "view",
    "wc-ajax",
];
/// A known action parameter with more distinct values than this is treated as an identifier.
const MAX_ACTION_VALUES: usize = 100;
/// Like `MAX_ACTION_VALUES`, for a parameter that is not in `ACTION_PARAMETER_NAMES`.
const MAX_INFERRED_ACTION_VALUES: usize = 12;
const WILDCARD: &str = "*";

#[derive(Debug, Clone, Copy)]
struct ShapeUsage {
    request_count: usize,
    /// The only browser that made the requests; `None` if there are several.
    sole_browser: Option<BrowserKey>,
}

impl ShapeUsage {
    fn merge(self, other: Self) -> Self {
        let sole_browser = self.sole_browser.filter(|_| self.sole_browser == other.sole_browser);
        Self { request_count: self.request_count + other.request_count, sole_browser }
    }
}

/// Counts the shapes of unmatched URLs, as a starting point for writing rules. Parameter values may
/// be personal data, so they are masked unless they select an action, as in
/// `/index.php?route=cart/add&id=*`.
#[derive(Debug, Clone, Default)]
pub struct UrlShapeCounts {
    /// The usage per shape. Values that satisfy `is_action_token` are not yet masked.
    shapes: HashMap<String, ShapeUsage>,
    /// The parameters whose values are masked, because they have too many distinct values.
    masked_parameters: HashSet<String>,
    /// The shape count above which high-cardinality parameters are masked again.
    pruning_threshold: usize,
}

impl UrlShapeCounts {
    pub fn record_request(&mut self, line: &LogLine, browser_key: BrowserKey) {
        let mut shape = Vec::with_capacity(MAX_SHAPE_BYTES);
        shape.extend(line.method.iter().chain(b" "));
        for segment in line.url.path.split(|&b| b == b'/').filter(|segment| !segment.is_empty()) {
            let is_value = segment.iter().any(|b| b.is_ascii_digit() || b"%@".contains(b));
            shape.push(b'/');
            shape.extend(if is_value { WILDCARD.as_bytes() } else { segment });
        }
        if shape.ends_with(b" ") {
            shape.push(b'/');
        }
        let parameters = line.url.iter_parameters().filter(|(_, value)| !value.is_empty());
        for (parameter_index, (name, value)) in parameters.enumerate() {
            let value = EscapedBytes::Query(value).unescape_bytes();
            let is_retained = is_action_token(&value) && !name.starts_with(b"utm_");
            shape.push(if parameter_index == 0 { b'?' } else { b'&' });
            shape.extend(name.iter().chain(b"="));
            shape.extend(if is_retained { &value } else { WILDCARD.as_bytes() });
        }
        shape.truncate(MAX_SHAPE_BYTES);
        let usage = ShapeUsage { request_count: 1, sole_browser: Some(browser_key) };
        self.add_usage(String::from_utf8_lossy(&shape).into_owned(), usage);
    }

    fn add_usage(&mut self, shape: String, usage: ShapeUsage) {
        if let Some(existing_usage) = self.shapes.get_mut(&shape) {
            *existing_usage = existing_usage.merge(usage);
        } else if self.shapes.len() < MAX_SHAPE_COUNT {
            self.shapes.insert(shape, usage);
        }
    }

    pub fn merge(&mut self, other: Self) {
        // Sort, so that the shapes retained under `MAX_SHAPE_COUNT` are deterministic.
        let shapes = other.shapes.into_iter().sorted_unstable_by(|a, b| a.0.cmp(&b.0));
        for (shape, usage) in shapes {
            self.add_usage(mask_parameters(shape, &self.masked_parameters), usage);
        }
        if self.shapes.len() > self.pruning_threshold {
            self.mask_values(|_, values| values.len() > MAX_ACTION_VALUES);
            self.pruning_threshold = self.shapes.len() + MAX_SHAPE_COUNT / 10;
        }
    }

    /// Masks the values of each parameter for which `should_mask` returns `true`.
    fn mask_values(&mut self, should_mask: impl Fn(&str, &BTreeMap<&str, ShapeUsage>) -> bool) {
        let mut values_by_name = HashMap::<&str, BTreeMap<&str, ShapeUsage>>::new();
        for (shape, &usage) in &self.shapes {
            for (name, value) in iter_shape_parameters(shape) {
                let values = values_by_name.entry(name).or_default();
                values
                    .entry(value)
                    .and_modify(|existing_usage| *existing_usage = existing_usage.merge(usage))
                    .or_insert(usage);
            }
        }
        let masked = values_by_name.into_iter().filter(|(name, values)| should_mask(name, values));
        self.masked_parameters.extend(masked.map(|(name, _)| name.to_string()));
        for (shape, usage) in std::mem::take(&mut self.shapes) {
            self.add_usage(mask_parameters(shape, &self.masked_parameters), usage);
        }
    }

    /// Returns up to `max_count` shapes with their request counts, by descending count.
    pub fn into_top_shapes(mut self, max_count: usize) -> Vec<(String, usize)> {
        self.mask_values(|name, values| !is_action_parameter(name, values));
        let shapes = self.shapes.into_iter().map(|(shape, usage)| (shape, usage.request_count));
        let sibling_groups = shapes.into_group_map_by(|(shape, _)| generalize_last_segment(shape));
        let merged =
            sibling_groups.into_iter().flat_map(
                |(wildcard_shape, siblings)| match wildcard_shape {
                    Some(wildcard_shape) if siblings.len() >= MIN_SIBLING_PAGES => {
                        vec![(wildcard_shape, siblings.iter().map(|(_, n)| n).sum())]
                    }
                    _ => siblings,
                },
            );
        let ranked = merged.k_smallest_by(max_count, |a, b| b.1.cmp(&a.1).then(a.0.cmp(&b.0)));
        ranked.map(|(shape, n)| (text::truncate_to_width(&shape, 100), n)).collect()
    }
}

/// Returns whether parameter `name` selects an action: it has a known name, or it has few `values`,
/// most of them sent by several browsers.
fn is_action_parameter(name: &str, values: &BTreeMap<&str, ShapeUsage>) -> bool {
    if ACTION_PARAMETER_NAMES.iter().any(|action_name| action_name.eq_ignore_ascii_case(name)) {
        return values.len() <= MAX_ACTION_VALUES;
    }
    let multi_browser_count = values.values().filter(|usage| usage.sole_browser.is_none()).count();
    !values.contains_key(WILDCARD)
        && values.len() <= MAX_INFERRED_ACTION_VALUES
        && multi_browser_count * 2 > values.len()
}

/// Returns whether `value` resembles an action, such as `add`, `step2` or `checkout/cart.add`,
/// rather than an id or an email address.
fn is_action_token(value: &[u8]) -> bool {
    value.len() <= 40
        && value.first().is_some_and(u8::is_ascii_alphabetic)
        && value.iter().all(|b| b.is_ascii_alphanumeric() || b"/._-|".contains(b))
        && value.iter().filter(|b| b.is_ascii_digit()).count() <= 1
}

fn iter_shape_parameters(shape: &str) -> impl Iterator<Item = (&str, &str)> {
    let query = shape.split_once('?').unwrap_or_default().1;
    query.split('&').filter_map(|pair| pair.split_once('='))
}

fn mask_parameters(shape: String, names: &HashSet<String>) -> String {
    if !iter_shape_parameters(&shape).any(|(name, value)| value != WILDCARD && names.contains(name))
    {
        return shape;
    }
    let mut pairs = iter_shape_parameters(&shape).map(|(name, value)| {
        format!("{name}={}", if names.contains(name) { WILDCARD } else { value })
    });
    format!("{}?{}", shape.split_once('?').unwrap_or_default().0, pairs.join("&"))
}

/// Maps `GET /item/wool-coat` to `GET /item/*`, and `GET /wool-coat.html` to `GET /*.html`. Returns
/// `None` for URLs with a query string, other HTTP methods and other top-level pages.
fn generalize_last_segment(shape: &str) -> Option<String> {
    let (directory, page) = shape.strip_prefix("GET ")?.rsplit_once('/')?;
    let extension = if page.ends_with(".html") { ".html" } else { "" };
    let is_generalizable = !shape.contains('?') && (!directory.is_empty() || !extension.is_empty());
    is_generalizable.then(|| format!("GET {directory}/*{extension}"))
}
