//! Renderer-independent line charts for the explorer and the report: metric curves and event rates.

use super::bootstrap::ConfidenceInterval;
use super::grid::ConfigGrid;
use super::scores::ScoreRow;
use super::statistics::TIME_BIN_COUNT;
use super::summaries::find_best_row;
use crate::data::RelevanceCriterion;
use crate::models::generators::{filter_generator_kinds, get_spec};
use crate::models::{GeneratorKind, RecommenderConfig};
use crate::util::text::format_integer;
use crate::util::time::Timestamp;

pub struct LineChart {
    pub x_label: &'static str,
    pub y_label: String,
    pub x_range: (f64, f64),
    pub is_log_scale: bool,
    /// Sorted by descending priority, because a narrow chart omits the last ticks.
    pub ticks: Vec<AxisTick>,
    /// The x coordinate and label of a vertical marker line.
    pub marker: Option<AxisTick>,
    pub series: Vec<ChartSeries>,
}

/// An x coordinate and its label.
pub type AxisTick = (f64, String);

#[derive(Default)]
pub struct ChartSeries {
    /// The legend label; empty if the chart has only one series.
    pub label: String,
    /// The generator of the series, which selects a consistent style across charts.
    pub generator: Option<GeneratorKind>,
    pub is_baseline: bool,
    pub is_current: bool,
    /// Whether the series belongs to a pinned configuration instead of the current one.
    pub is_pinned: bool,
    pub points: Vec<(f64, f64)>,
    /// The 95% confidence interval at each x; empty if no band is drawn.
    pub confidence_band: Vec<(f64, ConfidenceInterval)>,
}

impl LineChart {
    /// Maps `x` to `0.0..=1.0`, from the left to the right end of the axis.
    pub fn normalize_x(&self, x: f64) -> f64 {
        let apply_scale = |x: f64| if self.is_log_scale { x.ln() } else { x };
        let (low, high) = (apply_scale(self.x_range.0), apply_scale(self.x_range.1));
        ((apply_scale(x) - low) / (high - low).max(f64::MIN_POSITIVE)).clamp(0.0, 1.0)
    }

    /// Returns the marker if it is within `x_range`.
    pub fn get_visible_marker(&self) -> Option<&AxisTick> {
        self.marker.as_ref().filter(|(x, _)| (self.x_range.0..=self.x_range.1).contains(x))
    }

    pub fn iter_y_values(&self) -> impl Iterator<Item = f64> {
        self.series.iter().flat_map(|series| &series.points).map(|&(_, y)| y)
    }
}

pub fn create_tick(count: usize) -> AxisTick {
    (count as f64, count.to_string())
}

/// Returns a step of 1, 2 or 5 times a power of 10 that divides `0..=max_value` into at most about
/// `interval_count` intervals, and the number of decimals needed to format it.
pub fn compute_tick_step(max_value: f64, interval_count: usize) -> (f64, usize) {
    let raw_step = if max_value > 0.0 { max_value / interval_count.max(1) as f64 } else { 1.0 };
    let magnitude = 10f64.powf(raw_step.log10().floor());
    let step =
        [1.0, 2.0, 5.0].into_iter().find(|&factor| factor * magnitude >= raw_step).unwrap_or(10.0)
            * magnitude;
    (step, (-(step * 1.001).log10().floor()).max(0.0) as usize)
}

/// The values of k on the chart's x axis, also used by the keys that change k in coarse steps.
pub const NEIGHBOR_COUNTS: [usize; 16] =
    [1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100, 150, 200, 300, 500];
const LIST_LENGTHS: [usize; 11] = [1, 2, 3, 5, 7, 10, 13, 16, 20, 25, 30];

/// The hyperparameter on the x axis of a metric curve.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CurveAxis {
    NeighborCount,
    ListLength,
}

