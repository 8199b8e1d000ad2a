//! Runs a launch: blocks side by side, a block's warps in turn from barrier to barrier, and a warp's threads in step.

use std::array::from_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use cudarc::driver::sys::CUresult::CUDA_ERROR_ILLEGAL_ADDRESS;
use parking_lot::Mutex;

use crate::arithmetic::{LANES, Lane, Row};
use crate::card::Card;
use crate::memory::{Global, Shared, words};
use crate::parse::{Access, Action, Kernel, Space};
use crate::settings::{SETTINGS, names};
use crate::{Outcome, object};

pub const MAX_THREADS: usize = 1024;
/// The special registers, in the order of their rows.
pub const SPECIALS: [&str; 8] =
    ["%tid.x", "%ntid.x", "%ctaid.x", "%ctaid.y", "%ctaid.z", "%nctaid.x", "%nctaid.y", "%nctaid.z"];

/// Registers between launches. What an earlier kernel left in them is as arbitrary as on a card.
static SPARE: Mutex<Vec<Vec<Row>>> = Mutex::new(Vec::new());

type Checked<T = ()> = Result<T, String>;

#[derive(Clone)]
pub struct Launch {
    pub kernel: Arc<Kernel>,
    pub grid: [u32; 2],
    pub threads: u32,
    pub arguments: Vec<u32>,
}

/// Threads that are at the same instruction.
#[derive(Clone, Copy)]
struct Path {
    at: usize,
    mask: u32,
}

struct Warp {
    first_thread: u32,
    rows: Vec<Row>,
    /// Of all its threads, whether or not they have returned.
    mask: u32,
}

struct Worker<'a> {
    launch: &'a Launch,
    global: Global<'a>,
    shared: Shared,
    /// Registers with this kernel's constants in them.
    idle: Vec<Vec<Row>>,
    /// An injected fault: the factor on what is stored to global memory.
    distortion: Option<f32>,
}

impl Launch {
    pub fn run(&self, card: &Card) -> Outcome {
        let (blocks, next) = (self.grid[0] * self.grid[1], AtomicU32::new(0));
        let faults = [(&SETTINGS.wrong, 1.05), (&SETTINGS.nan, f32::NAN)];
        let distortion =
            faults.iter().find(|(setting, _)| names(setting, &self.kernel.name)).map(|(_, factor)| *factor);
        let work = || {
            let mut worker = Worker {
                launch: self,
                global: Global::new(card),
                shared: Shared::new(0),
                idle: Vec::new(),
                distortion,
            };
            let mut own =
                std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&taken| taken < blocks);
            // Backwards, since a card promises no order.
            let done = own.try_for_each(|taken| worker.block(blocks - 1 - taken));
            SPARE.lock().append(&mut worker.idle);
            done
        };
        let workers = std::thread::available_parallelism().map_or(1, usize::from).min(blocks as usize / 2);
        let done = std::thread::scope(|scope| {
            let others: Vec<_> = (1..workers).map(|_| scope.spawn(work)).collect();
            others.into_iter().fold(work(), |done, other| done.and(other.join().unwrap()))
        });
        done.map_err(|why| object(CUDA_ERROR_ILLEGAL_ADDRESS, format!("{}: {why}", self.kernel.name)))
    }
}

