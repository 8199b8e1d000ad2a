//! Weights: values that are read when a plan first needs them, and then shared by all plans.

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use super::ValueInfo;
use crate::error::Result;
use crate::op::layout::Layout;

type Load = dyn Fn() -> Result<Vec<f32>> + Send + Sync;
/// A constant's name, its layout, and the device that holds it.
type Key = (String, Layout, u64);

/// One model's constants, as each device holds them. Only those forms stay in memory.
#[derive(Clone, Default)]
pub(crate) struct Store(Arc<Mutex<HashMap<Key, Arc<dyn Any + Send + Sync>>>>);

/// A recipe for a row-major tensor. Within a [`Store`], equal names mean equal values.
#[derive(Clone)]
pub(crate) struct Constant {
    pub name: String,
    load: Arc<Load>,
    store: Store,
}

impl Store {
    pub fn constant(
        &self,
        name: String,
        load: impl Fn() -> Result<Vec<f32>> + Send + Sync + 'static,
    ) -> Constant {
        Constant { name, load: Arc::new(load), store: self.clone() }
    }
}

impl Constant {
    pub fn load(&self) -> Result<Vec<f32>> {
        (self.load)()
    }

    /// Each value combined with one of `other`'s, which `pick` finds from the value's index.
    pub fn combine(
        &self,
        operation: &str,
        other: &Self,
        pick: impl Fn(usize) -> usize + Send + Sync + 'static,
        combine: fn(f32, f32) -> f32,
    ) -> Self {
        let (own, theirs) = (self.load.clone(), other.load.clone());
        self.store.constant(format!("({} {operation} {})", self.name, other.name), move || {
            let (mut values, others) = (own()?, theirs()?);
            values
                .iter_mut()
                .enumerate()
                .for_each(|(index, value)| *value = combine(*value, others[pick(index)]));
            Ok(values)
        })
    }
}

impl ValueInfo {
    /// What `place` makes of a constant's values in this layout. It is called once for each `device`.
    pub fn on_device<T: Send + Sync + 'static>(
        &self,
        device: u64,
        place: impl FnOnce(Vec<f32>) -> Result<T>,
    ) -> Result<Arc<T>> {
        let constant = self.constant.as_ref().expect("only constants are placed");
        let mut held = constant.store.0.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (constant.name.clone(), self.layout, device);
        if let Some(Ok(placed)) = held.get(&key).cloned().map(Arc::downcast) {
            return Ok(placed);
        }
        let placed = Arc::new(place(match self.layout {
            Layout::Packed(packing) => packing.pack(&self.shape, &constant.load()?),
            _ => constant.load()?,
        })?);
        held.insert(key, placed.clone());
        Ok(placed)
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
