//! EASE (Steck, 2019): a linear item-item model. Its weights are exact if they fit the memory
//! budget, and otherwise a sparse approximation fitted in overlapping blocks.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;

use super::spec::{FitConfig, FitDependencies, GeneratorSpec, ReasonTemplate};
use crate::data::{CsrArray, CustomerIndex, ProductIndex, Subject, TrainingSet, TypedIndex};
use crate::models::ease_solver::{
    BlockProductIndex, DenseEaseWeights, compute_precision_matrix, compute_ridge_penalty,
};
use crate::models::scoring::{Contributor, Generator, ScoreAccumulator, ScoreContribution, Scorer};
use crate::models::statistics::{
    CooccurrenceMatrix, CosineConfig, InterestWeighting, SparseWeights, TimeQuantiles,
    transpose_rows,
};
use crate::models::validation::select_hyperparameter;
use crate::models::{FitContext, FixedPointScore};
use crate::util::text::format_integer;
use crate::util::timings::PipelineStage;
use crate::util::{Result, Task};

pub const EASE_SPEC: GeneratorSpec = GeneratorSpec {
    title: "EASE",
    score_label: "score",
    uses_neighbors: false,
    is_baseline: false,
    is_study_procedure: false,
    reason_template: ReasonTemplate::SubjectProducts,
    exclusion_reason: "the customer's products do not add up in its favor",
    fit_dependencies: FitDependencies::AllowRepeats,
    parameters: &[],
    fit: fit_ease,
};

struct EaseGenerator {
    weights: Arc<EaseWeights>,
    notes: Vec<String>,
}

fn fit_ease(context: &FitContext, config: &FitConfig, task: &Task) -> Result<Box<dyn Generator>> {
    let build_generator = |context: &FitContext, weighting, budget| {
        Ok(EaseGenerator {
            weights: EaseWeights::get_or_fit(context, weighting, budget, task)?,
            notes: Vec::new(),
        })
    };
    let weightings = [InterestWeighting::TimeDecayed, InterestWeighting::Binary];
    let has_timestamps = TimeQuantiles::get_or_fit(context, task)?.has_distinct_times();
    let selected_weighting = match has_timestamps {
        true => select_hyperparameter(
            context,
            &weightings,
            config.allow_repeats,
            task,
            |validation_context, weighting| {
                build_generator(validation_context, weighting, EaseFitBudget::Validation)
            },
        )?,
        false => Some(InterestWeighting::Binary),
    };
    let mut generator = build_generator(
        context,
        selected_weighting.unwrap_or(InterestWeighting::TimeDecayed),
        EaseFitBudget::Full,
    )?;

    let weighting_note = match selected_weighting {
        _ if !has_timestamps => "counts each product once, since no event is later than another",
        Some(InterestWeighting::Binary) => {
            "counts each product once, which did best on the validation window"
        }
        Some(_) => "favors recent events, which did best on the validation window",
        None => "favors recent events, since history is too small to choose on a validation window",
    };
    generator.notes.push(format!(
        "{} It {weighting_note}.",
        generator.weights.format_note(&context.training_set)
    ));
    Ok(Box::new(generator))
}

impl Generator for EaseGenerator {
    fn create_scorer<'a>(&'a self, subject: &'a Subject) -> Box<dyn Scorer + 'a> {
        Box::new(EaseScorer { weights: &self.weights, subject })
    }

    fn get_notes(&self) -> Vec<String> {
        self.notes.clone()
    }

    /// Includes the shared weights, although they have their own cache entry, so that eviction also
    /// drops this reference to them.
    fn memory_size(&self) -> usize {
        self.weights.memory_size()
    }
}

struct EaseScorer<'a> {
    weights: &'a EaseWeights,
    subject: &'a Subject,
}

