//! Tokenization of search queries and product names.

use std::ops::Range;

use itertools::Itertools;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;
use unicode_segmentation::UnicodeSegmentation;

/// Splits the product name `text` into words, normalizing case, width and accents.
pub fn tokenize_name(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    for_each_run(text, |run| match WritingSystem::from_run(run) {
        // Skip single letters, as in "T-shirt" or "S/4", which carry no product information.
        WritingSystem::SpaceDelimited
            if run.chars().exactly_one().is_ok_and(char::is_alphabetic) => {}
        WritingSystem::SpaceDelimited | WritingSystem::Hangul | WritingSystem::Katakana => {
            words.push(run.to_owned())
        }
        WritingSystem::Han | WritingSystem::Hiragana | WritingSystem::SoutheastAsian => {
            for_each_ngram(run, 2, |pair| words.push(run[pair].to_owned()));
        }
    });
    words
}

/// Calls `visit` for each normalized single-script run of `text`: a word in space-delimited scripts,
/// otherwise a whole phrase.
pub fn for_each_run(text: &str, mut visit: impl FnMut(&str)) {
    let text = normalize_text(text);
    let mut rest = text.as_str();
    while let Some((start, writing_system)) = rest
        .char_indices()
        .find_map(|(offset, character)| Some((offset, WritingSystem::from_char(character)?)))
    {
        let run;
        (run, rest) = rest[start..].split_at(compute_run_length(&rest[start..], writing_system));
        match writing_system {
            WritingSystem::SpaceDelimited => split_at_numbers(run, &mut visit),
            _ => visit(run),
        }
    }
}

pub fn has_term(text: &str) -> bool {
    let mut has_any_term = false;
    for_each_run(text, |run| for_each_term(run, |_| has_any_term = true));
    has_any_term
}

/// Calls `visit` with the byte range of each term in `run`. Scripts without spaces yield character
/// bigrams, so that 울코트 matches 울 코트 without a dictionary.
pub fn for_each_term(run: &str, mut visit: impl FnMut(Range<usize>)) {
    match WritingSystem::from_run(run) {
        WritingSystem::SpaceDelimited => visit(0..run.len()),
        // Also emit unigrams, because one Han character is often a word: 鞋 must match 运动鞋.
        WritingSystem::Han if run.graphemes(true).nth(1).is_some() => {
            for_each_ngram(run, 2, &mut visit);
            for_each_ngram(run, 1, visit);
        }
        _ => for_each_ngram(run, 2, visit),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum WritingSystem {
    /// Digits, and every script that separates words with spaces.
    SpaceDelimited,
    Hangul,
    Katakana,
    Hiragana,
    Han,
    /// Thai, Lao, Myanmar and Khmer.
    SoutheastAsian,
}

impl WritingSystem {
    fn from_run(run: &str) -> Self {
        run.chars().next().and_then(Self::from_char).unwrap_or(Self::SpaceDelimited)
    }

    fn from_char(character: char) -> Option<Self> {
        character.is_alphanumeric().then_some(match character {
            '\u{1100}'..='\u{11ff}' | '\u{ac00}'..='\u{d7ff}' => Self::Hangul,
            '\u{30a0}'..='\u{30ff}' | '\u{31f0}'..='\u{31ff}' => Self::Katakana,
            '\u{3040}'..='\u{309f}' => Self::Hiragana,
            '\u{3005}'..='\u{3007}' | '\u{3400}'..='\u{9fff}' | '\u{20000}'..='\u{3ffff}' => {
                Self::Han
            }
            '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' => {
                Self::SoutheastAsian
            }
            _ => Self::SpaceDelimited,
        })
    }
}

/// Returns `text` in lowercase NFKC, without apostrophes or diacritics on Latin and Greek letters.
fn normalize_text(text: &str) -> String {
    if text.is_ascii() && !text.contains('\'') {
        return text.to_ascii_lowercase();
    }
    let (mut normalized, mut should_drop_marks) = (String::with_capacity(text.len()), false);
    // Remove symbols first, because NFKC would expand ™ to "tm" and append it to the preceding word.
    let characters = text.chars().filter(|character| !"'’´™\u{ad}".contains(*character));
    for character in characters.nfkd().flat_map(char::to_lowercase) {
        if !is_combining_mark(character) {
            // From U+0400 on, a combining mark forms a distinct letter and is retained: й, が, น้ำ.
            should_drop_marks = character < '\u{400}';
        } else if should_drop_marks {
            continue;
        }
        match character {
            'ß' => normalized.push_str("ss"),
            'æ' => normalized.push_str("ae"),
            'œ' => normalized.push_str("oe"),
            'ø' => normalized.push('o'),
            'ł' => normalized.push('l'),
            'đ' => normalized.push('d'),
            'ı' => normalized.push('i'),
            'ς' => normalized.push('σ'),
            '\'' => {}
            _ => normalized.push(character),
        }
    }
    normalized.nfc().collect()
}

/// Returns the byte length of the prefix of `text` in `writing_system`, including combining marks
/// and decimal points, as in "3.5".
fn compute_run_length(text: &str, writing_system: WritingSystem) -> usize {
    let is_digit = |offset: usize| text.as_bytes().get(offset).is_some_and(u8::is_ascii_digit);
    let is_continuation = |offset: usize, character: char| {
        WritingSystem::from_char(character) == Some(writing_system)
            || (character == '.' && is_digit(offset - 1) && is_digit(offset + 1))
            || (writing_system == WritingSystem::Hiragana && character == 'ー')
            || is_combining_mark(character)
    };
    text.char_indices()
        .find(|&(offset, character)| !is_continuation(offset, character))
        .map_or(text.len(), |(offset, _)| offset)
}

/// Splits `run` at word-number boundaries, so "xbox360" yields "xbox" and "360". A single letter is
/// not a word, so "a4" and "2k12" are not split.
fn split_at_numbers(run: &str, visit: &mut impl FnMut(&str)) {
    let is_numeral = |byte: &u8| byte.is_ascii_digit() || *byte == b'.';
    let is_word = |part: &str| !is_numeral(&part.as_bytes()[0]) && part.chars().nth(1).is_some();
    let (mut start, mut offset, mut is_after_word) = (0, 0, false);
    for part in run.as_bytes().chunk_by(|a, b| is_numeral(a) == is_numeral(b)) {
        let is_at_word = is_word(&run[offset..offset + part.len()]);
        if offset > 0 && (is_at_word || is_after_word) {
            visit(&run[start..offset]);
            start = offset;
        }
        (offset, is_after_word) = (offset + part.len(), is_at_word);
    }
    visit(&run[start..]);
}

/// Calls `visit` with the byte range of each n-gram of `ngram_length` graphemes, or of the whole
/// `run` if it is shorter.
fn for_each_ngram(run: &str, ngram_length: usize, mut visit: impl FnMut(Range<usize>)) {
    let boundaries: Vec<_> =
        run.grapheme_indices(true).map(|(offset, _)| offset).chain([run.len()]).collect();
    let ngram_length = ngram_length.min(boundaries.len() - 1);
    boundaries
        .windows(ngram_length + 1)
        .for_each(|boundaries| visit(boundaries[0]..boundaries[ngram_length]));
}
