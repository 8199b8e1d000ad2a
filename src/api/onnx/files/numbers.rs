//! An input's values as they are typed: `0.5`, `true`, `480,640` or `[[0, 1], [2, 3]]`.

use std::fmt;

use crate::base::array::Array;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::tensor::element_count;
use crate::base::values::{Number, Values};
use crate::import::onnx::{Port, Side};

const OPENING: [char; 2] = ['[', '('];
const CLOSING: [char; 2] = [']', ')'];

pub(crate) struct Numbers {
    values: Vec<Number>,
    /// The lengths of the inner lists, if there are several.
    rows: Vec<usize>,
    /// Whether it is one number with no brackets.
    is_bare: bool,
}

fn number(word: &str) -> Option<Number> {
    // Documents and web pages have a minus sign of their own.
    let word = word.to_ascii_lowercase().replace('\u{2212}', "-");
    match word.as_str() {
        "true" => Some(Number::Integer(1)),
        "false" => Some(Number::Integer(0)),
        _ => word.parse().map(Number::Integer).or_else(|_| word.parse().map(Number::Real)).ok(),
    }
}

impl Numbers {
    /// `None` if the text is anything else.
    pub fn parse(text: &str) -> Option<Self> {
        let (mut values, mut rows) = (Vec::new(), Vec::new());
        // Windows's shell passes single quotes on.
        let text = text.trim().trim_matches(['\'', '"']);
        for row in text.split(CLOSING).flat_map(|part| part.split(';')) {
            let before = values.len();
            let parts: Vec<_> = row.split(',').map(|part| part.replace(OPENING, " ")).collect();
            // A gap, as in `1,,2`, has lost a number.
            if parts.iter().skip(1).rev().skip(1).any(|part| part.trim().is_empty()) {
                return None;
            }
            for word in parts.iter().flat_map(|part| part.split_whitespace()) {
                values.push(number(word)?);
            }
            rows.extend((values.len() > before).then_some(values.len() - before));
        }
        // Semicolons between single numbers are a list's commas.
        if rows.len() == 1 || (text.contains(';') && rows.len() == values.len()) {
            rows.clear();
        }
        let brackets = [OPENING, CLOSING].map(|side| text.matches(side).count());
        let is_sound = brackets[0] == brackets[1] && (brackets[0] > 0 || !values.is_empty());
        is_sound.then_some(Self { is_bare: brackets[0] == 0 && values.len() == 1, values, rows })
    }

    /// In the type and the shape that an input declares. One bare number fills it, and `axis` then gives the length
    /// of an open axis by its name, if another input has settled that.
    pub fn array(&self, port: &Port, axis: impl Fn(&str) -> Option<usize>) -> Result<Array<'static>> {
        let refusal = |what: String| Error::invalid(format!("input {port}, but was given {what}"));
        let dtype = port.dtype.clone()?;
        let shape = self.shape(port, axis).ok_or_else(|| {
            let rows = if self.rows.is_empty() { String::new() } else { format!(" in rows of {:?}", self.rows) };
            refusal(format!("{} numbers{rows}", self.values.len()))
                .with_help("give one number for all its elements, or one for each; write decimals with a point, as in 0.5")
        })?;
        for number in &self.values {
            let (real, whole) = (number.real(), number.integer());
            let help = match dtype.range() {
                None if real.is_finite() && !(real as f32).is_finite() => "give a number below 3.4e38".into(),
                Some([low, high]) if real != whole as f64 || !(low..=high).contains(&whole) => match dtype {
                    Dtype::Bool => "give true or false".into(),
                    _ => format!("give a whole number from {low} to {high}"),
                },
                _ => continue,
            };
            return Err(refusal(text(*number)).with_help(help));
        }
        let count = element_count(&shape).ok_or_else(|| refusal("too large a shape".into()))?;
        let dtype = if dtype.is_float() { Dtype::F32 } else { dtype };
        Array::new(
            shape,
            Values::computed(dtype, count, &|index| Ok(self.values[index % self.values.len()]))?,
        )
    }

    fn shape(&self, port: &Port, axis: impl Fn(&str) -> Option<usize>) -> Option<Vec<usize>> {
        let (count, row) = (self.values.len(), self.rows.first().copied());
        if self.rows.iter().any(|&length| Some(length) != row) {
            return None;
        }
        let Some(sides) = &port.shape else {
            return Some(match row {
                _ if self.is_bare => Vec::new(),
                Some(row) => vec![count / row, row],
                None => vec![count],
            });
        };
        let length = |side: &Side| match side {
            Side::Fixed(length) => Some(*length),
            Side::Open(name) => self.is_bare.then(|| axis(name).unwrap_or(1)),
        };
        let mut known: Vec<_> = sides.iter().map(length).collect();
        if let Some(row) = row
            && *known.last_mut()?.get_or_insert(row) != row
        {
            return None;
        }
        // The last open axis takes what is left.
        let mut shape: Vec<_> = known.iter().map(|length| length.unwrap_or(1)).collect();
        if let Some(open) = known.iter().rposition(Option::is_none) {
            shape[open] = count / element_count(&shape)?.max(1);
        }
        (self.is_bare || element_count(&shape) == Some(count)).then_some(shape)
    }
}

fn text(number: Number) -> String {
    match number {
        Number::Integer(whole) => whole.to_string(),
        Number::Real(real) if real.abs() < 1e16 => real.to_string(),
        Number::Real(real) => format!("{real:e}"),
    }
}

/// The same text for all the ways to write the same input.
impl fmt::Display for Numbers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |row: &[Number]| row.iter().copied().map(text).collect::<Vec<_>>().join(",");
        let rows: Vec<_> =
            self.values.chunks(self.rows.first().map_or(usize::MAX, |&row| row)).map(list).collect();
        if self.is_bare { f.write_str(&rows[0]) } else { write!(f, "[{}]", rows.join(";")) }
    }
}
