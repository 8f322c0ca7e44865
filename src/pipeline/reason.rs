//! Generates the one-sentence reason for a recommendation from score contributions, neighbor overlap
//! and feature preferences.

use std::cmp::Reverse;
use std::ops::Range;

use itertools::Itertools;

use crate::data::ids::define_index_types;
use crate::data::{
    CustomerIndex, InteractionCounts, ProductIndex, Subject, TrainingSet, TypedIndex,
};
use crate::models::GeneratorKind;
use crate::models::bayes::{BayesFactor, BayesModel, Likelihood, compute_likelihood_contrast};
use crate::models::features::ProductNames;
use crate::models::generators::{ReasonTemplate, get_spec};
use crate::models::neighbors::Neighbor;
use crate::models::scoring::{Contributor, ScoreContribution};
use crate::models::similarity::{CustomerSimilarity, SharedEvidence};
use crate::util::text::{
    format_count, format_integer, format_list, format_percent, format_sentence,
};

/// The inputs needed to format a reason sentence.
pub struct ReasonFormatter<'a> {
    pub generator: GeneratorKind,
    pub score: f64,
    pub contributions: &'a [ScoreContribution],
    pub context: &'a ReasonContext,
}

impl ReasonFormatter<'_> {
    pub fn format_reason(&self, names: &ProductNames) -> String {
        format_sentence(&match get_spec(self.generator).reason_template {
            ReasonTemplate::Posterior => self.format_posterior_reason(),
            ReasonTemplate::NeighborPurchases | ReasonTemplate::NeighborInterest => {
                self.format_neighbor_reason(names)
            }
            ReasonTemplate::Sales | ReasonTemplate::Signals => self.format_buyer_count(),
            ReasonTemplate::RecentSales => self.format_recent_sales_reason(),
            ReasonTemplate::ExternalRank => self.format_external_rank_reason(),
            ReasonTemplate::SubjectInteractions => self.format_interaction_reason(),
            ReasonTemplate::SubjectProducts => self.format_related_products_reason(names),
        })
    }

    fn format_buyer_count(&self) -> String {
        let buyers = format_count(self.context.buyer_count as usize, "customer");
        format!("{buyers} bought it, {} of everybody", format_percent(self.context.buyer_fraction))
    }

    /// Iterates over the contributors with a positive contribution, largest first.
    fn iter_positive_contributors(&self) -> impl Iterator<Item = Contributor> {
        let positive = self.contributions.iter().filter(|contribution| contribution.value > 0.0);
        positive
            .sorted_by(|a, b| b.value.total_cmp(&a.value))
            .map(|contribution| contribution.contributor)
    }

    fn format_recent_sales_reason(&self) -> String {
        let Some(Contributor::Term(window)) =
            self.contributions.first().map(|contribution| contribution.contributor)
        else {
            return format!("{}.", self.format_buyer_count());
        };
        let (recent_buyers, total_buyer_count) =
            (format_count(self.score as usize, "customer"), self.context.buyer_count as usize);
        match self.score as usize == total_buyer_count {
            true => format!("{recent_buyers} bought it in the {window}."),
            false => {
                format!(
                    "{recent_buyers} bought it in the {window}, of {} who ever did.",
                    format_integer(total_buyer_count)
                )
            }
        }
    }

    fn format_external_rank_reason(&self) -> String {
        match (get_spec(self.generator).title, self.score) {
            (title, 0.0) => format!("It is not in the list of {title}."),
            (title, score) => format!("It is number {:.0} in the list of {title}.", score.recip()),
        }
    }

    fn format_posterior_reason(&self) -> String {
        let ReasonContext { preference_clause, neighbor_count, neighbor_buyer_count, .. } =
            self.context;
        let preference_clause = preference_clause.as_deref().unwrap_or_default();
        match (get_spec(self.generator).uses_neighbors, *neighbor_buyer_count) {
            (false, _) if self.score > 0.0 => format!("{preference_clause}."),
            (false, _) => format!("{preference_clause}. {}.", self.format_buyer_count()),
            (true, 0) => format!(
                "{preference_clause}. No similar customer bought it; {}.",
                self.format_buyer_count()
            ),
            (true, buyer_count) => format!(
                "{preference_clause}. It is a candidate because {} of {} bought it.",
                format_integer(buyer_count),
                format_count(*neighbor_count, "similar customer")
            ),
        }
    }

    fn format_interaction_reason(&self) -> String {
        let Some(interactions) = self.context.subject_interactions else {
            return format!("You never looked at it; {}.", self.format_buyer_count());
        };
        format!("You {}.", interactions.format_counts())
    }

    fn format_related_products_reason(&self, names: &ProductNames) -> String {
        let products =
            self.iter_positive_contributors().filter_map(|contributor| match contributor {
                Contributor::Product(product) => Some(names.get_label(product)),
                _ => None,
            });
        let products = products.collect_vec();
        let top_products = format_list(products.iter().take(2));
        let main_clause = match products.len() {
            0 => "None of your products points to it".into(),
            1 | 2 => format!("It goes with your {top_products}"),
            count => {
                format!(
                    "It goes with {} of your products, most of all {top_products}",
                    format_integer(count)
                )
            }
        };
        format!("{main_clause}; {}.", self.format_buyer_count())
    }

    fn format_neighbor_reason(&self, names: &ProductNames) -> String {
        if self.context.neighbor_count == 0 {
            return format!("No similar customer was found; {}.", self.format_buyer_count());
        }
        let overall_percent = format_percent(self.context.buyer_fraction);
        let format_neighbor_fraction = |count: usize| {
            let count = if count == 0 && self.context.neighbor_count > 1 {
                "None".into()
            } else {
                format_integer(count)
            };
            format!("{count} of {}", format_count(self.context.neighbor_count, "similar customer"))
        };
        let contributor_count = self
            .iter_positive_contributors()
            .filter(|contributor| matches!(contributor, Contributor::Neighbor(_)))
            .count();
        let includes_clicks =
            get_spec(self.generator).reason_template == ReasonTemplate::NeighborInterest;
        let main_clause =
            if includes_clicks && contributor_count > self.context.neighbor_buyer_count {
                format!(
                    "{} looked at it and {} bought it",
                    format_neighbor_fraction(contributor_count),
                    self.context.neighbor_buyer_count
                )
            } else {
                format!("{} bought it", format_neighbor_fraction(self.context.neighbor_buyer_count))
            };
        format!(
            "{main_clause}, against {overall_percent} of everybody{}.",
            self.format_overlap_clause(names)
        )
    }

    fn format_overlap_clause(&self, names: &ProductNames) -> String {
        let (mut products, mut searches) = (Vec::new(), Vec::new());
        for item in &self.context.shared_items {
            match item {
                SharedEvidence::Product(product) => products.push(names.get_label(*product)),
                SharedEvidence::Search(text) => searches.push(format!("\"{text}\"")),
            }
        }
        let clauses =
            [("share your", format_list(products)), ("searched for", format_list(searches))];
        let clauses = clauses.iter().filter(|(_, items)| !items.is_empty());
        match format_list(clauses.map(|(verb, items)| format!("{verb} {items}"))) {
            empty if empty.is_empty() => empty,
            clauses => format!("; they {clauses}"),
        }
    }
}

