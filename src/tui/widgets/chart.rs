//! Line and bar charts with labeled axes. Series are distinguished by marker as well as by color.

use itertools::Itertools;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use ratatui::symbols::Marker;
use ratatui::text::Line;
use ratatui::widgets::Widget;
use ratatui::widgets::canvas::{self, Canvas};
use unicode_width::UnicodeWidthStr;

use super::surface::PaneSurface;
use super::table::format_bar;
use super::text::{create_span, pack_into_lines};
use crate::evaluation::charts::{ChartSeries, LineChart, compute_tick_step};
use crate::tui::theme::{BOLD, DIM, KEY_HINT, PLAIN, SeriesStyle};
use crate::util::text::truncate_to_width;

/// The minimum ratio of a stable y-axis's upper bound to the maximum value, so that higher values
/// fit without rescaling.
const AXIS_HEADROOM_FACTOR: f64 = 1.15;

const CONFIDENCE_BAND_COLOR: Color = Color::DarkGray;

/// The plotting area of a chart, with the y values at its bottom and top edges.
struct PlotArea<'a> {
    chart: &'a LineChart,
    area: Rect,
    y_min: f64,
    y_max: f64,
}

/// Renders `chart` with a y-axis that starts just below the minimum value. With few rows, a
/// zero-based axis would make the series overlap.
pub fn render_line_chart(chart: &LineChart, surface: &mut PaneSurface) {
    let (min_value, max_value) = chart.iter_y_values().minmax().into_option().unwrap_or_default();
    render_chart_in_range(chart, surface, min_value, max_value);
}

/// Renders `chart` with a zero-based y-axis that is stable across frames, so that a settings change
/// visibly shifts the series. The axis is rescaled only if the maximum value exceeds its upper bound
/// or falls below a third of it.
pub fn render_stable_line_chart(chart: &LineChart, surface: &mut PaneSurface) {
    let upper_bounds = chart
        .series
        .iter()
        .flat_map(|series| &series.confidence_band)
        .map(|(_, interval)| interval.high);
    let max_value = chart.iter_y_values().chain(upper_bounds).fold(0.0, f64::max);
    let y_max = surface
        .frame_layout
        .axis_maxima
        .entry(format!("{} {}", chart.y_label, chart.x_label))
        .or_default();
    if !(*y_max / 3.0..=*y_max).contains(&max_value) {
        let (step, _) = compute_tick_step(max_value, 8);
        *y_max = (max_value * AXIS_HEADROOM_FACTOR / step).ceil() * step;
    }
    let y_max = *y_max;
    render_chart_in_range(chart, surface, 0.0, y_max);
}

