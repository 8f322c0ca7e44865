//! Validates options, applies defaults and converts them to and from recommender, split and grid
//! configurations.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use strum::VariantArray;

use super::options::Options;
use super::rules::InputRule;
use super::values::CountList;
use crate::data::{DEFAULT_SEED, ProductScope, RelevanceCriterion, SplitConfig, SplitStrategy};
use crate::evaluation::metrics::{F1, Metric};
use crate::evaluation::tuning::TuningConstraints;
use crate::evaluation::{ConfigGrid, GroupingKey};
use crate::models::generators::{ExternalSource, iter_generator_parameters};
use crate::models::{
    BayesConfig, GeneratorKind, KeywordConfig, NeighborSearchConfig, ParameterSpec,
    ParameterValues, ProductFilter, RecommenderConfig,
};
use crate::util::choice::parse_choice;
use crate::util::text::sanitize_text;
use crate::util::time::TimeSpan;
use crate::util::{Cause, Error, Result};

/// The maximum grid size, which bounds the output and the memory of an evaluation.
const MAX_COMBINATIONS: usize = 20_000;

impl Options {
    /// Returns the options that resolve to `config`, `split` and `criterion`, with every default set
    /// explicitly.
    pub fn from_config(
        config: &RecommenderConfig,
        split: &SplitConfig,
        criterion: RelevanceCriterion,
    ) -> Self {
        // Destructure without `..`, so that a new field causes a compile error until it is added to
        // saved files and reports.
        let RecommenderConfig {
            search,
            generator,
            parameters,
            bayes,
            neighbor_count: neighbors,
            list_length: top,
            allow_repeats: repeats,
            popularity_fallback: fill,
            filter,
        } = config.clone();
        let NeighborSearchConfig { similarity, keywords, cluster_count: clusters, pool } = search;
        let KeywordConfig { embedding, dimensions, epoch_count: epochs } = keywords;
        let (
            BayesConfig { negatives, feature_columns: features },
            ProductFilter {
                conditions: only,
                exclusion_lists: exclude,
                value_caps: at_most,
                diversify: variety,
            },
        ) = (bayes, filter);
        let SplitConfig {
            scope,
            strategy: cut,
            validation_strategy: validation_cut,
            horizon,
            top_product_count: top_products,
            min_purchase_count: min_purchases,
            seed,
        } = split.clone();
        let ProductScope { ignored_ids: ignore, grain_column: grain, keep_fees } = scope;
        let build_count_list = |count| Some(CountList(vec![count]));
        Self {
            grain,
            ignore,
            keep_fees: keep_fees.then_some(true),
            top_products,
            min_purchases,
            cut: Some(cut),
            validation_cut,
            horizon,
            truth: Some(criterion),
            seed: Some(seed),
            generator: Vec::from_iter((generator != GeneratorKind::Reorder).then_some(generator)),
            reorder: (generator == GeneratorKind::Reorder).then_some(true),
            similarity: vec![similarity],
            neighbors: build_count_list(neighbors),
            clusters: build_count_list(clusters),
            pool: Some(pool),
            top: build_count_list(top),
            repeats: Some(repeats),
            no_fill: Some(!fill),
            only,
            at_most,
            variety: variety.then_some(true),
            exclude: exclude.into_iter().map_into().collect(),
            embedding: vec![embedding],
            dimensions: Some(dimensions),
            epochs,
            negatives: Some(negatives),
            features,
            parameters: iter_generator_parameters()
                .map(|parameter| (parameter.name, vec![parameters.get(parameter)]))
                .collect(),
            ..Self::default()
        }
    }

    pub fn to_product_scope(&self) -> ProductScope {
        ProductScope {
            ignored_ids: self.ignore.iter().filter(|id| !id.is_empty()).cloned().collect(),
            grain_column: self.grain.clone(),
            keep_fees: self.keep_fees.unwrap_or(false) || self.skip_rule.contains(&InputRule::Fee),
        }
    }

