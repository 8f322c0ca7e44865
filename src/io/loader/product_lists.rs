//! Reads product lists: another recommender's ranked lists, and lists of products to exclude.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::sync::OnceLock;

use itertools::Itertools;

use super::list_table::{ListFile, ListFormat, ListTable};
use super::locate::resolve_paths;
use super::product_id_list::ProductIdList;
use crate::config::{ColumnRole, DataSource, PipeBufferCache};
use crate::data::{CsrArray, CustomerIndex, IdMap, ProductIndex, TrainingSet, TypedIndex};
use crate::io::cell::normalize_id;
use crate::io::column::{TableColumn, has_explicit_column};
use crate::io::questions::build_lists_or_events_question;
use crate::io::readers::InputTable;
use crate::io::vocabulary::{find_header_role, match_header, normalize_name};
use crate::models::{ExternalRankings, MatchedIds, ProductListLoader};
use crate::util::text::{format_list, is_email, quote_text};
use crate::util::{Cause, Error, Result, Task};

const RANK_HEADERS: [&str; 5] = ["rank", "ranking", "position", "pos", "rnk"];
const SCORE_HEADERS: [&str; 8] =
    ["score", "scores", "prediction", "predicted", "probability", "relevance", "est", "rating"];

/// The headers of a column that distinguishes the lists of several recommenders in one file.
const MODEL_HEADERS: [&str; 6] =
    ["model", "modelname", "algorithm", "method", "recommender", "generator"];
/// The columns of `reclens audience`, whose ranks order the customers of each product. The output of
/// `reclens recommend` also has `source`.
const AUDIENCE_HEADERS: [&str; 5] = ["product", "rank", "customer", "score", "reason"];

/// The [`ProductListLoader`] that reads product lists from files.
#[derive(Default)]
pub struct ProductListReader(PipeBufferCache);

impl ProductListReader {
    /// Opens the non-empty files of `path`, which is a file, a glob or a directory of parts.
    fn open_files(&self, path: &OsStr) -> Result<Vec<ListFile<'_>>> {
        let locations = resolve_paths(&[path.into()])?.into_iter();
        let files = locations.map(|location| ListFile::open(location, &self.0));
        files.filter_ok(|file| file.format != ListFormat::Empty).collect()
    }
}

impl ProductListLoader for ProductListReader {
    fn load_exclusions(
        &self,
        path: &OsStr,
        training_set: &TrainingSet,
        task: &Task,
    ) -> Result<MatchedIds> {
        let (resolver, mut matched) = (CustomerResolver::new(training_set), MatchedIds::default());
        for file in self.open_files(path)? {
            let part = read_exclusions(&file, &resolver, task)?;
            matched.products.extend(part.products);
            matched.customer_products.extend(part.customer_products);
            matched.unknown_ids.extend(part.unknown_ids);
        }
        Ok(matched)
    }

    fn load_ranked_lists(
        &self,
        path: &OsStr,
        training_set: &TrainingSet,
        task: &Task,
    ) -> Result<ExternalRankings> {
        let (resolver, mut entries, mut unknown_customers) =
            (CustomerResolver::new(training_set), Vec::new(), Vec::new());
        for file in self.open_files(path)? {
            for entry in read_list_entries(&file.open_table(task)?, &resolver, task)? {
                match entry {
                    Ok(entry) => entries.push(entry),
                    Err(customer_id) => unknown_customers.push(customer_id),
                }
            }
        }
        let unknown_products = entries.iter().filter_map(|entry| entry.product.as_ref().err());
        let unknown_products = unknown_products.map(|id| id.to_string()).collect_vec();
        if unknown_products.len() == entries.len() {
            let cause = match unknown_customers.iter().chain(&unknown_products).next() {
                Some(first_id) => Cause::from_invalid_value(
                    first_id,
                    "is unknown, and no row has both a known customer and a known product",
                ),
                None => return Err(Error::from_invalid_file(path.display(), "it is empty")),
            };
            return Err(Error::from_read_failure(path.display(), cause)
                .with_remedy("use the same ids as the event table"));
        }

        // Ties are ordered by id text, so that the order does not depend on which ids are known.
        entries.sort_unstable_by(|a, b| {
            let compare_ids = || a.get_product_id(training_set).cmp(b.get_product_id(training_set));
            a.customer
                .cmp(&b.customer)
                .then(a.sort_key.total_cmp(&b.sort_key))
                .then_with(compare_ids)
        });
        check_single_list(&entries, path, training_set)?;
        let items = entries.iter().unique_by(|entry| (entry.customer, &entry.product));
        let items = items.map(|entry| (entry.customer, entry.product.as_ref().ok().copied()));
        Ok(ExternalRankings {
            lists: CsrArray::from_pairs(
                training_set.customer_ids().len(),
                items.collect_vec().into_iter(),
            ),
            unknown_customers,
            unknown_products,
        })
    }
}

