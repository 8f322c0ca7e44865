//! Panes that compare the two sides over all scored customers.

use super::jobs::PairedEvaluationJob;
use super::sides::{SIDES, build_side_configs, can_compare_with_bayes};
use super::state::CompareScreen;
use crate::config::SplitMode;
use crate::data::CustomerIndex;
use crate::evaluation::metrics::Metric;
use crate::evaluation::paired_comparison::{CustomerComparison, PairedComparison};
use crate::io::writers::{Cell, TableColumns};
use crate::tui::scheduling::JobQueues;
use crate::tui::state::{AppState, ExportTable, Pane};
use crate::tui::theme::{ACCENT, BOLD, DIM, NOTE, PLAIN};
use crate::tui::widgets::{ColumnSpec, PaneSurface, TableCell, TableLayout, wrap_text};
use crate::util::text::{format_count, format_integer};

/// Creates the job on the back-test split, regardless of the current mode.
fn create_paired_evaluation_job(state: &AppState) -> PairedEvaluationJob {
    PairedEvaluationJob {
        sides: build_side_configs(state, |settings| settings.split.clone()),
        relevance_criterion: state.settings.relevance_criterion,
        metric: state.settings.metric,
    }
}

fn enqueue_paired_evaluation(state: &AppState, queues: &mut JobQueues) {
    // Without pinned settings, the reference generator depends on the first response, so wait for
    // it.
    if state.last_response.is_some() || state.pinned_settings.is_some() {
        queues.push_sampled_job(0, &create_paired_evaluation_job(state), &state.results);
    }
}

fn get_paired_evaluation(state: &AppState) -> Option<&PairedComparison> {
    state.results.get_latest_round(&create_paired_evaluation_job(state))?.ok()
}

fn get_evaluation_or_render_status<'a>(
    state: &'a AppState,
    surface: &mut PaneSurface,
) -> Option<&'a PairedComparison> {
    surface.unwrap_or_render_status(
        state.results.get_latest_round(&create_paired_evaluation_job(state)),
    )
}

fn format_sample_size(state: &AppState) -> String {
    let Some(evaluation) = get_paired_evaluation(state) else { return String::new() };
    let mode_prefix = if state.settings.mode == SplitMode::Serving { "back-test, " } else { "" };
    let scored_label = format_count(evaluation.common_customer_count, "customer");
    match evaluation.comparisons.len() == evaluation.common_customer_count {
        true => format!("{mode_prefix}{scored_label}"),
        false => format!(
            "{mode_prefix}sample: {} of {scored_label}",
            format_integer(evaluation.comparisons.len())
        ),
    }
}

/// Returns the side labels as column headings, or "pinned" and "current" if the labels are equal or
/// too long.
fn format_side_headings(state: &AppState) -> [String; 2] {
    match SIDES.map(|side| side.format_label(state)) {
        [a, b] if a == b || a.len().max(b.len()) > 14 => ["pinned".into(), "current".into()],
        labels => labels,
    }
}

