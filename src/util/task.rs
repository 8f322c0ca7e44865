//! Progress reporting and cooperative cancellation for long-running operations.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError};

use super::error::{Error, Result};

/// A handle to monitor and cancel a long-running operation from another thread. Clones share their
/// state.
#[derive(Debug, Clone, Default)]
pub struct Task(Arc<TaskState>);

#[derive(Debug, Default)]
struct TaskState {
    is_cancelled: Arc<AtomicBool>,
    label: Mutex<&'static str>,
    completed_units: AtomicU64,
    total_units: AtomicU64,
    #[cfg(feature = "internals")]
    stages_until_cancel: AtomicU64,
}

/// A snapshot of the progress of a [`Task`].
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub struct Progress {
    /// The name of the current stage, such as "Making lists".
    pub label: &'static str,
    /// The completed fraction of the stage, from 0 to 1, or `None` if its total is unknown.
    pub share: Option<f64>,
}

impl Task {
    /// Starts a stage of `total_units` work units; 0 means that the total is unknown.
    pub(crate) fn begin_stage(&self, label: &'static str, total_units: u64) {
        *self.0.label.lock().unwrap_or_else(PoisonError::into_inner) = label;
        self.0.completed_units.store(0, Relaxed);
        self.0.total_units.store(total_units, Relaxed);
        #[cfg(feature = "internals")]
        if self.0.stages_until_cancel.fetch_sub(1, Relaxed) == 1 {
            self.cancel();
        }
    }

    /// Creates a task that is cancelled when stage `stage_number` (1-based) begins, so that tests
    /// can cancel without a race condition.
    #[cfg(feature = "internals")]
    pub fn with_cancellation_at_stage(stage_number: u64) -> Self {
        Self(Arc::new(TaskState {
            stages_until_cancel: stage_number.into(),
            ..TaskState::default()
        }))
    }

    /// Runs `operation` on the calling thread and `prefetch` on another, without reporting the
    /// progress of `prefetch`. The result of `prefetch` is kept alive until `operation` returns.
    pub(crate) fn run_with_prefetch<P: Send, T>(
        &self,
        prefetch: impl FnOnce(&Self) -> P + Send,
        operation: impl FnOnce() -> T,
    ) -> T {
        let prefetch_task = Self(Arc::new(TaskState {
            is_cancelled: self.0.is_cancelled.clone(),
            ..TaskState::default()
        }));
        std::thread::scope(|scope| {
            let _prefetch_handle = scope.spawn(|| prefetch(&prefetch_task));
            operation()
        })
    }

    /// Adds `unit_count` completed units. Returns [`Error::Cancelled`] if the task is cancelled.
    pub(crate) fn advance_progress(&self, unit_count: u64) -> Result<()> {
        self.0.completed_units.fetch_add(unit_count, Relaxed);
        self.check_cancelled()
    }

    pub(crate) fn check_cancelled(&self) -> Result<()> {
        if self.0.is_cancelled.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Requests cancellation: the running operation and all later ones under this task return
    /// [`Error::Cancelled`].
    pub fn cancel(&self) {
        self.0.is_cancelled.store(true, Relaxed);
    }

    /// Returns the current stage and its completed fraction.
    pub fn progress(&self) -> Progress {
        let (completed_units, total_units) =
            (self.0.completed_units.load(Relaxed), self.0.total_units.load(Relaxed));
        Progress {
            label: *self.0.label.lock().unwrap_or_else(PoisonError::into_inner),
            share: (total_units > 0)
                .then(|| (completed_units as f64 / total_units as f64).min(1.0)),
        }
    }
}
