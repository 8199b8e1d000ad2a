//! Models by name, and files on Hugging Face. Nothing else in the library uses the network, or calls this.
//!
//! `docs/weights.md` has the sources, the checks, and the environment variables that [`fetch`] reads.
//!
//! ```no_run
//! use anywarp::{FlowModel, download};
//!
//! let path = download::fetch("neuflow2", |done, total| println!("{done} of {total:?} bytes"))?;
//! let model = FlowModel::open(path)?;
//! # Ok::<(), anywarp::Error>(())
//! ```

mod checksum;
mod client;
mod hub;
mod named;
mod transfer;
mod variables;

use std::path::{Path, PathBuf};

use crate::base::error::Result;
use hub::HubFile;
pub use named::{NamedModel, models};
pub(crate) use transfer::Progress;

/// The file that `name` means, which is downloaded unless it is cached. `name` is one of [`models`], or
/// `hf:OWNER/REPO/FILE`. Any other path, and that of a file which exists, comes back as it is.
///
/// `progress` gets the bytes of a file that have arrived, and its length if that is known. A download that fails or is
/// cancelled leaves no file.
///
/// # Errors
///
/// [`Io`](crate::ErrorKind::Io) if it cannot be downloaded or stored, or fails its check. The message has the address, and
/// where to put the file. [`InvalidInput`](crate::ErrorKind::InvalidInput) if what follows `hf:` has the wrong form.
pub fn fetch(name: impl AsRef<Path>, mut progress: impl FnMut(u64, Option<u64>)) -> Result<PathBuf> {
    fetch_into(name.as_ref(), None, &mut |_, done, total| progress(done, total))
}

/// The same, with a cache folder in place of the environment's.
pub(crate) fn fetch_into(name: &Path, cache: Option<&Path>, progress: Progress<'_>) -> Result<PathBuf> {
    let text = name.to_str().filter(|_| !is_present(name)).unwrap_or_default();
    match (NamedModel::find(text), HubFile::parse(text)) {
        (Some(model), _) => model.fetch(&variables::models_folder(cache)?, progress),
        (_, Some(file)) => file?.fetch(&variables::models_folder(cache)?, progress),
        _ => Ok(name.into()),
    }
}

/// Whether [`fetch`] takes it for one of [`models`].
#[cfg(feature = "cli")]
pub(crate) fn is_named(name: &Path) -> bool {
    !is_present(name) && name.to_str().and_then(NamedModel::find).is_some()
}

/// A folder does not count: it may be a checkout of the network's code, or hold its results.
fn is_present(name: &Path) -> bool {
    name.symlink_metadata().is_ok() && !name.is_dir()
}
