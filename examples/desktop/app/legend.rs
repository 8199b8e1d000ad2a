//! What the colours mean, and how fast the pairs come.

use anywarp::FlowField;
use egui::{Color32, ColorImage, RichText, TextureHandle, Ui};

use crate::playback::Pair;

/// With the panel's margins.
pub const HEIGHT: f32 = 60.0;
/// The side of the wheel's texture, which is twice as fine as it is shown.
const SIDE: usize = 104;

/// Each point has the colour of the motion that leads to it from the centre.
pub fn wheel(context: &egui::Context) -> TextureHandle {
    let offset = |at: usize| (at as f32 + 0.5) / SIDE as f32 * 2.0 - 1.0;
    let motions = (0..SIDE * SIDE).flat_map(|index| [index % SIDE, index / SIDE].map(offset));
    let field = FlowField::new(SIDE, SIDE, motions.collect()).expect("there are two numbers for each pixel");
    let colour = |(&[r, g, b], &[x, y]): (&[u8; 3], &[f32; 2])| {
        if x.hypot(y) <= 1.0 { Color32::from_rgb(r, g, b) } else { Color32::TRANSPARENT }
    };
    let rgb = field.to_rgb8_with(1.0);
    let pixels = rgb.as_chunks().0.iter().zip(field.as_slice().as_chunks().0).map(colour).collect();
    context.load_texture("wheel", ColorImage::new([SIDE; 2], pixels), Default::default())
}

pub fn show(ui: &mut Ui, wheel: &TextureHandle, pair: &Pair) {
    ui.horizontal_centered(|ui| {
        ui.image((wheel.id(), wheel.resolution_vec2() / 2.0));
        ui.label(format!(
            "A pixel has the colour that lies in its direction of motion.\nWhite is still, and the rim is {:.1} pixels.",
            pair.max_flow
        ));
        ui.with_layout(egui::Layout::right_to_left(egui::Align::Center), |ui| {
            ui.label(RichText::new(pair.speed()).heading().strong());
        });
    });
}
