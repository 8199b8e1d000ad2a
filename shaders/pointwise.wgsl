// The common pointwise functions, in one pipeline. `kernels::pointwise` has their numbers.

fn combine(a: f32, b: f32, c: f32) -> f32 {
    var value = a * p.scale + p.shift;
    value = select(value, a + b * p.scale, p.formula == 1u);
    value = select(value, a * b, p.formula == 2u);
    value = select(value, fma(a, b, c), p.formula == 3u);
    value = select(value, (a - b) * c, p.formula == 4u);
    return select(value, fma(b - a, c, a), p.formula == 5u);
}
