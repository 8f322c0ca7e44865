//! The public API: takes string ids and named options, and returns serializable results.

mod evaluation;
#[cfg(feature = "terminal")]
mod explorer;
#[cfg(feature = "files")]
mod frames;
#[cfg(feature = "files")]
mod import;
#[cfg(feature = "files")]
mod loading;
#[cfg(feature = "terminal")]
pub(crate) mod output;
mod product_queries;
mod recommender;
mod results;
mod shop;
mod subject;

pub use self::evaluation::{
    Evaluation, EventRow, Score, SplitEvents, Trial, TrialRole, Tuning, Window,
};
#[cfg(feature = "files")]
pub use self::frames::Frames;
#[cfg(feature = "files")]
pub use self::import::{ImportRequest, Imported};
#[cfg(feature = "files")]
pub use self::loading::{ColumnSummary, Data, FileSummary, Inspection, SkippedLine, SkippedRows};
pub use self::product_queries::{Audience, AudienceRequest, Audiences, RelatedProducts};
pub use self::recommender::{Batch, ListRequest, Recommender};
pub use self::results::{Item, List, Neighborhood};
pub use self::shop::{Options, Shop, ShopBuilder};
pub use self::subject::{Subject, Subjects};
pub use crate::evaluation::co_purchases::Related;
pub use crate::models::audience::Member;
pub use crate::models::neighbors::Neighbor;
pub use crate::pipeline::{Bayes, Explanation, Factor, Origin, Part, PartSource, Voter};
