//! Setup and teardown shared by the commands: thread pool, data loading, progress and timings.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};

use super::flags::OptionFlags;
use crate::api::{Data, Shop};
use crate::evaluation::metrics::{F1, Metric};
use crate::io::writers::{BufferedTable, OutputDestination, OutputFormat};
use crate::util::text::sanitize_text;
use crate::util::timings::PipelineStage;
use crate::util::{Error, Result, Task};

#[derive(Args)]
pub struct ShopArgs {
    /// Event tables, a directory, a settings file, `-`, or sample:boutique, sample:textbook or
    /// sample:grocery
    #[arg(value_name = "DATA", required = true)]
    data: Vec<String>,
    #[command(flatten)]
    flags: OptionFlags,
}

#[derive(Args)]
pub struct SessionArgs {
    /// The output format [default: by the file's extension, else a table on a terminal and CSV in a
    /// pipe]
    #[arg(long, ignore_case = true)]
    format: Option<OutputFormat>,
    /// Write the result to a file
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    shop: ShopArgs,
}

pub struct Session {
    /// The loaded shop, with the command-line flags as its default options.
    pub shop: Shop,
    pub console: Console,
    /// Whether results are written to the terminal that displays the progress bar.
    is_terminal_output: bool,
}

impl ShopArgs {
    pub fn locate_data(&self) -> Result<Data> {
        let data = Data::locate(&self.data, &self.flags.0)?;
        configure_thread_pool(data.options.threads)?;
        Ok(data)
    }
}

impl SessionArgs {
    /// Returns whether to print the conclusions and a summary table instead of the full table:
    /// standard output is a terminal, and neither `--format` nor `--output` is set.
    pub fn is_summary_output(&self) -> bool {
        self.format.is_none() && self.output.is_none() && std::io::stdout().is_terminal()
    }

    /// Locates the data, runs `validate` on it, and opens the destination.
    pub fn open_destination<T>(
        self,
        validate: impl FnOnce(&mut Data) -> Result<T>,
    ) -> Result<(Data, OutputDestination)> {
        let mut data = self.shop.locate_data()?;
        validate(&mut data)?;
        let destination =
            OutputDestination::new(self.format, self.output.as_deref(), &data.files())?;
        Ok((data, destination))
    }

    /// Opens the destination and loads the data. `validate` runs first, to reject usage errors
    /// before loading.
    pub fn open_session<T>(
        self,
        validate: impl FnOnce(&mut Data) -> Result<T>,
    ) -> Result<(Session, OutputDestination)> {
        let (data, destination) = self.open_destination(validate)?;
        let is_terminal_output = destination.is_terminal();
        Ok((Session { is_terminal_output, ..Session::from_data(data)? }, destination))
    }
}

impl Session {
    pub fn from_data(data: Data) -> Result<Self> {
        let console = Console::new();
        Ok(Self::new(data.load(console.task())?, console))
    }

    /// Prints the notes of the load.
    pub fn new(shop: Shop, console: Console) -> Self {
        console.print_notes(shop.notes());
        Self { shop, console, is_terminal_output: false }
    }

    /// Runs and times `write` for one block of results. On a terminal, first removes the progress
    /// bar, which would interleave with the rows.
    pub fn write_block<T>(&self, write: impl FnOnce() -> T) -> T {
        if self.is_terminal_output {
            self.console.clear_progress();
        }
        self.shop.engine.timings().measure_stage(PipelineStage::Write, write)
    }

    /// Returns the ranking metric and the header of the group column.
    pub fn get_scoring_options(&self) -> (Metric, Option<String>) {
        let options = &self.shop.load_context.options;
        (options.metric.unwrap_or(F1), options.get_grouping().map(|grouping| grouping.to_string()))
    }

