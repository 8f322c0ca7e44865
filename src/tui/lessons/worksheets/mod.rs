//! The worksheet builders. Every generator score that they display is computed by the engine.

mod bayes;
mod candidates;
mod clusters;
mod cold_start;
mod evaluation;
mod item_based;
mod protocols;
mod similarity;

use serde::Deserialize;

use self::bayes::{
    build_bayes_settings_worksheet, build_class_worksheet, build_count_worksheet,
    build_posterior_worksheet, build_smoothing_worksheet, build_zero_count_worksheet,
};
use self::candidates::{
    build_contribution_worksheet, build_matrix_worksheet, build_posterior_ranking_worksheet,
};
use self::clusters::{
    build_activity_worksheet, build_cluster_summary_worksheet, build_neighbor_recall_worksheet,
};
use self::cold_start::{
    build_first_purchases_worksheet, build_rare_product_worksheet, build_segment_worksheet,
    build_sparsity_worksheet,
};
use self::evaluation::{
    build_cluster_score_worksheet, build_generator_score_worksheet, build_hit_worksheet,
    build_keyword_score_worksheet, build_list_worksheet, build_metric_worksheet,
    build_split_score_worksheet, build_split_worksheet,
};
use self::item_based::{build_item_cosine_worksheet, build_item_score_worksheet};
use self::protocols::{
    build_clustering_comparison_worksheet, build_cohort_worksheet, build_cost_worksheet,
    build_generator_comparison_worksheet, build_neighbor_count_worksheet,
    build_prediction_worksheet, build_similarity_comparison_worksheet,
};
use self::similarity::{
    build_customer_worksheet, build_jaccard_worksheet, build_neighbor_profile_worksheet,
    build_neighbor_worksheet, build_pearson_pair_worksheet, build_pearson_worksheet,
    build_profile_worksheet, build_token_worksheet, build_vector_worksheet,
};
use super::context::SlideContext;
use super::worksheet::Worksheet;
use crate::util::Result;

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WorksheetKind {
    Customers,
    Profile,
    NearestProfile,
    Neighbors,
    PearsonPairs,
    Pearson,
    Jaccard,
    Matrix,
    #[serde(rename = "votes")]
    NeighborContributions,
    ProductCosines,
    ItemScores,
    BayesClasses,
    BayesCounts,
    BayesPosterior,
    BayesRanking,
    BayesSettings,
    BayesZero,
    BayesSmoothing,
    Lists,
    Hits,
    Scores,
    Activity,
    ClusterSummaries,
    NeighborRecall,
    Words,
    Vectors,
    #[serde(rename = "cut")]
    TrainTestSplit,
    GeneratorScores,
    ClusterScores,
    KeywordScores,
    SplitScores,
    Sparsity,
    FirstPurchases,
    ByHistory,
    RareProducts,
    Cohort,
    Prediction,
    SizeTable,
    GeneratorTable,
    ClusteringTable,
    CostTable,
    SimilarityTable,
}

impl WorksheetKind {
    pub(super) fn build_worksheet(self, context: &SlideContext) -> Result<Worksheet> {
        match self {
            Self::Customers => Ok(build_customer_worksheet(context)),
            Self::Profile => build_profile_worksheet(context),
            Self::NearestProfile => build_neighbor_profile_worksheet(context),
            Self::Neighbors => build_neighbor_worksheet(context),
            Self::PearsonPairs => build_pearson_pair_worksheet(context),
            Self::Pearson => build_pearson_worksheet(context),
            Self::Jaccard => build_jaccard_worksheet(context),
            Self::Matrix => build_matrix_worksheet(context),
            Self::NeighborContributions => build_contribution_worksheet(context),
            Self::ProductCosines => build_item_cosine_worksheet(context),
            Self::ItemScores => build_item_score_worksheet(context),
            Self::BayesClasses => build_class_worksheet(context),
            Self::BayesCounts => build_count_worksheet(context),
            Self::BayesPosterior => build_posterior_worksheet(context),
            Self::BayesRanking => build_posterior_ranking_worksheet(context),
            Self::BayesSettings => build_bayes_settings_worksheet(context),
            Self::BayesZero => build_zero_count_worksheet(context),
            Self::BayesSmoothing => build_smoothing_worksheet(context),
            Self::Lists => build_list_worksheet(context),
            Self::Hits => build_hit_worksheet(context),
            Self::Scores => build_metric_worksheet(context),
            Self::Activity => build_activity_worksheet(context),
            Self::ClusterSummaries => build_cluster_summary_worksheet(context),
            Self::NeighborRecall => build_neighbor_recall_worksheet(context),
            Self::Words => build_token_worksheet(context),
            Self::Vectors => build_vector_worksheet(context),
            Self::TrainTestSplit => build_split_worksheet(context),
            Self::GeneratorScores => build_generator_score_worksheet(context),
            Self::ClusterScores => build_cluster_score_worksheet(context),
            Self::KeywordScores => build_keyword_score_worksheet(context),
            Self::SplitScores => build_split_score_worksheet(context),
            Self::Sparsity => Ok(build_sparsity_worksheet(context)),
            Self::FirstPurchases => build_first_purchases_worksheet(context),
            Self::ByHistory => build_segment_worksheet(context),
            Self::RareProducts => build_rare_product_worksheet(context),
            Self::Cohort => build_cohort_worksheet(context),
            Self::Prediction => build_prediction_worksheet(context),
            Self::SizeTable => build_neighbor_count_worksheet(context),
            Self::GeneratorTable => build_generator_comparison_worksheet(context),
            Self::ClusteringTable => build_clustering_comparison_worksheet(context),
            Self::CostTable => build_cost_worksheet(context),
            Self::SimilarityTable => build_similarity_comparison_worksheet(context),
        }
    }

    pub fn is_product_explanation(self) -> bool {
        use WorksheetKind::*;
        matches!(
            self,
            BayesClasses
                | BayesCounts
                | BayesPosterior
                | BayesSettings
                | BayesZero
                | BayesSmoothing
        )
    }

    /// Returns whether the worksheet evaluates all customers on a back-test instead of one subject.
    pub(super) fn is_evaluation(self) -> bool {
        use WorksheetKind::*;
        matches!(
            self,
            TrainTestSplit
                | GeneratorScores
                | ClusterScores
                | KeywordScores
                | SplitScores
                | ByHistory
                | RareProducts
        )
    }

    /// Returns whether the worksheet scores the subject's lists against its relevant products.
    pub(super) fn is_subject_evaluation(self) -> bool {
        matches!(self, Self::Hits | Self::Scores)
    }
}
