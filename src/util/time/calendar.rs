//! The month names and other date words of all known languages.

use std::sync::LazyLock;

use foldhash::HashMap;

use crate::util::language::{iter_word_lists, normalize_name};

const MIN_ABBREVIATION_LENGTH: usize = 3;

/// The meanings of a word in a date. `mar` is both March and, in Spanish, Tuesday.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct DateWord {
    /// Bit `n` is set if the word is, or abbreviates, a name of the month `n`.
    month_bits: u16,
    /// Whether the word is a weekday or a filler such as `de`.
    pub is_ignorable: bool,
    /// Whether the month's number follows, as after the Vietnamese `tháng`.
    pub is_month_prefix: bool,
}

impl DateWord {
    pub fn find(word: &str) -> Option<Self> {
        DATE_WORDS.get(&normalize_name(word)).copied()
    }

    /// Returns the month from 1 to 12, unless the word abbreviates several, as `jui` does.
    pub fn get_month(self) -> Option<u32> {
        self.month_bits.is_power_of_two().then(|| self.month_bits.trailing_zeros())
    }
}

static DATE_WORDS: LazyLock<HashMap<String, DateWord>> = LazyLock::new(|| {
    let mut date_words = HashMap::<String, DateWord>::default();
    for (list_name, entries) in iter_word_lists("calendar") {
        for (index, entry) in entries.enumerate() {
            for key in entry.split('/').map(normalize_name) {
                let is_abbreviable = matches!(list_name, "months" | "weekdays");
                let prefix_ends = key.char_indices().skip(MIN_ABBREVIATION_LENGTH);
                let prefix_ends = prefix_ends.map(|(end, _)| end).filter(|_| is_abbreviable);
                for end in prefix_ends.chain([key.len()]) {
                    let word = date_words.entry(key[..end].to_owned()).or_default();
                    match list_name {
                        "months" => word.month_bits |= 2 << index,
                        "month_prefixes" => word.is_month_prefix = true,
                        "weekdays" | "fillers" => word.is_ignorable = true,
                        _ => {}
                    }
                }
            }
        }
    }
    date_words
});

/// The AM and PM markers, each with `true` for PM. Markers with non-ASCII letters are also listed in
/// uppercase, so that an ASCII case-insensitive comparison suffices.
pub(super) static MERIDIEM_MARKERS: LazyLock<Vec<(String, bool)>> = LazyLock::new(|| {
    let mut markers = Vec::new();
    for (list_name, words) in iter_word_lists("calendar") {
        for word in words.filter(|_| matches!(list_name, "am" | "pm")) {
            let uppercase = Some(word.to_uppercase()).filter(|u| !u.eq_ignore_ascii_case(word));
            let forms = uppercase.into_iter().chain([word.to_owned()]);
            markers.extend(forms.map(|form| (form, list_name == "pm")));
        }
    }
    markers
});

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::time::Timestamp;

    #[test]
    fn month_names_have_one_meaning_across_the_vocabulary() {
        for (_, entries) in iter_word_lists("calendar").filter(|(name, _)| *name == "months") {
            let entries: Vec<_> = entries.collect();
            assert_eq!(entries.len(), 12, "{entries:?}");
            for (month, entry) in (1..).zip(entries) {
                for name in entry.split('/') {
                    assert_eq!(DateWord::find(name).unwrap().get_month(), Some(month), "{name}");
                }
            }
        }
    }

    #[test]
    fn localized_dates_parse() {
        let dates = [
            "8 de marzo de 2024",
            "sexta-feira, 8 de março de 2024",
            "Fr., 8. März 2024",
            "8 mrt 2024",
            "8 marca 2024 r.",
            "8 марта 2024 г.",
            "8 Mart 2024 Cuma",
            "08-Maret-24",
            "ngày 8 tháng 3 năm 2024",
            "8 thg 3, 2024",
            "8 มี.ค. 2567",
            "٨ مارس ٢٠٢٤",
            "2024年3月8日",
            "24年3月8日(金)",
            "2024년 3월 8일 금요일",
            "March 8th, 2024",
        ];
        let times = [
            "8 de marzo de 2024 15:05 hs.",
            "8 mar 2024, 3:05 p. m.",
            "8 mars 2024 à 15h05",
            "8. März 2024 um 15:05 Uhr",
            "8 Mar 2024 pukul 15.05",
            "8 Mart 2024 ÖS 3:05",
            "15:05 8 tháng 3 2024",
            "2024年3月8日 15時05分",
            "2024/3/8 下午3:05",
            "2024년 3월 8일 오후 3시 5분",
            "Fri Mar 08 08:05:00 -0700 2024",
        ];
        let cases = [
            (&dates[..], "2024-03-08"),
            (&times, "2024-03-08 15:05"),
            (&["mar. 3 déc. 2024", "3 ARALIK 2024"], "2024-12-03"),
        ];
        for (texts, expected) in cases {
            for text in texts {
                assert_eq!(text.parse::<Timestamp>(), Ok(expected.parse().unwrap()), "{text}");
            }
        }
        for text in ["8 jui 2024", "May 8 June 2024", "8 boxes 2024"] {
            assert!(text.parse::<Timestamp>().is_err(), "{text}");
        }
    }
}
