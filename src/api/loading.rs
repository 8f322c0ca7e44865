//! Loads a [`Shop`] from files, summarizes the loaded tables, and saves settings files.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use serde::{Serialize, Serializer};

use super::shop::{LoadContext, Options, Shop};
use crate::config::{self, DataSource, SettingsSnapshot, SplitMode, TableLocation};
use crate::data::Step;
use crate::evaluation::DatasetOverview;
use crate::io::load_report::FileReport;
use crate::io::loader::{LoadedDataset, load_dataset, locate_tables};
use crate::util::timings::PipelineStage;
use crate::util::{Error, Note, Result, Task, Topic};

/// Input tables whose paths are resolved but whose rows are not loaded yet.
#[derive(Debug, Clone, Default)]
pub struct Data {
    pub(crate) source: DataSource,
    pub(crate) explicit_options: config::Options,
    /// `explicit_options`, with unset values taken from the settings file.
    pub(crate) options: config::Options,
}

impl Data {
    /// Resolves `data` to the files that [`Shop::load_with`] would load. Reads only the settings
    /// file.
    pub fn locate(data: impl IntoIterator<Item: AsRef<Path>>, options: &Options) -> Result<Self> {
        let data: Vec<_> =
            data.into_iter().map(|path| path.as_ref().display().to_string()).collect();
        let (source, resolved_options) = locate_tables(&data, options.0.clone())?;
        Ok(Self { source, explicit_options: options.0.clone(), options: resolved_options })
    }

    /// Retains the columns in `headers` per customer, in addition to the recognized customer
    /// columns.
    pub fn keep_customer_columns(&mut self, headers: &[String]) {
        self.source.customer_columns.extend_from_slice(headers);
    }

    /// Returns the paths of the files that [`Self::load`] reads.
    pub fn files(&self) -> Vec<PathBuf> {
        self.source.list_input_files()
    }

    /// Loads the tables into a shop that reports progress to `task`; see [`Shop::watched_by`].
    pub fn load(self, task: &Task) -> Result<Shop> {
        let start_time = Instant::now();
        let loaded = load_dataset(&self.source, task)?;
        Ok(self.into_shop(loaded, task, start_time))
    }

    /// Wraps the result of a load that began at `start_time`.
    pub(crate) fn into_shop(self, loaded: LoadedDataset, task: &Task, start_time: Instant) -> Shop {
        let Self { source, explicit_options, options } = self;
        let LoadedDataset { dataset, report } = loaded;
        let notes = [
            Topic::Synthetic.create_notes(source.format_synthetic_note()),
            Topic::Input.create_notes(report.format_summary()),
        ];
        let load_context = Arc::new(LoadContext {
            source,
            report,
            explicit_options,
            options,
            notes: notes.concat(),
        });
        let shop = Shop { load_context, task: task.clone(), ..Shop::new(dataset) };
        shop.engine.timings().add_seconds(PipelineStage::Load, start_time.elapsed().as_secs_f64());
        shop
    }

    /// Validates `path` as [`Shop::save_settings`] does, without writing to it.
    pub fn check_settings_path(&self, path: &Path) -> Result<()> {
        with_settings_snapshot(&self.source, &self.options, &self.options, |snapshot| {
            snapshot.check_path_writable(path)
        })
    }
}

impl Shop {
    /// Loads `data`, which takes the same values as the DATA argument: an event table, a glob, a
    /// directory, a settings file, `sample:boutique`, `sample:textbook` or `sample:grocery`.
    ///
    /// # Errors
    /// [`Error::Data`] if `data` is unreadable, and [`Error::Ambiguous`] if it has several valid
    /// interpretations; select one with an option to [`Self::load_with`].
    pub fn load(data: impl AsRef<Path>) -> Result<Self> {
        Self::load_with([data], &Options::new())
    }

    /// Loads one or more DATA arguments with `options`, which become the defaults of later calls.
    ///
    /// Pass input options, such as `column` and `products`, here. Also pass `features`, `grain` and
    /// `only` here if they name an event table column that would otherwise be discarded.
    pub fn load_with(
        data: impl IntoIterator<Item: AsRef<Path>>,
        options: &Options,
    ) -> Result<Self> {
        Data::locate(data, options)?.load(&Task::default())
    }

    /// Writes one recommender configuration and the shop's input paths to a settings file at `path`,
    /// which can be loaded as DATA.
    pub fn save_settings(&self, options: &Options, path: impl AsRef<Path>) -> Result<()> {
        let (LoadContext { source, options: load_options, .. }, options) =
            (&*self.load_context, self.resolve_options(options)?);
        let is_frame =
            |location: &TableLocation| matches!(location, TableLocation::DataFrame { .. });
        if source.events.iter().all(is_frame) {
            return Err(Error::from_invalid_request(
                "cannot save settings: the shop was built in memory and has no input files",
            ));
        }
        options.to_recommender_config()?;
        with_settings_snapshot(source, load_options, &options, |snapshot| {
            snapshot.write_file(path.as_ref())
        })
    }
}

fn with_settings_snapshot(
    source: &DataSource,
    load_options: &config::Options,
    options: &config::Options,
    action: impl FnOnce(SettingsSnapshot) -> Result<()>,
) -> Result<()> {
    let (grid, split) = (options.build_grid()?, &options.to_split_config(SplitMode::BackTest));
    action(SettingsSnapshot {
        source,
        input_options: load_options,
        config: &grid.base,
        split,
        relevance_criterion: grid.relevance,
    })
}

