//! What can be computed from a pair of frames.

use serde::{Deserialize, Serialize};

use super::wheel;
use super::{FlowField, Mask};

/// What an output holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Product {
    /// The field, or a picture of it.
    Flow,
    /// The mask of [`FlowField::occlusion`].
    Occlusion,
    /// The mask of [`FlowField::confidence`].
    Confidence,
}

/// Which way motion leads from the frame whose pixels it describes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Direction {
    /// To the next frame.
    #[default]
    Forward,
    /// To the one before.
    Backward,
    /// To each of them.
    Both,
}

impl Direction {
    /// What it includes of something forward and something backward.
    pub(crate) fn pick<T>(self, [forward, backward]: [Option<T>; 2]) -> [Option<T>; 2] {
        [forward.filter(|_| self != Self::Backward), backward.filter(|_| self != Self::Forward)]
    }
}

/// The flow of a pair in one direction, and the masks that were asked for.
pub struct Products {
    pub(crate) flow: FlowField,
    pub(crate) masks: Vec<(Product, Mask)>,
}

impl Products {
    /// One of them as RGB bytes.
    pub(crate) fn picture(&self, product: Product, max_flow: Option<f64>) -> Vec<u8> {
        match self.masks.iter().find(|(of, _)| *of == product) {
            Some((_, mask)) => mask.to_grey8().into_iter().flat_map(|grey| [grey; 3]).collect(),
            None => wheel::paint(self.flow.motions(), max_flow),
        }
    }
}
