//! A model's inputs from files, and its outputs into them. `docs/run.md` has the conventions.

pub(crate) mod destination;
pub(crate) mod encoding;
pub(crate) mod inputs;
pub(crate) mod levels;
pub(crate) mod numbers;
pub(crate) mod results;

pub use destination::Destination;
pub use encoding::{Encoding, Wanted};
pub use inputs::{Feed, Inputs};
pub use levels::Levels;