/// Reads one file of `--exclude`. A table with a customer column applies per customer. Any other
/// list applies to all customers.
fn read_exclusions(
    file: &ListFile,
    resolver: &CustomerResolver,
    task: &Task,
) -> Result<MatchedIds> {
    let product_ids = resolver.training_set.product_ids();
    let table = file.open_table(task).map(|table| (IdColumns::find(&table.headers), table));
    if file.format == ListFormat::PlainText
        && !table.as_ref().is_ok_and(|(columns, _)| columns.has_pairs())
    {
        return Ok(ProductIdList::new(file.read_lines(task)?).match_products(product_ids));
    }
    let (IdColumns { customers, products }, table) = table?;
    if products.is_empty() {
        return Err(build_missing_columns_error(&table, "exclusions need a product column"));
    }
    let parse_row = |cells: &[&str], _| {
        let (customer_cells, product_cells) = cells.split_at(customers.len());
        let row_customers = resolver.find_customers(customer_cells);
        let resolve_product = |id: &&str| match find_id(product_ids, id) {
            _ if row_customers.is_empty() && !customers.is_empty() => {
                Err(get_customer_label(customer_cells))
            }
            product => product.ok_or_else(|| (*id).to_owned()),
        };
        let row_products = product_cells.iter().filter(|id| !id.is_empty()).map(resolve_product);
        let row_products = row_products.collect_vec();
        Ok((row_customers, row_products))
    };
    let mut matched = MatchedIds::default();
    for (row_customers, row_products) in
        table.parse_rows(&[&customers[..], &products].concat(), task, parse_row)?
    {
        for product in row_products {
            match product {
                Ok(product) if customers.is_empty() => matched.products.push(product),
                Ok(product) => matched
                    .customer_products
                    .extend(row_customers.iter().map(|&customer| (customer, product))),
                Err(id) => matched.unknown_ids.push(id),
            }
        }
    }
    Ok(matched)
}

/// One product in the list of a known customer.
struct ListEntry {
    customer: CustomerIndex,
    /// The id, if the product is not in the dataset.
    product: Result<ProductIndex, Box<str>>,
    /// The rank, or else the negated score.
    sort_key: f64,
    /// Whether `sort_key` is a rank.
    has_rank: bool,
    score: Option<f64>,
    /// The name of the recommender, if the file has such a column.
    model: Box<str>,
}

impl ListEntry {
    fn get_product_id<'a>(&'a self, training_set: &'a TrainingSet) -> &'a str {
        match &self.product {
            Ok(product) => training_set.product_ids().get_text(*product),
            Err(id) => id,
        }
    }
}

