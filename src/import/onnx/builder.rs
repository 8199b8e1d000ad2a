//! The graph under construction. Terms have any shape, and the graph's values have four axes, but for the five of
//! a spatial correlation's result.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::proto;
use super::term::{Data, EXACT, Term, Type, count};
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::graph::constant::Store;
use crate::graph::{Graph, Value};
use crate::op::Op;
use crate::op::check::MAX_SIDE;
use crate::op::pointwise::Function;
use crate::op::tensor_ops::{Reduction, TensorOp};

#[derive(Default)]
pub(super) struct Builder {
    pub graph: Graph,
    /// Of the constants that were computed for this graph.
    store: Store,
    /// With the values that hold the least and the greatest.
    bounds: Vec<(Bounds, [Value; 2])>,
    /// The node that is being lowered.
    place: String,
    /// The elements computed on the host so far.
    folded: usize,
}

/// The range that some integers must be in.
pub(super) struct Bounds {
    place: String,
    what: &'static str,
    range: [f64; 2],
}

impl Bounds {
    pub fn check(&self, extremes: [f64; 2]) -> Result<()> {
        let Self { place, what, range: [low, high] } = self;
        let beyond = extremes.into_iter().rev().find(|value| !(*low..=*high).contains(value));
        beyond.map_or(Ok(()), |value| {
            Err(Error::invalid(format!("{place}{what} {value} is outside {low} to {high}")))
        })
    }
}

/// A height and a width for a run of elements. Rows of a few thousand let a GPU cut it up.
pub(super) fn plane(count: usize) -> [usize; 2] {
    let width = (1..=count.min(4096)).rev().find(|&width| count.is_multiple_of(width)).unwrap_or(1);
    if width < 64 && count <= MAX_SIDE { [1, count] } else { [count / width, width] }
}

pub(super) fn flat(count: usize) -> [usize; 4] {
    let [height, width] = plane(count);
    [1, 1, height, width]
}

impl Builder {
    /// What is computed on the host may be this much larger than its operands, and this much in all. Beyond that, a
    /// device does it faster, and within the memory budget.
    const GROWTH: usize = 1 << 20;
    /// For indices. Knowing them turns an assignment to a slice from a scatter into a gather.
    const INDEX_GROWTH: usize = 1 << 24;
    const MOST_FOLDED: usize = 1 << 28;

    pub fn input(&mut self, shape: Vec<usize>, ty: Type) -> Term {
        let own = <[usize; 4]>::try_from(&shape[..]).unwrap_or_else(|_| flat(shape.iter().product()));
        Term { data: Data::Device(self.graph.input(&own)), shape, ty }
    }

    /// Names the layers and the errors of `lower` after `node`.
    pub fn within<T>(&mut self, node: &proto::Node, lower: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (first, name) = (self.graph.nodes.len(), node.label().into());
        self.place = node.place();
        let result = lower(self).map_err(|error| error.within(&self.place));
        self.graph.nodes[first..]
            .iter_mut()
            .for_each(|added| added.name = Some(std::sync::Arc::clone(&name)));
        result
    }

    /// Whether to compute a result of this shape now. An empty one always is.
    pub fn folds(&mut self, operands: &[&Term], shape: &[usize]) -> Result<bool> {
        let (elements, read) = (count(shape)?, operands.iter().map(|operand| operand.count()).sum::<usize>());
        let is_indices = operands.iter().all(|operand| operand.ty == Type::INT64);
        let growth = if is_indices { Self::INDEX_GROWTH } else { Self::GROWTH };
        let is_cheap = elements <= read + growth && self.folded + elements <= Self::MOST_FOLDED;
        let folds = elements == 0 || (is_cheap && operands.iter().all(|operand| operand.is_constant()));
        self.folded += if folds { elements } else { 0 };
        Ok(folds)
    }

    /// A term's elements in the graph, in this shape. Only a constant may have other than four axes.
    pub fn value(&mut self, term: &Term, shape: &[usize]) -> Result<Value> {
        if count(shape)? != term.count() {
            return Err(Error::invalid(format!(
                "an operand needs shape {shape:?}, but has {:?}",
                term.shape
            )));
        }
        let constant = match (&term.data, shape.try_into()) {
            (&Data::Device(value), _) if self.graph.shape(value) == shape => return Ok(value),
            (&Data::Device(value), Ok(shape)) => return self.graph.apply(Op::Reshape(shape), &[value]),
            (Data::Device(_), Err(_)) => {
                return Err(Error::invalid(format!("an operand needs 4 axes, but has shape {shape:?}")));
            }
            (Data::Weight(weight, _), _) => weight.renamed(format!("{} {shape:?}", weight.name)),
            (Data::Known(values), _) => {
                if let Some(large) = values.iter().find(|value| !term.ty.is_float() && value.abs() > EXACT) {
                    return Err(Error::unsupported(format!(
                        "the integer {large} is beyond the {EXACT} that a device holds"
                    )));
                }
                // Named for its content, since what is derived from it and a weight is shared by all plans.
                let (floats, mut hasher) =
                    (memory::collect(values.iter().map(|&value| value as f32))?, DefaultHasher::new());
                bytemuck::cast_slice::<f32, u8>(&floats).hash(&mut hasher);
                self.store.constant(format!("{:x} {shape:?}", hasher.finish()), move || memory::copy(&floats))
            }
        };
        Ok(self.graph.constant(shape, constant))
    }

