//! A tensor as a strided view of stored elements.

use std::ops::Range;

use bytemuck::Pod;

use super::data::Data;
use super::extent::Extent;
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::memory;
use crate::io::source::{damaged, malformed};

/// Convolutions in three dimensions need five.
pub(super) const MAX_RANK: usize = 16;
/// A stride of zero lets one stored element stand for any number. A view may have more elements than its
/// storage only up to this.
const MAX_EXPANDED: usize = 1 << 20;

#[derive(Debug, PartialEq)]
pub(super) struct View {
    storage: Extent,
    dtype: Dtype,
    shape: Vec<usize>,
    strides: Vec<usize>,
    count: usize,
    /// The storage's bytes from the first element to the last.
    span: Range<u64>,
    /// The checksum that they must keep, if the file has none for them.
    pinned: Option<u32>,
}

impl View {
    /// Checks that every element lies in `storage`. `offset` and `strides` count elements.
    pub fn new(
        storage: Extent,
        dtype: Dtype,
        offset: usize,
        shape: Vec<usize>,
        strides: Vec<usize>,
    ) -> Result<Self> {
        if shape.len() > MAX_RANK || shape.len() != strides.len() {
            return Err(damaged("tensor", format!("{} sides with {} strides", shape.len(), strides.len())));
        }
        let stored = usize::try_from(storage.length / dtype.bytes()).unwrap_or(usize::MAX);
        // An empty tensor's other sides are limited too, because callers multiply them.
        let bound = shape.iter().try_fold(1_usize, |count, &side| count.checked_mul(side.max(1)));
        if bound.is_none_or(|bound| bound > stored.max(MAX_EXPANDED)) {
            return Err(malformed(format!("its shape {shape:?} is too large for {stored} stored values"))
                .with_help("download the file again, or save the tensor with `.contiguous()`"));
        }
        let count = shape.iter().product();
        let mut span = 0..0;
        if count > 0 {
            let mut axes = shape.iter().zip(&strides);
            let last =
                axes.try_fold(offset, |at, (side, &step)| at.checked_add((side - 1).checked_mul(step)?));
            let Some(last) = last.filter(|&last| last < stored) else {
                return Err(damaged("tensor", format!("it reaches past its {stored} stored values")));
            };
            span = offset as u64 * dtype.bytes()..(last as u64 + 1) * dtype.bytes();
        }
        Ok(Self { storage, dtype, shape, strides, count, span, pinned: None })
    }

    /// A tensor that fills `storage` in row-major order.
    pub fn dense(storage: Extent, dtype: Dtype, shape: Vec<usize>) -> Result<Self> {
        let strides = row_major(&shape);
        Self::new(storage, dtype, 0, shape, strides)
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn is_real(&self) -> bool {
        matches!(self.dtype, Dtype::F16 | Dtype::Bf16 | Dtype::F32 | Dtype::F64)
    }

    /// From now on, reading gives the values that the file has now, or fails. It returns their checksum.
    pub fn pin(&mut self, file: &Data) -> Result<u32> {
        match self.storage.stored_checksum(&self.span).or(self.pinned) {
            Some(checksum) => Ok(checksum),
            None => Ok(*self.pinned.insert(self.storage.checksum(file, &self.span)?)),
        }
    }

    fn stored<T: Pod>(&self, file: &Data) -> Result<Vec<T>> {
        let stored = self.storage.read(file, self.span.clone())?;
        if self.pinned.is_some_and(|pinned| pinned != crc32fast::hash(bytemuck::cast_slice(&stored))) {
            return Err(super::changed());
        }
        Ok(stored)
    }

    pub fn read(&self, file: &Data) -> Result<Vec<f32>> {
        let contiguous = self.is_contiguous();
        if contiguous && self.dtype == Dtype::F32 && cfg!(target_endian = "little") {
            return self.stored(file);
        }
        let bytes: Vec<u8> = self.stored(file)?;
        let mut values = memory::zeroed(self.count)?;
        if contiguous {
            self.dtype.gather(&bytes, 0..self.count, &mut values);
        } else {
            self.dtype.gather(&bytes, self.indices(), &mut values);
        }
        Ok(values)
    }

    fn is_contiguous(&self) -> bool {
        let mut axes = self.shape.iter().zip(&self.strides).zip(row_major(&self.shape));
        self.count == 0 || axes.all(|((&side, &stride), dense)| side == 1 || stride == dense)
    }

    /// Where each element lies in the span, in row-major order.
    fn indices(&self) -> impl Iterator<Item = usize> {
        let mut position = [0; MAX_RANK];
        let mut next = 0;
        (0..self.count).map(move |_| {
            let index = next;
            for axis in (0..self.shape.len()).rev() {
                if position[axis] + 1 < self.shape[axis] {
                    position[axis] += 1;
                    next += self.strides[axis];
                    break;
                }
                next -= position[axis] * self.strides[axis];
                position[axis] = 0;
            }
            index
        })
    }
}

fn row_major(shape: &[usize]) -> Vec<usize> {
    let mut strides = vec![1_usize; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].saturating_mul(shape[axis]);
    }
    strides
}
