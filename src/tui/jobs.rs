//! Background jobs shared by several screens: loading data, fitting models, recommending for one
//! subject, and evaluation.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::Instant;

use super::input_edits::{InputEdit, apply_edits};
use super::lessons::Lesson;
use super::scheduling::{Job, JobQueues, JobResultCache, SampledJob};
use crate::api::{self, Data, Shop, ShopBuilder};
use crate::config::{DataSource, Options, PipeBufferCache};
use crate::data::{
    CustomerIndex, DataSplit, Dataset, IdMap, ProductIndex, RelevanceCriterion, SplitConfig,
    Subject, SubjectEdit, TrainingSet,
};
use crate::evaluation::{
    ConfigGrid, Experiment, ExperimentResult, ResearchQuestion, SamplingRound,
};
use crate::io::load_report::LoadReport;
use crate::models::features::{ProductFeatures, ProductNames};
use crate::models::generators::get_spec;
use crate::models::neighbors::NeighborSearch;
use crate::models::{GeneratorKind, NeighborSearchConfig, RecommenderConfig};
use crate::pipeline::{
    Explanation, FittedRecommender, FittedSplit, Recommendation, RecommendationEngine,
    RecommendationScope, RecommendationWarning,
};
use crate::util::text::{format_count, format_integer};
use crate::util::time::Timestamp;
use crate::util::{Error, Result, Task};

#[derive(Debug, Clone, PartialEq, Default)]
pub struct LoadDataJob {
    pub data_paths: Vec<String>,
    /// The command-line options.
    pub flags: Options,
    pub customer: Option<String>,
    pub lesson: Option<&'static Lesson>,
    /// The changes made in the preview, oldest first.
    pub edits: Vec<InputEdit>,
    /// Buffered pipe contents, reused when the data is reloaded with different `edits`.
    pub pipes: PipeBufferCache,
}

pub struct LoadedData {
    pub request: LoadDataJob,
    pub shop: Shop,
    /// The data and options that the DATA arguments resolve to without flags. Generated commands
    /// list only the flags that differ from it.
    pub base_data: Data,
    pub config: RecommenderConfig,
    pub time_range: Option<(Timestamp, Timestamp)>,
    /// The initially selected customer, if one was specified.
    pub customer: Option<CustomerIndex>,
}

impl LoadDataJob {
    /// Resolves `data_paths` to tables, with `flags` and `edits` applied.
    pub fn locate_data(&self) -> Result<Data> {
        if self.data_paths.iter().any(|data| data == "-") && io::stdin().is_terminal() {
            return Err(Error::from_invalid_request(
                "DATA `-` reads from a pipe, but standard input is a terminal",
            )
            .with_remedy("pass a file path, or pipe data to standard input"));
        }
        let mut data = Data::locate(&self.data_paths, &api::Options(self.flags.clone()))?;
        data.source.pipe_cache = self.pipes.clone();
        apply_edits(&self.edits, &mut data)?;
        Ok(data)
    }
}

impl Job for LoadDataJob {
    type Output = LoadedData;
    const MAX_CACHED_RESULTS: usize = 0;

    fn run(&self, task: &Task) -> Result<LoadedData> {
        let data = self.locate_data()?;
        let (config, shop) = (data.options.to_recommender_config()?, data.load(task)?);
        let (options, engine) = (&shop.load_context.options, &shop.engine);
        // An edit of the customer column can remove the id that a settings file names.
        let first_customer = options.first_customer.as_ref().filter(|id| {
            self.edits.is_empty() || engine.dataset().customers.require_index(id).is_ok()
        });
        let customer_id = self.customer.as_ref().or(first_customer);
        let customer =
            customer_id.map(|id| engine.dataset().customers.require_index(id)).transpose()?;
        // Reject scope options that refer to an unknown column at load time, as the commands do.
        engine.apply_scope(&options.to_product_scope(), task)?;
        let base_data = Data::locate(&self.data_paths, &api::Options::new()).unwrap_or_default();
        let time_range = engine.dataset().compute_time_range();
        Ok(LoadedData { request: self.clone(), shop, base_data, config, time_range, customer })
    }
}

