//! The simulated customer: preferences, search queries and browsing sessions.

use super::catalog::{CATALOG_SPEC, SimulatedProduct, compute_seasonal_weight};
use super::period::{SIMULATION_DAY_COUNT, SIMULATION_START};
use super::rng::PortableRng;
use crate::data::{CustomerIndex, ProductIndex, TypedIndex};
use crate::util::time::Timestamp;

/// Relative traffic for each hour from 7:00 to 22:00.
const HOURLY_TRAFFIC_WEIGHTS: [f64; 16] =
    [1., 2., 2., 3., 3., 5., 4., 3., 3., 3., 4., 5., 7., 9., 9., 6.];

#[derive(Debug, Clone, PartialEq)]
pub enum SessionAction {
    Search(String),
    Click(ProductIndex),
    AddToBasket(ProductIndex),
    RemoveFromBasket(ProductIndex),
    FailedPayment,
    Payment(Vec<ProductIndex>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct SimulatedSession {
    pub customer: CustomerIndex,
    /// Non-empty and in chronological order, with gaps of 8 to 109 seconds.
    pub actions: Vec<(Timestamp, SessionAction)>,
}

impl SimulatedSession {
    pub fn get_start_time(&self) -> Timestamp {
        self.actions[0].0
    }
}

/// A customer's intent to buy a garment type. It can persist across sessions.
struct PurchaseIntent {
    garment_index: usize,
    /// The number of previous sessions with this intent.
    session_count: usize,
    /// Previously viewed products that the customer may revisit.
    shortlist: Vec<ProductIndex>,
}

pub fn simulate_sessions(
    customer: CustomerIndex,
    profile: &CustomerProfile,
    products: &[SimulatedProduct],
    rng: &mut PortableRng,
) -> Vec<SimulatedSession> {
    let (mut sessions, mut purchased_products, mut active_intent) =
        (Vec::new(), Vec::new(), None::<PurchaseIntent>);
    for day in profile.first_day..SIMULATION_DAY_COUNT {
        let weekday_factor = if day % 7 >= 5 { 1.3 } else { 0.9 };
        let intent_factor = if active_intent.is_some() { 1.6 } else { 1.0 };
        if day > profile.first_day
            && !rng.sample_bernoulli(
                profile.behavior.daily_session_probability * weekday_factor * intent_factor,
            )
        {
            continue;
        }
        let mut intent = active_intent.take().unwrap_or_else(|| PurchaseIntent {
            garment_index: profile.sample_garment_index(day, rng),
            session_count: 0,
            shortlist: Vec::new(),
        });
        let hour = 7 + rng.sample_weighted_index(HOURLY_TRAFFIC_WEIGHTS).unwrap_or_default();
        let second = (day * 24 + hour) * 3600 + rng.sample_range(0..3600);
        let current_time = Timestamp(SIMULATION_START.0 + second as i64 * Timestamp::SECOND);
        let (actions, basket) = (Vec::new(), Vec::new());
        let mut simulator = SessionSimulator {
            profile,
            products,
            purchased_products: &purchased_products,
            rng,
            day,
            current_time,
            actions,
            basket,
        };
        simulator.simulate_browsing(&mut intent);
        let session_purchases = simulator.simulate_checkout();
        if !simulator.actions.is_empty() {
            sessions.push(SimulatedSession { customer, actions: simulator.actions });
        }
        let is_fulfilled = session_purchases
            .iter()
            .any(|&product| products[product.as_usize()].garment_index == intent.garment_index);
        intent.session_count += 1;
        intent.shortlist.retain(|product| !session_purchases.contains(product));
        active_intent = (!is_fulfilled && rng.sample_bernoulli(0.75)).then_some(intent);
        purchased_products.extend(session_purchases);
    }
    sessions
}

/// The mutable state of the session being simulated.
struct SessionSimulator<'a> {
    profile: &'a CustomerProfile,
    products: &'a [SimulatedProduct],
    purchased_products: &'a [ProductIndex],
    rng: &'a mut PortableRng,
    day: usize,
    current_time: Timestamp,
    actions: Vec<(Timestamp, SessionAction)>,
    basket: Vec<ProductIndex>,
}

impl SessionSimulator<'_> {
    fn record_action(&mut self, action: SessionAction) {
        self.actions.push((self.current_time, action));
        self.current_time.0 += self.rng.sample_range(8..110) as i64 * Timestamp::SECOND;
    }

