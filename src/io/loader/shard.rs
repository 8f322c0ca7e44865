//! Per-thread parsing of rows into events, order lines, searches and products, and resolution of the
//! ids in the resulting shards.

use std::borrow::Cow;
use std::collections::BTreeSet;

use hashbrown::{HashMap, HashSet};
use itertools::{Itertools, izip};

use crate::config::{ColumnRole, DataSource, InputRule, StepValueKind};
use crate::data::{
    AttributeTableBuilder, CustomerColumnBuilder, Dataset, DatasetBuilder, Event, GuestLine,
    ListingIndex, OrderLine, ProductIndex, SearchEvent, Step,
};
use crate::io::cell::{CellText, IdFormat, is_null_marker, normalize_cell};
use crate::io::limits::{MAX_DISTINCT_VALUES, MAX_ID_BYTES, MAX_UNKNOWN_STEPS, check_limit};
use crate::io::load_report::{RowSkip, SkipReason, TableKind};
use crate::io::orders::{
    ActivityLog, NumberFormats, OrderFieldMasks, OrderLineAmounts, Reversal, ReversalDetector,
    ReversalKind, RowRejection,
};
use crate::io::questions::build_unknown_steps_question;
use crate::io::readers::RowBlock;
use crate::io::readers::block::{RowCounts, TOTALS_ROW, UNREADABLE_TIME};
use crate::io::schema::plan::ReadPlan;
use crate::io::schema::role_cells::RoleCells;
use crate::io::vocabulary::{VOCABULARY, resolve_step};
use crate::util::text::{format_list, format_percent};
use crate::util::time::{DateFormat, Timestamp, TimestampParser, parse_null_timestamp};
use crate::util::{Cause, Error, Result, text};

/// The rows of one file that one thread has parsed. Ids and attribute cells are not yet normalized.
pub struct FileShard {
    /// Shard-local ids, query texts and product rows.
    pub builder: DatasetBuilder,
    pub activity: ActivityLog,
    pub counts: RowCounts,
    pub timestamp_parser: TimestampParser,
    pub unknown_steps: BTreeSet<String>,
    pub step_cache: HashMap<String, Option<StepValueKind>>,
    pub reversal_detector: ReversalDetector,
    pub order_field_masks: OrderFieldMasks,
    pub email_aliases: AliasMap,
    pub name_aliases: AliasMap,
    has_order_lines: bool,
}

/// The accepted rows of one block, buffered so that their ids can be interned in one batch, which is
/// faster.
#[derive(Default)]
struct AcceptedRows<'a> {
    events: Vec<(CellText<'a>, CellText<'a>, Timestamp, Step, ListingIndex)>,
    /// The numbers of each purchase in `events`. Populated only if order lines are read.
    purchase_numbers: Vec<OrderLineAmounts>,
    searches: Vec<(CellText<'a>, CellText<'a>, Timestamp)>,
    /// The row index of each event. Populated only if order lines or customer attributes are read.
    row_indexes: Vec<usize>,
}

impl FileShard {
    pub fn new(
        plan: &ReadPlan,
        source: &DataSource,
        date_format: &DateFormat,
        number_formats: NumberFormats,
    ) -> Self {
        let get_header = |&column_index: &usize| plan.columns[column_index].header.clone();
        let create_customer_column = |index| CustomerColumnBuilder::new(get_header(index), None);
        Self {
            builder: DatasetBuilder {
                listings: AttributeTableBuilder::new(
                    plan.attribute_columns.iter().map(get_header).collect(),
                    None,
                ),
                customer_columns: plan
                    .customer_columns
                    .iter()
                    .map(create_customer_column)
                    .collect(),
                ..Default::default()
            },
            activity: ActivityLog::default(),
            counts: RowCounts::default(),
            timestamp_parser: TimestampParser::new(date_format.clone()),
            unknown_steps: BTreeSet::new(),
            step_cache: HashMap::new(),
            reversal_detector: ReversalDetector::new(plan, source, number_formats),
            order_field_masks: OrderFieldMasks::default(),
            email_aliases: AliasMap::default(),
            name_aliases: AliasMap::default(),
            has_order_lines: plan.has_order_lines(),
        }
    }

