//! Whole jobs, which the command and the tests share.

pub(crate) mod bench;
pub(crate) mod counts;
pub(crate) mod dataset;
pub(crate) mod doctor;
pub(crate) mod emit;
pub(crate) mod pair;
pub(crate) mod parity;
pub(crate) mod sequence;
pub(crate) mod tune;
pub(crate) mod warp;
pub(crate) mod workloads;
