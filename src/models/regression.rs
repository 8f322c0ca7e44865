//! Logistic and softmax regression by Newton's method, with an L2 penalty toward prior weights and a
//! lower bound on each weight.

use std::iter::Sum;
use std::ops::{AddAssign, Mul};

use itertools::{Itertools, izip};
use rayon::prelude::*;

use crate::util::{Result, Task};

const MAX_NEWTON_STEPS: usize = 20;
/// The convergence threshold. A smaller gain in log-likelihood is within sampling noise.
const MIN_LOSS_REDUCTION: f64 = 0.25;

/// The prior mean and the constraints of one weight.
#[derive(Debug, Clone, Copy)]
pub struct WeightPrior {
    pub weight: f64,
    /// The minimum value of the fitted weight.
    pub lower_bound: f64,
    /// Whether the optimizer holds the weight at its prior mean.
    pub is_fixed: bool,
}

impl WeightPrior {
    pub const FIXED_AT_ZERO: Self = Self { weight: 0.0, lower_bound: 0.0, is_fixed: true };

    pub const fn new_unbounded(weight: f64) -> Self {
        Self::with_lower_bound(f64::MIN, weight)
    }

    pub const fn new_non_negative(weight: f64) -> Self {
        Self::with_lower_bound(0.0, weight)
    }

    pub const fn with_lower_bound(lower_bound: f64, weight: f64) -> Self {
        Self { weight, lower_bound, is_fixed: false }
    }
}

/// The loss, gradient and Hessian at one weight vector.
struct LossDerivatives {
    loss: f64,
    gradient: Vec<f64>,
    /// A square matrix in row-major order.
    hessian: Vec<f64>,
}

impl LossDerivatives {
    fn new_zeroed(dimension: usize) -> Self {
        Self {
            loss: 0.0,
            gradient: vec![0.0; dimension],
            hessian: vec![0.0; dimension * dimension],
        }
    }

    /// Sums `evaluate_shard` over fixed chunks of `shard_size` examples, so that the result is
    /// independent of the thread count.
    fn sum_shards<T: Sync>(
        examples: &[T],
        shard_size: usize,
        dimension: usize,
        task: &Task,
        evaluate_shard: impl Fn(&[T]) -> Self + Sync,
    ) -> Result<Self> {
        let shards = examples
            .par_chunks(shard_size)
            .map(|shard| task.check_cancelled().map(|()| evaluate_shard(shard)));
        let mut total = Self::new_zeroed(dimension);
        for shard in shards.collect::<Result<Vec<_>>>()? {
            total.loss += shard.loss;
            add_scaled_vector(&mut total.gradient, 1.0, &shard.gradient);
            add_scaled_vector(&mut total.hessian, 1.0, &shard.hessian);
        }
        Ok(total)
    }

    fn add_l2_penalty(
        mut self,
        weights: &[f64],
        priors: &[WeightPrior],
        penalties: &[f64],
    ) -> Self {
        for (index, (weight, prior, penalty)) in izip!(weights, priors, penalties).enumerate() {
            let distance = weight - prior.weight;
            self.loss += penalty * distance * distance / 2.0;
            self.gradient[index] += penalty * distance;
            self.hessian[index * weights.len() + index] += penalty;
        }
        self
    }

    /// Minimizes the quadratic model around `initial_weights`, subject to `weights[i] >=
    /// priors[i].lower_bound`, by coordinate descent.
    fn solve_newton_step(&self, initial_weights: &[f64], priors: &[WeightPrior]) -> Vec<f64> {
        let (mut weights, mut gradient) = (initial_weights.to_vec(), self.gradient.clone());
        let rows = self.hessian.chunks_exact(initial_weights.len()).enumerate();
        for (index, row) in rows
            .filter(|&(index, _)| !priors[index].is_fixed)
            .cycle()
            .take(500 * initial_weights.len())
        {
            let updated_weight =
                (weights[index] - gradient[index] / row[index]).max(priors[index].lower_bound);
            add_scaled_vector(&mut gradient, updated_weight - weights[index], row);
            weights[index] = updated_weight;
        }
        weights
    }
}

