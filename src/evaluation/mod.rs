//! Offline evaluation: ranking metrics, significance tests, tuning, and descriptive statistics.

pub mod audience;
pub mod bootstrap;
pub mod charts;
pub mod cluster_analysis;
pub mod co_purchases;
mod experiment;
pub mod folds;
pub mod grid;
pub mod metrics;
pub mod paired_comparison;
pub mod scores;
pub mod significance;
pub mod statistics;
pub mod summaries;
pub mod test_set;
pub mod tuning;

pub use self::charts::EventHistogram;
pub use self::experiment::{Experiment, ExperimentResult, ResearchQuestion, SignificanceSummary};
pub use self::grid::ConfigGrid;
pub use self::scores::{Cost, GridScores, ScoreRow};
pub use self::statistics::{DatasetOverview, ProductExposure};
pub use self::test_set::{CustomerSegment, GroupingKey, SamplingRound, TestSet};
