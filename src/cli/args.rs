//! The command line's grammar and help.

mod flow;

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::internals::{Workload, parse_architecture};
use crate::{Backend, DeviceOptions};
use clap::builder::PossibleValuesParser;
use clap::{Args, Parser, Subcommand};

pub use self::flow::*;
use super::estimator::{Model, PrecisionFlag};
use super::levels::LevelFlags;
use crate::internals::{Encoding, Ends, FitMode, Inputs};

/// Optical flow and ONNX models on any GPU or CPU.
#[derive(Parser)]
#[command(name = "anywarp", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Estimate the motion from one picture to another, or through a folder of frames or a video
    Flow(Flow),
    /// Run an ONNX model on pictures or arrays, or through a folder of frames or a video
    Run(Run),
    /// Show what is in an ONNX model or a checkpoint, and whether it can be run
    Inspect {
        /// An .onnx file, a PyTorch or safetensors checkpoint, a model's name, or hf:OWNER/REPO/FILE
        file: PathBuf,
    },
    /// Move a picture back along a flow field
    Warp(Warp),
    /// Measure a flow file against the true flow, or the estimator on a dataset
    Eval(Eval),
    /// Convert a flow file to another format, or to a picture
    Convert(Convert),
    /// List the flow models that --weights takes by name, and say which are downloaded
    Models(Models),
    /// List the devices, and say which one `auto` picks
    Devices(Compute),
    /// Explain what works on this machine and why, whether a compiled CUDA extension fits its card, or what a repository needs
    Doctor(Doctor),
    /// Check every operator and kernel variant on every device
    Parity(Parity),
    /// Time the operators and whole models on every device
    Bench(Bench),
    /// Find the fastest kernels for a model and a size on this machine, and remember them
    Tune(Tune),
    /// Print the script that makes a shell complete this command
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub struct Run {
    /// The .onnx file, or hf:OWNER/REPO/FILE
    pub model: PathBuf,
    /// A folder, a .safetensors or .json file, or for one output a .npy, .png or flow file. For a sequence: a folder, a
    /// video such as out.mp4, or a .jsonl file
    #[arg(short, long, value_name = "OUT")]
    pub out: PathBuf,
    /// Write only this output. May be repeated [default: all]
    #[arg(long, value_name = "NAME")]
    pub output: Vec<String>,
    /// What to write into a folder: npy, safetensors, json, png, flo, kitti.png or pfm. May be repeated [default: npy; for
    /// a sequence, png for pictures and flo for flow]
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = Encoding::named)]
    pub format: Vec<Encoding>,
    /// The bits in each sample of a picture that is written
    #[arg(long, value_name = "8|16", default_value = "8", value_parser = bits)]
    pub bits: u8,
    /// The value that is white in a picture that is written, with 0 as black [default: as for the inputs]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub out_range: Option<f64>,
    /// Take the output as flow, so that a .npy file is (height, width, 2) as `anywarp flow` writes it
    #[arg(long)]
    pub flow: bool,
    /// The motion that gets full colour in flow [default: a picture's largest; for a video, measured on a sample]
    #[arg(long, value_name = "PIXELS", value_parser = positive)]
    pub max_flow: Option<f64>,
    /// Run it once more, and print the time of each layer. A sequence's first frame is used
    #[arg(long)]
    pub profile: bool,
    /// First run each layer beside the CPU, and fail with the first that differs
    #[arg(long)]
    pub verify: bool,
    #[command(flatten)]
    pub precision: PrecisionFlag,
    #[command(flatten)]
    pub inputs: InputFlags,
    #[command(flatten)]
    pub levels: LevelFlags,
    /// Bring pictures to the size of their input, and pictures and flow back: resize, pad (at the right and bottom, after shrinking a
    /// picture that is too large), or letterbox (in proportion, between grey bars) [alone: resize]
    #[arg(long, value_name = "HOW", num_args = 0..=1, default_missing_value = "resize", value_parser = fit)]
    pub fit: Option<FitMode>,
    /// The size to fit to where the model takes any, such as 1024x440
    #[arg(long, value_name = "WxH", value_parser = size, requires = "fit")]
    pub size: Option<[usize; 2]>,
    /// An output of boxes, x1 y1 x2 y2, to bring back from the fitted input's pixels to the picture's. May be repeated
    #[arg(long, value_name = "NAME", requires = "fit")]
    pub boxes: Vec<String>,
    #[command(flatten)]
    pub sequence: RunSequence,
    #[command(flatten)]
    pub compute: Compute,
}

#[derive(Args)]
#[command(next_help_heading = "Sequences")]
pub struct RunSequence {
    /// How many neighbouring frames the model takes at once [default: as its inputs declare]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub window: Option<u16>,
    /// What fills a window beyond the first and last frames: reflect (2 1 0 1 2) or repeat (0 0 0 1 2) [default: reflect]
    #[arg(long, value_name = "HOW", value_parser = ends)]
    pub ends: Option<Ends>,
    /// Skip the frames that an earlier run has done, from the same inputs and with the same model and settings
    #[arg(long)]
    pub resume: bool,
    /// The frame rate of a video to write [default: that of the video read, or 25]
    #[arg(long, value_name = "RATE", value_parser = rate)]
    pub fps: Option<f64>,
}

