//! WGSL's operators and conversions on scalars. Integers and booleans are folded where they are known.

use naga::BinaryOperator as Operator;

use super::code::{Code, Facts, Kind, Scalar};

impl Code {
    pub fn binary(&mut self, operator: Operator, a: Scalar, b: Scalar) -> Scalar {
        match a.kind {
            Kind::Bool => self.logic(operator, a, b),
            _ if relation(operator).is_some() => self.compare(operator, a, b),
            Kind::Float => self.real(operator, a, b),
            _ => self.integer(operator, a, b),
        }
    }

    pub fn not(&mut self, a: Scalar) -> Scalar {
        match (a.kind, a.bits()) {
            (Kind::Bool, Some(bit)) => Scalar::known(Kind::Bool, bit ^ 1),
            (Kind::Bool, None) => self.compute("not.pred", Kind::Bool, &[a]),
            _ => self.integer(Operator::ExclusiveOr, a, Scalar::known(a.kind, u32::MAX)),
        }
    }

    pub fn negate(&mut self, a: Scalar) -> Scalar {
        match a.kind {
            Kind::Float => self.compute("neg.f32", Kind::Float, &[a]),
            _ => self.integer(Operator::Subtract, Scalar::known(a.kind, 0), a),
        }
    }

    pub fn select(&mut self, condition: Scalar, accept: Scalar, reject: Scalar) -> Scalar {
        match (condition.bits(), accept.kind) {
            (Some(0), _) => reject,
            (Some(_), _) => accept,
            _ if accept == reject => accept,
            (_, Kind::Bool) => {
                let otherwise = self.not(condition);
                let [yes, no] =
                    [(condition, accept), (otherwise, reject)].map(|(a, b)| self.logic(Operator::And, a, b));
                self.logic(Operator::InclusiveOr, yes, no)
            }
            (_, Kind::Float) => self.compute("selp.f32", Kind::Float, &[accept, reject, condition]),
            (_, kind) => {
                let result = self.compute("selp.b32", kind, &[accept, reject, condition]);
                self.at_most(result, self.facts(accept).most.max(self.facts(reject).most))
            }
        }
    }

    pub fn min(&mut self, a: Scalar, b: Scalar) -> Scalar {
        self.extreme("min", Operator::LessEqual, a, b, u32::min)
    }

    pub fn max(&mut self, a: Scalar, b: Scalar) -> Scalar {
        self.extreme("max", Operator::GreaterEqual, a, b, u32::max)
    }

    /// As `f32(a)`, `i32(a)`, `u32(a)` or `bool(a)`.
    pub fn convert(&mut self, a: Scalar, to: Kind) -> Scalar {
        match (a.kind, to) {
            (from, _) if from == to => a,
            (_, Kind::Bool) => self.compare(Operator::NotEqual, a, Scalar::known(a.kind, 0)),
            (Kind::Bool, Kind::Float) => self.select(a, Scalar::float(1.0), Scalar::float(0.0)),
            (Kind::Bool, _) => self.select(a, Scalar::known(to, 1), Scalar::known(to, 0)),
            (from, Kind::Float) => self.compute(format!("cvt.rn.f32.{}", from.suffix()), to, &[a]),
            (Kind::Float, _) => {
                // Both saturate, but WGSL stops at the largest integer that is also a float.
                let largest = if to == Kind::Signed { 0x7fff_ff80 } else { 0xffff_ff00 };
                let whole = self.compute(format!("cvt.rzi.{}.f32", to.suffix()), to, &[a]);
                self.min(whole, Scalar::known(to, largest))
            }
            _ => a.cast(to),
        }
    }

    fn at_most(&mut self, result: Scalar, most: u32) -> Scalar {
        self.learn(result, Facts { most, sum: None })
    }

