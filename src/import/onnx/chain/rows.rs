//! Which nodes treat each step of the first axis, such as a box, by itself. Those can run on more rows than there are.

use super::tensor::{Data, Tensor};
use crate::base::error::Result;
use crate::graph::builder::term::among;
use crate::import::onnx::call::Call;
use crate::import::onnx::ops::Operator;

/// The operands whose rows give the rows of all results. There are none if the node is not of that kind. `call` has the
/// operands that decide sizes.
pub(super) fn operands(op: &Operator, call: &Call<'_>, tensors: &[Option<Tensor>]) -> Result<Vec<usize>> {
    let shape =
        |index: usize| tensors.get(index).and_then(Option::as_ref).map_or(&[][..], |tensor| &tensor.shape);
    let (rank, all) = (shape(0).len(), 0..tensors.len());
    let is_later = |axis: i64| among(axis, rank).is_some_and(|axis| axis > 0);
    let are_later =
        |axes: Option<Vec<i64>>| axes.is_some_and(|axes| !axes.is_empty() && axes.into_iter().all(is_later));
    let first_if = |holds: bool| Vec::from_iter(holds.then_some(0));
    let mut rows = match op.name {
        _ if op.is_elementwise() => {
            let rank = all.clone().map(|index| shape(index).len()).max().unwrap_or(0);
            let whole = all.filter(|&index| shape(index).len() == rank && rank > 0);
            let count = whole.clone().map(|index| shape(index)[0]).max();
            // A single row may as well be one that is broadcast.
            let is_broadcast = |tensor: &Tensor| {
                count == Some(1) && !tensor.is_padded() && (tensor.is_fixed() || !tensor.is_on_host())
            };
            whole
                .filter(|&index| {
                    Some(shape(index)[0]) == count && !tensors[index].as_ref().is_some_and(is_broadcast)
                })
                .collect()
        }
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
        "MatMul" if rank > 2 && rank == shape(1).len() => vec![0, 1],
        "MatMul" => first_if(rank >= 2 && shape(1).len() <= 2),
        "Softmax" | "LogSoftmax" => {
            first_if(is_later(call.int("axis", if call.opset < 13 { 1 } else { -1 })))
        }
        "LayerNormalization" => {
            first_if(is_later(call.int("axis", -1)) && shape(1).len().max(shape(2).len()) < rank)
        }
        "TopK" => first_if(is_later(call.int("axis", -1))),
        "Split" | "ArgMax" | "ArgMin" | "Gather" if is_later(call.int("axis", 0)) => vec![0],
        "Concat" if is_later(call.int("axis", 0)) => all.collect(),
        "Transpose" => first_if(call.ints("perm").is_some_and(|order| order.first() == Some(&0))),
        "Slice" => first_if(are_later(call.list("", 3)?)),
        "Resize" => first_if(
            rank > 2
                && call.attribute("axes").is_none()
                && call.numbers(1)?.is_none()
                && call.numbers(3)?.is_none()
                && call.numbers(2)?.is_some_and(|scales| scales[0] == 1.0),
        ),
        name if name.starts_with("Reduce") => first_if(are_later(call.list("axes", 1)?)),
        "Gather" | "mmcv::MMCVRoiAlign" | "anywarp::RoiAlign" => vec![1],
        "GatherND" if call.int("batch_dims", 0) == 0 && shape(1).len() > 1 => vec![1],
        "RoiAlign" => vec![1, 2],
        _ => Vec::new(),
    };
    rows.retain(|&index| tensors.get(index).is_some_and(Option::is_some));
    let count = rows.first().and_then(|&index| shape(index).first());
    if count.is_none() || rows.iter().any(|&index| shape(index).first() != count) {
        rows.clear();
    }
    Ok(rows)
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
