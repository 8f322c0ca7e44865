//! A customer's own clicks, baskets and purchases of the scored product.

use std::sync::Arc;

use itertools::Itertools;

use super::signal::{
    CustomerScorer, ListTerm, Signal, SignalInputs, SignalSpec, SignalTarget, SubjectQuery,
    TermGroup, TermValues, extract_terms,
};
use crate::data::{CustomerIndex, ProductIndex, TrainingSet};
use crate::models::regression::WeightPrior;
use crate::models::statistics::{
    CustomerActivity, InteractionFeatures, InterestMatrix, ProductPopularity, PurchaseDays,
    TimeQuantiles,
};
use crate::util::{Result, Task};

/// The inputs of the list terms for one (subject, product) pair.
struct PairInputs {
    pair: InteractionFeatures,
    activity: CustomerActivity,
    /// 1 if the subject purchased the product, and otherwise 0.
    purchased: f32,
    /// [`ProductPopularity::log_buyer_count`] minus its catalog mean.
    centered_buyers: f32,
    repeat_rate: f32,
}

type TermGetter<T> = fn(&T) -> f32;

#[rustfmt::skip]
const LIST_TERMS: [(ListTerm, TermGetter<PairInputs>); 18] = [
    (ListTerm::new("clicks", TermGroup::Clicks, WeightPrior::new_non_negative(0.6)), |p| p.pair.clicks),
    (ListTerm::new("clicks medium term", TermGroup::Clicks, WeightPrior::new_non_negative(0.3)), |p| p.pair.clicks_medium_term),
    (ListTerm::new("clicks very short term", TermGroup::Clicks, WeightPrior::new_non_negative(0.3)), |p| p.pair.clicks_very_short_term),
    (ListTerm::new("click days medium term", TermGroup::Clicks, WeightPrior::new_non_negative(0.1)), |p| p.pair.click_days_medium_term),
    (ListTerm::new("baskets", TermGroup::Baskets, WeightPrior::new_non_negative(0.4)), |p| p.pair.baskets),
    (ListTerm::new("baskets medium term", TermGroup::Baskets, WeightPrior::new_non_negative(0.8)), |p| p.pair.baskets_medium_term),
    (ListTerm::new("purchases", TermGroup::Purchases, WeightPrior::new_non_negative(0.4)), |p| p.pair.purchases),
    (ListTerm::new("purchases squared", TermGroup::Purchases, WeightPrior::new_unbounded(0.0)), |p| p.pair.purchases.powi(2)),
    (ListTerm::new("purchases medium term", TermGroup::Purchases, WeightPrior::new_non_negative(0.1)), |p| p.pair.purchases_medium_term),
    (ListTerm::new("purchases fast decay", TermGroup::Purchases, WeightPrior::new_non_negative(0.4)), |p| p.pair.purchases_fast_decay),
    (ListTerm::new("purchases slow decay", TermGroup::Purchases, WeightPrior::new_non_negative(0.6)), |p| p.pair.purchases_slow_decay),
    (ListTerm::new("remaining interval", TermGroup::Purchases, WeightPrior::new_unbounded(0.0)), |p| p.pair.remaining_interval),
    (ListTerm::new("overdue", TermGroup::Purchases, WeightPrior::new_unbounded(0.0)), |p| p.pair.overdue),
    // The `purchased` indicator and its interaction terms give repeat purchases separate weights.
    (ListTerm::new("purchased", TermGroup::Purchases, WeightPrior::new_unbounded(1.5)), |p| p.purchased),
    (ListTerm::new("purchased × buyers", TermGroup::Purchases, WeightPrior::new_unbounded(-0.25)), |p| p.purchased * p.centered_buyers),
    (ListTerm::new("purchased × repeat rate", TermGroup::Purchases, WeightPrior::new_unbounded(1.5)), |p| p.purchased * p.repeat_rate),
    (ListTerm::new("purchased × product count", TermGroup::Purchases, WeightPrior::new_unbounded(-0.25)), |p| p.purchased * p.activity.purchased_products),
    (ListTerm::new("purchased × purchase days", TermGroup::Purchases, WeightPrior::new_unbounded(0.15)), |p| p.purchased * p.activity.purchase_days),
];

