//! The files of a single run.

use std::collections::HashMap;
use std::fs;
use std::ops::Range;
use std::path;

use super::encoding::{Encoding, Wanted, file_stem};
use super::inputs::Inputs;
use super::levels::Levels;
use super::results::{Heading, Painter, Results};
use crate::api::onnx::Model;
use crate::base::array::Array;
use crate::base::error::{Error, ErrorKind, Result};
use crate::io::Staged;
use crate::io::target::{Target, unwritable};
use crate::io::video::is_video_name;
use crate::media::fit::Fit;

/// Where some of a model's outputs go. It is checked before anything is computed.
pub struct Destination {
    names: Vec<String>,
    boxes: Vec<String>,
    files: Vec<(Target, (Encoding, Range<usize>))>,
    painter: Painter,
}

impl Destination {
    /// Makes the folder, if it is one.
    pub fn check(wanted: &Wanted, model: &Model, inputs: &Inputs) -> Result<Self> {
        let (out, names, read) = (&wanted.out, wanted.names(model)?, inputs.all_files(&model.network));
        let mut files: Vec<(Target, _)> = Vec::new();
        if out.is_dir() || out.extension().is_none() || out.to_string_lossy().ends_with(path::is_separator) {
            let encodings = wanted.for_folder()?.unwrap_or(vec![Encoding::Npy]);
            fs::create_dir_all(out).map_err(|error| unwritable(error).within(out.display()))?;
            for encoding in encodings {
                for (index, name) in names.iter().enumerate() {
                    let file = out.join(file_stem(name) + encoding.ending());
                    let target = Target::check(&file, &read, files.iter().map(|(target, _)| target));
                    let help = "write a .safetensors file, or pick outputs with --output";
                    files
                        .push((target.map_err(|error| error.with_help(help))?, (encoding, index..index + 1)));
                }
            }
        } else {
            let encoding = Encoding::of(out).ok_or_else(|| {
                let (cause, help) = match is_video_name(out) {
                    true => (
                        "a video needs a sequence of frames",
                        "give a folder or a video with -i, or write a .png file",
                    ),
                    false => (
                        "unknown ending",
                        "name a .safetensors, .json, .npy, .png, .flo, .kitti.png or .pfm file, or a folder",
                    ),
                };
                Error::file(ErrorKind::InvalidInput, out, cause).with_help(help)
            })?;
            let encoding = wanted.for_file(encoding, names.len(), model)?;
            files.push((Target::check(out, &read, [])?, (encoding, 0..names.len())));
        }
        let paints = files.iter().any(|(_, (encoding, _))| *encoding == Encoding::Png);
        if !paints && !inputs.has_pictures(&model.network) && inputs.levels != Levels::default() {
            log::warn!(
                "--mean, --std, --range and --bgr apply only to pictures, and no input or output is one"
            );
        }
        Ok(Self { names, boxes: wanted.boxes.clone(), files, painter: Painter::new(&inputs.levels, wanted) })
    }

    /// Gives each written output's name, type and shape. All files are written before any replaces another.
    pub fn write(
        mut self,
        outputs: HashMap<String, Array<'static>>,
        fits: &[(String, Fit)],
    ) -> Result<Vec<(String, &'static str, Vec<usize>)>> {
        let results = Results::new(outputs, &self.names, &self.boxes, fits.to_vec())?;
        let mut staged = Staged::default();
        for (target, content) in self.files {
            self.painter.stage(&mut staged, target, content, &results, Heading::default())?;
        }
        staged.commit()?;
        self.painter.warn();
        Ok(results.describe())
    }
}