    fn extreme(
        &mut self,
        name: &str,
        wins: Operator,
        a: Scalar,
        b: Scalar,
        bound: fn(u32, u32) -> u32,
    ) -> Scalar {
        if let Some(first_wins) = self.decide(wins, a, b) {
            return if first_wins { a } else { b };
        }
        let result = self.compute(format!("{name}.{}", a.kind.suffix()), a.kind, &[a, b]);
        match a.kind {
            Kind::Unsigned => self.at_most(result, bound(self.facts(a).most, self.facts(b).most)),
            _ => result,
        }
    }

    fn logic(&mut self, operator: Operator, a: Scalar, b: Scalar) -> Scalar {
        let (a, b) = if a.bits().is_some() { (b, a) } else { (a, b) };
        match (operator, b.bits()) {
            (Operator::And | Operator::LogicalAnd, None) => self.compute("and.pred", Kind::Bool, &[a, b]),
            (Operator::And | Operator::LogicalAnd, Some(bit)) => [b, a][bit as usize],
            (Operator::InclusiveOr | Operator::LogicalOr, None) => {
                self.compute("or.pred", Kind::Bool, &[a, b])
            }
            (Operator::InclusiveOr | Operator::LogicalOr, Some(bit)) => [a, b][bit as usize],
            (Operator::Equal, _) => {
                let opposite = self.not(b);
                self.logic(Operator::NotEqual, a, opposite)
            }
            (_, None) => self.compute("xor.pred", Kind::Bool, &[a, b]),
            (_, Some(0)) => a,
            (_, Some(_)) => self.not(a),
        }
    }

    fn compare(&mut self, operator: Operator, a: Scalar, b: Scalar) -> Scalar {
        if let Some(holds) = self.decide(operator, a, b) {
            return Scalar::known(Kind::Bool, holds.into());
        }
        let opcode = match (relation(operator).unwrap_or_default(), a.kind) {
            // The only comparison that holds for NaN.
            ("ne", Kind::Float) => "setp.neu.f32".into(),
            (name @ ("eq" | "ne"), Kind::Unsigned) => format!("setp.{name}.s32"),
            (name, kind) => format!("setp.{name}.{}", kind.suffix()),
        };
        self.compute(opcode, Kind::Bool, &[a, b])
    }

    /// The outcome of comparing integers, if it is the same for all the values that they may have.
    fn decide(&self, operator: Operator, a: Scalar, b: Scalar) -> Option<bool> {
        let range = |scalar: Scalar| match (scalar.kind, scalar.bits()) {
            (Kind::Signed, Some(bits)) => Some([i64::from(bits.cast_signed()); 2]),
            (Kind::Unsigned, bits) => Some([bits.unwrap_or(0), self.facts(scalar).most].map(i64::from)),
            _ => None,
        };
        let ([a_least, a_most], [b_least, b_most]) = (range(a)?, range(b)?);
        let settled = |always: bool, never: bool| (always || never).then_some(always);
        match operator {
            Operator::Less => settled(a_most < b_least, a_least >= b_most),
            Operator::LessEqual => settled(a_most <= b_least, a_least > b_most),
            Operator::Greater => self.decide(Operator::Less, b, a),
            Operator::GreaterEqual => self.decide(Operator::LessEqual, b, a),
            Operator::Equal => {
                settled(a_most == b_least && a_least == b_most, a_most < b_least || a_least > b_most)
            }
            _ => self.decide(Operator::Equal, a, b).map(|equal| !equal),
        }
    }

    fn real(&mut self, operator: Operator, a: Scalar, b: Scalar) -> Scalar {
        let opcode = match operator {
            Operator::Add => "add.rn.f32",
            Operator::Subtract => "sub.rn.f32",
            Operator::Multiply => "mul.rn.f32",
            // Within 2 units in the last place, where WGSL allows 2.5.
            Operator::Divide => "div.full.f32",
            _ => {
                let quotient = self.real(Operator::Divide, a, b);
                let whole = self.compute("cvt.rzi.f32.f32", Kind::Float, &[quotient]);
                let multiple = self.real(Operator::Multiply, b, whole);
                return self.real(Operator::Subtract, a, multiple);
            }
        };
        self.compute(opcode, Kind::Float, &[a, b])
    }

