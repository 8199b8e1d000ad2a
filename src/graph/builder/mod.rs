//! The one way in which importers make a graph: operations on [terms](Term) of any rank and type.
//!
//! Whatever does not depend on the inputs' values, such as arithmetic on shapes, is [folded](fold) and becomes no node.

mod backward;
mod composite;
mod dcn;
mod declared;
mod elementwise;
mod fold;
mod host;
mod images;
mod movement;
mod reduce;
mod roi_pool;
mod softmax;
mod softsplat;
mod taps;
pub(crate) mod term;
mod tokens;
#[cfg(feature = "onnx")]
mod top_k;

use std::num::NonZero;
use std::sync::Arc;

use lru::LruCache;

use super::check::{Check, Rule};
use super::constant::Store;
use super::{Graph, Value};
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::values::{Values, within};
use crate::op::Op;
use crate::op::tensor_ops::{Reduction, TensorOp};
pub(crate) use images::ResizeMode;
#[cfg(feature = "onnx")]
pub(crate) use taps::Table;
use term::Data;
pub(crate) use term::Term;

pub(crate) struct Builder {
    graph: Graph,
    /// The word for each of the graph's checks.
    verdicts: Vec<Term>,
    /// What errors call the part that is being built.
    place: String,
    /// The elements computed on the host so far.
    folded: usize,
    /// The values of the recipes that were last folded from.
    recent: LruCache<Arc<str>, Arc<Values<'static>>>,
}

impl Default for Builder {
    fn default() -> Self {
        Self::new(&Store::default())
    }
}

impl Builder {
    /// Graphs with the same store share their constants.
    pub fn new(store: &Store) -> Self {
        store.tidy();
        let (graph, recent) = (
            Graph { store: store.clone(), ..Graph::default() },
            LruCache::new(NonZero::<usize>::MIN.saturating_add(2)),
        );
        Self { graph, verdicts: Vec::new(), place: String::new(), folded: 0, recent }
    }

    /// One of floats.
    pub fn input(&mut self, shape: &[usize]) -> Term {
        Term { shape: shape.to_vec(), dtype: Dtype::F32, data: Data::Device(self.graph.input(shape)) }
    }

    /// The graph's only inputs: two RGB frames of this height and width, in levels from 0 to 255.
    pub fn frames(&mut self, [height, width]: [usize; 2]) -> [Term; 2] {
        (self.graph.takes_levels, self.graph.keeps_planes) = (true, true);
        [(); 2].map(|()| self.input(&[1, 3, height, width]))
    }

    /// An input of type `dtype`, which a run gets in the type `stored`. If that is the computed one, the caller vouches for the values.
    pub fn stored_input(&mut self, shape: &[usize], dtype: Dtype, stored: Dtype) -> Result<Term> {
        let data = Data::Device(self.graph.typed_input(shape, stored));
        let mut term = Term { shape: shape.to_vec(), dtype: stored, data };
        if stored != stored.computed() {
            term = self.apply(Op::TensorOp(TensorOp::Convert(stored.computed())), &[&term])?;
        }
        if stored == dtype.computed() || (dtype.is_float() && stored.is_float()) {
            Ok(Term { dtype, ..term })
        } else {
            self.cast(&term, dtype)
        }
    }

    /// An output that a run gives in the type `stored`. It is fit only for [`finish`](Self::finish).
    pub fn stored_output(&mut self, term: &Term, stored: Dtype) -> Result<Term> {
        if term.is_constant() || stored == term.dtype.computed() {
            return Ok(term.clone());
        }
        let computed = if stored.is_float() { self.exact_floats(term) } else { self.cast(term, stored) }?;
        if stored == stored.computed() {
            Ok(computed)
        } else {
            self.apply(Op::TensorOp(TensorOp::Convert(stored)), &[&computed])
        }
    }

    /// The layers that `build` adds get this name, and its errors start with `place`, also those that only a run finds.
    pub fn within<T>(
        &mut self,
        name: &str,
        place: String,
        build: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.enter(name, place);
        let result = build(self).map_err(|error| error.within(&self.place));
        self.graph.naming = None;
        result
    }

    /// The layers that follow get this name, and the errors that a run finds in them start with `place`.
    pub fn enter(&mut self, name: &str, place: String) {
        (self.graph.naming, self.place) = (Some(name.into()), place);
    }

