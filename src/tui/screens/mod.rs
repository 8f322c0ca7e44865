//! The screens. Each module owns its state, key bindings, jobs and panes, and imports no other
//! screen.

mod clusters;
mod compare;
mod data;
mod evaluate;
mod explore;
mod learn;
mod products;

use self::clusters::ClustersScreen;
use self::compare::CompareScreen;
use self::data::DataScreen;
use self::evaluate::EvaluateScreen;
use self::explore::ExploreScreen;
use self::learn::LearnScreen;
use self::products::ProductsScreen;
use super::state::ScreenDescriptor;

/// All screens, in the order of their tabs and number keys.
pub static SCREENS: &[ScreenDescriptor] = &[
    ScreenDescriptor::new::<ExploreScreen>(),
    ScreenDescriptor::new::<EvaluateScreen>(),
    ScreenDescriptor::new::<CompareScreen>(),
    ScreenDescriptor::new::<ProductsScreen>(),
    ScreenDescriptor::new::<ClustersScreen>(),
    ScreenDescriptor::new::<LearnScreen>(),
    ScreenDescriptor::new::<DataScreen>(),
];
