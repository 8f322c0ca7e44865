//! The HTML report: a single page without scripts or network requests. The templates are in
//! `assets/report/`.

mod api;
mod chart;
mod findings;
mod page;

pub use self::api::Report;
