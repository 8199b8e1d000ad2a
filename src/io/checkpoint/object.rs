//! What a pickle describes, as inert data.
//!
//! Objects sit in one list and refer to each other by index, so sharing copies nothing, a cycle is
//! harmless, and dropping them does not recurse.

use crate::base::error::{Error, Result};
use crate::io::source::malformed;

pub(super) type Id = usize;

#[derive(Debug)]
pub(super) enum Object {
    None,
    /// A value that says nothing about weights: a huge integer, bytes, a long text.
    Ignored,
    /// Also booleans.
    Int(i64),
    Float(f64),
    Text(Box<str>),
    /// A long text under the key `config`, where OpenMMLab keeps its configuration.
    Config(Box<str>),
    /// The name of a class or function, as `module.name`.
    Global(Box<str>),
    /// A tuple, list or set.
    Sequence(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    /// A reference to something outside the pickle, which for PyTorch is a storage.
    Persistent(Id),
    Call(Box<Call>),
}

/// A call that Python would make. It is only recorded.
#[derive(Debug)]
pub(super) struct Call {
    pub callee: Id,
    pub arguments: Id,
    /// The attributes given to the result.
    pub state: Option<Id>,
    /// The keys and values set on the result, in turn.
    pub entries: Vec<Id>,
}

pub(super) struct Objects {
    pub all: Vec<Object>,
    pub root: Id,
}

impl Objects {
    pub fn size(&self, id: Id) -> Option<usize> {
        let Object::Int(value) = self.all[id] else { return None };
        value.try_into().ok()
    }

    pub fn text(&self, id: Id) -> Option<&str> {
        let Object::Text(text) = &self.all[id] else { return None };
        Some(text)
    }

    pub fn global(&self, id: Id) -> Option<&str> {
        let Object::Global(name) = &self.all[id] else { return None };
        Some(name)
    }

    pub fn sequence(&self, id: Id) -> Option<&[Id]> {
        let Object::Sequence(items) = &self.all[id] else { return None };
        Some(items)
    }

    /// The name called, and the arguments.
    pub fn call(&self, id: Id) -> Option<(&str, &[Id])> {
        let Object::Call(call) = &self.all[id] else { return None };
        Some((self.global(call.callee)?, self.sequence(call.arguments)?))
    }

    /// An instance's attributes.
    pub fn state(&self, id: Id) -> Option<Id> {
        let Object::Call(call) = &self.all[id] else { return None };
        call.state
    }

    /// The items of a collection that is spelled as a call, such as `set([..])`, or directly.
    pub fn items(&self, id: Id) -> &[Id] {
        match self.call(id) {
            Some((_, &[items])) => self.sequence(items),
            _ => self.sequence(id),
        }
        .unwrap_or_default()
    }

    /// The keys and values of any kind of dictionary. Other objects have none.
    pub fn entries(&self, id: Id, budget: &mut Budget) -> Result<Vec<[Id; 2]>> {
        // Python 2 gives an `OrderedDict` its content as a list of pairs.
        let (pairs, flat) = match &self.all[id] {
            Object::Dict(flat) => (&[][..], flat),
            Object::Call(call) => (self.items(id), &call.entries),
            _ => return Ok(Vec::new()),
        };
        budget.spend((pairs.len() + flat.len()) * size_of::<[Id; 2]>())?;
        let pairs = pairs.iter().filter_map(|&pair| <[Id; 2]>::try_from(self.sequence(pair)?).ok());
        Ok(pairs.chain(flat.as_chunks().0.iter().copied()).collect())
    }
}

/// A limit on work, counted in bytes of memory. A few bytes of pickle can refer to a large object many
/// times over, so the file's length is no limit.
pub(super) struct Budget(usize);

impl Budget {
    /// A tensor takes about 1 KiB, so this admits a hundred times more than any flow network has.
    pub fn new() -> Self {
        Self(256 << 20)
    }

    pub fn spend(&mut self, bytes: usize) -> Result<()> {
        self.0 = self.0.checked_sub(bytes).ok_or_else(too_complex)?;
        Ok(())
    }
}

pub(super) fn too_complex() -> Error {
    malformed("the pickle holds too many Python objects").with_help(super::SAVE_STATE_DICT)
}
