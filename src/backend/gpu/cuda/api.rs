//! The driver's library, its functions, and what its errors mean.
//!
//! cudarc supplies the types, and finds the library under its unusual names. Its wrappers are not called: they panic on
//! a missing symbol, and they return an enum, for which a code from a newer driver would be undefined behaviour.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use cudarc::driver::sys::{
    self, CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr, CUevent, CUfunction, CUjit_option, CUmodule,
    CUresult, CUstream,
};

use libloading::Library;

use super::ptx::OLDEST_DRIVER;
use crate::backend::gpu::{cuda_version, gpu_out_of_memory};
use crate::base::error::{Error, Result};

/// A `CUresult`, as a number.
pub(super) type Status = c_uint;

pub(super) const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
pub(super) const UPDATE: &str = "install a current NVIDIA driver; no CUDA toolkit is needed";

macro_rules! functions {
    ($($name:ident($($argument:ty),*);)* [$($for_graphs:ident($($its_argument:ty),*);)*]) => {
        /// The last of these came with CUDA 11.4.
        #[derive(Clone, Copy)]
        #[expect(non_snake_case, reason = "they are NVIDIA's names")]
        pub(super) struct Graphs {
            $(pub $for_graphs: unsafe extern "system" fn($($its_argument),*) -> Status,)*
        }

        #[expect(non_snake_case, reason = "they are NVIDIA's names")]
        pub(super) struct Api {
            /// See [`CudaCard::driver`](crate::backend::gpu::CudaCard::driver).
            pub version: u32,
            pub cuDevicePrimaryCtxRelease: unsafe extern "system" fn(CUdevice) -> Status,
            /// Takes a `Status`, where cudarc's takes its enum.
            cuGetErrorName: unsafe extern "system" fn(Status, *mut *const c_char) -> Status,
            /// It came with CUDA 10, as capturing did. It writes a number, where cudarc's writes its enum.
            pub cuStreamIsCapturing: Option<unsafe extern "system" fn(CUstream, *mut c_uint) -> Status>,
            pub graphs: Option<Graphs>,
            $(pub $name: unsafe extern "system" fn($($argument),*) -> Status,)*
        }

        impl Api {
            fn resolve(library: &'static Library, version: u32) -> Result<Self> {
                // The compiler holds each signature against cudarc's, which are made from NVIDIA's header.
                $(let _: unsafe fn($($argument),*) -> CUresult = sys::$name;)*
                $(let _: unsafe fn($($its_argument),*) -> CUresult = sys::$for_graphs;)*
                let _: unsafe fn(CUdevice) -> CUresult = sys::cuDevicePrimaryCtxRelease_v2;
                let _: unsafe fn(CUstream, *mut sys::CUstreamCaptureStatus) -> CUresult = sys::cuStreamIsCapturing;
                // SAFETY: each field has its function's type, as just checked.
                Ok(unsafe {
                    let graphs = || Some(Graphs { $($for_graphs: symbol(library, stringify!($for_graphs)).ok()?,)* });
                    Self {
                        version,
                        graphs: graphs(),
                        // Drivers before CUDA 11 have only the second.
                        cuDevicePrimaryCtxRelease: symbol(library, "cuDevicePrimaryCtxRelease_v2")
                            .or_else(|_| symbol(library, "cuDevicePrimaryCtxRelease"))?,
                        cuGetErrorName: symbol(library, "cuGetErrorName")?,
                        cuStreamIsCapturing: symbol(library, "cuStreamIsCapturing").ok(),
                        $($name: symbol(library, stringify!($name))?,)*
                    }
                })
            }
        }
    };
}

functions! {
    cuInit(c_uint);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut CUdevice, c_int);
    cuDeviceGetName(*mut c_char, c_int, CUdevice);
    cuDeviceGetAttribute(*mut c_int, CUdevice_attribute, CUdevice);
    cuDeviceTotalMem_v2(*mut usize, CUdevice);
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
    cuCtxPushCurrent_v2(CUcontext);
    cuCtxPopCurrent_v2(*mut CUcontext);
    cuCtxSynchronize();
    cuModuleLoadDataEx(*mut CUmodule, *const c_void, c_uint, *mut CUjit_option, *mut *mut c_void);
    cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char);
    cuModuleUnload(CUmodule);
    cuMemAlloc_v2(*mut CUdeviceptr, usize);
    cuMemFree_v2(CUdeviceptr);
    cuMemsetD32Async(CUdeviceptr, c_uint, usize, CUstream);
    cuMemcpyHtoDAsync_v2(CUdeviceptr, *const c_void, usize, CUstream);
    cuMemcpyDtoDAsync_v2(CUdeviceptr, CUdeviceptr, usize, CUstream);
    cuMemcpyDtoHAsync_v2(*mut c_void, CUdeviceptr, usize, CUstream);
    cuStreamCreate(*mut CUstream, c_uint);
    cuStreamWaitEvent(CUstream, CUevent, c_uint);
    cuStreamDestroy_v2(CUstream);
    cuEventCreate(*mut CUevent, c_uint);
    cuEventRecord(CUevent, CUstream);
    cuEventQuery(CUevent);
    cuEventElapsedTime(*mut f32, CUevent, CUevent);
    cuEventDestroy_v2(CUevent);
    cuLaunchKernel(CUfunction, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, CUstream, *mut *mut c_void, *mut *mut c_void);
    [
        cuGraphCreate(*mut sys::CUgraph, c_uint);
        cuGraphAddKernelNode(*mut sys::CUgraphNode, sys::CUgraph, *const sys::CUgraphNode, usize, *const sys::CUDA_KERNEL_NODE_PARAMS);
        cuGraphDestroy(sys::CUgraph);
        cuGraphInstantiateWithFlags(*mut sys::CUgraphExec, sys::CUgraph, u64);
        cuGraphLaunch(sys::CUgraphExec, CUstream);
        cuGraphExecDestroy(sys::CUgraphExec);
    ]
}

