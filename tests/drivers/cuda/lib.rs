//! A stand-in for NVIDIA's driver, `libcuda.so.1`, that interprets PTX and checks every memory access.
//!
//! It is at least as strict as a card. Work runs only when it is waited for, fresh memory holds NaN, a call needs its
//! card's context, and a kernel's fault is reported late and for good. It prints what it objects to.
//! [`settings`] has the faults that it can inject. This file has the exported functions.
#![expect(clippy::missing_safety_doc, reason = "the contracts are NVIDIA's")]

mod arithmetic;
mod card;
mod execute;
mod memory;
mod parse;
mod settings;
mod warp;

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cudarc::driver::sys::{
    self, CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr, CUevent, CUfunction, CUgraph, CUgraphExec,
    CUgraphNode, CUjit_option, CUmodule, CUresult, CUstream, CUstreamCaptureMode, CUstreamCaptureStatus,
};
use parking_lot::Mutex;

use CUresult::*;
use card::{Card, Event, Object, Stream};
use settings::SETTINGS;

type Outcome<T = ()> = Result<T, CUresult>;

static INITIALISED: AtomicBool = AtomicBool::new(false);

/// How often each function has been called.
static CALLS: Mutex<BTreeMap<&str, usize>> = Mutex::new(BTreeMap::new());

/// For tests: how often the function of this name has been called.
#[unsafe(no_mangle)]
pub unsafe extern "system" fn stand_in_calls(name: *const c_char) -> usize {
    // SAFETY: the name ends in a zero.
    CALLS.lock().get(&*unsafe { CStr::from_ptr(name) }.to_string_lossy()).copied().unwrap_or(0)
}

/// For tests: the commands on a stream of the current card that have not run.
#[unsafe(no_mangle)]
pub extern "system" fn stand_in_queued(stream: CUstream) -> usize {
    Card::current().and_then(|card| card.stream(stream.addr())).unwrap().queued()
}

/// Reports a mistake of the caller's.
fn object(status: CUresult, why: impl std::fmt::Display) -> CUresult {
    eprintln!("stand-in driver: {why}");
    status
}

/// Exports functions, each with cudarc's signature for it.
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        const _: unsafe fn($($type),*) -> CUresult = sys::$name;

        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, clippy::redundant_closure_call)]
        pub unsafe extern "system" fn $name($($argument: $type),*) -> CUresult {
            *CALLS.lock().entry(stringify!($name)).or_default() += 1;
            // SAFETY: a body follows only the pointers that NVIDIA's contract for its function makes valid.
            (|| -> Outcome { unsafe { $body }; Ok(()) })().err().unwrap_or(CUDA_SUCCESS)
        }
    )*};
}

