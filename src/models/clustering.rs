//! Customer clustering: k-means over standardized activity statistics, with deterministic PCA-Part
//! initialization.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Instant;

use itertools::Itertools;
use linfa::DatasetBase;
use linfa::traits::Fit;
use linfa_clustering::{KMeans, KMeansAlgorithm, KMeansInit};
use ndarray::{Array1, Array2, Axis};
use rayon::prelude::*;

use super::context::FitContext;
use crate::data::ids::define_index_types;
use crate::data::{CustomerIndex, Step, Subject, TrainingSet, TypedIndex};
use crate::util::message::message;
use crate::util::time::Timestamp;
use crate::util::timings::PipelineStage;
use crate::util::{Error, Result, Setting, Task};

/// The most recently active `1 / IDLE_BASELINE_DIVISOR` of customers count as 0 days idle. Otherwise
/// the latest row would determine every customer's idle days, and one outlier timestamp would shift
/// all clusters.
const IDLE_BASELINE_DIVISOR: usize = 100;

define_index_types!(ClusterIndex: "cluster");

impl ClusterIndex {
    /// Returns the 1-based cluster number shown to users.
    pub fn to_display_number(self) -> usize {
        self.as_usize() + 1
    }
}

#[derive(Debug)]
pub struct CustomerClusters {
    columns: Vec<ColumnScaler>,
    idle_baseline: f64,
    /// Sorted by descending cluster size.
    centroids: Vec<Vec<f64>>,
    pub sizes: Vec<usize>,
    assignments: Vec<ClusterIndex>,
    /// The mean squared distance from a customer to its centroid.
    pub inertia: f64,
    pub requested_count: usize,
    /// The number of distinct activity rows, capped at `requested_count`.
    distinct_row_count: usize,
    pub fit_seconds: f64,
}

/// Standardizes one non-constant activity column by the mean and standard deviation of its
/// logarithm.
#[derive(Debug, Clone, Copy)]
struct ColumnScaler {
    column_index: usize,
    mean: f64,
    standard_deviation: f64,
}

impl CustomerClusters {
    pub fn get_or_fit(
        context: &FitContext,
        cluster_count: usize,
        task: &Task,
    ) -> Result<Arc<Self>> {
        context.get_or_fit(cluster_count, PipelineStage::Clusters, task, Self::memory_size, || {
            Self::fit(&context.training_set, cluster_count, task)
        })
    }

