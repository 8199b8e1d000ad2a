// The steps of a softmax, in which no comparison or built-in function sees NaN or an infinity.
//
// Params: zero_if_masked and zero_if_spoiled, which are `op::fused::Undefined`.

const LOWEST = -0x1.fffffep127f;

// A score as a candidate for its row's largest.
fn candidate(score: f32) -> f32 {
    return select(LOWEST, score, is_finite(score));
}

// `exp(score - largest)`, or 0 if the score is not finite.
fn weight_of(score: f32, largest: f32) -> f32 {
    // 110, beyond which the result is 0.
    return exp(-bitcast<f32>(min(size_of(score - largest), 0x42dc0000u)));
}

// What a score adds to its row's total. NaN and positive infinity spoil that.
fn term_of(score: f32, weight: f32) -> f32 {
    return nan_if(!is_finite(score) & (bits_of(score) != (SIGN_BIT | INFINITE_BITS)), weight);
}

// What a row's weights are multiplied by.
fn inverse_of(total: f32) -> f32 {
    let is_zero = select(p.zero_if_masked, p.zero_if_spoiled, is_nan(total)) != 0u;
    return select(1.0 / total, from_bits(select(NAN_BITS, 0u, is_zero)), is_nan(total) | (size_of(total) == 0u));
}