impl Scorer for EaseScorer<'_> {
    fn generate_candidates(&mut self, top_k: usize, accumulator: &mut ScoreAccumulator) {
        let scores = self.weights.compute_scores(self.subject);
        accumulator.add_top_scores(
            Contributor::Term("score"),
            top_k,
            FixedPointScore::MIN_POSITIVE,
            scores.iter().copied(),
        );
    }

    fn compute_score(
        &self,
        product: ProductIndex,
        raw_score: f64,
        contributions: Option<&mut Vec<ScoreContribution>>,
    ) -> f64 {
        let Some(contributions) = contributions else { return raw_score };
        let terms = self.weights.compute_contributions(self.subject, product).into_iter();
        *contributions = terms
            .map(|(source_product, value)| ScoreContribution {
                contributor: Contributor::Product(source_product),
                value,
            })
            .collect();
        ScoreContribution::sum_values(contributions)
    }
}

const MAX_WEIGHT_BYTES: usize = 64 << 20;
const MAX_EXACT_PRODUCT_COUNT: usize = (MAX_WEIGHT_BYTES / size_of::<f32>()).isqrt();
/// The minimum number of weights retained per product, regardless of catalog size.
const MIN_WEIGHTS_PER_PRODUCT: usize = 50;
/// Fitting all blocks costs about `catalog size × block size²` operations. This budget limits the
/// fit to a few seconds, until the block size reaches `MIN_BLOCK_SIZE`.
const BLOCK_OPERATION_BUDGET: u64 = 40_000_000_000;
const MIN_BLOCK_SIZE: usize = 512;
const MAX_BLOCK_SIZE: usize = 1536;
/// The number of nearest neighbors per product in the graph used to build blocks.
const NEAREST_PRODUCT_COUNT: usize = 100;

/// Selects the block size and the number of retained weights for a catalog that is too large for
/// exact weights.
#[derive(Clone, Copy, PartialEq)]
pub enum EaseFitBudget {
    /// The minimum block size and weight count, which suffice to compare two interest weightings.
    Validation,
    Full,
}

pub struct EaseWeights {
    weighting: InterestWeighting,
    time_quantiles: Arc<TimeQuantiles>,
    weight_matrix: WeightMatrix,
}

enum WeightMatrix {
    Exact(DenseEaseWeights),
    Sparse(SparseWeights<ProductIndex>),
}

impl EaseWeights {
    fn get_or_fit(
        context: &FitContext,
        weighting: InterestWeighting,
        budget: EaseFitBudget,
        task: &Task,
    ) -> Result<Arc<Self>> {
        let key = (weighting, budget);
        context.get_or_fit(key, PipelineStage::Generate, task, Self::memory_size, || {
            let time_quantiles = TimeQuantiles::get_or_fit(context, task)?;
            Self::fit(&context.training_set, time_quantiles, weighting, budget, task)
        })
    }

