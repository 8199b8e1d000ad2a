//! What a GPU kernel tells the planner about itself.

use std::ops::Range;

use crate::backend::gpu::program::Program;
use crate::op::layout::Layout;

/// The workgroup size of kernels without a tile. It is a multiple of every vendor's subgroup size.
pub(crate) const THREADS: usize = 128;

/// One way to run one node.
pub(crate) trait Kernel {
    /// The name by which parity, benchmarks and tuning ask for it.
    fn variant(&self) -> &'static str {
        "direct"
    }

    fn program(&self) -> Program;

    fn shared_bytes(&self) -> usize {
        0
    }

    /// The inputs that it wants in a layout other than row-major, by index.
    fn layouts(&self) -> Vec<(usize, Layout)> {
        Vec::new()
    }

    /// The size of its work along batch, channel, row and depth, in units of its own choosing.
    /// Pieces of the first three are independent; pieces of depth accumulate, in order.
    fn domain(&self) -> [usize; 4];

    fn launch(&self, piece: &Piece) -> Launch;
}

/// A box within a kernel's domain.
#[derive(Clone, Debug)]
pub(crate) struct Piece {
    pub batch: Range<usize>,
    pub channels: Range<usize>,
    pub rows: Range<usize>,
    pub depth: Range<usize>,
}

impl Piece {
    /// The workgroups that `locate` in `launch.wgsl` expects.
    pub fn workgroups(&self, width: usize, blocks: usize) -> usize {
        self.batch.len() * blocks * (self.rows.len() * width).div_ceil(THREADS)
    }
}

/// What running one piece takes.
pub(crate) struct Launch {
    pub operands: Vec<Operand>,
    /// The kernel's own members of `Params`.
    pub scalars: Vec<(&'static str, u32)>,
    pub workgroups: usize,
    /// An upper bound on one invocation's loop iterations if no loop is unrolled, counting the exits.
    pub loops: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Port {
    Input(usize),
    Output(usize),
}

/// The part of a value that a piece touches, along the axes of [`Layout::storage`]. Ranges are
/// clipped to the value, so [`ALL`] is a whole axis.
#[derive(Clone, Debug)]
pub(crate) struct Operand {
    pub name: &'static str,
    pub port: Port,
    pub batch: Range<usize>,
    pub planes: Range<usize>,
    pub rows: Range<usize>,
    /// The four sides in which the kernel sees the value's words, if not its own.
    pub size: Option<[usize; 4]>,
    /// Whether the piece leaves some of these elements of an output to other pieces.
    pub partly_written: bool,
}

pub(crate) const ALL: Range<usize> = 0..usize::MAX;

impl Operand {
    /// The piece's images and rows, in all planes.
    pub fn new(name: &'static str, port: Port, piece: &Piece) -> Self {
        Self {
            name,
            port,
            batch: piece.batch.clone(),
            planes: ALL,
            rows: piece.rows.clone(),
            size: None,
            partly_written: false,
        }
    }

    pub fn input(name: &'static str, index: usize, piece: &Piece) -> Self {
        Self::new(name, Port::Input(index), piece)
    }

    /// The first output, which shaders call `dst`.
    pub fn dst(piece: &Piece) -> Self {
        Self::new("dst", Port::Output(0), piece)
    }

    pub fn seen_as(self, size: [usize; 4]) -> Self {
        Self { size: Some(size), ..self }
    }

    pub fn batch(self, batch: Range<usize>) -> Self {
        Self { batch, ..self }
    }

    pub fn planes(self, planes: Range<usize>) -> Self {
        Self { planes, ..self }
    }

    pub fn rows(self, rows: Range<usize>) -> Self {
        Self { rows, ..self }
    }
}

/// The indices of the runs of `length` that `range` touches.
pub(crate) fn runs(range: &Range<usize>, length: usize) -> Range<usize> {
    range.start / length..range.end.div_ceil(length)
}

/// The elements in a range of runs of `length`.
pub(crate) fn times(runs: &Range<usize>, length: usize) -> Range<usize> {
    runs.start * length..runs.end * length
}