/// A metric's title, and a function that extracts its value for a side index.
type PairMetric = (&'static str, fn(&CustomerComparison, usize) -> f64);

fn list_pair_metrics(metric: Metric) -> [PairMetric; 3] {
    [
        (metric.title, |pair, side| pair.metric_values[side]),
        ("hits per list", |pair, side| f64::from(pair.hit_counts[side])),
        ("with a hit", |pair, side| f64::from(pair.hit_counts[side] > 0)),
    ]
}

/// Returns the export column names of the metric, such as "pinned_f1" and "current_f1".
fn format_metric_column_names(state: &AppState) -> [String; 2] {
    ["pinned", "current"].map(|side| format!("{side}_{}", state.settings.metric.name))
}

pub static OVERALL_PANE: Pane = Pane {
    name: "Overall",
    caption: format_sample_size,
    enqueue_jobs: enqueue_paired_evaluation,
    render: render_overall_comparison,
    export: export_overall_comparison,
    ..Pane::DEFAULT
};

fn render_overall_comparison(state: &AppState, surface: &mut PaneSurface) {
    let Some(evaluation) = get_evaluation_or_render_status(state, surface) else { return };
    let (width, difference) = (surface.get_width(), evaluation.difference);
    let [pinned, current] = format_side_headings(state);
    let significance_summary = format!(
        "In {}, {}.",
        state.settings.metric.title,
        difference.format_clause(&current, &pinned)
    );
    let mut lines = wrap_text(&significance_summary, BOLD, width);
    lines.extend(evaluation.caveats.iter().flat_map(|warning| wrap_text(warning, NOTE, width)));
    let blank_line = (surface.get_height() > 12).then(Default::default);

    let outcomes = [
        (format!("{current} wins"), difference.win_count),
        ("ties".into(), difference.tie_count),
        (format!("{pinned} wins"), difference.loss_count),
    ];
    let table = TableLayout::new([
        ColumnSpec::from_texts("", 10, outcomes.iter().map(|(label, _)| label)),
        ColumnSpec::new_number("", format_integer(evaluation.comparisons.len()).len()),
        ColumnSpec::new_text("", 4, 40),
    ]);
    let rows = outcomes.map(|(label, count)| {
        let fraction = count as f64 / evaluation.comparisons.len() as f64;
        [label.into(), format_integer(count).into(), TableCell::Bar(fraction, ACCENT)]
    });
    lines.extend(blank_line.clone().into_iter().chain(table.render_lines(width, rows)));

    let table = TableLayout::new([
        ColumnSpec::new_text("", 8, 13),
        ColumnSpec::new_number(pinned, 7),
        ColumnSpec::new_number(current, 7),
    ]);
    let rows = list_pair_metrics(state.settings.metric).map(|(name, get_value)| {
        let [a, b] = [0, 1]
            .map(|side| format!("{:.4}", evaluation.compute_mean(|pair| get_value(pair, side))));
        [name.into(), a.into(), b.into()]
    });
    lines.extend(blank_line.clone().into_iter().chain(table.render_lines(width, rows)));
    let mean_shared_count = evaluation.compute_mean(|pair| pair.shared_product_count as f64);
    let overlap_sentence = format!("The lists share {mean_shared_count:.1} products on average.");
    lines.extend(blank_line.into_iter().chain(wrap_text(&overlap_sentence, PLAIN, width)));
    surface.render_scrollable_lines(lines);
}

fn export_overall_comparison(state: &AppState) -> Option<ExportTable> {
    let evaluation = state.results.get_final_output(&create_paired_evaluation_job(state))?;
    let columns = TableColumns::new(&["pinned", "current", "customers"])
        .with_columns(format_metric_column_names(state))
        .with_columns([
            "difference",
            "difference_low",
            "difference_high",
            "wins",
            "ties",
            "losses",
        ]);
    let (difference, compute_mean) = (evaluation.difference, |side: usize| {
        evaluation.compute_mean(|pair| pair.metric_values[side])
    });
    let values = [
        compute_mean(0),
        compute_mean(1),
        difference.mean,
        difference.interval.low,
        difference.interval.high,
    ];
    let row = SIDES
        .map(|side| Cell::from_text(side.format_label(state)))
        .into_iter()
        .chain([Cell::from_count(evaluation.common_customer_count)])
        .chain(values.map(Cell::from_rounded))
        .chain(
            [difference.win_count, difference.tie_count, difference.loss_count]
                .map(Cell::from_count),
        );
    Some(ExportTable::new(columns, [row]).with_back_test_split(state))
}

pub static DISAGREEMENTS_PANE: Pane = Pane {
    name: "Disagreements",
    caption: format_sample_size,
    enqueue_jobs: enqueue_paired_evaluation,
    render: render_disagreements,
    on_enter: open_selected_disagreement,
    export: export_disagreements,
    ..Pane::DEFAULT
};

fn render_disagreements(state: &AppState, surface: &mut PaneSurface) {
    let Some(PairedComparison { comparisons: pairs, .. }) =
        get_evaluation_or_render_status(state, surface)
    else {
        return;
    };
    let (ids, [pinned, current]) = (state.data.get_customer_ids(), format_side_headings(state));
    let max_difference = pairs[0].compute_delta().abs().max(f64::MIN_POSITIVE);
    let table = TableLayout::new([
        ColumnSpec::from_texts(
            "customer",
            8,
            pairs.iter().take(100).map(|pair| ids.get_text(pair.customer)),
        ),
        ColumnSpec::new_number(pinned, 7),
        ColumnSpec::new_number(current, 7),
        ColumnSpec::new_number(format!("{} gap", state.settings.metric.title), 6)
            .with_drop_priority(1),
        ColumnSpec::new_number("shared", 3).with_drop_priority(2),
        ColumnSpec::new_text("", 9, 21).with_drop_priority(3),
    ]);
    surface.render_table(table, pairs.len(), |row| {
        let pair = &pairs[row];
        let [a, b] = pair.hit_counts.map(|hits| {
            TableCell::with_style(
                format_count(hits as usize, "hit"),
                if hits == 0 { DIM } else { PLAIN },
            )
        });
        let (difference_text, overlap_text) =
            (format!("{:+.3}", pair.compute_delta()), format_integer(pair.shared_product_count));
        vec![
            ids.get_text(pair.customer).into(),
            a,
            b,
            difference_text.into(),
            overlap_text.into(),
            TableCell::DivergingBar(pair.compute_delta() / max_difference),
        ]
    });
}

fn open_selected_disagreement(state: &mut AppState) {
    let pairs = get_paired_evaluation(state).map_or(&[][..], |evaluation| &evaluation.comparisons);
    if let Some(pair) = DISAGREEMENTS_PANE.get_selected_row(state, pairs) {
        open_disagreement(state, pair.customer);
    }
}

fn export_disagreements(state: &AppState) -> Option<ExportTable> {
    let evaluation = state.results.get_final_output(&create_paired_evaluation_job(state))?;
    let ids = state.data.get_customer_ids();
    let columns = TableColumns::new(&["customer", "pinned_hits", "current_hits"])
        .with_columns(format_metric_column_names(state))
        .with_columns(["shared"]);
    let rows = evaluation.comparisons.iter().map(|pair| {
        let ([a, b], [c, d]) = (
            pair.hit_counts.map(|hits| Cell::Count(hits.into())),
            pair.metric_values.map(Cell::from_rounded),
        );
        [
            Cell::from_text(ids.get_text(pair.customer)),
            a,
            b,
            c,
            d,
            Cell::from_count(pair.shared_product_count),
        ]
    });
    Some(ExportTable::new(columns, rows).with_back_test_split(state))
}

/// Navigates to `customer`, whose pinned and current lists differ, and preserves the pair of
/// compared generators.
pub fn open_disagreement(state: &mut AppState, customer: CustomerIndex) {
    state.get_screen_state_mut::<CompareScreen>().followed_customer =
        Some((customer, can_compare_with_bayes(state)));
    // Preserve the cursor of the disagreements pane, which changing the customer resets.
    let row = DISAGREEMENTS_PANE.get_cursor(state);
    state.navigate_to_customer(customer);
    DISAGREEMENTS_PANE.select_row(state, row);
}
