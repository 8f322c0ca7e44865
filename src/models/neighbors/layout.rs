//! The quantized copy of the points, stored in scan order: 16-bit sparse values and 8-bit dense
//! codes. A dot product of codes takes a quarter of the `f32` time.

use bytemuck::{Pod, Zeroable, cast, cast_slice, cast_slice_mut};
use itertools::Itertools;
use rayon::prelude::*;

use super::points::{PointIndex, PointStore, SparseCoordinate};
use super::simd::{BLOCK_SIZE, SimdBackend, SimdBlock};
use crate::data::ids::define_index_types;
use crate::data::{CsrArray, TypedIndex};
use crate::models::point::compute_norm;

/// The number of dot products per tile: 32 KB, which fits in the L1 cache.
pub const SPARSE_TILE_SIZE: usize = 16_384;
/// The tile size for points with dense parts, whose codes must fit in the L2 cache.
pub const DENSE_TILE_SIZE: usize = 4096;
/// An axis used by more than `1 / FULL_COLUMN_DIVISOR` of the points is faster to add as a full
/// column.
const FULL_COLUMN_DIVISOR: usize = 20;
/// The number of quantization levels, which span slightly more than the maximum value of an axis.
const QUANTIZATION_LEVELS: f64 = 65_536.0;

define_index_types!(AxisIndex: "axis", SlotIndex: "slot");

/// An inverted index entry: a point's quantized value in the upper 16 bits, and its offset within
/// the tile in the lower 16.
#[derive(Clone, Copy, Default)]
pub struct Posting(u32);

/// Four postings, padded with zeros, so that the unrolled loop needs no remainder handling.
pub type PostingQuad = [Posting; 4];

impl Posting {
    #[inline(always)]
    pub fn get_tile_offset(self) -> usize {
        usize::from(self.0 as u16)
    }

    /// Returns the value as a 32-bit fraction of [`QuantizedAxis::full_scale`]. The offset in the
    /// lower bits only adds to the rounding error.
    #[inline(always)]
    pub fn get_quantized_value(self) -> i64 {
        self.0.into()
    }
}

/// The number of [`PostingQuad`]s that one axis has in one tile.
#[derive(Clone, Copy)]
pub struct PostingRun {
    pub tile_index: u32,
    pub quad_count: u32,
}

/// The values on one axis: a full column if many points use it, otherwise runs of postings.
#[derive(Default)]
pub struct QuantizedAxis {
    /// Values are stored as 16-bit fractions of this scale, rounded up.
    pub full_scale: f64,
    pub column: Vec<SimdBlock>,
    pub runs: Vec<PostingRun>,
    pub postings: Vec<PostingQuad>,
}

pub struct ScanLayout {
    pub blocks_per_tile: usize,
    /// The point in each slot. Each tile is sorted by ascending `norm_term`, so that the points of a
    /// block have similar norm terms.
    pub slot_points: Vec<PointIndex>,
    /// The `norm_term` of each slot.
    pub norm_terms: Vec<f32>,
    /// The minimum `norm_term` of each block.
    pub min_norm_terms: Vec<f32>,
    pub axes: Vec<QuantizedAxis>,
    pub max_sparse_norm: f64,
    /// The quantized dense parts, or `None` if no point has a dense part.
    pub codes: Option<QuantizedVectors>,
}

impl ScanLayout {
    pub fn new(points: &PointStore) -> Self {
        let is_dense = !points.dense.values().is_empty();
        let points_per_tile = if is_dense { DENSE_TILE_SIZE } else { SPARSE_TILE_SIZE };
        let mut slot_points: Vec<_> =
            (0..).map(PointIndex::from_usize).zip(points.norm_terms.iter().copied()).collect();
        slot_points
            .par_chunks_mut(points_per_tile)
            .for_each(|tile| tile.sort_by(|a, b| a.1.total_cmp(&b.1)));
        let (slot_points, norm_terms): (Vec<_>, Vec<_>) =
            slot_points.into_iter().map(|(point, norm_term)| (point, norm_term as f32)).unzip();

        let last_axes = points.sparse.iter().filter_map(|(_, row)| row.last());
        let axis_count = last_axes.map(|last| last.axis as usize + 1).max().unwrap_or(0);
        let postings = (0u32..).zip(&slot_points).flat_map(|(slot, &point)| {
            points.sparse[point].iter().map(move |&SparseCoordinate { axis, value }| {
                (AxisIndex::from_usize(axis as usize), (slot, (value as f32).next_up()))
            })
        });
        let axis_values = CsrArray::from_pairs(axis_count, postings);
        let build_axis = |axis| {
            QuantizedAxis::new(
                &axis_values[AxisIndex::from_usize(axis)],
                slot_points.len(),
                points_per_tile,
            )
        };
        let compute_squared_norm = |row: &[SparseCoordinate]| {
            row.iter().map(|&SparseCoordinate { value, .. }| value * value).sum()
        };
        Self {
            blocks_per_tile: points_per_tile / BLOCK_SIZE,
            axes: (0..axis_count).into_par_iter().map(build_axis).collect(),
            min_norm_terms: norm_terms.iter().step_by(BLOCK_SIZE).copied().collect(),
            max_sparse_norm: points
                .sparse
                .iter()
                .map(|(_, row)| compute_squared_norm(row))
                .fold(0.0, f64::max)
                .sqrt(),
            codes: is_dense.then(|| {
                QuantizedVectors::new(
                    &slot_points.iter().map(|&point| &points.dense[point]).collect_vec(),
                )
            }),
            slot_points,
            norm_terms,
        }
    }

