//! Finished code as PTX's text.

use std::collections::HashMap;

use super::code::ARGUMENTS;
use super::code::{Address, Kind, Line, Place, Scalar, Space};

/// The block that holds all workgroup variables.
pub(super) const SHARED: &str = "workgroup";

/// The registers' types, and the prefixes of their names.
const CLASSES: [(&str, &str); 3] = [("pred", "%p"), ("b32", "%r"), ("b64", "%rd")];

pub(super) struct Head<'a> {
    pub name: &'a str,
    pub threads: u32,
    pub argument_bytes: u32,
    pub shared_bytes: u32,
}

pub(super) fn write(head: &Head<'_>, lines: Vec<(usize, Line)>) -> String {
    let mut listing = Listing::default();
    for (position, (number, line)) in lines.iter().enumerate() {
        let mut labels_ahead =
            lines[position + 1..].iter().take_while(|(_, line)| matches!(line, Line::Label));
        if !matches!(line, Line::Jump { to, .. } if labels_ahead.any(|(label, _)| label == to)) {
            listing.line(*number, line);
        }
    }

    let Head { name, threads, argument_bytes, shared_bytes } = head;
    // Without `.minnctapersm`, the driver may spill to fit more workgroups.
    let mut text = format!(
        ".version 6.0\n.target sm_30\n.address_size 64\n\n\
         .visible .entry {name}(.param .align 16 .b8 {ARGUMENTS}[{argument_bytes}])\n\
         .maxntid {threads}, 1, 1\n.minnctapersm 1\n{{\n"
    );
    for ((ty, prefix), registers) in CLASSES.iter().zip(&listing.registers) {
        text += &format!("    .reg .{ty} {prefix}<{}>;\n", registers.len().max(1));
    }
    if *shared_bytes > 0 {
        text += &format!("    .shared .align 16 .b8 {SHARED}[{shared_bytes}];\n");
    }
    text + "\n" + &listing.body + "    ret;\n}\n"
}

#[derive(Default)]
struct Listing {
    body: String,
    /// For each of [`CLASSES`], the registers that were used, numbered without gaps.
    registers: [HashMap<usize, usize>; 3],
}

impl Listing {
    fn line(&mut self, number: usize, line: &Line) {
        match line {
            Line::Label => self.body += &format!("$L{number}:\n"),
            Line::Barrier => self.instruction(Scalar::TRUE, "bar.sync", &["0".into()]),
            Line::Jump { when, to } => self.instruction(*when, "bra", &[format!("$L{to}")]),
            Line::Compute { opcode, result, operands } => {
                let operands: Vec<_> =
                    [result].into_iter().chain(operands).map(|&x| self.scalar(x)).collect();
                self.instruction(Scalar::TRUE, opcode, &operands);
            }
            Line::Moves(moves) => {
                for &(to, from) in moves {
                    let operands = [self.scalar(to), self.scalar(from)];
                    self.instruction(Scalar::TRUE, &format!("mov.{}", to.kind.unsigned_suffix()), &operands);
                }
            }
            Line::Load { results, address } => {
                let operands = [self.vector(results), self.address(address)];
                self.instruction(Scalar::TRUE, &access("ld", address.space, results), &operands);
            }
            Line::Store { when, address, values } => {
                let operands = [self.address(address), self.vector(values)];
                self.instruction(*when, &access("st", address.space, values), &operands);
            }
        }
    }

    fn instruction(&mut self, when: Scalar, opcode: &str, operands: &[String]) {
        let guard = if when == Scalar::TRUE { String::new() } else { format!("@{} ", self.scalar(when)) };
        self.body += &format!("    {guard}{opcode} {};\n", operands.join(", "));
    }

    fn scalar(&mut self, Scalar { kind, place }: Scalar) -> String {
        match (place, kind) {
            (Place::Symbol(name), _) => name.into(),
            (Place::Known(bits), Kind::Float) => format!("0f{bits:08X}"),
            (Place::Known(bits), Kind::Signed) => bits.cast_signed().to_string(),
            (Place::Known(bits), _) => bits.to_string(),
            (Place::Register(register), _) => {
                let class = match kind {
                    Kind::Bool => 0,
                    Kind::Signed | Kind::Unsigned | Kind::Float => 1,
                    Kind::Address => 2,
                };
                let next = self.registers[class].len();
                format!("{}{}", CLASSES[class].1, self.registers[class].entry(register).or_insert(next))
            }
        }
    }

    fn vector(&mut self, scalars: &[Scalar]) -> String {
        let names = scalars.iter().map(|&scalar| self.scalar(scalar)).collect::<Vec<_>>().join(", ");
        if scalars.len() == 1 { names } else { format!("{{{names}}}") }
    }

    fn address(&mut self, address: &Address) -> String {
        match (self.scalar(address.base), address.offset) {
            (base, 0) => format!("[{base}]"),
            (base, offset) => format!("[{base}+{offset}]"),
        }
    }
}

/// The name of a load or a store.
fn access(verb: &str, space: Space, scalars: &[Scalar]) -> String {
    let space = match space {
        Space::Parameter => "param",
        Space::Shared => "shared",
        Space::Global => "global",
    };
    match (scalars.len(), scalars[0].kind.unsigned_suffix()) {
        (1, ty) => format!("{verb}.{space}.{ty}"),
        (lanes, ty) => format!("{verb}.{space}.v{lanes}.{ty}"),
    }
}
