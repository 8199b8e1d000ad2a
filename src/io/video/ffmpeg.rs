//! Running `ffmpeg`, and hearing what it has to say.

use std::ffi::OsString;
use std::io::{self, Read};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};

use crate::error::{Error, ErrorKind, Result};

/// A damaged video can draw a complaint for every frame. The first ones hold the cause.
const KEPT_BYTES: u64 = 1 << 14;
const QUOTED_LINES: usize = 3;

/// Damage that ffmpeg reports and yet exits with 0 after.
const DAMAGE: [&str; 3] = ["ended prematurely", "partial file", "error while decoding"];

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
    messages: Option<JoinHandle<Vec<u8>>>,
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
        let messages = child.stderr.take().map(|mut stderr| {
            thread::spawn(move || {
                let mut kept = Vec::new();
                stderr.by_ref().take(KEPT_BYTES).read_to_end(&mut kept).ok();
                io::copy(&mut stderr, &mut io::sink()).ok();
                kept
            })
        });
        Ok(Self { child, messages })
    }

    /// Ends its input and waits. Both sides hold what it said, which after a success may be nothing.
    pub fn finish(&mut self) -> std::result::Result<String, String> {
        let status = self.child.wait().map_err(|error| error.to_string())?;
        let messages = self.messages.take().and_then(|thread| thread.join().ok()).unwrap_or_default();
        let messages = String::from_utf8_lossy(&messages);
        let said = quote(&messages);
        match status.success() && !DAMAGE.iter().any(|words| messages.contains(words)) {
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

/// The first lines, without their `[h264 @ 0x5581]` tags.
fn quote(messages: &str) -> String {
    let untagged = messages.lines().map(|mut line| {
        while let Some((_, rest)) = line.strip_prefix('[').and_then(|line| line.split_once("] ")) {
            line = rest;
        }
        line.trim().trim_end_matches('.')
    });
    untagged.filter(|line| !line.is_empty()).take(QUOTED_LINES).collect::<Vec<_>>().join("; ")
}
