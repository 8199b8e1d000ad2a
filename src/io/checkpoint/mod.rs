//! Trained weights from PyTorch and safetensors files. `docs/checkpoints.md` has the formats and limits.
//!
//! Each container's parser yields a `View` for every key. Tensor data is read only when asked for.

mod archive;
mod container;
mod data;
mod extent;
mod legacy;
mod notes;
mod object;
mod pickle;
mod safetensors;
mod state_dict;
mod torch;
mod view;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use sha2::{Digest, Sha256};

use self::container::Container;
use self::data::Data;
pub(crate) use self::notes::{Note, Notes};
use self::view::View;
use super::source::{IN_MEMORY, malformed};
use crate::base::error::{Error, ErrorKind, Result};

/// What a container's parser finds.
struct Contents {
    sets: Vec<Set<Result<View>>>,
    notes: Notes,
}

/// The tensors of one dictionary or module.
struct Set<T> {
    /// The keys that lead to it, as in `callbacks/EMA/state_dict`.
    place: String,
    /// Whether that is where scripts commonly keep the weights.
    usual: bool,
    tensors: Vec<(String, T)>,
}

/// What the sets of one file share.
#[derive(Debug)]
struct Source {
    path: PathBuf,
    file: Data,
    stamp: Option<(u64, SystemTime)>,
    notes: Notes,
}

/// One set of named tensors in an open file.
#[derive(Debug)]
pub struct Checkpoint {
    source: Arc<Source>,
    pub(crate) place: String,
    pub(crate) usual: bool,
    /// A tensor that cannot be read matters only to whoever needs it.
    tensors: BTreeMap<String, Result<View>>,
}

impl Checkpoint {
    /// The likeliest set. Checks the file's structure, and that every tensor lies inside it. Reads no tensor data.
    pub fn open(path: &Path) -> Result<Self> {
        let likeliest = Self::all(path)?.swap_remove(0);
        likeliest.tensors.keys().try_for_each(|key| likeliest.view(key).map(drop))?;
        Ok(likeliest)
    }

    /// Every set, of which there is at least one: those under a usual key first, then by their number of tensors, and
    /// then those nearest to the top.
    pub(crate) fn all(path: &Path) -> Result<Vec<Self>> {
        Self::parse(path, container::open(path)?)
    }

    /// The same from a file's bytes, which stay in memory. Some publishers' files are known only by the start of their SHA-256
    /// in their names, so these are named after theirs.
    pub(crate) fn all_in(bytes: Vec<u8>) -> Result<Vec<Self>> {
        let digits: String = Sha256::digest(&bytes)[..4].iter().map(|byte| format!("{byte:02x}")).collect();
        let name = format!("{IN_MEMORY} (SHA-256 {digits})");
        Self::parse(Path::new(&name), container::of_bytes(bytes).map_err(|error| error.within(&name))?)
    }

    fn parse(path: &Path, (file, container): (Data, Container)) -> Result<Vec<Self>> {
        let (stamp, named) = (file.stamp(), |error: Error| error.within(path.display()));
        let length = file.length().map_err(extent::failed).map_err(named)?;
        let Contents { mut sets, notes } = match container {
            Container::Legacy => legacy::tensors(&file, length),
            Container::Zip => archive::tensors(&file, length),
            Container::Safetensors => safetensors::tensors(&file, length),
        }
        .map_err(named)?;
        if sets.iter().all(|set| set.tensors.is_empty()) {
            return Err(named(malformed("the file holds no named tensors").with_help(SAVE_STATE_DICT)));
        }
        sets.sort_by_key(|set| Reverse((set.usual, set.tensors.len())));
        let source = Arc::new(Source { path: path.to_owned(), file, stamp, notes });
        let open = |Set { place, usual, tensors }| Self {
            source: source.clone(),
            place,
            usual,
            tensors: by_plain_key(tensors),
        };
        Ok(sets.into_iter().map(open).collect())
    }

    /// The path that was opened.
    pub fn path(&self) -> &Path {
        &self.source.path
    }

    pub(crate) fn notes(&self) -> &Notes {
        &self.source.notes
    }

    /// Every key and its shape, sorted by key. A tensor that cannot be read has no sides.
    pub fn tensors(&self) -> impl Iterator<Item = (&str, &[usize])> {
        self.tensors.iter().map(|(key, view)| (key.as_str(), view.as_ref().map_or(&[][..], View::shape)))
    }

    /// The shape of the tensor at `key`, if there is one that can be read.
    pub fn shape(&self, key: &str) -> Option<&[usize]> {
        self.tensors.get(key)?.as_ref().ok().map(View::shape)
    }

