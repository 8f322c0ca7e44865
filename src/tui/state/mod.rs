//! The application state shared by all screens, with pane focus and navigation.

mod binding;
pub mod prompt;
mod screen;

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use ratatui::layout::{Rect, Size};

pub(super) use self::binding::key;
pub use self::binding::{
    Effect, IntoEffect, KeyBinding, KeyChord, TerminalReleaseReason, WriteJob,
};
pub use self::prompt::{Prompt, PromptEvent, PromptPlacement, PromptReply};
pub use self::screen::{
    EXPLANATION_PANE_NAME, ExportTable, LIST_PANE_NAME, Pane, PaneSlot, Screen, ScreenDescriptor,
    create_slot,
};
use super::jobs::{
    EvaluationJob, ExplanationTarget, FindInitialCustomerJob, LoadDataJob, LoadedData,
    QueryResponse, RecommendationQuery, SplitHandle, SubjectSpec,
};
use super::scheduling::JobResultCache;
use super::theme::TerminalCapabilities;
use super::widgets::FrameLayout;
use crate::config::ActiveSettings;
use crate::data::{CustomerIndex, ProductIndex, SplitConfig, SplitStrategy, SubjectEdit};
use crate::evaluation::ConfigGrid;
use crate::util::time::Timestamp;
use crate::util::{Error, Progress};

pub struct AppState {
    pub capabilities: TerminalCapabilities,
    pub terminal_size: Size,
    /// The area between the header and the footer.
    pub body_area: Rect,
    pub worker_progress: WorkerProgress,
    /// The layout of the last rendered frame, used for hit testing and scrolling.
    pub frame_layout: FrameLayout,
    pub results: JobResultCache,

    /// An empty placeholder while `has_data` is false.
    pub data: Arc<LoadedData>,
    pub has_data: bool,
    pub pending_load: Option<LoadDataJob>,
    /// While set, the explorer displays only the preview of this request.
    pub input_draft: Option<InputDraft>,
    pub fatal_error: Option<Error>,

    pub settings: ActiveSettings,
    /// The reference settings that `settings` is compared with.
    pub pinned_settings: Option<ActiveSettings>,
    /// The selected subject, or `None` until the initial customer is found.
    pub subject_spec: Option<SubjectSpec>,
    /// The what-if edit being typed, which is already applied to the query.
    pub draft_edit: Option<SubjectEdit>,
    /// The product selected on the Products screen.
    pub selected_product: Option<ProductIndex>,
    /// The navigation history. Backspace pops the last entry.
    pub back_stack: Vec<NavigationEntry>,
    /// A product to explain instead of the list's selected row.
    pub explained_product: Option<ProductIndex>,

    /// The most recent response, which may be stale; see [`AppState::get_response`].
    pub last_response: Option<Arc<QueryResponse>>,

    /// The same customer's response before the last change, used to display rank changes.
    pub previous_response: Option<Arc<QueryResponse>>,

    pub screens: &'static [ScreenDescriptor],
    screen_states: Vec<Box<dyn Any>>,
    /// The index of the active screen in `screens`.
    pub screen_index: usize,
    /// Pane names, ordered from least to most recently focused.
    pub focus_order: Vec<&'static str>,
    pub cursors: HashMap<&'static str, usize>,
    pub is_zoomed: bool,
    pub prompt: Option<Prompt>,
    pub overlay: Option<TextOverlay>,
    /// A footer message, cleared by the next key press.
    pub notice: Option<Notice>,
}

