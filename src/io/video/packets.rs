//! What a video's packets show without being decoded, from ffmpeg's `framecrc` listing of them.

use std::collections::VecDeque;
use std::io::BufRead;

/// More frames than any codec decodes ahead of their time.
const REORDERED: usize = 64;

#[derive(Default)]
pub(super) struct Packets {
    /// ffmpeg's name for it.
    pub codec: String,
    pub count: usize,
    /// The length of the first.
    pub first_bytes: u64,
    /// The bytes before the last two key frames.
    pub before_key_frames: [u64; 2],
    bytes: u64,
    /// In seconds. It is the unit of all times.
    tick: Option<f64>,
    /// The least and the greatest time of showing.
    shown: Option<[i64; 2]>,
    /// The same of decoding.
    decoded: Option<[i64; 2]>,
    /// The least and the greatest step between times of decoding.
    steps: Option<[i64; 2]>,
    last_decoded: Option<i64>,
    last_shown: VecDeque<i64>,
}

/// Where frames are missing near the end.
#[derive(Clone, Copy)]
pub(super) struct Gap {
    /// Of its middle.
    pub seconds: f64,
    pub frames_after: usize,
}

fn widen(range: &mut Option<[i64; 2]>, value: i64) {
    *range = Some(range.map_or([value; 2], |[least, greatest]| [least.min(value), greatest.max(value)]));
}

impl Packets {
    pub fn read(listing: impl BufRead) -> Self {
        let mut packets = Self::default();
        for line in listing.split(b'\n').map_while(|line| line.ok()) {
            let line = String::from_utf8_lossy(&line);
            if let Some((above, below)) = line.strip_prefix("#tb 0:").and_then(|base| base.split_once('/')) {
                let [above, below] = [above, below].map(|number| number.trim().parse::<f64>().ok());
                packets.tick = above.zip(below).map(|(above, below)| above / below);
            } else if let Some(codec) = line.strip_prefix("#codec_id 0:") {
                packets.codec = codec.trim().into();
            } else if line.starts_with("0,") {
                packets.add(&line);
            }
        }
        packets
    }

    fn add(&mut self, line: &str) {
        // A missing time is `i64::MIN`.
        let [decoded, shown, bytes] = [1, 2, 4].map(|column| {
            line.split(',').nth(column)?.trim().parse::<i64>().ok().filter(|&number| number != i64::MIN)
        });
        if let Some(time) = shown.or(decoded) {
            widen(&mut self.shown, time);
            self.last_shown.push_front(time);
            self.last_shown.truncate(REORDERED);
        }
        if let Some(time) = decoded {
            widen(&mut self.decoded, time);
        }
        if let Some((time, before)) = decoded.zip(self.last_decoded) {
            widen(&mut self.steps, time.saturating_sub(before));
        }
        // Flags are listed unless they say just that it is a key frame.
        if !line.contains("F=") {
            self.before_key_frames = [self.before_key_frames[1], self.bytes];
        }
        self.bytes += bytes.unwrap_or(0).unsigned_abs();
        if self.count == 0 {
            self.first_bytes = self.bytes;
        }
        (self.count, self.last_decoded) = (self.count + 1, decoded);
    }

    /// The mean number of frames a second.
    pub fn rate(&self) -> Option<f64> {
        // Times of decoding have no gap.
        let ([first, last], tick) =
            (if self.gap().is_some() { self.decoded? } else { self.shown? }, self.tick?);
        let rate = (self.count - 1) as f64 / (tick * (last as f64 - first as f64));
        rate.is_normal().then(|| usual_rate(rate))
    }

    /// A steady stream may end with frames that were sent ahead, but without all those to be shown before them.
    pub fn gap(&self) -> Option<Gap> {
        let ([shortest, longest], end) = (self.steps?, self.last_decoded?);
        let is_a_gap = |step: i64| step as f64 > 1.5 * shortest as f64;
        if is_a_gap(longest) {
            return None;
        }
        let mut times = Vec::from(self.last_shown.clone());
        times.sort_unstable();
        let at =
            times.windows(2).position(|pair| pair[1] > end && is_a_gap(pair[1].saturating_sub(pair[0])))?;
        let seconds = self.tick? * (times[at] as f64 + times[at + 1] as f64) / 2.0;
        Some(Gap { seconds, frames_after: times.len() - at - 1 })
    }
}

/// Undoes the rounding of time stamps: the nearest whole or NTSC rate, if one is close.
fn usual_rate(rate: f64) -> f64 {
    let (whole, ntsc) = (rate.round(), rate.round() / 1.001);
    let nearest = if (whole - rate).abs() <= (ntsc - rate).abs() { whole } else { ntsc };
    if (nearest - rate).abs() < 0.005 * rate { nearest } else { rate }
}