/// Reads one file of `--lists`. An entry is the customer's id if that customer is unknown.
fn read_list_entries(
    table: &ListTable,
    resolver: &CustomerResolver,
    task: &Task,
) -> Result<Vec<Result<ListEntry, String>>> {
    let headers = &table.headers;
    let IdColumns { customers, mut products } = IdColumns::find(headers);
    let is_audience =
        AUDIENCE_HEADERS.iter().all(|name| headers.iter().any(|header| header == name))
            && !headers.iter().any(|header| header == "source");
    let rank_column = find_column_by_headers(headers, &RANK_HEADERS).filter(|_| !is_audience);
    let score_column = find_column_by_headers(headers, &SCORE_HEADERS);
    // In a table with one row per customer, the ranks are the numbers in the product headers.
    let header_ranks = products.iter().map(|&column| split_header_number(&headers[column]).1);
    let header_ranks = header_ranks.collect::<Option<Vec<_>>>();
    let header_ranks =
        header_ranks.filter(|ranks| ranks.len() > 1 || rank_column.or(score_column).is_none());
    let sort_column = rank_column.or(score_column).filter(|_| header_ranks.is_none());
    if customers.is_empty()
        || products.is_empty()
        || sort_column.is_none() && header_ranks.is_none()
    {
        let requirement = "lists need the columns customer, product, and rank or score";
        return Err(build_missing_columns_error(table, requirement));
    }
    products.truncate(header_ranks.as_ref().map_or(1, Vec::len));

    let optional_columns =
        [sort_column, score_column, find_column_by_headers(headers, &MODEL_HEADERS)];
    let columns = customers.iter().chain(&products).chain(optional_columns.iter().flatten());
    let parse_number =
        |cell: &str| cell.replace(',', ".").parse().ok().filter(|number: &f64| !number.is_nan());
    let parse_row = |cells: &[&str], line| {
        let (customer_cells, other_cells) = cells.split_at(customers.len());
        let (product_cells, optional_cells) = other_cells.split_at(products.len());
        let mut optional_cells = optional_cells.iter().copied();
        let [sort_cell, score_cell, model] =
            optional_columns.map(|column| column.and_then(|_| optional_cells.next()).unwrap_or(""));
        let has_rank = rank_column.is_some() || header_ranks.is_some();
        let ranked_products = match (sort_column, parse_number(sort_cell)) {
            (Some(_), Some(number)) => {
                vec![(product_cells[0], if has_rank { number } else { -number })]
            }
            (Some(column), None) => {
                let cause = Cause::from_invalid_value(sort_cell, "is not a number");
                return Err(Error::from_read_failure(&table.name, cause)
                    .with_line(line)
                    .with_column(&headers[column])
                    .with_remedy("every row must have a number"));
            }
            (None, _) => {
                let ranks = header_ranks.iter().flatten().map(|&rank| f64::from(rank));
                product_cells.iter().copied().zip(ranks).filter(|(id, _)| !id.is_empty()).collect()
            }
        };
        let row_customers = resolver.find_customers(customer_cells);
        if row_customers.is_empty() {
            return Ok(vec![Err(get_customer_label(customer_cells))]);
        }
        let build_entry = |(customer, &(id, sort_key)): (_, &(&str, f64))| {
            let product = find_id(resolver.training_set.product_ids(), id).ok_or_else(|| id.into());
            let (score, model) = (parse_number(score_cell), model.into());
            Ok(ListEntry { customer, product, sort_key, has_rank, score, model })
        };
        Ok(row_customers.into_iter().cartesian_product(&ranked_products).map(build_entry).collect())
    };
    let rows = table.parse_rows(&columns.copied().collect_vec(), task, parse_row)?;
    Ok(rows.into_iter().flatten().collect())
}

