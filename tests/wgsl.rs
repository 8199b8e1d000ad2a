//! WGSL's corners, on every backend that runs shaders. The other backends confirm what is expected of the PTX translator.

mod support;

use anywarp::internals::Subject;
use anywarp::{Backend, ErrorKind, Result};
use support::adapters;

const LANES: usize = 64;

/// An expression, and the bits that it must give.
type Operation<T> = (&'static str, fn(T, T) -> u32);

/// A workgroup of `LANES`, with `items` at module scope and `body` in `main`.
fn run(subject: &Subject, items: &str, body: &str, src: &[u32], dst_words: usize) -> Result<Vec<u32>> {
    let wgsl = format!(
        "{items}
        @group(0) @binding(1) var<storage, read> src: array<u32>;
        @group(0) @binding(2) var<storage, read_write> dst: array<u32>;
        @compute @workgroup_size({LANES})
        fn main(@builtin(local_invocation_index) lane: u32) {{ {body} }}"
    );
    subject.run_shader(wgsl, 1, src, dst_words).unwrap()
}

fn translators(test: &str) -> Vec<&'static Subject> {
    let mut subjects = adapters(test);
    subjects.retain(|subject| subject.info().backend == Backend::Cuda);
    if subjects.is_empty() {
        support::say(&format!("NOT TESTED: {test}, which needs a CUDA driver or the stand-in"));
    }
    subjects
}

