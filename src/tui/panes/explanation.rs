//! The explanation pane: the selected product's score, broken down by contributor, signal or Bayes
//! factor.

use itertools::Itertools;
use ratatui::text::Line;

use super::render_with_response;
use crate::io::writers::{Cell, TableColumns};
use crate::models::bayes::{Classes, Likelihood, compute_likelihood_contrast};
use crate::models::generators::{ReasonTemplate, get_spec};
use crate::models::ranking::CandidateStatus;
use crate::pipeline::bayes::{
    build_bayes_rows, format_bayes_settings, format_bayes_summary, format_likelihood_fraction,
    format_prior_ratio,
};
use crate::pipeline::explanation::summarize_contributions;
use crate::pipeline::{Bayes, Explanation, Origin, Part};
use crate::tui::formatting::format_with_key_hints;
use crate::tui::jobs::QueryResponse;
use crate::tui::state::{AppState, EXPLANATION_PANE_NAME, ExportTable, Pane, Prompt};
use crate::tui::theme::{ACCENT, BOLD, DIM, NEGATIVE, NOTE, PLAIN};
use crate::tui::widgets::{
    ColumnSpec, PaneSurface, TableCell, TableLayout, create_span, wrap_text,
};
use crate::util::text::{
    format_decimal, format_integer, format_truncated_list, to_sentence_case, truncate_to_width,
};

/// The maximum number of contribution rows. Smaller contributions are summed into one extra row.
const MAX_CONTRIBUTION_ROWS: usize = 200;

pub static EXPLANATION_PANE: Pane = Pane {
    name: EXPLANATION_PANE_NAME,
    title: get_explanation_title,
    caption: format_explanation_caption,
    render: render_explanation,
    on_enter: open_selected_contribution,
    export: |state| export_explanation(state.get_response()?),
    ..Pane::DEFAULT
};

fn get_explanation_title(state: &AppState) -> String {
    let current_explanation =
        state.get_response().and_then(|response| Some((response, response.explanation.as_ref()?)));
    current_explanation.map_or(EXPLANATION_PANE_NAME.into(), |(response, explanation)| {
        format_explanation_title(response, explanation)
    })
}

fn format_explanation_caption(state: &AppState) -> String {
    let explanation = state.get_response().and_then(|response| response.explanation.as_ref());
    explanation
        .filter(|explanation| get_spec(explanation.generator_kind).is_ranked_by_posterior())
        .and_then(|explanation| explanation.bayes.as_ref())
        .filter(|_| !state.is_compact())
        .map_or_default(format_bayes_settings_line)
}

fn render_explanation(state: &AppState, surface: &mut PaneSurface) {
    render_with_response(state, surface, |response, surface| {
        let (Some(explanation), width) = (&response.explanation, surface.get_width()) else {
            return;
        };
        if !has_signals(explanation) {
            return surface.render_scrollable_lines(render_explanation_lines(
                explanation,
                width,
                state.is_compact() && !state.is_zoomed,
            ));
        }
        let (table, rows) = build_signal_table(explanation);
        surface.render_lines(render_summary(explanation, width, true));
        surface.take_rows(usize::from(surface.get_height() > rows.len() + 1));
        // Display the note that defines the probability here if the list pane omits it: in compact
        // mode, or while it displays the rank changes.
        if let Some(note) = response
            .recommender
            .collect_notes()
            .last()
            .filter(|_| state.is_compact() || state.previous_response.is_some())
        {
            surface.render_footnote(
                wrap_text(&format_with_key_hints(&note.message), DIM, width),
                rows.len() + 1,
            );
        }
        surface.render_table(table, rows.len(), |row| rows[row].clone());
    });
}

fn open_selected_contribution(state: &mut AppState) {
    let Some((response, Some(explanation))) =
        state.get_response().map(|response| (response, &response.explanation))
    else {
        return;
    };
    if !has_signals(explanation) {
        return state.navigate_to_product(Some(explanation.product_index));
    }
    state.prompt = create_sources_prompt(response, explanation, EXPLANATION_PANE.get_cursor(state));
    if state.prompt.is_none() {
        state.show_notice("No product or neighbor stands behind this row.");
    }
}

pub fn format_explanation_title(response: &QueryResponse, explanation: &Explanation) -> String {
    let negation = if explanation.rank.is_some() { "" } else { " not" };
    format!(
        "Why{negation} {}?",
        truncate_to_width(response.names.get_label(explanation.product_index), 36)
    )
}

