//! Recommendations, neighbors and explanations, for one subject or streamed in blocks for many.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;

use super::results::{List, Neighborhood};
use super::shop::{Options, Shop};
use super::subject::{Subject, Subjects};
use crate::config::{self, SplitMode};
use crate::data::{self, CustomerIndex, TrainingSet};
use crate::models::features::ProductNames;
use crate::models::neighbors::{Neighbor, NeighborSearch, NeighborSearchResult};
use crate::pipeline::{
    Explanation, FittedRecommender, Recommendation, RecommendationWarning, SubjectAdditions,
};
use crate::util::message::message;
use crate::util::text::{format_count, format_integer};
use crate::util::timings::PipelineStage;
use crate::util::{Error, Message, Note, Result, Task, Topic};

/// A fitted recommender, created by [`Shop::recommender`]. It can be shared between threads.
///
/// A call with an unknown customer or product id fails with
/// [`DataError::Unknown`](crate::DataError::Unknown), which lists the most similar ids.
#[derive(Clone)]
pub struct Recommender {
    pub(crate) fitted_recommender: FittedRecommender,
    options: config::Options,
    pub(crate) names: Arc<ProductNames>,
    pub(crate) notes: Vec<Note>,
    task: Task,
}

impl Shop {
    /// Fits the recommender configured by `options`, on all events unless `cut` is set.
    pub fn recommender(&self, options: &Options) -> Result<Recommender> {
        self.fit_recommender(self.resolve_options(options)?)
    }

    pub(crate) fn fit_recommender(&self, options: config::Options) -> Result<Recommender> {
        let (config, task) = (options.to_recommender_config()?, self.task.clone());
        let (fitted_split, mut notes) = self.prepare_split(&options, SplitMode::Serving)?;
        let (names, fitted_recommender) =
            (fitted_split.get_product_names(&task)?, fitted_split.fit_recommender(&config, &task)?);
        notes.extend(Topic::Fit.create_notes(
            fitted_recommender.neighbor_search.as_ref().and_then(|search| search.format_note()),
        ));
        notes.extend(fitted_recommender.collect_notes());
        Ok(Recommender { fitted_recommender, options, names, notes, task })
    }

    /// Explains the score of `product` for `subject`, or of the top-ranked product if `product` is
    /// `None`. The result includes the notes from fitting.
    pub fn explain(
        &self,
        options: &Options,
        subject: impl Into<Subject>,
        product: Option<&str>,
    ) -> Result<Explanation> {
        let subject = subject.into();
        let recommender =
            self.fit_recommender(subject.apply_default_similarity(self.resolve_options(options)?))?;
        let explanation = recommender.build_explanation(&subject, product)?;
        Ok(Explanation { notes: [recommender.notes, explanation.notes].concat(), ..explanation })
    }
}

impl Recommender {
    /// Returns the notes on the training set and the fit.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// Returns the recommendation list for `subject`.
    pub fn recommend(&self, subject: impl Into<Subject>) -> Result<List> {
        let (recommender, recommendation, notes) = self.compute_recommendation(&subject.into())?;
        let list = List::new(&recommendation, &recommender, &self.names);
        Ok(List { notes: [notes, list.notes].concat(), ..list })
    }

    /// Returns the lists of all customers in id order, computed in parallel one block at a time.
    pub fn recommend_all(&self) -> impl Iterator<Item = Result<List>> {
        let (fitted_recommender, customers) =
            (&self.fitted_recommender, &self.fitted_recommender.get_training_set().customers);
        self.task.begin_stage("Making lists", customers.len() as u64);
        let build_lists = move |block| -> Result<Vec<List>> {
            let recommendations = fitted_recommender.recommend_batch(block, &self.task)?;
            Ok(recommendations
                .iter()
                .map(|recommendation| List::new(recommendation, fitted_recommender, &self.names))
                .collect())
        };
        customers.chunks(fitted_recommender.compute_batch_size()).map(build_lists).flatten_ok()
    }

    /// Returns the k nearest neighbors of `subject` by descending similarity, for any generator.
    pub fn neighbors(&self, subject: impl Into<Subject>) -> Result<Vec<Neighbor>> {
        let (subject, training_set) = (subject.into(), self.fitted_recommender.get_training_set());
        let config =
            subject.apply_default_similarity(self.options.clone()).to_recommender_config()?;
        let search = NeighborSearch::get_or_fit(
            &self.fitted_recommender.fitted_split,
            config.search,
            &self.task,
        )?;
        let (subject, _) = subject.resolve_subject(training_set, Some(&search))?;
        let neighbors =
            search.find_neighbors(&subject, config.neighbor_count, &self.task)?.neighbors;
        Ok(neighbors.into_iter().map(|neighbor| neighbor.resolve_id(training_set)).collect())
    }