    /// A node whose operands have the shapes given. The result has the node's own shape, and its first operand's type.
    pub fn node(&mut self, op: Op, operands: &[(&Term, &[usize])]) -> Result<Term> {
        let shapes: Vec<&[usize]> = operands.iter().map(|(_, shape)| *shape).collect();
        let (shape, ty) = (op.output_shapes(&shapes)?.swap_remove(0), operands[0].0.ty);
        if count(&shape)? == 0 {
            return Ok(Term::known(shape, ty, []));
        }
        let values =
            operands.iter().map(|(term, shape)| self.value(term, shape)).collect::<Result<Vec<_>>>()?;
        Ok(Term { shape, ty, data: Data::Device(self.graph.apply(op, &values)?) })
    }

    /// The same with operands in their own shapes.
    pub fn apply(&mut self, op: Op, operands: &[&Term]) -> Result<Term> {
        self.node(op, &operands.iter().map(|term| (*term, term.shape.as_slice())).collect::<Vec<_>>())
    }

    /// Over some axes, which are left with length 1.
    pub fn reduce(&mut self, term: &Term, axes: &[usize], reduction: Reduction) -> Result<Term> {
        let Some(&last) = axes.iter().max() else { return Ok(term.clone()) };
        // Neighbouring axes go together.
        let first = (0..=last).rev().take_while(|axis| axes.contains(axis)).last().unwrap_or(last);
        let (outer, inner) = (term.around(first)[0], term.around(last)[2]);
        let (length, mut shape) = (term.shape[first..=last].iter().product::<usize>(), term.shape.clone());
        shape[first..=last].fill(1);

        let reduced = if self.folds(&[term], &shape)? {
            let [low, high] = term.ty.range.unwrap_or([f64::NEG_INFINITY, f64::INFINITY]);
            let (values, neutral) = (
                if length == 0 || outer * inner == 0 { Default::default() } else { term.values()? },
                reduction.neutral(),
            );
            let one = |i: usize| {
                let along = (0..length).map(|a| values[(i / inner * length + a) * inner + i % inner]);
                along.fold(neutral.clamp(low, high), |all, value| reduction.apply(all, value))
            };
            Term::computed(&shape, term.ty, one)?
        } else {
            // A long axis goes in two steps, which gives threads enough to share.
            let [parts, part] = if length > 1 << 16 { plane(length) } else { [1, length] };
            let op = Op::TensorOp(TensorOp::Reduce(reduction));
            let mut reduced = self.node(op, &[(term, &[1, outer * parts, part, inner])])?;
            if parts > 1 {
                reduced = self.node(op, &[(&reduced, &[1, outer, parts, inner])])?;
            }
            reduced.reshaped(shape)?
        };
        self.reduce(
            &reduced,
            &axes.iter().copied().filter(|&axis| axis < first).collect::<Vec<_>>(),
            reduction,
        )
    }

    /// Checks that all of a term's values are in `range`: now if they are known, and otherwise after each run.
    pub fn confine(&mut self, term: &Term, what: &'static str, range: [f64; 2]) -> Result<()> {
        if term.is_constant() {
            let bounds = Bounds { place: String::new(), what, range };
            return term.values()?.iter().try_for_each(|&value| bounds.check([value; 2]));
        }
        let all = term.reshaped([term.count()])?;
        let mut extreme =
            |reduction| self.reduce(&all, &[0], reduction).and_then(|one| self.value(&one, &[1; 4]));
        let extremes = [extreme(Reduction::Min)?, extreme(Reduction::Max)?];
        let range = [range[0].max(-EXACT), range[1].min(EXACT)];
        self.bounds.push((Bounds { place: format!("{}: ", self.place), what, range }, extremes));
        Ok(())
    }

    /// The graph gives those of `outputs` that are on the device, and then the extremes for each of the bounds.
    pub fn finish(mut self, outputs: &[Term]) -> Result<(Graph, Vec<Bounds>)> {
        for term in outputs {
            if let Data::Device(value) = term.data {
                let is_taken = self.graph.inputs.contains(&value) || self.graph.outputs.contains(&value);
                let own = if is_taken {
                    let flat = self.value(term, &flat(term.count()))?;
                    self.graph.pointwise(Function::Copy, &[flat])?
                } else {
                    value
                };
                self.graph.outputs.push(own);
            }
        }
        let (bounds, extremes): (Vec<_>, Vec<_>) = self.bounds.into_iter().unzip();
        self.graph.outputs.extend(extremes.concat());
        Ok((self.graph, bounds))
    }
}
