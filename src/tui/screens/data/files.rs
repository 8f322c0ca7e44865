//! The load report of each input file: its columns, its skipped rows and the loader's notes.

use itertools::Itertools;
use ratatui::text::Line;

use super::overview::create_dataset_summary_job;
use super::state::get_preview_or_render_status;
use crate::io::load_report::{ColumnUsage, FileReport};
use crate::io::writers::{Cell, TableColumns};
use crate::tui::formatting::format_error;
use crate::tui::state::{AppState, ExportTable, Pane};
use crate::tui::theme::{ACCENT, BOLD, DIM, NOTE, PLAIN};
use crate::tui::widgets::{
    ColumnSpec, PaneSurface, TableCell, TableLayout, create_span, wrap_text,
};
use crate::util::text::{format_count, format_integer, truncate_to_width};

pub static FILES_PANE: Pane = Pane {
    name: "Files",
    caption: |_| "o opens another".into(),
    enqueue_jobs: |state, queues| queues.push_interactive_job(create_dataset_summary_job(state)),
    render: render_files,
    export: export_files,
    ..Pane::DEFAULT
};

fn render_files(state: &AppState, surface: &mut PaneSurface) {
    let (report, scope_notes) = if state.input_draft.is_some() {
        match get_preview_or_render_status(state, surface).map(|preview| &preview.result) {
            Some(Ok(summary)) => (&summary.report, Vec::new()),
            Some(Err(error)) => return surface.render_paragraph(&format_error(error), NOTE),
            None => return,
        }
    } else {
        (state.data.get_load_report(), collect_scope_notes(state))
    };
    let width = surface.get_width();
    let notes = report.notes.iter().chain(&scope_notes);
    let note_lines = notes.flat_map(|note| wrap_text(note, NOTE, width)).collect_vec();
    let file_blocks = report.files.iter().map(|file| build_file_lines(file, width));
    let blocks = Some(note_lines).filter(|lines| !lines.is_empty()).into_iter().chain(file_blocks);
    surface.render_scrollable_lines(blocks.collect_vec().join(&Line::default()));
}

/// Returns the notes on the products that the current settings exclude.
fn collect_scope_notes(state: &AppState) -> Vec<String> {
    let summary = state.results.get_output(&create_dataset_summary_job(state));
    let mut notes = summary.map_or_default(|summary| summary.notes.clone());
    let ignored_ids = &state.settings.split.scope.ignored_ids;
    if !ignored_ids.is_empty() {
        notes.push(format!("Ignored products: {}.", ignored_ids.join(", ")));
    }
    notes
}

pub fn export_files(state: &AppState) -> Option<ExportTable> {
    let rows = state.data.get_load_report().files.iter().flat_map(|file| {
        file.columns.iter().map(|column| {
            [
                file.name.clone(),
                column.name.clone(),
                column.usage.to_string(),
                column.examples.join(", "),
            ]
            .map(Cell::from_text)
        })
    });
    Some(ExportTable::new(TableColumns::new(&["file", "column", "used_as", "examples"]), rows))
}

fn build_file_lines(file: &FileReport, width: u16) -> Vec<Line<'static>> {
    let mut lines = wrap_text(
        &format!("{}: {}, {}", file.name, file.table_kind, format_count(file.row_count, "row")),
        BOLD,
        width,
    );
    if !file.skipped.is_empty() {
        let mut counts = file.skipped.iter().map(|skip_report| {
            format!("{}: {}", format_integer(skip_report.row_count), skip_report.format_reason())
        });
        lines.extend(wrap_text(&format!("Skipped {}", counts.join("; ")), NOTE, width));
    }
    let table = TableLayout::new([
        ColumnSpec::from_texts(
            "column",
            12,
            file.columns.iter().map(|column| truncate_to_width(&column.name, 28)),
        ),
        ColumnSpec::new_text("used as", 9, 11),
        ColumnSpec::new_text("examples", 10, 200),
    ]);
    let rows = file.columns.iter().map(|column| {
        let style = match column.usage {
            ColumnUsage::Role(_) => ACCENT,
            ColumnUsage::Feature | ColumnUsage::CustomerDetail => PLAIN,
            ColumnUsage::Unused => DIM,
        };
        [
            TableCell::with_style(&column.name, style),
            TableCell::with_style(column.usage.to_string(), style),
            TableCell::with_style(column.examples.join(", "), DIM),
        ]
    });
    lines.extend(table.render_lines(width, rows));
    for skipped_rows in &file.skipped {
        lines.extend(wrap_text(
            &format!("Skipped as {}, such as", skipped_rows.format_reason()),
            NOTE,
            width,
        ));
        let examples = skipped_rows.examples.iter().map(|example| {
            format!("  line {}: {}", format_integer(example.line as usize), example.text)
        });
        lines.extend(
            examples.map(|text| create_span(truncate_to_width(&text, width.into()), DIM).into()),
        );
    }
    lines
}