fn card(device: CUdevice) -> Outcome<&'static Card> {
    if !INITIALISED.load(Ordering::Relaxed) {
        return Err(object(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not been called"));
    }
    card::CARDS.get(device as usize).ok_or(CUDA_ERROR_INVALID_DEVICE)
}

fn visible() -> Vec<CUdevice> {
    let all = 0..card::CARDS.len() as CUdevice;
    match std::env::var("CUDA_VISIBLE_DEVICES") {
        Ok(list) => {
            list.split(',').map_while(|entry| entry.parse().ok().filter(|card| all.contains(card))).collect()
        }
        Err(_) => all.collect(),
    }
}

fn handle<T>(number: usize) -> *mut T {
    std::ptr::without_provenance_mut(number)
}

export! {
    fn cuDriverGetVersion(version: *mut c_int) {
        *version = SETTINGS.version;
    }

    fn cuInit(flags: c_uint) {
        assert_eq!(flags, 0);
        SETTINGS.start?;
        INITIALISED.store(true, Ordering::Relaxed);
    }

    fn cuGetErrorName(status: CUresult, name: *mut *const c_char) {
        *name = format!("{status:?}\0").leak().as_ptr().cast();
    }

    fn cuDeviceGetCount(count: *mut c_int) {
        *count = card(0).map(|_| visible().len() as c_int)?;
    }

    fn cuDeviceGet(device: *mut CUdevice, ordinal: c_int) {
        *device = card(0).and(visible().get(ordinal as usize).copied().ok_or(CUDA_ERROR_INVALID_DEVICE))?;
    }

    fn cuDeviceGetName(name: *mut c_char, length: c_int, device: CUdevice) {
        let text = format!("Stand-in card {}\0", card(device)?.number);
        name.copy_from(text.as_ptr().cast(), text.len().min(length as usize));
    }

    fn cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice) {
        use CUdevice_attribute::*;
        let card = card(device)?;
        *value = match attribute {
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => card.architecture / 10,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => card.architecture % 10,
            CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK => execute::MAX_THREADS as u32,
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK => parse::MAX_SHARED_BYTES as u32,
            CU_DEVICE_ATTRIBUTE_PCI_BUS_ID => 1 + card.number as u32,
            CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID | CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID | CU_DEVICE_ATTRIBUTE_INTEGRATED => 0,
            _ => return Err(object(CUDA_ERROR_INVALID_VALUE, format!("{attribute:?} is not known here"))),
        } as c_int;
    }

    fn cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice) {
        *bytes = card(device).map(|_| SETTINGS.memory)?;
    }

    fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice) {
        card(device)?.retain();
        *context = handle(device as usize + 1);
    }

    fn cuDevicePrimaryCtxRelease_v2(device: CUdevice) {
        card(device)?.release();
    }

    fn cuCtxPushCurrent_v2(context: CUcontext) {
        card(context.addr() as CUdevice - 1)?.push()?;
    }

    fn cuCtxPopCurrent_v2(context: *mut CUcontext) {
        *context = handle(Card::pop()?.number + 1);
    }

    fn cuCtxSynchronize() {
        Card::current()?.synchronize()?;
    }

    fn cuModuleLoadDataEx(
        module: *mut CUmodule,
        image: *const c_void,
        count: c_uint,
        options: *mut CUjit_option,
        values: *mut *mut c_void
    ) {
        let card = Card::current()?;
        let option = |wanted| (0..count as usize).find(|&index| *options.add(index) == wanted).map(|index| *values.add(index));
        let kernels = parse::module(&CStr::from_ptr(image.cast()).to_string_lossy(), card.architecture).map_err(|complaint| {
            let log = option(CUjit_option::CU_JIT_ERROR_LOG_BUFFER);
            if let Some((log, size)) = log.zip(option(CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)) {
                let text = format!("{complaint:.room$}\0", room = size.addr() - 1);
                log.copy_from(text.as_ptr().cast(), text.len());
            }
            CUDA_ERROR_INVALID_PTX
        })?;
        *module = handle(card.add(Object::Module(kernels.into_iter().map(Arc::new).collect())));
    }

    fn cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char) {
        let (kernels, name) = (Card::current()?.module(module.addr())?, CStr::from_ptr(name).to_string_lossy());
        let index = kernels.iter().position(|kernel| kernel.name == name).ok_or(CUDA_ERROR_NOT_FOUND)?;
        *function = handle(module.addr() << 16 | index);
    }

    fn cuModuleUnload(module: CUmodule) {
        Card::free(module.addr())?;
    }

    fn cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize) {
        *address = Card::current()?.allocate(bytes)?;
    }

    fn cuMemFree_v2(address: CUdeviceptr) {
        let (number, 0) = memory::locate(address) else {
            return Err(object(CUDA_ERROR_INVALID_VALUE, "this is not the start of an allocation"));
        };
        Card::free(number)?;
    }

    fn cuMemsetD32Async(address: CUdeviceptr, bits: c_uint, words: usize, stream: CUstream) {
        Card::current()?.stream(stream.addr())?.queue(move |card| memory::write(card, address, &vec![bits; words]));
    }

    fn cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream) {
        let words = bytemuck::pod_collect_to_vec(std::slice::from_raw_parts(from.cast::<u8>(), bytes));
        Card::current()?.stream(stream.addr())?.queue(move |card| memory::write(card, to, &words));
    }

    fn cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream) {
        if to.abs_diff(from) < bytes as u64 {
            return Err(object(CUDA_ERROR_INVALID_VALUE, "a copy overlaps itself"));
        }
        Card::current()?.stream(stream.addr())?.queue(move |card| memory::write(card, to, &memory::read(card, from, bytes)?));
    }

    fn cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream) {
        let card = Card::current()?;
        card.may_block("a copy to the host");
        card.stream(stream.addr())?.finish(card);
        card.health()?;
        to.copy_from(memory::read(card, from, bytes)?.as_ptr().cast(), bytes);
        card.count_download();
    }

    fn cuStreamCreate(stream: *mut CUstream, _flags: c_uint) {
        *stream = handle(Card::current()?.add(Object::Stream(Arc::new(Stream::default()))));
    }

    fn cuStreamWaitEvent(stream: CUstream, event: CUevent, _flags: c_uint) {
        let card = Card::current()?;
        card.event(event.addr())?.hold_up(&*card.stream(stream.addr())?);
    }

    // It only sets what `cuStreamIsCapturing` says.
    fn cuStreamBeginCapture_v2(stream: CUstream, _mode: CUstreamCaptureMode) {
        Card::current()?.stream(stream.addr())?.is_capturing.store(true, Ordering::Relaxed);
    }

    fn cuStreamIsCapturing(stream: CUstream, status: *mut CUstreamCaptureStatus) {
        *status.cast::<c_uint>() = Card::current()?.stream(stream.addr())?.is_capturing.load(Ordering::Relaxed).into();
    }

    fn cuStreamDestroy_v2(stream: CUstream) {
        Card::free(stream.addr())?;
    }

    fn cuEventCreate(event: *mut CUevent, _flags: c_uint) {
        *event = handle(Card::current()?.add(Object::Event(Arc::new(Event::default()))));
    }

    fn cuEventRecord(event: CUevent, stream: CUstream) {
        let card = Card::current()?;
        card.event(event.addr())?.record(card.stream(stream.addr())?);
    }

    fn cuEventQuery(event: CUevent) {
        let card = Card::current()?;
        card.event(event.addr())?.poll(card)?;
    }

    fn cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent) {
        let card = Card::current()?;
        let elapsed = card.event(end.addr())?.time()? - card.event(start.addr())?.time()?;
        *milliseconds = 1e3 * elapsed.as_secs_f32();
    }

    fn cuEventDestroy_v2(event: CUevent) {
        Card::free(event.addr())?;
    }

    fn cuLaunchKernel(
        function: CUfunction,
        x: c_uint,
        y: c_uint,
        z: c_uint,
        threads: c_uint,
        rows: c_uint,
        layers: c_uint,
        shared_bytes: c_uint,
        stream: CUstream,
        parameters: *mut *mut c_void,
        extra: *mut *mut c_void
    ) {
        let (card, shape) = (Card::current()?, [x, y, z, threads, rows, layers, shared_bytes]);
        card.launch(&*card.stream(stream.addr())?, launch(card, function, shape, parameters, extra)?)?;
    }

    fn cuGraphCreate(graph: *mut CUgraph, _flags: c_uint) {
        *graph = handle(Card::current()?.add(Object::Graph(Arc::default())));
    }

    // Nodes are numbered from 1.
    fn cuGraphAddKernelNode(
        node: *mut CUgraphNode,
        graph: CUgraph,
        before: *const CUgraphNode,
        count: usize,
        given: *const sys::CUDA_KERNEL_NODE_PARAMS
    ) {
        let (card, given) = (Card::current()?, *given);
        let graph = card.graph(graph.addr())?;
        let mut nodes = graph.lock();
        if !(0..count).map(|index| (*before.add(index)).addr()).eq((!nodes.is_empty()).then_some(nodes.len())) {
            return Err(object(CUDA_ERROR_INVALID_VALUE, "a node does not wait for the one before it"));
        }
        let shape = [given.gridDimX, given.gridDimY, given.gridDimZ, given.blockDimX, given.blockDimY, given.blockDimZ, given.sharedMemBytes];
        nodes.push(launch(card, given.func, shape, given.kernelParams, given.extra)?);
        *node = handle(nodes.len());
    }

    fn cuGraphDestroy(graph: CUgraph) {
        Card::free(graph.addr())?;
    }

    fn cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, _flags: u64) {
        let card = Card::current()?;
        if SETTINGS.graphs.as_deref() == Some("refused") {
            return Err(CUDA_ERROR_NOT_SUPPORTED);
        }
        let nodes = card.graph(graph.addr())?.lock().clone();
        *executable = handle(card.add(Object::Executable(nodes)));
    }

    fn cuGraphLaunch(executable: CUgraphExec, stream: CUstream) {
        let card = Card::current()?;
        if SETTINGS.graphs.as_deref() == Some("crash") {
            return Err(CUDA_ERROR_LAUNCH_FAILED);
        }
        card.replay(&*card.stream(stream.addr())?, &card.executable(executable.addr())?)?;
    }

    fn cuGraphExecDestroy(executable: CUgraphExec) {
        Card::free(executable.addr())?;
    }
}

