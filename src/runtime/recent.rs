//! A cache of jobs, which gives way when the one in use needs the memory.

use std::hash::Hash;

use lru::LruCache;

use super::Job;

/// What a cache may hold. The item in use is kept even if it alone holds more.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub items: usize,
    pub bytes: u64,
}

pub(crate) struct Recent<K, V>(LruCache<K, Kept<V>>);

struct Kept<V> {
    item: V,
    /// What it holds between runs.
    bytes: u64,
    /// What the others may hold while it runs.
    spare: u64,
}

impl<K: Hash + Eq, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self(LruCache::unbounded())
    }
}

impl<K: Hash + Eq, V: Clone> Recent<K, V> {
    /// An item that is about to be used.
    pub fn get(&mut self, key: &K) -> Option<V> {
        let Kept { ref item, spare, .. } = *self.0.get(key)?;
        let item = item.clone();
        self.trim(usize::MAX, spare);
        Some(item)
    }

    /// Adds an item that is about to be used, with the job that it holds.
    pub fn insert(&mut self, key: K, item: V, job: Option<&Job>, room: Room) {
        let (bytes, spare) = job.map_or((0, u64::MAX), |job| (job.memory(), job.spare()));
        let spare = spare.min(room.bytes.saturating_sub(bytes));
        self.0.put(key, Kept { item, bytes, spare });
        self.trim(room.items, spare);
    }

    #[cfg(feature = "onnx")]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    fn trim(&mut self, items: usize, spare: u64) {
        while self.0.len() > items || self.0.iter().skip(1).map(|(_, kept)| kept.bytes).sum::<u64>() > spare {
            self.0.pop_lru();
        }
    }
}
