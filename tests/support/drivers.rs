//! The drivers in `tests/drivers`, built and put where the system's loaders find them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

/// The stand-in for `libcuda.so.1`, and the faulty Vulkan driver. `cargo test --test NAME` would not build them.
static BUILT: LazyLock<[PathBuf; 2]> = LazyLock::new(|| {
    let names = ["stand_in_cuda", "faulty_vulkan"];
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).args(["build", "--message-format=json"]);
    // What cargo tells a test of its package would make it rebuild the dependencies that watch those variables.
    for (name, _) in std::env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG") || name.starts_with("CARGO_MANIFEST"))
    {
        cargo.env_remove(name);
    }
    let built = cargo.args(names.iter().flat_map(|name| ["--example", name])).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let messages: Vec<Value> =
        serde_json::Deserializer::from_slice(&built.stdout).into_iter().flatten().collect();
    names.map(|name| {
        let artifact = messages
            .iter()
            .find(|message| message["target"]["name"] == name && message["filenames"].is_array());
        artifact.unwrap()["filenames"][0].as_str().unwrap().into()
    })
});

/// Gives a command a machine with no GPU driver at all, and leaves the choice of backend to it.
pub fn without_drivers(command: &mut Command) -> &mut Command {
    for variable in ["VK_ICD_FILENAMES", "VK_DRIVER_FILES", "__EGL_VENDOR_LIBRARY_FILENAMES"] {
        command.env(variable, "/no driver.json");
    }
    for variable in ["ANYWARP_BACKEND", "ANYWARP_DEVICE", "LD_LIBRARY_PATH", "NVIDIA_VISIBLE_DEVICES"] {
        command.env_remove(variable);
    }
    // Mesa's layers, and whichever others a machine has, would reorder the cards and print.
    command
        .env("VK_LOADER_LAYERS_DISABLE", "~all~")
        .env("NODEVICE_SELECT", "1")
        .env("CUDA_VISIBLE_DEVICES", "")
}

/// Installs the stand-in in `folder`, with settings from `tests/drivers/cuda/settings.rs`. A first `lacks=SYMBOL` is
/// handled here, by misspelling that symbol in the copy.
pub fn with_cuda<'a>(command: &'a mut Command, folder: &Path, settings: &str) -> &'a mut Command {
    let mut library = fs::read(&BUILT[0]).unwrap();
    let lacking = settings.strip_prefix("lacks=");
    if let Some(symbol) = lacking.map(|name| format!("{name}\0")) {
        let start = library.windows(symbol.len()).position(|bytes| bytes == symbol.as_bytes()).unwrap();
        library[start] = b'_';
    }
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("libcuda.so.1"), library).unwrap();
    command.env_remove("CUDA_VISIBLE_DEVICES");
    command.env("LD_LIBRARY_PATH", folder).env("STAND_IN_CUDA", if lacking.is_some() { "" } else { settings })
}

/// The library of the lavapipe that the tests run on, or of the system's.
pub fn lavapipe() -> Option<String> {
    let system =
        fs::read_dir("/usr/share/vulkan/icd.d").into_iter().flatten().flatten().map(|entry| entry.path());
    let mut manifests = std::env::var_os("VK_ICD_FILENAMES").map(PathBuf::from).into_iter().chain(system);
    let manifest = manifests.find(|path| path.to_string_lossy().contains("lvp_icd"))?;
    let content: Value = serde_json::from_slice(&fs::read(&manifest).ok()?).ok()?;
    let library = content["ICD"]["library_path"].as_str()?;
    Some(if library.contains('/') {
        manifest.parent()?.join(library).to_str()?.into()
    } else {
        library.into()
    })
}

/// The faulty Vulkan driver's library, as its first card.
pub fn faulty_vulkan() -> &'static Path {
    &BUILT[1]
}

/// Installs the faulty Vulkan driver in `folder`, with a fault from `tests/drivers/vulkan/lib.rs`. With `nvidia` there are
/// two cards, and the loader finds the second first.
pub fn with_vulkan<'a>(command: &'a mut Command, folder: &Path, fault: &str) -> &'a mut Command {
    fs::create_dir_all(folder).unwrap();
    let mut libraries = vec![BUILT[1].clone()];
    if fault.starts_with("nvidia") {
        let (mut library, name) = (fs::read(&BUILT[1]).unwrap(), b"Stand-in card 0\0");
        let start = library.windows(name.len()).position(|bytes| bytes == name).unwrap();
        library[start + name.len() - 2] = b'1';
        libraries.insert(0, folder.join("second.so"));
        fs::write(&libraries[0], library).unwrap();
    }
    let install = |(index, library): (usize, &PathBuf)| {
        let manifest = json!({ "file_format_version": "1.0.0", "ICD": { "library_path": library, "api_version": "1.3.0" } });
        let path = folder.join(format!("faulty{index}.json"));
        fs::write(&path, manifest.to_string()).unwrap();
        path
    };
    let manifests = std::env::join_paths(libraries.iter().enumerate().map(install)).unwrap();
    for variable in ["VK_ICD_FILENAMES", "VK_DRIVER_FILES"] {
        command.env(variable, &manifests);
    }
    command.env("FAULTY_VULKAN", fault).env("FAULTY_VULKAN_DRIVER", lavapipe().unwrap())
}