/// The purchase terms apply only if repeats are allowed.
const AUDIENCE_TERMS: [(WeightPrior, TermGetter<InteractionFeatures>); 7] = [
    (WeightPrior::new_non_negative(0.5), |interactions| interactions.clicks),
    (WeightPrior::new_non_negative(1.0), |interactions| interactions.clicks_medium_term),
    (WeightPrior::new_non_negative(0.5), |interactions| interactions.baskets),
    (WeightPrior::new_non_negative(0.3), |interactions| interactions.baskets_medium_term),
    (WeightPrior::new_unbounded(0.8), |interactions| interactions.purchases),
    (WeightPrior::new_non_negative(0.4), |interactions| interactions.purchases_medium_term),
    (WeightPrior::new_non_negative(0.4), |interactions| interactions.purchases_slow_decay),
];

pub const SPEC: SignalSpec = SignalSpec::new::<InteractionSignal>(
    &extract_terms(LIST_TERMS),
    &extract_terms(AUDIENCE_TERMS),
);

struct InteractionSignal {
    training_set: Arc<TrainingSet>,
    time_quantiles: Arc<TimeQuantiles>,
    popularity: Arc<Vec<ProductPopularity>>,
    mean_buyers: f32,
    /// The interest matrix, used to check whether a customer interacted with a product. `None`
    /// unless the target is `SignalTarget::Audiences`.
    interests: Option<Arc<InterestMatrix>>,
}

impl Signal for InteractionSignal {
    fn fit(inputs: &SignalInputs, _: &[f32], task: &Task) -> Result<Option<Self>> {
        let interests =
            (inputs.target == SignalTarget::Audiences).then(|| inputs.get_interests(task));
        Ok(Some(Self {
            training_set: inputs.training_set.clone(),
            time_quantiles: inputs.time_quantiles.clone(),
            popularity: inputs.popularity.clone(),
            mean_buyers: inputs.compute_catalog_mean(|popularity| popularity.log_buyer_count),
            interests: interests.transpose()?.cloned(),
        }))
    }

    fn score_products<'a>(&'a self, query: &SubjectQuery<'a>) -> Vec<TermValues<'a>> {
        let (purchase_days, activity) =
            (PurchaseDays::from_events(&query.subject.events), query.activity);
        vec![TermValues::Interactions(Box::new(move |events, values| {
            let pair =
                InteractionFeatures::from_events(events, &purchase_days, &self.time_quantiles);
            let popularity = &self.popularity[events[0].product];
            let inputs = PairInputs {
                pair,
                activity,
                purchased: f32::from(pair.purchases > 0.0),
                centered_buyers: popularity.log_buyer_count - self.mean_buyers,
                repeat_rate: popularity.repeat_rate,
            };
            values.copy_from_slice(&LIST_TERMS.map(|(_, get_value)| get_value(&inputs)));
        }))]
    }

    fn score_customers(&self, product: ProductIndex) -> Option<Box<dyn CustomerScorer + '_>> {
        let interests = self.interests.as_ref()?;
        Some(Box::new(move |customer: CustomerIndex, values: &mut [f32]| {
            if interests[customer].binary_search_by_key(&product, |&(other, _)| other).is_ok() {
                let events = self.training_set.iter_events(customer);
                let product_events =
                    events.clone().filter(|event| event.product == product).copied().collect_vec();
                let purchase_days = PurchaseDays::from_events(events);
                let pair = InteractionFeatures::from_events(
                    &product_events,
                    &purchase_days,
                    &self.time_quantiles,
                );
                values.copy_from_slice(&AUDIENCE_TERMS.map(|(_, get_value)| get_value(&pair)));
            }
        }))
    }

    /// Returns 0, because all its data is shared with other signals.
    fn memory_size(&self) -> usize {
        0
    }
}
