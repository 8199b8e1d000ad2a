// The pointwise functions that only add and multiply, in one pipeline.

fn combine(a: f32, b: f32, c: f32) -> f32 {
    var value = a * p.scale + p.shift;
    value = select(value, a + b * p.scale, p.kind == FN_ADD);
    value = select(value, a * b, p.kind == FN_MULTIPLY);
    value = select(value, fma(a, b, c), p.kind == FN_MULTIPLY_ADD);
    return select(value, (a - b) * c, p.kind == FN_NORMALISE);
}
