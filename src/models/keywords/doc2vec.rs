//! Doc2Vec document embeddings, trained by stochastic gradient descent with negative sampling.
//!
//! Training and inference share one SGD pass, which is single-threaded for determinism. Negative
//! samples are drawn several steps ahead, so that their weight rows can be prefetched.

use std::ops::Range;
use std::sync::LazyLock;

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use pulp::{Arch, Simd, WithSimd};
use rand::{RngCore, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::corpus::{DocumentIndex, SearchCorpus, TermIndex, TrigramTable};
use super::matrix::{CacheLine, EmbeddingMatrix, TermWeights};
use crate::data::{CsrArray, TypedIndex};
use crate::util::{Result, Task};

const INITIAL_LEARNING_RATE: f64 = 0.025;
/// The number of SGD steps between learning rate updates and cancellation checks; well under a
/// millisecond.
const STEPS_PER_BATCH: usize = 4096;
/// The maximum number of SGD steps per inference, which takes a few milliseconds. At least one epoch
/// always runs.
const MAX_INFERENCE_STEPS: usize = 30_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Doc2VecArchitecture {
    /// PV-DBOW: the document vector alone predicts each term.
    DistributedBagOfWords,
    /// PV-DM: the document vector and the context terms predict each term.
    DistributedMemory,
}

pub struct Doc2Vec {
    architecture: Doc2VecArchitecture,
    epoch_count: usize,
    seed: u64,
    negative_sampler: NegativeSampler,
    document_vectors: EmbeddingMatrix<DocumentIndex>,
    input_weights: EmbeddingMatrix<TermIndex>,
    output_weights: EmbeddingMatrix<TermIndex>,
}

/// Computes the epoch count for a corpus of `token_count` tokens. A small corpus needs more epochs,
/// because each term occurs rarely per epoch. Above 200, a tiny vocabulary overfits and separates
/// related terms more than unrelated ones.
fn compute_default_epoch_count(token_count: usize) -> usize {
    ((25_000.0 / (token_count as f64).sqrt()).round() as usize).clamp(10, 200)
}

impl Doc2Vec {
    pub fn train_model(
        corpus: &SearchCorpus,
        architecture: Doc2VecArchitecture,
        dimensions: usize,
        epoch_count: Option<usize>,
        seed: u64,
        task: &Task,
    ) -> Result<Self> {
        let (term_count, text) = (corpus.vocabulary.terms.len(), corpus.documents.values());
        let epoch_count = epoch_count.unwrap_or_else(|| compute_default_epoch_count(text.len()));
        task.begin_stage(
            "Learning keyword vectors",
            (text.len() as u64).saturating_mul(epoch_count as u64),
        );
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let trigrams = TrigramTable::new(&corpus.vocabulary.terms);
        // Initialize similarly spelled terms with similar vectors; spelling is the main signal for a
        // rare term.
        let mut initialize_from_trigrams = || {
            EmbeddingMatrix::new_random(trigrams.distinct_count, dimensions, &mut rng)
                .sum_rows(&trigrams.term_trigrams)
        };
        let mut model = Self {
            architecture,
            epoch_count,
            seed,
            negative_sampler: NegativeSampler::new(term_count, text),
            // Initialize to zero, because random values would persist as noise in the vectors of
            // short documents.
            document_vectors: EmbeddingMatrix::new_zeroed(corpus.documents.len(), dimensions),
            input_weights: match architecture {
                Doc2VecArchitecture::DistributedBagOfWords => {
                    EmbeddingMatrix::new_zeroed(0, dimensions)
                }
                Doc2VecArchitecture::DistributedMemory => initialize_from_trigrams(),
            },
            output_weights: initialize_from_trigrams(),
        };
        let mut optimizer = SgdOptimizer {
            architecture,
            lines_per_row: model.document_vectors.get_lines_per_row(),
            negative_sampler: &model.negative_sampler,
            rng,
            documents: &corpus.documents,
            document_vectors: &mut model.document_vectors.lines,
            input_weights: &mut model.input_weights.lines[..],
            output_weights: &mut model.output_weights.lines[..],
        };
        let batches = split_into_batches(&corpus.documents);
        for epoch in 0..epoch_count {
            for (documents, steps) in &batches {
                let progress =
                    (epoch as f64 + steps.start as f64 / text.len() as f64) / epoch_count as f64;
                optimizer.run_pass(documents.clone(), steps.start, compute_learning_rate(progress));
                task.advance_progress(steps.len() as u64)?;
            }
        }
        Ok(model)
    }

    pub fn get_document_vector(&self, document: DocumentIndex) -> &[f32] {
        self.document_vectors.get_row(document)
    }

    /// Infers the vector of an unseen `text`, with the term weights frozen.
    pub fn infer_vector(&self, text: &[TermIndex]) -> Vec<f32> {
        let mut vector = EmbeddingMatrix::new_zeroed(1, self.document_vectors.dimensions);
        let mut optimizer = SgdOptimizer {
            architecture: self.architecture,
            lines_per_row: vector.get_lines_per_row(),
            negative_sampler: &self.negative_sampler,
            rng: Xoshiro256PlusPlus::seed_from_u64(self.seed),
            documents: &CsrArray::from_iter([text.iter().copied()]),
            document_vectors: &mut vector.lines,
            input_weights: &self.input_weights.lines[..],
            output_weights: &self.output_weights.lines[..],
        };
        let epoch_count = self.epoch_count.min(MAX_INFERENCE_STEPS.div_ceil(text.len().max(1)));
        for epoch in 0..epoch_count {
            optimizer.run_pass(0..1, 0, compute_learning_rate(epoch as f64 / epoch_count as f64));
        }
        vector.get_row(DocumentIndex::from_usize(0)).to_vec()
    }

    /// Computes the mean term vector of `text`. PV-DBOW has no input weights, so it uses the output
    /// weights.
    pub fn compute_word_mean(&self, text: &[TermIndex]) -> Vec<f32> {
        let term_vectors = match self.architecture {
            Doc2VecArchitecture::DistributedBagOfWords => &self.output_weights,
            Doc2VecArchitecture::DistributedMemory => &self.input_weights,
        };
        let mut mean = vec![0.0; term_vectors.dimensions];
        for &term in text {
            for (mean, value) in mean.iter_mut().zip(term_vectors.get_row(term)) {
                *mean += value / text.len() as f32;
            }
        }
        mean
    }

    pub fn memory_size(&self) -> usize {
        self.document_vectors.memory_size()
            + self.input_weights.memory_size()
            + self.output_weights.memory_size()
            + self.negative_sampler.memory_size()
    }
}

/// Computes the learning rate, which decays linearly to 0 as `progress` goes from 0 to 1.
fn compute_learning_rate(progress: f64) -> f32 {
    (INITIAL_LEARNING_RATE * (1.0 - progress)) as f32
}

/// Splits `documents` into batches of whole documents. Returns the document range and the corpus
/// token range of each batch.
fn split_into_batches(
    documents: &CsrArray<DocumentIndex, TermIndex>,
) -> Vec<(Range<usize>, Range<usize>)> {
    let mut batches = Vec::new();
    let (mut document_range, mut steps) = (0..0, 0..0);
    for (_, text) in documents.iter() {
        (document_range.end, steps.end) = (document_range.end + 1, steps.end + text.len());
        if steps.len() >= STEPS_PER_BATCH || document_range.end == documents.len() {
            batches.push((document_range.clone(), steps.clone()));
            (document_range.start, steps.start) = (document_range.end, steps.end);
        }
    }
    batches
}

const MAX_CONTEXT_RADIUS: usize = 5;
const NEGATIVE_SAMPLE_COUNT: usize = 5;
/// The number of steps between prefetching a term's row and reading it.
const PREFETCH_DISTANCE: usize = 4;
/// The cache lines per row at the default of 64 dimensions, for which the loops are unrolled.
const DEFAULT_LINES_PER_ROW: usize = 4;
/// The sigmoid is clamped to 0 or 1 for inputs beyond this magnitude.
const SIGMOID_SATURATION: f32 = 8.0;
const SIGMOID_TABLE_SIZE: usize = 1024;

static SIGMOID_TABLE: LazyLock<[f32; SIGMOID_TABLE_SIZE]> = LazyLock::new(|| {
    std::array::from_fn(|index| match index {
        0 => 0.0,
        _ if index == SIGMOID_TABLE_SIZE - 1 => 1.0,
        _ => {
            1.0 / (1.0
                + (SIGMOID_SATURATION * (1.0 - (2 * index + 1) as f32 / SIGMOID_TABLE_SIZE as f32))
                    .exp())
        }
    })
});

/// The state of stochastic gradient descent. For inference, `W` is a shared reference, which freezes
/// the term weights.
pub struct SgdOptimizer<'a, W> {
    pub architecture: Doc2VecArchitecture,
    pub lines_per_row: usize,
    pub negative_sampler: &'a NegativeSampler,
    pub rng: Xoshiro256PlusPlus,
    pub documents: &'a CsrArray<DocumentIndex, TermIndex>,
    pub document_vectors: &'a mut [CacheLine],
    /// The weights of context terms, used only by PV-DM.
    pub input_weights: W,
    /// The weights of target terms.
    pub output_weights: W,
}

