//! Frames as linear light, in OpenEXR files.

use std::path::Path;

use anywarp::Frame;

/// R, G and B of each pixel.
pub fn linear(frame: &Frame) -> Vec<f32> {
    let decode =
        |value: f32| if value <= 0.04045 { value / 12.92 } else { ((value + 0.055) / 1.055).powf(2.4) };
    frame.to_rgb8().into_iter().map(|level| decode(f32::from(level) / 255.0)).collect()
}

/// In half floats.
pub fn write_exr(path: &Path, width: usize, light: &[f32]) {
    let pixel = |x: usize, y: usize| {
        [0, 1, 2].map(|colour| half::f16::from_f32(light[3 * (y * width + x) + colour])).into()
    };
    exr::prelude::write_rgb_file::<half::f16, half::f16, half::f16>(
        path,
        width,
        light.len() / 3 / width,
        pixel,
    )
    .unwrap();
}

/// The names and samples of all channels, part by part.
pub fn channels(path: &Path) -> Vec<(String, exr::image::FlatSamples)> {
    let parts = exr::prelude::read_all_flat_layers_from_file(path).unwrap().layer_data;
    parts
        .into_iter()
        .flat_map(|part| part.channel_data.list)
        .map(|one| (one.name.to_string(), one.sample_data))
        .collect()
}
