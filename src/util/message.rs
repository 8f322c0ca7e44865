//! User-facing messages and notes. A message stores its references to settings as typed values, so
//! that each front end can format them.

use std::borrow::Borrow;
use std::fmt;
use std::ops::{Deref, Range};

use serde::Serialize;

/// An option that a [`Message`] refers to. It displays as its name in [`Options`](crate::Options).
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[allow(missing_docs, reason = "each variant is named after its option")]
#[non_exhaustive]
pub enum Setting {
    AtMost,
    By,
    Clusters,
    Column,
    Cut,
    Embedding,
    Exclude,
    Features,
    Folds,
    Grain,
    Horizon,
    Ignore,
    Join,
    KeepFees,
    Metric,
    MinPurchases,
    Only,
    Products,
    Reorder,
    Repeats,
    Searches,
    Seed,
    Similarity,
    Step,
    TopProducts,
    Truth,
    ValidationCut,
    Variety,
    Where,
}

/// Text with references to settings. Dereferences to a `str` in which each setting appears as its
/// flag.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct Message {
    text: String,
    setting_ranges: Vec<(Range<usize>, Setting)>,
}

/// Concatenates format strings and [`Setting`] variants into a [`Message`]: `message!("give a later
/// " Cut)`.
/// A bracketed expression can be any value that implements `Into<Message>`.
macro_rules! message {
    ($($part:tt)*) => { $crate::util::message::Message::default()$(.append_message($crate::util::message::message_part!($part)))* };
}
pub(crate) use message;
macro_rules! message_part {
    ($text:literal) => {
        format!($text)
    };
    ($setting:ident) => {
        $crate::util::message::Setting::$setting
    };
    ([$message:expr]) => {
        $message
    };
}
pub(crate) use message_part;

impl Message {
    pub(crate) fn append_message(mut self, suffix: impl Into<Self>) -> Self {
        let (suffix, offset) = (suffix.into(), self.text.len());
        let shift_range = |(range, setting): (Range<usize>, _)| {
            (offset + range.start..offset + range.end, setting)
        };
        self.setting_ranges.extend(suffix.setting_ranges.into_iter().map(shift_range));
        self.text += &suffix.text;
        self
    }

    /// Returns the settings that the message refers to, which are the ones to change.
    pub fn settings(&self) -> impl Iterator<Item = Setting> {
        self.setting_ranges.iter().map(|&(_, setting)| setting)
    }

    /// Returns the text with each setting replaced by `get_name(setting)`. A setting for which that
    /// returns `None` keeps its flag.
    pub fn format_with_names(&self, get_name: impl Fn(Setting) -> Option<String>) -> String {
        let mut text = self.text.clone();
        for (range, setting) in self.setting_ranges.iter().rev() {
            if let Some(name) = get_name(*setting) {
                text.replace_range(range.clone(), &name);
            }
        }
        text
    }

    pub(crate) fn into_note(self, topic: Topic) -> Note {
        Note { topic, message: self }
    }
}

impl From<Setting> for Message {
    fn from(setting: Setting) -> Self {
        let text = format!("--{setting}");
        Self { setting_ranges: vec![(0..text.len(), setting)], text }
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self { text, setting_ranges: Vec::new() }
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl Serialize for Message {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

/// An informational message attached to a result. Dereferences to a `str`.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Note {
    /// The category of the note.
    pub topic: Topic,
    /// The text of the note, as a sentence.
    pub message: Message,
}

/// The category of a [`Note`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Topic {
    /// The data is synthetic.
    Synthetic,
    /// Assumptions made and rows skipped while reading the input.
    Input,
    /// An option that has no effect.
    IdleOption,
    /// The training set that remains after the cutoff, the cohort filter and the ignored products.
    History,
    /// The candidate filter.
    Filter,
    /// Hyperparameters that a model selected, or limitations of its fit.
    Fit,
    /// A customer's neighbors or list, or a product's audience.
    Subject,
    /// The customers and test events used in an evaluation.
    Scoring,
}

impl Topic {
    pub(crate) fn create_note(self, message: impl Into<Message>) -> Note {
        message.into().into_note(self)
    }

    pub(crate) fn create_notes(
        self,
        messages: impl IntoIterator<Item: Into<Message>>,
    ) -> Vec<Note> {
        messages.into_iter().map(|message| self.create_note(message)).collect()
    }
}

/// Implements `Deref`, `AsRef`, `Borrow`, `PartialEq<&str>` and `Display` for `$name` by delegating
/// to the string in `$field`.
macro_rules! impl_str_traits {
    ($($name:ident.$field:ident),*) => {$(
        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.$field
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                self
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                self
            }
        }

        impl PartialEq<&str> for $name {
            fn eq(&self, text: &&str) -> bool {
                &**self == *text
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(self)
            }
        }
    )*};
}
impl_str_traits!(Message.text, Note.message);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_with_names_replaces_settings_but_not_user_text() {
        let id = "--repeats";
        let message = message!("`{id}` is bought; try " [message!(Repeats " or " Cut)] ".");
        assert_eq!(message, "`--repeats` is bought; try --repeats or --cut.");
        let get_key_name = |setting| (setting == Setting::Repeats).then(|| "the r key".to_owned());
        assert_eq!(
            message.format_with_names(get_key_name),
            "`--repeats` is bought; try the r key or --cut."
        );
    }
}
