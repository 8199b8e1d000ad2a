//! Tuning results on disk: one small file for each device and network.
//!
//! A file is replaced whole, by rename, so processes need no lock. Whatever is wrong with one makes it a miss.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Write};
use std::path::PathBuf;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::backend::Engine;
use crate::base::error::{Error, ErrorKind, Result};
use crate::graph::Graph;
use crate::graph::choice::{Choice, Tuned};
use crate::io::target::Target;
use crate::op::Op;

/// Far above the largest network's file.
const MAX_BYTES: u64 = 1 << 22;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// The layers that do not run their default.
    pub variants: Tuned,
    /// Of a whole run, so that it holds for any number of RAFT's iterations. It is 0 if the device failed.
    pub flops_per_second: f64,
    /// After a [brief](super::brief) tuning, the runs of a job that would get further with it.
    pub brief_until: Option<usize>,
}

impl Entry {
    /// Of a device that computed the network wrongly, or was lost.
    pub const FAILED: Self = Self { variants: Tuned::new(), flops_per_second: 0.0, brief_until: None };

    pub fn has_failed(&self) -> bool {
        self.flops_per_second == 0.0
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Stored {
    key: u64,
    /// A hash of the shaders that were timed.
    shaders: u64,
    entry: Entry,
}

#[derive(Default)]
pub(crate) struct Cache {
    folder: Option<PathBuf>,
    /// What this process has found, which serves even if it could not be written.
    fresh: Mutex<HashMap<u64, Stored>>,
}

impl Cache {
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self { folder: folder.map(|folder| folder.join("tuning")), fresh: Mutex::default() }
    }

    pub fn find(&self, engine: &dyn Engine, graph: &Graph) -> Option<Entry> {
        let fresh = self.fresh.lock().clone();
        if fresh.is_empty() && !self.folder.as_ref()?.is_dir() {
            return None;
        }
        let key = key(engine, graph);
        let stored = fresh.get(&key).cloned().or_else(|| self.read(key))?;
        (stored.key == key && shaders(engine, graph, &stored.entry).ok()? == stored.shaders)
            .then_some(stored.entry)
    }

    /// Calls `compile` with the tuned variants, which it then gives too. If there are none, or they need more than
    /// there is, it calls it with the defaults.
    pub fn compile<T>(
        &self,
        engine: &dyn Engine,
        graph: &Graph,
        compile: impl Fn(Choice<'_>) -> Result<T>,
    ) -> Result<(T, Option<Tuned>)> {
        if let Some(Entry { variants, .. }) = self.find(engine, graph).filter(|entry| !entry.has_failed()) {
            match compile(Choice::Tuned(&variants)) {
                Err(error) if matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::Unsupported) => {
                    log::info!("not using the tuning for {}: {}", engine.info(), error.cause());
                }
                compiled => return Ok((compiled?, Some(variants))),
            }
        }
        Ok((compile(Choice::Defaults)?, None))
    }

    /// The first line is a checksum of the rest.
    fn read(&self, key: u64) -> Option<Stored> {
        let (path, mut text) = (self.path(key).filter(|path| path.is_file())?, String::new());
        File::open(path).ok()?.take(MAX_BYTES).read_to_string(&mut text).ok()?;
        let (_, json) = text.split_once('\n').filter(|(sum, json)| *sum == checksum(json))?;
        serde_json::from_str(json).ok()
    }

    /// Makes the folder, and fails if nothing could be stored in it.
    pub fn prepare(&self) -> Result<()> {
        let help = "name a folder that you can write to (--cache-dir)";
        let folder =
            self.folder.as_ref().ok_or_else(|| Error::invalid("there is no cache folder").with_help(help))?;
        let refusal =
            |error| Error::file(ErrorKind::Io, folder, format!("cannot make the cache folder: {error}"));
        fs::create_dir_all(folder).map_err(|error| refusal(error).with_help(help))?;
        Target::check(&folder.join("trial"), &[], []).map(drop).map_err(|error| error.with_help(help))
    }

    pub fn store(&self, engine: &dyn Engine, graph: &Graph, entry: Entry) -> Result<()> {
        let stored = Stored { key: key(engine, graph), shaders: shaders(engine, graph, &entry)?, entry };
        self.fresh.lock().insert(stored.key, stored.clone());
        let Some(path) = self.path(stored.key) else { return Ok(()) };
        self.prepare()?;
        Target::check(&path, &[], []).map_err(|error| error.with_help("delete it"))?.write(|file| {
            let json = serde_json::to_string_pretty(&stored)?;
            write!(file, "{}\n{json}", checksum(&json))
        })
    }

    fn path(&self, key: u64) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(format!("{key:016x}")))
    }
}