    /// Returns the candidate filter settings. Empty values are dropped, since a flag with an empty
    /// value clears a settings file's list.
    pub fn to_filter(&self) -> ProductFilter {
        let exclude = self.exclude.iter().map(|path| path.as_os_str().to_owned());
        ProductFilter {
            conditions: self
                .only
                .iter()
                .filter(|condition| !condition.column.is_empty())
                .cloned()
                .collect(),
            value_caps: self
                .at_most
                .iter()
                .filter(|(feature, _)| !feature.is_empty())
                .cloned()
                .collect(),
            diversify: self.variety.unwrap_or(false),
            exclusion_lists: exclude.filter(|name| !name.is_empty()).collect(),
        }
    }

    pub fn to_split_config(&self, mode: SplitMode) -> SplitConfig {
        let default_strategy = match mode {
            // A test table is never training data, so holding it out removes nothing when serving.
            SplitMode::Serving if !self.test.is_empty() => SplitStrategy::Auto,
            SplitMode::Serving => SplitStrategy::None,
            SplitMode::BackTest => self.back_test_cut.unwrap_or(SplitStrategy::Auto),
        };
        SplitConfig {
            scope: self.to_product_scope(),
            strategy: self.cut.unwrap_or(default_strategy),
            validation_strategy: self.validation_cut,
            horizon: self.horizon.or((self.get_fold_count() > 1).then_some(TimeSpan::MONTH)),
            top_product_count: self.top_products,
            min_purchase_count: self.min_purchases,
            seed: self.seed.unwrap_or(DEFAULT_SEED),
        }
    }

    /// Returns the recommender configuration. Fails if an option has more than one value.
    pub fn to_recommender_config(&self) -> Result<RecommenderConfig> {
        fn check_single_value(option: &str, values: &[impl Display]) -> Result<()> {
            if values.len() <= 1 {
                return Ok(());
            }
            let reason = format!("it has {} values", values.len());
            Err(Error::from_invalid_option(option, values.iter().join(","), reason)
                .with_remedy("give one here, or compare them with `reclens evaluate`"))
        }
        check_single_value("similarity", &self.similarity)?;
        check_single_value("generator", &self.generator)?;
        check_single_value("embedding", &self.embedding)?;
        check_single_value("clusters", get_count_values(&self.clusters))?;
        check_single_value("neighbors", get_count_values(&self.neighbors))?;
        check_single_value("top", get_count_values(&self.top))?;
        self.parameters.iter().try_for_each(|(name, values)| check_single_value(name, values))?;
        Ok(self.build_first_config())
    }

    /// Returns the Cartesian product of the options' value lists. Fails above [`MAX_COMBINATIONS`].
    pub fn build_grid(&self) -> Result<ConfigGrid> {
        let base = self.build_first_config();
        let grid = ConfigGrid {
            search_configs: ConfigGrid::build_search_configs(
                base.search,
                &get_unique_values_or_default(&self.similarity, base.search.similarity),
                &get_unique_values_or_default(&self.embedding, base.search.keywords.embedding),
                &get_unique_values_or_default(
                    get_count_values(&self.clusters),
                    base.search.cluster_count,
                ),
            ),
            generators: self
                .resolve_generators()
                .into_iter()
                .chain(self.build_external_generators())
                .unique()
                .collect(),
            metric: self.metric.unwrap_or(F1),
            parameters: self.iter_set_parameters().collect(),
            neighbor_counts: get_unique_values_or_default(
                get_count_values(&self.neighbors),
                base.neighbor_count,
            ),
            list_lengths: get_unique_values_or_default(
                get_count_values(&self.top),
                base.list_length,
            ),
            ..ConfigGrid::from_config(&base, self.truth.unwrap_or_default())
        };
        let combination_count = grid.search_configs.len()
            * grid.list_generator_variants().len()
            * grid.neighbor_counts.len()
            * grid.list_lengths.len();
        if combination_count > MAX_COMBINATIONS {
            return Err(Error::new_usage(Cause::from_limit(
                "the grid of option values",
                MAX_COMBINATIONS,
                "combinations",
                Some(combination_count),
            ))
            .with_remedy("specify fewer values"));
        }
        Ok(grid)
    }

