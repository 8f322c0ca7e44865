//! Backtests product audiences on test purchases, against the baseline of mailing the most active
//! customers.

use std::cmp::{Ordering, Reverse};
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;

use super::significance::PairedDifference;
use crate::data::{CustomerIndex, DataSplit, ProductIndex};
use crate::models::ProductFilter;
use crate::models::audience::{AudienceModel, LabeledProduct};
use crate::models::candidate_filter::CandidateFilter;
use crate::pipeline::FittedSplit;
use crate::util::message::message;
use crate::util::text::{format_count, format_integer};
use crate::util::timings::PipelineStage;
use crate::util::{Error, Result, Setting, Task};

/// Returns the cached audience model of `fitted_split`, fitting it on first use.
pub fn get_audience_model(
    fitted_split: &FittedSplit,
    allow_repeats: bool,
    task: &Task,
) -> Result<Arc<AudienceModel>> {
    fitted_split.get_or_fit(
        allow_repeats,
        PipelineStage::Generate,
        task,
        AudienceModel::memory_size,
        || AudienceModel::fit(fitted_split, allow_repeats, task),
    )
}

/// Returns the constraints from the exclusion lists of `filter`, the only part of a filter that
/// applies to audiences.
pub fn get_audience_exclusions(
    fitted_split: &FittedSplit,
    filter: &ProductFilter,
    task: &Task,
) -> Result<Option<Arc<CandidateFilter>>> {
    fitted_split.get_candidate_filter(
        &ProductFilter {
            exclusion_lists: filter.exclusion_lists.clone(),
            ..ProductFilter::default()
        },
        task,
    )
}

/// The number of recipients of a mailing, and how many of them purchased the product.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub struct ResponseCounts {
    pub recipient_count: usize,
    pub buyer_count: usize,
}

impl ResponseCounts {
    fn from_customers(
        customers: impl Iterator<Item = CustomerIndex>,
        labeled_product: &LabeledProduct,
    ) -> Self {
        customers.fold(Self::default(), |Self { recipient_count, buyer_count }, customer| Self {
            recipient_count: recipient_count + 1,
            buyer_count: buyer_count + usize::from(labeled_product.has_buyer(customer)),
        })
    }

    pub fn compute_response_rate(self) -> f64 {
        self.buyer_count as f64 / self.recipient_count.max(1) as f64
    }
}

/// The responses to one product under three targeting strategies, each restricted to eligible
/// customers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct MailingComparison {
    pub audience: ResponseCounts,
    pub most_active: ResponseCounts,
    pub all_customers: ResponseCounts,
}

impl MailingComparison {
    pub fn from_product(
        data_split: &DataSplit,
        model: &AudienceModel,
        product: ProductIndex,
        audience_size: usize,
    ) -> Self {
        let labeled_products =
            LabeledProduct::label_products(data_split, &[product], model.allow_repeats);
        Self::from_labeled_product(
            model,
            &labeled_products[0],
            &rank_customers_by_activity(model),
            audience_size,
        )
    }

    fn from_labeled_product(
        model: &AudienceModel,
        labeled_product: &LabeledProduct,
        customers_by_activity: &[CustomerIndex],
        audience_size: usize,
    ) -> Self {
        let eligible_customers = customers_by_activity
            .iter()
            .copied()
            .filter(|&c| model.is_eligible(c, labeled_product.product));
        Self {
            audience: ResponseCounts::from_customers(
                model.select_top_customers(labeled_product.product, audience_size).into_iter(),
                labeled_product,
            ),
            most_active: ResponseCounts::from_customers(
                eligible_customers.clone().take(audience_size),
                labeled_product,
            ),
            all_customers: ResponseCounts::from_customers(eligible_customers, labeled_product),
        }
    }

    pub fn format_sentence(&self) -> String {
        let Self { audience, most_active, all_customers } = self;
        format!(
            "This product: {} of the top {} bought, {} of the most active, {} of all {}.",
            format_integer(audience.buyer_count),
            format_integer(audience.recipient_count),
            format_integer(most_active.buyer_count),
            format_integer(all_customers.buyer_count),
            format_integer(all_customers.recipient_count),
        )
    }
}

/// Returns the customers by descending number of distinct products with an event, then by id.
fn rank_customers_by_activity(model: &AudienceModel) -> Vec<CustomerIndex> {
    let training_set = &model.training_set;
    let count_products =
        |&c: &CustomerIndex| training_set.iter_events(c).map(|event| event.product).dedup().count();
    training_set
        .customers
        .iter()
        .copied()
        .sorted_by_cached_key(|c| Reverse(count_products(c)))
        .collect()
}

