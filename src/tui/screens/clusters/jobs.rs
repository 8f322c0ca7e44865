//! The jobs that describe the clusters and find the subject's exact neighbors. They use the
//! `cluster_count` setting even while clustering is disabled.

use std::sync::Arc;

use crate::evaluation::TestSet;
use crate::evaluation::cluster_analysis::{
    ClusterProjection, ClusterSummary, ClusteringQuality, NeighborRecall, evaluate_cluster_counts,
    summarize_clusters,
};
use crate::models::NeighborSearchConfig;
use crate::models::clustering::CustomerClusters;
use crate::models::features::ProductNames;
use crate::tui::jobs::{EvaluationJob, SplitHandle, SubjectSpec};
use crate::tui::scheduling::{Job, JobQueues};
use crate::tui::state::AppState;
use crate::util::{Result, Task};

#[derive(PartialEq)]
pub struct ClusterOverviewJob {
    pub split_handle: SplitHandle,
    pub cluster_count: usize,
}

pub struct ClusterOverview {
    pub summaries: Vec<ClusterSummary>,
    pub projection: ClusterProjection,
    pub customer_count: usize,
    pub names: Arc<ProductNames>,
}

impl Job for ClusterOverviewJob {
    type Output = ClusterOverview;

    fn run(&self, task: &Task) -> Result<ClusterOverview> {
        let fitted_split = self.split_handle.get_fitted_split(task)?;
        let (training_set, clusters) = (
            &fitted_split.training_set,
            CustomerClusters::get_or_fit(&fitted_split, self.cluster_count, task)?,
        );
        task.begin_stage("Describing clusters", 0);
        Ok(ClusterOverview {
            summaries: summarize_clusters(training_set, &clusters),
            projection: ClusterProjection::new(training_set, &clusters),
            customer_count: training_set.customers.len(),
            names: fitted_split.get_product_names(task)?,
        })
    }
}

/// Finds the subject's nearest neighbors without clustering, and which of them are in the subject's
/// cluster.
#[derive(PartialEq)]
pub struct ExactNeighborsJob {
    pub split_handle: SplitHandle,
    pub search_config: NeighborSearchConfig,
    pub neighbor_count: usize,
    pub subject_spec: SubjectSpec,
}

pub struct ExactNeighbors {
    pub recall: NeighborRecall,
    pub subject_id: String,
}

impl Job for ExactNeighborsJob {
    type Output = ExactNeighbors;

    fn run(&self, task: &Task) -> Result<ExactNeighbors> {
        let fitted_split = self.split_handle.get_fitted_split(task)?;
        let subject = self.subject_spec.to_subject(&fitted_split.training_set);
        Ok(ExactNeighbors {
            recall: NeighborRecall::from_subject(
                &fitted_split,
                self.search_config,
                &subject,
                self.neighbor_count,
                task,
            )?,
            subject_id: subject.get_id(&fitted_split.training_set).to_owned(),
        })
    }
}

/// Computes inertia and neighbor recall for each cluster count of an evaluation, which does not
/// measure them itself.
#[derive(PartialEq)]
pub struct ClusteringQualityJob(pub EvaluationJob);

impl Job for ClusteringQualityJob {
    type Output = Vec<ClusteringQuality>;

    fn run(&self, task: &Task) -> Result<Vec<ClusteringQuality>> {
        let (fitted_split, grid) =
            (self.0.split_handle.get_fitted_split(task)?, &self.0.experiment.grid);
        let test_set =
            TestSet::get_or_build(&fitted_split, grid.relevance, grid.base.allow_repeats, task)?;
        evaluate_cluster_counts(
            &fitted_split,
            &grid.search_configs,
            &test_set.customers,
            grid.neighbor_counts[0],
            task,
        )
    }
}

pub fn create_cluster_overview_job(state: &AppState) -> ClusterOverviewJob {
    ClusterOverviewJob {
        split_handle: state.get_current_split(),
        cluster_count: state.settings.cluster_count,
    }
}

pub fn create_exact_neighbors_job(state: &AppState) -> Option<ExactNeighborsJob> {
    let query = state.build_query()?;
    let search_config =
        NeighborSearchConfig { cluster_count: state.settings.cluster_count, ..query.config.search };
    Some(ExactNeighborsJob {
        split_handle: query.split_handle,
        search_config,
        neighbor_count: query.config.neighbor_count,
        subject_spec: query.subject_spec,
    })
}

/// Requests the overview, and the exact neighbors only after k-means has finished, so that the fit
/// does not block the subject's list.
pub fn enqueue_cluster_jobs(state: &AppState, queues: &mut JobQueues) {
    queues.push_background_job(0, create_cluster_overview_job(state));
    if let Some(job) = create_exact_neighbors_job(state)
        .filter(|_| state.results.get(&create_cluster_overview_job(state)).is_some())
    {
        queues.push_interactive_job(job);
    }
}

pub fn get_neighbor_recall(state: &AppState) -> Option<&NeighborRecall> {
    Some(&state.results.get_output(&create_exact_neighbors_job(state)?)?.recall)
}
