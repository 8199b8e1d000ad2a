//! The list of the operators that are called by name.

use super::parameter::Given;
use super::schema::Schema;
use super::{attention, channel_norm, correlation, deform, grid_sample, raft, resample, roi_align};
use crate::base::error::{Error, Result};

/// Every declared operator.
pub static SCHEMAS: &[Schema] = &[
    correlation::FLOWNET,
    correlation::SPATIAL,
    resample::SCHEMA,
    channel_norm::SCHEMA,
    deform::SAMPLE,
    deform::CONVOLUTION,
    grid_sample::SCHEMA,
    roi_align::SCHEMA,
    attention::SCHEMA,
    raft::LOOKUP,
    raft::UPSAMPLE,
];

pub(crate) fn find(name: &str) -> Result<&'static Schema> {
    let found = SCHEMAS.iter().find(|schema| schema.name == name);
    found.ok_or_else(|| Error::unsupported(format!("this version does not have the operator {name:.60?}")))
}

pub(crate) fn parse(text: &str) -> Result<Given> {
    serde_json::from_str(text)
        .map_err(|error| Error::invalid(format!("the parameters are not a JSON object: {error}")))
}
