//! Merges the scanned shards of a table's files into the dataset, normalizing product attributes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::mem::take;

use itertools::{Itertools, izip};

use super::id_merger::{IdMerger, collect_name_spellings};
use super::notes::{describe_assumptions, describe_unknown_statuses};
use super::scanner::TableScanner;
use super::shard::FileShard;
use super::unknown_values::check_unknown_values;
use crate::config::{ColumnRole, DataSource, InputRule};
use crate::data::{
    AttributeTable, AttributeTableBuilder, CustomerColumnBuilder, CustomerIndex, DatasetBuilder,
    ListingIndex, ProductIndex, is_identifier_column,
};
use crate::io::cell::{IdFormat, is_missing, is_null_marker, normalize_cell};
use crate::io::column::{ColumnKind, StoredType, has_explicit_column};
use crate::io::load_report::{FileReport, LoadReport, TableKind};
use crate::io::orders::{ActivityLog, FileActivity, IndexMapping, reconcile_orders};
use crate::io::questions::build_item_list_error;
use crate::io::readers::block::RowCounts;
use crate::io::schema::plan::ReadPlan;
use crate::io::vocabulary::{find_header_role, normalize_name};
use crate::util::numbers::{DecimalMark, strip_group_separators};
use crate::util::{Result, text};

pub struct DatasetAssembler<'a> {
    pub scanner: TableScanner<'a>,
    pub dataset: DatasetBuilder,
    pub report: LoadReport,
    /// The distinct values found in step columns so far.
    pub step_values: BTreeSet<String>,
}

/// The id mergers and the feature schema shared by all files of a table.
struct TableMergeContext {
    customers: IdMerger<CustomerIndex>,
    products: IdMerger<ProductIndex>,
    features: FeatureSchema,
}