impl<W: TermWeights> SgdOptimizer<'_, W> {
    /// Runs one SGD step per term of `documents`, whose first term is at `offset` in the corpus.
    pub fn run_pass(&mut self, documents: Range<usize>, offset: usize, learning_rate: f32) {
        Arch::new().dispatch(SgdPass { optimizer: self, documents, offset, learning_rate });
    }
}

struct SgdPass<'a, 'b, W> {
    optimizer: &'a mut SgdOptimizer<'b, W>,
    documents: Range<usize>,
    offset: usize,
    learning_rate: f32,
}

impl<W: TermWeights> WithSimd for SgdPass<'_, '_, W> {
    type Output = ();

    // All callees are inlined here, so that they are compiled once per instruction set.
    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        match self.optimizer.lines_per_row {
            DEFAULT_LINES_PER_ROW => {
                let zeros = [CacheLine::zeroed(); DEFAULT_LINES_PER_ROW];
                self.run_steps(simd, &mut { zeros }, &mut { zeros });
            }
            line_count => {
                self.run_steps(
                    simd,
                    &mut vec![CacheLine::zeroed(); line_count],
                    &mut vec![CacheLine::zeroed(); line_count],
                );
            }
        }
    }
}

impl<W: TermWeights> SgdPass<'_, '_, W> {
    #[inline(always)]
    fn run_steps<S: Simd>(
        self,
        simd: S,
        hidden: &mut [CacheLine],
        hidden_update: &mut [CacheLine],
    ) {
        let SgdOptimizer {
            architecture,
            negative_sampler,
            documents,
            document_vectors,
            input_weights,
            output_weights,
            ..
        } = self.optimizer;
        let (line_count, sigmoid_table) = (hidden.len(), &*SIGMOID_TABLE);
        let has_context = *architecture == Doc2VecArchitecture::DistributedMemory;
        let mut rng = self.optimizer.rng.clone();
        let mut upcoming_targets =
            [[TermIndex::default(); 1 + NEGATIVE_SAMPLE_COUNT]; PREFETCH_DISTANCE];
        for term in upcoming_targets.as_flattened_mut() {
            *term = negative_sampler.sample_term(rng.next_u64());
        }
        let mut step = self.offset;
        for document in self.documents {
            let text = &documents[DocumentIndex::from_usize(document)];
            let vector = &mut document_vectors[document * line_count..][..line_count];
            for (term_index, &term) in text.iter().enumerate() {
                let slot = &mut upcoming_targets[step % PREFETCH_DISTANCE];
                let mut targets = *slot;
                targets[0] = term;
                for negative in &mut slot[1..] {
                    *negative = negative_sampler.sample_term(rng.next_u64());
                    output_weights.prefetch_row(*negative, line_count);
                }
                if let Some(&upcoming_term) = documents.values().get(step + PREFETCH_DISTANCE) {
                    output_weights.prefetch_row(upcoming_term, line_count);
                }
                if let Some(&upcoming_term) = documents
                    .values()
                    .get(step + PREFETCH_DISTANCE + MAX_CONTEXT_RADIUS)
                    .filter(|_| has_context)
                {
                    input_weights.prefetch_row(upcoming_term, line_count);
                }
                step += 1;

                hidden.copy_from_slice(vector);
                let mut context = term_index..term_index + 1;
                if has_context {
                    // A random window radius gives nearer terms a higher expected weight.
                    let radius = 1 + rng.next_u32() as usize % MAX_CONTEXT_RADIUS;
                    context =
                        term_index.saturating_sub(radius)..text.len().min(term_index + radius + 1);
                    for context_index in
                        context.clone().filter(|&context_index| context_index != term_index)
                    {
                        add_scaled_row(
                            simd,
                            hidden,
                            1.0,
                            input_weights.get_row(text[context_index], line_count),
                        );
                    }
                    let inverse_count = simd.splat_f32s(1.0 / context.len() as f32);
                    for value in cast_slice_mut(hidden) {
                        *value = simd.mul_f32s(*value, inverse_count);
                    }
                }

                // Compute all predictions before any update, for instruction-level parallelism.
                let mut errors = [0.0; 1 + NEGATIVE_SAMPLE_COUNT];
                for (error, &target) in errors.iter_mut().zip(&targets) {
                    let score = compute_dot_product(
                        simd,
                        hidden,
                        output_weights.get_row(target, line_count),
                    );
                    let table_index = (score + SIGMOID_SATURATION)
                        * (SIGMOID_TABLE_SIZE as f32 / (2.0 * SIGMOID_SATURATION));
                    *error =
                        -sigmoid_table[(table_index as u32 as usize).min(SIGMOID_TABLE_SIZE - 1)];
                }
                errors[0] += 1.0;
                hidden_update.fill(CacheLine::zeroed());
                for (target_index, (&error, &target)) in errors.iter().zip(&targets).enumerate() {
                    let step_size = if target_index > 0 && target == term {
                        0.0
                    } else {
                        error * self.learning_rate
                    };
                    add_scaled_row(
                        simd,
                        hidden_update,
                        step_size,
                        output_weights.get_row(target, line_count),
                    );
                    if let Some(row) = output_weights.get_row_mut(target, line_count) {
                        add_scaled_row(simd, row, step_size, hidden);
                    }
                }

                add_scaled_row(simd, vector, 1.0, hidden_update);
                for context_index in context.filter(|&context_index| context_index != term_index) {
                    if let Some(row) = input_weights.get_row_mut(text[context_index], line_count) {
                        add_scaled_row(simd, row, 1.0, hidden_update);
                    }
                }
            }
        }
        self.optimizer.rng = rng;
    }
}

