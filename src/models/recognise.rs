//! Which network a checkpoint is for, from its keys and shapes.

use std::collections::HashSet;

use super::flownet::{FlowNet, Stack};
use super::net::Net;
use super::raft::Raft;
use super::weights::Weights;
use super::{Network, Settings};
use crate::error::{Error, ErrorKind, Result};
use crate::io::Checkpoint;

type Tensors = Vec<(String, Vec<usize>)>;

impl Network {
    /// Of two that fit a checkpoint equally well, the simpler comes first.
    pub(super) fn all() -> Vec<Self> {
        let stacks = [Stack::S, Stack::C, Stack::Sd, Stack::Cs, Stack::Css, Stack::Full];
        let flownets = [false, true]
            .into_iter()
            .flat_map(|batch_norm| stacks.map(|stack| FlowNet { stack, batch_norm }));
        let rafts = [false, true]
            .into_iter()
            .flat_map(|torchvision| [false, true].map(|large| Raft { large, torchvision }));
        flownets.map(Self::FlowNet).chain([Self::PwcNet]).chain(rafts.map(Self::Raft)).collect()
    }

    /// The keys that it reads, with their shapes, in the order of its layers.
    fn tensors(self) -> Result<Tensors> {
        let mut net = Net::new(Weights::default());
        let frames = [(); 2].map(|()| net.g.input(&[1, 3, 64, 64]));
        self.flow(&mut net, frames, &Settings { iterations: Some(1), scale: 1.0 })?;
        let mut seen = HashSet::new();
        net.needed.retain(|(key, _)| seen.insert(key.clone()));
        Ok(net.needed)
    }

    /// Whether the original has this tensor too, and computes the same without it.
    fn ignores(self, key: &str) -> bool {
        key.ends_with(".num_batches_tracked")
            || match self {
                // The same tensors as `downsample.1`.
                Self::Raft(raft) => raft.large && key.starts_with("cnet.layer") && key.contains(".0.norm3."),
                Self::PwcNet => key.starts_with("deconv2."),
                Self::FlowNet(_) | Self::Builtin => false,
            }
    }
}

/// Every network's name, and the keys and shapes that its checkpoint holds.
pub fn networks() -> Result<Vec<(String, Tensors)>> {
    Network::all().into_iter().map(|network| Ok((network.name(), network.tensors()?))).collect()
}

/// The network, and what the checkpoint's keys have in front of its own. All of both must fit.
pub(super) fn recognise(checkpoint: &Checkpoint) -> Result<(Network, String)> {
    let prefixes = common_prefixes(checkpoint);
    let mut nearest = None;
    for network in Network::all() {
        let tensors = network.tensors()?;
        for prefix in &prefixes {
            let fits = |(key, shape): &&(String, Vec<usize>)| {
                checkpoint.shape(&format!("{prefix}{key}")) == Some(shape)
            };
            let fitting = tensors.iter().filter(fits).count();
            let score = (fitting, usize::MAX - tensors.len());
            if nearest.as_ref().is_none_or(|(best, _, _, _)| score > *best) {
                nearest = Some((score, network, prefix, tensors.clone()));
            }
        }
    }
    let ((fitting, _), network, prefix, tensors) = nearest.expect("there are networks, and the empty prefix");
    let refuse = |cause: String| {
        let help = "give a whole checkpoint of FlowNet2 (or 2C, 2S, 2SD, 2CS, 2CSS), PWC-Net or RAFT";
        Err(Error::file(ErrorKind::Format, checkpoint.path(), cause).with_help(help))
    };
    let (name, needed) = (network.name(), tensors.len());
    if 4 * fitting < needed {
        let (count, example) =
            (checkpoint.tensors().count(), checkpoint.tensors().next().map_or("", |(key, _)| key));
        let nearest = if fitting == 0 {
            "no known model shares one".into()
        } else {
            format!("the nearest known model, {name}, shares {fitting}")
        };
        return refuse(format!(
            "it is for another network: it has {count} tensors, such as `{example}`, and {nearest}"
        ));
    }
    for (key, shape) in &tensors {
        let fault = match checkpoint.shape(&format!("{prefix}{key}")) {
            Some(_) if !checkpoint.is_real(&format!("{prefix}{key}")) => {
                format!("`{prefix}{key}` holds integers, as if quantised")
            }
            Some(found) if found == shape => continue,
            Some(found) => format!("`{prefix}{key}` has shape {found:?} instead of {shape:?}"),
            None => format!("`{prefix}{key}` is missing"),
        };
        return refuse(format!(
            "{fault}; the nearest known model is {name}, of whose {needed} tensors {fitting} fit"
        ));
    }
    let known: HashSet<&str> = tensors.iter().map(|(key, _)| key.as_str()).collect();
    let is_foreign =
        |key: &&str| !known.contains(&key[prefix.len()..]) && !network.ignores(&key[prefix.len()..]);
    match checkpoint.tensors().map(|(key, _)| key).find(is_foreign) {
        Some(key) => {
            refuse(format!("it is for a modified network: the nearest known model, {name}, has no `{key}`"))
        }
        None => Ok((network, prefix.clone())),
    }
}

/// The paths of the modules that hold all tensors: a training script may have wrapped the network.
fn common_prefixes(checkpoint: &Checkpoint) -> Vec<String> {
    let first = checkpoint.tensors().next().map_or("", |(key, _)| key);
    let paths = first.match_indices('.').map(|(dot, _)| &first[..=dot]).take(8);
    let common = paths.take_while(|path| checkpoint.tensors().all(|(key, _)| key.starts_with(path)));
    [""].into_iter().chain(common).map(String::from).collect()
}
