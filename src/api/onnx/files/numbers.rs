//! An input's values as they are typed: `0.5`, `true`, `480,640` or `[[0, 1], [2, 3]]`.

use std::fmt;

use crate::base::array::Array;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::tensor::element_count;
use crate::base::values::{Number, Values};
use crate::import::onnx::{Port, Side};

/// As many as a tensor may have axes.
const MAX_DEPTH: usize = 16;

pub(crate) struct Numbers {
    values: Vec<Number>,
    /// The lengths of the lists, outermost first. A number with no brackets has none.
    typed: Vec<usize>,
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

/// Reads numbers into `values` up to the end of the list that has `depth` brackets around it, and gives its shape.
fn list<'a>(
    words: &mut impl Iterator<Item = &'a str>,
    values: &mut Vec<Number>,
    depth: usize,
) -> Option<Vec<usize>> {
    let (mut rows, mut inner, mut follows_item) = (vec![0], None, false);
    loop {
        let item = match words.next() {
            None if depth == 0 => break,
            Some("]" | ")") if depth > 0 => break,
            // A gap, as in `1,,2`, has lost a number.
            Some(",") if follows_item => None,
            Some(";") => {
                rows.push(0);
                None
            }
            Some("[" | "(") if depth < MAX_DEPTH => Some(list(words, values, depth + 1)?),
            word => {
                values.push(number(word?)?);
                Some(Vec::new())
            }
        };
        follows_item = item.is_some();
        if let Some(item) = item {
            (*inner.get_or_insert_with(|| item.clone()) == item).then_some(())?;
            *rows.last_mut()? += 1;
        }
    }
    rows.retain(|&length| length > 0);
    let own = match rows[..] {
        _ if rows.iter().any(|&length| length != rows[0]) => return None,
        [] if depth == 0 => return None,
        [1] if depth == 0 => Vec::new(),
        [row @ (2..), _, ..] => vec![rows.len(), row],
        // Semicolons between single items are a list's commas.
        _ => vec![rows.iter().sum()],
    };
    Some([own, inner.unwrap_or_default()].concat())
}

impl Numbers {
    /// `None` if the text is anything else, or its lists differ in length.
    pub fn parse(text: &str) -> Option<Self> {
        // Windows's shell passes single quotes on.
        let text = text.trim().trim_matches(['\'', '"']);
        // Without brackets a line is a row. Between them, NumPy breaks long rows.
        let text = if text.contains(['[', '(']) { text.into() } else { text.replace(['\n', '\r'], ";") };
        let spaced = "[](),;".chars().fold(text, |text, mark| text.replace(mark, &format!(" {mark} ")));
        let mut values = Vec::new();
        let typed = list(&mut spaced.split_whitespace(), &mut values, 0)?;
        Some(Self { values, typed })
    }

    /// In the type and the shape that an input declares. One bare number fills it, and `axis` then gives the length
    /// of an open axis by its name, if another input has settled that.
    pub fn array(&self, port: &Port, axis: impl Fn(&str) -> Option<usize>) -> Result<Array<'static>> {
        let refusal = |what: String| Error::invalid(format!("input {port}, but was given {what}"));
        let dtype = port.dtype.clone()?;
        let shape = self.shape(port, axis).ok_or_else(|| {
            let nested = if self.typed.len() > 1 { format!(" of shape {:?}", self.typed) } else { String::new() };
            refusal(format!("{} numbers{nested}", self.values.len()))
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
        let Some(sides) = &port.shape else { return Some(self.typed.clone()) };
        let (count, is_bare) = (self.values.len(), self.typed.is_empty());
        let length = |side: &Side| match side {
            Side::Fixed(length) => Some(*length),
            Side::Open(name) => is_bare.then(|| axis(name).unwrap_or(1)),
        };
        let mut known: Vec<_> = sides.iter().map(length).collect();
        // The outermost list of several items may span several axes. Those inside it are the last axes.
        let outer = self.typed.iter().position(|&length| length != 1).map_or(self.typed.len(), |at| at + 1);
        let (inner, first) = (&self.typed[outer..], (known.len() + outer).checked_sub(self.typed.len())?);
        if known[first..].iter_mut().zip(inner).any(|(side, length)| side.get_or_insert(*length) != length) {
            return None;
        }
        // The last open axis takes what is left.
        let mut shape: Vec<_> = known.iter().map(|length| length.unwrap_or(1)).collect();
        if let Some(open) = known.iter().rposition(Option::is_none) {
            shape[open] = count / element_count(&shape)?.max(1);
        }
        (is_bare || element_count(&shape) == Some(count)).then_some(shape)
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
        let list = self.values.iter().copied().map(text).collect::<Vec<_>>().join(",");
        match &self.typed[..] {
            [] => f.write_str(&list),
            [_] => write!(f, "[{list}]"),
            typed => write!(f, "[{list}] of shape {typed:?}"),
        }
    }
}
