//! The second pass: groups time-ordered requests into visits, tracks baskets and checkouts, and
//! completes paths.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use hashbrown::HashMap;

use super::identity::{CustomerMapping, IdentityIndex, SessionIndex};
use super::outcome::LineOutcome;
use super::output::{CustomerId, ImportWriter};
use super::report::ImportReport;
use super::routes::{RequestAction, RequestActivity, UrlAction};
use super::stats::{ProductResolver, is_numeric_id};
use crate::data::Step;
use crate::util::Result;
use crate::util::time::Timestamp;

const MIN_REQUESTS_BETWEEN_SWEEPS: usize = 1000;

/// The results of the first pass that the second pass needs.
pub struct SiteContext {
    pub customer_mapping: CustomerMapping,
    pub product_resolver: ProductResolver,
    pub internal_hosts: Vec<Box<str>>,
    /// How long a product stays in a basket between visits.
    pub basket_lifetime_micros: i64,
}

pub struct VisitTracker<'a> {
    site_context: &'a SiteContext,
    /// The sequence number per identity, assigned in order of first appearance.
    visitor_numbers: Vec<Option<NonZeroU32>>,
    open_visits: HashMap<IdentityIndex, OpenVisit>,
    /// The baskets carried over from closed visits.
    saved_baskets: HashMap<IdentityIndex, Basket>,
    requests_until_sweep: usize,
    sink: ImportSink,
}

impl<'a> VisitTracker<'a> {
    pub fn new(site_context: &'a SiteContext, sink: ImportSink) -> Self {
        let (visitor_numbers, (open_visits, saved_baskets)) =
            (vec![None; site_context.customer_mapping.count_identities()], Default::default());
        Self {
            site_context,
            visitor_numbers,
            open_visits,
            saved_baskets,
            requests_until_sweep: 0,
            sink,
        }
    }

    pub fn process_request(
        &mut self,
        time: Timestamp,
        session: SessionIndex,
        activity: RequestActivity<&str>,
    ) -> Result<()> {
        if self.requests_until_sweep == 0 {
            self.close_expired_visits(|visit| visit.is_expired_at(time))?;
            self.requests_until_sweep = self.open_visits.len().max(MIN_REQUESTS_BETWEEN_SWEEPS);
        }
        self.requests_until_sweep -= 1;
        self.sink.report.record_request_time(time);

        let SiteContext { customer_mapping, product_resolver, internal_hosts, .. } =
            self.site_context;
        let identity = customer_mapping.get_identity(session);
        if self.open_visits.get(&identity).is_none_or(|visit| visit.is_expired_at(time)) {
            self.start_visit(identity, time)?;
        }
        let Some(visit) = self.open_visits.get_mut(&identity) else { return Ok(()) };
        visit.last_request_time = visit.last_request_time.max(time);
        if let Some(referrer) = activity.referrer
            && let Some(product) = product_resolver.resolve_page(referrer.page)
        {
            if referrer.host.is_empty()
                || internal_hosts.iter().any(|host| **host == *referrer.host)
            {
                visit.record_referrer(product, time);
            } else {
                self.sink.report.external_referrer_count += 1;
            }
        }
        let outcome = match activity.action {
            RequestAction::Matched(url_action) => {
                return visit.apply_action(time, url_action, product_resolver, &mut self.sink);
            }
            RequestAction::NoEvent(outcome) => outcome,
            RequestAction::FailedProductPage(product) => {
                visit.mark_requested(product_resolver.resolve_id(product));
                LineOutcome::Failed
            }
            RequestAction::RobotsTxt => LineOutcome::Robot,
        };
        self.sink.report.line_counts[outcome] += 1;
        Ok(())
    }

    pub fn finish(mut self) -> Result<ImportSink> {
        self.close_expired_visits(|_| true)?;
        Ok(self.sink)
    }

