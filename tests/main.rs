//! The only integration test target, so that each build links a single test binary.

mod architecture;
mod cli;
mod input;
mod models;
mod support;
mod tui;
mod weblog;
