//! The recommendation list pane, and the rank changes caused by the last settings change.

use std::cmp::Ordering;
use std::collections::HashMap;

use itertools::Itertools;

use super::render_with_response;
use crate::api::List;
use crate::api::output::tables::{build_list_columns, build_list_rows};
use crate::config::SplitMode;
use crate::evaluation::summaries::get_relevance_verb;
use crate::models::bayes::SMOOTHING;
use crate::models::generators::get_spec;
use crate::models::{GeneratorKind, RankedItem};
use crate::pipeline::RecommendationWarning;
use crate::tui::formatting::{format_embedding_title, format_with_key_hints};
use crate::tui::jobs::{QueryResponse, RecommendationQuery};
use crate::tui::state::{AppState, EXPLANATION_PANE_NAME, ExportTable, LIST_PANE_NAME, Pane};
use crate::tui::theme::{ACCENT, DIM, NEGATIVE, NOTE, PLAIN, POSITIVE};
use crate::tui::widgets::{
    ColumnSpec, PaneSurface, TableCell, TableLayout, measure_width, wrap_text,
};
use crate::util::text::{format_count, format_list};

pub const EMPTY_LIST_MESSAGE: &str = "The list is empty: no product is left to offer.";

pub static RECOMMENDATION_LIST_PANE: Pane = Pane {
    name: LIST_PANE_NAME,
    title: format_list_title,
    caption: format_list_caption,
    render: |state, surface| {
        render_with_response(state, surface, |response, surface| {
            render_list(state, response, surface)
        })
    },
    cursor: Some(|state| {
        if state.explained_product.is_some() {
            usize::MAX
        } else {
            state.get_cursor(LIST_PANE_NAME)
        }
    }),
    on_select: Some(select_list_row),
    on_enter: open_selected_product,
    export: |state| state.get_response().map(export_list),
    ..Pane::DEFAULT
};

fn format_list_title(state: &AppState) -> String {
    let Some(response) = state.get_response() else { return LIST_PANE_NAME.into() };
    let cluster = response
        .recommendation
        .neighborhood
        .cluster
        .map(|cluster| format!(", cluster {}", cluster.to_display_number()));
    format!("Recommended for {}{}", response.format_subject_name(), cluster.unwrap_or_default())
}

fn format_list_caption(state: &AppState) -> String {
    let Some(response) = state.get_response().filter(|response| has_test_set(state, response))
    else {
        return String::new();
    };
    let verb = get_relevance_verb(response.query.relevance_criterion);
    match (response.count_hits(), response.relevant_products.len()) {
        (_, 0) => format!("{verb} nothing later"),
        (0, _) => format!("none {verb} later"),
        (1, _) => format!("1 was {verb} later"),
        (hit_count, _) => format!("{hit_count} were {verb} later"),
    }
}

fn select_list_row(state: &mut AppState, row_index: usize) {
    // While `explained_product` is set, the first cursor movement only clears it, which restores the
    // previous selection.
    if state.explained_product.take().is_none() {
        state.cursors.insert(LIST_PANE_NAME, row_index);
    }
    state.cursors.remove(EXPLANATION_PANE_NAME);
}

fn open_selected_product(state: &mut AppState) {
    state.navigate_to_product(
        state
            .get_response()
            .and_then(|response| Some(response.explanation.as_ref()?.product_index)),
    );
}

pub fn export_list(response: &QueryResponse) -> ExportTable {
    let QueryResponse { recommendation, query, names, .. } = response;
    ExportTable::new(
        build_list_columns(),
        build_list_rows(&List::new(recommendation, &response.recommender, names)),
    )
    .with_split(&query.split_handle.split)
}

pub fn has_probability_scores(generator: GeneratorKind) -> bool {
    get_spec(generator).score_label == "chance"
}

/// Returns a formatter that uses the same number of decimals for all scores in `list`, so that the
/// decimal points align.
fn create_score_formatter(
    list: &[RankedItem],
    generator: GeneratorKind,
) -> impl Fn(f64) -> String + Copy {
    let (scale_factor, unit) =
        if has_probability_scores(generator) { (100.0, "%") } else { (1.0, "") };
    let mut magnitudes =
        list.iter().filter_map(|item| item.score).map(|score| score.abs() * scale_factor);
    let max_magnitude = magnitudes.clone().fold(0.0, f64::max);
    let decimals = match magnitudes.all(|magnitude| magnitude.fract() == 0.0) {
        true => 0,
        false => (2.0 - max_magnitude.log10().floor()).clamp(1.0, 7.0) as usize,
    };
    let decimals = if unit.is_empty() { decimals } else { decimals.saturating_sub(1).max(1) };
    move |score| format!("{:.decimals$}{unit}", score * scale_factor)
}

