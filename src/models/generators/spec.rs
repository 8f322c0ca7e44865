//! A generator's static description, and the input of its fit function.

use std::ffi::OsStr;

use crate::models::bayes::BayesConfig;
use crate::models::context::FitContext;
use crate::models::parameters::{ParameterSpec, ParameterValues};
use crate::models::scoring::Generator;
use crate::util::{Result, Task};

/// A generator's static metadata and fit function.
pub struct GeneratorSpec {
    /// The display name.
    pub title: &'static str,
    /// The column header for the score.
    pub score_label: &'static str,
    /// Whether the similarity measure and `neighbor_count` affect the output.
    pub uses_neighbors: bool,
    /// Whether the generator is a baseline in evaluations.
    pub is_baseline: bool,
    /// Whether the generator is one of the procedures compared in the clickstream study.
    pub is_study_procedure: bool,
    pub reason_template: ReasonTemplate,
    /// The clause displayed when a product is not a candidate.
    pub exclusion_reason: &'static str,
    pub fit_dependencies: FitDependencies,
    /// The generator-specific hyperparameters.
    pub parameters: &'static [&'static ParameterSpec],
    pub fit: GeneratorFitFunction,
}

/// The sentence template that explains a generator's scores.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ReasonTemplate {
    NeighborPurchases,
    NeighborInterest,
    /// The score is the Bayes posterior. Neighbors, if any, only supply candidates.
    Posterior,
    Sales,
    /// The score is the buyer count in the time window named by its single contribution.
    RecentSales,
    /// The score is the reciprocal rank in an external list.
    ExternalRank,
    SubjectInteractions,
    SubjectProducts,
    /// The generator supplies the sentence in its [`ScoreAttribution`].
    Signals,
}

/// The shared settings that enter a fit's cache key. Changing any other setting does not trigger a
/// refit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FitDependencies {
    TrainingSetOnly,
    BayesSettings,
    AllowRepeats,
}

impl GeneratorSpec {
    pub fn is_ranked_by_posterior(&self) -> bool {
        self.reason_template == ReasonTemplate::Posterior
    }

    /// Returns whether scores depend only on the neighbors, so that the lists isolate the effect of
    /// the neighbor search settings.
    pub fn is_neighbor_based(&self) -> bool {
        self.uses_neighbors && self.reason_template != ReasonTemplate::Signals
    }

    /// Returns whether neighbors only supply candidates. An explanation then lists their purchases,
    /// which do not sum to the score.
    pub fn has_candidate_only_neighbors(&self) -> bool {
        self.is_ranked_by_posterior() && self.uses_neighbors
    }

    pub fn requires_features(&self) -> bool {
        self.fit_dependencies == FitDependencies::BayesSettings
    }
}

type GeneratorFitFunction = fn(&FitContext, &FitConfig, &Task) -> Result<Box<dyn Generator>>;

/// The settings that a fit may read. It must read only those that its [`FitDependencies`] name.
#[derive(Debug, Clone)]
pub struct FitConfig {
    pub parameters: ParameterValues,
    pub bayes: BayesConfig,
    pub allow_repeats: bool,
    /// The path and the title of an external generator's lists.
    pub external_lists: Option<(&'static OsStr, &'static str)>,
}
