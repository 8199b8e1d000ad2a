//! Where one node runs, and with how many rows.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::rows::Rows;
use super::segment::{Place, Segment, TINY};
use super::tensor::{Data, LARGE, Tensor};
use super::{Chain, rows};
use crate::base::error::Result;
use crate::graph::builder::Term;
use crate::import::onnx::call::Call;
use crate::import::onnx::control::{Evaluator, Item, operands, results};
use crate::import::onnx::ops::{self, Operator};
use crate::import::onnx::proto::Node;
use crate::op::pointwise::broadcast;

/// With an operand of more elements, a convolution, a matrix product or a sampler is worth a trip to the device.
const HEAVY: usize = 4096;

impl<'a> Chain<'a, '_> {
    /// A node's outputs, or `None` if it belongs to a later segment.
    pub(super) fn add(
        &mut self,
        segment: &mut Segment,
        node: &'a Node,
        inputs: Vec<Option<Item<Tensor>>>,
    ) -> Result<Option<Vec<Item<Tensor>>>> {
        let op = ops::find(node)?;
        let within = |error: crate::base::error::Error| error.within(node.place());
        if op.is_control() {
            // A graph inside has segments of its own.
            let is_pending = inputs.iter().flatten().flat_map(Item::tensors).any(Tensor::is_pending);
            let waits = is_pending && node.graphs().next().is_some();
            return if waits { Ok(None) } else { self.control(node, inputs).map_err(within) };
        }
        let tensors = operands(node, inputs).map_err(within)?;
        if op
            .deciding()
            .any(|index| tensors.get(index).and_then(Option::as_ref).is_some_and(Tensor::is_pending))
        {
            return Ok(None);
        }
        let mut terms = Vec::new();
        for (index, tensor) in tensors.iter().enumerate() {
            terms.push(match tensor {
                Some(tensor) if op.deciding().any(|other| other == index) => self.known(node, tensor)?,
                _ => tensor.as_ref().map(Tensor::outline),
            });
        }
        let call = self.network.call(node, terms);
        segment.builder.enter(node.label(), node.place());
        let made = match without_work(segment, op, &call, &tensors).map_err(within)? {
            Some(made) => Some(made),
            None => self.lower(segment, op, call, &tensors).map_err(within)?,
        };
        Ok(made.map(|made| results(node, made)))
    }

    fn lower(
        &mut self,
        segment: &mut Segment,
        op: &Operator,
        mut call: Call<'_>,
        tensors: &[Option<Tensor>],
    ) -> Result<Option<Vec<Tensor>>> {
        let is_data = |index: &usize| op.deciding().all(|other| other != *index);
        let data = || {
            tensors
                .iter()
                .enumerate()
                .filter(|(index, _)| is_data(index))
                .filter_map(|(index, tensor)| Some((index, tensor.as_ref()?)))
        };
        let replaced = rows::replaced(&call, tensors)?;
        if replaced.as_ref().is_some_and(Vec::is_empty) {
            return Ok(Some(tensors.iter().flatten().take(1).cloned().collect()));
        }
        let name = &call.node.outputs[0];
        let mut by_row = match replaced {
            Some(_) => Rows::of_first_operand(),
            None => rows::find(op, &call, tensors, |shape| self.history.changing_axis(name, shape))?,
        };
        let tensor = |index: usize| tensors[index].as_ref().expect("only operands that are there have rows");
        let count = by_row.operands.first().map(|&(index, axis)| tensor(index).shape[axis]);
        let mut changes = self.history.observe(name, sizes(op, &call)?, count);
        changes.any |= data().any(|(_, tensor)| tensor.is_padded());
        // All rows on the device must have the same padding.
        let capacity_of = |tensor: &Tensor, axis: usize| {
            tensor.held_words().map(|words| (words * tensor.shape[axis], tensor.count()))
        };
        let mut held: Vec<_> = (by_row.operands.iter())
            .filter_map(|&(index, axis)| capacity_of(tensor(index), axis))
            .map(|(all, one)| (all / one, all % one))
            .collect();
        held.dedup();
        if !matches!(held[..], [] | [(_, 0)])
            || by_row.operands.iter().any(|&(index, _)| tensor(index).count() == 0)
        {
            by_row.operands.clear();
        }

        let is_here = |tensor: &Tensor| tensor.is_pending() && segment.place == Place::Device;
        let is_large =
            |tensor: &Tensor| (is_here(tensor) || !tensor.is_pending()) && tensor.held_words() >= Some(LARGE);
        let follows = data().any(|(index, tensor)| {
            is_here(tensor) && (!changes.any || (by_row.axis_of(index).is_some() && tensor.is_padded()))
        });
        let is_heavy = op.is_heavy() && data().any(|(_, tensor)| tensor.count() > HEAVY);
        let place = if follows || is_heavy || data().any(|(_, tensor)| is_large(tensor)) {
            Place::Device
        } else {
            Place::Host
        };
        let pads = place == Place::Device
            && !by_row.operands.is_empty()
            && (changes.rows
                || by_row.operands.iter().any(|&(index, _)| tensor(index).is_padded())
                || (replaced.is_some() && changes.any));
        let starts_rows =
            segment.is_padded && !data().any(|(_, tensor)| is_here(tensor) && tensor.is_padded());
        if place != segment.place || (pads && (segment.is_full || starts_rows)) {
            return Ok(None);
        }

        let count = count.filter(|_| pads);
        let capacity =
            count.map(|count| held.first().map_or_else(|| self.history.capacity(name, count), |held| held.0));
        segment.is_padded |= pads;
        let as_held = |tensor: &Tensor| {
            capacity_of(tensor, 0).filter(|(all, one)| all % one == 0).map(|(all, one)| all / one)
        };
        let made = if let Some(replaced) = replaced {
            let (data, updates) = (tensor(0), tensor(2));
            let rows = match updates.is_on_host() {
                true => pads.then(|| self.history.capacity(&format!("updates of {name}"), replaced.len())),
                false => as_held(updates),
            };
            segment.is_full |= pads;
            let terms = [&segment.term(data, capacity)?, &segment.term(updates, rows)?];
            vec![segment.replace_rows(terms, data.shape[0], &replaced)?]
        } else {
            let takes_padding = rows::picks_valid_rows(&call, tensors)?;
            for (index, tensor) in data() {
                call.inputs[index] = Some(match by_row.axis_of(index).zip(capacity) {
                    _ if index == 0 && takes_padding => segment.term(tensor, as_held(tensor))?,
                    Some((axis, rows)) => segment.padded(tensor, axis, rows)?,
                    None => segment.term(tensor, None)?,
                });
            }
            op.lower(&mut segment.builder, &call)?
        };
        let is_fixed = tensors.iter().flatten().all(Tensor::is_fixed);
        let tensor = |term: Term| {
            let mut shape = term.shape.clone();
            shape.iter_mut().skip(by_row.axis).zip(count).for_each(|(rows, count)| *rows = count);
            let term = match count {
                Some(count) if term.is_constant() => segment.builder.narrow(&term, by_row.axis, 0, count)?,
                _ => term,
            };
            Ok(Tensor { shape, ..Tensor::of(term, is_fixed) })
        };
        made.into_iter().map(tensor).collect::<Result<_>>().map(Some)
    }
}

