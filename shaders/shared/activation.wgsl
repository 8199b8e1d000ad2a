// Activations are chosen by a uniform, so that layers which differ only in theirs share a pipeline.
//
// Constants: EXTENDED, which adds GELU, SiLU, ReLU6 and the hard ones. Other layers are spared their code.

struct Activation {
    @align(16) kind: u32,
    parameter: f32,
}

// `(1 - erf(x)) * exp(x * x)`, for `x` from 0 on. The polynomial is that of `backend::cpu::elementary`.
fn scaled_erfc(x: f32) -> f32 {
    let t = 2.0 / (2.0 + x);
    let tail = -0.027629253 + t * (0.27952138 + t * (-0.4884688 + t * (0.28518674 + t * -0.059194144)));
    return t * (0.28208557 + t * (0.28239015 + t * (0.24299607 + t * (0.20311226 + t * tail))));
}

fn is_extended(kind: u32) -> bool {
    return (kind == FN_GELU) | (kind == FN_SWISH) | (kind == FN_CAPPED) | (kind == FN_HARD_SIGMOID) | (kind == FN_HARD_SWISH);
}

fn activate_extended(activation: Activation, x: f32) -> f32 {
    if activation.kind == FN_CAPPED {
        let is_above = (size_of(x) > size_of(activation.parameter)) & !is_nan(x);
        return select(select(x, activation.parameter, is_above), 0.0, is_negative(x));
    }
    var share = clamp(settled(tamed(x) + 3.0), 0.0, 6.0) * (1.0 / 6.0);
    if (activation.kind == FN_GELU) | (activation.kind == FN_SWISH) {
        // Each follows from its lower tail, which keeps its precision however small it is.
        let z = tamed(x * activation.parameter);
        let size = min(abs(z), 110.0);
        var lower: f32;
        if activation.kind == FN_GELU {
            lower = 0.5 * exp(-min(0.5 * size * size, 110.0)) * settled(scaled_erfc(size * 0.70710678));
        } else {
            let e = exp(-size);
            lower = e / (1.0 + e);
        }
        share = select(1.0 - lower, lower, z < 0.0);
    }
    return select(x * settled(share), select(share, x, is_nan(x)), activation.kind == FN_HARD_SIGMOID);
}

fn activate(activation: Activation, x: f32) -> f32 {
    if activation.kind == FN_LEAKY {
        return select(x, select(x * activation.parameter, 0.0, activation.parameter == 0.0), is_negative(x));
    }
    if is_extended(activation.kind) { return activate_extended(activation, x); } // if EXTENDED
    let tame = tamed(x);
    var value = f32(tame >= activation.parameter);
    if activation.kind != FN_AT_LEAST {
        // Some drivers' own `tanh` overflows to NaN. Both functions follow from the sigmoid of a negative number, which
        // keeps its precision however small it is.
        let size = min(abs(tame), 110.0);
        let e = exp(select(-1.0, -2.0, activation.kind == FN_TANH) * size);
        let lower = settled(select(min(e / (1.0 + e), 0.5), 0.5, size == 0.0));
        // The polynomial is that of `backend::cpu::elementary`.
        let q = size * size;
        let near = size * (1.0 + q * (-0.33333153 + q * (0.13326074 + q * (-0.0530584 + q * 0.01726761))));
        let bent = select(1.0 - 2.0 * lower, near, size < 0.5);
        value = select(select(1.0 - lower, lower, tame < 0.0), from_bits(size_of(bent) | (bits_of(x) & SIGN_BIT)), activation.kind == FN_TANH);
    }
    return select(value, x, is_nan(x));
}
