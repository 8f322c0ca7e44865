//! Item-kNN: each of the subject's products contributes to the scores of its nearest products by
//! co-occurrence cosine.

use std::sync::Arc;

use super::spec::{FitDependencies, GeneratorSpec, ReasonTemplate};
use crate::data::{ProductIndex, Subject};
use crate::models::FitContext;
use crate::models::scoring::{Contributor, Generator, ScoreAccumulator, Scorer};
use crate::models::statistics::{
    CooccurrenceMatrix, CosineConfig, InterestWeighting, SparseWeights, TimeQuantiles,
};
use crate::util::{Result, Task};

pub const ITEM_KNN_SPEC: GeneratorSpec = GeneratorSpec {
    title: "Item-kNN",
    score_label: "score",
    uses_neighbors: false,
    is_baseline: false,
    is_study_procedure: false,
    reason_template: ReasonTemplate::SubjectProducts,
    exclusion_reason: "it is among the nearest of none of the customer's products",
    fit_dependencies: FitDependencies::TrainingSetOnly,
    parameters: &[],
    fit: |context, _, task| Ok(Box::new(ItemKnnGenerator::fit(context, task)?)),
};

/// The number of nearest neighbors stored per product.
const NEAREST_PRODUCT_COUNT: usize = 20;

struct ItemKnnGenerator {
    time_quantiles: Arc<TimeQuantiles>,
    nearest_products: SparseWeights<ProductIndex>,
}

impl ItemKnnGenerator {
    fn fit(context: &FitContext, task: &Task) -> Result<Self> {
        let (training_set, time_quantiles) =
            (&context.training_set, TimeQuantiles::get_or_fit(context, task)?);
        task.begin_stage("Finding similar products", 0);
        let interests =
            InterestWeighting::TimeDecayed.build_matrix(training_set, &time_quantiles, task)?;
        Ok(Self {
            time_quantiles,
            nearest_products: CooccurrenceMatrix::new(
                training_set,
                &interests,
                CosineConfig::REGULARIZED,
            )
            .find_nearest_products(NEAREST_PRODUCT_COUNT, task)?,
        })
    }
}

impl Generator for ItemKnnGenerator {
    fn create_scorer<'a>(&'a self, subject: &'a Subject) -> Box<dyn Scorer + 'a> {
        Box::new(ItemKnnScorer { model: self, subject })
    }

    fn memory_size(&self) -> usize {
        self.nearest_products.memory_size()
    }
}

struct ItemKnnScorer<'a> {
    model: &'a ItemKnnGenerator,
    subject: &'a Subject,
}

impl Scorer for ItemKnnScorer<'_> {
    fn generate_candidates(&mut self, _: usize, accumulator: &mut ScoreAccumulator) {
        for (source_product, interest) in InterestWeighting::TimeDecayed
            .compute_interests(&self.subject.events, &self.model.time_quantiles)
        {
            let nearest_products = self.model.nearest_products[source_product].iter();
            let scores =
                nearest_products.map(|&(other, cosine)| (other, f64::from(interest * cosine)));
            accumulator.add_scores(Contributor::Product(source_product), scores);
        }
    }
}