/// Minimizes the penalized loss by Newton's method with step halving, starting from `weights`.
/// Returns the final weights and loss.
fn minimize_loss(
    mut weights: Vec<f64>,
    priors: &[WeightPrior],
    penalties: &[f64],
    evaluate_loss: impl Fn(&[f64]) -> Result<LossDerivatives>,
) -> Result<(Vec<f64>, f64)> {
    let evaluate_penalized_loss = |point: &[f64]| {
        evaluate_loss(point).map(|derivatives| derivatives.add_l2_penalty(point, priors, penalties))
    };
    let mut derivatives = evaluate_penalized_loss(&weights)?;
    let mut next_weights = derivatives.solve_newton_step(&weights, priors);
    for _ in 0..MAX_NEWTON_STEPS {
        let next_derivatives = evaluate_penalized_loss(&next_weights)?;
        let loss_reduction = derivatives.loss - next_derivatives.loss;
        if loss_reduction >= 0.0 {
            (weights, derivatives) = (next_weights, next_derivatives);
            next_weights = derivatives.solve_newton_step(&weights, priors);
        } else {
            next_weights
                .iter_mut()
                .zip(&weights)
                .for_each(|(next_weight, previous)| *next_weight = previous.midpoint(*next_weight));
        }
        if loss_reduction.abs() < MIN_LOSS_REDUCTION {
            break;
        }
    }
    Ok((weights, derivatives.loss))
}

const LOGISTIC_SHARD_SIZE: usize = 4096;

