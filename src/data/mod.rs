//! The data model: ids, events, the immutable dataset, and the training set that a split derives
//! from it.

mod attributes;
mod baskets;
mod csr_array;
mod data_split;
mod dataset;
mod event;
pub mod ids;
mod scope;
mod split;
mod subject;
mod training_set;

pub use self::attributes::{
    AttributeTable, AttributeTableBuilder, CustomerColumnBuilder, CustomerColumns,
    is_identifier_column,
};
pub use self::csr_array::CsrArray;
pub use self::data_split::DataSplit;
pub use self::dataset::{AttributeOverride, Dataset, DatasetBuilder};
pub use self::event::{Event, GuestLine, OrderId, OrderLine, ReversedPurchase, SearchEvent, Step};
pub use self::ids::{
    CustomerIndex, IdMap, ListingIndex, ProductIndex, QueryIndex, StringInterner, TypedIndex,
};
pub use self::scope::{ScopedDataset, find_most_frequent_text};
pub use self::split::{
    DEFAULT_SEED, ProductScope, RelevanceCriterion, SplitBoundary, SplitConfig, SplitStrategy,
};
pub use self::subject::{InteractionCounts, NEW_VISITOR_LABEL, Subject, SubjectEdit};
pub use self::training_set::TrainingSet;
