//! Per-customer A/B comparison of two recommenders, which may differ in split and list length.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::metrics::{CatalogStatistics, EvaluatedList, Metric};
use super::significance::PairedDifference;
use super::test_set::TestSet;
use crate::data::{CustomerIndex, ProductIndex, RelevanceCriterion};
use crate::models::product_similarity::ProductSimilarity;
use crate::models::{FixedPointScore, RankedItem};
use crate::pipeline::FittedRecommender;
use crate::util::text::{format_count, format_list};
use crate::util::{Error, Result, Task};

/// The number of customers per batch in [`find_first_disagreement`].
const DISAGREEMENT_BATCH_SIZE: usize = 32;

/// A customer's relevant products and the amount paid for each.
type CustomerTestData<'a> = (&'a Vec<ProductIndex>, &'a Vec<f64>);

/// One customer's results under both recommenders.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct CustomerComparison {
    pub customer: CustomerIndex,
    pub hit_counts: [u32; 2],
    /// The value of the comparison metric under each recommender.
    pub metric_values: [f64; 2],
    /// The number of products in both lists.
    pub shared_product_count: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub struct PairedComparison {
    /// Sorted by descending absolute difference, then by ascending `shared_product_count`.
    pub comparisons: Vec<CustomerComparison>,
    /// The number of customers in both test sets. `comparisons` may cover only a sample of them.
    pub common_customer_count: usize,
    /// The second recommender's metric value minus the first's.
    pub difference: PairedDifference,
    /// The reasons that the two metric values are not directly comparable.
    pub caveats: Vec<String>,
}

impl PairedComparison {
    /// Compares `recommenders` on a seeded sample of up to `sample_size` customers. Each is scored
    /// against its own test set.
    pub fn run(
        recommenders: [&FittedRecommender; 2],
        (relevance, metric): (RelevanceCriterion, Metric),
        sample_size: usize,
        task: &Task,
    ) -> Result<Self> {
        let [first, second] = recommenders.map(|recommender| {
            TestSet::get_or_build(
                &recommender.fitted_split,
                relevance,
                recommender.config.allow_repeats,
                task,
            )
        });
        let (first, second) = (first?, second?);
        [&first, &second]
            .into_iter()
            .try_for_each(|test_set| test_set.check_single_currency(metric))?;
        let first_test_data: HashMap<_, _> = first
            .customers
            .iter()
            .zip(first.relevant_products.iter().zip(&first.revenues))
            .collect();
        let common_customers =
            second.customers.iter().zip(second.relevant_products.iter().zip(&second.revenues));
        let mut common_customers = common_customers
            .filter_map(|(c, second_data)| Some((*c, [*first_test_data.get(c)?, second_data])))
            .collect_vec();
        let common_customer_count = common_customers.len();
        if common_customer_count == 0 {
            return Err(Error::new_unsupported(
                "no customer is in the test sets of both configurations",
            )
            .with_remedy("use the same cut for both"));
        }
        common_customers.truncate(sample_size);

        let customers = common_customers.iter().map(|&(customer, _)| customer).collect_vec();
        let build_catalog = |recommender: &FittedRecommender| {
            Ok(CatalogStatistics::new(
                recommender.get_training_set(),
                ProductSimilarity::get_or_fit(&recommender.fitted_split, task)?,
            ))
        };
        let catalogs = recommenders.into_iter().map(build_catalog).collect::<Result<Vec<_>>>()?;
        let compare_customer =
            |((customer, test_data), lists): ((_, [CustomerTestData; 2]), [Vec<RankedItem>; 2])| {
                let evaluated_lists = [0, 1].map(|index| {
                    EvaluatedList::new(
                        &lists[index],
                        recommenders[index].config.list_length,
                        test_data[index].0,
                    )
                    .with_catalog_and_revenues(&catalogs[index], test_data[index].1)
                });
                let (hit_counts, metric_values) = (
                    evaluated_lists.each_ref().map(|list| list.hit_count as u32),
                    evaluated_lists.each_ref().map(|list| metric.compute_list_value(list)),
                );
                CustomerComparison {
                    customer,
                    hit_counts,
                    metric_values,
                    shared_product_count: count_shared_products(&lists[0], &lists[1]),
                }
            };
        let mut comparisons = common_customers
            .into_iter()
            .zip(generate_list_pairs(recommenders, &customers, task)?)
            .map(compare_customer)
            .collect_vec();
        let deltas = comparisons.iter().map(CustomerComparison::compute_delta).collect();
        let difference = PairedDifference::from_deltas(
            &[deltas],
            recommenders[1].get_training_set().split.seed,
            task,
        )?[0];
        let compute_mean = |index: usize| {
            comparisons.iter().map(|comparison| comparison.metric_values[index]).sum::<f64>()
                / comparisons.len() as f64
        };
        let difference =
            PairedDifference { scale: compute_mean(0).max(compute_mean(1)), ..difference };
        comparisons.sort_by_key(|comparison| {
            (
                Reverse(FixedPointScore::from_f64(comparison.compute_delta().abs())),
                comparison.shared_product_count,
                comparison.customer,
            )
        });
        let excluded_count =
            first.customers.len() + second.customers.len() - 2 * common_customer_count;
        Ok(Self {
            comparisons,
            common_customer_count,
            difference,
            caveats: collect_caveats(recommenders, excluded_count),
        })
    }