/// The maximum number of nearest buyers whose products and searches are intersected with the
/// subject's.
const MAX_COMPARED_BUYERS: usize = 25;
/// The maximum number of shared products and searches that a reason lists.
const MAX_SHARED_ITEMS_IN_REASON: usize = 2;

define_index_types!(SharedItemIndex: "shared item");

/// Purchase statistics and neighbor overlap for one product, which its reason sentence cites.
#[derive(Debug, Clone)]
pub struct ReasonContext {
    pub neighbor_count: usize,
    pub neighbor_buyer_count: usize,
    /// The subject's own event counts for the product.
    pub subject_interactions: Option<InteractionCounts>,
    /// The number of distinct buyers. `buyer_fraction` is their fraction of all customers.
    pub buyer_count: u32,
    pub buyer_fraction: f64,
    /// The products and searches that the neighbors who bought the product most often share with the
    /// subject.
    pub shared_items: Vec<SharedEvidence>,
    /// How the product's features match the subject's purchases. Set only if the score is a
    /// posterior.
    pub preference_clause: Option<String>,
}

/// Memoizes the overlap between a subject and each of its neighbors, for reuse across products.
pub struct NeighborOverlapCache<'a> {
    training_set: &'a TrainingSet,
    similarity: Option<&'a dyn CustomerSimilarity>,
    bayes: Option<BayesModel<'a>>,
    subject: &'a Subject,
    neighbors: &'a [Neighbor<CustomerIndex>],
    /// Each neighbor's range in `overlap_indices`, computed on first use.
    overlap_ranges: Vec<Option<Range<usize>>>,
    overlap_indices: Vec<SharedItemIndex>,
    distinct_items: Vec<SharedEvidence>,
    item_indices: foldhash::HashMap<SharedEvidence, SharedItemIndex>,
}