    pub fn fit(training_set: &TrainingSet, requested_count: usize, task: &Task) -> Result<Self> {
        let start_time = Instant::now();
        task.begin_stage("Clustering", 0);
        let customers = &training_set.customers;
        let activities: Vec<ActivityVector> = customers
            .par_iter()
            .map(|&c| compute_activity(training_set, &Subject::from_customer(training_set, c)))
            .collect();
        let idle_baseline = activities
            .iter()
            .map(|row| row[IDLE_COLUMN_INDEX])
            .k_smallest_by(1 + activities.len() / IDLE_BASELINE_DIVISOR, f64::total_cmp)
            .next_back()
            .unwrap_or(0.0);
        let log_activities: Vec<_> = activities
            .into_par_iter()
            .map(|row| subtract_idle_baseline(idle_baseline, row).map(f64::ln_1p))
            .collect();
        let columns = (0..ACTIVITY_COLUMNS.len())
            .filter_map(|column_index| ColumnScaler::fit(&log_activities, column_index))
            .collect_vec();
        let distinct_row_count = log_activities
            .iter()
            .unique_by(|row| row.map(f64::to_bits))
            .take(requested_count)
            .count();
        let points =
            Array2::from_shape_fn((log_activities.len(), columns.len()), |(row, column)| {
                columns[column].compute_z_score(&log_activities[row])
            });
        let centroids = match distinct_row_count {
            ..=1 => Array2::zeros((1, columns.len())),
            cluster_count => fit_centroids(&points, cluster_count, task)?,
        };
        let centroids = centroids.outer_iter().map(|centroid| centroid.to_vec()).collect_vec();

        // Recompute the assignments, because linfa's are from the iteration before its final
        // centroids.
        let assign_row = |row| find_nearest_centroid(&centroids, &points.row(row).to_vec());
        let nearest_centroids: Vec<_> =
            (0..log_activities.len()).into_par_iter().map(assign_row).collect();
        let sizes = nearest_centroids.iter().counts_by(|&(cluster, _)| cluster);
        let clusters_by_size =
            sizes.into_iter().sorted_by_key(|&(cluster, size)| (Reverse(size), cluster));
        let (order, sizes): (Vec<_>, Vec<_>) = clusters_by_size.unzip();
        let mut renumbered = vec![ClusterIndex::default(); centroids.len()];
        order
            .iter()
            .enumerate()
            .for_each(|(rank, &old_index)| renumbered[old_index] = ClusterIndex::from_usize(rank));

        let mut assignments = vec![ClusterIndex::default(); training_set.customer_ids().len()];
        let mut inertia = 0.0;
        for (&customer, (cluster, distance)) in customers.iter().zip(nearest_centroids) {
            assignments[customer] = renumbered[cluster];
            inertia += distance / customers.len() as f64;
        }
        let centroids = order.iter().map(|&old_index| centroids[old_index].clone()).collect();
        let fit_seconds = start_time.elapsed().as_secs_f64();
        Ok(Self {
            columns,
            idle_baseline,
            centroids,
            sizes,
            assignments,
            inertia,
            requested_count,
            distinct_row_count,
            fit_seconds,
        })
    }

    pub fn get_customer_cluster(&self, customer: CustomerIndex) -> ClusterIndex {
        self.assignments[customer]
    }

    /// Computes the activity of `subject`, with `idle_baseline` subtracted from the idle days.
    pub fn compute_adjusted_activity(
        &self,
        training_set: &TrainingSet,
        subject: &Subject,
    ) -> ActivityVector {
        subtract_idle_baseline(self.idle_baseline, compute_activity(training_set, subject))
    }

    /// Computes the coordinates of `subject` in the standardized k-means feature space.
    pub fn compute_coordinates(&self, training_set: &TrainingSet, subject: &Subject) -> Vec<f64> {
        let log_activity = self.compute_adjusted_activity(training_set, subject).map(f64::ln_1p);
        self.columns.iter().map(|column| column.compute_z_score(&log_activity)).collect()
    }

    /// Returns the name of the activity column for each coordinate.
    pub fn get_column_names(&self) -> Vec<&'static str> {
        self.columns.iter().map(|column| ACTIVITY_COLUMNS[column.column_index]).collect()
    }

    pub fn assign_cluster(&self, training_set: &TrainingSet, subject: &Subject) -> ClusterIndex {
        match subject
            .get_unedited_customer()
            .filter(|&customer| training_set.has_customer(customer))
        {
            Some(customer) => self.assignments[customer],
            None => {
                find_nearest_centroid(
                    &self.centroids,
                    &self.compute_coordinates(training_set, subject),
                )
                .0
            }
        }
    }

    pub fn format_note(&self) -> Option<String> {
        let actual_count = self.sizes.len();
        let reason = match actual_count < self.distinct_row_count {
            true => "k-means left the others empty",
            false => "the customers' activity has no more distinct rows",
        };
        (actual_count < self.requested_count).then(|| {
            format!(
                "Using {actual_count} of the {} clusters asked for: {reason}.",
                self.requested_count
            )
        })
    }

    pub fn memory_size(&self) -> usize {
        size_of_val(&self.assignments[..])
    }
}

impl ColumnScaler {
    fn fit(log_activities: &[ActivityVector], column_index: usize) -> Option<Self> {
        let values = log_activities.iter().map(|row| row[column_index]);
        let mean = values.clone().sum::<f64>() / log_activities.len() as f64;
        let variance = values.clone().map(|value| (value - mean).powi(2)).sum::<f64>()
            / log_activities.len() as f64;
        (!values.clone().all_equal()).then(|| Self {
            column_index,
            mean,
            standard_deviation: variance.sqrt(),
        })
    }

