//! The search corpus: one document of chronologically ordered terms per customer, with its
//! vocabulary, spelling correction and character trigrams.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::ops::Range;

use hashbrown::HashTable;
use itertools::Itertools;
use unicode_normalization::UnicodeNormalization;

use crate::data::ids::define_index_types;
use crate::data::{CsrArray, CustomerIndex, IdMap, StringInterner, TrainingSet, TypedIndex};
use crate::models::tokenizer::{for_each_run, for_each_term};
use crate::util::{Result, Task};

define_index_types!(DocumentIndex: "document");

/// Specifies whether a document retains repeated terms.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum TermPolicy {
    All,
    /// Retains only the first occurrence of each term.
    Distinct,
}

impl TermPolicy {
    pub fn filter_terms(self, text: Vec<TermIndex>) -> Vec<TermIndex> {
        match self {
            Self::All => text,
            Self::Distinct => text.into_iter().unique().collect(),
        }
    }
}

/// The deduplicated search documents. Customers with identical term sequences share one document and
/// one vector.
pub struct SearchCorpus {
    pub vocabulary: Vocabulary,
    pub term_policy: TermPolicy,
    /// Non-empty documents, ordered by their first customer, so that events after the cutoff cannot
    /// change the order.
    pub documents: CsrArray<DocumentIndex, TermIndex>,
    customer_documents: Vec<Option<DocumentIndex>>,
    document_table: HashTable<DocumentIndex>,
}

impl SearchCorpus {
    pub fn new(training_set: &TrainingSet, term_policy: TermPolicy, task: &Task) -> Result<Self> {
        task.begin_stage("Reading searches", training_set.customer_ids().len() as u64);
        let (mut terms, mut text) = (StringInterner::<TermIndex>::default(), Vec::new());
        let mut texts = CsrArray::<CustomerIndex, TermIndex>::default();
        for customer in training_set.customer_ids().iter_indexes() {
            for search in training_set.get_searches(customer) {
                let query = training_set.get_query_text(search);
                for_each_run(query, |run| {
                    for_each_term(run, |range| text.push(terms.intern_text(&run[range])))
                });
            }
            text = term_policy.filter_terms(text);
            texts.push(text.drain(..));
            task.advance_progress(1)?;
        }
        let (terms, renumbered) = terms.into_id_map();
        let mut term_counts = vec![0; terms.len()];
        for term in texts.values_mut() {
            *term = renumbered[*term];
            term_counts[*term] += 1;
        }
        let mut corpus = Self {
            vocabulary: Vocabulary::new(terms, term_counts),
            term_policy,
            documents: CsrArray::default(),
            customer_documents: Vec::new(),
            document_table: HashTable::new(),
        };
        corpus.customer_documents = texts
            .iter()
            .map(|(_, text)| (!text.is_empty()).then(|| corpus.intern_document(text)))
            .collect();
        Ok(corpus)
    }

    fn intern_document(&mut self, text: &[TermIndex]) -> DocumentIndex {
        self.find_document(text).unwrap_or_else(|| {
            let document = DocumentIndex::from_usize(self.documents.len());
            self.documents.push(text.iter().copied());
            self.document_table.insert_unique(hash_terms(text), document, |&other| {
                hash_terms(&self.documents[other])
            });
            document
        })
    }

    pub fn find_document(&self, text: &[TermIndex]) -> Option<DocumentIndex> {
        self.document_table
            .find(hash_terms(text), |&document| self.documents[document] == *text)
            .copied()
    }

    pub fn get_customer_document(&self, customer: CustomerIndex) -> Option<DocumentIndex> {
        self.customer_documents[customer]
    }

    pub fn memory_size(&self) -> usize {
        self.vocabulary.memory_size()
            + self.documents.memory_size()
            + size_of_val(&self.customer_documents[..])
            + self.document_table.allocation_size()
    }
}

fn hash_terms(text: &[TermIndex]) -> u64 {
    foldhash::fast::FixedState::default().hash_one(text)
}

define_index_types!(TermIndex: "term");

/// The result of resolving one input word against the vocabulary.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ResolvedWord {
    pub input_word: String,
    /// The word itself, the in-vocabulary part of a compound, or a spelling correction; `None` if
    /// nothing matches.
    pub resolved_word: Option<String>,
}

pub struct Vocabulary {
    pub terms: IdMap<TermIndex>,
    /// The number of occurrences of each term in the searches.
    term_counts: Vec<u32>,
    spell_checker: SpellChecker,
}

impl Vocabulary {
    pub fn new(terms: IdMap<TermIndex>, term_counts: Vec<u32>) -> Self {
        Self { spell_checker: SpellChecker::new(&terms), terms, term_counts }
    }

