//! Whether a video file was cut short. For most containers, ffmpeg stops there without a word.
//!
//! A container is a row of parts that state their lengths, so a cut leaves one that runs past the end. Whatever is
//! not understood passes: cameras append data of their own, and the decoder still has its say.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use crate::io::folder::has_extension;

/// More than the longest header of a part, which is Ogg's.
const WINDOW: usize = 288;
/// What is read of each end of a file: twice the longest piece of sound in a transport stream.
const END_BYTES: u64 = 1 << 17;
/// A transport stream's packets, alone, after a time code, and before a checksum: their distance, and their
/// length from the sync byte on.
const PACKETS: [(usize, usize); 3] = [(188, 188), (192, 188), (204, 204)];
const SYNC: u8 = 0x47;
/// So many sync bytes in a row are no accident.
const RUN: usize = 4;

/// The start of a part, or of what the file has of it.
struct Part<'a>(&'a [u8]);

impl Part<'_> {
    /// Whether these bytes are there, as far as the file goes.
    fn has(&self, at: usize, bytes: &[u8]) -> bool {
        self.0.iter().skip(at).zip(bytes).all(|(found, wanted)| found == wanted)
    }

    fn has_any(&self, at: usize, names: &[&[u8; 4]]) -> bool {
        names.iter().any(|name| self.has(at, *name))
    }

    fn byte(&self, at: usize) -> u64 {
        self.0.get(at).copied().unwrap_or(0).into()
    }

    fn big_endian(&self, at: usize, bytes: usize) -> u64 {
        (at..at + bytes).fold(0, |number, at| number << 8 | self.byte(at))
    }

    fn little_endian(&self, at: usize, bytes: usize) -> u64 {
        (at..at + bytes).rfold(0, |number, at| number << 8 | self.byte(at))
    }
}

/// What a container shows of its end.
pub(super) enum Ending {
    Cut,
    /// No part is cut.
    Sound,
    /// Nor here, but a frame has no stated length, so only the frames themselves can tell.
    Open,
}

impl Ending {
    /// `frame_bytes` is the length of a packet, which `.y4m` and `.dv` leave to be worked out.
    pub fn of(path: &Path, frame_bytes: u64) -> io::Result<Self> {
        let mut file = BufReader::new(File::open(path)?);
        let length = file.get_ref().metadata()?.len();
        let [mut head, mut tail] = [Vec::new(), Vec::new()];
        file.by_ref().take(END_BYTES).read_to_end(&mut head)?;
        // The tail is the last of the data, and enough of any padding to complete a packet.
        let mut end = length;
        while end > 0 {
            let start = file.seek(SeekFrom::Start(end.saturating_sub(END_BYTES)))?;
            tail.clear();
            file.by_ref().take(end - start).read_to_end(&mut tail)?;
            let data = tail.iter().rposition(|&byte| byte != 0);
            end = start + data.map_or(0, |last| last as u64 + 1);
            if data.is_some() {
                break;
            }
        }
        tail.clear();
        file.seek(SeekFrom::Start(end.saturating_sub(END_BYTES)))?;
        file.by_ref().take(END_BYTES + WINDOW as u64).read_to_end(&mut tail)?;

        let last = |bytes: &[u8]| tail.windows(bytes.len()).rposition(|found| found == bytes);
        let mut walk = |start, step: &dyn Fn(Part<'_>) -> Option<u64>| {
            let (mut at, mut window) = (file.seek(SeekFrom::Start(start))?, Vec::new());
            while at < length {
                window.clear();
                let read = file.by_ref().take(WINDOW as u64).read_to_end(&mut window)?;
                let Some(bytes) = step(Part(&window)).filter(|&bytes| bytes > 0) else { return Ok(false) };
                if bytes > length - at {
                    return Ok(!is_padding(&window));
                }
                file.seek_relative(bytes as i64 - read as i64)?;
                at += bytes;
            }
            Ok(false)
        };
        let is_cut = match head[..] {
            [_, _, _, _, b'f', b't', b'y', b'p', ..] | [_, _, _, _, b'm', b'o', b'o', b'v', ..] => {
                walk(0, &mp4)
            }
            [0x1a, 0x45, 0xdf, 0xa3, ..] => walk(0, &matroska),
            [b'R', b'I', b'F', b'F', ..] => walk(0, &avi),
            [b'F', b'L', b'V', ..] => walk(Part(&head).big_endian(5, 4) + 4, &flv),
            [b'O', b'g', b'g', b'S', ..] => walk(0, &ogg),
            [b'D', b'K', b'I', b'F', ..] => walk(32, &|part| Some(12 + part.little_endian(0, 4))),
            [b'Y', b'U', b'V', b'4', ..] => walk(0, &|part| y4m(part, frame_bytes)),
            [0x30, 0x26, 0xb2, 0x75, ..] => walk(0, &asf),
            [0x06, 0x0e, 0x2b, 0x34, ..] => walk(0, &mxf),
            [0, 0, 1, 0xba, ..] => walk(0, &program_stream),
            [0x1f, 0x07, 0x00, ..] => walk(0, &|_| Some(frame_bytes)),
            [0x89, b'P', b'N', b'G', ..] => Ok(last(b"IEND").is_none()),
            // JPEG pictures in a row, each between two markers.
            [0xff, 0xd8, ..] => Ok(last(b"\xff\xd9") <= last(b"\xff\xd8")),
            [b'G', b'I', b'F', b'8', ..] => {
                let is_open = Cell::new(false);
                walk(13 + palette(Part(&head).byte(10)), &|part| gif(part, &is_open))
                    .map(|is_cut| is_cut || is_open.get())
            }
            _ => return Ok(Self::of_stream(path, &head, &tail)),
        };
        is_cut.map(|is_cut| if is_cut { Self::Cut } else { Self::Sound })
    }