impl DatasetAssembler<'_> {
    /// Loads the files of one table. `plans` includes the test table with the event table, since
    /// both must be parsed consistently.
    pub fn load_table(&mut self, plans: &mut [ReadPlan]) -> Result<()> {
        let Some(kind) = plans.first().map(|plan| plan.table.kind) else { return Ok(()) };
        let files = self.scanner.scan_files(plans, &mut self.report.notes)?;
        let source = self.scanner.source;
        let spellings = match source.is_rule_enabled(InputRule::NameCase) {
            true => collect_name_spellings(plans, &files, &self.dataset.products),
            false => Default::default(),
        };
        let context = TableMergeContext {
            customers: IdMerger::new(
                ColumnRole::Customer,
                |s| (&s.builder.customers, &s.email_aliases),
                plans,
                &files,
                source,
            ),
            products: IdMerger::new(
                ColumnRole::Product,
                |s| (&s.builder.products, &s.name_aliases),
                plans,
                &files,
                source,
            )
            .with_spellings(spellings),
            features: FeatureSchema::from_plans(plans),
        };
        match kind {
            TableKind::Events => {
                self.dataset.listings = context.features.create_builder();
                let columns =
                    plans.iter().cartesian_product([ColumnRole::Price, ColumnRole::Amount]);
                self.dataset.money_headers =
                    columns.map(|(plan, role)| plan.get_header(role).to_owned()).unique().collect();
            }
            TableKind::Products => {
                self.dataset.product_attributes = context.features.create_builder()
            }
            _ => {}
        }
        check_unknown_values(plans, &files, self.scanner.source, self.scanner.task)?;
        self.step_values
            .extend(files.iter().flatten().flat_map(|shard| shard.step_cache.keys().cloned()));
        for (plan, shards) in plans.iter().zip(&files) {
            match kind {
                TableKind::Events => check_product_lists(plan, shards, self.scanner.source)?,
                TableKind::Searches => self.warn_if_customers_unmatched(plan, shards),
                _ => {}
            }
        }
        let merge_file = |(file, shards)| self.merge_file(file, shards, &context);
        let files: Vec<_> = plans.iter().enumerate().zip(files).map(merge_file).try_collect()?;
        let (mut test_files, mut event_files): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|file| file.report.table_kind == TableKind::Test);
        self.report.notes.extend(reconcile_orders(&mut event_files, &mut self.dataset, source));
        if !test_files.is_empty() {
            let mut test_dataset = DatasetBuilder {
                queries: take(&mut self.dataset.queries),
                listings: take(&mut self.dataset.listings),
                ..Default::default()
            };
            self.report.notes.extend(reconcile_orders(&mut test_files, &mut test_dataset, source));
            self.dataset.queries = take(&mut test_dataset.queries);
            self.dataset.listings = take(&mut test_dataset.listings);
            self.dataset.test_builder = Some(Box::new(test_dataset));
        }
        self.report.files.extend(event_files.into_iter().chain(test_files).map(|file| file.report));
        Ok(())
    }

    /// Adds a note if no customer id of a search table occurs in the event table, which makes the
    /// searches unusable.
    fn warn_if_customers_unmatched(&mut self, plan: &ReadPlan, shards: &[FileShard]) {
        let ids = shards.iter().flat_map(|shard| shard.builder.customers.iter_texts());
        let format = IdFormat::detect(ids.clone(), plan.table.decimal_mark);
        if !ids
            .clone()
            .any(|id| self.dataset.customers.find_index(&format.restore_id(id)).is_some())
            && let Some(example) = ids.min()
        {
            self.report.notes.push(format!(
                "{}: none of its customers, such as `{}`, is in the event table; both must use the same ids",
                plan.table.name,
                text::truncate_to_width(example, 40)
            ));
        }
    }

    /// Merges the `shards` of one file and remaps their indexes to dataset indexes.
    fn merge_file(
        &mut self,
        file: (usize, &ReadPlan),
        mut shards: Vec<FileShard>,
        context: &TableMergeContext,
    ) -> Result<FileActivity> {
        self.scanner.task.check_cancelled()?;
        let (plan, table) = (file.1, &file.1.table);
        let (mut counts, mut notes) = (RowCounts::default(), describe_assumptions(plan));
        notes.extend(describe_unknown_statuses(plan, &shards));
        shards.iter_mut().for_each(|shard| counts.merge(take(&mut shard.counts)));
        counts.check_malformed_ratio(&table.name)?;

        let dataset = &mut self.dataset;
        let (customers, products) = rayon::join(
            || context.customers.merge_file_ids(file, &shards, &mut dataset.customers),
            || context.products.merge_file_ids(file, &shards, &mut dataset.products),
        );
        let ((customers, customer_note), (products, product_note)) = (customers?, products?);
        notes.extend(customer_note.into_iter().chain(product_note));
        let raw_listings =
            shards.iter_mut().map(|s| take(&mut s.builder.listings).build()).collect_vec();
        let listings = match table.kind {
            TableKind::Searches => vec![Vec::new(); shards.len()],
            TableKind::Products => {
                context.features.append_rows(plan, &raw_listings, &mut dataset.product_attributes)
            }
            _ => context.features.append_rows(plan, &raw_listings, &mut dataset.listings),
        };
        let mut activity = ActivityLog::default();
        for (shard, customers, products, listings) in
            izip!(shards, &customers, &products, &listings)
        {
            let queries = &dataset.queries.append_arena(shard.builder.queries);
            activity
                .append(shard.activity, &IndexMapping { customers, products, listings, queries });
            let rows = shard.builder.product_rows.iter();
            dataset
                .product_rows
                .extend(rows.map(|&(product, row)| (products[product], listings[row])));
            for column in &shard.builder.customer_columns {
                get_or_add_customer_column(dataset, &column.header).merge_counts(column, customers);
            }
        }

        if counts.row_count == 0 {
            notes = vec!["it has a header and no rows".to_owned()];
        }
        self.report.notes.extend(table.get_note());
        self.report.notes.extend(notes.iter().map(|note| format!("{}: {note}", table.name)));
        let report = FileReport {
            name: table.name.clone(),
            table_kind: table.kind,
            row_count: counts.row_count,
            search_row_count: activity.searches.iter().map(Vec::len).sum(),
            columns: plan.build_column_reports(),
            skipped: counts.skipped,
        };
        let (has_steps, has_orders) =
            (plan.has_role(ColumnRole::Step), plan.has_role(ColumnRole::Order));
        Ok(FileActivity {
            activity,
            report,
            export_name: table.export_name.clone(),
            has_steps,
            has_orders,
        })
    }
}

