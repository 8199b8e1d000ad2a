//! f16 storage. Kernels are written for f32, and their text is rewritten for the operands that are in f16.

use crate::backend::{Output, Plan, Run, Timing};
use crate::base::error::{Error, Result};

/// What a rewritten kernel needs besides.
pub(super) const WGSL: &str = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders/shared/half.wgsl"));
const HELP: &str = "compute in f32 (--precision f32)";

/// A binding's type of element, that type in f16, and what goes before and after a load and a stored value.
struct Element {
    declared: &'static str,
    stored: &'static str,
    load: [&'static str; 2],
    store: [&'static str; 2],
}

/// Kernels that only move floats declare them as words.
const ELEMENTS: [Element; 3] = [
    Element { declared: "f32", stored: "f16", load: ["f32(", ")"], store: ["narrowed(", ")"] },
    Element {
        declared: "vec4<f32>",
        stored: "vec4<f16>",
        load: ["vec4<f32>(", ")"],
        store: ["narrowed_quad(", ")"],
    },
    Element {
        declared: "u32",
        stored: "f16",
        load: ["bitcast<u32>(f32(", "))"],
        store: ["narrowed(bitcast<f32>(", "))"],
    },
];

/// `wgsl` with one storage buffer in f16. Each store to it must be a plain assignment on one line.
pub(super) fn rewrite(wgsl: &str, name: &str) -> String {
    let declaration = |element: &str| format!("> {name}: array<{element}>;");
    let Some(element) = ELEMENTS.iter().find(|element| wgsl.contains(&declaration(element.declared))) else {
        return wgsl.into();
    };
    let line = |line: &str| {
        let (code, comment) = line.split_at(line.find("//").unwrap_or(line.len()));
        convert_accesses(code, name, element) + comment + "\n"
    };
    wgsl.replace(&declaration(element.declared), &declaration(element.stored)).lines().map(line).collect()
}

fn convert_accesses(code: &str, name: &str, element: &Element) -> String {
    let is_whole_word = |&(start, _): &(usize, &str)| {
        !code[..start].ends_with(|letter: char| letter.is_alphanumeric() || "_.".contains(letter))
    };
    let Some((start, opening)) = code.match_indices(&format!("{name}[")).find(is_whole_word) else {
        return code.into();
    };
    let (inside, mut open) = (&code[start + opening.len()..], 1);
    let closes = |letter: char| {
        open += i32::from(letter == '[') - i32::from(letter == ']');
        open == 0
    };
    let Some((index, rest)) = inside.split_once(closes) else { return code.into() };
    let (before, further) = (&code[..start], |code| convert_accesses(code, name, element));
    let (access, Element { load, store, .. }) = (format!("{name}[{}]", further(index)), element);
    match rest.strip_prefix(" = ").and_then(|rest| rest.split_once(';')) {
        Some((value, rest)) => {
            format!("{before}{access} = {}{}{};{rest}", store[0], further(value), store[1])
        }
        None => format!("{before}{}{access}{}{}", load[0], load[1], further(rest)),
    }
}

/// Two weights to a word.
pub(super) fn pack(name: &str, values: &[f32], words: &mut [f32]) -> Result<()> {
    for (half, &value) in bytemuck::cast_slice_mut::<_, u16>(words).iter_mut().zip(values) {
        let rounded = ::half::f16::from_f32(value);
        if rounded.is_infinite() && value.is_finite() {
            return Err(Error::invalid(format!("the weight {name} holds {value}, which overflows f16"))
                .with_help(HELP));
        }
        *half = rounded.to_bits();
    }
    Ok(())
}

/// A plan whose last output, which its caller does not see, tells of an overflow.
pub(super) struct Watched {
    pub plan: Box<dyn Plan>,
    /// By layer.
    pub labels: Vec<String>,
}

impl Plan for Watched {
    fn run(&self, run: &Run<'_>, results: &mut [Vec<u32>]) -> Result<Timing> {
        let accept = |all: &[Vec<u32>]| match (all[run.outputs.len()][0] as usize).checked_sub(1) {
            None => (run.accept)(&all[..run.outputs.len()]),
            Some(layer) => Err(match self.labels.get(layer) {
                Some(label) => Error::invalid(format!("{label} overflows f16, whose largest value is 65504"))
                    .with_help(HELP),
                None => Error::device("a kernel wrote outside its operands"),
            }),
        };
        let outputs = &[run.outputs, &[Output::Host]].concat();
        let mut all: Vec<_> = results.iter_mut().map(std::mem::take).chain([Vec::new()]).collect();
        let timing = self.plan.run(&Run { outputs, accept: &accept, ..*run }, &mut all);
        results.iter_mut().zip(all).for_each(|(result, words)| *result = words);
        timing
    }

    fn dispatches(&self) -> usize {
        self.plan.dispatches()
    }

    fn memory(&self) -> u64 {
        self.plan.memory()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_buffers_accesses_are_converted() {
        let wgsl = "var<storage, read_write> a: array<f32>;\na[b[i]] = a[i] + data[j] + p.a[0]; // a[i]\n";
        let expected = "var<storage, read_write> a: array<f16>;\na[b[i]] = narrowed(f32(a[i]) + data[j] + p.a[0]); // a[i]\n";
        assert_eq!(rewrite(wgsl, "a"), expected);
    }
}
