//! A jagged array in compressed sparse row (CSR) layout.

use std::marker::PhantomData;

use rayon::prelude::*;

use super::ids::TypedIndex;

const MIN_VALUES_PER_THREAD: usize = 1 << 19;
const MAX_SCATTER_THREADS: usize = 4;

/// A variable-length row of `T` for each index `I`, stored as offsets into one vector of values.
#[derive(Debug, Clone)]
pub struct CsrArray<I, T> {
    offsets: Vec<usize>,
    values: Vec<T>,
    index: PhantomData<I>,
}

impl<I, T> Default for CsrArray<I, T> {
    fn default() -> Self {
        Self { offsets: vec![0], values: Vec::new(), index: PhantomData }
    }
}

impl<I: TypedIndex, T> CsrArray<I, T> {
    /// Creates an empty array with capacity for `value_capacity` values. Unused capacity is never
    /// paged in, whereas growing would copy.
    pub fn with_capacity(value_capacity: usize) -> Self {
        Self { values: Vec::with_capacity(value_capacity), ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Returns the values of `row`, or an empty slice if the array has no rows.
    #[inline]
    pub fn get(&self, row: I) -> &[T] {
        if self.len() == 0 { &[] } else { &self[row] }
    }

    /// Returns the values of all rows, concatenated in row order.
    pub fn values(&self) -> &[T] {
        &self.values
    }

    pub fn values_mut(&mut self) -> &mut [T] {
        &mut self.values
    }

    pub fn iter(&self) -> impl Iterator<Item = (I, &[T])> + Clone {
        (0..self.len()).map(I::from_usize).map(|index| (index, &self[index]))
    }

    pub fn map_values<U>(&self, transform: impl FnMut(&T) -> U) -> CsrArray<I, U> {
        CsrArray {
            offsets: self.offsets.clone(),
            values: self.values.iter().map(transform).collect(),
            index: PhantomData,
        }
    }

    pub fn push(&mut self, row: impl IntoIterator<Item = T>) {
        self.values.extend(row);
        self.offsets.push(self.values.len());
    }

    pub fn append_rows(&mut self, other: &Self)
    where
        T: Copy,
    {
        let start = self.values.len();
        self.offsets.extend(other.offsets[1..].iter().map(|offset| start + offset));
        self.values.extend_from_slice(&other.values);
    }

    pub fn memory_size(&self) -> usize {
        size_of_val(&self.offsets[..]) + size_of_val(&self.values[..])
    }

    /// Groups `(row, value)` `pairs` into `row_count` rows with a stable counting sort. Iterates
    /// over `pairs` several times.
    pub fn from_pairs(row_count: usize, pairs: impl Iterator<Item = (I, T)> + Clone + Sync) -> Self
    where
        T: Copy + Send + Sync,
    {
        let mut offsets = vec![0; row_count + 1];
        pairs.clone().for_each(|(row, _)| offsets[row.as_usize() + 1] += 1);
        for row in 0..row_count {
            offsets[row + 1] += offsets[row];
        }
        let value_count = offsets[row_count];
        let allocate_values = |(_, fill_value)| {
            rayon::iter::repeat_n(fill_value, value_count)
                .with_min_len(MIN_VALUES_PER_THREAD)
                .collect()
        };
        let mut values: Vec<T> = pairs.clone().next().map_or_default(allocate_values);

        // Each thread scans all pairs and writes only those in its row range, since the scattered
        // writes dominate the cost.
        let thread_count = (value_count / MIN_VALUES_PER_THREAD)
            .clamp(1, rayon::current_num_threads().min(MAX_SCATTER_THREADS));
        let find_first_row = |partition: usize| {
            offsets.partition_point(|&offset| offset < value_count * partition / thread_count)
        };
        let mut rest = &mut values[..];
        let partitions = (0..thread_count)
            .map(|partition| find_first_row(partition)..find_first_row(partition + 1));
        let partitions: Vec<_> = partitions
            .filter_map(|row_range| {
                Some((
                    rest.split_off_mut(..offsets[row_range.end] - offsets[row_range.start])?,
                    row_range,
                ))
            })
            .collect();
        partitions.into_par_iter().for_each(|(values, row_range)| {
            let mut write_offset: Vec<_> = offsets[row_range.clone()]
                .iter()
                .map(|offset| offset - offsets[row_range.start])
                .collect();
            pairs.clone().for_each(|(row, value)| {
                if let Some(write_offset) =
                    write_offset.get_mut(row.as_usize().wrapping_sub(row_range.start))
                {
                    values[*write_offset] = value;
                    *write_offset += 1;
                }
            });
        });
        Self { offsets, values, index: PhantomData }
    }

    pub fn sort_rows(&mut self)
    where
        T: Ord + Send,
    {
        self.sort_rows_by(T::cmp);
    }

    pub fn sort_rows_by(&mut self, compare: impl Fn(&T, &T) -> std::cmp::Ordering + Sync)
    where
        T: Send,
    {
        let mut rest = &mut self.values[..];
        let lengths = self.offsets.windows(2).map(|pair| pair[1] - pair[0]);
        let rows: Vec<_> = lengths.filter_map(|length| rest.split_off_mut(..length)).collect();
        rows.into_par_iter().for_each(|row| row.sort_unstable_by(&compare));
    }
}

impl<I: TypedIndex, T> std::ops::Index<I> for CsrArray<I, T> {
    type Output = [T];

    #[inline]
    fn index(&self, row: I) -> &[T] {
        &self.values[self.offsets[row.as_usize()]..self.offsets[row.as_usize() + 1]]
    }
}

impl<I: TypedIndex, T, Row: IntoIterator<Item = T>> FromIterator<Row> for CsrArray<I, T> {
    fn from_iter<Iter: IntoIterator<Item = Row>>(source_rows: Iter) -> Self {
        let mut rows = Self::default();
        source_rows.into_iter().for_each(|row| rows.push(row));
        rows
    }
}
