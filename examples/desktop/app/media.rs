//! Frames from two pictures, or from a video through ffmpeg.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use anywarp::Frame;

use crate::Result;

pub const PICTURES: [&str; 11] =
    ["exr", "png", "jpg", "jpeg", "webp", "bmp", "tif", "tiff", "ppm", "pgm", "pbm"];
pub const WEIGHTS: [&str; 6] = ["pth", "pt", "tar", "ckpt", "safetensors", "onnx"];

pub fn ends_in(path: &Path, endings: &[&str]) -> bool {
    path.extension().is_some_and(|own| endings.iter().any(|ending| own.eq_ignore_ascii_case(ending)))
}

pub struct Picture {
    pub size: [usize; 2],
    pub rgba: Vec<u8>,
    /// All that a picture's file holds, which may be more than 8 bits.
    pub original: Option<Frame>,
}

impl Picture {
    pub fn from_rgb(size: [usize; 2], rgb: &[u8]) -> Self {
        Self {
            size,
            rgba: rgb.as_chunks().0.iter().flat_map(|&[r, g, b]| [r, g, b, 255]).collect(),
            original: None,
        }
    }
}

pub enum Media {
    Pictures(std::vec::IntoIter<PathBuf>),
    Video(Child, BufReader<ChildStdout>),
}

impl Media {
    pub fn open(paths: Vec<PathBuf>) -> Result<Self> {
        let video = match &paths[..] {
            [one] if !ends_in(one, &PICTURES) => one,
            _ => return Ok(Self::Pictures(paths.into_iter())),
        };
        let mut input = OsString::from("file:");
        input.push(video);
        let mut command = Command::new("ffmpeg");
        command.args(["-nostdin", "-v", "quiet", "-protocol_whitelist", "file", "-i"]).arg(input);
        command.args(["-pix_fmt", "rgb24", "-c:v", "ppm", "-f", "image2pipe", "-"]).stdout(Stdio::piped());
        let mut child =
            command.spawn().map_err(|error| format!("a video needs ffmpeg on the PATH: {error}"))?;
        let stream = BufReader::new(child.stdout.take().ok_or("ffmpeg has no output")?);
        Ok(Self::Video(child, stream))
    }

    pub fn next(&mut self) -> Result<Option<Picture>> {
        let (child, stream) = match self {
            Self::Pictures(paths) => {
                let frame = paths.next().map(Frame::open).transpose()?;
                return Ok(frame.map(|frame| {
                    let shown = Picture::from_rgb([frame.width(), frame.height()], &frame.to_rgb8());
                    Picture { original: Some(frame), ..shown }
                }));
            }
            Self::Video(child, stream) => (child, stream),
        };
        let mut header = String::new();
        (0..3).try_for_each(|_| stream.read_line(&mut header).map(drop))?;
        let ["P6", width, height, "255"] = header.split_whitespace().collect::<Vec<_>>()[..] else {
            let has_ended = header.is_empty() && child.wait()?.success();
            return if has_ended { Ok(None) } else { Err("ffmpeg cannot read this file as a video".into()) };
        };
        let size = [width.parse()?, height.parse()?];
        let mut rgb = vec![0; 3 * size[0] * size[1]];
        stream.read_exact(&mut rgb)?;
        Ok(Some(Picture::from_rgb(size, &rgb)))
    }
}

impl Drop for Media {
    fn drop(&mut self) {
        if let Self::Video(child, _) = self {
            drop(child.kill().and_then(|()| child.wait()));
        }
    }
}
