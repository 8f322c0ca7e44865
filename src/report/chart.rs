//! Chart geometry as percentages of the plot area, so that a chart scales to any width without
//! scaling its text.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::evaluation::bootstrap::ConfidenceInterval;
use crate::evaluation::charts::{AxisTick, LineChart, compute_tick_step};
use crate::util::text::format_integer;

/// The numbers of marker shapes and dash patterns that the templates define.
const MARKER_SHAPE_COUNT: usize = 5;
const DASH_PATTERN_COUNT: usize = 3;

/// A linear axis from 0 to `step * step_count`.
pub struct AxisScale {
    step: f64,
    decimals: usize,
    step_count: usize,
}

impl AxisScale {
    const MAX_STEP_COUNT: usize = 5;

    pub fn from_values(values: impl IntoIterator<Item = f64>) -> Self {
        let max_value =
            Some(values.into_iter().fold(0.0, f64::max)).filter(|&max_value| max_value > 0.0);
        let max_value = max_value.unwrap_or(1.0);
        let (step, decimals) = compute_tick_step(max_value, Self::MAX_STEP_COUNT);
        Self { step, decimals, step_count: (max_value / step - 1e-9).ceil() as usize }
    }

    pub fn compute_position(&self, value: f64) -> f64 {
        compute_percentage(value, self.step * self.step_count as f64)
    }

    pub fn compute_interval_positions(&self, interval: ConfidenceInterval) -> [f64; 2] {
        [interval.low, interval.high].map(|bound| self.compute_position(bound))
    }

    fn compute_ticks(&self) -> Vec<AxisTick> {
        let decimals = self.decimals;
        let build_tick = |tick_index: usize| {
            let value = tick_index as f64 * self.step;
            let is_integer = decimals == 0 || tick_index == 0;
            let label = if is_integer {
                format_integer(value as usize)
            } else {
                format!("{value:.decimals$}")
            };
            (self.compute_position(value), label)
        };
        (0..=self.step_count).map(build_tick).collect()
    }
}

/// Returns `value` as a percentage of `total`, rounded to two decimals (sub-pixel precision), or 0
/// if `total` is not positive.
pub fn compute_percentage(value: f64, total: f64) -> f64 {
    if total > 0.0 { (value / total * 1e4).round() / 1e2 } else { 0.0 }
}

pub fn build_line_chart(chart: &LineChart) -> Value {
    let compute_x_position = |x: f64| compute_percentage(chart.normalize_x(x), 1.0);
    let position_tick = |(x, label): &AxisTick| (compute_x_position(*x), label.clone());
    let scale = AxisScale::from_values(chart.iter_y_values());
    let invert_y = |y_position: f64| compute_percentage(100.0 - y_position, 100.0);
    // Generators are distinguished by marker shape, and baselines by dash pattern.
    let (mut marker_indices, mut dash_indices) =
        ((0..MARKER_SHAPE_COUNT).cycle(), (0..DASH_PATTERN_COUNT).cycle());
    let series = chart.series.iter().map(|series| {
        let (css_class, marker_index) = match series.generator {
            None => ("area".into(), None),
            Some(_) if series.is_baseline => {
                (format!("baseline dash{}", dash_indices.next().unwrap_or(0)), None)
            }
            Some(generator) => (generator.to_string(), marker_indices.next()),
        };
        let css_class = if series.is_current { css_class + " current" } else { css_class };
        let positions = series.points.iter().map(|&(x, y)| (compute_x_position(x), invert_y(scale.compute_position(y))));
        json!({ "label": series.label, "look": css_class, "mark": marker_index, "points": positions.collect_vec() })
    });
    let x_ticks = chart.ticks.iter().map(position_tick).sorted_by(|a, b| a.0.total_cmp(&b.0));
    json!({
        "x_label": chart.x_label,
        "y_label": chart.y_label,
        "x_ticks": x_ticks.collect_vec(),
        "y_ticks": scale.compute_ticks().into_iter().map(|(y_position, label)| (invert_y(y_position), label)).collect_vec(),
        "marker": chart.get_visible_marker().map(position_tick),
        "series": series.collect_vec(),
    })
}

pub struct ReportBar {
    pub label: String,
    pub value_label: String,
    /// The values of the solid segment and of the hatched segment stacked after it.
    pub segments: [f64; 2],
    pub interval: Option<ConfidenceInterval>,
}

/// Builds the template context of a stacked bar chart. `legend` labels the two segments of each bar.
pub fn build_bar_chart(axis_label: &str, legend: [&str; 2], bars: &[ReportBar]) -> Value {
    let compute_bar_extent =
        |bar: &ReportBar| bar.interval.unwrap_or_default().high.max(bar.segments.iter().sum());
    let scale = AxisScale::from_values(bars.iter().map(compute_bar_extent));
    let bars = bars.iter().map(|bar| {
        json!({
            "label": bar.label,
            "text": bar.value_label,
            "parts": bar.segments.map(|segment| scale.compute_position(segment)),
            "interval": bar.interval.map(|interval| scale.compute_interval_positions(interval)),
        })
    });
    json!({ "axis": axis_label, "legend": legend, "ticks": scale.compute_ticks(), "bars": bars.collect_vec() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evaluation::charts::ChartSeries;

    #[test]
    fn axis_maximum_is_smallest_tick_covering_all_values() {
        let format_labels = |max_value| {
            AxisScale::from_values([max_value]).compute_ticks().into_iter().map(|t| t.1).join(" ")
        };
        assert_eq!(format_labels(0.073), "0 0.02 0.04 0.06 0.08");
        assert_eq!(format_labels(0.3), "0 0.1 0.2 0.3");
        assert_eq!(format_labels(2600.0), "0 1,000 2,000 3,000");
        assert_eq!(format_labels(0.0), "0 0.2 0.4 0.6 0.8 1.0");
    }

    #[test]
    fn log_axis_maps_geometric_mean_to_midpoint() {
        let points = vec![(1.0, 0.0), (10.0, 0.1), (100.0, 0.4)];
        let chart = LineChart {
            x_label: "",
            y_label: String::new(),
            x_range: (1.0, 100.0),
            is_log_scale: true,
            ticks: Vec::new(),
            marker: Some((101.0, String::new())),
            series: vec![ChartSeries { points, ..ChartSeries::default() }],
        };
        let chart = build_line_chart(&chart);
        assert_eq!(chart["series"][0]["points"], json!([[0.0, 100.0], [50.0, 75.0], [100.0, 0.0]]));
        assert!(chart["marker"].is_null());
    }
}
