//! Writing pictures as a video that appears only when it is complete.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use super::ffmpeg::{self, Process};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::memory;
use crate::io::folder::has_extension;
use crate::io::target::{Target, unwritable};
use crate::io::temporary::Temporary;
use crate::media::Size;

/// Extensions and ffmpeg's names for them. It cannot guess from a temporary file.
const CONTAINERS: [(&str, &str); 6] =
    [("mp4", "mp4"), ("m4v", "mp4"), ("mov", "mov"), ("mkv", "matroska"), ("webm", "webm"), ("avi", "avi")];

fn container(name: &Path) -> Option<&'static str> {
    CONTAINERS.into_iter().find(|(extension, _)| has_extension(name, &[extension])).map(|(_, format)| format)
}

pub(crate) fn is_video_name(name: &Path) -> bool {
    container(name).is_some()
}

pub(crate) struct Encoder {
    // Declared first, so that ffmpeg has stopped when the file is removed.
    process: Process,
    temporary: Temporary,
    target: Target,
    pub size: Size,
}

impl Encoder {
    pub fn start(target: Target, size: Size, rate: f64) -> Result<Self> {
        let Size { width, height } = even(size);
        let mut command = ffmpeg::command();
        command.args([
            "-f",
            "rawvideo",
            "-pixel_format",
            "rgb24",
            "-video_size",
            &format!("{width}x{height}"),
        ]);
        command.args(["-framerate", &rate.to_string(), "-i", "-"]);
        // The codec is the container's default. Players take 4:2:0, and guess the matrix unless told.
        command.args(["-pix_fmt", "yuv420p", "-colorspace", "smpte170m"]);
        // For MPEG-4, which stands in for x264 in some builds, and whose default quality is very low.
        command.args(["-q:v", "2"]).stdin(Stdio::piped());
        let (temporary, process) = start_writing(&mut command, &target)?;
        Ok(Self { process, temporary, target, size })
    }

    /// Appends a picture of RGB bytes.
    pub fn write(&mut self, picture: &[u8]) -> Result<()> {
        let Size { width, height } = even(self.size);
        let mut padded = memory::with_capacity(3 * width * height)?;
        let rows = picture.chunks_exact(3 * self.size.width);
        for row in rows.clone().chain(rows.last()).take(height) {
            padded.extend_from_slice(row);
            padded.extend_from_slice(&row[row.len() - 3 * (width - self.size.width)..]);
        }
        if self.process.child.stdin.as_mut().is_some_and(|stdin| stdin.write_all(&padded).is_ok()) {
            return Ok(());
        }
        let said = self.process.finish().err().unwrap_or_else(|| "it stopped early".to_owned());
        Err(self.failure(&said))
    }

    /// Completes the video. It gets the sound of the file `sound`, if that has any.
    pub fn finish(mut self, sound: Option<&Path>) -> Result<()> {
        match self.process.finish() {
            Ok(said) if said.is_empty() => {}
            // Before version 6, it exits with 0 when the disk is too full for the index.
            Ok(said) | Err(said) => return Err(self.failure(&said)),
        }
        let whole = sound.and_then(|source| self.with_sound(source)).unwrap_or(self.temporary);
        whole.file().sync_all().map_err(|error| self.target.blame(unwritable(error)))?;
        self.target.commit(whole)
    }

    /// A copy of the finished video, with sound. That is a pass of its own, so that its failure costs no pictures.
    fn with_sound(&self, source: &Path) -> Option<Temporary> {
        let mut cause = String::new();
        // Sound that the container cannot hold as it is gets the container's default codec.
        for copied in ["-c", "-c:v"] {
            let mut command = ffmpeg::command();
            for input in [self.temporary.path(), source] {
                command.args(["-protocol_whitelist", "file", "-i"]).arg(ffmpeg::url(input));
            }
            command.args(["-map", "0:v", "-map", "1:a", copied, "copy"]);
            cause = match start_writing(&mut command, &self.target) {
                Ok((temporary, mut process)) => match process.finish() {
                    Ok(said) if said.is_empty() => return Some(temporary),
                    Err(said) if said.contains("matches no streams") => return None,
                    Ok(said) | Err(said) => said,
                },
                Err(error) => error.cause().into(),
            };
        }
        log::warn!("{} lacks the sound of {}: {cause}", self.target.name.display(), source.display());
        None
    }

    fn failure(&self, said: &str) -> Error {
        Error::file(ErrorKind::Io, &self.target.name, format_args!("ffmpeg cannot write it: {said}"))
            .with_help("check the free space, try another ending, or write a folder with --format png")
    }
}

/// Ends a command with a temporary file for `target`, and starts it.
fn start_writing(command: &mut Command, target: &Target) -> Result<(Temporary, Process)> {
    let temporary = target.stage(|_| Ok(()))?;
    let file = temporary.file().try_clone().map_err(|error| target.blame(unwritable(error)))?;
    command.args(["-f", container(&target.name).unwrap_or("mp4"), "-y"]);
    command.arg(ffmpeg::url(temporary.path_for_child())).stdout(file);
    let process = Process::start(command).map_err(|error| target.blame(error))?;
    Ok((temporary, process))
}

/// 4:2:0 has no odd sizes.
fn even(size: Size) -> Size {
    Size { width: size.width.next_multiple_of(2), height: size.height.next_multiple_of(2) }
}
