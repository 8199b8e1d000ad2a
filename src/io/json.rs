//! Arrays as JSON, written as they are walked, so that none is in memory twice.

use serde::ser::{Serialize, SerializeStruct, Serializer};

use crate::base::array::Array;
use crate::base::values::Values;

/// An object with `type`, `shape` and `values`, which are nested lists.
pub(crate) struct Described<'a>(pub &'a Array<'a>);

impl Serialize for Described<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Array { shape, values } = self.0;
        let mut object = serializer.serialize_struct("Array", 3)?;
        object.serialize_field("type", values.type_name())?;
        object.serialize_field("shape", shape)?;
        object.serialize_field("values", &Part { values, shape, index: 0 })?;
        object.end()
    }
}

/// One of the parts of this shape that the values fall into.
struct Part<'a> {
    values: &'a Values<'a>,
    shape: &'a [usize],
    index: usize,
}

impl Serialize for Part<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { values, shape, index } = *self;
        if let Some((&length, shape)) = shape.split_first() {
            let part = |inner| Part { values, shape, index: index * length + inner };
            return serializer.collect_seq((0..length).map(part));
        }
        match (values, values.get(index).real()) {
            // JSON has no such numbers. Python's `float`, NumPy and JavaScript's `Number` read these words.
            (_, real) if real.is_nan() => serializer.serialize_str("NaN"),
            (_, f64::INFINITY) => serializer.serialize_str("Infinity"),
            (_, f64::NEG_INFINITY) => serializer.serialize_str("-Infinity"),
            (Values::Real(values), _) => serializer.serialize_f32(values[index]),
            (Values::Double(_), real) => serializer.serialize_f64(real),
            (Values::Integer(values), _) => serializer.serialize_i64(values[index]),
            (Values::Bool(values), _) => serializer.serialize_bool(values[index]),
        }
    }
}
