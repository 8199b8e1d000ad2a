//! What each computing instruction does, by NVIDIA's "Parallel Thread Execution ISA". Any other is refused.

use std::array::from_fn;

pub const LANES: usize = 32;

/// One register of each of a warp's threads. One of 64 bits is two rows, the low half first.
pub type Row = [u32; LANES];
/// Takes the registers, and a bit for each thread that is to run.
pub type Compute = Box<dyn Fn(&mut [Row], u32) + Send + Sync>;

/// What PTX leaves to the machine, such as a quotient by zero.
const UNSPECIFIED: u32 = 0x5a5a_5a5a;

pub trait Lane: Copy {
    fn read(rows: &[Row], at: usize) -> [Self; LANES];
    fn write(values: [Self; LANES], rows: &mut [Row], at: usize, mask: u32);
}

macro_rules! lane {
    ($($type:ty: $from:expr, $to:expr;)*) => {$(
        impl Lane for $type {
            #[inline(always)]
            fn read(rows: &[Row], at: usize) -> [Self; LANES] {
                let row = &rows[at];
                from_fn(|lane| $from(row[lane]))
            }

            #[inline(always)]
            fn write(values: [Self; LANES], rows: &mut [Row], at: usize, mask: u32) {
                let row = &mut rows[at];
                *row = match mask {
                    u32::MAX => from_fn(|lane| $to(values[lane])),
                    _ => from_fn(|lane| if mask & 1 << lane != 0 { $to(values[lane]) } else { row[lane] }),
                };
            }
        }
    )*};
}

lane! {
    u32: u32::from, u32::from;
    i32: u32::cast_signed, i32::cast_unsigned;
    f32: f32::from_bits, f32::to_bits;
    bool: |bits| bits != 0, u32::from;
}

impl Lane for u64 {
    #[inline(always)]
    fn read(rows: &[Row], at: usize) -> [Self; LANES] {
        let (low, high) = (&rows[at], &rows[at + 1]);
        from_fn(|lane| u64::from(high[lane]) << 32 | u64::from(low[lane]))
    }

    #[inline(always)]
    fn write(values: [Self; LANES], rows: &mut [Row], at: usize, mask: u32) {
        u32::write(from_fn(|lane| values[lane] as u32), rows, at, mask);
        u32::write(from_fn(|lane| (values[lane] >> 32) as u32), rows, at + 1, mask);
    }
}

