//! The reorder generator: ranks the subject's past purchases, with those due for repurchase first.

use super::spec::{FitDependencies, GeneratorSpec, ReasonTemplate};
use crate::data::{ProductIndex, Subject};
use crate::models::features::ProductNames;
use crate::models::scoring::{Contributor, Generator, ScoreAccumulator, ScoreAttribution, Scorer};
use crate::models::statistics::RepurchaseInterval;
use crate::util::Error;
use crate::util::message::message;
use crate::util::text::format_count;
use crate::util::time::Timestamp;

pub const REORDER_SPEC: GeneratorSpec = GeneratorSpec {
    title: "Reorder",
    score_label: "due",
    uses_neighbors: false,
    is_baseline: false,
    is_study_procedure: false,
    reason_template: ReasonTemplate::Signals,
    exclusion_reason: "the customer never bought it",
    fit_dependencies: FitDependencies::TrainingSetOnly,
    parameters: &[],
    fit: |context, _, _| match context.training_set.time_range {
        Some((_, now)) => Ok(Box::new(ReorderGenerator { now })),
        None => Err(Error::new_unsupported(
            message!(Reorder " requires purchase timestamps, and this data has no times"),
        )),
    },
};

/// A product is treated as lapsed after this many mean repurchase intervals without a purchase.
const MAX_ELAPSED_INTERVALS: f64 = 4.0;

#[derive(Clone, Copy)]
struct ReorderGenerator {
    now: Timestamp,
}

impl Generator for ReorderGenerator {
    fn create_scorer<'a>(&'a self, subject: &'a Subject) -> Box<dyn Scorer + 'a> {
        Box::new(ReorderScorer { now: self.now, subject })
    }
}

struct ReorderScorer<'a> {
    now: Timestamp,
    subject: &'a Subject,
}

impl ReorderScorer<'_> {
    /// Returns the repurchase statistics of `product` and the number of days since its last
    /// purchase.
    fn compute_repurchase_interval(
        &self,
        product: ProductIndex,
    ) -> Option<(RepurchaseInterval, f64)> {
        let repurchase = RepurchaseInterval::from_events(self.subject.get_product_events(product))?;
        Some((repurchase, repurchase.compute_elapsed_days(self.now)?))
    }

    /// Returns a score above 1 if `product` is due, and below 1 otherwise. A due product's score
    /// increases with its purchase count and decreases with the elapsed intervals.
    fn compute_due_score(&self, product: ProductIndex) -> f64 {
        let Some((
            RepurchaseInterval { purchase_day_count, mean_interval_days: Some(interval), .. },
            elapsed_days,
        )) = self.compute_repurchase_interval(product)
        else {
            return 0.0;
        };
        match elapsed_days / interval {
            pending_ratio if pending_ratio < 1.0 => pending_ratio,
            lapsed_ratio if lapsed_ratio > MAX_ELAPSED_INTERVALS => lapsed_ratio.recip(),
            elapsed_ratio => 1.0 + purchase_day_count as f64 / elapsed_ratio,
        }
    }
}

impl Scorer for ReorderScorer<'_> {
    fn generate_candidates(&mut self, _: usize, accumulator: &mut ScoreAccumulator) {
        let due_scores: Vec<_> = self
            .subject
            .iter_purchased_products()
            .map(|product| (product, self.compute_due_score(product)))
            .collect();
        accumulator.add_scores(Contributor::Term("due"), due_scores.iter().copied());
    }

    fn attribute_score(&self, product: ProductIndex, _: &ProductNames) -> Option<ScoreAttribution> {
        let (
            RepurchaseInterval { purchase_day_count, mean_interval_days: interval, .. },
            elapsed_days,
        ) = self.compute_repurchase_interval(product)?;
        let format_days = |count: f64| format_count(count.round() as usize, "day");
        let reason = match interval {
            None => format!("Bought once, {} ago.", format_days(elapsed_days)),
            Some(interval) => {
                let status_text = match elapsed_days / interval {
                    ..1.0 => format!("Due in {}", format_days((interval - elapsed_days).ceil())),
                    ..=MAX_ELAPSED_INTERVALS => "Due now".into(),
                    _ => "No longer bought".into(),
                };
                format!(
                    "{status_text}: bought {purchase_day_count} times, about every {}, last {} ago.",
                    format_days(interval),
                    format_days(elapsed_days)
                )
            }
        };
        Some(ScoreAttribution { reason, sources: Vec::new() })
    }
}
