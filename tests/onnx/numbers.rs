//! NaN, infinity, small values and exact results through whole nodes. The expected values are PyTorch's.

use anywarp::{Array, Device, Tensor};

use crate::forge::*;
use crate::open;
use crate::support::devices;

const NAN: f32 = f32::NAN;
const INF: f32 = f32::INFINITY;

/// Nodes from `x` to `y`, with `; ` between; then `x`, which is `[1, 1, n]`; and `y`.
type Row = (&'static str, &'static [f32], &'static [f32]);

/// Each row runs on every device, and once with `x` as a constant.
fn check(tolerance: f32, rows: &[Row]) {
    let mut wrong = Vec::new();
    let constants = [("zero", 0.0), ("three", 3.0), ("six", 6.0), ("ten", 10.0), ("tiny", 1e-30)];
    let cases = devices().into_iter().map(|device| (device, false)).chain([(Device::cpu().unwrap(), true)]);
    for (device, is_constant) in cases {
        for &(lines, x, want) in rows {
            let mut parts = constants.map(|(name, value)| floats(name, &[], &[value])).to_vec();
            parts.push(if is_constant {
                floats("x", &[1, 1, x.len() as i64], x)
            } else {
                input("x", FLOAT, "1 1 n")
            });
            parts.push(integers("pads", &[6], &[0, 0, 1, 0, 0, 1]));
            parts.extend(lines.split("; ").map(node).chain([output("y")]));
            let given = [("x", Array::from(Tensor::new([1, 1, x.len()], x.to_vec()).unwrap()))];
            let outputs = open(&device, &model(&parts)).unwrap().run(&given[usize::from(is_constant)..]);
            let got = outputs.unwrap().remove("y").unwrap().into_tensor().into_vec();
            let is_near = |(got, want): (&f32, &f32)| {
                got == want || (got.is_nan() && want.is_nan()) || (got / want - 1.0).abs() < tolerance
            };
            if got.len() != want.len() || !got.iter().zip(want).all(is_near) {
                wrong.push(format!(
                    "{}, constant: {is_constant}: {lines} gives {got:?}, not {want:?}",
                    device.info()
                ));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn nan_and_infinity_pass_through() {
    const WILD: &[f32] = &[NAN, INF, -INF, 0.0];
    check(
        1e-6,
        &[
            ("y = Sigmoid x", WILD, &[NAN, 1.0, 0.0, 0.5]),
            ("y = Tanh x", WILD, &[NAN, 1.0, -1.0, 0.0]),
            ("y = Clip x zero six", WILD, &[NAN, 6.0, 0.0, 0.0]),
            ("y = Clip x three", WILD, &[NAN, INF, 3.0, 3.0]),
            ("y = Max three x", WILD, &[NAN, INF, 3.0, 3.0]),
            ("y = Min x three", WILD, &[NAN, 3.0, -INF, 0.0]),
            ("y = Elu x", WILD, &[NAN, INF, -1.0, 0.0]),
            ("y = HardSigmoid x", WILD, &[NAN, 1.0, 0.0, 0.5]),
            ("y = Sign x", WILD, &[NAN, 1.0, -1.0, 0.0]),
            ("y = Softplus x", &[NAN, INF, -INF], &[NAN, INF, 0.0]),
            ("y = Cast x to=9", WILD, &[1.0, 1.0, 1.0, 0.0]),
            ("y = GreaterOrEqual x zero", WILD, &[0.0, 1.0, 0.0, 1.0]),
            ("a = Equal x x; y = Where a x six", WILD, &[6.0, INF, -INF, 0.0]),
            ("y = Pad x pads", WILD, &[0.0, NAN, INF, -INF, 0.0, 0.0]),
            ("y = MaxPool x kernel_shape=2 pads=1,1", &[-INF, 1.0, NAN, 2.0], &[-INF, 1.0, NAN, NAN, 2.0]),
            ("y = ReduceMax x", &[1.0, NAN, 2.0], &[NAN]),
            ("y = ReduceMin x", &[1.0, NAN, 2.0], &[NAN]),
            ("y = ArgMax x axis=2", &[INF, NAN, NAN, 2.0], &[1.0]),
            ("y = ArgMin x axis=2", &[-INF, 1.0, NAN, 2.0], &[2.0]),
            ("y = Softmax x", &[1.0, NAN], &[NAN, NAN]),
            ("y = Softmax x", &[1.0, -INF], &[1.0, 0.0]),
            ("y = ReduceLogSumExp x", &[-INF, -INF], &[-INF]),
            ("a = Neg x; y = Reciprocal a", &[0.0, -0.0], &[-INF, INF]),
        ],
    );
}

#[test]
fn small_values_keep_their_digits() {
    const SMALL: &[f32] = &[-1e-20, -1e-7];
    check(
        2e-5,
        &[
            ("a = Softplus x; y = Log a", &[-17.0, -40.0, -80.0], &[-17.0, -40.0, -80.0]),
            ("a = Sigmoid x; y = Log a", &[-17.0, -85.0], &[-17.0, -85.0]),
            ("y = Tanh x", SMALL, SMALL),
            ("y = Elu x", SMALL, SMALL),
            ("y = Erf x", SMALL, &[-1.128_379_2e-20, -1.128_379_2e-7]),
            ("y = Mish x", &[-30.0], &[-2.807_287e-12]),
            ("y = Gelu x", &[-6.0, 1e-20], &[-5.919_526e-9, 5e-21]),
            ("y = Log x", &[1.000_000_1], &[1.192_092_8e-7]),
            ("y = Mod x tiny", &[-2.5e-31], &[7.5e-31]),
        ],
    );
}

#[test]
fn whole_results_are_exact() {
    check(
        0.0,
        &[
            ("y = Div x x", &[41.0, 47.0, 55.0], &[1.0; 3]),
            ("y = Pow ten x", &[3.0, 7.0, 0.0], &[1e3, 1e7, 1.0]),
            ("a = Cast x to=7; b = Cast three to=7; y = Pow a b", &[255.0, -10.0], &[16_581_375.0, -1e3]),
            ("y = Mod x three fmod=1", &[3e9, -41.0, 1e30], &[0.0, -2.0, 0.0]),
            ("y = Mean x x x x x x x", &[3.0, 41.0, 15.0], &[3.0, 41.0, 15.0]),
            ("y = ReduceMean x", &[1.0; 41], &[1.0]),
            ("y = AveragePool x kernel_shape=7 pads=3,3", &[255.0; 9], &[255.0; 9]),
            ("y = ReduceL2 x", &[9.0, 40.0], &[41.0]),
        ],
    );
}

#[test]
fn float64_constants_are_folded_in_float64() {
    // Many are read only when they are needed.
    for count in [2, 100] {
        let rows = [
            ("r = Sub near one", 1e-10),
            ("a = Neg near; r = Add a one", -1e-10),
            ("a = Mean near near near; r = Sub a one", 1e-10),
            ("a = CumSum near last; b = Floor a; r = Sub a b", 1e-10),
            ("a = MatMul near near; b = Floor a; r = Sub a b", 2e-10 * count as f32),
            ("a = Mul huge near; r = Div a huge", 1.0),
            ("a = Cast near to=1; b = Cast a to=11; r = Sub b one", 0.0),
        ];
        for (lines, want) in rows {
            let mut parts = vec![
                doubles("near", &[count], &vec![1.0 + 1e-10; count as usize]),
                doubles("one", &[], &[1.0]),
                doubles("huge", &[], &[1e300]),
                integers("last", &[], &[-1]),
                input("x", FLOAT, "1"),
                output("y"),
            ];
            parts.extend(lines.split("; ").chain(["f = Cast r to=1", "y = Mul x f"]).map(node));
            let model = open(&Device::cpu().unwrap(), &model(&parts)).unwrap();
            let got = model.run(&[("x", Tensor::new([1], vec![1.0]).unwrap().into())]).unwrap()["y"]
                .as_f32()
                .unwrap()[0];
            assert!((got - want).abs() <= 1e-4 * want.abs(), "{lines} of {count} gives {got:e}");
        }
    }
}

#[test]
fn nan_is_no_integer() {
    for device in devices() {
        let model =
            open(&device, &model(&[input("x", FLOAT, "n"), node("y = Cast x to=7"), output("y")])).unwrap();
        let error = model.run(&[("x", Tensor::new([3], vec![1.0, NAN, 2.0]).unwrap().into())]).unwrap_err();
        assert!(
            error.to_string().contains("(Cast): a result is not an integer"),
            "{}: {error}",
            device.info()
        );
    }
}
