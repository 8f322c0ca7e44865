//! Slides: a lesson step's text with its placeholders substituted, and its computed worksheet.

use super::LessonStep;
use super::context::SlideContext;
use super::worksheet::{CalculationLine, Worksheet};
use crate::config::{Options, SplitMode};
use crate::data::{CustomerIndex, ProductIndex, Subject};
use crate::models::RecommenderConfig;
use crate::util::text::{format_integer, format_sentence};
use crate::util::{DataError, Error, Result};

/// A lesson step with its placeholders substituted and its worksheet computed.
pub struct Slide {
    pub text: String,
    /// The worksheet, or a sentence that explains why it is unsupported in this context.
    pub worksheet: Result<Worksheet, String>,
    pub product: Option<ProductIndex>,
}

impl SlideContext<'_> {
    pub fn build_slide(&self, step: &LessonStep) -> Result<Slide> {
        if let Some(substitute) = self.find_scorable_substitute(step) {
            let mut slide = substitute.build_slide(step)?;
            let reason = format!(
                "Nothing is held back for {}, so this step shows {}.",
                self.format_subject_name(),
                substitute.format_subject_name()
            );
            slide.worksheet.iter_mut().for_each(|worksheet| {
                worksheet.calculation.push(CalculationLine::from_remark(reason.clone()))
            });
            return Ok(slide);
        }
        let worksheet = match &step.protocol {
            Some(protocol) => self
                .with_protocol(protocol)
                .and_then(|context| step.worksheet.build_worksheet(&context)),
            None => step.worksheet.build_worksheet(self),
        };
        let worksheet = match worksheet {
            Err(Error::Data(DataError::Unsupported(reason))) => Err(format_sentence(&reason)),
            worksheet => Ok(worksheet?),
        };
        let product = step
            .worksheet
            .is_product_explanation()
            .then(|| self.resolve_explained_product())
            .transpose()?;
        let resolve_placeholder = |name: &str| match name {
            "customer" => self.format_subject_name(),
            "product" => {
                product.map_or("a product", |product| self.names.get_label(product)).to_owned()
            }
            "data" => self.data_label.to_owned(),
            "k" => format_integer(self.config.neighbor_count),
            "top" => format_integer(self.config.list_length),
            "clusters" => format_integer(self.cluster_count),
            unknown => format!("{{{unknown}}}"),
        };
        // Substitute in a single pass, so that braces in a product name are not parsed as
        // placeholders.
        let segments = step.text.split(['{', '}']).zip([false, true].into_iter().cycle());
        let text = segments.map(|(segment, is_placeholder)| {
            if is_placeholder { resolve_placeholder(segment) } else { segment.into() }
        });
        Ok(Slide { text: text.collect(), worksheet, product })
    }

    /// Returns a context for the first customer with relevant products, if `step` scores the subject
    /// and the subject has none.
    fn find_scorable_substitute(&self, step: &LessonStep) -> Option<Self> {
        if !step.worksheet.is_subject_evaluation() || self.get_relevant_products().is_ok() {
            return None;
        }
        let (data_split, allow_repeats) = (self.get_data_split(), self.config.allow_repeats);
        let has_relevant_products = |&&c: &&CustomerIndex| {
            !data_split.find_relevant_products(c, self.grid.relevance, allow_repeats).is_empty()
        };
        let subject = Subject::from_customer(
            data_split,
            *data_split.customers.iter().find(has_relevant_products)?,
        );
        Some(Self { subject, edits: &[], ..self.clone() })
    }

    /// Returns a context on the same dataset and split, with `protocol` applied over the default
    /// config and the first customer as the subject.
    fn with_protocol(&self, protocol: &Options) -> Result<Self> {
        let mut defaults = RecommenderConfig::default();
        defaults.bayes.feature_columns.clone_from(&self.config.bayes.feature_columns);
        let options = protocol.clone().merge_over(Options::from_config(
            &defaults,
            &self.get_training_set().split,
            Default::default(),
        ));
        let fitted_split = self
            .engine
            .get_fitted_split(&options.to_split_config(SplitMode::BackTest), self.task)?;
        let (grid, training_set) = (options.build_grid()?, &fitted_split.training_set);
        let subject =
            Subject::from_edits(training_set, training_set.customers.first().copied(), &[]);
        Ok(Self {
            config: grid.base.clone(),
            grid,
            subject,
            edits: &[],
            fitted_split,
            ..self.clone()
        })
    }
}
