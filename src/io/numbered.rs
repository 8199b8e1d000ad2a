//! Files that are named by their frame's number, such as `shot.%04d.exr`, and ranges of those numbers.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Format;
use super::folder::{has_extension, is_frame_name, list};
use crate::base::error::{Error, ErrorKind, Result};

/// A file's name with a place for a number: `%d`, `%04d`, or one `#` for each digit.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Pattern {
    before: String,
    digits: usize,
    after: String,
}

impl Pattern {
    /// That of a path's last part, with its folder. A file or folder that really has such a name is no pattern.
    pub fn of(path: &Path) -> Option<(&Path, Self)> {
        let has_ending = is_frame_name(path) || Format::of(path).is_ok() || has_extension(path, &["flo5"]);
        let name = path.file_name()?.to_str().filter(|_| has_ending && !path.exists())?;
        let printed = name.rmatch_indices('%').find_map(|(at, _)| {
            let (width, after) = name[at + 1..].split_once('d')?;
            let is_width = width.len() <= 2 && width.bytes().all(|letter| letter.is_ascii_digit());
            is_width.then(|| (&name[..at], width.parse().unwrap_or(1), after))
        });
        let (before, digits, after) = printed.or_else(|| {
            let (marked, after) = name.split_at(name.rfind('#')? + 1);
            let before = marked.trim_end_matches('#');
            // `take#2.png` is a name.
            (!after.starts_with(|letter: char| letter.is_ascii_digit())).then_some((
                before,
                marked.len() - before.len(),
                after,
            ))
        })?;
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        Some((folder, Self { before: before.into(), digits, after: after.into() }))
    }

    pub fn name(&self, number: i64) -> String {
        format!("{}{number:0digits$}{}", self.before, self.after, digits = self.digits)
    }

    /// The inverse of [`name`](Self::name).
    pub fn number(&self, name: &str) -> Option<i64> {
        let number = name.strip_prefix(&self.before)?.strip_suffix(&self.after)?.parse().ok()?;
        (self.name(number) == name).then_some(number)
    }
}

/// Whether a path is a pattern, such as `shot.%04d.exr`.
pub(crate) fn is_numbered(path: &Path) -> bool {
    Pattern::of(path).is_some()
}

/// The frames from one number to another, both included, or every so many of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameRange {
    first: i64,
    last: i64,
    pub(crate) step: usize,
}

impl FromStr for FrameRange {
    type Err = &'static str;

    /// `1001-1100`, `-5--1` or `1001-1100x2`. Word processors turn the dash into a longer one.
    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let text = text.trim().to_lowercase().replace(['–', '—', '−', ':'], "-").replace("..", "-");
        let parse = || {
            let (range, step) = text.split_once('x').unwrap_or((&text, "1"));
            let dash = range.match_indices('-').map(|(at, _)| at).find(|&at| at > 0)?;
            let [first, last] =
                [&range[..dash], &range[dash + 1..]].map(|end| end.trim().parse::<i32>().ok());
            Some(Self {
                first: first?.into(),
                last: last?.into(),
                step: step.trim().parse::<u16>().ok().filter(|&step| step > 0)?.into(),
            })
        };
        match parse() {
            Some(range) if range.numbers().nth(1).is_some() => Ok(range),
            Some(_) => Err("give at least two frames, and the earlier one first"),
            None => Err(
                "give the first and the last frame, such as 1001-1100, or 1001-1100x2 for every second one",
            ),
        }
    }
}

impl fmt::Display for FrameRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.first, self.last)
    }
}

impl FrameRange {
    /// With one more frame before it, or after it.
    pub(crate) fn widened(self, [before, after]: [bool; 2]) -> Self {
        let step = self.step as i64;
        Self {
            first: self.first - step * i64::from(before),
            last: self.last + step * i64::from(after),
            ..self
        }
    }

    fn numbers(self) -> impl Iterator<Item = i64> {
        (self.first..=self.last).step_by(self.step)
    }