/// Each expression of `a` and `b` runs on all pairs of `values`, once loaded and once known to the translator.
fn check<T: Copy + std::fmt::Debug>(ty: &str, values: &[T], bits: fn(T) -> u32, rows: &[Operation<T>]) {
    let pairs: Vec<[T; 2]> = values.iter().flat_map(|&a| values.iter().map(move |&b| [a, b])).collect();
    let src: Vec<u32> = pairs.iter().flatten().map(|&value| bits(value)).collect();
    let results = rows
        .iter()
        .enumerate()
        .map(|(row, (text, _))| format!("dst[i * {}u + {row}u] = bitcast<u32>({text});", rows.len()));
    let function = format!(
        "fn all_rows(i: u32, x: u32, y: u32) {{ let a = bitcast<{ty}>(x); let b = bitcast<{ty}>(y); {} }}",
        results.collect::<String>()
    );
    let loaded = format!(
        "for (var i = lane; i < {}u; i += {LANES}u) {{ all_rows(i, src[2u * i], src[2u * i + 1u]); }}",
        pairs.len()
    );
    let calls =
        src.chunks(2).enumerate().map(|(i, pair)| format!("all_rows({i}u, {}u, {}u);", pair[0], pair[1]));
    let known = format!("if lane == 0u {{ {} }}", calls.collect::<String>());

    let mut wrong = Vec::new();
    for subject in adapters("operators") {
        // naga does not make GLSL keep WGSL's rules for these values, and the kernels do not rely on them.
        let bodies = match subject.info().backend {
            Backend::Cuda => vec![&loaded, &known],
            Backend::Gl => vec![],
            _ => vec![&loaded],
        };
        for body in bodies {
            let got = run(subject, &function, body, &src, pairs.len() * rows.len()).unwrap();
            for (&[a, b], got) in pairs.iter().zip(got.chunks(rows.len())) {
                let differing = rows.iter().zip(got).filter(|((_, want), got)| want(a, b) != **got);
                wrong.extend(differing.map(|((text, want), got)| {
                    format!("{}: {text} of {a:?}, {b:?} is {got:#x}, not {:#x}", subject.info(), want(a, b))
                }));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn unsigned_integers() {
    check::<u32>(
        "u32",
        &[0, 1, 2, 7, 31, 32, 33, 1 << 31, u32::MAX],
        |value| value,
        &[
            ("a + b", u32::wrapping_add),
            ("a - b", u32::wrapping_sub),
            ("a * b", u32::wrapping_mul),
            ("a / b", |a, b| a.checked_div(b).unwrap_or(a)),
            ("a % b", |a, b| a.checked_rem(b).unwrap_or(0)),
            ("a << b", u32::wrapping_shl),
            ("a >> b", u32::wrapping_shr),
            ("(a & b) ^ (a | ~b)", |a, b| (a & b) ^ (a | !b)),
            ("clamp(a, 2u, 32u) + min(a, b) + max(a, b) + abs(b)", |a, b| {
                a.clamp(2, 32).wrapping_add(a).wrapping_add(b).wrapping_add(b)
            }),
            ("u32(a < b) + 2u * u32(a <= b) + 4u * u32(a == b)", |a, b| {
                u32::from(a < b) + 2 * u32::from(a <= b) + 4 * u32::from(a == b)
            }),
            ("u32(a > b) + 2u * u32(a >= b) + 4u * u32(a != b)", |a, b| {
                u32::from(a > b) + 2 * u32::from(a >= b) + 4 * u32::from(a != b)
            }),
            ("f32(a)", |a, _| (a as f32).to_bits()),
            ("f32(bool(a))", |a, _| f32::from(a != 0).to_bits()),
            ("u32(bool(a) == bool(b)) + 2u * u32(bool(a) != bool(b))", |a, b| {
                if (a == 0) == (b == 0) { 1 } else { 2 }
            }),
            ("u32(select(a > 7u, b > 7u, a == 1u) || !(a > 0u && b > 0u))", |a, b| {
                u32::from(if a == 1 { b > 7 } else { a > 7 } || a == 0 || b == 0)
            }),
            ("u32(any(vec2(a, b) == vec2(7u))) + u32(all(vec2(a, b) > vec2(7u)))", |a, b| {
                u32::from(a == 7 || b == 7) + u32::from(a > 7 && b > 7)
            }),
            ("dot(vec2(a, b), vec2(3u, 5u))", |a, b| a.wrapping_mul(3).wrapping_add(b.wrapping_mul(5))),
            // Reciprocals of 32 bits, of 33, and of 32 where the dividend is small.
            ("(a / 9u) ^ ((a - b) % 3u) ^ ((a - b) / 641u)", |a, b| {
                (a / 9) ^ (a.wrapping_sub(b) % 3) ^ (a.wrapping_sub(b) / 641)
            }),
            ("(a - b) / 7u", |a, b| a.wrapping_sub(b) / 7),
            ("(a - b) % 49u + (a - b) / 4294967294u", |a, b| {
                a.wrapping_sub(b) % 49 + a.wrapping_sub(b) / 4_294_967_294
            }),
            ("((a - b) >> 1u) / 7u", |a, b| (a.wrapping_sub(b) >> 1) / 7),
            // Each is at the edge of what the translator knows of a range.
            ("(a % 8u + 1u) % 8u + (b % 8u + 1u) / 8u * 16u", |a, b| (a % 8 + 1) % 8 + (b % 8 + 1) / 8 * 16),
            ("u32((a & 7u) + 3u + (b % 8u + 2u) < 19u)", |a, b| u32::from((a & 7) + b % 8 < 14)),
            ("min(a / 2u + b / 2u + 2u, 5u)", |a, b| (a / 2 + b / 2).wrapping_add(2).min(5)),
            ("min((a >> 1u) * 4u, 4294967294u) % 4294967292u", |a, _| {
                (a >> 1).wrapping_mul(4) % 4_294_967_292
            }),
        ],
    );
}

#[test]
fn signed_integers() {
    check::<i32>(
        "i32",
        &[0, 1, -1, 7, -7, 33, i32::MIN, i32::MAX],
        i32::cast_unsigned,
        &[
            ("a + b", |a, b| a.wrapping_add(b) as u32),
            ("a * b", |a, b| a.wrapping_mul(b) as u32),
            ("a / b", |a, b| a.checked_div(b).unwrap_or(a) as u32),
            ("a % b", |a, b| a.checked_rem(b).unwrap_or(0) as u32),
            ("a >> u32(b)", |a, b| a.wrapping_shr(b as u32) as u32),
            ("-a", |a, _| a.wrapping_neg() as u32),
            ("abs(a)", |a, _| a.unsigned_abs()),
            ("min(a, b)", |a, b| a.min(b) as u32),
            ("max(a, b)", |a, b| a.max(b) as u32),
            ("u32(a < b) + 2u * u32(a <= b)", |a, b| u32::from(a < b) + 2 * u32::from(a <= b)),
            ("u32(a > b) + 2u * u32(a >= b)", |a, b| u32::from(a > b) + 2 * u32::from(a >= b)),
            ("f32(a)", |a, _| (a as f32).to_bits()),
            ("(i32(u32(a) % 8u) - 4) / 2", |a, _| ((a as u32 % 8) as i32 - 4).wrapping_div(2) as u32),
        ],
    );
}

#[test]
fn floats() {
    check::<f32>(
        "f32",
        &[0.25, -0.75, 1.5, 2.5, -3.5, 4.0, 3e9, -3e9, 1e20],
        f32::to_bits,
        &[
            ("i32(a)", |a, _| (a as i32).min(2_147_483_520) as u32),
            ("u32(a)", |a, _| (a as u32).min(4_294_967_040)),
            ("floor(a)", |a, _| a.floor().to_bits()),
            ("abs(ceil(a))", |a, _| a.ceil().abs().to_bits()),
            ("round(a)", |a, _| a.round_ties_even().to_bits()),
            ("-trunc(a)", |a, _| (-a.trunc()).to_bits()),
            ("a - b", |a, b| (a - b).to_bits()),
            ("clamp(a, -1.0, 2.0) * 2.0 + 1.0", |a, _| (a.clamp(-1.0, 2.0) * 2.0 + 1.0).to_bits()),
            ("mix(clamp(a, -4.0, 4.0), 8.0, 0.25)", |a, _| (a.clamp(-4.0, 4.0) * 0.75 + 2.0).to_bits()),
            ("i32(4.0 * (clamp(a, -5.0, 5.0) % 2.0))", |a, _| {
                (4.0 * (a.clamp(-5.0, 5.0) % 2.0)) as i32 as u32
            }),
            ("u32(a < b) + 2u * u32(a <= b) + 4u * u32(a == b)", |a, b| {
                u32::from(a < b) + 2 * u32::from(a <= b) + 4 * u32::from(a == b)
            }),
            ("u32(a > b) + 2u * u32(a >= b) + 4u * u32(a != b)", |a, b| {
                u32::from(a > b) + 2 * u32::from(a >= b) + 4 * u32::from(a != b)
            }),
            ("i32(round(100.0 * log(abs(a))))", |a, _| (100.0 * a.abs().ln()).round() as i32 as u32),
            ("i32(round(100.0 * exp(min(a, 3.0))))", |a, _| (100.0 * a.min(3.0).exp()).round() as i32 as u32),
        ],
    );
}

/// `n` is each invocation's own number, but not known to be small. `out` is its result.
#[test]
fn control_flow_and_variables() {
    type Row = (&'static str, &'static str, &'static str, fn(u32) -> u32);
    let rows: [Row; 13] = [
        (
            "a swap in a loop",
            "",
            "var a = 1u; var b = 2u; for (var i = 0u; i < n; i++) { let t = a; a = b; b = t; } out = a * 10u + b;",
            |n| [12, 21][n as usize % 2],
        ),
        (
            "a change that takes turns to arrive",
            "",
            "var a = 0u; var b = 0u; for (var i = 0u; i < n; i++) { out = b; b = a; a = 5u; }",
            |n| if n > 2 { 5 } else { 0 },
        ),
        (
            "break and continue",
            "",
            "for (var i = 0u; i < 20u; i++) { if i % 3u == 0u { continue; } if i > n { break; } out += i; }",
            |n| (0..20).filter(|i| i % 3 != 0 && *i <= n).sum(),
        ),
        (
            "continue in an unrolled loop",
            "",
            "for (var i = 0u; i < 4u; i++) { if (n >> i) % 2u == 0u { continue; } out++; }",
            |n| (n % 16).count_ones(),
        ),
        ("break if", "", "loop { out += 7u; continuing { break if out > n; } }", |n| n / 7 * 7 + 7),
        (
            "a return from two loops",
            "fn find(n: u32) -> vec2<u32> { for (var i = 0u; i < 6u; i++) { for (var j = 0u; j <= n; j++) { if i * j == n { return vec2(i, j); } } } return vec2(9u); }",
            "let found = find(n); out = found.x * 100u + found.y;",
            |n| if n == 0 { 0 } else { 100 + n },
        ),
        (
            "a result of one branch is not reused in another",
            "",
            "if n % 2u == 0u { out = n * n; } out += n * n;",
            |n| n * n * (2 - n % 2),
        ),
        (
            "a variable in a loop starts anew",
            "",
            "for (var i = 0u; i < n; i++) { var fresh: array<u32, 2>; fresh[i % 2u] += 1u; out += fresh[0]; }",
            |n| n.div_ceil(2),
        ),
        (
            "indices that are not known",
            "const TABLE = array(3u, 5u, 7u);",
            "var grid: array<vec3<u32>, 4>; grid[n % 4u][n % 3u] = TABLE[n % 3u]; out = grid[n % 4u].y + grid[1][n % 3u];",
            |n| 5 * u32::from(n % 3 == 1) + if n % 4 == 1 { 3 + 2 * (n % 3) } else { 0 },
        ),
        (
            "pointers and private variables",
            "var<private> calls = 3u; struct Pair { a: u32, b: vec2<u32> } fn bump(to: ptr<function, Pair>) { (*to).b.y += calls; calls++; }",
            "var pair: Pair; for (var i = 0u; i < n % 3u; i++) { bump(&pair); } out = pair.b.y * 10u + calls;",
            |n| [3, 34, 75][n as usize % 3],
        ),
        ("a long counted loop", "", "for (var i = 0u; i < 3000u; i++) { out += n; }", |n| 3000 * n),
        (
            "padded types in workgroup memory",
            "struct Cell { a: u32, b: vec3<u32>, c: mat2x3<f32> } var<workgroup> cells: array<Cell, 64>;",
            "cells[lane] = Cell(n, vec3(1u, 2u, n), mat2x3(vec3(0.0), vec3(f32(n)))); workgroupBarrier(); let c = cells[63u - lane]; out = c.a + c.b.z + u32(c.c[1].z) + cells[n].b[n % 2u];",
            |n| 3 * (63 - n) + 1 + n % 2,
        ),
        ("a buffer's length", "", "out = arrayLength(&src);", |_| LANES as u32),
    ];
    let src: Vec<u32> = (0..LANES as u32).collect();
    for subject in adapters("control flow") {
        for (why, items, body, want) in rows {
            let body = format!("let n = src[lane]; var out = 0u; {body} dst[lane] = out;");
            let want: Vec<u32> = src.iter().map(|&n| want(n)).collect();
            assert_eq!(run(subject, items, &body, &src, LANES).unwrap(), want, "{}: {why}", subject.info());
        }
    }
}

#[test]
fn workgroup_memory_starts_as_zeros() {
    let items = "var<workgroup> one: u32; var<workgroup> many: array<u32, 301>;";
    let body = "var sum = one + 7u; for (var i = 0u; i < src[0]; i++) { sum += many[i]; } dst[lane] = sum;";
    for subject in translators("zeroing") {
        assert_eq!(run(subject, items, body, &[301], LANES).unwrap(), [7; LANES]);
    }
}

#[test]
fn an_index_out_of_range_stays_in_its_array() {
    let items = "var<workgroup> small: array<u32, 4>; var<workgroup> next: array<u32, 4>;";
    let body = "if lane == 0u {
        let far = src[0];
        var local = array(1u, 2u, 3u);
        small[far] = 5u;
        dst[0] = src[far]; dst[1] = local[i32(far)]; dst[2] = small[3] + next[0]; dst[far] = 9u;
    }";
    for subject in translators("bounds") {
        for far in [4, 1 << 30, u32::MAX] {
            assert_eq!(run(subject, items, body, &[far, 8], 4).unwrap(), [8, 3, 5, 9]);
        }
    }
}

#[test]
fn what_is_not_covered_is_refused_by_name() {
    for subject in translators("refusals") {
        for (items, body, name) in [
            ("", "dst[0] = u32(sin(f32(lane)));", "the function `Sin`"),
            ("", "switch lane { default { dst[0] = 1u; } }", "the statement `Switch`"),
            ("var<workgroup> count: atomic<u32>;", "atomicAdd(&count, 1u);", "the statement `Atomic`"),
            ("", "dst[0] = u32((mat2x2(vec2(1.0), vec2(2.0)) * vec2(f32(lane))).x);", "a matrix product"),
            ("", "dst[0] = u32(u64(lane));", "numbers of 64 bits"),
            ("@group(0) @binding(3) var picture: texture_2d<f32>;", "", "the address space `Handle`"),
        ] {
            let error = run(subject, items, body, &[0], 1).unwrap_err();
            assert!(
                error.kind() == ErrorKind::Unsupported && error.to_string().contains(name),
                "{name}: {error}"
            );
        }
    }
}

/// Software drivers divide and take roots exactly. Here the first guesses are as far off as a GPU's may be, and more.
#[test]
fn exact_arithmetic_needs_no_exact_hardware() {
    let random = &mut anywarp::internals::Random::new(5);
    let mut any =
        || (((random.signed() + 1.0) * 32768.0) as u32) << 16 | ((random.signed() + 1.0) * 32768.0) as u32;
    let whole = (0..4096).flat_map(|index| [(index / 64) as f32, (index % 64) as f32].map(f32::to_bits));
    let src: Vec<u32> = whole.chain((0..1 << 14).map(|_| any())).collect();
    let body = format!(
        "p.dst.height = src[0];
        for (var i = lane; i < {}u; i += {LANES}u) {{
            let a = bitcast<f32>(src[2u * i]); let b = bitcast<f32>(src[2u * i + 1u]);
            dst[3u * i] = bits_of(exact_quotient(a, b));
            dst[3u * i + 1u] = bits_of(exact_root(a));
            dst[3u * i + 2u] = bits_of(exact_remainder(a, b));
        }}",
        src.len() / 2
    );
    let exact = include_str!("../shaders/shared/exact.wgsl");
    assert_eq!([exact.matches(" / f32(").count(), exact.matches("sqrt(").count()], [2, 1]);
    for subject in adapters("exact arithmetic") {
        for error in ["0.9999995", "1.0000005"] {
            let items = [
                "struct View { row: u32, height: u32 } struct Params { dst: View } var<private> p: Params;",
                include_str!("../shaders/shared/numbers.wgsl"),
                &exact
                    .replace(" / f32(", &format!(" * {error} / f32("))
                    .replace("sqrt(", &format!("{error} * sqrt(")),
            ];
            let got = run(subject, &items.join("\n"), &body, &src, src.len() / 2 * 3).unwrap();
            for (pair, got) in src.chunks(2).zip(got.chunks(3)) {
                let [a, b] = [pair[0], pair[1]].map(f32::from_bits);
                for (want, got) in
                    [a / b, a.sqrt(), a % b].into_iter().zip(got.iter().map(|&bits| f32::from_bits(bits)))
                {
                    let is_same = got.to_bits() == want.to_bits() || (got.is_nan() && want.is_nan());
                    assert!(is_same, "{}: {a:e} and {b:e} give {got:e}, not {want:e}", subject.info());
                }
            }
        }
    }
}