    pub fn compute_mean(&self, get_value: impl Fn(&CustomerComparison) -> f64) -> f64 {
        self.comparisons.iter().map(get_value).sum::<f64>() / self.comparisons.len() as f64
    }
}

impl CustomerComparison {
    pub fn compute_delta(&self) -> f64 {
        self.metric_values[1] - self.metric_values[0]
    }
}

fn collect_caveats([first, second]: [&FittedRecommender; 2], excluded_count: usize) -> Vec<String> {
    let splits = [first, second].map(|recommender| &recommender.get_training_set().split);
    let cutoffs =
        [first, second].map(|recommender| recommender.get_training_set().boundary.get_cutoff());
    let differences = [
        (cutoffs[0] != cutoffs[1], "cut"),
        (splits[0].scope != splits[1].scope, "ignored products"),
        (first.config.allow_repeats != second.config.allow_repeats, "repeats"),
    ];
    let differences = differences
        .iter()
        .filter(|(is_different, _)| *is_different)
        .map(|(_, description)| description);
    let mut caveats = Vec::new();
    if let Some(description) =
        Some(format_list(differences)).filter(|description| !description.is_empty())
    {
        caveats.push(format!(
            "The two differ in {description}, so each is scored against its own truth."
        ));
    }
    if excluded_count > 0 {
        let excluded_count = format_count(excluded_count, "customer");
        caveats.push(format!("Left out {excluded_count} whom only one of them can score."));
    }
    if first.config.list_length != second.config.list_length {
        caveats.push("The lists differ in length, and each is scored at its own.".into());
    }
    caveats
}

/// Returns the number of products in both `a` and `b`.
pub fn count_shared_products(a: &[RankedItem], b: &[RankedItem]) -> usize {
    let products: HashSet<_> = a.iter().map(|item| item.product).collect();
    b.iter().filter(|item| products.contains(&item.product)).count()
}

fn generate_list_pairs(
    recommenders: [&FittedRecommender; 2],
    customers: &[CustomerIndex],
    task: &Task,
) -> Result<Vec<[Vec<RankedItem>; 2]>> {
    let mut lists = vec![[Vec::new(), Vec::new()]; customers.len()];
    for (index, recommender) in recommenders.into_iter().enumerate() {
        let mut remaining_pairs = lists.iter_mut();
        recommender.recommend_in_batches(customers, task, |batch| {
            batch
                .into_iter()
                .zip(&mut remaining_pairs)
                .for_each(|(recommendation, list_pair)| list_pair[index] = recommendation.list);
            Ok(())
        })?;
    }
    Ok(lists)
}

/// Returns the first of `customers` whose two lists contain different products, after truncating
/// both to the shorter list length.
pub fn find_first_disagreement(
    recommenders: [&FittedRecommender; 2],
    customers: &[CustomerIndex],
    task: &Task,
) -> Result<Option<CustomerIndex>> {
    let list_length = recommenders[0].config.list_length.min(recommenders[1].config.list_length);
    let has_disagreement = |[a, b]: &[Vec<RankedItem>; 2]| {
        let (a, b) = (&a[..list_length.min(a.len())], &b[..list_length.min(b.len())]);
        count_shared_products(a, b) < a.len().max(b.len())
    };
    for batch in customers.chunks(DISAGREEMENT_BATCH_SIZE) {
        if let Some(index) =
            generate_list_pairs(recommenders, batch, task)?.iter().position(has_disagreement)
        {
            return Ok(Some(batch[index]));
        }
    }
    Ok(None)
}
