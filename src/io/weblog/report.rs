//! The statistics of an import, and the warnings derived from them.

use std::fmt;

use itertools::Itertools;
use serde_json::json;
use strum::IntoEnumIterator;

use super::identity::IdentitySource;
use super::outcome::{ImportStage, LineOutcome, OutcomeCounts};
use crate::data::Step;
use crate::util::text::{
    format_count, format_integer, format_list, format_percent, truncate_to_width,
};
use crate::util::time::Timestamp;

/// The statistics of an import. `Display` formats them as a table with one section per stage.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct ImportReport {
    /// Whether the rules label the data as synthetic.
    pub is_synthetic: bool,
    pub file_count: usize,
    /// The total number of lines in all log files.
    pub line_count: usize,
    /// The number of lines per outcome.
    pub line_counts: OutcomeCounts,
    /// The number of customers, including those without events.
    pub customer_counts: CustomerCounts,
    pub visit_count: usize,
    /// The number of clicks added by path completion.
    pub cached_page_count: usize,
    /// The number of referrers that match a product page pattern but have an external host.
    pub external_referrer_count: usize,
    /// The number of requests that appeared too late in their log to be reordered.
    pub out_of_order_count: usize,
    /// The number of rows written to the output tables.
    pub row_counts: OutputRowCounts,
    /// The most frequent shapes of unmatched URLs, with their request counts.
    pub unmatched_shapes: Vec<(String, usize)>,
    pub(super) diagnostics: ImportDiagnostics,
}

/// The number of customers per identity source.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub struct CustomerCounts {
    pub(super) by_source: [usize; 3],
}

/// The number of output rows per event type.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub struct OutputRowCounts {
    pub(super) by_step: [usize; 3],
    pub search_count: usize,
}

impl CustomerCounts {
    /// Returns the number of customers over all identity sources.
    pub fn get_total_count(&self) -> usize {
        self.by_source.iter().sum()
    }

    pub(super) fn get_source_count(&self, source: IdentitySource) -> usize {
        self.by_source[source as usize]
    }
}

impl OutputRowCounts {
    /// Returns the total number of click, basket and purchase events.
    pub fn count_events(&self) -> usize {
        self.by_step.iter().sum()
    }

    /// Returns the number of events of `step`.
    pub fn get_step_count(&self, step: Step) -> usize {
        self.by_step[step as usize]
    }
}

impl ImportReport {
    pub(super) fn record_request_time(&mut self, time: Timestamp) {
        let (first, last) = self.diagnostics.time_range.unwrap_or((time, time));
        self.out_of_order_count += usize::from(time < last);
        self.diagnostics.time_range = Some((first.min(time), last.max(time)));
    }

    /// Returns the mean number of visits per customer. A value near 1 suggests that returning
    /// visitors are not identified.
    pub fn compute_visits_per_customer(&self) -> f64 {
        self.visit_count as f64 / self.customer_counts.get_total_count().max(1) as f64
    }

    /// Formats the numbers of written rows as one sentence.
    pub fn format_summary(&self) -> String {
        let steps = Step::ALL
            .map(|step| format_count(self.row_counts.get_step_count(step), &step.to_string()));
        let rows = format_list(
            steps.into_iter().chain([format_count(self.row_counts.search_count, "search")]),
        );
        format!("Wrote {rows}.")
    }

    fn format_stage_summary(&self, stage: ImportStage) -> Option<String> {
        Some(match stage {
            ImportStage::Users => format!(
                "{}: {} by name, {} by cookie or parameter, {} by address",
                format_count(self.customer_counts.get_total_count(), "customer"),
                format_integer(self.customer_counts.get_source_count(IdentitySource::Login)),
                format_integer(self.customer_counts.get_source_count(IdentitySource::Token)),
                format_integer(self.customer_counts.get_source_count(IdentitySource::Address)),
            ),
            ImportStage::Visits => {
                format!(
                    "{}, {:.2} per customer",
                    format_count(self.visit_count, "visit"),
                    self.compute_visits_per_customer()
                )
            }
            ImportStage::PathCompletion => format!(
                "{} added from cached pages; {} on other sites passed over",
                format_count(self.cached_page_count, "click"),
                format_count(self.external_referrer_count, "referrer")
            ),
            ImportStage::Cleansing | ImportStage::UrlParsing => return None,
        })
    }