    /// A transport stream, a codec's bare stream, or something unknown.
    fn of_stream(path: &Path, head: &[u8], tail: &[u8]) -> Self {
        // A recording may start in the middle of a packet.
        let starts = if has_extension(path, &["ts", "m2ts", "mts"]) { 204 } else { 5 };
        let is_run = |bytes: &[u8], start: usize, distance: usize| {
            (0..RUN).all(|packet| bytes.get(start + packet * distance) == Some(&SYNC))
        };
        let fits = |&(distance, _): &(usize, usize)| (0..starts).any(|start| is_run(head, start, distance));
        match PACKETS.into_iter().find(fits) {
            Some((distance, bytes)) => {
                let starts_run = |&start: &usize| is_run(tail, start, distance);
                let Some(start) = (0..tail.len()).rfind(starts_run) else { return Self::Open };
                // A stream's number, after the sync byte, may look like one.
                let last =
                    (start.saturating_sub(2)..start).find(starts_run).unwrap_or(start) + (RUN - 1) * distance;
                let Some(rest) = tail.get(last + bytes..) else { return Self::Cut };
                let is_time_code = rest.len() <= distance - bytes && !is_padding(rest);
                let is_blanked = rest.starts_with(&[0]) && tail[..last + 188].ends_with(&[0; 4]);
                let packets = tail[..last + 188].rchunks(distance).filter_map(<[u8]>::last_chunk);
                if is_time_code || ends_within_a_piece(packets, is_blanked) { Self::Cut } else { Self::Open }
            }
            None if head.starts_with(&[0, 0, 0, 1]) => Self::Open,
            None => Self::Sound,
        }
    }
}

/// Zeros up to a block's size, or the line ends that a script has added.
fn is_padding(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0 || byte.is_ascii_whitespace())
}

/// Whether a transport stream's last packet leaves a piece (a PES packet) short of its stated length. Sound states
/// one, and video seldom does. But video does not end in zeros, so it is cut if padding reaches into it
/// (`is_blanked`), as in an unfinished download. The packets come last first.
fn ends_within_a_piece<'a>(packets: impl Iterator<Item = &'a [u8; 188]>, is_blanked: bool) -> bool {
    let (mut stream, mut bytes) = (None, 0);
    for packet in packets.take_while(|packet| packet[0] == SYNC) {
        let own = u16::from_be_bytes([packet[1], packet[2]]) & 0x1fff;
        if own != *stream.get_or_insert(own) {
            continue;
        }
        let header = if packet[3] & 0x20 == 0 { 4 } else { 5 + usize::from(packet[4]) };
        let payload = packet.get(header..).unwrap_or_default();
        bytes += payload.len();
        if packet[1] & 0x40 != 0 {
            let [0, 0, 1, kind, high, low, ..] = *payload else { return false };
            return bytes < 6 + usize::from(u16::from_be_bytes([high, low]))
                || (is_blanked && kind >> 4 == 0xe);
        }
    }
    false
}

// Each of these gives the length of a part, or that of its header to go inside it.

