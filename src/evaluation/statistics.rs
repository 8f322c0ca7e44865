//! Descriptive statistics of a dataset, of one product, and of product exposure in recommendations.
//! They are for display and never affect a recommendation.

use std::cmp::Reverse;
use std::sync::Arc;

use itertools::Itertools;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_xoshiro::Xoshiro256PlusPlus;

use super::co_purchases::{CoPurchaseIndex, Related};
use crate::data::{Dataset, ProductIndex, RelevanceCriterion, Step};
use crate::pipeline::{FittedRecommender, FittedSplit};
use crate::util::time::Timestamp;
use crate::util::timings::PipelineStage;
use crate::util::{Result, Task};

/// The number of equal bins that the time span is divided into for event histograms.
pub const TIME_BIN_COUNT: usize = 240;
const MAX_TOP_SEARCHES: usize = 50;

/// Summary statistics of the whole dataset, independent of the split.
#[derive(Debug, Clone, PartialEq)]
pub struct DatasetOverview {
    pub customer_count: usize,
    pub product_count: usize,
    pub search_count: usize,
    /// The number of events of each shopping step.
    pub step_event_counts: [usize; 3],
    /// The number of distinct (customer, product) pairs with each shopping step. `pair_count` counts
    /// those with any event.
    pub funnel_counts: [usize; 3],
    pub pair_count: usize,
    pub time_range: Option<(Timestamp, Timestamp)>,
    /// The number of events in each of [`TIME_BIN_COUNT`] equal bins of `time_range`.
    pub event_histogram: Vec<u64>,
    pub top_searches: Vec<(String, usize)>,
}

impl DatasetOverview {
    pub fn new(dataset: &Dataset) -> Self {
        let time_range = dataset.compute_time_range();
        let (mut step_event_counts, mut funnel_counts, mut pair_count) = ([0; 3], [0; 3], 0);
        let (mut has_event, mut event_histogram) =
            (vec![false; dataset.products.len()], vec![0; TIME_BIN_COUNT]);
        for pair_events in dataset
            .events
            .iter()
            .flat_map(|(_, events)| events.chunk_by(|a, b| a.product == b.product))
        {
            let mut step_flags = [0; 3];
            for event in pair_events {
                step_event_counts[event.get_step() as usize] += 1;
                step_flags[event.get_step() as usize] = 1;
                if let Some(time_range) = time_range.filter(|_| event.time.is_known()) {
                    event_histogram[compute_time_bin(time_range, event.time)] += 1;
                }
            }
            funnel_counts.iter_mut().zip(step_flags).for_each(|(total, flag)| *total += flag);
            has_event[pair_events[0].product] = true;
            pair_count += 1;
        }
        let queries =
            dataset.searches.values().iter().map(|search| dataset.queries.get_text(search.query));
        let query_counts = queries.counts_with_hasher(foldhash::fast::RandomState::default());
        let top_queries = query_counts
            .into_iter()
            .k_smallest_by_key(MAX_TOP_SEARCHES, |&(text, count)| (Reverse(count), text));
        let is_active = |&customer: &_| {
            !dataset.events[customer].is_empty() || !dataset.searches[customer].is_empty()
        };
        Self {
            customer_count: dataset.customers.iter_indexes().filter(is_active).count(),
            product_count: has_event.into_iter().filter(|&is_present| is_present).count(),
            search_count: dataset.searches.values().len(),
            step_event_counts,
            funnel_counts,
            pair_count,
            time_range,
            event_histogram,
            top_searches: top_queries.map(|(text, count)| (text.to_owned(), count)).collect(),
        }
    }

    pub fn count_events(&self) -> usize {
        self.step_event_counts.iter().sum()
    }

    /// Computes the fraction of nonzero cells in the customer-product interaction matrix.
    pub fn compute_density(&self) -> f64 {
        self.pair_count as f64 / (self.customer_count as f64 * self.product_count as f64).max(1.0)
    }
}

/// Returns the index of the bin of `first..=last` that contains `time`, clamped to the valid range.
pub fn compute_time_bin((first, last): (Timestamp, Timestamp), time: Timestamp) -> usize {
    let fraction =
        time.count_days_since(first) / last.count_days_since(first).max(f64::MIN_POSITIVE);
    ((fraction * TIME_BIN_COUNT as f64) as usize).min(TIME_BIN_COUNT - 1)
}

const MAX_CO_PURCHASED_PRODUCTS: usize = 100;

#[derive(Debug, Clone, PartialEq)]
pub struct ProductSummary {
    /// The number of training events of each shopping step. `customer_counts` counts their distinct
    /// customers.
    pub event_counts: [usize; 3],
    pub customer_counts: [usize; 3],
    /// The number of purchases in each of [`TIME_BIN_COUNT`] time bins, including those after the
    /// cutoff. For display only.
    pub sales_histogram: Vec<u64>,
    pub co_purchased_products: Vec<Related>,
}

