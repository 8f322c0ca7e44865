//! The profile pane (the subject's searches, interactions and relevant products) and the what-if
//! pane that edits the profile.

use std::cmp::Reverse;

use itertools::Itertools;

use super::neighbors::NEIGHBORS_PANE;
use super::state::ExploreScreen;
use crate::data::{InteractionCounts, ProductIndex, Step, SubjectEdit};
use crate::evaluation::summaries::get_relevance_verb;
use crate::io::writers::{Cell, TableColumns};
use crate::models::generators::get_spec;
use crate::models::keywords::{ResolvedWord, SPELLING_RULE};
use crate::models::profile::ProfileScaler;
use crate::models::{GeneratorKind, SimilarityKind};
use crate::tui::actions::controls::create_product_prompt;
use crate::tui::jobs::{QueryResponse, SubjectSpec};
use crate::tui::panes::render_with_preview;
use crate::tui::state::prompt::CHOICES_PANE_NAME;
use crate::tui::state::{
    AppState, ExportTable, LIST_PANE_NAME, Pane, Prompt, PromptEvent, PromptPlacement, PromptReply,
    cycle_item,
};
use crate::tui::theme::{ACCENT, BOLD, DIM, NEGATIVE, NOTE, PLAIN, POSITIVE};
use crate::tui::widgets::{
    ColumnSpec, PaneSurface, TableCell, TableLayout, create_span, pack_into_lines, wrap_text,
};
use crate::util::text::format_integer;

/// Maximum number of searches listed above the products. The remainder are listed below them.
const MAX_LEADING_SEARCHES: usize = 3;
/// Minimum pane width for one count column per shopping step. A narrower pane shows only the name of
/// the furthest step.
const MIN_WIDTH_FOR_COUNTS: u16 = 56;

enum ProfileRow<'a> {
    Search(&'a str, usize),
    Product(InteractionCounts, f64),
    Heading(String),
    RelevantProduct(ProductIndex),
}

pub static PROFILE_PANE: Pane = Pane {
    name: "Profile",
    caption: format_profile_caption,
    render: |state, surface| render_with_preview(state, surface, render_profile),
    on_enter: |state| state.navigate_to_product(get_selected_product(state)),
    export: export_profile,
    ..Pane::DEFAULT
};

fn format_profile_caption(state: &AppState) -> String {
    let Some(QueryResponse { recommendation, .. }) = state.get_response_or_preview() else {
        return String::new();
    };
    format!(
        "{} bought, {} seen",
        format_integer(recommendation.subject.iter_purchased_products().count()),
        format_integer(recommendation.subject.interactions.len())
    )
}

fn export_profile(state: &AppState) -> Option<ExportTable> {
    let response = state.get_response_or_preview()?;
    let rows = build_profile_rows(response).into_iter().filter_map(|row| {
        let ProfileRow::Product(interaction, value) = row else { return None };
        let names = [
            response.get_subject_id(),
            response.names.get_id(interaction.product),
            response.names.get_name(interaction.product),
        ]
        .map(Cell::from_text);
        Some(
            names
                .into_iter()
                .chain(interaction.counts.map(|count| Cell::Count(count.into())))
                .chain([Cell::from_rounded(value)]),
        )
    });
    Some(ExportTable::new(
        TableColumns::new(&[
            "customer",
            "product",
            "name",
            "clicks",
            "baskets",
            "purchases",
            "profile",
        ]),
        rows,
    ))
}

fn get_selected_row(state: &AppState) -> Option<ProfileRow<'_>> {
    build_profile_rows(state.get_response_or_preview()?)
        .into_iter()
        .take(state.get_cursor(PROFILE_PANE.name).saturating_add(1))
        .next_back()
}

fn get_selected_product(state: &AppState) -> Option<ProductIndex> {
    match get_selected_row(state)? {
        ProfileRow::Product(InteractionCounts { product, .. }, _)
        | ProfileRow::RelevantProduct(product) => Some(product),
        _ => None,
    }
}

/// Returns the what-if edit that removes the selected search, or the furthest shopping step of the
/// selected product.
pub fn create_removal_edit(state: &AppState) -> Option<SubjectEdit> {
    match get_selected_row(state)? {
        ProfileRow::Search(text, _) => Some(SubjectEdit::RemoveSearch(text.to_owned())),
        ProfileRow::Product(interaction, _) => Some(SubjectEdit::Remove(
            Step::ALL.into_iter().rfind(|&step| interaction.get_count(step) > 0)?,
            interaction.product,
        )),
        _ => None,
    }
}

