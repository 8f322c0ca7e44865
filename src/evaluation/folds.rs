//! Rolling-origin evaluation: checks whether results are consistent across consecutive test windows.

use itertools::Itertools;

use super::charts::{ChartSeries, LineChart};
use super::experiment::ExperimentResult;
use super::scores::ScoreRow;
use super::summaries::{find_best_row, find_neighbor_count_range};
use crate::models::GeneratorKind;
use crate::models::generators::get_spec;
use crate::util::text::{format_count, format_list};
use crate::util::{Result, Task};

/// The results of one grid at several cutoffs, in chronological order.
pub struct FoldResults<'a>(pub Vec<&'a ExperimentResult>);

impl FoldResults<'_> {
    /// Returns each generator that is present in all folds, with its best row in each fold.
    pub fn collect_best_rows(&self) -> Vec<(GeneratorKind, Vec<&ScoreRow>)> {
        let iter_fold_rows = |fold_index: usize| {
            self.0[fold_index].scores.rows.iter().chain(&self.0[fold_index].baselines)
        };
        let find_best_fold_row = |generator, fold_index| {
            find_best_row(iter_fold_rows(fold_index).filter(|row| row.generator == generator))
        };
        let collect_across_folds = |generator| {
            Some((
                generator,
                (0..self.0.len())
                    .map(|fold_index| find_best_fold_row(generator, fold_index))
                    .collect::<Option<_>>()?,
            ))
        };
        iter_fold_rows(0)
            .map(|row| row.generator)
            .unique()
            .filter_map(collect_across_folds)
            .collect()
    }

    fn format_cutoff_date(&self, fold_index: usize) -> String {
        self.0[fold_index].cutoff.map_or_default(|cutoff| cutoff.format_with_pattern("%-d %b"))
    }

    /// Reports whether the best generator and the best k are consistent across the folds.
    pub fn summarize_fold_consistency(&self, seed: u64, task: &Task) -> Result<Vec<String>> {
        let (best_rows, formatted_window_count) =
            (self.collect_best_rows(), format_count(self.0.len(), "window"));
        let find_best_generator = |fold_index| {
            Some(find_best_row(best_rows.iter().map(|(_, rows)| rows[fold_index]))?.generator)
        };
        let Some(best_generators) =
            (0..self.0.len()).map(find_best_generator).collect::<Option<Vec<_>>>()
        else {
            return Ok(Vec::new());
        };
        let format_best_folds = |&generator: &GeneratorKind| {
            let dates = best_generators
                .iter()
                .positions(|&best_generator| best_generator == generator)
                .map(|fold_index| self.format_cutoff_date(fold_index));
            format!("{} after {}", get_spec(generator).title, format_list(dates))
        };
        let mut conclusions = vec![match best_generators.iter().all_equal_value() {
            Ok(&best_generator) => {
                format!(
                    "The winner holds in all {formatted_window_count}: {}.",
                    get_spec(best_generator).title
                )
            }
            Err(_) => {
                format!(
                    "The winner changes: {}.",
                    best_generators.iter().unique().map(format_best_folds).join("; ")
                )
            }
        }];

        let neighbor_generators =
            best_rows.iter().filter(|(generator, _)| get_spec(*generator).uses_neighbors);
        let sum_values =
            |rows: &[&ScoreRow]| rows.iter().map(|row| row.get_primary_value()).sum::<f64>();
        let Some((generator, rows)) =
            neighbor_generators.min_by(|a, b| sum_values(&b.1).total_cmp(&sum_values(&a.1)))
        else {
            return Ok(conclusions);
        };
        let ranges = self
            .0
            .iter()
            .zip(rows)
            .map(|(result, row)| find_neighbor_count_range(&result.scores, row, seed, task));
        if let Some(ranges) = ranges.collect::<Result<Option<Vec<_>>>>()? {
            let (title, best_counts) = (
                get_spec(*generator).title,
                format_list(ranges.iter().map(|range| range.best_count.to_string())),
            );
            let low = ranges.iter().map(|range| *range.equivalent_range.start()).max().unwrap_or(0);
            let high = ranges.iter().map(|range| *range.equivalent_range.end()).min().unwrap_or(0);
            conclusions.push(match low <= high {
                true => {
                    let range_clause = if low == high { format!("k = {low} is") } else { format!("k from {low} to {high} is") };
                    format!("The best k holds for {title}: it was {best_counts}, and {range_clause} clearly worse in no window.")
                }
                false => format!("The best k changes for {title}: it was {best_counts}, and no one k is as good in all {formatted_window_count}."),
            });
        }
        Ok(conclusions)
    }

    /// Builds a chart of the primary metric by fold, with one series per generator.
    pub fn build_chart(&self, current: GeneratorKind) -> LineChart {
        let best_rows = self.collect_best_rows();
        let series = best_rows.iter().map(|&(generator, ref rows)| ChartSeries {
            label: get_spec(generator).title.into(),
            generator: Some(generator),
            is_baseline: get_spec(generator).is_baseline,
            is_current: generator == current,
            points: (0..)
                .zip(rows)
                .map(|(fold_index, row)| (f64::from(fold_index), row.get_primary_value()))
                .collect(),
            ..ChartSeries::default()
        });
        LineChart {
            x_label: "start of the window",
            y_label: best_rows.first().map_or_default(|(_, rows)| rows[0].metric.title).into(),
            x_range: (0.0, (self.0.len() - 1) as f64),
            is_log_scale: false,
            ticks: (0..self.0.len())
                .map(|fold_index| (fold_index as f64, self.format_cutoff_date(fold_index)))
                .collect(),
            marker: None,
            series: series.collect(),
        }
    }
}
