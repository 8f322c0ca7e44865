//! [`Shop`], the entry point of the API, with its in-memory builder and its request options.

use std::fmt::{self, Display};
use std::sync::Arc;

use crate::config::{self, DataSource, OptionGroup, SplitMode};
use crate::data::{AttributeTableBuilder, Dataset, DatasetBuilder, Step};
#[cfg(feature = "files")]
use crate::io::{load_report::LoadReport, loader::ProductListReader};
use crate::pipeline::{FittedSplit, RecommendationEngine};
use crate::util::message::message;
use crate::util::time::Timestamp;
use crate::util::{Cause, Error, Note, Result, Task, Topic};

/// A dataset of events, searches and products, with a cache of the models fitted on it.
///
/// Clones are cheap and share the cache. A request fails with [`Error::Usage`] if an option is
/// invalid for it, and with [`Error::Data`] if it names an unknown id or needs data that is missing.
#[derive(Clone)]
pub struct Shop {
    pub(crate) engine: RecommendationEngine,
    pub(crate) load_context: Arc<LoadContext>,
    pub(crate) task: Task,
}

/// The input source, load report and options of a loaded shop. Empty for a shop built in memory.
#[derive(Default)]
pub(crate) struct LoadContext {
    pub source: DataSource,
    #[cfg(feature = "files")]
    pub report: LoadReport,
    /// The options that the caller passed when loading.
    pub explicit_options: config::Options,
    /// `explicit_options`, with unset values taken from the settings file.
    pub options: config::Options,
    pub notes: Vec<Note>,
}

impl Shop {
    pub(crate) fn new(dataset: Dataset) -> Self {
        #[cfg(feature = "files")]
        let engine =
            RecommendationEngine::with_list_loader(dataset, Arc::new(ProductListReader::default()));
        #[cfg(not(feature = "files"))]
        let engine = RecommendationEngine::new(dataset);
        Self { engine, load_context: Arc::default(), task: Task::default() }
    }

    /// Returns the notes from loading: the data read, the assumptions made and the rows skipped.
    pub fn notes(&self) -> &[Note] {
        &self.load_context.notes
    }

    /// Returns a clone whose requests report progress to `task` and stop when `task` is cancelled.
    pub fn watched_by(&self, task: &Task) -> Self {
        Self { task: task.clone(), ..self.clone() }
    }

    /// Merges `options` over the load-time options. Fails if `options` changes an input option.
    pub(crate) fn resolve_options(&self, options: &Options) -> Result<config::Options> {
        let input_options = options.0.select_group(OptionGroup::Input);
        if input_options != Default::default()
            && input_options != self.load_context.explicit_options.select_group(OptionGroup::Input)
        {
            let names =
                input_options.iter_entries().map(|(option, _)| (option.name.as_str(), None));
            let cause =
                Cause::from_conflict(&names.collect::<Vec<_>>(), "cannot be changed after loading");
            return Err(
                Error::new_usage(cause).with_remedy("pass input options to `Shop::load_with`")
            );
        }
        Ok(options.0.clone().merge_over(self.load_context.options.clone()))
    }

    /// Returns notes on unused options and on the product scope, which do not depend on the split.
    pub(crate) fn collect_scope_notes(&self, options: &config::Options) -> Result<Vec<Note>> {
        let is_embedding_unused = !options.embedding.is_empty() && options.similarity.is_empty();
        let unused_option_note = is_embedding_unused
            .then(|| message!(Embedding " counts only with " Similarity " keywords or hybrid."));
        let scoped_dataset = self.engine.apply_scope(&options.to_product_scope(), &self.task)?;
        Ok([Topic::IdleOption.create_notes(unused_option_note), scoped_dataset.build_notes()]
            .concat())
    }

    /// Returns the split for `options` and `mode`, and the notes common to all results on that
    /// split.
    pub(crate) fn prepare_split(
        &self,
        options: &config::Options,
        mode: SplitMode,
    ) -> Result<(FittedSplit, Vec<Note>)> {
        let fitted_split =
            self.engine.get_fitted_split(&options.to_split_config(mode), &self.task)?;
        let notes =
            [self.collect_scope_notes(options)?, fitted_split.data_split.build_notes()].concat();
        Ok((fitted_split, notes))
    }
}

impl fmt::Debug for Shop {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let dataset = self.engine.dataset();
        f.debug_struct("Shop")
            .field("customers", &dataset.customers.len())
            .field("products", &dataset.products.len())
            .finish_non_exhaustive()
    }
}

/// Builds a [`Shop`] from events, searches and products, added in any order.
///
/// Ids are used verbatim. `time` is a Unix timestamp in seconds, or `None` if the data has no
/// timestamps. Every method fails with [`Error::Data`], and adds nothing, if an id is empty or
/// `time` is outside the years 1000 to 9998.
///
/// ```
/// use reclens::{Options, ShopBuilder, Step};
///
/// let mut shop = ShopBuilder::with_features(["Material"]);
/// shop.product("scarf", "Wool scarf", ["Wool"])?;
/// for (customer, product) in [("ann", "coat"), ("bo", "coat"), ("bo", "scarf"), ("cy", "hat")] {
///     shop.event(None, customer, product, Step::Purchase)?;
/// }
/// let options = Options::new().set("similarity", "purchases")?;
/// let list = shop.build().recommender(&options)?.recommend("ann")?;
/// assert_eq!(list.items[0].name, "Wool scarf");
/// # Ok::<(), reclens::Error>(())
/// ```
#[derive(Debug)]
pub struct ShopBuilder {
    dataset_builder: DatasetBuilder,
    feature_count: usize,
}

