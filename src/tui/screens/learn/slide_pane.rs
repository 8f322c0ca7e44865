//! The slide pane: a step's text, tables, calculation lines for the selected row, and conclusion.

use itertools::Itertools;
use ratatui::layout::Margin;
use ratatui::text::Line;

use super::jobs::{build_slide_notes, enqueue_slide_jobs, get_slide, get_unedited_slide};
use super::state::{HIDDEN_RESULT_PLACEHOLDER, LearnScreen};
use super::worksheet_table::MultiColumnTable;
use crate::data::ProductIndex;
use crate::tui::lessons::{CalculationLine, Worksheet, WorksheetRow};
use crate::tui::state::{AppState, Pane};
use crate::tui::theme::{BOLD, KEY_HINT, NOTE, PLAIN, POSITIVE};
use crate::tui::widgets::{PaneSurface, create_span, pack_into_lines, wrap_text};

/// Maximum line width of wrapped text, for readability.
const MAX_TEXT_WIDTH: u16 = 110;
/// Minimum (width, height) of the pane for margins to be added.
const MIN_SIZE_FOR_MARGINS: (u16, usize) = (100, 30);
/// The step's text is omitted if it would leave fewer lines than this for the tables.
const MIN_TABLE_HEIGHT: usize = 5;

fn get_worksheet(state: &AppState) -> Option<&Worksheet> {
    get_slide(state)?.ok()?.worksheet.as_ref().ok()
}

fn get_visible_rows(state: &AppState) -> &[WorksheetRow] {
    get_worksheet(state).map_or(&[], |worksheet| {
        &worksheet.get_visible_table(state.get_screen_state::<LearnScreen>().hides_results).rows
    })
}

fn get_cursor_product(state: &AppState) -> Option<ProductIndex> {
    get_visible_rows(state).get(SLIDE_PANE.get_cursor(state))?.product
}

/// Returns the selected row's product, falling back to the product that the slide explains.
pub fn get_selected_product(state: &AppState) -> Option<ProductIndex> {
    get_cursor_product(state).or(get_slide(state)?.ok()?.product)
}

/// Hides or shows the results. This reorders a ranked table, so the cursor is moved to stay on the
/// same product.
pub fn set_results_hidden(state: &mut AppState, hides_results: bool) {
    let selected_product =
        get_cursor_product(state).filter(|_| state.cursors.contains_key(SLIDE_PANE.name));
    state.get_screen_state_mut::<LearnScreen>().hides_results = hides_results;
    let row = get_visible_rows(state)
        .iter()
        .position(|row| selected_product.is_some() && row.product == selected_product);
    state.cursors.extend(row.map(|row| (SLIDE_PANE.name, row)));
}

pub static SLIDE_PANE: Pane = Pane {
    name: "Lesson",
    title: format_slide_title,
    caption: |state| state.get_screen_state::<LearnScreen>().get_lesson().name.clone(),
    enqueue_jobs: enqueue_slide_jobs,
    cursor: Some(get_slide_cursor),
    render: render_slide,
    ..Pane::DEFAULT
};

fn format_slide_title(state: &AppState) -> String {
    let screen = state.get_screen_state::<LearnScreen>();
    format!(
        "{}/{}  {}",
        screen.step_index + 1,
        screen.get_lesson().steps.len(),
        screen.get_step().title
    )
}

/// Returns the cursor row. `initial_row` is often the top result, so it is ignored while results are
/// hidden, unless the worksheet has a record table.
fn get_slide_cursor(state: &AppState) -> usize {
    let Some(worksheet) = get_worksheet(state) else { return 0 };
    let initial_row = if state.get_screen_state::<LearnScreen>().hides_results
        && worksheet.record_table.is_none()
    {
        0
    } else {
        worksheet.initial_row
    };
    let stored_cursor = state.cursors.get(SLIDE_PANE.name).copied();
    stored_cursor.unwrap_or(initial_row).min(worksheet.table.rows.len().saturating_sub(1))
}

