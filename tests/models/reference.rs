//! A reference implementation of docs/method.md: dense, unoptimized, keyed by string id, and
//! independent of the library's algorithms.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use reclens::internals::data::Step;
use reclens::internals::models::bayes::SMOOTHING;
use reclens::internals::models::generators::get_spec;
use reclens::internals::models::{
    GeneratorKind, NegativeClass, NeighborPool, RecommenderConfig, SimilarityKind,
};

use super::fixtures::{CUTOFF_DAY, DatasetFixture, RecommendationRecord};

type IdSet<'a> = BTreeSet<&'a str>;

pub struct ReferenceModel<'a> {
    data: &'a DatasetFixture,
    pub catalog: IdSet<'a>,
    pub customers: IdSet<'a>,
    event_counts: BTreeMap<(&'a str, &'a str, Step), f64>,
}

fn to_fixed_point(value: f64) -> i64 {
    (value * 1e9).round() as i64
}

impl<'a> ReferenceModel<'a> {
    pub fn new(data: &'a DatasetFixture) -> Self {
        let training_events = data.events.iter().filter(|event| event.day < CUTOFF_DAY);
        let search_customers =
            data.searches.iter().filter(|search| search.0 < CUTOFF_DAY).map(|search| &*search.1);
        let mut event_counts = BTreeMap::new();
        training_events.clone().for_each(|event| {
            *event_counts.entry((&*event.customer, &*event.product, event.step)).or_default() += 1.0
        });
        Self {
            data,
            catalog: training_events.clone().map(|event| &*event.product).collect(),
            customers: training_events
                .map(|event| &*event.customer)
                .chain(search_customers)
                .collect(),
            event_counts,
        }
    }

    fn get_event_count(&self, customer: &str, product: &str, step: Step) -> f64 {
        self.event_counts.get(&(customer, product, step)).copied().unwrap_or(0.0)
    }