/// `call!(api, function(arguments))`, as a `Result` that names the function. It is as unsafe as that function.
macro_rules! call {
    ($api:expr, $name:ident($($argument:expr),*)) => {
        $api.check(stringify!($name), ($api.$name)($($argument),*))
    };
}
pub(super) use call;

/// `None` if it is not installed. Its proper name goes first: cudarc starts with `libcuda.so`, which in many containers
/// is the toolkit's stub.
fn library() -> Option<Result<&'static Library>> {
    // SAFETY: loading runs the library's initialisers, which are trusted as any driver's are. `culib` is called only
    // when it will find something.
    let error = match unsafe { Library::new(LIBRARY) } {
        Ok(library) => return Some(Ok(Box::leak(Box::new(library)))),
        // SAFETY: as above.
        Err(_) if unsafe { sys::is_culib_present() } => return Some(Ok(unsafe { sys::culib() })),
        Err(error) => error,
    };
    // Linux gives the whole path of a library that it found, and the bare name of one that it did not.
    let why = std::error::Error::source(&error).map(ToString::to_string).unwrap_or_default();
    let broken = Error::device(format!("the NVIDIA driver's library cannot be loaded: {why}"));
    why.starts_with('/').then(|| Err(broken.with_help("install the NVIDIA driver again")))
}

/// # Safety
///
/// `T` must be the function's type.
unsafe fn symbol<T: Copy>(library: &'static Library, name: &str) -> Result<T> {
    // SAFETY: the caller's. The library is never unloaded, so the pointer stays valid.
    let found = unsafe { library.get::<T>(name) };
    found
        .map(|symbol| *symbol)
        .map_err(|_| Error::device(format!("the NVIDIA driver lacks `{name}`")).with_help(UPDATE))
}

impl Api {
    /// The initialised driver, or `None` if its library is not installed. It is loaded once.
    pub fn get() -> Option<Result<&'static Self>> {
        static API: OnceLock<Option<Result<Api>>> = OnceLock::new();
        let loaded = API.get_or_init(|| library().map(|library| Self::load(library?)));
        loaded.as_ref().map(|api| api.as_ref().map_err(Error::clone))
    }

    fn load(library: &'static Library) -> Result<Self> {
        let mut version: c_int = 0;
        // SAFETY: this function of this type writes one integer.
        let status = unsafe {
            symbol::<unsafe extern "system" fn(*mut c_int) -> Status>(library, "cuDriverGetVersion")?(
                &raw mut version,
            )
        };
        let version = version.max(0).cast_unsigned();
        if status != 0 {
            return Err(explain(status, &format!("cuDriverGetVersion gave error {status}")));
        }
        if version < OLDEST_DRIVER {
            let [has, needs] = [version, OLDEST_DRIVER].map(cuda_version);
            let cause = format!("the NVIDIA driver is too old: it has CUDA {has}, and {needs} is needed");
            return Err(Error::device(cause).with_help(UPDATE));
        }
        let api = Self::resolve(library, version)?;
        // SAFETY: it takes no pointer.
        unsafe { call!(api, cuInit(0)) }.map(|()| api)
    }

    pub fn check(&self, function: &str, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut name = std::ptr::null();
        // SAFETY: it writes null, or a pointer to a static string.
        let name = unsafe {
            (self.cuGetErrorName)(status, &raw mut name);
            (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy())
        };
        Err(explain(status, &format!("{function} gave {}", name.unwrap_or(format!("error {status}").into()))))
    }
}

/// The numbers are those of `CUresult` in NVIDIA's header, some of them newer than cudarc's copy.
fn explain(status: Status, detail: &str) -> Error {
    let (cause, help) = match status {
        2 => return gpu_out_of_memory(),
        3 => {
            ("CUDA does not work in this process", "a process that was forked after using CUDA cannot use it")
        }
        34 => (
            "the CUDA library that was found is the toolkit's stub, not the driver",
            "take the `stubs` folder out of LD_LIBRARY_PATH",
        ),
        46 => {
            ("another program has the card to itself", "wait for it, or see the compute mode in nvidia-smi")
        }
        100 | 101 => (
            "the NVIDIA driver finds no card",
            "see whether nvidia-smi lists one and CUDA_VISIBLE_DEVICES hides it; start a container with --gpus all",
        ),
        209 | 218 | 222 => ("the NVIDIA driver rejected a kernel's PTX", UPDATE),
        221 => (
            "the NVIDIA driver's PTX compiler is missing",
            "reinstall the driver, with libnvidia-ptxjitcompiler",
        ),
        223 => ("the NVIDIA driver's PTX compiler is turned off", "unset CUDA_DISABLE_PTX_JIT"),
        802 => ("the system's NVIDIA services are not running", "start nvidia-fabricmanager"),
        999 if detail.starts_with("cuInit") => (
            "the NVIDIA driver cannot start CUDA",
            "load the kernel module with `sudo modprobe nvidia_uvm`, or restart",
        ),
        803 | 804 => (
            "the NVIDIA driver's library and its kernel module are of different versions",
            "restart after updating the driver; in a container, remove the cuda-compat package",
        ),
        _ => ("the GPU failed or was lost", "restart, update the NVIDIA driver, or use the `cpu` backend"),
    };
    Error::device(format!("{cause} ({detail})")).with_help(help)
}
