//! Audience selection: ranks customers by their probability of buying a product, with a logistic
//! model trained on a validation split of the training set.

use std::cmp::Reverse;
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;

use super::candidate_filter::CandidateFilter;
use super::context::{FitContext, LabeledContext};
use super::features::ProductNames;
use super::regression::{LogisticWeights, TrainingExample, compute_sigmoid, fit_logistic};
use super::score::FixedPointScore;
use super::signals::{AUDIENCE_TERM_COUNT, AudienceSignals, ProductTerms, collect_audience_priors};
use super::validation::PredictionHorizon;
use crate::data::{
    CustomerIndex, DataSplit, ProductIndex, RelevanceCriterion, Step, Subject, TrainingSet,
};
use crate::util::error::ignore_unsupported;
use crate::util::text::{format_count, format_sentence};
use crate::util::{Result, Task};

/// The approximate number of non-buyers sampled per product.
const NEGATIVE_SAMPLE_SIZE: usize = 1000;
/// The strength of the priors, as an approximate number of purchases.
const L2_PENALTY: f64 = 100.0;
/// The intercept of the untrained model, which gives a typical customer a probability of about 1%.
const DEFAULT_INTERCEPT: f64 = -7.0;

pub struct AudienceModel {
    pub training_set: Arc<TrainingSet>,
    signals: AudienceSignals,
    weights: LogisticWeights<{ AUDIENCE_TERM_COUNT }>,
    /// Whether past buyers of a product are eligible for its audience.
    pub allow_repeats: bool,
    /// A user-facing note on the meaning of the scores and the origin of the weights.
    pub note: String,
}

/// A customer in an [`Audience`](crate::Audience).
#[derive(Debug, Clone, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Member {
    /// The customer's id.
    pub customer: String,
    /// The estimated purchase probability.
    pub score: f64,
    /// A one-sentence explanation of the score.
    pub reason: String,
    /// The timestamp of the customer's last purchase of any product.
    pub last_purchase: Option<String>,
    /// One value per column in [`Audiences::kept`](crate::Audiences::kept).
    pub kept: Vec<Option<String>>,
    #[serde(skip)]
    pub(crate) customer_index: CustomerIndex,
}

impl AudienceModel {
    pub fn fit(context: &FitContext, allow_repeats: bool, task: &Task) -> Result<Self> {
        let validation = ignore_unsupported(context.split_validation(task))?;
        let trained = validation
            .map(|validation| train_weights(&validation, allow_repeats, task))
            .transpose()?;
        let (weights, note) = trained.flatten().unwrap_or_else(|| {
            let coefficients = collect_audience_priors().map(|prior| prior.weight);
            let note =
                "History is too small to learn from, so the scores only order the customers.";
            (LogisticWeights { intercept: DEFAULT_INTERCEPT, coefficients }, note.into())
        });
        let (training_set, signals) =
            (context.training_set.clone(), AudienceSignals::fit(context, task)?);
        Ok(Self { training_set, signals, weights, allow_repeats, note })
    }

    /// Returns the top `audience_size` customers by descending purchase probability, with ties in id
    /// order. Omits customers for whom `candidate_filter` excludes `product`.
    pub fn build_audience(
        &self,
        product: ProductIndex,
        audience_size: usize,
        candidate_filter: Option<&CandidateFilter>,
        names: &ProductNames,
    ) -> Vec<Member> {
        let terms = self.signals.score_product(product);
        let build_member = |(customer, score): (CustomerIndex, FixedPointScore)| {
            let purchases =
                self.training_set.iter_events(customer).filter(|e| e.get_step() == Step::Purchase);
            let last_purchase = purchases.map(|e| e.time).filter(|time| time.is_known()).max();
            Member {
                customer: self.training_set.customer_ids().get_text(customer).into(),
                score: score.to_f64(),
                reason: self.format_reason(product, &terms, customer, names),
                last_purchase: last_purchase.map(|time| time.to_string()),
                kept: Vec::new(),
                customer_index: customer,
            }
        };
        self.rank_customers(product, &terms, audience_size, candidate_filter)
            .map(build_member)
            .collect()
    }

