//! User-supplied searches, clicks and purchases to add to a new visitor or an existing customer.

use crate::data::{Step, SubjectEdit, TrainingSet};
use crate::models::SimilarityKind;
use crate::models::keywords::{ResolvedWord, SPELLING_RULE};
use crate::models::neighbors::NeighborSearch;
use crate::util::{Note, Result, Topic};

#[derive(Debug, Clone, PartialEq, Default)]
pub struct SubjectAdditions {
    pub searches: Vec<String>,
    pub clicked_ids: Vec<String>,
    pub purchased_ids: Vec<String>,
}

impl SubjectAdditions {
    /// Returns a similarity measure that uses the added searches, or `None` if `searches` is empty.
    pub fn select_similarity(&self, is_visitor: bool) -> Option<SimilarityKind> {
        let has_only_searches =
            is_visitor && self.clicked_ids.is_empty() && self.purchased_ids.is_empty();
        let kind =
            if has_only_searches { SimilarityKind::Keywords } else { SimilarityKind::Hybrid };
        (!self.searches.is_empty()).then_some(kind)
    }

    /// Converts the additions to subject edits. Also returns a note for each corrected or unknown
    /// word and each product without training events.
    pub fn resolve_edits(
        &self,
        training_set: &TrainingSet,
        search: Option<&NeighborSearch>,
    ) -> Result<(Vec<SubjectEdit>, Vec<Note>)> {
        let mut notes = Vec::new();
        let word_matches = search.into_iter().flat_map(|search| {
            self.searches.iter().flat_map(|text| search.similarity.resolve_words(text))
        });
        for ResolvedWord { input_word: entered_word, resolved_word: matched_word } in word_matches {
            match matched_word {
                Some(vocabulary_word) if vocabulary_word == entered_word => {}
                Some(vocabulary_word) => notes.push(format!(
                    "Read `{entered_word}` as `{vocabulary_word}`, the nearest known word ({SPELLING_RULE})."
                )),
                None => notes.push(format!(
                    "`{entered_word}` is not known, nor near a known word ({SPELLING_RULE})."
                )),
            }
        }
        let mut edits: Vec<_> = self.searches.iter().cloned().map(SubjectEdit::AddSearch).collect();
        for (step, ids) in [(Step::Click, &self.clicked_ids), (Step::Purchase, &self.purchased_ids)]
        {
            for id in ids {
                let product = training_set.require_any_product(id)?;
                if !training_set.is_in_catalog(product) {
                    notes.push(format!(
                        "Product `{id}` has no event in history, so it tells nothing."
                    ));
                }
                edits.push(SubjectEdit::Add(step, product));
            }
        }
        Ok((edits, Topic::Subject.create_notes(notes)))
    }
}
