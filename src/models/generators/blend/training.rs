//! Trains the blend's weights and calibrator on the purchases in a validation window of the training
//! set.

use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;

use super::calibration::ProbabilityCalibrator;
use super::model::{BlendModel, SubjectScores};
use crate::data::{CustomerIndex, ProductIndex, SplitBoundary, Subject};
use crate::models::FitContext;
use crate::models::context::LabeledContext;
use crate::models::kernels::{compute_log_sum_exp, select_top_products};
use crate::models::neighbors::{
    DEFAULT_NEIGHBOR_COUNT, Neighbor, NeighborSearch, NeighborSearchConfig,
};
use crate::models::ranking::DEFAULT_LIST_LENGTH;
use crate::models::regression::{
    RankingGroup, SoftmaxFit, TrainingExample, WeightPrior, fit_softmax,
};
use crate::models::signals::{LIST_TERM_COUNT, ListSignals, TermVector, get_list_terms};
use crate::models::validation::{PredictionHorizon, sample_returning_customers};
use crate::util::error::ignore_unsupported;
use crate::util::{Result, Task};

const MAX_TRAINING_CUSTOMER_COUNT: usize = 3000;
/// The strength of the priors, as an approximate number of purchases.
const L2_PENALTY: f64 = 30.0;
/// The minimum reduction in log loss per purchase, about 2% in likelihood, for which the expensive
/// terms are retained.
const MIN_EXPENSIVE_TERM_LOSS_REDUCTION: f64 = 0.02;
/// Below this many positive labels in the validation window, the priors outperform trained weights.
const MIN_PURCHASE_COUNT: usize = 30;
/// Below this many positive labels, also train on the preceding validation window.
const MIN_SINGLE_WINDOW_PURCHASE_COUNT: usize = 2000;
/// The top candidates determine the list, so all of them are training examples. Samples of the next
/// tier and of the whole catalog stop a weight from promoting products outside the training
/// distribution.
const TOP_CANDIDATE_COUNT: usize = 50;
const NEXT_TIER_CANDIDATE_COUNT: usize = 300;
const TIER_SAMPLE_SIZE: usize = 15;
/// The maximum number of customers whose lists train the calibrator.
const MAX_CALIBRATION_CUSTOMER_COUNT: usize = 1500;

pub struct TrainedBlendParameters {
    pub weights: TermVector,
    pub calibration: ProbabilityCalibrator,
    pub purchase_count: usize,
    pub horizon: PredictionHorizon,
}

pub fn get_prior_weights() -> TermVector {
    get_list_terms().map(|term| term.prior.weight as f32)
}

/// Trains the weights and the calibrator. Returns `None` if the training set has too few purchases.
pub fn train_blend(
    context: &FitContext,
    allow_repeats: bool,
    task: &Task,
) -> Result<Option<TrainedBlendParameters>> {
    let Some(validation) = ignore_unsupported(context.split_validation(task))? else {
        return Ok(None);
    };
    // A holdout split removes whole (customer, product) pairs, so its labels contain no repeat
    // purchases.
    let is_holdout =
        |context: &FitContext| matches!(context.training_set.boundary, SplitBoundary::Holdout(_));
    let allow_repeats = allow_repeats && is_holdout(&validation.context) == is_holdout(context);
    let Some(window) = LabeledValidationSet::new(&validation, context, allow_repeats, task)? else {
        return Ok(None);
    };

    // Fit initial weights on one third of `window.customers`, then use them to mine hard negatives
    // for the rest.
    let (initial_customers, remaining_customers): (Vec<_>, Vec<_>) =
        window.customers.iter().partition(|customer| customer.sample_index % 3 == 0);
    let mut groups = window.build_ranking_groups(&initial_customers, get_prior_weights(), task)?;
    let (priors, initial_weights) = fit_initial_weights(&groups, task)?;
    groups.extend(window.build_ranking_groups(&remaining_customers, initial_weights, task)?);
    let mut purchase_count = window.count_purchases();
    if purchase_count < MIN_SINGLE_WINDOW_PURCHASE_COUNT
        && let Some(preceding_validation) =
            ignore_unsupported(validation.context.split_validation(task))?
        && let Some(preceding_window) =
            LabeledValidationSet::new(&preceding_validation, context, allow_repeats, task)?
    {
        groups.extend(preceding_window.build_ranking_groups(
            &preceding_window.customers.iter().collect_vec(),
            initial_weights,
            task,
        )?);
        purchase_count += preceding_window.count_purchases();
    }
    let weights = fit_weights(&groups, priors, initial_weights, task)?.weights;
    let calibration = window.fit_calibrator(weights, task)?;
    Ok(Some(TrainedBlendParameters {
        weights,
        calibration,
        purchase_count,
        horizon: PredictionHorizon::from_data_split(&validation.data_split),
    }))
}

