//! A model's inputs from files, and its outputs into them. `docs/onnx.md` has the conventions for pictures.

use std::collections::HashMap;
use std::path::{self, Path, PathBuf};

use super::Model;
use crate::base::array::Array;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::memory::collect;
use crate::base::values::Values;
use crate::import::onnx::{Network, Port, Side};
use crate::io::arrays::{Named, npy_folder, read_npy, read_safetensors, write_npy, write_safetensors};
use crate::io::target::Target;
use crate::io::{PictureOutput, read_labels};
use crate::media::{Frame, Size};

/// Between a picture and floats: a value is `(level / 255 * range - mean) / std`.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "they are the formula's terms, in the model's order of channels")]
pub struct Levels {
    pub range: f32,
    pub mean: [f32; 3],
    pub std: [f32; 3],
    pub bgr: bool,
}

/// What `-i` names.
#[derive(Clone, Debug)]
pub struct Inputs {
    /// Each is `NAME=FILE` or `FILE`.
    pub files: Vec<PathBuf>,
    /// For pictures.
    pub levels: Levels,
}

impl Default for Inputs {
    fn default() -> Self {
        Self { files: Vec::new(), levels: Levels { range: 1.0, mean: [0.0; 3], std: [1.0; 3], bgr: false } }
    }
}

fn ends_in(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(ending))
}

impl Inputs {
    /// Each file with its input's name, if it has one. Both may have `=` in them.
    fn entries<'a>(&'a self, network: &Network) -> impl Iterator<Item = (Option<&'a str>, &'a Path)> {
        self.files.iter().map(|entry| {
            let text = entry.to_str().unwrap_or_default();
            let splits = || text.match_indices('=').map(|(at, _)| (&text[..at], &text[at + 1..]));
            let known = splits().find(|(name, _)| network.inputs.iter().any(|port| port.name == *name));
            let split = known.or(splits().next().filter(|_| !entry.exists()));
            split.map_or((None, entry.as_path()), |(name, file)| (Some(name), Path::new(file)))
        })
    }

    fn all_files<'a>(&'a self, network: &'a Network) -> Vec<&'a Path> {
        self.entries(network).map(|(_, path)| path).chain(network.files()).collect()
    }

    /// All that a run of this model reads: the inputs, the model, and the files that hold its weights.
    pub fn files_with(&self, model: &Path) -> Result<Vec<PathBuf>> {
        Ok(self.all_files(&Network::open(model)?).into_iter().map(Path::to_owned).collect())
    }

    /// The arrays for a model's inputs. Some may be missing or wrong.
    pub fn read(&self, model: &Model) -> Result<Vec<(String, Array<'static>)>> {
        self.load(&model.network)
    }

    pub(super) fn load(&self, network: &Network) -> Result<Named> {
        let (mut arrays, mut pictures): (Named, Vec<(&str, Vec<Frame>)>) = Default::default();
        let mut last =
            network.inputs.first().filter(|_| network.inputs.len() == 1).map(|port| port.name.as_str());
        for (name, path) in self.entries(network) {
            if ends_in(path, "safetensors") {
                let mut all = read_safetensors(path)?;
                all.retain(|(own, _)| name.is_none_or(|name| name == own));
                arrays.extend(all);
                continue;
            }
            last = name.or(last);
            let name = last.ok_or_else(|| {
                let names =
                    network.inputs.iter().map(|port| port.name.as_str()).collect::<Vec<_>>().join(", ");
                Error::file(ErrorKind::InvalidInput, path, "say which input this is")
                    .with_help(format!("write -i NAME=FILE, with one of: {names}"))
            })?;
            if ends_in(path, "npy") {
                arrays.push((name.into(), read_npy(path)?));
                continue;
            }
            let is_labels =
                |port: &Port| port.name == name && port.type_name.contains("int") && layout(port).1 == 1;
            let frame = if network.inputs.iter().any(is_labels) {
                read_labels(path)?
            } else {
                Frame::open_levels(path)?
            };
            match pictures.iter_mut().find(|(own, _)| *own == name) {
                Some((_, frames)) => frames.push(frame),
                None => pictures.push((name, vec![frame])),
            }
        }
        for (name, frames) in pictures {
            let unknown = Port::image(name, 3);
            let port = network.inputs.iter().find(|port| port.name == name).unwrap_or(&unknown);
            arrays.push((
                name.into(),
                self.levels
                    .stack(&frames, port)
                    .map_err(|error| error.within(format_args!("input {name:?}")))?,
            ));
        }
        Ok(arrays)
    }
}