    fn start_visit(&mut self, identity: IdentityIndex, time: Timestamp) -> Result<()> {
        if let Some(previous_visit) = self.open_visits.remove(&identity) {
            self.close_visit(identity, previous_visit)?;
        }
        let (customer_mapping, report) =
            (&self.site_context.customer_mapping, &mut self.sink.report);
        let visitor_number = *self.visitor_numbers[identity.as_usize()].get_or_insert_with(|| {
            let next_number =
                NonZeroU32::MIN.saturating_add(report.customer_counts.get_total_count() as u32);
            report.customer_counts.by_source
                [customer_mapping.get_identity_source(identity) as usize] += 1;
            next_number
        });
        report.visit_count += 1;
        let mut basket = self.saved_baskets.remove(&identity).unwrap_or_default();
        basket.retain(|_, added_time| {
            (time.0 - added_time.0).abs() <= self.site_context.basket_lifetime_micros
        });
        let customer = CustomerId::new(customer_mapping.get_login(identity), visitor_number.get());
        self.open_visits
            .insert(identity, OpenVisit::new(customer, report.visit_count, time, basket));
        Ok(())
    }

    fn close_expired_visits(&mut self, is_expired: impl Fn(&OpenVisit) -> bool) -> Result<()> {
        let mut expired_visits: Vec<_> =
            self.open_visits.extract_if(|_, visit| is_expired(visit)).collect();
        // Sort, because the iteration order of the hash map is nondeterministic.
        expired_visits.sort_unstable_by_key(|(_, visit)| visit.sequence_number);
        self.open_visits.shrink_to(2 * self.open_visits.len());
        expired_visits
            .into_iter()
            .try_for_each(|(identity, visit)| self.close_visit(identity, visit))
    }

    fn close_visit(&mut self, identity: IdentityIndex, visit: OpenVisit) -> Result<()> {
        let basket = visit.close(&mut self.sink)?;
        if !basket.is_empty() && self.site_context.basket_lifetime_micros > 0 {
            self.saved_baskets.insert(identity, basket);
        }
        Ok(())
    }
}

type ProductId = Box<str>;
/// Maps each product in a basket to the time of its most recent addition.
pub type Basket = BTreeMap<ProductId, Timestamp>;

/// How a product page view was detected: from a request, or only from a referrer header.
#[derive(Debug, Clone, Copy)]
enum PageEvidence {
    Requested,
    ReferrerOnly(Timestamp),
}

struct Checkout {
    time: Timestamp,
    products: Vec<ProductId>,
}

pub struct OpenVisit {
    pub customer: CustomerId,
    /// The position among all visits, ordered by start time.
    pub sequence_number: usize,
    pub last_request_time: Timestamp,
    pages: BTreeMap<ProductId, PageEvidence>,
    basket: Basket,
    /// The number of basket removals whose requests did not identify the product.
    unidentified_removal_count: usize,
    /// Unconfirmed checkouts, keyed by rule index and optional product. A retry replaces the
    /// previous entry.
    pending_checkouts: BTreeMap<(usize, Option<ProductId>), Checkout>,
}

/// The table writer and the report that visits write to.
pub struct ImportSink {
    pub output: ImportWriter,
    pub report: ImportReport,
}

impl OpenVisit {
    pub fn new(
        customer: CustomerId,
        sequence_number: usize,
        start_time: Timestamp,
        basket: Basket,
    ) -> Self {
        let (pages, pending_checkouts) = Default::default();
        Self {
            customer,
            sequence_number,
            last_request_time: start_time,
            pages,
            basket,
            unidentified_removal_count: 0,
            pending_checkouts,
        }
    }

    pub fn is_expired_at(&self, time: Timestamp) -> bool {
        (time.0 - self.last_request_time.0).abs() > Timestamp::SESSION_TIMEOUT
    }

    pub fn mark_requested(&mut self, product: &str) {
        self.pages.insert(product.into(), PageEvidence::Requested);
    }

    pub fn record_referrer(&mut self, product: &str, time: Timestamp) {
        if !self.pages.contains_key(product) {
            self.pages.insert(product.into(), PageEvidence::ReferrerOnly(time));
        }
    }

