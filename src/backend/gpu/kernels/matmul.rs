//! The kernels of matrix products and linear layers.

use super::kernel::{ALL, Kernel, Launch, Operand, Piece, THREADS};
use super::matrices::Matrices;
use super::pointwise::{store_scalars, with_activations};
use crate::backend::gpu::program::{Program, source};
use crate::backend::gpu::target::Target;
use crate::graph::precision::LONG_SUM;
use crate::op::fused::Epilogue;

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
    epilogue: Option<Epilogue>,
}

pub(crate) fn kernels(
    inputs: &[&[usize]],
    epilogue: Option<Epilogue>,
    target: &Target,
) -> Vec<Box<dyn Kernel>> {
    let (left, right) = (inputs[0], inputs[1]);
    let sides @ [_, rows, columns, depth] = [left[0].max(right[0]), left[1], right[2], left[2]];
    let matrices = Matrices::of(target).filter(|_| depth >= LONG_SUM && rows.min(columns) >= 16);
    let mut forms: Vec<_> =
        matrices.map(Form::Matrices).into_iter().chain([Form::Staged, Form::Direct]).collect();
    if target.software {
        forms.reverse();
    }
    let is_batched = [left[0] > 1, right[0] > 1];
    forms.into_iter().map(|form| Box::new(Product { form, sides, is_batched, epilogue }) as _).collect()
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
        let program = match self.form {
            Form::Matrices(matrices) => matrices.program(
                source!("matmul_matrices", "activation", "matmul", "matrices", "product_matrices"),
                self.rows(),
            ),
            form => Program::new(source!("matmul", "activation", "matmul", "outer"), 4 * self.rows())
                .with("STAGED", matches!(form, Form::Staged)),
        };
        let Some(Epilogue { activation, residual }) = self.epilogue else { return program };
        with_activations(program.with("LINEAR", true), residual.into_iter().chain([activation]))
    }

    fn shared_bytes(&self) -> usize {
        if let Form::Matrices(matrices) = self.form { matrices.shared_bytes(self.rows()) } else { 0 }
    }

    fn domain(&self) -> [usize; 4] {
        [self.sides[0], 1, self.sides[1], 1]
    }

    fn launch(&self, piece: &Piece) -> Launch {
        let [batch, rows, columns, depth] = self.sides;
        let like_output = |operand: Operand| operand.seen_as([batch, 1, rows, columns]);
        let mut operands = vec![
            Operand::input("src", 0, piece),
            Operand::input("second", 1, piece).rows(ALL),
            like_output(Operand::dst(piece)),
        ];
        let mut scalars =
            vec![("src_batched", self.is_batched[0].into()), ("second_batched", self.is_batched[1].into())];
        if let Some(Epilogue { activation, residual }) = self.epilogue {
            let bias = |name| Operand::input(name, 2, piece).seen_as([1, 1, 1, columns]);
            let added = residual.map(|_| like_output(Operand::input("residual", 3, piece)));
            operands.extend([bias("bias"), added.unwrap_or_else(|| bias("residual"))]);
            scalars.extend(store_scalars(activation, residual));
        }
        Launch {
            operands,
            scalars,
            workgroups: piece.batch.len()
                * piece.rows.len().div_ceil(self.rows())
                * columns.div_ceil(COLUMNS),
            loops: depth + depth / 8 + 96,
        }
    }
}
