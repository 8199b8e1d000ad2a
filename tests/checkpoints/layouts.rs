//! Where scripts put weights, and the ways that they spell them.

use crate::forge::*;
use crate::{expected, load};

#[test]
fn the_weights_are_found_and_unwrapped() {
    let (one, two) = (weights(&["w"]), weights(&["x", "y"]));
    let beside = |other: Vec<u8>| dict(&[("other", other), ("G", one.clone())]);
    let deep = [&b"N"[..], &[0x85; 200_000]].concat();
    let doubled = [&b"N"[..], &b"2\x86".repeat(100)].concat();
    let old_ordered = call("collections.OrderedDict", &[tuple(&[tuple(&[text("w"), view(0, &[], &[])])])]);
    let cases = [
        ("a usual key beats size", dict(&[("ema", two.clone()), ("model", one.clone())]), "w"),
        ("a stray tensor", dict(&[("loss", view(0, &[], &[])), ("model_state_dict", one.clone())]), "w"),
        ("nested", dict(&[("run", dict(&[("model", dict(&[("state_dict", one.clone())]))]))]), "w"),
        ("no usual key", dict(&[("D", one.clone()), ("G", two.clone())]), "x y"),
        ("in a tuple", tuple(&[int(3), one.clone()]), "w"),
        ("an optimiser, by name", dict(&[("optimizer", two.clone()), ("G", one.clone())]), "w"),
        ("an optimiser, by content", beside(dict(&[("state", two), ("param_groups", tuple(&[]))])), "w"),
        ("Python 2's OrderedDict", old_ordered, "w"),
        ("wrappers", weights(&["module._orig_mod.a._orig_mod.w", "_orig_mod.module.b"]), "a.w b"),
        ("a harness", weights(&["model.module.a", "model.module.b"]), "a b"),
        ("a wrapper around a part", weights(&["module.a", "b"]), "b module.a"),
        ("a part named model", weights(&["model.a", "b.module.c"]), "b.module.c model.a"),
        ("a call is only data", beside(call("builtins.print", &[text("hello")])), "w"),
        ("protocol 5", beside(b"\x96\x02\0\0\0\0\0\0\0ab\x98".into()), "w"),
        ("a cycle", beside(b"]q\0h\0a".into()), "w"),
        ("deep nesting", beside(deep), "w"),
        ("a tree of 2^100 shared leaves", beside(doubled), "w"),
    ];
    let mut failures = Vec::new();
    for (why, root, keys) in cases {
        for file in [legacy(&root), zipped(&root)] {
            let found = load(&file).map(|all| all.into_iter().map(|tensor| tensor.0).collect::<Vec<_>>());
            if !found.as_ref().is_ok_and(|found| found.join(" ") == keys) {
                failures.push(format!("{why}: {found:?}"));
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn tensors_are_converted() {
    let v2 = "torch._utils._rebuild_tensor_v2";
    // The storage's bytes 4 to 7 are 1.0: 00 00 80 3f.
    let typed = |class, count, at| call(v2, &view_of(class, count, at, &[], &[]));
    let untyped = view_of("torch.storage.UntypedStorage", 24, 3, &[], &[]);
    let v3 = [&untyped[..], &[b"\x89".into(), dict(&[]), global("torch.uint16")]].concat();
    let plain = tuple(&view_of("torch.FloatStorage", 6, 4, &[], &[]));
    let subclass = call("torch._tensor._rebuild_from_type_v2", &[global(v2), global("a.B"), plain]);
    let window = tuple(&[text("1"), int(2), int(4)]);
    let window =
        tuple(&[text("storage"), global("torch.FloatStorage"), text("0"), text("cpu"), int(6), window]);
    let window = call(v2, &[[window, b"Q".into()].concat(), int(1), tuple(&[]), tuple(&[])]);
    let cases: [(_, _, &[f32]); _] = [
        ("transposed", view(0, &[3, 2], &[1, 3]), &[0.0, 3.0, 1.0, 4.0, 2.0, 5.0]),
        ("any stride on a side of one", view(1, &[2, 1], &[2, i64::MAX]), &[1.0, 3.0]),
        ("int8", typed("torch.CharStorage", 24, 6), &[-128.0]),
        ("uint8", typed("torch.ByteStorage", 24, 6), &[128.0]),
        ("int16", typed("torch.ShortStorage", 12, 3), &[16256.0]),
        ("int32", typed("torch.IntStorage", 6, 1), &[1_065_353_216.0]),
        ("uint16", call("torch._utils._rebuild_tensor_v3", &v3), &[16256.0]),
        ("a subclass", subclass, &[4.0]),
        ("an old parameter", call("torch.nn.parameter.Parameter", &[view(5, &[], &[])]), &[5.0]),
        ("a window on a storage", window, &[3.0]),
    ];
    let wrong = |(why, tensor, values): (_, _, &[f32])| {
        let found = load(&zipped(&dict(&[("w", tensor)]))).map(|all| all[0].2.clone());
        let bits: Vec<_> = values.iter().map(|value| value.to_bits()).collect();
        (found.as_ref().ok() != Some(&bits)).then(|| format!("{why}: {found:?}"))
    };
    let failures: Vec<_> = cases.into_iter().filter_map(wrong).collect();
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn archives_may_be_zipped_again() {
    for case in ["plain", "views", "fp16"] {
        let mut files = unzipped(&format!("{case}.zip.pth"));
        files.push(("__MACOSX/a/._data.pkl".into(), vec![0; 9]));
        for file in [stored(&files, true), deflated(&files)] {
            assert_eq!(load(&file).unwrap(), expected(&format!("{case}/")), "{case}");
        }
    }
}
