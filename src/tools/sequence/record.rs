//! The file in a results folder that says what each result was made from. `docs/sequences.md` has its format.
//!
//! An entry states that these frames and settings gave a file of this content. That stays true whatever happens
//! to the file, so no crash and no other program can make the record lie: a result is known only while its
//! content matches an entry. Losing an entry merely costs time.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::settings::{Settings, is_default};
use crate::base::error::Result;
use crate::io::digest::Digest;
use crate::io::source::unreadable;
use crate::io::target::{Target, unwritable};
use crate::media::Exposure;

pub(super) const NAME: &str = ".anywarp-record";

/// It goes up when an earlier release would misjudge an entry, as it would one with a new setting.
const VERSION: u32 = 1;

/// What was found in a pair's frames, which a resume does not decode again.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Notes {
    pub cut: bool,
    /// For linear light.
    pub exposure: Option<Exposure>,
    /// That of `--frames`, unless it is 1.
    pub step: Option<usize>,
}

/// What one result was made from.
pub(super) struct Entry {
    pub file: String,
    pub content: Digest,
    /// The earliest one first.
    pub frames: Vec<Digest>,
    pub settings: Arc<Settings>,
    pub notes: Notes,
}

/// An entry as it is stored. Each stands alone, so that runs can append at the same time.
#[derive(Serialize, Deserialize)]
struct Line<'a> {
    version: u32,
    file: Cow<'a, str>,
    content: Digest,
    frames: Cow<'a, [Digest]>,
    settings: Cow<'a, Settings>,
    #[serde(default, skip_serializing_if = "is_default")]
    notes: Notes,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

impl Entry {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { file, content, frames, settings, notes } = self;
        let settings = Cow::Borrowed(settings.as_ref());
        let line = Line {
            version: VERSION,
            file: file.into(),
            content: *content,
            frames: frames.into(),
            settings,
            notes: *notes,
        };
        serde_json::to_writer(&mut *out, &line)?;
        writeln!(out)
    }

    /// Adds it to a record, in one write.
    pub fn append(&self, record: &Target) -> Result<()> {
        let append = || {
            // It is opened each time, since another run may have replaced it.
            let mut file = File::options().read(true).append(true).create(true).open(&record.path)?;
            let (mut last, mut line) = (*b"\n", Vec::new());
            if file.metadata()?.len() > 0 {
                file.seek(SeekFrom::End(-1)).and_then(|_| file.read_exact(&mut last))?;
            }
            // A crash or a full disk has cut the last line short.
            line.extend((last != *b"\n").then_some(b'\n'));
            self.write(&mut line)?;
            file.write_all(&line)
        };
        append().map_err(|error| record.blame(unwritable(error)))
    }
}

#[derive(Default)]
pub(super) struct Record {
    /// The oldest first.
    pub entries: Vec<Entry>,
    /// Whether it also has entries that only a later release can read.
    pub is_newer: bool,
    by_file: HashMap<String, Vec<usize>>,
    lines: usize,
}

impl Record {
    /// A missing record is empty, and a damaged line is passed over.
    pub fn read(path: &Path) -> Result<Self> {
        let (mut record, mut shared) = (Self::default(), HashSet::<Arc<Settings>>::new());
        if !path.is_file() {
            return Ok(record);
        }
        let failed = |error| unreadable(error).within(path.display());
        for text in BufReader::new(File::open(path).map_err(failed)?).split(b'\n') {
            let text = text.map_err(failed)?;
            record.lines += 1;
            match serde_json::from_slice(&text) {
                Ok(Line { version: VERSION, file, content, frames, settings, notes }) => {
                    let settings = shared
                        .get(settings.as_ref())
                        .cloned()
                        .unwrap_or_else(|| settings.into_owned().into());
                    shared.insert(settings.clone());
                    record.by_file.entry(file.to_string()).or_default().push(record.entries.len());
                    record.entries.push(Entry {
                        file: file.into(),
                        content,
                        frames: frames.into(),
                        settings,
                        notes,
                    });
                }
                _ => {
                    record.is_newer |=
                        serde_json::from_slice(&text).is_ok_and(|Versioned { version }| version > VERSION);
                }
            }
        }
        Ok(record)
    }

    /// The entries of one file, the latest first.
    pub fn of(&self, file: &str) -> impl Iterator<Item = &Entry> + use<'_> {
        self.by_file.get(file).into_iter().flatten().rev().map(|&index| &self.entries[index])
    }

    /// Rewrites the record with only these of its entries, if that drops anything.
    pub fn keep(&self, entries: &[&Entry], record: &Target) -> Result<()> {
        if self.is_newer || entries.len() == self.lines {
            return Ok(());
        }
        record.write(|out| entries.iter().try_for_each(|entry| entry.write(out)))
    }
}
