//! The simulated product catalog: garment types, materials and styles, and each product's daily
//! exposure.

use std::sync::LazyLock;

use serde::Deserialize;

use super::period::SIMULATION_DAY_COUNT;
use super::rng::PortableRng;

/// The catalog size in the clickstream study.
const PRODUCT_COUNT: usize = 278;
const MAX_NAME_LENGTH: usize = 27;
const PRICE_BANDS: [&str; 3] = ["Low", "Medium", "High"];

/// A generated product. `garment_index`, `style_index` and `material_index` index the lists of
/// [`CATALOG_SPEC`].
#[derive(Debug, Clone, PartialEq)]
pub struct SimulatedProduct {
    pub id: String,
    pub name: String,
    pub garment_index: usize,
    pub style_index: usize,
    pub material_index: usize,
    pub price_band: usize,
    pub is_trendy: bool,
    /// Latent popularity that no feature explains, such as the effect of photos, fit and reviews.
    base_popularity: f64,
    /// The first day of availability, or `None` if the product is available from the start.
    launch_day: Option<usize>,
}

pub fn generate_catalog(rng: &mut PortableRng) -> Vec<SimulatedProduct> {
    let mut products: Vec<SimulatedProduct> = Vec::new();
    while products.len() < PRODUCT_COUNT {
        let product = SimulatedProduct::new(products.len() + 1, rng);
        let is_unique_name = products.iter().all(|other| other.name != product.name);
        if is_unique_name && product.name.len() <= MAX_NAME_LENGTH {
            products.push(product);
        }
    }
    products
}

impl SimulatedProduct {
    pub const COLUMNS: [&str; 5] = ["name", "Image", "Price", "Fashion Trend", "Material"];

    fn new(number: usize, rng: &mut PortableRng) -> Self {
        let garment_index = rng
            .sample_weighted_index(CATALOG_SPEC.garments.iter().map(|g| g.demand_weight))
            .unwrap_or_default();
        let garment_type = &CATALOG_SPEC.garments[garment_index];
        let material_name = rng.choose_item(&garment_type.materials);
        let material_index = CATALOG_SPEC
            .materials
            .iter()
            .position(|m| m.name == *material_name)
            .unwrap_or_default();
        let style_index = rng.sample_range(0..CATALOG_SPEC.styles.len());
        let name_prefix = rng.choose_item(&CATALOG_SPEC.styles[style_index].name_prefixes);
        let price = garment_type.price
            + CATALOG_SPEC.materials[material_index].price_offset
            + rng.sample_uniform()
            - 0.5;
        let is_trendy = rng.sample_bernoulli(0.45);
        // Products launch on Mondays, and trendy ones are more likely to launch late.
        let has_late_launch = rng.sample_bernoulli(if is_trendy { 0.45 } else { 0.1 });
        Self {
            id: format!("P{number:03}"),
            name: format!("{name_prefix} {} {}", material_name.to_lowercase(), garment_type.name),
            garment_index,
            style_index,
            material_index,
            price_band: price.round().clamp(0.0, 2.0) as usize,
            is_trendy,
            base_popularity: rng.sample_long_tail(),
            launch_day: has_late_launch
                .then(|| 7 * rng.sample_range(1..SIMULATION_DAY_COUNT / 7 - 1)),
        }
    }

    /// Returns one cell per column of [`Self::COLUMNS`].
    pub fn to_cells(&self) -> [&str; 5] {
        [
            &self.name,
            &CATALOG_SPEC.styles[self.style_index].name,
            PRICE_BANDS[self.price_band],
            if self.is_trendy { "Trend" } else { "Basic" },
            &CATALOG_SPEC.materials[self.material_index].name,
        ]
    }

    /// Returns the customer-independent sampling weight on `day`: base popularity × novelty ×
    /// seasonality.
    pub fn compute_exposure(&self, day: usize) -> f64 {
        let novelty = match self.launch_day {
            Some(launch_day) if day < launch_day => 0.0,
            Some(launch_day) => 1.0 + 14.0 / (7 + day - launch_day) as f64,
            None => 1.0,
        };
        self.base_popularity
            * novelty
            * compute_seasonal_weight(CATALOG_SPEC.materials[self.material_index].warmth, day)
    }
}

pub static CATALOG_SPEC: LazyLock<CatalogSpec> = LazyLock::new(|| {
    toml::from_str(include_str!("../../assets/boutique.toml"))
        .expect("assets/boutique.toml must be a valid catalog specification")
});

#[derive(Deserialize)]
pub struct CatalogSpec {
    pub colors: Vec<String>,
    pub occasions: Vec<String>,
    #[serde(rename = "images")]
    pub styles: Vec<StyleSpec>,
    pub materials: Vec<MaterialSpec>,
    pub garments: Vec<GarmentSpec>,
}

#[derive(Deserialize)]
pub struct StyleSpec {
    pub name: String,
    pub korean: String,
    /// Candidates for the first word of a product name.
    #[serde(rename = "cuts")]
    pub name_prefixes: Vec<String>,
}

#[derive(Deserialize)]
pub struct MaterialSpec {
    pub name: String,
    pub korean: String,
    pub warmth: f64,
    /// The offset that the material adds to a garment's price band.
    #[serde(rename = "price")]
    pub price_offset: f64,
}

#[derive(Deserialize)]
pub struct GarmentSpec {
    pub name: String,
    pub synonyms: Vec<String>,
    pub korean: String,
    pub materials: Vec<String>,
    pub occasions: Vec<String>,
    pub warmth: f64,
    pub price: f64,
    #[serde(rename = "share")]
    pub demand_weight: f64,
}

/// Returns a weight in (0, 1], which is 1 if `warmth` equals the seasonal target for `day`.
pub fn compute_seasonal_weight(warmth: f64, day: usize) -> f64 {
    let target_warmth = 0.85 - 0.75 * day as f64 / SIMULATION_DAY_COUNT as f64;
    let deviation = warmth - target_warmth;
    1.0 / (1.0 + 6.0 * deviation * deviation)
}