    fn simulate_browsing(&mut self, intent: &mut PurchaseIntent) {
        let (behavior, garment_index) = (self.profile.behavior, intent.garment_index);
        // Each previous session with this intent, up to 3, raises the purchase probability.
        let purchase_multiplier = 1.0 + intent.session_count.min(3) as f64;
        for product in intent.shortlist.clone() {
            if self.rng.sample_bernoulli(0.4) {
                self.view_product(product, purchase_multiplier + 1.0);
            }
        }
        if self.rng.sample_bernoulli(behavior.search_probability) {
            let is_search_only =
                self.rng.sample_bernoulli(behavior.search_only_probability / purchase_multiplier);
            for _ in 0..=self.rng.sample_weighted_index([0.55, 0.3, 0.15]).unwrap_or_default() {
                let query = SimulatedQuery::new(self.profile, garment_index, self.rng);
                self.record_action(SessionAction::Search(query.text.clone()));
                if !is_search_only {
                    self.browse_page(intent, purchase_multiplier, 0.5, |product| {
                        query.compute_relevance(product)
                    });
                }
            }
            if is_search_only {
                return;
            }
        } else {
            self.browse_page(intent, purchase_multiplier, 0.7, |product| {
                f64::from(product.garment_index == garment_index)
            });
        }
        // With probability 0.5, also browse products unrelated to the intent.
        if self.rng.sample_bernoulli(0.5) {
            self.browse_page(intent, 0.6, 0.65, |_| 1.0);
        }
    }

    /// Samples product views weighted by `get_relevance`, exposure and affinity. After each view,
    /// continues with `continue_probability`.
    fn browse_page(
        &mut self,
        intent: &mut PurchaseIntent,
        purchase_multiplier: f64,
        continue_probability: f64,
        get_relevance: impl Fn(&SimulatedProduct) -> f64,
    ) {
        let compute_weight = |product| {
            get_relevance(product)
                * product.compute_exposure(self.day)
                * self.profile.compute_affinity(product)
        };
        let mut weights: Vec<f64> = self.products.iter().map(compute_weight).collect();
        for &product in self.purchased_products.iter().chain(&self.basket) {
            weights[product] *= 0.1;
        }
        while let Some(product) =
            self.rng.sample_weighted_index(weights.iter().copied()).map(ProductIndex::from_usize)
        {
            weights[product] *= 0.2;
            self.view_product(product, purchase_multiplier);
            let viewed_product = &self.products[product.as_usize()];
            let is_shortlist_candidate = viewed_product.garment_index == intent.garment_index
                && !intent.shortlist.contains(&product);
            if is_shortlist_candidate
                && self.rng.sample_bernoulli(self.profile.compute_affinity(viewed_product))
            {
                intent.shortlist.push(product);
            }
            if !self.rng.sample_bernoulli(continue_probability) {
                break;
            }
        }
    }

    fn view_product(&mut self, product: ProductIndex, purchase_multiplier: f64) {
        self.record_action(SessionAction::Click(product));
        let viewed_product = &self.products[product.as_usize()];
        // Customers rarely add two products of the same garment type to one basket.
        let has_same_garment = self.basket.iter().any(|&other| {
            self.products[other.as_usize()].garment_index == viewed_product.garment_index
        });
        let add_probability = self.profile.behavior.add_to_basket_probability
            * purchase_multiplier
            * self.profile.compute_affinity(viewed_product);
        let add_probability = add_probability.min(0.9) * if has_same_garment { 0.25 } else { 1.0 };
        if !self.basket.contains(&product) && self.rng.sample_bernoulli(add_probability) {
            self.basket.push(product);
            self.record_action(SessionAction::AddToBasket(product));
        }
    }

    /// Simulates basket removals, abandonment and payment failures, and returns the purchased
    /// products.
    fn simulate_checkout(&mut self) -> Vec<ProductIndex> {
        if self.basket.len() > 1 && self.rng.sample_bernoulli(0.3) {
            let product = self.basket.remove(self.rng.sample_range(0..self.basket.len()));
            self.record_action(SessionAction::RemoveFromBasket(product));
        }
        if self.basket.is_empty() || self.rng.sample_bernoulli(0.3) {
            return Vec::new();
        }
        if self.rng.sample_bernoulli(0.08) {
            self.record_action(SessionAction::FailedPayment);
            if self.rng.sample_bernoulli(0.5) {
                return Vec::new();
            }
        }
        self.record_action(SessionAction::Payment(self.basket.clone()));
        self.basket.clone()
    }
}

/// The behavior parameters of one customer segment.
pub struct BehaviorSegment {
    population_fraction: f64,
    /// The probability that the customer existed before the first simulated day.
    existing_customer_probability: f64,
    /// The probability of a session on any given day.
    pub daily_session_probability: f64,
    /// The probability that a session starts with a search.
    pub search_probability: f64,
    /// The probability of leaving after a search without a click.
    pub search_only_probability: f64,
    /// The probability of adding a product with affinity 1 to the basket on its first view.
    pub add_to_basket_probability: f64,
}

