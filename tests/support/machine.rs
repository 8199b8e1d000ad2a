//! The `anywarp` command on machines whose drivers are the tests' own.

use std::process::Command;

use anywarp::FlowField;
use serde_json::Value;

use super::drivers::{lavapipe, with_cuda, with_vulkan, without_drivers};
use super::scratch::Scratch;

/// The settings of each driver that it has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Machine {
    pub cuda: Option<&'static str>,
    pub vulkan: Option<&'static str>,
    pub variables: &'static [(&'static str, &'static str)],
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

pub fn cuda(settings: &'static str) -> Machine {
    Machine { cuda: Some(settings), ..Machine::default() }
}

/// `None`, after saying so, where there is no lavapipe to build it on.
pub fn vulkan(fault: &'static str) -> Option<Machine> {
    if lavapipe().is_none() {
        assert!(
            !std::env::var("ANYWARP_EXPECT").unwrap_or_default().contains("vulkan"),
            "lavapipe is missing"
        );
        super::say(&format!("NOT TESTED: a Vulkan card with the fault {fault:?}, which needs lavapipe"));
        return None;
    }
    Some(Machine { vulkan: Some(fault), ..Machine::default() })
}

/// A folder with `frames/0.png` to `frames/5.png`, of which each pair moves differently.
pub fn folder() -> Scratch {
    let scratch = Scratch::new();
    scratch.frames("frames", [32, 24], &[0.0, 1.0, 3.0, 6.0, 4.0, 3.0]);
    scratch
}

/// The mean difference of two flow files, in pixels.
pub fn difference(scratch: &Scratch, names: [&str; 2]) -> f32 {
    let [a, b] = names.map(|name| FlowField::open(scratch.path(name)).unwrap());
    a.as_slice().iter().zip(b.as_slice()).map(|(a, b)| (a - b).abs()).sum::<f32>() / a.as_slice().len() as f32
}

impl Machine {
    pub fn command(self, scratch: &Scratch, line: &str) -> Command {
        let mut command = scratch.command(line);
        without_drivers(&mut command);
        if let Some(settings) = self.cuda {
            with_cuda(&mut command, &scratch.path("drivers"), settings);
        }
        if let Some(fault) = self.vulkan {
            with_vulkan(&mut command, &scratch.path("drivers"), fault);
        }
        command.envs(self.variables.iter().copied());
        command
    }

    /// Whatever else happens, nothing may panic, and the stand-in may have nothing to object to.
    pub fn run(self, scratch: &Scratch, line: &str) -> Ran {
        let output = self.command(scratch, line).output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        let ran = Ran { code: output.status.code(), out, err };
        assert!(
            !ran.err.contains("panicked") && !ran.err.contains("stand-in driver"),
            "{self:?}: {line}: {ran:?}"
        );
        ran
    }

    /// Runs a command that must succeed with no warning.
    pub fn json(self, scratch: &Scratch, line: &str) -> Value {
        let ran = self.run(scratch, &format!("{line} --json"));
        assert!(ran.code == Some(0) && ran.warnings().is_empty(), "{self:?}: {line}: {ran:?}");
        ran.json()
    }
}

impl Ran {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{self:?}"))
    }

    pub fn warnings(&self) -> Vec<&str> {
        self.err.lines().filter(|line| line.starts_with("warning")).collect()
    }
}
