//! The approximate pass: computes 16-bit dot products of a query batch with every point, one tile at
//! a time, and filters them into shortlists.
//!
//! The filter is inlined into the scan, so that it is compiled for the same instruction set.

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use itertools::Itertools;

use super::layout::{
    DotProductTile, PostingQuad, PostingRun, QUERY_GROUP_SIZE, QuantizedAxis, QueryCode,
    ScanLayout, SlotIndex,
};
use super::points::NeighborQuery;
use super::shortlist::{DotProductBounds, F32_TOLERANCE, Shortlist};
use super::simd::{BLOCK_SIZE, PortableBackend, SimdBackend, SimdBlock};
use crate::data::TypedIndex;
use crate::models::kernels::{prefetch_address, sum_elementwise};
use crate::models::point::{DotProductThreshold, SimilarityPoint, compute_norm};

/// Every 16-bit tile offset is below this count, which eliminates the bounds check in the innermost
/// loop.
const ACCUMULATOR_COUNT: usize = 1 << 16;

/// The dot product accumulators for one tile.
pub struct TileAccumulators {
    /// The accumulators of the sparse dot products, zeroed between queries.
    sparse: Box<[SimdBlock; ACCUMULATOR_COUNT / BLOCK_SIZE]>,
    dense: Box<DotProductTile>,
}

impl Default for TileAccumulators {
    fn default() -> Self {
        Self { sparse: bytemuck::zeroed_box(), dense: bytemuck::zeroed_box() }
    }
}

pub fn scan_points(
    layout: &ScanLayout,
    queries: &[NeighborQuery],
    shortlists: &mut [Shortlist],
    tile: &mut TileAccumulators,
) {
    let mut query_scans = Vec::with_capacity(queries.len());
    for (query, shortlist) in queries.iter().zip(shortlists) {
        match QuantizedQuery::new(layout, &query.point) {
            Some(quantized_query) => query_scans.push(QueryScan {
                quantized_query,
                dense: &query.point.dense,
                shortlist,
            }),
            None => shortlist.add_all_points(layout.slot_points.len()),
        }
    }
    // Sort the queries with a dense part first, so that they fill complete groups.
    query_scans.sort_by_key(|query_scan| query_scan.dense.is_empty());
    let scan = BatchScan { layout, query_scans, tile };
    #[cfg(target_arch = "x86_64")]
    if let Some(avx512) = pulp::x86::V4::try_new() {
        return avx512.vectorize(
            #[inline(always)]
            || scan.scan_tiles(avx512),
        );
    } else if let Some(avx2) = pulp::x86::V3::try_new() {
        return avx2.vectorize(
            #[inline(always)]
            || scan.scan_tiles(avx2),
        );
    }
    scan.scan_tiles(PortableBackend);
}

struct BatchScan<'a> {
    layout: &'a ScanLayout,

    query_scans: Vec<QueryScan<'a>>,
    tile: &'a mut TileAccumulators,
}

