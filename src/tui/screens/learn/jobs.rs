//! The jobs that compute the current step's slide, and notes on how its inputs differ from the
//! loaded data and settings.

use itertools::Itertools;

use super::state::LearnScreen;
use crate::api::Shop;
use crate::config::SplitMode;
use crate::data::{AttributeOverride, ProductIndex, RelevanceCriterion, SubjectEdit};
use crate::evaluation::ConfigGrid;
use crate::models::bayes::SMOOTHING;
use crate::models::generators::get_spec;
use crate::models::{NegativeClass, RecommenderConfig};
use crate::pipeline::RecommendationEngine;
use crate::tui::jobs::{FindInitialCustomerJob, LoadDataJob, SplitHandle, SubjectSpec};
use crate::tui::lessons::{DataRequirement, FallbackPurchases, LessonStep, Slide, SlideContext};
use crate::tui::scheduling::{Job, JobQueues};
use crate::tui::state::AppState;
use crate::util::{Error, Result, Task};

/// Builds an engine on the dataset with `feature_edits` applied. It is a separate job so that the
/// engine's fit cache is reused across steps.
#[derive(PartialEq)]
pub struct FeatureEditJob {
    pub split_handle: SplitHandle,
    pub feature_edits: Vec<AttributeOverride>,
}

impl Job for FeatureEditJob {
    type Output = RecommendationEngine;
    const MAX_CACHED_RESULTS: usize = 0;

    fn run(&self, task: &Task) -> Result<RecommendationEngine> {
        let scoped_dataset =
            self.split_handle.engine.apply_scope(&self.split_handle.split.scope, task)?;
        Ok(Shop::new(scoped_dataset.dataset.with_attribute_overrides(&self.feature_edits)).engine)
    }
}

#[derive(Clone, PartialEq)]
pub struct SlideJob {
    pub step: &'static LessonStep,
    pub fallback_purchases: Option<&'static FallbackPurchases>,
    pub data_label: String,
    pub split_handle: SplitHandle,
    pub config: RecommenderConfig,
    pub relevance_criterion: RelevanceCriterion,
    pub cluster_count: usize,
    /// `None` selects the default customer, the median buyer.
    pub subject_spec: Option<SubjectSpec>,
    pub product: Option<ProductIndex>,
    /// The same job without the user's edits. Its explained product is reused, so that results are
    /// comparable before and after an edit.
    pub unedited_job: Option<Box<SlideJob>>,
}

impl SlideJob {
    fn run_in_slide_context<T>(
        &self,
        task: &Task,
        operation: impl FnOnce(&SlideContext) -> Result<T>,
    ) -> Result<T> {
        let Self { split_handle, config, relevance_criterion, .. } = self.clone();
        let subject_spec = match &self.subject_spec {
            Some(subject_spec) => subject_spec.clone(),
            None => SubjectSpec::from_customer(
                FindInitialCustomerJob { split_handle, config, relevance_criterion }.run(task)?,
            ),
        };
        let product = match self
            .unedited_job
            .as_ref()
            .filter(|_| self.step.worksheet.is_product_explanation())
        {
            Some(unedited_job) => Some(unedited_job.resolve_explained_product(task)?),
            None => self.product,
        };
        let fitted_split = self.split_handle.get_fitted_split(task)?;
        operation(&SlideContext {
            engine: &self.split_handle.engine,
            names: fitted_split.get_product_names(task)?,
            data_label: &self.data_label,
            config: self.config.clone(),
            grid: ConfigGrid::from_config(&self.config, relevance_criterion),
            cluster_count: self.cluster_count,
            subject: subject_spec.to_subject(&fitted_split.training_set),
            edits: &subject_spec.edits,
            product,
            fallback_purchases: self.fallback_purchases,
            fitted_split,
            task,
        })
    }

    fn resolve_explained_product(&self, task: &Task) -> Result<ProductIndex> {
        self.run_in_slide_context(task, |context| context.resolve_explained_product())
    }
}

impl Job for SlideJob {
    type Output = Slide;
    const MAX_CACHED_RESULTS: usize = 16;

    fn run(&self, task: &Task) -> Result<Slide> {
        self.run_in_slide_context(task, |context| context.build_slide(self.step))
    }
}

/// Returns the job that loads a sample dataset, if the loaded dataset violates the current step's
/// requirement.
pub fn create_fallback_sample_job(state: &AppState) -> Option<LoadDataJob> {
    let sample = state
        .get_screen_state::<LearnScreen>()
        .get_step()
        .select_fallback_sample(state.data.get_source(), state.data.get_engine().dataset())?;
    Some(LoadDataJob { data_paths: vec![format!("sample:{sample}")], ..LoadDataJob::default() })
}

