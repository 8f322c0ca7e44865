//! The two sides of the comparison: their settings, and their list and explanation panes.

use std::collections::HashMap;

use itertools::Itertools;
use ratatui::text::Line;

use super::jobs::SideConfigs;
use super::state::CompareScreen;
use crate::config::ActiveSettings;
use crate::data::{ProductIndex, SplitConfig};
use crate::evaluation::paired_comparison::count_shared_products;
use crate::models::generators::{get_content_based_generator, get_spec};
use crate::models::ranking::CandidateStatus;
use crate::models::{GeneratorKind, RankedItem, RecommenderConfig};
use crate::pipeline::Explanation;
use crate::tui::formatting::{format_error, format_rule_count, format_with_key_hints};
use crate::tui::jobs::{ExplanationTarget, QueryResponse, RecommendationQuery};
use crate::tui::panes::explanation::{
    EXPLANATION_PANE, export_explanation, format_explanation_title, render_explanation_lines,
    render_posterior,
};
use crate::tui::panes::list::{
    EMPTY_LIST_MESSAGE, SETTING_FORMATTERS, create_list_cell_builder, export_list,
    has_probability_scores, has_test_set,
};
use crate::tui::scheduling::JobQueues;
use crate::tui::state::{AppState, EXPLANATION_PANE_NAME, LIST_PANE_NAME, Pane};
use crate::tui::theme::{ACCENT, BOLD, DIM, NOTE, PLAIN, POSITIVE};
use crate::tui::widgets::{
    ColumnSpec, PaneSurface, TableCell, TableLayout, create_span, wrap_text,
};
use crate::util::Error;
use crate::util::text::{format_count, format_decimal, format_integer, truncate_to_width};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ComparisonSide {
    Pinned,
    Current,
}

pub const SIDES: [ComparisonSide; 2] = [ComparisonSide::Pinned, ComparisonSide::Current];

/// The result of a side's query, or `None` while it is running.
pub type ResponseStatus<'a> = Option<Result<&'a QueryResponse, &'a Error>>;

impl ComparisonSide {
    pub fn from_is_pinned(is_pinned: bool) -> Self {
        if is_pinned { Self::Pinned } else { Self::Current }
    }

    pub fn get_opposite_side(self) -> Self {
        SIDES[1 - self as usize]
    }

    pub fn build_query(
        self,
        state: &AppState,
        explanation_target: ExplanationTarget,
    ) -> Option<RecommendationQuery> {
        let query = state.build_query()?;
        if self == Self::Current {
            return Some(query);
        }
        let reference_settings = resolve_reference_settings(state);
        let split_handle = state.create_split_handle(reference_settings.get_active_split());
        Some(RecommendationQuery {
            split_handle,
            config: reference_settings.config,
            explanation_target,
            ..query
        })
    }

    /// Returns a response that contains this side's list, regardless of which product it explains.
    pub fn get_list_response(self, state: &AppState) -> ResponseStatus<'_> {
        let query = self.build_query(state, ExplanationTarget::Row(0))?;
        let last_response = state
            .last_response
            .as_deref()
            .filter(|last_response| last_response.query.has_same_list(&query));
        last_response.map(Ok).or_else(|| state.results.get(&query))
    }

    /// Returns this side's response that explains the selected product.
    pub fn get_explanation_response(self, state: &AppState) -> ResponseStatus<'_> {
        match get_selected_product(state) {
            Some(product) => {
                state.results.get(&self.build_query(state, ExplanationTarget::Product(product))?)
            }
            None => self.get_list_response(state),
        }
    }

    /// Formats the generator title and the settings that differ between the sides, such as "CBBM, k
    /// 15".
    pub fn format_label(self, state: &AppState) -> String {
        let queries = [self, self.get_opposite_side()]
            .map(|side| side.build_query(state, ExplanationTarget::Row(0)));
        let [Some(side_query), Some(opposite_query)] = queries else { return String::new() };
        let setting_labels = SETTING_FORMATTERS[1..]
            .iter()
            .filter(|(_, format_value)| format_value(&side_query) != format_value(&opposite_query));
        let setting_labels = setting_labels
            .map(|(name, format_value)| name.to_lowercase() + &format_value(&side_query));
        let (split, opposite_filter, opposite_split) = (
            &side_query.split_handle.split,
            &opposite_query.config.filter,
            &opposite_query.split_handle.split,
        );
        let ignored_label = (split.scope != opposite_split.scope)
            .then(|| format!("{} ignored", split.scope.ignored_ids.len()));
        let cutoff_label = (split.strategy != opposite_split.strategy)
            .then(|| format!("cut {}", split.strategy).replace(" 00:00:00", ""));
        let rules_label = (side_query.config.filter != *opposite_filter)
            .then(|| format_rule_count(&side_query.config.filter));
        let title = get_spec(side_query.config.generator).title.to_owned();
        [title]
            .into_iter()
            .chain(setting_labels)
            .chain(rules_label)
            .chain(ignored_label)
            .chain(cutoff_label)
            .join(", ")
    }
}

