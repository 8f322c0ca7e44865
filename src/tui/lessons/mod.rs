//! Built-in lessons: step text from assets/lessons, with worksheets computed by the engine.

mod context;
mod slide;
mod worksheet;
mod worksheets;

use std::path::Path;
use std::sync::LazyLock;

use serde::{Deserialize, Deserializer};
use strum::VariantArray;

pub use self::context::{FallbackPurchases, SlideContext};
pub use self::slide::Slide;
pub use self::worksheet::{CalculationLine, Worksheet, WorksheetRow, WorksheetTable};
use self::worksheets::WorksheetKind;
use crate::config::{DataSource, Options};
use crate::data::{Dataset, Event, Step};
use crate::models::{GeneratorKind, RecommenderConfig, SimilarityKind};
use crate::util::choice::parse_choice;
use crate::util::text::format_list;
use crate::util::{Cause, Error, Result};

/// Minimum number of customers for clusters and mean metrics to be informative.
const MIN_CUSTOMER_COUNT: usize = 200;

const LESSON_SOURCES: [&str; 10] = [
    include_str!("../../../assets/lessons/cf-vs-cbbm.toml"),
    include_str!("../../../assets/lessons/similarity.toml"),
    include_str!("../../../assets/lessons/bayes.toml"),
    include_str!("../../../assets/lessons/item-based.toml"),
    include_str!("../../../assets/lessons/cold-start.toml"),
    include_str!("../../../assets/lessons/clustering.toml"),
    include_str!("../../../assets/lessons/keywords.toml"),
    include_str!("../../../assets/lessons/later-data.toml"),
    include_str!("../../../assets/lessons/clickstream-study.toml"),
    include_str!("../../../assets/lessons/keyword-study.toml"),
];

pub static LESSONS: LazyLock<[Lesson; LESSON_SOURCES.len()]> =
    LazyLock::new(|| LESSON_SOURCES.map(Lesson::from_toml));

/// Returns the lesson named `name`, ignoring ASCII case, or a usage error that lists the valid
/// names.
pub fn find_lesson(name: &str) -> Result<&'static Lesson> {
    LESSONS.iter().find(|lesson| lesson.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
        let names = LESSONS.iter().map(|lesson| &lesson.name);
        Error::new_usage(Cause::from_unknown_name("lesson", name, None, names.clone()))
            .with_remedy(format!("the lessons are {}", format_list(names)))
    })
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lesson {
    pub name: String,
    pub title: String,
    /// Name of the sample dataset to load if no data is specified.
    pub sample: String,
    #[serde(rename = "supplied")]
    pub fallback_purchases: Option<FallbackPurchases>,
    /// Evaluation options shared by all steps. A step's own `protocol` takes precedence.
    #[serde(default, deserialize_with = "deserialize_options")]
    protocol: Option<Options>,
    #[serde(rename = "step")]
    pub steps: Vec<LessonStep>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LessonStep {
    pub title: String,
    /// Template text. [`SlideContext::build_slide`] substitutes the `{name}` placeholders.
    pub text: String,
    pub worksheet: WorksheetKind,
    /// Overrides the current generator, because `text` describes this one. `similarity` works the
    /// same way.
    #[serde(default, deserialize_with = "deserialize_choice")]
    pub generator: Option<GeneratorKind>,
    #[serde(default, deserialize_with = "deserialize_choice")]
    pub similarity: Option<SimilarityKind>,
    /// Options of `reclens evaluate` that replace the current settings for this step.
    #[serde(default, deserialize_with = "deserialize_options")]
    pub protocol: Option<Options>,
    #[serde(rename = "needs")]
    pub requirement: Option<DataRequirement>,
}

/// A step's precondition on the dataset. If the loaded dataset violates it, the step runs on a
/// sample dataset.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DataRequirement {
    #[serde(rename = "crowd")]
    ManyCustomers,
    #[serde(rename = "real-crowd")]
    ManyRealCustomers,
    /// At least [`MIN_CUSTOMER_COUNT`] customers, and click events.
    Clickstream,
    Features,
    Searches,
}

impl DataRequirement {
    /// Returns a phrase that describes a dataset which violates this requirement.
    pub fn describe_violation(self) -> &'static str {
        match self {
            Self::ManyCustomers => "has few customers",
            Self::ManyRealCustomers => "is small or synthetic",
            Self::Clickstream => "is small or has no clicks",
            Self::Features => "has no product features",
            Self::Searches => "has no searches",
        }
    }
}

impl Lesson {
    fn from_toml(toml_text: &str) -> Self {
        let mut lesson: Self = toml::from_str(toml_text)
            .expect("every file in assets/lessons must deserialize as a `Lesson`");
        for step in &mut lesson.steps {
            let protocols = [step.protocol.take(), lesson.protocol.clone()];
            step.protocol = protocols.into_iter().flatten().reduce(Options::merge_over);
        }
        lesson
    }

    /// Returns the fallback purchases if `source` is the lesson's own sample, whether built in or
    /// exported to files.
    pub fn get_fallback_purchases(&self, source: &DataSource) -> Option<&FallbackPurchases> {
        self.fallback_purchases
            .as_ref()
            .filter(|_| source.is_synthetic && source.title == self.sample)
    }
}

impl LessonStep {
    /// Returns whether the step evaluates all customers on a back-test instead of showing the
    /// subject.
    pub fn is_evaluation(&self) -> bool {
        self.protocol.is_some() || self.worksheet.is_evaluation()
    }

    /// Returns whether the step requires held-out test events.
    pub fn requires_test_events(&self) -> bool {
        self.is_evaluation() || self.worksheet.is_subject_evaluation()
    }

    /// Returns `config` with the step's `generator` and `similarity` overrides applied.
    pub fn apply_overrides(&self, mut config: RecommenderConfig) -> RecommenderConfig {
        config.generator = self.generator.unwrap_or(config.generator);
        config.search.similarity = self.similarity.unwrap_or(config.search.similarity);
        config
    }

    /// Returns the name of the sample dataset to use if `dataset` violates the step's requirement.
    pub fn select_fallback_sample(
        &self,
        source: &DataSource,
        dataset: &Dataset,
    ) -> Option<&'static str> {
        let has_many_customers = dataset.customers.len() >= MIN_CUSTOMER_COUNT;
        let (is_satisfied, sample) = match self.requirement? {
            DataRequirement::ManyCustomers => (has_many_customers, "boutique"),
            DataRequirement::ManyRealCustomers => {
                (has_many_customers && !source.is_synthetic, "grocery")
            }
            DataRequirement::Clickstream => {
                let is_click = |event: &Event| event.get_step() == Step::Click;
                (has_many_customers && dataset.events.values().iter().any(is_click), "boutique")
            }
            DataRequirement::Features => {
                let tables = [&dataset.product_table.attributes, &*dataset.listings];
                (tables.iter().any(|table| !table.columns.is_empty()), "textbook")
            }
            DataRequirement::Searches => (!dataset.searches.values().is_empty(), "boutique"),
        };
        (!is_satisfied).then_some(sample)
    }
}

fn deserialize_options<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Options>, D::Error> {
    let text = toml::Table::deserialize(deserializer)?.to_string();
    Options::from_toml(&text, "protocol", Path::new("")).map(Some).map_err(serde::de::Error::custom)
}

fn deserialize_choice<'de, D: Deserializer<'de>, T: VariantArray + std::fmt::Display + Copy>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    parse_choice(&String::deserialize(deserializer)?).map(Some).map_err(serde::de::Error::custom)
}
