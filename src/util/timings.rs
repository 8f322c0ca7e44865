//! Wall-clock timing of the pipeline stages.

use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use strum::{EnumCount, IntoEnumIterator};

#[derive(Debug, Clone, Copy, PartialEq, strum::Display, strum::EnumIter, strum::EnumCount)]
#[strum(serialize_all = "lowercase")]
pub enum PipelineStage {
    Load,
    Clusters,
    Embed,
    Neighbors,
    Generate,
    Write,
}

/// Accumulated wall-clock seconds per [`PipelineStage`].
#[derive(Debug, Default)]
pub struct StageTimings(Mutex<[f64; PipelineStage::COUNT]>);

impl StageTimings {
    /// Runs `operation` and adds its duration to `stage`, excluding the time that nested calls
    /// recorded.
    pub fn measure_stage<T>(&self, stage: PipelineStage, operation: impl FnOnce() -> T) -> T {
        let get_total_seconds = || self.iter_seconds().map(|(_, seconds)| seconds).sum::<f64>();
        let (start, initial_seconds) = (Instant::now(), get_total_seconds());
        let result = operation();
        self.add_seconds(
            stage,
            (start.elapsed().as_secs_f64() - (get_total_seconds() - initial_seconds)).max(0.0),
        );
        result
    }

    pub fn add_seconds(&self, stage: PipelineStage, seconds: f64) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)[stage as usize] += seconds;
    }

    pub fn iter_seconds(&self) -> impl Iterator<Item = (PipelineStage, f64)> + use<> {
        PipelineStage::iter().zip(*self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
