//! Recommendation models: profiles, clustering, similarities, neighbor search and generators. All
//! are fitted on the training set only.

pub mod audience;
pub mod bayes;
pub mod candidate_filter;
pub mod clustering;
mod config;
mod context;
mod diversity;
mod ease_solver;
pub mod features;
pub mod generators;
mod kernels;
pub mod keywords;
pub mod neighbors;
mod parameters;
pub mod point;
mod product_conditions;
mod product_lists;
pub mod product_similarity;
pub mod profile;
pub mod ranking;
mod regression;
mod score;
pub mod scoring;
mod signals;
pub mod similarity;
pub mod statistics;
pub mod tokenizer;
pub mod validation;

pub use self::bayes::{BayesConfig, NegativeClass};
pub use self::candidate_filter::ProductFilter;
pub use self::config::RecommenderConfig;
pub use self::context::{FitContext, FitResources, LabeledContext};
pub use self::generators::GeneratorKind;
pub use self::keywords::{Embedding, KeywordConfig};
pub use self::neighbors::{NeighborPool, NeighborSearchConfig};
pub use self::parameters::{ParameterSpec, ParameterValues};
pub use self::product_lists::{ExternalRankings, MatchedIds, ProductListLoader};
pub use self::score::{FixedPointScore, RankedItem};
pub use self::similarity::SimilarityKind;