    pub fn process_block(
        &mut self,
        plan: &ReadPlan,
        source: &DataSource,
        block: RowBlock,
    ) -> Result<()> {
        let block = plan.apply_lookups(block);
        let cells = RoleCells::new(plan, &block, source);
        self.counts.count_block(&block);
        self.order_field_masks.add_block(&cells);
        self.email_aliases.add_block(&cells, ColumnRole::Customer);
        self.name_aliases.add_block(&cells, ColumnRole::Product);
        let mut accepted =
            AcceptedRows { events: Vec::with_capacity(block.len()), ..AcceptedRows::default() };
        let has_details = plan.has_order_lines() || !plan.customer_columns.is_empty();
        let mut last_valid_row = None;
        let rejections = plan.row_filter.find_rejections(&block);
        for row in 0..block.len() {
            let result = match plan.table.kind {
                _ if let Some(&Some(condition)) = rejections.get(row) => {
                    // A rejected row is still evidence for the date format.
                    self.parse_time(&cells, row);
                    Err(RowSkip(SkipReason::Where, condition.into()))
                }
                _ if plan.platform_columns.is_child_line(&block, row)
                    && source.is_rule_enabled(InputRule::Duplicate) =>
                {
                    Err(RowSkip(SkipReason::Duplicate, "a child line".into()))
                }
                TableKind::Products => self.parse_product_row(&cells, row),
                _ => self.parse_event_row(&cells, row, source, &mut accepted),
            };
            if has_details {
                accepted.row_indexes.resize(accepted.events.len(), row);
            }
            match result {
                Ok(()) => last_valid_row = Some(row),
                Err(RowSkip(reason, detail)) => {
                    self.counts
                        .record_skipped_row(reason, &detail, || block.get_line_and_text(row));
                    let has_product = cells.get_product_id(row).is_some();
                    if reason != SkipReason::Malformed {
                        last_valid_row = if has_product { Some(row) } else { last_valid_row };
                    } else if detail != TOTALS_ROW
                        && !(has_product && cells.has_value(ColumnRole::Time, row))
                    {
                        self.counts.add_footer_candidate(block.line_numbers[row]);
                    }
                }
            }
        }
        self.counts.update_last_valid_line(last_valid_row.map_or(0, |row| block.line_numbers[row]));
        check_id_lengths(&cells)?;
        self.store_rows(&cells, &accepted);

        let file = &plan.table.name;
        if self.unknown_steps.len() > MAX_UNKNOWN_STEPS {
            let header = plan.get_header(ColumnRole::Step);
            return Err(build_unknown_steps_question(file, header, &self.unknown_steps, &[]).into());
        }
        let distinct_count = self
            .builder
            .customers
            .len()
            .max(self.builder.products.len())
            .max(self.builder.queries.len());
        check_limit(file, distinct_count, MAX_DISTINCT_VALUES, "searches or distinct ids")
    }

