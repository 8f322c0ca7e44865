//! The `recommend`, `explain`, `neighbors`, `audience` and `related` commands.

use clap::Args;

use super::flags::{SubjectArgs, hide_model_flags_except, hide_scoring_flag};
use super::session::SessionArgs;
use crate::api::output::objects::{self, build_explanation_json};
use crate::api::output::tables::{
    ListLayout, build_audience_columns, build_audience_rows, build_neighbor_columns,
    build_neighbor_rows, build_related_columns, build_related_row,
};
use crate::api::{AudienceRequest, ListRequest, Options, Subjects};
use crate::models::GeneratorKind;
use crate::util::{Cause, Error, Result};

/// The maximum list length with `--wide`, chosen to fit the column limit of spreadsheets.
const MAX_WIDE_LIST_LENGTH: usize = 1000;

#[derive(Args)]
#[command(mut_args(hide_scoring_flag))]
pub struct RecommendArgs {
    #[command(flatten)]
    subjects: SubjectArgs,
    /// Add a sentence that explains each row
    #[arg(long)]
    reasons: bool,
    /// A customer column to copy to the output, such as an email (may repeat)
    #[arg(long, value_name = "COLUMN")]
    keep: Vec<String>,
    /// Write one row per customer, the format that email tools import
    #[arg(long)]
    wide: bool,
    #[command(flatten)]
    data: SessionArgs,
}

pub fn run_recommend(args: RecommendArgs) -> Result<()> {
    let RecommendArgs { subjects, reasons, keep, wide, data } = args;
    let (session, destination) = data.open_session(|data| {
        data.keep_customer_columns(&keep);
        match data.options.to_recommender_config()?.list_length {
            list_length if wide && list_length > MAX_WIDE_LIST_LENGTH => {
                Err(Error::new_usage(Cause::from_limit(
                    "the list length for --wide",
                    MAX_WIDE_LIST_LENGTH,
                    "products",
                    Some(list_length),
                ))
                .with_remedy("lower -n"))
            }
            _ => Ok(()),
        }
    })?;
    let (config, customer_columns) = (
        session.shop.load_context.options.to_recommender_config()?,
        &session.shop.engine.dataset().customer_columns,
    );
    let has_repurchase_columns = config.generator == GeneratorKind::Reorder;
    let layout = ListLayout {
        has_reasons: reasons,
        has_repurchase_columns,
        customer_headers: customer_columns.select_columns(&keep)?.get_headers(),
        wide_list_length: wide.then_some(config.list_length),
    };
    let lists = session
        .shop
        .lists(&Options::new(), &ListRequest { subjects: subjects.to_subjects(), reasons, keep })?;
    session.console.print_notes(lists.notes());
    let mut writer = destination.into_table_writer(layout.build_columns())?;
    let warnings = lists
        .for_each_block(|lists| session.write_block(|| layout.write_lists(&lists, &mut writer)))?;
    session.console.print_notes(warnings);
    session.finish_session(|| writer.finish())
}

#[derive(Args)]
#[command(mut_args(hide_scoring_flag))]
pub struct ExplainArgs {
    #[command(flatten)]
    subject: SubjectArgs,
    /// The product to explain, listed or not [default: the first of the list]
    #[arg(long, value_name = "ID")]
    product: Option<String>,
    #[command(flatten)]
    data: SessionArgs,
}

pub fn run_explain(args: ExplainArgs) -> Result<()> {
    let subject = match args.subject.to_subjects() {
        Subjects::Named(mut subjects) if subjects.len() == 1 => subjects.remove(0),
        _ => {
            return Err(Error::from_invalid_request(
                "explain takes one --customer ID, or a new visitor by --search, \
                 --clicked or --bought",
            ));
        }
    };
    let (session, destination) =
        args.data.open_session(|data| data.options.to_recommender_config())?;
    let explanation = session.shop.explain(&Options::new(), subject, args.product.as_deref())?;
    session.console.print_notes(&explanation.notes);
    session.finish_session(|| {
        destination.write_object(&build_explanation_json(&explanation), || {
            objects::format_explanation(&explanation)
        })
    })
}

const NEIGHBOR_SEARCH_FLAGS: &[&str] =
    &["similarity", "neighbors", "clusters", "pool", "embedding", "dimensions", "epochs"];

#[derive(Args)]
#[command(mut_args(hide_model_flags_except(NEIGHBOR_SEARCH_FLAGS)))]
pub struct NeighborsArgs {
    #[command(flatten)]
    subjects: SubjectArgs,
    #[command(flatten)]
    data: SessionArgs,
}

pub fn run_neighbors(args: NeighborsArgs) -> Result<()> {
    let (session, destination) =
        args.data.open_session(|data| data.options.to_recommender_config())?;
    let neighborhoods =
        session.shop.neighborhoods(&Options::new(), &args.subjects.to_subjects())?;
    session.console.print_notes(neighborhoods.notes());
    let mut writer = destination.into_table_writer(build_neighbor_columns())?;
    let warnings = neighborhoods.for_each_block(|block| {
        session.write_block(|| writer.write_item_rows(&block, build_neighbor_rows))
    })?;
    session.console.print_notes(warnings);
    session.finish_session(|| writer.finish())
}

#[derive(Args)]
#[command(mut_args(hide_model_flags_except(&["top", "repeats", "exclude"])))]
pub struct AudienceArgs {
    /// The product to find buyers for (may repeat)
    #[arg(long, value_name = "ID", required = true)]
    product: Vec<String>,
    /// A customer column to copy to the output, such as an email (may repeat)
    #[arg(long, value_name = "COLUMN")]
    keep: Vec<String>,
    #[command(flatten)]
    data: SessionArgs,
}

pub fn run_audience(args: AudienceArgs) -> Result<()> {
    let request = AudienceRequest { products: args.product, keep: args.keep };
    let (session, destination) = args.data.open_session(|data| {
        data.keep_customer_columns(&request.keep);
        data.options.to_recommender_config()
    })?;
    let result = session.shop.audiences(&Options::new(), &request)?;
    session.console.print_notes(&result.notes);
    session.finish_session(|| {
        let mut writer = destination.into_table_writer(build_audience_columns(&result.kept))?;
        writer.write_item_rows(&result.audiences, build_audience_rows)?;
        writer.finish()
    })
}

#[derive(Args)]
#[command(mut_args(hide_model_flags_except(&["top", "only", "exclude"])))]
pub struct RelatedArgs {
    /// A product (may repeat) [default: every product]
    #[arg(long, value_name = "ID")]
    product: Vec<String>,
    #[command(flatten)]
    data: SessionArgs,
}

pub fn run_related(args: RelatedArgs) -> Result<()> {
    let (session, destination) =
        args.data.open_session(|data| data.options.to_recommender_config())?;
    let related_products = session.shop.related(&Options::new(), &args.product)?;
    session.console.print_notes(&related_products.notes);
    session.finish_session(|| {
        let mut writer = destination.into_table_writer(build_related_columns())?;
        writer.write_item_rows(&related_products.pairs, |pair| [build_related_row(pair)])?;
        writer.finish()
    })
}
