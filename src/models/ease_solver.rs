//! The closed-form EASE solution, a ridge regression of each product on all others, and the matrix
//! inversion that it requires.

use std::ops::{AddAssign, Mul, Range};

use itertools::Itertools;
use ndarray::linalg::general_mat_mul;
use ndarray::{ArrayView2, ArrayViewMut2, s};
use rayon::prelude::*;

use crate::data::ids::define_index_types;
use crate::data::{CsrArray, CustomerIndex, ProductIndex, TypedIndex};
use crate::models::statistics::transpose_rows;
use crate::util::{Result, Task};

define_index_types!(BlockProductIndex: "block product");

/// The ridge penalty in units of the event-weighted mean squared column norm, which makes it
/// independent of dataset size.
const RIDGE_PENALTY_FACTOR: f64 = 2.0;

/// Each customer's interests in the products of one block, sorted by block index.
pub type BlockInterests = CsrArray<CustomerIndex, (BlockProductIndex, f32)>;

/// Computes the ridge penalty from the `squared_norms` of the product columns.
pub fn compute_ridge_penalty(squared_norms: impl Iterator<Item = f64> + Clone) -> f32 {
    (RIDGE_PENALTY_FACTOR
        * squared_norms.clone().map(|squared_norm| squared_norm * squared_norm).sum::<f64>()
        / squared_norms.sum::<f64>()) as f32
}

pub struct DenseEaseWeights {
    /// Maps a block index to its product. Sorted by id.
    pub products: Vec<ProductIndex>,
    /// A row-major matrix with one row per source product and one column per target product.
    weights: Vec<f32>,
}

/// Computes `P = (XᵀX + penalty × I)⁻¹`, where `X` is `interests`. The weight from product `i` to
/// product `j` is `-P[i][j] / P[j][j]`. Advances `task` by `size`.
pub fn compute_precision_matrix(
    size: usize,
    interests: &BlockInterests,
    penalty: f32,
    task: &Task,
) -> Result<Vec<f32>> {
    let (columns, mut matrix) = (transpose_rows(interests, size), vec![0f32; size * size]);
    matrix.par_chunks_mut(size).enumerate().try_for_each(|(index, gram_row)| {
        let index = BlockProductIndex::from_usize(index);
        for &(customer, interest) in &columns[index] {
            let lower_triangle_entries =
                interests[customer].iter().take_while(|&&(other, _)| other <= index);
            lower_triangle_entries
                .for_each(|&(other, value)| gram_row[other.as_usize()] += interest * value);
        }
        gram_row[index.as_usize()] += penalty;
        task.check_cancelled()
    })?;
    invert_symmetric_matrix(&mut matrix, size, task)?;
    Ok(matrix)
}

impl DenseEaseWeights {
    /// Fits the weights among `products`, and advances `task` by `products.len()`.
    pub fn fit(
        products: Vec<ProductIndex>,
        interests: &BlockInterests,
        penalty: f32,
        task: &Task,
    ) -> Result<Self> {
        let size = products.len();
        let mut weights = compute_precision_matrix(size, interests, penalty, task)?;
        let diagonal = weights.iter().step_by(size + 1).copied().collect_vec();
        for (index, row) in weights.chunks_mut(size).enumerate() {
            row.iter_mut().zip(&diagonal).for_each(|(weight, diagonal)| *weight /= -diagonal);
            row[index] = 0.0;
        }
        Ok(Self { products, weights })
    }

    fn find_index(&self, product: ProductIndex) -> Option<usize> {
        self.products.binary_search(&product).ok()
    }

    fn get_row(&self, index: usize) -> &[f32] {
        &self.weights[index * self.products.len()..][..self.products.len()]
    }

    /// Returns the score of each of `self.products`, accumulated in the float type `T`.
    pub fn compute_scores<T>(
        &self,
        interests: &[(ProductIndex, f32)],
    ) -> impl Iterator<Item = (ProductIndex, T)>
    where
        T: From<f32> + Mul<Output = T> + AddAssign + Copy,
    {
        let (mut scores, simd) = (vec![T::from(0.0); self.products.len()], pulp::Arch::new());
        for &(source_product, interest) in interests {
            let Some(source_index) = self.find_index(source_product) else { continue };
            let (pairs, interest) =
                (scores.iter_mut().zip(self.get_row(source_index)), T::from(interest));
            simd.dispatch(|| pairs.for_each(|(sum, &weight)| *sum += interest * T::from(weight)));
        }
        self.products.iter().copied().zip(scores)
    }

    /// Returns the weight from `source_product` to `target_product`, or `None` if either is not in
    /// the matrix.
    pub fn get_weight(
        &self,
        source_product: ProductIndex,
        target_product: ProductIndex,
    ) -> Option<f32> {
        Some(self.get_row(self.find_index(source_product)?)[self.find_index(target_product)?])
    }

    pub fn memory_size(&self) -> usize {
        size_of_val(&self.weights[..])
    }
}

const SWEEP_BLOCK_SIZE: usize = 128;
const FLOATS_PER_CACHE_LINE: usize = 16;

/// Inverts the symmetric positive definite `size` × `size` `matrix` in place, reading only its lower
/// triangle. Advances `task` by `size`.
///
/// Block Gauss-Jordan elimination (the sweep operator) has the same operation count as inversion by
/// Cholesky, needs no second matrix, and can be cancelled between blocks. The row strips are fixed,
/// so the result is independent of the thread count.
pub fn invert_symmetric_matrix(matrix: &mut [f32], size: usize, task: &Task) -> Result<()> {
    for block_start in (0..size).step_by(SWEEP_BLOCK_SIZE) {
        let width = SWEEP_BLOCK_SIZE.min(size - block_start);
        sweep_block(matrix, size, block_start, width);
        task.advance_progress(width as u64)?;
    }
    // Sweeping all columns yields the negated inverse, so negate it and mirror the lower triangle.
    for block_start in (0..size).step_by(SWEEP_BLOCK_SIZE) {
        visit_cells_tiled(
            block_start..size,
            block_start..size.min(block_start + SWEEP_BLOCK_SIZE),
            |row, column| {
                if column <= row {
                    let value = -matrix[row * size + column];
                    (matrix[row * size + column], matrix[column * size + row]) = (value, value);
                }
            },
        );
    }
    Ok(())
}

