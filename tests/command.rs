//! The `anywarp` command as a user runs it.
#![cfg(feature = "cli")]

mod support;

use std::fs;
use std::process::Command;

use anywarp::{FlowField, Frame};
use serde_json::Value;
use support::in_repository;
use support::scratch::Scratch;

/// A folder with the sample pair as `a.png` and `b.png`, on a machine with no graphics driver.
struct Folder(tempfile::TempDir);

#[derive(Debug)]
struct Ran {
    code: i32,
    out: String,
    err: String,
}

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for (from, to) in [("frame1.png", "a.png"), ("frame2.png", "b.png"), ("truth.kitti.png", "truth.png")]
        {
            folder.write(to, &fs::read(in_repository("examples/sample").join(from)).unwrap());
        }
        folder
    }

    fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    fn contents(&self) -> Vec<(std::path::PathBuf, Vec<u8>)> {
        let paths = self.0.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
        let mut files: Vec<_> =
            paths.map(|path| (path.clone(), fs::read(path).unwrap_or_default())).collect();
        files.sort();
        files
    }

    /// Words are split at spaces. In a word, `+` stands for a space.
    fn run(&self, line: &str) -> Ran {
        let mut command = Command::new(env!("CARGO_BIN_EXE_anywarp"));
        command.current_dir(self.0.path()).env_remove("ANYWARP_BACKEND").env_remove("ANYWARP_DEVICE");
        for variable in ["VK_ICD_FILENAMES", "VK_DRIVER_FILES", "__EGL_VENDOR_LIBRARY_FILENAMES"] {
            command.env(variable, self.path("no driver.json"));
        }
        command.env("CUDA_VISIBLE_DEVICES", "");
        let output = command.args(line.split(' ').map(|word| word.replace('+', " "))).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
    }

    fn json(&self, line: &str) -> Value {
        let ran = self.run(&format!("{line} --json"));
        assert_eq!(ran.code, 0, "{ran:?}");
        serde_json::from_str(&ran.out).unwrap()
    }
}

#[test]
fn flow_writes_every_format_and_eval_scores_them() {
    let folder = Folder::new();
    let report = folder.json("flow a.png b.png -o f.flo -o f.PFM -o f.npy -o f.kitti.png -o été+1.png");
    assert_eq!((&report["width"], &report["height"]), (&384.into(), &256.into()));
    assert!(
        report["device"].is_string()
            && report["setup_ms"].is_number()
            && report["run_ms"].as_f64() > Some(0.0)
    );
    // Elsewhere, the system's own graphics API cannot be hidden.
    assert!(report["backend"] == "cpu" || !cfg!(target_os = "linux"));

    for name in ["f.flo", "f.PFM", "f.npy", "f.kitti.png"] {
        assert!(folder.json(&format!("eval {name} f.flo"))["epe"].as_f64().unwrap() < 0.01, "{name}");
    }
    let score = folder.json("eval f.flo truth.png");
    assert!(score["epe"].as_f64().unwrap() < 0.5 && score["outliers"].as_f64().unwrap() < 4.0, "{score}");
    assert!(folder.run("eval f.flo truth.png").out.starts_with("epe 0."));

    assert_eq!(folder.run("convert f.npy again.png").code, 0);
    assert_eq!(fs::read(folder.path("again.png")).unwrap(), fs::read(folder.path("été 1.png")).unwrap());
    assert_eq!(Frame::open(folder.path("again.png")).unwrap().width(), 384);
}

#[test]
fn the_format_and_name_of_a_frame_do_not_change_the_flow() {
    let folder = Folder::new();
    let second = image::open(folder.path("b.png")).unwrap().into_rgb8();
    folder.write("my clip/deuxième.JPG", &[b"P6 384 256 255\n", second.as_raw().as_slice()].concat());
    let plain = folder.run("flow a.png b.png -o plain.flo --backend cpu");
    assert!(
        plain.out.contains("384x256 by the built-in estimator on ")
            && plain.out.contains(" ms")
            && plain.err.is_empty(),
        "{plain:?}"
    );
    folder.json("flow a.png my+clip/deuxième.JPG -o mixed.flo --backend CPU --threads 3");
    let [plain, mixed] = ["plain.flo", "mixed.flo"].map(|name| FlowField::open(folder.path(name)).unwrap());
    assert!(plain.as_slice() == mixed.as_slice());
}

#[test]
fn a_checkpoint_is_used_whatever_its_name() {
    let folder = Folder::new();
    support::weights::write(&folder.path("net.npy"), &support::weights::entries("RAFT small"));
    let report = folder.json("flow a.png b.png --weights net.npy --iterations 2 --scale 0.25 -o f.flo");
    assert_eq!((&report["model"], &report["width"]), (&"RAFT small".into(), &384.into()));
    assert_eq!(FlowField::open(folder.path("f.flo")).unwrap().height(), 256);
    for (flags, code, words) in [
        ("--weights net.npy -o net.npy", 1, "input"),
        ("--weights net.npy --max-memory 10M -o g.flo", 1, "--scale"),
        ("--weights truth.png -o g.flo", 1, "truth.png"),
        ("--iterations 3 -o g.flo", 2, "--weights"),
        ("--scale 50% -o g.flo", 2, "such as 0.5"),
    ] {
        let ran = folder.run(&format!("flow a.png b.png {flags}"));
        assert!(
            ran.code == code && ran.err.contains(words) && !folder.path("g.flo").exists(),
            "{flags}: {ran:?}"
        );
    }
}

