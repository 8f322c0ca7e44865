//! The Learn screen, with its key handlers and outline pane. It displays a lesson one step at a
//! time.

mod jobs;
mod slide_pane;
mod state;
mod worksheet_table;

use std::mem::replace;

use itertools::Itertools;
use ratatui::layout::Rect;

use self::jobs::{create_fallback_sample_job, reset_editable_settings};
use self::slide_pane::{SLIDE_PANE, get_selected_product, set_results_hidden};
pub use self::state::LearnScreen;
use crate::config::SplitMode;
use crate::data::{AttributeOverride, ProductIndex, SplitStrategy, Step, SubjectEdit};
use crate::tui::actions::controls::create_product_prompt;
use crate::tui::lessons::{LESSONS, Lesson};
use crate::tui::state::{
    AppState, KeyBinding, Pane, PaneSlot, Prompt, PromptEvent, Screen, create_slot, key,
};
use crate::tui::theme::{DIM, PLAIN};
use crate::tui::widgets::{
    ColumnSpec, PaneSurface, TableCell, TableLayout, create_span, split_columns,
};

impl Screen for LearnScreen {
    const TITLE: &str = "Learn";
    const DESCRIPTION: &str = "Learn: lessons that run from the space bar";
    const KEY_BINDINGS: &[KeyBinding] = &[
        key!("Space Right PgDn", "Next / previous step", "next", |state| show_next_step(state)),
        key!("Left PgUp", "", "back", |state| show_previous_step(state)),
        key!("H", "Hide each step's results until Space, or stop that", "hide", |state| {
            toggle_quiz_mode(state)
        }),
        key!("L", "Choose a lesson", "lessons", |state| prompt_for_lesson(state)),
        key!("f", "Change a feature of the product in view", "feature", |state| {
            prompt_for_feature_edit(state)
        }),
        key!("p", "Add or take back a purchase", "purchase", |state| prompt_for_purchase_edit(
            state
        )),
        key!("0", "Reset purchases, features, k and the Bayes settings", "reset", |state| {
            reset_edits(state)
        }),
    ];
    const EXPLAINS_PRODUCTS: bool = true;

    fn compute_layout(_: &AppState, area: Rect) -> Vec<PaneSlot> {
        if area.width < 3 * OUTLINE_WIDTH {
            return vec![create_slot(area, &[&SLIDE_PANE])];
        }
        let [outline_area, slide_area] =
            split_columns(area, [OUTLINE_WIDTH, area.width - OUTLINE_WIDTH]);
        vec![create_slot(slide_area, &[&SLIDE_PANE]), create_slot(outline_area, &[&OUTLINE_PANE])]
    }

    fn initialize(state: &mut AppState) {
        if let Some(lesson) = state.data.request.lesson {
            start_lesson(state, lesson);
            // Clear the notice, which would hide the lesson's key hints in the footer.
            state.notice = None;
        }
    }

    fn restore(state: &mut AppState, previous_state: &AppState) {
        let &Self { selected_lesson, step_index, is_quiz_mode, .. } =
            previous_state.get_screen_state();
        if selected_lesson.is_some() {
            let screen = state.get_screen_state_mut::<Self>();
            (screen.selected_lesson, screen.is_quiz_mode) = (selected_lesson, is_quiz_mode);
            select_step(state, step_index);
        }
    }

    fn apply_results(state: &mut AppState) {
        if state.get_active_screen().title == Self::TITLE
            && state.get_screen_state::<Self>().selected_lesson.is_none()
        {
            start_lesson(state, state.get_screen_state::<Self>().get_lesson());
        }
    }
}

const OUTLINE_WIDTH: u16 = 46;

pub fn start_lesson(state: &mut AppState, lesson: &'static Lesson) {
    state.get_screen_state_mut::<LearnScreen>().selected_lesson = Some(lesson);
    select_step(state, 0);
    state.show_screen::<LearnScreen>();
}

/// Selects the step at `step_index` and applies its overrides to the settings, so that the header
/// matches the slide.
pub fn select_step(state: &mut AppState, step_index: usize) {
    let mut config = state.settings.config.clone();
    let screen = state.get_screen_state_mut::<LearnScreen>();
    config.generator = screen.overridden_settings.0.unwrap_or(config.generator);
    config.search.similarity = screen.overridden_settings.1.unwrap_or(config.search.similarity);
    screen.step_index = step_index.min(screen.get_lesson().steps.len() - 1);
    screen.hides_results = screen.is_quiz_mode;
    let step = screen.get_step();
    screen.overridden_settings = (
        step.generator.map(|step_value| replace(&mut config.generator, step_value)),
        step.similarity.map(|step_value| replace(&mut config.search.similarity, step_value)),
    );
    state.settings.config = config;
    // A random holdout would remove cells from a manually entered matrix, so enable it only for
    // steps that require test events.
    if state.settings.split.strategy == SplitStrategy::Auto
        && state.data.get_engine().dataset().compute_time_range().is_none()
    {
        state.settings.mode =
            if step.requires_test_events() { SplitMode::BackTest } else { SplitMode::Serving };
    }
    state.cursors.remove(SLIDE_PANE.name);
}

pub fn show_next_step(state: &mut AppState) {
    if state.get_screen_state::<LearnScreen>().hides_results {
        return set_results_hidden(state, false);
    }
    match state.get_screen_state::<LearnScreen>().step_index + 1 {
        next_index
            if next_index < state.get_screen_state::<LearnScreen>().get_lesson().steps.len() =>
        {
            select_step(state, next_index)
        }
        _ => state.show_notice("That was the last step. L chooses another lesson."),
    }
}

