//! Vectors with a sparse and a dense part, and the similarity measures derived from their dot
//! product.

use super::kernels::sum_elementwise;

#[derive(Debug, Clone, PartialEq, Default)]
pub struct SimilarityPoint {
    /// `(axis, value)` pairs in ascending axis order. Values must be positive, because the error
    /// bounds of the neighbor search assume it.
    pub sparse: Vec<(u32, f64)>,
    /// The dense part, of equal length for all points of one similarity. An empty vector represents
    /// all zeros.
    pub dense: Vec<f32>,
    /// The non-negative per-point scalar that a [`SimilarityMeasure`] combines with the dot product.
    pub norm_term: f64,
}

/// A similarity function that increases monotonically with the dot product, so a bound on the dot
/// product also bounds the similarity.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SimilarityMeasure {
    /// `dot - a.norm_term * b.norm_term`: Pearson's r, or the cosine of unit vectors with a
    /// `norm_term` of 0.
    Correlation,
    /// Intersection size divided by union size, where `norm_term` is the set size.
    Jaccard,
    /// `1 / (1 + Euclidean distance)` of the dense parts, where `norm_term` is the squared norm.
    InverseDistance,
}

/// The minimum dot product, `intercept + slope * norm_term`, that a candidate needs to reach a given
/// similarity.
#[derive(Debug, Clone, Copy)]
pub(super) struct DotProductThreshold {
    pub intercept: f64,
    pub slope: f64,
}

impl SimilarityMeasure {
    #[inline]
    pub(super) fn compute_similarity_from_dot(
        self,
        dot: f64,
        norm_term: f64,
        other_norm_term: f64,
    ) -> f64 {
        match self {
            Self::Correlation => dot - norm_term * other_norm_term,
            Self::Jaccard => dot / (norm_term + other_norm_term - dot),
            Self::InverseDistance => {
                compute_inverse_distance((norm_term + other_norm_term - 2.0 * dot).max(0.0))
            }
        }
    }

    /// Computes the similarity in `f64`, given the dot product `sparse_dot` of the sparse parts.
    #[inline]
    pub(super) fn compute_exact_similarity(
        self,
        point: &SimilarityPoint,
        sparse_dot: f64,
        other_dense: &[f32],
        other_norm_term: f64,
    ) -> f64 {
        match self {
            // Deriving the distance from the dot product would lose precision for the nearest
            // points.
            Self::InverseDistance => compute_inverse_distance(sum_elementwise::<f64>(
                &point.dense,
                other_dense,
                |a, b| (a - b) * (a - b),
            )),
            _ => self.compute_similarity_from_dot(
                sparse_dot + sum_elementwise::<f64>(&point.dense, other_dense, |a, b| a * b),
                point.norm_term,
                other_norm_term,
            ),
        }
    }

    /// Computes the dot product threshold for a non-negative `similarity` and the query's
    /// `norm_term`.
    #[inline]
    pub(super) fn compute_threshold(self, similarity: f64, norm_term: f64) -> DotProductThreshold {
        match self {
            Self::Correlation => DotProductThreshold { intercept: similarity, slope: norm_term },
            Self::Jaccard => {
                let slope = similarity / (1.0 + similarity);
                DotProductThreshold { intercept: slope * norm_term, slope }
            }
            Self::InverseDistance => DotProductThreshold {
                intercept: (norm_term - (1.0 / similarity - 1.0).powi(2)) / 2.0,
                slope: 0.5,
            },
        }
    }
}

fn compute_inverse_distance(squared_distance: f64) -> f64 {
    1.0 / (1.0 + squared_distance.sqrt())
}

pub(super) fn compute_norm(vector: &[f32]) -> f64 {
    sum_elementwise::<f64>(vector, vector, |a, b| a * b).sqrt()
}