    fn store_rows(&mut self, cells: &RoleCells, accepted: &AcceptedRows) {
        let Self { builder, activity, .. } = self;
        let customers =
            builder.customers.intern_texts(accepted.events.iter().map(|event| &*event.0));
        let products = builder.products.intern_texts(accepted.events.iter().map(|event| &*event.1));
        let events = izip!(&customers, products, &accepted.events).map(
            |(&customer, product, &(_, _, time, step, listing))| {
                (customer, Event::new(time, product, step, listing))
            },
        );
        if cells.plan.has_order_lines() {
            let mut lines = Vec::with_capacity(accepted.purchase_numbers.len());
            let mut other_events =
                Vec::with_capacity(accepted.events.len() - accepted.purchase_numbers.len());
            for ((customer, event), &row) in events.zip(&accepted.row_indexes) {
                match event.get_step() {
                    Step::Purchase => {
                        let numbers = &accepted.purchase_numbers[lines.len()];
                        lines.push((customer, build_order_line(cells, row, event, numbers)))
                    }
                    _ => other_events.push((customer, event)),
                }
            }
            activity.events.push(other_events);
            activity.lines.push(lines);
        } else {
            activity.events.push(events.collect());
        }
        for (column, &index) in
            builder.customer_columns.iter_mut().zip(&cells.plan.customer_columns)
        {
            let raw_values = customers
                .iter()
                .zip(&accepted.row_indexes)
                .map(|(c, &row)| (c, cells.block.columns[index][row]));
            for (count, (&customer, value)) in raw_values.dedup_with_count() {
                let value = normalize_cell(value);
                if !is_null_marker(&value) {
                    column.add_value(customer, &value, count as u32);
                }
            }
        }

        let customers =
            builder.customers.intern_texts(accepted.searches.iter().map(|search| &*search.0));
        let queries = accepted.searches.iter().map(|search| builder.queries.push(&search.1));
        let searches = izip!(customers, queries, &accepted.searches);
        activity.searches.push(
            searches
                .map(|(customer, query, &(_, _, time))| (customer, SearchEvent { time, query }))
                .collect(),
        );
    }

