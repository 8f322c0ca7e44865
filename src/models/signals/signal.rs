//! The interface of a signal, and the inputs that all signals share.

use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use crate::data::{CsrArray, CustomerIndex, Event, ProductIndex, Subject, TrainingSet};
use crate::models::context::FitContext;
use crate::models::features::ProductNames;
use crate::models::kernels::{
    add_scaled_sqrt, add_scaled_values, compute_signed_sqrt, sum_squares,
};
use crate::models::neighbors::Neighbor;
use crate::models::regression::WeightPrior;
use crate::models::scoring::SourceOrigin;
use crate::models::statistics::{
    CustomerActivity, CustomerSequences, InterestMatrix, InterestWeighting, ProductPopularity,
    SequenceOccurrence, TimeQuantiles,
};
use crate::util::{Result, Task};

/// Added in quadrature to the L2 norm of a score vector, so that weak evidence is not scaled up to
/// unit length.
const NORM_SMOOTHING: f32 = 0.05;

/// A source of evidence, fitted on one training set. It supplies input terms to the blend, which
/// ranks products for a subject, to the audience model, which ranks customers for a product, or to
/// both.
pub trait Signal: Send + Sync {
    /// Fits the signal, or returns `None` if the data cannot support it. `weights` has one element
    /// for each of its terms, and a term whose weight is 0 need not be fitted.
    fn fit(inputs: &SignalInputs, weights: &[f32], task: &Task) -> Result<Option<Self>>
    where
        Self: Sized;

    /// Returns the list terms that are equal for all subjects, as pairs of a term index and a value
    /// per product. The blend weights and sums them once, instead of once per subject.
    fn get_shared_terms(&self) -> &[(usize, Vec<f32>)] {
        &[]
    }

    /// Computes the other list terms for `query`. An omitted term is 0 for every product.
    fn score_products<'a>(&'a self, _query: &SubjectQuery<'a>) -> Vec<TermValues<'a>> {
        Vec::new()
    }

    /// Returns the clause that explains `group` in the reason for `product`, or `None` to fall back
    /// to the name of the group's largest source.
    fn describe_group(
        &self,
        _group: TermGroup,
        _query: &SubjectQuery,
        _product: ProductIndex,
    ) -> Option<String> {
        None
    }

    /// Returns the scorer of the audience terms for `product`, or `None` if they are all 0.
    fn score_customers(&self, _product: ProductIndex) -> Option<Box<dyn CustomerScorer + '_>> {
        None
    }

    fn memory_size(&self) -> usize;
}

type SignalFitFunction = fn(&SignalInputs, &[f32], &Task) -> Result<Option<Box<dyn Signal>>>;

/// The registry entry of a signal.
pub struct SignalSpec {
    pub list_terms: &'static [ListTerm],
    pub audience_priors: &'static [WeightPrior],
    /// Whether the list terms depend on [`SubjectQuery::neighbors`]. Only such terms are recomputed
    /// when the neighborhood grows.
    pub uses_neighbors: bool,
    pub(super) fit: SignalFitFunction,
}

impl SignalSpec {
    pub const fn new<S: Signal + 'static>(
        list_terms: &'static [ListTerm],
        audience_priors: &'static [WeightPrior],
    ) -> Self {
        let fit: SignalFitFunction = |inputs, weights, task| {
            Ok(S::fit(inputs, weights, task)?.map(|signal| Box::new(signal) as Box<dyn Signal>))
        };
        Self { list_terms, audience_priors, uses_neighbors: false, fit }
    }

    pub const fn count_terms(&self, target: SignalTarget) -> usize {
        match target {
            SignalTarget::Lists => self.list_terms.len(),
            SignalTarget::Audiences => self.audience_priors.len(),
        }
    }
}

/// The model for which signals are fitted.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SignalTarget {
    Lists,
    Audiences,
}

/// An input of the blend's linear model.
#[derive(Debug, Clone, Copy)]
pub struct ListTerm {
    pub name: &'static str,
    pub group: TermGroup,
    /// The initial weight, and the final one if the dataset is too small to train on.
    ///
    /// Most weights are constrained to be non-negative. Collinear terms would otherwise get large
    /// opposite weights, which overfit one season and are not interpretable. A positive lower bound
    /// guarantees that the term affects the ranking.
    pub prior: WeightPrior,
    /// Whether the term is expensive to compute. Training disables such a term unless it reduces the
    /// loss by `MIN_EXPENSIVE_TERM_LOSS_REDUCTION`.
    pub is_expensive: bool,
}

impl ListTerm {
    pub const fn new(name: &'static str, group: TermGroup, prior: WeightPrior) -> Self {
        Self { name, group, prior, is_expensive: false }
    }
}