/// `operands` are rows, the result's first.
pub fn compute(opcode: &str, operands: &[usize]) -> Option<Compute> {
    macro_rules! each {
        (|$($name:ident: $type:ty),*| $body:expr) => {{
            let &[result, $($name),*] = operands else { return None };
            Box::new(move |rows: &mut [Row], mask: u32| {
                $(let $name = <$type>::read(rows, $name);)*
                Lane::write(from_fn(|lane| { $(let $name = $name[lane];)* $body }), rows, result, mask)
            })
        }};
    }
    macro_rules! compare {
        ($relation:expr, $type:ty) => {
            match $relation {
                "eq" => each!(|a: $type, b: $type| a == b),
                "lt" => each!(|a: $type, b: $type| a < b),
                "le" => each!(|a: $type, b: $type| a <= b),
                "gt" => each!(|a: $type, b: $type| a > b),
                "ge" => each!(|a: $type, b: $type| a >= b),
                _ => return None,
            }
        };
    }
    Some(match opcode {
        "mov.u32" | "mov.f32" => each!(|a: u32| a),
        "mov.pred" => each!(|a: bool| a),
        "mov.u64" | "cvta.to.global.u64" => each!(|a: u64| a),
        "selp.b32" | "selp.u32" | "selp.f32" => each!(|a: u32, b: u32, c: bool| if c { a } else { b }),

        "not.pred" => each!(|a: bool| !a),
        "and.pred" => each!(|a: bool, b: bool| a & b),
        "or.pred" => each!(|a: bool, b: bool| a | b),
        "xor.pred" => each!(|a: bool, b: bool| a ^ b),

        "add.s32" => each!(|a: i32, b: i32| a.wrapping_add(b)),
        "add.s64" => each!(|a: u64, b: u64| a.wrapping_add(b)),
        "xor.b64" => each!(|a: u64, b: u64| a ^ b),
        "shl.b64" => each!(|a: u64, b: u32| a.unbounded_shl(b)),
        "cvt.u64.u32" => each!(|a: u32| u64::from(a)),
        "sub.s32" => each!(|a: i32, b: i32| a.wrapping_sub(b)),
        "mul.lo.s32" => each!(|a: i32, b: i32| a.wrapping_mul(b)),
        "mad.lo.s32" => each!(|a: i32, b: i32, c: i32| a.wrapping_mul(b).wrapping_add(c)),
        "mul.hi.u32" => each!(|a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32),
        "mul.wide.u32" => each!(|a: u32, b: u32| u64::from(a) * u64::from(b)),
        "div.u32" => each!(|a: u32, b: u32| a.checked_div(b).unwrap_or(UNSPECIFIED)),
        "rem.u32" => each!(|a: u32, b: u32| a.checked_rem(b).unwrap_or(UNSPECIFIED)),
        "div.s32" => each!(|a: i32, b: i32| a.checked_div(b).unwrap_or(UNSPECIFIED as i32)),
        "rem.s32" => each!(|a: i32, b: i32| a.checked_rem(b).unwrap_or(UNSPECIFIED as i32)),
        "min.u32" => each!(|a: u32, b: u32| a.min(b)),
        "max.u32" => each!(|a: u32, b: u32| a.max(b)),
        "min.s32" => each!(|a: i32, b: i32| a.min(b)),
        "max.s32" => each!(|a: i32, b: i32| a.max(b)),
        "abs.s32" => each!(|a: i32| a.wrapping_abs()),
        "and.b32" => each!(|a: u32, b: u32| a & b),
        "or.b32" => each!(|a: u32, b: u32| a | b),
        "xor.b32" => each!(|a: u32, b: u32| a ^ b),
        // A shift by more than the width is one by the width.
        "shl.b32" => each!(|a: u32, b: u32| a.unbounded_shl(b)),
        "shr.u32" => each!(|a: u32, b: u32| a.unbounded_shr(b)),
        "shr.s32" => each!(|a: i32, b: u32| a.unbounded_shr(b)),

        "add.rn.f32" => each!(|a: f32, b: f32| a + b),
        "sub.rn.f32" => each!(|a: f32, b: f32| a - b),
        "mul.rn.f32" => each!(|a: f32, b: f32| a * b),
        "fma.rn.f32" => fused(operands.try_into().ok()?),
        // A product with the reciprocal, as on a card, so that nothing comes to rely on an exact quotient.
        "div.full.f32" => each!(|a: f32, b: f32| if (1.0 / b).is_normal() { a * (1.0 / b) } else { a / b }),
        "neg.f32" => each!(|a: f32| -a),
        "abs.f32" => each!(|a: f32| a.abs()),
        "min.f32" => each!(|a: f32, b: f32| a.min(b)),
        "max.f32" => each!(|a: f32, b: f32| a.max(b)),
        "sqrt.rn.f32" => each!(|a: f32| a.sqrt()),
        "rsqrt.approx.f32" => each!(|a: f32| a.sqrt().recip()),
        "ex2.approx.f32" => each!(|a: f32| a.exp2()),
        "lg2.approx.f32" => each!(|a: f32| a.log2()),

        "cvt.rmi.f32.f32" => each!(|a: f32| a.floor()),
        "cvt.rpi.f32.f32" => each!(|a: f32| a.ceil()),
        "cvt.rni.f32.f32" => each!(|a: f32| a.round_ties_even()),
        "cvt.rzi.f32.f32" => each!(|a: f32| a.trunc()),
        "cvt.f32.f16" => each!(|a: u32| half::f16::from_bits(a as u16).to_f32()),
        "cvt.rn.f16.f32" => each!(|a: f32| u32::from(half::f16::from_f32(a).to_bits())),
        "cvt.rn.f32.u32" => each!(|a: u32| a as f32),
        "cvt.rn.f32.s32" => each!(|a: i32| a as f32),
        // These saturate and take NaN to 0, as Rust's casts do.
        "cvt.rzi.u32.f32" => each!(|a: f32| a as u32),
        "cvt.rzi.s32.f32" => each!(|a: f32| a as i32),

        "setp.eq.b32" => each!(|a: u32, b: u32| a == b),
        "setp.ne.s32" => each!(|a: i32, b: i32| a != b),
        "setp.neu.f32" => each!(|a: f32, b: f32| a != b),
        _ => match opcode.strip_prefix("setp.")?.split_once('.')? {
            (relation, "u32") => compare!(relation, u32),
            (relation, "s32") => compare!(relation, i32),
            (relation, "f32") => compare!(relation, f32),
            _ => return None,
        },
    })
}

/// Most of the time goes here, and without the processor's own instruction it is ten times as much.
fn fused(operands: [usize; 4]) -> Compute {
    #[inline(always)]
    fn run(rows: &mut [Row], mask: u32, [result, a, b, c]: [usize; 4]) {
        let (mut a, b, c) = (f32::read(rows, a), f32::read(rows, b), f32::read(rows, c));
        for lane in 0..LANES {
            a[lane] = a[lane].mul_add(b[lane], c[lane]);
        }
        f32::write(a, rows, result, mask);
    }

    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("fma") {
        #[target_feature(enable = "fma")]
        fn fast(rows: &mut [Row], mask: u32, operands: [usize; 4]) {
            run(rows, mask, operands);
        }
        // SAFETY: the processor has the feature.
        return Box::new(move |rows, mask| unsafe { fast(rows, mask, operands) });
    }
    Box::new(move |rows, mask| run(rows, mask, operands))
}