const BEHAVIOR_SEGMENTS: [BehaviorSegment; 4] = [
    // The segment with the highest session frequency.
    BehaviorSegment {
        population_fraction: 0.17,
        existing_customer_probability: 0.9,
        daily_session_probability: 0.09,
        search_probability: 0.4,
        search_only_probability: 0.05,
        add_to_basket_probability: 0.4,
    },
    // Occasional customers with a specific purchase intent.
    BehaviorSegment {
        population_fraction: 0.27,
        existing_customer_probability: 0.5,
        daily_session_probability: 0.025,
        search_probability: 0.6,
        search_only_probability: 0.1,
        add_to_basket_probability: 0.35,
    },
    // Customers who browse but rarely purchase.
    BehaviorSegment {
        population_fraction: 0.21,
        existing_customer_probability: 0.5,
        daily_session_probability: 0.04,
        search_probability: 0.25,
        search_only_probability: 0.1,
        add_to_basket_probability: 0.06,
    },
    // Comparison shoppers, who mostly search without clicking and return later to purchase.
    BehaviorSegment {
        population_fraction: 0.35,
        existing_customer_probability: 0.05,
        daily_session_probability: 0.025,
        search_probability: 1.0,
        search_only_probability: 0.95,
        add_to_basket_probability: 0.7,
    },
];

/// A customer's latent preferences. Affinities are in [0, 1], and are indexed like the lists of
/// [`CATALOG_SPEC`].
pub struct CustomerProfile {
    pub behavior: &'static BehaviorSegment,
    pub style_affinities: Vec<f64>,
    pub material_affinities: Vec<f64>,
    /// The relative frequency of each occasion for this customer.
    occasion_weights: Vec<f64>,
    pub price_band: usize,
    /// From 0 (only basic products) to 1 (only trendy products).
    pub trend_affinity: f64,
    pub writes_korean: bool,
    /// The probability of a typo in a query.
    pub typo_probability: f64,
    pub first_day: usize,
}

impl CustomerProfile {
    pub fn new(rng: &mut PortableRng) -> Self {
        let behavior = &BEHAVIOR_SEGMENTS[rng
            .sample_weighted_index(BEHAVIOR_SEGMENTS.iter().map(|h| h.population_fraction))
            .unwrap_or_default()];
        let max_first_day = if rng.sample_bernoulli(behavior.existing_customer_probability) {
            (1.0 / behavior.daily_session_probability) as usize
        } else {
            SIMULATION_DAY_COUNT
        };
        Self {
            behavior,
            style_affinities: sample_affinities(CATALOG_SPEC.styles.len(), 0.1..0.4, rng),
            material_affinities: sample_affinities(CATALOG_SPEC.materials.len(), 0.2..0.9, rng),
            occasion_weights: sample_affinities(CATALOG_SPEC.occasions.len(), 0.0..0.4, rng),
            price_band: rng.sample_weighted_index([0.35, 0.45, 0.2]).unwrap_or_default(),
            trend_affinity: rng.sample_uniform(),
            writes_korean: rng.sample_bernoulli(0.12),
            typo_probability: 0.16 * rng.sample_uniform(),
            first_day: rng.sample_range(0..max_first_day),
        }
    }

    /// Returns the customer's affinity for `product`, from 0 to 1.
    pub fn compute_affinity(&self, product: &SimulatedProduct) -> f64 {
        // A price band above the preferred one is penalized more than one below it.
        let price_factor = match product.price_band as i8 - self.price_band as i8 {
            0 => 1.0,
            -1 => 0.65,
            1 | -2 => 0.3,
            _ => 0.08,
        };
        let trend_factor =
            if product.is_trendy { self.trend_affinity } else { 1.0 - self.trend_affinity };
        let style_factor =
            self.style_affinities[product.style_index] * (0.25 + 1.5 * trend_factor).min(1.0);
        style_factor * price_factor * self.material_affinities[product.material_index]
    }

    /// Samples the garment type of the next purchase intent, weighted by occasion, demand and the
    /// season on `day`.
    pub fn sample_garment_index(&self, day: usize, rng: &mut PortableRng) -> usize {
        let occasion =
            rng.sample_weighted_index(self.occasion_weights.iter().copied()).unwrap_or_default();
        let garment_weights = CATALOG_SPEC.garments.iter().map(|garment| {
            let matches_occasion = garment.occasions.contains(&CATALOG_SPEC.occasions[occasion]);
            if matches_occasion {
                garment.demand_weight * compute_seasonal_weight(garment.warmth, day)
            } else {
                0.0
            }
        });
        rng.sample_weighted_index(garment_weights).unwrap_or_default()
    }
}

