//! The instructions in which a warp's threads exchange values, by the same document as `arithmetic`.

use std::array::from_fn;

use half::f16;

use crate::arithmetic::{Compute, LANES, Row};

/// The first architecture that has an instruction.
pub fn first_architecture(opcode: &str) -> u32 {
    match opcode {
        _ if opcode.contains("m16n8k16") => 80,
        _ if opcode.starts_with("mma") || opcode.starts_with("ldmatrix") => 75,
        _ => 0,
    }
}

/// `operands` are rows, the results' first. All threads of the warp must run it.
pub fn compute(opcode: &str, operands: &[usize]) -> Option<Compute> {
    let all = operands.to_vec();
    match (opcode, operands) {
        ("shfl.sync.bfly.b32", &[result, source, distance, last, members]) => {
            Some(Box::new(move |rows, _| {
                assert_eq!([rows[last][0], rows[members][0]], [31, u32::MAX]);
                rows[result] = from_fn(|lane| rows[source][lane ^ rows[distance][lane] as usize]);
            }))
        }
        ("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32", _) if all.len() == 11 => {
            Some(Box::new(move |rows, _| multiply(rows, &all, 8)))
        }
        ("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", _) if all.len() == 14 => {
            Some(Box::new(move |rows, _| multiply(rows, &all, 16)))
        }
        _ => None,
    }
}

/// Each thread's halves are numbered through its registers, the low one first.
fn multiply(rows: &mut [Row], operands: &[usize], depth: usize) {
    let (d, rest) = operands.split_at(4);
    let (a, rest) = rest.split_at(depth / 4);
    let (b, c) = rest.split_at(depth / 8);
    let (mut left, mut right) = ([[0.0; 16]; 16], [[0.0; 16]; 8]);
    for (lane, group, thread) in (0..LANES).map(|lane| (lane, lane >> 2, lane % 4)) {
        let half = |registers: &[usize], i: usize| {
            f16::from_bits((rows[registers[i / 2]][lane] >> (i % 2 * 16)) as u16).to_f32()
        };
        for i in 0..depth / 2 {
            let row = if i % 4 < 2 { group } else { group + 8 };
            left[row][2 * thread + (i & 1) + if i < 4 { 0 } else { 8 }] = half(a, i);
        }
        for i in 0..depth / 4 {
            right[group][2 * thread + (i & 1) + if i < 2 { 0 } else { 8 }] = half(b, i);
        }
    }
    let sums: [Row; 4] = from_fn(|i| {
        from_fn(|lane| {
            let (row, column) = ((lane >> 2) + if i < 2 { 0 } else { 8 }, 2 * (lane % 4) + (i & 1));
            let products: f32 = left[row].iter().zip(right[column]).map(|(a, b)| a * b).sum();
            (f32::from_bits(rows[c[i]][lane]) + products).to_bits()
        })
    });
    d.iter().zip(sums).for_each(|(&row, values)| rows[row] = values);
}

/// What `ldmatrix` gives each thread of a matrix whose 8 rows have been read as words.
pub fn distribute(matrix: &[[u32; 4]], is_transposed: bool) -> Row {
    let half = |row: usize, column: usize| {
        let (row, column) = if is_transposed { (column, row) } else { (row, column) };
        matrix[row][column / 2] >> (column % 2 * 16) & 0xffff
    };
    from_fn(|lane| half(lane / 4, 2 * (lane % 4)) | half(lane / 4, 2 * (lane % 4) + 1) << 16)
}
