//! The public API of the HTML report: significance summaries, charts and explained lists.

use itertools::Itertools;
use serde::Serialize;

use super::page::ReportPage;
use crate::api::{Options, Shop, Subject};
use crate::config::{ActiveSettings, SplitMode};
use crate::data;
use crate::util::{Note, Result, Topic};

/// A self-contained HTML page with no scripts or network requests.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The complete HTML document.
    pub html: String,
    /// Notes on data that the options excluded, and the reasons for omitted sections.
    pub notes: Vec<Note>,
}

impl Shop {
    /// Renders the page of `reclens report`, with an explained list for each of `subjects`.
    pub fn report(&self, options: &Options, subjects: &[Subject]) -> Result<Report> {
        let options = self.resolve_options(options)?;
        let settings = ActiveSettings::new(&options, &options.to_recommender_config()?);
        // An unusable training set is an error, whereas other missing data is reported on the page.
        self.engine.get_fitted_split(&options.to_split_config(SplitMode::Serving), &self.task)?;
        let resolve_subject = |subject: &Subject| -> Result<_> {
            let data_split =
                self.engine.get_fitted_split(&settings.get_active_split(), &self.task)?.data_split;
            Ok(subject.apply_additions(&data_split, None)?.0)
        };
        let report = self.render_report(
            &settings,
            &subjects.iter().map(resolve_subject).try_collect::<_, Vec<_>, _>()?,
        )?;
        Ok(Report { notes: [self.collect_scope_notes(&options)?, report.notes].concat(), ..report })
    }

    /// Renders the report for `subjects`, which must be resolved against the training set of
    /// `settings.mode`.
    pub(crate) fn render_report(
        &self,
        settings: &ActiveSettings,
        subjects: &[data::Subject],
    ) -> Result<Report> {
        let (source, load_report, engine) =
            (&self.load_context.source, &self.load_context.report, &self.engine);
        let (html, omission_reasons) =
            ReportPage { source, load_report, engine, settings, subjects }
                .render_page(&self.task)?;
        Ok(Report { html, notes: Topic::Scoring.create_notes(omission_reasons) })
    }
}
