//! Normalizes the customer and product ids of shards, and merges them across files.

use std::borrow::Cow;

use hashbrown::HashMap;
use itertools::Itertools;

use super::shard::{AliasMap, FileShard};
use crate::config::{ColumnRole, DataSource, InputRule};
use crate::data::{ProductIndex, StringInterner, TypedIndex, is_identifier_column};
use crate::io::cell::{IdFormat, has_lost_digits, strip_zero_fraction};
use crate::io::limits::{MAX_DISTINCT_VALUES, check_limit};
use crate::io::load_report::TableKind;
use crate::io::schema::plan::ReadPlan;
use crate::util::text::fold_case;
use crate::util::time::Timestamp;
use crate::util::{Cause, Error, Result};

/// Normalizes and merges the ids of one role across the files of a table.
pub struct IdMerger<I> {
    role: ColumnRole,
    get_shard_ids: fn(&FileShard) -> (&StringInterner<I>, &AliasMap),
    formats: Vec<IdFormat>,
    aliases: AliasMap,
    /// Maps product names that differ only in case to one spelling.
    spellings: HashMap<String, String>,
    refuses_damaged_ids: bool,
}

impl<I: TypedIndex> IdMerger<I> {
    pub fn new(
        role: ColumnRole,
        get_shard_ids: fn(&FileShard) -> (&StringInterner<I>, &AliasMap),
        plans: &[ReadPlan],
        file_shards: &[Vec<FileShard>],
        source: &DataSource,
    ) -> Self {
        let (mut formats, mut aliases) = (Vec::new(), AliasMap::default());
        let has_aliases = source.is_rule_enabled(InputRule::Alias)
            && file_shards
                .iter()
                .flatten()
                .any(|shard| !get_shard_ids(shard).1.used_as_ids.is_empty());
        for (plan, shards) in plans.iter().zip(file_shards) {
            let ids = shards.iter().flat_map(|shard| get_shard_ids(shard).0.iter_texts());
            let format = match source.is_rule_enabled(InputRule::IdFormat) {
                true => IdFormat::detect(ids, plan.table.decimal_mark),
                false => IdFormat::Disabled,
            };
            let linked_shards = shards.iter().filter(|_| has_aliases);
            linked_shards.for_each(|shard| aliases.merge_aliases(get_shard_ids(shard).1, format));
            formats.push(format);
        }
        let refuses_damaged_ids = source.is_rule_enabled(InputRule::DamagedId);
        Self {
            role,
            get_shard_ids,
            formats,
            aliases,
            spellings: HashMap::new(),
            refuses_damaged_ids,
        }
    }

    pub fn with_spellings(self, spellings: HashMap<String, String>) -> Self {
        Self { spellings, ..self }
    }

    fn resolve_id<'a>(&'a self, id: &'a str, format: IdFormat) -> Cow<'a, str> {
        let id = self.aliases.resolve_id(format.restore_id(id));
        self.spellings.get(&*id).map_or(id, |spelling| spelling.into())
    }

    /// Interns the ids of one file's `shards` into `interner`. Returns the index mapping of each
    /// shard, and a note if two ids differ only by a zero fraction.
    pub fn merge_file_ids(
        &self,
        (file_index, plan): (usize, &ReadPlan),
        shards: &[FileShard],
        interner: &mut StringInterner<I>,
    ) -> Result<(Vec<Vec<I>>, Option<String>)> {
        let (role, format, name) = (self.role, self.formats[file_index], &plan.table.name);
        let shards = shards.iter().map(|shard| (self.get_shard_ids)(shard).0);
        let all_ids = shards.clone().flat_map(StringInterner::iter_texts);
        if let Some(id) =
            all_ids.clone().filter(|id| self.refuses_damaged_ids && has_lost_digits(id)).min()
        {
            return Err(Error::from_read_failure(
                name,
                Cause::from_invalid_value(id, "has lost digits by being stored as a number"),
            )
            .with_column(plan.get_header(role))
            .with_remedy("export the column again as text, or give --skip-rule damaged-id to use the ids as they are"));
        }
        let merge_shard = |shard: &StringInterner<I>| {
            let ids = shard.iter_texts().map(|id| self.resolve_id(id, format)).collect_vec();
            interner.intern_texts(ids.iter().map(|id| &**id))
        };
        let indexes = shards.map(merge_shard).collect();
        check_limit(name, interner.len(), MAX_DISTINCT_VALUES, &format!("distinct {role} ids"))?;
        let verbatim_ids = all_ids.take_while(|_| format == IdFormat::Verbatim);
        let near_duplicates = verbatim_ids.filter_map(|id| Some((id, strip_zero_fraction(id)?)));
        let near_duplicates =
            near_duplicates.filter(|(_, integer_id)| interner.find_index(integer_id).is_some());
        let note = near_duplicates.min().map(|(id, integer_id)| {
            format!(
                "ids like `{id}` and `{integer_id}` in `{}` count as two {role}s; if they are one, write them alike",
                plan.get_header(role)
            )
        });
        Ok((indexes, note))
    }
}

