// Activations are chosen by a uniform, so that layers which differ only in theirs share a pipeline.

struct Activation {
    @align(16) kind: u32,
    parameter: f32,
}

fn activate(activation: Activation, x: f32) -> f32 {
    if activation.kind == FN_LEAKY {
        return select(x, select(x * activation.parameter, 0.0, activation.parameter == 0.0), is_negative(x));
    }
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