/// Checks a launch's grid, block and shared bytes, and copies its arguments.
unsafe fn launch(
    card: &Card,
    function: CUfunction,
    [x, y, z, threads, rows, layers, shared_bytes]: [c_uint; 7],
    parameters: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> Outcome<execute::Launch> {
    let kernel = card.module(function.addr() >> 16)?[function.addr() & 0xffff].clone();
    let is_plain = [z, rows, layers] == [1; 3] && shared_bytes == 0 && extra.is_null();
    if !is_plain
        || x == 0
        || !(1..=65_535).contains(&y)
        || !(1..=kernel.max_threads).contains(&(threads as usize))
    {
        return Err(object(
            CUDA_ERROR_INVALID_VALUE,
            format!("{} cannot be launched in that shape", kernel.name),
        ));
    }
    let mut arguments = Vec::new();
    for (index, parameter) in kernel.parameters.iter().enumerate() {
        arguments.resize(parameter.start, 0);
        // SAFETY: a launch has a pointer to each of its kernel's parameters.
        arguments.extend(unsafe {
            std::slice::from_raw_parts((*parameters.add(index)).cast::<u8>(), parameter.len())
        });
    }
    Ok(execute::Launch { kernel, grid: [x, y], threads, arguments: bytemuck::pod_collect_to_vec(&arguments) })
}