impl<'a> NeighborOverlapCache<'a> {
    pub fn new(
        training_set: &'a TrainingSet,
        similarity: Option<&'a dyn CustomerSimilarity>,
        bayes: Option<BayesModel<'a>>,
        subject: &'a Subject,
        neighbors: &'a [Neighbor<CustomerIndex>],
    ) -> Self {
        let (overlap_ranges, (overlap_indices, distinct_items, item_indices)) =
            (vec![None; neighbors.len()], Default::default());
        Self {
            training_set,
            similarity,
            bayes,
            subject,
            neighbors,
            overlap_ranges,
            overlap_indices,
            distinct_items,
            item_indices,
        }
    }

    pub fn build_reason_context(&mut self, product: ProductIndex) -> ReasonContext {
        let Self { training_set, subject, neighbors, .. } = *self;
        let buyer_ranks = neighbors
            .iter()
            .positions(|neighbor| training_set.has_purchased(neighbor.customer, product));
        let buyer_ranks = buyer_ranks.collect_vec();
        let preference_clause =
            self.bayes.as_ref().map(|model| format_preference_clause(model, product));
        // A reason based on feature preferences does not list shared items.
        let compared_count = if preference_clause.is_some() {
            0
        } else {
            buyer_ranks.len().min(MAX_COMPARED_BUYERS)
        };
        ReasonContext {
            neighbor_count: neighbors.len(),
            neighbor_buyer_count: buyer_ranks.len(),
            subject_interactions: subject.find_interaction_counts(product).copied(),
            buyer_count: training_set.buyer_counts[product],
            buyer_fraction: f64::from(training_set.buyer_counts[product])
                / training_set.customers.len() as f64,
            shared_items: self.find_most_shared_items(&buyer_ranks[..compared_count], product),
            preference_clause,
        }
    }

    /// Returns the items that most of the neighbors at `ranks` share with the subject, except
    /// `excluded_product`. Ties are broken by first occurrence, nearest neighbor first.
    fn find_most_shared_items(
        &mut self,
        ranks: &[usize],
        excluded_product: ProductIndex,
    ) -> Vec<SharedEvidence> {
        let overlap_ranges = ranks.iter().map(|&rank| self.get_overlap_range(rank)).collect_vec();
        let (mut counts, mut seen_items) = (vec![0u32; self.distinct_items.len()], Vec::new());
        for &item_index in overlap_ranges.into_iter().flat_map(|range| &self.overlap_indices[range])
        {
            seen_items.extend((counts[item_index] == 0).then_some(item_index));
            counts[item_index] += 1;
        }
        seen_items.retain(|&item_index| {
            self.distinct_items[item_index] != SharedEvidence::Product(excluded_product)
        });
        let ranked = seen_items
            .iter()
            .enumerate()
            .map(|(order, &item_index)| (Reverse(counts[item_index]), order));
        ranked
            .k_smallest(MAX_SHARED_ITEMS_IN_REASON)
            .map(|(_, order)| self.distinct_items[seen_items[order]].clone())
            .collect()
    }

