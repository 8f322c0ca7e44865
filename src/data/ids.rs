//! Typed indexes, string storage and interning, which map external ids to dense indexes.

use std::hash::BuildHasher;
use std::marker::PhantomData;

use hashbrown::HashTable;
use rayon::slice::ParallelSliceMut;

use crate::util::text::{find_nearest_strings, format_list, is_email};
use crate::util::{Cause, Error, Result};

/// A newtype index into the tables of one entity type.
pub trait TypedIndex: Copy + Ord + Send + Sync {
    const ENTITY_NAME: &'static str;
    fn from_usize(index: usize) -> Self;
    fn as_usize(self) -> usize;
}

/// Defines `u32` newtypes that implement [`TypedIndex`] and can index a `Vec`.
macro_rules! define_index_types {
    ($($name:ident: $noun:literal),*) => {$(
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
        pub struct $name(u32);

        impl $crate::data::TypedIndex for $name {
            const ENTITY_NAME: &'static str = $noun;

            #[inline]
            fn from_usize(position: usize) -> Self {
                Self(position as u32)
            }

            #[inline]
            fn as_usize(self) -> usize {
                self.0 as usize
            }
        }

        impl<T> std::ops::Index<$name> for Vec<T> {
            type Output = T;

            #[inline]
            fn index(&self, index: $name) -> &T {
                &self[index.0 as usize]
            }
        }

        impl<T> std::ops::IndexMut<$name> for Vec<T> {
            #[inline]
            fn index_mut(&mut self, index: $name) -> &mut T {
                &mut self[index.0 as usize]
            }
        }
    )*};
}
pub(crate) use define_index_types;

define_index_types!(CustomerIndex: "customer", ProductIndex: "product", QueryIndex: "search", ListingIndex: "listing");

/// A two-way map between distinct ids and dense indexes, sorted in byte order.
#[derive(Debug, Clone, Default)]
pub struct IdMap<I> {
    texts: StringArena<I>,
}

impl<I: TypedIndex> IdMap<I> {
    pub fn len(&self) -> usize {
        self.texts.len()
    }

    pub fn get_text(&self, index: I) -> &str {
        self.texts.get(index.as_usize())
    }

    pub fn iter_indexes(&self) -> impl DoubleEndedIterator<Item = I> + Clone + use<I> {
        (0..self.len()).map(I::from_usize)
    }

    pub fn find_index(&self, id: &str) -> Option<I> {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            match self.texts.get(middle).cmp(id) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
                std::cmp::Ordering::Equal => return Some(I::from_usize(middle)),
            }
        }
        None
    }

    /// Looks up a user-entered `id`, with the normalization applied to input files: `17850.0`
    /// matches `17850`, and emails are lowercased.
    pub fn find_normalized_id(&self, id: &str) -> Option<I> {
        let id = id.trim();
        self.find_index(id).or_else(|| match is_email(id) {
            true => self.find_index(&id.to_lowercase()),
            false => self.find_index(id.strip_suffix(".0")?),
        })
    }

    /// Like [`Self::find_normalized_id`], but returns an error that lists the nearest ids if `id` is
    /// not found.
    pub fn require_index(&self, id: &str) -> Result<I> {
        self.find_normalized_id(id).ok_or_else(|| {
            let nearest_ids =
                find_nearest_strings(id, self.iter_indexes().map(|index| self.get_text(index)), 3);
            let id_list = format_list(nearest_ids.iter().map(|id| format!("`{id}`")));
            Error::new_unknown(Cause::from_unknown_name(I::ENTITY_NAME, id, None, nearest_ids))
                .with_remedy(format!("the nearest ids are {id_list}"))
        })
    }
}

/// A string of under 12 bytes stored inline, or the hash of a longer one. Most ids are short, so a
/// lookup reads only the hash table, which saves one or two cache misses per input row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct StringFingerprint([u32; 3]);

impl StringFingerprint {
    /// Marks a hashed string. Stored in the word that holds the length of an inline string.
    const HASHED_TAG: u32 = u32::MAX;

    #[inline]
    fn from_text(text: &str, hasher: &impl BuildHasher) -> Self {
        let (bytes, length) = (text.as_bytes(), text.len());
        let read_u32 = |offset: usize| {
            u32::from_le_bytes([
                bytes[offset],
                bytes[offset + 1],
                bytes[offset + 2],
                bytes[offset + 3],
            ])
        };
        Self(match length {
            0..4 => {
                [bytes.iter().fold(0, |word, &byte| word << 8 | u32::from(byte)), 0, length as u32]
            }
            4..8 => [read_u32(0), read_u32(length - 4), length as u32],
            8..12 => [read_u32(0), read_u32(4), read_u32(length - 4) & !0xff | length as u32],
            _ => {
                let hash = hasher.hash_one(text);
                [hash as u32, (hash >> 32) as u32, Self::HASHED_TAG]
            }
        })
    }

    #[inline]
    fn compute_hash(self, hasher: &impl BuildHasher) -> u64 {
        let [low, middle, high] = self.0.map(u128::from);
        hasher.hash_one(low | middle << 32 | high << 64)
    }
}

/// Assigns dense indexes to strings in order of first appearance.
#[derive(Debug, Clone, Default)]
pub struct StringInterner<I> {
    texts: StringArena<I>,
    table: HashTable<(StringFingerprint, u32)>,
    hasher: foldhash::fast::RandomState,
}

impl<I: TypedIndex> StringInterner<I> {
    pub fn len(&self) -> usize {
        self.texts.len()
    }

    pub fn get_text(&self, index: I) -> &str {
        self.texts.get(index.as_usize())
    }

    pub fn iter_texts(&self) -> impl Iterator<Item = &str> + Clone {
        (0..self.len()).map(|index| self.texts.get(index))
    }

