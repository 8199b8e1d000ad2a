//! The kernels of matrix products.

use super::kernel::{ALL, Kernel, Launch, Operand, Piece, THREADS};
use super::matrices::Matrices;
use crate::backend::gpu::program::{Program, source};
use crate::backend::gpu::target::Target;
use crate::graph::precision::LONG_SUM;

/// Of the result, in every form's tile.
const COLUMNS: usize = 64;

#[derive(Clone, Copy)]
enum Form {
    Matrices(Matrices),
    Staged,
    Direct,
}

struct Product {
    form: Form,
    /// Batch, rows, columns and depth.
    sides: [usize; 4],
    is_batched: [bool; 2],
}

pub(crate) fn kernels(inputs: &[&[usize]], output: &[usize], target: &Target) -> Vec<Box<dyn Kernel>> {
    let sides @ [_, rows, columns, depth] = [output[0], output[1], output[2], inputs[0][2]];
    let matrices = Matrices::of(target).filter(|_| depth >= LONG_SUM && rows.min(columns) >= 16);
    let mut forms: Vec<_> =
        matrices.map(Form::Matrices).into_iter().chain([Form::Staged, Form::Direct]).collect();
    if target.software {
        forms.reverse();
    }
    let is_batched = [inputs[0][0] > 1, inputs[1][0] > 1];
    forms.into_iter().map(|form| Box::new(Product { form, sides, is_batched }) as _).collect()
}

impl Product {
    /// Of the result, in a tile.
    fn rows(&self) -> usize {
        if matches!(self.form, Form::Direct) { THREADS / 8 } else { 64 }
    }
}

impl Kernel for Product {
    fn variant(&self) -> &'static str {
        match self.form {
            Form::Matrices(_) => "matrix-64x64",
            Form::Staged => "tiled-64x64",
            Form::Direct => "direct",
        }
    }

    fn program(&self) -> Program {
        match self.form {
            Form::Matrices(matrices) => matrices
                .program(source!("matmul_matrices", "matmul", "matrices", "product_matrices"), self.rows()),
            form => Program::new(source!("matmul", "matmul", "outer"), 4 * self.rows())
                .with("STAGED", matches!(form, Form::Staged)),
        }
    }

    fn shared_bytes(&self) -> usize {
        if let Form::Matrices(matrices) = self.form { matrices.shared_bytes(self.rows()) } else { 0 }
    }

    fn domain(&self) -> [usize; 4] {
        [self.sides[0], 1, self.sides[1], 1]
    }

    fn launch(&self, piece: &Piece) -> Launch {
        let [.., columns, depth] = self.sides;
        Launch {
            operands: vec![
                Operand::input("src", 0, piece),
                Operand::input("second", 1, piece).rows(ALL),
                Operand::dst(piece),
            ],
            scalars: vec![
                ("src_batched", self.is_batched[0].into()),
                ("second_batched", self.is_batched[1].into()),
            ],
            workgroups: piece.batch.len()
                * piece.rows.len().div_ceil(self.rows())
                * columns.div_ceil(COLUMNS),
            loops: depth + depth / 8 + 96,
        }
    }
}