    pub fn fit(
        training_set: &TrainingSet,
        time_quantiles: Arc<TimeQuantiles>,
        weighting: InterestWeighting,
        budget: EaseFitBudget,
        task: &Task,
    ) -> Result<Self> {
        task.begin_stage("Fitting EASE", 0);
        let (catalog, product_count) = (&training_set.catalog, training_set.product_ids().len());
        let interests = weighting.build_matrix(training_set, &time_quantiles, task)?;
        let columns = transpose_rows(&interests, product_count);
        let compute_squared_norm =
            |column: &[(CustomerIndex, f32)]| column.iter().map(|e| f64::from(e.1 * e.1)).sum();
        let penalty =
            compute_ridge_penalty(columns.iter().map(|(_, column)| compute_squared_norm(column)));
        let build_block_interests = |block_products: &[ProductIndex]| {
            let entries = block_products.iter().enumerate().flat_map(|(index, &product)| {
                columns[product]
                    .iter()
                    .map(move |&(c, value)| (c, (BlockProductIndex::from_usize(index), value)))
            });
            CsrArray::from_pairs(interests.len(), entries)
        };
        if catalog.len() <= MAX_EXACT_PRODUCT_COUNT {
            task.begin_stage("Fitting EASE", catalog.len() as u64);
            let weights = DenseEaseWeights::fit(
                catalog.clone(),
                &build_block_interests(catalog),
                penalty,
                task,
            )?;
            return Ok(Self {
                weighting,
                time_quantiles,
                weight_matrix: WeightMatrix::Exact(weights),
            });
        }

        let nearest_products =
            CooccurrenceMatrix::new(training_set, &interests, CosineConfig::REGULARIZED)
                .find_nearest_products(NEAREST_PRODUCT_COUNT, task)?;
        let products_by_popularity =
            catalog.iter().copied().sorted_by_key(|&p| Reverse(columns[p].len()));
        let (max_block_size, weight_count) = match budget {
            EaseFitBudget::Validation => (MIN_BLOCK_SIZE, MIN_WEIGHTS_PER_PRODUCT),
            EaseFitBudget::Full => (MAX_BLOCK_SIZE, compute_weights_per_product(catalog.len())),
        };
        let block_size = ((BLOCK_OPERATION_BUDGET / catalog.len() as u64).isqrt() as usize)
            .clamp(MIN_BLOCK_SIZE, max_block_size);
        let blocks = partition_into_blocks(
            &products_by_popularity.collect_vec(),
            &nearest_products,
            block_size,
        );
        task.begin_stage("Fitting EASE", (blocks.len() * block_size) as u64);

        let fit_block = |ProductBlock { core, products }: ProductBlock| {
            let matrix = compute_precision_matrix(
                block_size,
                &build_block_interests(&products),
                penalty,
                task,
            )?;
            let rows = matrix
                .chunks(block_size)
                .enumerate()
                .filter(|&(index, _)| core.contains(&products[index]));
            Ok(rows
                .map(|(index, row)| {
                    (products[index], select_top_weights(&products, row, index, weight_count))
                })
                .collect_vec())
        };
        let weights_by_target: Vec<_> =
            blocks.into_par_iter().map(fit_block).collect::<Result<_>>()?;
        let weights_by_target = weights_by_target
            .into_iter()
            .flatten()
            .sorted_by_key(|&(target_product, _)| target_product)
            .collect_vec();
        let weights = weights_by_target.iter().flat_map(|(target_product, weights)| {
            weights
                .iter()
                .map(|&(source_product, weight)| (source_product, (*target_product, weight)))
        });
        Ok(Self {
            weighting,
            time_quantiles,
            weight_matrix: WeightMatrix::Sparse(CsrArray::from_pairs(product_count, weights)),
        })
    }

    /// Returns the score of every product that can have a nonzero score for `subject`.
    pub fn compute_scores(&self, subject: &Subject) -> Vec<(ProductIndex, f64)> {
        let interests = self.weighting.compute_interests(&subject.events, &self.time_quantiles);
        let weights = match &self.weight_matrix {
            WeightMatrix::Exact(weights) => return weights.compute_scores(&interests).collect(),
            WeightMatrix::Sparse(weights) => weights,
        };
        let mut scores = vec![0.0; weights.len()];
        for (source_product, interest) in interests {
            for &(product, weight) in &weights[source_product] {
                scores[product] += f64::from(interest) * f64::from(weight);
            }
        }
        (0..).map(ProductIndex::from_usize).zip(scores).collect()
    }

    /// Returns the contribution of each of the subject's products to the score of `product`.
    pub fn compute_contributions(
        &self,
        subject: &Subject,
        product: ProductIndex,
    ) -> Vec<(ProductIndex, f64)> {
        let compute_contribution = |(source_product, interest): (ProductIndex, f32)| {
            let weight = match &self.weight_matrix {
                WeightMatrix::Exact(weights) => weights.get_weight(source_product, product),
                WeightMatrix::Sparse(weights) => weights.get_weight(source_product, product),
            };
            Some((source_product, f64::from(interest) * f64::from(weight?)))
        };
        self.weighting
            .compute_interests(&subject.events, &self.time_quantiles)
            .into_iter()
            .filter_map(compute_contribution)
            .collect()
    }

    /// Returns a note that states whether the weights are exact or truncated.
    pub fn format_note(&self, training_set: &TrainingSet) -> String {
        let catalog_size = training_set.catalog.len();
        match self.weight_matrix {
            WeightMatrix::Exact(_) => "EASE is exact for the whole catalog.".into(),
            WeightMatrix::Sparse(_) => format!(
                "EASE keeps the {} strongest weights to each of {} products, since all would take over {} MiB.",
                format_integer(compute_weights_per_product(catalog_size)),
                format_integer(catalog_size),
                MAX_WEIGHT_BYTES >> 20
            ),
        }
    }