    /// Explains the score of `product` for `subject`, whether or not `product` is in the list.
    pub fn explain(&self, subject: impl Into<Subject>, product: &str) -> Result<Explanation> {
        self.build_explanation(&subject.into(), Some(product))
    }

    fn build_explanation(&self, subject: &Subject, product: Option<&str>) -> Result<Explanation> {
        let (training_set, (recommender, recommendation, mut notes)) =
            (self.fitted_recommender.get_training_set(), self.compute_recommendation(subject)?);
        let product = match (product, recommendation.list.first()) {
            (Some(id), _) => training_set.require_product(id)?,
            (None, Some(top_item)) => top_item.product,
            (None, None) => {
                let customer = recommendation.subject.get_id(training_set);
                return Err(Error::from_unsupported_customer(
                    customer,
                    format!("the list for `{customer}` is empty"),
                )
                .with_remedy("name a product with --product ID"));
            }
        };
        let mut warning_counts = WarningCounts::new(recommender.config.neighbor_count);
        warning_counts.record_subject(
            &recommendation.neighborhood,
            recommender.collect_warnings(&recommendation),
        );
        notes.extend(warning_counts.to_notes());
        Ok(Explanation {
            notes,
            ..recommender.explain_score(&recommendation, product, &self.task)?
        })
    }

    fn compute_recommendation(
        &self,
        subject: &Subject,
    ) -> Result<(FittedRecommender, Recommendation, Vec<Note>)> {
        let recommender = match subject
            .apply_default_similarity(self.options.clone())
            .to_recommender_config()?
        {
            config if config == self.fitted_recommender.config => self.fitted_recommender.clone(),
            config => self.fitted_recommender.fitted_split.fit_recommender(&config, &self.task)?,
        };
        let (subject, notes) = subject.resolve_subject(
            recommender.get_training_set(),
            recommender.neighbor_search.as_deref(),
        )?;
        let recommendation = recommender.compute_recommendation(subject, &self.task)?;
        Ok((recommender, recommendation, notes))
    }
}

impl fmt::Debug for Recommender {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Recommender")
            .field("method", &self.fitted_recommender.config)
            .finish_non_exhaustive()
    }
}

/// The parameters of [`Shop::lists`].
#[derive(Debug, Clone, PartialEq, Default)]
pub struct ListRequest {
    /// The subjects to compute lists for.
    pub subjects: Subjects,
    /// Whether to set the `reason` of each item.
    pub reasons: bool,
    /// Customer columns to copy to the output, as in [`AudienceRequest`](crate::AudienceRequest).
    pub keep: Vec<String>,
}

type BlockConsumer<'a, T> = &'a mut dyn FnMut(Vec<T>) -> Result<()>;
type BatchJob<T> = dyn FnOnce(BlockConsumer<T>) -> Result<WarningCounts> + Send;

/// A validated and fitted request whose results are computed by [`Self::for_each_block`].
pub struct Batch<T> {
    notes: Vec<Note>,
    job: Box<BatchJob<T>>,
}

impl<T> Batch<T> {
    /// Returns the notes on the training set, the fit and the requested subjects.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// Computes the results in parallel and passes them to `consume_block` in order, one block at a
    /// time to bound memory use. Returns the warnings, aggregated over all subjects.
    pub fn for_each_block(
        self,
        mut consume_block: impl FnMut(Vec<T>) -> Result<()>,
    ) -> Result<Vec<Note>> {
        Ok((self.job)(&mut consume_block)?.to_notes())
    }
}

