//! The columns and rows of each tabular result, shared by the commands and the explorer's exports.

use itertools::Itertools;

use crate::api::evaluation::{Score, Trial, TrialRole};
use crate::api::product_queries::Audience;
use crate::api::results::{Item, List, Neighborhood};
use crate::data::NEW_VISITOR_LABEL;
use crate::evaluation::co_purchases::Related;
use crate::evaluation::metrics::{F1, METRICS, Metric};
use crate::io::writers::{BufferedTable, Cell, TableColumns, TableWriter};
use crate::util::Result;

/// The number of metrics whose columns precede the timing columns.
const LEADING_METRIC_COUNT: usize = 7;

pub fn get_subject_id(customer: &Option<String>) -> &str {
    customer.as_deref().unwrap_or(NEW_VISITOR_LABEL)
}

pub fn build_list_columns() -> TableColumns {
    TableColumns::new(&["customer", "rank", "product", "name", "score", "source"])
}

pub fn build_list_rows(list: &List) -> impl Iterator<Item = [Cell<'_>; 6]> {
    (1..).zip(&list.items).map(|(rank, item)| {
        [
            Cell::from_text(get_subject_id(&list.customer)),
            Cell::from_count(rank),
            Cell::from_text(&item.product),
            Cell::from_text(&item.name),
            item.score.map(Cell::Number).into(),
            Cell::from_text(if item.score.is_some() { list.generator } else { "best-seller" }),
        ]
    })
}

pub fn build_neighbor_columns() -> TableColumns {
    TableColumns::new(&["customer", "rank", "neighbor", "similarity", "cluster"])
}

pub fn build_neighbor_rows(neighborhood: &Neighborhood) -> impl Iterator<Item = [Cell<'_>; 5]> {
    (1..).zip(&neighborhood.neighbors).map(|(rank, neighbor)| {
        [
            Cell::from_text(get_subject_id(&neighborhood.customer)),
            Cell::from_count(rank),
            Cell::from_text(&neighbor.customer),
            Cell::Number(neighbor.similarity),
            neighborhood.cluster.map(Cell::from_count).into(),
        ]
    })
}

pub fn build_related_columns() -> TableColumns {
    TableColumns::new(&["product", "rank", "related", "name", "orders", "confidence", "lift"])
}

pub fn build_related_row(pair: &Related) -> [Cell<'_>; 7] {
    [
        Cell::from_text(&pair.product),
        Cell::from_count(pair.rank),
        Cell::from_text(&pair.related),
        Cell::from_text(&pair.name),
        Cell::from_count(pair.orders),
        Cell::from_rounded(pair.confidence),
        Cell::from_rounded(pair.lift),
    ]
}

pub fn build_audience_columns(customer_headers: &[String]) -> TableColumns {
    TableColumns::new(&["product", "rank", "customer", "score", "reason", "last_purchase"])
        .with_customer_columns(customer_headers)
}

pub fn build_audience_rows(audience: &Audience) -> impl Iterator<Item = Vec<Cell<'_>>> {
    (1..).zip(&audience.members).map(|(rank, member)| {
        let leading_cells = [
            Cell::from_text(&audience.product),
            Cell::from_count(rank),
            Cell::from_text(&member.customer),
            Cell::Number(member.score),
            Cell::from_text(&member.reason),
        ];
        let optional_values = [&member.last_purchase].into_iter().chain(&member.kept);
        leading_cells
            .into_iter()
            .chain(optional_values.map(|text| text.as_ref().map(Cell::from_text).into()))
            .collect()
    })
}

fn build_text_cell(text: Option<impl ToString>) -> Cell<'static> {
    text.map(|text| Cell::from_text(text.to_string())).into()
}

/// Builds the table of `scores`. `group_column` is the header of the group column, if there are
/// groups.
pub fn build_score_table(scores: &[Score], group_column: Option<&str>) -> BufferedTable {
    build_extended_score_table(scores, group_column, |_| {})
}