/// Returns the customer column of `dataset` that matches `header`, adding it if absent.
fn get_or_add_customer_column<'s>(
    dataset: &'s mut DatasetBuilder,
    header: &str,
) -> &'s mut CustomerColumnBuilder {
    let columns = &mut dataset.customer_columns;
    let existing_index =
        columns.iter().position(|c| normalize_name(&c.header) == normalize_name(header));
    let column_index = existing_index.unwrap_or_else(|| {
        let role = find_header_role(header).filter(|&role| role == ColumnRole::Email);
        columns.push(CustomerColumnBuilder::new(header.into(), role.map(|role| role.to_string())));
        columns.len() - 1
    });
    &mut columns[column_index]
}

/// Returns an error if the export has one row per order and lists the order's products in one cell.
fn check_product_lists(plan: &ReadPlan, shards: &[FileShard], source: &DataSource) -> Result<()> {
    let cells = shards.iter().flat_map(|shard| shard.builder.products.iter_texts());
    let lines = shards.iter().flat_map(|shard| shard.activity.lines.iter().flatten());
    let has_one_row_per_order =
        || lines.filter_map(|(customer, line)| Some((customer, line.order?))).all_unique();
    match find_item_list_example(cells)
        .filter(|_| !has_explicit_column(ColumnRole::Product, source))
    {
        Some(list) if has_one_row_per_order() => {
            Err(build_item_list_error(&plan.table.name, plan.get_header(ColumnRole::Product), list))
        }
        _ => Ok(()),
    }
}

/// The union of the product attribute columns of a table's files.
pub struct FeatureSchema {
    name_header: Option<String>,
    headers: Vec<FeatureHeader>,
}

struct FeatureHeader {
    raw_text: String,
    /// The normalized header and the number of earlier columns with that header, which keeps
    /// duplicates distinct.
    key: (String, usize),
    has_stored_numbers: bool,
}

impl FeatureSchema {
    pub fn from_plans(plans: &[ReadPlan]) -> Self {
        let name = plans
            .iter()
            .map(|plan| plan.get_header(ColumnRole::Name))
            .find(|name| !name.is_empty());
        let headers = plans.iter().flat_map(list_feature_candidates).map(|(_, header)| header);
        let headers = headers.unique_by(|header| header.key.clone()).collect();
        Self { name_header: name.map(str::to_owned), headers }
    }

    pub fn create_builder(&self) -> AttributeTableBuilder {
        let headers =
            self.name_header.iter().chain(self.headers.iter().map(|header| &header.raw_text));
        let number_columns = self.headers.iter().positions(|header| header.has_stored_numbers);
        let number_columns =
            number_columns.map(|index| index + usize::from(self.name_header.is_some()));
        AttributeTableBuilder::new(headers.cloned().collect(), self.name_header.as_ref().map(|_| 0))
            .with_stored_number_columns(number_columns.collect())
    }

    /// Normalizes the attribute rows of one file's shards and appends them to `builder`. Returns the
    /// new indexes per shard.
    pub fn append_rows(
        &self,
        plan: &ReadPlan,
        shard_attributes: &[AttributeTable],
        builder: &mut AttributeTableBuilder,
    ) -> Vec<Vec<ListingIndex>> {
        let file_features = list_feature_candidates(plan);
        let name = self
            .name_header
            .iter()
            .map(|_| plan.get_column_index(ColumnRole::Name).map(|_| (0, None)));
        let features = self.headers.iter().map(|header| {
            let (attribute_index, _) =
                file_features.iter().find(|(_, file_header)| file_header.key == header.key)?;
            Some((*attribute_index, Some(&header.raw_text)))
        });
        let columns = name.chain(features).map(|source_column| {
            let (column, feature) = source_column?;
            let is_name = feature.is_none();
            let cells = shard_attributes.iter().flat_map(|attributes| {
                attributes.iter_rows().map(move |row| attributes.get_cell(row, column))
            });
            let mut normalized: HashMap<&str, String> = HashMap::new();
            for cell in cells {
                normalized.entry(cell).or_insert_with(|| normalize_attribute(cell, is_name));
            }
            if !is_name
                && plan.columns[plan.attribute_columns[column]].kind == ColumnKind::TokenList
            {
                normalized
                    .values_mut()
                    .for_each(|tokens| *tokens = tokens.split_whitespace().join("|"));
            }
            // Detect code columns by header only, since using the values would leak rows after the
            // cutoff.
            if feature.is_some_and(|header| is_identifier_column(header, std::iter::empty())) {
                restore_codes(&mut normalized, plan.table.decimal_mark);
            }
            Some((column, normalized))
        });
        let columns = columns.collect_vec();
        let mut add_row = |attributes: &AttributeTable, row| {
            builder.add_row(columns.iter().map(|column| match column {
                Some((column, normalized)) => {
                    normalized[attributes.get_cell(row, *column)].as_str()
                }
                None => "",
            }))
        };
        let add_shard_rows = |attributes: &AttributeTable| match attributes.columns.is_empty() {
            true => vec![add_row(attributes, ListingIndex::default())],
            false => attributes.iter_rows().map(|row| add_row(attributes, row)).collect(),
        };
        shard_attributes.iter().map(add_shard_rows).collect()
    }
}

