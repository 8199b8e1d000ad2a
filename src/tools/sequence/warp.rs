//! Each frame of a sequence, moved along its neighbour's flow.

use std::path::{Path, PathBuf};

use super::ahead::ahead;
use super::folder::name;
use super::record::{self, Notes, Record};
use super::settings::{Settings, WarpSettings};
use super::sinks::{BACKWARD_FOLDER, Sinks, is_video, refusal, split_pattern};
use super::source::{Place, Source};
use super::window::{Raw, Window, Windows};
use super::{Summary, blame_pair};
use crate::api::device::Device;
use crate::base::error::{Error, Result};
use crate::io::digest::Digest;
use crate::io::folder::has_extension;
use crate::io::numbered::FrameRange;
use crate::io::raster::{Raster, RasterFormat};
use crate::io::video::{Coding, Encoder};
use crate::io::{Staged, Vectors};
use crate::media::{Direction, Size};
use crate::tools::pair::same_size;
use crate::tools::warp::Warp;

/// Those that a flow file in a folder may have, the most exact first.
const FLOW_ENDINGS: [&str; 6] = [".flo", ".exr", ".npy", ".pfm", ".flo5", ".kitti.png"];

/// A job whose inputs and output have been checked.
pub struct WarpSequence {
    // Declared first, so that its unfinished file is gone when empty folders are removed.
    video: Option<Encoder>,
    sinks: Sinks,
    source: Source,
    size: Size,
    /// One for each pair.
    flows: Vec<PathBuf>,
    format: RasterFormat,
    direction: Direction,
    layer: Option<String>,
}

impl WarpSequence {
    /// `rate` is that of a video to write.
    pub fn open(warp: &Warp<'_>, frames: Option<FrameRange>, rate: Option<f64>) -> Result<Self> {
        let (source, direction) = (Source::of_pairs(warp.image, frames)?, warp.direction.unwrap_or_default());
        let places: Vec<_> = (0..source.pairs()).map(|pair| place(&source, pair, direction)).collect();
        let flows = find_flows(warp.flow, &source, direction, frames)?;

        let (folder, pattern) = split_pattern(warp.output);
        let first = source.files().first().filter(|_| matches!(source, Source::Folder(..)));
        let ending = match first {
            _ if pattern.is_some() => {
                warp.output.extension().unwrap_or_default().to_string_lossy().to_lowercase()
            }
            Some(first) if has_extension(first, &["exr"]) && !is_video(warp.output) => "exr".into(),
            Some(first) if has_extension(first, &["tif", "tiff"]) && !is_video(warp.output) => "tif".into(),
            _ => "png".into(),
        };
        let format = RasterFormat::of(format!("frame.{ending}").as_ref())
            .map_err(|error| error.within(warp.output.display()))?;
        let size = match first {
            Some(first) => Raster::open(first, warp.layer, format)?.size,
            None => source.size(warp.layer)?,
        };

        let mut sinks = Sinks::new(source.files().iter().chain(&flows), vec![warp.image.to_owned()]);
        sinks.is_part = frames.is_some() || !warp.image.exists();
        let layer = warp.layer.map(String::from);
        let video = if is_video(warp.output) {
            Some(Encoder::start(sinks.whole(warp.output)?, size, source.rate(rate))?)
        } else {
            let (index, warped_backward) = (sinks.folder(folder)?, direction == Direction::Backward);
            let settings =
                WarpSettings { ending: format!(".{ending}"), pattern, warped_backward, layer: layer.clone() };
            sinks.add_series(index, Settings::Warp(settings))?;
            sinks.targets(&places[0])?;
            None
        };
        sinks.check_all_files(places.into_iter())?;
        Ok(Self { video, sinks, source, size, flows, format, direction, layer })
    }

    /// The frames' width and height.
    pub fn size(&self) -> (usize, usize) {
        (self.size.width, self.size.height)
    }

    /// The results that there will be. For a video it can be a little off.
    pub fn results(&self) -> usize {
        self.source.pairs()
    }