fn render_chart_in_range(
    chart: &LineChart,
    surface: &mut PaneSurface,
    min_value: f64,
    max_value: f64,
) {
    let mut legend = vec![vec![create_span(&chart.y_label, DIM)]];
    for series in chart.series.iter().filter(|series| !series.label.is_empty()) {
        let appearance = get_series_style(series);
        let marker = if series.is_baseline {
            format!("╌{}", appearance.marker)
        } else {
            appearance.marker.into()
        };
        let suffix = if series.is_baseline && chart.series.len() <= 3 { " (baseline)" } else { "" };
        let label = create_span(
            format!(" {}{suffix}", series.label),
            if series.is_current { BOLD } else { PLAIN },
        );
        legend.push(vec![create_span(marker, appearance.to_style()), label]);
        legend.extend((!series.confidence_band.is_empty()).then(|| {
            vec![
                create_span("┄", Style::new().fg(CONFIDENCE_BAND_COLOR)),
                create_span(" 95% interval", DIM),
            ]
        }));
    }
    surface.render_lines(pack_into_lines(legend, 2, surface.get_width()));

    let row_count = surface.get_height().saturating_sub(2);

    let (step, decimals) = compute_tick_step(
        (max_value - min_value).max(max_value / 5.0),
        (row_count / 2).clamp(2, 6),
    );
    let y_min = ((min_value - step / 4.0) / step).floor().max(0.0) * step;
    let y_max = (max_value + (max_value - y_min) / 25.0).max(y_min + step);
    // The axis line and ticks are centered in their rows. Prefer an integer number of rows per tick,
    // for even spacing.
    let min_units_per_row = (y_max - y_min) / (row_count as f64 + 0.5);
    let units_per_row = Some(step / (step / min_units_per_row).floor())
        .filter(|&aligned_units| aligned_units < min_units_per_row * 1.3)
        .unwrap_or(min_units_per_row);
    let y_max = y_min + units_per_row * (row_count as f64 + 0.5);
    let gutter_width = format!("{y_max:.decimals$}").len() as u16 + 1;
    if row_count < 2 || surface.get_width() < gutter_width + 8 {
        return surface.render_paragraph("Too small for a chart: z zooms.", DIM);
    }
    let chart_area = surface.take_rows(row_count + 2);
    let area = Rect {
        x: chart_area.x + gutter_width,
        width: chart_area.width - gutter_width,
        height: row_count as u16,
        ..chart_area
    };
    let plot = PlotArea { chart, area, y_min: y_min + units_per_row / 2.0, y_max };
    plot.render_series(surface.buffer);

    for y in area.top()..area.bottom() {
        surface.buffer.set_string(area.x - 1, y, "│", DIM);
    }
    for value in (1..).map(|tick| y_min + step * f64::from(tick)).take_while(|&value| value < y_max)
    {
        let label = format!("{value:>0$.decimals$}┤", usize::from(gutter_width) - 1);
        surface.buffer.set_string(chart_area.x, plot.compute_row(value), label, DIM);
    }
    let axis_line = format!(
        "{y_min:>0$.decimals$}└{1}",
        usize::from(gutter_width) - 1,
        "─".repeat(area.width.into())
    );
    surface.buffer.set_string(chart_area.x, area.bottom(), axis_line, DIM);
    plot.render_ticks(chart_area, surface.buffer);
}

fn get_series_style(series: &ChartSeries) -> SeriesStyle {
    match series.generator {
        _ if series.is_pinned => SeriesStyle::PINNED,
        Some(generator) if !series.is_current => SeriesStyle::from_generator(generator),
        _ => SeriesStyle::ACCENT,
    }
}

