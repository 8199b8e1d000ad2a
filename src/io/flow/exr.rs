//! Motion vectors in OpenEXR, in pixels. Nuke and Blender both count y upwards.
//!
//! Nuke's `forward` and `backward` layers lead from a pixel to its place in the next and the previous frame. Blender's
//! Vector pass has previous minus current in X and Y, and current minus next in Z and W.

use std::io::{self, Seek, Write};

use super::Vectors;
use crate::base::error::{Error, Result};
use crate::io::openexr::{Channel, Image, Layer, Layout, Sample, Window, listed};
use crate::io::source::malformed;
use crate::media::{Direction, FlowField};

/// The channels of x and y, each with the sign that makes it run right or down.
type Axes = [(Channel, f32); 2];

pub(super) fn read(bytes: &[u8], wanted: &Vectors) -> Result<(FlowField, Direction)> {
    let image = Image::open(bytes)?;
    let (axes, direction) = match &wanted.channels {
        Some([x, y]) => ([named(&image, x)?, named(&image, y)?], wanted.direction.unwrap_or_default()),
        None => usual(&image, wanted.direction)?,
    };
    let planes = image.planes(&axes.map(|(channel, _)| channel), |integer| integer as f32)?;
    let (xs, ys) = planes.split_at(image.size.pixels());
    let motions = xs.iter().zip(ys).map(|(x, y)| [signed(*x, axes[0].1), signed(*y, axes[1].1)]);
    Ok((FlowField::from_motions(image.size, motions)?, direction))
}

/// Never -0, which would show in other formats' bytes.
fn signed(value: f32, sign: f32) -> f32 {
    value * sign + 0.0
}

fn channels(image: &Image<'_>) -> String {
    listed(image.channels().map(|channel| image.name(channel)))
}

fn named(image: &Image<'_>, name: &str) -> Result<(Channel, f32)> {
    let (name, sign) = name.strip_prefix('-').map_or((name, 1.0), |name| (name, -1.0));
    let exact = image.channels().find(|&channel| image.name(channel) == name);
    let found =
        exact.or_else(|| image.channels().find(|&channel| image.name(channel).eq_ignore_ascii_case(name)));
    found.map(|channel| (channel, sign)).ok_or_else(|| {
        Error::invalid(format!("there is no channel {name:?}"))
            .with_help(format!("the file has {}", channels(image)))
    })
}

fn usual(image: &Image<'_>, asked: Option<Direction>) -> Result<(Axes, Direction)> {
    let layers = Layer::all(image);
    let found = |word: &str, [x, y]: [&str; 2], signs: [f32; 2]| -> Vec<(&Layer, Axes)> {
        let called = layers.iter().filter(|layer| layer.is_called(&[word]));
        called
            .filter_map(|layer| {
                Some((layer, [(layer.channel(&[x])?, signs[0]), (layer.channel(&[y])?, signs[1])]))
            })
            .collect()
    };
    let nukes = [found("forward", ["u", "v"], [1.0, -1.0]), found("backward", ["u", "v"], [1.0, -1.0])];
    // A file of ours has all four of Blender's channels, though it may hold one direction.
    let [forward, backward] = if nukes.iter().all(Vec::is_empty) {
        let [forward, mut backward] =
            [found("vector", ["z", "w"], [-1.0, 1.0]), found("vector", ["x", "y"], [1.0, -1.0])];
        backward.retain(|(layer, _)| layer.channel(&["w"]).is_some());
        [forward, backward]
    } else {
        nukes
    };
    if forward.is_empty() && backward.is_empty() {
        let cause = format!(
            "expected motion in Nuke's forward or backward layer or in Blender's Vector pass, but the channels are {}",
            channels(image)
        );
        return Err(malformed(cause).with_help(
            "name x and y in `anywarp convert IN OUT --channels R,G`: R,-G if y runs upwards, as in Nuke, or -B,A for \
             Blender's vectors saved as colours",
        ));
    }
    let direction = asked.unwrap_or_default();
    let (candidates, only, help) = match direction {
        Direction::Backward => (backward, "forward", "leave out --backward, or compute the flow with --both"),
        _ => (forward, "backward", "add --backward, or compute the flow with --both"),
    };
    // The default view of a stereo file has the shortest name.
    let words = |layer: &Layer| layer.name.split('.').count();
    let fewest = candidates.iter().map(|(layer, _)| words(layer)).min();
    match candidates.iter().filter(|(layer, _)| Some(words(layer)) == fewest).collect::<Vec<_>>()[..] {
        [] => Err(malformed(format!("the file holds only {only} motion")).with_help(help)),
        [(_, axes)] => Ok((*axes, direction)),
        ref several => {
            let names = listed(several.iter().map(|(layer, _)| layer.name.clone()));
            let [x, y] = several[0].1.map(|(channel, sign)| {
                format!("{}{}", if sign < 0.0 { "-" } else { "" }, image.name(channel))
            });
            Err(malformed(format!("the file has motion in several layers: {names}")).with_help(format!(
                "choose one in `anywarp convert IN OUT`, such as with --channels {x},{y}"
            )))
        }
    }
}

/// The flows are forward and backward from the same frame. There is at least one.
pub(in crate::io) fn write(
    [forward, backward]: [Option<&FlowField>; 2],
    window: Option<Window>,
    out: impl Write + Seek,
) -> io::Result<()> {
    // Blender needs all four channels. For a direction that is missing, the motion is taken to be steady.
    let or_opposite = |own: Option<_>, opposite: Option<_>| {
        own.map(|flow| (flow, 1.0)).or(opposite.map(|flow| (flow, -1.0)))
    };
    let (next, previous) = (or_opposite(forward, backward), or_opposite(backward, forward));
    let [forward, backward] = [forward, backward].map(|flow| flow.map(|flow| (flow, 1.0)));
    let channels = [
        ("ViewLayer.Vector.W", next, 1, 1.0),
        ("ViewLayer.Vector.X", previous, 0, 1.0),
        ("ViewLayer.Vector.Y", previous, 1, -1.0),
        ("ViewLayer.Vector.Z", next, 0, -1.0),
        ("backward.u", backward, 0, 1.0),
        ("backward.v", backward, 1, -1.0),
        ("forward.u", forward, 0, 1.0),
        ("forward.v", forward, 1, -1.0),
    ];
    let (names, sources): (Vec<_>, Vec<(&FlowField, usize, f32)>) = (channels.into_iter())
        .filter_map(|(name, flow, axis, sign)| {
            flow.map(|(flow, own): (_, f32)| (name, (flow, axis, sign * own)))
        })
        .unzip();
    let sample = |channel: usize, pixel: usize| {
        let (flow, axis, sign) = sources[channel];
        signed(flow.motions()[pixel][axis], sign)
    };
    Layout::new(sources[0].0.size(), &names, Sample::Float).within(window).write(sample, out)
}
