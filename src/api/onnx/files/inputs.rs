//! What `-i` gives each of a model's inputs.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::levels::Levels;
use super::numbers::Numbers;
use crate::api::onnx::Model;
use crate::base::array::Array;
use crate::base::error::{Error, ErrorKind, Result};
use crate::import::onnx::layout::{Layout, is_alike};
use crate::import::onnx::{Network, Port, Side};
use crate::io::arrays::{Named, read_npy, read_safetensors};
use crate::io::folder::has_extension;
use crate::io::read_labels;
use crate::io::video::may_be_video;
use crate::media::Frame;
use crate::media::fit::{Fit, FitMode};

/// What `-i` names.
#[derive(Clone, Debug, Default)]
pub struct Inputs {
    /// Each is `NAME=FILE`, `FILE` or `NAME=NUMBERS`.
    pub files: Vec<PathBuf>,
    /// For pictures.
    pub levels: Levels,
    /// How pictures get the size of their input. Without it, they must have that size.
    pub fit: Option<FitMode>,
    /// The width and height that they are fitted to where the model leaves those open.
    pub size: Option<[usize; 2]>,
}

/// What one input is made from.
pub(crate) enum Supply {
    Array(Array<'static>),
    Numbers(Numbers),
    Pictures(Vec<PathBuf>),
    /// A folder or a video.
    Sequence(PathBuf),
}

/// The inputs of one run.
#[derive(Clone, Default)]
pub struct Feed {
    /// Some may be missing or wrong.
    pub arrays: Vec<(String, Array<'static>)>,
    /// Of the inputs that are fitted pictures. Results are brought back to the first.
    pub fits: Vec<(String, Fit)>,
}

/// A picture that is ready for an input, apart from its levels.
pub(crate) struct Fitted {
    frame: Frame,
    fit: Option<Fit>,
}

fn is_array(path: &Path) -> bool {
    has_extension(path, &["npy", "safetensors"])
}

fn is_sequence(path: &Path) -> bool {
    path.is_dir() || (!is_array(path) && may_be_video(path))
}

/// A file of that name comes first.
fn numbers(path: &Path) -> Option<Numbers> {
    Numbers::parse(path.to_str()?).filter(|_| !path.exists())
}

/// A picture or a sequence of them.
fn is_visual(path: &Path) -> bool {
    !is_array(path) && numbers(path).is_none()
}

fn is_picture(path: &Path) -> bool {
    is_visual(path) && !is_sequence(path)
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

    pub(crate) fn all_files<'a>(&'a self, network: &'a Network) -> Vec<&'a Path> {
        self.entries(network)
            .map(|(_, path)| path)
            .filter(|path| path.exists())
            .chain(network.files())
            .collect()
    }

    /// All that a run of this model reads: the inputs, the model, and the files that hold its weights.
    pub fn files_with(&self, model: &Path) -> Result<Vec<PathBuf>> {
        Ok(self.all_files(&Network::open(model)?).into_iter().map(Path::to_owned).collect())
    }

    /// Whether one is a folder or a video.
    pub fn has_sequence(&self, model: &Model) -> bool {
        self.entries(&model.network).any(|(_, path)| is_sequence(path))
    }

    pub(super) fn has_pictures(&self, network: &Network) -> bool {
        self.entries(network).any(|(_, path)| is_visual(path))
    }

    /// The arrays for a model's inputs. Some may be missing or wrong.
    pub fn read(&self, model: &Model) -> Result<Vec<(String, Array<'static>)>> {
        self.load(&model.network)
    }

    pub(crate) fn load(&self, network: &Network) -> Result<Named> {
        Ok(self.feed_of(network)?.arrays)
    }

    /// The same, with how the pictures were fitted.
    pub fn feed(&self, model: &Model) -> Result<Feed> {
        self.feed_of(&model.network)
    }

    fn feed_of(&self, network: &Network) -> Result<Feed> {
        let (mut feed, mut numbers) = (Feed::default(), Vec::new());
        for (port, supply) in self.supplies(network)? {
            match supply {
                Supply::Numbers(typed) => numbers.push((port, typed)),
                other => self.supply(&mut feed, &port, other)?,
            }
        }
        feed.add_numbers(&numbers, network)?;
        Ok(feed)
    }

    /// Adds an array or pictures.
    pub(crate) fn supply(&self, feed: &mut Feed, port: &Port, supply: Supply) -> Result<()> {
        match supply {
            Supply::Array(array) => feed.arrays.push((port.name.clone(), array)),
            Supply::Numbers(typed) => feed.arrays.push((port.name.clone(), typed.array(port, |_| None)?)),
            Supply::Pictures(paths) => {
                let pictures = paths.iter().map(|path| self.open(path, port)).collect::<Result<Vec<_>>>()?;
                self.stack(feed, port, &pictures)?;
            }
            Supply::Sequence(path) => {
                return Err(Error::file(ErrorKind::InvalidInput, &path, "this is no picture or array")
                    .with_help("only `anywarp run` takes a folder or a video"));
            }
        }
        Ok(())
    }

    /// Sorts the entries by input, in the model's order. An input that the model lacks is left for it to refuse.
    pub(crate) fn supplies(&self, network: &Network) -> Result<Vec<(Port, Supply)>> {
        let (mut named, mut unnamed): (Vec<(String, Supply)>, Vec<&Path>) = Default::default();
        let declared = |name: &str| network.inputs.iter().find(|port| port.name == name);
        let mut stack = None;
        for (name, path) in self.entries(network) {
            if has_extension(path, &["safetensors"]) && !path.is_dir() {
                let all = read_safetensors(path)?.into_iter();
                let wanted = all.filter(|(own, _)| name.is_none_or(|name| name == own));
                named.extend(wanted.map(|(name, array)| (name, Supply::Array(array))));
            } else if let Some(name) = name.or(stack.filter(|_| is_picture(path))) {
                stack = add(&mut named, name, path, declared(name))?.then_some(name).or(stack);
            } else {
                unnamed.push(path);
            }
        }
        // Pictures choose first, which may leave one input for the rest.
        let kinds: (Vec<_>, Vec<_>) = unnamed.into_iter().partition(|path| is_visual(path));
        for paths in <[_; 2]>::from(kinds).into_iter().filter(|paths| !paths.is_empty()) {
            let left = network.inputs.iter().filter(|port| named.iter().all(|(name, _)| *name != port.name));
            for (port, path) in assign(&paths, &left.collect::<Vec<_>>(), network)? {
                add(&mut named, &port.name, path, Some(port))?;
            }
        }
        named.sort_by_key(|(name, _)| network.inputs.iter().position(|port| port.name == *name));
        let port = |name: &str| declared(name).cloned().unwrap_or_else(|| Port::image(name, 3));
        let supplies: Vec<_> = named.into_iter().map(|(name, supply)| (port(&name), supply)).collect();

        let pictured =
            supplies.iter().filter(|(_, supply)| matches!(supply, Supply::Pictures(_) | Supply::Sequence(_)));
        let sizes: Vec<_> = pictured.map(|(port, _)| (port, self.wanted_size(port))).collect();
        if let (Some(size), [(port, _), ..]) = (self.size, &sizes[..])
            && sizes.iter().all(|(_, wanted)| *wanted != size.map(Some))
        {
            return Err(Error::invalid(format!("--size is {}x{}, but input {port}", size[0], size[1]))
                .with_help("leave out --size, or give the lengths that the model fixes"));
        }
        if self.fit.is_some() && sizes.iter().all(|(_, wanted)| *wanted == [None; 2]) {
            log::warn!(
                "--fit changes nothing, since no picture goes to an input of a fixed size; --size sets one"
            );
        }
        Ok(supplies)
    }

    fn wanted_size(&self, port: &Port) -> [Option<usize>; 2] {
        let declared = Layout::of(port).size();
        [0, 1].map(|axis| declared[axis].or(self.size.map(|size| size[axis])))
    }

    pub(crate) fn open(&self, path: &Path, port: &Port) -> Result<Fitted> {
        let frame =
            if Layout::of(port).takes_labels() { read_labels(path)? } else { Frame::open_levels(path)? };
        self.fitted(frame, port)
    }

    pub(crate) fn fitted(&self, frame: Frame, port: &Port) -> Result<Fitted> {
        let Some(mode) = self.fit else { return Ok(Fitted { frame, fit: None }) };
        let fit = Fit::new(mode, frame.size(), self.wanted_size(port))?;
        Ok(Fitted { frame: fit.apply(frame, Layout::of(port).takes_labels())?, fit: Some(fit) })
    }

    /// Adds an input that is made of these pictures.
    pub(crate) fn stack(&self, feed: &mut Feed, port: &Port, pictures: &[impl Borrow<Fitted>]) -> Result<()> {
        let pictures: Vec<&Fitted> = pictures.iter().map(Borrow::borrow).collect();
        same_size(&pictures).map_err(|error| error.within(format_args!("input {:?}", port.name)))?;
        let frames: Vec<_> = pictures.iter().map(|picture| &picture.frame).collect();
        feed.arrays.push((port.name.clone(), self.levels.stack(&frames, &Layout::of(port))?));
        feed.fits.extend(pictures[0].fit.map(|fit| (port.name.clone(), fit)));
        Ok(())
    }
}

/// Fails unless they had one size before they were fitted.
pub(crate) fn same_size(pictures: &[impl Borrow<Fitted>]) -> Result<()> {
    let size = |picture: &Fitted| picture.fit.map_or(picture.frame.size(), |fit| fit.source());
    let first = size(pictures[0].borrow());
    match pictures.iter().map(|picture| size(picture.borrow())).find(|&other| other != first) {
        Some(other) => Err(Error::invalid(format!("its pictures differ in size: {first} and {other}"))
            .with_help("resize or crop them to the same size")),
        None => Ok(()),
    }
}

/// Gives an input one more entry, and says whether that is a picture, on which later ones may be stacked.
fn add(named: &mut Vec<(String, Supply)>, name: &str, path: &Path, port: Option<&Port>) -> Result<bool> {
    let supply = match numbers(path) {
        Some(numbers) => Supply::Numbers(numbers),
        None if is_sequence(path) => Supply::Sequence(path.into()),
        None if is_array(path) => Supply::Array(read_npy(path)?),
        None if !path.exists() && port.is_some_and(|port| !Layout::of(port).is_picture()) => {
            return Err(Error::invalid(format!(
                "input {name:?}: {path:?} is no number, and there is no such file"
            ))
            .with_help("write a number as 0.5, 1e-3, true or false, a list as 480,640, and rows of one length as [[1,2],[3,4]]"));
        }
        None => {
            match named.iter_mut().find(|(own, _)| own == name) {
                Some((_, Supply::Pictures(paths))) => paths.push(path.into()),
                _ => named.push((name.into(), Supply::Pictures(vec![path.into()]))),
            }
            return Ok(true);
        }
    };
    named.push((name.into(), supply));
    Ok(false)
}

/// The inputs of the entries that have no name, out of those that are `left`.
fn assign<'a>(
    paths: &[&'a Path],
    left: &[&'a Port],
    network: &'a Network,
) -> Result<Vec<(&'a Port, &'a Path)>> {
    let pictures: Vec<_> = left.iter().copied().filter(|port| Layout::of(port).is_picture()).collect();
    let are_pictures = paths.iter().all(|path| is_visual(path));
    let are_alike = are_pictures && pictures.windows(2).all(|two| is_alike(two[0], two[1]));
    let all_to = |port| paths.iter().map(|&path| (port, path)).collect();
    Ok(match (&network.inputs[..], left, &pictures[..], paths) {
        ([only], ..) => all_to(only),
        (_, &[only], ..) => all_to(only),
        (_, _, &[only], _) if are_pictures => all_to(only),
        (.., &[one]) if are_alike && pictures.len() == 2 && is_sequence(one) => {
            pictures.iter().map(|&port| (port, one)).collect()
        }
        _ if are_alike && pictures.len() == paths.len() => {
            pictures.into_iter().zip(paths.iter().copied()).collect()
        }
        _ => {
            let names: Vec<_> = network.inputs.iter().map(|port| port.name.as_str()).collect();
            return Err(Error::file(ErrorKind::InvalidInput, paths[0], "say which input this is")
                .with_help(format!("write -i NAME=FILE, with one of: {}", names.join(", "))));
        }
    })
}

impl Feed {
    /// They come last, since the other inputs say how long the named axes are.
    pub(crate) fn add_numbers(&mut self, numbers: &[(Port, Numbers)], network: &Network) -> Result<()> {
        let mut axes = HashMap::new();
        for (name, array) in &self.arrays {
            let sides = network.inputs.iter().filter(|port| port.name == *name).flat_map(|port| &port.shape);
            for (side, &length) in sides.flatten().zip(array.shape()) {
                if let Side::Open(name) = side {
                    axes.entry(name.as_str()).or_insert(length);
                }
            }
        }
        axes.remove("?");
        for (port, typed) in numbers {
            self.arrays.push((port.name.clone(), typed.array(port, |name| axes.get(name).copied())?));
        }
        Ok(())
    }
}