    pub fn memory_size(&self) -> usize {
        let get_axis_size = |axis: &QuantizedAxis| {
            size_of::<QuantizedAxis>()
                + size_of_val(&axis.column[..])
                + size_of_val(&axis.runs[..])
                + size_of_val(&axis.postings[..])
        };
        self.axes.iter().map(get_axis_size).sum::<usize>()
            + self.codes.as_ref().map_or(0, QuantizedVectors::memory_size)
            + size_of_val(&self.slot_points[..])
            + size_of_val(&self.norm_terms[..])
    }
}

impl QuantizedAxis {
    /// The maximum amount by which a stored value exceeds the exact value, as a fraction of
    /// [`Self::full_scale`].
    pub const MAX_RELATIVE_ERROR: f64 = 2.1 / QUANTIZATION_LEVELS;

    /// Quantizes one axis from `slot_values`, the `(slot, value)` pairs of the points that use it,
    /// in slot order.
    fn new(slot_values: &[(u32, f32)], point_count: usize, points_per_tile: usize) -> Self {
        let max_value = slot_values.iter().fold(0.0, |max_value, &(_, value)| value.max(max_value));
        let mut axis = Self {
            full_scale: f64::from(max_value) * QUANTIZATION_LEVELS / (QUANTIZATION_LEVELS - 2.0),
            ..Self::default()
        };
        let scale = QUANTIZATION_LEVELS / axis.full_scale;
        let quantize_value = |value: f32| (f64::from(value) * scale) as u16 + 1;
        if slot_values.len() * FULL_COLUMN_DIVISOR > point_count {
            axis.column = vec![SimdBlock::zeroed(); point_count.div_ceil(BLOCK_SIZE)];
            for &(slot, value) in slot_values {
                axis.column[slot as usize / BLOCK_SIZE].0[slot as usize % BLOCK_SIZE] =
                    quantize_value(value).cast_signed();
            }
            return axis;
        }
        let shift = points_per_tile.ilog2();
        let runs = slot_values.chunk_by(|a, b| a.0 >> shift == b.0 >> shift);
        axis.runs = runs
            .clone()
            .map(|run| PostingRun {
                tile_index: run[0].0 >> shift,
                quad_count: run.len().div_ceil(4) as u32,
            })
            .collect();
        axis.postings.reserve_exact(axis.runs.iter().map(|run| run.quad_count as usize).sum());
        for quad in runs.flat_map(|run| run.chunks(4)) {
            let pack_posting = |&(slot, value): &(u32, f32)| {
                Posting(
                    u32::from(quantize_value(value)) << 16 | slot & (points_per_tile as u32 - 1),
                )
            };
            axis.postings
                .push(std::array::from_fn(|index| quad.get(index).map_or_default(pack_posting)));
        }
        axis
    }
}

/// The number of queries that share each load of the codes.
pub const QUERY_GROUP_SIZE: usize = 4;
/// The dot product of two codes of approximately this norm still fits in 16 bits.
const MAX_CODE_NORM: f64 = 176.0;
/// The SIMD instruction multiplies signed by unsigned bytes, so this offset is added to make the
/// points' codes unsigned.
const CODE_OFFSET: i16 = 128;
/// The instruction adds two byte products with saturation, which cannot occur while the magnitudes
/// of the two signed bytes sum to less than this.
const MAX_PAIR_MAGNITUDE: f64 = 127.0;

/// The dot products of [`QUERY_GROUP_SIZE`] queries with the points of one tile.
pub type DotProductTile = [[SimdBlock; DENSE_TILE_SIZE / BLOCK_SIZE]; QUERY_GROUP_SIZE];

/// The codes of two adjacent axes for each point of a block.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CodePairBlock([[u8; 2]; BLOCK_SIZE]);

