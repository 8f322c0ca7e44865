//! Explainable product recommenders: the library behind the `reclens` terminal explorer.
//!
//! Load a [`Shop`] or build one with a [`ShopBuilder`], then recommend, explain and evaluate. The
//! commands of the CLI return the same results.
//!
//! ```
//! use reclens::{Options, Shop};
//!
//! let shop = Shop::load("sample:boutique")?;
//! let options = Options::new().set("generator", "weighted")?.set("k", 30)?;
//! let recommender = shop.recommender(&options)?;
//! let list = recommender.recommend("C0042")?;
//! let explanation = recommender.explain("C0042", &list.items[0].product)?;
//! println!("{}: {}", list.items[0].name, explanation.reason);
//! let evaluation = shop.evaluate(&options.set("k", "10,30,100")?)?;
//! println!("{}", evaluation.verdicts.join("\n"));
//! # assert_eq!((explanation.rank, evaluation.scores.len()), (Some(1), 3));
//! # Ok::<(), reclens::Error>(())
//! ```

// `internals` exports every module, so `missing_docs` is enforced only without that feature.
#![cfg_attr(not(feature = "internals"), deny(missing_docs))]
// Some items are used only by the terminal explorer.
#![cfg_attr(not(feature = "terminal"), allow(dead_code, unused_imports))]

// Each module imports only those above it. tests/architecture.rs enforces this order.
mod util;

mod data;

mod models;

mod pipeline;

mod evaluation;

#[cfg(feature = "files")]
mod simulation;

mod config;

#[cfg(feature = "files")]
mod io;

mod api;

#[cfg(feature = "files")]
mod report;

#[cfg(feature = "terminal")]
mod tui;

#[cfg(feature = "terminal")]
mod cli;

pub use api::*;
#[cfg(feature = "terminal")]
pub use cli::main as run_command_line;
pub use data::Step;
pub use evaluation::Cost;
#[cfg(feature = "files")]
pub use io::weblog::Preset;
pub use models::bayes::{Classes, Likelihood};
#[cfg(feature = "files")]
pub use polars_core::frame::DataFrame;
#[cfg(feature = "files")]
pub use report::Report;
pub use util::{
    Cause, Choice, DataError, Diagnostic, Error, Message, Note, Progress, Question, Result,
    Setting, Task, Topic,
};

/// Internal modules, exported for this crate's tests and benchmarks. Not covered by semver.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    macro_rules! reexport_modules {
        ($($module:ident)*) => { $(pub mod $module { pub use crate::$module::*; })* };
    }
    reexport_modules!(util data models pipeline evaluation simulation config io tui);
}