#[derive(Args)]
pub struct Models {
    /// Where they are kept [default: anywarp in the user's cache folder] [env: ANYWARP_CACHE_DIR]
    #[arg(long, value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct Doctor {
    /// A compiled CUDA extension or library: .so, .pyd or .dll. With the Python package, also a repository's folder. It is read, never run
    pub file: Option<PathBuf>,
    /// Hold the file against a card of this architecture, such as sm_86 or 8.6 [default: this machine's cards]
    #[arg(long, value_name = "SM", requires = "file", value_parser = architecture)]
    pub arch: Option<u32>,
    #[command(flatten)]
    pub compute: Compute,
}

#[derive(Args)]
pub struct Parity {
    /// Run the stored cases DIR/<op>/<case>.safetensors instead of the built-in ones
    pub dir: Option<PathBuf>,
    #[command(flatten)]
    pub compute: Compute,
}

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
#[command(mut_arg("weights", |flag| flag.help("A flow model to time, alone or with the cases that are named")))]
pub struct Bench {
    #[command(subcommand)]
    pub command: Option<BenchCommand>,
    /// An ONNX model. Inputs that are not given are generated
    #[arg(value_name = "MODEL.onnx", conflicts_with_all = ["weights", "scale", "flow_output", "flow_unit"])]
    pub onnx: Option<PathBuf>,
    /// A case to run. May be repeated [default: all, or only the model that is named]
    #[arg(long, value_name = "NAME", value_delimiter = ',', ignore_case = true, value_parser = case_names())]
    pub case: Vec<String>,
    /// The size of the models' frames, such as 1920x1080 [default: each case's own]
    #[arg(long, value_name = "WxH", value_parser = size)]
    pub size: Option<[usize; 2]>,
    /// How long to time each case. Each runs at least three times
    #[arg(long, value_name = "S", default_value = "1", value_parser = seconds)]
    pub seconds: Duration,
    /// Also write the results as one page with charts
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    #[command(flatten)]
    pub inputs: InputFlags,
    #[command(flatten)]
    pub model: Model,
    #[command(flatten)]
    pub compute: Compute,
}

#[derive(Subcommand)]
pub enum BenchCommand {
    /// Compare two results of `anywarp bench --json`
    Compare {
        /// The earlier run, or the first machine
        #[arg(value_name = "A.json")]
        first: PathBuf,
        /// The one to hold against it
        #[arg(value_name = "B.json")]
        second: PathBuf,
    },
}

#[derive(Args)]
#[command(mut_arg("no_cache", |flag| flag.hide(true)))]
pub struct Tune {
    /// An ONNX model. Inputs that are not given are generated
    #[arg(value_name = "MODEL.onnx", conflicts_with_all = ["weights", "scale", "flow_output", "flow_unit"])]
    pub onnx: Option<PathBuf>,
    /// The size of the frames, such as 1920x1080
    #[arg(long, value_name = "WxH", value_parser = size, required_unless_present_any = ["onnx", "weights"])]
    pub size: Option<[usize; 2]>,
    /// Tune the run that computes both directions, as `flow --both` does
    #[arg(long, conflicts_with = "onnx")]
    pub both: bool,
    #[command(flatten)]
    pub inputs: InputFlags,
    #[command(flatten)]
    pub model: Model,
    #[command(flatten)]
    pub compute: Compute,
}

/// The flags of every command that computes.
#[derive(Args)]
#[command(next_help_heading = "Device")]
pub struct Compute {
    /// auto, cpu, wgpu, vulkan, metal, dx12, gl or cuda [default: auto]
    #[arg(long, env = "ANYWARP_BACKEND", value_name = "NAME", value_parser = backend, hide_env_values = true)]
    backend: Option<Backend>,

    /// An index from `anywarp devices`, or a part of a device's name
    #[arg(long, env = "ANYWARP_DEVICE", value_name = "INDEX|NAME", hide_env_values = true)]
    device: Option<String>,

    /// Threads for the CPU backend [default: one for each physical core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,

    /// Refuse a job that needs more, such as 512M or 4G [default: 3/4 of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    max_memory: Option<u64>,

    /// Where tuning results and named models are kept [default: anywarp in the user's cache folder] [env: ANYWARP_CACHE_DIR]
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,

    /// Run the default kernels, whatever `tune` has found
    #[arg(long, conflicts_with = "cache_dir")]
    no_cache: bool,
}

impl Compute {
    /// Whether neither a backend nor a device was named.
    pub fn is_automatic(&self) -> bool {
        self.backend.unwrap_or_default() == Backend::Auto && self.device().is_none()
    }