/// Returns the priors for the final fit and the initial weights. The priors disable the expensive
/// terms unless they reduce the loss by more than `MIN_EXPENSIVE_TERM_LOSS_REDUCTION`.
fn fit_initial_weights(
    groups: &[RankingGroup<LIST_TERM_COUNT>],
    task: &Task,
) -> Result<(TermVector<WeightPrior>, TermVector)> {
    let terms = get_list_terms();
    let full_priors = terms.map(|term| term.prior);
    let reduced_priors =
        terms.map(|term| if term.is_expensive { WeightPrior::FIXED_AT_ZERO } else { term.prior });
    let full_fit = fit_weights(groups, full_priors, get_prior_weights(), task)?;
    let reduced_fit = fit_weights(groups, reduced_priors, full_fit.weights, task)?;
    let needs_expensive_terms = reduced_fit.loss - full_fit.loss
        > MIN_EXPENSIVE_TERM_LOSS_REDUCTION
        && terms
            .iter()
            .zip(full_fit.weights)
            .any(|(term, weight)| term.is_expensive && weight > 0.0);
    Ok(match needs_expensive_terms {
        true => (full_priors, full_fit.weights),
        false => (reduced_priors, reduced_fit.weights),
    })
}

fn fit_weights(
    groups: &[RankingGroup<LIST_TERM_COUNT>],
    priors: TermVector<WeightPrior>,
    initial_weights: TermVector,
    task: &Task,
) -> Result<SoftmaxFit<LIST_TERM_COUNT>> {
    task.begin_stage("Weighing the signals", 0);
    fit_softmax(groups, priors, L2_PENALTY, initial_weights, task)
}

/// The signals at a validation cutoff, and the customers with a purchase after it.
struct LabeledValidationSet {
    signals: Arc<ListSignals>,
    allow_repeats: bool,
    customers: Vec<LabeledCustomer>,
}

struct LabeledCustomer {
    sample_index: usize,
    subject: Subject,
    /// Found with the default configuration, so that changing a neighbor setting does not trigger
    /// retraining.
    neighbors: Vec<Neighbor<CustomerIndex>>,
    relevant_products: Vec<ProductIndex>,
}

impl LabeledValidationSet {
    fn new(
        validation: &LabeledContext,
        final_context: &FitContext,
        allow_repeats: bool,
        task: &Task,
    ) -> Result<Option<Self>> {
        let LabeledContext { context, data_split } = validation;
        let training_set = &context.training_set;
        let returning_customers =
            sample_returning_customers(data_split, allow_repeats, MAX_TRAINING_CUSTOMER_COUNT);
        let labels =
            returning_customers.iter().flat_map(|(_, relevant_products)| relevant_products);
        if labels.filter(|&&product| training_set.is_in_catalog(product)).count()
            < MIN_PURCHASE_COUNT
        {
            return Ok(None);
        }
        let subjects = returning_customers
            .iter()
            .map(|&(c, _)| Subject::from_customer(training_set, c))
            .collect_vec();
        let search = NeighborSearch::get_or_fit(context, NeighborSearchConfig::default(), task)?;
        let neighborhoods = search.find_all_neighbors(&subjects, DEFAULT_NEIGHBOR_COUNT, task)?;
        drop(search);
        let customers = itertools::izip!(0.., subjects, neighborhoods, returning_customers).map(
            |(sample_index, subject, neighborhood, (_, relevant_products))| LabeledCustomer {
                sample_index,
                subject,
                neighbors: neighborhood.neighbors,
                relevant_products,
            },
        );
        let signals =
            Arc::new(ListSignals::fit(context, final_context, &get_prior_weights(), task)?);
        Ok(Some(Self { signals, allow_repeats, customers: customers.collect() }))
    }

    fn count_purchases(&self) -> usize {
        self.customers.iter().map(|customer| customer.relevant_products.len()).sum()
    }

