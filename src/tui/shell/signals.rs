//! Unix signal handling and job control.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::Sender;
use std::{io, mem, ptr, thread};

use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use signal_hook::{flag, iterator};

use super::workers::AppMessage;
use crate::tui::state::{Effect, TerminalReleaseReason};

const TERMINATION_SIGNALS: [i32; 4] = [SIGTERM, SIGHUP, SIGINT, SIGQUIT];

#[derive(Default)]
pub struct SignalHandler {
    should_terminate: Arc<AtomicBool>,
    uses_default_actions: Arc<AtomicBool>,
}

impl SignalHandler {
    /// Forwards signals to `sender` as messages, so that the terminal is restored before the process
    /// stops or exits.
    pub fn install_handlers(sender: Sender<AppMessage>) -> io::Result<Self> {
        let handler = Self::default();
        for signal in TERMINATION_SIGNALS {
            flag::register_conditional_default(signal, handler.uses_default_actions.clone())?;
            flag::register(signal, handler.should_terminate.clone())?;
        }
        let mut incoming_signals =
            iterator::Signals::new(TERMINATION_SIGNALS.into_iter().chain([SIGTSTP, SIGCONT]))?;
        let get_effect = |signal| match signal {
            SIGTSTP => Effect::ReleaseTerminal(TerminalReleaseReason::Suspend),
            SIGCONT => Effect::ReleaseTerminal(TerminalReleaseReason::Resume),
            _ => Effect::Quit,
        };
        thread::spawn(move || {
            incoming_signals
                .forever()
                .try_for_each(|signal| sender.send(AppMessage::Signal(get_effect(signal))))
        });
        Ok(handler)
    }

    /// Sends SIGTSTP to the process group, as Ctrl-Z does outside raw mode, because the shell waits
    /// for every process of a pipeline. Returns `false` if a termination signal was received while
    /// suspended.
    pub fn suspend_process_group(&self) -> io::Result<bool> {
        // SIGSTOP would not require swapping the handler, but would also stop an orphaned process
        // group, which no shell can resume.
        // SAFETY: a zeroed `sigaction` is the default action, and each pointer is valid or null.
        let has_failed = unsafe {
            let (default_action, mut previous_action) = (mem::zeroed(), mem::zeroed());
            libc::sigaction(SIGTSTP, &default_action, &mut previous_action) != 0
                || libc::kill(0, SIGTSTP) != 0
                || libc::sigaction(SIGTSTP, &previous_action, ptr::null_mut()) != 0
        };
        if has_failed {
            Err(io::Error::last_os_error())
        } else {
            Ok(!self.should_terminate.load(SeqCst))
        }
    }

    /// Makes termination signals exit the process immediately, in case a pending write blocks
    /// indefinitely.
    pub fn restore_default_actions(&self) {
        self.uses_default_actions.store(true, SeqCst);
    }
}
