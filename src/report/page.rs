//! Builds the report's template context, including the data and customer sections, and renders it to
//! HTML.

use itertools::Itertools;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior, escape_formatter};
use serde_json::{Value, json};

use super::chart::{build_line_chart, compute_percentage};
use super::findings::{ReportEvaluations, build_findings_section, build_summary_section};
use crate::config::{ActiveSettings, DataSource, Options, SplitMode, flatten_to_arguments};
use crate::data::{DataSplit, ProductIndex, SplitConfig, SplitStrategy, Step, Subject};
use crate::evaluation::charts::LineChart;
use crate::evaluation::{DatasetOverview, EventHistogram};
use crate::io::load_report::{ColumnUsage, FileReport, LoadReport};
use crate::models::bayes::compute_likelihood_contrast;
use crate::models::features::ProductNames;
use crate::models::generators::get_spec;
use crate::models::{RankedItem, RecommenderConfig};
use crate::pipeline::bayes::{
    build_bayes_rows, format_bayes_settings, format_bayes_summary, format_likelihood_fraction,
};
use crate::pipeline::explanation::summarize_contributions;
use crate::pipeline::{Bayes, Explanation, FittedRecommender, RecommendationEngine, Voter};
use crate::util::error::catch_unsupported;
use crate::util::text::{
    format_count, format_decimal, format_integer, format_percent, format_sentence, sanitize_text,
};
use crate::util::time::Timestamp;
use crate::util::{Cause, Error, Result, Task};

/// The inputs of a report.
pub struct ReportPage<'a> {
    pub source: &'a DataSource,
    pub load_report: &'a LoadReport,
    pub engine: &'a RecommendationEngine,
    pub settings: &'a ActiveSettings,
    /// The subjects whose lists are included, resolved against the training set of the mode in
    /// `settings`.
    pub subjects: &'a [Subject],
}

impl ReportPage<'_> {
    /// Returns the HTML, and the reasons for any omitted sections or generators.
    pub fn render_page(&self, task: &Task) -> Result<(String, Vec<String>)> {
        let settings = self.settings;
        let back_test = self.engine.get_fitted_split(&settings.split, task);
        let back_test = match settings.split.strategy {
            // An explicit cutoff outside the data's time range is a user error, so it is propagated.
            SplitStrategy::Cutoff(_) => Ok(back_test?),
            _ => catch_unsupported_as_sentence(back_test)?,
        };
        let list_split = match settings.mode {
            SplitMode::BackTest => back_test.clone(),
            SplitMode::Serving => catch_unsupported_as_sentence(
                self.engine.get_fitted_split(&settings.get_active_split(), task),
            )?,
        };
        // Fit the recommender first, so that an unsupported configuration fails before the expensive
        // evaluations.
        let recommender = list_split
            .ok()
            .map(|fitted_split| fitted_split.fit_recommender(&settings.config, task));
        let lists = recommender
            .transpose()?
            .map(|recommender| build_customers_section(self, &recommender, task))
            .transpose()?;
        let evaluations = match &back_test {
            Ok(fitted_split) => {
                catch_unsupported_as_sentence(ReportEvaluations::run(fitted_split, settings, task))?
            }
            Err(reason) => Err(reason.clone()),
        };

        let evaluated_split = back_test.as_ref().ok().zip(evaluations.as_ref().ok());
        let summary = evaluated_split.map(|(fitted_split, evaluations)| {
            build_summary_section(
                fitted_split,
                &evaluations.generators.scores,
                &settings.config,
                task,
            )
        });
        let findings = evaluated_split
            .map(|(_, evaluations)| build_findings_section(evaluations, settings, task));
        task.begin_stage("Writing the report", 0);
        let data_split = back_test.as_ref().ok().map(|fitted_split| &*fitted_split.data_split);
        let html = render_html(&json!({
            "version": env!("CARGO_PKG_VERSION"),
            "data": build_data_section(self, data_split, task)?,
            "findings": findings.transpose()?,
            "summary": summary.transpose()?,
            "unscored": evaluations.as_ref().err(),
            "lists": lists,
        }))?;
        task.check_cancelled()?;
        Ok((
            html,
            evaluations.map_or_else(
                |reason| vec![reason],
                |evaluations| evaluations.list_exclusion_reasons(),
            ),
        ))
    }
}

