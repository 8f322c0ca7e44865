//! A per-customer naive Bayes classifier that estimates purchase probability from product features.

use super::features::{FeatureValueCounts, FeatureValueIndex, ProductFeatures};
use super::parameters::{ParameterSpec, ParameterValues};
use crate::data::{ProductIndex, Step, Subject, TypedIndex};
use crate::util::choice::choice;

pub const SMOOTHING: ParameterSpec = ParameterSpec {
    name: "smoothing",
    value_name: "ALPHA",
    help: "What the Bayes model adds to every count",
    default: 1.0,
    range: 0.0..=1e6,
    tuning_values: &[],
};

/// One value for each of the two classes: purchased products and negative examples.
#[derive(Debug, Clone, Copy, PartialEq, Default, serde::Serialize)]
pub struct Classes<T> {
    /// The value for the class of purchased products.
    pub yes: T,
    /// The value for the negative class.
    pub no: T,
}

/// The likelihood P(value | class), with the counts it is computed from.
#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize)]
pub struct Likelihood {
    /// The number of products in the class that have the value.
    pub count: u32,
    /// The number of products in the class that have any value of the feature.
    pub of: u32,
    /// The ratio `count / of`, after additive smoothing.
    pub likelihood: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct BayesFactor {
    pub value: FeatureValueIndex,
    pub class_likelihoods: Classes<Likelihood>,
    /// The posterior after applying this factor and all preceding ones.
    pub posterior: f64,
}

pub struct BayesModel<'a> {
    pub features: &'a ProductFeatures,
    smoothing: f64,
    purchased_counts: FeatureValueCounts,
    /// Value counts of the products that were seen but not purchased. If `None`, the negative class
    /// is the rest of the catalog.
    seen_counts: Option<FeatureValueCounts>,
}

impl<'a> BayesModel<'a> {
    pub fn new(
        features: &'a ProductFeatures,
        config: &BayesConfig,
        parameters: &ParameterValues,
        subject: &Subject,
    ) -> Self {
        let negative_products = subject
            .interactions
            .iter()
            .filter(|interaction| interaction.get_count(Step::Purchase) == 0);
        let rejected = subject
            .rejected_products
            .iter()
            .copied()
            .filter(|&p| subject.find_interaction_counts(p).is_none());
        let negative_products =
            negative_products.map(|interaction| interaction.product).chain(rejected);
        let seen_counts = (config.negatives == NegativeClass::Seen)
            .then(|| features.count_values(negative_products));
        Self {
            features,
            smoothing: parameters.get(&SMOOTHING),
            purchased_counts: features.count_values(subject.iter_purchased_products()),
            seen_counts: seen_counts.filter(|seen_counts| seen_counts.product_count > 0),
        }
    }

    /// Returns the effective negative class: `Seen` falls back to `Catalog` if the subject has no
    /// seen but unpurchased product.
    pub fn get_negative_class(&self) -> NegativeClass {
        if self.seen_counts.is_some() { NegativeClass::Seen } else { NegativeClass::Catalog }
    }

    #[inline]
    fn get_class_counts(&self, get_count: impl Fn(&FeatureValueCounts) -> u32) -> Classes<u32> {
        let yes = get_count(&self.purchased_counts);
        Classes {
            yes,
            no: self
                .seen_counts
                .as_ref()
                .map_or_else(|| get_count(&self.features.catalog_counts) - yes, &get_count),
        }
    }

    /// Returns the number of products in each class.
    pub fn get_class_sizes(&self) -> Classes<u32> {
        self.get_class_counts(|value_counts| value_counts.product_count)
    }

    pub fn compute_prior(&self) -> f64 {
        let Classes { yes, no } = self.get_class_sizes();
        f64::from(yes) / f64::from(yes + no)
    }

