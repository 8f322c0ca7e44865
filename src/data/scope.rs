//! Applies a [`ProductScope`] before any split: removes ignored products and fees, and aggregates
//! products into classes.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};

use itertools::Itertools;

use super::attributes::{AttributeTable, ProductTable};
use super::csr_array::CsrArray;
use super::dataset::Dataset;
use super::event::Event;
use super::ids::{ProductIndex, StringInterner, TypedIndex};
use super::split::ProductScope;
use crate::util::message::message;
use crate::util::text::{self, fold_case, format_count, quote_text};
use crate::util::time::Timestamp;
use crate::util::{Note, Result, Setting, Topic};

/// A dataset with a [`ProductScope`] applied, and counts of the events that it removed.
#[derive(Debug, Clone)]
pub struct ScopedDataset {
    pub dataset: Dataset,
    pub ignored_event_count: usize,
    pub unclassified_event_count: usize,
    pub fee_event_count: usize,
    /// The distinct names of the removed fees, sorted.
    fee_names: Vec<String>,
    /// Ignored ids that match no product in the dataset.
    pub unknown_ids: Vec<String>,
}

impl ScopedDataset {
    pub fn new(dataset: &Dataset, scope: &ProductScope) -> Result<Self> {
        let mut scoped = Self {
            dataset: dataset.clone(),
            ignored_event_count: 0,
            unclassified_event_count: 0,
            fee_event_count: 0,
            fee_names: Vec::new(),
            unknown_ids: scope.ignored_ids.clone(),
        };
        scoped.remove_ignored_products(&scope.ignored_ids);
        if let Some(column) = &scope.grain_column {
            scoped.aggregate_by_class(column)?;
            // The explorer shows class ids, so an ignored id may refer to a class.
            scoped.remove_ignored_products(&scope.ignored_ids);
        } else if !scope.keep_fees {
            scoped.remove_fees();
        }
        Ok(scoped)
    }

    pub fn build_notes(&self) -> Vec<Note> {
        let counts =
            [(self.ignored_event_count, "ignored"), (self.unclassified_event_count, "no class")];
        let skipped_notes = counts.into_iter().filter(|&(event_count, _)| event_count > 0);
        let skipped_notes = skipped_notes.map(|(event_count, reason)| {
            Topic::History
                .create_note(format!("Skipped {}: {reason}.", format_count(event_count, "row")))
        });
        let unknown_id_notes = self.unknown_ids.iter().filter_map(|id| {
            let error = self.dataset.require_product(id).err()?;
            Some(Topic::IdleOption.create_note(message!(Ignore " has no effect: {error}.")))
        });
        let fee_note = (self.fee_event_count > 0).then(|| {
            let names = self.fee_names.iter().map(|name| quote_text(name));
            let (rows, names) =
                (format_count(self.fee_event_count, "row"), text::format_truncated_list(names, 8));
            let names = text::sanitize_text(&names);
            Topic::History.create_note(
                message!("Skipped {rows} of fees: {names}. " KeepFees " counts them as products."),
            )
        });
        skipped_notes.chain(fee_note).chain(unknown_id_notes).collect()
    }

    fn remove_ignored_products(&mut self, ids: &[String]) {
        let products = &self.dataset.products;
        self.unknown_ids.retain(|id| products.find_normalized_id(id).is_none());
        let ignored = ids.iter().filter_map(|id| products.find_normalized_id(id)).collect_vec();
        if ignored.is_empty() {
            return;
        }
        let mut is_retained = vec![true; products.len()];
        ignored.into_iter().for_each(|product| is_retained[product] = false);
        let dataset =
            self.dataset.map_products(|event| is_retained[event.product].then_some(event.product));
        self.ignored_event_count += self.replace_dataset(dataset);
    }

    fn remove_fees(&mut self) {
        let Some(fee_detector) = FeeDetector::from_dataset(&self.dataset) else { return };
        let named_fees = fee_detector.collect_named_fees();
        self.fee_names =
            named_fees.iter().map(|(_, name)| name.to_string()).sorted().dedup().collect();
        let dataset = self
            .dataset
            .map_products(|event| (!fee_detector.is_fee_event(event)).then_some(event.product));
        let fee_products = named_fees.into_iter().map(|(product, _)| product).dedup().collect();
        self.fee_event_count = self.replace_dataset(Dataset { fee_products, ..dataset });
    }

