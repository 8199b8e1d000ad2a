//! Python's pickle format, protocols 2 to 5, read as data: names are not resolved and calls are not made.

use std::collections::HashMap;
use std::io::{self, BufRead, Read};

use super::extent::failed;
use super::object::{Budget, Call, Id, Object, Objects};
use crate::base::error::{Error, Result};
use crate::io::source::damaged;

/// Keys and class names are far shorter. Longer texts are NumPy data or source code, and are skipped.
pub(super) const MAX_TEXT: usize = 1024;
/// Far more than a configuration needs.
const MAX_CONFIG: usize = 1 << 21;
/// About the most memory that one opcode takes, apart from text.
const OPCODE_BYTES: usize = 48;

/// Reads one pickle, and leaves `input` just after it.
pub(super) fn read(input: impl BufRead) -> Result<Objects> {
    let mut machine = Machine {
        input,
        objects: Vec::new(),
        stack: Vec::new(),
        marks: Vec::new(),
        memo: HashMap::new(),
        budget: Budget::new(),
    };
    loop {
        machine.budget.spend(OPCODE_BYTES)?;
        match machine.bytes()? {
            [b'.'] => return Ok(Objects { root: machine.pop()?, all: machine.objects }),
            [opcode] => machine.step(opcode)?,
        }
    }
}

struct Machine<R> {
    input: R,
    objects: Vec<Object>,
    stack: Vec<Id>,
    /// The stack's height at each open MARK.
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
    budget: Budget,
}

