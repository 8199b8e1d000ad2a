//! What only a run can tell: whether an integer overflowed or was divided by zero, and whether indices are in range.
//!
//! No kernel stops a run. Ordinary nodes reduce each question to one word, and those words are the graph's last output. That
//! works alike on every backend, and where a node is split.

use super::Graph;
use crate::base::error::{Error, Result};
use crate::base::values::within;
use crate::op::function::Fault;

#[derive(Clone, Debug)]
pub(crate) struct Check {
    /// The node that is to blame.
    pub(super) place: String,
    pub(super) rule: Rule,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Rule {
    /// The word is the greatest of some [`Fault`]s.
    NoFault,
    /// The word is the least or the greatest of some integers, which messages call by this name.
    Within(&'static str, [i64; 2]),
}

impl Graph {
    /// From a run's outputs, of which only the last need be there. The error names the first node that failed.
    pub fn judge<T: bytemuck::Pod>(&self, outputs: &[Vec<T>]) -> Result<()> {
        let words: &[i32] = outputs.last().map_or(&[], |last| bytemuck::cast_slice(last));
        assert!(words.len() >= self.checks.len());
        self.checks.iter().zip(words).try_for_each(|(Check { place, rule }, &word)| {
            let verdict = match *rule {
                Rule::Within(what, range) => within(what, word.into(), range).map(drop),
                Rule::NoFault if word == 0 => Ok(()),
                Rule::NoFault if word == Fault::Overflow as i32 => Err(failure(Fault::Overflow, 32)),
                Rule::NoFault => Err(failure(Fault::DivisionByZero, 32)),
            };
            verdict.map_err(|error| error.within(place))
        })
    }
}

/// A fault of integers that have so many bits.
pub(super) fn failure(fault: Fault, bits: usize) -> Error {
    match fault {
        Fault::DivisionByZero => Error::invalid("an integer is divided by zero"),
        Fault::Overflow => Error::invalid(format!("a result is not an integer of {bits} bits")).with_help(
            "integers have 32 bits where they depend on a run's inputs, and 64 elsewhere; NaN is no integer",
        ),
    }
}
