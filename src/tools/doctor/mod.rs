//! Explains a machine, and whether a compiled CUDA extension can run on it. `docs/devices.md` has the fields.
#![expect(missing_docs, reason = "docs/devices.md has the fields")]

mod architecture;
mod extension;
mod fatbin;
mod machine;

pub use architecture::parse_architecture;
pub use extension::{Coverage, Extension, Verdict, examine};
pub use machine::{Api, Card, CheckUp, Choice, Problem, Way, check_up};