    fn compute_z_score(&self, log_activity: &ActivityVector) -> f64 {
        (log_activity[self.column_index] - self.mean) / self.standard_deviation
    }
}

fn subtract_idle_baseline(idle_baseline: f64, mut activity: ActivityVector) -> ActivityVector {
    activity[IDLE_COLUMN_INDEX] = (activity[IDLE_COLUMN_INDEX] - idle_baseline).max(0.0);
    activity
}

/// Returns the index of the centroid nearest to `point`, and the squared distance to it.
fn find_nearest_centroid(centroids: &[Vec<f64>], point: &[f64]) -> (ClusterIndex, f64) {
    let mut best = (ClusterIndex::default(), f64::INFINITY);
    for (index, centroid) in centroids.iter().enumerate() {
        let distance = compute_squared_distance(point, centroid);
        if distance < best.1 {
            best = (ClusterIndex::from_usize(index), distance);
        }
    }
    best
}

/// The names of the six activity statistics that customers are clustered by.
pub const ACTIVITY_COLUMNS: [&str; 6] =
    ["visits", "days idle", "minutes", "clicks", "baskets", "purchases"];

/// The index of "days idle" in [`ACTIVITY_COLUMNS`].
pub const IDLE_COLUMN_INDEX: usize = 1;

/// One value for each of [`ACTIVITY_COLUMNS`].
pub type ActivityVector = [f64; 6];

pub fn compute_activity(training_set: &TrainingSet, subject: &Subject) -> ActivityVector {
    let search_times = subject.iter_searches(training_set).map(|(time, _)| time);
    let times = subject.events.iter().map(|event| event.time).chain(search_times);
    let mut times: Vec<_> = times.filter(|time| time.is_known()).collect();
    times.sort_unstable();
    let (mut visit_count, mut visit_duration) = (0, 0);
    for visit in times.chunk_by(|a, b| b.0 - a.0 <= Timestamp::SESSION_TIMEOUT) {
        visit_count += 1;
        visit_duration += visit[visit.len() - 1].0 - visit[0].0;
    }
    let idle_days = training_set
        .time_range
        .zip(times.last())
        .map_or(0.0, |((_, end), &last)| end.count_days_since(last));
    let count_step_events = |step| {
        subject.interactions.iter().map(|interaction| f64::from(interaction.get_count(step))).sum()
    };
    let [click_count, basket_count, purchase_count] = Step::ALL.map(count_step_events);
    [
        f64::from(visit_count),
        idle_days,
        visit_duration as f64 / Timestamp::MINUTE as f64,
        click_count,
        basket_count,
        purchase_count,
    ]
}

const MAX_ITERATIONS: usize = 300;
/// k-means has converged when the total centroid shift is below this distance.
const CONVERGENCE_TOLERANCE: f64 = 1e-4;
/// The limit on points × centroids × iterations in one linfa call, because a call cannot be
/// cancelled.
const MAX_WORK_PER_CALL: usize = 1 << 30;
/// The minimum iteration count per linfa call, which amortizes its initial computation of all
/// point-centroid distances.
const MIN_ITERATIONS_PER_CALL: usize = 10;

/// Fits up to `cluster_count` centroids to `points`.
pub fn fit_centroids(
    points: &Array2<f64>,
    cluster_count: usize,
    task: &Task,
) -> Result<Array2<f64>> {
    run_k_means(points, initialize_centroids(points, cluster_count, task)?, task)
}

pub fn compute_squared_distance<'a>(
    a: impl IntoIterator<Item = &'a f64>,
    b: impl IntoIterator<Item = &'a f64>,
) -> f64 {
    a.into_iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum()
}

