//! Key handlers that export tables, reports, settings and the equivalent shell commands.

use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use unicode_segmentation::UnicodeSegmentation;

use crate::api::output::tables::{build_list_columns, build_list_rows};
use crate::api::{self, ListRequest};
use crate::config::{ActiveSettings, SETTINGS_FILE_NAME, SplitMode};
use crate::data::{SplitConfig, SplitStrategy, Step, SubjectEdit};
use crate::evaluation::metrics::F1;
use crate::io::writers::{Cell, OutputDestination, TableColumns, TableWriter};
use crate::tui::formatting::format_error;
use crate::tui::state::{AppState, Effect, ExportTable, Prompt, TextOverlay, WriteJob};
use crate::tui::widgets::measure_width;
use crate::util::text::{format_count, quote_shell_word};
use crate::util::{Result, Task};

/// Prompts for an output path, prefilled with `file_name`, then runs `write` in the background.
pub fn prompt_for_output_path(
    state: &mut AppState,
    title: &str,
    description: &str,
    file_name: String,
    write: impl Fn(&Path, &Task) -> Result<String> + Send + Sync + 'static,
) {
    let write = Arc::new(write);
    let prompt = Prompt::new(title, move |_, reply| {
        let job =
            WriteJob { path: reply.parse_path(), allow_overwrite: false, write: write.clone() };
        (!reply.text.is_empty()).then_some(Effect::Write(job))
    });
    state.prompt = Some(prompt.with_description(description).with_text(file_name));
}

pub fn confirm_overwrite(state: &mut AppState, job: WriteJob) {
    let description = format!("{} is already there.", job.path.display());
    let prompt = Prompt::new("Replace the file?", move |_, reply| {
        (reply.choice_index == Some(1))
            .then(|| Effect::Write(WriteJob { allow_overwrite: true, ..job.clone() }))
    });
    state.prompt = Some(
        prompt
            .with_description(description)
            .with_choices(["no, keep it".into(), "yes, replace it".into()]),
    );
}

/// A table writer that appends `mode_label` to every row, as the `mode` column.
struct ModeColumnWriter {
    writer: TableWriter,
    mode_label: String,
    row_count: usize,
}

impl ModeColumnWriter {
    fn write_rows<'a>(&mut self, rows: impl IntoIterator<Item: AsRef<[Cell<'a>]>>) -> Result<()> {
        let rows = rows.into_iter().inspect(|_| self.row_count += 1);
        self.writer.write_rows(
            rows.map(|row_cells| {
                [row_cells.as_ref(), &[Cell::from_text(&self.mode_label)]].concat()
            }),
        )
    }
}

/// Truncates `id` and replaces each character that is neither alphanumeric nor `-` with `_`, so that
/// it is safe in file names and shell commands.
fn sanitize_file_name(id: &str) -> String {
    const MAX_ID_CHARS: usize = 40;
    id.chars()
        .take(MAX_ID_CHARS)
        .map(|c| if c.is_alphanumeric() || c == '-' { c } else { '_' })
        .collect()
}

fn prompt_for_row_export(
    state: &mut AppState,
    table_name: &str,
    id: Option<&str>,
    split: &SplitConfig,
    depends_on_mode: bool,
    columns: TableColumns,
    write_table: impl Fn(&mut ModeColumnWriter, &Task) -> Result<()> + Send + Sync + 'static,
) {
    let (input_files, is_synthetic) =
        (state.data.get_source().list_input_files(), state.data.get_source().is_synthetic);
    let label = format!(
        "{}{}",
        state.format_split_label(split, "%Y-%m-%d %H:%M:%S"),
        if is_synthetic { ", synthetic data" } else { "" }
    );
    let id = id.map_or_default(|id| format!("-{}", sanitize_file_name(id)));
    let stem = table_name.to_lowercase().replace(' ', "-") + &id;
    let file_name = format!(
        "{stem}-{}.csv",
        if split.strategy == SplitStrategy::None { "today" } else { "back-test" }
    );
    let warning = match state.settings.mode {
        SplitMode::BackTest if depends_on_mode => {
            " It knows nothing after the cut; for what to use today, press Esc and then t."
        }
        _ => "",
    };
    let description = format!("{label}.{warning} End the name in .csv, .json or .parquet.");
    prompt_for_output_path(
        state,
        &format!("Export {table_name}"),
        &description,
        file_name,
        move |path, task| {
            let table_writer = OutputDestination::create_file(None, path, &input_files)?
                .into_table_writer(columns.clone().with_columns(["mode"]))?;
            let mut writer =
                ModeColumnWriter { writer: table_writer, mode_label: label.clone(), row_count: 0 };
            write_table(&mut writer, task)?;
            writer.writer.finish()?;
            Ok(format!("Wrote {} to {}.", format_count(writer.row_count, "row"), path.display()))
        },
    );
}