/// The `N` term values and the purchase label of one (customer, product) pair.
pub struct TrainingExample<const N: usize> {
    pub values: [f32; N],
    pub is_purchased: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct LogisticWeights<const N: usize> {
    pub intercept: f64,
    pub coefficients: [f64; N],
}

impl<const N: usize> LogisticWeights<N> {
    pub fn compute_log_odds(&self, values: &[f32; N]) -> f64 {
        self.intercept + compute_dot_product(&self.coefficients, &values.map(f64::from))
    }
}

/// Fits a logistic regression of the purchase label. `l2_penalty` is the strength of `priors`, as an
/// approximate number of purchases.
pub fn fit_logistic<const N: usize>(
    examples: &[TrainingExample<N>],
    priors: [WeightPrior; N],
    l2_penalty: f64,
    task: &Task,
) -> Result<LogisticWeights<N>> {
    let example_count = examples.len().max(1) as f64;
    let (mut means, mut mean_squares) = ([0.0; N], [0.0; N]);
    for example in examples {
        for (mean, mean_square, value) in
            izip!(&mut means, &mut mean_squares, example.values.map(f64::from))
        {
            *mean += value / example_count;
            *mean_square += value * value / example_count;
        }
    }
    // The intercept is the last weight. Centering the terms decorrelates them from it.
    let variances =
        mean_squares.iter().zip(means).map(|(mean_square, mean)| mean_square - mean * mean);
    let penalties =
        variances.chain([0.0]).map(|variance| 1.0 + l2_penalty * variance).collect_vec();
    let positive_count = examples.iter().filter(|example| example.is_purchased).count() as f64;
    let intercept = WeightPrior::new_unbounded(
        ((positive_count + 1.0) / (example_count - positive_count + 1.0)).ln(),
    );
    let priors = priors.into_iter().chain([intercept]).collect_vec();

    let (initial_weights, simd) =
        (priors.iter().map(|prior| prior.weight).collect(), pulp::Arch::new());
    let (weights, _) = minimize_loss(initial_weights, &priors, &penalties, |weights| {
        LossDerivatives::sum_shards(examples, LOGISTIC_SHARD_SIZE, N + 1, task, |shard| {
            simd.dispatch(
                #[inline(always)]
                || compute_logistic_derivatives(shard, &means, weights),
            )
        })
    })?;
    let coefficients = std::array::from_fn(|index| weights[index]);
    Ok(LogisticWeights {
        intercept: weights[N] - compute_dot_product(&coefficients, &means),
        coefficients,
    })
}

#[inline(always)]
fn compute_logistic_derivatives<const N: usize>(
    examples: &[TrainingExample<N>],
    means: &[f64; N],
    weights: &[f64],
) -> LossDerivatives {
    let (mut derivatives, mut values) = (LossDerivatives::new_zeroed(N + 1), vec![1.0; N + 1]);
    for example in examples {
        for (centered, &value, mean) in izip!(&mut values, &example.values, means) {
            *centered = f64::from(value) - mean;
        }
        let (log_odds, label) =
            (compute_dot_product(weights, &values), f64::from(example.is_purchased));
        let probability = compute_sigmoid(log_odds);
        derivatives.loss += log_odds.max(0.0) + (-log_odds.abs()).exp().ln_1p() - label * log_odds;
        add_scaled_vector(&mut derivatives.gradient, probability - label, &values);
        for (row, value) in derivatives.hessian.chunks_exact_mut(N + 1).zip(&values) {
            add_scaled_vector(row, probability * (1.0 - probability) * value, &values);
        }
    }
    derivatives
}

#[inline(always)]
pub fn compute_sigmoid(log_odds: f64) -> f64 {
    1.0 / (1.0 + (-log_odds).exp())
}

const SOFTMAX_SHARD_SIZE: usize = 32;

/// One customer's labeled candidates, with at least one positive label.
pub struct RankingGroup<const N: usize> {
    pub examples: Vec<TrainingExample<N>>,
    /// The weight of each positive label, relative to other groups.
    pub weight: f32,
}

impl<const N: usize> RankingGroup<N> {
    pub fn count_purchases(&self) -> usize {
        self.examples.iter().filter(|example| example.is_purchased).count()
    }
}

pub struct SoftmaxFit<const N: usize> {
    pub weights: [f32; N],
    /// The mean loss per purchase.
    pub loss: f64,
}

/// Fits a softmax regression over each of `groups`, starting from `initial_weights`. `l2_penalty` is
/// the strength of `priors`, as an approximate number of purchases.
///
/// Like a ranking, this loss compares products within one customer. A logistic loss would use its
/// weights to separate heavy from light buyers.
pub fn fit_softmax<const N: usize>(
    groups: &[RankingGroup<N>],
    priors: [WeightPrior; N],
    l2_penalty: f64,
    initial_weights: [f32; N],
    task: &Task,
) -> Result<SoftmaxFit<N>> {
    let iter_purchase_counts =
        || groups.iter().map(|group| (group.count_purchases() as f64, group.weight));
    let weighted_purchase_count: f64 = iter_purchase_counts()
        .map(|(purchase_count, weight)| purchase_count * f64::from(weight))
        .sum();
    let purchase_count: f64 =
        iter_purchase_counts().map(|(purchase_count, _)| purchase_count).sum();
    let (scale, simd) = ((purchase_count / weighted_purchase_count) as f32, pulp::Arch::new());
    let evaluate_loss = |weights: &[f64]| {
        let weights = std::array::from_fn(|index| weights[index] as f32);
        LossDerivatives::sum_shards(groups, SOFTMAX_SHARD_SIZE, N, task, |shard| {
            simd.dispatch(
                #[inline(always)]
                || compute_softmax_derivatives(shard, scale, &weights),
            )
        })
    };
    // At zero weights, the Hessian's diagonal is each term's within-group variance, summed over
    // purchases.
    let variances = evaluate_loss(&[0.0; N])?.hessian.into_iter().step_by(N + 1);
    let penalties =
        variances.map(|sum| 1.0 + l2_penalty * sum / purchase_count.max(1.0)).collect_vec();
    let initial_weights = priors.iter().zip(initial_weights);
    let initial_weights = initial_weights
        .map(|(prior, weight)| if prior.is_fixed { prior.weight } else { weight.into() });
    let (weights, total_loss) =
        minimize_loss(initial_weights.collect(), &priors, &penalties, evaluate_loss)?;
    Ok(SoftmaxFit {
        weights: std::array::from_fn(|index| weights[index] as f32),
        loss: total_loss / purchase_count.max(1.0),
    })
}

#[inline(always)]
fn compute_softmax_derivatives<const N: usize>(
    groups: &[RankingGroup<N>],
    scale: f32,
    weights: &[f32; N],
) -> LossDerivatives {
    let (mut loss, mut gradient, mut hessian) = (0.0, [0.0; N], [[0.0; N]; N]);
    let (mut scores, mut probabilities) = (Vec::new(), Vec::new());
    for group in groups {
        scores.clear();
        scores.extend(
            group.examples.iter().map(|example| compute_dot_product(weights, &example.values)),
        );
        let max_score = scores.iter().copied().fold(f32::MIN, f32::max);
        probabilities.clear();
        probabilities.extend(scores.iter().map(|score| (score - max_score).exp()));
        let sum: f32 = probabilities.iter().sum();
        let mut means = [0.0; N];
        for (example, probability) in group.examples.iter().zip(&mut probabilities) {
            *probability /= sum;
            add_scaled_vector(&mut means, *probability, &example.values);
        }
        let weight = scale * group.weight;
        let total_weight = weight * group.count_purchases() as f32;
        for (example, score, probability) in izip!(&group.examples, &scores, &probabilities) {
            let mut centered = example.values;
            add_scaled_vector(&mut centered, -1.0, &means);
            if example.is_purchased {
                loss += f64::from(weight * (max_score - score + sum.ln()));
                add_scaled_vector(&mut gradient, -weight, &centered);
            }
            // Most terms are 0 for every example of a group, so skip their Hessian rows.
            for (row, &value) in hessian.iter_mut().zip(&centered).filter(|(_, v)| **v != 0.0) {
                add_scaled_vector(row, total_weight * probability * value, &centered);
            }
        }
    }
    let widen_to_f64 = |values: &[f32]| values.iter().copied().map(f64::from).collect();
    LossDerivatives {
        loss,
        gradient: widen_to_f64(&gradient),
        hessian: widen_to_f64(hessian.as_flattened()),
    }
}

#[inline(always)]
pub fn compute_dot_product<T: Copy + Mul<Output = T> + Sum>(a: &[T], b: &[T]) -> T {
    a.iter().zip(b).map(|(&a, &b)| a * b).sum()
}

#[inline(always)]
fn add_scaled_vector<T: Copy + Mul<Output = T> + AddAssign>(
    sums: &mut [T],
    factor: T,
    values: &[T],
) {
    sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum += factor * value);
}