impl<R: BufRead> Machine<R> {
    /// Comments give the opcodes' names in Python's `pickletools`.
    fn step(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            0x80 => _ = self.bytes::<1>()?,                                     // PROTO
            0x95 => _ = self.bytes::<8>()?,                                     // FRAME
            b'(' => self.marks.push(self.stack.len()),                          // MARK
            b'0' if self.at_mark() => _ = self.marks.pop(),                     // POP
            b'0' => _ = self.pop()?,                                            // POP
            b'1' => _ = self.pop_marked()?,                                     // POP_MARK
            b'2' => self.stack.push(self.top()?),                               // DUP
            b'q' => self.unsigned(1).and_then(|at| self.put(at))?,              // BINPUT
            b'r' => self.unsigned(4).and_then(|at| self.put(at))?,              // LONG_BINPUT
            0x94 => self.put(self.memo.len() as u64)?,                          // MEMOIZE
            b'h' => self.get(1)?,                                               // BINGET
            b'j' => self.get(4)?,                                               // LONG_BINGET
            b'a' => self.pop_many(1).and_then(|new| self.append(new))?,         // APPEND
            b'e' | 0x90 => self.pop_marked().and_then(|new| self.append(new))?, // APPENDS, ADDITEMS
            b's' => self.pop_many(2).and_then(|new| self.set(new))?,            // SETITEM
            b'u' => self.pop_marked().and_then(|new| self.set(new))?,           // SETITEMS
            b'b' => self.build()?,                                              // BUILD
            0x98 => {}                                                          // READONLY_BUFFER
            _ => {
                let object = self.create(opcode)?;
                self.stack.push(self.objects.len());
                self.objects.push(object);
            }
        }
        Ok(())
    }

    /// The opcodes that push a new object.
    fn create(&mut self, opcode: u8) -> Result<Object> {
        Ok(match opcode {
            b'N' => Object::None,                                                        // NONE
            0x88 | 0x89 => Object::Int((opcode == 0x88).into()),                         // NEWTRUE, NEWFALSE
            b'K' => Object::Int(self.unsigned(1)? as i64),                               // BININT1
            b'M' => Object::Int(self.unsigned(2)? as i64),                               // BININT2
            b'J' => self.signed(4)?,                                                     // BININT
            0x8a => self.unsigned(1).and_then(|n| self.signed(n))?,                      // LONG1
            0x8b => self.unsigned(4).and_then(|n| self.signed(n))?,                      // LONG4
            b'I' => self.line()?.parse().map_or(Object::Ignored, Object::Int), // INT: Python 2, over 32 bits
            b'G' => Object::Float(f64::from_be_bytes(self.bytes()?)),          // BINFLOAT
            b'U' | 0x8c => self.text(1)?, // SHORT_BINSTRING, SHORT_BINUNICODE
            b'T' | b'X' => self.text(4)?, // BINSTRING, BINUNICODE
            0x8d => self.text(8)?,        // BINUNICODE8
            b'C' => self.unsigned(1).and_then(|n| self.skip(n))?, // SHORT_BINBYTES
            b'B' => self.unsigned(4).and_then(|n| self.skip(n))?, // BINBYTES
            0x8e | 0x96 => self.unsigned(8).and_then(|n| self.skip(n))?, // BINBYTES8, BYTEARRAY8
            0x82..=0x84 => self.skip(1 << (opcode - 0x82))?, // EXT1, EXT2, EXT4
            0x97 => Object::Ignored,      // NEXT_BUFFER
            b')' | b']' | 0x8f => Object::Sequence(Vec::new()), // EMPTY_TUPLE, EMPTY_LIST, EMPTY_SET
            0x85..=0x87 => Object::Sequence(self.pop_many(usize::from(opcode - 0x84))?), // TUPLE1 to TUPLE3
            b't' | b'l' | 0x91 => Object::Sequence(self.pop_marked()?), // TUPLE, LIST, FROZENSET
            b'}' => Object::Dict(Vec::new()), // EMPTY_DICT
            b'd' => Object::Dict(paired(self.pop_marked()?)?), // DICT
            b'c' => Object::Global(format!("{}.{}", self.line()?, self.line()?).into()), // GLOBAL
            0x93 => self.stack_global()?, // STACK_GLOBAL
            b'Q' => Object::Persistent(self.pop()?), // BINPERSID
            b'R' | 0x81 => self.call(2)?, // REDUCE, NEWOBJ
            0x92 => self.call(3)?,        // NEWOBJ_EX
            b'o' => self.pop_marked().map(|_| Object::Ignored)?, // OBJ: Python 2's old-style classes
            _ => return Err(bad(&format!("it has the unknown opcode {opcode:#04x}"))),
        })
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.input.read_exact(&mut bytes).map_err(failed)?;
        Ok(bytes)
    }

    fn unsigned(&mut self, length: usize) -> Result<u64> {
        let mut bytes = [0; 8];
        self.input.read_exact(&mut bytes[..length]).map_err(failed)?;
        Ok(u64::from_le_bytes(bytes))
    }

    fn signed(&mut self, length: u64) -> Result<Object> {
        if length > 8 {
            return self.skip(length);
        }
        let unused = 64 - 8 * length as u32;
        Ok(Object::Int((self.unsigned(length as usize)? as i64).wrapping_shl(unused).wrapping_shr(unused)))
    }

    fn skip(&mut self, length: u64) -> Result<Object> {
        if io::copy(&mut self.input.by_ref().take(length), &mut io::sink()).map_err(failed)? < length {
            return Err(failed(io::ErrorKind::UnexpectedEof.into()));
        }
        Ok(Object::Ignored)
    }

    /// A text that follows its length, which takes `prefix` bytes.
    fn text(&mut self, prefix: usize) -> Result<Object> {
        let length = self.unsigned(prefix)?;
        let is_config = |&key: &Id| matches!(&self.objects[key], Object::Text(key) if &**key == "config");
        let most = if self.stack.last().is_some_and(is_config) { MAX_CONFIG } else { MAX_TEXT };
        if length > most as u64 {
            return self.skip(length);
        }
        let mut bytes = vec![0; length as usize];
        self.input.read_exact(&mut bytes).map_err(failed)?;
        let text = self.keep(&bytes)?.into();
        Ok(if bytes.len() > MAX_TEXT { Object::Config(text) } else { Object::Text(text) })
    }

    fn line(&mut self) -> Result<String> {
        let mut bytes = Vec::new();
        self.input.by_ref().take(MAX_TEXT as u64).read_until(b'\n', &mut bytes).map_err(failed)?;
        self.keep(bytes.strip_suffix(b"\n").ok_or_else(|| bad("a name has no end"))?)
    }

    /// Python 2's strings may hold any bytes.
    fn keep(&mut self, bytes: &[u8]) -> Result<String> {
        let text = String::from_utf8_lossy(bytes);
        self.budget.spend(text.len())?;
        Ok(text.into_owned())
    }

    fn at_mark(&self) -> bool {
        self.marks.last() == Some(&self.stack.len())
    }

    fn top(&self) -> Result<Id> {
        self.stack.last().copied().filter(|_| !self.at_mark()).ok_or_else(underflow)
    }

    fn pop(&mut self) -> Result<Id> {
        let top = self.top()?;
        self.stack.pop();
        Ok(top)
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<Id>> {
        let floor = self.marks.last().copied().unwrap_or(0);
        let start = self.stack.len().checked_sub(count).filter(|&start| start >= floor);
        Ok(self.stack.drain(start.ok_or_else(underflow)?..).collect())
    }

    fn pop_marked(&mut self) -> Result<Vec<Id>> {
        let start = self.marks.pop().ok_or_else(underflow)?;
        Ok(self.stack.drain(start..).collect())
    }

    fn put(&mut self, index: u64) -> Result<()> {
        self.memo.insert(index, self.top()?);
        Ok(())
    }

    fn get(&mut self, prefix: usize) -> Result<()> {
        let index = self.unsigned(prefix)?;
        self.stack.push(*self.memo.get(&index).ok_or_else(|| bad("it refers to a missing object"))?);
        Ok(())
    }

    fn target(&mut self) -> Result<&mut Object> {
        let top = self.top()?;
        Ok(&mut self.objects[top])
    }

    fn append(&mut self, new: Vec<Id>) -> Result<()> {
        if let Object::Sequence(items) = self.target()? {
            items.extend(new);
        }
        Ok(())
    }

    fn set(&mut self, new: Vec<Id>) -> Result<()> {
        match self.target()? {
            Object::Dict(entries) => entries.extend(paired(new)?),
            Object::Call(call) => call.entries.extend(paired(new)?),
            _ => {}
        }
        Ok(())
    }

    fn build(&mut self) -> Result<()> {
        let state = self.pop()?;
        if let Object::Call(call) = self.target()? {
            call.state = Some(state);
        }
        Ok(())
    }

    fn stack_global(&mut self) -> Result<Object> {
        let (name, module) = (self.pop()?, self.pop()?);
        let (Object::Text(module), Object::Text(name)) = (&self.objects[module], &self.objects[name]) else {
            return Err(bad("a class has no name"));
        };
        self.budget.spend(module.len() + name.len())?;
        Ok(Object::Global(format!("{module}.{name}").into()))
    }

    fn call(&mut self, operands: usize) -> Result<Object> {
        self.budget.spend(size_of::<Call>())?;
        let operands = self.pop_many(operands)?;
        let call = Call { callee: operands[0], arguments: operands[1], state: None, entries: Vec::new() };
        Ok(Object::Call(Box::new(call)))
    }
}

fn paired(entries: Vec<Id>) -> Result<Vec<Id>> {
    if entries.len().is_multiple_of(2) { Ok(entries) } else { Err(bad("a key has no value")) }
}

fn underflow() -> Error {
    bad("an opcode lacks its operands")
}

pub(super) fn bad(detail: &str) -> Error {
    damaged("pickle", detail)
}
