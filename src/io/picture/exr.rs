//! OpenEXR as a picture: which of its layers is the one that a viewer would show.

use crate::base::error::Result;
use crate::io::openexr::{Channel, Image, Layer, listed};
use crate::io::source::malformed;
use crate::media::{Frame, Picture};

/// What Nuke, Blender, Houdini, Arnold and Unreal call the finished picture.
const FINISHED: [&str; 10] =
    ["", "rgba", "rgb", "beauty", "combined", "image", "color", "colour", "c", "finalimage"];

pub(super) fn read(bytes: &[u8], named: Option<&str>) -> Result<Picture> {
    let image = Image::open(bytes)?;
    let layers = Layer::all(&image);
    let (layer, colours) = match named {
        Some(name) => called(&layers, name),
        None => finished(&image, &layers),
    }?;
    let alpha = layer.channel(&["a", "alpha"]).filter(|alpha| !colours.contains(alpha));
    let mut planes = image.planes(&[&colours[..], alpha.as_slice()].concat(), |integer| integer as f32)?;
    let alpha = alpha.map(|_| Picture::split_alpha(&mut planes, image.size)).transpose()?;
    let frame = Frame::of_light(image.size, planes).map_err(super::in_file)?;
    Ok(Picture { frame, alpha, is_grey: colours[0] == colours[1] })
}

fn rgb(layer: &Layer) -> Option<[Channel; 3]> {
    Some([layer.channel(&["r", "red"])?, layer.channel(&["g", "green"])?, layer.channel(&["b", "blue"])?])
}

/// Luminance, or any channel that stands alone or with alpha. The Y of a normal or a position is neither.
fn grey(layer: &Layer) -> Option<[Channel; 3]> {
    let mut others = layer.channels.iter().filter(|(name, _)| !matches!(name.as_str(), "a" | "alpha"));
    let only = match (others.next(), others.next()) {
        (Some(only), None) => Some(only.1),
        (None, _) => Some(layer.channels[0].1),
        _ => layer.channel(&["y"]).filter(|_| layer.channel(&["x"]).is_none()),
    };
    only.map(|channel| [channel; 3])
}

fn pictures(layers: &[Layer]) -> impl Iterator<Item = (&Layer, [Channel; 3])> + Clone {
    layers.iter().filter_map(|layer| Some((layer, rgb(layer).or_else(|| grey(layer))?)))
}

/// By its whole name, or else by one word of it.
fn called<'a>(layers: &'a [Layer], name: &str) -> Result<(&'a Layer, [Channel; 3])> {
    let name = name.trim();
    let mut partly = pictures(layers).filter(|(layer, _)| layer.is_called(&[name]));
    let found = pictures(layers).find(|(layer, _)| layer.name.eq_ignore_ascii_case(name));
    found.or(partly.next().filter(|_| partly.next().is_none())).ok_or_else(|| {
        let names = listed(pictures(layers).map(|(layer, _)| layer.name.clone()));
        malformed(format!("no one layer with a picture is called {name:?}"))
            .with_help(format!("give --layer one of these: {names}"))
    })
}

fn finished<'a>(image: &Image<'_>, layers: &'a [Layer]) -> Result<(&'a Layer, [Channel; 3])> {
    let rank = |layer: &Layer| match (rgb(layer).is_some(), layer.is_prefix, layer.is_called(&FINISHED)) {
        (true, false, true) => 0,
        // Blender's picture after compositing, beside those of its view layers.
        (true, true, true) if layer.is_called(&["composite"]) => 1,
        (true, true, true) => 2,
        (true, false, false) => 3,
        (false, false, _) if layer.channel(&["y"]).is_some() => 4,
        (true, true, false) => 5,
        (false, ..) => 6,
    };
    let best = pictures(layers).map(|(layer, _)| rank(layer)).min();
    let tied: Vec<_> = pictures(layers).filter(|(layer, _)| Some(rank(layer)) == best).collect();
    match tied[..] {
        [] => {
            let names = listed(image.channels().map(|channel| image.name(channel)));
            Err(malformed(format!("expected a frame, but the file has no colours: its channels are {names}"))
                .with_help("give a file with R, G and B, or with Y"))
        }
        // Of equal parts, such as the views of a stereo pair, the first is the default.
        [first, ..] if tied.len() == 1 || !first.0.is_prefix => Ok(first),
        _ => {
            let names = listed(tied.iter().map(|(layer, _)| layer.name.clone()));
            Err(malformed(format!("the file has several pictures, and none is the main one: {names}"))
                .with_help("choose one with --layer, or save it in a file of its own"))
        }
    }
}
