//! Weights: values that are read when a plan first needs them, and then shared by all plans.

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Graph, Value, ValueInfo};
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::memory;
use crate::op::layout::Layout;

type Load = dyn Fn() -> Result<Vec<f32>> + Send + Sync;
/// A constant's name, its layout, whether it is in f16, and the device that holds it.
type Key = (String, Layout, bool, u64);

/// Each has its own lock, so that different constants load side by side.
type Slot = Mutex<Option<Held>>;
type Slots = Mutex<HashMap<Key, Arc<Slot>>>;

/// Plans own what they use, and the store does too if the constant is lasting.
struct Held {
    shared: Weak<dyn Any + Send + Sync>,
    _owned: Option<Arc<dyn Any + Send + Sync>>,
}

/// One model's constants, as each device holds them. Only those forms stay in memory.
#[derive(Clone, Default)]
pub(crate) struct Store(Arc<Slots>);

/// A GPU as the stores know it. When it is dropped, they let go of all that they hold on that GPU.
pub(crate) struct Residence {
    /// 0 is the host's.
    number: u64,
    stores: Mutex<Vec<Weak<Slots>>>,
}

/// A recipe for a row-major tensor. Within a [`Store`], equal names mean equal values.
#[derive(Clone)]
pub(crate) struct Constant {
    pub name: String,
    /// Whether it stays on a device while no plan uses it. What follows from a plan's shapes must not, or it would pile up.
    is_lasting: bool,
    load: Arc<Load>,
    store: Store,
}

impl Store {
    pub fn constant(
        &self,
        name: String,
        is_lasting: bool,
        load: impl Fn() -> Result<Vec<f32>> + Send + Sync + 'static,
    ) -> Constant {
        Constant { name, is_lasting, load: Arc::new(load), store: self.clone() }
    }

    /// Forgets the constants that have gone with their plans.
    pub(super) fn tidy(&self) {
        let is_held =
            |slot: &mut Slot| slot.get_mut().as_ref().is_some_and(|held| held.shared.strong_count() > 0);
        self.0.lock().retain(|_, slot| Arc::get_mut(slot).is_none_or(is_held));
    }
}

impl Residence {
    pub fn new() -> Self {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        Self { number: OPENED.fetch_add(1, Ordering::Relaxed) + 1, stores: Mutex::default() }
    }

    /// See [`ValueInfo::on_device`].
    pub fn hold<T: Send + Sync + 'static>(
        &self,
        constant: &ValueInfo,
        place: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let store = Arc::downgrade(&constant.recipe().store.0);
        let mut stores = self.stores.lock();
        stores.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&store));
        stores.push(store);
        drop(stores);
        constant.on_device(self.number, place)
    }

    /// Plans keep what they have, and later ones place their constants anew.
    pub fn evict(&self) {
        let stores = self.stores.lock().clone();
        for store in stores.iter().filter_map(Weak::upgrade) {
            let mut slots = store.lock();
            let evicted: Vec<_> = slots.extract_if(|(.., device), _| *device == self.number).collect();
            // Freeing may wait for the device, so it is done outside the lock.
            drop(slots);
            drop(evicted);
        }
    }
}

impl Drop for Residence {
    fn drop(&mut self) {
        self.evict();
    }
}

impl Constant {
    pub fn load(&self) -> Result<Vec<f32>> {
        (self.load)()
    }

    /// Some or all of its values, in an order that `name` tells from this one.
    pub fn reordered(
        &self,
        name: &str,
        reorder: impl Fn(&[f32]) -> Vec<f32> + Send + Sync + 'static,
    ) -> Self {
        let load = self.load.clone();
        self.store.constant(format!("({} {name})", self.name), self.is_lasting, move || {
            let values = load()?;
            memory::probe(4 * values.len()).map(|()| reorder(&values))
        })
    }

    /// Its values, and then those of `other`.
    pub fn followed_by(&self, other: &Self) -> Self {
        let (own, theirs) = (self.load.clone(), other.load.clone());
        let name = format!("({} then {})", self.name, other.name);
        self.store.constant(name, self.is_lasting && other.is_lasting, move || {
            let (mut values, others) = (own()?, theirs()?);
            memory::reserve(&mut values, others.len())?;
            values.extend(others);
            Ok(values)
        })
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
        let name = format!("({} {operation} {})", self.name, other.name);
        self.store.constant(name, self.is_lasting && other.is_lasting, move || {
            let (mut values, others) = (own()?, theirs()?);
            values
                .iter_mut()
                .enumerate()
                .for_each(|(index, value)| *value = combine(*value, others[pick(index)]));
            Ok(values)
        })
    }
}

impl Graph {
    /// The same, with its constants in a store of their own.
    pub fn detached(&self) -> Self {
        let (mut graph, store) = (self.clone(), Store::default());
        graph
            .values
            .iter_mut()
            .flat_map(|info| &mut info.constant)
            .for_each(|constant| constant.store = store.clone());
        Self { store, ..graph }
    }

    /// A constant vector of zeros.
    pub fn zeros(&mut self, length: usize) -> Value {
        let zeros = self.store.constant(format!("{length} zeros"), false, move || memory::zeroed(length));
        self.constant(&[length], Dtype::F32, zeros)
    }
}

impl ValueInfo {
    pub fn recipe(&self) -> &Constant {
        self.constant.as_ref().expect("only constants are asked")
    }

    /// Writes a constant's values, in this layout, over zeros.
    pub fn fill(&self, zeros: &mut [f32]) -> Result<()> {
        let values = self.recipe().load()?;
        match self.layout {
            Layout::Packed(packing) => packing.pack(&self.shape, &values, zeros),
            Layout::Filter(filter) => filter.pack(&self.shape, &values, zeros),
            _ => zeros.copy_from_slice(&values),
        }
        Ok(())
    }

    /// A constant as `device` holds it in this layout. `place` is called unless it is there already.
    pub fn on_device<T: Send + Sync + 'static>(
        &self,
        device: u64,
        place: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let Constant { name, is_lasting, store, .. } = self.recipe();
        let key = (name.clone(), self.layout, self.is_half, device);
        let slot = store.0.lock().entry(key).or_default().clone();
        let mut held = slot.lock();
        if let Some(Ok(placed)) = held.as_ref().and_then(|held| held.shared.upgrade()).map(Arc::downcast) {
            return Ok(placed);
        }
        let placed = Arc::new(place()?);
        let any: Arc<dyn Any + Send + Sync> = placed.clone();
        *held = Some(Held { shared: Arc::downgrade(&any), _owned: is_lasting.then_some(any) });
        Ok(placed)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Store")
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