impl LoadedData {
    /// Creates the empty placeholder used until the first dataset has loaded.
    pub fn new_empty() -> Self {
        let (request, base_data, config, time_range, customer) = Default::default();
        Self { shop: ShopBuilder::new().build(), request, base_data, config, time_range, customer }
    }

    pub fn get_source(&self) -> &DataSource {
        &self.shop.load_context.source
    }

    pub fn get_options(&self) -> &Options {
        &self.shop.load_context.options
    }

    pub fn get_load_report(&self) -> &LoadReport {
        &self.shop.load_context.report
    }

    pub fn get_engine(&self) -> &RecommendationEngine {
        &self.shop.engine
    }

    pub fn get_customer_ids(&self) -> &IdMap<CustomerIndex> {
        &self.get_engine().dataset().customers
    }

    pub fn has_searches(&self) -> bool {
        !self.get_engine().dataset().searches.values().is_empty()
    }

    /// Returns the notice to display after loading: the number of skipped rows, or else the loader's
    /// first note.
    pub fn format_load_notice(&self) -> Option<String> {
        let skipped_rows = self.get_load_report().files.iter().flat_map(|file| &file.skipped);
        let skipped_count: usize = skipped_rows.map(|skipped_rows| skipped_rows.row_count).sum();
        let flags = &self.request.flags;
        let has_column_flags = !flags.column.is_empty() || !flags.step.is_empty();
        if has_column_flags || flags.date_format.is_some() || !self.request.edits.is_empty() {
            return Some(format!(
                "Opened, with {} skipped. W saves how to read it.",
                format_count(skipped_count, "row")
            ));
        }
        match (skipped_count, self.get_load_report().notes.first()) {
            (0, note) => note.cloned(),
            (row_count, _) => Some(format!(
                "Skipped {}; the Data screen says why.",
                format_count(row_count, "row")
            )),
        }
    }
}

/// An engine and a split configuration, which together identify a cached [`FittedSplit`].
#[derive(Clone, PartialEq)]
pub struct SplitHandle {
    pub engine: RecommendationEngine,
    pub split: SplitConfig,
}

/// The first pending fit of a configuration. A failed fit counts as `Done`.
#[derive(Clone, Copy, PartialEq)]
pub enum FitStatus {
    NeighborSearchPending,
    GeneratorPending,
    Done,
}

impl SplitHandle {
    pub fn get_fitted_split(&self, task: &Task) -> Result<FittedSplit> {
        self.engine.get_fitted_split(&self.split, task)
    }

    /// Enqueues the fits for `config`. They are separate from the query job, so that changing k or
    /// the customer does not restart them.
    pub fn enqueue_fit_jobs(&self, config: &RecommenderConfig, queues: &mut JobQueues) {
        let (neighbor_search_job, generator_job) = self.create_fit_jobs(config);
        queues.push_interactive_job(self.create_cutoff_job());
        neighbor_search_job
            .into_iter()
            .for_each(|neighbor_search_job| queues.push_fit_job(neighbor_search_job));
        queues.push_fit_job(generator_job);
    }

    pub fn get_fit_status(
        &self,
        config: &RecommenderConfig,
        results: &JobResultCache,
    ) -> FitStatus {
        let (neighbor_search_job, generator_job) = self.create_fit_jobs(config);
        match neighbor_search_job
            .is_some_and(|neighbor_search_job| results.get(&neighbor_search_job).is_none())
        {
            true => FitStatus::NeighborSearchPending,
            false if results.get(&generator_job).is_none() => FitStatus::GeneratorPending,
            false => FitStatus::Done,
        }
    }

