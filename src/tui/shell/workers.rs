//! Worker threads for jobs and file writes, and the messages that they send to the event loop.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::mpsc::Sender;
use std::thread::{self, JoinHandle};

use crossterm::event::Event;

use crate::tui::scheduling::{AnyJob, AnyOutput, JobResultCache};
use crate::tui::state::{Effect, WriteJob};
use crate::util::{Error, Progress, Result, Task};

/// The maximum number of cancelled jobs that may still be running when a new job starts.
/// Cancellation is cooperative, so this bounds the thread count during key repeat.
const MAX_CANCELLED_JOBS: usize = 2;

/// Runs one job at a time on a separate thread, and cancels it when it is no longer requested.
#[derive(Default)]
pub struct JobWorker {
    running_job: Option<(AnyJob, Task)>,
    /// Cancelled jobs whose threads are still running.
    cancelled_jobs: Vec<AnyJob>,
    has_pending_jobs: bool,
}

impl JobWorker {
    /// Cancels the running job if it is not in `requested_jobs`. If no job is then running, starts
    /// the first requested job without a cached result.
    pub fn schedule_jobs<'a>(
        &mut self,
        requested_jobs: impl Iterator<Item = &'a AnyJob>,
        results: &JobResultCache,
        sender: &Sender<AppMessage>,
    ) {
        let pending_jobs: Vec<_> = requested_jobs.filter(|job| !results.contains(job)).collect();
        self.has_pending_jobs = !pending_jobs.is_empty();
        if let Some((job, task)) =
            self.running_job.take_if(|(job, _)| !pending_jobs.contains(&&*job))
        {
            task.cancel();
            self.cancelled_jobs.push(job);
        }
        let can_start =
            self.running_job.is_none() && self.cancelled_jobs.len() <= MAX_CANCELLED_JOBS;
        if let Some(&job) =
            pending_jobs.first().filter(|job| can_start && !self.cancelled_jobs.contains(job))
        {
            let (job, task, sender) = (job.clone(), Task::default(), sender.clone());
            self.running_job = Some((job.clone(), task.clone()));
            thread::spawn(move || {
                let result = catch_panic(|| job.run(&task));
                // The receiver is dropped if the explorer has already exited.
                let _ = sender.send(AppMessage::JobFinished(job, result));
            });
        }
    }

    pub fn mark_job_finished(&mut self, job: &AnyJob) {
        self.running_job.take_if(|(running_job, _)| running_job == job);
        self.cancelled_jobs.retain(|cancelled_job| cancelled_job != job);
    }

    /// Returns the running job's progress, or `None` if all requested jobs have completed.
    pub fn get_progress(&self) -> Option<Progress> {
        let task_progress = self.running_job.as_ref().map(|(_, task)| task.progress());
        self.has_pending_jobs.then(|| task_progress.unwrap_or_default())
    }
}

impl Drop for JobWorker {
    fn drop(&mut self) {
        self.running_job.iter().for_each(|(_, task)| task.cancel());
    }
}

/// Runs `operation` and converts a panic to `Error::Bug`, so that it can be displayed.
pub fn catch_panic<T>(operation: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(operation)).unwrap_or_else(|payload| {
        let message = payload.downcast_ref::<String>().map(String::as_str);
        let message = message.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Err(Error::Bug(message.to_string()))
    })
}

/// A FIFO queue of file writes, run sequentially on a background thread.
#[derive(Default)]
pub struct WriteQueue {
    active_write: Option<ActiveWrite>,
    pending_writes: VecDeque<WriteJob>,
}

struct ActiveWrite {
    path: PathBuf,
    task: Task,
    /// The writer thread, which returns whether the write succeeded.
    thread: JoinHandle<bool>,
}

impl WriteQueue {
    pub fn push(&mut self, job: WriteJob, sender: &Sender<AppMessage>) {
        self.pending_writes.push_back(job);
        if self.active_write.is_none() {
            self.start_next_write(sender);
        }
    }

    pub fn start_next_write(&mut self, sender: &Sender<AppMessage>) {
        self.active_write = self.pending_writes.pop_front().map(|job| {
            let (path, task, sender) = (job.path.clone(), Task::default(), sender.clone());
            let task_handle = task.clone();
            let thread = thread::spawn(move || {
                let result = catch_panic(|| (job.write)(&job.path, &task));
                let is_written = result.is_ok();
                let _ = sender.send(AppMessage::WriteFinished(result));
                is_written
            });
            ActiveWrite { path, task: task_handle, thread }
        });
    }

    /// Returns the active write's progress, or `None` if the queue is empty.
    pub fn get_progress(&self) -> Option<Progress> {
        self.active_write.as_ref().map(|active_write| active_write.task.progress())
    }

    /// Cancels all writes and returns the unwritten paths. Joins the writer thread, so that its
    /// temporary file is removed.
    pub fn cancel_writes(&mut self) -> Vec<PathBuf> {
        let cancelled_path =
            self.active_write.take().and_then(|ActiveWrite { path, task, thread }| {
                task.cancel();
                (!thread.join().unwrap_or(false)).then_some(path)
            });
        cancelled_path
            .into_iter()
            .chain(self.pending_writes.drain(..).map(|job| job.path))
            .collect()
    }
}

impl Drop for WriteQueue {
    fn drop(&mut self) {
        self.cancel_writes();
    }
}

/// An input to the state update.
pub enum AppMessage {
    Terminal(Event),
    JobFinished(AnyJob, Result<AnyOutput>),
    /// The output path of the write job already exists.
    FileExists(WriteJob),
    /// A write job finished, with a status message or an error.
    WriteFinished(Result<String>),
    /// The effect requested by a Unix signal.
    #[cfg(unix)]
    Signal(Effect),
    /// An unrecoverable error that terminates the explorer.
    Fatal(Error),
}
