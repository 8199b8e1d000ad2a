//! A model's inputs and outputs, as it declares them.

use std::fmt;

use serde::Serialize;

use super::proto;
use crate::base::array::Array;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::values::Values;
use crate::graph::builder::term::count;

/// An input or an output. These are its fields in `anywarp inspect --json`.
#[derive(Clone, Debug, Serialize)]
pub struct Port {
    /// Its name in the graph.
    pub name: String,
    /// As NumPy calls it, or `unsupported`.
    #[serde(rename = "type")]
    pub type_name: &'static str,
    /// `None` if even its number of axes is open.
    pub shape: Option<Vec<Side>>,
    #[serde(skip)]
    pub(crate) dtype: Result<Dtype>,
    /// Whether its values decide a shape or the like, so that each plan is for one set of them.
    #[serde(skip)]
    pub(crate) shapes_the_plan: bool,
}

/// The length of an axis.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Side {
    /// This one.
    Fixed(usize),
    /// Any, with its name or `?`.
    Open(String),
}

/// What a run gets for an input.
#[derive(Clone, Copy)]
pub(crate) struct Given<'a> {
    pub shape: &'a [usize],
    /// The type of the memory that the graph will read.
    pub stored: Dtype,
    /// `None` if they are on a device.
    pub values: Option<&'a Values<'a>>,
}

impl<'a> From<&'a Array<'a>> for Given<'a> {
    /// The graph gets its [words](Values::words).
    fn from(array: &'a Array<'a>) -> Self {
        Self { shape: &array.shape, stored: array.values.dtype().computed(), values: Some(&array.values) }
    }
}

impl Port {
    /// Inputs with more values than this are data, whatever depends on them.
    const MAX_KEY: usize = 4096;

    pub(super) fn of(info: &proto::ValueInfo) -> Self {
        let tensor = info.type_info.as_ref().and_then(|info| info.tensor.as_ref());
        let dtype = tensor.ok_or_else(|| Error::unsupported("a model takes and gives only tensors"));
        let dtype = dtype.and_then(|tensor| proto::dtype(tensor.data_type.into()));
        let side = |dim: &proto::Dim| match dim.length.map(usize::try_from) {
            Some(Ok(length)) => Side::Fixed(length),
            _ => Side::Open(if dim.name.is_empty() { "?".into() } else { dim.name.clone() }),
        };
        Self {
            name: info.name.clone(),
            type_name: dtype.as_ref().map_or("unsupported", |dtype| dtype.name()),
            shape: tensor
                .and_then(|tensor| tensor.shape.as_ref())
                .map(|shape| shape.dims.iter().map(side).collect()),
            dtype,
            shapes_the_plan: false,
        }
    }

    /// One image of any size.
    pub(crate) fn image(name: &str, channels: usize) -> Self {
        let shape = Some(vec![
            Side::Fixed(1),
            Side::Fixed(channels),
            Side::Open("height".into()),
            Side::Open("width".into()),
        ]);
        Self {
            name: name.into(),
            type_name: Dtype::F32.name(),
            shape,
            dtype: Ok(Dtype::F32),
            shapes_the_plan: false,
        }
    }

    /// The values for which a plan is made, if their shape is not all that counts.
    pub(crate) fn key<'a>(&self, given: Given<'a>) -> Option<&'a Values<'a>> {
        given.values.filter(|values| self.is_key(values.len()))
    }

    /// Whether a plan is made for the values of an input that has so many.
    pub(crate) fn is_key(&self, count: usize) -> bool {
        self.shapes_the_plan && count <= Self::MAX_KEY
    }

    pub(crate) fn check(&self, given: Given<'_>) -> Result<()> {
        let (dtype, shape) = (self.dtype.clone()?, given.shape);
        let refusal = |what: String| Error::invalid(format!("input {self}, but was given {what}"));
        let fits = |sides: &[Side], shape: &[usize]| {
            sides.len() == shape.len()
                && sides
                    .iter()
                    .zip(shape)
                    .all(|(side, length)| !matches!(side, Side::Fixed(fixed) if fixed != length))
        };
        if let Some(sides) = self.shape.as_deref().filter(|sides| !fits(sides, shape)) {
            let help = match *shape {
                _ if fits(sides, &[&[1], shape].concat()) => "add a batch axis of length 1 in front",
                [n, h, w, c] if fits(sides, &[n, c, h, w]) => "this looks channels-last; transpose it",
                _ => {
                    "only the axes that have names may vary; resize the input, or export the model with dynamic axes"
                }
            };
            return Err(refusal(format!("shape {shape:?}")).with_help(help));
        }
        count(shape)?;
        let fits = match given.values {
            Some(_) => given.stored == dtype.computed(),
            // Nothing would look at such integers before they are taken for narrower ones.
            None if given.stored == Dtype::I32 => matches!(dtype, Dtype::I32 | Dtype::I64),
            None => {
                given.stored.computed() == dtype.computed()
                    || [given.stored, dtype] == [Dtype::U8, Dtype::Bool]
            }
        };
        if !fits {
            let name = given.values.map_or(given.stored, Values::dtype).name();
            return Err(refusal(name.into()).with_help(format!("convert it to {}", dtype.name())));
        }
        if let (Some(Values::Integer(values)), Some([low, high])) = (given.values, dtype.range()) {
            let [low, high] = if self.key(given).is_some() {
                [low, high]
            } else {
                [low.max(i32::MIN.into()), high.min(i32::MAX.into())]
            };
            if let Some(value) = values.iter().find(|value| !(low..=high).contains(value)) {
                return Err(refusal(format!("{value}, which is outside {low} to {high}")));
            }
        }
        Ok(())
    }

    /// As `[1, 3, height, width]`.
    pub fn shape_text(&self) -> String {
        let side = |side: &Side| match side {
            Side::Fixed(length) => length.to_string(),
            Side::Open(name) => name.clone(),
        };
        self.shape.as_ref().map_or("of any shape".into(), |sides| {
            format!("[{}]", sides.iter().map(side).collect::<Vec<_>>().join(", "))
        })
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is {} {}", self.name, self.type_name, self.shape_text())
    }
}
