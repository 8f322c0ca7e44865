//! The distinct points of a pool, the queries against them, and their result.

use crate::data::ids::define_index_types;
use crate::data::{CsrArray, CustomerIndex, TrainingSet, TypedIndex};
use crate::models::point::SimilarityPoint;
use crate::models::score::FixedPointScore;

define_index_types!(PointIndex: "point");

/// A point's value on one sparse axis, packed into 12 bytes instead of 16.
#[derive(Clone, Copy, PartialEq)]
#[repr(C, packed(4))]
pub struct SparseCoordinate {
    pub axis: u32,
    pub value: f64,
}

/// Deduplicated points. Customers with identical points share one entry, which is scored once.
#[derive(Default)]
pub struct PointStore {
    pub sparse: CsrArray<PointIndex, SparseCoordinate>,
    pub dense: CsrArray<PointIndex, f32>,
    pub norm_terms: Vec<f64>,
}

pub struct NeighborQuery {
    pub point: SimilarityPoint,
    pub excluded_customer: Option<CustomerIndex>,
}

impl PointStore {
    pub fn is_point_equal(&self, index: PointIndex, point: &SimilarityPoint) -> bool {
        self.norm_terms[index] == point.norm_term
            && self.sparse[index].iter().copied().eq(iter_coordinates(point))
            && self.dense[index] == point.dense
    }

    pub fn push(&mut self, point: &SimilarityPoint) -> PointIndex {
        self.sparse.push(iter_coordinates(point));
        self.dense.push(point.dense.iter().copied());
        self.norm_terms.push(point.norm_term);
        PointIndex::from_usize(self.norm_terms.len() - 1)
    }
}

/// A customer who is similar to a subject. Results identify the customer by id; `Id` is an index
/// type only inside this crate.
#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Neighbor<Id = String> {
    /// The neighbor's id.
    pub customer: Id,
    /// The similarity to the subject, in (0, 1]. Results round it to nine decimal places.
    pub similarity: f64,
}

impl Neighbor<CustomerIndex> {
    /// Replaces the customer index with its id, and rounds the similarity.
    pub(crate) fn resolve_id(self, training_set: &TrainingSet) -> Neighbor {
        Neighbor {
            customer: training_set.customer_ids().get_text(self.customer).into(),
            similarity: FixedPointScore::from_f64(self.similarity).to_f64(),
        }
    }
}

pub fn iter_coordinates(point: &SimilarityPoint) -> impl Iterator<Item = SparseCoordinate> {
    point.sparse.iter().map(|&(axis, value)| SparseCoordinate { axis, value })
}