/// Accumulates per cache line, then reduces pairwise, so that the result is independent of the SIMD
/// width.
#[inline(always)]
fn compute_dot_product<S: Simd>(simd: S, a: &[CacheLine], b: &[CacheLine]) -> f32 {
    let mut line = [CacheLine::zeroed()];
    let sums: &mut [S::f32s] = cast_slice_mut(&mut line);
    for (a, b) in a.iter().zip(b) {
        for (sum, (&a, &b)) in sums.iter_mut().zip(cast_slice(&[*a]).iter().zip(cast_slice(&[*b])))
        {
            *sum = simd.mul_add_e_f32s(a, b, *sum);
        }
    }
    let mut half = sums.len() / 2;
    while half > 0 {
        for index in 0..half {
            sums[index] = simd.add_f32s(sums[index], sums[index + half]);
        }
        half /= 2;
    }
    simd.reduce_sum_f32s(sums[0])
}

#[inline(always)]
fn add_scaled_row<S: Simd>(simd: S, sum: &mut [CacheLine], weight: f32, row: &[CacheLine]) {
    let weight = simd.splat_f32s(weight);
    for (sum, &value) in cast_slice_mut(sum).iter_mut().zip(cast_slice(row)) {
        *sum = simd.mul_add_e_f32s(weight, value, *sum);
    }
}

