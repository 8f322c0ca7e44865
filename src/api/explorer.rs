//! Applies the explorer's current settings to API requests.

use std::sync::Arc;

use super::loading::Data;
use super::shop::{LoadContext, Shop};
use crate::config::{ActiveSettings, OptionGroup, Options, SettingsSnapshot, SplitMode};
use crate::data::SplitConfig;
use crate::util::{Result, Task};

impl Shop {
    /// Returns a clone whose default options come from `settings` and `split`. Of the load-time
    /// options, only the input and scoring groups are retained.
    pub(crate) fn with_settings(
        &self,
        settings: &ActiveSettings,
        split: &SplitConfig,
        task: &Task,
    ) -> Self {
        let LoadContext { source, report, options, .. } = &*self.load_context;
        let input_options = options.select_group(OptionGroup::Input);
        let options = Options::from_config(&settings.config, split, settings.relevance_criterion)
            .merge_over(input_options);
        let options = Options {
            metric: Some(settings.metric),
            ..options.merge_over(self.load_context.options.select_group(OptionGroup::Scoring))
        };
        let load_context = LoadContext {
            source: source.clone(),
            report: report.clone(),
            options,
            ..LoadContext::default()
        };
        Self { load_context: Arc::new(load_context), ..self.watched_by(task) }
    }

    /// Returns the flags that reproduce `settings` when applied to the options of `data`, excluding
    /// the cutoff.
    pub(crate) fn derive_override_flags(
        &self,
        data: &Data,
        settings: &ActiveSettings,
    ) -> Result<Vec<String>> {
        let (
            LoadContext { source, options, .. },
            ActiveSettings { config, split, relevance_criterion, .. },
        ) = (&*self.load_context, settings);
        SettingsSnapshot {
            source,
            input_options: options,
            config,
            split,
            relevance_criterion: *relevance_criterion,
        }
        .diff_as_flags(&SettingsSnapshot {
            source: &data.source,
            input_options: &data.options,
            config: &data.options.to_recommender_config()?,
            split: &data.options.to_split_config(SplitMode::BackTest),
            relevance_criterion: data.options.truth.unwrap_or_default(),
        })
    }
}

/// Identity comparison: a shop equals only its own clones.
impl PartialEq for Shop {
    fn eq(&self, other: &Self) -> bool {
        self.engine == other.engine && Arc::ptr_eq(&self.load_context, &other.load_context)
    }
}
