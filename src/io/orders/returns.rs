//! Matches returns and refunds to the purchases that they take back.

use std::cmp::Ordering;

use hashbrown::{HashMap, HashSet};
use itertools::Itertools;
use rayon::prelude::*;

use super::activity::{FileActivity, Reversal, ReversalKind, compare_lines};
use crate::data::{CustomerIndex, DatasetBuilder, Event, OrderLine, ReversedPurchase};
use crate::io::load_report::SkipReason;
use crate::util::time::Timestamp;

/// The tolerance for rounding errors in fractional quantities.
const QUANTITY_EPSILON: f32 = 1e-4;

/// A purchase and its quantity that has not been returned.
struct PurchaseBalance {
    customer: CustomerIndex,
    file_index: usize,
    line: OrderLine,
    remaining: f32,
    reversed_at: Option<Timestamp>,
}

/// Removes fully returned purchases from `files` and records reversals and rejections in `dataset`.
pub fn apply_returns(files: &mut [FileActivity], dataset: &mut DatasetBuilder) {
    reassign_refunds(files);
    let mut returns = Vec::new();
    for &reversal in files.iter().flat_map(|file| &file.activity.reversals) {
        let Reversal { customer, line, kind } = reversal;
        match kind {
            ReversalKind::Return | ReversalKind::OrderRefund => returns.push(reversal),
            ReversalKind::LowRating => dataset.rejections.push((customer, line.event)),
            ReversalKind::ReversedPurchase { reversed_at, is_return } => {
                record_reversal(dataset, customer, line, reversed_at, is_return)
            }
        }
    }
    if returns.is_empty() {
        return;
    }
    let mut purchases = extract_candidates(files, &returns);
    let listings = &dataset.listings;
    purchases.par_sort_unstable_by(|a, b| {
        let line_order =
            a.customer.cmp(&b.customer).then_with(|| compare_lines(&a.line, &b.line, listings));
        line_order.then(a.file_index.cmp(&b.file_index))
    });
    // Process returns chronologically, so that a later return cannot change the effect of an earlier
    // one. At equal times, order refunds come first, in any order: they have no product or listing.
    returns.par_sort_unstable_by(|a, b| {
        let get_sort_key = |r: &Reversal| (r.line.event.time, r.kind == ReversalKind::Return);
        get_sort_key(a).cmp(&get_sort_key(b)).then_with(|| match a.kind {
            ReversalKind::Return => compare_lines(&a.line, &b.line, listings),
            _ => Ordering::Equal,
        })
    });
    for Reversal { customer, line, kind } in returns {
        let start = purchases.partition_point(|purchase| purchase.customer < customer);
        let end = purchases.partition_point(|purchase| purchase.customer <= customer);
        let purchases = &mut purchases[start..end];
        if kind == ReversalKind::OrderRefund {
            let order_purchases =
                purchases.iter_mut().filter(|purchase| purchase.line.order == line.order);
            order_purchases
                .for_each(|purchase| _ = purchase.reversed_at.get_or_insert(line.event.time));
        } else if !deduct_return(purchases, &line) {
            dataset.rejections.push((customer, line.event));
        }
    }

    let mut file_results = vec![(Vec::new(), 0); files.len()];
    for PurchaseBalance { customer, file_index, line, reversed_at, .. } in purchases {
        let (kept_lines, returned_count) = &mut file_results[file_index];
        match reversed_at {
            Some(reversed_at) => {
                record_reversal(dataset, customer, line, reversed_at, true);
                *returned_count += 1;
            }
            None => kept_lines.push((customer, line)),
        }
    }
    for (file, (kept_lines, returned_count)) in files.iter_mut().zip(file_results) {
        file.activity.lines.push(kept_lines);
        file.report.record_skipped_rows(
            SkipReason::Return,
            "bought, then returned",
            returned_count,
        );
    }
}

/// Removes from `files` and returns the lines that share their customer, and their product or
/// refunded order, with one of `returns`.
fn extract_candidates(files: &mut [FileActivity], returns: &[Reversal]) -> Vec<PurchaseBalance> {
    let (mut products, mut orders) = (HashSet::new(), HashSet::new());
    for Reversal { customer, line, kind } in returns {
        match kind {
            ReversalKind::OrderRefund => orders.insert((*customer, line.order)),
            _ => products.insert((*customer, line.event.product)),
        };
    }
    let is_candidate = |&mut (customer, ref line): &mut (CustomerIndex, OrderLine)| {
        products.contains(&(customer, line.event.product))
            || orders.contains(&(customer, line.order))
    };
    let batches = files.par_iter_mut().enumerate().flat_map(|(file_index, file)| {
        file.activity.lines.par_iter_mut().map(move |batch| (file_index, batch))
    });
    let balances = batches.flat_map_iter(|(file_index, batch)| {
        batch.extract_if(.., is_candidate).map(move |(customer, line)| {
            let remaining = line.get_quantity().unwrap_or(1.0);
            PurchaseBalance { customer, file_index, line, remaining, reversed_at: None }
        })
    });
    balances.collect()
}

