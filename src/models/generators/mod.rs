//! The registry of generators. A generator accumulates raw scores for candidate products and
//! converts them to final scores.

mod baselines;
mod blend;
mod content_based;
mod ease;
mod external;
mod item_knn;
mod neighbor_based;
mod reorder;
mod spec;

use itertools::Itertools;
use strum::VariantArray;

use self::baselines::{OWN_PROFILE_SPEC, POPULAR_SPEC, TRENDING_SPEC};
use self::blend::BLEND_SPEC;
use self::content_based::{CBBM_SPEC, CONTENT_SPEC};
use self::ease::EASE_SPEC;
pub use self::external::ExternalSource;
use self::item_knn::ITEM_KNN_SPEC;
use self::neighbor_based::{MFP_SPEC, MFR_SPEC, WEIGHTED_SPEC};
use self::reorder::REORDER_SPEC;
pub use self::spec::{FitConfig, FitDependencies, GeneratorSpec, ReasonTemplate};
use super::parameters::ParameterSpec;

/// Declares `GeneratorKind` and `get_spec` from the help text, variant name and spec of each named
/// generator.
macro_rules! generators {
    ($($(#[$help:meta])* $kind:ident = $spec:path,)*) => {
        /// How a list is made.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default, strum::Display, strum::IntoStaticStr, strum::EnumMessage)]
        #[strum(serialize_all = "kebab-case")]
        pub enum GeneratorKind {
            $($(#[$help])* $kind,)*
            /// What the customer bought before, those that are due first
            Reorder,
            /// Lists that another recommender made
            #[strum(transparent)]
            External(ExternalSource),
        }

        impl VariantArray for GeneratorKind {
            const VARIANTS: &[Self] = &[$(Self::$kind),*];
        }

        pub fn get_spec(kind: GeneratorKind) -> &'static GeneratorSpec {
            match kind {
                $(GeneratorKind::$kind => &$spec,)*
                GeneratorKind::Reorder => &REORDER_SPEC,
                GeneratorKind::External(lists) => lists.get_spec(),
            }
        }
    };
}

generators! {
    /// Most frequently purchased by the neighbors
    Mfp = MFP_SPEC,
    /// Most frequently referred to: the neighbors' clicks, baskets and purchases
    Mfr = MFR_SPEC,
    /// Content-based Bayes model: own taste ranks the neighbors' purchases
    Cbbm = CBBM_SPEC,
    /// The customer's own Bayes model ranks the whole catalog, without neighbors
    Content = CONTENT_SPEC,
    /// The neighbors' purchases, weighted by similarity
    Weighted = WEIGHTED_SPEC,
    /// The products that most customers bought
    Popular = POPULAR_SPEC,
    /// Recent best sellers
    Trending = TRENDING_SPEC,
    /// What the customer looked at, and with repeats bought
    Own = OWN_PROFILE_SPEC,
    /// Products often taken together with the customer's
    ItemKnn = ITEM_KNN_SPEC,
    /// Learned weights from the customer's products to all others
    Ease = EASE_SPEC,
    /// A learned mix of products, neighbors, trends and the customer's own steps
    #[default]
    Blend = BLEND_SPEC,
}

impl GeneratorKind {
    /// Returns the index in `VARIANTS`, or `VARIANTS.len()` for a generator that cannot be selected
    /// by name.
    pub fn get_variant_index(self) -> usize {
        Self::VARIANTS.iter().position(|&kind| kind == self).unwrap_or(Self::VARIANTS.len())
    }

    pub fn is_external(self) -> bool {
        matches!(self, Self::External(_))
    }

    /// Returns whether the popularity fallback may pad this generator's short lists.
    pub fn can_use_popularity_fallback(self) -> bool {
        !matches!(self, Self::External(_) | Self::Reorder)
    }
}

/// Returns the named generators whose spec satisfies `predicate`.
pub fn filter_generator_kinds(predicate: impl Fn(&GeneratorSpec) -> bool) -> Vec<GeneratorKind> {
    GeneratorKind::VARIANTS.iter().copied().filter(|&kind| predicate(get_spec(kind))).collect()
}

/// Returns the content-based generator that lessons and comparisons contrast with collaborative
/// filtering.
pub fn get_content_based_generator() -> GeneratorKind {
    filter_generator_kinds(GeneratorSpec::is_ranked_by_posterior)[0]
}

/// Iterates over the hyperparameters of all named generators, deduplicated by name.
pub fn iter_generator_parameters() -> impl Iterator<Item = &'static ParameterSpec> {
    let parameters = GeneratorKind::VARIANTS.iter().flat_map(|&kind| get_spec(kind).parameters);
    parameters.copied().unique_by(|parameter| parameter.name)
}
