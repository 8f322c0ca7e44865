//! Generators that rank products by the subject's naive Bayes posterior.

use std::sync::Arc;

use itertools::Itertools;

use super::neighbor_based::MfpGenerator;
use super::spec::{FitConfig, FitDependencies, GeneratorSpec, ReasonTemplate};
use crate::data::{CustomerIndex, ProductIndex, Subject, TrainingSet};
use crate::models::bayes::{BayesModel, SMOOTHING};
use crate::models::features::ProductFeatures;
use crate::models::neighbors::Neighbor;
use crate::models::scoring::{Contributor, Generator, ScoreAccumulator, ScoreContribution, Scorer};

pub const CBBM_SPEC: GeneratorSpec = GeneratorSpec {
    title: "CBBM",
    score_label: "P(buy)",
    uses_neighbors: true,
    is_baseline: false,
    is_study_procedure: true,
    reason_template: ReasonTemplate::Posterior,
    exclusion_reason: "no neighbor bought it",
    fit_dependencies: FitDependencies::BayesSettings,
    parameters: &[&SMOOTHING],
    fit: |context, config, task| {
        Ok(Box::new(CbbmGenerator {
            features: ProductFeatures::get_or_fit(context, &config.bayes.feature_columns, task)?,
            config: config.clone(),
            mfp: MfpGenerator(context.training_set.clone()),
        }))
    },
};

/// The content-based Bayes model (CBBM): ranks the neighbors' purchases by posterior.
struct CbbmGenerator {
    features: Arc<ProductFeatures>,
    config: FitConfig,
    mfp: MfpGenerator,
}

impl Generator for CbbmGenerator {
    fn create_scorer<'a>(&'a self, subject: &'a Subject) -> Box<dyn Scorer + 'a> {
        Box::new(PosteriorScorer {
            model: BayesModel::new(
                &self.features,
                &self.config.bayes,
                &self.config.parameters,
                subject,
            ),
            mfp: &self.mfp,
        })
    }

    fn build_bayes_model(&self, subject: &Subject) -> Option<BayesModel<'_>> {
        Some(BayesModel::new(&self.features, &self.config.bayes, &self.config.parameters, subject))
    }

    fn get_notes(&self) -> Vec<String> {
        self.features.notes.clone()
    }
}

struct PosteriorScorer<'a> {
    model: BayesModel<'a>,
    mfp: &'a MfpGenerator,
}

impl Scorer for PosteriorScorer<'_> {
    fn add_neighbor(
        &mut self,
        neighbor: Neighbor<CustomerIndex>,
        accumulator: &mut ScoreAccumulator,
    ) {
        self.mfp.add_neighbor(neighbor, accumulator);
    }

    /// Returns the posterior. The contributions remain the neighbors' purchase counts, which select
    /// candidates and break ties.
    fn compute_score(
        &self,
        product: ProductIndex,
        _: f64,
        _: Option<&mut Vec<ScoreContribution>>,
    ) -> f64 {
        self.model.compute_posterior(product, |_| {})
    }

    fn is_raw_score_tiebreaker(&self) -> bool {
        true
    }
}

pub const CONTENT_SPEC: GeneratorSpec = GeneratorSpec {
    title: "Content",
    score_label: "P(buy)",
    uses_neighbors: false,
    is_baseline: false,
    is_study_procedure: false,
    reason_template: ReasonTemplate::Posterior,
    exclusion_reason: "its posterior is 0, or it has no event in history",
    fit_dependencies: FitDependencies::BayesSettings,
    parameters: &[&SMOOTHING],
    fit: |context, config, task| {
        Ok(Box::new(ContentGenerator {
            training_set: context.training_set.clone(),
            features: ProductFeatures::get_or_fit(context, &config.bayes.feature_columns, task)?,
            config: config.clone(),
        }))
    },
};

/// Ranks the whole catalog by posterior, without neighbors.
struct ContentGenerator {
    training_set: Arc<TrainingSet>,
    features: Arc<ProductFeatures>,
    config: FitConfig,
}

impl ContentGenerator {
    fn build_subject_model(&self, subject: &Subject) -> BayesModel<'_> {
        BayesModel::new(&self.features, &self.config.bayes, &self.config.parameters, subject)
    }
}

impl Generator for ContentGenerator {
    fn create_scorer<'a>(&'a self, subject: &'a Subject) -> Box<dyn Scorer + 'a> {
        Box::new(CatalogScorer {
            model: self.build_subject_model(subject),
            catalog: &self.training_set.catalog,
        })
    }

    fn build_bayes_model(&self, subject: &Subject) -> Option<BayesModel<'_>> {
        Some(self.build_subject_model(subject))
    }

    fn get_notes(&self) -> Vec<String> {
        self.features.notes.clone()
    }
}

struct CatalogScorer<'a> {
    model: BayesModel<'a>,
    catalog: &'a [ProductIndex],
}

impl Scorer for CatalogScorer<'_> {
    fn generate_candidates(&mut self, top_k: usize, accumulator: &mut ScoreAccumulator) {
        let posteriors = self.model.compute_posteriors(self.catalog).collect_vec();
        let min_positive_score = 0f64.next_up();
        accumulator.add_top_scores(
            Contributor::Term("posterior"),
            top_k,
            min_positive_score,
            posteriors.iter().copied(),
        );
    }

    /// Returns `posterior` and clears `contributions`: a posterior is not additive, and is explained
    /// by the Bayes model's factors.
    fn compute_score(
        &self,
        _: ProductIndex,
        posterior: f64,
        contributions: Option<&mut Vec<ScoreContribution>>,
    ) -> f64 {
        contributions.into_iter().for_each(Vec::clear);
        posterior
    }
}
