//! Cache-line-aligned `f32` matrices for SIMD, and mutable or frozen views of their rows.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use rand::Rng;

use super::corpus::TermIndex;
use crate::data::{CsrArray, TypedIndex};
use crate::models::kernels::prefetch_address;

const FLOATS_PER_LINE: usize = 16;

/// One 64-byte cache line of floats, which is a multiple of every SIMD register width.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct CacheLine([f32; FLOATS_PER_LINE]);

/// A matrix with one row per index `I`. Rows are padded to whole cache lines with zeros, which
/// training does not change.
pub struct EmbeddingMatrix<I> {
    pub lines: Vec<CacheLine>,
    pub dimensions: usize,
    index_type: PhantomData<I>,
}

impl<I: TypedIndex> EmbeddingMatrix<I> {
    pub fn new_zeroed(row_count: usize, dimensions: usize) -> Self {
        let lines = vec![CacheLine::zeroed(); row_count * dimensions.div_ceil(FLOATS_PER_LINE)];
        Self { lines, dimensions, index_type: PhantomData }
    }

    /// Creates a matrix of uniformly random rows with approximately unit norm.
    pub fn new_random(row_count: usize, dimensions: usize, rng: &mut impl Rng) -> Self {
        let mut matrix = Self::new_zeroed(row_count, dimensions);
        let range_width = 2.0 * (3.0 / dimensions as f32).sqrt();
        let line_count = matrix.get_lines_per_row();
        for row in matrix.lines.chunks_exact_mut(line_count) {
            cast_slice_mut(row)[..dimensions]
                .fill_with(|| (rng.r#gen::<f32>() - 0.5) * range_width);
        }
        matrix
    }

    /// Returns one row per group in `row_groups`: the sum of its rows divided by the square root of
    /// their count, which preserves the norm of random rows.
    pub fn sum_rows<J: TypedIndex>(&self, row_groups: &CsrArray<J, I>) -> EmbeddingMatrix<J> {
        let mut sums = EmbeddingMatrix::new_zeroed(row_groups.len(), self.dimensions);
        for (sum, (_, row_group)) in
            sums.lines.chunks_exact_mut(self.get_lines_per_row()).zip(row_groups.iter())
        {
            let scale = (row_group.len() as f32).sqrt().recip();
            for &row in row_group {
                for (sum, value) in cast_slice_mut::<_, f32>(sum).iter_mut().zip(self.get_row(row))
                {
                    *sum += scale * value;
                }
            }
        }
        sums
    }

    pub fn get_lines_per_row(&self) -> usize {
        self.dimensions.div_ceil(FLOATS_PER_LINE)
    }

    pub fn get_row(&self, row: I) -> &[f32] {
        &cast_slice(&self.lines[row.as_usize() * self.get_lines_per_row()..])[..self.dimensions]
    }

    pub fn memory_size(&self) -> usize {
        size_of_val(&self.lines[..])
    }
}

/// Row access to term weights, which are mutable during training and frozen during inference.
pub trait TermWeights {
    fn as_lines(&self) -> &[CacheLine];

    /// Returns `None` if the weights are frozen.
    fn as_lines_mut(&mut self) -> Option<&mut [CacheLine]>;

    #[inline(always)]
    fn get_row(&self, term: TermIndex, line_count: usize) -> &[CacheLine] {
        &self.as_lines()[term.as_usize() * line_count..][..line_count]
    }

    #[inline(always)]
    fn get_row_mut(&mut self, term: TermIndex, line_count: usize) -> Option<&mut [CacheLine]> {
        Some(&mut self.as_lines_mut()?[term.as_usize() * line_count..][..line_count])
    }

    #[inline(always)]
    fn prefetch_row(&self, term: TermIndex, line_count: usize) {
        for line in self.get_row(term, line_count) {
            prefetch_address(line);
        }
    }
}

impl TermWeights for &mut [CacheLine] {
    #[inline(always)]
    fn as_lines(&self) -> &[CacheLine] {
        self
    }

    #[inline(always)]
    fn as_lines_mut(&mut self) -> Option<&mut [CacheLine]> {
        Some(self)
    }
}

impl TermWeights for &[CacheLine] {
    #[inline(always)]
    fn as_lines(&self) -> &[CacheLine] {
        self
    }

    #[inline(always)]
    fn as_lines_mut(&mut self) -> Option<&mut [CacheLine]> {
        None
    }
}
