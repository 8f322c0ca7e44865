//! All hyperparameters of a recommender.

use super::bayes::BayesConfig;
use super::candidate_filter::ProductFilter;
use super::context::FitContext;
use super::generators::{FitConfig, FitDependencies, GeneratorKind, get_spec};
use super::neighbors::{DEFAULT_NEIGHBOR_COUNT, NeighborSearchConfig};
use super::parameters::ParameterValues;
use super::ranking::DEFAULT_LIST_LENGTH;
use super::scoring::Generator;
use crate::util::{Result, Task};

#[derive(Debug, Clone, PartialEq)]
pub struct RecommenderConfig {
    pub search: NeighborSearchConfig,
    pub generator: GeneratorKind,
    pub parameters: ParameterValues,
    pub bayes: BayesConfig,
    /// The neighborhood size, k.
    pub neighbor_count: usize,
    /// The list length, n.
    pub list_length: usize,
    pub allow_repeats: bool,
    pub popularity_fallback: bool,
    pub filter: ProductFilter,
}

impl Default for RecommenderConfig {
    fn default() -> Self {
        Self {
            search: NeighborSearchConfig::default(),
            generator: GeneratorKind::default(),
            parameters: ParameterValues::default(),
            bayes: BayesConfig::default(),
            neighbor_count: DEFAULT_NEIGHBOR_COUNT,
            list_length: DEFAULT_LIST_LENGTH,
            allow_repeats: false,
            popularity_fallback: true,
            filter: ProductFilter::default(),
        }
    }
}

impl RecommenderConfig {
    /// Returns a copy with every setting that the generator's fit ignores reset to its default.
    pub fn to_generator_key(&self) -> Self {
        let spec = get_spec(self.generator);
        let parameters = self.parameters.select_subset(spec.parameters);
        let key = Self { generator: self.generator, parameters, ..Self::default() };
        match spec.fit_dependencies {
            FitDependencies::TrainingSetOnly => key,
            FitDependencies::BayesSettings => Self { bayes: self.bayes.clone(), ..key },
            FitDependencies::AllowRepeats => Self { allow_repeats: self.allow_repeats, ..key },
        }
    }

    pub fn fit_generator(&self, context: &FitContext, task: &Task) -> Result<Box<dyn Generator>> {
        let Self { generator, parameters, bayes, allow_repeats, .. } = self.to_generator_key();
        let spec = get_spec(generator);
        let external_lists = match generator {
            GeneratorKind::External(source) => Some((source.get_path(), spec.title)),
            _ => None,
        };
        (spec.fit)(context, &FitConfig { parameters, bayes, allow_repeats, external_lists }, task)
    }
}