/// Returns `count` affinities: 1 at a random index, and uniform samples from `non_favorite_range`
/// elsewhere.
fn sample_affinities(
    count: usize,
    non_favorite_range: std::ops::Range<f64>,
    rng: &mut PortableRng,
) -> Vec<f64> {
    let favorite_index = rng.sample_range(0..count);
    let mut sample_non_favorite = || {
        non_favorite_range.start
            + rng.sample_uniform() * (non_favorite_range.end - non_favorite_range.start)
    };
    (0..count)
        .map(|index| if index == favorite_index { 1.0 } else { sample_non_favorite() })
        .collect()
}

pub struct SimulatedQuery {
    pub text: String,
    garment_index: usize,
    material_index: Option<usize>,
    style_index: Option<usize>,
}

impl SimulatedQuery {
    pub fn new(profile: &CustomerProfile, garment_index: usize, rng: &mut PortableRng) -> Self {
        let garment_type = &CATALOG_SPEC.garments[garment_index];
        let material_weights = CATALOG_SPEC.materials.iter().zip(&profile.material_affinities).map(
            |(material, affinity)| {
                if garment_type.materials.contains(&material.name) {
                    affinity * affinity
                } else {
                    0.0
                }
            },
        );
        let material_index =
            rng.sample_weighted_index(material_weights).filter(|_| rng.sample_bernoulli(0.45));
        let style_index = rng
            .sample_weighted_index(profile.style_affinities.iter().copied())
            .filter(|_| rng.sample_bernoulli(0.3));
        let mut query = Self { text: String::new(), garment_index, material_index, style_index };
        query.text = if profile.writes_korean && rng.sample_bernoulli(0.85) {
            query.generate_korean_text(rng)
        } else {
            query.generate_english_text(profile, rng)
        };
        query
    }

    /// Returns the search relevance of `product` for this query, from 0 to 1.
    pub fn compute_relevance(&self, product: &SimulatedProduct) -> f64 {
        let score_attribute = |requested: Option<usize>, actual| {
            if requested.is_none_or(|a| a == actual) { 1.0 } else { 0.1 }
        };
        if product.garment_index != self.garment_index {
            return 0.0;
        }
        score_attribute(self.material_index, product.material_index)
            * score_attribute(self.style_index, product.style_index)
    }

    fn generate_korean_text(&self, rng: &mut PortableRng) -> String {
        let words = [
            self.style_index.map(|style| CATALOG_SPEC.styles[style].korean.as_str()),
            self.material_index.map(|material| CATALOG_SPEC.materials[material].korean.as_str()),
            Some(&CATALOG_SPEC.garments[self.garment_index].korean),
        ];
        // Korean compounds are often typed without spaces.
        itertools::join(
            words.into_iter().flatten(),
            if rng.sample_bernoulli(0.3) { "" } else { " " },
        )
    }

    fn generate_english_text(&self, profile: &CustomerProfile, rng: &mut PortableRng) -> String {
        let garment_type = &CATALOG_SPEC.garments[self.garment_index];
        let modifier = match rng.sample_range(0..10) {
            0 | 1 => Some(rng.choose_item(&CATALOG_SPEC.colors).as_str()),
            2 => ["cheap", "", "designer"].get(profile.price_band).copied(),
            3 if profile.trend_affinity > 0.7 => Some("new"),
            3 if profile.trend_affinity < 0.3 => Some("basic"),
            _ => None,
        };
        let style = self.style_index.map(|style_entry| &CATALOG_SPEC.styles[style_entry]).map(
            |style_entry| {
                if rng.sample_bernoulli(0.5) {
                    style_entry.name.as_str()
                } else {
                    rng.choose_item(&style_entry.name_prefixes)
                }
            },
        );
        let material =
            self.material_index.map(|material| CATALOG_SPEC.materials[material].name.as_str());
        let garment_name = if rng.sample_bernoulli(0.25) {
            rng.choose_item(&garment_type.synonyms)
        } else {
            &garment_type.name
        };
        let words = [modifier, style, material, Some(garment_name)].into_iter().flatten();
        let text = itertools::join(words.filter(|word| !word.is_empty()), " ").to_lowercase();
        if rng.sample_bernoulli(profile.typo_probability) { insert_typo(&text, rng) } else { text }
    }
}

/// Returns `text` with one random character deleted, duplicated or transposed.
fn insert_typo(text: &str, rng: &mut PortableRng) -> String {
    let mut chars: Vec<char> = text.chars().collect();
    let index = rng.sample_range(1..chars.len() - 1);
    match rng.sample_range(0..3) {
        0 => drop(chars.remove(index)),
        1 => chars.insert(index, chars[index]),
        _ => chars.swap(index, index + 1),
    }
    chars.into_iter().collect()
}