    fn find_products_with_step(&self, customer: &str, step: Step) -> IdSet<'a> {
        self.catalog
            .iter()
            .copied()
            .filter(|product| self.get_event_count(customer, product, step) > 0.0)
            .collect()
    }

    fn find_purchased_products(&self, customer: &str) -> IdSet<'a> {
        self.find_products_with_step(customer, Step::Purchase)
    }

    fn count_buyers(&self, product: &str) -> usize {
        self.customers
            .iter()
            .filter(|customer| self.get_event_count(customer, product, Step::Purchase) > 0.0)
            .count()
    }

    fn compute_profile(&self, customer: &str) -> BTreeMap<&'a str, f64> {
        let mut profile = BTreeMap::new();
        for step in Step::ALL {
            let counts = self
                .catalog
                .iter()
                .map(|&product| (product, self.get_event_count(customer, product, step)));
            let (min, max) = counts
                .clone()
                .fold((f64::MAX, 0f64), |(min, max), (_, c)| (min.min(c), max.max(c)));
            counts.for_each(|(product, c)| {
                *profile.entry(product).or_default() +=
                    if max > min { (c - min) / (max - min) } else { 0.0 }
            });
        }
        profile
    }

    fn compute_similarity(&self, kind: SimilarityKind, a: &str, b: &str) -> Option<f64> {
        if kind == SimilarityKind::Purchases {
            let (a, b) = (self.find_purchased_products(a), self.find_purchased_products(b));
            return Some((&a & &b).len() as f64 / (&a | &b).len().max(1) as f64);
        }
        let compute_centered_profile = |customer| {
            let profile = self.compute_profile(customer);
            let mean = profile.values().sum::<f64>() / profile.len() as f64;
            profile.values().map(|value| value - mean).collect::<Vec<_>>()
        };
        let compute_dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        let (a, b) = (compute_centered_profile(a), compute_centered_profile(b));
        (compute_dot(&a, &a) > 1e-20 && compute_dot(&b, &b) > 1e-20)
            .then(|| compute_dot(&a, &b) / (compute_dot(&a, &a) * compute_dot(&b, &b)).sqrt())
    }

    fn find_neighbors(
        &self,
        customer: &str,
        config: &RecommenderConfig,
        clusters: &BTreeMap<String, usize>,
    ) -> Vec<(&'a str, f64)> {
        let is_in_pool = |other: &&str| {
            *other != customer
                && (config.search.pool == NeighborPool::Everyone
                    || !self.find_purchased_products(other).is_empty())
        };
        let mut pool: Vec<_> = self.customers.iter().copied().filter(is_in_pool).collect();
        let is_in_same_cluster = |other: &&str| clusters.get(*other) == clusters.get(customer);
        if self.event_counts.keys().any(|key| key.0 == customer)
            && pool.iter().any(is_in_same_cluster)
        {
            pool.retain(is_in_same_cluster);
        }
        let similarities = pool.into_iter().filter_map(|other| {
            Some((other, self.compute_similarity(config.search.similarity, customer, other)?))
        });
        let mut neighbors: Vec<_> =
            similarities.filter(|&(_, similarity)| to_fixed_point(similarity) > 0).collect();
        neighbors.sort_by_key(|&(other, similarity)| (Reverse(to_fixed_point(similarity)), other));
        neighbors.truncate(config.neighbor_count);
        neighbors
    }

    fn get_feature_values(&self, product: &str, feature_index: usize) -> BTreeSet<String> {
        let cells = self
            .data
            .products
            .iter()
            .filter(|row| row[0] == product)
            .map(|row| &row[feature_index]);
        cells
            .flat_map(|cell| cell.split('|'))
            .filter(|value| !value.is_empty())
            .map(str::to_lowercase)
            .collect()
    }

    fn compute_posterior(&self, customer: &str, product: &str, config: &RecommenderConfig) -> f64 {
        let positives = self.find_purchased_products(customer);
        let seen = &(&self.find_products_with_step(customer, Step::Click)
            | &self.find_products_with_step(customer, Step::Basket))
            - &positives;
        let negatives = if config.bayes.negatives == NegativeClass::Seen && !seen.is_empty() {
            seen
        } else {
            &self.catalog - &positives
        };
        let alpha = config.parameters.get(&SMOOTHING);
        let compute_joint = |class: &IdSet| {
            let mut probability = class.len() as f64 / (positives.len() + negatives.len()) as f64;
            for feature_index in [1, 2] {
                let distinct_values: BTreeSet<_> = self
                    .catalog
                    .iter()
                    .flat_map(|p| self.get_feature_values(p, feature_index))
                    .collect();
                let feature_count = class
                    .iter()
                    .filter(|p| !self.get_feature_values(p, feature_index).is_empty())
                    .count();
                let divisor = feature_count as f64 + alpha * distinct_values.len() as f64;
                for value in self.get_feature_values(product, feature_index) {
                    let count = class
                        .iter()
                        .filter(|p| self.get_feature_values(p, feature_index).contains(&value))
                        .count();
                    probability *=
                        if divisor == 0.0 { 1.0 } else { (count as f64 + alpha) / divisor };
                }
            }
            probability
        };
        if compute_joint(&positives) + compute_joint(&negatives) == 0.0 {
            0.0
        } else {
            compute_joint(&positives) / (compute_joint(&positives) + compute_joint(&negatives))
        }
    }

    pub fn compute_recommendation(
        &self,
        customer: &str,
        config: &RecommenderConfig,
        clusters: &BTreeMap<String, usize>,
    ) -> RecommendationRecord {
        let uses_neighbors = config.generator != GeneratorKind::Popular;
        let neighbors = if uses_neighbors {
            self.find_neighbors(customer, config, clusters)
        } else {
            Vec::new()
        };
        let compute_mfp = |product: &str| {
            neighbors
                .iter()
                .map(|(other, _)| self.get_event_count(other, product, Step::Purchase))
                .sum::<f64>()
        };
        let compute_purchase_fraction = |customer: &str| {
            self.find_purchased_products(customer).len() as f64 / self.catalog.len() as f64
        };
        let compute_score = |product: &str| match config.generator {
            GeneratorKind::Popular => {
                Some(self.count_buyers(product) as f64).filter(|&buyer_count| buyer_count > 0.0)
            }
            GeneratorKind::Mfr => {
                Some(neighbors.iter().map(|(other, _)| self.compute_profile(other)[product]).sum())
                    .filter(|&sum| to_fixed_point(sum) > 0)
            }
            _ if compute_mfp(product) == 0.0 => None,
            GeneratorKind::Mfp => Some(compute_mfp(product)),
            GeneratorKind::Cbbm => Some(self.compute_posterior(customer, product, config)),
            GeneratorKind::Weighted => {
                let compute_contribution = |&(other, s): &(&str, f64)| {
                    s * (self.get_event_count(other, product, Step::Purchase).min(1.0)
                        - compute_purchase_fraction(other))
                };
                Some(
                    compute_purchase_fraction(customer)
                        + neighbors.iter().map(compute_contribution).sum::<f64>()
                            / neighbors.iter().map(|neighbor| neighbor.1).sum::<f64>(),
                )
            }
            other => panic!("generator {other} has no reference implementation"),
        };

        let eligible = if config.allow_repeats {
            self.catalog.clone()
        } else {
            &self.catalog - &self.find_purchased_products(customer)
        };
        let mut list: Vec<_> =
            eligible.iter().map(|&product| (product, compute_score(product))).collect();
        list.retain(|&(product, score)| {
            score.is_some() || (config.popularity_fallback && self.count_buyers(product) > 0)
        });
        list.sort_by_key(|&(product, score)| {
            let tie_breaker = if get_spec(config.generator).is_ranked_by_posterior() {
                to_fixed_point(compute_mfp(product))
            } else {
                0
            };
            (Reverse((score.map(to_fixed_point), tie_breaker, self.count_buyers(product))), product)
        });
        list.truncate(config.list_length);
        RecommendationRecord {
            customer: customer.into(),
            neighbors: neighbors.iter().map(|&(id, similarity)| (id.into(), similarity)).collect(),
            list: list.into_iter().map(|(id, score)| (id.into(), score)).collect(),
        }
    }

    /// Returns the number of scored customers, and the precision, recall, F1, hit rate, nDCG,
    /// coverage and fallback rate.
    pub fn compute_metrics(&self, config: &RecommenderConfig) -> (usize, [f64; 7]) {
        let (
            mut sums,
            mut scored_count,
            mut recommended_products,
            mut item_count,
            mut fallback_count,
        ) = ([0.0; 5], 0, BTreeSet::new(), 0, 0);
        for &customer in &self.customers {
            let test_purchases = self.data.events.iter().filter(|e| {
                e.day >= CUTOFF_DAY && e.customer == customer && e.step == Step::Purchase
            });
            let relevant_products: IdSet = test_purchases
                .map(|e| &*e.product)
                .filter(|p| {
                    config.allow_repeats || !self.find_purchased_products(customer).contains(p)
                })
                .collect();
            if relevant_products.is_empty() {
                continue;
            }
            let list = self.compute_recommendation(customer, config, &BTreeMap::new()).list;
            let hit_ranks: Vec<_> = (1..)
                .zip(&list)
                .filter(|(_, item)| relevant_products.contains(&*item.0))
                .map(|(rank, _)| rank)
                .collect();
            let compute_discount = |rank: usize| 1.0 / (rank as f64 + 1.0).log2();
            let ndcg = hit_ranks.iter().copied().map(compute_discount).sum::<f64>()
                / (1..=config.list_length.min(relevant_products.len()))
                    .map(compute_discount)
                    .sum::<f64>();
            let (hit_count, list_length, relevant_count) =
                (hit_ranks.len() as f64, config.list_length as f64, relevant_products.len() as f64);
            sums.iter_mut()
                .zip([
                    hit_count / list_length,
                    hit_count / relevant_count,
                    2.0 * hit_count / (list_length + relevant_count),
                    hit_count.min(1.0),
                    ndcg,
                ])
                .for_each(|(sum, value)| *sum += value);
            (scored_count, item_count, fallback_count) = (
                scored_count + 1,
                item_count + list.len(),
                fallback_count + list.iter().filter(|item| item.1.is_none()).count(),
            );
            recommended_products.extend(list.into_iter().map(|item| item.0));
        }
        let [precision, recall, f1, hit_rate, ndcg] = sums.map(|sum| sum / scored_count as f64);
        let coverage = recommended_products.len() as f64 / self.catalog.len() as f64;
        (
            scored_count,
            [
                precision,
                recall,
                f1,
                hit_rate,
                ndcg,
                coverage,
                fallback_count as f64 / item_count.max(1) as f64,
            ],
        )
    }
}
