//! String sanitizing, formatting and matching.

use std::borrow::Cow;
use std::cmp::Reverse;

use itertools::Itertools;
use nucleo_matcher::pattern::{AtomKind, CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Matcher, Utf32Str};
use unicode_normalization::UnicodeNormalization;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

/// Returns whether `c` is a control character, a line or paragraph separator, or a bidirectional
/// formatting character.
pub fn is_terminal_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Replaces terminal control characters in `text`: whitespace with a space, and the others with
/// U+FFFD.
pub fn sanitize_text(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) || !text.contains(is_terminal_control) {
        return Cow::Borrowed(text);
    }
    let replace_control = |c: char| match c {
        c if !is_terminal_control(c) => c,
        c if c.is_whitespace() => ' ',
        _ => char::REPLACEMENT_CHARACTER,
    };
    Cow::Owned(text.chars().map(replace_control).collect())
}

/// Sanitizes `text` and truncates it to `max_width` terminal cells, ending in `…` if it was
/// truncated.
pub fn truncate_to_width(text: &str, max_width: usize) -> String {
    let text = sanitize_text(text);
    if text.width() <= max_width {
        return text.into_owned();
    }
    let mut used_width = 1;
    let is_within_width = |grapheme: &&str| {
        used_width += grapheme.width();
        used_width <= max_width
    };
    text.graphemes(true).take_while(is_within_width).chain((max_width > 0).then_some("…")).collect()
}

/// Formats a cell or header for a message: sanitized, truncated to 40 terminal cells and in
/// backticks.
pub fn quote_text(text: &str) -> String {
    format!("`{}`", truncate_to_width(text, 40))
}

/// Quotes `word` for a POSIX shell if it contains special characters.
pub fn quote_shell_word(word: &str) -> String {
    if word.contains(is_terminal_control) {
        // Escape sequences keep the word intact when the text around it is sanitized.
        let escape_byte = |byte: u8| match byte {
            b' '..=b'~' if !b"'\\".contains(&byte) => char::from(byte).to_string(),
            _ => format!("\\{byte:03o}"),
        };
        return format!("$'{}'", word.bytes().map(escape_byte).join(""));
    }
    let is_shell_safe = !word.is_empty()
        && !word.starts_with('=')
        && word.chars().all(|c| c.is_alphanumeric() || "-_=+.,:/@%".contains(c));
    if is_shell_safe { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// Formats `count` with thousands separators: `1,234,567`.
pub fn format_integer(count: usize) -> String {
    let digits = count.to_string();
    digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(",")
}

/// Formats `count` with `noun`, pluralized as needed: `1 row`, `1,200 rows`, `3 searches`.
pub fn format_count(count: usize, noun: &str) -> String {
    let plural_suffix = match count {
        1 => "",
        _ if noun.ends_with("ch") || noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{plural_suffix}", format_integer(count))
}

/// Formats `fraction` as a percentage, with one decimal place for positive values below 0.95%.
pub fn format_percent(fraction: f64) -> String {
    match fraction * 100.0 {
        value if value > 0.0 && value < 0.05 => "under 0.1%".into(),
        value if value > 0.0 && value < 0.95 => format!("{value:.1}%"),
        value => format!("{value:.0}%"),
    }
}

/// Formats `value` without decimals if it is an integer, and otherwise to about three significant
/// digits.
pub fn format_decimal(value: f64) -> String {
    match value.abs() {
        magnitude if magnitude.fract() == 0.0 || magnitude >= 100.0 => format!("{value:.0}"),
        magnitude if magnitude >= 1.0 => format!("{value:.2}"),
        magnitude if magnitude >= 0.01 => format!("{value:.3}"),
        magnitude if magnitude >= 0.0001 => format!("{value:.5}"),
        _ => format!("{value:.1e}"),
    }
}

/// Formats `seconds` in milliseconds below 1 s, and otherwise in seconds.
pub fn format_duration(seconds: f64) -> String {
    match seconds {
        s if s < 0.000_095 => format!("{:.2} ms", s * 1e3),
        s if s < 0.009_95 => format!("{:.1} ms", s * 1e3),
        s if s < 0.999_5 => format!("{:.0} ms", s * 1e3),
        s => format!("{s:.1} s"),
    }
}

/// Joins `items` as an English list: `a`, `a and b`, `a, b and c`.
pub fn format_list<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter().map(|item| item.as_ref().to_owned()).collect_vec();
    match items.pop() {
        Some(last) if !items.is_empty() => format!("{} and {last}", items.join(", ")),
        last => last.unwrap_or_default(),
    }
}

/// Lists at most `max_item_count` of `items` and counts the remainder: `a, b and 3 others`.
pub fn format_truncated_list(
    items: impl ExactSizeIterator<Item = String>,
    max_item_count: usize,
) -> String {
    let remainder =
        (items.len() > max_item_count).then(|| format_count(items.len() - max_item_count, "other"));
    format_list(items.take(max_item_count).chain(remainder))
}

/// Returns the `max_count` candidates with the smallest case-insensitive edit distance to `query`,
/// nearest first.
pub fn find_nearest_strings<'a>(
    query: &str,
    candidates: impl Iterator<Item = &'a str>,
    max_count: usize,
) -> Vec<&'a str> {
    let normalize_prefix =
        |text: &str| text.chars().take(80).flat_map(char::to_lowercase).collect::<String>();
    let query = normalize_prefix(query);
    let pair_with_distance =
        |text: &'a str| (strsim::osa_distance(&query, &normalize_prefix(text)), text);
    candidates.map(pair_with_distance).k_smallest(max_count).map(|(_, text)| text).collect()
}