/// Returns whether `id` is a phrase or a word such as `Tea` or `TEA`, as opposed to a case-sensitive
/// code such as `aB3x`.
fn is_name(id: &str) -> bool {
    let is_word = || {
        let is_letters = id.chars().all(char::is_alphabetic) && id.chars().count() >= 3;
        is_letters
            && (!id.chars().any(char::is_lowercase) || !id.chars().skip(1).any(char::is_uppercase))
    };
    id.contains(' ') || is_word()
}

/// Maps each product name of `file_shards` that has several spellings to its canonical one: that in
/// `existing_ids`, or else that of the earliest event, so that later rows cannot change an id.
pub fn collect_name_spellings(
    plans: &[ReadPlan],
    file_shards: &[Vec<FileShard>],
    existing_ids: &StringInterner<ProductIndex>,
) -> HashMap<String, String> {
    let has_id_column = plans
        .iter()
        .any(|plan| is_identifier_column(plan.get_header(ColumnRole::Product), [].into_iter()));
    let shards = file_shards.iter().flatten();
    let mut names = hashbrown::HashSet::new();
    if has_id_column {
        // Ids are case-sensitive, so only the names that stand in for a missing id are compared.
        let aliases = shards.flat_map(|shard| &shard.name_aliases.used_as_ids);
        names.extend(aliases.map(String::as_str));
    } else {
        let shard_ids = shards.flat_map(|shard| shard.builder.products.iter_texts());
        names.extend(shard_ids.chain(existing_ids.iter_texts()).filter(|id| is_name(id)));
    }
    let mut groups = names.into_iter().into_group_map_by(|name| fold_case(name));
    groups.retain(|_, spellings| spellings.len() > 1);
    let mut first_times: HashMap<_, _> =
        groups.values().flatten().map(|&name| (name, Timestamp::UNKNOWN)).collect();
    let event_files = plans
        .iter()
        .zip(file_shards)
        .filter(|(plan, _)| plan.table.kind == TableKind::Events && !groups.is_empty());
    for shard in event_files.flat_map(|(_, shards)| shards) {
        let mut shard_times = vec![Timestamp::UNKNOWN; shard.builder.products.len()];
        for event in shard.activity.iter_events() {
            shard_times[event.product] = event.time.min(shard_times[event.product]);
        }
        for (name, time) in shard.builder.products.iter_texts().zip(shard_times) {
            first_times
                .get_mut(name)
                .into_iter()
                .for_each(|first_time| *first_time = time.min(*first_time));
        }
    }
    let map_to_canonical = |spellings: &Vec<&str>| {
        let canonical = spellings.iter().min_by_key(|&&name| {
            let is_uppercase = !name.chars().any(char::is_lowercase);
            (existing_ids.find_index(name).is_none(), first_times[name], is_uppercase, name)
        });
        let pairs = spellings.iter().cartesian_product(canonical);
        pairs.map(|(&name, &canonical)| (name.to_owned(), canonical.to_owned())).collect_vec()
    };
    groups.values().flat_map(map_to_canonical).collect()
}
