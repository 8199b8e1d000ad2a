//! Integers and booleans through whole nodes, and tensors whose lengths have no small factors. The expected values are NumPy's.

use anywarp::{Array, Device, Tensor};

use crate::forge::*;
use crate::open;
use crate::support::devices;

/// The least integer that no `f32` holds.
const ODD: i64 = (1 << 24) + 1;
const MAX: i64 = i32::MAX as i64;
const MIN: i64 = i32::MIN as i64;

/// Runs nodes from `x`, which is a vector, to `y`. They have `; ` between them, and numbers as operands are constants.
fn run(device: &Device, lines: &str, x: &[i64], is_constant: bool) -> Result<Vec<i64>, String> {
    let mut parts =
        vec![if is_constant { integers("x", &[x.len() as i64], x) } else { input("x", INT64, "n") }];
    let mut operands: Vec<&str> = lines.split([' ', ';']).collect();
    operands.sort_unstable();
    operands.dedup();
    for word in operands {
        let Ok(numbers) =
            word.trim_matches(['[', ']']).split(',').map(str::parse).collect::<Result<Vec<i64>, _>>()
        else {
            continue;
        };
        parts.push(integers(word, &[numbers.len() as i64][..usize::from(word.starts_with('['))], &numbers));
    }
    parts.extend(lines.split("; ").map(node).chain([output("y")]));
    let given = [("x", Array::integers([x.len()], x).unwrap())];
    let outputs = open(device, &model(&parts)).unwrap().run(&given[usize::from(is_constant)..]);
    let y = outputs.map_err(|error| error.to_string())?.remove("y").unwrap();
    Ok(y.as_bool()
        .map_or_else(|| y.as_i64().unwrap().to_vec(), |all| all.iter().map(|&one| one.into()).collect()))
}

/// Every device, and then the host, which folds.
fn places() -> impl Iterator<Item = (Device, bool)> {
    devices().into_iter().map(|device| (device, false)).chain([(Device::cpu().unwrap(), true)])
}

#[test]
fn integers_are_exact_to_32_bits() {
    let rows: &[(&str, &[i64], &[i64])] = &[
        ("y = Add x 2", &[ODD, MAX - 2, MIN], &[ODD + 2, MAX, MIN + 2]),
        ("y = Mul x x", &[46_339, -4097], &[2_147_302_921, 16_785_409]),
        ("y = Div x -7", &[MAX, MIN, 6], &[-306_783_378, 306_783_378, 0]),
        ("y = Mod x 2147483647", &[-1, MAX - 1, MIN], &[MAX - 1, MAX - 1, MAX - 1]),
        ("y = Mod x -10 fmod=1", &[ODD, -ODD], &[7, -7]),
        ("y = Pow x 19", &[3, -2, 0], &[1_162_261_467, -524_288, 0]),
        ("a = Neg x; b = Relu a; y = Abs b", &[-MAX, 5], &[MAX, 0]),
        ("y = Clip x 16777217 9223372036854775807", &[1, MAX], &[ODD, MAX]),
        ("a = Min x 9223372036854775807; y = Max -9223372036854775807 a", &[MIN, MAX], &[MIN, MAX]),
        ("a = Less x 4294967296; b = Less 4294967296 x; y = Xor a b", &[MIN, MAX], &[1, 1]),
        ("a = ReduceMax x keepdims=0; y = Clip [1,99] a", &[5, 7], &[7, 99]),
        ("a = Cast x to=2; y = ReduceMean a", &[200, 255, 100], &[185]),
        ("y = ReduceL2 x", &[3000, -4], &[3000]),
        ("a = Reshape x [1,2]; b = Reshape x [2,1]; y = Gemm a b alpha=0.5", &[3, 5], &[17]),
        (
            "a = Reshape x [1,1,2,2]; g = Reshape [1,-1] [1,1,1,2]; f = Cast g to=1; y = GridSample a f mode=nearest align_corners=1",
            &[1, 2, 3, 4],
            &[2],
        ),
        ("y = Equal x 16777216", &[ODD, ODD - 1], &[0, 1]),
        (
            "a = Less x 0; b = Greater x -9; c = Xor a b; d = Not c; y = Where d x -1",
            &[-ODD, -3, ODD],
            &[-1, -3, -1],
        ),
        ("y = MatMul x [10001,-9999]", &[10_001, 10_003], &[4]),
        ("y = ReduceSum x", &[ODD - 2, ODD - 3, 2 - ODD], &[ODD - 3]),
        ("y = ReduceMean x", &[ODD, ODD + 2], &[ODD + 1]),
        ("y = ArgMax x", &[ODD - 1, ODD, ODD - 1], &[1]),
        ("y = CumSum x 0 exclusive=1 reverse=1", &[9, ODD, 1, 1], &[ODD + 2, 2, 1, 0]),
        ("y = Pad x [1,1] 2147483647", &[-1, 2], &[MAX, -1, 2, MAX]),
        ("y = Pad x [2,0] mode=reflect", &[ODD, -2, -ODD], &[-ODD, -2, ODD, -2, -ODD]),
        ("a = Concat x x axis=0; y = Slice a [2] [-9] [0] [-1]", &[-1, ODD], &[-1, ODD, -1]),
        ("y = ScatterElements x [1,1] [16777217,2] reduction=add", &[-5, 4], &[-5, ODD + 6]),
        ("a = Cast x to=1; y = Cast a to=7", &[ODD, ODD + 2, MIN], &[ODD - 1, ODD + 3, MIN]),
        ("a = Cast x to=10; y = Cast a to=7", &[2049, 2051, -65_519], &[2048, 2052, -65_504]),
        ("a = Cast x to=16; y = Cast a to=7", &[257, 259], &[256, 260]),
    ];
    for (device, is_constant) in places() {
        for &(lines, x, want) in rows {
            assert_eq!(
                run(&device, lines, x, is_constant).as_deref(),
                Ok(want),
                "{}, {is_constant}: {lines}",
                device.info()
            );
        }
    }
}

