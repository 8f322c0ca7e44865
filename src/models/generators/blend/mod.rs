//! The blend: a linear model over interpretable signals, with weights learned on a validation split
//! of the training set.

mod calibration;
mod explanation;
mod model;
mod training;

use std::sync::Arc;

use self::calibration::{CalibrationCurve, ProbabilityCalibrator};
use self::explanation::ScoreDecomposition;
use self::model::{BlendModel, SubjectScores};
use self::training::{get_prior_weights, train_blend};
use super::spec::{FitConfig, FitDependencies, GeneratorSpec, ReasonTemplate};
use crate::data::{CustomerIndex, ProductIndex, Subject};
use crate::models::FitContext;
use crate::models::features::ProductNames;
use crate::models::kernels::{compute_log_sum_exp, select_top_products};
use crate::models::neighbors::Neighbor;
use crate::models::scoring::{
    Contributor, Generator, ScoreAccumulator, ScoreAttribution, ScoreContribution, Scorer,
};
use crate::models::signals::ListSignals;
use crate::util::text::format_count;
use crate::util::{Result, Task};

pub const BLEND_SPEC: GeneratorSpec = GeneratorSpec {
    title: "Blend",
    score_label: "chance",
    uses_neighbors: true,
    is_baseline: false,
    is_study_procedure: false,
    reason_template: ReasonTemplate::Signals,
    exclusion_reason: "it has no event in history",
    fit_dependencies: FitDependencies::AllowRepeats,
    parameters: &[],
    fit: fit_blend,
};

struct BlendGenerator {
    model: BlendModel,
    calibration: ProbabilityCalibrator,
    note: String,
}

fn fit_blend(context: &FitContext, config: &FitConfig, task: &Task) -> Result<Box<dyn Generator>> {
    let (weights, calibration, note) = match train_blend(context, config.allow_repeats, task)? {
        Some(trained) => {
            let purchase_count = format_count(trained.purchase_count, "purchase");
            let purchase_scope = if config.allow_repeats { "anything" } else { "anything new" };
            let note = format!(
                "A score is the chance that the customer buys the product {}, if they buy {purchase_scope}. \
                 Blend learned its weights from {purchase_count} within history.",
                trained.horizon
            );
            (trained.weights, trained.calibration, note)
        }
        None => {
            let note = "A score is a rough chance that the product is the customer's next purchase. \
                 Blend keeps its starting weights, since history is too small to learn from.";
            (get_prior_weights(), ProbabilityCalibrator::UNTRAINED, note.into())
        }
    };
    let signals = Arc::new(ListSignals::fit(context, context, &weights, task)?);
    Ok(Box::new(BlendGenerator {
        model: BlendModel::new(signals, weights, config.allow_repeats),
        calibration,
        note,
    }))
}

impl Generator for BlendGenerator {
    fn create_scorer<'a>(&'a self, subject: &'a Subject) -> Box<dyn Scorer + 'a> {
        Box::new(BlendScorer {
            calibration: &self.calibration,
            subject_scores: self.model.score_subject(subject),
            neighbors: Vec::new(),
            calibration_curve: None,
        })
    }

    fn get_notes(&self) -> Vec<String> {
        vec![self.note.clone()]
    }

    fn memory_size(&self) -> usize {
        self.model.signals.memory_size()
    }
}

struct BlendScorer<'a> {
    calibration: &'a ProbabilityCalibrator,
    subject_scores: SubjectScores<'a>,
    neighbors: Vec<Neighbor<CustomerIndex>>,
    /// `None` if the scores are stale, which they are at first and after a neighbor is added.
    calibration_curve: Option<CalibrationCurve>,
}

impl BlendScorer<'_> {
    fn get_curve(&self) -> CalibrationCurve {
        self.calibration_curve.expect("finalize_candidates must be called before a score is read")
    }
}

impl Scorer for BlendScorer<'_> {
    fn add_neighbor(&mut self, neighbor: Neighbor<CustomerIndex>, _: &mut ScoreAccumulator) {
        self.neighbors.push(neighbor);
        self.calibration_curve = None;
    }

    fn finalize_candidates(&mut self, top_k: usize, accumulator: &mut ScoreAccumulator) {
        if self.calibration_curve.is_some() {
            return;
        }
        self.subject_scores.set_neighbors(&self.neighbors);
        let SubjectScores { scores, terms, .. } = &self.subject_scores;
        let log_sum_exp = compute_log_sum_exp(scores);
        self.calibration_curve =
            Some(self.calibration.compute_curve(log_sum_exp, &terms.query.activity));
        let top_products =
            select_top_products(scores, top_k, |product| accumulator.is_eligible(product));
        accumulator.add_scores(
            Contributor::Term("score"),
            top_products.iter().map(|&(product, _)| (product, 0.0)),
        );
    }

    fn compute_score(
        &self,
        product: ProductIndex,
        _: f64,
        contributions: Option<&mut Vec<ScoreContribution>>,
    ) -> f64 {
        let Some(contributions) = contributions else {
            return self
                .get_curve()
                .predict_probability(self.subject_scores.scores[product].into());
        };
        let decomposition =
            ScoreDecomposition::new(&self.subject_scores, self.get_curve(), product);
        *contributions = decomposition.list_contributions();
        decomposition.probability
    }

    fn attribute_score(
        &self,
        product: ProductIndex,
        names: &ProductNames,
    ) -> Option<ScoreAttribution> {
        let decomposition =
            ScoreDecomposition::new(&self.subject_scores, self.get_curve(), product);
        Some(decomposition.attribute_score(names))
    }
}