fn normalize_attribute(raw_text: &str, is_name: bool) -> String {
    let text = normalize_cell(raw_text);
    let is_placeholder = is_null_marker(&text)
        || text == "(no genres listed)"
        || is_missing(&text) && !(is_name && text == "NA");
    if is_placeholder { String::new() } else { text.into_owned() }
}

/// Removes number formatting from code values, as for ids. Other attributes are left unchanged, so
/// that they match user input.
fn restore_codes(cells: &mut HashMap<&str, String>, decimal_mark: DecimalMark) {
    let format = IdFormat::detect(cells.values().map(String::as_str), decimal_mark);
    cells.values_mut().for_each(|value| *value = format.restore_id(value).into_owned());
}

/// Returns the attribute index and the header of each candidate feature of `plan`.
fn list_feature_candidates(plan: &ReadPlan) -> Vec<(usize, FeatureHeader)> {
    let mut keys = Vec::new();
    let attributes = plan.attribute_columns.iter().enumerate();
    let features =
        attributes.filter(|&(_, &index)| Some(index) != plan.get_column_index(ColumnRole::Name));
    let build_header = |(attribute_index, &index): (usize, &usize)| {
        let raw_text = plan.columns[index].header.clone();
        let key = normalize_name(&raw_text);
        let duplicate_count = keys.iter().filter(|previous_key| **previous_key == key).count();
        keys.push(key.clone());
        let has_stored_numbers = plan.columns[index].stored_type == Some(StoredType::Number);
        (
            attribute_index,
            FeatureHeader { raw_text, key: (key, duplicate_count), has_stored_numbers },
        )
    };
    features.map(build_header).collect()
}

/// The minimum number of list cells. Fewer cells may share items by chance.
const MIN_ITEM_LIST_COUNT: usize = 3;

/// Returns a cell that lists several products, if many of the distinct `cells` do.
///
/// A list item occurs first in one cell and later in another, whereas the parts of a name such as
/// `Shirt, red` have fixed positions.
pub fn find_item_list_example<'a>(cells: impl Iterator<Item = &'a str> + Clone) -> Option<&'a str> {
    let split_items = |cell: &'a str| cell.split([',', ';', '|']).map(str::trim);
    // `1,001` is one id with a thousands separator.
    let has_multiple_items =
        |cell: &&'a str| split_items(cell).count() > 1 && strip_group_separators(cell).is_none();
    let multi_item_cells: HashSet<_> = cells.clone().filter(has_multiple_items).collect();
    if multi_item_cells.len() < MIN_ITEM_LIST_COUNT
        || 4 * multi_item_cells.len() < cells.clone().unique().count()
    {
        return None;
    }
    let leading_items: HashSet<_> = cells.filter_map(|cell| split_items(cell).next()).collect();
    let trailing_items: HashSet<_> =
        multi_item_cells.iter().flat_map(|cell| split_items(cell).skip(1)).collect();
    let occurs_in_both_positions =
        |item: &str| leading_items.contains(item) && trailing_items.contains(item);
    let lists = multi_item_cells
        .iter()
        .copied()
        .filter(|cell| split_items(cell).any(occurs_in_both_positions))
        .collect_vec();
    let are_lists_common =
        lists.len() >= MIN_ITEM_LIST_COUNT && 2 * lists.len() > multi_item_cells.len();
    lists
        .into_iter()
        .filter(|_| are_lists_common)
        .max_by_key(|&cell| (split_items(cell).count(), cell))
}
