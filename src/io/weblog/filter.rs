//! Per-line processing, independent of other lines: parsing, cleansing, identity extraction and URL
//! matching.

use std::sync::{Mutex, PoisonError};

use super::cleansing::{AgentClassifier, NoiseFilter};
use super::formats::{
    FieldValues, W3cDirectives, parse_common_line, parse_json_fields, repair_json_escapes,
};
use super::identity::{
    BrowserKey, RequestIdentity, filter_placeholder, find_client_address, find_cookie,
};
use super::line::{EscapedBytes, LogLine, TextDecoder, UrlParts, split_lines, strip_leading_nuls};
use super::outcome::LineOutcome;
use super::routes::{
    MatchFailure, PageRequest, ProductPage, ProductReferrer, RequestAction, RequestActivity,
    UrlAction, UrlRouter,
};
use super::rules::ImportRules;
use super::stats::{LineStats, normalize_host};
use crate::io::cell::has_lost_digits;
use crate::util::Result;
use crate::util::time::Timestamp;

pub const MAX_LINE_BYTES: usize = 1 << 18;
/// The maximum length of a login, a product id or a search query.
const MAX_TEXT_BYTES: usize = 1000;
const MAX_MALFORMED_EXAMPLES: usize = 3;

/// The result of filtering one chunk of lines. Line numbers are 1-based and relative to the chunk.
#[derive(Debug, Default)]
pub struct FilteredLines {
    pub requests: Vec<PageRequest>,
    pub stats: LineStats,
    pub first_time: Option<Timestamp>,
    pub last_time: Option<Timestamp>,
    pub malformed_line_numbers: Vec<usize>,
    pub has_json: bool,
    /// The number of the line that exceeded `MAX_LINE_BYTES` and stopped the filtering.
    pub overlong_line_number: Option<usize>,
}

/// One `LineFilter` per thread, so that threads do not share caches.
pub struct LineFilterPool<'a>(Vec<Mutex<LineFilter<'a>>>);

impl<'a> LineFilterPool<'a> {
    pub fn new(rules: &'a ImportRules) -> Result<Self> {
        let filters = vec![LineFilter::new(rules)?; rayon::current_num_threads() + 1];
        Ok(Self(filters.into_iter().map(Mutex::new).collect()))
    }

    pub fn filter_lines(&self, text: &[u8], directives: &W3cDirectives) -> FilteredLines {
        let slot_index = rayon::current_thread_index().map_or(0, |index| index + 1);
        let filter = self.0[slot_index % self.0.len()].lock();
        filter.unwrap_or_else(PoisonError::into_inner).filter_lines(text, directives)
    }
}

#[derive(Clone)]
struct LineFilter<'a> {
    rules: &'a ImportRules,
    agent_classifier: AgentClassifier<'a>,
    noise_filter: NoiseFilter,
    router: UrlRouter,
    decoder: TextDecoder,
}

impl<'a> LineFilter<'a> {
    fn new(rules: &'a ImportRules) -> Result<Self> {
        let (agent_classifier, noise_filter) =
            (AgentClassifier::new(rules), NoiseFilter::new(rules));
        let (router, decoder) = (UrlRouter::new(rules)?, TextDecoder::new(&rules.encoding)?);
        Ok(Self { rules, agent_classifier, noise_filter, router, decoder })
    }

    fn filter_lines(&mut self, text: &[u8], directives: &W3cDirectives) -> FilteredLines {
        let mut filtered = FilteredLines::default();
        for text in split_lines(text).map(strip_leading_nuls) {
            filtered.stats.line_count += 1;
            let line_number = filtered.stats.line_count;
            if text.len() > MAX_LINE_BYTES {
                return FilteredLines { overlong_line_number: Some(line_number), ..filtered };
            }
            match self.process_line(text.trim_ascii(), directives, &mut filtered) {
                Ok(request) => filtered.requests.push(request),
                Err(outcome) => {
                    filtered.stats.line_counts[outcome] += 1;
                    let examples = &mut filtered.malformed_line_numbers;
                    if outcome == LineOutcome::Malformed && examples.len() < MAX_MALFORMED_EXAMPLES
                    {
                        examples.push(line_number);
                    }
                }
            }
        }
        filtered
    }

    fn process_line(
        &mut self,
        text: &[u8],
        directives: &W3cDirectives,
        filtered: &mut FilteredLines,
    ) -> Result<PageRequest, LineOutcome> {
        let repaired_json;
        let mut fields: Option<FieldValues>;
        let line = match text {
            [] | [b'#', ..] => return Err(LineOutcome::Comment),
            _ if directives.has_fields() => {
                fields = directives.parse_fields(text);
                fields.as_mut().and_then(|fields| fields.parse_line(directives.start_time))
            }
            [b'{', ..] => {
                filtered.has_json = true;
                fields = parse_json_fields(text);
                if fields.is_none() {
                    repaired_json = repair_json_escapes(text);
                    fields = parse_json_fields(&repaired_json);
                }
                fields.as_mut().and_then(|fields| fields.parse_line(None))
            }
            _ => parse_common_line(text),
        };
        let line = line.ok_or(LineOutcome::Malformed)?;
        filtered.first_time.get_or_insert(line.time);
        filtered.last_time = Some(line.time);
        let stats = &mut filtered.stats;
        stats.has_cookie = stats.has_cookie || find_cookie(&line, self.rules).is_some();
        self.build_request(&line, stats)
    }

