//! Read plans: the roles, attribute columns and joins that define how each file is read.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;

use super::join::{LookupTable, find_matching_key_column};
use super::platform_columns::PlatformColumns;
use super::{EventTableSummary, RoleResolver};
use crate::config::{ColumnRole, DataSource, InputRule};
use crate::io::cell::{RatingThreshold, find_rating_limit, is_missing, parse_rating};
use crate::io::column::{
    ColumnProfile, ColumnType, RoleColumns, TableColumn, find_column, is_row_number_column,
};
use crate::io::load_report::{ColumnReport, ColumnUsage, TableKind};
use crate::io::platform::PlatformRules;
use crate::io::readers::{ColumnRequest, InputTable, RowBlock};
use crate::io::row_filter::RowFilter;
use crate::io::vocabulary::{find_header_role, is_customer_attribute_header, is_feature_header};
use crate::util::{Cause, Error, Result, Task};

/// Specifies how the rows of one file are interpreted.
pub struct ReadPlan {
    pub table: InputTable,
    /// The table's stored columns, followed by the columns added by joins.
    pub columns: Vec<TableColumn>,
    pub roles: RoleColumns,
    /// The name column, if any, followed by the candidate feature columns.
    pub attribute_columns: Vec<usize>,
    /// The columns that hold customer attributes.
    pub customer_columns: Vec<usize>,
    /// The year and month columns, if the time column holds only the day of the month.
    pub year_month_columns: Option<[usize; 2]>,
    /// The columns that have a `--value`.
    pub value_columns: Vec<usize>,
    pub rating_threshold: Option<RatingThreshold>,
    /// Customer ids that denote anonymous users rather than one customer.
    pub placeholder_customer_ids: Vec<String>,
    /// Whether [`Self::propagate_order_fields`] has been called.
    pub has_order_field_lookup: bool,
    pub platform_columns: PlatformColumns,
    pub row_filter: RowFilter,
    /// Shared by all files with the same headers.
    column_types: Vec<ColumnType>,
    platform: PlatformRules,
    lookups: Vec<LookupBinding>,
}

/// A lookup table that fills the empty cells of `target_columns` by the value in `key_column`.
struct LookupBinding {
    lookup: Arc<LookupTable>,
    key_column: usize,
    target_columns: Vec<usize>,
}

impl ReadPlan {
    /// The roles that an export may populate only on the first line of an order.
    pub const ORDER_LEVEL_ROLES: [ColumnRole; 5] = [
        ColumnRole::Status,
        ColumnRole::Payment,
        ColumnRole::Customer,
        ColumnRole::Email,
        ColumnRole::Time,
    ];

    /// Adds a lookup that fills empty order-level cells from other lines of the same order,
    /// regardless of row order.
    pub fn propagate_order_fields(&mut self, task: &Task) -> Result<()> {
        self.has_order_field_lookup = true;
        let get_stored_column = |role| {
            self.get_column_index(role).filter(|&column| column < self.table.schema.columns.len())
        };
        let Some(key_column) = get_stored_column(ColumnRole::Order) else { return Ok(()) };
        let roles = Self::ORDER_LEVEL_ROLES
            .into_iter()
            .chain([ColumnRole::TimeOfDay, ColumnRole::Cancelled]);
        let target_columns = roles
            .filter_map(get_stored_column)
            .chain(self.platform_columns.get_condition_column())
            .unique()
            .collect_vec();
        let mut lookup = LookupTable::read(&self.table, key_column, &target_columns, task)?;
        // Lines with different customers or times are different orders, even if their order ids are
        // equal. The events of a tracker, such as a purchase and its refund, do differ in time.
        let time_role = (!self.has_role(ColumnRole::Step)).then_some(ColumnRole::Time);
        for column in
            time_role.into_iter().chain([ColumnRole::Customer]).filter_map(get_stored_column)
        {
            let value_columns = target_columns.iter().positions(|&index| index == column);
            value_columns.for_each(|value_column| lookup.clear_conflicting_keys(value_column));
        }
        self.lookups
            .insert(0, LookupBinding { lookup: Arc::new(lookup), key_column, target_columns });
        Ok(())
    }