    pub fn apply_action(
        &mut self,
        time: Timestamp,
        url_action: UrlAction<&str>,
        product_resolver: &ProductResolver,
        sink: &mut ImportSink,
    ) -> Result<()> {
        let outcome = match url_action {
            UrlAction::Click(page) => match product_resolver.resolve_page(page) {
                Some(product) => {
                    self.write_event(time, product, Step::Click, sink)?;
                    self.mark_requested(product);
                    LineOutcome::Click
                }
                None => LineOutcome::NoRule,
            },
            UrlAction::Basket { product, .. } => {
                let product = product_resolver.resolve_id(product);
                self.write_event(time, product, Step::Basket, sink)?;
                if self.basket.insert(product.into(), time).is_some() {
                    // The product may have been removed by an unidentified removal and then added
                    // again.
                    self.unidentified_removal_count =
                        self.unidentified_removal_count.saturating_sub(1);
                }
                LineOutcome::Basket
            }
            UrlAction::Remove(Some(product)) => {
                self.basket.remove(product_resolver.resolve_id(product));
                LineOutcome::Removal
            }
            UrlAction::Remove(None) if self.basket.len() > self.unidentified_removal_count + 1 => {
                self.unidentified_removal_count += 1;
                LineOutcome::MissingValue
            }
            UrlAction::Remove(None) => {
                self.basket.clear();
                self.unidentified_removal_count = 0;
                LineOutcome::Removal
            }
            UrlAction::Search(text) => {
                sink.output.write_search(time, &self.customer, text)?;
                sink.report.row_counts.search_count += 1;
                LineOutcome::Search
            }
            UrlAction::Purchase { product, confirmation_rule } => {
                let product = product.map(|product| product_resolver.resolve_id(product).into());
                return self.process_checkout(time, product, confirmation_rule, sink);
            }
            UrlAction::Confirmation(rule_indices) => {
                let confirmed = self
                    .pending_checkouts
                    .extract_if(.., |(rule_index, _), _| rule_indices.contains(rule_index));
                let checkouts: Vec<_> = confirmed.map(|(_, checkout)| checkout).collect();
                checkouts.iter().try_for_each(|checkout| self.record_purchases(checkout, sink))?;
                if checkouts.is_empty() {
                    LineOutcome::NothingToConfirm
                } else {
                    LineOutcome::Confirmation
                }
            }
        };
        sink.report.line_counts[outcome] += 1;
        Ok(())
    }

    fn process_checkout(
        &mut self,
        time: Timestamp,
        checkout_product: Option<ProductId>,
        confirmation_rule: Option<usize>,
        sink: &mut ImportSink,
    ) -> Result<()> {
        let products = match &checkout_product {
            Some(product) => vec![product.clone()],
            None => self.basket.keys().cloned().collect(),
        };
        let checkout = Checkout { time, products };
        match confirmation_rule {
            _ if checkout.products.is_empty() => {
                sink.report.line_counts[LineOutcome::EmptyBasket] += 1
            }
            None => self.record_purchases(&checkout, sink)?,
            Some(rule_index) => {
                let replaced_checkout =
                    self.pending_checkouts.insert((rule_index, checkout_product), checkout);
                sink.report.line_counts[LineOutcome::Unconfirmed] +=
                    usize::from(replaced_checkout.is_some());
            }
        }
        Ok(())
    }

    fn record_purchases(&mut self, checkout: &Checkout, sink: &mut ImportSink) -> Result<()> {
        sink.report.line_counts[LineOutcome::Checkout] += 1;
        self.unidentified_removal_count = 0;
        for product in &checkout.products {
            self.basket.remove(product);
            self.write_event(checkout.time, product, Step::Purchase, sink)?;
        }
        Ok(())
    }

    /// Closes the visit and returns the remaining basket. Path completion is deferred to this point,
    /// because a referrer page may be requested later in the visit.
    pub fn close(self, sink: &mut ImportSink) -> Result<Basket> {
        sink.report.line_counts[LineOutcome::Unconfirmed] += self.pending_checkouts.len();
        for (product, evidence) in &self.pages {
            if let PageEvidence::ReferrerOnly(time) = *evidence {
                sink.report.cached_page_count += 1;
                self.write_event(time, product, Step::Click, sink)?;
            }
        }
        Ok(self.basket)
    }

    fn write_event(
        &self,
        time: Timestamp,
        product: &str,
        step: Step,
        sink: &mut ImportSink,
    ) -> Result<()> {
        sink.report.row_counts.by_step[step as usize] += 1;
        sink.report.diagnostics.numeric_id_counts[step as usize] +=
            usize::from(is_numeric_id(product));
        sink.output.write_event(time, &self.customer, product, step)
    }
}