/// A set of list terms that an explanation shows as one part of the score.
#[derive(Debug, Clone, Copy, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
pub enum TermGroup {
    #[strum(serialize = "your products")]
    Products,
    #[strum(serialize = "similar customers")]
    Neighbors,
    #[strum(serialize = "your searches")]
    Searches,
    #[strum(serialize = "favorite features")]
    Features,
    #[strum(serialize = "own clicks")]
    Clicks,
    #[strum(serialize = "own baskets")]
    Baskets,
    #[strum(serialize = "own purchases")]
    Purchases,
    #[strum(serialize = "sales")]
    Sales,
    #[strum(serialize = "newness")]
    Newness,
}

/// The input of [`Signal::fit`]. Statistics that only some signals need are computed on first use.
pub struct SignalInputs<'a> {
    pub target: SignalTarget,
    pub context: &'a FitContext,
    /// The context of the final model. It differs from `context` in a validation window. A signal
    /// selects its variants from `final_context`, so that each weight refers to the same term in
    /// both contexts.
    pub final_context: &'a FitContext,
    pub training_set: &'a Arc<TrainingSet>,
    pub time_quantiles: Arc<TimeQuantiles>,
    pub popularity: Arc<Vec<ProductPopularity>>,
    sequences: OnceLock<Arc<CustomerSequences>>,
    occurrences: OnceLock<CsrArray<ProductIndex, SequenceOccurrence>>,
    interests: OnceLock<Arc<InterestMatrix>>,
}

impl<'a> SignalInputs<'a> {
    pub(super) fn new(
        target: SignalTarget,
        context: &'a FitContext,
        final_context: &'a FitContext,
        task: &Task,
    ) -> Result<Self> {
        let training_set = &context.training_set;
        let time_quantiles = TimeQuantiles::get_or_fit(context, task)?;
        // The popularity pass is single-threaded, so the sequences are built concurrently.
        let build_sequences = || CustomerSequences::new(training_set, &time_quantiles, task);
        let (popularity, sequences) = rayon::join(
            || ProductPopularity::compute_for_all_products(training_set, &time_quantiles, task),
            || (target == SignalTarget::Lists).then(build_sequences).transpose(),
        );
        Ok(Self {
            popularity: Arc::new(popularity?),
            sequences: sequences?.map_or_default(|sequences| Arc::new(sequences).into()),
            occurrences: OnceLock::new(),
            interests: OnceLock::new(),
            target,
            context,
            final_context,
            training_set,
            time_quantiles,
        })
    }

    pub fn get_sequences(&self, task: &Task) -> Result<&Arc<CustomerSequences>> {
        get_or_try_init(&self.sequences, || {
            CustomerSequences::new(self.training_set, &self.time_quantiles, task).map(Arc::new)
        })
    }

    pub fn get_occurrences(
        &self,
        task: &Task,
    ) -> Result<&CsrArray<ProductIndex, SequenceOccurrence>> {
        get_or_try_init(&self.occurrences, || {
            self.get_sequences(task)?.build_occurrence_index(self.popularity.len(), task)
        })
    }

    /// Returns the time-decayed interests of all customers.
    pub fn get_interests(&self, task: &Task) -> Result<&Arc<InterestMatrix>> {
        let weighting = InterestWeighting::TimeDecayed;
        get_or_try_init(&self.interests, || {
            weighting.build_matrix(self.training_set, &self.time_quantiles, task).map(Arc::new)
        })
    }

    /// Returns the mean of `get_value` over the catalog.
    pub fn compute_catalog_mean(&self, get_value: impl Fn(&ProductPopularity) -> f32) -> f32 {
        let catalog = &self.training_set.catalog;
        let values = catalog.iter().map(|&product| f64::from(get_value(&self.popularity[product])));
        (values.sum::<f64>() / catalog.len() as f64) as f32
    }
}

/// Replaces `OnceLock::get_or_try_init`, which is unstable.
fn get_or_try_init<T>(cell: &OnceLock<T>, compute: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => compute().map(|value| cell.get_or_init(|| value)),
    }
}

/// A subject with its precomputed statistics, shared by all signals.
#[derive(Clone)]
pub struct SubjectQuery<'a> {
    pub subject: &'a Subject,
    pub training_set: &'a TrainingSet,
    pub time_quantiles: &'a TimeQuantiles,
    /// The time-decayed interest in each product of `subject`.
    pub interests: Rc<[(ProductIndex, f32)]>,
    pub activity: CustomerActivity,
    pub neighbors: Rc<[Neighbor<CustomerIndex>]>,
}