pub fn export_explanation(response: &QueryResponse) -> Option<ExportTable> {
    let explanation = response.explanation.as_ref()?;
    let rows = explanation.parts.iter().map(|part| {
        [
            Cell::from_text(response.get_subject_id()),
            Cell::from_text(&explanation.product),
            Cell::from_text(&part.label),
            Cell::from_rounded(part.value),
        ]
    });
    let table = match explanation
        .bayes
        .as_ref()
        .filter(|_| get_spec(explanation.generator_kind).is_ranked_by_posterior())
    {
        Some(evidence) => export_bayes_evidence(evidence),
        None => ExportTable::new(TableColumns::new(&["customer", "product", "from", "part"]), rows),
    };
    Some(table.with_split(&response.query.split_handle.split))
}

fn render_remarks(explanation: &Explanation, width: u16) -> Vec<Line<'static>> {
    explanation
        .remark_messages
        .iter()
        .flat_map(|remark| wrap_text(&format_with_key_hints(remark), NOTE, width))
        .collect()
}

/// Renders the summary sentence and, if `include_remarks`, the remarks. For an unlisted product the
/// remarks come first, since they state the exclusion reason.
fn render_summary(
    explanation: &Explanation,
    width: u16,
    include_remarks: bool,
) -> Vec<Line<'static>> {
    let sentence_lines = wrap_text(&explanation.reason, PLAIN, width);
    let remarks = if include_remarks { render_remarks(explanation, width) } else { Vec::new() };
    if explanation.rank.is_some() { [sentence_lines, remarks] } else { [remarks, sentence_lines] }
        .concat()
}

/// Renders the summary, followed by the generator's score breakdown.
pub fn render_explanation_lines(
    explanation: &Explanation,
    width: u16,
    is_compact: bool,
) -> Vec<Line<'static>> {
    let is_bayes = get_spec(explanation.generator_kind).is_ranked_by_posterior();
    // In compact mode, move the remarks below the Bayes table so that it stays visible; the table
    // already reports ties.
    let defers_remarks = is_compact
        && is_bayes
        && explanation.rank.is_some()
        && matches!(explanation.status, CandidateStatus::Candidate { .. });
    let mut posterior_lines = explanation
        .bayes
        .iter()
        .filter(|_| is_bayes)
        .flat_map(|evidence| render_posterior(evidence, explanation, width, is_compact))
        .collect_vec();
    if defers_remarks {
        posterior_lines.extend(render_remarks(explanation, width));
    }
    let summary_lines = render_summary(explanation, width, !defers_remarks);

    let prepend_heading = |text: &str, lines: Vec<Line<'static>>| match lines.is_empty() {
        true => lines,
        false => [vec![Line::default()], wrap_text(text, BOLD, width), lines].concat(),
    };
    let spacer_lines = if is_compact { Vec::new() } else { vec![Line::default()] };
    let contribution_lines = render_contributions(explanation, width);
    match is_bayes {
        true => [
            summary_lines,
            spacer_lines,
            posterior_lines,
            prepend_heading(
                "It is a candidate because these neighbors bought it",
                contribution_lines,
            ),
        ]
        .concat(),
        false => [summary_lines, spacer_lines, contribution_lines].concat(),
    }
}

fn render_contributions(explanation: &Explanation, width: u16) -> Vec<Line<'static>> {
    if has_signals(explanation) {
        let (table, rows) = build_signal_table(explanation);
        return table.render_lines(width, rows);
    }
    let rows = summarize_contributions(explanation, MAX_CONTRIBUTION_ROWS);
    if rows.is_empty() {
        return Vec::new();
    }

    let is_bayes = get_spec(explanation.generator_kind).is_ranked_by_posterior();
    let has_neighbors = rows.iter().any(|(_, similarity, _)| similarity.is_some());
    let max_magnitude = rows.iter().map(|row| row.2.abs()).fold(0.0, f64::max);
    let is_signed = !has_neighbors && rows.iter().any(|row| row.2 < 0.0);
    let table = TableLayout::new([
        ColumnSpec::from_texts(
            if has_neighbors { "neighbor" } else { "from" },
            12,
            rows.iter().map(|row| &row.0),
        ),
        ColumnSpec::new_number("similarity", 5)
            .with_drop_priority(1)
            .with_visibility(has_neighbors),
        ColumnSpec::new_number(if is_bayes { "purchases" } else { "part" }, 8),
        if is_signed {
            ColumnSpec::new_diverging_bar(7, 25)
        } else {
            ColumnSpec::new_text("", 7, 25)
        }
        .with_drop_priority(2),
    ]);
    let table_rows = rows.into_iter().map(|(label, similarity, value)| {
        let bar = if is_signed {
            TableCell::DivergingBar(value / max_magnitude)
        } else {
            TableCell::Bar(value / max_magnitude, ACCENT)
        };
        vec![
            label.into(),
            TableCell::with_style(similarity.map_or_default(|s| format!("{s:.3}")), DIM),
            format_decimal(value).into(),
            bar,
        ]
    });
    let total_row = vec![
        TableCell::with_style(get_spec(explanation.generator_kind).score_label, BOLD),
        "".into(),
        TableCell::with_style(format_decimal(explanation.score), BOLD),
    ];
    table.render_lines(width, table_rows.chain((!is_bayes).then_some(total_row)))
}