    /// Returns the baseline grid and the search limits for tuning. Values in `flags` and multi-value
    /// lists in a settings file restrict the search; a single value in a settings file sets only the
    /// baseline.
    pub fn build_tuning_space(&self, flags: &Self) -> Result<(ConfigGrid, TuningConstraints)> {
        fn select_search_values<T: Copy + PartialEq>(values: &[T], is_flag: bool) -> Vec<T> {
            let search_values = if is_flag || values.len() > 1 { values } else { &[] };
            let is_first = |&(index, value): &(usize, &T)| !search_values[..index].contains(value);
            search_values.iter().enumerate().filter(is_first).map(|(_, &value)| value).collect()
        }
        if get_count_values(&self.top).len() > 1 {
            return Err(Error::from_invalid_option(
                "top",
                get_count_values(&self.top).iter().join(","),
                "tuning compares lists of one length",
            )
            .with_remedy("give -n one value"));
        }
        let parameters = self.iter_set_parameters();
        let search_values = TuningConstraints {
            similarities: select_search_values(&self.similarity, !flags.similarity.is_empty()),
            embeddings: select_search_values(&self.embedding, !flags.embedding.is_empty()),
            cluster_counts: select_search_values(
                get_count_values(&self.clusters),
                flags.clusters.is_some(),
            ),
            pools: flags.pool.into_iter().collect(),
            generators: select_search_values(&self.generator, !flags.generator.is_empty()),
            parameters: parameters
                .map(|(parameter, values)| {
                    (
                        parameter,
                        select_search_values(
                            &values,
                            flags.parameters.contains_key(parameter.name),
                        ),
                    )
                })
                .collect(),
            neighbor_counts: select_search_values(
                get_count_values(&self.neighbors),
                flags.neighbors.is_some(),
            ),
        };
        let grid = self.build_grid()?;
        Ok((
            ConfigGrid {
                generators: [vec![grid.base.generator], self.build_external_generators()].concat(),
                ..grid.with_single_config(&grid.base)
            },
            search_values,
        ))
    }

    pub fn get_fold_count(&self) -> usize {
        self.folds.unwrap_or(1)
    }

    pub fn get_grouping(&self) -> Option<GroupingKey> {
        self.by.as_deref().filter(|name| !name.is_empty()).map(GroupingKey::from_name)
    }

    /// Returns a generator for each `--lists` file, named by the first unique one of its stem, its
    /// file name and its path.
    pub fn build_external_generators(&self) -> Vec<GeneratorKind> {
        let get_name_candidates = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let stem = Path::new(name.trim_end_matches(".gz")).file_stem().unwrap_or_default();
            [stem.to_string_lossy().into_owned(), name, path.display().to_string()]
        };
        let build_generator = |path: &PathBuf| {
            let is_unique = |name: &String| {
                parse_choice::<GeneratorKind>(name).is_err()
                    && self
                        .lists
                        .iter()
                        .all(|other| other == path || !get_name_candidates(other).contains(name))
            };
            let name =
                get_name_candidates(path).into_iter().find_or_last(is_unique).unwrap_or_default();
            GeneratorKind::External(ExternalSource::intern_source(
                path.as_os_str(),
                &sanitize_text(&name),
            ))
        };
        self.lists.iter().unique().map(build_generator).collect()
    }

    fn resolve_generators(&self) -> Vec<GeneratorKind> {
        match self.reorder {
            Some(true) => vec![GeneratorKind::Reorder],
            _ => get_unique_values_or_default(&self.generator, GeneratorKind::default()),
        }
    }

    fn iter_set_parameters(&self) -> impl Iterator<Item = (&'static ParameterSpec, Vec<f64>)> {
        iter_generator_parameters()
            .filter_map(|parameter| Some((parameter, self.parameters.get(parameter.name)?.clone())))
    }

    fn build_first_config(&self) -> RecommenderConfig {
        let RecommenderConfig {
            search,
            bayes,
            neighbor_count: neighbors,
            list_length: top,
            allow_repeats: repeats,
            popularity_fallback: fill,
            ..
        } = RecommenderConfig::default();
        let generator = self.resolve_generators()[0];
        let set_parameters = self.iter_set_parameters();
        RecommenderConfig {
            search: NeighborSearchConfig {
                similarity: get_unique_values_or_default(&self.similarity, search.similarity)[0],
                keywords: KeywordConfig {
                    embedding: get_unique_values_or_default(
                        &self.embedding,
                        search.keywords.embedding,
                    )[0],
                    dimensions: self.dimensions.unwrap_or(search.keywords.dimensions),
                    epoch_count: self.epochs,
                },
                cluster_count: get_unique_values_or_default(
                    get_count_values(&self.clusters),
                    search.cluster_count,
                )[0],
                pool: self.pool.unwrap_or(search.pool),
            },
            generator,
            parameters: set_parameters
                .fold(ParameterValues::default(), |parameters, (parameter, values)| {
                    parameters.with_value(parameter, values[0])
                }),
            bayes: BayesConfig {
                negatives: self.negatives.unwrap_or(bayes.negatives),
                feature_columns: self.features.clone(),
            },
            neighbor_count: get_unique_values_or_default(
                get_count_values(&self.neighbors),
                neighbors,
            )[0],
            list_length: get_unique_values_or_default(get_count_values(&self.top), top)[0],
            allow_repeats: generator == GeneratorKind::Reorder || self.repeats.unwrap_or(repeats),
            popularity_fallback: self.no_fill.map_or(fill, |no_fill| !no_fill),
            filter: self.to_filter(),
        }
    }
}

