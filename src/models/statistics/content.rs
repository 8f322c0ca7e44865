//! Content-based affinity between a subject and a product's feature values or name words.

use std::sync::Arc;

use itertools::{Itertools, izip};

use super::popularity::ProductPopularity;
use crate::data::ids::define_index_types;
use crate::data::{CsrArray, ProductIndex, TrainingSet, TypedIndex};
use crate::models::features::{FeatureValueIndex, ProductFeatures};

define_index_types!(FeatureSetIndex: "feature set");

/// The size of the lookup table for expected evidence. Each level doubles the total interest.
const INTEREST_LEVEL_COUNT: usize = 14;
const MIN_TOTAL_INTEREST: f32 = 0.25;
/// Added to the observed and the expected interest in a value, so that a single product yields
/// little lift.
const INTEREST_PSEUDOCOUNT: f32 = 0.5;

pub struct ContentProfile {
    pub features: Arc<ProductFeatures>,
    /// Each feature value's fraction of the total interest of all customers.
    value_frequencies: Vec<f32>,
    /// Products with identical values share a feature set. Index 0 is the empty set.
    feature_set_by_product: Vec<FeatureSetIndex>,
    feature_sets_by_value: CsrArray<FeatureValueIndex, FeatureSetIndex>,
    /// `1 / sqrt(value count)` for each feature set.
    scales: Vec<f32>,
    /// The sum of [`compute_evidence`] for an average subject, indexed by interest level, then
    /// feature set.
    expected_evidence: Vec<Vec<f32>>,
}

impl ContentProfile {
    pub fn new(
        features: Arc<ProductFeatures>,
        training_set: &TrainingSet,
        popularity: &[ProductPopularity],
    ) -> Self {
        let mut value_frequencies = vec![0.0; features.values.len()];
        let total_interest: f32 = popularity.iter().map(|popularity| popularity.interest).sum();
        let mut feature_set_by_product = vec![FeatureSetIndex::default(); popularity.len()];
        let mut feature_sets: Vec<&[FeatureValueIndex]> = vec![&[]];
        let mut feature_set_indices = foldhash::HashMap::default();
        for &product in &training_set.catalog {
            let (values, frequency) = (
                &features.product_values[product],
                popularity[product.as_usize()].interest / total_interest,
            );
            values.iter().for_each(|&value| value_frequencies[value] += frequency);
            feature_set_by_product[product] =
                *feature_set_indices.entry(values).or_insert_with(|| {
                    feature_sets.push(values);
                    FeatureSetIndex::from_usize(feature_sets.len() - 1)
                });
        }
        let pairs = feature_sets.iter().enumerate().flat_map(|(index, values)| {
            values.iter().map(move |&value| (value, FeatureSetIndex::from_usize(index)))
        });
        let expected_evidence = (0..INTEREST_LEVEL_COUNT).map(|level| {
            let evidence_by_value = value_frequencies
                .iter()
                .map(|&frequency| compute_expected_evidence(level, frequency))
                .collect_vec();
            let sum_evidence = |values: &&[FeatureValueIndex]| {
                values.iter().map(|&value| evidence_by_value[value]).sum()
            };
            feature_sets.iter().map(sum_evidence).collect()
        });
        Self {
            feature_sets_by_value: CsrArray::from_pairs(value_frequencies.len(), pairs),
            scales: feature_sets.iter().map(|v| (v.len().max(1) as f32).sqrt().recip()).collect(),
            expected_evidence: expected_evidence.collect(),
            features: features.clone(),
            value_frequencies,
            feature_set_by_product,
        }
    }

    /// Returns each product's lift: the naive Bayes log-ratio of the subject's interest in its
    /// feature values to the interest expected from `value_frequencies`.
    pub fn compute_lifts(&self, interests: &[(ProductIndex, f32)]) -> Vec<f32> {
        let (level, fraction) = find_interest_level(interests);
        let mut sums = vec![0.0; self.scales.len()];
        for (value, interest) in self.sum_interest_by_value(interests) {
            let evidence = compute_evidence(interest);
            self.feature_sets_by_value[value]
                .iter()
                .for_each(|&feature_set| sums[feature_set] += evidence);
        }
        let (low, high) = (&self.expected_evidence[level], &self.expected_evidence[level + 1]);
        for (sum, low, high, scale) in izip!(&mut sums, low, high, &self.scales) {
            *sum = (*sum - low - fraction * (high - low)) * scale;
        }
        self.feature_set_by_product.iter().map(|&feature_set| sums[feature_set]).collect()
    }

