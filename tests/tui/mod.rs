//! TUI tests, which send input events and assert on the rendered screen.

mod clusters;
mod compare;
mod evaluate;
mod explore;
mod files;
mod input_events;
mod learn;
mod preview;
mod products;
mod pty;
mod screenshots;
pub mod support;
