//! Sparse weight matrices: vector-matrix products, top-k accumulation and parallel construction.

use rayon::prelude::*;

use crate::data::{CsrArray, ProductIndex, TypedIndex};
use crate::util::{Result, Task};

/// A sparse matrix with one row of `(product, weight)` entries per source.
pub type SparseWeights<Source> = CsrArray<Source, (ProductIndex, f32)>;

impl<Source: TypedIndex> SparseWeights<Source> {
    /// Adds the product of the sparse vector `sources` and this matrix to the dense vector `scores`.
    pub fn multiply_add(&self, sources: &[(Source, f32)], scores: &mut [f32]) {
        for &(source, source_weight) in sources {
            for &(product, weight) in &self[source] {
                scores[product.as_usize()] += source_weight * weight;
            }
        }
    }

    /// Returns the weight from `source` to `product`. Rows must be sorted by product.
    pub fn get_weight(&self, source: Source, product: ProductIndex) -> Option<f32> {
        let index = self[source].binary_search_by_key(&product, |&(other, _)| other).ok()?;
        Some(self[source][index].1)
    }

    /// Returns the contribution of each of `sources` to the score of `product`.
    pub fn compute_contributions(
        &self,
        sources: &[(Source, f32)],
        product: ProductIndex,
    ) -> impl Iterator<Item = (Source, f32)> {
        sources.iter().filter_map(move |&(source, source_weight)| {
            Some((source, source_weight * self.get_weight(source, product)?))
        })
    }
}

/// Sums positive values by index, in time proportional to the number of nonzero indices rather than
/// the capacity.
#[derive(Default)]
pub struct SparseAccumulator {
    sums: Vec<f32>,
    nonzero_indices: Vec<u32>,
    nonzero_count: usize,
    keys: Vec<u64>,
}

impl SparseAccumulator {
    pub fn new(capacity: usize) -> Self {
        Self {
            sums: vec![0.0; capacity],
            nonzero_indices: vec![0; capacity + 1],
            ..Self::default()
        }
    }

    pub fn get_capacity(&self) -> usize {
        self.sums.len()
    }

    #[inline]
    pub fn add_values<I: TypedIndex>(&mut self, values: impl Iterator<Item = (I, f32)>) {
        let (sums, nonzero_indices, mut nonzero_count) =
            (&mut self.sums[..], &mut self.nonzero_indices[..], self.nonzero_count);
        for (index, value) in values {
            // Branchless, because whether an index is new is unpredictable.
            nonzero_indices[nonzero_count] = index.as_usize() as u32;
            nonzero_count += usize::from(sums[index.as_usize()] == 0.0);
            sums[index.as_usize()] += value;
        }
        self.nonzero_count = nonzero_count;
    }

    /// Clears the accumulator and returns the `top_k` largest values of `sum × get_scale(index)`,
    /// sorted by index. A scale of 0 omits the index, and ties favor the lower index.
    #[inline]
    pub fn drain_top_k<I: TypedIndex>(
        &mut self,
        top_k: usize,
        get_scale: impl Fn(I) -> f32,
    ) -> impl Iterator<Item = (I, f32)> {
        let Self { sums, nonzero_indices, nonzero_count, keys } = self;
        keys.clear();
        keys.extend(nonzero_indices[..std::mem::take(nonzero_count)].iter().map(|&index| {
            let value = std::mem::take(&mut sums[index as usize])
                * get_scale(I::from_usize(index as usize));
            u64::from(!value.to_bits()) << 32 | u64::from(index)
        }));
        if keys.len() > top_k {
            keys.select_nth_unstable(top_k);
            keys.truncate(top_k);
        }
        keys.sort_unstable_by_key(|&key| key as u32);
        let decode_key =
            |&key: &u64| (I::from_usize(key as u32 as usize), f32::from_bits(!(key >> 32) as u32));
        keys.iter().map(decode_key).filter(|&(_, value)| value > 0.0)
    }
}

/// Builds `row_count` rows in parallel. `fill_row` appends one row to a vector, using a buffer from
/// `create_scratch`.
pub fn build_rows_in_parallel<I: TypedIndex, T: Copy + Send, S>(
    row_count: usize,
    task: &Task,
    create_scratch: impl Fn() -> S + Sync,
    fill_row: impl Fn(&mut S, I, &mut Vec<T>) + Sync,
) -> Result<CsrArray<I, T>> {
    const ROWS_PER_CHUNK: usize = 128;
    // Concatenate the chunks one batch at a time, to bound peak memory.
    const ROWS_PER_BATCH: usize = 256 * ROWS_PER_CHUNK;
    let mut rows = CsrArray::default();
    for batch_start in (0..row_count).step_by(ROWS_PER_BATCH) {
        let chunk_starts = (batch_start..row_count.min(batch_start + ROWS_PER_BATCH))
            .into_par_iter()
            .step_by(ROWS_PER_CHUNK);
        let chunks = chunk_starts.map_init(&create_scratch, |buffer, chunk_start| {
            let (mut values, mut offsets) = (Vec::new(), vec![0]);
            for row in chunk_start..row_count.min(chunk_start + ROWS_PER_CHUNK) {
                fill_row(buffer, I::from_usize(row), &mut values);
                offsets.push(values.len());
            }
            task.advance_progress(offsets.len() as u64 - 1).map(|()| (values, offsets))
        });
        for (values, offsets) in chunks.collect::<Result<Vec<_>>>()? {
            offsets.windows(2).for_each(|row| rows.push(values[row[0]..row[1]].iter().copied()));
        }
    }
    Ok(rows)
}