/// The results of a node that needs no kernel: one that only changes or reads a shape, or that is folded.
fn without_work(
    segment: &mut Segment,
    op: &Operator,
    call: &Call<'_>,
    tensors: &[Option<Tensor>],
) -> Result<Option<Vec<Tensor>>> {
    let (builder, first) = (&mut segment.builder, tensors.first().and_then(Option::as_ref));
    let repeated = |source: Tensor, shape: Vec<usize>| {
        let is_large = crate::graph::builder::term::count(&shape)? > TINY;
        let is_plain = source.is_on_host() && !matches!(source.data, Data::Repeated(_));
        Ok::<_, crate::base::error::Error>((is_large && is_plain).then(|| Tensor {
            shape,
            dtype: source.dtype,
            data: Data::Repeated(Box::new(source)),
        }))
    };
    let made = match (op.name, first) {
        ("Shape" | "Size", _) => Some(Tensor::of(op.lower(builder, call)?.remove(0), false)),
        ("Reshape" | "Flatten" | "Squeeze" | "Unsqueeze", Some(tensor))
            if !matches!(tensor.data, Data::Repeated(_)) =>
        {
            Some(Tensor { shape: op.lower(builder, call)?.remove(0).shape, ..tensor.clone() })
        }
        ("Expand", Some(tensor)) => repeated(tensor.clone(), broadcast(&[&tensor.shape, &call.shape(1)?])?)?,
        ("ConstantOfShape", _) => {
            let value = call.tensor.map_or(Ok(Term::scalar(0.0)), |value| value.reshaped([]))?;
            repeated(Tensor::of(value, true), call.shape(0)?)?
        }
        _ => None,
    };
    if made.is_some() {
        return Ok(made.map(|tensor| vec![tensor]));
    }

    let (is_fixed, mut inputs) = (tensors.iter().flatten().all(Tensor::is_fixed), call.inputs.clone());
    for (index, tensor) in
        tensors.iter().enumerate().filter(|(index, _)| op.deciding().all(|other| other != *index))
    {
        let Some(tensor) = tensor else { continue };
        inputs[index] = if is_fixed || tensor.count() <= TINY { tensor.at_hand()? } else { None };
        if inputs[index].is_none() {
            return Ok(None);
        }
    }
    let folded = builder.attempt(|b| {
        Ok(Some(op.lower(b, &Call { inputs, ..*call })?).filter(|terms| terms.iter().all(Term::is_constant)))
    })?;
    Ok(folded.map(|terms| terms.into_iter().map(|term| Tensor::of(term, is_fixed)).collect()))
}

/// A hash of the operands' shapes, and of the values that decide the results'.
fn sizes(op: &Operator, call: &Call<'_>) -> Result<u64> {
    let mut hasher = DefaultHasher::new();
    call.inputs.iter().flatten().for_each(|term| term.shape.hash(&mut hasher));
    for term in op.deciding().filter_map(|index| call.optional(index)) {
        term.values()?.bytes().hash(&mut hasher);
    }
    Ok(hasher.finish())
}
