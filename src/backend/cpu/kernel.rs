//! What a CPU kernel is: independent tasks that write separate parts of a node's outputs.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};

use super::vector::{prefetch, prefetch_run, store_first};

/// What kernels size their tiles and tasks by.
#[derive(Clone, Copy, Debug)]
pub(super) struct Machine {
    level: Level,
    /// The `f32`s in a vector.
    pub lanes: usize,
    pub threads: usize,
}

impl Machine {
    pub fn new(level: Level, threads: usize) -> Self {
        fn lanes<S: Simd>(_: S) -> usize {
            S::f32s::LEN
        }
        Self { level, lanes: dispatch!(level, simd => lanes(simd)), threads }
    }

    /// Into how many parts to cut each of `tasks`, so that threads finish together. At most `most`.
    pub fn parts(self, tasks: usize, most: usize) -> usize {
        let wanted = if self.threads == 1 { 1 } else { 4 * self.threads };
        wanted.div_ceil(tasks).clamp(1, most.max(1))
    }

    pub fn step<K: Kernel>(self, kernel: K) -> Step {
        Step {
            tasks: kernel.tasks(),
            scratch: kernel.scratch(),
            run: Box::new(move |task| dispatch!(self.level, simd => kernel.run(simd, task))),
        }
    }
}

/// Whether the instruction set has 32 vector registers rather than 16.
#[inline(always)]
pub(super) const fn has_32_registers(lanes: usize) -> bool {
    lanes == 16 || cfg!(target_arch = "aarch64")
}

/// # Safety
///
/// Together the tasks write every element of every output, and no two of them write the same one. Only a task that
/// [has been told to stop](Task::should_stop) may leave some out.
pub(super) unsafe trait Kernel: Send + Sync + 'static {
    fn tasks(&self) -> usize;

    /// The words of scratch memory that one task needs.
    fn scratch(&self) -> usize {
        0
    }

    fn run<S: Simd>(&self, simd: S, task: Task<'_>);
}

/// A kernel, fixed to an instruction set.
pub(super) struct Step {
    pub tasks: usize,
    pub scratch: usize,
    pub run: Box<dyn Fn(Task<'_>) + Send + Sync>,
}

impl Step {
    /// From the step for one image, which has up to four inputs and one output, to the step for a batch.
    pub fn for_each_image(self, batch: usize) -> Self {
        let Self { tasks, scratch, run } = self;
        let run = move |task: Task<'_>| {
            let (n, mut inputs) = (task.index / tasks, [&[][..]; 4]);
            for (own, all) in inputs.iter_mut().zip(task.inputs) {
                *own = &all[part_of(n, batch, all.len())];
            }
            let (inputs, output) = (&inputs[..task.inputs.len()], task.outputs[0]);
            let outputs = &[output.part(part_of(n, batch, output.words))];
            run(Task {
                index: task.index % tasks,
                inputs,
                outputs,
                scratch: task.scratch,
                should_stop: task.should_stop,
            });
        };
        Self { tasks: batch * tasks, scratch, run: Box::new(run) }
    }
}

pub(super) struct Task<'a> {
    pub index: usize,
    pub inputs: &'a [&'a [f32]],
    pub outputs: &'a [Output],
    /// Aligned to a cache line. It holds whatever an earlier task left.
    pub scratch: &'a mut [f32],
    /// A task that can last for seconds asks now and then, and returns if so. The run then gives no result.
    pub should_stop: &'a dyn Fn() -> bool,
}

impl Task<'_> {
    /// The task's coordinates in a grid of these sides, last axis fastest.
    #[inline(always)]
    pub fn position<const AXES: usize>(&self, sides: [usize; AXES]) -> [usize; AXES] {
        let mut position = [0; AXES];
        let mut rest = self.index;
        for axis in (0..AXES).rev() {
            (position[axis], rest) = (rest % sides[axis], rest / sides[axis]);
        }
        position
    }
}

/// The `index`th run of `length` in `0..total`.
#[inline(always)]
pub(super) fn run_of(index: usize, length: usize, total: usize) -> Range<usize> {
    index * length..((index + 1) * length).min(total)
}

/// The `index`th of `parts` nearly equal parts of `0..total`.
#[inline(always)]
pub(super) fn part_of(index: usize, parts: usize, total: usize) -> Range<usize> {
    index * total / parts..(index + 1) * total / parts
}

/// An output that all tasks write at once. It cannot be read, since it may be uninitialised.
#[derive(Clone, Copy)]
pub(super) struct Output {
    start: *mut f32,
    words: usize,
}

impl Output {
    /// # Safety
    ///
    /// While the result lives, `start` is valid for writing `words` values, and only the tasks of one
    /// [`Kernel`] touch them.
    pub unsafe fn new(start: *mut f32, words: usize) -> Self {
        Self { start, words }
    }

    #[inline(always)]
    pub fn part(self, words: Range<usize>) -> Self {
        Self { words: words.len(), start: self.pointer(words) }
    }

    /// The start of these words, for a kernel that writes some of them itself.
    #[inline(always)]
    pub fn pointer(&self, words: Range<usize>) -> *mut f32 {
        assert!(words.start <= words.end && words.end <= self.words);
        self.start.wrapping_add(words.start)
    }

    #[inline(always)]
    pub fn write(&self, at: usize, values: &[f32]) {
        assert!(at <= self.words && values.len() <= self.words - at);
        // SAFETY: the range is within the output, as just checked, and by `Kernel`'s contract no other
        // task touches it. No reference to an output exists, so `values` cannot overlap it.
        unsafe { self.start.add(at).copy_from_nonoverlapping(values.as_ptr(), values.len()) }
    }

    /// For a long run, which the system's routine clears without first reading it.
    #[inline(always)]
    pub fn clear(&self, words: Range<usize>) {
        let part = self.part(words);
        // SAFETY: as in `write`, and zero bits are an `f32`.
        unsafe { part.start.write_bytes(0, part.words) }
    }

    /// Fetches the lines that a later write will need: a store that misses holds up all those behind it.
    #[inline(always)]
    pub fn prefetch(&self, at: usize, words: usize) {
        prefetch_run(self.start, at, words);
    }

    #[inline(always)]
    pub fn prefetch_line(&self, at: usize) {
        prefetch(self.start, at);
    }

    /// Writes as many lanes as fit in `room`.
    #[inline(always)]
    pub fn store<S: Simd>(&self, at: usize, vector: S::f32s, room: usize) {
        if room >= S::f32s::LEN {
            self.write(at, vector.as_slice());
        } else {
            // SAFETY: as in `write`; `pointer` checks the range.
            unsafe { store_first::<S>(vector, self.pointer(at..at + room), room) }
        }
    }
}