/// Whether these last three sides are height, width and channels.
fn is_channels_last([first, _, last]: [Option<usize>; 3]) -> bool {
    matches!(last, Some(1 | 3)) && !matches!(first, Some(1 | 3))
}

/// Whether a port takes pictures with their channels last, and how many channels.
fn layout(port: &Port) -> (bool, usize) {
    let fixed = |side: &Side| if let Side::Fixed(length) = side { Some(*length) } else { None };
    let sides: Vec<_> = port.shape.as_ref().map_or(vec![None; 4], |sides| sides.iter().map(fixed).collect());
    let last = sides.last_chunk().copied().unwrap_or([Some(1), None, None]);
    let interleaved = is_channels_last(last);
    (interleaved, if last[if interleaved { 2 } else { 0 }] == Some(1) { 1 } else { 3 })
}

impl Levels {
    fn channel(&self, index: usize) -> usize {
        if self.bgr { 2 - index } else { index }
    }

    /// Pictures as one array, in the layout and of the type that a port declares.
    fn stack(&self, frames: &[Frame], port: &Port) -> Result<Array<'static>> {
        let size @ Size { width, height } = frames[0].size();
        if let Some(other) = frames.iter().find(|frame| frame.size() != size) {
            return Err(Error::invalid(format!("its pictures differ in size: {size} and {}", other.size())));
        }
        let ((interleaved, channels), rank) = (layout(port), port.shape.as_ref().map_or(4, Vec::len));
        let mut shape = if interleaved {
            vec![frames.len(), height, width, channels]
        } else {
            vec![frames.len(), channels, height, width]
        };
        while shape.len() < rank {
            shape.insert(0, 1);
        }
        while shape.len() > rank.max(2) && shape[0] == 1 {
            shape.remove(0);
        }
        let pixels = size.pixels();
        let levels = (0..frames.len() * channels * pixels).map(|index| {
            let (frame, index) = (&frames[index / (channels * pixels)], index % (channels * pixels));
            let (c, pixel) = if interleaved {
                (index % channels, index / channels)
            } else {
                (index / pixels, index % pixels)
            };
            let [r, g, b] = [0, 1, 2].map(|plane| frame.planes()[plane * pixels + pixel]);
            // BT.601's weights, in a form that leaves grey exactly as it is.
            (
                c,
                if channels == 1 {
                    g + 0.299 * (r - g) + 0.114 * (b - g)
                } else {
                    [r, g, b][self.channel(c)]
                },
            )
        });
        let values = match port.dtype.clone()? {
            dtype if dtype.is_float() => Values::Real(
                collect(levels.map(|(c, level)| (level / 255.0 * self.range - self.mean[c]) / self.std[c]))?
                    .into(),
            ),
            Dtype::Bool => Values::Bool(collect(levels.map(|(_, level)| level > 127.5))?.into()),
            _ => Values::Integer(collect(levels.map(|(_, level)| level.round() as i64))?.into()),
        };
        Array::new(shape, values)
    }

    /// The inverse. A single channel is not normalised: it is a score or a mask rather than a colour.
    fn picture(&self, array: &Array<'_>) -> Result<Frame> {
        let padded = [&[1; 3], array.shape()].concat();
        let (leading, last) = padded.split_at(padded.len() - 3);
        let interleaved = is_channels_last([0, 1, 2].map(|axis| Some(last[axis])));
        let [channels, height, width] =
            if interleaved { [2, 0, 1] } else { [0, 1, 2] }.map(|axis| last[axis]);
        if !matches!(channels, 1 | 3) || leading.iter().any(|&side| side != 1) || array.shape().len() < 2 {
            return Err(Error::invalid(format!(
                "shape {:?} is not one picture of 1 or 3 channels",
                array.shape()
            ))
            .with_help("write a .safetensors file or a folder, or pick another output with --output"));
        }
        let (size, values) = (Size::new(width, height)?, array.values.floats());
        let level = |index: usize| {
            let (c, pixel) = (self.channel(index / size.pixels()) % channels, index % size.pixels());
            let value = values[if interleaved { pixel * channels + c } else { c * size.pixels() + pixel }];
            match array.values {
                Values::Real(_) if channels == 3 => (value * self.std[c] + self.mean[c]) / self.range * 255.0,
                Values::Real(_) | Values::Double(_) => value / self.range * 255.0,
                Values::Integer(_) => value,
                Values::Bool(_) => 255.0 * value,
            }
        };
        let mut levels = collect((0..3 * size.pixels()).map(level))?;
        if levels.iter().any(|level| level.is_nan()) {
            return Err(Error::invalid("it has NaN, which a picture cannot show")
                .with_help("write a .npy or .safetensors file to see the values"));
        }
        let distinct = &levels[..channels * size.pixels()];
        if let count @ 1.. = distinct.iter().filter(|level| !(-0.5..255.5).contains(*level)).count() {
            log::warn!(
                "{count} of the output's values lie beyond black or white, and are clipped; --range, --mean and \
                 --std set those"
            );
        }
        levels.iter_mut().for_each(|level| *level = level.clamp(0.0, 255.0));
        Ok(Frame::from_planes(size, levels))
    }
}