    #[inline]
    pub fn find_index(&self, text: &str) -> Option<I> {
        let fingerprint = StringFingerprint::from_text(text, &self.hasher);
        self.probe_table(text, fingerprint, fingerprint.compute_hash(&self.hasher))
    }

    #[inline]
    pub fn intern_text(&mut self, text: &str) -> I {
        self.find_index(text).unwrap_or_else(|| self.insert_text(text))
    }

    /// Interns `texts` as a batch. All hashes are computed first, so that the cache misses of
    /// consecutive lookups overlap.
    pub fn intern_texts<'a>(&mut self, texts: impl Iterator<Item = &'a str>) -> Vec<I> {
        let fingerprints =
            texts.map(|text| (text, StringFingerprint::from_text(text, &self.hasher)));
        let hashed: Vec<_> = fingerprints
            .map(|(text, fingerprint)| (text, fingerprint, fingerprint.compute_hash(&self.hasher)))
            .collect();
        let intern_hashed = |(text, fingerprint, hash)| {
            self.probe_table(text, fingerprint, hash).unwrap_or_else(|| self.insert_text(text))
        };
        hashed.into_iter().map(intern_hashed).collect()
    }

    #[inline(always)]
    fn probe_table(&self, text: &str, fingerprint: StringFingerprint, hash: u64) -> Option<I> {
        let mut matches = self.table.iter_hash(hash).filter(|(stored, _)| *stored == fingerprint);
        let &(_, index) = match fingerprint.0[2] {
            StringFingerprint::HASHED_TAG => {
                matches.find(|&&(_, index)| self.texts.get(index as usize) == text)?
            }
            _ => matches.next()?,
        };
        Some(I::from_usize(index as usize))
    }

    #[inline(never)]
    fn insert_text(&mut self, text: &str) -> I {
        let Self { texts, table, hasher, .. } = self;
        let (fingerprint, index) = (StringFingerprint::from_text(text, hasher), texts.len());
        texts.push(text);
        table.insert_unique(
            fingerprint.compute_hash(hasher),
            (fingerprint, index as u32),
            |(stored, _)| stored.compute_hash(hasher),
        );
        I::from_usize(index)
    }

    /// Returns the ids sorted in byte order, and the mapping from provisional to final indexes.
    pub fn into_id_map(self) -> (IdMap<I>, Vec<I>) {
        let Self { texts: unsorted, table, .. } = self;
        drop(table);
        // Sort by the first 12 bytes as an integer, which resolves nearly every comparison without
        // reading the string.
        let compute_sort_key = |index: usize| {
            let (mut prefix, text) = ([0; 12], unsorted.get(index).as_bytes());
            prefix.iter_mut().zip(text).for_each(|(target, &byte)| *target = byte);
            prefix.iter().fold(0, |number, &byte| number << 8 | u128::from(byte)) << 32
                | index as u128
        };
        let mut sort_keys: Vec<u128> = (0..unsorted.len()).map(compute_sort_key).collect();
        sort_keys.par_sort_unstable();
        let get_index = |key: u128| key as u32 as usize;
        for prefix_group in sort_keys
            .chunk_by_mut(|a, b| a >> 32 == b >> 32)
            .filter(|prefix_group| prefix_group.len() > 1)
        {
            prefix_group.par_sort_unstable_by_key(|&key| unsorted.get(get_index(key)));
        }
        let mut texts = StringArena::with_capacity_of(&unsorted);
        let mut index_mapping = vec![I::from_usize(0); sort_keys.len()];
        for (rank, key) in sort_keys.into_iter().enumerate() {
            texts.push(unsorted.get(get_index(key)));
            index_mapping[get_index(key)] = I::from_usize(rank);
        }
        (IdMap { texts }, index_mapping)
    }
}

/// Append-only storage for many short strings in one buffer.
#[derive(Debug, Clone)]
pub struct StringArena<I> {
    buffer: String,
    end_offsets: Vec<usize>,
    index: PhantomData<I>,
}

impl<I> Default for StringArena<I> {
    fn default() -> Self {
        Self { buffer: String::new(), end_offsets: Vec::new(), index: PhantomData }
    }
}

impl<I: TypedIndex> StringArena<I> {
    /// Creates an empty arena with capacity for the strings of `other`.
    pub fn with_capacity_of(other: &Self) -> Self {
        Self {
            buffer: String::with_capacity(other.buffer.len()),
            end_offsets: Vec::with_capacity(other.len()),
            index: PhantomData,
        }
    }

    pub fn len(&self) -> usize {
        self.end_offsets.len()
    }

    pub fn is_empty(&self) -> bool {
        self.end_offsets.is_empty()
    }

    pub fn get_text(&self, index: I) -> &str {
        self.get(index.as_usize())
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> &str {
        let start = index.checked_sub(1).map_or(0, |previous| self.end_offsets[previous]);
        &self.buffer[start..self.end_offsets[index]]
    }

    pub fn push(&mut self, text: &str) -> I {
        self.buffer.push_str(text);
        self.end_offsets.push(self.buffer.len());
        I::from_usize(self.len() - 1)
    }

    /// Appends the strings of `other`, and returns a function that maps their old indexes to the new
    /// ones.
    pub fn append_arena(&mut self, other: Self) -> impl Fn(I) -> I + use<I> {
        let (index_offset, byte_offset) = (self.len(), self.buffer.len());
        if self.is_empty() {
            *self = other;
        } else {
            self.buffer.push_str(&other.buffer);
            self.end_offsets.extend(other.end_offsets.iter().map(|end| end + byte_offset));
        }
        move |index| I::from_usize(index.as_usize() + index_offset)
    }
}
