//! Which of a model's outputs is the flow, and how it lies over the input.

use std::collections::HashSet;

use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::graph::builder::{Builder, Term};

/// One of a model's results.
pub(super) struct Output<'a> {
    pub name: &'a str,
    pub term: Term,
    /// The most layers with weights that lie on one path to it.
    pub depth: usize,
}

/// An output that has two channels.
pub(super) struct Flow<'a> {
    output: &'a Output<'a>,
    is_interleaved: bool,
    /// Height and width.
    pub size: [usize; 2],
    /// How many fields it stacks, and the one that was asked for.
    count: usize,
    index: Option<usize>,
}

impl<'a> Flow<'a> {
    /// `input` is the frames' height and width, and whether their channels are last. It settles a shape such as `[1, 2, 8, 2]`.
    fn of(output: &'a Output<'a>, (size, is_interleaved): ([usize; 2], bool)) -> Option<Self> {
        let term = Some(&output.term).filter(|term| term.dtype.is_float() && !term.is_constant())?;
        let (outer, &[first, second, third]) = term.shape.split_last_chunk()?;
        let readings = [(first == 2, false, [second, third]), (third == 2, true, [first, second])];
        let (_, is_interleaved, size) = (readings.into_iter().filter(|reading| reading.0))
            .max_by_key(|reading| (reading.2 == size, reading.1 == is_interleaved))?;
        Some(Self { output, is_interleaved, size, count: outer.iter().product(), index: None })
    }

    /// The one that is named. Otherwise the largest and, of a list of iterations, the last.
    pub fn among(outputs: &'a [Output<'a>], input: ([usize; 2], bool), named: Option<&str>) -> Result<Self> {
        if let Some(name) = named {
            return Self::named(outputs, input, name);
        }
        let mut flows: Vec<_> = outputs.iter().filter_map(|output| Self::of(output, input)).collect();
        // SEA-RAFT gives its last iteration twice.
        let mut seen = HashSet::new();
        flows.reverse();
        flows.retain(|flow| seen.insert((flow.output.term.value(), flow.size)));
        let pixels = |flow: &Self| flow.size[0] * flow.size[1];
        let Some(most) = flows.iter().map(pixels).max() else {
            return Err(Error::invalid(format!(
                "no output has the two channels of flow: {}",
                listed(outputs)
            ))
            .with_help("export it with an output such as [1, 2, H, W]; `anywarp run` runs any other model"));
        };
        let has_flows_name = |flow: &Self| flow.output.name.to_ascii_lowercase().contains("flow");
        // Exporters number the outputs that were given no name.
        let is_numbered = |flow: &Self| flow.output.name.contains(|letter: char| letter.is_ascii_digit());
        let smaller: Vec<_> = flows.extract_if(.., |flow| pixels(flow) < most).collect();
        let is_misnamed = smaller.iter().any(has_flows_name)
            && !flows.iter().any(|flow| has_flows_name(flow) || is_numbered(flow));
        // Two directions are equally deep. Outputs with names of their own may be flow and its uncertainty, but one of a
        // longer list often has the only name that was given.
        let depths: Vec<_> = flows.iter().map(|flow| flow.output.depth).collect();
        let is_list = (depths.is_sorted_by(|a, b| a < b) || depths.is_sorted_by(|a, b| a > b))
            && flows.iter().filter(|flow| !is_numbered(flow)).count() <= usize::from(flows.len() != 2);
        let deepest = flows.into_iter().max_by_key(|flow| flow.output.depth);
        deepest.filter(|_| is_list && !is_misnamed).ok_or_else(|| {
            Error::invalid(format!("several outputs could be the flow: {}", listed(outputs)))
                .with_help("say which, with --flow-output NAME")
        })
    }

    fn named(outputs: &'a [Output<'a>], input: ([usize; 2], bool), name: &str) -> Result<Self> {
        let find = |name: &str| outputs.iter().find(|output| output.name == name);
        let indexed = || {
            let (name, index) = name.rsplit_once(':')?;
            Some((find(name)?, Some(index.parse().ok()?)))
        };
        let refusal = |cause: String| Error::invalid(cause).with_help(listed(outputs));
        let (output, index) = (find(name).map(|output| (output, None)).or_else(indexed))
            .ok_or_else(|| refusal(format!("the model has no output {name:?}")))?;
        let flow = Self::of(output, input).ok_or_else(|| {
            refusal(format!("output {:?} does not have the two channels of flow", output.name))
        })?;
        match index {
            Some(index) if index >= flow.count => Err(refusal(format!(
                "the last field of output {:?} is number {}",
                output.name,
                flow.count - 1
            ))),
            _ => Ok(Self { index, ..flow }),
        }
    }

    /// How many of the input's pixels lie along a side of one of its own. Only a fixed size may leave a part of one over.
    pub fn stride(&self, input: [usize; 2], is_fixed: bool) -> Option<usize> {
        let divides = |stride: &usize| self.size.map(|side| side * stride) == input;
        let rounds = |stride: &usize| input.map(|side| side.div_ceil(*stride)) == self.size;
        let mut powers = (0..8).map(|power| 1 << power);
        match is_fixed {
            true => Some(input[0] / self.size[0]).filter(divides).or_else(|| powers.find(rounds)),
            false => powers.find(divides),
        }
    }

    /// As `[1, 2, height, width]`.
    pub fn planes(&self, b: &mut Builder) -> Result<Term> {
        let (Output { name, term, .. }, [height, width]) = (self.output, self.size);
        // More than two are iterations.
        if self.count == 2 && self.index.is_none() {
            let cause =
                format!("output {name:.200?} stacks two fields, which may be directions or iterations");
            return Err(Error::invalid(cause).with_help(format!(
                "say which is the flow: --flow-output {name:.200}:0 for the first, or {name:.200}:1 for the second"
            )));
        }
        let fields = term.declared_as(Dtype::F32).reshaped([self.count, 2 * height * width])?;
        let field = b.narrow(&fields, 0, self.index.unwrap_or(self.count - 1), 1)?;
        match self.is_interleaved {
            true => b.transpose(&field.reshaped([1, height, width, 2])?, &[0, 3, 1, 2]),
            false => field.reshaped([1, 2, height, width]),
        }
    }

    /// The start of a message.
    pub fn describe(&self, [height, width]: [usize; 2]) -> String {
        let [rows, columns] = self.size;
        format!("output {:.200?} is {columns}x{rows} for frames of {width}x{height}", self.output.name)
    }
}

fn listed(outputs: &[Output<'_>]) -> String {
    let one = |output: &Output<'_>| format!("{:.200?} is {:?}", output.name, output.term.shape);
    let more = (outputs.len() > 16).then(|| "and more".into());
    outputs.iter().take(16).map(one).chain(more).collect::<Vec<_>>().join(", ")
}
