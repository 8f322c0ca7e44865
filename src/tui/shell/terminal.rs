//! The terminal backend: the event loop, and entering and restoring the terminal modes.

use std::io::{self, BufWriter, IsTerminal, stdout};
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};
use std::{panic, thread};

use crossterm::event::{
    self, DisableBracketedPaste, DisableMouseCapture, EnableBracketedPaste, EnableMouseCapture,
    Event, MouseEventKind,
};
use crossterm::terminal::{
    EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode,
};
use crossterm::{cursor, execute};
use ratatui::backend::CrosstermBackend;
use ratatui::layout::{Rect, Size};
use ratatui::{Terminal, TerminalOptions, Viewport};

use super::app::{ExplorerApp, LaunchOptions};
use super::signals::SignalHandler;
use super::workers::{AppMessage, catch_panic};
use crate::tui::state::TerminalReleaseReason;
use crate::util::{Cause, Error, Result};

/// The maximum time that a frame waits for the new response, so that a fast query renders one frame
/// instead of two.
const RESPONSE_TIMEOUT: Duration = Duration::from_millis(10);
const PROGRESS_REFRESH_INTERVAL: Duration = Duration::from_millis(80);
/// The interval between checks for a closed terminal. Without a SIGHUP, crossterm's `read`
/// busy-loops and never returns.
const HANGUP_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The fallback for terminals that report a size of zero, such as serial lines and container
/// consoles.
const DEFAULT_TERMINAL_SIZE: Size = Size::new(80, 24);
/// Bounds the frame buffer's memory, since a terminal may report up to 65,535 × 65,535 cells.
const MAX_TERMINAL_SIZE: Size = Size::new(1000, 400);

pub fn run_explorer(launch_options: LaunchOptions, enable_mouse: bool) -> Result<()> {
    check_terminal()?;
    let mut app = ExplorerApp::new(launch_options);
    install_panic_hook();
    #[cfg(unix)]
    let signals =
        SignalHandler::install_handlers(app.clone_sender()).map_err(create_terminal_error)?;
    #[cfg(unix)]
    let suspend = || signals.suspend_process_group();
    #[cfg(not(unix))]
    let suspend = || Ok(true);
    let result = initialize_terminal(enable_mouse)
        .and_then(|()| run_event_loop(&mut app, enable_mouse, suspend));
    restore_terminal();
    #[cfg(unix)]
    signals.restore_default_actions();
    result.map_err(create_terminal_error).and(app.close())
}

fn check_terminal() -> Result<()> {
    let (requirement, alternative) = if !io::stdout().is_terminal() {
        ("a terminal", "in a pipe or a script")
    } else if std::env::var_os("TERM").is_some_and(|name| name == "dumb") {
        ("a terminal that can move its cursor, and TERM is `dumb`", "open another, or")
    } else {
        return Ok(());
    };
    Err(Error::from_invalid_request(format!("the explorer needs {requirement}")).with_remedy(
        format!(
            "{alternative} use a command, such as `reclens recommend DATA` \
             (`reclens --help` lists them)"
        ),
    ))
}

fn create_terminal_error(cause: io::Error) -> Error {
    Error::new_unreadable(Cause::from_io_kind(
        cause.kind(),
        format!("cannot use the terminal: {cause}"),
    ))
}

/// Renders frames and processes messages until the app quits. `suspend` blocks until the process
/// resumes, and returns whether to continue.
fn run_event_loop(
    app: &mut ExplorerApp,
    enable_mouse: bool,
    suspend: impl Fn() -> io::Result<bool>,
) -> io::Result<()> {
    let backend = CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout()));
    let options = TerminalOptions { viewport: Viewport::Fixed(Rect::ZERO) };
    // `Terminal`'s destructor prints, and therefore panics, if the terminal is closed.
    // `restore_terminal` performs the cleanup instead.
    let mut terminal = ManuallyDrop::new(Terminal::with_options(backend, options)?);
    forward_events(app.clone_sender());
    let mut rendered_area = None;
    while !app.has_quit() && io::stdout().is_terminal() {
        let area = compute_viewport(terminal.size()?);
        if rendered_area.replace(area) != Some(area) {
            terminal.resize(area)?;
        }
        terminal.draw(|frame| app.render(frame.buffer_mut()))?;
        wait_for_update(app);
        if let Some(release_reason) = app.take_terminal_release() {
            restore_terminal();
            if release_reason == TerminalReleaseReason::Suspend && !suspend()? {
                break;
            }
            initialize_terminal(enable_mouse)?;
            rendered_area = None;
        }
    }
    Ok(())
}

