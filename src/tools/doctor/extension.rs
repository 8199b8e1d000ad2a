//! Whether a compiled CUDA extension has code for a card.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;

use memmap2::Mmap;
use serde::Serialize;

use super::architecture::{Form, Image, first_driver};
use super::{Problem, fatbin};
use crate::backend::gpu::cuda_version;
use crate::backend::info::Backend;
use crate::base::error::{Error, ErrorKind, Result};
use crate::io::source::unreadable;
use crate::runtime::{DeviceOptions, survey};

#[derive(Debug, Serialize)]
pub struct Extension {
    pub file: String,
    pub modules: usize,
    pub architectures: Vec<String>,
    pub cards: Vec<Coverage>,
    /// Why there is no card to hold it against.
    pub problem: Option<Problem>,
}

#[derive(Debug, Serialize)]
pub struct Coverage {
    pub name: Option<String>,
    pub architecture: String,
    pub covered: bool,
    pub verdict: Verdict,
    /// The modules that have nothing for it.
    pub uncovered_modules: usize,
    /// The CUDA version that a driver needs to compile the PTX, if the card depends on any.
    pub needs_driver: Option<String>,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    MachineCode,
    Ptx,
    DriverTooOld,
    /// Some modules have code for the card, and some have none.
    Partly,
    Missing,
}

/// Holds a file against a card of this `architecture`, or else against the NVIDIA cards that `options` admit.
pub fn examine(path: &Path, architecture: Option<u32>, options: &DeviceOptions) -> Result<Extension> {
    if path.is_dir() {
        return Err(Error::unsupported(format!(
            "{}: it is not a file, and only the Python package's command reads a repository",
            path.display()
        ))
        .with_help("install the package, and run `python -m anywarp doctor DIRECTORY`"));
    }
    let modules = read(path).map_err(|error| error.within(path.display()))?;
    let mut architectures: Vec<String> =
        modules.iter().flatten().collect::<BTreeSet<_>>().into_iter().map(Image::to_string).collect();
    // The same PTX may come in several versions.
    let mut seen = BTreeSet::new();
    architectures.retain(|name| seen.insert(name.clone()));

    let cards = match architecture {
        _ if modules.is_empty() => Ok(Vec::new()),
        Some(architecture) => Ok(vec![cover(&modules, None, architecture, u32::MAX)]),
        None => survey::matching(&options.clone().backend(Backend::Cuda)).map(|found| {
            let cards = found.into_iter().filter_map(|found| Some((found.info.name, found.adapter?.cuda?)));
            cards.map(|(name, card)| cover(&modules, Some(name), card.architecture, card.driver)).collect()
        }),
    };
    let problem = cards.as_ref().err().cloned().map(Problem::from);
    let file = path.display().to_string();
    Ok(Extension { file, modules: modules.len(), architectures, cards: cards.unwrap_or_default(), problem })
}

fn read(path: &Path) -> Result<Vec<Vec<Image>>> {
    // Opening a pipe would wait for its writer.
    if !fs::metadata(path).map_err(unreadable)?.is_file() {
        return Err(Error::new(ErrorKind::Io, "this is not a file")
            .with_help("name the extension's .so, .pyd or .dll file"));
    }
    // SAFETY: the map is only read, with every offset checked. As with any loaded library, nothing may shorten the
    // file meanwhile.
    let file = unsafe { Mmap::map(&File::open(path).map_err(unreadable)?) }.map_err(unreadable)?;
    fatbin::modules(&file)
}

fn cover(modules: &[Vec<Image>], name: Option<String>, architecture: u32, driver: u32) -> Coverage {
    // Of the images that fit, the one that asks least of the driver.
    let best = |images: &Vec<Image>| {
        images.iter().copied().filter(|image| image.fits(architecture)).min_by_key(|image| image.driver())
    };
    let fitting: Vec<Image> = modules.iter().filter_map(best).collect();
    let needed =
        fitting.iter().filter(|image| image.form != Form::MachineCode).map(|image| image.driver()).max();
    let verdict = match needed {
        _ if fitting.is_empty() => Verdict::Missing,
        _ if fitting.len() < modules.len() => Verdict::Partly,
        Some(needed) if needed > driver => Verdict::DriverTooOld,
        Some(_) => Verdict::Ptx,
        None => Verdict::MachineCode,
    };
    Coverage {
        name,
        architecture: format!("sm_{architecture}"),
        covered: verdict <= Verdict::Ptx,
        verdict,
        uncovered_modules: modules.len() - fitting.len(),
        needs_driver: needed.map(|needed| cuda_version(needed.max(first_driver(architecture)))),
    }
}
