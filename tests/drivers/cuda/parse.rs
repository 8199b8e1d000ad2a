//! PTX's text as kernels that can be run.

use std::collections::HashMap;
use std::ops::Range;

use crate::arithmetic::{Compute, compute};
use crate::execute::{MAX_THREADS, SPECIALS};
use crate::settings::{SETTINGS, names};
use crate::warp;

pub const MAX_SHARED_BYTES: usize = 48 << 10;
const MAX_PARAMETER_BYTES: usize = 4096;

type Parsed<T> = Result<T, String>;

#[derive(Default)]
pub struct Kernel {
    pub name: String,
    /// The bytes of each, in the block of all.
    pub parameters: Vec<Range<usize>>,
    pub max_threads: usize,
    pub shared_bytes: usize,
    /// The first are those of [`SPECIALS`].
    pub rows: usize,
    /// The rows that hold a constant.
    pub constants: Vec<(usize, u32)>,
    pub instructions: Vec<Instruction>,
}

pub struct Instruction {
    pub text: String,
    /// A predicate's row, and the value that it must have.
    pub guard: Option<(usize, bool)>,
    pub action: Action,
}

pub enum Action {
    Compute(Compute),
    /// One that all threads of a warp must run together.
    Together(Compute),
    Access(Access),
    /// `ldmatrix`, and whether it transposes.
    LoadMatrices(Access, bool),
    Branch(usize),
    Barrier,
    Return,
}

pub struct Access {
    pub space: Space,
    pub writes: bool,
    /// Where the address is, and what is added to it.
    pub base: usize,
    pub offset: i64,
    /// One for each word, or for each half of one.
    pub rows: Vec<usize>,
    pub is_half: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Space {
    Parameter,
    Shared,
    Global,
}

pub fn module(text: &str, architecture: u32) -> Parsed<Vec<Kernel>> {
    let text: String =
        text.lines().flat_map(|line| [line.split("//").next().unwrap_or_default(), " "]).collect();
    let mut entries = text.split(".visible .entry");
    let header: Vec<&str> = entries.next().unwrap_or_default().split_whitespace().collect();
    let [".version", version, ".target", target, ".address_size", "64"] = header[..] else {
        return Err(format!("a module cannot start with {header:?}"));
    };
    // CUDA 9 brought PTX 6.0, CUDA 11 PTX 7.0, and each later major version the next.
    let newest = if SETTINGS.version < 11_000 { 6.0 } else { f64::from(SETTINGS.version / 1000) - 3.1 };
    if number::<f64>(version)? > newest || number::<u32>(target.trim_start_matches("sm_"))? > architecture {
        return Err(format!("PTX {version} for {target} is too new for this driver or card"));
    }
    entries
        .map(|entry| {
            Parser { target: number(target.trim_start_matches("sm_"))?, ..Parser::default() }.kernel(entry)
        })
        .collect()
}

fn number<T: std::str::FromStr>(text: &str) -> Parsed<T> {
    text.trim().parse().map_err(|_| format!("`{text}` is not a number"))
}

fn split<'a>(text: &'a str, at: &str) -> Parsed<(&'a str, &'a str)> {
    let halves = text.split_once(at).map(|(before, after)| (before.trim(), after.trim()));
    halves.ok_or_else(|| format!("`{at}` is missing in `{text:.80}`"))
}

#[derive(Default)]
struct Parser<'a> {
    kernel: Kernel,
    /// The architecture that the module names.
    target: u32,
    /// The addresses of parameters and shared variables.
    symbols: HashMap<&'a str, usize>,
    /// By the prefix of their names: how many registers there are, and the rows of one.
    declared: HashMap<&'a str, (usize, usize)>,
    rows: HashMap<&'a str, usize>,
    labels: HashMap<&'a str, usize>,
}

impl<'a> Parser<'a> {
    fn kernel(mut self, entry: &'a str) -> Parsed<Kernel> {
        let (name, rest) = split(entry, "(")?;
        let (parameters, rest) = split(rest, ")")?;
        let (directives, body) = split(rest, "{")?;
        if names(&SETTINGS.reject, name) {
            return Err("ptxas fatal: an injected refusal".into());
        }
        self.kernel.name = name.into();
        self.kernel.rows = SPECIALS.len();
        self.rows.extend(SPECIALS.into_iter().zip(0..));
        self.kernel.max_threads = split(directives, ".maxntid")
            .map_or(Ok(MAX_THREADS), |(_, sizes)| number(split(sizes, ",")?.0))?;
        for parameter in parameters.split(',').filter(|parameter| !parameter.is_empty()) {
            let bytes = self.variable(parameter, self.kernel.parameters.last().map_or(0, |last| last.end))?;
            self.kernel.parameters.push(bytes);
        }

        let mut statements = Vec::new();
        for mut statement in body.strip_suffix('}').ok_or("a kernel does not end")?.split(';').map(str::trim)
        {
            while let Ok((label, rest)) = split(statement, ":") {
                self.labels.insert(label, statements.len());
                statement = rest;
            }
            match statement.split_whitespace().collect::<Vec<_>>()[..] {
                [] | [".pragma", ..] => {}
                [".shared", ..] => {
                    self.kernel.shared_bytes = self.variable(statement, self.kernel.shared_bytes)?.end
                }
                [".reg", ty, names] => {
                    let (prefix, count) = split(names.trim_end_matches('>'), "<")?;
                    self.declared.insert(prefix, (number(count)?, if ty.ends_with("64") { 2 } else { 1 }));
                }
                _ => statements.push(statement),
            }
        }
        if self.kernel.shared_bytes > MAX_SHARED_BYTES
            || self.kernel.parameters.iter().any(|bytes| bytes.end > MAX_PARAMETER_BYTES)
        {
            return Err(format!("{name} has too much shared memory, or too many parameters"));
        }
        for statement in statements {
            let instruction = self.instruction(statement).map_err(|why| format!("{statement}: {why}"))?;
            self.kernel.instructions.push(instruction);
        }
        Ok(self.kernel)
    }