fn build_profile_rows(response: &QueryResponse) -> Vec<ProfileRow<'_>> {
    let (training_set, subject) = (response.get_training_set(), &response.recommendation.subject);
    let searches = subject.iter_searches(training_set).map(|(_, text)| text).counts().into_iter();
    let mut searches = searches
        .sorted_by_key(|&(text, count)| (Reverse(count), text))
        .map(|(text, count)| ProfileRow::Search(text, count));
    let scaler = ProfileScaler::new(&subject.interactions, training_set.catalog.len());
    let products = subject
        .interactions
        .iter()
        .map(|interaction| (*interaction, scaler.compute_value(interaction)))
        .sorted_by(|a, b| b.1.total_cmp(&a.1));

    let mut rows = searches.by_ref().take(MAX_LEADING_SEARCHES).collect_vec();
    rows.extend(products.map(|(interaction, value)| ProfileRow::Product(interaction, value)));
    rows.extend((searches.len() > 0).then(|| ProfileRow::Heading("more searches".into())));
    rows.extend(searches);
    rows.extend((!response.relevant_products.is_empty()).then(|| {
        ProfileRow::Heading(format!(
            "{} later",
            get_relevance_verb(response.query.relevance_criterion)
        ))
    }));
    rows.extend(
        response.relevant_products.iter().map(|&product| ProfileRow::RelevantProduct(product)),
    );
    rows
}

fn render_profile(response: &QueryResponse, surface: &mut PaneSurface) {
    let (rows, interactions) =
        (build_profile_rows(response), &response.recommendation.subject.interactions);
    if interactions.is_empty() && !matches!(rows.first(), Some(ProfileRow::Search(..))) {
        let is_after_cutoff = response
            .query
            .subject_spec
            .customer
            .is_some_and(|c| !response.get_training_set().has_customer(c));
        surface.render_paragraph(
            match is_after_cutoff {
                true => "This customer has no history before the cut. t turns to today.",
                false => "Nothing is known yet. i adds a search, a click or a purchase.",
            },
            DIM,
        );
    }
    if rows.is_empty() {
        return;
    }
    let has_counts = surface.get_width() >= MIN_WIDTH_FOR_COUNTS;
    let build_step_column = |step: Step, heading: &str| {
        let max_count =
            interactions.iter().map(|interaction| interaction.get_count(step)).max().unwrap_or(0);
        ColumnSpec::new_number(heading, max_count.to_string().len())
            .with_visibility(max_count > 0 && has_counts)
    };
    let table = TableLayout::new([
        ColumnSpec::new_text(if has_counts { "product or \"search\"" } else { "" }, 12, 40),
        ColumnSpec::new_number("", 6).with_visibility(!has_counts),
        build_step_column(Step::Click, "clicks"),
        build_step_column(Step::Basket, "baskets"),
        build_step_column(Step::Purchase, "purchases"),
        ColumnSpec::new_number("interest", 4).with_drop_priority(1).with_visibility(has_counts),
        ColumnSpec::new_text("", 6, 12).with_drop_priority(2).with_visibility(has_counts),
    ]);
    surface.render_table(table, rows.len(), |row| match &rows[row] {
        ProfileRow::Search(text, 1) => vec![TableCell::with_style(format!("\"{text}\""), ACCENT)],
        ProfileRow::Search(text, search_count) => {
            vec![TableCell::with_style(format!("\"{text}\" ×{search_count}"), ACCENT)]
        }
        ProfileRow::Product(interaction, value) => {
            let build_count_field = |event_count: u32| {
                if event_count == 0 {
                    TableCell::with_style("·", DIM)
                } else {
                    event_count.to_string().into()
                }
            };
            let value = [
                TableCell::with_style(format!("{value:.2}"), DIM),
                TableCell::Bar(value / 3.0, ACCENT),
            ];
            let furthest_step =
                match Step::ALL.into_iter().rfind(|&step| interaction.get_count(step) > 0) {
                    Some(Step::Purchase) => TableCell::with_style("bought", BOLD),
                    Some(Step::Basket) => "basket".into(),
                    _ => TableCell::with_style("seen", DIM),
                };
            [response.names.get_label(interaction.product).into(), furthest_step]
                .into_iter()
                .chain(interaction.counts.map(build_count_field))
                .chain(value)
                .collect()
        }
        ProfileRow::Heading(text) => vec![TableCell::Separator(text.clone())],
        &ProfileRow::RelevantProduct(product) => {
            let is_recommended =
                response.recommendation.list.iter().any(|item| item.product == product);
            let label = response.names.get_label(product);
            vec![if is_recommended {
                TableCell::with_style(format!("✓ {label}"), POSITIVE)
            } else {
                TableCell::with_style(label, PLAIN)
            }]
        }
    });
}

