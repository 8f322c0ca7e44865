//! End-to-end tests of the CLI and of the public library that it calls.

mod documentation;
mod errors;
mod evaluation;
mod exit_codes;
mod external_lists;
mod filters;
mod library;
mod report;
mod results;
mod writers;
