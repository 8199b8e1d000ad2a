//! One node with its inputs, and its attributes by type.

use super::proto::{Attribute, Node};
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::graph::builder::Term;
use crate::graph::builder::term::shape;
use crate::op::check::MAX_SIDE;

pub(super) struct Call<'a> {
    pub node: &'a Node,
    /// The version of its domain.
    pub opset: i64,
    pub inputs: Vec<Option<Term>>,
    /// The attribute that is a tensor, if there is one.
    pub tensor: Option<&'a Term>,
}

impl Call<'_> {
    pub fn input(&self, index: usize) -> Result<&Term> {
        self.optional(index).ok_or_else(|| Error::invalid(format!("its input {index} is missing")))
    }

    pub fn optional(&self, index: usize) -> Option<&Term> {
        self.inputs.get(index)?.as_ref()
    }

    pub fn all(&self) -> Result<Vec<&Term>> {
        (0..self.inputs.len()).map(|index| self.input(index)).collect()
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.node.attributes.iter().find(|attribute| attribute.name == name)
    }

    pub fn int(&self, name: &str, default: i64) -> i64 {
        self.attribute(name).map_or(default, |attribute| attribute.int)
    }

    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.int(name, default.into()) != 0
    }

    pub fn float(&self, name: &str, default: f64) -> f64 {
        let read = |found: &Attribute| {
            if found.kind == Attribute::INT { found.int as f64 } else { found.float.into() }
        };
        self.attribute(name).map_or(default, read)
    }

    pub fn text(&self, name: &str, default: &'static str) -> &str {
        self.attribute(name).and_then(|attribute| str::from_utf8(&attribute.text).ok()).unwrap_or(default)
    }

    /// A list, or a single integer as a list.
    pub fn ints(&self, name: &str) -> Option<Vec<i64>> {
        self.attribute(name)
            .map(|found| if found.kind == Attribute::INT { vec![found.int] } else { found.ints.clone() })
    }

    /// A count or a length from `least` on.
    pub fn size(&self, name: &str, default: i64, least: usize) -> Result<usize> {
        bounded(name, self.int(name, default), least)
    }

    /// `count` of those. A single one stands for all.
    pub fn sizes(&self, name: &str, count: usize, default: i64, least: usize) -> Result<Vec<usize>> {
        let given = self.ints(name).unwrap_or(vec![default]);
        let values = if given.len() == 1 { given.repeat(count) } else { given };
        if values.len() != count {
            return Err(Error::invalid(format!("{name} needs {count} values, but has {}", values.len())));
        }
        values.into_iter().map(|value| bounded(name, value, least)).collect()
    }

    /// The values of an input, if it is there and not empty.
    pub fn numbers(&self, index: usize) -> Result<Option<Vec<f64>>> {
        self.optional(index)
            .filter(|term| term.count() > 0)
            .map(|term| memory::collect(term.values()?.iter().map(|number| number.real())))
            .transpose()
    }

    pub fn integers(&self, index: usize) -> Result<Vec<i64>> {
        memory::collect(self.input(index)?.values()?.iter().map(|number| number.integer()))
    }

    pub fn shape(&self, index: usize) -> Result<Vec<usize>> {
        shape(&self.integers(index)?)
    }

    /// What is an attribute in early opsets, and an input in later ones.
    pub fn list(&self, name: &str, index: usize) -> Result<Option<Vec<i64>>> {
        Ok(self.optional(index).map(|_| self.integers(index)).transpose()?.or_else(|| self.ints(name)))
    }

    /// The attribute `axis`, as one of the first input's.
    pub fn axis(&self, default: i64) -> Result<usize> {
        self.input(0)?.axis(self.int("axis", default))
    }
}

fn bounded(name: &str, value: i64, least: usize) -> Result<usize> {
    let size = usize::try_from(value).ok().filter(|size| (least..=MAX_SIDE).contains(size));
    size.ok_or_else(|| Error::invalid(format!("{name} must be from {least} to {MAX_SIDE}, but is {value}")))
}

/// Distinct axes of a term.
pub(super) fn axes(term: &Term, given: &[i64]) -> Result<Vec<usize>> {
    let axes = given.iter().map(|&axis| term.axis(axis)).collect::<Result<Vec<_>>>()?;
    match axes.len() <= term.rank() && (1..axes.len()).all(|index| !axes[..index].contains(&axes[index])) {
        true => Ok(axes),
        false => Err(Error::invalid("an axis is named twice")),
    }
}
