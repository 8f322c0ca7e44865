//! Terminal summaries of scores: the top-ranked rows, with as many columns as fit the terminal
//! width.

use std::cmp::Reverse;

use itertools::Itertools;
use unicode_width::UnicodeWidthStr;

use super::tables::build_key_table;
use crate::api::evaluation::{Score, Trial, Window};
use crate::evaluation::metrics::{METRICS, Metric};
use crate::io::writers::{BufferedTable, Cell, TableColumns, format_aligned_table};

const MAX_SCORE_ROWS: usize = 24;
const MAX_VALIDATION_ROWS: usize = 5;
const BAR_WIDTH: f64 = 24.0;
const FULL_OUTPUT_HINT: &str = "For every row and column, add -o FILE.csv or --format table.";

pub fn format_evaluation_summary(
    scores: &[Score],
    group_column: Option<&str>,
    metric: Metric,
    max_width: usize,
) -> Vec<String> {
    let mut lines = format_fold_chart(scores, metric);
    let latest_cutoff = scores.iter().map(|score| &score.cut).max();
    let scores =
        scores.iter().filter(|score| Some(&score.cut) == latest_cutoff).cloned().collect_vec();
    let groups = scores.chunk_by(|a, b| a.group == b.group).collect_vec();
    let top_scores = groups
        .iter()
        .flat_map(|group| rank_scores(group, metric).take((MAX_SCORE_ROWS / groups.len()).max(1)))
        .collect_vec();
    lines.extend(format_score_table(
        build_key_table(&top_scores, group_column),
        &top_scores,
        metric,
        max_width,
    ));
    let truncation_note = (top_scores.len() < scores.len())
        .then(|| format!("These are the best {} of {} rows.", top_scores.len(), scores.len()));
    lines
        .into_iter()
        .chain([String::new()])
        .chain(truncation_note)
        .chain([FULL_OUTPUT_HINT.into()])
        .collect()
}

pub fn format_tuning_summary(
    trials: &[Trial],
    group_column: Option<&str>,
    metric: Metric,
    max_width: usize,
) -> Vec<String> {
    let (validation_trials, test_trials): (Vec<_>, Vec<_>) =
        trials.iter().partition(|trial| trial.window == Window::Validation);
    let collect_scores =
        |trials: &[&Trial]| trials.iter().map(|trial| trial.score.clone()).collect_vec();
    let mut lines = Vec::new();
    if !test_trials.is_empty() {
        let mut key_table = build_key_table(&collect_scores(&test_trials), group_column);
        key_table.add_column("role", &test_trials, |trial| {
            trial.role.map(|role| Cell::from_text(role.to_string())).into()
        });
        lines.push("On the test window".into());
        lines.extend(
            format_score_table(key_table, &collect_scores(&test_trials), metric, max_width)
                .into_iter()
                .chain([String::new()]),
        );
    }
    // Configurations pruned on a sample are not comparable with those scored on more customers.
    let top_scores = rank_scores(&collect_scores(&validation_trials), metric)
        .sorted_by_key(|score| Reverse(score.customers))
        .take(MAX_VALIDATION_ROWS)
        .collect_vec();
    let mut key_table = build_key_table(&top_scores, None);
    key_table
        .add_column("pool", &top_scores, |score| score.pool.clone().map(Cell::from_text).into());
    lines.push(format!(
        "The best {} of {} in validation",
        top_scores.len(),
        validation_trials.len()
    ));
    lines.extend(format_score_table(key_table, &top_scores, metric, max_width));
    lines.into_iter().chain([String::new(), FULL_OUTPUT_HINT.into()]).collect()
}

fn rank_scores(scores: &[Score], metric: Metric) -> impl Iterator<Item = Score> + use<> {
    scores
        .iter()
        .cloned()
        .sorted_by(|a, b| b.metrics[metric.name].total_cmp(&a.metrics[metric.name]))
}

fn format_metric(value: f64) -> String {
    format!("{value:.*}", if value.abs() >= 1.0 { 2 } else { 4 })
}

