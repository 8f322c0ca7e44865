//! Additive attribution of a purchase probability to term groups and their sources, and the reason
//! that summarizes it.
//!
//! The score is linear in the terms, but the probability is a sigmoid of the score. The difference
//! from the base rate is therefore allocated in proportion to each term's part of the score.

use itertools::Itertools;
use strum::VariantArray;

use super::calibration::CalibrationCurve;
use super::model::SubjectScores;
use crate::data::ProductIndex;
use crate::models::features::ProductNames;
use crate::models::regression::compute_dot_product;
use crate::models::scoring::{
    AttributionSource, ContributionBreakdown, Contributor, ScoreAttribution, ScoreContribution,
    SourceOrigin,
};
use crate::models::signals::{SubjectQuery, SubjectTerms, TermGroup, TermVector, get_list_terms};
use crate::models::statistics::RepurchaseInterval;
use crate::util::text::{format_count, format_integer, format_percent, format_sentence};

/// The label for the probability of an average product with no subject-specific signal.
const BASE_RATE_LABEL: &str = "base rate";
/// The finite-difference step for the slope of the sigmoid when the score is near 0.
const MIN_SCORE_DELTA: f64 = 1e-6;
const MAX_CLAUSE_COUNT: usize = 3;
/// Contributions below this fraction of the largest are omitted from the explanation.
const MIN_CONTRIBUTION_RATIO: f64 = 0.1;

pub struct ScoreDecomposition<'a> {
    terms: &'a SubjectTerms<'a>,
    product: ProductIndex,
    pub probability: f64,
    /// Each term's contribution to `probability`.
    term_contributions: TermVector<f64>,
    /// Each term's contribution per unit of its value.
    unit_contributions: TermVector<f64>,
}

impl<'a> ScoreDecomposition<'a> {
    pub fn new(
        subject_scores: &'a SubjectScores,
        curve: CalibrationCurve,
        product: ProductIndex,
    ) -> Self {
        let SubjectScores { weights, terms, scores, .. } = subject_scores;
        let values = terms.compute_values(product);
        // Prefer the score used for ranking, since a recomputed dot product may differ in the last
        // digit.
        let ranked_score = Some(scores[product]).filter(|score| score.is_finite());
        let score =
            f64::from(ranked_score.unwrap_or_else(|| compute_dot_product(*weights, &values)));
        let score_delta = if score.abs() < MIN_SCORE_DELTA { MIN_SCORE_DELTA } else { score };
        let slope =
            (curve.predict_probability(score_delta) - curve.predict_probability(0.0)) / score_delta;
        let unit_contributions = weights.map(|weight| slope * f64::from(weight));
        let term_contributions =
            std::array::from_fn(|index| unit_contributions[index] * f64::from(values[index]));
        let probability = curve.predict_probability(score);
        Self { terms, product, probability, term_contributions, unit_contributions }
    }

    fn sum_group(&self, group: TermGroup) -> f64 {
        iter_term_indexes(group).map(|index| self.term_contributions[index]).sum()
    }

    /// Returns the base rate, followed by the contribution of every nonzero term group.
    pub fn list_contributions(&self) -> Vec<ScoreContribution> {
        let contributions = TermGroup::VARIANTS.iter().map(|&group| ScoreContribution {
            contributor: Contributor::Term(group.into()),
            value: self.sum_group(group),
        });
        let mut contributions = contributions.filter(|part| part.value != 0.0).collect_vec();
        let value = self.probability - ScoreContribution::sum_values(&contributions);
        let contributor = Contributor::Term(BASE_RATE_LABEL);
        contributions.insert(0, ScoreContribution { contributor, value });
        contributions
    }

    pub fn attribute_score(&self, names: &ProductNames) -> ScoreAttribution {
        let sources =
            TermGroup::VARIANTS.iter().map(|&group| self.attribute_group(group)).collect_vec();
        let reason = self.format_reason(&sources, names);
        let groups =
            TermGroup::VARIANTS.iter().zip(sources).filter(|(_, sources)| !sources.is_empty());
        let breakdowns = groups.map(|(&group, sources)| ContributionBreakdown {
            contributor: Contributor::Term(group.into()),
            sources,
        });
        ScoreAttribution { reason, sources: breakdowns.collect() }
    }

    /// Returns the sources of `group`, sorted by descending value.
    fn attribute_group(&self, group: TermGroup) -> Vec<AttributionSource> {
        let terms = iter_term_indexes(group).filter(|&index| self.term_contributions[index] != 0.0);
        let mut sources = Vec::<AttributionSource>::new();
        let mut source_indices = foldhash::HashMap::default();
        for (origin, value) in terms.flat_map(|index| self.attribute_term(index)) {
            // A subject's product may contribute through several terms, so merge its entries.
            let source_index = match origin {
                SourceOrigin::Product(source_product) => {
                    *source_indices.entry(source_product).or_insert(sources.len())
                }
                _ => sources.len(),
            };
            match sources.get_mut(source_index) {
                Some(source) => source.value += value,
                None => sources.push(AttributionSource { origin, value }),
            }
        }
        sources.retain(|source| source.value != 0.0);
        sources.sort_by(|a, b| b.value.total_cmp(&a.value));
        sources
    }

