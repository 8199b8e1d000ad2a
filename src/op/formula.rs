//! The pointwise functions that only imported networks need. Integers and booleans are whole numbers in `f32`.

/// A function of `a`, `b` and `c`. `formula.wgsl` has them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Formula {
    Abs,
    Floor,
    /// Ties go to the even number.
    Round,
    Trunc,
    Sqrt,
    Exp,
    Log,
    Erf,
    Sin,
    Cos,
    Divide,
    /// Of integers, rounded toward zero. A divisor of 0 counts as 1.
    Quotient,
    /// It has the sign of `a`.
    Remainder,
    Power,
    Max,
    Min,
    Equal,
    Less,
    LessOrEqual,
    /// `a`, times `b` below zero.
    Prelu,
    /// `b` where `a` is not 0, and otherwise `c`.
    Select,
    /// `a`, at least `b`, and then at most `c`.
    Clip,
    /// `c * a` above zero, and otherwise `c * b * (exp(a) - 1)`.
    Elu,
}

impl Formula {
    pub(crate) const ALL: [Self; 23] = {
        use Formula::*;
        [
            Abs,
            Floor,
            Round,
            Trunc,
            Sqrt,
            Exp,
            Log,
            Erf,
            Sin,
            Cos,
            Divide,
            Quotient,
            Remainder,
            Power,
            Max,
            Min,
            Equal,
            Less,
            LessOrEqual,
            Prelu,
            Select,
            Clip,
            Elu,
        ]
    };

    pub(crate) fn arity(self) -> usize {
        1 + usize::from(self as u8 >= Self::Divide as u8) + usize::from(self as u8 >= Self::Select as u8)
    }

    pub(crate) fn apply(self, a: f64, b: f64, c: f64) -> f64 {
        match self {
            Self::Abs => a.abs(),
            Self::Floor => a.floor(),
            Self::Round => a.round_ties_even(),
            Self::Trunc => a.trunc(),
            Self::Sqrt => a.sqrt(),
            Self::Exp => a.exp(),
            Self::Log => a.ln(),
            Self::Erf => libm::erf(a),
            Self::Sin => a.sin(),
            Self::Cos => a.cos(),
            Self::Divide => a / b,
            Self::Quotient if b == 0.0 => a,
            Self::Quotient => (a / b).trunc(),
            Self::Remainder => a % b,
            Self::Power => a.powf(b),
            Self::Max => a.max(b),
            Self::Min => a.min(b),
            Self::Equal => f64::from(a == b),
            Self::Less => f64::from(a < b),
            Self::LessOrEqual => f64::from(a <= b),
            Self::Prelu if a < 0.0 => a * b,
            Self::Prelu => a,
            Self::Select if a == 0.0 => c,
            Self::Select => b,
            Self::Clip => a.max(b).min(c),
            Self::Elu if a > 0.0 => c * a,
            Self::Elu => c * b * a.exp_m1(),
        }
    }
}