/// Formats `scores` with the constant key columns in a caption, followed by the varying keys,
/// `metric`, and as many further columns as fit in `max_width`.
fn format_score_table(
    key_table: BufferedTable,
    scores: &[Score],
    metric: Metric,
    max_width: usize,
) -> Vec<String> {
    let (mut table, mut caption) = (BufferedTable::default(), Vec::new());
    for (column_index, name) in key_table.columns.names.iter().enumerate() {
        match key_table.rows.iter().map(|row| &row[column_index]).all_equal_value() {
            Ok(Cell::Empty) => {}
            Ok(cell) if name != "generator" => {
                caption.push(format!("{name} {}", cell.to_plain_text()))
            }
            _ => table.add_column(name, &key_table.rows, |row| row[column_index].clone()),
        }
    }
    let format_table =
        |table: &BufferedTable| format_aligned_table(&table.columns, &table.rows, usize::MAX);
    let add_metric_column = |table: &mut BufferedTable, name: &str| {
        table.add_column(name, scores, |score| {
            score.metrics.get(name).map(|&value| Cell::from_text(format_metric(value))).into()
        });
    };
    add_metric_column(&mut table, metric.name);
    let mut layouts = vec![format_table(&table)];
    let format_interval = |&(low, high): &(f64, f64)| {
        Cell::from_text(format!("{} to {}", format_metric(low), format_metric(high)))
    };
    table.add_column("95% interval", scores, |score| {
        score.intervals.get(metric.name).map(format_interval).into()
    });
    layouts.push(format_table(&table));
    let other_metrics = METRICS
        .iter()
        .filter(|&&other_metric| other_metric != metric)
        .sorted_by_key(|other_metric| !other_metric.requires_prices());
    for other_metric in other_metrics {
        add_metric_column(&mut table, other_metric.name);
        layouts.push(format_table(&table));
    }
    let layout_index =
        layouts.iter().rposition(|lines| lines.iter().all(|line| line.width() <= max_width));
    let table_lines = layouts.swap_remove(layout_index.unwrap_or(0));
    let caption =
        textwrap::wrap(&caption.join(", "), max_width).into_iter().map(String::from).collect_vec();
    caption.into_iter().filter(|line| !line.is_empty()).chain(table_lines).collect()
}

/// Formats a bar chart of the maximum of `metric` per group, generator and fold.
fn format_fold_chart(scores: &[Score], metric: Metric) -> Vec<String> {
    let get_metric_value = |score: &Score| score.metrics[metric.name];
    let max_value = scores.iter().map(get_metric_value).fold(f64::MIN_POSITIVE, f64::max);
    let series = scores
        .iter()
        .filter(|score| score.cut.is_some())
        .map(|score| (&score.group, &score.generator))
        .unique();
    let rows = series.flat_map(|(group, generator)| {
        let series_scores =
            scores.iter().filter(|score| (&score.group, &score.generator) == (group, generator));
        let max_by_cutoff = series_scores
            .map(|score| (score.cut.clone(), get_metric_value(score)))
            .into_grouping_map()
            .reduce(|a, _, b| a.max(b));
        max_by_cutoff.into_iter().sorted_by(|a, b| a.0.cmp(&b.0)).map(move |(cutoff, fold_max)| {
            let bar = "█".repeat((fold_max / max_value * BAR_WIDTH).round() as usize);
            let cutoff = cutoff.map(|cutoff| cutoff.trim_end_matches(" 00:00:00").to_owned());
            [
                group.clone(),
                Some(generator.clone()),
                cutoff,
                Some(format!("{} {bar}", format_metric(fold_max))),
            ]
            .map(|text| text.map(Cell::from_text).into())
            .to_vec()
        })
    });
    match rows.collect_vec() {
        rows if rows.is_empty() => Vec::new(),
        rows => [
            format_aligned_table(
                &TableColumns::new(&["group", "generator", "cut", metric.name]),
                &rows,
                usize::MAX,
            ),
            vec![String::new()],
        ]
        .concat(),
    }
}
