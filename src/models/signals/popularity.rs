//! A product's time-decayed sales, recency and repeat rate.

use std::sync::Arc;

use super::signal::{
    CustomerScorer, DenseTerm, ListTerm, Signal, SignalInputs, SignalSpec, SignalTarget,
    SubjectQuery, TermGroup, TermValues, extract_terms,
};
use crate::data::ProductIndex;
use crate::models::regression::WeightPrior;
use crate::models::statistics::ProductPopularity;
use crate::util::text::format_count;
use crate::util::{Result, Task};

/// A product is described as new if the age of its first event is below this fraction of the
/// training events.
const MAX_NEW_PRODUCT_AGE: f32 = 0.15;

type PopularityGetter = fn(&ProductPopularity) -> f32;

/// All but the term at [`BREADTH_MATCH_INDEX`] are shared terms, centered on their catalog means.
#[rustfmt::skip]
const LIST_TERMS: [(ListTerm, PopularityGetter); 12] = [
    (ListTerm::new("customers", TermGroup::Sales, WeightPrior::new_unbounded(-0.1)), |p| p.log_customer_count),
    (ListTerm::new("buyers", TermGroup::Sales, WeightPrior::new_non_negative(0.15)), |p| p.log_buyer_count),
    (ListTerm::new("buyers short term", TermGroup::Sales, WeightPrior::new_non_negative(0.15)), |p| p.buyers_short_term),
    (ListTerm::new("buyers very short term", TermGroup::Sales, WeightPrior::new_non_negative(0.1)), |p| p.buyers_very_short_term),
    (ListTerm::new("new buyers short term", TermGroup::Sales, WeightPrior::new_non_negative(0.15)), |p| p.new_buyers_short_term),
    (ListTerm::new("new buyers very short term", TermGroup::Sales, WeightPrior::new_non_negative(0.1)), |p| p.new_buyers_very_short_term),
    (ListTerm::new("viewers short term", TermGroup::Sales, WeightPrior::new_non_negative(0.1)), |p| p.viewers_short_term),
    (ListTerm::new("last event recency", TermGroup::Sales, WeightPrior::new_non_negative(1.0)), |p| p.last_event_recency),
    (ListTerm::new("repeat rate", TermGroup::Sales, WeightPrior::new_unbounded(0.0)), |p| p.repeat_rate),
    (ListTerm::new("buyer breadth", TermGroup::Sales, WeightPrior::new_unbounded(0.0)), |p| p.buyer_breadth),
    (ListTerm::new("breadth match", TermGroup::Sales, WeightPrior::new_unbounded(0.15)), |p| p.buyer_breadth),
    (ListTerm::new("first event recency", TermGroup::Newness, WeightPrior::new_non_negative(0.4)), |p| p.first_event_recency),
];
/// The term that multiplies the breadth of a product's buyers by that of the subject.
const BREADTH_MATCH_INDEX: usize = 10;

/// These terms shift the log-odds of all customers equally.
const AUDIENCE_TERMS: [(WeightPrior, PopularityGetter); 4] = [
    (WeightPrior::new_non_negative(0.1), |popularity| popularity.log_buyer_count),
    (WeightPrior::new_non_negative(0.5), |popularity| popularity.new_buyers_medium_term),
    (WeightPrior::new_non_negative(0.2), |popularity| popularity.new_buyers_short_term),
    (WeightPrior::new_non_negative(0.1), |popularity| popularity.new_buyers_very_short_term),
];

pub const SPEC: SignalSpec =
    SignalSpec::new::<PopularitySignal>(&extract_terms(LIST_TERMS), &extract_terms(AUDIENCE_TERMS));

#[derive(Default)]
struct PopularitySignal {
    popularity: Arc<Vec<ProductPopularity>>,
    shared_terms: Vec<(usize, Vec<f32>)>,
    buyer_breadths: Arc<Vec<f32>>,
    /// The mean over customers of the logarithm of their product count.
    mean_breadth: f32,
}

impl Signal for PopularitySignal {
    fn fit(inputs: &SignalInputs, _: &[f32], task: &Task) -> Result<Option<Self>> {
        let mut signal = Self { popularity: inputs.popularity.clone(), ..Self::default() };
        if inputs.target == SignalTarget::Audiences {
            return Ok(Some(signal));
        }
        for (term_index, (_, get_value)) in LIST_TERMS.into_iter().enumerate() {
            let values = inputs.popularity.iter().map(get_value);
            if term_index == BREADTH_MATCH_INDEX {
                signal.buyer_breadths = Arc::new(values.collect());
            } else {
                let mean = inputs.compute_catalog_mean(get_value);
                signal.shared_terms.push((term_index, values.map(|value| value - mean).collect()));
            }
        }
        let sequences = inputs.get_sequences(task)?.rows.iter().filter(|(_, row)| !row.is_empty());
        let breadths = sequences.map(|(_, row)| f64::from((row.len() as f32).ln()));
        signal.mean_breadth =
            (breadths.clone().sum::<f64>() / breadths.count().max(1) as f64) as f32;
        Ok(Some(signal))
    }

    fn get_shared_terms(&self) -> &[(usize, Vec<f32>)] {
        &self.shared_terms
    }

    fn score_products<'a>(&'a self, query: &SubjectQuery<'a>) -> Vec<TermValues<'a>> {
        let breadth = (query.subject.interactions.len() as f32).max(1.0).ln() - self.mean_breadth;
        // The value is a statistic of the product itself, so it has no sources.
        let term =
            DenseTerm::new_linear(BREADTH_MATCH_INDEX, self.buyer_breadths.clone(), |_| Vec::new());
        vec![term.with_factor(breadth).into()]
    }

    fn describe_group(
        &self,
        group: TermGroup,
        query: &SubjectQuery,
        product: ProductIndex,
    ) -> Option<String> {
        let popularity = &self.popularity[product];
        match (group, query.training_set.buyer_counts[product] as usize) {
            (TermGroup::Sales, _) if popularity.is_trending => {
                Some("selling fast this week".into())
            }
            (TermGroup::Sales, 0) => Some("nobody has bought it yet".into()),
            (TermGroup::Sales, count) => {
                Some(format!("{} bought it", format_count(count, "customer")))
            }
            (TermGroup::Newness, _) => {
                let is_new = popularity.first_event_recency.powi(2) < MAX_NEW_PRODUCT_AGE;
                (is_new && query.time_quantiles.has_distinct_times())
                    .then(|| "new in the shop".into())
            }
            _ => None,
        }
    }

    fn score_customers(&self, product: ProductIndex) -> Option<Box<dyn CustomerScorer + '_>> {
        let terms = AUDIENCE_TERMS.map(|(_, get_value)| get_value(&self.popularity[product]));
        Some(Box::new(move |_, values: &mut [f32]| values.copy_from_slice(&terms)))
    }

    fn memory_size(&self) -> usize {
        size_of_val(&self.popularity[..]) + LIST_TERMS.len() * size_of_val(&self.buyer_breadths[..])
    }
}
