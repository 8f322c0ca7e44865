//! The word lists of `assets/languages/`, and the normalization under which words are compared.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use unicode_normalization::UnicodeNormalization;

macro_rules! include_languages {
    ($($code:literal),*) => {
        &[$(($code, include_str!(concat!("../../assets/languages/", $code, ".toml")))),*]
    };
}

/// The code and the TOML text of each language.
const LANGUAGE_FILES: &[(&str, &str)] = include_languages![
    "en", "ar", "de", "es", "fr", "id", "it", "ja", "ko", "nl", "pl", "pt", "ru", "sv", "th", "tr",
    "vi", "zh-hans", "zh-hant", "other"
];

/// Maps a table name and a key to a comma-separated word list.
type Language = BTreeMap<String, BTreeMap<String, String>>;

static LANGUAGES: LazyLock<Vec<Language>> = LazyLock::new(|| {
    let parse_language = |(code, text): &(&str, &str)| {
        toml::from_str(text)
            .unwrap_or_else(|error| panic!("assets/languages/{code}.toml is invalid: {error}"))
    };
    LANGUAGE_FILES.iter().map(parse_language).collect()
});

/// Iterates over the keys of `table` in all languages, each with its words in that language.
pub fn iter_word_lists(
    table: &str,
) -> impl Iterator<Item = (&'static str, impl Iterator<Item = &'static str>)> {
    let entries = LANGUAGES.iter().filter_map(move |language| language.get(table)).flatten();
    entries.map(|(key, words)| (key.as_str(), words.split(',').map(str::trim)))
}

/// Returns the lookup key of a header or word, ignoring case, character width, accents, spaces and
/// punctuation.
pub fn normalize_name(text: &str) -> String {
    // ASCII fast path: schema inference normalizes hundreds of names before the first row is read.
    if text.is_ascii() {
        let letters = text.chars().filter(char::is_ascii_alphanumeric);
        return letters.map(|letter| letter.to_ascii_lowercase()).collect();
    }
    let mut key = String::with_capacity(text.len());
    for character in text.nfkd().flat_map(char::to_lowercase) {
        // NFKD does not decompose these letters, but exports often write them without their marks.
        match character {
            'đ' | 'ð' => key.push('d'),
            'ı' => key.push('i'),
            'ł' => key.push('l'),
            'ø' | '°' => key.push('o'),
            'ß' => key.push_str("ss"),
            'ة' => key.push('ه'),
            'ى' => key.push('ي'),
            // Arabic tatweel and vowel marks, which Unicode classifies as alphabetic.
            '\u{640}' | '\u{64b}'..='\u{65f}' => {}
            _ => key.extend(character.is_alphanumeric().then_some(character)),
        }
    }
    key
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_language_file_is_included() {
        let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/assets/languages");
        for entry in std::fs::read_dir(directory).unwrap() {
            let file_name = entry.unwrap().file_name().into_string().unwrap();
            if let Some(code) = file_name.strip_suffix(".toml") {
                assert!(LANGUAGE_FILES.iter().any(|file| file.0 == code), "{file_name}");
            }
        }
    }
}