impl Worker<'_> {
    fn block(&mut self, number: u32) -> Checked {
        let Launch { kernel, threads, .. } = self.launch;
        self.shared = Shared::new(kernel.shared_bytes);
        let (mut waiting, mut barriers) = (Vec::new(), Vec::new());
        for first_thread in (0..*threads).step_by(LANES) {
            let warp = self.warp(number, first_thread);
            barriers.push(self.advance(warp, 0, &mut waiting)?);
        }
        while let Some(&barrier) = barriers.iter().flatten().next() {
            if barriers.iter().any(|&other| other != Some(barrier)) {
                return Err("only some warps reach a barrier".into());
            }
            self.shared.barrier();
            let resumed = std::mem::take(&mut waiting).into_iter();
            barriers =
                resumed.map(|warp| self.advance(warp, barrier + 1, &mut waiting)).collect::<Checked<_>>()?;
        }
        Ok(())
    }

    fn warp(&mut self, block: u32, first_thread: u32) -> Warp {
        let Launch { ref kernel, grid: [x, y], threads, .. } = *self.launch;
        let mut rows = self.idle.pop().unwrap_or_else(|| {
            let mut rows = SPARE.lock().pop().unwrap_or_default();
            rows.resize(rows.len().max(kernel.rows), [u32::MAX; LANES]);
            kernel.constants.iter().for_each(|&(row, bits)| rows[row] = [bits; LANES]);
            rows
        });
        rows[0] = from_fn(|lane| first_thread + lane as u32);
        rows[1..SPECIALS.len()]
            .copy_from_slice(&[threads, block % x, block / x, 0, x, y, 1].map(|value| [value; LANES]));
        Warp { first_thread, rows, mask: !u32::MAX.unbounded_shl(threads - first_thread) }
    }

    /// Runs a warp to its end, or to a barrier, which it gives, and where the warp then waits.
    fn advance(&mut self, mut warp: Warp, start: usize, waiting: &mut Vec<Warp>) -> Checked<Option<usize>> {
        let instructions = &self.launch.kernel.instructions;
        // The earliest runs first, so that paths meet again. It is the last of these.
        let mut paths = vec![Path { at: start, mask: warp.mask }];
        while let Some(mut path) = paths.pop() {
            loop {
                while let Some(other) = paths.pop_if(|other| other.at == path.at) {
                    path.mask |= other.mask;
                }
                let instruction = instructions.get(path.at).ok_or("it runs past its end")?;
                let mask = path.mask
                    & instruction.guard.map_or(u32::MAX, |(row, wanted)| holds(&warp.rows[row], wanted));
                path.at += 1;
                match &instruction.action {
                    _ if mask == 0 => {}
                    Action::Together(_) | Action::LoadMatrices(..) if mask != u32::MAX => {
                        return Err(format!("{}: only some threads of a warp reach it", instruction.text));
                    }
                    &Action::LoadMatrices(ref access, is_transposed) => {
                        self.load_matrices(access, is_transposed, &mut warp)
                            .map_err(|why| format!("{}: {why}", instruction.text))?;
                    }
                    Action::Compute(compute) | Action::Together(compute) => compute(&mut warp.rows, mask),
                    Action::Access(access) => {
                        self.access(access, &mut warp, mask)
                            .map_err(|why| format!("{}: {why}", instruction.text))?;
                    }
                    Action::Barrier if mask != warp.mask => {
                        return Err("only some threads reach a barrier".into());
                    }
                    Action::Barrier => {
                        waiting.push(warp);
                        return Ok(Some(path.at - 1));
                    }
                    Action::Branch(_) | Action::Return => {
                        if let Action::Branch(at) = instruction.action {
                            paths.push(Path { at, mask });
                        }
                        paths.extend(
                            Some(Path { mask: path.mask & !mask, ..path }).filter(|rest| rest.mask != 0),
                        );
                        paths.sort_unstable_by_key(|path| std::cmp::Reverse(path.at));
                        break;
                    }
                }
            }
        }
        self.idle.push(warp.rows);
        Ok(None)
    }

    fn access(&mut self, access: &Access, warp: &mut Warp, mask: u32) -> Checked {
        match access.rows[..] {
            _ if access.is_half => self.access_halves(access, warp, mask),
            [a] => self.access_words(access, [a], warp, mask),
            [a, b] => self.access_words(access, [a, b], warp, mask),
            [a, b, c, d] => self.access_words(access, [a, b, c, d], warp, mask),
            _ => unreachable!("the parser allows no other"),
        }
    }

    fn load_matrices(&mut self, access: &Access, is_transposed: bool, warp: &mut Warp) -> Checked {
        let mut lines = [[0; 4]; LANES];
        for (lane, line) in lines.iter_mut().enumerate() {
            let address = u64::from(warp.rows[access.base][lane]).wrapping_add_signed(access.offset);
            self.shared.access(warp.first_thread + lane as u32, address, line, false)?;
        }
        for (&row, matrix) in access.rows.iter().zip(lines.chunks(8)) {
            warp.rows[row] = crate::warp::distribute(matrix, is_transposed);
        }
        Ok(())
    }

    /// Threads may write the two halves of a word of global memory side by side.
    fn access_halves(&mut self, access: &Access, warp: &mut Warp, mask: u32) -> Checked {
        let &Access { space, writes, base, offset, ref rows, .. } = access;
        let bases =
            if space == Space::Global { u64::read(&warp.rows, base) } else { warp.rows[base].map(u64::from) };
        for lane in (0..LANES).filter(|lane| mask & 1 << lane != 0) {
            let start = bases[lane].wrapping_add_signed(offset);
            if start % (2 * rows.len() as u64) != 0 {
                return Err(format!("byte {start} is not aligned"));
            }
            for (address, &row) in (start..).step_by(2).zip(rows) {
                let (shift, value) = (address % 4 * 8, &mut warp.rows[row][lane]);
                let replace = |word: u32| word & !(0xffff << shift) | (*value & 0xffff) << shift;
                match (space, writes) {
                    (Space::Shared, true) => {
                        self.shared.update(warp.first_thread + lane as u32, address & !3, replace)?
                    }
                    (Space::Global, true) => drop(self.global.at(address & !3, 1, 4)?[0].fetch_update(
                        Relaxed,
                        Relaxed,
                        |word| Some(replace(word)),
                    )),
                    (Space::Global, false) => {
                        *value = self.global.at(address & !3, 1, 4)?[0].load(Relaxed) >> shift & 0xffff
                    }
                    _ => return Err("16 bits are not loaded from there".into()),
                }
            }
        }
        Ok(())
    }

    fn access_words<const N: usize>(
        &mut self,
        access: &Access,
        rows: [usize; N],
        warp: &mut Warp,
        mask: u32,
    ) -> Checked {
        let (&Access { space, writes, base, offset, .. }, bytes) = (access, 4 * N as u64);
        if space == Space::Parameter {
            let (all, address) =
                (&self.launch.arguments, u64::from(warp.rows[base][0]).wrapping_add_signed(offset));
            for (&row, &value) in rows.iter().zip(&all[words(address, N, bytes, all.len())?]) {
                u32::write([value; LANES], &mut warp.rows, row, mask);
            }
            return Ok(());
        }
        let bases =
            if space == Space::Global { u64::read(&warp.rows, base) } else { warp.rows[base].map(u64::from) };
        for lane in (0..LANES).filter(|lane| mask & 1 << lane != 0) {
            let address = bases[lane].wrapping_add_signed(offset);
            let mut values = if writes { rows.map(|row| warp.rows[row][lane]) } else { [0; N] };
            if space == Space::Shared {
                self.shared.access(warp.first_thread + lane as u32, address, &mut values, writes)?;
            } else {
                for (word, value) in self.global.at(address, N, bytes)?.iter().zip(&mut values) {
                    match (writes, self.distortion) {
                        (false, _) => *value = word.load(Relaxed),
                        (true, None) => word.store(*value, Relaxed),
                        (true, Some(factor)) => {
                            word.store((f32::from_bits(*value) * factor).to_bits(), Relaxed)
                        }
                    }
                }
            }
            if !writes {
                rows.iter().zip(values).for_each(|(&row, value)| warp.rows[row][lane] = value);
            }
        }
        Ok(())
    }
}

/// A bit for each thread whose predicate is as wanted.
fn holds(row: &Row, wanted: bool) -> u32 {
    row.iter().enumerate().fold(0, |mask, (lane, &value)| mask | u32::from((value != 0) == wanted) << lane)
}
