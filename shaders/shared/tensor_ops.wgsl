// What the tensor operators share. `op::tensor_ops` defines them, and `reference::tensor_ops` is their plain version.

@group(0) @binding(1) var<storage, read> src: array<f32>;
@group(0) @binding(2) var<storage, read_write> dst: array<f32>;

// The place in an axis that an index means.
fn place(index: f32, length: u32) -> u32 {
    return min(u32(clamp(select(index, index + f32(length), index < 0.0), 0.0, 1e9)), length - 1u);
}

// By the number of a `Reduction`. Any other number replaces.
fn reduce(kind: u32, a: f32, b: f32) -> f32 {
    if kind < 2u {
        return select(a + b, a * b, kind == 1u);
    }
    return select(select(greatest(a, b), least(a, b), kind == 3u), b, kind > 3u);
}
