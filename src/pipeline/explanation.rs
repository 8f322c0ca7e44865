//! Explains a product's score by rerunning the ranking with tracing enabled, and formats the
//! contributions for display.

use std::sync::Arc;

use itertools::Itertools;
use serde::Serialize;

use super::bayes::Bayes;
use super::reason::{NeighborOverlapCache, ReasonFormatter};
use super::recommender::{FittedRecommender, Recommendation};
use crate::data::{CustomerIndex, ProductIndex, TrainingSet};
use crate::models::features::{ProductFeatures, ProductNames};
use crate::models::generators::{ReasonTemplate, get_spec};
use crate::models::neighbors::Neighbor;
use crate::models::ranking::CandidateStatus;
use crate::models::scoring::{
    AttributionSource, Contributor, ScoreAccumulator, ScoreAttribution, ScoreContribution,
    SourceOrigin,
};
use crate::models::{GeneratorKind, RankedItem};
use crate::util::error::ignore_unsupported;
use crate::util::message::message;
use crate::util::text::{format_count, format_decimal, format_integer};
use crate::util::{Message, Note, Result, Task};

/// The breakdown of a product's score, taken from the computation that produces the list.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The customer's id; `None` for a new visitor.
    pub customer: Option<String>,
    /// The product's id.
    pub product: String,
    /// The product's name; empty if the data has none.
    pub name: String,
    /// The value of the `generator` option.
    pub generator: &'static str,
    /// The generator's score.
    pub score: f64,
    /// The 1-based rank in the list; `None` if the product is not listed.
    pub rank: Option<usize>,
    /// The 1-based rank among all candidates; `None` if the product is not a candidate.
    pub candidate_rank: Option<usize>,
    /// A one-sentence explanation of the score.
    pub reason: String,
    /// Remarks on the rank: the exclusion reason, use of the popularity fallback, or a tie.
    pub remarks: Vec<String>,
    /// The score contributions. They sum to `score`, except with `cbbm`, whose score is
    /// [`Bayes::posterior`].
    pub parts: Vec<Part>,
    /// The subject's naive Bayes model, for any generator; `None` if products have no features.
    pub bayes: Option<Bayes>,
    /// Notes on the subject and its neighbors.
    pub notes: Vec<Note>,
    #[serde(skip)]
    pub(crate) product_index: ProductIndex,
    #[serde(skip)]
    pub(crate) generator_kind: GeneratorKind,
    #[serde(skip)]
    pub(crate) status: CandidateStatus,
    /// `remarks` with their references to settings, which the explorer displays as keys.
    #[serde(skip)]
    pub(crate) remark_messages: Vec<Message>,
}

/// One contribution to a score.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Part {
    /// The contributor.
    pub voter: Voter,
    /// The contributor's display label: a term, a name or an id.
    pub label: String,
    /// Whether the contributor is a neighbor who bought the product.
    pub bought: bool,
    /// The amount added to the score; may be negative.
    pub value: f64,
    /// The breakdown of a `blend` contribution, in descending order and summing to `value`. Empty if
    /// the contribution is a single contributor or a plain count.
    pub sources: Vec<PartSource>,
    /// The contributing neighbor, with the unrounded similarity.
    #[serde(skip)]
    pub(crate) neighbor: Option<Neighbor<CustomerIndex>>,
}

/// One component of a [`Part`].
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PartSource {
    /// The product, neighbor, word or feature that contributes.
    pub origin: Origin,
    /// The display label of `origin`: a name, an id or a word.
    pub label: String,
    /// The amount added to the part; may be negative.
    pub value: f64,
}

/// The contributor of a [`PartSource`].
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub enum Origin {
    /// The id of a product that the subject interacted with.
    Product(String),
    /// A neighbor who bought the product.
    Neighbor(Neighbor),
    /// A word from the subject's search queries.
    Word(String),
    /// A feature value of the product, or a word of its name.
    Feature(String),
}

