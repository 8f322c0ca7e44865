//! Greedy diversity reranking, with caps on attribute values and a similarity penalty.

use std::sync::Arc;

use itertools::Itertools;

use super::FitContext;
use super::features::{FeatureValueIndex, ProductFeatures, ProductNames, load_feature_column};
use super::product_similarity::ProductSimilarity;
use super::score::RankedItem;
use crate::data::ProductIndex;
use crate::util::message::message;
use crate::util::{Message, Result, Setting, Task};

/// The minimum number of top candidates to rerank. The pool size is constant for short lists, so
/// that a shorter list is a prefix of a longer one.
const MIN_CANDIDATE_POOL_SIZE: usize = 200;

pub struct DiversityReranker {
    caps: Vec<AttributeCap>,
    similarity: Option<Arc<ProductSimilarity>>,
}

/// Limits a list to `max_count` products per value of the feature `name`.
struct AttributeCap {
    name: String,
    features: Arc<ProductFeatures>,
    max_count: usize,
}

impl AttributeCap {
    /// Returns a feature value of `product` that already occurs `max_count` times in `list`.
    fn find_saturated_value(
        &self,
        product: ProductIndex,
        list: &[RankedItem],
    ) -> Option<FeatureValueIndex> {
        let count_items_with_value = |value| {
            list.iter()
                .filter(|item| self.features.product_values[item.product].contains(&value))
                .count()
        };
        self.features.product_values[product]
            .iter()
            .copied()
            .find(|&value| count_items_with_value(value) >= self.max_count)
    }
}

impl DiversityReranker {
    /// Returns `None` if `value_caps` is empty and `diversify` is false.
    pub fn new(
        context: &FitContext,
        value_caps: &[(String, usize)],
        diversify: bool,
        task: &Task,
    ) -> Result<Option<Self>> {
        let build_cap = |(name, max_count): &(String, usize)| {
            Ok(AttributeCap {
                name: name.clone(),
                features: load_feature_column(context, name, Setting::AtMost, task)?,
                max_count: *max_count,
            })
        };
        let caps = value_caps.iter().map(build_cap).collect::<Result<Vec<_>>>()?;
        let similarity =
            diversify.then(|| ProductSimilarity::get_or_fit(context, task)).transpose()?;
        Ok((diversify || !caps.is_empty()).then_some(Self { caps, similarity }))
    }

    pub fn compute_pool_size(list_length: usize) -> usize {
        MIN_CANDIDATE_POOL_SIZE.max(list_length.saturating_mul(2))
    }

    /// Greedily selects up to `list_length` of `candidates` that satisfy the caps. If
    /// `self.similarity` is set, each candidate's score is first multiplied by `1 - similarity` for
    /// every selected product.
    pub fn rerank_candidates(
        &self,
        candidates: Vec<RankedItem>,
        list_length: usize,
    ) -> Vec<RankedItem> {
        let scores = candidates.iter().filter_map(|item| item.score);
        let min_score = scores.fold(0.0, f64::min);
        let (scored_items, fallback_items): (Vec<_>, Vec<_>) =
            candidates.into_iter().partition(|item| item.score.is_some());
        let scored_items = scored_items
            .into_iter()
            .map(|item| (item, item.score.unwrap_or(min_score) - min_score))
            .collect_vec();
        let fallback_items = fallback_items
            .into_iter()
            .zip(1..)
            .map(|(item, rank)| (item, 1.0 / f64::from(rank).sqrt()))
            .collect_vec();
        let mut list = Vec::new();
        for mut remaining_items in [scored_items, fallback_items] {
            let mut penalized_count = 0;
            while list.len() < list_length {
                for selected in &list[penalized_count..] {
                    let RankedItem { product: selected, .. } = *selected;
                    if let Some(similarity) = &self.similarity {
                        remaining_items.iter_mut().for_each(|(item, utility)| {
                            *utility *= 1.0 - similarity.compute_cosine(item.product, selected)
                        });
                    }
                }
                penalized_count = list.len();
                let best_index = match self.similarity {
                    Some(_) => remaining_items.iter().position_min_by(|a, b| b.1.total_cmp(&a.1)),
                    None => (!remaining_items.is_empty()).then_some(0),
                };
                let Some(best_index) = best_index else { break };
                let (item, _) = remaining_items.remove(best_index);
                if self
                    .caps
                    .iter()
                    .all(|cap| cap.find_saturated_value(item.product, &list).is_none())
                {
                    list.push(item);
                }
            }
        }
        list
    }

    pub fn find_reranking_reason(
        &self,
        candidate: RankedItem,
        list: &[RankedItem],
        names: &ProductNames,
    ) -> Option<Message> {
        for cap @ AttributeCap { name, features, max_count } in &self.caps {
            if let Some(value) = cap.find_saturated_value(candidate.product, list) {
                let value = &features.values[value].label;
                return Some(
                    message!(AtMost " {name}={max_count} keeps it out, since the list already has {max_count} with {value}"),
                );
            }
        }
        let similarity = self
            .similarity
            .as_ref()
            .filter(|_| list.iter().any(|item| item.score < candidate.score))?;
        let compute_similarity =
            |item: &&RankedItem| similarity.compute_cosine(item.product, candidate.product);
        let most_similar_label = names.get_label(
            list.iter()
                .min_by(|a, b| compute_similarity(b).total_cmp(&compute_similarity(a)))?
                .product,
        );
        Some(message!(Variety " passes over it, since it is like {most_similar_label}"))
    }
}
