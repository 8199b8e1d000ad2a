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
    /// The version of PTX, and the oldest architecture.
    pub level: (&'static str, u32),
    pub threads: u32,
    /// The most that a thread is to have.
    pub registers: u32,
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

    let Head { name, level: (version, target), threads, registers, argument_bytes, shared_bytes } = head;
    // A core has 65,536 registers. Unless it is told how many workgroups to fit, the driver may spill to fit more.
    let workgroups = (65_536 / registers / threads).clamp(1, 8);
    // Where whole workgroups leave registers over, it would use those too. No kernel can have more than 255.
    let is_loose = workgroups * threads * registers < 65_536 && *registers < 256;
    let limit = if is_loose { format!(".maxnreg {registers}\n") } else { String::new() };
    let mut text = format!(
        ".version {version}\n.target sm_{target}\n.address_size 64\n\n\
         .visible .entry {name}(.param .align 16 .b8 {ARGUMENTS}[{argument_bytes}])\n\
         .maxntid {threads}, 1, 1\n.minnctapersm {workgroups}\n{limit}{{\n"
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
                    let kind = if to.kind == Kind::Half { Kind::Unsigned } else { to.kind };
                    self.instruction(Scalar::TRUE, &format!("mov.{}", kind.unsigned_suffix()), &operands);
                }
            }
            Line::Warp { opcode, results, operands, address } => {
                let mut all: Vec<_> =
                    [results].into_iter().chain(operands).map(|vector| self.braced(vector)).collect();
                all.extend(address.map(|address| self.address(&address)));
                self.instruction(Scalar::TRUE, opcode, &all);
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
                    Kind::Signed | Kind::Unsigned | Kind::Float | Kind::Half => 1,
                    Kind::Address => 2,
                };
                let next = self.registers[class].len();
                format!("{}{}", CLASSES[class].1, self.registers[class].entry(register).or_insert(next))
            }
        }
    }

    fn vector(&mut self, scalars: &[Scalar]) -> String {
        if let [only] = *scalars { self.scalar(only) } else { self.braced(scalars) }
    }

    fn braced(&mut self, scalars: &[Scalar]) -> String {
        format!("{{{}}}", scalars.iter().map(|&scalar| self.scalar(scalar)).collect::<Vec<_>>().join(", "))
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
