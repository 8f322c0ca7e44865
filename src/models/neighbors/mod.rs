//! Exact k-nearest-neighbor search, within a cluster or over the whole pool.
//!
//! A 16-bit quantized pass ([`scan`]) shortlists every point that could be among the nearest given
//! the quantization error. The shortlist is then rescored in `f64` ([`index`]).

mod index;
mod layout;
mod points;
mod scan;
mod shortlist;
mod simd;
#[cfg(target_arch = "x86_64")]
mod simd_x86;

use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use rayon::prelude::*;

use self::index::{NeighborIndex, SearchScratch};
pub use self::points::Neighbor;
use self::points::NeighborQuery;
use super::clustering::{ClusterIndex, CustomerClusters};
use super::context::FitContext;
use super::keywords::{Embedding, KeywordConfig};
use super::similarity::{CustomerSimilarity, SimilarityKind, fit_similarity};
use crate::data::{CsrArray, CustomerIndex, Subject, TrainingSet};
use crate::util::choice::choice;
use crate::util::timings::PipelineStage;
use crate::util::{Result, Task};

pub const DEFAULT_NEIGHBOR_COUNT: usize = 50;

/// The maximum number of subjects per scan of the pool. They share each tile while it is cached.
const MAX_BATCH_SIZE: usize = 256;

#[derive(Debug, Clone, PartialEq, Default)]
pub struct NeighborSearchResult {
    /// Sorted by descending similarity, then by id, so the result for a smaller k is a prefix.
    pub neighbors: Vec<Neighbor<CustomerIndex>>,
    pub cluster: Option<ClusterIndex>,
    /// Whether the whole pool was searched despite clustering, because the subject has no events or
    /// its cluster has no other pool member.
    pub used_full_pool: bool,
    /// Whether the similarity is undefined for the subject.
    pub is_undefined: bool,
    /// The number of customers that the subject was compared with.
    pub comparison_count: usize,
}

impl NeighborSearchResult {
    pub fn get_nearest_neighbors(&self, k: usize) -> &[Neighbor<CustomerIndex>] {
        &self.neighbors[..k.min(self.neighbors.len())]
    }
}

pub struct NeighborSearch {
    training_set: Arc<TrainingSet>,
    pub similarity: Box<dyn CustomerSimilarity>,
    pub clusters: Option<Arc<CustomerClusters>>,
    pool: Vec<CustomerIndex>,
    pool_by_cluster: CsrArray<ClusterIndex, CustomerIndex>,
    cluster_indexes: Vec<NeighborIndex>,
    /// The index over the whole pool. With clustering, it is built lazily for the first subject that
    /// needs it.
    full_pool_index: OnceLock<NeighborIndex>,
}

impl NeighborSearch {
    pub fn get_or_fit(
        context: &FitContext,
        config: NeighborSearchConfig,
        task: &Task,
    ) -> Result<Arc<Self>> {
        let key = config.to_cache_key();
        context.get_or_fit(key, PipelineStage::Neighbors, task, Self::memory_size, || {
            let similarity = fit_similarity(context, config.similarity, config.keywords, task)?;
            let clusters = (config.cluster_count > 0)
                .then(|| CustomerClusters::get_or_fit(context, config.cluster_count, task))
                .transpose()?;
            Self::fit(&context.training_set, similarity, clusters, config.pool, task)
        })
    }

    pub fn fit(
        training_set: &Arc<TrainingSet>,
        similarity: Box<dyn CustomerSimilarity>,
        clusters: Option<Arc<CustomerClusters>>,
        pool: NeighborPool,
        task: &Task,
    ) -> Result<Self> {
        let is_in_pool = |customer: &CustomerIndex| {
            pool == NeighborPool::Everyone || !training_set.purchases[*customer].is_empty()
        };
        let pool = training_set.customers.iter().copied().filter(is_in_pool).collect_vec();
        let pool_by_cluster = clusters.as_ref().map_or_else(CsrArray::default, |clusters| {
            CsrArray::from_pairs(
                clusters.sizes.len(),
                pool.iter().map(|&c| (clusters.get_customer_cluster(c), c)),
            )
        });
        task.begin_stage("Indexing customers", pool.len() as u64);
        let build_index = |members| NeighborIndex::build(training_set, &*similarity, members, task);
        let cluster_indexes =
            pool_by_cluster.iter().map(|(_, members)| build_index(members)).try_collect()?;
        let has_no_events =
            |&customer: &CustomerIndex| training_set.iter_events(customer).next().is_none();
        let needs_full_pool_index =
            clusters.is_none() || training_set.customers.iter().any(has_no_events);
        let full_pool_index = if needs_full_pool_index {
            OnceLock::from(build_index(&pool)?)
        } else {
            OnceLock::new()
        };
        Ok(Self {
            training_set: training_set.clone(),
            similarity,
            clusters,
            pool,
            pool_by_cluster,
            cluster_indexes,
            full_pool_index,
        })
    }

    /// Finds the `k` nearest neighbors of `subject` on the calling thread.
    pub fn find_neighbors(
        &self,
        subject: &Subject,
        k: usize,
        task: &Task,
    ) -> Result<NeighborSearchResult> {
        let mut neighborhood = self.select_search_scope(subject);
        let index = self.get_search_index(&neighborhood, task)?;
        self.search_batch(
            index,
            &mut [(subject, &mut neighborhood)],
            k,
            &mut SearchScratch::default(),
        );
        Ok(neighborhood)
    }

