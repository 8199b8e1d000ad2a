// Between the type that a value is stored in and the one that it is computed in. It needs no device feature.
//
// Work:      one invocation per word of the output, which may hold several elements or half of one. Each word is a row.
// Constants: FAULTS, whether the node has that output; OVERFLOW.
// Matches:   `op::convert`.

struct Params {
    piece: Piece,
    src: View,
    dst: View,
    faults: View, // if FAULTS
    count: u32,
    from_bytes: u32,
    to_bytes: u32,
    is_storing: u32,
    is_signed: u32,
    is_half: u32,
    is_bfloat: u32,
}

@group(0) @binding(1) var<storage, read> src: array<u32>;
@group(0) @binding(2) var<storage, read_write> dst: array<u32>;
@group(0) @binding(3) var<storage, read_write> faults: array<u32>; // if FAULTS

// `bits >> count`, to the nearest. Ties go to the even number.
fn shifted_down(bits: u32, count: u32) -> u32 {
    return (bits + (1u << (count - 1u)) - 1u + ((bits >> count) & 1u)) >> count;
}

fn narrowed(word: u32) -> u32 {
    if (p.is_half | p.is_bfloat) == 0u {
        return word & ((1u << (8u * p.to_bytes)) - 1u);
    }
    let size = word & SIZE_BITS;
    var result = shifted_down(size, 16u);
    if p.is_half != 0u {
        // From 2^-14 up, only the exponent's bias differs.
        let normal = min(shifted_down(size - 0x38000000u, 13u), 0x7c00u);
        let subnormal = shifted_down((size & 0x7fffffu) | 0x800000u, clamp(126u - (size >> 23u), 14u, 25u));
        result = select(subnormal, normal, size >= 0x38800000u);
    }
    return select(result | ((word >> 16u) & 0x8000u), 0x7fffu, size > INFINITE_BITS);
}

fn widened(index: u32) -> u32 {
    let each = 4u / p.from_bytes;
    let spare = 32u - 8u * p.from_bytes;
    let high = (src[p.src.base + index / each] >> (index % each * 8u * p.from_bytes)) << spare;
    if p.is_half != 0u {
        let size = (high >> 16u) & 0x7fffu;
        let normal = (size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u);
        let subnormal = select(bitcast<u32>(f32(size)) - (24u << 23u), 0u, size == 0u);
        return select(subnormal, normal, size >= 0x400u) | (high & SIGN_BIT) | select(0u, 0x400000u, size > 0x7c00u);
    }
    return select(select(high >> spare, ~(~high >> spare), (p.is_signed != 0u) & (high >= SIGN_BIT)), high, p.is_bfloat != 0u);
}

// The upper word of an integer that 32 bits hold.
fn extension(word: u32) -> u32 {
    return select(0u, 0xffffffffu, word >= SIGN_BIT);
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = element(id, 1u);
    if !s.live {
        return;
    }
    var word = 0u;
    var fault = 0u;
    if p.to_bytes < 4u {
        let each = 4u / p.to_bytes;
        for (var i = s.y * each; i < min((s.y + 1u) * each, p.count); i++) {
            word |= narrowed(src[p.src.base + i]) << (i % each * 8u * p.to_bytes);
        }
    } else if p.is_storing != 0u {
        let each = p.to_bytes / 4u;
        word = src[p.src.base + s.y / each];
        word = select(word, extension(word), s.y % each == 1u);
    } else if p.from_bytes < 4u {
        word = widened(s.y);
    } else {
        let at_low = p.src.base + s.y * (p.from_bytes / 4u);
        let low = src[at_low];
        let has_more = (p.from_bytes == 8u) & (src[at_low + p.from_bytes / 8u] != extension(low));
        fault = select(0u, OVERFLOW, has_more | ((p.is_signed == 0u) & (low >= SIGN_BIT)));
        word = select(0u, low, fault == 0u);
    }
    dst[p.dst.base + s.y] = word;
    faults[p.faults.base + s.y] = fault; // if FAULTS
}
