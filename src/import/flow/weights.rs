//! Where a network's weights come from.

use std::sync::Arc;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::random::Random;
use crate::graph::constant::Store;
use crate::io::Checkpoint;

/// Those of a checkpoint or, by default, generated ones, which serve for timing.
#[derive(Clone, Default)]
pub(super) struct Weights {
    /// With what its keys have in front of the network's own.
    file: Option<(Arc<Checkpoint>, String)>,
    pub store: Store,
}

impl Weights {
    pub fn of(checkpoint: Checkpoint, prefix: String) -> Self {
        Self { file: Some((Arc::new(checkpoint), prefix)), store: Store::default() }
    }

    pub fn read(&self, key: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let Some((checkpoint, prefix)) = &self.file else {
            let ((centre, reach), mut random) = (plausible_range(key, shape), Random::named(key));
            return Ok((0..shape.iter().product())
                .map(|_| centre as f32 + reach as f32 * random.signed())
                .collect());
        };
        self.finite(key, checkpoint.read(&format!("{prefix}{key}"))?)
    }

    pub fn finite(&self, key: &str, values: Vec<f32>) -> Result<Vec<f32>> {
        match &self.file {
            Some((checkpoint, _)) if !values.iter().fold(true, |all, value| all & value.is_finite()) => Err(
                Error::file(ErrorKind::Format, checkpoint.path(), format!("`{key}` gives NaN or infinity"))
                    .with_help("the file is damaged, or its training diverged; use another checkpoint"),
            ),
            _ => Ok(values),
        }
    }
}

/// The centre and reach of uniform values for a tensor, with which activations neither die nor explode.
pub fn plausible_range(key: &str, shape: &[usize]) -> (f64, f64) {
    match shape {
        [first, second, height, width] => (0.0, (2.0 / (first.max(second) * height * width) as f64).sqrt()),
        [outputs, inputs] => (0.0, (2.0 / *outputs.max(inputs) as f64).sqrt()),
        _ if key.ends_with("weight") || key.ends_with("var") => (1.0, 0.3),
        _ => (0.0, 0.1),
    }
}
