//! Benchmarks of batch jobs over all customers, and of their scaling on synthetic datasets. Each
//! time is the minimum of up to three runs with a cold cache.

use std::fmt::Write;
use std::path::Path;
use std::time::Instant;

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use reclens::internals::config::{Options, SplitMode};
use reclens::internals::data::{
    Dataset, DatasetBuilder, RelevanceCriterion, SplitConfig, SplitStrategy, Step,
};
use reclens::internals::evaluation::{ConfigGrid, GridScores, TestSet};
use reclens::internals::io::loader::{load_dataset, locate_tables};
use reclens::internals::models::GeneratorKind::{Cbbm, Mfp, Mfr, Weighted};
use reclens::internals::models::clustering::CustomerClusters;
use reclens::internals::models::neighbors::NeighborSearch;
use reclens::internals::models::{
    Embedding, KeywordConfig, NeighborPool, NeighborSearchConfig, RecommenderConfig, SimilarityKind,
};
use reclens::internals::pipeline::{FittedSplit, RecommendationEngine};
use reclens::internals::util::atomic_file::AtomicFile;
use reclens::internals::util::text::format_duration;
use reclens::internals::util::time::Timestamp;
use reclens::internals::util::timings::PipelineStage;
use reclens::internals::util::{Error, Result, Task};

use crate::print_measurement;

/// Returns the minimum of three calls to `run`. Starts no further call after 30 seconds.
fn measure_min_seconds(mut run: impl FnMut() -> Result<f64>) -> Result<f64> {
    let (start, mut min_seconds) = (Instant::now(), run()?);
    for _ in (1..3).take_while(|_| start.elapsed().as_secs() < 30) {
        min_seconds = min_seconds.min(run()?);
    }
    Ok(min_seconds)
}

/// Returns the seconds that `workload` spends in `stages` on a new engine.
pub fn measure_stages(
    dataset: &Dataset,
    split: &SplitConfig,
    stages: &[PipelineStage],
    workload: impl Fn(&FittedSplit, &Task) -> Result<()>,
) -> Result<f64> {
    measure_min_seconds(|| {
        let (engine, task) = (RecommendationEngine::new(dataset.clone()), Task::default());
        workload(&engine.get_fitted_split(split, &task)?, &task)?;
        Ok(engine
            .timings()
            .iter_seconds()
            .filter(|(stage, _)| stages.contains(stage))
            .map(|(_, seconds)| seconds)
            .sum())
    })
}

pub fn create_recommend_all_workload(
    config: &RecommenderConfig,
) -> impl Fn(&FittedSplit, &Task) -> Result<()> {
    |fitted_split, task| {
        fitted_split.fit_recommender(config, task)?.recommend_in_batches(
            &fitted_split.training_set.customers,
            task,
            |_| Ok(()),
        )
    }
}

