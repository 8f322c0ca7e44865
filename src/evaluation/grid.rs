//! Grids of recommender configurations, and the presets for the standard comparisons.

use itertools::{Itertools, iproduct};

use super::metrics::{F1, Metric};
use crate::data::RelevanceCriterion;
use crate::models::generators::{filter_generator_kinds, get_spec};
use crate::models::{
    Embedding, GeneratorKind, KeywordConfig, NeighborSearchConfig, ParameterSpec, ParameterValues,
    RecommenderConfig, SimilarityKind,
};

/// The configurations to score: the Cartesian product of the lists, with all other settings from
/// `base`.
#[derive(Debug, Clone, PartialEq)]
pub struct ConfigGrid {
    pub base: RecommenderConfig,
    pub search_configs: Vec<NeighborSearchConfig>,
    pub generators: Vec<GeneratorKind>,
    /// The values to sweep for each generator parameter.
    pub parameters: Vec<(&'static ParameterSpec, Vec<f64>)>,
    pub neighbor_counts: Vec<usize>,
    pub list_lengths: Vec<usize>,
    pub relevance: RelevanceCriterion,
    /// The primary metric, used for confidence intervals, significance tests and model selection.
    pub metric: Metric,
}

impl ConfigGrid {
    pub fn from_config(config: &RecommenderConfig, relevance: RelevanceCriterion) -> Self {
        Self {
            base: config.clone(),
            search_configs: vec![config.search],
            generators: vec![config.generator],
            parameters: Vec::new(),
            neighbor_counts: vec![config.neighbor_count],
            list_lengths: vec![config.list_length],
            relevance,
            metric: F1,
        }
    }

    /// Returns a grid of only `config`, with the same `metric` and `relevance`.
    pub fn with_single_config(&self, config: &RecommenderConfig) -> Self {
        Self { metric: self.metric, ..Self::from_config(config, self.relevance) }
    }

    /// Returns each generator once per combination of its swept parameter values.
    pub fn list_generator_variants(&self) -> Vec<(GeneratorKind, ParameterValues)> {
        let list_variants = |&generator: &GeneratorKind| {
            let swept_parameters = self
                .parameters
                .iter()
                .filter(|(parameter, _)| get_spec(generator).parameters.contains(parameter));
            swept_parameters.fold(
                vec![(generator, self.base.parameters.clone())],
                |variants, (parameter, values)| {
                    let combined = iproduct!(variants, values);
                    combined
                        .map(|((_, parameter_values), &value)| {
                            (generator, parameter_values.with_value(parameter, value))
                        })
                        .collect()
                },
            )
        };
        self.generators.iter().flat_map(list_variants).collect()
    }

    /// Returns the number of configurations in the grid.
    pub fn count_configs(&self) -> usize {
        self.search_configs.len()
            * self.list_generator_variants().len()
            * self.neighbor_counts.len()
            * self.list_lengths.len()
    }

    /// Returns the distinct search configurations in the Cartesian product of `similarities`,
    /// `embeddings` and `cluster_counts`, with all other settings from `base`.
    pub fn build_search_configs(
        base: NeighborSearchConfig,
        similarities: &[SimilarityKind],
        embeddings: &[Embedding],
        cluster_counts: &[usize],
    ) -> Vec<NeighborSearchConfig> {
        iproduct!(similarities, embeddings, cluster_counts)
            .unique_by(|&(similarity, embedding, cluster_count)| {
                (similarity, similarity.uses_keywords().then_some(embedding), cluster_count)
            })
            .map(|(&similarity, &embedding, &cluster_count)| NeighborSearchConfig {
                similarity,
                keywords: KeywordConfig { embedding, ..base.keywords },
                cluster_count,
                ..base
            })
            .collect()
    }
}

/// Sets `grid` to the clickstream study's six procedures: MFP, MFR and CBBM, each without clustering
/// and with `cluster_count` clusters.
pub fn configure_procedure_sweep(grid: &mut ConfigGrid, cluster_count: usize) {
    grid.generators = filter_generator_kinds(|spec| spec.is_study_procedure);
    grid.search_configs = [0, cluster_count]
        .map(|count| NeighborSearchConfig { cluster_count: count, ..grid.base.search })
        .into();
}

/// Returns `current` if it is neighbor-based, otherwise the keyword study's generator,
/// `WeightedGenerator`.
pub fn select_neighbor_generator(current: GeneratorKind) -> GeneratorKind {
    if get_spec(current).is_neighbor_based() { current } else { GeneratorKind::Weighted }
}

/// Sets `grid` to sweep `similarities` and `embeddings` with one neighbor-based generator.
pub fn configure_similarity_sweep(
    grid: &mut ConfigGrid,
    similarities: &[SimilarityKind],
    embeddings: Option<&[Embedding]>,
) {
    let search = grid.base.search;
    let current_embedding = [search.keywords.embedding];
    grid.search_configs = ConfigGrid::build_search_configs(
        search,
        similarities,
        embeddings.unwrap_or(&current_embedding),
        &[search.cluster_count],
    );
    grid.generators = vec![select_neighbor_generator(grid.base.generator)];
}

/// Sets `grid` to the keyword study's comparison of purchase and keyword similarity, at list lengths
/// 3, 5 and 7.
pub fn configure_purchase_keyword_sweep(grid: &mut ConfigGrid) {
    configure_similarity_sweep(grid, &[SimilarityKind::Purchases, SimilarityKind::Keywords], None);
    grid.list_lengths = vec![3, 5, 7];
}

/// Returns the cluster counts to compare, including `current_count`, in ascending order. The first
/// is 0, which disables clustering.
pub fn list_cluster_counts(current_count: usize) -> Vec<usize> {
    [0, 2, 4, 8, 16, 32, current_count].into_iter().sorted().dedup().collect()
}

/// Sets `grid` to sweep [`list_cluster_counts`] with one neighbor-based generator.
pub fn configure_cluster_count_sweep(grid: &mut ConfigGrid, current_count: usize) {
    let build_search_config =
        |cluster_count| NeighborSearchConfig { cluster_count, ..grid.base.search };
    grid.search_configs =
        list_cluster_counts(current_count).into_iter().map(build_search_config).collect();
    grid.generators = vec![select_neighbor_generator(grid.base.generator)];
}
