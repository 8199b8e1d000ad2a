//! The measure of a GPU's peak.

use super::kernel::{Kernel, Launch, Operand, Piece};
use super::plain::plain;
use crate::backend::gpu::program::{Program, source};
use crate::op::probe::Probe;

pub(crate) fn probe(Probe { rounds }: Probe, shape: &[usize]) -> Box<dyn Kernel> {
    let launch = move |piece: &Piece| Launch {
        operands: vec![Operand::input("src", 0, piece), Operand::dst(piece)],
        scalars: Vec::new(),
        workgroups: piece.rows.len(),
        loops: 4 * (rounds + 1),
    };
    let program = Program::new(source!("probe"), Probe::WIDTH / 4)
        .with("ROUNDS", rounds)
        .with("RUN", if rounds.is_multiple_of(8) { 8_usize } else { 1 });
    plain(program, [1, 1, shape[2], 1], launch)
}