impl PlotArea<'_> {
    fn compute_column(&self, x: f64) -> u16 {
        self.area.x
            + (self.chart.normalize_x(x) * f64::from(self.area.width * 2 - 1)).round() as u16 / 2
    }

    fn render_series(&self, buffer: &mut Buffer) {
        let sorted_series = self
            .chart
            .series
            .iter()
            .sorted_by_key(|series| (series.is_current, !series.is_baseline))
            .collect_vec();
        let dot_count = f64::from(self.area.width * 2);
        let canvas = Canvas::default()
            .marker(Marker::Braille)
            .x_bounds([0.0, 1.0])
            .y_bounds([self.y_min, self.y_max]);
        let canvas = canvas.paint(|context| {
            for ((x1, from), (x2, to)) in
                sorted_series.iter().flat_map(|series| &series.confidence_band).tuple_windows()
            {
                let (x1, x2) = (self.chart.normalize_x(*x1), self.chart.normalize_x(*x2));
                for (y1, y2) in [(from.low, to.low), (from.high, to.high)] {
                    let (y1, y2) = (y1.max(self.y_min), y2.max(self.y_min));
                    context.draw(&canvas::Line { x1, y1, x2, y2, color: CONFIDENCE_BAND_COLOR });
                }
            }
            // Render the series on a separate layer: a cell has one color, which would otherwise
            // apply to the confidence band's dots too.
            context.layer();
            for series in &sorted_series {
                let (color, points) = (
                    get_series_style(series).color,
                    series
                        .points
                        .iter()
                        .map(|&(x, y)| (self.chart.normalize_x(x), y.max(self.y_min))),
                );
                for ((x1, y1), (x2, y2)) in points.tuple_windows() {
                    if !series.is_baseline {
                        context.draw(&canvas::Line { x1, y1, x2, y2, color });
                        continue;
                    }
                    let dashes = ((x1 * dot_count) as usize..(x2 * dot_count) as usize)
                        .filter(|dot| dot % 4 < 2);
                    let coords = dashes
                        .map(|dot| dot as f64 / (dot_count - 1.0))
                        .map(|x| (x, y1 + (y2 - y1) * (x - x1) / (x2 - x1)));
                    context.draw(&canvas::Points { coords: &coords.collect_vec(), color });
                }
            }
        });
        canvas.render(self.area, buffer);

        if let Some((x, _)) = self.chart.get_visible_marker() {
            for y in self.area.top()..self.area.bottom() {
                let cell = &mut buffer[(self.compute_column(*x), y)];
                if matches!(cell.symbol(), " " | "\u{2800}") {
                    cell.set_symbol("┊").set_style(KEY_HINT);
                }
            }
        }
        // Stagger the markers by series index, so that nearly overlapping series remain
        // distinguishable.
        let marker_stride = if self.chart.series.len() > 3 { 4 } else { usize::MAX };
        for series in sorted_series.iter().filter(|series| !series.label.is_empty()) {
            let series_index = self
                .chart
                .series
                .iter()
                .position(|other| std::ptr::eq(other, *series))
                .unwrap_or(0);
            for &(x, y) in series
                .points
                .iter()
                .rev()
                .skip(series_index % marker_stride % series.points.len().max(1))
                .step_by(marker_stride)
            {
                buffer.set_string(
                    self.compute_column(x),
                    self.compute_row(y),
                    get_series_style(series).marker,
                    get_series_style(series).to_style(),
                );
            }
        }
    }

    fn render_ticks(&self, chart_area: Rect, buffer: &mut Buffer) {
        let area = self.area;
        let mut occupied_ranges = Vec::<(u16, u16)>::new();
        let mut try_render_label = |buffer: &mut Buffer, center: u16, text: &str, style: Style| {
            let width = text.width() as u16;
            let start = center
                .saturating_sub(width / 2)
                .min(chart_area.right().saturating_sub(width))
                .max(chart_area.x);
            let is_free = width <= chart_area.width
                && occupied_ranges.iter().all(|&(from, to)| start > to || start + width < from);
            if is_free {
                occupied_ranges.push((start, start + width));
                buffer.set_string(start, area.bottom() + 1, text, style);
            }
            is_free
        };
        let ticks = self
            .chart
            .get_visible_marker()
            .into_iter()
            .map(|tick| (tick, "┴", KEY_HINT))
            .chain(self.chart.ticks.iter().map(|tick| (tick, "┬", DIM)));
        for ((x, label), symbol, style) in ticks {
            if try_render_label(buffer, self.compute_column(*x), label, style) {
                buffer.set_string(self.compute_column(*x), area.bottom(), symbol, style);
            }
        }
        // Render the axis title on the axis line, at the end farther from the marker.
        let axis_title = format!(" {} ", self.chart.x_label);
        if let Some(right_offset) = area
            .width
            .checked_sub(axis_title.width() as u16 + 2)
            .filter(|_| !self.chart.x_label.is_empty())
        {
            let is_marker_right = self
                .chart
                .get_visible_marker()
                .is_some_and(|(x, _)| self.chart.normalize_x(*x) > 0.5);
            buffer.set_string(
                area.x + 1 + if is_marker_right { 0 } else { right_offset },
                area.bottom(),
                axis_title,
                DIM,
            );
        }
    }

    fn compute_row(&self, y: f64) -> u16 {
        let dot = (((self.y_max - y) / (self.y_max - self.y_min)).clamp(0.0, 1.0)
            * f64::from(self.area.height * 4 - 1))
        .round();
        self.area.y + dot as u16 / 4
    }
}

