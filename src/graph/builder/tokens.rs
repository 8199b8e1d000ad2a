//! The layers of transformers, on tokens of shape `[1, pixels, channels]`. Importers of other programs' graphs leave them to
//! `graph::fusion`.

use super::{Builder, Term};
use crate::base::error::Result;
use crate::op::Op;
use crate::op::fused::{Attention, Epilogue, Fused, Steps, Undefined};

impl Builder {
    /// One for each pixel of an image.
    pub fn tokens(&mut self, image: &Term) -> Result<Term> {
        self.transpose(&image.reshaped(image.around(1))?, &[0, 2, 1])
    }

    /// The inverse of [`tokens`](Self::tokens).
    pub fn image(&mut self, tokens: &Term, [height, width]: [usize; 2]) -> Result<Term> {
        self.transpose(tokens, &[0, 2, 1])?.reshaped([1, tokens.shape[2], height, width])
    }

    /// The weight is `[1, channels, outputs]`.
    pub fn linear(&mut self, tokens: &Term, weight: &Term, bias: &Term) -> Result<Term> {
        self.apply(Op::Fused(Fused::Linear(Epilogue::NONE)), &[tokens, weight, bias])
    }

    /// Scaled dot-product attention with one head. The scores are never stored, so there may be any number of tokens.
    pub fn attention(&mut self, queries: &Term, keys: &Term, values: &Term) -> Result<Term> {
        let rows = |tokens: &Term| Steps { row: tokens.shape[2] as u32, column: 1, ..Steps::default() };
        let op = Attention {
            batch: [1; 3],
            queries: queries.shape[1] as u32,
            keys: keys.shape[1] as u32,
            depth: queries.shape[2] as u32,
            value_depth: values.shape[2] as u32,
            scale: (queries.shape[2] as f32).sqrt().recip(),
            undefined: Undefined::Nan,
            fills: false,
            inputs: [rows(queries), rows(keys), rows(values), Steps::default(), Steps::default()],
            output: rows(values),
        };
        let result = self.apply(Op::Fused(Fused::Attention(op)), &[queries, keys, values])?;
        result.reshaped([1, queries.shape[1], values.shape[2]])
    }
}
