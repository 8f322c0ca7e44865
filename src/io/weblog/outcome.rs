//! The import stages and the per-line outcomes that they produce.

use std::ops::{AddAssign, Index, IndexMut};

use serde::{Deserialize, Serialize};
use strum::{EnumCount, IntoEnumIterator};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumIter)]
pub enum ImportStage {
    Cleansing,
    Users,
    Visits,
    #[strum(to_string = "Path completion")]
    PathCompletion,
    #[strum(to_string = "URL parsing")]
    UrlParsing,
}

/// The classification of a log line. Every line has exactly one outcome.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumIter,
    strum::EnumCount,
    Serialize,
    Deserialize,
)]
pub enum LineOutcome {
    #[strum(to_string = "comment or empty")]
    Comment,
    #[strum(to_string = "malformed")]
    Malformed,
    #[strum(to_string = "image, script or style")]
    Asset,
    #[strum(to_string = "robot")]
    Robot,
    #[strum(to_string = "failed request")]
    Failed,
    #[strum(to_string = "redirect")]
    Redirected,
    #[strum(to_string = "HEAD or another method")]
    OtherMethod,
    #[strum(to_string = "no visitor")]
    NoVisitor,
    #[strum(to_string = "no rule matches")]
    NoRule,
    #[strum(to_string = "skipped by a rule")]
    Skipped,
    #[strum(to_string = "no product or search text")]
    MissingValue,
    #[strum(to_string = "text in another encoding")]
    Undecodable,
    #[strum(to_string = "text too long")]
    TooLong,
    #[strum(to_string = "id that has lost digits")]
    LostDigits,
    #[strum(to_string = "checkout of an empty basket")]
    EmptyBasket,
    #[strum(to_string = "checkout never confirmed")]
    Unconfirmed,
    #[strum(to_string = "confirmation of no checkout")]
    NothingToConfirm,
    #[strum(to_string = "click")]
    Click,
    #[strum(to_string = "basket")]
    Basket,
    #[strum(to_string = "removal from the basket")]
    Removal,
    #[strum(to_string = "checkout")]
    Checkout,
    #[strum(to_string = "confirmation")]
    Confirmation,
    #[strum(to_string = "search")]
    Search,
}

impl LineOutcome {
    /// Returns the stage that drops lines with this outcome, or `None` if such lines are retained.
    pub fn get_drop_stage(self) -> Option<ImportStage> {
        use LineOutcome::*;
        match self {
            Comment | Malformed | Asset | Robot | Failed | Redirected | OtherMethod => {
                Some(ImportStage::Cleansing)
            }
            NoVisitor => Some(ImportStage::Users),
            NoRule | Skipped | MissingValue | Undecodable | TooLong | LostDigits | EmptyBasket
            | Unconfirmed | NothingToConfirm => Some(ImportStage::UrlParsing),
            Click | Basket | Removal | Checkout | Confirmation | Search => None,
        }
    }
}

/// The number of lines with each outcome.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub struct OutcomeCounts([usize; LineOutcome::COUNT]);

impl OutcomeCounts {
    /// Iterates over the outcomes with a nonzero line count.
    pub fn iter(&self) -> impl Iterator<Item = (LineOutcome, usize)> {
        LineOutcome::iter()
            .map(|outcome| (outcome, self[outcome]))
            .filter(|&(_, line_count)| line_count > 0)
    }

    /// Iterates over the outcomes and counts of the lines dropped by `stage`.
    pub fn iter_dropped_counts(
        &self,
        stage: ImportStage,
    ) -> impl Iterator<Item = (LineOutcome, usize)> {
        self.iter().filter(move |(outcome, _)| outcome.get_drop_stage() == Some(stage))
    }

    /// Returns the number of lines remaining after `stage`.
    pub fn count_remaining_lines(&self, stage: ImportStage) -> usize {
        let remaining = self.iter().filter(|(outcome, _)| {
            outcome.get_drop_stage().is_none_or(|drop_stage| drop_stage > stage)
        });
        remaining.map(|(_, line_count)| line_count).sum()
    }
}

impl Index<LineOutcome> for OutcomeCounts {
    type Output = usize;

    fn index(&self, outcome: LineOutcome) -> &usize {
        &self.0[outcome as usize]
    }
}

impl IndexMut<LineOutcome> for OutcomeCounts {
    fn index_mut(&mut self, outcome: LineOutcome) -> &mut usize {
        &mut self.0[outcome as usize]
    }
}

impl AddAssign for OutcomeCounts {
    fn add_assign(&mut self, other: Self) {
        self.0
            .iter_mut()
            .zip(other.0)
            .for_each(|(line_count, other_count)| *line_count += other_count);
    }
}
