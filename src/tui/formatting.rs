//! Formats engine messages for the explorer, which refers to a setting by its display name and key
//! binding.

use crate::models::{Embedding, ProductFilter};
use crate::util::text::{format_count, format_sentence, to_sentence_case};
use crate::util::{Error, Message, Setting};

/// The settings that the explorer can change, as `(setting, display name, key)`.
pub const SETTING_BINDINGS: [(Setting, &str, &str); 6] = [
    (Setting::Clusters, "cluster count", "}"),
    (Setting::Cut, "cut", "C"),
    (Setting::Embedding, "embedding", "v"),
    (Setting::Ignore, "the ignored products", "X"),
    (Setting::Repeats, "repeat buying", "r"),
    (Setting::Similarity, "similarity", "s"),
];

pub fn format_with_key_hints(message: &Message) -> String {
    message.format_with_names(|setting| {
        let (_, name, key) =
            SETTING_BINDINGS.iter().find(|(candidate, ..)| *candidate == setting)?;
        Some(format!("{name} ({key})"))
    })
}

pub fn format_error(error: &Error) -> String {
    format_sentence(&match error {
        Error::Data(error) => format_with_key_hints(error.message()),
        error => error.to_string(),
    })
}

pub fn format_embedding_title(embedding: Embedding) -> String {
    match embedding {
        Embedding::Dbow => "Doc2Vec bag of words".into(),
        Embedding::Dm => "Doc2Vec memory".into(),
        Embedding::Tfidf => "TF-IDF".into(),
        other => to_sentence_case(&other.to_string().replace('-', " ")),
    }
}

pub fn format_rule_count(
    ProductFilter { conditions, exclusion_lists, value_caps, diversify }: &ProductFilter,
) -> String {
    format_count(
        conditions.len() + exclusion_lists.len() + value_caps.len() + usize::from(*diversify),
        "rule",
    )
}
