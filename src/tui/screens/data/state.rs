//! The state of the Data screen, and the job that previews the event table.

use std::sync::Arc;

use crate::config::{ColumnRole, InputRule};
use crate::data::ScopedDataset;
use crate::evaluation::DatasetOverview;
use crate::io::load_report::{ColumnUsage, LoadReport};
use crate::io::preview::{ColumnPreview, TablePreview, preview_table};
use crate::tui::input_edits::InputEdit;
use crate::tui::jobs::LoadDataJob;
use crate::tui::scheduling::Job;
use crate::tui::state::{AppState, InputDraft};
use crate::tui::widgets::PaneSurface;
use crate::util::{Question, Result, Task};

#[derive(Clone, Default)]
pub struct DataScreen {
    /// The most recent preview, which stays visible while the one for a new edit is pending.
    pub(super) preview: Option<Arc<InputPreview>>,
    pub(super) column_index: usize,
    /// The selected rule. A row index would not follow it, since toggling reorders the rules.
    pub(super) selected_rule: Option<InputRule>,
}

/// Reads the tables of a request, with the best guess for each open question.
#[derive(PartialEq)]
pub struct PreviewJob(LoadDataJob);

/// A [`TablePreview`] with statistics in place of its dataset, so that caching it is cheap.
pub struct InputPreview {
    pub data_paths: Vec<String>,
    /// The name of the previewed table.
    pub file: String,
    pub columns: Vec<ColumnPreview>,
    pub rows: Vec<Vec<String>>,
    pub questions: Vec<Question>,
    pub disabled_rules: Vec<InputRule>,
    pub result: Result<LoadSummary>,
}

pub struct LoadSummary {
    pub report: LoadReport,
    pub overview: DatasetOverview,
    /// The number of skipped rows per reason.
    pub skipped_counts: Vec<(String, usize)>,
}

impl Job for PreviewJob {
    type Output = InputPreview;

    fn run(&self, task: &Task) -> Result<InputPreview> {
        let data = self.0.locate_data()?;
        let TablePreview { file, columns, rows, questions, loaded, .. } =
            preview_table(&data.source, task)?;
        let scope = data.options.to_product_scope();
        let result = loaded.and_then(|loaded| {
            let scoped_dataset = ScopedDataset::new(&loaded.dataset, &scope)?;
            Ok(LoadSummary {
                overview: DatasetOverview::new(&scoped_dataset.dataset),
                skipped_counts: loaded.report.count_skipped_and_excluded_rows(&scoped_dataset),
                report: loaded.report,
            })
        });
        task.check_cancelled()?;
        let mut disabled_rules = data.source.skipped_rules;
        disabled_rules.extend(scope.keep_fees.then_some(InputRule::Fee));
        let data_paths = self.0.data_paths.clone();
        Ok(InputPreview { data_paths, file, columns, rows, questions, disabled_rules, result })
    }
}

/// Returns the request that the screen displays: the draft, or else that of the loaded data.
pub fn get_request(state: &AppState) -> &LoadDataJob {
    state.input_draft.as_ref().map_or(&state.data.request, |draft| &draft.request)
}

pub fn create_preview_job(state: &AppState) -> PreviewJob {
    PreviewJob(get_request(state).clone())
}

/// Returns the most recent preview of the displayed tables, which may predate the last edit.
pub fn get_preview(state: &AppState) -> Option<&InputPreview> {
    let preview = state.get_screen_state::<DataScreen>().preview.as_deref();
    preview.filter(|preview| preview.data_paths == get_request(state).data_paths)
}

/// Returns the preview with all edits applied, or `None` if it is pending or has failed.
pub fn get_current_preview(state: &AppState) -> Option<&InputPreview> {
    state.results.get_output(&create_preview_job(state))
}

pub fn get_preview_or_render_status<'a>(
    state: &'a AppState,
    surface: &mut PaneSurface,
) -> Option<&'a InputPreview> {
    let result = state.results.get(&create_preview_job(state));
    surface.unwrap_or_render_status(result.or(get_preview(state).map(Ok)))
}

pub fn get_column_index(state: &AppState) -> usize {
    let column_count = get_preview(state).map_or(0, |preview| preview.columns.len());
    state.get_screen_state::<DataScreen>().column_index.min(column_count.saturating_sub(1))
}

pub fn get_role(column: &ColumnPreview) -> Option<ColumnRole> {
    if let ColumnUsage::Role(role) = column.usage { Some(role) } else { None }
}

/// Returns whether any value of `column` has a meaning, as those of a status or a step do.
pub fn has_meanings(column: &ColumnPreview) -> bool {
    column.values.iter().any(|value| value.meaning.is_some())
}

/// Appends `edit` to the draft, which is created from the loaded data if there is none.
pub fn push_edit(state: &mut AppState, edit: InputEdit) {
    let draft = state.input_draft.get_or_insert_with(|| InputDraft {
        // The initial customer's id may not exist under the new column roles.
        request: LoadDataJob { customer: None, ..state.data.request.clone() },
        load_error: None,
    });
    draft.request.edits.push(edit);
}
