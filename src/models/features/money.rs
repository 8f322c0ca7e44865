//! Keeps amounts of money in different currencies from being compared.

use super::source::AttributeSource;
use crate::data::{AttributeTable, TrainingSet};
use crate::util::currency::Currency;
use crate::util::message::message;
use crate::util::numbers::ParsedNumber;
use crate::util::text::format_list;
use crate::util::{Error, Result, Setting};

/// Returns the currencies of the order lines if `column` of `table` is their price or amount.
pub fn list_line_currencies(
    training_set: &TrainingSet,
    table: &AttributeSource,
    column: usize,
) -> Vec<Currency> {
    let is_event_table = std::ptr::eq(table.attributes, training_set.listings());
    match is_event_table && training_set.is_money_column(&table.attributes.columns[column]) {
        true => training_set.list_currencies(),
        false => Vec::new(),
    }
}

/// Returns an error if the product column `header`, which `option` compares with a number, holds
/// money in several currencies.
pub fn check_single_currency(
    training_set: &TrainingSet,
    header: &str,
    option: Setting,
) -> Result<()> {
    let tables = AttributeSource::load_sources(training_set);
    let column =
        tables.iter().find_map(|table| Some((table, table.attributes.find_column(header)?)));
    let currencies = match column {
        Some((table, column)) => {
            let cells = table.get_distinct_cells(training_set, column).into_iter();
            let signs = cells.filter_map(|cell| ParsedNumber::new(cell)?.currency);
            Currency::collect_distinct(signs.chain(list_line_currencies(
                training_set,
                table,
                column,
            )))
        }
        None if AttributeTable::normalize_header(header) == "price" => {
            training_set.list_currencies()
        }
        None => Vec::new(),
    };
    if currencies.len() < 2 {
        return Ok(());
    }
    let currencies = format_list(currencies.iter().map(Currency::to_string));
    let reason = message!(
        "`{header}` holds money in several currencies, which cannot be compared: {currencies}"
    );
    Err(Error::from_incompatible_option(option, header, reason).with_remedy(message!(
        "convert the amounts, or keep the rows of one currency with " Where
    )))
}