    /// Adds a lookup that fills the columns of the row filter from other lines of the same order, if
    /// the export populates them only on the line that has the order's status or time.
    pub fn propagate_filter_fields(&mut self, task: &Task) -> Result<()> {
        let stored_columns = &self.table.schema.columns;
        let get_stored_column =
            |role| self.get_column_index(role).filter(|&column| column < stored_columns.len());
        let Some(key_column) = get_stored_column(ColumnRole::Order) else { return Ok(()) };
        let roles = [ColumnRole::Status, ColumnRole::Payment, ColumnRole::Time];
        let role_columns = roles.into_iter().filter_map(get_stored_column).collect_vec();
        let filter_columns = self.row_filter.iter_columns().copied().unique();
        let filter_columns =
            filter_columns.filter(|&column| column < stored_columns.len()).collect_vec();
        if role_columns.is_empty() || filter_columns.is_empty() {
            return Ok(());
        }
        // Records whether each filter column is missing on the lines that lack each role.
        let columns = role_columns.iter().chain(&filter_columns).copied().sorted().dedup();
        let request = ColumnRequest { columns: columns.collect(), time_column: None };
        let observations =
            self.table.scan(&request, task, BTreeSet::new, |observations, block| {
                let is_cell_missing =
                    |column: usize, row: usize| is_missing(block.columns[column][row].trim());
                for &role_column in &role_columns {
                    for row in (0..block.len()).filter(|&row| is_cell_missing(role_column, row)) {
                        let observe =
                            |&column: &usize| (role_column, column, is_cell_missing(column, row));
                        observations.extend(filter_columns.iter().map(observe));
                    }
                }
                Ok(())
            })?;
        let observations: BTreeSet<_> = observations.into_iter().flatten().collect();
        let is_order_level = |&column: &usize| {
            role_columns.iter().any(|&role_column| {
                observations.contains(&(role_column, column, true))
                    && !observations.contains(&(role_column, column, false))
            })
        };
        let target_columns = filter_columns.into_iter().filter(is_order_level).collect_vec();
        if !target_columns.is_empty() {
            let lookup =
                Arc::new(LookupTable::read(&self.table, key_column, &target_columns, task)?);
            self.lookups.push(LookupBinding { lookup, key_column, target_columns });
        }
        Ok(())
    }

    /// Adds lookups that fill the empty attributes of a variant from its parent product's row.
    fn inherit_parent_attributes(&mut self, task: &Task) -> Result<()> {
        let variants =
            self.platform.get_variant_columns().filter(|_| self.table.kind == TableKind::Products);
        let Some(variants) = variants else { return Ok(()) };
        let find_named_column = |name: &String| find_column(&self.columns, name, false);
        let key_columns = variants.keys.iter().filter_map(find_named_column).collect_vec();
        let Some(parent_column) = find_named_column(&variants.parent) else { return Ok(()) };
        let attribute_columns = self.attribute_columns.iter().copied();
        let target_columns = attribute_columns
            .filter(|index| *index != parent_column && !key_columns.contains(index))
            .collect_vec();
        for key_column in key_columns {
            let lookup =
                Arc::new(LookupTable::read(&self.table, key_column, &target_columns, task)?);
            self.lookups.push(LookupBinding {
                lookup,
                key_column: parent_column,
                target_columns: target_columns.clone(),
            });
        }
        Ok(())
    }

    pub fn get_column_index(&self, role: ColumnRole) -> Option<usize> {
        self.roles.get(&role).copied()
    }

    pub fn has_role(&self, role: ColumnRole) -> bool {
        self.roles.contains_key(&role)
    }

    /// Returns whether purchases have order-line data: an order id, a quantity, a price or an
    /// amount.
    pub fn has_order_lines(&self) -> bool {
        use ColumnRole::*;
        [Order, Quantity, Price, Amount].into_iter().any(|role| self.has_role(role))
    }

