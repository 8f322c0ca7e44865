//! Implicit-feedback weights (interests) per customer and product, and the item-item cosine
//! similarity that follows from their co-occurrence.

use std::cmp::Reverse;

use itertools::Itertools;

use super::recency::{HalfLife, TimeQuantiles, to_day_number};
use super::sparse::{SparseWeights, build_rows_in_parallel};
use crate::data::{CsrArray, CustomerIndex, Event, ProductIndex, TrainingSet, TypedIndex};
use crate::models::score::FixedPointScore;
use crate::util::{Result, Task};

/// The maximum number of products per customer used in training. Product pairs grow quadratically,
/// so this bounds the cost of bots.
pub(super) const MAX_PRODUCTS_PER_CUSTOMER: usize = 2000;

/// The sparse customer-by-product interest matrix. Each row is sorted by product.
pub type InterestMatrix = CsrArray<CustomerIndex, (ProductIndex, f32)>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InterestWeighting {
    /// 1 for any click, basket or purchase event.
    Binary,
    /// `ln(1 + time-decayed event count)`.
    TimeDecayed,
    /// `ln(1 + number of days with an event)`.
    DayCount,
}

impl InterestWeighting {
    /// Returns the interest in each product of `events`. Both input and output are sorted by
    /// product.
    pub fn compute_interests(
        self,
        events: &[Event],
        time_quantiles: &TimeQuantiles,
    ) -> Vec<(ProductIndex, f32)> {
        let compute_decay =
            |event: &Event| time_quantiles.compute_age(event.time).get_decay_weight(HalfLife::Long);
        let compute_interest = |events: &[Event]| match self {
            Self::Binary => 1.0,
            Self::DayCount => {
                (1.0 + events.iter().map(|e| to_day_number(e.time)).dedup().count() as f32).ln()
            }
            Self::TimeDecayed => (1.0 + events.iter().map(compute_decay).sum::<f32>()).ln(),
        };
        let events_by_product = events.chunk_by(|a, b| a.product == b.product);
        events_by_product.map(|events| (events[0].product, compute_interest(events))).collect()
    }

    /// Builds the training matrix from each customer's `MAX_PRODUCTS_PER_CUSTOMER` highest
    /// interests.
    pub fn build_matrix(
        self,
        training_set: &TrainingSet,
        time_quantiles: &TimeQuantiles,
        task: &Task,
    ) -> Result<InterestMatrix> {
        let fill_row = |events: &mut Vec<Event>, customer, rows: &mut Vec<_>| {
            events.clear();
            events.extend(training_set.iter_events(customer));
            let mut row = self.compute_interests(events, time_quantiles);
            if row.len() > MAX_PRODUCTS_PER_CUSTOMER {
                row.sort_by(|a, b| b.1.total_cmp(&a.1));
                row.truncate(MAX_PRODUCTS_PER_CUSTOMER);
                row.sort_by_key(|&(product, _)| product);
            }
            rows.append(&mut row);
        };
        build_rows_in_parallel(training_set.customer_ids().len(), task, Vec::new, fill_row)
    }
}

/// Transposes `rows` into `product_count` rows. Each output row preserves the input row order.
pub fn transpose_rows<Row: TypedIndex, Product: TypedIndex>(
    rows: &CsrArray<Row, (Product, f32)>,
    product_count: usize,
) -> CsrArray<Product, (Row, f32)> {
    let entries = rows.iter().flat_map(|(row, values)| {
        values.iter().map(move |&(product, value)| (product, (row, value)))
    });
    CsrArray::from_pairs(product_count, entries)
}

/// The corrections to the plain cosine of two columns.
#[derive(Debug, Clone, Copy)]
pub struct CosineConfig {
    /// Each row is divided by its squared norm to this power. It downweights customers with many
    /// products, whose co-occurrences are less informative.
    damping_exponent: f64,
    /// Added to the cosine's denominator, in units of the mean squared column norm, so that one
    /// shared customer yields a low similarity.
    shrinkage: f64,
}

