//! The functions of corresponding elements, and their exact values.

use half::{bf16, f16};

use crate::base::dtype::Dtype;
use crate::base::values::Number;

/// A function of `a`, `b` and `c`. NaN passes through as in PyTorch. `shaders/shared/functions.wgsl` has the same names.
#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize)]
pub enum Function {
    Identity,
    /// The slope below zero. ReLU's is 0.
    Leaky(f32),
    Sigmoid,
    Tanh,
    /// 1 from this threshold up, and otherwise 0.
    AtLeast(f32),
    /// `a * self.0 + self.1`
    Affine(f32, f32),
    Abs,
    Floor,
    /// Ties go to the even number.
    Round,
    Sqrt,
    Exp,
    Log,
    Erf,
    /// `exp(a) - 1`
    Expm1,
    /// `log(1 + a)`
    Log1p,
    Atan,
    Sin,
    Cos,
    Sign,
    /// `log(1 + exp(a))`
    Softplus,
    /// `a` times the normal distribution's integral up to it.
    Gelu,
    /// `a` times the sigmoid of so many times `a`. SiLU's is 1.
    Swish(f32),
    /// `a`, at least 0 and at most this. ReLU6's is 6.
    Capped(f32),
    /// `a / 6 + 1 / 2`, at least 0 and at most 1.
    HardSigmoid,
    /// `a` times that.
    HardSwish,
    /// A float becomes an integer by rounding toward zero, and all but zero is true.
    Cast(Dtype),
    Add,
    Subtract,
    Multiply,
    /// Integers are rounded toward zero.
    Divide,
    /// It has the sign of `a`.
    Remainder,
    Power,
    Max,
    Min,
    /// Of integers.
    BitAnd,
    Equal,
    /// Equal, or both NaN.
    Same,
    Less,
    LessOrEqual,
    /// `a`, times `b` below zero.
    Prelu,
    /// `a * b + c`
    MultiplyAdd,
    /// `(a - b) * c`
    Normalise,
    /// `b` where `a` is true, and otherwise `c`.
    Select,
    /// `a`, at least `b`, and then at most `c`.
    Clip,
    /// `c * a` above zero, and otherwise `c * b * (exp(a) - 1)`.
    Elu,
    /// `a` where `b` is above zero or NaN, and otherwise `a * c`. That is 0 if `c` is, whatever `a` is.
    LeakyGradient,
}

/// Why an integer has no value. Kernels give its number, or 0, for each element of a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Overflow = 1,
    DivisionByZero = 2,
}

use Function::*;

impl Function {
    pub(crate) fn name(self) -> String {
        format!("{self:?}").chars().take_while(char::is_ascii_alphanumeric).collect::<String>().to_lowercase()
    }

    pub(crate) fn arity(self) -> usize {
        match self {
            MultiplyAdd | Normalise | Select | Clip | Elu | LeakyGradient => 3,
            Add | Subtract | Multiply | Divide | Remainder | Power | Max | Min | Prelu => 2,
            BitAnd => 2,
            _ => 1 + usize::from(self.compares()),
        }
    }

    /// Whether other kernels can apply it as they store.
    pub(crate) fn is_activation(self) -> bool {
        matches!(self, Identity | Leaky(_) | Sigmoid | Tanh | AtLeast(_)) || self.is_extended_activation()
    }

    /// Whether it is one of those that FlowNet2, PWC-Net and RAFT do without.
    pub(crate) fn is_extended_activation(self) -> bool {
        matches!(self, Gelu | Swish(_) | Capped(_) | HardSigmoid | HardSwish)
    }

    /// Whether it only adds and multiplies. These share one lean kernel.
    pub(crate) fn is_polynomial(self) -> bool {
        matches!(self, Identity | Affine(..) | Add | Subtract | Multiply | MultiplyAdd | Normalise)
    }

    pub(crate) fn compares(self) -> bool {
        matches!(self, Equal | Same | Less | LessOrEqual)
    }

    /// Whether it gives floats of floats.
    pub(crate) fn is_real(self) -> bool {
        !self.compares() && !matches!(self, Select | Cast(_) | BitAnd)
    }

    /// Whether it gives integers of integers, which may have a [`Fault`].
    pub(crate) fn can_fail(self) -> bool {
        matches!(self, Abs | Add | Subtract | Multiply | Divide | Remainder | Power)
    }

    pub(crate) fn takes_integers(self) -> bool {
        self.can_fail() || !self.is_real() || matches!(self, Identity | Sign | Max | Min)
    }

    /// The operands are all floats or all integers, but for a selection's first.
    #[inline]
    pub(crate) fn apply(self, operands @ [a, b, c]: [Number; 3]) -> Result<Number, Fault> {
        const WHOLE: std::ops::Range<f64> = i64::MIN as f64..i64::MAX as f64;
        Ok(match (self, a) {
            (Select, _) if a.real() == 0.0 => c,
            (Select, _) => b,
            (Cast(Dtype::Bool), _) => Number::Integer((a.real() != 0.0).into()),
            (Cast(Dtype::F16), _) => Number::Real(f16::from_f64(a.real()).into()),
            (Cast(Dtype::Bf16), _) => Number::Real(bf16::from_f64(a.real()).into()),
            (Cast(Dtype::F32), Number::Integer(a)) => Number::Real((a as f32).into()),
            (Cast(Dtype::F32 | Dtype::F64), _) => Number::Real(a.real()),
            (Cast(_), Number::Real(a)) if !WHOLE.contains(&a) => return Err(Fault::Overflow),
            (Cast(_), _) => Number::Integer(a.integer()),
            (_, Number::Integer(a)) => Number::Integer(self.of_integers(a, b.integer())?),
            _ if self.compares() => Number::Integer(self.of_reals(operands.map(Number::real)) as i64),
            _ => Number::Real(self.of_reals(operands.map(Number::real))),
        })
    }

