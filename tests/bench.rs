//! `anywarp bench`, its files, and `anywarp flow --profile`. Nothing here depends on how long anything takes.
#![cfg(feature = "cli")]

mod support;

use serde_json::{Value, json};
use support::scratch::{SIZE, Scratch};
use support::weights::{entries, write};
use support::{SUBJECTS, in_repository};

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

fn stored() -> Value {
    serde_json::from_slice(&std::fs::read(in_repository("tests/results/format-1.json")).unwrap()).unwrap()
}

/// Every field's path.
fn fields(value: &Value, path: &str) -> Vec<String> {
    let below: Vec<_> = match value {
        Value::Object(members) => {
            members.iter().flat_map(|(key, value)| fields(value, &format!("{path}.{key}"))).collect()
        }
        Value::Array(items) => items.iter().flat_map(|item| fields(item, path)).collect(),
        _ => Vec::new(),
    };
    [vec![path.to_owned()], below].concat()
}

#[test]
fn every_device_is_checked_and_timed() {
    let scratch = Scratch::new();
    for info in SUBJECTS.iter().map(|subject| subject.info()) {
        let line = format!(
            "bench --json --case channelnorm,RAFT-small --size 64x64 --seconds 0 --backend {}",
            info.backend
        );
        let report: Value = serde_json::from_str(&scratch.printed(&line)).unwrap();
        let device =
            report["devices"].as_array().unwrap().iter().find(|device| device["name"] == *info.name).unwrap();
        assert_eq!((&report["format_version"], &device["driver"]), (&json!(1), &json!(info.driver)));
        let results = device["results"].as_array().unwrap();
        assert_eq!(
            results.iter().map(|result| &result["work"]).collect::<Vec<_>>(),
            ["3x384x1024", "64x64, 12 iterations"]
        );
        for times in results.iter().map(|result| &result["times"]) {
            assert!(
                number(&times["error"]) < 1e-3 && times["runs"] == 3 && number(&times["setup_ms"]) > 0.0,
                "{times}"
            );
            assert_eq!(times["transfer"].is_null(), info.backend == anywarp::Backend::Cpu);
        }
        // Three planes are read and one is written, with a multiply-add for each value read.
        let (times, pixels) = (&results[0]["times"], 384.0 * 1024.0);
        let amount =
            |rate: &str| 1e6 * number(&times[rate]) * number(&times["compute"]["median_ms"]) / pixels;
        assert!((amount("gflops") - 6.0).abs() < 1e-6 && (amount("gbps") - 16.0).abs() < 1e-6, "{times}");
        let shares =
            ["gflops", "gbps"].map(|rate| number(&times[rate]) / number(&device[format!("peak_{rate}")]));
        assert!((number(&times["peak_share"]) / shares[0].max(shares[1]) - 1.0).abs() < 1e-9);

        let (now, promised) = (fields(&report, ""), fields(&stored(), ""));
        let is_due = |field: &&String| !(field.contains(".transfer.") && times["transfer"].is_null());
        assert_eq!(promised.iter().filter(is_due).find(|field| !now.contains(field)), None);
    }
}

#[test]
fn real_weights_give_a_table_and_a_page() {
    let scratch = Scratch::new();
    write(&scratch.path("raft.safetensors"), &entries("RAFT small"));
    let table = scratch
        .printed("bench --weights raft.safetensors --iterations 2 --size 70x64 --seconds 0 --html out.html");
    let page = String::from_utf8(scratch.read("out.html")).unwrap();
    for text in [&table, &page] {
        assert!(
            ["RAFT small", "70x64, 2 iterations", "GFLOP/s"].iter().all(|words| text.contains(words)),
            "{text}"
        );
        assert!(!text.contains("channelnorm"));
    }
    assert!(
        page.contains("<svg>")
            && ["http", "src=", "href=", "<script"].iter().all(|word| !page.contains(word))
    );
}

