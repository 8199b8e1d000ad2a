// Exact arithmetic on 32-bit integers. A result is a word and its fault, and the word is 0 if there is one.
//
// Integers are held as `u32`, since in HLSL and MSL a signed overflow or a negative remainder is undefined.
//
// Constants: OVERFLOW, DIVISION_BY_ZERO.
// Matches:   `op::function::Function::of_words`.

fn negated_if(condition: bool, a: u32) -> u32 {
    return select(a, ~a + 1u, condition);
}

fn magnitude(a: u32) -> u32 {
    return negated_if(a >= SIGN_BIT, a);
}

fn is_below(a: u32, b: u32) -> bool {
    return (a ^ SIGN_BIT) < (b ^ SIGN_BIT);
}

fn unless_overflow(word: u32, overflows: bool) -> vec2<u32> {
    return vec2(select(word, 0u, overflows), select(0u, OVERFLOW, overflows));
}

fn multiply_integers(a: u32, b: u32) -> vec2<u32> {
    let most = SIZE_BITS + ((a ^ b) >> 31u);
    return unless_overflow(a * b, (b != 0u) & (magnitude(a) > most / max(magnitude(b), 1u)));
}

// One step of a sum, product, maximum or minimum. The first fault stays.
fn reduce_integers(kind: u32, so_far: vec2<u32>, b: u32) -> vec2<u32> {
    let a = so_far.x;
    var result = vec2(select(a, b, is_below(a, b) == (kind == FN_MAX)), 0u);
    if kind == FN_ADD {
        result = unless_overflow(a + b, ((a ^ (a + b)) & (b ^ (a + b))) >= SIGN_BIT);
    } else if kind == FN_MULTIPLY {
        result = multiply_integers(a, b);
    }
    return vec2(result.x, max(result.y, so_far.y));
}

// The place in an axis that an index means.
fn place(index: u32, length: u32) -> u32 {
    return select(min(index, length - 1u), length - min(magnitude(index), length), index >= SIGN_BIT);
}
