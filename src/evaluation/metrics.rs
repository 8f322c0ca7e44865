//! Ranking metrics of a recommendation list against the relevant products, and their aggregation
//! over customers.

use std::ops::{AddAssign, Index};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use itertools::Itertools;

use crate::data::{ProductIndex, TrainingSet, TypedIndex as _};
use crate::models::RankedItem;
use crate::models::product_similarity::ProductSimilarity;
use crate::models::validation::compute_f1;

/// All metrics, in output column order. Tables, confidence intervals and tuning are generic over
/// this list.
pub const METRICS: &[Metric] = &[
    PRECISION,
    RECALL,
    F1,
    HIT_RATE,
    NDCG,
    COVERAGE,
    FALLBACK_RATE,
    MAP,
    MRR,
    NOVELTY,
    DIVERSITY,
    REVENUE,
];

/// Diversity is computed on at most this many leading items, because the number of pairs is
/// quadratic.
const MAX_DIVERSITY_LIST_LENGTH: usize = 20;

pub const PRECISION: Metric = Metric::new_mean("precision", "precision", |list| {
    list.hit_count as f64 / list.list_length as f64
});

pub const RECALL: Metric = Metric::new_mean("recall", "recall", |list| {
    list.hit_count as f64 / list.relevant_products.len() as f64
});

pub const F1: Metric = Metric::new_mean("f1", "F1", |list| {
    compute_f1(list.hit_count, list.list_length, list.relevant_products.len())
});

pub const HIT_RATE: Metric =
    Metric::new_mean("hit_rate", "hit rate", |list| f64::from(list.hit_count > 0));

pub const NDCG: Metric = Metric::new_mean("ndcg", "nDCG", |list| {
    let compute_discount = |index: usize| 1.0 / (index as f64 + 2.0).log2();
    let compute_ideal_dcg = || {
        (0..list.list_length.min(list.relevant_products.len())).map(compute_discount).sum::<f64>()
    };
    if list.hit_count == 0 {
        0.0
    } else {
        list.iter_hit_indices().map(compute_discount).sum::<f64>() / compute_ideal_dcg()
    }
});

pub const COVERAGE: Metric =
    Metric { name: "coverage", title: "coverage", aggregation: MetricAggregation::Coverage };

/// The fraction of list items that come from the popularity fallback.
pub const FALLBACK_RATE: Metric = Metric {
    name: "filled",
    title: "filled",
    aggregation: MetricAggregation::ItemFraction(|item| item.score.is_none()),
};

pub const MAP: Metric = Metric::new_mean("map", "MAP", |list| {
    let precisions = (1..)
        .zip(list.iter_hit_indices())
        .map(|(hit_count, index)| f64::from(hit_count) / (index + 1) as f64);
    precisions.fold(0.0, |sum, precision| sum + precision) / list.relevant_products.len() as f64
});

pub const MRR: Metric = Metric::new_mean("mrr", "MRR", |list| {
    list.iter_hit_indices().next().map_or(0.0, |index| 1.0 / (index + 1) as f64)
});

pub const NOVELTY: Metric = Metric::new_mean("novelty", "novelty", |list| {
    let Some(catalog) = list.catalog else { return 0.0 };
    let total_self_information =
        list.items.iter().fold(0.0, |sum, item| sum + catalog.self_information[item.product]);
    total_self_information / list.items.len().max(1) as f64
});

pub const DIVERSITY: Metric = Metric::new_mean("diversity", "diversity", |list| {
    let (Some(catalog), 2..) = (list.catalog, list.items.len()) else { return 0.0 };
    let items = &list.items[..list.items.len().min(MAX_DIVERSITY_LIST_LENGTH)];
    let mut similarity_sum = 0.0;
    pulp::Arch::new().dispatch(
        #[inline(always)]
        || {
            for (index, a) in items.iter().enumerate() {
                for b in &items[..index] {
                    similarity_sum +=
                        catalog.product_similarity.compute_cosine(a.product, b.product);
                }
            }
        },
    );
    1.0 - similarity_sum / (items.len() * (items.len() - 1) / 2) as f64
});

/// The revenue of the test purchases that the list contains.
pub const REVENUE: Metric = Metric {
    name: "revenue",
    title: "revenue",
    aggregation: MetricAggregation::MeanRevenue(|list| {
        let hit_indices = list
            .items
            .iter()
            .filter_map(|item| list.relevant_products.binary_search(&item.product).ok());
        hit_indices
            .filter_map(|index| list.revenues.get(index))
            .fold(0.0, |sum, revenue| sum + revenue)
    }),
};