/// Returns an error if the sorted `entries` contain several lists for one customer, which would be
/// interleaved into a list that no recommender produced.
fn check_single_list(
    entries: &[ListEntry],
    path: &OsStr,
    training_set: &TrainingSet,
) -> Result<()> {
    for (a, b) in entries.iter().tuple_windows().filter(|(a, b)| a.customer == b.customer) {
        let is_score_tie = a.score.is_some() && a.score == b.score;
        let conflict =
            if a.has_rank && a.sort_key == b.sort_key && a.product != b.product && !is_score_tie {
                let [first_id, second_id] =
                    [a, b].map(|entry| quote_text(entry.get_product_id(training_set)));
                format!("both {first_id} and {second_id} at rank {}", a.sort_key)
            } else if !a.has_rank && a.model != b.model {
                format!("scores from both {} and {}", quote_text(&a.model), quote_text(&b.model))
            } else {
                continue;
            };
        let customer = quote_text(training_set.customer_ids().get_text(a.customer));
        return Err(Error::from_invalid_file(path.display(), format!("customer {customer} has {conflict}"))
            .with_remedy(
                "rank each customer's products once, and give each recommender's file with its own --lists",
            ));
    }
    Ok(())
}

fn build_missing_columns_error(table: &ListTable, requirement: &str) -> Error {
    let headers = format_list(table.headers.iter().map(|header| quote_text(header)));
    Error::from_invalid_file(&table.name, format!("{requirement}, and it has {headers}"))
        .with_remedy("rename them")
}

/// Returns an error if `table` holds recommendations, which would be loaded as purchases. They have
/// no timestamps, and have a rank or a model score.
pub fn reject_ranked_lists(table: &InputTable, source: &DataSource) -> Result<()> {
    let columns = &table.schema.columns;
    let all_headers = columns.iter().map(|column| column.header.clone()).collect_vec();
    let id_columns = IdColumns::find(&all_headers);
    if !id_columns.has_pairs() {
        return Ok(());
    }
    let customer = id_columns.customers[0];
    let has_role =
        |role| columns.iter().any(|column| find_header_role(&column.header) == Some(role));
    let has_model_scores = |column: &TableColumn| {
        let has_long_fraction =
            |cell: &&String| cell.split_once('.').is_some_and(|(_, fraction)| fraction.len() > 2);
        // Ratings may be fractional too, as on a slider.
        let is_rating =
            column.is_named("rating") || has_explicit_column(ColumnRole::Rating, source);
        !is_rating
            && 2 * column.sample.iter().filter(has_long_fraction).count() > column.sample.len()
    };
    // Require numeric values: a `rank` column may also hold a loyalty tier such as gold.
    let find_numeric_column = |headers: &[&str]| {
        let column = find_column_by_headers(&all_headers, headers).map(|index| &columns[index]);
        column.filter(|column| column.sample.iter().all(|cell| cell.parse::<f64>().is_ok()))
    };
    let is_ranked = find_numeric_column(&["rank", "ranking"]).is_some();
    let score = find_column_by_headers(&all_headers, &SCORE_HEADERS).map(|score| &columns[score]);
    let is_reclens_output = is_ranked
        && score.is_some()
        && find_column_by_headers(&all_headers, &["source", "lastpurchase"]).is_some();
    let has_no_event_columns = !has_role(ColumnRole::Time) && !has_role(ColumnRole::Step);
    if is_reclens_output
        || has_no_event_columns && (is_ranked || score.is_some_and(has_model_scores))
    {
        return Err(Error::from_invalid_file(&table.name, "it holds ranked lists, not events")
            .with_remedy(format!(
                "to score them, give them as --lists {}, and exclude them from the event tables",
                table.name
            )));
    }
    // A position column may also number the lines of an order or the purchases in a sequence.
    let event_roles = [
        ColumnRole::Time,
        ColumnRole::Step,
        ColumnRole::Order,
        ColumnRole::Quantity,
        ColumnRole::Amount,
        ColumnRole::Status,
    ];
    let is_event_table =
        event_roles.into_iter().any(|role| has_role(role) || has_explicit_column(role, source));
    let is_unique_per_customer = |rank_column: &&TableColumn| {
        let customers = &columns[customer].sample;
        !customers.iter().all_unique() && customers.iter().zip(&rank_column.sample).all_unique()
    };
    match find_numeric_column(&RANK_HEADERS).filter(is_unique_per_customer) {
        Some(rank_column) if !is_event_table => {
            Err(build_lists_or_events_question(&table.name, &rank_column.header))
        }
        _ => Ok(()),
    }
}

