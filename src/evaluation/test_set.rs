//! Test and validation sets: the customers to score with their relevant products, customer groups,
//! and progressive sample sizes.

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;

use itertools::{Itertools, izip};
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_xoshiro::Xoshiro256PlusPlus;
use strum::IntoEnumIterator;

use super::metrics::Metric;
use crate::data::{
    CustomerIndex, DataSplit, Dataset, ProductIndex, RelevanceCriterion, SplitBoundary,
    SplitStrategy, TrainingSet,
};
use crate::pipeline::FittedSplit;
use crate::util::currency::Currency;
use crate::util::error::ignore_unsupported;
use crate::util::message::message;
use crate::util::text::{format_count, format_integer, format_list};
use crate::util::timings::PipelineStage;
use crate::util::{Error, Message, Result, Setting, Task};

/// The customers to score, shuffled with a fixed seed so that every prefix is a uniform sample.
#[derive(Debug, Clone)]
pub struct TestSet {
    pub customers: Vec<CustomerIndex>,
    pub relevant_products: Vec<Vec<ProductIndex>>,
    /// The amount each customer paid for each relevant product; the inner lists are empty if prices
    /// are unknown.
    pub revenues: Vec<Vec<f64>>,
    /// The currencies of the relevant purchases. With more than one, `revenues` has no amounts.
    pub currencies: Vec<Currency>,
    /// The number of customers in the training set, including those that are not scored.
    pub training_customer_count: usize,
    pub relevance: RelevanceCriterion,
}

impl TestSet {
    pub fn new(
        data_split: &DataSplit,
        relevance: RelevanceCriterion,
        allow_repeats: bool,
    ) -> Result<Self> {
        let entries = data_split
            .customers
            .iter()
            .map(|&c| (c, data_split.find_relevant_products(c, relevance, allow_repeats)));
        let mut test_entries: Vec<_> =
            entries.filter(|(_, products)| !products.is_empty()).collect();
        if test_entries.is_empty() {
            return Err(Error::from_incompatible_option(
                Setting::Cut,
                data_split.training_set().split.strategy,
                explain_empty_test_set(data_split, relevance, allow_repeats, Setting::Cut),
            ));
        }
        test_entries.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(data_split.split.seed));
        let has_prices = relevance == RelevanceCriterion::Purchases && data_split.has_amounts();
        let relevant_lines =
            test_entries.iter().filter(|_| has_prices).flat_map(|(customer, products)| {
                let lines = data_split.iter_test_order_lines(*customer);
                lines.filter(|line| products.binary_search(&line.event.product).is_ok())
            });
        let currencies =
            Currency::collect_distinct(relevant_lines.filter_map(|line| line.currency));
        let compute_revenues = |(customer, products): &(_, Vec<_>)| {
            if has_prices && currencies.len() <= 1 {
                compute_product_revenues(data_split, *customer, products)
            } else {
                Vec::new()
            }
        };
        let revenues = test_entries.iter().map(compute_revenues).collect();
        let (customers, relevant_products) = test_entries.into_iter().unzip();
        Ok(Self {
            customers,
            relevant_products,
            revenues,
            currencies,
            training_customer_count: data_split.customers.len(),
            relevance,
        })
    }

    /// Returns the cached test set of `fitted_split`, building it on first use.
    pub fn get_or_build(
        fitted_split: &FittedSplit,
        relevance: RelevanceCriterion,
        allow_repeats: bool,
        task: &Task,
    ) -> Result<Arc<Self>> {
        let compute_memory_size = |test_set: &Self| {
            test_set
                .relevant_products
                .iter()
                .map(|products| size_of_val(products) + size_of_val(&products[..]))
                .sum()
        };
        fitted_split.get_or_fit(
            (relevance, allow_repeats),
            PipelineStage::Load,
            task,
            compute_memory_size,
            || Self::new(&fitted_split.data_split, relevance, allow_repeats),
        )
    }

    /// Returns the subset of customers in `group`, which may be empty.
    pub fn filter_by_group(
        &self,
        training_set: &TrainingSet,
        group: impl Into<CustomerGroup>,
    ) -> Result<Self> {
        let group = group.into();
        let is_member = group.build_membership_predicate(training_set)?;
        let entries = izip!(
            self.customers.iter().copied(),
            self.relevant_products.iter().cloned(),
            self.revenues.iter().cloned()
        );
        let (customers, relevant_products, revenues) =
            entries.filter(|&(customer, ..)| is_member(customer)).multiunzip();
        let training_customer_count =
            training_set.customers.iter().filter(|&&customer| is_member(customer)).count();
        Ok(Self {
            customers,
            relevant_products,
            revenues,
            currencies: self.currencies.clone(),
            training_customer_count,
            relevance: self.relevance,
        })
    }

    pub fn append_customers(&mut self, other: &Self) {
        self.customers.extend_from_slice(&other.customers);
        self.relevant_products.extend_from_slice(&other.relevant_products);
        self.revenues.extend_from_slice(&other.revenues);
        self.currencies =
            Currency::collect_distinct(self.currencies.iter().chain(&other.currencies).copied());
        self.training_customer_count += other.training_customer_count;
    }

    /// Returns `false` if `metric` requires prices, and any customer lacks them or they are in
    /// several currencies.
    pub fn supports_metric(&self, metric: Metric) -> bool {
        !metric.requires_prices()
            || self.currencies.len() <= 1
                && self.revenues.iter().all(|revenues| !revenues.is_empty())
    }

    /// Returns an error if `metric` would add amounts in different currencies.
    pub fn check_single_currency(&self, metric: Metric) -> Result<()> {
        if !metric.requires_prices() || self.currencies.len() <= 1 {
            return Ok(());
        }
        let (name, currencies) =
            (metric.name, format_list(self.currencies.iter().map(Currency::to_string)));
        let reason =
            message!(Metric " {name} cannot add amounts in several currencies: {currencies}");
        Err(Error::from_incompatible_option(Setting::Metric, name, reason).with_remedy(message!(
            "choose another metric, or keep the rows of one currency with " Where
        )))
    }

    /// Formats the scored and total customer counts, such as "1,768 of 3,616 customers".
    pub fn format_size(&self) -> String {
        format!(
            "{} of {}",
            format_integer(self.customers.len()),
            format_count(self.training_customer_count, "customer")
        )
    }
}

