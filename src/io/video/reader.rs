//! The frames of a video: upright, and each exactly once.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command};

use super::ffmpeg::{self, Process};
use crate::error::{Error, ErrorKind, Result};
use crate::io::source::{malformed, unreadable};
use crate::io::{Frame, Size};

pub(crate) struct Video {
    pub path: PathBuf,
    /// The packets in the file. An edit list or interlacing can make the frames fewer.
    pub frames: usize,
    /// The mean number of frames a second.
    pub rate: Option<f64>,
    /// ffmpeg 5.1 renamed this option.
    sync_option: &'static str,
}

impl Video {
    /// Goes through the file without decoding it.
    pub fn open(path: &Path) -> Result<Self> {
        Self::survey(path).map_err(|error| error.within(path.display()))
    }

    fn survey(path: &Path) -> Result<Self> {
        if !fs::metadata(path).map_err(unreadable)?.is_file() {
            return Err(Error::new(ErrorKind::Io, "this is a device, pipe or socket, not a regular file")
                .with_help("save the video to a file, since it is read more than once"));
        }
        File::open(path).map_err(unreadable)?;
        let (mut process, listing) = start(reading(path).args(["-c", "copy", "-f", "framecrc", "-"]))?;
        let (mut frames, mut tick, mut first, mut last) = (0, None, i64::MAX, i64::MIN);
        for line in listing.split(b'\n').map_while(|line| line.ok()) {
            let line = String::from_utf8_lossy(&line);
            if let Some((above, below)) = line.strip_prefix("#tb 0:").and_then(|base| base.split_once('/')) {
                tick = above
                    .trim()
                    .parse::<f64>()
                    .ok()
                    .zip(below.trim().parse::<f64>().ok())
                    .map(|(a, b)| a / b);
            } else if line.trim_end() == "#codec_id 0: ansi" {
                // ffmpeg would play it as scrolling text.
                return Err(malformed("this is a text file, not a video").with_help(WHAT_TO_GIVE));
            } else if line.starts_with("0,") {
                frames += 1;
                // The times of decoding and of showing follow. A missing one is `i64::MIN`.
                let times =
                    line.split(',').skip(1).take(2).filter_map(|time| time.trim().parse::<i64>().ok());
                if let Some(time) = times.filter(|&time| time != i64::MIN).last() {
                    (first, last) = (first.min(time), last.max(time));
                }
            }
        }
        process.finish().map_err(|said| match said.contains("matches no streams") {
            true => malformed("the file has no video stream").with_help(WHAT_TO_GIVE),
            false => malformed(format!("ffmpeg cannot read it as a video: {said}")).with_help(REPAIR),
        })?;
        let rate = tick
            .filter(|_| last > first)
            .map(|tick| (frames - 1) as f64 / (tick * (last as f64 - first as f64)));
        let (mut trial, mut version) =
            start(ffmpeg::command().args(["-fps_mode", "passthrough", "-version"]))?;
        version.read_to_end(&mut Vec::new()).ok();
        let sync_option = if trial.finish().is_ok() { "-fps_mode" } else { "-vsync" };
        Ok(Self {
            path: path.to_owned(),
            frames,
            rate: rate.filter(|rate| rate.is_normal()).map(usual_rate),
            sync_option,
        })
    }

    pub fn decoder(&self) -> Result<Decoder<'_>> {
        let mut command = reading(&self.path);
        // By default ffmpeg repeats and drops frames to keep a constant rate, and paints over damage.
        command.args([self.sync_option, "passthrough", "-xerror"]);
        // PPM has a header, which gives the size after rotation.
        command.args(["-pix_fmt", "rgb24", "-c:v", "ppm", "-f", "image2pipe", "-"]);
        let (process, stream) = start(&mut command).map_err(|error| error.within(self.path.display()))?;
        Ok(Decoder {
            video: self,
            process,
            stream,
            read: 0,
            size: Size { width: 0, height: 0 },
            pixels: Vec::new(),
        })
    }
}

const WHAT_TO_GIVE: &str = "give a video, or a folder of frames";
const REPAIR: &str = "copy it again, or keep what can be read with `ffmpeg -i IN repaired.mp4`";

/// The capital `V` passes over cover pictures.
fn reading(path: &Path) -> Command {
    let mut command = ffmpeg::command();
    command.args(["-protocol_whitelist", "file", "-i"]).arg(ffmpeg::url(path)).args(["-map", "0:V:0"]);
    command
}

fn start(command: &mut Command) -> Result<(Process, BufReader<ChildStdout>)> {
    let mut process = Process::start(command)?;
    let stdout = process.child.stdout.take().expect("`ffmpeg::command` pipes it");
    Ok((process, BufReader::new(stdout)))
}

/// Undoes the rounding of time stamps: the nearest whole or NTSC rate, if one is close.
fn usual_rate(rate: f64) -> f64 {
    let (whole, ntsc) = (rate.round(), rate.round() / 1.001);
    let nearest = if (whole - rate).abs() <= (ntsc - rate).abs() { whole } else { ntsc };
    if (nearest - rate).abs() < 0.005 * rate { nearest } else { rate }
}

pub(crate) struct Decoder<'a> {
    video: &'a Video,
    process: Process,
    stream: BufReader<ChildStdout>,
    read: usize,
    size: Size,
    pixels: Vec<u8>,
}

impl Decoder<'_> {
    /// Moves to the next frame, if there is one.
    pub fn advance(&mut self) -> Result<bool> {
        self.read_next().map_err(|error| error.within(self.video.path.display()))
    }

    pub fn frame(&self) -> Frame {
        Frame::from_interleaved(self.size, 3, &self.pixels, f32::from)
    }

    fn read_next(&mut self) -> Result<bool> {
        let mut header = String::new();
        for _ in 0..3 {
            self.stream.by_ref().take(32).read_line(&mut header).ok();
        }
        if let ["P6", width, height, "255"] = header.split_whitespace().collect::<Vec<_>>()[..]
            && let (Ok(width), Ok(height)) = (width.parse::<u64>(), height.parse::<u64>())
        {
            self.size = Size::claimed(width, height)?;
            self.pixels.resize(3 * self.size.pixels(), 0);
            if self.stream.read_exact(&mut self.pixels).is_ok() {
                self.read += 1;
                return Ok(true);
            }
        }
        // Waiting for a program that still has something to write would never end.
        if self.stream.fill_buf().is_ok_and(|rest| !rest.is_empty()) {
            self.process.child.kill().ok();
        }
        let said = match self.process.finish() {
            Ok(said) if header.is_empty() => {
                if !said.is_empty() {
                    log::warn!("{}: ffmpeg says: {said}", self.video.path.display());
                }
                return Ok(false);
            }
            Ok(_) => "its output is cut short".to_owned(),
            Err(said) => said,
        };
        Err(malformed(format!("ffmpeg failed at frame {}: {said}", self.read)).with_help(REPAIR))
    }
}