/// Mean response rates over a sample of products, because the rate of a single product is dominated
/// by noise.
#[derive(Debug, Clone, PartialEq)]
pub struct AudienceBacktest {
    pub product_count: usize,
    pub audience_size: usize,
    pub audience_rate: f64,
    pub most_active_rate: f64,
    pub overall_rate: f64,
    /// The audience's response rate minus that of the most active customers, paired by product.
    pub most_active_difference: PairedDifference,
    /// The audience's response rate minus that of all customers, which is the expected rate of a
    /// random mailing.
    pub random_difference: PairedDifference,
}

impl AudienceBacktest {
    /// Runs the backtest. `model` must be fitted on the training set of `data_split`.
    pub fn run(
        data_split: &DataSplit,
        model: &AudienceModel,
        audience_size: usize,
        task: &Task,
    ) -> Result<Self> {
        let labeled_products = LabeledProduct::sample_products(data_split, model.allow_repeats);
        if labeled_products.iter().all(|labeled_product| labeled_product.buyers.is_empty()) {
            let boundary = &data_split.boundary;
            return Err(Error::from_incompatible_option(
                Setting::Cut,
                data_split.training_set().split.strategy,
                format!("with the {boundary}, the test set has too few purchases for a backtest"),
            )
            .with_remedy(message!("try another " Cut)));
        }
        task.begin_stage("Back-testing audiences", labeled_products.len() as u64);
        let customers_by_activity = rank_customers_by_activity(model);
        let evaluate_product = |labeled_product| {
            task.advance_progress(1).map(|()| {
                MailingComparison::from_labeled_product(
                    model,
                    labeled_product,
                    &customers_by_activity,
                    audience_size,
                )
            })
        };
        let mailings: Vec<_> =
            labeled_products.par_iter().map(evaluate_product).collect::<Result<_>>()?;
        let compute_mean_rate = |get_response: fn(&MailingComparison) -> ResponseCounts| {
            mailings
                .iter()
                .map(|mailing| get_response(mailing).compute_response_rate())
                .sum::<f64>()
                / mailings.len() as f64
        };
        let compute_deltas = |get_response: fn(&MailingComparison) -> ResponseCounts| {
            mailings
                .iter()
                .map(|mailing| {
                    mailing.audience.compute_response_rate()
                        - get_response(mailing).compute_response_rate()
                })
                .collect()
        };
        let deltas = [
            compute_deltas(|mailing| mailing.most_active),
            compute_deltas(|mailing| mailing.all_customers),
        ];
        let differences = PairedDifference::from_deltas(&deltas, data_split.split.seed, task)?;
        Ok(Self {
            product_count: mailings.len(),
            audience_size: audience_size.min(data_split.customers.len()),
            audience_rate: compute_mean_rate(|mailing| mailing.audience),
            most_active_rate: compute_mean_rate(|mailing| mailing.most_active),
            overall_rate: compute_mean_rate(|mailing| mailing.all_customers),
            most_active_difference: differences[0],
            random_difference: differences[1],
        })
    }

    /// Formats the three response rates, the significance test against the most active customers,
    /// and a warning if `audience_rate` is below `overall_rate`.
    pub fn format_sentences(&self) -> Vec<String> {
        let rate_summary = format!(
            "Over {}: {:.2}% of top {} bought, {:.2}% of most active, {:.2}% of all.",
            format_count(self.product_count, "product"),
            self.audience_rate * 100.0,
            format_integer(self.audience_size),
            self.most_active_rate * 100.0,
            self.overall_rate * 100.0,
        );
        let conclusion = match self.most_active_difference.test_significance() {
            Ordering::Greater => "The audience beats the most active",
            Ordering::Less => "The most active do better",
            _ if self.most_active_difference.is_underpowered() => {
                "Too few cases to tell it from most active"
            }
            Ordering::Equal => "No clear difference from the most active",
        };
        let warning = match self.random_difference.test_significance() {
            Ordering::Less => Some("It does worse than mailing at random"),
            _ if self.random_difference.mean < 0.0 => {
                Some("Below mailing at random, but not clearly")
            }
            _ => None,
        };
        let warning =
            warning.map(|warning| format_percentage_points(warning, self.random_difference));
        [rate_summary, format_percentage_points(conclusion, self.most_active_difference)]
            .into_iter()
            .chain(warning)
            .collect()
    }
}

fn format_percentage_points(
    conclusion: &str,
    PairedDifference { mean, interval, .. }: PairedDifference,
) -> String {
    let [mean, low, high] = [mean, interval.low, interval.high].map(|fraction| fraction * 100.0);
    format!("{conclusion}: {mean:+.2} points ({low:+.2} to {high:+.2}).")
}