/// The contributor of a [`Part`].
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub enum Voter {
    /// A neighbor of the subject.
    Neighbor(Neighbor),
    /// The id of a product that the subject interacted with.
    Product(String),
    /// A named term of the score, such as "own clicks".
    Term(String),
}

#[cfg(feature = "internals")]
impl Explanation {
    #[doc(hidden)]
    pub fn status(&self) -> CandidateStatus {
        self.status
    }
}

impl Part {
    fn new(
        ScoreContribution { contributor, value }: ScoreContribution,
        sources: &[AttributionSource],
        product: ProductIndex,
        training_set: &TrainingSet,
        names: &ProductNames,
    ) -> Self {
        let (voter, label, neighbor) = match contributor {
            Contributor::Neighbor(neighbor) => (
                Voter::Neighbor(neighbor.resolve_id(training_set)),
                training_set.customer_ids().get_text(neighbor.customer),
                Some(neighbor),
            ),
            Contributor::Product(source) => {
                (Voter::Product(names.get_id(source).into()), names.get_label(source), None)
            }
            Contributor::Term(term) => (Voter::Term(term.into()), term, None),
        };
        Self {
            voter,
            label: label.into(),
            bought: neighbor
                .is_some_and(|neighbor| training_set.has_purchased(neighbor.customer, product)),
            value,
            sources: sources
                .iter()
                .map(|source| PartSource::new(source, training_set, names))
                .collect(),
            neighbor,
        }
    }
}

impl PartSource {
    fn new(source: &AttributionSource, training_set: &TrainingSet, names: &ProductNames) -> Self {
        let (label, origin) = match &source.origin {
            &SourceOrigin::Product(product) => {
                (names.get_label(product).into(), Origin::Product(names.get_id(product).into()))
            }
            SourceOrigin::Neighbor(neighbor) => {
                let neighbor = neighbor.resolve_id(training_set);
                (neighbor.customer.clone(), Origin::Neighbor(neighbor))
            }
            SourceOrigin::Word(word) => (format!("\"{word}\""), Origin::Word(word.clone())),
            SourceOrigin::Feature(value) => (value.clone(), Origin::Feature(value.clone())),
        };
        Self { origin, label, value: source.value }
    }
}

impl FittedRecommender {
    /// Explains the score of `product`, whether or not it is in the list of `recommendation`.
    pub fn explain_score(
        &self,
        recommendation: &Recommendation,
        product: ProductIndex,
        task: &Task,
    ) -> Result<Explanation> {
        let Recommendation { subject, neighborhood, list, .. } = recommendation;
        let mut accumulator = self.create_accumulator();
        let mut ranking =
            self.start_traced_ranking(subject, usize::MAX, &[product], &mut accumulator);
        ranking.add_neighbors(neighborhood.get_nearest_neighbors(self.config.neighbor_count));
        let ((score, contributions), status) =
            (ranking.take_contributions(product), ranking.get_candidate_status(product));
        let names = self.fitted_split.get_product_names(task)?;
        let exclusion_reason = self.candidate_filter.as_ref().and_then(|candidate_filter| {
            let is_skipped = matches!(status, CandidateStatus::Candidate { .. })
                && list.iter().all(|item| item.product != product);
            let explain_skip = || {
                candidate_filter
                    .find_reranking_reason(RankedItem::new(product, Some(score)), list, &names)
                    .filter(|_| is_skipped)
            };
            candidate_filter.find_exclusion_reason(subject.customer, product).or_else(explain_skip)
        });
        let (training_set, generator) = (self.get_training_set(), self.config.generator);
        let ScoreAttribution { reason, sources: breakdowns } =
            ranking.attribute_score(product, &names).unwrap_or_else(|| {
                let context =
                    &self.create_overlap_cache(recommendation).build_reason_context(product);
                let formatter =
                    ReasonFormatter { generator, score, contributions: &contributions, context };
                ScoreAttribution { reason: formatter.format_reason(&names), sources: Vec::new() }
            });
        let build_part = |contribution: ScoreContribution| {
            let breakdown = breakdowns
                .iter()
                .find(|breakdown| breakdown.contributor == contribution.contributor);
            let sources = breakdown.map_or(&[][..], |breakdown| &breakdown.sources);
            Part::new(contribution, sources, product, training_set, &names)
        };
        let mut explanation = Explanation {
            customer: subject.find_customer_id(training_set),
            product: names.get_id(product).into(),
            name: names.get_name(product).into(),
            generator: generator.into(),
            score,
            rank: list.iter().position(|item| item.product == product).map(|index| index + 1),
            candidate_rank: match status {
                CandidateStatus::Candidate { rank, .. } => Some(rank),
                _ => None,
            },
            reason,
            remarks: Vec::new(),
            parts: contributions.into_iter().map(build_part).collect(),
            bayes: self
                .get_bayes_features(task)?
                .map(|features| Bayes::new(&features, &self.config, subject, product)),
            notes: Vec::new(),
            product_index: product,
            generator_kind: generator,
            status,
            remark_messages: Vec::new(),
        };
        let last_score = list.last().and_then(|item| item.score);
        explanation.remark_messages = explanation.build_remarks(exclusion_reason, last_score);
        explanation.remarks = explanation.remark_messages.iter().map(ToString::to_string).collect();
        Ok(explanation)
    }