#[test]
fn a_failure_names_its_cause_and_harms_no_file() {
    let folder = Folder::new();
    folder.write("old.flo", b"an earlier result");
    folder.write("empty.png", b"");
    folder.write("cut.png", &fs::read(folder.path("b.png")).unwrap()[..5000]);
    folder.write("small.pgm", b"P5 2 1 255\nab");
    folder.write("huge.pgm", b"P5 90000 90000 255\nab");
    let before = folder.contents();
    let rows: [(&str, i32, &[&str]); 15] = [
        ("flow a.png small.pgm -o old.flo", 1, &["a.png is 384x256", "small.pgm is 2x1"]),
        ("flow a.png missing.png -o old.flo", 1, &["missing.png"]),
        ("flow empty.png b.png -o old.flo", 1, &["empty.png", "empty"]),
        ("flow a.png cut.png -o old.flo", 1, &["cut.png", "truncated"]),
        ("flow huge.pgm huge.pgm -o old.flo", 1, &["huge.pgm", "90000x90000"]),
        ("flow a.png b.png -o old.flo -o ./b.png", 1, &["b.png", "input"]),
        ("flow a.png b.png -o old.flo -o nowhere/f.flo", 1, &["nowhere"]),
        ("flow a.png b.png -o old.flo -o f.jpg", 1, &["f.jpg", ".flo"]),
        ("flow a.png b.png -o old.flo --max-memory 1M", 1, &["MiB", "--max-memory"]),
        ("flow a.png b.png -o old.flo --device voodoo", 1, &["voodoo", "(cpu)"]),
        ("flow a.png b.png -o old.flo --backend glide", 2, &["glide", "vulkan"]),
        ("flow a.png b.png", 2, &["--output"]),
        ("eval a.png truth.png", 1, &["a.png"]),
        ("convert truth.png truth.png", 1, &["truth.png", "input"]),
        ("parity . --backend cpu", 1, &["nothing ran"]),
    ];
    let wrong = rows.iter().map(|(line, code, words)| (line, code, words, folder.run(line))).filter(
        |(_, code, words, ran)| ran.code != **code || !words.iter().all(|word| ran.err.contains(word)),
    );
    assert_eq!(wrong.map(|row| format!("{row:?}")).collect::<Vec<_>>(), [""; 0]);
    assert!(folder.contents() == before);
}

#[test]
#[cfg(target_os = "linux")]
fn with_no_driver_there_is_the_cpu_and_a_named_backend_fails() {
    let folder = Folder::new();
    let found = folder.json("devices");
    assert_eq!(found["devices"].as_array().unwrap().len(), 1);
    assert_eq!((&found["devices"][0]["backend"], &found["auto"]), (&"cpu".into(), &0.into()));
    let ran = folder.run("flow a.png b.png -o f.flo --backend vulkan");
    assert!(
        ran.code == 1 && ran.err.contains("no vulkan device") && !folder.path("f.flo").exists(),
        "{ran:?}"
    );
}

#[test]
fn parity_reports_each_status_and_fails_on_a_wrong_result() {
    let folder = Folder::new();
    let seeded = folder.json("parity --backend cpu");
    let well_formed = |case: &Value| {
        case["op"].is_string()
            && case["name"].is_string()
            && case["backend"] == "cpu"
            && case["error"].is_number()
    };
    assert!(
        seeded["cases"].as_array().unwrap().iter().all(|case| well_formed(case) && case["status"] == "ok")
    );

    let stored = in_repository("tests/ops/channelnorm").read_dir().unwrap().next().unwrap().unwrap().path();
    let right = fs::read(stored).unwrap();
    let status = |ran: &Ran, name: &str| {
        let report: Value = serde_json::from_str(&ran.out).unwrap();
        report["cases"].as_array().unwrap().iter().find(|case| case["name"] == name).unwrap()["status"]
            .clone()
    };
    folder.write("cases/channelnorm/right.safetensors", &right);
    folder.write("cases/teleport/unknown.safetensors", &right);
    let ran = folder.run("parity cases --backend cpu --json");
    assert_eq!(
        (ran.code, status(&ran, "right"), status(&ran, "unknown")),
        (0, "ok".into(), "skipped".into())
    );

    // Past its header a file is all numbers. Make each 3.
    let mut wrong = right.clone();
    wrong[8 + u64::from_le_bytes(right[..8].try_into().unwrap()) as usize..].fill(0x40);
    folder.write("cases/channelnorm/wrong.safetensors", &wrong);
    let ran = folder.run("parity cases --backend cpu --json");
    assert_eq!((ran.code, status(&ran, "wrong")), (1, "failed".into()));
}

#[test]
fn shells_get_completions() {
    let scratch = Scratch::new();
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        assert!(scratch.printed(&format!("completions {shell}")).contains("max-memory"), "{shell}");
    }
    #[cfg(target_os = "linux")]
    {
        let script = scratch.printed("completions bash")
            + "COMP_WORDS=(anywarp flow --wei); COMP_CWORD=2; _anywarp anywarp --wei flow; echo $COMPREPLY";
        scratch.write("complete.bash", script);
        let completed =
            std::process::Command::new("bash").arg(scratch.path("complete.bash")).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&completed.stdout), "--weights\n");
    }
    scratch.assert_refused(&[("completions tcsh", 2, &["bash"])]);
}