    fn create_fit_jobs(
        &self,
        config: &RecommenderConfig,
    ) -> (Option<FitNeighborSearchJob>, FitGeneratorJob) {
        let generator_spec = get_spec(config.generator);
        let neighbor_search_job = generator_spec
            .uses_neighbors
            .then(|| FitNeighborSearchJob(self.clone(), config.search.to_cache_key()));
        (neighbor_search_job, FitGeneratorJob(self.clone(), config.to_generator_key()))
    }

    pub fn create_cutoff_job(&self) -> FindCutoffJob {
        FindCutoffJob(self.clone())
    }
}

/// Builds the training set and returns its cutoff, if the split is time-based.
#[derive(PartialEq)]
pub struct FindCutoffJob(SplitHandle);

impl Job for FindCutoffJob {
    type Output = Option<Timestamp>;

    fn run(&self, task: &Task) -> Result<Option<Timestamp>> {
        Ok(self.0.get_fitted_split(task)?.training_set.boundary.get_cutoff())
    }
}

/// Fits the neighbor search. Like [`FitGeneratorJob`], it has no output: the engine caches the
/// fitted model.
#[derive(PartialEq)]
struct FitNeighborSearchJob(SplitHandle, NeighborSearchConfig);

#[derive(PartialEq)]
struct FitGeneratorJob(SplitHandle, RecommenderConfig);

impl Job for FitNeighborSearchJob {
    type Output = ();
    const MAX_CACHED_RESULTS: usize = 0;

    fn run(&self, task: &Task) -> Result<()> {
        let fitted_split = self.0.get_fitted_split(task)?;
        NeighborSearch::get_or_fit(&fitted_split, self.1, task).map(drop)
    }
}

impl Job for FitGeneratorJob {
    type Output = ();
    const MAX_CACHED_RESULTS: usize = 0;

    fn run(&self, task: &Task) -> Result<()> {
        let fitted_split = self.0.get_fitted_split(task)?;
        task.begin_stage("Fitting the generator", 0);
        fitted_split.get_generator(&self.1, task).map(drop)
    }
}

/// The number of neighbors beyond the k-th to display.
const EXTRA_NEIGHBOR_COUNT: usize = 5;

/// The selected customer, or a new visitor if `customer` is `None`, with any what-if edits.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct SubjectSpec {
    pub customer: Option<CustomerIndex>,
    pub edits: Vec<SubjectEdit>,
}

impl SubjectSpec {
    pub fn from_customer(customer: CustomerIndex) -> Self {
        Self { customer: Some(customer), edits: Vec::new() }
    }

    pub fn to_subject(&self, training_set: &TrainingSet) -> Subject {
        Subject::from_edits(training_set, self.customer, &self.edits)
    }

