//! Which results an earlier run has done.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::folder::{BACKWARD_MARK, Folder, name};
use super::record::{Notes, Record};
use super::settings::Settings;
use super::sinks::refusal;
use super::source::{Place, Source};
use crate::base::error::Result;
use crate::io::digest::Digest;
use crate::media::{FlowField, Product};

const START_AFRESH: &str =
    "use the earlier run's settings, choose another folder, or leave out --resume to replace the files";

/// The results folders as they were when the run began.
pub(super) struct Resume {
    folders: Vec<Earlier>,
    has_warned: bool,
}

struct Earlier {
    path: PathBuf,
    series: Vec<Arc<Settings>>,
    record: Record,
}

impl Resume {
    /// Fails if the folders' results are from another job.
    pub fn open(folders: &[Folder], source: &Source) -> Result<Self> {
        let read = |Folder { path, record, series }: &Folder| {
            let earlier =
                Earlier { path: path.clone(), series: series.clone(), record: Record::read(&record.path)? };
            if earlier.record.is_newer {
                let help =
                    "upgrade anywarp, choose another folder, or leave out --resume to replace the files";
                return Err(refusal(&record.name, "this record is from a later release of anywarp", help));
            }
            series.iter().try_for_each(|series| earlier.check(series, source))?;
            Ok(earlier)
        };
        Ok(Self { folders: folders.iter().map(read).collect::<Result<_>>()?, has_warned: false })
    }

    /// The record's notes, if each file of a result is, byte for byte, what these frames and settings gave.
    pub fn done(&mut self, place: &Place, frames: &[Digest]) -> Option<Notes> {
        let mut notes = None;
        for Earlier { path, series, record } in &self.folders {
            for series in series.iter().filter(|series| series.direction() == place.direction) {
                let file = path.join(series.file(place));
                let content = digest(&file)?;
                let entries: Vec<_> =
                    record.of(&name(&file)).filter(|entry| entry.content == content).collect();
                if entries.is_empty() && !std::mem::replace(&mut self.has_warned, true) {
                    log::warn!(
                        "{} is damaged, or there is no record of how it was made; all such files are computed again",
                        file.display()
                    );
                }
                notes = Some(
                    entries.iter().find(|entry| entry.frames == frames && entry.settings == *series)?.notes,
                );
            }
        }
        notes
    }
}

impl Earlier {
    /// A resume continues the run that last wrote such files. What that run had yet to replace is computed again.
    fn check(&self, series: &Settings, source: &Source) -> Result<()> {
        let (now, mut contents) = (series, HashMap::new());
        let mut latest = |is_relevant: &dyn Fn(&Settings) -> bool| {
            self.record.entries.iter().rev().find(|entry| {
                is_relevant(&entry.settings)
                    && *contents.entry(&entry.file).or_insert_with(|| digest(&self.path.join(&entry.file)))
                        == Some(entry.content)
            })
        };
        // Another model's files may have another ending without a flag that says so.
        let are_models = |then: &Settings| matches!((then, now), (Settings::Model(_), Settings::Model(_)));
        let latest = latest(&|then| (then.ending(), then.pattern()) == (now.ending(), now.pattern()))
            .or_else(|| latest(&are_models));
        let earlier = match latest {
            Some(entry) => Some((self.path.join(&entry.file), Settings::clone(&entry.settings))),
            None => self.without_record(series, source),
        };
        let Some((file, then)) = earlier else { return Ok(()) };
        let (then, now): (Vec<_>, Vec<_>) = then.differences(now).into_iter().map(<(_, _)>::from).unzip();
        if then.is_empty() {
            return Ok(());
        }
        let cause =
            format!("this is from a run {}, but this run is {}", then.join(" and "), now.join(" and "));
        Err(refusal(&file, &cause, START_AFRESH))
    }

    /// The first result that has no record, with what it and its folder show of its settings.
    fn without_record(&self, series: &Settings, source: &Source) -> Option<(PathBuf, Settings)> {
        let Settings::Flow(now) = series else { return None };
        (0..=source.pairs()).find_map(|frame| {
            let (file, mut then) =
                (self.path.join(series.file(&source.place(frame, series.direction()))), now.clone());
            if !file.is_file() || self.record.of(&name(&file)).next().is_some() {
                return None;
            }
            if now.ending.ends_with(".png") {
                let is_grey;
                (then.size, is_grey) = png_header(&file)?;
                if is_grey != (then.product != Product::Flow) {
                    // Both masks are grey, so which one it was is unknown.
                    then.product = if is_grey { Product::Occlusion } else { Product::Flow };
                }
            } else {
                then.size = FlowField::open(&file).ok().map(|flow| [flow.width(), flow.height()])?;
            }
            // Only a forward run names a file after the first frame.
            then.backward = self.path.join(BACKWARD_MARK).exists() || (then.backward && frame > 0);
            Some((file, Settings::Flow(then)))
        })
    }
}

/// `None` for what is missing, cannot be read, or would block.
fn digest(file: &Path) -> Option<Digest> {
    file.is_file().then(|| Digest::of_file(file).ok())?
}

/// The width and height, and whether it is grey.
fn png_header(path: &Path) -> Option<([usize; 2], bool)> {
    let mut head = [0; 28];
    File::open(path).ok()?.read_exact(&mut head).ok()?;
    let size = [4, 5].map(|word| u32::from_be_bytes(head.as_chunks().0[word]) as usize);
    head.starts_with(b"\x89PNG").then_some((size, head[25] == 0))
}
