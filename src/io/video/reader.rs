//! The frames of a video: upright, and each exactly once.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};

use super::ending::Ending;
use super::ffmpeg::{self, Process};
use super::packets::{Gap, Packets};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::memory;
use crate::io::picture::png;
use crate::io::source::{field, malformed, unreadable};
use crate::media::{Frame, Picture, Size};

pub(crate) struct Video {
    pub path: PathBuf,
    /// It, and those that it names if it is a playlist.
    pub files: Vec<PathBuf>,
    /// The packets in the file. An edit list or interlacing can make the frames fewer.
    pub frames: usize,
    /// The mean number of frames a second.
    pub rate: Option<f64>,
    /// The frames after it are left out.
    gap: Option<Gap>,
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
        let mut head = Vec::new();
        File::open(path).and_then(|file| file.take(8).read_to_end(&mut head)).map_err(unreadable)?;
        let (mut process, listing) = start(&mut copying(path, "framecrc"))?;
        let packets = Packets::read(listing);
        if packets.codec == "ansi" {
            // ffmpeg would play it as scrolling text.
            return Err(malformed("this is a text file, not a video").with_help(WHAT_TO_GIVE));
        }
        let mut files = vec![path.to_owned()];
        if PLAYLISTS.iter().any(|start| head.starts_with(start)) {
            files.extend(ffmpeg::files_opened(copying(path, "null"))?);
        }
        let mut may_be_cut = false;
        for file in &files {
            let is_cut = match Ending::of(file, packets.first_bytes).map_err(unreadable)? {
                Ending::Cut => true,
                Ending::Open if file == path => {
                    may_be_cut = true;
                    packets.codec == "hevc" && reads_past_end(path, &packets)?
                }
                _ => false,
            };
            if is_cut {
                let part = if file == path { "the file".into() } else { file.display().to_string() };
                let cause = format!("{part} is truncated: it ends in the middle of its data");
                return Err(malformed(cause).with_help(REPAIR));
            }
        }
        process.finish().map_err(|said| match said.contains("matches no streams") {
            true => malformed("the file has no video stream").with_help(WHAT_TO_GIVE),
            false => malformed(format!("ffmpeg cannot read it as a video: {said}")).with_help(REPAIR),
        })?;
        let (mut trial, mut version) =
            start(ffmpeg::command().args(["-fps_mode", "passthrough", "-version"]))?;
        version.read_to_end(&mut Vec::new()).ok();
        let sync_option = if trial.finish().is_ok() { "-fps_mode" } else { "-vsync" };
        if let Some(Gap { frames_after, .. }) = packets.gap() {
            let (cause, fate) =
                if may_be_cut { ("trimmed or truncated", "left out") } else { ("trimmed", "used") };
            log::warn!(
                "{}: frames are missing near its end, as when a video is {cause}; what follows the gap ({frames_after} of {} frames) is {fate}",
                path.display(),
                packets.count
            );
        }
        let gap = packets.gap().filter(|_| may_be_cut);
        let frames = packets.count - gap.map_or(0, |gap| gap.frames_after);
        Ok(Self { path: path.to_owned(), files, frames, rate: packets.rate(), gap, sync_option })
    }

    pub fn decoder(&self, coding: Coding) -> Result<Decoder<'_>> {
        let mut command = reading(&self.path);
        // By default ffmpeg repeats and drops frames to keep a constant rate, and paints over damage.
        command.args([self.sync_option, "passthrough", "-xerror"]);
        // Unlike `trim`, this decodes them all, so that damage is noticed.
        let mut filters = Vec::from_iter(self.gap.map(|gap| format!("select='not(gt(t,{}))'", gap.seconds)));
        // Both have a header, which gives the size after rotation.
        match coding {
            Coding::Rgb8 => command.args(["-pix_fmt", "rgb24", "-c:v", "ppm"]),
            Coding::Png => {
                // ffmpeg takes the one that loses least.
                filters.push("format=rgb24|rgba|rgb48be|rgba64be".into());
                command.args(["-c:v", "png", "-compression_level", "0"])
            }
        };
        if !filters.is_empty() {
            command.args(["-vf", &filters.join(",")]);
        }
        command.args(["-f", "image2pipe", "-"]);
        let (process, stream) = start(&mut command).map_err(|error| error.within(self.path.display()))?;
        Ok(Decoder {
            video: self,
            coding,
            process,
            stream,
            read: 0,
            size: Size { width: 0, height: 0 },
            pixels: Vec::new(),
        })
    }
}

/// Whether it is a regular file that is no picture, by its name or by its content. ffmpeg reads too many formats to tell more.
#[cfg(feature = "onnx")]
pub(crate) fn may_be_video(path: &Path) -> bool {
    use crate::io::source::{Content, open};

    path.is_file()
        && !crate::io::folder::is_frame_name(path)
        && matches!(open(path), Ok((Content::Foreign(_), ..)))
}

/// How ffmpeg's own, HLS's and DASH's start.
const PLAYLISTS: [&[u8]; 3] = [b"ffconcat", b"#EXTM3U", b"<"];

