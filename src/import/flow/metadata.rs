//! Reads a checkpoint's [`Conventions`] from what is stored beside its weights.

use super::conventions::{Conventions, FLOW_UNIT, Library};
use super::raft::{self, Raft};
use super::{MAX_ITERATIONS, Network, mmflow, neuflow};
use crate::base::error::{Error, ErrorKind, Result};
use crate::io::{Checkpoint, Note, Notes};

const PTLFLOW_ITERATIONS: usize = 32;

/// ptlflow 0.3 is the first that needs this version of Lightning.
const LIGHTNING_OF_PTLFLOW_0_3: [u32; 2] = [1, 9];

/// The files that ptlflow publishes are the authors' weights, and need store no settings. Their names end in these digests.
/// It runs SEA-RAFT as the authors do, so those files are not listed.
const PTLFLOW_DOWNLOADS: [&str; 16] = [
    "d63b53a7", "cc8ac7fd", "4bdecffa", "b42e67d0", "98cde14d", "c5f3124e", "cc223701", "c7d08a46",
    "590f38f7", "802bbcfd", "fb44381e", "3a831a4b", "b7d9f997", "acac1a70", "15c625f8", "6ed47437",
];

impl Conventions {
    /// `is_whole` is whether the network is the module that was saved, so that the stored arguments are its own.
    pub fn of(checkpoint: &Checkpoint, network: Network, is_whole: bool) -> Result<Self> {
        if network.is_from_mmflow() {
            return mmflow::conventions(checkpoint, network);
        }
        let (notes, library) = (checkpoint.notes(), library(checkpoint));
        let is_ptlflow = library != Library::Original;
        let number = |name: &str, expected: &str, is_valid: &dyn Fn(f64) -> bool| match notes.get(name) {
            Some(&Note::Number(value)) if (is_ptlflow || is_whole) && is_valid(value) => Ok(Some(value)),
            // In another program's file, the name may mean anything.
            Some(note) if is_ptlflow => {
                let cause = format!(
                    "its setting `{name}` is {note}, but {} runs only with {expected}",
                    network.name()
                );
                Err(Error::file(ErrorKind::Format, checkpoint.path(), cause)
                    .with_help("export the network to ONNX, and give that file as the weights"))
            }
            _ => Ok(None),
        };
        let fixed = |name: &str, only: usize| number(name, &only.to_string(), &|value| value == only as f64);

        let count = |name: &str, most: f64| {
            let is_valid = |count: f64| (1.0..=most).contains(&count) && count.fract() == 0.0;
            Ok::<_, Error>(number(name, "a whole number above 0", &is_valid)?.map(|count| count as usize))
        };
        // If ptlflow's file asks for too many, the user may still choose fewer.
        let most = if is_ptlflow { f64::MAX } else { MAX_ITERATIONS as f64 };

        let mut conventions = Self { library, ..Self::ORIGINAL };
        let lookup = match network {
            Network::Raft(raft) => Some(raft),
            Network::SeaRaft(_) => Some(Raft::LARGE),
            _ => None,
        };
        if let Some(raft) = lookup {
            fixed("output_stride", raft::STRIDE)?;
            // Up to version 0.3, the small network has its own whatever the arguments say.
            if raft.large || notes.get("args").is_none() {
                fixed("corr_levels", raft::LEVELS)?;
                fixed("corr_radius", raft.radius())?;
            }
            let is_its_raft = is_ptlflow && matches!(network, Network::Raft(_));
            conventions.iterations = count("iters", most)?.or(is_its_raft.then_some(PTLFLOW_ITERATIONS));
            return Ok(conventions);
        }
        if network == Network::NeuFlow {
            fixed("output_stride", neuflow::STRIDE)?;
            conventions.iterations = count("iters_s8", most)?;
            conventions.coarse_iterations = count("iters_s16", MAX_ITERATIONS as f64)?.unwrap_or(1);
            return Ok(conventions);
        }
        fixed("output_stride", super::net::MULTIPLE)?;
        if matches!(network, Network::PwcNet(_)) {
            fixed("md", super::pwcnet::REACH)?;
        }
        // Other programs store the inverse under this name.
        let least = if is_ptlflow { 1e-6 } else { 1.0 };
        let stored = number("div_flow", "a positive number", &|unit| (least..=1e6).contains(&unit))?;
        conventions.flow_unit = stored.map_or(FLOW_UNIT, |unit| unit as f32);
        Ok(conventions)
    }
}

fn library(checkpoint: &Checkpoint) -> Library {
    let (notes, name) =
        (checkpoint.notes(), checkpoint.path().file_name().unwrap_or_default().to_string_lossy());
    let is_early = notes.get("args").is_some()
        && notes.lightning.is_some_and(|version| version < LIGHTNING_OF_PTLFLOW_0_3);
    match (PTLFLOW_DOWNLOADS.iter().any(|digest| name.contains(digest)), is_from_ptlflow(notes)) {
        (false, true) if is_early => Library::EarlyPtlflow,
        (false, false) => Library::Original,
        _ => Library::Ptlflow,
    }
}

/// It stores no name of its own unless its command trained the network, so its arguments tell.
fn is_from_ptlflow(notes: &Notes) -> bool {
    let has_any = |names: &[&str]| names.iter().any(|name| notes.get(name).is_some());
    let is_its_class =
        |name| matches!(notes.get(name), Some(Note::Text(path)) if path.starts_with("ptlflow."));
    ["_class_path", "class_path"].into_iter().any(is_its_class)
        || has_any(&["metric_interpolate_pred_to_target_size", "loss_start_scale"])
        || (has_any(&["output_stride"]) && has_any(&["wdecay", "div_flow", "corr_radius", "iters"]))
}
