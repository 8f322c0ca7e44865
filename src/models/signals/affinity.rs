//! The affinity of every customer to one product, computed in a single pass over the interest
//! matrix.

use std::sync::Arc;

use itertools::Itertools;

use super::signal::{CustomerScorer, Signal, SignalInputs, SignalSpec};
use crate::data::{CustomerIndex, ProductIndex, Subject, TrainingSet};
use crate::models::features::{ProductFeatures, ProductNames};
use crate::models::regression::WeightPrior;
use crate::models::statistics::{ContentProfile, CooccurrenceMatrix, CosineConfig, InterestMatrix};
use crate::util::error::ignore_unsupported;
use crate::util::{Result, Task};

/// The number of nearest products by co-occurrence that enter the nearest-products term.
const NEAREST_PRODUCT_COUNT: usize = 20;
/// The average interest added to every customer, so that a single product yields little affinity.
const INTEREST_PSEUDOCOUNT: f64 = 3.0;
/// The number of leading affinity terms that are fractions of a customer's interest. The remaining
/// terms are absolute sums.
const RATIO_TERM_COUNT: usize = 2;
/// An affinity that adds less than this to the log-odds (about 10% to the odds) is omitted from the
/// explanation.
const MIN_LOG_ODDS_CONTRIBUTION: f64 = 0.1;

const AFFINITY_PRIORS: [WeightPrior; 4] = [
    WeightPrior::new_non_negative(0.6), // fraction of interest in co-occurring products
    WeightPrior::new_non_negative(0.3), // fraction of interest in products with similar content
    WeightPrior::new_non_negative(0.2), // interest in the nearest products by co-occurrence
    WeightPrior::new_non_negative(0.1), // interest in products with near-identical content
];

pub const SPEC: SignalSpec = SignalSpec::new::<AffinitySignal>(&[], &AFFINITY_PRIORS);

struct AffinitySignal {
    training_set: Arc<TrainingSet>,
    interests: Arc<InterestMatrix>,
    cooccurrence: CooccurrenceMatrix,
    /// `None` if products have neither features nor names.
    content: Option<ContentProfile>,
}

impl Signal for AffinitySignal {
    fn fit(inputs: &SignalInputs, _: &[f32], task: &Task) -> Result<Option<Self>> {
        let (training_set, interests) = (inputs.training_set, inputs.get_interests(task)?);
        let features = ignore_unsupported(ProductFeatures::get_or_fit(inputs.context, &[], task))?;
        Ok(Some(Self {
            training_set: training_set.clone(),
            interests: interests.clone(),
            cooccurrence: CooccurrenceMatrix::new(
                training_set,
                interests,
                CosineConfig::REGULARIZED,
            ),
            content: features
                .map(|features| ContentProfile::new(features, training_set, &inputs.popularity)),
        }))
    }

    fn score_customers(&self, product: ProductIndex) -> Option<Box<dyn CustomerScorer + '_>> {
        Some(Box::new(ProductAffinity::new(self, product)))
    }

    fn memory_size(&self) -> usize {
        let content_size = self.content.as_ref().map_or(0, ContentProfile::memory_size);
        self.interests.memory_size() + self.cooccurrence.memory_size() + content_size
    }
}

type AffinityVector = [f64; AFFINITY_PRIORS.len()];

/// The similarity measure that links a customer's product to the target product.
#[derive(Debug, Clone, Copy, PartialEq)]
enum AffinityKind {
    Cooccurrence,
    ContentSimilarity,
}

struct ProductAffinity<'a> {
    signal: &'a AffinitySignal,
    /// Each other product's weight in every affinity term, per unit of interest.
    product_weights: Vec<AffinityVector>,
    /// Each customer's weighted sums and total interest.
    sums: Vec<(AffinityVector, f64)>,
    /// The population fraction for a ratio term, or the root mean square for an absolute term. These
    /// make products comparable.
    normalizers: AffinityVector,
}

impl<'a> ProductAffinity<'a> {
    fn new(signal: &'a AffinitySignal, product: ProductIndex) -> Self {
        let product_weights = compute_product_weights(signal, product);
        let (mut normalizers, mut total_interest) = (AffinityVector::default(), 0.0);
        let sums = signal.interests.iter().map(|(_, interests)| {
            let (mut sums, mut customer_interest) = (AffinityVector::default(), 0.0);
            for &(other, interest) in interests {
                let interest = f64::from(interest);
                sums.iter_mut()
                    .zip(product_weights[other])
                    .for_each(|(sum, weight)| *sum += interest * weight);
                customer_interest += interest;
            }
            for (index, sum) in sums.into_iter().enumerate() {
                normalizers[index] += if index < RATIO_TERM_COUNT { sum } else { sum * sum };
            }
            total_interest += customer_interest;
            (sums, customer_interest)
        });
        let sums = sums.collect_vec();
        let customer_count = signal.training_set.customers.len() as f64;
        let normalizers = std::array::from_fn(|index| match index < RATIO_TERM_COUNT {
            true => normalizers[index] / total_interest,
            false => (normalizers[index] / customer_count).sqrt(),
        });
        Self { signal, product_weights, sums, normalizers }
    }