    /// Returns the reason sentence of [`Self::explain_score`] for each list item, computed in a
    /// single ranking pass.
    pub fn format_reasons(
        &self,
        recommendation: &Recommendation,
        names: &ProductNames,
        accumulator: &mut ScoreAccumulator,
    ) -> Vec<String> {
        let listed_products = recommendation.list.iter().map(|item| item.product).collect_vec();
        let mut ranking = self.start_traced_ranking(
            &recommendation.subject,
            self.config.list_length,
            &listed_products,
            accumulator,
        );
        ranking.add_neighbors(
            recommendation.neighborhood.get_nearest_neighbors(self.config.neighbor_count),
        );
        let (generator, mut overlap_cache) =
            (self.config.generator, self.create_overlap_cache(recommendation));
        let format_product_reason = |product| {
            if let Some(attribution) = ranking.attribute_score(product, names) {
                return attribution.reason;
            }
            let ((score, contributions), reason_context) =
                (ranking.take_contributions(product), &overlap_cache.build_reason_context(product));
            ReasonFormatter {
                generator,
                score,
                contributions: &contributions,
                context: reason_context,
            }
            .format_reason(names)
        };
        listed_products.iter().copied().map(format_product_reason).collect()
    }

    fn create_overlap_cache<'a>(
        &'a self,
        recommendation: &'a Recommendation,
    ) -> NeighborOverlapCache<'a> {
        let similarity = self.neighbor_search.as_ref().map(|search| &*search.similarity);
        let neighbors =
            recommendation.neighborhood.get_nearest_neighbors(self.config.neighbor_count);
        let bayes = self.generator.build_bayes_model(&recommendation.subject);
        NeighborOverlapCache::new(
            self.get_training_set(),
            similarity,
            bayes,
            &recommendation.subject,
            neighbors,
        )
    }

    /// Returns the features of the Bayes model, or `None` if the data has none and no columns were
    /// requested.
    pub fn get_bayes_features(&self, task: &Task) -> Result<Option<Arc<ProductFeatures>>> {
        let requested_columns = &self.config.bayes.feature_columns;
        let features = ProductFeatures::get_or_fit(&self.fitted_split, requested_columns, task);
        if requested_columns.is_empty() { ignore_unsupported(features) } else { features.map(Some) }
    }
}

