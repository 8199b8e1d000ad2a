//! The folder layouts of Sintel, KITTI and Middlebury, as their archives unpack.

use std::path::{self, Path, PathBuf};

use super::{Dataset, Sample};
use crate::base::error::{Error, ErrorKind, Result};
use crate::io::folder::{has_extension, list};

/// The deepest folder that can be named, `training/clean/alley_1`, is this far below the root.
const DEPTH: usize = 3;

const LAYOUTS: &str = "expected training/{clean,final,flow} (Sintel), training/{image_2 or colored_0,flow_occ} \
                       (KITTI), or other-data beside other-gt-flow (Middlebury); test sets have no true flow";

/// The pairs whose frames or truth lie in `folder`.
pub(super) fn find(folder: &Path) -> Result<Dataset> {
    list(folder)?;
    // As written first, since a part of a dataset may be a link to another disk.
    for chosen in [path::absolute(folder), folder.canonicalize()].into_iter().flatten() {
        let roots =
            chosen.ancestors().take(DEPTH + 1).flat_map(|root| [root.to_owned(), root.join("training")]);
        for root in roots {
            for layout in [sintel, kitti, middlebury] {
                let Some(mut dataset) = layout(&root, &chosen)? else { continue };
                dataset.samples.retain(|sample| {
                    sample.frames[0].starts_with(&chosen) || sample.truth.starts_with(&chosen)
                });
                if !dataset.samples.is_empty() {
                    return Ok(dataset);
                }
            }
        }
    }
    Err(Error::file(ErrorKind::InvalidInput, folder, "found no frames with true flow").with_help(LAYOUTS))
}

fn sintel(root: &Path, chosen: &Path) -> Result<Option<Dataset>> {
    let (truths, mut samples) = (root.join("flow"), Vec::new());
    if !truths.is_dir() {
        return Ok(None);
    }
    // Albedo is no part of the benchmark, so it has to be named.
    let wanted =
        |pass: &&str| root.join(pass).is_dir() && (*pass != "albedo" || chosen.starts_with(root.join(pass)));
    for pass in ["clean", "final", "albedo"].into_iter().filter(wanted) {
        for scene in folders(&truths)? {
            let frames = root.join(pass).join(name(&scene));
            for truth in list(&scene)?.into_iter().filter(|file| has_extension(file, &["flo"])) {
                let number = name(&truth.with_extension(""))
                    .strip_prefix("frame_")
                    .and_then(|n| n.parse::<u32>().ok());
                if let Some(number) = number.map(u64::from) {
                    let frames =
                        [number, number + 1].map(|number| frames.join(format!("frame_{number:04}.png")));
                    samples.push(Sample { pass: Some(pass), scene: name(&scene), frames, truth });
                }
            }
        }
    }
    Ok(Some(Dataset { name: "Sintel", samples }))
}

fn kitti(root: &Path, chosen: &Path) -> Result<Option<Dataset>> {
    let truths = preferred(["flow_occ", "flow_noc"].map(|name| root.join(name)), chosen);
    let frames = preferred(["image_2", "colored_0", "image_0"].map(|name| root.join(name)), chosen);
    let (Some(truths), Some(frames)) = (truths, frames) else { return Ok(None) };
    let sample = |truth: PathBuf| {
        let scene = name(&truth).strip_suffix("_10.png")?.to_owned();
        let frames = [10, 11].map(|number| frames.join(format!("{scene}_{number}.png")));
        Some(Sample { pass: None, scene, frames, truth })
    };
    let name = match (frames.ends_with("image_2"), truths.ends_with("flow_occ")) {
        (true, true) => "KITTI 2015",
        (true, false) => "KITTI 2015, non-occluded",
        (false, true) => "KITTI 2012",
        (false, false) => "KITTI 2012, non-occluded",
    };
    Ok(Some(Dataset { name, samples: list(&truths)?.into_iter().filter_map(sample).collect() }))
}

fn middlebury(root: &Path, chosen: &Path) -> Result<Option<Dataset>> {
    // Some programs unpack each archive into a folder of its name.
    let truths = ["other-gt-flow/other-gt-flow", "other-gt-flow"];
    let frames = [
        "other-data",
        "other-color-twoframes/other-data",
        "other-color-allframes/other-data",
        "other-data-gray",
        "other-gray-twoframes/other-data-gray",
        "other-gray-allframes/other-data-gray",
    ];
    let truths = truths.map(|name| root.join(name)).into_iter().find(|folder| folder.is_dir());
    let frames = preferred(frames.map(|name| root.join(name)), chosen);
    let (Some(truths), Some(frames)) = (truths, frames) else { return Ok(None) };
    let sample = |scene: PathBuf| Sample {
        pass: None,
        frames: ["frame10.png", "frame11.png"].map(|frame| frames.join(name(&scene)).join(frame)),
        truth: scene.join("flow10.flo"),
        scene: name(&scene),
    };
    Ok(Some(Dataset { name: "Middlebury", samples: folders(&truths)?.into_iter().map(sample).collect() }))
}

/// Of alternative folders, the one that the user named, or else the first that exists.
fn preferred<const N: usize>(folders: [PathBuf; N], chosen: &Path) -> Option<PathBuf> {
    let present = || folders.iter().filter(|folder| folder.is_dir());
    present()
        .find(|folder| chosen.starts_with(folder) || folder.starts_with(chosen))
        .or(present().next())
        .cloned()
}

fn folders(parent: &Path) -> Result<Vec<PathBuf>> {
    Ok(list(parent)?.into_iter().filter(|path| path.is_dir()).collect())
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
