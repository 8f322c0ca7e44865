//! The input of a fit: a training set, and a cache of the models fitted on it.

use std::sync::Arc;

use super::product_lists::ProductListLoader;
use crate::data::{DataSplit, Dataset, SplitBoundary, SplitConfig, SplitStrategy, TrainingSet};
use crate::util::cache::FitCache;
use crate::util::timings::{PipelineStage, StageTimings};
use crate::util::{Result, Task};

/// The state that all splits of one dataset share.
#[derive(Clone)]
pub struct FitResources {
    pub cache: Arc<FitCache>,
    pub timings: Arc<StageTimings>,
    pub list_loader: Arc<dyn ProductListLoader>,
}

/// A training set with a cache of the models fitted on it. It depends on no model: a model that
/// others reuse defines its own `get_or_fit` on top of [`Self::get_or_fit`].
#[derive(Clone)]
pub struct FitContext {
    pub training_set: Arc<TrainingSet>,
    resources: FitResources,
    /// The chain of nested splits that produced `training_set`, outermost first. It is part of every
    /// cache key.
    splits: Vec<SplitConfig>,
}

/// A context, and the split whose test events can label or evaluate the models fitted in it.
#[derive(Clone)]
pub struct LabeledContext {
    pub context: FitContext,
    pub data_split: Arc<DataSplit>,
}

impl FitResources {
    /// Applies the last of `splits` to the result of `get_dataset`, unless the split is cached.
    pub fn split_dataset(
        &self,
        splits: Vec<SplitConfig>,
        get_dataset: impl FnOnce() -> Result<Dataset>,
        task: &Task,
    ) -> Result<LabeledContext> {
        // A nested split owns its copy of the events, so they count toward its size.
        let get_memory_size = |data_split: &DataSplit| {
            let Dataset { events, searches, .. } = data_split.dataset();
            data_split.memory_size()
                + if splits.len() > 1 { events.memory_size() + searches.memory_size() } else { 0 }
        };
        let data_split =
            self.cache.get_or_compute(splits.clone(), task, get_memory_size, || {
                task.begin_stage("Counting", 0);
                self.timings.measure_stage(PipelineStage::Load, || {
                    DataSplit::new(&get_dataset()?, &splits[splits.len() - 1])
                })
            })?;
        let training_set = data_split.training_set().clone();
        let context = FitContext { training_set, resources: self.clone(), splits };
        Ok(LabeledContext { context, data_split })
    }
}

impl FitContext {
    pub fn timings(&self) -> &StageTimings {
        &self.resources.timings
    }

    pub fn list_loader(&self) -> &dyn ProductListLoader {
        &*self.resources.list_loader
    }

    /// Returns the value cached for `key` and this split, or calls `fit` and records its duration
    /// under `stage`.
    pub fn get_or_fit<K, V>(
        &self,
        key: K,
        stage: PipelineStage,
        task: &Task,
        get_memory_size: impl FnOnce(&V) -> usize,
        fit: impl FnOnce() -> Result<V>,
    ) -> Result<Arc<V>>
    where
        K: PartialEq + Clone + Send + 'static,
        V: Send + Sync + 'static,
    {
        let key = (self.splits.clone(), key);
        let fit = || self.timings().measure_stage(stage, fit);
        self.resources.cache.get_or_compute(key, task, get_memory_size, fit)
    }

    /// Returns the default strategy for a nested split: holdout if this split is a holdout, and
    /// otherwise auto.
    pub fn get_validation_strategy(&self) -> SplitStrategy {
        match self.training_set.boundary {
            SplitBoundary::Holdout(_) => SplitStrategy::Holdout,
            _ => SplitStrategy::Auto,
        }
    }

    /// Splits the training set into a smaller one and the default validation window.
    pub fn split_validation(&self, task: &Task) -> Result<LabeledContext> {
        self.split_training_set(self.get_validation_strategy(), task)
    }

    /// Splits the training set with `strategy`. Both sides contain only training events.
    pub fn split_training_set(
        &self,
        strategy: SplitStrategy,
        task: &Task,
    ) -> Result<LabeledContext> {
        // The cohort filter is already applied; reapplying it to less data would shrink the cohort.
        let split = SplitConfig {
            strategy,
            validation_strategy: None,
            horizon: None,
            top_product_count: None,
            min_purchase_count: None,
            ..self.training_set.split.clone()
        };
        let splits = self.splits.iter().cloned().chain([split]).collect();
        self.resources.split_dataset(splits, || Ok(self.training_set.to_dataset()), task)
    }
}
