//! The list of the operators that are called by name.

use super::parameter::Given;
use super::schema::Schema;
use super::{
    attention, channel_norm, correlation, dcn, deform, grid_sample, raft, resample, roi_align, roi_pool,
    sepconv, softsplat, stereo, upfirdn,
};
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
    softsplat::SCHEMA,
    dcn::V3,
    dcn::V4,
    roi_pool::PLAIN,
    roi_pool::SENSITIVE,
    sepconv::SCHEMA,
    stereo::SCHEMA,
    upfirdn::SCHEMA,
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