impl ProductSummary {
    pub fn from_split(
        fitted_split: &FittedSplit,
        product: ProductIndex,
        time_range: Option<(Timestamp, Timestamp)>,
        task: &Task,
    ) -> Result<Self> {
        let data_split = &fitted_split.data_split;
        let (mut event_counts, mut customer_counts, mut sales_histogram) =
            ([0; 3], [0; 3], vec![0; TIME_BIN_COUNT]);

        for (customer, customer_events) in data_split.dataset().events.iter() {
            let remaining_events = &customer_events
                [customer_events.partition_point(|event| event.product < product)..];
            let product_events = &remaining_events
                [..remaining_events.partition_point(|event| event.product == product)];
            if product_events.is_empty() {
                continue;
            }
            let purchases = product_events
                .iter()
                .filter(|e| e.get_step() == Step::Purchase && e.time.is_known());
            purchases
                .filter_map(|event| Some(compute_time_bin(time_range?, event.time)))
                .for_each(|index| sales_histogram[index] += 1);
            let training_events =
                data_split.iter_events(customer).filter(|event| event.product == product);
            for (step, count) in training_events.counts_by(|event| event.get_step() as usize) {
                event_counts[step] += count;
                customer_counts[step] += 1;
            }
        }
        let co_purchased_products = CoPurchaseIndex::get_or_build(fitted_split, task)?
            .find_co_purchased_products(
                product,
                MAX_CO_PURCHASED_PRODUCTS,
                |_| true,
                &*fitted_split.get_product_names(task)?,
            );
        Ok(Self { event_counts, customer_counts, sales_histogram, co_purchased_products })
    }
}

/// Returns the number of buyers of each product after the cutoff, including new customers and repeat
/// purchases.
pub fn count_test_buyers(fitted_split: &FittedSplit, task: &Task) -> Result<Arc<Vec<u32>>> {
    let (data_split, compute_memory_size) =
        (&fitted_split.data_split, |buyer_counts: &Vec<u32>| size_of_val(&buyer_counts[..]));
    fitted_split.get_or_fit("later buyers", PipelineStage::Load, task, compute_memory_size, || {
        let mut buyer_counts = vec![0; data_split.buyer_counts.len()];
        for customer in data_split.customer_ids().iter_indexes() {
            let purchased_products =
                data_split.find_relevant_products(customer, RelevanceCriterion::Purchases, true);
            purchased_products.into_iter().for_each(|product| buyer_counts[product] += 1);
        }
        Ok(buyer_counts)
    })
}

/// How often each product is recommended.
#[derive(Debug, Clone, PartialEq)]
pub struct ProductExposure {
    /// The number of lists generated, at most one per training customer.
    pub list_count: usize,
    pub training_customer_count: usize,
    /// For each product, the number of lists that contain it. `hit_counts` counts those in which it
    /// is relevant.
    pub recommendation_counts: Vec<u32>,
    pub hit_counts: Vec<u32>,
    /// The fraction of the catalog that occurs in no list.
    pub uncovered_fraction: f64,
}

impl ProductExposure {
    /// Measures exposure on a seeded sample of up to `sample_size` customers.
    pub fn from_recommender(
        recommender: &FittedRecommender,
        relevance: RelevanceCriterion,
        sample_size: usize,
        task: &Task,
    ) -> Result<Self> {
        let data_split = recommender.get_data_split();
        let mut customers = data_split.customers.clone();
        customers.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(data_split.split.seed));
        customers.truncate(sample_size);
        let (mut recommendation_counts, mut hit_counts) =
            (vec![0; data_split.buyer_counts.len()], vec![0; data_split.buyer_counts.len()]);
        let mut remaining_customers = customers.iter();
        recommender.recommend_in_batches(&customers, task, |batch| {
            for (recommendation, &customer) in batch.iter().zip(&mut remaining_customers) {
                let relevant_products = data_split.find_relevant_products(
                    customer,
                    relevance,
                    recommender.config.allow_repeats,
                );
                for item in &recommendation.list {
                    recommendation_counts[item.product] += 1;
                    hit_counts[item.product] +=
                        u32::from(relevant_products.binary_search(&item.product).is_ok());
                }
            }
            Ok(())
        })?;
        let uncovered_count = data_split
            .catalog
            .iter()
            .filter(|&&product| recommendation_counts[product] == 0)
            .count();
        Ok(Self {
            list_count: customers.len(),
            training_customer_count: data_split.customers.len(),
            uncovered_fraction: uncovered_count as f64 / data_split.catalog.len() as f64,
            recommendation_counts,
            hit_counts,
        })
    }
}
