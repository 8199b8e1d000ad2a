//! A model's inputs and outputs, as it declares them.

use std::fmt;

use serde::Serialize;

use super::proto;
use super::term::{EXACT, Type, count};
use crate::base::array::{Array, Values};
use crate::base::error::{Error, Result};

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
    pub(crate) ty: Result<Type>,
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

impl Port {
    /// Inputs with more values than this are data, whatever depends on them.
    const MAX_KEY: usize = 4096;

    pub(super) fn of(info: &proto::ValueInfo) -> Self {
        let tensor = info.type_info.as_ref().and_then(|info| info.tensor.as_ref());
        let ty = tensor.ok_or_else(|| Error::unsupported("sequences, maps and optionals are not supported"));
        let ty = ty.and_then(|tensor| Type::of(tensor.data_type.into()));
        let side = |dim: &proto::Dim| match dim.length.map(usize::try_from) {
            Some(Ok(length)) => Side::Fixed(length),
            _ => Side::Open(if dim.name.is_empty() { "?".into() } else { dim.name.clone() }),
        };
        Self {
            name: info.name.clone(),
            type_name: ty.as_ref().map_or("unsupported", |ty| ty.name),
            shape: tensor
                .and_then(|tensor| tensor.shape.as_ref())
                .map(|shape| shape.dims.iter().map(side).collect()),
            ty,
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
            type_name: Type::FLOAT.name,
            shape,
            ty: Ok(Type::FLOAT),
            shapes_the_plan: false,
        }
    }

    /// Whether a plan is made for this array's values, rather than only for its shape.
    pub(crate) fn is_key(&self, array: &Array<'_>) -> bool {
        let count: usize = array.shape.iter().product();
        count == 0 || (self.shapes_the_plan && count <= Self::MAX_KEY)
    }

    pub(crate) fn check(&self, array: &Array<'_>) -> Result<()> {
        let (ty, shape) = (self.ty.clone()?, &array.shape);
        let refusal = |what: String| Error::invalid(format!("input {self}, but was given {what}"));
        let fits = |sides: &[Side], shape: &[usize]| {
            sides.len() == shape.len()
                && sides
                    .iter()
                    .zip(shape)
                    .all(|(side, length)| !matches!(side, Side::Fixed(fixed) if fixed != length))
        };
        if let Some(sides) = self.shape.as_deref().filter(|sides| !fits(sides, shape)) {
            let help = match shape[..] {
                _ if fits(sides, &[&[1], &shape[..]].concat()) => "add a batch axis of length 1 in front",
                [n, h, w, c] if fits(sides, &[n, c, h, w]) => "this looks channels-last; transpose it",
                _ => {
                    "only the axes that have names may vary; resize the input, or export the model with dynamic axes"
                }
            };
            return Err(refusal(format!("shape {shape:?}")).with_help(help));
        }
        count(shape)?;
        match (&array.values, ty.range) {
            (Values::Real(_), None) => Ok(()),
            (Values::Bool(_), _) if ty == Type::BOOL => Ok(()),
            (Values::Integer(values), Some([low, high])) if ty != Type::BOOL => {
                let [low, high] =
                    if self.is_key(array) { [low, high] } else { [low.max(-EXACT), high.min(EXACT)] };
                let beyond = values.iter().find(|&&value| !(low..=high).contains(&(value as f64)));
                beyond.map_or(Ok(()), |value| {
                    Err(refusal(format!("{value}, which is outside {low} to {high}")))
                })
            }
            (values, _) => {
                Err(refusal(values.type_name().into()).with_help(format!("convert it to {}", ty.name)))
            }
        }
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
