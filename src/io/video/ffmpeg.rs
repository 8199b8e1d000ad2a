//! Running `ffmpeg`, and hearing what it has to say.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::JoinHandle;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::threads;

/// A damaged video can draw a complaint for every frame. The first ones hold the cause.
const QUOTED_LINES: usize = 3;

/// Damage that ffmpeg reports and yet exits with 0 after.
const DAMAGE: [&str; 3] = ["ended prematurely", "partial file", "error while decoding"];

/// With a variable frame rate, frames share time stamps in the pipe, where none is used.
const NOISE: [&str; 2] = ["non monotonically increasing dts", "Last message repeated"];

pub(super) fn command() -> Command {
    let mut command = Command::new("ffmpeg");
    command.args(["-nostdin", "-hide_banner", "-loglevel", "error"]).env("AV_LOG_FORCE_NOCOLOR", "1");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Without the prefix, `-a.mp4` would be an option and `12:30.mp4` a protocol.
pub(super) fn url(path: &Path) -> OsString {
    let mut url = OsString::from("file:");
    url.push(path);
    url
}

/// Runs a command, and gives the files that it says it has read.
pub(super) fn files_opened(mut command: Command) -> Result<Vec<PathBuf>> {
    let mut child = spawn(command.args(["-loglevel", "debug"]).stdout(Stdio::null()))?;
    let lines = child
        .stderr
        .take()
        .into_iter()
        .flat_map(|log| BufReader::new(log).split(b'\n').map_while(io::Result::ok));
    let file = |line: Vec<u8>| {
        let line = String::from_utf8_lossy(&line);
        let url = line.split_once("Opening '")?.1.trim_end().strip_suffix("' for reading")?;
        Some(PathBuf::from(url.strip_prefix("file:").unwrap_or(url))).filter(|file| file.is_file())
    };
    let files = lines.filter_map(file).collect();
    child.wait().ok();
    Ok(files)
}

fn spawn(command: &mut Command) -> Result<Child> {
    command.spawn().map_err(|error| {
        let cause = match error.kind() {
            io::ErrorKind::NotFound => "video needs the ffmpeg program, which is not on the PATH".to_owned(),
            _ => format!("cannot start ffmpeg: {error}"),
        };
        Error::new(ErrorKind::Io, cause).with_help(
            "install it (`apt install ffmpeg`, `brew install ffmpeg`, `winget install ffmpeg`), or use folders",
        )
    })
}

/// A running ffmpeg. Dropping it stops it.
pub(super) struct Process {
    pub child: Child,
    messages: Option<JoinHandle<(String, bool)>>,
}

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut process = Self { child: spawn(command)?, messages: None };
        // Drained all the time, or ffmpeg would block on a full pipe.
        if let Some(stderr) = process.child.stderr.take() {
            process.messages = Some(threads::start(|thread| thread.spawn(|| listen(stderr)))?);
        }
        Ok(process)
    }

    /// Ends its input and waits. Both sides hold what it said, which after a success may be nothing.
    pub fn finish(&mut self) -> std::result::Result<String, String> {
        let status = self.child.wait().map_err(|error| error.to_string())?;
        let (said, damaged) = self.messages.take().and_then(|thread| thread.join().ok()).unwrap_or_default();
        match status.success() && !damaged {
            true => Ok(said),
            false if said.is_empty() => Err(status.to_string()),
            false => Err(said),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// Its first few messages without their `[h264 @ 0x5581]` tags, and whether any told of damage.
fn listen(stderr: impl Read) -> (String, bool) {
    let (mut quoted, mut damaged) = (Vec::new(), false);
    for line in BufReader::new(stderr).split(b'\n').map_while(io::Result::ok) {
        let line = String::from_utf8_lossy(&line);
        let mut line = line.trim().trim_end_matches('.');
        while let Some((_, rest)) = line.strip_prefix('[').and_then(|line| line.split_once("] ")) {
            line = rest;
        }
        let has = |words: &[&str]| words.iter().any(|words| line.contains(words));
        damaged |= has(&DAMAGE);
        if quoted.len() < QUOTED_LINES
            && !line.is_empty()
            && !has(&NOISE)
            && !quoted.iter().any(|seen| seen == line)
        {
            quoted.push(line.to_owned());
        }
    }
    (quoted.join("; "), damaged)
}