    /// Maps `searches` to in-vocabulary terms in order, applying spelling correction.
    pub fn encode_searches<'a>(
        &self,
        searches: impl IntoIterator<Item = &'a str>,
    ) -> Vec<TermIndex> {
        let mut terms = Vec::new();
        for search in searches {
            for_each_run(search, |run| self.for_each_known_term(run, |term, _| terms.push(term)));
        }
        terms
    }

    pub fn resolve_words(&self, text: &str) -> Vec<ResolvedWord> {
        let mut resolved_words = Vec::new();
        for_each_run(text, |run| {
            let (mut correction, mut is_known) = (None, vec![false; run.len()]);
            self.for_each_known_term(run, |term, range| match range {
                Some(range) => is_known[range].fill(true),
                None => correction = Some(self.terms.get_text(term).to_owned()),
            });
            let known_text = run
                .char_indices()
                .map(|(index, character)| if is_known[index] { character } else { ' ' });
            let known_text = known_text.collect::<String>().split_whitespace().join(" ");
            let resolved_word =
                Some(known_text).filter(|known_text| !known_text.is_empty()).or(correction);
            resolved_words.push(ResolvedWord { input_word: run.to_owned(), resolved_word });
        });
        resolved_words
    }

    /// Calls `visit` with each in-vocabulary term of `run` and its byte range. If there is none,
    /// calls it with the spelling correction, if any, and no range.
    fn for_each_known_term(
        &self,
        run: &str,
        mut visit: impl FnMut(TermIndex, Option<Range<usize>>),
    ) {
        let mut has_match = false;
        for_each_term(run, |range| {
            if let Some(term) = self.terms.find_index(&run[range.clone()]) {
                has_match = true;
                visit(term, Some(range));
            }
        });
        if !has_match
            && let Some(term) =
                self.spell_checker.find_nearest_term(run, &self.terms, &self.term_counts)
        {
            visit(term, None);
        }
    }

    pub fn memory_size(&self) -> usize {
        let text_size: usize =
            self.terms.iter_indexes().map(|term| self.terms.get_text(term).len()).sum();
        text_size
            + size_of::<(usize, u32)>() * self.term_counts.len()
            + self.spell_checker.memory_size()
    }
}

/// The user-facing description of [`get_max_edit_distance`].
pub const SPELLING_RULE: &str = "1 edit from 3 letters, 2 from 6";
/// The maximum letter count of a word that is spell-corrected, because edit distance is quadratic in
/// the length.
const MAX_CORRECTED_LENGTH: usize = 40;

fn get_max_edit_distance(letter_count: usize) -> usize {
    match letter_count {
        3..=5 => 1,
        6..=MAX_CORRECTED_LENGTH => 2,
        _ => 0,
    }
}

/// Corrects spelling by edit distance. Stores one signature per term to reject most terms without
/// computing the distance.
pub struct SpellChecker(Vec<TermSignature>);

#[derive(Clone, Copy)]
struct TermSignature {
    letter_count: usize,
    /// A bitmask of the letters that occur, by code point modulo 64.
    letter_mask: u64,
}

impl SpellChecker {
    pub fn new(terms: &IdMap<TermIndex>) -> Self {
        Self(
            terms
                .iter_indexes()
                .map(|term| TermSignature::from_term(terms.get_text(term)))
                .collect(),
        )
    }

    /// Returns the term with the smallest edit distance to `input_word`. Ties are broken by
    /// descending `term_counts`, then by index.
    pub fn find_nearest_term(
        &self,
        input_word: &str,
        terms: &IdMap<TermIndex>,
        term_counts: &[u32],
    ) -> Option<TermIndex> {
        let signature = TermSignature::from_term(input_word);
        let max_distance = get_max_edit_distance(signature.letter_count);
        // Numbers are not corrected, because a different digit denotes a different model or size.
        if max_distance == 0 || !input_word.chars().any(char::is_alphabetic) {
            return None;
        }
        let input_word: String = decompose_letters(input_word).collect();
        let candidates = terms
            .iter_indexes()
            .zip(term_counts)
            .filter(|&(term, _)| signature.can_be_within_distance(self.0[term], max_distance));
        let ranked_candidates = candidates.map(|(term, &term_count)| {
            let candidate: String = decompose_letters(terms.get_text(term)).collect();
            (strsim::osa_distance(&input_word, &candidate), Reverse(term_count), term)
        });
        ranked_candidates
            .min()
            .filter(|&(distance, ..)| distance <= max_distance)
            .map(|(.., term)| term)
    }

    pub fn memory_size(&self) -> usize {
        size_of_val(&self.0[..])
    }
}

impl TermSignature {
    fn from_term(term: &str) -> Self {
        decompose_letters(term).fold(
            Self { letter_count: 0, letter_mask: 0 },
            |signature, letter| Self {
                letter_count: signature.letter_count + 1,
                letter_mask: signature.letter_mask | 1 << (u32::from(letter) % u64::BITS),
            },
        )
    }

    /// Returns `false` if the edit distance must exceed `max_distance`. One edit adds at most one
    /// letter and removes at most one.
    fn can_be_within_distance(self, other: Self, max_distance: usize) -> bool {
        let count_exclusive_letters =
            |a: Self, b: Self| (a.letter_mask & !b.letter_mask).count_ones() as usize;
        self.letter_count.abs_diff(other.letter_count) <= max_distance
            && count_exclusive_letters(self, other).max(count_exclusive_letters(other, self))
                <= max_distance
    }
}

/// Returns the NFD decomposition of `term`, so that a Hangul syllable counts as its two or three
/// jamo.
fn decompose_letters(term: &str) -> impl Iterator<Item = char> {
    term.nfd()
}

define_index_types!(TrigramIndex: "trigram");

/// The character trigrams of each term, which similarly spelled terms have in common.
pub struct TrigramTable {
    /// The trigrams of each term; never empty.
    pub term_trigrams: CsrArray<TermIndex, TrigramIndex>,
    pub distinct_count: usize,
}

impl TrigramTable {
    pub fn new(terms: &IdMap<TermIndex>) -> Self {
        let mut trigram_indices = foldhash::HashMap::<(char, char, char), TrigramIndex>::default();
        let mut term_trigrams = CsrArray::default();
        for term in terms.iter_indexes() {
            // Pad with spaces to mark the term boundaries, so that a one-character term also has a
            // trigram.
            let padded = itertools::chain!([' '], terms.get_text(term).chars(), [' ']);
            term_trigrams.push(padded.tuple_windows().map(|trigram| {
                let next_index = TrigramIndex::from_usize(trigram_indices.len());
                *trigram_indices.entry(trigram).or_insert(next_index)
            }));
        }
        Self { term_trigrams, distinct_count: trigram_indices.len() }
    }
}