fn compute_product_revenues(
    data_split: &DataSplit,
    customer: CustomerIndex,
    products: &[ProductIndex],
) -> Vec<f64> {
    let mut revenues = vec![0.0; products.len()];
    for line in data_split.iter_test_order_lines(customer) {
        if let Ok(index) = products.binary_search(&line.event.product) {
            revenues[index] += line.get_amount().unwrap_or(0.0);
        }
    }
    revenues
}

/// Returns the error message for a split that has no test set because `setting` is `none`.
pub fn explain_missing_cutoff(setting: Setting) -> Message {
    message!("without a cut nothing is held back; give " [setting] " TIME, auto or holdout")
}

/// Returns the error message for an empty test set. `setting` is the option that defined the split
/// of `data_split`.
pub(super) fn explain_empty_test_set(
    data_split: &DataSplit,
    relevance: RelevanceCriterion,
    allow_repeats: bool,
    setting: Setting,
) -> Message {
    let has_test_customers = |relevance, allow_repeats| {
        data_split
            .customers
            .iter()
            .any(|&c| !data_split.find_relevant_products(c, relevance, allow_repeats).is_empty())
    };
    let reason = match (&data_split.boundary, data_split.dataset().compute_time_range()) {
        (SplitBoundary::None, _) => explain_missing_cutoff(setting),
        (&SplitBoundary::Cutoff(cutoff), Some((first, last))) if cutoff > last => {
            message!(
                "the cut {cutoff} is outside the data, which runs from {first} to {last}; give an earlier "
                    [setting]
            )
        }
        _ if !allow_repeats && has_test_customers(relevance, true) => {
            message!("the test set contains only products that each customer had already bought; " Repeats " scores those")
        }
        _ if has_one_visit_per_customer(data_split.dataset()) => {
            message!(
                "no customer comes back, so no cut can help. If the customer ids are new for each order, add the table that has the lasting ids with " Join " FILE, or name their column with " Column " customer=NAME"
            )
        }
        (boundary, _) if relevance == RelevanceCriterion::Clicks => {
            message!(
                "with the {boundary}, no training customer has a click in the test set; try " Truth " purchases"
            )
        }
        (boundary, _) => {
            message!(
                "with the {boundary}, no training customer has a purchase in the test set; try another "
                    [setting]
            )
        }
    };
    message!("no customer can be scored: "[reason])
}