/// Summary statistics of a shop. Serializes to the JSON output of `reclens inspect`.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Inspection {
    /// The number of rows in the event table, including search rows and skipped rows.
    pub rows: usize,
    /// The number of click, basket and purchase events.
    pub events: usize,
    /// The number of customers with at least one event or search.
    pub customers: usize,
    /// The number of products with at least one event.
    pub products: usize,
    /// The number of product views.
    pub clicks: usize,
    /// The number of add-to-basket events.
    pub baskets: usize,
    /// The number of purchased order lines.
    pub purchases: usize,
    /// The number of searches in all tables.
    pub searches: usize,
    /// The timestamp of the earliest event.
    pub first: Option<String>,
    /// The timestamp of the latest event.
    pub last: Option<String>,
    /// Pairs of column role and column name.
    #[serde(serialize_with = "serialize_as_map")]
    pub columns: Vec<(String, String)>,
    /// The number of skipped event table rows per reason. A row counts under its first reason only.
    #[serde(serialize_with = "serialize_as_map")]
    pub skipped: Vec<(String, usize)>,
    /// The number of event table rows that are searches.
    pub search_rows: usize,
    /// Whether the data is synthetic.
    pub synthetic: bool,
    /// One summary per loaded table.
    pub files: Vec<FileSummary>,
    /// The assumptions that the loader made.
    #[serde(rename = "notes")]
    pub assumptions: Vec<String>,
    /// A short label for the dataset.
    #[serde(skip)]
    pub title: String,
    /// Notes on the effect of the options on the data.
    #[serde(skip)]
    pub notes: Vec<Note>,
}

/// The summary of one input file in an [`Inspection`].
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FileSummary {
    /// The file name, as passed by the caller.
    pub name: String,
    /// The table kind: `events`, `products`, `searches` or `join`.
    pub table: String,
    /// The number of rows, including skipped rows.
    pub rows: usize,
    /// The columns, in file order.
    pub columns: Vec<ColumnSummary>,
    /// The skipped rows, grouped by reason.
    pub skipped: Vec<SkippedRows>,
}

/// The summary of one column in a [`FileSummary`].
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ColumnSummary {
    /// The column header.
    pub name: String,
    /// `id`, `text`, `category`, `boolean`, `number`, `money` or `time`.
    #[serde(rename = "type")]
    pub column_type: String,
    /// The name of the column's role, `feature` or `unused`.
    pub used_as: String,
    /// Sample values from the column.
    pub examples: Vec<String>,
}

/// The rows of a file that were skipped for one reason.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SkippedRows {
    /// The skip reason, such as `no customer`.
    pub reason: String,
    /// Additional detail, such as the event type or the malformed field; may be empty.
    pub detail: String,
    /// The number of skipped rows.
    pub rows: usize,
    /// The first few skipped rows.
    pub examples: Vec<SkippedLine>,
}

/// An example row in [`SkippedRows`].
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SkippedLine {
    /// The 1-based line number, or the row number in a workbook or Parquet file.
    pub line: u64,
    /// The content of the row.
    pub text: String,
}

impl Shop {
    /// Computes summary statistics of the loaded data, like `reclens inspect`.
    pub fn inspect(&self, options: &Options) -> Result<Inspection> {
        let (options, report) = (self.resolve_options(options)?, &self.load_context.report);
        let scoped_dataset = self.engine.apply_scope(&options.to_product_scope(), &self.task)?;
        let (overview, mut notes) =
            (DatasetOverview::new(&scoped_dataset.dataset), self.collect_scope_notes(&options)?);
        let [clicks, baskets, purchases] =
            Step::ALL.map(|step| overview.step_event_counts[step as usize]);
        if purchases == 0 {
            notes.push(
                Topic::History
                    .create_note("There are no purchases, so no list can be made from this data."),
            );
        } else if options.cut.is_some() || options.top_products.or(options.min_purchases).is_some()
        {
            notes = self.prepare_split(&options, SplitMode::Serving)?.1;
        }
        Ok(Inspection {
            rows: report.count_rows(),
            events: overview.count_events(),
            customers: overview.customer_count,
            products: overview.product_count,
            clicks,
            baskets,
            purchases,
            searches: overview.search_count,
            first: overview.time_range.map(|(first, _)| first.to_string()),
            last: overview.time_range.map(|(_, last)| last.to_string()),
            columns: report
                .get_role_headers()
                .into_iter()
                .map(|(role, name)| (role.to_string(), name))
                .collect(),
            skipped: report.count_skipped_and_excluded_rows(&scoped_dataset),
            search_rows: report.count_search_rows(),
            synthetic: self.load_context.source.is_synthetic,
            files: report.files.iter().map(FileSummary::new).collect(),
            assumptions: report.notes.clone(),
            title: self.load_context.source.format_label(),
            notes,
        })
    }
}

impl FileSummary {
    fn new(file: &FileReport) -> Self {
        let columns = file.columns.iter().map(|column| ColumnSummary {
            name: column.name.clone(),
            column_type: column.usage.resolve_type(column.column_type).to_string(),
            used_as: column.usage.to_string(),
            examples: column.examples.clone(),
        });
        let skipped = file.skipped.iter().map(|skipped| SkippedRows {
            reason: skipped.reason.to_string(),
            detail: skipped.detail.clone(),
            rows: skipped.row_count,
            examples: skipped
                .examples
                .iter()
                .map(|example| SkippedLine { line: example.line, text: example.text.clone() })
                .collect(),
        });
        let (name, table) = (file.name.clone(), file.table_kind.to_string());
        Self {
            name,
            table,
            rows: file.row_count,
            columns: columns.collect(),
            skipped: skipped.collect(),
        }
    }
}

fn serialize_as_map<S: Serializer>(
    pairs: &[(String, impl Serialize)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(key, value)| (key, value)))
}
