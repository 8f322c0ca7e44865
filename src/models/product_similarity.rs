//! Item-item cosine similarity over attribute bitsets.
//!
//! A product's attributes are its feature values and the words of its name. If the dataset has
//! neither, they are the product's buyers.

use std::cmp::Reverse;
use std::sync::Arc;

use itertools::Itertools;

use super::FitContext;
use super::features::ProductFeatures;
use crate::data::{ProductIndex, TypedIndex};
use crate::util::error::ignore_unsupported;
use crate::util::timings::PipelineStage;
use crate::util::{Result, Task};

/// The bitset size. Only the most frequent attributes are assigned a bit, so that a comparison takes
/// a few instructions.
const MAX_COMPARED_ATTRIBUTES: usize = 1024;

pub struct ProductSimilarity(Vec<AttributeBitset>);

#[derive(Clone, Default)]
struct AttributeBitset {
    bits: [u64; MAX_COMPARED_ATTRIBUTES / 64],
    /// The product's total number of attributes, including those without a bit.
    attribute_count: u32,
}

impl ProductSimilarity {
    pub fn get_or_fit(context: &FitContext, task: &Task) -> Result<Arc<Self>> {
        let fit = || Self::fit(context, task);
        context.get_or_fit((), PipelineStage::Generate, task, Self::memory_size, fit)
    }

    pub fn fit(context: &FitContext, task: &Task) -> Result<Self> {
        let training_set = &context.training_set;
        let default_features = ignore_unsupported(ProductFeatures::get_or_fit(context, &[], task))?;
        let has_no_word_feature = default_features
            .iter()
            .flat_map(|default_features| &default_features.features)
            .all(|feature| !feature.is_name_words);
        let word_features = has_no_word_feature.then(|| {
            ignore_unsupported(ProductFeatures::get_or_fit(context, &["name".into()], task))
        });
        let (mut pairs, mut attribute_count) = (Vec::new(), 0);
        for features in default_features.into_iter().chain(word_features.transpose()?.flatten()) {
            let get_attribute_pairs = |&product: &ProductIndex| {
                features.product_values[product]
                    .iter()
                    .map(move |value| (product, attribute_count + value.as_usize()))
            };
            pairs.extend(training_set.catalog.iter().flat_map(get_attribute_pairs));
            attribute_count += features.values.len();
        }
        if pairs.is_empty() {
            attribute_count = training_set.purchases.len();
            for (customer, purchases) in training_set.purchases.iter() {
                pairs.extend(
                    purchases.iter().map(|purchase| (purchase.product, customer.as_usize())),
                );
            }
        }

        let (mut product_counts, mut bit_indices) =
            (vec![0u32; attribute_count], vec![None; attribute_count]);
        pairs.iter().for_each(|&(_, attribute)| product_counts[attribute] += 1);
        let most_frequent_attributes = (0..attribute_count)
            .k_smallest_by_key(MAX_COMPARED_ATTRIBUTES, |&attribute| {
                (Reverse(product_counts[attribute]), attribute)
            });
        most_frequent_attributes
            .enumerate()
            .for_each(|(bit, attribute)| bit_indices[attribute] = Some(bit));
        let mut bitsets = vec![AttributeBitset::default(); training_set.buyer_counts.len()];
        for (product, attribute) in pairs {
            let bitset = &mut bitsets[product];
            bitset.attribute_count += 1;
            bit_indices[attribute].inspect(|bit| bitset.bits[bit / 64] |= 1 << (bit % 64));
        }
        Ok(Self(bitsets))
    }

    /// Computes the cosine similarity of `a` and `b`, in `0.0..=1.0`.
    #[inline(always)]
    pub fn compute_cosine(&self, a: ProductIndex, b: ProductIndex) -> f64 {
        let (a, b) = (&self.0[a], &self.0[b]);
        match a.bits.iter().zip(&b.bits).map(|(a, b)| (a & b).count_ones()).sum::<u32>() {
            0 => 0.0,
            shared_count => {
                f64::from(shared_count)
                    / (f64::from(a.attribute_count) * f64::from(b.attribute_count)).sqrt()
            }
        }
    }

    pub fn memory_size(&self) -> usize {
        size_of_val(&self.0[..])
    }
}