/// Returns the selected product, which both sides share.
pub fn get_selected_product(state: &AppState) -> Option<ProductIndex> {
    state.explained_product.or_else(|| {
        let list = &ComparisonSide::Current.get_list_response(state)?.ok()?.recommendation.list;
        Some(list.get(state.get_cursor(LIST_PANE_NAME)).or(list.last())?.product)
    })
}

/// Requests the pinned list and its explanation as separate jobs, so that the list stays cached when
/// the selection changes.
pub fn enqueue_pinned_queries(state: &AppState, queues: &mut JobQueues) {
    let Some(list_query) = ComparisonSide::Pinned.build_query(state, ExplanationTarget::Row(0))
    else {
        return;
    };
    list_query.clone().enqueue_jobs(&state.results, queues);
    if let Some(product) = get_selected_product(state) {
        RecommendationQuery {
            explanation_target: ExplanationTarget::Product(product),
            ..list_query
        }
        .enqueue_jobs(&state.results, queues);
    }
}

/// Returns the pinned settings or, if there are none, the current settings with a different kind of
/// generator. The mode is always the current one, because lists from different training periods are
/// not comparable.
pub fn resolve_reference_settings(state: &AppState) -> ActiveSettings {
    let current = &state.settings;
    if let Some(pinned) = &state.pinned_settings {
        return ActiveSettings { mode: current.mode, ..pinned.clone() };
    }
    let generator = match current.config.generator {
        generator if !is_collaborative(generator) => GeneratorKind::Weighted,
        _ if can_compare_with_bayes(state) => get_content_based_generator(),
        _ => GeneratorKind::Popular,
    };
    ActiveSettings {
        config: RecommenderConfig { generator, ..current.config.clone() },
        ..current.clone()
    }
}

/// Returns whether there are product features and the subject has a purchase. Otherwise every
/// posterior is 0.
pub fn can_compare_with_bayes(state: &AppState) -> bool {
    let current_customer = state.get_selected_customer();
    match state.get_screen_state::<CompareScreen>().followed_customer {
        Some((customer, is_comparable)) if Some(customer) == current_customer => is_comparable,
        _ => state.last_response.as_ref().is_some_and(|response| {
            response.features.is_some()
                && response.recommendation.subject.iter_purchased_products().next().is_some()
        }),
    }
}

pub fn is_collaborative(generator: GeneratorKind) -> bool {
    get_spec(generator).is_neighbor_based() && !get_spec(generator).is_ranked_by_posterior()
}

/// Returns the configs of the reference and current settings, each with the split returned by
/// `select_split`.
pub fn build_side_configs(
    state: &AppState,
    select_split: fn(&ActiveSettings) -> SplitConfig,
) -> SideConfigs {
    SideConfigs([&resolve_reference_settings(state), &state.settings].map(|settings| {
        (state.create_split_handle(select_split(settings)), settings.config.clone())
    }))
}

pub static PINNED_LIST_PANE: Pane = create_list_pane::<true>("Pinned list");
/// The current side's list pane. It uses `LIST_PANE_NAME`, so that it shares a cursor with the
/// Explore screen's list pane.
pub static CURRENT_LIST_PANE: Pane = create_list_pane::<false>(LIST_PANE_NAME);

const fn create_list_pane<const IS_PINNED: bool>(name: &'static str) -> Pane {
    Pane {
        name,
        title: |state| format_list_title(ComparisonSide::from_is_pinned(IS_PINNED), state),
        caption: |state| format_list_caption(ComparisonSide::from_is_pinned(IS_PINNED), state),
        enqueue_jobs: enqueue_pinned_queries,
        render: |state, surface| {
            render_side_list(ComparisonSide::from_is_pinned(IS_PINNED), state, surface)
        },
        cursor: Some(|state| get_list_cursor(ComparisonSide::from_is_pinned(IS_PINNED), state)),
        on_select: Some(|state, row| {
            select_list_row(ComparisonSide::from_is_pinned(IS_PINNED), state, row)
        }),
        on_enter: |state| state.navigate_to_product(get_selected_product(state)),
        export: |state| {
            get_side_response(ComparisonSide::from_is_pinned(IS_PINNED), state).map(export_list)
        },
    }
}

fn get_side_response(side: ComparisonSide, state: &AppState) -> Option<&QueryResponse> {
    side.get_list_response(state)?.ok()
}

fn get_opposite_list(side: ComparisonSide, state: &AppState) -> Option<&[RankedItem]> {
    Some(&get_side_response(side.get_opposite_side(), state)?.recommendation.list)
}