    /// Replaces the dataset, and returns the number of events removed.
    fn replace_dataset(&mut self, dataset: Dataset) -> usize {
        let previous = std::mem::replace(&mut self.dataset, dataset);
        previous.events.values().len() - self.dataset.events.values().len()
    }

    /// Replaces each product with its class, which is its value in `column`.
    fn aggregate_by_class(&mut self, column: &str) -> Result<()> {
        let dataset = self.dataset.clone();
        let ProductTable { attributes, rows } = &*dataset.product_table;
        let table_column = attributes.find_column(column);
        let listing_column =
            dataset.listings.find_column(column).filter(|_| table_column.is_none());
        if table_column.or(listing_column).is_none() {
            return Err(dataset.build_unknown_column_error(Setting::Grain, column));
        }

        // Classes are matched case-insensitively. Each uses its earliest spelling, so that later
        // rows cannot change its id.
        let (mut folded_labels, mut earliest_labels) =
            (StringInterner::<ProductIndex>::default(), Vec::<(Timestamp, &str)>::new());
        let mut class_by_label = hashbrown::HashMap::new();
        let mut intern_class = |label, time| {
            let label = Some(label).filter(|label: &&str| !label.is_empty())?;
            let class_index = *class_by_label
                .entry(label)
                .or_insert_with(|| folded_labels.intern_text(&fold_case(label)));
            earliest_labels.resize(folded_labels.len(), (time, label));
            earliest_labels[class_index] = earliest_labels[class_index].min((time, label));
            Some(class_index)
        };
        let product_classes = rows.iter().map(|(_, rows)| {
            let column = table_column?;
            intern_class(
                find_most_frequent_text(
                    rows.iter().map(|&row| (attributes.get_cell(row, column), 1)),
                )?,
                Timestamp::UNKNOWN,
            )
        });
        let product_classes = product_classes.collect_vec();
        // Use each event's own cell, since the most frequent value over all events would leak data
        // from after the cutoff.
        // Drop the rejections, since returning one product does not reject its class.
        let classified = Dataset { rejections: Arc::default(), ..dataset.clone() };
        let classified = classified.map_products(|event| match listing_column {
            Some(column) => {
                intern_class(dataset.listings.get_cell(event.get_listing(), column), event.time)
            }
            None => product_classes[event.product],
        });
        let mut classes = StringInterner::<ProductIndex>::default();
        earliest_labels.iter().for_each(|(_, label)| _ = classes.intern_text(label));
        let (classes, index_mapping) = classes.into_id_map();
        let classified = classified.map_products(|event| Some(index_mapping[event.product]));

        let members =
            rows.iter().filter_map(|(product, rows)| Some((product_classes[product]?, rows)));
        let members = members.flat_map(|(class_index, rows)| {
            let class_index = index_mapping[class_index];
            rows.iter().map(move |&row| (class_index, row))
        });
        let rows = CsrArray::from_pairs(classes.len(), members);
        self.unclassified_event_count = self.replace_dataset(Dataset {
            products: Arc::new(classes),
            product_table: Arc::new(ProductTable { attributes: attributes.clone(), rows }),
            ..classified
        });
        Ok(())
    }
}

/// Returns the non-empty text with the largest total count in `text_counts`. Ties are broken by byte
/// order.
pub fn find_most_frequent_text<T: Ord + AsRef<str>>(
    text_counts: impl Iterator<Item = (T, u32)>,
) -> Option<T> {
    let sorted = text_counts.filter(|(text, _)| !text.as_ref().is_empty()).sorted_unstable();
    let totals =
        sorted.coalesce(|a, b| if a.0 == b.0 { Ok((a.0, a.1 + b.1)) } else { Err((a, b)) });
    totals.min_by_key(|&(_, total)| Reverse(total)).map(|(text, _)| text)
}

/// Upper bound on the length of a fee name in bytes. Longer names skip the lookup.
const MAX_FEE_NAME_LENGTH: usize = 40;

/// Whether a name denotes a fee.
#[derive(Clone, Copy, PartialEq)]
enum FeeMatch {
    None,
    /// Products also have this name, as a wine has `Porto`.
    Ambiguous,
    Certain,
}

