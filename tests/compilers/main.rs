//! What the shaders are when other compilers get them: DX12's HLSL and Metal's MSL, each compiled and held to parity.
#![cfg(all(feature = "onnx", target_os = "linux"))]

mod hlsl;
mod msl;
#[path = "../support/mod.rs"]
mod support;
#[allow(dead_code, reason = "the `emit` example uses the rest")]
mod writers;

use std::collections::{HashMap, HashSet};
use std::process::Command;
use std::sync::Arc;

use anywarp::Backend;
use anywarp::internals::{
    Launch, Shader, Subject, Target, Workload, seeded, seeded_backward, shaders, shaders_of, stored,
};
use parking_lot::Mutex;
use support::{assert_all_ok, in_repository};
use writers::Outcome;

#[test]
fn every_shader_of_every_benchmark_plan_is_emitted() {
    let emitted: HashSet<String> = shaders().unwrap().iter().map(Shader::wgsl).collect();
    let card = Target { threads: 1024, shared_bytes: 32 << 10, buffer_words: 1 << 30, ..Target::WEBGPU };
    let targets = [
        ("a discrete card", Target { binding_words: 1 << 29, work_cap: 5e10, ..card }),
        ("WebGPU's limits", Target { buffer_words: 1 << 30, ..Target::WEBGPU }),
        ("a software driver", Target { software: true, ..card }),
    ];
    let mut missing = Vec::new();
    for name in Workload::names() {
        let workload = Workload::named(name).unwrap();
        for (device, target) in &targets {
            let own = shaders_of(&workload, target).unwrap();
            assert!(!own.is_empty());
            let constants =
                |text: &String| text.lines().take_while(|line| line.starts_with("const")).collect::<String>();
            let absent = own.iter().filter(|text| !emitted.contains(*text));
            missing.extend(absent.map(|text| format!("{name} on {device}: {}\n", constants(text))));
        }
    }
    assert!(missing.is_empty(), "{}", missing.concat());
}

/// Pipelines are built without naga's loop counters, so a loop that did not end would be unsound.
#[test]
fn loops_count_and_no_shader_asks_for_the_grids_size() {
    let counts = |head: &str| {
        let [_, test, step] = head.split("; ").collect::<Vec<_>>()[..] else { return false };
        let (counter, bound) = test.split_once(' ').unwrap_or_default();
        match step.strip_prefix(counter) {
            Some("++") => bound.starts_with('<'),
            Some(" /= 2u") => bound == "> 0u",
            Some(step) => step.starts_with(" += ") && bound.starts_with("< "),
            None => false,
        }
    };
    let mut folders = vec![in_repository("shaders")];
    let mut lines = Vec::new();
    while let Some(path) = folders.pop() {
        match path.read_dir() {
            Ok(entries) => folders.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => lines.extend(std::fs::read_to_string(path).unwrap().lines().map(String::from)),
        }
    }
    let is_wrong = |line: &&String| {
        let code = line.split("//").next().unwrap().trim();
        match code.strip_prefix("for (") {
            Some(head) => !head.strip_suffix(") {").is_some_and(counts),
            None => code.starts_with("while") || code.starts_with("loop") || code.contains("num_workgroups"),
        }
    };
    assert!(lines.len() > 1000);
    assert_eq!(lines.iter().filter(is_wrong).collect::<Vec<_>>(), [""; 0]);
}

fn run_tool(command: &mut Command) -> Outcome<()> {
    let ran = command.output().map_err(|error| format!("{:?}: {error}", command.get_program()))?;
    let said = String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()).into_owned();
    if ran.status.success() { Ok(()) } else { Err(said.chars().take(1500).collect::<String>().into()) }
}

/// Runs the seeded and the stored cases with every variant, on folded grids. Then it lets `accepts` see the emitted shaders that
/// no case has.
fn hold_to_parity<T: Send + 'static>(
    backend: Backend,
    target: Target,
    compile: impl Fn(&str) -> Outcome<T> + Send + Sync + 'static,
    run: impl Fn(&T, Launch<'_>) -> Outcome<()> + Send + Sync + 'static,
    accepts: impl Fn(&str) -> Outcome<()>,
) {
    let compiled = Arc::new(Mutex::new(HashMap::new()));
    let known = compiled.clone();
    let runner = move |launch: Launch<'_>| {
        let mut known = known.lock();
        let kernel = known
            .entry(launch.wgsl.to_owned())
            .or_insert_with(|| compile(launch.wgsl).map_err(|error| error.to_string()));
        run(kernel.as_ref()?, launch).map_err(|error| error.to_string())
    };
    let target = Target { grid_side: 8, threads: 1024, shared_bytes: 32 << 10, ..target };
    let subject = Subject::hosted(backend, target, Arc::new(runner)).only(support::some_tiles);
    let mut outcomes: Vec<_> = [seeded().unwrap(), seeded_backward().unwrap()]
        .concat()
        .iter()
        .flat_map(|case| subject.check(case))
        .collect();
    outcomes.extend(
        stored(&in_repository("tests/ops")).unwrap().iter().flat_map(|case| subject.check_stored(case)),
    );

    let (emitted, compiled) = (shaders().unwrap(), compiled.lock());
    let others = emitted.iter().filter(|shader| !compiled.contains_key(&shader.wgsl()));
    let refused: String = others
        .filter_map(|shader| Some(format!("{}: {}\n", shader.name, accepts(&shader.wgsl()).err()?)))
        .collect();
    support::say(&format!(
        "{backend}: {} cases ran {} shaders, and {} are emitted",
        outcomes.len(),
        compiled.len(),
        emitted.len()
    ));
    assert_all_ok(outcomes);
    assert!(refused.is_empty(), "{refused}");
}