    /// Scores the catalog with `weights` for each of `customers`, and applies `map_customer` to the
    /// customer and the scores.
    fn map_scored_customers<T: Send>(
        &self,
        customers: &[&LabeledCustomer],
        weights: TermVector,
        task: &Task,
        map_customer: impl Fn(&LabeledCustomer, &SubjectScores) -> T + Sync,
    ) -> Result<Vec<T>> {
        task.begin_stage("Learning from earlier purchases", customers.len() as u64);
        let model = BlendModel::new(self.signals.clone(), weights, self.allow_repeats);
        let score_customer = |customer: &&LabeledCustomer| {
            let mut scores = model.score_subject(&customer.subject);
            scores.set_neighbors(&customer.neighbors);
            task.advance_progress(1).map(|()| map_customer(customer, &scores))
        };
        customers.par_iter().map(score_customer).collect()
    }

    fn build_ranking_groups(
        &self,
        customers: &[&LabeledCustomer],
        weights: TermVector,
        task: &Task,
    ) -> Result<Vec<RankingGroup<LIST_TERM_COUNT>>> {
        let catalog = &self.signals.training_set.catalog;
        let build_group = |customer: &LabeledCustomer, subject_scores: &SubjectScores| {
            let SubjectScores { scores, terms, .. } = subject_scores;
            let ranked_products =
                rank_top_products(scores, TOP_CANDIDATE_COUNT + NEXT_TIER_CANDIDATE_COUNT);
            let (top_tier, next_tier) =
                ranked_products.split_at(TOP_CANDIDATE_COUNT.min(ranked_products.len()));
            let sample_products = |products: &[ProductIndex]| {
                let stride = products.len().div_ceil(TIER_SAMPLE_SIZE).max(1);
                products
                    .iter()
                    .copied()
                    .skip(customer.sample_index % stride)
                    .step_by(stride)
                    .collect_vec()
            };
            let mut products =
                [top_tier, &sample_products(next_tier), &sample_products(catalog)].concat();
            products.retain(|&product| scores[product].is_finite());
            products.sort_unstable();
            products.dedup();
            // Weight each hit by the reciprocal of the F1 denominator: list length plus relevant
            // product count.
            let weight = ((DEFAULT_LIST_LENGTH + customer.relevant_products.len()) as f32).recip();
            products.iter().any(|&product| customer.is_relevant(product)).then(|| {
                let build_example = |&product: &ProductIndex| TrainingExample {
                    values: terms.compute_values(product),
                    is_purchased: customer.is_relevant(product),
                };
                RankingGroup { examples: products.iter().map(build_example).collect(), weight }
            })
        };
        Ok(self
            .map_scored_customers(customers, weights, task, build_group)?
            .into_iter()
            .flatten()
            .collect())
    }

    /// Fits the calibrator on the top-ranked products only, since only their probabilities are
    /// displayed.
    fn fit_calibrator(&self, weights: TermVector, task: &Task) -> Result<ProbabilityCalibrator> {
        let customers = self
            .customers
            .iter()
            .step_by(self.customers.len().div_ceil(MAX_CALIBRATION_CUSTOMER_COUNT))
            .collect_vec();
        let build_examples = |customer: &LabeledCustomer, subject_scores: &SubjectScores| {
            let SubjectScores { scores, terms, .. } = subject_scores;
            let log_sum_exp = compute_log_sum_exp(scores);
            let build_example = |product: ProductIndex| TrainingExample {
                values: ProbabilityCalibrator::build_inputs(
                    scores[product],
                    log_sum_exp,
                    &terms.query.activity,
                ),
                is_purchased: customer.is_relevant(product),
            };
            rank_top_products(scores, 2 * DEFAULT_LIST_LENGTH)
                .into_iter()
                .map(build_example)
                .collect_vec()
        };
        let examples = self.map_scored_customers(&customers, weights, task, build_examples)?;
        ProbabilityCalibrator::fit(&examples.into_iter().flatten().collect_vec(), task)
    }
}

impl LabeledCustomer {
    fn is_relevant(&self, product: ProductIndex) -> bool {
        self.relevant_products.binary_search(&product).is_ok()
    }
}

/// Returns the `top_k` products by descending score, with ties in id order.
fn rank_top_products(scores: &[f32], top_k: usize) -> Vec<ProductIndex> {
    let top_products = select_top_products(scores, top_k, |_| true).into_iter();
    let top_products =
        top_products.sorted_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
    top_products.take(top_k).map(|(product, _)| product).collect()
}
