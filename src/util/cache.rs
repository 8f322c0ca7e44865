//! An LRU cache of fitted models with a memory limit. A thread that requests a pending key waits for
//! it, except a rayon worker, which recomputes the value.

use std::any::Any;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::error::Result;
use super::task::Task;

/// The interval at which a thread that waits for a pending entry checks for cancellation.
const CANCEL_POLL_INTERVAL: Duration = Duration::from_millis(5);
/// The maximum number of entries, which bounds the linear key lookup when the values are small.
const MAX_ENTRY_COUNT: usize = 256;

pub struct FitCache {
    max_bytes: usize,
    /// Ordered from least to most recently used.
    entries: Mutex<Vec<CacheEntry>>,
    entries_changed: Condvar,
}

struct CacheEntry {
    key: Box<dyn Any + Send>,
    /// `None` while the value is being computed.
    value: Option<Arc<dyn Any + Send + Sync>>,
    memory_size: usize,
}

/// On drop, removes the entry if it is still pending (after an error, a cancellation or a panic) and
/// notifies waiting threads.
struct PendingEntryGuard<'a, K: PartialEq + 'static> {
    cache: &'a FitCache,
    key: K,
}

impl FitCache {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, entries: Mutex::default(), entries_changed: Condvar::new() }
    }

    /// Returns the cached value of type `V` for `key`, or calls `compute` and caches its result.
    pub fn get_or_compute<K, V>(
        &self,
        key: K,
        task: &Task,
        get_memory_size: impl FnOnce(&V) -> usize,
        compute: impl FnOnce() -> Result<V>,
    ) -> Result<Arc<V>>
    where
        K: PartialEq + Clone + Send + 'static,
        V: Send + Sync + 'static,
    {
        let key = (key, std::any::TypeId::of::<V>());
        let mut entries = self.lock_entries();
        while let Some(index) = find_entry_index(&entries, &key) {
            if let Some(value) =
                entries[index].value.clone().and_then(|value| value.downcast().ok())
            {
                entries[index..].rotate_left(1);
                return Ok(value);
            }
            // Waiting could deadlock: the computing thread may need this rayon worker, or may be
            // this thread in an outer stack frame.
            if rayon::current_thread_index().is_some() {
                drop(entries);
                return compute().map(Arc::new);
            }
            task.check_cancelled()?;
            entries = self
                .entries_changed
                .wait_timeout(entries, CANCEL_POLL_INTERVAL)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
        entries.push(CacheEntry { key: Box::new(key.clone()), value: None, memory_size: 0 });
        drop(entries);

        let guard = PendingEntryGuard { cache: self, key };
        let value = Arc::new(compute()?);
        let entry = CacheEntry {
            key: Box::new(guard.key.clone()),
            memory_size: get_memory_size(&value),
            value: Some(value.clone()),
        };
        let mut entries = self.lock_entries();
        entries.retain(|entry| entry.key.downcast_ref() != Some(&guard.key));
        entries.push(entry);
        self.evict_entries(&mut entries);
        drop(entries);
        Ok(value)
    }

    /// Evicts least recently used entries until the limits hold. Values that are still referenced
    /// are skipped, since evicting them frees no memory.
    fn evict_entries(&self, entries: &mut Vec<CacheEntry>) {
        let (mut total_bytes, mut entry_count) =
            (entries.iter().map(|entry| entry.memory_size).sum::<usize>(), entries.len());
        entries.retain(|entry| {
            let is_unreferenced =
                entry.value.as_ref().is_some_and(|value| Arc::strong_count(value) == 1);
            let should_evict = is_unreferenced
                && ((total_bytes > self.max_bytes && entry.memory_size > 0)
                    || entry_count > MAX_ENTRY_COUNT);
            if should_evict {
                (total_bytes, entry_count) = (total_bytes - entry.memory_size, entry_count - 1);
            }
            !should_evict
        });
    }

    fn lock_entries(&self) -> MutexGuard<'_, Vec<CacheEntry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn find_entry_index<K: PartialEq + 'static>(entries: &[CacheEntry], key: &K) -> Option<usize> {
    entries.iter().rposition(|entry| entry.key.downcast_ref() == Some(key))
}

impl<K: PartialEq> Drop for PendingEntryGuard<'_, K> {
    fn drop(&mut self) {
        let is_pending = |entry: &CacheEntry| {
            entry.value.is_none() && entry.key.downcast_ref() == Some(&self.key)
        };
        self.cache.lock_entries().retain(|entry| !is_pending(entry));
        self.cache.entries_changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::error::Error;

    fn get_or_insert(cache: &FitCache, key: u8, value: Result<u32>) -> Result<u32> {
        cache.get_or_compute(key, &Task::default(), |_| 10, || value).map(|value| *value)
    }

    #[test]
    fn evicts_least_recently_used_entry_above_limit() {
        let cache = FitCache::new(20);
        for (key, value) in [(1, 1), (2, 2), (1, 0), (3, 3)] {
            get_or_insert(&cache, key, Ok(value)).unwrap();
        }
        assert_eq!(get_or_insert(&cache, 1, Ok(0)), Ok(1));
        assert_eq!(get_or_insert(&cache, 2, Ok(0)), Ok(0));
    }

    #[test]
    fn cancelled_fit_is_not_cached() {
        let cache = FitCache::new(20);
        assert_eq!(get_or_insert(&cache, 1, Err(Error::Cancelled)), Err(Error::Cancelled));
        assert_eq!(get_or_insert(&cache, 1, Ok(7)), Ok(7));
    }
}
