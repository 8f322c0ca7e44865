//! User-based collaborative filtering: the neighbors' purchases, weighted by similarity.

use super::signal::{
    DenseTerm, ListTerm, Signal, SignalInputs, SignalSpec, SubjectQuery, TermGroup, TermValues,
};
use crate::data::{CustomerIndex, TypedIndex};
use crate::models::neighbors::Neighbor;
use crate::models::regression::WeightPrior;
use crate::models::scoring::SourceOrigin;
use crate::util::{Result, Task};

const TERM: ListTerm =
    ListTerm::new("neighbors", TermGroup::Neighbors, WeightPrior::with_lower_bound(0.5, 1.0));

pub const SPEC: SignalSpec =
    SignalSpec { uses_neighbors: true, ..SignalSpec::new::<NeighborSignal>(&[TERM], &[]) };

struct NeighborSignal;

impl Signal for NeighborSignal {
    fn fit(_: &SignalInputs, _: &[f32], _: &Task) -> Result<Option<Self>> {
        Ok(Some(Self))
    }

    fn score_products<'a>(&'a self, query: &SubjectQuery<'a>) -> Vec<TermValues<'a>> {
        let (training_set, neighbors) = (query.training_set, query.neighbors.clone());
        let scores = query.build_scores(|scores| {
            for neighbor in neighbors.iter() {
                let (purchases, weight) =
                    (&training_set.purchases[neighbor.customer], compute_weight(neighbor));
                purchases.iter().for_each(|purchase| scores[purchase.product.as_usize()] += weight);
            }
        });
        let attribute_sources = move |product| {
            let buyers = neighbors
                .iter()
                .filter(|neighbor| training_set.has_purchased(neighbor.customer, product));
            buyers.map(|buyer| (SourceOrigin::Neighbor(*buyer), compute_weight(buyer))).collect()
        };
        vec![DenseTerm::new_normalized(0, scores, attribute_sources).into()]
    }

    fn memory_size(&self) -> usize {
        0
    }
}

/// Returns the squared similarity, so that the nearest neighbors dominate for any neighborhood size.
fn compute_weight(neighbor: &Neighbor<CustomerIndex>) -> f32 {
    neighbor.similarity.powi(2) as f32
}
