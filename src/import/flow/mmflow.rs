//! Reads the [`Conventions`] of one of mmflow's checkpoints from the configuration that it stores as Python source.

use super::conventions::Conventions;
use super::{MAX_ITERATIONS, Network};
use crate::base::error::{Error, ErrorKind, Result};
use crate::io::{Checkpoint, shortened};

/// What it tests all but one of its published RAFTs with.
pub(super) const ITERATIONS: usize = 32;
/// That one, and its iterations.
const CHAIRS: (&str, usize) = ("raft_8x2_100k_flyingchairs", 12);

/// Without white space.
struct Config(String);

impl Config {
    /// The first value of an argument after the first `section`.
    fn get(&self, section: &str, name: &str) -> Option<&str> {
        let text = &self.0[self.0.find(section)?..];
        let is_argument = |&(at, _): &(usize, _)| text[..at].ends_with(['(', ',']);
        let (at, found) = text.match_indices(&format!("{name}=")).find(is_argument)?;
        let value = &text[at + found.len()..];
        match value.strip_prefix('[') {
            Some(list) => list.split(']').next(),
            None => value.split([',', ')']).next(),
        }
    }
}

pub(super) fn conventions(checkpoint: &Checkpoint, network: Network) -> Result<Conventions> {
    let config = Config(checkpoint.notes().config.split_whitespace().collect());
    let refusal = |name: &str, value: &str, expected: &str| {
        let (value, network) = (shortened(value), network.name());
        let cause = format!("its setting `{name}` is {value}, but {network} runs only with {expected}");
        Error::file(ErrorKind::Format, checkpoint.path(), cause)
            .with_help("export the network to ONNX, and give that file as the weights")
    };
    let fixed = |section: &str, name: &str, only: &str| {
        let is_same =
            |own: &str| own == only || only.parse::<f64>().is_ok_and(|only| own.parse() == Ok(only));
        match config.get(section, name) {
            Some(value) if !value.split_terminator(',').all(is_same) => Err(refusal(name, value, only)),
            _ => Ok(()),
        }
    };
    let is_raft = matches!(network, Network::Raft(_));
    let [mean, deviation] = if is_raft { ["127.5"; 2] } else { ["0", "255"] };
    fixed("type='Normalize'", "mean", mean)?;
    fixed("type='Normalize'", "std", deviation)?;
    let mut conventions = Conventions::ORIGINAL;
    conventions.swaps_channels = config.get("type='Normalize'", "to_rgb") == Some("True");

    if !is_raft {
        fixed("type='PWCNetDecoder'", "flow_div", "20")?;
        fixed("type='PWCNetDecoder'", "scaled", "False")?;
        fixed("type='Warp'", "align_corners", "True")?;
        fixed("type='Warp'", "use_mask", "True")?;
        return Ok(conventions);
    }
    fixed("type='CorrLookup'", "align_corners", "True")?;
    let tested =
        config.0.contains("test_cfg=dict(iters=").then(|| config.get("test_cfg=dict(iters=", "iters"));
    conventions.iterations = match tested.flatten().or(config.get("type='RAFTDecoder'", "iters")) {
        Some(value) => Some(
            (value.parse().ok().filter(|&count| count > 0))
                .ok_or_else(|| refusal("iters", value, &format!("1 to {MAX_ITERATIONS}")))?,
        ),
        None => {
            let name = checkpoint.path().file_name().unwrap_or_default().to_string_lossy();
            name.contains(CHAIRS.0).then_some(CHAIRS.1)
        }
    };
    Ok(conventions)
}
