//! Which of a model's outputs are written, and as what.

use std::path::{Path, PathBuf};

use crate::api::onnx::Model;
use crate::base::error::{Error, Result};
use crate::io::Format;

/// A kind of file that outputs are written as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// One array as it is.
    Npy,
    /// All arrays as they are.
    Safetensors,
    /// The same as text, with how the pictures were fitted.
    Json,
    /// A picture, or for two channels the colours of their flow.
    Png,
    /// Two channels as a flow field.
    Flow(Format),
}

impl Encoding {
    /// The first match wins, so `.kitti.png` precedes `.png`.
    const ALL: [Self; 7] = [
        Self::Npy,
        Self::Safetensors,
        Self::Json,
        Self::Flow(Format::Flo),
        Self::Flow(Format::Kitti),
        Self::Flow(Format::Pfm),
        Self::Png,
    ];

    /// The one whose ending is `name`, with or without the dot.
    pub fn named(name: &str) -> Result<Self> {
        let name = name.trim().trim_start_matches('.').to_ascii_lowercase();
        let name = if name == "kitti" { "kitti.png" } else { &name };
        let found = Self::ALL.into_iter().find(|encoding| encoding.ending()[1..] == *name);
        found.ok_or_else(|| Error::invalid("give npy, safetensors, json, png, flo, kitti.png or pfm"))
    }

    pub(crate) fn of(path: &Path) -> Option<Self> {
        let name = path.to_string_lossy().to_ascii_lowercase();
        let has = |encoding: &Self| name.ends_with(encoding.ending());
        Self::ALL.into_iter().find(has).or(is_json_lines(path).then_some(Self::Json))
    }

    pub(crate) fn ending(self) -> &'static str {
        match self {
            Self::Npy => ".npy",
            Self::Safetensors => ".safetensors",
            Self::Json => ".json",
            Self::Png => ".png",
            Self::Flow(format) => format.ending(),
        }
    }

    pub(crate) fn holds_many(self) -> bool {
        matches!(self, Self::Safetensors | Self::Json)
    }
}

pub(crate) fn is_json_lines(path: &Path) -> bool {
    crate::io::folder::has_extension(path, &["jsonl", "ndjson"])
}

/// What `anywarp run` is asked to write.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// A file, a folder or a video.
    pub out: PathBuf,
    /// The outputs' names. With none, all are written.
    pub chosen: Vec<String>,
    /// Of the files in a folder.
    pub formats: Vec<Encoding>,
    /// Whether pictures have 16 bits.
    pub deep: bool,
    /// The value that is white in a picture, in place of the inputs' levels.
    pub range: Option<f64>,
    /// The outputs that hold boxes in a fitted input's pixels.
    pub boxes: Vec<String>,
    /// Whether the outputs are flow, also where the ending does not say so.
    pub flow: bool,
    /// The motion that gets full colour in pictures of flow.
    pub max_flow: Option<f64>,
}

impl Wanted {
    /// The outputs to write, in the model's order.
    pub(crate) fn names(&self, model: &Model) -> Result<Vec<String>> {
        let all: Vec<&str> = model.outputs().collect();
        if let Some(name) = self.chosen.iter().chain(&self.boxes).find(|name| !all.contains(&name.as_str())) {
            return Err(Error::invalid(format!("the model has no output {name:?}")).with_help(choose(model)));
        }
        let mut names: Vec<String> = Vec::new();
        for name in
            all.into_iter().filter(|name| self.chosen.is_empty() || self.chosen.iter().any(|one| one == name))
        {
            names.extend((!names.iter().any(|known| known == name)).then(|| name.to_owned()));
        }
        Ok(names)
    }

    /// What the flags make of the ending of `out`, which is one file for so many outputs.
    pub(crate) fn for_file(&self, encoding: Encoding, count: usize, model: &Model) -> Result<Encoding> {
        let check = || {
            if !self.formats.is_empty() {
                return Err(Error::invalid("--format is for the files in a folder, but this is one file")
                    .with_help("name a folder, or leave out --format"));
            }
            if count != 1 && !encoding.holds_many() {
                let cause = format!("it holds one output, but there are {count}");
                return Err(Error::invalid(cause).with_help(choose(model)));
            }
            Ok(self.with_flags(&[encoding])?[0])
        };
        check().map_err(|error| error.within(self.out.display()))
    }

    /// The kinds of file for a folder, if the flags say.
    pub(crate) fn for_folder(&self) -> Result<Option<Vec<Encoding>>> {
        let formats = match &self.formats[..] {
            [] if self.flow => &[Encoding::Flow(Format::Flo)],
            [] if self.deep || self.range.is_some() || self.max_flow.is_some() => &[Encoding::Png],
            [] => return Ok(None),
            formats => formats,
        };
        self.with_flags(formats).map(Some)
    }

    fn with_flags(&self, formats: &[Encoding]) -> Result<Vec<Encoding>> {
        let mut all = Vec::new();
        for &format in formats {
            let encoding = match (format, self.flow) {
                (Encoding::Npy, true) => Encoding::Flow(Format::Npy),
                (Encoding::Png, true) => Encoding::Flow(Format::Wheel),
                _ => format,
            };
            all.extend((!all.contains(&encoding)).then_some(encoding));
        }
        if let Some(flag) = self.deep.then_some("--bits 16").or(self.range.map(|_| "--out-range"))
            && !all.contains(&Encoding::Png)
        {
            return Err(Error::invalid(format!("{flag} is for pictures, but none is written"))
                .with_help(format!("write a .png file or a folder with --format png, or leave out {flag}")));
        }
        if self.flow && !all.iter().any(|encoding| matches!(encoding, Encoding::Flow(_))) {
            return Err(Error::invalid(
                "--flow is given, but JSON and safetensors hold the outputs as they are",
            )
            .with_help("write .flo, .kitti.png, .pfm, .npy or .png, or leave out --flow"));
        }
        Ok(all)
    }
}

fn choose(model: &Model) -> String {
    format!("pick with --output from: {}", model.outputs().collect::<Vec<_>>().join(", "))
}

/// An output's name as a part of a file's. What that cannot have becomes `_`.
pub(crate) fn file_stem(name: &str) -> String {
    name.replace(|letter: char| !letter.is_alphanumeric() && !"-.".contains(letter), "_")
}