fn render_slide(state: &AppState, surface: &mut PaneSurface) {
    let has_margins = surface.get_width() >= MIN_SIZE_FOR_MARGINS.0
        && surface.get_height() >= MIN_SIZE_FOR_MARGINS.1;
    if has_margins {
        surface.area = surface.area.inner(Margin::new(3, 1));
    }
    let Some(slide) = surface.unwrap_or_render_status(get_slide(state)) else { return };
    let width = surface.get_width().min(MAX_TEXT_WIDTH);
    let mut text = wrap_text(&slide.text, PLAIN, width);
    let notes = build_slide_notes(state)
        .iter()
        .flat_map(|note| wrap_text(note, NOTE, width))
        .take(4)
        .collect_vec();
    let worksheet = match &slide.worksheet {
        Ok(worksheet) => worksheet,
        Err(reason) => {
            return surface.render_lines(
                [text, wrap_text(reason, NOTE, width), notes].join(&Line::default()),
            );
        }
    };

    let hides_results = state.get_screen_state::<LearnScreen>().hides_results;
    let table = worksheet.get_visible_table(hides_results);
    let selected_row = table.rows.get(surface.cursor);
    let calculation =
        worksheet.calculation.iter().chain(selected_row.iter().flat_map(|row| &row.calculation));
    let calculation = calculation
        .flat_map(|line| build_calculation_lines(line, hides_results, width))
        .collect_vec();
    let mut closing_lines = match hides_results {
        true => wrap_text("Work it out. Space shows the answer.", KEY_HINT, width),
        false => worksheet
            .conclusion
            .lines()
            .flat_map(|line| wrap_text(line, POSITIVE.patch(BOLD), width))
            .collect(),
    };
    let has_edits = get_unedited_slide(state).is_some();
    closing_lines.extend(notes);

    let main_table = MultiColumnTable::with_cursor(table, hides_results, surface.cursor);
    let record_indices = selected_row.map_or(&[][..], |row| &row.record_indices);
    let records = worksheet
        .record_table
        .as_ref()
        .map(|records| MultiColumnTable::with_marked_rows(records, record_indices));
    let get_min_height = |multi_column_table: &MultiColumnTable| {
        multi_column_table.compute_min_height(surface.get_width())
    };
    let (main_height, min_record_height) =
        (get_min_height(&main_table), records.as_ref().map_or(0, get_min_height));
    let (tables_height, trailing_height) =
        (main_height + min_record_height, calculation.len() + closing_lines.len());
    // If `has_edits` is set, the step's text was already displayed, so the untruncated tables have
    // layout priority.
    let reserved_height = if has_edits && tables_height + trailing_height <= surface.get_height() {
        tables_height
    } else {
        MIN_TABLE_HEIGHT
    };
    if text.len() + tables_height.min(reserved_height) + trailing_height > surface.get_height() {
        text.clear();
    }

    // Shrink the gaps if the tables then fit completely. If they are truncated regardless, keep the
    // gaps.
    let remaining_height = surface.get_height().saturating_sub(text.len() + trailing_height);
    let mut spare_height = remaining_height
        .checked_sub(tables_height)
        .unwrap_or(remaining_height.saturating_sub(2 * MIN_TABLE_HEIGHT));
    let section_flags =
        [!text.is_empty(), records.is_some(), !calculation.is_empty(), !closing_lines.is_empty()];
    let gaps = section_flags.map(|is_present| {
        let gap = usize::from(is_present) * spare_height.min(if has_margins { 2 } else { 1 });
        spare_height -= gap;
        gap
    });
    let available_height = surface
        .get_height()
        .saturating_sub(text.len() + trailing_height + gaps.iter().sum::<usize>());
    let record_height = if records.is_some() {
        available_height.saturating_sub(main_height).max(available_height / 3)
    } else {
        0
    };

    surface.render_lines(text);
    surface.take_rows(gaps[0]);
    main_table.render(surface, available_height - record_height, has_margins);
    surface.take_rows(gaps[1]);
    records.iter().for_each(|records| records.render(surface, record_height, has_margins));
    surface.take_rows(gaps[2]);
    surface.render_lines(calculation);
    surface.take_rows(gaps[3]);
    surface.render_lines(closing_lines);
}

fn build_calculation_lines(
    CalculationLine { expression, result }: &CalculationLine,
    hides_results: bool,
    width: u16,
) -> Vec<Line<'static>> {
    let result =
        if hides_results && !result.is_empty() { HIDDEN_RESULT_PLACEHOLDER } else { result };
    let split_words = |text: &str, style| {
        text.split(' ').map(|word| vec![create_span(word, style)]).collect_vec()
    };
    let result = if result.is_empty() { Vec::new() } else { split_words(result, KEY_HINT) };
    pack_into_lines([split_words(expression, PLAIN), result].concat(), 1, width)
}