    fn parse_product_row(&mut self, cells: &RoleCells, row: usize) -> Result<(), RowSkip<'static>> {
        let product = self
            .builder
            .products
            .intern_text(&cells.get_product_id(row).ok_or(SkipReason::NoProduct)?);
        self.builder
            .product_rows
            .push((product, self.builder.listings.add_row(cells.iter_attributes(row))));
        Ok(())
    }

    /// Parses one event or search row into `accepted`. Skip conditions are checked in [`SkipReason`]
    /// order.
    #[inline]
    fn parse_event_row<'a>(
        &mut self,
        cells: &RoleCells<'a>,
        row: usize,
        source: &DataSource,
        accepted: &mut AcceptedRows<'a>,
    ) -> Result<(), RowSkip<'a>> {
        let skip_malformed = |detail: &'static str| RowSkip(SkipReason::Malformed, detail.into());
        let (customer, product) = (cells.get_customer_id(row), cells.get_product_id(row));
        let time = match self.parse_time(cells, row) {
            Some(time) if time.is_known() || !cells.is_totals_row(row) => time,
            _ if cells.is_totals_row(row) => return Err(skip_malformed(TOTALS_ROW)),
            // The order is missing from the joined table, which supplies both the customer and the
            // time.
            None if customer.is_none() && cells.plan.has_lookups() => {
                return Err(SkipReason::NoCustomer.into());
            }
            _ => return Err(skip_malformed(UNREADABLE_TIME)),
        };
        let step_value =
            cells.get_cell(ColumnRole::Step, row).filter(|step_value| !step_value.is_empty());
        let step_kind = match &step_value {
            Some(step_value) => self.resolve_step_cached(step_value, source),
            None if cells.plan.table.kind == TableKind::Searches => Some(StepValueKind::Search),
            None if product.is_none() && cells.get_query(row).is_some() => {
                Some(StepValueKind::Search)
            }
            None if cells.has_role(ColumnRole::Step) => {
                Some(self.resolve_step_cached("", source).ok_or(skip_malformed("an empty step"))?)
            }
            None => Some(StepValueKind::Purchase),
        };
        let Some(customer) = customer else {
            if let (Some(StepValueKind::Purchase), Some(product)) = (step_kind, product)
                && source.is_rule_enabled(InputRule::GuestOrder)
            {
                self.add_guest_line(cells, row, &product, time);
            }
            return Err(SkipReason::NoCustomer.into());
        };
        let step_value = step_value.unwrap_or_default();
        let step = match step_kind {
            Some(StepValueKind::Search) => {
                accepted.searches.push((
                    customer,
                    cells.get_query(row).ok_or(SkipReason::NoQuery)?,
                    time,
                ));
                return Ok(());
            }
            Some(StepValueKind::Click) => Some(Step::Click),
            Some(StepValueKind::Basket) => Some(Step::Basket),
            Some(StepValueKind::Purchase) => Some(Step::Purchase),
            Some(StepValueKind::Return)
                if (product.is_some() || cells.get_order_id(row).is_some())
                    && source.is_rule_enabled(InputRule::Return) =>
            {
                let reversal_kind = if product.is_some() {
                    ReversalKind::Return
                } else {
                    ReversalKind::OrderRefund
                };
                let numbers = self.reversal_detector.number_reader.read_line(cells, row);
                self.add_reversal(
                    cells,
                    row,
                    (&customer, product.as_deref()),
                    time,
                    numbers,
                    reversal_kind,
                );
                return Err(RowSkip(SkipReason::Return, step_value));
            }
            Some(_) => None,
            None if product.is_none() && cells.get_query(row).is_none() => {
                return Err(SkipReason::NoProduct.into());
            }
            None => {
                self.unknown_steps.insert(step_value.to_string());
                return Err(SkipReason::OtherEvent.into());
            }
        };
        let Some(product) = product else { return Err(RowSkip(SkipReason::NoProduct, step_value)) };
        let Some(step) = step else { return Err(RowSkip(SkipReason::OtherEvent, step_value)) };
        let detector = &mut self.reversal_detector;
        if detector.is_applicable
            && step == Step::Basket
            && let Some(reason) = detector.check_basket(cells, row)
        {
            return Err(reason.into());
        }
        if detector.is_applicable && step == Step::Purchase {
            let numbers = detector.number_reader.read_line(cells, row);
            if let Some(RowRejection { reversal_kind, skip }) =
                detector.check_purchase(cells, row, &numbers, time)
            {
                if let Some(kind) = reversal_kind {
                    // A credit beside a positive quantity may be a discount, so its amount decides
                    // how much is returned.
                    let quantity = numbers
                        .quantity
                        .filter(|&quantity| kind != ReversalKind::Return || quantity < 0.0);
                    let numbers = OrderLineAmounts { quantity, ..numbers };
                    self.add_reversal(cells, row, (&customer, Some(&product)), time, numbers, kind);
                }
                return Err(skip);
            }
            accepted.purchase_numbers.extend(self.has_order_lines.then_some(numbers));
        }
        let listing = self.builder.listings.add_row(cells.iter_attributes(row));
        accepted.events.push((customer, product, time, step, listing));
        Ok(())
    }

    /// Stores a purchase without a customer, if it has an order id and was ever valid.
    fn add_guest_line(&mut self, cells: &RoleCells, row: usize, product: &str, time: Timestamp) {
        let Some(order) = cells.get_order_id(row) else { return };
        let numbers = self.reversal_detector.number_reader.read_line(cells, row);
        let rejection = self.reversal_detector.check_purchase(cells, row, &numbers, time);
        // A later reversal is ignored, since it may lie after the cutoff.
        let is_reversed_later = |rejection: RowRejection| matches!(rejection.reversal_kind, Some(ReversalKind::ReversedPurchase { reversed_at, .. }) if reversed_at > time);
        if rejection.is_none_or(is_reversed_later) {
            let listing = self.builder.listings.add_row(cells.iter_attributes(row));
            let event = Event::new(
                time,
                self.builder.products.intern_text(product),
                Step::Purchase,
                listing,
            );
            self.activity.guest_lines.push(GuestLine { event, order });
        }
    }

    #[cold]
    fn add_reversal(
        &mut self,
        cells: &RoleCells,
        row: usize,
        (customer, product): (&str, Option<&str>),
        time: Timestamp,
        numbers: OrderLineAmounts,
        reversal_kind: ReversalKind,
    ) {
        let customer = self.builder.customers.intern_text(customer);
        let product =
            product.map_or(ProductIndex::default(), |id| self.builder.products.intern_text(id));
        let listing = self.builder.listings.add_row(cells.iter_attributes(row));
        let line = build_order_line(
            cells,
            row,
            Event::new(time, product, Step::Purchase, listing),
            &numbers,
        );
        self.activity.reversals.push(Reversal { customer, line, kind: reversal_kind });
    }

    #[inline]
    fn parse_time(&mut self, cells: &RoleCells, row: usize) -> Option<Timestamp> {
        let time = match &cells.block.times {
            Some(times) => times[row]?,
            None => match cells.get_cell(ColumnRole::Time, row) {
                Some(day) if let Some(date) = cells.assemble_date(&day, row) => {
                    self.timestamp_parser.parse_timestamp(&date)?
                }
                Some(text) => self
                    .timestamp_parser
                    .parse_timestamp(&text)
                    .or_else(|| parse_null_timestamp(&text))?,
                None => return Some(Timestamp::UNKNOWN),
            },
        };
        match cells
            .get_cell(ColumnRole::TimeOfDay, row)
            .filter(|time_of_day| !time_of_day.is_empty() && time.is_known())
        {
            Some(time_of_day) => Some(Timestamp(
                time.0 - time.0.rem_euclid(Timestamp::DAY)
                    + self.timestamp_parser.parse_time_of_day(&time_of_day)?,
            )),
            None => Some(time),
        }
    }

    #[inline]
    fn resolve_step_cached(
        &mut self,
        step_value: &str,
        source: &DataSource,
    ) -> Option<StepValueKind> {
        *self.step_cache.entry_ref(step_value).or_insert_with(|| resolve_step(step_value, source))
    }
}

