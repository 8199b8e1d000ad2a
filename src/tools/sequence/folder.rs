//! A folder with a file of each kind for each pair or frame, and its record.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::record::Record;
use super::settings::Settings;
use super::source::Place;
use crate::base::error::Result;
use crate::io::digest::Digest;
use crate::io::folder;
use crate::io::identity::{InputFiles, is_same_file};
use crate::io::target::Target;

/// Before there were records, a backward run left this empty file.
pub(super) const BACKWARD_MARK: &str = ".anywarp-backward";

pub(super) struct Folder {
    pub path: PathBuf,
    pub record: Target,
    /// Not empty.
    pub series: Vec<Arc<Settings>>,
}

/// What the record calls a file.
pub(super) fn name(path: impl AsRef<Path>) -> String {
    path.as_ref().file_name().unwrap_or_default().to_string_lossy().into()
}

impl Folder {
    pub fn series_of(&self, place: &Place) -> impl Iterator<Item = &Arc<Settings>> + use<'_> {
        let direction = place.direction;
        self.series.iter().filter(move |series| series.direction() == direction)
    }

    /// Ends a run that has written or checked these `results`, given as their places and frames. It drops the
    /// entries that are of no more use, and gives the older results that are left. If the run `is_part` of a longer
    /// job, other frames' results with its settings are not older.
    pub fn close(
        &self,
        results: &[(Place, Vec<Digest>)],
        inputs: &InputFiles,
        is_part: bool,
    ) -> Result<Vec<PathBuf>> {
        let (record, mut left) = (Record::read(&self.record.path)?, folder::list(&self.path)?);
        let own = results
            .iter()
            .flat_map(|(place, _)| self.series_of(place).map(move |series| (series.file(place), series)));
        let own: Vec<_> = own.collect();

        // A file system that ignores letter case may list a file as it was first named.
        let spelled: HashMap<_, _> = own.iter().map(|(file, _)| (name(file).to_lowercase(), file)).collect();
        left.retain(|path| {
            let own = spelled.get(&name(path).to_lowercase());
            path.is_file() && !own.is_some_and(|own| is_same_file(&self.path.join(own), path))
        });

        let names: HashSet<_> = left.iter().map(name).collect();
        let others = record.entries.iter().filter(|entry| names.contains(&entry.file));
        let latest = own
            .iter()
            .filter_map(|(file, series)| record.of(&name(file)).find(|entry| entry.settings == **series));
        record.keep(&others.chain(latest).collect::<Vec<_>>(), &self.record)?;

        // Another format or mask of one of these very frames is as good as new.
        let made: HashSet<_> =
            results.iter().map(|(place, frames)| (place.stem.to_string_lossy(), frames)).collect();
        left.retain(|path| match record.of(&name(path)).next() {
            // Files of another pattern are another job's.
            Some(entry) if self.series.iter().all(|series| series.pattern() != entry.settings.pattern()) => {
                false
            }
            Some(entry) => {
                let stem = entry.file.strip_suffix(entry.settings.ending());
                let is_own = stem.is_some_and(|stem| made.contains(&(stem.into(), &entry.frames)));
                !((is_own || is_part) && self.series.iter().any(|series| entry.settings.computes_as(series)))
            }
            None => self.series.iter().any(|series| series.names(&name(path))) && inputs.find(path).is_none(),
        });
        if left.is_empty() {
            fs::remove_file(self.path.join(BACKWARD_MARK)).ok();
        }
        Ok(left)
    }
}