    /// Places a parameter or a shared variable at or after `free`.
    fn variable(&mut self, declaration: &'a str, free: usize) -> Parsed<Range<usize>> {
        let (name, alignment, bytes) = match declaration.split_whitespace().collect::<Vec<_>>()[..] {
            [_, ".align", alignment, ".b8", array] => {
                let (name, bytes) = split(array.trim_end_matches(']'), "[")?;
                (name, number(alignment)?, number(bytes)?)
            }
            [_, ".u64", name] => (name, 8, 8),
            [_, ".u32" | ".f32", name] => (name, 4, 4),
            _ => return Err(format!("`{declaration}` is not understood")),
        };
        let start = free.next_multiple_of(alignment);
        self.symbols.insert(name, start);
        Ok(start..start + bytes)
    }

    fn instruction(&mut self, text: &'a str) -> Parsed<Instruction> {
        let first_word = |text: &'a str| {
            text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim()))
        };
        let (guard, rest) = match text.strip_prefix('@').map(first_word) {
            Some((name, rest)) => {
                (Some((self.row(name.trim_start_matches('!'))?, !name.starts_with('!'))), rest)
            }
            None => (None, text),
        };
        let (opcode, operands) = first_word(rest);
        let action = match opcode.split('.').collect::<Vec<_>>()[..] {
            _ if self.target < warp::first_architecture(opcode) => {
                return Err("the module's target lacks it".into());
            }
            ["ldmatrix", "sync", "aligned", "m8n8", "x4", ref turn @ .., "shared", "b16"]
                if matches!(turn, [] | ["trans"]) =>
            {
                Action::LoadMatrices(
                    self.access(false, "shared", &["v4", "u32"], operands)?,
                    !turn.is_empty(),
                )
            }
            ["mma" | "shfl", ..] => Action::Together(
                warp::compute(opcode, &self.list(operands)?).ok_or("the instruction is not known here")?,
            ),
            ["ret"] => Action::Return,
            ["bar", "sync"] if operands == "0" && guard.is_none() => Action::Barrier,
            ["bra"] | ["bra", "uni"] => {
                Action::Branch(*self.labels.get(operands).ok_or("there is no such label")?)
            }
            [verb @ ("ld" | "st"), "volatile", space, ref shape @ ..]
            | [verb @ ("ld" | "st"), space, ref shape @ ..] => {
                Action::Access(self.access(verb == "st", space, shape, operands)?)
            }
            _ => Action::Compute(
                compute(opcode, &self.list(operands)?).ok_or("the instruction is not known here")?,
            ),
        };
        Ok(Instruction { text: text.into(), guard, action })
    }

    fn access(&mut self, writes: bool, space: &str, shape: &[&str], operands: &'a str) -> Parsed<Access> {
        let (before, rest) = split(operands, "[")?;
        let (address, after) = split(rest, "]")?;
        let (base, offset) = split(address, "+").unwrap_or((address, "0"));
        let mut rows = self.list(if writes { after } else { before })?;
        match (shape, rows.len()) {
            (["nc", "u32"], 1) if !writes => {}
            (["u64"], 1) => rows.push(rows[0] + 1),
            (["u16"], 1) | (["v4", "u16"], 4) => {}
            (["u32" | "f32"], 1) | (["v2", "u32" | "f32"], 2) | (["v4", "u32" | "f32"], 4) => {}
            _ => return Err("the type or the operands are not understood".into()),
        }
        let space = match space {
            "param" if !writes => Space::Parameter,
            "shared" => Space::Shared,
            "global" => Space::Global,
            _ => return Err("the state space is not known here".into()),
        };
        Ok(Access {
            space,
            writes,
            base: self.row(base)?,
            offset: number(offset)?,
            rows,
            is_half: shape.ends_with(&["u16"]),
        })
    }

    fn list(&mut self, operands: &'a str) -> Parsed<Vec<usize>> {
        let names = operands.split([',', '{', '}']).map(str::trim).filter(|name| !name.is_empty());
        names.map(|name| self.row(name)).collect()
    }

    /// Constants get rows as registers do, two each in case they are used as 64 bits.
    fn row(&mut self, operand: &'a str) -> Parsed<usize> {
        if let Some(&row) = self.rows.get(operand) {
            return Ok(row);
        }
        let row = self.kernel.rows;
        self.kernel.rows += if operand.starts_with('%') {
            let prefix = operand.trim_end_matches(|letter: char| letter.is_ascii_digit());
            let index: usize = number(&operand[prefix.len()..])?;
            self.declared
                .get(prefix)
                .filter(|(count, _)| index < *count)
                .ok_or("a register is not declared")?
                .1
        } else {
            let bits = match (self.symbols.get(operand), operand.strip_prefix("0f")) {
                (Some(&address), _) => address as i64,
                (None, Some(hex)) => i64::from_str_radix(hex, 16).map_err(|error| error.to_string())?,
                (None, None) => number(operand)?,
            };
            self.kernel.constants.extend([(row, bits as u32), (row + 1, (bits >> 32) as u32)]);
            2
        };
        self.rows.insert(operand, row);
        Ok(row)
    }
}