    /// Whether there is a tensor at `key` that is stored as floating-point numbers.
    pub fn is_real(&self, key: &str) -> bool {
        self.tensors.get(key).is_some_and(|view| view.as_ref().is_ok_and(View::is_real))
    }

    /// Why the tensor at `key` cannot be read, if there is one.
    pub(crate) fn fault(&self, key: &str) -> Option<Error> {
        self.tensors.contains_key(key).then(|| self.view(key).err())?
    }

    /// Whether two keys of one file hold the same values. They are read, unless they are stored just once.
    pub(crate) fn is_equal(&self, key: &str, other: &Self, other_key: &str) -> bool {
        let (Ok(own), Ok(others)) = (self.view(key), other.view(other_key)) else { return false };
        let read = |view: &View| view.read(&self.source.file).ok();
        own == others
            || (own.shape() == others.shape() && read(own).is_some_and(|own| Some(own) == read(others)))
    }

    /// Makes [`read`](Self::read) fail once the tensor differs from what it is now, and gives its checksum.
    /// A size and a time would not do: a rewrite can keep both.
    pub(crate) fn pin(&mut self, key: &str) -> Result<u32> {
        let pinned = match self.tensors.get_mut(key) {
            Some(Ok(view)) => view.pin(&self.source.file),
            _ => return self.view(key).map(|_| 0),
        };
        pinned.map_err(|error| self.blame(key, error))
    }

    /// A tensor's values in row-major order. Several threads may read at once.
    pub fn read(&self, key: &str) -> Result<Vec<f32>> {
        self.view(key)?.read(&self.source.file).map_err(|error| self.blame(key, error))
    }

    /// Moves each tensor to the key that `usual` gives for its own, if any. One that is already there stays.
    pub(crate) fn respell(&mut self, usual: fn(&str) -> Option<String>) {
        let moves: Vec<_> = self.tensors.keys().filter_map(|key| Some((key.clone(), usual(key)?))).collect();
        for (own, usual) in moves {
            if let Some(view) = self.tensors.remove(&own) {
                self.tensors.entry(usual).or_insert(view);
            }
        }
    }

    fn view(&self, key: &str) -> Result<&View> {
        let Some(view) = self.tensors.get(key) else {
            return Err(Error::file(ErrorKind::Format, self.path(), format!("there is no tensor {key:?}")));
        };
        view.as_ref().map_err(|error| self.blame(key, error.clone()))
    }

    fn blame(&self, key: &str, error: Error) -> Error {
        let is_rewritten = error.kind() == ErrorKind::Format && self.source.file.stamp() != self.source.stamp;
        let error = if is_rewritten { changed() } else { error };
        error.within(format_args!("tensor {:?}", shortened(key))).within(self.path().display())
    }
}

fn changed() -> Error {
    Error::new(ErrorKind::Io, "the file has changed since it was opened").with_help("open it again")
}

/// Takes the names of wrappers out of the keys.
fn by_plain_key(mut tensors: Vec<(String, Result<View>)>) -> BTreeMap<String, Result<View>> {
    // `torch.compile` wraps a module at any depth.
    for (key, _) in &mut tensors {
        *key = key.split('.').filter(|&part| part != "_orig_mod").collect::<Vec<_>>().join(".");
    }
    // `DataParallel` and training harnesses wrap the whole network, but it may have a part of the same name.
    for _ in 0..MAX_WRAPPERS {
        let wraps_all = |wrapper: &&str| tensors.iter().all(|(key, _)| key.starts_with(wrapper));
        let Some(wrapper) = ["module.", "model."].into_iter().find(wraps_all) else { break };
        tensors.iter_mut().for_each(|(key, _)| key.replace_range(..wrapper.len(), ""));
    }
    let twice =
        || malformed("its key appears twice, with or without a wrapper's name").with_help(SAVE_STATE_DICT);
    let mut plain = BTreeMap::new();
    for (key, view) in tensors {
        plain.entry(key).and_modify(|earlier| *earlier = Err(twice())).or_insert(view);
    }
    plain
}

/// Any more are part of the prefix that a network is found under.
const MAX_WRAPPERS: usize = 4;
const SAVE_STATE_DICT: &str = "save the weights with `torch.save(model.state_dict(), path)`";

/// Text from the file, cut to a length that suits a message.
pub(crate) fn shortened(text: &str) -> String {
    text.chars().take(100).collect()
}

/// A complex, quantised, sparse or 8-bit floating-point tensor.
fn unsupported(kind: &str) -> Error {
    malformed(format!("{:?} is not supported", shortened(kind)))
        .with_help("save the weights as dense float32, float16 or bfloat16 tensors")
}