/// Returns whether all events of each customer have the same known time.
fn has_one_visit_per_customer(dataset: &Dataset) -> bool {
    dataset.test_table.is_none()
        && dataset.events.iter().all(|(_, events)| {
            events.iter().all(|event| event.time.is_known() && event.time == events[0].time)
        })
}

/// Returns the split nested in the training set of `fitted_split`, whose held-out part is the
/// validation window.
pub fn build_validation_split(fitted_split: &FittedSplit, task: &Task) -> Result<FittedSplit> {
    let strategy = fitted_split
        .training_set
        .split
        .validation_strategy
        .unwrap_or(fitted_split.get_validation_strategy());
    match (strategy, fitted_split.training_set.time_range) {
        (SplitStrategy::Cutoff(cutoff), Some((start, end))) if cutoff <= start || cutoff >= end => {
            Err(Error::from_incompatible_option(
                Setting::ValidationCut,
                cutoff,
                format!(
                    "the validation cut {cutoff} is outside the training set, which runs \
                     from {start} to {end}"
                ),
            )
            .with_remedy(message!("give a " ValidationCut " between them")))
        }
        (SplitStrategy::Cutoff(cutoff), None) => Err(build_validation_error(
            strategy,
            message!("the training set has no timestamps, so it cannot be split at {cutoff}"),
        )
        .with_remedy(message!("use " ValidationCut " holdout"))),
        _ => {
            ignore_unsupported(fitted_split.create_nested_split(strategy, task))?.ok_or_else(|| {
                build_validation_error(
                    strategy,
                    message!("the validation cut ({strategy}) leaves no training purchases"),
                )
                .with_remedy(message!("give a later " ValidationCut))
            })
        }
    }
}

/// Returns the test set of `validation_split`, a result of [`build_validation_split`].
pub fn build_validation_set(
    validation_split: &FittedSplit,
    relevance: RelevanceCriterion,
    allow_repeats: bool,
    task: &Task,
) -> Result<Arc<TestSet>> {
    let format_reason = || {
        explain_empty_test_set(
            &validation_split.data_split,
            relevance,
            allow_repeats,
            Setting::ValidationCut,
        )
    };
    ignore_unsupported(TestSet::get_or_build(validation_split, relevance, allow_repeats, task))?
        .ok_or_else(|| {
            build_validation_error(validation_split.training_set.split.strategy, format_reason())
        })
}

fn build_validation_error(strategy: SplitStrategy, reason: Message) -> Error {
    Error::from_incompatible_option(
        Setting::ValidationCut,
        strategy,
        message!("cannot tune on the validation window: "[reason]),
    )
}

/// The minimum number of scored customers per group. Smaller groups have unreliable estimates and
/// are merged into one.
const MIN_GROUP_SIZE: usize = 30;
const MAX_GROUP_COUNT: usize = 12;
/// The minimum order count and the label of each bin.
const ORDER_COUNT_BINS: [(usize, &str); 5] =
    [(0, "0"), (1, "1"), (2, "2-3"), (4, "4-9"), (10, "10+")];

/// A customer's activity level in the training set.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::IntoStaticStr, strum::EnumIter,
)]
pub enum CustomerSegment {
    #[strum(to_string = "searched only")]
    SearchedOnly,
    #[strum(to_string = "browsed")]
    Browsed,
    #[strum(to_string = "bought 1-4")]
    BoughtFew,
    #[strum(to_string = "bought 5+")]
    BoughtMany,
}