/// Returns the indices of the `texts` that fuzzy-match `query`, best match first. A blank `query`
/// matches all of them.
pub fn find_fuzzy_matches<'a>(query: &str, texts: impl Iterator<Item = &'a str>) -> Vec<usize> {
    if query.trim().is_empty() {
        return (0..texts.count()).collect();
    }
    let pattern = Pattern::new(query, CaseMatching::Ignore, Normalization::Smart, AtomKind::Fuzzy);
    let (mut matcher, mut char_buffer) = (Matcher::default(), Vec::new());
    let scored = texts.enumerate().filter_map(|(index, text)| {
        let score = pattern.score(Utf32Str::new(text, &mut char_buffer), &mut matcher)?;
        Some((Reverse((text.eq_ignore_ascii_case(query.trim()), score)), index))
    });
    scored.sorted_unstable().map(|(_, index)| index).collect()
}

/// Normalizes `value` for comparison with NFKC and lowercasing, so that case and full-width forms
/// are ignored.
pub fn fold_case(value: &str) -> String {
    value.nfkc().collect::<String>().to_lowercase()
}

/// Returns whether `text` has the form of an email address. Callers compare addresses
/// case-insensitively.
pub fn is_email(text: &str) -> bool {
    let is_domain = |domain: &str| domain.contains('.') && domain.ends_with(char::is_alphabetic);
    text.split_once('@')
        .is_some_and(|(local_part, domain)| !local_part.is_empty() && is_domain(domain))
        && !text.contains(' ')
}

pub fn to_sentence_case(text: &str) -> String {
    let mut chars = text.chars();
    chars.next().into_iter().flat_map(char::to_uppercase).chain(chars).collect()
}

/// Capitalizes `clause`, such as an error message, and ends it with a period.
pub fn format_sentence(clause: &str) -> String {
    to_sentence_case(clause.trim_end_matches('.')) + "."
}

/// Returns "Wool coat (P042)", or only `id` if `name` is empty or equal to `id`.
pub fn format_name_with_id(name: &str, id: &str) -> String {
    if name.is_empty() || name == id { id.to_owned() } else { format!("{name} ({id})") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sanitize_replaces_escape_codes_and_line_breaks() {
        assert_eq!(sanitize_text("a\x1b[31m\nb\u{202e}"), "a\u{fffd}[31m b\u{fffd}");
    }

    #[test]
    fn truncation_uses_display_width() {
        assert_eq!(truncate_to_width("원피스", 6), "원피스");
        assert_eq!(truncate_to_width("원피스", 4), "원…");
        assert_eq!(truncate_to_width("coat", 0), "");
    }

    #[test]
    fn formats_plurals_thousands_and_lists() {
        assert_eq!(format_count(1, "search"), "1 search");
        assert_eq!(format_count(1_234_567, "search"), "1,234,567 searches");
        assert_eq!(format_list(["a", "b", "c"]), "a, b and c");
    }
}
