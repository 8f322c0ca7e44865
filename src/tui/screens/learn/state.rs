//! The state of the Learn screen, shared by its panes and key handlers.

use crate::data::AttributeOverride;
use crate::models::{GeneratorKind, SimilarityKind};
use crate::tui::lessons::{LESSONS, Lesson, LessonStep};

/// The state of the current lesson.
#[derive(Default)]
pub struct LearnScreen {
    /// `None` defaults to the first lesson.
    pub(super) selected_lesson: Option<&'static Lesson>,
    pub(super) step_index: usize,
    /// Whether each step starts with its results hidden.
    pub(super) is_quiz_mode: bool,
    /// Whether the current step's results are hidden.
    pub(super) hides_results: bool,
    /// Edited product feature values, which apply only to this screen.
    pub(super) feature_edits: Vec<AttributeOverride>,
    /// The generator and similarity that the current step overrides, restored when the step changes.
    pub(super) overridden_settings: (Option<GeneratorKind>, Option<SimilarityKind>),
}

impl LearnScreen {
    pub(super) fn get_lesson(&self) -> &'static Lesson {
        self.selected_lesson.unwrap_or(&LESSONS[0])
    }

    pub(super) fn get_step(&self) -> &'static LessonStep {
        &self.get_lesson().steps[self.step_index]
    }
}

/// Text displayed instead of a hidden result.
pub const HIDDEN_RESULT_PLACEHOLDER: &str = "?";