    pub fn memory_size(&self) -> usize {
        match &self.weight_matrix {
            WeightMatrix::Exact(weights) => weights.memory_size(),
            WeightMatrix::Sparse(weights) => weights.memory_size(),
        }
    }
}

/// Returns the `weight_count` weights of largest magnitude into the product at `target_index`, given
/// its `row` of the block's precision matrix.
fn select_top_weights(
    products: &[ProductIndex],
    row: &[f32],
    target_index: usize,
    weight_count: usize,
) -> Vec<(ProductIndex, f32)> {
    let compute_weight = |index: usize| row[index] / -row[target_index];
    let nonzero_indices =
        (0..row.len()).filter(|&index| index != target_index && compute_weight(index) != 0.0);
    // Pack magnitude and index into one `u64`, since quickselect is fastest on integer keys.
    let mut keys = nonzero_indices
        .map(|index| u64::from(compute_weight(index).abs().to_bits()) << 32 | index as u64)
        .collect_vec();
    let discarded_count = keys.len().saturating_sub(weight_count);
    if discarded_count > 0 {
        keys.select_nth_unstable(discarded_count);
    }
    keys[discarded_count..]
        .iter()
        .map(|&key| key as u32 as usize)
        .map(|index| (products[index], compute_weight(index)))
        .collect()
}

fn compute_weights_per_product(catalog_size: usize) -> usize {
    (MAX_WEIGHT_BYTES / size_of::<(ProductIndex, f32)>() / catalog_size)
        .max(MIN_WEIGHTS_PER_PRODUCT)
}

/// One quarter of a block is its core, and one sixteenth is reserved for best sellers.
const CORE_SIZE_DIVISOR: usize = 4;
const BEST_SELLERS_DIVISOR: usize = 16;

/// A set of related products that is small enough for the closed-form solution.
///
/// A product's weights come almost entirely from co-occurring products, so each block fits the
/// weights into its `core` from the core and its neighborhood.
pub struct ProductBlock {
    /// The target products. Each catalog product is in exactly one core.
    pub core: Vec<ProductIndex>,
    /// All products of the block, including `core`, sorted by id.
    pub products: Vec<ProductIndex>,
}

/// Builds overlapping blocks of `block_size` products by best-first search over `nearest_products`.
/// `products_by_popularity` is the catalog in descending popularity.
pub fn partition_into_blocks(
    products_by_popularity: &[ProductIndex],
    nearest_products: &SparseWeights<ProductIndex>,
    block_size: usize,
) -> Vec<ProductBlock> {
    let (mut blocks, mut is_covered) = (Vec::new(), vec![false; nearest_products.len()]);
    let mut seeds = products_by_popularity.iter().copied();
    loop {
        let (mut core, mut core_similarities) = (Vec::new(), vec![0.0f32; nearest_products.len()]);
        // The bit patterns of positive floats sort in numeric order.
        let mut frontier = BinaryHeap::<(u32, ProductIndex)>::new();
        while core.len() < block_size / CORE_SIZE_DIVISOR {
            let closest_product = frontier.pop().map(|(_, product)| product);
            let Some(product) = closest_product.or_else(|| seeds.next()) else { break };
            if !std::mem::replace(&mut is_covered[product], true) {
                core.push(product);
                for &(other, cosine) in &nearest_products[product] {
                    core_similarities[other] += cosine;
                    frontier.extend(
                        (!is_covered[other]).then(|| (core_similarities[other].to_bits(), other)),
                    );
                }
            }
        }
        if core.is_empty() {
            return blocks;
        }
        // Best sellers affect all weights, so always include them. The stable sort orders products
        // with zero similarity by popularity.
        let best_sellers = &products_by_popularity[..block_size / BEST_SELLERS_DIVISOR];
        core.iter()
            .chain(best_sellers)
            .for_each(|&product| core_similarities[product] = f32::INFINITY);
        let ranked_products = products_by_popularity
            .iter()
            .copied()
            .sorted_by(|&a, &b| core_similarities[b].total_cmp(&core_similarities[a]));
        blocks.push(ProductBlock {
            core,
            products: ranked_products.take(block_size).sorted().collect(),
        });
    }
}