/// Moves a tracker's refund to the only customer who placed its order, since a back office sends
/// refunds under an id of its own. A refund stays if its own customer bought the product earlier.
fn reassign_refunds(files: &mut [FileActivity]) {
    let is_refund = |reversal: &Reversal| {
        matches!(reversal.kind, ReversalKind::Return | ReversalKind::OrderRefund)
    };
    let tracker_files = files.iter().filter(|file| file.has_steps);
    let refunds = tracker_files.flat_map(|file| &file.activity.reversals).filter(|r| is_refund(r));
    let mut lines_by_order: HashMap<_, _> =
        refunds.clone().filter_map(|refund| Some((refund.line.order?, Vec::new()))).collect();
    if lines_by_order.is_empty() {
        return;
    }
    let product_refunds = refunds.filter(|refund| refund.kind == ReversalKind::Return);
    let mut first_purchase_times: HashMap<_, _> = product_refunds
        .map(|refund| ((refund.customer, refund.line.event.product), None))
        .collect();
    for &(customer, line) in files.iter().flat_map(|file| file.activity.lines.iter().flatten()) {
        if let Some(lines) = line.order.and_then(|order| lines_by_order.get_mut(&order)) {
            lines.push((customer, line.event));
        }
        if let Some(time) = first_purchase_times.get_mut(&(customer, line.event.product)) {
            *time = Some(line.event.time.min(time.unwrap_or(Timestamp::UNKNOWN)));
        }
    }
    let tracker_files = files.iter_mut().filter(|file| file.has_steps);
    for refund in
        tracker_files.flat_map(|file| &mut file.activity.reversals).filter(|r| is_refund(r))
    {
        let Event { product, time, .. } = refund.line.event;
        let is_order_refund = refund.kind == ReversalKind::OrderRefund;
        let has_own_purchase = !is_order_refund
            && first_purchase_times[&(refund.customer, product)].is_some_and(|first| first <= time);
        let lines = refund.line.order.iter().flat_map(|order| &lines_by_order[order]);
        let matches = lines.filter(|(_, event)| {
            event.time <= time && (is_order_refund || event.product == product)
        });
        if !has_own_purchase
            && let Ok(buyer) = matches.map(|&(customer, _)| customer).all_equal_value()
        {
            refund.customer = buyer;
        }
    }
}

/// Records a reversed purchase. An unknown `reversal_time` sorts after every cutoff, so the purchase
/// is excluded only from the full dataset.
fn record_reversal(
    dataset: &mut DatasetBuilder,
    customer: CustomerIndex,
    line: OrderLine,
    reversal_time: Timestamp,
    is_return: bool,
) {
    if reversal_time > line.event.time {
        dataset
            .reversed_purchases
            .push((customer, ReversedPurchase { line, reversed_at: reversal_time }));
    }
    if is_return {
        let mut rejection = line.event;
        // An undated rejection keeps the purchase time, so that a later purchase overrides it.
        if reversal_time.is_known() {
            rejection.time = reversal_time;
        }
        dataset.rejections.push((customer, rejection));
    }
}

/// Deducts `returned` from purchases of its product, preferring the same order, then the same
/// quantity, then the latest, and at equal times the same unit price, then the greatest quantity.
/// Returns false if none matches, as when the purchase predates the export.
fn deduct_return(purchases: &mut [PurchaseBalance], returned: &OrderLine) -> bool {
    let Event { product, time, .. } = returned.event;
    let start = purchases.partition_point(|purchase| purchase.line.event.product < product);
    let same_product =
        purchases[start..].iter_mut().take_while(|p| p.line.event.product == product);
    let mut eligible =
        same_product.filter(|p| p.reversed_at.is_none() && p.line.event.time <= time).collect_vec();
    let mut unmatched =
        returned.get_quantity().map(f32::abs).filter(|&quantity| quantity > QUANTITY_EPSILON);
    let is_same_order =
        |p: &PurchaseBalance| returned.order.is_some() && p.line.order == returned.order;
    let compute_price_in_cents =
        |line: &OrderLine| line.compute_unit_price().map(|price| (100.0 * price.abs()).round());
    eligible.sort_by_key(|purchase| {
        (
            is_same_order(purchase),
            Some(purchase.remaining) == unmatched,
            purchase.line.event.time,
            compute_price_in_cents(&purchase.line) == compute_price_in_cents(returned),
            // The bits of positive floats have the order of their values.
            purchase.remaining.to_bits(),
        )
    });
    let has_match = !eligible.is_empty();
    let mut refund = returned.get_amount().map(f64::abs);
    while let Some(purchase) = eligible.pop() {
        // Without a returned quantity, the refund covers as many units as it pays for.
        let unit_price = purchase
            .line
            .compute_unit_price()
            .filter(|&price| price > 0.0 && returned.currency == purchase.line.currency);
        let refunded_quantity =
            refund.zip(unit_price).map(|(refund, price)| (refund / price) as f32);
        let requested = unmatched.or(refunded_quantity).unwrap_or(purchase.remaining);
        let deducted = requested.min(purchase.remaining);
        purchase.remaining -= deducted;
        purchase.reversed_at = (purchase.remaining <= QUANTITY_EPSILON).then_some(time);
        if requested - deducted <= QUANTITY_EPSILON {
            break;
        }
        unmatched = unmatched.map(|unmatched| unmatched - deducted);
        refund = refund.zip(unit_price).map(|(refund, price)| refund - price * f64::from(deducted));
    }
    has_match
}