fn format_list_title(side: ComparisonSide, state: &AppState) -> String {
    let label = side.format_label(state);
    match (side, get_side_response(side, state)) {
        (ComparisonSide::Pinned, _) if state.pinned_settings.is_some() => {
            format!("Pinned: {label}")
        }
        (ComparisonSide::Pinned, _) => format!("Against {label}"),
        (ComparisonSide::Current, Some(response)) => {
            format!("For {}: {label}", response.format_subject_name())
        }
        (ComparisonSide::Current, None) => label,
    }
}

fn format_list_caption(side: ComparisonSide, state: &AppState) -> String {
    let Some(response) = get_side_response(side, state) else { return String::new() };
    let hits_label =
        has_test_set(state, response).then(|| format_count(response.count_hits(), "hit"));
    // In compact mode, display the count of shared products only on the pinned side.
    let opposite_list = get_opposite_list(side, state)
        .filter(|_| side == ComparisonSide::Pinned || !state.is_compact());
    let shared_label = opposite_list.map(|opposite_list| {
        format!(
            "{} shared",
            format_integer(count_shared_products(&response.recommendation.list, opposite_list))
        )
    });
    shared_label.into_iter().chain(hits_label).collect::<Vec<_>>().join(", ")
}

fn render_side_list(side: ComparisonSide, state: &AppState, surface: &mut PaneSurface) {
    let Some(response) = surface.unwrap_or_render_status(side.get_list_response(state)) else {
        return;
    };
    let (list, generator) = (&response.recommendation.list, response.query.config.generator);
    if list.is_empty() {
        return surface.render_paragraph(EMPTY_LIST_MESSAGE, NOTE);
    }
    let opposite_ranks: Option<HashMap<_, _>> = get_opposite_list(side, state)
        .map(|opposite_list| opposite_list.iter().map(|item| item.product).zip(1usize..).collect());
    let (score_width, build_leading_cells) = create_list_cell_builder(response);
    let table = TableLayout::new([
        ColumnSpec::new_number("#", list.len().to_string().len()),
        ColumnSpec::from_texts(
            "product",
            18,
            list.iter().map(|item| response.names.get_label(item.product)),
        ),
        ColumnSpec::new_number(get_spec(generator).score_label, score_width).with_drop_priority(1),
        ColumnSpec::new_text("", 6, 10).with_drop_priority(2),
        ColumnSpec::new_number("other", 3),
        ColumnSpec::new_text("", 1, 1),
    ]);
    surface.render_table(table, list.len(), |row| {
        let product = list[row].product;
        build_leading_cells(row)
            .into_iter()
            .chain([
                match opposite_ranks.as_ref().map(|opposite_ranks| opposite_ranks.get(&product)) {
                    Some(Some(rank)) => TableCell::with_style(format!("#{rank}"), ACCENT),
                    Some(None) => TableCell::with_style("·", DIM),
                    None => "".into(),
                },
                TableCell::with_style(if response.is_hit(product) { "✓" } else { "" }, POSITIVE),
            ])
            .collect()
    });
}

/// Returns the row index of the selected product, or `usize::MAX` if the list of `side` does not
/// contain it.
fn get_list_cursor(side: ComparisonSide, state: &AppState) -> usize {
    let (product, response) = (get_selected_product(state), get_side_response(side, state));
    let mut items = response.iter().flat_map(|response| &response.recommendation.list);
    items.position(|item| Some(item.product) == product).unwrap_or(usize::MAX)
}

fn select_list_row(side: ComparisonSide, state: &mut AppState, row: usize) {
    let item =
        get_side_response(side, state).and_then(|response| response.recommendation.list.get(row));
    state.explained_product =
        item.map(|item| item.product).filter(|_| side == ComparisonSide::Pinned);
    if side == ComparisonSide::Current {
        state.cursors.insert(LIST_PANE_NAME, row);
    }
    state
        .cursors
        .retain(|pane, _| ![EXPLANATION_PANE_NAME, PINNED_EXPLANATION_PANE.name].contains(pane));
}

fn get_side_explanation(
    side: ComparisonSide,
    state: &AppState,
) -> Option<(&QueryResponse, &Explanation)> {
    let response = side.get_explanation_response(state)?.ok()?;
    Some((response, response.explanation.as_ref()?))
}

/// The pinned side's explanation, displayed next to the current side's on a large screen.
pub static PINNED_EXPLANATION_PANE: Pane = Pane {
    name: "Why pinned",
    title: format_pinned_explanation_title,
    enqueue_jobs: enqueue_pinned_queries,
    render: render_pinned_explanation,
    export: |state| export_explanation(get_side_explanation(ComparisonSide::Pinned, state)?.0),
    ..Pane::DEFAULT
};