impl CosineConfig {
    pub const REGULARIZED: Self = Self { damping_exponent: 0.25, shrinkage: 0.5 };
    #[cfg(feature = "terminal")]
    pub const PLAIN: Self = Self { damping_exponent: 0.0, shrinkage: 0.0 };
}

pub struct CooccurrenceMatrix {
    rows: InterestMatrix,
    columns: CsrArray<ProductIndex, (CustomerIndex, f32)>,
    column_norms: Vec<f64>,
    shrinkage: f64,
}

impl CooccurrenceMatrix {
    pub fn new(
        training_set: &TrainingSet,
        interests: &InterestMatrix,
        config: CosineConfig,
    ) -> Self {
        let damped_rows = interests.iter().map(|(_, row)| {
            let damping = compute_squared_norm(row).max(1.0).powf(-config.damping_exponent) as f32;
            row.iter().map(move |&(product, value)| (product, value * damping))
        });
        let rows: InterestMatrix = damped_rows.collect();
        let columns = transpose_rows(&rows, training_set.product_ids().len());
        let column_norms =
            columns.iter().map(|(_, column)| compute_squared_norm(column).sqrt()).collect_vec();
        let shrinkage = config.shrinkage * compute_squared_norm(rows.values())
            / training_set.catalog.len() as f64;
        Self { rows, columns, column_norms, shrinkage }
    }

    /// Returns every other product that shares a customer with `product`, with the dot product of
    /// their columns.
    /// `dot_products` is a zeroed scratch buffer indexed by product, and is zeroed again once the
    /// iterator is exhausted.
    pub fn compute_dot_products(
        &self,
        product: ProductIndex,
        dot_products: &mut [f64],
    ) -> impl Iterator<Item = (ProductIndex, f64)> {
        let mut cooccurring_products = Vec::new();
        for &(customer, interest) in &self.columns[product] {
            for &(other, value) in self.rows[customer].iter().filter(|entry| entry.0 != product) {
                if dot_products[other.as_usize()] == 0.0 {
                    cooccurring_products.push(other);
                }
                dot_products[other.as_usize()] += f64::from(interest * value);
            }
        }
        cooccurring_products
            .into_iter()
            .map(move |other| (other, std::mem::take(&mut dot_products[other.as_usize()])))
    }

    /// Like [`Self::compute_dot_products`], but returns cosines.
    pub fn compute_cosines(
        &self,
        product: ProductIndex,
        dot_products: &mut [f64],
    ) -> impl Iterator<Item = (ProductIndex, f64)> {
        self.compute_dot_products(product, dot_products).map(move |(other, dot_product)| {
            let divisor = self.column_norms[product] * self.column_norms[other] + self.shrinkage;
            (other, dot_product / divisor)
        })
    }

    /// Returns the `top_k` nearest neighbors of each product, by descending cosine.
    pub fn find_nearest_products(
        &self,
        top_k: usize,
        task: &Task,
    ) -> Result<SparseWeights<ProductIndex>> {
        let product_count = self.column_norms.len();
        task.begin_stage("Finding similar products", product_count as u64);
        let fill_row = |dot_products: &mut Vec<f64>, product, row: &mut Vec<_>| {
            let cosines = self.compute_cosines(product, dot_products);
            let cosines =
                cosines.map(|(other, cosine)| (Reverse(FixedPointScore::from_f64(cosine)), other));
            let nearest_products = cosines.k_smallest_relaxed(top_k);
            row.extend(nearest_products.map(|(cosine, other)| (other, cosine.0.to_f64() as f32)));
        };
        build_rows_in_parallel(product_count, task, || vec![0.0; product_count], fill_row)
    }

    pub fn memory_size(&self) -> usize {
        self.rows.memory_size() + self.columns.memory_size() + size_of_val(&self.column_norms[..])
    }
}

fn compute_squared_norm<I>(entries: &[(I, f32)]) -> f64 {
    entries.iter().map(|&(_, value)| f64::from(value * value)).sum()
}
