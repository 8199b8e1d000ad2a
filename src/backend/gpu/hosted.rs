//! A GPU driver that keeps its buffers in host memory and lets its caller run each dispatch. Through it, the tests hold
//! what other compilers make of the shaders to the same cases.

use std::sync::Arc;

use super::program::named;
use super::recording::{Inputs, Recording, Slice, Step};
use super::target::Target;
use super::upload::Upload;
use super::{Driver, values_of};
use crate::backend::{Input, Plan, Run, Timing};
use crate::base::error::{Error, Result};

/// One dispatch.
pub struct Launch<'a> {
    /// The shader's text.
    pub wgsl: &'a str,
    /// Workgroups along x and y.
    pub grid: [u32; 2],
    /// The content of each binding, with its number. The uniforms come first.
    pub bindings: &'a mut [(u32, Vec<u32>)],
}

/// Runs a dispatch, or says why not.
pub type Runner = Arc<dyn Fn(Launch<'_>) -> std::result::Result<(), String> + Send + Sync>;

pub(crate) struct Hosted(pub Runner);

struct HostedPlan {
    runner: Runner,
    /// The constants, and then NaN.
    buffers: Vec<Vec<u32>>,
    inputs: Inputs,
    outputs: Vec<Slice>,
    commands: Vec<Command>,
}

enum Command {
    Dispatch { wgsl: String, grid: [u32; 2], uniforms: Vec<u32>, storage: Vec<(u32, Slice)> },
    Copy { from: Slice, to: Slice },
}

impl Driver for Hosted {
    fn plan(&self, recording: &Recording, _: &Target, _: bool) -> Result<Box<dyn Plan>> {
        let constants = recording.constants.iter().map(|info| values_of(info).map(bytemuck::cast_vec));
        let others = recording.buffers.iter().map(|&words| Ok(vec![u32::MAX; words]));
        let command = |(_, step): &(usize, Step)| match step {
            Step::Copy { from, to } => Ok(Command::Copy { from: from.clone(), to: to.clone() }),
            Step::Dispatch(dispatch) => {
                let (_, interface) = dispatch.program.parse()?;
                let storage = interface.storage.iter();
                let storage =
                    storage.map(|own| Ok((own.binding, named(&dispatch.bindings, &own.name)?.clone())));
                Ok(Command::Dispatch {
                    wgsl: dispatch.program.wgsl(),
                    grid: dispatch.grid,
                    uniforms: interface.encode(&dispatch.uniforms)?,
                    storage: storage.collect::<Result<_>>()?,
                })
            }
        };
        Ok(Box::new(HostedPlan {
            runner: self.0.clone(),
            buffers: constants.chain(others).collect::<Result<_>>()?,
            inputs: recording.inputs.clone(),
            outputs: recording.outputs.clone(),
            commands: recording.steps.iter().map(command).collect::<Result<_>>()?,
        }))
    }

    fn lose(&self) {}
}

impl Plan for HostedPlan {
    fn run(&self, run: &Run<'_>, results: &mut [Vec<u32>]) -> Result<Timing> {
        if run.timed.is_some() {
            return Err(Error::unsupported("a hosted driver is not timed"));
        }
        let mut buffers = self.buffers.clone();
        let read = |buffers: &[Vec<u32>], slice: &Slice| buffers[slice.buffer][slice.words.clone()].to_vec();
        let upload = run.host_inputs().and_then(|_| Upload::new(&self.inputs, run))?;
        for (input, to) in upload.inputs() {
            if let Input::Host(words) = input {
                buffers[to.buffer][to.words.clone()].copy_from_slice(words);
            }
        }
        for command in &self.commands[upload.first_step..] {
            match command {
                Command::Copy { from, to } => {
                    let words = read(&buffers, from);
                    buffers[to.buffer][to.words.clone()].copy_from_slice(&words);
                }
                Command::Dispatch { wgsl, grid, uniforms, storage } => {
                    let before = storage.iter().map(|(binding, slice)| (*binding, read(&buffers, slice)));
                    let before: Vec<_> = [(0, uniforms.clone())].into_iter().chain(before).collect();
                    let mut after = before.clone();
                    (self.runner)(Launch { wgsl, grid: *grid, bindings: &mut after })
                        .map_err(Error::device)?;
                    // Bindings may overlap, so only what has changed goes back.
                    for (((_, slice), (_, old)), (_, new)) in
                        storage.iter().zip(&before[1..]).zip(&after[1..])
                    {
                        let words =
                            buffers[slice.buffer][slice.words.clone()].iter_mut().zip(old.iter().zip(new));
                        words.filter(|(_, (old, new))| old != new).for_each(|(word, (_, new))| *word = *new);
                    }
                }
            }
        }
        results.iter_mut().zip(&self.outputs).for_each(|(result, from)| *result = read(&buffers, from));
        (run.accept)(results).map(|()| Timing::default())
    }

    fn memory(&self) -> u64 {
        self.buffers.iter().map(|buffer| 4 * buffer.len() as u64).sum()
    }
}