    fn integer(&mut self, operator: Operator, a: Scalar, b: Scalar) -> Scalar {
        use Operator::{Add, And, Divide, InclusiveOr, Modulo, Multiply, ShiftLeft, ShiftRight, Subtract};

        let (kind, zero) = (a.kind, Scalar::known(a.kind, 0));
        let b = match operator {
            // PTX shifts everything out where WGSL counts modulo 32.
            ShiftLeft | ShiftRight => self.integer(And, b, Scalar::unsigned(31)),
            Divide | Modulo => self.divisor(a, b),
            _ => b,
        };
        let (a_most, b_most) = (self.facts(a).most, self.facts(b).most);
        match (operator, a.bits(), b.bits()) {
            (_, Some(a), Some(b)) => return Scalar::known(kind, fold(operator, kind, a, b)),
            (Add | Multiply, Some(_), None) => return self.integer(operator, b, a),
            (Add | Subtract, _, Some(0)) | (Multiply | Divide, _, Some(1)) => return a,
            (Multiply, _, Some(0)) | (Modulo, _, Some(1)) => return zero,
            (Divide, _, Some(b)) if kind == Kind::Unsigned && a_most < b => return zero,
            (Modulo, _, Some(b)) if kind == Kind::Unsigned && a_most < b => return a,
            (Divide, _, Some(b)) if kind == Kind::Unsigned => return self.quotient(a, b),
            (Modulo, _, Some(b)) if kind == Kind::Unsigned => return self.remainder(a, b),
            (Add, ..) if a_most.checked_add(b_most).is_some() => return self.small_sum(a, b),
            _ => {}
        }
        let (opcode, most) = match (operator, kind) {
            (Add, _) => ("add.s32", u32::MAX),
            (Subtract, _) => ("sub.s32", u32::MAX),
            (Multiply, _) => ("mul.lo.s32", a_most.saturating_mul(b_most)),
            (Divide, Kind::Signed) => ("div.s32", u32::MAX),
            (Divide, _) => ("div.u32", a_most),
            (Modulo, Kind::Signed) => ("rem.s32", u32::MAX),
            (Modulo, _) => ("rem.u32", a_most.min(b_most.saturating_sub(1))),
            (ShiftLeft, _) => ("shl.b32", u32::MAX),
            (ShiftRight, Kind::Signed) => ("shr.s32", u32::MAX),
            (ShiftRight, _) => ("shr.u32", a_most >> b.bits().unwrap_or(0)),
            (And, _) => ("and.b32", a_most.min(b_most)),
            (InclusiveOr, _) => ("or.b32", u32::MAX),
            _ => ("xor.b32", u32::MAX),
        };
        let result = self.compute(opcode, kind, &[a, b]);
        self.at_most(result, most)
    }

    /// By a constant above 1, as a product with its reciprocal (Granlund and Montgomery 1994). The driver leaves that to the
    /// compiler before it, and would divide by any constant in some twenty instructions.
    fn quotient(&mut self, a: Scalar, divisor: u32) -> Scalar {
        let (most, shift) = (self.facts(a).most, divisor.ilog2());
        let mut scaled = a;
        if !divisor.is_power_of_two() {
            let (one, wide) = (1_u128 << (32 + shift), u128::from(divisor));
            let is_exact = (one.div_ceil(wide) * wide - one) * u128::from(most) < one;
            // Otherwise it takes 33 bits, of which the highest stands for `a` itself.
            let reciprocal = if is_exact { one } else { 2 * one }.div_ceil(wide) as u32;
            scaled = self.compute("mul.hi.u32", Kind::Unsigned, &[a, Scalar::unsigned(reciprocal)]);
            if !is_exact {
                let rest = self.integer(Operator::Subtract, a, scaled);
                let half = self.integer(Operator::ShiftRight, rest, Scalar::unsigned(1));
                scaled = self.integer(Operator::Add, half, scaled);
            }
        }
        let result = self.integer(Operator::ShiftRight, scaled, Scalar::unsigned(shift));
        self.at_most(result, most / divisor)
    }

