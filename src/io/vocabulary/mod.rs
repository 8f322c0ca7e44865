//! The headers, statuses and step values that are recognized by default, and their `--step`
//! overrides.

use std::sync::LazyLock;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use serde::Deserialize;
use unicode_normalization::UnicodeNormalization;

use super::cell::normalize_cell;
use crate::config::{ColumnRole, DataSource, StepValueKind};
use crate::util::choice::parse_choice;
use crate::util::language::iter_word_lists;
pub use crate::util::language::normalize_name;

/// Longer text is neither a header nor a status, and is not searched for words.
const MAX_PHRASE_BYTES: usize = 200;

/// A set of words, compared after [`normalize_name`].
#[derive(Default)]
pub struct WordSet(HashSet<String>);

impl WordSet {
    pub fn contains(&self, text: &str) -> bool {
        self.0.contains(&normalize_name(text))
    }

    pub fn contains_word_in(&self, header: &str) -> bool {
        list_phrases(header).iter().any(|phrase| self.0.contains(phrase))
    }
}

/// Merges the word lists of `table` across all languages, by key.
fn load_word_sets(table: &str) -> HashMap<&'static str, WordSet> {
    let mut word_sets = HashMap::<_, WordSet>::default();
    for (key, words) in iter_word_lists(table) {
        word_sets.entry(key).or_default().0.extend(words.map(normalize_name));
    }
    word_sets
}

/// The status of an order. If a value contains several status words, the greatest variant applies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OrderStatus {
    #[serde(rename = "standing")]
    Active,
    Unpaid,
    Cancelled,
    Returned,
}

/// The word lists of all languages. `assets/languages/README.md` describes each.
pub struct InputVocabulary {
    stop_words: WordSet,
    containers: WordSet,
    features: WordSet,
    customer_details: WordSet,
    item_lists: WordSet,
    pub line_numbers: WordSet,
    pub purchase_flags: WordSet,
    pub labels: WordSet,
    pub month_headers: WordSet,
    pub event_dates: WordSet,
    pub later_dates: WordSet,
    pub other_dates: WordSet,
    pub placeholder_customer_ids: WordSet,
    true_values: WordSet,
    false_values: WordSet,
    pub negations: WordSet,
    pub return_words: WordSet,
    unclear_steps: WordSet,
    unclear_status_headers: WordSet,
    other_parties: WordSet,
    qualifiers: WordSet,
    statuses: HashMap<OrderStatus, WordSet>,
    pub words: HashMap<&'static str, WordSet>,
    steps: HashMap<&'static str, WordSet>,
}

pub static VOCABULARY: LazyLock<InputVocabulary> = LazyLock::new(|| {
    let mut lists = load_word_sets("lists");
    let mut take_list = |name| lists.remove(name).expect("some language has every list");
    let parse_status = |name: &str| {
        toml::Value::from(name).try_into().expect("every key in [statuses] is a valid status")
    };
    let statuses = load_word_sets("statuses").into_iter();
    let vocabulary = InputVocabulary {
        stop_words: take_list("fillers"),
        containers: take_list("containers"),
        features: take_list("features"),
        customer_details: take_list("customer_details"),
        item_lists: take_list("item_lists"),
        line_numbers: take_list("line_numbers"),
        purchase_flags: take_list("purchase_flags"),
        labels: take_list("labels"),
        month_headers: take_list("month_headers"),
        event_dates: take_list("event_dates"),
        later_dates: take_list("later_dates"),
        other_dates: take_list("other_dates"),
        placeholder_customer_ids: take_list("nobody"),
        true_values: take_list("yes"),
        false_values: take_list("no"),
        negations: take_list("negations"),
        return_words: take_list("return_words"),
        unclear_steps: take_list("unclear_steps"),
        unclear_status_headers: take_list("unclear_status_headers"),
        other_parties: take_list("other_parties"),
        qualifiers: take_list("qualifiers"),
        statuses: statuses.map(|(name, words)| (parse_status(name), words)).collect(),
        words: load_word_sets("words"),
        steps: load_word_sets("steps"),
    };
    debug_assert!(lists.is_empty(), "unknown keys in [lists]: {:?}", lists.keys());
    vocabulary
});

