//! Cluster diagnostics: per-cluster summaries, a 2D PCA projection, and the neighbor recall of
//! searching within one cluster.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use itertools::Itertools;
use ndarray::{Array1, Array2, Axis};
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;

use crate::data::{CsrArray, CustomerIndex, ProductIndex, Subject, TrainingSet};
use crate::models::NeighborSearchConfig;
use crate::models::clustering::{
    ActivityVector, ClusterIndex, CustomerClusters, compute_activity, compute_principal_axis,
    find_dominant_column,
};
use crate::models::neighbors::{Neighbor, NeighborSearch, NeighborSearchResult};
use crate::pipeline::{FittedSplit, RecommendationWarning};
use crate::util::text::{format_count, format_integer, format_percent};
use crate::util::{Result, Task};

const MAX_BEST_SELLERS: usize = 5;

#[derive(Debug, Clone)]
pub struct ClusterSummary {
    pub cluster: ClusterIndex,
    pub customer_count: usize,
    /// The median of each activity column in its original unit. Unlike the mean, it is robust to
    /// outliers.
    pub median_activity: ActivityVector,
    /// The most purchased products, each with its number of buyers in the cluster.
    pub best_sellers: Vec<(ProductIndex, usize)>,
}

pub fn summarize_clusters(
    training_set: &TrainingSet,
    clusters: &CustomerClusters,
) -> Vec<ClusterSummary> {
    let assignments = training_set.customers.iter().map(|&c| (clusters.get_customer_cluster(c), c));
    let members = CsrArray::from_pairs(clusters.sizes.len(), assignments);
    members
        .iter()
        .map(|(cluster, members)| ClusterSummary::from_members(training_set, cluster, members))
        .collect()
}

impl ClusterSummary {
    fn from_members(
        training_set: &TrainingSet,
        cluster: ClusterIndex,
        members: &[CustomerIndex],
    ) -> Self {
        let activities: Vec<_> = members
            .par_iter()
            .map(|&c| compute_activity(training_set, &Subject::from_customer(training_set, c)))
            .collect();
        let mut buyer_counts = vec![0; training_set.product_ids().len()];
        for purchase in members.iter().flat_map(|&member| &training_set.purchases[member]) {
            buyer_counts[purchase.product] += 1;
        }
        let product_buyer_counts =
            training_set.best_sellers.iter().map(|&product| (product, buyer_counts[product]));
        let best_sellers = product_buyer_counts
            .filter(|&(_, count)| count > 0)
            .k_smallest_by_key(MAX_BEST_SELLERS, |&(product, count)| (Reverse(count), product));
        Self {
            cluster,
            customer_count: members.len(),
            median_activity: std::array::from_fn(|column| {
                compute_lower_median(activities.iter().map(|row| row[column]))
            }),
            best_sellers: best_sellers.collect(),
        }
    }
}

/// Returns the lower median of `values`, which is always an observed value, or 0 if there are none.
fn compute_lower_median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = values.collect_vec();
    match values.len() {
        0 => 0.0,
        count => *values.select_nth_unstable_by((count - 1) / 2, f64::total_cmp).1,
    }
}

/// The maximum number of projected customers, which exceeds the number of cells in a terminal plot.
const MAX_PROJECTED_CUSTOMERS: usize = 5000;

#[derive(Debug, Clone, Copy)]
pub struct ProjectedCustomer {
    pub customer: CustomerIndex,
    pub cluster: ClusterIndex,
    pub position: [f64; 2],
}