/// Returns whether the score's contributions are signals, rather than individual neighbors or
/// products.
pub fn has_signals(explanation: &Explanation) -> bool {
    get_spec(explanation.generator_kind).reason_template == ReasonTemplate::Signals
        && !explanation.parts.is_empty()
}

/// Returns the nonzero contributions of `explanation` in descending order of value.
fn sort_contributions(explanation: &Explanation) -> Vec<&Part> {
    explanation
        .parts
        .iter()
        .filter(|contribution| contribution.value != 0.0)
        .sorted_by(|a, b| b.value.total_cmp(&a.value))
        .collect()
}

fn format_percentage_points(probability: f64) -> String {
    format!("{:+.2}%", probability * 100.0)
}

/// Builds a table with one row per signal contribution, followed by the total.
pub fn build_signal_table(explanation: &Explanation) -> (TableLayout, Vec<Vec<TableCell>>) {
    let contributions = sort_contributions(explanation);
    let max_magnitude = contributions
        .iter()
        .map(|contribution| contribution.value.abs())
        .fold(f64::MIN_POSITIVE, f64::max);
    let table = TableLayout::new([
        ColumnSpec::from_texts(
            "signal",
            17,
            contributions.iter().map(|contribution| &contribution.label),
        ),
        ColumnSpec::new_number("adds", 7),
        ColumnSpec::new_text("", 8, 12).with_drop_priority(2),
        ColumnSpec::new_text("behind it (Enter opens)", 12, 200).with_drop_priority(1),
    ]);
    let rows = contributions.iter().map(|contribution| {
        let source_summary = format_truncated_list(
            contribution.sources.iter().map(|source| source.label.clone()),
            2,
        );
        let bar = TableCell::Bar(
            contribution.value.abs() / max_magnitude,
            if contribution.value < 0.0 { NEGATIVE } else { ACCENT },
        );
        vec![
            contribution.label.as_str().into(),
            format_percentage_points(contribution.value).into(),
            bar,
            TableCell::with_style(source_summary, DIM),
        ]
    });
    let total_row = [
        get_spec(explanation.generator_kind).score_label.to_owned(),
        format!("{:.2}%", explanation.score * 100.0),
    ];
    (table, rows.chain([total_row.map(|text| TableCell::Text(text, BOLD)).into()]).collect())
}

/// Creates a prompt that lists the source products, neighbors or words of the contribution at
/// `row_index`. Enter navigates to the selected source.
pub fn create_sources_prompt(
    response: &QueryResponse,
    explanation: &Explanation,
    row_index: usize,
) -> Option<Prompt> {
    let part = *sort_contributions(explanation).get(row_index)?;
    let sources = part.sources.clone();
    let labels = sources
        .iter()
        .map(|source| format!("{:>8}  {}", format_percentage_points(source.value), source.label))
        .collect_vec();
    let title =
        format!("{}: {}", to_sentence_case(&part.label), format_percentage_points(part.value));
    let training_set = response.recommender.fitted_split.training_set.clone();
    let prompt = Prompt::new(title, move |state, reply| {
        match &sources[reply.choice_index?].origin {
            Origin::Product(id) => {
                state.navigate_to_product(training_set.product_ids().find_index(id))
            }
            Origin::Neighbor(neighbor) => state
                .navigate_to_customer(training_set.customer_ids().find_index(&neighbor.customer)?),
            Origin::Word(_) | Origin::Feature(_) => {}
        }
        None
    });
    let description = format!(
        "What each adds to the chance of {}. Enter goes to a product or a neighbor.",
        response.names.get_label(explanation.product_index)
    );
    (!labels.is_empty()).then(|| prompt.with_description(description).with_choices(labels))
}

