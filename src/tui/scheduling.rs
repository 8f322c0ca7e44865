//! Background jobs, their queues and their result cache. Each result is keyed by the job that
//! produced it, so a stale result never matches the current state.

use std::any::Any;
use std::sync::Arc;

use crate::evaluation::SamplingRound;
use crate::util::{Error, Result, Task};

/// A background computation. The value holds all of its inputs, and is the cache key of its result.
pub trait Job: PartialEq + Send + Sync + 'static {
    type Output: Send + Sync + 'static;
    /// The maximum number of cached results of this job type that are no longer requested.
    const MAX_CACHED_RESULTS: usize = 8;

    fn run(&self, task: &Task) -> Result<Self::Output>;
}

pub type AnyOutput = Arc<dyn Any + Send + Sync>;

/// A type-erased [`Job`].
#[derive(Clone)]
pub struct AnyJob(Arc<dyn ErasedJob>);

trait ErasedJob: Any + Send + Sync {
    fn run(&self, task: &Task) -> Result<AnyOutput>;
    fn is_equal_to(&self, other: &dyn Any) -> bool;
    fn get_cache_capacity(&self) -> usize;
}

impl<J: Job> ErasedJob for J {
    fn run(&self, task: &Task) -> Result<AnyOutput> {
        Ok(Arc::new(Job::run(self, task)?))
    }

    fn is_equal_to(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn get_cache_capacity(&self) -> usize {
        J::MAX_CACHED_RESULTS
    }
}

impl AnyJob {
    pub fn run(&self, task: &Task) -> Result<AnyOutput> {
        self.0.run(task)
    }

    fn as_any(&self) -> &dyn Any {
        &*self.0
    }
}

impl PartialEq for AnyJob {
    fn eq(&self, other: &Self) -> bool {
        self.0.is_equal_to(other.as_any())
    }
}

/// The jobs requested by the current state, grouped by worker in descending priority.
#[derive(Default)]
pub struct JobQueues {
    /// Low-latency jobs, such as the current customer's recommendations.
    interactive: Vec<AnyJob>,
    /// Model fits that the current query depends on.
    fitting: Vec<AnyJob>,
    /// Jobs over all customers, as `(round, job)`. They run in ascending order of round.
    background: Vec<(usize, AnyJob)>,
    /// User-initiated jobs that must not block the other queues.
    long_running: Vec<AnyJob>,
}

impl JobQueues {
    pub fn push_interactive_job(&mut self, job: impl Job) {
        self.interactive.push(AnyJob(Arc::new(job)));
    }

    pub fn push_fit_job(&mut self, job: impl Job) {
        self.fitting.push(AnyJob(Arc::new(job)));
    }

    pub fn push_long_running_job(&mut self, job: impl Job) {
        self.long_running.push(AnyJob(Arc::new(job)));
    }

    pub fn push_background_job(&mut self, round: usize, job: impl Job) {
        let insertion_index =
            self.background.partition_point(|&(queued_round, _)| queued_round <= round);
        self.background.insert(insertion_index, (round, AnyJob(Arc::new(job))));
    }

    /// Returns one job list per worker thread: interactive, fitting, background and long-running.
    pub fn to_job_lists(&self) -> [Vec<&AnyJob>; 4] {
        let background = self.background.iter().map(|(_, job)| job).collect();
        [
            self.interactive.iter().collect(),
            self.fitting.iter().collect(),
            background,
            self.long_running.iter().collect(),
        ]
    }

    pub fn contains(&self, job: &AnyJob) -> bool {
        self.to_job_lists().iter().flatten().any(|&queued_job| queued_job == job)
    }
}

#[derive(Default)]
pub struct JobResultCache {
    /// Completed jobs and their results, in insertion order.
    entries: Vec<(AnyJob, Result<AnyOutput>)>,
}

impl JobResultCache {
    /// Returns the result of `job`, or `None` if it is pending.
    pub fn get<J: Job>(&self, job: &J) -> Option<Result<&J::Output, &Error>> {
        match self.find_result(job)? {
            Ok(output) => output.downcast_ref().map(Ok),
            Err(error) => Some(Err(error)),
        }
    }

