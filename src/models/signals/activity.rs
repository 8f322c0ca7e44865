//! A customer's overall frequency and recency. It is equal for all products, so it affects only
//! audiences.

use rayon::prelude::*;

use super::signal::{CustomerScorer, Signal, SignalInputs, SignalSpec};
use crate::data::{CustomerIndex, ProductIndex, TypedIndex};
use crate::models::statistics::CustomerActivity;
use crate::util::{Result, Task};

pub const SPEC: SignalSpec = SignalSpec::new::<ActivitySignal>(&[], &CustomerActivity::PRIORS);

struct ActivitySignal {
    activities: Vec<CustomerActivity>,
}

impl Signal for ActivitySignal {
    fn fit(inputs: &SignalInputs, _: &[f32], task: &Task) -> Result<Option<Self>> {
        let SignalInputs { training_set, time_quantiles, .. } = inputs;
        task.begin_stage("Measuring activity", 0);
        let activities = (0..training_set.customer_ids().len()).into_par_iter().map(|index| {
            let events = training_set.iter_events(CustomerIndex::from_usize(index));
            task.check_cancelled().map(|()| CustomerActivity::from_events(events, time_quantiles))
        });
        Ok(Some(Self { activities: activities.collect::<Result<_>>()? }))
    }

    fn score_customers(&self, _: ProductIndex) -> Option<Box<dyn CustomerScorer + '_>> {
        Some(Box::new(|customer: CustomerIndex, values: &mut [f32]| {
            values.copy_from_slice(&self.activities[customer].to_array());
        }))
    }

    fn memory_size(&self) -> usize {
        size_of_val(&self.activities[..])
    }
}