    /// Returns the per-stage line counts, the customer counts and the row counts as JSON.
    pub fn to_json(&self) -> serde_json::Value {
        let build_stage_json = |stage: ImportStage| {
            let dropped = self
                .line_counts
                .iter_dropped_counts(stage)
                .map(|(outcome, line_count)| (outcome.to_string(), json!(line_count)));
            let dropped: serde_json::Map<_, _> = dropped.collect();
            json!({ "stage": stage.to_string(), "kept": self.line_counts.count_remaining_lines(stage), "dropped": dropped })
        };
        json!({
            "synthetic": self.is_synthetic,
            "files": self.file_count,
            "lines": self.line_count,
            "stages": ImportStage::iter().map(build_stage_json).collect_vec(),
            "customers": self.customer_counts.get_total_count(),
            "customers_by": {
                "name": self.customer_counts.get_source_count(IdentitySource::Login),
                "cookie_or_parameter": self.customer_counts.get_source_count(IdentitySource::Token),
                "address": self.customer_counts.get_source_count(IdentitySource::Address),
            },
            "visits": self.visit_count,
            "visits_per_customer": self.compute_visits_per_customer(),
            "cached_pages": self.cached_page_count,
            "clicks": self.row_counts.get_step_count(Step::Click),
            "baskets": self.row_counts.get_step_count(Step::Basket),
            "purchases": self.row_counts.get_step_count(Step::Purchase),
            "searches": self.row_counts.search_count,
        })
    }
}

impl fmt::Display for ImportReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let label = if self.is_synthetic { " of synthetic data" } else { "" };
        writeln!(
            f,
            "{} in {}{label}\n",
            format_count(self.line_count, "line"),
            format_count(self.file_count, "file")
        )?;
        writeln!(f, "{:<32}{:>13}{:>13}", "stage", "dropped", "kept")?;
        for (stage, number) in ImportStage::iter().zip(1..) {
            let dropped = format_integer(
                self.line_counts.iter_dropped_counts(stage).map(|(_, line_count)| line_count).sum(),
            );
            writeln!(
                f,
                "{number} {stage:<30}{dropped:>13}{:>13}",
                format_integer(self.line_counts.count_remaining_lines(stage))
            )?;
            for (outcome, line_count) in self.line_counts.iter_dropped_counts(stage) {
                writeln!(f, "    {outcome:<28}{:>13}", format_integer(line_count))?;
            }
            if let Some(summary) = self.format_stage_summary(stage) {
                writeln!(f, "    {summary}")?;
            }
        }
        for (outcome, line_count) in
            self.line_counts.iter().filter(|(outcome, _)| outcome.get_drop_stage().is_none())
        {
            writeln!(f, "    {outcome:<28}{:>26}", format_integer(line_count))?;
        }
        Ok(())
    }
}

const MIN_VISITS_PER_CUSTOMER: f64 = 1.1;
/// The minimum customer count for the warning on visits per customer. The mean of a smaller sample
/// has too much variance.
const MIN_CUSTOMERS_FOR_VISIT_CHECK: usize = 5;
const RULES_REMEDY: &str = "Write rules for the site's URLs and pass them with --rules FILE; \
    `reclens import --help` shows the form. Add --preset storefront to keep the built-in rules too.";

/// The observations from which an import's warnings are generated.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct ImportDiagnostics {
    pub malformed_examples: Vec<String>,
    /// The name of the configured cookie, if no line contains it.
    pub missing_cookie: Option<String>,
    pub detected_encoding: Option<&'static str>,
    pub is_behind_proxy: bool,
    /// A site-wide login and the number of browsers that use it.
    pub shared_login: Option<(String, usize)>,
    /// The number of events with a numeric product id, indexed by shopping step.
    pub numeric_id_counts: [usize; 3],
    /// The timestamps of the earliest and the latest request.
    pub time_range: Option<(Timestamp, Timestamp)>,
}

impl ImportReport {
    /// Returns the warnings about the import, each with a suggested remedy.
    pub fn collect_warnings(&self) -> Vec<String> {
        let other_warnings = [
            self.check_missing_cookie(),
            self.check_shared_login(),
            self.check_proxy().or_else(|| self.check_single_visits()),
            self.check_numeric_product_ids(),
            self.check_missing_purchases(),
        ];
        self.collect_parsing_warnings().chain(other_warnings.into_iter().flatten()).collect()
    }

    pub(super) fn format_no_events_error(&self) -> String {
        let counts = &self.line_counts;
        if self.line_count == counts[LineOutcome::Comment] {
            return "the logs contain no requests".into();
        }
        let mut outcomes =
            counts.iter().map(|(outcome, lines)| format!("{outcome}: {}", format_integer(lines)));
        let summary = format!(
            "the rules find no click, basket or purchase in {} ({}).{}",
            format_count(self.line_count, "line"),
            outcomes.join("; "),
            self.format_unmatched_shapes()
        );
        let remedy = if counts.count_remaining_lines(ImportStage::Users) > 0 {
            RULES_REMEDY
        } else if counts[LineOutcome::NoVisitor] > 0 {
            "Log the visitor's address, which a JSON log may call `remote_addr`."
        } else if counts[LineOutcome::Robot] > 0 {
            "If people use one of these user agents, write not-robots = \"A PART OF IT\" in a file, \
             and pass that with --rules FILE."
        } else {
            "Pass the log that contains the requests for the shop's pages."
        };
        [summary]
            .into_iter()
            .chain(self.collect_parsing_warnings())
            .chain([remedy.into()])
            .join("\n")
    }