pub fn build_likelihood_columns(
    rows: impl Iterator<Item = (String, Classes<Likelihood>)>,
) -> Vec<ColumnSpec> {
    let (labels, classes): (Vec<_>, Vec<_>) = rows.unzip();
    let compute_max_width = |select_class: fn(&Classes<Likelihood>) -> Likelihood| {
        classes.iter().map(|c| format_likelihood_fraction(select_class(c)).len()).max().unwrap_or(0)
    };
    vec![
        ColumnSpec::from_texts("feature", 14, labels),
        ColumnSpec::new_number("bought", compute_max_width(|classes| classes.yes)),
        ColumnSpec::new_number("not bought", compute_max_width(|classes| classes.no)),
        ColumnSpec::new_diverging_bar(7, 15).with_drop_priority(1),
    ]
}

pub fn build_likelihood_cells(label: &str, classes: Classes<Likelihood>) -> Vec<TableCell> {
    vec![
        label.into(),
        format_likelihood_fraction(classes.yes).into(),
        format_likelihood_fraction(classes.no).into(),
        TableCell::DivergingBar(compute_likelihood_contrast(classes)),
    ]
}

/// Formats the Bayes model's settings with their key bindings.
pub fn format_bayes_settings_line(evidence: &Bayes) -> String {
    let [negatives, smoothing] = format_bayes_settings(evidence);
    format!("{negatives} (B), {smoothing} (a)")
}

/// Renders the prior, each factor with the running posterior, and a summary.
pub fn render_posterior(
    evidence: &Bayes,
    explanation: &Explanation,
    width: u16,
    is_compact: bool,
) -> Vec<Line<'static>> {
    let rows = build_bayes_rows(evidence);
    let tie_label = match explanation.status {
        CandidateStatus::Candidate { tie_count: tie_count @ 1.., .. }
            if get_spec(explanation.generator_kind).is_ranked_by_posterior() =>
        {
            format!("ties with {}", format_integer(tie_count))
        }
        _ => String::new(),
    };
    // In a compact pane of at least 76 columns, the notes are rendered beside the table instead of
    // below it.
    let has_side_notes = is_compact && width >= 76;
    let side_notes =
        [format_bayes_settings(evidence), [format_prior_ratio(evidence), tie_label]].concat();
    let mut columns =
        build_likelihood_columns(rows.iter().map(|(label, classes, _)| (label.clone(), *classes)));
    columns.push(ColumnSpec::new_number(
        "posterior",
        rows.iter().map(|row| format_decimal(row.2).len()).max().unwrap_or(0),
    ));
    let table_width = if has_side_notes { width - 24 } else { width };
    let last_index = rows.len() - 1;
    let rows = rows.iter().enumerate().map(|(row_index, (label, classes, posterior))| {
        let mut row_cells = build_likelihood_cells(label, *classes);
        row_cells.push(TableCell::with_style(
            format_decimal(*posterior),
            if row_index == last_index { BOLD } else { DIM },
        ));
        row_cells
    });
    let mut lines = TableLayout::new(columns).render_lines(table_width, rows);
    if has_side_notes {
        lines.resize(lines.len().max(side_notes.len()), Line::default());
        for ((line, text), style) in lines.iter_mut().zip(&side_notes).zip([DIM, DIM, BOLD, NOTE]) {
            let padding = " ".repeat(usize::from(table_width + 2).saturating_sub(line.width()));
            line.push_span(create_span(padding + text, style));
        }
        return lines;
    }
    lines.extend(wrap_text(&format_bayes_summary(evidence), BOLD, width));
    if is_compact {
        lines.extend(wrap_text(&format_bayes_settings_line(evidence), DIM, width));
    }
    lines
}

pub fn export_bayes_evidence(evidence: &Bayes) -> ExportTable {
    export_likelihoods(
        evidence.factors.iter().map(|factor| (&*factor.feature, &*factor.value, factor.counts)),
    )
}

/// Exports one row for each (feature name, value label, class likelihoods) in `values`.
pub fn export_likelihoods<'a>(
    values: impl Iterator<Item = (&'a str, &'a str, Classes<Likelihood>)>,
) -> ExportTable {
    let columns = TableColumns::new(&[
        "feature",
        "value",
        "yes_count",
        "yes_of",
        "yes_likelihood",
        "no_count",
        "no_of",
        "no_likelihood",
    ]);
    let build_class_cells = |class: Likelihood| {
        [
            Cell::Count(class.count.into()),
            Cell::Count(class.of.into()),
            Cell::from_rounded(class.likelihood),
        ]
    };
    let rows = values.map(|(feature, value, Classes { yes, no })| {
        [Cell::from_text(feature), Cell::from_text(value)]
            .into_iter()
            .chain(build_class_cells(yes))
            .chain(build_class_cells(no))
    });
    ExportTable::new(columns, rows)
}