#[test]
fn constants_are_exact_to_64_bits() {
    let rows: [(&str, &[i64], &[i64]); 5] = [
        ("y = Identity x", &[1_700_000_000_123_456_789], &[1_700_000_000_123_456_789]),
        ("y = Mod x 10", &[(1 << 53) + 1], &[3]),
        ("y = Mul x 3000000019", &[3_000_000_001], &[9_000_000_060_000_000_019]),
        ("a = Squeeze x; b = Add a 5; y = Range a b 2", &[1 << 60], &[1 << 60, (1 << 60) + 2, (1 << 60) + 4]),
        ("y = ReduceMin x", &[i64::MAX, i64::MAX - 1], &[i64::MAX - 1]),
    ];
    for (lines, x, want) in rows {
        assert_eq!(run(&Device::cpu().unwrap(), lines, x, true).as_deref(), Ok(want), "{lines}");
    }
}

#[test]
fn overflow_and_division_by_zero_name_the_node() {
    const OVERFLOW: &str = "not an integer of";
    for (device, is_constant) in places() {
        let most = if is_constant { i64::MAX } else { MAX };
        let rows: [(&str, &[i64], &str); 10] = [
            ("z = Add x 1; y = Sub z 1", &[0, most], OVERFLOW),
            ("z = Mul x x; y = Less z 0", &[most / 999], OVERFLOW),
            ("z = Neg x; y = Identity z", &[-most - 1], OVERFLOW),
            ("z = Div x -1; y = Identity z", &[-most - 1], OVERFLOW),
            ("z = Pow x 64; y = Identity z", &[1, 2], OVERFLOW),
            ("z = ReduceSum x; y = Identity z", &[most, 1], OVERFLOW),
            ("z = MatMul x x; y = Identity z", &[most / 2, 1], OVERFLOW),
            ("z = Div 7 x; y = Mul z 0", &[1, 0], "divided by zero"),
            ("z = Mod 7 x; y = Identity z", &[0], "divided by zero"),
            ("a = Cast x to=3; z = Add a a; y = Identity z", &[64], "128 is outside -128 to 127"),
        ];
        for (lines, x, words) in rows {
            let error = run(&device, lines, x, is_constant).unwrap_err();
            assert!(
                error.contains("node \"make z\"") && error.contains(words),
                "{}: {lines}: {error}",
                device.info()
            );
        }
    }
    let cpu = Device::cpu().unwrap();
    assert!(run(&cpu, "y = Neg x", &[MAX + 1], false).unwrap_err().contains("2147483648, which is outside"));
    assert!(
        run(&cpu, "y = Add x 2147483648", &[0], false)
            .unwrap_err()
            .contains("(Add): the integer 2147483648 is beyond")
    );
}

#[test]
fn no_length_is_refused_for_its_factors() {
    const PRIME: usize = 4_194_319;
    let nodes = [
        "relu = Relu x",
        "backwards = Slice x last first zero last",
        "padded = Pad x pads",
        "rows = Expand x two",
        "sums = ReduceSum rows zero",
        "total = ReduceSum relu",
        "tenths = Mul relu tenth",
        "dot = MatMul tenths relu",
    ];
    let mut parts =
        vec![input("x", FLOAT, "n"), integers("pads", &[2], &[1, 0]), integers("two", &[2], &[2, 1])];
    parts.push(floats("tenth", &[], &[0.1]));
    parts.extend(
        [("zero", 0), ("last", -1), ("first", i64::MIN)].map(|(name, value)| integers(name, &[1], &[value])),
    );
    parts.extend(
        nodes
            .map(node)
            .into_iter()
            .chain(["relu", "backwards", "padded", "sums", "total", "dot"].map(output)),
    );
    let x: Vec<f32> = (0..PRIME).map(|index| (index % 3) as f32 - 1.0).collect();
    let given = Tensor::new([PRIME], x.clone()).unwrap();
    for device in devices() {
        let outputs = open(&device, &model(&parts)).unwrap().run(&[("x", (&given).into())]).unwrap();
        let is = |name: &str, want: &mut dyn Iterator<Item = f32>| {
            assert!(outputs[name].as_f32().unwrap().iter().copied().eq(want), "{}: {name}", device.info());
        };
        is("relu", &mut x.iter().map(|value| value.max(0.0)));
        is("backwards", &mut x.iter().rev().copied());
        is("padded", &mut [0.0].into_iter().chain(x.iter().copied()));
        is("sums", &mut x.iter().map(|value| 2.0 * value));
        let dot = outputs["dot"].as_f32().unwrap()[0] / (PRIME / 3) as f32;
        assert!((dot - 0.1).abs() < 1e-4, "{}: {dot}", device.info());
        is("total", &mut [(PRIME / 3) as f32].into_iter());
    }
}

#[test]
fn a_transposition_may_move_any_number_of_axes() {
    let x: Vec<i64> = (0..256).collect();
    let want: Vec<i64> = (0..=255_u8).map(|index| index.reverse_bits().into()).collect();
    for (device, is_constant) in places() {
        assert_eq!(
            run(&device, "a = Reshape x [2,2,2,2,2,2,2,2]; y = Transpose a", &x, is_constant).as_ref(),
            Ok(&want)
        );
    }
}
