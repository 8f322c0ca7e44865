//! Keyword embeddings of each customer's search history and of arbitrary query text.

mod corpus;
mod doc2vec;
mod matrix;
mod tfidf;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use itertools::Itertools;

pub use self::corpus::{ResolvedWord, SPELLING_RULE, TermIndex};
use self::corpus::{SearchCorpus, TermPolicy};
use self::doc2vec::{Doc2Vec, Doc2VecArchitecture};
use self::tfidf::TfidfModel;
use super::context::FitContext;
use super::point::SimilarityPoint;
use crate::data::{CustomerIndex, IdMap, Subject, TrainingSet};
use crate::util::choice::choice;
use crate::util::message::message;
use crate::util::timings::PipelineStage;
use crate::util::{Error, Result, Task};

/// Searches that score at most this fraction of the best search's similarity are omitted from
/// explanations.
const MIN_FRACTION_OF_BEST_SCORE: f64 = 0.5;

/// The settings that determine embedding training. Also the cache key of the trained model.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum EmbeddingTrainingConfig {
    Doc2Vec {
        architecture: Doc2VecArchitecture,
        term_policy: TermPolicy,
        dimensions: usize,
        epoch_count: Option<usize>,
    },
    Tfidf,
}

impl From<KeywordConfig> for EmbeddingTrainingConfig {
    fn from(KeywordConfig { embedding, dimensions, epoch_count }: KeywordConfig) -> Self {
        let architecture = match embedding {
            Embedding::Dbow => Doc2VecArchitecture::DistributedBagOfWords,
            Embedding::Dm | Embedding::WordMean | Embedding::WordSet => {
                Doc2VecArchitecture::DistributedMemory
            }
            Embedding::Tfidf => return Self::Tfidf,
        };
        let term_policy =
            if embedding == Embedding::WordSet { TermPolicy::Distinct } else { TermPolicy::All };
        Self::Doc2Vec { architecture, term_policy, dimensions, epoch_count }
    }
}

pub struct KeywordModel {
    corpus: SearchCorpus,
    space: EmbeddingSpace,
    /// The duration of `fit`, in seconds.
    pub fit_seconds: f64,
}

enum EmbeddingSpace {
    Dense {
        doc2vec: Box<Doc2Vec>,
        document_center: EmbeddingCenter,
        word_mean_center: EmbeddingCenter,
    },
    Sparse(TfidfModel),
}

impl KeywordModel {
    pub fn get_or_fit(
        context: &FitContext,
        config: EmbeddingTrainingConfig,
        task: &Task,
    ) -> Result<Arc<Self>> {
        context.get_or_fit(config, PipelineStage::Embed, task, Self::memory_size, || {
            Self::fit(&context.training_set, config, task)
        })
    }

    pub fn fit(
        training_set: &TrainingSet,
        training_config: EmbeddingTrainingConfig,
        task: &Task,
    ) -> Result<Self> {
        if !training_set.has_searches() {
            return Err(build_no_searches_error(training_set));
        }
        let start_time = Instant::now();
        let term_policy = match training_config {
            EmbeddingTrainingConfig::Doc2Vec { term_policy, .. } => term_policy,
            EmbeddingTrainingConfig::Tfidf => TermPolicy::All,
        };
        let corpus = SearchCorpus::new(training_set, term_policy, task)?;
        let space = match training_config {
            EmbeddingTrainingConfig::Tfidf => {
                EmbeddingSpace::Sparse(TfidfModel::fit(&corpus, task)?)
            }
            EmbeddingTrainingConfig::Doc2Vec { architecture, dimensions, epoch_count, .. } => {
                let seed = training_set.split.seed;
                let model = Doc2Vec::train_model(
                    &corpus,
                    architecture,
                    dimensions,
                    epoch_count,
                    seed,
                    task,
                )?;
                let iter_documents = || corpus.documents.iter();
                EmbeddingSpace::Dense {
                    document_center: EmbeddingCenter::from_vectors(
                        dimensions,
                        iter_documents().map(|(d, _)| model.get_document_vector(d)),
                    ),
                    word_mean_center: EmbeddingCenter::from_vectors(
                        dimensions,
                        iter_documents().map(|(_, t)| model.compute_word_mean(t)),
                    ),
                    doc2vec: Box::new(model),
                }
            }
        };
        Ok(Self { corpus, space, fit_seconds: start_time.elapsed().as_secs_f64() })
    }

