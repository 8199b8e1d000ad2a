//! Measuring an estimator on a benchmark's training set.

mod layout;

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::pair::open_pair;
use super::sequence::ahead::ahead;
use super::sequence::blame_pair;
use crate::api::flow::FlowEstimator;
use crate::backend::info::DeviceInfo;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::precision::Precision;
use crate::media::{FlowField, FlowScore, Size};

/// For each pixel, beside an estimate: its truth, the next pair with its own, and a decoder's buffers.
const BESIDE_BYTES: u64 = 8 + 32 + 8;

/// Pairs of frames with their true flow.
pub struct Dataset {
    /// The benchmark, such as "KITTI 2015".
    pub name: &'static str,
    /// Not empty, and grouped by pass and scene.
    samples: Vec<Sample>,
}

struct Sample {
    /// Sintel's rendering.
    pass: Option<&'static str>,
    scene: String,
    frames: [PathBuf; 2],
    truth: PathBuf,
}

/// The error over some pairs, averaged as KITTI results are: EPE by pair, and outliers by pixel.
#[derive(Serialize)]
pub struct Row {
    /// Sintel's rendering, if all the pairs have the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pass: Option<&'static str>,
    /// Absent from totals.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scene: Option<String>,
    /// How many there are.
    pub pairs: usize,
    /// Those with known truth.
    pub pixels: u64,
    /// The mean of the pairs' end-point errors.
    pub epe: f64,
    /// The percentage of all the pixels.
    pub outliers: f64,
}

/// The result of [`Dataset::evaluate`].
pub struct Score {
    /// What computed the last pair.
    pub device: DeviceInfo,
    /// What it stored the network in.
    pub precision: Precision,
    /// In natural order, pass by pass.
    pub scenes: Vec<Row>,
    /// Empty but for Sintel.
    pub passes: Vec<Row>,
    /// Over every pair.
    pub total: Row,
}

impl Dataset {
    /// Finds the pairs in a dataset's root or any of its folders. A missing file fails now, not an hour in.
    pub fn open(folder: &Path) -> Result<Self> {
        let dataset = layout::find(folder)?;
        let files = dataset.samples.iter().flat_map(|sample| sample.frames.iter().chain([&sample.truth]));
        let missing = files.filter(|file| !file.is_file()).min();
        match missing {
            Some(file) => Err(Error::file(
                ErrorKind::Io,
                file,
                format_args!("this file of {} is missing", dataset.name),
            )
            .with_help("unpack the dataset again, or name the folder of a scene that is complete")),
            None => Ok(dataset),
        }
    }

    /// How many there are.
    pub fn pairs(&self) -> usize {
        self.samples.len()
    }

    /// Asks for an estimator whenever the width and height change, and calls `tick` after each pair.
    pub fn evaluate(
        &self,
        estimator: impl Fn(usize, usize) -> Result<FlowEstimator>,
        mut tick: impl FnMut(),
    ) -> Result<Score> {
        let (mut current, mut errors): (Option<(Size, FlowEstimator)>, _) = (None, Vec::new());
        ahead(
            0,
            |send| {
                for sample @ Sample { frames: [first, second], truth, .. } in &self.samples {
                    if !send((sample, open_pair(first, second)?, FlowField::open(truth)?)) {
                        break;
                    }
                }
                Ok(())
            },
            |(sample, [first, second], truth)| {
                let size = first.size();
                // The old one goes first, so that two never hold memory at once.
                let kept = current.take().filter(|(made_for, _)| *made_for == size).map(|(_, kept)| kept);
                let made = kept.map_or_else(|| estimator(size.width, size.height), Ok)?;
                made.job.afford(BESIDE_BYTES * size.pixels() as u64)?;
                let [from, to] = sample.frames.each_ref().map(|frame| frame.display());
                let flow = (current.insert((size, made)).1.estimate(&first, &second))
                    .map_err(|error| blame_pair(&from, &to, error))?;
                errors.push((
                    sample,
                    flow.evaluate(&truth).map_err(|error| error.within(sample.truth.display()))?,
                ));
                tick();
                Ok(())
            },
        )?;
        let scenes = errors.chunk_by(|(a, _), (b, _)| (a.pass, &a.scene) == (b.pass, &b.scene));
        let passes =
            errors.chunk_by(|(a, _), (b, _)| a.pass == b.pass).filter(|pass| pass[0].0.pass.is_some());
        let (_, last) = current.expect("a dataset has a pair");
        Ok(Score {
            device: last.device(),
            precision: last.precision(),
            scenes: scenes
                .map(|all| Row { pass: all[0].0.pass, scene: Some(all[0].0.scene.clone()), ..mean(all) })
                .collect(),
            passes: passes.map(|all| Row { pass: all[0].0.pass, ..mean(all) }).collect(),
            total: mean(&errors),
        })
    }
}

fn mean(errors: &[(&Sample, FlowScore)]) -> Row {
    let sum = |value: fn(&FlowScore) -> f64| errors.iter().map(|(_, error)| value(error)).sum::<f64>();
    let (pairs, pixels) = (errors.len(), sum(|error| error.pixels as f64));
    let (epe, outliers) = (sum(|error| error.epe), sum(|error| error.outliers * error.pixels as f64));
    Row {
        pass: None,
        scene: None,
        pairs,
        pixels: pixels as u64,
        epe: epe / pairs as f64,
        outliers: outliers / pixels,
    }
}
