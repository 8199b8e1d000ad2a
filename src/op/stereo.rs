//! RAFT-Stereo's lookup along one axis.

use super::parameter::{Parameter, Type};
use super::schema::{Role, Schema};
use super::{GradientOf, Op, check};
use crate::base::error::{Error, Result};

const MAX_RADIUS: usize = 256;

pub(super) const SCHEMA: Schema = Schema {
    name: "stereo_lookup",
    title: "StereoLookup",
    summary: "RAFT-Stereo's lookup: linear samples along the last axis of `volume`, `[N, H, W, W2]`, around `coords`, `[N, 1, H, W]`.",
    inputs: &[("volume", Role::Tensor), ("coords", Role::Tensor)],
    parameters: || {
        let doc = "How far the samples reach on each side.";
        vec![Parameter::new::<usize>("radius", doc, None, Some(0..=MAX_RADIUS as i64))]
    },
    build: |given| Op::StereoLookup(Type::read(&given["radius"]), None),
    ..Schema::USUAL
};

pub(super) fn output_shape(radius: usize, of: GradientOf, inputs: &[&[usize]]) -> Result<Vec<usize>> {
    let [volume, coords] = check::arity(&inputs[..inputs.len() - usize::from(of.is_some())])?;
    let [n, h, w, _] = check::image("volume", volume)?;
    check::shape_is("coords", coords, [n, 1, h, w], "batch, 1, height, width")?;
    if radius > MAX_RADIUS {
        return Err(Error::invalid(format!("radius must be from 0 to {MAX_RADIUS}, but is {radius}")));
    }
    Ok(of.map_or_else(|| vec![n, 2 * radius + 1, h, w], |index| inputs[index].to_vec()))
}
