//! A cache of jobs, which gives way when the one in use needs the memory.

use super::Job;

/// What a cache may hold. The item in use is kept even if it alone holds more.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub items: usize,
    pub bytes: u64,
}

/// The most recently used is last.
pub(crate) struct Recent<T>(Vec<Kept<T>>);

struct Kept<T> {
    item: T,
    /// What it holds between runs.
    bytes: u64,
    /// What the others may hold while it runs.
    spare: u64,
}

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Recent<T> {
    /// An item that is about to be used.
    pub fn find(&mut self, is_wanted: impl Fn(&T) -> bool) -> Option<&T> {
        let position = self.0.iter().rposition(|kept| is_wanted(&kept.item))?;
        self.0[position..].rotate_left(1);
        self.trim(usize::MAX);
        self.0.last().map(|kept| &kept.item)
    }

    /// Adds an item that is about to be used, with the job that it holds.
    pub fn insert(&mut self, item: T, job: Option<&Job>, room: Room) {
        let (bytes, spare) = job.map_or((0, u64::MAX), |job| (job.memory(), job.spare()));
        self.0.push(Kept { item, bytes, spare: spare.min(room.bytes.saturating_sub(bytes)) });
        self.trim(room.items);
    }

    #[cfg(feature = "onnx")]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    fn trim(&mut self, items: usize) {
        while let Some((latest, others)) = self.0.split_last()
            && (others.len() >= items || others.iter().map(|kept| kept.bytes).sum::<u64>() > latest.spare)
        {
            self.0.remove(0);
        }
    }
}
