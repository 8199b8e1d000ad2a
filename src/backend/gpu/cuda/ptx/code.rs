//! Instructions as they are made, with what is known of each register.

use std::collections::HashMap;

/// The kernel's one parameter.
pub(super) const ARGUMENTS: &str = "arguments";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Bool,
    Signed,
    Unsigned,
    Float,
    /// The low 16 bits of a register. It is only loaded, converted and stored.
    Half,
    /// 64 bits, into global memory.
    Address,
}

impl Kind {
    /// The type that ends an instruction's name.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Bool => "pred",
            Self::Signed => "s32",
            Self::Unsigned => "u32",
            Self::Float => "f32",
            Self::Half => "u16",
            Self::Address => "u64",
        }
    }

    /// The same for instructions that only move bits, to which a sign means nothing.
    pub fn unsigned_suffix(self) -> &'static str {
        if self == Self::Signed { Self::Unsigned.suffix() } else { self.suffix() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Place {
    /// The bits of a constant. True is 1.
    Known(u32),
    Register(usize),
    /// A special register, or the address of a block of memory.
    Symbol(&'static str),
}

/// An operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Scalar {
    pub kind: Kind,
    pub place: Place,
}

impl Scalar {
    pub const TRUE: Self = Self::known(Kind::Bool, 1);

    pub const fn known(kind: Kind, bits: u32) -> Self {
        Self { kind, place: Place::Known(bits) }
    }

    pub fn unsigned(number: u32) -> Self {
        Self::known(Kind::Unsigned, number)
    }

    pub fn float(number: f32) -> Self {
        Self::known(Kind::Float, number.to_bits())
    }

    pub fn symbol(name: &'static str) -> Self {
        Self { kind: Kind::Unsigned, place: Place::Symbol(name) }
    }

    pub fn bits(self) -> Option<u32> {
        if let Place::Known(bits) = self.place { Some(bits) } else { None }
    }

    pub fn register(self) -> Option<usize> {
        if let Place::Register(number) = self.place { Some(number) } else { None }
    }

    /// The same bits. Registers of 32 bits have no type.
    pub fn cast(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Space {
    Parameter,
    Shared,
    Global,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Address {
    pub space: Space,
    pub base: Scalar,
    /// In bytes.
    pub offset: u32,
}

#[derive(Debug)]
pub(super) enum Line {
    Compute {
        opcode: String,
        result: Scalar,
        operands: Vec<Scalar>,
    },
    Load {
        results: Vec<Scalar>,
        address: Address,
    },
    Store {
        when: Scalar,
        address: Address,
        values: Vec<Scalar>,
    },
    /// An instruction of a whole warp, on vectors of registers or on an address.
    Warp {
        opcode: String,
        results: Vec<Scalar>,
        operands: Vec<Vec<Scalar>>,
        address: Option<Address>,
    },
    /// Each `(to, from)` in turn. Only moves write a register more than once.
    Moves(Vec<(Scalar, Scalar)>),
    /// To the label on that line.
    Jump {
        when: Scalar,
        to: usize,
    },
    Label,
    Barrier,
}

/// What holds of an integer register wherever it may be read.
#[derive(Clone, Copy)]
pub(super) struct Facts {
    /// The largest that it can be, taken as unsigned.
    pub most: u32,
    /// It is this register plus this constant, and the sum does not wrap.
    pub sum: Option<(Scalar, u32)>,
}

type Computation = (String, Vec<Scalar>);

#[derive(Default)]
pub(super) struct Code {
    pub lines: Vec<Line>,
    /// By register.
    facts: Vec<Facts>,
    /// Results that every path to this point has computed.
    available: HashMap<Computation, Scalar>,
    /// The same in the order of their lines.
    history: Vec<(usize, Computation)>,
}

impl Code {
    pub fn register(&mut self, kind: Kind) -> Scalar {
        self.facts.push(Facts { most: u32::MAX, sum: None });
        Scalar { kind, place: Place::Register(self.facts.len() - 1) }
    }

    pub fn facts(&self, scalar: Scalar) -> Facts {
        let plain = Facts { most: scalar.bits().unwrap_or(u32::MAX), sum: None };
        scalar.register().map_or(plain, |number| self.facts[number])
    }

    pub fn learn(&mut self, scalar: Scalar, facts: Facts) -> Scalar {
        if let Some(number) = scalar.register() {
            self.facts[number] = facts;
        }
        scalar
    }

    /// Adds a line, and gives its number.
    pub fn push(&mut self, line: Line) -> usize {
        self.lines.push(line);
        self.lines.len() - 1
    }

    /// An instruction whose result depends on its operands alone.
    pub fn compute(&mut self, opcode: impl Into<String>, kind: Kind, operands: &[Scalar]) -> Scalar {
        self.once((opcode.into(), operands.to_vec()), kind, |(opcode, operands), result| Line::Compute {
            opcode,
            result,
            operands,
        })
    }

    /// A scalar of the kernel's block of arguments.
    pub fn parameter(&mut self, kind: Kind, offset: u32) -> Scalar {
        let address = Address { space: Space::Parameter, base: Scalar::symbol(ARGUMENTS), offset };
        let key = ("parameter".into(), vec![Scalar::unsigned(offset)]);
        self.once(key, kind, |_, result| Line::Load { results: vec![result], address })
    }

    /// A special register, or an address, that is at most `most`.
    pub fn special(&mut self, name: &'static str, most: u32) -> Scalar {
        let result = self.compute("mov.u32", Kind::Unsigned, &[Scalar::symbol(name)]);
        self.learn(result, Facts { most, sum: None })
    }

    pub fn store(&mut self, when: Scalar, address: Address, values: &[Scalar]) {
        self.push(Line::Store { when, address, values: values.to_vec() });
    }

    pub fn barrier(&mut self) {
        self.push(Line::Barrier);
    }

    fn once(
        &mut self,
        key: Computation,
        kind: Kind,
        line: impl FnOnce(Computation, Scalar) -> Line,
    ) -> Scalar {
        if let Some(result) = self.available.get(&key) {
            return result.cast(kind);
        }
        let result = self.register(kind);
        let number = self.push(line(key.clone(), result));
        self.available.insert(key.clone(), result);
        self.history.push((number, key));
        result
    }

    /// Stops reusing what was computed from `line` on, since some path to here may have skipped it.
    pub fn forget(&mut self, line: usize) {
        while let Some((_, key)) = self.history.pop_if(|(number, _)| *number >= line) {
            self.available.remove(&key);
        }
    }

    /// Takes back everything from `line` on.
    pub fn rewind(&mut self, line: usize) {
        self.forget(line);
        self.lines.truncate(line);
    }

    /// The lines that matter, each with its number.
    pub fn finish(self) -> Vec<(usize, Line)> {
        let mut lines: Vec<_> = self.lines.into_iter().enumerate().collect();
        let reads = prune(&mut lines, self.facts.len());
        fuse(&mut lines, &reads);
        prune(&mut lines, self.facts.len());
        lines
    }
}

/// Drops what no store or jump depends on, and counts how often the rest reads each register.
fn prune(lines: &mut Vec<(usize, Line)>, registers: usize) -> Vec<usize> {
    let (mut sources, mut pending) = (vec![Vec::new(); registers], Vec::new());
    let mut depends = |result: &Scalar, on: &[Scalar]| {
        result.register().into_iter().for_each(|number| sources[number].extend_from_slice(on));
    };
    for (_, line) in lines.iter() {
        match line {
            Line::Compute { result, operands, .. } => depends(result, operands),
            Line::Load { results, address } => {
                results.iter().for_each(|result| depends(result, &[address.base]))
            }
            Line::Warp { results, operands, address, .. } => {
                let sources =
                    [operands.concat(), Vec::from_iter(address.map(|address| address.base))].concat();
                results.iter().for_each(|result| depends(result, &sources))
            }
            Line::Moves(moves) => moves.iter().for_each(|(to, from)| depends(to, &[*from])),
            Line::Store { when, address, values } => {
                pending.extend(values.iter().chain([when, &address.base]))
            }
            Line::Jump { when, .. } => pending.push(*when),
            Line::Label | Line::Barrier => {}
        }
    }
    let mut reads = vec![0; registers];
    while let Some(scalar) = pending.pop() {
        if let Some(number) = scalar.register() {
            reads[number] += 1;
            pending.append(&mut sources[number]);
        }
    }
    let is_read = |scalar: &Scalar| scalar.register().is_some_and(|number| reads[number] > 0);
    lines.retain_mut(|(_, line)| match line {
        Line::Compute { result, .. } => is_read(result),
        Line::Load { results, .. } | Line::Warp { results, .. } => results.iter().any(is_read),
        Line::Moves(moves) => {
            moves.retain(|(to, _)| is_read(to));
            !moves.is_empty()
        }
        _ => true,
    });
    reads
}

/// Makes one multiply-add of a sum and a product that nothing else reads. The `.rn` on all other arithmetic
/// stops the driver from fusing more, so every card rounds alike.
fn fuse(lines: &mut [(usize, Line)], reads: &[usize]) {
    let mut products = HashMap::new();
    for (_, line) in lines {
        let Line::Compute { opcode, result, operands } = line else { continue };
        match (opcode.as_str(), operands.as_slice()) {
            ("mul.rn.f32", &[a, b]) if result.register().is_some_and(|number| reads[number] == 1) => {
                products.insert(*result, [a, b]);
            }
            ("add.rn.f32", &[a, b]) => {
                let fused = |(product, addend)| products.get(&product).map(|&[a, b]| vec![a, b, addend]);
                if let Some(fused) = [(b, a), (a, b)].into_iter().find_map(fused) {
                    (*opcode, *operands) = ("fma.rn.f32".into(), fused);
                }
            }
            _ => {}
        }
    }
}
