//! A folder of small generated frames, and the `anywarp` command run in it.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use anywarp::{FlowField, Frame};
use serde_json::Value;

pub const SIZE: [usize; 2] = [64, 48];

/// A texture moved `shift` pixels to the right.
pub fn frame([width, height]: [usize; 2], shift: f32) -> Frame {
    let pixel = |index: usize| {
        let (x, y) = ((index % width) as f32 - shift, (index / width) as f32);
        let wave = |c: f32| {
            (0.31 * x + c + 2.0 * (0.23 * y).sin()).sin() + (0.37 * y - c + 2.0 * (0.17 * x).cos()).sin()
        };
        [0.0, 1.0, 2.0].map(|c| (128.0 + 60.0 * wave(c)) as u8)
    };
    Frame::from_rgb8(width, height, &(0..width * height).flat_map(pixel).collect::<Vec<_>>()).unwrap()
}

pub fn uniform([width, height]: [usize; 2], motion: [f32; 2]) -> FlowField {
    FlowField::new(width, height, motion.repeat(width * height)).unwrap()
}

pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The path, with its folder made.
    pub fn place(&self, name: &str) -> PathBuf {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        self.path(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.place(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// Writes `folder/0.png` and on.
    pub fn frames(&self, folder: &str, size: [usize; 2], shifts: &[f32]) {
        for (index, &shift) in shifts.iter().enumerate() {
            frame(size, shift).save(self.place(&format!("{folder}/{index}.png"))).unwrap();
        }
    }

    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Every path below `folder`, with each file's content.
    pub fn tree(&self, folder: &str) -> Vec<(String, Vec<u8>)> {
        let below = |name: String| {
            let name = format!("{folder}/{name}");
            let mut found = self.tree(&name);
            found.push((name.clone(), fs::read(self.path(&name)).unwrap_or_default()));
            found
        };
        self.list(folder).into_iter().flat_map(below).collect()
    }

    /// The median motion in a flow file, in whole pixels.
    pub fn motion(&self, name: &str) -> [i32; 2] {
        let flow = FlowField::open(self.path(name)).unwrap();
        [0, 1].map(|axis| {
            let mut values: Vec<_> =
                flow.as_slice()[axis..].iter().step_by(2).map(|v| v.round() as i32).collect();
            values.sort();
            values[values.len() / 2]
        })
    }

    /// Words are split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_anywarp"));
        command.current_dir(self.0.path()).env("ANYWARP_BACKEND", "cpu").env_remove("ANYWARP_DEVICE");
        // Without this folder, Mesa's drivers print an error of Wayland's. Forced colour would change our messages.
        command.env("XDG_RUNTIME_DIR", self.0.path()).env_remove("CLICOLOR_FORCE");
        command.env("ANYWARP_CACHE_DIR", self.path("cache")).args(line.split(' '));
        command
    }

    pub fn run(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    /// Runs a command that must succeed with no warning.
    pub fn json(&self, line: &str) -> Value {
        let ran = self.run(&line.replacen(' ', " --json ", 1));
        assert!(ran.status.success() && ran.stderr.is_empty(), "{line}: {ran:?}");
        serde_json::from_slice(&ran.stdout).unwrap()
    }

    /// Runs a command that must succeed, and may report progress but no warning. Gives what it printed.
    pub fn printed(&self, line: &str) -> String {
        let ran = self.run(line);
        assert!(
            ran.status.success() && !String::from_utf8_lossy(&ran.stderr).contains("warning"),
            "{line}: {ran:?}"
        );
        String::from_utf8(ran.stdout).unwrap()
    }

    /// Each row is a command, its exit status and words of its error. None may change a file.
    pub fn assert_refused(&self, rows: &[(&str, i32, &[&str])]) {
        let before = self.tree(".");
        let wrong = rows.iter().filter_map(|&(line, code, words)| {
            let ran = self.run(line);
            let said = String::from_utf8_lossy(&ran.stderr);
            let right = ran.status.code() == Some(code) && words.iter().all(|word| said.contains(word));
            let harmless = self.tree(".") == before;
            (!(right && harmless)).then(|| format!("{line}: {}, harmless: {harmless}: {said}", ran.status))
        });
        assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
    }

    /// Starts a command, and sends `signal` to it alone once `folder` has files.
    #[cfg(unix)]
    pub fn interrupt(&self, line: &str, folder: &str, signal: i32) {
        use std::os::unix::process::ExitStatusExt;

        let mut child = self.command(line).spawn().unwrap();
        while self.list(folder).len() < 3 && child.try_wait().unwrap().is_none() {
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).status().unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(signal));
    }
}