    /// Takes back the nodes and the checks that `build` has added, if it gives nothing.
    pub fn attempt<T>(&mut self, build: impl FnOnce(&mut Self) -> Result<Option<T>>) -> Result<Option<T>> {
        let (nodes, checks) = (self.graph.nodes.len(), self.verdicts.len());
        let built = build(self)?;
        if built.is_none() {
            self.graph.nodes.truncate(nodes);
            self.graph.checks.truncate(checks);
            self.verdicts.truncate(checks);
        }
        Ok(built)
    }

    pub fn inputs(&self) -> &[Value] {
        &self.graph.inputs
    }

    /// A term as a value of the graph.
    fn value(&mut self, term: &Term) -> Result<Value> {
        match &term.data {
            &Data::Device(value) if self.graph.shape(value) == term.shape => Ok(value),
            &Data::Device(value) => Ok(self.graph.view(value, 0, &term.shape)),
            Data::Host(host) => {
                let constant = host.constant(&term.shape, term.dtype, &self.graph.store)?;
                Ok(self.graph.constant(&term.shape, term.dtype.computed(), constant))
            }
        }
    }

    /// Adds a node, and gives its results. They keep the first operand's type where they can. A fault fails the run.
    pub fn results(&mut self, op: Op, operands: &[&Term]) -> Result<Vec<Term>> {
        let shapes = op.output_shapes(&operands.iter().map(|term| &term.shape[..]).collect::<Vec<_>>())?;
        let own = operands[0].dtype;
        if term::count(&shapes[0])? == 0 {
            return shapes.iter().map(|shape| Term::empty(shape, own)).collect();
        }
        let values = operands.iter().map(|term| self.value(term)).collect::<Result<Vec<_>>>()?;
        let outputs = self.graph.node(op, &values)?;
        let term = |&value: &Value| {
            let dtype = Some(self.graph.dtype(value)).filter(|&dtype| dtype != own.computed()).unwrap_or(own);
            Term { shape: self.graph.shape(value).to_vec(), dtype, data: Data::Device(value) }
        };
        let mut results: Vec<Term> = outputs.iter().map(term).collect();
        if let [faults] = &results.split_off(shapes.len())[..] {
            self.check(faults, Reduction::Max, Rule::NoFault)?;
            self.confine_to_its_type(&results[0])?;
        }
        Ok(results)
    }

    /// The first of [`results`](Self::results).
    pub fn apply(&mut self, op: Op, operands: &[&Term]) -> Result<Term> {
        Ok(self.results(op, operands)?.swap_remove(0))
    }

    /// Checks that all of a term's integers are in `range`: now if they are known, and otherwise in each run.
    pub fn confine(&mut self, term: &Term, what: &'static str, range: [i64; 2]) -> Result<()> {
        if term.dtype.is_float() {
            return Err(Error::invalid(format!("{what} is {}, but must be an integer", term.dtype.name())));
        }
        if term.is_constant() {
            return term
                .values()?
                .iter()
                .try_for_each(|number| within(what, number.integer(), range).map(drop));
        }
        let ends =
            [(Reduction::Max, range[1] < i32::MAX.into()), (Reduction::Min, range[0] > i32::MIN.into())];
        let mut needed = ends.into_iter().filter(|(_, can_be_passed)| *can_be_passed);
        needed.try_for_each(|(extreme, _)| self.check(term, extreme, Rule::Within(what, range)))
    }

    fn confine_to_its_type(&mut self, term: &Term) -> Result<()> {
        term.dtype.range().map_or(Ok(()), |range| self.confine(term, "the integer", range))
    }

    fn check(&mut self, term: &Term, extreme: Reduction, rule: Rule) -> Result<()> {
        let word = self.reduce(&term.reshaped([term.count()])?, &[0], extreme)?;
        self.verdicts.push(word);
        self.graph.checks.push(Check { place: self.place.clone(), rule });
        Ok(())
    }

    /// The graph gives those of `outputs` that are not constants, each in a shape of its own.
    pub fn finish(mut self, outputs: &[&Term]) -> Result<Graph> {
        self.graph.naming = None;
        let verdicts = std::mem::take(&mut self.verdicts);
        let verdicts = (!verdicts.is_empty())
            .then(|| self.concat(&verdicts.iter().collect::<Vec<_>>(), 0))
            .transpose()?;
        for term in outputs.iter().copied().chain(&verdicts) {
            if let Data::Device(value) = term.data {
                let is_taken = self.graph.inputs.contains(&value) || self.graph.outputs.contains(&value);
                let own = if is_taken { self.graph.view(value, 0, &term.shape) } else { value };
                self.graph.outputs.push(own);
            }
        }
        Ok(self.graph)
    }
}
