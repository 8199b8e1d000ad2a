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
    Sign,
    /// `log(1 + exp(a))`
    Softplus,
    /// `a` times the normal distribution's integral up to it.
    Gelu,
    Divide,
    /// Of integers, rounded toward zero. A divisor of 0 counts as 1.
    Quotient,
    /// It has the sign of `a`.
    Remainder,
    Power,
    Max,
    Min,
    Equal,
    /// Equal, or both NaN.
    Same,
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
    pub(crate) const ALL: [Self; 27] = {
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
            Sign,
            Softplus,
            Gelu,
            Divide,
            Quotient,
            Remainder,
            Power,
            Max,
            Min,
            Equal,
            Same,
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
            // MinGW's own are wrong for large arguments.
            Self::Sin => libm::sin(a),
            Self::Cos => libm::cos(a),
            Self::Sign if a == 0.0 => 0.0,
            Self::Sign => a.signum(),
            Self::Softplus => greatest(a, 0.0) + (-a.abs()).exp().ln_1p(),
            Self::Gelu => a * 0.5 * libm::erfc(-a * std::f64::consts::FRAC_1_SQRT_2),
            Self::Divide => a / b,
            Self::Quotient if b == 0.0 => a,
            Self::Quotient => (a / b).trunc(),
            Self::Remainder => a % b,
            Self::Power => a.powf(b),
            Self::Max => greatest(a, b),
            Self::Min => least(a, b),
            Self::Equal => f64::from(a == b),
            Self::Same => f64::from(a == b || (a.is_nan() && b.is_nan())),
            Self::Less => f64::from(a < b),
            Self::LessOrEqual => f64::from(a <= b),
            Self::Prelu if a < 0.0 => a * b,
            Self::Prelu => a,
            Self::Select if a == 0.0 => c,
            Self::Select => b,
            Self::Clip => least(greatest(a, b), c),
            Self::Elu if a > 0.0 => c * a,
            Self::Elu => c * b * a.exp_m1(),
        }
    }
}

/// NaN if either is, as in PyTorch.
#[inline(always)]
pub(crate) fn greatest(a: f64, b: f64) -> f64 {
    if b > a || b.is_nan() { b } else { a }
}

/// NaN if either is.
#[inline(always)]
pub(crate) fn least(a: f64, b: f64) -> f64 {
    if b < a || b.is_nan() { b } else { a }
}