/// PCA-Part initialization: bisects the partition with the largest sum of squares along its
/// principal axis until there are `cluster_count` partitions, and returns their means. Sampling
/// centroids from `points` would be sensitive to individual rows.
fn initialize_centroids(
    points: &Array2<f64>,
    cluster_count: usize,
    task: &Task,
) -> Result<Array2<f64>> {
    let mut partitions = vec![PointPartition::new(points.clone())];
    while partitions.len() < cluster_count {
        task.check_cancelled()?;
        let max_variance_index = partitions.iter().position_max_by(|a, b| {
            a.compute_sum_of_squares().total_cmp(&b.compute_sum_of_squares())
        });
        let Some((index, halves)) = max_variance_index
            .and_then(|index| Some((index, partitions[index].split_on_principal_axis()?)))
        else {
            break;
        };
        partitions.splice(index..=index, halves);
    }
    Ok(Array2::from_shape_fn((partitions.len(), points.ncols()), |(partition, column)| {
        partitions[partition].mean[column]
    }))
}

struct PointPartition {
    points: Array2<f64>,
    mean: Array1<f64>,
    /// The scatter matrix: the covariance matrix multiplied by the number of points.
    scatter: Array2<f64>,
}

impl PointPartition {
    fn new(points: Array2<f64>) -> Self {
        let mean = points.sum_axis(Axis(0)) / points.nrows() as f64;
        let centered = &points - &mean;
        Self { scatter: centered.t().dot(&centered), points, mean }
    }

    fn compute_sum_of_squares(&self) -> f64 {
        self.scatter.diag().sum()
    }

    /// Splits the points at their mean along the principal axis. Returns `None` if all points are
    /// equal.
    fn split_on_principal_axis(&self) -> Option<[Self; 2]> {
        let (axis, _) = compute_principal_axis(&self.scatter);
        let (projections, mean_projection) = (self.points.dot(&axis), self.mean.dot(&axis));
        let halves: (Vec<_>, Vec<_>) =
            (0..projections.len()).partition(|&row| projections[row] < mean_projection);
        let halves = <[_; 2]>::from(halves);
        (!halves.iter().any(Vec::is_empty))
            .then(|| halves.map(|rows| Self::new(self.points.select(Axis(0), &rows))))
    }
}

/// Runs k-means from `initial_centroids` until convergence or [`MAX_ITERATIONS`], checking `task`
/// for cancellation between linfa calls.
fn run_k_means(
    points: &Array2<f64>,
    initial_centroids: Array2<f64>,
    task: &Task,
) -> Result<Array2<f64>> {
    let (dataset, cluster_count) = (DatasetBase::from(points.view()), initial_centroids.nrows());
    let iterations_per_call =
        (MAX_WORK_PER_CALL / (points.nrows() * cluster_count)).max(MIN_ITERATIONS_PER_CALL);
    let mut centroids = initial_centroids;
    for completed_iterations in (0..MAX_ITERATIONS).step_by(iterations_per_call) {
        task.check_cancelled()?;
        let params = KMeans::params(cluster_count)
            .init_method(KMeansInit::Precomputed(centroids.clone()))
            .algorithm(KMeansAlgorithm::Hamerly)
            .max_n_iterations(iterations_per_call.min(MAX_ITERATIONS - completed_iterations) as u64)
            .tolerance(CONVERGENCE_TOLERANCE)
            .n_runs(1);
        let model = params.fit(&dataset).map_err(|error| {
            Error::from_incompatible_option(
                Setting::Clusters,
                cluster_count,
                format!("k-means failed with {cluster_count} clusters ({error})"),
            )
            .with_remedy(message!("try another " Clusters))
        })?;
        // linfa does not report whether it converged or reached the iteration limit.
        let centroid_shift = compute_squared_distance(&centroids, model.centroids()).sqrt();
        centroids = model.centroids().clone();
        if centroid_shift < CONVERGENCE_TOLERANCE {
            break;
        }
    }
    Ok(centroids)
}

const POWER_ITERATION_COUNT: usize = 200;
/// A variance below this threshold is treated as rounding error.
const MIN_VARIANCE: f64 = 1e-9;

