// One step of a sum, product, maximum or minimum of floats.

fn reduce(kind: u32, a: f32, b: f32) -> f32 {
    if (kind == FN_ADD) | (kind == FN_MULTIPLY) {
        return select(a + b, a * b, kind == FN_MULTIPLY);
    }
    return select(greatest(a, b), least(a, b), kind == FN_MIN);
}