fn build_order_line(
    cells: &RoleCells,
    row: usize,
    event: Event,
    numbers: &OrderLineAmounts,
) -> OrderLine {
    let quantity = numbers.quantity.map(|quantity| quantity as f32);
    OrderLine::new(event, cells.get_order_id(row), quantity, numbers.amount)
        .with_currency(numbers.currency)
}

/// Maps emails or product names that are used in place of an id to the id that they have in other
/// rows.
#[derive(Default)]
pub struct AliasMap {
    pub(super) used_as_ids: HashSet<String>,
    /// The value is `None` if the alias occurs with more than one id.
    ids_by_alias: HashMap<String, Option<String>>,
}

impl AliasMap {
    pub fn add_block(&mut self, cells: &RoleCells, role: ColumnRole) {
        if !cells.has_aliases(role) {
            return;
        }
        for pair in (0..cells.block.len()).map(|row| cells.get_id_and_alias(role, row)).dedup() {
            match pair {
                (Some(id), Some(alias)) => self.link_alias(&alias, Some(&id)),
                (None, Some(alias)) => {
                    _ = self.used_as_ids.get_or_insert_with(&*alias, str::to_owned)
                }
                _ => {}
            }
        }
    }

    fn link_alias(&mut self, alias: &str, id: Option<&str>) {
        let linked_id = self.ids_by_alias.entry_ref(alias).or_insert_with(|| id.map(str::to_owned));
        linked_id.take_if(|linked_id| Some(linked_id.as_str()) != id);
    }

    pub(super) fn merge_aliases(&mut self, other: &Self, format: IdFormat) {
        self.used_as_ids
            .extend(other.used_as_ids.iter().map(|alias| format.restore_id(alias).into_owned()));
        for (alias, id) in &other.ids_by_alias {
            self.link_alias(
                &format.restore_id(alias),
                id.as_deref().map(|id| format.restore_id(id)).as_deref(),
            );
        }
    }

    pub(super) fn resolve_id<'a>(&'a self, id: Cow<'a, str>) -> Cow<'a, str> {
        let linked_id =
            self.used_as_ids.get(&*id).and_then(|alias| self.ids_by_alias.get(alias)?.as_deref());
        linked_id.map_or(id, Cow::Borrowed)
    }
}

fn is_zero_id(id: &str) -> bool {
    id.starts_with('0') && id.bytes().all(|byte| b"0-.,".contains(&byte))
}

