//! Evaluates the conditions of `--only` on the product columns.

use itertools::Itertools;

use super::FitContext;
use super::features::{
    check_single_currency, load_feature_column, read_modal_cells, read_numeric_column,
};
use crate::util::filter::{Condition, Operator, TypedValue};
use crate::util::message::message;
use crate::util::text::{find_nearest_strings, format_list, quote_shell_word, quote_text};
use crate::util::time::{DateFormat, Timestamp, TimestampParser};
use crate::util::{Cause, Error, Message, Result, Setting, Task};

/// Returns the mask of the products that satisfy `condition`. Appends to `notes` if the value of a
/// `!=` condition does not occur, which may be a misspelling.
pub fn evaluate_condition(
    context: &FitContext,
    condition: &Condition,
    notes: &mut Vec<Message>,
    task: &Task,
) -> Result<Vec<bool>> {
    let Condition { column, value, .. } = condition;
    if condition.operator.is_ordering() {
        if let Some(match_mask) = compare_typed_values(context, condition)? {
            return Ok(match_mask);
        }
        load_feature_column(context, column, Setting::Only, task)?;
        let compared_type = match condition.typed_value {
            Some(TypedValue::Number(_)) => "numbers, but the column holds text",
            _ => "dates, but the column has none",
        };
        let reason = message!(Only " {condition} compares {compared_type}");
        let value = condition.to_string();
        let cause = Cause::IncompatibleOption { option: Setting::Only, value, reason };
        let example = quote_shell_word(&format!("{column}=VALUE"));
        return Err(Error::new_unknown(cause)
            .with_column(column)
            .with_remedy(format!("name one value, as in {example}")));
    }

    let apply_negation = |match_mask: Vec<bool>| {
        match_mask.into_iter().map(|is_equal| is_equal != condition.is_negated()).collect_vec()
    };
    let features = load_feature_column(context, column, Setting::Only, task);
    if let Ok(features) = &features {
        let is_equal = features.values.iter().map(|value| condition.compare_text(&value.label));
        let is_equal = is_equal.collect_vec();
        if value.is_empty() || is_equal.contains(&true) {
            let match_mask = features.product_values.iter().map(|(_, values)| {
                values.iter().any(|&index| is_equal[index]) || value.is_empty() && values.is_empty()
            });
            return Ok(apply_negation(match_mask.collect()));
        }
    }
    // The labels of a numeric column may be bins, and `price` may be derived from the order lines.
    if let Some(match_mask) = compare_typed_values(context, condition)?
        && (match_mask.contains(&true) || features.is_err())
    {
        return Ok(apply_negation(match_mask));
    }

    let features = features?;
    condition.check_operator(Setting::Only)?;
    let labels = features.values.iter().map(|value| value.label.as_str());
    let suggestions = find_nearest_strings(value, labels, 3);
    let advice = match format_list(suggestions.iter().map(|label| quote_text(label))) {
        labels if labels.is_empty() => "the column is empty".to_owned(),
        labels => format!("the nearest values are {labels}"),
    };
    if condition.operator == Operator::NotEqual {
        notes.push(message!(Only " {condition} excludes no product; {advice}."));
        return Ok(vec![true; context.training_set.product_ids().len()]);
    }
    let cause =
        Cause::from_unknown_name("value of any product", value, Some(Setting::Only), suggestions);
    Err(Error::new_unknown(cause).with_column(column).with_remedy(advice))
}

/// Compares each product's number or date with the value of `condition`. Returns `None` if the value
/// is text, or the column is missing or has another type.
fn compare_typed_values(context: &FitContext, condition: &Condition) -> Result<Option<Vec<bool>>> {
    Ok(match condition.typed_value {
        None => None,
        Some(TypedValue::Number(_)) => {
            check_single_currency(&context.training_set, &condition.column, Setting::Only)?;
            read_numeric_column(&context.training_set, &condition.column).map(|numbers| {
                let compare = |number| condition.compare_number(number);
                numbers.into_iter().map(|number| number.is_some_and(compare)).collect()
            })
        }
        Some(_) => read_date_column(context, &condition.column)?.map(|times| {
            let compare = |time| condition.compare_time(time);
            times.into_iter().map(|time| time.is_some_and(compare)).collect()
        }),
    })
}

/// Returns each product's date in the column `header`, or `None` if the column has no date.
fn read_date_column(context: &FitContext, header: &str) -> Result<Option<Vec<Option<Timestamp>>>> {
    let Some(cells) = read_modal_cells(&context.training_set, header) else { return Ok(None) };
    let mut parser = TimestampParser::default();
    cells.iter().for_each(|cell| _ = parser.parse_timestamp(cell));
    let date_format = parser.statistics.infer_format().map_err(|_| {
        Error::new_unsupported(message!(Only " cannot determine the format of the dates"))
            .with_column(header)
            .with_remedy("write them like 2024-03-01")
    })?;
    if date_format == DateFormat::Seconds {
        return Ok(None);
    }
    let mut parser = TimestampParser::new(date_format);
    let times = cells.iter().map(|cell| parser.parse_timestamp(cell)).collect_vec();
    Ok(times.iter().any(Option::is_some).then_some(times))
}
