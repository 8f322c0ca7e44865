//! The terminal explorer. Messages update the state, the state determines which background jobs run,
//! and rendering only reads the state.
//!
//! The modules are layered, and each imports only those before it: `lessons`, `theme`, `formatting`,
//! `widgets`, `scheduling`, `input_edits`, `jobs`, `state`, `actions`, `panes`, `screens`, `shell`.

mod actions;
mod formatting;
mod input_edits;
mod jobs;
pub mod lessons;
mod panes;
mod scheduling;
mod screens;
mod shell;
mod state;
mod theme;
mod widgets;

#[cfg(feature = "internals")]
pub use self::shell::{ExplorerApp, format_key_table};
pub use self::shell::{LaunchOptions, run_explorer};
pub use self::theme::TerminalCapabilities;