/// The k-means feature space projected onto its first two principal components.
pub struct ClusterProjection {
    /// All customers, or a seeded sample of [`MAX_PROJECTED_CUSTOMERS`].
    pub points: Vec<ProjectedCustomer>,
    /// The fraction of the total variance that the two components explain.
    pub explained_variance_ratio: f64,
    /// The activity column with the largest loading on each component.
    pub dominant_columns: [Option<&'static str>; 2],
    axes: [Array1<f64>; 2],
}

impl ClusterProjection {
    pub fn new(training_set: &TrainingSet, clusters: &CustomerClusters) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(training_set.split.seed);
        let sampled_customers = training_set
            .customers
            .choose_multiple(&mut rng, MAX_PROJECTED_CUSTOMERS)
            .sorted()
            .collect_vec();
        let compute_coordinates = |&&c: &&CustomerIndex| {
            clusters.compute_coordinates(training_set, &Subject::from_customer(training_set, c))
        };
        let (points, column_names) = (
            sampled_customers.iter().map(compute_coordinates).collect_vec(),
            clusters.get_column_names(),
        );
        // The columns are standardized, so their mean is already zero.
        let matrix =
            Array2::from_shape_fn((points.len(), column_names.len()), |(r, c)| points[r][c]);
        let mut covariance = matrix.t().dot(&matrix) / points.len() as f64;
        let (total_variance, mut explained_variance) = (covariance.diag().sum(), 0.0);
        let axes = [(); 2].map(|()| {
            let (axis, variance) = compute_principal_axis(&covariance);
            let column = axis.view().insert_axis(Axis(1));
            covariance -= &(column.dot(&column.t()) * variance);
            explained_variance += variance;
            axis
        });
        let mut projection = Self {
            points: Vec::new(),
            explained_variance_ratio: if total_variance > 0.0 {
                explained_variance / total_variance
            } else {
                1.0
            },
            dominant_columns: axes
                .each_ref()
                .map(|axis| find_dominant_column(axis).map(|column| column_names[column])),
            axes,
        };
        let project_customer =
            |(&customer, point): (&CustomerIndex, &Vec<f64>)| ProjectedCustomer {
                customer,
                cluster: clusters.get_customer_cluster(customer),
                position: projection.project_coordinates(point),
            };
        projection.points =
            sampled_customers.into_iter().zip(&points).map(project_customer).collect();
        projection
    }

    /// Projects a result of [`CustomerClusters::compute_coordinates`] onto the two components.
    pub fn project_coordinates(&self, coordinates: &[f64]) -> [f64; 2] {
        self.axes.each_ref().map(|axis| axis.iter().zip(coordinates).map(|(a, b)| a * b).sum())
    }
}

/// The sample size that estimates recall to about one percentage point.
const MAX_RECALL_SAMPLE_SIZE: usize = 2000;

#[derive(Debug, Clone)]
pub struct TrueNeighbor {
    pub neighbor: Neighbor<CustomerIndex>,
    pub cluster: ClusterIndex,
    pub coordinates: Vec<f64>,
    pub is_retrieved: bool,
}

/// The effect of clustering on one subject's neighbor search.
#[derive(Debug, Clone)]
pub struct NeighborRecall {
    pub cluster: ClusterIndex,
    pub coordinates: Vec<f64>,
    /// The nearest neighbors in the whole pool.
    pub true_neighbors: Vec<TrueNeighbor>,
    /// The number of customers compared without and with clustering.
    pub comparison_counts: [usize; 2],
    pub warning: Option<RecommendationWarning>,
    has_events: bool,
}

impl NeighborRecall {
    /// Searches for the `k` neighbors of `subject` with and without clustering.
    /// `search.cluster_count` must be positive.
    pub fn from_subject(
        fitted_split: &FittedSplit,
        search: NeighborSearchConfig,
        subject: &Subject,
        k: usize,
        task: &Task,
    ) -> Result<Self> {
        let (training_set, clusters) = (
            &fitted_split.training_set,
            CustomerClusters::get_or_fit(fitted_split, search.cluster_count, task)?,
        );
        let full_pool_search = NeighborSearch::get_or_fit(
            fitted_split,
            NeighborSearchConfig { cluster_count: 0, ..search },
            task,
        )?;
        let full_pool_neighborhood = full_pool_search.find_neighbors(subject, k, task)?;
        let cluster_neighborhood = NeighborSearch::get_or_fit(fitted_split, search, task)?
            .find_neighbors(subject, k, task)?;
        let retrieved = collect_neighbor_set(&cluster_neighborhood);
        let true_neighbors =
            full_pool_neighborhood.neighbors.iter().map(|&neighbor| TrueNeighbor {
                neighbor,
                cluster: clusters.get_customer_cluster(neighbor.customer),
                coordinates: clusters.compute_coordinates(
                    training_set,
                    &Subject::from_customer(training_set, neighbor.customer),
                ),
                is_retrieved: retrieved.contains(&neighbor.customer),
            });
        Ok(Self {
            cluster: clusters.assign_cluster(training_set, subject),
            coordinates: clusters.compute_coordinates(training_set, subject),
            true_neighbors: true_neighbors.collect(),
            comparison_counts: [
                full_pool_neighborhood.comparison_count,
                cluster_neighborhood.comparison_count,
            ],
            warning: RecommendationWarning::from_neighborhood(
                &full_pool_search,
                &full_pool_neighborhood,
            )
            .or(cluster_neighborhood
                .used_full_pool
                .then_some(RecommendationWarning::SearchedAllClusters)),
            has_events: !subject.events.is_empty(),
        })
    }

