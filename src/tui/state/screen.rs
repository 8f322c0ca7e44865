//! The interface between the shell and the screens: the [`Screen`] trait, panes and their exported
//! tables.

use std::any::Any;

use ratatui::layout::Rect;

use super::AppState;
use super::binding::KeyBinding;
use crate::data::{ProductIndex, SplitConfig};
use crate::io::writers::{Cell, TableColumns};
use crate::tui::scheduling::JobQueues;
use crate::tui::widgets::PaneSurface;

/// A subcommand name and its screen-specific flags.
type ScreenCommand = (&'static str, Vec<String>);

/// A top-level view. The implementing type holds the screen's state, which key handlers and panes
/// access through [`AppState::get_screen_state`].
pub trait Screen: Default + 'static {
    const TITLE: &str;
    /// The one-line description in the help overlay.
    const DESCRIPTION: &str;
    /// Key bindings that apply while the screen is active, and override the global ones.
    const KEY_BINDINGS: &[KeyBinding] = &[];
    /// Key bindings that replace `KEY_BINDINGS` while there is an input draft, set by the screen that
    /// displays it.
    const DRAFT_BINDINGS: &[KeyBinding] = &[];
    /// Key bindings that apply on every screen.
    const GLOBAL_BINDINGS: &[KeyBinding] = &[];
    /// Whether the screen can display a product's explanation.
    const EXPLAINS_PRODUCTS: bool = false;
    /// The handler that displays a product, set by the screen that Enter on a product navigates to.
    const SHOW_PRODUCT: Option<fn(&mut AppState, ProductIndex)> = None;

    /// Divides `area` into slots, in tab order. The first slot has the initial focus.
    fn compute_layout(state: &AppState, area: Rect) -> Vec<PaneSlot>;

    /// Initializes the screen's state after a dataset has loaded.
    fn initialize(_state: &mut AppState) {}

    /// Copies what outlasts a reload of the same tables from `previous_state`. Called after
    /// `initialize`.
    fn restore(_state: &mut AppState, _previous_state: &AppState) {}

    /// Enqueues the jobs that run regardless of which screen is active.
    fn enqueue_jobs(_state: &AppState, _queues: &mut JobQueues) {}

    /// Applies completed job results to the state. Called after every message.
    fn apply_results(_state: &mut AppState) {}

    /// Returns the command that reproduces the screen's view, or `None` to use the commands for the
    /// customer's list.
    fn build_command(_state: &AppState) -> Option<ScreenCommand> {
        None
    }
}

/// A type-erased [`Screen`], so that all screens can be stored in one slice.
pub struct ScreenDescriptor {
    pub title: &'static str,
    pub description: &'static str,
    pub key_bindings: &'static [KeyBinding],
    pub draft_bindings: &'static [KeyBinding],
    pub global_bindings: &'static [KeyBinding],
    pub explains_products: bool,
    pub show_product: Option<fn(&mut AppState, ProductIndex)>,
    pub compute_layout: fn(&AppState, Rect) -> Vec<PaneSlot>,
    pub initialize: fn(&mut AppState),
    pub restore: fn(&mut AppState, &AppState),
    pub enqueue_jobs: fn(&AppState, &mut JobQueues),
    pub apply_results: fn(&mut AppState),
    pub build_command: fn(&AppState) -> Option<ScreenCommand>,
    pub(super) create_state: fn() -> Box<dyn Any>,
}

impl ScreenDescriptor {
    pub const fn new<S: Screen>() -> Self {
        Self {
            title: S::TITLE,
            description: S::DESCRIPTION,
            key_bindings: S::KEY_BINDINGS,
            draft_bindings: S::DRAFT_BINDINGS,
            global_bindings: S::GLOBAL_BINDINGS,
            explains_products: S::EXPLAINS_PRODUCTS,
            show_product: S::SHOW_PRODUCT,
            compute_layout: S::compute_layout,
            initialize: S::initialize,
            restore: S::restore,
            enqueue_jobs: S::enqueue_jobs,
            apply_results: S::apply_results,
            build_command: S::build_command,
            create_state: || Box::new(S::default()),
        }
    }
}

/// An area that holds one pane, or several as tabs.
pub struct PaneSlot {
    pub area: Rect,
    pub panes: Vec<&'static Pane>,
}

