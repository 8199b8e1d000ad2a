//! Which network a checkpoint holds, and where, from its keys and shapes.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::conventions::Conventions;
use super::flownet::{FlowNet, Stack};
use super::net::Net;
use super::pwcnet::PwcNet;
use super::raft::{Origin, Raft};
use super::sea_raft::SeaRaft;
use super::weights::Weights;
use super::{Network, keys};
use crate::base::error::{Error, ErrorKind, Result};
use crate::io::{Checkpoint, shortened};

/// No network has a longer key.
const LONGEST_KEY: usize = 80;
/// Words in the names of what training keeps in a network, and inference does not use.
const FOR_TRAINING: [&str; 3] = ["loss", "criterion", "metric"];

type Tensors = Vec<(String, Vec<usize>)>;

impl Network {
    /// Of two that fit a checkpoint equally well, the simpler comes first.
    pub(super) fn all() -> Vec<Self> {
        let stacks = [Stack::S, Stack::C, Stack::Sd, Stack::Cs, Stack::Css, Stack::Full];
        let flownets = [false, true]
            .into_iter()
            .flat_map(|batch_norm| stacks.map(|stack| FlowNet { stack, batch_norm }));
        let rafts = [Origin::Authors, Origin::Torchvision]
            .into_iter()
            .flat_map(|origin| [false, true].map(|large| Raft { large, origin }))
            .chain([Raft { large: true, origin: Origin::Mmflow }]);
        let newer = [Self::NeuFlow, Self::SeaRaft(SeaRaft::Small), Self::SeaRaft(SeaRaft::Medium)];
        (flownets.map(Self::FlowNet))
            .chain([PwcNet::Nvlabs, PwcNet::Sniklaus, PwcNet::Mmflow].map(Self::PwcNet))
            .chain(rafts.map(Self::Raft))
            .chain(newer.into_iter().filter(|_| cfg!(feature = "onnx")))
            .collect()
    }

    /// The keys that it reads, with their shapes, in the order of its layers.
    pub(super) fn tensors(self) -> Result<Tensors> {
        let mut net = Net::new(Weights::default());
        let frames = net.b.frames([64, 64]);
        self.flows(&mut net, frames, Conventions::ORIGINAL, 1, 1)?;
        let mut seen = HashSet::new();
        net.needed.retain(|(key, _)| seen.insert(key.clone()));
        Ok(net.needed)
    }

    /// Whether the original has this tensor too, and computes the same without it.
    fn ignores(self, key: &str) -> bool {
        key.ends_with(".num_batches_tracked")
            || (self == Self::PwcNet(PwcNet::Nvlabs) && key.starts_with("deconv2."))
    }
}

/// Every network's name, and the keys and shapes that its checkpoint holds.
pub fn networks() -> Result<Vec<(String, Tensors)>> {
    Network::all().into_iter().map(|network| Ok((network.name(), network.tensors()?))).collect()
}

/// A network in a checkpoint, all of whose tensors fit.
pub(super) struct Found {
    pub network: Network,
    pub conventions: Conventions,
    pub checkpoint: Checkpoint,
    /// What the checkpoint's keys have in front of the network's own.
    pub prefix: String,
    /// The network's own.
    pub keys: Vec<String>,
}

