//! A three-step random walk on the customer-product graph: from the subject to its products, to the
//! customers with the largest overlap, and to their products.

use std::cell::RefCell;
use std::sync::Arc;

use itertools::Itertools;

use super::signal::{
    DenseTerm, ListTerm, Signal, SignalInputs, SignalSpec, SourceScores, SubjectQuery, TermGroup,
    TermValues, collect_product_sources,
};
use crate::data::{CsrArray, CustomerIndex, ProductIndex, Subject, TypedIndex};
use crate::models::kernels::prefetch_address;
use crate::models::regression::WeightPrior;
use crate::models::statistics::{CustomerSequences, SparseAccumulator};
use crate::util::{Result, Task};

/// The number of customers retained after the second step.
const MAX_WALK_CUSTOMER_COUNT: usize = 200;

/// Marked as expensive, because its computation takes as long as that of all other terms combined.
const TERM: ListTerm = ListTerm {
    is_expensive: true,
    ..ListTerm::new("random walk", TermGroup::Products, WeightPrior::new_non_negative(1.5))
};

pub const SPEC: SignalSpec = SignalSpec::new::<RandomWalkSignal>(&[TERM], &[]);

struct RandomWalkSignal {
    sequences: Arc<CustomerSequences>,
    /// For each product, its latest customers with their normalization factors.
    transitions: CsrArray<ProductIndex, (CustomerIndex, f32)>,
    /// `1 / sqrt(customer count)` per product, which upweights rare products.
    product_weights: Vec<f32>,
}

impl Signal for RandomWalkSignal {
    fn fit(inputs: &SignalInputs, _: &[f32], task: &Task) -> Result<Option<Self>> {
        let (sequences, occurrences) = (inputs.get_sequences(task)?, inputs.get_occurrences(task)?);
        let mut counts = vec![0.0f32; occurrences.len()];
        sequences.rows.values().iter().for_each(|entry| counts[entry.product] += 1.0);
        let product_weights =
            counts.iter().map(|count| count.max(1.0).sqrt().recip()).collect_vec();
        let scales = sequences.rows.iter().map(|(_, row)| {
            row.iter().map(|entry| product_weights[entry.product]).sum::<f32>().sqrt().recip()
        });
        let scales = scales.collect_vec();
        Ok(Some(Self {
            sequences: sequences.clone(),
            transitions: occurrences
                .map_values(|occurrence| (occurrence.customer, scales[occurrence.customer])),
            product_weights,
        }))
    }

    fn score_products<'a>(&'a self, query: &SubjectQuery<'a>) -> Vec<TermValues<'a>> {
        let (subject, customers) = (query.subject, self.find_walk_customers(query.subject));
        if customers.is_empty() {
            return Vec::new();
        }
        let scores = query.build_scores(|scores| self.accumulate_scores(&customers, scores));
        let attribute_sources = move |product| self.attribute_score(&customers, subject, product);
        vec![DenseTerm::new_normalized(0, scores, attribute_sources).into()]
    }

    fn memory_size(&self) -> usize {
        self.sequences.memory_size()
            + self.transitions.memory_size()
            + size_of_val(&self.product_weights[..])
    }
}

impl RandomWalkSignal {
    /// Returns the customers with the largest weighted overlap with `subject`, each with its weight.
    fn find_walk_customers(&self, subject: &Subject) -> Vec<(CustomerIndex, f32)> {
        thread_local! {
            /// A thread-local buffer, reused because it is too large to allocate per subject.
            static OVERLAPS: RefCell<SparseAccumulator> = RefCell::default();
        }
        OVERLAPS.with_borrow_mut(|overlaps| {
            if overlaps.get_capacity() < self.sequences.rows.len() {
                *overlaps = SparseAccumulator::new(self.sequences.rows.len());
            }
            for interaction in &subject.interactions {
                let (transitions, product_weight) = (
                    &self.transitions[interaction.product],
                    self.product_weights[interaction.product],
                );
                overlaps.add_values(
                    transitions.iter().map(|&(customer, scale)| (customer, product_weight * scale)),
                );
            }
            let mask_subject = |customer| f32::from(Some(customer) != subject.customer);
            let nearest_customers = overlaps.drain_top_k(MAX_WALK_CUSTOMER_COUNT, mask_subject);
            // The exponent 1.5 favors the closest customers, which a linear sum over products cannot
            // do.
            nearest_customers
                .map(|(customer, overlap)| (customer, overlap * overlap.sqrt()))
                .collect()
        })
    }

    fn accumulate_scores(&self, walk_customers: &[(CustomerIndex, f32)], scores: &mut [f32]) {
        let rows = walk_customers
            .iter()
            .map(|&(customer, customer_weight)| (&self.sequences.rows[customer], customer_weight));
        // Prefetch all rows first, so that the cache misses overlap.
        rows.clone().for_each(|(row, _)| prefetch_address(row.as_ptr()));
        for (row, customer_weight) in rows {
            row.iter().for_each(|entry| scores[entry.product.as_usize()] += customer_weight);
        }
    }

    /// Attributes the score of `product` to the subject's products through which the walk reached
    /// it.
    fn attribute_score(
        &self,
        walk_customers: &[(CustomerIndex, f32)],
        subject: &Subject,
        product: ProductIndex,
    ) -> SourceScores {
        let mut contributions = Vec::new();
        for &(customer, customer_weight) in walk_customers {
            let products = self.sequences.rows[customer].iter().map(|entry| entry.product);
            if products.clone().contains(&product) {
                let start = contributions.len();
                let shared_products =
                    products.filter(|&other| subject.find_interaction_counts(other).is_some());
                contributions.extend(
                    shared_products.map(|source_product| {
                        (source_product, self.product_weights[source_product])
                    }),
                );
                let overlap: f32 =
                    contributions[start..].iter().map(|&(_, product_weight)| product_weight).sum();
                contributions[start..]
                    .iter_mut()
                    .for_each(|(_, contribution)| *contribution *= customer_weight / overlap);
            }
        }
        collect_product_sources(contributions)
    }
}
