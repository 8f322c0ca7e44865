//! An index of the distinct points of a neighbor pool, and exact rescoring of shortlisted
//! candidates.

use std::hash::{BuildHasher, Hasher};

use hashbrown::HashTable;
use rayon::prelude::*;

use super::layout::ScanLayout;
use super::points::{Neighbor, NeighborQuery, PointIndex, PointStore, SparseCoordinate};
use super::scan::{TileAccumulators, scan_points};
use super::shortlist::Shortlist;
use crate::data::ids::define_index_types;
use crate::data::{CsrArray, CustomerIndex, Subject, TrainingSet, TypedIndex};
use crate::models::FixedPointScore;
use crate::models::kernels::prefetch_address;
use crate::models::point::{SimilarityMeasure, SimilarityPoint};
use crate::models::similarity::CustomerSimilarity;
use crate::util::{Result, Task};

/// The number of points computed per chunk, which bounds memory use while building the index.
const BUILD_CHUNK_SIZE: usize = 8192;

define_index_types!(QueryIndex: "subject");

pub struct NeighborIndex {
    measure: SimilarityMeasure,
    points: PointStore,
    customers: CsrArray<PointIndex, CustomerIndex>,
    layout: ScanLayout,
}

/// Per-thread scratch buffers, zeroed between searches.
#[derive(Default)]
pub struct SearchScratch {
    tile: TileAccumulators,
    query_values: Vec<f64>,
}

impl NeighborIndex {
    pub fn build(
        training_set: &TrainingSet,
        similarity: &dyn CustomerSimilarity,
        members: &[CustomerIndex],
        task: &Task,
    ) -> Result<Self> {
        let hasher = foldhash::fast::RandomState::default();
        let event_count =
            members.iter().map(|&customer| training_set.get_event_capacity(customer)).sum();
        let mut points =
            PointStore { sparse: CsrArray::with_capacity(event_count), ..PointStore::default() };
        let mut assignments = Vec::with_capacity(members.len());
        let mut point_table = HashTable::<(u64, PointIndex)>::with_capacity(members.len());
        for chunk in members.chunks(BUILD_CHUNK_SIZE) {
            let hashed_points = chunk.par_iter().map(|&customer| {
                let point = similarity
                    .compute_indexed_point(&Subject::from_customer(training_set, customer))?;
                Some((customer, hash_point(&hasher, &point), point))
            });
            for (customer, hash, point) in hashed_points.collect::<Vec<_>>().into_iter().flatten() {
                let entry = point_table.entry(
                    hash,
                    |&(_, other)| points.is_point_equal(other, &point),
                    |&(hash, _)| hash,
                );
                assignments
                    .push((entry.or_insert_with(|| (hash, points.push(&point))).get().1, customer));
            }
            task.advance_progress(chunk.len() as u64)?;
        }
        let layout = ScanLayout::new(&points);
        // Free the dense parts. Rescoring reads the copy in `layout`, which the scan has just
        // cached.
        points.dense = CsrArray::default();
        Ok(Self {
            measure: similarity.get_measure(),
            customers: CsrArray::from_pairs(points.norm_terms.len(), assignments.iter().copied()),
            layout,
            points,
        })
    }

