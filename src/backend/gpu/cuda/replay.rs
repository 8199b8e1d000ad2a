//! A chain of launches as a CUDA graph, which one call then queues.
//!
//! The graph is built node by node. Capturing a stream would break whatever else in the process waited for the card meanwhile.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS, CUgraph, CUgraphExec, CUgraphNode, CUstream};

use super::api::Graphs;
use super::context::{Context, Function, Owned};
use crate::base::error::{Error, Result};

pub(super) struct Recorder {
    functions: Graphs,
    graph: Owned<CUgraph>,
    last: Option<CUgraphNode>,
}

pub(super) struct Replay {
    functions: Graphs,
    executable: Owned<CUgraphExec>,
}

impl Recorder {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let functions =
            context.api.graphs.ok_or_else(|| Error::unsupported("the driver is older than CUDA 11.4"))?;
        // SAFETY: it writes one handle, which `cuGraphDestroy` frees.
        let graph = unsafe {
            let create = |graph| context.api.check("cuGraphCreate", (functions.cuGraphCreate)(graph, 0));
            context.own(null_mut(), create, functions.cuGraphDestroy)
        }?;
        Ok(Self { functions, graph, last: None })
    }

    /// Adds a launch that waits for the one before it.
    ///
    /// # Safety
    ///
    /// That of [`Queue::launch`](super::stream::Queue::launch), for every replay. The function must outlive those too.
    pub unsafe fn launch(&mut self, function: &Function, [x, y]: [u32; 2], arguments: &[u32]) -> Result<()> {
        let mut block = [arguments.as_ptr().cast_mut().cast::<c_void>()];
        let launch = CUDA_KERNEL_NODE_PARAMS {
            func: function.raw.0,
            gridDimX: x,
            gridDimY: y,
            gridDimZ: 1,
            blockDimX: function.kernel.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            kernelParams: block.as_mut_ptr(),
            extra: null_mut(),
        };
        let (context, mut node) = (&self.graph.context, null_mut());
        let (_current, before) =
            (context.enter()?, self.last.as_ref().map_or(std::ptr::null(), std::ptr::from_ref));
        // SAFETY: it reads the node before, if there is one, copies the launch with its arguments, and writes one handle.
        let status = unsafe {
            (self.functions.cuGraphAddKernelNode)(
                &raw mut node,
                self.graph.raw.0,
                before,
                self.last.is_some().into(),
                &raw const launch,
            )
        };
        self.last = Some(node);
        context.api.check("cuGraphAddKernelNode", status)
    }

    pub fn finish(self) -> Result<Replay> {
        let Self { functions, graph, .. } = self;
        // SAFETY: the graph is alive. It writes one handle, which `cuGraphExecDestroy` frees and which does not need the graph.
        let executable = unsafe {
            let instantiate = |executable| {
                let status = (functions.cuGraphInstantiateWithFlags)(executable, graph.raw.0, 0);
                graph.context.api.check("cuGraphInstantiateWithFlags", status)
            };
            graph.context.own(null_mut(), instantiate, functions.cuGraphExecDestroy)
        }?;
        Ok(Replay { functions, executable })
    }
}

impl Replay {
    /// # Safety
    ///
    /// The stream must be alive, and its context current.
    pub unsafe fn launch(&self, stream: CUstream) -> Result<()> {
        // SAFETY: the caller's, and that of `Recorder::launch`.
        let status = unsafe { (self.functions.cuGraphLaunch)(self.executable.raw.0, stream) };
        self.executable.context.api.check("cuGraphLaunch", status)
    }
}
