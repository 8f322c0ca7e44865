//! Detects exports that populate order-level fields on only some lines of each order.

use itertools::Itertools;
use rayon::prelude::*;

use crate::config::ColumnRole;
use crate::io::schema::plan::ReadPlan;
use crate::io::schema::role_cells::RoleCells;

/// For each run of equal lines, the order's hash, with its low byte replaced by a bitmask of the
/// non-empty [`ReadPlan::ORDER_LEVEL_ROLES`].
#[derive(Default)]
pub struct OrderFieldMasks(Vec<u64>);

impl OrderFieldMasks {
    pub fn add_block(&mut self, cells: &RoleCells) {
        if cells.plan.has_order_field_lookup || !cells.has_role(ColumnRole::Order) {
            return;
        }
        let compute_mask = |row| {
            let roles = ReadPlan::ORDER_LEVEL_ROLES.iter().enumerate();
            roles.map(|(bit, &role)| u8::from(cells.has_value(role, row)) << bit).sum::<u8>()
        };
        let lines = (0..cells.block.len()).filter_map(|row| {
            Some(cells.get_order_id(row)?.get_hash() & !0xFF | u64::from(compute_mask(row)))
        });
        self.0.extend(lines.dedup());
    }

    /// Returns whether an order-level field is set on only some lines of an order. The field must be
    /// set in most orders, since a status on a few returned lines applies to those lines only.
    pub fn has_missing_fields<'a>(shards: impl Iterator<Item = &'a Self> + Clone) -> bool {
        let lines = shards.flat_map(|masks| &masks.0);
        if lines.clone().map(|&line| line as u8).all_equal() {
            return false;
        }
        let mut lines = lines.copied().collect_vec();
        lines.par_sort_unstable();
        let orders = lines.chunk_by(|a, b| a >> 8 == b >> 8).map(|lines| {
            lines.iter().fold((0, u8::MAX), |(any_mask, all_mask), &line| {
                (any_mask | line as u8, all_mask & line as u8)
            })
        });
        let orders = orders.collect_vec();
        (0..ReadPlan::ORDER_LEVEL_ROLES.len()).map(|bit| 1 << bit).any(|bit| {
            let populated_orders = orders.iter().filter(|(any_mask, _)| any_mask & bit != 0);
            2 * populated_orders.clone().count() > orders.len() && { populated_orders }
                .any(|(_, all_mask)| all_mask & bit == 0)
        })
    }
}
