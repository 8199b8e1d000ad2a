//! All that a result depends on, besides its two frames. The device is left out, since all devices agree.
//!
//! These types are stored in the [record](super::record). Numbers are kept as text, which is read back exactly.

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result};
use crate::flow::{FlowModel, FlowOptions};
use crate::io::digest::Digest;
use crate::io::{Format, Product, Size};
use crate::pair::Request;

/// A model, and how it is run.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Method {
    /// Only for messages: the weights say which model it is.
    model: String,
    weights: Option<Digest>,
    iterations: Option<usize>,
    scale: String,
}

impl Method {
    /// Opens the checkpoint, or the built-in estimator, and describes it.
    pub fn open(weights: Option<&Path>, options: &FlowOptions) -> Result<(FlowModel, Self)> {
        let (model, weights) = match weights {
            None => (FlowModel::builtin(), None),
            Some(path) => {
                let stamp = || fs::metadata(path).ok().map(|file| (file.len(), file.modified().ok()));
                let (before, model, digest) = (stamp(), FlowModel::open(path)?, Digest::of_file(path)?);
                if stamp() != before {
                    return Err(Error::file(ErrorKind::Io, path, "the file changed while it was read")
                        .with_help("wait until it is written, or use a copy"));
                }
                (model, Some(digest))
            }
        };
        model.0.check(&options.settings)?;
        let (iterations, scale) = (options.settings.iterations, options.settings.scale.to_string());
        let method = Self { model: model.name(), weights, iterations, scale };
        Ok((model, method))
    }

    fn describe_model(&self) -> String {
        match self.weights {
            Some(digest) => format!("with --weights of {} (XXH128 {digest})", self.model),
            None => "with the built-in estimator".into(),
        }
    }
}

/// Those of one kind of file.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Settings {
    pub product: Product,
    pub ending: String,
    pub size: [usize; 2],
    pub backward: bool,
    pub method: Method,
    /// Only pictures of flow have one.
    pub max_flow: Option<String>,
}

impl Settings {
    pub fn new(product: Product, format: Format, size: Size, request: &Request, method: &Method) -> Self {
        let is_painted = (product, format) == (Product::Flow, Format::Wheel);
        Self {
            product,
            ending: format.ending().into(),
            size: [size.width, size.height],
            backward: request.backward,
            method: method.clone(),
            max_flow: request.max_flow.filter(|_| is_painted).map(|pixels| pixels.to_string()),
        }
    }

    /// Whether the same frames give the same flow, whatever is then made of it.
    pub fn has_flow_of(&self, other: &Self) -> bool {
        let Self { product, max_flow, .. } = self.clone();
        self.differences(&Self { product, max_flow, ..other.clone() }).is_empty()
    }

    /// Each setting that differs, here and there, in words that complete "a run ...".
    pub fn differences(&self, other: &Self) -> Vec<[String; 2]> {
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
            match self.method.weights == other.method.weights {
                true => {
                    both(&|one| with("--iterations", one.method.iterations.map(|count| count.to_string())))
                }
                false => both(&|one| one.method.describe_model()),
            },
            both(&|one| format!("with --scale {}", one.method.scale)),
            both(&|one| format!("{} --backward", if one.backward { "with" } else { "without" })),
            both(&|one| format!("on frames of {}x{}", one.size[0], one.size[1])),
        ];
        all.retain(|[here, there]| here != there);
        all
    }

    /// Whether the same frames give the same file.
    pub fn matches(&self, other: &Self) -> bool {
        self == other || (self.ending == other.ending && self.differences(other).is_empty())
    }
}
