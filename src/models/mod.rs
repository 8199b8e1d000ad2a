//! Whole estimators as graphs. They name no backend.

pub(crate) mod builtin;