#[derive(Debug, Clone, Copy)]
pub struct Metric {
    /// The output column name.
    pub name: &'static str,
    /// The display name in sentences and charts.
    pub title: &'static str,
    aggregation: MetricAggregation,
}

#[derive(Debug, Clone, Copy)]
enum MetricAggregation {
    /// A mean over customers. Only means have confidence intervals.
    Mean(fn(&EvaluatedList) -> f64),
    /// A mean over customers that requires prices.
    MeanRevenue(fn(&EvaluatedList) -> f64),
    ItemFraction(fn(&RankedItem) -> bool),
    /// The fraction of the catalog that occurs in at least one list.
    Coverage,
}

impl Metric {
    const fn new_mean(
        name: &'static str,
        title: &'static str,
        compute_value: fn(&EvaluatedList) -> f64,
    ) -> Self {
        Self { name, title, aggregation: MetricAggregation::Mean(compute_value) }
    }

    /// Computes the contribution of `list` to the metric's sum.
    pub fn compute_list_value(self, list: &EvaluatedList) -> f64 {
        match self.aggregation {
            MetricAggregation::Mean(compute_value)
            | MetricAggregation::MeanRevenue(compute_value) => compute_value(list),
            MetricAggregation::ItemFraction(predicate) => {
                list.items.iter().filter(|item| predicate(item)).count() as f64
            }
            MetricAggregation::Coverage => 0.0,
        }
    }

    /// Returns the metrics that configurations can be ranked by: the means over customers.
    pub fn iter_rankable_metrics() -> impl Iterator<Item = Self> + Clone {
        METRICS.iter().copied().filter(|metric| {
            matches!(
                metric.aggregation,
                MetricAggregation::Mean(_) | MetricAggregation::MeanRevenue(_)
            )
        })
    }

    pub fn requires_prices(self) -> bool {
        matches!(self.aggregation, MetricAggregation::MeanRevenue(_))
    }
}

/// The per-product statistics for novelty and diversity, computed from the training set only.
pub struct CatalogStatistics {
    /// For each product, `log2(customer count / buyer count)`.
    self_information: Vec<f64>,
    product_similarity: Arc<ProductSimilarity>,
}

impl CatalogStatistics {
    pub fn new(training_set: &TrainingSet, product_similarity: Arc<ProductSimilarity>) -> Self {
        let compute_self_information = |&buyer_count: &u32| {
            (training_set.customers.len() as f64 / f64::from(buyer_count.max(1))).log2()
        };
        Self {
            self_information: training_set
                .buyer_counts
                .iter()
                .map(compute_self_information)
                .collect(),
            product_similarity,
        }
    }
}

impl PartialEq for Metric {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// One customer's recommendation list, paired with the relevant products.
pub struct EvaluatedList<'a> {
    items: &'a [RankedItem],
    /// The requested list length. A shorter list is scored at this length.
    list_length: usize,
    /// Non-empty and sorted by id.
    relevant_products: &'a [ProductIndex],
    /// The amount paid for each of `relevant_products`; empty if prices are unknown.
    revenues: &'a [f64],
    catalog: Option<&'a CatalogStatistics>,
    pub hit_count: usize,
}

impl<'a> EvaluatedList<'a> {
    pub fn new(
        items: &'a [RankedItem],
        list_length: usize,
        relevant_products: &'a [ProductIndex],
    ) -> Self {
        let list = Self {
            items,
            list_length,
            relevant_products,
            revenues: &[],
            catalog: None,
            hit_count: items.len(),
        };
        Self { hit_count: list.iter_hit_indices().count(), ..list }
    }

    /// Attaches the inputs of the novelty, diversity and revenue metrics.
    pub fn with_catalog_and_revenues(
        self,
        catalog: &'a CatalogStatistics,
        revenues: &'a [f64],
    ) -> Self {
        Self { catalog: Some(catalog), revenues, ..self }
    }

    /// Returns the 0-based ranks of the items that are relevant.
    fn iter_hit_indices(&self) -> impl Iterator<Item = usize> {
        let is_hit =
            |item: &RankedItem| self.relevant_products.binary_search(&item.product).is_ok();
        let indices = self.items.iter().positions(is_hit).take(self.hit_count);
        indices.map(|index| index + self.items[index].rank_offset as usize)
    }
}

/// One value for each of [`METRICS`].
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub struct MetricValues([f64; METRICS.len()]);