    /// Finds the `k` nearest neighbors of each of `subjects` in parallel.
    pub fn find_all_neighbors(
        &self,
        subjects: &[Subject],
        k: usize,
        task: &Task,
    ) -> Result<Vec<NeighborSearchResult>> {
        let mut neighborhoods: Vec<_> =
            subjects.par_iter().map(|subject| self.select_search_scope(subject)).collect();
        let mut pending = subjects.iter().zip(&mut neighborhoods).collect_vec();
        pending.sort_by_key(|(_, neighborhood)| get_search_cluster(neighborhood));
        let batch_size =
            (subjects.len() / (8 * rayon::current_num_threads())).clamp(16, MAX_BATCH_SIZE);
        let mut batches = Vec::new();
        for group in pending.chunk_by_mut(|a, b| get_search_cluster(a.1) == get_search_cluster(b.1))
        {
            let index = self.get_search_index(group[0].1, task)?;
            batches.extend(group.chunks_mut(batch_size).map(|batch| (index, batch)));
        }
        batches.into_par_iter().try_for_each_init(
            SearchScratch::default,
            |scratch, (index, batch)| {
                self.search_batch(index, batch, k, scratch);
                task.check_cancelled()
            },
        )?;
        Ok(neighborhoods)
    }

    /// Returns an empty neighborhood that records whether to search the cluster of `subject` or the
    /// whole pool.
    fn select_search_scope(&self, subject: &Subject) -> NeighborSearchResult {
        let count_other_members = |members: &[CustomerIndex]| {
            members.len()
                - usize::from(subject.customer.is_some_and(|c| members.binary_search(&c).is_ok()))
        };
        let cluster = self
            .clusters
            .as_ref()
            .map(|clusters| clusters.assign_cluster(&self.training_set, subject));
        let cluster_peer_count =
            cluster.map(|cluster| count_other_members(&self.pool_by_cluster[cluster]));
        let cluster_peer_count =
            cluster_peer_count.filter(|&other_count| other_count > 0 && !subject.events.is_empty());
        NeighborSearchResult {
            cluster,
            used_full_pool: cluster.is_some() && cluster_peer_count.is_none(),
            comparison_count: cluster_peer_count.unwrap_or_else(|| count_other_members(&self.pool)),
            ..NeighborSearchResult::default()
        }
    }

    fn get_search_index(
        &self,
        neighborhood: &NeighborSearchResult,
        task: &Task,
    ) -> Result<&NeighborIndex> {
        if let Some(cluster) = get_search_cluster(neighborhood) {
            return Ok(&self.cluster_indexes[cluster]);
        }
        if let Some(full_pool_index) = self.full_pool_index.get() {
            return Ok(full_pool_index);
        }
        task.check_cancelled()?;
        // Use a separate task, so that the progress of `task` continues to count subjects.
        let full_pool_index = NeighborIndex::build(
            &self.training_set,
            &*self.similarity,
            &self.pool,
            &Task::default(),
        )?;
        Ok(self.full_pool_index.get_or_init(|| full_pool_index))
    }

    fn search_batch(
        &self,
        index: &NeighborIndex,
        batch: &mut [(&Subject, &mut NeighborSearchResult)],
        k: usize,
        scratch: &mut SearchScratch,
    ) {
        let mut queries = Vec::with_capacity(batch.len());
        for (subject, neighborhood) in batch.iter_mut() {
            match self.similarity.compute_query_point(subject) {
                Some(point) => {
                    queries.push(NeighborQuery { point, excluded_customer: subject.customer })
                }
                None => (neighborhood.is_undefined, neighborhood.comparison_count) = (true, 0),
            }
        }
        let defined_entries =
            batch.iter_mut().filter(|(_, neighborhood)| !neighborhood.is_undefined);
        for ((_, neighborhood), neighbors) in
            defined_entries.zip(index.find_nearest_neighbors(&queries, k, scratch))
        {
            neighborhood.neighbors = neighbors;
        }
    }

    /// Returns the clustering note, if fewer clusters were fitted than requested.
    pub fn format_note(&self) -> Option<String> {
        self.clusters.as_ref()?.format_note()
    }

    pub fn memory_size(&self) -> usize {
        self.cluster_indexes
            .iter()
            .chain(self.full_pool_index.get())
            .map(NeighborIndex::memory_size)
            .sum()
    }
}

/// Returns the cluster to search, or `None` for the whole pool.
fn get_search_cluster(neighborhood: &NeighborSearchResult) -> Option<ClusterIndex> {
    neighborhood.cluster.filter(|_| !neighborhood.used_full_pool)
}

/// The settings that determine the ranking of a customer's neighbors.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub struct NeighborSearchConfig {
    pub similarity: SimilarityKind,
    pub keywords: KeywordConfig,
    /// The number of k-means clusters; 0 disables clustering.
    pub cluster_count: usize,
    pub pool: NeighborPool,
}

impl NeighborSearchConfig {
    /// Returns the embedding, or `None` if `similarity` does not use keywords.
    pub fn get_active_embedding(self) -> Option<Embedding> {
        self.similarity.uses_keywords().then_some(self.keywords.embedding)
    }

    /// Returns a copy with the settings that `similarity` ignores reset to their defaults.
    pub fn to_cache_key(self) -> Self {
        let keywords =
            if self.similarity.uses_keywords() { self.keywords } else { Default::default() };
        Self { keywords, ..self }
    }
}

choice! {
    /// The customers eligible as neighbors.
    NeighborPool {
        /// Customers with a purchase in the training set
        #[default]
        Buyers,
        /// Every customer in the training set
        Everyone,
    }
}
