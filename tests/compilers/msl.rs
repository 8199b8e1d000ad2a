//! naga's MSL, which is C++, compiled for this CPU by clang with fast-math as Metal's compiler has it. `metal.h` stands in for
//! Metal's library.

use std::fs;
use std::process::Command;

use anywarp::Backend;
use anywarp::internals::{Launch, Target};
use libloading::Library;

use crate::support::in_repository;
use crate::writers::{APPLE, Outcome, Valid};
use crate::{hold_to_parity, run_tool};

/// Where `writers` puts the buffers' sizes.
const SIZES: usize = 30;

/// Takes the buffers by slot, and the grid. False if a workgroup's threads did not meet at a barrier.
type Entry = unsafe extern "C" fn(*const *mut u32, u32, u32) -> bool;

/// C++ has no swizzles, so `.zyx` becomes `.swizzle<2, 1, 0>()`.
fn with_swizzle_calls(msl: &str) -> String {
    let member = |(index, text): (usize, &str)| {
        let (name, rest) =
            text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len()));
        match name.chars().map(|letter| Some("xyzw".find(letter)?.to_string())).collect::<Option<Vec<_>>>() {
            Some(lanes) if index > 0 && lanes.len() > 1 => format!("swizzle<{}>(){rest}", lanes.join(", ")),
            _ => text.into(),
        }
    };
    msl.split('.').enumerate().map(member).collect::<Vec<_>>().join(".")
}

/// The shader with an [`Entry`] named `launch`.
fn program(wgsl: &str) -> Outcome<String> {
    let valid = Valid::new(wgsl, APPLE)?;
    let msl = valid.msl()?.replace("#include", "// #include");
    let parameters = msl
        .split_once("kernel void main_(")
        .and_then(|(_, rest)| rest.split_once(") {"))
        .ok_or("no kernel")?
        .0;
    let argument = |(index, line): (usize, &str)| match line
        .split_once("[[")
        .map(|(_, attribute)| attribute.trim_end_matches("]]"))
    {
        None => format!("Untyped{{shared[{index}]}}"),
        Some(attribute) => attribute.replace("buffer(", "bound(buffers, "),
    };
    let arguments: Vec<_> = parameters.trim().lines().enumerate().map(argument).collect();
    Ok(format!(
        "{}\nLAUNCH({}, {}, main_({}))\n",
        with_swizzle_calls(&msl),
        valid.module.entry_points[0].workgroup_size[0],
        msl.contains("threadgroup_barrier"),
        arguments.join(", ")
    ))
}

fn clang(wgsl: &str, flags: &str) -> Outcome<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("shader.cpp"), program(wgsl)?)?;
    let mut clang = Command::new("clang++");
    // In MSL, a literal such as 0.5 is a float.
    clang
        .current_dir(&folder)
        .args("-std=c++17 -w -Xclang -cl-single-precision-constant shader.cpp -include".split(' '));
    run_tool(clang.arg(in_repository("tests/compilers/metal.h")).args(flags.split(' '))).map(|()| folder)
}

fn compile(wgsl: &str) -> Outcome<Library> {
    // The start files of fast-math would change how this whole thread rounds.
    let folder = clang(
        wgsl,
        "-O2 -ffast-math -march=native -fno-unroll-loops -fno-strict-aliasing -fno-exceptions -fPIC -shared -nostdlib -lc -lm -o shader.so",
    )?;
    // SAFETY: it runs nothing when it is loaded but the constructors of its constants.
    Ok(unsafe { Library::new(folder.path().join("shader.so")) }?)
}

fn run(library: &Library, Launch { grid, bindings, .. }: Launch<'_>) -> Outcome<()> {
    let mut sizes: Vec<u32> = bindings[1..].iter().map(|(_, words)| 4 * words.len() as u32).collect();
    let mut buffers = [std::ptr::null_mut(); SIZES + 1];
    buffers[SIZES] = sizes.as_mut_ptr();
    bindings.iter_mut().for_each(|(binding, words)| buffers[*binding as usize] = words.as_mut_ptr());
    // SAFETY: `program` gave it this type, and naga clamps every index to the sizes.
    let is_uniform = unsafe { library.get::<Entry>("launch")?(buffers.as_ptr(), grid[0], grid[1]) };
    if is_uniform { Ok(()) } else { Err("only some threads reached a barrier".into()) }
}

#[test]
#[ignore = "slow, and needs clang"]
fn msl_passes_parity_with_fast_math() {
    let target = Target { features: APPLE, ..Target::WEBGPU };
    hold_to_parity(Backend::Metal, target, compile, run, |wgsl| clang(wgsl, "-fsyntax-only").map(drop));
}
