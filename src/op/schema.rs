//! What is declared about an operator that is called by name: from stored cases, ONNX, Python and C.

use super::Op;
use super::parameter::{Given, Parameter};
use crate::base::error::{Error, Result};

/// What an input is to a call. Only a `Tensor` or an `Optional` may follow an `Optional`, so that leaving one out moves
/// none of the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Values that have a gradient.
    Tensor,
    /// The same, but it may be left out.
    Optional,
    /// Values that have no gradient.
    Fixed,
    /// Rows that each start with the index of an image in the first input. One outside the batch fails the call.
    Boxes,
    /// Whole numbers that are read on the host, since the node's shapes depend on them.
    Sizes,
}

type Shapes = Vec<Vec<usize>>;

/// A call as its node takes it.
pub(crate) struct Arranged {
    /// Those of the inputs, and then of the outputs. Each but the table's has the elements of the caller's.
    pub shapes: Shapes,
    /// What the node reads in place of the [`Role::Sizes`].
    pub table: Vec<f32>,
}

type Arrange = fn(shapes: &[&[usize]], sizes: &[f32]) -> Result<Arranged>;

/// An operator's declaration. Each is in its operator's file, and is listed in `named::SCHEMAS`.
#[derive(Debug)]
pub struct Schema {
    /// Of its function, and of its folder of stored cases.
    pub name: &'static str,
    /// The name of its node in ONNX's `anywarp` domain, and of its PyTorch layer.
    pub title: &'static str,
    /// One line of documentation.
    pub summary: &'static str,
    /// Their names, in order.
    pub inputs: &'static [(&'static str, Role)],
    /// Their names, in order.
    pub outputs: &'static [&'static str],
    /// Lists its parameters.
    pub parameters: fn() -> Vec<Parameter>,
    /// Whether it has a method in Rust, and a function and gradients in Python.
    pub is_public: bool,
    /// Besides the parameters, `given` has a flag for each optional input.
    pub(super) build: fn(given: &Given) -> Op,
    /// Checks the shapes that a caller gives, and gives those that it gets. If an input is empty, so that no node can run,
    /// the outputs are zeros.
    pub(crate) call_shapes: fn(Op, &[&[usize]]) -> Result<Shapes>,
    /// For one that has a [`Role::Sizes`].
    pub(crate) arrange: Option<Arrange>,
}

impl Schema {
    /// What a declaration may leave out: that it is public, with no parameters and one output, and is called as its node is.
    pub(super) const USUAL: Self = Self {
        name: "",
        title: "",
        summary: "",
        inputs: &[],
        outputs: &["output"],
        parameters: Vec::new,
        is_public: true,
        build: |_| unreachable!("each declaration has its own"),
        call_shapes: |op, inputs| op.output_shapes(inputs),
        arrange: None,
    };

    /// The operator with these parameters, which `has` some of the inputs. Other entries of `given` are ignored.
    pub(crate) fn op(&self, mut given: Given, has: impl Fn(usize) -> bool) -> Result<Op> {
        for parameter in (self.parameters)() {
            let value = parameter.value(&given).map_err(|error| error.within(self.name))?;
            given.insert(parameter.name.into(), value);
        }
        given.extend(self.optional().map(|(index, name)| (name.into(), has(index).into())));
        Ok((self.build)(&given))
    }

    /// Refuses what would be ignored.
    pub(crate) fn check_names(&self, given: &Given) -> Result<()> {
        let names: Vec<_> = (self.parameters)().iter().map(|parameter| parameter.name).collect();
        let is_known = |key: &str| names.contains(&key) || self.optional().any(|(_, name)| name == key);
        match given.keys().find(|key| !is_known(key)) {
            None => Ok(()),
            Some(key) => Err(Error::invalid(format!("{}: it has no parameter {key:.60?}", self.name))
                .with_help(format!("its parameters are {names:?}"))),
        }
    }

    fn optional(&self) -> impl Iterator<Item = (usize, &'static str)> {
        let inputs = self.inputs.iter().enumerate();
        inputs.filter_map(|(index, &(name, role))| (role == Role::Optional).then_some((index, name)))
    }

    /// Where the input with this role is.
    pub(crate) fn position(&self, role: Role) -> Option<usize> {
        self.inputs.iter().position(|input| input.1 == role)
    }

    /// The inputs that have a gradient, of a call with `count` inputs.
    pub fn differentiable(&self, count: usize) -> Vec<usize> {
        let has_one =
            |&index: &usize| matches!(self.inputs.get(index), Some((_, Role::Tensor | Role::Optional)));
        (0..count).filter(has_one).collect()
    }
}

/// [`Schema::call_shapes`] for a sum over channels, of which there may be none.
pub(super) fn sum_over_channels(op: Op, inputs: &[&[usize]]) -> Result<Shapes> {
    let with_one = |shape: &&[usize]| match **shape {
        [n, 0, h, w] => Some([n, 1, h, w]),
        _ => None,
    };
    match inputs.iter().map(with_one).collect::<Option<Vec<_>>>() {
        Some(shapes) => op.output_shapes(&shapes.iter().map(|shape| &shape[..]).collect::<Vec<_>>()),
        None => op.output_shapes(inputs),
    }
}