fn format_pinned_explanation_title(state: &AppState) -> String {
    get_side_explanation(ComparisonSide::Pinned, state)
        .map_or(PINNED_EXPLANATION_PANE.name.into(), |(response, explanation)| {
            format_explanation_title(response, explanation)
        })
}

fn render_pinned_explanation(state: &AppState, surface: &mut PaneSurface) {
    let response =
        surface.unwrap_or_render_status(ComparisonSide::Pinned.get_explanation_response(state));
    if let Some(explanation) = response.and_then(|response| response.explanation.as_ref()) {
        surface.render_scrollable_lines(render_explanation_lines(
            explanation,
            surface.get_width(),
            false,
        ));
    }
}

/// Both explanations in one pane. It replaces the Explore screen's explanation pane and has the same
/// name.
pub static COMBINED_EXPLANATION_PANE: Pane = Pane {
    name: EXPLANATION_PANE_NAME,
    title: |state| (EXPLANATION_PANE.title)(state),
    enqueue_jobs: enqueue_pinned_queries,
    render: render_combined_explanation,
    export: |state| (EXPLANATION_PANE.export)(state),
    ..Pane::DEFAULT
};

/// Renders the reasons and the Bayes table before the full explanations, because only those fit on a
/// small screen.
fn render_combined_explanation(state: &AppState, surface: &mut PaneSurface) {
    let width = surface.get_width();
    let explanations = SIDES.map(|side| Some(get_side_explanation(side, state)?.1));
    let mut lines = match format_shared_reason(explanations) {
        Some(reason) => wrap_text(&reason, PLAIN, width),
        None => SIDES.map(|side| build_side_line(side, state, width)).into(),
    };
    let bayes_side = explanations
        .iter()
        .flatten()
        .max_by_key(|explanation| get_spec(explanation.generator_kind).is_ranked_by_posterior());
    if let Some((explanation, evidence)) =
        bayes_side.and_then(|&explanation| Some((explanation, explanation.bayes.as_ref()?)))
    {
        lines.extend(render_posterior(evidence, explanation, width, true));
    }
    for (side, side_explanation) in SIDES.into_iter().zip(explanations) {
        let Some(explanation) = side_explanation else { continue };
        lines.push(Line::default());
        lines.extend(wrap_text(&format!("{} in full", side.format_label(state)), BOLD, width));
        lines.extend(render_explanation_lines(explanation, width, true));
    }
    surface.render_scrollable_lines(lines);
}

fn build_side_line(side: ComparisonSide, state: &AppState, width: u16) -> Line<'static> {
    let label = format!("{}: ", side.format_label(state));
    let (label_style, text, style) = match side.get_explanation_response(state) {
        Some(Ok(response)) => (
            ACCENT,
            response.explanation.as_ref().map_or("The list is empty.".into(), format_ranked_reason),
            PLAIN,
        ),
        Some(Err(error)) => (PLAIN, format_error(error), NOTE),
        None => (PLAIN, "…".into(), PLAIN),
    };
    let label =
        create_span(truncate_to_width(&label, usize::from(width) / 2), label_style.patch(BOLD));
    let text = truncate_to_width(&text, usize::from(width).saturating_sub(label.width()));
    Line::from(vec![label, create_span(text, style)])
}

/// Formats a combined reason if both sides have the same reason text.
fn format_shared_reason(explanations: [Option<&Explanation>; 2]) -> Option<String> {
    let [pinned, current] = explanations.map(|side| side.map(get_rank_and_reason));
    match (pinned?, current?) {
        ((_, pinned_reason), (_, current_reason)) if pinned_reason != current_reason => None,
        ((Some(pinned_rank), text), (Some(current_rank), _)) => {
            Some(format!("Both (#{pinned_rank}, #{current_rank}): {text}"))
        }
        ((_, text), _) => Some(format!("Both: {text}")),
    }
}

fn format_ranked_reason(explanation: &Explanation) -> String {
    match get_rank_and_reason(explanation) {
        // If the score is a probability, `text` already starts with it.
        (Some(rank), text) if has_probability_scores(explanation.generator_kind) => {
            format!("#{rank}. {text}")
        }
        (Some(rank), text) => {
            format!(
                "#{rank}, {} {}. {text}",
                get_spec(explanation.generator_kind).score_label,
                format_decimal(explanation.score)
            )
        }
        (None, text) => text,
    }
}

/// Returns the product's rank and the reason for it, or `None` and the reason for its exclusion.
fn get_rank_and_reason(explanation: &Explanation) -> (Option<usize>, String) {
    match (explanation.rank, explanation.status) {
        (Some(rank), CandidateStatus::Candidate { .. }) => (Some(rank), explanation.reason.clone()),
        _ => (None, explanation.remark_messages.first().map_or_default(format_with_key_hints)),
    }
}