/// Returns `config` with the settings that a lesson can edit (k, Bayes config, parameters) reset to
/// their initial values.
pub fn reset_editable_settings(state: &AppState, config: &RecommenderConfig) -> RecommenderConfig {
    let RecommenderConfig { neighbor_count, bayes, parameters, .. } = state.data.config.clone();
    RecommenderConfig { neighbor_count, bayes, parameters, ..config.clone() }
}

fn create_feature_edit_job(state: &AppState) -> Option<FeatureEditJob> {
    let feature_edits = state.get_screen_state::<LearnScreen>().feature_edits.clone();
    (!feature_edits.is_empty())
        .then(|| FeatureEditJob { split_handle: state.get_current_split(), feature_edits })
}

/// Returns the current step's job, or `None` until the jobs that it depends on have finished.
fn create_slide_job(state: &AppState) -> Option<Result<SlideJob, &Error>> {
    let (screen, settings) = (state.get_screen_state::<LearnScreen>(), &state.settings);
    let (step, is_evaluation) = (screen.get_step(), screen.get_step().is_evaluation());
    let base_job = SlideJob {
        step,
        fallback_purchases: screen.get_lesson().get_fallback_purchases(state.data.get_source()),
        data_label: state.data.get_source().format_label(),
        split_handle: if is_evaluation {
            state.get_back_test_split()
        } else {
            state.get_current_split()
        },
        config: step.apply_overrides(settings.config.clone()),
        relevance_criterion: settings.relevance_criterion,
        cluster_count: settings.cluster_count,
        // An evaluation covers all customers, so use a constant subject to avoid a restart when the
        // customer changes.
        subject_spec: is_evaluation.then(SubjectSpec::default),
        product: None,
        unedited_job: None,
    };
    if let Some(load_job) = create_fallback_sample_job(state) {
        return Some(state.results.get(&load_job)?.map(|sample| {
            // Keep the settings displayed in the header, but take those that can reference dataset
            // columns from the sample.
            let RecommenderConfig { bayes, parameters, filter, .. } = sample.config.clone();
            let first_customer = sample.get_options().first_customer.as_ref();
            let first_customer = first_customer
                .and_then(|id| sample.get_engine().dataset().customers.find_index(id));
            SlideJob {
                subject_spec: base_job
                    .subject_spec
                    .or(first_customer.map(SubjectSpec::from_customer)),
                data_label: sample.get_source().format_label(),
                split_handle: SplitHandle {
                    engine: sample.get_engine().clone(),
                    split: sample.get_options().to_split_config(SplitMode::BackTest),
                },
                config: RecommenderConfig { bayes, parameters, filter, ..base_job.config },
                relevance_criterion: sample.get_options().truth.unwrap_or_default(),
                ..base_job
            }
        }));
    }
    if is_evaluation {
        return Some(Ok(base_job));
    }
    let subject_spec = match state.build_query() {
        Some(query) => query.subject_spec,
        None => return state.results.get(&state.create_initial_customer_job())?.err().map(Err),
    };
    let mut edited_job = SlideJob {
        subject_spec: Some(subject_spec.clone()),
        product: state.explained_product,
        ..base_job
    };
    let unedited_job = SlideJob {
        // A new visitor consists only of edits, so keep them.
        subject_spec: Some(subject_spec.customer.map_or(subject_spec, SubjectSpec::from_customer)),
        config: reset_editable_settings(state, &edited_job.config),
        ..edited_job.clone()
    };
    match create_feature_edit_job(state).map(|job| state.results.get(&job)) {
        Some(None) => return None,
        Some(Some(Err(error))) => return Some(Err(error)),
        Some(Some(Ok(engine))) => edited_job.split_handle.engine = engine.clone(),
        None => {}
    }
    edited_job.unedited_job = (unedited_job != edited_job).then(|| Box::new(unedited_job));
    Some(Ok(edited_job))
}

pub fn enqueue_slide_jobs(state: &AppState, queues: &mut JobQueues) {
    create_fallback_sample_job(state)
        .into_iter()
        .for_each(|load_job| queues.push_background_job(0, load_job));
    create_feature_edit_job(state).into_iter().for_each(|job| queues.push_interactive_job(job));
    let Some(Ok(slide_job)) = create_slide_job(state) else { return };
    if slide_job.step.is_evaluation() {
        return queues.push_background_job(0, slide_job);
    }
    let unedited_job = slide_job.unedited_job.clone();
    queues.push_interactive_job(slide_job);
    unedited_job.into_iter().for_each(|unedited_job| queues.push_interactive_job(*unedited_job));
}