/// The word2vec exponent on term counts, which makes the sampling probability sublinear in
/// frequency.
const UNIGRAM_EXPONENT: f64 = 0.75;

/// Draws negative samples from the smoothed unigram distribution in constant time, by the alias
/// method.
pub struct NegativeSampler(Vec<AliasSlot>);

/// An alias table entry: yields its own term for a random value below `threshold`, otherwise
/// `alias`.
#[derive(Clone, Copy)]
struct AliasSlot {
    threshold: u32,
    alias: TermIndex,
}

impl NegativeSampler {
    pub fn new(term_count: usize, text: &[TermIndex]) -> Self {
        let mut weights = vec![0f64; term_count];
        text.iter().for_each(|&term| weights[term] += 1.0);
        weights.iter_mut().for_each(|count| *count = count.powf(UNIGRAM_EXPONENT));
        let mean = weights.iter().sum::<f64>() / term_count as f64;
        weights.iter_mut().for_each(|weight| *weight /= mean);

        let terms = (0..term_count).map(TermIndex::from_usize);
        let mut slots: Vec<_> =
            terms.clone().map(|alias| AliasSlot { threshold: 0, alias }).collect();
        let (mut underfull, mut overfull): (Vec<_>, Vec<_>) =
            terms.partition(|&term| weights[term] < 1.0);
        while let (Some(underfull_term), Some(&alias)) = (underfull.pop(), overfull.last()) {
            slots[underfull_term] = AliasSlot {
                threshold: (weights[underfull_term] * f64::from(u32::MAX)) as u32,
                alias,
            };
            weights[alias] -= 1.0 - weights[underfull_term];
            if weights[alias] < 1.0 {
                underfull.extend(overfull.pop());
            }
        }
        Self(slots)
    }

    #[inline(always)]
    pub fn sample_term(&self, random: u64) -> TermIndex {
        let term = TermIndex::from_usize((((random >> 32) * self.0.len() as u64) >> 32) as usize);
        let slot = self.0[term];
        std::hint::select_unpredictable((random as u32) < slot.threshold, term, slot.alias)
    }

    pub fn memory_size(&self) -> usize {
        size_of_val(&self.0[..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sampling_follows_smoothed_unigram_distribution() {
        let counts = [1, 16, 81, 256, 1];
        let text = (0..5).flat_map(|term| vec![TermIndex::from_usize(term); counts[term]]);
        let sampler = NegativeSampler::new(5, &text.collect::<Vec<_>>());
        let mut rng = rand_xoshiro::SplitMix64::seed_from_u64(1);
        let mut sample_counts = [0f64; 5];
        (0..101_000)
            .for_each(|_| sample_counts[sampler.sample_term(rng.next_u64()).as_usize()] += 1.0);
        for (actual, expected) in sample_counts.iter().zip([1e3, 8e3, 27e3, 64e3, 1e3]) {
            assert!(
                (actual - expected).abs() < 4.0 * f64::sqrt(expected),
                "sampled {actual} times, expected {expected}"
            );
        }
    }
}