    pub fn find_nearest_neighbors(
        &self,
        queries: &[NeighborQuery],
        k: usize,
        scratch: &mut SearchScratch,
    ) -> Vec<Vec<Neighbor<CustomerIndex>>> {
        // Shortlist k + 1 points, because one of them may be the subject's own point.
        let create_shortlist = |query: &NeighborQuery| {
            Shortlist::new(self.measure, query.point.norm_term, k.saturating_add(1))
        };
        let mut shortlists: Vec<_> = queries.iter().map(create_shortlist).collect();
        scan_points(&self.layout, queries, &mut shortlists, &mut scratch.tile);
        if scratch.query_values.len() < self.layout.axes.len() {
            scratch.query_values = vec![0.0; self.layout.axes.len()];
        }
        // Run each stage for the whole batch, so that its cache misses overlap.
        let mut slots = CsrArray::<QueryIndex, _>::with_capacity(
            queries.len() * 2 * k.min(self.layout.slot_points.len()),
        );
        shortlists.into_iter().for_each(|shortlist| slots.push(shortlist.into_slots()));
        let points = slots.map_values(|&slot| (slot, self.layout.slot_points[slot]));
        let candidates = points.map_values(|&(slot, point)| RescoreCandidate {
            sparse: &self.points.sparse[point],
            dense: self.layout.codes.as_ref().map_or(&[], |codes| codes.get_vector(slot)),
            norm_term: self.points.norm_terms[point],
            customers: &self.customers[point],
        });
        let rescore_query = |(query, (index, query_candidates)): (_, (QueryIndex, _))| {
            let next_index = QueryIndex::from_usize((index.as_usize() + 1) % queries.len());
            candidates[next_index].iter().for_each(RescoreCandidate::prefetch_data);
            rescore_candidates(self.measure, query, query_candidates, k, &mut scratch.query_values)
        };
        queries.iter().zip(candidates.iter()).map(rescore_query).collect()
    }

    pub fn memory_size(&self) -> usize {
        self.points.sparse.memory_size() + self.customers.memory_size() + self.layout.memory_size()
    }
}

/// The data of a shortlisted point that exact rescoring reads.
struct RescoreCandidate<'a> {
    sparse: &'a [SparseCoordinate],
    dense: &'a [f32],
    norm_term: f64,
    customers: &'a [CustomerIndex],
}

impl RescoreCandidate<'_> {
    fn prefetch_data(&self) {
        // Prefetch a fixed number of cache lines, because a variable-length loop costs more than it
        // saves.
        (0..4).for_each(|line| prefetch_address(self.sparse.as_ptr().wrapping_byte_add(64 * line)));
        self.dense.chunks(16).take(8).for_each(|line| prefetch_address(line.as_ptr()));
        prefetch_address(self.customers.as_ptr());
    }
}

fn rescore_candidates(
    measure: SimilarityMeasure,
    query: &NeighborQuery,
    candidates: &[RescoreCandidate],
    k: usize,
    query_values: &mut [f64],
) -> Vec<Neighbor<CustomerIndex>> {
    let query_coordinates = &query.point.sparse;
    let query_coordinates = &query_coordinates
        [..query_coordinates.partition_point(|&(axis, _)| (axis as usize) < query_values.len())];
    query_coordinates.iter().for_each(|&(axis, value)| query_values[axis as usize] = value);
    let mut neighbors = Vec::with_capacity(candidates.len());
    for &RescoreCandidate { sparse, dense, norm_term, customers } in candidates {
        let dot = sparse
            .iter()
            .map(|&SparseCoordinate { axis, value }| query_values[axis as usize] * value)
            .sum();
        let similarity = measure.compute_exact_similarity(&query.point, dot, dense, norm_term);
        let score = FixedPointScore::from_f64(similarity);
        if score > FixedPointScore::ZERO {
            let other_customers =
                customers.iter().filter(|&&other| Some(other) != query.excluded_customer);
            neighbors.extend(
                other_customers.take(k).map(|&customer| {
                    (score.to_sort_key(customer), Neighbor { customer, similarity })
                }),
            );
        }
    }
    query_coordinates.iter().for_each(|&(axis, _)| query_values[axis as usize] = 0.0);
    if neighbors.len() / 2 > k {
        neighbors.select_nth_unstable_by_key(k, |&(sort_key, _)| sort_key);
        neighbors.truncate(k);
    }
    neighbors.sort_unstable_by_key(|&(sort_key, _)| sort_key);
    neighbors.iter().take(k).map(|&(_, neighbor)| neighbor).collect()
}

fn hash_point(hasher: &impl BuildHasher, point: &SimilarityPoint) -> u64 {
    let mut hasher = hasher.build_hasher();
    for &(axis, value) in &point.sparse {
        hasher.write_u64(value.to_bits() ^ u64::from(axis));
    }
    hasher.write(bytemuck::cast_slice(&point.dense));
    hasher.finish()
}