    /// Returns the contribution of each feature value of `product` to its lift.
    pub fn compute_lifts_by_value(
        &self,
        interests: &[(ProductIndex, f32)],
        product: ProductIndex,
    ) -> impl Iterator<Item = (FeatureValueIndex, f32)> {
        let ((level, fraction), scale) =
            (find_interest_level(interests), self.scales[self.feature_set_by_product[product]]);
        self.features.product_values[product].iter().map(move |&value| {
            let matching_interests = interests
                .iter()
                .filter(|entry| self.features.product_values[entry.0].contains(&value));
            let [low, high] = [level, level + 1]
                .map(|level| compute_expected_evidence(level, self.value_frequencies[value]));
            let evidence =
                compute_evidence(matching_interests.map(|&(_, interest)| interest).sum());
            (value, (evidence - low - fraction * (high - low)) * scale)
        })
    }

    /// Sums `interests` by feature value.
    fn sum_interest_by_value(
        &self,
        interests: &[(ProductIndex, f32)],
    ) -> impl Iterator<Item = (FeatureValueIndex, f32)> {
        let pairs = interests.iter().flat_map(|&(product, interest)| {
            self.features.product_values[product].iter().map(move |&value| (value, interest))
        });
        let pairs = pairs.sorted_by_key(|&(value, _)| value);
        pairs.coalesce(|a, b| if a.0 == b.0 { Ok((a.0, a.1 + b.1)) } else { Err((a, b)) })
    }

    /// Returns the TF-IDF cosine between `product` and each of `other_products`. `product` need not
    /// be in the catalog.
    pub fn compute_cosines(
        &self,
        product: ProductIndex,
        other_products: &[ProductIndex],
    ) -> Vec<f64> {
        let catalog = &self.features.catalog_counts;
        let compute_idf =
            |&count: &u32| (f64::from(catalog.product_count) / f64::from(count.max(1))).ln();
        let squared_idfs =
            catalog.value_counts.iter().map(|count| compute_idf(count).powi(2)).collect_vec();
        let (product_values, mut shared_squared_idfs) =
            (&self.features.product_values[product], vec![0.0; squared_idfs.len()]);
        product_values.iter().for_each(|&value| shared_squared_idfs[value] = squared_idfs[value]);
        let sum_weights = |weights: &Vec<f64>, values: &[FeatureValueIndex]| {
            values.iter().map(|&v| weights[v]).sum::<f64>()
        };
        let product_squared_norm = sum_weights(&squared_idfs, product_values);
        let compute_cosine =
            |values: &[FeatureValueIndex]| match sum_weights(&shared_squared_idfs, values) {
                0.0 => 0.0,
                dot => dot / (product_squared_norm * sum_weights(&squared_idfs, values)).sqrt(),
            };
        other_products
            .iter()
            .map(|&other| compute_cosine(&self.features.product_values[other]))
            .collect()
    }

    pub fn memory_size(&self) -> usize {
        let element_count = self.value_frequencies.len()
            + self.feature_set_by_product.len()
            + (INTEREST_LEVEL_COUNT + 1) * self.scales.len();
        size_of::<f32>() * element_count + self.feature_sets_by_value.memory_size()
    }
}

/// Returns the smoothed logarithm of `interest`, which is 0 for an `interest` of 0.
fn compute_evidence(interest: f32) -> f32 {
    (1.0 + interest / INTEREST_PSEUDOCOUNT).ln()
}

fn compute_expected_evidence(level: usize, frequency: f32) -> f32 {
    compute_evidence(MIN_TOTAL_INTEREST * (1 << level) as f32 * frequency)
}

/// Returns the table level below the sum of `interests`, and the interpolation fraction toward the
/// next level.
fn find_interest_level(interests: &[(ProductIndex, f32)]) -> (usize, f32) {
    let total_interest: f32 = interests.iter().map(|&(_, interest)| interest).sum();
    let fractional_level = (total_interest / MIN_TOTAL_INTEREST).log2().max(0.0);
    let level = (fractional_level as usize).min(INTEREST_LEVEL_COUNT - 2);
    (level, fractional_level - level as f32)
}