pub fn create_slot(area: Rect, panes: &[&'static Pane]) -> PaneSlot {
    PaneSlot { area, panes: panes.to_vec() }
}

const UNREGISTERED_SCREEN_MESSAGE: &str =
    "every `Screen` type must be registered in src/tui/screens/mod.rs";

impl AppState {
    pub fn get_screen_state<S: Screen>(&self) -> &S {
        self.screen_states
            .iter()
            .find_map(|screen_state| screen_state.downcast_ref())
            .expect(UNREGISTERED_SCREEN_MESSAGE)
    }

    pub fn get_screen_state_mut<S: Screen>(&mut self) -> &mut S {
        self.screen_states
            .iter_mut()
            .find_map(|screen_state| screen_state.downcast_mut())
            .expect(UNREGISTERED_SCREEN_MESSAGE)
    }

    pub fn get_active_screen(&self) -> &'static ScreenDescriptor {
        &self.screens[self.screen_index]
    }

    pub fn show_screen<S: Screen>(&mut self) {
        self.show_screen_at(
            self.screen_states
                .iter()
                .position(|screen_state| screen_state.is::<S>())
                .expect(UNREGISTERED_SCREEN_MESSAGE),
        );
    }

    pub fn show_screen_at(&mut self, screen_index: usize) {
        (self.screen_index, self.is_zoomed) = (screen_index, false);
    }

    /// Switches to the screen that displays the input draft.
    pub fn show_draft_screen(&mut self) {
        let screen_index = self.screens.iter().position(|screen| !screen.draft_bindings.is_empty());
        self.show_screen_at(screen_index.unwrap_or(0));
    }

    /// Switches to the first screen with `explains_products` set, unless the active screen has it.
    pub fn show_explanation_screen(&mut self) {
        if !self.get_active_screen().explains_products {
            self.show_screen_at(
                self.screens.iter().position(|screen| screen.explains_products).unwrap_or(0),
            );
        }
    }
}

/// The name of the recommendation list pane, whose selected row is the explained product.
pub const LIST_PANE_NAME: &str = "List";
/// The name of the explanation pane.
pub const EXPLANATION_PANE_NAME: &str = "Why";

/// The name and callbacks of a pane. Definitions take their unused fields from [`Pane::DEFAULT`].
pub struct Pane {
    /// The tab label, which is also the key in `AppState::cursors`.
    pub name: &'static str,
    /// Returns the title. An empty title falls back to `name`.
    pub title: fn(&AppState) -> String,
    /// Returns a short caption for the border.
    pub caption: fn(&AppState) -> String,
    /// Enqueues the jobs that the pane requires while it is visible.
    pub enqueue_jobs: fn(&AppState, &mut JobQueues),
    pub render: fn(&AppState, &mut PaneSurface),
    /// Overrides the stored cursor, for a pane whose selection is derived from the state and written
    /// by `on_select`.
    pub cursor: Option<fn(&AppState) -> usize>,
    pub on_select: Option<fn(&mut AppState, usize)>,
    /// Handles Enter on the selected row.
    pub on_enter: fn(&mut AppState),
    /// Returns the pane's table for the current settings, or `None` if it is unavailable.
    pub export: fn(&AppState) -> Option<ExportTable>,
}

impl Pane {
    pub const DEFAULT: Self = Self {
        name: "",
        title: |_| String::new(),
        caption: |_| String::new(),
        enqueue_jobs: |_, _| {},
        render: |_, _| {},
        cursor: None,
        on_select: None,
        on_enter: |_| {},
        export: |_| None,
    };

    /// Returns the index of the selected row or, in a text pane, of the first visible line.
    pub fn get_cursor(&self, state: &AppState) -> usize {
        match self.cursor {
            Some(compute_cursor) => compute_cursor(state),
            None => state.get_cursor(self.name),
        }
    }

    pub fn select_row(&self, state: &mut AppState, row_index: usize) {
        match self.on_select {
            Some(on_select) => on_select(state, row_index),
            None => _ = state.cursors.insert(self.name, row_index),
        }
    }

    pub fn get_selected_row<'a, T>(&self, state: &AppState, rows: &'a [T]) -> Option<&'a T> {
        rows.get(self.get_cursor(state)).or(rows.last())
    }
}

/// A pane's table, ready to be written to a file.
pub struct ExportTable {
    pub columns: TableColumns,
    pub rows: Vec<Vec<Cell<'static>>>,
    /// The split that the rows were computed on, or `None` for the current split.
    pub split: Option<SplitConfig>,
    /// Whether the rows depend on the mode. False for evaluation scores, which always use the
    /// back-test split.
    pub depends_on_mode: bool,
    /// The customer or product id to include in the default file name.
    pub id: Option<String>,
}

impl ExportTable {
    pub fn new<'a>(
        columns: TableColumns,
        rows: impl IntoIterator<Item = impl IntoIterator<Item = Cell<'a>>>,
    ) -> Self {
        let rows = rows
            .into_iter()
            .map(|row_cells| row_cells.into_iter().map(Cell::into_owned).collect())
            .collect();
        Self { columns, rows, split: None, depends_on_mode: true, id: None }
    }

    pub fn with_back_test_split(self, state: &AppState) -> Self {
        Self { depends_on_mode: false, ..self.with_split(&state.settings.split) }
    }

    pub fn with_split(self, split: &SplitConfig) -> Self {
        Self { split: Some(split.clone()), ..self }
    }
}