    #[inline]
    pub fn compute_likelihoods(&self, value: FeatureValueIndex) -> Classes<Likelihood> {
        let ProductFeatures { features, values, catalog_counts: catalog, .. } = self.features;
        let feature = values[value].feature;
        // Smoothing shrinks a value's likelihood toward 1/V, and a word's toward its frequency in
        // the catalog.
        let smoothing_multiplier = match features[feature].is_name_words {
            true => {
                f64::from(catalog.feature_counts[feature])
                    / f64::from(catalog.value_counts[value].max(1))
            }
            false => f64::from(features[feature].distinct_count),
        };
        let compute_likelihood = |count: u32, total: u32| {
            let divisor = f64::from(total) + self.smoothing * smoothing_multiplier;
            let likelihood =
                if divisor == 0.0 { 1.0 } else { (f64::from(count) + self.smoothing) / divisor };
            Likelihood { count, of: total, likelihood }
        };
        let (count, total) = (
            self.get_class_counts(|c| c.value_counts[value]),
            self.get_class_counts(|c| c.feature_counts[feature]),
        );
        Classes {
            yes: compute_likelihood(count.yes, total.yes),
            no: compute_likelihood(count.no, total.no),
        }
    }

    /// Computes P(purchase | features of `product`), calling `on_factor` for each factor as it is
    /// applied.
    #[inline]
    pub fn compute_posterior(
        &self,
        product: ProductIndex,
        on_factor: impl FnMut(BayesFactor),
    ) -> f64 {
        self.multiply_likelihoods(product, |value| self.compute_likelihoods(value), on_factor)
    }

    /// Computes the posterior of each of `products`, evaluating the likelihoods of each value only
    /// once.
    pub fn compute_posteriors(
        &self,
        products: &[ProductIndex],
    ) -> impl Iterator<Item = (ProductIndex, f64)> {
        let values = (0..self.features.values.len()).map(FeatureValueIndex::from_usize);
        let likelihood_table: Vec<_> =
            values.map(|value| self.compute_likelihoods(value)).collect();
        let compute_posterior = move |product| {
            self.multiply_likelihoods(product, |value| likelihood_table[value], |_| {})
        };
        products.iter().map(move |&product| (product, compute_posterior(product)))
    }

    #[inline]
    fn multiply_likelihoods(
        &self,
        product: ProductIndex,
        get_likelihoods: impl Fn(FeatureValueIndex) -> Classes<Likelihood>,
        mut on_factor: impl FnMut(BayesFactor),
    ) -> f64 {
        let class_sizes = self.get_class_sizes();
        let mut joint = Classes { yes: f64::from(class_sizes.yes), no: f64::from(class_sizes.no) };
        for &value in &self.features.product_values[product] {
            let class_likelihoods = get_likelihoods(value);
            joint = Classes {
                yes: joint.yes * class_likelihoods.yes.likelihood,
                no: joint.no * class_likelihoods.no.likelihood,
            };
            // Rescale to prevent underflow on names with many words; only the ratio of the joints
            // matters.
            if joint.yes + joint.no < 1e-150 {
                joint = Classes { yes: joint.yes * 1e150, no: joint.no * 1e150 };
            }
            on_factor(BayesFactor { value, class_likelihoods, posterior: normalize_joint(joint) });
        }
        normalize_joint(joint)
    }
}

fn normalize_joint(joint: Classes<f64>) -> f64 {
    if joint.yes > 0.0 { joint.yes / (joint.yes + joint.no) } else { 0.0 }
}

#[derive(Debug, Clone, PartialEq, Default)]
pub struct BayesConfig {
    pub negatives: NegativeClass,

    /// The columns to use as features; if empty, they are selected automatically.
    pub feature_columns: Vec<String>,
}

choice! {
    /// The negative class of the Bayes model.
    NegativeClass {
        /// The rest of the catalog
        #[default]
        Catalog,
        /// Products that the customer saw and did not buy
        Seen,
    }
}

/// Returns `(yes - no) / (yes + no)` of the class likelihoods, from -1 to 1. At 0.5, the value is
/// three times as likely among purchased products.
pub fn compute_likelihood_contrast(Classes { yes, no }: Classes<Likelihood>) -> f64 {
    let sum = yes.likelihood + no.likelihood;
    if sum > 0.0 { (yes.likelihood - no.likelihood) / sum } else { 0.0 }
}
