//! Access to the cells of a block by role instead of by column index.

use itertools::Itertools;
use strum::VariantArray;

use super::plan::ReadPlan;
use crate::config::{ColumnRole, DataSource, InputRule};
use crate::data::OrderId;
use crate::io::cell::{
    CellText, is_missing, is_missing_id, is_null_marker, is_totals_label, normalize_cell,
    normalize_id,
};
use crate::io::readers::RowBlock;
use crate::io::vocabulary::{is_product_name_header, normalize_name};

/// A view of a block that is indexed by role.
pub struct RoleCells<'a> {
    columns_by_role: [Option<&'a [&'a str]>; ColumnRole::VARIANTS.len()],
    pub block: &'a RowBlock<'a>,
    pub plan: &'a ReadPlan,
    /// The order id of each row. Empty if the table has no order column.
    order_ids: Vec<Option<OrderId>>,
    /// Whether the product name is the fallback for a missing product id.
    uses_name_as_id: bool,
    accepts_customer_placeholders: bool,
    accepts_product_placeholders: bool,
}

impl<'a> RoleCells<'a> {
    pub fn new(plan: &'a ReadPlan, block: &'a RowBlock<'a>, source: &DataSource) -> Self {
        let mut columns_by_role = [None; _];
        for (&role, &column) in &plan.roles {
            columns_by_role[role as usize] = Some(&block.columns[column][..]);
        }
        // SKUs are optional in e-commerce systems, so any name column is a valid fallback for a SKU
        // column.
        let uses_name_as_id = plan.has_role(ColumnRole::Name)
            && (is_product_name_header(plan.get_header(ColumnRole::Name))
                || normalize_name(plan.get_header(ColumnRole::Product)).ends_with("sku"));
        let order_runs =
            columns_by_role[ColumnRole::Order as usize].into_iter().flatten().dedup_with_count();
        let order_ids = order_runs.flat_map(|(line_count, id)| {
            let id = Some(normalize_cell(id)).filter(|id| !is_missing_id(id));
            std::iter::repeat_n(id.map(|id| OrderId::from_text(normalize_id(&id))), line_count)
        });
        Self {
            columns_by_role,
            block,
            plan,
            order_ids: order_ids.collect(),
            uses_name_as_id,
            accepts_customer_placeholders: !source.is_rule_enabled(InputRule::NoCustomer),
            accepts_product_placeholders: !source.is_rule_enabled(InputRule::NoProduct),
        }
    }

    #[inline]
    pub fn has_role(&self, role: ColumnRole) -> bool {
        self.columns_by_role[role as usize].is_some()
    }

    #[inline(always)]
    pub fn get_cell(&self, role: ColumnRole, row: usize) -> Option<CellText<'a>> {
        let raw_text = self.columns_by_role[role as usize]?[row];
        Some(if self.block.is_plain {
            raw_text.trim_ascii().into()
        } else {
            normalize_cell(raw_text)
        })
    }

    /// Joins the year and month cells of `row` with `day`. Returns `None` unless the date is split
    /// across three columns.
    #[inline]
    pub fn assemble_date(&self, day: &str, row: usize) -> Option<String> {
        let [year, month] = self
            .plan
            .year_month_columns?
            .map(|index| normalize_cell(self.block.columns[index][row]));
        Some([&year, &month, day].map(normalize_id).join("-"))
    }

    /// Returns whether `row` has a value for `role`.
    pub fn has_value(&self, role: ColumnRole, row: usize) -> bool {
        match &self.block.times {
            Some(times) if role == ColumnRole::Time => times[row].is_some(),
            _ => self.columns_by_role[role as usize]
                .is_some_and(|cells| !is_missing(cells[row].trim_ascii())),
        }
    }

    #[inline(always)]
    fn get_id(&self, role: ColumnRole, row: usize) -> Option<CellText<'a>> {
        self.get_cell(role, row).filter(|id| match role {
            ColumnRole::Product | ColumnRole::Name if self.accepts_product_placeholders => {
                !id.is_empty()
            }
            ColumnRole::Product | ColumnRole::Name => {
                !is_missing(id)
                    && !id.eq_ignore_ascii_case("none")
                    && !id.eq_ignore_ascii_case("(none)")
            }
            _ if self.accepts_customer_placeholders => !id.is_empty(),
            _ => {
                !is_missing_id(id)
                    && !self
                        .plan
                        .placeholder_customer_ids
                        .iter()
                        .any(|placeholder| placeholder == id)
            }
        })
    }

    /// Returns the customer or product id of `row` and its alias: the email or the product name.
    #[inline(always)]
    pub fn get_id_and_alias(
        &self,
        role: ColumnRole,
        row: usize,
    ) -> (Option<CellText<'a>>, Option<CellText<'a>>) {
        let alias = match role {
            ColumnRole::Customer => self.get_id(ColumnRole::Email, row),
            _ if self.uses_name_as_id => self.get_id(ColumnRole::Name, row),
            _ => None,
        };
        (self.get_id(role, row), alias)
    }

    pub fn has_aliases(&self, role: ColumnRole) -> bool {
        match role {
            ColumnRole::Customer => self.has_role(ColumnRole::Email),
            _ => {
                self.uses_name_as_id
                    && self.plan.get_column_index(ColumnRole::Name)
                        != self.plan.get_column_index(role)
            }
        }
    }

    #[inline(always)]
    pub fn get_customer_id(&self, row: usize) -> Option<CellText<'a>> {
        match self.get_id(ColumnRole::Customer, row) {
            None => self.get_id(ColumnRole::Email, row),
            id => id,
        }
    }

    #[inline(always)]
    pub fn get_product_id(&self, row: usize) -> Option<CellText<'a>> {
        match self.get_id(ColumnRole::Product, row) {
            None if self.uses_name_as_id => self.get_id(ColumnRole::Name, row),
            id => id,
        }
    }

    pub fn get_order_id(&self, row: usize) -> Option<OrderId> {
        *self.order_ids.get(row)?
    }

    pub fn is_totals_row(&self, row: usize) -> bool {
        let labels = [ColumnRole::Time, ColumnRole::Customer].into_iter();
        let mut labels = labels.filter_map(|role| self.columns_by_role[role as usize]?.get(row));
        labels.any(|label| is_totals_label(label))
    }

    pub fn get_query(&self, row: usize) -> Option<CellText<'a>> {
        self.get_cell(ColumnRole::Query, row).filter(|query| !is_null_marker(query))
    }

    pub fn iter_attributes(&self, row: usize) -> impl Iterator<Item = &'a str> {
        self.plan.attribute_columns.iter().map(move |&column| self.block.columns[column][row])
    }
}