impl Shop {
    /// Prepares recommendation lists for `request.subjects`, like `reclens recommend`.
    pub fn lists(&self, options: &Options, request: &ListRequest) -> Result<Batch<List>> {
        let Recommender { fitted_recommender, names, mut notes, .. } = self.fit_recommender(
            request.subjects.apply_default_similarity(self.resolve_options(options)?),
        )?;
        let subjects = request.subjects.resolve_subjects(
            fitted_recommender.get_training_set(),
            fitted_recommender.neighbor_search.as_deref(),
            &mut notes,
        )?;
        let customer_columns =
            self.engine.dataset().customer_columns.select_columns(&request.keep)?;
        let (task, includes_reasons) = (self.task.clone(), request.reasons);
        let job = move |consume_block: BlockConsumer<List>| {
            let mut warning_counts = WarningCounts::new(fitted_recommender.config.neighbor_count);
            let mut emit_block = |block: Vec<Recommendation>| {
                block.iter().for_each(|recommendation| {
                    warning_counts.record_subject(
                        &recommendation.neighborhood,
                        fitted_recommender.collect_warnings(recommendation),
                    )
                });
                let build_list = |accumulator: &mut Option<_>, recommendation: Recommendation| {
                    let mut list = List::new(&recommendation, &fitted_recommender, &names);
                    list.kept = customer_columns
                        .as_slice()
                        .iter()
                        .map(|column| {
                            column.get_value(recommendation.subject.customer?).map(String::from)
                        })
                        .collect();
                    let reasons = accumulator.iter_mut().flat_map(|accumulator| {
                        fitted_recommender.format_reasons(&recommendation, &names, accumulator)
                    });
                    list.items
                        .iter_mut()
                        .zip(reasons)
                        .for_each(|(item, reason)| item.reason = Some(reason));
                    list
                };
                let lists = block.into_par_iter().map_init(
                    || includes_reasons.then(|| fitted_recommender.create_accumulator()),
                    build_list,
                );
                consume_block(
                    fitted_recommender
                        .fitted_split
                        .timings()
                        .measure_stage(PipelineStage::Generate, || lists.collect()),
                )
            };
            match subjects {
                ResolvedSubjects::Customers(customers) => {
                    fitted_recommender.recommend_in_batches(&customers, &task, emit_block)?
                }
                ResolvedSubjects::Edited(subjects) => emit_block(
                    subjects
                        .into_iter()
                        .map(|subject| fitted_recommender.compute_recommendation(subject, &task))
                        .try_collect()?,
                )?,
            }
            Ok(warning_counts)
        };
        Ok(Batch { notes, job: Box::new(job) })
    }

    /// Prepares the nearest neighbors of `subjects`, like `reclens neighbors`.
    pub fn neighborhoods(
        &self,
        options: &Options,
        subjects: &Subjects,
    ) -> Result<Batch<Neighborhood>> {
        let (options, task) =
            (subjects.apply_default_similarity(self.resolve_options(options)?), self.task.clone());
        let (config, (fitted_split, mut notes)) =
            (options.to_recommender_config()?, self.prepare_split(&options, SplitMode::Serving)?);
        let (search, k) = (
            NeighborSearch::get_or_fit(&fitted_split, config.search, &task)?,
            config.neighbor_count,
        );
        notes.extend(Topic::Fit.create_notes(search.format_note()));
        let subjects =
            subjects.resolve_subjects(&fitted_split.training_set, Some(&search), &mut notes)?;
        let job = move |consume_block: BlockConsumer<Neighborhood>| {
            let mut warning_counts = WarningCounts::new(k);
            let mut emit_block =
                |subjects: Vec<data::Subject>, neighborhoods: Vec<NeighborSearchResult>| {
                    neighborhoods.iter().for_each(|neighborhood| {
                        warning_counts.record_subject(
                            neighborhood,
                            RecommendationWarning::from_neighborhood(&search, neighborhood),
                        )
                    });
                    let pairs = subjects.into_par_iter().zip(neighborhoods);
                    let results = pairs.map(|(subject, neighborhood)| {
                        Neighborhood::new(&subject, &neighborhood, &fitted_split.training_set)
                    });
                    consume_block(
                        fitted_split
                            .timings()
                            .measure_stage(PipelineStage::Write, || results.collect()),
                    )
                };
            match subjects {
                ResolvedSubjects::Customers(customers) => {
                    task.begin_stage("Finding neighbors", customers.len() as u64);
                    for block in customers.chunks(fitted_split.compute_batch_size(k, 0)) {
                        let (subjects, neighborhoods) =
                            fitted_split.find_neighborhoods(Some(&search), block, k, &task)?;
                        emit_block(subjects, neighborhoods)?;
                        task.advance_progress(block.len() as u64)?;
                    }
                }
                ResolvedSubjects::Edited(subjects) => {
                    let neighborhoods =
                        fitted_split.timings().measure_stage(PipelineStage::Neighbors, || {
                            search.find_all_neighbors(&subjects, k, &task)
                        })?;
                    emit_block(subjects, neighborhoods)?;
                }
            }
            Ok(warning_counts)
        };
        Ok(Batch { notes, job: Box::new(job) })
    }
}

