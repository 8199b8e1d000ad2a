//! Flow for each pair of frames. The interface's thread runs this, so whatever blocks is sent to another.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anywarp::wgpu31::{Flow, Output};
use anywarp::{
    Device, DeviceOptions, ErrorKind, FlowEstimator, FlowField, FlowModel, FlowOptions, Frame, PixelFormat,
};
use wgpu::TextureFormat::{Rg32Float, Rgba8Unorm};

use crate::Result;
use crate::background::blocking;
use crate::graphics::Graphics;
use crate::media::{Media, Picture};
use crate::models::Weights;

/// The motion that gets full colour in a video, as a share of its width. One for all pairs keeps it from flickering.
const VIDEO_MOTION: f32 = 0.02;
/// The latest pairs that a video's rate is the mean of.
const TIMED_PAIRS: usize = 10;

#[derive(Clone, Default, PartialEq)]
pub struct Settings {
    pub files: Vec<PathBuf>,
    pub weights: Option<Weights>,
    /// An index in `Device::list`, or else the window's own GPU.
    pub device: Option<usize>,
}

#[derive(Clone)]
pub struct Pair {
    pub frames: [wgpu::Texture; 2],
    pub picture: wgpu::Texture,
    pub motion: wgpu::Texture,
    /// The motion that has full colour in the picture.
    pub max_flow: f32,
    /// Frames a second. A video's counts all that happens between its pairs.
    rate: f64,
    pub summary: String,
}

impl Pair {
    pub fn speed(&self) -> String {
        format!("{:.*} frames a second", if self.rate < 1.0 { 2 } else { 1 }, self.rate)
    }
}

enum Estimator {
    Shared(Flow),
    /// Its frames and flow go through host memory.
    Apart(Arc<FlowEstimator>),
}

/// Leaves each finished pair in `shown`.
pub async fn play(graphics: Graphics, settings: Settings, shown: Rc<RefCell<Option<Pair>>>) -> Result<()> {
    let read = |mut media: Media| blocking(move || Ok((media.next()?.map(Arc::new), media)));
    let files = settings.files.clone();
    let (first, mut media) = read(blocking(|| Media::open(files)).await?).await?;
    let mut first = first.ok_or("there are no frames")?;
    let (size, limit) = (first.size, graphics.device.limits().max_texture_dimension_2d as usize);
    if size.iter().any(|&side| side > limit) {
        return Err(format!("this GPU can show at most {limit} pixels on a side").into());
    }
    let max_flow = (settings.files.len() == 1).then_some(VIDEO_MOTION * size[0] as f32);
    let (estimator, title) = prepare(&graphics, settings, size, first.original.is_none()).await?;

    let upload = |format, bytes: &[u8]| {
        let texture = graphics.texture(size, format);
        graphics.write(&texture, [0, 0], size, bytes);
        texture
    };
    let mut earlier = upload(Rgba8Unorm, &first.rgba);
    let mut ends = VecDeque::<Instant>::new();
    for number in 1.. {
        let second;
        (second, media) = read(media).await?;
        let second = match second {
            Some(second) if second.size == size => second,
            Some(second) => {
                return Err(format!("the frames' sizes differ: {size:?} and {:?}", second.size).into());
            }
            None if number == 1 => {
                return Err("flow needs a second frame: open or drop another picture".into());
            }
            None => break,
        };
        let later = upload(Rgba8Unorm, &second.rgba);
        let (picture, motion, largest, time) = match &estimator {
            Estimator::Shared(flow) => {
                let (picture, motion) =
                    (graphics.texture(size, Rgba8Unorm), graphics.texture(size, Rg32Float));
                let outputs = [Output::picture(&picture, max_flow), Output::motion(&motion)];
                let done = flow.submit(&earlier, &later, &outputs)?.await?;
                (picture, motion, done.largest_motion.unwrap_or_default(), done.time)
            }
            Estimator::Apart(estimator) => {
                let (estimator, frames) = (estimator.clone(), [first, second.clone()]);
                let (rgba, largest, flow, time) = blocking(move || {
                    let (flow, time) = on_the_host(&estimator, &frames)?;
                    let largest = flow.largest_motion();
                    let picture = Picture::from_rgb(size, &flow.to_rgb8_with(max_flow.unwrap_or(largest)));
                    Ok((picture.rgba, largest, flow, time))
                })
                .await?;
                (
                    upload(Rgba8Unorm, &rgba),
                    upload(Rg32Float, bytemuck::cast_slice(flow.as_slice())),
                    largest,
                    time,
                )
            }
        };
        let each = ends.front().map_or(time, |earliest| earliest.elapsed() / ends.len() as u32);
        ends.push_back(Instant::now());
        if ends.len() > TIMED_PAIRS {
            ends.pop_front();
        }
        let summary = format!(
            "Pair {number}, {}x{}: {:.1} ms with {title}",
            size[0],
            size[1],
            1e3 * time.as_secs_f64()
        );
        let (max_flow, rate) = (max_flow.unwrap_or(largest), each.as_secs_f64().recip());
        let pair = Pair { frames: [earlier, later.clone()], picture, motion, max_flow, rate, summary };
        log::info!("{}; {}; the rim is {max_flow:.2}", pair.summary, pair.speed());
        shown.replace(Some(pair));
        (first, earlier) = (second, later);
    }
    Ok(())
}