impl Explanation {
    /// Returns remarks on why the product is not listed, whether it comes from the popularity
    /// fallback, and score ties. `exclusion_reason` is the filter rule that excludes the product, as a
    /// clause, and `last_score` is the score of the last list item.
    fn build_remarks(
        &self,
        exclusion_reason: Option<Message>,
        last_score: Option<f64>,
    ) -> Vec<Message> {
        let mut remarks = Vec::new();
        let non_candidate_reason = match get_spec(self.generator_kind) {
            spec if spec.reason_template == ReasonTemplate::SubjectProducts
                && self.parts.is_empty() =>
            {
                "none of the customer's products has a tie to it"
            }
            spec => spec.exclusion_reason,
        };
        match (self.status, self.rank) {
            (CandidateStatus::AlreadyBought, _) => remarks.push(
                message!("It is no candidate: it was already bought, and " Repeats " is off."),
            ),
            (CandidateStatus::Rejected, _) => {
                remarks.push(message!("It was returned or rated low, so it is never offered."))
            }
            (CandidateStatus::FilteredOut, _) => remarks
                .push(message!("It is no candidate: " [exclusion_reason.unwrap_or_default()] ".")),
            (CandidateStatus::Candidate { rank, .. }, None) if exclusion_reason.is_some() => {
                let (rank, rule) = (format_integer(rank), exclusion_reason.unwrap_or_default());
                remarks.push(message!("It ranks #{rank} by score, but " [rule] "."))
            }
            (CandidateStatus::NotCandidate, None) => {
                remarks.push(message!("It is no candidate: {non_candidate_reason}."))
            }
            (CandidateStatus::NotCandidate, Some(_)) => remarks.push(message!(
                "It is no candidate ({non_candidate_reason}) and fills the list as a best seller."
            )),
            (CandidateStatus::Candidate { rank, .. }, None) => {
                let gap = last_score.map_or(0.0, |last| last - self.score);
                let gap = if gap > 0.0 {
                    format!("{} below", format_decimal(gap))
                } else {
                    "level with".into()
                };
                let rank = format_integer(rank);
                remarks.push(message!("It ranks #{rank}, {gap} the last of the list."));
            }
            (CandidateStatus::Candidate { .. }, Some(_)) => {}
        }
        let is_bayes = get_spec(self.generator_kind).has_candidate_only_neighbors();
        let is_candidate = matches!(self.status, CandidateStatus::Candidate { .. });
        if is_bayes
            && is_candidate
            && self.bayes.as_ref().is_some_and(|bayes| bayes.classes.yes == 0)
        {
            remarks.push("With nothing bought, every posterior is 0 and the neighbors' purchases set the order.".into());
        } else if let CandidateStatus::Candidate { tie_count: tie_count @ 1.., .. } = self.status {
            let tie_breaker = if is_bayes {
                "the neighbors' purchases decide"
            } else {
                "the number of buyers decides"
            };
            let tied_products = format_count(tie_count, "other product");
            remarks.push(message!("It ties with {tied_products}; {tie_breaker}."));
        }
        remarks
    }
}

/// Returns the `max_row_count` largest contributions, then the sum of the remainder, each as (label,
/// similarity, value).
pub fn summarize_contributions(
    explanation: &Explanation,
    max_row_count: usize,
) -> Vec<(String, Option<f64>, f64)> {
    // Zero contributions and negative neighbor contributions have little effect on the score, so
    // they go into the remainder row.
    let is_minor =
        |part: &&Part| part.value == 0.0 || (part.neighbor.is_some() && part.value < 0.0);
    let (mut minor, mut major): (Vec<_>, Vec<_>) = explanation.parts.iter().partition(is_minor);
    major.sort_by(|a, b| b.value.total_cmp(&a.value));
    minor.extend(major.drain(max_row_count.min(major.len())..));
    let build_row = |part: &Part| {
        (part.label.clone(), part.neighbor.map(|neighbor| neighbor.similarity), part.value)
    };
    let mut rows = major.into_iter().map(build_row).collect_vec();
    let remainder: f64 = minor.iter().map(|part| part.value).sum();
    if remainder != 0.0 {
        rows.push((format_count(minor.len(), "other"), None, remainder));
    }
    rows
}
