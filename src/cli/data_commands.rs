//! The `import`, `inspect` and `sample` commands.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Args;
use clap::builder::{
    NonEmptyStringValueParser, PossibleValue, PossibleValuesParser, RangedU64ValueParser,
};

use super::flags::hide_model_flags_except;
use super::questions::build_command_line;
use super::session::{Console, Session, SessionArgs, configure_thread_pool};
use crate::api::output::objects::format_inspection;
use crate::api::output::preview::{format_preview, preview_to_json};
use crate::api::{ImportRequest, Options};
use crate::data::DEFAULT_SEED;
use crate::io::TablePreview;
use crate::io::loader::load_with_guesses;
use crate::io::samples::{SAMPLE_DATASETS, SampleDataset, find_sample};
use crate::io::weblog::Preset;
use crate::io::writers::{OutputDestination, OutputFormat};
use crate::simulation::{GeneratedFile, SimulatedShop};
use crate::util::atomic_file::AtomicFile;
use crate::util::text::format_list;
use crate::util::{Cause, Error, Result};

#[derive(Debug, clap::Args)]
#[command(after_help = include_str!("../../assets/weblog/help.txt"))]
pub struct ImportArgs {
    /// Access logs in the combined, W3C or JSON format, plain or gzipped: files, directories, globs,
    /// or - for standard input
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<PathBuf>,
    /// The output directory
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// The URL rules file [default: the [import] table of DIR/reclens.toml]
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// Built-in rules, tried after the file's [default: storefront, if there are no others]
    #[arg(long, value_name = "NAME", ignore_case = true)]
    preset: Option<Preset>,
    /// The cookie that identifies a visitor
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    cookie: Option<String>,
    /// The query parameter that identifies a visitor
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    parameter: Option<String>,
    /// The shop's own hosts [default: the most frequent referrer hosts]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    hosts: Vec<String>,
    /// The encoding of queries, such as euc-kr, or several to try in order [default: utf-8]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    encoding: Vec<String>,
    /// Replace the tables of an earlier import
    #[arg(long)]
    force: bool,
    /// The output format of the counts [default: a table on a terminal, else JSON]
    #[arg(long, ignore_case = true)]
    format: Option<OutputFormat>,
    /// Threads to use [default: all cores]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=1024))]
    threads: Option<usize>,
}

impl clap::ValueEnum for Preset {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()).help(self.get_description()))
    }
}

pub fn run_import(args: ImportArgs) -> Result<()> {
    let ImportArgs {
        logs, output, rules, preset, cookie, parameter, hosts, encoding, force, ..
    } = args;
    if output.as_os_str() == "-" {
        return Err(Error::from_invalid_option(
            "output",
            "-",
            "import cannot write to standard output",
        )
        .with_remedy("pass a directory to -o"));
    }
    configure_thread_pool(args.threads)?;
    let (console, destination) = (Console::new(), OutputDestination::new(args.format, None, &[])?);
    let (output_directory, encodings, replace) = (output.clone(), encoding, force);
    let request = ImportRequest {
        logs,
        output_directory,
        rules,
        preset,
        cookie,
        parameter,
        hosts,
        encodings,
        replace,
    };
    let imported = request.run(console.task())?;
    console.clear_progress();
    let write_result = destination.write_object(&imported.counts, || imported.lines);
    console.print_notes(imported.notes);
    console.print_note(format!(
        "{} Open them with `reclens {}`.",
        imported.summary,
        output.display()
    ));
    write_result
}

#[derive(Args)]
#[command(mut_args(hide_model_flags_except(&["features"])))]
pub struct InspectArgs {
    #[command(flatten)]
    data: SessionArgs,
}

