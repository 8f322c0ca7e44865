//! The naive Bayes part of an explanation, and its formatting for display.

use serde::Serialize;

use crate::data::{ProductIndex, Subject};
use crate::models::bayes::{BayesFactor, BayesModel, Classes, Likelihood, SMOOTHING};
use crate::models::features::{FeatureValueIndex, ProductFeatures};
use crate::models::{NegativeClass, RecommenderConfig};
use crate::util::text::{format_count, format_decimal};

/// The naive Bayes estimate of the probability that the subject buys a product with these features.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Bayes {
    /// The definition of the negative class: `catalog` or `seen`.
    pub negatives: &'static str,
    /// The additive smoothing constant applied to every count.
    pub smoothing: f64,
    /// The number of products in each class.
    pub classes: Classes<u32>,
    /// The prior probability of a purchase.
    pub prior: f64,
    /// One factor per feature for which the product has a value.
    pub factors: Vec<Factor>,
    /// The joint probability per class: the prior multiplied by all likelihoods.
    pub joint: Classes<f64>,
    /// The posterior probability of a purchase, given all factors.
    pub posterior: f64,
    #[serde(skip)]
    pub(crate) negative_class: NegativeClass,
}

/// The likelihood factor of one feature in a [`Bayes`] model.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Factor {
    /// The feature's name.
    pub feature: String,
    /// The product's value for the feature.
    pub value: String,
    /// The likelihood of the value among the products that the subject bought.
    pub if_bought: f64,
    /// The likelihood of the value in the negative class.
    pub if_not: f64,
    /// The counts from which the two likelihoods are estimated.
    pub counts: Classes<Likelihood>,
    /// The posterior probability, given this factor and all preceding ones.
    pub posterior: f64,
    #[serde(skip)]
    pub(crate) value_index: FeatureValueIndex,
    /// The feature and value for display, or the quoted word of a product name.
    #[serde(skip)]
    pub(crate) label: String,
}

impl Bayes {
    pub(super) fn new(
        features: &ProductFeatures,
        config: &RecommenderConfig,
        subject: &Subject,
        product: ProductIndex,
    ) -> Self {
        let model = BayesModel::new(features, &config.bayes, &config.parameters, subject);
        let mut factors = Vec::new();
        let posterior =
            model.compute_posterior(product, |factor| factors.push(Factor::new(factor, features)));
        let (prior, negative_class) = (model.compute_prior(), model.get_negative_class());
        let joint =
            factors.iter().fold(Classes { yes: prior, no: 1.0 - prior }, |joint, factor| Classes {
                yes: joint.yes * factor.if_bought,
                no: joint.no * factor.if_not,
            });
        Self {
            negatives: negative_class.into(),
            smoothing: config.parameters.get(&SMOOTHING),
            classes: model.get_class_sizes(),
            prior,
            factors,
            joint,
            posterior,
            negative_class,
        }
    }
}

impl Factor {
    fn new(factor: BayesFactor, features: &ProductFeatures) -> Self {
        let (value, counts) = (&features.values[factor.value], factor.class_likelihoods);
        Self {
            feature: features.features[value.feature].name.clone(),
            value: value.label.clone(),
            if_bought: counts.yes.likelihood,
            if_not: counts.no.likelihood,
            counts,
            posterior: factor.posterior,
            value_index: factor.value,
            label: features.format_value(factor.value),
        }
    }
}

/// Returns a row for the prior and one per factor, each as (label, class likelihoods, cumulative
/// posterior).
pub fn build_bayes_rows(bayes: &Bayes) -> Vec<(String, Classes<Likelihood>, f64)> {
    let Classes { yes, no } = bayes.classes;
    let build_class_fraction = |count: u32| Likelihood { count, of: yes + no, likelihood: 0.0 };
    let prior = (
        "prior".to_owned(),
        Classes { yes: build_class_fraction(yes), no: build_class_fraction(no) },
        bayes.prior,
    );
    let factors =
        bayes.factors.iter().map(|factor| (factor.label.clone(), factor.counts, factor.posterior));
    [prior].into_iter().chain(factors).collect()
}

pub fn format_likelihood_fraction(class: Likelihood) -> String {
    format!("{}/{}", class.count, class.of)
}

pub fn format_bayes_settings(bayes: &Bayes) -> [String; 2] {
    let negatives = match bayes.negative_class {
        NegativeClass::Catalog => "all others",
        NegativeClass::Seen => "seen only",
    };
    [format!("not bought: {negatives}"), format!("smoothing {}", bayes.smoothing)]
}

pub fn format_prior_ratio(bayes: &Bayes) -> String {
    match bayes.posterior / bayes.prior {
        ratio if ratio.is_nan() => "0: nothing was bought".to_owned(),
        ratio if ratio >= 10.0 => format!("{ratio:.0}× the prior"),
        ratio => format!("{ratio:.2}× the prior"),
    }
}

pub fn format_bayes_summary(bayes: &Bayes) -> String {
    if bayes.classes.yes == 0 {
        return "P(buy) is 0, as nothing was bought.".into();
    }
    format!(
        "P(buy) {} is {}, from {}.",
        format_decimal(bayes.posterior),
        format_prior_ratio(bayes),
        format_count(bayes.classes.yes as usize, "bought product")
    )
}
