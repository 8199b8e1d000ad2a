//! Our own domain, which has a node for each declared operator.

use std::sync::LazyLock;

use serde_json::Value as Json;

use super::Operator;
use crate::base::error::Result;
use crate::graph::builder::{Builder, Term};
use crate::import::onnx::call::Call;
use crate::import::onnx::proto::Attribute;
use crate::op::named::SCHEMAS;
use crate::op::parameter::{Kind, Parameter};
use crate::op::schema::{Role, Schema};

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
    b.declared(op, &places.map(|at| call.input(at)).collect::<Result<Vec<_>>>()?)
}
