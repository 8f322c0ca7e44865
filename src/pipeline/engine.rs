//! A dataset with its fit cache, and the splits of it on which recommenders are fitted.

use std::ops::Deref;
use std::sync::Arc;

use crate::data::{DataSplit, Dataset, ProductScope, ScopedDataset, SplitConfig, SplitStrategy};
use crate::models::candidate_filter::CandidateFilter;
use crate::models::features::ProductNames;
use crate::models::scoring::Generator;
use crate::models::{
    FitContext, FitResources, LabeledContext, ProductFilter, ProductListLoader, RecommenderConfig,
};
use crate::util::cache::FitCache;
use crate::util::message::message;
use crate::util::timings::{PipelineStage, StageTimings};
use crate::util::{Error, Result, Setting, Task};

/// Memory limit of the fit cache. Above it, the least recently used entries are evicted.
const MAX_CACHE_BYTES: usize = 512 << 20;

/// A dataset with a cache of the models fitted on it. Clones share the cache.
#[derive(Clone)]
pub struct RecommendationEngine {
    dataset: Dataset,
    resources: FitResources,
}

impl RecommendationEngine {
    pub fn with_list_loader(dataset: Dataset, list_loader: Arc<dyn ProductListLoader>) -> Self {
        let cache = Arc::new(FitCache::new(MAX_CACHE_BYTES));
        Self { dataset, resources: FitResources { cache, timings: Arc::default(), list_loader } }
    }

    pub fn timings(&self) -> &Arc<StageTimings> {
        &self.resources.timings
    }

    /// Returns the dataset as loaded, before any scope or split.
    pub fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    pub fn apply_scope(&self, scope: &ProductScope, task: &Task) -> Result<Arc<ScopedDataset>> {
        let get_memory_size = |scoped: &ScopedDataset| match Arc::ptr_eq(
            &scoped.dataset.events,
            &self.dataset.events,
        ) {
            true => 0,
            false => scoped.dataset.events.memory_size(),
        };
        self.resources.cache.get_or_compute(scope.clone(), task, get_memory_size, || {
            self.timings()
                .measure_stage(PipelineStage::Load, || ScopedDataset::new(&self.dataset, scope))
        })
    }

    pub fn get_fitted_split(&self, split: &SplitConfig, task: &Task) -> Result<FittedSplit> {
        let get_dataset = || Ok(self.apply_scope(&split.scope, task)?.dataset.clone());
        Ok(FittedSplit::new(
            self,
            self.resources.split_dataset(vec![split.clone()], get_dataset, task)?,
        ))
    }
}

/// Compares by identity: an engine is equal only to its clones.
impl PartialEq for RecommendationEngine {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.resources.cache, &other.resources.cache)
    }
}

/// One split of an engine's dataset. It dereferences to the [`FitContext`] that models receive.
#[derive(Clone)]
pub struct FittedSplit {
    pub data_split: Arc<DataSplit>,
    context: FitContext,
    engine: RecommendationEngine,
}

impl FittedSplit {
    fn new(engine: &RecommendationEngine, labeled_context: LabeledContext) -> Self {
        let LabeledContext { context, data_split } = labeled_context;
        Self { data_split, context, engine: engine.clone() }
    }

    /// Splits the training set with `strategy`. The test events of this split are excluded.
    pub fn create_nested_split(&self, strategy: SplitStrategy, task: &Task) -> Result<Self> {
        Ok(Self::new(&self.engine, self.split_training_set(strategy, task)?))
    }

    /// Returns the split of the same dataset whose cutoff is `fold_count` horizons before the end of
    /// this training set.
    pub fn shift_cutoff_back(&self, fold_count: usize, task: &Task) -> Result<Self> {
        let split = &self.training_set.split;
        let (Some(horizon), 1..) = (split.horizon, fold_count) else { return Ok(self.clone()) };
        let Some((first, end)) = self.training_set.time_range else {
            return Err(Error::from_incompatible_option(
                Setting::Folds,
                fold_count,
                "the data has no timestamps, so it has no earlier test windows",
            )
            .with_remedy(message!("omit " Folds)));
        };
        let cutoff = end.add_spans(horizon, -(fold_count as i64));
        if cutoff <= first {
            return Err(Error::from_incompatible_option(
                Setting::Folds,
                fold_count,
                format!(
                    "going back {fold_count} × {horizon} from {end} passes the first \
                     event, {first}"
                ),
            )
            .with_remedy(message!("lower " Folds " or shorten " Horizon)));
        }
        self.engine.get_fitted_split(
            &SplitConfig { strategy: SplitStrategy::Cutoff(cutoff), ..split.clone() },
            task,
        )
    }

    /// Returns the names for display, which also cover products that occur only in test events.
    pub fn get_product_names(&self, task: &Task) -> Result<Arc<ProductNames>> {
        self.get_or_fit("display", PipelineStage::Load, task, ProductNames::memory_size, || {
            Ok(ProductNames::get_or_fit(self, task)?.with_test_names(&self.data_split))
        })
    }

    pub fn get_generator(
        &self,
        config: &RecommenderConfig,
        task: &Task,
    ) -> Result<Arc<Box<dyn Generator>>> {
        let fit = || config.fit_generator(self, task);
        self.get_or_fit::<_, Box<dyn Generator>>(
            config.to_generator_key(),
            PipelineStage::Generate,
            task,
            |generator| generator.memory_size(),
            fit,
        )
    }

    /// Returns the candidate filter built from `filter`, or `None` if `filter` is the default.
    pub fn get_candidate_filter(
        &self,
        filter: &ProductFilter,
        task: &Task,
    ) -> Result<Option<Arc<CandidateFilter>>> {
        if *filter == ProductFilter::default() {
            return Ok(None);
        }
        let (key, stage) = (filter.clone(), PipelineStage::Generate);
        let build_filter = || CandidateFilter::new(self, filter, task);
        self.get_or_fit(key, stage, task, CandidateFilter::memory_size, build_filter).map(Some)
    }
}

impl Deref for FittedSplit {
    type Target = FitContext;

    fn deref(&self) -> &FitContext {
        &self.context
    }
}
