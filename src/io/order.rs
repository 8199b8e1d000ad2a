//! The order of frames, from the numbers in their names.
//!
//! One name does not say whether `1.10` is a time before `1.2` or a count after it, nor whether the dash in
//! `t-1` is a sign. The names together mostly do. Where they do not, and it matters, that is an error.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;

use crate::base::error::{Error, Result};
use std::path::Path;

/// The longest step between times, over the shortest, that is still a steady rate: a dropped frame and jitter.
const STEADY: f64 = 2.2;

/// A run of digits as something that sorts: a whole number with its length, or a fraction with 0.
type Digits = (usize, String);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Number {
    Negative(Reverse<Vec<Digits>>),
    Other(Vec<Digits>),
}

/// Some text, and the number after it. The last field of a name has none.
#[derive(Default)]
struct Field {
    text: String,
    negative: bool,
    /// The runs of digits that points or commas join.
    runs: Vec<String>,
    had_exponent: bool,
}

/// The fields that have the same place in their names, and the same text.
type Column = (usize, String);

/// Sorts frames by their names, without letter case and endings.
pub(super) fn sort(frames: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let mut names: Vec<_> = frames.iter().map(|frame| fields(&stem(frame))).collect();
    find_signs(&mut names);
    let fractions: HashMap<_, _> =
        columns(&names).into_iter().map(|(column, fields)| (column, find_fraction(&fields))).collect();
    let sorted = |guess: bool| {
        let key = |(place, field): (usize, &Field)| {
            let (run, is_fraction) = fractions[&(place, field.text.clone())];
            let fraction = is_fraction.unwrap_or(guess).then_some(run);
            (field.text.clone(), field.number(fraction))
        };
        let keys = names.iter().map(|name| name.iter().enumerate().map(key).collect::<Vec<_>>());
        let mut keys: Vec<_> = keys.zip(&frames).collect();
        keys.sort();
        keys
    };
    let (one, other) = (sorted(false), sorted(true));
    let ambiguous = |a: &PathBuf, b: &PathBuf, why: &str| {
        Error::invalid(format!(
            "the order of the frames {} and {} is ambiguous: {why}",
            a.display(),
            b.display()
        ))
        .with_help("rename the frames to count up from 0, or give their times the same number of decimals")
    };
    if let Some([(_, a), (_, b)]) = one.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        return Err(ambiguous(a, b, "they have the same number").with_help("rename or move one"));
    }
    if let Some(((_, a), (_, b))) = one.iter().zip(&other).find(|(a, b)| a.1 != b.1) {
        return Err(ambiguous(a, b, "their names may hold decimal times, or counts"));
    }
    Ok(one.into_iter().map(|(_, frame)| frame.clone()).collect())
}

fn fields(name: &str) -> Vec<Field> {
    let is_digit = |letter: char| letter.is_ascii_digit();
    let (mut fields, mut rest) = (Vec::new(), name);
    while let Some(start) = rest.find(is_digit) {
        let mut field = Field { text: rest[..start].into(), ..Field::default() };
        let mut next = Some(&rest[start..]);
        while let Some(digits) = next {
            rest = digits.trim_start_matches(is_digit);
            field.runs.push(digits[..digits.len() - rest.len()].into());
            next = rest.strip_prefix(['.', ',']).filter(|after| after.starts_with(is_digit));
        }
        rest = field.take_exponent(rest).unwrap_or(rest);
        fields.push(field);
    }
    fields.push(Field { text: rest.into(), ..Field::default() });
    fields
}

impl Field {
    /// Moves the point of a number such as `2.5e-05`, as C and Python print them. Gives what follows.
    fn take_exponent<'a>(&mut self, rest: &'a str) -> Option<&'a str> {
        let (exponent, rest) = rest.strip_prefix('e')?.split_at_checked(3)?;
        let is_usual = exponent.starts_with(['+', '-']) && self.runs.len() <= 2 && self.runs[0].len() == 1;
        let shift: isize =
            exponent.parse().ok().filter(|_| is_usual && !rest.starts_with(char::is_alphanumeric))?;
        let zeros = "0".repeat(shift.unsigned_abs());
        let digits = format!("{zeros}{}{zeros}", self.runs.concat());
        let (whole, fraction) = digits.split_at((zeros.len() + 1).saturating_add_signed(shift));
        (self.runs, self.had_exponent) = (vec![whole.into(), fraction.into()], true);
        Some(rest)
    }

    fn number(&self, fraction: Option<usize>) -> Number {
        let digits = |(index, run): (usize, &String)| match Some(index) == fraction {
            true => Some((0, run.trim_end_matches('0').to_owned())).filter(|(_, digits)| !digits.is_empty()),
            false => Some(whole_number(run)),
        };
        let digits = self.runs.iter().enumerate().filter_map(digits).collect();
        if self.negative { Number::Negative(Reverse(digits)) } else { Number::Other(digits) }
    }
}