fn mp4(part: Part<'_>) -> Option<u64> {
    let bytes = match part.big_endian(0, 4) {
        1 => part.big_endian(8, 8).max(16),
        bytes => bytes,
    };
    // Before its name, only a modest length tells a box from other bytes.
    let is_box = part.0.len() > 4 || matches!(part.0, [0, _, _, _]);
    let is_needed = is_box && part.has_any(4, &[b"moov", b"mdat", b"moof", b"mfra", b"sidx"]);
    // Other boxes are passed over, but one that is too long may be no box at all.
    (is_needed
        || part.has_any(4, &[b"ftyp", b"free", b"skip", b"wide", b"uuid", b"styp"]) && part.0.len() >= 8)
        .then_some(bytes)
}

/// The header and the segment. ffmpeg notices a cut in a live stream, whose segment has no length.
fn matroska(part: Part<'_>) -> Option<u64> {
    let width = (part.byte(4) as u8).leading_zeros().min(7) as usize + 1;
    let unknown = (1 << (7 * width)) - 1;
    let bytes = part.big_endian(4, width) & unknown;
    (part.has_any(0, &[b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"]) && bytes != unknown)
        .then_some(4 + width as u64 + bytes)
}

fn avi(part: Part<'_>) -> Option<u64> {
    let (bytes, is_list) = (part.little_endian(4, 4), part.has_any(0, &[b"RIFF", b"LIST"]));
    match part.0 {
        // The padding after an odd length.
        [0, ..] => Some(1),
        // A writer that could not go back has left the length open.
        _ if is_list && matches!(bytes, 0 | 0xffff_ffff) => Some(12),
        [b'0', b'0'..=b'9', ..] => Some(8 + bytes),
        _ => (is_list || part.has_any(0, &[b"JUNK", b"idx1"])).then_some(8 + bytes),
    }
}

/// Sound, pictures or metadata.
fn flv(part: Part<'_>) -> Option<u64> {
    (matches!(part.byte(0), 8 | 9 | 18) && part.has(8, &[0; 3])).then(|| 11 + part.big_endian(1, 3) + 4)
}

/// Each extension and picture has a row of blocks. It `is_open` until an empty one.
fn gif(part: Part<'_>, is_open: &Cell<bool>) -> Option<u64> {
    let (bytes, opens) = match part.byte(0) {
        block if is_open.get() => (Some(1 + block), block > 0),
        0x21 => (Some(2), true),
        0x2c => (Some(11 + palette(part.byte(9))), true),
        // Zeros before the closing semicolon stand for what was never written.
        other => (None, other == 0 && is_padding(part.0)),
    };
    is_open.set(opens);
    bytes
}

/// The length of a GIF's table of colours.
fn palette(flags: u64) -> u64 {
    if flags & 0x80 == 0 { 0 } else { 6 << (flags & 7) }
}

fn ogg(part: Part<'_>) -> Option<u64> {
    let segments = (0..part.byte(26) as usize).map(|segment| 1 + part.byte(27 + segment));
    part.has(0, b"OggS").then(|| 27 + segments.sum::<u64>())
}

fn y4m(part: Part<'_>, frame_bytes: u64) -> Option<u64> {
    let line = part.0.iter().position(|&byte| byte == b'\n').map(|end| end as u64 + 1);
    match part.has(0, b"FRAME") {
        true => Some(line.unwrap_or(WINDOW as u64) + frame_bytes),
        false => line.filter(|_| part.has(0, b"YUV4")),
    }
}

/// The header, the data and the index, by the start of their GUIDs.
fn asf(part: Part<'_>) -> Option<u64> {
    part.has_any(0, &[b"\x30\x26\xb2\x75", b"\x36\x26\xb2\x75", b"\x90\x08\x00\x33"])
        .then(|| part.little_endian(16, 8).max(24))
}

fn mxf(part: Part<'_>) -> Option<u64> {
    let bytes = match part.byte(16) {
        width @ 0x81..=0x88 => part.big_endian(17, width as usize - 0x80).saturating_add(width - 0x80),
        short => short,
    };
    part.has(0, b"\x06\x0e\x2b\x34").then_some(bytes.saturating_add(17))
}

/// As in `.mpg` and `.vob`.
fn program_stream(part: Part<'_>) -> Option<u64> {
    match *part.0 {
        [0, 0, 1, 0xb9, ..] => Some(4),
        // The header of a pack, in MPEG-2 and in MPEG-1.
        [0, 0, 1, 0xba, 0x40..=0x7f, ..] => Some(14 + (part.byte(13) & 7)),
        [0, 0, 1, 0xba, ..] => Some(12),
        [0, 0, 1, 0xbb..=0xff, ..] => Some(6 + part.big_endian(4, 2)),
        _ => None,
    }
}