pub fn export_focused_pane(state: &mut AppState) {
    let Some(pane) = state.get_focused_pane() else { return };
    let Some(ExportTable { columns, rows, split, depends_on_mode, id }) = (pane.export)(state)
    else {
        return state.show_error("This pane has no finished table to export. Tab goes to another.");
    };
    let split = split.unwrap_or_else(|| state.settings.get_active_split());
    prompt_for_row_export(
        state,
        pane.name,
        id.as_deref(),
        &split,
        depends_on_mode,
        columns,
        move |table, _| table.write_rows(&rows),
    );
}

pub fn export_all_lists(state: &mut AppState) {
    let (shop, settings) = (state.data.shop.clone(), state.settings.clone());
    prompt_for_row_export(
        state,
        "all lists",
        None,
        &state.settings.get_active_split(),
        true,
        build_list_columns(),
        move |table, task| {
            let shop = shop.with_settings(&settings, &settings.get_active_split(), task);
            let lists = shop.lists(&api::Options::new(), &ListRequest::default())?;
            lists
                .for_each_block(|block| table.write_rows(block.iter().flat_map(build_list_rows)))
                .map(drop)
        },
    );
}

pub fn export_report(state: &mut AppState) {
    let (data, settings, subject_spec) =
        (state.data.clone(), state.settings.clone(), state.subject_spec.clone());
    let description = format!(
        "One page of verdicts and charts for these settings, with this customer's list ({}).",
        state.format_split_label(&settings.get_active_split(), "%-d %b %Y")
    );
    prompt_for_output_path(
        state,
        "Write a report",
        &description,
        "report.html".into(),
        move |path, task| {
            let data_split =
                data.get_engine().get_fitted_split(&settings.get_active_split(), task)?.data_split;
            let subjects =
                subject_spec.iter().map(|subject_spec| subject_spec.to_subject(&data_split));
            let destination =
                OutputDestination::create_html_file(path, &data.get_source().list_input_files())?;
            let report =
                data.shop.watched_by(task).render_report(&settings, &subjects.collect_vec())?;
            destination.write_bytes(report.html.as_bytes())?;
            Ok(format!("Wrote {}.", path.display()))
        },
    );
}

pub fn save_settings(state: &mut AppState) {
    let (shop, settings) = (state.data.shop.clone(), state.settings.clone());
    let description =
        "The data's files, your answers about them, the method, the cut and the ignored products.";
    prompt_for_settings_path(state, description, move |path, task| {
        shop.with_settings(&settings, &settings.split, task)
            .save_settings(&api::Options::new(), path)
    });
}

/// Prompts for the path of a settings file, then runs `write` in the background.
pub fn prompt_for_settings_path(
    state: &mut AppState,
    description: &str,
    write: impl Fn(&Path, &Task) -> Result<()> + Send + Sync + 'static,
) {
    let file_name = SETTINGS_FILE_NAME.into();
    prompt_for_output_path(state, "Save settings", description, file_name, move |path, task| {
        write(path, task)?;
        Ok(format!("Saved. `reclens {}` opens it.", quote_shell_word(&path.to_string_lossy())))
    });
}

pub fn show_commands(state: &mut AppState) {
    match build_commands(state) {
        Ok(commands) => state.overlay = Some(TextOverlay::Commands(commands)),
        Err(error) => state.show_error(format_error(&error)),
    }
}