    fn build_request(
        &mut self,
        line: &LogLine,
        stats: &mut LineStats,
    ) -> Result<PageRequest, LineOutcome> {
        let (action, identity) = match self
            .noise_filter
            .find_drop_reason(line, &mut self.agent_classifier)
        {
            None | Some(LineOutcome::Failed) if line.url.path == b"/robots.txt" => {
                (RequestAction::RobotsTxt, self.identify_visitor(line, stats)?)
            }
            Some(LineOutcome::Failed) => {
                let page = self.router.match_product_page(&line.url).ok_or(LineOutcome::Failed)?;
                let product = self.decode_text(page.product).or(Err(LineOutcome::Failed))?;
                let identity = self.identify_visitor(line, stats).or(Err(LineOutcome::Failed))?;
                (RequestAction::FailedProductPage(product), identity)
            }
            Some(outcome) => return Err(outcome),
            None => {
                let identity = self.identify_visitor(line, stats)?;
                let activity = self.build_activity(line, identity.browser_key, stats);
                return Ok(PageRequest { time: line.time, identity, activity });
            }
        };
        Ok(PageRequest {
            time: line.time,
            identity,
            activity: RequestActivity { action, referrer: None },
        })
    }

    fn identify_visitor(
        &mut self,
        line: &LogLine,
        stats: &mut LineStats,
    ) -> Result<RequestIdentity, LineOutcome> {
        let login = filter_placeholder(line.user).map(|login| {
            self.decode_text_and_sample_failures(EscapedBytes::Field(login), stats)
                .and_then(validate_id)
        });
        let (address, agent) =
            (find_client_address(line), self.agent_classifier.classify_agent(line.agent));
        if let Some(address) = address {
            stats.addresses.record_request(address, agent.hash);
        }
        RequestIdentity::new(line, self.rules, login.transpose()?, address, agent)
            .ok_or(LineOutcome::NoVisitor)
    }

    fn build_activity(
        &self,
        line: &LogLine,
        browser_key: BrowserKey,
        stats: &mut LineStats,
    ) -> RequestActivity<Box<str>> {
        let referrer = (!line.referrer.is_empty()).then(|| UrlParts::new(line.referrer));
        let referrer_page = referrer.and_then(|referrer| {
            stats.referrers.record_referrer(&referrer);
            self.router.match_product_page(&referrer)
        });
        let product_referrer = referrer.zip(referrer_page).and_then(|(referrer, page)| {
            let product = self.decode_text(page.product).and_then(validate_id).ok()?;
            let page = ProductPage { product, is_certain: page.is_certain };
            Some(ProductReferrer { host: normalize_host(referrer.host), page })
        });
        let referrer_product =
            referrer_page.filter(|page| page.is_certain).map(|page| page.product);
        let action = match self.router.match_request(line, referrer_product) {
            Ok(url_action) => self
                .decode_action(url_action, stats)
                .map_or_else(RequestAction::NoEvent, RequestAction::Matched),
            Err(MatchFailure::Skipped) => RequestAction::NoEvent(LineOutcome::Skipped),
            Err(MatchFailure::MissingValue) => RequestAction::NoEvent(LineOutcome::MissingValue),
            Err(MatchFailure::NoRule) => RequestAction::NoEvent(LineOutcome::NoRule),
            Err(MatchFailure::Category(name)) => {
                self.decode_text(name)
                    .into_iter()
                    .for_each(|name| stats.products.record_category(name));
                RequestAction::NoEvent(LineOutcome::NoRule)
            }
        };
        match (&action, &product_referrer) {
            (RequestAction::NoEvent(LineOutcome::NoRule), _) => {
                stats.shapes.record_request(line, browser_key)
            }
            (RequestAction::Matched(UrlAction::Click(page)), _) if !page.is_certain => {
                stats.page_shapes.record_request(line, browser_key);
            }
            (
                RequestAction::Matched(UrlAction::Basket { product, is_number: true }),
                Some(referrer),
            ) => {
                stats.products.record_basket_addition(product, &referrer.page);
            }
            _ => {}
        }
        RequestActivity { action, referrer: product_referrer }
    }

    fn decode_action(
        &self,
        url_action: UrlAction<EscapedBytes>,
        stats: &mut LineStats,
    ) -> Result<UrlAction<Box<str>>, LineOutcome> {
        let is_search = matches!(url_action, UrlAction::Search(_));
        url_action.try_map(|text| {
            let text = self.decode_text_and_sample_failures(text, stats)?;
            if is_search { Ok(text) } else { validate_id(text) }
        })
    }

    fn decode_text(&self, escaped: EscapedBytes) -> Result<Box<str>, LineOutcome> {
        let text = self.decoder.decode_text(escaped).ok_or(LineOutcome::Undecodable)?;
        match text.len() {
            0 => Err(LineOutcome::MissingValue),
            1..=MAX_TEXT_BYTES => Ok(text),
            _ => Err(LineOutcome::TooLong),
        }
    }

    fn decode_text_and_sample_failures(
        &self,
        escaped: EscapedBytes,
        stats: &mut LineStats,
    ) -> Result<Box<str>, LineOutcome> {
        self.decode_text(escaped).inspect_err(|&outcome| {
            if outcome == LineOutcome::Undecodable {
                stats.undecodable_sample.extend(escaped.unescape_bytes().iter().chain(b" "));
            }
        })
    }
}

/// Rejects an `id` in scientific notation, such as `1.23E+18`, which would make the loader reject
/// the whole table.
fn validate_id(id: Box<str>) -> Result<Box<str>, LineOutcome> {
    if has_lost_digits(&id) { Err(LineOutcome::LostDigits) } else { Ok(id) }
}
