//! Scans files with the settings inferred from their sample, and rescans them if the full data
//! contradicts those settings.

use itertools::Itertools;

use super::shard::{FileShard, find_placeholder_customer_ids};
use crate::config::{ColumnRole, DataSource, InputRule};
use crate::io::orders::{NumberFormats, OrderFieldMasks, OrderSample};
use crate::io::questions::build_date_order_question;
use crate::io::schema::plan::ReadPlan;
use crate::util::time::{DateFormat, DateFormatAmbiguity, DateFormatStatistics, TimestampParser};
use crate::util::{Cause, Error, Result, Task};

pub struct TableScanner<'a> {
    pub source: &'a DataSource,
    pub task: &'a Task,
    /// Statistics on the day and month order in the tables scanned so far, used if a table is
    /// ambiguous.
    pub date_statistics: DateFormatStatistics,
    /// The placeholder customer ids detected so far.
    pub placeholder_customer_ids: Vec<String>,
}

impl TableScanner<'_> {
    /// Scans each of `plans`, and rescans a file if order lines have empty cells to fill or customer
    /// ids are placeholders.
    fn scan_with_date_format(
        &mut self,
        plans: &mut [ReadPlan],
        date_format: &DateFormat,
    ) -> Result<Vec<Vec<FileShard>>> {
        let Self { source, task, .. } = *self;
        let scan_file = |plan: &mut ReadPlan, placeholder_customer_ids: &[String]| {
            plan.placeholder_customer_ids = placeholder_customer_ids.to_vec();
            let scan_with_formats = |formats| {
                let create_shard = || FileShard::new(plan, source, date_format, formats);
                plan.table.scan(&plan.build_request(), task, create_shard, |shard, block| {
                    shard.process_block(plan, source, block)
                })
            };
            let sample_formats = NumberFormats::from_sample(plan);
            let shards = scan_with_formats(sample_formats)?;
            let readers = shards.iter().map(|shard| &shard.reversal_detector.number_reader);
            let Some(formats) = sample_formats.find_correction(plan, readers) else {
                return Ok(shards);
            };
            drop(shards);
            scan_with_formats(formats)
        };
        let mut file_shards = Vec::new();
        for plan in &mut *plans {
            let mut shards = scan_file(plan, &self.placeholder_customer_ids)?;
            if source.is_rule_enabled(InputRule::OrderFields)
                && OrderFieldMasks::has_missing_fields(
                    shards.iter().map(|shard| &shard.order_field_masks),
                )
            {
                shards.clear();
                plan.propagate_order_fields(task)?;
                shards = scan_file(plan, &self.placeholder_customer_ids)?;
            }
            shards.iter().for_each(|shard| {
                self.date_statistics.zones.merge(&shard.timestamp_parser.statistics.zones)
            });
            if let Some(zone) = self.date_statistics.zones.find_conflicting_zone() {
                return Err(Error::from_read_failure(
                    &plan.table.name,
                    Cause::from_invalid_value(
                        zone,
                        "is a zone whose offset is not known, so its times cannot be sorted \
                         with those in other zones",
                    ),
                )
                .with_remedy(format!("replace `{zone}` with its offset, written like +05:30")));
            }
            file_shards.push(shards);
        }
        if !source.is_rule_enabled(InputRule::NoCustomer) {
            return Ok(file_shards);
        }
        let new_placeholders = find_placeholder_customer_ids(plans, &file_shards);
        self.placeholder_customer_ids.extend(new_placeholders.iter().cloned());
        for (plan, shards) in plans.iter_mut().zip(&mut file_shards) {
            let has_customer = |id: &String| {
                shards.iter().any(|shard| shard.builder.customers.find_index(id).is_some())
            };
            if new_placeholders.iter().any(has_customer) {
                shards.clear();
                *shards = scan_file(plan, &self.placeholder_customer_ids)?;
            }
        }
        Ok(file_shards)
    }

    /// Returns the shards of each file. A money column that holds order totals loses its role.
    pub fn scan_files(
        &mut self,
        plans: &mut [ReadPlan],
        notes: &mut Vec<String>,
    ) -> Result<Vec<Vec<FileShard>>> {
        let mut file_shards = self.scan_with_inferred_convention(plans, notes)?;
        if !self.source.is_rule_enabled(InputRule::OrderTotal) {
            return Ok(file_shards);
        }
        // The files of one export share their money column, and are judged together.
        let files = plans.iter_mut().zip(&mut file_shards).filter_map(|(plan, shards)| {
            let mut roles = [ColumnRole::Amount, ColumnRole::Price].into_iter();
            let role =
                roles.find(|&role| plan.has_role(role) && plan.has_role(ColumnRole::Order))?;
            Some(((role, plan.get_header(role).to_owned()), (plan, shards)))
        });
        let mut needs_rescan = false;
        for ((role, header), files) in
            files.into_group_map().into_iter().sorted_by(|a, b| a.0.cmp(&b.0))
        {
            if !has_order_totals(role, files.iter().flat_map(|(_, shards)| shards.iter())) {
                continue;
            }
            notes.push(format!(
                "{}: `{header}` holds the total of each order, so it is not used for the lines; --skip-rule order-total uses it",
                files[0].0.table.name
            ));
            for (plan, shards) in files {
                let column_index = plan.roles.remove(&role);
                let attribute_count = plan.attribute_columns.len();
                plan.attribute_columns.retain(|&index| Some(index) != column_index);
                needs_rescan |= plan.attribute_columns.len() < attribute_count
                    || plan.has_role(ColumnRole::Price);
                shards.iter_mut().for_each(|shard| shard.activity.clear_amounts());
            }
        }
        if needs_rescan {
            drop(file_shards);
            return self.scan_with_inferred_convention(plans, &mut Vec::new());
        }
        Ok(file_shards)
    }

    /// Returns the shards of each file, with timestamps parsed in the date format that is consistent
    /// with all rows.
    fn scan_with_inferred_convention(
        &mut self,
        plans: &mut [ReadPlan],
        notes: &mut Vec<String>,
    ) -> Result<Vec<Vec<FileShard>>> {
        if let Some(name) = &self.source.date_format {
            let date_format = DateFormat::from_name(name)
                .map_err(|reason| Error::from_invalid_option("date-format", name, reason))?;
            return self.scan_with_date_format(plans, &date_format);
        }
        let mut sample_parser = TimestampParser::default();
        for time_column in plans
            .iter()
            .filter(|plan| plan.year_month_columns.is_none())
            .filter_map(ReadPlan::get_time_column)
        {
            time_column
                .iter_sample_values()
                .for_each(|time| _ = sample_parser.parse_timestamp(time));
        }
        let sample_format = sample_parser.statistics.infer_format().unwrap_or_default();
        let file_shards = self.scan_with_date_format(plans, &sample_format)?;

        let file_statistics = file_shards
            .iter()
            .map(|shards| shards.iter().map(|shard| &shard.timestamp_parser.statistics).sum());
        let file_statistics: Vec<DateFormatStatistics> = file_statistics.collect();
        if !file_statistics
            .iter()
            .filter_map(DateFormatStatistics::infer_day_month_order)
            .all_equal()
        {
            drop(file_shards);
            return self.scan_with_per_file_date_formats(plans, &file_statistics);
        }
        let format_statistics: DateFormatStatistics = file_statistics.iter().sum();
        self.date_statistics.merge(&format_statistics);
        let first_plan_with_time =
            plans.iter().find_map(|plan| Some((plan, plan.get_time_column()?)));
        let Some((plan, time_column)) = first_plan_with_time else { return Ok(file_shards) };
        let date_format = format_statistics.infer_format().or_else(|ambiguity| {
            let example = time_column.iter_sample_values().next().unwrap_or_default();
            let inherited_format = self.date_statistics.infer_format().ok().filter(|date_format| {
                *date_format != DateFormat::Seconds
                    && ambiguity != DateFormatAmbiguity::HoursOrSeconds
            });
            inherited_format.ok_or_else(|| {
                build_date_order_question(
                    &plan.table.name,
                    &time_column.header,
                    &ambiguity,
                    example,
                )
            })
        })?;
        if date_format == DateFormat::Seconds {
            let (file, header) = (&plan.table.name, &time_column.header);
            notes.push(format!(
                "{file}: the numbers in `{header}` are no dates, so they are read as seconds"
            ));
        }
        if date_format == sample_format {
            return Ok(file_shards);
        }
        drop(file_shards);
        self.scan_with_date_format(plans, &date_format)
    }

    /// Scans each file with the date format inferred from its entry in `format_statistics`, for
    /// exports from different locales.
    fn scan_with_per_file_date_formats(
        &mut self,
        plans: &mut [ReadPlan],
        format_statistics: &[DateFormatStatistics],
    ) -> Result<Vec<Vec<FileShard>>> {
        let scan_file = |(plan, format_statistics): (&mut ReadPlan, &DateFormatStatistics)| {
            let date_format = format_statistics.infer_format().map_err(|_| {
                Error::from_invalid_file(
                    &plan.table.name,
                    "its dates may begin with the day or the month, and the other files \
                     use both orders",
                )
                .with_remedy("export it again with dates like 2024-03-01")
            })?;
            self.scan_with_date_format(std::slice::from_mut(plan), &date_format)
        };
        plans.iter_mut().zip(format_statistics).map(scan_file).flatten_ok().collect()
    }
}

/// Returns whether the column with `role` repeats the total of each order in the lines of `shards`.
fn has_order_totals<'a>(
    role: ColumnRole,
    shards: impl Iterator<Item = &'a FileShard> + Clone,
) -> bool {
    let line_count = shards.clone().flat_map(|shard| &shard.activity.lines).map(Vec::len).sum();
    let mut sample = OrderSample::new(role, line_count);
    for shard in shards {
        for (_, line) in shard.activity.lines.iter().flatten() {
            sample.add_line(line, || shard.builder.products.get_text(line.event.product));
        }
    }
    sample.has_order_totals()
}