/// Converts an `Unsupported` error in `result` to a sentence for the page, and propagates all other
/// errors.
fn catch_unsupported_as_sentence<T>(result: Result<T>) -> Result<Result<T, String>> {
    Ok(catch_unsupported(result)?.map_err(|reason| format_sentence(&reason)))
}

macro_rules! include_templates {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../assets/report/", $name)))),*]
    };
}

/// The embedded templates, as `(name, source)`. Values are auto-escaped in those whose name ends in
/// `.html`.
const TEMPLATES: [(&str, &str); 7] = include_templates![
    "page.html",
    "summary.html",
    "charts.html",
    "findings.html",
    "customers.html",
    "data.html",
    "style.css"
];

pub fn render_html(context: &serde_json::Value) -> Result<String> {
    render_templates(context)
        .map_err(|cause| Error::from_write_failure("the report", Cause::from_invalid_data(cause)))
}

fn render_templates(context: &serde_json::Value) -> Result<String, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    // HTML escaping does not remove control characters or bidirectional overrides, so sanitize
    // strings first.
    environment.set_formatter(|out, state, value| match value.as_str() {
        Some(text) if !value.is_safe() => {
            escape_formatter(out, state, &minijinja::Value::from(&*sanitize_text(text)))
        }
        _ => escape_formatter(out, state, value),
    });
    environment.add_filter("decimal", format_decimal);
    environment.add_filter("grouped", format_integer);
    environment.add_filter("percent", format_percent);
    environment.add_filter("fixed", |value: f64, decimals: usize| format!("{value:.decimals$}"));
    for (name, source) in TEMPLATES {
        environment.add_template(name, source)?;
    }
    environment.get_template("page.html")?.render(Serde(context))
}

const MAX_TIMELINE_POINTS: usize = 60;
/// The number of date labels that fit on a phone-width screen.
const MAX_TIMELINE_TICKS: usize = 3;

/// Builds the context for the dataset summary, the skipped rows, the split and the settings.
/// `back_test` is `None` if the data does not support one.
pub fn build_data_section(
    report: &ReportPage,
    back_test: Option<&DataSplit>,
    task: &Task,
) -> Result<Value> {
    let scoped_dataset = report.engine.apply_scope(&report.settings.split.scope, task)?;
    let overview = DatasetOverview::new(&scoped_dataset.dataset);

    let step_counts =
        Step::ALL.map(|step| (format!("{step}s"), overview.step_event_counts[step as usize]));
    let entity_counts =
        [("customers", overview.customer_count), ("products", overview.product_count)];
    let counts =
        entity_counts.map(|(noun, count)| (noun.to_owned(), count)).into_iter().chain(step_counts);
    let cutoff = back_test.and_then(|data_split| data_split.boundary.get_cutoff());
    let notes = report
        .load_report
        .notes
        .iter()
        .cloned()
        .chain(scoped_dataset.build_notes().iter().map(ToString::to_string))
        .collect_vec();
    Ok(json!({
        "title": report.source.title,
        "label": report.source.format_label(),
        "is_synthetic": report.source.is_synthetic,
        "method": summarize_config(&report.settings.config),
        "events": format_count(overview.count_events(), "event"),
        "skipped": report.load_report.count_skipped_and_excluded_rows(&scoped_dataset).iter().map(|(_, row_count)| row_count).sum::<usize>(),
        "span": overview.time_range.map(|(first, last)| [first, last].map(|time| time.to_string())),
        "counts": counts.chain([("searches".into(), overview.search_count)]).collect_vec(),
        "timeline": build_timeline(&overview, cutoff),
        "boundary": back_test.map(|data_split| data_split.boundary.to_string()),
        "history": back_test.iter().flat_map(|data_split| data_split.build_notes()).map(|note| note.message).collect_vec(),
        "files": report.load_report.files.iter().map(build_file_context).collect_vec(),
        "notes": notes,
        "settings": list_options(report.settings, cutoff),
    }))
}