fn find_column_by_headers(headers: &[String], names: &[&str]) -> Option<usize> {
    names.iter().find_map(|name| headers.iter().position(|header| normalize_name(header) == *name))
}

/// Splits a header such as `product_3` into `product` and 3.
fn split_header_number(header: &str) -> (&str, Option<u32>) {
    let name = header.trim_end_matches(|c: char| c.is_ascii_digit());
    (name.trim_end_matches('_'), header[name.len()..].parse().ok())
}

/// The id columns of a list.
struct IdColumns {
    /// The customer id column, then the email column, as far as they exist.
    customers: Vec<usize>,
    /// The product column, or all product columns if the table has one row per customer.
    products: Vec<usize>,
}

impl IdColumns {
    fn find(headers: &[String]) -> Self {
        let find_best_columns = |role| {
            let matches = headers.iter().enumerate().filter_map(|(index, header)| {
                let header_match = match_header(split_header_number(header).0)?;
                (header_match.role == role).then_some((header_match, index))
            });
            let best_matches = matches.min_set_by_key(|&(header_match, _)| header_match);
            best_matches.into_iter().map(|(_, index)| index).collect_vec()
        };
        let customers = [ColumnRole::Customer, ColumnRole::Email]
            .into_iter()
            .filter_map(|role| find_best_columns(role).first().copied());
        Self { customers: customers.collect(), products: find_best_columns(ColumnRole::Product) }
    }

    fn has_pairs(&self) -> bool {
        !self.customers.is_empty() && !self.products.is_empty()
    }
}

/// Returns the id that identifies an unresolved customer in a note.
fn get_customer_label(cells: &[&str]) -> String {
    cells.iter().copied().find(|cell| !cell.is_empty()).unwrap_or_default().to_owned()
}

fn find_id<I: TypedIndex>(id_map: &IdMap<I>, id: &str) -> Option<I> {
    id_map.find_normalized_id(id).or_else(|| id_map.find_normalized_id(normalize_id(id)))
}

/// Resolves the customer cells of a list by id, or else by email.
struct CustomerResolver<'a> {
    training_set: &'a TrainingSet,
    /// Built on first use, since most lists have only known ids.
    customers_by_email: OnceLock<HashMap<String, Vec<CustomerIndex>>>,
}

impl<'a> CustomerResolver<'a> {
    fn new(training_set: &'a TrainingSet) -> Self {
        Self { training_set, customers_by_email: OnceLock::new() }
    }

    /// Returns the customers that the first resolvable one of `cells` denotes. Several customers
    /// can share an email.
    fn find_customers(&self, cells: &[&str]) -> Vec<CustomerIndex> {
        let find_by_id = |cell: &&str| Some(vec![find_id(self.training_set.customer_ids(), cell)?]);
        let find_by_email = |cell: &&str| {
            let customers_by_email = self.customers_by_email.get_or_init(|| self.index_emails());
            customers_by_email.get(&cell.to_lowercase()).cloned()
        };
        let customers = cells.iter().find_map(find_by_id);
        customers.or_else(|| cells.iter().find_map(find_by_email)).unwrap_or_default()
    }

    fn index_emails(&self) -> HashMap<String, Vec<CustomerIndex>> {
        let columns = self.training_set.customer_columns().as_slice();
        let pairs = self.training_set.customer_ids().iter_indexes().flat_map(|customer| {
            let values = columns.iter().filter_map(move |column| column.get_value(customer));
            let emails = values.filter(|value| is_email(value)).map(str::to_lowercase).unique();
            emails.map(move |email| (email, customer))
        });
        pairs.into_group_map()
    }
}
