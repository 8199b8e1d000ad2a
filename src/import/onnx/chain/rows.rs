//! Which nodes treat each *row*, such as a box, by itself. Those can run on more rows than there are.
//!
//! Rows are the steps of the first axis, or of a later one if all before it have length 1, as in `[1, boxes, channels]`. Either
//! way, further rows only follow the real ones in memory.

use super::tensor::{Data, Tensor};
use crate::base::error::Result;
use crate::graph::builder::term::among;
use crate::import::onnx::call::Call;
use crate::import::onnx::ops::Operator;
use crate::op::pointwise::broadcast;

/// The operands whose rows give the rows of all results.
#[derive(Default)]
pub(super) struct Rows {
    /// Each operand, with the axis of its rows.
    pub operands: Vec<(usize, usize)>,
    /// That of the results.
    pub axis: usize,
}

impl Rows {
    fn along(axis: usize, operands: Vec<usize>) -> Self {
        Self { operands: operands.into_iter().map(|index| (index, axis)).collect(), axis }
    }

    pub fn of_first_operand() -> Self {
        Self::along(0, vec![0])
    }

    pub fn axis_of(&self, operand: usize) -> Option<usize> {
        self.operands.iter().find(|(index, _)| *index == operand).map(|&(_, axis)| axis)
    }
}

/// There are no operands if the node is not of that kind. `call` has the operands that decide sizes. `changing` tells which axis
/// of a shape has the rows.
pub(super) fn find(
    op: &Operator,
    call: &Call<'_>,
    tensors: &[Option<Tensor>],
    changing: impl FnOnce(&[usize]) -> usize,
) -> Result<Rows> {
    let present = || tensors.iter().enumerate().filter_map(|(index, tensor)| Some((index, tensor.as_ref()?)));
    let mut rows = if op.is_elementwise() {
        let shapes: Vec<&[usize]> = present().map(|(_, tensor)| &tensor.shape[..]).collect();
        let Ok(shape) = broadcast(&shapes) else { return Ok(Rows::default()) };
        let axis = changing(&shape);
        let own = |(index, tensor): (usize, &Tensor)| {
            let own = (axis + tensor.shape.len()).checked_sub(shape.len())?;
            let count = *shape.get(axis)?;
            // A single row may as well be one that is broadcast.
            let is_broadcast =
                count == 1 && !tensor.is_padded() && (tensor.is_fixed() || !tensor.is_on_host());
            (tensor.shape[own] == count && !is_broadcast).then_some((index, own))
        };
        Rows { operands: present().filter_map(own).collect(), axis }
    } else {
        let first = present().next().map_or(&[][..], |(_, tensor)| &tensor.shape);
        of_operator(op, call, tensors, changing(first))?
    };
    rows.operands.retain(|&(index, _)| tensors.get(index).is_some_and(Option::is_some));
    let count = |&(index, axis): &(usize, usize)| {
        let Tensor { shape, data, .. } = tensors[index].as_ref()?;
        let is_first = axis == 0 || !matches!(data, Data::Repeated(_));
        shape.get(axis).filter(|_| is_first && shape[..axis].iter().all(|&side| side == 1))
    };
    let first = rows.operands.first().and_then(count);
    Ok(if first.is_some() && rows.operands.iter().all(|own| count(own) == first) {
        rows
    } else {
        Rows::default()
    })
}