    pub fn format_sentence(&self) -> String {
        if self.warning == Some(RecommendationWarning::SearchedAllClusters) {
            let reason = match self.has_events {
                true => format!(
                    "Cluster {} has nobody to compare with",
                    self.cluster.to_display_number()
                ),
                false => "No event points to a cluster".into(),
            };
            return format!("{reason}, so all clusters are searched and every neighbor is kept.");
        }
        if let Some(warning) = self.warning {
            return warning.to_string();
        }
        let retrieved_count =
            self.true_neighbors.iter().filter(|neighbor| neighbor.is_retrieved).count();
        format!(
            "Cluster {} keeps {} of {} ({}) and compares {}, not {}.",
            self.cluster.to_display_number(),
            format_integer(retrieved_count),
            format_count(self.true_neighbors.len(), "true neighbor"),
            format_percent(retrieved_count as f64 / self.true_neighbors.len() as f64),
            format_integer(self.comparison_counts[1]),
            format_integer(self.comparison_counts[0]),
        )
    }
}

/// The inertia and the neighbor recall for one cluster count.
#[derive(Debug, Clone, Copy)]
pub struct ClusteringQuality {
    pub cluster_count: usize,
    pub inertia: f64,
    /// The fraction of true neighbors that the clustered search retrieves; `None` if no customer has
    /// a neighbor.
    pub neighbor_recall: Option<f64>,
}

/// Evaluates each of `search_configs` on the first [`MAX_RECALL_SAMPLE_SIZE`] of `customers`, which
/// must be in random order.
pub fn evaluate_cluster_counts(
    fitted_split: &FittedSplit,
    search_configs: &[NeighborSearchConfig],
    customers: &[CustomerIndex],
    k: usize,
    task: &Task,
) -> Result<Vec<ClusteringQuality>> {
    let customers = &customers[..customers.len().min(MAX_RECALL_SAMPLE_SIZE)];
    let find_neighborhoods = |search: NeighborSearchConfig| -> Result<Vec<NeighborSearchResult>> {
        let search = NeighborSearch::get_or_fit(fitted_split, search, task)?;
        Ok(fitted_split.find_neighborhoods(Some(&search), customers, k, task)?.1)
    };
    let Some(&first) = search_configs.first() else { return Ok(Vec::new()) };
    let true_neighbors = find_neighborhoods(NeighborSearchConfig { cluster_count: 0, ..first })?
        .iter()
        .map(collect_neighbor_set)
        .collect_vec();
    let true_neighbor_count: usize = true_neighbors.iter().map(BTreeSet::len).sum();
    let evaluate_config = |&search: &NeighborSearchConfig| {
        let pairs = find_neighborhoods(search)?.into_iter().zip(&true_neighbors);
        let retrieved_count: usize = pairs
            .map(|(neighborhood, expected)| (&collect_neighbor_set(&neighborhood) & expected).len())
            .sum();
        Ok(ClusteringQuality {
            cluster_count: search.cluster_count,
            inertia: CustomerClusters::get_or_fit(fitted_split, search.cluster_count.max(1), task)?
                .inertia,
            neighbor_recall: (true_neighbor_count > 0)
                .then(|| retrieved_count as f64 / true_neighbor_count as f64),
        })
    };
    search_configs.iter().map(evaluate_config).collect()
}

fn collect_neighbor_set(neighborhood: &NeighborSearchResult) -> BTreeSet<CustomerIndex> {
    neighborhood.neighbors.iter().map(|neighbor| neighbor.customer).collect()
}