fn summarize_config(config: &RecommenderConfig) -> String {
    let RecommenderConfig { search, generator, neighbor_count, list_length, .. } = *config;
    let neighbor_label =
        format!("{} by {}", format_count(neighbor_count, "neighbor"), search.similarity);
    let cluster_label =
        (search.cluster_count > 0).then(|| format_count(search.cluster_count, "cluster"));
    let search_labels = [neighbor_label]
        .into_iter()
        .chain(cluster_label)
        .filter(|_| get_spec(generator).uses_neighbors);
    let title = get_spec(generator).title.to_owned();
    [title]
        .into_iter()
        .chain(search_labels)
        .chain([format!("top {}", format_integer(list_length))])
        .join(", ")
}

fn build_timeline(overview: &DatasetOverview, cutoff: Option<Timestamp>) -> Option<Value> {
    let event_rate = EventHistogram {
        event_label: "events",
        counts: &overview.event_histogram,
        time_range: overview.time_range,
    };
    let mut timeline =
        LineChart { x_label: "time", ..event_rate.build_chart(MAX_TIMELINE_POINTS, cutoff)? };
    timeline.ticks.truncate(MAX_TIMELINE_TICKS);
    Some(build_line_chart(&timeline))
}

/// Builds the template context of `file` without sample cells or rows, since reports are shared and
/// cells may contain addresses.
fn build_file_context(file: &FileReport) -> Value {
    let used_columns = file.columns.iter().filter(|column| column.usage != ColumnUsage::Unused);
    json!({
        "name": file.name,
        "table": file.table_kind.to_string(),
        "rows": format_count(file.row_count, "row"),
        "columns": used_columns.map(|column| (&column.name, column.usage.to_string())).collect_vec(),
        "skipped": file.skipped.iter().map(|skipped| (skipped.format_reason(), skipped.row_count)).collect_vec(),
    })
}

/// Returns `(flag name, value)` for each option that is set.
fn list_options(
    settings: &ActiveSettings,
    cutoff: Option<Timestamp>,
) -> Vec<(&'static str, String)> {
    let split = SplitConfig {
        strategy: cutoff.map_or(settings.split.strategy, SplitStrategy::Cutoff),
        ..settings.split.clone()
    };
    let options = Options::from_config(&settings.config, &split, settings.relevance_criterion);
    let entries = options.iter_entries().sorted_by_key(|(option, _)| option.group);
    entries
        .map(|(option, value)| (option.name.as_str(), flatten_to_arguments(&value).join(", ")))
        .collect()
}

/// The maximum number of neighbor or product contribution rows; the remainder is summed into one
/// row. Signal contributions are not limited.
const MAX_CONTRIBUTION_ROWS: usize = 12;

/// Builds the context for each subject's recommendation list, with an explanation per product.
pub fn build_customers_section(
    report: &ReportPage,
    recommender: &FittedRecommender,
    task: &Task,
) -> Result<Value> {
    let builder = CustomerSectionBuilder {
        recommender,
        names: &*recommender.fitted_split.get_product_names(task)?,
        settings: report.settings,
    };
    task.begin_stage("Explaining lists", report.subjects.len() as u64);
    let customers = report.subjects.iter().map(|subject| {
        task.advance_progress(1)?;
        builder.build_customer_entry(subject, task)
    });
    let generator = recommender.config.generator;
    let cluster_note = recommender
        .neighbor_search
        .as_ref()
        .and_then(|search| search.clusters.as_ref()?.format_note());
    Ok(json!({
        "is_back_test": report.settings.mode == SplitMode::BackTest,
        "boundary": recommender.get_training_set().boundary.to_string(),
        "truth": report.settings.relevance_criterion.to_string(),
        "repeats": recommender.config.allow_repeats,
        "score": get_spec(generator).score_label,
        "is_bayes": get_spec(generator).is_ranked_by_posterior(),
        "notes": recommender.collect_notes().iter().map(ToString::to_string).chain(cluster_note).collect_vec(),
        "customers": customers.collect::<Result<Vec<_>>>()?,
    }))
}

struct CustomerSectionBuilder<'a> {
    recommender: &'a FittedRecommender,
    names: &'a ProductNames,
    settings: &'a ActiveSettings,
}