/// Where some of a model's outputs go. It is checked before anything is computed.
pub struct Destination {
    names: Vec<String>,
    sink: Sink,
}

enum Sink {
    Safetensors(Target),
    Arrays(Vec<Target>),
    Picture(PictureOutput, Levels),
}

impl Destination {
    /// For the outputs that are `chosen`, or for all if none is.
    pub fn check(out: &Path, chosen: &[String], model: &Model, inputs: &Inputs) -> Result<Self> {
        let all: Vec<&str> = model.outputs().collect();
        let choose = || format!("pick with --output from: {}", all.join(", "));
        if let Some(name) = chosen.iter().find(|name| !all.contains(&name.as_str())) {
            return Err(Error::invalid(format!("the model has no output {name:?}")).with_help(choose()));
        }
        let mut names: Vec<String> = Vec::new();
        for name in all.iter().filter(|name| chosen.is_empty() || chosen.iter().any(|one| one == *name)) {
            names.extend((!names.iter().any(|known| known == name)).then(|| name.to_string()));
        }
        let read = inputs.all_files(&model.network);
        let is_folder =
            out.is_dir() || out.extension().is_none() || out.to_string_lossy().ends_with(path::is_separator);
        let refusal = |cause: String, help: String| {
            Err(Error::file(ErrorKind::InvalidInput, out, cause).with_help(help))
        };
        let sink = match (ends_in(out, "png"), ends_in(out, "npy")) {
            _ if is_folder => Sink::Arrays(npy_folder(out, &names, &read)?),
            _ if ends_in(out, "safetensors") => Sink::Safetensors(Target::check(out, &read, [])?),
            (false, false) => {
                return refusal(
                    "unknown ending".into(),
                    "name a .safetensors, .npy or .png file, or a folder".into(),
                );
            }
            _ if names.len() > 1 => {
                return refusal(format!("it holds one output, but there are {}", names.len()), choose());
            }
            (true, _) => Sink::Picture(PictureOutput::check(out, &read)?, inputs.levels.clone()),
            (_, true) => Sink::Arrays(vec![Target::check(out, &read, [])?]),
        };
        let is_array = |(_, path)| ends_in(path, "npy") || ends_in(path, "safetensors");
        let has_no_picture =
            !matches!(sink, Sink::Picture(..)) && inputs.entries(&model.network).all(is_array);
        if has_no_picture && inputs.levels != Inputs::default().levels {
            log::warn!(
                "--mean, --std, --range and --bgr apply only to pictures, and no input or output is one"
            );
        }
        Ok(Self { names, sink })
    }

    /// Gives each written output's name, type and shape.
    pub fn write(
        self,
        mut outputs: HashMap<String, Array<'static>>,
    ) -> Result<Vec<(String, &'static str, Vec<usize>)>> {
        let arrays: Named = self.names.iter().filter_map(|name| outputs.remove_entry(name)).collect();
        match self.sink {
            Sink::Safetensors(target) => write_safetensors(&target, &arrays)?,
            Sink::Arrays(targets) => write_npy(&targets, &arrays)?,
            Sink::Picture(file, levels) => {
                file.write(
                    &levels
                        .picture(&arrays[0].1)
                        .map_err(|error| error.within(format_args!("output {:?}", arrays[0].0)))?,
                )?;
            }
        }
        Ok(arrays.into_iter().map(|(name, array)| (name, array.values.type_name(), array.shape)).collect())
    }
}
