//! The application shell: input handling, worker threads and frame rendering.

mod app;
mod keymap;
#[cfg(unix)]
mod signals;
mod status_bars;
mod terminal;
mod update;
mod view;
mod workers;

#[cfg(feature = "internals")]
pub use self::app::ExplorerApp;
pub use self::app::LaunchOptions;
#[cfg(feature = "internals")]
pub use self::keymap::format_key_table;
pub use self::terminal::run_explorer;