    /// Writes `table` followed by `conclusions`, or, if `format_summary` is set, `conclusions`
    /// followed by the summary.
    pub fn finish_with_conclusions(
        self,
        destination: OutputDestination,
        conclusions: &[String],
        table: BufferedTable,
        format_summary: Option<&impl Fn(usize) -> Vec<String>>,
    ) -> Result<()> {
        self.finish_session(|| {
            let Some(format_summary) = format_summary else {
                return destination.write_table(table).map(|()| {
                    conclusions.iter().for_each(|conclusion| print_to_stderr(conclusion))
                });
            };
            let width = destination.get_width();
            print_to_stderr("");
            conclusions.iter().for_each(|conclusion| {
                print_to_stderr(&textwrap::fill(
                    conclusion,
                    textwrap::Options::new(width.min(100)).subsequent_indent("  "),
                ))
            });
            destination.write_bytes(format!("\n{}\n", format_summary(width).join("\n")).as_bytes())
        })
    }

    /// Removes the progress bar, runs the final `write`, and prints the timings if `--timings` is
    /// set.
    pub fn finish_session(self, write: impl FnOnce() -> Result<()>) -> Result<()> {
        self.console.clear_progress();
        self.write_block(write)?;
        if self.shop.load_context.options.timings == Some(true) {
            let seconds = self.shop.engine.timings().iter_seconds();
            let seconds = seconds.map(|(stage, seconds)| {
                (stage.to_string(), ((seconds * 1e6).round() / 1e6).into())
            });
            print_to_stderr(&serde_json::Value::Object(seconds.collect()).to_string());
        }
        // Skip the destructor: the process is about to exit, and deallocating a large dataset would
        // delay that.
        std::mem::forget(self.shop);
        Ok(())
    }
}

const PROGRESS_REFRESH_INTERVAL: Duration = Duration::from_millis(80);
const PROGRESS_STEP_COUNT: u64 = 1000;

/// Prints notes, and shows the progress of `task` as a bar if standard error is a terminal.
pub struct Console {
    task: Task,
    progress_bar: ProgressBar,
}

impl Console {
    pub fn new() -> Self {
        let console =
            Self { task: Task::default(), progress_bar: ProgressBar::new(PROGRESS_STEP_COUNT) };
        if !console.progress_bar.is_hidden() {
            let (task, progress_bar) = (console.task.clone(), console.progress_bar.clone());
            thread::spawn(move || poll_progress(&task, &progress_bar));
        }
        console
    }

    pub fn task(&self) -> &Task {
        &self.task
    }

    pub fn print_note(&self, text: impl AsRef<str>) {
        self.progress_bar.suspend(|| print_to_stderr(text.as_ref()));
    }

    pub fn print_notes(&self, notes: impl IntoIterator<Item = impl AsRef<str>>) {
        notes.into_iter().for_each(|note| self.print_note(note));
    }

    /// Removes the progress bar permanently. Call it before printing results to the same terminal.
    pub fn clear_progress(&self) {
        self.progress_bar.finish_and_clear();
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.clear_progress();
    }
}

fn poll_progress(task: &Task, progress_bar: &ProgressBar) {
    let build_style = |template| {
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar())
    };
    let (bar_style, spinner_style) =
        (build_style("{msg} {bar:30} {percent}%"), build_style("{msg} {spinner}"));
    loop {
        thread::sleep(PROGRESS_REFRESH_INTERVAL);
        if progress_bar.is_finished() {
            return;
        }
        let progress = task.progress();
        progress_bar.set_style(if progress.share.is_some() {
            bar_style.clone()
        } else {
            spinner_style.clone()
        });
        progress_bar
            .set_position((progress.share.unwrap_or(0.0) * PROGRESS_STEP_COUNT as f64) as u64);
        progress_bar.set_message(progress.label);
        progress_bar.tick();
    }
}

/// Prints `text` to standard error. Write errors are ignored, because they cannot be reported.
pub fn print_to_stderr(text: &str) {
    for line in text.split('\n') {
        let _ = writeln!(io::stderr(), "{}", sanitize_text(line));
    }
}

/// Sets the size of the global rayon pool to `thread_count`, if given. Must be called before any
/// thread is spawned.
pub fn configure_thread_pool(thread_count: Option<usize>) -> Result<()> {
    let Some(thread_count) = thread_count else { return Ok(()) };

    let result = rayon::ThreadPoolBuilder::new().num_threads(thread_count).build_global();
    result.map_err(|cause| {
        Error::from_invalid_option("threads", thread_count, cause).with_remedy("lower --threads")
    })
}
