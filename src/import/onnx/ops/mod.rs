//! The table of operators: what each node may have, and how it becomes part of a graph.

mod arithmetic;
mod attention;
mod boxes;
mod composite;
mod convolution;
mod custom;
mod declared;
mod indexing;
mod nms;
mod pooling;
mod quantisation;
mod reduction;
mod selection;
mod sequence;
mod shape;
mod trigonometry;
mod volume;
mod window;

use std::collections::HashMap;
use std::fmt::Write;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use super::call::Call;
use super::proto::{self, Attribute, Node};
use crate::base::error::{Error, Result};
use crate::graph::builder::{Builder, Term};
pub(super) use sequence::stack;

/// The versions of ONNX's own domain that are read.
pub(super) const OPSETS: RangeInclusive<i64> = 11..=29;

type Lower = fn(&mut Builder, &Call<'_>) -> Result<Term>;
type LowerMany = fn(&mut Builder, &Call<'_>) -> Result<Vec<Term>>;

#[derive(Clone, Copy)]
enum Lowering {
    One(Lower),
    Many(LowerMany),
    /// See `control.rs`.
    Control,
}

pub(super) struct Operator {
    /// After `domain::`, if it has one.
    pub name: &'static str,
    /// The fewest and the most.
    inputs: [usize; 2],
    /// Their names, with spaces between. `name=a|b` allows only those values.
    attributes: &'static str,
    /// The inputs whose values must be known when the graph is made.
    pub known: &'static [usize],
    /// The inputs whose values it reads on the host, in each run if they are computed.
    pub reads: &'static [usize],
    /// What else is not supported.
    limits: &'static str,
    lowering: Lowering,
}

impl Operator {
    const fn new(name: &'static str, inputs: [usize; 2], attributes: &'static str, lower: Lower) -> Self {
        Self { name, inputs, attributes, known: &[], reads: &[], limits: "", lowering: Lowering::One(lower) }
    }

    const fn with_outputs(
        name: &'static str,
        inputs: [usize; 2],
        attributes: &'static str,
        lower: LowerMany,
    ) -> Self {
        Self { name, inputs, attributes, known: &[], reads: &[], limits: "", lowering: Lowering::Many(lower) }
    }

    const fn control(name: &'static str, inputs: [usize; 2], attributes: &'static str) -> Self {
        Self { name, inputs, attributes, known: &[], reads: &[], limits: "", lowering: Lowering::Control }
    }

    const fn known(self, known: &'static [usize]) -> Self {
        Self { known, ..self }
    }

    const fn reads(self, reads: &'static [usize]) -> Self {
        Self { reads, ..self }
    }

    const fn limits(self, limits: &'static str) -> Self {
        Self { limits, ..self }
    }

    /// The inputs that must be constants when it is lowered.
    pub fn deciding(&self) -> impl Iterator<Item = usize> {
        self.known.iter().chain(self.reads).copied()
    }

    pub fn is_control(&self) -> bool {
        matches!(self.lowering, Lowering::Control)
    }

    /// Whether it combines corresponding elements of all its inputs, with broadcasting.
    pub fn is_elementwise(&self) -> bool {
        self.name != "CastLike"
            && arithmetic::ALL.iter().chain(trigonometry::ALL).any(|op| op.name == self.name)
    }

    /// Whether it does much work for each element that it reads or writes.
    pub fn is_heavy(&self) -> bool {
        let names = [
            "Attention",
            "Conv",
            "ConvTranspose",
            "DeformConv",
            "Einsum",
            "Gemm",
            "GridSample",
            "MatMul",
            "RoiAlign",
        ];
        names.contains(&self.name) || (self.name.contains("::") && self.reads.is_empty())
    }

    /// All that can be told without shapes. `version` is that of the node's domain.
    pub fn check(&self, node: &Node, version: Option<i64>) -> Result<()> {
        let refuse = |what: String| Err(Error::unsupported(what));
        if node.domain == declared::DOMAIN && version != Some(declared::VERSION) {
            return refuse(format!(
                "the model must import version {} of the domain `{}`",
                declared::VERSION,
                declared::DOMAIN
            ));
        }
        if !(self.inputs[0]..=self.inputs[1]).contains(&node.inputs.len()) {
            return refuse(format!("it cannot have {} inputs", node.inputs.len()));
        }
        if matches!(self.lowering, Lowering::One(_))
            && node.outputs.iter().skip(1).any(|name| !name.is_empty())
        {
            return refuse("only its first output is supported".into());
        }
        for attribute in &node.attributes {
            let name = attribute.name.as_str();
            let mut entries =
                self.attributes.split(' ').map(|entry| entry.split_once('=').unwrap_or((entry, "")));
            let Some((_, choices)) = entries.find(|(known, _)| *known == name && !name.is_empty()) else {
                return refuse(format!("the attribute {name:.60?} is not supported"));
            };
            let value = match attribute.kind {
                Attribute::TEXT => String::from_utf8_lossy(&attribute.text).into_owned(),
                Attribute::FLOAT => attribute.float.to_string(),
                _ => attribute.int.to_string(),
            };
            if !choices.is_empty() && choices.split('|').all(|choice| choice != value) {
                return refuse(format!(
                    "{name} {value:.60?} is not supported, only {}",
                    choices.replace('|', ", ")
                ));
            }
            match (self.name, name) {
                ("Cast", "to") => drop(proto::dtype(attribute.int)?),
                ("DeformConv", "kernel_shape" | "strides") if attribute.ints.len() > 2 => {
                    return refuse("deformable convolution in three dimensions is not supported".into());
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn lower(&self, builder: &mut Builder, call: &Call<'_>) -> Result<Vec<Term>> {
        match self.lowering {
            Lowering::One(lower) => Ok(vec![lower(builder, call)?]),
            Lowering::Many(lower) => lower(builder, call),
            Lowering::Control => unreachable!("it takes no tensors to compute with"),
        }
    }
}

fn all() -> impl Iterator<Item = &'static Operator> {
    [
        arithmetic::ALL,
        trigonometry::ALL,
        quantisation::ALL,
        shape::ALL,
        sequence::ALL,
        indexing::ALL,
        selection::ALL,
        nms::ALL,
        reduction::ALL,
        window::ALL,
        pooling::ALL,
        attention::ALL,
        composite::ALL,
        convolution::ALL,
        custom::ALL,
        &declared::ALL,
    ]
    .into_iter()
    .flatten()
}

pub(super) fn find(node: &Node) -> Result<&'static Operator> {
    // A model whose sizes depend on its data asks in every run.
    static BY_NAME: LazyLock<HashMap<&str, &Operator>> =
        LazyLock::new(|| all().map(|op| (op.name, op)).collect());
    BY_NAME
        .get(&*node.full_type())
        .copied()
        .ok_or_else(|| Error::unsupported("this operator is not supported"))
}

/// Every operator, as a table in Markdown.
pub fn operator_table() -> String {
    let mut operators: Vec<_> = all().collect();
    operators.sort_by_key(|op| (op.name.contains("::"), op.name));
    let mut table = String::from(
        "| Operator | Attributes | Inputs that must be known | Inputs that the host reads | Limits |\n|---|---|---|---|---|\n",
    );
    for Operator { name, attributes, known, reads, limits, .. } in operators {
        let attribute = |entry: &str| match entry.split_once('=') {
            Some((name, choices)) => format!("`{name}` ({})", choices.replace('|', ", ")),
            None => format!("`{entry}`"),
        };
        let attributes = attributes.split_whitespace().map(attribute).collect::<Vec<_>>().join(", ");
        let [known, reads] =
            [known, reads].map(|inputs| inputs.iter().map(usize::to_string).collect::<Vec<_>>().join(", "));
        // Writing to a string cannot fail.
        let _ = writeln!(table, "| `{name}` | {attributes} | {known} | {reads} | {limits} |");
    }
    table
}