    /// Returns the output of `job`, or `None` if it is pending or has failed.
    pub fn get_output<J: Job>(&self, job: &J) -> Option<&J::Output> {
        self.get(job)?.ok()
    }

    pub fn get_shared_output<J: Job>(&self, job: &J) -> Option<Arc<J::Output>> {
        self.find_result(job)?.as_ref().ok()?.clone().downcast().ok()
    }

    fn find_result<J: Job>(&self, job: &J) -> Option<&Result<AnyOutput>> {
        self.entries
            .iter()
            .rev()
            .find(|(finished_job, _)| finished_job.0.is_equal_to(job))
            .map(|(_, result)| result)
    }

    pub fn contains(&self, job: &AnyJob) -> bool {
        self.entries.iter().any(|(finished_job, _)| finished_job == job)
    }

    /// Caches `result`, then evicts the oldest results of the same job type that are not in
    /// `queues`, down to [`Job::MAX_CACHED_RESULTS`].
    pub fn insert(&mut self, job: AnyJob, result: Result<AnyOutput>, queues: &JobQueues) {
        let (job_type, capacity) = (job.as_any().type_id(), job.0.get_cache_capacity());
        let is_evictable =
            |other: &AnyJob| other.as_any().type_id() == job_type && !queues.contains(other);
        self.entries.push((job, result));
        let mut excess_count = self
            .entries
            .iter()
            .filter(|(job, _)| is_evictable(job))
            .count()
            .saturating_sub(capacity);
        self.entries.retain(|(job, _)| {
            let should_evict = excess_count > 0 && is_evictable(job);
            excess_count -= usize::from(should_evict);
            !should_evict
        });
    }
}

/// A job that runs on progressively larger customer samples, so that approximate results are
/// available early.
pub trait SampledJob: Clone + PartialEq + Send + Sync + 'static {
    type Output: Send + Sync + 'static;

    fn run(&self, round: SamplingRound, task: &Task) -> Result<Self::Output>;
    /// Returns whether `output` is final, so that no larger sample is needed.
    fn is_final(output: &Self::Output) -> bool;
}

impl<J: SampledJob> Job for (J, SamplingRound) {
    type Output = J::Output;
    const MAX_CACHED_RESULTS: usize = 32;

    fn run(&self, task: &Task) -> Result<J::Output> {
        self.0.run(self.1, task)
    }
}

impl JobQueues {
    /// Enqueues the completed rounds of `job`, which prevents their eviction, and its next round.
    /// `round_offset` lowers their priority by that many rounds.
    pub fn push_sampled_job<J: SampledJob>(
        &mut self,
        round_offset: usize,
        job: &J,
        results: &JobResultCache,
    ) {
        for round in 0.. {
            let job = (job.clone(), SamplingRound(round));
            let needs_next_round =
                matches!(results.get(&job), Some(Ok(output)) if !J::is_final(output));
            self.push_background_job(round_offset + round, job);
            if !needs_next_round {
                return;
            }
        }
    }
}

impl JobResultCache {
    /// Iterates over the results of the completed rounds of `job`, in ascending sample size.
    pub fn iter_rounds<J: SampledJob>(
        &self,
        job: &J,
    ) -> impl Iterator<Item = Result<&J::Output, &Error>> {
        (0..).map_while(|round| self.get(&(job.clone(), SamplingRound(round))))
    }

    /// Returns the result of `job` on the largest completed sample.
    pub fn get_latest_round<J: SampledJob>(&self, job: &J) -> Option<Result<&J::Output, &Error>> {
        self.iter_rounds(job).last()
    }

    /// Returns the output of `job` if its final round has completed.
    pub fn get_final_output<J: SampledJob>(&self, job: &J) -> Option<&J::Output> {
        self.get_latest_round(job)?.ok().filter(|output| J::is_final(output))
    }
}