/// Returns a function that maps a score in `list` to a bar length in `0.0..=1.0`.
fn create_bar_scale(list: &[RankedItem]) -> impl Fn(f64) -> f64 {
    let scores = list.iter().filter_map(|item| item.score);
    let (min_score, max_score) =
        scores.fold((0.0, 0.0), |(low, high), score| (score.min(low), score.max(high)));
    move |score| (score - min_score * 1.1) / (max_score - min_score * 1.1)
}

/// Returns the width of the score column, and a function that builds the rank, name, score and bar
/// cells of a row.
pub fn create_list_cell_builder(
    response: &QueryResponse,
) -> (usize, impl Fn(usize) -> [TableCell; 4]) {
    let list = &response.recommendation.list;
    let (format_score, scale_score) =
        (create_score_formatter(list, response.query.config.generator), create_bar_scale(list));
    let format_item_score =
        move |item: &RankedItem| item.score.map_or("best seller".into(), format_score);
    let build_cells = move |row_index: usize| {
        let item = &list[row_index];
        [
            TableCell::with_style(row_index + 1, DIM),
            response.names.get_label(item.product).into(),
            TableCell::Text(
                format_item_score(item),
                if item.score.is_some() { PLAIN } else { DIM },
            ),
            TableCell::Bar(item.score.map_or(0.0, &scale_score), ACCENT),
        ]
    };
    (list.iter().map(|item| format_item_score(item).len()).max().unwrap_or(0), build_cells)
}

pub fn has_test_set(state: &AppState, response: &QueryResponse) -> bool {
    state.settings.mode == SplitMode::BackTest && response.query.subject_spec.customer.is_some()
}

fn render_list(state: &AppState, response: &QueryResponse, surface: &mut PaneSurface) {
    let (list, generator) = (&response.recommendation.list, response.query.config.generator);
    for warning in &response.warnings {
        let key_hint =
            if *warning == RecommendationWarning::KeywordSimilaritySuggested { " (s)" } else { "" };
        surface.render_paragraph(&format!("{warning}{key_hint}"), NOTE);
    }
    if list.is_empty() {
        return surface.render_paragraph(EMPTY_LIST_MESSAGE, NOTE);
    }
    let list_diff =
        state.previous_response.as_ref().map(|previous| ListDiff::new(previous, response));
    let first_note = list_diff
        .as_ref()
        .map(ListDiff::format_summary)
        .into_iter()
        .chain(
            response
                .recommender
                .collect_notes()
                .iter()
                .map(|note| format_with_key_hints(&note.message)),
        )
        .next();
    if let Some(note) = first_note.filter(|_| !state.is_compact()) {
        let first_sentence = note.split_inclusive(". ").next().unwrap_or_default();
        surface.render_footnote(
            wrap_text(first_sentence.trim_end(), DIM, surface.get_width()),
            list.len().min(10) + 1,
        );
    }

    let (score_width, build_leading_cells) = create_list_cell_builder(response);
    let hit_label = if surface.get_width() > 62 {
        format!("✓ {} later", get_relevance_verb(response.query.relevance_criterion))
    } else {
        "✓".into()
    };
    let table = TableLayout::new([
        ColumnSpec::new_number("#", list.len().to_string().len()),
        ColumnSpec::from_texts(
            "product",
            22,
            list.iter().map(|item| response.names.get_label(item.product)),
        ),
        ColumnSpec::new_number(get_spec(generator).score_label, score_width),
        ColumnSpec::new_text("", 5, 12).with_drop_priority(1),
        ColumnSpec::new_number("", 3).with_visibility(list_diff.is_some()),
        ColumnSpec::new_text("", measure_width(&hit_label), measure_width(&hit_label))
            .with_visibility(has_test_set(state, response) && response.count_hits() > 0),
    ]);
    surface.render_table(table, list.len(), |row_index| {
        let product = list[row_index].product;
        build_leading_cells(row_index)
            .into_iter()
            .chain([
                match list_diff.as_ref().map(|list_diff| list_diff.get_rank_change(row_index)) {
                    Some(RankChange::New) => TableCell::with_style("new", ACCENT),
                    Some(RankChange::Up(rank_delta)) => {
                        TableCell::with_style(format!("↑{rank_delta}"), POSITIVE)
                    }
                    Some(RankChange::Down(rank_delta)) => {
                        TableCell::with_style(format!("↓{rank_delta}"), NEGATIVE)
                    }
                    Some(RankChange::Unchanged) | None => "".into(),
                },
                TableCell::with_style(
                    if response.is_hit(product) { &hit_label } else { "" },
                    POSITIVE,
                ),
            ])
            .collect()
    });
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RankChange {
    Unchanged,
    Up(usize),
    Down(usize),
    New,
}

/// The rank changes between two responses for the same subject.
pub struct ListDiff<'a> {
    before: &'a QueryResponse,
    after: &'a QueryResponse,
    rank_changes: Vec<RankChange>,
}