    /// Its frames, among those of `input`. Those are in rising order, and there is at least one.
    pub(crate) fn select(self, input: &Path, frames: &[(i64, PathBuf)]) -> Result<Vec<(i64, PathBuf)>> {
        let frame = |number: i64| {
            frames.binary_search_by_key(&number, |&(own, _)| own).map(|at| frames[at].clone()).map_err(|_| {
                let (first, last) = (frames[0].0, frames[frames.len() - 1].0);
                let help = match (first..last).contains(&number) {
                    true => "add it, or give --frames a range without it, or a step as in 1001-1099x2".into(),
                    false => {
                        format!("the frames run from {first} to {last}; give --frames a range within that")
                    }
                };
                Error::file(ErrorKind::InvalidInput, input, format!("frame {number} of {self} is missing"))
                    .with_help(help)
            })
        };
        self.numbers().map(frame).collect()
    }
}

/// The files of a pattern, with their numbers. Without a `range`, it takes all, which must have no gap.
pub(crate) fn frames(
    input: &Path,
    (folder, pattern): (&Path, Pattern),
    range: Option<FrameRange>,
) -> Result<Vec<(i64, PathBuf)>> {
    let numbered = |path: PathBuf| {
        let name = path.file_name()?.to_str()?;
        // A broken link stays, to be reported. A FIFO would block.
        Some((pattern.number(name)?, input.with_file_name(name))).filter(|_| path.is_file() || !path.exists())
    };
    let mut frames: Vec<_> = list(folder)?.into_iter().filter_map(numbered).collect();
    frames.sort();
    let [(first, _), .., (last, _)] = frames[..] else {
        let cause = format!("flow needs at least 2 frames, but this names {}", frames.len());
        let example = pattern.name(range.map_or(1, |range| range.first));
        return Err(Error::file(ErrorKind::InvalidInput, input, cause).with_help(format!(
            "check the name and the number of digits: it stands for files such as {example}"
        )));
    };
    range.unwrap_or(FrameRange { first, last, step: 1 }).select(input, &frames)
}

/// The numbers in the names of a folder's frames: the last run of digits that rises from each frame to the next.
pub(crate) fn numbers_in(frames: &[PathBuf]) -> Option<Vec<i64>> {
    let number = |path: &PathBuf, from_end: usize| {
        let stem = path.file_stem()?.to_string_lossy();
        stem.rsplit(|letter: char| !letter.is_ascii_digit())
            .filter(|run| !run.is_empty())
            .nth(from_end)?
            .parse()
            .ok()
    };
    let mut readings = (0..).map_while(|from_end| frames.iter().map(|path| number(path, from_end)).collect());
    readings.find(|numbers: &Vec<i64>| numbers.is_sorted_by(|a, b| a < b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_are_read_as_other_programs_write_them() {
        for (text, expected) in [
            ("shot.%04d.exr", Some("shot.0012.exr")),
            ("50%/%d.PNG", Some("12.PNG")),
            ("100%_%03d_v2.kitti.png", Some("100%_012_v2.kitti.png")),
            ("take#2.####.exr", Some("take#2.0012.exr")),
            ("#.flo", Some("12.flo")),
            ("take#2.png", None),
            ("50% dark.png", None),
            ("%04d/a.png", None),
            ("run#", None),
        ] {
            let pattern = Pattern::of(Path::new(text)).map(|(_, pattern)| pattern);
            assert_eq!(pattern.as_ref().map(|pattern| pattern.name(12)).as_deref(), expected, "{text}");
            for number in [-3, 0, 123_456] {
                assert!(pattern.iter().all(|pattern| pattern.number(&pattern.name(number)) == Some(number)));
            }
        }
    }

    #[test]
    fn ranges_are_read_as_people_type_them() {
        for (text, expected) in [
            ("1001-1003", Some(vec![1001, 1002, 1003])),
            (" 0008 – 0009 ", Some(vec![8, 9])),
            ("1-6X2", Some(vec![1, 3, 5])),
            ("-2--1", Some(vec![-2, -1])),
            ("1..2", Some(vec![1, 2])),
            ("5", None),
            ("5-5", None),
            ("5-1", None),
            ("1-5x0", None),
            ("1-99999999999", None),
        ] {
            assert_eq!(
                text.parse::<FrameRange>().ok().map(|range| range.numbers().collect()),
                expected,
                "{text}"
            );
        }
    }
}