/// Calls `visit_cell` in tiled order, which is cache-efficient for both row-major and column-major
/// access.
#[inline]
fn visit_cells_tiled(
    rows: Range<usize>,
    columns: Range<usize>,
    mut visit_cell: impl FnMut(usize, usize),
) {
    for row_start in rows.clone().step_by(FLOATS_PER_CACHE_LINE) {
        for column_start in columns.clone().step_by(FLOATS_PER_CACHE_LINE / 2) {
            for row in row_start..rows.end.min(row_start + FLOATS_PER_CACHE_LINE) {
                (column_start..columns.end.min(column_start + FLOATS_PER_CACHE_LINE / 2))
                    .for_each(|column| visit_cell(row, column));
            }
        }
    }
}

fn sweep_block(matrix: &mut [f32], size: usize, block_start: usize, width: usize) {
    let get_lower_index = |row: usize, column: usize| row.max(column) * size + row.min(column);
    let mut panel = vec![0.0; size * width];
    visit_cells_tiled(0..size, 0..width, |row, index| {
        panel[row * width + index] = matrix[get_lower_index(row, block_start + index)]
    });
    let pivot_rows = block_start * width..(block_start + width) * width;
    let pivot = invert_pivot_block(&panel[pivot_rows.clone()], width);

    let mut scaled = vec![0.0; panel.len()];
    add_matrix_product(&mut scaled, width, 1.0, &panel, &pivot, width);
    let strips = matrix
        .par_chunks_mut(SWEEP_BLOCK_SIZE * size)
        .zip(scaled.par_chunks(SWEEP_BLOCK_SIZE * width));
    strips.enumerate().with_max_len(1).for_each(|(strip_index, (strip, scaled))| {
        let column_count = size.min((strip_index + 1) * SWEEP_BLOCK_SIZE);
        add_matrix_product(strip, size, -1.0, scaled, &panel[..column_count * width], width);
    });
    scaled[pivot_rows].iter_mut().zip(pivot).for_each(|(cell, value)| *cell = -value);
    visit_cells_tiled(0..size, 0..width, |row, index| {
        matrix[get_lower_index(row, block_start + index)] = scaled[row * width + index]
    });
}

/// Adds `factor × left × rightᵀ` to the leading columns of `sum`, whose row length is `stride`.
fn add_matrix_product(
    sum: &mut [f32],
    stride: usize,
    factor: f32,
    left: &[f32],
    right: &[f32],
    inner_dimension: usize,
) {
    let (row_count, column_count) = (left.len() / inner_dimension, right.len() / inner_dimension);
    let shape_message = "buffer length must equal row count times row length";
    let mut sum = ArrayViewMut2::from_shape((row_count, stride), sum).expect(shape_message);
    let left = ArrayView2::from_shape((row_count, inner_dimension), left).expect(shape_message);
    let right =
        ArrayView2::from_shape((column_count, inner_dimension), right).expect(shape_message);
    general_mat_mul(factor, &left, &right.t(), 1.0, &mut sum.slice_mut(s![.., ..column_count]));
}

fn invert_pivot_block(matrix: &[f32], size: usize) -> Vec<f32> {
    let mut matrix: Vec<f64> = matrix.iter().copied().map(f64::from).collect();
    pulp::Arch::new().dispatch(
        #[inline(always)]
        || invert_gauss_jordan(&mut matrix, size),
    );
    matrix.into_iter().map(|value| value as f32).collect()
}

/// Inverts a small dense positive definite `matrix` in place by Gauss-Jordan elimination, which
/// needs no pivoting in this case.
#[inline(always)]
fn invert_gauss_jordan(matrix: &mut [f64], size: usize) {
    for pivot in 0..size {
        let mut pivot_row = matrix[pivot * size..][..size].to_vec();
        let divisor = std::mem::replace(&mut pivot_row[pivot], 1.0);
        pivot_row.iter_mut().for_each(|value| *value /= divisor);
        for row in matrix.chunks_mut(size) {
            let factor = std::mem::take(&mut row[pivot]);
            for (value, pivot) in row.iter_mut().zip(&pivot_row) {
                *value -= factor * pivot;
            }
        }
        matrix[pivot * size..][..size].copy_from_slice(&pivot_row);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn multi_block_matrix_times_inverse_is_identity() {
        let size = 2 * SWEEP_BLOCK_SIZE + 37;
        let compute_cell = |row: usize, column: usize| 0.9f32.powi(row.abs_diff(column) as i32);
        let compute_input_cell = |index: usize| {
            if index % size <= index / size {
                compute_cell(index / size, index % size)
            } else {
                7.0
            }
        };
        let mut inverse: Vec<f32> = (0..size * size).map(compute_input_cell).collect();
        invert_symmetric_matrix(&mut inverse, size, &Task::default()).unwrap();
        for (row, column) in itertools::iproduct!(0..size, 0..size) {
            let dot: f32 = (0..size)
                .map(|index| compute_cell(row, index) * inverse[index * size + column])
                .sum();
            assert!((dot - f32::from(row == column)).abs() < 1e-4, "{row}, {column}: {dot}");
        }
    }
}
