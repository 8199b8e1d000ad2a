//! sRGB's transfer function (IEC 61966-2-1). It runs on beyond 0 and 1.

/// From linear light.
pub(crate) fn encode(light: f32) -> f32 {
    if light <= 0.003_130_8 { 12.92 * light } else { 1.055 * light.powf(1.0 / 2.4) - 0.055 }
}

/// To linear light.
pub(crate) fn decode(value: f32) -> f32 {
    if value <= 0.040_45 { value / 12.92 } else { ((value + 0.055) / 1.055).powf(2.4) }
}