    fn remainder(&mut self, a: Scalar, divisor: u32) -> Scalar {
        if divisor.is_power_of_two() {
            return self.integer(Operator::And, a, Scalar::unsigned(divisor - 1));
        }
        let quotient = self.quotient(a, divisor);
        let multiple = self.integer(Operator::Multiply, quotient, Scalar::unsigned(divisor));
        let result = self.integer(Operator::Subtract, a, multiple);
        self.at_most(result, divisor - 1)
    }

    /// A sum that cannot wrap. Its constants are added last, so that they can become an address's offset.
    fn small_sum(&mut self, a: Scalar, b: Scalar) -> Scalar {
        let split = |term: Scalar| match term.bits() {
            Some(constant) => (None, constant),
            None => self.facts(term).sum.map_or((Some(term), 0), |(rest, constant)| (Some(rest), constant)),
        };
        let ((first, one), (second, other)) = (split(a), split(b));
        let mut add = |x: Scalar, y: Scalar, sum| {
            let most = self.facts(x).most.saturating_add(self.facts(y).most);
            let result = self.compute("add.s32", a.kind, &[x, y]);
            self.learn(result, Facts { most, sum })
        };
        let rest = first.into_iter().chain(second).reduce(|x, y| add(x, y, None)).unwrap_or(a);
        match one + other {
            0 => rest,
            constant => add(rest, Scalar::known(a.kind, constant), Some((rest, constant))),
        }
    }

    /// WGSL divides by 1 in place of 0, and in place of -1 where the quotient would overflow.
    fn divisor(&mut self, dividend: Scalar, divisor: Scalar) -> Scalar {
        let known = |bits| Scalar::known(divisor.kind, bits);
        if divisor.kind == Kind::Unsigned {
            return self.max(divisor, known(1));
        }
        let [is_zero, is_minus_one, is_least] = [(divisor, 0), (divisor, u32::MAX), (dividend, 1 << 31)]
            .map(|(scalar, bits)| self.compare(Operator::Equal, scalar, known(bits)));
        let overflows = self.logic(Operator::And, is_minus_one, is_least);
        let undefined = self.logic(Operator::InclusiveOr, is_zero, overflows);
        self.select(undefined, known(1), divisor)
    }
}

/// PTX's name for a comparison.
fn relation(operator: Operator) -> Option<&'static str> {
    Some(match operator {
        Operator::Equal => "eq",
        Operator::NotEqual => "ne",
        Operator::Less => "lt",
        Operator::LessEqual => "le",
        Operator::Greater => "gt",
        Operator::GreaterEqual => "ge",
        _ => return None,
    })
}

/// `b` is already a safe divisor or shift.
fn fold(operator: Operator, kind: Kind, a: u32, b: u32) -> u32 {
    let signed = |operate: fn(i32, i32) -> i32| operate(a.cast_signed(), b.cast_signed()).cast_unsigned();
    match (operator, kind) {
        (Operator::Add, _) => a.wrapping_add(b),
        (Operator::Subtract, _) => a.wrapping_sub(b),
        (Operator::Multiply, _) => a.wrapping_mul(b),
        (Operator::Divide, Kind::Signed) => signed(|a, b| a / b),
        (Operator::Divide, _) => a / b,
        (Operator::Modulo, Kind::Signed) => signed(|a, b| a % b),
        (Operator::Modulo, _) => a % b,
        (Operator::ShiftLeft, _) => a << b,
        (Operator::ShiftRight, Kind::Signed) => signed(|a, b| a >> b),
        (Operator::ShiftRight, _) => a >> b,
        (Operator::And, _) => a & b,
        (Operator::InclusiveOr, _) => a | b,
        _ => a ^ b,
    }
}