/// The network in the first of a file's sets of tensors that has one.
pub(super) fn recognise(mut sets: Vec<Checkpoint>) -> Result<Found> {
    sets.iter_mut().for_each(|set| set.respell(keys::usual));
    let known: Vec<_> =
        Network::all().into_iter().map(|network| Ok((network, network.tensors()?))).collect::<Result<_>>()?;
    let mut by_key: HashMap<&str, Vec<_>> = HashMap::new();
    for (index, (_, tensors)) in known.iter().enumerate() {
        tensors.iter().for_each(|(key, shape)| by_key.entry(key).or_default().push((index, &shape[..])));
    }
    let mut sightings: Vec<_> =
        (0..sets.len()).flat_map(|set| sightings(&sets, set, &known, &by_key)).collect();
    sightings.sort_by_key(|sighting| Reverse(sighting.fitting));
    let nearest = sightings.first().cloned();
    // Less than half may be chance: flow networks have many layers in common.
    sightings.retain(|sighting| 2 * sighting.fitting >= sighting.tensors.len());
    let first = sightings.iter().map(|sighting| sighting.set).min();
    let (sightings, elsewhere): (Vec<_>, Vec<_>) =
        sightings.into_iter().partition(|sighting| Some(sighting.set) == first);
    let Some(best) =
        sightings.first().cloned().or(nearest.clone()).filter(|best| 4 * best.fitting >= best.tensors.len())
    else {
        return Err(unknown(&sets[0], nearest));
    };
    let others: Vec<_> = sightings.iter().skip(1).filter(|other| !other.is_copy_of(&best)).take(7).collect();
    if !others.is_empty() {
        let names: Vec<_> = [&best].into_iter().chain(others).map(Sighting::describe).collect();
        let cause = format!("it holds several networks: {}", names.join("; "));
        return Err(Error::file(ErrorKind::Format, best.checkpoint.path(), cause).with_help(
            "save the one that you mean in a file of its own, with `torch.save(network.state_dict(), path)`",
        ));
    }
    // A setting that changes shapes explains more than the shapes do.
    let conventions = Conventions::of(best.checkpoint, best.network, best.prefix.is_empty())?;
    best.check(&sightings)?;
    let is_rival =
        |other: &&Sighting<'_>| other.checkpoint.usual == best.checkpoint.usual && !other.is_copy_of(&best);
    if let Some(rival) = elsewhere.iter().find(is_rival) {
        let (path, used, rival) = (best.checkpoint.path().display(), best.describe(), rival.describe());
        log::warn!("{path} has several sets of weights; using {used}, not {rival}");
    }
    let (set, network, prefix) = (best.set, best.network, best.prefix.to_owned());
    let keys = best.tensors.iter().map(|(key, _)| key.clone()).collect();
    Ok(Found { network, conventions, checkpoint: sets.swap_remove(set), prefix, keys })
}

/// A place where some of a network's tensors fit.
#[derive(Clone)]
struct Sighting<'a> {
    set: usize,
    checkpoint: &'a Checkpoint,
    prefix: &'a str,
    network: Network,
    tensors: &'a Tensors,
    fitting: usize,
}

/// The best first. Each tensor counts for one network, so one that is part of a larger one is not seen.
fn sightings<'a>(
    sets: &'a [Checkpoint],
    set: usize,
    known: &'a [(Network, Tensors)],
    by_key: &HashMap<&str, Vec<(usize, &[usize])>>,
) -> Vec<Sighting<'a>> {
    let checkpoint = &sets[set];
    let mut fits: HashMap<(&str, usize), Vec<&str>> = HashMap::new();
    for (key, shape) in checkpoint.tensors() {
        let is_start = |&at: &usize| at == 0 || key.as_bytes()[at - 1].is_ascii_punctuation();
        for (prefix, own) in
            (key.len().saturating_sub(LONGEST_KEY)..key.len()).filter(is_start).map(|at| key.split_at(at))
        {
            // One that cannot be read is refused by name, later.
            let fitting = by_key
                .get(own)
                .into_iter()
                .flatten()
                .filter(|(_, needed)| *needed == shape || checkpoint.shape(key).is_none());
            fitting.for_each(|&(network, _)| fits.entry((prefix, network)).or_default().push(key));
        }
    }
    let mut fits: Vec<_> = fits.into_iter().collect();
    fits.sort_by_key(|&((prefix, network), ref keys)| {
        (Reverse(keys.len()), known[network].1.len(), network, prefix)
    });
    let (mut taken, mut found) = (HashSet::new(), Vec::new());
    for ((prefix, network), keys) in fits {
        if !keys.iter().any(|key| taken.contains(key)) {
            let (network, tensors) = (known[network].0, &known[network].1);
            found.push(Sighting { set, checkpoint, prefix, network, tensors, fitting: keys.len() });
            taken.extend(keys);
        }
    }
    found
}