    pub fn get_time_column(&self) -> Option<&TableColumn> {
        self.get_column_index(ColumnRole::Time).map(|column| &self.columns[column])
    }

    pub fn get_header(&self, role: ColumnRole) -> &str {
        self.get_column_index(role).map_or("", |column| &self.columns[column].header)
    }

    pub fn get_role_headers(&self) -> Vec<(ColumnRole, String)> {
        self.roles.keys().map(|&role| (role, self.get_header(role).to_owned())).collect()
    }

    pub fn has_lookups(&self) -> bool {
        !self.lookups.is_empty()
    }

    /// Returns the stored columns needed to produce `requested_columns`, including lookup keys and
    /// targets.
    pub fn resolve_stored_columns(
        &self,
        requested_columns: impl Iterator<Item = usize>,
    ) -> Vec<usize> {
        let lookups = self
            .lookups
            .iter()
            .flat_map(|binding| binding.target_columns.iter().chain([&binding.key_column]));
        let stored_columns = requested_columns
            .chain(lookups.copied())
            .chain(self.platform_columns.iter_columns())
            .filter(|&index| index < self.table.schema.columns.len());
        stored_columns.sorted().dedup().collect()
    }

    /// Scans the file, and adds its rows to the profiles of `columns` at `column_indexes`.
    pub fn add_profiles(
        &self,
        columns: &mut [TableColumn],
        column_indexes: &BTreeSet<usize>,
        task: &Task,
    ) -> Result<()> {
        if column_indexes.is_empty() {
            return Ok(());
        }
        let request = ColumnRequest {
            columns: self.resolve_stored_columns(column_indexes.iter().copied()),
            time_column: None,
        };
        let create_profiles = || vec![ColumnProfile::default(); column_indexes.len()];
        let thread_profiles =
            self.table.scan(&request, task, create_profiles, |profiles, block| {
                let block = self.apply_lookups(block);
                profiles
                    .iter_mut()
                    .zip(column_indexes)
                    .for_each(|(p, &index)| p.add_cells(&block.columns[index]));
                Ok(())
            })?;
        for (profile, &index) in thread_profiles
            .into_iter()
            .flat_map(|shard_profiles| shard_profiles.into_iter().zip(column_indexes))
        {
            columns[index].profile.merge_profile(profile);
        }
        Ok(())
    }

    pub fn build_request(&self) -> ColumnRequest {
        let used_columns =
            self.roles.values().chain(&self.attribute_columns).chain(&self.customer_columns);
        let used_columns = used_columns.chain(self.year_month_columns.iter().flatten());
        let used_columns = used_columns.chain(self.row_filter.iter_columns());
        let used_columns = used_columns.chain(&self.value_columns);
        let has_single_use = |time_column: &usize| {
            used_columns.clone().filter(|&index| index == time_column).count() == 1
        };
        let time_column = self.get_column_index(ColumnRole::Time).filter(|time_column| {
            self.lookups.is_empty()
                && !self.platform_columns.has_first_lines()
                && has_single_use(time_column)
        });
        ColumnRequest { columns: self.resolve_stored_columns(used_columns.copied()), time_column }
    }

    pub fn apply_lookups<'a>(&'a self, mut block: RowBlock<'a>) -> RowBlock<'a> {
        block.columns.resize(self.columns.len(), Vec::new());
        self.platform_columns.fill_continuation_lines(&mut block);
        for LookupBinding { lookup, key_column, target_columns } in &self.lookups {
            block.is_plain = false;
            lookup.fill_missing_cells(&mut block, *key_column, target_columns);
        }
        self.platform_columns.qualify_statuses(&mut block);
        block
    }

    pub fn get_column_usage(&self, column_index: usize) -> ColumnUsage {
        match self.roles.iter().find(|(_, column)| **column == column_index) {
            Some((&role, _)) => ColumnUsage::Role(role),
            None if self
                .year_month_columns
                .is_some_and(|columns| columns.contains(&column_index)) =>
            {
                ColumnUsage::Role(ColumnRole::Time)
            }
            None if self.attribute_columns.contains(&column_index) => ColumnUsage::Feature,
            None if self.customer_columns.contains(&column_index) => ColumnUsage::CustomerDetail,
            None => ColumnUsage::Unused,
        }
    }