    /// Returns the affinity terms of `customer`. A term is 0 for an average customer, or if the
    /// product has no similar products of that kind.
    fn compute_affinity_terms(&self, customer: CustomerIndex) -> AffinityVector {
        let (sums, customer_interest) = self.sums[customer];
        std::array::from_fn(|index| match self.normalizers[index] {
            0.0 => 0.0,
            normalizer if index < RATIO_TERM_COUNT => ((sums[index] / normalizer
                + INTEREST_PSEUDOCOUNT)
                / (customer_interest + INTEREST_PSEUDOCOUNT))
                .ln(),
            normalizer => (sums[index] / normalizer).asinh(),
        })
    }

    /// Returns the products of `customer` with a positive contribution to `kind`, by descending
    /// contribution.
    fn rank_contributing_products(
        &self,
        customer: CustomerIndex,
        kind: AffinityKind,
    ) -> impl Iterator<Item = ProductIndex> {
        let interests = self.signal.interests[customer].iter();
        let contributions = interests.map(|&(other, value)| {
            (other, f64::from(value) * self.product_weights[other][kind as usize])
        });
        let contributions = contributions.filter(|&(_, contribution)| contribution > 0.0);
        contributions.sorted_by(|a, b| b.1.total_cmp(&a.1)).map(|(other, _)| other)
    }
}

impl CustomerScorer for ProductAffinity<'_> {
    fn write_terms(&self, customer: CustomerIndex, values: &mut [f32]) {
        values.copy_from_slice(&self.compute_affinity_terms(customer).map(|value| value as f32));
    }

    /// Returns a clause with the product of `subject` that contributes most to the strongest kind of
    /// affinity.
    fn describe_member(
        &self,
        subject: &Subject,
        weights: &[f64],
        names: &ProductNames,
    ) -> Option<String> {
        let customer = subject.customer?;
        let values = self.compute_affinity_terms(customer);
        let contributions = std::array::from_fn(|index| values[index] * weights[index]);
        let kinds = [
            (AffinityKind::Cooccurrence, "goes with it"),
            (AffinityKind::ContentSimilarity, "resembles it"),
        ]
        .into_iter();
        let strongest_kind = kinds
            .filter(|(kind, _)| kind.sum_terms(contributions) >= MIN_LOG_ODDS_CONTRIBUTION)
            .max_by(|a, b| a.0.sum_terms(contributions).total_cmp(&b.0.sum_terms(contributions)));
        let (kind, relation) = strongest_kind?;
        let source_product = self.rank_contributing_products(customer, kind).next()?;
        let verb = if subject.has_purchased(source_product) { "bought" } else { "looked at" };
        Some(format!("{verb} {}, which {relation}", names.get_label(source_product)))
    }
}

impl AffinityKind {
    /// Sums the two elements of `term_values` that belong to this kind.
    fn sum_terms(self, term_values: AffinityVector) -> f64 {
        term_values[self as usize] + term_values[RATIO_TERM_COUNT + self as usize]
    }
}

/// Returns each product's term weights relative to `product`. They are squares and fourth powers of
/// cosines, so that a few similar products outweigh many weakly similar ones.
fn compute_product_weights(signal: &AffinitySignal, product: ProductIndex) -> Vec<AffinityVector> {
    let training_set = &signal.training_set;
    let mut product_weights = vec![AffinityVector::default(); training_set.buyer_counts.len()];
    let mut dot_products = vec![0.0; product_weights.len()];
    let cosines = signal.cooccurrence.compute_cosines(product, &mut dot_products);
    let cosines = cosines.sorted_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
    for (rank, (other, cosine)) in cosines.enumerate() {
        product_weights[other][0] = cosine.powi(2);
        product_weights[other][RATIO_TERM_COUNT] =
            if rank < NEAREST_PRODUCT_COUNT { cosine.powi(2) } else { 0.0 };
    }
    if let Some(content) = &signal.content {
        let cosines = content.compute_cosines(product, &training_set.catalog);
        for (&other, cosine) in training_set.catalog.iter().zip(cosines) {
            (product_weights[other][1], product_weights[other][RATIO_TERM_COUNT + 1]) =
                (cosine.powi(2), cosine.powi(4));
        }
    }
    product_weights[product] = AffinityVector::default();
    product_weights
}