enum ResolvedSubjects {
    Customers(Vec<CustomerIndex>),
    /// Materialized subjects, used if any is a new visitor or has added events or searches.
    Edited(Vec<data::Subject>),
}

impl Subjects {
    fn apply_default_similarity(&self, options: config::Options) -> config::Options {
        match self {
            Self::Named(subjects) if !subjects.is_empty() => {
                subjects[0].apply_default_similarity(options)
            }
            _ => options,
        }
    }

    fn resolve_subjects(
        &self,
        training_set: &TrainingSet,
        search: Option<&NeighborSearch>,
        notes: &mut Vec<Note>,
    ) -> Result<ResolvedSubjects> {
        let Self::Named(requested_subjects) = self else {
            return Ok(ResolvedSubjects::Customers(training_set.customers.clone()));
        };
        let unedited_ids = requested_subjects.iter().map(|requested_subject| {
            requested_subject
                .customer
                .as_ref()
                .filter(|_| requested_subject.additions == SubjectAdditions::default())
        });
        if let Some(ids) = unedited_ids.collect::<Option<Vec<_>>>() {
            let customers: Vec<_> =
                ids.into_iter().map(|id| training_set.require_customer(id)).try_collect()?;
            return Ok(ResolvedSubjects::Customers(customers.into_iter().unique().collect()));
        }
        let mut subjects = Vec::new();
        for requested_subject in requested_subjects {
            let (subject, mut addition_notes) =
                requested_subject.resolve_subject(training_set, search)?;
            addition_notes.retain(|note| !notes.contains(note));
            notes.append(&mut addition_notes);
            subjects.extend((!subjects.contains(&subject)).then_some(subject));
        }
        Ok(ResolvedSubjects::Edited(subjects))
    }
}

/// Counts warnings over many subjects, so that each kind of warning produces one note.
pub(crate) struct WarningCounts {
    neighbor_count: usize,
    subject_count: usize,
    counts: BTreeMap<RecommendationWarning, usize>,
    /// The number of subjects with at least one but fewer than `neighbor_count` neighbors.
    short_neighborhood_count: usize,
    /// The neighborhood size of the last such subject.
    last_short_size: usize,
}

impl WarningCounts {
    pub fn new(neighbor_count: usize) -> Self {
        Self {
            neighbor_count,
            subject_count: 0,
            counts: BTreeMap::new(),
            short_neighborhood_count: 0,
            last_short_size: 0,
        }
    }

    pub fn record_subject(
        &mut self,
        neighborhood: &NeighborSearchResult,
        warnings: impl IntoIterator<Item = RecommendationWarning>,
    ) {
        if (1..self.neighbor_count).contains(&neighborhood.neighbors.len()) {
            (self.short_neighborhood_count, self.last_short_size) =
                (self.short_neighborhood_count + 1, neighborhood.neighbors.len());
        }
        self.subject_count += 1;
        warnings.into_iter().for_each(|warning| *self.counts.entry(warning).or_default() += 1);
    }

    pub fn to_notes(&self) -> Vec<Note> {
        let (last_short_size, k, total_text) = (
            self.last_short_size,
            format_integer(self.neighbor_count),
            format_count(self.subject_count, "customer"),
        );
        let shortage_message = (self.short_neighborhood_count > 0).then(|| match (format_integer(self.short_neighborhood_count), self.subject_count) {
            (_, 1) => {
                message!("Found {last_short_size} of {k} neighbors; nobody else has a similarity above zero.")
            }
            (short_count, _) => message!("{short_count} of {total_text} have fewer than k neighbors."),
        });
        let warning_messages = self.counts.iter().map(|(&warning, &count)| {
            let count_prefix = (self.subject_count > 1)
                .then(|| format!("{} of {total_text}. ", format_integer(count)));
            let remedy = match warning {
                RecommendationWarning::KeywordSimilaritySuggested => {
                    message!(" (" Similarity " keywords)")
                }
                _ => Message::default(),
            };
            message!([count_prefix.unwrap_or_default()] "{warning}" [remedy])
        });
        Topic::Subject.create_notes(shortage_message.into_iter().chain(warning_messages))
    }
}