    /// Returns the customers of [`Self::build_audience`] without scores or reasons.
    pub fn select_top_customers(
        &self,
        product: ProductIndex,
        audience_size: usize,
    ) -> Vec<CustomerIndex> {
        self.rank_customers(product, &self.signals.score_product(product), audience_size, None)
            .map(|(c, _)| c)
            .collect()
    }

    /// Returns whether `customer` is eligible for the audience of `product`.
    pub fn is_eligible(&self, customer: CustomerIndex, product: ProductIndex) -> bool {
        (self.allow_repeats || !self.training_set.has_purchased(customer, product))
            && self
                .training_set
                .iter_rejected_products(customer)
                .all(|rejected| rejected != product)
    }

    fn rank_customers(
        &self,
        product: ProductIndex,
        terms: &ProductTerms,
        audience_size: usize,
        candidate_filter: Option<&CandidateFilter>,
    ) -> impl Iterator<Item = (CustomerIndex, FixedPointScore)> {
        let customers = &self.training_set.customers;
        let eligible_customers =
            customers.iter().filter(|&&customer| self.is_eligible(customer, product));
        let eligible_customers = eligible_customers.filter(|&&customer| {
            candidate_filter.is_none_or(|candidate_filter| {
                !candidate_filter.get_customer_exclusions(Some(customer)).contains(&product)
            })
        });
        let scored_customers = eligible_customers.map(|&c| {
            (
                Reverse(FixedPointScore::from_f64(compute_sigmoid(
                    self.weights.compute_log_odds(&terms.compute_values(c)),
                ))),
                c,
            )
        });
        scored_customers
            .k_smallest(audience_size.min(customers.len()))
            .map(|(score, customer)| (customer, score.0))
    }

    /// Describes the interactions of `customer` with `product`, the clauses of the signals, and the
    /// customer's overall activity.
    fn format_reason(
        &self,
        product: ProductIndex,
        terms: &ProductTerms,
        customer: CustomerIndex,
        names: &ProductNames,
    ) -> String {
        let subject = Subject::from_customer(&self.training_set, customer);
        let interaction_clause =
            subject.find_interaction_counts(product).map(|counts| counts.format_counts());
        let signal_clauses = terms.describe_member(&subject, &self.weights.coefficients, names);
        let activity_clause =
            match (subject.iter_purchased_products().count(), subject.interactions.len()) {
                (0, 0) => "has only searched".to_owned(),
                (0, viewed_count) => {
                    format!("looked at {} in all", format_count(viewed_count, "product"))
                }
                (purchased_count, _) => {
                    format!("bought {} in all", format_count(purchased_count, "product"))
                }
            };
        format_sentence(
            &interaction_clause
                .into_iter()
                .chain(signal_clauses)
                .chain([activity_clause])
                .join("; "),
        )
    }

    pub fn memory_size(&self) -> usize {
        self.signals.memory_size()
    }
}