/// The role that a header matches, and the quality of the match.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct HeaderMatch {
    /// Lower is better, starting at 0.
    pub rank: usize,
    /// Whether the header matched only by its component words. An exact match of equal rank takes
    /// precedence.
    pub is_approximate: bool,
    pub role: ColumnRole,
}

/// Maps each role's name to its ranks of English headers.
type RoleHeaders = HashMap<String, Vec<Vec<String>>>;

#[derive(Default, Deserialize)]
#[serde(from = "RoleHeaders")]
struct HeaderIndex {
    exact_matches: HashMap<String, HeaderMatch>,
    pairs: Vec<(&'static WordSet, &'static WordSet, HeaderMatch)>,
}

impl From<RoleHeaders> for HeaderIndex {
    fn from(roles: RoleHeaders) -> Self {
        let (mut index, groups) = (Self::default(), &VOCABULARY.words);
        for (role, ranks) in &roles {
            let role = parse_choice(role).expect("every key in [roles] is a valid role");
            for (rank, phrases) in ranks.iter().enumerate() {
                let header_match = HeaderMatch { rank, is_approximate: false, role };
                for phrase in phrases {
                    match phrase.split_once(" + ") {
                        Some((a, b)) => index.pairs.push((&groups[a], &groups[b], header_match)),
                        None => index.add_header(phrase, header_match),
                    }
                }
            }
        }
        index
    }
}

impl HeaderIndex {
    fn add_header(&mut self, header: &str, header_match: HeaderMatch) {
        let entry = self.exact_matches.entry(normalize_name(header)).or_insert(header_match);
        debug_assert_eq!(entry.role, header_match.role, "the header `{header}` has two roles");
        *entry = header_match.min(*entry);
    }

    /// Matches `header` exactly, or else by its words in any order.
    fn find_match(&self, header: &str) -> Option<HeaderMatch> {
        if header.len() > MAX_PHRASE_BYTES {
            return None;
        }
        let keys = build_header_keys(header);
        let find_exact_match = |key: &String| self.exact_matches.get(key).copied();
        keys.iter().find_map(find_exact_match).or_else(|| {
            let mut keys = keys.iter().cloned().chain(list_reduced_keys(header)).dedup();
            let header_match =
                keys.find_map(|key| find_exact_match(&key).or_else(|| self.match_word_pair(&key)))?;
            Some(HeaderMatch { is_approximate: true, ..header_match })
        })
    }

    fn match_word_pair(&self, key: &str) -> Option<HeaderMatch> {
        let is_word = |half: &str| VOCABULARY.words.values().any(|words| words.0.contains(half));
        let splits = iter_splits(key).filter(|(a, b)| is_word(a) && is_word(b));
        let matches = splits
            .cartesian_product(&self.pairs)
            .filter(|((a, b), (first, second, _))| first.0.contains(*a) && second.0.contains(*b));
        matches.map(|(_, &(.., header_match))| header_match).min()
    }
}

/// The contents of `assets/vocabulary.toml`.
#[derive(Deserialize)]
struct HeaderCatalog {
    roles: HeaderIndex,
    fallback_roles: HeaderIndex,
}

static HEADERS: LazyLock<HeaderCatalog> = LazyLock::new(|| {
    let mut catalog: HeaderCatalog =
        toml::from_str(include_str!("../../../assets/vocabulary.toml"))
            .expect("assets/vocabulary.toml is valid");
    for (english_header, translations) in iter_word_lists("headers") {
        let header_match = catalog.roles.exact_matches.get(&normalize_name(english_header));
        let header_match = *header_match.expect("every key in [headers] is in vocabulary.toml");
        translations.for_each(|header| catalog.roles.add_header(header, header_match));
    }
    catalog
});

