//! Content-based filtering: the subject's lift on a product's feature values and name words.

use itertools::Itertools;

use super::signal::{
    DenseTerm, ListTerm, Signal, SignalInputs, SignalSpec, SubjectQuery, TermGroup, TermValues,
};
use crate::data::ProductIndex;
use crate::models::features::ProductFeatures;
use crate::models::regression::WeightPrior;
use crate::models::scoring::SourceOrigin;
use crate::models::statistics::ContentProfile;
use crate::util::error::ignore_unsupported;
use crate::util::text::format_integer;
use crate::util::{Result, Task};

pub const SPEC: SignalSpec = SignalSpec::new::<ContentSignal>(
    &[
        ListTerm::new("feature lift", TermGroup::Features, WeightPrior::new_non_negative(0.3)),
        ListTerm::new("word lift", TermGroup::Features, WeightPrior::new_non_negative(0.3)),
    ],
    &[],
);

struct ContentSignal {
    /// Pairs of a term index and its content profile.
    profiles: Vec<(usize, ContentProfile)>,
}

impl Signal for ContentSignal {
    fn fit(inputs: &SignalInputs, weights: &[f32], task: &Task) -> Result<Option<Self>> {
        let get_features = |columns: &[String]| {
            ignore_unsupported(ProductFeatures::get_or_fit(inputs.final_context, columns, task))
        };
        let Some(default_features) = get_features(&[])? else { return Ok(None) };
        let columns = default_features.features.iter().filter(|feature| !feature.is_name_words);
        let columns = columns.map(|feature| feature.name.clone()).collect_vec();
        let mut profiles = Vec::new();
        for (term_index, columns) in [columns, vec!["name".into()]].into_iter().enumerate() {
            let is_default =
                default_features.features.iter().map(|feature| &feature.name).eq(&columns);
            let features = match columns[..] {
                [] => None,
                _ if weights[term_index] == 0.0 => None,
                _ if is_default => Some(default_features.clone()),
                _ => get_features(&columns)?,
            };
            profiles.extend(features.map(|features| {
                (term_index, ContentProfile::new(features, inputs.training_set, &inputs.popularity))
            }));
        }
        Ok(Some(Self { profiles }))
    }

    fn score_products<'a>(&'a self, query: &SubjectQuery<'a>) -> Vec<TermValues<'a>> {
        let profiles = self.profiles.iter().filter(|_| !query.interests.is_empty());
        let terms = profiles.map(|(term_index, profile)| {
            let interests = query.interests.clone();
            let lifts = profile.compute_lifts(&interests).into();
            let attribute_sources = move |product| {
                let lifts = profile.compute_lifts_by_value(&interests, product);
                lifts
                    .map(|(value, lift)| {
                        (SourceOrigin::Feature(profile.features.format_value(value)), lift)
                    })
                    .collect()
            };
            DenseTerm::new_linear(*term_index, lifts, attribute_sources).into()
        });
        terms.collect()
    }

    /// Describes the shared feature value with the highest lift, for example "shares Material Wool
    /// with 5 of your products".
    fn describe_group(
        &self,
        group: TermGroup,
        query: &SubjectQuery,
        product: ProductIndex,
    ) -> Option<String> {
        let profiles = self.profiles.iter().filter(|_| group == TermGroup::Features);
        let lifts = profiles.flat_map(|(_, profile)| {
            let lifts = profile.compute_lifts_by_value(&query.interests, product);
            lifts
                .filter(|&(_, lift)| lift > 0.0)
                .map(|(value, lift)| (&profile.features, value, lift))
        });
        lifts.sorted_by(|a, b| b.2.total_cmp(&a.2)).find_map(|(features, value, _)| {
            let has_value =
                |source| source != product && features.product_values[source].contains(&value);
            let match_count =
                query.interests.iter().filter(|&&(source, _)| has_value(source)).count();
            let value = features.format_value(value);
            // Skip purely numeric name tokens, which are uninformative.
            (match_count > 0 && value.chars().any(char::is_alphabetic)).then(|| {
                format!("shares {value} with {} of your products", format_integer(match_count))
            })
        })
    }

    fn memory_size(&self) -> usize {
        self.profiles.iter().map(|(_, profile)| profile.memory_size()).sum()
    }
}
