// Activations are chosen by a uniform, so that layers which differ only in theirs share a pipeline.

// `kernels::layers::activation` has the numbers of the kinds.
struct Activation {
    @align(16) kind: u32,
    parameter: f32,
}

fn sigmoid(x: f32) -> f32 {
    return 1.0 / (1.0 + exp(min(-x, 80.0)));
}

fn activate(activation: Activation, x: f32) -> f32 {
    if activation.kind == 0u {
        return select(x, select(x * activation.parameter, 0.0, activation.parameter == 0.0), x < 0.0);
    }
    if activation.kind == 1u {
        return sigmoid(x);
    }
    if activation.kind == 2u {
        // Some drivers' own `tanh` overflows to NaN.
        return 2.0 * sigmoid(2.0 * x) - 1.0;
    }
    return select(0.0, 1.0, x >= activation.parameter);
}
