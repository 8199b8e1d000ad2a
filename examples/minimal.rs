//! The least app: `cargo run --release --no-default-features --example minimal -- A B OUT`.

use anywarp::{Device, FlowEstimator, Frame};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [first, second, output] = &arguments[..] else { return Err("usage: minimal A B OUT".into()) };
    let (first, second) = (Frame::open(first)?, Frame::open(second)?);
    let estimator = FlowEstimator::builtin(&Device::auto()?, first.width(), first.height())?;
    Ok(estimator.estimate(&first, &second)?.save(output)?)
}
