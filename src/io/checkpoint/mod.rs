//! Trained weights from PyTorch and safetensors files. `docs/checkpoints.md` has the formats and limits.
//!
//! Each container's parser yields a `View` for every key. Tensor data is read only when asked for.

mod archive;
mod container;
mod extent;
mod legacy;
mod object;
mod pickle;
mod safetensors;
mod state_dict;
mod torch;
mod view;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use self::container::Container;
use self::view::View;
use super::source::malformed;
use crate::error::{Error, ErrorKind, Result};

/// An open checkpoint: the named tensors of one network.
#[derive(Debug)]
pub struct Checkpoint {
    path: PathBuf,
    file: File,
    tensors: BTreeMap<String, View>,
}

impl Checkpoint {
    /// Checks the file's structure, and that every tensor lies inside it. Reads no tensor data.
    pub fn open(path: &Path) -> Result<Self> {
        let (file, length, container) = container::open(path)?;
        let tensors = match container {
            Container::Legacy => legacy::tensors(&file, length),
            Container::Zip => archive::tensors(&file, length),
            Container::Safetensors => safetensors::tensors(&file, length),
        };
        let tensors = tensors.and_then(by_plain_key).map_err(|error| error.within(path.display()))?;
        Ok(Self { path: path.to_owned(), file, tensors })
    }

    /// The path that was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Every key and its shape, sorted by key.
    pub fn tensors(&self) -> impl Iterator<Item = (&str, &[usize])> {
        self.tensors.iter().map(|(key, view)| (key.as_str(), view.shape()))
    }

    /// The shape of the tensor at `key`, if there is one.
    pub fn shape(&self, key: &str) -> Option<&[usize]> {
        self.tensors.get(key).map(View::shape)
    }

    /// Whether there is a tensor at `key` that is stored as floating-point numbers.
    pub fn is_real(&self, key: &str) -> bool {
        self.tensors.get(key).is_some_and(View::is_real)
    }

    /// A tensor's values in row-major order. Several threads may read at once.
    pub fn read(&self, key: &str) -> Result<Vec<f32>> {
        let Some(view) = self.tensors.get(key) else {
            return Err(Error::file(ErrorKind::Format, &self.path, format!("there is no tensor {key:?}")));
        };
        view.read(&self.file).map_err(|error| in_tensor(key, error).within(self.path.display()))
    }
}

/// Takes the names of wrappers out of the keys.
fn by_plain_key(tensors: Vec<(String, View)>) -> Result<BTreeMap<String, View>> {
    if tensors.is_empty() {
        return Err(malformed("the file holds no named tensors").with_help(SAVE_STATE_DICT));
    }
    // `torch.compile` wraps a module at any depth. `DataParallel` wraps the whole network.
    let unwrapped = |key: &str| {
        let parts = key.split('.').filter(|&part| part != "_orig_mod");
        parts.skip_while(|&part| part == "module").collect::<Vec<_>>().join(".")
    };
    // Training harnesses keep the network in `self.model`, but a network may have a part of that name.
    let harnessed = tensors.iter().all(|(key, _)| unwrapped(key).starts_with("model."));
    let mut plain = BTreeMap::new();
    for (key, view) in tensors {
        let mut name = unwrapped(&key);
        if harnessed {
            name = unwrapped(&name["model.".len()..]);
        }
        if plain.insert(name, view).is_some() {
            let error = malformed("its key appears twice, with or without a wrapper's prefix");
            return Err(in_tensor(&key, error).with_help(SAVE_STATE_DICT));
        }
    }
    Ok(plain)
}

const SAVE_STATE_DICT: &str = "save the weights with `torch.save(model.state_dict(), path)`";

fn in_tensor(key: &str, error: Error) -> Error {
    error.within(format_args!("tensor {:?}", shortened(key)))
}

/// Text from the file, cut to a length that suits a message.
fn shortened(text: &str) -> String {
    text.chars().take(100).collect()
}

/// A complex, quantised, sparse or 8-bit floating-point tensor.
fn unsupported(kind: &str) -> Error {
    malformed(format!("{:?} is not supported", shortened(kind)))
        .with_help("save the weights as dense float32, float16 or bfloat16 tensors")
}