/// Of any length.
pub(super) fn whole_number(run: &str) -> Digits {
    let digits = run.trim_start_matches('0');
    (digits.len(), digits.into())
}

fn columns(names: &[Vec<Field>]) -> HashMap<Column, Vec<&Field>> {
    let mut columns: HashMap<_, Vec<_>> = HashMap::new();
    for (place, field) in names.iter().flat_map(|name| name.iter().enumerate()) {
        columns.entry((place, field.text.clone())).or_default().push(field);
    }
    columns
}

/// Takes signs out of the text. A dash is one if other names do without it, as `t1` does beside `t-1`, or if
/// it starts decimal numbers. Before whole numbers in every name, it is a separator.
fn find_signs(names: &mut [Vec<Field>]) {
    let mut numbered = columns(names);
    numbered.retain(|_, fields| fields.iter().any(|field| !field.runs.is_empty()));
    let sign = |(place, text): &Column, fields: &[&Field]| {
        let Some(before) = text.strip_suffix('-') else { return false };
        if [before.into(), format!("{before}+")]
            .into_iter()
            .any(|text| numbered.contains_key(&(*place, text)))
        {
            return true;
        }
        let stands_free = (*place == 0 && before.is_empty()) || before.ends_with(['_', '=', '-']);
        let has_zero = fields.iter().any(|field| field.runs.concat().bytes().all(|digit| digit == b'0'));
        stands_free && !has_zero && fields.iter().any(|field| field.runs.len() > 1)
    };
    let signs: HashMap<_, _> =
        numbered.iter().map(|(column, fields)| (column.clone(), sign(column, fields))).collect();
    for (place, field) in names.iter_mut().flat_map(|name| name.iter_mut().enumerate()) {
        let sign = signs.get(&(place, field.text.clone())).filter(|_| !field.runs.is_empty());
        field.negative = sign == Some(&true);
        if field.negative || (sign.is_some() && field.text.ends_with('+')) {
            field.text.pop();
        }
    }
}

/// The run that may be a decimal fraction, and whether it is one, if the column shows that.
fn find_fraction(fields: &[&Field]) -> (usize, Option<bool>) {
    let last = fields.iter().map(|field| field.runs.len()).max().unwrap_or(0).max(2) - 1;
    let runs = || fields.iter().filter_map(|field| field.runs.get(last));
    let widths: HashSet<_> = runs().map(String::len).collect();
    let narrowest = widths.iter().copied().min().unwrap_or(0);
    // Counts are padded to one least width. Times of several widths have had their last zeros dropped.
    let may_count = runs().all(|run| !run.starts_with('0') || run.len() == narrowest);
    let may_be_times = runs().all(|run| !run.ends_with('0') || run == "0");
    let is_fraction = match (may_count, may_be_times) {
        _ if fields.iter().any(|field| field.had_exponent || field.negative) => Some(true),
        // Both readings give one order.
        _ if widths.len() < 2 => Some(false),
        (true, false) => Some(false),
        (false, true) => Some(true),
        _ => steps_like_times(fields, last),
    };
    (last, is_fraction)
}

/// Counts go up by one, or by a fixed stride, and times at a steady rate. `None` if both or neither fit.
fn steps_like_times(fields: &[&Field], last: usize) -> Option<bool> {
    let (mut counts, mut times): (BTreeMap<_, Vec<f64>>, BTreeMap<_, Vec<f64>>) = Default::default();
    for Field { runs, .. } in fields.iter().filter(|field| field.runs.len() >= last) {
        let fraction = runs.get(last).map_or("0", String::as_str);
        counts.entry(&runs[..last]).or_default().push(fraction.parse().ok()?);
        times
            .entry(&runs[..last - 1])
            .or_default()
            .push(format!("{}.{fraction}", runs[last - 1]).parse().ok()?);
    }
    // The shortest and the longest step within a group, and whether a group has several.
    let steps = |groups: BTreeMap<_, Vec<f64>>| {
        let (mut shortest, mut longest, mut several) = (f64::INFINITY, 0.0_f64, false);
        for mut values in groups.into_values() {
            values.sort_by(f64::total_cmp);
            values.dedup();
            several |= values.len() > 2;
            for step in values.windows(2).map(|pair| pair[1] - pair[0]) {
                (shortest, longest) = (shortest.min(step), longest.max(step));
            }
        }
        (shortest, longest, several)
    };
    let (shortest, longest, several) = steps(counts);
    let are_counts = longest <= 2.0 || (several && longest == shortest);
    let (shortest, longest, several) = steps(times);
    let are_times = several && longest <= STEADY * shortest;
    (are_counts != are_times).then_some(are_times)
}

/// In lower case. Bytes that are not UTF-8 are read as Latin-1, so that they still tell names apart.
pub(super) fn stem(path: &Path) -> String {
    let bytes = path.file_stem().unwrap_or_default().as_encoded_bytes();
    str::from_utf8(bytes)
        .map_or_else(|_| bytes.to_ascii_lowercase().into_iter().map(char::from).collect(), str::to_lowercase)
}
