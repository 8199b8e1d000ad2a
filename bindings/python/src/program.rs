//! The graphs that the package lowers from PyTorch's.

use anywarp::internals::program::{self, Given, Made};
use numpy::{IntoPyArray, PyArray1, PyReadonlyArrayDyn};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::Device;
use crate::convert::{detached, exception, guarded, values};
use crate::cuda::Input;

type Words<'py> = PyReadonlyArrayDyn<'py, u32>;

#[pyclass(frozen, module = "anywarp._native")]
pub struct Draft(Mutex<program::Draft>);

#[pyclass(frozen, module = "anywarp._native")]
pub struct Program(program::Program);

#[pyclass(frozen, module = "anywarp._native")]
pub struct Kept(program::Kept);

#[pyclass(frozen, module = "anywarp._native")]
pub struct Mirror(program::Mirror);

#[derive(FromPyObject)]
enum Operand<'py> {
    Weight(Words<'py>, Bound<'py, Mirror>),
    Host(Words<'py>),
    Kept(Bound<'py, Kept>),
}

#[derive(IntoPyObject)]
enum Outcome<'py> {
    Host(Bound<'py, PyArray1<u32>>),
    Kept(Kept),
}

#[pymethods]
impl Draft {
    #[new]
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn apply(&self, instruction: &str, operands: Vec<usize>) -> PyResult<Vec<(usize, Vec<usize>)>> {
        guarded(|| self.0.lock().apply(instruction, &operands))
    }

    fn constant(&self, array: Input<'_>) -> PyResult<usize> {
        let array = array.on_host()?;
        guarded(|| self.0.lock().constant(&array))
    }
}

#[pymethods]
impl Program {
    /// It leaves the draft empty.
    #[new]
    fn new(
        py: Python<'_>,
        device: &Device,
        draft: &Draft,
        outputs: Vec<(usize, bool)>,
        precision: &str,
    ) -> PyResult<Self> {
        let (precision, draft) =
            (precision.parse().map_err(exception)?, std::mem::take(&mut *draft.0.lock()));
        detached(py, || program::Program::new(&device.0, draft, &outputs, precision)).map(Self)
    }

    fn dispatches(&self) -> usize {
        self.0.dispatches()
    }

    fn run<'py>(
        &self,
        py: Python<'py>,
        inputs: Vec<Operand<'py>>,
    ) -> PyResult<(Vec<Outcome<'py>>, [usize; 2])> {
        let given = inputs.iter().map(|operand| {
            Ok(match operand {
                Operand::Weight(words, mirror) => Given::Weight(values(words)?, &mirror.get().0),
                Operand::Host(words) => Given::Host(values(words)?),
                Operand::Kept(kept) => Given::Kept(kept.get().0.clone()),
            })
        });
        let given = given.collect::<PyResult<Vec<_>>>()?;
        let (made, moved) = detached(py, || self.0.run(&given))?;
        let outcome = |made| match made {
            Made::Host(words) => Outcome::Host(words.into_pyarray(py)),
            Made::Kept(kept) => Outcome::Kept(Kept(kept)),
        };
        Ok((made.into_iter().map(outcome).collect(), moved))
    }
}

#[pymethods]
impl Kept {
    fn read<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray1<u32>>> {
        Ok(detached(py, || self.0.read())?.into_pyarray(py))
    }
}

#[pymethods]
impl Mirror {
    #[new]
    fn new() -> Self {
        Self(program::Mirror::default())
    }
}
