//! What `anywarp flow` computes for each pair of frames.

use std::path::{Path, PathBuf};

use crate::api::device::Device;
use crate::api::flow::FlowEstimator;
use crate::base::error::{Error, Result};
use crate::io::Outputs;
use crate::media::{Frame, Pair, Product, Products, Size};

/// What to compute, and where it goes.
pub struct Request {
    /// Files for one pair; folders and videos for a sequence.
    pub outputs: Vec<(Product, PathBuf)>,
    /// Swaps the frames, for the masks too.
    pub backward: bool,
    /// The motion that gets full colour in pictures.
    pub max_flow: Option<f64>,
}

impl Request {
    /// Checks the outputs as the files of a single pair.
    pub fn files(&self, inputs: &[&Path]) -> Result<Outputs> {
        (self.outputs.iter())
            .try_fold(Outputs::default(), |all, (product, name)| all.and(*product, name, None, inputs))
    }

    /// Takes the earlier frame first. Occlusion costs a second estimate.
    pub fn compute(
        &self,
        device: &Device,
        estimator: &FlowEstimator,
        frames: [&Frame; 2],
    ) -> Result<Products> {
        estimator.job.afford(self.mask_bytes() * estimator.size.pixels() as u64)?;
        let [from, to] = self.directed(frames);
        let (flow, mut masks) = (estimator.estimate(from, to)?, Vec::new());
        if self.wants(Product::Occlusion) {
            masks.push((Product::Occlusion, flow.occlusion(device, &estimator.estimate(to, from)?)?));
        }
        if self.wants(Product::Confidence) {
            masks.push((Product::Confidence, flow.confidence(device, from, to)?));
        }
        Ok(Products { flow, masks })
    }

    /// The bytes for each pixel that the masks need beside an estimate.
    pub(crate) fn mask_bytes(&self) -> u64 {
        match [Product::Occlusion, Product::Confidence].map(|product| self.wants(product)) {
            [true, _] => 36,
            [_, true] => 24,
            _ => 0,
        }
    }

    fn wants(&self, wanted: Product) -> bool {
        self.outputs.iter().any(|(product, _)| *product == wanted)
    }

    /// The earlier and the later of something, as where the flow starts and ends.
    pub fn directed<T>(&self, [earlier, later]: [T; 2]) -> [T; 2] {
        if self.backward { [later, earlier] } else { [earlier, later] }
    }
}

/// Reads two frames of one size and one unit.
pub fn open_pair(first: &Path, second: &Path) -> Result<[Frame; 2]> {
    let frames = [Frame::open(first)?, Frame::open(second)?];
    let [first, second] = [first, second].map(|path| path.display().to_string());
    same_size((&first, frames[0].size()), (&second, frames[1].size()))?;
    Pair::named(frames.each_ref(), [&first, &second])?;
    Ok(frames)
}

pub(crate) fn same_size((first, expected): (&str, Size), (second, found): (&str, Size)) -> Result<()> {
    if found == expected {
        return Ok(());
    }
    Err(Error::invalid(format!("the frames differ in size: {first} is {expected}, but {second} is {found}"))
        .with_help("resize or crop them to the same size"))
}