impl MetricValues {
    /// Computes the weighted mean of `weighted_values`, which are `(values, weight)` pairs.
    pub fn compute_weighted_mean(
        weighted_values: impl Iterator<Item = (Self, f64)> + Clone,
    ) -> Self {
        let total_weight: f64 = weighted_values.clone().map(|(_, weight)| weight).sum();
        Self(std::array::from_fn(|index| {
            weighted_values
                .clone()
                .map(|(values, weight)| values.0[index] * weight / total_weight)
                .sum()
        }))
    }
}

impl Index<Metric> for MetricValues {
    type Output = f64;

    fn index(&self, metric: Metric) -> &f64 {
        let index = METRICS.iter().position(|&other| other == metric);
        &self.0[index.expect("every metric is in METRICS")]
    }
}

/// Metric sums over lists, from which the means are computed.
#[derive(Debug, Clone, Copy, Default)]
pub struct MetricTotals {
    pub sums: MetricValues,
    list_count: usize,
    item_count: usize,
}

impl MetricTotals {
    pub fn from_list(list: &EvaluatedList) -> Self {
        let sums =
            MetricValues(std::array::from_fn(|index| METRICS[index].compute_list_value(list)));
        Self { sums, list_count: 1, item_count: list.items.len() }
    }

    pub fn compute_metric_values(&self, coverage: f64) -> MetricValues {
        MetricValues(std::array::from_fn(|index| match METRICS[index].aggregation {
            MetricAggregation::Mean(_) | MetricAggregation::MeanRevenue(_) => {
                self.sums.0[index] / self.list_count.max(1) as f64
            }
            MetricAggregation::ItemFraction(_) => {
                self.sums.0[index] / self.item_count.max(1) as f64
            }
            MetricAggregation::Coverage => coverage,
        }))
    }
}

impl AddAssign for MetricTotals {
    fn add_assign(&mut self, other: Self) {
        self.sums.0.iter_mut().zip(other.sums.0).for_each(|(sum, value)| *sum += value);
        (self.list_count, self.item_count) =
            (self.list_count + other.list_count, self.item_count + other.item_count);
    }
}

/// One metric's value for each customer, stored sparsely because most customers have no hit.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct PerCustomerValues {
    customer_count: u32,
    nonzero_values: Vec<(u32, f64)>,
}

impl PerCustomerValues {
    pub fn push(&mut self, value: f64) {
        self.nonzero_values.extend((value != 0.0).then_some((self.customer_count, value)));
        self.customer_count += 1;
    }

    pub fn append_values(&mut self, other: &Self) {
        other.to_vec().into_iter().for_each(|value| self.push(value));
    }

    pub fn to_vec(&self) -> Vec<f64> {
        let mut values = vec![0.0; self.customer_count as usize];
        self.nonzero_values.iter().for_each(|&(customer, value)| values[customer as usize] = value);
        values
    }
}

/// An atomic bitset of the products that occur in any list, which threads update concurrently.
pub struct CoverageBitset(Vec<AtomicU64>);

impl CoverageBitset {
    pub fn new(product_count: usize) -> Self {
        Self((0..product_count.div_ceil(64)).map(|_| AtomicU64::new(0)).collect())
    }

    pub fn mark_products(&self, list: &EvaluatedList) {
        for product_index in list.items.iter().map(|item| item.product.as_usize()) {
            let (word, bit) = (&self.0[product_index / 64], 1 << (product_index % 64));
            // Load before writing, to avoid cache line contention between threads.
            if word.load(Relaxed) & bit == 0 {
                word.fetch_or(bit, Relaxed);
            }
        }
    }

    pub fn count_products(&self) -> u32 {
        self.0.iter().map(|word| word.load(Relaxed).count_ones()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::TypedIndex;

    #[test]
    fn short_list_is_scored_at_requested_length() {
        let list = [(7, Some(1.0)), (3, Some(0.5)), (9, None)]
            .map(|(product, score)| RankedItem::new(ProductIndex::from_usize(product), score));
        let metric_values = MetricTotals::from_list(&EvaluatedList::new(
            &list,
            5,
            &[3, 4].map(ProductIndex::from_usize),
        ))
        .compute_metric_values(0.0);
        assert_eq!(
            (metric_values[PRECISION], metric_values[RECALL], metric_values[F1]),
            (0.2, 0.5, 2.0 / 7.0)
        );
        assert_eq!((metric_values[HIT_RATE], metric_values[FALLBACK_RATE]), (1.0, 1.0 / 3.0));
        assert!((metric_values[NDCG] - 0.386_853).abs() < 1e-6);
    }
}
