//! Kernels that have no variants, and so are just their launch.

use super::kernel::{Kernel, Launch, Operand, Piece, THREADS};
use crate::backend::gpu::program::{Program, Source};
use crate::op::layout::Layout;

pub(crate) struct Plain<F> {
    pub variant: &'static str,
    pub program: Program,
    pub domain: [usize; 4],
    pub layouts: Vec<(usize, Layout)>,
    pub launch: F,
}

impl<F: Fn(&Piece) -> Launch> Kernel for Plain<F> {
    fn variant(&self) -> &'static str {
        self.variant
    }

    fn program(&self) -> Program {
        self.program.clone()
    }

    fn layouts(&self) -> Vec<(usize, Layout)> {
        self.layouts.clone()
    }

    fn domain(&self) -> [usize; 4] {
        self.domain
    }

    fn launch(&self, piece: &Piece) -> Launch {
        (self.launch)(piece)
    }
}

/// A kernel whose inputs are all row-major.
pub(crate) fn plain(
    program: Program,
    domain: [usize; 4],
    launch: impl Fn(&Piece) -> Launch + 'static,
) -> Box<dyn Kernel> {
    Box::new(Plain { variant: "direct", program, domain, layouts: Vec::new(), launch })
}

/// How `elements.wgsl` spreads planes of some height and width over workgroups.
#[derive(Clone, Copy)]
pub(crate) struct Elements(pub usize, pub usize);

impl Elements {
    fn is_flat(self) -> bool {
        self.0 * self.1 < THREADS / 2
    }

    pub fn program(self, source: Source) -> Program {
        Program::new(source, THREADS).with("FLAT", self.is_flat())
    }

    pub fn workgroups(self, piece: &Piece) -> usize {
        match self.is_flat() {
            true => (piece.batch.len() * piece.channels.len() * piece.rows.len() * self.1).div_ceil(THREADS),
            false => piece.workgroups(self.1, piece.channels.len()),
        }
    }
}

/// One invocation for each element of the output, seen in these four sides. `others` gives the other operands' rows; their planes
/// are the output's.
pub(crate) fn per_element(
    program: impl FnOnce(Elements) -> Program,
    size @ [n, c, height, width]: [usize; 4],
    scalars: Vec<(&'static str, u32)>,
    loops: usize,
    others: impl Fn(&Piece) -> Vec<Operand> + 'static,
) -> Box<dyn Kernel> {
    let launch = move |piece: &Piece| {
        let operands = others(piece).into_iter().chain([Operand::dst(piece).seen_as(size)]);
        Launch {
            operands: operands.map(|operand| operand.planes(piece.channels.clone())).collect(),
            scalars: scalars.clone(),
            workgroups: Elements(height, width).workgroups(piece),
            loops,
        }
    };
    plain(program(Elements(height, width)), [n, c, height, 1], launch)
}
