//! Operations on constants, which the host computes in 64 bits.
//!
//! What follows from a model's large tensors stays a recipe, named for how it is made. So plans for other shapes find it on the
//! device, and neither compute nor hold it again.

use std::fmt::Debug;
use std::sync::Arc;

use super::Builder;
use super::host::{Host, digest};
use super::term::{Data, Term, count};
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::values::{Number, Values};
use crate::graph::check::failure;
use crate::op::function::Fault;

/// A result of up to this many elements is computed at once.
pub(super) const FEW: usize = 4096;
/// The most operations in one recipe. It repeats what two operands share, which could otherwise double at each step.
const MOST_STEPS: usize = 64;
/// A result that is less than this part of its operands is computed at once too.
const MOST_PARTS: usize = 16;
/// A result may be this much larger than its operands, and all results this large together. Beyond that, a device computes them
/// faster, and within the memory budget.
const GROWTH: usize = 1 << 20;
/// For indices. Knowing them turns an assignment to a slice from a scatter into a gather.
const INDEX_GROWTH: usize = 1 << 24;
const MOST_FOLDED: usize = 1 << 28;

/// One element of a result, from the operands' values and its index.
type Element = dyn Fn(&[Arc<Values<'static>>], usize) -> std::result::Result<Number, Fault> + Send + Sync;

impl Builder {
    /// Whether a result of this shape is to be computed on the host. An empty one always is.
    pub(super) fn folds(&mut self, operands: &[&Term], shape: &[usize]) -> Result<bool> {
        let (elements, read) = (count(shape)?, operands.iter().map(|operand| operand.count()).sum::<usize>());
        let is_indices = operands.iter().all(|operand| operand.dtype == Dtype::I64);
        let growth = if is_indices { INDEX_GROWTH } else { GROWTH };
        let is_cheap = elements <= read + growth && self.folded + elements <= MOST_FOLDED;
        let folds = elements == 0 || (is_cheap && operands.iter().all(|operand| operand.is_constant()));
        self.folded += if folds { elements } else { 0 };
        Ok(folds)
    }

    /// The result of an operation that [folds](Self::folds). `what` tells it from any other with the same operands and shape.
    pub(super) fn fold(
        &mut self,
        what: &dyn Debug,
        operands: &[&Term],
        (shape, dtype): (&[usize], Dtype),
        element: Box<Element>,
    ) -> Result<Term> {
        let (count, mut hosts, mut name) =
            (count(shape)?, Vec::new(), format!("{what:?} {shape:?} {dtype:?}"));
        if count == 0 {
            return Term::empty(shape, dtype);
        }
        for Term { shape, data, .. } in operands {
            let Data::Host(host) = data else { unreachable!("only constants fold") };
            name += &format!(" {:?} {shape:?}", host.name);
            hosts.push(host.clone());
        }
        let steps: usize = hosts.iter().map(|host| host.steps).sum();
        let compute = move |values: &[Arc<Values<'static>>]| {
            Values::computed(dtype, count, &|index| {
                element(values, index).map_err(|fault| failure(fault, 64))
            })
        };
        // Each of many small parts of a tensor would load all of it.
        let read: usize = operands.iter().map(|operand| operand.count()).sum();
        let is_recipe = count > FEW.max(read / MOST_PARTS) && (1..MOST_STEPS).contains(&steps);
        let name = digest(name.as_bytes());
        // Integers are computed now in any case, since they may have faults.
        if !is_recipe || !dtype.is_float() {
            let values = compute(&hosts.iter().map(|host| self.recall(host)).collect::<Result<Vec<_>>>()?)?;
            if !is_recipe {
                return Ok(Term::known(shape, dtype, values));
            }
            self.recent.put(name.as_str().into(), Arc::new(values));
        }
        let load = move || compute(&hosts.iter().map(Host::values).collect::<Result<Vec<_>>>()?);
        Ok(Term { shape: shape.to_vec(), dtype, data: Data::Host(Host::lazy(&name, false, steps + 1, load)) })
    }

    fn recall(&mut self, host: &Host) -> Result<Arc<Values<'static>>> {
        if host.steps == 0 {
            host.values()
        } else {
            self.recent.try_get_or_insert(host.name.clone(), || host.values()).cloned()
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;
    use crate::graph::constant::Store;
    use crate::op::function::Function;

    #[test]
    fn what_is_folded_from_a_weight_is_read_once_and_goes_with_its_plans() {
        static READS: AtomicUsize = AtomicUsize::new(0);
        let weight = Term::stored(&[100, 50], Dtype::F32, "w", || {
            READS.fetch_add(1, Ordering::Relaxed);
            Ok(Values::Real((0..5000).map(|index| index as f32).collect()))
        });
        let store = Store::default();
        let placed = |batch: usize, factor: f32| {
            let mut b = Builder::new(&store);
            let (x, turned) = (b.input(&[batch, 50]), b.transpose(&weight, &[1, 0]).unwrap());
            let scaled = b.map(Function::Multiply, &[&turned, &Term::scalar(factor.into())]).unwrap();
            let y = b.matmul(&x, &scaled).unwrap();
            let graph = b.finish(&[&y]).unwrap();
            let constant = &graph.values[graph.constants()[0].0];
            constant.on_device(0, || constant.recipe().load()).unwrap()
        };
        let (first, second) = (placed(1, 2.0), placed(7, 2.0));
        assert!(Arc::ptr_eq(&first, &second));
        assert_eq!((first[1], READS.load(Ordering::Relaxed)), (100.0, 1));
        assert_eq!(placed(1, 3.0)[1], 150.0);
        let mut b = Builder::new(&store);
        let (doubled, before) = (b.scale(&weight, 2.0).unwrap(), READS.load(Ordering::Relaxed));
        (0..9).for_each(|row| drop(b.narrow(&doubled, 0, row, 1).unwrap()));
        assert_eq!(READS.load(Ordering::Relaxed), before + 1);
        let held = Arc::downgrade(&first);
        drop((first, second));
        assert!(held.upgrade().is_none());
    }
}
