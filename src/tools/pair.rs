//! What `anywarp flow` computes for each pair of frames.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::api::device::Device;
use crate::api::flow::FlowEstimator;
use crate::base::error::{Error, Result};
use crate::io::{Format, Outputs};
use crate::media::{Direction, Exposure, FlowField, Frame, Pair, Product, Products, Size};

/// What to compute, and where it goes.
pub struct Request {
    /// Files for one pair; folders, patterns and videos for a sequence.
    pub outputs: Vec<(Product, PathBuf)>,
    /// Of the flow, and of the masks too.
    pub direction: Direction,
    /// The motion that gets full colour in pictures.
    pub max_flow: Option<f64>,
    /// The layer of OpenEXR frames, if it is not their main one.
    pub layer: Option<String>,
}

impl Request {
    /// Checks the outputs as the files of a single pair.
    pub fn files(&self, inputs: &[&Path]) -> Result<Outputs> {
        let all =
            self.outputs.iter().flat_map(|output| self.directions().iter().map(move |&way| (output, way)));
        all.into_iter().try_fold(Outputs::default(), |all, ((product, name), direction)| {
            all.and((*product, direction), &self.name(name, direction), None, inputs)
        })
    }

    /// Forward, backward, or the two.
    pub(crate) fn directions(&self) -> &'static [Direction] {
        match self.direction {
            Direction::Forward => &[Direction::Forward],
            Direction::Backward => &[Direction::Backward],
            Direction::Both => &[Direction::Forward, Direction::Backward],
        }
    }

    /// That of a file for one direction. With both, `out.flo` has `out.backward.flo` beside it.
    pub(crate) fn name(&self, given: &Path, direction: Direction) -> PathBuf {
        if (self.direction, direction) != (Direction::Both, Direction::Backward) {
            return given.into();
        }
        let words = if Format::of(given).is_ok_and(|format| format == Format::Kitti) { 2 } else { 1 };
        let (mut stem, mut ending) = (given.to_owned(), OsString::new());
        for _ in 0..words {
            ending = OsString::from_iter([".".as_ref(), stem.extension().unwrap_or_default(), &ending]);
            stem.set_extension("");
        }
        OsString::from_iter([stem.as_os_str(), ".backward".as_ref(), &ending]).into()
    }

    /// Takes the earlier frame first, and gives what is asked for of the forward and the backward products.
    pub fn compute(
        &self,
        device: &Device,
        estimator: &FlowEstimator,
        frames: [&Frame; 2],
    ) -> Result<[Option<Products>; 2]> {
        self.compute_exposed(device, estimator, frames, Pair::exposure(frames, None))
    }

    /// The same with the exposure of a shot in linear light.
    pub(crate) fn compute_exposed(
        &self,
        device: &Device,
        estimator: &FlowEstimator,
        frames: [&Frame; 2],
        exposure: Option<Exposure>,
    ) -> Result<[Option<Products>; 2]> {
        let exposed_bytes = exposure.map_or(0, |_| Pair::exposed(frames, exposure).bytes());
        estimator.job.afford(self.mask_bytes() * estimator.size.pixels() as u64 + exposed_bytes)?;
        let exposed = exposure.map(|_| exposed(frames, exposure)).transpose()?;
        let frames = exposed.as_ref().map_or(frames, <[_; 2]>::each_ref);

        // Occlusion needs the opposite flow too.
        let flows = if self.direction == Direction::Both || self.wants(Product::Occlusion) {
            estimator.estimate_both(frames[0], frames[1])?.map(Some)
        } else {
            let [from, to] = self.directed(frames);
            self.directed([Some(estimator.estimate(from, to)?), None])
        };
        let masks = |side: usize, flow: &FlowField| {
            let mut masks = Vec::new();
            if let Some(opposite) = flows[1 - side].as_ref().filter(|_| self.wants(Product::Occlusion)) {
                masks.push((Product::Occlusion, flow.occlusion(device, opposite)?));
            }
            if self.wants(Product::Confidence) {
                masks.push((Product::Confidence, flow.confidence(device, frames[side], frames[1 - side])?));
            }
            Ok(masks)
        };
        let wanted = self.direction.pick(flows.each_ref().map(Option::as_ref));
        let [forward, backward]: [Result<_>; 2] =
            [0, 1].map(|side| wanted[side].map(|flow| masks(side, flow)).transpose());
        let (mut masks, flows) = ([forward?, backward?].into_iter(), flows);
        Ok(flows.map(|flow| flow.zip(masks.next().flatten()).map(|(flow, masks)| Products { flow, masks })))
    }

    /// The bytes for each pixel that the masks and a second direction need beside an estimate.
    pub(crate) fn mask_bytes(&self) -> u64 {
        let masks = match [Product::Occlusion, Product::Confidence].map(|product| self.wants(product)) {
            [true, _] => 36,
            [_, true] => 24,
            _ => 0,
        };
        masks + if self.direction == Direction::Both { 16 } else { 0 }
    }

    fn wants(&self, wanted: Product) -> bool {
        self.outputs.iter().any(|(product, _)| *product == wanted)
    }

    /// The earlier and the later of something, as where the flow starts and ends.
    pub fn directed<T>(&self, [earlier, later]: [T; 2]) -> [T; 2] {
        if self.direction == Direction::Backward { [later, earlier] } else { [earlier, later] }
    }
}

/// Two frames after their tone curve, which is then not applied again for each mask.
fn exposed(frames: [&Frame; 2], exposure: Option<Exposure>) -> Result<[Frame; 2]> {
    Ok(Pair::exposed(frames, exposure)
        .levels()?
        .map(|levels| Frame::from_planes(frames[0].size(), levels.into())))
}

/// Reads two frames of one size and one unit.
pub(crate) fn open_pair(first: &Path, second: &Path) -> Result<[Frame; 2]> {
    open_layers(first, second, None)
}

/// The same from a named layer of OpenEXR files.
pub fn open_layers(first: &Path, second: &Path, layer: Option<&str>) -> Result<[Frame; 2]> {
    let frames = [Frame::open_layer(first, layer)?, Frame::open_layer(second, layer)?];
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