#[cfg(test)]
mod tests {
    use rand::distributions::WeightedIndex;
    use rand::{Rng, SeedableRng};
    use rand_xoshiro::Xoshiro256PlusPlus;

    use super::*;

    #[test]
    fn logistic_fit_recovers_true_weights_within_lower_bounds() {
        // The last term has zero variance, so its weight must stay at the prior.
        let (true_weights, amplitudes) = ([1.0, -0.7, -0.3, 0.0], [2.0, 2.0, 2.0, 0.0]);
        let priors = [
            WeightPrior::new_non_negative(0.2),
            WeightPrior::new_unbounded(0.0),
            WeightPrior::new_non_negative(0.2),
            WeightPrior::new_non_negative(0.25),
        ];
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let generate_example = |_| {
            let values = amplitudes.map(|amplitude| amplitude * rng.gen_range(-1.0..1.0));
            let probability = compute_sigmoid(
                LogisticWeights { intercept: -2.0, coefficients: true_weights }
                    .compute_log_odds(&values),
            );
            TrainingExample { values, is_purchased: rng.gen_bool(probability) }
        };
        let examples: Vec<_> = (0..40_000).map(generate_example).collect();
        let fitted = fit_logistic(&examples, priors, 100.0, &Task::default()).unwrap();
        assert!((fitted.coefficients[0] - 1.0).abs() < 0.08, "{fitted:?}");
        assert!((fitted.coefficients[1] + 0.7).abs() < 0.08, "{fitted:?}");
        assert!((fitted.intercept + 2.0).abs() < 0.15, "{fitted:?}");
        assert_eq!(fitted.coefficients[2..], [0.0, 0.25]);
    }

    #[test]
    fn softmax_fit_recovers_true_weights_and_ignores_group_constant_terms() {
        let (true_weights, mut rng) = ([1.5, -0.5, 0.0], Xoshiro256PlusPlus::seed_from_u64(1));
        let generate_group = |group_index: usize| {
            let generate_values =
                |_| [rng.gen_range(-1.0..1.0), rng.gen_range(-1.0..1.0), group_index as f32 % 5.0];
            let values = (0..20).map(generate_values).collect_vec();
            let probabilities = WeightedIndex::new(
                values.iter().map(|v| compute_dot_product(&true_weights, v).exp()),
            )
            .unwrap();
            let purchased_index = rng.sample(probabilities);
            let examples = values.into_iter().enumerate();
            let examples = examples.map(|(index, values)| TrainingExample {
                values,
                is_purchased: index == purchased_index,
            });
            RankingGroup { examples: examples.collect(), weight: 0.1 }
        };
        let groups = (0..4000).map(generate_group).collect_vec();
        let priors = [
            WeightPrior::new_non_negative(0.2),
            WeightPrior::new_unbounded(0.0),
            WeightPrior::new_unbounded(0.7),
        ];
        let fitted = fit_softmax(&groups, priors, 30.0, [0.0; 3], &Task::default()).unwrap();
        for (fitted, expected) in fitted.weights.into_iter().zip([1.5, -0.5, 0.7]) {
            assert!((fitted - expected).abs() < 0.08, "{fitted} for {expected}");
        }
    }
}