const WHAT_TO_GIVE: &str = "give a video, or a folder of frames";
const REPAIR: &str = "copy it again, or keep what can be read with `ffmpeg -i IN repaired.mp4`";

/// The capital `V` passes over cover pictures.
fn reading(path: &Path) -> Command {
    let mut command = ffmpeg::command();
    command.args(["-protocol_whitelist", "file", "-i"]).arg(ffmpeg::url(path)).args(["-map", "0:V:0"]);
    command
}

/// Goes through the packets without decoding them.
fn copying(path: &Path, format: &str) -> Command {
    let mut command = reading(path);
    command.args(["-c", "copy", "-f", format, "-"]);
    command
}

fn start(command: &mut Command) -> Result<(Process, BufReader<ChildStdout>)> {
    let mut process = Process::start(command)?;
    let stdout = process.child.stdout.take().expect("`ffmpeg::command` pipes it");
    Ok((process, BufReader::new(stdout)))
}

/// ffmpeg's HEVC decoder makes up the rest of a frame that is cut short, and says nothing. Only such a frame comes
/// out otherwise when more bytes follow it.
fn reads_past_end(path: &Path, packets: &Packets) -> Result<bool> {
    let checksum = |more: &[u8]| -> Result<_> {
        let (_copy, mut stream) = start(&mut copying(path, "hevc"))?;
        let mut command = ffmpeg::command();
        let (mut decoder, mut output) =
            start(command.args(["-f", "hevc", "-i", "-", "-f", "md5", "-"]).stdin(Stdio::piped()))?;
        let (mut input, mut sum) = (decoder.child.stdin.take().expect("it is piped"), Vec::new());
        // The frames after the last key frame may refer to some before it. A decoder that fails gives no sum.
        io::copy(&mut stream.by_ref().take(packets.before_key_frames[0]), &mut io::sink()).ok();
        io::copy(&mut stream.chain(more), &mut input).ok();
        drop(input);
        output.read_to_end(&mut sum).ok();
        Ok(sum)
    };
    Ok(checksum(&[])? != checksum(&[0x5a; 64])?)
}

/// How a decoder hands over a frame.
#[derive(Clone, Copy)]
pub(crate) enum Coding {
    Rgb8,
    /// As a PNG file, with the video's alpha, and in 16 bits if it has more than 8.
    Png,
}

impl Coding {
    /// From what [`Decoder::take`] gave.
    pub fn picture(self, size: Size, bytes: &[u8]) -> Result<Picture> {
        match self {
            Self::Rgb8 => Frame::from_rgb8(size.width, size.height, bytes).map(Picture::from),
            Self::Png => png::read(bytes),
        }
    }
}

pub(crate) struct Decoder<'a> {
    video: &'a Video,
    coding: Coding,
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

    /// The size and the bytes of the frame that it has moved to.
    pub fn take(&mut self) -> (Size, Vec<u8>) {
        (self.size, std::mem::take(&mut self.pixels))
    }

    /// Whether the frame was whole.
    fn read_ppm(&mut self) -> Result<bool> {
        let mut header = String::new();
        for _ in 0..3 {
            self.stream.by_ref().take(32).read_line(&mut header).ok();
        }
        if let ["P6", width, height, "255"] = header.split_whitespace().collect::<Vec<_>>()[..]
            && let (Ok(width), Ok(height)) = (width.parse::<u64>(), height.parse::<u64>())
        {
            self.size = Size::claimed(width, height)?;
            if self.pixels.len() != 3 * self.size.pixels() {
                self.pixels = memory::zeroed(3 * self.size.pixels())?;
            }
            return Ok(self.stream.read_exact(&mut self.pixels).is_ok());
        }
        Ok(false)
    }

    /// The same. After a signature of 8 bytes, each chunk has its length, its kind, its body and a checksum.
    fn read_png(&mut self) -> Result<bool> {
        let (stream, file) = (&mut self.stream, &mut self.pixels);
        let mut append = |file: &mut Vec<u8>, count: u64| {
            stream.by_ref().take(count).read_to_end(file).is_ok_and(|read| read as u64 == count)
        };
        file.clear();
        let mut is_whole = append(file, 8);
        while is_whole && append(file, 8) {
            let (length, is_last) =
                (u32::from_be_bytes(field(file, file.len() - 8)?), file.ends_with(b"IEND"));
            is_whole = append(file, u64::from(length) + 4);
            if is_whole && is_last {
                self.size = Size::claimed(
                    u32::from_be_bytes(field(file, 16)?),
                    u32::from_be_bytes(field(file, 20)?),
                )?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn read_next(&mut self) -> Result<bool> {
        let has_ended = self.stream.fill_buf().is_ok_and(<[u8]>::is_empty);
        let is_whole = match self.coding {
            Coding::Rgb8 => self.read_ppm(),
            Coding::Png => self.read_png(),
        }?;
        if is_whole {
            self.read += 1;
            return Ok(true);
        }
        // Waiting for a program that still has something to write would never end.
        if self.stream.fill_buf().is_ok_and(|rest| !rest.is_empty()) {
            self.process.child.kill().ok();
        }
        let said = match self.process.finish() {
            Ok(said) if has_ended => {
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
