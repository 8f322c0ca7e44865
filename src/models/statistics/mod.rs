//! Statistics of the training set that the signals and the item-based generators share.

mod content;
mod customer;
mod interest;
mod popularity;
mod recency;
mod sequences;
mod sparse;

pub use self::content::ContentProfile;
pub use self::customer::{CustomerActivity, InteractionFeatures, PurchaseDays, RepurchaseInterval};
pub use self::interest::{
    CooccurrenceMatrix, CosineConfig, InterestMatrix, InterestWeighting, transpose_rows,
};
pub use self::popularity::ProductPopularity;
pub use self::recency::{HalfLife, TimeQuantiles, iter_latest_purchases};
pub use self::sequences::{
    CustomerSequences, MAX_OCCURRENCES_PER_PRODUCT, SequenceOccurrence, find_context_window,
};
pub use self::sparse::{SparseAccumulator, SparseWeights, build_rows_in_parallel};