/// Trains on the split of `validation`, and returns the weights and a note. Returns `None`
/// if there are no positive labels.
fn train_weights(
    validation: &LabeledContext,
    allow_repeats: bool,
    task: &Task,
) -> Result<Option<(LogisticWeights<{ AUDIENCE_TERM_COUNT }>, String)>> {
    let data_split = &*validation.data_split;
    let labeled_products = LabeledProduct::sample_products(data_split, allow_repeats);
    let purchase_count: usize =
        labeled_products.iter().map(|labeled_product| labeled_product.buyers.len()).sum();
    if purchase_count == 0 {
        return Ok(None);
    }
    let signals = AudienceSignals::fit(&validation.context, task)?;
    task.begin_stage("Learning who buys", labeled_products.len() as u64);
    let stride = data_split.customers.len().div_ceil(NEGATIVE_SAMPLE_SIZE);
    let examples = labeled_products.par_iter().enumerate().map(|(index, labeled_product)| {
        let terms = signals.score_product(labeled_product.product);
        let sampled_customers = data_split.customers.iter().skip(index % stride).step_by(stride);
        let non_buyers = sampled_customers.filter(|&&customer| {
            !labeled_product.has_buyer(customer)
                && (allow_repeats || !data_split.has_purchased(customer, labeled_product.product))
        });
        let examples =
            labeled_product.buyers.iter().chain(non_buyers).map(|&customer| TrainingExample {
                values: terms.compute_values(customer),
                is_purchased: labeled_product.has_buyer(customer),
            });
        task.advance_progress(1).map(|()| examples.collect_vec())
    });
    let examples = examples.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect_vec();
    let mut weights = fit_logistic(&examples, collect_audience_priors(), L2_PENALTY, task)?;
    // Correct the intercept for sampling the negatives at a rate of `1 / stride`.
    weights.intercept -= (stride as f64).ln();

    let horizon_text = match PredictionHorizon::from_data_split(data_split) {
        PredictionHorizon::Unknown => String::new(),
        horizon => format!(" {horizon}"),
    };
    let purchase_count = format_count(purchase_count, "purchase");
    let note = format!(
        "A score estimates the chance of buying{horizon_text}, learned from {purchase_count} within history."
    );
    Ok(Some((weights, note)))
}

/// The maximum total number of events scanned. Each sampled product requires one pass over the
/// events, so this limits the sample size for large datasets.
const EVENT_SCAN_BUDGET: usize = 200_000_000;
const MIN_SAMPLED_PRODUCT_COUNT: usize = 30;
const MAX_SAMPLED_PRODUCT_COUNT: usize = 300;

/// A product and the training customers who bought it after the cutoff, sorted by id.
pub struct LabeledProduct {
    pub product: ProductIndex,
    pub buyers: Vec<CustomerIndex>,
}

impl LabeledProduct {
    /// Labels each of `products`, which must be distinct, with its test buyers.
    pub fn label_products(
        data_split: &DataSplit,
        products: &[ProductIndex],
        allow_repeats: bool,
    ) -> Vec<Self> {
        let mut labeled_products =
            products.iter().map(|&product| Self { product, buyers: Vec::new() }).collect_vec();
        let mut product_indices = vec![None; data_split.buyer_counts.len()];
        products
            .iter()
            .enumerate()
            .for_each(|(index, &product)| product_indices[product] = Some(index));
        for &customer in &data_split.customers {
            let relevant_products = data_split
                .find_relevant_products(customer, RelevanceCriterion::Purchases, allow_repeats)
                .into_iter();
            relevant_products
                .filter_map(|product| product_indices[product])
                .for_each(|product_index| labeled_products[product_index].buyers.push(customer));
        }
        labeled_products
    }

    /// Draws a systematic sample of products with probability proportional to buyer count, and
    /// labels it. The selection uses only the training set.
    pub fn sample_products(data_split: &DataSplit, allow_repeats: bool) -> Vec<Self> {
        let event_count: usize =
            data_split.customers.iter().map(|&c| data_split.iter_events(c).count()).sum();
        let sample_size = (EVENT_SCAN_BUDGET / event_count.max(1))
            .clamp(MIN_SAMPLED_PRODUCT_COUNT, MAX_SAMPLED_PRODUCT_COUNT);
        let (total_buyer_count, mut cumulative_buyer_count) =
            (data_split.purchases.values().len(), 0);
        let products = data_split.best_sellers.iter().copied().filter(|&product| {
            let previous_bucket = cumulative_buyer_count * sample_size / total_buyer_count;
            cumulative_buyer_count += data_split.buyer_counts[product] as usize;
            cumulative_buyer_count * sample_size / total_buyer_count > previous_bucket
        });
        Self::label_products(data_split, &products.collect_vec(), allow_repeats)
    }

    pub fn has_buyer(&self, customer: CustomerIndex) -> bool {
        self.buyers.binary_search(&customer).is_ok()
    }
}
