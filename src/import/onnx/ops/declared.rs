//! Our own domain, which has a node for each declared operator.

use std::sync::LazyLock;

use serde_json::Value as Json;

use super::Operator;
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::memory;
use crate::base::values::Number;
use crate::graph::builder::{Builder, Term};
use crate::import::onnx::call::Call;
use crate::import::onnx::proto::Attribute;
use crate::op::Op;
use crate::op::function::Function;
use crate::op::named::{self, SCHEMAS};
use crate::op::parameter::{Kind, Parameter};
use crate::op::schema::{Arranged, Role, Schema};

pub(super) const DOMAIN: &str = "anywarp";
/// A version may gain nodes and attributes, but what it has keeps its meaning and its default.
pub(super) const VERSION: i64 = 1;

/// In the order of [`SCHEMAS`].
pub(super) static ALL: LazyLock<Vec<Operator>> = LazyLock::new(|| SCHEMAS.iter().map(row).collect());

fn row(schema: &Schema) -> Operator {
    let attribute = |Parameter { name, kind, limits, .. }: &Parameter| match kind {
        Kind::Choice(words) => format!("{name}={}", words.join("|")),
        _ if limits.start() == limits.end() => format!("{name}={}", limits.start()),
        _ => name.to_string(),
    };
    let attributes = (schema.parameters)().iter().map(attribute).collect::<Vec<_>>().join(" ").leak();
    let omissible = schema.inputs.iter().rev().take_while(|(_, role)| *role == Role::Optional).count();
    let (name, inputs) = (
        format!("{DOMAIN}::{}", schema.title).leak(),
        [schema.inputs.len() - omissible, schema.inputs.len()],
    );
    let row = match schema.outputs {
        [_] => Operator::new(name, inputs, attributes, |b, call| Ok(lower(b, call)?.swap_remove(0))),
        _ => Operator::with_outputs(name, inputs, attributes, lower),
    };
    row.known(Vec::from_iter(schema.position(Role::Sizes)).leak())
}

fn lower(b: &mut Builder, call: &Call<'_>) -> Result<Vec<Term>> {
    let name = call.node.full_type();
    let schema = &SCHEMAS[ALL.iter().position(|row| row.name == name).expect("only those rows lead here")];
    let value = |attribute: &Attribute| match attribute.kind {
        Attribute::INT => Json::from(attribute.int),
        Attribute::FLOAT if attribute.float.is_finite() => attribute.float.into(),
        // JSON would make it null, which stands for the default.
        Attribute::FLOAT => attribute.float.to_string().into(),
        Attribute::TEXT => String::from_utf8_lossy(&attribute.text).into(),
        _ => attribute.ints.as_slice().into(),
    };
    let given = call.node.attributes.iter().map(|attribute| (attribute.name.clone(), value(attribute)));
    let op = schema.op(given.collect(), |index| call.optional(index).is_some())?;
    let places = (0..schema.inputs.len())
        .filter(|&at| schema.inputs[at].1 != Role::Optional || call.optional(at).is_some());
    apply(b, op, &places.map(|at| call.input(at)).collect::<Result<Vec<_>>>()?)
}

/// A declared operator on operands as its callers give them.
pub(super) fn apply(b: &mut Builder, op: Op, operands: &[&Term]) -> Result<Vec<Term>> {
    let (schema, shapes) =
        (named::find(op.name())?, operands.iter().map(|term| &term.shape[..]).collect::<Vec<_>>());
    let results = (schema.call_shapes)(op, &shapes)?;
    let mut terms: Vec<Term> = operands.iter().copied().cloned().collect();
    if let Some(boxes) = schema.position(Role::Boxes).map(|at| operands[at]) {
        let images = b.narrow(boxes, boxes.rank() - 1, 0, 1)?;
        let images = b.map(Function::Floor, &[&images]).and_then(|whole| b.cast(&whole, Dtype::I64))?;
        b.confine(&images, "the batch index", [0, shapes[0][0] as i64 - 1])?;
    }
    if let Some((at, arrange)) = schema.position(Role::Sizes).zip(schema.arrange) {
        let sizes = memory::collect(operands[at].values()?.iter().map(|size| size.real() as f32))?;
        let Arranged { shapes, table } = arrange(&shapes, &sizes)?;
        terms[at] = Term::computed(&shapes[at], Dtype::F32, &|index| Number::Real(table[index].into()))?;
        terms = terms.iter().zip(shapes).map(|(term, shape)| term.reshaped(shape)).collect::<Result<_>>()?;
    }
    if results.iter().all(|shape| shape.contains(&0)) {
        return results.iter().map(|shape| Term::empty(shape, terms[0].dtype)).collect();
    }
    let made = b.results(op, &terms.iter().collect::<Vec<_>>())?;
    made.iter().zip(results).map(|(term, shape)| term.reshaped(shape)).collect()
}
