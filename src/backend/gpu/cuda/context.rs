//! A card's context, and the memory and compiled kernels that live in it.

use std::ffi::{CString, c_uint, c_void};
use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cudarc::driver::sys::{CUcontext, CUdevice, CUdeviceptr, CUfunction, CUjit_option, CUmodule};

use super::api::{Api, Status, call};
use super::ptx::Kernel;
use crate::base::error::{Error, Result};

/// One of the driver's handles.
#[derive(Clone, Copy)]
pub(super) struct Handle<T>(pub T);

// SAFETY: the driver is thread-safe, and its handles are only ever passed back to it.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

/// The card's primary context, which other libraries in the process share. One of our own would cost hundreds of
/// megabytes.
pub(super) struct Context {
    pub api: &'static Api,
    device: CUdevice,
    raw: Handle<CUcontext>,
    abandoned: AtomicBool,
}

/// While this lives, a context is the thread's current one. The caller's comes back afterwards.
pub(super) struct Current<'a>(&'a Context, PhantomData<*mut ()>);

/// Something that is given back to its context when it is dropped.
pub(super) struct Owned<T: Copy> {
    pub context: Arc<Context>,
    pub raw: Handle<T>,
    release: unsafe extern "system" fn(T) -> Status,
}

pub(super) struct Memory {
    start: Owned<CUdeviceptr>,
    pub words: usize,
}

/// Some of a card's memory.
#[derive(Clone, Copy)]
pub struct Span {
    pub(super) address: CUdeviceptr,
    pub(super) words: usize,
}

pub(super) struct Function {
    pub raw: Handle<CUfunction>,
    /// Without its text.
    pub kernel: Kernel,
    _module: Owned<CUmodule>,
}

impl Context {
    pub fn retain(api: &'static Api, device: CUdevice) -> Result<Arc<Self>> {
        let mut raw = null_mut();
        // SAFETY: it writes one handle.
        unsafe { call!(api, cuDevicePrimaryCtxRetain(&raw mut raw, device)) }?;
        Ok(Arc::new(Self { api, device, raw: Handle(raw), abandoned: AtomicBool::new(false) }))
    }

    pub fn enter(&self) -> Result<Current<'_>> {
        self.is_answering()?;
        // SAFETY: the context is retained.
        unsafe { call!(self.api, cuCtxPushCurrent_v2(self.raw.0)) }.map(|()| Current(self, PhantomData))
    }

    pub fn is_answering(&self) -> Result<()> {
        if self.abandoned.load(Ordering::Relaxed) { Err(stopped()) } else { Ok(()) }
    }

    /// Gives up on a card that has hung. Nothing is freed afterwards, since freeing would wait for it.
    pub fn abandon(&self) -> Error {
        self.abandoned.store(true, Ordering::Relaxed);
        stopped()
    }

    /// Keeps what `create` writes over `empty`.
    ///
    /// # Safety
    ///
    /// `release` must be the function that frees it.
    pub unsafe fn own<T: Copy>(
        self: &Arc<Self>,
        mut empty: T,
        create: impl FnOnce(*mut T) -> Result<()>,
        release: unsafe extern "system" fn(T) -> Status,
    ) -> Result<Owned<T>> {
        let _current = self.enter()?;
        create(&raw mut empty)?;
        Ok(Owned { context: self.clone(), raw: Handle(empty), release })
    }

    /// Its content is undefined.
    pub fn allocate(self: &Arc<Self>, words: usize) -> Result<Memory> {
        let (api, bytes) = (self.api, 4 * words.max(1));
        // SAFETY: it writes one address, which `cuMemFree` frees.
        let start =
            unsafe { self.own(0, |start| call!(api, cuMemAlloc_v2(start, bytes)), api.cuMemFree_v2) }?;
        Ok(Memory { start, words })
    }

    /// Has the driver compile a kernel for this card. It keeps what it has compiled in a cache of its own.
    pub fn compile(self: &Arc<Self>, mut kernel: Kernel) -> Result<Function> {
        let terminated = |text: String| CString::new(text).map_err(|error| Error::device(error.to_string()));
        let (ptx, name) = (terminated(std::mem::take(&mut kernel.ptx))?, terminated(kernel.name.clone())?);
        let (api, mut log) = (self.api, [0_u8; 1024]);
        let mut options =
            [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values: [*mut c_void; 2] =
            [log.as_mut_ptr().cast(), std::ptr::without_provenance_mut(log.len())];
        let (count, options, values) = (options.len() as c_uint, options.as_mut_ptr(), values.as_mut_ptr());
        // SAFETY: the text ends in a zero, each option has its value, and the log's size is given.
        // `cuModuleUnload` frees the module.
        let module = unsafe {
            let load =
                |module| call!(api, cuModuleLoadDataEx(module, ptx.as_ptr().cast(), count, options, values));
            self.own(null_mut(), load, api.cuModuleUnload)
        };
        let module = module.map_err(|error| match text(&log).lines().next() {
            Some(complaint) => error.because(complaint).within(&kernel.name),
            None => error.within(&kernel.name),
        })?;
        let (mut raw, _current) = (null_mut(), self.enter()?);
        // SAFETY: the module is loaded, the name ends in a zero, and it writes one handle.
        unsafe { call!(api, cuModuleGetFunction(&raw mut raw, module.raw.0, name.as_ptr())) }?;
        Ok(Function { raw: Handle(raw), kernel, _module: module })
    }
}

fn stopped() -> Error {
    Error::device("the GPU has stopped answering").with_help("restart the machine, or use the `cpu` backend")
}

/// What the driver wrote into a buffer of zeros.
pub(super) fn text(buffer: &[u8]) -> String {
    String::from_utf8_lossy(buffer.split(|&byte| byte == 0).next().unwrap_or_default()).trim().to_owned()
}

impl Span {
    /// Another library's memory.
    ///
    /// # Safety
    ///
    /// It must be on the card that it is used with, start at a multiple of 4 bytes, and be neither freed nor reused
    /// before the work that was queued on it is done.
    pub unsafe fn new(address: u64, words: usize) -> Self {
        Self { address, words }
    }

    /// Where it starts.
    pub fn address(self) -> u64 {
        self.address
    }

    /// Its length.
    pub fn words(self) -> usize {
        self.words
    }

    pub(super) fn part(self, words: &Range<usize>) -> Result<Self> {
        if words.end > self.words {
            return Err(Error::device(format!("words {words:?} are outside a buffer of {}", self.words)));
        }
        Ok(Self { address: self.address + 4 * words.start as u64, words: words.len() })
    }
}

impl Memory {
    pub fn span(&self) -> Span {
        Span { address: self.start.raw.0, words: self.words }
    }
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        let mut popped = null_mut();
        // SAFETY: it writes one handle. This thread pushed the context, as `Current` is not `Send`.
        unsafe { (self.0.api.cuCtxPopCurrent_v2)(&raw mut popped) };
    }
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        if let Ok(_current) = self.context.enter() {
            // SAFETY: `own` was told that this frees it, and it is freed once. A lost card fails, to no harm.
            unsafe { (self.release)(self.raw.0) };
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !*self.abandoned.get_mut() {
            // SAFETY: it was retained once, and all that was made in it has been freed.
            unsafe { (self.api.cuDevicePrimaryCtxRelease)(self.device) };
        }
    }
}