fn get_inline_prompt(state: &AppState) -> Option<&Prompt> {
    state.prompt.as_ref().filter(|prompt| prompt.placement == PromptPlacement::Pane)
}

pub fn is_what_if_active(state: &AppState) -> bool {
    get_inline_prompt(state).is_some()
        || state.subject_spec.as_ref().is_some_and(|subject_spec| {
            subject_spec.customer.is_none() || !subject_spec.edits.is_empty()
        })
}

pub static WHAT_IF_PANE: Pane = Pane {
    name: "What if",
    title: format_what_if_title,
    caption: |state| {
        if get_inline_prompt(state).is_some() { "" } else { "i add  d remove  u undo" }.into()
    },
    render: render_what_if,
    ..Pane::DEFAULT
};

fn format_what_if_title(state: &AppState) -> String {
    if state.subject_spec.as_ref().is_some_and(|subject_spec| subject_spec.customer.is_none()) {
        "New visitor"
    } else {
        WHAT_IF_PANE.name
    }
    .into()
}

fn render_what_if(state: &AppState, surface: &mut PaneSurface) {
    let (Some(subject_spec), Some(response)) = (&state.subject_spec, state.get_any_response())
    else {
        return;
    };
    let get_label = |product| response.names.get_label(product);
    let edits = subject_spec.edits.iter().map(|edit| match edit {
        &SubjectEdit::Add(step, product) => {
            create_span(format!("+ {step} {}", get_label(product)), POSITIVE)
        }
        &SubjectEdit::Remove(step, product) => {
            create_span(format!("− {step} {}", get_label(product)), NEGATIVE)
        }
        SubjectEdit::AddSearch(text) => create_span(format!("+ \"{text}\""), POSITIVE),
        SubjectEdit::RemoveSearch(text) => create_span(format!("− \"{text}\""), NEGATIVE),
    });
    let mut lines = pack_into_lines(edits.map(|edit| vec![edit]), 2, surface.get_width());
    let correction_lines = state
        .get_response()
        .and_then(describe_query_corrections)
        .map_or_default(|text| wrap_text(&text, NOTE, surface.get_width()));
    let Some(prompt) = get_inline_prompt(state) else {
        return surface.render_scrollable_lines([lines, correction_lines].concat());
    };
    surface.render_lines(
        lines.split_off(lines.len().saturating_sub((surface.get_height() / 3).max(1))),
    );
    surface.render_line(
        prompt.render_input_line(&format!("{} › ", prompt.title), surface.get_width()),
    );
    if prompt.choices.is_empty() {
        surface.render_lines(correction_lines);
        return surface.render_paragraph(
            "The neighbors and the list follow as you type. The loaded data is not changed.",
            DIM,
        );
    }
    (surface.pane_name, surface.cursor, surface.is_focused) =
        (CHOICES_PANE_NAME, prompt.cursor, true);
    prompt.render_choices(surface);
}

/// Describes the spelling corrections and unknown words in the added searches, or notes that the
/// similarity ignores searches.
fn describe_query_corrections(response: &QueryResponse) -> Option<String> {
    let mut queries =
        response.query.subject_spec.edits.iter().filter_map(|edit| {
            if let SubjectEdit::AddSearch(text) = edit { Some(text) } else { None }
        });
    let search = response
        .recommender
        .neighbor_search
        .as_ref()
        .filter(|_| response.query.config.search.similarity.uses_keywords());
    let Some(search) = search else {
        return queries.next().map(|_| {
            "Searches count only with keyword or hybrid similarity: press Esc, then s.".into()
        });
    };
    let words = queries.flat_map(|text| search.similarity.resolve_words(text));
    let mut corrections = words.filter_map(
        |ResolvedWord { input_word: typed_word, resolved_word: vocabulary_word }| {
            match vocabulary_word {
                Some(word) if word == typed_word => None,
                Some(word) => Some(format!("{typed_word} → {word}")),
                None => Some(format!("{typed_word} is unknown")),
            }
        },
    );
    let corrections = corrections.join(", ");
    (!corrections.is_empty())
        .then(|| format!("{corrections} (nearest known word: {SPELLING_RULE})"))
}