/// Builds the key columns, which identify each row of `scores`.
pub(crate) fn build_key_table(scores: &[Score], group_column: Option<&str>) -> BufferedTable {
    let mut table = BufferedTable::default();
    if let Some(name) = group_column {
        table.add_column(name, scores, |score| build_text_cell(score.group.as_ref()));
    }
    if scores.iter().any(|score| score.cut.is_some()) {
        table.add_column("cut", scores, |score| build_text_cell(score.cut.as_ref()));
    }
    table.add_column("similarity", scores, |score| build_text_cell(Some(&score.similarity)));
    table.add_column("embedding", scores, |score| build_text_cell(score.embedding.as_ref()));
    table.add_column("generator", scores, |score| build_text_cell(Some(&score.generator)));
    for &name in scores.iter().flat_map(|score| score.parameters.keys()).unique() {
        table.add_column(name, scores, |score| {
            score.parameters.get(name).copied().map(Cell::Number).into()
        });
    }
    table.add_column("clusters", scores, |score| Cell::from_count(score.clusters));
    table.add_column("neighbors", scores, |score| Cell::from_count(score.neighbors));
    table.add_column("top", scores, |score| Cell::from_count(score.top));
    table.add_column("customers", scores, |score| Cell::from_count(score.customers));
    table.columns.key_count = table.columns.names.len();
    table
}

fn add_metric_columns(
    table: &mut BufferedTable,
    scores: &[Score],
    metrics: &[Metric],
    has_interval: impl Fn(&str) -> bool,
) {
    for name in metrics.iter().map(|metric| metric.name) {
        if scores.iter().all(|score| score.metrics.contains_key(name)) {
            table.add_column(name, scores, |score| Cell::from_rounded(score.metrics[name]));
        }
        if has_interval(name) {
            add_interval_columns(table, scores, name);
        }
    }
}

fn add_interval_columns(table: &mut BufferedTable, scores: &[Score], name: &str) {
    let get_bounds = |score: &Score| score.intervals.get(name).copied().unzip();
    table.add_column(format!("{name}_low"), scores, |score| {
        get_bounds(score).0.map(Cell::from_rounded).into()
    });
    table.add_column(format!("{name}_high"), scores, |score| {
        get_bounds(score).1.map(Cell::from_rounded).into()
    });
}

/// Builds the score table, calling `add_extra_columns` after the timing columns. Columns added after
/// the first release come last, so that existing column indexes are stable.
fn build_extended_score_table(
    scores: &[Score],
    group_column: Option<&str>,
    add_extra_columns: impl FnOnce(&mut BufferedTable),
) -> BufferedTable {
    let mut table = build_key_table(scores, group_column);
    let (leading_metrics, trailing_metrics) = METRICS.split_at(LEADING_METRIC_COUNT);
    add_metric_columns(&mut table, scores, leading_metrics, |name| name == F1.name);
    table.add_column("neighbor_seconds", scores, |score| {
        Cell::from_rounded(score.cost.neighbor_seconds)
    });
    table.add_column("generate_seconds", scores, |score| {
        Cell::from_rounded(score.cost.generate_seconds)
    });
    table.add_column("compared", scores, |score| Cell::Count(score.cost.compared));
    table.add_column("cluster_seconds", scores, |score| {
        Cell::from_rounded(score.cost.cluster_seconds)
    });
    table.add_column("embed_seconds", scores, |score| Cell::from_rounded(score.cost.embed_seconds));
    add_extra_columns(&mut table);
    add_metric_columns(&mut table, scores, trailing_metrics, |_| false);
    let interval_names = scores.iter().flat_map(|score| score.intervals.keys()).unique();
    interval_names
        .filter(|&&name| name != F1.name)
        .for_each(|name| add_interval_columns(&mut table, scores, name));
    // The group column's name may collide with another column's.
    if group_column.is_some() && table.columns.names[1..].contains(&table.columns.names[0]) {
        table.columns.names[0].insert_str(0, "customer_");
    }
    table
}

