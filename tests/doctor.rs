//! `anywarp doctor`, on machines and on compiled extensions. `tests/compilers/fatbins.py` tries real ones.
#![cfg(all(feature = "cli", feature = "cuda", target_os = "linux"))]

mod support;

use serde_json::{Value, json};
use support::machine::{Machine, cuda, vulkan};
use support::scratch::Scratch;

fn backend<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["backends"].as_array().unwrap().iter().find(|api| api["backend"] == name).unwrap()
}

#[test]
fn a_machine_is_explained() {
    let scratch = Scratch::new();
    let report = cuda("cards=61").json(&scratch, "doctor");
    let adapter = &report["devices"][0]["adapters"][0];
    assert!(adapter["passed"] == true && adapter["driver"] == "CUDA 12.4, sm_61", "{adapter}");
    assert_eq!(adapter["limits"]["memory_bytes"], 8_u64 << 30);
    assert_eq!((&report["auto"]["index"], &report["auto"]["backend"]), (&json!(0), &json!("cuda")));
    assert!(backend(&report, "cuda")["usable"] == true && backend(&report, "vulkan")["usable"] == false);

    for (machine, words) in [
        (cuda("version=8000"), ["too old", "install a current NVIDIA driver"]),
        (cuda("start=no-device"), ["finds no card", "--gpus all"]),
        (cuda("wrong=correlation"), ["self-check: FAILED", "update the graphics driver"]),
        (cuda("start=stub"), ["no vulkan device", "libvulkan1"]),
    ] {
        let ran = machine.run(&scratch, "doctor");
        assert!(
            ran.code == Some(0) && ran.err.is_empty() && words.iter().all(|word| ran.out.contains(word)),
            "{ran:?}"
        );
        assert!(ran.out.trim_end().ends_with("(cpu)"), "{ran:?}");
        assert_eq!(backend(&machine.json(&scratch, "doctor"), "cuda")["usable"], false);
    }

    let settings = Machine { variables: &[("ANYWARP_BACKEND", "gl")], ..cuda("") };
    let ran = settings.run(&scratch, "doctor");
    assert!(
        ran.out.contains("ANYWARP_BACKEND=gl") && ran.out.contains("your settings pick nothing: no gl"),
        "{ran:?}"
    );
}

#[test]
fn each_api_of_a_card_is_checked() {
    let Some(machine) = vulkan("wrong,0") else { return };
    let report = Machine { cuda: Some(""), ..machine }.json(&Scratch::new(), "doctor");
    let adapters = report["devices"][0]["adapters"].as_array().unwrap();
    let found: Vec<_> =
        adapters.iter().map(|adapter| json!([adapter["backend"], adapter["passed"]])).collect();
    assert_eq!(found, [json!(["vulkan", false]), json!(["cuda", true])]);
    assert_eq!(report["auto"]["backend"], "cuda");
}

/// Modules are split by `;`, and their images by spaces: `sm_86`, `sm_90a`, or `compute_75@8.4` with PTX's version.
fn fatbins(modules: &str) -> Vec<u8> {
    let image = |name: &str| {
        let (name, version) = name.split_once('@').unwrap_or((name, "1.7"));
        let (form, architecture) = name.split_once('_').unwrap();
        let mut bytes = vec![0; 64 + 24];
        (bytes[0], bytes[4], bytes[8]) = (if form == "sm" { 2 } else { 1 }, 64, 24);
        (bytes[24], bytes[26]) = (version[2..].parse().unwrap(), version[..1].parse().unwrap());
        bytes[28] = architecture.trim_end_matches(['a', 'f']).parse().unwrap();
        bytes[42] = u8::from(name.ends_with('a')) << 4 | u8::from(name.ends_with('f')) << 5;
        bytes
    };
    let container = |images: &str| {
        let body: Vec<u8> = images.split_whitespace().flat_map(image).collect();
        [&[0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0][..], &(body.len() as u64).to_le_bytes(), &body, &[0; 8]]
            .concat()
    };
    modules.split(';').flat_map(container).collect()
}

fn put(bytes: &mut [u8], at: usize, number: usize) {
    bytes[at..at + 4].copy_from_slice(&(number as u32).to_le_bytes());
}