/// Input modes of the what-if prompt: `None` adds a search, and `Some(step)` adds an event for a
/// product.
const EDIT_INPUT_MODES: [Option<Step>; 4] =
    [None, Some(Step::Click), Some(Step::Basket), Some(Step::Purchase)];

pub fn select_new_visitor(state: &mut AppState) {
    state.push_navigation_entry();
    state.select_subject(SubjectSpec::default());
    // Switch to a similarity that uses searches, and away from Bayes, whose posteriors are all 0
    // without a purchase.
    let previous_settings =
        (state.settings.config.generator, state.settings.config.search.similarity);
    state
        .get_screen_state_mut::<ExploreScreen>()
        .settings_before_visitor
        .get_or_insert(previous_settings);
    let config = &mut state.settings.config;
    if !config.search.similarity.uses_keywords() && state.data.has_searches() {
        config.search.similarity = SimilarityKind::Hybrid;
    }
    if get_spec(config.generator).is_ranked_by_posterior() {
        config.generator = GeneratorKind::Weighted;
    }
    open_what_if_prompt(state);
}

/// Restores the generator and similarity that `select_new_visitor` replaced, once the subject is a
/// customer again.
pub fn restore_settings_after_visitor(state: &mut AppState) {
    let is_customer =
        state.subject_spec.as_ref().is_some_and(|subject_spec| subject_spec.customer.is_some());
    if let Some(previous_settings) = state
        .get_screen_state_mut::<ExploreScreen>()
        .settings_before_visitor
        .take_if(|_| is_customer)
    {
        let config = &mut state.settings.config;
        (config.generator, config.search.similarity) = previous_settings;
    }
}

pub fn open_what_if_prompt(state: &mut AppState) {
    state.show_screen::<ExploreScreen>();
    state.focus_pane(NEIGHBORS_PANE.name);
    state.focus_pane(WHAT_IF_PANE.name);
    prompt_for_edit(state, if state.data.has_searches() { None } else { Some(Step::Purchase) });
}

/// Opens the what-if prompt. The input is applied immediately as a draft edit, and Enter commits it.
fn prompt_for_edit(state: &mut AppState, step: Option<Step>) {
    let handle_reply = move |state: &mut AppState,
                             reply: PromptReply,
                             product: Option<ProductIndex>| {
        let edit = match step {
            None => (!reply.text.is_empty()).then(|| SubjectEdit::AddSearch(reply.text.to_owned())),
            Some(step) => product.map(|product| SubjectEdit::Add(step, product)),
        };
        state.draft_edit = None;
        match reply.event {
            PromptEvent::Typed => state.draft_edit = edit,
            PromptEvent::Tab => prompt_for_edit(state, cycle_item(&EDIT_INPUT_MODES, step, 1)),
            PromptEvent::Accepted if edit.is_some() => {
                state
                    .subject_spec
                    .iter_mut()
                    .for_each(|subject_spec| subject_spec.edits.extend(edit.clone()));
                prompt_for_edit(state, step);
            }
            PromptEvent::Accepted | PromptEvent::Cancelled => state.focus_pane(LIST_PANE_NAME),
        }
        None
    };
    let prompt = match step {
        None => Some(Prompt::with_event_handler("search", move |state, reply| {
            handle_reply(state, reply, None)
        })),
        Some(step) => create_product_prompt(state, &step.to_string(), handle_reply),
    };
    let key_hints = "Enter add  Tab search, click, basket or purchase  Esc done";
    state.prompt = prompt.map(|prompt| prompt.with_placement(PromptPlacement::Pane, key_hints));
}

/// Adds a what-if edit that removes the selected search, or the furthest shopping step of the
/// selected product.
pub fn remove_selected_row(state: &mut AppState) {
    let is_profile_focused =
        state.get_focused_pane().is_some_and(|pane| pane.name == PROFILE_PANE.name);
    match (create_removal_edit(state).filter(|_| is_profile_focused), &mut state.subject_spec) {
        (Some(edit), Some(subject_spec)) => {
            subject_spec.edits.push(edit);
            state.focus_pane(WHAT_IF_PANE.name);
            state.focus_pane(PROFILE_PANE.name);
        }
        _ => {
            state.focus_pane(PROFILE_PANE.name);
            state.show_notice("Select a search or a product in the profile, then press d.");
        }
    }
}

pub fn undo_last_edit(state: &mut AppState) {
    if state.subject_spec.as_mut().and_then(|subject_spec| subject_spec.edits.pop()).is_none() {
        state.show_error("There is no what-if change to undo.");
    }
}
