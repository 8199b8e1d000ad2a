//! The arguments of the commands that work with flow: `flow`, `warp`, `eval` and `convert`.

use std::path::PathBuf;

use clap::Args;

use super::{Compute, positive, rate};
use crate::cli::estimator::Model;
use crate::internals::{Format, FrameRange};

#[derive(Args)]
pub struct Flow {
    /// The first frame: PNG, JPEG, PPM, PGM, BMP, TIFF, WebP or OpenEXR. Alone: a folder of frames, a pattern such as
    /// shot.%04d.exr, or a video
    #[arg(value_name = "A")]
    pub first: PathBuf,
    /// The second frame, of the same size
    #[arg(value_name = "B")]
    pub second: Option<PathBuf>,
    /// A file to write: .flo, .kitti.png, .pfm, .npy, .exr, or .png for a picture. For a sequence: a folder, a pattern
    /// such as flow.%04d.exr, or a video such as flow.mp4. May be repeated
    #[arg(short, long, value_name = "OUT", required_unless_present_any = ["occlusion", "confidence"])]
    pub output: Vec<PathBuf>,
    /// Go from the later frame to the earlier one
    #[arg(long)]
    pub backward: bool,
    /// Compute both directions. The backward one goes to OUT.backward.flo or to a sub-folder `backward`; a sequence's
    /// .exr files hold both
    #[arg(long, conflicts_with = "backward")]
    pub both: bool,
    /// The layer of OpenEXR frames to use [default: the main one]
    #[arg(long, value_name = "NAME")]
    pub layer: Option<String>,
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
    /// The numbered frames to take, such as 1001-1100, or 1001-1100x2 for every second one [default: all]
    #[arg(long, value_name = "FIRST-LAST", allow_hyphen_values = true)]
    pub frames: Option<FrameRange>,
    /// What to write into a folder: flo, kitti.png, pfm, npy, exr or png. May be repeated [default: flo]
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
    /// The picture to move. Given the flow from A to B, B comes to look like A. Or a sequence: a folder, a pattern such as
    /// shot.%04d.exr, or a video
    pub image: PathBuf,
    /// A flow file of the same size: .flo, KITTI .png, .pfm, .npy, .exr or .flo5. For a sequence: a folder or a pattern
    pub flow: PathBuf,
    /// The .png, .tif or .exr file to write, with the picture's depth and alpha. For a sequence: a folder, a pattern or a video
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    /// Use the backward flow: that of an .exr file, or of a sequence
    #[arg(long)]
    pub backward: bool,
    /// Take only this layer of an OpenEXR picture [default: all into .exr, and otherwise the main one]
    #[arg(long, value_name = "NAME")]
    pub layer: Option<String>,
    /// The numbered frames to take, such as 1001-1100 [default: all]
    #[arg(long, value_name = "FIRST-LAST", allow_hyphen_values = true)]
    pub frames: Option<FrameRange>,
    /// The frame rate of a video to write [default: that of the video read, or 25]
    #[arg(long, value_name = "RATE", value_parser = rate)]
    pub fps: Option<f64>,
    #[command(flatten)]
    pub compute: Compute,
}

#[derive(Args)]
pub struct Eval {
    /// The estimated flow: .flo, KITTI .png, .pfm, .npy, .exr or .flo5. Alone: a Sintel, KITTI or Middlebury folder
    #[arg(value_name = "ESTIMATE|DATASET")]
    pub estimate: PathBuf,
    /// The true flow; its unknown pixels are left out
    #[arg(conflicts_with_all = ["weights", "iterations", "scale", "precision", "range", "mean", "std", "bgr", "flow_output", "flow_unit"])]
    pub truth: Option<PathBuf>,
    /// Compare the backward motion of .exr files
    #[arg(long, requires = "truth")]
    pub backward: bool,
    #[command(flatten)]
    pub model: Model,
    #[command(flatten)]
    pub compute: Compute,
}

#[derive(Args)]
pub struct Convert {
    /// A flow file: .flo, KITTI .png, .pfm, .npy, .exr or .flo5
    #[arg(value_name = "IN")]
    pub input: PathBuf,
    /// The file to write: .flo, .kitti.png, .pfm, .npy, .exr, or .png for a picture
    #[arg(value_name = "OUT")]
    pub output: PathBuf,
    /// Read or write the backward channels of an .exr file
    #[arg(long)]
    pub backward: bool,
    /// The channels of an .exr file that hold x and y, such as R,G. Put a minus before one that runs left or up
    #[arg(long, value_name = "X,Y", allow_hyphen_values = true, value_parser = two_names)]
    pub channels: Option<[String; 2]>,
}

fn two_names(text: &str) -> Result<[String; 2], &'static str> {
    let names = text.split(',').map(|name| name.trim().to_owned()).filter(|name| !name.is_empty());
    names.collect::<Vec<_>>().try_into().map_err(|_| "give two channels, such as R,G or R,-G")
}