#[test]
fn results_of_the_first_format_are_compared() {
    let scratch = Scratch::new();
    let mut other = stored();
    let text = other.to_string();
    scratch.write("a.json", &text);
    scratch.write(
        "utf16.json",
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    // Another machine, whose processor takes a quarter of the time on the first case and lacks the last.
    let cpu = &mut other["devices"][0];
    (cpu["name"], cpu["added_later"]) = (json!("Other"), json!(true));
    cpu["results"].as_array_mut().unwrap().pop();
    let time = &mut cpu["results"][0]["times"]["total"]["median_ms"];
    *time = json!(number(time) / 4.0);
    other["devices"].as_array_mut().unwrap().reverse();
    other["devices"].as_array_mut().unwrap().remove(0);
    scratch.write("b.json", other.to_string());

    let compare = |files: &str| {
        serde_json::from_str::<Value>(&scratch.printed(&format!("bench compare {files} --json"))).unwrap()
    };
    let same = compare("a.json utf16.json");
    for (comparison, device) in
        same["comparisons"].as_array().unwrap().iter().zip(stored()["devices"].as_array().unwrap())
    {
        let timed = device["results"].as_array().unwrap().iter().filter(|result| result["status"] == "ok");
        assert_eq!(
            (comparison["cases"].as_array().unwrap().len(), number(&comparison["ratio"])),
            (timed.count(), 1.0)
        );
    }
    let cpu = &compare("a.json b.json")["comparisons"][0];
    assert!(
        cpu["b"].as_str().unwrap().starts_with("Other (cpu)")
            && cpu["unmatched"].as_array().unwrap().len() == 1
    );
    assert!((number(&cpu["cases"][0]["ratio"]) - 4.0).abs() < 1e-9);
    assert_eq!([&cpu["cases"][0]["verdict"], &cpu["cases"][1]["verdict"]], ["faster", "same"]);
    let table = scratch.printed("bench compare b.json a.json");
    assert!(
        ["slower", "only B timed raft-small", "not compared, B: llvmpipe"]
            .iter()
            .all(|words| table.contains(words)),
        "{table}"
    );
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let scratch = Scratch::new();
    let text = stored().to_string();
    scratch.write("a.json", &text);
    scratch.write("cut.json", &text[..text.len() / 2]);
    scratch.write("newer.json", r#"{"format_version": 99}"#);
    scratch.write("parity.json", r#"{"cases": []}"#);
    scratch.write("sized.json", text.replace(r#""work":""#, r#""work":"9"#));
    scratch.assert_refused(&[
        ("bench --case conv", 2, &["conv-256"]),
        ("bench --size 64", 2, &["1920x1080"]),
        ("bench --seconds nan", 2, &["seconds"]),
        ("bench --case builtin --size 99999x99999", 1, &["99999"]),
        ("bench --html none/out.html", 1, &["does not exist"]),
        ("bench --weights a.json --html a.json", 1, &["also the input"]),
        ("bench --case channelnorm --max-memory 1K", 1, &["nothing ran", "budget"]),
        ("bench compare a.json", 2, &["B.json"]),
        ("bench compare a.json none.json", 1, &["none.json", "no such file"]),
        ("bench compare cut.json a.json", 1, &["cut.json", "anywarp bench --json"]),
        ("bench compare a.json parity.json", 1, &["parity.json", "not a benchmark"]),
        ("bench compare a.json newer.json", 1, &["version 99", "update"]),
        ("bench compare a.json sized.json", 1, &["no timed case in common"]),
        ("flow . -o out --profile", 2, &["<B>"]),
    ]);
}

#[test]
fn a_profile_names_each_layer_and_changes_no_flow() {
    let scratch = Scratch::new();
    scratch.frames(".", SIZE, &[0.0, 2.0]);
    write(&scratch.path("raft.safetensors"), &entries("RAFT small"));
    for backend in SUBJECTS.iter().map(|subject| subject.info().backend) {
        let line = format!("flow 0.png 1.png --weights raft.safetensors --iterations 3 --backend {backend}");
        let report: Value =
            serde_json::from_str(&scratch.printed(&format!("{line} -o a.flo --profile --json"))).unwrap();
        let layers = report["profile"]["layers"].as_array().unwrap();
        let calls = |name: &str| {
            layers.iter().find(|layer| layer["name"] == name).map(|layer| number(&layer["calls"]))
        };
        assert_eq!(
            ["fnet.conv1", "cnet.conv1", "update_block.flow_head.conv1"].map(calls),
            [2.0, 1.0, 3.0].map(Some)
        );
        assert!(layers.iter().all(|layer| number(&layer["ms"]) > 0.0 && layer["variant"] != ""), "{report}");
        assert!(!scratch.printed(&format!("{line} -o b.flo")).contains("corr_lookup"));
        assert_eq!(scratch.read("a.flo"), scratch.read("b.flo"));
    }
    assert!(scratch.printed("flow 0.png 1.png -o a.flo --profile").contains("flow_relax"));
}
