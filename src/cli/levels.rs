//! The flags that turn a picture's levels into an ONNX model's numbers.

use clap::Args;

use crate::OnnxFlow;
use crate::internals::Levels;

#[derive(Args)]
#[command(next_help_heading = "An ONNX model's inputs")]
pub struct LevelFlags {
    /// What a picture's white becomes, before --mean and --std, such as 255 [default: 1, but --weights needs it]
    #[arg(long, value_name = "N", value_parser = above_zero)]
    range: Option<f32>,
    /// Subtracted from a picture: one number, or one for each channel
    #[arg(long, value_name = "R,G,B", default_value = "0", value_parser = channels, allow_hyphen_values = true)]
    mean: [f32; 3],
    /// What a picture is then divided by
    #[arg(long, value_name = "R,G,B", default_value = "1", value_parser = divisors)]
    std: [f32; 3],
    /// Give a picture's channels as blue, green, red. --mean and --std are then in that order too
    #[arg(long)]
    bgr: bool,
}

impl LevelFlags {
    pub fn levels(&self) -> Levels {
        Levels { range: self.range.unwrap_or(1.0), mean: self.mean, std: self.std, bgr: self.bgr }
    }

    pub fn onnx_flow(&self) -> OnnxFlow {
        self.range
            .into_iter()
            .fold(OnnxFlow::new().mean(self.mean).std(self.std).bgr(self.bgr), OnnxFlow::range)
    }
}

pub fn above_zero(text: &str) -> Result<f32, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|&number: &f32| number > 0.0 && number.is_finite())
        .ok_or("give a number above 0")
}

/// Also as Python prints a list or a tuple.
fn channels(text: &str) -> Result<[f32; 3], &'static str> {
    let parts =
        text.trim().trim_matches(['[', ']', '(', ')']).split([',', ' ']).filter(|part| !part.is_empty());
    match parts.map(|part| part.parse().ok().filter(|number: &f32| number.is_finite())).collect::<Vec<_>>()[..]
    {
        [Some(all)] => Ok([all; 3]),
        [Some(r), Some(g), Some(b)] => Ok([r, g, b]),
        _ => Err("give one number or three, such as 0.485,0.456,0.406"),
    }
}

fn divisors(text: &str) -> Result<[f32; 3], &'static str> {
    channels(text)
        .and_then(|all| all.iter().all(|&one| one > 0.0).then_some(all).ok_or("give numbers above 0"))
}