/// Describes the data. If it has open questions or cannot be loaded, writes a preview and then fails
/// as other commands do, so that a script never continues on a guess.
pub fn run_inspect(args: InspectArgs) -> Result<()> {
    let ((data, destination), console) = (args.data.open_destination(|_| Ok(()))?, Console::new());
    let (task, start_time) = (console.task(), Instant::now());
    let load = load_with_guesses(&data.source, task);
    let Some(error) = load.find_error() else {
        let shop = data.into_shop(load.result?, task, start_time);
        return write_inspection(Session::new(shop, console), destination);
    };
    let Ok(preview) = TablePreview::new(&data.source, load, task) else { return Err(error) };
    let guessed = preview
        .loaded
        .clone()
        .and_then(|loaded| data.into_shop(loaded, task, start_time).inspect(&Options::new()));
    let (guessed, command_line) = (guessed.ok(), build_command_line(&error));
    console.clear_progress();
    let object = preview_to_json(&preview, guessed.as_ref(), command_line.as_deref());
    match destination.write_object(&object, || format_preview(&preview, guessed.as_ref())) {
        Ok(()) | Err(Error::ClosedPipe) => Err(error),
        write_failure => write_failure,
    }
}

fn write_inspection(session: Session, destination: OutputDestination) -> Result<()> {
    let inspection = session.shop.inspect(&Options::new())?;
    session.console.print_notes(&inspection.notes);
    session.finish_session(|| {
        destination.write_object(&serde_json::json!(inspection), || format_inspection(&inspection))
    })
}

#[derive(Debug, clap::Args)]
pub struct SampleArgs {
    /// The sample to write
    #[arg(value_parser = build_sample_name_parser(), ignore_case = true)]
    name: String,
    /// The output directory; no existing file is overwritten
    dir: PathBuf,
    /// The random seed of the boutique simulation [default: 42]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Also write a week of the boutique as IIS and nginx logs, in DIR/logs
    #[arg(long)]
    logs: bool,
}

fn build_sample_name_parser() -> PossibleValuesParser {
    SAMPLE_DATASETS
        .iter()
        .map(|sample| PossibleValue::new(sample.name).help(sample.description))
        .into()
}

pub fn run_sample(args: SampleArgs) -> Result<()> {
    let sample = find_sample(&args.name)?;
    let files = collect_sample_files(sample, &args)?;
    let paths: Vec<_> = files.iter().map(|(name, _)| args.dir.join(name)).collect();
    if let Some(existing_path) = paths.iter().find(|path| path.symlink_metadata().is_ok()) {
        return Err(Error::from_write_failure(
            existing_path.display(),
            Cause::from_io_kind(ErrorKind::AlreadyExists, "the file already exists"),
        )
        .with_remedy("choose another directory"));
    }
    let write_result =
        paths.iter().zip(&files).try_for_each(|(path, (_, bytes))| write_sample_file(path, bytes));
    if write_result.is_err() {
        // Remove the partial output, which would block a retry. None of `paths` existed before.
        paths.iter().for_each(|path| drop(fs::remove_file(path)));
        return write_result;
    }
    let file_names = format_list(files.iter().map(|(name, _)| name));
    Console::new().print_note(format!(
        "Wrote {file_names} to {}: {}.",
        args.dir.display(),
        sample.description
    ));
    Ok(())
}

fn collect_sample_files(sample: &SampleDataset, args: &SampleArgs) -> Result<Vec<GeneratedFile>> {
    let mut files: Vec<GeneratedFile> =
        sample.files.iter().map(|&(name, bytes)| (name.into(), bytes.into())).collect();
    if args.seed.is_none() && !args.logs {
        return Ok(files);
    }
    if sample.name != "boutique" {
        return Err(Error::new_usage(Cause::from_conflict(
            &[("seed", None), ("logs", None)],
            "apply only to the `boutique` sample",
        )));
    }
    let to_write_error = |cause| Error::from_write_failure(args.dir.display(), cause);
    let boutique = SimulatedShop::from_seed(args.seed.unwrap_or(DEFAULT_SEED));
    let mut simulated_files = boutique.render_tables().map_err(to_write_error)?;
    if args.logs {
        simulated_files.extend(boutique.generate_logs().to_files().map_err(to_write_error)?);
    }
    files.retain(|(name, _)| {
        simulated_files.iter().all(|(simulated_name, _)| simulated_name != name)
    });
    Ok([simulated_files, files].concat())
}

fn write_sample_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let directory = path.parent().unwrap_or(Path::new(""));
    fs::create_dir_all(directory)
        .map_err(|cause| Error::from_write_failure(directory.display(), cause))?;
    AtomicFile::write_bytes(path, bytes, &[])
}
