//! What `anywarp warp` does with one picture.

use std::path::Path;

use crate::api::device::Device;
use crate::base::error::Result;
use crate::io::raster::{Raster, RasterFormat};
use crate::io::target::Target;
use crate::io::{Staged, Vectors};
use crate::media::Direction;

/// The paths are files, or for a sequence folders, patterns and videos.
pub struct Warp<'a> {
    /// What is moved.
    pub image: &'a Path,
    /// What it is moved along.
    pub flow: &'a Path,
    /// Where the result goes.
    pub output: &'a Path,
    /// That of the flow, if the user has said it.
    pub direction: Option<Direction>,
    /// The only layer to take from an OpenEXR picture.
    pub layer: Option<&'a str>,
}

impl Warp<'_> {
    /// Gives the width and the height. The device is opened once the files have been read.
    pub fn run(&self, device: impl FnOnce() -> Result<Device>) -> Result<(usize, usize)> {
        let target = Target::check(self.output, &[self.image, self.flow], [])?;
        let format = RasterFormat::of(self.output).map_err(|error| target.blame(error))?;
        let raster = Raster::open(self.image, self.layer, format)?;
        let (flow, _) = Vectors { direction: self.direction, channels: None }.open(self.flow)?;
        let warped = (flow.warp_raster(&device()?, &raster)).map_err(|error| {
            error.within(format_args!("{} along {}", self.image.display(), self.flow.display()))
        })?;
        let size = (flow.width(), flow.height());
        // Encoding needs memory too.
        drop((raster, flow));
        let mut staged = Staged::default();
        staged.add_raster(target, &warped)?;
        staged.commit().map(|()| size)
    }
}