pub fn build_trial_table(trials: &[Trial], group_column: Option<&str>) -> BufferedTable {
    build_extended_score_table(
        &trials.iter().map(|trial| trial.score.clone()).collect_vec(),
        group_column,
        |table| {
            table.add_column("pool", trials, |trial| build_text_cell(trial.score.pool.as_ref()));
            table.add_column("window", trials, |trial| build_text_cell(Some(trial.window)));
            table.add_column("chosen", trials, |trial| {
                Cell::Flag(trial.role == Some(TrialRole::Choice))
            });
            table.add_column("role", trials, |trial| build_text_cell(trial.role));
        },
    )
}

/// The column layout of the `recommend` output.
#[derive(Clone)]
pub struct ListLayout {
    pub has_reasons: bool,
    /// Whether to include each product's last purchase date and mean repurchase interval.
    pub has_repurchase_columns: bool,
    /// The headers of the customer columns to append.
    pub customer_headers: Vec<String>,
    /// If set, writes one row per customer, with columns for this many products.
    pub wide_list_length: Option<usize>,
}

impl ListLayout {
    /// Returns the name and cell of each enabled optional column for `item`.
    fn build_optional_cells<'a>(
        &self,
        item: Option<&'a Item>,
    ) -> impl Iterator<Item = (&'static str, Cell<'a>)> + use<'a> {
        let to_cell = |text: Option<&'a String>| text.map(Cell::from_text).into();
        let optional_cells = [
            (
                self.has_repurchase_columns,
                "last_purchase",
                to_cell(item.and_then(|item| item.last_purchase.as_ref())),
            ),
            (
                self.has_repurchase_columns,
                "interval_days",
                item.and_then(|item| item.interval_days).map(Cell::from_rounded).into(),
            ),
            (self.has_reasons, "reason", to_cell(item.and_then(|item| item.reason.as_ref()))),
        ];
        optional_cells
            .into_iter()
            .filter_map(|(is_shown, name, cell)| is_shown.then_some((name, cell)))
    }

    pub fn build_columns(&self) -> TableColumns {
        let iter_optional_names = || self.build_optional_cells(None).map(|(name, _)| name);
        let build_rank_names = |rank| {
            ["product", "name"]
                .into_iter()
                .chain(iter_optional_names())
                .map(move |name| format!("{name}_{rank}"))
        };
        match self.wide_list_length {
            None => build_list_columns()
                .with_columns(iter_optional_names())
                .with_customer_columns(&self.customer_headers),
            Some(list_length) => TableColumns::new(&["customer"])
                .with_columns((1..=list_length).flat_map(build_rank_names))
                .with_customer_columns(&self.customer_headers),
        }
    }

    pub fn write_lists(&self, lists: &[List], writer: &mut TableWriter) -> Result<()> {
        fn build_customer_cells(list: &List) -> impl Iterator<Item = Cell<'_>> {
            list.kept.iter().map(|value| value.as_ref().map(Cell::from_text).into())
        }
        match self.wide_list_length {
            None if !self.has_reasons
                && !self.has_repurchase_columns
                && self.customer_headers.is_empty() =>
            {
                writer.write_item_rows(lists, build_list_rows)
            }
            None => writer.write_item_rows(lists, |list| {
                build_list_rows(list).zip(&list.items).map(|(standard_cells, item)| {
                    let optional_cells =
                        self.build_optional_cells(Some(item)).map(|(_, cell)| cell);
                    standard_cells
                        .into_iter()
                        .chain(optional_cells)
                        .chain(build_customer_cells(list))
                        .collect::<Vec<_>>()
                })
            }),
            Some(list_length) => writer.write_item_rows(lists, |list| {
                let mut cells = vec![Cell::from_text(get_subject_id(&list.customer))];
                for item in (0..list_length).map(|item_index| list.items.get(item_index)) {
                    let (product, name) = item
                        .map(|item| (Cell::from_text(&item.product), Cell::from_text(&item.name)))
                        .unzip();
                    cells.extend([product.into(), name.into()]);
                    cells.extend(self.build_optional_cells(item).map(|(_, cell)| cell));
                }
                cells.extend(build_customer_cells(list));
                [cells]
            }),
        }
    }
}
