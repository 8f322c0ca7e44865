//! The state of the Evaluate screen, shared by its panes and key handlers.

use crate::api::{self, Shop, Tuning};
use crate::config::ActiveSettings;
use crate::tui::scheduling::Job;
use crate::util::{Result, Task};

#[derive(Default)]
pub struct EvaluateScreen {
    /// Whether the chart by k uses the validation window instead of the test window.
    pub(super) uses_validation_window: bool,
    /// Whether the line charts show every generator instead of only the current one.
    pub(super) shows_all_generators: bool,
    pub(super) tuning_job: Option<TuningJob>,
}

/// A tuning run on a snapshot of the settings, so that later changes to them do not restart it.
#[derive(Clone, PartialEq)]
pub struct TuningJob {
    pub shop: Shop,
    pub settings: ActiveSettings,
}

impl Job for TuningJob {
    type Output = Tuning;

    fn run(&self, task: &Task) -> Result<Tuning> {
        self.shop
            .with_settings(&self.settings, &self.settings.split, task)
            .tune(&api::Options::new())
    }
}