/// Returns the customer ids that denote anonymous users, such as `Walk-in`.
///
/// `0` may also be a zero-based id. It is kept if `1` is also an id and `0` has at most twice the
/// events of the most active other customer.
pub fn find_placeholder_customer_ids(
    plans: &[ReadPlan],
    file_shards: &[Vec<FileShard>],
) -> Vec<String> {
    let iter_shards = || file_shards.iter().flatten();
    let ids = || iter_shards().flat_map(|shard| shard.builder.customers.iter_texts());
    let is_word =
        |id: &&str| id.len() <= 30 && !id.contains(|c: char| c.is_ascii_digit() || c == '@');
    let mut placeholders = ids()
        .filter(is_word)
        .filter(|id| VOCABULARY.placeholder_customer_ids.contains(id))
        .collect_vec();
    if plans[0].table.kind.has_events() && ids().any(is_zero_id) {
        let mut events = HashMap::<&str, usize>::new();
        for shard in iter_shards() {
            let mut counts = vec![0; shard.builder.customers.len()];
            shard.activity.iter_customers().for_each(|customer| counts[customer] += 1);
            let ids = shard.builder.customers.iter_texts().zip(counts);
            ids.for_each(|(id, count)| *events.entry(id).or_default() += count);
        }
        let (zero_ids, other_ids): (Vec<_>, Vec<_>) =
            events.into_iter().partition(|(id, _)| is_zero_id(id));
        let max_event_count =
            other_ids.iter().map(|&(_, events)| events).max().unwrap_or(usize::MAX / 2);
        let is_sequential =
            other_ids.is_empty() || other_ids.iter().any(|(id, _)| id.parse() == Ok(1.0));
        let is_platform_export = plans
            .iter()
            .any(|plan| plan.has_role(ColumnRole::Email) || plan.has_role(ColumnRole::Status));
        let events: usize = zero_ids.iter().map(|(_, events)| events).sum();
        if is_platform_export || !is_sequential || events > 2 * max_event_count {
            placeholders.extend(zero_ids.into_iter().map(|(id, _)| id));
        }
    }
    placeholders.into_iter().sorted().dedup().map(str::to_owned).collect()
}

/// Returns a note on customers with so many events that they may be shared point-of-sale or
/// marketplace accounts.
pub fn describe_dominant_customers(dataset: &Dataset) -> Option<String> {
    const MIN_EVENT_COUNT: usize = 10;
    let counts = dataset.events.iter().map(|(customer, events)| (events.len(), customer));
    let (total_count, active_count) =
        (dataset.events.values().len(), counts.clone().filter(|c| c.0 > 0).count());
    let dominant = counts.filter(|&(event_count, _)| {
        event_count >= MIN_EVENT_COUNT.max(total_count / 20)
            && event_count * (active_count - 1) >= 5 * (total_count - event_count).max(1)
    });
    let descriptions = dominant.sorted().rev().take(3).map(|(event_count, customer)| {
        let id = text::truncate_to_width(dataset.customers.get_text(customer), 40);
        format!("`{id}` has {}", format_percent(event_count as f64 / total_count as f64))
    });
    let descriptions = format_list(descriptions);
    (!descriptions.is_empty()).then(|| {
        format!("Customer {descriptions} of the events. If an id stands for many people, empty its cells.")
    })
}

fn check_id_lengths(cells: &RoleCells) -> Result<()> {
    for role in [ColumnRole::Customer, ColumnRole::Email, ColumnRole::Product] {
        let ids = cells
            .plan
            .get_column_index(role)
            .map_or(&[][..], |column| &cells.block.columns[column]);
        if let Some(row) = ids.iter().position(|id| id.len() > MAX_ID_BYTES) {
            let (subject, length) = (format!("the {role} id"), Some(ids[row].len()));
            let cause = Cause::from_limit(subject, MAX_ID_BYTES, "bytes", length);
            return Err(Error::from_read_failure(&cells.plan.table.name, cause)
                .with_line(cells.block.line_numbers[row])
                .with_column(cells.plan.get_header(role)));
        }
    }
    Ok(())
}