    /// It calls `tick` after each result. After a failure, a folder holds those before it, and no video is written.
    pub fn run(self, device: &Device, mut tick: impl FnMut()) -> Result<Summary> {
        let Self { mut video, sinks, source, size, flows, format, direction, layer } = self;
        let moved = usize::from(direction == Direction::Forward);
        let open = |index: usize, raw: Raw<'_>| {
            let raster = match raw {
                Raw::File(path) => Raster::open(path, layer.as_deref(), format),
                Raw::Decoded(picture) => Raster::of(picture, format),
            }?;
            same_size((&source.describe(0), size), (&source.describe(index), raster.size)).map(|()| raster)
        };
        let read = |send: &dyn Fn(_) -> bool| {
            let mut pairs = Windows::new(&source, Window::PAIR, Coding::Png)?;
            while let Some(pair) = pairs.advance()? {
                let path = flows.get(pair).ok_or_else(|| no_flow(&source, pair, direction))?;
                let digests = vec![pairs.digests()?[moved], Digest::of_file(path)?];
                let (flow, _) = Vectors { direction: Some(direction), channels: None }.open(path)?;
                if !send((pair, digests, pairs.frames(open)?.swap_remove(moved), flow)) {
                    break;
                }
            }
            Ok(())
        };
        let (mut summary, mut reached) = (Summary::default(), Vec::new());
        sinks.sweep();
        let outcome = ahead(0, read, |(pair, digests, raster, flow)| {
            let blame = |error| blame_pair(&source.describe(pair + moved), &flows[pair].display(), error);
            let (warped, place) =
                (flow.warp_raster(device, &raster).map_err(blame)?, place(&source, pair, direction));
            if let Some(video) = &mut video {
                video.write(&warped.to_rgb8())?;
            } else {
                let mut staged = Staged::default();
                sinks
                    .targets(&place)?
                    .into_iter()
                    .try_for_each(|target| staged.add_raster(target, &warped))?;
                sinks.commit(&place, (&digests, Notes::default()), staged)?;
                reached.push((place, digests));
            }
            summary.count(true);
            tick();
            Ok(())
        });
        let outcome = outcome.and_then(move |()| video.map_or(Ok(()), |video| video.finish(None)));
        sinks.close(outcome, summary, &reached)
    }
}

/// A result is named as its flow is, after the frame that it looks like.
fn place(source: &Source, pair: usize, direction: Direction) -> Place {
    source.place(pair + usize::from(direction == Direction::Backward), direction)
}

fn no_flow(source: &Source, pair: usize, direction: Direction) -> Error {
    let frame = source.describe(pair + usize::from(direction == Direction::Backward));
    Error::invalid(format!("there is no flow for {frame}")).with_help(
        "a folder's flow files are named as their frames are; give others as a pattern, such as flow.%04d.exr. Flow that \
         was computed with --backward needs that flag here too",
    )
}

/// The file of each pair, in a folder or by a pattern. A video's frames are counted only as they are read, so it gets all
/// that there are.
fn find_flows(
    flows: &Path,
    source: &Source,
    direction: Direction,
    range: Option<FrameRange>,
) -> Result<Vec<PathBuf>> {
    let (folder, pattern) = split_pattern(flows);
    if !folder.is_dir() {
        let cause = if folder.exists() {
            "this is one file, but a sequence has a flow for each frame"
        } else {
            "no such folder"
        };
        return Err(refusal(
            folder,
            cause,
            "give a folder of flow files, or a pattern such as flow.%04d.exr",
        ));
    }
    let inner = (direction == Direction::Backward).then(|| folder.join(BACKWARD_FOLDER));
    let folders = inner.into_iter().chain([folder.to_owned()]);
    let folders = folders
        .map(|folder| Ok((Record::read(&folder.join(record::NAME))?, folder)))
        .collect::<Result<Vec<_>>>()?;
    let find = |pair: usize| {
        let place = place(source, pair, direction);
        let names = FLOW_ENDINGS.map(|ending| place.file(pattern.as_ref(), ending));
        let files = folders
            .iter()
            .flat_map(|(record, folder)| names.iter().map(move |name| (record, folder.join(name))));
        files.into_iter().find(|(_, file)| file.is_file())
    };
    let (mut found, is_folder) = (Vec::new(), matches!(source, Source::Folder(..)));
    for (record, file) in (0..if is_folder { source.pairs() } else { usize::MAX }).map_while(find) {
        let recorded = record.of(&name(&file)).next().map(|entry| entry.settings.direction());
        if recorded.is_some_and(|recorded| ![direction, Direction::Both].contains(&recorded)) {
            let (cause, help) = match direction {
                Direction::Backward => ("this is forward flow", "leave out --backward"),
                _ => ("this is backward flow", "add --backward"),
            };
            return Err(refusal(&file, cause, help));
        }
        let [earlier, later] = [0, 1].map(|frame| source.place(found.len() + frame, direction).number);
        let made = record.of(&name(&file)).next().map(|entry| entry.notes.step);
        let is_other_step = match made {
            Some(Some(step)) => step as i64 != later - earlier,
            Some(None) => range.is_some_and(|range| range.step > 1),
            None => false,
        };
        if is_other_step {
            let cause = format!(
                "this flow has a step of {} frames, not {}",
                made.flatten().unwrap_or(1),
                later - earlier
            );
            return Err(refusal(&file, &cause, "give --frames the step that the flow was computed with"));
        }
        found.push(file);
    }
    if found.len() < if is_folder { source.pairs() } else { 1 } {
        return Err(no_flow(source, found.len(), direction).within(flows.display()));
    }
    Ok(found)
}
