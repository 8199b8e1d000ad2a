//! anywarp's C API. The comments on its items become those of `include/anywarp.h`, and `cbindgen.toml` has the rules that
//! all share.
//!
//! # Safety
//!
//! Every function relies on one promise of its caller, *the contract*: a pointer is null, or valid for its type and for the
//! length that comes with it, and a handle is one that this library gave and that has not been freed.

#![allow(non_camel_case_types, reason = "these are the names that C sees")]
#![allow(clippy::missing_safety_doc, reason = "the contract is stated once, above")]
#![warn(clippy::undocumented_unsafe_blocks)]

mod arguments;
mod cancel;
mod device;
mod flow;
mod flow_model;
mod image;
mod model;
mod motion;
mod operators;
mod status;
mod tensor;