impl BatchScan<'_> {
    // All callees are inlined here, so that they are compiled once per instruction set.
    #[inline(always)]
    fn scan_tiles(self, simd: impl SimdBackend) {
        let Self { layout, mut query_scans, tile } = self;
        let codes =
            query_scans.iter().map(|query_scan| &query_scan.quantized_query.code).collect_vec();
        let groups = layout
            .codes
            .iter()
            .flat_map(|quantized_vectors| {
                codes
                    .chunks(QUERY_GROUP_SIZE)
                    .map(|codes| quantized_vectors.interleave_codes(codes))
            })
            .collect_vec();
        let mut scratch = FilterScratch::default();
        for (tile_index, min_norm_terms) in
            layout.min_norm_terms.chunks(layout.blocks_per_tile).enumerate()
        {
            let (first_block, block_count) =
                (tile_index * layout.blocks_per_tile, min_norm_terms.len());
            for query_index in 0..query_scans.len() {
                prefetch_runs(&query_scans[(query_index + 1) % query_scans.len()].quantized_query);
                let query_scan = &mut query_scans[query_index];
                let has_sparse_terms = accumulate_postings(
                    &mut query_scan.quantized_query,
                    tile_index as u32,
                    &mut tile.sparse,
                ) | !query_scan.quantized_query.columns.is_empty();
                let sparse = &mut tile.sparse[..block_count];
                add_columns(simd, &query_scan.quantized_query.columns, first_block, sparse);
                let Some(codes) = layout.codes.as_ref().filter(|_| !query_scan.dense.is_empty())
                else {
                    if has_sparse_terms {
                        query_scan.process_sparse_tile(
                            simd,
                            layout,
                            first_block,
                            sparse,
                            &mut scratch,
                        );
                    }
                    continue;
                };
                if query_index % QUERY_GROUP_SIZE == 0 {
                    codes.compute_dot_products(
                        simd,
                        &groups[query_index / QUERY_GROUP_SIZE],
                        first_block,
                        &mut tile.dense,
                    );
                }
                let combined_dots = &mut tile.dense[query_index % QUERY_GROUP_SIZE][..block_count];
                if has_sparse_terms {
                    let pairs = cast_slice_mut::<_, i16>(combined_dots)
                        .iter_mut()
                        .zip(cast_slice::<_, i16>(sparse));
                    pairs.for_each(|(sum, &sparse_dot)| *sum = sum.wrapping_add(sparse_dot));
                }
                query_scan.process_dense_tile(
                    simd,
                    layout,
                    first_block,
                    combined_dots,
                    sparse,
                    &mut scratch,
                );
                if has_sparse_terms {
                    sparse.fill(SimdBlock::zeroed());
                }
            }
        }
    }
}

/// Prefetches the postings of `quantized_query`, because most runs are too short for the hardware
/// prefetcher.
#[inline(always)]
fn prefetch_runs(quantized_query: &QuantizedQuery) {
    for (_, runs, postings) in &quantized_query.runs {
        prefetch_address(runs.as_ptr());
        prefetch_address(postings.as_ptr());
        prefetch_address(postings.as_ptr().wrapping_add(4));
    }
}

/// Adds the postings in tile `tile_index` to `dots`. Returns whether there were any.
#[inline(always)]
fn accumulate_postings(
    quantized_query: &mut QuantizedQuery,
    tile_index: u32,
    dots: &mut [SimdBlock; ACCUMULATOR_COUNT / BLOCK_SIZE],
) -> bool {
    let dots: &mut [i16] = &mut cast_slice_mut(dots)[..ACCUMULATOR_COUNT];
    let mut has_postings = false;
    for (weight, runs, postings) in &mut quantized_query.runs {
        let Some((run, remaining_runs)) =
            runs.split_first().filter(|(run, _)| run.tile_index == tile_index)
        else {
            continue;
        };
        let (weight, (tile_postings, remaining_postings)) =
            (*weight, postings.split_at(run.quad_count as usize));
        (*runs, *postings, has_postings) = (remaining_runs, remaining_postings, true);
        for quad in tile_postings {
            for posting in quad {
                // `weight` is negated and the shift rounds down, so the subtraction adds each term
                // rounded up.
                let (dot, term) = (
                    &mut dots[posting.get_tile_offset()],
                    posting.get_quantized_value().wrapping_mul(weight),
                );
                *dot = dot.wrapping_sub((term >> (32 + WEIGHT_FRACTION_BITS)) as i16);
            }
        }
    }
    has_postings
}

#[inline(always)]
fn add_columns<I: SimdBackend>(
    simd: I,
    columns: &[(u16, &[SimdBlock])],
    first_block: usize,
    dots: &mut [SimdBlock],
) {
    // Process 8 columns at a time, so that the sums stay in registers and the hardware prefetcher
    // tracks each column.
    for columns in columns.chunks(8) {
        for (block, dots) in (first_block..).zip(dots.iter_mut()) {
            let mut sums = *dots;
            for &(weight, column) in columns {
                let weight = simd.splat_pair([weight; 2]);
                for (sum, &values) in
                    cast_slice_mut(&mut sums.0).iter_mut().zip(cast_slice(&column[block].0))
                {
                    *sum = simd.multiply_high_add(*sum, weight, values);
                }
            }
            *dots = sums;
        }
    }
}