/// Of the release, the adapter, its driver, the precision, and the network's distinct layers. Pointwise ones are left out,
/// since RAFT's first iteration has others than the rest.
fn key(engine: &dyn Engine, graph: &Graph) -> u64 {
    let (info, graph) = (engine.info(), engine.layers(graph));
    let layers: BTreeSet<String> = graph
        .nodes
        .iter()
        .filter(|node| !matches!(node.op, Op::Pointwise(_)))
        .map(|node| graph.signature(node))
        .collect();
    hash((
        env!("CARGO_PKG_VERSION"),
        info.backend.name(),
        &info.name,
        &info.driver,
        engine.threads(),
        engine.precision(&graph),
        layers,
    ))
}

fn shaders(engine: &dyn Engine, graph: &Graph, entry: &Entry) -> Result<u64> {
    Ok(hash(engine.shaders(graph, Choice::Tuned(&entry.variants))?.into_iter().collect::<BTreeSet<_>>()))
}

/// Another version of Rust may hash otherwise, which only makes a miss.
fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn checksum(text: &str) -> String {
    format!("{:08x}", crc32fast::hash(text.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::info::DeviceInfo;
    use crate::backend::{Compile, Plan};
    use crate::graph::Node;

    /// An adapter's name, its driver, and its one shader.
    struct Described(DeviceInfo, &'static str);

    impl Engine for Described {
        fn info(&self) -> &DeviceInfo {
            &self.0
        }

        fn layer_variants(&self, _: &Graph, _: &Node) -> Vec<String> {
            Vec::new()
        }

        fn shaders(&self, _: &Graph, _: Choice<'_>) -> Result<Vec<String>> {
            Ok(vec![self.1.into()])
        }

        fn compile(&self, _: &Graph, _: &Compile<'_>) -> Result<Box<dyn Plan>> {
            Err(Error::unsupported("it only describes itself"))
        }
    }

    #[test]
    fn another_adapter_driver_shader_or_size_is_a_miss() {
        let folder = tempfile::tempdir().unwrap();
        let cache = || Cache::new(Some(folder.path().to_owned()));
        let setting = |name: &str, driver: &str, shader, side| {
            let info = DeviceInfo {
                slot: None,
                name: name.into(),
                driver: driver.into(),
                ..crate::backend::cpu::Cpu::describe()
            };
            (Described(info, shader), Graph::single(Op::ChannelNorm, &[&[1, 1, side, side]]).unwrap())
        };
        let (engine, graph) = setting("card", "1", "text", 4);
        cache()
            .store(
                &engine,
                &graph,
                Entry { variants: Tuned::new(), flops_per_second: 7.0, brief_until: None },
            )
            .unwrap();
        assert_eq!(cache().find(&engine, &graph).unwrap().flops_per_second, 7.0);
        for (engine, graph) in [
            setting("other", "1", "text", 4),
            setting("card", "2", "text", 4),
            setting("card", "1", "other", 4),
            setting("card", "1", "text", 5),
        ] {
            assert!(cache().find(&engine, &graph).is_none(), "{:?} {}", engine.0, engine.1);
        }
    }
}