/// With the names of the model and the device.
async fn prepare(
    graphics: &Graphics,
    settings: Settings,
    [width, height]: [usize; 2],
    is_video: bool,
) -> Result<(Estimator, String)> {
    let (graphics, options) = (graphics.clone(), FlowOptions::new());
    blocking(move || {
        let model = settings.weights.map_or(Ok(FlowModel::builtin()), |weights| weights.open())?;
        let device = match settings.device {
            Some(index) => Device::open(&DeviceOptions::new().device(index))?,
            None => match graphics.shared() {
                Ok(gpu) => {
                    // Textures are taken as they are, but two deep or linear pictures need an exposure that they share.
                    let estimator = if is_video {
                        Estimator::Shared(Flow::new(&gpu, &model, width, height, &options)?)
                    } else {
                        Estimator::Apart(
                            FlowEstimator::new(gpu.device(), &model, width, height, &options)?.into(),
                        )
                    };
                    return Ok((estimator, format!("{} on the window's GPU", model.name())));
                }
                Err(error)
                    if error.downcast_ref().map(anywarp::Error::kind) == Some(ErrorKind::Cancelled) =>
                {
                    return Err(error);
                }
                Err(error) => {
                    log::warn!("not sharing the window's GPU: {error}");
                    Device::auto()?
                }
            },
        };
        let estimator = FlowEstimator::new(&device, &model, width, height, &options)?;
        let title = format!("{} on {}", model.name(), estimator.device());
        Ok((Estimator::Apart(Arc::new(estimator)), title))
    })
    .await
}

fn on_the_host(estimator: &FlowEstimator, frames: &[Arc<Picture>; 2]) -> Result<(FlowField, Duration)> {
    let ([width, height], start) = (frames[0].size, Instant::now());
    let frame = |picture: &Picture| match &picture.original {
        Some(frame) => Ok(frame.clone()),
        None => Frame::from_pixels(width, height, PixelFormat::Rgba8, 4 * width, &picture.rgba),
    };
    let flow = estimator.estimate(&frame(&frames[0])?, &frame(&frames[1])?)?;
    Ok((flow, start.elapsed()))
}

/// Asks where, and writes the pair's flow in the format that the name ends in. Gives that name.
pub async fn save(graphics: Graphics, pair: Pair) -> Result<Option<PathBuf>> {
    let dialog =
        rfd::AsyncFileDialog::new().set_title("Save as .flo, .exr, .npy, .pfm, or .png for the picture");
    let Some(path) = dialog.set_file_name("flow.flo").save_file().await.map(PathBuf::from) else {
        return Ok(None);
    };
    let flow = graphics.read_motion(&pair.motion).await?;
    let name = path.to_string_lossy().to_lowercase();
    let (is_picture, max_flow) = (name.ends_with(".png") && !name.ends_with(".kitti.png"), pair.max_flow);
    blocking(move || {
        match is_picture {
            // With the legend's scale, where `FlowField::save` would take the pair's own.
            true => Frame::from_rgb8(flow.width(), flow.height(), &flow.to_rgb8_with(max_flow))?.save(&path),
            false => flow.save(&path),
        }?;
        Ok(Some(path))
    })
    .await
}