pub fn benchmark_batch_jobs(data_path: &str) -> Result<()> {
    let (source, options) = locate_tables(&[data_path.into()], Options::default())?;
    let mut loaded_dataset = None;
    let load_seconds = measure_min_seconds(|| {
        let start = Instant::now();
        loaded_dataset = Some(load_dataset(&source, &Task::default())?.dataset);
        Ok(start.elapsed().as_secs_f64())
    })?;
    print_measurement("reading the files", format_duration(load_seconds));
    let (dataset, full_split) =
        (loaded_dataset.ok_or(Error::Cancelled)?, options.to_split_config(SplitMode::Serving));
    // If the data does not support a workload, print the error instead of the duration.
    let benchmark_workload =
        |label: &str,
         split: &SplitConfig,
         stages: &[PipelineStage],
         workload: &dyn Fn(&FittedSplit, &Task) -> Result<()>| {
            print_measurement(
                label,
                measure_stages(&dataset, split, stages, workload)
                    .map_or_else(|error| error.to_string(), format_duration),
            );
        };

    let mfp_config =
        RecommenderConfig { generator: Mfp, neighbor_count: 15, ..RecommenderConfig::default() };
    let all_customers_search =
        NeighborSearchConfig { pool: NeighborPool::Everyone, ..mfp_config.search };
    let create_keyword_search = |embedding| NeighborSearchConfig {
        similarity: SimilarityKind::Keywords,
        keywords: KeywordConfig { embedding, dimensions: 64, epoch_count: Some(20) },
        ..all_customers_search
    };
    let searches = [
        ("behavior", all_customers_search),
        ("behavior, 8 clusters", NeighborSearchConfig { cluster_count: 8, ..all_customers_search }),
        ("keywords", create_keyword_search(Embedding::Dbow)),
    ];
    for (name, search) in searches {
        benchmark_workload(
            &format!("15 neighbors among everyone, {name}"),
            &full_split,
            &[PipelineStage::Neighbors],
            &create_recommend_all_workload(&RecommenderConfig { search, ..mfp_config.clone() }),
        );
    }
    benchmark_workload(
        "k-means, 8 clusters",
        &full_split,
        &[PipelineStage::Clusters],
        &|fitted_split, task| CustomerClusters::get_or_fit(fitted_split, 8, task).map(drop),
    );
    for embedding in [Embedding::Dbow, Embedding::Dm] {
        let train_embedding = |fitted_split: &FittedSplit, task: &Task| {
            NeighborSearch::get_or_fit(fitted_split, create_keyword_search(embedding), task)
                .map(drop)
        };
        benchmark_workload(
            &format!("Doc2Vec {embedding}, 64 dimensions, 20 epochs"),
            &full_split,
            &[PipelineStage::Embed],
            &train_embedding,
        );
    }
    benchmark_workload(
        "an MFP list for everybody, k = 15",
        &full_split,
        &[PipelineStage::Load, PipelineStage::Neighbors, PipelineStage::Generate],
        &create_recommend_all_workload(&mfp_config),
    );
    for (name, neighbor_counts) in [("100", vec![100]), ("1..100", (1..=100).collect())] {
        let grid = ConfigGrid {
            generators: vec![Mfp, Mfr, Cbbm, Weighted],
            neighbor_counts,
            ..ConfigGrid::from_config(&mfp_config, RelevanceCriterion::Purchases)
        };
        let run_sweep = |fitted_split: &FittedSplit, task: &Task| {
            GridScores::evaluate_grid(
                fitted_split,
                &grid,
                TestSet::get_or_build(fitted_split, grid.relevance, false, task)?,
                task,
            )
            .map(drop)
        };
        benchmark_workload(
            &format!("scoring four generators, k = {name}"),
            &SplitConfig { strategy: SplitStrategy::Auto, ..full_split.clone() },
            &[PipelineStage::Neighbors, PipelineStage::Generate],
            &run_sweep,
        );
    }
    Ok(())
}

const VOCABULARY_SIZE: usize = 20_000;

/// The dimensions of a synthetic dataset, used only for performance measurements.
#[derive(Clone, Copy)]
pub struct SyntheticDatasetSpec {
    customer_count: usize,
    product_count: usize,
    event_count: usize,
    /// Whether every customer also purchases product 0.
    has_universal_product: bool,
    /// The number of additional clicks by customer 0, on uniformly random products.
    bot_click_count: usize,
}

impl SyntheticDatasetSpec {
    const BASE: Self = Self {
        customer_count: 20_000,
        product_count: 5_000,
        event_count: 400_000,
        has_universal_product: false,
        bot_click_count: 0,
    };
    pub const MEDIUM: Self = Self {
        customer_count: 100_000,
        product_count: 10_000,
        event_count: 2_000_000,
        ..Self::BASE
    };

    /// Calls `emit_event` with the timestamp, customer, product and step of each event. Lower
    /// customer and product indices are more frequent.
    fn generate_events(self, mut emit_event: impl FnMut(Timestamp, usize, usize, Step)) {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let sample_skewed_index = |quantile: f64, size: usize, head_size: f64| {
            (head_size * (1.0 + size as f64 / head_size).powf(quantile) - head_size) as usize
        };
        let sample_timestamp = |rng: &mut Xoshiro256PlusPlus| {
            Timestamp(rng.gen_range(19_000 * 86_400..19_040 * 86_400) * Timestamp::SECOND)
        };
        for _ in 0..self.event_count {
            let customer = sample_skewed_index(
                rng.r#gen(),
                self.customer_count,
                self.customer_count as f64 / 20.0,
            );
            let step = [Step::Purchase, Step::Basket, Step::Basket]
                .get(rng.gen_range(0..25))
                .copied()
                .unwrap_or(Step::Click);
            emit_event(
                sample_timestamp(&mut rng),
                customer,
                sample_skewed_index(
                    rng.r#gen(),
                    self.product_count,
                    self.product_count as f64 / 250.0,
                ),
                step,
            );
        }
        (0..self.customer_count).filter(|_| self.has_universal_product).for_each(|customer| {
            emit_event(sample_timestamp(&mut rng), customer, 0, Step::Purchase)
        });
        (0..self.bot_click_count).for_each(|_| {
            emit_event(
                sample_timestamp(&mut rng),
                0,
                rng.gen_range(0..self.product_count),
                Step::Click,
            )
        });
    }

