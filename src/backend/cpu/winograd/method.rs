//! Whether a layer takes Winograd's form, and how its weights are kept.
//!
//! Stored at the points, weights are up to sixteen times as large. *Lean* ones stay as they are, and a task works
//! out each panel as it needs it. That costs little if the task has most of the layer's tiles, as on small maps,
//! which are also where the large weights are.

use super::product::{VECTORS, unit};
use crate::backend::cpu::kernel::Machine;
use crate::op::packing::{Order, Packing};
use crate::op::winograd::Winograd;

/// The time, in multiply-adds, of moving a value through a transform: for planes, and with channels last, where the direct
/// kernel multiplies faster.
const TRANSFORM: [f64; 2] = [14.0, 28.0];
/// That of gathering an element of a window for that kernel.
const GATHER: f64 = 8.0;
/// That of blending one word of lean weights: from the last cache, and from main memory for more words than that holds.
const BLEND: [f64; 2] = [3.0, 8.0];
const CACHED_WORDS: usize = 5 << 20;
/// What a further word of weights must save in each run, to be worth its memory and loading. The networks that keep their
/// planes have far more such layers.
const WORD: [f64; 2] = [40.0, 20.0];
/// How much longer all this takes beside the kernel for channels last if there are strides, whose patches are several times as large.
const STRIDED: f64 = 1.6;
/// The most further words in a layer. Without a limit, large frames would add a gigabyte to FlowNet2 for little gain.
const MOST_GROWTH: f64 = 4e6;

pub(in crate::backend::cpu) fn packing(
    form: &Winograd,
    lean: bool,
    Machine { lanes, .. }: Machine,
) -> Packing {
    let packing = form.packing(VECTORS * lanes, lanes);
    if lean { Packing { order: Order::Taps { multiple: lanes }, ..packing } } else { packing }
}

/// Whether its output is beyond the second caches of a few cores.
pub(super) fn is_large(Winograd { gemm, .. }: &Winograd) -> bool {
    gemm.y.out * gemm.x.out * gemm.group_outputs >= 1 << 19
}

/// The tiles of a task. A longer run reads the weights less often, and a shorter one keeps its slots in a nearer cache.
pub(super) fn longest_run(form: &Winograd, lean: bool, has_channels_last: bool) -> usize {
    match form.depth().max(form.gemm.results()) {
        _ if lean && has_channels_last => 64,
        _ if lean => 132,
        ..=128 if !has_channels_last => 96,
        ..=128 if is_large(form) => 24,
        _ => 48,
    }
}

/// By point and then remainder.
pub(super) fn terms(form: &Winograd) -> Vec<Vec<(usize, f32)>> {
    let remainders = form.remainders();
    (0..form.points() * remainders).map(|index| form.terms(index / remainders, index % remainders)).collect()
}

/// The methods, with the one that should be best first. The number of threads has no say, so it changes no result.
pub(in crate::backend::cpu) fn ranked(
    form: &Winograd,
    has_channels_last: bool,
    Machine { lanes, .. }: Machine,
) -> Vec<&'static str> {
    let (gemm, [rows, columns], terms) = (form.gemm, form.tiles(), terms(form));
    let channels = gemm.group_channels.next_multiple_of(lanes) as f64;
    let results = gemm.results().next_multiple_of(VECTORS * lanes) as f64;
    let depth = terms.iter().filter(|terms| !terms.is_empty()).count() as f64 * channels;
    let tiles = (rows * columns).next_multiple_of(unit(lanes)) as f64;
    let [transform, word] = [TRANSFORM, WORD].map(|costs| costs[usize::from(has_channels_last)]);
    let slowness = if has_channels_last && form.remainders() > 1 { STRIDED } else { 1.0 };
    let either = slowness * tiles * (depth * results + transform * (depth + form.points() as f64 * results));

    let blend = BLEND[usize::from(gemm.taps() * gemm.group_channels * gemm.results() > CACHED_WORDS)];
    let blended = terms.iter().map(Vec::len).sum::<usize>()
        * (rows * columns).div_ceil(longest_run(form, true, has_channels_last));
    let growth = if form.growth() > MOST_GROWTH { f64::INFINITY } else { form.growth() };
    let width = if has_channels_last {
        gemm.results().next_multiple_of(lanes) as f64 + GATHER
    } else {
        gemm.results() as f64
    };
    let mut methods = [
        ("direct", gemm.products() / gemm.results() as f64 * width),
        ("winograd", either + word * growth / gemm.batch as f64),
        ("winograd-lean", either + blend * blended as f64 * channels * results),
    ];
    methods.sort_by(|a, b| a.1.total_cmp(&b.1));
    methods.map(|(name, _)| name).into()
}