impl ShopBuilder {
    /// Creates a builder whose products have a name and no feature columns.
    pub fn new() -> Self {
        Self::with_features([""; 0])
    }

    /// Creates a builder whose products have the columns in `features`, such as brand or price.
    pub fn with_features(features: impl IntoIterator<Item: Into<String>>) -> Self {
        let columns = features.into_iter().map(Into::into);
        let columns: Vec<_> = ["name".to_owned()].into_iter().chain(columns).collect();
        let feature_count = columns.len() - 1;
        let product_attributes = AttributeTableBuilder::new(columns, Some(0));
        Self {
            dataset_builder: DatasetBuilder { product_attributes, ..Default::default() },
            feature_count,
        }
    }

    /// Adds a click, add-to-basket or purchase event, as selected by `step`.
    pub fn event(
        &mut self,
        time: impl Into<Option<i64>>,
        customer: &str,
        product: &str,
        step: Step,
    ) -> Result<()> {
        self.dataset_builder.add_event(
            convert_unix_seconds(time.into())?,
            validate_id(customer)?,
            validate_id(product)?,
            step,
        );
        Ok(())
    }

    /// Adds a search for `query` by `customer`.
    pub fn search(
        &mut self,
        time: impl Into<Option<i64>>,
        customer: &str,
        query: &str,
    ) -> Result<()> {
        self.dataset_builder.add_search(
            convert_unix_seconds(time.into())?,
            validate_id(customer)?,
            query,
        );
        Ok(())
    }

    /// Adds a product with one entry in `values` per feature; an empty string is a missing value.
    ///
    /// Products that occur in events do not have to be added.
    pub fn product<'a>(
        &mut self,
        product: &str,
        name: &'a str,
        values: impl IntoIterator<Item = &'a str>,
    ) -> Result<()> {
        let cells: Vec<_> = [name].into_iter().chain(values).collect();
        if cells.len() != self.feature_count + 1 {
            return Err(Error::new_unreadable(Cause::from_invalid_value(
                product,
                format!(
                    "has {} feature values, and {} are expected",
                    cells.len() - 1,
                    self.feature_count
                ),
            )));
        }
        self.dataset_builder.add_product(validate_id(product)?, cells);
        Ok(())
    }

    /// Builds the shop from the added rows.
    pub fn build(self) -> Shop {
        Shop::new(self.dataset_builder.build())
    }
}

impl Default for ShopBuilder {
    fn default() -> Self {
        Self::new()
    }
}

fn validate_id(id: &str) -> Result<&str> {
    if id.is_empty() {
        Err(Error::new_unreadable(Cause::from_invalid_data("an id cannot be empty")))
    } else {
        Ok(id)
    }
}

fn convert_unix_seconds(seconds: Option<i64>) -> Result<Timestamp> {
    let Some(seconds) = seconds else { return Ok(Timestamp::UNKNOWN) };
    let time =
        seconds.checked_mul(Timestamp::SECOND).map(Timestamp).filter(|time| time.is_plausible());
    time.ok_or_else(|| {
        Error::new_unreadable(Cause::from_invalid_value(seconds, "is out of range"))
            .with_column("time")
            .with_remedy("expected a Unix timestamp in seconds")
    })
}

/// Request options, named like the command-line flags without the leading dashes.
///
/// An unset option takes its value from the data's settings file, or else the command-line default.
///
/// ```
/// let options = reclens::Options::new().set("generator", "ease")?.set("repeats", true)?;
/// assert!(options.set("k", 0).is_err());
/// # Ok::<(), reclens::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Default)]
pub struct Options(pub(crate) config::Options);

impl Options {
    /// Creates an empty set of options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets option `name` to `value`, like `--name value`, replacing any previous value.
    ///
    /// # Errors
    /// [`Error::Usage`] if `name` is unknown or `value` is invalid for it.
    pub fn set(self, name: &str, value: impl Display) -> Result<Self> {
        self.set_all(name, [value])
    }

    /// Like [`Self::set`], for a repeatable or list-valued option, such as `only` or `k`.
    pub fn set_all(self, name: &str, values: impl IntoIterator<Item: Display>) -> Result<Self> {
        let values: Vec<_> = values.into_iter().map(|value| value.to_string()).collect();
        let parsed_options = config::Options::from_name_and_values(name, &values)?;
        if parsed_options.threads.is_some() || parsed_options.timings.is_some() {
            return Err(Error::from_invalid_option(
                name,
                values.join(", "),
                "the option is command-line only, since the library runs in the \
                 caller's rayon pool and prints nothing",
            ));
        }
        Ok(Self(parsed_options.merge_over(self.0)))
    }
}

/// Serializes as a map from option names to values, like a settings file.
impl serde::Serialize for Options {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter_entries().map(|(option, value)| (&option.name, value)))
    }
}
