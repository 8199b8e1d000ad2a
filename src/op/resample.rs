//! FlowNet2's warp.

use super::check;
use crate::base::error::{Error, Result};

/// Parameters of FlowNet2's warp, for [`Device::resample2d`](crate::Device::resample2d).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Resample2d {
    pub(crate) bilinear: bool,
}

impl Resample2d {
    /// Blends the four pixels around each position, as FlowNet2 does.
    pub fn bilinear() -> Self {
        Self { bilinear: true }
    }

    /// Takes the nearest pixel; ties go right and down.
    pub fn nearest() -> Self {
        Self { bilinear: false }
    }
}

pub(super) fn output_shape([input, flow]: [&[usize]; 2]) -> Result<Vec<usize>> {
    let [n, c, input_h, input_w] = check::axes("input", input)?;
    let [h, w] = match check::axes("flow", flow)? {
        [_, h, w, 2] if h != 2 => [h, w],
        [_, _, h, w] => [h, w],
    };
    check::shape_is("flow", flow, [n, 2, h, w], "batch, 2, height, width")?;
    if input_h < h || input_w < w {
        return Err(Error::invalid(format!("input {input:?} is smaller than flow {flow:?}"))
            .with_help("resize the flow to the input's height and width, and scale its values alike"));
    }
    Ok(vec![n, c, h, w])
}