static FEE_NAMES: LazyLock<HashMap<String, FeeMatch>> = LazyLock::new(|| {
    let lines = include_str!("../../assets/fees.txt").lines().filter(|line| !line.starts_with('#'));
    let parse_entry = |entry: &str| {
        let fee_match = if entry.ends_with('?') { FeeMatch::Ambiguous } else { FeeMatch::Certain };
        (AttributeTable::normalize_header(entry), fee_match)
    };
    lines.flat_map(|line| line.split(',')).map(parse_entry).collect()
});

fn match_fee_name(name: &str) -> FeeMatch {
    let key = (name.len() <= MAX_FEE_NAME_LENGTH).then(|| AttributeTable::normalize_header(name));
    key.and_then(|key| FEE_NAMES.get(&key).copied()).unwrap_or(FeeMatch::None)
}

/// Detects order lines that are fees, such as postage, tips and discounts. Matches the full name
/// from the product table, else from the event's listing, else a textual id. Each line is classified
/// independently, so later rows cannot change the result.
pub(super) struct FeeDetector<'a> {
    dataset: &'a Dataset,
    /// `None` without a name. Indexed by product here, and by listing in the next field.
    table_name_matches: Vec<Option<FeeMatch>>,
    listing_name_matches: Vec<Option<FeeMatch>>,
    id_matches: Vec<FeeMatch>,
}

impl<'a> FeeDetector<'a> {
    /// Returns `None` if no name or id in `dataset` is a fee name.
    pub fn from_dataset(dataset: &'a Dataset) -> Option<Self> {
        let Dataset { products, listings, .. } = dataset;
        let table_names = products.iter_indexes().map(|product| find_table_name(dataset, product));
        let table_name_matches = table_names.map(|name| name.map(match_fee_name)).collect_vec();
        let listing_names = listings.iter_rows().map(|row| listings.get_name(row));
        let listing_name_matches = listing_names.map(|name| name.map(match_fee_name)).collect_vec();
        let ids = products.iter_indexes().map(|product| products.get_text(product));
        // A SKU can equal a fee name by coincidence, so ids are matched only if most of them contain
        // no digit.
        let are_ids_textual = 2 * ids.clone().filter(|id| has_digit(id)).count() < products.len();
        let id_matches = ids
            .map(|id| if are_ids_textual { match_fee_name(id) } else { FeeMatch::None })
            .collect_vec();
        let name_matches = table_name_matches.iter().chain(&listing_name_matches).flatten();
        let has_fees =
            name_matches.chain(&id_matches).any(|&fee_match| fee_match != FeeMatch::None);
        has_fees.then_some(Self { dataset, table_name_matches, listing_name_matches, id_matches })
    }

    pub fn is_fee_event(&self, event: &Event) -> bool {
        let match_listing = || *self.listing_name_matches.get(event.get_listing().as_usize())?;
        let name_match = self.table_name_matches[event.product].or_else(match_listing);
        match name_match.unwrap_or(self.id_matches[event.product]) {
            FeeMatch::None => false,
            // An id with a digit is a catalog number, which marks a product.
            FeeMatch::Ambiguous => !has_digit(self.dataset.products.get_text(event.product)),
            FeeMatch::Certain => true,
        }
    }

    /// Returns each fee product with the name that identified it as a fee.
    pub fn collect_named_fees(&self) -> BTreeSet<(ProductIndex, &'a str)> {
        let dataset = self.dataset;
        let fee_events = dataset.events.values().iter().filter(|event| self.is_fee_event(event));
        let get_named_product = |event: &Event| {
            let name = find_table_name(dataset, event.product)
                .or(dataset.listings.get_name(event.get_listing()));
            (event.product, name.unwrap_or(dataset.products.get_text(event.product)))
        };
        fee_events.map(get_named_product).collect()
    }
}

fn find_table_name(dataset: &Dataset, product: ProductIndex) -> Option<&str> {
    let table = &dataset.product_table;
    table.rows[product].iter().find_map(|&row| table.attributes.get_name(row))
}

fn has_digit(id: &str) -> bool {
    id.bytes().any(|byte| byte.is_ascii_digit())
}
