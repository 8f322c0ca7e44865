//! Baseline generators: all-time popularity, recent popularity, and the subject's interaction
//! profile.

use std::cmp::Reverse;

use itertools::Itertools;

use super::spec::{FitConfig, FitDependencies, GeneratorSpec, ReasonTemplate};
use crate::data::{ProductIndex, Step, Subject, TrainingSet};
use crate::models::FitContext;
use crate::models::profile::ProfileScaler;
use crate::models::scoring::{Contributor, Generator, ScoreAccumulator, Scorer};
use crate::models::statistics::iter_latest_purchases;
use crate::models::validation::select_hyperparameter;
use crate::util::error::ignore_unsupported;
use crate::util::{Result, Task};

pub const POPULAR_SPEC: GeneratorSpec = GeneratorSpec {
    title: "Best sellers",
    score_label: "buyers",
    uses_neighbors: false,
    is_baseline: true,
    is_study_procedure: false,
    reason_template: ReasonTemplate::Sales,
    exclusion_reason: "nothing in history speaks for it",
    fit_dependencies: FitDependencies::TrainingSetOnly,
    parameters: &[],
    fit: |context, _, _| {
        Ok(Box::new(PopularityGenerator::from_training_set(&context.training_set)))
    },
};

/// Scores a product by its number of distinct buyers, in the whole training set or in a recent
/// window.
#[derive(Clone)]
pub struct PopularityGenerator {
    /// `(product, buyer count)` pairs in ranking order.
    pub ranked_products: Vec<(ProductIndex, u32)>,
    /// The label of the score contribution: "buyers", or the name of the time window.
    pub term_label: &'static str,
    pub note: Option<String>,
}

impl PopularityGenerator {
    fn from_training_set(training_set: &TrainingSet) -> Self {
        let ranked_products = training_set
            .best_sellers
            .iter()
            .map(|&product| (product, training_set.buyer_counts[product]));
        Self { ranked_products: ranked_products.collect(), term_label: "buyers", note: None }
    }
}

impl Generator for PopularityGenerator {
    fn create_scorer<'a>(&'a self, _: &'a Subject) -> Box<dyn Scorer + 'a> {
        Box::new(self)
    }

    fn get_notes(&self) -> Vec<String> {
        self.note.iter().cloned().collect()
    }

    fn memory_size(&self) -> usize {
        size_of_val(&self.ranked_products[..])
    }
}

impl Scorer for &PopularityGenerator {
    fn generate_candidates(&mut self, top_k: usize, accumulator: &mut ScoreAccumulator) {
        // Some products may be excluded, so add batches until there are `top_k` candidates.
        let mut remaining = &self.ranked_products[..];
        loop {
            let (batch, tail) = remaining.split_at(top_k.max(1).min(remaining.len()));
            let scores = batch.iter().map(|&(product, count)| (product, f64::from(count)));
            accumulator.add_scores(Contributor::Term(self.term_label), scores);
            remaining = tail;
            if accumulator.len() >= top_k || remaining.is_empty() {
                break;
            }
        }
    }
}

pub const TRENDING_SPEC: GeneratorSpec = GeneratorSpec {
    title: "Trending",
    score_label: "buyers",
    uses_neighbors: false,
    is_baseline: true,
    is_study_procedure: false,
    reason_template: ReasonTemplate::RecentSales,
    exclusion_reason: "nobody bought it lately",
    fit_dependencies: FitDependencies::AllowRepeats,
    parameters: &[],
    fit: fit_trending,
};

/// The length in days and the label of each window. The longest comes first, so that ties select the
/// window with the least variance.
const TRENDING_WINDOWS: [(f64, &str); 9] = [
    (f64::INFINITY, "whole history"),
    (180.0, "last 180 days"),
    (90.0, "last 90 days"),
    (60.0, "last 60 days"),
    (30.0, "last 30 days"),
    (14.0, "last 14 days"),
    (7.0, "last 7 days"),
    (3.0, "last 3 days"),
    (1.0, "last day"),
];
/// The minimum buyer count of a window's tenth-ranked product. Below it, the ranking is noisy and
/// can have the best validation F1 by chance.
const MIN_TENTH_PRODUCT_BUYER_COUNT: u32 = 10;

/// Fits the trending generator, which counts distinct buyers in the window with the best validation
/// F1.
fn fit_trending(
    context: &FitContext,
    config: &FitConfig,
    task: &Task,
) -> Result<Box<dyn Generator>> {
    let mut rankings = rank_products_by_window(&context.training_set);
    let (window_index, selection_reason) = match context.training_set.time_range {
        None => (0, "since the data has no times"),
        Some(_) => match select_trending_window(context, &rankings, config.allow_repeats, task)? {
            Some(window_index) => (window_index, "which did best on the validation window"),
            None => (0, "since history is too small to choose a shorter span"),
        },
    };
    let ranking = rankings.swap_remove(window_index);
    let note = Some(format!(
        "Trending counts the buyers of the {}, {selection_reason}.",
        ranking.term_label
    ));
    Ok(Box::new(PopularityGenerator { note, ..ranking }))
}

