//! The command-line interface: argument parsing, subcommand dispatch and explorer startup.

mod data_commands;
mod evaluation_commands;
mod flags;
mod questions;
mod recommendation_commands;
mod session;

use std::path::Path;
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use self::data_commands::{
    ImportArgs, InspectArgs, SampleArgs, run_import, run_inspect, run_sample,
};
use self::evaluation_commands::{
    EvaluateArgs, ReportArgs, SplitArgs, TuneArgs, run_evaluate, run_report, run_split, run_tune,
};
use self::flags::OptionFlags;
use self::questions::format_error;
use self::recommendation_commands::{
    AudienceArgs, ExplainArgs, NeighborsArgs, RecommendArgs, RelatedArgs, run_audience,
    run_explain, run_neighbors, run_recommend, run_related,
};
use self::session::{configure_thread_pool, print_to_stderr};
use crate::api::Data;
use crate::io::readers::is_catching_panics;
use crate::io::writers::OutputDestination;
use crate::tui::lessons::find_lesson;
use crate::tui::{self, LaunchOptions, TerminalCapabilities};
use crate::util::{Cause, Error, Result};

/// A terminal explorer for product recommenders. Without a command, it opens on DATA.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    explore: ExploreArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Recommends products to all customers, to some, or to a new visitor
    Recommend(RecommendArgs),
    /// Finds the most similar customers of all customers, or of some
    Neighbors(NeighborsArgs),
    /// Finds the customers most likely to buy a product that they have not bought
    Audience(AudienceArgs),
    /// Finds the products bought in the same order as each product
    Related(RelatedArgs),
    /// Explains a product's score
    Explain(ExplainArgs),
    /// Measures quality and time on the test set; comma lists give a row per combination
    Evaluate(EvaluateArgs),
    /// Selects settings on a validation window, and evaluates them once on the test set
    Tune(TuneArgs),
    /// Writes the training set and the test set of a back-test, for another recommender
    Split(SplitArgs),
    /// Writes one self-contained HTML page of conclusions, charts and explained lists
    Report(ReportArgs),
    /// Shows the loaded tables, the role of each column, and the skipped rows
    Inspect(InspectArgs),
    /// Converts web server logs to a DATA directory
    Import(ImportArgs),
    /// Writes a sample's files, as a template for your own
    Sample(SampleArgs),
    /// Prints a shell completion script for commands and options
    Completions(CompletionsArgs),
}

/// Runs `reclens` with the arguments of the current process and returns its exit code.
pub fn main() -> ExitCode {
    // Handle SIGXFSZ, so that a write beyond `ulimit -f` returns an error instead of terminating the
    // process.
    #[cfg(unix)]
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, std::sync::Arc::default());
    suppress_caught_panic_output();
    let error = match dispatch_command(Cli::parse()) {
        Ok(()) | Err(Error::ClosedPipe) => return ExitCode::SUCCESS,
        Err(error) => error,
    };
    print_to_stderr(&format!("error: {}", format_error(&error)));
    ExitCode::from(if matches!(error, Error::Usage(_)) { 2 } else { 1 })
}

/// Installs a panic hook that is silent while a file reader catches panics. Some readers panic on
/// corrupt files, which is reported as an error instead.
fn suppress_caught_panic_output() {
    let previous_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !is_catching_panics() {
            previous_hook(panic);
        }
    }));
}

fn dispatch_command(cli: Cli) -> Result<()> {
    let Some(command) = cli.command else { return run_explorer(cli.explore) };
    match command {
        Command::Recommend(args) => run_recommend(args),
        Command::Neighbors(args) => run_neighbors(args),
        Command::Audience(args) => run_audience(args),
        Command::Related(args) => run_related(args),
        Command::Split(args) => run_split(args),
        Command::Explain(args) => run_explain(args),
        Command::Evaluate(args) => run_evaluate(args),
        Command::Tune(args) => run_tune(args),
        Command::Report(args) => run_report(args),
        Command::Inspect(args) => run_inspect(args),
        Command::Import(args) => run_import(args),
        Command::Sample(args) => run_sample(args),
        Command::Completions(args) => run_completions(args, Cli::command()),
    }
}

#[derive(Args)]
pub struct ExploreArgs {
    /// Event tables, a directory, a settings file, `-`, or sample:boutique, sample:textbook or
    /// sample:grocery [default: sample:boutique, or the lesson's sample]
    #[arg(value_name = "DATA")]
    data: Vec<String>,
    /// The customer to select at startup
    #[arg(long, value_name = "ID")]
    customer: Option<String>,
    /// Start on a lesson: cf-vs-cbbm, similarity, bayes, item-based, cold-start, clustering, keywords, later-data, clickstream-study or keyword-study
    #[arg(long, value_name = "NAME")]
    lesson: Option<String>,
    /// Draw with ASCII characters only
    #[arg(long)]
    ascii: bool,
    /// Disable mouse capture, so that text can be selected
    #[arg(long)]
    no_mouse: bool,
    #[command(flatten)]
    flags: OptionFlags,
}

pub fn run_explorer(mut args: ExploreArgs) -> Result<()> {
    let lesson = args.lesson.as_deref().map(find_lesson).transpose()?;
    if args.data.is_empty() {
        args.data.push(format!("sample:{}", lesson.map_or("boutique", |lesson| &lesson.sample)));
    }
    // Validate everything that does not need the data before entering the alternate screen.
    args.data.iter().find_map(|argument| detect_mistyped_command(argument)).map_or(Ok(()), Err)?;
    let options = Data::locate(&args.data, &args.flags.0)?.options;
    options.to_recommender_config()?;
    configure_thread_pool(options.threads)?;
    let no_color = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    let capabilities = TerminalCapabilities { ascii_only: args.ascii, no_color };
    tui::run_explorer(
        LaunchOptions {
            data_paths: args.data,
            options: args.flags.0.0,
            customer: args.customer,
            lesson,
            capabilities,
        },
        !args.no_mouse,
    )
}

fn detect_mistyped_command(argument: &str) -> Option<Error> {
    let cli = Cli::command();
    let command = cli
        .get_subcommands()
        .map(clap::Command::get_name)
        .find(|name| strsim::osa_distance(name, argument) <= 2)?;
    let error = match argument == command {
        true => Error::from_invalid_request("the command comes first")
            .with_remedy(format!("write `reclens {command} DATA`, and then the options")),
        false => {
            Error::new_usage(Cause::from_unknown_name("file or command", argument, None, [command]))
                .with_remedy(format!("did you mean `reclens {command} DATA`?"))
        }
    };
    (!Path::new(argument).exists()).then_some(error)
}

const COMPLETIONS_INSTALL_HELP: &str = "\
To install:
  bash  reclens completions bash > ~/.local/share/bash-completion/completions/reclens
  zsh   reclens completions zsh > DIR/_reclens, for a DIR in $fpath
  fish  reclens completions fish > ~/.config/fish/completions/reclens.fish";

#[derive(Args)]
#[command(after_help = COMPLETIONS_INSTALL_HELP)]
pub struct CompletionsArgs {
    /// The shell to complete commands and options in
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run_completions(args: CompletionsArgs, mut command: clap::Command) -> Result<()> {
    // Generate into a buffer, because clap_complete panics on a write error.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "reclens", &mut script);
    OutputDestination::new(None, None, &[])?.write_bytes(&script)
}