fn get_count_values(counts: &Option<CountList>) -> &[usize] {
    counts.as_ref().map_or(&[], |counts| &counts.0)
}

fn get_unique_values_or_default<T: Copy + Eq + std::hash::Hash>(
    values: &[T],
    default: T,
) -> Vec<T> {
    if values.is_empty() { vec![default] } else { values.iter().copied().unique().collect() }
}

/// The cluster count used when the explorer enables clustering.
const DEFAULT_CLUSTER_COUNT: usize = 8;

/// Whether a request trains on all data to serve recommendations, or holds out a test set.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SplitMode {
    Serving,
    BackTest,
}

/// The recommender and back-test configuration that the explorer and the report display.
#[derive(Debug, Clone, PartialEq)]
pub struct ActiveSettings {
    pub config: RecommenderConfig,
    /// The back-test split, which is retained in [`SplitMode::Serving`].
    pub split: SplitConfig,
    pub mode: SplitMode,
    pub relevance_criterion: RelevanceCriterion,
    /// The cluster count that `config` uses while clustering is enabled.
    pub cluster_count: usize,
    pub metric: Metric,
    /// The generators that read external ranked lists.
    pub external_generators: Vec<GeneratorKind>,
    pub grouping: Option<GroupingKey>,
    pub fold_count: usize,
}

impl ActiveSettings {
    pub fn new(options: &Options, config: &RecommenderConfig) -> Self {
        let mut split = options.to_split_config(SplitMode::BackTest);
        let mode = if split.strategy == SplitStrategy::None {
            SplitMode::Serving
        } else {
            SplitMode::BackTest
        };
        if mode == SplitMode::Serving {
            split.strategy = SplitStrategy::Auto;
        }
        let cluster_count = match config.search.cluster_count {
            0 => DEFAULT_CLUSTER_COUNT,
            count => count,
        };
        Self {
            config: config.clone(),
            split,
            mode,
            relevance_criterion: options.truth.unwrap_or_default(),
            cluster_count,
            metric: options.metric.unwrap_or(F1),
            external_generators: options.build_external_generators(),
            grouping: options.get_grouping(),
            fold_count: options.get_fold_count(),
        }
    }

    /// Returns a grid that contains only `config`, which callers extend for a comparison.
    pub fn to_grid(&self) -> ConfigGrid {
        ConfigGrid {
            metric: self.metric,
            ..ConfigGrid::from_config(&self.config, self.relevance_criterion)
        }
    }

    /// Returns the built-in generators, the external ones and the configured one, without
    /// duplicates.
    pub fn list_generators(&self) -> Vec<GeneratorKind> {
        let generators = GeneratorKind::VARIANTS
            .iter()
            .chain(&self.external_generators)
            .chain([&self.config.generator]);
        generators.copied().unique().collect()
    }

    /// Returns the split for the current `mode`, which holds out nothing in [`SplitMode::Serving`].
    pub fn get_active_split(&self) -> SplitConfig {
        match self.mode {
            SplitMode::BackTest => self.split.clone(),
            SplitMode::Serving => {
                SplitConfig { strategy: SplitStrategy::None, ..self.split.clone() }
            }
        }
    }
}