    fn build_dataset(self) -> Dataset {
        let mut builder = DatasetBuilder::default();
        self.generate_events(|time, customer, product, step| {
            builder.add_event(time, &format!("c{customer}"), &format!("p{product}"), step)
        });
        builder.build()
    }

    /// Writes the dataset to `directory` as CSV files, with one search for every fourth event.
    pub fn write_directory(self, directory: &Path) -> Result<()> {
        let (mut events, mut searches) =
            (String::from("time,customer,product,step\n"), String::from("time,customer,query\n"));
        let mut event_number = 0;
        self.generate_events(|time, customer, product, step| {
            event_number += 1;
            let _ = writeln!(events, "{time},c{customer},p{product},{step}");
            if event_number % 4 == 0 {
                let _ = writeln!(
                    searches,
                    "{time},c{customer},w{product} w{}",
                    (product + event_number % 7 * 2_999) % VOCABULARY_SIZE
                );
            }
        });
        let product_rows: String =
            (0..self.product_count).map(|p| format!("p{p},k{},m{}\n", p % 7, p % 11)).collect();
        std::fs::create_dir_all(directory)
            .unwrap_or_else(|cause| panic!("cannot create {}: {cause}", directory.display()));
        let files = [
            ("events.csv", events),
            ("searches.csv", searches),
            ("products.csv", format!("product,kind,material\n{product_rows}")),
            ("reclens.toml", "synthetic = true\n".into()),
        ];
        files.iter().try_for_each(|(name, text)| {
            AtomicFile::write_bytes(&directory.join(name), text.as_bytes(), &[])
        })
    }
}

pub fn benchmark_scaling() -> Result<()> {
    println!(
        "\nA list for everybody on synthetic shops: time, and memory of the history and the index"
    );
    let base = SyntheticDatasetSpec::BASE;
    let cases = [
        ("20,000 customers, 5,000 products, 400,000 rows, k = 50", base, 50),
        ("ten times the rows", SyntheticDatasetSpec { event_count: 4_000_000, ..base }, 50),
        (
            "ten times the rows and the customers",
            SyntheticDatasetSpec { event_count: 4_000_000, customer_count: 200_000, ..base },
            50,
        ),
        ("ten times the products", SyntheticDatasetSpec { product_count: 50_000, ..base }, 50),
        ("ten times k", base, 500),
        (
            "a product that everybody bought",
            SyntheticDatasetSpec { has_universal_product: true, ..base },
            50,
        ),
        (
            "a robot with a million clicks",
            SyntheticDatasetSpec { bot_click_count: 1_000_000, ..base },
            50,
        ),
        (
            "500,000 products and ten times the rows",
            SyntheticDatasetSpec { product_count: 500_000, event_count: 4_000_000, ..base },
            50,
        ),
    ];
    for (name, dataset_spec, neighbor_count) in cases {
        let (dataset, config, task) = (
            dataset_spec.build_dataset(),
            RecommenderConfig { neighbor_count, ..RecommenderConfig::default() },
            Task::default(),
        );
        let seconds = measure_stages(
            &dataset,
            &SplitConfig::default(),
            &[PipelineStage::Load, PipelineStage::Neighbors, PipelineStage::Generate],
            create_recommend_all_workload(&config),
        )?;
        let fitted_split =
            RecommendationEngine::new(dataset).get_fitted_split(&SplitConfig::default(), &task)?;
        let memory_size = fitted_split.training_set.memory_size()
            + NeighborSearch::get_or_fit(&fitted_split, config.search, &task)?.memory_size();
        print_measurement(
            name,
            format!("  {}, {:.0} MB", format_duration(seconds), memory_size as f64 / 1e6),
        );
    }
    Ok(())
}