    /// Returns the in-vocabulary terms of the searches of `subject`, in chronological order.
    pub fn get_subject_terms(
        &self,
        training_set: &TrainingSet,
        subject: &Subject,
    ) -> Cow<'_, [TermIndex]> {
        let searches = subject.iter_searches(training_set).map(|(_, text)| text);
        match subject.get_customer_with_unedited_searches() {
            Some(customer) => self.get_recorded_terms(customer).into(),
            None => self
                .corpus
                .term_policy
                .filter_terms(self.corpus.vocabulary.encode_searches(searches))
                .into(),
        }
    }

    pub fn get_recorded_terms(&self, customer: CustomerIndex) -> &[TermIndex] {
        self.corpus
            .get_customer_document(customer)
            .map_or(&[], |document| &self.corpus.documents[document])
    }

    pub fn get_vocabulary_terms(&self) -> &IdMap<TermIndex> {
        &self.corpus.vocabulary.terms
    }

    /// Embeds `text` as a unit vector with a `norm_term` of 0: sparse for TF-IDF, otherwise dense.
    /// Returns `None` if `text` is empty.
    pub fn embed_terms(&self, text: &[TermIndex], embedding: Embedding) -> Option<SimilarityPoint> {
        let is_word_mean = matches!(embedding, Embedding::WordMean | Embedding::WordSet);
        (!text.is_empty()).then(|| match &self.space {
            EmbeddingSpace::Dense { doc2vec, document_center, .. } if !is_word_mean => {
                let dense = match self.corpus.find_document(text) {
                    Some(document) => document_center
                        .compute_centered_direction(doc2vec.get_document_vector(document)),
                    None => document_center.compute_centered_direction(&doc2vec.infer_vector(text)),
                };
                SimilarityPoint { dense, ..SimilarityPoint::default() }
            }
            _ => self.embed_without_inference(text),
        })
    }

    /// Embeds `text` by TF-IDF or by the mean word vector, neither of which needs Doc2Vec inference.
    fn embed_without_inference(&self, text: &[TermIndex]) -> SimilarityPoint {
        match &self.space {
            EmbeddingSpace::Sparse(tfidf) => {
                SimilarityPoint { sparse: tfidf.compute_vector(text), ..SimilarityPoint::default() }
            }
            EmbeddingSpace::Dense { doc2vec, word_mean_center, .. } => SimilarityPoint {
                dense: word_mean_center
                    .compute_centered_direction(&doc2vec.compute_word_mean(text)),
                ..SimilarityPoint::default()
            },
        }
    }

    /// Returns the `searches` most similar to `text` in descending order of similarity, deduplicated
    /// by their terms.
    pub fn find_closest_searches<'a>(
        &self,
        text: &[TermIndex],
        searches: impl Iterator<Item = &'a str>,
    ) -> Vec<&'a str> {
        let query_vector = self.embed_without_inference(text);
        let tokenized = searches
            .unique()
            .map(|search| (search, self.corpus.vocabulary.encode_searches([search])));
        let tokenized = tokenized.filter(|(_, terms)| !terms.is_empty() && !text.is_empty());
        let scored = tokenized
            .unique_by(|(_, terms)| terms.clone())
            .map(|(search, terms)| {
                (search, compute_cosine(&query_vector, &self.embed_without_inference(&terms)))
            })
            .sorted_by(|a, b| b.1.total_cmp(&a.1))
            .collect_vec();
        let min_score = scored
            .first()
            .map_or(0.0, |&(_, best_score)| best_score.max(0.0) * MIN_FRACTION_OF_BEST_SCORE);
        scored
            .into_iter()
            .filter(|&(_, score)| score > min_score)
            .map(|(search, _)| search)
            .collect()
    }

    pub fn has_known_term(&self, search: &str) -> bool {
        !self.corpus.vocabulary.encode_searches([search]).is_empty()
    }

    pub fn resolve_words(&self, text: &str) -> Vec<ResolvedWord> {
        self.corpus.vocabulary.resolve_words(text)
    }

    pub fn memory_size(&self) -> usize {
        self.corpus.memory_size()
            + match &self.space {
                EmbeddingSpace::Dense { doc2vec, .. } => doc2vec.memory_size(),
                EmbeddingSpace::Sparse(tfidf) => tfidf.memory_size(),
            }
    }
}