    pub fn build_column_reports(&self) -> Vec<ColumnReport> {
        let build_report = |(column_index, column): (usize, &TableColumn)| ColumnReport {
            name: column.header.clone(),
            column_type: self.column_types[column_index],
            usage: self.get_column_usage(column_index),
            examples: column.get_examples(),
        };
        self.table.schema.columns.iter().enumerate().map(build_report).collect()
    }
}

pub struct ReadPlanner<'a> {
    pub joins: &'a [Arc<LookupTable>],
    pub event_summary: &'a EventTableSummary,
    pub source: &'a DataSource,
    pub task: &'a Task,
}

impl ReadPlanner<'_> {
    /// Builds one plan per table. Tables with identical headers are profiled together, so that they
    /// get the same roles.
    pub fn build_plans(&self, tables: Vec<InputTable>) -> Result<Vec<ReadPlan>> {
        let mut plans: Vec<_> =
            tables.into_iter().map(|table| self.create_plan(table)).try_collect()?;
        let get_headers =
            |plan: &ReadPlan| plan.columns.iter().map(|c| c.header.clone()).collect_vec();
        let plans_by_headers =
            plans.iter_mut().enumerate().into_group_map_by(|(_, plan)| get_headers(plan));
        let mut ratings = Vec::new();
        for file_plans in plans_by_headers.into_values().sorted_by_key(|file_plans| file_plans[0].0)
        {
            let mut file_plans = file_plans.into_iter().map(|(_, plan)| plan).collect_vec();
            let columns = self.profile_columns(&file_plans)?;
            let roles = self.create_role_resolver(file_plans[0], &columns).assign_roles()?;
            let rating_profile = roles
                .get(&ColumnRole::Rating)
                .map(|&rating_column| &columns[rating_column].profile);
            ratings.extend(
                rating_profile
                    .into_iter()
                    .flat_map(ColumnProfile::iter_value_counts)
                    .map(|(value, row_count)| (value.to_owned(), row_count)),
            );
            let customer_columns = self.select_customer_columns(file_plans[0], &columns, &roles);
            let column_types = columns.iter().map(TableColumn::infer_type).collect_vec();
            for plan in &mut file_plans {
                plan.column_types = column_types.clone();
                (plan.roles, plan.customer_columns) = (roles.clone(), customer_columns.clone());
                plan.attribute_columns = self.select_attribute_columns(plan);
                let mappings = self.source.values.iter().filter(|_| plan.table.kind.has_events());
                plan.value_columns = mappings
                    .filter_map(|mapping| find_column(&plan.columns, &mapping.column, true))
                    .filter(|&index| !plan.columns[index].is_nested())
                    .collect();
                plan.year_month_columns = find_year_month_columns(plan);
                plan.inherit_parent_attributes(self.task)?;
                if plan.platform.has_first_line_fields()
                    && self.source.is_rule_enabled(InputRule::OrderFields)
                {
                    plan.propagate_order_fields(self.task)?;
                }
            }
        }
        self.set_rating_thresholds(&mut plans, &ratings);
        Ok(plans)
    }

    /// `ratings` has the cells of all rating columns, with their row counts.
    fn set_rating_thresholds(&self, plans: &mut [ReadPlan], ratings: &[(String, usize)]) {
        let rating_limit = match self.source.is_rule_enabled(InputRule::StrayRating) {
            true => find_rating_limit(ratings),
            false => f64::INFINITY,
        };
        let cells = ratings.iter().map(|(cell, _)| cell.as_str());
        let inferred_threshold =
            RatingThreshold::infer(cells.filter(|cell| {
                parse_rating(cell).is_some_and(|rating| rating.abs() <= rating_limit)
            }))
            .filter(|_| self.source.is_rule_enabled(InputRule::LowRating));
        for plan in plans.iter_mut().filter(|plan| plan.has_role(ColumnRole::Rating)) {
            // An order line is a purchase however the customer rated it.
            let sales_roles = [ColumnRole::Order, ColumnRole::Quantity, ColumnRole::Amount];
            let has_sales = sales_roles.into_iter().any(|role| plan.has_role(role));
            let explicit_threshold = self.source.min_rating.map(RatingThreshold::AtLeast);
            plan.rating_threshold =
                explicit_threshold.or(inferred_threshold.filter(|_| !has_sales));
        }
    }

    /// Creates a plan with the stored and joined columns of `table` and no roles.
    fn create_plan(&self, table: InputTable) -> Result<ReadPlan> {
        let mut columns = table.schema.columns.clone();
        let bind_lookup = |lookup: &Arc<LookupTable>| {
            let key_column = find_matching_key_column(&lookup.key, &columns, self.source)
                .ok_or_else(|| {
                    let cause = Cause::from_unknown_name(
                        "join key",
                        &lookup.key.header,
                        None,
                        columns.iter().map(|column| &column.header),
                    );
                    Error::from_read_failure(&table.name, cause)
                })?;
            let mut find_or_add_column = |new_column: &TableColumn| {
                let existing_index =
                    columns.iter().position(|column| column.is_named(&new_column.header));
                existing_index.unwrap_or_else(|| {
                    columns.push(new_column.clone());
                    columns.len() - 1
                })
            };
            let target_columns = lookup.columns.iter().map(&mut find_or_add_column).collect();
            Ok(LookupBinding { key_column, target_columns, lookup: lookup.clone() })
        };
        let lookups = self.joins.iter().map(bind_lookup).collect::<Result<_>>()?;
        let platform = PlatformRules::detect(&columns);
        Ok(ReadPlan {
            platform_columns: PlatformColumns::read(&platform, &table, self.task)?,
            platform,
            table,
            columns,
            column_types: Vec::new(),
            roles: RoleColumns::new(),
            attribute_columns: Vec::new(),
            customer_columns: Vec::new(),
            year_month_columns: None,
            value_columns: Vec::new(),
            rating_threshold: None,
            placeholder_customer_ids: Vec::new(),
            has_order_field_lookup: false,
            row_filter: RowFilter::default(),
            lookups,
        })
    }

    fn create_role_resolver<'p>(
        &'p self,
        plan: &'p ReadPlan,
        columns: &'p [TableColumn],
    ) -> RoleResolver<'p> {
        let ReadPlan { table, platform, .. } = plan;
        let (file, has_header, kind) = (&table.name, table.schema.has_header, table.kind);
        let Self { event_summary, source, .. } = *self;
        RoleResolver { file, columns, has_header, kind, platform, event_summary, source }
    }

    /// Returns the columns of `file_plans`, with a full-scan profile for each column that role
    /// inference needs.
    fn profile_columns(&self, file_plans: &[&mut ReadPlan]) -> Result<Vec<TableColumn>> {
        let profiled_columns = file_plans.iter().flat_map(|plan| {
            self.create_role_resolver(plan, &plan.columns).select_columns_to_profile()
        });
        let profiled_columns: BTreeSet<_> = profiled_columns.collect();
        let mut columns = file_plans[0].columns.clone();
        for plan in file_plans {
            plan.add_profiles(&mut columns, &profiled_columns, self.task)?;
        }
        Ok(columns)
    }

    /// Returns the plan of the first of `tables`, without roles if they cannot be inferred, and all
    /// of its columns, profiled over the tables that have the same headers.
    pub fn profile_first_table(
        &self,
        tables: Vec<InputTable>,
    ) -> Result<Option<(ReadPlan, Vec<TableColumn>)>> {
        let mut plans: Vec<_> =
            tables.into_iter().map(|table| self.create_plan(table)).try_collect()?;
        let Some(mut columns) = plans.first().map(|plan| plan.columns.clone()) else {
            return Ok(None);
        };
        plans.retain(|plan| {
            plan.columns.iter().map(|c| &c.header).eq(columns.iter().map(|c| &c.header))
        });
        let flat_columns = columns.iter().positions(|column| !column.is_nested()).collect();
        for plan in &plans {
            plan.add_profiles(&mut columns, &flat_columns, self.task)?;
        }
        let mut plan = plans.swap_remove(0);
        plan.roles = self.create_role_resolver(&plan, &columns).assign_roles().unwrap_or_default();
        Ok(Some((plan, columns)))
    }

    fn select_attribute_columns(&self, plan: &ReadPlan) -> Vec<usize> {
        let is_feature = |&column_index: &usize| {
            let column = &plan.columns[column_index];
            let is_requested =
                self.source.requested_columns.iter().any(|name| column.is_named(name));
            // The price column is also a product feature.
            let can_also_be_feature = |role| {
                role == ColumnRole::Price
                    || is_requested && matches!(role, ColumnRole::Amount | ColumnRole::Rating)
            };
            let is_available = plan
                .roles
                .iter()
                .all(|(&role, &index)| index != column_index || can_also_be_feature(role));
            is_available
                && !column.is_nested()
                && match plan.table.kind {
                    TableKind::Products => !is_row_number_column(column),
                    TableKind::Searches | TableKind::Join => false,
                    _ => is_requested || is_feature_header(&column.header),
                }
        };
        let features = (0..plan.table.schema.columns.len()).filter(is_feature);
        plan.get_column_index(ColumnRole::Name).into_iter().chain(features).collect()
    }

    /// Selects the email column, columns requested by options, and unassigned columns whose header
    /// or values indicate a customer attribute.
    fn select_customer_columns(
        &self,
        plan: &ReadPlan,
        columns: &[TableColumn],
        roles: &RoleColumns,
    ) -> Vec<usize> {
        let (Some(&customer_column), true) =
            (roles.get(&ColumnRole::Customer), plan.table.kind.has_events())
        else {
            return Vec::new();
        };
        let is_customer_attribute = |&(column_index, column): &(usize, &TableColumn)| {
            let is_unused = !roles.values().contains(&column_index);
            let is_joined = column_index >= plan.table.schema.columns.len();
            self.source.customer_columns.iter().any(|name| column.is_named(name))
                || find_header_role(&column.header) == Some(ColumnRole::Email)
                || roles.get(&ColumnRole::Email) == Some(&column_index)
                || is_unused
                    && !is_feature_header(&column.header)
                    && (is_joined
                        || is_customer_attribute_header(&column.header)
                        || column.is_named("name")
                        || is_determined_by_customer(column, &columns[customer_column]))
        };
        let flat_columns = columns.iter().enumerate().filter(|(_, column)| !column.is_nested());
        flat_columns.filter(is_customer_attribute).map(|(column_index, _)| column_index).collect()
    }
}

fn find_year_month_columns(plan: &ReadPlan) -> Option<[usize; 2]> {
    let is_day = |value: &str| value.parse::<f64>().is_ok_and(|day| day <= 31.0);
    plan.get_time_column().filter(|time_column| {
        time_column.is_named("day") && time_column.iter_sample_values().all(is_day)
    })?;
    let [year, month] = ["year", "month"].map(|name| find_column(&plan.columns, name, false));
    Some([year?, month?])
}

/// Returns whether `column` has one value per customer. A false positive is harmless, so the sample
/// is used if there is no profile.
fn is_determined_by_customer(column: &TableColumn, customer_column: &TableColumn) -> bool {
    if column.profile.get_row_count() > 0 {
        let dependency = column.profile.measure_dependency(&customer_column.profile);
        return column.profile.count_non_missing_cells() > 0
            && (dependency.repeat_count == 0 || dependency.is_strong());
    }
    let non_empty_pairs =
        customer_column.sample.iter().zip(&column.sample).filter(|(_, value)| !value.is_empty());
    !column.iter_sample_values().any(|value| value.contains(|c: char| c.is_ascii_digit()))
        && non_empty_pairs.unique().map(|(customer, _)| customer).all_unique()
        && column.iter_sample_values().next().is_some()
}
