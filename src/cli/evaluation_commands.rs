//! The `evaluate`, `tune`, `split` and `report` commands.

use std::path::PathBuf;

use clap::Args;
use itertools::Itertools;

use super::flags::hide_model_flags_except;
use super::session::{Session, SessionArgs, ShopArgs, print_to_stderr};
use crate::api::output::score_summary::{format_evaluation_summary, format_tuning_summary};
use crate::api::output::tables::{build_score_table, build_trial_table};
use crate::api::{EventRow, Options, Subject};
use crate::io::writers::{Cell, OutputDestination, TableColumns};
use crate::util::text::format_count;
use crate::util::{Cause, Error, Result};

#[derive(Args)]
pub struct EvaluateArgs {
    #[command(flatten)]
    data: SessionArgs,
}

pub fn run_evaluate(args: EvaluateArgs) -> Result<()> {
    let is_summary_output = args.data.is_summary_output();
    let (session, destination) = args.data.open_session(|data| data.options.build_grid())?;
    let evaluation = session.shop.evaluate(&Options::new())?;
    session.console.print_notes(&evaluation.notes);
    let (metric, group_column) = session.get_scoring_options();
    let table = build_score_table(&evaluation.scores, group_column.as_deref());
    let format_summary = |width| {
        format_evaluation_summary(&evaluation.scores, group_column.as_deref(), metric, width)
    };
    session.finish_with_conclusions(
        destination,
        &evaluation.verdicts,
        table,
        is_summary_output.then_some(&format_summary),
    )
}

#[derive(Args)]
pub struct TuneArgs {
    /// Save the selected settings and the input options as a settings file that loads as DATA
    #[arg(long, value_name = "FILE.toml")]
    save: Option<PathBuf>,
    #[command(flatten)]
    data: SessionArgs,
}

pub fn run_tune(args: TuneArgs) -> Result<()> {
    if let Some(path) = args.save.as_ref().filter(|&path| Some(path) == args.data.output.as_ref()) {
        let path = path.display();
        return Err(Error::new_usage(Cause::from_conflict(
            &[("save", Some(&path)), ("output", Some(&path))],
            "have the same path",
        ))
        .with_remedy("use two different files"));
    }
    let is_summary_output = args.data.is_summary_output();
    let (session, destination) = args.data.open_session(|data| {
        data.options.build_tuning_space(&data.explicit_options)?;
        args.save.as_deref().map(|path| data.check_settings_path(path)).transpose()
    })?;
    let mut tuning = session.shop.tune(&Options::new())?;
    session.console.print_notes(&tuning.notes);
    if let Some(path) = &args.save {
        session.shop.save_settings(&tuning.chosen, path)?;
        tuning.verdicts.push(format!("Saved as {0}; try `reclens {0}`.", path.display()));
    }
    let (metric, group_column) = session.get_scoring_options();
    let table = build_trial_table(&tuning.trials, group_column.as_deref());
    let format_summary =
        |width| format_tuning_summary(&tuning.trials, group_column.as_deref(), metric, width);
    session.finish_with_conclusions(
        destination,
        &tuning.verdicts,
        table,
        is_summary_output.then_some(&format_summary),
    )
}

const ROWS_PER_BLOCK: usize = 1 << 16;

#[derive(Args)]
#[command(mut_args(hide_model_flags_except(&[])))]
pub struct SplitArgs {
    /// The directory to write train.csv and test.csv to
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// The format of the two output files
    #[arg(long, value_parser = ["csv", "parquet"], default_value = "csv")]
    format: String,
    #[command(flatten)]
    shop: ShopArgs,
}

pub fn run_split(args: SplitArgs) -> Result<()> {
    let SplitArgs { output, format, shop } = args;
    let session = Session::from_data(shop.locate_data()?)?;
    let split = session.shop.split(&Options::new())?;
    session.console.print_notes(&split.notes);
    std::fs::create_dir_all(&output)
        .map_err(|cause| Error::from_write_failure(output.display(), cause))?;
    let input_paths = session.shop.load_context.source.list_input_files();
    let [train_path, test_path] =
        ["train", "test"].map(|stem| output.join(stem).with_extension(&format));
    let destinations = (
        OutputDestination::create_file(None, &train_path, &input_paths)?,
        OutputDestination::create_file(None, &test_path, &input_paths)?,
    );
    session.finish_session(|| {
        let counts = (
            write_events(destinations.0, split.train())?,
            write_events(destinations.1, split.test())?,
        );
        print_to_stderr(&format!(
            "Wrote {} to {} and {} to {}.",
            counts.0,
            train_path.display(),
            counts.1,
            test_path.display()
        ));
        Ok(())
    })
}

fn write_events<'a>(
    destination: OutputDestination,
    events: impl Iterator<Item = EventRow<'a>>,
) -> Result<String> {
    let (mut writer, mut event_count) = (
        destination
            .into_table_writer(TableColumns::new(&["time", "customer", "product", "step"]))?,
        0,
    );
    for block in &events.inspect(|_| event_count += 1).chunks(ROWS_PER_BLOCK) {
        writer.write_rows(block.map(|EventRow { time, customer, product, step }| {
            [
                time.map(Cell::from_text).into(),
                Cell::from_text(customer),
                Cell::from_text(product),
                Cell::from_text(step.to_string()),
            ]
        }))?;
    }
    writer.finish().map(|()| format_count(event_count, "event"))
}

#[derive(Args)]
pub struct ReportArgs {
    /// The HTML file to write
    #[arg(short, long, value_name = "FILE.html")]
    output: PathBuf,
    /// Add a customer's list and its explanations (may repeat); with --cut none, from all events
    #[arg(long, value_name = "ID")]
    customer: Vec<String>,
    #[command(flatten)]
    shop: ShopArgs,
}

pub fn run_report(args: ReportArgs) -> Result<()> {
    let ReportArgs { output, customer, shop } = args;
    let data = shop.locate_data()?;
    data.options.to_recommender_config()?;
    let destination = OutputDestination::create_html_file(&output, &data.files())?;
    let session = Session::from_data(data)?;
    let subjects = customer.iter().unique().map(Subject::customer).collect_vec();
    let report = session.shop.report(&Options::new(), &subjects)?;
    session.console.print_notes(&report.notes);
    session.finish_session(|| {
        destination.write_bytes(report.html.as_bytes())?;
        print_to_stderr(&format!("Wrote {}.", output.display()));
        Ok(())
    })
}
