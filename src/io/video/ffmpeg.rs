//! Running `ffmpeg`, and hearing what it has to say.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};

use crate::error::{Error, ErrorKind, Result};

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

/// A running ffmpeg. Dropping it stops it.
pub(super) struct Process {
    pub child: Child,
    messages: Option<JoinHandle<(String, bool)>>,
}

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut child = command.spawn().map_err(|error| {
            let cause = match error.kind() {
                io::ErrorKind::NotFound => "video needs the ffmpeg program, which is not on the PATH".to_owned(),
                _ => format!("cannot start ffmpeg: {error}"),
            };
            Error::new(ErrorKind::Io, cause).with_help(
                "install it (`apt install ffmpeg`, `brew install ffmpeg`, `winget install ffmpeg`), or use folders",
            )
        })?;
        // Drained all the time, or ffmpeg would block on a full pipe.
        let messages = child.stderr.take().map(|stderr| thread::spawn(|| listen(stderr)));
        Ok(Self { child, messages })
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
