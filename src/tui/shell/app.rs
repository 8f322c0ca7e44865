//! The application state and its workers, independent of the terminal so that tests can run them.

use std::io::ErrorKind;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use ratatui::buffer::Buffer;

use super::update::{collect_requested_jobs, update_state};
use super::view::{compute_body_area, render_frame};
use super::workers::{AppMessage, JobWorker, WriteQueue};
use crate::config::Options;
use crate::tui::jobs::LoadDataJob;
use crate::tui::lessons::Lesson;
use crate::tui::screens::SCREENS;
use crate::tui::state::{AppState, Effect, TerminalReleaseReason, WorkerProgress};
use crate::tui::theme::TerminalCapabilities;
use crate::util::text::format_list;
use crate::util::{Cause, Error, Result};

pub struct ExplorerApp {
    state: AppState,
    /// One worker per queue in `JobQueues`.
    workers: [JobWorker; 4],
    write_queue: WriteQueue,
    sender: Sender<AppMessage>,
    receiver: Receiver<AppMessage>,
    has_quit: bool,
    /// Whether fit jobs are withheld, so that a test can inspect the screen while a fit is pending.
    are_fits_paused: bool,
    terminal_release: Option<TerminalReleaseReason>,
}

impl ExplorerApp {
    pub fn new(launch_options: LaunchOptions) -> Self {
        let (sender, receiver) = channel();
        let LaunchOptions { data_paths, options: flags, customer, lesson, capabilities } =
            launch_options;
        let mut state = AppState::new(SCREENS, capabilities, None);
        state.pending_load =
            Some(LoadDataJob { data_paths, flags, customer, lesson, ..LoadDataJob::default() });
        let mut app = Self {
            state,
            workers: Default::default(),
            write_queue: WriteQueue::default(),
            sender,
            receiver,
            has_quit: false,
            are_fits_paused: false,
            terminal_release: None,
        };
        app.schedule_jobs();
        app
    }

    #[cfg(feature = "internals")]
    pub fn handle_event(&mut self, event: crossterm::event::Event) {
        self.handle_message(AppMessage::Terminal(event));
    }

    pub fn render(&mut self, buffer: &mut Buffer) {
        self.state.worker_progress = self.get_worker_progress();
        if self.state.terminal_size != buffer.area.as_size() {
            self.state.terminal_size = buffer.area.as_size();
            self.schedule_jobs();
        }
        self.state.frame_layout = render_frame(&self.state, buffer);
    }

    #[cfg(feature = "internals")]
    pub fn set_fits_paused(&mut self, is_paused: bool) {
        self.are_fits_paused = is_paused;
        self.schedule_jobs();
    }

    /// Processes messages until all workers are idle or the app has quit.
    #[cfg(feature = "internals")]
    pub fn wait_until_idle(&mut self) {
        while self.is_busy() && !self.has_quit() {
            self.process_next_message(Duration::MAX);
        }
    }

    /// Processes messages until the interactive and fit jobs complete or `timeout` elapses.
    pub fn wait_for_response(&mut self, timeout: Duration) {
        let deadline = Instant::now() + timeout;
        while self.get_worker_progress().interactive.is_some() && Instant::now() < deadline {
            self.process_next_message(deadline.saturating_duration_since(Instant::now()));
        }
    }

    pub fn has_quit(&self) -> bool {
        self.has_quit || self.state.fatal_error.is_some()
    }

    /// Returns the fatal error that terminated the explorer, if any.
    pub fn check_fatal_error(&self) -> Result<()> {
        self.state.fatal_error.clone().map_or(Ok(()), Err)
    }

    /// Cancels all jobs. Returns an error if a fatal error occurred or a queued file was not
    /// written.
    pub fn close(mut self) -> Result<()> {
        let unwritten_paths = self.write_queue.cancel_writes();
        self.check_fatal_error()?;
        match format_list(unwritten_paths.iter().map(|path| path.to_string_lossy())) {
            empty_list if empty_list.is_empty() => Ok(()),
            file_list => Err(Error::from_write_failure(
                file_list,
                Cause::from_io_kind(ErrorKind::Interrupted, "the explorer exited first"),
            )
            .with_remedy("wait for the \"Wrote\" notice before quitting")),
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        let WorkerProgress { interactive, background } = self.get_worker_progress();
        interactive.or(background).is_some()
    }

    fn get_worker_progress(&self) -> WorkerProgress {
        let [interactive, fitting, background, long_running] =
            self.workers.each_ref().map(JobWorker::get_progress);
        WorkerProgress {
            interactive: fitting.or(interactive),
            background: self.write_queue.get_progress().or(background).or(long_running),
        }
    }

    pub(super) fn clone_sender(&self) -> Sender<AppMessage> {
        self.sender.clone()
    }

    pub(super) fn take_terminal_release(&mut self) -> Option<TerminalReleaseReason> {
        self.terminal_release.take()
    }

    /// Handles the next message. Returns `false` if none arrives within `timeout`.
    pub fn process_next_message(&mut self, timeout: Duration) -> bool {
        self.receiver.recv_timeout(timeout).map(|message| self.handle_message(message)).is_ok()
    }

    fn handle_message(&mut self, message: AppMessage) {
        match &message {
            AppMessage::JobFinished(job, _) => {
                self.workers.iter_mut().for_each(|worker| worker.mark_job_finished(job))
            }
            AppMessage::WriteFinished(_) => self.write_queue.start_next_write(&self.sender),
            AppMessage::Terminal(_) => disable_huge_pages(),
            _ => {}
        }
        match update_state(&mut self.state, message) {
            Some(Effect::Quit) => self.has_quit = true,
            Some(Effect::ReleaseTerminal(terminal_release))
                if self.terminal_release != Some(TerminalReleaseReason::Suspend) =>
            {
                self.terminal_release = Some(terminal_release)
            }
            Some(Effect::Write(job)) if !job.allow_overwrite && job.path.is_file() => {
                self.handle_message(AppMessage::FileExists(job))
            }
            Some(Effect::Write(job)) => self.write_queue.push(job, &self.sender),
            Some(Effect::ReleaseTerminal(_)) | None => {}
        }
        self.schedule_jobs();
    }

    fn schedule_jobs(&mut self) {
        self.state.body_area = compute_body_area(&self.state);
        let queues = collect_requested_jobs(&self.state);
        let mut job_lists = queues.to_job_lists();
        job_lists[1].retain(|_| !self.are_fits_paused);
        for (worker, jobs) in self.workers.iter_mut().zip(job_lists) {
            worker.schedule_jobs(jobs.into_iter(), &self.state.results, &self.sender);
        }
    }
}

/// Disables transparent huge pages. They speed up loading, but zeroing a new page can delay a key
/// press by several milliseconds.
fn disable_huge_pages() {
    #[cfg(target_os = "linux")]
    // SAFETY: `PR_SET_THP_DISABLE` sets a process flag and takes no pointer arguments.
    unsafe {
        libc::prctl(libc::PR_SET_THP_DISABLE, 1usize, 0usize, 0usize, 0usize);
    }
}

/// The explorer's startup parameters.
#[derive(Debug, Clone, Default)]
pub struct LaunchOptions {
    pub data_paths: Vec<String>,
    pub options: Options,
    pub customer: Option<String>,
    pub lesson: Option<&'static Lesson>,
    pub capabilities: TerminalCapabilities,
}
