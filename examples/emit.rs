//! Writes every shader in one language: `cargo run --example emit -- spirv|hlsl|msl|glsl|wgsl|ptx|ptx-75 DIR`.
//!
//! `DIR/index.json` lists the files, with each one's bindings and constants, and whether real GPUs run it by default.

#[path = "../tests/compilers/writers.rs"]
mod writers;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anywarp::internals::{Features, Shader, shaders_with};
use serde_json::json;
use writers::{APPLE, Outcome, Valid};

type Writer = fn(&Shader, &Valid) -> Outcome<Vec<u8>>;

const NVIDIA: Features = Features { half: true, subgroups: true, half_matrices: true, ..Features::NONE };

/// Each with its files' ending, and the optional features whose shaders it gets too. `ptx-75` is for Turing's tensor cores.
const LANGUAGES: [(&str, &str, Features, Writer); 7] = [
    ("spirv", "spv", Features::NONE, |_, valid| Ok(bytemuck::cast_slice(&valid.spirv()?).to_vec())),
    ("hlsl", "hlsl", Features::NONE, |_, valid| Ok(valid.hlsl()?.into())),
    ("msl", "metal", APPLE, |_, valid| Ok(valid.msl()?.into())),
    ("glsl", "comp", Features::NONE, |_, valid| Ok(valid.glsl()?.into())),
    ("wgsl", "wgsl", Features::NONE, |shader, _| Ok(shader.wgsl().into())),
    ("ptx", "ptx", NVIDIA, |shader, _| Ok(shader.ptx(80)?.into())),
    ("ptx-75", "ptx", NVIDIA, |shader, _| Ok(shader.ptx(75)?.into())),
];

fn emit(ending: &str, features: Features, write: Writer, folder: &Path) -> Outcome<usize> {
    fs::create_dir_all(folder).map_err(|error| format!("{}: {error}", folder.display()))?;
    let mut index = Vec::new();
    let is_wanted = |shader: &Shader| shader.has_ptx || ending != "ptx";
    for shader in shaders_with(features)?.into_iter().filter(is_wanted) {
        let file = format!("{}.{ending}", shader.name);
        let translate = || -> Outcome<_> {
            let valid = Valid::new(&shader.wgsl(), features)?;
            fs::write(folder.join(&file), write(&shader, &valid)?)?;
            Ok(valid.bindings().map(|binding| binding.binding).collect::<Vec<_>>())
        };
        let bindings = translate().map_err(|error| format!("{file}: {error}"))?;
        let constants: BTreeMap<_, _> = shader.numbers().collect();
        index.push(
            json!({ "file": file, "bindings": bindings, "constants": constants, "default": shader.default }),
        );
    }
    fs::write(folder.join("index.json"), serde_json::to_string_pretty(&index)?)?;
    Ok(index.len())
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let language = LANGUAGES.iter().find(|(name, ..)| arguments.first().is_some_and(|given| given == name));
    let folder = arguments.get(1).filter(|folder| arguments.len() == 2 && !folder.is_empty());
    let (Some(&(_, ending, features, write)), Some(folder)) = (language, folder) else {
        eprintln!("usage: emit {} DIR", LANGUAGES.map(|(name, ..)| name).join("|"));
        return ExitCode::from(2);
    };
    match emit(ending, features, write, folder.as_ref()) {
        Ok(count) => println!("wrote {count} shaders to {}", folder.display()),
        Err(error) => {
            eprintln!("error: {error}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
