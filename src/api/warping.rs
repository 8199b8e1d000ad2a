//! What follows from sampling along a flow field: warped frames, occlusion and confidence.

use super::device::Device;
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::base::tensor::TensorView;
use crate::import::flow::vid2vid;
use crate::io::raster::Raster;
use crate::media::field::{UNKNOWN, is_known, magnitude};
use crate::media::{FlowField, Frame, Mask, Pair, Size};
use crate::op::resample::Resample2d;

/// The squared error that a round trip may have: this share of the squared motions, plus this many px².
const ROUND_TRIP_SHARE: f64 = 0.01;
const ROUND_TRIP_SLACK: f64 = 0.5;

/// Renderers give the sky a depth of this or more, such as Blender's 1e10, in place of infinity.
const SKY: f32 = 1e9;

impl FlowField {
    /// Moves `second` back along this flow, so that it looks like the frame that the flow starts from.
    ///
    /// Each pixel is `second` at that pixel plus its motion, as in [`Device::resample2d`]: bilinear, with
    /// the border replicated. Pixels of unknown motion are black. The result has levels from 0 to 255, as
    /// [`Frame::to_rgb8`] finds them, and a warning is logged if floats are scaled to fit or clipped.
    ///
    /// ```
    /// use anywarp::{Device, FlowField, Frame};
    ///
    /// let second = Frame::from_rgb8(2, 1, &[0, 0, 0, 200, 100, 50])?;
    /// let flow = FlowField::new(2, 1, vec![0.5, 0.0, 0.0, 0.0])?;
    /// assert_eq!(flow.warp(&Device::cpu()?, &second)?.to_rgb8(), [100, 50, 25, 200, 100, 50]);
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the sizes differ, and otherwise those of [`Device`].
    pub fn warp(&self, device: &Device, second: &Frame) -> Result<Frame> {
        self.fits("picture", second.size())?;
        let mut planes = self.sample(device, &second.visible_levels()?)?;
        for (value, &motion) in planes.iter_mut().zip(self.motions().iter().cycle()) {
            *value = if is_known(motion) { *value } else { 0.0 };
        }
        Ok(Frame::from_planes(self.size(), planes))
    }

    /// [`warp`](Self::warp) for every channel, with nothing clipped. Pixels of unknown motion are 0 in all.
    pub(crate) fn warp_raster(&self, device: &Device, raster: &Raster) -> Result<Raster> {
        self.fits("picture", raster.size)?;
        let (Size { width, height }, pixels) = (self.size(), self.size().pixels());
        let nearest = |pixel: usize| {
            let moved = |at: usize, by: f32, side: usize| ((at as f32 + by + 0.5) as usize).min(side - 1);
            let [dx, dy] = self.motions()[pixel];
            moved(pixel / width, dy, height) * width + moved(pixel % width, dx, width)
        };
        let mut planes = self.sample(device, &raster.planes)?;
        if let Some(alpha) = raster.straight_alpha() {
            // The colour of a transparent pixel must not bleed into its neighbours.
            let (colours, opacity) = planes.split_at_mut(raster.planes.len() - pixels);
            for (warped, plane) in colours.chunks_mut(pixels).zip(raster.planes.chunks(pixels)) {
                let weighted =
                    memory::collect(plane.iter().zip(alpha).map(|(colour, alpha)| colour * alpha))?;
                for ((colour, weighted), &alpha) in
                    warped.iter_mut().zip(self.sample(device, &weighted)?).zip(&*opacity)
                {
                    *colour = if alpha > 0.0 { weighted / alpha } else { *colour };
                }
            }
        }
        let sources = raster.planes.chunks(pixels).zip(&raster.holds_ids);
        for (warped, (plane, &holds_ids)) in planes.chunks_mut(pixels).zip(sources) {
            if !holds_ids
                && plane.iter().any(|&value| value >= SKY)
                && plane.iter().any(|&value| value.abs() < SKY.sqrt())
            {
                let marked = memory::collect(
                    plane.iter().map(|&value| if value >= SKY { f32::INFINITY } else { value }),
                )?;
                warped.copy_from_slice(&self.sample(device, &marked)?);
            }
            for (pixel, (value, &motion)) in warped.iter_mut().zip(self.motions()).enumerate() {
                // Blending would spread the infinite depth of a sky, and make NaN of it.
                if !is_known(motion) {
                    *value = 0.0;
                } else if holds_ids || !value.is_finite() {
                    *value = plane[nearest(pixel)];
                }
            }
        }
        Ok(raster.with_planes(planes))
    }