/// Returns whether `character` is Thai, Japanese, Chinese or Korean, whose headers have no spaces
/// between words.
fn is_unspaced_script(character: char) -> bool {
    matches!(character, '\u{e00}'..='\u{e7f}' | '\u{3040}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}')
}

/// Splits `text` such as `itemDescription`, `id_customer` or `Item Purchased` into normalized words.
/// In a script without spaces, each character is a word.
pub fn split_words(text: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (previous, next) in " ".chars().chain(text.nfkc()).tuple_windows() {
        let is_boundary = previous.is_lowercase() && next.is_uppercase()
            || is_unspaced_script(previous)
            || is_unspaced_script(next);
        spaced.extend(is_boundary.then_some(' '));
        spaced.push(next);
    }
    let words = spaced.split(|c: char| !c.is_alphanumeric() && c != '°').map(normalize_name);
    words.filter(|word| !word.is_empty()).collect()
}

/// Returns the key of each run of consecutive words in `text`.
fn list_phrases(text: &str) -> Vec<String> {
    const MAX_WORD_COUNT: usize = 10;
    let words = split_words(&text[..text.floor_char_boundary(MAX_PHRASE_BYTES)]);
    let runs = (1..=MAX_WORD_COUNT).flat_map(|word_count| words.windows(word_count));
    runs.map(<[String]>::concat).collect()
}

/// Returns the key of `header` with and without a bracketed suffix, as in `Price (EUR)` or `Time
/// [UTC]`. `Item #` is read as `Item no`.
fn build_header_keys(header: &str) -> [String; 2] {
    let full_key = header
        .strip_suffix('#')
        .map_or_else(|| normalize_name(header), |noun| normalize_name(noun) + "no");
    [full_key, normalize_name(strip_bracketed_suffix(header))]
}

fn strip_bracketed_suffix(header: &str) -> &str {
    header.split(['(', '[', '（', '【']).next().unwrap_or(header)
}

fn remove_stop_words(text: &str) -> String {
    split_words(text).into_iter().filter(|word| !VOCABULARY.stop_words.0.contains(word)).collect()
}

fn strip_trailing_digits(key: &str) -> &str {
    key.trim_end_matches(|c: char| c.is_ascii_digit())
}

/// Returns the keys of `header` without stop words, best first: the whole header and, for a path
/// such as `order_line/order_id/name`, its last two segments and its last segment.
fn list_reduced_keys(header: &str) -> Vec<String> {
    let header = strip_bracketed_suffix(header);
    let mut keys = vec![remove_stop_words(header)];
    let mut segments = header.rsplit(['.', '/', ':']).flat_map(|part| part.rsplit("__"));
    if let (Some(field), Some(parent)) = (segments.next(), segments.next()) {
        // A foreign key stands for its record: `order_id/name` is the order's name.
        let parent = parent.trim_end_matches("_ids").trim_end_matches("_id");
        keys.push(remove_stop_words(parent) + &remove_stop_words(field));
        // `order.customer_id` is the customer, but `campaign.name` is not a product name.
        if split_words(field).len() > 1 || VOCABULARY.containers.contains(parent) {
            keys.push(remove_stop_words(field));
        }
    }
    keys
}

/// Iterates over every split of `key` into two parts, in both orders.
fn iter_splits(key: &str) -> impl Iterator<Item = (&str, &str)> {
    let splits = key.char_indices().skip(1).map(|(index, _)| key.split_at(index));
    splits.flat_map(|(a, b)| [(a, b), (b, a)])
}

/// Matches `header` to a role: exactly, or else by its words in any order.
pub fn match_header(header: &str) -> Option<HeaderMatch> {
    HEADERS.roles.find_match(header)
}

/// Matches a header such as `artist_id`, which has its role only if no other header does.
pub fn match_fallback_header(header: &str) -> Option<HeaderMatch> {
    HEADERS.fallback_roles.find_match(header).or_else(|| match_header_suffix(header))
}