pub fn get_slide(state: &AppState) -> Option<Result<&Slide, &Error>> {
    match create_slide_job(state)? {
        Ok(slide_job) => state.results.get(&slide_job),
        Err(error) => Some(Err(error)),
    }
}

/// Returns the slide without the user's edits, or `None` if there are no edits.
pub fn get_unedited_slide(state: &AppState) -> Option<&Slide> {
    state.results.get(&*create_slide_job(state)?.ok()?.unedited_job?)?.ok()
}

pub fn build_slide_notes(state: &AppState) -> Vec<String> {
    let (step, config) =
        (state.get_screen_state::<LearnScreen>().get_step(), &state.settings.config);
    let overrides = [
        step.generator
            .filter(|&step_value| step_value != config.generator)
            .map(|step_value| get_spec(step_value).title.to_owned()),
        step.similarity
            .filter(|&step_value| step_value != config.search.similarity)
            .map(|step_value| step_value.to_string()),
    ];
    let overrides = overrides.into_iter().flatten().join(" and ");
    let mut notes = Vec::new();
    notes.extend((!overrides.is_empty()).then(|| format!("This step keeps to {overrides}.")));
    if step.protocol.is_some() {
        notes.push("This step has its own settings, so the controls do not change it.".into());
    }
    if let Some(sample) =
        step.select_fallback_sample(state.data.get_source(), state.data.get_engine().dataset())
    {
        let violation = step.requirement.map_or_default(DataRequirement::describe_violation);
        notes.push(format!("The loaded data {violation}, so this step uses the {sample} sample."));
    }
    if let Some(unedited_slide) = get_unedited_slide(state) {
        notes.push(format!("Changed: {}. 0 resets.", describe_edits(state).join("; ")));
        let current_worksheet =
            get_slide(state).and_then(|slide| slide.ok()?.worksheet.as_ref().ok());
        let differing_worksheet =
            unedited_slide.worksheet.as_ref().ok().filter(|unedited_worksheet| {
                !state.get_screen_state::<LearnScreen>().hides_results
                    && current_worksheet.is_some_and(|current_worksheet| {
                        current_worksheet.conclusion != unedited_worksheet.conclusion
                    })
            });
        notes.extend(
            differing_worksheet
                .map(|unedited_worksheet| format!("Before: {}", unedited_worksheet.conclusion)),
        );
    }
    notes
}

fn describe_edits(state: &AppState) -> Vec<String> {
    let RecommenderConfig { parameters, neighbor_count, bayes, .. } = &state.settings.config;
    let initial_config = &state.data.config;
    let mut descriptions = Vec::new();
    if let Some(response) = &state.last_response {
        let (names, table) =
            (&response.names, &response.get_training_set().product_table().attributes);
        descriptions.extend(state.get_screen_state::<LearnScreen>().feature_edits.iter().map(
            |feature_edit| {
                let (label, feature) =
                    (names.get_label(feature_edit.product), &table.columns[feature_edit.column]);
                format!("{label} has {feature} {}", feature_edit.value)
            },
        ));
        descriptions.extend(
            state.subject_spec.iter().flat_map(|subject_spec| &subject_spec.edits).map(|edit| {
                match edit {
                    SubjectEdit::Add(step, product) => {
                        format!("a {step} of {}", names.get_label(*product))
                    }
                    SubjectEdit::Remove(step, product) => {
                        format!("no {step} of {}", names.get_label(*product))
                    }
                    SubjectEdit::AddSearch(text) => format!("a search for \"{text}\""),
                    SubjectEdit::RemoveSearch(text) => format!("no search for \"{text}\""),
                }
            }),
        );
    }
    let negatives = match bayes.negatives {
        NegativeClass::Catalog => "against all the rest",
        NegativeClass::Seen => "against what was only seen",
    };
    let smoothing = parameters.get(&SMOOTHING);
    let settings = [
        (*neighbor_count != initial_config.neighbor_count, format!("k = {neighbor_count}")),
        (smoothing != initial_config.parameters.get(&SMOOTHING), format!("smoothing {smoothing}")),
        (bayes.negatives != initial_config.bayes.negatives, negatives.into()),
    ];
    descriptions
        .extend(settings.into_iter().filter_map(|(is_changed, text)| is_changed.then_some(text)));
    descriptions
}
