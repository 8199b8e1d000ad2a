//! The arguments of the commands that work with flow: `flow`, `warp`, `eval` and `convert`.

use std::path::PathBuf;

use clap::Args;

use super::{Compute, positive, rate};
use crate::cli::estimator::Model;
use crate::internals::Format;

#[derive(Args)]
pub struct Flow {
    /// The first frame: PNG, JPEG, PPM, PGM, BMP, TIFF or WebP. Alone: a folder of frames, or a video
    #[arg(value_name = "A")]
    pub first: PathBuf,
    /// The second frame, of the same size
    #[arg(value_name = "B")]
    pub second: Option<PathBuf>,
    /// A file to write: .flo, .kitti.png, .pfm, .npy, or .png for a picture. For a sequence: a folder, or a
    /// video such as flow.mp4. May be repeated
    #[arg(short, long, value_name = "OUT", required_unless_present_any = ["occlusion", "confidence"])]
    pub output: Vec<PathBuf>,
    /// Go from the later frame to the earlier one
    #[arg(long)]
    pub backward: bool,
    /// Write a mask that is white where a pixel is hidden in the other frame: a .png, or a folder or video
    #[arg(long, value_name = "OUT")]
    pub occlusion: Option<PathBuf>,
    /// Write a mask that is white where the flow leads to the same colour: a .png, or a folder or video
    #[arg(long, value_name = "OUT")]
    pub confidence: Option<PathBuf>,
    /// The motion that gets full colour [default: a picture's largest; for a video, measured on a sample]
    #[arg(long, value_name = "PIXELS", value_parser = positive)]
    pub max_flow: Option<f64>,
    /// Run the pair once more, and print the time of each layer
    #[arg(long, requires = "second")]
    pub profile: bool,
    /// First run each layer beside the CPU, and fail with the first that differs
    #[arg(long, requires = "second")]
    pub verify: bool,
    #[command(flatten)]
    pub sequence: Sequence,
    #[command(flatten)]
    pub model: Model,
    #[command(flatten)]
    pub compute: Compute,
}

#[derive(Args)]
#[command(next_help_heading = "Sequences")]
#[group(conflicts_with = "second")]
pub struct Sequence {
    /// What to write into a folder: flo, kitti.png, pfm, npy or png. May be repeated [default: flo]
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = Format::named)]
    pub format: Vec<Format>,
    /// Skip the pairs that an earlier run has done, from the same frames and with the same settings
    #[arg(long)]
    pub resume: bool,
    /// The frame rate of a video to write [default: that of the video read, or 25]
    #[arg(long, value_name = "RATE", value_parser = rate)]
    pub fps: Option<f64>,
}

#[derive(Args)]
pub struct Warp {
    /// The picture to move. Given the flow from A to B, B comes to look like A
    pub image: PathBuf,
    /// A flow file of the same size: .flo, KITTI .png, .pfm or .npy
    pub flow: PathBuf,
    /// The .png file to write
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    #[command(flatten)]
    pub compute: Compute,
}

#[derive(Args)]
pub struct Eval {
    /// The estimated flow: .flo, KITTI .png, .pfm or .npy. Alone: a Sintel, KITTI or Middlebury folder
    #[arg(value_name = "ESTIMATE|DATASET")]
    pub estimate: PathBuf,
    /// The true flow; its unknown pixels are left out
    #[arg(conflicts_with_all = ["weights", "iterations", "scale", "precision"])]
    pub truth: Option<PathBuf>,
    #[command(flatten)]
    pub model: Model,
    #[command(flatten)]
    pub compute: Compute,
}

#[derive(Args)]
pub struct Convert {
    /// A flow file: .flo, KITTI .png, .pfm or .npy
    #[arg(value_name = "IN")]
    pub input: PathBuf,
    /// The file to write: .flo, .kitti.png, .pfm, .npy, or .png for a picture
    #[arg(value_name = "OUT")]
    pub output: PathBuf,
}