    /// Returns a display name: "C0042", "C0042 (what if)" or "a new visitor".
    pub fn format_name(&self, dataset: &Dataset) -> String {
        match self.customer.map(|customer| dataset.customers.get_text(customer)) {
            None => "a new visitor".into(),
            Some(id) if self.edits.is_empty() => id.to_owned(),
            Some(id) => format!("{id} (what if)"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ExplanationTarget {
    Row(usize),
    Product(ProductIndex),
    /// Computes only the profile and neighbors, with no list or explanation.
    ProfileOnly,
}

/// A job that computes one subject's neighbors, recommendations and explanation.
#[derive(Clone, PartialEq)]
pub struct RecommendationQuery {
    pub split_handle: SplitHandle,
    pub config: RecommenderConfig,
    pub relevance_criterion: RelevanceCriterion,
    pub subject_spec: SubjectSpec,
    pub explanation_target: ExplanationTarget,
}

/// The output of a [`RecommendationQuery`].
pub struct QueryResponse {
    pub query: RecommendationQuery,
    pub recommender: FittedRecommender,
    pub names: Arc<ProductNames>,
    pub features: Option<Arc<ProductFeatures>>,
    pub recommendation: Recommendation,
    /// The explanation of the target product, or `None` if the list is empty.
    pub explanation: Option<Explanation>,
    /// The customer's relevant products in the test set, sorted by index.
    pub relevant_products: Vec<ProductIndex>,
    pub warnings: Vec<RecommendationWarning>,
    pub elapsed_seconds: f64,
}

impl RecommendationQuery {
    /// Enqueues the required fits, and the query itself once they are done, so that fitting never
    /// blocks the interactive queue.
    pub fn enqueue_jobs(self, results: &JobResultCache, queues: &mut JobQueues) {
        self.split_handle.enqueue_fit_jobs(&self.config, queues);
        if self.split_handle.get_fit_status(&self.config, results) == FitStatus::Done {
            queues.push_interactive_job(self);
        }
    }

    /// Returns a reduced query that can run while the generator is being fitted: the profile, plus
    /// the neighbors once the search is fitted.
    pub fn to_preview(&self, results: &JobResultCache) -> Self {
        let has_neighbor_search = get_spec(self.config.generator).uses_neighbors
            && self.split_handle.get_fit_status(&self.config, results)
                != FitStatus::NeighborSearchPending;
        // Neither generator requires fitting.
        let generator =
            if has_neighbor_search { GeneratorKind::Mfp } else { GeneratorKind::Popular };
        let config = RecommenderConfig { generator, ..self.config.clone() };
        Self { config, explanation_target: ExplanationTarget::ProfileOnly, ..self.clone() }
    }

    pub fn has_same_list(&self, other: &Self) -> bool {
        (&self.split_handle, &self.config, &self.subject_spec)
            == (&other.split_handle, &other.config, &other.subject_spec)
    }
}

impl Job for RecommendationQuery {
    type Output = QueryResponse;
    /// Responses are not cached: they keep fitted models in memory and are cheap to recompute.
    const MAX_CACHED_RESULTS: usize = 0;

    fn run(&self, task: &Task) -> Result<QueryResponse> {
        let fitted_split = self.split_handle.get_fitted_split(task)?;
        let (recommender, names) = (
            fitted_split.fit_recommender(&self.config, task)?,
            fitted_split.get_product_names(task)?,
        );
        let (data_split, features) =
            (&fitted_split.data_split, recommender.get_bayes_features(task)?);

        let start = Instant::now();
        let scope = RecommendationScope {
            extra_neighbor_count: EXTRA_NEIGHBOR_COUNT,
            includes_list: self.explanation_target != ExplanationTarget::ProfileOnly,
        };
        let subject = self.subject_spec.to_subject(data_split);
        let recommendation = recommender.recommend_with_scope(subject, scope, task)?;
        let product = match self.explanation_target {
            ExplanationTarget::Row(row) => {
                recommendation.list.get(row).or(recommendation.list.last()).map(|item| item.product)
            }
            ExplanationTarget::Product(product) => Some(product),
            ExplanationTarget::ProfileOnly => None,
        };
        Ok(QueryResponse {
            explanation: product
                .map(|product| recommender.explain_score(&recommendation, product, task))
                .transpose()?,
            relevant_products: self.subject_spec.customer.map_or_default(|c| {
                data_split.find_relevant_products(
                    c,
                    self.relevance_criterion,
                    self.config.allow_repeats,
                )
            }),
            warnings: recommender.collect_warnings(&recommendation).collect(),
            elapsed_seconds: start.elapsed().as_secs_f64(),
            query: self.clone(),
            recommender,
            names,
            features,
            recommendation,
        })
    }
}

impl QueryResponse {
    pub fn get_training_set(&self) -> &TrainingSet {
        self.recommender.get_training_set()
    }

    pub fn get_data_split(&self) -> &DataSplit {
        self.recommender.get_data_split()
    }

    pub fn get_customer_id(&self, customer: CustomerIndex) -> &str {
        self.get_training_set().customer_ids().get_text(customer)
    }

    pub fn get_subject_id(&self) -> &str {
        self.recommendation.subject.get_id(self.get_training_set())
    }

    pub fn format_subject_name(&self) -> String {
        self.query.subject_spec.format_name(self.get_data_split().dataset())
    }

    pub fn is_hit(&self, product: ProductIndex) -> bool {
        self.relevant_products.binary_search(&product).is_ok()
    }

    pub fn count_hits(&self) -> usize {
        self.recommendation.list.iter().filter(|item| self.is_hit(item.product)).count()
    }
}

/// Selects the buyer with the median purchase count, among those with relevant products if there are
/// any. The selection is independent of recommendation quality, so the initial list is
/// representative.
#[derive(PartialEq)]
pub struct FindInitialCustomerJob {
    pub split_handle: SplitHandle,
    pub config: RecommenderConfig,
    pub relevance_criterion: RelevanceCriterion,
}

impl Job for FindInitialCustomerJob {
    type Output = CustomerIndex;

    fn run(&self, task: &Task) -> Result<CustomerIndex> {
        let data_split = self.split_handle.get_fitted_split(task)?.data_split;
        let buyers =
            data_split.customers.iter().copied().filter(|&c| !data_split.purchases[c].is_empty());
        let has_relevant_products = |&c: &CustomerIndex| {
            !data_split
                .find_relevant_products(c, self.relevance_criterion, self.config.allow_repeats)
                .is_empty()
        };
        let (test_customers, other_buyers): (Vec<_>, Vec<_>) =
            buyers.partition(has_relevant_products);
        let mut candidates = if test_customers.is_empty() { other_buyers } else { test_customers };
        let median_index = candidates.len() / 2;
        candidates.sort_by_cached_key(|&c| {
            (data_split.purchases[c].len(), data_split.iter_events(c).count())
        });
        Ok(candidates[median_index])
    }
}

/// Evaluates a grid on growing customer samples, until all customers are scored or the result is
/// conclusive.
#[derive(Clone, PartialEq)]
pub struct EvaluationJob {
    pub split_handle: SplitHandle,
    pub experiment: Experiment,
}

impl EvaluationJob {
    pub fn new(split_handle: SplitHandle, mut grid: ConfigGrid) -> Self {
        // Reset the fields of `grid.base` that the grid's axes override, so that equivalent jobs
        // compare equal.
        let RecommenderConfig { search, generator, neighbor_count, list_length, .. } =
            RecommenderConfig::default();
        grid.base =
            RecommenderConfig { search, generator, neighbor_count, list_length, ..grid.base };
        grid.search_configs.iter_mut().for_each(|search| *search = search.to_cache_key());
        Self { split_handle, experiment: Experiment::new(grid, None) }
    }

    pub fn with_question(mut self, question: ResearchQuestion) -> Self {
        self.experiment.question = Some(question);
        self
    }

    /// Formats the number of scored customers, such as "1,768 of 3,616 customers", or the current
    /// sample size.
    pub fn format_sample_size(&self, results: &JobResultCache) -> String {
        let Some(Ok(ExperimentResult { scores, is_conclusive, .. })) =
            results.get_latest_round(self)
        else {
            return String::new();
        };
        if scores.is_complete() {
            return scores.test_set.format_size();
        }
        let total_label = format_count(scores.test_set.customers.len(), "scored customer");
        let prefix = if *is_conclusive { "settled on" } else { "sample:" };
        format!("{prefix} {} of {total_label}", format_integer(scores.customer_count))
    }
}

impl SampledJob for EvaluationJob {
    type Output = ExperimentResult;

    fn run(&self, round: SamplingRound, task: &Task) -> Result<ExperimentResult> {
        let fitted_split = self.split_handle.get_fitted_split(task)?;
        let sample_size = round.compute_sample_size(
            self.experiment.build_test_set(&fitted_split, task)?.1.customers.len(),
        );
        Experiment { sample_size, ..self.experiment.clone() }.run(&fitted_split, task)
    }

    fn is_final(evaluation: &ExperimentResult) -> bool {
        evaluation.scores.is_complete() || evaluation.is_conclusive
    }
}