    /// As a device computes it from words of this type: the result's word, which is 0 after a fault, and the fault's number.
    #[inline]
    pub(crate) fn of_words(self, dtype: Dtype, words: [u32; 3]) -> [u32; 2] {
        // The others would lose the bits of a NaN.
        let dtype = if self == Select { Dtype::I32 } else { dtype };
        let result = self.apply(words.map(|word| Number::of_word(dtype, word)));
        result
            .and_then(|number| number.word().ok_or(Fault::Overflow))
            .map_or_else(|fault| [0, fault as u32], |word| [word, 0])
    }

    #[inline]
    fn of_integers(self, a: i64, b: i64) -> Result<i64, Fault> {
        let result = match self {
            Divide | Remainder if b == 0 => return Err(Fault::DivisionByZero),
            Power if a == 0 && b < 0 => return Err(Fault::DivisionByZero),
            Identity => Some(a),
            Abs => a.checked_abs(),
            Sign => Some(a.signum()),
            Add => a.checked_add(b),
            Subtract => a.checked_sub(b),
            Multiply => a.checked_mul(b),
            Divide => a.checked_div(b),
            Remainder => Some(a.wrapping_rem(b)),
            Power if b < 0 && a.unsigned_abs() > 1 => Some(0),
            // Beyond 64, only whether the exponent is odd still matters.
            Power => a.checked_pow(b.unsigned_abs().min(64 + (b & 1) as u64) as u32),
            Max => Some(a.max(b)),
            Min => Some(a.min(b)),
            BitAnd => Some(a & b),
            Equal | Same => Some((a == b).into()),
            Less => Some((a < b).into()),
            LessOrEqual => Some((a <= b).into()),
            _ => unreachable!("no graph gives {self:?} integers"),
        };
        result.ok_or(Fault::Overflow)
    }

    pub(crate) fn of_real(self, a: f64) -> f64 {
        self.of_reals([a, 0.0, 0.0])
    }

    pub(crate) fn of_reals(self, [a, b, c]: [f64; 3]) -> f64 {
        match self {
            Identity | Cast(_) => a,
            // Even of an infinity.
            Leaky(0.0) if a < 0.0 => 0.0,
            Leaky(slope) if a < 0.0 => f64::from(slope) * a,
            Leaky(_) => a,
            Sigmoid => 1.0 / (1.0 + (-a).exp()),
            Tanh => a.tanh(),
            AtLeast(_) if a.is_nan() => a,
            AtLeast(threshold) => f64::from(a >= threshold.into()),
            Affine(scale, shift) => a * f64::from(scale) + f64::from(shift),
            Abs => a.abs(),
            Floor => a.floor(),
            Round => a.round_ties_even(),
            Sqrt => a.sqrt(),
            Exp => a.exp(),
            Log => a.ln(),
            Erf => libm::erf(a),
            Expm1 => libm::expm1(a),
            Log1p => libm::log1p(a),
            Atan => libm::atan(a),
            // MinGW's own are wrong for large arguments.
            Sin => libm::sin(a),
            Cos => libm::cos(a),
            Sign if a == 0.0 => 0.0,
            Sign => a.signum(),
            Softplus => greatest(a, 0.0) + (-a.abs()).exp().ln_1p(),
            Gelu => a * 0.5 * libm::erfc(-a * std::f64::consts::FRAC_1_SQRT_2),
            Swish(slope) => a * Sigmoid.of_real(f64::from(slope) * a),
            Capped(top) => Clip.of_reals([a, 0.0, top.into()]),
            HardSigmoid => Capped(1.0).of_real(a / 6.0 + 0.5),
            HardSwish => a * HardSigmoid.of_real(a),
            Add => a + b,
            Subtract => a - b,
            Multiply => a * b,
            Divide => a / b,
            Remainder => a % b,
            Power => a.powf(b),
            Max => greatest(a, b),
            Min => least(a, b),
            BitAnd => (a as i64 & b as i64) as f64,
            Equal => f64::from(a == b),
            Same => f64::from(a == b || (a.is_nan() && b.is_nan())),
            Less => f64::from(a < b),
            LessOrEqual => f64::from(a <= b),
            Prelu if a < 0.0 => a * b,
            Prelu => a,
            MultiplyAdd => a * b + c,
            Normalise => (a - b) * c,
            Select if a == 0.0 => c,
            Select => b,
            Clip => least(greatest(a, b), c),
            Elu if a > 0.0 => c * a,
            Elu => c * b * a.exp_m1(),
            LeakyGradient if b <= 0.0 && c == 0.0 => 0.0,
            LeakyGradient if b <= 0.0 => a * c,
            LeakyGradient => a,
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