impl SubjectQuery<'_> {
    /// Returns a score per product, which starts at 0 and is then updated by `accumulate`.
    pub fn build_scores(&self, accumulate: impl FnOnce(&mut [f32])) -> Arc<Vec<f32>> {
        let mut scores = vec![0.0; self.training_set.product_ids().len()];
        accumulate(&mut scores);
        Arc::new(scores)
    }
}

/// The part of a product's raw score that comes from each source.
pub type SourceScores = Vec<(SourceOrigin, f32)>;

pub fn collect_product_sources(
    scores: impl IntoIterator<Item = (ProductIndex, f32)>,
) -> SourceScores {
    scores.into_iter().map(|(product, score)| (SourceOrigin::Product(product), score)).collect()
}

/// Writes a signal's list terms for one product, given the subject's events for that product.
pub type InteractionScorer<'a> = Box<dyn Fn(&[Event], &mut [f32]) + 'a>;

/// The values of list terms for one subject.
pub enum TermValues<'a> {
    /// One term, for every product.
    Dense(DenseTerm<'a>),
    /// All terms of the signal. They are 0 except for the subject's own products.
    Interactions(InteractionScorer<'a>),
}

/// The values of one list term over all products, together with their attribution. Both the ranking
/// and the explanation read them from here.
pub struct DenseTerm<'a> {
    pub(super) term_index: usize,
    raw_scores: Arc<Vec<f32>>,
    scale: f32,
    /// Whether `scale` applies to the signed square root of the raw score.
    is_compressed: bool,
    pub(super) attribute_sources: Box<dyn Fn(ProductIndex) -> SourceScores + 'a>,
}

impl<'a> DenseTerm<'a> {
    /// Uses `raw_scores` unchanged as the values of the signal's term at `term_index`.
    pub fn new_linear(
        term_index: usize,
        raw_scores: Arc<Vec<f32>>,
        attribute_sources: impl Fn(ProductIndex) -> SourceScores + 'a,
    ) -> Self {
        let attribute_sources = Box::new(attribute_sources);
        Self { term_index, raw_scores, scale: 1.0, is_compressed: false, attribute_sources }
    }

    /// Divides `raw_scores` by their L2 norm, which makes the scale independent of the subject's
    /// activity level, and takes the signed square root.
    pub fn new_normalized(
        term_index: usize,
        raw_scores: Arc<Vec<f32>>,
        attribute_sources: impl Fn(ProductIndex) -> SourceScores + 'a,
    ) -> Self {
        let norm = (sum_squares(&raw_scores) + NORM_SMOOTHING * NORM_SMOOTHING).sqrt();
        let linear_term = Self::new_linear(term_index, raw_scores, attribute_sources);
        Self { scale: norm.sqrt().recip(), is_compressed: true, ..linear_term }
    }

    pub fn with_factor(self, factor: f32) -> Self {
        Self { scale: self.scale * factor, ..self }
    }

    pub(super) fn get_value(&self, product: ProductIndex) -> f32 {
        let raw_score = self.raw_scores[product];
        self.scale * if self.is_compressed { compute_signed_sqrt(raw_score) } else { raw_score }
    }

    /// Adds `weight` times each product's value to `scores`.
    pub(super) fn add_to_scores(&self, weight: f32, scores: &mut [f32]) {
        let add_values = if self.is_compressed { add_scaled_sqrt } else { add_scaled_values };
        add_values(scores, weight * self.scale, &self.raw_scores);
    }
}

impl<'a> From<DenseTerm<'a>> for TermValues<'a> {
    fn from(term: DenseTerm<'a>) -> Self {
        Self::Dense(term)
    }
}

/// Computes the audience terms of one signal for one product.
pub trait CustomerScorer {
    fn write_terms(&self, customer: CustomerIndex, values: &mut [f32]);

    /// Returns a clause for the reason of the audience member `subject`, given the `weights` of the
    /// signal's terms.
    fn describe_member(
        &self,
        _subject: &Subject,
        _weights: &[f64],
        _names: &ProductNames,
    ) -> Option<String> {
        None
    }
}

impl<F: Fn(CustomerIndex, &mut [f32])> CustomerScorer for F {
    fn write_terms(&self, customer: CustomerIndex, values: &mut [f32]) {
        self(customer, values);
    }
}

/// Returns the first element of each pair in `table`. A signal defines a table of (term, getter)
/// pairs, and registers only the terms.
pub const fn extract_terms<T: Copy, F: Copy, const N: usize>(table: [(T, F); N]) -> [T; N] {
    let (mut terms, mut index) = ([table[0].0; N], 1);
    while index < N {
        terms[index] = table[index].0;
        index += 1;
    }
    terms
}