/// Matches a header with an unknown prefix, such as `shop_user_id`, unless the prefix names another
/// party, as in `sales_person_id`.
fn match_header_suffix(header: &str) -> Option<HeaderMatch> {
    if header.len() > MAX_PHRASE_BYTES || find_header_role(header).is_some() {
        return None;
    }
    let words = split_words(header);
    let is_other_party = |word: &String| VOCABULARY.other_parties.0.contains(word);
    let suffixes = (1..words.len()).take_while(|&start| !is_other_party(&words[start - 1]));
    suffixes.map(|start| words[start..].concat()).find_map(|suffix| {
        // A noun alone is often a count or a flag, as in `n_products` or `is_member`.
        let is_composed = iter_splits(&suffix).any(|(_, half)| {
            ["id", "name"].iter().any(|&group| VOCABULARY.words[group].0.contains(half))
        });
        let suffix = is_composed.then_some(&suffix)?;
        let direct_match = match_header(suffix).map(|matched| HeaderMatch { rank: 0, ..matched });
        direct_match.or_else(|| HEADERS.fallback_roles.find_match(suffix))
    })
}

/// Returns whether `header` means both a status and something else, as `Estado` does, and none of
/// `values` is a status.
pub fn is_status_homonym<'a>(header: &str, mut values: impl Iterator<Item = &'a str>) -> bool {
    VOCABULARY.unclear_status_headers.contains(header)
        && values.all(|value| parse_order_status(value).is_none())
}

pub fn find_header_role(header: &str) -> Option<ColumnRole> {
    match_header(header).map(|header_match| header_match.role)
}

/// Returns whether `header` unambiguously denotes a product name, as `Item Name` and
/// `itemDescription` do. `Name` may refer to a person and `Title` to a page.
pub fn is_product_name_header(header: &str) -> bool {
    matches!(match_header(header), Some(HeaderMatch { role: ColumnRole::Name, rank: 0, .. }))
        || is_word_pair(header, "product", "description")
}

/// Returns whether `header` contains a word of the vocabulary group `group`, such as `time`.
pub fn has_group_word(header: &str, group: &str) -> bool {
    VOCABULARY.words[group].contains_word_in(header)
}

/// Returns whether `header` consists of one word from the group `first` and one from the group
/// `second`.
pub fn is_word_pair(header: &str, first: &str, second: &str) -> bool {
    has_word_pair(header, &VOCABULARY.words[first], &VOCABULARY.words[second])
}

fn has_word_pair(header: &str, first: &WordSet, second: &WordSet) -> bool {
    let is_pair =
        |key: &String| iter_splits(key).any(|(a, b)| first.0.contains(a) && second.0.contains(b));
    header.len() <= MAX_PHRASE_BYTES && list_reduced_keys(header).iter().any(is_pair)
}

pub fn is_feature_header(header: &str) -> bool {
    let field = header.split_once('.').filter(|(path, _)| VOCABULARY.stop_words.contains(path));
    build_header_keys(field.map_or(header, |(_, field)| field)).iter().any(|key| {
        let prefixes = ["", "product", "item", "items", "lineitem"];
        let mut stems = prefixes.iter().filter_map(|prefix| key.strip_prefix(prefix));
        stems.any(|stem| VOCABULARY.features.0.contains(strip_trailing_digits(stem)))
    }) || has_word_pair(header, &VOCABULARY.words["product"], &VOCABULARY.features)
}

pub fn is_customer_attribute_header(header: &str) -> bool {
    VOCABULARY.customer_details.contains_word_in(header)
        && !["product", "time"].iter().any(|group| has_group_word(header, group))
        && !split_words(header).iter().any(|word| word == "session")
}

/// Returns `None` unless `header` denotes an order's items. The value is true for a numbered column
/// such as `line_item_1`.
pub fn classify_item_list_header(header: &str) -> Option<bool> {
    let (key, lists) = (normalize_name(header), &VOCABULARY.item_lists.0);
    let is_list = lists.contains(&key) || lists.contains(strip_trailing_digits(&key));
    is_list.then(|| key.contains(|c: char| c.is_ascii_digit()))
}