/// The dense parts of the indexed points, scalar-quantized to 8 bits.
pub struct QuantizedVectors {
    /// The axis pairs of each block of points, in block-major order.
    pairs: Vec<CodePairBlock>,
    pairs_per_point: usize,
    /// The unquantized vectors, with `dimensions` values each.
    vectors: Vec<f32>,
    dimensions: usize,
    /// The factor that vectors are multiplied by before rounding.
    scale: f64,
    /// The maximum Euclidean distance between a vector and its dequantized code.
    max_error: f64,
    /// An upper bound on the norm of every vector and dequantized code.
    pub max_norm: f64,
}

/// The dense part of a query, quantized for multiplication with [`QuantizedVectors`].
#[derive(Default)]
pub struct QueryCode {
    values: Vec<i8>,
    /// The maximum absolute error of a dot product computed from codes.
    pub max_dot_error: f64,
}

/// The codes of [`QUERY_GROUP_SIZE`] queries, interleaved by axis pair.
pub struct QueryCodeGroup {
    /// Each pair is stored twice, because a 4-byte broadcast is the fastest way to fill a register.
    pairs: Vec<[[u16; 2]; QUERY_GROUP_SIZE]>,
    /// The initial accumulator of each query, which cancels the contribution of [`CODE_OFFSET`].
    offset_corrections: [i16; QUERY_GROUP_SIZE],
}

impl QuantizedVectors {
    /// Quantizes `vectors`. An empty vector is treated as all zeros.
    pub fn new(vectors: &[&[f32]]) -> Self {
        let dimensions = vectors.iter().map(|vector| vector.len()).max().unwrap_or(0);
        let pairs_per_point = dimensions.div_ceil(2);
        let compute_norm_and_max = |vector: &&[f32]| {
            (
                compute_norm(vector),
                f64::from(vector.iter().fold(0.0, |max_value, value| value.abs().max(max_value))),
            )
        };
        let (max_norm, max_component) = vectors
            .par_iter()
            .map(compute_norm_and_max)
            .reduce(|| (1e-9, 1e-9), |a, b| (a.0.max(b.0), a.1.max(b.1)));
        let scale = (MAX_CODE_NORM / max_norm).min(f64::from(i8::MAX) / max_component);
        let zeros = CodePairBlock([[CODE_OFFSET as u8; 2]; BLOCK_SIZE]);
        let mut pairs = vec![zeros; vectors.len().div_ceil(BLOCK_SIZE) * pairs_per_point];
        let encode_block = |(pairs, vectors): (&mut [CodePairBlock], &[&[f32]])| {
            let errors = vectors.iter().enumerate().map(|(lane, vector)| {
                let (values, error) = quantize_vector(vector, scale);
                for (axis, value) in values.into_iter().enumerate() {
                    pairs[axis / 2].0[lane][axis % 2] = (i16::from(value) + CODE_OFFSET) as u8;
                }
                error
            });
            errors.fold(0.0, f64::max)
        };
        let blocks = pairs.par_chunks_mut(pairs_per_point).zip(vectors.par_chunks(BLOCK_SIZE));
        let error = blocks.map(encode_block).reduce(|| 0.0, f64::max);
        let mut flat_vectors = vec![0.0; vectors.len() * dimensions];
        flat_vectors
            .par_chunks_mut(dimensions)
            .zip(vectors)
            .for_each(|(row, vector)| row[..vector.len()].copy_from_slice(vector));
        Self {
            pairs,
            pairs_per_point,
            vectors: flat_vectors,
            dimensions,
            scale,
            max_error: error,
            max_norm: max_norm + error,
        }
    }

    #[inline(always)]
    pub fn get_vector(&self, slot: SlotIndex) -> &[f32] {
        &self.vectors[slot.as_usize() * self.dimensions..][..self.dimensions]
    }

    /// Computes the maximum amount that rounding a query vector adds to a quantized dot product.
    pub fn compute_rounding_margin(&self) -> f64 {
        (self.pairs_per_point as f64 / 2.0).sqrt() * self.max_norm * self.scale
    }

    /// Computes the largest `dot_scale` at which [`Self::encode_query`] fits `vector` in 8 bits.
    pub fn compute_max_dot_scale(&self, vector: &[f32]) -> f64 {
        let pairs =
            vector.chunks(2).map(|pair| pair.iter().map(|value| f64::from(value.abs())).sum());
        self.scale * (MAX_PAIR_MAGNITUDE - 1.0) / pairs.fold(0.0, f64::max)
    }

    /// Quantizes `vector` so that its integer dot products equal the exact ones multiplied by
    /// `dot_scale`.
    pub fn encode_query(&self, vector: &[f32], dot_scale: f64) -> QueryCode {
        let (values, error) = quantize_vector(vector, dot_scale / self.scale);
        QueryCode {
            values,
            max_dot_error: error * self.max_norm + compute_norm(vector) * self.max_error,
        }
    }

