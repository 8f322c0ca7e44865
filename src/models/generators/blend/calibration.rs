//! Logistic calibration of ranking scores to purchase probabilities.

use crate::models::regression::{
    LogisticWeights, TrainingExample, WeightPrior, compute_sigmoid, fit_logistic,
};
use crate::models::statistics::CustomerActivity;
use crate::util::{Result, Task};

const L2_PENALTY: f64 = 10.0;
/// The number of inputs: the product's log-softmax, the log-sum-exp of all scores, and the activity
/// features.
pub const CALIBRATION_TERM_COUNT: usize = 2 + CustomerActivity::PRIORS.len();

#[derive(Clone, Copy)]
pub struct ProbabilityCalibrator(LogisticWeights<CALIBRATION_TERM_COUNT>);

/// One subject's purchase log-odds as a linear function of the score.
#[derive(Clone, Copy)]
pub struct CalibrationCurve {
    pub intercept: f64,
    pub slope: f64,
}

impl ProbabilityCalibrator {
    /// Uses the log-softmax as the log-odds, which assumes that the subject buys one product.
    pub const UNTRAINED: Self = {
        let mut coefficients = [0.0; CALIBRATION_TERM_COUNT];
        coefficients[0] = 1.0;
        Self(LogisticWeights { intercept: 0.0, coefficients })
    };

    pub fn fit(examples: &[TrainingExample<CALIBRATION_TERM_COUNT>], task: &Task) -> Result<Self> {
        // A positive lower bound on the slope preserves the score order.
        let mut priors = [WeightPrior::new_unbounded(0.0); CALIBRATION_TERM_COUNT];
        priors[0] = WeightPrior::with_lower_bound(0.25, 1.0);
        priors[2..].copy_from_slice(&CustomerActivity::PRIORS);
        fit_logistic(examples, priors, L2_PENALTY, task).map(Self)
    }

    pub fn build_inputs(
        score: f32,
        log_sum_exp: f32,
        activity: &CustomerActivity,
    ) -> [f32; CALIBRATION_TERM_COUNT] {
        let mut inputs = [score - log_sum_exp; CALIBRATION_TERM_COUNT];
        inputs[1] = log_sum_exp;
        inputs[2..].copy_from_slice(&activity.to_array());
        inputs
    }

    pub fn compute_curve(&self, log_sum_exp: f32, activity: &CustomerActivity) -> CalibrationCurve {
        let intercept = self.0.compute_log_odds(&Self::build_inputs(0.0, log_sum_exp, activity));
        CalibrationCurve { intercept, slope: self.0.coefficients[0] }
    }
}

impl CalibrationCurve {
    pub fn predict_probability(self, score: f64) -> f64 {
        compute_sigmoid(self.intercept + self.slope * score)
    }
}