fn compute_viewport(reported_size: Size) -> Rect {
    let Size { width, height } = if reported_size.width == 0 || reported_size.height == 0 {
        DEFAULT_TERMINAL_SIZE
    } else {
        reported_size
    };
    Rect::new(0, 0, width.min(MAX_TERMINAL_SIZE.width), height.min(MAX_TERMINAL_SIZE.height))
}

/// Blocks until the next frame should be rendered. Consecutive key events are coalesced into one
/// frame.
fn wait_for_update(app: &mut ExplorerApp) {
    if app.is_busy() {
        app.process_next_message(PROGRESS_REFRESH_INTERVAL);
    } else {
        while !app.process_next_message(HANGUP_POLL_INTERVAL) && io::stdout().is_terminal() {}
    }
    let start = Instant::now();
    while start.elapsed() < RESPONSE_TIMEOUT
        && !app.has_quit()
        && app.process_next_message(Duration::ZERO)
    {}
    app.wait_for_response(RESPONSE_TIMEOUT.saturating_sub(start.elapsed()));
}

fn forward_events(sender: Sender<AppMessage>) {
    let create_read_error = |cause| Error::from_read_failure("the terminal", cause);
    thread::spawn(move || {
        let error = loop {
            match catch_panic(|| event::read().map_err(create_read_error)) {
                Ok(Event::Mouse(mouse_event)) if mouse_event.kind == MouseEventKind::Moved => {}
                Ok(event) => _ = sender.send(AppMessage::Terminal(event)),
                Err(error) => break error,
            }
        };
        let _ = sender.send(AppMessage::Fatal(error));
    });
}

/// Prevents restoring the terminal twice, which would move the shell's cursor.
static IS_RAW_MODE_ACTIVE: AtomicBool = AtomicBool::new(false);

pub fn initialize_terminal(enable_mouse: bool) -> io::Result<()> {
    enable_raw_mode()?;
    IS_RAW_MODE_ACTIVE.store(true, Relaxed);
    execute!(stdout(), EnterAlternateScreen, cursor::Hide)?;
    // Legacy Windows consoles do not support bracketed paste, and deliver pasted text as key events.
    let _ = execute!(stdout(), EnableBracketedPaste);
    if enable_mouse {
        execute!(stdout(), EnableMouseCapture)?;
    }
    Ok(())
}

/// Restores the terminal modes. Each step ignores errors: on Windows, `DisableMouseCapture` fails if
/// capture was never enabled.
pub fn restore_terminal() {
    if IS_RAW_MODE_ACTIVE.swap(false, Relaxed) {
        let _ = execute!(stdout(), DisableMouseCapture);
        let _ = execute!(stdout(), DisableBracketedPaste);
        let _ = execute!(stdout(), LeaveAlternateScreen, cursor::Show);
        let _ = disable_raw_mode();
    }
}

/// Installs a hook that restores the terminal if the calling thread panics. Panics on other threads
/// are caught and displayed as errors.
pub fn install_panic_hook() {
    let (previous_hook, render_thread_id) = (panic::take_hook(), thread::current().id());
    panic::set_hook(Box::new(move |panic_info| {
        if thread::current().id() == render_thread_id {
            restore_terminal();
            previous_hook(panic_info);
        }
    }));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zero_size_uses_default_and_oversized_terminal_is_clamped() {
        let compute_size = |width, height| compute_viewport(Size::new(width, height)).as_size();
        assert_eq!(compute_size(0, 0), DEFAULT_TERMINAL_SIZE);
        assert_eq!(compute_size(u16::MAX, u16::MAX), MAX_TERMINAL_SIZE);
        assert_eq!(compute_size(20, 5), Size::new(20, 5));
    }
}
