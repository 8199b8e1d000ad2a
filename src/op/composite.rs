//! The operators that the builder makes of other nodes. Only the reference computes one as a whole.

use super::dcn::{self, Dcnv3};
use super::roi_pool::{self, DeformPsroiPool, DeformRoiPool};
use super::softsplat::{self, Softsplat};
use crate::base::error::Result;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Composite {
    Softsplat(Softsplat),
    Dcnv3(Dcnv3),
    Dcnv4(Dcnv3, dcn::Packing),
    RoiPool(DeformRoiPool),
    PsroiPool(DeformPsroiPool),
}

impl Composite {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Softsplat(_) => softsplat::SCHEMA.name,
            Self::Dcnv3(_) => dcn::V3.name,
            Self::Dcnv4(..) => dcn::V4.name,
            Self::RoiPool(_) => roi_pool::PLAIN.name,
            Self::PsroiPool(_) => roi_pool::SENSITIVE.name,
        }
    }

    pub(super) fn output_shape(self, inputs: &[&[usize]]) -> Result<Vec<usize>> {
        match self {
            Self::Softsplat(op) => op.output_shape(inputs),
            Self::Dcnv3(op) => op.output_shape(inputs),
            Self::Dcnv4(op, packing) => packing.output_shape(op, inputs),
            Self::RoiPool(op) => op.output_shape(inputs),
            Self::PsroiPool(op) => op.output_shape(inputs),
        }
    }
}
