//! A [`ProductListLoader`] that always returns an error, for tests and for builds without the
//! `files` feature.

use std::ffi::OsStr;
use std::sync::Arc;

use super::RecommendationEngine;
use crate::data::{Dataset, TrainingSet};
use crate::models::{ExternalRankings, MatchedIds, ProductListLoader};
use crate::util::{Error, Result, Task};

impl RecommendationEngine {
    pub fn new(dataset: Dataset) -> Self {
        Self::with_list_loader(dataset, Arc::new(NullListLoader))
    }
}

struct NullListLoader;

impl ProductListLoader for NullListLoader {
    fn load_exclusions(&self, path: &OsStr, _: &TrainingSet, _: &Task) -> Result<MatchedIds> {
        Err(build_missing_feature_error(path))
    }

    fn load_ranked_lists(
        &self,
        path: &OsStr,
        _: &TrainingSet,
        _: &Task,
    ) -> Result<ExternalRankings> {
        Err(build_missing_feature_error(path))
    }
}

fn build_missing_feature_error(path: &OsStr) -> Error {
    Error::from_invalid_file(path.display(), "reclens was built without its `files` feature")
}