impl<'a> ListDiff<'a> {
    pub fn new(before: &'a QueryResponse, after: &'a QueryResponse) -> Self {
        let previous_indices: HashMap<_, _> =
            before.recommendation.list.iter().map(|item| item.product).zip(0usize..).collect();
        let rank_changes = after.recommendation.list.iter().enumerate().map(|(row_index, item)| {
            match previous_indices.get(&item.product) {
                None => RankChange::New,
                Some(&previous_index) => match previous_index.cmp(&row_index) {
                    Ordering::Equal => RankChange::Unchanged,
                    Ordering::Greater => RankChange::Up(previous_index - row_index),
                    Ordering::Less => RankChange::Down(row_index - previous_index),
                },
            }
        });
        Self { before, after, rank_changes: rank_changes.collect() }
    }

    pub fn get_rank_change(&self, row_index: usize) -> RankChange {
        self.rank_changes[row_index]
    }

    /// Summarizes the diff, such as "k 19 → 20: C0877 joined and brought in #3."
    pub fn format_summary(&self) -> String {
        let new_ranks = self
            .rank_changes
            .iter()
            .positions(|&row| row == RankChange::New)
            .map(|row| format!("#{}", row + 1))
            .collect_vec();
        let moved_count = self
            .rank_changes
            .iter()
            .filter(|row| matches!(row, RankChange::Up(_) | RankChange::Down(_)))
            .count();
        let effect = match (new_ranks.len(), moved_count) {
            (0, 0) => "moved nothing".into(),
            (0, moved_count) => format!("moved {}", format_count(moved_count, "row")),
            (1..=3, _) => format!("brought in {}", format_list(&new_ranks)),
            (count, _) => format!("brought in {}", format_count(count, "product")),
        };
        let setting_change = describe_setting_change(&self.before.query, &self.after.query);
        match self.describe_neighbor_change() {
            Some(neighbor_change) => format!("{setting_change}: {neighbor_change} and {effect}."),
            None => format!("{setting_change} {effect}."),
        }
    }

    /// Describes the added or removed neighbors, if k changed and one neighbor list is a prefix of
    /// the other.
    fn describe_neighbor_change(&self) -> Option<String> {
        let (before, after) = (
            &self.before.recommendation.neighborhood.neighbors,
            &self.after.recommendation.neighborhood.neighbors,
        );
        let (changed_neighbors, verb) = match after.strip_prefix(&before[..]) {
            Some(joined) => (joined, "joined"),
            None => (before.strip_prefix(&after[..])?, "left"),
        };
        match changed_neighbors {
            _ if self.before.query.config.neighbor_count
                == self.after.query.config.neighbor_count =>
            {
                None
            }
            [] => None,
            [neighbor] => Some(format!("{} {verb}", self.after.get_customer_id(neighbor.customer))),
            neighbors => Some(format!("{} {verb}", format_count(neighbors.len(), "neighbor"))),
        }
    }
}

/// A setting's label prefix, which may be empty, and a function that formats its value.
type SettingFormatter = (&'static str, fn(&RecommendationQuery) -> String);

/// The settings compared between queries, starting with the generator.
pub const SETTING_FORMATTERS: [SettingFormatter; 10] = [
    ("", |query| get_spec(query.config.generator).title.into()),
    ("", |query| query.config.search.similarity.to_string()),
    ("", |query| format_embedding_title(query.config.search.keywords.embedding)),
    ("k ", |query| query.config.neighbor_count.to_string()),
    ("Top ", |query| query.config.list_length.to_string()),
    ("Clusters ", |query| query.config.search.cluster_count.to_string()),
    ("Pool ", |query| query.config.search.pool.to_string()),
    ("Repeats ", |query| if query.config.allow_repeats { "on" } else { "off" }.into()),
    ("Negatives ", |query| query.config.bayes.negatives.to_string()),
    ("Smoothing ", |query| query.config.parameters.get(&SMOOTHING).to_string()),
];

/// Describes the first setting that differs between `before` and `after`.
fn describe_setting_change(before: &RecommendationQuery, after: &RecommendationQuery) -> String {
    match SETTING_FORMATTERS
        .iter()
        .find(|(_, format_value)| format_value(before) != format_value(after))
    {
        Some((name, format_value)) => {
            format!("{name}{} → {}", format_value(before), format_value(after))
        }
        None if before.config.filter != after.config.filter => "The change of rules".into(),
        None if before.subject_spec != after.subject_spec => "The what-if".into(),
        None if before.split_handle.split.scope != after.split_handle.split.scope => {
            "The change of ignored products".into()
        }
        None => "The change of cut".into(),
    }
}
