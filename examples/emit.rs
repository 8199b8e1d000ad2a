//! Writes every shader in one language: `cargo run --example emit -- spirv|hlsl|msl|glsl|wgsl|ptx DIR`.
//!
//! `DIR/index.json` lists the files, with each one's bindings and constants, and whether real GPUs run it by default.

#[path = "../tests/compilers/writers.rs"]
mod writers;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anywarp::internals::{Shader, shaders};
use serde_json::json;
use writers::{Outcome, Valid};

type Writer = fn(&Shader, &Valid) -> Outcome<Vec<u8>>;

/// Each with its files' ending.
const LANGUAGES: [(&str, &str, Writer); 6] = [
    ("spirv", "spv", |_, valid| Ok(bytemuck::cast_slice(&valid.spirv()?).to_vec())),
    ("hlsl", "hlsl", |_, valid| Ok(valid.hlsl()?.into())),
    ("msl", "metal", |_, valid| Ok(valid.msl()?.into())),
    ("glsl", "comp", |_, valid| Ok(valid.glsl()?.into())),
    ("wgsl", "wgsl", |shader, _| Ok(shader.wgsl().into())),
    ("ptx", "ptx", |shader, _| Ok(shader.ptx()?.into())),
];

fn emit(ending: &str, write: Writer, folder: &Path) -> Outcome<usize> {
    fs::create_dir_all(folder).map_err(|error| format!("{}: {error}", folder.display()))?;
    let mut index = Vec::new();
    for shader in shaders()?.into_iter().filter(|shader| shader.has_ptx || ending != "ptx") {
        let file = format!("{}.{ending}", shader.name);
        let translate = || -> Outcome<_> {
            let valid = Valid::new(&shader.wgsl())?;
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
    let (Some(&(_, ending, write)), Some(folder)) = (language, folder) else {
        eprintln!("usage: emit {} DIR", LANGUAGES.map(|(name, ..)| name).join("|"));
        return ExitCode::from(2);
    };
    match emit(ending, write, folder.as_ref()) {
        Ok(count) => println!("wrote {count} shaders to {}", folder.display()),
        Err(error) => {
            eprintln!("error: {error}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