pub fn show_previous_step(state: &mut AppState) {
    select_step(state, state.get_screen_state::<LearnScreen>().step_index.saturating_sub(1));
    state.get_screen_state_mut::<LearnScreen>().hides_results = false;
}

pub fn toggle_quiz_mode(state: &mut AppState) {
    state.get_screen_state_mut::<LearnScreen>().is_quiz_mode ^= true;
    set_results_hidden(state, state.get_screen_state::<LearnScreen>().is_quiz_mode);
    state.show_notice(match state.get_screen_state::<LearnScreen>().is_quiz_mode {
        true => "Each step now hides its results until Space. H stops that.",
        false => "Each step now shows its results at once.",
    });
}

pub fn prompt_for_lesson(state: &mut AppState) {
    let prompt = Prompt::new("Which lesson?", |state, reply| {
        start_lesson(state, &LESSONS[reply.choice_index?]);
        None
    });
    let labels = LESSONS.iter().map(|lesson| format!("{:19}{}", lesson.name, lesson.title));
    state.prompt = Some(prompt.with_choices(labels));
}

pub fn reset_edits(state: &mut AppState) {
    state.settings.config = reset_editable_settings(state, &state.settings.config);
    state.get_screen_state_mut::<LearnScreen>().feature_edits.clear();
    state.subject_spec.iter_mut().for_each(|subject_spec| subject_spec.edits.clear());
    state.show_notice(
        "Purchases, features, k and the Bayes settings are as they were at the start.",
    );
}

pub fn prompt_for_purchase_edit(state: &mut AppState) {
    prompt_for_product(state, "Buy, or take back, which product?", |state, product| {
        let has_bought = state
            .last_response
            .as_ref()
            .is_some_and(|a| a.recommendation.subject.has_purchased(product));
        let create_edit = if has_bought { SubjectEdit::Remove } else { SubjectEdit::Add };
        state
            .subject_spec
            .iter_mut()
            .for_each(|subject_spec| subject_spec.edits.push(create_edit(Step::Purchase, product)));
    });
}

pub fn prompt_for_feature_edit(state: &mut AppState) {
    match get_selected_product(state).filter(|_| check_step_editable(state).is_ok()) {
        Some(product) => prompt_for_feature_value(state, product),
        None => prompt_for_product(
            state,
            "Change a feature of which product?",
            prompt_for_feature_value,
        ),
    }
}

fn check_step_editable(state: &AppState) -> Result<(), &'static str> {
    if create_fallback_sample_job(state).is_some()
        || state.get_screen_state::<LearnScreen>().get_step().is_evaluation()
    {
        return Err("This step is not about the loaded customer, so that would not show here.");
    }
    state.last_response.as_ref().map(drop).ok_or("There is no list for this customer yet.")
}

fn prompt_for_product(
    state: &mut AppState,
    title: &str,
    on_accept: fn(&mut AppState, ProductIndex),
) {
    if let Err(message) = check_step_editable(state) {
        return state.show_error(message);
    }
    state.prompt = create_product_prompt(state, title, move |state, reply, product| {
        on_accept(state, product.filter(|_| reply.event == PromptEvent::Accepted)?);
        None
    });
}

fn prompt_for_feature_value(state: &mut AppState, product: ProductIndex) {
    let Some(response) = state.last_response.clone() else { return };
    let table = &response.get_training_set().product_table().attributes;
    let values = response.features.iter().flat_map(|features| {
        features.values.iter().filter_map(|value| {
            let feature = &features.features[value.feature];
            let column = table.find_column(&feature.name).filter(|_| !feature.is_name_words)?;
            let edit = AttributeOverride { product, column, value: value.label.clone() };
            Some((format!("{}: {}", feature.name, value.label), edit))
        })
    });
    let (labels, edits): (Vec<_>, Vec<_>) = values.multiunzip();
    if edits.is_empty() {
        return state.show_error("Only features from a product table can change; see --products.");
    }
    let title = format!("Give {} which value?", response.names.get_label(product));
    let prompt = Prompt::new(title, move |state, reply| {
        let edit = edits[reply.choice_index?].clone();
        let feature_edits = &mut state.get_screen_state_mut::<LearnScreen>().feature_edits;
        feature_edits.retain(|other| (other.product, other.column) != (product, edit.column));
        feature_edits.push(edit);
        None
    });
    state.prompt = Some(prompt.with_choices(labels));
}

pub static OUTLINE_PANE: Pane = Pane {
    name: "Steps",
    title: |state| state.get_screen_state::<LearnScreen>().get_lesson().title.clone(),
    render: render_outline,
    cursor: Some(|state| state.get_screen_state::<LearnScreen>().step_index),
    on_select: Some(select_step),
    ..Pane::DEFAULT
};

fn render_outline(state: &AppState, surface: &mut PaneSurface) {
    let current_lesson = state.get_screen_state::<LearnScreen>().get_lesson();
    let lesson_lines = LESSONS.iter().filter(|other| other.name != current_lesson.name);
    let lesson_lines =
        lesson_lines.map(|other| create_span(format!("  {}", other.title), PLAIN).into());
    let heading = create_span(" Other lessons (L)", DIM).into();
    surface.render_footnote(
        [heading].into_iter().chain(lesson_lines).collect(),
        current_lesson.steps.len(),
    );
    let table = TableLayout::new([ColumnSpec::new_number("", 2), ColumnSpec::new_text("", 8, 80)]);
    surface.render_table(table, current_lesson.steps.len(), |index| {
        vec![
            TableCell::with_style(index + 1, DIM),
            current_lesson.steps[index].title.as_str().into(),
        ]
    });
}
