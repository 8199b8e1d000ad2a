//! All that a result depends on, besides its frames. The device is left out, since all devices agree.
//!
//! These types are stored in the [record](super::record). Numbers are kept as text, which is read back exactly.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use super::source::Place;
use crate::api::flow::{FlowModel, FlowOptions};
use crate::base::error::Result;
use crate::base::precision::Precision;
use crate::io::Format;
use crate::io::numbered::Pattern;
use crate::media::{Direction, Product, Size};
use crate::tools::pair::Request;

/// A model, and how it is run.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Method {
    /// Its fingerprint, which has a checksum of its weights.
    model: String,
    iterations: Option<usize>,
    scale: String,
    /// The one that was asked for. Records from before there was a choice have none.
    #[serde(default, skip_serializing_if = "is_default")]
    precision: Precision,
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Method {
    /// Fails for options that the model does not take.
    pub fn new(FlowModel(model): &FlowModel, FlowOptions { settings, .. }: &FlowOptions) -> Result<Self> {
        model.check(settings)?;
        Ok(Self {
            model: model.fingerprint(),
            iterations: model.iterations(settings),
            scale: settings.scale.to_string(),
            precision: model.precision(settings),
        })
    }
}

/// Those of a series: one kind of file, of which each pair or frame has one.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Settings {
    Flow(FlowSettings),
    Model(ModelSettings),
    Warp(WarpSettings),
}

impl Settings {
    /// What follows a frame's name in its file's.
    pub fn ending(&self) -> &str {
        match self {
            Self::Flow(FlowSettings { ending, .. })
            | Self::Model(ModelSettings { ending, .. })
            | Self::Warp(WarpSettings { ending, .. }) => ending,
        }
    }

    /// It names the files, in place of their frames' names.
    pub fn pattern(&self) -> Option<&Pattern> {
        match self {
            Self::Flow(FlowSettings { pattern, .. }) | Self::Warp(WarpSettings { pattern, .. }) => {
                pattern.as_ref()
            }
            Self::Model(_) => None,
        }
    }

    pub fn direction(&self) -> Direction {
        match self {
            Self::Flow(FlowSettings { both: true, .. }) => Direction::Both,
            Self::Flow(FlowSettings { backward: true, .. })
            | Self::Warp(WarpSettings { warped_backward: true, .. }) => Direction::Backward,
            _ => Direction::Forward,
        }
    }

    pub fn file(&self, place: &Place) -> OsString {
        place.file(self.pattern(), self.ending())
    }

    /// Whether a file has the name of one in this series.
    pub fn names(&self, file: &str) -> bool {
        self.pattern().map_or(file.ends_with(self.ending()), |pattern| pattern.number(file).is_some())
    }

    /// Whether the same frames give the same numbers, whatever is then made of them.
    pub fn computes_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Flow(one), Self::Flow(other)) => one.has_flow_of(other),
            (Self::Model(one), Self::Model(other)) => one.run == other.run,
            _ => self == other,
        }
    }

    /// Each setting that differs, here and there, in words that complete "a run ...".
    pub fn differences(&self, other: &Self) -> Vec<[String; 2]> {
        let command = |one: &Self| match one {
            Self::Flow(_) => "of `anywarp flow`".into(),
            Self::Model(_) => "of `anywarp run`".into(),
            Self::Warp(_) => "of `anywarp warp`".into(),
        };
        match (self, other) {
            (Self::Flow(one), Self::Flow(other)) => one.differences(other),
            (Self::Model(one), Self::Model(other)) if one.ending != other.ending => {
                differences([&one.run, &other.run])
            }
            (Self::Model(one), Self::Model(other)) => {
                [differences([&one.run, &other.run]), differences([&one.file, &other.file])].concat()
            }
            _ => vec![[self, other].map(command)],
        }
    }
}

/// Those of `anywarp run`, as flags and their values.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct ModelSettings {
    pub ending: String,
    /// What the model's outputs depend on.
    pub run: BTreeMap<String, String>,
    /// What only this kind of file does.
    pub file: BTreeMap<String, String>,
}

fn differences(both: [&BTreeMap<String, String>; 2]) -> Vec<[String; 2]> {
    let describe = |flag: &String| {
        both.map(|one| match one.get(flag) {
            Some(value) if value.is_empty() || flag.ends_with('=') => format!("with {flag}{value}"),
            Some(value) => format!("with {flag} {value}"),
            None => format!("without {}", flag.trim_end_matches('=')),
        })
    };
    let flags: BTreeSet<_> = both.iter().flat_map(|one| one.keys()).collect();
    flags.into_iter().map(describe).filter(|[here, there]| here != there).collect()
}

/// Those of `anywarp warp`. The flow file counts as a frame.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct WarpSettings {
    pub ending: String,
    pub pattern: Option<Pattern>,
    pub warped_backward: bool,
    pub layer: Option<String>,
}

/// Those of `anywarp flow`.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct FlowSettings {
    pub product: Product,
    pub ending: String,
    pub size: [usize; 2],
    pub backward: bool,
    pub method: Method,
    /// Only pictures of flow have one.
    pub max_flow: Option<String>,
    /// Whether each file holds the two directions.
    #[serde(default, skip_serializing_if = "is_default")]
    both: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    layer: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pattern: Option<Pattern>,
}

impl FlowSettings {
    pub fn new(
        (product, direction): (Product, Direction),
        format: Format,
        size: Size,
        request: &Request,
        method: &Method,
    ) -> Self {
        let is_painted = (product, format) == (Product::Flow, Format::Wheel);
        Self {
            product,
            ending: format.ending().into(),
            size: [size.width, size.height],
            backward: direction == Direction::Backward,
            method: method.clone(),
            max_flow: request.max_flow.filter(|_| is_painted).map(|pixels| pixels.to_string()),
            both: direction == Direction::Both,
            layer: request.layer.clone(),
            pattern: None,
        }
    }

    fn has_flow_of(&self, other: &Self) -> bool {
        (self.size, self.backward, &self.method, &self.layer)
            == (other.size, other.backward, &other.method, &other.layer)
    }

    fn differences(&self, other: &Self) -> Vec<[String; 2]> {
        let with = |flag: &str, value: Option<String>| {
            value.map_or(format!("without {flag}"), |value| format!("with {flag} {value}"))
        };
        let both = |describe: &dyn Fn(&Self) -> String| [describe(self), describe(other)];
        let mut all = vec![
            match self.product == other.product {
                true => both(&|one| with("--max-flow", one.max_flow.clone())),
                false => both(&|one| match one.product {
                    Product::Flow => "for flow (-o)".into(),
                    Product::Occlusion => "for --occlusion".into(),
                    Product::Confidence => "for --confidence".into(),
                }),
            },
            match self.method.model == other.method.model {
                true => {
                    both(&|one| with("--iterations", one.method.iterations.map(|count| count.to_string())))
                }
                false => both(&|one| format!("with {} (--weights)", one.method.model)),
            },
            both(&|one| format!("with --scale {}", one.method.scale)),
            both(&|one| format!("with --precision {}", one.method.precision)),
            both(&|one| format!("{} --backward", if one.backward { "with" } else { "without" })),
            both(&|one| format!("{} --both", if one.both { "with" } else { "without" })),
            both(&|one| with("--layer", one.layer.clone())),
            both(&|one| format!("on frames of {}x{}", one.size[0], one.size[1])),
        ];
        all.retain(|[here, there]| here != there);
        all
    }
}