impl CustomerSectionBuilder<'_> {
    fn build_customer_entry(&self, subject: &Subject, task: &Task) -> Result<Value> {
        let Self { recommender, names, settings } = *self;
        let data_split = recommender.get_data_split();
        let recommendation = recommender.compute_recommendation(subject.clone(), task)?;
        let relevant_products =
            subject.customer.filter(|_| settings.mode == SplitMode::BackTest).map(|customer| {
                data_split.find_relevant_products(
                    customer,
                    settings.relevance_criterion,
                    settings.config.allow_repeats,
                )
            });
        let is_hit = |product| {
            relevant_products
                .as_ref()
                .is_some_and(|relevant_products| relevant_products.contains(&product))
        };
        let is_listed = |product: &ProductIndex| {
            recommendation.list.iter().any(|item| item.product == *product)
        };

        let rows = recommendation.list.iter().map(|&RankedItem { product, score, .. }| {
            task.check_cancelled()?;
            Ok(json!({
                "label": names.get_label(product),
                "id": Some(names.get_id(product)).filter(|&id| id != names.get_label(product)),
                "score": score,
                "is_hit": is_hit(product),
                "why": build_explanation_context(&recommender.explain_score(&recommendation, product, task)?),
            }))
        });
        let relevant_labels = relevant_products.as_ref().map(|relevant_products| {
            let products = relevant_products
                .iter()
                .map(|product| (names.get_label(*product), is_listed(product)));
            products.sorted_by_key(|&(_, is_listed)| !is_listed).collect_vec()
        });
        let neighbor_label = format_count(recommendation.neighborhood.neighbors.len(), "neighbor");
        let searches = subject.iter_searches(data_split).map(|(_, text)| (text, false)).unique();
        Ok(json!({
            "id": subject.get_id(data_split),
            "is_what_if": subject.customer.is_some_and(|c| *subject != Subject::from_customer(data_split, c)),
            "neighbors": recommender.neighbor_search.is_some().then_some(neighbor_label),
            "cluster": recommendation.neighborhood.cluster.map(|cluster| cluster.to_display_number()),
            "caveats": recommender.collect_warnings(&recommendation).map(|warning| warning.to_string()).collect_vec(),
            "bought": subject.iter_purchased_products().map(|product| (names.get_label(product), false)).collect_vec(),
            "searches": searches.collect_vec(),
            "later": relevant_labels,
            "hits": recommendation.list.iter().filter(|item| is_hit(item.product)).count(),
            "rows": rows.collect::<Result<Vec<_>>>()?,
        }))
    }
}

fn build_explanation_context(explanation: &Explanation) -> Value {
    let has_only_signals =
        explanation.parts.iter().all(|part| matches!(part.voter, Voter::Term(_)));
    let max_row_count =
        if has_only_signals { explanation.parts.len() } else { MAX_CONTRIBUTION_ROWS };
    let mut contributions = summarize_contributions(explanation, max_row_count);
    // Anonymize the neighbors: reports are shared, so they identify only the requested customers.
    let neighbor_contributions =
        contributions.iter_mut().filter(|(_, similarity, _)| similarity.is_some());
    neighbor_contributions
        .zip(1..)
        .for_each(|((label, ..), number)| *label = format!("Similar customer {number}"));
    let max_magnitude =
        contributions.iter().map(|contribution| contribution.2.abs()).fold(0.0, f64::max);
    let rows = contributions.iter().map(|(label, similarity, value)| {
        let bar_percent = compute_percentage(*value, max_magnitude);
        json!({ "label": label, "similarity": similarity, "value": value, "pull": bar_percent })
    });
    json!({
        "sentence": explanation.reason,
        "remarks": explanation.remarks,
        "score": explanation.score,
        "has_neighbors": contributions.iter().any(|(_, similarity, _)| similarity.is_some()),
        "parts": rows.collect_vec(),
        "bayes": explanation.bayes.as_ref().map(build_bayes_context),
    })
}

fn build_bayes_context(bayes_model: &Bayes) -> Value {
    let steps = build_bayes_rows(bayes_model).into_iter().map(|(label, classes, posterior)| {
        json!({
            "label": label,
            "yes": format_likelihood_fraction(classes.yes),
            "no": format_likelihood_fraction(classes.no),
            "pull": compute_percentage(compute_likelihood_contrast(classes), 1.0),
            "posterior": posterior,
        })
    });
    json!({
        "steps": steps.collect_vec(),
        "summary": format_bayes_summary(bayes_model),
        "settings": format_bayes_settings(bayes_model).join("; "),
    })
}
