//! Pointers, indexing, loads and stores.

use naga::BinaryOperator::{Add, And, Equal, Multiply};
use naga::TypeInner;

use super::code::{Address, Code, Kind, Line, Place, Scalar, Space};
use super::types::{Elements, Part};
use super::{Translator, Value, refuse};
use crate::base::error::Result;

#[derive(Clone, Debug)]
pub(super) enum Pointer {
    /// Into [`Translator::variables`]. Registers have no address, so an index that is not known gives a place
    /// for each value that it may have, with the condition for that one. Exactly one holds.
    Variable(Vec<(Scalar, usize)>),
    Memory(Address),
    /// A whole storage buffer, with its last index.
    Buffer {
        start: Scalar,
        last: Scalar,
    },
}

impl Pointer {
    pub fn to_variable(first: usize) -> Self {
        Self::Variable(vec![(Scalar::TRUE, first)])
    }
}

impl Code {
    /// The address of an element. The index must be in range.
    pub fn element(&mut self, start: Address, index: Scalar, stride: u32) -> Address {
        let (index, constant) = match index.bits() {
            Some(constant) => return Address { offset: start.offset + constant * stride, ..start },
            None => self.facts(index).sum.unwrap_or((index, 0)),
        };
        let base = if start.space == Space::Global {
            let bytes = self.compute("mul.wide.u32", Kind::Address, &[index, Scalar::unsigned(stride)]);
            self.compute("add.s64", Kind::Address, &[start.base, bytes])
        } else {
            let bytes = self.binary(Multiply, index.cast(Kind::Unsigned), Scalar::unsigned(stride));
            let base = if let Place::Symbol(name) = start.base.place {
                self.special(name, u32::MAX)
            } else {
                start.base
            };
            self.binary(Add, base, bytes)
        };
        Address { base, offset: start.offset + constant * stride, ..start }
    }

    /// The values that an index may have, each with the condition for it.
    fn cases(&mut self, index: Scalar, count: u32) -> Vec<(Scalar, usize)> {
        let values = index.bits().map_or(0..count, |known| known..known + 1);
        values.map(|value| (self.binary(Equal, index, Scalar::unsigned(value)), value as usize)).collect()
    }

    /// The `count` scalars that start at the place whose condition holds.
    fn gather(&mut self, scalars: &[Scalar], places: &[(Scalar, usize)], count: usize) -> Vec<Scalar> {
        let one = |lane: usize| {
            let choose =
                |rest, &(when, first): &(Scalar, usize)| self.select(when, scalars[first + lane], rest);
            places[1..].iter().fold(scalars[places[0].1 + lane], choose)
        };
        (0..count).map(one).collect()
    }
}

impl Translator<'_> {
    /// A member of a struct, or of one that is pointed to.
    pub fn field(&self, base: &Value, Part { first, scalars, offset }: Part) -> Result<Value> {
        Ok(match base {
            Value::Data(all) => Value::Data(all[first..][..scalars].to_vec()),
            Value::Pointer(Pointer::Variable(places)) => Value::Pointer(Pointer::Variable(
                places.iter().map(|&(when, start)| (when, start + first)).collect(),
            )),
            Value::Pointer(Pointer::Memory(address)) => {
                Value::Pointer(Pointer::Memory(Address { offset: address.offset + offset, ..*address }))
            }
            Value::Pointer(Pointer::Buffer { .. }) => {
                return Err(refuse("a storage buffer that is a struct"));
            }
        })
    }

    /// An element of a `ty`, or of one that is pointed to. An index beyond the end, or below zero, gives the last.
    pub fn index(&mut self, base: &Value, ty: &TypeInner, index: Scalar) -> Result<Value> {
        let Elements { count, scalars, stride } = self.elements(ty)?;
        let count = count.unwrap_or(u32::MAX);
        let last = match base {
            Value::Pointer(Pointer::Buffer { last, .. }) => *last,
            _ => Scalar::unsigned(count - 1),
        };
        let index = self.code.min(index.cast(Kind::Unsigned), last);
        let mut within = |outer: &[(Scalar, usize)]| {
            let mut places = Vec::new();
            for (is_it, value) in self.code.cases(index, count) {
                let place = |&(when, first): &(Scalar, usize)| {
                    (self.code.binary(And, when, is_it), first + value * scalars)
                };
                places.extend(outer.iter().map(place));
            }
            places
        };
        let start = match base {
            Value::Data(all) => {
                let places = within(&[(Scalar::TRUE, 0)]);
                return Ok(Value::Data(self.code.gather(all, &places, scalars)));
            }
            Value::Pointer(Pointer::Variable(places)) => {
                return Ok(Value::Pointer(Pointer::Variable(within(places))));
            }
            Value::Pointer(Pointer::Buffer { start, .. }) => {
                Address { space: Space::Global, base: *start, offset: 0 }
            }
            Value::Pointer(Pointer::Memory(start)) => *start,
        };
        if start.space == Space::Parameter && index.bits().is_none() {
            return Err(refuse("an index into a uniform that is not a constant"));
        }
        Ok(Value::Pointer(Pointer::Memory(self.code.element(start, index, stride))))
    }

    pub fn load(&mut self, pointer: &Pointer, ty: &TypeInner) -> Result<Vec<Scalar>> {
        if let Pointer::Variable(places) = pointer {
            let count = self.zero(ty)?.len();
            return Ok(self.code.gather(&self.variables, places, count));
        }
        let mut scalars = Vec::new();
        for (address, kind, lanes) in self.accesses(pointer, ty)? {
            if address.space == Space::Parameter {
                scalars.extend(
                    (0..lanes as u32).map(|lane| self.code.parameter(kind, address.offset + 4 * lane)),
                );
            } else {
                let results: Vec<Scalar> = (0..lanes).map(|_| self.code.register(kind)).collect();
                scalars.extend(&results);
                self.code.push(Line::Load { results, address });
            }
        }
        Ok(scalars)
    }

    pub fn store(&mut self, pointer: &Pointer, ty: &TypeInner, mut values: &[Scalar]) -> Result<()> {
        if let Pointer::Variable(places) = pointer {
            for &(when, first) in places {
                for (held, &value) in self.variables[first..].iter_mut().zip(values) {
                    *held = self.code.select(when, value, *held);
                }
            }
            return Ok(());
        }
        for (address, _, lanes) in self.accesses(pointer, ty)? {
            self.code.store(Scalar::TRUE, address, &values[..lanes]);
            values = &values[lanes..];
        }
        Ok(())
    }

    /// The address, kind and lanes of each instruction that moves a `ty` in memory.
    fn accesses(&self, pointer: &Pointer, ty: &TypeInner) -> Result<Vec<(Address, Kind, usize)>> {
        let Pointer::Memory(start) = *pointer else { return Err(refuse("a copy of a whole storage buffer")) };
        let runs = self.runs(ty, start.offset)?;
        if runs.iter().any(|run| run.kind == Kind::Bool) {
            return Err(refuse("a `bool` in workgroup memory"));
        }
        Ok(runs.iter().map(|run| (Address { offset: run.offset, ..start }, run.kind, run.lanes)).collect())
    }
}
