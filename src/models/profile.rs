//! Customer profiles: click, basket and purchase counts, each min-max scaled to 0..1, then summed.

use crate::data::{InteractionCounts, ProductIndex, Step};

/// One customer's minimum and maximum count for each shopping step, over the whole catalog.
#[derive(Debug, Clone, Copy)]
pub struct ProfileScaler([(u32, u32); 3]);

impl ProfileScaler {
    pub fn new(interactions: &[InteractionCounts], catalog_size: usize) -> Self {
        Self(Step::ALL.map(|step| {
            let counts = interactions.iter().map(|interaction| interaction.get_count(step));
            let min_count =
                if interactions.len() < catalog_size { None } else { counts.clone().min() };
            (min_count.unwrap_or(0), counts.max().unwrap_or(0))
        }))
    }

    pub fn get_count_range(&self, step: Step) -> (u32, u32) {
        self.0[step as usize]
    }

    pub fn compute_term(&self, interaction: &InteractionCounts, step: Step) -> f64 {
        let (min_count, max_count) = self.get_count_range(step);
        match interaction.get_count(step) - min_count {
            0 => 0.0,
            excess_count => f64::from(excess_count) / f64::from(max_count - min_count),
        }
    }

    pub fn compute_value(&self, interaction: &InteractionCounts) -> f64 {
        Step::ALL.iter().map(|&step| self.compute_term(interaction, step)).sum()
    }
}

/// Returns `(product, value)` for each positive value of the profile.
pub fn compute_profile(
    interactions: &[InteractionCounts],
    catalog_size: usize,
) -> impl Iterator<Item = (ProductIndex, f64)> + Clone {
    let scaler = ProfileScaler::new(interactions, catalog_size);
    interactions
        .iter()
        .map(move |interaction| (interaction.product, scaler.compute_value(interaction)))
        .filter(|&(_, value)| value > 0.0)
}