fn build_commands(state: &AppState) -> Result<Vec<Vec<String>>> {
    let (data, ActiveSettings { config, split, mode, .. }) = (&state.data, &state.settings);
    let base_data = &data.base_data;
    let flags = data.shop.derive_override_flags(base_data, &state.settings)?;
    let format_command = |name: &str, strategy: Option<SplitStrategy>, extra_flags: &[String]| {
        let strategy =
            strategy.map(|strategy| format!("--cut={}", strategy.to_string().replace(' ', "T")));
        // A `--top` in `extra_flags` overrides the one derived from the settings.
        let is_overridden = |flag: &&String| {
            flag.starts_with("--top=")
                && extra_flags.iter().any(|extra_flag| extra_flag.starts_with("--top="))
        };
        let arguments = data
            .request
            .data_paths
            .iter()
            .chain(extra_flags)
            .chain(flags.iter().filter(|flag| !is_overridden(flag)))
            .chain(&strategy);
        [format!("reclens {name}")]
            .into_iter()
            .chain(arguments.map(|argument| quote_shell_word(argument)))
            .collect_vec()
    };

    let mut commands = Vec::new();
    let strategy = (*mode == SplitMode::BackTest).then_some(split.strategy);
    if let Some((name, screen_flags)) = (state.get_active_screen().build_command)(state) {
        commands.push(format_command(name, strategy, &screen_flags));
    } else if let Some(response) = state.get_response() {
        // Without a neighbor search, a search edit does not affect the list, and the commands reject
        // `--search`.
        let affects_list = |edit: &&SubjectEdit| {
            response.recommender.neighbor_search.is_some()
                || !matches!(edit, SubjectEdit::AddSearch(_))
        };
        let edit_flags =
            response.query.subject_spec.edits.iter().filter(affects_list).map(|edit| match edit {
                SubjectEdit::AddSearch(text) => Some(format!("--search={text}")),
                &SubjectEdit::Add(Step::Click, product) => {
                    Some(format!("--clicked={}", response.names.get_id(product)))
                }
                &SubjectEdit::Add(Step::Purchase, product) => {
                    Some(format!("--bought={}", response.names.get_id(product)))
                }
                _ => None,
            });
        let mut subject_flags = response
            .query
            .subject_spec
            .customer
            .map(|c| format!("--customer={}", response.get_customer_id(c)))
            .into_iter()
            .collect_vec();
        subject_flags.extend(edit_flags.clone().flatten());
        // `--search` implies keyword similarity unless `--similarity` is passed explicitly.
        let similarity_flag = format!("--similarity={}", config.search.similarity);
        if subject_flags.iter().any(|flag| flag.starts_with("--search="))
            && !flags.contains(&similarity_flag)
        {
            subject_flags.push(similarity_flag);
        }
        if subject_flags.is_empty() || edit_flags.clone().any(|flag| flag.is_none()) {
            commands.push(vec![
                "# Commands can only add searches, clicks and purchases to a what-if.".into(),
            ]);
        } else {
            commands.extend(
                ["recommend", "neighbors"]
                    .map(|name| format_command(name, strategy, &subject_flags)),
            );
            if let Some(explanation) = &response.explanation {
                subject_flags.push(format!("--product={}", explanation.product));
                commands.push(format_command("explain", strategy, &subject_flags));
            }
        }
    }
    let metric_flag = (state.settings.metric != base_data.options.metric.unwrap_or(F1))
        .then(|| format!("--metric={}", state.settings.metric.name));
    commands.push(format_command(
        "evaluate",
        Some(split.strategy).filter(|&strategy| {
            strategy != base_data.options.to_split_config(SplitMode::BackTest).strategy
        }),
        metric_flag.as_slice(),
    ));
    Ok(commands)
}

/// Wraps the quoted `arguments` into lines of at most `width` cells, joined by POSIX shell line
/// continuations.
pub fn wrap_shell_command(arguments: &[String], width: usize) -> Vec<String> {
    // Reserve two cells per line: a space or closing quote, and the backslash.
    let content_width = width.saturating_sub(2);
    let (mut lines, mut line) = (Vec::new(), String::new());
    for argument in arguments {
        if !line.is_empty() {
            line.push(' ');
        }
        if measure_width(&line) + measure_width(argument) > content_width
            && (measure_width(argument) <= content_width || measure_width(&line) >= content_width)
        {
            lines.push(std::mem::take(&mut line) + "\\");
        }
        let (mut is_quoted, mut is_escaped) = (false, false);
        for grapheme in argument.graphemes(true) {
            if measure_width(&line) + measure_width(grapheme) > content_width && !is_escaped {
                // Close and reopen the quote, since a backslash-newline inside single quotes is
                // literal.
                let quote = if is_quoted { "'" } else { "" };
                lines.push(std::mem::replace(&mut line, quote.into()) + quote + "\\");
            }
            line.push_str(grapheme);
            is_quoted ^= grapheme.starts_with('\'') && !is_escaped;
            is_escaped = grapheme == "\\" && !is_quoted;
        }
    }
    lines.push(line);
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[cfg(unix)]
    #[test]
    fn wrapped_command_preserves_arguments_at_every_width() {
        let arguments = ["my shop's 원피스 orders of May.csv", "--top=10", "--search=$(a\\b)''"];
        let command = ["printf", "%s|"]
            .into_iter()
            .chain(arguments)
            .map(quote_shell_word)
            .collect::<Vec<_>>();
        for width in 12..50 {
            let lines = wrap_shell_command(&command, width);
            assert!(lines.iter().all(|line| measure_width(line) <= width), "{lines:#?}");
            let shell_output =
                std::process::Command::new("sh").args(["-c", &lines.join("\n")]).output();
            assert_eq!(
                String::from_utf8(shell_output.unwrap().stdout).unwrap(),
                arguments.join("|") + "|"
            );
        }
    }
}