    fn collect_parsing_warnings(&self) -> impl Iterator<Item = String> {
        let malformed = self.line_counts[LineOutcome::Malformed];
        let malformed = (malformed > 0).then(|| {
            let percentage = format_percent(malformed as f64 / self.line_count as f64);
            let examples = self.diagnostics.malformed_examples.join("; ");
            let lines = format_count(malformed, "malformed line");
            format!("Dropped {lines} ({percentage}), such as {examples}.")
        });
        let undecodable = self.diagnostics.detected_encoding.map(|name| {
            let (lines, name) = (
                format_count(self.line_counts[LineOutcome::Undecodable], "line"),
                name.to_lowercase(),
            );
            format!(
                "Dropped {lines} with text in another encoding. It looks like {name}: pass \
                 --encoding {name}, or --encoding utf-8,{name} if the site uses both."
            )
        });
        let out_of_order = (self.out_of_order_count > 0).then(|| {
            format!(
                "Found {} far out of time order, which splits visits and loses their baskets. Give \
                 each server's log as a file of its own, oldest line first.",
                format_count(self.out_of_order_count, "request")
            )
        });
        [malformed, undecodable, out_of_order].into_iter().flatten()
    }

    fn check_missing_cookie(&self) -> Option<String> {
        let name = self.diagnostics.missing_cookie.as_ref()?;
        Some(format!(
            "No line carries the cookie `{name}`, so it tells no visitors apart. Check its \
             spelling and case, and that the server logs the whole Cookie header."
        ))
    }

    fn check_shared_login(&self) -> Option<String> {
        let (name, browser_count) = self.diagnostics.shared_login.as_ref()?;
        Some(format!(
            "The login `{}` is used by {}, which is most of them. It is taken for a shared \
             password and not for a customer.",
            truncate_to_width(name, 40),
            format_count(*browser_count, "browser")
        ))
    }

    fn check_proxy(&self) -> Option<String> {
        let address_customer_count = self.customer_counts.get_source_count(IdentitySource::Address);
        (self.diagnostics.is_behind_proxy && address_customer_count > 0).then(|| {
            format!(
                "The requests come from a proxy's address, so strangers with the same browser are \
                 mixed up in the {} known by address. Add the X-Forwarded-For header to the log: \
                 \"$http_x_forwarded_for\" in nginx, \"%{{X-Forwarded-For}}i\" in Apache. Or log \
                 the cookies, and name a lasting one with --cookie.",
                format_count(address_customer_count, "customer")
            )
        })
    }

    fn check_single_visits(&self) -> Option<String> {
        let (customer_count, mean_visits) =
            (self.customer_counts.get_total_count(), self.compute_visits_per_customer());
        if customer_count < MIN_CUSTOMERS_FOR_VISIT_CHECK || mean_visits >= MIN_VISITS_PER_CUSTOMER
        {
            return None;
        }
        let days =
            self.diagnostics.time_range.map_or(0.0, |(first, last)| last.count_days_since(first));
        let cause = if self.customer_counts.get_source_count(IdentitySource::Token) * 2
            > customer_count
        {
            "the cookie or parameter names a visit and not a person; name one that lasts"
        } else {
            "people come back under other addresses; log the cookies, and name a lasting one with \
             --cookie"
        };
        Some(format!(
            "Visits per customer are near 1 ({mean_visits:.2}). Either {days:.1} days of logs are too few, or {cause}."
        ))
    }

    fn check_numeric_product_ids(&self) -> Option<String> {
        let count_numeric_ids = |step| self.diagnostics.numeric_id_counts[step as usize];
        let has_named_pages =
            self.row_counts.get_step_count(Step::Click) > 2 * count_numeric_ids(Step::Click);
        (has_named_pages && count_numeric_ids(Step::Basket) > 0).then(|| {
            format!(
                "In {}, the URL gives the product as a number, while pages give a name. Such a \
                 product stands under both ids, until you replace the number in events.csv.",
                format_count(count_numeric_ids(Step::Basket), "basket")
            )
        })
    }

    fn check_missing_purchases(&self) -> Option<String> {
        (self.row_counts.get_step_count(Step::Purchase) == 0).then(|| {
            let cause = if self.line_counts[LineOutcome::EmptyBasket] > 0 {
                " Every checkout had an empty basket, so a basket rule may be missing."
            } else if self.line_counts[LineOutcome::Unconfirmed] > 0 {
                " No checkout was followed by its `confirm` page."
            } else {
                ""
            };
            format!(
                "No purchase was found, and lists cannot be made without any.{cause}{}\n\
                 {RULES_REMEDY} Pass --force to replace these tables.",
                self.format_unmatched_shapes()
            )
        })
    }

    fn format_unmatched_shapes(&self) -> String {
        if self.unmatched_shapes.is_empty() {
            return String::new();
        }
        let mut rows = self
            .unmatched_shapes
            .iter()
            .map(|(shape, count)| format!("{:>11}  {shape}", format_integer(*count)));
        format!(" The most frequent URL shapes that no rule matches:\n{}", rows.join("\n"))
    }
}