    pub fn cache_dir(&self) -> Option<&Path> {
        self.cache_dir.as_deref()
    }

    fn device(&self) -> Option<&String> {
        self.device.as_ref().filter(|device| !device.trim().is_empty())
    }

    pub fn options(&self) -> DeviceOptions {
        let mut options = DeviceOptions::new().backend(self.backend.unwrap_or_default());
        if let Some(device) = self.device() {
            options = options.device(device);
        }
        if let Some(threads) = self.threads {
            options = options.threads(threads.into());
        }
        if let Some(bytes) = self.max_memory {
            options = options.max_memory(bytes);
        }
        let variable = std::env::var_os("ANYWARP_CACHE_DIR").filter(|folder| !folder.is_empty());
        match self.cache_dir.clone().or(variable.map(PathBuf::from)) {
            _ if self.no_cache => options.no_cache(),
            Some(folder) => options.cache_dir(folder),
            None => options,
        }
    }
}

fn backend(text: &str) -> crate::Result<Backend> {
    if text.trim().is_empty() { Ok(Backend::Auto) } else { text.parse() }
}

fn architecture(text: &str) -> Result<u32, &'static str> {
    parse_architecture(text).ok_or("give a compute capability, such as sm_86 or 8.6")
}

fn case_names() -> PossibleValuesParser {
    PossibleValuesParser::new(Workload::names().chain(["operators", "models"]))
}

fn size(text: &str) -> Result<[usize; 2], &'static str> {
    let side = |text: &str| text.trim().parse().ok().filter(|&side| side > 0);
    let sides =
        text.split_once(['x', 'X', '×', '*']).and_then(|(width, height)| Some([side(width)?, side(height)?]));
    sides.ok_or("give a width and a height, such as 1920x1080")
}

fn bits(text: &str) -> Result<u8, &'static str> {
    text.trim().parse().ok().filter(|bits| matches!(bits, 8 | 16)).ok_or("give 8 or 16")
}

fn fit(text: &str) -> Result<FitMode, &'static str> {
    match text.trim().to_ascii_lowercase().as_str() {
        "resize" | "stretch" => Ok(FitMode::Resize),
        "pad" => Ok(FitMode::Pad),
        "letterbox" => Ok(FitMode::Letterbox),
        _ => Err("give resize, pad or letterbox; a bare --fit must not come just before the model"),
    }
}

fn ends(text: &str) -> Result<Ends, &'static str> {
    match text.trim().to_ascii_lowercase().as_str() {
        "reflect" | "reflection" | "mirror" => Ok(Ends::Reflect),
        "repeat" | "replicate" => Ok(Ends::Repeat),
        _ => Err("give reflect or repeat"),
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().filter(|seconds| (0.0..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds from 0 to 3600, such as 0.5")
}

/// A number, or a fraction such as ffprobe's 30000/1001.
fn rate(text: &str) -> Result<f64, &'static str> {
    let (frames, seconds) = text.split_once('/').unwrap_or((text, "1"));
    positive(&(positive(frames)? / positive(seconds)?).to_string())
}

pub fn positive(text: &str) -> Result<f64, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|&number: &f64| number > 0.0 && number.is_finite())
        .ok_or("give a number above 0")
}

/// Bytes, or a number with K, M, G or T as powers of 1024; `B` or `iB` may follow.
fn bytes(text: &str) -> Result<u64, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.strip_suffix("ib").or(unit.strip_suffix('b')).unwrap_or(unit);
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit);
    let size = number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(power)
        .map(|(number, power)| number * 1024_f64.powi(power as i32));
    size.filter(|&size| size >= 1.0).map(|size| size as u64).ok_or("give a size such as 512M, 1.5G or 2GiB")
}

/// The flags that give an ONNX model its inputs.
#[derive(Args)]
#[command(next_help_heading = "An ONNX model's inputs")]
pub struct InputFlags {
    /// A picture, a .npy file, a .safetensors file that has inputs by name, or numbers such as 0.5 or 480,640. For `run`,
    /// also a folder of frames or a video. May be repeated; several pictures for one name are stacked. NAME= may be left
    /// out if only one input is meant
    #[arg(short, long = "input", value_name = "NAME=FILE")]
    inputs: Vec<PathBuf>,
}

impl InputFlags {
    pub fn inputs(&self, levels: &LevelFlags) -> Inputs {
        Inputs { files: self.inputs.clone(), levels: levels.levels(), ..Inputs::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.inputs.is_empty()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_are_read_as_people_write_them() {
        for (text, expected) in [
            ("4096", Some(4096)),
            ("512M", Some(512 << 20)),
            (" 1.5 gb", Some(3 << 29)),
            ("2GiB", Some(2 << 30)),
            ("1,5G", None),
            ("0", None),
            ("-1G", None),
            ("inf", None),
            ("4 gigs", None),
        ] {
            assert_eq!(super::bytes(text).ok(), expected, "{text:?}");
        }
    }
}