pub fn parse_order_status(value: &str) -> Option<OrderStatus> {
    let find_status = |key: &str| {
        let mut statuses = VOCABULARY.statuses.iter();
        statuses.find(|(_, words)| words.0.contains(key)).map(|(&status, _)| status)
    };
    find_status(&normalize_name(value)).or_else(|| find_status(&remove_stop_words(value))).or_else(
        || {
            let max_status =
                list_phrases(value).iter().filter_map(|phrase| find_status(phrase)).max()?;
            let is_unqualified_reversal = max_status >= OrderStatus::Cancelled
                && !VOCABULARY.qualifiers.contains_word_in(value)
                && !VOCABULARY.negations.contains_word_in(value);
            is_unqualified_reversal.then_some(max_status)
        },
    )
}

/// Returns whether `value` is a cancellation or return word with a qualifier that leaves the order
/// standing, as in `partly returned`.
pub fn is_qualified_reversal(value: &str) -> bool {
    let (statuses, others): (Vec<_>, Vec<_>) =
        list_phrases(value).into_iter().partition(|phrase| parse_order_status(phrase).is_some());
    statuses.iter().any(|phrase| parse_order_status(phrase) >= Some(OrderStatus::Cancelled))
        && others.iter().any(|phrase| VOCABULARY.qualifiers.0.contains(phrase))
}

/// Parses a yes/no word of any known language. A negated status such as `Not cancelled` is `false`.
/// Returns `None` for any other text, including numbers and plain statuses.
pub fn parse_yes_no(value: &str) -> Option<bool> {
    let key = normalize_name(value);
    if value.starts_with(['✓', '✔', '✅', '☑', '☒', '√', '×', '✗', '✘', '●', '•', '○'])
        || VOCABULARY.true_values.0.contains(&key)
    {
        return Some(true);
    }
    let is_status = |key: &str| VOCABULARY.statuses.values().any(|words| words.0.contains(key));
    let is_negated_status = key.len() <= MAX_PHRASE_BYTES
        && iter_splits(&key).any(|(a, b)| VOCABULARY.negations.0.contains(a) && is_status(b));
    (is_negated_status || VOCABULARY.false_values.0.contains(&key)).then_some(false)
}

pub fn is_check_mark(value: &str) -> bool {
    parse_yes_no(value) == Some(true)
}

pub fn parse_step(value: &str) -> Option<StepValueKind> {
    let key = normalize_name(value);
    let (step, _) = VOCABULARY.steps.iter().find(|(_, words)| words.0.contains(&key))?;
    Some(parse_choice(step).expect("every key in [steps] is a valid step"))
}

/// Returns whether `value` denotes a click, basket or purchase and has no other meaning in order
/// exports.
pub fn is_unambiguous_step(value: &str) -> bool {
    use StepValueKind::*;
    matches!(parse_step(value), Some(Click | Basket | Purchase))
        && !VOCABULARY.unclear_steps.contains(value)
}

/// Returns whether the `--step` value `option_value` matches `cell_value`. Numbers are compared
/// numerically: `1` matches `1.0` but not `-1`.
pub fn is_same_step_value(option_value: &str, cell_value: &str) -> bool {
    let key = normalize_name(cell_value);
    match (option_value.parse::<f64>(), cell_value.parse::<f64>()) {
        _ if normalize_cell(option_value) == cell_value => true,
        (Ok(option_value), Ok(cell_value)) => option_value == cell_value,
        _ => !key.is_empty() && normalize_name(option_value) == key,
    }
}

pub fn find_explicit_step(cell_value: &str, source: &DataSource) -> Option<StepValueKind> {
    source
        .steps
        .iter()
        .rev()
        .find(|(option_value, _)| is_same_step_value(option_value, cell_value))
        .map(|&(_, step)| step)
}

/// Resolves `cell_value` to a step. `--step` takes precedence over the vocabulary.
pub fn resolve_step(cell_value: &str, source: &DataSource) -> Option<StepValueKind> {
    find_explicit_step(cell_value, source).or_else(|| parse_step(cell_value))
}

#[cfg(test)]
mod tests;
