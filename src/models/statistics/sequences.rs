//! Each customer's products in order of first interaction, and an inverted index from each product
//! to its latest customers.

use std::ops::Range;

use itertools::Itertools;

use super::interest::MAX_PRODUCTS_PER_CUSTOMER;
use super::recency::{EventAge, TimeQuantiles};
use super::sparse::build_rows_in_parallel;
use crate::data::{CsrArray, CustomerIndex, ProductIndex, TrainingSet};
use crate::util::time::Timestamp;
use crate::util::{Result, Task};

/// The maximum number of indexed customers per product. Older occurrences would add run time but
/// little accuracy.
pub const MAX_OCCURRENCES_PER_PRODUCT: usize = 1000;

/// A customer's first interaction with a product.
#[derive(Debug, Clone, Copy)]
pub struct SequenceEntry {
    pub product: ProductIndex,
    pub age: EventAge,
    /// The dense rank of the timestamp within the sequence. Equal for simultaneous events.
    time_rank: u16,
}

/// The position of a product in one customer's sequence.
#[derive(Debug, Clone, Copy)]
pub struct SequenceOccurrence {
    pub customer: CustomerIndex,
    pub position: u16,
    pub age: EventAge,
}

pub struct CustomerSequences {
    pub rows: CsrArray<CustomerIndex, SequenceEntry>,
}

impl CustomerSequences {
    pub fn new(
        training_set: &TrainingSet,
        time_quantiles: &TimeQuantiles,
        task: &Task,
    ) -> Result<Self> {
        let fill_row = |first_events: &mut Vec<(Timestamp, ProductIndex)>,
                        customer,
                        row: &mut Vec<_>| {
            let events = training_set.iter_events(customer).dedup_by(|a, b| a.product == b.product);
            first_events.clear();
            first_events.extend(events.map(|event| (event.time, event.product)));
            first_events.sort_unstable();
            let latest_events =
                &first_events[first_events.len().saturating_sub(MAX_PRODUCTS_PER_CUSTOMER)..];
            for (time_rank, simultaneous_events) in
                (0..).zip(latest_events.chunk_by(|a, b| a.0 == b.0))
            {
                let age = time_quantiles.compute_age(simultaneous_events[0].0);
                row.extend(simultaneous_events.iter().map(|&(_, product)| SequenceEntry {
                    product,
                    age,
                    time_rank,
                }));
            }
        };
        let customer_count = training_set.customer_ids().len();
        task.begin_stage("Ordering events", customer_count as u64);
        Ok(Self { rows: build_rows_in_parallel(customer_count, task, Vec::new, fill_row)? })
    }

    /// Builds the inverted index: each product's latest customers, among those with at least two
    /// products.
    pub fn build_occurrence_index(
        &self,
        product_count: usize,
        task: &Task,
    ) -> Result<CsrArray<ProductIndex, SequenceOccurrence>> {
        let rows = self.rows.iter().filter(|(_, row)| row.len() > 1);
        let all_occurrences = rows.flat_map(|(customer, row)| {
            (0..).zip(row).map(move |(position, &SequenceEntry { product, age, .. })| {
                (product, SequenceOccurrence { customer, position, age })
            })
        });
        let all_occurrences = CsrArray::from_pairs(product_count, all_occurrences);
        let fill_row =
            |(): &mut (), product: ProductIndex, retained: &mut Vec<SequenceOccurrence>| {
                let start = retained.len();
                retained.extend(&all_occurrences[product]);
                if all_occurrences[product].len() > MAX_OCCURRENCES_PER_PRODUCT {
                    retained[start..]
                        .select_nth_unstable_by_key(MAX_OCCURRENCES_PER_PRODUCT, |entry| {
                            (entry.age, entry.customer)
                        });
                    retained.truncate(start + MAX_OCCURRENCES_PER_PRODUCT);
                    retained[start..].sort_unstable_by_key(|entry| entry.customer);
                }
            };
        build_rows_in_parallel(product_count, task, || (), fill_row)
    }

    pub fn memory_size(&self) -> usize {
        self.rows.memory_size()
    }
}

/// Returns the range from `preceding_count` entries before `position` to `following_count` entries
/// after it. Extends both ends over entries with the same timestamp, since these are unordered.
pub fn find_context_window(
    row: &[SequenceEntry],
    position: usize,
    preceding_count: usize,
    following_count: usize,
) -> Range<usize> {
    let (first_index, last_index) =
        (position.saturating_sub(preceding_count), (position + following_count).min(row.len() - 1));
    if row[0].time_rank == row[row.len() - 1].time_rank {
        return 0..row.len();
    }
    let leading_ties = row[..first_index]
        .iter()
        .rev()
        .take_while(|entry| entry.time_rank == row[first_index].time_rank);
    let trailing_ties =
        row[last_index..].iter().take_while(|entry| entry.time_rank == row[last_index].time_rank);
    first_index - leading_ties.count()..last_index + trailing_ties.count()
}