impl CustomerSegment {
    pub fn from_customer(training_set: &TrainingSet, customer: CustomerIndex) -> Self {
        match training_set.purchases[customer].len() {
            5.. => Self::BoughtMany,
            1.. => Self::BoughtFew,
            0 if training_set.iter_events(customer).next().is_some() => Self::Browsed,
            0 => Self::SearchedOnly,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum GroupingKey {
    Segment,
    /// Groups customers by their number of orders in the training set.
    OrderCount,
    Column(String),
}

#[derive(Debug, Clone, PartialEq)]
pub struct CustomerGroup {
    pub name: String,
    grouping_key: GroupingKey,
    /// The sorted labels of the customers in the group.
    labels: Vec<String>,
}

type CustomerLabeler<'a> = Box<dyn Fn(CustomerIndex) -> &'a str + 'a>;

impl GroupingKey {
    pub fn from_name(name: &str) -> Self {
        match name.trim().to_lowercase().as_str() {
            "history" => Self::Segment,
            "orders" => Self::OrderCount,
            _ => Self::Column(name.trim().into()),
        }
    }

    fn build_labeler<'a>(&self, training_set: &'a TrainingSet) -> Result<CustomerLabeler<'a>> {
        Ok(match self {
            Self::Segment => {
                Box::new(|customer| CustomerSegment::from_customer(training_set, customer).into())
            }
            Self::OrderCount => Box::new(|customer| {
                let order_count = training_set.group_baskets(customer).len();
                ORDER_COUNT_BINS
                    .iter()
                    .rfind(|&&(min_order_count, _)| order_count >= min_order_count)
                    .map_or_default(|bin| bin.1)
            }),
            Self::Column(name) => {
                let column = training_set.customer_columns().require_column(name)?;
                Box::new(|customer| column.get_value(customer).unwrap_or("unknown"))
            }
        })
    }

    /// Returns the groups of the customers in `test_set`: in natural order for segments and order
    /// counts, otherwise by descending size.
    pub fn build_groups(
        &self,
        training_set: &TrainingSet,
        test_set: &TestSet,
    ) -> Result<Vec<CustomerGroup>> {
        if *self == Self::Segment {
            return Ok(CustomerSegment::iter().map(CustomerGroup::from).collect());
        }
        let get_label = self.build_labeler(training_set)?;
        let sizes = test_set.customers.iter().map(|&customer| get_label(customer)).counts();
        let find_bin_index = |label: &str| {
            ORDER_COUNT_BINS.iter().position(|bin| *self == Self::OrderCount && bin.1 == label)
        };
        let get_group_size = |label: &str| sizes.get(label).copied().unwrap_or(0);
        let all_labels =
            training_set.customers.iter().map(|&customer| get_label(customer)).unique();
        let all_labels = all_labels
            .sorted_by_key(|&label| (find_bin_index(label), Reverse(get_group_size(label)), label))
            .collect_vec();
        let large_labels = all_labels
            .iter()
            .copied()
            .filter(|label| get_group_size(label) >= MIN_GROUP_SIZE)
            .take(MAX_GROUP_COUNT)
            .collect_vec();
        let small_labels =
            all_labels.iter().copied().filter(|label| !large_labels.contains(label)).collect_vec();
        let create_group = |labels: &[&str]| CustomerGroup {
            name: if labels.len() > 3 { "others".into() } else { labels.join(", ") },
            grouping_key: self.clone(),
            labels: labels.iter().map(|&label| label.into()).sorted().collect(),
        };
        let merged_group = small_labels
            .iter()
            .any(|label| get_group_size(label) > 0)
            .then(|| create_group(&small_labels));
        Ok(large_labels.chunks(1).map(create_group).chain(merged_group).collect())
    }
}

impl fmt::Display for GroupingKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Segment => "history",
            Self::OrderCount => "orders",
            Self::Column(name) => name,
        })
    }
}

impl CustomerGroup {
    pub(super) fn build_membership_predicate<'a>(
        &'a self,
        training_set: &'a TrainingSet,
    ) -> Result<impl Fn(CustomerIndex) -> bool> {
        let get_label = self.grouping_key.build_labeler(training_set)?;
        Ok(move |customer| {
            self.labels.binary_search_by(|other| other.as_str().cmp(get_label(customer))).is_ok()
        })
    }
}

impl From<CustomerSegment> for CustomerGroup {
    fn from(segment: CustomerSegment) -> Self {
        let name = <&str>::from(segment).to_owned();
        Self { labels: vec![name.clone()], name, grouping_key: GroupingKey::Segment }
    }
}

const INITIAL_SAMPLE_SIZE: usize = 500;
/// The sample size multiplier per round. Each round rescores its whole sample, so the earlier rounds
/// add at most one third to the cost.
const SAMPLE_GROWTH_FACTOR: usize = 4;

/// The 0-based round of progressive sampling. The sample grows geometrically until it covers all
/// customers.
#[derive(Clone, Copy, PartialEq)]
pub struct SamplingRound(pub usize);

impl SamplingRound {
    /// Computes the sample size of this round for `customer_count` customers; `usize::MAX` means all
    /// of them.
    pub fn compute_sample_size(self, customer_count: usize) -> usize {
        let sample_size =
            INITIAL_SAMPLE_SIZE.saturating_mul(SAMPLE_GROWTH_FACTOR.saturating_pow(self.0 as u32));
        if customer_count <= sample_size.saturating_mul(SAMPLE_GROWTH_FACTOR) {
            usize::MAX
        } else {
            sample_size
        }
    }
}