    /// The forward-backward check: 1 where a pixel cannot be seen in the other frame, and 0 elsewhere.
    ///
    /// `backward` is the flow between the same frames the other way. With `f` a pixel's motion and `b` the
    /// backward motion where it lands, it is occluded if `|f + b|² > 0.01 (|f|² + |b|²) + 0.5`, if it
    /// lands outside the frame, or if either motion is unknown.
    ///
    /// ```
    /// use anywarp::{Device, FlowField};
    ///
    /// // The first pixel moves over the second.
    /// let forward = FlowField::new(3, 1, vec![1.0, 0.0, 0.0, 0.0, 0.0, 0.0])?;
    /// let backward = FlowField::new(3, 1, vec![0.0, 0.0, -1.0, 0.0, 0.0, 0.0])?;
    /// assert_eq!(forward.occlusion(&Device::cpu()?, &backward)?.as_slice(), [0.0, 1.0, 0.0]);
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`warp`](Self::warp).
    pub fn occlusion(&self, device: &Device, backward: &FlowField) -> Result<Mask> {
        self.fits("backward flow", backward.size())?;
        let size = self.size();
        // The marker is so large that any share of it fails the check.
        let back = self.sample(device, &backward.planes_with(UNKNOWN)?)?;
        let inside = |at: usize, by: f32, side: usize| (-0.5..=side as f32 - 0.5).contains(&(at as f32 + by));
        let occluded = |(index, &f): (usize, &[f32; 2])| {
            let b = [back[index], back[size.pixels() + index]];
            let [there, home, gap] =
                [f, b, [f[0] + b[0], f[1] + b[1]]].map(|motion| magnitude(motion).powi(2));
            let seen = inside(index % size.width, f[0], size.width)
                && inside(index / size.width, f[1], size.height)
                && gap <= ROUND_TRIP_SHARE * (there + home) + ROUND_TRIP_SLACK;
            f32::from(!seen)
        };
        Ok(Mask::new(size, memory::collect(self.motions().iter().enumerate().map(occluded))?))
    }

    /// vid2vid's confidence: 1 where the [warped](Self::warp) `second` has the colour of `first`, else 0.
    ///
    /// With colours from -1 to 1, the squared differences of R, G and B must sum to less than 0.02. Pixels
    /// of unknown motion get 0.
    ///
    /// ```
    /// use anywarp::{Device, FlowField, Frame};
    ///
    /// let first = Frame::from_rgb8(2, 1, &[0; 6])?;
    /// let second = Frame::from_rgb8(2, 1, &[18, 0, 0, 19, 0, 0])?;
    /// let still = FlowField::new(2, 1, vec![0.0; 4])?;
    /// assert_eq!(still.confidence(&Device::cpu()?, &first, &second)?.as_slice(), [1.0, 0.0]);
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`warp`](Self::warp), and [`InvalidInput`](crate::ErrorKind::InvalidInput) if the frames are in
    /// different units.
    pub fn confidence(&self, device: &Device, first: &Frame, second: &Frame) -> Result<Mask> {
        self.fits("first frame", first.size())?;
        self.fits("second frame", second.size())?;
        let [first, second] = Pair::new([first, second])?.levels()?;
        let (warped, pixels) = (self.sample(device, &second)?, self.size().pixels());
        let confident = |(index, &motion): (usize, &[f32; 2])| {
            let difference = |at: usize| ((first[at] - warped[at]) / vid2vid::UNIT).powi(2);
            let distance: f32 = (0..3).map(|channel| difference(channel * pixels + index)).sum();
            f32::from(is_known(motion) && distance < vid2vid::SQUARED_ERROR)
        };
        Ok(Mask::new(self.size(), memory::collect(self.motions().iter().enumerate().map(confident))?))
    }

    /// `planes`, of this field's size, at each pixel plus its motion.
    fn sample(&self, device: &Device, planes: &[f32]) -> Result<Vec<f32>> {
        let (size, flow) = (self.size(), self.planes_with([0.0; 2])?);
        let [input_shape, flow_shape] =
            [planes.len() / size.pixels(), 2].map(|c| [1, c, size.height, size.width]);
        let (input, flow) = (TensorView::new(&input_shape, planes)?, TensorView::new(&flow_shape, &flow)?);
        Ok(device.resample2d(input, flow, Resample2d::bilinear())?.into_vec())
    }

    /// All x, then all y, with `unknown` in place of unknown motion.
    fn planes_with(&self, unknown: [f32; 2]) -> Result<Vec<f32>> {
        let plane =
            |axis: usize| self.motions().iter().map(move |&m| if is_known(m) { m } else { unknown }[axis]);
        let mut planes = memory::with_capacity(2 * self.size().pixels())?;
        planes.extend(plane(0).chain(plane(1)));
        Ok(planes)
    }

    fn fits(&self, name: &str, size: Size) -> Result<()> {
        if size == self.size() {
            return Ok(());
        }
        Err(Error::invalid(format!("sizes differ: the {name} is {size}, the flow is {}", self.size()))
            .with_help("check that both belong to the same pair of frames"))
    }
}
