//! Handlers for the global key bindings.

pub mod controls;
pub mod export;
pub mod open;
