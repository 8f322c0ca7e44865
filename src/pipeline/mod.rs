//! The recommendation pipeline: cached fitting, ranking, filtering and explanations. It is
//! independent of flags, key bindings and files.

pub mod bayes;
mod engine;
pub mod explanation;
#[cfg(any(feature = "internals", not(feature = "files")))]
mod null_list_loader;
mod reason;
mod recommender;
mod subject_additions;

pub use self::bayes::{Bayes, Factor};
pub use self::engine::{FittedSplit, RecommendationEngine};
pub use self::explanation::{Explanation, Origin, Part, PartSource, Voter};
pub use self::recommender::{
    FittedRecommender, NextListChange, Recommendation, RecommendationScope, RecommendationWarning,
};
pub use self::subject_additions::SubjectAdditions;