impl Sighting<'_> {
    fn key(&self, own: &str) -> String {
        format!("{}{own}", self.prefix)
    }

    fn describe(&self) -> String {
        let under = |word: &str, name: &str| {
            if name.is_empty() { String::new() } else { format!(" {word} `{}`", shortened(name)) }
        };
        format!(
            "{}{}{}",
            self.network.name(),
            under("under", self.prefix),
            under("in", &self.checkpoint.place)
        )
    }

    /// Whether it is the same network with the same weights, saved under a second name.
    fn is_copy_of(&self, other: &Self) -> bool {
        let is_equal = |(key, _): &(String, _)| {
            self.checkpoint.is_equal(&self.key(key), other.checkpoint, &other.key(key))
        };
        self.tensors.iter().all(is_equal)
    }

    /// Every tensor must fit, and the network's own module may hold no other layer. `copies` may lie inside it.
    fn check(&self, copies: &[Self]) -> Result<()> {
        let Self { checkpoint, prefix, network, tensors, fitting, .. } = *self;
        let (name, needed) = (network.name(), tensors.len());
        for (key, shape) in tensors.iter().map(|(key, shape)| (self.key(key), shape)) {
            let fault = match checkpoint.shape(&key) {
                Some(_) if !checkpoint.is_real(&key) => format!("`{key}` holds integers, as if quantised"),
                Some(found) if found == shape => continue,
                Some(found) => format!("`{key}` has shape {found:?} instead of {shape:?}"),
                None => checkpoint.fault(&key).map_or_else(|| Ok(format!("`{key}` is missing")), Err)?,
            };
            let cause = format!(
                "{fault}; the nearest known model is {name}, of whose {needed} tensors {fitting} fit"
            );
            return Err(refusal(checkpoint, cause));
        }
        let known: HashSet<&str> = tensors.iter().map(|(key, _)| key.as_str()).collect();
        let is_known = |own: &str| known.contains(own) || network.ignores(own);
        let is_foreign = |&(key, shape): &(&str, &[usize])| {
            key.strip_prefix(prefix).is_some_and(|own| !is_known(own) && !is_bookkeeping(own, shape))
                && !copies.iter().any(|copy| key.strip_prefix(copy.prefix).is_some_and(is_known))
        };
        checkpoint.tensors().find(is_foreign).map_or(Ok(()), |(key, _)| {
            let cause = format!(
                "it is for a modified network: the nearest known model, {name}, has no `{}`",
                shortened(key)
            );
            Err(refusal(checkpoint, cause))
        })
    }
}

/// Whether a tensor in a network's own module is no layer of it: a counter, a list of numbers, or part of its loss.
fn is_bookkeeping(key: &str, shape: &[usize]) -> bool {
    let part = key.split('.').next().unwrap_or(key).to_lowercase();
    FOR_TRAINING.iter().any(|word| part.contains(word))
        || (!key.contains('.') && shape.iter().filter(|&&side| side > 1).count() <= 1)
}

fn unknown(likeliest: &Checkpoint, nearest: Option<Sighting<'_>>) -> Error {
    if let Some(fault) = likeliest.tensors().find_map(|(key, _)| likeliest.fault(key)) {
        return fault;
    }
    let (count, example) =
        (likeliest.tensors().count(), likeliest.tensors().next().map_or("", |(key, _)| key));
    let nearest = nearest.map_or("no known model shares one".into(), |nearest| {
        format!("the nearest known model, {}, shares {}", nearest.network.name(), nearest.fitting)
    });
    let example = shortened(example);
    refusal(
        likeliest,
        format!("it is for another network: it has {count} tensors, such as `{example}`, and {nearest}"),
    )
}

fn refusal(checkpoint: &Checkpoint, cause: String) -> Error {
    let help = if cfg!(feature = "onnx") {
        "give a whole checkpoint of NeuFlow v2, SEA-RAFT, RAFT, PWC-Net or FlowNet2 (or 2C, 2S, 2SD, 2CS, 2CSS), or export \
         the network to ONNX"
    } else {
        "give a whole checkpoint of RAFT, PWC-Net or FlowNet2 (or 2C, 2S, 2SD, 2CS, 2CSS); NeuFlow v2 and SEA-RAFT need \
         the `onnx` feature"
    };
    Error::file(ErrorKind::Format, checkpoint.path(), cause).with_help(help)
}