impl CurveAxis {
    /// Returns the hyperparameter values to evaluate.
    pub fn get_sweep_values(self) -> &'static [usize] {
        match self {
            Self::NeighborCount => &NEIGHBOR_COUNTS,
            Self::ListLength => &LIST_LENGTHS,
        }
    }

    pub fn get_name(self) -> &'static str {
        match self {
            Self::NeighborCount => "k",
            Self::ListLength => "top",
        }
    }

    /// Returns `grid` extended to sweep `generators` over this axis.
    pub fn build_sweep_grid(
        self,
        mut grid: ConfigGrid,
        generators: Vec<GeneratorKind>,
    ) -> ConfigGrid {
        let RecommenderConfig { search, neighbor_count, .. } = RecommenderConfig::default();
        let uses_neighbors = generators.iter().any(|&kind| get_spec(kind).uses_neighbors);
        if !uses_neighbors {
            (grid.search_configs, grid.neighbor_counts) = (vec![search], vec![neighbor_count]);
        }
        match self {
            Self::NeighborCount if uses_neighbors => grid.neighbor_counts = NEIGHBOR_COUNTS.into(),
            Self::NeighborCount => {}
            Self::ListLength => grid.list_lengths = LIST_LENGTHS.into(),
        }
        ConfigGrid { generators, ..grid }
    }

    /// Returns one grid each for the neighbor-based generators, the baselines, and
    /// `config.generator` if it is neither.
    pub fn build_grids(
        self,
        config: &RecommenderConfig,
        relevance: RelevanceCriterion,
    ) -> Vec<ConfigGrid> {
        let current_spec = get_spec(config.generator);
        let extra_group = (!current_spec.uses_neighbors && !current_spec.is_baseline)
            .then(|| vec![config.generator]);
        let groups = [
            filter_generator_kinds(|spec| spec.uses_neighbors),
            filter_generator_kinds(|spec| spec.is_baseline),
        ];
        groups
            .into_iter()
            .chain(extra_group)
            .map(|group| self.build_sweep_grid(ConfigGrid::from_config(config, relevance), group))
            .collect()
    }

    /// Builds the chart from the `rows` of [`Self::build_grids`], with a marker at the value in
    /// `config`.
    pub fn build_chart(self, rows: &[&ScoreRow], config: &RecommenderConfig) -> LineChart {
        let (x_label, ticks, current_value): (_, &[usize], _) = match self {
            Self::NeighborCount => {
                ("neighbors, k", &[1, 500, 10, 100, 5, 50, 2, 20, 200], config.neighbor_count)
            }
            Self::ListLength => {
                ("products listed", &[1, 30, 10, 20, 5, 15, 25], config.list_length)
            }
        };
        let sweep_values = self.get_sweep_values();
        LineChart {
            x_label,
            y_label: rows.first().map_or_default(|row| row.metric.title).into(),
            x_range: (sweep_values[0] as f64, sweep_values[sweep_values.len() - 1] as f64),
            is_log_scale: self == Self::NeighborCount,
            ticks: ticks.iter().copied().map(create_tick).collect(),
            marker: Some((
                current_value as f64,
                format!("{}={}", self.get_name(), format_integer(current_value)),
            )),
            series: self.build_curves(rows, config.generator),
        }
    }

    /// Builds one curve per generator. Baselines are omitted, except for `Popular`, the strongest
    /// one and `current`.
    fn build_curves(self, rows: &[&ScoreRow], current: GeneratorKind) -> Vec<ChartSeries> {
        let baselines = rows.iter().copied().filter(|row| get_spec(row.generator).is_baseline);
        let strongest_baseline = find_best_row(baselines).map(|row| row.generator);
        let visible_generators = [Some(GeneratorKind::Popular), strongest_baseline, Some(current)];
        let build_curve = |rows: &[&ScoreRow]| {
            let generator = rows[0].generator;
            let points = rows.iter().flat_map(|row| {
                self.get_x_values(row).into_iter().map(|x| (x as f64, row.get_primary_value()))
            });
            let intervals = rows
                .iter()
                .filter(|_| generator == current)
                .filter_map(|row| Some((row, row.interval?)));
            let confidence_band = intervals.flat_map(|(row, interval)| {
                self.get_x_values(row).into_iter().map(move |x| (x as f64, interval))
            });
            let is_baseline = get_spec(generator).is_baseline;
            ChartSeries {
                label: get_spec(generator).title.into(),
                generator: Some(generator),
                is_baseline,
                is_current: generator == current,
                points: points.collect(),
                is_pinned: false,
                confidence_band: confidence_band.collect(),
            }
        };
        let curves = rows.chunk_by(|a, b| a.generator == b.generator).map(build_curve);
        curves
            .filter(|curve| !curve.is_baseline || visible_generators.contains(&curve.generator))
            .collect()
    }

    /// Returns the x values of `row`. A generator that does not depend on k gets all of them, which
    /// draws a horizontal line.
    fn get_x_values(self, row: &ScoreRow) -> Vec<usize> {
        match self {
            Self::ListLength => vec![row.list_length],
            Self::NeighborCount if get_spec(row.generator).uses_neighbors => {
                vec![row.neighbor_count]
            }
            Self::NeighborCount => NEIGHBOR_COUNTS.into(),
        }
    }
}

/// Event counts in [`TIME_BIN_COUNT`] equal bins of `time_range`.
pub struct EventHistogram<'a> {
    /// The plural noun for the counted events.
    pub event_label: &'static str,
    pub counts: &'a [u64],
    pub time_range: Option<(Timestamp, Timestamp)>,
}

impl EventHistogram<'_> {
    /// Builds the event rate chart, or returns `None` if `time_range` is missing or has zero length.
    pub fn build_chart(
        &self,
        max_point_count: usize,
        cutoff: Option<Timestamp>,
    ) -> Option<LineChart> {
        let (first, last) = self.time_range.filter(|(first, last)| first < last)?;
        let days = last.count_days_since(first);
        let (unit, units_per_day, time_format) =
            if days >= 3.0 { ("day", 1.0, "%-d %b %Y") } else { ("hour", 24.0, "%-d %b %H:%M") };
        // Aggregate at least one day per point if the time range allows, so that daily and weekly
        // cycles do not obscure the trend.
        let max_point_count = max_point_count.min((days * units_per_day) as usize);
        let bins_per_point = [2, 4, 6, 8]
            .into_iter()
            .find(|bins_per_point| TIME_BIN_COUNT / bins_per_point <= max_point_count);
        let bins_per_point = bins_per_point.unwrap_or(12);
        let days_per_point = days * bins_per_point as f64 / TIME_BIN_COUNT as f64;
        let points = self.counts.chunks(bins_per_point).enumerate().map(|(point_index, counts)| {
            (
                (point_index as f64 + 0.5) * days_per_point,
                counts.iter().sum::<u64>() as f64 / days_per_point / units_per_day,
            )
        });

        let build_tick = |fraction: f64| {
            let time =
                Timestamp(first.0 + (days * fraction * Timestamp::DAY as f64).round() as i64);
            (days * fraction, time.format_with_pattern(time_format))
        };
        Some(LineChart {
            x_label: "",
            y_label: format!("{} per {unit}", self.event_label),
            x_range: (0.0, days),
            is_log_scale: false,
            ticks: [0.0, 1.0, 0.5, 0.25, 0.75].map(build_tick).into(),
            marker: cutoff.map(|cutoff| {
                (cutoff.count_days_since(first), cutoff.format_with_pattern("cut %-d %b"))
            }),
            series: vec![ChartSeries { points: points.collect(), ..ChartSeries::default() }],
        })
    }
}