    /// Rescales the source scores of a term so that they sum to its contribution.
    fn attribute_term(&self, term_index: usize) -> impl Iterator<Item = (SourceOrigin, f64)> {
        let source_scores = self.terms.attribute_term(term_index, self.product);
        let scale = match source_scores.iter().map(|&(_, score)| f64::from(score)).sum::<f64>() {
            0.0 => self.unit_contributions[term_index],
            total_score => self.term_contributions[term_index] / total_score,
        };
        source_scores.into_iter().map(move |(origin, score)| (origin, scale * f64::from(score)))
    }

    /// Formats the probability and its main causes, for example "11% chance. Goes with your jar; 9
    /// of 50 similar customers bought it; selling fast this week." `sources` is indexed by group.
    fn format_reason(&self, sources: &[Vec<AttributionSource>], names: &ProductNames) -> String {
        let contributions = TermGroup::VARIANTS.iter().map(|&group| (group, self.sum_group(group)));
        let contributions = contributions.sorted_by(|a, b| b.1.total_cmp(&a.1)).collect_vec();
        let min_contribution = MIN_CONTRIBUTION_RATIO * contributions[0].1.max(0.0);
        let groups = contributions.into_iter().filter(|&(_, value)| value > min_contribution);
        // Put subject-specific groups before popularity and newness.
        let groups = groups
            .sorted_by_key(|(group, _)| matches!(group, TermGroup::Sales | TermGroup::Newness));
        let group_clauses = groups.filter_map(|(group, _)| {
            let clause = self.terms.describe_group(group, self.product);
            clause.or_else(|| self.describe_top_source(&sources[group as usize], names))
        });
        let clauses = self.format_interactions().into_iter().chain(group_clauses);
        let mut clauses = clauses.take(MAX_CLAUSE_COUNT).collect_vec();
        if clauses.is_empty() {
            clauses.extend(self.terms.describe_group(TermGroup::Sales, self.product));
        }
        let probability = format_sentence(&format!("{} chance", format_percent(self.probability)));
        format!("{probability} {}", format_sentence(&clauses.join("; ")))
    }

    /// Describes the largest positive element of `sources`, other than the product itself.
    fn describe_top_source(
        &self,
        sources: &[AttributionSource],
        names: &ProductNames,
    ) -> Option<String> {
        let query = &self.terms.query;
        let top_source = sources.iter().find(|source| {
            source.value > 0.0 && source.origin != SourceOrigin::Product(self.product)
        })?;
        Some(match &top_source.origin {
            &SourceOrigin::Product(source) if query.subject.has_purchased(source) => {
                format!("goes with your {}", names.get_label(source))
            }
            &SourceOrigin::Product(source) => {
                format!("goes with {}, which you looked at", names.get_label(source))
            }
            SourceOrigin::Neighbor(_) => {
                let neighbor_count = format_count(query.neighbors.len(), "similar customer");
                format!("{} of {neighbor_count} bought it", format_integer(sources.len()))
            }
            SourceOrigin::Word(word) => format!("chosen by others who searched for \"{word}\""),
            SourceOrigin::Feature(_) => return None,
        })
    }

    /// Formats the subject's interactions with the product, for example "bought 6 times, about every
    /// 21 days, last 25 days ago".
    fn format_interactions(&self) -> Option<String> {
        let SubjectQuery { subject, training_set, time_quantiles, .. } = self.terms.query;
        let interaction = subject.find_interaction_counts(self.product)?;
        let repurchase =
            RepurchaseInterval::from_events(subject.get_product_events(interaction.product))
                .filter(|_| time_quantiles.has_distinct_times());
        let Some((repurchase, (_, now))) = repurchase.zip(training_set.time_range) else {
            return Some(format!("you {}", interaction.format_counts()));
        };
        let format_days = |count: f64| format_count(count.round() as usize, "day");
        let elapsed_days = repurchase.compute_elapsed_days(now)?;
        let date_text = match elapsed_days {
            0.0 => "today".into(),
            1.0 => "yesterday".into(),
            _ => format!("{} ago", format_days(elapsed_days)),
        };
        let last_purchase_prefix = if elapsed_days > 1.0 { "last" } else { "the last time" };
        Some(match repurchase.mean_interval_days {
            None => format!("bought once, {date_text}"),
            // A single interval is too small a sample to report a mean.
            Some(_) if repurchase.purchase_day_count == 2 => {
                format!("bought twice, {last_purchase_prefix} {date_text}")
            }
            Some(interval) => {
                let interval_text =
                    if interval < 1.5 { "day".into() } else { format_days(interval) };
                format!(
                    "bought {} times, about every {interval_text}, {last_purchase_prefix} {date_text}",
                    format_integer(repurchase.purchase_day_count)
                )
            }
        })
    }
}

fn iter_term_indexes(group: TermGroup) -> impl Iterator<Item = usize> {
    get_list_terms().iter().positions(move |term| term.group == group)
}