/// A library that no loader would take: it has only a table of names and one section.
fn elf(section: &str, data: &[u8]) -> Vec<u8> {
    let (mut head, names) = (vec![0; 256], format!("\0{section}\0"));
    head[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
    let table = [(16, 62 << 16 | 3), (20, 1), (40, 64), (52, 64), (56, 64 << 16), (60, 1 << 16 | 3)];
    let sections = [
        (132, 3),
        (152, 256),
        (160, names.len()),
        (192, 1),
        (196, 1),
        (216, 256 + names.len()),
        (224, data.len()),
    ];
    table.into_iter().chain(sections).for_each(|(at, number)| put(&mut head, at, number));
    [&head, names.as_bytes(), data].concat()
}

/// The same for Windows.
fn pe(data: &[u8]) -> Vec<u8> {
    let mut head = vec![0; 512];
    for (at, text) in [(0, "MZ"), (64, "PE"), (200, ".nv_fatb")] {
        head[at..at + text.len()].copy_from_slice(text.as_bytes());
    }
    let numbers = [
        (60, 64),
        (68, 1 << 16 | 0x8664),
        (84, 112),
        (88, 0x20b),
        (208, data.len()),
        (216, data.len()),
        (220, 512),
    ];
    numbers.into_iter().for_each(|(at, number)| put(&mut head, at, number));
    [&head, data].concat()
}

#[test]
fn an_extension_is_held_against_a_card() {
    let scratch = Scratch::new();
    for (why, modules, card, verdict) in [
        ("FlowNet2's own list, on Ampere", "sm_50 sm_52 sm_60 sm_61 sm_70", "cards=86", "missing"),
        ("its own architecture", "sm_75 sm_86", "cards=86", "machine_code"),
        ("an earlier minor version", "sm_80", "cards=89", "machine_code"),
        ("a later minor version", "sm_86", "cards=80", "missing"),
        ("not on a Jetson", "sm_80 sm_86", "cards=87", "missing"),
        ("earlier PTX", "sm_70 compute_70@6.4", "cards=120", "ptx"),
        ("later PTX", "compute_86@7.1", "cards=75", "missing"),
        ("PTX from a newer toolkit", "compute_75@8.5", "cards=86", "driver_too_old"),
        ("PTX from the driver's own", "compute_75@8.4", "cards=86", "ptx"),
        ("machine code needs no newer driver", "sm_86 compute_86@8.8", "cards=86", "machine_code"),
        ("for one architecture only", "sm_90a compute_90a@8.0", "cards=120", "missing"),
        ("for one family", "compute_100f@8.8", "cards=103,version=12090", "ptx"),
        ("and not for the next", "compute_100f@8.8", "cards=120,version=12090", "missing"),
        ("one source file was built for less", "sm_75 sm_86; sm_75", "cards=86", "partly"),
    ] {
        scratch.write("ext.so", elf(".nv_fatbin", &fatbins(modules)));
        let found = &cuda(card).json(&scratch, "doctor ext.so")["cards"][0];
        let covered = ["machine_code", "ptx"].contains(&verdict);
        assert_eq!((&found["verdict"], &found["covered"]), (&json!(verdict), &json!(covered)), "{why}");
    }
}

#[test]
fn every_kind_of_library_is_read() {
    let (scratch, code) =
        (Scratch::new(), fatbins("sm_70 sm_52 compute_70@6.4; sm_52 sm_100f compute_70@7.0"));
    for (name, bytes) in [
        ("a.so", elf(".nv_fatbin", &code)),
        ("a.o", elf("__nv_relfatbin", &code)),
        ("a.pyd", pe(&code)),
        ("a.fatbin", code),
    ] {
        scratch.write(name, bytes);
        let report = scratch.json(&format!("doctor {name} --arch 6.1"));
        assert_eq!(report["architectures"], json!(["sm_52", "sm_70", "sm_100f", "compute_70"]), "{name}");
        assert!(report["modules"] == 2 && report["cards"][0]["verdict"] == "missing", "{report}");
    }
    let said = scratch.printed("doctor a.so --arch sm_61");
    assert!(
        said.contains("no kernel image is available") && said.contains("TORCH_CUDA_ARCH_LIST=\"6.1+PTX\""),
        "{said}"
    );
    let said = cuda("start=no-device").run(&scratch, "doctor a.so").out;
    assert!(
        said.contains("sm_52, sm_70") && said.contains("finds no card") && said.contains("--arch"),
        "{said}"
    );
    assert!(scratch.printed("doctor /proc/self/exe").contains("no CUDA kernels"));
}

#[test]
fn a_damaged_extension_is_refused() {
    let (scratch, code) = (Scratch::new(), fatbins("sm_70 sm_75"));
    let with = |at: usize, number: usize| {
        let mut code = code.clone();
        put(&mut code, at, number);
        elf(".nv_fatbin", &code)
    };
    scratch.write("cut.so", &elf(".nv_fatbin", &code)[..300]);
    scratch.write("long.so", with(12, u32::MAX as usize));
    scratch.write("endless.so", with(20, 0));
    scratch.write("huge.so", with(28, u32::MAX as usize));
    scratch.write("empty.so", "");
    scratch.write("folder/ext.whl", "PK\x03\x04");
    scratch.assert_refused(&[
        ("doctor cut.so", 1, &["cut.so", "truncated or damaged"]),
        ("doctor long.so", 1, &["truncated or damaged"]),
        ("doctor endless.so", 1, &["truncated or damaged"]),
        ("doctor huge.so", 1, &["truncated or damaged"]),
        ("doctor empty.so", 1, &["not a compiled library"]),
        ("doctor folder/ext.whl", 1, &["unpack a wheel"]),
        ("doctor folder", 1, &["not a file"]),
        ("doctor absent.so", 1, &["absent.so"]),
        ("doctor cut.so --arch ampere", 2, &["sm_86 or 8.6"]),
        ("doctor --arch sm_86", 2, &["FILE"]),
    ]);
}