/// A load request that the user has not accepted yet.
pub struct InputDraft {
    pub request: LoadDataJob,
    /// The error that opened the preview, or `None` if the draft edits the loaded data.
    pub load_error: Option<Error>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct WorkerProgress {
    pub interactive: Option<Progress>,
    pub background: Option<Progress>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Notice {
    Info(String),
    Error(String),
}

/// A modal text view rendered over the active screen.
#[derive(Debug, Clone, PartialEq)]
pub enum TextOverlay {
    Help,
    Text {
        title: String,
        paragraphs: Vec<String>,
    },
    /// Shell commands, each as a list of quoted arguments.
    Commands(Vec<Vec<String>>),
}

impl AppState {
    /// Creates the initial state, with an empty placeholder dataset if `data` is `None`.
    pub fn new(
        screens: &'static [ScreenDescriptor],
        capabilities: TerminalCapabilities,
        data: Option<Arc<LoadedData>>,
    ) -> Self {
        let (has_data, data) =
            (data.is_some(), data.unwrap_or_else(|| Arc::new(LoadedData::new_empty())));
        Self {
            capabilities,
            terminal_size: Size::default(),
            body_area: Rect::ZERO,
            worker_progress: WorkerProgress::default(),
            frame_layout: FrameLayout::default(),
            results: JobResultCache::default(),
            settings: ActiveSettings::new(data.get_options(), &data.config),
            pinned_settings: None,
            subject_spec: data.customer.map(SubjectSpec::from_customer),
            data,
            has_data,
            pending_load: None,
            input_draft: None,
            fatal_error: None,
            draft_edit: None,
            selected_product: None,
            back_stack: Vec::new(),
            explained_product: None,
            last_response: None,
            previous_response: None,
            screens,
            screen_states: screens.iter().map(|screen| (screen.create_state)()).collect(),
            screen_index: 0,
            focus_order: Vec::new(),
            cursors: HashMap::new(),
            is_zoomed: false,
            prompt: None,
            overlay: None,
            notice: None,
        }
    }

    pub fn is_ready(&self) -> bool {
        self.has_data && self.pending_load.is_none() && self.input_draft.is_none()
    }

    pub fn is_draft_visible(&self) -> bool {
        self.input_draft.is_some() && self.pending_load.is_none()
    }

    pub fn create_split_handle(&self, split: SplitConfig) -> SplitHandle {
        SplitHandle { engine: self.data.get_engine().clone(), split }
    }

    /// Returns the split used for recommendations in the current mode.
    pub fn get_current_split(&self) -> SplitHandle {
        self.create_split_handle(self.settings.get_active_split())
    }

    /// Returns the split used for evaluation, regardless of the mode.
    pub fn get_back_test_split(&self) -> SplitHandle {
        self.create_split_handle(self.settings.split.clone())
    }

    /// Returns the back-test's cutoff, or `None` for a holdout split or while the automatic cutoff
    /// is pending.
    pub fn get_cutoff(&self) -> Option<Timestamp> {
        match self.settings.split.strategy {
            SplitStrategy::Cutoff(cutoff) => Some(cutoff),
            _ => *self.results.get(&self.get_back_test_split().create_cutoff_job())?.ok()?,
        }
    }

    /// Formats a label for `split`, such as "Back-test to 2 Nov" or "Today", with the cutoff in
    /// `time_format`.
    pub fn format_split_label(&self, split: &SplitConfig, time_format: &str) -> String {
        let cutoff_result =
            self.results.get(&self.create_split_handle(split.clone()).create_cutoff_job());
        match (split.strategy, cutoff_result) {
            (SplitStrategy::None, _) => "Today".into(),
            (SplitStrategy::Cutoff(cutoff), _) | (_, Some(Ok(&Some(cutoff)))) => {
                format!("Back-test to {}", cutoff.format_with_pattern(time_format))
            }
            (SplitStrategy::Auto, _) if self.data.get_engine().dataset().test_table.is_some() => {
                "Back-test, test table".into()
            }
            (_, Some(Ok(None))) => "Back-test, holdout".into(),
            _ => "Back-test".into(),
        }
    }

    /// Creates a back-test evaluation of the current configuration, after applying `modify_grid` to
    /// its grid.
    pub fn create_evaluation_job(
        &self,
        modify_grid: impl FnOnce(&mut ConfigGrid),
    ) -> EvaluationJob {
        let mut grid = self.settings.to_grid();
        modify_grid(&mut grid);
        EvaluationJob::new(self.get_back_test_split(), grid)
    }

    pub fn get_cursor(&self, pane_name: &str) -> usize {
        self.cursors.get(pane_name).copied().unwrap_or(0)
    }

    pub fn get_selected_customer(&self) -> Option<CustomerIndex> {
        self.subject_spec.as_ref()?.customer
    }

    pub fn create_initial_customer_job(&self) -> FindInitialCustomerJob {
        FindInitialCustomerJob {
            split_handle: self.get_current_split(),
            config: self.settings.config.clone(),
            relevance_criterion: self.settings.relevance_criterion,
        }
    }

    pub fn build_query(&self) -> Option<RecommendationQuery> {
        let mut subject_spec = self.subject_spec.clone()?;
        subject_spec.edits.extend(self.draft_edit.clone());
        let row = self.get_cursor(LIST_PANE_NAME);
        Some(RecommendationQuery {
            split_handle: self.get_current_split(),
            config: self.settings.config.clone(),
            relevance_criterion: self.settings.relevance_criterion,
            subject_spec,
            explanation_target: self
                .explained_product
                .map_or(ExplanationTarget::Row(row), ExplanationTarget::Product),
        })
    }

    /// Returns the response to the current query, or `None` if it is unavailable.
    pub fn get_response(&self) -> Option<&QueryResponse> {
        self.last_response
            .as_deref()
            .filter(|response| Some(&response.query) == self.build_query().as_ref())
    }

    /// Returns the current response or, while the generator is being fitted, a preview without a
    /// list.
    pub fn get_response_or_preview(&self) -> Option<&QueryResponse> {
        self.get_response()
            .or_else(|| self.results.get_output(&self.build_query()?.to_preview(&self.results)))
    }

    /// Returns the most recent response even if it is stale, for settings-independent data such as
    /// product names.
    pub fn get_any_response(&self) -> Option<&QueryResponse> {
        self.last_response.as_deref().or_else(|| self.get_response_or_preview())
    }

    /// Returns whether a response is available and has product features for the Bayes model.
    pub fn has_features(&self) -> bool {
        self.get_any_response().is_some_and(|response| response.features.is_some())
    }

    /// Returns whether the terminal has fewer than 30 rows, in which case panes have only a top
    /// border.
    pub fn is_compact(&self) -> bool {
        self.terminal_size.height < 30
    }

    pub fn show_notice(&mut self, text: impl Into<String>) {
        self.notice = Some(Notice::Info(text.into()));
    }

    pub fn show_error(&mut self, text: impl Into<String>) {
        self.notice = Some(Notice::Error(text.into()));
    }
}

/// The active pane of a slot, with its area and the names of the slot's tabs.
pub struct VisiblePane {
    pub area: Rect,
    pub pane: &'static Pane,
    pub tab_names: Vec<&'static str>,
    pub is_focused: bool,
}

impl AppState {
    pub fn list_panes(&self) -> Vec<&'static Pane> {
        (self.get_active_screen().compute_layout)(self, self.body_area)
            .into_iter()
            .flat_map(|slot| slot.panes)
            .collect()
    }

    /// Returns the most recently focused of `panes`, or the first if none has had focus.
    fn find_last_focused_pane(&self, panes: &[&'static Pane]) -> Option<&'static Pane> {
        let find_by_name = |name: &&str| panes.iter().find(|pane| pane.name == *name);
        self.focus_order.iter().rev().find_map(find_by_name).or(panes.first()).copied()
    }

    pub fn get_focused_pane(&self) -> Option<&'static Pane> {
        self.find_last_focused_pane(&self.list_panes())
    }

    pub fn list_visible_panes(&self) -> Vec<VisiblePane> {
        let (area, focused_name) = (self.body_area, self.get_focused_pane().map(|pane| pane.name));
        let slots = match self.is_zoomed {
            true => vec![PaneSlot { area, panes: self.list_panes() }],
            false => (self.get_active_screen().compute_layout)(self, area),
        };
        let resolve_slot = |PaneSlot { area, panes }| {
            let pane = self.find_last_focused_pane(&panes)?;
            Some(VisiblePane {
                area,
                pane,
                tab_names: panes.iter().map(|pane| pane.name).collect(),
                is_focused: Some(pane.name) == focused_name,
            })
        };
        slots.into_iter().filter_map(resolve_slot).collect()
    }

    pub fn focus_pane(&mut self, pane_name: &'static str) {
        self.focus_order.retain(|&name| name != pane_name);
        self.focus_order.push(pane_name);
    }

    pub fn is_pane_visible(&self, name: &str) -> bool {
        self.list_visible_panes().iter().any(|visible_pane| visible_pane.pane.name == name)
    }
}

/// Returns `cursor + row_delta`, clamped to `0..=last_index`. Returns 0 if `cursor` is `usize::MAX`,
/// which means no selection.
pub fn offset_cursor(cursor: usize, row_delta: isize, last_index: usize) -> usize {
    if cursor == usize::MAX {
        0
    } else {
        cursor.min(last_index).saturating_add_signed(row_delta).min(last_index)
    }
}

/// The pane name that keys the scroll state of the text overlay.
pub const OVERLAY_PANE_NAME: &str = "page";

/// A snapshot of the selection, screen and cursors that Backspace restores.
pub struct NavigationEntry {
    subject_spec: SubjectSpec,
    selected_product: Option<ProductIndex>,
    screen_index: usize,
    pane_name: &'static str,
    cursors: HashMap<&'static str, usize>,
}

impl AppState {
    pub fn cycle_focus(&mut self, offset: isize) {
        let names = self.list_panes().iter().map(|pane| pane.name).collect_vec();
        if let Some(current) = self.get_focused_pane() {
            self.focus_pane(cycle_item(&names, current.name, offset));
        }
    }

    pub fn move_cursor(&mut self, row_delta: isize) {
        let pane = self.get_focused_pane().filter(|_| self.overlay.is_none());
        let (name, cursor) = pane
            .map_or((OVERLAY_PANE_NAME, self.get_cursor(OVERLAY_PANE_NAME)), |pane| {
                (pane.name, pane.get_cursor(self))
            });
        // A pane has no scroll extent until its first render, which clamps the cursor.
        let last_index = self
            .frame_layout
            .scroll_extents
            .get(name)
            .map_or(isize::MAX as usize, |extent| extent.position_count.saturating_sub(1));
        let row = offset_cursor(cursor, row_delta, last_index);
        match pane {
            Some(pane) => pane.select_row(self, row),
            None => drop(self.cursors.insert(OVERLAY_PANE_NAME, row)),
        }
    }

    pub fn scroll_by_page(&mut self, direction: isize) {
        let name = self
            .get_focused_pane()
            .filter(|_| self.overlay.is_none())
            .map_or(OVERLAY_PANE_NAME, |pane| pane.name);
        let page_size =
            self.frame_layout.scroll_extents.get(name).map_or(1, |extent| extent.page_size.max(1));
        self.move_cursor(direction * page_size as isize);
    }

    pub fn activate_selection(&mut self) {
        if let Some(pane) = self.get_focused_pane() {
            (pane.on_enter)(self);
        }
    }

    /// Pushes the current selection, screen and cursors onto `back_stack`.
    pub fn push_navigation_entry(&mut self) {
        let Some((subject_spec, pane)) = self.subject_spec.clone().zip(self.get_focused_pane())
        else {
            return;
        };
        let entry = NavigationEntry {
            subject_spec,
            selected_product: self.selected_product,
            screen_index: self.screen_index,
            pane_name: pane.name,
            cursors: self.cursors.clone(),
        };
        self.back_stack.push(entry);
    }

    pub fn navigate_back(&mut self) {
        let Some(NavigationEntry {
            subject_spec,
            selected_product: product,
            screen_index,
            pane_name,
            cursors,
        }) = self.back_stack.pop()
        else {
            return self.show_error("There is nowhere to go back to.");
        };
        (self.subject_spec, self.screen_index, self.cursors, self.explained_product) =
            (Some(subject_spec), screen_index, cursors, None);
        self.selected_product = product;
        self.focus_pane(pane_name);
    }

    pub fn dismiss_zoom_or_explanation(&mut self) {
        if !std::mem::take(&mut self.is_zoomed) {
            self.explained_product = None;
        }
    }

    /// Selects `subject_spec` and resets all cursors, which referred to the previous subject's rows.
    pub fn select_subject(&mut self, subject_spec: SubjectSpec) {
        (self.subject_spec, self.explained_product) = (Some(subject_spec), None);
        self.cursors.clear();
    }

    /// Pushes a navigation entry and selects `customer`.
    pub fn navigate_to_customer(&mut self, customer: CustomerIndex) {
        self.push_navigation_entry();
        self.select_subject(SubjectSpec::from_customer(customer));
    }

    /// Pushes a navigation entry and displays `product`. Does nothing if `product` is `None`.
    pub fn navigate_to_product(&mut self, product: Option<ProductIndex>) {
        let show_product = self.screens.iter().find_map(|screen| screen.show_product);
        if let Some((show_product, product)) = show_product.zip(product) {
            self.push_navigation_entry();
            show_product(self, product);
        }
    }
}

/// Returns the item `offset` positions after `current` in `items`, wrapping around.
pub fn cycle_item<T: Copy + PartialEq>(items: &[T], current: T, offset: isize) -> T {
    let index = items.iter().position(|&item| item == current).unwrap_or(0);
    items[(index as isize + offset).rem_euclid(items.len() as isize) as usize]
}