/// Returns the principal eigenvector of `covariance` and its eigenvalue (the variance along it), by
/// power iteration.
pub fn compute_principal_axis(covariance: &Array2<f64>) -> (Array1<f64>, f64) {
    // Start from a non-uniform vector, because a uniform one is orthogonal to the second axis of two
    // columns.
    let mut axis = Array1::from_shape_fn(covariance.nrows(), |row| (row as f64 + 2.0).sqrt());
    let mut variance = 0.0;
    for _ in 0..POWER_ITERATION_COUNT {
        axis = covariance.dot(&axis);
        variance = axis.dot(&axis).sqrt();
        if variance < MIN_VARIANCE {
            return (Array1::zeros(axis.len()), 0.0);
        }
        axis /= variance;
    }
    let sign = find_dominant_column(&axis).map_or(1.0, |column| axis[column].signum());
    (axis * sign, variance)
}

/// Returns the column with the largest absolute loading in `axis`, or `None` if all loadings are
/// zero.
pub fn find_dominant_column(axis: &Array1<f64>) -> Option<usize> {
    let column = axis.iter().position_max_by(|a, b| a.abs().total_cmp(&b.abs()))?;
    (axis[column] != 0.0).then_some(column)
}

#[cfg(test)]
mod tests {
    use ndarray::array;
    use rand::{Rng, SeedableRng};
    use rand_xoshiro::Xoshiro256PlusPlus;

    use super::*;

    fn generate_random_points() -> Array2<f64> {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(7);
        Array2::from_shape_simple_fn((500, 3), || rng.gen_range(-1.0..1.0))
    }

    #[test]
    fn inertia_is_within_10_percent_of_best_of_ten_linfa_runs() {
        let points = generate_random_points();
        let reference_model =
            KMeans::params_with_rng(12, Xoshiro256PlusPlus::seed_from_u64(1)).n_runs(10);
        let reference_model = reference_model.fit(&DatasetBase::from(points.view())).unwrap();
        let compute_inertia = |centroids: &Array2<f64>| -> f64 {
            let compute_min_distance = |point| {
                centroids
                    .outer_iter()
                    .map(|centroid| compute_squared_distance(point, centroid))
                    .fold(f64::INFINITY, f64::min)
            };
            points.outer_iter().map(compute_min_distance).sum()
        };
        let fitted_centroids = fit_centroids(&points, 12, &Task::default()).unwrap();
        assert!(
            compute_inertia(&fitted_centroids) < 1.1 * compute_inertia(reference_model.centroids())
        );
    }

    #[test]
    fn initialization_is_stable_when_one_row_is_added() {
        // Scale the columns to unequal variances, as in real data. A uniform cube has no unique
        // principal axis.
        let points = generate_random_points() * ndarray::array![3.0, 1.8, 1.0];
        let initialize = |points| initialize_centroids(&points, 4, &Task::default()).unwrap();
        for first_row in 1..10 {
            let [with_row, without_row] = [first_row - 1, first_row]
                .map(|row| initialize(points.slice(ndarray::s![row.., ..]).to_owned()));
            assert!(
                compute_squared_distance(&with_row, &without_row) < 0.05,
                "{with_row} and {without_row}"
            );
        }
    }

    #[test]
    fn cancelled_task_stops_k_means_before_first_iteration() {
        let (points, task) = (generate_random_points(), Task::default());
        let initial_centroids = points.select(Axis(0), &[0, 1]);
        task.cancel();
        assert_eq!(run_k_means(&points, initial_centroids, &task), Err(Error::Cancelled));
    }

    #[test]
    fn anticorrelated_columns_load_equally_on_principal_axis() {
        let (axis, variance) = compute_principal_axis(&array![[1.0, -0.8], [-0.8, 1.0]]);
        assert!((variance - 1.8).abs() < 1e-9);
        assert!((axis[0] * axis[1] + 0.5).abs() < 1e-9);
    }
}