pub struct StackedBar {
    pub label: String,
    /// The values of the solid segment and of the hatched segment stacked after it.
    pub values: [f64; 2],
    pub style: Style,
    pub value_label: String,
}

pub struct BarChart {
    pub axis_label: String,
    /// The legend entries, as `(symbol, style, description)`.
    pub legend: Vec<(&'static str, Style, String)>,
    pub bars: Vec<StackedBar>,
}

impl BarChart {
    pub fn render(&self, surface: &mut PaneSurface) {
        let compute_max_width = |get_text: fn(&StackedBar) -> &String| {
            self.bars.iter().map(|bar| get_text(bar).width()).max().unwrap_or(0)
        };
        let total_width = usize::from(surface.get_width());
        let (label_width, value_label_width) = (
            compute_max_width(|bar| &bar.label).max(self.axis_label.width()).min(total_width / 2),
            compute_max_width(|bar| &bar.value_label),
        );
        let width = total_width.saturating_sub(label_width + value_label_width + 3);
        let max_value =
            self.bars.iter().map(|bar| bar.values[0] + bar.values[1]).fold(0.0, f64::max);
        let (step, decimals) = compute_tick_step(max_value, (width / 9).max(1));
        let tick_count = (max_value / step).ceil().max(1.0);
        let axis_max = step * tick_count;
        let format_label = |text: &str, style| {
            let text = truncate_to_width(text, label_width);
            create_span(
                format!("{text}{} ", " ".repeat(label_width.saturating_sub(text.width()))),
                style,
            )
        };

        let legend = self.legend.iter().map(|(symbol, style, description)| {
            vec![create_span(symbol, *style), create_span(format!(" {description}"), DIM)]
        });
        let mut lines = pack_into_lines(legend, 2, surface.get_width());
        let spacer_line = (surface.get_height() >= lines.len() + 2 * self.bars.len() + 2)
            .then(|| Line::from(vec![format_label("", PLAIN), create_span("│", DIM)]));
        lines.extend(self.bars.iter().flat_map(
            |StackedBar { label: name, values: [solid, hatched], style, value_label: text }| {
                let compute_cell_count =
                    |value: f64| (value / axis_max * width as f64).round() as usize;
                let bar_text = match *hatched > 0.0 {
                    true => {
                        "█".repeat(compute_cell_count(*solid))
                            + &"▒".repeat(
                                compute_cell_count(solid + hatched) - compute_cell_count(*solid),
                            )
                    }
                    false => format_bar(solid / axis_max, width),
                };
                spacer_line.clone().into_iter().chain([Line::from(vec![
                    format_label(name, PLAIN),
                    create_span("│", DIM),
                    create_span(bar_text, *style),
                    create_span(format!(" {text}"), PLAIN),
                ])])
            },
        ));

        let (mut axis_line, mut tick_labels) = (String::from("└"), String::from("0"));
        for tick in 1..=tick_count as usize {
            let (tick_column, tick_label) = (
                (tick as f64 / tick_count * width as f64).round() as usize,
                format!("{:.decimals$}", step * tick as f64),
            );
            axis_line += &("─".repeat(tick_column.saturating_sub(axis_line.width())) + "┬");
            if let Some(padding) = tick_column
                .checked_sub(tick_labels.len() + tick_label.len() / 2)
                .filter(|&padding| padding > 0)
            {
                tick_labels += &(" ".repeat(padding) + &tick_label);
            }
        }
        lines.push(Line::from(vec![format_label("", DIM), create_span(axis_line, DIM)]));
        lines.push(Line::from(vec![
            format_label(&self.axis_label, DIM),
            create_span(tick_labels, DIM),
        ]));
        surface.render_scrollable_lines(lines);
    }
}