    fn get_overlap_range(&mut self, rank: usize) -> Range<usize> {
        let compute_overlap = || {
            let (start, neighbor) = (
                self.overlap_indices.len(),
                Subject::from_customer(self.training_set, self.neighbors[rank].customer),
            );
            for item in self
                .similarity
                .iter()
                .flat_map(|similarity| similarity.find_shared_evidence(self.subject, &neighbor))
            {
                self.overlap_indices.push(*self.item_indices.entry(item).or_insert_with_key(
                    |item| {
                        self.distinct_items.push(item.clone());
                        SharedItemIndex::from_usize(self.distinct_items.len() - 1)
                    },
                ));
            }
            start..self.overlap_indices.len()
        };
        self.overlap_ranges[rank].get_or_insert_with(compute_overlap).clone()
    }
}

/// Describes the most influential Bayes factors of `product`: "It fits your taste: 6 of the 9
/// products you bought share its Material (Wool)".
pub fn format_preference_clause(model: &BayesModel, product: ProductIndex) -> String {
    if model.get_class_sizes().yes == 0 {
        return "You have bought nothing, so your taste is unknown".into();
    }
    let mut factors = Vec::new();
    let posterior = model.compute_posterior(product, |factor| factors.push(factor));
    factors.sort_by(|a, b| {
        compute_likelihood_contrast(b.class_likelihoods)
            .total_cmp(&compute_likelihood_contrast(a.class_likelihoods))
    });
    // Smoothing can favor a value that the customer never purchased, so a positive count is required
    // too.
    let is_positive = |factor: &&BayesFactor| {
        compute_likelihood_contrast(factor.class_likelihoods) > 0.0
            && factor.class_likelihoods.yes.count > 0
    };
    let positive_factors = factors.iter().filter(is_positive).take(2).collect_vec();
    let negative_factor =
        factors.last().filter(|factor| compute_likelihood_contrast(factor.class_likelihoods) < 0.0);
    let (summary, first, second) = match (&positive_factors[..], negative_factor) {
        ([best, ..], Some(worst)) if posterior <= model.compute_prior() => {
            ("It fits your taste only in part", *best, Some(("but", worst)))
        }
        ([best, rest @ ..], _) => {
            ("It fits your taste", *best, rest.first().map(|&next| ("and", next)))
        }
        ([], Some(worst)) => ("It is not to your usual taste", worst, None),
        ([], None) => return "Your purchases say nothing for or against its features".into(),
    };
    let Likelihood { count, of, .. } = first.class_likelihoods.yes;
    let count_phrase = match (count, of) {
        (0, 0 | 1) => "nothing you bought shares".into(),
        (1, 1) => "the one product you bought shares".into(),
        _ => {
            let verb = if count > 1 { "share" } else { "shares" };
            format!(
                "{} of the {} you bought {verb}",
                format_count_or_none(count),
                format_count(of as usize, "product")
            )
        }
    };
    let second = second.map(|(conjunction, factor)| {
        let count = factor.class_likelihoods.yes.count;
        let qualifier = if conjunction == "but" && count > 0 { "only " } else { "" };
        format!(
            ", {conjunction} {qualifier}{} its {}",
            format_count_or_none(count),
            format_factor(model, factor)
        )
    });
    format!(
        "{summary}: {count_phrase} its {}{}",
        format_factor(model, first),
        second.unwrap_or_default()
    )
}

fn format_count_or_none(count: u32) -> String {
    if count == 0 { "none".into() } else { format_integer(count as usize) }
}

/// Formats `factor` as "Material (Wool)" or `word "wool"`.
fn format_factor(model: &BayesModel, factor: &BayesFactor) -> String {
    let value = &model.features.values[factor.value];
    match &model.features.features[value.feature] {
        feature if feature.is_name_words => format!("word \"{}\"", value.label),
        feature => format!("{} ({})", feature.name, value.label),
    }
}
