//! Co-purchase analysis: products that occur in the same order, with confidence and lift.

use std::cmp::Reverse;
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;

use crate::data::ids::define_index_types;
use crate::data::{CsrArray, ProductIndex, TypedIndex};
use crate::models::FixedPointScore;
use crate::models::features::ProductNames;
use crate::pipeline::FittedSplit;
use crate::util::timings::PipelineStage;
use crate::util::{Result, Task};

/// The shared order count at which a pair's score is halved. Shrinkage discounts pairs with low
/// support.
const SHRINKAGE_ORDER_COUNT: f64 = 10.0;

define_index_types!(OrderIndex: "order");

/// The training orders, indexed by order and by product.
pub struct CoPurchaseIndex {
    order_products: CsrArray<OrderIndex, ProductIndex>,
    product_orders: CsrArray<ProductIndex, OrderIndex>,
}

/// A pair of products that are bought in the same order.
#[derive(Debug, Clone, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Related {
    /// The first product's id.
    pub product: String,
    /// The 1-based rank of `related` among the pairs of `product`.
    pub rank: usize,
    /// The related product's id.
    pub related: String,
    /// The related product's name; empty if the data has none.
    pub name: String,
    /// The number of orders that contain both products.
    pub orders: usize,
    /// The fraction of the orders with `product` that also contain `related`.
    pub confidence: f64,
    /// `confidence` divided by the fraction of all orders that contain `related`.
    pub lift: f64,
    #[serde(skip)]
    pub(crate) related_index: ProductIndex,
}

impl CoPurchaseIndex {
    pub fn get_or_build(fitted_split: &FittedSplit, task: &Task) -> Result<Arc<Self>> {
        let compute_memory_size = |orders: &Self| {
            orders.order_products.memory_size() + orders.product_orders.memory_size()
        };
        fitted_split.get_or_fit((), PipelineStage::Generate, task, compute_memory_size, || {
            let training_set = &fitted_split.training_set;
            let orders: Vec<_> = training_set
                .customers
                .par_iter()
                .flat_map_iter(|&customer| training_set.group_baskets(customer))
                .collect();
            let order_products: CsrArray<OrderIndex, _> =
                orders.into_iter().chain(training_set.group_guest_baskets()).collect();
            let pairs = order_products.iter().flat_map(|(order, order_products)| {
                order_products.iter().map(move |&product| (product, order))
            });
            Ok(Self {
                product_orders: CsrArray::from_pairs(training_set.buyer_counts.len(), pairs),
                order_products,
            })
        })
    }

    /// Returns the `top_k` highest-scoring products that satisfy `is_eligible` and share at least
    /// two orders with `product`, and more than expected under independence.
    ///
    /// The score is a cosine of the co-occurrences in excess of that expectation. A raw count would
    /// favor popular products, and lift would favor rare ones.
    pub fn find_co_purchased_products(
        &self,
        product: ProductIndex,
        top_k: usize,
        is_eligible: impl Fn(ProductIndex) -> bool,
        names: &ProductNames,
    ) -> Vec<Related> {
        let mut shared_order_counts = vec![0u32; self.product_orders.len()];
        self.product_orders[product]
            .iter()
            .flat_map(|&order| &self.order_products[order])
            .for_each(|&other| shared_order_counts[other] += 1);
        let (product_order_count, total_order_count) =
            (self.product_orders[product].len() as f64, self.order_products.len() as f64);
        let pairs = shared_order_counts
            .into_iter()
            .enumerate()
            .filter(|&(_, shared_order_count)| shared_order_count > 1)
            .filter_map(|(other, shared_order_count)| {
                let (other, count) =
                    (ProductIndex::from_usize(other), f64::from(shared_order_count));
                let other_order_count = self.product_orders[other].len() as f64;
                let expected_count = product_order_count * other_order_count / total_order_count;
                let score = (count - expected_count)
                    / (product_order_count * other_order_count).sqrt()
                    * count
                    / (count + SHRINKAGE_ORDER_COUNT);

                (other != product && count > expected_count && is_eligible(other)).then_some((
                    FixedPointScore::from_f64(score),
                    other,
                    count,
                    expected_count,
                ))
            });
        let top_pairs = pairs
            .k_smallest_by_key(top_k.min(self.product_orders.len()), |&(score, other, ..)| {
                (Reverse(score), other)
            });
        let related = top_pairs.zip(1..).map(|((_, other, count, expected_count), rank)| Related {
            product: names.get_id(product).into(),
            rank,
            related: names.get_id(other).into(),
            name: names.get_name(other).into(),
            orders: count as usize,
            confidence: count / product_order_count,
            lift: count / expected_count,
            related_index: other,
        });
        related.collect()
    }
}
