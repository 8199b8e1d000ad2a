//! A constant term's values: in memory, or as a recipe.

use std::sync::Arc;

use twox_hash::XxHash3_128;

use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::memory;
use crate::base::values::Values;
use crate::graph::constant::{Constant, Store};

#[derive(Clone)]
pub(super) struct Host {
    /// Within a model, equal names mean equal values.
    pub name: Arc<str>,
    is_lasting: bool,
    /// The operations that loading takes: none if the values are in memory.
    pub steps: usize,
    load: Arc<dyn Fn() -> Result<Arc<Values<'static>>> + Send + Sync>,
}

pub(super) fn digest(bytes: &[u8]) -> String {
    format!("{:x}", XxHash3_128::oneshot(bytes))
}

impl Host {
    pub fn known(values: Values<'static>) -> Self {
        let (name, values) = (format!("{} {}", values.type_name(), digest(values.bytes())), Arc::new(values));
        Self { name: name.into(), is_lasting: false, steps: 0, load: Arc::new(move || Ok(values.clone())) }
    }

    pub fn lazy(
        name: &str,
        is_lasting: bool,
        steps: usize,
        load: impl Fn() -> Result<Values<'static>> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), is_lasting, steps, load: Arc::new(move || load().map(Arc::new)) }
    }

    pub fn values(&self) -> Result<Arc<Values<'static>>> {
        (self.load)()
    }

    /// As a device gets it. An integer that none holds is an error now, while the node that needs it is known.
    pub fn constant(&self, shape: &[usize], dtype: Dtype, store: &Store) -> Result<Constant> {
        let host = self.clone();
        let constant =
            store.constant(
                format!("{} {shape:?}", self.name),
                self.is_lasting,
                move || match Arc::try_unwrap(host.values()?) {
                    Ok(Values::Real(values)) => Ok(values.into_owned()),
                    Ok(values) => memory::copy(&values.words()?),
                    Err(values) => memory::copy(&values.words()?),
                },
            );
        if dtype.computed() == Dtype::I32 {
            constant.load()?;
        }
        Ok(constant)
    }
}
