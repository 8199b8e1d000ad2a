//! Where a flow model's graphs come from.

#[cfg(feature = "onnx")]
use std::sync::Arc;

use crate::base::error::{Error, Result};
use crate::base::precision::Precision;
use crate::graph::Graph;
#[cfg(feature = "onnx")]
use crate::import::flow::onnx::Exported;
use crate::import::flow::{Estimator, Settings};

/// Its methods are those of [`Estimator`].
#[derive(Clone)]
pub(crate) enum Source {
    /// The built-in estimator, or a network that is written out here.
    Known(Estimator),
    #[cfg(feature = "onnx")]
    Onnx(Arc<Exported>),
}

impl Source {
    pub fn known(&self) -> Option<&Estimator> {
        match self {
            Self::Known(estimator) => Some(estimator),
            #[cfg(feature = "onnx")]
            Self::Onnx(_) => None,
        }
    }

    pub fn name(&self) -> String {
        match self {
            Self::Known(estimator) => estimator.name(),
            #[cfg(feature = "onnx")]
            Self::Onnx(model) => model.name(),
        }
    }

    pub fn fingerprint(&self) -> String {
        match self {
            Self::Known(estimator) => estimator.fingerprint(),
            #[cfg(feature = "onnx")]
            Self::Onnx(model) => model.fingerprint(),
        }
    }

    pub fn is_builtin(&self) -> bool {
        self.known().is_some_and(Estimator::is_builtin)
    }

    pub fn iterations(&self, settings: &Settings) -> Option<usize> {
        self.known()?.iterations(settings)
    }

    pub fn precision(&self, settings: &Settings) -> Precision {
        self.known().map_or(settings.precision, |estimator| estimator.precision(settings))
    }

    /// An ONNX model takes the settings that the built-in estimator does.
    pub fn describe(&self, settings: &Settings) -> String {
        self.known().unwrap_or(&Estimator::builtin()).describe(settings)
    }

    pub fn check(&self, settings: &Settings) -> Result<()> {
        match self.known() {
            Some(estimator) => estimator.check(settings),
            None if settings.iterations.is_some() => {
                Err(Error::invalid("an ONNX model's iterations were fixed when it was exported")
                    .with_help("leave the iterations out, or give its checkpoint"))
            }
            None => Estimator::builtin().check(settings),
        }
    }

    /// Its first output is the flow. If it has checks, its last is for those.
    pub fn graph(&self, size: [usize; 2], settings: &Settings) -> Result<Graph> {
        self.check(settings)?;
        match self {
            Self::Known(estimator) => estimator.graph(size, settings),
            #[cfg(feature = "onnx")]
            Self::Onnx(model) => model.graph(size, settings),
        }
    }

    pub fn vid2vid_graph(&self, size: [usize; 2]) -> Result<Graph> {
        let wrong = || Error::invalid("vid2vid runs a checkpoint of FlowNet2, but this is an ONNX model");
        self.known().ok_or_else(wrong)?.vid2vid_graph(size)
    }
}