/// The maximum axis count of a quantized query. Above it, the accumulated rounding error makes the
/// bounds too loose.
const MAX_QUERY_AXES: usize = 4096;
/// The number of fractional bits in the fixed-point weight of a run.
pub const WEIGHT_FRACTION_BITS: u32 = 14;

/// A query point quantized to the integers of the scan, with bounds on the quantization error.
pub struct QuantizedQuery<'a> {
    /// For each axis stored as postings: the negated weight, and the runs and postings not yet read.
    pub runs: Vec<(i64, &'a [PostingRun], &'a [PostingQuad])>,
    pub columns: Vec<(u16, &'a [SimdBlock])>,
    pub code: QueryCode,
    /// The integer that represents a dot product of 1, chosen so that no dot product overflows 16
    /// bits.
    pub dot_scale: f64,
    /// The reciprocal of `dot_scale`.
    inverse_dot_scale: f64,
    /// The offsets to add to a dequantized sparse dot product to bound the exact value.
    sparse_error: DotProductBounds,
    /// The maximum absolute error of a dense dot product in `f32`.
    pub dense_error: f64,
    /// The maximum amount by which the exact dot product exceeds the dequantized one.
    pub max_underestimate: f64,
}

impl<'a> QuantizedQuery<'a> {
    /// Returns `None` if `point` has more than [`MAX_QUERY_AXES`] axes and must be compared exactly
    /// with every point.
    pub fn new(layout: &'a ScanLayout, point: &SimilarityPoint) -> Option<Self> {
        let used_axes = point
            .sparse
            .iter()
            .filter_map(|&(axis, value)| Some((layout.axes.get(axis as usize)?, value)));
        let used_axes = used_axes.filter(|(axis, _)| axis.full_scale > 0.0);
        let (axis_count, axis_bound, squared_norm) = used_axes.clone().fold(
            (0, 0.0, 0.0),
            |(axis_count, max_dot, squared_norm), (axis, value)| {
                (axis_count + 1, max_dot + value * axis.full_scale, squared_norm + value * value)
            },
        );
        if axis_count > MAX_QUERY_AXES {
            return None;
        }
        let codes = layout.codes.as_ref();
        let max_dense_dot = codes.map_or(0.0, |codes| compute_norm(&point.dense) * codes.max_norm);
        let max_overestimate = axis_bound * QuantizedAxis::MAX_RELATIVE_ERROR;
        let max_dot = axis_bound.min(squared_norm.sqrt() * layout.max_sparse_norm)
            + max_overestimate
            + max_dense_dot;
        let usable_range = f64::from(i16::MAX - 2)
            - 1.1 * axis_count as f64
            - codes.map_or(0.0, |codes| codes.compute_rounding_margin());
        let dot_scale = (usable_range / max_dot.max(1e-9))
            .min(codes.map_or(f64::INFINITY, |codes| codes.compute_max_dot_scale(&point.dense)));

        let (mut runs, mut columns) = (Vec::with_capacity(axis_count), Vec::new());
        for (axis, value) in used_axes {
            let weight = value * axis.full_scale * dot_scale;
            if axis.column.is_empty() {
                let weight = (weight * f64::from(1 << WEIGHT_FRACTION_BITS)) as i64 + 1;
                runs.push((-weight, &axis.runs[..], &axis.postings[..]));
            } else {
                columns.push((weight as u16 + 1, &axis.column[..]));
            }
        }
        // Each term may be up to one unit too high, and a column term also one unit too low. Without
        // columns, a quantized dot product of zero therefore implies no shared axis.
        let sparse_error = DotProductBounds {
            lower_bound: -max_overestimate - 1.001 * axis_count as f64 / dot_scale,
            upper_bound: columns.len() as f64 / dot_scale,
        };
        let code = codes.map_or_default(|codes| codes.encode_query(&point.dense, dot_scale));
        let dense_error = (point.dense.len() + 16) as f64 * f64::from(f32::EPSILON) * max_dense_dot;
        let max_underestimate = sparse_error.upper_bound + code.max_dot_error + dense_error;
        Some(Self {
            runs,
            columns,
            code,
            dot_scale,
            inverse_dot_scale: dot_scale.recip(),
            sparse_error,
            dense_error,
            max_underestimate,
        })
    }

