//! FlowNet2's warp.

use super::parameter::{Parameter, parameters};
use super::schema::{Role, Schema};
use super::{Op, check};
use crate::base::error::{Error, Result};

pub(super) const SCHEMA: Schema = Schema {
    name: "resample2d",
    title: "Resample2d",
    summary: "Samples `input` at each pixel plus its `flow`, `[N, 2, H, W]` with x first. The border is replicated.",
    inputs: &[("input", Role::Tensor), ("flow", Role::Tensor)],
    parameters: || [Resample2d::parameters(), vec![Parameter::one("kernel_size")]].concat(),
    build: |given| Op::Resample2d(Resample2d::read(given)),
    ..Schema::USUAL
};

parameters! {
    /// Parameters of FlowNet2's warp, for [`Device::resample2d`](crate::Device::resample2d).
    #[derive(Eq, Hash)]
    pub struct Resample2d;
    new {
        /// Whether four pixels are blended. If not, the nearest is taken.
        bilinear: bool = true;
    }
    set {}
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

    pub(super) fn output_shape(&self, [input, flow]: [&[usize]; 2]) -> Result<Vec<usize>> {
        self.check()?;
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
}
