//! Global and shared memory, with the checks on each access.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use cudarc::driver::sys::CUresult::CUDA_ERROR_INVALID_VALUE;

use crate::card::Card;
use crate::{Outcome, object};

/// Allocations lie this many bits apart, so no stray index reaches another.
const SPACING: u32 = 40;
/// Each starts just below a multiple of 4 GiB, so a lost carry shows.
const LEAD: u64 = (1 << 32) - 256;

pub fn start(number: usize) -> u64 {
    ((number as u64) << SPACING) + LEAD
}

/// An address's allocation, and its offset in bytes, which wraps before the start.
pub fn locate(address: u64) -> (usize, u64) {
    let number = (address >> SPACING) as usize;
    (number, address.wrapping_sub(start(number)))
}

/// The words of an access to a block of `length` words.
pub fn words(offset: u64, count: usize, alignment: u64, length: usize) -> Result<Range<usize>, String> {
    if offset & (alignment - 1) != 0 {
        return Err(format!("byte {offset} is not aligned to {alignment}"));
    }
    let first = (offset / 4) as usize;
    if first + count > length {
        return Err(format!(
            "{} bytes at {} are outside a block of {}",
            4 * count,
            offset.cast_signed(),
            4 * length
        ));
    }
    Ok(first..first + count)
}

/// One thread's view of a card's memory.
pub struct Global<'a> {
    card: &'a Card,
    seen: Vec<(usize, Arc<[AtomicU32]>)>,
}

impl<'a> Global<'a> {
    pub fn new(card: &'a Card) -> Self {
        Self { card, seen: Vec::new() }
    }

    #[inline]
    pub fn at(&mut self, address: u64, count: usize, alignment: u64) -> Result<&[AtomicU32], String> {
        let (number, offset) = locate(address);
        let index = match self.seen.iter().position(|(seen, _)| *seen == number) {
            Some(index) => index,
            None => {
                let found = self
                    .card
                    .memory(number)
                    .ok_or_else(|| format!("{address:#x} is not allocated on this card"))?;
                self.seen.push((number, found));
                self.seen.len() - 1
            }
        };
        let all = &self.seen[index].1;
        Ok(&all[words(offset, count, alignment, all.len())?])
    }
}

pub fn read(card: &Card, address: u64, bytes: usize) -> Outcome<Vec<u32>> {
    let values = Global::new(card)
        .at(address, bytes.div_ceil(4), 4)
        .map(|words| words.iter().map(|word| word.load(Relaxed)).collect());
    values.map_err(|why| object(CUDA_ERROR_INVALID_VALUE, why))
}

pub fn write(card: &Card, address: u64, values: &[u32]) -> Outcome {
    let mut global = Global::new(card);
    let words = global.at(address, values.len(), 4).map_err(|why| object(CUDA_ERROR_INVALID_VALUE, why))?;
    words.iter().zip(values).for_each(|(word, &value)| word.store(value, Relaxed));
    Ok(())
}

/// A block's shared memory. Threads run in step here, so a missing barrier would change no result: it is found by
/// remembering who touched each word since the last one.
pub struct Shared {
    words: Vec<Word>,
    /// Counts barriers, in the bits above a thread's number.
    epoch: u32,
}

/// Each toucher is an epoch plus a thread. 0 is nobody.
#[derive(Clone, Copy, Default)]
struct Word {
    value: u32,
    writer: u32,
    reader: u32,
}

/// In place of a thread's number.
const SEVERAL: u32 = 2047;

impl Shared {
    pub fn new(bytes: usize) -> Self {
        Self { words: vec![Word::default(); bytes / 4], epoch: SEVERAL + 1 }
    }

    pub fn barrier(&mut self) {
        self.epoch += SEVERAL + 1;
    }

    /// A store to a part of a word.
    pub fn update(&mut self, thread: u32, offset: u64, change: impl Fn(u32) -> u32) -> Result<(), String> {
        let old = self.words[words(offset, 1, 4, self.words.len())?.start].value;
        self.access(thread, offset, &mut [change(old)], true)
    }

    #[inline]
    pub fn access(
        &mut self,
        thread: u32,
        offset: u64,
        values: &mut [u32],
        writes: bool,
    ) -> Result<(), String> {
        let range = words(offset, values.len(), 4 * values.len() as u64, self.words.len())?;
        let (epoch, me) = (self.epoch, self.epoch + thread);
        let is_other = |toucher: u32| toucher >= epoch && toucher != me;
        for (word, value) in self.words[range].iter_mut().zip(values) {
            if is_other(word.writer) || (writes && is_other(word.reader)) {
                return Err(format!("threads race for shared byte {offset}"));
            }
            if writes {
                (word.value, word.writer) = (*value, me);
            } else if word.writer == 0 {
                return Err(format!("shared byte {offset} is read before it is written"));
            } else {
                (*value, word.reader) =
                    (word.value, if is_other(word.reader) { epoch + SEVERAL } else { me });
            }
        }
        Ok(())
    }
}
