//! All that a result depends on, besides its two frames. The device is left out, since all devices agree.
//!
//! These types are stored in the [record](super::record). Numbers are kept as text, which is read back exactly.

use serde::{Deserialize, Serialize};

use crate::api::flow::{FlowModel, FlowOptions};
use crate::base::error::Result;
use crate::base::precision::Precision;
use crate::io::Format;
use crate::media::{Product, Size};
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

fn is_default(precision: &Precision) -> bool {
    *precision == Precision::default()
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
        (self.size, self.backward, &self.method) == (other.size, other.backward, &other.method)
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
            match self.method.model == other.method.model {
                true => {
                    both(&|one| with("--iterations", one.method.iterations.map(|count| count.to_string())))
                }
                false => both(&|one| format!("with {} (--weights)", one.method.model)),
            },
            both(&|one| format!("with --scale {}", one.method.scale)),
            both(&|one| format!("with --precision {}", one.method.precision)),
            both(&|one| format!("{} --backward", if one.backward { "with" } else { "without" })),
            both(&|one| format!("on frames of {}x{}", one.size[0], one.size[1])),
        ];
        all.retain(|[here, there]| here != there);
        all
    }
}
