//! Writes every shader in one language: `cargo run --example emit -- spirv|hlsl|msl|glsl|wgsl|ptx DIR`.
//!
//! `DIR/index.json` lists the files, with each one's bindings and whether real GPUs run it by default.

use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anywarp::internals::{Shader, shaders};
use naga::back::{glsl, hlsl, msl, spv};
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{Module, ShaderStage};
use serde_json::json;

type Outcome<T> = Result<T, Box<dyn Error>>;
type Writer = fn(&Shader, &Module, &ModuleInfo) -> Outcome<Vec<u8>>;

/// Each with its files' ending.
const LANGUAGES: [(&str, &str, Writer); 6] = [
    ("spirv", "spv", spirv),
    ("hlsl", "hlsl", hlsl),
    ("msl", "metal", msl),
    ("glsl", "comp", glsl),
    ("wgsl", "wgsl", |shader, _, _| Ok(shader.wgsl().into())),
    ("ptx", "ptx", |shader, _, _| Ok(shader.ptx()?.into())),
];

/// As the backend has it on a driver with robust buffer access.
fn spirv(_: &Shader, module: &Module, info: &ModuleInfo) -> Outcome<Vec<u8>> {
    let options = spv::Options {
        bounds_check_policies: BoundsCheckPolicies {
            index: BoundsCheckPolicy::Restrict,
            ..Default::default()
        },
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        ..Default::default()
    };
    Ok(bytemuck::cast_slice(&spv::write_vec(module, info, &options, None)?).to_vec())
}

fn hlsl(_: &Shader, module: &Module, info: &ModuleInfo) -> Outcome<Vec<u8>> {
    let (mut text, options) =
        (String::new(), hlsl::Options { force_loop_bounding: false, ..Default::default() });
    let written = hlsl::Writer::new(&mut text, &options, &Default::default()).write(module, info, None)?;
    written.entry_point_names.into_iter().try_for_each(|name| name.map(drop))?;
    Ok(text.into())
}

fn msl(_: &Shader, module: &Module, info: &ModuleInfo) -> Outcome<Vec<u8>> {
    let options = msl::Options { lang_version: (2, 0), force_loop_bounding: false, ..Default::default() };
    let (text, written) = msl::write_string(module, info, &options, &Default::default())?;
    written.entry_point_names.into_iter().try_for_each(|name| name.map(drop))?;
    Ok(text.into())
}

fn glsl(_: &Shader, module: &Module, info: &ModuleInfo) -> Outcome<Vec<u8>> {
    let stage = glsl::PipelineOptions {
        shader_stage: ShaderStage::Compute,
        entry_point: "main".into(),
        multiview: None,
    };
    let mut text = String::new();
    glsl::Writer::new(&mut text, module, info, &Default::default(), &stage, Default::default())?.write()?;
    Ok(text.into())
}

fn emit(ending: &str, write: Writer, folder: &Path) -> Outcome<usize> {
    fs::create_dir_all(folder).map_err(|error| format!("{}: {error}", folder.display()))?;
    let mut index = Vec::new();
    for shader in shaders()?.into_iter().filter(|shader| shader.has_ptx || ending != "ptx") {
        let file = format!("{}.{ending}", shader.name);
        let translate = || -> Outcome<_> {
            let module = naga::front::wgsl::parse_str(&shader.wgsl())?;
            // No capability beyond WebGPU's own.
            let info = Validator::new(ValidationFlags::all(), Capabilities::empty()).validate(&module)?;
            fs::write(folder.join(&file), write(&shader, &module, &info)?)?;
            Ok(module
                .global_variables
                .iter()
                .filter_map(|(_, global)| Some(global.binding?.binding))
                .collect::<Vec<_>>())
        };
        let bindings = translate().map_err(|error| format!("{file}: {error}"))?;
        index.push(json!({ "file": file, "bindings": bindings, "default": shader.default }));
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