/// Computes the cosine of the unit vectors `a` and `b`.
fn compute_cosine(a: &SimilarityPoint, b: &SimilarityPoint) -> f64 {
    let merged_axes = a.sparse.iter().merge_join_by(&b.sparse, |a, b| a.0.cmp(&b.0));
    let sparse = merged_axes.filter_map(|pair| pair.both()).map(|(a, b)| a.1 * b.1);
    sparse.chain(a.dense.iter().zip(&b.dense).map(|(a, b)| f64::from(a * b))).sum()
}

fn build_no_searches_error(training_set: &TrainingSet) -> Error {
    let (detail, remedy) = match training_set.has_search_table() {
        false => (
            "this data has none",
            message!(
                "give " Searches " FILE, "
                "a table of time, customer and query, or put searches.csv beside the events"
            ),
        ),
        true => (
            "the training set has none after the cutoff and the cohort filter",
            message!(
                "give a later " Cut ", " Cut " holdout, or earlier searches with " Searches " FILE"
            ),
        ),
    };
    Error::new_unsupported(format!("keyword similarity needs searches, and {detail}"))
        .with_remedy(remedy)
}

/// The mean of the normalized embeddings, used to center them.
///
/// Doc2Vec vectors share a common bias, and their norm grows with the document length. Neither
/// reflects preferences, and once both are removed, distance and correlation produce the same
/// ranking.
pub struct EmbeddingCenter(Vec<f64>);

impl EmbeddingCenter {
    pub fn from_vectors(
        dimensions: usize,
        vectors: impl Iterator<Item = impl AsRef<[f32]>>,
    ) -> Self {
        // Include one zero vector in the count, so that a single document does not coincide with the
        // center.
        let (mut sum, mut count) = (vec![0.0; dimensions], 1.0);
        for vector in vectors {
            let vector = vector.as_ref().iter().map(|&value| f64::from(value));
            sum.iter_mut().zip(normalize_vector(vector)).for_each(|(sum, value)| *sum += value);
            count += 1.0;
        }
        Self(sum.iter().map(|sum| sum / count).collect())
    }

    /// Normalizes `vector`, subtracts the center and normalizes again. The result is a unit vector
    /// or all zeros.
    pub fn compute_centered_direction(&self, vector: &[f32]) -> Vec<f32> {
        let vector = normalize_vector(vector.iter().map(|&value| f64::from(value)));
        normalize_vector(vector.zip(&self.0).map(|(value, center)| value - center))
            .map(|v| v as f32)
            .collect()
    }
}

fn normalize_vector(
    values: impl Iterator<Item = f64> + Clone,
) -> impl Iterator<Item = f64> + Clone {
    let norm = values.clone().map(|value| value * value).sum::<f64>().sqrt();
    let scale = if norm > 0.0 { norm.recip() } else { 0.0 };
    values.map(move |value| value * scale)
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct KeywordConfig {
    pub embedding: Embedding,
    pub dimensions: usize,
    /// The number of training epochs; `None` derives it from the corpus size.
    pub epoch_count: Option<usize>,
}

impl Default for KeywordConfig {
    fn default() -> Self {
        Self { embedding: Embedding::default(), dimensions: 64, epoch_count: None }
    }
}

choice! {
    /// The embedding of a customer's searches.
    Embedding {
        /// Doc2Vec, distributed bag of words
        #[default]
        Dbow,
        /// Doc2Vec, distributed memory
        Dm,
        /// The mean of the word vectors that dm learns
        WordMean,
        /// The same with each word counted once, as in the keyword study
        WordSet,
        /// TF-IDF of character trigrams
        Tfidf,
    }
}