    /// Interleaves `codes` by axis pair, padding the group with zero codes.
    pub fn interleave_codes(&self, codes: &[&QueryCode]) -> QueryCodeGroup {
        let get_values = |row: usize| codes.get(row).map_or(&[][..], |code| &code.values);
        let get_pair = |row, pair_index: usize| {
            cast(
                [0, 1, 0, 1]
                    .map(|index| *get_values(row).get(2 * pair_index + index).unwrap_or(&0)),
            )
        };
        let compute_correction = |row| {
            get_values(row)
                .iter()
                .fold(0, |sum: i16, &value| sum.wrapping_sub(CODE_OFFSET * i16::from(value)))
        };
        QueryCodeGroup {
            pairs: (0..self.pairs_per_point)
                .map(|index| std::array::from_fn(|row| get_pair(row, index)))
                .collect(),
            offset_corrections: std::array::from_fn(compute_correction),
        }
    }

    /// Writes to `dot_products` the dot products of `group` with the tile that starts at
    /// `first_block`.
    // Uses two accumulator registers per query. Intermediate sums may wrap, because the final sum is
    // in range.
    #[inline(always)]
    pub fn compute_dot_products<I: SimdBackend>(
        &self,
        simd: I,
        group: &QueryCodeGroup,
        first_block: usize,
        dot_products: &mut DotProductTile,
    ) {
        let blocks = self.pairs.chunks_exact(self.pairs_per_point).skip(first_block);
        for (block, pairs) in (0..DENSE_TILE_SIZE / BLOCK_SIZE).zip(blocks) {
            for part in 0..size_of::<SimdBlock>() / size_of::<[I::Register; 2]>() {
                let mut sums = [[I::Register::zeroed(); 2]; QUERY_GROUP_SIZE];
                for (sums, &correction) in sums.iter_mut().zip(&group.offset_corrections) {
                    *sums = [simd.splat_pair([correction.cast_unsigned(); 2]); 2];
                }
                for (query_pairs, points) in group.pairs.iter().zip(pairs) {
                    let points: &[I::Register] = &cast_slice(&points.0)[2 * part..][..2];
                    for (sums, &query_pair) in sums.iter_mut().zip(query_pairs) {
                        for (sum, &points) in sums.iter_mut().zip(points) {
                            *sum =
                                simd.multiply_bytes_add(*sum, points, simd.splat_pair(query_pair));
                        }
                    }
                }
                for (row, sums) in dot_products.iter_mut().zip(&sums) {
                    cast_slice_mut(&mut row[block].0)[2 * part..][..2].copy_from_slice(sums);
                }
            }
        }
    }

    pub fn memory_size(&self) -> usize {
        size_of_val(&self.pairs[..]) + size_of_val(&self.vectors[..])
    }
}

/// Returns `vector` multiplied by `scale` and rounded, and the Euclidean norm of the quantization
/// error.
fn quantize_vector(vector: &[f32], scale: f64) -> (Vec<i8>, f64) {
    let iter_scaled = || vector.iter().map(|&value| f64::from(value) * scale);
    let values = iter_scaled().map(|value| (value + 0.5f64.copysign(value)) as i8).collect_vec();
    let squared_error: f64 =
        iter_scaled().zip(&values).map(|(value, &code)| (value - f64::from(code)).powi(2)).sum();
    (values, squared_error.sqrt() / scale)
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::models::neighbors::simd::PortableBackend;

    #[test]
    fn quantized_dot_products_are_within_error_bound() {
        let mut rng = rand_xoshiro::SplitMix64::seed_from_u64(1);
        for dimensions in [1, 2, 7, 64, 300] {
            // High exponents produce nearly axis-aligned vectors.
            let mut generate_vector = |power| {
                (0..dimensions).map(|_| rng.gen_range(-1f32..1.0).powi(power)).collect_vec()
            };
            let vectors = (0..100)
                .map(|vector_index| generate_vector(1 + vector_index % 5 * 8))
                .collect_vec();
            let codes = QuantizedVectors::new(&vectors.iter().map(Vec::as_slice).collect_vec());
            for query in vectors.iter().filter(|query| compute_norm(query) > 0.0) {
                let dot_scale = ((32_767.0 - codes.compute_rounding_margin())
                    / (compute_norm(query) * codes.max_norm))
                    .min(codes.compute_max_dot_scale(query));
                let code = codes.encode_query(query, dot_scale);
                let mut dot_products = DotProductTile::zeroed();
                codes.compute_dot_products(
                    PortableBackend,
                    &codes.interleave_codes(&[&code]),
                    0,
                    &mut dot_products,
                );
                let actual: &[i16] = cast_slice(&dot_products[0]);
                for (other, &actual) in vectors.iter().zip(actual) {
                    let expected: f64 =
                        query.iter().zip(other).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum();
                    assert!(
                        (f64::from(actual) / dot_scale - expected).abs()
                            <= code.max_dot_error * (1.0 + 1e-9)
                    );
                }
            }
        }
    }
}