/// For one that is not elementwise, and whose first operand may have its rows along `axis`.
fn of_operator(op: &Operator, call: &Call<'_>, tensors: &[Option<Tensor>], axis: usize) -> Result<Rows> {
    let tensor = |index: usize| tensors.get(index).and_then(Option::as_ref);
    let shape = |index: usize| tensor(index).map_or(&[][..], |tensor| &tensor.shape);
    let rank = shape(0).len();
    let is_later = |other: i64| among(other, rank).is_some_and(|other| other > axis);
    let are_later =
        |axes: Option<Vec<i64>>| axes.is_some_and(|axes| !axes.is_empty() && axes.into_iter().all(is_later));
    let first_if = |holds: bool| Vec::from_iter(holds.then_some(0));
    if op.name == "Gather"
        && let Some(picked) = among(call.int("axis", 0), rank)
        && shape(0)[..picked].iter().all(|&side| side == 1)
        && (picked == 0 || tensor(1).is_some_and(|indices| !indices.is_fixed() && !indices.shape.is_empty()))
    {
        return Ok(Rows { operands: vec![(1, 0)], axis: picked });
    }
    let along_any_axis = match op.name {
        "MatMul" if rank > axis + 2 && rank == shape(1).len() => vec![0, 1],
        "MatMul" => first_if(rank >= axis + 2 && shape(1).len() <= 2),
        "Softmax" | "LogSoftmax" => {
            first_if(is_later(call.int("axis", if call.opset < 13 { 1 } else { -1 })))
        }
        "LayerNormalization" => {
            first_if(is_later(call.int("axis", -1)) && shape(1).len().max(shape(2).len()) + axis < rank)
        }
        "TopK" => first_if(is_later(call.int("axis", -1))),
        "Split" | "ArgMax" | "ArgMin" | "Gather" => first_if(is_later(call.int("axis", 0))),
        "Concat" if is_later(call.int("axis", 0)) => (0..tensors.len()).collect(),
        "Transpose" => first_if(
            call.ints("perm").is_some_and(|order| order.iter().take(axis + 1).copied().eq(0..=axis as i64)),
        ),
        "Slice" => first_if(are_later(call.list("", 3)?)),
        name if name.starts_with("Reduce") => first_if(are_later(call.list("axes", 1)?)),
        _ => Vec::new(),
    };
    if !along_any_axis.is_empty() {
        return Ok(Rows::along(axis, along_any_axis));
    }
    let along_the_first = match op.name {
        "Conv"
        | "ConvTranspose"
        | "AveragePool"
        | "GlobalAveragePool"
        | "GlobalMaxPool"
        | "BatchNormalization"
        | "InstanceNormalization"
        | "GroupNormalization"
        | "DepthToSpace"
        | "SpaceToDepth" => vec![0],
        "MaxPool" => first_if(call.node.outputs.iter().skip(1).all(String::is_empty)),
        "DeformConv" => vec![0, 2, 4],
        "GridSample" => vec![0, 1],
        "Gemm" => first_if(!call.flag("transA", false) && !matches!(shape(2), [(2..), _])),
        "Resize" => first_if(
            rank > 2
                && call.attribute("axes").is_none()
                && call.numbers(1)?.is_none()
                && call.numbers(3)?.is_none()
                && call.numbers(2)?.is_some_and(|scales| scales[0] == 1.0),
        ),
        "mmcv::MMCVRoiAlign" | "anywarp::RoiAlign" => vec![1],
        "GatherND" if call.int("batch_dims", 0) == 0 && shape(1).len() > 1 => vec![1],
        "RoiAlign" => vec![1, 2],
        _ => Vec::new(),
    };
    Ok(Rows::along(0, along_the_first))
}

/// Whether a node only picks rows that its first operand has, so that it may be given that operand's padding too.
pub(super) fn picks_valid_rows(call: &Call<'_>, tensors: &[Option<Tensor>]) -> Result<bool> {
    let [Some(data), Some(indices)] = tensors else { return Ok(false) };
    let step = match &*call.node.op_type {
        "Gather" if among(call.int("axis", 0), data.shape.len()) == Some(0) => 1,
        "GatherND" if call.int("batch_dims", 0) == 0 => indices.shape.last().copied().unwrap_or(0),
        _ => 0,
    };
    let Some(indices) = (step > 0 && data.is_padded()).then(|| indices.at_hand()).transpose()?.flatten()
    else {
        return Ok(false);
    };
    Ok(indices
        .values()?
        .iter()
        .step_by(step)
        .all(|index| (0..data.shape[0] as i64).contains(&index.integer())))
}

/// If a node replaces whole rows of its first operand with those of its third, which row each of those goes to.
pub(super) fn replaced(call: &Call<'_>, tensors: &[Option<Tensor>]) -> Result<Option<Vec<usize>>> {
    let [Some(data), Some(indices), Some(updates)] = tensors else { return Ok(None) };
    let (Some((&length, row)), Some((&count, same))) =
        (data.shape.split_first(), updates.shape.split_first())
    else {
        return Ok(None);
    };
    let list = match (&*call.node.op_type, &indices.data) {
        _ if row != same || call.text("reduction", "none") != "none" => None,
        ("ScatterND", _) if indices.shape == [count, 1] => Some(indices),
        ("ScatterElements", data) if call.int("axis", 0) == 0 && indices.shape == updates.shape => match data
        {
            Data::Repeated(list) if list.shape.len() == indices.shape.len() && list.shape[0] == count => {
                Some(&**list)
            }
            _ => Some(indices),
        },
        _ => None,
    };
    let list =
        list.filter(|list| list.count() == count && !list.dtype.is_float() && data.dtype == updates.dtype);
    let Some(list) = list.map(Tensor::at_hand).transpose()?.flatten() else { return Ok(None) };
    Ok(list.values()?.iter().map(|index| among(index.integer(), length)).collect())
}
