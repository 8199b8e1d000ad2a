//! Our side of `benches/peers`, which takes turns with it: `serve CASE BACKEND THREADS DUMP [WEIGHTS|MODEL.onnx]`.
//!
//! It checks the case, writes its operands and result to the safetensors file DUMP, and names its device in one line
//! of JSON. Then, for each line that it reads, it runs once and prints the milliseconds.

use std::error::Error;
use std::process::ExitCode;

use anywarp::internals::{Inputs, MODELS, Prepared, Subject, Workload, is_onnx};
use anywarp::{DeviceOptions, FlowModel, FlowOptions};
use safetensors::Dtype;
use safetensors::tensor::TensorView;

fn serve(arguments: &[String]) -> Result<(), Box<dyn Error>> {
    let [case, backend, threads, dump, weights @ ..] = arguments else {
        return Err("usage: serve CASE BACKEND THREADS DUMP [WEIGHTS]".into());
    };
    let workload = match (MODELS.iter().find(|(name, ..)| name == case), weights) {
        (_, [model]) if is_onnx(model.as_ref()) => Workload::onnx(model.as_ref(), &Inputs::default(), None)?,
        (Some(&(.., size)), [weights]) => {
            // Its file is M's.
            let options =
                if case == "sea-raft-l" { FlowOptions::new().iterations(12) } else { FlowOptions::new() };
            Workload::flow(&FlowModel::open(weights)?, size, &options)?
        }
        _ => Workload::named(case)?,
    };
    let options = DeviceOptions::new().backend(backend.parse()?).threads(threads.parse()?);
    let subject = Subject::all(&options)?.swap_remove(0);
    let prepared = Prepared::new(&workload, &subject, None)?;

    let mut tensors: Vec<_> = (0..).map(|index| format!("input{index}")).zip(workload.operands()?).collect();
    tensors.push(("output".into(), prepared.output()?));
    let mut views = Vec::new();
    for (name, tensor) in &tensors {
        views.push((
            name,
            TensorView::new(Dtype::F32, tensor.shape().to_vec(), bytemuck::cast_slice(tensor.as_slice()))?,
        ));
    }
    safetensors::serialize_to_file(views, None, dump.as_ref())?;

    println!("{}", serde_json::json!({ "device": subject.info().name, "driver": subject.info().driver }));
    for _ in std::io::stdin().lines() {
        println!("{}", 1e3 * prepared.call()?.as_secs_f64());
    }
    Ok(())
}

fn main() -> ExitCode {
    let outcome = serve(&std::env::args().skip(1).collect::<Vec<_>>());
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