fn select_trending_window(
    context: &FitContext,
    rankings: &[PopularityGenerator],
    allow_repeats: bool,
    task: &Task,
) -> Result<Option<usize>> {
    let Some(validation) = ignore_unsupported(context.split_validation(task))? else {
        return Ok(None);
    };
    let validation_rankings = rank_products_by_window(&validation.data_split);
    let has_enough_buyers = |ranking: &PopularityGenerator| {
        let tenth_entry = ranking.ranked_products.iter().take(10).next_back();
        tenth_entry.is_some_and(|&(_, buyer_count)| buyer_count >= MIN_TENTH_PRODUCT_BUYER_COUNT)
    };
    let eligible_windows = (0..TRENDING_WINDOWS.len()).filter(|&index| {
        has_enough_buyers(&rankings[index]) && has_enough_buyers(&validation_rankings[index])
    });
    select_hyperparameter(
        context,
        &eligible_windows.collect_vec(),
        allow_repeats,
        task,
        |_, index| Ok(validation_rankings[index].clone()),
    )
}

/// Returns the popularity ranking for each of [`TRENDING_WINDOWS`].
fn rank_products_by_window(training_set: &TrainingSet) -> Vec<PopularityGenerator> {
    let mut buyer_counts = vec![[0u32; TRENDING_WINDOWS.len()]; training_set.buyer_counts.len()];
    for &customer in &training_set.customers {
        for purchase in iter_latest_purchases(training_set, customer) {
            let age_days =
                training_set.time_range.map_or(0.0, |(_, end)| end.count_days_since(purchase.time));
            let windows = buyer_counts[purchase.product].iter_mut().zip(TRENDING_WINDOWS);
            windows.for_each(|(count, (days, _))| *count += u32::from(age_days <= days));
        }
    }
    let build_ranking = |(window_index, (_, term_label)): (usize, (f64, &'static str))| {
        let product_counts = training_set
            .best_sellers
            .iter()
            .map(|&product| (product, buyer_counts[product][window_index]));
        let nonzero_counts = product_counts.filter(|&(_, count)| count > 0);
        PopularityGenerator {
            ranked_products: nonzero_counts.sorted_by_key(|&(_, count)| Reverse(count)).collect(),
            term_label,
            note: None,
        }
    };
    TRENDING_WINDOWS.into_iter().enumerate().map(build_ranking).collect()
}

pub const OWN_PROFILE_SPEC: GeneratorSpec = GeneratorSpec {
    title: "Own",
    score_label: "interest",
    uses_neighbors: false,
    is_baseline: true,
    is_study_procedure: false,
    reason_template: ReasonTemplate::SubjectInteractions,
    exclusion_reason: "the customer never looked at it",
    fit_dependencies: FitDependencies::TrainingSetOnly,
    parameters: &[],
    fit: |context, _, _| {
        Ok(Box::new(SubjectProfileGenerator { catalog_size: context.training_set.catalog.len() }))
    },
};

const STEP_TERM_LABELS: [&str; 3] = ["own clicks", "own baskets", "own purchases"];

/// Scores a product by its value in the subject's profile: viewed products, and purchased ones if
/// `allow_repeats` is set.
struct SubjectProfileGenerator {
    catalog_size: usize,
}

impl Generator for SubjectProfileGenerator {
    fn create_scorer<'a>(&'a self, subject: &'a Subject) -> Box<dyn Scorer + 'a> {
        Box::new(SubjectProfileScorer {
            subject,
            scaler: ProfileScaler::new(&subject.interactions, self.catalog_size),
        })
    }
}

struct SubjectProfileScorer<'a> {
    subject: &'a Subject,
    scaler: ProfileScaler,
}

impl Scorer for SubjectProfileScorer<'_> {
    fn generate_candidates(&mut self, _: usize, accumulator: &mut ScoreAccumulator) {
        for (step, term_label) in Step::ALL.into_iter().zip(STEP_TERM_LABELS) {
            let interactions = self
                .subject
                .interactions
                .iter()
                .filter(|interaction| interaction.get_count(step) > 0);
            let values = interactions.map(|interaction| {
                (interaction.product, self.scaler.compute_term(interaction, step))
            });
            accumulator.add_scores(Contributor::Term(term_label), values);
        }
    }
}