    /// Computes bounds on the exact dot product from its quantized sparse part `quantized_dot` and
    /// its dense part `dense`.
    #[inline(always)]
    pub fn compute_bounds(
        &self,
        quantized_dot: i16,
        dense: f64,
        dense_error: f64,
    ) -> DotProductBounds {
        let dot = f64::from(quantized_dot) * self.inverse_dot_scale + dense;
        DotProductBounds {
            lower_bound: dot + self.sparse_error.lower_bound - dense_error,
            upper_bound: dot + self.sparse_error.upper_bound + dense_error,
        }
    }
}

/// The scan state of one query.
pub struct QueryScan<'a> {
    pub quantized_query: QuantizedQuery<'a>,
    pub dense: &'a [f32],
    pub shortlist: &'a mut Shortlist,
}

/// Scratch buffers for filtering a tile.
#[derive(Default)]
pub struct FilterScratch {
    lower_bounds: Vec<[f32; BLOCK_SIZE]>,
    candidates: Vec<(SlotIndex, i16)>,
}

impl QueryScan<'_> {
    /// Adds the candidates of the tile at `first_block` to the shortlist, and zeroes
    /// `quantized_dots`.
    #[inline(always)]
    pub fn process_sparse_tile(
        &mut self,
        simd: impl SimdBackend,
        layout: &ScanLayout,
        first_block: usize,
        quantized_dots: &mut [SimdBlock],
        scratch: &mut FilterScratch,
    ) {
        self.seed_threshold(layout, first_block, quantized_dots, &mut scratch.lower_bounds);
        self.filter_tile::<true>(
            simd,
            layout,
            first_block,
            quantized_dots,
            &mut scratch.candidates,
        );
        let Self { quantized_query, shortlist, .. } = self;
        shortlist.add_candidates(scratch.candidates.iter().map(
            #[inline(always)]
            |&(slot, quantized_dot)| {
                (
                    slot,
                    quantized_query.compute_bounds(quantized_dot, 0.0, 0.0),
                    layout.norm_terms[slot],
                )
            },
        ));
    }

    /// Adds the candidates of a tile with dense parts to the shortlist. The 8-bit codes are too
    /// coarse to rank near points, so each candidate gets an `f32` dense dot product in addition to
    /// its quantized `sparse` part.
    #[inline(always)]
    pub fn process_dense_tile(
        &mut self,
        simd: impl SimdBackend,
        layout: &ScanLayout,
        first_block: usize,
        quantized_dots: &mut [SimdBlock],
        sparse: &[SimdBlock],
        scratch: &mut FilterScratch,
    ) {
        let Some(codes) = &layout.codes else { return };
        self.seed_threshold(layout, first_block, quantized_dots, &mut scratch.lower_bounds);
        self.filter_tile::<false>(
            simd,
            layout,
            first_block,
            quantized_dots,
            &mut scratch.candidates,
        );
        for &(slot, _) in &scratch.candidates {
            codes
                .get_vector(slot)
                .chunks(16)
                .take(8)
                .for_each(|line| prefetch_address(line.as_ptr()));
        }
        let Self { quantized_query, dense, shortlist } = self;
        shortlist.add_candidates(scratch.candidates.iter().map(
            #[inline(always)]
            |&(slot, _)| {
                let quantized_dot = cast_slice(sparse)[slot.as_usize() - first_block * BLOCK_SIZE];
                let dense =
                    sum_elementwise::<f32>(dense, codes.get_vector(slot), |a, b| a * b).into();
                (
                    slot,
                    quantized_query.compute_bounds(
                        quantized_dot,
                        dense,
                        quantized_query.dense_error,
                    ),
                    layout.norm_terms[slot],
                )
            },
        ));
    }

    /// Initializes the shortlist's threshold from the point with the highest estimate in each lane
    /// of several groups of blocks.
    #[inline(always)]
    fn seed_threshold(
        &mut self,
        layout: &ScanLayout,
        first_block: usize,
        dots: &[SimdBlock],
        lower_bounds: &mut Vec<[f32; BLOCK_SIZE]>,
    ) {
        let Self { quantized_query, shortlist, .. } = self;
        let Some((group_count, slope)) = shortlist.plan_threshold_seeding(dots.len()) else {
            return;
        };
        let slope = (slope * quantized_query.dot_scale) as f32;
        // Penalize only differences in `norm_term`, which keeps the penalties within `i16`.
        let min_norm_terms = &layout.min_norm_terms[first_block..];
        lower_bounds.clear();
        for group_index in 0..group_count {
            let (mut best_estimates, mut best_blocks) =
                ([i16::MIN; BLOCK_SIZE], [group_index as u16; BLOCK_SIZE]);
            // Skip the last block, which may contain padding.
            for block in (group_index..dots.len() - 1).step_by(group_count) {
                let penalty = (slope * (min_norm_terms[block] - min_norm_terms[0])) as i16;
                for lane in 0..BLOCK_SIZE {
                    let estimate = dots[block].0[lane].saturating_sub(penalty);
                    best_blocks[lane] = if estimate > best_estimates[lane] {
                        block as u16
                    } else {
                        best_blocks[lane]
                    };
                    best_estimates[lane] = best_estimates[lane].max(estimate);
                }
            }
            let (mut quantized_dots, mut norm_terms) = ([0; BLOCK_SIZE], [0.0; BLOCK_SIZE]);
            for (lane, block) in best_blocks.into_iter().map(usize::from).enumerate() {
                (quantized_dots[lane], norm_terms[lane]) = (
                    dots[block].0[lane],
                    layout.norm_terms[(first_block + block) * BLOCK_SIZE + lane],
                );
            }
            let mut lane_lower_bounds = [0.0; BLOCK_SIZE];
            for lane in 0..BLOCK_SIZE {
                lane_lower_bounds[lane] = shortlist.compute_lower_bound(
                    quantized_query.compute_bounds(
                        quantized_dots[lane],
                        0.0,
                        quantized_query.code.max_dot_error,
                    ),
                    norm_terms[lane],
                );
            }
            lower_bounds.push(lane_lower_bounds);
        }
        shortlist.seed_threshold(lower_bounds);
    }

    /// Computes the highest quantized dot product that excludes a point with at least this
    /// `norm_term` from the shortlist.
    #[inline(always)]
    fn compute_quantized_threshold(&self, norm_term: f32) -> i16 {
        let DotProductThreshold { intercept, slope } = self.shortlist.dot_threshold;
        let dot = intercept + slope * f64::from(norm_term) * (1.0 - F32_TOLERANCE)
            - self.quantized_query.max_underestimate;
        (dot * self.quantized_query.dot_scale).floor() as i16
    }

    /// Replaces the contents of `candidates` with the points whose quantized dot product exceeds the
    /// threshold.
    #[inline(always)]
    fn filter_tile<const CLEARS_DOTS: bool>(
        &self,
        simd: impl SimdBackend,
        layout: &ScanLayout,
        first_block: usize,
        dots: &mut [SimdBlock],
        candidates: &mut Vec<(SlotIndex, i16)>,
    ) {
        candidates.clear();
        let mut threshold = i16::MIN;
        for ((block, dots), &min_norm_term) in
            (first_block..).zip(dots).zip(&layout.min_norm_terms[first_block..])
        {
            // The threshold is non-decreasing within a tile, so a stale value is a valid prefilter.
            if simd.has_lane_above(dots, threshold) {
                threshold = self.compute_quantized_threshold(min_norm_term);
                let mut lane_mask = simd.compute_mask_above(dots, threshold);
                while lane_mask != 0 {
                    let lane = lane_mask.trailing_zeros() as usize;
                    lane_mask &= lane_mask - 1;
                    // Skip the padding slots of the last block.
                    let slot = block * BLOCK_SIZE + lane;
                    if slot < layout.slot_points.len() {
                        candidates.push((SlotIndex::from_usize(slot), dots.0[lane]));
                    }
                }
            }
            if CLEARS_DOTS {
                *dots = SimdBlock::zeroed();
            }
        }
    }
}
